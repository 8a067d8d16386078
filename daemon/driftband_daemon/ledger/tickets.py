"""The tickets of a checkpoint's pending predictions.

They are bundled, because a row for each would cost as much as the prediction's own, only to be deleted again.
"""

import zlib
from itertools import pairwise

import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Array, Integers
from driftband.engine.state import DamagedStateError
from driftband.upgrade.state import read_tickets
from driftband_daemon.ledger import bulk, predictions, schema
from driftband_daemon.ledger.streams import Checkpoint

SPAN = 32  # Numbers. Taking one ticket writes the rest of its span again.


def write(connection: Connection, checkpoint: Checkpoint, numbers: Integers, tickets: Array) -> None:
    """`numbers` ascend."""
    if not len(numbers):
        return
    starts = np.flatnonzero(np.diff(numbers // SPAN, prepend=-1))
    bundles = [slice(*ends) for ends in pairwise([*starts.tolist(), len(numbers)])]
    data = [tickets[bundle].tobytes() for bundle in bundles]
    columns = {
        "span": numbers[starts] // SPAN,
        "number": numbers[starts],
        "numbers": [numbers[bundle].astype("<i8").tobytes() for bundle in bundles],
        "data": [_checksum(body) + body for body in data],
    }
    bulk.insert(connection, schema.tickets, len(bundles), checkpoint.key() | columns)


def read(connection: Connection, checkpoint: Checkpoint, numbers: Integers, out: Array) -> None:
    """Copy these predictions' tickets into the rows of `out`."""
    if len(numbers):
        _, tickets, places = _bundles(connection, checkpoint, numbers, out.shape[1])
        out[...] = tickets[places]


def take(connection: Connection, checkpoint: Checkpoint, numbers: Integers, out: Array) -> None:
    """As `read`, and delete them."""
    if len(numbers):
        held, tickets, places = _bundles(connection, checkpoint, numbers, out.shape[1])
        out[...] = tickets[places]
        bulk.delete(connection, schema.tickets, checkpoint.key(), np.unique(numbers // SPAN), by="span")
        write(connection, checkpoint, np.delete(held, places), np.delete(tickets, places, axis=0))


def collect(connection: Connection, checkpoint: Checkpoint, settled: Integers) -> None:
    """Delete the used tickets near these predictions. The pages must hold every prediction that has settled.

    A span is written again only when three quarters of its tickets are used, whatever order they settle in.
    """
    if not len(held := holders(connection, checkpoint, settled)):
        return
    pending = np.isin(held, predictions.pending_among(connection, checkpoint.stream, held))
    spans, codes = np.unique(held // SPAN, return_inverse=True)
    left = np.bincount(codes, pending)
    bulk.delete(connection, schema.tickets, checkpoint.key(), spans[left == 0], by="span")
    drop(connection, checkpoint, held[~pending & ((left > 0) & (4 * left <= np.bincount(codes)))[codes]])


def drop(connection: Connection, checkpoint: Checkpoint, numbers: Integers) -> None:
    """Delete those of these predictions' tickets that the checkpoint holds."""
    spans, where = np.unique(numbers // SPAN), checkpoint.key()
    rows = bulk.select(connection, schema.tickets, ["numbers", "length(data)"], where, spans, by="span")
    if rows:
        held = np.intersect1d(numbers, np.frombuffer(b"".join(row[0] for row in rows), "<i8"))
        # A bundle's data starts with a checksum. Tickets from an earlier release are shorter, and are widened.
        size = max((length - 4) // (len(listed) // 8) for listed, length in rows)
        take(connection, checkpoint, held, np.empty((len(held), size), np.uint8))


def holders(connection: Connection, checkpoint: Checkpoint, near: Integers | None = None) -> Integers:
    """The predictions whose tickets it holds: all, or those among `near`. A replay holds only pending ones."""
    spans = np.arange(checkpoint.issued // SPAN + 1) if near is None else np.unique(near // SPAN)
    rows = bulk.select(connection, schema.tickets, ["numbers"], checkpoint.key(), spans, by="span")
    return np.sort(np.frombuffer(b"".join(row[0] for row in rows), "<i8"))


def _bundles(
    connection: Connection, checkpoint: Checkpoint, numbers: Integers, length: int
) -> tuple[Integers, Array, Integers]:
    """The numbers and tickets of all that lies in these predictions' spans, and the places of the predictions."""
    spans, where = np.unique(numbers // SPAN), checkpoint.key()
    rows = sorted(bulk.select(connection, schema.tickets, ["number", "numbers", "data"], where, spans, by="span"))
    try:
        bodies = [memoryview(data)[4:] for _, _, data in rows]
        if [_checksum(body) for body in bodies] != [data[:4] for _, _, data in rows]:
            raise ValueError
        held = np.frombuffer(b"".join(row[1] for row in rows), "<i8")
        if sum(map(len, bodies)) != len(held) * length:  # Some bundles are from an earlier release.
            counts = [len(row[1]) // held.itemsize for row in rows]
            bodies = [read_tickets(*bundle, length).data for bundle in zip(bodies, counts, strict=True)]
        tickets = np.frombuffer(b"".join(bodies), np.uint8).reshape(len(held), length)
        if (np.diff(held) < 0).any():  # A prediction whose outcome was voided has got a ticket again.
            tickets, held = tickets[np.argsort(held)], np.sort(held)
        places = np.searchsorted(held, numbers)
        if not np.array_equal(held[places], numbers):
            raise ValueError
    except (IndexError, TypeError, ValueError):
        raise DamagedStateError("a ticket is missing or corrupt") from None
    return held, tickets, places


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4)
