"""A sheet of an Excel workbook as a table."""

import io
import re
import warnings
from collections.abc import Iterable
from datetime import datetime, time
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import openpyxl
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils import range_boundaries

from driftband.model.errors import DriftbandError
from driftband.tables.cells import side_by_side
from driftband.tables.header import HEADER_WITHIN, count_remarks, find_header, skipped_notes, tidy, to_column
from driftband.tables.table import Hints, Table, TableError, quote


def read_workbook(data: bytes, name: str, hints: Hints) -> Table:
    """The sheet that was asked for, or the first of those whose header has most names that we know."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # About styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if hints.sheet is not None and hints.sheet not in sheets:
                raise TableError(name, f"has no sheet {quote(hints.sheet)}, only {', '.join(map(quote, sheets))}")
            headers = {title: find_header(_opening(sheet), hints) for title, sheet in sheets.items()}
            title = hints.sheet or max(headers, key=lambda title: headers[title][1])
            skipped = headers[title][0]
            rows = [list(map(_value, row)) for row in sheets[title].iter_rows()]
            _fill_merged(rows, sheets[title], skipped + 1)
    except DriftbandError:
        raise
    except Exception as error:  # A damaged workbook fails in the zip, the XML or openpyxl, each in its own way.
        raise TableError(name, f"cannot be read as an Excel workbook ({error}); save it again as .xlsx") from None

    filled = [row for row in rows[skipped + 1 : skipped + HEADER_WITHIN] if any(_texts(row))]
    closing = list(map(_texts, rows[skipped + 2 :][-HEADER_WITHIN:]))
    end = len(rows) - count_remarks(closing, _texts(filled[0]) if filled else [])
    columns = list(zip_longest(*rows[skipped:end]))
    frame = side_by_side(to_column(column[1:]) for column in columns)
    notes = skipped_notes(skipped, "row", " ".join(_texts(rows[end])).strip() if end < len(rows) else "")
    if len(sheets) > 1 and hints.sheet is None:
        notes += (f"Of {len(sheets)} sheets only {quote(title)} was read; --sheet picks another.",)
    table = Table(frame, name, np.arange(frame.height) + skipped + 2, "row", notes)
    return tidy(table, _texts(column[0] for column in columns))


def _opening(sheet: Any) -> list[list[str]]:
    sheet.reset_dimensions()  # Some programs state too small a size, and the rows past it would be lost.
    return list(map(_texts, islice(sheet.iter_rows(values_only=True), HEADER_WITHIN)))


def _texts(row: Iterable[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in row]


def _fill_merged(rows: list[list[Any]], sheet: Any, first: int) -> None:
    """A cell that is merged down several rows, as pandas writes an index, holds its value only in the top one."""
    with sheet._get_source() as source:  # Without loading every cell as an object, openpyxl does not list them.
        ranges = re.findall(rb"<(?:\w+:)?mergeCell ref=.([A-Z0-9]+:[A-Z0-9]+)", source.read())
    for left, top, _, bottom in (range_boundaries(cells.decode()) for cells in ranges):
        if first < top <= len(rows) and left <= len(rows[top - 1]):
            for row in rows[top:bottom]:
                row += [None] * (left - len(row))
                row[left - 1] = rows[top - 1][left - 1]


def _value(cell: Any) -> Any:
    """A date and a midnight differ only in the cell's format, and they are ordered differently."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time() and is_datetime(cell.number_format.lower()) == "date":
        return value.date().isoformat()
    return value if isinstance(value, str | int | float | None) else str(value)
