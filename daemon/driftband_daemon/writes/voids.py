"""Marking rows as a mistake, and taking that back. The counts change at once, and a rebuild does the rest."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch
from driftband.model.errors import ConflictError
from driftband.model.times import format_time
from driftband.model.voids import Bounds, Void
from driftband.stream import ingest
from driftband.stream.stored import PENDING, Stored
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.ledger import journal, names, outcomes, predictions, replays, settlements, tickets, voids
from driftband_daemon.ledger.history import Filter
from driftband_daemon.ledger.journal import VoidRecord
from driftband_daemon.writes import configure
from driftband_daemon.writes.removal import PAGE, Removal, pages
from driftband_daemon.writes.store import StreamStore


class Marked(NamedTuple):
    id: int | None  # None for a dry run, and where no row matched.
    predictions: int  # Those voided or, if only outcomes are, those left pending.
    outcomes: int
    behind_cut: int  # Matching predictions that were left, because `retain` has passed them.


def void(stream: StreamStore, request: Void) -> Marked:
    configure.refuse_total(stream.name, stream.head)
    connection, head = stream.connection, stream.head
    bounds, removal = request.bounds(stream.settings.timezone), Removal(stream)
    _refuse_before_cut(stream, bounds)
    number = None if request.dry_run else 1 + max(journal.voids(connection, stream.id), default=0)
    predicted, known, behind_cut = 0, 0, 0
    seen: set[tuple[int, str, str]] = set()  # A target's predictions may lie in several pages.

    only_outcomes = request.only == "outcomes"  # Then void predictions count too, since they left their outcomes.
    for page in pages(stream, Filter(**bounds._asdict(), void=None if only_outcomes else False)):
        if only_outcomes:
            targets = _with_outcomes(stream, page, seen)
            rows, numbers = stream.by_target(targets)
            page = stream.load(numbers)
            passed = np.isin(np.arange(len(targets)), rows[_behind_cut(stream, page.number)])
            behind_cut += int(passed[rows].sum())
            targets, page = targets[~passed], page[~passed[rows]]
            known += len(targets)
            if number:
                _mark_outcomes(stream, removal, page, targets, number)
        else:
            passed = _behind_cut(stream, page.number)
            behind_cut, page = behind_cut + int(passed.sum()), page[~passed]
            if number:
                _mark_predictions(stream, removal, page, number)
                if request.only is None:
                    _release_outcomes(stream, page, number)
        predicted += len(page)

    if bounds.takes_unmatched(request.only):
        waiting = outcomes.unmatched(connection, stream.id, bounds)
        known += len(waiting)
        if number:
            outcomes.mark(connection, stream.id, waiting, "void", number)
            head.unmatched -= len(waiting)

    if behind_cut and not predicted:
        raise ConflictError("these rows lie behind the cut that `retain` has made, and cannot be voided")
    if not (number and (predicted or known)):
        return Marked(None, predicted, known, behind_cut)
    stream.note(
        "void", removal.finish(), id=number, request=msgspec.to_builtins(request), predictions=predicted, outcomes=known
    )
    return Marked(number, predicted, known, behind_cut)


def void_totals(stream: StreamStore, stored: Stored, number: int, only_outcomes: bool) -> None:
    """Void rows of a total under the id of its parent's void, which may have taken others already."""
    removal = Removal(stream)
    stored = stream.load(stored.number)  # Some may just have settled.
    if not len(stored := stored[~_behind_cut(stream, stored.number)]):
        return
    if only_outcomes:
        _mark_outcomes(stream, removal, stored, stored.predictions, number)
    else:
        _mark_predictions(stream, removal, stored, number)
    request = Void(only="outcomes" if only_outcomes else None, reason=f"Void {number} of the parent took a step.")
    counts = {"predictions": len(stored), "outcomes": len(stored) * only_outcomes}
    stream.note("void", removal.finish(), id=number, request=msgspec.to_builtins(request), **counts)


def take_back(stream: StreamStore, number: int) -> VoidRecord:
    """A void that has already been taken back stays so."""
    configure.refuse_total(stream.name, stream.head)
    return _take_back(stream, number)


def _take_back(stream: StreamStore, number: int) -> VoidRecord:
    connection, head, removal = stream.connection, stream.head, Removal(stream)
    if (record := _find(stream, number)) is None:
        raise NotFoundError(stream.name, f"void {number}")
    if record.undone_at is not None:
        return record
    numbers, cut = voids.marked_predictions(connection, stream.id, number), replays.read(connection, stream.id, "cut")
    if voids.is_key_reused(connection, stream.id, number, numbers):
        raise ConflictError("corrected rows have taken keys of this void's rows, so it cannot be taken back")
    if cut and record.request.only != "outcomes" and (~_behind_cut(stream, numbers)).sum() < record.predictions:
        raise ConflictError("some of this void's rows were erased or `retain` has passed them, so it stays")

    known = outcomes.voided(connection, stream.id, number)
    reopened = stream.by_target(known)[1]
    for stored in _loaded(stream, np.union1d(numbers, reopened)):
        removal.will_change(stored)
    for total in stream.totals():
        if _find(total, number):
            _take_back(total, number)
            total.settle_queued()  # The request waits only for the parent's queue.
    voids.clear_outcomes(connection, stream.id, number)
    head.unmatched += int((~stream.find_outcomes(known).matched).sum())
    removal.drop_tickets(reopened)
    voids.mark_predictions(connection, stream.id, numbers, 0)

    for stored in _loaded(stream, np.union1d(numbers, reopened)):
        head.removed -= int((np.isin(stored.number, numbers) & ~stored.seed).sum())
        ingest.register_names(stream, stored.predictions)
        _reinstate(stream, removal, stored, cut.settled if cut else 0)
    names.bring_back(connection, stream.id, int(numbers.min(initial=head.issued)))
    stream.note("unvoid", removal.finish(), id=number)
    return record._replace(undone_at=stream.now)


def _find(stream: StreamStore, number: int) -> VoidRecord | None:
    return journal.voids(stream.connection, stream.id).get(number)


def _mark_outcomes(stream: StreamStore, removal: Removal, stored: Stored, targets: Batch, number: int) -> None:
    removal.unsettle(stored)
    removal.issue_tickets(stored[stored.missed != PENDING])
    predictions.mark_pending(stream.connection, stream.id, stored.number)
    outcomes.mark(stream.connection, stream.id, targets, "void", number)


def _mark_predictions(stream: StreamStore, removal: Removal, stored: Stored, number: int) -> None:
    removal.remove(stored)
    voids.mark_predictions(stream.connection, stream.id, stored.number, number)


def _release_outcomes(stream: StreamStore, stored: Stored, number: int) -> None:
    """An outcome whose predictions are all void may share their mistake, so it can be corrected without `revise`."""
    orphans = np.setdiff1d(np.arange(len(stored)), stream.by_target(stored.predictions)[0])
    outcomes.mark(stream.connection, stream.id, stored.predictions[orphans], "released", number)


def _with_outcomes(stream: StreamStore, page: Stored, seen: set[tuple[int, str, str]]) -> Batch:
    """The page's targets that have a matched outcome and were not seen before."""
    found = stream.find_outcomes(page.predictions)
    batch = page.predictions[found.rows[(found.void == 0) & found.matched]]
    firsts = {target: row for row, target in enumerate(batch.targets()) if target not in seen}
    seen.update(firsts)
    return batch[np.array(list(firsts.values()), np.int64)]


def _reinstate(stream: StreamStore, removal: Removal, stored: Stored, first: int) -> None:
    """Let predictions count again. Those that had a place in the order of settling, from `first` on, take it again."""
    connection, found = stream.connection, ingest.match_early_outcomes(stream, stored.predictions)
    revised = found.only(found.revisions > 0)
    predictions.set_revised(connection, stream.id, stored.number[revised.rows], revised.outcome)
    known, since = stored.number[found.rows], max(int(stored.settled_before.min()), first)
    in_place = np.isin(known, settlements.restore(connection, stream.head, known, since))
    settled, pending = stored[found.rows[in_place]], stored[np.delete(np.arange(len(stored)), found.rows[in_place])]
    predictions.mark(connection, stream.id, settled.number, removal.count(settled, 1))
    predictions.mark_pending(connection, stream.id, pending.number)
    removal.issue_tickets(pending)
    late = found.only(~in_place)  # Their outcomes came while they were void.
    stream.enqueue(stored.number[late.rows], late.outcome, late.known_at)


def _loaded(stream: StreamStore, numbers: Integers) -> Iterator[Stored]:
    return (stream.load(numbers[start : start + PAGE]) for start in range(0, len(numbers), PAGE))


def _behind_cut(stream: StreamStore, numbers: Integers) -> Flags:
    """Which predictions the checkpoint at the cut has learned from, and no rebuild can unlearn."""
    if not (cut := replays.read(stream.connection, stream.id, "cut")):
        return np.zeros(len(numbers), bool)
    return (numbers < cut.issued) & ~np.isin(numbers, tickets.holders(stream.connection, cut, numbers))


def _refuse_before_cut(stream: StreamStore, bounds: Bounds) -> None:
    cut = stream.head.cut_time
    if (
        cut is not None
        and (bounds.start, bounds.stop) != (None, None)
        and (bounds.start is None or bounds.start <= cut)
    ):
        problem = f"must be after {format_time(cut)}, up to which `retain` has deleted this stream's history"
        raise ConflictError(problem, field="from")
