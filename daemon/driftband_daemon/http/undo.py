"""The routes that void rows, erase them, and delete a stream."""

import asyncio
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from driftband.model.errors import InputError
from driftband.model.voids import Void
from driftband.stream import corrections
from driftband_daemon.base.errors import NotFoundError
from driftband_daemon.http import waiting
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.reads import audit as listing
from driftband_daemon.reads.audit import VoidItem, Voids
from driftband_daemon.reads.filters import Query
from driftband_daemon.writes import configure, erasure
from driftband_daemon.writes.store import StreamStore
from driftband_daemon.writes.unvoid import unvoid

Rebuilding = Annotated[bool, Meta(description="The rebuild takes over 30 s, and goes on in the background.")]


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
    rebuilding: Rebuilding


class Deleted(Struct):
    """How many rows were erased. The counts are null where the whole stream was deleted."""

    predictions: int | None
    outcomes: int | None
    rebuilding: Rebuilding


async def post_void(call: Call[Query]) -> Voided:
    """Mark rows as a mistake. They stay in the history, but are neither counted nor learned from."""

    def work(stream: StreamStore) -> corrections.Voided:
        configure.refuse_total(stream.name, stream.head)
        return corrections.void(stream, call.body)

    await waiting.started(call.service)
    marked = await asyncio.wrap_future(call.service.writer.submit(call.stream, work))
    rebuilding = marked.id is not None and not await waiting.rebuilt(call.service, call.stream)
    return Voided(marked.id, marked.predictions, marked.outcomes, marked.behind_cut, call.body.dry_run, rebuilding)


def get_voids(call: Call[Query]) -> Voids:
    """The stream's voids, oldest first."""
    return listing.read_voids(call.service.database, call.stream)


async def delete_void(call: Call[Query]) -> VoidItem:
    """Take a void back. It is refused once corrected rows have taken any of its keys."""
    if not (call.path["id"].isascii() and call.path["id"].isdecimal() and len(call.path["id"]) < 10):
        raise NotFoundError(call.stream, "such void")
    await waiting.started(call.service)
    work = partial(unvoid, id=int(call.path["id"]))
    record = await asyncio.wrap_future(call.service.writer.submit(call.stream, work))
    await waiting.settled(call.service, call.stream, "the void is taken back, but its rows have not all settled yet")
    await waiting.rebuilt(call.service, call.stream)
    return listing.void_item(record)


async def delete_stream(call: Call[DeleteQuery]) -> Deleted:
    """Delete the stream with its metrics and alerts or, given `series` or `id`, erase only those rows."""
    service, series, id = call.service, call.query.series, call.query.id
    if "" in (series, id):
        raise InputError("is blank; name what to erase", field="series" if series == "" else "id")
    await waiting.started(service)
    if series is None and id is None:
        await asyncio.wrap_future(service.writer.submit(call.stream, erasure.delete))
        await asyncio.to_thread(erasure.compact, service.database)
        return Deleted(None, None, rebuilding=False)
    erased = await asyncio.wrap_future(service.writer.submit(call.stream, partial(erasure.erase, series=series, id=id)))
    if is_rebuilt := await waiting.rebuilt(service, call.stream):
        await asyncio.to_thread(erasure.compact, service.database)
    return Deleted(*erased, rebuilding=not is_rebuilt)


ROUTES = [
    Route("POST", "/v1/streams/{stream}/void", post_void, Voided, body=Void),
    Route("GET", "/v1/streams/{stream}/void", get_voids, Voids),
    Route("DELETE", "/v1/streams/{stream}/void/{id}", delete_void, VoidItem, needs="write"),
    Route("DELETE", "/v1/streams/{stream}", delete_stream, Deleted, DeleteQuery),
]
