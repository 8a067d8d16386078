"""The estimators that `auto` is built of. Each takes one value at a time, in constant time and space."""

import math

import numpy as np

from driftband.engine import vectors
from driftband.engine.arrays import Array
from driftband.engine.compiled import jit
from driftband.engine.methods.auto.records import EDGES, Record

TINY, HUGE = 1e-300, 1e300  # Values are held between them, so that no sum overflows.
FAST, MEDIUM, LONG, SLOW, LONGEST = 3.0, 16.0, 60.0, 600.0, 4000.0  # Memories, in outcomes.
ROUNDS = 10.0  # A pool's memories are longer by this many outcomes of each series.
CUT = 3.0  # Bounds an error in scales, or the log of a ratio of sizes.
LARGEST_RATIO = 20.0  # Of one size to the mean that it joins.

# A histogram's edges, in mean errors: even near zero and geometric in the tails. The last bin has all the rest.
EDGE_VALUES = np.append(np.sinh((np.arange(EDGES - 1) - (EDGES - 2) / 2) / 6) / 2, np.inf).astype(np.float32)
# Where histograms start: the logistic law with a mean size of 1.
LOGISTIC = (0.5 + np.tanh(EDGE_VALUES.astype(float) * math.log(2)) / 2).astype(np.float32)


@jit
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@jit
def log_ratio(value: float, usual: float) -> float:
    return clip(math.log(value / usual), CUT)


@jit
def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


@jit
def gain(count: float, memory: float) -> float:
    """The step of a running mean. A young one weighs its k-th value as the root of k, and so soon forgets its first."""
    return max(1 / memory, 1.5 / (count + 0.5))


@jit
def lengthened(memory: float, pool: Record) -> float:
    """A memory that spans several rounds of a panel, and several delays."""
    return float(memory + ROUNDS * max(pool.round, pool.delay))


@jit
def track(size: Record, value: float, memory: float) -> None:
    """A running mean of sizes that no outlier takes over. If its first values were the outliers, it starts again."""
    size.smaller = size.smaller + 1 if value * LARGEST_RATIO**2 < size.mean else 0.0
    size.count = 1.0 if size.smaller > max(size.count / 2, FAST) or not size.mean else size.count + 1
    value = min(value, LARGEST_RATIO * size.mean) if size.count > 1 else value
    size.mean += (value - size.mean) * gain(size.count, memory)


def start(kalman: Record, prior: float) -> None:
    kalman["prior"], kalman["covariance"] = prior, prior * np.eye(kalman["gain"].shape[-1])


@jit
def observe(kalman: Record, signals: Array, precision: float, drift: float) -> None:
    """A Kalman filter's step, for weights whose variance returns to their prior's at the rate `drift`.

    It leaves in `gain` how far the weights are to move for each unit of the gradient.
    """
    for i in range(len(signals)):
        kalman.gain[i] = vectors.dot(kalman.covariance[i], signals)
    factor = precision / (1 + precision * vectors.dot(kalman.gain, signals))
    for i in range(len(signals)):
        vectors.scale_and_add(kalman.covariance[i], 1 - drift, kalman.gain, (drift - 1) * factor * kalman.gain[i])
        kalman.covariance[i, i] += drift * kalman.prior
    vectors.scale_and_add(kalman.gain, factor, kalman.gain, 0.0)


@jit
def add(histogram: Record, value: float, weight: float, memory: float) -> None:
    keep, place = np.float32(1 - 1 / memory), np.float32(clip(value, 1e30))
    step, trace = np.float32(weight), np.float32(1e-20)  # The trace keeps an empty bin out of the slow subnormals.
    for j in range(EDGES):
        histogram.mass[j] = keep * histogram.mass[j] + (step if place <= EDGE_VALUES[j] else trace)


@jit
def quantile(histogram: Record, prior: Record, rows: float, probability: float) -> float:
    """Of a histogram to which another has been added, with the weight of so many rows."""
    share = rows / prior.mass[EDGES - 1]
    target, low, high = probability * (histogram.mass[EDGES - 1] + rows), 0, EDGES - 2
    while high - low > 1:
        middle = (low + high) >> 1
        if histogram.mass[middle] + share * prior.mass[middle] < target:
            low = middle
        else:
            high = middle
    below, above = histogram.mass[low] + share * prior.mass[low], histogram.mass[high] + share * prior.mass[high]
    part = min(max((target - below) / (above - below + TINY), 0.0), 1.0)
    return float(EDGE_VALUES[low] + part * (EDGE_VALUES[high] - EDGE_VALUES[low]))


@jit
def compare(rival: Record, advantage: float, sharpness: float, memory: float) -> None:
    """Take in by how much a rival's loss was below that of the forecast that it is weighed against.

    Its log odds follow the t statistic of those advantages, so the loss may have any unit. A memory of 1 forgets them.
    """
    rival.total += advantage - rival.total / memory
    rival.squares += advantage * advantage - rival.squares / memory
    rival.odds = math.exp(clip(sharpness * rival.total / math.sqrt(rival.squares + 1), 12.0))
