"""A database as a source: two queries, on any that SQLAlchemy reaches.

Each rule for its cursors errs towards reading a row twice, which is harmless.
"""

import math
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.engine.batch import rows_of
from driftband.model.fields import NO_TIME, TIMES
from driftband.model.settings import SourceSettings, seconds
from driftband.model.times import SECOND, parse_time
from driftband_daemon.sources.source import Part, Queries, Reading
from driftband_daemon.sources.sql import order
from driftband_daemon.sources.sql.queries import Fetch, uses_since
from driftband_daemon.sources.sql.rows import UPDATED_AT, read_frames
from driftband_daemon.sources.sql.spill import Result, Window, windows

HOUR, DAY = 3600, 86_400
BEGINNING = parse_time("1900-01-01")
FREE_ROWS = 10_000  # Each outcome read again beyond these delays the next reach back by a millisecond.


class SqlSource:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings, self._queries = settings, Queries(settings.timeout)

    def sweeps(self) -> list[tuple[float, float]]:
        settings, interval = self._settings, self._settings.interval_seconds()
        if not (uses_since(settings.predictions or "") or uses_since(settings.outcomes)):
            return []
        widest = seconds(settings.sweep) if settings.sweep else math.inf
        if widest <= settings.overlap_seconds():
            return []
        often = min(widest, 7 * DAY), min(5 * interval, HOUR)
        return [often] if widest <= 7 * DAY else [often, (widest, min(1440 * interval, DAY))]

    def read(self, reading: Reading) -> Iterator[Part]:
        progress, sweep = reading.progress, reading.sweep
        reaches = sweep is None and progress.reach_after is not None and reading.now >= progress.reach_after
        oldest = reading.oldest_pending() if reaches else None
        since = _since(progress.cursors, oldest, sweep or int(self._settings.overlap_seconds() * SECOND))
        newest = {query: _Newest(reading.now) for query in since}
        with closing(Result()) as predictions, closing(Result()) as outcomes:
            results = {"predictions": predictions, "outcomes": outcomes}
            fetch = Fetch(self._settings, reading.settings.timezone, since, results, reading.sample)
            self._queries.run(fetch.run, reading.cancelled, lambda: fetch.doing, fetch.abort)
            for window in windows(predictions, outcomes, reading.settings):
                yield from _part(window, reading, newest)

        reading.rows = predictions.rows + outcomes.rows
        for query, seen in newest.items():
            if (cursor := seen.cursor()) is not None:
                progress.cursors[query] = max(cursor, progress.cursors.get(query, cursor))
        if oldest is not None or not progress.replayed:
            read_again = outcomes.rows if progress.replayed else 0
            progress.reach_after = _next_reach(outcomes.empty.columns, read_again, reading.now)


def _since(cursors: dict[str, int], oldest_pending: int | None, overlap: int) -> dict[str, int]:
    """By query. An outcome may appear long after its `time`, so its query reaches back to all that still wait."""
    starts = {query: cursors.get(query, BEGINNING) for query in ("predictions", "outcomes")}
    if oldest_pending is not None:
        starts["outcomes"] = min(starts["outcomes"], oldest_pending)
    return {query: max(start - overlap, BEGINNING) for query, start in starts.items()}


def _next_reach(columns: list[str], rows: int, now: int) -> int | None:
    """A prediction that never gets its outcome must not make every pull read the whole table."""
    return None if UPDATED_AT in columns else now + max(rows - FREE_ROWS, 0) * SECOND // 1000


class _Newest:
    """The newest times that a query has returned. One in the future is ignored: it would skip every row until then."""

    def __init__(self, now: int) -> None:
        self._now, self._lag = now, 0
        self._times: dict[str, int] = {}

    def add(self, times: dict[str, Integers], frame: pl.DataFrame) -> None:
        for name in [UPDATED_AT] if UPDATED_AT in times else times:
            column = times[name]
            self._times[name] = int(np.max(column, where=column <= self._now, initial=self._times.get(name, NO_TIME)))
        self._lag = max(self._lag, _lag(frame))

    def cursor(self) -> int | None:
        """The query could compare `:since` with any of its columns of times, so the earliest of them decides."""
        return min((time - self._lag for time in self._times.values() if time != NO_TIME), default=None)


def _lag(frame: pl.DataFrame) -> int:
    """How far behind UTC the frame's times are written. Compared as text, 09:00-05:00 comes before 10:00."""
    behind = 0
    for column in frame.select(name for name in frame.columns if name in (*TIMES, UPDATED_AT)):
        for offset in column.str.extract(r":[0-9.]+ ?-([01][0-9]:?[0-9]{2})$").drop_nulls().unique():
            behind = max(behind, (int(offset[:2]) * 60 + int(offset[-2:])) * 60 * SECOND)
    return behind


def _part(window: Window, reading: Reading, newest: dict[str, _Newest]) -> Iterator[Part]:
    predictions, outcomes, kept = read_frames(window.predictions, window.outcomes, reading.settings, reading.kind)
    steps, at, assumed = order.place(predictions, outcomes)
    # An outcome that is not due is needed only if a prediction of this window comes after it.
    wanted = np.arange(len(steps)) <= np.max(np.flatnonzero(steps >= 0), initial=-1)
    wanted[steps < 0] |= window.due[kept][outcomes.rows][~steps[steps < 0]]
    steps, at = steps[wanted], at[wanted]
    stamps = at
    if reading.progress.replayed:  # As over HTTP, what a row does not state is the present.
        stamps = np.concatenate([predictions.batch.issued_at, outcomes.batch.known_at[::-1]])[steps]
    elif len(predictions.rows) and not reading.progress.order:
        reading.progress.order = assumed

    def refuse(bad: Integers, field: str | None, problem: str) -> None:
        pulled = predictions if bad[0] >= 0 else outcomes
        pulled.faults.add(pulled.rows[rows_of(bad)], field, problem)

    times = np.where(at >= order.LAST - 1, NO_TIME, at)  # A row that was put last for want of a time has none.
    yield Part(
        predictions.batch, outcomes.batch, steps, times, stamps, refuse, local=(predictions.local, outcomes.local)
    )
    for pulled in (predictions, outcomes):
        reading.add_problems(pulled.faults.count, pulled.faults.named, pulled.faults.about)
        newest[pulled.faults.query].add(pulled.times, pulled.faults.frame)
