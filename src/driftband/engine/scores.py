"""Scores say how far an outcome fell from its prediction; a threshold on the score gives an interval or a set."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from driftband.engine.arrays import Array, Floats, plain
from driftband.engine.batch import Needs, PredictionRow, Predictions
from driftband.engine.compiled import jit, kernel
from driftband.engine.issued import Intervals, Issued, Sets, class_codes
from driftband.model.errors import InputError
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings

LARGEST = float(np.finfo(np.float64).max)
UNNAMED = 1.1  # The score of a class that the prediction did not name: worse than any that it did.
NUMBER_SCORES = ("absolute", "signed", "scaled", "quantile")
CLASS_SCORES = ("lac", "aps")


class Score(ABC):
    tails = 1  # Each tail has scores and thresholds of its own.
    needs: Needs = MappingProxyType({})

    @abstractmethod
    def measure(self, predictions: Predictions, outcomes: Array) -> Floats:
        """Finite scores, as (predictions, tails). That of a row without an outcome means nothing."""

    @abstractmethod
    def fill(self, out: Issued, predictions: Predictions, thresholds: Floats) -> None:
        """Issue what scores at most the thresholds, which are (predictions, tails, levels) and NaN while warming up."""


class Distance(Score):
    """How far a number lies beyond a band, in units of a scale.

    `absolute` and `signed` measure from the prediction, and `scaled` divides by `prediction_scale` (Papadopoulos et
    al. 2008). `quantile` measures from the model's own band, and is negative inside it (CQR, Romano et al. 2019).
    With one side asked for, only that side's distance counts, so that the bound keeps the level and does not exceed it.
    """

    def __init__(self, name: str, sides: str = "both") -> None:
        self.name, self.below, self.above = name, sides != "upper", sides != "lower"
        self.tails = 2 if name == "signed" and sides == "both" else 1
        self._low = "prediction_lower" if name == "quantile" and self.below else "prediction"
        self._high = "prediction_upper" if name == "quantile" and self.above else "prediction"
        fields = ("prediction_scale",) if name == "scaled" else (self._low, self._high)
        self.needs = {field: f"the score `{name}`" for field in fields if field != "prediction"}

    def measure(self, predictions: Predictions, outcomes: Array) -> Floats:
        scores = np.empty((len(outcomes), self.tails))
        self.measure_band(self._columns(predictions), plain(outcomes.astype(np.float64, copy=False)), scores)
        return scores

    def fill(self, out: Issued, predictions: Predictions, thresholds: Floats) -> None:
        assert isinstance(out, Intervals)
        self.fill_band(out, self._columns(predictions), thresholds)

    def band(self, predictions: Predictions | PredictionRow) -> tuple[Any, Any, Any]:
        """The ends and the scale."""
        scale = predictions.prediction_scale if self.name == "scaled" else 1.0
        return getattr(predictions, self._low), getattr(predictions, self._high), scale

    def _columns(self, predictions: Predictions) -> list[Floats]:
        return [plain(np.array(part, np.float64, copy=None, ndmin=1)) for part in self.band(predictions)]

    def measure_band(self, band: Sequence[Floats], outcomes: Floats, scores: Floats) -> None:
        _measure(band[0], band[1], band[2], outcomes, self.below, self.above, scores)

    def fill_band(self, out: Intervals, band: Sequence[Floats], thresholds: Floats) -> None:
        _fill(band[0], band[1], band[2], thresholds, self.below, self.above, out.bounds, out.warming)


class ClassScore(Score):
    """How unlikely the model held a class to be.

    `lac` is 1 less its probability, and gives the smallest sets (Sadinle et al. 2019). `aps` is the probability of all
    likelier classes (Romano et al. 2020, without the random draw); its sets start with the likeliest class.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def of_classes(self, probabilities: Floats) -> Floats:
        """The score of every class in every row; NaN where the row does not name the class."""
        if self.name == "lac":
            return 1 - probabilities
        order = np.argsort(-probabilities, axis=1)  # NaN goes last, so other rows' classes change no sum.
        falling = np.take_along_axis(probabilities, order, axis=1)
        before = np.zeros_like(falling)
        before[:, 1:] = np.where(falling[:, 1:] < falling[:, :-1], falling[:, :-1].cumsum(axis=1), 0)
        scores = np.empty_like(falling)
        np.put_along_axis(scores, order, np.maximum.accumulate(before, axis=1), axis=1)  # Ties share a score.
        return np.where(np.isnan(probabilities), np.nan, scores)

    def measure(self, predictions: Predictions, outcomes: Array) -> Floats:
        classes, probabilities = predictions.classes()
        codes = class_codes(classes, outcomes)
        scores = self.of_classes(probabilities)[np.arange(len(codes)), codes]
        return np.where((codes < 0) | np.isnan(scores), UNNAMED, scores)[:, None]

    def fill(self, out: Issued, predictions: Predictions, thresholds: Floats) -> None:
        assert isinstance(out, Sets)
        np.isnan(thresholds[:, 0], out=out.warming)
        highest = np.where(out.warming, np.inf, thresholds[:, 0])
        np.less_equal(self.of_classes(predictions.classes()[1])[:, None, :], highest[:, :, None], out=out.members)


def choose(settings: StreamSettings, kind: Kind) -> Score:
    """The stream's score. Raises `InputError` if it is one for the other kind of stream."""
    suitable = CLASS_SCORES if kind == "class" else NUMBER_SCORES
    name = settings.score or suitable[0]
    if name not in suitable:
        holds, field = ("classes", "probabilities") if kind == "class" else ("numbers", "prediction")
        problem = f"the score `{name}` is not for {holds}; set the stream's `score` to one of {', '.join(suitable)}"
        raise InputError(problem, field=field)
    return ClassScore(name) if kind == "class" else Distance(name, settings.sides)


@jit
def _place(row: int, entries: int) -> int:
    """A single entry stands for every row."""
    return row if entries > 1 else 0


@jit
def _excess(value: float, edge: float, scale: float) -> float:
    """(value - edge) / scale, rounded up: rounded down, the same outcome again would fall just outside its bound."""
    difference = value - edge
    taken = difference - value
    if (value - (difference - taken)) - (edge + taken) > 0:  # What the subtraction lost (Knuth's two-sum).
        difference = np.nextafter(difference, np.inf)
    excess = difference / scale
    if excess * scale < difference:
        excess = np.nextafter(excess, np.inf)
    return min(max(excess, -LARGEST), LARGEST)


@kernel
def _measure(
    low: Floats, high: Floats, scales: Floats, outcomes: Floats, below: bool, above: bool, scores: Floats
) -> None:
    for row in range(len(outcomes)):
        scale = scales[_place(row, len(scales))]
        under = _excess(low[row], outcomes[row], scale) if below else -np.inf
        over = _excess(outcomes[row], high[row], scale) if above else -np.inf
        if scores.shape[1] == 2:
            scores[row, 0], scores[row, 1] = under, over
        else:
            scores[row, 0] = max(under, over)


@jit
def _reach(threshold: float, scale: float) -> float:
    """How far a bound lies beyond the band. A score of LARGEST stands for any that overflowed."""
    return threshold * scale if threshold < LARGEST else np.inf


@kernel
def _fill(
    low: Floats,
    high: Floats,
    scales: Floats,
    thresholds: Floats,
    below: bool,
    above: bool,
    bounds: Floats,
    warming: Array,
) -> None:
    _, tails, levels = thresholds.shape
    for row in range(len(low)):
        scale, own = scales[_place(row, len(scales))], thresholds[_place(row, len(thresholds))]
        for level in range(levels):
            under, over = own[0, level], own[tails - 1, level]
            lower = min(low[row] - _reach(under, scale), LARGEST) if below else -np.inf
            upper = max(high[row] + _reach(over, scale), -LARGEST) if above else np.inf
            if lower > upper:  # Nothing scores that low, and a single point is the nearest thing to an empty interval.
                lower = upper = lower / 2 + upper / 2
            bounds[row, level, 0], bounds[row, level, 1] = lower, upper
            warming[row, level] = math.isnan(under)
