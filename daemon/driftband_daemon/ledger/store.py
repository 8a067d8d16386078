"""The ledger as the stream core's store: the lookups and writes that need only a connection."""

from typing import Any, Literal

import msgspec
import numpy as np
from sqlalchemy import Connection

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Batch, Outcomes, Predictions
from driftband.model.settings import StreamSettings
from driftband.model.voids import Bounds
from driftband.stream.store import Found
from driftband.stream.stored import Stored
from driftband_daemon.ledger import (
    block_counts,
    bulk,
    checkpoints,
    outcomes,
    predictions,
    schema,
    stored_settings,
    tickets,
)
from driftband_daemon.ledger.checkpoints import Replay
from driftband_daemon.ledger.history import Filter, Rows
from driftband_daemon.ledger.stored_settings import SettingsVersions
from driftband_daemon.ledger.streams import Head


class SqlStore:
    """The lookups work in any transaction. The writes need the stream's lock."""

    def __init__(self, connection: Connection, head: Head) -> None:
        self.connection, self.head, self.id = connection, head, head.stream

    def editions(self) -> SettingsVersions:
        return stored_settings.versions(self.connection, self.id)

    @property
    def settings(self) -> StreamSettings:
        """Those that calibrate it now."""
        return self.editions()[self.head.edition]

    def replay(self, role: Literal["next", "cut"]) -> Replay | None:
        return checkpoints.read(self.connection, self.id, role)

    def rows(self, wanted: Filter) -> Rows:
        return Rows(self.connection, self.head, self.editions(), wanted)

    def by_key(self, batch: Predictions) -> tuple[Integers, Stored | None]:
        keys = {"horizon": batch.horizon, "model": batch.model, "stated_at": predictions.stated_at(batch.issued_at)}
        rows, numbers = self._match(batch, keys)
        if (batch.issued_at == 0).any():  # Schema 0001 kept a stated 0 as it did an `issued_at` that was left out.
            others, found = self._match(batch, keys | {"stated_at": 0, "issued_at": 0})
            old = (batch.issued_at[others] == 0) & ~np.isin(others, rows)
            order = np.argsort(rows := np.append(rows, others[old]), kind="stable")
            rows, numbers = rows[order], np.append(numbers, found[old])[order]
        return rows, self.load(numbers) if len(rows) else None

    def by_target(self, batch: Batch, with_void: bool = False) -> tuple[Integers, Integers]:
        return self._match(batch, {} if with_void else {"void": 0})

    def by_run(self, batch: Predictions) -> tuple[Integers, Integers, Integers]:
        rows, numbers, horizons = self._match_runs(batch, {}, "number", "horizon")
        return rows, numbers, horizons

    def has_steps(self, batch: Predictions, *, settled: bool) -> Flags:
        rows, numbers = self._match_runs(batch, {"horizon": batch.horizon, "void": 0}, "number")
        if settled:
            rows = rows[~np.isin(numbers, predictions.pending_among(self.connection, self.id, numbers))]
        return np.bincount(rows, minlength=len(batch)) > 0

    def load(self, numbers: Integers) -> Stored:
        return predictions.load(self.connection, self.id, numbers)

    def find(self, numbers: Integers) -> Stored:
        return predictions.find(self.connection, self.id, numbers)

    def pending_among(self, numbers: Integers) -> Integers:
        return predictions.pending_among(self.connection, self.id, numbers)

    def horizons(self, numbers: Integers) -> tuple[Integers, Integers]:
        rows = predictions.select(self.connection, self.id, numbers, "number", "horizon", seed=False, void=0)
        columns = bulk.transpose(rows, ("number", "horizon"))
        return np.array(columns["number"], np.int64), np.array(columns["horizon"], np.int64)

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
        """One with an id stands at its `known_at`."""
        row, parts = schema.outcomes.c, []
        tests = [row[name] == value for name in ("series", "id") if (value := getattr(bounds, name)) is not None]
        # One query for each kind of target, so that each reads only its own part of the index.
        kinds = [((row.moment == 0) & (row.id > ""), row.known_at), (row.id == "", row.moment)]
        for kind, time in kinds[:1] if bounds.id else kinds:
            within = [] if bounds.start is None else [time >= bounds.start]
            within += [] if bounds.stop is None else [time < bounds.stop]
            parts.append(outcomes.targets(self.connection, self.id, kind, ~row.matched, row.void == 0, *tests, *within))
        return Outcomes.concat(parts)

    def out_of_reach(self, numbers: Integers) -> Flags:
        """Those that had settled, or were void, at the cut."""
        if not (cut := self.replay("cut")):
            return np.zeros(len(numbers), bool)
        return (numbers < cut.issued) & ~np.isin(numbers, tickets.holders(self.connection, cut, numbers))

    def add_outcomes(self, batch: Outcomes, stated: Flags, matched: Flags) -> None:
        outcomes.insert(self.connection, self.id, batch, stated, matched)

    def mark_matched(self, targets: Batch) -> None:
        outcomes.update_each(self.connection, self.id, targets, "matched = true")

    def update(self, numbers: Integers, change: str, *values: object) -> None:
        """`change` is what follows SET. Verdicts and voids go through `mark`."""
        bulk.update(self.connection, schema.predictions, change, {"stream": self.id}, numbers, *values)

    def mark(
        self, numbers: Integers, column: Literal["missed", "run_missed", "void"], values: Integers | int | None
    ) -> None:
        """Record verdicts or a void: a value for each prediction, or one for all."""
        block_counts.forget(self.connection, self.id, numbers)
        if isinstance(values, np.ndarray):
            # All first, and then the few misses again: the numbers are often a range, which is far quicker than a list.
            self.update(numbers, f"{column} = ?", 0)
            for value in set(values.tolist()) - {0}:
                self.update(numbers[values == value], f"{column} = ?", value)
        else:
            self.update(numbers, f"{column} = ?", values)

    def mark_learned(self, stored: Stored) -> None:
        """Note that the calibrator has taken in these predictions' outcomes as revised."""
        self.update(stored.number[stored.revised != stored.learned], "learned = revised")

    def set_revised(self, numbers: Integers, revised: Array) -> None:
        values = [msgspec.json.encode(outcome).decode() for outcome in revised.tolist()]
        bulk.update_each(self.connection, schema.predictions, "revised = ?", {"stream": self.id}, numbers, values)

    def delete(self, numbers: Integers) -> None:
        block_counts.forget(self.connection, self.id, numbers)
        bulk.delete(self.connection, schema.predictions, {"stream": self.id}, numbers)

    def _match(self, batch: Batch, keys: dict[str, Any]) -> tuple[Integers, Integers]:
        """Each row with the numbers of its target's predictions that have these keys, in order of issue."""
        keys = predictions.target_keys(self.id, batch) | keys
        count = predictions.rows_to_look_up(self.connection, schema.predictions, keys)
        rows, numbers = bulk.match(self.connection, schema.predictions, count, keys, "number")
        return rows, numbers

    def _match_runs(self, batch: Predictions, keys: dict[str, Any], *wanted: str) -> list[Integers]:
        run = {"stream": self.id, "run": batch.issued_at, "series": batch.series, "model": batch.model}
        return bulk.match(self.connection, schema.predictions, len(batch), run | keys, *wanted)
