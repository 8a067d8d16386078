"""Counts of verdicts for each full block of predictions, so that a long history is not counted row by row.

The counts form a tree. A node of tier 0 covers one block, and a node of any higher tier covers the eight below it.
They are only a cache: a change to a prediction deletes the nodes above it, in the same transaction, and a job makes
them again. Where a node is missing, readers use those below it, or the rows themselves.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import ColumnElement, Connection, case, null, select

from driftband.engine.arrays import Integers
from driftband.model.times import SECOND
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.history import CLASS, ERROR, PLACED, row
from driftband_daemon.ledger.schema import BLOCK_BITS, block_counts
from driftband_daemon.ledger.streams import Head

# A node's parts, and the columns that each groups by. An entry is those values, then `_VERDICT`, and a count.
PARTS = {
    "by_period": ("period",),
    "by_horizon": ("horizon", "model"),
    "by_class": ("class",),
    "by_labels": ("labels",),
    "by_series": ("series",),
    "by_band": ("series", "horizon", "model"),
}
_VERDICT = ("run_missed", "edition", "missed")
# One more part has the lowest and highest miss of each band and verdict. Its entries end in an error and a number.
MISSES = "misses"
MOST_ENTRIES = 20_000  # A larger part is left out, since making it would hold the stream's lock for too long.
_BUCKET_ENTRIES = 64  # About so many are compressed together in a part that starts with the series.
_TIERS, _TIER_BITS, _INDEX_BITS = 5, 3, 40
_PERIODS = [length * SECOND for length in (1, 60, 3600, 86_400)]
_MOST_PERIODS = 1500  # In a node, unless they are days.

Entry = tuple[Any, ...]
_ENTRIES = msgspec.msgpack.Decoder(list[Entry])
_BUCKETS = msgspec.msgpack.Decoder(list[memoryview])


class Node(NamedTuple):
    tier: int
    position: int  # Among the nodes of its tier.

    @property
    def key(self) -> int:
        return self.tier << _INDEX_BITS | self.position

    @property
    def numbers(self) -> range:
        """Of the predictions that it covers."""
        bits = BLOCK_BITS + self.tier * _TIER_BITS
        return range(self.position << bits, self.position + 1 << bits)

    def children(self) -> list["Node"]:
        positions = range(self.position << _TIER_BITS, self.position + 1 << _TIER_BITS) if self.tier else ()
        return [Node(self.tier - 1, position) for position in positions]


class Counted(NamedTuple):
    """A node as it is stored. The times are those of `PLACED`, and None if no row counts."""

    earliest: int | None
    latest: int | None
    period: int  # The length of the periods in `by_period`, in microseconds.
    parts: Sequence[bytes | None]  # Those asked for. None where one was too large.


def roots(head: Head) -> list[Node]:
    """The fewest nodes that cover the stream's full blocks, oldest first."""
    found, blocks = list[Node](), head.issued >> BLOCK_BITS
    for tier in reversed(range(_TIERS)):
        first = found[-1].numbers.stop >> BLOCK_BITS if found else 0
        found += [Node(tier, at) for at in range(first >> tier * _TIER_BITS, blocks >> tier * _TIER_BITS)]
    return found


def read(connection: Connection, stream: int, nodes: Sequence[Node], *parts: str) -> dict[Node, Counted]:
    """Those of the nodes that exist."""
    by_key = {node.key: node for node in nodes}
    columns, keys = ["number", "earliest", "latest", "period", *parts], np.array(list(by_key), np.int64)
    rows = bulk.select(connection, block_counts, columns, {"stream": stream}, keys)
    return {by_key[key]: Counted(earliest, latest, period, rest) for key, earliest, latest, period, *rest in rows}


def entries(part: bytes, series: str | None = None) -> list[Entry]:
    """All of them or, far sooner, a few that include all those of this series."""
    buckets = _BUCKETS.decode(part)
    if series is not None:
        buckets = [buckets[_bucket_of(series, len(buckets))]]
    return [entry for bucket in buckets for entry in _ENTRIES.decode(zlib.decompress(bucket))]


def columns_of(part: str) -> tuple[str, ...]:
    return PARTS["by_band" if part == MISSES else part]


def forget(connection: Connection, stream: int, numbers: Integers) -> None:
    """Delete the nodes that count these predictions. Every change to a verdict, a void or a row must call this."""
    blocks = set((numbers >> BLOCK_BITS).tolist())
    keys = {tier << _INDEX_BITS | block >> tier * _TIER_BITS for block in blocks for tier in range(_TIERS)}
    bulk.delete(connection, block_counts, {"stream": stream}, np.array(list(keys), np.int64))


def next_missing(connection: Connection, head: Head) -> Node | None:
    """The oldest node that is missing and can be made now."""
    nodes, found = roots(head), None
    while nodes:
        present = read(connection, head.stream, nodes)
        if (missing := next((node for node in nodes if node not in present), None)) is None:
            break
        nodes, found = missing.children(), missing
    return found


def make_next(connection: Connection, head: Head) -> bool:
    """Make one missing node, under the stream's lock. Returns whether there was one."""
    if (node := next_missing(connection, head)) is None:
        return False
    ends, parts = (_from_children if node.tier else _from_rows)(connection, head, node)
    earliest, latest = min(ends, default=None), max(ends, default=None)
    span = (latest or 0) - (earliest or 0)
    period = next((length for length in _PERIODS if span <= length * _MOST_PERIODS), _PERIODS[-1])
    if (times := parts["by_period"]) is not None:
        parts["by_period"] = _add_up((time - time % period, *rest) for time, *rest in times)
    if (misses := parts[MISSES]) is not None:
        parts[MISSES] = _furthest(misses)
    columns = {"stream": head.stream, "number": node.key, "earliest": earliest, "latest": latest, "period": period}
    bulk.insert(connection, block_counts, 1, columns | {name: _encode(name, part) for name, part in parts.items()})
    return True


def miss_size(head: Head) -> ColumnElement[Any]:
    """What orders a band's misses. Those of classes have no size, so their first and last are kept."""
    return ERROR if head.kind == "number" else row.number


def _from_rows(connection: Connection, head: Head, node: Node) -> tuple[list[int], dict[str, list[Entry] | None]]:
    wanted = {name: row[name] for name in ("series", "horizon", "model", "labels", *_VERDICT, "number")} | {
        "period": PLACED,
        "class": CLASS if head.kind == "class" else null(),
        "size": case((row.missed > 0, miss_size(head))),
    }
    query = select(*(column.label(name) for name, column in wanted.items())).where(
        row.stream == head.stream, row.number.between(node.numbers[0], node.numbers[-1]), ~row.seed, row.void + 0 == 0
    )
    table = bulk.transpose(connection.execute(query.order_by(row.number)).all(), list(wanted))

    def zipped(*names: str) -> Iterable[Entry]:
        return zip(*(table[name] for name in names), strict=True)

    parts: dict[str, list[Entry] | None] = {
        name: [(*key, count) for key, count in Counter(zipped(*by, *_VERDICT)).items()] for name, by in PARTS.items()
    }
    sized = zipped(*columns_of(MISSES), "edition", "missed", "size", "number")
    parts[MISSES] = [entry for entry in sized if entry[-2] is not None]
    return table["period"], parts


def _from_children(connection: Connection, head: Head, node: Node) -> tuple[list[int], dict[str, list[Entry] | None]]:
    names = [*PARTS, MISSES]
    children = read(connection, head.stream, node.children(), *names).values()
    parts: dict[str, list[Entry] | None] = dict.fromkeys(names)
    for place, name in enumerate(names):
        below = [child.parts[place] for child in children]
        if all(below):
            joined = [entry for part in filter(None, below) for entry in entries(part)]
            parts[name] = joined if name == MISSES else _add_up(joined)
    return [end for child in children for end in (child.earliest, child.latest) if end is not None], parts


def _add_up(counted: Iterable[Entry]) -> list[Entry]:
    totals: defaultdict[Entry, int] = defaultdict(int)
    for entry in counted:
        totals[entry[:-1]] += entry[-1]
    return [(*key, count) for key, count in totals.items()]


def _furthest(misses: list[Entry]) -> list[Entry]:
    ordered = sorted(misses, key=lambda entry: entry[-2])
    highest, lowest = ({entry[:-2]: entry for entry in order} for order in (ordered, ordered[::-1]))
    return list(dict.fromkeys([*highest.values(), *lowest.values()]))


def _encode(name: str, part: list[Entry] | None) -> bytes | None:
    if part is None or len(part) > MOST_ENTRIES:
        return None
    buckets = [part]
    if columns_of(name)[0] == "series":
        buckets = [[] for _ in range(len(part) // _BUCKET_ENTRIES + 1)]
        for entry in part:
            buckets[_bucket_of(entry[0], len(buckets))].append(entry)
    return msgspec.msgpack.encode([zlib.compress(msgspec.msgpack.encode(bucket), 1) for bucket in buckets])


def _bucket_of(series: str, buckets: int) -> int:
    return zlib.crc32(series.encode()) % buckets
