"""Compiles the kernels before the first request needs them."""

import numpy as np

from driftband.engine.alarms.signals import Settled
from driftband.engine.batch import Kind, Predictions
from driftband.settings import StreamSettings
from driftband_daemon.worker.stream import Engine


def compile_kernels(settings: StreamSettings, kind: Kind) -> None:
    """Issue and settle one prediction on an engine that is then thrown away."""
    engine, one = Engine(settings, kind), np.ones(1)
    if kind == "class":
        batch, outcomes = Predictions.of(1, probabilities={"a": one}), np.array(["a"], object)
    else:
        fields = ("prediction", "prediction_lower", "prediction_upper", "prediction_scale")
        batch, outcomes = Predictions.of(1, **dict.fromkeys(fields, one)), one
    issued, tickets = engine.calibrator.issue(batch)
    engine.calibrator.learn(batch, tickets, outcomes)
    engine.watch.observe(Settled(batch, outcomes, issued.judge(outcomes), issued.warming, np.zeros(1, np.int64)))
