"""`group`: one horizon, label value or series is covered less than its level and less than the other rows."""

import json
from collections import defaultdict
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import cusum, group_test, recovery, widening
from driftband.engine.alarms.alarm import Alarm, Evidence, Judged, follow, share
from driftband.engine.alarms.dispersion import DEPENDENCE, Record
from driftband.engine.alarms.signals import Change, GroupCoverage
from driftband.engine.arrays import Array, Integers, factorize, varies
from driftband.engine.batch import Predictions
from driftband.engine.state import BLANK, Key, State
from driftband.model.fields import NO_HORIZON
from driftband.model.settings import percent

MOST_VALUES = 1_000  # Of the horizon and of each label. Values that first appear after these are not watched.
ABSENT = ("", NO_HORIZON)


def dimensions(predictions: Predictions) -> dict[str, Array]:
    """The columns by which rows are grouped, in order of their names."""
    labels = {f"label_{name}": predictions.labels[name] for name in sorted(predictions.labels)}
    return {"horizon": predictions.horizon, **labels, "series": predictions.series}


def subject(dimension: str | int, value: str | int) -> str:
    """A name that holds a space is quoted, so that no two groups share a subject."""
    return f"{json.dumps(dimension, ensure_ascii=False) if ' ' in str(dimension) else dimension} {value}"


class _Coded(NamedTuple):
    codes: Integers  # Each row's place in `keys`.
    keys: list[Key]  # Empty for a value that is not watched.
    slots: Integers  # Of `keys`, before any is added.
    new: list[tuple[int, Key]]  # Those that have no record yet, each with its first row.


class Group(Alarm):
    def __init__(self, levels: tuple[float, ...], state: State) -> None:
        self._levels, shape = levels, (len(levels),)
        self._counts = state.table("alarm_group_board", group_test.COUNTS)
        self._episodes = state.table("alarm_group_episodes", group_test.EPISODE, (group_test.MOST_FIRING,))
        self._widenings = state.table("alarm_group_widening", widening.WIDENING, (group_test.MOST_FIRING,))
        self._totals = state.table("alarm_group_totals", group_test.TOTAL, shape)
        self._dependences = state.table("alarm_group_dimensions", DEPENDENCE, shape)
        self._groups = state.table("alarm_groups", group_test.GROUP, shape, keyed_by="dimension")
        recovery_rules = [recovery.recovery_rule(1 - level) for level in levels]
        self._tests = np.array(
            [(alpha, *cusum.weights(alpha, group_test.ODDS), *quick, *slow) for alpha, quick, slow in recovery_rules]
        )
        self._members: defaultdict[str | int, list[int]] = defaultdict(list)  # An index of `_groups.keys`.
        self._indexed = 1

    def observe(self, judged: Judged) -> list[Change]:
        dimension_slots, slots = judged.dimensions, judged.groups
        if not len(self._groups):
            return []
        for table in (self._counts, self._episodes, self._widenings, self._totals):
            table.slot((), write=True)
        counts = self._counts.records, self._episodes.records[1], self._widenings.records[1]
        state = *counts, self._totals.records, self._dependences.records, self._groups.records
        columns = judged.verdicts, judged.times, judged.delays, judged.overlaps, judged.widths, judged.known_at
        advance = partial(group_test.advance, *state, dimension_slots, slots, self._tests, *columns)
        steps = len(dimension_slots) + 1
        return follow(len(slots) * steps, advance, lambda step: self._describe_change(step // steps))

    def firing(self) -> list[Change]:
        episodes = self._episodes.records[1] if self.count() else ()
        return [self._describe(episode, 0) for episode in episodes if episode["firing"]]

    def accept(self) -> list[Change]:
        if self.count():
            slot = self._widenings.slot((), write=True)
            self._widenings.records[slot]["status"] = widening.ACCEPTED
        return []

    def count(self) -> int:
        return int(self._record()["firing"])

    def coverage(self, dimension: str, most: int) -> list[GroupCoverage]:
        """Recent coverage at each level for the values with the largest share of recent rows."""
        slots = np.array(self._index().get(dimension, ()), np.int64)
        if not len(slots):
            return []
        records = self._groups.records
        settled, misses = (records[field][slots].sum(axis=2) for field in ("recent", "recent_misses"))
        span = self._totals.records["count"][1] - records["recent_start"][slots, :, 0]
        busy = (settled / (span + group_test.WINDOW)).max(axis=1)
        return [
            GroupCoverage(str(self._groups.keys[slots[place]][1]), level, count, 1 - missed / count)
            for place in np.argsort(-busy, kind="stable")[:most].tolist()
            for level, count, missed in zip(self._levels, settled[place].tolist(), misses[place].tolist(), strict=True)
            if count
        ]

    def key(self, slot: int) -> Key:
        """A group's dimension and value."""
        return self._groups.keys[slot]

    def _record(self) -> Record:
        return self._counts.records[self._counts.slot(())]

    def _index(self) -> defaultdict[str | int, list[int]]:
        """The slots of each dimension's groups. It follows the table, which may also grow by being loaded."""
        keys = self._groups.keys
        for slot in range(self._indexed, len(keys)):
            self._members[keys[slot][0]].append(slot)
        self._indexed = len(keys)
        return self._members

    def place(self, predictions: Predictions) -> tuple[Integers, Integers]:
        """The slot of each dimension that the rows have, and of each row's group in each; BLANK where it has none."""
        coded = {
            name: column for name, values in dimensions(predictions).items() if (column := self._code(name, values))
        }
        # New groups are added by row and then by name, an order that does not depend on the batch.
        for _, key in sorted(new for column in coded.values() for new in column.new):
            self._dependences.slot(key[:1], write=True)
            self._groups.slot(key, write=True)
        slots = np.empty((len(predictions), len(coded)), np.int64)
        for place, column in enumerate(coded.values()):
            known = self._groups.find(column.keys) if column.new else column.slots
            self._groups.touch(known[known != BLANK])
            slots[:, place] = known[column.codes]
        return np.array([self._dependences.slot((name,), write=True) for name in coded], np.int64), slots

    def _code(self, name: str, column: Array) -> _Coded | None:
        """The groups in one column, or None if it has none that are watched."""
        codes, values = (
            factorize(column.tolist()) if varies(column) else (np.zeros(len(column), np.int64), column[:1].tolist())
        )
        keys: list[Key] = list(zip(repeat(name), values))
        slots = self._groups.find(keys)
        for code in (blank := np.flatnonzero(slots == BLANK).tolist()):
            if values[code] in ABSENT:
                keys[code] = ()
        fresh = [code for code in blank if keys[code]]
        new = []
        if fresh:
            room = len(fresh) if name == "series" else MOST_VALUES - len(self._index()[name])
            first_rows = np.unique(codes, return_index=True)[1].tolist()
            new = [(first_rows[code], keys[code]) for code in fresh[:room]]
            for code in fresh[room:]:
                keys[code] = ()
        return _Coded(codes, keys, slots, new) if any(keys) else None

    def _describe_change(self, row: int) -> Change:
        episode = self._episodes.records[1, self._record()["changed"]]
        self._groups.slot(self._groups.keys[episode["group"]], write=True)  # One that has gone is in no row.
        change = self._describe(episode, row, just_now=True)
        if change.firing or episode["gone"]:
            return change
        text, widths = widening.describe(self._widenings.records[1, self._record()["changed"]])
        return change._replace(summary=change.summary + text, evidence=change.evidence | widths)

    def _describe(self, episode: Record, row: int, just_now: bool = False) -> Change:
        dimension, value = self._groups.keys[episode["group"]]
        level, firing = self._levels[episode["level"]], bool(episode["firing"])
        named = subject(dimension, value)
        settled, misses = (0, 0) if episode["gone"] else recovery.stretch(episode["recovery"], firing)
        evidence: Evidence = {"dimension": dimension, "value": str(value), "level": level}
        evidence["settled"] = settled
        if not settled:
            return Change(row, "group", named, False, f"No outcomes are settling for {named} any more.", evidence)
        evidence["coverage"] = coverage = 1 - misses / settled
        summary = (
            f"Coverage for {named} is {'' if firing else 'back at '}{share(coverage, level)} over its last "
            f"{settled:,} outcomes, against a level of {percent(level)}%"
        )
        if firing:
            total = self._totals.records[1, episode["level"]]
            # The row that starts an episode is a miss, and is not yet in the total.
            others = int(total["count"] - episode["start"]["count"]) + just_now - settled
            others_misses = int(total["misses"] - episode["start"]["misses"]) + just_now - misses
            evidence["other_coverage"] = elsewhere = 1 - others_misses / others
            summary += f" and {share(elsewhere, level)} elsewhere"
        return Change(row, "group", named, firing, f"{summary}.", evidence)
