"""One run as a planner reads it: recent outcomes, and then its bands over the coming steps."""

import numpy as np
from msgspec import Struct

from driftband.analysis.band import Points, points
from driftband.analysis.chart_rows import ChartRows
from driftband.engine.arrays import Floats, Integers

_FEWEST_PAST = 20  # Outcomes drawn before the run, unless three times its steps are more.


class RunTotal(Struct):
    """The run's total over its steps from the place `start` to `end`."""

    start: float
    end: float
    total: Points


class Outlook(Struct):
    issued_at: float  # Milliseconds since 1970, like the places.
    steps: Points
    past_at: list[float]
    past: list[float]
    totals: list[RunTotal] = []


def rows_before(at: Floats, steps: Integers) -> Integers:
    """Among one series' rows, one for each of the last times before this run's steps."""
    earlier = np.flatnonzero(at < at[steps].min())
    _, firsts = np.unique(at[earlier], return_index=True)
    return earlier[firsts][-max(3 * len(steps), _FEWEST_PAST) :]


def outlook(issued_at: int, steps: ChartRows, past_at: Floats, past: Floats) -> Outlook:
    known = ~np.isnan(past)
    return Outlook(issued_at / 1000, points(steps), past_at[known].tolist(), past[known].tolist())
