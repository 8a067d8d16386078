"""A person takes what an alarm has found as usual. That is an event in the order of settling, so replays repeat it."""

from driftband.engine.alarms.signals import Change
from driftband.model.alarms import ENGINE_ALARMS
from driftband_daemon.ledger import alerts
from driftband_daemon.notify.notifications import Episode, episode
from driftband_daemon.writes import settle, silence
from driftband_daemon.writes.transaction import StreamTransaction


def accept(stream: StreamTransaction, alarm: str) -> list[Episode]:
    """Returns the alerts that have ended."""
    before = alerts.firing(stream.connection, stream.id)[stream.id]
    if not before:
        return []
    stream.note("accept", alarm=alarm)
    if alarm in ENGINE_ALARMS and stream.head.kind:
        engine = stream.engine(to_change=True)
        changes = engine.accept(alarm)
        settle.keep(stream, engine, 0)
    else:
        changes = [Change(0, alarm, "", False, "The silence was accepted.", {})]
    if any((alert.alarm, alert.subject) == (alarm, silence.DEADLINE) for alert in before):
        changes.append(silence.accept_deadline(stream, stream.now))
    for change in changes:
        stream.announce(change, stream.now)
    still = {alert.number for alert in alerts.firing(stream.connection, stream.id)[stream.id]}
    ended = [alert.number for alert in before if alert.number not in still]
    return [episode(stream.name, alert) for alert in alerts.read(stream.connection, stream.id, ended)]
