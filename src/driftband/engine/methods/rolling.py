"""`rolling`: split conformal prediction on the last `window` scores (Lei et al. 2018).

If those scores and the next are exchangeable, coverage is at least the level, and without ties less than
1 / (n + 1) above it. After a change it is wrong until the window has turned over.
"""

import numpy as np

from driftband.engine import windows
from driftband.engine.arrays import Floats
from driftband.engine.compiled import kernel
from driftband.engine.methods.thresholds import ThresholdMethod, Work
from driftband.engine.ranks import coverage_range, rank, scores_needed
from driftband.engine.windows import Windows


class Rolling(ThresholdMethod):
    def track(self, work: Work, kept: Windows, weights: Floats) -> None:
        _track(work, kept)

    def describe(self) -> dict[str, object]:
        """Adds, for each level, where true coverage lies for the calibrator that is ready on the fewest scores."""
        sizes, ranges = self.sizes(), []
        for level, tail in zip(self.settings.levels, self.levels.tolist(), strict=True):
            ready = sizes[sizes >= scores_needed(tail)]
            if len(ready):
                size = int(ready.min())
                inside = size + 1 - self.score.tails * (size + 1 - rank(size, tail))  # Of the gaps between scores.
                lower, upper = coverage_range(size, inside) if inside else (0.0, 0.0)
                ranges.append({"level": level, "scores": size, "lower": lower, "upper": upper})
        return super().describe() | {"coverage_range": ranges}


@kernel
def _track(work: Work, kept: Windows) -> None:
    events, slots, scores, levels, _, thresholds = work
    for event in events:
        if event < 0:
            windows.add(kept, slots[~event], scores[~event])
            continue
        size = windows.held(kept, slots[event])
        for index in range(len(levels)):
            place = rank(size, levels[index])
            thresholds[event, index] = windows.ranked(kept, slots[event], place) if place <= size else np.nan


METHOD = Rolling
