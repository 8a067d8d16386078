"""Rows as Python passes them: keywords, one dict, a list of dicts, or a frame. And ids for rows that have no key."""

import hashlib
import secrets
import time
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from driftband.model.errors import InputError
from driftband.model.values import plain

Row = dict[str, Any]
FIRST_ROWS = 100  # Those by which a table without keys is known.
NAME_LENGTH = 16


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
