"""What was issued, as the columns that are added to a table, and as files: CSV, Parquet or JSON Lines.

Text is held as an `Enum`, which is small. A file is written whole or not at all.
"""

import gzip
import io
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, cast

import msgspec
import numpy as np
import polars as pl

from driftband.engine.arrays import Array
from driftband.engine.issued import COVERED, PROVISIONAL, UNJUDGED, Intervals, Issued, Sets, Verdicts
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.errors import DriftbandError
from driftband.model.fields import INTEGERS
from driftband.model.settings import StreamSettings, percent, quantile_column
from driftband.stream.stored import SettingsVersions, Stored
from driftband.stream.totals import IssuedTotals
from driftband.tables.atomic import replacing
from driftband.tables.cells import is_extension, with_decimal_points
from driftband.tables.columns import Columns
from driftband.tables.reading import PARQUET, extension
from driftband.tables.table import distinct_names, make_room

CALIBRATED = "calibrated_probability_"  # Starts the name of a class's corrected probability.
_STATUSES = ["ready", "warming_up", "skipped"]
Reshape = Callable[[pl.DataFrame], pl.DataFrame]
_JSON_LINES = (".jsonl", ".ndjson")
_ROWS_AT_A_TIME = 100_000
_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_NUMBER = r"^ *[+-](?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|inf) *$"


def result_columns(issued: Issued, settings: StreamSettings, verdicts: Verdicts | None = None) -> pl.DataFrame:
    """`lower_90`, `upper_90` or `set_90`, and with verdicts `covered_90`, for each level; `quantile_0.1`; `status`."""
    columns = []
    for index, name in enumerate(map(percent, settings.levels)):
        if isinstance(issued, Intervals):
            columns.append(pl.Series(f"lower_{name}", issued.bounds[:, index, 0]))
            columns.append(pl.Series(f"upper_{name}", issued.bounds[:, index, 1]))
        else:
            columns.append(_sets(issued, index).alias(f"set_{name}"))
        if verdicts is not None:
            covered = pl.Series(f"covered_{name}", verdicts[:, index] == COVERED)
            columns.append(covered.scatter(np.flatnonzero(verdicts[:, index] == UNJUDGED), None))
    if isinstance(issued, Intervals) and issued.quantiles is not None:
        columns += map(pl.Series, map(quantile_column, settings.quantiles), issued.quantiles.T)
    if isinstance(issued, Sets) and issued.probabilities is not None:
        corrected = zip(issued.classes, issued.probabilities.T, strict=True)
        columns += (pl.Series(CALIBRATED + name, own, nan_to_null=True) for name, own in corrected)
    warming = np.array(issued.warming.any(axis=1), np.uint32)
    columns.append(pl.Series("status", _STATUSES, pl.Enum(_STATUSES)).gather(warming))
    return pl.DataFrame(columns)


def stored_columns(stored: Stored, editions: SettingsVersions) -> pl.DataFrame:
    """`result_columns` for rows of any settings versions. A row is blank at a level that its version lacks."""
    parts = [(rows, result_columns(issued, settings)) for rows, settings, issued in stored.by_edition(editions)]
    if not parts:
        return result_columns(nothing_issued(settings := editions[max(editions)]), settings)
    rows, frames = [rows for rows, _ in parts], [frame for _, frame in parts]
    return frames[0] if len(parts) == 1 else pl.concat(frames, how="diagonal")[np.argsort(np.concatenate(rows))]


def reply_columns(stored: Stored, editions: SettingsVersions, totals: Iterable[IssuedTotals]) -> pl.DataFrame:
    """What a frame of predictions gains in a call."""
    sums = (column for own in totals for column in _total_columns(own, len(stored)))
    columns = stored_columns(stored, editions).with_columns(sums).cast({pl.Enum: pl.String})
    if stored.predictions.kind == "class":
        return columns
    return columns.with_columns(provisional=pl.Series(stored.warming >= PROVISIONAL))


def _total_columns(totals: IssuedTotals, height: int) -> list[pl.Series]:
    """Like `total_1_7_upper_90`, in the row that completed each run. `total_1_7_lacks` says why a run has none."""
    predictions = pl.Series("prediction", totals.stored.predictions.prediction)
    columns = stored_columns(totals.stored, totals.editions).insert_column(0, predictions)
    places = pl.Series(np.full(height, np.nan), nan_to_null=True).cast(pl.UInt32)
    columns = columns.select(pl.all().gather(places.scatter(totals.rows, np.arange(len(totals.rows)))))
    lacks, blank = totals.gaps.by_row(), pl.repeat(None, height, dtype=pl.String, eager=True)
    listed = pl.Series([" ".join(map(str, own)) for own in lacks.values()], dtype=pl.String)
    columns = columns.with_columns(lacks=blank.scatter(np.array(list(lacks), np.int64), listed))
    return [column.alias(f"total_{totals.span.first}_{totals.span.last}_{column.name}") for column in columns]


def nothing_issued(settings: StreamSettings) -> Intervals:
    shape, quantiles = (0, len(settings.levels)), np.zeros((0, len(settings.quantiles)))
    return Intervals(np.zeros((*shape, 2)), np.zeros(shape, bool), quantiles=quantiles)


def provisional_column(flags: Array, given: Sequence[str]) -> pl.Series:
    """Which rows have a borrowed interval, from flags by row and level.

    Data are often marked provisional too, and such a column among those `given` keeps its name.
    """
    return pl.Series("provisional_interval" if "provisional" in given else "provisional", np.asarray(flags.any(axis=1)))


def alarm_column(firing: Array) -> pl.Series:
    """The names of the alarms whose bits are set, with spaces between."""
    codes = range(2 ** len(ENGINE_ALARMS))
    texts = [" ".join(name for bit, name in enumerate(ENGINE_ALARMS) if code >> bit & 1) for code in codes]
    return pl.Series("alarms", texts, pl.Enum(texts)).gather(firing.astype(np.uint32))


def _sets(issued: Sets, level: int) -> pl.Series:
    """As JSON, which is written once for each distinct set."""
    members = issued.members[:, level]
    is_plain = np.ones(len(members), bool) if issued.others is None else ~issued.others[:, level].astype(bool)
    packed = np.packbits(np.column_stack([members, is_plain]), axis=1).copy(order="C")
    _, examples, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    others = np.flatnonzero(~is_plain)
    codes[others] = len(examples) + np.arange(len(others))
    sets = [names[level] for names in issued[np.concatenate([examples, others])].names()]
    return pl.Series([msgspec.json.encode(names).decode() for names in sets], dtype=pl.String).gather(codes)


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
            typed.sink_parquet(
                cast(BinaryIO, SimpleNamespace(write=file.write, flush=file.flush)), compression="snappy"
            )
        except pl.exceptions.PolarsError as error:  # Such as a full disk.
            raise OSError(str(error)) from None
        return
    # Through a buffer, so that a full disk is an OSError from Python's own file, and gzip sees every byte.
    for index, part in enumerate([frame] if frame.is_empty() else frame.iter_slices(_ROWS_AT_A_TIME)):
        if suffix in _JSON_LINES:
            file.write(pl.DataFrame({column.name: _plain(column) for column in part}).write_ndjson().encode())
        else:
            file.write(to_csv(part, header=index == 0))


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
