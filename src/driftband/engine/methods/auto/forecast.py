"""A prediction's unit, signals, centre and scales: all of its ticket that does not depend on the level."""

import math

import numpy as np

from driftband.engine.compiled import jit
from driftband.engine.methods.auto.records import SCALE_SIGNALS, SCALE_SIZE, SHORT_SLOTS, Record, position
from driftband.engine.methods.auto.regression import dot
from driftband.engine.methods.auto.running import FARTHEST, HUGE, TINY, clip, log_ratio
from driftband.engine.methods.auto.seasons import slots

FLOOR = 0.27  # Units added to both sides of a ratio of sizes, so that a run of zeros is not read as certainty.
LEAST_UNIT = 0.01  # Of the usual residual, for the same reason.
LARGEST_SIGNAL = 40.0  # Units.
LARGEST_LOAN = 30.0  # The pool's idea of a series' unit counts as at most this many times the series' own.
SLOT_PRIOR = 2.0  # Visits' worth of the series' mean error in a slot's.
SMALLEST_LOG_SCALE = -4.0  # A scale lies between a 55th of the unit
LARGEST_LOG_SCALE = 3.0  # and 20 units.
BAND_FLOOR = 0.04  # Units added to the model's own scale, which may be zero.
FAST_SHARE = 0.3  # Of the latest few residuals in the plain expert's scale.
MASS_DELAY = 500.0  # Outcomes in flight from which a shock to the whole pool is applied outright; see `_gust`.
GUST_UP = 1.3  # The power to which a rise is applied,
GUST_DOWN = 0.4  # and a fall.

# Where the scale's weights start, and what the ridge draws them to. It is what most streams end up near, so a short
# one is served well from its first rows: errors cluster, and grow with the level.
_STARTS = {"fast": 0.15, "medium": 0.25, "slot": 0.25, "long_slot": 0.1, "calendar": 0.2, "reach": 0.25}
_STARTS |= {"level": 0.3, "pooled": 0.15, "move_size": 0.1, "band": 0.5, "prediction_scale": 0.5, "inputs": 0.5}
PRIOR = np.zeros(SCALE_SIZE)
PRIOR[[position(SCALE_SIGNALS, name) for name in _STARTS]] = list(_STARTS.values())


@jit
def pooled_unit(pool: Record, prediction: float) -> float:
    """The unit of a series with no past: the pool's usual residual, in proportion to the prediction."""
    floor = 0.1 * pool.residual.mean
    ratio = min((abs(prediction) + floor) / (pool.level.mean + floor), 1e6)
    unit: float = min(max(pool.residual.mean * ratio, TINY), HUGE)
    return unit


@jit
def scale_of(pool: Record, ticket: Record) -> float:
    """The expected size of the error, in units, under the pool's present weights."""
    signals, total = ticket.scale_signals.values, 0.0
    for i in range(SCALE_SIZE):
        total += (PRIOR[i] + pool.scale_fit.weights[i]) * signals[i]
    return math.exp(min(max(total, SMALLEST_LOG_SCALE), LARGEST_LOG_SCALE) + ticket.gust)


@jit
def forecast(pool: Record, series: Record, nearest: Record, row: Record, ticket: Record, fresh: bool) -> None:
    """Fill a ticket whose signals from the calendar and the inputs are set.

    A ticket that is not `fresh` is being filled at settling, and leaves out the news that issuing could not have had.
    It keeps the sizes that have a prior: if the fit's constant stood in for them, they would later count twice.
    """
    shift, size, prediction = ticket.centre_signals, ticket.scale_signals, row.prediction
    known = series.count > 0 and series.usual.mean > 0
    unit = pooled = pooled_unit(pool, prediction)
    own, youth = max(series.slow, LEAST_UNIT * series.usual.mean), 1.0
    if known:
        youth = 1 / (1 + series.count)
        unit = min(max(own * min(max(pooled / own, 1 / LARGEST_LOAN), LARGEST_LOAN) ** youth, TINY), HUGE)
        shift.slow_bias = clip(series.slow_bias / unit, LARGEST_SIGNAL)
        shift.mean_outcome = clip((series.mean_outcome - prediction) / unit, LARGEST_SIGNAL) if fresh else 0.0
    ticket.unit, floor = unit, FLOOR * unit
    if known:
        size.fast = log_ratio(series.fast + floor, own + floor)
        size.medium = log_ratio(series.medium + floor, own + floor)
    size.constant, size.youth, size.pooled = 1.0, 3 * youth, log_ratio(pooled, unit)
    if fresh:
        size.heat, ticket.gust = pool.heat, _gust(pool)
    if known and fresh:
        _read_series(series, nearest, row, ticket, own)
    _read_model(row, ticket)

    centre = ticket.centre = dot(pool.centre_fit.weights, shift.values)
    size.correction_size, size.correction = math.log1p(abs(centre)), clip(centre, 2.0) / 2
    if known:
        size.move_size = math.log1p(abs(clip((series.outcome - prediction) / unit, LARGEST_SIGNAL) - centre)) / 2
        size.level = log_ratio(abs(prediction + centre * unit) + floor, series.level + floor)
    if known and fresh:
        size.move = clip(shift.outcome - centre, 2.0) / 2
        size.stretch, size.bias = clip(shift.mean_outcome - centre, 3.0) / 3, clip(shift.bias, 2.0) / 2
    ticket.scale = ticket.plain_scale = scale_of(pool, ticket)
    if known:
        plain = series.plain_slow + (FAST_SHARE if fresh else 0.0) * (series.plain_fast - series.plain_slow)
        ticket.plain_scale = min(plain / unit + FLOOR, FARTHEST) * math.exp(ticket.gust)


@jit
def _gust(pool: Record) -> float:
    """The log of the factor by which the pool's latest errors exceed what its series have caught up with.

    Where outcomes come in thousands, there are too few rounds for a regression to learn from, and a round may hold one
    outcome for each series. The ratio is measured after each series has taken its error in, so it understates a rise;
    and narrowing too far is the worse mistake.
    """
    gust = math.log(max(1 + pool.gust, 0.01))
    weight: float = pool.delay**2 / (pool.delay**2 + MASS_DELAY**2)
    return weight * gust * (GUST_UP if gust > 0 else GUST_DOWN)


@jit
def _read_series(series: Record, nearest: Record, row: Record, ticket: Record, own: float) -> None:
    shift, size, unit, prediction = ticket.centre_signals, ticket.scale_signals, ticket.unit, row.prediction
    floor, most = FLOOR * unit, LARGEST_SIGNAL
    shift.residual, shift.surprise = clip(series.residual / unit, most), clip(series.surprise / unit, most)
    shift.quick_bias, shift.bias = clip(series.quick_bias / unit, most), clip(series.bias / unit, most)
    shift.outcome, shift.change = clip((series.outcome - prediction) / unit, most), clip(series.change / unit, most)
    size.slow_level = log_ratio(abs(prediction) + floor, series.slow_level + floor)
    if series.log_gap != 0 and row.time > series.time:
        ticket.log_reach = math.log1p(row.time - series.time)
        size.reach = clip(ticket.log_reach - series.log_reach, 2.0) if series.reaches else 0.0
    if nearest.slow > TINY and nearest.horizon < row.horizon:
        shift.nearest = clip(nearest.residual / nearest.slow, most)
        size.nearest = log_ratio(nearest.fast / nearest.slow + FLOOR, 1 + FLOOR)

    short, long = slots(row.time, series.log_gap)
    if short >= 0 and series.visits[short]:
        slot, trust = series.short[short], series.visits[short] / (series.visits[short] + SLOT_PRIOR)
        shift.slot_residual = clip(slot.residual * series.anchor / unit, most)
        shift.slot_bias = clip(slot.bias * series.anchor / unit, most)
        shift.slot_outcome = clip((slot.outcome * series.anchor + series.mean_outcome - prediction) / unit, most)
        shift.anomaly = clip(series.anomaly / unit, most)
        size.slot = log_ratio(own + trust * (slot.error * series.anchor - own) + floor, own + floor)
    if long >= 0 and series.visits[SHORT_SLOTS + long]:
        wide, visits = series.long[long], series.visits[SHORT_SLOTS + long]
        trust = visits / (visits + 2 * SLOT_PRIOR)
        shift.long_slot_outcome = clip(wide.outcome * series.anchor / unit, most)
        size.long_slot = log_ratio(own + trust * (wide.error * series.anchor - own) + floor, own + floor)


@jit
def _read_model(row: Record, ticket: Record) -> None:
    """What the model says of its own error. A band with one side is mirrored in the prediction."""
    if row.scale > 0:
        ticket.band_scale = min(row.scale / ticket.unit, FARTHEST) + BAND_FLOOR
        ticket.scale_signals.prediction_scale = log_ratio(ticket.band_scale, 1.0)
    if not (math.isnan(row.lower) and math.isnan(row.upper)):
        below, above = (row.prediction - row.lower) / ticket.unit, (row.upper - row.prediction) / ticket.unit
        below = clip(abs(above) if math.isnan(below) else below, FARTHEST)
        above = clip(abs(below) if math.isnan(above) else above, FARTHEST)
        ticket.band_scale = abs(below + above) / 4 + BAND_FLOOR  # A 90% band spans about four mean errors.
        ticket.centre_signals.band = clip((above - below) / 2, LARGEST_SIGNAL)
        ticket.scale_signals.band = log_ratio(ticket.band_scale, 1.0)
