"""What the methods that steer by their own misses share."""

import numpy as np

from driftband.engine import windows
from driftband.engine.compiled import jit
from driftband.engine.ranks import rank
from driftband.engine.windows import Windows

# A ticket holds the calibrator's COUNT at issue, then for each level the threshold that decides a miss.
ISSUED_COUNT, JUDGED = 0, 1


@jit
def damped(step: float, delay: float) -> float:
    """The step for an outcome that comes after `delay` others were learned since its prediction was issued."""
    return step / (1 + step * delay) ** 2


@jit
def quantile(kept: Windows, slot: int, level: float, shift: float) -> tuple[float, float]:
    """The threshold at a running alpha of 1 - level + shift: as it is issued, and as the controller judges it.

    They differ at an alpha of 1 or more, where the papers issue the empty set, which always misses.
    """
    size = windows.held(kept, slot)
    # Steps are short decimals, so rounding takes out the error that their sum has gathered, and the rank is exact.
    place = rank(size, np.rint((level - shift) * 1e12) / 1e12 if shift else level)
    if place > size:
        return np.inf, np.inf
    if place < 1:
        return min(windows.ranked(kept, slot, 1), 0.0), -np.inf
    threshold = windows.ranked(kept, slot, place)
    return threshold, threshold
