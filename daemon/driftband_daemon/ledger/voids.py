"""The marks that voids leave on predictions and outcomes. The voids themselves are in the journal."""

from typing import Any, Literal

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from driftband.engine.arrays import Flags, Integers, texts
from driftband.engine.batch import Batch, Outcomes
from driftband.model.voids import Bounds
from driftband_daemon.ledger import block_counts, bulk, numbered
from driftband_daemon.ledger.outcomes import update_each
from driftband_daemon.ledger.schema import outcomes, predictions, revisions

_PAGE = 10_000
_KEY = ("moment", "id", "series", "horizon", "stated_at", "model")


def mark_predictions(connection: Connection, stream: int, numbers: Integers, void: int) -> None:
    block_counts.forget(connection, stream, numbers)
    numbered.update(connection, predictions, "void = ?", {"stream": stream}, numbers, void)


def mark_outcomes(
    connection: Connection, stream: int, targets: Batch, mark: Literal["void", "orphaned"], void: int
) -> None:
    """An outcome that is void keeps the marks that it has."""
    update_each(connection, stream, targets, f"{mark} = {int(void)}", "void = 0")


def clear_outcomes(connection: Connection, stream: int, targets: Batch, void: int) -> None:
    for mark in ("void", "orphaned"):
        update_each(connection, stream, targets, f"{mark} = 0", f"{mark} = {int(void)}")


def predictions_of(connection: Connection, stream: int, void: int) -> Integers:
    query = select(predictions.c.number).filter_by(stream=stream, void=void).order_by(predictions.c.number)
    return np.fromiter(connection.scalars(query), np.int64)


def outcomes_of(connection: Connection, stream: int, void: int) -> Batch:
    """The targets whose outcomes have either mark from this void."""
    return _targets(connection, stream, (outcomes.c.void == void) | (outcomes.c.orphaned == void))


def unmatched(connection: Connection, stream: int, bounds: Bounds) -> Batch:
    """The targets within the bounds whose outcomes wait for a prediction. One with an id stands at its `known_at`."""
    row, parts = outcomes.c, []
    tests = [row[name] == value for name in ("series", "id") if (value := getattr(bounds, name)) is not None]
    # One query for each kind of target, so that each reads only its own part of the index.
    kinds = [((row.moment == 0) & (row.id > ""), row.known_at), (row.id == "", row.moment)]
    for kind, time in kinds[:1] if bounds.id else kinds:
        within = [] if bounds.start is None else [time >= bounds.start]
        within += [] if bounds.stop is None else [time < bounds.stop]
        parts.append(_targets(connection, stream, kind, ~row.matched, row.void == 0, *tests, *within))
    return Outcomes.concat(parts)


def has_replaced_outcomes(connection: Connection, stream: int, void: int) -> bool:
    """Whether a corrected outcome has replaced one that this void marked."""
    return bool(connection.execute(select(revisions.c.revision).filter_by(stream=stream, void=void).limit(1)).first())


def keys_taken(connection: Connection, stream: int, numbers: Integers) -> Flags:
    """Which of these void predictions have a key that a corrected one has taken."""
    taken, wanted = [], ("number", *_KEY)
    for start in range(0, len(numbers), _PAGE):
        rows = numbered.select(connection, predictions, wanted, {"stream": stream}, numbers[start : start + _PAGE])
        keys: dict[str, Any] = {"stream": stream} | bulk.transpose(rows, wanted) | {"void": 0}
        own = keys.pop("number")
        taken += [own[row] for row, _ in bulk.lookup(connection, predictions, len(rows), keys, ["number"])]
    return np.isin(numbers, taken)


def _targets(connection: Connection, stream: int, *tests: ColumnElement[bool]) -> Outcomes:
    row = outcomes.c
    rows = connection.execute(select(row.moment, row.id, row.series).where(row.stream == stream, *tests)).all()
    table = bulk.transpose(rows, ("time", "id", "series"))
    time = np.array(table["time"], np.int64)
    return Outcomes.of(len(rows), time=time, id=texts(table["id"]), series=texts(table["series"]))
