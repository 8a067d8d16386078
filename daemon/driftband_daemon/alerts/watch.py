"""The scheduled job for what depends on the clock. While nothing is due, it is two queries and one small write."""

from functools import partial

from driftband.times import SECOND
from driftband_daemon.alerts import notifications, stale
from driftband_daemon.ledger import alerts, attendance, heads
from driftband_daemon.worker.tasks import Task
from driftband_daemon.worker.writer import Writer

EVERY = 15  # Seconds.
IMPORT_OVER = 60 * SECOND  # After the last of its rows.


def watch_streams(writer: Writer, task: Task, now: int) -> None:
    with writer.database.write() as connection:
        attendance.attend(connection, now)
    with writer.database.read() as connection:
        silent = heads.maybe_stale(connection, now, now + attendance.SLACK)
        imported = alerts.holding(connection, now - IMPORT_OVER)
    task.each(silent, lambda name: writer.run(name, partial(stale.judge, now=now)))
    task.each(imported, lambda name: writer.run(name, notifications.release))
