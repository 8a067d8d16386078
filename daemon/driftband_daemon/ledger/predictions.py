"""The table `predictions`: its rows as `Stored`, added and found by number."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Table

from driftband.engine.arrays import Integers
from driftband.engine.batch import Batch, Predictions, given
from driftband.model.fields import MAPPINGS, NO_TIME, OF_PREDICTION
from driftband.stream.columns import mappings, spread, to_column, to_integers
from driftband.stream.stored import OWN_COLUMNS, PENDING, Stored
from driftband_daemon.ledger import bulk, schema

_FEW = 30  # Rows, up to which a second statement costs more than it can save.
_SAMPLE = 8
# `series` and `block` are left out: a test of those would lead SQLite's planner to the index by series.
_OFTEN_CONSTANT = ("edition", "warming", "settled_before", "seed", "void", "id", "horizon", "issued_at", "model")
_COLUMNS = (*OWN_COLUMNS, *(field.name for field in OF_PREDICTION))
_REQUIRED = {column.name for column in schema.predictions.columns if not column.nullable}
_INTEGERS = ("number", "edition", "warming", "settled_before", "void")


def target_keys(stream: int, batch: Batch) -> dict[str, Any]:
    return {"stream": stream, "moment": batch.target_times(), "id": batch.id, "series": batch.series}


def rows_to_look_up(connection: Connection, table: Table, keys: dict[str, Any]) -> int:
    """How many of these targets to look up: all, or none if one probe shows that they lie past all that is stored."""
    moments, ids = keys["moment"], keys["id"]
    if len(moments) > _FEW:
        first = int(moments.min())
        probe = f"SELECT 1 FROM {table.name} WHERE stream = ? AND (moment, id) >= (?, ?) ORDER BY moment, id LIMIT 1"
        if not bulk.run(connection, probe, keys["stream"], first, min(ids[moments == first].tolist())):
            return 0
    return len(moments)


def stated_at(stated: Integers) -> Integers:
    """The column `stated_at` for `issued_at` as it was sent. There, 0 means "not sent", so a sent 0 is NO_TIME."""
    return np.where(stated == NO_TIME, 0, np.where(stated == 0, NO_TIME, stated))


def insert(connection: Connection, stream: int, stored: Stored, stated: Integers, in_runs: bool) -> None:
    if not len(stored):
        return
    blocks = stored.number >> schema.BLOCK_BITS
    keys = target_keys(stream, stored.predictions) | {"block": blocks, "stated_at": stated_at(stated)}
    keys |= {"run": stored.predictions.issued_at} if in_runs else {}
    bulk.insert(connection, schema.predictions, len(stored), keys | _to_columns(stored))

    times = stored.predictions.axis_times()
    least, greatest = ("min", "max") if connection.dialect.name == "sqlite" else ("least", "greatest")
    statement = (
        "INSERT INTO blocks (stream, block, earliest, latest) VALUES (?, ?, ?, ?) ON CONFLICT (stream, block) DO UPDATE"
        f" SET earliest = {least}(blocks.earliest, excluded.earliest),"
        f" latest = {greatest}(blocks.latest, excluded.latest)"
    )
    for block in range(int(blocks[0]), int(blocks[-1]) + 1):
        within = times[blocks == block]
        bulk.run(connection, statement, stream, block, int(within.min()), int(within.max()))


def find(connection: Connection, stream: int, numbers: Integers) -> Stored:
    """Those of the predictions that are still kept, once each and in order of issue."""
    numbers = np.unique(numbers)
    stored = _read(connection, stream, numbers, _guess_constants(connection, stream, numbers))
    if len(stored) < len(numbers):
        stored = _read(connection, stream, numbers, {})
    return stored if (np.diff(stored.number) > 0).all() else stored[np.argsort(stored.number)]


def select(connection: Connection, stream: int, numbers: Integers, *wanted: str, **equal: object) -> bulk.Rows:
    """Some columns of those that are still kept and have the `equal` values, in no order. Far quicker than `find`."""
    return bulk.select(connection, schema.predictions, wanted, {"stream": stream} | equal, numbers)


def pending_among(connection: Connection, stream: int, numbers: Integers) -> Integers:
    return np.array([number for (number,) in select(connection, stream, numbers, "number", missed=None)], np.int64)


def axis_times(connection: Connection, stream: int, numbers: Integers) -> list[int]:
    """The `time`, or else the `issued_at`, of those that are still kept, in no order."""
    return [time for (time,) in select(connection, stream, numbers, "coalesce(time, issued_at)")]


def first_issued_after(connection: Connection, stream: int, numbers: range, position: int) -> int | None:
    """The first of these predictions that was issued when more than `position` had settled."""
    among = "FROM predictions WHERE stream = ? AND number >= ? AND number < ?"
    statement = f"SELECT number {among} AND settled_before > ? ORDER BY number LIMIT 1"
    rows = bulk.run(connection, statement, stream, numbers.start, numbers.stop, position)
    return int(rows[0][0]) if rows else None


def load(connection: Connection, stream: int, numbers: Integers) -> Stored:
    """In the order of `numbers`, which may repeat."""
    stored = find(connection, stream, numbers)
    if np.array_equal(stored.number, numbers):
        return stored
    if not np.isin(numbers, stored.number).all():
        raise LookupError("a prediction that the ledger refers to is missing")
    return stored[np.searchsorted(stored.number, numbers)]


def _guess_constants(connection: Connection, stream: int, numbers: Integers) -> dict[str, Any]:
    """The columns that seem to hold one value throughout. Comparing a value costs far less than fetching it."""
    if len(numbers) <= _FEW:
        return {}
    sample = numbers[np.linspace(0, len(numbers) - 1, _SAMPLE).astype(np.int64)]
    rows = select(connection, stream, sample, *_COLUMNS)
    return {
        name: values[0]
        for name, values in bulk.transpose(rows, _COLUMNS).items()
        if len(set(values)) == 1 and (values[0] is None or name in _OFTEN_CONSTANT)
    }


def _read(connection: Connection, stream: int, numbers: Integers, constant: dict[str, Any]) -> Stored:
    """Those of the rows that have the constant values."""
    varying = [name for name in _COLUMNS if name not in constant]
    rows = select(connection, stream, numbers, *varying, **constant)
    return _from_columns(bulk.transpose(rows, varying) | {name: [value] for name, value in constant.items()})


def _from_columns(table: Mapping[str, Sequence[Any]]) -> Stored:
    """From the values of each of `_COLUMNS`: one for each row, or one for all."""
    count = len(table["number"])
    arrays = {name: np.fromiter(table[name], object) for name in ("revised", "learned", "issued")}
    arrays |= {name: np.array(table[name], np.int64) for name in _INTEGERS}
    arrays |= {"missed": to_integers(table["missed"], PENDING), "seed": np.array(table["seed"], bool)}
    arrays |= {field.name: to_column(field.name, table[field.name]) for field in OF_PREDICTION if not field.prefix}
    columns: dict[str, Any] = {
        name: part if len(part) == count else part.repeat(count) for name, part in arrays.items()
    }
    for name in MAPPINGS:
        documents = [document or "null" for document in table[name]] if any(table[name]) else []
        columns[name] = spread(name, msgspec.json.decode(f"[{','.join(documents)}]"))
    own = [columns.pop(name) for name in OWN_COLUMNS]
    return Stored(Predictions(**columns), *own)


def _to_columns(stored: Stored) -> dict[str, Any]:
    """For an insert. Where its column allows it, a field that a row does not give is NULL."""
    batch, columns = stored.predictions, {name: getattr(stored, name) for name in (*_INTEGERS, "seed", "issued")}
    for name, values in vars(batch).items():
        if name in MAPPINGS:
            if values:
                columns[name] = [row and msgspec.json.encode(row).decode() for row in mappings(batch, name)]
        elif name in _REQUIRED or (present := given(name, values)).all():
            columns[name] = values
        elif present.any():
            columns[name] = np.where(present, values, np.array(None))
    return columns
