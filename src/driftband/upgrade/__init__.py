"""Converts what earlier releases stored, as it loads. Nothing else knows of the old formats."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from driftband.engine.state import Key


@dataclass
class OldTable:
    """An arena has no keys, and its records are floats."""

    keys: list[Key] = field(default_factory=list)
    records: bytearray = field(default_factory=bytearray)
    widths: list[int] = field(default_factory=list)  # Each key's bytes. Pages of two releases can lie side by side.

    def items(self) -> Iterator[tuple[Key, bytes]]:
        for key, width, end in zip(self.keys, self.widths, accumulate(self.widths), strict=True):
            yield key, bytes(self.records[end - width : end])

    def __len__(self) -> int:
        return len(self.keys) or len(self.records) // 8
