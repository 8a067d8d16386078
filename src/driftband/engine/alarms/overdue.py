"""`overdue`: more predictions than usual get no outcome, so the observed coverage may flatter the intervals.

A prediction is overdue once others that were issued well after it have settled, beyond its horizon's usual lag. That
needs no clock. Predictions are numbered in order of issue, the *frontier* is the number that settling has reached,
and a prediction's *lag* is how far the frontier is past it. Those that have been overtaken wait in a sorted list.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms.detector import Rows, Test
from driftband.engine.alarms.episodes import Detector, Finding
from driftband.engine.alarms.groups import GROUPS, STREAM, dimensions, subject
from driftband.engine.alarms.signals import Change, Evidence, OverdueFigures, Settled, alert
from driftband.engine.alarms.track import RARE, Record
from driftband.engine.arrays import Array, Flags, Floats, Integers, locate
from driftband.engine.batch import Predictions
from driftband.engine.compiled import jit, kernel
from driftband.engine.state import ARENA_PAGE, State
from driftband.model.fields import NO_TIME

# The score is 1 for an overdue prediction, and 0 for one that settles in time. The stream is held to its own past. A
# group is held to the other rows, so one that never gets outcomes is found as well.
_LOST = Test("overdue", "lost", shared=0, growth=1, apart=True)
_TESTS = [
    _LOST._replace(kinds=STREAM, odds=1.3, slack=0.04, rows_per_flip=3, fewest=60, blames=1),
    _LOST._replace(kinds=GROUPS, promised=RARE, slack=0.25, fewest=20),
]
_FIRST_CAPACITY = 128
BLOCK = 32  # Settled rows between moves of the frontier, and of one horizon between readings of its lag.
LAG_FACTOR, LAG_MARGIN = 1.25, 20.0  # The lag allowed, from the usual one.
LAG_DECAY = 1 / 50  # Of the frontier's advance, so a long lag is remembered for fifty times its length.
SWEEP_SHARE = 16  # The list is searched once so many rows have settled as this share of its length.
MAX_LISTED = 1 << 21  # Further predictions are not watched.
# What each settled row was: overdue or not watched; on time, before any could have been overdue; on time.
LATE, EARLY, ON_TIME = range(3)
_SETTLED = -2.0  # In place of an entry's horizon.

TRACKER = np.dtype(
    [
        ("seen", "i8"),  # Settled rows, including those before it started.
        ("started", "i8"),
        ("first", "i8"),  # The lowest number that it watches.
        ("next", "i8"),  # The lowest that has not been overtaken.
        ("length", "i8"),
        ("record", "i8"),  # The highest number as of the last block that raised it.
        ("frontier", "i8"),  # The record before that, so that one early outcome does not move it.
        ("unswept", "i8"),
        ("time", "i8"),
        ("run", "i8"),  # Settled rows in a row with that time.
        ("panel_size", "i8"),  # The longest such run.
        ("steps", "i8"),  # Unused, but stored states have it.
    ]
)
LAG = np.dtype(
    [
        ("usual", "f8"),  # The fading maximum, over blocks, of their second-longest lag.
        ("at", "i8"),  # The record when it last faded.
        ("count", "i8"),
        ("longest", "f8"),  # The two longest in the present block.
        ("second", "f8"),
        ("late", "f8"),  # The lag of the overdue rows that last settled, and the record just then.
        ("late_at", "i8"),
    ]
)
# A search of the list, after the settled `row`. It found the overdue numbers up to `stop`.
SWEEP = np.dtype([("row", "i8"), ("stop", "i8"), ("panel_size", "i8"), ("repeats", "i8")])
COUNTS = np.dtype(
    [
        ("outstanding", "i8"),  # Overdue predictions that have still not settled.
        ("recent", "f8"),  # Their share of the last RECENT events.
        ("events", "i8"),
        ("step", "i8"),  # The number of the detector's step, and the events before it.
        ("step_start", "i8"),
        ("repeats", "i8"),
    ]
)
RECENT = 500
# For the detector: the settled row at which it happens; its own, or past those, its place among the overdue; and as
# in `detector.Rows`.
EVENT = ("at", "source", "step", "repeats")


class Pending(NamedTuple):
    """Finds predictions by their ascending numbers. Each call gives the numbers that an outcome could settle, too.

    It is asked only for predictions that have not settled in or before the rows that are being observed.
    """

    horizons: Callable[[Integers], tuple[Integers, Integers]]  # Asked once for each prediction that is overtaken.
    predictions: Callable[[Integers], tuple[Integers, Predictions]]  # Asked only for those that are overdue.

    @classmethod
    def among(cls, predictions: Predictions, by_issue: Integers) -> "Pending":
        """For a whole history, whose rows were issued in this order."""
        return cls(
            lambda numbers: (numbers, predictions.horizon[by_issue[numbers]]),
            lambda numbers: (numbers, predictions[by_issue[numbers]]),
        )


class Overdue:
    """One for a stream, whatever its models, since they share their outcomes."""

    def __init__(self, state: State) -> None:
        self._tracker = state.table("alarm_overdue_tracker", TRACKER)
        self._lags = state.table("alarm_overdue_lags", LAG)
        self._entries = state.arena("alarm_overdue_entries")
        self._counts = state.table("overdue.counts", COUNTS)
        self._latest = state.table("overdue.latest", np.int64)  # By horizon, the highest number that became overdue.
        self.detector = Detector(state, "overdue", _TESTS)

    def observe(self, settled: Settled, numbers: Integers, pending: Pending) -> list[Change]:
        """Take in settled predictions, with their numbers. The result does not depend on the batches."""
        skipped = self._start(settled.delays, numbers)
        if skipped == len(numbers):
            return []
        predictions = settled.predictions[skipped:] if skipped else settled.predictions
        batch = _Batch(np.array(numbers[skipped:]), predictions, pending)
        states, overdue, sweeps = self._track(batch)
        found, late = batch.find(overdue)
        sweeps["stop"] = np.searchsorted(np.flatnonzero(found), sweeps["stop"])  # Without those voided meanwhile.
        if len(late):
            slots = self._latest.slots([late.horizon], len(late), np.arange(len(late)))
            np.maximum.at(self._latest.records, slots, overdue[found])

        self._counts.slot((), write=True)
        events = np.empty((len(EVENT), len(states) + len(late)), np.int64)
        at, source, steps, repeats = events[:, : list_events(self._counts.records, states, sweeps, events)]
        if not len(at):
            return []
        is_late, times = source >= len(states), np.append(predictions.axis_times(), late.axis_times())[source]
        groups, kinds = np.zeros((len(at), 0), np.int64), np.zeros(0, np.int64)
        if len(late) or len(self.detector.groups.heads):  # A stream whose outcomes all arrive pays nothing for groups.
            columns = dimensions(Predictions.concat([predictions, late]))
            groups, kinds = self.detector.groups.place({name: own[source] for name, own in columns.items()}, is_late)
        scores, no_times = np.column_stack([is_late, is_late]).astype(float), np.full(len(at), NO_TIME)
        rows = Rows(groups, kinds, steps, repeats.astype(float), times, no_times, scores, np.zeros(scores.shape))
        return [_describe(one)._replace(row=skipped + int(at[row])) for row, one in self.detector.observe(rows)]

    def firing(self) -> list[Change]:
        return list(map(_describe, self.detector.firing()))

    def count(self) -> int:
        return len(self.detector.alarms())

    def accept(self) -> list[Change]:
        """End each episode, and take its share as usual."""
        return list(map(_describe, self.detector.accept("overdue")))

    def figures(self) -> OverdueFigures:
        counts = self._counts.record()
        tracker, latest = self._tracker.record(), zip(self._latest.keys[1:], self._latest.records[1:], strict=False)
        waiting = self._entries.values[0] if tracker["length"] else tracker["next"]
        which = int(tracker["first"]), {int(key[0]): int(number) for key, number in latest}, int(waiting)
        return OverdueFigures(int(counts["outstanding"]), float(counts["recent"]), *which)

    def _start(self, delays: Integers, numbers: Integers) -> int:
        """How many rows come before the first that it can follow.

        In a state from an earlier version, or a replay from a cut, it cannot know which earlier ones had settled.
        """
        tracker, skipped = self._tracker.record(write=True), 0
        if not tracker["started"]:
            issued_since = delays <= tracker["seen"] + np.arange(len(delays))
            skipped = int(issued_since.argmax()) if issued_since.any() else len(delays)
            if skipped < len(delays):
                tracker["started"] = 1
                tracker["first"] = tracker["next"] = tracker["record"] = tracker["frontier"] = numbers[skipped]
        tracker["seen"] += len(delays)
        return skipped

    def _track(self, rows: "_Batch") -> tuple[Array, Integers, Array]:
        tracker, count = self._tracker.records[1], len(rows.numbers)
        passed = np.arange(tracker["next"], max(tracker["next"], rows.numbers.max() + 1))
        if not len(passed) or np.array_equal(passed, rows.numbers):  # They overtake none.
            new = np.zeros(0)
        else:
            found, horizons = rows.horizons(passed)
            new = np.column_stack([passed[found], horizons]).astype(np.float64).ravel()
        slots = self._lags.slots([rows.predictions.horizon], count, np.arange(count))
        known: Floats = np.array([key[0] for key in self._lags.keys[1:]], np.float64)
        order = np.argsort(known)
        states, overdue = np.empty(count, np.int8), np.empty(tracker["length"] + len(new) // 2, np.int64)
        sweeps, cursor = np.zeros(count // BLOCK + 2, SWEEP), np.zeros(3, np.int64)
        # Rows with an id may all have one time, and still not be a panel.
        times = np.where(rows.predictions.id == "", rows.predictions.time, NO_TIME)
        arrays = known[order], order + 1, new, rows.numbers, slots, times, states, overdue, sweeps, cursor
        entries, trackers, lags = self._entries, self._tracker.records, self._lags.records
        while not advance(trackers, lags, entries.values, len(entries), entries.changed, *arrays):
            entries.extend(max(len(entries), _FIRST_CAPACITY))
        return states, overdue[: sweeps["stop"][cursor[2]]], sweeps[: cursor[2] + 1]


def _describe(finding: Finding) -> Change:
    named, overdue = subject(finding.group), round(finding.mean * finding.rows)
    where, usual = f" for {named}" * bool(named), max(finding.others, 0.0) if named else finding.usual
    if finding.ending == "gone":
        summary = f"No predictions are being made{where} any more. {overdue:,} were overdue."
    elif finding.ending == "recovered":
        summary = f"Outcomes{where} are arriving as usual again."
    else:
        summary = (
            f"Outcomes{where} are overdue: {overdue:,} of the last {finding.rows:,} predictions have none, against "
            f"{usual:.0%} {'elsewhere' if named else 'usually'}. If those missed, coverage is lower than it looks."
        )
    return alert(finding, named, summary, Evidence(predictions=finding.rows, overdue=overdue, usual_share=usual))


class _Batch:
    """A batch of settled rows, through which any prediction that was pending before it can be found."""

    def __init__(self, numbers: Integers, predictions: Predictions, pending: Pending) -> None:
        self.numbers, self.predictions, self._pending = numbers, predictions, pending

    def horizons(self, wanted: Integers) -> tuple[Flags, Integers]:
        """Which of these consecutive numbers are found, and the horizons of those."""
        found, horizons = np.zeros(len(wanted), bool), np.zeros(len(wanted), np.int64)
        own = np.flatnonzero(self.numbers >= wanted[0])
        places = self.numbers[own] - wanted[0]
        found[places], horizons[places] = True, self.predictions.horizon[own]
        if not found.all():
            numbers, others = self._pending.horizons(wanted[~found])
            found[numbers - wanted[0]], horizons[numbers - wanted[0]] = True, others
        return found, horizons[found]

    def find(self, wanted: Integers) -> tuple[Flags, Predictions]:
        """Which of these distinct numbers are found, and their predictions in that order."""
        if not len(wanted):
            return np.zeros(0, bool), self.predictions[:0]
        own = np.flatnonzero(np.isin(self.numbers, wanted))
        missing = np.setdiff1d(wanted, self.numbers[own])
        numbers, others = self._pending.predictions(missing) if len(missing) else (missing, self.predictions[:0])
        numbers = np.concatenate([self.numbers[own], numbers])
        found = np.isin(wanted, numbers)
        return found, Predictions.concat([self.predictions[own], others])[locate(wanted[found], numbers)]


@kernel
def advance(
    trackers: Array,
    lags: Array,
    entries: Floats,
    capacity: int,
    changed: Flags,
    horizons: Floats,
    horizon_slots: Integers,
    new: Floats,
    numbers: Integers,
    slots: Integers,
    times: Integers,
    states: Array,
    overdue: Integers,
    sweeps: Array,
    cursor: Integers,
) -> bool:
    """Take in settled rows, and return False if it had to stop for want of room in `entries`.

    `entries` and `new` hold pairs of a number and its horizon: the list, and the predictions that these rows may
    overtake. `horizons` is sorted, with its slots in `lags` beside it. `cursor` has the next index into the rows, `new`
    and `sweeps`. It fills `states`, `overdue` and `sweeps`.
    """
    tracker = trackers[1]
    for row in range(cursor[0], len(numbers)):
        number = numbers[row]
        while 2 * cursor[1] < len(new) and new[2 * cursor[1]] <= number:
            if new[2 * cursor[1]] < number and tracker.length < MAX_LISTED:
                if 2 * tracker.length == capacity:
                    cursor[0] = row
                    return False
                _put(entries, changed, tracker.length, new[2 * cursor[1]], new[2 * cursor[1] + 1])
                tracker.length += 1
            cursor[1] += 1
        on_time = number >= tracker.next
        if on_time:
            tracker.next = number + 1
        else:
            index = _search(entries, 2, tracker.length, float(number))
            on_time = index >= 0
            if on_time:
                _put(entries, changed, index, float(number), _SETTLED)
        lag = lags[slots[row]]
        if slots[row] and number >= tracker.first:
            _learn(lag, float(tracker.record - number), on_time, tracker.record)
        mature = tracker.frontier - tracker.first > _allowed(lag)
        states[row] = (ON_TIME if mature else EARLY) if on_time else (LATE if number >= tracker.first else EARLY)

        tracker.run = tracker.run + 1 if times[row] == tracker.time and times[row] != NO_TIME else 1
        tracker.time, tracker.panel_size = times[row], max(tracker.panel_size, tracker.run)
        tracker.unswept += 1
        if tracker.unswept % BLOCK == 0:
            if tracker.unswept * SWEEP_SHARE >= tracker.length:
                sweep = sweeps[cursor[2] + 1]
                sweep.row, sweep.stop, sweep.panel_size = row, sweeps[cursor[2]].stop, tracker.panel_size
                _sweep(tracker, lags, entries, changed, horizons, horizon_slots, overdue, sweep)
                cursor[2] += 1
            if tracker.next - 1 > tracker.record:
                tracker.frontier, tracker.record = tracker.record, tracker.next - 1
    return True


@kernel
def list_events(all_counts: Array, states: Array, sweeps: Array, events: Integers) -> int:
    """Fill a column of `events` for each prediction that settled on time or became overdue, and return how many."""
    counts, written, following = all_counts[1], 0, 1
    for row in range(len(states)):
        if states[row] == ON_TIME:
            written = _list(counts, events, written, row, row, False)
        elif states[row] == LATE:
            counts.outstanding = max(counts.outstanding - 1, 0)
        if following < len(sweeps) and sweeps[following].row == row:
            sweep = sweeps[following]
            for index in range(sweeps[following - 1].stop, sweep.stop):
                written = _list(counts, events, written, row, len(states) + index, True)
            following, counts.repeats = following + 1, sweep.repeats
            if counts.events - counts.step_start >= sweep.panel_size:
                counts.step, counts.step_start = counts.step + 1, counts.events
    return written


@jit
def _list(counts: Record, events: Integers, place: int, row: int, source: int, overdue: bool) -> int:
    counts.outstanding, counts.events = counts.outstanding + overdue, counts.events + 1
    counts.recent += (overdue - counts.recent) / min(counts.events, RECENT)
    events[0, place], events[1, place], events[2, place] = row, source, counts.step
    events[3, place] = max(counts.repeats, 1)
    return place + 1


@jit
def _allowed(lag: Record) -> float:
    return LAG_FACTOR * max(lag.usual, lag.second) + LAG_MARGIN if lag.count >= BLOCK else np.inf


@jit
def _learn(lag: Record, length: float, on_time: bool, record: int) -> None:
    if not on_time:
        # Rows that catch up after one outage must not become the norm, but a lag that comes again is usual.
        if record - lag.late_at > lag.late / 2:
            length, lag.late, lag.late_at = min(length, lag.late), length, record
        else:
            length, lag.late = 0.0, max(lag.late, length)
        lag.second = max(lag.second, length)
    lag.longest, lag.second = max(lag.longest, length), max(lag.second, min(lag.longest, length))
    lag.count += 1
    if lag.count % BLOCK == 0:
        fading = LAG_DECAY * (record - lag.at)
        lag.usual, lag.late = max(lag.usual - fading, lag.second), max(lag.late - fading, 0.0)
        lag.at, lag.longest, lag.second = record, 0.0, 0.0


@jit
def _sweep(
    tracker: Record,
    lags: Array,
    entries: Floats,
    changed: Flags,
    horizons: Floats,
    horizon_slots: Integers,
    overdue: Integers,
    sweep: Record,
) -> None:
    """Move what is overdue out of the list, and drop what has settled."""
    kept = 0
    for index in range(tracker.length):
        number, horizon = entries[2 * index], entries[2 * index + 1]
        if horizon == _SETTLED:
            continue
        found = _search(horizons, 1, len(horizons), horizon)
        allowed = _allowed(lags[horizon_slots[found] if found >= 0 else 0])
        if tracker.frontier - number > allowed:
            overdue[sweep.stop] = int(number)
            sweep.stop += 1
        else:
            if kept < index:
                _put(entries, changed, kept, number, horizon)
            kept += 1
    sweep.repeats = 0  # A target that a time names is overdue at each of its horizons.
    for index in range(len(horizons) if tracker.time != NO_TIME else 0):
        sweep.repeats += lags[horizon_slots[index]].count > 0
    tracker.length, tracker.unswept = kept, 0


@jit
def _put(entries: Floats, changed: Flags, index: int, number: float, horizon: float) -> None:
    entries[2 * index], entries[2 * index + 1] = number, horizon
    changed[2 * index // ARENA_PAGE] = True


@jit
def _search(values: Floats, stride: int, length: int, wanted: float) -> int:
    """The index of a value among every `stride`-th, which ascend; -1 if it is absent."""
    low, high = 0, length
    while low < high:
        middle = (low + high) // 2
        if values[stride * middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low if low < length and values[stride * low] == wanted else -1
