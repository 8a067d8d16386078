"""Each calibrator's latest scores, kept in order of size.

A calibrator's record is a row of floats that starts with COUNT and START. Its scores lie in an arena, from START, in
columns of equal length: a ring in order of arrival, the same scores sorted, and any that a method adds. The columns
start short and move to a longer run as they fill, so a series with few outcomes takes little room.
"""

from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Flags, Floats, Integers
from driftband.engine.compiled import jit, kernel
from driftband.engine.state import ARENA_PAGE, Arena

COUNT, START, HEADER = 0, 1, 2  # Scores ever learned; where the run starts; where a method's own fields start.
RING, SORTED, COLUMNS = 0, 1, 2
_FIRST_LENGTH, _GROWTH = 8, 4  # Runs of 8, 32, 128 and 500: those left behind add a third to a full window.


class Windows(NamedTuple):
    records: Floats  # One row per calibrator and tail.
    arena: Floats
    free: Integers  # One number: where the next run goes.
    window: int
    columns: int


def reserve(records: Floats, arena: Arena, window: int, columns: int, learners: Integers) -> Windows:
    """Windows with room for one more score for each entry of `learners`."""
    room = _plan(records, learners, window, columns, arena.changed) if len(learners) else 0
    free = np.array([arena.extend(room)])
    return Windows(records, arena.values, free, window, columns)


@jit
def _length(count: int, window: int) -> int:
    """The length of a column after `count` scores."""
    if count >= window or count == 0:
        return min(count, window)
    length = _FIRST_LENGTH
    while length < count:
        length *= _GROWTH
    return min(length, window)


@kernel
def _plan(records: Floats, learners: Integers, window: int, columns: int, changed: Flags) -> int:
    """The room that new runs will take. Flags the pages of the present runs, which are about to change."""
    for slot in learners:
        start, length = int(records[slot, START]), _length(int(records[slot, COUNT]), window)
        if length:
            for page in range(start // ARENA_PAGE, (start + columns * length - 1) // ARENA_PAGE + 1):
                changed[page] = True
    room = 0
    for slot in learners:
        count = int(records[slot, COUNT])
        if _length(count + 1, window) > _length(count, window):
            room += columns * _length(count + 1, window)
        records[slot, COUNT] += 1
    for slot in learners:
        records[slot, COUNT] -= 1
    return room


@jit
def held(windows: Windows, slot: int) -> int:
    """The number of scores in the window."""
    return min(int(windows.records[slot, COUNT]), windows.window)


@jit
def column(windows: Windows, slot: int, which: int) -> int:
    """Where a column starts in the arena."""
    return int(windows.records[slot, START]) + which * _length(int(windows.records[slot, COUNT]), windows.window)


@jit
def ranked(windows: Windows, slot: int, rank: int) -> float:
    """The score of this rank; the smallest has rank 1."""
    score: float = windows.arena[column(windows, slot, SORTED) + rank - 1]
    return score


@jit
def below(arena: Floats, start: int, size: int, score: float, or_equal: bool) -> int:
    """How many of the sorted scores from `start` are below this one."""
    low = 0
    while size:
        half = size // 2
        other = arena[start + low + half]
        under = (other < score) | (or_equal & (other == score))
        low += (size - half) * under  # Without a branch, which would be mispredicted every other time.
        size = half
    return low


@jit
def replace(arena: Floats, start: int, old: int, new: int, value: float) -> None:
    """In the column from `start`, take out the entry at place `old` and put the value at place `new`."""
    run = arena[start + min(old, new) : start + max(old, new) + 1]  # Counted from 0, the loops compile to block moves.
    if old < new:
        for place in range(len(run) - 1):
            run[place] = run[place + 1]
    else:
        for place in range(len(run) - 1, 0, -1):
            run[place] = run[place - 1]
    arena[start + new] = value


@jit
def add(windows: Windows, slot: int, score: float) -> tuple[int, int]:
    """Put a score in, in place of the oldest if the window is full. Returns the sorted places, for `replace`."""
    records, arena, free, window, columns = windows
    count, start = int(records[slot, COUNT]), int(records[slot, START])
    size, length = min(count, window), _length(count + 1, window)
    if count < window and length > _length(count, window):
        for which in range(columns):
            for place in range(count):
                arena[free[0] + which * length + place] = arena[start + which * count + place]
        start = records[slot, START] = free[0]
        free[0] += columns * length
    oldest, ordered = start + RING * length + count % window, start + SORTED * length
    # Equal scores lie in order of arrival, so the oldest is the first of its equals.
    old = below(arena, ordered, size, arena[oldest], False) if count >= window else size
    new = below(arena, ordered, size, score, True)
    if new > old:
        new -= 1
    replace(arena, ordered, old, new, score)
    arena[oldest] = score
    records[slot, COUNT] += 1
    return old, new
