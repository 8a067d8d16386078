"""What voiding and erasing share: taking predictions out of the counts, the order of settling and the state."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from driftband.engine.arrays import Integers
from driftband.stream import runs
from driftband.stream.ingest import issue, names_in
from driftband.stream.stored import PENDING, Stored
from driftband.stream.verdicts import judge
from driftband_daemon.ledger import history, names, replays, run_verdicts, settlements, tickets
from driftband_daemon.ledger.history import Filter
from driftband_daemon.writes import counting, rebuild
from driftband_daemon.writes.store import StreamStore

PAGE = 10_000  # Predictions in memory at a time.


def pages(stream: StreamStore, wanted: Filter) -> Iterator[Stored]:
    after = None
    while len(numbers := history.numbers(stream.connection, stream.id, {}, replace(wanted, seeds=True), PAGE, after)):
        yield stream.load(numbers)
        after = int(numbers[-1])


class Removal:
    """One void, its undoing, or one erasure. Call `finish` last."""

    def __init__(self, stream: StreamStore) -> None:
        stream.settle_queued()  # Every prediction is then either settled or without an outcome.
        stream.save_state()
        self._stream, self._models = stream, set[str]()
        self._struck, self._since = [np.zeros(0, np.int64)], stream.head.settled
        self.follows_runs = any(settings.has_runs() for settings in stream.editions().values())
        self._changed: list[Stored] = []
        self._changed_numbers, self._names = [np.zeros(0, np.int64)], defaultdict[str, set[str]](set)
        self._runs_out: set[int] = set()

    def will_change(self, stored: Stored) -> None:
        """Call before any change to these predictions or their outcomes, so that their runs and totals follow."""
        self._changed_numbers.append(stored.number)
        if self.follows_runs:
            self._changed.append(stored)
            self._count_runs(stored, -1, self._runs_out)

    def _count_runs(self, stored: Stored, sign: int, done: set[int]) -> None:
        whole, _ = runs.judge(self._stream, stored, self._stream.editions())
        whole = whole[np.flatnonzero(~np.isin(whole.stored.number, list(done)))]
        done.update(whole.stored.number.tolist())
        self._models |= set(whole.stored.predictions.model.tolist())
        run_verdicts.write(self._stream.connection, self._stream.id, whole, counted=sign > 0)
        counting.correct(self._stream, whole, sign)

    def unsettle(self, stored: Stored) -> None:
        """Take back the settling of those of these predictions that have settled. Their outcomes are still stored."""
        self.will_change(stored)
        settled = stored[stored.missed != PENDING]
        self.strike(settled)
        self.count(settled, -1)

    def strike(self, stored: Stored) -> None:
        self._struck.append(stored.number)
        self._since = int(stored.settled_before.min(initial=self._since))

    def count(self, settled: Stored, sign: int) -> Integers:
        """Take settled predictions out of the tallies, or put them back. Returns their `missed`."""
        if not len(settled):
            return settled.missed
        stream = self._stream
        self._models |= set(settled.predictions.model.tolist())
        judgement = judge(settled, stream.find_outcomes(settled.predictions).outcome, stream.editions())
        stream.head.struck -= sign * int((~settled.seed).sum())
        counting.correct(stream, judgement, sign)
        return judgement.missed

    def remove(self, stored: Stored) -> None:
        """Take out whole predictions, none of which is void."""
        stream = self._stream
        self.unsettle(stored)
        self.drop_tickets(stored.number[stored.missed == PENDING])
        stream.head.removed += int((~stored.seed).sum())
        for field, used in names_in(stored.predictions, stream.settings.group_by).items():
            self._names[field] |= used

    def drop_tickets(self, numbers: Integers) -> None:
        tickets.drop(self._stream.connection, self._stream.head, numbers)

    def issue_tickets(self, stored: Stored) -> None:
        """Tickets for predictions that are pending again. They serve until the rebuild has made the true ones."""
        if len(stored):
            stream, stored = self._stream, stored[np.argsort(stored.number)]
            self.drop_tickets(stored.number)  # Used ones may not have been collected yet.
            tickets.write(stream.connection, stream.head, stored.number, issue(stream, stored.predictions)[1])

    def finish(self, *, blank: bool = False) -> Integers:
        """Start the rebuild, and return the predictions that have changed. `blank` leaves nothing of them."""
        stream, head, changed = self._stream, self._stream.head, np.concatenate(self._changed_numbers)
        settlements.strike(stream.connection, head, np.concatenate(self._struck), self._since, blank)
        runs_back: set[int] = set()
        for stored in self._changed:
            self._count_runs(stored, 1, runs_back)
            if not blank:
                stream.correct_totals(stored.predictions)
        counting.recount_recent(stream, self._models)
        # `stale` waits for the predictions from the frontier on, and must not wait for those that are gone.
        awaited = history.page(stream.connection, stream.id, {}, Filter(first=head.frontier, seeds=True), 1)
        head.frontier = int(awaited.number[0]) if len(awaited) else head.issued
        first = -1 if blank else int(changed.min(initial=head.issued))
        replayed_from = replays.outdate_copies(stream.connection, stream.id, first)
        names.doubt(stream.connection, stream.id, self._names, replayed_from)
        rebuild.take_in_corrections(stream)
        return changed
