"""The interval as it is issued, and the feedback on its misses that holds coverage at the level.

The experts' interval is widened by exp(the pool's widening + the series' boost). Both rise with each miss and fall with
each hit. The widening is slow and never forgets, which gives the long-run guarantee; the boost is quick and fades.
"""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto.experts import blend
from driftband.engine.methods.auto.records import Record
from driftband.engine.methods.auto.running import clip

GAIN = 0.0015  # At 90%, a miss widens the pool's intervals by 0.4%,
BOOST_GAIN = 0.015  # and its own series' by 4%.
BOOST_FADE = 0.01  # The share of a boost that is gone after each outcome.
GAIN_DELAY = 30.0  # Steps taken on old news overshoot, so this many outcomes in flight halve the pool's gain,
BOOST_DELAY = 50.0  # and this many of a series' own halve its boost's.
BOOST_OVERLAP = 5.0  # So do this many forecasts that overlap: their run of misses is over before it is heard of.
LARGEST_ROUND = 0.25  # The most that the widening moves before intervals issued with it have been heard from.
LEAST_WIDENING = -1.0  # Ties can make every interval a hit, which must not shrink them to nothing.
LEAST_BOOST = -0.04  # A run of hits earns little credit against the next run of misses.
CAUTION_DELAY = 300.0  # Outcomes in flight that halve the boost's gain, and how far either may narrow a whole batch.
YOUTH = 0.3  # The widening for a series with no past. It falls as 1 / (1 + outcomes): a unit from a few is uncertain.
# Errors that are still shrinking when a seed ends, as a bias is being learned, lead the fit to expect too much.
UNSETTLED = 0.5  # The share of their fall that is added to the widening,
UNSETTLED_FOR = 10.0  # until about this many intervals have been judged.

LEAST_RADIUS = 0.1  # Scales: there must be something to widen.
HAIR = 0.1  # Of the radius. A bound this near a limit goes to it, or it would miss every outcome that lies there.
LEAST_HAIR = 0.05  # Units. On counts that are nearly all zero, the radius is itself a hair.
NEGATIVE_MEMORY = 100.0  # Over alpha: outcomes without a negative one, after which bounds stop at zero again.
FAR = 1e6  # Units. A limit further off than this would overflow a stub.


@jit
def interval(
    pool: Record, level: Record, goal: Record, series: Record, boost: float, row: Record, ticket: Record, stub: Record
) -> tuple[float, float]:
    """Both bounds at one level, in the outcome's own terms."""
    prediction, unit, minimum = row.prediction, ticket.unit, goal.minimum
    if unit == 0:  # The model has hardly ever been wrong.
        return prediction, prediction
    positive = pool.last_negative == 0 or pool.learned - pool.last_negative > NEGATIVE_MEMORY / goal.alpha
    if positive and prediction > -unit * ticket.scale:  # A model that clearly expects a negative outcome is believed.
        minimum = max(minimum, 0.0)
    least, most = (minimum - prediction) / unit, (goal.maximum - prediction) / unit
    lower, upper = blend(pool, level, series, row, ticket, stub, min(least, FAR), max(most, -FAR))

    stub.widening = level.widening
    unsettled = UNSETTLED * max(-ticket.scale_signals.medium, 0.0) / (1 + pool.judged / UNSETTLED_FOR)
    factor = math.exp(min(level.widening + boost + YOUTH / (1 + series.count) + unsettled, 700.0))
    if goal.lower and goal.upper:
        middle, radius = (lower + upper) / 2, max((upper - lower) / 2, LEAST_RADIUS * ticket.scale) * factor
        low, high = middle - radius, middle + radius
    else:  # Near a level of 50% the two bounds meet, so their distance is no measure.
        radius = max((upper - lower) / 2, ticket.scale)
        low, high = lower - radius * (factor - 1), upper + radius * (factor - 1)
    hair = max(HAIR * clip(radius, FAR), LEAST_HAIR)
    low = minimum if min(lower, low) - least < hair else prediction + unit * low
    high = goal.maximum if most - max(upper, high) < hair else prediction + unit * high
    return low, max(high, low if goal.lower else minimum)


@jit
def integrate(pool: Record, level: Record, goal: Record, series: Record, k: int, stub: Record, outcome: float) -> None:
    """Learn from the verdict on the interval issued at the k-th level."""
    outcome = min(max(outcome, goal.minimum), goal.maximum)  # No widening could reach one beyond the limits.
    missed = 1.0 if outcome < stub.lower or outcome > stub.upper else 0.0
    if outcome == stub.lower:  # Counts that sit on zero cannot miss below, and the upper side must not make up for it.
        missed = goal.alpha / 2
    excess, caution = (missed - goal.alpha) / math.sqrt(goal.alpha), 1 + pool.delay / CAUTION_DELAY

    moved = level.widening - stub.widening
    if moved < LARGEST_ROUND if excess > 0 else moved > -LARGEST_ROUND / caution:
        level.widening = max(level.widening + GAIN * excess / (1 + pool.delay / GAIN_DELAY), LEAST_WIDENING)
    staleness = caution + series.delay / BOOST_DELAY + pool.overlap / BOOST_OVERLAP
    step = BOOST_GAIN * excess / staleness - BOOST_FADE * series.boosts[k]
    series.boosts[k] = max(series.boosts[k] + step, LEAST_BOOST / caution)
