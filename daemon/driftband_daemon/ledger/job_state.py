"""Small JSON documents in which jobs keep their results and progress, by stream and name. The table is `notes`."""

from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, select

from driftband.engine.alarms.signals import ErrorFigures, GroupCoverage, OverdueFigures
from driftband.engine.answers.quantile_tally import QuantileCalibration
from driftband.engine.class_tally import ClassCoverage, EmptySets
from driftband_daemon.ledger import bulk
from driftband_daemon.ledger.schema import notes

DocumentT = TypeVar("DocumentT")


class Summary(msgspec.Struct):
    """The document `summary`: what the status needs of the engine, written whenever predictions settle."""

    calibration: dict[str, Any] = {}
    groups: dict[str, list[GroupCoverage]] = {}
    errors: ErrorFigures | None = None
    overdue: OverdueFigures = OverdueFigures(0, 0.0)
    quantiles: QuantileCalibration | None = None
    classes: list[ClassCoverage] = []
    empty_sets: list[EmptySets] = []
    missing_labels: list[str] = []
    others_set_aside: list[Any] = []  # By the models other than the one that `calibration` describes.


def write(connection: Connection, stream: int, name: str, content: object) -> None:
    bulk.upsert(
        connection, notes, 1, {"stream": stream, "name": name, "content": msgspec.json.encode(content).decode()}
    )


def read(connection: Connection, stream: int, name: str, kind: type[DocumentT]) -> DocumentT | None:
    rows = bulk.run(connection, "SELECT content FROM notes WHERE stream = ? AND name = ?", stream, name)
    return msgspec.json.decode(rows[0][0], type=kind) if rows else None


def read_all(
    connection: Connection, name: str, kind: type[DocumentT], stream: int | None = None
) -> dict[int, DocumentT]:
    """By stream: for all of them, or for the one given."""
    query = select(notes.c.stream, notes.c.content).where(notes.c.name == name)
    if stream is not None:
        query = query.where(notes.c.stream == stream)
    decoder = msgspec.json.Decoder(kind)
    return {stream: decoder.decode(content) for stream, content in connection.execute(query)}


def delete(connection: Connection, stream: int, name: str) -> None:
    connection.execute(notes.delete().filter_by(stream=stream, name=name))
