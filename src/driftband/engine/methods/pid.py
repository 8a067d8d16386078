"""`pid`: conformal PID control (Angelopoulos, Candès and Tibshirani 2023). It steers the threshold, not alpha.

The threshold is the sum of three terms, where B is the range of the scores in the window and E the sum of
(miss - alpha) over the t outcomes so far:

- P, quantile tracking, moves by 0.1 x B x (miss - alpha) with each outcome;
- I, the integrator, is B x tan(E x log(t + 1) / (C x (t + 1))), and infinite once the angle reaches a right angle;
- D, the forecast of the score, which the paper leaves to the user, is the window's conformal quantile.

On any sequence of bounded scores, the integrator brings the miss rate to alpha in the long run. That is for outcomes
that arrive before the next prediction. Late ones take smaller steps: see `aci`.

One departure: P is kept within 2B, or a single gross error would leave it far out for good.
"""

import math

import numpy as np

from driftband.engine import windows
from driftband.engine.arrays import Floats
from driftband.engine.compiled import jit, kernel
from driftband.engine.methods import aci
from driftband.engine.methods.aci import CONTROLS, ISSUED_COUNT, JUDGED
from driftband.engine.methods.thresholds import ThresholdMethod, Work
from driftband.engine.ranks import rank
from driftband.engine.scores import LARGEST
from driftband.engine.windows import COUNT, Windows

_RATE = 0.1  # The paper's default.
_SATURATION = 2 / math.pi * (1 - 1 / math.log(10_000))  # C, by the paper's rule for a run of 10,000 outcomes.
_TRACKED, _EXCESS, _STEPS, _FIELDS = range(4)  # For each level, a record holds P, E and t.


class Pid(ThresholdMethod):
    def fields(self, levels: int) -> tuple[int, int]:
        return CONTROLS + _FIELDS * levels, JUDGED + levels

    def track(self, work: Work, kept: Windows, weights: Floats) -> None:
        _track(work, kept)


@jit
def _spread(kept: Windows, slot: int) -> float:
    """B, capped so that P stays finite."""
    return min(windows.ranked(kept, slot, windows.held(kept, slot)) - windows.ranked(kept, slot, 1), LARGEST / 4)


@jit
def _integrator(excess: float, steps: float, spread: float) -> float:
    angle = excess * math.log(steps + 1) / (_SATURATION * (steps + 1))
    return spread * math.tan(angle) if abs(angle) < math.pi / 2 else angle * np.inf


@kernel
def _track(work: Work, kept: Windows) -> None:
    events, slots, scores, levels, tickets, thresholds = work
    records = kept.records
    for event in events:
        row = event if event >= 0 else ~event
        slot = slots[row]
        if event >= 0:
            size = windows.held(kept, slot)
            tickets[row, ISSUED_COUNT] = records[slot, COUNT]
            for index, level in enumerate(levels):
                at, place, threshold = CONTROLS + _FIELDS * index, rank(size, level), np.nan
                if place <= size:
                    excess, steps = records[slot, at + _EXCESS], records[slot, at + _STEPS]
                    threshold = _integrator(excess, steps, _spread(kept, slot))
                    threshold += records[slot, at + _TRACKED]
                    threshold += windows.ranked(kept, slot, place)
                tickets[row, JUDGED + index] = threshold
                thresholds[row, index] = aci.tightest(kept, slot) if threshold == -np.inf else threshold
        else:
            share = aci.damping(_RATE, aci.update_lag(records, slot, tickets[row]))
            for index, level in enumerate(levels):
                at, threshold = CONTROLS + _FIELDS * index, tickets[row, JUDGED + index]
                if not math.isnan(threshold):
                    spread, error = _spread(kept, slot), share * ((scores[row] > threshold) - (1 - level))
                    tracked = records[slot, at + _TRACKED] + _RATE * spread * error
                    records[slot, at + _TRACKED] = min(max(tracked, -2 * spread), 2 * spread)
                    records[slot, at + _EXCESS] += error
                    records[slot, at + _STEPS] += 1
            windows.add(kept, slot, scores[row])


METHOD = Pid
