"""The scheduled job for what depends on the clock. While nothing is due, it is three queries and one small write."""

from collections.abc import Iterator

from sqlalchemy import Connection

from driftband.engine.alarms.signals import Change
from driftband.model.settings import Settings
from driftband.model.times import SECOND
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import alerts, streams, worker_uptime
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.writes import deadline, silence
from driftband_daemon.writes.transaction import StreamTransaction
from driftband_daemon.writes.writer import Writer

EVERY = 15  # Seconds.
IMPORT_OVER = 60 * SECOND  # After the last of its rows.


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
    firing = alerts.firing_about(connection, "overdue", deadline.SUBJECT)
    if firing or any(stream.outcome_within for stream in settings.of_all_sections()):
        for name, head in streams.read_all(connection).items():
            within = settings.stream(name).outcome_within
            if change := deadline.judge(SqlStore(connection, head), within, head.stream in firing, now):
                yield name, change
