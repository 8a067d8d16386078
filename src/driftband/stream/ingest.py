"""Live predictions and outcomes: issue, store, and queue whatever now has both halves."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Flags, Integers, keyed, texts
from driftband.engine.batch import Outcomes, Predictions, given
from driftband.engine.calibrator import Calibrator, Tickets
from driftband.engine.issued import Issued
from driftband.model import limits
from driftband.model.errors import InputError, LimitError
from driftband.model.fields import FIELDS, MAPPINGS, NO_TIME, TEXTS
from driftband.model.rows import new_ids
from driftband.stream import corrections
from driftband.stream.check import Rejections, Screen, among, check_kind, refuse, reject
from driftband.stream.columns import TEXT_BEFORE_PREDICTIONS, mappings
from driftband.stream.deduplicate import (
    AdmittedOutcomes,
    AdmittedPredictions,
    Revise,
    admit_outcomes,
    admit_predictions,
    before_cut,
)
from driftband.stream.store import Found, Store
from driftband.stream.stored import Stored

_COUNTED_TEXTS = [field for field in TEXTS if FIELDS[field].most_names]
MOST_NAMES = {field: FIELDS[field].most_names for field in (*MAPPINGS, *_COUNTED_TEXTS)} | {"group_by": limits.GROUPS}
Names = dict[str, set[str]]  # By field.
_NUMERAL = re.compile(r"(?i)\s*[-+]?([\d.,]+(e[-+]?\d+)?|nan|inf\w*)\s*")


class Screened(NamedTuple):
    new: Predictions  # Each with a key.
    admitted: AdmittedPredictions  # Its rows count those that the screen kept.
    names: Names  # Those of the new rows.


class Taken(NamedTuple):
    """What became of each outcome that the screen kept."""

    stored: Flags  # New or revised; otherwise a duplicate.
    unmatched: Flags  # New, and its target has no prediction yet.
    revised: Flags
    void: Flags  # A duplicate that stays void.


def predict(store: Store, batch: Predictions, screen: Screen | None = None) -> Stored:
    """One stored prediction for each row that the screen keeps. A repeat gets the one first issued."""
    head = store.head
    new, (rows, known, places, _, _), names = screen_predictions(store, batch, screen or Screen(len(batch)))
    if not len(new):
        return known[places] if known else store.load(rows)
    begin_predictions(store, new, names)
    issued, tickets = issue(store, new)
    stored = Stored.new(stamped(new, store.now), issued, head.issued, head.edition, head.settled)
    early = match_early_outcomes(store, new)
    store_predictions(store, stored, new)
    store.add_tickets(stored.number, tickets)
    store.enqueue(stored.number[early.rows], early.outcome, early.known_at)
    if store.settings.totals:
        store.feed_totals(stored, stored[:0])
    if len(new) == len(places):
        return stored
    return Stored.concat([stored, known] if known else [stored])[places]


def observe(store: Store, batch: Outcomes, revise: Revise = Revise.NO, screen: Screen | None = None) -> Taken:
    # An outcome is known by the time it arrives. A later `known_at` would make the alarms think that days had passed.
    if (ahead := batch.known_at > store.now).any():
        batch = batch.replace(known_at=np.where(ahead, NO_TIME, batch.known_at))
    batch, admitted = screen_outcomes(store, batch, revise, screen or Screen(len(batch)))
    rows, revised = admitted.new, admitted.revised
    begin_outcomes(store, new := batch if len(rows) == len(batch) else batch[rows])
    matches, numbers = store.by_target(new)
    matched = np.bincount(matches, minlength=len(new)) > 0
    corrections.revise(store, batch, revised)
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


def screen_predictions(store: Store, batch: Predictions, screen: Screen) -> Screened:
    """What the stream can take of the batch. Like `screen_outcomes`, it changes nothing."""
    if (keyless := batch.keyless()).any():
        batch = batch.replace(id=batch.id.copy())
        batch.id[keyless] = texts(new_ids(int(keyless.sum())))
    if store.head.kind not in (None, batch.kind):
        batch = screen.keep(batch, check_kind(np.full(len(batch), batch.kind == "class"), store.head.kind))
    # A row is judged against the rows that are left, so each kind of rejection is followed by a fresh look.
    while True:
        admitted = admit_predictions(batch, store)
        unseen = batch if len(admitted.unseen) == len(batch) else batch[admitted.unseen]
        names = names_in(unseen, store.settings.group_by)
        unsuited = _unsuited(store, unseen) or _past_limits(store, unseen, names)
        if not (rejections := among(admitted.unseen, unsuited) or admitted.conflicts):
            return Screened(batch if len(admitted.new) == len(batch) else batch[admitted.new], admitted, names)
        batch = screen.keep(batch, rejections)


def screen_outcomes(
    store: Store, batch: Outcomes, revise: Revise, screen: Screen, coming: Predictions | None = None
) -> tuple[Outcomes, AdmittedOutcomes]:
    """The rows that the stream can take. `coming` are predictions that will be stored along with them."""
    while True:
        admitted = admit_outcomes(batch, store, revise)
        rejections = (
            ([] if store.head.kind else _doubtful_classes(store, batch))
            or _unmatched_before_cut(store, batch, coming)
            or admitted.conflicts
            or admitted.disagreements
        )
        if not rejections:
            return batch, admitted
        batch = screen.keep(batch, rejections)


def _unsuited(store: Store, batch: Predictions) -> Rejections:
    """The new predictions that the stream's method or its cut rules out."""
    if not len(batch):
        return []
    try:
        (store.engine().calibrator if store.head.kind else Calibrator(store.settings, batch.kind)).check(batch)
    except InputError as error:
        error.rows = error.rows or range(len(batch))
        return [error]
    return before_cut(store, batch.axis_times())


def _past_limits(store: Store, batch: Predictions, used: Names) -> Rejections:
    """The rows whose names no longer fit, if names are taken in the order of the rows."""
    group_by = store.settings.group_by
    for field, names in used.items():
        unknown, count = store.unknown_names(field, names, MOST_NAMES[field])
        if len(unknown) > (room := MOST_NAMES[field] - count):
            past = np.zeros(len(batch), bool)
            for row, own in enumerate(_names_by_row(batch, field, group_by)):
                if len(wanted := unknown.intersection(own)) > max(room, 0):
                    past[row] = True
                else:
                    unknown -= wanted
                    room -= len(wanted)
            what = "combinations of horizon and `group_by` labels" if field == "group_by" else "different names here"
            problem = f"a stream can have at most {MOST_NAMES[field]:,} {what}"
            if past.any():
                return reject(past, "horizon" if field == "group_by" else field, problem, LimitError)
    return []


def _doubtful_classes(store: Store, batch: Outcomes) -> Rejections:
    """A number sent in quotes, or an "N/A" among numbers, would make a new stream one of classes for good."""
    if batch.outcome.dtype != object:
        return []
    numerals = np.array([bool(_NUMERAL.fullmatch(text)) for text in batch.outcome], bool)
    suspect = ~numerals if numerals.any() and not numerals.all() else numerals | (store.head.unmatched > 0)
    found = reject(suspect, "outcome", [f"{text!r:.60} {TEXT_BEFORE_PREDICTIONS}" for text in batch.outcome[suspect]])
    if asked := store.settings.answers():
        found += reject(~suspect, "outcome", f"is text, and the stream's setting `{asked[0]}` is for numbers")
    return found


def _unmatched_before_cut(store: Store, batch: Outcomes, coming: Predictions | None) -> Rejections:
    """An outcome is taken however old it is if its target is known, because a pending prediction outlives the cut."""
    if store.head.cut_time is None:
        return []
    times = np.where(batch.time == NO_TIME, batch.known_at, batch.time)
    rows = np.flatnonzero((times != NO_TIME) & (times <= store.head.cut_time))
    old, expected = batch[rows], set(coming.targets()) if coming and len(rows) else set()
    known = np.array([target in expected for target in old.targets()], bool)
    known[store.by_target(old)[0]] = known[store.find_outcomes(old).rows] = True
    return among(rows[~known], before_cut(store, times[rows[~known]]))


def begin_predictions(store: Store, new: Predictions, used: Names) -> None:
    """Record the kind and the names of predictions that have passed the screen."""
    if len(new):
        store.head.kind = new.kind
        for field, names in used.items():
            store.add_names(field, names)


def begin_outcomes(store: Store, new: Outcomes) -> None:
    if len(new) and new.outcome.dtype == object:
        store.head.kind = "class"


def stamped(batch: Predictions, default: Integers | int) -> Predictions:
    return batch.replace(issued_at=np.where(batch.issued_at == NO_TIME, default, batch.issued_at))


def store_predictions(store: Store, stored: Stored, as_sent: Predictions) -> None:
    store.add_predictions(stored, as_sent.issued_at)
    store.head.issued += len(stored)
    store.head.seeds += int(stored.seed.sum())


def store_outcomes(store: Store, batch: Outcomes, default: Integers | int, matched: Flags) -> Integers:
    """Store new outcomes, and return when each became known."""
    stated = batch.known_at != NO_TIME
    known_at = np.where(stated, batch.known_at, default)
    store.add_outcomes(batch.replace(known_at=known_at), stated, matched)
    store.head.unmatched += int((~matched).sum())
    return known_at


def revise_again(store: Store, batch: Outcomes, rounds: list[Integers]) -> Integers:
    """Apply the rows that revise earlier rows of their own batch, once those are stored. Returns them."""
    for rows in rounds:
        store.settle_queued()  # As if each had come in a request of its own.
        corrections.revise(store, batch[rows], store.find_outcomes(batch[rows]))
    return np.concatenate([np.zeros(0, np.int64), *rounds])


def match_early_outcomes(store: Store, batch: Predictions) -> Found:
    """The outcomes that came before these new predictions."""
    found = store.find_outcomes(batch)
    if not found.matched.all():
        waiting = found.only(~found.matched)
        store.mark_matched(batch[waiting.rows])
        store.head.unmatched -= len(set(batch[waiting.rows[waiting.void == 0]].targets()))
    return found.only(found.void == 0) if found.void.any() else found


def names_in(batch: Predictions, group_by: tuple[str, ...]) -> Names:
    """The names that count towards each of a stream's limits."""
    names = {
        field: {name for name, column in getattr(batch, field).items() if given(field, column).any()}
        for field in MAPPINGS
    }
    names |= {field: set(getattr(batch, field).tolist()) for field in _COUNTED_TEXTS}
    return names | {"group_by": set(_groups(batch, group_by)[1])}


def register_names(store: Store, batch: Predictions) -> None:
    """For predictions that come by no screen. Raises `LimitError` if their names do not fit."""
    used = names_in(batch, store.settings.group_by)
    refuse(_past_limits(store, batch, used))
    begin_predictions(store, batch, used)


def _names_by_row(batch: Predictions, field: str, group_by: tuple[str, ...]) -> Iterable[Iterable[str]]:
    if field == "group_by":
        codes, names = _groups(batch, group_by)
        return ([names[code]] for code in codes.tolist())
    return (row or () for row in mappings(batch, field)) if field in MAPPINGS else zip(getattr(batch, field).tolist())


def _groups(batch: Predictions, group_by: tuple[str, ...]) -> tuple[Integers, list[str]]:
    """Each row's group, and the groups' names. Those are digests, since labels could be too long for an index."""
    codes, keys = keyed([batch.horizon, *map(batch.label, group_by)], len(batch))
    return codes, [hashlib.blake2s(repr(key).encode(), digest_size=12).hexdigest() for key in keys]
