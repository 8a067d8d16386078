"""Compiles kernels ahead of need: before a service's first request, and on a second core beside the first kernel."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from driftband.engine.alarms.overdue import Pending
from driftband.engine.alarms.signals import Settled
from driftband.engine.batch import Predictions
from driftband.engine.compiled import on_compile
from driftband.model.errors import DriftbandError
from driftband.model.fields import Kind
from driftband.model.settings import Settings, StreamSettings
from driftband.stream.engine import Engine


@cache
def compile_kernels(settings: StreamSettings, kind: Kind) -> None:
    """Issue and settle one prediction on an engine that is then thrown away."""
    engine, one = Engine(settings, kind), np.ones(1)
    if kind == "class":
        batch, outcomes = Predictions.of(1, probabilities={"a": one}), np.array(["a"], object)
    else:
        fields = ("prediction", "prediction_lower", "prediction_upper", "prediction_scale")
        batch, outcomes = Predictions.of(1, **dict.fromkeys(fields, one)), one
    # Some of the alarms' kernels run only for rows that have a group and no time.
    batch = batch.replace(
        series=np.array(["a"], object), horizon=np.array([settings.joint[0] if settings.joint else 1])
    )
    issued, tickets = engine.calibrator.issue(batch)
    engine.calibrator.learn(batch, tickets, outcomes)
    ready = np.zeros_like(issued.warming)  # The alarms would pass over a row that is warming up.
    zero, widths = np.zeros(1, np.int64), np.ones(ready.shape)
    settled = Settled(batch, outcomes, issued.judge(outcomes), ready, zero, widths, zero)
    engine.observe(settled, zero, Pending.among(batch, zero))


def compile_for(settings: Settings) -> None:
    streams = {stream.calibration() for stream in settings.of_all_sections()}
    with alarms_beside(classifiers=streams):
        _compile_each(streams, "number")
    _compile_each(streams, "class")


def _compile_each(streams: Collection[StreamSettings], kind: Kind) -> None:
    for stream in streams:
        with contextlib.suppress(DriftbandError):  # These settings are for the other kind.
            compile_kernels(stream, kind)


@contextlib.contextmanager
def alarms_beside(classifiers: Collection[StreamSettings] = ()) -> Iterator[None]:
    """If a kernel must be compiled in this block, have another process put the alarms' kernels on disk meanwhile.

    It goes on to those that the `classifiers` need. numba compiles on one core, and the two together take about as
    long as the default method. If that process fails, they are compiled here when they are needed.
    """
    others: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        if not others and (os.cpu_count() or 1) > 1 and Path(sys.executable or "").name.startswith("python"):
            command = [sys.executable, "-P", "-m", __name__]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            quiet = subprocess.DEVNULL
            with contextlib.suppress(OSError), tempfile.TemporaryFile() as given:
                pickle.dump(classifiers, given)
                given.seek(0)
                others.append(subprocess.Popen(command, stdin=given, stdout=quiet, stderr=quiet, env=environment))

    try:
        with on_compile(start):
            yield
        for other in others:
            other.wait()
    finally:
        for other in others:
            other.kill()
            other.wait()


if __name__ == "__main__":
    compile_kernels(StreamSettings(method="given"), "number")  # This method has no kernel of its own.
    _compile_each(pickle.load(sys.stdin.buffer), "class")
