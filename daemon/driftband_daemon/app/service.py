"""One running service: its ledger, its writer and its schedule, from start to stop."""

import contextlib
import threading
from collections.abc import Callable, Container
from functools import partial

import structlog

from driftband.model.errors import DriftbandError
from driftband.model.settings import Settings, parent_of, seconds
from driftband.stream.precompile import compile_for, compile_kernels
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.base.meters import Meters
from driftband_daemon.base.tasks import Job, Schedule, Task
from driftband_daemon.http.metrics import StreamCollector
from driftband_daemon.http.routes import Role
from driftband_daemon.jobs import maintenance
from driftband_daemon.jobs import settings as settings_job
from driftband_daemon.jobs.settings import SettingsKeeper
from driftband_daemon.jobs.sinks import Sinks
from driftband_daemon.ledger import outbox, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.migrate import migrate
from driftband_daemon.ledger.schema import heads
from driftband_daemon.notify import receivers
from driftband_daemon.notify.delivery import Dispatcher
from driftband_daemon.sources.puller import Puller
from driftband_daemon.writes.writer import Health, Writer

RETRY_SECONDS = 1
_WHILE_CONNECTED = ("settings", "settle", "rebuild", "notify")  # With no server, the others wait for `finish`.

log = structlog.get_logger()


class Service:
    """Call `open`, which may refuse the settings; then `prepare`, which is slow; and last `close`.

    With no server, call `prepare_for_job` in place of `prepare`, and `finish` before `close`.
    """

    def __init__(self, database: Database, settings: Settings, role: Role = "all") -> None:
        self.database, self.role = database, role
        self.ready, self.stopping = threading.Event(), threading.Event()
        self.writer = Writer(database, settings)
        self.health = Health(self.writer)
        self.meters = Meters()
        self.meters.registry.register(StreamCollector(database, lambda: self.settings))
        self.dispatcher = Dispatcher(database, lambda: self.settings)
        self.meters.registry.register(self.dispatcher.meters)
        self.schedule = Schedule(self.meters, self.stopping)
        self.puller = Puller(self.writer)
        self.sinks = Sinks(self.writer)
        self.keeper = SettingsKeeper(self.writer, self.meters)
        self.lookalikes = frozenset[str]()  # Streams from 0.1.0 that are named like a total. No new one can be.
        self._reloading, self._opened = threading.Lock(), threading.Event()

    @property
    def settings(self) -> Settings:
        return self.writer.settings

    def open(self) -> None:
        """Migrate the ledger and put the settings in force."""
        with contextlib.closing(self.database.another()) as database:
            migrate(database)
            self._find_lookalikes(database)
        self.database.refusal = None
        self.keeper.offer(self.keeper.file)
        self._opened.set()

    def try_to_open(self) -> bool:
        """Returns False if the database's server is not up yet."""
        try:
            self.open()
        except LedgerError as error:
            if not self.database.may_come_up(error):
                raise
            log.warning("waiting_for_database", cause=str(error))
            self.database.refusal = "the service is waiting for it to come up"  # It may have no tables yet.
            return False
        return True

    def wait_to_open(self) -> bool:
        """Try until it opens. Returns False if the service is stopped first."""
        while not self.stopping.wait(RETRY_SECONDS):
            if self.try_to_open():
                return True
        return False

    def prepare(self) -> None:
        """Compile the kernels, read every checkpoint, finish any rebuild, and start the schedule."""
        task = self.schedule.task("start")
        task.run(lambda task, now: compile_for(self.settings))
        task.run(self._load_streams)
        self.schedule.task("rebuild").run(partial(maintenance.rebuild_streams, self.writer))
        with self._reloading:
            self._plan()
        self.ready.set()

    def prepare_for_job(self) -> None:
        """Start only the jobs that a caller may wait for. A stream's checkpoint is read when it is first used."""
        compile_for(self.settings)
        self._plan(_WHILE_CONNECTED)
        self.ready.set()

    def finish(self, *, pull: bool = False) -> list[str]:
        """Stop the schedule and run each job once, to its end. Returns what failed."""
        self.schedule.close()
        self.dispatcher.wait()
        jobs = {name: job for name, (_, job) in self._jobs().items()} | {"sources": self.puller.pull_each}
        del jobs["counts"]  # A cache for the page, which `serve` makes when it is wanted.
        if not pull:
            del jobs["sources"]
        jobs["watch"] = partial(jobs["watch"], serverless=True)  # type: ignore[call-arg]
        jobs["save"] = partial(maintenance.save_streams, self.writer)
        tasks = {name: Task(name, self.meters, self.stopping) for name in jobs}
        for name, job in jobs.items():
            tasks[name].run(job)
        self.dispatcher.wait()
        return [
            f"the job `{task.name}` failed{stream and f' for {stream}'}: {cause}"
            for task in tasks.values()
            for stream, cause in task.failures.items()
        ]

    def undelivered(self) -> list[str]:
        """A message for each receiver that has notifications waiting."""
        with self.database.read() as connection:
            backlog = outbox.backlog(connection)
        waiting = (one for one in receivers.configured(self.settings.notify) if one.key in backlog)
        return [f"notifications for {receiver.name} could not be delivered" for receiver in waiting]

    def reload(self, load: Callable[[], Settings]) -> None:
        """Take in a changed settings file. A bad one leaves the old settings in force."""
        self._opened.wait()  # The signal may come while the service is still waiting for its database.
        with self._reloading:
            try:
                settings = load()
                compile_for(settings)
                if (settings.server, settings.database) != (self.settings.server, self.settings.database):
                    log.warning("restart_needed", cause="[server] and [database] are read only at the start")
                self.keeper.offer(settings)
            except DriftbandError as error:
                log.error("reload_failed", cause=str(error))
                self.meters.settings_loaded.set(0)
            else:
                log.info("settings_reloaded")
                self.meters.settings_loaded.set(1)
                self._plan()

    def close(self) -> None:
        self.stopping.set()
        self.puller.close()
        self.writer.close()
        self.schedule.close()
        self.dispatcher.wait()
        self.health.close()
        if self._opened.is_set():
            self.health.leave()

    def _jobs(self) -> dict[str, tuple[float, Job]]:
        """Each job with the seconds between its runs. None leaves work for one that comes before it."""
        worker, writer = self.settings.worker, self.writer
        tick, retains = seconds(worker.settle_every), (section.retain for section in self.settings.of_all_sections())
        return {
            "settings": (settings_job.EVERY, self._follow_settings),
            "sources": (self.puller.tick(), self.puller.start_due),
            "settle": (tick, partial(maintenance.settle_streams, writer)),
            "rebuild": (1, partial(maintenance.rebuild_streams, writer)),
            "sinks": (tick, self.sinks.write_due),  # Before `retain`, so that a table misses no row.
            "retain": (min([60, *map(seconds, filter(None, retains))]), partial(maintenance.delete_old_rows, writer)),
            "watch": (maintenance.WATCH_EVERY, partial(maintenance.watch_streams, writer)),
            "notify": (min(tick, 1), self.dispatcher.dispatch),
            "segments": (seconds(worker.segments_every), partial(maintenance.find_weak_segments, writer)),
            "counts": (maintenance.COUNT_EVERY, partial(maintenance.count_blocks, writer)),
        }

    def _plan(self, only: Container[str] | None = None) -> None:
        only = ("settings",) if self.role == "api" else only
        for name, (every, job) in self._jobs().items():
            if not self.stopping.is_set() and (only is None or name in only):
                self.schedule.every(every, name, job)

    def _follow_settings(self, task: Task, now: int) -> None:
        self.keeper.follow(task, now)
        if self.lookalikes:  # Once one is deleted, a total may take its name.
            self._find_lookalikes(self.database)
        every, job = self._jobs()["retain"]  # Another replica's settings may have changed how often it is due.
        if self.schedule.intervals.get("retain", every) != every:
            self.schedule.every(every, "retain", job)

    def _find_lookalikes(self, database: Database) -> None:
        with database.read() as connection:
            self.lookalikes = frozenset(filter(parent_of, streams.names_where(connection, heads.c.total_of.is_(None))))

    def _load_streams(self, task: Task, now: int) -> None:
        def load(name: str) -> None:
            engine = self.writer.run(name, lambda stream: stream.engine())
            compile_kernels(engine.settings, engine.kind)

        with self.database.read() as connection:
            names = streams.names_where(connection, heads.c.kind.is_not(None))
        task.each(names, load)
