"""Where a time falls in the day, the week and the year. A series' spacing decides which of them it follows."""

import functools
import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from driftband.engine.arrays import Floats, Integers
from driftband.engine.compiled import jit
from driftband.engine.methods.auto.records import LONG_SLOTS
from driftband.model.fields import NO_TIME

HOUR, DAY, YEAR = 3600.0, 86_400.0, 365.2425 * 86_400
# The spacing from which a series counts as daily, weekly and monthly. Each lies well between two usual ones.
DAILY, WEEKLY, MONTHLY = 15 * HOUR, 4 * DAY, 17 * DAY
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2, 9999))


def local_seconds(times: Integers, zone: str) -> Floats:
    """What the clocks of the zone showed, as seconds since 1970. NaN where there is no time."""
    seconds = np.where(times == NO_TIME, np.nan, times / 1e6)
    if zone == "UTC":
        return seconds
    timed = np.flatnonzero(times != NO_TIME)
    moments = seconds[timed]
    days, day_of = np.unique(moments // DAY, return_inverse=True)
    offsets = np.array([_steady_offset(day, zone) for day in days.tolist()])[day_of]
    changing = np.isnan(offsets)
    offsets[changing] = [_offset(moment, zone) for moment in moments[changing].tolist()]
    seconds[timed] += offsets
    return seconds


def local_second(time: int, zone: str) -> float:
    """`local_seconds` for one time."""
    if time == NO_TIME:
        return math.nan
    moment = time / 1e6
    if zone == "UTC":
        return moment
    offset = _steady_offset(moment // DAY, zone)
    return moment + (_offset(moment, zone) if math.isnan(offset) else offset)


@functools.lru_cache(maxsize=1024)
def _steady_offset(day: float, zone: str) -> float:
    """The zone's offset through a UTC day, or NaN if the clocks change on that day."""
    offset = _offset(day * DAY, zone)
    return offset if offset == _offset((day + 1) * DAY, zone) else math.nan


def _offset(moment: float, zone: str) -> float:
    offset = datetime.fromtimestamp(min(max(moment, _EARLIEST), _LATEST), ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0.0


@jit
def _part(time: float, cycle: float, parts: int) -> int:
    """Which of the equal parts of a cycle the time falls in."""
    return math.floor(time * parts / cycle) % parts


@jit
def slots(time: float, gap: float) -> tuple[int, int, float]:
    """The slots of a series' season and of its pool's longer one, or -1, and a series' rows in each visit to that."""
    if math.isnan(time) or not gap:
        return -1, -1, 1.0
    if gap < DAILY:
        return _part(time, DAY, 48), _part(time, 7 * DAY, LONG_SLOTS), max(HOUR / 2 / gap, 1.0)
    week = _part(time + 3.5 * DAY, YEAR, 52)  # New Year is in the middle of one.
    if gap < WEEKLY:
        return _part(time, 7 * DAY, 7), week, 7 * DAY / gap
    if gap >= MONTHLY:  # Months are stamped at their start, middle or end, and not on the 20th.
        week = _part(time + 10 * DAY, YEAR, 12)
    return week, week, 1.0


@jit
def date_of(time: float) -> int:
    """The day of the year, counted from 1 March so that a leap day comes last."""
    day = (math.floor(time / DAY) - 790) % 1461  # Day 790 was 1 March 1972.
    return day % 365 if day < 1460 else 365
