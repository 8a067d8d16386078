"""Tables with a record for each class of each group of rows, under the group's key followed by the class's name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Array, Flags, Integers, factorize, row_bytes
from driftband.engine.state import BLANK, Key, Table

_CACHED = 256  # Pairs of a group and a list of classes, for single rows.


class ClassSlots(NamedTuple):
    """The record of row i's class c is at `slots[groups[i], c]`."""

    groups: Integers
    slots: Integers


class ByClass:
    def __init__(self, table: Table) -> None:
        self.table, self._cache = table, dict[tuple[Key, tuple[str, ...]], tuple[int, Integers, bool]]()

    def slots(self, columns: Sequence[Array], classes: Sequence[str], settled: Integers, written: Flags) -> ClassSlots:
        """`written` flags the classes whose records each of the `settled` rows will change, as in `Table.slots`."""
        groups, keys = factorize(zip(*(column.tolist() for column in columns), strict=True))
        patterns = zip(groups[settled].tolist(), row_bytes(np.packbits(written, axis=1)), strict=True)
        for group, bits in dict.fromkeys(patterns):
            for code in np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))).tolist():
                self.table.slot((*keys[group], classes[code]), write=True)
        slots = self.table.find([(*key, name) for key in keys for name in classes])
        return ClassSlots(groups, slots.reshape(len(keys), len(classes)))

    def of_one(self, key: Key, classes: tuple[str, ...], *, write: bool = False) -> Integers:
        """`ClassSlots.slots` for a single row, which may `write` to all of its classes."""
        size, slots, complete = self._cache.get((key, classes)) or (-1, np.zeros(0, np.int64), False)
        if not complete and (write or size != len(self.table)):
            slots = np.array([[self.table.slot((*key, name), write=write) for name in classes]])
            if len(self._cache) >= _CACHED:
                self._cache.clear()
            self._cache[key, classes] = len(self.table), slots, BLANK not in slots
        elif write:
            self.table.touch(slots[0])
        return slots


def true_classes(probabilities: Array, outcomes: Integers) -> Flags:
    """For each row, a flag for the class whose code is its outcome. None is set if the row does not name that class."""
    flags: Flags = (outcomes[:, None] == np.arange(probabilities.shape[1])) & ~np.isnan(probabilities)
    return flags
