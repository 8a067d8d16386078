"""Runs jobs at their intervals, and logs and counts their failures and successes. APScheduler only decides when."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import TypeVar

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from driftband.model.errors import DriftbandError
from driftband_daemon.base import clock
from driftband_daemon.base.meters import Meters

ResultT = TypeVar("ResultT")
Job = Callable[["Task", int], object]
LONGEST_PAUSE = 10.0  # Seconds before a stream that keeps failing is tried again.

log = structlog.get_logger()


class Task:
    """One job's name, failures and successes."""

    def __init__(self, name: str, meters: Meters, stop: threading.Event) -> None:
        self.name, self._meters, self._stop = name, meters, stop
        self._pauses: dict[str, tuple[float, float]] = {}  # By stream: how long, and until when.
        self.failures: dict[str, str] = {}  # The latest cause by stream, or under "" that of the whole job.
        meters.task_errors.labels(name, "")

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def run(self, job: Job) -> None:
        try:
            with self._meters.task_duration.labels(self.name).time():
                job(self, clock.now())
        except Exception as error:
            self._failed("", error)
        else:
            self._succeeded()

    def each(self, streams: Iterable[str], work: Callable[[str], ResultT]) -> list[ResultT]:
        """The results for the streams where the work succeeds. A failure is logged, counted and tried again later."""
        results = []
        for name in streams:
            pause, until = self._pauses.get(name, (0.25, 0))
            if self.stopping or time.monotonic() < until:
                continue
            try:
                results.append(work(name))
            except Exception as error:
                self._failed(name, error)
                self._pauses[name] = min(2 * pause, LONGEST_PAUSE), time.monotonic() + pause
            else:
                self._pauses.pop(name, None)
                self._succeeded()  # A long run that makes progress is not stuck.
        return results

    def _succeeded(self) -> None:
        self._meters.task_last_success.labels(self.name).set_to_current_time()

    def _failed(self, stream: str, error: Exception) -> None:
        if not self.stopping:
            self._meters.task_errors.labels(self.name, stream).inc()
            self.failures[stream] = str(error)
            trace = None if isinstance(error, DriftbandError) else error
            log.error("task_failed", task=self.name, stream=stream or None, cause=str(error), exc_info=trace)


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


def in_own_thread(name: str, work: Callable[[], ResultT]) -> Future[ResultT]:
    """For work that may hang. Unlike a pool's, this thread does not keep the process from ending."""
    future: Future[ResultT] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future
