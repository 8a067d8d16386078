"""The Bernoulli CUSUM (Page, 1954): evidence that the odds of a miss are some multiple of those allowed."""

import math

import numpy as np

from driftband.engine.alarms.dispersion import Record
from driftband.engine.compiled import jit

Weights = tuple[float, float]  # The log-likelihood ratio of a hit and of a miss.

# The sum, and the outcomes since it was last zero, which is the likeliest start of the change.
CUSUM = np.dtype([("sum", "f8"), ("count", "i8"), ("misses", "i8")])


def weights(alpha: float, odds: float) -> Weights:
    hit = -math.log1p(alpha * (odds - 1))
    return hit, hit + math.log(odds)


@jit
def clear(cusum: Record) -> None:
    cusum.sum, cusum.count, cusum.misses = 0.0, 0, 0


@jit
def add(cusum: Record, missed: bool, weights: Weights, sign: float) -> None:
    """Gather evidence for the fault, or with a sign of -1 against it."""
    cusum.sum += sign * (weights[1] if missed else weights[0])
    cusum.count += 1
    cusum.misses += missed
    if cusum.sum <= 0:
        clear(cusum)
