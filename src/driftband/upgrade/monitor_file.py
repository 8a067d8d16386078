"""A `Monitor`'s file of format 1, as one of format 2.

Format 1 held each row and its reply as JSON would, and no order. So what had settled in it cannot be corrected.
"""

import itertools
import math
import struct
from typing import Any

import msgspec

from driftband.model.times import parse_time

_PENDING = -1


class _Entry(msgspec.Struct, array_like=True):
    row: dict[str, Any]
    answer: dict[str, Any]
    warming: list[bool]
    ticket: bytes
    settled_before: int


_Targets = list[tuple[Any, tuple[list[_Entry], float | str | None, int]]]  # A key, its entries, outcome and `known_at`.


class _File(msgspec.Struct):
    settings: Any
    remember: int
    kind: str | None
    calibrator: list[Any]
    alarms: list[Any]
    tallies: list[Any]
    waiting: _Targets
    closed: _Targets
    predictions: int
    settled: int


def to_second_format(body: bytes) -> bytes:
    first = msgspec.msgpack.decode(body, type=_File)
    saved = [*first.closed, *first.waiting]
    numbers = itertools.count(first.predictions - sum(len(entries) for _, (entries, _, _) in saved))
    targets, tickets, unmatched = [], dict[int, bytes](), []
    for key, (entries, outcome, known_at) in saved:
        numbered = [(next(numbers), entry) for entry in entries]
        converted = [_convert(entry, number, _PENDING if outcome is None else 0) for number, entry in numbered]
        targets.append((key, (converted, outcome, known_at, False, bool(entries))))
        tickets |= {number: entry.ticket for number, entry in numbered if outcome is None}
        unmatched += [] if entries else [outcome]

    kind = first.kind or ("class" if any(isinstance(outcome, str) for outcome in unmatched) else None)
    place = {"issued": first.predictions, "settled": first.settled}
    present = place | {"pages": first.calibrator + first.alarms, "tickets": tickets, "tallies": first.tallies}
    return msgspec.msgpack.encode(
        {
            "settings": first.settings,
            "remember": first.remember,
            "head": place | {"kind": kind, "unmatched": len(unmatched)},
            "present": present,
            "checkpoints": [present],
            "until_checkpoint": first.remember // 2,
            "names": None,
            "targets": targets,
            "closed": [key for key, _ in first.closed],
        }
    )


def _convert(entry: _Entry, number: int, position: int) -> tuple[Any, ...]:
    row = entry.row | {name: parse_time(entry.row[name]) for name in ("time", "issued_at") if name in entry.row}
    if "sets" in entry.answer:
        issued = msgspec.json.encode([level["classes"] for level in entry.answer["sets"]])
    else:
        ends = {"lower": -math.inf, "upper": math.inf}
        bounds = [ends[end] if one[end] is None else one[end] for one in entry.answer["intervals"] for end in ends]
        issued = struct.pack(f"<{len(bounds)}d", *bounds)
    warming = sum(flag << level for level, flag in enumerate(entry.warming))
    return row, number, warming, entry.settled_before, issued, 0, entry.ticket, position
