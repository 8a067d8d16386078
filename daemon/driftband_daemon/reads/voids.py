"""A stream's voids as users see them."""

from msgspec import Struct

from driftband.model.times import format_time
from driftband.model.voids import Void
from driftband_daemon.ledger import journal, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.journal import VoidRecord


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


def read(database: Database, name: str) -> Voids:
    with database.read() as connection:
        return Voids(list(map(item, journal.voids(connection, streams.read(connection, name).stream).values())))


def item(record: VoidRecord) -> VoidItem:
    number, request, at, issued, settled, predictions, outcomes, undone_at = record
    return VoidItem(number, request, format_time(at), issued, settled, predictions, outcomes, format_time(undone_at))
