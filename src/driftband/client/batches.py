"""The requests that calls are made of: rows in batches, the pages of a list, and questions about a stream."""

import re
from collections.abc import Sequence
from itertools import chain
from numbers import Integral
from typing import Any, TypeVar

import msgspec

from driftband.client.connection import Request, ServiceError, Steps
from driftband.model import limits
from driftband.model.config import stream_settings
from driftband.model.errors import InputError
from driftband.model.fields import Kind
from driftband.model.rows import Row
from driftband.model.settings import STREAM_NAME, StreamSettings

BATCH_ROWS = 10_000  # Large enough to run at the ledger's pace, and small enough not to hold up other streams.
PAGE_ROWS = 1_000
T = TypeVar("T")


def stream_path(stream: str) -> str:
    if not isinstance(stream, str) or not re.fullmatch(STREAM_NAME, stream):
        raise InputError(f"{stream!r:.80} is not a stream's name, which matches {STREAM_NAME}")
    return f"/v1/streams/{stream}"


def post(path: str, rows: Sequence[Any], query: Row, replies: list[Any]) -> Steps[list[Any]]:
    """Add each batch's reply to `replies`, which keeps them if a later batch fails. A tuple of rows is not split."""
    start, size = 0, BATCH_ROWS
    while start < len(rows):
        batch = rows[start : start + size]
        together = len(batch[0]) if isinstance(batch[0], tuple) else 1
        body = encode(list(chain.from_iterable(batch)) if together > 1 else batch)
        if len(body) > limits.BODY_BYTES and len(batch) > 1:
            size = len(batch) // 2
            continue
        try:
            replies.append((yield Request("POST", path, query, body)))
        except ServiceError as error:
            if error.status == 413 and len(batch) > 1:  # Too many cells, or a proxy with a lower limit.
                size = len(batch) // 2
                continue
            raise _renumber(error, start, together) from None
        if "on_error" in query:
            for rejected in _rejected(replies[-1]):
                rejected["row"] += start
        start += len(batch)
    return replies


def post_skipping(path: str, rows: Sequence[Any], query: Row) -> Steps[tuple[list[Any], list[Row]]]:
    """Store the good rows. Returns the replies, and the other rows, each with its `row` among `rows` and a `detail`."""
    replies = yield from post(path, rows, query | {"on_error": "skip"}, [])
    return replies, [rejected for reply in replies for rejected in _rejected(reply)]


def encode(document: Any) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object!r:.60} is not valid Unicode") from None


def page_size(limit: int | None) -> int:
    if limit is not None and not (isinstance(limit, Integral) and limit >= 0):
        raise InputError(f"is a number of items, not {limit!r:.40}", field="limit")
    return min(limit or PAGE_ROWS, PAGE_ROWS)


def items(path: str, query: Row, limit: int | None = None) -> Steps[list[Row]]:
    """The items of all pages, or the first `limit`."""
    found: list[Row] = []
    cursor = None
    while True:
        page = yield Request("GET", path, query | {"cursor": cursor})
        found += page["items"]
        if not (cursor := page.get("next_cursor")) or (limit is not None and len(found) >= limit):
            return found[:limit]


def record_step(stream: str, step: object) -> Steps[Row | None]:
    """Make a step that was inferred from a frame the stream's, so that later frames count horizons alike."""
    if not step:
        return None
    return dict((yield Request("PUT", f"{stream_path(stream)}/settings", body=encode({"step": str(step)}))))


def total(replies: Sequence[Row], *keys: str) -> Row:
    return {key: sum(reply.get(key, 0) for reply in replies) for key in keys}


def _rejected(reply: Row | list[Row]) -> list[Row]:
    return [one for one in reply if one["status"] == "rejected"] if isinstance(reply, list) else reply["rejected"]


def _renumber(error: ServiceError, start: int, together: int) -> ServiceError:
    """The service counts rows within a batch, and the caller within all that it gave."""
    message, problem = str(error), error.problem
    if isinstance(row := problem.get("row"), int):
        problem = problem | {"row": start + row // together}
        message = message.replace(f"row {row}", f"row {problem['row']}", 1)
    if start:
        message += f" (the first {start:,} rows were stored)"
    renumbered = ServiceError(message, error.status, problem)
    renumbered.stored, renumbered.is_outage = start, error.is_outage
    return renumbered


def if_stream_exists(steps: Steps[T], otherwise: T) -> Steps[T]:
    """A stream is made on first use, so a call may ask about one that is not there yet."""
    try:
        return (yield from steps)
    except ServiceError as error:
        if error.status != 404:
            raise
        return otherwise


def status(path: str) -> Steps[Row]:
    """Empty if the stream does not exist yet."""

    def ask() -> Steps[Row]:
        return dict((yield Request("GET", path)))

    return if_stream_exists(ask(), {})


def settings(stream: str) -> Steps[StreamSettings]:
    return to_settings((yield from settings_document(stream)))


def settings_document(stream: str) -> Steps[Row]:
    return dict((yield Request("GET", f"{stream_path(stream)}/settings")))


def to_settings(document: Row) -> StreamSettings:
    known = set(StreamSettings.__struct_fields__) - {"source"}
    return stream_settings(**{key: value for key, value in document.items() if key in known})


def kind_and_classes(stream: str) -> Steps[tuple[Kind | None, list[str]]]:
    """The stream's kind, and the classes of its newest prediction."""
    kind: Kind | None = (yield from status(stream_path(stream))).get("kind")
    if kind != "class":
        return kind, []
    newest = yield from items(f"{stream_path(stream)}/history", {"limit": 1, "order": "newest"}, 1)
    return kind, [name for item in newest for name in item["probabilities"]]


def recent(stream: str, count: int) -> Steps[list[Row]]:
    """The latest predictions of the series that was predicted last."""
    path, query = f"{stream_path(stream)}/history", {"order": "newest", "limit": 1}
    newest = yield from if_stream_exists(items(path, query, 1), [])
    return newest and (yield from items(path, query | {"series": newest[0].get("series"), "limit": count}, count))
