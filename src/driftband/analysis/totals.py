"""A backtest's totals, as the history that their own stream would have had."""

from dataclasses import replace

import numpy as np
import polars as pl

from driftband.analysis.simulation import Progress, Simulation, simulate
from driftband.engine.arrays import Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.events import interleave
from driftband.engine.issued import Intervals
from driftband.model.config import with_values
from driftband.model.errors import SettingsError
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.settings import Span, StreamSettings
from driftband.stream import runs, totals
from driftband.tables.column_mapping import ColumnMapping
from driftband.tables.columns import Columns
from driftband.tables.history import History
from driftband.tables.order import Order, first_rows
from driftband.tables.table import Table, TableError


def with_total(settings: StreamSettings, total: object) -> StreamSettings:
    """`total` is a first and a last horizon, as `(1, 7)` or `"1:7"`."""
    if isinstance(total, str):
        if len(ends := total.split(":")) != 2 or not all(end.strip().isdecimal() and len(end) < 10 for end in ends):
            raise SettingsError(f"{total!r:.40} is not a range of horizons; give the first and the last, as in 1:7")
        total = list(map(int, ends))
    return with_values(settings, {"totals": [total]})


def with_joint(settings: StreamSettings, history: History | None = None) -> StreamSettings:
    """Joint bands over the history's horizons, less rare ones such as the 25th hour of a day.

    Without a history, these are the settings to read it with. A reader only needs to know that there are runs.
    """
    if history is None:
        return with_values(settings, {"joint": [0, 1]})
    horizons, counts = np.unique(history.predictions.horizon, return_counts=True)
    usual = horizons[(2 * counts >= counts.max()) & (horizons != NO_HORIZON)].tolist() or [1]
    if usual[-1] - usual[0] < len(usual):
        return with_values(settings, {"joint": [usual[0], usual[-1]]})
    return with_values(settings, {"joint": usual + usual[-1:] * (len(usual) == 2)})  # Two would mean a range.


def simulate_total(history: History, settings: StreamSettings, *, progress: Progress | None = None) -> Simulation:
    """The simulation of the settings' first total. Raises `TableError` if no run has all its horizons."""
    parent, span = simulate(history, settings, alarms=False, progress=progress), settings.spans()[0]
    batch, events = history.predictions, history.order.events.astype(np.int64)
    steps, left_out = runs.arrange(batch, events[events >= 0], span)
    if not len(steps):
        problem = f"no run has every horizon from {span.first} to {span.last}; its horizons are from "
        raise TableError(history.columns.table.name, f"{problem}{batch.horizon.min()} to {batch.horizon.max()}")
    steps = steps[np.argsort(steps.min(axis=1))]  # In the table's order.

    assert isinstance(parent.issued, Intervals)
    assert parent.issued.step_bands is not None
    new, outcomes = (
        totals.summed(batch, parent.issued.step_bands, steps, settings),
        totals.add_up(history.outcomes[steps]),
    )
    places, rows = np.zeros(2 * len(batch), np.int64), np.arange(len(steps))  # Negative events index it from the end.
    places[events], known = np.arange(len(events)), ~np.isnan(outcomes)
    order = interleave(rows, places[steps].max(axis=1), rows[known], places[~steps[known]].max(axis=1))
    issued_at, known_at = (times[steps].max(axis=1) for times in history.times())
    times = issued_at, np.where(known, known_at, NO_TIME)

    columns = _columns(history, history.rows[steps[:, -1]], new, outcomes, span, left_out)
    target = first_rows(columns.series_codes, new.issued_at)  # So that the totals of several models are compared.
    own = History(columns, rows, rows, new, outcomes, target, Order(order, order, times, history.order.assumed))
    return simulate(own, settings.of_total(span))


def _columns(
    history: History, last: Integers, new: Predictions, outcomes: Floats, span: Span, left_out: int
) -> Columns:
    """A table with a row for each total. What names the run is written as the parent's table has it."""
    given, cells = history.columns, dict[str, pl.Series]()
    for field in ("series", "model", "issued_at", "time"):
        if name := given.mapping.columns.get(field):
            cells[field] = given.table.frame[name].gather(last)
            cells[field] = cells[field].cast(pl.String) if name in given.table.compact else cells[field]
        elif field == "issued_at":
            cells[field] = pl.Series(new.issued_at.view("M8[us]")).dt.replace_time_zone("UTC")
    sums = {"prediction": pl.Series(new.prediction), "outcome": pl.Series(outcomes, nan_to_null=True)}
    notes: tuple[str, ...] = (f"Each row is the total of a run's horizons {span.first} to {span.last}.",)
    notes += (f"Runs that lack one of them were left out; there are {left_out:,}.",) * bool(left_out)
    return replace(
        given,
        table=Table(pl.DataFrame(cells | sums), given.table.name),
        mapping=ColumnMapping({name: name for name in cells | sums}, (), ()),
        numbers=replace(given.numbers, values={}, respelled={}),
        predictions=new,
        predicted=np.ones(len(new), bool),
        outcomes=outcomes,
        times={},
        clocks=given.clocks[last],
        series_codes=given.series_codes[last],
        id_codes=given.id_codes[last],
        notes=given.notes + notes,
    )
