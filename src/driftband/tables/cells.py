"""Cells that hold names, classes, horizons, and numbers with a decimal point or a decimal comma."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from driftband.engine.arrays import Array, Flags, Floats, Integers, Texts, texts
from driftband.model import limits
from driftband.model.errors import InputError, LimitError
from driftband.model.fields import Field
from driftband.model.records import class_name

# How spreadsheets, R, pandas and SQL write "no value", in lower case. Never applied to names: NA is also Namibia.
BLANKS = ("", "na", "n/a", "#n/a", "#n/v", "<na>", "nan", "nat", "null", "none", "\\n", "-", "\u2013", "\u2014")
_FLAGS = {"1": "true", "0": "false", "true": "1", "false": "0"}
_OPPOSITES = (("0", "1"), ("false", "true"), ("no", "yes"))
NOT_A_NUMBER = "is not a finite number"
_BAND = ("prediction_lower", "prediction_upper")  # Its ends may be infinite.
_OTHER = {".": ",", ",": "."}
_NAMES = {".": "point", ",": "comma"}
_GRAMMAR = {
    mark: (
        rf"^[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other} '\u2019][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?$"
    )
    for mark, other in _OTHER.items()
}
_FRACTION = r"\.(?:[0-9]{0,2}|[0-9]{4,})(?:$|[^0-9])|(?:^|[^0-9])0?\.|[0-9]{4}\."  # A point that must be a decimal one.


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


def side_by_side(columns: Iterable[Array | pl.Series]) -> pl.DataFrame:
    """Columns as one frame, whatever they are called."""
    return pl.DataFrame({str(place): column for place, column in enumerate(columns)})


def joined(parts: Sequence[pl.Series], separator: str) -> pl.Series:
    return side_by_side(parts).select(pl.concat_str(pl.all(), separator=separator, ignore_nulls=True)).to_series()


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


def _rest(classes: Sequence[str]) -> str:
    """Of `x` and `not x`, the second, which takes every other outcome. Otherwise blank."""
    return next((name for name in classes if len(classes) == 2 and name in {f"not {one}" for one in classes}), "")


def lacks_class(column: pl.Series, classes: Sequence[str]) -> pl.Series:
    """As `is_blank`, except for the classes. Beside `x` alone, `none` means `not x`: programs write a gap as `None`."""
    return is_blank(column) & ~column.is_in([*classes, *["none"] * bool(_rest(classes))]).fill_null(False)


def read_classes(column: pl.Series, classes: Sequence[str]) -> Texts:
    """Outcomes under the names that the probabilities give them: `1.0` and `True` are `1`, and `Up` is `up`."""
    codes, values = distinct_texts(column, "outcome")
    folded = {name.casefold(): name for name in classes}
    folded = {_FLAGS[word]: name for word, name in folded.items() if word in _FLAGS} | folded
    rest, blank, names = _rest(classes), lacks_class(values, classes), []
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
            names.append(folded.get(spelled, "" if blank[code] else rest or text))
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


@dataclass(frozen=True, slots=True, eq=False)
class Numbers:
    values: dict[str, pl.Series]  # Floats by field; null or NaN where blank.
    respelled: dict[str, pl.Series]  # The text of those that were not plain numbers, as plain numbers.
    decimal: str  # The mark that most of the table uses.


def read_numbers(columns: Mapping[str, pl.Series], stated: str | None, usual: str | None) -> Numbers:
    """`1,234` means what the rest of its column shows, or else the rest of the table.

    Where nothing shows it, the mark that is `usual` for this kind of file is a decimal mark and the other is refused.
    With no usual mark it is the point, unless the numbers look like whole ones with points between the thousands.
    """
    if stated not in (None, *_OTHER):
        raise InputError(f"the decimal mark is '.' or ',', not {stated!r}")
    values, texts = {}, {}
    for field, column in columns.items():
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            texts[field] = _flags_as_digits(column.cast(pl.String), field)
        elif column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            values[field] = column.cast(pl.Float64)
        else:
            raise InputError(f"holds values of type {column.dtype}, not numbers", field=field)

    if usual is None:
        usual = "," if _could_be_thousands(list(texts.values())) else "."
    plain = {field: text.cast(pl.Float64, strict=False).rechunk() for field, text in texts.items()}
    odd = {field for field, text in texts.items() if plain[field].null_count() > text.null_count()}
    if (stated or usual) == "." and all(is_blank(texts[key].filter(plain[key].is_null())).all() for key in odd):
        cleared = {field: texts[field].set(plain[field].is_null(), None) for field in odd}
        return Numbers(_finite(values | plain), cleared, ".")

    texts = {field: _tidy(text) for field, text in texts.items()}
    for field in texts.keys() & set(_BAND):
        texts[field] = texts[field].str.replace(r"(?i)inf(inity)?$|\u221e$", "1e999")
    fits = {field: {mark: text.str.contains(_GRAMMAR[mark]) for mark in _OTHER} for field, text in texts.items()}
    votes_for_point = {field: int(fit["."].sum()) - int(fit[","].sum()) for field, fit in fits.items()}
    shown = stated or _favoured(sum(votes_for_point.values()))
    respelled = {}
    for field, text in texts.items():
        mark = stated or _favoured(votes_for_point[field]) or shown
        _check(text, fits[field], mark, usual, field)
        respelled[field] = _respell(text, mark or usual)
        values[field] = respelled[field].cast(pl.Float64)
    return Numbers(_finite(values), respelled, shown or usual)


def with_decimal_points(column: pl.Series) -> pl.Series:
    """A column that passes through to the result, respelled if all of it is numbers with decimal commas."""
    if column.dtype == pl.String and column.str.contains(",", literal=True).any():
        text = _tidy(column)
        if text.str.contains(_GRAMMAR[","]).all():
            return _respell(text, ",")
    return column


def _could_be_thousands(columns: list[pl.Series]) -> bool:
    """Whether points could separate thousands: `950` stands beside `1.020`, and no number has a clear decimal point."""
    if any(text.head(100).str.contains(_FRACTION).any() for text in columns):  # Most tables show it at once.
        return False
    mixed = any(text.str.contains(r"\.").any() and text.str.contains(r"^\s*-?[0-9]{1,3}\s*$").any() for text in columns)
    return mixed and not any(text.str.contains(_FRACTION).any() for text in columns)


def _finite(values: dict[str, pl.Series]) -> dict[str, pl.Series]:
    for field, column in values.items():
        if field not in _BAND and (infinite := column.is_infinite()).any():
            raise InputError(NOT_A_NUMBER, field=field, rows=infinite.arg_true().to_list())
    return values


def _tidy(text: pl.Series) -> pl.Series:
    text = text.str.replace_many(["\u00a0", "\u202f", "\u2009", "\u2212"], [" ", " ", " ", "-"]).str.strip_chars()
    text = text.str.replace(r"^\((.+)\)$|^(.*[0-9])-$", "-${1}${2}")  # As accountants write a negative number.
    return text.set(is_blank(text), None)


def _flags_as_digits(text: pl.Series, field: str) -> pl.Series:
    """A feature may be a flag."""
    if field.startswith("features.") and (flags := text.str.contains(r"(?i)^\s*(?:true|false)\s*$")).any():
        return text.str.contains("(?i)true").cast(pl.Int8).cast(pl.String).zip_with(flags.fill_null(False), text)
    return text


def _favoured(votes_for_point: int) -> str | None:
    return None if votes_for_point == 0 else "." if votes_for_point > 0 else ","


def _check(text: pl.Series, fits: dict[str, pl.Series], mark: str | None, usual: str, field: str) -> None:
    used = mark or usual
    if (bad := ~fits[used]).any():
        other = f"has a decimal {_NAMES[_OTHER[used]]}, where the column is read with a decimal {_NAMES[used]}"
        problems = [other if is_other else NOT_A_NUMBER for is_other in fits[_OTHER[used]].filter(bad).to_list()]
        raise InputError(problems, field=field, rows=bad.arg_true().to_list())
    if mark is None and (unsure := text.str.contains(_OTHER[usual], literal=True)).any():
        problem = (
            f"the {_NAMES[_OTHER[usual]]} could mark decimals or thousands, and no other number settles it; "
            "say which mark is the decimal one with --decimal . or --decimal , (in Python, decimal=)"
        )
        raise InputError(problem, field=field, rows=unsure.arg_true().to_list())


def _respell(text: pl.Series, mark: str) -> pl.Series:
    return text.str.replace_many([_OTHER[mark], " ", "'", "\u2019", mark], ["", "", "", "", "."])
