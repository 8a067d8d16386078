"""A monitor's file: MessagePack behind a name, a version and a checksum."""

import zlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import msgspec

from driftband.engine.batch import PredictionRow
from driftband.engine.batch import Target as Key
from driftband.engine.calibrator import Calibrator
from driftband.engine.state import DamagedStateError
from driftband.model.errors import DriftbandError
from driftband.model.settings import StreamSettings
from driftband.stream import ingest
from driftband.stream.columns import from_structs
from driftband.stream.memory import Checkpoint, Entry, MonitorStore, Target
from driftband.stream.store import Counters
from driftband.tables.atomic import replacing
from driftband.upgrade.monitor_file import to_second_format
from driftband.upgrade.state import read_tickets

_NAME = b"driftband monitor "
_FIRST, _PRESENT = b"1.1", b"2"


class _Snapshot(msgspec.Struct, kw_only=True):
    settings: StreamSettings
    remember: int
    head: Counters
    present: Checkpoint  # Its tickets are in the entries.
    checkpoints: list[Checkpoint]
    until_checkpoint: int
    names: dict[str, set[str]] | None  # None if they are to be taken from the entries.
    targets: list[tuple[Key, Target]]
    closed: list[Key]
    totals: list["_Snapshot"] = []
    accepted: list[tuple[int, str]] = []
    forgotten_until: int | None = None


def _snapshot(store: MonitorStore) -> _Snapshot:
    store.flush()
    head, pages = store.head, list(store.engine().pages()) if store.head.kind else []
    return _Snapshot(
        settings=store.settings,
        remember=store.remember,
        head=store.head,
        present=Checkpoint(head.issued, head.settled, pages, {}, store.saved_tallies()),
        checkpoints=store.checkpoints,
        until_checkpoint=store.until_checkpoint,
        names=store.names,
        targets=list(store.targets.items()),
        closed=list(store.closed),
        totals=list(map(_snapshot, store.totals.values())),
        accepted=store.accepted,
        forgotten_until=store.forgotten_until,
    )


def write(path: Path, store: MonitorStore) -> None:
    body = msgspec.msgpack.encode(_snapshot(store))
    with replacing(path) as file:
        file.writelines([_NAME, _PRESENT, b"\n", zlib.crc32(body).to_bytes(4), body])


def read(path: Path) -> MonitorStore:
    try:
        header, _, data = path.read_bytes().partition(b"\n")
    except OSError as error:
        raise DriftbandError(f"{path}: {error.strerror}") from None
    if header not in (_NAME + _FIRST, _NAME + _PRESENT):
        problem = "was saved by a newer version" if header.startswith(_NAME) else "is not a saved monitor"
        raise DamagedStateError(f"{path} {problem}")
    if zlib.crc32(body := data[4:]).to_bytes(4) != data[:4]:
        raise DamagedStateError(f"{path} is damaged: its checksum does not match")
    try:
        snapshot = msgspec.msgpack.decode(to_second_format(body) if header == _NAME + _FIRST else body, type=_Snapshot)
    except msgspec.DecodeError as error:
        raise DamagedStateError(f"{path} is damaged: {error}") from None
    for _, target in chain(snapshot.targets, *(total.targets for total in snapshot.totals)):
        for entry in target.entries:
            entry.row = PredictionRow(**entry.row)
    return _restore(snapshot)


def _restore(snapshot: _Snapshot) -> MonitorStore:
    store = MonitorStore(snapshot.settings, snapshot.remember)
    store.head, store.targets, store.accepted = snapshot.head, dict(snapshot.targets), snapshot.accepted
    entries = {entry.number: entry for target in store.targets.values() for entry in target.entries}
    store.entries = {number: entries[number] for number in sorted(entries)}
    _upgrade_tickets(snapshot, entries.values())
    store.closed.update(dict.fromkeys(snapshot.closed))
    if snapshot.names is None:
        batch = from_structs([entry.row for entry in entries.values()])
        snapshot.names = ingest.names_in(batch, store.settings.group_by)
    store.names.update(snapshot.names)
    store.checkpoints, store.until_checkpoint = snapshot.checkpoints, snapshot.until_checkpoint
    if snapshot.forgotten_until is not None:
        store.forgotten_until = snapshot.forgotten_until
    elif len(entries) < store.head.issued and store.closed:  # Earlier versions did not record it.
        store.forgotten_until = max(entry.row.time for entry in store.targets[next(iter(store.closed))].entries)
    store.restore(snapshot.present)
    store.add_to_runs(store.entries.values())
    store.totals = dict(zip(store.totals, map(_restore, snapshot.totals), strict=True))
    return store


def _upgrade_tickets(snapshot: _Snapshot, entries: Iterable[Entry]) -> None:
    if snapshot.head.kind:
        length = Calibrator(snapshot.settings, snapshot.head.kind).blank_tickets(0).shape[1]

        def upgraded(ticket: bytes) -> bytes:
            return ticket if len(ticket) in (0, length) else read_tickets(ticket, 1, length).tobytes()

        for entry in entries:
            entry.ticket = upgraded(entry.ticket)
        for checkpoint in snapshot.checkpoints:
            checkpoint.tickets = {number: upgraded(ticket) for number, ticket in checkpoint.tickets.items()}
