"""Bad rows: found among the good ones, counted, and named by their keys."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.model.errors import InputError
from driftband.tables.column_mapping import field_of
from driftband.tables.table import quote
from driftband_daemon.ledger.journal import Names
from driftband_daemon.sources.source import MOST_NAMED, SourceError

ResultT = TypeVar("ResultT")
_KEYS = ("id", "series", "time", "horizon", "issued_at")
_NEEDED_BY_SETTINGS = ("horizon", "issued_at", "prediction_lower", "prediction_upper", "prediction_scale")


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
