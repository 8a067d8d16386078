"""A person takes what an alarm has found as usual. That is an event in the order of settling, so replays repeat it."""

from driftband.engine.alarms.signals import Change
from driftband.model.alarms import ENGINE_ALARMS
from driftband.stream.engine import Engine
from driftband_daemon.ledger import alerts, job_state
from driftband_daemon.notify.episodes import Episode, episode
from driftband_daemon.writes import deadline, settle
from driftband_daemon.writes.transaction import StreamTransaction

Accepted = list[tuple[int, str]]  # Each position in the order of settling, with its alarm.


def accept(stream: StreamTransaction, alarm: str) -> list[Episode]:
    """Returns the alerts that have ended."""
    before = alerts.firing(stream.connection, stream.id)[stream.id]
    if not before:
        return []
    if alarm in ENGINE_ALARMS and stream.head.kind:
        engine = stream.engine(to_change=True)
        changes = engine.accept(alarm)
        settle.keep(stream, engine, 0)
        if (event := (stream.head.settled, alarm)) not in (events := recorded(stream)):
            job_state.write(stream.connection, stream.id, "accepted", [*events, event])
    else:
        changes = [Change(0, alarm, "", False, "The silence was accepted.", {})]
    if any((alert.alarm, alert.subject) == (alarm, deadline.SUBJECT) for alert in before):
        changes.append(deadline.accept(stream, stream.now))
    for change in changes:
        stream.announce(change, stream.now)
    still = {alert.number for alert in alerts.firing(stream.connection, stream.id)[stream.id]}
    ended = [alert.number for alert in before if alert.number not in still]
    return [episode(stream.name, alert) for alert in alerts.read(stream.connection, stream.id, ended)]


def recorded(stream: StreamTransaction) -> Accepted:
    return job_state.read(stream.connection, stream.id, "accepted", Accepted) or []


def repeat(engine: Engine, accepted: Accepted, position: int) -> None:
    """In a replay, do what was done at this position."""
    for at, alarm in accepted:
        if at == position:
            engine.accept(alarm)
