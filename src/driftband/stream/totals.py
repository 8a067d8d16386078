"""Totals: the sum of a run over a range of horizons, as a prediction in a stream of its own.

That stream is an ordinary one, which its parent sends predictions and outcomes. So it is calibrated, counted, watched
and rebuilt like any other. Each step brings the parent's correction of it, and those are summed into the model's band.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Flags, Floats, Integers, texts
from driftband.engine.batch import Predictions
from driftband.engine.issued import Intervals
from driftband.model.fields import NO_TIME
from driftband.model.settings import Span, StreamSettings
from driftband.stream import runs
from driftband.stream.deduplicate import Revise, admit_predictions, before_cut
from driftband.stream.events import Events, apply_events
from driftband.stream.runs import Runs
from driftband.stream.store import Store
from driftband.stream.stored import SettingsVersions, Stored
from driftband.stream.times import format_times

_LARGEST = float(np.finfo(np.float64).max)


class IssuedTotals(NamedTuple):
    """The totals over one range that a batch's rows completed."""

    span: Span
    rows: Integers
    stored: Stored
    editions: SettingsVersions


def add_up(values: Floats) -> Floats:
    """Each row's sum, from left to right so that its bits do not depend on the other rows."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums: Floats = values.cumsum(axis=1)[:, -1].clip(-_LARGEST, _LARGEST)
    return sums


def keys_of(batch: Predictions) -> Predictions:
    """The key of the total of each row's run. Its id names the run, since no two runs need share their steps."""
    names = (
        " ".join(filter(None, pair)) for pair in zip(format_times(batch.issued_at), batch.model.tolist(), strict=True)
    )
    return Predictions.of(
        len(batch), id=texts(names), series=batch.series, issued_at=batch.issued_at, model=batch.model
    )


def summed(batch: Predictions, step_bands: Floats, steps: Integers, settings: StreamSettings) -> Predictions:
    """A prediction for each complete run. It keeps the labels that its steps agree on."""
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
    return keys_of(last).replace(time=last.time, weight=last.weight, labels=labels, **sums)


def feed(store: Store, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None:
    """Issue the totals that new predictions complete, and settle those whose last steps have just settled.

    `issues` says of each event in turn whether it is the next new prediction. By default they all come first.
    """
    for span in store.settings.spans():
        feed_one(store, span, new, settled, issues, live)


def feed_one(store: Store, span: Span, new: Stored, settled: Stored, issues: Flags | None, live: bool) -> None:
    issues = np.arange(len(new) + len(settled)) < len(new) if issues is None else issues
    parts = []
    for rows, places in ((new, np.flatnonzero(issues)), (settled, np.flatnonzero(~issues))):
        found = runs.find(store, rows.predictions, span, settled=rows is settled)
        last = runs.last_places(found, rows.number)
        parts.append((found.only(last >= 0), places[last[last >= 0]]))
    _send(store, span, *parts[0], *parts[1], live=live)


def correct(store: Store, changed: Predictions) -> None:
    """Bring totals into line with their steps, after these were revised, voided or brought back."""
    for span in store.settings.spans():
        total, keys = store.total(span), runs.one_of_each(changed, span)
        found, void = runs.load(store, keys, span)
        rows, numbers = total.by_target(keys_of(keys))
        void_outcome = runs.outcomes_of(store, found)[2].max(axis=1)
        known = total.find_outcomes(keys_of(keys[rows]))
        lost = known.rows[(known.void == 0) & (void_outcome[rows[known.rows]] > 0) & (void[rows[known.rows]] == 0)]
        if len(lost):
            total.void_rows(total.load(numbers[lost]), void_outcome[rows[lost]], only_outcomes=True)
        if (broken := void[rows] > 0).any():
            total.void_rows(total.load(numbers[broken]), void[rows[broken]], only_outcomes=False)
        whole, done = found.only(found.complete()), found.only(found.settled())
        places = np.arange(len(whole.steps) + len(done.steps))
        _send(store, span, whole, places[: len(whole.steps)], done, places[len(whole.steps) :], live=False)


def issued_with(store: Store, stored: Stored) -> Iterator[IssuedTotals]:
    """The totals of which these predictions were the last missing steps. A repeat finds the same again."""
    for span in store.settings.spans():
        found, total = runs.find(store, stored.predictions, span, settled=False), store.total(span)
        runs_found, numbers = total.by_target(keys_of(found.stored.predictions[found.steps[:, -1]]))
        by_step = dict(
            zip(found.stored.number[found.steps[runs_found]].max(axis=1).tolist(), numbers.tolist(), strict=True)
        )
        if len(rows := np.flatnonzero(np.isin(stored.number, list(by_step)))):
            own = total.load(np.array([by_step[number] for number in stored.number[rows].tolist()], np.int64))
            yield IssuedTotals(span, rows, own, total.editions())


def _send(
    store: Store, span: Span, whole: Runs, issue_places: Integers, done: Runs, settle_places: Integers, *, live: bool
) -> None:
    """Whatever the total's stream could not take is left out, so that it never refuses its parent's rows."""
    if not len(issue_places) and not len(settle_places):
        return
    total, by_issue, by_settling = store.total(span), np.argsort(issue_places), np.argsort(settle_places)
    whole, done = whole.only(by_issue), done.only(by_settling)
    new = summed(whole.stored.predictions, _step_bands(whole.stored, store.editions()), whole.steps, total.settings)
    kept = _takes(total, new)
    new, seeds = new[kept], whole.stored.seed[whole.steps[kept]]

    outcomes, known_at, _ = runs.outcomes_of(store, done)
    targets = keys_of(done.stored.predictions[done.steps[:, -1]])
    known, coming = targets.with_outcomes(add_up(outcomes), np.full(len(targets), NO_TIME)), set(new.targets())
    matched = np.array([target in coming for target in known.targets()], bool)
    matched[total.by_target(known)[0]] = True

    order = np.argsort(np.concatenate([issue_places[by_issue][kept], settle_places[by_settling][matched]]))
    at = np.concatenate([new.issued_at, known_at.max(axis=1)[matched]])[order]
    events = Events(new, known[matched], order < len(new), at, np.ones(len(new), bool))
    if len(order):
        apply_events(total, events, seed=bool(seeds.size and seeds.all()), revise=Revise.LIVE, live=live)


def _takes(total: Store, new: Predictions) -> Flags:
    """Which are new, not behind the cut that retention has made, and have the fields that the method needs."""
    kept = np.zeros(len(new), bool)
    if len(new):
        total.head.kind = "number"
        kept[admit_predictions(new, total).new] = True
        for conflict in before_cut(total, new.axis_times()):
            kept[conflict.rows] = False
        for field in total.engine().calibrator.method.needs:
            kept &= ~np.isnan(getattr(new, field))
    return kept


def _step_bands(stored: Stored, editions: SettingsVersions) -> Floats:
    bands = np.full((len(stored), 2), np.nan)
    for rows, _, issued in stored.by_edition(editions):
        if isinstance(issued, Intervals) and issued.step_bands is not None:
            bands[rows] = issued.step_bands
    return bands
