"""What the named methods share: each keeps a window of scores per calibrator, and picks a threshold per level."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np

from driftband.engine import scores, windows
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import PredictionRow, Predictions, interleave, localise, rows_of, settled_rows
from driftband.engine.issued import PROVISIONAL, Intervals, Issued, Sets, class_codes, fill, true_classes
from driftband.engine.methods import IssuedRow, Method, RowEntry
from driftband.engine.ranks import rank, scores_needed, tail_level
from driftband.engine.scores import LARGEST
from driftband.engine.state import ByClass, Key, State
from driftband.engine.windows import Windows
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings

_CELLS = 250_000  # Events times classes that go through a kernel at once, with `per_class`.
_MARGIN = 2.0  # The new model may be worse than the one it borrows from.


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
        record, self._ticket_fields = self.fields(len(self.levels))
        self.table = state.table("calibrators", np.float64, (self.score.tails, record), keyed_by="series")
        self.arena = state.arena("scores")
        self.borrowed = Borrowed(state, self.levels)
        self.ticket = np.dtype((np.float64, (self.score.tails, self._ticket_fields)))
        if isinstance(self.score, scores.Distance):
            self.single = cast(RowEntry, _SingleNumbers(self, self.score))

    def fields(self, levels: int) -> tuple[int, int]:
        """How many floats the method keeps in a calibrator's record, and how many in a ticket."""
        return windows.HEADER, 0

    @abstractmethod
    def track(self, work: Work, kept: Windows, weights: Floats) -> None:
        """Go through the events: fill thresholds and tickets, and add every settled score to its window."""

    def reserve(self, learners: Integers) -> Windows:
        """Every tail's window, with room for one more score for each of `learners`."""
        records = self.table.records.reshape(-1, self.table.records.shape[2])
        return windows.reserve(records, self.arena, self.settings.window, self.columns, learners)

    def used_events(self, events: Integers, slots: Integers) -> Integers:
        """The events less any outcomes that the method does not learn from."""
        return events

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        if isinstance(out, Sets) and self.settings.per_class:
            step = max(_CELLS // len(out.classes), 1)
            for start in range(0, len(events), step):
                touched, local = localise(events[start : start + step])
                self._replay_classes(predictions[touched], outcomes[touched], local, own := out[touched])
                fill(out, touched, own)
            return
        rows, tails = len(predictions), self.score.tails
        keys = self.calibrators(predictions)
        slots = self.table.slots(keys, rows, settled_rows(events))
        events = by_row = self.used_events(events, slots)
        settled = settled_rows(events)
        issues = len(settled) < len(events)
        measured = self.score.measure(predictions, outcomes) if len(settled) else np.empty((rows, tails))
        if tails == 2:  # Doubling suits a negative event too: ~i becomes ~(2i + 1) and ~(2i).
            events, slots, settled = ((2 * part[:, None] + (0, 1)).ravel() for part in (events, slots, settled))
        kept = self.reserve(slots[settled])
        thresholds = np.zeros((rows * tails, len(self.levels)))
        flat_tickets = tickets.reshape(rows * tails, tickets.shape[2])
        work = Work(events, slots, measured.ravel(), self.levels, flat_tickets, thresholds)
        self.track(work, kept, predictions.weight)
        if len(self.borrowed):
            assert isinstance(out, Intervals)
            out.provisional[...] = self.borrowed.fill(keys, by_row, measured, thresholds.reshape(rows, tails, -1))
        if issues:
            self.score.fill(out, predictions, thresholds.reshape(rows, tails, -1))

    def _replay_classes(self, predictions: Predictions, outcomes: Array, events: Integers, out: Sets) -> None:
        """With `per_class`, each class is a row and a calibrator of its own, and an outcome settles only its class.

        A ticket cannot hold what was issued for every class. So the true class is issued once more as it settles,
        which with prompt outcomes gives the same threshold.
        """
        assert isinstance(self.score, scores.ClassScore)
        measured, rows, settles = self.score.of_classes(predictions.classes()[1]), rows_of(events), events < 0
        cells = ~np.isnan(measured[rows])
        cells[settles] = true_classes(measured, class_codes(out.classes, outcomes))[rows[settles]]
        keys = self.calibrators(predictions)
        groups, table = ByClass(self.table).slots(keys, out.classes, rows[settles], cells[settles])
        places, codes = np.nonzero(cells)
        rows, settles, numbers = rows[places], settles[places], np.arange(len(places))
        slots, measured = table[groups[rows], codes], measured[rows, codes]
        events = self.used_events(interleave(numbers, numbers, numbers[settles], numbers[settles]), slots)
        kept = self.reserve(slots[settled_rows(events)])
        tickets, thresholds = (np.zeros((len(slots), size)) for size in (self._ticket_fields, len(self.levels)))
        self.track(Work(events, slots, measured, self.levels, tickets, thresholds), kept, predictions.weight[rows])
        rows, codes, measured, thresholds = rows[~settles], codes[~settles], measured[~settles], thresholds[~settles]
        out.members[rows, :, codes] = ~(measured[:, None] > thresholds)
        out.warming[rows] = True  # A set is warming up only while all of its classes are.
        ready, levels = np.nonzero(~np.isnan(thresholds))
        out.warming[rows[ready], levels] = False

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


class _SingleNumbers:
    """`ThresholdMethod.replay` for one number: the same kernels, on arrays that are made once."""

    def __init__(self, method: ThresholdMethod, score: scores.Distance) -> None:
        self._method, self._score, self._settings = method, score, method.settings
        tails, levels = score.tails, len(method.levels)
        self._cells, self._outcome, self._weight = np.ones(3), np.zeros(1), np.zeros(1)
        self._band = np.split(self._cells, 3)
        self._scores, self._thresholds = np.zeros((1, tails)), np.zeros((1, tails, levels))
        self._out = Intervals(np.zeros((1, levels, 2)), np.zeros((1, levels), bool))
        self._slots, self._tickets = np.zeros(tails, np.int64), np.zeros(method.ticket.shape)
        parts = self._slots, self._scores[0], method.levels, self._tickets, self._thresholds[0]
        self._issuing, self._settling = Work(np.arange(tails), *parts), Work(np.arange(-tails, 0), *parts)
        limited = self._settings.minimum > -np.inf or self._settings.maximum < np.inf
        self._finishes = limited or levels > 1 or self._settings.contain_prediction  # Otherwise it changes nothing.

    def issue(self, row: PredictionRow) -> IssuedRow:
        key, out = self._key(row), self._out
        self._tickets.fill(0)
        self._track(self._issuing, row, self._method.table.slot(key))
        provisional = self._borrow(key, self._issuing)
        self._score.fill_band(out, self._band, self._thresholds)
        if self._finishes:
            out.finish(self._settings, np.array([row.prediction]))
        warming = sum(flag << level for level, flag in enumerate(out.warming[0].tolist()))
        return out.bounds[0].tolist(), warming | provisional * PROVISIONAL, self._tickets.tobytes()

    def learn(self, row: PredictionRow, ticket: bytes, outcome: float) -> None:
        method, key = self._method, self._key(row)
        slot = method.table.slot(key, write=True)
        if len(method.used_events(self._settling.events[-1:], np.array([slot]))):
            self._tickets.reshape(-1)[:], self._outcome[0] = np.frombuffer(ticket), outcome
            self._track(self._settling, row, slot)
            self._borrow(key, self._settling)

    def _key(self, row: PredictionRow) -> Key:
        return row.series, row.horizon, *((row.labels or {}).get(name, "") for name in self._settings.group_by)

    def _track(self, work: Work, row: PredictionRow, slot: int) -> None:
        method, tails = self._method, len(self._slots)
        self._cells[0], self._cells[1], self._cells[2] = self._score.band(row)
        self._slots[0], self._slots[-1], self._weight[0] = tails * slot, tails * slot + tails - 1, row.weight
        if settles := work is self._settling:
            self._score.measure_band(self._band, self._outcome, self._scores)
        method.track(work, method.reserve(self._slots if settles else self._slots[:0]), self._weight)

    def _borrow(self, key: Key, work: Work) -> int:
        """How many levels are provisional."""
        if not len(borrowed := self._method.borrowed):
            return 0
        columns = [np.array([part], object) for part in key]
        return int(borrowed.fill(columns, work.events[:1] // len(self._slots), self._scores, self._thresholds).sum())


class Borrowed:
    """The thresholds that a new model borrows for each calibrator, for the rows that it could not yet bound itself.

    Scores count by their size, since the donor's bias says nothing of the new model's.
    """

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

    def take(self, donor: "Borrowed", held: Iterable[tuple[Key, Floats]]) -> None:
        """From the scores of each of the donor's calibrators, or else from what it has borrowed itself."""
        table = self._table
        for key, theirs in zip(donor._table.keys[1:], donor._table.used, strict=True):
            own = table.record(key, write=True)
            own["levels"], own["thresholds"] = theirs["levels"], np.maximum(theirs["thresholds"], theirs["largest"])
        for key, kept in held:
            if places := [place - 1 for level in self._levels if (place := rank(len(kept), level)) <= len(kept)]:
                own, sizes = table.record(key, write=True), np.sort(np.abs(kept))[places]
                own["levels"] = max(own["levels"], len(places))
                own["thresholds"][: len(places)] = _MARGIN * np.minimum(sizes, LARGEST / _MARGIN)

    def fill(self, keys: Sequence[Array], events: Integers, measured: Floats, thresholds: Floats) -> Flags:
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
                own[slot], largest[slot] = own[slot] + 1, max(largest[slot], np.abs(measured[~event]).max())
        lent = np.maximum(table.records["thresholds"][slots], floors[:, None])
        lent[np.arange(len(self._levels)) >= levels[slots, None]] = np.nan
        used = np.isnan(thresholds) & ~np.isnan(lent[:, None])
        np.copyto(thresholds, lent[:, None], where=used)
        provisional: Flags = used.any(axis=1)
        return provisional
