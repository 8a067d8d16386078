"""A locked stream as the core's store, with the operations that settle."""

from collections.abc import Iterable, Iterator

import numpy as np

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Outcomes, Predictions, interleave, settled_rows
from driftband.model.settings import Span
from driftband.model.voids import Bounds, Void
from driftband.stream import totals
from driftband.stream.store import Found, VoidPlan
from driftband.stream.stored import Stored
from driftband_daemon.ledger import settlements
from driftband_daemon.writes import corrections, settle
from driftband_daemon.writes.transaction import StreamTransaction

BACKFILL = 50_000  # The latest predictions, from which a new total starts. The stream waits a second or two for them.


class StreamStore(StreamTransaction):
    def matching(self, bounds: Bounds, *, with_void: bool) -> Iterator[Stored]:
        return corrections.matching(self, bounds, with_void)

    def void(self, plans: Iterable[VoidPlan], request: Void, id: int | None = None) -> int | None:
        return corrections.void(self, plans, request, id)

    def revise(self, batch: Outcomes, before: Found, revised_at: Integers) -> None:
        corrections.revise(self, batch, before, revised_at)

    def keep_state(self) -> None:
        self.keep(self.head, self.engine(), 0)

    def settle_queued(self) -> None:
        while settle.step(self):
            pass

    def record(self, stored: Stored, outcomes: Array, known_at: Integers, live: bool) -> None:
        self.enqueue(stored.number, outcomes, known_at)
        settle.record(self, self.engine(), stored, outcomes, known_at, live)
        settle.keep(self, self.engine(), len(stored))

    def feed_totals(self, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None:
        totals.feed(self, new, settled, issues, live)

    def correct_totals(self, changed: Predictions) -> None:
        totals.correct(self, changed)

    def start_total(self, span: Span) -> None:
        connection, head = self.connection, self.head
        stored = self.find(np.arange(max(head.issued - BACKFILL, 0), head.issued))
        # Predictions from before the stream had totals join their runs, if they stated their `issued_at`.
        self.update(stored.number, "run = CASE WHEN stated_at <> 0 THEN issued_at END")
        start = int(stored.settled_before.min(initial=head.settled))
        numbers = settlements.read(connection, head, start, head.settled).numbers
        new = stored[stored.void == 0]
        known = np.flatnonzero(np.isin(numbers, new.number))
        rows, positions = np.searchsorted(new.number, numbers[known]), head.settled - len(numbers) + known
        events = interleave(np.arange(len(new)), new.settled_before, rows, positions)
        totals.start(self, span, new, new[settled_rows(events)], events >= 0)
