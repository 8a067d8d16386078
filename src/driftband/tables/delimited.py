"""Delimited text as a table of text cells, each row with its line."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.tables.cells import distinct
from driftband.tables.column_mapping import named_fields
from driftband.tables.header import HEADER_WITHIN, count_remarks, find_header, skipped_notes, tidy
from driftband.tables.table import Hints, Table, TableError, quote

DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 20_000
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_COMMENT = re.compile(r"#(?:[#\s]|$)")  # Not `#N/A`, nor an id such as `#17`.
_USUAL_DECIMAL = {",": ".", ";": ",", " ": "."}  # Spreadsheets of every locale write tabs.
_PART_CHARACTERS = 30_000_000
_INLINE = 12  # Bytes of text that polars holds within a cell.
_CHUNK = 2_000  # Rows held as Python lists at a time.
_Records = Iterator[tuple[int, list[str]]]  # Each row's cells, with the line where it begins.


def read_delimited(text: str, name: str, hints: Hints) -> Table:
    opening = [line[0] for line in islice(_LINE.finditer(text), HEADER_WITHIN)]
    skipped, delimiter = _find_header([line[:_SAMPLE_CHARACTERS] for line in opening], hints)
    first_row = next(filter(str.strip, opening[skipped + 1 :]), "")
    text, remark = _without_remarks(text, sum(map(len, opening[: skipped + 1])), first_row, delimiter)

    records = _records(text, sum(map(len, opening[:skipped])), skipped, delimiter, name)
    _, header = next(records)
    if delimiter == " " and header[:1] == ["#"]:  # As numpy's savetxt writes a header.
        del header[0]
    comments = [line.strip() for line in opening[:skipped] if line.startswith("#")]
    frame, lines = _unquoted(text, skipped + 1, delimiter, len(header)) or _quoted(
        _data_rows(records, len(header), delimiter, name, comments), len(header)
    )
    notes = skipped_notes(skipped, "line", remark)
    if comments:
        notes += (f"Lines that start with # were skipped, such as {quote(comments[0])}; there are {len(comments):,}.",)
    return tidy(Table(frame, name, lines, "line", notes, _USUAL_DECIMAL.get(delimiter)), header)


def _find_header(lines: list[str], hints: Hints) -> tuple[int, str]:
    """The header's line, and the separator that it shows. The cells below cannot mislead, whatever text they hold."""
    skipped, named = find_header([_words(line, hints) for line in lines], hints)
    if named < 2:
        spaced, more = find_header([_split(line, " ") for line in lines], hints)
        if more > named and not set(lines[spaced]) & set(DELIMITERS):
            skipped = spaced

    def fields_and_cells(delimiter: str) -> tuple[int, int]:
        cells = _split(lines[skipped], delimiter)
        return len(named_fields(cells, hints)), len(cells)

    # Names may hold spaces, so a space is the separator only if splitting on it finds more known fields.
    best = max(DELIMITERS, key=fields_and_cells)
    fields, cells = fields_and_cells(best)
    return skipped, " " if cells == 1 and fields_and_cells(" ")[0] > fields else best


def _words(line: str, hints: Hints) -> list[str]:
    """The line split at every possible separator, plus any column name from the user that holds a separator."""
    words = re.split(f'[{DELIMITERS}"]', line)
    return words + [name for name in hints.columns.values() if name in line and set(name) & set(DELIMITERS)]


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line.strip("\r\n ")], delimiter=delimiter, skipinitialspace=True), [])


def _without_remarks(text: str, start: int, first_row: str, delimiter: str) -> tuple[str, str]:
    """The text without the remarks below its table, whose rows begin at `start`, and the first of those remarks."""
    closing = _LINE.findall(text, max(start, len(text) - _SAMPLE_CHARACTERS))[1:]  # The first may be cut short.
    # A line with an odd number of quotes may end a cell that began above it.
    closing = closing[max((place + 1 for place, line in enumerate(closing) if line.count('"') % 2), default=0) :]
    rows, first = [_split(line, delimiter) for line in closing], _split(first_row, delimiter)
    if delimiter == " ":  # A sentence is not a row of cells.
        figures = "[0-9]" if re.search("[0-9]", first_row) else ""
        rows = [row if len(row) <= len(first) and re.search(figures, "".join(row)) else [" ".join(row)] for row in rows]
    count = count_remarks(rows, first)
    remarks = closing[len(closing) - count :]
    return text[: len(text) - sum(map(len, remarks))], "".join(remarks[:1]).strip()


def _unquoted(text: str, skipped: int, delimiter: str, width: int) -> tuple[pl.DataFrame, range] | None:
    """Without quotes a line is a row, and polars reads ten times as fast. With a stray quote it could merge rows."""
    start = sum(len(line[0]) for line in islice(_LINE.finditer(text), skipped))
    if delimiter == " " or '"' in text or text.find("\n#", start - 1) >= 0:
        return None
    if "\r" in text and text.count("\r") != text.count("\r\n"):
        return None
    schema = {str(index): pl.String for index in range(width)}
    parts = [pl.DataFrame(schema=schema)]
    with suppress(pl.exceptions.PolarsError):  # A row has too many cells. `_data_rows` will name its line.
        while start < len(text):  # In parts, since polars needs a copy of the text as bytes.
            part = text[start : text.find("\n", start + _PART_CHARACTERS) + 1 or len(text)]
            parts.append(
                pl.read_csv(part.encode(), has_header=False, separator=delimiter, quote_char=None, schema=schema)
            )
            if parts[-1].height != part.count("\n") + (not part.endswith("\n")):
                return None
            if len(text) > 3 * _PART_CHARACTERS:
                parts[-1] = pl.DataFrame(list(map(_shared, parts[-1])))
            start += len(part)
        frame = pl.concat(parts, rechunk=False)
        return frame, range(skipped + 1, skipped + 1 + frame.height)
    return None


def _shared(column: pl.Series) -> pl.Series:
    """The column with each long text that repeats, such as a panel's time, held only once."""
    sample = column.head(10_000)
    if column.has_nulls() or not (sample.str.len_bytes() > _INLINE).all() or sample.n_unique() > len(sample) // 10:
        return column
    codes, values = distinct(column)
    return pl.Series(column.name, values.to_list()).gather(codes)


def _quoted(records: _Records, width: int) -> tuple[pl.DataFrame, Integers]:
    schema = {str(index): pl.String for index in range(width)}
    frames, lines = [pl.DataFrame(schema=schema)], [np.zeros(0, np.int64)]
    while chunk := list(islice(records, _CHUNK)):
        columns = zip_longest([""] * width, *(cells for _, cells in chunk), fillvalue="")
        frames.append(pl.DataFrame({key: column[1:] for key, column in zip(schema, columns, strict=False)}, schema))
        lines.append(np.array([line for line, _ in chunk]))
    return pl.concat(frames, rechunk=True).select(pl.all().replace("", None)), np.concatenate(lines)


def _data_rows(records: _Records, width: int, delimiter: str, name: str, comments: list[str]) -> _Records:
    """The rows that fit the header. Comments go to `comments`."""
    for line, cells in records:
        if cells and _COMMENT.match(cells[0]) and (delimiter == " " or sum(map(bool, cells)) < width):
            comments.append(delimiter.join(cells))
            continue
        # Between spaces an empty cell cannot be seen, and the cells after it would move to the wrong columns.
        short = delimiter == " " and 0 < len(cells) < width
        if short or (len(cells) > width and "".join(cells[width:]).strip()):
            cure = "write NA in an empty cell"
            if not short:
                cure = (
                    "put quotes around a cell with a separator in it, "
                    "or give every column a place in the header (in R, row.names = FALSE)"
                )
            raise TableError(f"{name}, line {line}", f"has {len(cells)} cells and the header {width}; {cure}")
        yield line, cells


def _records(text: str, start: int, skipped: int, delimiter: str, name: str) -> _Records:
    source = (line[0] for line in _LINE.finditer(text, start))
    if delimiter == " ":
        source = (line.strip().replace("\t", " ") + "\n" for line in source)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        problem = f"{error}; a cell that opens with a quote must end with one, and a quote inside it is doubled"
        raise TableError(f"{name}, line {line}", problem) from None
