"""Alerts: each is one episode of an alarm, from when it fired until it resolved."""

from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from driftband.engine.alarms.signals import Change
from driftband_daemon.ledger.schema import alerts


class Alert(NamedTuple):
    stream: int
    number: int
    alarm: str
    subject: str
    started_at: int
    ended_at: int | None
    summary: str
    evidence: dict[str, Any]


def record(connection: Connection, stream: int, change: Change, at: int) -> Alert | None:
    """Open or close the alert that the change is about. Returns it, or None if it was already in that state."""
    this_stream = alerts.c.stream == stream
    is_open = this_stream & alerts.c.ended_at.is_(None)
    row = connection.execute(
        select(alerts).where(is_open).filter_by(alarm=change.alarm, subject=change.subject)
    ).first()
    if change.firing == (row is not None):
        return None
    if row:
        alert = _alert(row)._replace(ended_at=max(at, row.started_at))
        connection.execute(
            alerts.update().where(this_stream, alerts.c.number == row.number), {"ended_at": alert.ended_at}
        )
        return alert
    number = connection.execute(select(func.coalesce(func.max(alerts.c.number), 0) + 1).where(this_stream)).scalar_one()
    alert = Alert(stream, number, change.alarm, change.subject, at, None, change.summary, change.evidence)
    connection.execute(alerts.insert(), alert._asdict() | {"evidence": msgspec.json.encode(change.evidence).decode()})
    return alert


def firing(connection: Connection, stream: int | None = None) -> defaultdict[int, list[Alert]]:
    """The open alerts by stream: for all streams, or for the one given."""
    query = select(alerts).where(alerts.c.ended_at.is_(None)).order_by(alerts.c.number)
    if stream is not None:
        query = query.where(alerts.c.stream == stream)
    found: defaultdict[int, list[Alert]] = defaultdict(list)
    for row in connection.execute(query):
        found[row.stream].append(_alert(row))
    return found


def _alert(row: Any) -> Alert:
    return Alert(**row._asdict() | {"evidence": msgspec.json.decode(row.evidence)})
