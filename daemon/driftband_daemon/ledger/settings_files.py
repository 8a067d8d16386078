"""The settings files that a ledger has adopted. Every replica follows the latest, whatever file it has itself."""

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select

from driftband.model.settings import Pattern, StreamSettings, under_patterns
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.schema import settings_files
from driftband_daemon.ledger.settings_versions import decode, encode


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


def read(connection: Connection, limit: int | None = None) -> list[Adopted]:
    """Newest first."""
    query = select(settings_files).order_by(settings_files.c.number.desc()).limit(limit)
    return [Adopted(number, at, decode(text, Content)) for number, at, text in connection.execute(query)]


def latest(connection: Connection) -> Adopted:
    return next(iter(read(connection, 1)), Adopted())


def latest_number(connection: Connection) -> int:
    return connection.scalar(select(func.max(settings_files.c.number))) or 0


def add(connection: Connection, file: Adopted) -> bool:
    """Returns False if another replica has just taken the number."""
    row = {"number": file.number, "adopted_at": file.at, "content": encode(file.content)}
    return bool(bulk.insert_new(connection, settings_files, 1, row))
