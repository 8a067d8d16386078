"""Decides which rows are new, which are repeats, and which conflict with what is stored. It changes nothing."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Array, Flags, Integers, factorize, varies
from driftband.engine.batch import Batch, Outcomes, Predictions, absent, given
from driftband.model.errors import ConflictError
from driftband.model.fields import KEY, MAPPINGS, NO_TIME, NUMBERS
from driftband.model.times import format_time
from driftband.stream.store import Found, Lookup
from driftband.stream.stored import Stored

_AGAIN = "with the same target and horizon; to predict a target again, send a different `issued_at` or `model`"


class Revise(Enum):
    """What an outcome does to one that its target already has."""

    NO = "Another value is refused, unless the stored one is void or released."
    HISTORY = "Another value replaces it. A history may hold a value that was voided since, and that stays void."
    LIVE = "The last value sent stands, even one that was voided."

    @classmethod
    def of(cls, revise: bool, live: bool = True) -> "Revise":
        return (cls.LIVE if live else cls.HISTORY) if revise else cls.NO


class Conflict(NamedTuple):
    """Rows of a batch that cannot be taken, for one reason. The problem's details are those of the first."""

    rows: Integers
    field: str
    problem: str


class AdmittedPredictions(NamedTuple):
    new: Integers  # Rows of the batch.
    known: Stored | None  # The stored predictions that the batch repeats.
    places: Integers  # Of each row of the batch, among the new ones followed by the known ones.
    conflicts: list[Conflict]


class AdmittedOutcomes(NamedTuple):
    new: Integers  # Rows of the batch.
    revised: Found  # The rows that replace a stored outcome, with what they replace.
    repeated: Found  # The first row of each target whose stored outcome stays, unless that is void.
    void: Integers  # The rows that repeat a void value, and stay void.
    later: list[Integers]  # The rows that revise an earlier row of the batch, in rounds that have each target once.
    conflicts: list[Conflict]


def admit_predictions(batch: Predictions, store: Lookup) -> AdmittedPredictions:
    everything = np.arange(len(batch))
    firsts = _first_rows(batch, KEY)
    is_new, conflicts = firsts == everything, list[Conflict]()
    if not is_new.all():
        conflicts += _changed(batch, batch[firsts], everything, f"differs from an earlier row of this batch {_AGAIN}")

    taken, known = store.by_key(batch)
    if known:
        # A void prediction leaves its key free for other content, while the same content again stays void.
        same = ~np.logical_or.reduce([unlike for _, unlike in differences(batch[taken], known.predictions)])
        clashing = ~np.isin(taken, taken[same]) & (known.void == 0)
        if clashing.any():
            problem = f"differs from a stored prediction {_AGAIN}"
            conflicts += _changed(batch[taken[clashing]], known.predictions[clashing], taken[clashing], problem)
        is_new[taken[same | clashing]] = False
        if not same.all():
            taken, known = taken[same], known[same]

    new = np.flatnonzero(is_new)
    places = (np.cumsum(is_new) - 1)[firsts]
    places[taken] = len(new) + np.arange(len(taken))
    return AdmittedPredictions(new, known, places, conflicts)


def admit_outcomes(batch: Outcomes, store: Lookup, revise: Revise = Revise.NO) -> AdmittedOutcomes:
    firsts = _first_rows(batch)
    is_first, later, conflicts = firsts == np.arange(len(batch)), list[Integers](), list[Conflict]()
    if not is_first.all():
        if revise is Revise.LIVE:
            later = _rounds(batch, firsts)
        else:
            conflicts += _disagreeing(batch, batch[firsts], revise)

    found = store.find_outcomes(batch)
    changed = batch.outcome[found.rows] != found.outcome
    void = ~changed & (found.void > 0)
    if revise is Revise.LIVE:
        changed, void = changed | void, np.zeros_like(void)
    elif (doubtful := changed & (found.revisions > 0)).any():
        void[doubtful] = store.were_void(batch[found.rows[doubtful]])
        changed &= ~void
    if revise is Revise.NO:
        fixed = (found.void == 0) & (found.released == 0)
        conflicts += _unrevised(batch, found.only(fixed & ~void), changed[fixed & ~void])
        changed &= ~fixed
    first = is_first[found.rows]
    is_first[found.rows] = False
    revised, repeated = found.only(first & changed), found.only(first & ~changed & (found.void == 0))
    return AdmittedOutcomes(np.flatnonzero(is_first), revised, repeated, found.rows[void], later, conflicts)


def before_cut(store: Lookup, times: Integers) -> list[Conflict]:
    """Rows from before the cut may have been learned and deleted, and would be learned again."""
    if (cut := store.head.cut_time) is None:
        return []
    problem = f"is not after {format_time(cut)}, up to which `retain` has deleted this stream's history"
    return _conflict(np.flatnonzero((times <= cut) & (times != NO_TIME)), "time", problem)


def refuse(conflicts: list[Conflict]) -> None:
    """Raise the first conflict, if there is one."""
    for rows, field, problem in conflicts[:1]:
        raise ConflictError(problem, field=field, rows=rows.tolist())


def differences(batch: Predictions, others: Predictions) -> Iterator[tuple[str, Flags]]:
    """Each field, with the rows that do not have the value of the row at the same place among `others`."""
    pairs: list[tuple[str, str, Array, Array]] = [
        (field, field, getattr(batch, field), getattr(others, field)) for field in ("time", *NUMBERS)
    ]
    for field in MAPPINGS:
        ours, theirs, blank = getattr(batch, field), getattr(others, field), absent(field, len(batch))
        pairs += [(field, f"{field}.{name}", ours.get(name, blank), theirs.get(name, blank)) for name in ours | theirs]
    for field, name, ours, theirs in pairs:
        yield name, (ours != theirs) & (given(field, ours) | given(field, theirs))


def _first_rows(batch: Batch, fields: Iterable[str] = ()) -> Integers:
    """For each row, the first row that has its target and its values of these fields."""
    if len(batch) < 2:
        return np.arange(len(batch))
    columns = (batch.target_times(), batch.id, batch.series, *(getattr(batch, field) for field in fields))
    lists = [column.tolist() for column in columns if varies(column)] or [[0] * len(batch)]
    keys = lists[0] if len(lists) == 1 else list(zip(*lists, strict=True))
    if len(set(keys)) == len(keys):
        return np.arange(len(keys))
    codes, _ = factorize(keys)
    firsts: Integers = np.unique(codes, return_index=True)[1][codes]
    return firsts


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


def _conflict(rows: Integers, field: str, problem: str) -> list[Conflict]:
    return [Conflict(rows, field, problem)] if len(rows) else []


def _changed(batch: Predictions, others: Predictions, rows: Integers, problem: str) -> Iterator[Conflict]:
    """Each row that differs, under the first field in which it does."""
    named = np.zeros(len(batch), bool)
    for field, unlike in differences(batch, others):
        yield from _conflict(rows[unlike & ~named], field, problem)
        named |= unlike


def _disagreeing(batch: Outcomes, firsts: Outcomes, revise: Revise) -> Iterator[Conflict]:
    problem = "an earlier row of this batch gives the same target another outcome; send one of them"
    yield from _conflict(np.flatnonzero(batch.outcome != firsts.outcome), "outcome", problem)
    if revise is Revise.NO:  # Otherwise the batch would be taken, and its retry refused.
        moved = (batch.known_at != firsts.known_at) & (batch.known_at != NO_TIME) & (firsts.known_at != NO_TIME)
        problem = "an earlier row of this batch gives the same outcome another `known_at`; send one of them"
        yield from _conflict(np.flatnonzero(moved), "known_at", problem)


def _unrevised(batch: Outcomes, found: Found, changed: Flags) -> Iterator[Conflict]:
    if changed.any():
        problem = f"the target already has the outcome {found.outcome[changed].tolist()[0]!r}"
        yield Conflict(found.rows[changed], "outcome", f"{problem}; to correct it, send it with revise=true")
    known_at = batch.known_at[found.rows]
    if (moved := found.claimed & (known_at != NO_TIME) & (known_at != found.known_at) & ~changed).any():
        problem = f"this outcome is stored as known at {format_time(int(found.known_at[moved][0]))}"
        yield Conflict(found.rows[moved], "known_at", f"{problem}; send that, or leave it out")
