"""Deletes old settled rows, in small steps, behind a checkpoint at the cut."""

import numpy as np

from driftband.engine.answers.open_runs import steps_in
from driftband.engine.arrays import Flags, Integers
from driftband.model.settings import Span
from driftband.model.times import SECOND
from driftband.stream import runs
from driftband.stream.columns import newest
from driftband.stream.stored import Stored
from driftband_daemon.ledger import checkpoints, journal, outcomes, predictions, settlements, tickets
from driftband_daemon.ledger.history import Filter
from driftband_daemon.ledger.source_state import is_replaying
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.writes import rebuild
from driftband_daemon.writes.settle import STEP
from driftband_daemon.writes.transaction import StreamTransaction

_PAGE = 100_000  # Settlements read at a time, when only counting.


def move_cut(stream: StreamTransaction, before: int) -> bool:
    """Move the cut over predictions whose outcomes were known before this time. Returns whether it moved."""
    connection, head = stream.connection, stream.head
    if stream.replay("next"):  # It still needs the rows after the cut.
        return False
    if is_replaying(connection, stream.id):  # A source's history is still coming, and must not meet the cut.
        return False
    cut = stream.replay("cut")
    first = cut.settled if cut else 0
    passed = len(_passable(stream, first, STEP, before))
    if not passed:
        return False
    if first + passed > head.settled - head.unsaved:
        stream.save_state()
    if cut is None or cut.edition != head.edition or not rebuild.is_whole(stream, cut):
        cut = rebuild.start_replay(stream, "cut", head.edition)
    cut.as_revised = True  # A small revision may still be waiting for its rebuild, which will start from here.
    rebuild.advance_replay(stream, cut, first + passed)
    settlements.delete_before(connection, stream.id, cut.settled)
    journal.delete_revisions(connection, stream.id, cut.settled)
    for copy in checkpoints.read_all(connection, stream.id):
        if copy.is_copy and (copy.settled < cut.settled or copy.issued < cut.issued):
            checkpoints.discard(connection, copy)
    return True


def sweep(stream: StreamTransaction, before: int, after: int | None) -> int | None:
    """Delete some rows that the cut has passed, going on from the number `after`. Returns where to go on, if at all."""
    connection, head = stream.connection, stream.head
    cut = stream.replay("cut")
    if cut is None:
        return None
    read = stream.rows(Filter(seeds=True, void=None)).page(STEP, after)
    rows = read[read.number < cut.issued]
    if rows.void.any():  # One that was pending at the cut never settles, so it is passed once its void is old.
        old = [id for id, void in journal.voids(connection, stream.id).items() if (void.at or 0) < before]
        tickets.drop(connection, cut, rows.number[np.isin(rows.void, old)])
    # Keep future-dated rows. Deleting one would advance `cut_time`, and rows before that are refused.
    expired = rows[stream.out_of_reach(rows.number) & (rows.predictions.axis_times() < before)]
    expired = expired[~_in_later_runs(stream, expired)]
    stream.delete(expired.number)
    still_predicted, _ = stream.by_target(expired.predictions, with_void=True)
    targets = expired.predictions[np.setdiff1d(np.arange(len(expired)), still_predicted)]
    if expired.void.any():  # An outcome that came after its predictions were voided counts as unmatched.
        found = stream.find_outcomes(targets)
        head.unmatched -= len(set(targets[found.rows[~found.matched & (found.void == 0)]].targets()))
    outcomes.delete(connection, stream.id, targets)
    head.cut_time = newest(head.cut_time, expired.predictions.axis_times())
    if len(expired):
        _note(stream, len(expired))
    return int(rows.number[-1]) if len(rows) == STEP else None


def count_expired(store: SqlStore, before: int) -> int:
    """How many predictions the cut would pass, among those timed before this moment. It changes nothing."""
    cut, expired = store.replay("cut"), np.zeros(store.head.issued, bool)
    for first in range(cut.settled if cut else 0, store.head.settled, _PAGE):
        numbers = _passable(store, first, _PAGE, before)
        passed = np.unique(np.maximum(numbers, ~numbers))  # Void rows go too.
        rows = predictions.select(store.connection, store.id, passed, "number", "coalesce(time, issued_at)")
        expired[[number for number, time in rows if time < before]] = True
        if len(numbers) < _PAGE:
            break
    return int(expired.sum())


def _passable(store: SqlStore, first: int, most: int, before: int) -> Integers:
    """The entries in the order of settling from `first` on, as long as their outcomes were known before this time."""
    queued = settlements.read(store.connection, store.head, first, min(first + most, store.head.settled))
    # The earlier of the two, so that one outcome dated far ahead does not hold up all that follow it.
    return queued.numbers[np.logical_and.accumulate(np.minimum(queued.known_at, queued.queued_at) < before)]


def _note(stream: StreamTransaction, count: int) -> None:
    """Rows go in many small steps, so those of one hour share an entry in the journal."""
    latest = journal.read(stream.connection, stream.id, "retain", 1)
    if latest and stream.now - (latest[0].at or 0) < 3600 * SECOND:
        latest[0].details["predictions"] += count
        journal.save(stream.connection, latest[0])
        stream.entries.append(latest[0]._replace(details={"predictions": count}))
    else:
        stream.note("retain", predictions=count)


def _in_later_runs(stream: StreamTransaction, stored: Stored) -> Flags:
    """Which rows' runs have a step after the cut. Totals and joint bands need all of a run's steps, so those stay."""
    waits, settings = np.zeros(len(stored), bool), stream.settings
    for span in map(Span.of, filter(None, [*settings.totals, settings.joint])):
        rows = np.flatnonzero(steps_in(span, stored.predictions.horizon) >= 0)
        keys, own = runs.distinct(stored.predictions[rows])
        found, numbers, horizons = stream.by_run(keys)
        later = (steps_in(span, horizons) >= 0) & ~stream.out_of_reach(numbers)
        waits[rows] |= np.isin(own, found[later])
    return waits
