"""The centre, the scale and the two arms of a row's distribution: a pool's regressions on its series' signals."""

import math
from typing import Any

import numpy as np

from driftband.engine import vectors
from driftband.engine.compiled import jit
from driftband.engine.methods.auto import online, regimes, signals
from driftband.engine.methods.auto.online import (
    CUT,
    FAST,
    HUGE,
    LARGEST_RATIO,
    LONG,
    MEDIUM,
    SLOW,
    TINY,
    clip,
    log_ratio,
)
from driftband.engine.methods.auto.records import SCALE_SIGNALS, Record, by_signal
from driftband.engine.methods.auto.signals import FLOOR

# A weight starts with the variance PRIOR, and its variance returns there at the rate DRIFT.
PRIOR, SCALE_PRIOR, DRIFT = 0.025, 0.01, 1e-5
QUICK_PRIOR, QUICK_DRIFT = 0.4, 0.0007
ARM_PRIOR = 0.05
TAIL, ARM, DENSITY = 0.05, 2.2, 0.08  # An arm ends where TAIL lies beyond: typically so far out, at this density.
CROWDING, MOST_CROWDED = 0.45, 200.0  # Each of n rows in flight together counts as n ** -CROWDING, up to a limit.
IMPORTANCE = 0.7  # A row weighs as this power of its scale, since wide intervals make up more of the loss.
QUICK_ODDS, OWN_ODDS = 0.5, 0.4  # Of the quick centre and of the model's own, against the slow one.
SHARPNESS = 1.0  # See `online.compare`.
UNLIKE = 4.5  # The log of the ratio between a series' size and the pool's guess, beyond which the pool is no guide.
SHORTFALL = 4.0  # A shortfall counts from this many times its usual size.
MISS_GAIN, QUIET = 0.32, 0.83  # Of the fading feedback on a series' own misses, and the part of it that is chance.
LARGE, SOONER = 1000.0, 12.0  # Rows in flight from which a shortfall counts sooner, and by how much if it is a fall.
DEPENDENT = 0.14  # The mean square of the shortfall in a pool whose errors come in swings.
SHAPE_ROWS = 400.0  # The weight of the logistic law in the histogram of standardised errors.
# Errors cluster, follow their seasons, and grow with the lead, with the level and with the model's own band.
_STARTS = dict.fromkeys(("pooled", "level", "near_level", "medium", "short", "long", "shared"), 0.25)
_STARTS |= dict.fromkeys(("fast", "date"), 0.125) | {"lead": 0.5, "band": 0.5}
_RECENT = by_signal(SCALE_SIGNALS, fast=1.0, medium=1.0)


def start(pool: Record) -> None:
    """Where a new pool's regressions and histograms start."""
    online.start(pool["centre"], PRIOR)
    online.start(pool["scale"], SCALE_PRIOR)
    online.start(pool["arms"], ARM_PRIOR)
    online.start(pool["ranks"]["quick"], QUICK_PRIOR)
    lead = ARM_PRIOR * np.diag(by_signal(SCALE_SIGNALS, lead=1.0))  # It is for the scale to learn, and quickly.
    pool["scale"]["covariance"] += lead
    pool["arms"]["covariance"] -= lead
    pool["scale"]["weights"], pool["arms"]["weights"][:, 0] = by_signal(SCALE_SIGNALS, **_STARTS), ARM
    pool["shape"]["mass"] = SHAPE_ROWS * online.LOGISTIC
    pool["plain"]["mass"] = pool["own"]["mass"] = MEDIUM * online.LOGISTIC
    pool["ranks"]["rivals"]["odds"] = 1.0
    pool["usual_log"], pool["swing"] = -0.4, 0.1  # About those of normal errors, and of errors that persist.


@jit
def pooled_size(size: Any, level: Any, prediction: Any, near_zero: Any) -> Any:
    """The error of a series with no past: the pool's usual one, in proportion to the prediction.

    Errors keep some size as predictions near zero, if the pool has shown that. Otherwise a tiny prediction is more
    likely to come from a tiny series. `borrowing` calls this with arrays.
    """
    floor = FLOOR * size + TINY
    least = floor * (1e-9 + ((near_zero > 0) | (prediction == 0)))
    return np.minimum(size * ((abs(prediction) + least) / (level + floor)), HUGE) + TINY


@jit
def read(pool: Record, family: Record, series: Record, row: Record, ticket: Record, fresh: bool) -> None:
    """Fill a ticket. One that is not `fresh` is being filled at settling, and leaves out what was unknown at issue."""
    regime, rank = regimes.issuing(series, ticket), pool.ranks[ticket.junior]
    x, z = ticket.centre_signals, ticket.scale_signals
    ticket.born, ticket.base = regime.born, signals.base_of(regime)
    _choose_unit(pool, series, regime, row, ticket)
    x.constant, z.constant = FLOOR, 1.0
    z.youth = 2 / (1 + max(regime.count, series.plain_count - series.count))
    signals.read_model(row, ticket)
    if regime.count:
        signals.read_means(pool, series, regime, row, ticket, fresh)
    if fresh:
        x.shared, z.shared = rank.bias, rank.size * pool.fitted / (pool.fitted + MEDIUM)
        z.nearest = family.size if family.horizon < row.horizon and not family.aside else 0.0

    ticket.slow, ticket.quick = vectors.dot(pool.centre.weights, x.values), vectors.dot(rank.quick.weights, x.values)
    quick, own = QUICK_ODDS * rank.rivals[0].odds, (1.0 if x.band else OWN_ODDS) * rank.rivals[1].odds
    shift = (ticket.slow + quick * ticket.quick + own * _own_centre(ticket)) / (1 + quick + own)
    ticket.centre = clip(row.prediction + ticket.base + shift * ticket.unit, HUGE)
    if regime.count:
        signals.read_sizes(regime, ticket, shift)

    factor = _catching_up(pool, ticket) if fresh else 1.0
    if not ticket.junior:  # A young series follows a change by itself, and too narrow a batch is the worse mistake.
        factor **= max(1 - z.youth, 0.0) * (1 - _large(pool) * (factor < 1))
    scale = _scale(pool, ticket) * factor
    ticket.scale, ticket.own_centre = ticket.unit * scale, (_own_centre(ticket) - shift) / scale
    ticket.own_scale = math.exp(z.band) / scale if z.band else 0.0
    relative = 1.0 if ticket.junior else min(ticket.scale / (pool.size.mean + TINY), LARGEST_RATIO)
    ticket.importance = relative**IMPORTANCE + 1e-6
    ticket.urgency = math.exp(max(regime.misses - QUIET, 0.0)) - 1
    for side in range(2):
        ticket.arms[side] = max(vectors.dot(pool.arms.weights[side], z.values), FLOOR) / ARM


@jit
def _choose_unit(pool: Record, series: Record, regime: Record, row: Record, ticket: Record) -> None:
    """The regime's usual error. A young series leans on the pool's, which has the weight of one outcome."""
    unit = max(regime.slow, regimes.least_size(regime, series)) if regime.count else abs(row.prediction) + TINY
    if series.plain_count > series.count:  # It came from an earlier release, which knew only its plain errors.
        unit = (regime.count * unit + MEDIUM * series.plain) / (regime.count + MEDIUM) + TINY
    elif pool.size.count and not (ticket.junior and regime.count):
        pooled = pooled_size(pool.size.mean, pool.level.mean, row.prediction, pool.near_zero)
        apart = math.log(pooled) - math.log(unit)
        apart /= 1 + (apart / UNLIKE) ** 8
        unit = unit * math.exp(apart / (1 + regime.count)) if regime.count else pooled
        ticket.scale_signals.pooled = apart * regime.count / (1 + regime.count)
    ticket.unit = min(unit, HUGE)


@jit
def _own_centre(ticket: Record) -> float:
    """The model's own centre, in units from the base: the middle of its band, or else its prediction."""
    return float(ticket.centre_signals.band or -clip(ticket.base / ticket.unit, 1.0))


@jit
def _scale(pool: Record, ticket: Record) -> float:
    """In units, under the pool's present weights."""
    return math.exp(clip(vectors.dot(pool.scale.weights, ticket.scale_signals.values), CUT))


@jit
def _catching_up(pool: Record, ticket: Record) -> float:
    """The factor by which the pool's latest errors have all missed their scales, as far as that is unheard of.

    In a large panel the pool knows of a change long before any one series does. With thousands of rows in flight it
    counts sooner: otherwise the regressions would learn a change that the series' own means then make up again.
    """
    shortfall, chance = pool.ranks[ticket.junior].shortfall, min(SHORTFALL**2 * pool.swing, 2.0)
    return math.exp(
        shortfall**5 / (shortfall**4 + (chance / (1 + (SOONER if shortfall < 0 else 1.0) * _large(pool))) ** 2)
    )


@jit
def _large(pool: Record) -> float:
    """Near 1 where batches hold thousands of rows, and near 0 elsewhere."""
    return float(pool.delay**2 / (pool.delay**2 + LARGE**2))


@jit
def learn(pool: Record, series: Record, row: Record, ticket: Record, outcome: float) -> None:
    """Errors are those of the present weights on the ticket's signals, so that late outcomes correct nothing twice."""
    rank, z, crowd = pool.ranks[ticket.junior], ticket.scale_signals.values, min(1 + pool.delay, MOST_CROWDED)
    importance, issued = ticket.importance, clip((outcome - ticket.centre) / ticket.scale, 1e6)
    scale, weight = _present_scale(pool, series, ticket) * _catching_up(pool, ticket), importance / crowd**CROWDING
    error, target = (
        issued * ticket.scale / (ticket.unit * scale),
        (outcome - row.prediction - ticket.base) / ticket.unit,
    )
    target = clip(target, 1e6)

    _fit_centre(rank.quick, ticket, target, scale, weight, QUICK_PRIOR, QUICK_DRIFT / crowd)
    loss, sharpness = _loss((target - ticket.slow) / scale), SHARPNESS / math.sqrt(math.sqrt(crowd))
    for rival, centre, memory in (
        (rank.rivals[0], 1.0 * ticket.quick, MEDIUM + 2 * pool.delay),
        (rank.rivals[1], _own_centre(ticket), online.lengthened(SLOW, pool)),
    ):
        online.compare(rival, importance * clip(loss - _loss((target - centre) / scale), CUT), sharpness, memory)
    rank.bias += (clip(issued, CUT) - rank.bias) / (FAST + pool.delay / 2)
    rank.size += (min(abs(error) - 1, CUT) - rank.size) / (FAST + max(pool.delay / 2, pool.round - 1))
    if ticket.junior:
        return
    _fit_centre(pool.centre, ticket, target, scale, weight, PRIOR, DRIFT / crowd)

    # Fisher scoring: on the Laplace likelihood for the log scale, and on the pinball loss for the arms.
    online.observe(pool.scale, z, weight, SCALE_PRIOR, DRIFT / crowd)
    vectors.scale_and_add(pool.scale.weights, 1.0, pool.scale.gain, min(abs(error), 2 * CUT) - 1)
    online.observe(pool.arms, z, weight * DENSITY**2 / TAIL, ARM_PRIOR, DRIFT / crowd)
    memory = online.lengthened(online.LONGEST, pool)
    for side in range(2):
        arm = vectors.dot(pool.arms.weights[side], z)
        step = (((2 * side - 1) * error > arm) - TAIL) / DENSITY
        vectors.scale_and_add(pool.arms.weights[side], 1.0, pool.arms.gain, step)
        if side == (error > 0):
            online.add(pool.shape, error * ARM / max(arm, FLOOR), importance, memory)
    if ticket.own_scale:
        online.add(pool.own, (issued - ticket.own_centre) / ticket.own_scale, importance, memory)


@jit
def _present_scale(pool: Record, series: Record, ticket: Record) -> float:
    """In units. With many rows in flight, the series' own means will have caught up with a change since the issue."""
    regime, z, since = regimes.issuing(series, ticket), ticket.scale_signals, 0.0
    if regime.count and z.youth < 0.5:
        usual, floor = regime.slow + TINY, FLOOR * regime.slow + TINY
        recent = log_ratio(regime.medium + floor, usual + floor) - z.medium
        since = log_ratio(usual, ticket.unit) + recent * vectors.dot(pool.scale.weights, _RECENT)
    return _scale(pool, ticket) * math.exp(since * series.delay / (series.delay + LONG))


@jit
def _fit_centre(
    fit: Record, ticket: Record, target: float, scale: float, weight: float, prior: float, drift: float
) -> None:
    """One Kalman step with Huber's weight."""
    error = target - vectors.dot(fit.weights, ticket.centre_signals.values)
    online.observe(fit, ticket.centre_signals.values, weight / (scale * max(scale, abs(error) / CUT)), prior, drift)
    vectors.scale_and_add(fit.weights, 1.0, fit.gain, error)


@jit
def _loss(error: float) -> float:
    """Squared near zero, and absolute further out."""
    return math.sqrt(1 + error * error)


@jit
def learn_shortfall(pool: Record, series: Record, ticket: Record, error: float) -> None:
    """Follow the mean log of the errors' sizes in scales, and how far that usually strays."""
    rank, size = pool.ranks[ticket.junior], abs(error) / ticket.unit / _present_scale(pool, series, ticket)
    size = math.log(min(size / math.exp(rank.shortfall), LARGEST_RATIO) + 1 / LARGEST_RATIO) - pool.usual_log
    size = clip(size + rank.shortfall, CUT + 1)
    memory = 2 * MEDIUM + (2 * pool.round + pool.delay) / 8
    rank.shortfall += (size - rank.shortfall) / memory
    if not ticket.junior:
        memory = online.lengthened(2 * SLOW, pool)
        pool.swing += (min(rank.shortfall**2, 4 * pool.swing) + 0.005 - pool.swing) / min(
            pool.fitted + 2 * LONG, memory
        )
        pool.usual_log += (size - math.log(_catching_up(pool, ticket))) / memory


@jit
def learn_sizes(pool: Record, family: Record, regime: Record, row: Record, ticket: Record, outcome: float) -> None:
    """Tell the pool and the series' other horizons of an ordinary row, before its regime takes it in."""
    error, residual, level = abs(outcome - ticket.centre), abs(outcome - row.prediction), abs(row.prediction)
    memory = online.lengthened(SLOW, pool)
    for size, value in ((pool.size, error), (pool.residual, residual), (pool.level, level)):
        online.track(size, value, memory)
    pool.near_zero = max(pool.near_zero - 1, memory * (level < min(residual, pool.size.mean)))
    if row.horizon >= 0 and regime.count and (not family.size or row.horizon <= family.horizon):
        fast = regime.fast + (error - regime.fast) / FAST
        family.horizon, family.size = row.horizon, log_ratio(fast / ticket.unit + FLOOR, 1 + FLOOR)


@jit
def learn_miss(pool: Record, series: Record, ticket: Record, error: float) -> None:
    """Count a series' misses of its own arms, beyond their share. That widens it for a while, and never narrows it."""
    regime, arm = regimes.issuing(series, ticket), ARM * ticket.arms[int(error > 0)] * ticket.scale
    excess = (abs(error) > arm * (1 + ticket.urgency)) - 2 * TAIL
    # Where errors come in swings, late misses tell of one that may be over by now.
    late = series.delay * (min((pool.swing / DEPENDENT) ** 2, 0.5) + 1 / LONG)
    regime.misses = max(regime.misses + MISS_GAIN * excess / (1 + late) - regime.misses / LONG, 0.0)
