"""From rows of cells to a table: the header is found, and remarks and empty rows are left out."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import polars as pl

from driftband.tables.column_mapping import named_fields
from driftband.tables.table import Hints, Table, distinct_names, quote

HEADER_WITHIN = 100  # Rows. Titles and export details stand above the header, but not more than this.
_PREDICTING = {"prediction", "probabilities", "ds", "cutoff", "output_type"}
_NUMBER = re.compile(r"\s*[-+]?[0-9]*\.?[0-9]+\s*")
_FIGURE = re.compile(r"\W*[0-9][0-9\WTZEe]*")  # A number, a date or a time, in digits.
_WORD = re.compile(r"\W*[^\W\d]")
_DATE = re.compile(r"[0-9]+[-/.][0-9]+[-/.][0-9]")
_PROSE = re.compile(r"(?i)[#*\u00a9\u2020](?!N/A|\d)|[^\W\d]{2}.*[ :]|\s[^\W\d]{2}")
_TOTAL = re.compile(r"(?i)(?:grand )?totals?|sum|average|mean")


def find_header(rows: Sequence[Sequence[str]], hints: Hints) -> tuple[int, int]:
    """The header's row, and how many of our fields it names.

    The header is the first row that names a prediction and another field, and has numbers in the row below it.
    Failing that, it is the row with most names that we know, or else with most words.
    """
    named = [named_fields(row, hints) for row in rows]
    filled = [index for index, row in enumerate(rows) if "".join(row).strip()]
    for index, below in pairwise(filled):
        if _is_second_level(rows[index], rows[below]):
            return index, 2
        if len(named[index]) > 1 and named[index] & _PREDICTING and any(map(_NUMBER.fullmatch, rows[below])):
            return index, len(named[index])
    # A row of data may happen to hold one of our words, such as Idaho's `ID`.
    known = [
        len(own) * (len(own) > 1 or not any(map(_FIGURE.fullmatch, row))) for own, row in zip(named, rows, strict=True)
    ]
    scores = known if any(known) else [sum(bool(_WORD.match(cell)) for cell in row) for row in rows]
    best = scores.index(max(scores)) if rows else 0
    return best, known[best] if rows else 0


def skipped_notes(above: int, unit: str, remark: str) -> tuple[str, ...]:
    """About the rows that stood above the header, and the first remark below the table."""
    notes = (f"The header is on {unit} {above + 1}; what stands above it was skipped.",) * bool(above)
    return notes + (f"The closing remark {quote(remark)} was skipped, with any lines after it.",) * bool(remark)


def count_remarks(closing: Sequence[Sequence[str]], first_row: Sequence[str]) -> int:
    """How many of a table's last rows are remarks below it, such as its source or its totals."""
    first, *rows = ([cell.strip() for cell in row] for row in (first_row, *closing))
    count, names = 0, Counter(row[0] for row in rows if any(map(_FIGURE.fullmatch, row[1:])))
    for place, row in enumerate(reversed(rows), 1):
        if any(row):
            is_series = row[0] and names[row[0]] > 1
            if is_series or _has_form(row, first) or not _is_remark(row, first):
                break
            count = place
    return count


def _has_form(row: list[str], first_row: list[str]) -> bool:
    """Whether the cells after the first show a row of data. The first proves nothing, since a name may be any text."""
    pairs = [(_kind(cell), _kind(usual)) for cell, usual in zip_longest(row[1:], first_row[1:], fillvalue="")]
    is_alike = any(usual for _, usual in pairs) and all(own == usual for own, usual in pairs)
    return ("date", "date") in pairs or (is_alike and not _TOTAL.fullmatch(row[0]))


def _kind(cell: str) -> str:
    return cell and ("date" if _DATE.match(cell) else "figure" if _FIGURE.fullmatch(cell) else "text")


def _is_remark(row: list[str], first_row: list[str]) -> bool:
    cells, usual = list(filter(None, row)), list(filter(None, first_row))
    if _TOTAL.fullmatch(cells[0]) and any(_DATE.match(a) and not b for a, b in zip(first_row, row, strict=False)):
        return True
    prose = bool(_PROSE.search(cells[0]) or _TOTAL.fullmatch(cells[0]))
    if not any(map(_FIGURE.fullmatch, cells)):
        return prose or (len(cells) == 1 < len(usual) and not any(map(str.isdigit, cells[0])))
    # A row with figures is a remark only if it starts with words and data rows start with a figure.
    # An early digit rules that out, since `Jan 25, 2026` is a date.
    return prose and bool(usual and _FIGURE.fullmatch(usual[0])) and not any(map(str.isdigit, cells[0][:6]))


def tidy(table: Table, header: Sequence[str]) -> Table:
    """Name a table's columns, and drop any units, its empty rows and its empty nameless columns."""
    table, header = _with_second_level(table, header)
    assert table.lines is not None
    if _starts_with_units(table.frame):
        note = f"The row below the header holds no figure, and was skipped as units: {quote(table.frame.row(0))}."
        table = replace(table, frame=table.frame[1:], lines=table.lines[1:]).noted(note)
    empty = pl.repeat(True, table.frame.height, eager=True)
    for column in table.frame:
        if empty.any():
            empty &= _is_empty(column)
    named = zip(header, table.frame, strict=True)
    kept = [(name.strip(), column) for name, column in named if name.strip() or not _is_empty(column).all()]
    names = distinct_names([name for name, _ in kept])
    frame = pl.DataFrame({name: column for name, (_, column) in zip(names, kept, strict=True)})
    if not (kept and empty.any()):
        return replace(table, frame=frame)
    note = f"Empty rows were skipped; there are {empty.sum():,}."
    return replace(table, frame=frame.filter(~empty), lines=np.asarray(table.lines)[~empty.to_numpy()]).noted(note)


def _with_second_level(table: Table, header: Sequence[str]) -> tuple[Table, Sequence[str]]:
    """pandas writes sktime's quantiles under their variable's name, and any names of the index in a third row."""
    below = [["" if cell is None else str(cell).strip() for cell in row] for row in table.frame.head(2).rows()]
    if len(below) < 2 or not _is_second_level(header, below[0]):
        return table, header
    levels = below[: 1 if any(cell for cell, name in zip(below[1], header, strict=True) if name) else 2]
    assert table.lines is not None
    table = replace(table, frame=table.frame[len(levels) :], lines=table.lines[len(levels) :])
    return table, ["_".join(filter(None, parts)) for parts in zip(header, *levels, strict=True)]


def _is_second_level(header: Sequence[str], row: Sequence[str]) -> bool:
    """Whether the row has a probability under each name that the header repeats, and nothing else."""
    names, cells = ([cell.strip() for cell in cells] for cells in (header, row))
    shares = [cell for name, cell in zip(names, cells, strict=False) if name and names.count(name) > 1]
    return len(shares) == sum(map(bool, cells)) > 1 and all(re.fullmatch(r"0\.[0-9]+", cell) for cell in shares)


def _starts_with_units(frame: pl.DataFrame) -> bool:
    """Whether the first row is words, such as `UTC,MW,MW`, above two or more figures."""
    if frame.height < 2:
        return False
    first, second = (["" if cell is None else str(cell).strip() for cell in row] for row in frame.head(2).rows())
    above_figures = [cell for cell, below in zip(first, second, strict=True) if cell and _FIGURE.fullmatch(below)]
    return len(above_figures) > 1 and not any(re.match(r"\W*\d", cell) for cell in first)


def to_column(values: Sequence[Any]) -> pl.Series:
    """Cells of JSON, a workbook or pandas under the one type that they share, or else as text."""
    types = set(map(type, values)) - {type(None)}
    if types == {bool}:
        return pl.Series(values, dtype=pl.Boolean)
    if types and types <= {int, float}:
        largest = max((abs(value) for value in values if type(value) is int), default=0)
        if largest < (2**63 if types == {int} else 2**53):  # A longer number is an id, and must keep its digits.
            return pl.Series(values, dtype=pl.Int64 if types == {int} else pl.Float64, strict=False)
    return pl.Series(values if types == {str} else list(map(_text, values)), dtype=pl.String)


def _text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_empty(column: pl.Series) -> pl.Series:
    return (column.str.strip_chars() == "").fill_null(True) if column.dtype == pl.String else column.is_null()
