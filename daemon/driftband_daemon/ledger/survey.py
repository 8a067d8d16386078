"""Reads a history of any length for a chart: exact counts along the axis, and the rows worth drawing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, case, func, literal_column, select

from driftband.engine.arrays import Integers
from driftband.engine.batch import Predictions
from driftband.report.band import SLICES, extremes
from driftband.report.track import Axis
from driftband.report.trend import Counts
from driftband_daemon.ledger import history
from driftband_daemon.ledger.editions import Editions
from driftband_daemon.ledger.heads import Head
from driftband_daemon.ledger.history import PLACED, Filter, Test, row
from driftband_daemon.ledger.schema import blocks, outcomes, predictions

LATEST = 5_000  # Rows that stand for the stream as it is now.
_HASH_RANGE = 2**31 - 1
# Spreads numbers evenly, where every n-th would fall in step with a daily cycle or the order of the series.
_HASH = row.number * literal_column("1327217885") % literal_column(str(_HASH_RANGE))


class Extent(NamedTuple):
    axis: Axis
    span: tuple[float, float]


class Latest(NamedTuple):
    newest: Predictions  # One or none.
    horizons: list[int]
    missed: Integers  # Of those that settled under the settings in force, as the ledger holds it.


def extent(connection: Connection, head: Head) -> Extent:
    """Rows go by their number if they have no times: a whole batch shares its time of issue."""
    ends = select(func.min(blocks.c.earliest), func.max(blocks.c.latest)).where(blocks.c.stream == head.stream)
    earliest, latest = connection.execute(ends).one()
    newest = select(row.time).where(row.stream == head.stream).order_by(row.number.desc()).limit(1)
    if connection.scalar(newest) is not None and earliest < latest:
        return Extent("time", (earliest / 1000, latest / 1000))
    return Extent("row", (0, max(head.issued - 1, 0)))


def latest(connection: Connection, head: Head) -> Latest:
    newest = history.page(connection, head.stream, {}, Filter(seeds=True), 1, newest_first=True)
    query = select(row.horizon, row.missed, row.edition).where(row.stream == head.stream, ~row.seed)
    rows = connection.execute(query.order_by(row.number.desc()).limit(LATEST)).all()
    missed = [missed for _, missed, edition in rows if missed is not None and edition == head.edition]
    return Latest(newest.predictions, sorted({found[0] for found in rows}), np.array(missed, np.int64))


@dataclass(frozen=True)
class Survey:
    """The rows that a filter selects, among those issued at its level."""

    connection: Connection
    stream: int
    editions: Editions
    wanted: Filter
    axis: Axis

    def numbers(self, most: int) -> Integers:
        """Of the newest rows, newest first."""
        order = [row.number] if self.wanted.series is None else [row.block, row.number]
        query = select(row.number).where(*self._tests()).order_by(*(column.desc() for column in order))
        found: list[int] = []
        for span in history.spans(self.connection, self.stream, self.wanted, newest_first=True):
            found += self.connection.scalars(query.where(*span).limit(most - len(found)))
            if len(found) == most:
                break
        return np.array(found, np.int64)

    def counts(self, span: tuple[float, float]) -> tuple[Counts, int, Integers]:
        """The counts in equal slices of the span, the rows in all, and the number of a miss in each slice with one."""
        index, is_missed = self._slice(span).label("slice"), self._is_missed()
        missed = case((is_missed, row.number))
        parts = func.max(self._place()), func.count(), func.count(row.missed), func.count(missed), func.max(missed)
        found = sorted(self._all(select(*parts).group_by(index)), key=lambda values: values[0])
        at, rows, settled, misses = np.array([values[:4] for values in found], np.int64).reshape(-1, 4).T
        examples = np.array([values[4] for values in found if values[4] is not None], np.int64)
        return Counts(at / (1000 if self.axis == "time" else 1), settled, misses), int(rows.sum()), examples

    def sample(self, share: float) -> Integers:
        """The numbers of about this share of the rows."""
        return np.array([number for (number,) in self._all(select(row.number).where(_drawn(share)))], np.int64)

    def furthest_misses(self, span: tuple[float, float]) -> Integers:
        """The numbers of the misses furthest above and below their predictions in each slice."""
        same = [outcomes.c[name] == row[name] for name in ("stream", "moment", "id", "series")]
        error = select(outcomes.c.outcome).where(*same).correlate(predictions).scalar_subquery()
        query = select(row.number, self._slice(span), error, row.prediction).where(self._is_missed())
        found = np.array(list(map(tuple, self._all(query))), np.float64).reshape(-1, 4)
        with np.errstate(over="ignore"):
            kept = extremes(found[:, 1].astype(np.int64), found[:, 2] - found[:, 3], np.ones(len(found), bool))
        return found[kept, 0].astype(np.int64)

    def _all(self, query: Select[Any]) -> Sequence[Any]:
        query = query.where(*self._tests())
        spans = history.spans(self.connection, self.stream, self.wanted)
        return [found for span in spans for found in self.connection.execute(query.where(*span)).all()]

    def _tests(self) -> list[Test]:
        tests = history.tests(self.connection, self.stream, self.editions, self.wanted)
        having = [edition for edition, settings in self.editions.items() if self.wanted.level in settings.levels]
        return tests if len(having) == len(self.editions) else [*tests, row.edition.in_(having)]

    def _is_missed(self) -> Test:
        return history.verdict(self.editions, self.wanted.level, covered=False)

    def _place(self) -> ColumnElement[int]:
        return PLACED if self.axis == "time" else row.number

    def _slice(self, span: tuple[float, float]) -> ColumnElement[int]:
        start, stop = (round(place * (1000 if self.axis == "time" else 1)) for place in span)
        step = max(stop - start, 0) // SLICES + 1
        return (self._place() - literal_column(f"({start})")).self_group().op("/")(literal_column(str(step)))


def _drawn(share: float) -> Test:
    return int(share * _HASH_RANGE) >= _HASH
