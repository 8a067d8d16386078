"""The routes that give the web page its JSON."""

from driftband_daemon.http.routes import Call, Route
from driftband_daemon.reads import outline, overview, timeline, whatif
from driftband_daemon.reads.outline import Names, Outline, OutlineQuery, SeriesQuery
from driftband_daemon.reads.overview import Overview, OverviewQuery
from driftband_daemon.reads.timeline import Timeline, TimelineQuery
from driftband_daemon.reads.whatif import WhatIf, WhatIfQuery


def get_overview(call: Call[OverviewQuery]) -> Overview:
    """For the web page: the streams, worst first."""
    return overview.read(call.service.database, call.query, call.grant.sees)


def get_outline(call: Call[OutlineQuery]) -> Outline:
    """For the web page: a stream's status in words, and the choices that it offers."""
    return outline.read(call.service.database, call.stream, call.query)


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
    Route("GET", "/v1/page/overview", get_overview, Overview, OverviewQuery, filters=True),
    Route("GET", "/v1/page/{stream}/outline", get_outline, Outline, OutlineQuery),
    Route("GET", "/v1/page/{stream}/series", get_series, Names, SeriesQuery),
    Route("GET", "/v1/page/{stream}/timeline", get_timeline, Timeline, TimelineQuery),
    Route("GET", "/v1/page/{stream}/whatif", get_whatif, WhatIf, WhatIfQuery),
]
