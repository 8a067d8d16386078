"""The order of events in a table. A wrong order leaks the future, so each assumption is written down."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl

from driftband.engine.arrays import Array, Flags, Integers, Rows
from driftband.engine.batch import Predictions, interleave
from driftband.model.errors import InputError
from driftband.model.fields import KEY, NO_TIME
from driftband.tables.cells import side_by_side


@dataclass(frozen=True, slots=True, eq=False)
class Clocks:
    """Each row's times as they count for the order, where a date is the end of its day. NO_TIME where not given."""

    time: Integers
    issued_at: Integers
    known_at: Integers

    def __getitem__(self, rows: Rows) -> "Clocks":
        return Clocks(self.time[rows], self.issued_at[rows], self.known_at[rows])


@dataclass(frozen=True, slots=True, eq=False)
class Order:
    steps: Integers  # As a service would get them: `i` is row i's prediction, and `~i` the outcome of its target.
    events: Integers  # As the engine takes them: an outcome becomes one event for each prediction that it settles.
    # When each row is issued, and its outcome known or else NO_TIME. None for a table without times.
    times: tuple[Integers, Integers] | None
    assumed: tuple[str, ...]

    @property
    def at(self) -> Integers | None:
        """When each step took place, never decreasing."""
        return self.times and np.where(self.steps >= 0, self.times[0][self.steps], self.times[1][~self.steps])


def row_numbers(count: int) -> Integers:
    """In 32 bits, like the other places in a table: it halves the memory that a long history takes."""
    return cast(Integers, np.arange(count, dtype=np.int32))


def first_rows(*columns: Array | pl.Series) -> Integers:
    """For each row, the first row that has the same values in these columns."""
    if (keys := _packed(columns)) is not None:
        keys.sort()
        if (keys[1:] != keys[:-1]).all():  # The usual case, and far quicker to see than groups are to form.
            return row_numbers(len(keys))
        del keys
    frame = side_by_side(columns)
    first = frame.with_row_index("row").select(pl.col("row").first().over(frame.columns).cast(pl.Int32))
    return first.to_series().to_numpy(writable=True)


def _packed(columns: Sequence[Array | pl.Series]) -> Integers | None:
    """One number for each row that sorts as its columns do, if they are integers whose ranges fit in one."""
    keys, span = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        if not (isinstance(column, np.ndarray) and column.dtype.kind == "i" and len(column)):
            return None
        least, most = int(column.min()), int(column.max())
        if (span := span * (most - least + 1)) >= 2**63:
            return None
        if most > least:
            keys *= most - least + 1
            keys += column  # An overflow here is undone by the next line.
            keys -= least
    return keys


def first_with_key(batch: Predictions, target: Integers) -> Integers:
    """For each prediction, the first that has its key. `target` is the first row of each row's target."""
    columns = [getattr(batch, field) for field in KEY]
    varying = [column for column in columns if (column != column[:1]).any()]
    return first_rows(target, *(pl.Series(column.tolist()) if column.dtype == object else column for column in varying))


def arrange(
    clocks: Clocks, series: Integers, horizon: Integers, target: Integers, known: Flags, lead: int | None = None
) -> Order:
    """Order the rows' predictions and outcomes.

    `series` holds codes, `target` the first row of each row's target, and `known` whether that target has an outcome.
    A row with no `issued_at` is issued `lead` steps before its time, or else `horizon` steps.
    """
    rows = row_numbers(len(target))
    firsts = rows[known & (target == rows)]
    times = None
    if any((column != NO_TIME).any() for column in (clocks.time, clocks.issued_at, clocks.known_at)):
        assumed = ["Events go by time, and at equal times outcomes come first."]
        issued = _issue_times(clocks, series, horizon, lead, assumed)
        learned = _outcome_times(clocks, issued, target, known, assumed)
        steps = np.argsort(np.concatenate([learned[firsts], issued]), kind="stable")
        steps = np.concatenate([~firsts, rows])[steps]
        if (leading := issued == NO_TIME).any():  # They are dated just before the first event that has a time.
            first = steps[np.count_nonzero(leading) :][:1].tolist()
            start = (issued[first[0]] if first[0] >= 0 else learned[~first[0]]) if first else _step_times(clocks).min()
            issued[leading] = start - 1
        times = issued, learned
    else:
        assumed = ["There are no times, so rows are in order and each outcome is known after its target's last row."]
        steps = interleave(rows, rows, firsts, _latest(rows, target)[firsts])

    places = np.zeros(2 * len(rows), rows.dtype)  # Negative steps index it from the end.
    places[steps] = row_numbers(len(steps))
    if early := np.count_nonzero(known & (places[~target] < places[: len(rows)])):
        assumed.append(f"Predictions issued after their outcome was known settle at once; there are {early:,}.")
    elif len(firsts) == np.count_nonzero(known):  # Each outcome settles one prediction.
        return Order(steps, steps, times, tuple(assumed))
    issue_order = steps[steps >= 0]
    settled = issue_order[known[issue_order]]
    settle_places = np.maximum(places[~target[settled]], places[settled])
    return Order(steps, interleave(issue_order, places[issue_order], settled, settle_places), times, tuple(assumed))


def times_between(series: Integers, issued_at: Integers, time: Integers) -> Integers:
    """How many of its series' distinct times each row's `time` lies after its `issued_at`."""
    moments, ranks = np.unique(np.concatenate([time, issued_at]), return_inverse=True)
    ahead, issued = series.astype(np.int64) * len(moments) + ranks.reshape(2, -1)
    grid = np.unique(ahead)
    steps: Integers = np.searchsorted(grid, ahead, "right") - np.searchsorted(grid, issued, "right")
    return steps.clip(0)


def _step_times(clocks: Clocks) -> Integers:
    return clocks.time if (clocks.time != NO_TIME).any() else clocks.known_at


def _issue_times(clocks: Clocks, series: Integers, horizon: Integers, lead: int | None, assumed: list[str]) -> Integers:
    """NO_TIME, which sorts first, where the series has no step that far back."""
    missing = clocks.issued_at == NO_TIME
    if not missing.any():
        return clocks.issued_at
    time = _step_times(clocks)
    if (timeless := missing & (time == NO_TIME)).any():
        problem = "this row has no `issued_at` and no `time` to place it among the others; give it one"
        raise InputError(problem, row=int(timeless.argmax()))
    field = "time" if time is clocks.time else "known_at"
    back = f"{lead:,} step{'s' * (lead > 1)} earlier" if lead else "`horizon` steps earlier (at least 1)"
    assumed.append(
        f"With no `issued_at`{_share(missing)}, a prediction is issued at its series' `{field}` {back}, "
        "or first if there is none."
    )
    issued = _earlier_times(series, time, lead or np.maximum(horizon, 1, dtype=np.int32))
    np.copyto(issued, clocks.issued_at, where=~missing)
    return issued


def _earlier_times(series: Integers, time: Integers, steps: Integers | int) -> Integers:
    """For each row, its series' distinct time so many steps before its own, or NO_TIME."""
    keys = _packed([series, time])
    order = (np.lexsort((time, series)) if keys is None else np.argsort(keys)).astype(np.int32)
    del keys
    grid, owners, distinct = time[order], series[order], np.ones(len(order), bool)
    distinct[1:] = (grid[1:] != grid[:-1]) | (owners[1:] != owners[:-1])
    if not distinct.all():
        grid, owners = grid[distinct], owners[distinct]
    places = np.empty(len(order), np.int32)
    places[order] = distinct.cumsum(dtype=np.int32)
    places -= steps + 1
    earlier: Integers = grid.take(places, mode="clip")
    earlier[(places < 0) | (owners.take(places, mode="clip") != series)] = NO_TIME
    return earlier


def _outcome_times(clocks: Clocks, issued: Integers, target: Integers, known: Flags, assumed: list[str]) -> Integers:
    """When each row's outcome became known, as the first row of its target that says so has it. NO_TIME if pending."""
    learned = np.full(len(target), NO_TIME)
    if len(stating := np.flatnonzero(clocks.known_at != NO_TIME)[::-1]):
        learned[target[stating]] = clocks.known_at[stating]  # The last write wins, which is the first row's.
        learned = np.where(known, learned[target], NO_TIME)
    if not (missing := known & (learned == NO_TIME)).any():
        return learned
    if (_step_times(clocks) == NO_TIME).all():
        assumed.append("With no `known_at` or `time`, an outcome is known straight after its target's last issue.")
        return np.where(known, _latest(issued, target)[target] + 1, NO_TIME)
    np.copyto(learned, clocks.time[target], where=missing)
    if (timeless := missing & (learned == NO_TIME)).any():
        problem = "this outcome has no `known_at` and no `time` to place it among the others; give it one"
        raise InputError(problem, row=int(timeless.argmax()))
    if (leaking := missing & (clocks.time != NO_TIME) & (clocks.time <= issued)).any():
        problem = (
            "is not after the row's `issued_at`, so it cannot stand for when the outcome became known; "
            "add a `known_at` column, or give each period's end as its `time`"
        )
        raise InputError(problem, field="time", row=int(leaking.argmax()))
    assumed.append(f"With no `known_at`{_share(missing[known])}, an outcome is known at its `time`.")
    return learned


def _latest(values: Integers, target: Integers) -> Integers:
    """At each target's first row, the largest value among its rows."""
    latest = values.copy()
    np.maximum.at(latest, target, values)
    return latest


def _share(rows: Flags) -> str:
    return "" if rows.all() else f" in {np.count_nonzero(rows):,} of the rows"
