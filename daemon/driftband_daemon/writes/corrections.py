"""Applies corrections to the ledger. Verdicts and counts change at once, and a rebuild teaches the calibrator."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec
import numpy as np

from driftband.engine.arrays import Array, Integers
from driftband.engine.batch import Outcomes
from driftband.model.errors import ConflictError
from driftband.model.times import SECOND, format_time
from driftband.model.voids import Bounds, Void
from driftband.stream.ingest import names_in
from driftband.stream.store import Found, VoidPlan
from driftband.stream.stored import PENDING, Stored
from driftband.stream.verdicts import judge
from driftband_daemon.ledger import checkpoints, journal, names, outcomes, settlements, tickets
from driftband_daemon.ledger.history import Filter
from driftband_daemon.writes import counting, rebuild, settle
from driftband_daemon.writes.transaction import StreamTransaction

PAGE = 10_000  # Predictions in memory at a time.
# A rebuild may take 10 to 20 µs for each prediction in the history, so both pauses are in proportion to its length.
_AFTER_LARGE = 100  # Microseconds for each prediction, since the last rebuild: at most a sixth of the time goes on it.
_AFTER_SMALL = 5_000  # Likewise, since the first small revision.
_LONGEST = 86_400 * SECOND
_SHORT = 10_000  # Up to so many predictions a rebuild is quick, so a caller that waits gets it at once.


class Correction:
    """One void, its undoing, or one erasure. Change rows only while `changing` them, and call `finish` last."""

    def __init__(self, stream: StreamTransaction) -> None:
        while settle.step(stream):  # Every prediction is then either settled or without an outcome.
            pass
        stream.save_state()
        self._stream, self._since = stream, stream.head.settled
        self._changed, self._struck = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        self._models, self._names = set[str](), defaultdict[str, set[str]](set)

    @contextmanager
    def changing(self, stored: Stored) -> Iterator[None]:
        self._changed.append(stored.number)
        self._models.update(stored.predictions.model.tolist())
        with counting.recounting(self._stream, stored):
            yield

    def strike(self, stored: Stored) -> None:
        """Take these predictions out of the order of settling."""
        self._struck.append(stored.number)
        self._since = int(stored.settled_before.min(initial=self._since))

    def remove(self, stored: Stored) -> None:
        """These predictions are being voided or erased."""
        self.strike(stored)
        tickets.drop(self._stream.connection, self._stream.head, stored.number[stored.missed == PENDING])
        for field, used in names_in(stored.predictions, self._stream.settings.group_by).items():
            self._names[field] |= used

    def reopen(self, stored: Stored) -> None:
        """Make these predictions pending. Their new tickets serve until the rebuild has made the true ones."""
        if len(stored):
            stream, stored = self._stream, stored[np.argsort(stored.number)]
            stream.mark(stored.number, "missed", None)
            tickets.drop(stream.connection, stream.head, stored.number)  # Used ones may not have been collected yet.
            engine = stream.engine(to_change=True)
            tickets.write(stream.connection, stream.head, stored.number, engine.issue(stored.predictions)[1])
            stream.keep(stream.head, engine, 0)

    def finish(self, *, erasing: bool = False) -> Integers:
        """Start the rebuild, and return the predictions that have changed."""
        stream, changed = self._stream, np.concatenate(self._changed)
        connection, head = stream.connection, stream.head
        settlements.strike(connection, head, np.concatenate(self._struck), self._since, blank=erasing)
        counting.refill_recent(stream, self._models)
        # `stale` waits for the predictions from the frontier on, and must not wait for those that are gone.
        awaited = stream.rows(Filter(first=head.frontier, seeds=True)).page_numbers(1)
        head.frontier = int(awaited[0]) if len(awaited) else head.issued
        first = -1 if erasing else int(changed.min(initial=head.issued))
        names.doubt(connection, stream.id, self._names, checkpoints.outdate_copies(connection, stream.id, first))
        rebuild.take_in_corrections(stream)
        return changed


def pages(stream: StreamTransaction, wanted: Filter) -> Iterator[Stored]:
    after = None
    while len(numbers := stream.rows(replace(wanted, seeds=True)).page_numbers(PAGE, after)):
        yield stream.load(numbers)
        after = int(numbers[-1])


def matching(stream: StreamTransaction, bounds: Bounds, with_void: bool) -> Iterator[Stored]:
    cut, has_range = stream.head.cut_time, (bounds.start, bounds.stop) != (None, None)
    if cut is not None and has_range and (bounds.start is None or bounds.start <= cut):
        problem = f"must be after {format_time(cut)}, up to which `retain` has deleted this stream's history"
        raise ConflictError(problem, field="from")
    return pages(stream, Filter(**bounds._asdict(), void=None if with_void else False))


def void(stream: StreamTransaction, plans: Iterable[VoidPlan], request: Void, id: int | None) -> int | None:
    connection, correction, counts = stream.connection, Correction(stream), {"predictions": 0, "outcomes": 0}
    id = id or 1 + max((last.details["id"] for last in journal.read(connection, stream.id, "void", 1)), default=0)
    for plan in plans:
        with correction.changing(stored := plan.predictions):
            if plan.reopens:
                correction.strike(stored)
                correction.reopen(stored)
            else:
                correction.remove(stored)
                stream.mark(stored.number, "void", id)
            # An outcome that is void keeps the marks that it has.
            outcomes.update_each(connection, stream.id, plan.outcomes, f"void = {id:d}", "void = 0")
            outcomes.update_each(connection, stream.id, plan.orphaned, f"orphaned = {id:d}", "void = 0")
        counts["predictions"] += len(stored)
        counts["outcomes"] += len(plan.outcomes)
    if not any(counts.values()):
        return None
    stream.note("void", correction.finish(), id=id, request=msgspec.to_builtins(request), **counts)
    return id


def revise(stream: StreamTransaction, batch: Outcomes, before: Found, revised_at: Integers) -> None:
    connection, (rows, numbers) = stream.connection, stream.by_target(batch)
    stored = stream.load(numbers)
    if not (settled := stored.missed != PENDING).all():
        stream.save_tickets()
    with counting.recounting(stream, stored):
        outcomes.replace(connection, stream.id, batch, before, revised_at, stream.is_source)
        stream.set_revised(numbers, batch.outcome[rows])
    stream.note("revise", numbers)
    if settled.any():
        checkpoints.outdate_copies(connection, stream.id, int(numbers[settled].min()))
        rows = rows[settled]
        _plan_rebuild(stream, _size(stream, stored[settled], before.outcome[rows], batch.outcome[rows]))


def is_worth_waiting_for(stream: StreamTransaction) -> bool:
    """Whether a caller that waits should have the revisions learned now, and not when they are due."""
    head = stream.head
    return head.rebuild_at is not None and (head.unlearned >= 1 or head.issued <= _SHORT)


def _size(stream: StreamTransaction, stored: Stored, old: Array, new: Array) -> float:
    """The sum of the squared changes, each in widths of its interval and at most 1. From 1 on, a change is large."""
    if old.dtype == object:
        return len(old) / 10  # A class has no size. Ten changed ones are large.
    levels = judge(stored, new, stream.editions()).levels.values()
    widths = np.fmax.reduce([np.where(at.widths > 0, at.widths, np.nan) for at in levels])
    with np.errstate(over="ignore"):
        return float(np.fmin(((new - old) / widths) ** 2, 1).sum())


def _plan_rebuild(stream: StreamTransaction, size: float) -> None:
    head = stream.head
    head.unlearned += size
    due = stream.now + min(head.issued * _AFTER_SMALL, _LONGEST)
    if head.unlearned >= 1:
        last = max((swap.at or 0 for swap in journal.read(stream.connection, stream.id, "swap", 1)), default=0)
        due = min(last + head.issued * _AFTER_LARGE, due)
    head.rebuild_at = due if head.rebuild_at is None else min(due, head.rebuild_at)
