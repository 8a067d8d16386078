"""Starts a delivery for each receiver that is due one, each in a thread, so that a dead one holds up no other."""

import secrets
import threading
from collections.abc import Callable

import structlog

from driftband.model.settings import Settings
from driftband.model.times import SECOND
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import outbox
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.outbox import Lease
from driftband_daemon.notify import receivers
from driftband_daemon.notify.delivery import Delivery, OutboxMeters
from driftband_daemon.notify.receivers import Receiver

ORPHANS_KEPT = 7 * 86_400 * SECOND  # Rows set aside, or for a receiver that is no longer in the settings.

log = structlog.get_logger()


class Dispatcher:
    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        """`settings` gives those in force, which a reload can change."""
        self._database, self._settings, self.meters = database, settings, OutboxMeters(database, settings)
        self._holder = secrets.token_hex(8)
        self._registered: list[Receiver] | None = None
        self._threads: dict[str, threading.Thread] = {}

    def dispatch(self, task: Task, now: int) -> None:
        """The scheduled job. It does not wait for the deliveries that it starts."""
        if not self._settings().has_file:  # Without a file it cannot tell which receivers have gone.
            return
        wanted = receivers.configured(self._settings().notify)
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
            delivery = Delivery(
                self._database, self._settings(), self.meters, self._holder, receiver, leases[receiver.key]
            )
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
