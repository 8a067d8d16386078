"""Decides when a fault is over. The nearer it was to the level, the more good outcomes that takes.

One CUSUM is quick to see the end of a sharp fault, but a good stretch of a mild one would satisfy it too. A slower one
sees the end of any.
"""

import math
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import cusum
from driftband.engine.alarms.cusum import CUSUM, Weights
from driftband.engine.alarms.dispersion import Record
from driftband.engine.compiled import jit

# Odds of a miss as multiples of those allowed. At a level of 90% they are coverages of 80% and 85%.
QUICK_ODDS, SLOW_ODDS = 2.25, 1.6
PLAIN_ODDS, MILDEST_ODDS = 3.7, 2.4  # Between 71% and 79% the quick CUSUM needs ever more, and then has no say.
QUICK, SLOW, SLOW_IF_MILD = 3.5, 6.5, 9.0
MOST_PATIENCE = 12.0  # Wariness stops at this, so that after a collapse some 350 hits in a row always suffice.
MOST_SLOW_PATIENCE = 4.5  # About 3,600 outcomes at 90%.
PATIENCE_POWER = 0.68  # Of the dispersion. Under 1, as resolving too soon costs less than firing too soon.

RECOVERY = np.dtype(
    [
        ("count", "i8"),  # Outcomes since the fault began, and the misses among them.
        ("misses", "i8"),
        ("patience", "f8"),  # Multiplies the evidence needed.
        ("quick", CUSUM),
        ("slow", CUSUM),
    ]
)


class Cure(NamedTuple):
    alpha: float
    quick: Weights
    slow: Weights


def cure(alpha: float) -> Cure:
    return Cure(alpha, cusum.weights(alpha, QUICK_ODDS), cusum.weights(alpha, SLOW_ODDS))


def stretch(recovery: Record, firing: bool) -> tuple[int, int]:
    """The outcomes that show the fault, or once it is over the recovery, and the misses among them."""
    parts = [recovery] if firing else [recovery["quick"], recovery["slow"]]
    return max((int(part["count"]), int(part["misses"])) for part in parts)


@jit
def begin(recovery: Record, fault: Record, dispersion: float, wariness: float) -> None:
    """Start waiting for the end of the fault that this CUSUM found. A wariness above 1 asks for more."""
    recovery.count, recovery.misses = fault.count, fault.misses
    patience = dispersion**PATIENCE_POWER
    recovery.patience = max(patience, min(wariness * patience, MOST_PATIENCE))
    cusum.clear(recovery.quick)
    cusum.clear(recovery.slow)


@jit
def recovered(recovery: Record, cure: Cure, missed: bool) -> bool:
    recovery.count += 1
    recovery.misses += missed
    cusum.add(recovery.quick, missed, cure.quick, -1.0)
    cusum.add(recovery.slow, missed, cure.slow, -1.0)
    quick = recovery.quick.sum / recovery.patience
    slow = recovery.slow.sum / min(recovery.patience, MOST_SLOW_PATIENCE)
    if quick <= QUICK and slow <= SLOW:
        return False
    count, misses = recovery.count - recovery.quick.count, recovery.misses - recovery.quick.misses
    odds = (misses + 0.5) / (count - misses + 0.5) * (1 - cure.alpha) / cure.alpha
    if odds < MILDEST_ODDS:
        return bool(slow > SLOW_IF_MILD)
    # The chance that a lasting fault passes falls exponentially with this product.
    return bool(slow > SLOW or quick * _distance(min(odds, PLAIN_ODDS)) > QUICK * _distance(PLAIN_ODDS))


@jit
def _distance(odds: float) -> float:
    """From the odds at which the quick CUSUM neither rises nor falls."""
    return math.log(odds) - math.log(QUICK_ODDS) / 2
