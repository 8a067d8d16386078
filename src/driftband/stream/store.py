"""What the core needs of the place where a stream's rows are kept: the ledger, or a monitor's memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from driftband.engine.arrays import Array, Flags, Integers, Rows
from driftband.engine.batch import Batch, Outcomes, Predictions
from driftband.engine.calibrator import Tickets
from driftband.model.fields import Kind
from driftband.model.settings import Span, StreamSettings
from driftband.model.voids import Bounds, Void
from driftband.stream.engine import Engine
from driftband.stream.stored import SettingsVersions, Stored


@dataclass(kw_only=True)
class Counters:
    """Where a stream stands."""

    kind: Kind | None = None  # None while only outcomes have come, and they could be either.
    edition: int = 0  # The version of the settings in force.
    issued: int = 0  # Predictions issued, and so the number of the next.
    queued: int = 0  # Predictions that have their outcome, settled or not.
    settled: int = 0  # Predictions settled, and so the next position in the order of settling.
    seeds: int = 0  # How many of those issued were seeds.
    settled_seeds: int = 0
    removed: int = 0  # Predictions that are void or erased, seeds aside.
    struck: int = 0  # Positions in the order of settling that a void or an erasure has struck out, seeds aside.
    unmatched: int = 0  # Outcomes whose target has no prediction.
    cut_time: int | None = None  # Retention has deleted rows timed up to this.

    @property
    def predictions(self) -> int:
        """Those that count: neither seeds, nor void, nor erased."""
        return self.issued - self.seeds - self.removed

    @property
    def counted(self) -> int:
        """How many of `predictions` have settled."""
        return self.settled - self.settled_seeds - self.struck


class Found(NamedTuple):
    """The stored outcomes of a batch's targets."""

    rows: Integers  # The rows of the batch that have one, ascending.
    outcome: Array
    known_at: Integers
    stated: Flags  # The client sent `known_at`, so a repeat must agree with it.
    matched: Flags
    revisions: Integers
    void: Integers  # The id of the void that marks the outcome, or 0. A void outcome settles nothing.
    orphaned: Integers  # The id of a void that took all of the target's predictions, or 0. It may then be corrected.

    def only(self, rows: Rows) -> "Found":
        return Found._make(column[rows] for column in self)


class VoidPlan(NamedTuple):
    """What a void does to one page of rows."""

    predictions: Stored
    reopens: bool = False  # They lose their outcomes and are pending again. Otherwise they become void.
    outcomes: Batch = Outcomes.of(0)  # The targets whose outcomes become void,
    orphaned: Batch = Outcomes.of(0)  # and those that are left with no prediction.


class Lookup(Protocol):
    """Finds rows by key and by target. A lookup gives rows of the batch, ascending, beside what it found."""

    @property
    def head(self) -> Counters: ...

    def by_key(self, batch: Predictions) -> tuple[Integers, Stored | None]:
        """The predictions that have these keys, void ones included."""

    def by_target(self, batch: Batch) -> tuple[Integers, Integers]:
        """The numbers of each target's predictions that are not void, in order of issue."""

    def load(self, numbers: Integers) -> Stored: ...

    def find(self, numbers: Integers) -> Stored:
        """As `load`, without those that are no longer kept."""

    def pending_among(self, numbers: Integers) -> Integers:
        """Those of these live predictions that have not settled, in any order."""

    def horizons(self, numbers: Integers) -> tuple[Integers, Integers]:
        """The numbers that are kept and neither seeds nor void, in any order, and their horizons."""

    def by_run(self, batch: Predictions) -> tuple[Integers, Integers, Integers]:
        """The numbers and the horizons of the predictions in each row's run, void ones included.

        Those at one horizon are in order of issue.
        """

    def has_steps(self, batch: Predictions, *, settled: bool) -> Flags:
        """Whether each row's run has a live prediction at the row's horizon or, with `settled`, a settled one."""

    def find_outcomes(self, batch: Batch) -> Found: ...

    def had_void_outcomes(self, batch: Batch) -> Flags:
        """Which targets have an outcome that is void, or that was until it was corrected."""

    def were_void(self, batch: Outcomes) -> Flags:
        """Which outcomes repeat a value that was void, and has been corrected since."""


class Store(Lookup, Protocol):
    """One stream, for the length of one change. If the change raises, nothing of it is kept."""

    now: int

    @property
    def settings(self) -> StreamSettings: ...

    def editions(self) -> SettingsVersions: ...

    def total(self, span: Span) -> "Store":
        """The stream of one of its totals, as part of the same change."""

    def feed_totals(self, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None:
        """As `totals.feed`."""

    def correct_totals(self, changed: Predictions) -> None:
        """As `totals.correct`."""

    def matching(self, bounds: Bounds, *, with_void: bool) -> Iterator[Stored]:
        """The predictions within the bounds, a page at a time. Refuses bounds that reach what is no longer kept."""

    def unmatched(self, bounds: Bounds) -> Batch:
        """The targets within the bounds whose outcomes wait for a prediction."""

    def out_of_reach(self, numbers: Integers) -> Flags:
        """Which predictions lie before the oldest checkpoint, so that no replay can change what they taught."""

    def void(self, plans: Iterable[VoidPlan], request: Void, id: int | None = None) -> int | None:
        """Apply each plan before asking for the next. Returns the void's id, which is a new one unless it is given."""

    def engine(self, *, to_change: bool = False) -> Engine: ...

    def unknown_names(self, field: str, names: set[str], most: int, /) -> tuple[set[str], int]:
        """Those of the names that the field lacks, and how many it has. Only exact if together they pass `most`."""

    def add_names(self, field: str, names: set[str], /) -> None: ...

    def add_predictions(self, stored: Stored, stated: Integers) -> None:
        """`stated` is `issued_at` as the client sent it, which is part of the key."""

    def add_tickets(self, numbers: Integers, tickets: Tickets, /) -> None: ...

    def take_tickets(self, numbers: Integers, out: Tickets) -> None: ...

    def add_outcomes(self, batch: Outcomes, stated: Flags, matched: Flags) -> None: ...

    def mark_matched(self, targets: Batch) -> None: ...

    def revise(self, batch: Outcomes, before: Found, revised_at: Integers) -> None:
        """Replace stored outcomes, and correct the verdicts of the predictions that they have settled."""

    def enqueue(self, numbers: Integers, outcomes: Array, known_at: Integers) -> None:
        """Add predictions that now have their outcome to the order of settling."""

    def settle_queued(self) -> None: ...

    def record(self, stored: Stored, outcomes: Array, known_at: Integers, live: bool) -> None:
        """Keep the verdicts, counts, alerts and state for predictions that the engine has just learned from."""

    def keep_state(self) -> None:
        """Keep a change to the engine that came with no settling."""
