"""What the named methods share: each keeps a window of scores per calibrator, and picks a threshold per level."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np

from driftband.engine import scores, windows
from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.borrowed import Borrowed
from driftband.engine.events import settled_rows
from driftband.engine.issued import Intervals, Issued
from driftband.engine.method import Method
from driftband.engine.ranks import scores_needed, tail_level
from driftband.engine.state import State
from driftband.engine.windows import Windows
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings


class Work(NamedTuple):
    """A replay as a kernel sees it. Where a score has two tails, each is a row and a calibrator of its own."""

    events: Integers
    slots: Integers
    scores: Floats
    levels: Floats
    tickets: Floats  # (rows, ticket fields)
    thresholds: Floats  # (rows, levels). To be filled for each row issued; NaN while warming up.


class ThresholdMethod(Method):
    kinds = ("number", "class")
    columns: ClassVar[int] = windows.COLUMNS

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        self.score = scores.choose(settings, kind)
        self.needs = self.score.needs
        self.levels = np.array([tail_level(level, self.score.tails) for level in settings.levels])
        record, ticket = self.fields(len(self.levels))
        self.table = state.table("calibrators", np.float64, (self.score.tails, record), keyed_by="series")
        self.arena = state.arena("scores")
        self.borrowed = Borrowed(state, self.levels)
        self.ticket = np.dtype((np.float64, (self.score.tails, ticket)))

    def fields(self, levels: int) -> tuple[int, int]:
        """How many floats the method keeps in a calibrator's record, and how many in a ticket."""
        return windows.HEADER, 0

    @abstractmethod
    def track(self, work: Work, kept: Windows, predictions: Predictions) -> None:
        """Go through the events: fill thresholds and tickets, and add every settled score to its window."""

    def used_events(self, events: Integers, slots: Integers) -> Integers:
        """The events less any outcomes that the method does not learn from."""
        return events

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        rows, tails = len(predictions), self.score.tails
        keys = self.calibrators(predictions)
        slots = self.table.slots(keys, rows, settled_rows(events))
        events = by_row = self.used_events(events, slots)
        settled = settled_rows(events)
        issues = len(settled) < len(events)
        measured = self.score.measure(predictions, outcomes) if len(settled) else np.empty((rows, tails))
        if tails == 2:  # Doubling suits a negative event too: ~i becomes ~(2i + 1) and ~(2i).
            events, slots, settled = ((2 * part[:, None] + (0, 1)).ravel() for part in (events, slots, settled))
        records = self.table.records.reshape(-1, self.table.records.shape[2])
        kept = windows.reserve(records, self.arena, self.settings.window, self.columns, slots[settled])
        thresholds = np.zeros((rows * tails, len(self.levels)))
        flat_tickets = tickets.reshape(rows * tails, tickets.shape[2])
        work = Work(events, slots, measured.ravel(), self.levels, flat_tickets, thresholds)
        self.track(work, kept, predictions)
        if len(self.borrowed):
            assert isinstance(out, Intervals)
            out.provisional[...] = self.borrowed.fill(keys, by_row, measured, thresholds.reshape(rows, tails, -1))
        if issues:
            self.score.fill(out, predictions, thresholds.reshape(rows, tails, -1))

    def borrow(self, donor: Self) -> None:
        # Quantiles and joint bands learn from the intervals, and would keep the borrowed scale in their calibration.
        if self.kind == "number" and not (self.settings.quantiles or self.settings.joint):
            starts, sizes = donor.table.used[:, 0, windows.START].astype(int), donor.sizes().astype(int)
            rings = (donor.arena.values[start : start + size] for start, size in zip(starts, sizes, strict=True))
            self.borrowed.take(donor.borrowed, zip(donor.table.keys[1:], rings, strict=True))

    def sizes(self) -> Floats:
        """The number of scores that each calibrator holds."""
        sizes: Floats = np.minimum(self.table.used[:, 0, windows.COUNT], self.settings.window)
        return sizes

    def describe(self) -> dict[str, object]:
        """`scores` is the total that the `calibrators` hold. Each needs `scores_needed` to serve every level."""
        sizes = self.sizes()
        return {"scores": int(sizes.sum()), "calibrators": len(sizes), "scores_needed": scores_needed(self.levels[-1])}
