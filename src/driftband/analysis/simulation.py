"""Takes a history through the engine, as the service would have received it, and likewise the totals of its runs."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from driftband.engine.alarms.overdue import Pending
from driftband.engine.alarms.signals import Change, Settled
from driftband.engine.arrays import Flags, Floats, Integers
from driftband.engine.batch import Predictions, interleave, rows_of, settled_rows
from driftband.engine.calibrator import Tickets
from driftband.engine.issued import UNJUDGED, Intervals, Issued, Verdicts, blank, fill
from driftband.model.config import with_values
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.settings import Span, StreamSettings
from driftband.stream import runs, totals
from driftband.stream.engine import Engine
from driftband.stream.precompile import alarms_beside
from driftband.tables.column_mapping import ColumnMapping
from driftband.tables.columns import Columns
from driftband.tables.history import SKIPPED, History
from driftband.tables.order import Order, first_rows, row_numbers
from driftband.tables.outcomes import has_outcome
from driftband.tables.results import alarm_column, provisional_column, result_columns
from driftband.tables.table import Table, TableError, make_room

Progress = Callable[[int], None]  # Told how many more events have been dealt with.
CHUNK = 100_000  # Events at a time: few enough to show progress and to bound a method's working memory.


@dataclass(frozen=True, slots=True, eq=False)
class Simulation:
    """A history under one choice of settings. Arrays have an entry for each of the history's predictions."""

    history: History
    settings: StreamSettings
    issued: Issued
    verdicts: Verdicts  # UNJUDGED where pending.
    settled: Integers  # The predictions that settled, in the order they did.
    firing: NDArray[np.uint8]  # A bit for each of ALARMS, just after the prediction settled.
    changes: list[Change]  # Their `row` is a place in `settled`.
    set_aside: list[Any]  # The latest stretches, as in a stream's status.
    overdue: Flags  # At the end.
    totals: tuple["Total", ...] = ()
    parent: "Simulation | None" = None  # If these are totals in place of their steps, those.

    def renamed(self) -> dict[str, str]:
        """The table's columns that must give way to a result's, and their new names."""
        return make_room(self.history.columns.table.frame.columns, self._results(slice(0)).columns)

    def columns(self) -> pl.DataFrame:
        """The result for each row of the history's table."""
        results = self._results(slice(None))
        if len(self.history.of_row) == results.height:
            return results
        results = results.select(pl.all().gather(pl.Series(self.history.of_row).replace(SKIPPED, None)))
        return results.with_columns(pl.col("status").fill_null("skipped"))

    def _results(self, rows: slice) -> pl.DataFrame:
        issued, given = self.issued[rows], self.history.columns.table.frame.columns
        added = [alarm_column(self.firing[rows])]
        if isinstance(issued, Intervals):
            added.append(provisional_column(issued.provisional, given))
        added += (column[rows] for total in self.totals for column in total.columns(len(self.verdicts)))
        return result_columns(issued, self.settings, self.verdicts[rows]).with_columns(added)


class Total(NamedTuple):
    span: Span
    last: Integers  # Each run's last step, among the parent's predictions.
    result: Simulation

    def columns(self, height: int) -> list[pl.Series]:
        """Like `total_1_7_upper_90`, in the row of each run's last step."""
        own, places = self.result, pl.repeat(None, height, dtype=pl.UInt32, eager=True)
        sums = own.history.columns.table.frame.select("prediction", "outcome")
        columns = sums.hstack(result_columns(own.issued, own.settings, own.verdicts))
        places, prefix = places.scatter(self.last, np.arange(len(self.last))), "total_{}_{}_".format(*self.span)
        return [column.gather(places).alias(prefix + column.name) for column in columns]


def simulate(
    history: History, settings: StreamSettings, *, alarms: bool = True, progress: Progress | None = None
) -> Simulation:
    """Raises `TableError` if the method cannot take one of the rows."""
    predictions, outcomes, events = history.predictions, history.outcomes, history.order.events
    with history.locating():
        engine = Engine(settings, predictions.kind)
        engine.calibrator.check(predictions)
    count, calibrator = len(predictions), engine.calibrator
    issued = blank(calibrator.replay(predictions[:0], outcomes[:0], events[:0], calibrator.blank_tickets(0)), count)
    verdicts = np.full(issued.warming.shape, UNJUDGED, np.int8)
    firing, changes, (_, known_at) = np.zeros(count, np.uint8), list[Change](), history.times()
    by_issue, (numbers, settled_before) = events[events >= 0], np.zeros((2, count), np.int32)
    numbers[by_issue] = row_numbers(count)

    done, pending = 0, _Pending(calibrator.blank_tickets(0), has_outcome(outcomes))
    for start in range(0, len(events), CHUNK):
        chunk = events[start : start + CHUNK]
        new, rows = chunk[chunk >= 0], settled_rows(chunk)
        settled_before[new] = done + np.cumsum(chunk < 0)[chunk >= 0]
        touched, local, tickets = pending.take(chunk)
        part, happened = predictions[touched], outcomes[touched]
        with alarms_beside() if alarms else nullcontext():
            fill(issued, new, engine.replay(part, happened, local, tickets)[: len(new)])
        pending.keep(new, local, tickets)
        own = issued[rows]
        verdicts[rows] = own.judge(happened := outcomes[rows])
        if alarms and len(rows):
            delays, batch = done + np.arange(len(rows)) - settled_before[rows], predictions[rows]
            widths = own.widths(settings.sides, batch.prediction)
            settled = Settled(batch, happened, verdicts[rows], own.warming, delays, widths, known_at[rows])
            order = numbers[rows].astype(np.int64)
            seen = engine.observe(settled, order, Pending.among(predictions, by_issue))
            firing[rows] = seen.firing
            changes += [change._replace(row=done + change.row) for change in seen.changes]
        done += len(rows)
        if progress:
            progress(len(chunk))
    overdue, late = np.zeros(count, bool), engine.overdue.figures()
    waiting = np.flatnonzero((verdicts[:, 0] == UNJUDGED) & (numbers >= late.first))
    overdue[waiting] = numbers[waiting] <= [late.latest.get(own, -1) for own in predictions.horizon[waiting].tolist()]
    settled_in_order = settled_rows(events)
    return Simulation(
        history, settings, issued, verdicts, settled_in_order, firing, changes, engine.set_aside(), overdue
    )


class _Pending:
    """The tickets of predictions that will settle in a later chunk. All tickets together would outweigh the table."""

    def __init__(self, no_tickets: Tickets, will_settle: Flags) -> None:
        self._tickets, self._will_settle, self._free = no_tickets, will_settle, np.zeros(0, np.int64)
        self._places = np.full(len(will_settle), -1, np.int32)  # A pending row's place among the tickets.

    def take(self, chunk: Integers) -> tuple[Integers, Integers, Tickets]:
        """The rows that the events touch, new ones first; the events by places among those rows; and their tickets."""
        new, settling = chunk[chunk >= 0], settled_rows(chunk)
        old = settling[self._places[settling] >= 0]
        rows = np.concatenate([new, old]).astype(np.int64)
        tickets = np.zeros((len(rows), self._tickets.shape[1]), np.uint8)
        tickets[len(new) :] = self._tickets[self._places[old]]
        self._free = np.append(self._free, self._places[old])
        self._places[rows] = np.arange(len(rows))  # For the next line only, it maps rows to their places here.
        local = self._places[rows_of(chunk)].astype(np.int64)
        self._places[rows] = -1
        return rows, np.where(chunk < 0, ~local, local), tickets

    def keep(self, new: Integers, local: Integers, tickets: Tickets) -> None:
        waiting = np.append(self._will_settle[new], np.zeros(len(tickets) - len(new), bool))
        waiting[settled_rows(local)] = False
        kept, size = np.flatnonzero(waiting), len(self._tickets)
        if len(kept) > len(self._free):
            more = max(len(kept), size // 2)
            self._tickets = np.pad(self._tickets, ((0, more), (0, 0)))
            self._free = np.append(self._free, size + np.arange(more))
        places, self._free = self._free[: len(kept)], self._free[len(kept) :]
        self._tickets[places], self._places[new[kept]] = tickets[kept], places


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


def simulate_runs(
    history: History, settings: StreamSettings, *, only_total: bool, progress: Progress | None = None
) -> Simulation:
    """The steps with the totals that some run has or, with `only_total`, the first total in their place."""
    parent = simulate(history, settings, alarms=not only_total, progress=progress)
    found = tuple(filter(None, (_simulate_total(parent, span) for span in settings.spans())))
    if only_total and not found:
        span, horizons = settings.spans()[0], history.predictions.horizon
        problem = f"no run has every horizon from {span.first} to {span.last}; its horizons are from "
        raise TableError(history.columns.table.name, f"{problem}{horizons.min()} to {horizons.max()}")
    parent = replace(parent, totals=found)
    return replace(found[0].result, parent=parent) if only_total else parent


def _simulate_total(parent: Simulation, span: Span) -> Total | None:
    history, settings = parent.history, parent.settings
    batch, events = history.predictions, history.order.events.astype(np.int64)
    steps, left_out = runs.arrange(batch, events[events >= 0], span)
    if not len(steps):
        return None
    steps = steps[np.argsort(steps.min(axis=1))]  # In the table's order.

    assert isinstance(parent.issued, Intervals)
    assert parent.issued.step_bands is not None
    new = totals.summed(batch, parent.issued.step_bands, steps, settings)
    outcomes = totals.add_up(history.outcomes[steps])
    places, rows = np.zeros(2 * len(batch), np.int64), np.arange(len(steps))  # Negative events index it from the end.
    places[events], known = np.arange(len(events)), ~np.isnan(outcomes)
    order = interleave(rows, places[steps].max(axis=1), rows[known], places[~steps[known]].max(axis=1))
    issued_at, known_at = (times[steps].max(axis=1) for times in history.times())
    times = issued_at, np.where(known, known_at, NO_TIME)

    columns = _total_columns(history, history.rows[steps[:, -1]], new, outcomes, span, left_out)
    target = first_rows(columns.series_codes, new.issued_at)  # So that the totals of several models are compared.
    own = History(columns, rows, rows, new, outcomes, target, Order(order, order, times, history.order.assumed))
    return Total(span, steps[:, -1], simulate(own, settings.of_total(span)))


def _total_columns(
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
