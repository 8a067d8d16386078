"""Files as tables. The extension names the format, and a file with any other is delimited text."""

import gzip
import json
import math
import re
import zlib
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import polars as pl

from driftband.model import limits
from driftband.model.fields import PREFIXES
from driftband.tables.header import to_column
from driftband.tables.table import Hints, Table, TableError

PARQUET, JSON_LINES, EXCEL = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_READABLE = "save it as .xlsx, .parquet, or CSV in UTF-8, Windows-1252 or UTF-16 with its byte-order mark"
_NOT_UNICODE = "The text is not UTF-8, and was read as Windows-1252. If names look wrong, save the file as UTF-8."
_SHRINK = "drop its unused columns, or split it by series"
_SMALL = 100_000_000  # Bytes, below which it is not worth asking.
_ROW_BYTES = 110  # Beside the table's cells. A panel with outcomes takes about 130.
_MOST_KEYS = 4 * (limits.LABELS + limits.FEATURES + limits.CLASSES)  # Each key becomes a column, however rare.


def extension(path: Path) -> tuple[str, bool]:
    """The extension under any `.gz`, and whether there is one."""
    name = path.name.lower()
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


def read_table(path: Path, hints: Hints) -> Table:
    """Raises `TableError`. The larger readers are imported when they are needed, to keep the start quick."""
    name, (suffix, gzipped) = str(path), extension(path)
    try:
        data = gzip.decompress(path.read_bytes()) if gzipped else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise TableError(name, getattr(error, "strerror", None) or f"cannot be unzipped ({error})") from None
    if suffix in PARQUET:
        return _read_parquet(data, name)
    if suffix in EXCEL:
        from driftband.tables.workbooks import read_workbook

        return read_workbook(data, name, hints)

    _require_memory(name, data.count(b"\n"), len(data))
    # The library's test for prose is turned off, since by it a UTF-8 file of numbers would be read as Windows-1252.
    decoded = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None:
        raise TableError(name, f"is not text; {_READABLE}")
    text = str(decoded).removeprefix("\ufeff")
    notes = (_NOT_UNICODE,) if decoded.encoding == "cp1252" else ()
    del data, decoded
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise TableError(f"{name}, line {line}", f"holds a NUL character, so it is not text; {_READABLE}")
    if not text or text.isspace():
        raise TableError(name, "is empty")
    if suffix in JSON_LINES:
        table = _read_json(text, name)
    else:
        from driftband.tables.delimited import read_delimited

        table = read_delimited(text, name, hints)
    return replace(table, notes=(*notes, *table.notes))


def _read_parquet(data: bytes, name: str) -> Table:
    try:
        scan = pl.scan_parquet(data)
        rows = scan.select(pl.len()).collect().item()
        _require_memory(name, rows, 4 * rows * len(scan.collect_schema()))
        frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise TableError(name, f"cannot be read as Parquet ({str(error).splitlines()[0]})") from None
    # In one piece each, the columns can be read without a copy. One at a time, that takes little more memory.
    columns = {key: frame.drop_in_place(key).rechunk() for key in frame.columns}
    frame = pl.DataFrame(columns)
    return Table(frame, name, range(1, frame.height + 1))


def _require_memory(name: str, rows: int, table_bytes: int) -> None:
    """Refuse a file that cannot fit. Left to run out, polars aborts or the kernel kills the process.

    Only Linux says how much there is. The estimate is low, so a file that passes may still run out.
    """
    if (needed := rows * _ROW_BYTES + table_bytes) > _SMALL and needed > (free := _free_bytes()):
        problem = f"needs about {needed / 1e9:.1f} GB of memory, and {max(free, 0) / 1e9:.1f} GB is free; {_SHRINK}"
        raise TableError(name, problem)


def _free_bytes() -> float:
    """Under the machine's memory, the container's, and `ulimit -v`."""
    held, mapped = (1024 * (_figure("/proc/self/status", f"{key}:") or 0) for key in ("RssAnon", "VmSize"))
    swap = 1024 * (_figure("/proc/meminfo", "SwapFree:") or 0)
    return min(
        1024 * (_figure("/proc/meminfo", "MemAvailable:") or math.inf) + swap,
        (_figure("/sys/fs/cgroup/memory.max", "") or math.inf) + swap - held,
        (_figure("/proc/self/limits", "Max address space") or math.inf) - mapped,
    )


def _figure(path: str, label: str) -> int | None:
    with suppress(OSError):
        if found := re.search(rf"^{label}\s*([0-9]+)", Path(path).read_text(), re.MULTILINE):
            return int(found[1])
    return None


def _read_json(text: str, name: str) -> Table:
    """The standard library's parser is used because it takes the NaN that Python writes for a missing number."""
    if text.lstrip()[0] == "[":
        unit, records = "record", dict(enumerate(_parse(text, name, 1), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        unit, records = "line", {number: _parse(line, name, number) for number, line in lines if line.strip()}
    return from_records(records, name, unit)


def from_records(records: dict[int, Any], name: str, unit: str) -> Table:
    """`records` are keyed by their line or position, and are flattened in place."""
    for number, record in records.items():
        if not isinstance(record, dict):
            raise TableError(f"{name}, {unit} {number}", "is not a JSON object")
        for prefix, field in PREFIXES.items():
            if isinstance(record.get(field), dict):
                record |= {f"{prefix}_{key}": value for key, value in record.pop(field).items()}
    keys = dict.fromkeys(chain.from_iterable(records.values()))
    if len(keys) > _MOST_KEYS:
        raise TableError(name, f"has more than {_MOST_KEYS:,} different keys")
    try:
        frame = pl.DataFrame({key: to_column([record.get(key) for record in records.values()]) for key in keys})
    except UnicodeError:
        raise TableError(name, "has a \\u escape that is half of a character") from None
    return Table(frame, name, np.fromiter(records, np.int64), unit)


def _parse(text: str, name: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{name}, line {line + error.lineno - 1}"
        raise TableError(place, f"is not JSON: {error.msg}, at character {error.colno}") from None
    except (ValueError, RecursionError):
        raise TableError(f"{name}, line {line}", "has a number that is too long, or is nested too deeply") from None
