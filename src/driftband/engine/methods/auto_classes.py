"""`auto` for classes: correct the model's probabilities from recent outcomes, then run ACI on them.

The smallest sets at a given coverage are those cut from the true probabilities (Sadinle et al. 2019), so whatever
brings a stale model nearer to them shrinks its sets. Coverage does not rest on the correction: each outcome is scored
on the probabilities as they were corrected at issue, and ACI's bound holds for any scores. Series are pooled, so the
bound is for each horizon and `group_by` group as a whole.
"""

import dataclasses
import math

import msgspec
import numpy as np

from driftband import limits
from driftband.engine.arrays import Array, Integers
from driftband.engine.batch import Kind, Predictions
from driftband.engine.issued import Issued
from driftband.engine.method import Method
from driftband.engine.methods.aci import Aci
from driftband.engine.recalibration import TICKET_FIELDS, Recalibration
from driftband.engine.state import State
from driftband.settings import StreamSettings

_WINDOW_MISSES = 100  # The window is long enough to expect this many, which fixes the miss rate to about a tenth.
_STEP = 0.03  # Of alpha: about 30 misses more than expected lead to the full set.


class _Pooled(Aci):
    def calibrators(self, predictions: Predictions) -> list[Array]:
        return [predictions.horizon, *map(predictions.label, self.settings.group_by)]


class AutoClasses(Method):
    kinds = ("class",)

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        alpha = 1 - max(settings.levels)
        window = min(math.floor(_WINDOW_MISSES / alpha), limits.WINDOW)
        self.sets = _Pooled(msgspec.structs.replace(settings, window=window, gamma=_STEP * alpha), kind, state)
        self.recalibration = Recalibration(state)
        self.ticket = np.dtype([("recalibration", np.float64, TICKET_FIELDS), ("sets", self.sets.ticket)])

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        # Kernels take whole arrays, and a field of the tickets is strided.
        memories, thresholds = tickets["recalibration"].copy(), tickets["sets"].copy()
        corrected = self.recalibration.replay(predictions, outcomes, events, memories)
        self.sets.replay(dataclasses.replace(predictions, probabilities=corrected), outcomes, events, thresholds, out)
        if (events >= 0).any():
            tickets["recalibration"], tickets["sets"] = memories, thresholds

    def describe(self) -> dict[str, object]:
        return self.sets.describe()


METHOD = AutoClasses
