"""How often outcomes fell below each quantile, and the pinball loss."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from driftband.engine.arrays import Floats
from driftband.engine.issued import Intervals
from driftband.engine.state import State

RECENT = 500  # Settled predictions.


class QuantileFigures(Struct, frozen=True):
    """Shares of outcomes. Where they can equal the quantile, it is calibrated if its level lies between the two."""

    level: float
    below: float
    at_or_below: float
    pinball_loss: float | None  # Null if it has overflowed.
    misses: float | None = None  # Outcomes beyond it, on the side of its nearer tail, over those promised.


class QuantileCalibration(Struct, frozen=True):
    """Over the settled predictions that had quantiles.

    `error` is the mean distance of each level from its two shares, and `pinball_loss` is the mean over the levels.
    """

    settled: int
    error: float
    recent_error: float
    pinball_loss: float | None
    levels: list[QuantileFigures]


class QuantileTally:
    def __init__(self, levels: Sequence[float], state: State) -> None:
        self._levels = np.array(levels)
        self._sums = state.table("quantiles.sums", np.float64, (4, len(levels)))  # Rows, the two counts, and the loss.
        self._recent = state.table("quantiles.recent", np.uint8, (RECENT, 2))  # The first quantile above, or not below.

    def add(self, quantiles: Floats, outcomes: Floats) -> None:
        """Rows in the order they settled. Those without finite quantiles are passed over."""
        judged = np.isfinite(quantiles).all(axis=1)
        if not judged.any():
            return
        slot = self._sums.slot((), write=True)
        self._recent.slot((), write=True)
        sums, recent = self._sums.records[slot], self._recent.records[slot]
        with np.errstate(over="ignore"):
            gaps = outcomes[judged, None] - quantiles[judged]
            losses = gaps * (self._levels - (gaps < 0))
            losses[0] += sums[3]
            sums[3] = losses.cumsum(axis=0)[-1]  # Added one by one, so that batches make no difference.
        sums[:3] += [np.full(gaps.shape[1], len(gaps)), (gaps < 0).sum(axis=0), (gaps <= 0).sum(axis=0)]
        ranks = np.column_stack([(gaps[-RECENT:] >= 0).sum(axis=1), (gaps[-RECENT:] > 0).sum(axis=1)])
        recent[...] = np.concatenate([recent, ranks])[-RECENT:]

    def figures(self) -> QuantileCalibration | None:
        if not (slot := self._sums.slot(())):
            return None
        sums = self._sums.records[slot]
        count, (below, at_or_below, losses) = int(sums[0, 0]), sums[1:] / sums[0]
        recent = (self._recent.records[slot, -count:, :, None] <= np.arange(len(below))).mean(axis=0)
        misses = np.where(self._levels < 0.5, below / self._levels, (1 - at_or_below) / (1 - self._levels))
        shares = self._levels.tolist(), below.tolist(), at_or_below.tolist()
        columns = *shares, map(_finite, losses.tolist()), misses.tolist()
        errors = self._error(below, at_or_below), self._error(*recent)
        return QuantileCalibration(
            count, *errors, _finite(sum(losses.tolist()) / len(losses)), list(map(QuantileFigures, *columns))
        )

    def _error(self, below: Floats, at_or_below: Floats) -> float:
        return float(np.maximum(below - self._levels, self._levels - at_or_below).clip(0).mean())


def ready_quantiles(issued: Intervals) -> Floats:
    """NaN while warming up at every level, when a limit of the quantity may stand in for a quantile."""
    assert issued.quantiles is not None
    return np.where(issued.warming[:, :1], np.nan, issued.quantiles)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
