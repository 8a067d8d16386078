"""The routes that change a stream."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Raw, Struct, json, structs

from driftband.model.alarms import ACCEPTABLE
from driftband.model.errors import InputError
from driftband.model.records import Event, LivePrediction, Outcome
from driftband.model.times import format_time
from driftband.stream import ingest, totals
from driftband.stream.columns import to_outcomes, to_predictions
from driftband.stream.deduplicate import Revise
from driftband.stream.events import Applied, Events, apply_events
from driftband.stream.replies import Reply, replies
from driftband.stream.stored import Stored
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.http import waiting
from driftband_daemon.http.problems import drop_traceback
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.http.skipping import Rejected, RowsQuery, write_rows
from driftband_daemon.ledger import journal, replays, served, streams
from driftband_daemon.ledger.settings_versions import SettingsVersions
from driftband_daemon.notify.episodes import Episode
from driftband_daemon.reads.filters import Query
from driftband_daemon.writes import accept, earlier_zones, idle, rebuild, settle
from driftband_daemon.writes.earlier_zones import local_in
from driftband_daemon.writes.store import StreamStore

_Taken = tuple[Stored, SettingsVersions, list[totals.IssuedTotals]]
_LARGE = 500  # Rows, from which a batch gets a transaction of its own.
# What became of an outcome. _SETTLED is _MATCHED with nothing left in the stream's queue.
_DUPLICATE, _MATCHED, _UNMATCHED, _SETTLED, _REVISED, _VOID = range(6)


Revising = Annotated[bool, Meta(description="Correct outcomes that are stored with another value, or are void.")]


class OutcomesQuery(RowsQuery):
    wait: Annotated[
        bool, Meta(description="Reply once everything matched in the stream has settled, and revisions are learned.")
    ] = False
    revise: Revising = False


class EventsQuery(RowsQuery):
    notify: Annotated[bool, Meta(description="The events are happening now, so alerts are sent.")] = False
    revise: Revising = False
    seed: Annotated[bool, Meta(description="Calibrate on these rows, but count and show none of them.")] = False


class AcceptQuery(Query):
    alarm: Literal[ACCEPTABLE] = "drift"  # type: ignore[valid-type]


class Accepted(Struct):
    ended: list[Episode]


class Result(Reply, omit_defaults=True):
    """What was issued. With `on_error=skip`, a bad row is `rejected` instead, and has `row`, `field` and `detail`."""

    status: Literal["ready", "warming_up", "rejected"]  # type: ignore[assignment]
    row: int | None = None
    field: str | None = None
    detail: str | None = None


class EventsReceipt(Applied, omit_defaults=True):
    rejected: list[Rejected] | None = None


class Receipt(Struct, omit_defaults=True):
    """`stored` counts the new and the revised; `unmatched`, the new ones whose target has no prediction yet."""

    stored: int
    duplicates: int
    unmatched: int
    void: Annotated[int, Meta(description="The duplicates that stay void. `revise=true` reinstates them.")] = 0
    rejected: list[Rejected] | None = None
    rebuilding: Annotated[bool, Meta(description="With `wait`: learning the revisions takes over 30 s.")] = False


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


async def post_predictions(call: Call[RowsQuery]) -> Reply | list[Reply] | Raw:
    """Issue intervals or sets. The same prediction again returns what it was first issued."""
    if call.body == []:
        return []
    await waiting.started(call.service)
    writer, rows = call.service.writer, _rows(call.body)
    if len(rows) >= _LARGE and call.query.on_error == "fail":
        return await asyncio.wrap_future(writer.submit_large(call.stream, partial(_take, rows), _encode, len(rows)))
    written, rejected = await write_rows(
        rows, call.query, lambda part: asyncio.wrap_future(writer.submit_rows(call.stream, _issue, part))
    )
    by_row: dict[int, Reply] = {row: reply for part, made in written for row, reply in zip(part, made, strict=True)}
    for one in rejected:
        by_row[one.row] = Result(None, None, None, None, None, "rejected", **structs.asdict(one))
    listed = [by_row[row] for row in range(len(rows))]
    return listed if isinstance(call.body, list) else listed[0]


async def post_outcomes(call: Call[OutcomesQuery]) -> Receipt:
    """Store outcomes. Each settles all the predictions of its target, including any that come later."""
    service, rows = call.service, _rows(call.body)
    await waiting.started(service)
    written, rejected = await write_rows(rows, call.query, partial(_store_outcomes, call))
    results = [result for _, part in written for result in part]
    if call.query.wait and not (written and _SETTLED in written[-1][1]):
        await waiting.settled(service, call.stream, "the stream's outcomes are stored, but have not all settled yet")
    duplicates = results.count(_DUPLICATE) + results.count(_VOID)
    counts = len(results) - duplicates, duplicates, results.count(_UNMATCHED), results.count(_VOID)
    rebuilding = call.query.wait and _REVISED in results and not await waiting.rebuilt(service, call.stream)
    return Receipt(*counts, _reported(call.query, rejected), rebuilding)


async def post_events(call: Call[EventsQuery]) -> EventsReceipt:
    """Issue and settle a history in the order given, as a backtest would. Without `notify`, it sends no alerts."""
    if not call.body:
        return EventsReceipt(0, 0, 0, 0, rejected=_reported(call.query, []))
    await waiting.started(call.service)
    await waiting.settled(call.service, call.stream, "nothing was stored, since earlier outcomes must settle first")

    def work(records: Sequence[Event], stream: StreamStore) -> Applied:
        events = Events.read(records, stream.settings.timezone, stream.head.kind)
        events = earlier_zones.follow_events(stream, stream.editions(), events, records)
        revise = Revise.of(call.query.revise, live=call.query.notify)
        applied = apply_events(stream, events, seed=call.query.seed, revise=revise, live=call.query.notify)
        if applied.predictions and call.query.notify:
            idle.predicted(stream)
        return applied

    def write(records: Sequence[Event]) -> asyncio.Future[Applied]:
        return asyncio.wrap_future(call.service.writer.submit(call.stream, partial(work, records), create=True))

    written, rejected = await write_rows(call.body, call.query, write)
    totals = {name: sum(getattr(applied, name) for _, applied in written) for name in Applied.__struct_fields__}
    return EventsReceipt(**totals, rejected=_reported(call.query, rejected))


async def post_rebuild(call: Call[Query]) -> Rebuilding:
    """Start to rebuild the stream's state from its ledger, with outcomes as revised. The stream goes on serving."""
    await waiting.started(call.service)
    await asyncio.wrap_future(call.service.writer.submit(call.stream, rebuild.begin))
    return await asyncio.to_thread(get_rebuild, call)


async def post_accept(call: Call[AcceptQuery]) -> Accepted:
    """Take what an alarm has found as usual, which ends its alerts. For `drift`, the errors get a new reference."""
    await waiting.started(call.service)
    work = partial(accept.accept, alarm=call.query.alarm)
    return Accepted(await asyncio.wrap_future(call.service.writer.submit(call.stream, work)))


def get_rebuild(call: Call[Query]) -> Rebuilding:
    """How far a rebuild has come."""
    with call.service.database.read() as connection:
        head = streams.read(connection, call.stream)
        following = replays.read(connection, head.stream, "next")
        latest = reversed(journal.read(connection, head.stream, "swap", 100))
    swaps = [Swap(format_time(swap.at), swap.issued, swap.settled) for swap in latest]
    return Rebuilding(following is not None, *rebuild.progress(following or head, head), swaps)


def _rows(body: Any) -> list[Any]:
    return body if isinstance(body, list) else [body]


def _reported(query: RowsQuery, rejected: list[Rejected]) -> list[Rejected] | None:
    return rejected if query.on_error == "skip" else None


def _take(records: Sequence[LivePrediction], stream: StreamStore) -> _Taken:
    batch = to_predictions(records, stream.settings.timezone)
    stored = ingest.predict(stream, earlier_zones.follow(stream, stream.editions(), batch, local_in(records)))
    idle.predicted(stream)
    if any(bands := [record.served for record in records]):
        served.record(stream.connection, stream.id, stored.number, bands)
    return stored, stream.editions(), list(totals.issued_with(stream, stored))


def _issue(stream: StreamStore, records: Sequence[LivePrediction]) -> list[Reply]:
    return replies(*_take(records, stream))


def _encode(taken: _Taken) -> Raw:
    return Raw(json.encode(replies(*taken)))


async def _store_outcomes(call: Call[OutcomesQuery], rows: Sequence[Outcome]) -> list[int]:
    def store(and_settle: bool) -> asyncio.Future[list[int]]:
        work = _observer(call.query.revise, and_settle)
        return asyncio.wrap_future(call.service.writer.submit_rows(call.stream, work, rows))

    if call.query.wait and call.service.role != "api":
        try:
            return await store(and_settle=True)  # One commit for both.
        except (InputError, LedgerError):
            raise
        except Exception as error:
            # Outcomes are kept even if settling fails. `waiting.settled` meets the failure again.
            drop_traceback(error)
    return await store(and_settle=False)


@cache  # The writer merges requests into one transaction only if they pass the same function object.
def _observer(revise: bool, and_settle: bool) -> Callable[[StreamStore, Sequence[Outcome]], list[int]]:
    def observe(stream: StreamStore, records: Sequence[Outcome]) -> list[int]:
        batch = to_outcomes(records, stream.settings.timezone, stream.head.kind)
        batch = earlier_zones.follow(stream, stream.editions(), batch, local_in(records))
        stored, unmatched, revised, void = ingest.observe(stream, batch, Revise.of(revise))
        matched = _SETTLED if and_settle and not settle.step(stream) else _MATCHED
        results: list[int] = np.select(
            [void, revised, unmatched, stored], [_VOID, _REVISED, _UNMATCHED, matched], _DUPLICATE
        ).tolist()
        return results

    return observe


ROUTES = [
    Route(
        "POST",
        "/v1/streams/{stream}/predictions",
        post_predictions,
        Result | list[Result],
        RowsQuery,
        LivePrediction | list[LivePrediction],
    ),
    Route("POST", "/v1/streams/{stream}/outcomes", post_outcomes, Receipt, OutcomesQuery, Outcome | list[Outcome]),
    Route("POST", "/v1/streams/{stream}/events", post_events, EventsReceipt, EventsQuery, list[Event]),
    Route("POST", "/v1/streams/{stream}/accept", post_accept, Accepted, AcceptQuery),
    Route("POST", "/v1/streams/{stream}/rebuild", post_rebuild, Rebuilding),
    Route("GET", "/v1/streams/{stream}/rebuild", get_rebuild, Rebuilding),
]
