"""`aci`: adaptive conformal inference (Gibbs and Candès 2021).

It issues the window's quantile at a running alpha, which moves by gamma x (alpha - miss) with each outcome. On any
sequence at all, the miss rate over T outcomes is within (max(alpha, 1 - alpha) + gamma) / (gamma x T) of alpha. The
price is an unbounded interval whenever the running alpha is too small for the window.

That bound is for outcomes that arrive before the next prediction. Late ones take smaller steps: see `feedback`.
"""

import math

import numpy as np

from driftband.engine import feedback, windows
from driftband.engine.arrays import Floats
from driftband.engine.compiled import jit, kernel
from driftband.engine.feedback import CONTROLS, ISSUED_COUNT, JUDGED
from driftband.engine.methods.thresholds import ThresholdMethod, Work
from driftband.engine.ranks import rank
from driftband.engine.windows import COUNT, Windows


class Aci(ThresholdMethod):
    def fields(self, levels: int) -> tuple[int, int]:
        return CONTROLS + levels, JUDGED + levels  # Each running alpha's shift from its target; each threshold.

    def track(self, work: Work, kept: Windows, weights: Floats) -> None:
        _track(work, kept, np.full(len(self.levels), float(self.settings.gamma)))


@jit
def issue(kept: Windows, slot: int, levels: Floats, ticket: Floats, thresholds: Floats) -> None:
    size = windows.held(kept, slot)
    ticket[ISSUED_COUNT] = kept.records[slot, COUNT]
    for index, level in enumerate(levels):
        ready = rank(size, level) <= size
        threshold = feedback.quantile(kept, slot, level, kept.records[slot, CONTROLS + index]) if ready else np.nan
        ticket[JUDGED + index] = threshold
        thresholds[index] = feedback.tightest(kept, slot) if threshold == -np.inf else threshold


@jit
def learn(kept: Windows, slot: int, levels: Floats, gammas: Floats, ticket: Floats, score: float) -> None:
    records = kept.records
    lag = feedback.update_lag(records, slot, ticket)
    for index, level in enumerate(levels):
        threshold, shift = ticket[JUDGED + index], records[slot, CONTROLS + index]
        if not math.isnan(threshold):
            records[slot, CONTROLS + index] = feedback.stepped(shift, level, score > threshold, gammas[index], lag)
    windows.add(kept, slot, score)


@kernel
def _track(work: Work, kept: Windows, gammas: Floats) -> None:
    events, slots, scores, levels, tickets, thresholds = work
    for event in events:
        if event >= 0:
            issue(kept, slots[event], levels, tickets[event], thresholds[event])
        else:
            learn(kept, slots[~event], levels, gammas, tickets[~event], scores[~event])


METHOD = Aci
