"""Decides which rows are new, which are repeats, and which conflict with what is stored. It changes nothing."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Flags, Integers, group, varies
from driftband.engine.batch import Batch, Outcomes, Predictions, absent, given
from driftband.model.errors import BehindCutError, ConflictError, InputError
from driftband.model.fields import KEY, MAPPINGS, NO_TIME, OF_PREDICTION
from driftband.model.times import format_time
from driftband.stream.check import Rejections, reject
from driftband.stream.store import Found, Lookup
from driftband.stream.stored import Stored

REVISE_CURE = "to correct it, send it with revise=true"
_CONTENT = [field.name for field in OF_PREDICTION if field.name not in (*KEY, "id", "series")]
_AGAIN = "with the same target and horizon; to predict a target again, send a different `issued_at` or `model`"


class Revise(Enum):
    """What an outcome does to one that its target already has."""

    NO = "Another value is refused, unless the stored one is void or orphaned."
    HISTORY = "Another value replaces it. A history may hold a value that was voided since, and that stays void."
    KEEP = "The stored one stays, unless it is void, and another value counts as a repeat of it."
    LIVE = "The last value sent stands, even one that was voided."

    @classmethod
    def of(cls, revise: bool, live: bool = True, keep_outcomes: bool = False) -> "Revise":
        if revise and keep_outcomes:
            raise InputError("either revise the stream's outcomes or keep them, and not both")
        return (cls.LIVE if live else cls.HISTORY) if revise else cls.KEEP if keep_outcomes else cls.NO


class AdmittedPredictions(NamedTuple):
    new: Integers  # Rows of the batch.
    known: Stored | None  # The stored predictions that the batch repeats.
    places: Integers  # Of each row of the batch, among the new ones followed by the known ones.
    unseen: Integers  # The new rows, and their repeats within the batch.
    conflicts: Rejections


class AdmittedOutcomes(NamedTuple):
    new: Integers  # Rows of the batch.
    revised: Found  # The rows that replace a stored outcome, with what they replace.
    repeated: Found  # The first row of each target whose stored outcome stays, unless that is void.
    void: Integers  # The rows that repeat a void value, and stay void.
    kept: Integers  # The rows whose other value gives way to the stored one.
    later: list[Integers]  # The rows that revise an earlier row of the batch, in rounds that have each target once.
    conflicts: Rejections  # With stored outcomes.
    disagreements: Rejections  # With earlier rows of the batch.


def admit_predictions(batch: Predictions, store: Lookup) -> AdmittedPredictions:
    everything = np.arange(len(batch))
    firsts = _first_rows(batch, KEY)
    unseen, conflicts = np.ones(len(batch), bool), Rejections()
    taken, known = store.by_key(batch)
    if known:
        # A void prediction leaves its key free for other content, while the same content again stays void.
        same = ~np.logical_or.reduce([unlike for _, unlike in differences(batch[taken], known.predictions)])
        clashing = ~np.isin(taken, taken[same]) & (known.void == 0)
        if clashing.any():
            problem = f"differs from a stored prediction {_AGAIN}"
            conflicts += _changed(batch[taken[clashing]], known.predictions[clashing], taken[clashing], problem)
        unseen[taken[same | clashing]] = False
        if not same.all():
            taken, known = taken[same], known[same]
        if not unseen[firsts[unseen]].all():  # A row is only compared with earlier ones that the stream takes.
            firsts[unseen] = everything[unseen][_first_rows(batch[unseen], KEY)]

    is_new = unseen & (firsts == everything)
    if len(again := np.flatnonzero(unseen & ~is_new)):
        problem = f"differs from an earlier row of this batch {_AGAIN}"
        conflicts += _changed(batch[again], batch[firsts[again]], again, problem)
    new = np.flatnonzero(is_new)
    places = (np.cumsum(is_new) - 1)[firsts]
    places[taken] = len(new) + np.arange(len(taken))
    return AdmittedPredictions(new, known, places, np.flatnonzero(unseen), conflicts)


def admit_outcomes(batch: Outcomes, store: Lookup, revise: Revise = Revise.NO) -> AdmittedOutcomes:
    firsts = _first_rows(batch)
    is_first, later = firsts == np.arange(len(batch)), list[Integers]()
    conflicts, disagreements = Rejections(), Rejections()
    if not is_first.all():
        if revise is Revise.LIVE:
            later = _rounds(batch, firsts)
        else:
            disagreements += _disagreeing(batch, batch[firsts], revise)

    found = store.find_outcomes(batch)
    changed = batch.outcome[found.rows] != found.outcome
    void = ~changed & (found.void > 0)
    if revise is Revise.LIVE:
        changed, void = changed | void, np.zeros_like(void)
    elif (doubtful := changed & (found.revisions > 0)).any():
        void[doubtful] = store.were_void(batch[found.rows[doubtful]])
        changed &= ~void
    if revise is Revise.NO:
        fixed = (found.void == 0) & (found.orphaned == 0)
        conflicts += _unrevised(batch, found.only(fixed & ~void), changed[fixed & ~void])
        changed &= ~fixed
    kept = changed & (found.void == 0) & (revise is Revise.KEEP)
    changed &= ~kept
    first = is_first[found.rows]
    is_first[found.rows] = False
    revised, repeated = found.only(first & changed), found.only(first & ~changed & (found.void == 0))
    new = np.flatnonzero(is_first)
    return AdmittedOutcomes(new, revised, repeated, found.rows[void], found.rows[kept], later, conflicts, disagreements)


def before_cut(store: Lookup, times: Integers) -> Rejections:
    """Rows from before the cut may have been learned and deleted, and would be learned again."""
    if (cut := store.head.cut_time) is None:
        return []
    problem = f"is not after {format_time(cut)}, up to which `retain` has deleted this stream's history"
    return reject((times <= cut) & (times != NO_TIME), "time", problem, BehindCutError)


def differences(batch: Predictions, others: Predictions) -> Iterator[tuple[str, Flags]]:
    """Each field that is not part of the key, with the rows whose value is not that at the same place in `others`."""
    for field in _CONTENT:
        ours, theirs = getattr(batch, field), getattr(others, field)
        pairs = {field: (ours, theirs)}
        if field in MAPPINGS:
            blank = absent(field, len(batch))
            pairs = {f"{field}.{name}": (ours.get(name, blank), theirs.get(name, blank)) for name in ours | theirs}
        for name, (one, other) in pairs.items():
            yield name, (one != other) & (given(field, one) | given(field, other))


def _first_rows(batch: Batch, fields: Iterable[str] = ()) -> Integers:
    """For each row, the first row that has its target and its values of these fields."""
    if len(batch) < 2:
        return np.arange(len(batch))
    columns = [batch.target_times(), batch.id, batch.series, *(getattr(batch, field) for field in fields)]
    columns = list(filter(varies, columns))
    if len(set(zip(*map(np.ndarray.tolist, columns), strict=True))) == len(batch):  # Usual, and quicker to see.
        return np.arange(len(batch))
    codes, firsts = group(columns, len(batch))
    return firsts[codes]


def _rounds(batch: Outcomes, firsts: Integers) -> list[Integers]:
    """The rows that change their target's value within the batch: each target's first change, its second, and so on."""
    values, rounds = batch.outcome.tolist(), list[list[int]]()
    latest: dict[int, tuple[float | str, int]] = {}  # By first row: the value so far, and how often it has changed.
    for row, first in enumerate(firsts.tolist()):
        value, changes = latest.get(first, (values[first], 0))
        if values[row] != value:
            latest[first] = values[row], changes + 1
            rounds += [[]] * (changes == len(rounds))
            rounds[changes].append(row)
    return list(map(np.array, rounds))


def _changed(batch: Predictions, others: Predictions, rows: Integers, problem: str) -> Iterator[InputError]:
    """Each row that differs, under the first field in which it does."""
    named = np.zeros(len(batch), bool)
    for field, unlike in differences(batch, others):
        yield from reject(rows[unlike & ~named], field, problem, ConflictError)
        named |= unlike


def _disagreeing(batch: Outcomes, firsts: Outcomes, revise: Revise) -> Iterator[InputError]:
    problem = "an earlier row of this batch gives the same target another outcome; send one of them"
    yield from reject(batch.outcome != firsts.outcome, "outcome", problem, ConflictError)
    if revise is Revise.NO:  # Otherwise the batch would be taken, and its retry refused.
        moved = (batch.known_at != firsts.known_at) & (batch.known_at != NO_TIME) & (firsts.known_at != NO_TIME)
        problem = "an earlier row of this batch gives the same outcome another `known_at`; send one of them"
        yield from reject(moved, "known_at", problem, ConflictError)


def _unrevised(batch: Outcomes, found: Found, changed: Flags) -> Rejections:
    stored = found.outcome[changed].tolist()
    problems = [f"the target already has the outcome {value!r}; {REVISE_CURE}" for value in stored]
    conflicts = reject(found.rows[changed], "outcome", problems, ConflictError)
    known_at = batch.known_at[found.rows]
    moved = found.stated & (known_at != NO_TIME) & (known_at != found.known_at) & ~changed
    times = map(format_time, found.known_at[moved].tolist())
    problems = [f"this outcome is stored as known at {time}; send that, or leave it out" for time in times]
    return conflicts + reject(found.rows[moved], "known_at", problems, ConflictError)
