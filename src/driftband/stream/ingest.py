"""Live predictions and outcomes: issue, store, and queue whatever now has both halves."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Flags, Integers, texts, varies
from driftband.engine.batch import Outcomes, Predictions, given
from driftband.engine.calibrator import Tickets
from driftband.engine.issued import Issued
from driftband.model import limits
from driftband.model.errors import InputError, LimitError
from driftband.model.fields import FIELDS, MAPPINGS, NO_TIME
from driftband.model.rows import new_ids
from driftband.stream.check import refuse_rows
from driftband.stream.deduplicate import (
    AdmittedOutcomes,
    AdmittedPredictions,
    Revise,
    admit_outcomes,
    admit_predictions,
    before_cut,
    refuse,
)
from driftband.stream.store import Found, Store
from driftband.stream.stored import Stored

MOST_NAMES = {field: FIELDS[field].most_names for field in (*MAPPINGS, "series", "model")} | {"group_by": limits.GROUPS}
_NUMERAL = re.compile(r"(?i)\s*[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf\w*)\s*")


class Taken(NamedTuple):
    """What became of each outcome of a batch."""

    stored: Flags  # New or revised; otherwise a duplicate.
    unmatched: Flags  # New, and its target has no prediction yet.
    revised: Flags
    void: Flags  # A duplicate that stays void.


def predict(store: Store, batch: Predictions) -> Stored:
    """One stored prediction for each row, of which there is at least one. A repeat gets the one first issued."""
    head = store.head
    new, (_, known, places, _) = accept_predictions(store, batch)
    if not len(new):
        assert known
        return known[places]
    issued, tickets = issue(store, new)
    stored = Stored.new(stamped(new, store.now), issued, head.issued, head.edition, head.settled)
    early = match_early_outcomes(store, new)
    store_predictions(store, stored, new)
    store.add_tickets(stored.number, tickets)
    store.enqueue(stored.number[early.rows], early.outcome, early.known_at)
    if store.settings.totals:
        store.feed_totals(stored, stored[:0])
    if len(new) == len(batch):
        return stored
    return Stored.concat([stored, known] if known else [stored])[places]


def observe(store: Store, batch: Outcomes, revise: Revise = Revise.NO) -> Taken:
    admitted = accept_outcomes(store, batch, revise)
    rows, revised = admitted.new, admitted.revised
    new = batch if len(rows) == len(batch) else batch[rows]
    matches, numbers = store.by_target(new)
    matched = np.bincount(matches, minlength=len(new)) > 0
    with renumbered(rows):
        refuse_unmatched_before_cut(store, new, matched)
    revise_outcomes(store, batch, revised)
    known_at = store_outcomes(store, new, store.now, matched)
    store.enqueue(numbers, new.outcome[matches], known_at[matches])
    changed = np.concatenate([revised.rows, revise_again(store, batch, admitted.later)])

    taken = Taken(*np.zeros((4, len(batch)), bool))
    taken.stored[rows] = taken.stored[changed] = taken.revised[changed] = taken.void[admitted.void] = True
    taken.unmatched[rows] = ~matched
    return taken


def issue(store: Store, batch: Predictions) -> tuple[Issued, Tickets]:
    borrows = store.engine().has_new_model(batch)
    issued = store.engine(to_change=borrows).issue(batch)
    if borrows:
        store.keep_state()
    return issued


def accept_predictions(store: Store, batch: Predictions) -> tuple[Predictions, AdmittedPredictions]:
    """Raise `InputError` unless the stream can take the whole batch. Returns its new rows, each with a key."""
    head = store.head
    if len(batch):
        head.kind = head.kind or batch.kind
        if batch.kind != head.kind:
            holds, field = ("numbers", "probabilities") if batch.kind == "class" else ("classes", "prediction")
            raise InputError(f"this stream predicts {holds}; use another stream", field=field, rows=range(len(batch)))
    if (keyless := batch.keyless()).any():
        batch = batch.replace(id=batch.id.copy())
        batch.id[keyless] = texts(new_ids(int(keyless.sum())))
    admitted = admit_predictions(batch, store)
    refuse(admitted.conflicts)
    new = batch if len(admitted.new) == len(batch) else batch[admitted.new]
    if len(new):
        with renumbered(admitted.new):
            store.engine().calibrator.check(new)
            refuse(before_cut(store, new.axis_times()))
        register_names(store, new)
    return new, admitted


def accept_outcomes(store: Store, batch: Outcomes, revise: Revise) -> AdmittedOutcomes:
    """Raise `InputError` unless the stream can take the whole batch."""
    head = store.head
    if head.kind is None and batch.outcome.dtype == object and len(batch):
        # A number sent in quotes, or an "N/A" among numbers, would make a new stream one of classes for good.
        numerals = np.array([bool(_NUMERAL.fullmatch(text)) for text in batch.outcome])
        suspect = ~numerals if numerals.any() and not numerals.all() else numerals | (head.unmatched > 0)
        problem = (
            f"{batch.outcome[suspect.argmax()]!r:.60} is text; send a number or, if it is a class, a prediction first"
        )
        refuse_rows(suspect, "outcome", problem)
        if asked := store.settings.answers():
            refuse_rows(~suspect, "outcome", f"is text, and the stream's setting `{asked[0]}` is for numbers")
        head.kind = "class"
    admitted = admit_outcomes(batch, store, revise)
    refuse(admitted.conflicts)
    return admitted


def refuse_unmatched_before_cut(store: Store, batch: Outcomes, matched: Flags) -> None:
    """A matched outcome is taken however old it is, because a pending prediction outlives the cut."""
    times = np.where(batch.time == NO_TIME, batch.known_at, batch.time)
    refuse(before_cut(store, np.where(matched, NO_TIME, times)))


def stamped(batch: Predictions, default: Integers | int) -> Predictions:
    return batch.replace(issued_at=np.where(batch.issued_at == NO_TIME, default, batch.issued_at))


def store_predictions(store: Store, stored: Stored, as_sent: Predictions) -> None:
    store.add_predictions(stored, as_sent.issued_at)
    store.head.issued += len(stored)
    store.head.seeds += int(stored.seed.sum())


def store_outcomes(store: Store, batch: Outcomes, default: Integers | int, matched: Flags) -> Integers:
    """Store new outcomes, and return when each became known."""
    claimed = batch.known_at != NO_TIME
    known_at = np.where(claimed, batch.known_at, default)
    store.add_outcomes(batch.replace(known_at=known_at), claimed, matched)
    store.head.unmatched += int((~matched).sum())
    return known_at


def revise_outcomes(store: Store, batch: Outcomes, revised: Found) -> None:
    if len(revised.rows):
        store.revise(batch[revised.rows], revised)
        if store.settings.totals:
            store.correct_totals(store.load(store.by_target(batch[revised.rows])[1]).predictions)


def revise_again(store: Store, batch: Outcomes, rounds: list[Integers]) -> Integers:
    """Apply the rows that revise earlier rows of their own batch, once those are stored. Returns them."""
    for rows in rounds:
        store.settle_queued()  # As if each had come in a request of its own.
        revise_outcomes(store, batch[rows], store.find_outcomes(batch[rows]))
    return np.concatenate([np.zeros(0, np.int64), *rounds])


def match_early_outcomes(store: Store, batch: Predictions) -> Found:
    """The outcomes that came before these new predictions."""
    found = store.find_outcomes(batch)
    if not found.matched.all():
        waiting = found.only(~found.matched)
        store.mark_matched(batch[waiting.rows])
        store.head.unmatched -= len(set(batch[waiting.rows[waiting.void == 0]].targets()))
    return found.only(found.void == 0) if found.void.any() else found


def names_in(batch: Predictions, group_by: tuple[str, ...]) -> dict[str, set[str]]:
    """The names that count towards each of a stream's limits."""
    columns = [batch.horizon, *map(batch.label, group_by)]
    rows = len(batch) if len(batch) < 2 or any(map(varies, columns)) else 1
    groups = set(zip(*(column[:rows].tolist() for column in columns), strict=True))
    names = {
        field: {name for name, column in getattr(batch, field).items() if given(field, column).any()}
        for field in MAPPINGS
    }
    names |= {field: set(getattr(batch, field).tolist()) for field in ("series", "model")}
    # A digest, since several labels together could be too long for an index.
    return names | {"group_by": {hashlib.blake2s(repr(group).encode(), digest_size=12).hexdigest() for group in groups}}


@contextmanager
def renumbered(rows: Integers) -> Iterator[None]:
    """Make an error about a selection of a batch's rows name the rows of the batch."""
    try:
        yield
    except InputError as error:
        error.rows = rows[list(error.rows)].tolist()
        raise


def register_names(store: Store, batch: Predictions) -> None:
    for field, names in names_in(batch, store.settings.group_by).items():
        if store.add_names(field, names) > MOST_NAMES[field]:
            what = "combinations of horizon and `group_by` labels" if field == "group_by" else "different names here"
            problem = f"a stream can have at most {MOST_NAMES[field]:,} {what}"
            raise LimitError(problem, field="horizon" if field == "group_by" else field)
