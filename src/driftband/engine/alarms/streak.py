"""Notices a run of nearly nothing but misses, even where the dispersion is unknown or must be taken as large.

That is so in a young stream, after nothing but hits, and within one time step or one batch.
"""

import numpy as np

from driftband.engine.alarms.dispersion import Record
from driftband.engine.compiled import jit

HIT = 8.0  # Misses that one hit takes back.
MARGIN, KEEP = 3.0, 1 - 1 / 4_000  # A streak must be this many times the usual one, which fades with each that ends.

STREAK = np.dtype(
    [
        ("length", "f8"),
        ("peak", "f8"),  # Of the present streak, or of the episode.
        ("usual", "f8"),  # The longest that was no fault.
    ]
)


@jit
def add(streak: Record, missed: bool, firing: bool) -> None:
    streak.length = streak.length + 1 if missed else max(0.0, streak.length - HIT)
    streak.peak = max(streak.peak, streak.length)
    if streak.length == 0 and not firing:
        end(streak, True)


@jit
def end(streak: Record, harmless: bool) -> None:
    streak.usual = max(KEEP * streak.usual, streak.peak if harmless else 0.0, 1.0)
    streak.length, streak.peak = 0.0, 0.0


@jit
def unusual(streak: Record, shortest: float) -> bool:
    return bool(streak.length > max(shortest, MARGIN * streak.usual))
