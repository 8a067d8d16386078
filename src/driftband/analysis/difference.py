"""Whether one model's losses are smaller than another's, by a test that holds however often it is looked at.

Rows are set against each other in cells: the two predictions of one target or, in a traffic split, those of a short
period. The estimate is the weighted mean of the cells' differences. Its interval is a confidence sequence: the values
at which the Bayes factor of Student's t test (Lai 1976) is under 20. With no true difference that factor is a
martingale, so the chance that it ever reaches 20 is at most 5%. That is exact for independent normal differences, and
approximate here, where the variance is estimated so as to allow for dependence and heavy tails.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from driftband.engine.arrays import Array, Flags, Floats, Integers

Verdict = Literal["better", "worse", "unclear"]
_ALPHA = 0.05
_FEWEST_STEPS = 12  # With fewer, the variance of a mean cannot be estimated.
_PRIOR_ROWS = 40  # The test's prior is worth this many pairs, which makes it sharpest at a few hundred.


class Difference(Struct):
    """A model's mean less the baseline's, so below 0 is better.

    `lower` and `upper` are its 95% interval. Like `p_value`, it is valid at any stopping time.
    """

    mean: float | None
    lower: float | None = None
    upper: float | None = None
    p_value: float | None = None
    verdict: Verdict = "unclear"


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
