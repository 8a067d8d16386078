"""Follows a sudden change in the size of errors, sooner than the running means and the regressions would.

A pool multiplies all its series' sizes by one factor. That stays put until the pool's errors stray from their scales by
more than is usual there, and is then estimated afresh. The series' means move with it, so nothing is corrected twice.
"""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto import online
from driftband.engine.methods.auto.online import CUT, FAST, LONG, MEDIUM, SLOW
from driftband.engine.methods.auto.records import Record

DEVIATIONS, LEAST_CHANGE = 4.0, 0.7  # A shortfall counts from so many standard deviations, and from this size.
POWER = 0.3  # Of the Box-Cox transform of an error's size. A log would make too much of the smallest.
# Series are rescaled once this share of them has shown a change. For a rise, a small panel waits for a second round or
# for so many rows, because one bad day is more likely a holiday.
SHARED, WITNESSES = 0.1, 40.0
MISS_GAIN, QUIET = 0.32, 0.75  # Of the fading feedback on a series' own misses, and the part of it that is chance.
DEPENDENT = 0.1  # The mean square of the shortfall in a pool whose errors come in swings.


def start(pool: Record) -> None:
    pool["usual"], pool["swing"], pool["since"] = -0.3, 0.05, online.HUGE  # About those of normal errors.


@jit
def follow(pool: Record, size: float) -> bool:
    """Take in an error's size in scales. Returns whether the factor has jumped."""
    # The shortfall is the recent mean of these surprises, and the swing is its usual square.
    surprise = min((size**POWER - 1) / POWER - pool.usual, CUT)
    memory = online.lengthened(2 * SLOW, pool)
    pool.shortfall += (surprise - pool.shortfall) / MEDIUM
    pool.usual += surprise / memory
    pool.swing += (pool.shortfall**2 - pool.swing) / min(pool.fitted + 2 * LONG, CUT * memory)
    pool.pending, pool.since = pool.pending + surprise / pool.since, pool.since + 1  # The mean since the change.
    if pool.shortfall**2 > DEVIATIONS**2 * pool.swing + LEAST_CHANGE**2:
        pool.pending += pool.shortfall  # A pool in which this keeps happening will need more evidence each time.
        pool.since, pool.shortfall, pool.swing = FAST + 1, 0.0, 2 * pool.swing
    if pool.since < max(SHARED * pool.round, min(2 * pool.round, WITNESSES) * (pool.pending > 0)):
        return False
    step, pool.pending = pool.pending, 0.0
    pool.factor += step
    jumped: bool = abs(step) > LEAST_CHANGE
    if jumped:  # The pool's mean size is young again.
        pool.fits[0].size.mean, pool.fits[0].size.count = pool.fits[0].size.mean * math.exp(step), MEDIUM
    return jumped


@jit
def rescale(pool: Record, series: Record, senior: Record) -> None:
    """Bring a series' sizes up to date with its pool's factor. A junior regime has a change of its own to follow."""
    factor = math.exp(pool.factor - senior.factor)
    # As much of the outcomes' variation as is error changes with it.
    senior.variation = max(senior.variation + (factor - 1) * senior.slow, min(factor, 1.0) * senior.variation)
    senior.spread += max(factor - 1, 0.0) * senior.slow  # Or the larger errors would count as gross.
    senior.fast, senior.medium, senior.slow = factor * senior.fast, factor * senior.medium, factor * senior.slow
    series.plain *= factor
    series.regimes[0].factor = series.regimes[1].factor = pool.factor


@jit
def count_miss(pool: Record, series: Record, regime: Record, excess: float) -> None:
    """Take in a verdict, less the share of misses that is due."""
    late = series.delay * min((pool.swing / DEPENDENT) ** 2, 1.0)  # It may tell of a swing that is over by now.
    regime.misses = max(regime.misses + MISS_GAIN * excess / (1 + late) - regime.misses / LONG, 0.0)


@jit
def urgency(regime: Record) -> float:
    """The share by which a series that has just missed often is widened."""
    return math.exp(max(regime.misses - QUIET, 0.0)) - 1


@jit
def outdates(pool: Record, ticket: Record) -> bool:
    """Whether the row was issued before a change, so that its forecast says nothing of today's."""
    outdated: bool = abs(pool.factor + pool.pending - ticket.factor) > LEAST_CHANGE and not ticket.junior
    return outdated
