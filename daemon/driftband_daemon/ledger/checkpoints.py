"""A checkpoint's pages, and the copying and deleting of a whole one with its tickets."""

from collections.abc import Iterable, Iterator
from itertools import islice

from sqlalchemy import Connection, func, literal, select

from driftband.engine.state import Page
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.schema import pages, tickets
from driftband_daemon.ledger.streams import Checkpoint

_PAGES_AT_ONCE = 256  # Keeps a large state from being held twice in memory.


def write_pages(connection: Connection, checkpoint: Checkpoint, changed: Iterable[Page]) -> None:
    changed = iter(changed)
    while part := list(islice(changed, _PAGES_AT_ONCE)):
        names, numbers, data = map(list, zip(*part, strict=True))
        columns = {"name": names, "number": numbers, "settled": checkpoint.version, "data": data}
        bulk.upsert(connection, pages, len(part), checkpoint.key() | columns)


def read_pages(connection: Connection, checkpoint: Checkpoint, since: int) -> Iterator[Page]:
    """The pages written after the version `since`."""
    statement = "SELECT name, number FROM pages WHERE stream = ? AND generation = ? AND settled > ? ORDER BY settled"
    keys = sorted(bulk.run(connection, statement, checkpoint.stream, checkpoint.generation, since))
    for start in range(0, len(keys), _PAGES_AT_ONCE):
        part = keys[start : start + _PAGES_AT_ONCE]
        wanted = checkpoint.key() | {"name": [key[0] for key in part], "number": [key[1] for key in part]}
        for index, data in sorted(bulk.lookup(connection, pages, len(part), wanted, ["data"])):
            yield Page(part[index][0], part[index][1], data if isinstance(data, bytes) else b"")


def copy(connection: Connection, source: Checkpoint, generation: int, *, only_tickets: bool = False) -> None:
    for table in (tickets,) if only_tickets else (pages, tickets):
        columns = [literal(generation) if column.name == "generation" else column for column in table.c]
        rows = select(*columns).where(table.c.stream == source.stream, table.c.generation == source.generation)
        connection.execute(table.insert().from_select(table.c.keys(), rows))


def size(connection: Connection, checkpoint: Checkpoint) -> int:
    """In bytes."""
    queries = (select(func.sum(func.length(table.c.data))).filter_by(**checkpoint.key()) for table in (pages, tickets))
    return sum(connection.scalar(query) or 0 for query in queries)


def delete(connection: Connection, checkpoint: Checkpoint) -> None:
    for table in (pages, tickets):
        connection.execute(table.delete().filter_by(**checkpoint.key()))
