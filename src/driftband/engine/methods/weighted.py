"""`weighted`: a weighted quantile of the last `window` scores.

A score counts for its prediction's `weight` (1 if absent) times `decay` to the power of its age, which is 1 for the
newest. The prediction being issued adds its own weight at infinity, so it is warming up while that is more than alpha
of the total.

- Decay alone is Barber et al. (2023): coverage falls short of the level by at most the weighted mean of the total
  variation distances between the past scores and the next.
- Weights alone, with a `decay` of 1, is Tibshirani et al. (2019): if they are the likelihood ratio of the new inputs
  to the old, and the outcome given the inputs has not changed, coverage is at least the level.
"""

import functools
import math

import numpy as np

from driftband.engine import windows
from driftband.engine.arrays import Floats
from driftband.engine.compiled import kernel
from driftband.engine.methods.thresholds import ThresholdMethod, Work
from driftband.engine.ranks import weighted_rank
from driftband.engine.windows import COUNT, Windows

_ARRIVAL, _WEIGHT = windows.COLUMNS, windows.COLUMNS + 1  # Two more columns, in the order of the sorted scores.
_HEAVIEST = 1e300  # A whole window of these still has a finite sum.


class Weighted(ThresholdMethod):
    columns = windows.COLUMNS + 2

    @functools.cached_property
    def _decays(self) -> Floats:
        """By age, from 1. Products give the same bits on every machine, which powers need not."""
        with np.errstate(under="ignore"):
            return np.full(self.settings.window, float(self.settings.decay)).cumprod()

    @functools.cached_property
    def _scores_needed(self) -> int | None:
        """With equal weights. None if decay or the window keeps the highest level out of reach."""
        totals = self._decays.cumsum()
        enough = totals / (totals + 1) >= self.levels[-1]
        return int(enough.argmax()) + 1 if enough.any() else None

    def describe(self) -> dict[str, object]:
        return super().describe() | {"scores_needed": self._scores_needed}

    def track(self, work: Work, kept: Windows, weights: Floats) -> None:
        _track(work, kept, weights.repeat(self.score.tails), self._decays, np.empty(kept.window))


@kernel
def _track(work: Work, kept: Windows, weights: Floats, decays: Floats, cumulative: Floats) -> None:
    events, slots, scores, levels, _, thresholds = work
    records, arena = kept.records, kept.arena
    for event in events:
        row = event if event >= 0 else ~event
        slot = slots[row]
        count, own = records[slot, COUNT], 1.0 if math.isnan(weights[row]) else min(weights[row], _HEAVIEST)
        if event < 0:
            old, new = windows.add(kept, slot, scores[row])
            windows.replace(arena, windows.column(kept, slot, _ARRIVAL), old, new, count)
            windows.replace(arena, windows.column(kept, slot, _WEIGHT), old, new, own)
            continue
        size, total = windows.held(kept, slot), 0.0
        arrivals, past = arena[windows.column(kept, slot, _ARRIVAL) :], arena[windows.column(kept, slot, _WEIGHT) :]
        for place in range(size):
            total += past[place] * decays[int(count - 1 - arrivals[place])]
            cumulative[place] = total
        for index, level in enumerate(levels):
            place = weighted_rank(cumulative[:size], own, level)
            thresholds[row, index] = windows.ranked(kept, slot, place) if place <= size else np.nan


METHOD = Weighted
