"""`overdue`: more predictions than usual get no outcome, so the observed coverage may flatter the intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import lateness
from driftband.engine.alarms.detector import Rows, Test
from driftband.engine.alarms.episodes import Detector, Finding
from driftband.engine.alarms.groups import GROUPS, STREAM, dimensions, subject
from driftband.engine.alarms.signals import Change, Evidence, OverdueFigures, Settled, alert
from driftband.engine.alarms.track import RARE
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.state import State
from driftband.model.fields import NO_TIME

# The score is 1 for an overdue prediction, and 0 for one that settles in time. The stream is held to its own past. A
# group is held to the other rows, so one that never gets outcomes is found as well.
_LOST = Test("overdue", "lost", shared=0, growth=1, apart=True)
_TESTS = [
    _LOST._replace(kinds=STREAM, odds=1.3, slack=0.04, rows_per_flip=3, fewest=60, blames=1),
    _LOST._replace(kinds=GROUPS, promised=RARE, slack=0.25, fewest=20),
]
_FIRST_CAPACITY = 128


class Pending(NamedTuple):
    """Finds predictions by their ascending numbers. Each call gives the numbers that an outcome could settle, too.

    It is asked only for predictions that have not settled in or before the rows that are being observed.
    """

    horizons: Callable[[Integers], tuple[Integers, Integers]]  # Asked once for each prediction that is overtaken.
    predictions: Callable[[Integers], tuple[Integers, Predictions]]  # Asked only for those that are overdue.

    @classmethod
    def among(cls, predictions: Predictions, by_issue: Integers) -> "Pending":
        """For a whole history, whose rows were issued in this order."""
        return cls(
            lambda numbers: (numbers, predictions.horizon[by_issue[numbers]]),
            lambda numbers: (numbers, predictions[by_issue[numbers]]),
        )


class Overdue:
    """One for a stream, whatever its models, since they share their outcomes."""

    def __init__(self, state: State) -> None:
        self._tracker = state.table("alarm_overdue_tracker", lateness.TRACKER)
        self._lags = state.table("alarm_overdue_lags", lateness.LAG)
        self._entries = state.arena("alarm_overdue_entries")
        self._counts = state.table("overdue.counts", lateness.COUNTS)
        self.detector = Detector(state, "overdue", _TESTS)

    def observe(self, settled: Settled, numbers: Integers, pending: Pending) -> list[Change]:
        """Take in settled predictions, with their numbers. The result does not depend on the batches."""
        skipped = self._start(settled.delays, numbers)
        if skipped == len(numbers):
            return []
        predictions = settled.predictions[skipped:] if skipped else settled.predictions
        batch = _Batch(np.array(numbers[skipped:]), predictions, pending)
        states, overdue, sweeps = self._track(batch)
        found, late = batch.find(overdue)
        sweeps["stop"] = np.searchsorted(np.flatnonzero(found), sweeps["stop"])  # Without those voided meanwhile.

        self._counts.slot((), write=True)
        events = np.empty((len(lateness.EVENT), len(states) + len(late)), np.int64)
        at, source, steps, repeats = events[:, : lateness.list_events(self._counts.records, states, sweeps, events)]
        if not len(at):
            return []
        is_late, times = source >= len(states), np.append(predictions.axis_times(), late.axis_times())[source]
        groups, kinds = np.zeros((len(at), 0), np.int64), np.zeros(0, np.int64)
        if len(late) or len(self.detector.groups.heads):  # A stream whose outcomes all arrive pays nothing for groups.
            columns = dimensions(Predictions.concat([predictions, late]))
            groups, kinds = self.detector.groups.place({name: own[source] for name, own in columns.items()}, is_late)
        scores, no_times = np.column_stack([is_late, is_late]).astype(float), np.full(len(at), NO_TIME)
        rows = Rows(groups, kinds, steps, repeats.astype(float), times, no_times, scores, np.zeros(scores.shape))
        return [_describe(one)._replace(row=skipped + int(at[row])) for row, one in self.detector.observe(rows)]

    def firing(self) -> list[Change]:
        return list(map(_describe, self.detector.firing()))

    def count(self) -> int:
        return len(self.detector.alarms())

    def accept(self) -> list[Change]:
        """End each episode, and take its share as usual."""
        return list(map(_describe, self.detector.accept("overdue")))

    def figures(self) -> OverdueFigures:
        counts = self._counts.records[self._counts.slot(())]
        return OverdueFigures(int(counts["outstanding"]), float(counts["recent"]))

    def _start(self, delays: Integers, numbers: Integers) -> int:
        """How many rows come before the first that it can follow.

        In a state from an earlier version, or a replay from a cut, it cannot know which earlier ones had settled.
        """
        self._tracker.slot((), write=True)
        tracker, skipped = self._tracker.records[1], 0
        if not tracker["started"]:
            issued_since = delays <= tracker["seen"] + np.arange(len(delays))
            skipped = int(issued_since.argmax()) if issued_since.any() else len(delays)
            if skipped < len(delays):
                tracker["started"] = 1
                tracker["first"] = tracker["next"] = tracker["record"] = tracker["frontier"] = numbers[skipped]
        tracker["seen"] += len(delays)
        return skipped

    def _track(self, rows: "_Batch") -> tuple[Array, Integers, Array]:
        tracker, count = self._tracker.records[1], len(rows.numbers)
        passed = np.arange(tracker["next"], max(tracker["next"], rows.numbers.max() + 1))
        if not len(passed) or np.array_equal(passed, rows.numbers):  # They overtake none.
            new = np.zeros(0)
        else:
            found, horizons = rows.horizons(passed)
            new = np.column_stack([passed[found], horizons]).astype(np.float64).ravel()
        slots = self._lags.slots([rows.predictions.horizon], count, np.arange(count))
        known: Floats = np.array([key[0] for key in self._lags.keys[1:]], np.float64)
        order = np.argsort(known)
        states, overdue = np.empty(count, np.int8), np.empty(tracker["length"] + len(new) // 2, np.int64)
        sweeps, cursor = np.zeros(count // lateness.BLOCK + 2, lateness.SWEEP), np.zeros(3, np.int64)
        # Rows with an id may all have one time, and still not be a panel.
        times = np.where(rows.predictions.id == "", rows.predictions.time, NO_TIME)
        arrays = known[order], order + 1, new, rows.numbers, slots, times, states, overdue, sweeps, cursor
        while True:
            entries = self._entries
            if lateness.advance(
                self._tracker.records, self._lags.records, entries.values, len(entries), entries.changed, *arrays
            ):
                return states, overdue[: sweeps["stop"][cursor[2]]], sweeps[: cursor[2] + 1]
            self._entries.extend(max(len(self._entries), _FIRST_CAPACITY))


def _describe(finding: Finding) -> Change:
    named, overdue = subject(finding.group), round(finding.mean * finding.rows)
    where, usual = f" for {named}" * bool(named), max(finding.others, 0.0) if named else finding.usual
    if finding.ending == "gone":
        summary = f"No predictions are being made{where} any more. {overdue:,} were overdue."
    elif finding.ending == "recovered":
        summary = f"Outcomes{where} are arriving as usual again."
    else:
        summary = (
            f"Outcomes{where} are overdue: {overdue:,} of the last {finding.rows:,} predictions have none, against "
            f"{usual:.0%} {'elsewhere' if named else 'usually'}. If those missed, coverage is lower than it looks."
        )
    return alert(finding, named, summary, Evidence(predictions=finding.rows, overdue=overdue, usual_share=usual))


class _Batch:
    """A batch of settled rows, through which any prediction that was pending before it can be found."""

    def __init__(self, numbers: Integers, predictions: Predictions, pending: Pending) -> None:
        self.numbers, self.predictions, self._pending = numbers, predictions, pending

    def horizons(self, wanted: Integers) -> tuple[Flags, Integers]:
        """Which of these consecutive numbers are found, and the horizons of those."""
        found, horizons = np.zeros(len(wanted), bool), np.zeros(len(wanted), np.int64)
        own = np.flatnonzero(self.numbers >= wanted[0])
        found[self.numbers[own] - wanted[0]], horizons[self.numbers[own] - wanted[0]] = (
            True,
            self.predictions.horizon[own],
        )
        if not found.all():
            numbers, others = self._pending.horizons(wanted[~found])
            found[numbers - wanted[0]], horizons[numbers - wanted[0]] = True, others
        return found, horizons[found]

    def find(self, wanted: Integers) -> tuple[Flags, Predictions]:
        """Which of these distinct numbers are found, and their predictions in that order."""
        if not len(wanted):
            return np.zeros(0, bool), self.predictions[:0]
        own = np.flatnonzero(np.isin(self.numbers, wanted))
        missing = np.setdiff1d(wanted, self.numbers[own])
        numbers, others = self._pending.predictions(missing) if len(missing) else (missing, self.predictions[:0])
        numbers = np.concatenate([self.numbers[own], numbers])
        found, by_number = np.isin(wanted, numbers), np.argsort(numbers)
        order = by_number[np.searchsorted(numbers, wanted[found], sorter=by_number)]
        return found, Predictions.concat([self.predictions[own], others])[order]
