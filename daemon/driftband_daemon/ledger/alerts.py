"""Alerts: each is one episode of an alarm, from when it fired until it resolved."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, func, select, tuple_

from driftband.engine.alarms.signals import Change
from driftband.model.times import SECOND
from driftband_daemon.ledger import bulk, job_state, predictions
from driftband_daemon.ledger.schema import alerts, streams

# Alertmanager expects an ended alert to be sent again for five minutes. The rest allows for a delayed first report.
RECENTLY_ENDED = 360 * SECOND
KEPT_POSITIONS = 200  # Alerts.
_JUST_NOW = 3600 * SECOND


class Alert(NamedTuple):
    stream: int
    number: int
    alarm: str
    subject: str
    started_at: int
    ended_at: int | None
    summary: str
    evidence: dict[str, Any]
    held: bool  # It began in imported history or while its alarm was off, and no notification has been sent.
    resolution: str | None = None  # Why it ended.

    @property
    def place(self) -> tuple[int, int, int]:
        """In the order of starting."""
        return self.started_at, self.stream, self.number


def ending(alarm: str, subject: str, resolution: str) -> Change:
    """For an alert that ends with no evidence."""
    return Change(0, alarm, subject, False, resolution, {})


def record(connection: Connection, stream: int, change: Change, at: int, held: bool) -> Alert | None:
    """Open or close the alert that the change is about. Returns it, or None if it was already in that state."""
    this_stream = alerts.c.stream == stream
    is_open = this_stream & alerts.c.ended_at.is_(None)
    row = connection.execute(
        select(alerts).where(is_open).filter_by(alarm=change.alarm, subject=change.subject)
    ).first()
    if change.firing == (row is not None):
        return None
    if row:
        alert = _alert(row)._replace(ended_at=max(at, row.started_at), resolution=change.summary)
        ended = {"ended_at": alert.ended_at, "resolution": alert.resolution}
        connection.execute(alerts.update().where(this_stream, alerts.c.number == row.number), ended)
        return alert
    number = connection.execute(select(func.coalesce(func.max(alerts.c.number), 0) + 1).where(this_stream)).scalar_one()
    summary = f"When it fired: {change.summary}"  # It is still shown when its figures are long out of date.
    alert = Alert(stream, number, change.alarm, change.subject, at, None, summary, change.evidence, held)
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


def firing_about(connection: Connection, alarm: str, subject: str) -> set[int]:
    """The streams in which this alert is open."""
    return set(connection.scalars(select(alerts.c.stream).filter_by(alarm=alarm, subject=subject, ended_at=None)))


def current(connection: Connection, now: int) -> list[tuple[str, Alert]]:
    """The latest alert of each alarm and subject, if it fires or has recently ended, with its stream's name."""
    recent = alerts.c.ended_at.is_(None) | (alerts.c.ended_at > now - RECENTLY_ENDED)
    query = select(alerts, streams.c.name).where(streams.c.stream == alerts.c.stream, recent).order_by(alerts.c.number)
    latest = {(row.name, row.alarm, row.subject): (row.name, _alert(row)) for row in connection.execute(query)}
    return list(latest.values())


def release(connection: Connection, stream: int, but: list[str]) -> list[Alert]:
    """Stop holding the stream's open alerts, other than these alarms', and return them. Quick when none is held."""
    statement = (
        "UPDATE alerts SET held = false WHERE stream = ? AND ended_at IS NULL AND held" + " AND alarm <> ?" * len(but)
    )
    rows = bulk.run(connection, f"{statement} RETURNING {', '.join(Alert._fields)}", stream, *but)
    return sorted(map(_alert, rows), key=lambda alert: alert.number)


def page(
    connection: Connection,
    stream: int | None,
    is_firing: bool | None,
    limit: int,
    before: tuple[int, ...] | None,
    among: list[int] | None = None,
) -> list[tuple[str, Alert]]:
    """Alerts with their streams' names, newest first, going on from the place `before`."""
    place = alerts.c.started_at, alerts.c.stream, alerts.c.number
    query = select(alerts, streams.c.name).where(streams.c.stream == alerts.c.stream)
    if stream is not None:
        query = query.where(alerts.c.stream == stream)
    if among is not None:
        query = query.where(alerts.c.stream.in_(among))
    if is_firing is not None:
        query = query.where(alerts.c.ended_at.is_(None) if is_firing else alerts.c.ended_at.is_not(None))
    if before:
        query = query.where(tuple_(*place) < before)
    rows = connection.execute(query.order_by(*(column.desc() for column in place)).limit(limit))
    return [(row.name, _alert(row)) for row in rows]


def delete_where(connection: Connection, stream: int, is_about: Callable[[dict[str, Any]], bool]) -> list[Alert]:
    """Delete the alerts whose evidence passes the test, and return them."""
    rows = connection.execute(select(alerts).filter_by(stream=stream)).all()
    deleted = [alert for alert in map(_alert, rows) if is_about(alert.evidence)]
    for alert in deleted:
        connection.execute(alerts.delete().filter_by(stream=stream, number=alert.number))
    return deleted


def _alert(row: Any) -> Alert:
    """From a row that starts with the table's columns."""
    alert = Alert._make(row[: len(Alert._fields)])
    return alert._replace(evidence=msgspec.json.decode(row[Alert._fields.index("evidence")]), held=bool(alert.held))


class Position(NamedTuple):
    """The prediction whose settling made the change or, if none did, the newest; and when the change could be known."""

    number: int
    time: int


class Positions(NamedTuple):
    start: Position
    end: Position | None = None


def mark_position(connection: Connection, alert: Alert, number: int, known_at: int, now: int) -> None:
    """Store where in the history the alert has just started or ended. The clock's time does not tell that."""
    if not (times := predictions.axis_times(connection, alert.stream, np.array([number]))):
        return
    # Outcomes that are sent live get the present as `known_at`: a whole batch the same, and maybe far past the chart.
    position = Position(number, min(known_at, times[0]) if abs(now - known_at) < _JUST_NOW else known_at)
    known = positions(connection, alert.stream)
    start = known.get(alert.number, Positions(position)).start
    known[alert.number] = Positions(start, None if alert.ended_at is None else position)
    job_state.write(connection, alert.stream, "places", dict(sorted(known.items())[-KEPT_POSITIONS:]))


def positions(connection: Connection, stream: int) -> dict[int, Positions]:
    """By the alert's number."""
    return job_state.read(connection, stream, "places", dict[int, Positions]) or {}
