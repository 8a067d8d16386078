"""Replays a stream under its present settings and under others. It only reads, and takes no lock."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct, structs

from driftband.analysis import charts, counted
from driftband.analysis.charts import Axis, Band, ChartRows, band
from driftband.analysis.sampling_band import Unit
from driftband.engine import scores
from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Predictions, absent, interleave, settled_rows
from driftband.engine.calibrator import Calibrator
from driftband.engine.issued import COVERED
from driftband.engine.ranks import rank, tail_level
from driftband.model import limits
from driftband.model.config import stream_settings
from driftband.model.errors import DriftbandError, InputError
from driftband.model.fields import Kind
from driftband.model.settings import MethodName, StreamSettings, read_level
from driftband.stream.engine import Engine
from driftband.stream.stored import PENDING, Stored, overlay
from driftband.stream.tally import mean
from driftband_daemon.base.errors import UnavailableError
from driftband_daemon.ledger import predictions, settlements, stored_settings
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads.filters import FilterQuery, Query
from driftband_daemon.reads.selection import BandKey, Selection, busiest, places
from driftband_daemon.reads.settings import differences

ROWS = 200_000  # The most that are replayed.
POINTS = 300
_PAGE = 20_000
_RUNNING = threading.BoundedSemaphore(2)  # More would take the threads and the processor from the writes.
_BINS = 48
_SHOWN = 0.995  # A few huge scores would squeeze the rest into one bar, so they join the outer bars.


class Scores(Struct):
    """A histogram. A bound is null where that side is open, or there are too few scores for the level."""

    name: str
    count: int
    edges: list[float]
    counts: list[int]
    lower: float | None
    upper: float | None


class WhatIfQuery(Query, kw_only=True):
    """`series`, `horizon` and `model` pick the rows to compare. All rows are replayed, since they share calibrators."""

    series: str | None = None
    horizon: Annotated[int, Meta(ge=0, le=limits.HORIZON)] | None = None
    model: str | None = None
    level: Annotated[float | None, Meta(description="The stream's level to compare with, and to replace.")] = None
    try_level: float | None = None
    try_method: MethodName | None = None


class Side(Struct):
    """One choice of settings over the rows compared. `width` is the mean of the bounded intervals, or of the sets."""

    method: str
    level: float
    coverage: float | None
    width: float | None
    unbounded: float | None
    runs: int | None  # With joint bands, the whole runs that those three figures are of.
    band: Band
    rolling: charts.RollingCoverage


class WhatIf(Struct):
    """Both replays start from nothing. If the stream is older than they are, the first `learned` rows are left out.

    `changes` are the settings that differ. If the settings file names the stream, `lines` has them as TOML.
    """

    axis: Axis
    replayed: int
    learned: int
    settled: int
    series: str
    horizon: int | None
    model: str
    present: Side
    tried: Side
    scores: Scores
    changes: dict[str, Any]
    lines: str | None


class _History(NamedTuple):
    stored: Stored
    outcomes: Array
    events: Integers
    axis: Axis


def read(database: Database, name: str, query: WhatIfQuery) -> WhatIf:
    with _turn():
        with database.read() as connection:
            selection = Selection.of(connection, name, FilterQuery(level=query.level))
            head, settings = selection.head, selection.settings
            if head.kind is None:
                raise InputError("there are no predictions to replay")
            level = min(settings.levels, key=lambda own: abs(own - selection.level))  # That may be in force no more.
            tried, tried_level = _settings(settings, level, query)
            is_in_file = name in stored_settings.latest_file(connection).content.streams
            history = _load(selection)
        stored, batch = history.stored, history.stored.predictions
        learned = 0 if head.issued <= ROWS and head.cut_time is None else len(stored) // 4
        compared = ~stored.seed & (np.arange(len(stored)) >= learned)
        for field in BandKey._fields:
            if (value := getattr(query, field)) is not None:
                compared &= getattr(batch, field) == value
        if not compared.any():
            raise InputError(f"there are no such predictions among the last {len(stored):,}")
        if tried.method != settings.method:
            _check(tried, head.kind, batch)

        latest = batch[np.flatnonzero(compared)[-10 * POINTS :]]
        key = busiest(list(zip(*(getattr(latest, name).tolist() for name in BandKey._fields), strict=True)))
        drawn, changes = key.rows(batch), differences(settings, tried)
        unit = charts.unit_of(settings, single_steps=query.horizon is not None)
        present = _side(history, settings, level, compared, drawn, unit)
        is_same = not changes and tried_level == level
        scored = settled_rows(history.events)[drawn[settled_rows(history.events)]]
        return WhatIf(
            history.axis,
            len(stored),
            learned,
            int((stored.missed[compared] != PENDING).sum()),
            *key.shown(),
            present=present,
            tried=present if is_same else _side(history, tried, tried_level, compared, drawn, unit),
            scores=histogram(batch[scored], history.outcomes[scored], tried, head.kind, tried_level),
            changes=changes,
            lines="\n".join(f"{key} = {json.dumps(value)}" for key, value in changes.items()) if is_in_file else None,
        )


def suits(settings: StreamSettings, method: MethodName, kind: Kind | None, example: Predictions) -> bool:
    try:
        Calibrator(structs.replace(settings, method=method), kind or "number").check(example)
    except DriftbandError:
        return False
    return True


@contextmanager
def _turn() -> Iterator[None]:
    if not _RUNNING.acquire(blocking=False):
        raise UnavailableError("other replays are running")
    try:
        yield
    finally:
        _RUNNING.release()


def _settings(settings: StreamSettings, level: float, query: WhatIfQuery) -> tuple[StreamSettings, float]:
    try:
        tried = level if query.try_level is None else read_level(query.try_level)
    except ValueError as error:
        raise InputError(str(error), field="try_level") from None
    levels = list({*settings.levels} - {level} | {tried})
    return stream_settings(settings, method=query.try_method, levels=levels), tried


def _check(settings: StreamSettings, kind: Kind, batch: Predictions) -> None:
    try:
        Calibrator(settings, kind).check(batch)
    except InputError as error:
        cause = f"`{error.field}`: {error.problem}"
        raise InputError(f"`{settings.method}` does not suit this stream ({cause})", field="try_method") from None


def _load(selection: Selection) -> _History:
    """The latest rows, and the order they were issued and settled in. One whose place is gone settles at once."""
    connection, head = selection.connection, selection.head
    firsts = range(max(head.issued - ROWS, 0), head.issued + 1, _PAGE)
    stored = Stored.concat([predictions.find(connection, head.stream, np.arange(at, at + _PAGE)) for at in firsts])
    stored = stored[stored.void == 0] if stored.void.any() else stored
    start = max(int(stored.settled_before.min(initial=head.settled)), head.settled - 2 * ROWS)
    queued = settlements.read(connection, head, start, head.settled)
    known = np.flatnonzero(np.isin(queued.numbers, stored.number))
    rows, positions = np.searchsorted(stored.number, queued.numbers[known]), stored.settled_before.copy()
    positions[rows] = head.settled - len(queued.numbers) + known

    outcomes = absent("labels" if head.kind == "class" else "outcome", len(stored))
    outcomes[rows] = overlay(queued.outcomes[known], stored.revised[rows])
    settled = np.flatnonzero(stored.missed != PENDING)
    others = np.setdiff1d(settled, rows)
    outcomes[others] = selection.outcomes(stored[others])
    events = interleave(np.arange(len(stored)), stored.settled_before, settled, positions[settled])
    return _History(stored, outcomes, events, selection.axis)


def _side(history: _History, settings: StreamSettings, level: float, compared: Flags, drawn: Flags, unit: Unit) -> Side:
    stored, outcomes, events, axis = history
    batch, index = stored.predictions, settings.levels.index(level)
    engine = Engine(settings, batch.kind)
    issued = engine.replay(batch, outcomes, events, engine.calibrator.blank_tickets(len(batch)))
    at, is_settled = places(stored, axis), stored.missed != PENDING
    chart = ChartRows.of(at, is_settled, batch, issued, index, outcomes, settings.sides)
    steps = counted.steps_of(batch, np.flatnonzero(compared & is_settled), settings, single_steps=unit == "step")
    verdicts, widths, unbounded, _ = counted.judge(batch, outcomes, issued, settings, steps)[0]
    figures = mean(verdicts[:, index] == COVERED), mean(widths[:, index]), mean(unbounded[:, index])
    whole = ChartRows.concat([replace(chart, verdict=counted.on_last_steps(chart.verdict, steps))[compared]])
    own = ChartRows.concat([chart[compared & drawn]])
    spread = counted.dispersion(batch, steps[:, -1], verdicts[:, index])
    rolling = charts.rolling_coverage(charts.count_verdicts(whole), level, unit, spread)
    return Side(settings.method, level, *figures, len(steps) if unit == "run" else None, band(own[-POINTS:]), rolling)


def histogram(batch: Predictions, outcomes: Array, settings: StreamSettings, kind: Kind, level: float) -> Scores:
    """Of the last `window` of these settled predictions. A method that has no score is shown the default one."""
    if settings.method in ("auto", "given"):
        settings = structs.replace(settings, score=None)
    name = settings.score or ("lac" if kind == "class" else "absolute")
    if not len(batch):
        return Scores(name, 0, [], [], None, None)
    score = scores.choose(settings, kind)
    measured = np.sort(score.measure(batch[-settings.window :], outcomes[-settings.window :]), axis=0)
    place = rank(len(measured), tail_level(level, score.tails))
    marks = measured[place - 1].tolist() if place <= len(measured) else [None] * score.tails
    lower = -marks[0] if score.tails == 2 and marks[0] is not None else None
    values = measured[:, -1] / 4  # So that the span of the largest numbers does not overflow.
    low, high = np.quantile(values, [1 - _SHOWN, _SHOWN], method="nearest")
    low, high = min(low, (lower or 0) / 4), max(high, (marks[-1] or 0) / 4)
    edges = np.linspace(low, high if high > low else low + max(abs(low), 0.25), _BINS + 1)
    counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
    return Scores(name, len(values), (edges * 4).tolist(), counts.tolist(), lower, marks[-1])
