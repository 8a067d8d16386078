"""Taking a void back. Its rows count again, in the places that they had in the order of settling."""

from collections.abc import Iterator

import numpy as np

from driftband.engine.arrays import Integers
from driftband.engine.batch import Batch, Predictions
from driftband.model.errors import ConflictError
from driftband.stream import ingest, runs
from driftband.stream.stored import Stored
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.ledger import checkpoints, journal, names, predictions, settlements, tickets, voids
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
    numbers = voids.predictions_of(connection, stream.id, id)
    if voids.has_replaced_outcomes(connection, stream.id, id) or voids.keys_taken(connection, stream.id, numbers).any():
        raise ConflictError("corrected rows have taken keys of this void's rows, so it cannot be taken back")
    may_be_deleted = len(numbers) < record.predictions and record.request.only != "outcomes"
    if stream.out_of_reach(numbers).any() or (may_be_deleted and stream.head.cut_time is not None):
        raise ConflictError("some of this void's rows were erased or `retain` has passed them, so it stays")

    changed = _bring_back(stream, id, numbers, voids.outcomes_of(connection, stream.id, id))
    for stored in _loaded(stream, changed) if stream.settings.totals else ():
        for span in stream.settings.spans():
            _bring_back_totals(stream.total(span), id, runs.total_keys(runs.one_of_each(stored.predictions, span)))
        stream.correct_totals(stored.predictions)
    return record._replace(undone_at=stream.now)


def _bring_back_totals(total: StreamStore, id: int, keys: Predictions) -> None:
    """So that they keep the intervals that they were issued. Any that cannot come back is issued anew."""
    _, held = total.by_key(keys)
    numbers = np.sort(held.number[held.void == id]) if held else np.zeros(0, np.int64)
    numbers = numbers[~voids.keys_taken(total.connection, total.id, numbers) & ~total.out_of_reach(numbers)]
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
    voids.clear_outcomes(connection, stream.id, targets, id)

    cut, since, known = checkpoints.read(connection, stream.id, "cut"), head.settled, [np.zeros(0, np.int64)]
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
            voids.mark_predictions(connection, stream.id, stored.number, 0)
            predictions.set_revised(connection, stream.id, stored.number[revised.rows], revised.outcome)
            predictions.mark(connection, stream.id, stored.number[in_place], np.zeros(in_place.sum(), np.int64))
            tickets.drop(connection, head, stored.number[in_place])
            correction.reopen(stored[~in_place])
        stream.enqueue(stored.number[late.rows], late.outcome, late.known_at)  # They came while it was void.
    stream.note("unvoid", correction.finish(), id=id)
    return changed


def _loaded(stream: StreamStore, numbers: Integers) -> Iterator[Stored]:
    return (stream.load(numbers[start : start + PAGE]) for start in range(0, len(numbers), PAGE))
