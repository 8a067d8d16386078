"""Where in a stream's history its latest alerts started and ended.

An alert's own times are by the clock, which says nothing of where it stands among predictions made for other times.
"""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from driftband.engine.alarms.signals import Change
from driftband_daemon.ledger import notes, predictions
from driftband_daemon.ledger.schema import alerts
from driftband_daemon.ledger.stored import Stored

KEPT = 200  # Alerts.


class Place(NamedTuple):
    """The prediction whose settling made the change."""

    number: int
    time: int


class Places(NamedTuple):
    start: Place | None = None  # None where a rebuild made the change, or it is still to come.
    end: Place | None = None


def mark(connection: Connection, stream: int, change: Change, settled: Stored, row: int) -> None:
    """Note the place of a change that has just been recorded."""
    latest = select(func.max(alerts.c.number)).filter_by(stream=stream, alarm=change.alarm, subject=change.subject)
    if (alert := connection.scalar(latest)) is None:
        return
    place = Place(int(settled.number[row]), int(predictions.placed(settled.predictions[row : row + 1])[0]))
    known = read(connection, stream)
    start, end = known.get(alert, Places())
    known[alert] = Places(start or place, end) if change.firing else Places(start, end or place)
    notes.write(connection, stream, "places", dict(sorted(known.items())[-KEPT:]))


def read(connection: Connection, stream: int) -> dict[int, Places]:
    """By the alert's number."""
    return notes.read(connection, stream, "places", dict[int, Places]) or {}
