"""What was done to each stream, by whom, and where that stands in the recorded order. It outlives the stream.

Each action has its own details:

- `settings`: as in `ledger.stored_settings`.
- `model`: the `model`, and the `series` that alone has used it, if any. `issued` is the number of its first prediction.
- `void`: its `id` and `request`, and how many `predictions` and `outcomes` it took. In a total, ids may repeat.
- `unvoid`: the void's `id`.
- `erase`: the `digest` of the name, and how many `predictions` and `outcomes` went.
- `accept`: the `alarm`. A replay repeats it at the same place.
- `retain`: how many `predictions` it deleted.
- `swap`: a rebuilt state took over, and would have given the latest predictions these mean `widths`, by level.
- `revise` and `delete` have none.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from sqlalchemy import Connection, select

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch
from driftband.model.voids import Void
from driftband.stream.stored import Stored
from driftband_daemon.ledger import bulk, streams
from driftband_daemon.ledger.schema import journal
from driftband_daemon.ledger.streams import Head

Action = Literal["settings", "model", "revise", "void", "unvoid", "erase", "accept", "swap", "retain", "delete"]
AUDITED = ("settings", "void", "unvoid", "erase", "accept", "retain", "delete")
SHOWN = ("id", "predictions", "outcomes", "alarm", "origin")  # The details that hold no name, and may be logged.
ACTOR = ContextVar("actor", default="driftband")  # Who is asking. The writer runs each job in its sender's context.
Names = tuple[str, str]  # A series and an id, of which either may be blank.


class Entry(NamedTuple):
    stream: int
    action: Action
    number: int  # From `Head.journal`. Entries from before schema 0003 are in order only within their action.
    at: int | None  # Earlier schemas did not record it for every action.
    actor: str
    issued: int  # It came after so many predictions had been issued,
    settled: int  # and so many had settled.
    details: dict[str, Any]


def add(
    connection: Connection, head: Head, action: Action, now: int, details: dict[str, Any], rows: Integers | None = None
) -> Entry:
    """`rows` are the numbers of the predictions that it changed."""
    head.journal += 1
    entry = Entry(head.stream, action, head.journal, now, ACTOR.get(), head.issued, head.settled, details)
    save(connection, entry, **({} if rows is None else {"rows": np.unique(rows).astype("<i8").tobytes()}))
    return entry


def save(connection: Connection, entry: Entry, **more: bytes) -> None:
    details = json.dumps(entry.details)  # msgspec would write an infinite limit in the settings as null.
    bulk.upsert(connection, journal, 1, entry._asdict() | {"details": details} | more)


def read(connection: Connection, stream: int, action: Action, latest: int | None = None) -> list[Entry]:
    """Oldest first: all of them, or the `latest` so many."""
    query = select(*(journal.c[name] for name in Entry._fields)).filter_by(stream=stream, action=action)
    rows = connection.execute(query.order_by(journal.c.number.desc()).limit(latest)).all()
    return [Entry._make([*row[:-1], json.loads(row.details)]) for row in reversed(rows)]


def changed(connection: Connection, stream: int, after: int) -> list[tuple[int, Action, Integers]]:
    """The corrections after this entry, in order: each one's number and action, and the predictions it changed."""
    query = select(journal.c.number, journal.c.action, journal.c.rows).filter_by(stream=stream)
    query = query.where(journal.c.action.in_(["revise", "void", "unvoid", "erase"]), journal.c.number > after)
    found = sorted(connection.execute(query))
    return [(number, action, np.frombuffer(rows or b"", "<i8")) for number, action, rows in found]


def delete(connection: Connection, entry: Entry) -> None:
    connection.execute(journal.delete().filter_by(stream=entry.stream, action=entry.action, number=entry.number))


def delete_revisions(connection: Connection, stream: int, before: int) -> None:
    """Those before this position in the order of settling. They are many, and go with the rows that `retain` takes."""
    connection.execute(journal.delete().filter_by(stream=stream, action="revise").where(journal.c.settled < before))


def keep_only_audit(connection: Connection, stream: int) -> None:
    """For a stream that is deleted: leave who did what, and nothing that names a row."""
    connection.execute(journal.delete().filter_by(stream=stream).where(journal.c.action.not_in(AUDITED)))
    connection.execute(journal.update().filter_by(stream=stream), {"rows": None})
    for entry in read(connection, stream, "void"):
        save(connection, entry._replace(details=entry.details | {"request": {}}))


class VoidRecord(NamedTuple):
    id: int
    request: Void
    at: int | None
    issued: int
    settled: int
    predictions: int
    outcomes: int
    undone_at: int | None


def voids(connection: Connection, stream: int) -> dict[int, VoidRecord]:
    """By id, oldest first."""
    undone = {entry.details["id"]: entry.at for entry in read(connection, stream, "unvoid")}
    parts: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in read(connection, stream, "void"):
        parts[entry.details["id"]].append(entry)
    return {
        id: VoidRecord(
            id,
            msgspec.convert(first.details["request"], Void),
            first.at,
            first.issued,
            first.settled,
            sum(entry.details["predictions"] for entry in parts[id]),
            sum(entry.details["outcomes"] for entry in parts[id]),
            undone.get(id),
        )
        for id, (first, *_) in sorted(parts.items())
    }


def add_models(connection: Connection, head: Head, stored: Stored, now: int) -> set[str]:
    """Note the models that start with these predictions. Returns all the models that several series have used."""
    known = {entry.details["model"]: entry for entry in read(connection, head.stream, "model")}
    batch, shared = stored.predictions, {""}
    for model in sorted(set(batch.model.tolist()) - shared):
        rows = np.flatnonzero(batch.model == model)
        series = set(batch.series[rows].tolist()) | ({known[model].details["series"]} if model in known else set())
        details = {"model": model, "series": series.pop() if len(series) == 1 else None}
        entry = known.get(model) or add(connection, head, "model", now, {})._replace(issued=int(stored.number[rows[0]]))
        if details != entry.details:
            save(connection, entry._replace(details=details))
        if not details["series"]:
            shared.add(model)
    return shared


def digest(stream: int, series: str | None, id: str | None) -> str:
    """What the journal keeps of an erased name, so that sources can leave it out."""
    return hashlib.blake2s(repr((stream, series, id)).encode(), digest_size=16).hexdigest()


def erased_names(connection: Connection, stream: int, pairs: Collection[Names]) -> set[Names]:
    """Those pairs of a series and an id that were erased from this stream, or from a deleted one of its name."""
    erased = set[Names]()
    for earlier in streams.namesakes(connection, stream) if pairs else ():
        if digests := {entry.details["digest"] for entry in read(connection, earlier, "erase")}:
            erased |= {
                (series, id)
                for series, id in set(pairs)
                if any(digest(earlier, *names) in digests for names in ((series, None), (None, id), (series, id)))
            }
    return erased


def erased_rows(connection: Connection, stream: int, batch: Batch) -> Flags:
    """Which rows have one of the `erased_names`."""
    targets = list(zip(batch.series.tolist(), batch.id.tolist(), strict=True))
    erased = erased_names(connection, stream, targets)
    return np.array([target in erased for target in targets], bool) if erased else np.zeros(len(batch), bool)
