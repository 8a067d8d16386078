"""One running service: its ledger, its writer and its schedule, from start to stop."""

import contextlib
import threading
from collections.abc import Callable
from functools import partial

import structlog

from driftband.model.errors import DriftbandError
from driftband.model.fields import Kind
from driftband.model.sections import seconds
from driftband.model.settings import Settings, StreamSettings
from driftband.stream.precompile import compile_for, compile_kernels
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.base.meters import Meters
from driftband_daemon.base.tasks import Task
from driftband_daemon.http.metrics import StreamCollector
from driftband_daemon.http.routes import Role
from driftband_daemon.jobs import block_counts, maintenance, watch
from driftband_daemon.jobs import settings as settings_job
from driftband_daemon.jobs.schedule import Schedule
from driftband_daemon.jobs.settings import SettingsKeeper
from driftband_daemon.ledger import streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.migrate import migrate
from driftband_daemon.notify.dispatcher import Dispatcher
from driftband_daemon.sources.puller import Puller
from driftband_daemon.writes.health import Health
from driftband_daemon.writes.transaction import StreamTransaction
from driftband_daemon.writes.writer import Writer

RETRY_SECONDS = 1

log = structlog.get_logger()


class Service:
    """Call `try_to_open`, which may refuse the settings; then `prepare`, which is slow; and last `close`."""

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
        self.keeper = SettingsKeeper(self.writer, self.meters)
        self._reloading, self._opened, self._retain_every = threading.Lock(), threading.Event(), 0.0

    @property
    def settings(self) -> Settings:
        return self.writer.settings

    def try_to_open(self) -> bool:
        """Migrate the ledger and put the settings in force. Returns False if its server is not up yet."""
        try:
            with contextlib.closing(self.database.another()) as database:
                migrate(database)
            self.database.refusal = None
            self.keeper.offer(self.keeper.file)
            self._opened.set()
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
        task.run(lambda task, now: task.each(self._streams(), self._load))
        self.schedule.task("rebuild").run(partial(maintenance.rebuild_streams, self.writer))
        with self._reloading:
            self._plan()
        self.ready.set()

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

    def _plan(self) -> None:
        if self.stopping.is_set():
            return
        self.schedule.every(settings_job.EVERY, "settings", self._follow_settings)
        if self.role == "api":
            return
        worker, writer = self.settings.worker, self.writer
        tick = seconds(worker.settle_every)
        self.schedule.every(tick, "settle", partial(maintenance.settle_streams, writer))
        self.schedule.every(min(tick, 1), "notify", self.dispatcher.dispatch)
        self.schedule.every(watch.EVERY, "watch", partial(watch.watch_streams, writer))
        self.schedule.every(self.puller.tick(), "sources", self.puller.start_due)
        self.schedule.every(1, "rebuild", partial(maintenance.rebuild_streams, writer))
        self.schedule.every(seconds(worker.segments_every), "segments", partial(maintenance.find_weak_segments, writer))
        self.schedule.every(block_counts.EVERY, "counts", partial(block_counts.count_blocks, writer))
        self._plan_retention(now=True)

    def _plan_retention(self, *, now: bool) -> None:
        retains = {settings.retain for settings in self.settings.of_all_sections()}
        every = min([60, *map(seconds, filter(None, retains))])
        if now or every != self._retain_every:
            self._retain_every = every
            self.schedule.every(every, "retain", partial(maintenance.delete_old_rows, self.writer))

    def _follow_settings(self, task: Task, now: int) -> None:
        self.keeper.follow(task, now)
        if self.role != "api":
            self._plan_retention(now=False)

    def _streams(self) -> list[str]:
        with self.database.read() as connection:
            return list(streams.read_all(connection))

    def _load(self, name: str) -> None:
        def load(stream: StreamTransaction) -> tuple[StreamSettings, Kind] | None:
            return stream.head.kind and (stream.engine().calibrator.settings, stream.head.kind)

        if in_use := self.writer.run(name, load):
            compile_kernels(*in_use)
