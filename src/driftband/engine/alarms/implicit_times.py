"""Times for a panel that gives none, so that the alarms can tell which outcomes may share a shock."""

import numpy as np

from driftband.engine.arrays import Integers
from driftband.engine.batch import Predictions
from driftband.engine.compiled import kernel
from driftband.engine.state import State
from driftband.model.fields import NO_TIME


class ImplicitTimes:
    def __init__(self, state: State) -> None:
        self._counts = state.table("alarm_rounds", np.int64, keyed_by="series")

    def times(self, predictions: Predictions) -> Integers:
        """Each row's time. A row of a series that lacks one gets the number of its earlier such rows, if any."""
        times = np.array(predictions.time, np.int64)
        rows = (times == NO_TIME).nonzero()[0]
        if len(rows) and len(rows := rows[predictions.series[rows] != ""]):
            keys = [predictions.series[rows], predictions.horizon[rows]]
            slots = self._counts.slots(keys, len(rows), np.arange(len(rows)))
            _count(self._counts.records, slots, rows, times)
        return times


@kernel
def _count(counts: Integers, slots: Integers, rows: Integers, times: Integers) -> None:
    for place in range(len(rows)):
        if counts[slots[place]]:  # Else series that come only once would all pass for one time.
            times[rows[place]] = counts[slots[place]]
        counts[slots[place]] += 1
