"""`given`: the model's own band, issued unchanged and only judged. It guarantees nothing."""

import numpy as np

from driftband.engine import scores
from driftband.engine.arrays import Array, Integers
from driftband.engine.batch import Kind, Predictions
from driftband.engine.issued import Intervals, Issued
from driftband.engine.method import Method
from driftband.engine.state import State
from driftband.errors import InputError
from driftband.settings import StreamSettings


class Given(Method):
    ticket = np.dtype((np.uint8, (0,)))

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        scores.choose(settings, kind)  # None is used, but one for classes shows that the settings are another stream's.

    def check(self, predictions: Predictions) -> None:
        for field, unasked in (("prediction_lower", "upper"), ("prediction_upper", "lower")):
            missing = np.isnan(getattr(predictions, field))
            if self.settings.sides != unasked and missing.any():
                problem = "missing, and the method `given` judges the model's own band"
                raise InputError(problem, field=field, row=int(missing.argmax()))

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        assert isinstance(out, Intervals)
        out.bounds[:, :, 0] = predictions.prediction_lower[:, None]
        out.bounds[:, :, 1] = predictions.prediction_upper[:, None]


METHOD = Given
