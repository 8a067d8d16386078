"""The distinct series, models, groups, classes, and label and feature names of a stream.

No prediction before the number `used_from` has the name. A name is marked doubtful when rows that had it are voided or
erased. The rebuild that follows deletes it, unless it meets another row that has it.
"""

from collections.abc import Mapping

from sqlalchemy import Connection, func, select

from driftband_daemon.ledger import bulk, job_state
from driftband_daemon.ledger.schema import names

Used = Mapping[str, set[str]]  # By field.
_DOUBTS = "doubtful names"


def add(connection: Connection, stream: int, field: str, values: list[str], used_from: int) -> None:
    columns = {"stream": stream, "field": field, "name": values, "used_from": used_from}
    if added := bulk.insert_new(connection, names, len(values), columns):
        counts = job_state.read(connection, stream, "names", dict[str, int]) or {}
        job_state.write(connection, stream, "names", counts | {field: counts.get(field, 0) + added})


def count(connection: Connection, stream: int, field: str) -> int:
    return (job_state.read(connection, stream, "names", dict[str, int]) or {}).get(field, 0)


def unknown(connection: Connection, stream: int, field: str, values: set[str]) -> set[str]:
    return values - {name for (_, name), _, _ in _find(connection, stream, {field: values})}


def doubt(connection: Connection, stream: int, used: Used, replayed_from: int = 0) -> bool:
    """Mark those that no row before the rebuild's start can have. Returns whether any was not marked already."""
    found = _find(connection, stream, used)
    new = [(stream, *key) for key, doubtful, used_from in found if not doubtful and used_from >= replayed_from]
    bulk.run_each(connection, "UPDATE names SET doubtful = true WHERE stream = ? AND field = ? AND name = ?", new)
    if new:
        job_state.write(connection, stream, _DOUBTS, True)
    return bool(new)


def confirm(connection: Connection, stream: int, used: Used, used_from: int) -> None:
    """A rebuild has met these names again."""
    met = [(used_from, stream, *key) for key, doubtful, _ in _find(connection, stream, used) if doubtful]
    statement = "UPDATE names SET doubtful = false, used_from = ? WHERE stream = ? AND field = ? AND name = ?"
    bulk.run_each(connection, statement, met)


def bring_back(connection: Connection, stream: int, number: int) -> None:
    """The prediction with this number, and others after it, count again."""
    later = names.update().where(names.c.stream == stream, names.c.used_from > number)
    connection.execute(later, {"used_from": number})


def has_doubts(connection: Connection, stream: int) -> bool:
    return bool(job_state.read(connection, stream, _DOUBTS, bool))


def remove_doubtful(connection: Connection, stream: int) -> None:
    connection.execute(names.delete().where(names.c.stream == stream, names.c.doubtful))
    counts = select(names.c.field, func.count()).filter_by(stream=stream).group_by(names.c.field)
    job_state.write(connection, stream, "names", {row[0]: row[1] for row in connection.execute(counts)})
    job_state.delete(connection, stream, _DOUBTS)


def search(connection: Connection, stream: int, field: str, text: str = "", limit: int | None = None) -> list[str]:
    """The names that hold the text, in order."""
    query = select(names.c.name).where(names.c.stream == stream, names.c.field == field)
    if text:
        query = query.where(func.lower(names.c.name).contains(text.lower(), autoescape=True) | (names.c.name == text))
    return list(connection.scalars(query.order_by(names.c.name).limit(limit)))


def _find(connection: Connection, stream: int, used: Used) -> list[tuple[tuple[str, str], bool, int]]:
    pairs = [(field, name) for field in used for name in used[field]]
    keys = {"stream": stream} | bulk.transpose(pairs, ("field", "name"))
    found = bulk.lookup(connection, names, len(pairs), keys, ["doubtful", "used_from"])
    return [(pairs[row], doubtful, used_from) for row, doubtful, used_from in found]
