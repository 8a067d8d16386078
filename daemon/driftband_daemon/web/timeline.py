"""A stream's charts: the band of one series and horizon, and coverage and width over all that are selected."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from sqlalchemy import Connection

from driftband.engine.arrays import Integers
from driftband.engine.batch import NO_HORIZON
from driftband.report import trend
from driftband.report.band import Band, band
from driftband.report.groups import Group, worst_groups
from driftband.report.track import Axis, Track
from driftband.report.trend import Counts, Period
from driftband_daemon.api import filters
from driftband_daemon.api.filters import FilterQuery
from driftband_daemon.api.routes import Call, Route
from driftband_daemon.ledger import alerts, places, predictions, survey
from driftband_daemon.ledger.heads import Head
from driftband_daemon.ledger.places import Place, Places
from driftband_daemon.ledger.survey import Survey
from driftband_daemon.web import tracks

MOST_READ, SAMPLE = 8_000, 4_000  # Rows. Of more than the first, about the second are read.
RECENT_POINTS = 600
_CHOICE_ROWS = 2_000  # The latest, from which the series and horizon to draw are chosen.


class TimelineQuery(FilterQuery, kw_only=True):
    recent: Annotated[bool, Meta(description=f"Only as far back as the band's last {RECENT_POINTS} points.")] = False


class Timeline(Struct):
    """`series` and `horizon` are the band's. If `sampled`, the widths and classes come from a sample of the rows."""

    axis: Axis
    rows: int
    sampled: bool
    series: str
    horizon: int | None
    band: Band
    coverage: trend.Coverage
    widths: trend.Widths
    classes: list[Group]
    periods: list[Period]


class _Reading(NamedTuple):
    rows: int
    counts: Counts
    fair: Track  # All the rows, or a sample.
    drawn: Track  # The same, and the misses that must not be lost.


def get_timeline(call: Call[TimelineQuery]) -> Timeline:
    """For the web page: the band, rolling coverage, width and alarm periods, thinned to what a screen can show."""
    with call.service.database.read() as connection:
        selection = filters.select(connection, call.stream, call.query)
        head, editions, wanted = selection
        level = wanted.level or selection.settings.levels[0]
        axis, span = survey.extent(connection, head)
        every = Survey(connection, head.stream, editions, replace(wanted, level=level), axis)
        latest = predictions.load(connection, head.stream, np.sort(every.numbers(_CHOICE_ROWS)))
        series, horizon = tracks.busiest(latest)
        is_one = ((latest.predictions.series == series) & (latest.predictions.horizon == horizon)).all()
        # With no series to go by, the index of series would only slow the reading.
        one = replace(
            every,
            wanted=replace(every.wanted, series=series if series or not is_one else wanted.series, horizon=horizon),
        )
        if call.query.recent and len(numbers := one.numbers(RECENT_POINTS + 1)) > RECENT_POINTS:
            oldest = predictions.load(connection, head.stream, numbers[-2:-1])
            start = int(predictions.placed(oldest.predictions)[0])
            limit = {"start": start} if axis == "time" else {"first": int(oldest.number[0])}
            every, one = (replace(part, wanted=replace(part.wanted, **limit)) for part in (every, one))
        span = _narrow(span, every)
        own = _read(one, head, level, span, with_misses=True)
        whole = own if is_one else _read(every, head, level, span, with_misses=False)
        periods = _periods(connection, head, axis)
    return Timeline(
        axis=axis,
        rows=whole.rows,
        sampled=len(whole.fair) < whole.rows,
        series=series,
        horizon=None if horizon == NO_HORIZON else horizon,
        band=band(own.drawn, own.rows),
        coverage=trend.coverage(whole.counts, level),
        widths=trend.widths(whole.fair),
        classes=worst_groups(whole.fair.truth, whole.fair.fate) if head.kind == "class" else [],
        periods=periods,
    )


def _narrow(span: tuple[float, float], rows: Survey) -> tuple[float, float]:
    wanted = rows.wanted
    start, stop = (wanted.start, wanted.stop) if rows.axis == "time" else (wanted.first, wanted.last)
    unit = 1000 if rows.axis == "time" else 1
    return span[0] if start is None else max(span[0], start / unit), span[1] if stop is None else min(
        span[1], stop / unit
    )


def _read(rows: Survey, head: Head, level: float, span: tuple[float, float], with_misses: bool) -> _Reading:
    def track(numbers: Integers) -> Track:
        stored = predictions.load(rows.connection, head.stream, np.sort(numbers))
        values = tracks.outcomes_of(rows.connection, head, stored)
        return tracks.as_issued(stored, values, rows.editions, level, rows.axis)

    if len(numbers := rows.numbers(MOST_READ + 1)) <= MOST_READ:
        whole = track(numbers)
        return _Reading(len(whole), trend.count(whole), whole, whole)
    counts, total, misses = rows.counts(span)
    sample = rows.sample(SAMPLE / total)
    fair = track(sample)
    if not with_misses:
        return _Reading(total, counts, fair, fair)
    if head.kind == "number":
        misses = rows.furthest_misses(span)
    return _Reading(total, counts, fair, Track.concat([fair, track(np.setdiff1d(misses, sample))]))


def _periods(connection: Connection, head: Head, axis: Axis) -> list[Period]:
    def at(place: Place | None, otherwise: float) -> float:
        return otherwise if place is None else place.time / 1000 if axis == "time" else place.number

    known, periods = places.read(connection, head.stream), []
    for _, alert in alerts.page(connection, head.stream, None, places.KEPT, None):
        start, end = known.get(alert.number, Places())
        begins = at(start, alert.started_at / 1000 if axis == "time" else head.issued - 1)
        ends = None if alert.ended_at is None else at(end, begins)
        periods.append(Period(alert.alarm, alert.summary, begins, ends))
    return periods[::-1]


ROUTES = [Route("GET", "/v1/page/{stream}/timeline", get_timeline, Timeline, TimelineQuery)]
