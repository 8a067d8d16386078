"""Compares a part with the ledger, without locking the stream: what is new, what is revised, and what is neither."""

from collections.abc import Callable, Iterator
from itertools import takewhile

import numpy as np

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Outcomes
from driftband.model.fields import NO_TIME
from driftband.stream.deduplicate import Revise, admit_outcomes, admit_predictions
from driftband_daemon.ledger import journal, outcomes
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.streams import Head
from driftband_daemon.sources.source import Part

_LOOKUP_ROWS = 10_000
_ROUNDING = 1e-9  # A sum that is computed again may add its terms in another order.
_CHANGED = "differs from the stored prediction, and what was issued is final; a new one needs a new `issued_at`"


class Comparison:
    """`check` is called between lookups, and may raise to end them."""

    def __init__(self, database: Database, head: Head, check: Callable[[], None]) -> None:
        self._database, self._head, self._check = database, head, check

    def changes(self, part: Part, retained_from: int | None) -> tuple[Integers, Integers]:
        """The places among the part's steps of the new rows, and of the revised outcomes."""
        issue, (learn, revised) = self._new_predictions(part), self._changed_outcomes(part)
        with self._database.read() as connection:
            issue &= ~journal.erased_rows(connection, self._head.stream, part.predictions)
            learn &= ~journal.erased_rows(connection, self._head.stream, part.outcomes)
        if (cut := self._head.cut_time) is not None:  # Rows that `retain` has deleted stay deleted.
            times = part.predictions.axis_times()
            deleted = issue & (times <= cut) & (times != NO_TIME)
            issue &= ~deleted
            time, known_at = part.outcomes.time, part.outcomes.known_at
            old = np.where(time == NO_TIME, known_at <= max(cut, retained_from or cut), time <= cut)
            # An outcome may wait for its prediction, but not for one that has been deleted.
            gone, coming = (set(part.predictions[rows].targets()) for rows in (deleted, issue))
            pairs = zip(part.outcomes.targets(), old.tolist(), strict=True)
            doubtful = learn & np.array([(is_old or one in gone) and one not in coming for one, is_old in pairs], bool)
            learn[doubtful] = self._predicted(part.outcomes[doubtful])
        # A negative step indexes the outcomes' flags from the end.
        new, changed = (np.concatenate([a, b[::-1]]) for a, b in ((issue, learn), (np.zeros_like(issue), revised)))
        return np.flatnonzero(new[part.steps]), np.flatnonzero(changed[part.steps])

    def _new_predictions(self, part: Part) -> Flags:
        new = np.zeros(len(part.predictions), bool)
        for store, rows in self._lookups(len(new)):
            if part.recomputed:
                new[np.delete(rows, store.by_key(part.predictions[rows])[0])] = True
                continue
            admitted = admit_predictions(part.predictions[rows], store)
            new[rows[admitted.new]] = True
            for conflict in admitted.conflicts:
                part.refuse(rows[list(conflict.rows)], conflict.field, _CHANGED)
        return new

    def _changed_outcomes(self, part: Part) -> tuple[Flags, Flags]:
        """The outcomes that are new, and those that are stored with another value."""
        batch = part.outcomes
        new, revised = np.zeros((2, len(batch)), bool)
        for store, rows in self._lookups(len(batch)):
            admitted = admit_outcomes(batch[rows], store, Revise.HISTORY)
            changed = rows[admitted.revised.rows]
            if part.recomputed and len(changed):
                same = np.isclose(batch.outcome[changed], admitted.revised.outcome, _ROUNDING, 0)
                changed = changed[~same & (batch.time[changed] > part.final_until)]
            changed = changed[~_overruled(store, batch[changed])]
            new[rows[admitted.new]] = revised[changed] = True
        return new, revised

    def _predicted(self, batch: Outcomes) -> Flags:
        predicted = np.zeros(len(batch), bool)
        for store, rows in self._lookups(len(batch)):
            predicted[rows[store.by_target(batch[rows])[0]]] = True
        return predicted

    def _lookups(self, count: int) -> Iterator[tuple[SqlStore, Integers]]:
        """A connection for each lookup in turn, so that large pulls leave some for the requests."""
        for start in range(0, count, _LOOKUP_ROWS):
            self._check()
            with self._database.read() as connection:
                yield SqlStore(connection, self._head), np.arange(start, min(start + _LOOKUP_ROWS, count))


def _overruled(store: SqlStore, batch: Outcomes) -> Flags:
    """Which outcomes repeat the source's last value, after someone has corrected that in another way."""
    overruled = []
    earlier = outcomes.earlier(store.connection, store.id, batch, store.head.kind)
    for value, revisions in zip(batch.outcome.tolist(), earlier, strict=True):
        by_hand = list(takewhile(lambda revision: not revision.by_source, reversed(revisions)))
        overruled.append(bool(by_hand) and by_hand[-1].outcome == value)
    return np.array(overruled, bool)
