"""Rows as Python passes them, made plain so that `Monitor` and the clients read them alike; and keyless rows' ids."""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from driftband.model import limits
from driftband.model.errors import InputError
from driftband.model.records import class_name

Row = dict[str, Any]
FIRST_ROWS = 100  # Those by which a table without keys is known.
NAME_LENGTH = 16
_AS_THEY_ARE = frozenset({str, float, int, bool, type(None)})


def gather(data: Any, fields: Row) -> Any:
    """What a call was given: its argument, or one row made of its keywords."""
    if (data is None) == (not fields):
        raise InputError("give a dict, a list of dicts or a frame; or the fields of one row as keywords")
    return fields or data


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def to_rows(data: Any) -> list[Row]:
    """A copy of one dict or of several, with plain values."""
    try:
        rows: list[Row] = list(map(plain, [data] if isinstance(data, Mapping) else data))
    except (TypeError, ValueError) as error:
        raise InputError(f"expected a dict, a list of dicts or a frame of plain values: {error}") from None
    if not all(isinstance(row, dict) for row in rows):
        raise InputError("expected a dict", row=[isinstance(row, dict) for row in rows].index(False))
    return rows


def to_path(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"expected a path, not {type(path).__name__}")
    return Path(path)


def is_keyless(row: Row) -> bool:
    return row.get("id") in (None, "") and row.get("time") is None


def name_keyless(rows: Sequence[Row]) -> bool:
    """Give a new id to each row with neither `id` nor `time`, and say whether there was one."""
    keyless = list(filter(is_keyless, rows))
    for row, made in zip(keyless, new_ids(len(keyless)), strict=True):
        row["id"] = made
    return bool(keyless)


def new_ids(count: int) -> list[str]:
    prefix = f"{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"  # Ids that ascend are cheaper to index.
    return [f"{prefix}{index:06x}" for index in range(count)]


def content_name(rows: Sequence[Row]) -> str:
    """The same each time these rows are sent. Stored ids hold it, so it must never change, nor must `id_at`."""
    return hashlib.sha256(msgspec.json.encode(rows, order="sorted")).hexdigest()[:NAME_LENGTH]


def id_at(name: str, place: int) -> str:
    """For a row with no key, at this place in the table with this `content_name`."""
    return f"{name}-{place:09}"


def plain(value: Any, depth: int = limits.DEPTH) -> Any:
    """A copy made only of dicts with text keys, lists, text, numbers, booleans and None. Raises `TypeError`.

    Times become ISO 8601 text, and pandas' missing values None. NaN and the infinities stay, for the checks to see.

    >>> plain({"id": Decimal(17), "outcome": Decimal("2.5"), "time": date(2027, 1, 4), "probabilities": {1.0: 1}})
    {'id': 17, 'outcome': 2.5, 'time': '2027-01-04', 'probabilities': {'1': 1}}
    """
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if isinstance(value, float):  # Mostly numpy's, and common enough to come first.
        return float(value)
    if depth < 0:
        return []
    if kind is dict or isinstance(value, Mapping):
        return {
            key if type(key) is str else _key(key): item if type(item) in _AS_THEY_ARE else plain(item, depth - 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(item, depth - 1) for item in value]
    if isinstance(value, Decimal):  # A whole Decimal becomes an int, since it may be an id or a horizon.
        return int(value) if value.is_finite() and value.adjusted() < 64 and value == int(value) else float(value)
    if isinstance(value, date) and kind not in (date, datetime):  # pandas' Timestamp, or its NaT.
        return value.isoformat() if value == value else None
    if _is_numpy(value):
        return _from_numpy(value)
    if kind.__name__ == "NAType":
        return None
    return plain(msgspec.to_builtins(value, builtin_types=[Decimal], enc_hook=_inside), depth)


def plain_row(row: dict[str, Any]) -> dict[str, Any]:
    """As `plain`, but quicker, and a row that is plain already is not copied."""
    for name, value in row.items():
        if type(value) not in _AS_THEY_ARE:
            row = row | {name: plain(value)}
    return row


def _key(key: Any) -> str:
    if not isinstance(name := plain(key), str | int | float):
        raise TypeError(f"{type(key).__name__} is not supported as a name")
    return class_name(name)


def _is_numpy(value: Any) -> bool:
    return type(value).__module__ == "numpy" and hasattr(value, "dtype")  # The clients run without numpy.


def _from_numpy(value: Any) -> Any:
    if value.ndim:
        return list(map(plain, value))
    if value.dtype.kind == "M":
        return str(value.astype("M8[us]")) if value == value else None
    return float(value) if value.dtype.kind == "f" else plain(value.item())


def _inside(value: Any) -> Any:
    """Converts what msgspec does not know, whether it was given alone or inside a dataclass."""
    if isinstance(value, date | Mapping) or _is_numpy(value):
        return plain(value)
    raise TypeError(f"{type(value).__name__} is not supported")
