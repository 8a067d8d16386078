"""A regime's running means and seasons, and the signals that they give the regressions."""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto.online import CUT, FAST, LONG, MEDIUM, SLOW, TINY, clip, gain, log_ratio
from driftband.engine.methods.auto.records import Record
from driftband.engine.methods.auto.seasons import DAY, WEEKLY, date_of, slots

LARGEST_SIGNAL = 60.0  # Units.
LARGEST_SIZE = 8.0  # Scales, for an error's size.
FLOOR = 0.25  # Units added to both sides of a ratio of sizes, so that a streak of exact predictions leaves a scale.
CHANCE_BIAS = 8.0  # A long-run bias is half taken for granted when its square is this many squared spreads.
MOVED = 4.0  # Spreads between the recent bias and the long-run one, at which a regime's means become young again.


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
    moved = abs(regime.bias - regime.slow_bias) > MOVED * regime.spread and not junior
    count = regime.count = min(regime.count, FAST + 1) + 1 if moved else regime.count + 1
    residual, size, known = outcome - row.prediction, abs(error), count > 1
    if not (known and _is_late(series, row.time)):
        regime.change, regime.error = known * (outcome - regime.outcome), known * error
        regime.outcome, regime.residual, regime.time = outcome, residual, series.time

    distance = abs(residual - regime.slow_bias) if known else size
    if junior and known:  # Its first size is the jump that began it, which may be all offset and no noise.
        if count <= FAST + 1 and distance < regime.spread:
            share = math.sqrt(max(distance / regime.spread, 0.01))
            regime.spread, regime.fast = share * regime.spread, share * regime.fast
            regime.medium, regime.slow = share * regime.medium, share * regime.slow
        size = min(size, distance + regime.spread)
    if count > FAST and regime.spread:  # The yardstick for gross errors must not be stretched by them,
        distance = min(distance, CUT * regime.spread)
    memory = min(LONG * max(regime.spread / (distance + TINY), 1.0), SLOW)  # nor shrunk by ties.
    regime.spread = _mean(regime.spread, distance, gain(count, memory))

    remember_size(regime, series, size)
    medium, slow = gain(count, MEDIUM + series.delay / LONG), gain(count, SLOW)
    regime.slow = min(_mean(regime.slow, size, slow), CUT * regime.medium)  # So that it follows a lasting fall.
    regime.bias, regime.slow_bias = _mean(regime.bias, residual, medium), _mean(regime.slow_bias, residual, slow)
    regime.variation = _mean(regime.variation, abs(outcome - regime.mean) if known else size, slow)
    regime.mean = _mean(regime.mean, outcome, slow)
    regime.level = _mean(regime.level, abs(outcome), slow)
    regime.near_level = _mean(regime.near_level, abs(outcome - error), medium)
    regime.prediction = _mean(regime.prediction, row.prediction, medium)
    regime.magnitude = _mean(regime.magnitude, abs(row.prediction), slow)


@jit
def remember_size(regime: Record, series: Record, size: float) -> None:
    longer = series.delay / LONG  # Thousands of rows issued together would all share the noise of the last few errors.
    regime.fast = _mean(regime.fast, size, gain(regime.count, FAST + longer))
    regime.medium = _mean(regime.medium, size, gain(regime.count, MEDIUM + longer))


@jit
def _mean(mean: float, value: float, step: float) -> float:
    return (1 - step) * mean + step * value


@jit
def remember_seasons(
    pool: Record, series: Record, regime: Record, senior: Record, row: Record, outcome: float, error: float
) -> None:
    """Call before `remember`. Only the senior teaches the seasons, but dates take gross rows too: holidays are."""
    (short, long, rows), values = slots(row.time, series.gap), (row.prediction, outcome, abs(error))
    latest, teaches, width = not _is_late(series, row.time), regime.born == senior.born, max(pool.round, 1.0)
    if short >= 0 and regime.count:
        _visit(series.slots[short], regime, 0, values, latest, 1.0 * teaches)
        _visit(pool.slots[long], regime, 1, values, latest, rows * width * teaches)
    if short >= 0 and series.gap < WEEKLY and senior.count > FAST and (teaches or regime.count < MEDIUM):
        _visit(pool.dates[date_of(row.time)], senior, 0, values, False, max(DAY / series.gap, 1.0) * width)


@jit
def _visit(
    slot: Record, regime: Record, season: int, values: tuple[float, float, float], latest: bool, rows: float
) -> None:
    """Slots are in a regime's own units, so regimes and series can share them. A visit is so many `rows`, or none."""
    prediction, outcome, size = values
    bias = clip((outcome - prediction - regime.bias) / (regime.slow + TINY), LARGEST_SIGNAL) - slot.bias
    shape = clip((outcome - regime.mean) / (regime.variation + TINY), LARGEST_SIZE)
    if latest:
        surprise = regime.surprises[season]
        surprise.bias, surprise.last, surprise.shape = bias, (shape - slot.last) * (slot.visits > 0), shape - slot.shape
    if rows:
        slot.visits += 1
        slot.last += (shape - slot.last) / min(slot.visits, rows)
        slot.bias += clip(bias, LARGEST_SIZE) / min(slot.visits + 1, (FAST + 1) * rows)
        slot.shape += (shape - slot.shape) / min(slot.visits, LONG * rows)
        excess = min(size / (regime.slow + TINY), LARGEST_SIZE) - 1
        slot.size += (excess - slot.size) / min(slot.visits + FAST, 2 * MEDIUM * rows)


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
    z.lead = clip(ticket.lead - series.lead, math.log(MEDIUM)) if pool.fitted > MEDIUM else 0.0
    if z.lead < 0:  # That a short lead means small errors is believed only after several batches.
        z.lead *= pool.fitted / (pool.fitted + CUT * pool.delay)
    growth, size = row.prediction - regime.prediction, abs(regime.prediction) + ticket.unit
    x.growth = _in_units(growth * clip(regime.bias / size, 1.0), ticket)  # A bias in proportion to the prediction.

    short, long, _ = slots(row.time, series.gap)
    if short >= 0 and series.slots[short].visits:
        z.short = _read_season(series.slots[short], regime, 0, ticket, origin, x.short)
        x.slot_growth = x.short.bias * clip(growth / size, 1.0)
    if short >= 0 and pool.slots[long].visits:
        z.long = _read_season(pool.slots[long], regime, 1, ticket, origin, x.long)
    if short >= 0 and series.gap < WEEKLY:
        slot = pool.dates[date_of(row.time)]
        x.date, z.date = slot.bias, math.log(1 + slot.size / (1 + FLOOR))


@jit
def _read_season(slot: Record, regime: Record, season: int, ticket: Record, origin: float, x: Record) -> float:
    """Fill one season's signals of the centre, and return that of the scale."""
    surprise, unit, level = regime.surprises[season], regime.variation, regime.mean - origin
    x.bias, x.surprise = _in_units(slot.bias * regime.slow, ticket), _in_units(surprise.bias * regime.slow, ticket)
    x.shape, x.anomaly = _in_units(slot.shape * unit + level, ticket), _in_units(surprise.shape * unit, ticket)
    x.last = _in_units((slot.last + surprise.last) * unit + level, ticket)
    return math.log(1 + slot.size / (1 + FLOOR))


@jit
def read_sizes(regime: Record, ticket: Record, shift: float) -> None:
    """Logs of sizes over the usual one, and how far the rival forecasts lie from the centre, `shift` units off base."""
    x, z, floor = ticket.centre_signals, ticket.scale_signals, FLOOR * ticket.unit
    level, usual = abs(ticket.centre) + floor, regime.slow + floor
    z.level, z.near_level = log_ratio(level, regime.level + floor), log_ratio(level, regime.near_level + floor)
    z.fast, z.medium = log_ratio(regime.fast + floor, usual), log_ratio(regime.medium + floor, usual)
    z.correction_size, z.move_size = math.log(1 + abs(shift)), math.log(1 + abs(x.outcome - shift)) / 2
    z.season_size = math.log(1 + abs(x.short.last - shift)) / 2
    z.skew = 1 / (1 + abs(ticket.centre) / ticket.unit)
    z.stretch, z.move = clip((x.mean - shift) / CUT, 1.0), clip((x.outcome - shift) / CUT, 1.0)  # Signed, for skew.
