"""Models side by side, and whether one's losses are smaller by a test that holds however often it is looked at.

Rows are set against each other in cells: the two predictions of one target or, in a traffic split, those of a short
period. The estimate is the weighted mean of the cells' differences. Its interval is a confidence sequence: the values
at which the Bayes factor of Student's t test (Lai 1976) is under 20. With no true difference that factor is a
martingale, so the chance that it ever reaches 20 is at most 5%. That is exact for independent normal differences, and
approximate here, where the variance is estimated so as to allow for dependence and heavy tails.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from driftband.analysis.terminal_text import align, figure, printable
from driftband.engine.arrays import Array, Flags, Floats, Integers, factorize
from driftband.model.errors import InputError
from driftband.model.fields import NO_TIME
from driftband.stream.tally import mean

_TURNS = 4  # In a traffic split, a cell ends once the model has changed this often from one row to the next.
Verdict = Literal["better", "worse", "unclear"]
_ALPHA = 0.05
_FEWEST_STEPS = 12  # With fewer, the variance of a mean cannot be estimated.
_PRIOR_ROWS = 40  # The test's prior is worth this many pairs, which makes it sharpest at a few hundred.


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


class Matched(NamedTuple):
    """The rows of two models, in cells within which they can be compared."""

    row: Integers
    ours: Flags  # Whether the row is the model's, and not the baseline's.
    cell: Integers
    step: Integers  # Its time. Rows that share one may err together.
    series: Integers

    def only(self, chosen: Flags) -> "Matched":
        """The chosen rows, less those left with nothing of the other model's in their cell."""
        own, other = (np.bincount(self.cell, chosen & side) for side in (self.ours, ~self.ours))
        return Matched._make(column[chosen & (own * other > 0)[self.cell]] for column in self)

    def weights(self) -> Floats:
        """Each model's rows add up to 1, and a cell weighs the same for both, by the precision of its difference."""
        size = np.bincount(self.cell)[self.cell]
        weights: Floats = (size - np.bincount(2 * self.cell + self.ours)[2 * self.cell + self.ours]) / size
        weights /= weights[self.ours].sum()
        return weights


class Difference(Struct):
    """A model's mean less the baseline's, so below 0 is better.

    `lower` and `upper` are its 95% interval. Like `p_value`, it is valid at any stopping time.
    """

    mean: float | None
    lower: float | None = None
    upper: float | None = None
    p_value: float | None = None
    verdict: Verdict = "unclear"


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


def difference(losses: Floats, matched: Matched, overlap: int, windows: float = 1) -> Difference:
    """`losses` has one for each row, or NaN. Forecasts `overlap` by this many time steps.

    If the rows are only the latest of so many `windows`, each of which was a new chance to err, the test asks for more.
    """
    matched = matched.only(np.isfinite(losses[matched.row]))
    if not len(matched.row):
        return Difference(None)
    _, ours, cell, step, series = matched
    unit = float(np.abs(losses[matched.row]).max()) or 1.0  # So that no square overflows.
    values, weights, size = losses[matched.row] / unit, matched.weights(), np.bincount(cell)[cell]
    signed, centred = np.where(ours, weights, -weights), values - np.bincount(cell, values)[cell] / size
    estimate = float(signed @ centred)
    share = np.bincount(cell, ours)[cell] / size
    by_step: Array = np.bincount(
        np.unique(step, return_inverse=True)[1], signed * (centred - estimate * (ours - share))
    )
    if len(by_step) < _FEWEST_STEPS:
        return Difference(estimate * unit)
    # The variance had the rows of each cell been dealt to the models at random. A small canary that has not yet met
    # one of the rare large errors would otherwise look both better and sure.
    dealt = float((np.bincount(cell, signed**2)[cell] / (size - 1)) @ centred**2)
    # Where a series goes mostly to one model, its own level of error passes for a difference between the models.
    uneven = np.bincount(series, signed) * np.bincount(series, centred) / np.maximum(np.bincount(series), 1)
    in_time, freedom = _variance_of_sum(by_step, overlap)
    if in_time < 1e-12 * dealt:  # The difference is constant, and what seems to persist is rounding.
        freedom = len(by_step)
    variance = max(in_time, dealt, float(uneven @ uneven))
    if not variance:
        return Difference(0.0, 0.0, 0.0, 1.0)
    pairs = 2 / float(weights @ weights) * (dealt / variance)  # As many independent pairs would tell as much.
    p_value, reach = _sequential_t(estimate**2 / variance, freedom, pairs / _PRIOR_ROWS, windows)
    ends = [(estimate + side * reach * math.sqrt(variance)) * unit for side in (-1, 1)]
    lower, upper = (end if math.isfinite(end) else None for end in ends)
    verdict: Verdict = "unclear" if p_value >= _ALPHA else "better" if estimate < 0 else "worse"
    return Difference(estimate * unit, lower, upper, p_value, verdict)


def _sequential_t(square: float, freedom: int, information: float, windows: float) -> tuple[float, float]:
    """The p-value of a squared t statistic, and the t at which it is alpha. `information` is relative to the prior."""
    spread = 1 + information
    ratio = (freedom + square) / (freedom + square / spread)
    p_value = math.exp(min(math.log(spread * windows**2) - (freedom + 1) * math.log(ratio), 0) / 2)
    needed = (spread * (windows / _ALPHA) ** 2) ** (1 / (freedom + 1))
    return p_value, math.sqrt(freedom * (needed - 1) / (1 - needed / spread)) if needed < spread else math.inf


def _variance_of_sum(series: Floats, overlap: int) -> tuple[float, int]:
    """From the series' slowest cosines (Lazarus, Lewis, Stock and Watson, 2018), and its degrees of freedom.

    It uses fewer cosines the longer the series persists.
    """
    from scipy.fft import dct

    count = len(series)
    span = max(overlap, _span(series, 1), _span(series, max(count // 40, 1)))
    cosines = int(max(min(count ** (2 / 3), count / (4 * span - 2)), 1))
    return count * float(np.mean(dct(series, norm="ortho")[1 : cosines + 1] ** 2)), cosines


def _span(series: Floats, block: int) -> float:
    """How many steps are worth one independent step, by the correlation of neighbouring blocks.

    Long blocks show a slow swing that noise hides from single steps.
    """
    sums = series[: len(series) // block * block].reshape(-1, block).sum(axis=1)
    correlation = float(sums[1:] @ sums[:-1] / (sums @ sums or 1))
    return block * (1 + correlation) / (1 - correlation) if correlation > 2 / math.sqrt(len(sums)) else 1
