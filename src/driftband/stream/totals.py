"""Totals: the sum of a run over a range of horizons, as a prediction in a stream of its own.

That stream is an ordinary one, so it is calibrated, counted, watched and rebuilt like any other. A total is a function
of its run's live steps. After any change to a run, `_align` compares the two and makes the total follow.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Flags, Floats, Integers, locate
from driftband.engine.batch import Outcomes, Predictions
from driftband.engine.issued import Intervals
from driftband.model.fields import NO_TIME
from driftband.model.settings import Span, StreamSettings
from driftband.stream import corrections, events, ingest, runs
from driftband.stream.deduplicate import before_cut
from driftband.stream.runs import Gaps, Runs
from driftband.stream.store import Store
from driftband.stream.stored import PENDING, SettingsVersions, Stored

ADVICE = "A total needs every horizon. For a step with nothing to predict, send a prediction of 0 and an outcome of 0."
_LARGEST = float(np.finfo(np.float64).max)
_PAGE = 50_000  # Steps in memory at a time.


class IssuedTotals(NamedTuple):
    """The totals over one range that a batch's rows completed, and what their other runs lack."""

    span: Span
    rows: Integers
    stored: Stored
    editions: SettingsVersions
    gaps: Gaps


class _Order(NamedTuple):
    """For each complete run, the places among a change's events at which it became so and at which it settled."""

    issues: Integers
    settles: Integers


def add_up(values: Floats) -> Floats:
    """Each row's sum, from left to right so that its bits do not depend on the other rows."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums: Floats = values.cumsum(axis=1)[:, -1].clip(-_LARGEST, _LARGEST)
    return sums


def summed(batch: Predictions, step_bands: Floats, steps: Integers, settings: StreamSettings) -> Predictions:
    """A prediction for each complete run. It keeps the labels that its steps agree on.

    With `auto`, each step brings the parent's correction of it, and those are summed into the model's band.
    """
    last = batch[steps[:, -1]]
    lower, upper = step_bands.T if settings.method == "auto" else (batch.prediction_lower, batch.prediction_upper)
    parts = {"prediction": batch.prediction, "prediction_lower": lower, "prediction_upper": upper}
    sums = {
        name: add_up(column[steps]) for name, column in (parts | {"prediction_scale": batch.prediction_scale}).items()
    }
    labels = {
        name: np.where((column[steps] == column[steps[:, :1]]).all(axis=1), last.labels[name], "").astype(object)
        for name, column in batch.labels.items()
    }
    return runs.total_keys(last).replace(time=last.time, weight=last.weight, labels=labels, **sums)


def feed(store: Store, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None:
    """Issue the totals that new predictions complete, and settle those whose last steps have just settled.

    `issues` says of each event in turn whether it is the next new prediction. By default they all come first.
    """
    for span in store.settings.spans():
        _feed(store, span, new, settled, issues, live)


def correct(store: Store, changed: Predictions) -> None:
    """Bring totals into line with their steps, after these were revised, voided, brought back or erased."""
    for span in store.settings.spans():
        _align(store, span, runs.load(store, runs.one_of_each(changed, span), span))


def start(store: Store, span: Span, new: Stored, settled: Stored, issues: Flags) -> None:
    """Feed a range that has just been added the recent history. If it was fed before, its steps may have changed."""
    total, page = store.total(span), _PAGE // span.steps
    earlier = total.head.issued
    _feed(store, span, new, settled, issues, live=False)
    for first in range(0, earlier, page):
        keys, _ = runs.distinct(total.find(np.arange(first, min(first + page, earlier))).predictions)
        _align(store, span, runs.load(store, keys, span))


def issued_with(store: Store, stored: Stored) -> Iterator[IssuedTotals]:
    """The totals of which these predictions were the last missing steps. A repeat finds the same again."""
    for span in store.settings.spans():
        total, gaps = store.total(span), runs.gaps(store, stored.predictions, span)
        found = runs.load(store, stored.predictions[np.delete(gaps.rows, gaps.runs)], span, stored)
        own, numbers = total.by_target(runs.total_keys(found.keys[found.complete]))
        last_steps = found.stored.number[found.steps[own]].max(axis=1)
        rows = np.flatnonzero(np.isin(stored.number, last_steps))
        numbers = numbers[locate(stored.number[rows], last_steps)]
        yield IssuedTotals(span, rows, total.load(numbers), total.editions(), gaps)


def _feed(store: Store, span: Span, new: Stored, settled: Stored, issues: Flags | None, live: bool) -> None:
    issues = np.arange(len(new) + len(settled)) < len(new) if issues is None else issues
    touched = [runs.candidates(store, rows.predictions, span, settled=rows is settled) for rows in (new, settled)]
    if not any(map(len, touched)):
        return
    at_hand = Stored.concat([runs.as_settled(settled), new]) if len(settled) else new  # Of two, the first is taken.
    found = runs.load(store, runs.distinct(Predictions.concat(touched))[0], span, at_hand)
    order = _Order._make(
        np.append(np.flatnonzero(own), -1)[found.last_places(rows.number)]
        for rows, own in ((new, issues), (settled, ~issues))
    )
    _align(store, span, found, order, live)


def _align(store: Store, span: Span, found: Runs, order: _Order | None = None, live: bool = False) -> None:
    """A complete run has one live total, with the sum of its predictions and, once they all have one, its outcomes."""
    if not len(found.keys):
        return
    total, done = store.total(span), found.settled()
    total.head.kind = "number"
    total.settle_queued()
    sums = summed(found.stored.predictions, _step_bands(found.stored, store.editions()), found.steps, total.settings)
    _void_outdated(total, found, sums)
    held, numbers = total.by_target(sums)
    pending, is_new = total.load(numbers), _can_take(total, sums)
    is_new[held] = False

    # The steps' outcomes matter only if the run has settled, or if the total has an outcome to compare.
    before, needed = total.find_outcomes(sums), done.copy()
    needed[before.rows] = True
    outcomes, (known_at, void) = np.full(len(sums), np.nan), np.zeros((2, len(sums)), np.int64)
    values, times, voids = runs.outcomes_of(store, found.stored, found.steps[needed])
    outcomes[needed] = add_up(np.where(voids > 0, np.nan, values))
    known_at[needed], void[needed] = times.max(axis=1), voids.max(axis=1)
    known: Outcomes = sums.with_outcomes(outcomes, np.full(len(sums), NO_TIME))
    lost, returns = np.isnan(outcomes[before.rows]), (before.void > 0) & done[before.rows]
    differs = (before.void == 0) & (outcomes[before.rows] != before.outcome)
    if (revised := ~lost & (returns | differs)).any():
        corrections.revise(total, known, before.only(revised))
        total.settle_queued()
        pending = total.load(numbers)

    settles = done[held] & (pending.missed == PENDING)
    rows, pending = np.append(np.flatnonzero(is_new), held[settles]), pending[settles]
    if len(rows):
        order, new, settling = order or _Order(*np.full((2, len(sums)), -1)), sums[is_new], np.flatnonzero(done[rows])
        ended, seeds = rows[settling], np.logical_and.reduce(found.stored.seed[found.steps[is_new]], axis=1)
        first = np.setdiff1d(ended, before.rows)
        ingest.store_outcomes(total, known[first], known_at[first], np.ones(len(first), bool))
        ingest.register_names(total, new)
        places = np.maximum(order.issues, order.settles)[ended]
        together = events.Settling(settling, outcomes[ended], known_at[ended], places)
        events.apply(total, new, new.issued_at, order.issues[is_new], pending, together, seeds, live)

    own, numbers = total.by_target(sums[gone := before.rows[lost & (before.void == 0)]])
    if len(numbers):
        ids = np.maximum(void, found.void[found.complete]).clip(1)[gone[own]]
        corrections.void_rows(total, total.load(numbers), ids, only_outcomes=True)


def _void_outdated(total: Store, found: Runs, sums: Predictions) -> None:
    """Void the totals of runs that have lost a step to a void, or whose steps no longer add up to them."""
    rows, held = total.by_key(runs.total_keys(found.keys))
    if not held:
        return
    wanted, outdated = np.cumsum(found.complete)[rows] - 1, found.broken[rows]
    whole = found.complete[rows]
    outdated[whole] = sums.prediction[wanted[whole]] != held.predictions.prediction[whole]
    if (outdated := outdated & (held.void == 0)).any():
        ids = found.void.clip(1)
        np.maximum.at(ids, rows, held.void + 1)  # The void is part of a row's key, so no two of a run may share one.
        corrections.void_rows(total, held[outdated], ids[rows[outdated]], only_outcomes=False)


def _can_take(total: Store, sums: Predictions) -> Flags:
    """Those behind the cut, or without a field that the method needs, are left out: a total never refuses a step."""
    kept = np.ones(len(sums), bool)
    for conflict in before_cut(total, sums.axis_times()):
        kept[conflict.rows] = False
    for field in total.engine().calibrator.method.needs:
        kept &= ~np.isnan(getattr(sums, field))
    return kept


def _step_bands(stored: Stored, editions: SettingsVersions) -> Floats:
    bands = np.full((len(stored), 2), np.nan)
    for rows, _, issued in stored.by_edition(editions):
        if isinstance(issued, Intervals) and issued.step_bands is not None:
            bands[rows] = issued.step_bands
    return bands
