"""Sends each receiver what is due to it, in order, under a lease that keeps other replicas away.

A row leaves the outbox only after the receiver has taken it, so a crash in between sends it again, with the same id.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import structlog
from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from driftband.model.settings import Settings
from driftband.model.times import SECOND, parse_time
from driftband_daemon.base import clock
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import alerts, outbox
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.outbox import Lease, Waiting
from driftband_daemon.notify import payloads, receivers
from driftband_daemon.notify.notifications import Notification, notification
from driftband_daemon.notify.receivers import DeliveryError, Receiver

LEASE = 30 * SECOND  # Renewed after each request.
REPEAT = 30 * SECOND  # Alertmanager forgets its alerts when it restarts.
FIRST_PAUSE, LONGEST_PAUSE = SECOND, 60 * SECOND
# Alertmanager waits 30 seconds by default before it notifies, and says nothing of an alert that has ended by then.
MIN_DURATION = 40 * SECOND
SLACK_INTERVAL = 1.0  # Seconds. Slack takes one message a second.
ADDRESS_RETRIES = 3
_ALERTS_PER_REQUEST, _MAX_WAITING = 500, 2_000
ORPHANS_KEPT = 7 * 86_400 * SECOND  # Rows set aside, or for a receiver that is no longer in the settings.

log = structlog.get_logger()


class OutboxMeters(Collector):
    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        self._database, self._settings = database, settings
        counter = partial(Counter, namespace="driftband", labelnames=["receiver"], registry=None)
        self.sent = counter("notifications_sent_total", "Notifications that a receiver took.")
        self.failures = counter("notification_failures_total", "Requests to a receiver that failed.")
        self.refused = counter(
            "notifications_refused_total", "Notifications set aside because a receiver refused them for good."
        )

    def collect(self) -> Iterator[Metric]:
        wanted = receivers.configured(self._settings().notify)
        if not wanted:
            return
        for counter in (self.sent, self.failures, self.refused):
            for receiver in wanted:
                counter.labels(receiver.name)  # From 0, or a rate would miss the first.
            yield from counter.collect()
        try:
            with self._database.read() as connection:
                backlog = outbox.backlog(connection)
        except LedgerError:  # `driftband_ledger_up` shows it.
            return
        text = "Notifications that wait for a receiver."
        waiting = GaugeMetricFamily("driftband_outbox_notifications", text, labels=["receiver"])
        for receiver in wanted:
            waiting.add_metric([receiver.name], backlog.get(receiver.key, 0))
        yield waiting


class _LeaseLostError(Exception):
    """Another replica was quicker, or took over while this one stalled."""


@dataclass
class Delivery:
    database: Database
    settings: Settings
    meters: OutboxMeters
    holder: str
    receiver: Receiver
    lease: Lease

    def is_due(self, has_backlog: bool, now: int) -> bool:
        # A lease further ahead than any that is ever given dates from before the clock was set back.
        taken = now < self.lease.until < now + 2 * LONGEST_PAUSE
        return not taken and (has_backlog or self._needs_repeat(now))

    def run(self, task: Task, now: int) -> None:
        """Send until nothing is due, a request fails, or the lease is lost."""
        with contextlib.suppress(_LeaseLostError):
            self._hold(LEASE)
            send = self._send_state if self.receiver.kind == "alertmanager" else self._send_next
            try:
                while not task.stopping and send():
                    pass
            except DeliveryError as error:
                self._back_off(error)
            else:
                self._hold(0)

    def _send_next(self) -> bool:
        """Send a webhook or Slack its oldest notification, and return whether there may be more."""
        with self.database.read() as connection:
            waiting = outbox.oldest(connection, self.receiver.key, 2)
        if not waiting:
            return False
        oldest, is_slack = _decode(waiting[0]), self.receiver.kind == "slack"
        body = (payloads.slack if is_slack else payloads.webhook)(oldest, self.settings)
        self._post(body, waiting[:1], id=oldest.id, blocks_others=len(waiting) > 1)
        if is_slack:
            time.sleep(SLACK_INTERVAL)
        return True

    def _send_state(self) -> bool:
        """Send Alertmanager the present state of each alert, and return whether there may be more.

        The queued changes are not replayed: an Alertmanager that comes back would page for incidents that are over.
        """
        now = clock.now()
        with self.database.read() as connection:
            waiting = outbox.oldest(connection, self.receiver.key, _MAX_WAITING)
            if not waiting and not self._needs_repeat(now):
                return False
            recent = alerts.current(connection, now)
        current = [notification(name, alert, self.settings) for name, alert in recent if not alert.held]
        queued = [_decode(row) for row in waiting]
        latest = {(one.stream, one.alarm, one.subject): one for one in queued if not one.firing}
        latest |= {(one.stream, one.alarm, one.subject): one for one in current}
        starts = {} if self.lease.failures else {one.episode: one for one in queued if one.firing}
        state, next_repeat, kept = [], now + REPEAT, {one.episode for one in current}
        for one in latest.values():
            age = now - parse_time(one.started_at)
            # The end of an alert that was erased cannot wait, since the ledger will not have it later.
            if one.firing or one.episode not in kept or not 0 <= age < MIN_DURATION:
                state.append(payloads.alertmanager(one, self.settings, now))
                continue
            next_repeat = min(next_repeat, now - age + MIN_DURATION)  # Its end is sent then.
            if start := starts.get(one.episode):
                state.append(payloads.alertmanager(start, self.settings, now))
        for first in range(0, len(state) or 1, _ALERTS_PER_REQUEST):
            is_last = first + _ALERTS_PER_REQUEST >= len(state)
            self._post(state[first : first + _ALERTS_PER_REQUEST], waiting if is_last else [])
        self._hold(LEASE, repeated_at=next_repeat - REPEAT)
        return len(waiting) == _MAX_WAITING

    def _post(self, body: object, rows: list[Waiting], id: str | None = None, blocks_others: bool = False) -> None:
        """Make one request, and take its rows out of the queue unless it should be tried again."""
        name = self.receiver.name
        try:
            if body:
                self.receiver.post(body, id)
        except DeliveryError as error:
            # A wrong address or password may be corrected, so its message is set aside only if a newer one waits.
            give_up = not error.about_address or (blocks_others and self.lease.failures >= ADDRESS_RETRIES)
            if not (error.permanent and give_up):
                raise
            self.meters.failures.labels(name).inc()
            self.meters.refused.labels(name).inc(len(rows))
            log.error("notification_refused", receiver=name, cause=str(error), id=id)
            self._hold(LEASE, rows, refused=True, failures=self.lease.failures if error.about_address else 0)
        else:
            self.meters.sent.labels(name).inc(len(rows))
            self._hold(LEASE, rows, failures=0 if body else self.lease.failures)

    def _back_off(self, error: DeliveryError) -> None:
        pause = min(max(FIRST_PAUSE * 2 ** min(self.lease.failures, 10), error.pause * SECOND), LONGEST_PAUSE)
        self.meters.failures.labels(self.receiver.name).inc()
        log.warning("notification_failed", receiver=self.receiver.name, cause=str(error), retry_in=pause // SECOND)
        self._hold(pause, failures=self.lease.failures + 1)

    def _hold(self, length: int, done: Sequence[Waiting] = (), refused: bool = False, **changes: Any) -> None:
        """Take or renew the lease for so long, and in the same transaction take rows out of the queue."""
        renewed = self.lease._replace(holder=self.holder, until=clock.now() + length, **changes)
        with self.database.write() as connection:
            for row in done:
                outbox.remove(connection, row)
                if refused:
                    outbox.set_aside(connection, row)
            kept = outbox.swap(connection, self.lease, renewed)
        if not kept:
            raise _LeaseLostError
        self.lease = renewed

    def _needs_repeat(self, now: int) -> bool:
        return self.receiver.kind == "alertmanager" and abs(now - self.lease.repeated_at) >= REPEAT


def _decode(row: Waiting) -> Notification:
    return msgspec.json.decode(row.content, type=Notification)


class Dispatcher:
    """Starts a delivery for each receiver that is due one, each in a thread, so that a dead one holds up no other."""

    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        """`settings` gives those in force, which a reload can change."""
        self._database, self._settings, self.meters = database, settings, OutboxMeters(database, settings)
        self._holder = secrets.token_hex(8)
        self._registered: list[Receiver] | None = None
        self._threads: dict[str, threading.Thread] = {}

    def dispatch(self, task: Task, now: int) -> None:
        """The scheduled job. It does not wait for the deliveries that it starts."""
        if not (settings := self._settings()).has_file:  # Without a file it cannot tell which receivers have gone.
            return
        wanted = receivers.configured(settings.notify)
        if wanted != self._registered:
            self._register(wanted, now)
            self._registered = wanted
        self._threads = {key: thread for key, thread in self._threads.items() if thread.is_alive()}
        if not wanted:
            return
        with self._database.read() as connection:
            backlog, leases = outbox.backlog(connection), outbox.leases(connection)
        if any(receiver.key not in leases for receiver in wanted):  # The database has been restored from a backup.
            self._registered = None
            return
        for receiver in wanted:
            delivery = Delivery(self._database, settings, self.meters, self._holder, receiver, leases[receiver.key])
            if receiver.key not in self._threads and delivery.is_due(receiver.key in backlog, now):
                thread = threading.Thread(target=task.run, args=[delivery.run], name="dispatcher", daemon=True)
                self._threads[receiver.key] = thread
                thread.start()

    def wait(self) -> None:
        """For the deliveries under way."""
        for thread in list(self._threads.values()):
            thread.join()

    def _register(self, wanted: list[Receiver], now: int) -> None:
        """A new receiver takes over the backlog of one of its kind that has gone, as when a wrong URL is corrected."""
        with self._database.write() as connection:
            keys = outbox.backlog(connection).keys()
            gone = sorted({key.removesuffix(outbox.SET_ASIDE) for key in keys} - {receiver.key for receiver in wanted})
            for receiver in sorted(wanted, key=lambda receiver: receiver.key):  # Replicas lock in the same order.
                former = [key for key in gone if key.startswith(f"{receiver.kind}-")]
                if outbox.register(connection, receiver.key) and former:
                    for key in keys & {former[0], former[0] + outbox.SET_ASIDE}:
                        outbox.reassign(connection, key, receiver.key)
                    gone.remove(former[0])
            for key in keys - {receiver.key for receiver in wanted}:
                if count := outbox.discard(connection, key, now - ORPHANS_KEPT):
                    cause = "they were refused, or their receiver is not in the settings"
                    log.warning("notifications_discarded", count=count, cause=cause)
            if self._database.path:  # A SQLite file has one service, so any lease is that of a process now dead.
                for lease in outbox.leases(connection).values():
                    if lease.holder != self._holder:
                        outbox.swap(connection, lease, Lease(lease.receiver))
