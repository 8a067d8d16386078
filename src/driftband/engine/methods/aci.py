"""`aci`: adaptive conformal inference (Gibbs and Candès 2021).

It issues the window's quantile at a running alpha, which moves by gamma x (alpha - miss) with each outcome. On any
sequence at all, the miss rate over T outcomes is within (max(alpha, 1 - alpha) + gamma) / (gamma x T) of alpha. The
price is an unbounded interval whenever the running alpha is too small for the window.

That bound is for outcomes that arrive before the next prediction. When they come late or in batches, many report on
the same stale threshold, and full steps for all of them overshoot. So each calibrator keeps its lag: the mean number
of outcomes that it learns between a prediction's issue and its settling. Steps shrink as the lag grows, and at a lag
of 0 they are the paper's. `dtaci` and `pid` do the same.
"""

import math

import numpy as np

from driftband.engine import windows
from driftband.engine.arrays import Floats
from driftband.engine.compiled import jit, kernel
from driftband.engine.methods.thresholds import ThresholdMethod, Work
from driftband.engine.ranks import rank
from driftband.engine.windows import COUNT, HEADER, Windows

LAG, CONTROLS = HEADER, HEADER + 1  # In a record: the lag, and where the fields for each level start.
ISSUED_COUNT, JUDGED = 0, 1  # In a ticket: COUNT at issue, and where the fields for each level start.
_LAG_MEMORY = 50  # Outcomes, plus the lag itself so that it holds steady through a batch.
_NO_LAG = 0.01  # Below this it is dropped, so that prompt outcomes bring the papers' steps back exactly.
_DAMPING = 4  # The steps of one batch then add up to at most a half: it corrects half of what it shows.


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
        threshold = quantile(kept, slot, level, kept.records[slot, CONTROLS + index]) if ready else np.nan
        ticket[JUDGED + index] = threshold
        thresholds[index] = tightest(kept, slot) if threshold == -np.inf else threshold


@jit
def learn(kept: Windows, slot: int, levels: Floats, gammas: Floats, ticket: Floats, score: float) -> None:
    records = kept.records
    lag = update_lag(records, slot, ticket)
    for index, level in enumerate(levels):
        threshold, shift = ticket[JUDGED + index], records[slot, CONTROLS + index]
        if not math.isnan(threshold):
            records[slot, CONTROLS + index] = stepped(shift, level, score > threshold, gammas[index], lag)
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


@jit
def update_lag(records: Floats, slot: int, ticket: Floats) -> float:
    """Take in an outcome's delay, and return the lag.

    A mean, because an outcome's own delay often goes with its error, as for a late flight, and steps that depended
    on it would bias coverage.
    """
    lag = float(records[slot, LAG])
    if not math.isnan(ticket[JUDGED]):  # What was issued while warming up moves no controller.
        lag += (records[slot, COUNT] - ticket[ISSUED_COUNT] - lag) / (_LAG_MEMORY + lag)
        records[slot, LAG] = lag if lag > _NO_LAG else 0.0
    return lag


@jit
def damping(step: float, lag: float) -> float:
    """The share of a step to take at this lag."""
    return 1 / (1 + _DAMPING * step * lag)


@jit
def stepped(shift: float, level: float, missed: bool, gamma: float, lag: float) -> float:
    """ACI's step, on the distance of the running alpha from 1 - level.

    With one-step feedback the running alpha stays within gamma of [0, 1] by itself. Late misses could drive it further,
    and intervals would stay unbounded long after the need.
    """
    shift += gamma * damping(gamma, lag) * (1 - level - missed)
    return min(max(shift, level - 1 - gamma), level + gamma) if lag else shift


@jit
def tightest(kept: Windows, slot: int) -> float:
    """The threshold to issue where the papers issue the empty set. The controller counts a miss all the same."""
    return min(windows.ranked(kept, slot, 1), 0.0)


@jit
def quantile(kept: Windows, slot: int, level: float, shift: float) -> float:
    """The threshold at a running alpha of 1 - level + shift: inf if no score is large enough, -inf from 1 up."""
    size = windows.held(kept, slot)
    # Steps are short decimals, so rounding takes out the error that their sum has gathered, and the rank is exact.
    place = rank(size, np.rint((level - shift) * 1e12) / 1e12 if shift else level)
    if place > size:
        return np.inf
    return windows.ranked(kept, slot, place) if place > 0 else -np.inf
