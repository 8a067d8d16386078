"""The centre, the scale and the two arms of a row's distribution: a pool's regressions on its series' signals."""

import math
from typing import Any

import numpy as np

from driftband.engine import vectors
from driftband.engine.compiled import jit
from driftband.engine.methods.auto import changes, online, regimes, signals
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

# A weight starts with the variance PRIOR, and its variance returns there at the rate DRIFT, or faster in a young pool.
PRIOR, SCALE_PRIOR, ARM_PRIOR, DRIFT, YOUNG_DRIFT = 0.035, 0.02, 0.03, 1e-5, 0.02
QUICK_PRIOR, QUICK_DRIFT = 0.4, 0.0007
TAIL, ARM, DENSITY = 0.05, 2.2, 0.08  # An arm ends where TAIL lies beyond: typically so far out, at this density.
HUBER = 2.0  # Scales.
CROWDING, MOST_CROWDED = 0.45, 200.0  # Each of n rows in flight together counts as n ** -CROWDING, up to a limit.
IMPORTANCE = 0.7  # A row weighs as this power of its scale, since wide intervals make up more of the loss.
QUICK_ODDS, OWN_ODDS = 0.5, 0.4  # Of the quick centre and of the model's own, against the slow one.
UNLIKE = 4.5  # The log of the ratio between a series' size and the pool's guess, beyond which the pool is no guide.
SHAPE_ROWS = 800.0  # The weight of the logistic law in the histogram of standardised errors.
# Errors cluster, follow their seasons, and grow with the lead, with the level and with the model's own band.
_STARTS = dict.fromkeys(("pooled", "near_level", "medium", "short", "long", "shared"), 0.25)
_STARTS |= dict.fromkeys(("fast", "date"), 0.125) | {"level": 0.35, "lead": 0.7, "band": 0.5}
_RECENT = by_signal(SCALE_SIGNALS, fast=1.0, medium=1.0)


def start(pool: Record) -> None:
    """Where a new pool's regressions and histograms start."""
    fits = pool["fits"]
    online.start(fits["centre"], PRIOR)
    online.start(fits["quick"], QUICK_PRIOR)
    online.start(fits["scale"], SCALE_PRIOR)
    online.start(fits["arms"], ARM_PRIOR)
    fits["scale"]["weights"], fits["arms"]["weights"][:, :, 0] = by_signal(SCALE_SIGNALS, **_STARTS), ARM
    fits["shape"]["mass"] = SHAPE_ROWS * online.LOGISTIC
    pool["plain"]["mass"] = fits["own"]["mass"] = MEDIUM * online.LOGISTIC
    fits["rivals"]["odds"] = 1.0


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
    regime, fit = series.regimes[ticket.regime], pool.fits[ticket.junior]
    x, z = ticket.centre_signals, ticket.scale_signals
    ticket.born, ticket.base, ticket.factor = regime.born, signals.base_of(regime), pool.factor
    _choose_unit(pool, series, regime, row, ticket)
    z.constant, z.youth = 1.0, 2 / (1 + max(regime.count, series.plain_count - series.count))
    signals.read_model(row, ticket)
    if regime.count:
        signals.read_means(pool, series, regime, row, ticket, fresh)
    if fresh:
        x.shared, z.shared = fit.bias, fit.excess * pool.fitted / (pool.fitted + MEDIUM)
        z.nearest = family.size if family.horizon < row.horizon and not family.aside else 0.0

    ticket.slow, ticket.quick = vectors.dot(fit.centre.weights, x.values), vectors.dot(fit.quick.weights, x.values)
    quick, own = QUICK_ODDS * fit.rivals[0].odds, (1.0 if x.band else OWN_ODDS) * fit.rivals[1].odds
    shift = (ticket.slow + quick * ticket.quick + own * _own_centre(ticket)) / (1 + quick + own)
    ticket.centre = clip(row.prediction + ticket.base + shift * ticket.unit, HUGE)
    if regime.count:
        signals.read_sizes(regime, ticket, shift)

    scale = _scale(fit, ticket)
    ticket.scale, ticket.own_centre = ticket.unit * scale, (_own_centre(ticket) - shift) / scale
    ticket.own_scale = math.exp(z.band) / scale if z.band else 0.0
    relative = min(ticket.scale / (fit.size.mean + TINY), LARGEST_RATIO) if fit.size.count else 1.0
    ticket.importance, ticket.urgency = relative**IMPORTANCE + 1e-6, changes.urgency(regime)
    for side in range(2):
        ticket.arms[side] = max(vectors.dot(fit.arms.weights[side], z.values), FLOOR) / ARM


@jit
def _choose_unit(pool: Record, series: Record, regime: Record, row: Record, ticket: Record) -> None:
    """The regime's usual error. A young series leans on the pool's, which has the weight of one outcome."""
    fit, usual = pool.fits[ticket.junior], regime.slow * math.exp((pool.factor - regime.factor) * (1 - ticket.junior))
    unit = max(usual, regimes.least_size(regime, series)) if regime.count else abs(row.prediction) + TINY
    if series.plain_count > series.count:  # It came from an earlier release, which knew only its plain errors.
        unit = (regime.count * unit + MEDIUM * series.plain) / (regime.count + MEDIUM) + TINY
    elif fit.size.count:
        pooled = pooled_size(fit.size.mean, fit.level.mean, row.prediction, fit.near_zero)
        apart = math.log(pooled) - math.log(unit)
        apart *= min(2 * fit.share, 1.0) / (1 + (apart / UNLIKE) ** 8)  # A few series in trouble need not be alike.
        lean = (1.0 if apart > 0 else 0.4) / (1 + regime.count)  # A small error may be luck, but a large one is not.
        unit = unit * math.exp(apart * lean) if regime.count else pooled
        ticket.scale_signals.pooled = apart * regime.count / (1 + regime.count)
    ticket.unit = min(unit, HUGE)


@jit
def _own_centre(ticket: Record) -> float:
    """The model's own centre, in units from the base: the middle of its band, or else its prediction."""
    return float(ticket.centre_signals.band or -clip(ticket.base / ticket.unit, 1.0))


@jit
def _scale(fit: Record, ticket: Record) -> float:
    """In units, under the pool's present weights."""
    return math.exp(clip(vectors.dot(fit.scale.weights, ticket.scale_signals.values), 2 * CUT))


@jit
def _present_scale(pool: Record, series: Record, ticket: Record) -> float:
    """In units. With many rows in flight, the series' own means will have caught up with a change since the issue."""
    regime, fit, z = series.regimes[ticket.regime], pool.fits[ticket.junior], ticket.scale_signals
    since = (pool.factor - ticket.factor) * (1 - ticket.junior)
    if regime.count and z.youth < 0.5:
        usual, floor = regime.slow + TINY, FLOOR * regime.slow + TINY
        recent = log_ratio(regime.medium + floor, usual + floor) - z.medium
        own = log_ratio(usual, ticket.unit) + recent * vectors.dot(fit.scale.weights, _RECENT)
        since += (own - since) * series.delay / (series.delay + LONG)
    return _scale(fit, ticket) * math.exp(since + pool.pending * (1 - ticket.junior))


@jit
def learn(pool: Record, series: Record, row: Record, ticket: Record, outcome: float) -> None:
    """Errors are those of the present weights on the ticket's signals, so that late outcomes correct nothing twice."""
    scale, issued = _present_scale(pool, series, ticket), clip((outcome - ticket.centre) / ticket.scale, 1e6)
    error = issued * ticket.scale / (ticket.unit * scale)
    # A scale says little for a series' first rows or for a row that was to be its atom, and nothing amid a fault.
    telling = not (ticket.junior or pool.away > 0.5) and ticket.scale_signals.youth < 1 and ticket.lump < 0.9
    changed = telling and changes.follow(pool, abs(error))
    if changed or not changes.outdates(pool, ticket):
        target = clip((outcome - row.prediction - ticket.base) / ticket.unit, 1e6)
        _learn_centre(pool, ticket, target, scale, issued, changed)
        _learn_widths(pool, series, ticket, error, issued)


@jit
def _crowd(pool: Record) -> float:
    return float(min(1 + pool.delay, MOST_CROWDED))


@jit
def _learn_centre(pool: Record, ticket: Record, target: float, scale: float, issued: float, changed: bool) -> None:
    """Once the scale has `changed`, what was known of the weights may no longer hold. A drift of 1 forgets it."""
    fit, crowd, young = pool.fits[ticket.junior], _crowd(pool), YOUNG_DRIFT / (pool.fitted + 2 * LONG)
    weight, loss = ticket.importance / crowd**CROWDING, _loss((target - ticket.slow) / scale)
    _fit_centre(fit.centre, ticket, target, scale, weight, 1.0 if changed else max(DRIFT / crowd, young))
    _fit_centre(fit.quick, ticket, target, scale, weight, 1.0 if changed else QUICK_DRIFT / crowd)
    for rival, centre, memory in (
        (fit.rivals[0], 1.0 * ticket.quick, LONG + 2 * pool.delay),
        (fit.rivals[1], _own_centre(ticket), online.lengthened(SLOW, pool)),
    ):
        advantage = ticket.importance * clip(loss - _loss((target - centre) / scale), CUT)
        online.compare(rival, advantage, crowd**-0.25, 1.0 if changed else memory)
    fit.bias += (clip(issued, CUT) - fit.bias) / (FAST + pool.delay / 2)


@jit
def _learn_widths(pool: Record, series: Record, ticket: Record, error: float, issued: float) -> None:
    """By Fisher scoring: on the Laplace likelihood for the log scale, and on the pinball loss for the arms."""
    fit, z, crowd = pool.fits[ticket.junior], ticket.scale_signals.values, _crowd(pool)
    weight, memory = ticket.importance / crowd**CROWDING, online.lengthened(online.LONGEST, pool)
    fit.excess += (min(abs(error) - 1, CUT) - fit.excess) / (FAST + max(pool.delay / 2, pool.round - 1))
    online.observe(fit.scale, z, weight, DRIFT / crowd)
    vectors.scale_and_add(fit.scale.weights, 1.0, fit.scale.gain, min(abs(error), LARGEST_RATIO / 2) - 1)
    online.observe(fit.arms, z, weight * DENSITY**2 / TAIL, DRIFT / crowd)
    for side in range(2):
        arm = vectors.dot(fit.arms.weights[side], z)
        step = (((2 * side - 1) * error > arm) - TAIL) / DENSITY
        vectors.scale_and_add(fit.arms.weights[side], 1.0, fit.arms.gain, step)
        if side == (error > 0):
            online.add(fit.shape, error * ARM / max(arm, FLOOR), ticket.importance, memory)
    if ticket.own_scale:
        online.add(fit.own, (issued - ticket.own_centre) / ticket.own_scale, ticket.importance, memory)
    missed = abs(issued) > ARM * ticket.arms[int(issued > 0)] * (1 + ticket.urgency)
    changes.count_miss(pool, series, series.regimes[ticket.regime], missed - 2 * TAIL)


@jit
def _fit_centre(kalman: Record, ticket: Record, target: float, scale: float, weight: float, drift: float) -> None:
    """One Kalman step with Huber's weight."""
    error = target - vectors.dot(kalman.weights, ticket.centre_signals.values)
    online.observe(kalman, ticket.centre_signals.values, weight / (scale * max(scale, abs(error) / HUBER)), drift)
    vectors.scale_and_add(kalman.weights, 1.0, kalman.gain, error)


@jit
def _loss(error: float) -> float:
    """Squared near zero, and absolute further out."""
    return math.sqrt(1 + error * error)


@jit
def learn_sizes(pool: Record, fit: Record, row: Record, residual: float, error: float) -> None:
    """Follow the pool's mean sizes, from which a new series gets its unit."""
    level, memory = abs(row.prediction), online.lengthened(SLOW, pool)
    for size, value in ((fit.size, abs(error)), (fit.residual, abs(residual)), (fit.level, level)):
        online.track(size, value, memory)
    fit.near_zero = max(fit.near_zero - 1, memory * (level < min(abs(residual), fit.size.mean)))
