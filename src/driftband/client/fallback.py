"""What a client with a `deadline` or a `spool` does while the service is away, and how it notices its return.

One background thread asks whether the service is back, and delivers the spool. It serves both clients alike.
"""

import math
import os
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from time import monotonic, sleep
from typing import Any, Literal

import httpx
import msgspec

from driftband.client.batches import encode, post_skipping, stream_path, to_settings
from driftband.client.connection import REFUSED, RETRIED, Attempt, Connection, Request, ServiceError, run, send
from driftband.client.spool import Entry, Spool, lock_folder, log
from driftband.model.errors import DriftbandError, InputError
from driftband.model.rows import Row
from driftband.model.settings import StreamSettings

PROBE_EVERY, PROBE_SECONDS = 0.5, 2.0
DELIVERY_SECONDS = 15.0
REFUSED_PAUSE = 5.0  # Before rows that were refused as a whole, as for a wrong token, are sent again.
REMINDER_SECONDS = 60.0  # Between errors in the log about a token that is still refused.
MOST_BANDS = 100_000  # The one that was seen longest ago is forgotten first.


class Fallback:
    def __init__(self, connection: Connection, spool: Spool | None) -> None:
        self.bands, self.spool = Bands(), spool
        self._connection, self._background = connection, connection.for_background(DELIVERY_SECONDS)
        # Both by process, since a fork copies no threads, and may copy a lock that is held.
        self._threads: dict[int, threading.Thread] = {}
        self._delivering: dict[int, threading.Lock] = {}
        self._stopped = False
        self._logged: set[str] = set()
        self._deliver_after = self._remind_after = 0.0
        connection.on_failure = self._on_failure
        if spool:
            self._start_thread()

    def degrade(self, stream: str, rows: Sequence[Row], settings: StreamSettings) -> list[Row]:
        """Replies to predictions that the service did not answer, which are spooled with the bands they were served."""
        replies = [self.bands.degraded(stream, row, settings) for row in rows]
        if self.spool:
            bands = [reply.get("intervals") or reply["sets"] for reply in replies]
            self.keep(stream, "predictions", [{"served": band} | row for row, band in zip(rows, bands, strict=True)])
        return replies

    def has_backlog(self) -> bool:
        return bool(self.spool and self.spool.holds_files())

    def keep(
        self, stream: str, route: Literal["predictions", "outcomes"], rows: Sequence[Row], revise: bool = False
    ) -> bool:
        """Put rows in the spool, and say whether that worked."""
        if not self.spool:
            return False
        try:
            self.spool.add(Entry(stream, route, [msgspec.Raw(encode(row)) for row in rows], revise))
        except OSError as error:
            self._log_once(f"the spool {self.spool.folder} takes no more rows: {error}")
            return False
        self._start_thread()
        return True

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        closing = not self._stopped
        self.stop()
        if not (closing and self.spool and self.spool.holds_files()):
            return
        try:
            with httpx.Client(**self._connection.options) as http:
                if self._probe(http) is not None:
                    self._deliver(http, self.spool, closing=True)
            self.spool.sync()
        except OSError as error:
            self._log_once(f"the spool cannot be delivered: {error}")

    def _on_failure(self, error: ServiceError) -> None:
        if error.is_outage:
            if self._connection.outage is None:
                self._connection.outage = ServiceError(str(error), error.status, error.problem)
                log.warning("calls will not wait for the service until it is back: %s", error)
            self._start_thread()
        elif error.status in REFUSED and self.spool and self._connection.deadline:
            # In a request path, a rotation gone wrong must not fail the app. Later calls still try: a refusal is quick,
            # and may concern only one stream.
            error.is_outage = True
            if monotonic() >= self._remind_after:
                self._remind_after = monotonic() + REMINDER_SECONDS
                log.error("the service refuses the token, so replies are degraded and rows are spooled: %s", error)

    def _start_thread(self) -> None:
        if os.getpid() not in self._threads:
            thread = threading.Thread(target=self._run, name="driftband-fallback", daemon=True)
            if self._threads.setdefault(os.getpid(), thread) is thread:
                thread.start()

    def _run(self) -> None:
        with httpx.Client(**self._connection.options) as http:
            while not self._stopped:
                try:
                    self._deliver_and_resume(http)
                except OSError as error:
                    self._log_once(f"the spool cannot be delivered: {error}")
                except Exception:  # Without this thread, the client would stay degraded for good.
                    log.exception("the client's background work failed")
                sleep(PROBE_EVERY)

    def _deliver_and_resume(self, http: httpx.Client) -> None:
        waiting = False
        if spool := self.spool:
            spool.sync()
            waiting = spool.measure() and monotonic() >= self._deliver_after
        if spool and waiting and (self._probe(http) is None or not self._deliver(http, spool, closing=False)):
            return
        self._resume(http)

    def _resume(self, http: httpx.Client) -> None:
        """End the outage once the service answers within the deadline. The spool goes even to a slower one."""
        seconds = self._probe(http) if self._connection.outage else None
        if seconds is not None and seconds <= (self._connection.deadline or seconds):
            self._connection.outage = None
            log.info("the service is back")

    def _probe(self, http: httpx.Client) -> float | None:
        """How long the service took to say that it is ready, or None if it did not."""
        start = monotonic()
        response = send(http, Attempt(Request("GET", "/-/ready"), max(PROBE_SECONDS, self._connection.deadline or 0)))
        return None if isinstance(response, Exception) or response.status_code in RETRIED else monotonic() - start

    def _deliver(self, http: httpx.Client, spool: Spool, *, closing: bool) -> bool:
        """Returns False if the service went away again. A stream that it refuses does not hold up the others."""
        refused: set[str] = set()
        with (
            self._delivering.setdefault(os.getpid(), threading.Lock()),
            # One sender at a time, or the slower one would undo a revision with an earlier one.
            lock_folder(spool.folder, DELIVERY_SECONDS if closing else 0) as locked,
        ):
            for path, entries in spool.claim() if locked else ():
                answered = True
                left = [entry for entry in entries if entry.stream in refused]
                for batch in _in_batches([entry for entry in entries if entry.stream not in refused]):
                    if answered and batch.stream not in refused:
                        try:
                            self._send(http, batch, spool)
                            continue
                        except (ServiceError, InputError) as error:
                            if isinstance(error, ServiceError) and error.status in (None, *RETRIED):
                                answered = False
                            else:
                                refused.add(batch.stream)
                                self._log_once(f"rows of {batch.stream} stay in the spool: {error}")
                                answered = getattr(error, "status", None) != 401  # All the rest would be refused too.
                                self._deliver_after = monotonic() + REFUSED_PAUSE
                    left.append(batch)
                spool.release(path, left)
                if not answered or (self._stopped and not closing):
                    return False
                if not closing:
                    self._resume(http)  # Calls need not wait for the rest of a long spool.
        if not refused and not spool.measure():
            self._logged.clear()
        return True

    def _send(self, http: httpx.Client, batch: Entry, spool: Spool) -> None:
        path = f"{stream_path(batch.stream)}/{batch.route}"
        steps = post_skipping(path, batch.rows, {"revise": batch.revise or None})
        for rejected in run(self._background.plan(steps), partial(send, http))[1]:
            row = bytes(batch.rows[rejected["row"]]).decode()
            log.error("the service rejected a spooled row of %s (%s): %s", batch.stream, rejected["detail"], row)
            spool.set_aside(Entry(batch.stream, batch.route, [batch.rows[rejected["row"]]], batch.revise))

    def _log_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            log.error("%s", message)


def _in_batches(entries: Sequence[Entry]) -> list[Entry]:
    """Predictions go first, so that none learns from a later outcome. Revisions go last, one by one, in their order."""
    merged: defaultdict[tuple[Any, str], list[msgspec.Raw]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.route != "predictions"):
        if not entry.revise:
            merged[entry.route, entry.stream] += entry.rows
    revisions = [entry for entry in entries if entry.revise]
    return [Entry(stream, route, rows) for (route, stream), rows in merged.items()] + revisions


class KnownSettings:
    """With a spool they outlive the process, since a daily job may start during an outage."""

    def __init__(self, spool: Spool | None) -> None:
        self._spool = spool
        self._seen: dict[str, tuple[Row, StreamSettings]] = {}

    def get(self, stream: str) -> StreamSettings | None:
        if stream not in self._seen and self._spool:
            with suppress(OSError, ValueError, DriftbandError):
                document = msgspec.json.decode((self._spool.folder / _file(stream)).read_bytes(), type=dict)
                self._seen[stream] = document, to_settings(document)
        return self._seen[stream][1] if stream in self._seen else None

    def put(self, stream: str, document: Row) -> None:
        """`document` is the settings as the service gives them."""
        document = {key: value for key, value in document.items() if key != "source"}
        if stream in self._seen and self._seen[stream][0] == document:
            return
        self._seen[stream] = document, to_settings(document)
        if self._spool:
            with suppress(OSError):
                self._spool.write_whole(_file(stream), msgspec.json.encode(document))


def _file(stream: str) -> str:
    return f"{stream}.settings.json"


class Bands:
    """The last band seen for each series and horizon, from which a degraded reply is made."""

    def __init__(self) -> None:
        self._bands: OrderedDict[tuple[Any, ...], tuple[float, Any, Any]] = OrderedDict()  # Prediction, then bounds.
        self.levels: dict[str, list[float]] = {}  # Of each stream that has answered.

    def remember(self, stream: str, rows: Sequence[Row], replies: Sequence[Row]) -> None:
        for row, reply in zip(rows, replies, strict=False):  # Only the first rows may have been answered.
            if intervals := reply.get("intervals"):
                self._bands[key := _key(stream, row)] = (
                    row["prediction"],
                    [(one["level"], one["lower"], one["upper"]) for one in intervals],
                    [(one["level"], one["value"]) for one in reply.get("quantiles") or ()],
                )
                with suppress(KeyError):  # Another thread may have just forgotten it.
                    self._bands.move_to_end(key)
        while len(self._bands) > MOST_BANDS:
            self._bands.popitem(last=False)
        if replies:
            self.levels[stream] = [one["level"] for one in replies[-1].get("intervals") or replies[-1]["sets"]]

    def degraded(self, stream: str, row: Row, settings: StreamSettings) -> Row:
        """A reply like the service's. With no band to go by it is unbounded, and a set holds every class."""
        levels = self.levels.get(stream) or settings.levels
        reply = {"id": _text(row.get("id")), "series": _text(row.get("series")), "time": _in_utc(row.get("time"))}
        reply |= {"model": _text(row["model"])} if row.get("model") is not None else {}
        reply |= {"horizon": row.get("horizon"), "prediction": row.get("prediction"), "status": "degraded"}
        if classes := row.get("probabilities"):
            return reply | {"sets": [{"level": level, "classes": sorted(classes)} for level in levels]}
        at, unbounded = float(row["prediction"]), [(level, None, None) for level in levels]
        was, intervals, quantiles = self._bands.get(_key(stream, row)) or (at, unbounded, [])
        move = partial(_move, settings, at - was)
        moved = [{"level": level, "lower": move(low, False), "upper": move(up, True)} for level, low, up in intervals]
        values = [{"level": level, "value": move(value, level > 0.5)} for level, value in quantiles]
        return reply | {"prediction": at, "intervals": moved} | ({"quantiles": values} if values else {})


def _key(stream: str, row: Row) -> tuple[Any, ...]:
    return stream, _text(row.get("series")), row.get("horizon"), _text(row.get("model"))


def _move(settings: StreamSettings, by: float, bound: float | None, is_upper: bool) -> float | None:
    """A bound that was cut to its side's limit stays there, since its distance from the prediction is not known."""
    limit = settings.maximum if is_upper else settings.minimum
    moved = limit if bound is None or bound == limit else min(max(bound + by, settings.minimum), settings.maximum)
    return moved if math.isfinite(moved) else None


def _text(value: str | int | None) -> str | None:
    return None if value in (None, "") else str(value)


def _in_utc(time: str | None) -> str | None:
    """A time without an offset stays as it is, since only the service knows the stream's zone."""
    try:
        moment = datetime.fromisoformat(time or "")
    except ValueError:
        return time
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z") if moment.tzinfo else time
