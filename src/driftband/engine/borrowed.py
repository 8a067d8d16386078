"""Thresholds that a new model borrows under a named method, for the rows that it could not yet bound itself."""

from collections.abc import Iterable, Sequence

import numpy as np

from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.events import rows_of
from driftband.engine.ranks import rank, scores_needed
from driftband.engine.scores import LARGEST
from driftband.engine.state import Key, State

_MARGIN = 2.0  # The new model may be worse than the one it borrows from.


class Borrowed:
    """For each calibrator. Scores count by their size, since the donor's bias says nothing of the new model's."""

    def __init__(self, state: State, levels: Floats) -> None:
        self._levels = levels.tolist()
        fields = [
            ("levels", "f8"),  # How many of them have a threshold.
            ("thresholds", "f8", (len(levels),)),
            ("own", "f8"),  # How many scores the new model has had, up to what the highest level needs.
            ("largest", "f8"),  # Of those. No threshold is below it.
        ]
        self._table = state.table("borrowed", np.dtype(fields), keyed_by="series")

    def __len__(self) -> int:
        return len(self._table)

    def take(self, donor: "Borrowed", windows: Iterable[tuple[Key, Floats]]) -> None:
        """From the scores of each of the donor's calibrators, or else from what it has borrowed itself."""
        table = self._table
        for key, theirs in zip(donor._table.keys[1:], donor._table.used, strict=True):
            slot = table.slot(key, write=True)
            table.records["levels"][slot] = theirs["levels"]
            table.records["thresholds"][slot] = np.maximum(theirs["thresholds"], theirs["largest"])
        for key, scores in windows:
            if places := [place - 1 for level in self._levels if (place := rank(len(scores), level)) <= len(scores)]:
                slot, sizes = table.slot(key, write=True), np.sort(np.abs(scores))[places]
                table.records["levels"][slot] = max(table.records["levels"][slot], len(places))
                table.records["thresholds"][slot, : len(places)] = _MARGIN * np.minimum(sizes, LARGEST / _MARGIN)

    def fill(self, keys: Sequence[Array], events: Integers, scores: Floats, thresholds: Floats) -> Flags:
        """Replace the NaN among `thresholds`, which are (rows, tails, levels). Returns where, by row and level."""
        table, needed = self._table, scores_needed(self._levels[-1])
        slots = table.slots(keys, len(thresholds), events[:0])
        levels, own, largest = (table.records[name] for name in ("levels", "own", "largest"))
        floors = np.full(len(thresholds), np.nan)
        for event in events[((levels[slots] > 0) & (own[slots] < needed))[rows_of(events)]].tolist():
            if own[slot := slots[max(event, ~event)]] >= needed:
                continue
            if event >= 0:
                floors[event] = largest[slot]
            else:
                table.slot(table.keys[slot], write=True)
                own[slot], largest[slot] = own[slot] + 1, max(largest[slot], np.abs(scores[~event]).max())
        lent = np.maximum(table.records["thresholds"][slots], floors[:, None])
        lent[np.arange(len(self._levels)) >= levels[slots, None]] = np.nan
        used = np.isnan(thresholds) & ~np.isnan(lent[:, None])
        np.copyto(thresholds, lent[:, None], where=used)
        provisional: Flags = used.any(axis=1)
        return provisional
