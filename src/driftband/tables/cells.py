"""Cells that hold names, classes and horizons."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from driftband.engine.arrays import Flags, Floats, Integers, Texts, texts
from driftband.model import limits
from driftband.model.errors import InputError, LimitError
from driftband.model.fields import Field
from driftband.model.records import class_name

# How spreadsheets, R, pandas and SQL write "no value", in lower case. Never applied to names: NA is also Namibia.
BLANKS = ("", "na", "n/a", "#n/a", "#n/v", "<na>", "nan", "nat", "null", "none", "\\n", "-", "\u2013", "\u2014")
_FLAGS = {"1": "true", "0": "false", "true": "1", "false": "0"}
_OPPOSITES = (("0", "1"), ("false", "true"), ("no", "yes"))


def refuse_cells(bad: Flags, problem: str, field: str | None = None) -> None:
    """Name all the rows that fail a check, so that a source can set them aside at once."""
    if bad.any():
        raise InputError(problem, field=field, rows=np.flatnonzero(bad).tolist())


def distinct(column: pl.Series) -> tuple[Integers, pl.Series]:
    """Each cell's code, and the distinct texts with the blank one first."""
    column = column.fill_null("")
    values = pl.concat([pl.Series([""]), column.unique(maintain_order=True)]).unique(maintain_order=True)
    return column.cast(pl.Enum(values)).to_physical().cast(pl.Int32).to_numpy(), values


def as_text(column: pl.Series, field: str) -> pl.Series:
    """A whole number is read as its digits, also where a gap has turned the column into floats."""
    if is_extension(column):
        problem = "has a type of its writer's own; save it as text, or pandas' periods with .dt.to_timestamp()"
        raise InputError(problem, field=field)
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        raise InputError(f"a column of type {column.dtype} cannot be read as this field", field=field)
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String).str.strip_chars()


def is_extension(column: pl.Series) -> bool:
    """Whether the column has an Arrow extension type, which polars carries but cannot convert."""
    return hasattr(column.dtype, "ext_storage")


def read_texts(column: pl.Series, field: str) -> tuple[Integers, Texts]:
    codes, values = distinct_texts(column, field)
    return codes, texts(values.to_list())[codes]


def distinct_texts(column: pl.Series, field: str) -> tuple[Integers, pl.Series]:
    """As `distinct`, of any column as text. Only the distinct cells need their spaces stripped."""
    if column.dtype != pl.String:
        return distinct(as_text(column, field))
    codes, values = distinct(column)
    if (stripped := as_text(values, field)).equals(values):
        return codes, values
    merged, values = distinct(stripped)
    return merged[codes], values


def holds_numbers(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    return bool((column.cast(pl.Float64, strict=False).is_not_null() | is_blank(column)).all())


def is_blank(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().str.to_lowercase().is_in(BLANKS).fill_null(True)


def read_classes(column: pl.Series, classes: Sequence[str]) -> Texts:
    """Outcomes under the names that the probabilities give them: `1.0` and `True` are `1`, and `Up` is `up`."""
    codes, values = distinct_texts(column, "outcome")
    folded = {name.casefold(): name for name in classes}
    folded = {_FLAGS[word]: name for word, name in folded.items() if word in _FLAGS} | folded
    rest = next(
        (name for name in classes if len(classes) == 2 and name.removeprefix("not ") in set(classes) - {name}), ""
    )
    names = []
    for code, (text, number) in enumerate(zip(values, values.cast(pl.Float64, strict=False), strict=True)):
        if "\0" in text or len(text.encode()) > limits.TEXT_BYTES:
            problem = f"a class is at most {limits.TEXT_BYTES} bytes, without NUL"
            raise LimitError(problem, field="outcome", rows=np.flatnonzero(codes == code).tolist())
        if text in classes:
            names.append(text)
        elif number is not None and class_name(number) in classes:
            names.append(class_name(number))
        else:
            spelled = text.casefold() if number is None else class_name(number)
            names.append(folded.get(spelled, "" if text.lower() in BLANKS else rest or text))
    return texts(names)[codes]


def other_class(name: str, seen: Sequence[str]) -> str:
    """The second class of a model that gives one probability. `seen` are outcomes, or the stream's classes."""
    for pair in _OPPOSITES:
        if name.lower() in pair:
            other = pair[1 - pair.index(name.lower())]
            return other.upper() if name.isupper() else other.title() if name.istitle() else other
    others = {text for text in seen if text.casefold() != name.casefold() and text.lower() not in BLANKS}
    return others.pop() if len(others) == 1 else f"not {name}"


def to_integers(numbers: Floats, field: Field) -> Integers:
    blank = np.isnan(numbers)
    bad = ~blank & ((numbers != np.floor(numbers)) | (numbers < 0) | (numbers > field.maximum))
    refuse_cells(bad, f"must be a whole number from 0 to {field.maximum:,}", field.name)
    return np.where(blank, field.absent, numbers).astype(np.int64) if blank.any() else numbers.astype(np.int64)
