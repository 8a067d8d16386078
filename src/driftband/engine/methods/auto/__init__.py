"""`auto`: a corrected centre, a learned scale, two experts and a coverage integrator."""

import numpy as np

from driftband.engine.arrays import Array, Integers
from driftband.engine.batch import NO_TIME, Kind, Predictions
from driftband.engine.events import settled_rows
from driftband.engine.issued import Intervals, Issued
from driftband.engine.method import Method
from driftband.engine.methods.auto import model
from driftband.engine.state import State
from driftband.settings import StreamSettings


class Auto(Method):
    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        shape = (len(settings.levels),)
        self.ticket = np.dtype((model.TICKET, shape))
        self._pools = state.table("auto.pools", model.POOL, shape)
        self._series = state.table("auto.series", model.SERIES, shape)
        self._alphas = np.minimum((1 - np.array(settings.levels)) * (1 if settings.sides == "both" else 2), 0.99)

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        assert isinstance(out, Intervals)
        keys, settled = self.calibrators(predictions), settled_rows(events)
        pool_of = self._pools.slots(keys[1:], len(predictions), settled)
        series_of = self._series.slots(keys, len(predictions), settled)
        seconds = np.where(predictions.time == NO_TIME, 0, predictions.time) / 1e6
        band = predictions.prediction_lower, predictions.prediction_upper
        rows = np.column_stack([seconds, predictions.prediction, *band, outcomes])
        pools, series = self._pools.records, self._series.records
        model.replay(events, pools, pool_of, series, series_of, tickets, rows, self._alphas, out.bounds, out.warming)


METHOD = Auto
