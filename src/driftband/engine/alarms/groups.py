"""How settled rows fall into the units that the alarms judge: groups, time steps and targets."""

import json
import zlib
from collections import defaultdict
from collections.abc import Mapping
from itertools import repeat

import numpy as np

from driftband.engine.alarms.track import TRACK
from driftband.engine.arrays import Array, Flags, Floats, Integers, group, varies
from driftband.engine.batch import Predictions
from driftband.engine.compiled import kernel
from driftband.engine.state import BLANK, Key, State
from driftband.model.fields import NO_HORIZON, NO_TIME

# The kinds of track, as bits. A dimension that is not named in KINDS is a label.
STREAM, HORIZON, SERIES, LABEL, CLASS = (1 << bit for bit in range(5))
KINDS = {"horizon": HORIZON, "series": SERIES}
GROUPS = HORIZON | SERIES | LABEL
MOST_VALUES = 1_000  # Of a dimension other than the series. Values that first appear after these are not watched.
GONE, GONE_GAPS = 1_000, 5  # A group has gone once it is absent for this many rows, and so many of its longest gaps.
LONGEST_STEP = 64  # In targets that are no panel's: those of one series with one time, or of new series with none.

GROUP = np.dtype(
    [
        ("rows", "i8"),
        ("last", "i8"),  # The stream's rows as of its latest.
        ("gap", "i8"),  # Its longest absence, in those rows.
        ("step", "i8"),  # For a series: the latest that it had a row in.
        ("epoch", "i4"),  # For a series: how often it has been given a new reference.
        ("drifting", "i2"),  # Whether a test fires that sets its rows apart, and whether one on gross errors does.
        ("gross", "i2"),
    ]
)
_STEPS = np.dtype(
    [(name, "i8") for name in ("number", "time", "targets", "unnamed", "id")] + [("rows", "f8"), ("distinct", "f8")]
)
_NO_ID, _NEW_ID, _SAME_ID = range(3)


def dimensions(predictions: Predictions) -> dict[str, Array]:
    """The columns by which rows are grouped."""
    labels = {f"label_{name}": values for name, values in predictions.labels.items()}
    return {"horizon": predictions.horizon, **labels, "series": predictions.series}


def subject(key: Key) -> str:
    """A group as an alert names it. A dimension that holds a space is quoted, so that no two share a subject."""
    if not key:
        return ""
    dimension, value = key
    return f"{json.dumps(dimension, ensure_ascii=False) if ' ' in str(dimension) else dimension} {value}"


class Groups:
    """Each group's record and tracks, at the same slot of two tables. A key is a dimension and a value."""

    def __init__(self, state: State, name: str, tracks: int) -> None:
        self.heads = state.table(f"{name}.groups", GROUP, keyed_by="dimension")
        self.tracks = state.table(f"{name}.group_tracks", TRACK, (tracks,), keyed_by="dimension")
        self._members: defaultdict[str | int, list[int]] = defaultdict(list)
        self._indexed = 1

    def members(self, dimension: str) -> list[int]:
        """The slots of a dimension's groups. The index follows the table, which may also grow by being loaded."""
        keys = self.heads.keys
        for slot in range(self._indexed, len(keys)):
            self._members[keys[slot][0]].append(slot)
        self._indexed = len(keys)
        return self._members[dimension]

    def slot(self, key: Key) -> int:
        """Of one group, to write to."""
        self.tracks.slot(key, write=True)
        return self.heads.slot(key, write=True)

    def touch(self, slots: Integers) -> None:
        self.heads.touch(slots)
        self.tracks.touch(slots)

    def has_gone(self, slot: int, rows: int) -> bool:
        head = self.heads.records[slot]
        return bool(rows - head["last"] > GONE + GONE_GAPS * head["gap"])

    def place(self, columns: Mapping[str, Array], adding: Flags) -> tuple[Integers, Integers]:
        """The slot of each row's group in each dimension that has any, or BLANK; and the kinds of those dimensions.

        A group is watched from the first of its rows that is `adding`.
        """
        coded, new = {}, list[tuple[int, Key]]()
        for name in sorted(columns):
            codes, firsts = group([columns[name]], len(adding))
            values = columns[name][firsts].tolist()
            keys: list[Key] = list(zip(repeat(name), values))
            slots, starts = self.heads.find(keys), np.zeros(len(keys), np.int64)
            if values not in ([""], [NO_HORIZON]) and not slots.all():
                unknown = np.flatnonzero(adding & (slots[codes] == BLANK))
                rows = unknown[np.sort(np.unique(codes[unknown], return_index=True)[1])].tolist()
                rows = [row for row in rows if values[codes[row]] not in ("", NO_HORIZON)]
                rows = rows if name == "series" else rows[: MOST_VALUES - len(self.members(name))]
                new += [(row, keys[codes[row]]) for row in rows]
                starts[codes[rows]] = rows
                slots[codes[rows]] = -1
            if slots.any():
                coded[name] = codes, keys, slots, starts
        for _, key in sorted(new):  # By row and then by name, an order that does not depend on the batch.
            self.slot(key)
        placed = np.empty((len(adding), len(coded)), np.int64)
        for column_number, (codes, keys, slots, starts) in enumerate(coded.values()):
            slots = self.heads.find(keys) if new else slots
            self.touch(slots[slots != BLANK])
            placed[:, column_number] = slots[codes]
            if new:
                placed[np.arange(len(codes)) < starts[codes], column_number] = BLANK
        return placed, np.array([KINDS.get(name, LABEL) for name in coded], np.int64)


class Steps:
    """Rows in a row with one time make a step, since they may share a shock. Without times, each series comes once."""

    def __init__(self, state: State, name: str) -> None:
        self._table = state.table(name, _STEPS)

    def number(self, predictions: Predictions, heads: Array, series: Integers) -> tuple[Integers, Floats]:
        """Each row's step, and how many rows a target has lately had: one for each horizon, say."""
        state, ids, marks = self._table.record(write=True), predictions.id, np.zeros(len(predictions), np.int64)
        first, last = (zlib.crc32(text.encode()) for text in (ids[0], ids[-1]))
        if ids[0] or varies(ids):
            same = np.append(first == state["id"], ids[1:] == ids[:-1])
            marks = np.where(ids == "", _NO_ID, np.where(same, _SAME_ID, _NEW_ID))
        state["id"] = last
        steps, repeats = np.empty(len(ids), np.int64), np.empty(len(ids))
        _number(self._table.records, heads, series, np.array(predictions.time), marks, steps, repeats)
        return steps, repeats


@kernel
def _number(
    states: Array, heads: Array, series: Integers, times: Integers, ids: Integers, steps: Integers, repeats: Floats
) -> None:
    state = states[1]
    for row in range(len(times)):
        last = heads[series[row]].step if series[row] else state.unnamed
        again = last == state.number
        timed, same_time = times[row] != NO_TIME, times[row] == state.time
        is_new = not (again and (ids[row] == _SAME_ID if ids[row] else timed and same_time))
        if not (same_time and state.number) or (is_new and (state.targets >= LONGEST_STEP or (again and not timed))):
            state.number, state.time, state.targets = state.number + 1, times[row], 0
        state.targets += is_new and (again or not (last or timed))
        if series[row]:
            heads[series[row]].step = state.number
        else:
            state.unnamed = state.number
        state.rows, state.distinct = 0.999 * state.rows + 1, 0.999 * state.distinct + is_new
        steps[row], repeats[row] = state.number, state.rows / state.distinct
