"""Converts what earlier releases stored, as it loads. Nothing else knows of the old formats."""

from dataclasses import dataclass, field

from driftband.engine.state import Key


@dataclass
class OldTable:
    """An arena has no keys, and its records are floats."""

    keys: list[Key] = field(default_factory=list)
    records: bytearray = field(default_factory=bytearray)

    def __len__(self) -> int:
        return len(self.keys) or len(self.records) // 8
