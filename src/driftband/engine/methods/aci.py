"""`aci`: adaptive conformal inference (Gibbs and Candès 2021).

It issues the window's quantile at a running alpha, which moves by gamma x (alpha - miss) with each outcome. On any
sequence at all, the miss rate over T outcomes is within (max(alpha, 1 - alpha) + gamma) / (gamma x T) of alpha. The
price is an unbounded interval whenever the running alpha is too small for the window.

That bound is for outcomes that arrive before the next prediction. A late one takes a smaller step: see `feedback`.
"""

import math

import numpy as np

from driftband.engine import feedback, windows
from driftband.engine.batch import Predictions
from driftband.engine.compiled import kernel
from driftband.engine.feedback import ISSUED_COUNT, JUDGED
from driftband.engine.ranks import rank
from driftband.engine.thresholds import ThresholdMethod, Work
from driftband.engine.windows import COUNT, HEADER, Windows


class Aci(ThresholdMethod):
    def fields(self, levels: int) -> tuple[int, int]:
        return levels, JUDGED + levels  # How far each running alpha is from its target; each threshold as issued.

    def track(self, work: Work, kept: Windows, predictions: Predictions) -> None:
        _track(work, kept, float(self.settings.gamma))


@kernel
def _track(work: Work, kept: Windows, gamma: float) -> None:
    events, slots, scores, levels, tickets, thresholds = work
    records = kept.records
    for event in events:
        row = event if event >= 0 else ~event
        slot = slots[row]
        if event >= 0:
            size = windows.held(kept, slot)
            tickets[row, ISSUED_COUNT] = records[slot, COUNT]
            for index in range(len(levels)):
                issued, judged = np.nan, np.nan
                if rank(size, levels[index]) <= size:
                    issued, judged = feedback.quantile(kept, slot, levels[index], records[slot, HEADER + index])
                thresholds[row, index], tickets[row, JUDGED + index] = issued, judged
        else:
            step = feedback.damped(gamma, records[slot, COUNT] - tickets[row, ISSUED_COUNT])
            for index in range(len(levels)):
                judged = tickets[row, JUDGED + index]
                if not math.isnan(judged):
                    records[slot, HEADER + index] += step * (1 - levels[index] - (scores[row] > judged))
            windows.add(kept, slot, scores[row])


METHOD = Aci
