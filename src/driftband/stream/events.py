"""A history of ordered events, issued and settled in one pass exactly as a backtest would.

A row with neither `id` nor `time` gets an id from a name for its table and its place there (`id_at`). The name is a
hash of the table's first rows as they were first sent. That hash changes when a short table grows or a blank outcome
is filled, so `earlier_name` compares the first rows with those that the stream holds, and gives the name they have.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Outcomes, Predictions, given
from driftband.model.errors import InputError
from driftband.model.fields import KEY, NO_TIME, Kind
from driftband.model.records import Event
from driftband.model.rows import NAME_LENGTH
from driftband.stream import corrections, ingest
from driftband.stream.check import Screen, reject
from driftband.stream.columns import parse_times, to_outcomes, to_predictions
from driftband.stream.deduplicate import Revise, differences
from driftband.stream.replay import Settlements, replay
from driftband.stream.store import Found, Lookup, Store
from driftband.stream.stored import Stored


class Events(NamedTuple):
    """Predictions and outcomes as columns, with their order."""

    predictions: Predictions
    outcomes: Outcomes
    issues: Flags  # For each event, whether it is the next prediction or the next outcome.
    at: Integers  # When each event took place, or NO_TIME. It stands in for `issued_at` or `known_at`.
    waits: Flags | None = None  # For each prediction, whether a later event brings its outcome.

    @classmethod
    def read(cls, records: Sequence[Event], zone: str, kind: Kind | None, screen: Screen) -> "Events":
        """Checked columns of the events that the screen keeps. `kind` is the stream's, if it has one yet."""
        issues = np.array([event.prediction is not None for event in records], bool)
        knows = np.array([event.outcome is not None for event in records], bool)
        at, unreadable = parse_times([event.at for event in records], zone, "at")
        problem = "an event holds either a `prediction` or an `outcome`"
        if found := reject(issues == knows, None, problem) + unreadable:
            return cls.read(list(compress(records, screen.drop(found))), zone, kind, screen)
        predicted = [event.prediction for event in records if event.prediction is not None]
        predictions = to_predictions(predicted, zone, kind, screen.part(issues))
        known = [event.outcome for event in records if event.outcome is not None]
        outcomes = to_outcomes(known, zone, kind or (predictions.kind if predictions else None), screen.part(knows))
        left, waits = screen.rejoin(), np.array([event.waits for event in records], bool)
        return cls(predictions, outcomes, issues[left], at[left], waits[issues & left])


class Applied(msgspec.Struct, omit_defaults=True):
    """How many predictions and outcomes were new, how many events were repeats, and how many outcomes wait."""

    predictions: int
    outcomes: int
    duplicates: int
    unmatched: int
    void: int = 0  # The repeats that stay void.
    kept: int = 0  # The repeats that are outcomes with another value than the stored one, which stays.
    waiting: int = 0  # In a dry run with nothing new: the stored predictions that its repeats would settle.


class Settling(NamedTuple):
    """Predictions that settle, with their outcomes and their places among the events."""

    rows: Integers
    outcomes: Array
    known_at: Integers
    places: Integers


def apply_events(
    store: Store,
    events: Events,
    screen: Screen | None = None,
    *,
    seed: bool = False,
    revise: Revise = Revise.NO,
    live: bool = False,
    dry_run: bool = False,
) -> Applied:
    """Events of any age are taken. `seed` rows only calibrate, and `live` ones send notifications.

    A `dry_run` only checks and counts, without knowing which outcomes will stay unmatched.
    """
    screen = screen or Screen(len(events.issues))
    new, admitted, names = ingest.screen_predictions(store, events.predictions, screen.part(events.issues))
    kind = store.head.kind
    store.head.kind = new.kind if len(new) else kind  # It says how stored outcomes are read.
    outcomes, taken = ingest.screen_outcomes(store, events.outcomes, revise, screen.part(~events.issues), new)
    left, fresh, revised = screen.rejoin(), taken.new, taken.revised
    stored = len(fresh) + len(revised.rows) + sum(map(len, taken.later))
    void = len(taken.void) + (int(np.count_nonzero(admitted.known.void)) if admitted.known else 0)
    applied = Applied(len(new), stored, len(screen.rows) - len(new) - stored, 0, void, len(taken.kept))
    if dry_run:
        store.head.kind = kind
        applied.waiting = 0 if len(new) or stored else len(_waiting(store, outcomes, taken.repeated)[1])
        return applied

    corrections.revise(store, outcomes, revised)
    ingest.begin_predictions(store, new, names)
    ingest.begin_outcomes(store, outcomes)
    store.settle_queued()
    issue_places, known_places = np.flatnonzero(events.issues & left), np.flatnonzero(~events.issues & left)
    at, issue_places = np.where(events.at == NO_TIME, store.now, events.at), issue_places[admitted.new]
    waits = np.zeros(len(new), bool) if events.waits is None else events.waits[left[events.issues]][admitted.new]

    # A stored outcome settles a new prediction at once, unless the history gives that outcome a later place.
    early = ingest.match_early_outcomes(store, new)
    outcome_of = _outcome_of(new, outcomes)
    places = np.maximum(np.append(known_places, -1)[outcome_of], issue_places)
    early = early.only(~waits[early.rows] | (outcome_of[early.rows] >= 0))
    settling = [Settling(early.rows, early.outcome, early.known_at, places[early.rows])]

    known, index = outcomes[fresh], np.full(len(outcomes) + 1, -1)
    index[fresh] = np.arange(len(fresh))
    own_rows = np.flatnonzero(index[outcome_of] >= 0)
    own, (old, old_numbers) = index[outcome_of[own_rows]], store.by_target(known)
    matched = np.bincount(np.concatenate([own, old]), minlength=len(known)) > 0
    if seed and not (matched.all() and np.delete(waits, np.concatenate([own_rows, early.rows])).all()):
        raise InputError("seeds come in pairs: each new prediction with its outcome, in the same request")
    known_at = ingest.store_outcomes(store, known, at[known_places[fresh]], matched)

    # The rows to replay are the new predictions, followed by the pending ones that these outcomes settle.
    now_revised = revised._replace(outcome=outcomes.outcome[revised.rows])
    stored_before = Found._make(map(np.concatenate, zip(taken.repeated, now_revised, strict=True)))
    waited, waited_numbers = _waiting(store, outcomes, stored_before)
    rows = len(new) + np.arange(len(old) + len(waited_numbers))
    settling += [
        Settling(own_rows, known.outcome[own], known_at[own], places[own_rows]),
        Settling(rows[: len(old)], known.outcome[old], known_at[old], known_places[fresh[old]]),
        Settling(rows[len(old) :], waited.outcome, waited.known_at, known_places[waited.rows]),
    ]
    if len(new) or len(rows):
        pending = store.load(np.concatenate([old_numbers, waited_numbers]))
        together = Settling(*(np.concatenate(parts) for parts in zip(*settling, strict=True)))
        apply(store, new, at[issue_places], issue_places, pending, together, seed, live)
    ingest.revise_again(store, outcomes, taken.later)
    applied.unmatched = int((~matched).sum())
    return applied


def _outcome_of(batch: Predictions, outcomes: Outcomes) -> Integers:
    """For each prediction, the first of the outcomes that has its target, or -1."""
    firsts = dict(zip(reversed(outcomes.targets()), reversed(range(len(outcomes))), strict=True))
    return np.array([firsts.get(target, -1) for target in batch.targets()], np.int64)


def _waiting(store: Store, batch: Outcomes, found: Found) -> tuple[Found, Integers]:
    """Stored predictions that have waited for the history to repeat or correct an outcome that came before them."""
    rows, numbers = store.by_target(batch[found.rows])
    pending = np.isin(numbers, store.pending_among(np.unique(numbers)))
    return found.only(rows[pending]), numbers[pending]


def apply(
    store: Store,
    new: Predictions,
    issued_at: Integers,
    issue_places: Integers,
    pending: Stored,
    settling: Settling,
    seed: bool | Flags,
    live: bool,
) -> None:
    """Issue and store `new`, and settle rows of `new` followed by `pending`. All of them have been accepted."""
    head, engine, count = store.head, store.engine(to_change=True), len(new)
    # One outcome settles its predictions in the order they were issued.
    numbers = np.concatenate([head.issued + np.arange(count), pending.number])
    by_issue = np.lexsort((numbers[settling.rows], settling.places))
    rows, outcomes, known_at, places = (column[by_issue] for column in settling)
    borrows, together = engine.has_new_model(new), Predictions.concat([new, pending.predictions])
    issued, order, waiting, tickets = replay(
        engine,
        together,
        numbers,
        issue_places,
        Settlements(numbers[rows], outcomes, known_at, places),
        store.take_tickets,
    )
    settled_before = head.settled + np.cumsum(order < 0)[order >= 0]
    stored = Stored.new(ingest.stamped(new, issued_at), issued, head.issued, head.edition, settled_before, seed)
    ingest.store_predictions(store, stored, new)

    store.add_tickets(waiting, tickets)
    settled = Stored.concat([stored, pending])[rows]
    if len(rows):
        store.record(settled, outcomes, known_at, live)
    elif borrows:
        store.keep_state()
    if store.settings.totals:
        store.feed_totals(stored, settled, order >= 0, live)


def earlier_name(
    store: Lookup, first: Events, at_places: Callable[[set[str]], Integers], seed: bool = False
) -> str | None:
    """The name of the stored table that agrees with these first rows wherever both have one. The longest wins.

    `at_places` gives the numbers of the predictions whose ids are a name followed by one of these endings.
    """
    ours = first.predictions
    if not len(ours) or len(store.by_key(ours)[0]):  # It is stored under its own name.
        return None
    row_at = {id[NAME_LENGTH:]: row for row, id in enumerate(ours.id.tolist())}
    if not len(numbers := at_places(set(row_at))):
        return None
    stored = store.load(numbers)
    theirs = stored.predictions[stored.seed == seed]
    ours = ours[np.array([row_at[id[NAME_LENGTH:]] for id in theirs.id.tolist()], np.int64)]
    unlike = _unlike_predictions(ours, theirs) | _unlike_outcomes(store, ours, first.outcomes, theirs)

    # A table may have corrected its void rows. If they are all void, its correction is another table.
    names, live = np.array([id[:NAME_LENGTH] for id in theirs.id.tolist()]), stored.void[stored.seed == seed] == 0
    telling = ~unlike | live | ~np.isin(names, names[live])
    tables: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for id, agrees in zip(theirs.id[telling].tolist(), (~unlike[telling]).tolist(), strict=True):
        places = tables[id[:NAME_LENGTH]]
        places[id] = agrees or places.get(id, False)  # A void row may stand beside its correction.
    agreeing = (name for name, places in tables.items() if all(places.values()))
    return max(agreeing, key=lambda name: len(tables[name]), default=None)


def _unlike_predictions(ours: Predictions, theirs: Predictions) -> Flags:
    # A stored prediction always has an `issued_at`, also if none was sent.
    ours = ours.replace(issued_at=np.where(given("issued_at", ours.issued_at), ours.issued_at, theirs.issued_at))
    keys = [getattr(ours, field) != getattr(theirs, field) for field in ("series", *KEY)]
    flags: Flags = np.logical_or.reduce(keys + [unlike for _, unlike in differences(ours, theirs)])
    return flags


def _unlike_outcomes(store: Lookup, ours: Predictions, outcomes: Outcomes, theirs: Predictions) -> Flags:
    """An outcome that is blank on either side agrees with any, and so does one that was revised or voided."""
    sent, found = dict(zip(outcomes.id.tolist(), outcomes.outcome.tolist(), strict=True)), store.find_outcomes(theirs)
    found, unlike = found.only((found.void == 0) & (found.revisions == 0)), np.zeros(len(ours), bool)
    pairs = zip(ours.id[found.rows].tolist(), found.outcome.tolist(), strict=True)
    unlike[found.rows] = [sent.get(id, outcome) != outcome for id, outcome in pairs]
    return unlike
