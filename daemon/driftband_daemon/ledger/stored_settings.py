"""Settings as the ledger keeps them.

- A **file** is one that the ledger has adopted. Every replica follows the latest, whatever file it has itself.
- A **change** is an entry of a stream's journal. The latest has the settings in force, or being rebuilt for.
- A **version**, or edition, is what has calibrated a stream. Each prediction names the one it was issued under.
"""

import json
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select

from driftband.model.settings import Pattern, StreamSettings, under_patterns
from driftband_daemon.ledger import bulk, journal, schema
from driftband_daemon.ledger.schema import editions, heads, settings_files, streams
from driftband_daemon.ledger.streams import Head

SettingsVersions = dict[int, StreamSettings]
Origin = Literal["created", "file", "request", "rebuild"]  # Only 0.2.0 wrote the last.
_ENTRY = schema.journal.c


def add_version(connection: Connection, stream: int, edition: int, settings: StreamSettings) -> None:
    text = _encode(settings.calibration())
    connection.execute(editions.insert(), {"stream": stream, "edition": edition, "settings": text})


def versions(connection: Connection, stream: int) -> SettingsVersions:
    return all_versions(connection, stream).get(stream, {})


def all_versions(connection: Connection, stream: int | None = None) -> dict[int, SettingsVersions]:
    """By stream: for all of them, or for the one given."""
    found: dict[int, SettingsVersions] = {}
    query = select(editions) if stream is None else select(editions).filter_by(stream=stream)
    for number, edition, text in connection.execute(query):
        found.setdefault(number, {})[edition] = _decode_stream(text)
    return found


def _encode(settings: msgspec.Struct) -> str:
    return json.dumps(msgspec.to_builtins(settings))  # msgspec's own JSON would write an infinite limit as null.


@lru_cache(1024)
def _decode_stream(text: str) -> StreamSettings:
    """Most streams of a ledger share their settings."""
    return msgspec.convert(json.loads(text), StreamSettings)


class Content(Struct, frozen=True):
    """What a file says about streams. URLs may hold secrets, so sources and receivers are only named."""

    defaults: StreamSettings = StreamSettings()
    streams: dict[str, StreamSettings] = {}
    sources: tuple[str, ...] = ()  # The streams that have one.
    receivers: tuple[str, ...] = ()  # Their keys in the outbox.
    revision: int = 0
    patterns: tuple[Pattern, ...] = ()

    def stream(self, name: str) -> StreamSettings:
        return self.streams.get(name) or under_patterns(self.defaults, self.patterns, name)

    def agrees_with(self, other: "Content") -> bool:
        return msgspec.structs.replace(self, revision=other.revision) == other

    def is_blank(self) -> bool:
        return msgspec.structs.replace(self, receivers=()) == Content()


class Adopted(Struct, frozen=True):
    number: int = 0  # 0 stands for a ledger that has adopted none.
    at: int = 0
    content: Content = Content()


def files(connection: Connection, limit: int | None = None) -> list[Adopted]:
    """Newest first."""
    query = select(settings_files).order_by(settings_files.c.number.desc()).limit(limit)
    rows = connection.execute(query)
    return [Adopted(number, at, msgspec.convert(json.loads(text), Content)) for number, at, text in rows]


def latest_file(connection: Connection) -> Adopted:
    return next(iter(files(connection, 1)), Adopted())


def latest_file_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(settings_files.c.number))) or 0


def add_file(connection: Connection, file: Adopted) -> bool:
    """Returns False if another replica has just taken the number."""
    row = {"number": file.number, "adopted_at": file.at, "content": _encode(file.content)}
    return bool(bulk.insert_new(connection, settings_files, 1, row))


class SettingsChange(NamedTuple):
    origin: Origin
    file: int  # The number of the latest settings file at the time.
    overrides: dict[str, Any]  # What requests have set on top of the file.
    settings: StreamSettings


def add_change(connection: Connection, head: Head, now: int, change: SettingsChange) -> journal.Entry:
    entry = journal.add(connection, head, "settings", now, msgspec.to_builtins(change._asdict()))
    head.settings_change = entry.number
    return entry


def changes(connection: Connection, stream: int) -> list[tuple[int | None, SettingsChange]]:
    """Each with its time, oldest first."""
    return [
        (entry.at, decode_change(json.dumps(entry.details))) for entry in journal.read(connection, stream, "settings")
    ]


def latest_change(connection: Connection, head: Head) -> SettingsChange:
    query = select(_ENTRY.details).filter_by(stream=head.stream, action="settings", number=head.settings_change)
    return decode_change(connection.execute(query).scalar_one())


def latest_changes(connection: Connection) -> dict[str, SettingsChange]:
    """By the stream's name."""
    query = select(streams.c.name, _ENTRY.details).where(
        streams.c.stream == heads.c.stream,
        _ENTRY.stream == heads.c.stream,
        _ENTRY.action == "settings",
        _ENTRY.number == heads.c.settings_change,
    )
    return {name: decode_change(details) for name, details in connection.execute(query)}


def stamp(connection: Connection) -> tuple[Any, ...]:
    """Differs after any change, and after a stream has been added or deleted."""
    query = select(func.count(), func.max(heads.c.stream), func.sum(heads.c.settings_change))
    return tuple(connection.execute(query).one())


@lru_cache(1024)  # Most streams of a ledger share their settings.
def decode_change(details: str) -> SettingsChange:
    fields = json.loads(details)
    return SettingsChange(**fields | {"settings": msgspec.convert(fields["settings"], StreamSettings)})
