"""What a monitor keeps of each prediction and target, and of its own past."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from driftband.engine.batch import Target as Key
from driftband.engine.state import Page
from driftband.stream.columns import from_structs
from driftband.stream.stored import PENDING, Stored

RunKey = tuple[str, int, str]
SavedTally = tuple[list[int], bytes, bytes]


class Entry(Struct, array_like=True, gc=False):
    """One prediction. `Stored` describes the four fields after `row`."""

    row: Any  # A `PredictionRow`, as it was sent.
    number: int
    warming: int
    settled_before: int
    issued: bytes
    at: int  # When it was issued.
    ticket: bytes = b""
    position: int = PENDING  # In the order of settling.
    void: bool = False


class Target(Struct, array_like=True, gc=False):
    """`Found` describes the fields after `entries`."""

    entries: tuple[Entry, ...] = ()  # In order of issue. A tuple, because the garbage collector soon ignores one.
    outcome: float | str | None = None
    known_at: int = 0
    stated: bool = False
    matched: bool = True
    void: bool = False
    orphaned: bool = False
    void_values: tuple[float | str, ...] = ()  # Those that corrections have replaced.

    @property
    def settles(self) -> bool:
        return self.outcome is not None and not self.void


class Checkpoint(Struct):
    """The engine and the tallies after so many predictions had been issued and settled."""

    issued: int
    settled: int
    pages: list[Page]
    tickets: dict[int, bytes]  # By number.
    tallies: list[SavedTally]


def key_of(row: Any) -> Key:
    return 0 if row.id else row.time, row.id, row.series


def run_of(row: Any) -> RunKey:
    return row.series, row.issued_at, row.model


def to_stored(entries: Sequence[Entry]) -> Stored:
    rows = len(entries)
    stored = Stored.pending(
        from_structs([entry.row for entry in entries]),
        number=np.array([entry.number for entry in entries], np.int64),
        warming=np.array([entry.warming for entry in entries], np.int64),
        settled_before=np.array([entry.settled_before for entry in entries], np.int64),
        issued=np.fromiter([entry.issued for entry in entries], object, rows),
        edition=np.zeros(rows, np.int64),
        seed=np.zeros(rows, bool),
    )
    stored.missed[[entry.position != PENDING for entry in entries]] = 0  # Only whether it has settled is kept.
    stored.void[[entry.void for entry in entries]] = 1
    return stored
