"""`auto` for classes: correct the model's probabilities from recent outcomes, then run ACI on them.

The smallest sets at a given coverage are those cut from the true probabilities (Sadinle et al. 2019), so whatever
brings a stale model nearer to them shrinks its sets. Coverage does not rest on the correction: each outcome is judged
on the set that was issued, and ACI's bound holds for any scores. Series are pooled, so the bound is for each horizon
and `group_by` group as a whole.

With `per_class`, each class of those has an ACI of its own, which learns from the rows where it is the true class. A
rare class has few, so its steps start long and shrink (Angelopoulos, Barber and Bates 2024), and it aims a little high.
"""

import math
from itertools import compress
from typing import Any, cast

import numpy as np

from driftband.engine import scores, windows
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import PredictionRow, Predictions, settled_rows
from driftband.engine.compiled import jit, kernel, unchecked
from driftband.engine.issued import Issued, Sets, class_codes, fill, true_classes
from driftband.engine.methods import IssuedRow, Method, aci
from driftband.engine.methods.aci import CONTROLS, ISSUED_COUNT, JUDGED
from driftband.engine.new_classes import NewClasses
from driftband.engine.ranks import scores_needed
from driftband.engine.recalibration import TICKET, Recalibration
from driftband.engine.scores import UNNAMED, ClassScore
from driftband.engine.state import ByClass, State
from driftband.engine.windows import COUNT, Windows
from driftband.model import limits
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings

# A threshold that wanders makes larger sets, and drift is met by the correction and the step, so the window is long.
_WINDOW = 3000
_FEWEST_MISSES = 10  # At the highest levels the window grows until it is expected to hold this many.
_STEP = 0.03  # Of alpha, so that at any level it takes some 30 misses too many to reach the full set.

# For a class with n outcomes, the step is at least _FIRST_STEPS x alpha / sqrt(n + _HEAD_START), and the level is
# raised by _MARGIN times the standard error of coverage over as many.
_FIRST_STEPS, _HEAD_START, _MARGIN = 2, 10, 0.25
_SHARE_MEMORY = 1000  # Outcomes over which a class's share is measured.
_RECENT, _SEEN_AT = -2, -1  # A class's record ends with its faded count of outcomes, and the group's count at the last.
_READY, _INSIDE = range(2)  # With `per_class`, a ticket holds these two bits for each level and class.
_LEVELS, _STEPS, _THRESHOLDS, _ACI_TICKET = range(4)  # Rows of the kernel's scratch space.
_PARTS = ("recalibration", "aci", "bits")  # Of a ticket: those that the kernels take.
_ISSUE, _SETTLE, _ONE_GROUP = np.array([0]), np.array([~0]), np.array([0])


class AutoClasses(Method):
    kinds = ("class",)

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        score, levels = scores.choose(settings, kind), len(settings.levels)
        assert isinstance(score, ClassScore)
        self.score, self.levels, self.recalibration = score, np.array(settings.levels), Recalibration(state)
        self.window = min(max(_WINDOW, math.ceil(_FEWEST_MISSES / (1 - max(settings.levels)))), limits.WINDOW)
        self.table = state.table("calibrators", np.float64, (CONTROLS + levels + 2 * settings.per_class,))
        self.arena, self.by_class = state.arena("scores"), ByClass(self.table)
        self.counts = state.table("group outcomes", np.int64)  # Only with `per_class`.
        bits = (levels, 2, math.ceil(limits.CLASSES / 8) * settings.per_class)
        parts: list[Any] = [("recalibration", TICKET), ("aci", "f8", (JUDGED + levels,)), ("bits", "u1", bits)]
        self.ticket = np.dtype([*parts, ("adopted", "u1")])
        self.new = NewClasses(state, self.recalibration.classes.table)
        self.single: Any = _Single(self)

    def calibrators(self, predictions: Predictions) -> list[Array]:
        return [predictions.horizon, *map(predictions.label, self.settings.group_by)]

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        assert isinstance(out, Sets)
        if (wider := self.new.replay(predictions, outcomes, events, tickets["adopted"])) is predictions:
            return self._replay(predictions, outcomes, events, tickets, out)
        classes, shape = tuple(sorted(wider.probabilities)), out.warming.shape
        corrected = np.full((shape[0], len(classes)), np.nan)
        sets = Sets(classes, np.zeros((*shape, len(classes)), bool), out.warming, corrected)
        self._replay(wider, outcomes, events, tickets, sets)
        np.logical_or.accumulate(sets.members, axis=1, out=sets.members)
        return fill(out, np.arange(shape[0]), sets.narrowed(predictions))

    def _replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Sets) -> None:
        assert out.probabilities is not None
        rows, settled, keys = len(predictions), settled_rows(events), self.calibrators(predictions)
        codes, corrected = class_codes(out.classes, outcomes), out.probabilities
        parts = [tickets[name].copy() for name in _PARTS]  # A field is strided, unlike its copy.
        self.recalibration.replay(predictions, codes, events, parts[0], corrected)
        if self.settings.per_class:
            happened = true_classes(corrected[settled], codes[settled])
            groups, slots = self.by_class.slots(keys, out.classes, settled, happened)
            taught = settled[happened.any(axis=1)]
            counters, learners = self.counts.slots(keys, rows, settled), slots[groups[taught], codes[taught]]
        else:
            groups, slots = np.arange(rows), self.table.slots(keys, rows, settled).reshape(rows, 1)
            counters, learners = np.zeros(rows, np.int64), slots[settled, 0]
        columns = events, self.score.of_classes(corrected), codes, parts[1], parts[2], out.members, out.warming
        _cut(*columns, counters, groups, slots, *self.state_for(learners))
        if len(settled) < len(events):
            tickets["recalibration"], tickets["aci"], tickets["bits"] = parts

    def state_for(self, learners: Integers) -> tuple[Windows, Integers, Floats, Floats]:
        """The last arguments of the kernel, with room for one more score in each of these slots."""
        kept = windows.reserve(self.table.records, self.arena, self.window, windows.COLUMNS, learners)
        return kept, self.counts.records, self.levels, np.empty((4, JUDGED + len(self.levels)))

    def describe(self) -> dict[str, object]:
        sizes = np.minimum(self.table.used[:, COUNT], self.window)
        return {"scores": int(sizes.sum()), "calibrators": len(sizes), "scores_needed": scores_needed(self.levels[-1])}


class _Single:
    """The entry for single rows, which runs the same kernels on arrays of one row."""

    def __init__(self, method: AutoClasses) -> None:
        self._method, self._ticket, self._compiled = method, np.zeros(1, method.ticket), cast(Any, None)
        self._bytes = self._ticket.view(np.uint8).data
        self._blank = bytes(self._bytes)
        self._parts = [self._ticket[name] for name in _PARTS]
        self._warming = np.zeros((1, len(method.levels)), bool)

    def issue(self, row: PredictionRow) -> IssuedRow:
        self._bytes[:] = self._blank
        self._bytes[-1] = len(self._method.new.adopted())
        classes, corrected, members = self._replay(row, _ISSUE, None)
        inside, values = set[str](), list[Any]()
        if self._method.settings.contain_prediction:
            likeliest = max(row.probabilities.values())
            inside = {name for name, probability in row.probabilities.items() if probability == likeliest}
        for flags in members[0].tolist():
            inside.update(compress(classes, flags))
            values.append(sorted(inside))
        named = zip(classes, corrected[0].tolist(), strict=True)
        values.append({name: probability for name, probability in named if name in row.probabilities})
        return values, sum(flag << index for index, flag in enumerate(self._warming[0].tolist())), bytes(self._bytes)

    def learn(self, row: PredictionRow, ticket: bytes, outcome: str) -> None:
        self._bytes[:] = ticket
        if outcome not in row.probabilities:
            self._method.new.count(outcome)
        self._replay(row, _SETTLE, outcome)

    def _replay(
        self, row: PredictionRow, event: Integers, outcome: str | None
    ) -> tuple[tuple[str, ...], Floats, Flags]:
        given = self._method.new.of_one(row.probabilities, self._bytes[-1])
        method, classes, write = self._method, tuple(sorted(given)), outcome is not None
        probabilities = np.array([list(map(given.get, classes))], np.float64)
        code = classes.index(outcome) if outcome in given else -1
        codes, corrected = np.array([code]), np.empty((1, len(classes)))
        method.recalibration.replay_one(row, classes, event, probabilities, codes, self._parts[0], corrected)
        key = (row.horizon, *[(row.labels or {}).get(name, "") for name in method.settings.group_by])
        if method.settings.per_class:
            learners = np.array([method.table.slot((*key, classes[code]), write=True)] if code >= 0 else [], np.int64)
            counters, slots = np.array([method.counts.slot(key, write=write)]), method.by_class.of_one(key, classes)
        else:
            counters, slots = _ONE_GROUP, np.array([[method.table.slot(key, write=write)]])
            learners = slots[0, :write]
        members = np.zeros((1, len(method.levels), len(classes)), bool)
        columns = event, method.score.of_classes(corrected), codes, *self._parts[1:], members, self._warming
        arguments = *columns, counters, _ONE_GROUP, slots, *method.state_for(learners)
        self._compiled = self._compiled or unchecked(_cut, *arguments)
        self._compiled(*arguments)
        return classes, corrected, members


@jit
def _aim(levels: Floats, outcomes: float, scratch: Floats) -> None:
    """Set the levels and steps for a class with so many outcomes."""
    doubt = 1 / math.sqrt(outcomes + _HEAD_START)
    for index, level in enumerate(levels):
        scratch[_LEVELS, index] = level + _MARGIN * math.sqrt(level * (1 - level)) * doubt
        scratch[_STEPS, index] = max(_STEP, _FIRST_STEPS * doubt) * (1 - level)


@jit
def _recent(record: Floats, now: int) -> float:
    """A class's count of outcomes, in which each fades as the group's go on."""
    return float(record[_RECENT] * math.exp((record[_SEEN_AT] - now) / _SHARE_MEMORY))


@jit
def _share(record: Floats, now: int) -> float:
    return (_recent(record, now) + 0.1) / (1 - _SHARE_MEMORY * math.expm1(-now / _SHARE_MEMORY))


@jit
def _scaled(score: float, share: float) -> float:
    """A class's score under `per_class`.

    Its corrected probabilities rise and fall with its share, which would leave its threshold behind. Dividing by the
    share undoes that, but also puts the class in as many sets while it is absent. The root does better than either.
    """
    return (score - 1) / math.sqrt(share)


@jit
def _issue_classes(
    row: Floats, bits: Array, members: Flags, slots: Integers, kept: Windows, now: int, levels: Floats, scratch: Floats
) -> None:
    place = 0
    for code, score in enumerate(row):
        if not math.isnan(score):
            record = kept.records[slots[code]]
            scaled = _scaled(score, _share(record, now))
            _aim(levels, record[COUNT], scratch)
            aci.issue(kept, slots[code], scratch[_LEVELS, : len(levels)], scratch[_ACI_TICKET], scratch[_THRESHOLDS])
            for index in range(len(levels)):
                judged = scratch[_ACI_TICKET, JUDGED + index]
                members[index, code] = not scaled > scratch[_THRESHOLDS, index]
                bits[index, _READY, place // 8] |= (not math.isnan(judged)) << place % 8
                bits[index, _INSIDE, place // 8] |= (scaled <= judged) << place % 8
            place += 1


@jit
def _learn_class(
    row: Floats,
    code: int,
    bits: Array,
    slot: int,
    kept: Windows,
    now: int,
    delay: float,
    levels: Floats,
    scratch: Floats,
) -> None:
    """Learn as ACI would from a ticket of the true class's own. `delay` counts the outcomes of all classes."""
    record, ticket, place = kept.records[slot], scratch[_ACI_TICKET], 0
    for score in row[:code]:
        place += not math.isnan(score)
    share = _share(record, now)
    ticket[ISSUED_COUNT] = record[COUNT] - delay * share
    for index in range(len(levels)):
        ready, inside = bits[index, _READY, place // 8], bits[index, _INSIDE, place // 8]
        ticket[JUDGED + index] = (np.inf if inside >> place % 8 & 1 else -np.inf) if ready >> place % 8 & 1 else np.nan
    _aim(levels, record[COUNT], scratch)
    aci.learn(kept, slot, scratch[_LEVELS, : len(levels)], scratch[_STEPS], ticket, _scaled(row[code], share))
    record[_RECENT], record[_SEEN_AT] = _recent(record, now) + 1, now


@kernel
def _cut(
    events: Integers,
    class_scores: Floats,
    outcomes: Integers,
    tickets: Floats,
    bits: Array,
    members: Flags,
    warming: Flags,
    counters: Integers,
    groups: Integers,
    slots: Integers,
    kept: Windows,
    counts: Integers,
    levels: Floats,
    scratch: Floats,
) -> None:
    """Cut sets from the scores, and learn where to. Without `per_class`, `bits` is empty and a row has one slot."""
    per_class, thresholds = bits.shape[3] > 0, scratch[_THRESHOLDS]
    for index, level in enumerate(levels):
        scratch[_STEPS, index] = _STEP * (1 - level)
    for event in events:
        row = event if event >= 0 else ~event
        own, code, ticket, now = slots[groups[row]], outcomes[row], tickets[row], counts[counters[row]]
        named = code >= 0 and not math.isnan(class_scores[row, code])
        if per_class and event >= 0:
            ticket[ISSUED_COUNT] = now
            _issue_classes(class_scores[row], bits[row], members[row], own, kept, now, levels, scratch)
            for index in range(len(levels)):  # A set is warming up only while all of its classes are.
                warming[row, index] = True
                for byte in bits[row, index, _READY]:
                    warming[row, index] &= byte == 0
        elif per_class:
            if named:
                delay = now - ticket[ISSUED_COUNT]
                _learn_class(class_scores[row], code, bits[row], own[code], kept, now, delay, levels, scratch)
            counts[counters[row]] += 1
        elif event >= 0:
            aci.issue(kept, own[0], levels, ticket, thresholds)
            for index in range(len(levels)):
                warming[row, index] = math.isnan(thresholds[index])
                for other, score in enumerate(class_scores[row]):
                    members[row, index, other] = not (math.isnan(score) or score > thresholds[index])
        else:
            aci.learn(kept, own[0], levels, scratch[_STEPS], ticket, class_scores[row, code] if named else UNNAMED)


METHOD = AutoClasses
