"""The routes that take rows.

With `?on_error=skip`, a batch's good rows are stored, and each bad one has its rejection in place of a result.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache, partial
from itertools import compress
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from msgspec import Meta, Raw, Struct, json, structs
from starlette.responses import Response

from driftband.client.connection import ARROW
from driftband.model.errors import BehindCutError, InputError
from driftband.model.records import Event, LivePrediction, Outcome
from driftband.stream import ingest, totals
from driftband.stream.check import Screen
from driftband.stream.columns import to_outcomes, to_predictions
from driftband.stream.deduplicate import Revise
from driftband.stream.events import Applied, Events, apply_events, earlier_name
from driftband.stream.replies import Reply, replies
from driftband.stream.stored import Stored
from driftband.tables.results import reply_columns
from driftband_daemon.base.errors import LedgerError, MalformedError
from driftband_daemon.http import waiting
from driftband_daemon.http.problems import drop_traceback
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.ledger import history, served, streams
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.stored_settings import SettingsVersions
from driftband_daemon.reads.filters import Query
from driftband_daemon.reads.history import to_arrow
from driftband_daemon.writes import earlier_zones, settle, silence
from driftband_daemon.writes.earlier_zones import local_in
from driftband_daemon.writes.store import StreamStore

_Taken = tuple[Stored, SettingsVersions, list[totals.IssuedTotals]]
_LARGE = 500  # Rows, from which a batch gets a transaction of its own.
# What became of an outcome. _SETTLED is _MATCHED with nothing left in the stream's queue.
_DUPLICATE, _MATCHED, _UNMATCHED, _SETTLED, _REVISED, _VOID = range(6)
Revising = Annotated[bool, Meta(description="Correct outcomes that are stored with another value, or are void.")]
T = TypeVar("T")
Skips = tuple[Any, ...]  # The kinds of rejection that a screen skips.


class Rejected(Struct):
    """A row that was not stored. `row` counts from 0 within the request."""

    row: int
    field: str | None
    detail: str


class RowsQuery(Query):
    on_error: Annotated[
        Literal["fail", "skip"], Meta(description="With `skip`, store the good rows and report each bad one.")
    ] = "fail"

    def skips(self) -> Skips:
        return (InputError,) if self.on_error == "skip" else ()

    def report(self, results: Sequence[object]) -> list[Rejected] | None:
        if self.on_error == "fail":
            return None
        return [Rejected(row, one.field, str(one)) for row, one in enumerate(results) if isinstance(one, InputError)]


class PredictionsQuery(RowsQuery):
    format: Annotated[
        Literal["json", "arrow"], Meta(description="`arrow` gives a table with the columns that a frame gains.")
    ] = "json"


class OutcomesQuery(RowsQuery):
    wait: Annotated[
        bool, Meta(description="Reply once everything matched in the stream has settled, and revisions are learned.")
    ] = False
    revise: Revising = False


class EventsQuery(RowsQuery):
    notify: Annotated[bool, Meta(description="The events are happening now, so alerts are sent.")] = False
    revise: Revising = False
    seed: Annotated[bool, Meta(description="Calibrate on these rows, but count and show none of them.")] = False
    keep_outcomes: Annotated[bool, Meta(description="Where an outcome is stored with another value, that stays.")] = (
        False
    )
    behind_cut: Annotated[
        Literal["fail", "skip"],
        Meta(description="With `skip`, leave out rows from the time that `retain` has deleted."),
    ] = "fail"
    dry_run: Annotated[bool, Meta(description="Check and count the events, and store nothing.")] = False


class SeedQuery(Query):
    seed: Annotated[bool, Meta(description="Look among the seeds.")] = False


class Recognised(Struct):
    """Such a table's ids are `<name>-<place>`. This is the name that it has in the stream, if not the one sent."""

    name: str | None


class Result(Reply, omit_defaults=True):
    """What was issued. With `on_error=skip`, a bad row is `rejected` instead, and has `row`, `field` and `detail`."""

    status: Literal["ready", "warming_up", "rejected"]  # type: ignore[assignment]
    row: int | None = None
    field: str | None = None
    detail: str | None = None


class EventsReceipt(Applied, omit_defaults=True):
    behind_cut: Annotated[int, Meta(description="The predictions that were left out for `retain`.")] = 0
    rejected: list[Rejected] | None = None


class Receipt(Struct, omit_defaults=True):
    """`stored` counts the new and the revised; `unmatched`, the new ones whose target has no prediction yet."""

    stored: int
    duplicates: int
    unmatched: int
    void: Annotated[int, Meta(description="The duplicates that stay void. `revise=true` reinstates them.")] = 0
    rejected: list[Rejected] | None = None
    rebuilding: Annotated[bool, Meta(description="With `wait`: learning the revisions takes over 30 s.")] = False


async def post_predictions(call: Call[PredictionsQuery]) -> Reply | list[Reply] | Raw | Response:
    """Issue intervals or sets. The same prediction again returns what it was first issued."""
    if call.body == []:
        return []
    await waiting.started(call.service)
    writer, rows, skips = call.service.writer, _rows(call.body), call.query.skips()
    if (as_table := call.query.format == "arrow") and skips:
        raise MalformedError("a table has no place for rejected rows; ask for JSON", field="format")
    if as_table or (len(rows) >= _LARGE and not skips):
        take, encode = partial(_take, rows, Screen(len(rows))), _as_table if as_table else _encode
        return await asyncio.wrap_future(writer.submit_large(call.stream, take, encode, len(rows)))
    listed = [
        Result(None, None, None, None, None, "rejected", row=row, field=result.field, detail=str(result))
        if isinstance(result, InputError)
        else result
        for row, result in enumerate(await _results(writer.submit_rows(call.stream, _issuer(skips), rows)))
    ]
    if len(rows) == 1:  # Its sender knows that the run is not yet whole, whichever requests shared its transaction.
        listed[0].incomplete = None
    return listed if isinstance(call.body, list) else listed[0]


async def post_outcomes(call: Call[OutcomesQuery]) -> Receipt:
    """Store outcomes. Each settles all the predictions of its target, including any that come later."""
    service, rows = call.service, _rows(call.body)
    await waiting.started(service)
    results = await _store_outcomes(call, rows) if rows else []
    if call.query.wait and _SETTLED not in results:
        await waiting.settled(service, call.stream, "the stream's outcomes are stored, but have not all settled yet")
    rejected, duplicates = call.query.report(results), results.count(_DUPLICATE) + results.count(_VOID)
    stored = len(results) - len(rejected or ()) - duplicates
    rebuilding = call.query.wait and _REVISED in results and not await waiting.rebuilt(service, call.stream)
    return Receipt(stored, duplicates, results.count(_UNMATCHED), results.count(_VOID), rejected, rebuilding)


async def post_events(call: Call[EventsQuery]) -> EventsReceipt:
    """Issue and settle a history in the order given, as a backtest would. Without `notify`, it sends no alerts."""
    query, receipt = call.query, EventsReceipt(0, 0, 0, 0)
    revise = Revise.of(query.revise, query.notify, query.keep_outcomes)

    def work(stream: StreamStore) -> list[InputError | None]:
        nonlocal receipt
        screen = Screen(len(call.body), *query.skips(), *[BehindCutError] * (query.behind_cut == "skip"))
        records = _decoded(call.body, screen)
        events = Events.read(records, stream.settings.timezone, stream.head.kind, screen)
        events = earlier_zones.follow_events(stream, events, _left(call.body, screen))
        applied = apply_events(
            stream, events, screen, seed=query.seed, revise=revise, live=query.notify, dry_run=query.dry_run
        )
        if applied.predictions and query.notify and not query.dry_run:
            silence.predicted(stream)
        receipt = EventsReceipt(**structs.asdict(applied))
        return _by_row([None] * len(screen.rows), screen, commit=not query.dry_run)

    results = []
    if call.body:
        await waiting.started(call.service)
        await waiting.settled(call.service, call.stream, "nothing was stored, since earlier outcomes must settle first")
        results = await _results(call.service.writer.submit(call.stream, work, create=True))
    receipt.rejected = query.report(results)
    cut = (event for event, result in zip(call.body, results, strict=True) if isinstance(result, BehindCutError))
    receipt.behind_cut = sum(event.prediction is not None for event in cut)
    return receipt


def post_recognise(call: Call[SeedQuery]) -> Recognised:
    """Whether the stream holds a table without keys, given the events of its first rows. It stores nothing."""
    with call.service.database.read() as connection:
        store = SqlStore(connection, streams.read(connection, call.stream))
        screen = Screen(len(call.body), InputError)
        first = Events.read(call.body, store.settings.timezone, None, screen)
        first = earlier_zones.follow_events(store, first, _left(call.body, screen))
        at_places = partial(history.at_places, connection, store.id)
        return Recognised(earlier_name(store, first, at_places, call.query.seed))


def _rows(body: Any) -> list[Any]:
    return body if isinstance(body, list) else [body]


def _take(sent: Sequence[LivePrediction], screen: Screen, stream: StreamStore) -> _Taken:
    batch = to_predictions(_decoded(sent, screen), stream.settings.timezone, stream.head.kind, screen)
    batch = earlier_zones.follow(stream, batch, local_in(_left(sent, screen)))
    stored = ingest.predict(stream, batch, screen)
    if len(stored):
        silence.predicted(stream)
    if any(bands := [record.served for record in _left(sent, screen)]):
        served.record(stream.connection, stream.id, stored.number, bands)
    return stored, stream.editions(), list(totals.issued_with(stream, stored)) if len(stored) else []


@cache  # The writer merges requests into one transaction only if they pass the same function object.
def _issuer(skips: Skips) -> Callable[[StreamStore, Sequence[LivePrediction]], list[Reply | InputError]]:
    def issue(stream: StreamStore, sent: Sequence[LivePrediction]) -> list[Reply | InputError]:
        taken = _take(sent, screen := Screen(len(sent), *skips), stream)
        return _by_row(replies(*taken) if len(screen.rows) else [], screen)

    return issue


def _encode(taken: _Taken) -> Raw | Response:
    return Raw(json.encode(replies(*taken)))


def _as_table(taken: _Taken) -> Raw | Response:
    return Response(b"".join(to_arrow([reply_columns(*taken)])), media_type=ARROW)


async def _store_outcomes(call: Call[OutcomesQuery], rows: Sequence[Outcome]) -> list[int | InputError]:
    async def store(and_settle: bool) -> list[int | InputError]:
        work = _observer(call.query.revise, and_settle, call.query.skips())
        return await _results(call.service.writer.submit_rows(call.stream, work, rows))

    if call.query.wait and call.service.role != "api":
        try:
            return await store(and_settle=True)  # One commit for both.
        except (InputError, LedgerError):
            raise
        except Exception as error:
            # Outcomes are kept even if settling fails. `waiting.settled` meets the failure again.
            drop_traceback(error)
    return await store(and_settle=False)


@cache
def _observer(
    revise: bool, and_settle: bool, skips: Skips
) -> Callable[[StreamStore, Sequence[Outcome]], list[int | InputError]]:
    def observe(stream: StreamStore, sent: Sequence[Outcome]) -> list[int | InputError]:
        screen = Screen(len(sent), *skips)
        batch = to_outcomes(_decoded(sent, screen), stream.settings.timezone, stream.head.kind, screen)
        batch = earlier_zones.follow(stream, batch, local_in(_left(sent, screen)))
        stored, unmatched, revised, void = ingest.observe(stream, batch, Revise.of(revise), screen)
        matched = _SETTLED if and_settle and not settle.step(stream) else _MATCHED
        results: list[int] = np.select(
            [void, revised, unmatched, stored], [_VOID, _REVISED, _UNMATCHED, matched], _DUPLICATE
        ).tolist()
        return _by_row(results, screen)

    return observe


class _NothingToStoreError(InputError):
    """Rolls the transaction back, so that a request which stores no row makes no stream."""

    def __init__(self, results: list[Any]) -> None:
        super().__init__("nothing was stored")
        self.results = results


def _decoded(sent: Sequence[T], screen: Screen) -> Sequence[T]:
    """Without the rows that could not be decoded, for which `parse_body` has left an `InputError`."""
    bad = [(row, one) for row, one in enumerate(sent) if isinstance(one, InputError)] if screen.skips else []
    rejections = [InputError(error.problem, field=error.field, row=row) for row, error in bad]
    return list(compress(sent, screen.drop(rejections))) if bad else sent


def _left(sent: Sequence[T], screen: Screen) -> Sequence[T]:
    return [sent[row] for row in screen.rows.tolist()] if screen.rejected else sent


def _by_row(results: list[T], screen: Screen, *, commit: bool = True) -> list[T | InputError]:
    """The results of the rows that are left, with the rejections between them. It ends the writer's job."""
    merged: list[T | InputError] = list(results)
    if screen.rejected:
        found = dict(zip(screen.rows.tolist(), results, strict=True)) | screen.rejected
        merged = [found[row] for row in range(len(found))]
    if not (commit and results):
        raise _NothingToStoreError(merged)
    return merged


async def _results(job: Future[list[T]]) -> list[T]:
    """What the job got from `_by_row`."""
    try:
        return await asyncio.wrap_future(job)
    except _NothingToStoreError as error:
        drop_traceback(error)
        return error.results


ROUTES = [
    Route(
        "POST",
        "/v1/streams/{stream}/predictions",
        post_predictions,
        Result | list[Result],
        PredictionsQuery,
        LivePrediction | list[LivePrediction],
        (ARROW,),
    ),
    Route("POST", "/v1/streams/{stream}/outcomes", post_outcomes, Receipt, OutcomesQuery, Outcome | list[Outcome]),
    Route("POST", "/v1/streams/{stream}/events", post_events, EventsReceipt, EventsQuery, list[Event]),
    Route("POST", "/v1/streams/{stream}/recognise", post_recognise, Recognised, SeedQuery, list[Event]),
]
