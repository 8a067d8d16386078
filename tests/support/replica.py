"""What a forked replica or job runs. The fork server imports this, so a restart need not load the kernels again."""

import itertools
import os
import random
import tomllib

import driftband
from driftband.model.config import parse
from driftband.model.settings import StreamSettings
from driftband.stream.precompile import compile_kernels
from driftband_daemon.app import local, server  # noqa: F401
from driftband_daemon.base import logs
from driftband_daemon.http.tokens import BUILT_IN
from tests.support.streams import hour

CALLS = 12  # In one job.

for kind in ("number", "class"):
    compile_kernels(StreamSettings(), kind)


def serve(settings, role):
    for name in BUILT_IN:
        os.environ.pop(name, None)
    logs.configure(logs.QUIET)
    server.serve(lambda: parse(tomllib.loads(settings)), role)


def work(database_url, config, seed, done, acknowledge, forever):
    """Make the calls that follow the first `done`, a job's worth at a time. Each is safe to make again."""
    left = itertools.islice(_calls(random.Random(seed)), done, None)
    while True:
        with driftband.connect(database_url, config) as client:
            for call, stream, rows, options in itertools.islice(left, CALLS):
                if call in ("predict", "observe"):
                    reply = getattr(client, call)(stream, rows, **options)
                else:
                    getattr(client, call)(stream, series=rows[0]["series"])
                    reply = call == "void" and client.voids(stream)[-1]["id"]
                acknowledge.send((call, stream, rows, reply))
        if not forever:
            return


def _calls(rng):
    for step in itertools.count():
        stream, targets = "ab"[step % 2], [{"series": f"s{n}", "time": hour(step)} for n in range(rng.choice([1, 40]))]
        mistake = {"series": f"mistake {step}", "time": hour(step)}
        rows = [target | {"horizon": 1, "prediction": rng.random()} for target in (mistake, *targets)]
        outcomes = [target | {"outcome": rng.gauss(0, 1)} for target in (mistake, *targets)]
        yield "predict", stream, rows, {}
        yield "observe", stream, outcomes, {"wait": rng.random() < 0.5}
        if (cure := rng.choice(["revise", "void", "erase", None])) == "revise":
            yield "observe", stream, [mistake | {"outcome": 1.0}], {"revise": True, "wait": False}
        elif cure:
            yield cure, stream, rows[:1], {}
