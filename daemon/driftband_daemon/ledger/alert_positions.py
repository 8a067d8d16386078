"""Where in a stream's history its latest alerts started and ended.

An alert's own times are by the clock, which says nothing of where it stands among predictions made for other times.
"""

from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, func, select

from driftband.engine.alarms.signals import Change
from driftband.model.times import SECOND
from driftband_daemon.ledger import job_state, predictions
from driftband_daemon.ledger.schema import alerts
from driftband_daemon.ledger.streams import Head

KEPT = 200  # Alerts.
_JUST_NOW = 3600 * SECOND


class Position(NamedTuple):
    """The prediction whose settling made the change or, if none did, the newest; and when the change could be known."""

    number: int
    time: int


class Positions(NamedTuple):
    start: Position
    end: Position | None = None


def mark(connection: Connection, head: Head, change: Change, number: int, known_at: int, now: int) -> None:
    """Store the position of a change that has just been recorded."""
    stream = head.stream
    latest = select(func.max(alerts.c.number)).filter_by(stream=stream, alarm=change.alarm, subject=change.subject)
    alert = connection.scalar(latest)
    times = predictions.axis_times(connection, stream, np.array([number]))
    if alert is None or not len(times):
        return
    # Outcomes that are sent live get the present as `known_at`: a whole batch the same, and maybe far past the chart.
    time = min(known_at, int(times[0])) if abs(now - known_at) < _JUST_NOW else known_at
    position, known = Position(number, time), read(connection, stream)
    start, end = known.get(alert, Positions(position))
    known[alert] = Positions(start, None if change.firing else end or position)
    job_state.write(connection, stream, "places", dict(sorted(known.items())[-KEPT:]))


def read(connection: Connection, stream: int) -> dict[int, Positions]:
    """By the alert's number."""
    return job_state.read(connection, stream, "places", dict[int, Positions]) or {}
