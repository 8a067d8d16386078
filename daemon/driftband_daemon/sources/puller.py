"""Starts each source's pull when it is due, in a thread of its own, so that a slow one holds up nothing else."""

import threading
import time
from functools import partial

from driftband.model.settings import SourceSettings
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import source_state as ledger
from driftband_daemon.ledger import streams
from driftband_daemon.ledger.source_state import LEASE, Progress
from driftband_daemon.sources.pull import Lease, may_pull, open_source, pull
from driftband_daemon.sources.source import Source
from driftband_daemon.writes.transaction import StreamTransaction
from driftband_daemon.writes.writer import Writer

STOP_SECONDS = 5  # How long a stop waits for pulls to give up their leases.


class Puller:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._pulls: dict[str, tuple[Lease, threading.Thread]] = {}  # The latest of each stream.
        self._opened: dict[str, Source] = {}  # Kept between pulls, for what they cache.
        self._tried: dict[str, SourceSettings] = {}  # The settings with which each stream's last pull began.
        self._last_sources: dict[str, SourceSettings] | None = None

    def tick(self) -> float:
        """Seconds between calls of `start_due`."""
        return min([1, *(max(source.interval_seconds() / 2, 0.05) for source in self._sources().values())])

    def start_due(self, task: Task, now: int) -> None:
        """The scheduled job. It never waits for a source."""
        sources = self._sources()
        if not sources and sources == self._last_sources:
            return
        with self._writer.database.read() as connection:
            kept, heads = ledger.read_all(connection), streams.read_all(connection)
        noted = {name: kept[head.stream] for name, head in heads.items() if head.stream in kept}
        for name, (lease, _) in self._pulls.items():
            if lease.source != sources.get(name):
                lease.cancelled.set()
        if sources != self._last_sources:  # Only on a change, or replicas with other files would undo each other.
            for name in noted.keys() - sources.keys() if self._writer.file_in_force else ():
                self._writer.run(name, _forget)
            for name in self._pulls.keys() - sources.keys():
                self._opened.pop(name, None)
            self._last_sources = sources
        for name, source in sources.items():
            self._start_or_renew(task, name, source, noted.get(name, Progress(configured=False)), now)

    def pull_each(self, task: Task, now: int) -> None:
        """Pull every source once, and wait for them all."""
        self.start_due(task, now)
        for _, thread in self._pulls.values():
            thread.join()

    def close(self) -> None:
        pulls, deadline = list(self._pulls.values()), time.monotonic() + STOP_SECONDS
        for lease, _ in pulls:
            lease.cancelled.set()
        for _, thread in pulls:
            thread.join(max(deadline - time.monotonic(), 0))

    def _start_or_renew(self, task: Task, name: str, source: SourceSettings, progress: Progress, now: int) -> None:
        last, running = self._pulls.get(name, (None, None))
        if last and running and running.is_alive():
            if progress.held_until - now < LEASE * 2 // 3:
                last.renew()
            return
        at_once = self._tried.get(name) != source  # After a start or a change, without waiting for the interval.
        if may_pull(self._writer, progress, source, now, at_once) and not task.stopping:
            if at_once:
                self._opened.pop(name, None)
            lease = Lease(self._writer, name, source)
            work = partial(task.each, [name], lambda _: self._pull(lease, at_once))
            thread = threading.Thread(target=work, name=f"source-{name}", daemon=True)
            thread.start()
            self._pulls[name] = lease, thread

    def _pull(self, lease: Lease, at_once: bool) -> None:
        self._tried[lease.name] = lease.source  # Only here, since the task skips a stream that has just failed.
        source = self._opened[lease.name] = self._opened.get(lease.name) or open_source(lease.source)
        pull(lease, source, at_once=at_once)

    def _sources(self) -> dict[str, SourceSettings]:
        return {name: stream.source for name, stream in self._writer.settings.streams.items() if stream.source}


def _forget(stream: StreamTransaction) -> None:
    progress = ledger.read(stream.connection, stream.id)
    progress.configured, progress.holder = False, None
    ledger.write(stream.connection, stream.id, progress)
