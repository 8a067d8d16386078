"""Writing predictions, and finding them by number, key or target."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Table

from driftband.engine.arrays import Integers
from driftband.engine.batch import NO_TIME, Batch, Predictions
from driftband_daemon.ledger import bulk, schema
from driftband_daemon.ledger.stored import COLUMNS, Stored

_FEW = 30  # Rows, up to which a second statement costs more than it can save.
_OFTEN_CONSTANT = ("edition", "warming", "settled_before", "id", "horizon", "issued_at")
_OFTEN_NULL = tuple(name for name in COLUMNS if schema.predictions.c[name].nullable)
_SURVEY = ", ".join([*(f"count({n})" for n in _OFTEN_NULL), *(f"min({n}), max({n})" for n in _OFTEN_CONSTANT)])


def target_keys(stream: int, batch: Batch) -> dict[str, Any]:
    return {"stream": stream, "moment": batch.moments(), "id": batch.id, "series": batch.series}


def look_up(connection: Connection, table: Table, keys: dict[str, Any], wanted: Sequence[str]) -> bulk.Rows:
    """As `bulk.lookup`, for keys that start with a target. New rows mostly lie past all others, as one probe shows."""
    moments, ids = keys["moment"], keys["id"]
    if len(moments) > _FEW:
        first = int(moments.min())
        probe = f"SELECT 1 FROM {table.name} WHERE stream = ? AND (moment, id) >= (?, ?) LIMIT 1"
        if not bulk.run(connection, probe, keys["stream"], first, min(ids[moments == first].tolist())):
            return []
    return bulk.lookup(connection, table, len(moments), keys, wanted)


def claims(batch: Predictions) -> Integers:
    """The part that `issued_at` has in the key, for a batch as the client sent it."""
    return np.where(batch.issued_at == NO_TIME, 0, batch.issued_at)


def placed(batch: Predictions) -> Integers:
    """Where a prediction stands on a time axis: at its time or, if it has none, at its issue."""
    return np.where(batch.time == NO_TIME, batch.issued_at, batch.time)


def insert(connection: Connection, stream: int, stored: Stored, claimed: Integers) -> None:
    if not len(stored):
        return
    blocks = stored.number >> schema.BLOCK_BITS
    keys = {"stream": stream, "block": blocks, "moment": stored.predictions.moments(), "claimed": claimed}
    bulk.insert(connection, schema.predictions, len(stored), keys | stored.to_columns())

    times = placed(stored.predictions)
    least, greatest = ("min", "max") if connection.dialect.name == "sqlite" else ("least", "greatest")
    statement = (
        "INSERT INTO blocks (stream, block, earliest, latest) VALUES (?, ?, ?, ?) ON CONFLICT (stream, block) DO UPDATE"
        f" SET earliest = {least}(blocks.earliest, excluded.earliest),"
        f" latest = {greatest}(blocks.latest, excluded.latest)"
    )
    for block in range(int(blocks[0]), int(blocks[-1]) + 1):
        within = times[blocks == block]
        bulk.run(connection, statement, stream, block, int(within.min()), int(within.max()))


def load(connection: Connection, stream: int, numbers: Integers) -> Stored:
    """In the order of `numbers`, which may repeat."""
    where, distinct = {"stream": stream}, np.unique(numbers)
    constant: dict[str, Any] = {}
    if len(distinct) > _FEW:  # Fetching a value costs far more than comparing it, and most columns hold only one.
        survey = iter(bulk.numbered(connection, f"SELECT {_SURVEY} FROM predictions", where, distinct)[0])
        constant = {name: None for name in _OFTEN_NULL if not next(survey)}
        constant |= {name: low for name, low, high in zip(_OFTEN_CONSTANT, survey, survey, strict=True) if low == high}
    varying = [name for name in COLUMNS if name not in constant]
    rows = bulk.numbered(connection, f"SELECT {', '.join(varying)} FROM predictions", where, distinct)
    stored = Stored.from_columns(
        bulk.transpose(rows, varying) | {n: [value] * len(rows) for n, value in constant.items()}
    )
    if np.array_equal(stored.number, numbers):
        return stored
    order = np.argsort(stored.number)
    found = stored[order[np.searchsorted(stored.number, numbers, sorter=order)]]
    if not np.array_equal(found.number, numbers):
        raise LookupError("a prediction that the ledger refers to is missing")
    return found


def by_key(connection: Connection, stream: int, batch: Predictions) -> tuple[Integers, Integers]:
    """The rows whose key is taken, and the number of the prediction that has it."""
    keys = target_keys(stream, batch) | {"horizon": batch.horizon, "claimed": claims(batch)}
    return _pairs(look_up(connection, schema.predictions, keys, ["number"]))


def by_target(connection: Connection, stream: int, batch: Batch) -> tuple[Integers, Integers]:
    """Each row with the number of each prediction of its target: by row, and then in order of issue."""
    return _pairs(look_up(connection, schema.predictions, target_keys(stream, batch), ["number"]))


def mark(connection: Connection, stream: int, numbers: Integers, missed: Integers) -> None:
    """Record verdicts."""
    for value in np.unique(missed).tolist():
        statement = "UPDATE predictions SET missed = ?"
        bulk.numbered(connection, statement, {"stream": stream}, numbers[missed == value], value)


def set_revised(connection: Connection, stream: int, numbers: Integers, outcome: float | str) -> None:
    text = msgspec.json.encode(outcome).decode()
    bulk.numbered(connection, "UPDATE predictions SET revised = ?", {"stream": stream}, numbers, text)


def mark_learned(connection: Connection, stream: int, stored: Stored) -> None:
    """Note that the calibrator has taken in these predictions' outcomes as revised."""
    numbers = stored.number[stored.revised != stored.learned]
    bulk.numbered(connection, "UPDATE predictions SET learned = revised", {"stream": stream}, numbers)


def delete(connection: Connection, stream: int, numbers: Integers) -> None:
    bulk.numbered(connection, "DELETE FROM predictions", {"stream": stream}, numbers)


def _pairs(found: bulk.Rows) -> tuple[Integers, Integers]:
    rows, numbers = (np.array(column, np.int64) for column in bulk.transpose(found, ("row", "number")).values())
    order = np.lexsort((numbers, rows))
    return rows[order], numbers[order]
