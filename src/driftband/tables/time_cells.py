"""Cells that hold times, whether typed, spelled out or numbers, read as they stand: no time zone is applied yet."""

import calendar
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from driftband.engine.arrays import Flags, Floats, Integers
from driftband.model.errors import InputError
from driftband.model.fields import NO_TIME
from driftband.model.times import SECOND
from driftband.tables.cells import distinct, distinct_texts, is_blank, refuse_cells
from driftband.tables.zones import DAY

_EPOCH_DAY = date(1970, 1, 1).toordinal()
_UTC_SECONDS = "%Y-%m-%dT%H:%M:%SZ"
_CLOCK = (
    r"(?is)^(?<date>.*?)(?:(?:T|,?\s+(?:at\s+)?)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})"
    r"(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]{1,6})[0-9]*)?)?\s*(?:(?<half>[ap])\.?m\.?)?\s*"
    r"(?<zone>Z|(?:UTC|GMT)?(?:(?<sign>[+-])(?<hours>[0-9]{1,2})(?::?(?<minutes>[0-9]{2}))?)?))?$"
)
_RESPELLINGS = {  # Times of day that lack a colon.
    r"^([0-9]{8})[_ ]([0-9]{4})": "${1}T${2}",
    r"T([0-9]{2})([0-9]{2})([0-9]{2})": "T${1}:${2}:${3}",
    r"T([0-9]{2})([0-9]{2})": "T${1}:${2}",
    r"T([0-9]{2})($|[Z+-])": "T${1}:00${2}",
    r"(?i) ([0-9]{1,2}) ?([ap]\.?m\.?)$": " ${1}:00 ${2}",
}
_COUNTS = ("%s", "excel")  # The time formats that mean a number.
_SERIAL_1970, _SERIAL_2100 = 25_569, 73_051  # A spreadsheet counts days from 1900.
_STEPS_BELOW = 1e8  # As Unix time that is before March 1973.
_UNITS = ((1e17, "nanoseconds", 0), (1e14, "microseconds", 1), (1e11, "milliseconds", 1_000), (0, "seconds", SECOND))
_COMPACT = r"^((?:19|20)[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])((?:[01][0-9]|2[0-3])(?:[0-5][0-9]){0,2})?$"
DayOrder = Literal["day", "month"]  # Which comes first.

_YEAR_LAST = re.compile(r"([0-9]{1,2})([./-]) ?([0-9]{1,2})\2 ?([0-9]{4}|(?<!-)[0-9]{2})\.?")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b", re.IGNORECASE)
_DAYS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y")
_MONTHS = ("%Y %m", "%YM%m", "%b %Y", "%Y %b", "%Y%b", "%m %Y")
_QUARTER = re.compile(r"([0-9]{4})[ :./-]?Q([1-4])|(?:Q([1-4])|([1-4])Q)[ /-]?([0-9]{4})", re.IGNORECASE)
_WEEK = re.compile(r"([0-9]{4})[ -]?W([0-9]{1,2})", re.IGNORECASE)
_SPAN = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})/([0-9]{4}-[0-9]{2}-[0-9]{2})")  # As pandas writes a week.
_ZONE_NAME = re.compile(r"(?::[0-9]{2}|(?i:[ap]\.?m\.?)) (?![AP]M)[A-Z]{2,5}$")


class WrittenTimes(NamedTuple):
    """Times as a wall clock showed them."""

    clock: Integers  # Microseconds since 1970, or NO_TIME.
    local: Flags  # Otherwise it is already UTC.
    days: Integers  # How many days a date spans; 0 where there is a time of day.


def read_time_cells(
    columns: Mapping[str, pl.Series], time_format: str | None
) -> tuple[dict[str, WrittenTimes], set[str], list[str]]:
    """Each column's reading, the columns that hold 24:00, and what was assumed."""
    readings: dict[str, WrittenTimes] = {}
    spelled: dict[str, tuple[Integers, pl.DataFrame]] = {}
    counted: dict[str, pl.Series] = {}
    for field, column in columns.items():
        if typed := _typed(column, time_format):
            readings[field] = typed
            continue
        codes, texts = distinct_texts(column, field)
        texts = _iso(texts.set(is_blank(texts), None), time_format)
        numeric = texts.cast(pl.Float64, strict=False).is_finite().fill_null(False)
        if time_format in (None, *_COUNTS) and 2 * numeric.sum() > texts.count():
            bad = (texts.is_not_null() & ~numeric).to_numpy()[codes]
            refuse_cells(bad, "is not a number, as the other times are", field)
            counted[field] = texts.gather(codes)
        else:
            spelled[field] = codes, texts.str.extract_groups(_CLOCK).struct.unnest()

    counts, notes = _read_counts(counted, time_format)
    for field, clock in counts.items():
        serial = time_format == "excel"
        dated = serial and not (clock[clock != NO_TIME] % DAY).any()
        readings[field] = WrittenTimes(clock, np.full(len(clock), serial), np.full(len(clock), int(dated)))
    orders = {
        field: infer_day_order(parts["date"].drop_nulls().unique(maintain_order=True))
        for field, (_, parts) in spelled.items()
    }
    shared = set(filter(None, orders.values()))
    for field, (codes, parts) in spelled.items():
        order = orders[field] or (next(iter(shared)) if len(shared) == 1 else None)
        try:
            clock, local, days = _spelled(parts, order, time_format)
        except InputError as error:
            raise _in_rows(dict(zip(error.rows, error.problems(), strict=True)), codes, field) from None
        if _lacks_midnights(WrittenTimes(clock, local, days)):
            days = np.zeros_like(days)
            notes.append(f"The dates in `{field}` are midnights, which its times of day otherwise lack.")
        readings[field] = WrittenTimes(clock[codes], local[codes], days[codes])
    return readings, {field for field, (_, parts) in spelled.items() if (parts["hour"] == "24").any()}, notes


def holds_dates(column: pl.Series) -> bool:
    """Whether the first cells are dates or times of a calendar. Plain numbers are not, though they may count steps."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.count() > 0
    if not (column.dtype.is_integer() or column.dtype in (pl.String, pl.Categorical, pl.Enum)):
        return False
    texts = column.drop_nulls().head(20).cast(pl.String).str.strip_chars()
    texts = _iso(texts.filter(~is_blank(texts)), None)
    dates = texts.str.extract_groups(_CLOCK).struct.field("date").fill_null("").to_list()
    try:
        for text in dates:
            read_date(text, shown_order(text) or "day", None)
    except ValueError:
        return False
    return bool(dates) and not texts.cast(pl.Float64, strict=False).count()


def _typed(column: pl.Series, time_format: str | None) -> WrittenTimes | None:
    """A column that needs no reading cell by cell: one of a time type, or in the spelling that programs write."""
    if column.dtype == pl.String and not time_format and (column.str.len_bytes() == 20).all():
        parsed = column.str.to_datetime(_UTC_SECONDS, time_unit="us", time_zone="UTC", strict=False, cache=False)
        column = parsed if parsed.null_count() == column.null_count() else column
        del parsed
    if column.dtype not in (pl.Date, pl.Datetime):
        return None
    column = column.rechunk()
    clock = column.dt.epoch("us").fill_null(NO_TIME).to_numpy()
    local = getattr(column.dtype, "time_zone", None) is None
    return WrittenTimes(
        clock, np.broadcast_to(local, len(clock)), np.broadcast_to(int(column.dtype == pl.Date), len(clock))
    )


def _iso(texts: pl.Series, time_format: str | None) -> pl.Series:
    """The texts, with those that the usual pattern would miss respelled."""
    if time_format and time_format not in _COUNTS:
        return pl.Series([text and _formatted(text, time_format) for text in texts], dtype=pl.String)
    if not time_format:
        texts = _spell_compact(texts)
    if not texts.str.contains(":", literal=True).all():
        for pattern, replacement in _RESPELLINGS.items():
            texts = texts.str.replace(pattern, replacement)
    return texts


def _formatted(text: str, time_format: str) -> str:
    """A format that has no time of day is applied later, to the date alone."""
    if re.search("%[HIXc]", time_format):
        with suppress(ValueError, re.error):
            return datetime.strptime(text, time_format).isoformat()  # noqa: DTZ007
    return text


def _spelled(parts: pl.DataFrame, order: DayOrder | None, time_format: str | None) -> WrittenTimes:
    codes, texts = distinct(parts["date"])
    periods, problems = [(0, 0)], {}
    for code, text in enumerate(texts[1:], 1):
        try:
            first, last = read_date(text, order, time_format)
        except ValueError as error:
            problems[code] = str(error)
        else:
            periods.append((first.toordinal() - _EPOCH_DAY, (last - first).days + 1))
    if problems:
        raise _in_rows(problems, codes)
    day, span = np.array(periods, np.int64)[codes].T

    hour, minute, second, hours, minutes = (
        parts[name].cast(pl.Int64).fill_null(0).to_numpy() for name in ("hour", "minute", "second", "hours", "minutes")
    )
    fraction = parts["fraction"].str.pad_end(6, "0").cast(pl.Int64).fill_null(0).to_numpy()
    half, timed = parts["half"].str.to_lowercase(), parts["hour"].is_not_null().to_numpy()
    twelve = half.is_not_null().to_numpy()
    bad = (twelve & (hour > 12)) | (minute > 59) | (second > 59) | (hours > 23) | (minutes > 59)
    hour = np.where(twelve, hour % 12 + 12 * half.eq_missing("p").to_numpy(), hour)
    clock = ((hour * 60 + minute) * 60 + second) * SECOND + fraction
    if (bad := bad | (clock > DAY) | (timed & (span != 1))).any():  # 24:00 ends the day.
        cure = "; if these count half-hours, name their column `settlement_period`" * bool(hour[bad.argmax()] > 24)
        refuse_cells(bad, f"is not a valid date and time of day{cure}")
    offset = (hours * 60 + minutes) * 60 * SECOND * np.where(parts["sign"].eq_missing("-").to_numpy(), -1, 1)
    local = (parts["zone"].fill_null("") == "").to_numpy()
    return WrittenTimes(np.where(codes == 0, NO_TIME, day * DAY + clock - offset), local, np.where(timed, 0, span))


def _in_rows(problems: Mapping[int, str], codes: Integers, field: str | None = None) -> InputError:
    """From the problems of distinct cells, by their codes."""
    rows = np.flatnonzero(np.isin(codes, list(problems)))
    return InputError([problems[code] for code in codes[rows].tolist()], field=field, rows=rows.tolist())


def _lacks_midnights(reading: WrittenTimes) -> bool:
    """Whether the times of day are evenly spaced but lack 00:00. R writes that time as a bare date."""
    if reading.days.max() != 1 or not reading.local.all():
        return False
    slots = np.unique(reading.clock[(reading.days == 0) & (reading.clock != NO_TIME)] % DAY)
    return len(slots) > 1 and bool((np.diff(slots, prepend=0, append=DAY) == slots[0]).all())


def _spell_compact(texts: pl.Series) -> pl.Series:
    """A column of dates such as 20270104 or 202701040900 in ISO 8601, so that it is not taken for Unix time."""
    if not texts.str.contains(_COMPACT).all():
        return texts
    return texts.str.replace(_COMPACT, "${1}-${2}-${3}T${4}").str.strip_suffix("T")


def _read_counts(columns: Mapping[str, pl.Series], time_format: str | None) -> tuple[dict[str, Integers], list[str]]:
    """Columns of numbers as microseconds since 1970, and what was assumed."""
    numbers = {field: texts.cast(pl.Float64).to_numpy() for field, texts in columns.items()}
    read, notes = {}, []
    for field, values in numbers.items():
        blank, middle = np.isnan(values), abs(float(np.sort(values)[np.count_nonzero(values == values) // 2]))
        if time_format == "excel":
            micros = np.round((values - _SERIAL_1970) * (DAY / 1000)) * 1000  # Its precision ends near a millisecond.
        elif time_format is None and all(_could_be_serial(column) for column in numbers.values()):
            problem = "could count days as a spreadsheet does, or steps; give --time-format excel or --time-format %s"
            raise InputError(problem, field=field, rows=np.flatnonzero(~blank).tolist())
        else:
            unit, scale = next((unit, scale) for least, unit, scale in _UNITS if middle >= least or not least)
            micros = np.round(values * scale) if scale else values // 1000
            meaning = "steps, which are kept as seconds" if middle < _STEPS_BELOW else unit
            notes.append(f"The numbers in `{field}` count {meaning} since 1970.")
        # What would overflow stays out of range, and is refused as such.
        read[field] = np.where(blank, NO_TIME, np.clip(np.nan_to_num(micros), -(2**62), 2**62).astype(np.int64))
        whole = columns[field].cast(pl.Int64, strict=False)
        if middle >= _UNITS[0][0] and whole.null_count() == np.count_nonzero(blank):  # Too long for a float.
            read[field] = (whole // 1000).fill_null(NO_TIME).to_numpy(writable=True)
    return read, notes


def _could_be_serial(values: Floats) -> bool:
    return not ((values < _SERIAL_1970) | (values > _SERIAL_2100)).any()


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
