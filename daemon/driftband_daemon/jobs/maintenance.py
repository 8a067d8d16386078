"""The scheduled jobs. Each is a plain function of the time, and safe to run twice or on several replicas."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sqlalchemy import ColumnElement, Connection, Table, exists

from driftband.analysis.segments import Segment, find_segments
from driftband.engine.alarms.signals import Change
from driftband.model.settings import Settings, seconds
from driftband.model.times import SECOND
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import alerts, block_counts, job_state, predictions, schema, stored_settings, streams
from driftband_daemon.ledger.history import Filter, Rows
from driftband_daemon.ledger.schema import heads, replays
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.reads.status import Findings
from driftband_daemon.writes import erasure, rebuild, retention, settle, silence
from driftband_daemon.writes.transaction import StreamTransaction
from driftband_daemon.writes.writer import Writer

SEGMENT_ROWS = 20_000
COUNT_EVERY = 5  # Seconds.
_COUNT_SHARE = 0.1  # Of the time, at most, while anything is being written. Requests come first.
WATCH_EVERY = 15  # Seconds.
IMPORT_OVER = 60 * SECOND  # After the last of its rows.


def settle_streams(writer: Writer, task: Task, now: int) -> None:
    """Settle until nothing waits, a step for each stream in turn, so that one's backlog holds up no other."""
    while _each(writer, task, heads.c.queued > heads.c.settled, settle.step):
        pass


def rebuild_streams(writer: Writer, task: Task, now: int) -> None:
    _each(writer, task, heads.c.rebuild_at <= now, rebuild.begin_if_idle)
    while _each(writer, task, _has(replays, replays.c.role == "next"), rebuild.step):
        pass
    if not task.stopping:
        erasure.compact(writer.database)


def save_streams(writer: Writer, task: Task, now: int) -> None:
    """Write the pages and tickets that wait in memory. The next process would have to work them out again."""
    _each(writer, task, (heads.c.unsaved > 0) | (heads.c.ticketed < heads.c.issued), StreamTransaction.save_state)


def find_weak_segments(writer: Writer, task: Task, now: int) -> None:
    task.each(_streams(writer, heads.c.settled > 0), partial(search_segments, writer))


def delete_old_rows(writer: Writer, task: Task, now: int) -> None:
    if writer.settings.has_file and not writer.file_in_force:
        return  # Someone may have taken `retain` out of this file again, and deleting cannot be undone.

    def trim(name: str) -> None:
        before = now - int(seconds(writer.settings.stream(name).retain or "") * SECOND)
        while not task.stopping and writer.run(name, partial(retention.move_cut, before=before)):
            pass
        after = writer.run(name, partial(retention.sweep, before=before, after=None))
        while not task.stopping and after is not None:
            after = writer.run(name, partial(retention.sweep, before=before, after=after))

    task.each([name for name in _streams(writer) if writer.settings.stream(name).retain], trim)


def search_segments(writer: Writer, name: str) -> None:
    """Reads and fits outside the stream's lock, and only if enough has settled or rows have been corrected."""
    with writer.database.read() as connection:
        head = streams.read(connection, name)
        last = job_state.read(connection, head.stream, "segments", Findings) or Findings()
        if head.generation == last.generation and head.settled - last.settled <= min(last.settled, SEGMENT_ROWS) // 20:
            return
        every = stored_settings.versions(connection, head.stream)
        latest = Rows(connection, head, every, Filter(counted=True)).page_numbers(SEGMENT_ROWS, newest_first=True)
        stored = predictions.find(connection, head.stream, latest)
        # A run with a joint band counts as one row, which is its last step.
        verdicts = predictions.select(connection, head.stream, latest, "number", "coalesce(run_missed, missed)")
    missed = np.array([verdict for _, verdict in sorted(verdicts)], np.int64)
    settings = every[head.edition]
    segments: list[Segment] = []
    for level in settings.levels:
        bits = np.array([1 << e.levels.index(level) if level in e.levels else 0 for _, e in sorted(every.items())])
        bit = bits[stored.edition]
        rows = (bit > 0) & (stored.warming & bit == 0)
        segments += find_segments(stored.predictions[rows], (missed & bit > 0)[rows], level, settings.timezone)
    findings = Findings(head.settled, segments, head.generation)
    writer.run(name, lambda stream: job_state.write(stream.connection, stream.id, "segments", findings))


def count_blocks(writer: Writer, task: Task, now: int) -> None:
    """Make the counts of full blocks that are new, or that a change has deleted."""
    with writer.database.read() as connection:
        before = streams.read_all(connection)
        behind = [name for name, head in before.items() if block_counts.next_missing(connection, head)]
    deadline = time.monotonic() + COUNT_EVERY * _COUNT_SHARE

    def is_quiet() -> bool:
        with writer.database.read() as connection:
            return streams.read_all(connection) == before

    for name in behind:
        while any(task.each([name], lambda name: writer.run_unless_held(name, _count_one))):
            if time.monotonic() > deadline and not is_quiet():
                break


def _count_one(stream: StreamTransaction) -> bool:
    return block_counts.make_next(stream.connection, stream.head)


def watch_streams(writer: Writer, task: Task, now: int, *, serverless: bool = False) -> None:
    """Raise the alarms that go by the clock, and send the held alerts that have outlived an import."""
    with writer.database.write() as connection:
        silence.note_uptime(connection, now, serverless)

    def judge(stream: StreamTransaction) -> None:
        silence.judge_stale(stream, now)
        silence.judge_idle(stream, now)

    _each(writer, task, silence.may_be_due(now), judge)
    holds = _has(schema.alerts, schema.alerts.c.ended_at.is_(None) & schema.alerts.c.held)
    _each(
        writer, task, holds & (heads.c.last_settled_at < now - IMPORT_OVER), lambda stream: stream.announcer.release()
    )
    with writer.database.read() as connection:
        late = dict(_missed_deadlines(connection, writer.settings, now))
    task.each(late, lambda name: writer.run_unless_held(name, lambda stream: stream.announce(late[name], now)))


def _missed_deadlines(connection: Connection, settings: Settings, now: int) -> Iterator[tuple[str, Change]]:
    """The streams in which the alert for `outcome_within` must start or end."""
    firing = alerts.firing_about(connection, "overdue", silence.DEADLINE)
    if firing or any(stream.outcome_within for stream in settings.of_all_sections()):
        for name, head in streams.read_all(connection).items():
            within = settings.stream(name).outcome_within
            if change := silence.judge_deadline(SqlStore(connection, head), within, head.stream in firing, now):
                yield name, change


def _streams(writer: Writer, *tests: ColumnElement[bool]) -> list[str]:
    with writer.database.read() as connection:
        return streams.names_where(connection, *tests)


def _each(writer: Writer, task: Task, test: ColumnElement[bool], work: Callable[[StreamTransaction], object]) -> bool:
    """Work on each stream whose head passes the test. Returns whether any says that it has more to do."""
    return any(task.each(_streams(writer, test), lambda name: writer.run_unless_held(name, work)))


def _has(table: Table, test: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(table.c.stream == heads.c.stream, test)
