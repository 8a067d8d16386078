"""Offers a replica's settings file to the ledger, and makes the replica follow the ledger's settings."""

import threading
from typing import Any

import structlog
from msgspec.structs import replace

from driftband.model.settings import Settings
from driftband_daemon.base import clock
from driftband_daemon.base.meters import Meters
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import stored_settings, streams
from driftband_daemon.ledger.stored_settings import Adopted, Content
from driftband_daemon.notify import receivers
from driftband_daemon.writes import configure
from driftband_daemon.writes.writer import Writer

EVERY = 1  # Seconds.

log = structlog.get_logger()


def content_of(file: Settings) -> Content:
    return Content(
        file.defaults,
        {name: replace(settings, source=None) for name, settings in file.streams.items()},
        tuple(sorted(name for name, settings in file.streams.items() if settings.source)),
        tuple(sorted(receiver.key for receiver in receivers.configured(file.notify))),
        file.revision,
        file.patterns,
    )


def why_outdated(content: Content, earlier: list[Adopted]) -> str | None:
    """A message if the file returns to settings that the ledger has left. Every ledger starts with a blank file's."""
    if not earlier or content.agrees_with(latest := earlier[0].content):
        return None
    if not any(content == file.content for file in earlier) and (latest.is_blank() or not content.is_blank()):
        return None
    revision = 1 + max(file.content.revision for file in earlier)
    return (
        "the ledger has newer settings than this file, and keeps them; "
        f"to go back to the file's, put `revision = {revision}` on its first line, and restart or send SIGHUP"
    )


class SettingsKeeper:
    def __init__(self, writer: Writer, meters: Meters) -> None:
        self._writer, self._meters = writer, meters
        self.file = writer.settings  # This replica's own.
        self._stamp: tuple[Any, ...] = ()
        self._behind: list[str] = []  # Streams that have yet to take up the ledger's file.
        self._lock = threading.Lock()

    def offer(self, file: Settings) -> None:
        """Make this the replica's file and, unless it is out of date, the ledger's. Refuses one that does not suit."""
        content, changed = content_of(file), list[str]()
        while file.has_file:
            with self._writer.database.read() as connection:
                earlier = stored_settings.files(connection)
                latest = earlier[0] if earlier else Adopted()
                # A replica that was up to date is not an old one, so whoever changed its file meant it.
                was_up_to_date = self.file.has_file and content_of(self.file).agrees_with(latest.content)
                if not was_up_to_date and (cause := why_outdated(content, earlier)):
                    log.warning("settings_not_adopted", cause=cause)
                    break
                changed = configure.changed_by(connection, content)
            if earlier and content.agrees_with(latest.content) and content.revision <= latest.content.revision:
                break
            with self._writer.database.write() as connection:
                if stored_settings.add_file(connection, Adopted(latest.number + 1, clock.now(), content)):
                    break
            changed = []
        for name in changed:
            self._writer.run(name, configure.follow_file)
        with self._lock:
            self.file, self._stamp = file, ()
        self._refresh()

    def follow(self, task: Task, now: int) -> None:
        """The scheduled job. It also finishes an adoption that a crash cut short, or that a new stream missed."""
        self._refresh()
        task.each(self._behind, lambda name: self._writer.run_unless_held(name, configure.follow_file))

    def _refresh(self) -> None:
        with self._lock, self._writer.database.read() as connection:
            stamp = (stored_settings.latest_file_number(connection), *stored_settings.stamp(connection))
            if stamp == self._stamp:
                return
            adopted, changes = stored_settings.latest_file(connection), stored_settings.latest_changes(connection)
            self._writer.keep_only(changes)
            own, content = self.file, adopted.content
            in_ledger = content.streams | {name: change.settings for name, change in changes.items()}
            sources = {name: settings.source for name, settings in own.streams.items()}
            in_force = {name: replace(settings, source=sources.get(name)) for name, settings in in_ledger.items()}
            self._writer.settings = replace(own, defaults=content.defaults, patterns=content.patterns, streams=in_force)
            self._writer.file_in_force = own.has_file and content_of(own).agrees_with(content)
            self._meters.settings_disagree.set(own.has_file and adopted.number > 0 and not self._writer.file_in_force)
            heads = streams.read_all(connection)
            self._behind = [
                name
                for name, change in changes.items()
                if change.file < adopted.number
                and configure.under_file(content, name, heads[name], change.overrides)
                != (change.settings, change.overrides)
            ]
            self._stamp = stamp
