"""What labels and features say about errors: an additive model in which a row falls in a few cells.

A cell holds a shift and a factor for the whole distribution, and applies them only as far as they are significant. So
an input that says nothing costs next to nothing, and one that is rare and strong, such as a holiday, acts at once.
"""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers, Texts, factorize
from driftband.engine.compiled import jit
from driftband.engine.methods.auto.online import CUT, LARGEST_RATIO, SLOW, clip, gain, lengthened, logit
from driftband.engine.methods.auto.records import FEATURES, KNOTS, LABEL_CELLS, NAME_CELLS, SAMPLE, Record

SIGNIFICANT = 3.0  # An effect counts once its square is this many times its variance, and more among many cells.
SPARE = 0.8  # Standard errors added to a log factor, because one holiday is not like the next.
LARGEST_ERROR = 5.0  # Scales.
SAMPLE_MEMORY = 2000  # Values of a feature that its sample stands for, so that the ranks follow a trend.
GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly over [0, 1), and stand in for random numbers.


def label_cells(labels: Mapping[str, Texts], rows: int) -> Integers:
    """Each row's cell for each label, or -1. Values are hashed, so that endless new ones cannot grow the state."""
    cells = np.empty((rows, len(labels)), np.int64)
    for column, name in enumerate(sorted(labels)):
        codes, values = factorize(labels[name].tolist())
        cells[:, column] = np.array([label_cell(name, value) for value in values])[codes]
    return cells


def label_cell(name: str, value: str) -> int:
    """The value's cell, plus LABEL_CELLS times that of the label's name."""
    own, of_name = zlib.crc32(f"{name}\0{value}".encode()) % LABEL_CELLS, zlib.crc32(name.encode()) % NAME_CELLS
    return own + LABEL_CELLS * of_name if value else -1


def feature_hash(name: str) -> int:
    return zlib.crc32(name.encode())


def feature_columns(features: Mapping[str, Floats], rows: int) -> tuple[Integers, Floats]:
    """A hash of each feature's name, and each row's values."""
    names, values = sorted(features), np.empty((rows, len(features)))
    for column, name in enumerate(names):
        values[:, column] = features[name]
    return np.array(list(map(feature_hash, names)), np.int64), values


@jit
def _mark(work: Record, cell: int, share: float, read: float) -> None:
    """A cell learns from the row by `share`, and gives it the part `read` of its effects."""
    if work.count < len(work.cells):
        work.cells[work.count], work.shares[work.count], work.read[work.count] = cell, share, read
        work.count += 1


@jit
def find(work: Record, inputs: Record, row: Record, labels: Array, names: Array, values: Array, learning: bool) -> None:
    """Mark the row's cells. While `learning`, the features' samples take its values in.

    A value in its first time step, such as a holiday's name, is read from a cell for all its label's new values.
    A feature is placed between two cells by its rank in a sample, which is free of its unit and robust to outliers.
    """
    work.count = 0
    for cell in labels:
        if cell >= 0:
            own = inputs.cells[cell % LABEL_CELLS]
            new = not own.rows or (own.time == row.time and own.same_time == own.rows)
            _mark(work, cell % LABEL_CELLS, 1.0, not new)
            if new:
                _mark(work, LABEL_CELLS + cell // LABEL_CELLS, 1.0, 1.0)
    work.labels = work.count
    for column in range(len(names)):
        value, k = values[column], 0
        if math.isnan(value):
            continue
        while k < FEATURES and inputs.features[k].count and inputs.features[k].name != names[column]:
            k += 1
        if k == FEATURES:
            continue
        feature, rank = inputs.features[k], 0.5
        held = min(feature.count, SAMPLE)
        for i in range(held):
            rank += (feature.sample[i] < value) + 0.5 * (feature.sample[i] == value)
        place = rank / (held + 1) * (KNOTS - 1)
        cell, beyond = LABEL_CELLS + NAME_CELLS + k * KNOTS + int(place), place - int(place)
        _mark(work, cell, 1 - beyond, 1 - beyond)
        _mark(work, cell + 1, beyond, beyond)
        if learning:
            turn = held if held < SAMPLE else int(feature.count * GOLDEN % 1 * min(feature.count, SAMPLE_MEMORY))
            if turn < SAMPLE:
                feature.sample[turn] = value
            feature.name = names[column]
            feature.count += 1


@jit
def _effects(pool: Record, inputs: Record, place: int) -> tuple[float, float]:
    """A cell's shift in scales and its log factor. A value that nearly all rows have is the norm, and has none."""
    cell = inputs.cells[place]
    if not cell.count:
        return 0.0, 0.0
    unusual = 1 - (pool.labelled * cell.rows / inputs.rows) ** 4
    noise = SIGNIFICANT * (1 + math.log(1 + inputs.values) / 2) / cell.evidence
    size = math.log(max(1 + cell.size, 1 / LARGEST_RATIO))
    shift = cell.shift * max(1 - noise * 2 * (1 + max(cell.size, 0.0)) ** 2 / (cell.shift**2 + 1e-12), 0.0)
    doubt = noise / (max(cell.size, -size, 1e-6) ** 2 * (1.0 if size > 0 else 0.5))
    size = (size + SPARE / math.sqrt(cell.evidence)) * max(1 - doubt**4, 0.0)
    if LABEL_CELLS <= place < LABEL_CELLS + NAME_CELLS:
        size = max(size, 0.0)
    return unusual * shift, unusual * size


@jit
def read(pool: Record, inputs: Record, work: Record) -> tuple[float, float, float]:
    """The marked cells' shift, their log factor, and what the labels add to the log odds of a zero."""
    shift = size = zeros = 0.0
    for i in range(work.count):
        own_shift, own_size = _effects(pool, inputs, work.cells[i])
        shift, size = shift + work.read[i] * own_shift, size + work.read[i] * own_size
    for i in range(work.labels if 0 < pool.zero_share < 1 else 0):
        cell = inputs.cells[work.cells[i]]
        excess = cell.zeros * max(1 - SIGNIFICANT / (4 * cell.rows * cell.zeros**2 + 1e-12), 0.0)
        if excess:
            zeros += work.read[i] * (logit(min(max(pool.zero_share + excess, 1e-3), 0.999)) - logit(pool.zero_share))
    return clip(shift, LARGEST_RATIO), clip(size, CUT), zeros


@jit
def learn(pool: Record, inputs: Record, work: Record, row: Record, ticket: Record, suspect: bool) -> None:
    """Move each marked cell towards the error that the others leave. A `suspect` row teaches only the rare ones."""
    shift, size, _ = read(pool, inputs, work)
    error = clip(((row.outcome - ticket.centre) / ticket.scale - shift) * math.exp(-size), LARGEST_ERROR)
    zero, memory = row.outcome == 0, lengthened(SLOW, pool)
    if not (suspect or zero):
        pool.mean_error += (error - pool.mean_error) * gain(pool.fitted + 1, memory)
        pool.mean_size += (abs(error) - 1 - pool.mean_size) * gain(pool.fitted + 1, memory)
    pool.labelled += ((work.count > 0) - pool.labelled) * gain(pool.learned, memory)
    if work.count:
        inputs.rows += 1
    left, ratio = (error - pool.mean_error) * math.exp(size), abs(error) / max(1 + pool.mean_size, 0.1)
    for i in range(work.count):
        cell, share = inputs.cells[work.cells[i]], work.shares[i]
        if suspect and (i >= work.labels or cell.rows > 0.1 * pool.learned):
            continue
        own_shift, own_size = _effects(pool, inputs, work.cells[i]) if work.read[i] else (shift, size)
        inputs.values += not cell.rows and share > 0
        cell.same_time = cell.same_time + share if cell.time == row.time else share
        cell.time, cell.rows = 0.0 if math.isnan(row.time) else row.time, cell.rows + share
        cell.zeros += (zero - pool.zero_share - cell.zeros) * share / min(cell.rows + 1e-9, memory)
        if not zero:
            cell.count = min(cell.count + share, memory)
            step = share / (cell.count + 1e-9)
            # Rows of one time share their shocks, and so each is less evidence than the one before.
            cell.evidence += share / math.sqrt(max(cell.same_time, 1.0)) - cell.evidence * share / memory
            cell.shift += (left + own_shift - cell.shift) * step
            cell.size += (ratio * math.exp(own_size) - 1 - cell.size) * step
