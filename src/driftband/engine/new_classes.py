"""Classes that occur as outcomes although no prediction names them, as when a model has never seen one.

Such a class is *adopted*: from then on, each row is taken to name it with a probability of 0, so that it is learned
like any other. A row's ticket says how many had been adopted at its issue, so it is judged on the classes it then had.
"""

from collections.abc import Mapping

import numpy as np

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Predictions
from driftband.engine.issued import class_codes
from driftband.engine.state import State, Table
from driftband.model import limits

_OFTEN = 3  # Outcomes before a class is adopted. With `per_class`, a mistyped label would otherwise be in every set.
_MOST = 32
_RECORD = np.dtype([("outcomes", "i8"), ("place", "i8")])  # The place among the adopted is from 1.


class NewClasses:
    def __init__(self, state: State, named: Table) -> None:
        """The keys of `named` end with the classes that settled rows have named."""
        self._table, self._named = state.table("new classes", _RECORD), named

    def adopted(self) -> list[str]:
        """In the order of their adoption."""
        if not len(self._table):
            return []
        places = self._table.used["place"]
        return [str(self._table.keys[slot + 1][0]) for slot in places.argsort()[np.count_nonzero(places == 0) :]]

    def count(self, outcome: str, named: set[object] | None = None) -> bool:
        """Note an outcome that its row did not name, and return whether that adopts its class."""
        # Counting stops at adoption. The class then joins the named ones, but a batch would see that only at its end.
        is_counted = self._table.record((outcome,))["outcomes"] >= _OFTEN
        if is_counted or outcome in (self._names() if named is None else named):
            return False
        if len(self._table) >= limits.CLASSES and not self._table.slot((outcome,)):
            return False
        record = self._table.record((outcome,), write=True)
        record["outcomes"] += 1
        if record["outcomes"] == _OFTEN and (places := len(self.adopted())) < _MOST:
            record["place"] = places + 1
            return True
        return False

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, counts: Array) -> Predictions:
        """The rows with the classes that each had at its issue. `counts` is the tickets' field, and gains new rows'."""
        (classes, probabilities), places = predictions.classes(), np.flatnonzero(events < 0)
        is_named, rows = ~np.isnan(probabilities), ~events[places]
        codes, before, adoptions = class_codes(classes, outcomes[rows]), len(self.adopted()), list[int]()
        if len(unnamed := np.flatnonzero((codes < 0) | ~is_named[rows, codes])):
            named, first = self._names(), np.vstack([is_named[rows], np.ones(len(classes), bool)]).argmax(axis=0)
            for index in unnamed[(codes[unnamed] < 0) | (unnamed < first[codes[unnamed]])].tolist():
                adoptions += [places[index]] * self.count(outcomes[rows[index]], named)
        if not before and not adoptions:
            return predictions
        if len(issues := np.flatnonzero(events >= 0)):
            counts[events[issues]] = before + np.searchsorted(adoptions, issues)
        columns, room = dict(predictions.probabilities), _has_room(is_named.sum(axis=1))
        for place, name in enumerate(self.adopted()):
            own = columns.get(name, np.full(len(predictions), np.nan))
            columns[name] = np.where(np.isnan(own) & (counts > place) & room, 0, own)
        return predictions.replace(probabilities=columns)

    def of_one(self, probabilities: Mapping[str, float], count: int) -> Mapping[str, float]:
        """As `replay`, for one row's probabilities."""
        if not count or not _has_room(len(probabilities)):
            return probabilities
        return {**dict.fromkeys(self.adopted()[:count], 0.0), **probabilities}

    def _names(self) -> set[object]:
        return {key[-1] for key in self._named.keys[1:]}


def _has_room(named: Integers | int) -> Flags | bool:
    """A ticket has bits for as many classes as a stream may have."""
    return named <= limits.CLASSES - _MOST
