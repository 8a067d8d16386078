"""Alerts as people and programs are shown them. Those to be sent enter the outbox in the alarm's own transaction."""

from dataclasses import dataclass

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from driftband.engine.alarms.signals import Change
from driftband.model.alarms import ALARMS, Severity
from driftband.model.settings import Settings
from driftband.model.times import format_time
from driftband_daemon.ledger import alerts, outbox, stored_settings
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.notify import receivers


class Episode(Struct):
    """One episode of an alarm. The summary and the evidence are those on which it fired."""

    stream: str
    alarm: str
    subject: str
    firing: bool
    started_at: str
    ended_at: str | None
    summary: str
    evidence: dict[str, float | int | str]
    resolution: str | None  # Why it ended.


def episode(name: str, alert: Alert) -> Episode:
    return Episode(
        stream=name,
        alarm=alert.alarm,
        subject=alert.subject,
        firing=alert.ended_at is None,
        started_at=str(format_time(alert.started_at)),
        ended_at=format_time(alert.ended_at),
        summary=alert.summary,
        evidence=alert.evidence,
        resolution=alert.resolution,
    )


class Notification(Episode):
    """An episode as it starts or ends. `id` is the same on every attempt, and `episode` pairs the two."""

    id: str
    episode: str
    # The stream's `alert_labels`, which are gone from the settings if it is deleted before this is sent.
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    severity: Severity | None = None  # Likewise. None, or `off`, stands for the alarm's usual one.


def notification(name: str, alert: Alert, settings: Settings) -> Notification:
    shown, pair = episode(name, alert), f"{name}:{alert.number}:{alert.started_at}"
    id = f"{pair}:{'firing' if shown.firing else 'resolved'}"
    own = settings.stream(name)
    labels, severity = own.alert_labels or {}, own.severity_of(alert.alarm)
    return Notification(**msgspec.structs.asdict(shown), id=id, episode=pair, labels=labels, severity=severity)


@dataclass(frozen=True)
class Announcer:
    """Records one stream's alerts and queues their notifications. The caller holds the stream's lock."""

    connection: Connection
    settings: Settings
    stream: int
    name: str
    now: int

    def announce(self, change: Change, at: int, notify: bool) -> Alert | None:
        """An alert is held if it starts without `notify`, or its alarm is off. Then its end is not sent either."""
        notify = notify and change.alarm not in self._off()
        alert = alerts.record(self.connection, self.stream, change, at, held=not notify)
        if alert and not alert.held:
            self._queue(alert)
        return alert

    def release(self) -> None:
        """Send the held alerts that still fire: they have outlived an import, or their alarm is on again."""
        for alert in alerts.release(self.connection, self.stream, self._off()):
            self._queue(alert)

    def withdraw(self, alert: Alert) -> None:
        """Drop the waiting notifications of an erased alert, and tell receivers that it has ended, without its name."""
        pair = notification(self.name, alert, self.settings).episode
        outbox.delete_holding(self.connection, self.stream, f'"episode":"{pair}"')
        if alert.ended_at is None and not alert.held:
            ended = alert._replace(subject="", summary="", evidence={}, ended_at=self.now, resolution="It was erased.")
            self._queue(ended)

    def _off(self) -> list[str]:
        return [alarm for alarm in ALARMS if self.settings.stream(self.name).severity_of(alarm) == "off"]

    def _queue(self, alert: Alert) -> None:
        content = notification(self.name, alert, self.settings)
        # A replica that lacks a receiver still queues for it, and one that has the URL delivers.
        own = (receiver.key for receiver in receivers.configured(self.settings.notify))
        keys = sorted({*own, *stored_settings.latest_file(self.connection).content.receivers})
        outbox.add(self.connection, self.stream, keys, msgspec.json.encode(content).decode(), self.now)
