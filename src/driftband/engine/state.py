"""State as data: named tables of fixed-size records, saved in pages so that a change writes only what it touched."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from driftband.engine.arrays import Array, Flags, Floats, Integers, keyed, row_bytes
from driftband.model.errors import DriftbandError

FORMAT = 1  # Of a page. A table whose records change takes a new name; see `upgrade.state`.
BLANK = 0  # The slot of every key that has learned nothing yet. It never changes.
_PAGE_BYTES, _PAGE_SLOTS = 16_000, 256
ARENA_PAGE = _PAGE_BYTES // 8  # In floats.
_CACHED = 256  # Pairs of a group and a list of classes, for single rows.

Key = tuple[str | int, ...]
# Where a table's keys name a series: as their first part, or as the value of the dimension "series".
KeyedBy = Literal["series", "dimension"] | None


class DamagedStateError(DriftbandError):
    """Saved state is corrupt, incomplete, or from another format."""


class Page(NamedTuple):
    table: str
    number: int
    data: bytes


class _Content(msgspec.Struct, array_like=True):
    format: int
    keys: list[Key]
    records: bytes


def pack(keys: list[Key], records: bytes) -> bytes:
    body = msgspec.msgpack.encode(_Content(FORMAT, keys, records))
    return zlib.crc32(body).to_bytes(4) + body


def unpack(data: bytes) -> _Content:
    body = data[4:]
    if zlib.crc32(body).to_bytes(4) != data[:4]:
        raise ValueError("its checksum does not match")
    content = msgspec.msgpack.decode(body, type=_Content)
    if content.format != FORMAT:
        raise ValueError(f"it has format {content.format}, not {FORMAT}")
    return content


class Table:
    """One record per key. A key that has learned nothing has the record `start`, which by default is zeros."""

    def __init__(
        self, dtype: DTypeLike, shape: tuple[int, ...], keyed_by: KeyedBy = None, start: Array | None = None
    ) -> None:
        self._keyed_by = keyed_by
        self.records: Array = np.zeros((1, *shape), dtype)  # Replaced as it grows: read it after calling `slots`.
        self.keys: list[Key] = [()]
        self._slots: dict[Key, int] = {}
        if start is not None:
            self.records[BLANK] = start
        self._per_page = min(_PAGE_SLOTS, max(1, _PAGE_BYTES // self.records.nbytes))
        self._changed: set[int] = set()

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def raw(self) -> Array:
        """The records as rows of bytes, which numpy copies much faster than it does fields."""
        return np.ndarray((len(self.records), self.records.strides[0]), np.uint8, self.records)

    @property
    def used(self) -> Array:
        """The records that have a key, in the order of `keys[1:]`."""
        return self.records[1 : len(self.keys)]

    def slots(self, columns: Sequence[Array], rows: int, written: Integers) -> Integers:
        """The slot of each row's key, which is its values in `columns`; with no columns, all rows share one.

        `written` lists the rows whose records the caller will change, in the order it will change them. Only those
        make new slots, so that the layout depends on the order of events and not on how they were cut into batches.
        """
        # With about as many keys as rows, as in one step of a panel, looking for repeats would save nothing.
        if columns and 1 < rows <= 2 * len(self):
            codes, keys = np.arange(rows), list(zip(*(column.tolist() for column in columns), strict=True))
        else:
            codes, keys = keyed(columns, rows)
        slots = self.find(keys)
        if len(written):
            touched = codes[written]
            if len(new := touched[slots[touched] == BLANK]):
                for key in dict.fromkeys(map(keys.__getitem__, dict.fromkeys(new.tolist()))):
                    self._add(key)
                self._reserve()
                slots = self.find(keys)
            self.touch(slots[touched])
        return slots[codes]

    def find(self, keys: Sequence[Key]) -> Integers:
        """The slot of each key, to read."""
        return np.fromiter(map(self._slots.get, keys, repeat(BLANK)), np.int64, len(keys))

    def touch(self, slots: Integers) -> None:
        """Note that the caller will change these records. None of them is BLANK."""
        self._changed.update(np.flatnonzero(np.bincount((slots - 1) // self._per_page)).tolist())

    def slot(self, key: Key, *, write: bool = False) -> int:
        """The slot of one key."""
        slot = self._slots.get(key, BLANK)
        if write:
            if slot == BLANK:
                slot = self._add(key)
                self._reserve()
            self._changed.add((slot - 1) // self._per_page)
        return slot

    def record(self, key: Key = (), *, write: bool = False) -> Any:
        """One key's record, in place. It is the table's only until the table grows."""
        slot = self.slot(key, write=write)
        return self.records[slot]

    def _forget(self, series: str) -> None:
        start = (series,) if self._keyed_by == "series" else ("series", series)
        for slot, key in enumerate(self.keys if self._keyed_by else ()):
            if key[: len(start)] == start:
                self.raw[self.slot(key, write=True)] = self.raw[BLANK]
                self.keys[slot] = (*start[:-1], f"(erased {slot})", *key[len(start) :])
                self._slots[self.keys[slot]] = self._slots.pop(key)

    def _add(self, key: Key) -> int:
        slot = self._slots[key] = len(self.keys)
        self.keys.append(key)
        return slot

    def _reserve(self) -> None:
        if len(self.keys) > len(self.records):
            size = max(len(self.keys), len(self.records) * 3 // 2)
            old, self.records = self.raw, np.zeros((size, *self.records.shape[1:]), self.records.dtype)
            self.raw[: len(old)] = old
            if old[BLANK].any():  # Zeros that are never written take no memory.
                self.raw[len(old) :] = old[BLANK]

    def _pages(self) -> range:
        return range(math.ceil(len(self) / self._per_page))

    def _changed_bytes(self) -> int:
        return min(len(self._changed) * self._per_page, len(self)) * self.records.strides[0]

    def _take_changed(self) -> list[int]:
        changed, self._changed = self._changed, set()
        return sorted(changed)

    def _dump(self, number: int) -> bytes:
        start = 1 + number * self._per_page
        keys = self.keys[start : start + self._per_page]
        records = self.records[start : start + len(keys)].view(np.uint8).tobytes()
        return pack(keys, records)

    def _load(self, number: int, data: bytes) -> None:
        content = unpack(data)
        start = 1 + number * self._per_page
        if start > len(self.keys):
            raise ValueError("a page before it is missing")
        for key in content.keys[len(self.keys) - start :]:
            self._add(key)
        self._reserve()
        place = self.raw[start : start + len(content.keys)]
        place[...] = np.frombuffer(content.records, np.uint8).reshape(place.shape)


class ByClass:
    """A table with a record for each class of each group, under the group's key followed by the class's name."""

    def __init__(self, table: Table) -> None:
        self.table, self._cache = table, dict[tuple[Key, tuple[str, ...]], tuple[int, Integers, bool]]()

    def slots(
        self, columns: Sequence[Array], classes: Sequence[str], settled: Integers, written: Flags
    ) -> tuple[Integers, Integers]:
        """Each row's group, and each group's slot for each class.

        `written` flags the classes whose records each of the `settled` rows will change, as in `Table.slots`.
        """
        groups, keys = keyed(columns, len(columns[0]))
        patterns = zip(groups[settled].tolist(), row_bytes(np.packbits(written, axis=1)), strict=True)
        for group, bits in dict.fromkeys(patterns):
            for code in np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))).tolist():
                self.table.slot((*keys[group], classes[code]), write=True)
        slots = self.table.find([(*key, name) for key in keys for name in classes])
        return groups, slots.reshape(len(keys), len(classes))

    def of_one(self, key: Key, classes: tuple[str, ...], *, write: bool = False) -> Integers:
        """`slots` for a single row, which may `write` to all of its classes."""
        size, slots, complete = self._cache.get((key, classes)) or (-1, np.zeros(0, np.int64), False)
        if not complete and (write or size != len(self.table)):
            slots = np.array([[self.table.slot((*key, name), write=write) for name in classes]])
            if len(self._cache) >= _CACHED:
                self._cache.clear()
            self._cache[key, classes] = len(self.table), slots, BLANK not in slots
        elif write:
            self.table.touch(slots[0])
        return slots


class Arena:
    """One long row of floats, for what differs in size from key to key. Records say where their part lies."""

    def __init__(self) -> None:
        self.values: Floats = np.zeros(0)  # Replaced as it grows, like `changed`: read both after calling `extend`.
        self.changed: Flags = np.zeros(0, bool)  # Whoever writes to a page of ARENA_PAGE floats sets its flag.
        self._used = 0

    def __len__(self) -> int:
        return self._used

    def extend(self, floats: int) -> int:
        """Add zeros at the end, flagged as changed, and return where they start."""
        start = self._used
        if floats:
            self._grow(start + floats)
            self.changed[start // ARENA_PAGE : len(self._pages())] = True
        return start

    def _grow(self, used: int) -> None:
        self._used = max(self._used, used)
        if used > len(self.values):
            size = max(used, len(self.values) * 3 // 2)
            values, changed = np.zeros(size), np.zeros(math.ceil(size / ARENA_PAGE), bool)
            values[: len(self.values)], changed[: len(self.changed)] = self.values, self.changed
            self.values, self.changed = values, changed

    def _pages(self) -> range:
        return range(math.ceil(self._used / ARENA_PAGE))

    def _changed_bytes(self) -> int:
        return int(self.changed.sum()) * _PAGE_BYTES

    def _take_changed(self) -> list[int]:
        numbers: list[int] = np.flatnonzero(self.changed).tolist()
        self.changed[numbers] = False
        return numbers

    def _dump(self, number: int) -> bytes:
        return pack([], self.values[number * ARENA_PAGE : min(self._used, (number + 1) * ARENA_PAGE)].tobytes())

    def _load(self, number: int, data: bytes) -> None:
        values, start = np.frombuffer(unpack(data).records), number * ARENA_PAGE
        if start > self._used:
            raise ValueError("a page before it is missing")
        self._grow(start + len(values))
        self.values[start : start + len(values)] = values


_StoreT = TypeVar("_StoreT", Table, Arena)


class State:
    """All that a stream has learned."""

    def __init__(self) -> None:
        self.tables: dict[str, Table | Arena] = {}

    def table(
        self,
        name: str,
        dtype: DTypeLike,
        shape: tuple[int, ...] = (),
        *,
        keyed_by: KeyedBy = None,
        start: Array | None = None,
    ) -> Table:
        """Declare a table whose records are arrays of this type and shape. An erasure goes by `keyed_by`."""
        return self._declare(name, Table(dtype, shape, keyed_by, start))

    def arena(self, name: str) -> Arena:
        return self._declare(name, Arena())

    def _declare(self, name: str, table: _StoreT) -> _StoreT:
        if name in self.tables:
            raise ValueError(f"the table {name!r} is declared twice")
        self.tables[name] = table
        return table

    def size(self) -> int:
        """The number of keys and floats in all tables. Saved beside the pages, it shows whether any went missing."""
        return sum(map(len, self.tables.values()))

    def pages(self) -> Iterator[Page]:
        for name, table in sorted(self.tables.items()):
            for number in table._pages():
                yield Page(name, number, table._dump(number))

    def forget(self, series: str) -> None:
        """Blank the records of a series, and give each a nameless key, which an alert may still show."""
        for table in self.tables.values():
            if isinstance(table, Table):
                table._forget(series)

    def changed_bytes(self) -> int:
        """About how much `take_changes` would give."""
        return sum(table._changed_bytes() for table in self.tables.values())

    def take_changes(self) -> Iterator[Page]:
        """The pages written to since the last call."""
        for name, table in self.tables.items():
            for number in table._take_changed():
                yield Page(name, number, table._dump(number))

    def load(self, pages: Iterable[Page]) -> None:
        """Lay pages over the state. Each table's pages come in ascending order."""
        for name, number, data in pages:
            try:
                self.tables[name]._load(number, data)
            except (KeyError, ValueError) as error:
                raise DamagedStateError(f"page {number} of {name!r} cannot be read: {error}") from None
