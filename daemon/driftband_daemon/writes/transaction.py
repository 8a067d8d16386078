"""A stream while its lock is held, and what is remembered of it between transactions."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import structlog
from msgspec.structs import replace
from sqlalchemy import Connection

from driftband.engine.alarms.signals import Change
from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.calibrator import Tickets
from driftband.model.settings import Settings, Span, StreamSettings
from driftband.stream.columns import newest
from driftband.stream.engine import Engine
from driftband.stream.stored import Stored
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.ledger import (
    alerts,
    checkpoints,
    journal,
    names,
    predictions,
    settlements,
    stored_settings,
    streams,
    tallies,
)
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.stored_settings import SettingsVersions
from driftband_daemon.ledger.streams import Checkpoint, Head
from driftband_daemon.ledger.tallies import Use
from driftband_daemon.notify.notifications import Announcer
from driftband_daemon.writes import unsaved
from driftband_daemon.writes.unsaved import Recent

log = structlog.get_logger()


@dataclass
class _Cached:
    engine: Engine
    version: int = -1  # Of the checkpoint that its state mirrors; -1 before that is first read.
    recent: Recent = field(default_factory=Recent)  # Only of the checkpoint in force.


@dataclass
class Memory:
    """A cache of one stream's committed rows. The ledger stays the truth: other replicas write to it too."""

    stream: int
    editions: SettingsVersions = field(default_factory=dict)
    configured: tuple[int, StreamSettings] | None = None  # The latest change's number, and its settings.
    engines: dict[int, _Cached] = field(default_factory=dict)  # By generation.
    names: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    names_generation: int = 0
    totals: dict[str, "Memory"] = field(default_factory=dict)  # By name, apart from each total's own cache.

    def latest_settings(self, connection: Connection, head: Head) -> StreamSettings:
        if not self.configured or self.configured[0] != head.settings_change:
            self.configured = head.settings_change, stored_settings.latest_change(connection, head).settings
        return self.configured[1]


class StreamTransaction(SqlStore, ABC):
    def __init__(
        self, name: str, connection: Connection, head: Head, memory: Memory, configured: Settings, now: int
    ) -> None:
        super().__init__(connection, head)
        self.name, self.memory, self.now = name, memory, now
        self.configured = configured  # With the stream's latest settings. `settings` has those that calibrate it now.
        self._saved = vars(head).copy()
        self._totals: dict[str, Self] = {}
        self.entries: list[journal.Entry] = []  # Added to the journal, and logged once they are committed.
        self.is_deleted = False
        self.is_source = False  # Whether the rows of this transaction come from the stream's source.
        self._unconfirmed: set[int] = set()  # Generations whose engine may differ from the ledger after a rollback.

    @property
    def announcer(self) -> Announcer:
        return Announcer(self.connection, self.configured, self.id, self.name, self.now)

    def total(self, span: Span) -> Self:
        return self.total_named(span.stream(self.name))

    def total_named(self, name: str) -> Self:
        """One of the stream's totals, locked in the same transaction. A total's own jobs never lock its parent."""
        if name not in self._totals:
            number = streams.find(self.connection, name)
            if number is None or (head := streams.lock(self.connection, number)) is None:
                raise NotFoundError(name)
            if name not in self.memory.totals or self.memory.totals[name].stream != number:
                self.memory.totals[name] = Memory(number)
            memory = self.memory.totals[name]
            configured = replace(self.configured, streams={name: memory.latest_settings(self.connection, head)})
            self._totals[name] = type(self)(name, self.connection, head, memory, configured, self.now)
        return self._totals[name]

    def every_total(self) -> Iterator[Self]:
        """Those that the stream feeds, or once did."""
        return map(self.total_named, streams.totals_of(self.connection, self.name))

    @abstractmethod
    def feed_totals(self, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None: ...

    @abstractmethod
    def start_total(self, span: Span) -> None:
        """Give a total that the stream has just gained the runs of its recent history."""

    def save_heads(self) -> None:
        if vars(self.head) != self._saved:
            streams.save(self.connection, self.head)
        for total in self._totals.values():
            total.save_heads()

    def log_audit(self) -> None:
        """After the commit: a line for each entry that the audit trail has gained, here or in a total."""
        for entry in self.entries:
            if entry.action in journal.AUDITED:
                shown = {key: value for key, value in entry.details.items() if key in journal.SHOWN}
                log.info("audit", stream=self.name, action=entry.action, actor=entry.actor, **shown)
        for total in self._totals.values():
            total.log_audit()

    def note(self, action: journal.Action, rows: Integers | None = None, **details: Any) -> None:
        """Add to the journal. `rows` are the numbers of the predictions that were changed."""
        self.entries.append(journal.add(self.connection, self.head, action, self.now, details, rows))

    def editions(self, needed: int = 0) -> SettingsVersions:
        if max(needed, self.head.edition) not in self.memory.editions:
            self.memory.editions = stored_settings.versions(self.connection, self.id)
        return self.memory.editions

    def engine(self, checkpoint: Checkpoint | None = None, *, to_change: bool = False) -> Engine:
        """The engine at a checkpoint, by default the one in force. After changing it, call `keep`."""
        checkpoint = checkpoint or self.head
        assert self.head.kind
        engines, generation = self.memory.engines, checkpoint.generation
        if generation not in engines:
            self.memory.engines = engines = {key: kept for key, kept in engines.items() if key == self.head.generation}
            engines[generation] = _Cached(Engine(self.editions(checkpoint.edition)[checkpoint.edition], self.head.kind))
            self._unconfirmed.add(generation)
        cached, in_force = engines[generation], checkpoint is self.head
        if cached.version != checkpoint.version or (in_force and cached.recent.issued != checkpoint.issued):
            del engines[generation]  # Until it has been read whole.
            if cached.version > checkpoint.version or cached.recent.issued > checkpoint.issued:
                return self.engine(checkpoint, to_change=to_change)  # The database went back, as after a failover.
            saved = checkpoint.version - (self.head.unsaved if in_force else 0)
            if cached.version < saved:
                cached.engine.load(checkpoints.read_pages(self.connection, checkpoint, cached.version), checkpoint.size)
            if in_force:
                position = checkpoint.settled - (checkpoint.version - max(cached.version, saved))
                unsaved.catch_up(self, cached.engine, cached.recent, position)
            cached.version, engines[generation] = checkpoint.version, cached
        elif in_force:
            cached.recent.follow(self.head)
        if to_change:
            self._unconfirmed.add(generation)
        return cached.engine

    def keep(self, checkpoint: Checkpoint, engine: Engine, settled: int) -> None:
        """Move a checkpoint on by so many settled predictions, and write the state that has changed."""
        since = checkpoint.settled - (self.head.unsaved if checkpoint is self.head else 0)
        checkpoint.settled += settled
        checkpoint.edits += not settled
        checkpoint.size = engine.size()
        self.memory.engines[checkpoint.generation].version = checkpoint.version
        checkpoints.write_pages(self.connection, checkpoint, engine.take_changes())
        if checkpoint is self.head:
            self.head.unsaved += settled
            self._recent().write_tickets(self.connection, self.head)
            unsaved.forget(self)
        if settled and getattr(checkpoint, "role", None) != "cut":
            checkpoints.copy_if_due(self.connection, self.head, checkpoint, since)

    def keep_later(self, engine: Engine, settled: int) -> None:
        """As `keep` for the head, where these predictions were issued in an earlier change. The pages may wait."""
        head = self.head
        if unsaved.is_worth_saving(head.unsaved + settled, engine):
            self.keep(head, engine, settled)
        else:
            head.settled, head.unsaved = head.settled + settled, head.unsaved + settled
            self.memory.engines[head.generation].version = head.version

    def save_state(self) -> None:
        """Write the pages and tickets that wait. Call it before changing or deleting anything that has settled."""
        if self.head.unsaved:
            self.keep(self.head, self.engine(to_change=True), 0)
        self.save_tickets()

    def save_tickets(self) -> None:
        """Write the tickets that wait. Call it before changing or deleting a pending prediction."""
        if self.head.ticketed < self.head.issued:
            self.engine()
            self._recent().write_tickets(self.connection, self.head)

    def add_tickets(self, numbers: Integers, held: Tickets, /) -> None:
        (recent := self._recent()).add_tickets(numbers, held)
        if unsaved.has_many_tickets(recent, self.engine()):
            self.save_tickets()

    def take_tickets(self, numbers: Integers, out: Tickets) -> None:
        self._recent().take_tickets(self.connection, self.head, numbers, out)

    def load_pending(self, numbers: Integers) -> Stored:
        """As `load`, for predictions that have not settled. Call `engine` first."""
        return self._recent().rows(numbers) or self.load(numbers)

    def _recent(self) -> Recent:
        """To change, once `engine` has brought it up to date."""
        self._unconfirmed.add(self.head.generation)
        return self.memory.engines[self.head.generation].recent

    def unknown_names(self, field: str, values: set[str], most: int, /) -> tuple[set[str], int]:
        if not (unseen := self._unseen(field, values)):
            return unseen, 0
        count = names.count(self.connection, self.id, field)
        return unseen if count + len(unseen) <= most else names.unknown(self.connection, self.id, field, unseen), count

    def add_names(self, field: str, values: set[str], /) -> None:
        if unseen := self._unseen(field, values):
            self.memory.names[field] |= unseen
            names.add(self.connection, self.id, field, sorted(unseen), self.head.issued)

    def _unseen(self, field: str, values: set[str]) -> set[str]:
        if self.memory.names_generation != self.head.generation:  # A rebuild may have removed some.
            self.memory.names, self.memory.names_generation = defaultdict(set), self.head.generation
        return values - self.memory.names[field]

    def add_predictions(self, stored: Stored, stated: Integers) -> None:
        predictions.insert(self.connection, self.id, stored, stated, self.settings.has_runs())
        self._recent().add_rows(stored)
        self.head.newest_issued_at = newest(self.head.newest_issued_at, stored.predictions.issued_at[~stored.seed])
        if not self.head.has_models and any(stored.predictions.model.tolist()):
            self.head.has_models = True
            use = Use(self.head.settled - self.head.settled_seeds, self.head.last_settled_at or self.now)
            tallies.start_models(self.connection, self.id, use)
        if self.head.has_models and not self.memory.names["shared"].issuperset(stored.predictions.model.tolist()):
            pairs = set(map("\0".join, zip(stored.predictions.model, stored.predictions.series, strict=True)))
            if not pairs <= self.memory.names["model and series"]:
                self.memory.names["model and series"] |= pairs
                self.memory.names["shared"] |= journal.add_models(self.connection, self.head, stored, self.now)

    def enqueue(self, numbers: Integers, outcomes: Array, known_at: Integers) -> None:
        settlements.enqueue(self.connection, self.head, numbers, outcomes, known_at, self.now)

    def discard(self, checkpoint: Checkpoint) -> None:
        checkpoints.delete(self.connection, checkpoint)
        self.memory.engines.pop(checkpoint.generation, None)

    def firing(self) -> list[Alert]:
        return alerts.firing(self.connection, self.id)[self.id]

    def announce(
        self, change: Change, at: int | None = None, *, notify: bool = True, cause: tuple[int, int] | None = None
    ) -> Alert | None:
        """Record that an alarm has started or stopped and, unless that is imported history, tell the receivers.

        If the settling of a prediction made the change, `cause` is its number and when its outcome was known.
        Returns the alert, or None if it was already in that state.
        """
        number, known_at = cause or (self.head.issued - 1, self.now)
        if alert := self.announcer.announce(change, self.now if at is None else at, notify):
            alerts.mark_position(self.connection, alert, number, known_at, self.now)
        return alert

    def rolled_back(self) -> None:
        """Forget whatever may have come from the lost transaction."""
        for total in self._totals.values():
            total.rolled_back()
        self.memory.editions, self.memory.configured = {}, None
        self.memory.names.clear()
        for generation in self._unconfirmed:
            self.memory.engines.pop(generation, None)
