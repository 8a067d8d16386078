"""Tickets that an earlier release stored, which are told from today's by their length."""

import numpy as np

from driftband.engine.calibrator import Tickets
from driftband.upgrade import classes


def read_tickets(data: bytes | memoryview, rows: int, length: int) -> Tickets:
    """Stored tickets of one length, as tickets of the present `length`. Raises `ValueError` if they cannot be."""
    tickets: Tickets = np.frombuffer(data, np.uint8).reshape(rows, len(data) // rows)
    if tickets.shape[1] == length:
        return tickets
    if (of_classes := classes.upgrade_tickets(tickets, length)) is not None:
        return of_classes
    from driftband.engine.methods.auto.released import upgrade_tickets

    return upgrade_tickets(tickets).reshape(rows, length)
