"""Checkpoints: their pages, and the record of those that follow a stream's history behind the one in force."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from itertools import islice

from sqlalchemy import Connection, func, literal, select

from driftband.engine.state import Page
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.schema import pages, replays, streams, tickets
from driftband_daemon.ledger.streams import Checkpoint, Head

_PAGES_AT_ONCE = 256  # Keeps a large state from being held twice in memory.
_SPACING = 10_000  # Settlements between copies, at least.
_BYTES_EACH = 200  # A larger checkpoint is copied less often, so as to write no more than this for each settlement.
_REACH = 30_000  # Copies are kept until a later one lies this far behind the newest.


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


def _size(connection: Connection, checkpoint: Checkpoint) -> int:
    """In bytes."""
    queries = (select(func.sum(func.length(table.c.data))).filter_by(**checkpoint.key()) for table in (pages, tickets))
    return sum(connection.scalar(query) or 0 for query in queries)


def delete(connection: Connection, checkpoint: Checkpoint) -> None:
    for table in (pages, tickets):
        connection.execute(table.delete().filter_by(**checkpoint.key()))


@dataclass
class Replay(Checkpoint):
    # `next` takes over when it has caught up. `cut` stands where retention has cut the history. Any other is a copy
    # of an earlier checkpoint that no correction has outdated. A rebuild starts from the latest copy, or the cut.
    role: str = "next"
    as_revised: bool = False  # Otherwise outcomes are replayed as they were first learned.

    @property
    def is_copy(self) -> bool:
        return self.role not in ("next", "cut")


def read(connection: Connection, stream: int, role: str) -> Replay | None:
    row = connection.execute(select(replays).filter_by(stream=stream, role=role)).one_or_none()
    return Replay(**row._asdict()) if row else None


def read_all(connection: Connection, stream: int) -> list[Replay]:
    """In the order of the history."""
    found = [Replay(**row._asdict()) for row in connection.execute(select(replays).filter_by(stream=stream))]
    return sorted(found, key=lambda replay: replay.settled)


def new_generation(head: Head, others: list[Replay]) -> int:
    return 1 + max(checkpoint.generation for checkpoint in (head, *others))


def copy_if_due(connection: Connection, head: Head, checkpoint: Checkpoint, since: int) -> None:
    """Keep a copy now and then. The checkpoint, which is in force or `next`, has just been written from `since` on."""
    if checkpoint.settled // _SPACING == since // _SPACING or head.rebuild_at is not None:
        return
    others = read_all(connection, head.stream)
    if checkpoint is head and any(other.role == "next" for other in others):  # What is in force is outdated.
        return
    copies = [other for other in others if other.is_copy]
    settled_since = checkpoint.settled - (copies[-1].settled if copies else 0)
    if settled_since * _BYTES_EACH < _size(connection, checkpoint):
        return
    generation, place = new_generation(head, others), {f.name: getattr(checkpoint, f.name) for f in fields(Checkpoint)}
    copy(connection, checkpoint, generation)
    save(connection, replace(Replay(**place, role=f"copy {generation}"), generation=generation))
    for old in [old for old in copies if old.settled <= checkpoint.settled - _REACH][:-1]:
        discard(connection, old)


def outdate_copies(connection: Connection, stream: int, number: int = -1) -> int:
    """Discard the copies made after this prediction was issued, or all. Returns `issued` of the last left, or 0."""
    copies = [replay for replay in read_all(connection, stream) if replay.is_copy]
    for replay in copies:
        if replay.issued > number:
            discard(connection, replay)
    return max((replay.issued for replay in copies if replay.issued <= number), default=0)


def discard(connection: Connection, replay: Replay) -> None:
    delete(connection, replay)
    delete_record(connection, replay)


def save(connection: Connection, replay: Replay) -> None:
    bulk.upsert(connection, replays, 1, asdict(replay))


def delete_record(connection: Connection, replay: Replay) -> None:
    connection.execute(replays.delete().filter_by(stream=replay.stream, role=replay.role))


def rebuilding(connection: Connection, stream: int | None = None) -> list[str]:
    """The streams that have a rebuild or a recovery under way: of all, or of the one given."""
    query = select(streams.c.name).where(streams.c.stream == replays.c.stream, replays.c.role == "next")
    if stream is not None:
        query = query.where(replays.c.stream == stream)
    return list(connection.scalars(query))
