"""A stream's charts: a run and the band of one series, coverage and width over all that are selected, and events."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from sqlalchemy import select

from driftband.analysis import charts
from driftband.analysis.charts import Axis, Band, ChartRows, Mark, Outlook, Period, Words
from driftband.engine.answers.open_runs import steps_in
from driftband.engine.arrays import Integers
from driftband.model.errors import InputError, plural
from driftband.stream import runs
from driftband.stream.stored import Stored
from driftband_daemon.ledger import alerts, journal, predictions
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import PLACED, Filter, row
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.reads.filters import FilterQuery
from driftband_daemon.reads.selection import BandKey, Selection, busiest, places
from driftband_daemon.reads.settings import differences

MOST_READ, SAMPLE = 8_000, 4_000  # Rows. Of more than the first, about the second are read.
BAND_SAMPLE = 1_500  # Rows of one band are alike, so four to a slice show it. Its furthest misses are read as well.
RECENT_POINTS = 600
_CHOICE_ROWS = 2_000  # The latest, from which the band to draw is chosen.
_RUN_ROWS, _RUNS_OFFERED = 4_000, 60  # A series' latest rows, and the runs among them.
_MOST_MARKS = 200  # The latest so many of each kind.


class TimelineQuery(FilterQuery, kw_only=True):
    recent: Annotated[bool, Meta(description=f"Only as far back as the band's last {RECENT_POINTS} points.")] = False
    run: Annotated[float | None, Meta(description="When the run to draw was issued, in milliseconds.")] = None


class Runs(Struct):
    issued: list[float]  # When each of the latest was issued, newest first.
    shown: Outlook


class Timeline(Struct):
    """`series`, `horizon` and `model` are the band's. If `sampled`, the widths come from a sample of the rows."""

    axis: Axis
    rows: int
    sampled: bool
    series: str
    horizon: int | None
    model: str
    band: Band
    coverage: charts.RollingCoverage
    widths: charts.Widths
    periods: list[Period]
    marks: list[Mark]
    runs: Runs | None


def read(database: Database, name: str, query: TimelineQuery) -> Timeline:
    with database.read() as connection:
        every = Selection.of(connection, name, query).at_level()
        key = _band_to_draw(every)
        every = _recent(every, key) if query.recent else every
        only = every.where(**key._asdict())
        total, rows = every.total(), only.total()
        drawn = only.chart(numbers := _numbers(only, rows, BAND_SAMPLE))
        whole, is_sampled = drawn if rows == total else every.chart(_numbers(every, total, SAMPLE)), total > MOST_READ
        # The chart's rows have only their own verdicts, and not those of their runs.
        counts = every.count() if is_sampled or every.counted_by_run() else charts.count_verdicts(whole)
        if len(drawn) < rows:
            drawn = ChartRows.concat([drawn, only.chart(np.setdiff1d(only.furthest_misses(), numbers))])
        series = every.whole().where(series=key.series, level=every.level, model=key.model)
        return Timeline(
            every.axis,
            total,
            is_sampled,
            *key.shown(),
            band=charts.band(drawn, rows),
            coverage=charts.rolling_coverage(counts, every.level, every.unit(), every.dispersion()),
            widths=charts.mean_widths(whole, is_sampled and rows < total),
            periods=_periods(every),
            marks=_marks(every),
            runs=_runs(series, name, query.run) if query.horizon is None else None,
        )


def _band_to_draw(rows: Selection) -> BandKey:
    """The same whatever the range, unless it has no rows there."""
    columns = [row[field] for field in BandKey._fields]
    key = busiest(rows.where(start=None, stop=None, first=None, last=None).newest(_CHOICE_ROWS, *columns))
    return key if len(rows.where(**key._asdict()).numbers(1)) else busiest(rows.newest(_CHOICE_ROWS, *columns))


def _recent(rows: Selection, key: BandKey) -> Selection:
    numbers = rows.where(**key._asdict()).numbers(RECENT_POINTS + 1)
    if len(numbers) <= RECENT_POINTS:
        return rows
    if rows.axis == "row":
        return rows.where(first=int(numbers[1]))
    drawn = predictions.load(rows.connection, rows.head.stream, numbers[1:]).predictions
    return rows.where(start=int(drawn.axis_times().min()))


def _numbers(rows: Selection, count: int, sample: int) -> Integers:
    return rows.sample(sample / count) if count > MOST_READ else rows.numbers(count)


def _runs(rows: Selection, name: str, issued_at: float | None) -> Runs | None:
    """`rows` are one series' and model's. None unless its runs have several steps."""
    found = np.array(rows.newest(_RUN_ROWS, row.number, row.issued_at, PLACED, row.horizon), np.int64).reshape(-1, 4)
    numbers, issued, at, horizons = found.T
    runs = np.unique(issued)[::-1][:_RUNS_OFFERED]
    if rows.axis != "time" or rows.head.kind != "number" or not charts.has_runs(issued, horizons):
        return None
    chosen = int(runs[(runs / 1000 == issued_at).argmax()])
    store, steps = SqlStore(rows.connection, rows.head), np.flatnonzero(issued == chosen)
    own, before = store.load(numbers[steps]), store.load(numbers[charts.rows_before(at / 1000, steps)])
    past = places(before, "time"), rows.outcomes(before)
    shown = charts.outlook(chosen, rows.chart(own), *past, _totals(rows, name, own))
    return Runs((runs / 1000).tolist(), shown)


def _totals(rows: Selection, name: str, steps: Stored) -> list[Words]:
    found = []
    for span in rows.settings.spans():
        totals = Selection.of(rows.connection, span.stream(name)).where(level=rows.level)
        store = SqlStore(rows.connection, totals.head)
        chart = totals.chart(store.load(store.by_target(runs.total_keys(steps.predictions[:1]))[1]))
        at = places(steps, "time")[steps_in(span, steps.predictions.horizon) >= 0]
        if len(chart) and len(at):
            found.append(charts.total_words(chart, at, rows.level, rows.settings))
    return found


def _periods(rows: Selection) -> list[Period]:
    known, found = alerts.positions(rows.connection, rows.head.stream), []
    for _, alert in reversed(alerts.page(rows.connection, rows.head.stream, None, alerts.KEPT_POSITIONS, None)):
        if alert.number in known and rows.concerns(alert):
            at = [one.time / 1000 if rows.axis == "time" else one.number for one in known[alert.number] if one]
            found.append(Period(alert.alarm, alert.summary, at[0], None if alert.ended_at is None else at[-1]))
    return found


def _marks(rows: Selection) -> list[Mark]:
    starts = journal.read(rows.connection, rows.head.stream, "model", _MOST_MARKS)
    models = (charts.new_model(one.details["model"], _place(rows, one.issued)) for one in starts if one.issued)
    found = [*_voids(rows), *models, *_settings(rows)]
    if rows.axis == "time":
        summary = rows.summary()
        stretches = [*summary.calibration.get("set_aside", ()), *summary.others_set_aside]
        own = [stretch for stretch in stretches if rows.wanted.horizon in (None, stretch["horizon"])]
        found += charts.set_aside(own, rows.settings.timezone)
    return sorted(found, key=lambda mark: mark.start)


def _voids(rows: Selection) -> Iterator[Mark]:
    """A void that has a range covers its rows. Any other stands where it was made."""
    standing = [one for one in journal.voids(rows.connection, rows.head.stream).values() if one.undone_at is None]
    for record in standing[-_MOST_MARKS:]:
        request, wanted = record.request, rows.wanted
        pairs = (request.series, wanted.series), (request.model, wanted.model)
        if any(None not in pair and str(pair[0]) != pair[1] for pair in pairs):
            continue
        only_outcomes = request.only == "outcomes" or not record.predictions
        count, noun = (record.outcomes, "outcome") if only_outcomes else (record.predictions, "prediction")
        text = f"Voided {plural(count, noun)}"
        text += f" of {request.series}" * bool(request.series) + f": {request.reason}" * bool(request.reason)
        ends = _void_ends(rows, record)
        yield Mark("void", text, ends[0], ends[-1] if len(ends) > 1 else None, record.id)


def _void_ends(rows: Selection, record: journal.VoidRecord) -> list[float]:
    ends: list[float] = []
    try:
        bounds = record.request.bounds(rows.settings.timezone)
    except InputError:  # An erasure has blanked its filter.
        bounds = None
    if bounds and {bounds.start, bounds.stop, bounds.first, bounds.last} != {None}:
        last = min(record.issued - 1, record.issued if bounds.last is None else bounds.last)
        wanted = Filter(**bounds._replace(last=last)._asdict(), void=None)
        for newest_first in (False, True):
            page = replace(rows, wanted=wanted).page(1, newest_first=newest_first)
            ends += places(page, rows.axis).tolist()
    return sorted(ends) or [_place(rows, record.issued - 1)]


def _settings(rows: Selection) -> Iterator[Mark]:
    """At the first prediction that was issued under each change of the calibration's settings."""
    for before, after in list(pairwise(sorted(rows.editions)))[-_MOST_MARKS:]:
        number = bisect_left(range(rows.head.issued), after, key=partial(rows.first_from, row.edition, default=after))
        if number and after <= rows.head.edition:
            changed = differences(rows.editions[before], rows.editions[after])
            text = ", ".join(f"{key} = {msgspec.json.encode(value).decode()}" for key, value in changed.items())
            yield Mark("settings", f"Settings changed: {text}", _place(rows, min(number, rows.head.issued - 1)))


def _place(rows: Selection, number: int) -> float:
    """Of this prediction or, if it is gone, of the next."""
    if rows.axis == "row":
        return number
    newest = select(PLACED).where(row.stream == rows.head.stream).order_by(row.number.desc()).limit(1)
    return rows.first_from(PLACED, number, rows.connection.scalar(newest) or 0) / 1000
