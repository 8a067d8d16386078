"""The marks that voids leave on predictions and outcomes. The voids themselves are in the journal."""

import numpy as np
from sqlalchemy import Connection, select

from driftband.engine.arrays import Integers
from driftband_daemon.ledger import block_counts, bulk, numbered
from driftband_daemon.ledger.schema import outcomes, predictions, revisions

_PAGE = 10_000
_KEY = ("moment", "id", "series", "horizon", "claimed", "model")


def mark_predictions(connection: Connection, stream: int, numbers: Integers, void: int) -> None:
    block_counts.forget(connection, stream, numbers)
    numbered.update(connection, predictions, "void = ?", {"stream": stream}, numbers, void)


def marked_predictions(connection: Connection, stream: int, void: int) -> Integers:
    query = select(predictions.c.number).filter_by(stream=stream, void=void).order_by(predictions.c.number)
    return np.fromiter(connection.scalars(query), np.int64)


def clear_outcomes(connection: Connection, stream: int, void: int) -> None:
    for column in ("void", "released"):
        connection.execute(outcomes.update().filter_by(stream=stream, **{column: void}), {column: 0})


def is_key_reused(connection: Connection, stream: int, void: int, numbers: Integers) -> bool:
    """Whether a corrected prediction or outcome has taken the key of one that this void marks. `numbers` are those."""
    if connection.execute(select(revisions.c.revision).filter_by(stream=stream, void=void).limit(1)).first():
        return True
    for start in range(0, len(numbers), _PAGE):
        rows = numbered.select(connection, predictions, _KEY, {"stream": stream}, numbers[start : start + _PAGE])
        keys = {"stream": stream} | bulk.transpose(rows, _KEY) | {"void": 0}
        if bulk.lookup(connection, predictions, len(rows), keys, ["number"]):
            return True
    return False
