"""A table as it was read, which knows where each row came from and so can say where a fault is."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from driftband.engine.arrays import Integers
from driftband.model.errors import ConflictError, InputError

_LARGE = 2_000_000  # Rows.
_NAMELESS = re.compile(r"|index|(?:index_)?level_[0-9]+|unnamed_[0-9]+|column_[0-9]+")


class TableError(InputError):
    """A table cannot be used. The message has the place; `row` counts the table's rows from 0."""

    def __init__(self, place: str, problem: str | Sequence[str], **details: Any) -> None:
        super().__init__(problem, **details)
        self.place = place

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can come back from a pool's worker process."""
        return type(self), (self.place, self.problem), self.__dict__

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}" if self.place else self.problem


class TableConflictError(TableError, ConflictError):
    """A row's key is taken by different content."""


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    frame: pl.DataFrame
    name: str = ""  # Of the file.
    lines: Integers | range | None = None  # Where each row starts in the file, from 1. A frame's rows count from 0.
    unit: str = "row"  # What `lines` counts.
    notes: tuple[str, ...] = ()  # What was left out or assumed in reading it.
    usual_decimal: str | None = "."  # Commas go with semicolons between the cells. None where the format says nothing.
    taken: Integers | None = None  # Each row's place in the table as it was read, if they are no longer the same rows.
    added: tuple[str, ...] = ()  # The columns that it did not have.
    used: tuple[str, ...] = ()  # The columns that those were made from.
    compact: tuple[str, ...] = ()  # Columns of text that are held as categories.
    off_level: bool = False  # The band among the added columns is only the nearest to the stream's level.

    def place(self, row: int) -> str:
        row = row if self.taken is None else int(self.taken[row])
        return f"{self.unit} {row if self.lines is None else self.lines[row]}"

    def noted(self, *notes: str) -> "Table":
        return replace(self, notes=(*self.notes, *notes))

    def take(self, rows: Integers) -> "Table":
        return replace(self, frame=self.frame[rows], taken=rows if self.taken is None else self.taken[rows])

    def compacted(self) -> "Table":
        """A large file's table in less memory, for when it is only needed for messages and to write the result."""
        if not self.name or self.frame.height < _LARGE:
            return self
        texts = [column for column in self.frame if column.dtype == pl.String]
        repeating = [column for column in texts if column.head(_LARGE // 10).n_unique() < _LARGE // 100]
        frame = self.frame.with_columns([column.cast(pl.Categorical) for column in repeating])
        return replace(self, frame=frame, compact=tuple(column.name for column in repeating))

    def extended(self, columns: Mapping[str, pl.Series], made_from: Iterable[str] = ()) -> "Table":
        """With more columns. An existing column of the same name is renamed `input_<name>`."""
        frame = self.frame.rename(make_room(self.frame.columns, list(columns)))
        frame = frame.hstack(pl.DataFrame(dict(columns)))
        return replace(self, frame=frame, added=(*self.added, *columns), used=(*self.used, *made_from))

    @contextmanager
    def locating(self, columns: Mapping[str, str], rows: Integers | None = None) -> Iterator[None]:
        """Give an `InputError` its line, column and value. `rows` maps the error's rows to the table's."""
        try:
            yield
        except TableError:
            raise
        except InputError as error:
            bad = error.rows if rows is None else rows[list(error.rows)].tolist()
            row = bad[0] if len(bad) else None
            parts = [self.name, "" if row is None else self.place(row)]
            if error.field and error.field in columns:
                parts.append(f"column {quote(columns[error.field])}")
                if row is not None and (value := self.frame[columns[error.field]][row]) not in (None, ""):
                    parts.append(f"value {quote(value)}")
            elif error.field:
                parts.append(f"field {quote(error.field)}")
            kind = TableConflictError if isinstance(error, ConflictError) else TableError
            problems = [error.problem, *error.problems()[1:]]  # The first may have gained a cure.
            raise kind(", ".join(filter(None, parts)), problems, field=error.field, rows=bad) from None


def quote(value: object) -> str:
    """A user's text for a message: short, and with no character that a terminal would act on."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def make_room(names: Sequence[str], added: Sequence[str]) -> dict[str, str]:
    """New names for the columns that the added ones would overwrite."""
    renamed = {name: f"input_{name}" for name in added if name in names}
    for name in renamed:
        while renamed[name] in names:
            renamed[name] = f"input_{renamed[name]}"
    return renamed


def distinct_names(names: Sequence[str]) -> list[str]:
    """Headers made unique by trailing spaces, so that two columns that name one field can still be reported."""
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for name in names:
        while name + " " * repeats[name] in taken:
            repeats[name] += 1
        taken[name + " " * repeats[name]] = None
    return list(taken)


def plain(name: str) -> str:
    """A header without regard to case or spacing: `Issued At` and `issuedAt` are `issued_at`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_nameless(name: str) -> bool:
    """Whether it is what a program calls a saved index."""
    return bool(_NAMELESS.fullmatch(plain(name)))


def alike(wanted: str, names: Sequence[str]) -> list[str]:
    key = plain(wanted).replace("_", "")  # Capitals throughout hide where words end.
    return [name for name in names if name == wanted] or [name for name in names if plain(name).replace("_", "") == key]


def find(wanted: str, names: Sequence[str]) -> str:
    if len(found := alike(wanted, names)) != 1:
        raise InputError(f"there is no column {quote(wanted)}; {nearest(wanted, names)}")
    return found[0]


def nearest(wanted: str, names: Sequence[str]) -> str:
    return f"the nearest is {quote((difflib.get_close_matches(wanted, names, n=1, cutoff=0) or [''])[0])}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names[:20])) + (", ..." if len(names) > 20 else "")
