"""Gathers each run's steps as they settle. The state grows with the runs that are open at once, up to a limit."""

import numpy as np

from driftband.engine.arrays import Flags, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.compiled import jit, kernel
from driftband.engine.state import ARENA_PAGE, State
from driftband.model.settings import Span

FIRST, ROWS = range(2)  # Of a series: where its first entry ends in the arena or 0, and how many rows it has settled.
# An entry is these, a bit for each step, and the largest values so far. With no steps it is free.
NEXT, ISSUED_AT, STEPS, TOUCHED, SEEN = range(5)
NO_ROOM, WANTED = -1, -2
_IDLE = 16  # A run may be given up once its series has settled this many rows for each entry, and none of them its.


def steps_in(span: Span, horizon: Integers) -> Integers:
    """Each horizon's place among the span's, or -1."""
    if not span.listed:
        return np.where((horizon >= span.first) & (horizon <= span.last), horizon - span.first, -1)
    horizons = np.array(span.listed)
    places = np.searchsorted(horizons, horizon).clip(max=len(horizons) - 1)
    return np.where(horizons[places] == horizon, places, -1)


class OpenRuns:
    """Each series has a linked list of entries, which gains one when a run finds none free.

    It has at most four times the runs that overlap when one is made at each step, and 32 more. Runs whose outcomes
    were lost make way in the end. Those that find no room are left out.
    """

    def __init__(self, state: State, name: str, span: Span, values: int) -> None:
        self._span, self._size = span, SEEN + (span.steps + 63) // 64 + values
        self._series = state.table(f"{name}.series", np.int64, (2,), keyed_by="series")
        self._arena = state.arena(f"{name}.runs")

    def close(self, predictions: Predictions, settled: Integers, values: Floats) -> tuple[Integers, Floats]:
        """Take in the rows `settled`, with their values. Returns the places of those that end a run, and its maxima."""
        steps = steps_in(self._span, predictions.horizon[settled])
        places = np.flatnonzero(steps >= 0)
        rows, largest = settled[places], np.array(values[places].astype(np.float32), np.float64, order="C")
        slots = self._series.slots([predictions.series], len(predictions), rows)[rows]
        columns = np.column_stack([slots, predictions.issued_at[rows], steps[places]])
        arena, ends, row, spare = self._arena, np.zeros(len(rows), bool), 0, NO_ROOM
        while True:  # A kernel cannot allocate, so it stops at the row that needs a new entry.
            state = self._series.records, arena.values.view(np.int64), arena.values, arena.changed
            row = _gather(*state, spare, self._size, self._span.steps, row, columns, largest, ends)
            if row == len(rows):
                return places[ends], largest[ends]
            spare = arena.extend(self._size)


@kernel
def _gather(
    series: Integers,
    words: Integers,
    floats: Floats,
    changed: Flags,
    spare: int,
    size: int,
    length: int,
    start: int,
    columns: Integers,
    values: Floats,
    ends: Flags,
) -> int:
    """`words` and `floats` are both the arena. Returns the row that needs a `spare` entry, or the number of rows."""
    for row in range(start, len(columns)):
        own, issued_at, step = series[columns[row, 0]], columns[row, 1], columns[row, 2]
        at = _find(own, words, size, issued_at, step, 32 + 4 * length)
        if at == WANTED:
            if spare == NO_ROOM:
                return row
            at, spare = spare, NO_ROOM
            words[at + NEXT], own[FIRST] = own[FIRST], at + size
        own[ROWS] += 1
        if at == NO_ROOM:
            continue
        entry, word, bit = words[at : at + size], SEEN + step // 64, 1 << (step % 64)
        if not entry[STEPS] or entry[ISSUED_AT] != issued_at:
            for column in range(ISSUED_AT, size):
                entry[column] = 0
            entry[ISSUED_AT] = issued_at
        if entry[word] & bit:
            continue
        kept = floats[at + size - values.shape[1] : at + size]
        for column in range(len(kept)):
            kept[column] = max(kept[column], values[row, column]) if entry[STEPS] else values[row, column]
            values[row, column] = kept[column]
        entry[word] |= bit
        entry[STEPS] += 1
        entry[TOUCHED], ends[row] = own[ROWS], entry[STEPS] == length
        if ends[row]:
            entry[STEPS] = 0
        changed[at // ARENA_PAGE] = changed[(at + size - 1) // ARENA_PAGE] = True
    return len(columns)


@jit
def _find(own: Integers, words: Integers, size: int, issued_at: int, step: int, room: int) -> int:
    """Where the run's entry starts, or one that it may take."""
    free, oldest, used, end = WANTED, NO_ROOM, 0, own[FIRST]
    while end:
        at, end = end - size, words[end - size + NEXT]
        if not words[at + STEPS]:
            free = at
        elif words[at + ISSUED_AT] == issued_at:
            return int(at)
        else:
            used += 1
            oldest = at if oldest == NO_ROOM or words[at + TOUCHED] < words[oldest + TOUCHED] else oldest
    if 2 * used > room + 1:
        if own[ROWS] - words[oldest + TOUCHED] >= _IDLE * (room + 1):
            return oldest
        if step or used == room:  # A later step's first one most likely found no room, so its run could never end.
            return NO_ROOM
    return free
