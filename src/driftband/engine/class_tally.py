"""How often each true class was in its set, and how often a set was empty."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field

from driftband.engine.arrays import Flags, Floats, Texts, factorize, members
from driftband.engine.issued import COVERED, UNJUDGED, Verdicts
from driftband.engine.state import Key, State
from driftband.model import limits

RECENT = 500  # Settled predictions: of the class, or for empty sets of all.
_MOST = 2 * limits.CLASSES  # Outcomes may name classes that no prediction does, without limit.
_NO, _YES = 1, 2  # Among the recent flags, where 0 is none.


class ClassCoverage(Struct, frozen=True):
    """Of the settled predictions whose outcome was this class."""

    name: str = field(name="class")
    level: float
    settled: int
    covered: int
    coverage: float
    recent_coverage: float | None


class EmptySets(Struct, frozen=True):
    level: float
    share: float
    recent_share: float | None


class ClassTally:
    def __init__(self, levels: Sequence[float], state: State) -> None:
        fields = [
            ("judged", "i8", (len(levels),)),
            ("yes", "i8", (len(levels),)),
            ("recent", "u1", (RECENT, len(levels))),
        ]
        self._levels = levels
        self._table = state.table("class tally", np.dtype(fields))  # The key () is for empty sets.

    def add(self, outcomes: Texts, verdicts: Verdicts, sizes: Floats) -> None:
        """Rows in the order they settled."""
        if len(outcomes):
            judged, (codes, names) = verdicts != UNJUDGED, factorize(outcomes.tolist())
            self._add((), judged, sizes == 0)
            for name, rows in zip(names, members(codes), strict=True):
                if len(self._table) <= _MOST or self._table.slot((name,)):
                    self._add((name,), judged[rows], verdicts[rows] == COVERED)

    def classes(self) -> list[ClassCoverage]:
        """By level, and within it worst first."""
        found = [
            ClassCoverage(str(key[0]), level, judged, covered, covered / judged, recent)
            for key in self._table.keys[2:]
            for level, judged, covered, recent in self._figures(key)
        ]
        return sorted(found, key=lambda one: (one.level, one.coverage, one.name))

    def empty_sets(self) -> list[EmptySets]:
        return [EmptySets(level, empty / judged, recent) for level, judged, empty, recent in self._figures(())]

    def _add(self, key: Key, judged: Flags, flags: Flags) -> None:
        record = self._table.record(key, write=True)
        record["judged"] += judged.sum(axis=0)
        record["yes"] += (judged & flags).sum(axis=0)
        record["recent"] = np.concatenate([record["recent"], (judged * (_NO + flags))[-RECENT:]])[-RECENT:]

    def _figures(self, key: Key) -> list[tuple[float, int, int, float | None]]:
        record = self._table.record(key)
        known, yes = (record["recent"] > 0).sum(axis=0).tolist(), (record["recent"] == _YES).sum(axis=0).tolist()
        recent = [part / whole if whole else None for part, whole in zip(yes, known, strict=True)]
        rows = zip(self._levels, record["judged"].tolist(), record["yes"].tolist(), recent, strict=True)
        return [row for row in rows if row[1]]
