"""A checkpoint's pages and tickets."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from sqlalchemy import Connection, literal, select

from driftband.engine.arrays import Array, Integers
from driftband.engine.state import DamagedStateError, Page
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.heads import Checkpoint
from driftband_daemon.ledger.schema import pages, tickets

_PAGES_AT_ONCE = 256  # Keeps a large state from being held twice in memory.


def write_pages(connection: Connection, checkpoint: Checkpoint, changed: Iterable[Page]) -> None:
    changed = iter(changed)
    while part := list(islice(changed, _PAGES_AT_ONCE)):
        names, numbers, data = map(list, zip(*part, strict=True))
        columns = {"name": names, "number": numbers, "settled": checkpoint.settled, "data": data}
        bulk.upsert(connection, pages, len(part), _where(checkpoint) | columns)


def read_pages(connection: Connection, checkpoint: Checkpoint, since: int) -> Iterator[Page]:
    """The pages written after `since` predictions had settled."""
    statement = "SELECT name, number FROM pages WHERE stream = ? AND generation = ? AND settled > ?"
    keys = sorted(bulk.run(connection, statement, checkpoint.stream, checkpoint.generation, since))
    for start in range(0, len(keys), _PAGES_AT_ONCE):
        part = keys[start : start + _PAGES_AT_ONCE]
        wanted = _where(checkpoint) | {"name": [key[0] for key in part], "number": [key[1] for key in part]}
        for index, data in sorted(bulk.lookup(connection, pages, len(part), wanted, ["data"])):
            yield Page(part[index][0], part[index][1], data if isinstance(data, bytes) else b"")


def write_tickets(connection: Connection, checkpoint: Checkpoint, numbers: Integers, rows: Array) -> None:
    columns = {"number": numbers, "ticket": bulk.blobs(rows)}
    bulk.insert(connection, tickets, len(numbers), _where(checkpoint) | columns)


def take_tickets(connection: Connection, checkpoint: Checkpoint, numbers: Integers, out: Array) -> None:
    """Move these predictions' tickets out of the ledger, into the rows of `out`."""
    found = dict(
        map(tuple, bulk.numbered(connection, "SELECT number, ticket FROM tickets", _where(checkpoint), numbers))
    )
    try:
        out[...] = np.frombuffer(b"".join(map(found.__getitem__, numbers.tolist())), np.uint8).reshape(out.shape)
    except (KeyError, TypeError, ValueError):
        raise DamagedStateError("a ticket is missing or of the wrong size") from None
    bulk.numbered(connection, "DELETE FROM tickets", _where(checkpoint), numbers)


def ticketed(connection: Connection, checkpoint: Checkpoint, among: Integers | None = None) -> Integers:
    """The numbers of the predictions that were pending at this checkpoint."""
    statement = "SELECT number FROM tickets"
    if among is None:
        rows = bulk.run(connection, f"{statement} WHERE stream = ? AND generation = ?", *_where(checkpoint).values())
    else:
        rows = bulk.numbered(connection, statement, _where(checkpoint), among)
    return np.sort(np.array([row[0] for row in rows], np.int64))


def copy(connection: Connection, source: Checkpoint, generation: int) -> None:
    for table in (pages, tickets):
        columns = [literal(generation) if column.name == "generation" else column for column in table.c]
        rows = select(*columns).where(table.c.stream == source.stream, table.c.generation == source.generation)
        connection.execute(table.insert().from_select(table.c.keys(), rows))


def delete(connection: Connection, checkpoint: Checkpoint) -> None:
    for table in (pages, tickets):
        connection.execute(table.delete().filter_by(**_where(checkpoint)))


def _where(checkpoint: Checkpoint) -> dict[str, int]:
    return {"stream": checkpoint.stream, "generation": checkpoint.generation}
