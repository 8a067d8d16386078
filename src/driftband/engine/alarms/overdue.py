"""`overdue`: more predictions than usual get no outcome, so the observed coverage may flatter the intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import lateness, overdue_test
from driftband.engine.alarms.alarm import Evidence
from driftband.engine.alarms.dispersion import Record
from driftband.engine.alarms.group import ABSENT, MOST_VALUES, dimensions, subject
from driftband.engine.alarms.overdue_test import STREAM
from driftband.engine.alarms.signals import Change, OverdueFigures, Settled
from driftband.engine.arrays import Array, Flags, Floats, Integers, factorize
from driftband.engine.batch import Predictions
from driftband.engine.state import State
from driftband.model.fields import NO_TIME

_MOST_GROUPS = 5 * MOST_VALUES  # Groups that have had an overdue row. Later ones count only towards the stream.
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
        self._totals = state.table("alarm_overdue_totals", overdue_test.TOTALS)
        self._shares = state.table("alarm_overdue_shares", overdue_test.SHARE, keyed_by="dimension")

    def observe(self, settled: Settled, numbers: Integers, pending: Pending) -> list[Change]:
        """Take in settled predictions, with their numbers. The result does not depend on the batches."""
        skipped = self._start(settled.delays, numbers)
        if skipped == len(numbers):
            return []
        predictions = settled.predictions[skipped:] if skipped else settled.predictions
        rows = _Rows(np.array(numbers[skipped:]), predictions, pending)
        states, overdue, sweeps = self._track(rows)
        found, late = rows.find(overdue)
        sweeps["stop"] = np.searchsorted(np.flatnonzero(found), sweeps["stop"])  # Without those voided meanwhile.

        self._totals.slot((), write=True)
        self._shares.slot((), write=True)
        overdue_groups = self._groups(late, add=True)
        settled_groups = self._groups(predictions, add=False)
        changes = np.zeros(2 * overdue_groups.size + len(sweeps) + overdue_test.MOST_FIRING, overdue_test.CHANGE)
        shares = self._shares.records[: len(self._shares) + 1]
        count = overdue_test.advance(
            self._totals.records, shares, states, settled_groups, overdue_groups, sweeps, changes
        )
        if count:  # A change can touch any group.
            self._shares.touch(np.arange(1, len(shares)))
        return [self._describe(slot, share, skipped + row) for row, slot, share in changes[:count]]

    def firing(self) -> list[Change]:
        return [self._describe(slot, self._shares.records[slot], 0) for slot in self._firing_slots()]

    def count(self) -> int:
        return len(self._firing_slots())

    def accept(self) -> list[Change]:
        """End each episode, and learn the usual shares anew."""
        changes = [
            change._replace(firing=False, summary=f"{change.summary} That was accepted, so it is now taken as usual.")
            for change in self.firing()
        ]
        if changes:
            self._shares.used[:] = 0
            self._shares.touch(np.arange(1, len(self._shares) + 1))
            for field in ("firing", "groups", "mature", "count", "overdue", "swept_count", "swept_overdue"):
                self._totals.records[field][self._totals.slot((), write=True)] = 0
        return changes

    def figures(self) -> OverdueFigures:
        totals = self._totals.records[self._totals.slot(())]
        return OverdueFigures(int(totals["outstanding"]), float(totals["recent"]))

    def _firing_slots(self) -> list[int]:
        groups = self._totals.records["groups"][self._totals.slot(())].tolist()
        return [STREAM] * int(self._shares.records["firing"][self._shares.slot(())]) + list(filter(None, groups))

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

    def _track(self, rows: "_Rows") -> tuple[Array, Integers, Array]:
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

    def _groups(self, predictions: Predictions, add: bool) -> Integers:
        """The slot of each row's group in each dimension. New ones are added by row, so in an order of events."""
        if not len(predictions) or (not add and len(self._shares) == STREAM):
            return np.zeros((len(predictions), 0), np.int64)
        coded = {name: factorize(column.tolist()) for name, column in dimensions(predictions).items()}
        if add:
            new = [
                (row, (name, value))
                for name, (codes, values) in coded.items()
                for row, value in zip(np.unique(codes, return_index=True)[1].tolist(), values, strict=True)
                if value not in ABSENT and not self._shares.slot((name, value))
            ]
            for _, key in sorted(new)[: max(_MOST_GROUPS - len(self._shares), 0)]:
                self._shares.slot(key, write=True)
        slots = np.zeros((len(predictions), len(coded)), np.int64)
        for column, (name, (codes, values)) in enumerate(coded.items()):
            known = self._shares.find([(name, value) for value in values])
            self._shares.touch(known[known > 0])
            slots[:, column] = known[codes]
        return slots

    def _describe(self, slot: int, share: Record, row: int) -> Change:
        key, count, overdue = self._shares.keys[slot], int(share["count"]), int(share["overdue"])
        named = subject(*key) if key else ""
        where = f" for {named}" if key else ""
        evidence: Evidence = {"dimension": key[0], "value": str(key[1])} if key else {}
        evidence |= {"predictions": count, "overdue": overdue, "usual_share": float(share["usual"])}
        if share["firing"]:
            summary = (
                f"Outcomes{where} are overdue: {overdue:,} of the last {count:,} predictions have none, against "
                f"{share['usual']:.0%} usually. If those missed, coverage is lower than it looks."
            )
        elif key and share["calm"] < overdue_test.GROUP_RECOVERY:
            summary = f"No predictions are being made{where} any more. {overdue:,} were overdue."
        else:
            summary = f"Outcomes{where} are arriving as usual again. {overdue:,} were overdue."
        return Change(int(row), "overdue", named, bool(share["firing"]), summary, evidence)


class _Rows:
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
