"""The one rule for faults. A series keeps two regimes, and a sticky filter gives each outcome to one of them.

The regime that has lately taken more rows is *senior*. A gross outcome restarts the *junior* from a copy of it, and
the pool keeps a second fit for juniors. So a fault is set aside, gone back from or adopted, and nothing is rolled back.
"""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto import online
from driftband.engine.methods.auto.online import CUT, FAST, LARGEST_RATIO, LONG, MEDIUM, SLOW, TINY, clip
from driftband.engine.methods.auto.records import Record
from driftband.engine.methods.auto.signals import FLOOR

GROSS = 6.0  # Sizes, where errors are normal. A longer tail moves it out in proportion, up to LONGEST_TAIL times.
RARE, NORMAL_TAIL, LONGEST_TAIL = 0.002, 3.5, 2.0  # A tail's length is read at RARE, where the normal law's is 3.5.
URN = 2.0  # After a streak of n rows in one regime, the next is drawn afresh with probability URN / (n + URN).
FIRST_MASS = 6.0  # The first regime's start, so that a new series does not adopt a few gross rows.
BURST = 0.08  # The share of gross rows, beyond twice the usual one, that are no longer lone outliers.
_IDLE = 0.01  # The share of a pool's rows below which its second fit is not in use.


@jit
def senior_of(series: Record) -> int:
    return int(series.regimes[1].mass > series.regimes[0].mass + FIRST_MASS)


@jit
def least_size(regime: Record, series: Record) -> float:
    """Sales that have all been of one unit will not always be, and no quantity is known to every digit."""
    least: float = regime.level * (FLOOR * series.zero_share + 1e-12) + TINY
    return least


@jit
def _chance_of_junior(series: Record) -> float:
    """The streak goes on, or a regime is drawn by its mass."""
    first, second, afresh = series.regimes[0].mass, series.regimes[1].mass, URN / (series.streak + URN)
    chance: float = (1 - afresh) * series.belief + afresh * min(first, second) / (first + second + 2 * FIRST_MASS)
    return chance


@jit
def expects_junior(pool: Record, series: Record, prediction: float, back: bool) -> bool:
    """`back` says that another horizon has since had an ordinary outcome."""
    if series.streak < series.patience:
        return True
    hidden = series.outcome == 0 and series.streak < MEDIUM and pool.away < 0.5  # A zero fits either regime.
    if back or hidden or series.belief <= 0.5 or max(_chance_of_junior(series), pool.away) <= 0.5:
        return False
    senior, junior = series.regimes[senior_of(series)], series.regimes[1 - senior_of(series)]
    reach = CUT * (senior.magnitude + senior.spread)  # Predictions that were far off may be seen to be back.
    return not abs(prediction - senior.prediction) < reach < abs(junior.prediction - senior.prediction) / 2


@jit
def _judge(pool: Record, series: Record, regime: Record, ticket: Record, row: Record, y: float) -> tuple[float, bool]:
    """The log density of the outcome y under a regime, by a Lomax law, and whether it is gross there."""
    if not regime.count:
        return -math.log(abs(y - row.prediction) + TINY) - GROSS, True
    distance, width = y - row.prediction - regime.slow_bias, max(regime.spread, least_size(regime, series))
    if abs(row.prediction) > CUT * LARGEST_RATIO * (regime.magnitude + width):
        return -1e3, True  # The prediction is in another unit, even if it happens to be right.
    size, error, limit = distance / width, y - ticket.centre, GROSS * 2**series.episodes
    if series.belief <= 0.5 < pool.away:  # It takes less to follow the rest of the pool.
        limit /= 2
    if regime.born == ticket.born:  # What its own forecast foresaw is no surprise.
        width = max(width, min(ticket.scale, CUT * width))
        size = (distance if abs(distance) < abs(error) else error) / width
    gross = abs(size) > limit
    if gross:
        tail = abs(online.quantile(pool.fits[0].shape, pool.fits[0].shape, 0.0, RARE if size < 0 else 1 - RARE))
        gross = abs(size) > limit * min(tail / NORMAL_TAIL, LONGEST_TAIL)
    return -3 * math.log(1 + abs(distance) / (2 * width)) - math.log(width), gross


@jit
def _has_moved(pool: Record, series: Record, senior: Record, residual: float, error: float) -> bool:
    """Whether this residual and most of the pool's latest lie far to one side, however long its tails are."""
    far = GROSS * 2**series.episodes * max(senior.spread, least_size(senior, series))
    distance = clip(residual - senior.slow_bias, abs(error))
    side = (distance > far) - (distance < -far)
    pool.odd += (side - pool.odd) / (FAST + pool.round / MEDIUM)
    moved: bool = pool.odd * side > 0.6
    return moved


@jit
def _forget_if_dwarfed(series: Record, senior: Record, prediction: float, residual: float) -> None:
    """Start the senior again if several errors in a row are far below its size, as when it began with an outlier."""
    expected = min(senior.spread, senior.slow)
    if series.count > MEDIUM:  # Errors that fall with the predictions, as at night, are no news.
        expected *= min((abs(prediction) + TINY) / (senior.magnitude + TINY), 1.0)
    size = max(abs(residual), abs(residual - senior.residual), least_size(senior, series))
    series.calm = max(series.calm + clip(math.log(expected / (LARGEST_RATIO * size)), CUT), 0.0)
    if series.calm >= FAST * CUT:
        senior.count, senior.born, senior.spread, series.calm, series.plain_count = 0.0, series.count, 0.0, 0.0, 0.0
        # It has no past worth holding now, so it stays senior only narrowly.
        series.regimes[0].mass, series.regimes[1].mass = 0.0, 2 * FIRST_MASS * senior_of(series)


@jit
def assign(pool: Record, series: Record, ticket: Record, row: Record, outcome: float) -> bool:
    """Update the belief in the junior with an outcome, and return whether that is gross to the senior."""
    senior, junior = series.regimes[senior_of(series)], series.regimes[1 - senior_of(series)]
    was_away, residual, error = series.belief > 0.5, outcome - row.prediction, outcome - ticket.centre
    series.count += 1
    old, gross = _judge(pool, series, senior, ticket, row, outcome)
    if series.count <= FAST:  # Its only yardstick is the pool's guess.
        gross = pool.fits[0].size.count > MEDIUM and abs(error) > CUT * LARGEST_RATIO * ticket.scale and not was_away
    elif _has_moved(pool, series, senior, residual, error) and not was_away:
        gross = True

    belief = 1.0 * gross  # Only a gross row leaves the senior, or its tails would split off.
    if gross or was_away:
        new, gross_to_junior = _judge(pool, series, junior, ticket, row, outcome)
        if was_away and not (gross and gross_to_junior):
            chance = _chance_of_junior(series)
            belief = chance / (chance + (1 - chance) * math.exp(min(old - new, 600.0)))
        elif was_away:
            _restart_junior(pool, series, abs(residual - junior.slow_bias))
            series.streak = 0.0
        elif gross_to_junior or not series.patience:
            # If the outcome has hardly moved then the prediction has, and the jump is all offset and no noise.
            moved = abs(outcome - senior.outcome) + senior.medium
            _restart_junior(pool, series, min(abs(residual - senior.slow_bias), moved))
    else:
        _forget_if_dwarfed(series, senior, row.prediction, residual)

    if gross and not was_away:  # If relapses fill a tail, the junior is given ordinary rows too, for longer each time.
        longer = min(2 * series.patience + 1, max(series.patience, 2 * series.streak))
        series.patience = longer if series.streak < LONG and junior.mass > MEDIUM else 0.0
    # What keeps coming back, as every Monday, is no fault. So each past episode doubles what counts as gross.
    passed = not was_away and series.streak == LONG / 2 and junior.count >= FAST
    series.episodes += passed - series.episodes / (2 * SLOW)
    series.ordinary = 0.0 if gross else series.ordinary + 1
    series.belief, series.streak = belief, series.streak + 1 if (belief > 0.5) == was_away else 1.0
    return gross


@jit
def _restart_junior(pool: Record, series: Record, size: float) -> None:
    """It keeps the senior's seasons, and its first outcome will overwrite its means."""
    k = 1 - senior_of(series)
    junior, fit, mass = series.regimes[k], pool.fits[1], series.regimes[k].mass
    series.regimes[k] = series.regimes[1 - k]
    junior.mass, junior.count, junior.misses, junior.born, junior.spread = mass, 0.0, 0.0, series.count, size + TINY
    if fit.share < _IDLE:
        pool.fits[1] = pool.fits[0]
        fit.share, fit.bias, fit.size.count, fit.residual.count, fit.level.count = _IDLE, 0.0, 0.0, 0.0, 0.0
        for rival in fit.rivals:
            online.compare(rival, 0.0, 0.0, 1.0)


@jit
def take(pool: Record, series: Record) -> int:
    """The regime that is to learn the outcome just assigned. Once the junior has the greater mass, it is adopted."""
    senior, away = senior_of(series), series.belief > 0.5 or series.streak < series.patience
    for k in range(2):
        series.regimes[k].mass += (k == senior ^ away) - series.regimes[k].mass / SLOW
        pool.fits[k].share += ((k == away) - pool.fits[k].share) / (FAST + pool.round / 2)
    pool.away += (away - pool.away) / MEDIUM
    if away and not series.patience and series.ordinary > LONG / 2:  # It differs too little to be a fault.
        series.regimes[1 - senior].mass = series.regimes[senior].mass + 2 * FIRST_MASS
    if senior_of(series) != senior:
        series.regimes[senior].mass /= 2  # Or the next gross row would swap them again.
        if pool.fits[1].share > 0.5:  # Most of the pool has changed with it.
            pool.fits[0] = pool.fits[1]
            pool.fits[1].share = 0.0
        pool.aside -= series.aside > 0
        series.belief = series.patience = series.aside = series.plain_count = 0.0
        series.streak = LONG / 2  # This episode has passed too.
    return int(senior ^ away)


@jit
def is_burst(pool: Record, gross: bool, again: bool) -> bool:
    """Whether this is one of more gross rows than the pool is used to. Lone ones belong to its tails.

    A panel gets used to them sooner if they come `again` in series that had gone back.
    """
    memory = SLOW / min(max(pool.round, 1.0), CUT) if gross and again else SLOW + 2 * CUT * pool.round
    pool.gross += (gross - pool.gross) / (2 * MEDIUM)
    pool.usual_gross += (gross - pool.usual_gross) / memory
    burst: bool = gross and pool.gross > BURST + 2 * pool.usual_gross
    return burst
