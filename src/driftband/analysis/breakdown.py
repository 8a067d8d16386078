"""A backtest's figures for each horizon, series, model, label or class."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from driftband.analysis import counted
from driftband.analysis.simulation import Simulation
from driftband.analysis.summary import LevelSummary, summarize_levels
from driftband.engine.arrays import Array, factorize
from driftband.model.errors import InputError
from driftband.model.fields import NO_HORIZON
from driftband.tables.names import listed
from driftband.tables.table import quote

_FIGURES = [name for name in LevelSummary.__struct_fields__ if name != "covered"]


def breakdown(result: Simulation, by: str | Sequence[str]) -> pl.DataFrame:
    """A row for each group and each level. Joint bands count whole runs, or by horizon their single steps."""
    names = list(dict.fromkeys(map(str, by))) if isinstance(by, list | tuple) and by else [str(by)]
    columns = [_column(result, name) for name in names]
    by_horizon = any(column is result.history.predictions.horizon for column in columns)
    steps = counted.steps_in(result, single_steps=by_horizon)
    codes, groups = factorize(zip(*(column[steps[:, -1]].tolist() for column in columns), strict=True))
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    rows = [
        (*(None if key in ("", NO_HORIZON) else key for key in group), len(own), *(getattr(level, f) for f in _FIGURES))
        for group, own in sorted(zip(groups, members, strict=False), key=lambda pair: pair[0])
        for level in summarize_levels(result, steps[own])
    ]
    names = [f"label_{name}" if name in ("settled", *_FIGURES) else name for name in names]
    return pl.DataFrame(rows, [*names, "settled", *_FIGURES], orient="row", infer_schema_length=None)


def _column(result: Simulation, name: str) -> Array:
    batch = result.history.predictions
    columns = {"horizon": batch.horizon, "series": batch.series, "model": batch.model}
    columns |= {"class": result.history.outcomes} if batch.kind == "class" else {}
    columns |= {f"label_{label}": values for label, values in batch.labels.items()}
    aliases = {
        theirs: ours.replace("labels.", "label_") for ours, theirs in result.history.columns.mapping.columns.items()
    }
    for key in (name, f"label_{name}", aliases.get(name)):
        if key in columns:
            return columns[key]
    raise InputError(f"cannot group by {quote(name)}; choose from {listed(list(columns))}, or backtest with labels=")
