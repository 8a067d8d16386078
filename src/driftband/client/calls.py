"""The calls of both clients, each written once as a generator of requests."""

import os
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from datetime import date
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from driftband.client import batches
from driftband.client.batches import check_outcomes, check_predictions, items, post, post_skipping, stream_path, total
from driftband.client.connection import Connection, Request, ServiceError, Steps
from driftband.client.fallback import Fallback, KnownSettings
from driftband.client.spool import Spool
from driftband.model.config import to_total
from driftband.model.errors import DriftbandError, InputError
from driftband.model.fields import TIMES
from driftband.model.records import Event
from driftband.model.rows import Row, gather, is_frame, name_keyless, to_path, to_rows
from driftband.model.settings import Span, StreamSettings
from driftband.model.times import parse_time
from driftband.model.voids import to_void, with_void

P = ParamSpec("P")
ClassT = TypeVar("ClassT", bound=type)
T = TypeVar("T")
Time = str | date | None


class call(Generic[P, T]):
    """Makes one generator a blocking method of `Client` and a coroutine of `AsyncClient`."""

    def __init__(self, steps: Callable[Concatenate[Any, P], Steps[T]]) -> None:
        self.steps = steps

    if TYPE_CHECKING:  # At run time, `with_calls` has put ordinary methods in its place.

        @overload
        def __get__(self, client: AbstractContextManager[Any], owner: type) -> Callable[P, T]: ...
        @overload
        def __get__(
            self, client: AbstractAsyncContextManager[Any], owner: type
        ) -> Callable[P, Coroutine[Any, Any, T]]: ...
        def __get__(self, client: Any, owner: type) -> Any: ...


def with_calls(method_for: Callable[[Callable[..., Steps[Any]]], Callable[..., Any]]) -> Callable[[ClassT], ClassT]:
    """A class decorator that gives a client a method for each `@call` of its base class."""

    def decorate(client: ClassT) -> ClassT:
        for name, member in vars(client.__base__).items():
            if isinstance(member, call):
                setattr(client, name, wraps(member.steps)(method_for(member.steps)))
        return client

    return decorate


class Calls:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8790",
        *,
        token: str | None = None,
        timeout: float = 60,
        retries: int | None = None,
        deadline: float | None = None,
        spool: str | os.PathLike[str] | None = None,
        spool_bytes: int = 256 * 2**20,
    ) -> None:
        """
        token: The bearer token; by default DRIFTBAND_TOKEN.
        timeout: Seconds to wait for a connection or a reply.
        retries: Further tries after a connection error, a time-out, or a 502, 503 or 504. By default there are up to
            5, within 90 seconds in all.
        deadline: Seconds that a whole call may take.
        spool: A folder in which rows wait while the service is away, up to `spool_bytes`.

        With `deadline` or `spool`, `predict` answers even without the service, with the status `degraded`.
        """
        self._connection = Connection(url, token or os.environ.get("DRIFTBAND_TOKEN"), timeout, retries, deadline)
        self._fallback: Fallback | None = None
        if deadline is not None or spool is not None:
            self._fallback = Fallback(self._connection, None if spool is None else Spool(to_path(spool), spool_bytes))
            weakref.finalize(self, self._fallback.stop)
        self._known = KnownSettings(self._fallback.spool if self._fallback else None)
        self._open()

    def _open(self) -> None:
        raise NotImplementedError

    @call
    def predict(self, stream: str, data: Any = None, /, **fields: Any) -> Steps[Any]:
        """Intervals or sets. A row with neither `id` nor `time` is given an id here, so that a retry is safe.

        Beside a frame, keywords are the options that `backtest` takes for reading one.
        """
        if not is_frame(data):
            check_predictions(rows := to_rows(data := gather(data, fields)))
            name_keyless(rows)
            replies, _ = yield from self._predict_rows(stream, rows)
            return replies[0] if isinstance(data, Mapping) else replies
        frames = _module("tables.frames")
        frame = frames.Forecasts(data, fields)
        yield from self._refresh_settings(stream)
        if frame.needs_recent(settings := self._known.get(stream)):
            frame.set_recent((yield from self._unless_away(batches.recent(stream, frames.RECENT_ROWS))) or [])
        if frame.needs_models():
            frame.models = batches.models_in((yield from self._unless_away(batches.status(stream_path(stream)))) or {})
        if self._fallback:  # It remembers and degrades row by row.
            made = name_keyless(rows := self._frame_rows(stream, frame.rows))
            replies, answered = yield from self._predict_rows(stream, rows)
            result = partial(frame.with_replies, replies, ids=made)
        else:
            rows, ids = frame.encodable(settings)
            tables = yield from post(f"{stream_path(stream)}/predictions", rows, {"format": "arrow"}, [])
            result, answered = partial(frame.with_columns, tables, ids=ids), bool(tables)
        del rows
        if answered and (changed := (yield from self._unless_away(batches.record_step(stream, frame.new_step)))):
            self._known.put(stream, changed)
        return result(settings or StreamSettings())

    @call
    def observe(
        self, stream: str, data: Any = None, /, *, wait: bool = True, revise: bool = False, **fields: Any
    ) -> Steps[Row]:
        """Send outcomes, and return how many were `stored`, `duplicates` and `unmatched`.

        With `wait`, the next prediction's interval has learned from them. `revise` corrects outcomes sent earlier.
        """
        path = f"{stream_path(stream)}/outcomes"
        if is_frame(data):
            read = partial(_module("tables.frames").outcome_rows, data, fields)
            kind, classes = (yield from self._unless_away(batches.kind_and_classes(stream))) or (None, [])
            yield from self._refresh_settings(stream)
            rows = self._frame_rows(stream, partial(read, kind=kind, classes=classes))
        else:
            check_outcomes(rows := to_rows(gather(data, fields)))
        replies: list[Row] = []
        fallback, spooled = self._fallback, 0
        # A revision must not overtake an earlier one that is still in the spool.
        if rows and revise and fallback and fallback.has_backlog() and fallback.keep(stream, "outcomes", rows, True):
            spooled = len(rows)
        else:
            try:
                yield from post(path, rows, {"wait": wait or None, "revise": revise or None}, replies)
            except ServiceError as error:
                spooled = len(left := rows[error.stored :])
                if not (fallback and error.is_outage and fallback.keep(stream, "outcomes", left, revise)):
                    raise
        counts = with_void(total(replies, "stored", "duplicates", "unmatched", "void"), "outcome")
        return counts | {"spooled": spooled, "status": "degraded"} if spooled else counts

    @call
    def seed(self, stream: str, data: Any, /, **options: Any) -> Steps[Row]:
        """Calibrate a stream on predictions that carry their `outcome`, such as a model's held-out ones.

        They count towards no counter, coverage or alarm. The same rows a second time teach nothing more, also if more
        follow them. Rows with times may come in any order. `options` are those of `backtest` for reading a frame.
        """
        is_table = is_frame(data) or isinstance(data, str | os.PathLike)
        rows = [] if is_table else to_rows(data)
        timed = bool(rows) and all(row.get("time") or row.get("issued_at") for row in rows)
        check_predictions(list(map(batches.prediction_of, rows)))
        if is_table or options or (timed and find_spec("driftband.tables")):
            importing, settings = _module("importing"), (yield from batches.settings(stream))
            history = _module("loading").to_history(rows or data, settings, options)
            if history.order.times:
                return dict((yield from importing.send_seeds(stream, history, settings)))
            rows = importing.seed_rows(history)
        elif timed:
            rows.sort(key=lambda row: parse_time(row.get("time") or row["issued_at"]))
        return (yield from batches.send_seeds(stream, rows))

    @call
    def import_frame(
        self,
        stream: str,
        data: Any,
        /,
        *,
        revise: bool = False,
        keep_outcomes: bool = False,
        progress: Callable[[int], None] | None = None,
        **options: Any,
    ) -> Steps[Any]:
        """Replay the history in a frame or a file, as `driftband import` does, with the options of `backtest`.

        An outcome that differs from the stream's stops it before anything is stored, unless `revise` replaces the
        stream's or `keep_outcomes` leaves it. `progress` is told how many more events have been sent.
        """
        importing, settings = _module("importing"), (yield from batches.settings(stream))
        history = _module("loading").to_history(data, settings, options)
        query = {"revise": revise or None, "keep_outcomes": keep_outcomes or None}
        return (yield from importing.send_history(stream, history, settings, query, progress))

    @call
    def replay(self, stream: str, events: Sequence[Row | Event], /) -> Steps[Row]:
        """Apply `{"at": ..., "prediction": {...}}` and `{"at": ..., "outcome": {...}}` in order, as history."""
        replies = yield from post(f"{stream_path(stream)}/events", _to_events(events), {}, [])
        return with_void(total(replies, "predictions", "outcomes", "duplicates", "unmatched", "void"))

    @call
    def ingest(self, stream: str, events: Sequence[Row | Event], /, *, revise: bool = False) -> Steps[Row]:
        """Like `replay` for events that are happening now: they notify, and bad ones are skipped and `rejected`."""
        query = {"notify": True, "revise": revise or None}
        replies, rejected = yield from post_skipping(f"{stream_path(stream)}/events", _to_events(events), query)
        return with_void(total(replies, "predictions", "outcomes", "duplicates", "void")) | {"rejected": rejected}

    @call
    def streams(self) -> Steps[list[Row]]:
        """The status of every stream."""
        return (yield from items("/v1/streams", {}))

    @call
    def status(self, stream: str, total: tuple[int, int] | None = None) -> Steps[Row]:
        """The stream's counts, coverage and alarms, or those of its `total` over that range of horizons."""
        name = stream if total is None else Span.of(to_total(total)).stream(stream)
        return dict((yield Request("GET", stream_path(name))))

    @call
    def settings(self, stream: str) -> Steps[StreamSettings]:
        """The settings in force, or those that would apply if the stream does not exist yet."""
        return (yield from batches.settings(stream))

    @call
    def configure(self, stream: str, /, **settings: Any) -> Steps[StreamSettings]:
        """Change these settings of a stream that the settings file does not name. None unsets one."""
        body = batches.encode(to_rows(settings)[0])
        return batches.to_settings((yield Request("PUT", f"{stream_path(stream)}/settings", body=body)))

    @call
    def settings_changes(self, stream: str) -> Steps[list[Row]]:
        """Each change to the stream's settings, oldest first."""
        return (yield from items(f"{stream_path(stream)}/settings/changes", {}))

    @call
    def exceedance(
        self,
        stream: str,
        /,
        value: float,
        *,
        series: str | int | None = None,
        horizon: int | None = None,
        id: str | int | None = None,
        model: str | None = None,
        start: Time = None,
        end: Time = None,
        limit: int | None = None,
    ) -> Steps[list[Row]]:
        """Pending predictions in order of issue, each with the `probability` that its outcome is above the value."""
        query: Row = {"value": value, "series": series, "horizon": horizon, "id": id, "model": model}
        query |= {"from": start, "to": end, "limit": batches.page_size(limit)}
        return (yield from items(f"{stream_path(stream)}/exceedance", to_rows(query)[0], limit))

    @call
    def history(
        self,
        stream: str,
        *,
        series: str | int | None = None,
        horizon: int | None = None,
        id: str | int | None = None,
        model: str | None = None,
        start: Time = None,
        end: Time = None,
        issued_from: Time = None,
        covered: bool | None = None,
        limit: int | None = None,
        newest_first: bool = False,
        latest: bool = False,
        void: bool | None = None,
        frame: Literal["pandas", "polars"] | None = None,
    ) -> Steps[Any]:
        """Predictions in order of issue, with their intervals and outcomes: all that match, or the first `limit`.

        With `latest`, only the run that was sent last for each series and model. `void` takes only the void
        predictions, or none of them. By default records have both, and a frame has none.
        """
        query = {"series": series, "horizon": horizon, "id": id, "from": start, "to": end, "covered": covered}
        query |= {"model": model, "issued_from": issued_from, "void": void, "latest": latest or None}
        path = f"{stream_path(stream)}/history"
        query = to_rows(query | {"order": "newest" if newest_first else None})[0]
        size = batches.page_size(limit)
        if frame is None:
            return (yield from items(path, query | {"limit": size}, limit))
        if frame not in ("pandas", "polars"):
            raise InputError(f"a frame is 'pandas' or 'polars', not {frame!r}")
        frames, zone = _module("tables.frames"), (yield from batches.settings(stream)).timezone
        table = yield Request("GET", path, query | {"format": "arrow", "limit": None if limit is None else limit or 1})
        return frames.from_arrow(table, frame, zone)[:limit]

    @call
    def coverage(self, stream: str, *, step: str | None = None, by: str | None = None) -> Steps[Row]:
        """Coverage over time, in steps such as `1d`, or by `horizon`, `series`, `model` or `label_<name>`."""
        return dict((yield Request("GET", f"{stream_path(stream)}/coverage", {"step": step, "by": by})))

    @call
    def alerts(self, /, *, limit: int | None = None, **filters: Any) -> Steps[list[Row]]:
        """Alerts, firing or resolved. The filters are those of `GET /v1/alerts`, such as `stream`."""
        return (yield from items("/v1/alerts", to_rows(filters | {"limit": batches.page_size(limit)})[0], limit))

    @call
    def audit(self, /, *, limit: int | None = None, **filters: Any) -> Steps[list[Row]]:
        """Who did what, newest first. The filters are `stream`, `actor` and `action`."""
        return (yield from items("/v1/audit", to_rows(filters | {"limit": batches.page_size(limit)})[0], limit))

    @call
    def accept(self, stream: str, *, alarm: str = "drift") -> Steps[list[Row]]:
        """Take what an alarm other than `coverage` has found as usual, and return the alerts that this ends."""
        return list((yield Request("POST", f"{stream_path(stream)}/accept", {"alarm": alarm}, b"{}"))["ended"])

    @call
    def models(self, stream: str, /, *, start: Time = None, end: Time = None, **filters: Any) -> Steps[list[Row]]:
        """The models side by side, the baseline first. Filters are `baseline`, `level`, `series` and `horizon`."""
        query = to_rows({"from": start, "to": end} | filters)[0]
        return list((yield Request("GET", f"{stream_path(stream)}/models", query))["items"])

    @call
    def void(self, stream: str, /, **request: Any) -> Steps[Row]:
        """Mark rows as a mistake, and return the void's `id` and how many `predictions` and `outcomes` it took.

        Filters are `series`, `id`, `model`, a run's `issued_at`, and the ranges from `start` to `end` and from
        `issued_from` to `issued_to`, which leave out their ends. `only="outcomes"` leaves the predictions pending,
        `reason` is for the record, and `dry_run=True` only counts.
        """
        body = batches.encode(to_void(request))
        return dict((yield Request("POST", f"{stream_path(stream)}/void", body=body, repeatable=False)))

    @call
    def voids(self, stream: str) -> Steps[list[Row]]:
        return (yield from items(f"{stream_path(stream)}/void", {}))

    @call
    def unvoid(self, stream: str, id: int) -> Steps[Row]:
        """Take a void back."""
        if not str(id).isdecimal():
            raise InputError(f"is the number that `void` returned, not {id!r:.40}", field="id")
        return dict((yield Request("DELETE", f"{stream_path(stream)}/void/{id}")))

    @call
    def erase(self, stream: str, *, series: str | int | None = None, id: str | int | None = None) -> Steps[Row]:
        """Remove every trace of a series or an id."""
        if series is None and id is None:
            raise InputError("give the `series` or the `id` to erase; `delete` removes a whole stream")
        return dict((yield Request("DELETE", stream_path(stream), to_rows({"series": series, "id": id})[0])))

    @call
    def delete(self, stream: str) -> Steps[Row]:
        """Delete a stream with its history, metrics and alerts."""
        return dict((yield Request("DELETE", stream_path(stream), repeatable=False)))

    @call
    def rebuild(self, stream: str, *, start: bool = True) -> Steps[Row]:
        """Start to rebuild the stream's state with outcomes as revised, or only ask how far that has come."""
        path = f"{stream_path(stream)}/rebuild"
        return dict((yield Request("POST", path, body=b"{}") if start else Request("GET", path)))

    def _predict_rows(self, stream: str, rows: list[Row]) -> Steps[tuple[Any, bool]]:
        """A reply for each row, and whether the service gave any of them."""
        answered: list[list[Row]] = []
        yield from self._unless_away(post(f"{stream_path(stream)}/predictions", rows, {}, answered))
        replies = list(chain.from_iterable(answered))
        if fallback := self._fallback:
            is_first = stream not in fallback.bands.levels
            fallback.bands.remember(stream, rows, replies)
            if left := rows[len(replies) :]:
                replies += fallback.degrade(stream, left, self._known.get(stream) or StreamSettings())
            elif is_first and rows:
                with suppress(ServiceError):  # Later degraded bands need the limits, but this reply does not.
                    yield from self._refresh_settings(stream)
        return replies, bool(answered)

    def _unless_away(self, steps: Steps[T]) -> Steps[T | None]:
        """The result, or None if the service is away and the client has a `deadline` or a `spool`."""
        try:
            return (yield from steps)
        except ServiceError as error:
            if not (self._fallback and error.is_outage):
                raise
            return None

    def _refresh_settings(self, stream: str) -> Steps[None]:
        if document := (yield from self._unless_away(batches.settings_document(stream))):
            self._known.put(stream, document)

    def _frame_rows(self, stream: str, read: Callable[[StreamSettings], list[Row]]) -> list[Row]:
        """A frame's rows, whose local times are in the stream's zone."""
        if settings := self._known.get(stream):
            return read(settings)
        # The zone is unknown, so the frame is read in two zones. Times that differ are local ones, and are sent
        # without an offset for the service to interpret.
        rows = read(StreamSettings())
        for row, elsewhere in zip(rows, read(StreamSettings(timezone="Etc/GMT-1")), strict=True):
            row |= {name: row[name].removesuffix("Z") for name in TIMES if row.get(name) != elsewhere.get(name)}
        return rows


def _to_events(events: Any) -> list[Row]:
    if is_frame(events):
        raise InputError("events are a list of dicts; for a frame, use `import_frame`")
    return to_rows(events)


def _module(name: str) -> Any:
    if not find_spec("driftband.tables"):
        raise DriftbandError("frames need the whole package, `driftband`; with `driftband-client`, use lists of dicts")
    return import_module(f"driftband.{name}")
