"""A stream's settings as users are shown them."""

import math
from typing import Any

import msgspec
from msgspec import Struct

from driftband.model.settings import StreamSettings
from driftband.model.times import format_time
from driftband_daemon.ledger import stored_settings, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.stored_settings import Origin


class Change(Struct):
    """`changed` holds the new value of each key that changed, and `overrides` what requests have set so far."""

    at: str | None
    origin: Origin
    changed: dict[str, Any]
    overrides: dict[str, Any]


class Changes(Struct):
    items: list[Change]


def read(database: Database, name: str) -> dict[str, Any]:
    """Those in force. While a rebuild is under way, the old calibration still is."""
    with database.read() as connection:
        if streams.find(connection, name) is None:
            return shown(stored_settings.latest_file(connection).content.stream(name))
        head = streams.read(connection, name)
        latest = stored_settings.latest_change(connection, head).settings
        in_force = stored_settings.versions(connection, head.stream)[head.edition]
    waiting = differences(latest.calibration(), in_force)
    return shown(msgspec.structs.replace(latest, **waiting))


def read_changes(database: Database, name: str) -> Changes:
    with database.read() as connection:
        changes = stored_settings.changes(connection, streams.read(connection, name).stream)
    before, items = StreamSettings(), []
    for at, change in changes:
        values = shown(change.settings)
        changed = {key: values.get(key) for key in differences(before, change.settings)}
        items.append(Change(format_time(at), change.origin, changed, change.overrides))
        before = change.settings
    return Changes(items)


def shown(settings: StreamSettings) -> dict[str, Any]:
    values = msgspec.structs.asdict(settings)
    del values["source"]  # It is not in the ledger.
    return {key: value for key, value in values.items() if value not in (math.inf, -math.inf)}


def differences(old: StreamSettings, new: StreamSettings) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(new).items() if value != getattr(old, key)}
