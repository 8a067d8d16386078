"""The ledger as the stream core's store: the lookups and writes that need only a connection."""

import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch, Outcomes, Predictions
from driftband.model.voids import Bounds
from driftband.stream.store import Found
from driftband.stream.stored import Stored
from driftband_daemon.ledger import checkpoints, outcomes, predictions, tickets, voids
from driftband_daemon.ledger.streams import Head


class SqlStore:
    """The lookups work in any transaction. The writes need the stream's lock."""

    def __init__(self, connection: Connection, head: Head) -> None:
        self.connection, self.head, self.id = connection, head, head.stream

    def by_key(self, batch: Predictions) -> tuple[Integers, Stored | None]:
        rows, numbers = predictions.by_key(self.connection, self.id, batch)
        return rows, self.load(numbers) if len(rows) else None

    def by_target(self, batch: Batch) -> tuple[Integers, Integers]:
        return predictions.by_target(self.connection, self.id, batch)

    def by_run(self, batch: Predictions) -> tuple[Integers, Integers, Integers]:
        return predictions.by_run(self.connection, self.id, batch)

    def has_steps(self, batch: Predictions, *, settled: bool) -> Flags:
        return predictions.has_steps(self.connection, self.id, batch, settled)

    def load(self, numbers: Integers) -> Stored:
        return predictions.load(self.connection, self.id, numbers)

    def find(self, numbers: Integers) -> Stored:
        return predictions.find(self.connection, self.id, numbers)

    def horizons(self, numbers: Integers) -> tuple[Integers, Integers]:
        return predictions.horizons(self.connection, self.id, numbers)

    def find_outcomes(self, batch: Batch) -> Found:
        return outcomes.find(self.connection, self.id, batch, self.head.kind)

    def had_void_outcomes(self, batch: Batch) -> Flags:
        found, flags = self.find_outcomes(batch), np.zeros(len(batch), bool)
        revised = found.rows[found.revisions > 0]
        earlier = outcomes.earlier(self.connection, self.id, batch[revised], self.head.kind)
        flags[revised] = [any(old.void for old in values) for values in earlier]
        flags[found.rows[found.void > 0]] = True
        return flags

    def were_void(self, batch: Outcomes) -> Flags:
        earlier = outcomes.earlier(self.connection, self.id, batch, self.head.kind)
        pairs = zip(batch.outcome.tolist(), earlier, strict=True)
        return np.array([any(old.void and old.outcome == value for old in values) for value, values in pairs], bool)

    def unmatched(self, bounds: Bounds) -> Batch:
        return voids.unmatched(self.connection, self.id, bounds)

    def out_of_reach(self, numbers: Integers) -> Flags:
        """Those that had settled, or were void, at the cut."""
        if not (cut := checkpoints.read(self.connection, self.id, "cut")):
            return np.zeros(len(numbers), bool)
        return (numbers < cut.issued) & ~np.isin(numbers, tickets.holders(self.connection, cut, numbers))

    def add_outcomes(self, batch: Outcomes, stated: Flags, matched: Flags) -> None:
        outcomes.insert(self.connection, self.id, batch, stated, matched)

    def mark_matched(self, targets: Batch) -> None:
        outcomes.update_each(self.connection, self.id, targets, "matched = true")
