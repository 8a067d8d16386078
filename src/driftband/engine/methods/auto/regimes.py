"""The one rule for faults. A series keeps two regimes, and a sticky filter gives each outcome to one of them.

The regime that has lately taken more rows is *senior*. A gross outcome restarts the *junior*. So a fault is set aside,
gone back from or adopted, and nothing is ever copied or rolled back.
"""

import math

from driftband.engine.compiled import jit
from driftband.engine.methods.auto import online
from driftband.engine.methods.auto.online import CUT, FAST, LARGEST_RATIO, LONG, MEDIUM, SLOW, TINY
from driftband.engine.methods.auto.records import Record
from driftband.engine.methods.auto.signals import FLOOR

GROSS = 6.0  # Sizes, where errors are normal. A longer tail moves it out in proportion, up to LONGEST_TAIL times.
RARE, NORMAL_TAIL, LONGEST_TAIL = 0.002, 3.5, 2.5  # A tail's length is read at RARE, where the normal law's is 3.5.
HINTED = 1.5  # Spreads that are gross enough once the series' shortest horizon has changed.
URN = 2.0  # After a streak of n rows in one regime, the next is drawn afresh with probability URN / (n + URN).
FIRST_MASS = 6.0  # The first regime's start, so that a new series does not adopt a few gross rows.
BURST = 0.08  # The share of gross rows, beyond twice the usual one, that are no longer lone outliers.


@jit
def senior_of(series: Record) -> int:
    return int(series.regimes[1].mass > series.regimes[0].mass + FIRST_MASS)


@jit
def issuing(series: Record, ticket: Record) -> Record:
    return series.regimes[senior_of(series) ^ ticket.junior]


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
    if back or hidden or series.belief <= 0.5:
        return False
    # A short streak is judged by the pool too: how much of it has changed, and how such streaks have ended before.
    short = series.streak <= len(pool.returns)
    if short and max(_chance_of_junior(series), pool.away) - pool.returns[int(series.streak) - 1] <= 0.5:
        return False
    senior, junior = series.regimes[senior_of(series)], series.regimes[1 - senior_of(series)]
    reach = CUT * (senior.magnitude + senior.spread)  # Predictions that were far off may be seen to be back.
    return not abs(prediction - senior.prediction) < reach < abs(junior.prediction - senior.prediction) / 2


@jit
def _fit(
    pool: Record, series: Record, regime: Record, ticket: Record, residual: float, surprise: float
) -> tuple[float, bool]:
    """A residual's log density under a regime, by a Lomax law, and whether it is gross there.

    `surprise` is the outcome less the centre that was issued.
    """
    if not regime.count:
        return -math.log(abs(residual) + TINY) - GROSS, True
    distance, width = residual - regime.slow_bias, max(regime.spread, least_size(regime, series))
    if abs(ticket.centre + surprise - residual) > CUT * LARGEST_RATIO * (regime.magnitude + width):
        return -1e3, True  # The prediction is in another unit, even if it happens to be right.
    size = distance / width
    if regime.born == ticket.born:  # What its own forecast foresaw is no surprise, and what it ruled out is one.
        width = max(width, min(ticket.scale, CUT * width))
        size = (distance if abs(distance) < abs(surprise) else surprise) / width
        if not ticket.junior and abs(surprise) > abs(size) * ticket.scale:
            size = surprise / ticket.scale
    gross = abs(size) > GROSS
    if gross:
        tail = abs(online.quantile(pool.shape, pool.shape, 0.0, RARE if size < 0 else 1 - RARE))
        gross = abs(size) > GROSS * min(tail / NORMAL_TAIL, LONGEST_TAIL)
    return -3 * math.log(1 + abs(distance) / (2 * width)) - math.log(width), gross


@jit
def _forget_if_dwarfed(series: Record, senior: Record, prediction: float, residual: float) -> None:
    """Start the senior again if several errors in a row are far below its size, as when it began with an outlier."""
    expected = min(senior.spread, senior.slow)
    if series.count > MEDIUM:  # Errors that fall with the predictions, as at night, are no news.
        expected *= min((abs(prediction) + TINY) / (senior.magnitude + TINY), 1.0)
    size = max(abs(residual), abs(residual - senior.residual), least_size(senior, series))
    series.calm = max(series.calm + online.clip(math.log(expected / (LARGEST_RATIO * size)), CUT), 0.0)
    if series.calm >= FAST * CUT:
        senior.count, senior.born, series.calm, series.plain_count = 0.0, series.count, 0.0, 0.0


@jit
def assign(pool: Record, series: Record, ticket: Record, prediction: float, outcome: float, hinted: bool) -> bool:
    """Update the belief in the junior with an outcome, and return whether that is gross to the senior."""
    senior, junior = series.regimes[senior_of(series)], series.regimes[1 - senior_of(series)]
    was_away, residual, surprise = series.belief > 0.5, outcome - prediction, outcome - ticket.centre
    series.count += 1
    old, gross = _fit(pool, series, senior, ticket, residual, surprise)
    if series.count <= FAST:  # Its only yardstick is the pool's guess.
        gross = pool.size.count > MEDIUM and abs(surprise) > CUT * LARGEST_RATIO * ticket.scale and not was_away
    elif hinted and not was_away:
        gross = gross or abs(residual - senior.slow_bias) > HINTED * senior.spread

    belief = 1.0 * gross  # Only a gross row leaves the senior, or its tails would split off.
    if gross or was_away:
        new, gross_to_junior = _fit(pool, series, junior, ticket, residual, surprise)
        if gross and (gross_to_junior or not (was_away or series.patience)):
            junior.count, junior.misses, junior.born = 0.0, 0.0, series.count
            series.streak = 0.0 if was_away else series.streak
        elif was_away:
            chance = _chance_of_junior(series)
            belief = chance / (chance + (1 - chance) * math.exp(min(old - new, 600.0)))
    else:
        _forget_if_dwarfed(series, senior, prediction, residual)

    if was_away and series.streak <= len(pool.returns):
        place = int(max(series.streak, 1.0)) - 1
        pool.returns[place] += (0.5 - belief - pool.returns[place] / MEDIUM) / max(pool.round, 1.0)
    if gross and not was_away:  # If relapses fill a tail, the junior is given ordinary rows too, for longer each time.
        longer = min(2 * series.patience + 1, max(series.patience, 2 * series.streak))
        series.patience = longer if series.streak < LONG and junior.mass > MEDIUM else 0.0
    series.belief, series.streak = belief, series.streak + 1 if (belief > 0.5) == was_away else 1.0
    return gross


@jit
def take(pool: Record, series: Record) -> int:
    """The regime that is to learn the outcome just assigned. Once the junior has the greater mass, it is adopted."""
    senior, away = senior_of(series), series.belief > 0.5 or series.streak < series.patience
    for regime in range(2):
        series.regimes[regime].mass += (regime == senior ^ away) - series.regimes[regime].mass / SLOW
    pool.away += (away - pool.away) / MEDIUM
    if senior_of(series) != senior:
        series.regimes[senior].mass /= 2  # Or the next gross row would swap them again.
        pool.aside -= series.aside > 0
        series.belief = series.patience = series.aside = series.plain_count = 0.0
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
