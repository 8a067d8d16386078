"""Results as files: CSV, Parquet or JSON Lines, written whole or not at all."""

import gzip
import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, cast

import polars as pl

from driftband.model.errors import DriftbandError
from driftband.model.fields import INTEGERS
from driftband.tables.atomic import replacing
from driftband.tables.cells import is_extension, with_decimal_points
from driftband.tables.columns import Columns
from driftband.tables.reading import PARQUET, extension
from driftband.tables.table import distinct_names, make_room

Reshape = Callable[[pl.DataFrame], pl.DataFrame]
_JSON_LINES = (".jsonl", ".ndjson")
_ROWS_AT_A_TIME = 100_000
_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_NUMBER = r"^ *[+-](?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|inf) *$"


def check_destination(path: Path, source: Path) -> None:
    """Refuse, before the work is done, a place that a result could not or must not be written to."""
    if path.exists() and source.exists() and path.samefile(source):
        raise DriftbandError(f"{path} is the input; write the result to another file")
    if path.is_dir() or not path.parent.is_dir():
        raise DriftbandError(f"{path} is not a file in a folder that exists")


def check_format(path: Path) -> None:
    if extension(path)[0] not in (".csv", *PARQUET, *_JSON_LINES):
        raise DriftbandError(f"{path}: the extension names the format; use .csv, .csv.gz, .parquet or .jsonl")


def write_results(path: Path, columns: Columns, results: pl.DataFrame, reshape: Reshape | None = None) -> None:
    """The table's rows, with plain numbers whatever their spelling was, and the results beside them."""
    check_format(path)
    suffix, _ = extension(path)
    given = _restated(columns, suffix)
    renamed = make_room(list(given), results.columns)
    if suffix in _JSON_LINES:
        results = results.with_columns(pl.selectors.starts_with("set_").str.json_decode(pl.List(pl.String)))
    frame = pl.DataFrame({renamed.get(name, name): column for name, column in given.items()}).hstack(results)
    texts = [renamed.get(name, name) for name in columns.table.compact if given[name].dtype == pl.Categorical]
    texts += results.select(pl.col(pl.Enum)).columns
    if reshape:
        frame, texts = reshape(frame.cast(dict.fromkeys(texts, pl.String))), []
    write_frame(path, frame, texts)


def write_frame(path: Path, frame: pl.DataFrame, texts: Sequence[str] = ()) -> None:
    """`texts` are columns to be written as text, which they become only a part at a time."""
    suffix, gzipped = extension(path)
    with replacing(path) as file:
        if gzipped:
            with gzip.GzipFile(path.name, "wb", compresslevel=4, fileobj=file, mtime=0) as zipped:
                _write(frame, texts, suffix, zipped)
        else:
            _write(frame, texts, suffix, file)


def to_csv(frame: pl.DataFrame, *, header: bool, line_end: str = "\n") -> bytes:
    """Times are ISO 8601, and no text is one that a spreadsheet would run."""
    names = distinct_names(defuse(pl.Series(frame.columns, dtype=pl.String)).fill_null("").to_list())
    cells = pl.DataFrame(dict(zip(names, map(_cells, frame), strict=True)))
    cells.write_csv(buffer := io.BytesIO(), include_header=header, line_terminator=line_end)
    return buffer.getvalue()


def restated_frame(columns: Columns) -> pl.DataFrame:
    """A file's rows as a frame, with our columns in their types."""
    restated = _restated(columns, PARQUET[0])
    texts = [name for name in columns.table.compact if restated[name].dtype == pl.Categorical]
    return pl.DataFrame(restated | {name: restated[name].cast(pl.String) for name in texts})


def _restated(columns: Columns, suffix: str) -> dict[str, pl.Series]:
    """The table's columns by name. Those that hold fields get their types, in formats that have types."""
    restated, ours, numbers = columns.table.frame.to_dict(), columns.mapping.columns, columns.numbers
    was_text = {*columns.table.compact, *(name for name, column in restated.items() if column.dtype == pl.String)}
    if numbers.decimal == ",":
        texts = [name for name in was_text if name not in ours.values()]
        restated |= {name: with_decimal_points(restated[name].cast(pl.String)) for name in texts}
    if suffix == ".csv":
        return restated | {ours[field]: text for field, text in numbers.respelled.items()}
    for field, values in numbers.values.items():
        restated[ours[field]] = values.fill_nan(None).cast(pl.Int64 if field in INTEGERS else pl.Float64)
    for field, stamps in columns.times.items() if suffix in PARQUET else ():
        # A date or a range stays as it was written: as a moment it would lose its end.
        if ours.get(field) in was_text and stamps.ends is stamps.starts:
            restated[ours[field]] = pl.Series(stamps.starts.view("M8[us]")).dt.replace_time_zone("UTC")
    return restated


def _write(frame: pl.DataFrame, texts: Sequence[str], suffix: str, file: BinaryIO | gzip.GzipFile) -> None:
    if suffix in PARQUET:
        try:  # Given the file itself, polars would write past gzip.
            typed = frame.lazy().cast(dict.fromkeys(texts, pl.String))
            typed.sink_parquet(cast(BinaryIO, _Writer(file)), compression="snappy")
        except pl.exceptions.PolarsError as error:  # Such as a full disk.
            raise OSError(str(error)) from None
        return
    # Through a buffer, so that a full disk is an OSError from Python's own file, and gzip sees every byte.
    for index, part in enumerate([frame] if frame.is_empty() else frame.iter_slices(_ROWS_AT_A_TIME)):
        if suffix in _JSON_LINES:
            file.write(pl.DataFrame({column.name: _plain(column) for column in part}).write_ndjson().encode())
        else:
            file.write(to_csv(part, header=index == 0))


class _Writer:
    def __init__(self, file: BinaryIO | gzip.GzipFile) -> None:
        self.write, self.flush = file.write, file.flush


def _plain(column: pl.Series) -> pl.Series:
    """Times as ISO 8601, and text for the types that text formats lack."""
    if is_extension(column):
        column = column.ext.storage()
    if isinstance(column.dtype, pl.Datetime):
        # A time is written in its own zone, so that it keeps its date.
        offset = {None: "", "UTC": "Z"}.get(column.dtype.time_zone, "%:z")
        return column.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.f{offset}")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _cells(column: pl.Series) -> pl.Series:
    """A column as CSV can hold it."""
    column = _plain(column)
    if column.dtype.is_nested():
        texts = [None if value is None else json.dumps(value, default=str) for value in column.to_list()]
        column = pl.Series(texts, dtype=pl.String)
    return defuse(column) if column.dtype == pl.String else column


def defuse(column: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run. Signed numbers stay, and empty text becomes null."""
    text = pl.col("text")
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return column.to_frame("text").select(pl.when(is_formula).then("'" + text).when(text != "").then(text)).to_series()
