"""A table as a history: distinct predictions, their outcomes and the order of events, ready for any method."""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace

import numpy as np

from driftband.engine.arrays import Array, Flags, Integers, Rows
from driftband.engine.batch import Predictions
from driftband.model.errors import ConflictError, InputError
from driftband.model.fields import CLOCKS, NO_TIME
from driftband.model.settings import Step, StreamSettings
from driftband.stream.deduplicate import differences
from driftband.tables.cells import refuse_cells
from driftband.tables.column_mapping import field_of
from driftband.tables.columns import Columns, blank, read_columns
from driftband.tables.order import Clocks, Order, arrange, first_rows, first_with_key, row_numbers
from driftband.tables.outcomes import has_outcome
from driftband.tables.steps import issue_times
from driftband.tables.table import NO_HINTS, Hints, Issue, Table, TableError, listed, quote
from driftband.tables.timestamps import holds_dates, read_time_cells
from driftband.tables.zones import FIRST, YEAR

SKIPPED = -1


@dataclass(frozen=True, slots=True, eq=False)
class History:
    """Arrays have one entry for each prediction, in the table's order."""

    columns: Columns  # Every row of the table, repeats included.
    rows: Integers  # Each prediction's first row in the table.
    of_row: Integers  # Each row's prediction, or SKIPPED.
    predictions: Predictions
    outcomes: Array  # NaN, or "" for a class, where pending.
    target: Integers  # The first prediction of the same target.
    order: Order

    def times(self) -> tuple[Integers, Integers]:
        """When the order has each prediction issued, and its outcome known. NO_TIME if pending or without times."""
        return self.order.times or (blank("issued_at", len(self.rows)), blank("known_at", len(self.rows)))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed in reading the table."""
        notes = self.columns.notes
        if "outcome" not in self.columns.mapping.columns:
            notes += ("There is no `outcome` column, so nothing settles; --column outcome=NAME names one.",)
        if self.order.times is None and (unused := _unused_dates(self.columns)):
            notes += (f"{quote(unused[0])} does not order the rows; --column time=NAME makes it their `time`.",)
        if repeats := int(self.columns.predicted.sum()) - len(self.rows):
            notes += (f"Rows that repeat an earlier one share its result and count once; there are {repeats:,}.",)
        return notes

    def locating(self) -> AbstractContextManager[None]:
        """Turn an error about one of the predictions into one that names its line."""
        return self.columns.table.locating(self.columns.mapping.columns, self.rows)


def read_history(table: Table, settings: StreamSettings, hints: Hints = NO_HINTS) -> History:
    """Of the settings only `timezone` and `step` matter, and `levels` where there are several bands to choose from."""
    return history_of(read_columns(table, settings, hints, skip=True), settings.timezone)


def history_of(columns: Columns, zone: str) -> History:
    if columns.table.frame.is_empty():
        raise TableError(columns.table.name, "there are no rows below the header")
    predictions, everything = columns.predictions, row_numbers(len(columns.predictions))
    with columns.table.locating(columns.mapping.columns):
        target = _targets(columns)
        outcomes = _agreed_outcomes(columns, target)
        _check_classes(predictions, outcomes)
        if not columns.predicted.all():  # A skipped row has given its outcome, and is now a target of its own.
            target = first_rows(np.where(columns.predicted, target, ~everything))
        original = target if (target == everything).all() else _originals(columns, target)
    if not (kept := (original == everything) & columns.predicted).all():
        rows = everything[kept]
        of_row = np.where(columns.predicted, np.searchsorted(rows, original), SKIPPED)
        predictions, outcomes, target = predictions[rows], outcomes[rows], of_row[target[rows]]
    else:
        rows = of_row = everything
        target = everything if (target == everything).all() else target
    del original
    order = _order(columns, rows, predictions, outcomes, target, zone)
    if order.times is None and not any(field_of(ours) == "time" for ours in columns.hints.columns):
        _require_rising_dates(columns)
    return History(columns, rows, of_row, predictions, outcomes, target, order)


def _unused_dates(columns: Columns) -> list[str]:
    return [name for name in columns.mapping.passed_through if holds_dates(columns.table.frame[name])]


def _require_rising_dates(columns: Columns) -> None:
    """Without times, each outcome is taken as known before the next row. Dates that repeat or fall say otherwise."""
    for name in _unused_dates(columns):
        with suppress(InputError):  # Dates that cannot be read cannot be shown to rise.
            clock = read_time_cells({name: columns.table.frame[name]}, columns.hints.time_format)[0][name].clock
            if (np.diff(clock[clock != NO_TIME]) > 0).all():
                continue
        raise TableError(
            columns.table.name,
            f"no time is named, and the dates in {quote(name)} do not strictly rise, so the order of the rows may "
            "show an interval its future. Say what they are, with --column time=NAME for the time predicted or "
            "--column issued_at=NAME for when the forecast was made. If each outcome was known before the next row, "
            "give --column time= (in Python, columns={'time': NAME} or {'time': ''})",
        )


def _targets(columns: Columns) -> Integers:
    """The first row of each row's target. A row with neither `id` nor `time` is a target of its own."""
    time, by_time = columns.predictions.time, columns.id_codes == 0
    if (keyless := by_time & (time == NO_TIME)).all():
        return row_numbers(len(time))
    if keyless.any() or not by_time.all():
        time = np.where(keyless, NO_TIME + np.arange(len(time)), np.where(by_time, time, 0))
    return first_rows(columns.series_codes, columns.id_codes, time)


def _order(
    columns: Columns, rows: Integers, predictions: Predictions, outcomes: Array, target: Integers, zone: str
) -> Order:
    kept: Rows = slice(None) if len(rows) == len(columns.predictions) else rows
    clocks, known, lead, assumed = columns.clocks[kept], has_outcome(outcomes), columns.hints.lead, list[str]()
    with columns.table.locating(columns.mapping.columns, rows):
        _check_clocks(clocks, predictions, known)
        if lead is not None and (clocks.issued_at != NO_TIME).all():
            name = quote(columns.mapping.columns["issued_at"])
            raise InputError(f"the column {name} says when each forecast was made; leave out --lead and --issued")
        if lead not in (None, 1) and "time" not in columns.times:
            raise InputError("--lead and --issued count back from `time`; name it with --column time=NAME")
        if isinstance(lead, Step | Issue):
            issued, timed = issue_times(columns.times["time"], lead, zone)[kept], clocks.time != NO_TIME
            late = known & timed & (issued >= clocks.time)
            refuse_cells(late, f"is not after its issue, at {lead}; give an earlier one", "time")
            refuse_cells((issued < FIRST) & (issued != NO_TIME), f"less {lead} is before the year 1", "time")
            if not columns.times["time"].naive:
                _require_dates(clocks.time, issued, lead)
            clocks = replace(clocks, issued_at=np.where(clocks.issued_at == NO_TIME, issued, clocks.issued_at))
            when = f"{lead} before its `time`" if isinstance(lead, Step) else f"at {lead} in {zone}"
            assumed.append(f"A prediction is issued {when}.")
        steps = lead if isinstance(lead, int) else None
        order = arrange(clocks, columns.series_codes[kept], predictions.horizon, target, known, steps)
    return replace(order, assumed=(*order.assumed, *assumed))


def _require_dates(time: Integers, issued: Integers, lead: Step | Issue) -> None:
    """Steps are kept as seconds, so a lead of days would put every issue before the first outcome."""
    times = time[time != NO_TIME]
    if len(times) > 1 and 0 <= times.min() < times.max() < YEAR and issued.max() < times.min():
        problem = (
            f"counts steps, and {lead} reaches back beyond them all; give --lead as a number of steps, or if these are "
            "years or months, --time-format %Y or --time-format %Y%m (in Python, lead= or time_format=)"
        )
        raise InputError(problem, field="time", row=int((time != NO_TIME).argmax()))


def _check_classes(predictions: Predictions, outcomes: Array) -> None:
    classes = list(predictions.probabilities)
    if classes and (named := set(outcomes.tolist()) - {""}) and named.isdisjoint(classes):
        problem = f"no outcome is one of the classes, {listed(classes)}; name each column probability_<outcome>"
        raise InputError(problem, field="outcome", row=int(has_outcome(outcomes).argmax()))


def _check_clocks(clocks: Clocks, predictions: Predictions, known: Flags) -> None:
    """Refuse stated times that cannot be right, since the order that they give would leak the future."""
    if not any((times != NO_TIME).any() for times in (clocks.issued_at, clocks.known_at)):
        return
    stated = {field: times for field in CLOCKS if len(times := (own := getattr(clocks, field))[own != NO_TIME])}
    if stated.keys() == set(CLOCKS):
        del stated["time"]  # The other two give the order, so `time` may count anything.
    steps = [field for field, times in stated.items() if 0 <= times.min() <= times.max() < YEAR]  # Kept as seconds.
    dated = [field for field, times in stated.items() if times.min() > 10 * YEAR]
    if steps and dated:
        problem = (
            f"counts steps, while `{dated[0]}` holds dates, so the two cannot be put in order; "
            "if these are years or months, give --time-format %Y or --time-format %Y%m (in Python, time_format=)"
        )
        raise InputError(problem, field=steps[0], row=int((getattr(clocks, steps[0]) != NO_TIME).argmax()))

    known_at = np.where(clocks.known_at == NO_TIME, clocks.time, clocks.known_at)
    early = known & (known_at != NO_TIME) & (known_at <= clocks.issued_at)
    problem = (
        "is a date, which counts as the end of its day, and so comes after the row's `known_at` or `time`; "
        "give it a time of day (pandas leaves out midnight unless to_csv is given a date_format)"
    )
    refuse_cells(early & (known_at > predictions.issued_at) & (known_at < clocks.issued_at), problem, "issued_at")
    problem = (
        "is not after the row's `issued_at`, so the outcome would be known before it was predicted; "
        "correct one of them, add their times of day, or leave out the row or the column"
    )
    refuse_cells(early & (clocks.known_at != NO_TIME), problem, "known_at")


def _agreed_outcomes(columns: Columns, target: Integers) -> Array:
    """Each row's outcome, which any row of its target may give."""
    outcomes, table = columns.outcomes, columns.table
    if (target == row_numbers(len(target))).all():
        return outcomes
    giving = np.flatnonzero(has_outcome(outcomes))
    source = np.arange(len(target))
    source[target[giving[::-1]]] = giving[::-1]  # The last write wins, which is the first row's.
    source = source[target]
    if len(differing := giving[outcomes[giving] != outcomes[source[giving]]]):
        row, other = int(differing[0]), int(source[differing[0]])
        value = quote(table.frame[columns.mapping.columns["outcome"]][other])
        problem = (
            f"{table.place(other)} gives the same target the outcome {value}; correct one, or if they are different "
            "targets, tell them apart by `series` or `id`"
        )
        if "time" in columns.times and columns.times["time"].naive and not columns.times["time"].dated:
            problem += ", or by the stream's `timezone` if the clocks went back"
        raise ConflictError(problem, field="outcome", row=row)
    agreed: Array = outcomes[source]
    return agreed


def _originals(columns: Columns, target: Integers) -> Integers:
    """For each row, the first with its key. As in the service, rows that share a key must be the same."""
    predictions = columns.predictions
    original = first_with_key(predictions, target)
    repeats = np.flatnonzero(original != np.arange(len(original)))
    for field, unlike in differences(predictions[repeats], predictions[original[repeats]]):
        if len(differing := repeats[unlike]):
            problem = (
                f"{columns.table.place(int(original[differing[0]]))} has the same target, horizon and time of issue, "
                "with another value; remove one, or tell them apart by `series`, `id`, `horizon` or `issued_at`"
            )
            raise ConflictError(problem, field=field, row=int(differing[0]))
    return original
