"""Cells that hold numbers, with a decimal point or a decimal comma."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from driftband.model.errors import InputError
from driftband.tables.cells import is_blank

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
    texts |= {
        field: texts[field].str.replace(r"(?i)inf(inity)?$|\u221e$", "1e999") for field in texts.keys() & set(_BAND)
    }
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
