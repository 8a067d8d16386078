"""The routes that read the ledger, for programs and for the web page."""

from msgspec import Struct
from starlette.responses import StreamingResponse

from driftband.analysis.sampling_band import Groups
from driftband.client.connection import ARROW
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.reads import (
    audit,
    coverage,
    history,
    judgement,
    outline,
    overview,
    status,
    timeline,
    whatif,
)
from driftband_daemon.reads.audit import AlertsPage, AlertsQuery, AuditPage, AuditQuery
from driftband_daemon.reads.coverage import CoverageItems, CoverageQuery, Models, ModelsQuery
from driftband_daemon.reads.filters import FilterQuery, Query
from driftband_daemon.reads.history import Chances, ExceedanceQuery, HistoryPage, HistoryQuery
from driftband_daemon.reads.judgement import GroupsQuery
from driftband_daemon.reads.outline import Names, Outline, SeriesQuery
from driftband_daemon.reads.overview import Overview, OverviewQuery
from driftband_daemon.reads.status import Status
from driftband_daemon.reads.timeline import Timeline, TimelineQuery
from driftband_daemon.reads.whatif import WhatIf, WhatIfQuery


class Streams(Struct):
    items: list[Status]


def get_streams(call: Call[Query]) -> Streams:
    """The status of every stream that the token opens."""
    with call.service.database.read() as connection:
        return Streams([each for each in status.read(connection) if call.grant.sees(each.stream)])


def get_stream(call: Call[Query]) -> Status:
    """The stream's status."""
    with call.service.database.read() as connection:
        return status.read(connection, call.stream)[0]


def get_history(call: Call[HistoryQuery]) -> HistoryPage | StreamingResponse:
    """Predictions in order of issue, with what each was issued and its outcome. `label_<name>=` filters by label."""
    database, query = call.service.database, call.query
    if query.format == "json":
        return history.read_page(database, call.stream, query)
    parts, media_type = history.read_table(database, call.stream, query), history.MEDIA_TYPES[query.format]
    attachment = {"content-disposition": f'attachment; filename="{call.stream}.{query.format}"'}
    return StreamingResponse(parts, media_type=media_type, headers=attachment)


def get_exceedance(call: Call[ExceedanceQuery]) -> Chances:
    """Pending predictions in order of issue, each with the chance that its outcome is above `value`."""
    return history.read_chances(call.service.database, call.stream, call.query)


def get_coverage(call: Call[CoverageQuery]) -> CoverageItems:
    """Coverage of the settled predictions: over time with `step`, by group with `by`, or otherwise overall."""
    return coverage.read(call.service.database, call.stream, call.query)


def get_models(call: Call[ModelsQuery]) -> Models:
    """The stream's models side by side, on the targets that each shares with the baseline."""
    return coverage.read_models(call.service.database, call.stream, call.query)


def get_alerts(call: Call[AlertsQuery]) -> AlertsPage:
    """Alerts, newest first. Each is one episode of an alarm."""
    return audit.read_alerts(call.service.database, call.query, None if call.grant.sees_all else call.grant.sees)


def get_audit(call: Call[AuditQuery]) -> AuditPage:
    """Who deleted, erased, voided, accepted or changed settings, and what `retain` took. Newest first."""
    return audit.read(call.service.database, call.query, call.grant.sees)


def get_overview(call: Call[OverviewQuery]) -> Overview:
    """For the web page: the streams, worst first."""
    found = overview.read(call.service.database, call.query, call.grant.sees)
    found.awaited = [] if found.streams else list(filter(call.grant.sees, call.service.writer.settings.streams))
    return found


def get_outline(call: Call[FilterQuery]) -> Outline:
    """For the web page: a stream's status in words, and the choices that it offers."""
    return outline.read(call.service.database, call.stream, call.query)


def get_groups(call: Call[GroupsQuery]) -> Groups:
    """For the web page: the worst groups, with their pending and overdue rows and the range that chance allows."""
    return judgement.read_groups(call.service.database, call.stream, call.query)


def get_series(call: Call[SeriesQuery]) -> Names:
    """For the web page: the first few of a stream's series whose names hold the text."""
    return outline.search_series(call.service.database, call.stream, call.query)


def get_timeline(call: Call[TimelineQuery]) -> Timeline:
    """For the web page: the band, rolling coverage, width and alarm periods, thinned to what a screen can show."""
    return timeline.read(call.service.database, call.stream, call.query)


def get_whatif(call: Call[WhatIfQuery]) -> WhatIf:
    """For the web page: the stream replayed as it is, and with another method or level. Nothing stored changes."""
    return whatif.read(call.service.database, call.stream, call.query)


ROUTES = [
    Route("GET", "/v1/streams", get_streams, Streams, filters=True),
    Route("GET", "/v1/streams/{stream}", get_stream, Status),
    Route("GET", "/v1/streams/{stream}/history", get_history, HistoryPage, HistoryQuery, None, ("text/csv", ARROW)),
    Route("GET", "/v1/streams/{stream}/exceedance", get_exceedance, Chances, ExceedanceQuery),
    Route("GET", "/v1/streams/{stream}/coverage", get_coverage, CoverageItems, CoverageQuery),
    Route("GET", "/v1/streams/{stream}/models", get_models, Models, ModelsQuery),
    Route("GET", "/v1/alerts", get_alerts, AlertsPage, AlertsQuery, filters=True),
    Route("GET", "/v1/audit", get_audit, AuditPage, AuditQuery, filters=True),
    Route("GET", "/v1/page/overview", get_overview, Overview, OverviewQuery, filters=True),
    Route("GET", "/v1/page/{stream}/outline", get_outline, Outline, FilterQuery),
    Route("GET", "/v1/page/{stream}/groups", get_groups, Groups, GroupsQuery),
    Route("GET", "/v1/page/{stream}/series", get_series, Names, SeriesQuery),
    Route("GET", "/v1/page/{stream}/timeline", get_timeline, Timeline, TimelineQuery),
    Route("GET", "/v1/page/{stream}/whatif", get_whatif, WhatIf, WhatIfQuery),
]
