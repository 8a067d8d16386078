"""Taking a void back. Its rows count again, in the places that they had in the order of settling."""

from collections.abc import Iterator

import numpy as np
from sqlalchemy import select

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch, Predictions
from driftband.model.errors import ConflictError
from driftband.stream import ingest, runs
from driftband.stream.stored import Stored
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.ledger import bulk, journal, names, outcomes, predictions, schema, settlements, tickets
from driftband_daemon.ledger.journal import VoidRecord
from driftband_daemon.writes import configure
from driftband_daemon.writes.corrections import PAGE, Correction
from driftband_daemon.writes.store import StreamStore


def unvoid(stream: StreamStore, id: int) -> VoidRecord:
    """A void that has already been taken back stays so."""
    configure.refuse_total(stream.name, stream.head)
    connection = stream.connection
    if (record := journal.voids(connection, stream.id).get(id)) is None:
        raise NotFoundError(stream.name, f"void {id}")
    if record.undone_at is not None:
        return record
    marked = select(schema.predictions.c.number).filter_by(stream=stream.id, void=id).order_by("number")
    replaced = select(schema.revisions.c.revision).filter_by(stream=stream.id, void=id).limit(1)
    numbers = np.fromiter(connection.scalars(marked), np.int64)
    if connection.execute(replaced).first() or _keys_taken(stream, numbers).any():
        raise ConflictError("corrected rows have taken keys of this void's rows, so it cannot be taken back")
    may_be_deleted = len(numbers) < record.predictions and record.request.only != "outcomes"
    if stream.out_of_reach(numbers).any() or (may_be_deleted and stream.head.cut_time is not None):
        raise ConflictError("some of this void's rows were erased or `retain` has passed them, so it stays")

    has_mark = (schema.outcomes.c.void == id) | (schema.outcomes.c.orphaned == id)
    changed = _bring_back(stream, id, numbers, outcomes.targets(connection, stream.id, has_mark))
    for stored in _loaded(stream, changed) if stream.settings.totals else ():
        for span in stream.settings.spans():
            _bring_back_totals(stream.total(span), id, runs.total_keys(runs.one_of_each(stored.predictions, span)))
        stream.correct_totals(stored.predictions)
    return record._replace(undone_at=stream.now)


def _bring_back_totals(total: StreamStore, id: int, keys: Predictions) -> None:
    """So that they keep the intervals that they were issued. Any that cannot come back is issued anew."""
    _, held = total.by_key(keys)
    numbers = np.sort(held.number[held.void == id]) if held else np.zeros(0, np.int64)
    numbers = numbers[~_keys_taken(total, numbers) & ~total.out_of_reach(numbers)]
    found = total.find_outcomes(keys)
    if len(targets := keys[found.rows[found.void == id]]) or len(numbers):
        _bring_back(total, id, numbers, targets)
        total.settle_queued()


def _bring_back(stream: StreamStore, id: int, numbers: Integers, targets: Batch) -> Integers:
    """These predictions, and the outcomes of these targets. Returns all the predictions that this changes."""
    connection, head, correction = stream.connection, stream.head, Correction(stream)
    found = stream.find_outcomes(targets)
    head.unmatched += int((~found.matched & (found.void == id)).sum())
    changed = np.union1d(numbers, stream.by_target(targets[found.rows[found.void == id]])[1])
    for mark in ("void", "orphaned"):
        outcomes.update_each(connection, stream.id, targets, f"{mark} = 0", f"{mark} = {id:d}")

    cut, since, known = stream.replay("cut"), head.settled, [np.zeros(0, np.int64)]
    for stored in _loaded(stream, changed):
        ingest.register_names(stream, stored.predictions)
        known.append(stored.number[ingest.match_early_outcomes(stream, stored.predictions).rows])
        since = min(since, int(stored.settled_before.min()))
    names.bring_back(connection, stream.id, int(numbers.min(initial=head.issued)))
    placed = settlements.restore(connection, head, np.concatenate(known), max(since, cut.settled if cut else 0))

    for stored in _loaded(stream, changed):
        found, in_place = ingest.match_early_outcomes(stream, stored.predictions), np.isin(stored.number, placed)
        revised, late = found.only(found.revisions > 0), found.only(~in_place[found.rows])
        with correction.changing(stored):
            stream.mark(stored.number, "void", 0)
            stream.set_revised(stored.number[revised.rows], revised.outcome)
            stream.mark(stored.number[in_place], "missed", 0)
            tickets.drop(connection, head, stored.number[in_place])
            correction.reopen(stored[~in_place])
        stream.enqueue(stored.number[late.rows], late.outcome, late.known_at)  # They came while it was void.
    stream.note("unvoid", correction.finish(), id=id)
    return changed


def _keys_taken(stream: StreamStore, numbers: Integers) -> Flags:
    """Which of these void predictions have a key that a corrected one has taken."""
    taken, wanted = [], ("number", "moment", "id", "series", "horizon", "stated_at", "model")
    for start in range(0, len(numbers), PAGE):
        rows = predictions.select(stream.connection, stream.id, numbers[start : start + PAGE], *wanted)
        keys = bulk.transpose(rows, wanted)
        own = keys.pop("number")
        keys |= {"stream": stream.id, "void": 0}
        found = bulk.lookup(stream.connection, schema.predictions, len(rows), keys, ["number"])
        taken += [own[row] for row, _ in found]
    return np.isin(numbers, taken)


def _loaded(stream: StreamStore, numbers: Integers) -> Iterator[Stored]:
    return (stream.load(numbers[start : start + PAGE]) for start in range(0, len(numbers), PAGE))
