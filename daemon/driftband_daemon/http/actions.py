"""The routes that act on a stream as a whole: its voids, erasure, settings, alarms and rebuilds."""

import asyncio
import time
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from driftband.model.alarms import ACCEPTABLE
from driftband.model.config import refuse_retain_in_minutes
from driftband.model.errors import InputError
from driftband.model.settings import Settings
from driftband.model.times import format_time
from driftband.model.voids import Void
from driftband.stream import corrections
from driftband.stream.precompile import compile_for
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.http import waiting
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.ledger import checkpoints, journal, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.notify.notifications import Episode, episode
from driftband_daemon.reads import audit, settings
from driftband_daemon.reads.audit import VoidItem, Voids
from driftband_daemon.reads.filters import Query
from driftband_daemon.reads.settings import Changes
from driftband_daemon.writes import configure, erasure, rebuild, settle
from driftband_daemon.writes.store import StreamStore
from driftband_daemon.writes.unvoid import unvoid

StillRebuilding = Annotated[bool, Meta(description="The rebuild takes over 30 s, and goes on in the background.")]


class DeleteQuery(Query):
    series: Annotated[str | None, Meta(description="Erase only this series.")] = None
    id: Annotated[str | None, Meta(description="Erase only this id: in every series, or in the one given.")] = None


class Voided(Struct):
    """`id` is null for a dry run, and where no row matched. `behind_cut` predictions matched, but had to be left."""

    id: int | None
    predictions: int
    outcomes: int
    behind_cut: int
    dry_run: bool
    rebuilding: StillRebuilding


class Deleted(Struct):
    """How many rows were erased. The counts are null where the whole stream was deleted."""

    predictions: int | None
    outcomes: int | None
    rebuilding: StillRebuilding


class AcceptQuery(Query):
    alarm: Literal[ACCEPTABLE] = "drift"  # type: ignore[valid-type]


class Accepted(Struct):
    ended: list[Episode]


class Swap(Struct):
    """A rebuilt state took over at this time, after so many predictions had been issued and settled."""

    at: str | None
    issued: int
    settled: int


class Rebuilding(Struct):
    """Counted in events: predictions issued, and predictions settled."""

    rebuilding: bool
    done: int
    total: int
    swaps: Annotated[list[Swap], Meta(description="The latest 100, newest first.")]


async def post_void(call: Call[Query]) -> Voided:
    """Mark rows as a mistake. They stay in the history, but are neither counted nor learned from."""

    def work(stream: StreamStore) -> corrections.Voided:
        configure.refuse_total(stream.name, stream.head)
        return corrections.void(stream, call.body)

    marked = await waiting.written(call.service, call.stream, work)
    rebuilding = marked.id is not None and not await waiting.rebuilt(call.service, call.stream)
    return Voided(marked.id, marked.predictions, marked.outcomes, marked.behind_cut, call.body.dry_run, rebuilding)


def get_voids(call: Call[Query]) -> Voids:
    """The stream's voids, oldest first."""
    return audit.read_voids(call.service.database, call.stream)


async def delete_void(call: Call[Query]) -> VoidItem:
    """Take a void back. It is refused once corrected rows have taken any of its keys."""
    if not (call.path["id"].isascii() and call.path["id"].isdecimal() and len(call.path["id"]) < 10):
        raise NotFoundError(call.stream, "such void")
    record = await waiting.written(call.service, call.stream, partial(unvoid, id=int(call.path["id"])))
    await waiting.settled(call.service, call.stream, "the void is taken back, but its rows have not all settled yet")
    await waiting.rebuilt(call.service, call.stream)
    return audit.void_item(record)


async def delete_stream(call: Call[DeleteQuery]) -> Deleted:
    """Delete the stream with its metrics and alerts or, given `series` or `id`, erase only those rows."""
    service, series, id = call.service, call.query.series, call.query.id
    if "" in (series, id):
        raise InputError("is blank; name what to erase", field="series" if series == "" else "id")
    if series is None and id is None:
        await waiting.written(service, call.stream, erasure.delete)
        await asyncio.to_thread(erasure.compact, service.database)
        return Deleted(None, None, rebuilding=False)
    erased = await waiting.written(service, call.stream, partial(erasure.erase, series=series, id=id))
    if is_rebuilt := await waiting.rebuilt(service, call.stream):
        await asyncio.to_thread(erasure.compact, service.database)
    return Deleted(*erased, rebuilding=not is_rebuilt)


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
    changed = await waiting.written(service, name, partial(configure.apply_request, values=call.body), create=True)
    deadline = time.monotonic() + waiting.WAIT_SECONDS
    for stream in (name, *(span.stream(name) for span in changed.spans())):
        while time.monotonic() < deadline:
            if await waiting.written(service, stream, rebuild.step) is None:
                break
    return settings.shown(changed)


async def post_accept(call: Call[AcceptQuery]) -> Accepted:
    """Take what an alarm has found as usual, which ends its alerts. For `drift`, the errors get a new reference."""
    ended = await waiting.written(call.service, call.stream, partial(settle.accept, alarm=call.query.alarm))
    return Accepted([episode(call.stream, alert) for alert in ended])


async def post_rebuild(call: Call[Query]) -> Rebuilding:
    """Start to rebuild the stream's state from its ledger, with outcomes as revised. The stream goes on serving."""
    await waiting.written(call.service, call.stream, rebuild.begin)
    return await asyncio.to_thread(get_rebuild, call)


def get_rebuild(call: Call[Query]) -> Rebuilding:
    """How far a rebuild has come."""
    with call.service.database.read() as connection:
        head = streams.read(connection, call.stream)
        following = checkpoints.read(connection, head.stream, "next")
        latest = reversed(journal.read(connection, head.stream, "swap", 100))
    swaps = [Swap(format_time(swap.at), swap.issued, swap.settled) for swap in latest]
    return Rebuilding(following is not None, *rebuild.progress(following or head, head), swaps)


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


ROUTES = [
    Route("POST", "/v1/streams/{stream}/void", post_void, Voided, body=Void),
    Route("GET", "/v1/streams/{stream}/void", get_voids, Voids),
    Route("DELETE", "/v1/streams/{stream}/void/{id}", delete_void, VoidItem, needs="write"),
    Route("DELETE", "/v1/streams/{stream}", delete_stream, Deleted, DeleteQuery),
    Route("GET", "/v1/streams/{stream}/settings", get_settings, dict[str, Any]),
    Route("GET", "/v1/streams/{stream}/settings/changes", get_settings_changes, Changes),
    Route("PUT", "/v1/streams/{stream}/settings", put_settings, dict[str, Any], body=dict[str, Any], needs="write"),
    Route("POST", "/v1/streams/{stream}/accept", post_accept, Accepted, AcceptQuery),
    Route("POST", "/v1/streams/{stream}/rebuild", post_rebuild, Rebuilding),
    Route("GET", "/v1/streams/{stream}/rebuild", get_rebuild, Rebuilding),
]
