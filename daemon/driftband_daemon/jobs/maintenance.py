"""The scheduled jobs. Each is a plain function of the time, and safe to run twice or on several replicas."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from sqlalchemy import Connection

from driftband.analysis.segments import Segment, find_segments
from driftband.engine.alarms.signals import Change
from driftband.model.settings import Settings, seconds
from driftband.model.times import SECOND
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import (
    alerts,
    block_counts,
    checkpoints,
    history,
    job_state,
    predictions,
    stored_settings,
    streams,
    worker_uptime,
)
from driftband_daemon.ledger.history import Filter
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
    while not task.stopping:
        with writer.database.read() as connection:
            names = streams.unsettled(connection)
        if not any(task.each(names, lambda name: writer.run_unless_held(name, settle.step))):
            return


def rebuild_streams(writer: Writer, task: Task, now: int) -> None:
    with writer.database.read() as connection:
        due = streams.due_for_rebuild(connection, now)
    task.each(due, lambda name: writer.run_unless_held(name, rebuild.begin_if_idle))
    while not task.stopping:
        with writer.database.read() as connection:
            names = checkpoints.rebuilding(connection)
        if not any(task.each(names, lambda name: writer.run_unless_held(name, rebuild.step))):
            erasure.compact(writer.database)
            return


def save_streams(writer: Writer, task: Task, now: int) -> None:
    """Write the pages and tickets that wait in memory. The next process would have to work them out again."""
    with writer.database.read() as connection:
        heads = streams.read_all(connection)
    waiting = [name for name, head in heads.items() if head.unsaved or head.ticketed < head.issued]
    task.each(waiting, lambda name: writer.run_unless_held(name, lambda stream: stream.save_state()))


def find_weak_segments(writer: Writer, task: Task, now: int) -> None:
    with writer.database.read() as connection:
        names = [name for name, head in streams.read_all(connection).items() if head.settled]
    task.each(names, partial(search_segments, writer))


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

    with writer.database.read() as connection:
        names = [name for name in streams.read_all(connection) if writer.settings.stream(name).retain]
    task.each(names, trim)


def search_segments(writer: Writer, name: str) -> None:
    """Reads and fits outside the stream's lock, and only if enough has settled or rows have been corrected."""
    with writer.database.read() as connection:
        head = streams.read(connection, name)
        last = job_state.read(connection, head.stream, "segments", Findings) or Findings()
        if head.generation == last.generation and head.settled - last.settled <= min(last.settled, SEGMENT_ROWS) // 20:
            return
        every = stored_settings.versions(connection, head.stream)
        stored = history.page(connection, head.stream, every, Filter(counted=True), SEGMENT_ROWS, newest_first=True)[
            ::-1
        ]
        missed = predictions.missed_with_runs(connection, head.stream, stored)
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
        heads = streams.read_all(connection)
        behind = [name for name, head in heads.items() if block_counts.next_missing(connection, head)]
    deadline = time.monotonic() + COUNT_EVERY * _COUNT_SHARE

    def is_quiet() -> bool:
        with writer.database.read() as connection:
            return streams.read_all(connection) == heads

    for name in behind:
        while any(task.each([name], lambda name: writer.run_unless_held(name, _count_one))):
            if time.monotonic() > deadline and not is_quiet():
                break


def _count_one(stream: StreamTransaction) -> bool:
    return block_counts.make_next(stream.connection, stream.head)


def watch_streams(writer: Writer, task: Task, now: int, *, serverless: bool = False) -> None:
    with writer.database.write() as connection:
        worker_uptime.record(connection, now, serverless)
    with writer.database.read() as connection:
        silent = streams.maybe_silent(connection, now, now + worker_uptime.SLACK)
        imported = alerts.holding(connection, now - IMPORT_OVER)
        late = dict(_missed_deadlines(connection, writer.settings, now))

    def judge(stream: StreamTransaction) -> None:
        silence.judge_stale(stream, now)
        silence.judge_idle(stream, now)

    task.each(silent, lambda name: writer.run_unless_held(name, judge))
    task.each(imported, lambda name: writer.run_unless_held(name, lambda stream: stream.announcer.release()))
    task.each(late, lambda name: writer.run_unless_held(name, lambda stream: stream.announce(late[name], now)))


def _missed_deadlines(connection: Connection, settings: Settings, now: int) -> Iterator[tuple[str, Change]]:
    """The streams in which the alert for `outcome_within` must start or end."""
    firing = alerts.firing_about(connection, "overdue", silence.DEADLINE)
    if firing or any(stream.outcome_within for stream in settings.of_all_sections()):
        for name, head in streams.read_all(connection).items():
            within = settings.stream(name).outcome_within
            if change := silence.judge_deadline(SqlStore(connection, head), within, head.stream in firing, now):
                yield name, change
