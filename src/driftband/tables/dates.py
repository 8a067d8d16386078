"""Dates as people spell them, and whether the day or the month comes first."""

import calendar
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from typing import Literal, NamedTuple

DayOrder = Literal["day", "month"]  # Which comes first.

_YEAR_LAST = re.compile(r"([0-9]{1,2})([./-]) ?([0-9]{1,2})\2 ?([0-9]{4}|(?<!-)[0-9]{2})\.?")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b", re.IGNORECASE)
_DAYS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y")
_MONTHS = ("%Y %m", "%YM%m", "%b %Y", "%Y %b", "%Y%b", "%m %Y")
_QUARTER = re.compile(r"([0-9]{4})[ :./-]?Q([1-4])|(?:Q([1-4])|([1-4])Q)[ /-]?([0-9]{4})", re.IGNORECASE)
_WEEK = re.compile(r"([0-9]{4})[ -]?W([0-9]{1,2})", re.IGNORECASE)
_SPAN = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})/([0-9]{4}-[0-9]{2}-[0-9]{2})")  # As pandas writes a week.
_ZONE_NAME = re.compile(r"(?::[0-9]{2}|(?i:[ap]\.?m\.?)) (?![AP]M)[A-Z]{2,5}$")


class Period(NamedTuple):
    first: date
    last: date  # The same day, unless a week, a month or a quarter was named.


def shown_order(text: str) -> DayOrder | None:
    """The order of day and month, if the date shows it, as 25/04/2026 does."""
    if parts := _YEAR_LAST.fullmatch(text):
        first, second = int(parts[1]), int(parts[3])
        return "day" if second <= 12 < first <= 31 else "month" if first <= 12 < second <= 31 else None
    return None


def infer_day_order(texts: Iterable[str]) -> DayOrder | None:
    """The order shown by the first date that has a day above 12."""
    return next(filter(None, map(shown_order, texts)), None)


def read_date(text: str, order: DayOrder | None, time_format: str | None) -> Period:
    """Raises `ValueError` with the cause and the cure."""
    with suppress(ValueError, re.error):
        if time_format:
            date_format = re.sub(r"[ T,]*%[HI][^dmbBYy]*$", "", time_format)  # Another column may have only dates.
            return period(datetime.strptime(text, date_format).date(), date_format)  # noqa: DTZ007
    with suppress(ValueError, OverflowError):
        return _longer_period(text) or Period(date.fromisoformat(text), date.fromisoformat(text))
    if (week := _WEEK.fullmatch(text)) and int(week[1]) > 0:
        raise ValueError(
            f"is not an ISO week: ISO {week[1]} has {date(int(week[1]), 12, 28).isocalendar().week} weeks. Weeks of "
            "another calendar, such as the MMWR's, need a column with each week's last date"
        )
    if _ZONE_NAME.search(text):
        raise ValueError("has a zone's abbreviation, which can mean several; write the UTC offset, such as -05:00")
    if time_format:
        raise ValueError(f"does not match the time format {time_format!r}")
    if parts := _YEAR_LAST.fullmatch(text):
        spelled, formats = f"{parts[1]} {parts[3]} {parts[4]}", [_numeric_format(parts, order)]
    else:
        words = re.findall(r"[^\s,./\-\u5e74\u6708\u65e5]+", _WEEKDAY.sub("", text))
        spelled, formats = " ".join(map(_shorten, words)), [*_DAYS, *_MONTHS]
    for candidate in formats:
        with suppress(ValueError):
            return period(datetime.strptime(spelled, candidate).date(), candidate)  # noqa: DTZ007
    raise ValueError(
        "is not a date or a time; write it as 2027-01-04 or 2027-01-04T09:00:00Z, "
        "or give its format with --time-format (in Python, time_format=)"
    )


def period(day: date, time_format: str) -> Period:
    """The days that a date in this format spans."""
    if re.search("%[djxcuwaA]", time_format):
        return Period(day, day)
    month = day.month if re.search("%[mbB]", time_format) else 12
    return Period(day, date(day.year, month, calendar.monthrange(day.year, month)[1]))


def _longer_period(text: str) -> Period | None:
    if parts := _QUARTER.fullmatch(text):
        year, month = int(parts[1] or parts[5]), 3 * int(parts[2] or parts[3] or parts[4])
        return Period(date(year, month - 2, 1), date(year, month, calendar.monthrange(year, month)[1]))
    if parts := _WEEK.fullmatch(text):
        return Period(*(date.fromisocalendar(int(parts[1]), int(parts[2]), day) for day in (1, 7)))
    if (parts := _SPAN.fullmatch(text)) and parts[1] <= parts[2]:
        return Period(date.fromisoformat(parts[1]), date.fromisoformat(parts[2]))
    return None


def _numeric_format(parts: re.Match[str], order: DayOrder | None) -> str:
    mark, year = parts[2], "%Y" if len(parts[4]) == 4 else "%y"
    own = shown_order(parts.string)
    if own and order and own != order:
        raise ValueError(f"has the {own} first, where other dates have the {order} first; write them all one way")
    # Nobody who writes dates with dots puts the month first.
    if order is None and mark != "." and int(parts[1]) != int(parts[3]) and max(int(parts[1]), int(parts[3])) <= 12:
        day_first, month_first = mark.join(["%d", "%m", year]), mark.join(["%m", "%d", year])
        raise ValueError(
            "could have the day or the month first, and no other date settles it; "
            f"give --time-format {day_first} or --time-format {month_first} (in Python, time_format=)"
        )
    return f"%m %d {year}" if order == "month" else f"%d %m {year}"


def _shorten(word: str) -> str:
    """`September` and `Sept` as `Sep`, and `4th` as `4`."""
    if len(word) > 3 and any(name.lower().startswith(word.lower()) for name in calendar.month_name):
        return word[:3]
    return re.sub(r"(?<=[0-9])(?:st|nd|rd|th)$", "", word, flags=re.IGNORECASE)
