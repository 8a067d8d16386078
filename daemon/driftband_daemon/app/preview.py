"""What a settings file would do to a ledger's streams, for `driftband check`. Nothing here writes."""

from typing import Any

import numpy as np
from msgspec import Struct
from sqlalchemy import Connection, func, select

from driftband.model.settings import seconds
from driftband.model.times import SECOND
from driftband_daemon.ledger import checkpoints, schema, settlements, stored_settings, streams
from driftband_daemon.ledger.stored_settings import Content
from driftband_daemon.ledger.streams import Head
from driftband_daemon.reads.settings import differences, shown
from driftband_daemon.writes import configure

_STEP = 100_000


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
                deletes = _expired(connection, heads[name], now - int(seconds(new.retain) * SECOND))
            found.append(Effect(name, before, after, old.calibration() != new.calibration(), deletes))
    return found


def _expired(connection: Connection, head: Head, before: int) -> int:
    """How many predictions the cut would pass, among those timed before this moment."""
    cut, passed = checkpoints.read(connection, head.stream, "cut"), np.zeros(head.issued, bool)
    for start in range(cut.settled if cut else 0, head.settled, _STEP):
        queued = settlements.read(connection, head, start, min(start + _STEP, head.settled))
        old = np.logical_and.accumulate(np.minimum(queued.known_at, queued.queued_at) < before)
        numbers = np.maximum(queued.numbers, ~queued.numbers)[old]  # Void rows go too.
        passed[numbers[numbers < head.issued]] = True
        if not old.all():
            break
    rows, count = schema.predictions.c, 0
    query = select(rows.number).where(rows.stream == head.stream, func.coalesce(rows.time, rows.issued_at) < before)
    for start in np.unique(np.flatnonzero(passed) // _STEP * _STEP).tolist():
        part = query.where(rows.number >= start, rows.number < start + _STEP).order_by(rows.number)
        count += int(passed[list(connection.scalars(part))].sum())
    return count
