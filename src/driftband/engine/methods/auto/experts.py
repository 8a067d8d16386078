"""Three experts' bounds at one level, and their blend. Bounds are in units, measured from the prediction.

- Corrected: the learned centre and scale, with a quantile regression that moves each tail.
- Own: the model's band or `prediction_scale`, or else its prediction with the learned scale.
- Plain: the prediction, give or take a multiple of the latest residuals. It owes nothing to the regressions.
"""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto.forecast import LARGEST_LOAN, pooled_unit
from driftband.engine.methods.auto.histogram import quantile
from driftband.engine.methods.auto.pool import MEMORY, retention
from driftband.engine.methods.auto.records import CORRECTED, EXPERTS, NEWCOMER, OWN, PLAIN, Record
from driftband.engine.methods.auto.regression import SETTLED, dot, refit

LOSS_MEMORY = 70.0  # Outcomes by which experts are judged,
LOSS_ROUNDS = 5.0  # plus this many feedback delays.
SHARPNESS = 7.0  # An expert whose loss is 10% above the best has its weight halved.
UNJUDGED = 30.0  # Outcomes after which the losses count half.
LUCKY_OVERLAP = 10.0  # So they do where this many forecasts overlap, and one stroke of luck is counted for each.
UNDERDOG = 0.3  # The weight, at equal losses, of an expert that knows no more than the corrected one.
DOUBT = 80.0  # Independent errors at which a histogram is trusted as much as the logistic law.
TAIL_RIDGE = 15.0  # Over the tail's share: a tail is learned from its misses alone.
TAIL_PROVEN = 1.8  # See `regression.refit`.


@jit
def propose(level: Record, ticket: Record, stub: Record, least: float, most: float) -> None:
    """Write each expert's bounds on the stub, held between `least` and `most`."""
    quantiles, bounds, signals = level.quantiles, stub.experts, ticket.scale_signals.values
    own_scale = ticket.band_scale if ticket.band_scale else ticket.scale
    plain = ticket.plain_scale * (quantiles[PLAIN, 1] - quantiles[PLAIN, 0]) / 2
    for side in range(2):
        corrected = quantiles[CORRECTED, side] + dot(level.tails[side].weights, signals)
        bounds[CORRECTED, side] = min(max(ticket.centre + ticket.scale * corrected, least), most)
        bounds[OWN, side] = min(max(ticket.centre_signals.band + own_scale * quantiles[OWN, side], least), most)
        bounds[PLAIN, side] = min(max((2 * side - 1) * plain, least), most)


@jit
def blend(
    pool: Record, level: Record, series: Record, row: Record, ticket: Record, stub: Record, least: float, most: float
) -> tuple[float, float]:
    """The mean of the experts' bounds, weighted by their losses. Their own bounds are left on the stub."""
    propose(level, ticket, stub, least, most)
    quantiles, bounds = level.quantiles, stub.experts
    best = min(level.losses[CORRECTED], level.losses[OWN], level.losses[PLAIN])
    sharpness = SHARPNESS * pool.fitted / (pool.fitted + UNJUDGED) / (1 + pool.overlap / LUCKY_OVERLAP)
    total = lower = upper = 0.0
    for k in range(EXPERTS):
        weight = 1.0 if k == CORRECTED or (k == OWN and ticket.band_scale) else UNDERDOG
        if level.losses[k] > best:
            weight *= math.exp(sharpness * (1 - level.losses[k] / best))
        total, lower, upper = total + weight, lower + weight * bounds[k, 0], upper + weight * bounds[k, 1]

    # A series with no past gets the bounds that would have covered the others, had nothing been known of them either.
    newness, loan = 1 / (1 + series.count) ** 2, min(pooled_unit(pool, row.prediction) / ticket.unit, LARGEST_LOAN)
    new_lower = min(max(loan * quantiles[NEWCOMER, 0], least), most)
    new_upper = min(max(loan * quantiles[NEWCOMER, 1], least), most)
    return (1 - newness) * lower / total + newness * new_lower, (1 - newness) * upper / total + newness * new_upper


@jit
def learn_quantiles(pool: Record, level: Record, goal: Record, ticket: Record, error: float, weight: float) -> None:
    """Move each tail's regression by a Newton step on the pinball loss, and read the histograms again."""
    signals, keep, ridge = ticket.scale_signals.values, retention(pool, MEMORY), TAIL_RIDGE / goal.tail
    for side in range(2):
        sign, fit = 2 * side - 1, level.tails[side]
        beyond = sign * (error - level.quantiles[CORRECTED, side] - dot(fit.weights, signals)) > 0
        miss = weight * sign * (beyond / goal.tail - 1)
        refit(fit, pool.scale_gram, signals, miss, keep, ridge, TAIL_PROVEN, pool.fitted)

    doubt = DOUBT / (DOUBT + pool.fitted / (1 + pool.overlap))
    tail = max(goal.tail - 0.3 * (1 - goal.tail) / pool.fitted, goal.tail / 4)  # As a conformal rank leaves room.
    for k in range(EXPERTS + 1):
        if pool.fitted < SETTLED or int(pool.fitted) % (EXPERTS + 1) == k:
            for side in range(2):
                level.quantiles[k, side] = quantile(pool.histograms[k], tail, side, 0.0 if k == NEWCOMER else doubt)


@jit
def judge(pool: Record, level: Record, goal: Record, stub: Record, residual: float, weight: float) -> None:
    """Add to each expert's mean loss the interval score of the bounds that it gave, on the sides asked for."""
    for k in range(EXPERTS):
        below, above = stub.experts[k, 0] - residual, residual - stub.experts[k, 1]
        loss = goal.lower * (max(below, 0.0) / goal.tail - below) + goal.upper * (max(above, 0.0) / goal.tail - above)
        level.losses[k] += (weight * loss - level.losses[k]) / (LOSS_MEMORY + LOSS_ROUNDS * pool.delay)
