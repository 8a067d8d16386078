"""The order of settling. A prediction joins it when it has its outcome, and the worker follows behind."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Array, Integers
from driftband.stream.replay import Settlements
from driftband_daemon.ledger import bulk, schema
from driftband_daemon.ledger.streams import Head

_MOST = 1000  # Entries in one row of the table, at most.
_ERASED = -(2**62)
# Numbers, outcomes, and each `known_at` less `queued_at`, which is mostly 0 and then takes one byte.
_DECODER = msgspec.msgpack.Decoder(tuple[list[int], list[float | str], list[int]])


class Queued(NamedTuple):
    numbers: Integers  # Negative where the entry is struck out: `~number` by a void, and _ERASED by an erasure.
    outcomes: Array  # As they were when queued. `stream.stored.overlay` applies revisions.
    known_at: Integers
    queued_at: Integers


def enqueue(
    connection: Connection, head: Head, numbers: Integers, outcomes: Array, known_at: Integers, now: int
) -> None:
    if not len(numbers):
        return
    starts, parts = range(0, len(numbers), _MOST), (numbers, outcomes, known_at - now)
    columns = {
        "stream": head.stream,
        "stop": [head.queued + min(start + _MOST, len(numbers)) for start in starts],
        "entries": [msgspec.msgpack.encode([part[at : at + _MOST].tolist() for part in parts]) for at in starts],
        "queued_at": now,
    }
    bulk.insert(connection, schema.settlements, len(starts), columns)
    head.queued += len(numbers)


def read(connection: Connection, head: Head, start: int, stop: int) -> Queued:
    """The positions from `start` up to `stop`, as far as retention has left them."""
    statement = (
        "SELECT stop, entries, queued_at FROM settlements WHERE stream = ? AND stop > ? AND stop < ? ORDER BY stop"
    )
    columns: list[list[object]] = [[], [], [], []]
    for end, entries, queued_at in bulk.run(connection, statement, head.stream, start, stop + _MOST):
        parts: Sequence[Sequence[object]] = _DECODER.decode(entries)
        first = end - len(parts[0])
        if first >= stop:
            break
        for column, part in zip(columns, (*parts, [queued_at] * len(parts[0])), strict=True):
            column += part[max(start - first, 0) : stop - first]
    numbers, lags, queued_at = (np.array(columns[index], np.int64) for index in (0, 2, 3))
    return Queued(
        numbers, np.array(columns[1], object if head.kind == "class" else np.float64), queued_at + lags, queued_at
    )


def standing(connection: Connection, head: Head, start: int, stop: int) -> Settlements:
    """As `read`, without the entries that are struck out."""
    numbers, outcomes, known_at, _ = read(connection, head, start, stop)
    kept = np.flatnonzero(numbers >= 0)
    return Settlements(numbers[kept], outcomes[kept], known_at[kept], start + kept)


def strike(connection: Connection, head: Head, numbers: Integers, since: int, blank: bool) -> None:
    """Strike out these predictions' entries, none of which is before `since`. `blank` leaves nothing of them."""
    wanted = set(numbers.tolist()) | set((~numbers).tolist() if blank else ())
    for stop, (listed, outcomes, lags) in _rows(connection, head, since if wanted else head.queued):
        if places := [place for place, number in enumerate(listed) if number in wanted]:
            for place in places:
                listed[place] = _ERASED if blank else ~listed[place]
                if blank:
                    outcomes[place], lags[place] = "" if head.kind == "class" else 0.0, 0
            _rewrite(connection, head, stop, [listed, outcomes, lags])


def restore(connection: Connection, head: Head, numbers: Integers, since: int) -> Integers:
    """Let each prediction's last struck entry from `since` on stand again. Returns those that had one."""
    wanted, last = set((~numbers).tolist()), dict[int, int]()
    for stop, (listed, _, _) in _rows(connection, head, since if wanted else head.queued):
        last |= {number: position for position, number in enumerate(listed, stop - len(listed)) if number in wanted}
    positions = {position for position in last.values() if position >= since}
    for stop, (listed, outcomes, lags) in _rows(connection, head, min(positions, default=head.queued)):
        if not positions.isdisjoint(places := range(stop - len(listed), stop)):
            restored = [~number if place in positions else number for place, number in zip(places, listed, strict=True)]
            _rewrite(connection, head, stop, [restored, outcomes, lags])
    return np.array([~number for number, position in last.items() if position >= since], np.int64)


def delete_before(connection: Connection, stream: int, position: int) -> None:
    bulk.run(connection, "DELETE FROM settlements WHERE stream = ? AND stop <= ?", stream, position)


def _rows(connection: Connection, head: Head, since: int) -> Iterator[tuple[int, Any]]:
    """The `stop` and the entries of each row of the table that ends after this position."""
    statement = "SELECT stop, entries FROM settlements WHERE stream = ? AND stop > ? ORDER BY stop LIMIT 200"
    while rows := bulk.run(connection, statement, head.stream, since):
        for since, entries in rows:
            yield since, _DECODER.decode(entries)


def _rewrite(connection: Connection, head: Head, stop: int, entries: Any) -> None:
    statement = "UPDATE settlements SET entries = ? WHERE stream = ? AND stop = ?"
    bulk.run(connection, statement, msgspec.msgpack.encode(entries), head.stream, stop)
