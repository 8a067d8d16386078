"""Runs a stream's alarms over its settled predictions."""

import numpy as np

from driftband.engine.alarms.alarm import Judged
from driftband.engine.alarms.coverage import Coverage
from driftband.engine.alarms.drift import Drift
from driftband.engine.alarms.group import Group
from driftband.engine.alarms.implicit_times import ImplicitTimes
from driftband.engine.alarms.signals import Change, ErrorFigures, GroupCoverage, Observed, Settled, mark
from driftband.engine.alarms.whole_runs import WholeRuns, without_horizons
from driftband.engine.issued import UNJUDGED
from driftband.engine.state import State
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.fields import Kind
from driftband.model.settings import Span, StreamSettings

_RUNNING_ORDER = [ENGINE_ALARMS.index(name) for name in ("drift", "coverage", "group")]


class Watch:
    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        self.settings = settings
        self._implicit_times, self._group = ImplicitTimes(state), Group(settings.levels, state)
        self._drift = Drift(kind, state, self._group.key)
        self._alarms = Coverage(settings.levels, state), self._drift, self._group  # In the order of ENGINE_ALARMS.
        self._runs = WholeRuns(Span.of(settings.joint), len(settings.levels), state) if settings.joint else None

    def observe(self, settled: Settled) -> Observed:
        """Take in settled predictions. The result does not depend on how they are cut into batches."""
        firing = np.full(len(settled.outcomes), self.bits(), np.uint8)
        verdicts = np.where(settled.warming, np.int8(UNJUDGED), settled.verdicts)
        rows = (verdicts.max(axis=1) != UNJUDGED).nonzero()[0]
        if not len(rows):
            return Observed(firing, [])
        if len(rows) < len(firing):
            settled, verdicts = settled[rows], verdicts[rows]
        judged = Judged(
            settled.predictions,
            settled.outcomes,
            np.ascontiguousarray(verdicts),
            self._implicit_times.times(settled.predictions),
            settled.delays.astype(np.float64),
            np.array(settled.widths, order="C"),
            np.array(settled.known_at),
            *self._group.place(without_horizons(settled.predictions) if self._runs else settled.predictions),
            overlaps=np.empty(len(rows)),
            gross=np.empty(len(rows), bool),
            outside=np.empty(len(rows), bool),
        )

        changes = []
        for bit in _RUNNING_ORDER:
            count = self._alarms[bit].count()
            own = [change._replace(row=int(rows[change.row])) for change in self._alarms[bit].observe(judged)]
            mark(firing, bit, count, own)
            changes += own
            if self._runs and self._alarms[bit] is self._drift:  # `drift` looks at errors, and so at every step.
                ends, judged = self._runs.close(judged)
                if not len(rows := rows[ends]):
                    break
        return Observed(firing, sorted(changes, key=lambda change: (change.row, ENGINE_ALARMS.index(change.alarm))))

    def accept(self) -> list[Change]:
        """Take the present errors and widths as usual, and return what that ends at once."""
        return [change for alarm in self._alarms for change in alarm.accept()]

    def errors(self) -> ErrorFigures | None:
        return self._drift.figures()

    def bits(self) -> int:
        """A bit for each of ENGINE_ALARMS that is firing now."""
        return sum(bool(alarm.count()) << bit for bit, alarm in enumerate(self._alarms))

    def firing(self) -> list[Change]:
        """What is firing now, with the present evidence."""
        return [change for alarm in self._alarms for change in alarm.firing()]

    def groups(self, dimension: str, most: int) -> list[GroupCoverage]:
        """Recent coverage at each level for the `most` busiest values of `horizon` or `label_<name>`."""
        return self._group.coverage(dimension, most)
