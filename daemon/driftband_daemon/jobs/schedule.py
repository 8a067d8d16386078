"""Runs jobs at their intervals. APScheduler only decides when."""

import logging
import threading
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from driftband_daemon.base.meters import Meters
from driftband_daemon.base.tasks import Job, Task


class Schedule:
    def __init__(self, meters: Meters, stop: threading.Event) -> None:
        self._meters, self._stop = meters, stop
        self._tasks: dict[str, Task] = {}
        self.intervals: dict[str, float] = {}  # Of the jobs that are scheduled.
        self._changing, self._closed = threading.Lock(), False
        # By default APScheduler would skip a job that is a second late, and reckon in the local zone.
        defaults = {"misfire_grace_time": None, "coalesce": True, "max_instances": 1}
        # It warns whenever a job outlasts its interval, and its executor logs every start and end.
        quiet, executors = logging.getLogger(__name__), {"driftband": ThreadPoolExecutor(16)}
        for logger in (quiet, logging.getLogger("apscheduler.executors.driftband")):
            logger.setLevel(logging.ERROR)
        self._scheduler = BackgroundScheduler(timezone=UTC, job_defaults=defaults, executors=executors, logger=quiet)

    def task(self, name: str) -> Task:
        return self._tasks.setdefault(name, Task(name, self._meters, self._stop))

    def every(self, seconds: float, name: str, job: Job) -> None:
        """Run a job now and then at this interval, in place of any by that name."""
        with self._changing:
            if self._closed:
                return
            if not self._scheduler.running:
                self._scheduler.start()
            self.intervals[name] = seconds
            self._meters.task_interval.labels(name).set(seconds)
            self._scheduler.add_job(
                self.task(name).run,
                "interval",
                args=[job],
                id=name,
                executor="driftband",
                seconds=seconds,
                next_run_time=datetime.now(UTC),
                replace_existing=True,
            )

    def follow_clock(self) -> None:
        """Bring forward the jobs that a clock set back has left far in the future."""
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            if job.next_run_time > now + 2 * job.trigger.interval:
                job.modify(next_run_time=now)

    def close(self) -> None:
        """Wait for the jobs that are running."""
        with self._changing:  # APScheduler waits with its own lock held, so a job that added one would hang.
            self._closed = True
        if self._scheduler.running:
            self._scheduler.shutdown()
