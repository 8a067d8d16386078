"""A table as it was read, and the hints: what the user says about it, in a command's options or Python's keywords.

A table knows where each row came from, and so can say where a fault is.
"""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import polars as pl

from driftband.engine.arrays import Integers
from driftband.model import limits
from driftband.model.errors import ConflictError, InputError
from driftband.model.settings import Step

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


class Issue(NamedTuple):
    """Each day's forecasts are made `days` earlier, at `minutes` past local midnight."""

    days: int
    minutes: int

    def __str__(self) -> str:
        return f"D-{self.days} {self.minutes // 60:02}:{self.minutes % 60:02}"


@dataclass(frozen=True, slots=True)
class Hints:
    columns: Mapping[str, str] = field(default_factory=dict)  # Our name for a column, to the table's.
    model: str | tuple[str, ...] | None = None  # A tuple keys the rows by model.
    time_format: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: tuple[str, ...] | None = ()  # More words for a blank. None where the user has no way to give any.
    lead: int | Step | Issue | None = None  # When forecasts were made: so many steps or so long before, or each day.
    outcomes: Table | None = None
    on: tuple[str, ...] = ()  # The columns that `outcomes` is joined on. By default, all that both tables have.
    cutoff: bool = False  # The column of `issued_at` was named as the `cutoff`, from which horizons are counted.


NO_HINTS = Hints()
OPTIONS = (*(option.name for option in fields(Hints) if option.name != "cutoff"), "issued", "labels", "features")


def to_hints(options: Mapping[str, Any]) -> Hints:
    """Checked hints from keywords, of which None is the same as one left out. `outcomes` must be a `Table` by now."""
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - set(OPTIONS)):
        nearest = difflib.get_close_matches(unknown[0], OPTIONS, n=1, cutoff=0)[0]
        problem = f"{quote(unknown[0])} is not an option for reading a frame; the nearest is `{nearest}`"
        raise InputError(f"{problem}. A field that all rows share goes in a column")
    for key in ("time_format", "decimal", "sheet", "issued"):
        if not isinstance(given.get(key, ""), str):
            raise InputError(f"`{key}` is text, not {quote(given[key])}")
    if not isinstance(mapped := given.pop("columns", {}), Mapping):
        raise InputError("`columns` maps our names to the frame's, as in {'prediction': 'forecast'}")
    columns = {str(ours): str(theirs) for ours, theirs in mapped.items()}  # pandas may number its columns.
    if "cutoff" in columns:
        columns["issued_at"], given["cutoff"] = columns.pop("cutoff"), True
    for key in ("labels", "features"):
        columns |= {f"{key[:-1]}_{name}": name for name in _names(key, given.pop(key, ()))}
    if "model" in given:
        models = _names("model", given["model"])
        given["model"] = models[0] if isinstance(given["model"], str | Real) else models or None
    given |= {key: _names(key, given.get(key, ())) for key in ("missing", "on")}
    if "lead" in given and "issued" in given:
        raise InputError("give --lead or --issued, not both (in Python, lead= or issued=)")
    if "lead" in given:
        given["lead"] = _lead(given["lead"])
    if "issued" in given:
        given["lead"] = _issue(given.pop("issued"))
    return Hints(columns, **given)


def _names(key: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str | Real):
        return (str(value),)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise InputError(f"`{key}` is a name or a list of names, not {quote(value)}")
    return tuple(dict.fromkeys(map(str, value)))


def _lead(value: Any) -> int | Step:
    text = f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else str(value).strip()
    if re.fullmatch("[0-9]{1,7}", text) and 0 < int(text) <= limits.HORIZON:
        return int(text)
    if isinstance(value, timedelta) and value.total_seconds() % 60 == 0:
        text = f"{value.total_seconds() / 60:.0f}m"
    try:
        lead = Step.parse(text)
        if not lead.size or (lead.unit in ("y", "mo", "w") and lead.size > 1000):  # Microseconds would overflow.
            raise ValueError
        return lead
    except ValueError:
        raise InputError(
            f"{quote(value)} is not a lead; give a number of steps from 1, or a time such as 24h"
        ) from None


def _issue(text: str) -> Issue:
    if not (parts := re.fullmatch(r"[Dd](?: ?- ?([0-9]{1,3}))? +([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip())):
        raise InputError(f"{quote(text)} is not a time of issue; write 'D-1 12:00' for noon on the day before")
    return Issue(int(parts[1] or 0), 60 * int(parts[2]) + int(parts[3]))
