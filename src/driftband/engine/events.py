"""The order of events: an event `i` issues row i, and `~i`, which is negative, settles it."""

import numpy as np

from driftband.engine.arrays import Integers


def issuing(rows: int) -> Integers:
    return np.arange(rows, dtype=np.int64)


def settling(rows: int) -> Integers:
    return ~issuing(rows)


def rows_of(events: Integers) -> Integers:
    return np.maximum(events, ~events)


def settled_rows(events: Integers) -> Integers:
    """The rows that the events settle, in that order."""
    return ~events[events < 0]


def localise(events: Integers) -> tuple[Integers, Integers]:
    """The rows that the events touch, and the events by their places among those."""
    rows, places = np.unique(rows_of(events), return_inverse=True)
    return rows, np.where(events < 0, ~places, places)


def interleave(issued: Integers, issue_places: Integers, settled: Integers, settle_places: Integers) -> Integers:
    """Events from the place of each in one order. At one place an issue comes first, and then rows in the order given.

    An outcome that precedes its prediction is given the prediction's place, and so settles straight after it.
    """
    order = np.argsort(np.concatenate([issue_places, settle_places]), kind="stable")
    return np.concatenate([issued, ~settled])[order]
