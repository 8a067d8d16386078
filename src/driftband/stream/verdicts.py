"""Judges stored predictions on what they were issued, whichever settings were in force at the time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms.overdue import Pending
from driftband.engine.alarms.signals import Change, Settled
from driftband.engine.answers.quantile_tally import ready_quantiles
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.issued import COVERED, UNJUDGED, Intervals, Issued, Verdicts
from driftband.stream.engine import Engine
from driftband.stream.store import Lookup
from driftband.stream.stored import SettingsVersions, Stored, pack_flags
from driftband.stream.tally import Tally


def worst_of_steps(values: Array, length: int) -> Array:
    """For each run of so many consecutive rows. Among verdicts, a miss above is worse than one below."""
    worst: Array = values.reshape(len(values) // length, length, *values.shape[1:]).max(axis=1)
    return worst


def mean_of_steps(values: Floats, length: int) -> Floats:
    mean: Floats = (values / length).reshape(len(values) // length, length, *values.shape[1:]).sum(axis=1)
    return mean


class Figures(NamedTuple):
    """How predictions or runs did: a row for each, and a column for each level unless they are of one."""

    verdicts: Verdicts  # UNJUDGED for the rows that were not issued at this level.
    widths: Floats
    unbounded: Flags
    warming: Flags

    @classmethod
    def blank(cls, rows: int) -> "Figures":
        return cls(np.full(rows, UNJUDGED, np.int8), np.zeros(rows), np.zeros(rows, bool), np.zeros(rows, bool))

    @classmethod
    def of(cls, issued: Issued, outcomes: Array, prediction: Floats, sides: str) -> "Figures":
        return cls(issued.judge(outcomes), issued.widths(sides, prediction), issued.unbounded(sides), issued.warming)

    def of_runs(self, length: int) -> "Figures":
        """A run is missed, unbounded or warming up if any of its steps is. Its width is its steps' mean."""
        verdicts, *flags = (worst_of_steps(column, length) for column in (self.verdicts, self.unbounded, self.warming))
        return Figures(verdicts, mean_of_steps(self.widths, length), *flags)


@dataclass
class Judgement:
    stored: Stored
    outcomes: Array
    missed: Integers  # As in `Stored`.
    joint: Flags  # Rows of a stream with joint bands, which count only as parts of their runs.
    levels: dict[float, Figures]
    editions: SettingsVersions

    def __getitem__(self, rows: Integers) -> "Judgement":
        levels = {level: Figures._make(column[rows] for column in at) for level, at in self.levels.items()}
        columns = self.stored[rows], self.outcomes[rows], self.missed[rows], self.joint[rows]
        return Judgement(*columns, levels, self.editions)

    def at(self, level: float) -> Figures:
        return self.levels.get(level) or Figures.blank(len(self.stored))

    @classmethod
    def concat(cls, parts: Sequence["Judgement"]) -> "Judgement":
        pieces = {level: [part.at(level) for part in parts] for own in parts for level in own.levels}
        levels = {level: Figures._make(map(np.concatenate, zip(*own, strict=True))) for level, own in pieces.items()}
        outcomes, missed, joint = map(
            np.concatenate, zip(*((p.outcomes, p.missed, p.joint) for p in parts), strict=True)
        )
        return cls(Stored.concat([part.stored for part in parts]), outcomes, missed, joint, levels, parts[0].editions)

    def of_runs(self, length: int) -> "Judgement":
        """One row for each run of so many consecutive steps. It stands under the last of them."""
        whole = self[np.arange(length - 1, len(self.stored), length)]
        whole.joint[:], whole.missed = False, np.bitwise_or.reduce(self.missed.reshape(-1, length), axis=1)
        whole.levels = {level: figures.of_runs(length) for level, figures in self.levels.items()}
        return whole

    def counted(self) -> Iterator[tuple[float, Flags, Figures]]:
        """Each level, and the rows that count towards its coverage."""
        for level, columns in self.levels.items():
            rows = (columns.verdicts != UNJUDGED) & ~self.stored.seed & ~self.joint
            if rows.any():
                yield level, rows, columns

    def count(self, tallies: defaultdict[float, Tally], known_at: Integers, recent: int) -> None:
        """Add rows that settle in this order to each level's tally."""
        for level, rows, (verdicts, widths, unbounded, _) in self.counted():
            figures = verdicts[rows], widths[rows], unbounded[rows]
            tallies[level].add(self.stored.number[rows], *figures, known_at[rows], recent)

    def watch(self, engine: Engine, positions: Integers, known_at: Integers, store: Lookup) -> list[Change]:
        """Run the alarms over rows that settle at these positions, in order. Seeds are left out."""
        rows, batch = np.flatnonzero(~self.stored.seed), self.stored.predictions
        if not len(rows):
            return []
        by_level = zip(*map(self.at, engine.settings.levels), strict=True)
        verdicts, widths, _, warming = (np.column_stack([own[rows] for own in columns]) for columns in by_level)
        batch, delays = batch if len(rows) == len(batch) else batch[rows], positions - self.stored.settled_before
        settled = Settled(batch, self.outcomes[rows], verdicts, warming, delays[rows], widths, known_at[rows])
        if engine.settings.joint or self.joint.any():
            # Rows that were issued under another `joint` setting made another promise, so the alarms skip them.
            unlike = [number for number, settings in self.editions.items() if settings.joint != engine.settings.joint]
            settled.verdicts[np.isin(self.stored.edition[rows], unlike)] = UNJUDGED
        if engine.classes:
            engine.classes.add(settled.outcomes, settled.verdicts, settled.widths)
        if engine.quantiles:
            engine.quantiles.add(self._quantiles(engine.settings.quantiles)[rows], settled.outcomes)

        def awaited(numbers: Integers) -> tuple[Integers, Predictions]:
            found = store.find(numbers)
            # An outcome that was voided did arrive, so nobody need be told that it is missing.
            counts = ~found.seed & (found.void == 0) & ~store.had_void_outcomes(found.predictions)
            return found.number[counts], found.predictions if counts.all() else found.predictions[counts]

        changes = engine.observe(settled, self.stored.number[rows], Pending(store.horizons, awaited)).changes
        return [change._replace(row=int(rows[change.row])) for change in changes]

    def _quantiles(self, levels: tuple[float, ...]) -> Floats:
        """NaN for the rows that were warming up, or were issued at other levels."""
        values = np.full((len(self.stored), len(levels)), np.nan)
        for rows, settings, issued in self.stored.by_edition(self.editions):
            if settings.quantiles == levels and isinstance(issued, Intervals):
                values[rows] = ready_quantiles(issued)
        return values


def judge(stored: Stored, outcomes: Array, editions: SettingsVersions) -> Judgement:
    judgement = Judgement(stored, outcomes, np.zeros(len(stored), np.int64), np.zeros(len(stored), bool), {}, editions)
    for rows, settings, issued in stored.by_edition(editions):
        figures = Figures.of(issued, outcomes[rows], stored.predictions.prediction[rows], settings.sides)
        judgement.missed[rows], judgement.joint[rows] = pack_flags(figures.verdicts != COVERED), bool(settings.joint)
        for index, level in enumerate(settings.levels):
            at: tuple[Array, ...] = judgement.levels.setdefault(level, Figures.blank(len(stored)))
            for column, own in zip(at, list[Array](figures), strict=True):
                column[rows] = own[:, index]
    return judgement
