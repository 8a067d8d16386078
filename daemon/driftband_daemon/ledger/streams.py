"""Streams, and each one's head: the row that holds its counters, and that every write locks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from driftband.model import limits
from driftband.model.errors import LimitError
from driftband.stream.store import Counters
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.ledger import bulk, schema


@dataclass
class Checkpoint:
    """Where a generation of the engine's state stands in the stream's history."""

    stream: int
    edition: int = 0  # The version of the settings.
    generation: int = 0
    size: int = 0  # `State.size()`
    issued: int = 0  # Predictions issued, and so the number of the next.
    settled: int = 0  # Predictions settled, and so the next position in the order of settling.
    edits: int = 0  # Changes to the state that came with no settling, as when a new model starts.

    @property
    def version(self) -> int:
        """Grows with every change to the state."""
        return self.settled + self.edits

    def key(self) -> dict[str, int]:
        """Of its pages and tickets."""
        return {"stream": self.stream, "generation": self.generation}


@dataclass
class Head(Counters, Checkpoint):
    """The checkpoint in force, and the stream's other counters."""

    journal: int = 0  # The number of its latest entry in the journal,
    settings_change: int = 0  # and of the latest that changed its settings.
    unsaved: int = 0  # How many of the latest settlements are not yet in the pages; see `writes.unsaved`.
    ticketed: int = 0  # Each pending prediction before this number has its ticket in the ledger; likewise.
    has_models: bool = False  # A prediction has named its model.
    unlearned: float = 0  # The size of the revisions since the last rebuild began.
    rebuild_at: int | None = None  # When a rebuild is due to take them in.
    last_settled_at: int | None = None
    newest_issued_at: int | None = None
    frontier: int = 0  # The number after the highest that has settled.
    stale_from: int | None = None  # `stale` cannot fire before this; None until more outcomes settle.
    last_predicted_at: int | None = None  # When live predictions last came.
    idle_from: int | None = None  # As `stale_from`, for `idle`.
    total_of: str | None = None  # The stream that feeds it. The name does not tell: 0.1.0 allowed any.


_FIELDS = [field.name for field in fields(Head)]
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM heads WHERE stream = ?"
_UPDATE = f"UPDATE heads SET {', '.join(f'{name} = ?' for name in _FIELDS[1:])} WHERE stream = ?"


def find(connection: Connection, name: str) -> int | None:
    rows = bulk.run(connection, "SELECT stream FROM streams WHERE name = ?", name)
    return int(rows[0][0]) if rows else None


def namesakes(connection: Connection, stream: int) -> list[int]:
    """The stream, and the deleted ones that had its name."""
    names = schema.streams.c.name
    name = connection.scalar(select(names).filter_by(stream=stream))
    return list(connection.scalars(select(schema.streams.c.stream).where(names >= name, names < f"{name}!")))


def original_name(stored: str) -> str:
    """A stream's name from its row in `streams`, whether or not it has been deleted."""
    return stored.partition(" ")[0]


def totals_of(connection: Connection, parent: str) -> list[str]:
    """The names of the totals that the stream has, or once had."""
    name, start = schema.streams.c.name, f"{parent}.total-"
    found = list(connection.scalars(select(name).where(name > start, name < f"{start}:").order_by(name)))
    return [total for total in found if total == original_name(total) and read(connection, total).total_of == parent]


def create(connection: Connection, name: str) -> bool:
    """Add a stream, unless another replica just has."""
    if connection.execute(select(func.count()).select_from(schema.heads)).scalar_one() >= limits.STREAMS:
        raise LimitError(f"a ledger holds at most {limits.STREAMS:,} streams; use `series` for entities of one model")
    created = bulk.insert_new(connection, schema.streams, 1, {"name": name})
    if created and (stream := find(connection, name)) is not None:
        connection.execute(schema.heads.insert(), asdict(Head(stream)))
    return bool(created)


def lock(connection: Connection, stream: int) -> Head | None:
    """The head, held against other writers until the transaction ends. None if the stream has been deleted."""
    if connection.dialect.name == "sqlite":
        rows = bulk.run(connection, _SELECT, stream)
    else:
        rows = bulk.run(connection, f"{_SELECT} FOR UPDATE SKIP LOCKED", stream) or _wait_for_lock(connection, stream)
    return _head(rows[0]) if rows else None


def _wait_for_lock(connection: Connection, stream: int) -> bulk.Rows:
    """Wait only briefly, so that the thread is free for other streams. The writer tries again."""
    from driftband_daemon.ledger.postgresql import end_stalled_writes

    end_stalled_writes(connection)
    ((usual,),) = bulk.run(connection, "SHOW lock_timeout")
    bulk.run(connection, "SET LOCAL lock_timeout = '250ms'")
    rows = bulk.run(connection, f"{_SELECT} FOR UPDATE", stream)
    bulk.run(connection, f"SET LOCAL lock_timeout = '{usual}'")  # Citus would not pass `set_config` on to a worker.
    return rows


def delete(connection: Connection, stream: int, name: str) -> None:
    """All but its journal, and its notifications that are still to be sent."""
    connection.execute(schema.streams.update().filter_by(stream=stream), {"name": f"{name} (deleted {stream})"})
    for table in schema.metadata.sorted_tables:
        if "stream" in table.c and table not in (schema.streams, schema.journal, schema.outbox):
            connection.execute(table.delete().filter_by(stream=stream))


def save(connection: Connection, head: Head) -> None:
    bulk.run(connection, _UPDATE, *(getattr(head, name) for name in _FIELDS[1:]), head.stream)


def read(connection: Connection, name: str) -> Head:
    stream = find(connection, name)
    if stream is None:
        raise NotFoundError(name)
    return _head(bulk.run(connection, _SELECT, stream)[0])


def read_all(connection: Connection) -> dict[str, Head]:
    """By name, in order."""
    columns = [schema.heads.c[name] for name in _FIELDS]
    query = select(schema.streams.c.name, *columns).where(schema.streams.c.stream == schema.heads.c.stream)
    return {name: _head(values) for name, *values in connection.execute(query.order_by(schema.streams.c.name))}


def names_where(connection: Connection, *tests: ColumnElement[bool]) -> list[str]:
    """Of the streams whose rows in `heads` pass these tests, in order."""
    query = select(schema.streams.c.name).where(schema.streams.c.stream == schema.heads.c.stream, *tests)
    return sorted(connection.scalars(query))


def _head(values: Sequence[Any]) -> Head:
    return Head(**dict(zip(_FIELDS, values, strict=True)))
