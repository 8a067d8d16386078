"""Until 0.2.0, `auto` corrected a classifier by shared weights alone. They are now one expert of three."""

import numpy as np

from driftband.engine.arrays import Array
from driftband.engine.state import State, Table
from driftband.model.settings import StreamSettings
from driftband.upgrade import OldTable

TABLES = {"class weights"}
_KEPT = 37 * 8  # A ticket began with the series' record and the weights, as it still does. ACI's part followed.


def convert(old: dict[str, OldTable], state: State, settings: StreamSettings) -> None:
    if "class weights" in old and isinstance(fits := state.tables.get("class fits"), Table):
        from driftband.engine.recalibration import FIRST_MIXTURE, MODEL, SHARED

        mixture = np.zeros(3)  # The shared weights take the model's place.
        mixture[[MODEL, SHARED]] = np.array([-1, 1]) * (FIRST_MIXTURE[MODEL] - FIRST_MIXTURE[SHARED])
        table = old["class weights"]
        for key, fit in zip(table.keys, np.frombuffer(table.records).reshape(len(table), 2, -1), strict=True):
            slot = fits.slot(key, write=True)
            fits.records[slot] = fit, fit, mixture


def upgrade_tickets(old: Array, length: int) -> Array | None:
    """Rows of bytes in the present layout, or None if these are not a classifier's."""
    from driftband.engine.recalibration import SHARED, TICKET

    if length - old.shape[1] != TICKET.itemsize - _KEPT + 1:  # A last byte counts the adopted classes.
        return None
    head = np.zeros(len(old), TICKET)
    head["mixture"][:, SHARED], head["rest"] = 1, 1
    added, last = head.view(np.uint8).reshape(len(old), -1)[:, _KEPT:], np.zeros((len(old), 1), np.uint8)
    return np.hstack([old[:, :_KEPT], added, old[:, _KEPT:], last])
