"""What a settings file would do to a ledger's streams, for `driftband check`. Nothing here writes."""

from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from driftband.model.settings import seconds
from driftband.model.times import SECOND
from driftband_daemon.ledger import stored_settings, streams
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.stored_settings import Content
from driftband_daemon.reads.settings import differences, shown
from driftband_daemon.writes import configure, retention


class Effect(Struct):
    """`old` and `new` hold the keys that differ. `deletes` counts the predictions that a new `retain` would take."""

    stream: str
    old: dict[str, Any]
    new: dict[str, Any]
    rebuilds: bool
    deletes: int


def effects(connection: Connection, file: Content, now: int) -> list[Effect]:
    """Refuses a file that does not suit a stream."""
    heads, latest, wanted = streams.read_all(connection), stored_settings.latest_changes(connection), {}
    for name in configure.changed_by(connection, file):
        settings = wanted[name] = configure.under_file(file, name, heads[name], latest[name].overrides)[0]
        wanted |= {span.stream(name): settings.of_total(span) for span in settings.spans()}
    found = []
    for name in sorted(wanted.keys() & latest.keys()):
        old, new = latest[name].settings, wanted[name]
        if keys := differences(old, new):
            before, after = ({key: shown(each).get(key) for key in keys} for each in (old, new))
            deletes = 0
            if new.retain and "retain" in keys:
                cut = now - int(seconds(new.retain) * SECOND)
                deletes = retention.count_expired(SqlStore(connection, heads[name]), cut)
            found.append(Effect(name, before, after, old.calibration() != new.calibration(), deletes))
    return found
