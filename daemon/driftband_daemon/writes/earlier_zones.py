"""After a change of `timezone`, a target's local times are still read in the zone in which it was first predicted.

Otherwise `2027-01-05` would name another moment than before: its outcome would miss the pending prediction or, in an
hourly stream, settle another hour's.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from driftband.engine.arrays import Flags, Integers, Texts
from driftband.engine.batch import Batch, Predictions
from driftband.model.fields import TIMES
from driftband.model.records import Event
from driftband.stream.events import Events
from driftband_daemon.ledger import predictions
from driftband_daemon.ledger.store import SqlStore

BatchT = TypeVar("BatchT", bound=Batch)
Local = Callable[[str], Flags | bool]  # For a field, the rows whose time came without an offset.
_OFFSET = re.compile(r"[T ]\d.*[Z+-]", re.IGNORECASE)


def local_in(records: Sequence[Any]) -> Local:
    return lambda field: np.array([not _OFFSET.search(getattr(record, field) or "") for record in records], bool)


def follow_events(store: SqlStore, events: Events, records: Sequence[Event]) -> Events:
    predicted = local_in([record.prediction for record in records if record.prediction])
    known = local_in([record.outcome for record in records if record.outcome])
    coming = follow(store, events.predictions, predicted)
    return events._replace(predictions=coming, outcomes=follow(store, events.outcomes, known, coming))


def follow(store: SqlStore, batch: BatchT, local: Local, coming: Predictions | None = None) -> BatchT:
    """The batch, which was read in the present zone, with each row's times as its target has them.

    `coming` are predictions that will be stored along with a batch of outcomes.
    """
    editions = store.editions()
    present = editions[store.head.edition].timezone
    zones = sorted({own.timezone for edition, own in editions.items() if edition < store.head.edition} - {present})
    if not zones or not len(batch):
        return batch
    from driftband.tables.zones import convertible, to_utc, to_wall  # It loads polars.

    times = {field: getattr(batch, field) for field in TIMES if hasattr(batch, field)}
    rows = {field: local(field) & convertible(column) for field, column in times.items()}
    movable = rows["time"] & (batch.id == "")  # The rows whose target is a local time.
    chosen, is_new = {field: column.copy() for field, column in times.items()}, np.ones(len(batch), bool)
    for zone in (*zones, present):
        then = {field: column.copy() for field, column in times.items()}
        for field, column in then.items() if zone != present else ():
            column[rows[field]] = to_utc(to_wall(column[rows[field]], present), zone)
        then["time"], found = _locate(store, batch.replace(**then), zone, movable)
        for field, column in then.items():
            chosen[field][is_new] = column[is_new]
        is_new &= ~found

    result = batch.replace(**chosen)
    if not isinstance(batch, Predictions):
        # An outcome with no prediction of its own stays put: the one at its moment may have been sent with an offset.
        expected = set(coming.targets()) if coming else set()
        alone = is_new & np.array([target not in expected for target in result.targets()])
        result.time[alone] = batch.time[alone]
    return result


def _locate(store: SqlStore, batch: Batch, zone: str, movable: Flags) -> tuple[Integers, Flags]:
    """Each row's time as a target of this zone, and whether that target exists.

    Local times of two zones can fall on one moment. The target that came second is stored a microsecond later.
    """
    time, found, rows = batch.time.copy(), np.zeros(len(batch), bool), np.arange(len(batch))
    while len(rows):
        first = _first_zones(store, batch.replace(time=time)[rows])
        found[rows] = first == zone
        rows = rows[(first != zone) & (first != "") & movable[rows]]
        time[rows] += 1
    return time, found


def _first_zones(store: SqlStore, batch: Batch) -> Texts:
    """For each row, the zone that was in force at its target's first prediction, or '' if it has none."""
    rows, numbers = store.by_target(batch)
    rows, firsts = np.unique(rows, return_index=True)
    edition_of = dict(predictions.select(store.connection, store.id, np.unique(numbers[firsts]), "number", "edition"))
    zones, editions = np.full(len(batch), "", object), store.editions()
    zones[rows] = [editions[edition_of[number]].timezone for number in numbers[firsts].tolist()]
    return zones
