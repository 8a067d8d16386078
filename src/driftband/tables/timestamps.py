"""A table's times as UTC microseconds: what `time_cells` has read, with ranges, dates and the zone applied."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from driftband.engine.arrays import Flags, Integers
from driftband.model.errors import InputError
from driftband.model.fields import NO_TIME
from driftband.model.times import SECOND, microseconds, to_datetime
from driftband.tables.cells import refuse_cells
from driftband.tables.time_cells import WrittenTimes, read_time_cells
from driftband.tables.zones import DAY, FIRST, LAST, start_of_day, to_utc, to_wall, wall_offsets

_RANGE = r"^(?P<start>.{6,}?)(?:\s+(?:[-\u2014]|to)\s+|\s*\u2013\s*)(?P<end>[0-9].*)$"
_BARE_CLOCK = r"^[0-9]{1,2}:[0-9]{2}[^/.\-]*$"
_LOCAL = r"\s*\((?:[A-Z]+/[A-Z]+|[CEW]ES?T)\)"  # How Europe's grid operators say that a time is local.
_END = " (end)"  # Appended to a field's name, for the column that holds the ends of its ranges.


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
    lengths = np.where(
        past_midnight, np.where(lengths > -3600 * SECOND, lengths + 3600 * SECOND, lengths + DAY), lengths
    )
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
    keys = [pl.Series(clock), *context.keys]
    return pl.DataFrame({str(place): key.gather(rows) for place, key in enumerate(keys)}).to_struct()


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
    assert context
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
