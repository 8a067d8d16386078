"""A stream's usual rhythm and delay, learned from when its outcomes settle. Times in, times out.

Time counts only in the hours of the week in which the stream's outcomes have come, and only while a worker was running.
So nights and weekends off neither raise the alarm nor make it slow.
"""

import itertools
import statistics
from collections.abc import Sequence
from zoneinfo import ZoneInfo

from msgspec import Struct

from driftband.times import SECOND, to_datetime

MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
DAYS_KEPT = 35  # Of those on which outcomes came: five weeks of a daily stream, or three years of a monthly one.
LEAST_ARRIVALS = 5
LEAST_ALLOWANCE = 5 * MINUTE
# The allowance is so many of the longest usual gaps, and more while the history is only a few such gaps long.
GAPS_ALLOWED, CAUTION = 2.5, 20.0
_THURSDAY = 3  # Of 1 January 1970.

Span = tuple[int, int]


class Day(Struct, array_like=True):
    """A local day on which outcomes came. Spans are kept whole, to be measured by the hours known at the time."""

    number: int
    hours: int  # A bit for each in which outcomes came.
    gap: Span  # The longest silence that ended on this day.
    wait: Span  # The longest that the next prediction in line had waited when outcomes came.
    fired: bool = False  # That gap raised the alarm.


class Rhythm(Struct):
    arrivals: int = 0
    days: list[Day] = []


class Timetable:
    """Measures spans in the time that counts for one stream."""

    def __init__(self, rhythm: Rhythm, zone: str, absences: Sequence[Span] = ()) -> None:
        self._zone, self._absences = ZoneInfo(zone), absences
        week, any_day = [0] * 7, 0
        for day in rhythm.days:
            week[(day.number + _THURSDAY) % 7] |= day.hours
            any_day |= day.hours
        if rhythm.days and rhythm.days[-1].number - rhythm.days[0].number <= 7:  # Weekdays are alike until seen.
            week[:5] = [any_day] * 5
        self._counts = [week[(day + _THURSDAY) % 7] >> hour & 1 for day in range(7) for hour in range(24)]
        self._before = [0, *itertools.accumulate(self._counts)]

    def local(self, time: int) -> int:
        offset = to_datetime(time).astimezone(self._zone).utcoffset()
        return time + int(offset.total_seconds() if offset else 0) * SECOND

    def length(self, start: int, end: int) -> int:
        absent = sum(self._counted(max(start, left), min(end, back)) for left, back in self._absences if back > start)
        return self._counted(start, end) - absent

    def silence(self, start: int, end: int) -> int:
        """As `length`, less an hour next to hours off, which are known only to the hour and can shift by one."""
        if self._counted(start, start + HOUR) < HOUR:
            start += HOUR
        if self._counted(end - 2 * HOUR, end) < 2 * HOUR and end - start > HOUR:
            end -= HOUR
        return self.length(start, end)

    def _counted(self, start: int, end: int) -> int:
        if start >= end:
            return 0
        # When the clocks change, local time gains or loses an hour that did not pass.
        return max(0, min(self._since_epoch(end) - self._since_epoch(start), end - start))

    def _since_epoch(self, time: int) -> int:
        weeks, rest = divmod(self.local(time), 7 * DAY)
        hour, rest = divmod(rest, HOUR)
        return (weeks * self._before[-1] + self._before[hour]) * HOUR + self._counts[hour] * rest


def learn(rhythm: Rhythm, zone: str, gap: Span, wait: Span, fired: bool) -> None:
    """Take in outcomes that came at the end of `gap`."""
    timetable = Timetable(rhythm, zone)
    number, rest = divmod(timetable.local(gap[1]), DAY)
    days = [day for day in rhythm.days if day.number <= number]  # All of them, unless the clock has gone back.
    if not days or days[-1].number < number:
        days.append(Day(number, 0, gap, wait, fired))
    today = days[-1]
    today.hours |= 1 << rest // HOUR
    if timetable.length(*gap) > timetable.length(*today.gap):
        today.gap, today.fired = gap, fired
    if timetable.length(*wait) > timetable.length(*today.wait):
        today.wait = wait
    rhythm.days, rhythm.arrivals = days[-DAYS_KEPT:], rhythm.arrivals + 1


class Expectation:
    """When a silence becomes too long. It needs a rhythm with LEAST_ARRIVALS."""

    def __init__(self, rhythm: Rhythm, zone: str, absences: Sequence[Span] = ()) -> None:
        self._timetable = timetable = Timetable(rhythm, zone, absences)
        days = rhythm.days
        # One outage must not become the norm, but a silence that has come twice is part of the rhythm.
        outages = sorted(timetable.length(*day.gap) for day in days if day.fired)
        gap = max([timetable.length(*day.gap) for day in days if not day.fired] + outages[:-1], default=0)
        history = max(timetable.length(days[0].gap[0], days[-1].gap[1]), gap, 1)
        self.allowance = max(LEAST_ALLOWANCE, int(gap * (GAPS_ALLOWED + CAUTION * gap / history)))
        self.delay = statistics.median_high(timetable.length(*day.wait) for day in days)

    def due(self, last_settled_at: int, issued_at: int, now: int, until: int) -> int:
        """When the silence is too long and a prediction issued then is overdue: from `now`, and at most `until`."""
        while now < until:
            silence, waited = (self._timetable.silence(since, now) for since in (last_settled_at, issued_at))
            left = self.allowance - min(silence, waited - self.delay)
            if left <= 0:
                return now
            now += max(left, MINUTE)  # Time that counts passes no faster than the clock.
        return until
