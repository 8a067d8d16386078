"""The right to pull one stream's source, which one replica has at a time."""

import hashlib
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress

from driftband.model.settings import SourceSettings
from driftband.model.times import SECOND
from driftband_daemon.base.errors import NotFoundError, UnavailableError
from driftband_daemon.ledger import source_state as ledger
from driftband_daemon.ledger.source_state import LEASE, Progress
from driftband_daemon.sources.source import InterruptedPullError
from driftband_daemon.writes.store import StreamStore
from driftband_daemon.writes.writer import Writer


class Lease:
    """Every write goes through it, so a replica that has lost it writes nothing more."""

    def __init__(self, writer: Writer, name: str, source: SourceSettings) -> None:
        self.writer, self.name, self.source = writer, name, source
        self.cancelled = threading.Event()
        self._holder = secrets.token_hex(8)

    def claim(self, *, at_once: bool) -> Progress | None:
        """The source's progress, if a pull is due and no one else is at it. Creates the stream."""

        def claim(stream: StreamStore) -> Progress | None:
            progress = ledger.read(stream.connection, stream.id)
            if not may_pull(self.writer, progress, self.source, stream.now, at_once):
                return None
            source = self.source
            asked = source.predictions, source.outcomes, source.step if source.prometheus else stream.settings.timezone
            digest = hashlib.sha256(repr(asked).encode()).hexdigest()
            if digest != progress.queries:
                progress.edited_at = progress.cursors.get("outcomes", progress.edited_at)
                progress.queries, progress.cursors, progress.replayed = digest, {}, False
                progress.reach_after, progress.order = 0, []
            progress.configured, progress.started_at = True, stream.now
            progress.holder, progress.held_until = self._holder, stream.now + LEASE
            ledger.write(stream.connection, stream.id, progress)
            return progress

        return self.writer.run(self.name, claim, create=True)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise InterruptedPullError

    def write(self, work: Callable[[StreamStore, Progress], object]) -> None:
        """Run `work` on the locked stream, and save what it changes in the progress along with a longer lease."""

        def held(stream: StreamStore) -> None:
            progress = ledger.read(stream.connection, stream.id)
            if progress.holder != self._holder:
                raise InterruptedPullError
            progress.held_until = stream.now + LEASE
            work(stream, progress)
            ledger.write(stream.connection, stream.id, progress)

        try:
            self.writer.run(self.name, held)
        except NotFoundError:
            raise InterruptedPullError from None

    def renew(self) -> None:
        with suppress(InterruptedPullError):
            self.write(lambda stream, progress: None)

    def release(self, report: Callable[[StreamStore, Progress], object] | None) -> None:
        """End the pull. Without a `report` it was cut short, and is due again at once."""

        def release(stream: StreamStore, progress: Progress) -> None:
            progress.holder = None
            if report and progress.started_at:
                progress.pull_seconds = (stream.now - progress.started_at) / SECOND
                report(stream, progress)
            else:
                progress.started_at = None

        with suppress(InterruptedPullError, UnavailableError):  # It runs out by itself, and the pull is repeated.
            self.write(release)


def may_pull(writer: Writer, progress: Progress, source: SourceSettings, now: int, at_once: bool) -> bool:
    """A SQLite ledger has one service, so a lease found there is left from a crash."""
    if progress.is_held(now) and not writer.database.path:
        return False
    return at_once or not progress.configured or progress.is_due(now, int(source.interval_seconds() * SECOND))
