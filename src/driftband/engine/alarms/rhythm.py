"""A stream's daily and weekly rhythm: a rise that has come and gone twice at this hour is no fault.

It keeps the mean of a few scores for each hour of the last fifteen days, by the rows' own times.
"""

import math

import numpy as np

from driftband.engine.arrays import Array
from driftband.engine.compiled import jit

SCORES = 4  # The first so many have a rhythm.
MICROSECONDS = 3_600_000_000
DAY, WEEK, KEPT = 24, 168, 360  # In hours.
SIGNIFICANT = 3.0  # Standard errors by which a past rise must stand out.
HOUR = np.dtype([("hour", "i4"), ("rows", "f4"), ("score", "f4", SCORES), ("excuse", "f4", SCORES)])


@jit
def excuse(hours: Array, hour: int, score: int, usual: float, variance: float) -> float:
    """By how much the score is expected to exceed the usual in this hour. `variance` is that of one row.

    That is the second highest rise at this hour over the last seven days, or the last two weeks. Neighbouring hours
    are also tried, for streams with few rows in each, and for when the clocks change.
    """
    most = 0.0
    for period in (DAY, WEEK):
        for reach in (0, 1, period // 12):
            highest = second = 0.0
            for back in range(1, 8 if period == DAY else 3):
                then = hour - back * period
                rows, mean = _mean(hours, then - reach, then + reach + 1, score)
                chance = SIGNIFICANT * math.sqrt(variance / rows)
                if mean - usual > chance:
                    rise = mean - max(usual, _quietest(hours, then, period, score))
                    if rise > chance:
                        highest, second = max(highest, rise), max(second, min(highest, rise))
            most = max(most, second)
    return most


@jit
def _quietest(hours: Array, start: int, period: int, score: int) -> float:
    """The lowest mean among a period's quarters. A rise is measured from it, so one that stayed does not count."""
    lowest = 1.0
    for first in range(start, start + period, period // 4):
        rows, mean = _mean(hours, first, first + period // 4, score)
        if rows:
            lowest = min(lowest, mean)
    return lowest


@jit
def _mean(hours: Array, start: int, stop: int, score: int) -> tuple[float, float]:
    """The rows of these hours, and their mean score."""
    rows = total = 0.0
    for hour in range(start, stop):
        kept = hours[hour % KEPT]
        if kept.hour == hour:
            rows, total = rows + kept.rows, total + kept.score[score]
    return rows, total / max(rows, 1.0)


def rebase(hours: Array, usual: Array) -> None:
    """For a new reference: shift the past, so that the last day's scores are the usual ones."""
    latest = hours[hours["hour"] > hours["hour"].max() - DAY]
    if rows := latest["rows"].sum():
        hours["score"] -= hours["rows"][:, None] * (latest["score"].sum(axis=0) / rows - usual)
        hours["excuse"] = 0
