"""From a frame, a file or records to a history that is safe to replay.

A history is refused if its intervals would be too narrow unless its forecasts were made one step ahead.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from driftband.analysis.terminal_text import figure
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.settings import IRREGULAR, Step, StreamSettings
from driftband.tables.columns import read_columns
from driftband.tables.frames import read_frame
from driftband.tables.history import History, history_of
from driftband.tables.reading import from_records
from driftband.tables.steps import length
from driftband.tables.table import TableError
from driftband.tables.zones import DAY, YEAR

FEWEST_ROWS = 1_000
_CHANGE = 1.2  # A history is refused if a longer lead makes its intervals this many times as wide.
# The check is skipped if successive errors are correlated less than this. To reach _CHANGE takes about 0.55.
_PERSISTENT = 0.3
_SAMPLE = 200_000  # Rows that the correlation is measured on.
_SEASONS = {"d": Step(7, "d"), "bd": Step(7, "d"), "w": Step(52, "w"), "mo": Step(1, "y")}


def to_history(data: Any, settings: StreamSettings, options: Mapping[str, Any]) -> History:
    """A checked history from a frame, a file or a list of records. A `History` has been checked already."""
    if isinstance(data, History):
        return data
    table, hints = read_frame(
        from_records(dict(enumerate(data)), "", "row") if isinstance(data, list) else data, options
    )
    columns = read_columns(table, settings, hints, skip=True)
    del table  # So that the text of a large file can be let go.
    columns = replace(columns, table=columns.table.compacted())
    history = history_of(columns, settings.timezone)
    _refuse_unknown_lead(history, settings)
    return history


def _refuse_unknown_lead(history: History, settings: StreamSettings) -> None:
    """Raises `TableError` if the table does not say when its forecasts were made, and the width depends on it."""
    columns, batch = history.columns, history.predictions
    says = columns.hints.lead is not None or (batch.issued_at != NO_TIME).any() or (batch.horizon != NO_HORIZON).any()
    if (
        says
        or settings.has_runs()
        or batch.kind != "number"
        or "time" not in columns.times
        or _persistence(history) < _PERSISTENT
    ):
        return
    if not (season := _season(columns.find_step(settings))) or 0 <= batch.time.min() <= batch.time.max() < YEAR:
        return
    # Most tables get no further, and an import needs no engine for them.
    from driftband.analysis.simulation import simulate
    from driftband.analysis.summary import summarize_levels

    earlier = history_of(replace(columns, hints=replace(columns.hints, lead=season)), settings.timezone)
    near, far = (summarize_levels(simulate(one, settings, alarms=False))[-1].width for one in (history, earlier))
    if near and far and far >= _CHANGE * near:
        problem = (
            "does not say when its forecasts were made, and the intervals depend on it: the mean width is "
            f"{figure(near, '.4g')} if each was made one step before its time, and {figure(far, '.4g')} if {season} "
            f"before. Say which with --lead 1 or --lead {season}; with --issued 'D-1 12:00' if each day's were made at "
            "noon on the day before; or with --column issued_at=NAME (in Python, lead=, issued= or columns=)"
        )
        raise TableError(columns.table.name or "the frame", problem)


def _persistence(history: History) -> float:
    """The correlation of each error with the one before it in its series and model. 0 for too few rows."""
    batch, rows = history.predictions, np.flatnonzero(~np.isnan(history.outcomes))
    if len(rows) < FEWEST_ROWS:
        return 0
    series = history.columns.series_codes[history.rows[rows]]
    if len(rows) > _SAMPLE:  # Whole series, or the latest rows of long ones.
        chosen = np.flatnonzero(series % (len(rows) // _SAMPLE) == series[0] % (len(rows) // _SAMPLE))[-2 * _SAMPLE :]
        rows, series = rows[chosen], series[chosen]
    models, model = np.unique(batch.model[rows], return_inverse=True)
    groups = np.unique(series.astype(np.int64) * len(models) + model, return_inverse=True)[1]
    order = np.lexsort((batch.time[rows], groups))
    rows, groups = rows[order], groups[order]
    with np.errstate(all="ignore"):
        errors, sizes = history.outcomes[rows] - batch.prediction[rows], np.bincount(groups)
        errors -= (np.bincount(groups, errors) / sizes)[groups]
        # Each in units of its series' usual error, and clipped, so that no series and no outlier decides alone.
        errors = np.nan_to_num(errors / (np.bincount(groups, np.abs(errors)) / sizes)[groups]).clip(-4, 4)
        same = groups[1:] == groups[:-1]
        return float(np.nan_to_num((errors[1:] * errors[:-1])[same].sum() / (errors[1:] ** 2)[same].sum()))


def _season(step: Step | None) -> Step | None:
    season = step and step != IRREGULAR and (Step(24, "h") if length(step) < DAY else _SEASONS.get(step.unit))
    return season if step and season and length(season) > length(step) else None
