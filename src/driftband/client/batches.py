"""The requests that calls are made of: rows in batches, seeds, the pages of a list, and questions about a stream.

Rows are checked before they are sent. The service checks them fully; the checks here find what JSON would garble, and
the common mistakes, so that those raise even while the service is away.
"""

import math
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
from driftband.model.fields import FIELDS, TIMES, Kind
from driftband.model.records import LivePrediction, Outcome, to_records
from driftband.model.rows import FIRST_ROWS, Row, content_name, id_at, is_keyless
from driftband.model.settings import STREAM_NAME, StreamSettings
from driftband.model.times import parse_time
from driftband.model.voids import with_void

BATCH_ROWS = 10_000  # Large enough to run at the ledger's pace, and small enough not to hold up other streams.
PAGE_ROWS = 1_000
T = TypeVar("T")
_OF_OUTCOME = ("outcome", "known_at")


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


def ask(request: Request) -> Steps[Row]:
    return dict((yield request))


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
    return if_stream_exists(ask(Request("GET", path)), {})


def models_in(status: Row) -> list[str]:
    return [one["model"] or "" for one in status.get("models", ())]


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


def check_predictions(rows: Sequence[Row]) -> None:
    to_records(rows, LivePrediction)
    _check_values(rows)
    for index, row in enumerate(rows):
        prediction = row.get("prediction")
        if (prediction is None or prediction != prediction) and not row.get("probabilities"):
            raise InputError("missing; give a number, or `probabilities` for classes", field="prediction", row=index)


def check_outcomes(rows: Sequence[Row]) -> None:
    to_records(rows, Outcome)
    _check_values(rows)
    for index, row in enumerate(rows):
        if is_keyless(row):
            raise InputError("an outcome needs the `id` or the `time` of its target", field="id", row=index)
        if row["outcome"] != row["outcome"]:
            raise InputError("must be a finite number", field="outcome", row=index)


def _check_values(rows: Sequence[Row]) -> None:
    times = set()
    for index, row in enumerate(rows):
        for name, value in row.items():
            if type(value) is str:
                if name in TIMES and value not in times:
                    try:
                        parse_time(value)
                    except ValueError as error:
                        raise InputError(str(error), field=name, row=index) from None
                    times.add(value)
            elif type(value) is dict:
                for key, item in value.items():
                    if item in (math.inf, -math.inf):
                        raise InputError("must be a finite number", field=f"{name}.{key}", row=index)
            # JSON turns an infinity into null, which is right only for an end of the model's band.
            elif value in (math.inf, -math.inf) and name not in ("prediction_lower", "prediction_upper"):
                raise InputError("must be a finite number", field=name, row=index)
            elif isinstance(value, int | float) and name in FIELDS and FIELDS[name].positive and value <= 0:
                raise InputError("must be above 0", field=name, row=index)


def prediction_of(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in _OF_OUTCOME}


def send_seeds(stream: str, rows: list[Row]) -> Steps[Row]:
    """Send records that carry their outcomes, under ids by which the service knows them again."""
    predictions = list(map(prediction_of, rows))
    outcomes = [{key: row[key] for key in ("series", "id", "time", *_OF_OUTCOME) if key in row} for row in rows]
    pairs = [({"prediction": one}, {"outcome": other}) for one, other in zip(predictions, outcomes, strict=True)]
    keyless = [place for place, row in enumerate(rows) if is_keyless(row)]

    def give_ids(name: str) -> None:
        for place in keyless:
            predictions[place]["id"] = outcomes[place]["id"] = id_at(name, place)

    give_ids(content_name(rows[:FIRST_ROWS]))
    check_outcomes(outcomes)
    first = list(chain.from_iterable(pairs[place] for place in keyless[:FIRST_ROWS]))
    if name := (yield from earlier_name(stream, first, seed=True)):
        give_ids(name)
    replies = yield from post(f"{stream_path(stream)}/events", pairs, {"seed": True}, [])
    return with_void(total(replies, "predictions", "outcomes", "duplicates", "void"))


def earlier_name(stream: str, first: Sequence[Any], *, seed: bool = False) -> Steps[str | None]:
    """The name under which the stream holds the table that begins with these events, if that is not their own."""
    request = Request("POST", f"{stream_path(stream)}/recognise", {"seed": seed or None}, encode(first))
    return (yield from if_stream_exists(ask(request), {})).get("name") if first else None
