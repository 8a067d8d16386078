"""What a call has to ask the service before or while it does its own work."""

from typing import TypeVar

from driftband.client.batches import items, stream_path
from driftband.client.connection import Request, ServiceError, Steps
from driftband.model.config import stream_settings
from driftband.model.fields import Kind
from driftband.model.rows import Row
from driftband.model.settings import StreamSettings

T = TypeVar("T")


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
