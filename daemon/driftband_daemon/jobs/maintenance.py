"""The scheduled jobs. Each is a plain function of the time, and safe to run twice or on several replicas."""

from functools import partial

from driftband.model.sections import seconds
from driftband.model.times import SECOND
from driftband_daemon.base.tasks import Task
from driftband_daemon.jobs import segments
from driftband_daemon.ledger import checkpoints, streams
from driftband_daemon.writes import erasure, rebuild, retention, settle
from driftband_daemon.writes.writer import Writer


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


def find_weak_segments(writer: Writer, task: Task, now: int) -> None:
    with writer.database.read() as connection:
        names = [name for name, head in streams.read_all(connection).items() if head.settled]
    task.each(names, partial(segments.search, writer))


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
