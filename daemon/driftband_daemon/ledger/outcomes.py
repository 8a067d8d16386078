"""Outcomes, found by target: their values, the marks that voids leave, and the values that revisions replace."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, Connection, func, select

from driftband.engine.arrays import Array, Flags, Integers, texts
from driftband.engine.batch import Batch, Outcomes
from driftband.model.fields import Kind
from driftband.model.records import class_name
from driftband.stream.store import Found
from driftband_daemon.ledger import bulk, schema
from driftband_daemon.ledger.predictions import rows_to_look_up, target_keys

_VALUE = ("outcome", "outcome_class")
_TARGET = "stream = ? AND moment = ? AND id = ? AND series = ?"


class Earlier(NamedTuple):
    """A value that an outcome had before a revision."""

    outcome: float | str
    revised_at: int
    void: int
    by_source: bool


def insert(connection: Connection, stream: int, batch: Outcomes, stated: Flags, matched: Flags) -> None:
    rest = {"known_at": batch.known_at, "stated": stated, "matched": matched, "revisions": 0}
    columns = target_keys(stream, batch) | _value_column(batch.outcome) | rest
    bulk.insert(connection, schema.outcomes, len(batch), columns)


def find(connection: Connection, stream: int, batch: Batch, kind: Kind | None) -> Found:
    wanted = (*_VALUE, "known_at", "stated", "matched", "revisions", "void", "orphaned")
    keys = target_keys(stream, batch)
    rows = bulk.lookup(connection, schema.outcomes, rows_to_look_up(connection, schema.outcomes, keys), keys, wanted)
    table = bulk.transpose(rows, ("row", *wanted))
    found = Found(
        np.array(table["row"], np.int64),
        _values(table, kind),
        np.array(table["known_at"], np.int64),
        np.array(table["stated"], bool),
        np.array(table["matched"], bool),
        *(np.array(table[name], np.int64) for name in ("revisions", "void", "orphaned")),
    )
    return found.only(np.argsort(found.rows))


def replace(
    connection: Connection, stream: int, batch: Outcomes, before: Found, revised_at: Integers, by_source: bool
) -> None:
    """Revise outcomes; `before` holds the present value of each. The batch's `known_at` is what is stored."""
    keys = target_keys(stream, batch)
    earlier = _value_column(before.outcome) | {"revision": before.revisions, "revised_at": revised_at}
    earlier |= {"void": np.maximum(before.void, before.orphaned), "by_source": by_source}
    bulk.insert(connection, schema.revisions, len(batch), keys | earlier)
    rest = {"known_at": batch.known_at, "stated": False, "matched": before.matched, "revisions": before.revisions + 1}
    rest |= {"void": 0, "orphaned": 0}
    values = {"outcome": None, "outcome_class": None} | _value_column(batch.outcome)
    bulk.upsert(connection, schema.outcomes, len(batch), keys | values | rest)


def earlier(connection: Connection, stream: int, batch: Batch, kind: Kind | None) -> list[list[Earlier]]:
    """For each row, the values that its target's outcome had before, oldest first."""
    wanted = ("revision", *_VALUE, "revised_at", "void", "by_source")
    rows = sorted(bulk.lookup(connection, schema.revisions, len(batch), target_keys(stream, batch), wanted))
    table = bulk.transpose(rows, ("row", *wanted))
    values: list[list[Earlier]] = [[] for _ in range(len(batch))]
    columns = (table["row"], _values(table, kind).tolist(), table["revised_at"], table["void"], table["by_source"])
    for row, *value in zip(*columns, strict=True):
        values[row].append(Earlier(*value))
    return values


def targets(connection: Connection, stream: int, *tests: ColumnElement[bool]) -> Outcomes:
    """Of the outcomes that pass these tests."""
    row = schema.outcomes.c
    rows = connection.execute(select(row.moment, row.id, row.series).where(row.stream == stream, *tests)).all()
    table = bulk.transpose(rows, ("time", "id", "series"))
    time = np.array(table["time"], np.int64)
    return Outcomes.of(len(rows), time=time, id=texts(table["id"]), series=texts(table["series"]))


def update_each(connection: Connection, stream: int, targets: Batch, change: str, test: str = "true") -> None:
    """`change` is what follows SET. It is made to each of these targets' outcomes that passes the test."""
    _for_each(connection, f"UPDATE outcomes SET {change} WHERE {_TARGET} AND {test}", stream, targets)


def erase(connection: Connection, stream: int, series: str | None, id: str | None) -> tuple[int, int]:
    """Delete the outcomes of a series or an id. Returns how many there were, and how many of them were unmatched."""
    wanted: dict[str, object] = {"stream": stream}
    wanted |= ({} if series is None else {"series": series}) | ({} if id is None else {"id": id, "moment": 0})
    row = schema.outcomes.c
    counts = select(func.count(), func.count().filter(~row.matched & (row.void == 0))).select_from(schema.outcomes)
    known, waiting = connection.execute(counts.filter_by(**wanted)).one()
    for table in (schema.outcomes, schema.revisions):
        connection.execute(table.delete().filter_by(**wanted))
    return known, waiting


def delete(connection: Connection, stream: int, targets: Batch) -> None:
    for table in ("outcomes", "revisions"):
        _for_each(connection, f"DELETE FROM {table} WHERE {_TARGET}", stream, targets)


def _for_each(connection: Connection, statement: str, stream: int, targets: Batch) -> None:
    in_order = sorted(set(targets.targets()))  # As the index lies.
    bulk.run_each(connection, statement, [(stream, *target) for target in in_order])


def _value_column(outcome: Array) -> dict[str, object]:
    return {"outcome_class" if outcome.dtype == object else "outcome": outcome}


def _values(table: dict[str, Sequence[Any]], kind: Kind | None) -> Array:
    if kind != "class":
        return np.array(table["outcome"], np.float64)
    # A class such as 1 is stored as a number if it came before the stream's first prediction.
    pairs = zip(table["outcome"], table["outcome_class"], strict=True)
    return texts(name or class_name(number) for number, name in pairs)
