"""What goes into the alarms and what comes out."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftband.engine.alarms.episodes import Finding
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.issued import Verdicts
from driftband.model.times import format_time

Evidence = dict[str, float | int | str]
_ADOPTED = {"accepted": "That was accepted", "lasted": "That has lasted a day or more"}


@dataclass(frozen=True, slots=True, eq=False)
class Settled:
    """Predictions in the order they settled, judged on what was issued."""

    predictions: Predictions
    outcomes: Array
    verdicts: Verdicts  # At the stream's present levels.
    warming: Flags  # Likewise. These rows count towards no coverage at that level, nor do the UNJUDGED.
    delays: Integers  # How many others settled between each prediction's issue and its own settling.
    widths: Floats  # Like `verdicts`; NaN where unbounded.
    known_at: Integers  # NO_TIME where there are no times. It only decides when a lasting change is taken as usual.

    def __getitem__(self, rows: Integers | slice) -> "Settled":
        return Settled(*(getattr(self, field.name)[rows] for field in fields(self)))


class Change(NamedTuple):
    """An alarm starts or stops firing. One alarm can fire for several subjects at once."""

    row: int  # Of the `Settled` batch.
    alarm: str
    subject: str  # What it is about, such as "level 0.9" or "series north"; empty for the whole stream.
    firing: bool
    summary: str  # One sentence for a person, with the numbers.
    evidence: Evidence  # The same numbers for a program; all finite.


class Observed(NamedTuple):
    firing: NDArray[np.uint8]  # Just after each row, a bit for each of ENGINE_ALARMS.
    changes: list[Change]  # In order.


class GroupCoverage(NamedTuple):
    """Recent coverage within one horizon or label value."""

    value: str
    level: float
    settled: int
    coverage: float


class ErrorFigures(NamedTuple):
    """Recent errors against `drift`'s reference."""

    ratio: float  # Their typical size over the usual one.
    bias: float  # Their mean, in usual errors; positive when outcomes lie above the predictions.


class OverdueFigures(NamedTuple):
    outstanding: int  # Overdue predictions that have still not settled.
    recent_share: float  # Of the recent predictions that settled or became overdue.
    # Which they are: those that are pending, from the number `first` up to their horizon's `latest`.
    first: int = 0
    latest: dict[int, int] = {}  # noqa: RUF012
    all_before: int = 0  # Up to this number, that is every pending one.

    def worst_case(self, covered: int, settled: int) -> float | None:
        """The coverage if each of them had missed."""
        return covered / (settled + self.outstanding) if settled else None

    def recent_worst_case(self, coverage: float | None, settled: int) -> float | None:
        if coverage is None or not self.outstanding:
            return coverage
        return coverage * (1 - min(self.recent_share, self.outstanding / (settled + self.outstanding)))


def alert(finding: Finding, subject: str, summary: str, evidence: Evidence) -> Change:
    """Add what all alerts say: the group, when the fault seems to have begun, and why it is now usual."""
    if finding.group:
        evidence = evidence | {"dimension": finding.group[0], "value": str(finding.group[1])}
    if finding.ending in _ADOPTED:
        summary += f" {_ADOPTED[finding.ending]}, so it is now taken as usual."
    elif not finding.ending and (began := format_time(finding.began)):
        evidence = evidence | {"began_at": began}
    return Change(0, finding.test.alarm, subject, not finding.ending, summary, evidence)


def mark(firing: NDArray[np.uint8], bit: int, count: int, changes: list[Change]) -> None:
    """Follow one alarm's changes in its bit of `firing`, from a time when so many of its subjects fired."""
    for change in changes:
        before, count = count, count + (1 if change.firing else -1)
        if bool(count) != bool(before):
            firing[change.row :] ^= 1 << bit
