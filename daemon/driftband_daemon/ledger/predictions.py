"""Writing predictions, and finding them by number, key or target."""

from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection, Table

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Batch, Predictions
from driftband.model.fields import NO_TIME
from driftband.stream.stored import Stored
from driftband.stream.verdicts import Judgement
from driftband_daemon.ledger import block_counts, bulk, numbered, schema
from driftband_daemon.ledger.stored import COLUMNS, from_columns, to_columns

_FEW = 30  # Rows, up to which a second statement costs more than it can save.
_SAMPLE = 8
# `series` and `block` are left out: a test of those would lead SQLite's planner to the index by series.
_OFTEN_CONSTANT = ("edition", "warming", "settled_before", "seed", "void", "id", "horizon", "issued_at", "model")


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


def _stated_at(stated: Integers) -> Integers:
    """The column `stated_at` for `issued_at` as it was sent. There, 0 means "not sent", so a sent 0 is NO_TIME."""
    return np.where(stated == NO_TIME, 0, np.where(stated == 0, NO_TIME, stated))


def insert(connection: Connection, stream: int, stored: Stored, stated: Integers, in_runs: bool = False) -> None:
    if not len(stored):
        return
    blocks = stored.number >> schema.BLOCK_BITS
    keys = {
        "stream": stream,
        "block": blocks,
        "moment": stored.predictions.target_times(),
        "stated_at": _stated_at(stated),
    }
    keys |= {"run": stored.predictions.issued_at} if in_runs else {}
    bulk.insert(connection, schema.predictions, len(stored), keys | to_columns(stored))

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


def horizons(connection: Connection, stream: int, numbers: Integers) -> tuple[Integers, Integers]:
    """The numbers that are kept and neither seeds nor void, and their horizons. Far quicker than `find`."""
    wanted, where = ("number", "horizon"), {"stream": stream, "seed": False, "void": 0}
    columns = bulk.transpose(numbered.select(connection, schema.predictions, wanted, where, numbers), wanted)
    return np.array(columns["number"], np.int64), np.array(columns["horizon"], np.int64)


def pending_among(connection: Connection, stream: int, numbers: Integers) -> Integers:
    rows = numbered.select(connection, schema.predictions, ["number"], {"stream": stream, "missed": None}, numbers)
    return np.array([number for (number,) in rows], np.int64)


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


def axis_times(connection: Connection, stream: int, numbers: Integers) -> list[int]:
    """The `time`, or else the `issued_at`, of those that are still kept, in no order."""
    wanted = ["coalesce(time, issued_at)"]
    return [time for (time,) in numbered.select(connection, schema.predictions, wanted, {"stream": stream}, numbers)]


def by_key(connection: Connection, stream: int, batch: Predictions) -> tuple[Integers, Integers]:
    """The rows whose key is taken, and the number of each prediction that has it, void or not."""
    keys = target_keys(stream, batch) | {"horizon": batch.horizon, "model": batch.model}
    rows, numbers = _match(connection, keys | {"stated_at": _stated_at(batch.issued_at)})
    if (batch.issued_at == 0).any():  # Schema 0001 kept a stated 0 as it did an `issued_at` that was left out.
        others, found = _match(connection, keys | {"stated_at": 0, "issued_at": 0})
        old = (batch.issued_at[others] == 0) & ~np.isin(others, rows)
        order = np.argsort(rows := np.append(rows, others[old]), kind="stable")
        return rows[order], np.append(numbers, found[old])[order]
    return rows, numbers


def by_target(connection: Connection, stream: int, batch: Batch, with_void: bool = False) -> tuple[Integers, Integers]:
    """Each row with the numbers of its target's predictions: by row, then in order of issue."""
    return _match(connection, target_keys(stream, batch) | ({} if with_void else {"void": 0}))


def by_run(connection: Connection, stream: int, batch: Predictions) -> tuple[Integers, Integers, Integers]:
    """Each row with the numbers and horizons of its run's predictions, void or not: by row, then in order of issue."""
    keys = _run_keys(stream, batch)
    rows, numbers, horizons = bulk.match(connection, schema.predictions, len(batch), keys, "number", "horizon")
    return rows, numbers, horizons


def has_steps(connection: Connection, stream: int, batch: Predictions, settled: bool) -> Flags:
    keys = _run_keys(stream, batch) | {"horizon": batch.horizon, "void": 0}
    rows, numbers = bulk.match(connection, schema.predictions, len(batch), keys, "number")
    if settled:
        rows = rows[~np.isin(numbers, pending_among(connection, stream, numbers))]
    return np.bincount(rows, minlength=len(batch)) > 0


def add_to_runs(connection: Connection, stream: int, numbers: Integers) -> None:
    """Let `by_run` find predictions from before the stream had totals, if they stated their `issued_at`."""
    change = "run = CASE WHEN stated_at <> 0 THEN issued_at END"
    numbered.update(connection, schema.predictions, change, {"stream": stream}, numbers)


def mark(connection: Connection, stream: int, numbers: Integers, missed: Integers) -> None:
    """Record verdicts."""
    block_counts.forget(connection, stream, numbers)
    # All first, and then the few misses again: the numbers are often a range, which is far quicker than a list.
    numbered.update(connection, schema.predictions, "missed = ?", {"stream": stream}, numbers, 0)
    for value in set(missed.tolist()) - {0}:
        numbered.update(
            connection, schema.predictions, "missed = ?", {"stream": stream}, numbers[missed == value], value
        )


def mark_pending(connection: Connection, stream: int, numbers: Integers) -> None:
    block_counts.forget(connection, stream, numbers)
    numbered.update(connection, schema.predictions, "missed = NULL", {"stream": stream}, numbers)


def set_revised(connection: Connection, stream: int, numbers: Integers, outcomes: Array) -> None:
    values = [msgspec.json.encode(outcome).decode() for outcome in outcomes.tolist()]
    numbered.update_each(connection, schema.predictions, "revised = ?", {"stream": stream}, numbers, values)


def mark_learned(connection: Connection, stream: int, stored: Stored) -> None:
    """Note that the calibrator has taken in these predictions' outcomes as revised."""
    numbers = stored.number[stored.revised != stored.learned]
    numbered.update(connection, schema.predictions, "learned = revised", {"stream": stream}, numbers)


def delete(connection: Connection, stream: int, numbers: Integers) -> None:
    block_counts.forget(connection, stream, numbers)
    numbered.delete(connection, schema.predictions, {"stream": stream}, numbers)


def _guess_constants(connection: Connection, stream: int, numbers: Integers) -> dict[str, Any]:
    """The columns that seem to hold one value throughout. Comparing a value costs far less than fetching it."""
    if len(numbers) <= _FEW:
        return {}
    sample = numbers[np.linspace(0, len(numbers) - 1, _SAMPLE).astype(np.int64)]
    rows = numbered.select(connection, schema.predictions, COLUMNS, {"stream": stream}, sample)
    return {
        name: values[0]
        for name, values in bulk.transpose(rows, COLUMNS).items()
        if len(set(values)) == 1 and (values[0] is None or name in _OFTEN_CONSTANT)
    }


def _read(connection: Connection, stream: int, numbers: Integers, constant: dict[str, Any]) -> Stored:
    """Those of the rows that have the constant values."""
    varying = [name for name in COLUMNS if name not in constant]
    rows = numbered.select(connection, schema.predictions, varying, {"stream": stream} | constant, numbers)
    return from_columns(bulk.transpose(rows, varying) | {name: [value] for name, value in constant.items()})


def _match(connection: Connection, keys: dict[str, Any]) -> tuple[Integers, Integers]:
    count = rows_to_look_up(connection, schema.predictions, keys)
    rows, numbers = bulk.match(connection, schema.predictions, count, keys, "number")
    return rows, numbers


def _run_keys(stream: int, batch: Predictions) -> dict[str, Any]:
    return {"stream": stream, "run": batch.issued_at, "series": batch.series, "model": batch.model}


def mark_runs(connection: Connection, stream: int, judgement: Judgement, *, counted: bool = True) -> None:
    """Keep each verdict of a run, among what `runs.counted` gave, on its last step. Unless `counted`, remove it."""
    joint = [edition for edition, settings in judgement.editions.items() if settings.joint]
    if not joint:
        return
    whole = judgement[np.flatnonzero(np.isin(judgement.stored.edition, joint))]
    numbers = whole.stored.number
    block_counts.forget(connection, stream, numbers)
    for value in set(whole.missed.tolist()):
        own, verdict = numbers[whole.missed == value], value if counted else None
        numbered.update(connection, schema.predictions, "run_missed = ?", {"stream": stream}, own, verdict)


def missed_with_runs(connection: Connection, stream: int, stored: Stored) -> Integers:
    """The `missed` of these predictions, with the run's in place of each last step's own."""
    wanted = ["number", "run_missed"]
    runs = dict(numbered.select(connection, schema.predictions, wanted, {"stream": stream}, stored.number))
    pairs = zip(map(runs.get, stored.number.tolist()), stored.missed.tolist(), strict=True)
    return np.array([step if run is None else run for run, step in pairs], np.int64)
