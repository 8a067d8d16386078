"""Quantiles in the long format of forecast hubs (hubverse.io): a row for each."""

import re
from itertools import takewhile
from typing import Any

import numpy as np
import polars as pl

from driftband.model.errors import InputError
from driftband.model.rows import is_frame
from driftband.tables.frames import like, to_table
from driftband.tables.hubverse import OUTPUT, is_hub
from driftband.tables.table import Table, plain

_NAMES = {"model": "model_id", "issued_at": "reference_date", "time": "target_end_date"}
_NAMES |= {"cutoff": "reference_date", "ds": "target_end_date", "unique_id": "series"}
_TASKS = ("series", "id", "horizon")
_NO_TASKS = ("outcome", "observation", "oracle_value", "observed", "type", "quantile", "input_target")
_ISSUED = re.compile(r"(lower|upper|covered|quantile|total)_[0-9].*|status|alarms")


def to_hubverse(frame: Any) -> Any:
    """A result with `quantile_` columns, as the same kind of frame with a row for each quantile.

    A hub's own file keeps its task columns. Quantiles that are unbounded, as in the warm-up, are left out.
    """
    if not is_frame(frame):
        raise InputError(f"expected a pandas or polars DataFrame, not {type(frame).__name__}")
    return like(frame, lengthen(to_table(frame).frame))


def lengthen(frame: pl.DataFrame) -> pl.DataFrame:
    quantiles = [name for name in frame.columns if re.fullmatch(r"quantile_0\.[0-9]+", name)]
    if not quantiles:
        raise InputError("there are no quantiles to write; ask for them with --quantiles (in Python, quantiles=)")
    names = {plain(name): name for name in frame.columns if not _ISSUED.fullmatch(name)}
    if is_hub(Table(frame)):
        given = takewhile(lambda key: key != "prediction", names)  # The first column that reading added.
        tasks = {names[key]: names[key] for key in given if key not in (*OUTPUT, *_NO_TASKS)}
    else:
        tasks = {_NAMES.get(key, key): names[key] for key in (*_NAMES, *_TASKS) if key in names}
    values = frame.select(quantiles).cast(pl.Float64).to_numpy()
    rows, places = np.nonzero(np.isfinite(values).all(axis=1, keepdims=True).repeat(len(quantiles), axis=1))
    levels = np.array([float(name.partition("_")[2]) for name in quantiles])
    ids = pl.Series(levels)
    if "output_type_id" in names and (theirs := frame[names["output_type_id"]].dtype) != pl.Null:
        ids = ids.cast(theirs if theirs.is_float() else pl.String)  # A hub with other output types keeps these as text.
    output = pl.Series(np.full(len(rows), "quantile")), ids.gather(places), pl.Series(values[rows, places])
    columns = {ours: frame[theirs].gather(rows) for ours, theirs in tasks.items()}
    return pl.DataFrame(columns | dict(zip(OUTPUT, output, strict=True)))
