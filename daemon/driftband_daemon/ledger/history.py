"""Predictions in order of issue, filtered. A page costs the same however long the history is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from operator import ge, le, lt
from typing import Any, Self, TypeAlias

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, case, false, func, or_, select

from driftband.engine.arrays import Integers
from driftband.model.rows import FIRST_ROWS, NAME_LENGTH
from driftband.stream.stored import Stored
from driftband_daemon.ledger.predictions import load
from driftband_daemon.ledger.schema import BLOCK_BITS, blocks, outcomes, predictions
from driftband_daemon.ledger.stored_settings import SettingsVersions
from driftband_daemon.ledger.streams import Head

Test = ColumnElement[bool]
Query: TypeAlias = "Select[*tuple[Any, ...]]"
row = predictions.c
PLACED = func.coalesce(row.time, row.issued_at)  # As `Predictions.axis_times`.
_BLOCKS_AT_ONCE = 128
_LAST_BLOCK = 2**31 - 1


def _of_outcome(column: ColumnElement[Any]) -> ColumnElement[Any]:
    same = [outcomes.c[name] == row[name] for name in ("stream", "moment", "id", "series")]
    return select(column).where(*same, outcomes.c.void == 0).correlate(predictions).scalar_subquery()


CLASS = _of_outcome(outcomes.c.outcome_class)
ERROR = _of_outcome(outcomes.c.outcome) * 0.5 - row.prediction * 0.5  # Halved, so that it cannot overflow.


@dataclass(frozen=True)
class Filter:
    series: str | None = None
    horizon: int | None = None
    id: str | None = None
    start: int | None = None  # Of `PLACED`; the start is included and the stop is not.
    stop: int | None = None
    covered: bool | None = None  # At `level` or, without one, at every level. Pending rows are neither.
    level: float | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    nearest: bool = False  # For `covered`, a row that was not issued at `level` counts at its nearest.
    settled: bool = False  # Leave out the pending rows.
    seeds: bool = False  # Take in the seeds.
    first: int | None = None  # Numbers in the order of issue, both included.
    last: int | None = None
    model: str | None = None
    issued_start: int | None = None  # Of `issued_at`, like `start` and `stop`.
    issued_stop: int | None = None
    void: bool | None = False  # Only the void rows, or none of them. None takes both.
    pending: bool = False  # Leave out the settled rows.
    latest: Mapping[int, int] | None = None  # For each horizon to take, the last number.
    outcome_class: str | None = None
    id_contains: str | None = None
    counted: bool = False  # Only the rows that have a `counted_verdict`.
    single_steps: bool = False  # Count the steps of joint bands, and not their runs.

    def counts_steps(self) -> bool:
        """A run has several horizons and ids, so a filter on either picks single steps."""
        return self.single_steps or self.horizon is not None or self.id is not None


@dataclass(frozen=True)
class Rows:
    """Those of a stream's predictions that a filter selects."""

    connection: Connection
    head: Head
    editions: SettingsVersions
    wanted: Filter

    def where(self, **changes: Any) -> Self:
        return replace(self, wanted=replace(self.wanted, **changes))

    def page_numbers(self, limit: int, after: int | None = None, newest_first: bool = False) -> Integers:
        """Of up to `limit` predictions that come after the number `after`."""
        rows = self.in_order(select(row.number).where(*self.tests()), limit, after, newest_first)
        return np.fromiter(chain.from_iterable(rows), np.int64, len(rows))

    def page(self, limit: int, after: int | None = None, newest_first: bool = False) -> Stored:
        return load(self.connection, self.head.stream, self.page_numbers(limit, after, newest_first))

    def in_order(self, query: Query, limit: int, after: int | None = None, newest_first: bool = False) -> list[Any]:
        """The first rows of a query that holds the `tests`. They are the driver's own tuples, which are far quicker."""
        order = self.index_order()
        query = query.order_by(*(column.desc() if newest_first else column for column in order))
        if after is not None:
            query = query.where(order[-1] < after if newest_first else order[-1] > after)
        rows: list[Any] = []
        for span in self.spans(after, newest_first):
            with self.connection.execute(query.where(*span).limit(limit - len(rows))) as result:
                rows += result.cursor.fetchall()
            if len(rows) == limit:
                break
        return rows

    def index_order(self) -> list[ColumnElement[Any]]:
        """The order of issue, in the form that leads the planner to the best index for this filter."""
        if self.wanted.id is not None:
            return [row.number + 0]  # Sorting a few rows beats walking the primary key, which the planner would do.
        return [row.number] if self.wanted.series is None else [row.block, row.number]

    def tests(self) -> list[Test]:
        """The filter as SQL. Use it with `spans`, which lead it to an index."""
        wanted, found = self.wanted, [row.stream == self.head.stream]
        if not wanted.seeds:
            found.append(~row.seed)
        if wanted.settled:
            found.append(row.missed.is_not(None))
        if wanted.counted:
            found.append(self.counted_verdict().is_not(None))
        if wanted.pending:
            found.append(row.missed.is_(None))
        found += [
            row[name] == value
            for name in ("series", "horizon", "id", "model")
            if (value := getattr(wanted, name)) is not None
        ]
        if wanted.id is not None:
            found.append(row.moment == 0)
        ranges = [(ge, PLACED, wanted.start), (ge, row.issued_at, wanted.issued_start), (ge, row.number, wanted.first)]
        ranges += [(lt, PLACED, wanted.stop), (lt, row.issued_at, wanted.issued_stop), (le, row.number, wanted.last)]
        found += [compare(column, end) for compare, column, end in ranges if end is not None]
        if wanted.void is not None:
            found.append(row.void > 0 if wanted.void else row.void + 0 == 0)  # Adding 0 keeps SQLite off its index.
        if wanted.latest:
            found.append(row.number <= case(dict(wanted.latest), value=row.horizon, else_=-1))
        if wanted.outcome_class is not None:
            found.append(CLASS.in_([wanted.outcome_class]))
        if wanted.covered is not None:
            found.append(self.verdict(wanted.covered))
        position = func.instr if self.connection.dialect.name == "sqlite" else func.strpos
        if wanted.id_contains is not None:
            found.append(position(row.id, wanted.id_contains) > 0)
        for name, value in wanted.labels.items():
            if value:
                pair = msgspec.json.encode({name: value}).decode()[1:-1]
                found.append(or_(*(position(row.labels, before + pair) > 0 for before in "{,")))
            else:
                key = msgspec.json.encode(name).decode() + ":"
                found += [position(func.coalesce(row.labels, ""), before + key) == 0 for before in "{,"]
        return found

    def spans(self, after: int | None = None, newest_first: bool = False) -> Iterator[list[Test]]:
        """Tests that each select a stretch of the history, in order, and together hold every row the filter could."""
        wanted = self.wanted
        if wanted.id is not None or (wanted.series, wanted.start, wanted.stop) == (None, None, None):
            yield []
            return
        order = blocks.c.block.desc() if newest_first else blocks.c.block
        query = self.candidate_blocks().order_by(order).limit(_BLOCKS_AT_ONCE)
        step, first = -1 if newest_first else 1, None if after is None else after >> BLOCK_BITS
        while True:
            rest = [] if first is None else [blocks.c.block <= first if newest_first else blocks.c.block >= first]
            candidates = list(self.connection.scalars(query.where(*rest)))
            yield from self.spans_of(candidates, step)
            if len(candidates) < _BLOCKS_AT_ONCE:
                return
            first = candidates[-1] + step

    def spans_of(self, chosen: Sequence[int], step: int = 1) -> Iterator[list[Test]]:
        """As `spans`, for these blocks. They ascend or, with a `step` of -1, descend."""
        if self.wanted.series is None:
            for _, pairs in groupby(enumerate(chosen), lambda pair: pair[1] - step * pair[0]):
                yield _within([block for _, block in pairs])
        else:
            for start in range(0, len(chosen), _BLOCKS_AT_ONCE):
                part = chosen[start : start + _BLOCKS_AT_ONCE]
                # The primary key also gives one block's rows in order, and without bounds SQLite would walk all of it.
                yield [row.block.in_(part), *(_within(part) if len(part) == 1 else ())]

    def candidate_blocks(self) -> "Select[int]":
        """The blocks that reach into the filter's ranges."""
        wanted, query = self.wanted, select(blocks.c.block).where(blocks.c.stream == self.head.stream)
        if wanted.start is not None:
            query = query.where(blocks.c.latest >= wanted.start)
        if wanted.stop is not None:
            query = query.where(blocks.c.earliest < wanted.stop)
        if wanted.first is not None:
            query = query.where(blocks.c.block >= min(wanted.first >> BLOCK_BITS, _LAST_BLOCK))
        if wanted.last is not None:
            query = query.where(blocks.c.block <= min(wanted.last >> BLOCK_BITS, _LAST_BLOCK))
        return query

    def counted_by_run(self) -> list[int]:
        """The editions whose coverage counts whole runs."""
        return [] if self.wanted.counts_steps() else [edition for edition, own in self.editions.items() if own.joint]

    def counted_verdict(self) -> ColumnElement[int]:
        """`missed` as coverage counts it. With joint bands that is the run's, which only its last step has."""
        joint = self.counted_by_run()
        return case((row.edition.in_(joint), row.run_missed), else_=row.missed) if joint else row.missed

    def level_bits(self) -> dict[int, int]:
        """For each edition that has the filter's level, its bit in `missed`."""
        level = self.wanted.level
        return {edition: 1 << own.levels.index(level) for edition, own in self.editions.items() if level in own.levels}

    def verdict(self, covered: bool) -> Test:
        if (level := self.wanted.level) is None:
            return row.missed == 0 if covered else row.missed > 0
        bits = self.level_bits()
        if self.wanted.nearest:
            distances = {edition: np.abs(np.array(own.levels) - level) for edition, own in self.editions.items()}
            bits = {edition: 1 << int(own.argmin()) for edition, own in distances.items()}
        cases = (
            (row.edition == edition) & (row.missed.op("&")(bit) == (0 if covered else bit))
            for edition, bit in bits.items()
        )
        return or_(false(), *cases)


def at_places(connection: Connection, stream: int, endings: set[str]) -> Integers:
    """The numbers of the predictions whose ids are a table's name followed by one of these endings."""
    ends_so = func.substr(row.id, NAME_LENGTH + 1).in_(sorted(endings)[:FIRST_ROWS])
    query = select(row.number).where(row.stream == stream, row.moment == 0, ends_so).order_by(row.moment, row.id)
    return np.sort(np.array(connection.scalars(query).all(), np.int64))


def _within(blocks: Sequence[int]) -> list[Test]:
    return [row.number >= min(blocks) << BLOCK_BITS, row.number < max(blocks) + 1 << BLOCK_BITS]
