"""A stream's charts: the band of one series, horizon and model, and coverage and width over all that are selected."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from driftband.analysis import trend
from driftband.analysis.charts import Axis, Band, ChartRows, band
from driftband.analysis.trend import Mark, Period
from driftband.engine.arrays import Integers
from driftband_daemon.ledger import history, predictions
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import Filter
from driftband_daemon.reads import chart_marks, chart_queries, filters, outlook
from driftband_daemon.reads.chart_queries import BandKey, Selected
from driftband_daemon.reads.filters import FilterQuery

MOST_READ, SAMPLE = 8_000, 4_000  # Rows. Of more than the first, about the second are read.
BAND_SAMPLE = 1_500  # Rows of one band are alike, so four to a slice show it. Its furthest misses are read as well.
RECENT_POINTS = 600
_CHOICE_ROWS = 2_000  # The latest, from which the band to draw is chosen.

Span = tuple[float, float]


class TimelineQuery(FilterQuery, kw_only=True):
    recent: Annotated[bool, Meta(description=f"Only as far back as the band's last {RECENT_POINTS} points.")] = False
    run: Annotated[float | None, Meta(description="When the run to draw was issued, in milliseconds.")] = None


class Timeline(Struct):
    """`series`, `horizon` and `model` are the band's. If `sampled`, the widths come from a sample of the rows."""

    axis: Axis
    rows: int
    sampled: bool
    series: str
    horizon: int | None
    model: str
    band: Band
    coverage: trend.Coverage
    widths: trend.Widths
    periods: list[Period]
    marks: list[Mark]
    runs: outlook.Runs | None


class _Reading(NamedTuple):
    rows: int
    numbers: Integers  # Of all the rows, or of a sample.
    chart: ChartRows


def read(database: Database, name: str, query: TimelineQuery) -> Timeline:
    with database.read() as connection:
        selection = filters.select(connection, name, query)
        head, editions, wanted = selection
        level = wanted.level or selection.settings.levels[0]
        axis, span = chart_queries.extent(connection, head)
        every = Selected(connection, head, editions, wanted, axis).where(level=level)
        key = chart_queries.busiest(every.newest(_CHOICE_ROWS, *(history.row[field] for field in BandKey._fields)))
        if query.recent:
            every = _recent(every, key)
        span, only = _narrow(span, every), every.where(**key._asdict())
        total, rows = every.total(), only.total()
        own = _read(only, rows, BAND_SAMPLE)
        whole = own if rows == total else _read(every, total, SAMPLE)
        is_sampled = whole.rows > MOST_READ
        has_runs = history.counted_by_run(editions, wanted)  # The chart's rows have only their own verdicts.
        counts = every.count(span) if is_sampled or has_runs else trend.count(whole.chart)
        drawn = own.chart
        if len(drawn) < rows:
            drawn = ChartRows.concat([drawn, _chart(only, np.setdiff1d(only.furthest_misses(span), own.numbers))])
        periods, marks = chart_marks.periods(every), chart_marks.marks(every)
        series = Selected(connection, head, editions, Filter(key.series, level=level, model=key.model), axis)
        runs = outlook.read(series, name, query.run) if wanted.horizon is None else None
    return Timeline(
        axis,
        whole.rows,
        is_sampled,
        *key.shown(),
        band=band(drawn, rows),
        coverage=trend.coverage(counts, level, trend.unit_of(selection.settings, wanted.counts_steps())),
        widths=trend.widths(whole.chart),
        periods=periods,
        marks=marks,
        runs=runs,
    )


def _recent(rows: Selected, key: BandKey) -> Selected:
    numbers = rows.where(**key._asdict()).numbers(RECENT_POINTS + 1)
    if len(numbers) <= RECENT_POINTS:
        return rows
    if rows.axis == "row":
        return rows.where(first=int(numbers[1]))
    drawn = predictions.load(rows.connection, rows.head.stream, numbers[1:]).predictions
    return rows.where(start=int(drawn.axis_times().min()))


def _narrow(span: Span, rows: Selected) -> Span:
    wanted = rows.wanted
    start, stop = (wanted.start, wanted.stop) if rows.axis == "time" else (wanted.first, wanted.last)
    unit = 1000 if rows.axis == "time" else 1
    first = span[0] if start is None else max(span[0], start / unit)
    return first, span[1] if stop is None else min(span[1], stop / unit)


def _read(rows: Selected, count: int, sample: int) -> _Reading:
    numbers = rows.sample(sample / count) if count > MOST_READ else rows.numbers(count)
    return _Reading(count, numbers, _chart(rows, numbers))


def _chart(rows: Selected, numbers: Integers) -> ChartRows:
    return chart_queries.as_issued(rows, predictions.find(rows.connection, rows.head.stream, numbers))
