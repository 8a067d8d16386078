"""What the page says about a stream above its charts, and what its pickers offer."""

from itertools import pairwise
from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import Connection

from driftband.analysis.charts import Axis, fan_of
from driftband.analysis.comparison import METHODS
from driftband.analysis.sampling_band import Group
from driftband.engine.answers.quantile_tally import QuantileCalibration
from driftband.model.alarms import ACCEPTABLE, ALARMS
from driftband.model.fields import NO_HORIZON
from driftband.stream.tally import mean
from driftband_daemon.ledger import journal, names, stored_settings, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import PLACED, row
from driftband_daemon.notify.notifications import Episode, episode
from driftband_daemon.reads import items, judgement, status
from driftband_daemon.reads.filters import FilterQuery, Query
from driftband_daemon.reads.items import Item
from driftband_daemon.reads.judgement import Judgement
from driftband_daemon.reads.selection import Selection
from driftband_daemon.reads.status import LevelStatus, Status
from driftband_daemon.reads.whatif import suits

_SUGGESTED = 30  # Series.
_MOST_RECENT = 10_000  # Rows of a pick.
_LATEST = 5_000  # Rows that stand for the stream as it is now.


class Level(Struct):
    """`stream` judges the whole stream, and `selection` the rows that the query picks, if it picks any."""

    status: LevelStatus
    in_force: bool
    stream: Judgement
    selection: Judgement | None
    width_now: Annotated[float | None, Meta(description="Since a rebuild that the recent widths do not yet show.")]


class Outline(Struct):
    """`levels` are all that were ever issued, and `worst` is the one that the overview shows. Places are on the axis.

    `firing`, `counts`, `last`, `quantile_figures` and `totals` follow the pick.
    """

    status: Status
    levels: list[Level]
    worst: float
    firing: Annotated[list[Episode], Meta(description="The most urgent first.")]
    accepting: Annotated[dict[str, str], Meta(description="What accepting each alarm does, where it can be.")]
    sides: str
    timezone: str
    axis: Axis
    span: tuple[float, float]
    settled_to: float  # The place of the stream's latest outcome, and the least step between such places.
    step: float
    counts: Group | None
    last: float | None  # The place of the latest outcome.
    has_series: bool
    horizons: list[int]
    models: list[str]
    labels: list[str]
    methods: list[str]
    newest: Item | None
    quantiles: list[float]  # Those that the charts draw.
    quantile_figures: QuantileCalibration | None
    totals: dict[str, Judgement]


class SeriesQuery(Query):
    search: Annotated[str, Meta(description="Part of the name.")] = ""


class Names(Struct):
    items: list[str]
    more: bool


def read(database: Database, name: str, query: FilterQuery) -> Outline:
    with database.read() as connection:
        picked, current = Selection.of(connection, name, query), status.read(connection, name)[0]
        rows, head, settings = picked.whole(), picked.head, picked.settings
        firing, levels, (axis, span) = picked.firing(), _levels(picked, current), rows.extent
        places, is_pick = _settled_places(rows), picked != rows
        totals = [total for total in current.totals if streams.find(connection, total) is not None]
        newest = rows.where(seeds=True).page(1, newest_first=True)
        horizons = {int(group.value) for group in current.groups if group.by == "horizon"}
        horizons |= {horizon for (horizon,) in rows.newest(_LATEST, row.horizon)}
        return Outline(
            status=current,
            levels=levels,
            worst=judgement.worst([level.stream for level in levels], current).level,
            firing=[episode(name, one) for alarm in ALARMS for one in firing if one.alarm == alarm],
            accepting={alarm: ALARMS[alarm].accepting for alarm in ACCEPTABLE},
            sides=settings.sides,
            timezone=settings.timezone,
            axis=axis,
            span=span,
            settled_to=max(places, default=span[1]),
            step=min((later - earlier for earlier, later in pairwise(places)), default=0),
            counts=picked.at_level().groups(None).get(None, Group(None)) if is_pick else None,
            last=max(_settled_places(picked) if is_pick else places, default=None),
            has_series=any(names.search(connection, head.stream, "series", limit=2)),
            horizons=sorted(horizons - {NO_HORIZON}),
            models=list(filter(None, names.search(connection, head.stream, "model"))),
            labels=names.search(connection, head.stream, "labels"),
            methods=[method for method in METHODS if suits(settings, method, head.kind, newest.predictions)],
            newest=next(iter(items.items(connection, head, newest, rows.editions)), None),
            quantiles=fan_of(settings.quantiles),
            quantile_figures=judgement.quantiles_of(picked) if is_pick and current.quantiles else current.quantiles,
            totals={total: _of_total(connection, total, query) for total in totals},
        )


def _levels(picked: Selection, current: Status) -> list[Level]:
    rows, firing = picked.whole(), picked.whole().firing()
    recent = min(stored_settings.latest_change(rows.connection, rows.head).settings.recent, _MOST_RECENT)
    return [
        Level(
            level,
            level.level in rows.settings.levels,
            judgement.of_stream(rows, level, firing),
            None if picked == rows else judgement.of_pick(picked.where(level=level.level), recent, firing),
            _width_now(rows.where(level=level.level), level.recent_settled),
        )
        for level in judgement.levels(rows, current)
    ]


def _settled_places(rows: Selection) -> list[float]:
    """Of the latest, in order."""
    column = PLACED if rows.axis == "time" else row.number
    return sorted({place / rows.scale for (place,) in rows.where(settled=True).newest(_LATEST, column)})


def _width_now(rows: Selection, recent: int) -> float | None:
    """What the rebuilt state has issued or, if nothing yet, what it would have issued for the latest predictions."""
    for swap in journal.read(rows.connection, rows.head.stream, "swap", 1):
        if rows.head.settled - swap.settled < recent:
            issued = rows.chart(rows.where(first=swap.issued).latest(recent))
            return mean(issued.width) if len(issued) else dict(swap.details.get("widths", ())).get(rows.level)
    return None


def _of_total(connection: Connection, name: str, query: FilterQuery) -> Judgement:
    picked = Selection.of(connection, name, FilterQuery(series=query.series, model=query.model))
    current = status.read(connection, name)[0]
    return judgement.worst([level.selection or level.stream for level in _levels(picked, current)], current)


def search_series(database: Database, name: str, query: SeriesQuery) -> Names:
    with database.read() as connection:
        stream = streams.read(connection, name).stream
        found = list(filter(None, names.search(connection, stream, "series", query.search, _SUGGESTED + 2)))
    return Names(found[:_SUGGESTED], len(found) > _SUGGESTED)
