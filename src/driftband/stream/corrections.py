"""Voids and revisions: which rows they take, and what becomes of each. A store only applies the plan."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from driftband.engine.arrays import Integers
from driftband.engine.batch import Outcomes, Predictions
from driftband.model.errors import ConflictError
from driftband.model.fields import NO_TIME
from driftband.model.voids import Bounds, Void
from driftband.stream.store import Found, Store, VoidPlan
from driftband.stream.stored import Stored


@dataclass
class Voided:
    id: int | None = None  # None for a dry run, and where no row matched.
    predictions: int = 0  # Those voided or, if only outcomes are, those left pending.
    outcomes: int = 0
    behind_cut: int = 0  # Matching predictions that were left, because `retain` has passed them.


def void(store: Store, request: Void) -> Voided:
    bounds, voided, changed = request.bounds(store.settings.timezone), Voided(), list[Predictions]()

    def plans() -> Iterator[VoidPlan]:
        """A page at a time. Each is made once the one before it has been applied."""
        only_outcomes = request.only == "outcomes"
        for plan, left in _of_outcomes(store, bounds) if only_outcomes else _of_predictions(store, bounds, request):
            voided.predictions += len(plan.predictions)
            voided.outcomes += len(plan.outcomes)
            voided.behind_cut += left
            if store.settings.totals:
                changed.append(plan.predictions.predictions)
            yield plan
        if voided.behind_cut and not voided.predictions:
            raise ConflictError("these rows lie behind the cut that `retain` has made, and cannot be voided")
        if bounds.takes_unmatched(request.only) and store.head.unmatched and len(waiting := store.unmatched(bounds)):
            voided.outcomes += len(waiting)
            store.head.unmatched -= 0 if request.dry_run else len(waiting)
            yield VoidPlan(store.load(np.zeros(0, np.int64)), outcomes=waiting)

    if request.dry_run:
        for _ in plans():
            pass
    else:
        voided.id = store.void(plans(), request)
        for batch in changed:
            store.correct_totals(batch)
    return voided


def void_rows(store: Store, stored: Stored, ids: Integers, *, only_outcomes: bool) -> None:
    """Void rows of a total, or their outcomes, each under the id of the parent's void that caused it."""
    store.settle_queued()
    kept = ~store.out_of_reach(stored.number)
    for id in np.unique(ids[kept]).tolist():
        own = store.load(stored.number[kept & (ids == id)])
        plan = VoidPlan(own, reopens=True, outcomes=own.predictions) if only_outcomes else VoidPlan(own)
        reason = f"Void {id} of the parent took a step."
        store.void([plan], Void(only="outcomes" if only_outcomes else None, reason=reason), id)


def revise(store: Store, batch: Outcomes, before: Found) -> None:
    """Replace the stored outcomes in `before` with those of its rows in the batch."""
    if not len(before.rows):
        return
    batch = batch[before.rows]
    was_void, revised_at = before.void > 0, np.where(batch.known_at == NO_TIME, store.now, batch.known_at)
    batch = batch.replace(known_at=np.where(was_void, revised_at, before.known_at))
    rows, numbers = store.by_target(batch)
    store.revise(batch, before, revised_at)
    store.head.unmatched += int((was_void & ~before.matched).sum())
    again = was_void[rows]  # A void outcome left its predictions pending.
    store.enqueue(numbers[again], batch.outcome[rows[again]], batch.known_at[rows[again]])
    if store.settings.totals:
        store.correct_totals(store.load(numbers).predictions)


def _of_predictions(store: Store, bounds: Bounds, request: Void) -> Iterator[tuple[VoidPlan, int]]:
    for page in store.matching(bounds, with_void=False):
        left = store.out_of_reach(page.number)
        plan = VoidPlan(page := page[~left])
        if request.only is None:  # An outcome whose predictions are all void may share their mistake.
            rows, numbers = store.by_target(page.predictions)
            orphans = np.setdiff1d(np.arange(len(page)), rows[~np.isin(numbers, page.number)])
            plan = plan._replace(orphaned=page.predictions[orphans])
        yield plan, int(left.sum())


def _of_outcomes(store: Store, bounds: Bounds) -> Iterator[tuple[VoidPlan, int]]:
    seen: set[tuple[int, str, str]] = set()  # A target's predictions may lie in several pages.
    for page in store.matching(bounds, with_void=True):  # Void predictions have left their outcomes behind.
        found = store.find_outcomes(page.predictions)
        batch = page.predictions[found.rows[(found.void == 0) & found.matched]]
        firsts = {target: row for row, target in enumerate(batch.targets()) if target not in seen}
        seen.update(firsts)
        targets = batch[np.array(list(firsts.values()), np.int64)]
        rows, numbers = store.by_target(targets)
        left = np.isin(np.arange(len(targets)), rows[store.out_of_reach(numbers)])
        yield VoidPlan(store.load(numbers[~left[rows]]), reopens=True, outcomes=targets[~left]), int(left[rows].sum())
