"""What fired, when, on what evidence, and when it ended."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from driftband.model.settings import STREAM_NAME
from driftband_daemon.ledger import alerts, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.notify.notifications import Episode, episode
from driftband_daemon.reads.filters import Query

_CURSOR = r"^-?[0-9]{1,18}_[0-9]{1,9}_[0-9]{1,18}$"


class AlertsQuery(Query, kw_only=True):
    stream: Annotated[str, Meta(pattern=f"^{STREAM_NAME}$")] | None = None
    firing: Annotated[bool | None, Meta(description="Only those that still fire, or only those that ended.")] = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100
    cursor: Annotated[str, Meta(pattern=_CURSOR, description="The last page's `next_cursor`.")] | None = None


class AlertsPage(Struct):
    items: list[Episode]
    next_cursor: str | None


def read(database: Database, query: AlertsQuery, sees: Callable[[str], bool] | None = None) -> AlertsPage:
    """Of all streams, or of those whose names `sees` takes."""
    before = tuple(map(int, query.cursor.split("_"))) if query.cursor else None
    with database.read() as connection:
        stream = streams.read(connection, query.stream).stream if query.stream else None
        among = [head.stream for name, head in streams.read_all(connection).items() if sees(name)] if sees else None
        found = alerts.page(connection, stream, query.firing, query.limit + 1, before, among)
    cursor = "_".join(map(str, found[-2][1].place)) if len(found) > query.limit else None
    return AlertsPage([episode(name, alert) for name, alert in found[: query.limit]], cursor)
