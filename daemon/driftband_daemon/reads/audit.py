"""What has happened to streams: their alerts, who did what to them, and their voids."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from sqlalchemy import Connection, func, select, tuple_

from driftband.model.settings import STREAM_NAME
from driftband.model.times import format_time
from driftband.model.voids import Void
from driftband_daemon.ledger import alerts, journal, schema, stored_settings, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.journal import VoidRecord
from driftband_daemon.notify.notifications import Episode, episode
from driftband_daemon.reads.filters import Query
from driftband_daemon.reads.settings import differences, shown

_ALERT_CURSOR = r"^-?[0-9]{1,18}_[0-9]{1,9}_[0-9]{1,18}$"
_CURSOR = r"^[0-9]{1,18}_[0-9]{1,9}_[0-9]{1,18}_[a-z]{1,10}$"
Action = Literal["delete", "erase", "void", "unvoid", "accept", "settings", "retain"]


class AlertsQuery(Query, kw_only=True):
    stream: Annotated[str, Meta(pattern=f"^{STREAM_NAME}$")] | None = None
    firing: Annotated[bool | None, Meta(description="Only those that still fire, or only those that ended.")] = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100
    cursor: Annotated[str, Meta(pattern=_ALERT_CURSOR, description="The last page's `next_cursor`.")] | None = None


class AlertsPage(Struct):
    items: list[Episode]
    next_cursor: str | None


def read_alerts(database: Database, query: AlertsQuery, sees: Callable[[str], bool] | None = None) -> AlertsPage:
    """Of all streams, or of those whose names `sees` takes."""
    before = tuple(map(int, query.cursor.split("_"))) if query.cursor else None
    with database.read() as connection:
        stream = streams.read(connection, query.stream).stream if query.stream else None
        among = [head.stream for name, head in streams.read_all(connection).items() if sees(name)] if sees else None
        found = alerts.page(connection, stream, query.firing, query.limit + 1, before, among)
    cursor = "_".join(map(str, found[-2][1].place)) if len(found) > query.limit else None
    return AlertsPage([episode(name, alert) for name, alert in found[: query.limit]], cursor)


class AuditQuery(Query, kw_only=True):
    stream: Annotated[str, Meta(pattern=f"^{STREAM_NAME}$")] | None = None
    actor: str | None = None
    action: Action | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100
    cursor: Annotated[str, Meta(pattern=_CURSOR, description="The last page's `next_cursor`.")] | None = None


class Audited(Struct, omit_defaults=True):
    """The fields after `action` are there where they apply. None of them names a series or an id of a row."""

    at: str | None
    actor: str
    stream: str
    action: Action
    id: Annotated[int | None, Meta(description="The void's.")] = None
    predictions: int | None = None
    outcomes: int | None = None
    alarm: str | None = None
    origin: stored_settings.Origin | None = None
    changed: Annotated[dict[str, Any] | None, Meta(description="The new value of each setting that changed.")] = None


class AuditPage(Struct):
    items: list[Audited]
    next_cursor: str | None


def read(database: Database, query: AuditQuery, sees: Callable[[str], bool]) -> AuditPage:
    entry = schema.journal.c
    place = func.coalesce(entry.at, 0), entry.stream, entry.number, entry.action
    wanted = select(*place, entry.actor, entry.details).where(
        entry.action.in_([query.action] if query.action else journal.AUDITED),
        ~entry.details.startswith('{"origin": "created"'),  # A stream's first settings are nobody's change.
    )
    if query.actor:
        wanted = wanted.where(entry.actor == query.actor)
    if query.cursor:
        *numbers, action = query.cursor.split("_")
        wanted = wanted.where(tuple_(*place) < (*map(int, numbers), action))
    with database.read() as connection:
        names = {number: streams.original_name(name) for number, name in connection.execute(select(schema.streams))}
        among = [number for number, name in names.items() if sees(name) and query.stream in (None, name)]
        if len(among) < len(names):
            wanted = wanted.where(entry.stream.in_(among))
        rows = connection.execute(wanted.order_by(*(part.desc() for part in place)).limit(query.limit + 1)).all()
        items = []
        for at, stream, number, action, actor, text in rows[: query.limit]:
            details = {key: value for key, value in json.loads(text).items() if key in journal.SHOWN}
            if action == "settings":
                details["changed"] = _changed(connection, stream, number)
            items.append(Audited(format_time(at or None), actor, names[stream], action, **details))
    return AuditPage(items, "_".join(map(str, rows[-2][:4])) if len(rows) > query.limit else None)


def _changed(connection: Connection, stream: int, number: int) -> dict[str, Any]:
    entry = schema.journal.c
    query = select(entry.details).filter_by(stream=stream, action="settings").where(entry.number <= number)
    texts = connection.scalars(query.order_by(entry.number.desc()).limit(2)).all()
    new, old = (stored_settings.decode_change(text).settings for text in (texts[0], texts[-1]))
    return {key: shown(new).get(key) for key in differences(old, new)}


class VoidItem(Struct):
    """`issued` and `settled` place the void in the recorded order: so many of each had come before it."""

    id: int
    request: Void
    at: str | None
    issued: int
    settled: int
    predictions: int
    outcomes: int
    undone_at: str | None


class Voids(Struct):
    items: list[VoidItem]


def read_voids(database: Database, name: str) -> Voids:
    with database.read() as connection:
        return Voids(list(map(void_item, journal.voids(connection, streams.read(connection, name).stream).values())))


def void_item(record: VoidRecord) -> VoidItem:
    number, request, at, issued, settled, predictions, outcomes, undone_at = record
    return VoidItem(number, request, format_time(at), issued, settled, predictions, outcomes, format_time(undone_at))
