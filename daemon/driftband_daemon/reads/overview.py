"""All streams, worst first. Its cost does not depend on the length of their histories."""

from collections.abc import Callable, Iterable
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from driftband.engine.arrays import Array
from driftband.model.fields import Kind
from driftband_daemon.ledger import alerts, stored_settings, streams, tallies
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import Filter
from driftband_daemon.reads import judgement, status
from driftband_daemon.reads.filters import Query
from driftband_daemon.reads.judgement import Judgement
from driftband_daemon.reads.selection import Selection
from driftband_daemon.reads.status import Status

_SPARK_POINTS = 40


class OverviewQuery(Query, kw_only=True):
    search: Annotated[str, Meta(description="Part of a stream's name.")] = ""
    troubled: Annotated[bool, Meta(description="Only those with an alarm, a source down or low coverage.")] = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class Line(Struct):
    """A stream at its worst level. `alarms` says since when each has fired, and `spark` is recent rolling coverage."""

    stream: str
    method: str
    kind: Kind | None
    sides: str
    timezone: str
    total_of: str | None
    joint: bool
    alarms: dict[str, float]
    source_down: bool
    pending: int
    overdue: int
    unmatched: int
    last_settled_at: str | None
    judgement: Judgement
    spark: list[float] = []

    def is_troubled(self) -> bool:
        return bool(self.alarms) or self.source_down or self.judgement.sentence.tone in ("bad", "warning")

    def rank(self) -> tuple[float, ...]:
        return "coverage" not in self.alarms, not self.is_troubled(), *self.judgement.rank()


class Overview(Struct):
    """`matching` counts the streams that the query selects; the other counts are of all."""

    streams: int
    troubled: int
    settled: int
    pending: int
    matching: int
    items: list[Line]
    awaited: list[str] = []  # While there is none, those that the settings file names.


def read(database: Database, query: OverviewQuery, sees: Callable[[str], bool]) -> Overview:
    with database.read() as connection:
        heads, editions = streams.read_all(connection), stored_settings.all_versions(connection)
        statuses = [stream for stream in status.read(connection) if sees(stream.stream)]
        firing, every = alerts.firing(connection), []
        for stream in statuses:
            rows = Selection(connection, head := heads[stream.stream], editions[head.stream], Filter())
            every.append(_line(rows, stream, firing[head.stream]))
        named = (line for line in every if query.search.lower() in line.stream.lower())
        matching = _worst_first(line for line in named if line.is_troubled() or not query.troubled)
        for line in (shown := matching[query.offset :][: query.limit]):
            recent = tallies.load(connection, heads[line.stream].stream)[line.judgement.level].last
            line.spark = _spark(recent["missed"])
    settled, pending = sum(stream.settled for stream in statuses), sum(stream.pending for stream in statuses)
    return Overview(len(every), sum(map(Line.is_troubled, every)), settled, pending, len(matching), shown)


def _worst_first(lines: Iterable[Line]) -> list[Line]:
    """A stream and its totals stay together, at the place of the worst of them."""
    families: dict[str, list[Line]] = {}
    for line in sorted(lines, key=Line.rank):
        families.setdefault(line.total_of or line.stream, []).append(line)
    return [line for family in families.values() for line in sorted(family, key=lambda line: line.stream)]


def _line(rows: Selection, stream: Status, firing: list[Alert]) -> Line:
    levels = [judgement.of_stream(rows, level, firing) for level in judgement.levels(rows, stream)]
    since = {name: min(alert.started_at for alert in firing if alert.alarm == name) / 1000 for name in stream.alarms}
    about = stream.stream, stream.method, stream.kind, rows.settings.sides, rows.settings.timezone, stream.total_of
    counts = stream.pending, stream.overdue, stream.unmatched
    is_down, worst = bool(stream.source and stream.source.up is False), judgement.worst(levels, stream)
    return Line(*about, bool(stream.joint), since, is_down, *counts, stream.last_settled_at, worst)


def _spark(missed: Array) -> list[float]:
    window, misses = max(len(missed) // 4, 1), np.cumsum(np.append(0, missed))
    rolling = 1 - (misses[window:] - misses[:-window]) / window
    shown = np.linspace(0, len(rolling) - 1, min(len(rolling), _SPARK_POINTS)).astype(int)
    return [round(share, 4) for share in rolling[shown].tolist()]
