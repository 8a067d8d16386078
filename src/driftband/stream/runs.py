"""Runs: one series' predictions with one `issued_at` and one model, found as a whole and judged as a whole.

Time and memory follow the steps that exist, and not the length of the range that they belong to.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftband.engine.answers.open_runs import steps_in
from driftband.engine.arrays import Flags, Floats, Integers, group, locate, texts
from driftband.engine.batch import Predictions
from driftband.model.settings import Span
from driftband.stream import verdicts
from driftband.stream.columns import format_times
from driftband.stream.store import Lookup
from driftband.stream.stored import PENDING, Stored
from driftband.stream.verdicts import Judgement


class Runs(NamedTuple):
    """Runs as they stand in a store, over one range of horizons."""

    keys: Predictions  # A row of each run, for its series, `issued_at` and model.
    complete: Flags  # For each run, whether it has a live prediction at every horizon.
    broken: Flags  # Whether it lacks one because of a void.
    void: Integers  # The latest void that marks one of its predictions, or 0.
    stored: Stored
    steps: Integers  # (complete runs, horizons): rows of `stored`.

    def settled(self) -> Flags:
        """For each complete run."""
        flags: Flags = (self.stored.missed[self.steps] != PENDING).all(axis=1)
        return flags

    def last_places(self, numbers: Integers) -> Integers:
        """For each complete run, the last place among these predictions that holds one of its steps, or -1."""
        places = np.full(len(self.stored), -1)
        _, own, theirs = np.intersect1d(self.stored.number, numbers, return_indices=True)
        places[own] = theirs
        last: Integers = places[self.steps].max(axis=1)
        return last


class Gaps(NamedTuple):
    """The runs that a batch's rows belong to, and steps that those lack."""

    rows: Integers  # Each run's last row in the batch.
    runs: Integers  # For each step that is lacking, its run
    horizons: Integers  # and its horizon.

    def by_row(self) -> dict[int, list[int]]:
        """The horizons that each run lacks, under its last row."""
        lacks: dict[int, list[int]] = {}
        for row, horizon in sorted(zip(self.rows[self.runs].tolist(), self.horizons.tolist(), strict=True)):
            lacks.setdefault(row, []).append(horizon)
        return lacks


def arrange(batch: Predictions, rows: Integers, span: Span) -> tuple[Integers, int]:
    """The steps of the runs that are complete among these rows, and how many others there are."""
    rows, places, runs, count = _locate(batch, rows, span)
    by_issue = np.argsort(rows, kind="stable")  # The rows may come in the order that they settled.
    complete, steps = _complete(runs[by_issue], places[by_issue], count, span)
    return rows[by_issue][steps], int((~complete).sum())


def distinct(batch: Predictions) -> tuple[Predictions, Integers]:
    """A row for each of the batch's runs, and each row's place among those."""
    runs, firsts = group([batch.series, batch.issued_at, batch.model], len(batch))
    return _keys(batch, firsts), runs


def one_of_each(batch: Predictions, span: Span) -> Predictions:
    """A row for each run that has any of these horizons in the batch."""
    return distinct(_keys(batch, np.flatnonzero(steps_in(span, batch.horizon) >= 0)))[0]


def total_keys(batch: Predictions) -> Predictions:
    """The key of the total of each row's run. Its id names the run, since no two runs need share their steps."""
    names = (
        " ".join(filter(None, pair)) for pair in zip(format_times(batch.issued_at), batch.model.tolist(), strict=True)
    )
    return Predictions.of(
        len(batch), id=texts(names), series=batch.series, issued_at=batch.issued_at, model=batch.model
    )


def load(store: Lookup, keys: Predictions, span: Span, at_hand: Stored | None = None) -> Runs:
    """The run of each row. Predictions that are `at_hand`, as they now stand, are not read again."""
    runs, numbers, horizons = store.by_run(keys)
    places = steps_in(span, horizons)
    runs, numbers, places = runs[places >= 0], numbers[places >= 0], places[places >= 0]
    stored, rows = _fetch(store, numbers, at_hand)
    void, cells = stored.void[rows], runs * span.steps + places
    live = void == 0
    complete, steps = _complete(runs[live], places[live], len(keys), span)
    broken, latest = np.zeros(len(keys), bool), np.zeros(len(keys), np.int64)
    if not live.all():
        broken[runs[~np.isin(cells, cells[live])]] = True
        np.maximum.at(latest, runs, void)
    return Runs(keys, complete, broken, latest, stored, rows[live][steps])


def gaps(store: Lookup, batch: Predictions, span: Span, *, settled: bool = False, most: int | None = None) -> Gaps:
    """Look for steps that these rows' runs lack or, with `settled`, that are pending. The rows themselves count.

    The search goes outwards from a run's last row, and ends with the first round that finds a gap, or after `most`
    steps. It thus costs about as much as the shorter of the two stretches that the row has joined, so a run that comes
    one step at a time is not read again for each, in whatever order they come.
    """
    rows, places, runs, count = _locate(batch, np.arange(len(batch)), span)
    last = np.zeros(count, np.int64)
    np.maximum.at(last, runs, np.arange(len(runs)))
    at_hand = np.unique(runs * span.steps + places)
    held, most = np.bincount(at_hand // span.steps, minlength=count), span.steps - 1 if most is None else most
    searched, done, reach = np.flatnonzero(held < span.steps), np.zeros(count, np.int64), 2 * held - 1
    found = [np.zeros((2, 0), np.int64)]
    while len(searched := searched[done[searched] < most]):
        sizes = np.minimum(reach[searched], most) - done[searched]
        own = np.repeat(searched, sizes)
        turns = done[own] + np.arange(len(own)) - np.repeat(sizes.cumsum() - sizes, sizes)
        sought = (places[last[own]] + (turns // 2 + 1) * (-1) ** turns) % span.steps  # 1 after, 1 before, 2 after...
        unknown = ~np.isin(own * span.steps + sought, at_hand)
        own, horizons = own[unknown], np.array(span.horizons)[sought[unknown]]
        lacking = ~store.has_steps(_keys(batch, rows[last[own]], horizon=horizons), settled=settled)
        found.append(np.array([own[lacking], horizons[lacking]]))
        done[searched] += sizes
        searched, reach = np.setdiff1d(searched, own[lacking]), 4 * reach
    return Gaps(rows[last], *np.hstack(found))


def candidates(store: Lookup, batch: Predictions, span: Span, *, settled: bool) -> Predictions:
    """A row for each run that these rows may have completed, or settled. Most others cost one lookup."""
    # Once a quarter of a run is known to be there, reading it all is no waste.
    found = gaps(store, batch, span, settled=settled, most=span.steps // 4 + (span.steps > 1))
    return _keys(batch, np.delete(found.rows, found.runs))


def as_settled(stored: Stored) -> Stored:
    """Rows that were read while they were pending, and have settled since."""
    return replace(stored, missed=stored.missed.clip(0))


def outcomes_of(store: Lookup, stored: Stored, steps: Integers) -> tuple[Floats, Integers, Integers]:
    """In the shape of `steps`: the outcomes or NaN, when each became known, and the void that marks it or 0."""
    found = store.find_outcomes(stored.predictions[steps.ravel()])
    outcomes, (known_at, void) = np.full(steps.size, np.nan), np.zeros((2, steps.size), np.int64)
    outcomes[found.rows], known_at[found.rows], void[found.rows] = found.outcome, found.known_at, found.void
    return outcomes.reshape(steps.shape), known_at.reshape(steps.shape), void.reshape(steps.shape)


def counted(
    store: Lookup,
    judgement: Judgement,
    known_at: Integers,
    counts: Callable[[int], bool] | None = None,
    changed: Stored | None = None,
) -> tuple[Judgement, Integers]:
    """What coverage counts for these settled predictions, and when each was known, in their order.

    That is each prediction itself or, under a joint band, its whole run once that has settled. A run stands under its
    last step. It is left out unless each step's number `counts`, and all were issued with the same horizons and levels.

    A correction gives all the rows that it has `changed`. Their runs count even if they are no steps of them: when
    a run has a horizon twice, voiding the first makes the second a step.
    """
    editions, stored = judgement.editions, judgement.stored if changed is None else changed
    in_use = [editions[number] for number in np.unique(stored.edition).tolist()]
    if not (bands := sorted({(settings.joint, settings.levels) for settings in in_use if settings.joint})):
        return judgement, known_at
    single = np.flatnonzero(~judgement.joint)
    parts = [(judgement[single], known_at[single], single)]
    for ends, levels in bands:
        alike = [number for number, own in editions.items() if (own.joint, own.levels) == (ends, levels)]
        found = load(store, candidates(store, stored.predictions, Span.of(ends), settled=True), Span.of(ends))
        usable = np.isin(found.stored.edition, alike) & ~found.stored.seed
        if counts:
            usable &= np.array(list(map(counts, found.stored.number.tolist())), bool)
        places = found.last_places(judgement.stored.number)
        kept = found.settled() & usable[found.steps].all(axis=1) & ((places >= 0) | (changed is not None))
        outcomes, times, _ = outcomes_of(store, found.stored, steps := found.steps[kept])
        whole = verdicts.judge(found.stored[steps.ravel()], outcomes.ravel(), editions).of_runs(steps.shape[1])
        parts.append((whole, times.max(axis=1), places[kept]))
    judgements, ends_at, orders = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(orders), kind="stable")
    return Judgement.concat(judgements)[order], np.concatenate(ends_at)[order]


def _locate(batch: Predictions, rows: Integers, span: Span) -> tuple[Integers, Integers, Integers, int]:
    """The rows in the range, their places in it, their runs in order of first appearance, and how many those are."""
    places = steps_in(span, batch.horizon[rows])
    rows, places = rows[places >= 0], places[places >= 0]
    runs, firsts = group([batch.series[rows], batch.issued_at[rows], batch.model[rows]], len(rows))
    return rows, places, runs, len(firsts)


def _complete(runs: Integers, places: Integers, count: int, span: Span) -> tuple[Flags, Integers]:
    """Which runs have every place, and the entries that are their steps. Of two at one place, the first counts."""
    cells, firsts = np.unique(runs * span.steps + places, return_index=True)
    complete = np.bincount(cells // span.steps, minlength=count) == span.steps
    return complete, firsts[complete[cells // span.steps]].reshape(-1, span.steps)


def _keys(batch: Predictions, rows: Integers, **columns: Integers) -> Predictions:
    return Predictions.of(
        len(rows), series=batch.series[rows], issued_at=batch.issued_at[rows], model=batch.model[rows], **columns
    )


def _fetch(store: Lookup, numbers: Integers, at_hand: Stored | None) -> tuple[Stored, Integers]:
    """Predictions among which these numbers are, and the row of each."""
    if at_hand is None or not len(numbers):
        return store.load(numbers), np.arange(len(numbers))
    others = numbers[~np.isin(numbers, at_hand.number)]
    stored = Stored.concat([at_hand, store.load(others)]) if len(others) else at_hand
    return stored, locate(numbers, stored.number)
