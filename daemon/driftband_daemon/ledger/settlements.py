"""The order of settling. A prediction joins it when it has its outcome, and the worker follows behind."""

import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Integers
from driftband_daemon.ledger import bulk, schema
from driftband_daemon.ledger.heads import Head

_RUN = 1000


def enqueue(connection: Connection, head: Head, numbers: Integers, now: int) -> None:
    starts = np.arange(0, len(numbers), _RUN)
    columns = {
        "stream": head.stream,
        "stop": head.queued + np.minimum(starts + _RUN, len(numbers)),
        "numbers": [numbers[start : start + _RUN].astype("<i8").tobytes() for start in starts],
        "queued_at": now,
    }
    bulk.insert(connection, schema.settlements, len(starts), columns)
    head.queued += len(numbers)


def read(connection: Connection, stream: int, start: int, stop: int) -> tuple[Integers, Integers]:
    """The numbers at the positions from `start` up to `stop`, and when each was queued."""
    statement = "SELECT stop, numbers, queued_at FROM settlements WHERE stream = ? AND stop > ? AND stop < ?"
    rows = bulk.run(connection, f"{statement} ORDER BY stop", stream, start, stop + _RUN) if start < stop else []
    numbers = np.frombuffer(b"".join(row[1] for row in rows), "<i8")
    queued_at = np.repeat(np.array([row[2] for row in rows], np.int64), [len(row[1]) // 8 for row in rows] or 0)
    first = rows[-1][0] - len(numbers) if rows else start
    wanted = slice(max(start - first, 0), max(stop - first, 0))
    return numbers[wanted], queued_at[wanted]


def delete_before(connection: Connection, stream: int, position: int) -> None:
    bulk.run(connection, "DELETE FROM settlements WHERE stream = ? AND stop <= ?", stream, position)
