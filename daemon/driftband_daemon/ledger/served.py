"""The bands that clients used while they could not reach the service. They are shown, and never judged."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from driftband.engine.arrays import Integers
from driftband.model.records import Served
from driftband_daemon.ledger import bulk, job_state, predictions, schema
from driftband_daemon.ledger.streams import Head

RECENT = 500  # Predictions that the share of served ones is from.
_LATEST = "served"  # The job state that lists the numbers of those, as of the latest.


def record(connection: Connection, stream: int, numbers: Integers, bands: Sequence[list[Served] | None]) -> None:
    """The prediction may be stored already, by a request that its client gave up on. Its first band is kept."""
    rows = [row for row, band in enumerate(bands) if band]
    values, first = [msgspec.json.encode(bands[row]).decode() for row in rows], "served = coalesce(served, ?)"
    bulk.update_each(connection, schema.predictions, first, {"stream": stream}, numbers[rows], values)
    latest = {*(job_state.read(connection, stream, _LATEST, list[int]) or ()), *numbers[rows].tolist()}
    job_state.write(connection, stream, _LATEST, sorted(latest)[-RECENT:])


def latest(connection: Connection, stream: int | None) -> dict[int, list[int]]:
    """The numbers of the last served predictions: for all streams, or for the one given."""
    return job_state.read_all(connection, _LATEST, list[int], stream)


def share(numbers: list[int], head: Head) -> float | None:
    """Of the stream's recent predictions, given the `latest` numbers."""
    recent = min(head.issued - head.seeds, RECENT)
    return sum(number >= head.issued - recent for number in numbers) / recent if recent else None


def read(connection: Connection, stream: int, numbers: Integers) -> list[list[Served] | None]:
    rows = predictions.select(connection, stream, numbers, "number", "served")
    bands = {number: msgspec.json.decode(text, type=list[Served]) for number, text in rows if text}
    return [bands.get(number) for number in numbers.tolist()]
