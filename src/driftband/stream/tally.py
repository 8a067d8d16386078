"""Coverage at one level: counters since the start, and figures over the recent predictions."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.issued import COVERED, Verdicts

_MINUTE = 60_000_000
_SUMS = [("settled", "<i4"), ("missed", "<i4"), ("unbounded", "<i4"), ("measured", "<i4"), ("width", "<f8")]
# One settled prediction under its number, or all those known within a minute under that minute.
# `hour` is when a single prediction became known.
ENTRY = np.dtype([("key", "<i8"), ("hour", "<i4"), *_SUMS])


def share(part: float, whole: int) -> float | None:
    """None if the whole is empty, or the part has overflowed."""
    return part / whole if whole and math.isfinite(part) else None


def mean(values: Floats | Flags) -> float | None:
    """Of the values that are not NaN, such as the widths of the bounded intervals."""
    known = values[~np.isnan(values)]
    with np.errstate(over="ignore", invalid="ignore"):
        return share(float(known.sum()), len(known))


class Recent(NamedTuple):
    settled: int
    coverage: float | None
    width: float | None  # The mean of the finite widths, or the mean size of the sets.
    unbounded: float | None  # A share.


@dataclass
class Tally:
    verdicts: Integers = field(default_factory=lambda: np.zeros(4, np.int64))  # Indexed by COVERED, BELOW...
    last: Array = field(default_factory=lambda: np.zeros(0, ENTRY))
    minutes: Array = field(default_factory=lambda: np.zeros(0, ENTRY))
    # The part of `verdicts` that is due to revisions, voids and erasures. Prometheus's counters leave it out.
    corrections: Integers = field(default_factory=lambda: np.zeros(4, np.int64))

    def add(
        self, numbers: Integers, verdicts: Verdicts, widths: Floats, unbounded: Flags, known_at: Integers, keep: int
    ) -> None:
        """Count predictions as they settle. `numbers` tells them apart, and `keep` is the setting `recent`."""
        self.verdicts += np.bincount(verdicts, minlength=4)
        entries = _entries(numbers, verdicts, widths, unbounded, known_at)
        self.last = _join(self.last, entries[-keep:])[-keep:]
        self._add_minutes(entries, known_at)

    def correct(
        self, numbers: Integers, verdicts: Verdicts, widths: Floats, unbounded: Flags, known_at: Integers, sign: int
    ) -> None:
        """Take out what `add` was given, or put it back. Those that are still among `last` get these verdicts."""
        change = sign * np.bincount(verdicts, minlength=4)
        self.verdicts += change
        self.corrections += change
        entries = _entries(numbers, verdicts, widths, unbounded, known_at)
        _, ours, theirs = np.intersect1d(self.last["key"], numbers, return_indices=True)
        self.last["missed"][ours] = entries["missed"][theirs]
        for name, _ in _SUMS:
            entries[name] *= sign
        self._add_minutes(entries, known_at)

    def _add_minutes(self, entries: Array, known_at: Integers) -> None:
        entries["key"] = known_at // _MINUTE
        entries = _join(self.minutes, entries)
        ages = entries["key"].max() - entries["key"]
        slots = np.minimum(ages, 61)  # Slot 61 gathers what is over an hour old.
        minutes = np.zeros(61, ENTRY)
        minutes["key"] = entries["key"].max() - np.arange(61)
        for name, _ in _SUMS:
            minutes[name] = np.bincount(slots, entries[name], 62)[:61]
        self.minutes = minutes[minutes["settled"] > 0]

    def recent(self) -> Recent:
        """Over the last `recent` predictions; on a busy stream, over the last hour's."""
        entries, hour = self.last, self.last["hour"].max(initial=-(2**31))
        # Ignore a `known_at` far in the future: it would freeze the hourly window.
        if self.minutes["settled"].sum() > len(entries) and hour >= self.minutes["key"][0] // 60 - 1:
            entries = self.minutes
        with np.errstate(over="ignore"):
            settled, missed, unbounded, measured, width = (entries[name].sum().item() for name, _ in _SUMS)
        return Recent(settled, share(settled - missed, settled), share(width, measured), share(unbounded, settled))


def to_entries(data: bytes) -> Array:
    return np.frombuffer(bytearray(data), ENTRY)


def _entries(numbers: Integers, verdicts: Verdicts, widths: Floats, unbounded: Flags, known_at: Integers) -> Array:
    entries = np.ones(len(numbers), ENTRY)
    entries["key"], entries["missed"], entries["unbounded"] = numbers, verdicts != COVERED, unbounded
    entries["measured"] = np.isfinite(widths) & ~unbounded
    entries["width"] = np.where(entries["measured"], widths, 0)
    entries["hour"] = known_at // (60 * _MINUTE)
    return entries


def _join(first: Array, second: Array) -> Array:
    # np.concatenate would spend longer comparing the two record types than copying.
    return to_entries(first.tobytes() + second.tobytes())
