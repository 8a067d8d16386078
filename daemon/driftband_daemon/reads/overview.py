"""All streams, worst first. Its cost does not depend on the length of their histories."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct
from sqlalchemy import Connection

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
    spark: list[float]


class Overview(Struct):
    """`matching` counts the streams that the query selects; the other counts are of all."""

    streams: int
    troubled: int
    settled: int
    pending: int
    matching: int
    items: list[Line]
    awaited: list[str] = []  # While there is none, those that the settings file names.


class _Judged(NamedTuple):
    status: Status
    rows: Selection
    firing: list[Alert]
    judgement: Judgement

    def is_source_down(self) -> bool:
        return self.status.source is not None and self.status.source.up is False

    def is_troubled(self) -> bool:
        return bool(self.firing) or self.is_source_down() or self.judgement.sentence.tone in ("bad", "warning")

    def rank(self) -> tuple[float, ...]:
        return "coverage" not in self.status.alarms, not self.is_troubled(), *self.judgement.rank()


def read(database: Database, query: OverviewQuery, sees: Callable[[str], bool]) -> Overview:
    with database.read() as connection:
        every = _judge_all(connection, sees)
        matching = [
            judged
            for judged in every
            if query.search.lower() in judged.status.stream.lower() and (judged.is_troubled() or not query.troubled)
        ]
        matching = _worst_first(matching)
        lines = [_line(connection, judged) for judged in matching[query.offset :][: query.limit]]
    settled, pending = sum(each.status.settled for each in every), sum(each.status.pending for each in every)
    return Overview(len(every), sum(map(_Judged.is_troubled, every)), settled, pending, len(matching), lines)


def _worst_first(judged: list[_Judged]) -> list[_Judged]:
    """A stream and its totals stay together, at the place of the worst of them."""
    families: dict[str, list[_Judged]] = {}
    for each in sorted(judged, key=_Judged.rank):
        families.setdefault(each.status.total_of or each.status.stream, []).append(each)
    return [each for family in families.values() for each in sorted(family, key=lambda each: each.status.stream)]


def _judge_all(connection: Connection, sees: Callable[[str], bool]) -> list[_Judged]:
    heads, editions = streams.read_all(connection), stored_settings.all_versions(connection)
    firing, found = alerts.firing(connection), []
    for stream in status.read(connection):
        if not sees(stream.stream):
            continue
        head = heads[stream.stream]
        rows, own = Selection(connection, head, editions[head.stream], Filter()), firing[head.stream]
        levels = [judgement.of_stream(rows, level, own) for level in judgement.levels(rows, stream)]
        found.append(_Judged(stream, rows, own, judgement.worst(levels, stream)))
    return found


def _line(connection: Connection, judged: _Judged) -> Line:
    stream, rows, firing, worst = judged
    missed = tallies.load(connection, rows.head.stream)[worst.level].last["missed"]
    window = max(len(missed) // 4, 1)
    misses = np.cumsum(np.append(0, missed))
    rolling = 1 - (misses[window:] - misses[:-window]) / window
    spark = rolling[np.linspace(0, len(rolling) - 1, min(len(rolling), _SPARK_POINTS)).astype(int)].round(4).tolist()
    since = {name: min(alert.started_at for alert in firing if alert.alarm == name) / 1000 for name in stream.alarms}
    zone, counts = rows.settings.timezone, (stream.pending, stream.overdue, stream.unmatched)
    about = stream.stream, stream.method, stream.kind, zone, stream.total_of, bool(stream.joint)
    return Line(*about, since, judged.is_source_down(), *counts, stream.last_settled_at, worst, spark)
