"""Columns of times: from ISO 8601 text to UTC microseconds, and back."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np

from driftband.engine.arrays import Integers, factorize
from driftband.model.fields import NO_TIME
from driftband.model.times import SECOND, format_time, parse_time
from driftband.stream.rejections import Rejections, reject

_USUAL = r"[1-9]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|\+00:00)"
_UTC, _UTC_OR_LOCAL = (re.compile(f"(?:{_USUAL}{optional} )*+", re.ASCII) for optional in ("", "?"))


def parse_times(values: Sequence[str | None], zone: str, field: str) -> tuple[Integers, Rejections]:
    codes, distinct = factorize(values)
    if len(distinct) > 1 and (quick := _parse_usual(distinct, zone)) is not None:
        return quick[codes], []
    parsed, problems = np.full(len(distinct), NO_TIME), {}
    for code, text in enumerate(distinct):
        try:
            parsed[code] = NO_TIME if text is None else parse_time(text, zone)
        except ValueError as error:
            problems[code] = str(error)
    if not problems:
        return parsed[codes], []
    bad = np.isin(codes, list(problems))
    return parsed[codes], reject(bad, field, [problems[code] for code in codes[bad].tolist()])


def _parse_usual(texts: Sequence[str | None], zone: str) -> Integers | None:
    """All at once, if all are plainly in UTC. Otherwise `parse_time` reads each, and names any fault."""
    if None in texts:
        return None
    joined = " ".join(cast(Sequence[str], texts)) + " "
    if not (_UTC_OR_LOCAL if zone == "UTC" else _UTC).fullmatch(joined):
        return None
    try:
        times = np.array(joined.replace("Z", "").replace("+00:00", "").split(), "M8[us]").view(np.int64)
    except ValueError:
        return None
    return times if len(times) == len(texts) else None


def format_times(times: Integers) -> list[str | None]:
    """As `format_time` writes them, but quickly."""
    distinct, codes = np.unique(times, return_inverse=True)
    written = np.datetime_as_string(distinct.view("M8[us]"), unit="s", timezone="UTC").astype(object)
    for index in np.flatnonzero(distinct % SECOND).tolist():  # Fractions of a second, and NO_TIME.
        written[index] = format_time(int(distinct[index]))
    formatted: list[str | None] = written[codes].tolist()
    return formatted


def newest(so_far: int | None, times: Integers) -> int | None:
    latest = int(times.max(initial=NO_TIME if so_far is None else so_far))
    return None if latest == NO_TIME else latest
