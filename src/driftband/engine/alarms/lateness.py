"""Finds the predictions that are overdue: ones issued well after them have settled, beyond their horizon's usual lag.

It reads no clock. Predictions are numbered in order of issue, the *frontier* is the number that settling has reached,
and a prediction's *lag* is how far the frontier is past it. Those that have been overtaken wait in a sorted list.
"""

import numpy as np

from driftband.engine.alarms.track import Record
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.compiled import jit, kernel
from driftband.engine.state import ARENA_PAGE
from driftband.model.fields import NO_TIME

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
