"""A table's times as UTC microseconds.

`read_time_cells` reads the cells as they stand, whether typed, spelled out or numbers. `read_times` then applies
ranges, dates and the zone.
"""

import calendar
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from driftband.engine.arrays import Flags, Floats, Integers
from driftband.model.errors import InputError
from driftband.model.fields import NO_TIME
from driftband.model.times import SECOND, microseconds, to_datetime
from driftband.tables.cells import distinct, distinct_texts, is_blank, refuse_cells, side_by_side
from driftband.tables.zones import DAY, FIRST, HOUR, LAST, start_of_day, to_utc, to_wall, wall_offsets

_RANGE = r"^(?P<start>.{6,}?)(?:\s+(?:[-\u2014]|to)\s+|\s*\u2013\s*)(?P<end>[0-9].*)$"
_BARE_CLOCK = r"^[0-9]{1,2}:[0-9]{2}[^/.\-]*$"
_LOCAL = r"\s*\((?:[A-Z]+/[A-Z]+|[CEW]ES?T)\)"  # How Europe's grid operators say that a time is local.
_END = " (end)"  # Appended to a field's name, for the column that holds the ends of its ranges.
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
Period = tuple[date, date]  # Its first and last day, which differ only for a week, a month or a quarter.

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


class Timestamps(NamedTuple):
    """NO_TIME where blank. A date or a range is named by its start, but orders events by its end."""

    starts: Integers
    ends: Integers
    local: Integers | None = None  # As the wall clock showed them, if none has an offset.
    dated: bool = False  # Some are dates.
    hour_ending: bool = False  # Some are 24:00, so a midnight belongs to the day before it.

    @property
    def naive(self) -> bool:
        return self.local is not None

    def wall(self, zone: str) -> Integers:
        return to_wall(self.starts, zone) if self.local is None else self.local


def local_fields(times: Mapping[str, Timestamps]) -> list[str]:
    """The fields that were written without offsets."""
    return [field for field, stamps in times.items() if stamps.naive]


class Context(NamedTuple):
    """What a whole table offers for telling apart the local times that occur twice."""

    keys: Sequence[pl.Series]  # With `time`, these tell rows apart.
    stepped: bool  # The stream has a step, so its times are known to lie on a grid.


def read_times(
    columns: Mapping[str, pl.Series], zone: str, time_format: str | None, context: Context | None = None
) -> tuple[dict[str, Timestamps], list[str]]:
    """Each column's times, and what was assumed. One column can show for all whether the day comes first."""
    cells = {key: part for field, column in columns.items() for key, part in _split_ranges(field, column, time_format)}
    try:
        readings, hour_ending, notes = read_time_cells(cells, time_format)
    except InputError as error:
        error.field = error.field and error.field.removesuffix(_END)
        raise
    if any((reading.local & (reading.clock != NO_TIME)).any() for reading in readings.values()):
        notes.append(f"Times without an offset are in {zone}, the stream's `timezone`.")
    if context and len(cells) == len(columns):
        readings = _midnights_as_dates(readings)
    times = {}
    for field in columns:
        reading, end = readings[field], readings.get(field + _END)
        lengths = None if end is None else _lengths(reading, end, field)
        if lengths is not None:
            reading = reading._replace(days=np.where((reading.days > 0) & (lengths > 0), lengths // DAY, reading.days))
        stamps = _to_utc(reading, zone, field, context, notes)
        if field in hour_ending:
            stamps = _ending_hours(stamps, zone, context if field == "time" else None)
        if lengths is not None:
            stamps = stamps._replace(ends=np.where(reading.days > 0, stamps.ends, stamps.starts + lengths))
        times[field] = stamps
    return times, notes


def _split_ranges(field: str, column: pl.Series, time_format: str | None) -> list[tuple[str, pl.Series]]:
    """The starts and the ends, if the column's first cell is a range such as `13.03.2026 00:00 - 01:00`."""
    if column.dtype != pl.String or re.search(_RANGE, time_format or "") or " - " in (time_format or ""):
        return [(field, column)]

    def split(texts: pl.Series) -> pl.DataFrame:
        texts = texts.str.strip_chars().str.replace(r"^([0-9-]+T[^/]+)/", "${1} - ")  # ISO 8601's interval.
        texts = texts.str.replace_all(_LOCAL, "")
        texts = texts.str.replace(r"^(.*)( - .*) \(UTC\)$", "${1} UTC${2} UTC")
        return texts.str.extract_groups(_RANGE).struct.unnest()

    start, end = split(pl.concat([column.drop_nulls().head(1), pl.Series([""])])).row(0)
    if start is None or (":" in start) != (":" in end):
        return [(field, column)]
    starts, ends = split(column)
    on_same_day = starts.str.replace(r"[T ]\s*[0-9]{1,2}:[0-9]{2}.*$", "") + " " + ends
    ends = on_same_day.zip_with(ends.str.contains(_BARE_CLOCK).fill_null(False), ends)
    return [(field, starts.zip_with(starts.is_not_null(), column)), (field + _END, ends)]


def _lengths(start: WrittenTimes, end: WrittenTimes, field: str) -> Integers:
    """How long each range is, by the wall clock. A range of dates includes its last day."""
    both = (start.clock != NO_TIME) & (end.clock != NO_TIME)
    lengths = np.where(both, end.clock + end.days * DAY - start.clock, 0)
    past_midnight = both & (lengths <= 0) & (end.days == 0) & (end.clock // DAY == start.clock // DAY)
    # When the clocks go back, 02:45 is followed by 02:00.
    lengths += past_midnight * np.where(lengths > -HOUR, HOUR, DAY)
    refuse_cells(lengths < 0, "ends before it starts", field)
    return lengths


def _midnights_as_dates(readings: dict[str, WrittenTimes]) -> dict[str, WrittenTimes]:
    """pandas holds dates as midnights, and writes them as dates. A frame must mean what its file does."""
    if "time" not in readings or not all(reading.local.all() for reading in readings.values()):
        return readings
    if not all(_midnights(readings[field]) for field in ("time", "known_at") if field in readings):
        return readings
    days = np.broadcast_to(1, len(readings["time"].days))
    return {field: part._replace(days=days) if _midnights(part) else part for field, part in readings.items()}


def _midnights(reading: WrittenTimes) -> bool:
    present = reading.clock != NO_TIME
    return bool(reading.local.all() and not reading.days[present].any() and not (reading.clock[present] % DAY).any())


def _to_utc(reading: WrittenTimes, zone: str, field: str, context: Context | None, notes: list[str]) -> Timestamps:
    clock, present = reading.clock, reading.clock != NO_TIME
    dated = present & (reading.days > 0)
    outside = present & ((clock < FIRST) | (clock > LAST - reading.days.max(initial=0) * DAY))
    refuse_cells(outside, "is outside the years 1 to 9999", field)
    local = clock if (reading.local | ~present).all() else None
    starts = clock if zone == "UTC" else clock.copy()
    if zone != "UTC" and len(rows := np.flatnonzero(present & reading.local & ~dated)):
        later = _second_occurrences(clock, rows, zone, field, context, notes)
        starts[rows] = to_utc(clock[rows], zone, later)
    if not dated.any():
        return Timestamps(starts, starts, local)
    ends = starts.copy()
    ends[dated] = start_of_day(clock[dated] + reading.days[dated] * DAY, zone) - 1
    if zone != "UTC":
        starts[dated] = start_of_day(clock[dated], zone)
    return Timestamps(starts, ends, local, True)


def _ending_hours(stamps: Timestamps, zone: str, context: Context | None) -> Timestamps:
    """For times that name the end of an hour. When the clocks go back, the hour that ends at 02:00 comes twice."""
    if context and stamps.local is not None and zone != "UTC" and not stamps.dated:
        rows = np.flatnonzero(stamps.local != NO_TIME)
        just_before = wall_offsets(stamps.local[rows] - 1, zone)
        rows = rows[np.greater(*just_before) & np.equal(*wall_offsets(stamps.local[rows], zone))]
        keys = _keys(stamps.local, rows, context)
        first = rows[(keys.is_first_distinct() & keys.is_duplicated()).to_numpy()]
        stamps.starts[first] = to_utc(stamps.local[first] - 1, zone) + 1
    return stamps._replace(hour_ending=True)


def _keys(clock: Integers, rows: Integers, context: Context) -> pl.Series:
    return side_by_side(key.gather(rows) for key in (pl.Series(clock), *context.keys)).to_struct()


def _second_occurrences(
    clock: Integers, rows: Integers, zone: str, field: str, context: Context | None, notes: list[str]
) -> Flags:
    """Which of these rows' times come after the clocks went back. Unevenly spaced times in doubt are refused."""
    first, second = wall_offsets(clock[rows], zone)
    later = np.zeros(len(rows), bool)
    if not len(doubtful := rows[first != second]):
        return later
    gaps = np.unique(np.diff(np.unique(clock[rows])), return_counts=True)[1]
    if not context or not (context.stepped or (gaps.sum() > 1 and 2 * gaps.max() > gaps.sum())):
        problems = []
        for time in clock[doubtful].tolist():
            try:
                microseconds(to_datetime(time).replace(tzinfo=None), zone)
            except ValueError as error:
                problems.append(str(error))
        raise InputError(problems, field=field, rows=doubtful.tolist())
    twice = first > second
    if field == "time":
        later[twice] = ~_keys(clock, rows[twice], context).is_first_distinct().to_numpy()
    else:  # Issues count as early and outcomes as late, so that no prediction learns too soon.
        later[twice] = field == "known_at"
    notes.append(
        f"`{field}` has local times that the clocks skip or repeat; there are {len(doubtful):,}. A skipped one is put "
        "just before the change, and a repeated one is the earlier, or the later if its row comes a second time."
    )
    return later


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
    dates = {field: parts["date"].drop_nulls().unique(maintain_order=True) for field, (_, parts) in spelled.items()}
    orders = {field: next(filter(None, map(_shown_order, texts)), None) for field, texts in dates.items()}
    shared = set(filter(None, orders.values()))
    for field, (codes, parts) in spelled.items():
        if not time_format and _may_start_with_year(dates[field]):
            problem = "could have the year first or last; give --time-format, as in %y/%m/%d (in Python, time_format=)"
            raise InputError(problem, field=field, rows=np.flatnonzero(codes).tolist())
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
            _read_date(text, _shown_order(text) or "day", None)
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
    local, days = getattr(column.dtype, "time_zone", None) is None, int(column.dtype == pl.Date)
    return WrittenTimes(clock, np.broadcast_to(local, len(clock)), np.broadcast_to(days, len(clock)))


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
            first, last = _read_date(text, order, time_format)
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


def _shown_order(text: str) -> DayOrder | None:
    """The order of day and month, if the date shows it, as 25/04/2026 does."""
    if parts := _YEAR_LAST.fullmatch(text):
        first, second = int(parts[1]), int(parts[3])
        return "day" if second <= 12 < first <= 31 else "month" if first <= 12 < second <= 31 else None
    return None


def _may_start_with_year(dates: pl.Series) -> bool:
    """Whether dates such as 26/01/04 go through the days of a month in their last number, and not in another."""
    parts = dates.str.extract_groups(r"^([0-9]{2})[./]([0-9]{1,2})[./]([0-9]{2})$").struct.unnest().drop_nulls()
    first, middle, last = (set(part.cast(pl.Int64)) for part in parts)
    return len(last) >= 20 and min(last) >= 1 and max(last) <= 31 and max(middle) <= 12 and len(first) < 31


def _read_date(text: str, order: DayOrder | None, time_format: str | None) -> Period:
    """Raises `ValueError` with the cause and the cure."""
    with suppress(ValueError, re.error):
        if time_format:
            date_format = re.sub(r"[ T,]*%[HI][^dmbBYy]*$", "", time_format)  # Another column may have only dates.
            return _period(datetime.strptime(text, date_format).date(), date_format)  # noqa: DTZ007
    with suppress(ValueError, OverflowError):
        return _longer_period(text) or (date.fromisoformat(text), date.fromisoformat(text))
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
            return _period(datetime.strptime(spelled, candidate).date(), candidate)  # noqa: DTZ007
    raise ValueError(
        "is not a date or a time; write it as 2027-01-04 or 2027-01-04T09:00:00Z, "
        "or give its format with --time-format (in Python, time_format=)"
    )


def _period(day: date, time_format: str) -> Period:
    """The days that a date in this format spans."""
    if re.search("%[djxcuwaA]", time_format):
        return day, day
    month = day.month if re.search("%[mbB]", time_format) else 12
    return day, date(day.year, month, calendar.monthrange(day.year, month)[1])


def _longer_period(text: str) -> Period | None:
    if parts := _QUARTER.fullmatch(text):
        year, month = int(parts[1] or parts[5]), 3 * int(parts[2] or parts[3] or parts[4])
        return date(year, month - 2, 1), date(year, month, calendar.monthrange(year, month)[1])
    if parts := _WEEK.fullmatch(text):
        return (monday := date.fromisocalendar(int(parts[1]), int(parts[2]), 1)), monday + timedelta(6)
    if (parts := _SPAN.fullmatch(text)) and parts[1] <= parts[2]:
        return date.fromisoformat(parts[1]), date.fromisoformat(parts[2])
    return None


def _numeric_format(parts: re.Match[str], order: DayOrder | None) -> str:
    mark, year = parts[2], "%Y" if len(parts[4]) == 4 else "%y"
    own = _shown_order(parts.string)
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
