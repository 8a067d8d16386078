"""A table's step in time: inferring it, and the horizons and times of issue that follow from it."""

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.model.errors import InputError
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.settings import IRREGULAR, Step, StreamSettings
from driftband.model.times import SECOND
from driftband.tables.order import first_rows, times_between
from driftband.tables.table import Issue
from driftband.tables.timestamps import Timestamps
from driftband.tables.zones import DAY, HOUR, YEAR, start_of_day, to_utc, to_wall

_MONTH = YEAR // 12
_FIXED = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000}
_MONTHS = {"y": 12, "mo": 1}
# The step is the smallest gap that makes up a tenth of all gaps, provided that it divides nine tenths of them.
_COMMON, _REGULAR = 0.1, 0.9
_FRIDAY = 4


def length(step: Step) -> int:
    """In microseconds, on average."""
    return step.size * (_FIXED | {"bd": 7 * DAY // 5, "mo": _MONTH, "y": YEAR})[step.unit]


def infer_step(series: Integers, time: Timestamps, issued: Timestamps | None, zone: str) -> Step | None:
    """The step that the times show beyond doubt, if they do. `issued` are cutoffs, which lie on the same grid.

    A run's own times show it best, since the runs of a cross-validation may lie many steps apart.
    """
    rows = (time.starts != NO_TIME) & (True if issued is None else issued.starts != NO_TIME)
    wall, series = time.wall(zone)[rows], series[rows]
    cutoffs = wall[:0] if issued is None else issued.wall(zone)[rows]
    leads = wall[: len(cutoffs)] - cutoffs
    within_runs = _gaps(first_rows(series, cutoffs), wall) if len(cutoffs) else leads
    if not len(gaps := within_runs if len(within_runs) else _gaps(series, wall)):
        return None
    dated = not (wall % DAY).any()
    finer = leads[(leads > 0) & (not len(within_runs)) & ((leads % DAY == 0) | (not dated))]
    if _monthly(wall, gaps):
        spans = np.append(gaps, finer) if _monthly(np.append(wall, cutoffs), finer) else gaps
        months = int(np.gcd.reduce(np.rint(spans / _MONTH).astype(np.int64)))
        return Step(months, "mo") if months % 12 else Step(months // 12, "y")
    # Times that are mostly whole days apart and keep to UTC move by an hour on the wall when the clocks change.
    if not time.naive and (gaps % DAY == 0).mean() >= 0.5:
        gaps = np.where((gaps > HOUR) & np.isin(gaps % DAY, (HOUR, DAY - HOUR)), 0, gaps)
    gap = _regular(np.append(gaps, finer)) or _regular(gaps) or DAY * dated
    if gap == DAY and (_weekday(wall) <= _FRIDAY).all():
        if (gaps == 3 * DAY).any() or ((leads == 3 * DAY) & (_weekday(cutoffs) == _FRIDAY)).any():
            return Step(1, "bd")
        if (_weekday(cutoffs) <= _FRIDAY).all():  # No weekend has come yet to show whether it counts.
            return None
    units = (Step(gap // size, unit) for unit, size in _FIXED.items() if gap and gap % size == 0)
    return next((step for step in units if step.size < 1_000_000), None)


def _guess_step(time: Timestamps, issued: Timestamps, zone: str) -> Step | None:
    """For times that show no step, such as a single row's: dates count days or months, and plain numbers count ones."""
    rows = (time.starts != NO_TIME) & (issued.starts != NO_TIME)
    wall, cutoffs = time.wall(zone)[rows], issued.wall(zone)[rows]
    if not time.naive and ((time.starts[rows] >= 0) & (time.starts[rows] < _MONTH)).all():
        return Step(1, "s") if not (time.starts[rows] % SECOND).any() else None
    if (wall % DAY).any():
        return None
    return Step(1, "mo" if _monthly(np.append(wall, cutoffs), wall - cutoffs) else "d")


def _steps_between(series: Integers, issued: Timestamps, time: Timestamps, step: Step | None, zone: str) -> Integers:
    """How many steps each time lies after its issue, rounded up. With no step, how many of its series' times do."""
    if step is None:
        return times_between(series, issued.starts, time.starts)
    rows = (time.starts != NO_TIME) & (issued.starts != NO_TIME)
    start, end = (np.where(rows, part.wall(zone), 0) for part in (issued, time))
    elapsed = np.where(rows, time.starts - issued.starts, 0)
    if step.unit in _MONTHS:
        (first, first_day), (last, last_day) = _month_and_day(start), _month_and_day(end)
        # The ends of months fall on different days, and their last business days even more so.
        count, size = last - first + (last_day - first_day > 6), step.size * _MONTHS[step.unit]
    elif step.unit == "bd":
        count, size = np.busday_count((start // DAY + 1).view("M8[D]"), (end // DAY + 1).view("M8[D]")), step.size
    elif time.naive and issued.naive:
        count, size = end - start, length(step)
    else:
        count, size = elapsed, length(step)
        if size >= DAY and HOUR not in elapsed:  # A day has 25 hours when the clocks go back, in whichever zone.
            count = np.where(elapsed % DAY == HOUR, elapsed - HOUR, elapsed)
    steps: Integers = np.maximum(-(-count // size), elapsed > 0)
    return steps


def _shift(times: Integers, step: Step, count: int, zone: str) -> Integers:
    """Times moved by so many steps. Hours and less are counted as they pass, and the rest on the zone's calendar."""
    present = times != NO_TIME
    if step.unit not in ("d", "w", "bd", *_MONTHS):
        return np.where(present, times + count * length(step), NO_TIME)
    wall = _shift_wall(to_wall(np.where(present, times, 0), zone), step, count)
    return np.where(present, to_utc(wall, zone), NO_TIME)


def _shift_wall(wall: Integers, step: Step, count: int) -> Integers:
    """Wall-clock times moved by so many steps. The last day of a month stays the last."""
    if step.unit in _FIXED:
        return wall + count * length(step)
    days, clock = np.divmod(wall, DAY)
    if step.unit == "bd":
        moved = np.busday_offset(days.view("M8[D]"), count * step.size, roll="forward" if count < 0 else "backward")
    else:
        dates = pl.Series(days.view("M8[D]"))
        later = dates.dt.offset_by(f"{count * step.size * _MONTHS[step.unit]}mo")
        moved = later.dt.month_end().zip_with(dates == dates.dt.month_end(), later).to_numpy()
    shifted: Integers = moved.view(np.int64) * DAY + clock
    return shifted


def _gaps(groups: Integers, times: Integers) -> Integers:
    order = np.lexsort((times, groups))
    gaps: Integers = np.diff(times[order])[np.diff(groups[order]) == 0]
    return gaps[gaps > 0]


def _regular(gaps: Integers) -> int:
    """0 if the gaps keep to no grid."""
    values, counts = np.unique(gaps[gaps > 0], return_counts=True)
    common = values[counts >= _COMMON * counts.sum()]
    return int(common[0]) if len(common) and counts[values % common[0] == 0].sum() >= _REGULAR * counts.sum() else 0


def _monthly(wall: Integers, gaps: Integers) -> bool:
    """Whether the times keep to one day of the month, or to its end, give or take a weekend."""
    if not len(gaps) or gaps.min() < 26 * DAY:
        return False
    months, days = _month_and_day(wall)
    to_end = (months + 1).view("M8[M]").astype("M8[D]").view(np.int64) - wall // DAY
    return bool(min(np.ptp(days), np.ptp(to_end)) <= 2)


def _month_and_day(wall: Integers) -> tuple[Integers, Integers]:
    months = wall.view("M8[us]").astype("M8[M]")
    return months.view(np.int64), wall // DAY - months.astype("M8[D]").view(np.int64)


def _weekday(wall: Integers) -> Integers:
    """Monday is 0. 1970 began on a Thursday."""
    return (wall // DAY + 3) % 7


def find_step(series: Integers, time: Timestamps, issued: Timestamps | None, settings: StreamSettings) -> Step | None:
    """The stream's step or, if it has none yet, the table's. A table that is finer than its stream is refused."""
    if (step := settings.step and Step.parse(settings.step)) == IRREGULAR:
        return IRREGULAR
    own = infer_step(series, time, issued, settings.timezone)
    if step and own and length(own) < 0.9 * length(step):
        problem = f"is in steps of {own}, and the stream's `step` is {step}; change that setting, or use another stream"
        raise InputError(problem, field="time")
    return step or own


def count_horizons(
    series: Integers, time: Timestamps, cutoff: Timestamps, step: Step | None, settings: StreamSettings
) -> tuple[Step | None, Integers]:
    """The steps from each cutoff to its time, and the step that they are of: IRREGULAR if the table's does not fit."""
    rows, zone = (time.starts != NO_TIME) & (cutoff.starts != NO_TIME), settings.timezone
    if step != IRREGULAR:
        counted = _steps_between(series, cutoff, time, step or _guess_step(time, cutoff, zone), zone)
        if not settings.step and not _fits(series[rows], cutoff.starts[rows], time.starts[rows], counted[rows]):
            step = IRREGULAR
    if step == IRREGULAR:
        counted = times_between(first_rows(series, cutoff.starts), cutoff.starts, time.starts)
    return step, np.where(rows, counted, NO_HORIZON)


def cutoffs_before(runs: Integers, time: Timestamps, step: Step | None, zone: str) -> Timestamps:
    """For forecasts that start one step ahead. With no step, a run is made a day or a second before its first time."""
    present, step = time.starts != NO_TIME, step if step and step != IRREGULAR else Step(1, "d" if time.dated else "s")
    firsts = np.full((3, runs.max(initial=0) + 1), np.iinfo(np.int64).max)
    for first, times in zip(firsts, (time.starts, time.ends, time.wall(zone)), strict=True):
        np.minimum.at(first, runs[present], times[present])
    first, end, wall = np.where(present, firsts[:, runs], 0)
    if time.naive:
        wall = _shift_wall(wall, step, -1)
        starts = start_of_day(wall, zone) if time.dated else to_utc(wall, zone)
    else:
        starts = _shift(first, step, -1, zone)
    # A date's outcome is known at its end, so a run of dates or ranges takes its place in the order just before them.
    ends = np.where(end > first, first - 1, starts)
    starts, ends, wall = np.where(present, [starts, ends, wall], NO_TIME)
    return Timestamps(starts, ends, wall if time.naive else None, time.dated)


def _fits(series: Integers, cutoffs: Integers, times: Integers, horizons: Integers) -> bool:
    """Whether horizons that were counted in a step mean the same in every run.

    They do if the longest run has them all. Otherwise the steps that runs pass over must be times of their series, as
    when forecasts are made 1, 6 and 24 hours ahead. If most are not, the calendar itself has gaps, such as holidays.
    """
    runs = first_rows(series, cutoffs)
    rows = np.flatnonzero(first_rows(runs, horizons) == np.arange(len(runs)))
    if not len(rows) or np.ptp(horizons) < (longest := np.bincount(runs[rows]).max()):
        return True
    rows = rows[np.lexsort((horizons[rows], runs[rows]))]
    first = np.diff(runs[rows], prepend=-1) != 0
    steps = horizons[rows] - np.where(first, horizons.min() - 1, np.roll(horizons[rows], 1))
    passed = times_between(series[rows], np.where(first, cutoffs[rows], np.roll(times[rows], 1)), times[rows])
    if longest == 1:  # Single forecasts may be made at any lead, unless each is for its series' next time.
        return bool((passed != 1).any())
    return bool(2 * (steps - passed).clip(0).sum() <= (steps - 1).sum())


def nowcasts_known(target: Integers, time: Timestamps, issued: Timestamps, step: Step | None, zone: str) -> Integers:
    """When each outcome is known: a step after its last issue at or after its time. NO_TIME if it has no such issue."""
    late = (time.starts != NO_TIME) & (issued.ends >= time.ends)
    step = (step != IRREGULAR and step) or _guess_step(time, issued, zone) or Step(1, "d")
    known = np.full(len(target), NO_TIME)
    np.maximum.at(known, target[late], _shift(issued.ends[late] + 1, step, 1, zone) - 1)
    return known[target]


def issue_times(time: Timestamps, lead: Step | Issue, zone: str) -> Integers:
    """When each forecast was made, for the order of events."""
    present = time.starts != NO_TIME
    if isinstance(lead, Issue):
        days = np.where(present, time.wall(zone) - time.hour_ending, 0) // DAY - lead.days
        return np.where(present, to_utc(days * DAY + lead.minutes * 60 * SECOND, zone), NO_TIME)
    if not time.dated:
        return _shift(time.ends, lead, -1, zone)
    if lead.unit in ("h", "m", "s") and length(lead) % DAY == 0:  # Also on the days that are not 24 hours long.
        lead = Step(length(lead) // DAY, "d")
    return np.where(present, _shift(np.where(present, time.ends + 1, 0), lead, -1, zone) - 1, NO_TIME)
