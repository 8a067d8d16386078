"""What the checkpoint in force has taken in but not yet written: changes to its pages, and the latest tickets.

Writing those with every batch would cost more than the rest of the work. The ledger has the rows and their order, so
whoever loads the pages goes through the rest again, and gets the same bits.
"""

from collections import deque
from collections.abc import Iterable
from functools import partial

import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Integers, row_bytes
from driftband.engine.calibrator import Tickets
from driftband.engine.state import DamagedStateError
from driftband.stream.engine import Engine
from driftband.stream.replay import replay_stored
from driftband.stream.stored import Stored
from driftband_daemon.ledger import settlements, tickets
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.streams import Head

_BYTES_EACH = 100  # Pages are written once they come to no more than this for each unsaved settlement,
_MOST = 250_000  # or after this many settlements, which take about three seconds to learn again.
_FEWEST_BYTES = 2**18
_MOST_TICKETS = 2_000  # In memory, which with their rows is about 1 MB. A larger state may have one for each key,
_MOST_TICKETS_EVER = 100_000  # up to this many.
_PART = 10_000
_LARGE = 100  # Rows, from which a batch is worth keeping so that it need not be read again.


class Recent:
    """The latest predictions' rows and tickets. Many settle so soon that their tickets never reach the ledger."""

    def __init__(self) -> None:
        self.issued = 0  # It knows of the predictions before this number.
        self._tickets: dict[int, bytes] = {}
        self._first = 0  # The head's `ticketed`, as last seen.
        self._batches: deque[Stored] = deque(maxlen=2)  # The next batch is often sent before this one's outcomes.

    def __len__(self) -> int:
        return len(self._tickets)

    def add_rows(self, stored: Stored) -> None:
        self.issued += len(stored)
        if len(stored) >= _LARGE:
            self._batches.append(stored)

    def rows(self, numbers: Integers) -> Stored | None:
        """These pending predictions, if one batch has them all."""
        for batch in self._batches:
            places = numbers - batch.number[0]
            if places.min() >= 0 and places.max() < len(batch):
                return batch[places]
        return None

    def add_tickets(self, numbers: Integers, held: Tickets) -> None:
        self._tickets.update(zip(numbers.tolist(), row_bytes(held), strict=True))

    def lacks(self, numbers: Integers) -> Integers:
        """Those of the predictions whose tickets are not here."""
        return np.array([number for number in numbers.tolist() if number not in self._tickets], np.int64)

    def take_tickets(self, connection: Connection, head: Head, numbers: Integers, out: Tickets) -> None:
        """Copy these predictions' tickets into the rows of `out`, from here or else from the ledger."""
        found = [self._tickets.pop(number, None) for number in numbers.tolist()]
        if None not in found:
            out[...] = _joined(found, out.shape)
            return
        here = np.array([ticket is not None for ticket in found], bool)
        written = out[~here]
        tickets.read(connection, head, numbers[~here], written)
        out[~here], out[here] = written, _joined(found, out[here].shape)

    def drop_tickets(self, numbers: Integers) -> None:
        for number in numbers.tolist():
            self._tickets.pop(number, None)

    def write_tickets(self, connection: Connection, head: Head) -> None:
        if numbers := sorted(self._tickets):
            held = [self._tickets[number] for number in numbers]
            tickets.write(connection, head, np.array(numbers), _joined(held, (len(held), len(held[0]))))
        head.ticketed = head.issued
        self.follow(head)

    def follow(self, head: Head) -> None:
        """Forget the predictions whose tickets have been written, since their rows may change from then on."""
        if self._first != head.ticketed:
            self._tickets = {number: ticket for number, ticket in self._tickets.items() if number >= head.ticketed}
            self._batches.clear()
        self._first, self.issued = head.ticketed, head.issued


def is_worth_saving(count: int, engine: Engine) -> bool:
    return count >= _MOST or count * _BYTES_EACH >= max(engine.changed_bytes(), _FEWEST_BYTES)


def has_many_tickets(recent: Recent, engine: Engine) -> bool:
    return len(recent) > _MOST_TICKETS and len(recent) > min(engine.size(), _MOST_TICKETS_EVER)


def catch_up(store: SqlStore, engine: Engine, recent: Recent, position: int) -> None:
    """Take the engine from this position to the head. The alerts that this led to are already recorded."""
    connection, head = store.connection, store.head
    lacking = np.arange(max(head.ticketed, recent.issued), head.issued)
    if position < head.settled:
        settling = settlements.read(connection, head, position, head.settled).numbers
        if len(settling) != head.settled - position:
            raise DamagedStateError("settlements are missing")
        written = np.intersect1d(settling, tickets.holders(connection, head, settling[settling < head.ticketed]))
        recent.drop_tickets(written)  # A void that was taken back may have replaced them.
        lacking = np.union1d(lacking, recent.lacks(np.setdiff1d(settling, written)))

    take = partial(recent.take_tickets, connection, head)
    while position < head.settled or len(lacking):
        ahead, stop = store.load(lacking[:_PART]), min(position + _PART, head.settled)
        if (ahead.settled_before < position).any():
            raise DamagedStateError("a ticket is missing")
        if len(ahead) < len(lacking):  # Settle nothing that came after a prediction not yet read.
            stop = min(stop, int(ahead.settled_before[-1]))
        new = ahead[ahead.settled_before <= stop]
        standing = settlements.standing(connection, head, position, stop)
        _, waiting, held = replay_stored(store, engine, store.editions(), new, standing, take, as_revised=False)
        recent.add_tickets(waiting, held)
        position, lacking = stop, lacking[len(new) :]
    recent.follow(head)


def forget(store: SqlStore) -> None:
    """Once the pages are written, the tickets of these settlements are of no more use."""
    head = store.head
    used = np.sort(settlements.read(store.connection, head, head.settled - head.unsaved, head.settled).numbers)
    for first in range(0, len(used), _PART):
        tickets.collect(store.connection, head, used[first : first + _PART])
    head.unsaved = 0


def _joined(held: Iterable[bytes | None], shape: tuple[int, ...]) -> Tickets:
    return np.frombuffer(b"".join(filter(None, held)), np.uint8).reshape(shape)
