"""What the page says about a stream above its charts, and what its pickers offer."""

from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection

from driftband.analysis.charts import Axis, fan_of
from driftband.analysis.comparison import METHODS
from driftband.engine.answers.quantile_tally import QuantileCalibration
from driftband.model import limits
from driftband.model.alarms import ACCEPTABLE, ALARMS
from driftband.model.fields import NO_HORIZON
from driftband.stream.tally import mean
from driftband_daemon.ledger import alerts, history, journal, names, predictions, stored_settings, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import Filter
from driftband_daemon.notify.notifications import Episode, episode
from driftband_daemon.reads import chart_queries, items, judgement, status
from driftband_daemon.reads.chart_queries import Selected
from driftband_daemon.reads.filters import Query
from driftband_daemon.reads.items import Item
from driftband_daemon.reads.judgement import Judgement
from driftband_daemon.reads.status import LevelStatus, Status
from driftband_daemon.reads.whatif import suits

_SUGGESTED = 30  # Series.
_MOST_RECENT = 10_000  # Rows of a selection.


class OutlineQuery(Query, kw_only=True):
    series: str | None = None
    horizon: Annotated[int, Meta(ge=0, le=limits.HORIZON)] | None = None
    model: str | None = None


class Level(Struct):
    """`stream` judges the whole stream, and `selection` the rows that the query picks, if it picks any.

    Joint bands are judged by whole runs, whose recent widths the ledger keeps only for the whole stream.
    """

    status: LevelStatus
    in_force: bool
    stream: Judgement
    selection: Judgement | None
    width_now: Annotated[float | None, Meta(description="Since a rebuild that the recent widths do not yet show.")]


class Outline(Struct):
    """`levels` are all that were ever issued, and `worst` is the one that the overview shows. `span` is on the axis."""

    status: Status
    levels: list[Level]
    worst: float
    firing: Annotated[list[Episode], Meta(description="The most urgent first.")]
    accepting: Annotated[dict[str, str], Meta(description="What accepting each alarm does, where it can be.")]
    sides: str
    timezone: str
    axis: Axis
    span: tuple[float, float]
    has_series: bool
    horizons: list[int]
    models: list[str]
    labels: list[str]
    methods: list[str]
    newest: Item | None
    quantiles: list[float]  # Those that the charts draw.
    quantile_figures: QuantileCalibration | None  # Of the rows that the query picks.
    totals: dict[str, Judgement]


class SeriesQuery(Query):
    search: Annotated[str, Meta(description="Part of the name.")] = ""


class Names(Struct):
    items: list[str]
    more: bool


def read(database: Database, name: str, query: OutlineQuery) -> Outline:
    with database.read() as connection:
        head, current = streams.read(connection, name), status.read(connection, name)[0]
        editions = stored_settings.versions(connection, head.stream)
        settings, (axis, span) = editions[head.edition], chart_queries.extent(connection, head)
        firing = alerts.firing(connection, head.stream)[head.stream]
        rows = Selected(connection, head, editions, Filter(), axis)
        picked = rows.where(series=query.series, horizon=query.horizon, model=query.model)
        recent = min(stored_settings.latest_change(connection, head).settings.recent, _MOST_RECENT)
        levels = [
            Level(
                level,
                level.level in settings.levels,
                judgement.of_stream(rows, level, firing),
                None
                if picked == rows or settings.joint
                else judgement.of_selection(picked.where(level=level.level), recent),
                _width_now(rows.where(level=level.level), level.recent_settled),
            )
            for level in judgement.levels(rows, current)
        ]
        newest = history.page(connection, head.stream, {}, Filter(seeds=True), 1, newest_first=True)
        busiest = {int(group.value) for group in current.groups if group.by == "horizon"}
        return Outline(
            status=current,
            levels=levels,
            worst=judgement.worst([level.stream for level in levels], current).level,
            firing=[episode(name, alert) for alarm in ALARMS for alert in firing if alert.alarm == alarm],
            accepting={alarm: ALARMS[alarm].accepting for alarm in ACCEPTABLE},
            sides=settings.sides,
            timezone=settings.timezone,
            axis=axis,
            span=span,
            has_series=any(names.search(connection, head.stream, "series", limit=2)),
            horizons=sorted((chart_queries.latest_horizons(connection, head) | busiest) - {NO_HORIZON}),
            models=list(filter(None, names.search(connection, head.stream, "model"))),
            labels=names.search(connection, head.stream, "labels"),
            methods=[method for method in METHODS if suits(settings, method, head.kind, newest.predictions)],
            newest=next(iter(items.items(connection, head, newest, editions)), None),
            quantiles=fan_of(settings.quantiles),
            quantile_figures=current.quantiles
            and (current.quantiles if picked == rows else judgement.quantiles_of(picked)),
            totals={
                total: _judge(connection, total)
                for total in current.totals
                if streams.find(connection, total) is not None
            },
        )


def _width_now(rows: Selected, recent: int) -> float | None:
    """What the rebuilt state has issued or, if nothing yet, what it would have issued for the latest predictions."""
    for swap in journal.read(rows.connection, rows.head.stream, "swap", 1):
        if rows.head.settled - swap.settled < recent:
            numbers = rows.where(first=swap.issued).numbers(recent)
            issued = chart_queries.as_issued(rows, predictions.find(rows.connection, rows.head.stream, numbers))
            return mean(issued.width) if len(numbers) else dict(swap.details.get("widths", ())).get(rows.wanted.level)
    return None


def _judge(connection: Connection, name: str) -> Judgement:
    head = streams.read(connection, name)
    rows = Selected(connection, head, stored_settings.versions(connection, head.stream), Filter(), "time")
    firing = alerts.firing(connection, head.stream)[head.stream]
    return judgement.of_worst_level(rows, status.read(connection, name)[0], firing)


def search_series(database: Database, name: str, query: SeriesQuery) -> Names:
    with database.read() as connection:
        stream = streams.read(connection, name).stream
        found = list(filter(None, names.search(connection, stream, "series", query.search, _SUGGESTED + 2)))
    return Names(found[:_SUGGESTED], len(found) > _SUGGESTED)
