"""What a forked replica runs. The fork server imports this, so that a restart need not load the kernels again."""

import os
import tomllib

from driftband.model.config import parse
from driftband.model.settings import StreamSettings
from driftband.stream.precompile import compile_kernels
from driftband_daemon.app import server
from driftband_daemon.base import logs
from driftband_daemon.http.tokens import BUILT_IN

for kind in ("number", "class"):
    compile_kernels(StreamSettings(), kind)


def serve(settings, role):
    for name in BUILT_IN:
        os.environ.pop(name, None)
    logs.configure(logs.QUIET)
    server.serve(lambda: parse(tomllib.loads(settings)), role)
