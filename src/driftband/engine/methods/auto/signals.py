"""A regime's running means and seasons, and the signals that they give the regressions."""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto.online import (
    CUT,
    FAST,
    LARGEST_RATIO,
    LONG,
    MEDIUM,
    SLOW,
    TINY,
    clip,
    gain,
    log_ratio,
)
from driftband.engine.methods.auto.records import Record
from driftband.engine.methods.auto.seasons import DAY, WEEKLY, date_of, slots

LARGEST_SIGNAL = 60.0  # Units.
LARGEST_SIZE = 8.0  # Scales, for an error's size.
FLOOR = 0.25  # Units added to both sides of a ratio of sizes, so that a streak of exact predictions leaves a scale.
CHANCE_BIAS = 2.0  # A long-run bias is half taken for granted when its square is this many squared spreads.
SEASONS = 5.0  # The memory of a slot's bias and of its recent outcomes, in visits.


@jit
def keep_time(series: Record, time: float) -> None:
    """Follow the series' latest time and its spacing."""
    if series.time and time > series.time:
        gap = time - series.time
        step = log_ratio(gap, series.gap or gap) * gain(series.learned, SLOW)
        series.gap = (series.gap or gap) * math.exp(step)
    if not (math.isnan(time) or _is_late(series, time)):
        series.time = time


@jit
def _is_late(series: Record, time: float) -> bool:
    """A step back of most of a year is not lateness: it corrects a wrong date."""
    late: bool = series.time != 0 and 0 < series.time - time < max(300 * DAY, LONG * series.gap)
    return late


@jit
def base_of(regime: Record) -> float:
    """The part of the bias that is too large to be chance. Signals start from it, so an offset needs no learning."""
    base: float = regime.slow_bias / (1 + CHANCE_BIAS * ((regime.spread + TINY) / regime.slow_bias) ** 2)
    return base


@jit
def remember(regime: Record, series: Record, row: Record, outcome: float, error: float, junior: bool) -> None:
    """Take in an outcome that was `error` from its forecast. A regime's first overwrites every mean."""
    count = regime.count = regime.count + 1
    residual, size, known = outcome - row.prediction, abs(error), count > 1
    expected = outcome - error if known else outcome
    if not (known and _is_late(series, row.time)):
        regime.change, regime.error = known * (outcome - regime.outcome), known * error
        regime.outcome, regime.residual, regime.time = outcome, residual, series.time

    distance = abs(residual - regime.slow_bias) if known else size
    if junior and known:  # Its errors may be mostly an offset, which it has yet to trust.
        size = min(size, distance + regime.spread)
    if count > FAST and regime.spread:
        if not junior:  # An outlier may have been foreseen, and so not set aside.
            residual = regime.slow_bias + clip(residual - regime.slow_bias, LARGEST_SIZE * regime.spread)
            size = min(size, LARGEST_RATIO * max(regime.slow, regime.medium))
        distance = min(distance, CUT * regime.spread)  # The yardstick for gross errors must not be stretched by them,
    memory = min(LONG * max(regime.spread / (distance + TINY), 1.0), SLOW)  # nor shrunk by ties.
    regime.spread = _mean(regime.spread, distance, gain(count, memory))

    longer = series.delay / LONG  # Thousands of rows issued together would all share the noise of the last few errors.
    fast, medium, slow = gain(count, FAST + longer), gain(count, MEDIUM + longer), gain(count, SLOW)
    regime.fast, regime.medium = _mean(regime.fast, size, fast), _mean(regime.medium, size, medium)
    regime.slow = min(_mean(regime.slow, size, slow), CUT * regime.medium)  # So that it follows a lasting fall.
    regime.bias, regime.slow_bias = _mean(regime.bias, residual, medium), _mean(regime.slow_bias, residual, slow)
    regime.variation = _mean(regime.variation, abs(outcome - regime.mean) if known else size, slow)
    regime.mean = _mean(regime.mean, outcome, slow)
    regime.level = _mean(regime.level, abs(expected), slow)
    regime.near_level = _mean(regime.near_level, abs(expected), medium)
    regime.prediction = _mean(regime.prediction, row.prediction, medium)
    regime.magnitude = _mean(regime.magnitude, abs(row.prediction), slow)


@jit
def _mean(mean: float, value: float, step: float) -> float:
    return (1 - step) * mean + step * value


@jit
def remember_seasons(
    pool: Record, series: Record, regime: Record, senior: Record, row: Record, outcome: float, error: float
) -> None:
    """Call before `remember`. Dates take gross rows too, since holidays are."""
    (short, long, rows), values = slots(row.time, series.gap), (row.prediction, outcome, abs(error))
    latest, junior, width = not _is_late(series, row.time), regime.born != senior.born, max(pool.round, 1.0)
    if short >= 0 and regime.count:
        _visit(regime.slots[short], regime, 0, values, latest, 1.0)
        _visit(pool.fits[int(junior)].slots[long], regime, 1, values, latest, rows * width)
    if short >= 0 and series.gap < WEEKLY and senior.count > FAST and not (junior and regime.count >= MEDIUM):
        _visit(pool.dates[date_of(row.time)], senior, 0, values, False, max(DAY / series.gap, 1.0) * width)


@jit
def _visit(
    slot: Record, regime: Record, season: int, values: tuple[float, float, float], latest: bool, rows: float
) -> None:
    """Slots are in a regime's own units, so regimes and series can share them. A visit is so many `rows`."""
    (prediction, outcome, size), usual, variation = values, regime.slow + TINY, regime.variation + TINY
    bias = clip((outcome - prediction - regime.bias) / usual, LARGEST_SIGNAL) - slot.bias
    shape = clip((outcome - regime.mean) / variation, LARGEST_SIZE)
    recent = shape - slot.recent if slot.visits < rows else clip(shape - slot.recent, CUT * regime.medium / variation)
    if latest:
        surprise = regime.surprises[season]
        surprise.bias, surprise.last = bias, (shape - slot.last) * (slot.visits > 0)
        surprise.recent += (recent * (slot.visits > 0) - surprise.recent) / FAST
    slot.visits += 1
    slot.last += (shape - slot.last) / min(slot.visits, rows)
    slot.recent += recent / min(slot.visits, SEASONS * rows)
    slot.shape += (shape - slot.shape) / min((slot.visits + 1) / 2, LONG * rows)  # The first were in rough units.
    slot.bias += clip(bias, LARGEST_SIZE) / min(slot.visits + 1, SEASONS * rows)
    slot.size += (min(size / usual, LARGEST_SIZE) - 1 - slot.size) / min(slot.visits + FAST, 2 * MEDIUM * rows)


@jit
def _in_units(value: float, ticket: Record) -> float:
    return clip(value / ticket.unit, LARGEST_SIGNAL)


@jit
def read_model(row: Record, ticket: Record) -> None:
    """What the model claims of its own error. A band with one side is mirrored in the prediction."""
    claimed = _in_units(row.scale, ticket) if row.scale > 0 else math.nan
    if not (math.isnan(row.lower) and math.isnan(row.upper)):
        below, above = row.prediction - row.lower, row.upper - row.prediction
        below, above = abs(above) if math.isnan(below) else below, abs(below) if math.isnan(above) else above
        below, above = _in_units(below / 2, ticket), _in_units(above / 2, ticket)
        ticket.centre_signals.band = above - below - _in_units(ticket.base, ticket) if above != below else 0.0
        claimed = abs(below + above) / 2 if math.isnan(claimed) else claimed  # A 90% band spans four mean errors.
    if not math.isnan(claimed):
        ticket.scale_signals.band = log_ratio(claimed + FLOOR / 4, 1.0)


@jit
def read_means(pool: Record, series: Record, regime: Record, row: Record, ticket: Record, fresh: bool) -> None:
    """Rival forecasts of the residual, in units from the base, and how far the latest row lay from its seasons."""
    x, z, base, origin = ticket.centre_signals, ticket.scale_signals, ticket.base, row.prediction + ticket.base
    x.slow_bias, x.mean = _in_units(regime.slow_bias - base, ticket), _in_units(regime.mean - origin, ticket)
    if not fresh:
        return
    x.residual, x.bias = _in_units(regime.residual - base, ticket), _in_units(regime.bias - base, ticket)
    x.outcome, x.change = _in_units(regime.outcome - origin, ticket), _in_units(regime.change, ticket)
    steps = max((row.time - regime.time) / series.gap, 1.0) if series.gap and row.time > regime.time else 1.0
    x.error, x.near_outcome = _in_units(regime.error, ticket), x.outcome * math.exp((1 - steps) / FAST)
    ticket.lead = math.log(max((row.time - series.time) / series.gap, 1.0)) if steps > 1 else 0.0
    z.lead = clip(ticket.lead - series.lead, CUT) if pool.fitted > MEDIUM else 0.0
    if z.lead < 0:  # That a short lead means small errors is believed only after several batches.
        z.lead *= pool.fitted / (pool.fitted + CUT * pool.delay)
    # However old the latest outcome is, errors grow only as far as the outcomes vary.
    z.lead = clip(z.lead, CUT * max(log_ratio(regime.variation + TINY, ticket.unit), 0.0))
    growth, size = row.prediction - regime.prediction, abs(regime.prediction) + ticket.unit
    x.growth = _in_units(growth * clip(regime.bias / size, 1.0), ticket)  # A bias in proportion to the prediction.

    short, long, _ = slots(row.time, series.gap)
    if short >= 0 and regime.slots[short].visits:
        z.short = _read_season(regime.slots[short], regime, 0, ticket, origin, x.short)
        x.slot_growth = x.short.bias * clip(growth / size, 1.0)
    if short >= 0 and pool.fits[ticket.junior].slots[long].visits:
        z.long = _read_season(pool.fits[ticket.junior].slots[long], regime, 1, ticket, origin, x.long)
    if short >= 0 and series.gap < WEEKLY:
        slot = pool.dates[date_of(row.time)]
        x.date, z.date = slot.bias, math.log(1 + slot.size / (1 + FLOOR))


@jit
def _read_season(slot: Record, regime: Record, season: int, ticket: Record, origin: float, x: Record) -> float:
    """Fill one season's signals of the centre, and return that of the scale."""
    surprise, unit, level = regime.surprises[season], regime.variation, regime.mean - origin
    x.bias, x.surprise = _in_units(slot.bias * regime.slow, ticket), _in_units(surprise.bias * regime.slow, ticket)
    x.last = _in_units((slot.last + surprise.last) * unit + level, ticket)
    x.recent = _in_units((slot.recent + surprise.recent) * unit + level, ticket)
    x.shape = _in_units(slot.shape * unit + level, ticket)
    return math.log(1 + slot.size / (1 + FLOOR))


@jit
def read_sizes(regime: Record, ticket: Record, shift: float) -> None:
    """Logs of sizes over the usual one, and how far the rival forecasts lie from the centre, `shift` units off base."""
    x, z, unit, floor = ticket.centre_signals, ticket.scale_signals, ticket.unit, FLOOR * ticket.unit
    level, usual = abs(ticket.centre) + unit / 2, regime.slow + floor
    z.level, z.near_level = log_ratio(level, regime.level + unit / 2), log_ratio(level, regime.near_level + unit / 2)
    z.fast, z.medium = log_ratio(regime.fast + floor, usual), log_ratio(regime.medium + floor, usual)
    z.move_size, z.season_size = math.log(1 + abs(x.outcome - shift)) / 2, math.log(1 + abs(x.short.last - shift)) / 2
    z.correction_size, z.skew = math.log(1 + abs(shift)), 1 / (1 + abs(ticket.centre) / unit)
    z.bias, z.correction, z.date_bias = clip(x.bias / 2, 1.0), clip(shift / 2, 1.0), clip(x.date / 2, 1.0)
    z.stretch, z.move = clip((x.mean - shift) / CUT, 1.0), clip((x.outcome - shift) / CUT, 1.0)
    z.error = clip(x.error / CUT, 1.0)
