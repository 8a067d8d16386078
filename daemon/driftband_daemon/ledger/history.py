"""Predictions in order of issue, filtered. A page costs the same however long the history is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, Select, case, false, func, or_, select

from driftband.engine.arrays import Integers
from driftband.model.rows import FIRST_ROWS, NAME_LENGTH
from driftband.stream.stored import Stored
from driftband_daemon.ledger.predictions import load
from driftband_daemon.ledger.schema import BLOCK_BITS, blocks, outcomes, predictions
from driftband_daemon.ledger.stored_settings import SettingsVersions

Test = ColumnElement[bool]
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


def numbers(
    connection: Connection,
    stream: int,
    editions: SettingsVersions,
    wanted: Filter,
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
) -> Integers:
    """Of up to `limit` predictions that come after the number `after`."""
    query = select(row.number).where(*tests(connection, stream, editions, wanted))
    rows = in_order(connection, stream, query, wanted, limit, after, newest_first, plain=True)
    return np.fromiter(chain.from_iterable(rows), np.int64, len(rows))


def page(
    connection: Connection,
    stream: int,
    editions: SettingsVersions,
    wanted: Filter,
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
) -> Stored:
    """The predictions that have those `numbers`, in their order."""
    return load(connection, stream, numbers(connection, stream, editions, wanted, limit, after, newest_first))


def in_order(
    connection: Connection,
    stream: int,
    query: "Select[*tuple[Any, ...]]",
    wanted: Filter,
    limit: int,
    after: int | None = None,
    newest_first: bool = False,
    *,
    plain: bool = False,
) -> list[Any]:
    """The first rows of a query that holds the filter's `tests`. `plain` ones are the driver's, and far quicker."""
    order = index_order(wanted)
    query = query.order_by(*(column.desc() if newest_first else column for column in order))
    if after is not None:
        query = query.where(order[-1] < after if newest_first else order[-1] > after)
    rows: list[Any] = []
    for span in spans(connection, stream, wanted, after, newest_first):
        with connection.execute(query.where(*span).limit(limit - len(rows))) as result:
            rows += result.cursor.fetchall() if plain else result.all()
        if len(rows) == limit:
            break
    return rows


def index_order(wanted: Filter) -> list[ColumnElement[Any]]:
    """The order of issue, in the form that leads the planner to the best index for this filter."""
    if wanted.id is not None:
        return [row.number + 0]  # Sorting a few rows beats walking the primary key, which the planner would do.
    return [row.number] if wanted.series is None else [row.block, row.number]


def tests(connection: Connection, stream: int, editions: SettingsVersions, wanted: Filter) -> list[Test]:
    """The filter as SQL. Use it with `spans`, which lead it to an index."""
    found = [row.stream == stream]
    if not wanted.seeds:
        found.append(~row.seed)
    if wanted.settled:
        found.append(row.missed.is_not(None))
    if wanted.counted:
        found.append(counted_verdict(editions, wanted).is_not(None))
    if wanted.pending:
        found.append(row.missed.is_(None))
    found += [
        row[name] == value
        for name in ("series", "horizon", "id", "model")
        if (value := getattr(wanted, name)) is not None
    ]
    if wanted.id is not None:
        found.append(row.moment == 0)
    if wanted.start is not None:
        found.append(wanted.start <= PLACED)
    if wanted.stop is not None:
        found.append(wanted.stop > PLACED)
    if wanted.issued_start is not None:
        found.append(row.issued_at >= wanted.issued_start)
    if wanted.issued_stop is not None:
        found.append(row.issued_at < wanted.issued_stop)
    if wanted.void is not None:
        found.append(row.void > 0 if wanted.void else row.void + 0 == 0)  # Adding 0 keeps SQLite off its index.
    if wanted.first is not None:
        found.append(row.number >= wanted.first)
    if wanted.last is not None:
        found.append(row.number <= wanted.last)
    if wanted.latest:
        found.append(row.number <= case(dict(wanted.latest), value=row.horizon, else_=-1))
    if wanted.outcome_class is not None:
        found.append(CLASS.in_([wanted.outcome_class]))
    if wanted.covered is not None:
        found.append(verdict(editions, wanted.level, wanted.covered, wanted.nearest))
    position = func.instr if connection.dialect.name == "sqlite" else func.strpos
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


def spans(
    connection: Connection, stream: int, wanted: Filter, after: int | None = None, newest_first: bool = False
) -> Iterator[list[Test]]:
    """Tests that each select a stretch of the history, in order, and together hold every row the filter could."""
    if wanted.id is not None or (wanted.series, wanted.start, wanted.stop) == (None, None, None):
        yield []
        return
    query = candidate_blocks(stream, wanted)
    query = query.order_by(blocks.c.block.desc() if newest_first else blocks.c.block).limit(_BLOCKS_AT_ONCE)
    step, first = -1 if newest_first else 1, None if after is None else after >> BLOCK_BITS
    while True:
        rest = [] if first is None else [blocks.c.block <= first if newest_first else blocks.c.block >= first]
        candidates = list(connection.scalars(query.where(*rest)))
        yield from spans_of(candidates, wanted, step)
        if len(candidates) < _BLOCKS_AT_ONCE:
            return
        first = candidates[-1] + step


def spans_of(chosen: Sequence[int], wanted: Filter, step: int = 1) -> Iterator[list[Test]]:
    """As `spans`, for these blocks. They ascend or, with a `step` of -1, descend."""
    if wanted.series is None:
        for _, pairs in groupby(enumerate(chosen), lambda pair: pair[1] - step * pair[0]):
            yield _within([block for _, block in pairs])
    else:
        for start in range(0, len(chosen), _BLOCKS_AT_ONCE):
            part = chosen[start : start + _BLOCKS_AT_ONCE]
            # The primary key also gives one block's rows in order, and without bounds SQLite would walk all of it.
            yield [row.block.in_(part), *(_within(part) if len(part) == 1 else ())]


def _within(blocks: Sequence[int]) -> list[Test]:
    return [row.number >= min(blocks) << BLOCK_BITS, row.number < max(blocks) + 1 << BLOCK_BITS]


def candidate_blocks(stream: int, wanted: Filter) -> "Select[int]":
    """The blocks that reach into the filter's ranges."""
    query = select(blocks.c.block).where(blocks.c.stream == stream)
    if wanted.start is not None:
        query = query.where(blocks.c.latest >= wanted.start)
    if wanted.stop is not None:
        query = query.where(blocks.c.earliest < wanted.stop)
    if wanted.first is not None:
        query = query.where(blocks.c.block >= min(wanted.first >> BLOCK_BITS, _LAST_BLOCK))
    if wanted.last is not None:
        query = query.where(blocks.c.block <= min(wanted.last >> BLOCK_BITS, _LAST_BLOCK))
    return query


def counted_by_run(editions: SettingsVersions, wanted: Filter) -> list[int]:
    """The editions whose coverage counts whole runs."""
    return [] if wanted.counts_steps() else [edition for edition, own in editions.items() if own.joint]


def counted_verdict(editions: SettingsVersions, wanted: Filter) -> ColumnElement[int]:
    """`missed` as coverage counts it. With joint bands that is the run's, which only its last step has."""
    joint = counted_by_run(editions, wanted)
    return case((row.edition.in_(joint), row.run_missed), else_=row.missed) if joint else row.missed


def level_bits(editions: SettingsVersions, level: float | None) -> dict[int, int]:
    """For each edition that has the level, its bit in `missed`."""
    return {edition: 1 << own.levels.index(level) for edition, own in editions.items() if level in own.levels}


def verdict(editions: SettingsVersions, level: float | None, covered: bool, nearest: bool = False) -> Test:
    if level is None:
        return row.missed == 0 if covered else row.missed > 0
    bits = level_bits(editions, level)
    if nearest:
        bits = {edition: 1 << int(np.abs(np.array(own.levels) - level).argmin()) for edition, own in editions.items()}
    cases = (
        (row.edition == edition) & (row.missed.op("&")(bit) == (0 if covered else bit)) for edition, bit in bits.items()
    )
    return or_(false(), *cases)


def at_places(connection: Connection, stream: int, endings: set[str]) -> Integers:
    """The numbers of the predictions whose ids are a table's name followed by one of these endings."""
    ends_so = func.substr(row.id, NAME_LENGTH + 1).in_(sorted(endings)[:FIRST_ROWS])
    query = select(row.number).where(row.stream == stream, row.moment == 0, ends_so).order_by(row.moment, row.id)
    return np.sort(np.array(connection.scalars(query).all(), np.int64))
