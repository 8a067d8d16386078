"""Each change to a stream's settings, in the journal. The latest has those in force, or being rebuilt for."""

import json
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from driftband.model.settings import StreamSettings
from driftband_daemon.ledger import journal, schema
from driftband_daemon.ledger.schema import heads, streams
from driftband_daemon.ledger.streams import Head

Origin = Literal["created", "file", "request", "rebuild"]
_ENTRY = schema.journal.c


class SettingsChange(NamedTuple):
    origin: Origin
    file: int  # The number of the latest settings file at the time.
    overrides: dict[str, Any]  # What requests have set on top of the file.
    settings: StreamSettings


def add(connection: Connection, head: Head, now: int, change: SettingsChange) -> journal.Entry:
    entry = journal.add(connection, head, "settings", now, msgspec.to_builtins(change._asdict()))
    head.settings_change = entry.number
    return entry


def read(connection: Connection, stream: int) -> list[tuple[int | None, SettingsChange]]:
    """Each with its time, oldest first."""
    return [(entry.at, decode(json.dumps(entry.details))) for entry in journal.read(connection, stream, "settings")]


def latest(connection: Connection, head: Head) -> SettingsChange:
    query = select(_ENTRY.details).filter_by(stream=head.stream, action="settings", number=head.settings_change)
    return decode(connection.execute(query).scalar_one())


def latest_of_all(connection: Connection) -> dict[str, SettingsChange]:
    """By the stream's name."""
    query = select(streams.c.name, _ENTRY.details).where(
        streams.c.stream == heads.c.stream,
        _ENTRY.stream == heads.c.stream,
        _ENTRY.action == "settings",
        _ENTRY.number == heads.c.settings_change,
    )
    return {name: decode(details) for name, details in connection.execute(query)}


def stamp(connection: Connection) -> tuple[Any, ...]:
    """Differs after any change, and after a stream has been added or deleted."""
    query = select(func.count(), func.max(heads.c.stream), func.sum(heads.c.settings_change))
    return tuple(connection.execute(query).one())


@lru_cache(1024)  # Most streams of a ledger share their settings.
def decode(details: str) -> SettingsChange:
    fields = json.loads(details)
    return SettingsChange(**fields | {"settings": msgspec.convert(fields["settings"], StreamSettings)})
