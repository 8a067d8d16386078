"""Bad rows: found among the good ones, counted, and named by their keys."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import polars as pl

from driftband.engine.arrays import Flags, Integers
from driftband.model.errors import InputError
from driftband.tables.column_mapping import field_of
from driftband.tables.table import quote
from driftband_daemon.ledger.journal import Names
from driftband_daemon.sources.source import MOST_NAMED, SourceError

ResultT = TypeVar("ResultT")
_KEYS = ("id", "series", "time", "horizon", "issued_at")
_NEEDED_BY_SETTINGS = ("horizon", "issued_at", "prediction_lower", "prediction_upper", "prediction_scale")
_TRIES, _SMALLEST_PART = 4, 1000  # A part that fails so often is split, so that each further try reads less.


class Faults:
    """The bad rows of one query's result."""

    def __init__(self, query: str, frame: pl.DataFrame) -> None:
        self.query, self.frame = query, frame
        self.count, self.named, self.about = 0, list[str](), list[Names]()

    def add(self, rows: Integers, field: str | None, problem: str) -> None:
        self.count += len(rows)
        # At most half the room for one problem, so that a common one does not hide the others.
        for row in rows[: (MOST_NAMED - len(self.named) + 1) // 2].tolist():
            cells = self.frame.row(row, named=True)
            keys = ", ".join(f"{key} {quote(cells[key])}" for key in _KEYS if cells.get(key) is not None)
            place = f"{self.query} row with {keys or 'no id and no time'}"
            if column := _column(self.frame, field):
                place += f", column {quote(column)}, value {'NULL' if cells[column] is None else quote(cells[column])}"
            self.named.append(f"{place}: {problem}")
            self.about.append((str(cells.get("series") or "").strip(), str(cells.get("id") or "").strip()))

    def read_good_rows(self, read: Callable[[pl.DataFrame], ResultT]) -> tuple[ResultT, Integers]:
        """What `read` makes of the good rows, and which those are. `read` raises at the first bad row that it meets."""
        rows = np.arange(self.frame.height)
        while True:
            try:
                return read(self.frame[rows]), rows
            except InputError as error:
                rows = self._good(self._without(rows, error), read)

    def _good(self, rows: Integers, read: Callable[[pl.DataFrame], object]) -> Integers:
        tries = 0
        while len(rows) and (len(rows) <= _SMALLEST_PART or (tries := tries + 1) <= _TRIES):
            try:
                read(self.frame[rows])
            except InputError as error:
                rows = self._without(rows, error)
            else:
                return rows
        return np.concatenate([self._good(part, read) for part in np.array_split(rows, 8)]) if len(rows) else rows

    def _without(self, rows: Integers, error: InputError) -> Integers:
        """Name the row of this error, and at once all that are bad in the same way."""
        if error.row is None:
            raise SourceError(f"the `{self.query}` query cannot be used: {error}") from None
        if error.field in _NEEDED_BY_SETTINGS and not _column(self.frame, error.field):
            raise SourceError(f"the `{self.query}` query's column `{error.field}` is {error.problem}") from None
        bad = _alike(self.frame[rows], error.row, error.field, error.problem)
        self.add(rows[bad], error.field, error.problem)
        return rows[~bad]


def _column(frame: pl.DataFrame, field: str | None) -> str | None:
    return next((name for name in frame.columns if field and (field_of(name) or name) == field), None)


def _alike(frame: pl.DataFrame, row: int, field: str | None, problem: str) -> Flags:
    """The rows that have this row's fault. Any that it misses are found one by one, which is only slower."""
    tests = [pl.int_range(pl.len()) == row]
    if field == "id":  # It may be missing only where the time is not.
        keys = [name for name in ("id", "time") if name in frame.columns]
        tests.append(pl.all_horizontal(pl.col(name).eq_missing(frame[name][row]) for name in keys))
    elif column := _column(frame, field):
        cell = pl.col(column)
        if "above 0" in problem:
            tests.append(cell.cast(pl.Float64, strict=False) <= 0)
        else:
            tests.append(cell.eq_missing(frame[column][row]))
    return frame.select(pl.any_horizontal(tests).fill_null(False)).to_series().to_numpy()
