"""The routes for a stream's settings."""

import asyncio
import time
from functools import partial
from typing import Any

from driftband.model.config import refuse_retain_in_minutes
from driftband.model.settings import Settings
from driftband.stream.precompile import compile_for
from driftband_daemon.http import waiting
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads import settings
from driftband_daemon.reads.filters import Query
from driftband_daemon.reads.settings import Changes
from driftband_daemon.writes import configure, rebuild

_PATH = "/v1/streams/{stream}/settings"


def get_settings(call: Call[Query]) -> dict[str, Any]:
    """The settings in force for the stream, or those that it would get. A limit that is not set is left out."""
    return settings.read(call.service.database, call.stream)


def get_settings_changes(call: Call[Query]) -> Changes:
    """Each change to the stream's settings, oldest first."""
    return settings.read_changes(call.service.database, call.stream)


async def put_settings(call: Call[Query]) -> dict[str, Any]:
    """Set these keys for a stream that the settings file does not name, and keep the others. `null` unsets a key.

    The reply waits up to 30 seconds for the rebuild that the change may need. The old settings serve until it ends.
    It needs an admin's token, except to give the stream its first `step`.
    """
    service, name = call.service, call.stream
    if call.grant.can != "admin" and not await asyncio.to_thread(_records_first_step, call):
        call.grant.require("admin")
    refuse_retain_in_minutes(call.body)
    await waiting.started(service)
    await asyncio.to_thread(_compile, service.database, name, call.body)
    work = partial(configure.apply_request, values=call.body)
    changed = await asyncio.wrap_future(service.writer.submit(name, work, create=True))
    deadline = time.monotonic() + waiting.WAIT_SECONDS
    for stream in (name, *(span.stream(name) for span in changed.spans())):
        while time.monotonic() < deadline:
            if await asyncio.wrap_future(service.writer.submit(stream, rebuild.step)) is None:
                break
    return settings.shown(changed)


def _records_first_step(call: Call[Query]) -> bool:
    """A client records the `step` that it inferred from a stream's first frame, which is part of sending rows."""
    if call.body.keys() != {"step"}:
        return False
    return settings.read(call.service.database, call.stream)["step"] in (None, call.body["step"])


def _compile(database: Database, name: str, values: dict[str, Any]) -> None:
    """Compile the new settings' kernels. On the writer's thread, that would hold up other streams."""
    with database.read() as connection:
        wanted, _ = configure.after_request(connection, name, values)
    compile_for(Settings(defaults=wanted))


READ_ROUTES = [
    Route("GET", _PATH, get_settings, dict[str, Any]),
    Route("GET", f"{_PATH}/changes", get_settings_changes, Changes),
]
WRITE_ROUTES = [Route("PUT", _PATH, put_settings, dict[str, Any], body=dict[str, Any], needs="write")]
