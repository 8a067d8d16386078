"""Names for the arrays that the engine passes around, and the few ways in which it groups and picks their rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Texts = NDArray[np.object_]  # Of `str`.
Array = NDArray[Any]
Rows = Integers | Flags | slice

KeyT = TypeVar("KeyT", bound=Hashable)


def texts(values: Iterable[str]) -> Texts:
    return np.fromiter(values, object)


def plain(array: Array) -> Array:
    """The array, or a copy if it is read-only or strided, for which a kernel would be compiled again."""
    return array if array.flags.carray else array.copy()


def take(array: Array, rows: Rows) -> Array:
    """`array[rows]`, which for row numbers is several times slower if the array has more than one axis."""
    numbered = isinstance(rows, np.ndarray) and rows.dtype != bool
    return array.take(cast(Integers, rows), axis=0) if numbered and array.flags.c_contiguous else array[rows]


def factorize(keys: Iterable[KeyT]) -> tuple[Integers, list[KeyT]]:
    """Each key's code, and the distinct keys in order of first appearance."""
    codes: defaultdict[KeyT, int] = defaultdict(count().__next__)
    return np.fromiter(map(codes.__getitem__, keys), np.int64), list(codes)


def group(columns: Iterable[Array], rows: int) -> tuple[Integers, Integers]:
    """Each row's group among those that are equal in all these columns, and each group's first row, ascending."""
    lists = [column.tolist() for column in columns if rows > 1 and varies(column)]  # Most columns are constant.
    if not lists:
        return np.zeros(rows, np.int64), np.zeros(min(rows, 1), np.int64)
    codes, keys = factorize(lists[0] if len(lists) == 1 else zip(*lists, strict=True))
    return codes, np.maximum.accumulate(codes).searchsorted(np.arange(len(keys)))  # Codes first appear in order.


def keyed(columns: Sequence[Array], rows: int) -> tuple[Integers, list[tuple[Any, ...]]]:
    """As `group`, with each group's values in place of its first row."""
    codes, firsts = group(columns, rows)
    return codes, list(zip(*(column[firsts].tolist() for column in columns), strict=True)) or [()] * len(firsts)


def members(codes: Integers) -> list[Integers]:
    """The rows of each code, ascending."""
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum())[:-1]


def locate(wanted: Integers, among: Integers) -> Integers:
    """The first place of each wanted value, all of which are there."""
    order = np.argsort(among, kind="stable")
    return order[np.searchsorted(among, wanted, sorter=order)]


def varies(column: Array) -> bool:
    """Whether a column of one or more rows holds different values."""
    if column.dtype != object:
        return bool(column[0] != column[-1] or (column != column[0]).any())
    return bool(column[0] != column[-1] or (column.strides[0] and column.tolist().count(column[0]) < len(column)))


def row_bytes(rows: Array) -> list[bytes]:
    """The bytes of each row of an array."""
    if not rows.size:
        return [b""] * len(rows)
    flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
    packed: list[bytes] = flat.view(f"V{flat[0].nbytes}").ravel().tolist()
    return packed
