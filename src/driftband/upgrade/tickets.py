"""Tickets that an earlier release stored, which are told from today's by their length."""

import numpy as np

from driftband.engine.calibrator import Tickets
from driftband.upgrade import classes


def read_tickets(data: bytes | memoryview, rows: int, length: int) -> Tickets:
    """Stored tickets of one length, as tickets of the present `length`."""
    tickets: Tickets = np.frombuffer(data, np.uint8).reshape(rows, len(data) // rows)
    if tickets.shape[1] == length:
        return tickets
    if (of_classes := classes.upgrade_tickets(tickets, length)) is not None:
        return of_classes
    # A named method's part comes first, as it did. The rest lacks today's stamp, so `auto` forecasts the row afresh.
    return np.pad(tickets[:, :length], ((0, 0), (0, max(length - tickets.shape[1], 0))))
