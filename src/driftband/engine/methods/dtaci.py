"""`dtaci`: dynamically-tuned adaptive conformal inference (Gibbs and Candès 2024), which needs no `gamma`.

Eight experts run ACI with different steps. Each is weighted by its recent pinball loss, and the interval is issued at
their weighted mean alpha, which is the paper's variant without a random draw. Over any stretch of outcomes its loss
is close to the best expert's. With the paper's constant rates, used here, long-run coverage is near the level but is
not proved to equal it.

That is for outcomes that arrive before the next prediction. Late ones take smaller steps: see `aci`.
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
from driftband.engine.windows import COUNT, SORTED, Windows

EXPERTS = 8  # With steps of 0.001, 0.002, ... 0.128.
_SMALLEST_GAMMA = 0.001
_STRETCH = 500  # Outcomes over which the weights are tuned to compete with the best expert.
_MIXING = 1 / (2 * _STRETCH)  # The paper's sigma: the weight that is shared out equally after each outcome.

# For each level, a record holds every expert's shift of alpha, then every weight less the equal share at which it
# starts. A ticket holds every expert's shift, then every expert's threshold.
_FIELDS = 2 * EXPERTS


class Dtaci(ThresholdMethod):
    def fields(self, levels: int) -> tuple[int, int]:
        return CONTROLS + _FIELDS * levels, JUDGED + _FIELDS * levels

    def track(self, work: Work, kept: Windows, weights: Floats) -> None:
        _track(work, kept)


@jit
def _learn(controls: Floats, ticket: Floats, level: float, score: float, beta: float, lag: float) -> None:
    """Step and reweight one level's experts. `beta` is the alpha from which the window's quantile misses the score."""
    alpha = 1 - level
    eta = math.sqrt(3 / _STRETCH * (math.log(EXPERTS * _STRETCH) + 2)) / (alpha * level)
    total = 0.0
    for expert in range(EXPERTS):
        gap = beta - (alpha + ticket[expert])
        loss = alpha * gap - min(gap, 0.0)
        # The cap keeps the total above 0 at extreme levels, where eta is in the thousands.
        weight = (controls[EXPERTS + expert] + 1 / EXPERTS) * math.exp(-min(eta * loss, 600.0))
        controls[EXPERTS + expert] = weight
        total += weight
        missed, gamma = score > ticket[EXPERTS + expert], _SMALLEST_GAMMA * (1 << expert)
        controls[expert] = aci.stepped(controls[expert], level, missed, gamma, lag)
    for expert in range(EXPERTS):
        controls[EXPERTS + expert] = (1 - _MIXING) * (controls[EXPERTS + expert] / total - 1 / EXPERTS)


@kernel
def _track(work: Work, kept: Windows) -> None:
    events, slots, scores, levels, tickets, thresholds = work
    records = kept.records
    for event in events:
        row = event if event >= 0 else ~event
        slot = slots[row]
        size = windows.held(kept, slot)
        if event >= 0:
            tickets[row, ISSUED_COUNT] = records[slot, COUNT]
            for index, level in enumerate(levels):
                controls, ticket = CONTROLS + _FIELDS * index, JUDGED + _FIELDS * index
                if rank(size, level) > size:
                    thresholds[row, index] = tickets[row, ticket] = np.nan
                    continue
                mean = 0.0
                for expert in range(EXPERTS):
                    shift = tickets[row, ticket + expert] = records[slot, controls + expert]
                    tickets[row, ticket + EXPERTS + expert] = aci.quantile(kept, slot, level, shift)
                    mean += (records[slot, controls + EXPERTS + expert] + 1 / EXPERTS) * shift
                threshold = aci.quantile(kept, slot, level, mean)
                thresholds[row, index] = aci.tightest(kept, slot) if threshold == -np.inf else threshold
        else:
            lag, score = aci.update_lag(records, slot, tickets[row]), scores[row]
            beta = 1 - windows.below(kept.arena, windows.column(kept, slot, SORTED), size, score, False) / (size + 1)
            for index, level in enumerate(levels):
                controls, ticket = CONTROLS + _FIELDS * index, JUDGED + _FIELDS * index
                if not math.isnan(tickets[row, ticket]):
                    _learn(records[slot, controls:], tickets[row, ticket:], level, score, beta, lag)
            windows.add(kept, slot, score)


METHOD = Dtaci
