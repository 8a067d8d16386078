"""The slow reference that `drift` judges the model's errors against.

Each series and horizon has its usual centre and scale. Errors in those units share one histogram, and the reference
interval holds the middle 90% of it. A sharp rise in that interval's misses is drift.
"""

import math

import numpy as np

from driftband.engine.alarms.detector import DETECTOR, Rule, detect, switch
from driftband.engine.alarms.dispersion import Record
from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.compiled import jit, kernel

ALPHA = 0.1
MEMORY = 10_000  # Outcomes, so that a decay over thousands of them still shows.
SERIES_WARMING, WARMING = 6, 100  # Outcomes before a series is judged, and before the stream is.
ACCEPT_AFTER = 1_000  # Outcomes of firing, after which the new errors become the reference.
BINS, BIN_WIDTH = 161, 0.1  # In asinh(error in scales), which reaches 1,500 scales.
OUTLIER = 10.0  # Errors are cut to this many scales before they move a centre or a scale.
_REFRESH = 32  # Outcomes between readings of the histogram.

SERIES = np.dtype([("centre", "f8"), ("scale", "f8"), ("count", "i4"), ("epoch", "i4")])
REFERENCE = np.dtype(
    [
        ("detector", DETECTOR),
        ("usual", "f8", BINS),
        ("lately", "f8", BINS),  # Since the change began.
        ("usual_mean", "f8"),  # Of the errors themselves, like the next; told only for classes.
        ("lately_mean", "f8"),
        ("lately_count", "i8"),
        ("count", "i8"),
        ("lowest", "i8"),  # The reference interval, as bins.
        ("highest", "i8"),
        ("epoch", "i8"),  # Raised to make every series start afresh without touching its record.
    ]
)


@kernel
def advance(
    references: Array,
    series: Array,
    slots: Integers,
    rule: Rule,
    lower_tail: float,
    errors: Floats,
    sizes: Floats,
    times: Integers,
    delays: Floats,
    start: int,
) -> int:
    """Go on from `start`, and return the first row at which drift starts or stops, or the number of rows."""
    reference = references[1]
    detector = reference.detector
    for row in range(start, len(errors)):
        own, error = series[slots[row]], errors[row]
        if own.epoch != reference.epoch:
            own.centre, own.scale, own.count, own.epoch = 0.0, 0.0, 0, reference.epoch
        scale = max(own.scale, 1e-9 * sizes[row], 1e-300)  # Rounding noise in a constant error is no change.
        if own.count >= SERIES_WARMING:
            place = _bin((error - own.centre) / scale)
            if reference.count >= WARMING:
                missed = not reference.lowest <= place <= reference.highest
                _note_lately(reference, place, error)
                if detect(detector, rule, missed, times[row], delays[row]):
                    return row
            if detector.firing:
                if detector.count < ACCEPT_AFTER + 4 * max(detector.noise.crowd, 10 * detector.dispersion):
                    continue
                switch(detector)
                reference.epoch += 1
                reference.count = 0
                return row
            _learn_reference(reference, place, error, lower_tail)
        _learn_series(own, error)
    return len(errors)


@jit
def _bin(scales: float) -> int:
    return int(min(max(math.asinh(scales) / BIN_WIDTH + BINS / 2, 0.0), BINS - 1.0))


@jit
def _note_lately(reference: Record, place: int, error: float) -> None:
    if not reference.detector.firing and reference.detector.sharp.sum == 0:
        for other in range(BINS):
            reference.lately[other] = 0.0
        reference.lately_count = 0
    reference.lately[place] += 1
    reference.lately_count += 1
    reference.lately_mean += (error - reference.lately_mean) / reference.lately_count


@jit
def _learn_series(own: Record, error: float) -> None:
    own.count = min(own.count + 1, MEMORY)
    gap = error - own.centre
    if own.count > SERIES_WARMING and own.scale > 0:
        gap = min(max(gap, -OUTLIER * own.scale), OUTLIER * own.scale)
    own.centre += gap / own.count
    if own.count > 1:
        own.scale += (abs(gap) - own.scale) / (own.count - 1)


@jit
def _learn_reference(reference: Record, place: int, error: float, lower_tail: float) -> None:
    usual = reference.usual
    if reference.count == 0:
        for other in range(BINS):
            usual[other] = 0.0
    reference.count += 1
    usual[place] += 1
    reference.usual_mean += (error - reference.usual_mean) / min(reference.count, MEMORY)
    if reference.count % _REFRESH:
        return
    total, keep = 0.0, 1 - _REFRESH / (MEMORY + 10 * reference.detector.noise.crowd)
    for other in range(BINS):
        usual[other] *= keep
        total += usual[other]
    below = 0.0
    for other in range(BINS):
        if below <= lower_tail * total:
            reference.lowest = other if lower_tail else 0
        if below < (1 - ALPHA + lower_tail) * total:
            reference.highest = other
        below += usual[other]
