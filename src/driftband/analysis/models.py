"""Models side by side, on the targets that they share or over the period in which they split the traffic."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from driftband.analysis.difference import Difference, Matched, Verdict, difference
from driftband.engine.arrays import Array, Flags, Floats, Integers, factorize
from driftband.engine.batch import Predictions
from driftband.engine.issued import COVERED, Intervals, Issued, class_codes
from driftband.model.errors import InputError
from driftband.model.fields import NO_TIME
from driftband.stream.tally import mean
from driftband.tables.terminal_text import align, figure, printable

_TURNS = 4  # In a traffic split, a cell ends once the model has changed this often from one row to the next.


class Scored(NamedTuple):
    """Settled predictions at one level, in order of issue. Width and score are NaN if unbounded or provisional."""

    model: Array
    pair: Integers  # Equal for the predictions of one target at one horizon.
    series: Array
    time: Integers
    horizon: Integers
    error: Floats  # Absolute; for classes, the Brier score.
    covered: Flags
    width: Floats
    score: Floats


class Figures(Struct, kw_only=True):
    """`error` is the mean absolute error, or for classes the Brier score. `width` is for classes a set's size."""

    error: float | None
    coverage: float | None
    width: float | None
    interval_score: float | None


class ModelItem(Figures, kw_only=True):
    """The figures are over the `shared` predictions, which are those that could be set against the baseline's."""

    model: str | None  # None for the predictions that name none.
    settled: int
    shared: int
    paired: bool | None = None  # Compared on the same targets; if not, over the same period.
    baseline: Figures | None = None  # On those. The baseline's own item has none, nor the differences.
    error_difference: Difference | None = None
    interval_score_difference: Difference | None = None
    verdict: Verdict | None = None  # That of the error, on which calibration has no bearing.


def score(
    batch: Predictions, outcomes: Array, issued: Issued, levels: Sequence[float], index: int, sides: str
) -> Scored:
    """At `levels[index]`. Its `pair` is still to be filled in."""
    if isinstance(issued, Intervals):
        with np.errstate(over="ignore"):
            error = np.abs(outcomes - batch.prediction)
    else:
        classes, probabilities = batch.classes()
        happened = class_codes(classes, outcomes)[:, None] == np.arange(len(classes))
        error = ((np.nan_to_num(probabilities) - happened) ** 2).sum(axis=1) + ~happened.any(axis=1)
    covered, width = issued.judge(outcomes)[:, index] == COVERED, issued.widths(sides, batch.prediction)[:, index]
    if isinstance(issued, Intervals):
        width[issued.provisional[:, index]] = np.nan
    scores = np.where(np.isnan(width), np.nan, interval_scores(issued, outcomes, levels, sides)[:, index])
    pair = np.zeros(len(batch), np.int64)
    return Scored(batch.model, pair, batch.series, batch.time, batch.horizon, error, covered, width, scores)


def interval_scores(issued: Issued, outcomes: Array, levels: Sequence[float], sides: str) -> Floats:
    """For each row and level: the width plus 2/alpha times the distance outside. NaN for sets.

    This is the interval score of Gneiting and Raftery (2007). A one-sided bound gets its quantile loss over alpha.
    """
    if not isinstance(issued, Intervals):
        return np.full(issued.warming.shape, np.nan)
    alpha, column = 1 - np.array(levels), outcomes[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        room = {"lower": column - issued.bounds[:, :, 0], "upper": issued.bounds[:, :, 1] - column}
        asked = [spare for side, spare in room.items() if sides in (side, "both")]
        scores: Floats = np.sum([spare + np.maximum(-spare, 0) * len(asked) / alpha for spare in asked], axis=0)
    return scores


def compare(scored: Scored, baseline: str | None = None, ever: Mapping[str, int] | None = None) -> list[ModelItem]:
    """The baseline comes first. By default it is the model with the most rows, or the earliest of those.

    If the rows are only the latest, `ever` says how many each model has settled in all.
    """
    codes, names = factorize(scored.model.tolist())
    if baseline is not None and baseline not in names:
        raise InputError(
            f"no prediction of {baseline!r:.60} has settled; the models are {names[:20]}", field="baseline"
        )
    if not names:
        return []
    counts, series = np.bincount(codes), factorize(scored.series.tolist())[0]
    first = int(counts.argmax()) if baseline is None else names.index(baseline)
    theirs = _last_of_each_pair(scored, codes == first)
    items, weights = [], np.zeros(len(codes))
    for code, name in enumerate(names):
        if code != first:
            matched, paired = _match(scored, series, _last_of_each_pair(scored, codes == code), theirs)
            windows = min(ever.get(names[one], 0) / int(counts[one]) for one in (code, first)) if ever else 1
            items.append(_item(scored, name, int(counts[code]), matched, paired, max(windows, 1)))
            rows, own = matched.row[~matched.ours], matched.weights()[~matched.ours]
            weights[rows] = np.where(weights[rows] > 0, weights[rows], own / own.mean() if len(own) else 0)
    weights = weights if weights.any() else (codes == first) * 1.0
    rows = np.flatnonzero(weights)
    figures: dict[str, Any] = {name: _mean(column[rows], weights[rows]) for name, column in _measures(scored).items()}
    return [ModelItem(model=names[first] or None, settled=int(counts[first]), shared=len(rows), **figures), *items]


def table(items: Sequence[ModelItem]) -> list[str]:
    """Lines for a terminal. The baseline is shown again wherever its error is not that of its own line."""
    rows, sentences = [("Model", "Compared", "Error", "Coverage", "Width", "Interval score")], []
    names = [printable(item.model or "(no name)") for item in items]
    for name, item in zip(names, items, strict=True):
        rows.append((name, f"{item.shared:,}", *_cells(item)))
        if item.baseline and item.shared and _cells(item.baseline)[0] != _cells(items[0])[0]:
            rows.append((f"{names[0]}, beside it", "", *_cells(item.baseline)))
        if item.baseline:
            sentences.append(_sentence(name, names[0], item))
    return [*align(rows), *[""] * bool(sentences), *sentences]


def _last_of_each_pair(scored: Scored, own: Flags) -> Integers:
    rows = np.full(scored.pair.max() + 1, -1)
    np.maximum.at(rows, scored.pair[own], np.flatnonzero(own))
    return rows


def _match(scored: Scored, series: Integers, ours: Integers, theirs: Integers) -> tuple[Matched, bool]:
    """By target if most of either model's rows can be, and otherwise by period. Both give each pair's row, or -1."""
    timed = (scored.time != NO_TIME).all()
    steps = scored.time if timed else np.arange(len(scored.time))
    shared, own, other = (ours >= 0) & (theirs >= 0), ours[ours >= 0], theirs[theirs >= 0]
    start, end = max(steps[own].min(), steps[other].min()), min(steps[own].max(), steps[other].max())
    own, other = (rows[(start <= steps[rows]) & (steps[rows] <= end)] for rows in (own, other))
    if paired := bool(2 * shared.sum() > min(len(own), len(other))):
        own, other = ours[shared], theirs[shared]
    rows, is_ours = np.concatenate([own, other]), np.repeat([True, False], [len(own), len(other)])
    if paired:
        return Matched(rows, is_ours, np.tile(np.arange(len(own)), 2), np.tile(steps[other], 2), series[rows]), True
    order = np.lexsort((rows, steps[rows], scored.horizon[rows]))
    rows, is_ours = rows[order], is_ours[order]
    cells = _periods(is_ours, steps[rows], scored.horizon[rows])
    return Matched(rows, is_ours, cells, steps[rows], series[rows]).only(np.ones(len(rows), bool)), False


def _periods(ours: Flags, steps: Integers, horizons: Integers) -> Integers:
    """Cells for rows in order of horizon and time: whole time steps of one horizon, just enough to hold both models.

    Short cells keep a canary whose share grows from being blamed for a change that both models met.
    """
    new_horizon, new_step, turn = (np.diff(column, prepend=column[:1]) != 0 for column in (horizons, steps, ours))
    turns = np.maximum.accumulate(np.where(new_step | new_horizon, turn.cumsum(), 0))
    return np.cumsum(new_horizon | (np.diff(turns // _TURNS, prepend=0) > 0))


def _measures(scored: Scored) -> dict[str, Array]:
    return {"error": scored.error, "coverage": scored.covered, "width": scored.width, "interval_score": scored.score}


def _mean(values: Array, weights: Floats) -> float | None:
    known = ~np.isnan(values)
    return mean(values[known] * (weights[known] / weights[known].mean())) if known.any() else None


def _item(scored: Scored, name: str, settled: int, matched: Matched, paired: bool, windows: float) -> ModelItem:
    own: dict[str, Any] = {}
    other: dict[str, Any] = {}
    for measure, column in _measures(scored).items():
        known = matched.only(~np.isnan(column[matched.row]))
        values, weights = column[known.row], known.weights()
        own[measure], other[measure] = (_mean(values[side], weights[side]) for side in (known.ours, ~known.ours))
    overlap = int(scored.horizon[matched.row].max(initial=1))
    by_error, by_score = (difference(losses, matched, overlap, windows) for losses in (scored.error, scored.score))
    return ModelItem(
        model=name or None,
        settled=settled,
        shared=int(matched.ours.sum()),
        paired=paired,
        baseline=Figures(**other),
        error_difference=by_error,
        interval_score_difference=by_score,
        verdict=by_error.verdict,
        **own,
    )


def _cells(figures: Figures) -> tuple[str, str, str, str]:
    return (
        figure(figures.error, ".4g"),
        figure(figures.coverage, ".1%"),
        figure(figures.width, ".4g"),
        figure(figures.interval_score, ".4g"),
    )


def _sentence(name: str, baseline: str, item: ModelItem) -> str:
    found = item.error_difference
    if not found or found.mean is None:
        return f"{name} shares neither a settled target nor a period with {baseline}."
    basis = "on the same targets" if item.paired else "over the same period"
    verdict = "no clear difference" if item.verdict == "unclear" else item.verdict
    doubt = (
        "too few time steps to tell" if found.lower is None else f"95% within {found.lower:+.3g} to {found.upper:+.3g}"
    )
    return f"{name} against {baseline}, {basis}: {verdict}. Error {found.mean:+.3g} ({doubt})."
