"""Between UTC and a zone's wall clock, both as microseconds since 1970."""

from collections.abc import Iterable
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch
from driftband.model.fields import NO_TIME
from driftband.model.times import SECOND, microseconds, to_datetime
from driftband.stream.columns import format_times

HOUR = 3600 * SECOND
DAY = 24 * HOUR
YEAR = 1461 * DAY // 4
FIRST, LAST = (microseconds(datetime(*day, tzinfo=UTC)) for day in ((1, 1, 3), (9999, 12, 29)))  # Valid in any zone.
_QUARTER_HOUR = 900 * SECOND  # Clocks change only on these.


def to_wall(times: Integers, zone: str) -> Integers:
    if zone == "UTC":
        return times
    present, wall = times != NO_TIME, times.copy()
    days = times[present] // DAY * DAY
    offsets = _offsets_at(days, zone)
    changing = offsets != _offsets_at(days + DAY, zone)
    offsets[changing] = _offsets_at(times[present][changing] // _QUARTER_HOUR * _QUARTER_HOUR, zone)
    wall[present] += offsets
    return wall


def to_utc(wall: Integers, zone: str, later: Flags | bool = False) -> Integers:
    """A time that the clocks show twice is the earlier one, unless `later`.

    Times that the clocks skip must stay apart and in order. Each second of them becomes a microsecond just before the
    clocks go forward.
    """
    if zone == "UTC":
        return wall
    first, second = wall_offsets(wall, zone)
    times = wall - np.where(later, second, first)
    for row in np.flatnonzero(first < second).tolist():
        quarters = (wall[row] - second[row]) // _QUARTER_HOUR + np.arange(2 + DAY // _QUARTER_HOUR)
        change = _QUARTER_HOUR * quarters[np.argmax(_offsets_at(quarters * _QUARTER_HOUR, zone) == second[row])]
        times[row] = change + (wall[row] - second[row] - change) // SECOND
    return times


def convertible(times: Integers) -> Flags:
    """Neither blank, nor so near the years 1 or 9999 that an offset could lead out of them."""
    return (times > -719_000 * DAY) & (times < 2_932_800 * DAY)


def local_texts(batch: Batch, fields: Iterable[str], zone: str) -> dict[str, list[str | None]]:
    """These fields as ISO 8601 text without an offset, except where the clocks show that time twice.

    A service that is sent a table's times as they were written can follow a target through a change of `timezone`.
    """
    texts = {}
    for field in fields:
        if hasattr(batch, field):
            times, codes = np.unique(getattr(batch, field), return_inverse=True)
            rows = np.flatnonzero(convertible(times))
            wall = to_wall(times[rows], zone)
            clear = np.ones(len(rows), bool) if zone == "UTC" else np.equal(*wall_offsets(wall, zone))
            distinct = np.array(format_times(times), object)
            distinct[rows[clear]] = [str(text).removesuffix("Z") for text in format_times(wall[clear])]
            texts[field] = distinct[codes].tolist()
    return texts


def wall_offsets(wall: Integers, zone: str) -> tuple[Integers, Integers]:
    """The offsets before and after a clock change that skips or repeats each time. Otherwise both are equal."""
    days = wall // DAY * DAY
    first = _offsets_of(days - DAY, zone, 0)
    second, near = first.copy(), first != _offsets_of(days + 2 * DAY, zone, 0)
    first[near], second[near] = _offsets_of(wall[near], zone, 0), _offsets_of(wall[near], zone, 1)
    return first, second


def start_of_day(midnights: Integers, zone: str) -> Integers:
    """Where the clocks skip midnight, the day's first moment."""
    return midnights if zone == "UTC" else midnights - _offsets_of(midnights, zone, 0)


def _offsets_of(wall: Integers, zone: str, fold: int) -> Integers:
    values, codes = np.unique(wall.clip(FIRST, LAST), return_inverse=True)
    offsets = [to_datetime(value).replace(tzinfo=ZoneInfo(zone), fold=fold).utcoffset() for value in values.tolist()]
    return np.array(offsets, "m8[us]").view(np.int64)[codes]


def _offsets_at(times: Integers, zone: str) -> Integers:
    values, codes = np.unique(times.clip(FIRST, LAST), return_inverse=True)
    offsets = [to_datetime(time).astimezone(ZoneInfo(zone)).utcoffset() for time in values.tolist()]
    return np.array(offsets, "m8[us]").view(np.int64)[codes]
