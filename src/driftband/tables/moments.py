"""Cells that hold times."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.engine.batch import NO_TIME
from driftband.tables.layouts import Hints
from driftband.times import parse_times


class Moments(NamedTuple):
    starts: Integers
    ends: Integers


def read_times(columns: Mapping[str, pl.Series], zone: str, hints: Hints) -> dict[str, Moments]:
    read = {}
    for field, column in columns.items():
        parsed = column.str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_unit="us", strict=False, cache=False)
        if parsed.null_count() == column.null_count():
            times = parsed.cast(pl.Int64).fill_null(NO_TIME).to_numpy().astype(np.int64)
        else:
            times = parse_times(column.to_list(), zone, field)
        read[field] = Moments(times, times)
    return read
