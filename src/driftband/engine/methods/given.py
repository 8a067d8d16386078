"""`given`: the model's own band, issued unchanged and only judged. It guarantees nothing."""

import numpy as np

from driftband.engine import scores
from driftband.engine.arrays import Array, Integers
from driftband.engine.batch import Predictions
from driftband.engine.issued import Intervals, Issued
from driftband.engine.methods import Method
from driftband.engine.state import State
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings


class Given(Method):
    ticket = np.dtype((np.uint8, (0,)))

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        scores.choose(settings, kind)  # None is used, but one for classes shows that the settings are another stream's.
        sides = ("lower", "upper") if settings.sides == "both" else (settings.sides,)
        self.needs = {f"prediction_{side}": "the method `given`" for side in sides}

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        assert isinstance(out, Intervals)
        out.bounds[:, :, 0] = predictions.prediction_lower[:, None]
        out.bounds[:, :, 1] = predictions.prediction_upper[:, None]


METHOD = Given
