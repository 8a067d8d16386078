"""When a worker was running. Outside those spans, a stream's silence says nothing about the stream."""

import itertools

from sqlalchemy import Connection, func, select

from driftband.model.times import SECOND
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.schema import attendance

SLACK = 90 * SECOND  # Above the time between two calls of `record`, and above any skew between replicas' clocks.
_KEPT = 100

Span = tuple[int, int]


def record(connection: Connection, now: int, serverless: bool = False) -> None:
    """Extend the latest span, or begin another after an absence. A clock that jumps ahead looks like an absence.

    A ledger with no server is never absent: whoever has rows for it opens it.
    """
    since, until = attendance.c.since, attendance.c.until
    connection.execute(attendance.delete().where(since > now + SLACK))  # The clock has gone back.
    latest = connection.scalar(select(func.max(since)).where(until >= (0 if serverless else now - SLACK)))
    bulk.upsert(connection, attendance, 1, {"since": now if latest is None else latest, "until": now})
    if latest is None and (oldest := connection.scalar(select(since).order_by(since.desc()).offset(_KEPT).limit(1))):
        connection.execute(attendance.delete().where(since <= oldest))


def absences(connection: Connection) -> list[Span]:
    spans = connection.execute(select(attendance).order_by(attendance.c.since)).all()
    return [(before.until, after.since) for before, after in itertools.pairwise(spans)]
