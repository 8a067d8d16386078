"""A query's frame as the engine's columns: its good rows, each key once, and its bad ones counted and named."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np
import polars as pl

from driftband.engine.arrays import Flags, Integers, Rows
from driftband.engine.batch import Batch, Outcomes, Predictions, absent
from driftband.engine.calibrator import Calibrator
from driftband.model.errors import InputError
from driftband.model.fields import CLOCKS, NO_TIME, TIMES, Kind
from driftband.model.settings import StreamSettings
from driftband.stream.deduplicate import differences
from driftband.tables import cells
from driftband.tables.column_mapping import field_of
from driftband.tables.columns import read_columns
from driftband.tables.order import Clocks, first_rows, first_with_key
from driftband.tables.outcomes import read_outcomes
from driftband.tables.table import Hints, Table, quote
from driftband.tables.timestamps import Timestamps, local_fields, read_times
from driftband_daemon.ledger.journal import Names
from driftband_daemon.sources.source import MOST_NAMED, SourceError

ResultT = TypeVar("ResultT")
_KEYS = ("id", "series", "time", "horizon", "issued_at")
_NEEDED_BY_SETTINGS = ("horizon", "issued_at", "prediction_lower", "prediction_upper", "prediction_scale")
BatchT = TypeVar("BatchT", bound=Batch)
UPDATED_AT = "updated_at"
_HINTS = Hints(decimal=".", missing=None)  # Stated, so that a cell means the same whichever rows come with it.


class Faults:
    """The bad rows of one query's result."""

    def __init__(self, query: str, frame: pl.DataFrame) -> None:
        self.query, self.frame = query, frame
        self.count, self.named, self.about = 0, list[str](), list[Names]()

    def add(self, rows: Integers, field: str | None, problems: str | Sequence[str]) -> None:
        self.count += len(rows)
        # At most half the room for one problem, so that a common one does not hide the others.
        for index, row in enumerate(rows[: (MOST_NAMED - len(self.named) + 1) // 2].tolist()):
            cells = self.frame.row(row, named=True)
            keys = ", ".join(f"{key} {quote(cells[key])}" for key in _KEYS if cells.get(key) is not None)
            place = f"{self.query} row with {keys or 'no id and no time'}"
            if column := _column(self.frame, field):
                place += f", column {quote(column)}, value {'NULL' if cells[column] is None else quote(cells[column])}"
            self.named.append(f"{place}: {problems if isinstance(problems, str) else problems[index]}")
            self.about.append((str(cells.get("series") or "").strip(), str(cells.get("id") or "").strip()))

    def read_good_rows(self, read: Callable[[pl.DataFrame], ResultT]) -> tuple[ResultT, Integers]:
        """What `read` makes of the good rows, and which those are.

        A column is read in the light of all its cells, as in whether the day comes first. So once a check has rejected
        its rows, the others are read afresh.
        """
        rows = np.arange(self.frame.height)
        while True:
            try:
                return read(self.frame[rows]), rows
            except InputError as error:
                if not error.rows:
                    raise SourceError(f"the `{self.query}` query cannot be used: {error}") from None
                if error.field in _NEEDED_BY_SETTINGS and not _column(self.frame, error.field):
                    raise SourceError(f"the `{self.query}` query's column `{error.field}` is {error.problem}") from None
                self.add(rows[list(error.rows)], error.field, error.problems())
                rows = np.delete(rows, list(error.rows))


def _column(frame: pl.DataFrame, field: str | None) -> str | None:
    return next((name for name in frame.columns if field and (field_of(name) or name) == field), None)


@dataclass(frozen=True, slots=True, eq=False)
class Pulled(Generic[BatchT]):
    batch: BatchT
    clocks: Clocks
    rows: Integers  # Of the query's frame.
    faults: Faults
    times: dict[str, Integers]  # Of all good rows, by column. They move the cursor.
    local: list[str]  # The fields whose times have no offset.

    def __getitem__(self, rows: Rows) -> Self:
        places = np.arange(len(self.rows))[rows]
        return dataclasses.replace(self, batch=self.batch[places], clocks=self.clocks[places], rows=self.rows[places])

    def refuse(self, bad: Flags, field: str | None, problem: str) -> None:
        self.faults.add(self.rows[bad], field, problem)


def read_frames(
    predictions: pl.DataFrame, outcomes: pl.DataFrame, settings: StreamSettings, kind: Kind | None
) -> tuple[Pulled[Predictions], Pulled[Outcomes], Flags]:
    """The good rows of both queries, and which rows of `outcomes` hold one. `kind` is the stream's, if it has one."""
    pulled = _predictions(predictions, settings, kind)
    return pulled, *_outcomes(outcomes, settings, pulled.batch.kind, list(pulled.batch.probabilities))


def lenient_clocks(frame: pl.DataFrame, settings: StreamSettings) -> Clocks:
    """Each row's times, with none for a row that has a bad one."""
    columns = frame.select(name for name in CLOCKS if name in frame)
    clocks = {name: absent(name, frame.height) for name in CLOCKS}
    if columns.width:
        times, rows = Faults("source's", columns).read_good_rows(lambda part: _times(part, settings))
        for name, moments in times.items():
            clocks[name][rows] = moments.ends
    return Clocks(**clocks)


def _predictions(frame: pl.DataFrame, settings: StreamSettings, kind: Kind | None) -> Pulled[Predictions]:
    frame = frame.drop("outcome", "known_at", strict=False)  # One table may hold both, and be read with `SELECT *`.
    own = _kind(frame)
    if kind and own != kind:
        holds = "classes" if kind == "class" else "numbers"
        raise SourceError(f"the `predictions` query does not suit this stream, which predicts {holds}")
    _check_keyed("predictions", frame)
    if settings.retain and not {"time", "issued_at"} & set(frame.columns):
        raise SourceError("with `retain`, the `predictions` query needs `time` or `issued_at` to tell a row's age")
    calibrator, faults = Calibrator(settings, own), Faults("predictions", frame)

    def read(part: pl.DataFrame) -> tuple[Predictions, dict[str, Timestamps]]:
        batch = read_columns(Table(part), settings, _HINTS).predictions
        calibrator.check(batch)
        return batch, _times(part, settings)

    (batch, times), rows = faults.read_good_rows(read)
    pulled = _pulled(batch, times, rows, faults)
    keyless = batch.keyless()
    pulled.refuse(keyless, None, "no outcome could ever be matched to it")

    first = first_with_key(batch, targets(batch))
    repeats = (first != np.arange(len(batch))) & ~keyless
    problem = "an earlier row has the same target, horizon and `issued_at`, with another value"
    again, named = pulled[repeats], np.zeros(repeats.sum(), bool)
    for field, unlike in differences(again.batch, batch[first[repeats]]):
        again.refuse(unlike & ~named, field, problem)
        named |= unlike
    return pulled[~repeats & ~keyless]


def _outcomes(
    frame: pl.DataFrame, settings: StreamSettings, kind: Kind, classes: list[str]
) -> tuple[Pulled[Outcomes], Flags]:
    """A row with no outcome yet is left out. Of a target's rows the one that became known last counts."""
    frame = frame.select(name for name in frame.columns if name in ("id", "series", "outcome", UPDATED_AT, *TIMES))
    if "outcome" not in frame.columns:
        raise SourceError("the `outcomes` query returns no column `outcome`; name one with AS")
    _check_keyed("outcomes", frame)
    holds = ~(cells.lacks_class(frame["outcome"], classes) | frame["outcome"].str.contains(r"(?i)^\s*[-+]nan\s*$"))
    faults = Faults("outcomes", frame.filter(holds))

    def read(part: pl.DataFrame) -> tuple[Outcomes, dict[str, Timestamps]]:
        # Classes are read apart, below, with the predictions' names: only those show whether `NA` is a class.
        plain = part.with_columns(outcome=pl.lit(0)) if kind == "class" else part
        batch, *_ = read_outcomes(Table(plain), settings, "number", _HINTS)
        if kind == "class":
            batch = batch.replace(outcome=cells.read_classes(part["outcome"], classes))
        return batch, _times(part, settings)

    (batch, times), rows = faults.read_good_rows(read)
    pulled, target = _pulled(batch, times, rows, faults), targets(batch)
    changed = pulled.times.get(UPDATED_AT, batch.known_at)
    latest = np.full(len(batch), NO_TIME)
    np.maximum.at(latest, target, changed)
    pulled, target = pulled[changed == latest[target]], target[changed == latest[target]]

    first = first_rows(target)
    disputed = np.isin(target, target[pulled.batch.outcome != pulled.batch.outcome[first]])
    problem = "another row gives the same target another outcome, and no later `known_at` says which counts"
    pulled.refuse(disputed, "outcome", problem)
    return pulled[(first == np.arange(len(first))) & ~disputed], holds.to_numpy()


def targets(*batches: Batch) -> Integers:
    """For the batches' rows end to end, the first row of each one's target."""
    series, ids = (
        pl.Series([text for batch in batches for text in getattr(batch, field).tolist()], dtype=pl.String)
        for field in ("series", "id")
    )
    return first_rows(series, ids, np.concatenate([batch.target_times() for batch in batches]))


def _kind(frame: pl.DataFrame) -> Kind:
    if any((field_of(name) or "").startswith("probabilities.") for name in frame.columns):
        return "class"
    if "prediction" not in frame.columns:
        raise SourceError("the `predictions` query returns no column `prediction`; name one with AS")
    return "number"


def _check_keyed(query: str, frame: pl.DataFrame) -> None:
    if not {"id", "time"} & set(frame.columns):
        raise SourceError(f"the `{query}` query returns no column `id` or `time` to match rows by; name one with AS")


def _times(frame: pl.DataFrame, settings: StreamSettings) -> dict[str, Timestamps]:
    columns = {name: frame[name] for name in (*TIMES, UPDATED_AT) if name in frame.columns}
    return read_times(columns, settings.timezone, None)[0]


def _pulled(batch: BatchT, times: dict[str, Timestamps], rows: Integers, faults: Faults) -> Pulled[BatchT]:
    clocks = Clocks(*(times[name].ends if name in times else absent(name, len(rows)) for name in CLOCKS))
    starts = {name: moments.starts for name, moments in times.items()}
    return Pulled(batch, clocks, rows, faults, starts, local_fields(times))
