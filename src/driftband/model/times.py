"""One time as ISO 8601 text, and as UTC microseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from driftband.model.fields import NO_TIME

SECOND = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = ((end.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max))  # noqa: DTZ901
# `fromisoformat` takes any character for the T, and so reads 2027-01-04+05:30, or a count of milliseconds, as a time.
_SHAPE = re.compile(
    r"(?P<month>\d{4}-\d\d)|\d{4}-?(?:\d\d-?\d\d|W\d\d(?:-?\d)?)"
    r"(?P<clock>[T ]\d\d(?::?\d\d(?::?\d\d(?:[.,]\d+)?)?)?(?: ?[Z+-].*)?)?"
)


def microseconds(moment: datetime, zone: str = "UTC") -> int:
    """A moment with no offset is local to `zone`, and refused if the clocks showed it twice or never."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
        first, second = moment.utcoffset(), moment.replace(fold=1).utcoffset()
        if first is not None and second is not None and first != second:
            how = "occurs twice" if first > second else "never occurs"
            raise ValueError(f"{moment:%Y-%m-%d %H:%M} {how} in {zone}, where the clocks change; add its UTC offset")
    if not _FIRST <= (time := (moment - _EPOCH) // _MICROSECOND) <= _LAST:
        raise ValueError("is outside the years 1 to 9999")
    return time


def parse_time(text: str, zone: str = "UTC") -> int:
    """A date or a month stands for its first moment, even where the clocks skip or repeat that midnight."""
    try:
        moment = datetime.fromisoformat(text.upper()) if text[10:17:3] == "T::" else _parse_unusual(text.upper(), zone)
    except ValueError:
        raise ValueError(f"{text[:60]!r} is not an ISO 8601 time such as 2027-01-04T09:00:00Z") from None
    return microseconds(moment, zone)


def _parse_unusual(text: str, zone: str) -> datetime:
    if not (shape := _SHAPE.fullmatch(text)):
        raise ValueError
    moment = datetime.fromisoformat(f"{text}-01" if shape["month"] else text)
    return moment if shape["clock"] else moment.replace(tzinfo=ZoneInfo(zone))


def to_datetime(time: int) -> datetime:
    return _EPOCH + time * _MICROSECOND


def format_time(time: int | None) -> str | None:
    return None if time is None or time == NO_TIME else to_datetime(time).isoformat().replace("+00:00", "Z")


def in_zone(text: str, zone: str, timespec: str = "seconds") -> str:
    """A time as `format_time` gives it, but with the zone's offset."""
    return datetime.fromisoformat(text).astimezone(ZoneInfo(zone)).isoformat("T", timespec).replace("+00:00", "Z")
