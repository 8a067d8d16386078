"""A table's cells as the engine's checked columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import DTYPES, Predictions
from driftband.model import limits
from driftband.model.errors import InputError
from driftband.model.fields import CLOCKS, FIELDS, INTEGERS, MAPPINGS, NO_TIME, TEXTS, TIMES
from driftband.model.settings import IRREGULAR, Step, StreamSettings
from driftband.stream.check import check_names, check_predictions, refuse, repair_bands
from driftband.tables import cells, hubverse, steps
from driftband.tables.cells import Numbers
from driftband.tables.column_mapping import (
    ColumnMapping,
    MappedTable,
    join_columns,
    map_columns,
    require,
    respell,
    stack_models,
)
from driftband.tables.order import Clocks, first_rows
from driftband.tables.outcomes import join_outcomes, present_only
from driftband.tables.table import NO_HINTS, Hints, Table, quote
from driftband.tables.timestamps import Timestamps

_CODES = {-99.9, -999, -999.9, -9999, -99999, 999.9, 9999.9}  # What weather files write for a blank.
_NO_RUNS = (
    "totals and joint bands need each row's run, which --lead and --issued do not give; "
    "add a column `cutoff`, or the columns `issued_at` and `horizon`"
)


@dataclass(frozen=True, slots=True)
class Live:
    """What is known of the stream that a table's predictions are for, when they are to be answered now."""

    classes: Sequence[str] = ()
    has_horizons: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Columns:
    """A table that has been read. Arrays have an entry for each row, after reshaping to one row per prediction."""

    table: Table
    mapping: ColumnMapping
    hints: Hints
    numbers: Numbers
    predictions: Predictions
    predicted: Flags  # Otherwise the row has no prediction, and is to be skipped.
    outcomes: Array  # NaN, or "" for a class, where the row has none.
    times: dict[str, Timestamps]
    clocks: Clocks
    series_codes: Integers  # Equal where the text is equal, and 0 where it is blank.
    id_codes: Integers
    step: Step | None  # The step that horizons were counted in. None if none were counted, or it was only guessed.
    notes: tuple[str, ...]

    def find_step(self, settings: StreamSettings) -> Step | None:
        """The stream's step or the table's, also where no horizon needed it."""
        if settings.step:
            return Step.parse(settings.step)
        has_runs = self.mapping.has_cutoff or self.mapping.fold
        if self.step or has_runs or "time" not in self.times or "id" in self.mapping.columns:
            return self.step
        return steps.infer_step(self.series_codes, self.times["time"], None, settings.timezone)


def read_columns(
    table: Table, settings: StreamSettings, hints: Hints = NO_HINTS, *, skip: bool = False, live: Live | None = None
) -> Columns:
    """Rows of predictions, which may carry their outcomes. With `skip`, a row may lack one. Raises `TableError`."""
    hub = hubverse.is_hub(table, hints)
    mapped = _shape(table, settings, hints, hub, live is not None)
    table, mapping, rows = mapped.table, mapped.mapping, mapped.table.frame.height
    names = {field: mapping.names(field) for field in MAPPINGS}
    classes = names["probabilities"]
    textual = [field for field in mapping.columns if field in TEXTS or field.startswith("labels.")]
    numeric = [field for field in mapping.columns if field not in (*textual, *TIMES, *["outcome"] * bool(classes))]
    notes = [*table.notes, *mapping.notes]

    with mapped.locating():
        for field in MAPPINGS:
            refuse(check_names(field, names[field]))
        numbers = mapped.numbers(numeric)
        read: dict[str, Any] = {field: values.to_numpy() for field, values in numbers.values.items()}
        codes: dict[str, Any] = dict.fromkeys(("series", "id"), np.broadcast_to(np.int32(0), rows))
        for field in textual:
            codes[field], read[field] = cells.read_texts(mapped[field], field)
        times, assumed = mapped.times(TIMES)
        notes += assumed
        if hub and "horizon" in read and (negative := np.count_nonzero(read["horizon"] < 0)):
            notes.append(f"Horizons below 0 count as 0; there are {negative:,}.")
            read["horizon"] = np.maximum(read["horizon"], 0)
        read |= {field: cells.to_integers(read[field], FIELDS[field]) for field in INTEGERS if field in read}
        if hints.lead is not None and settings.has_runs() and "issued_at" not in times:
            raise InputError(_NO_RUNS)
        step = _fill_horizons(mapped, read, times, codes["series"], live, notes)
        read |= {field: stamps.starts for field, stamps in times.items() if field != "known_at"}
        if len(classes) == 1:
            given = set(cells.read_texts(mapped["outcome"], "outcome")[1]) if "outcome" in mapped else set[str]()
            other = cells.other_class(classes[0], [*given, *(live.classes if live else ())])
            read[f"probabilities.{other}"] = 1 - read[f"probabilities.{classes[0]}"]
            notes.append(f"There is one column of probabilities, so the rest of each goes to the class {quote(other)}.")
            if "None" in given and other.startswith("not "):
                notes.append("The outcome `None` is not yet known. If it is that class, write it as `none`.")
            classes = names["probabilities"] = sorted([*classes, other])
        if classes and "outcome" in mapped:
            read["outcome"] = cells.read_classes(mapped["outcome"], classes)
        outcomes = read.pop("outcome") if "outcome" in read else blank("labels" if classes else "outcome", rows)
        mappings = {field: {name: read.pop(f"{field}.{name}") for name in names[field]} for field in MAPPINGS}
        blanks = {field.name: blank(field.name, rows) for field in Predictions.fields}
        predictions, crossed, infinite = repair_bands(Predictions(**blanks | read | mappings))

    predicted = np.any([~np.isnan(part) for part in predictions.probabilities.values() or [predictions.prediction]], 0)
    predicted |= not (skip and predicted.any())
    with mapped.locating(None if predicted.all() else np.flatnonzero(predicted)):
        refuse(check_predictions(predictions if predicted.all() else predictions[predicted]))
    counts = {
        "Rows with no prediction were skipped": rows - int(predicted.sum()),
        "Bands whose lower end was above the upper were put in order": crossed,
        "Infinite ends of bands were taken as blank": infinite,
    }
    notes += [f"{what}; there are {count:,}." for what, count in counts.items() if count]

    clocks = Clocks(*(times[field].ends if field in times else blank(field, rows) for field in CLOCKS))
    if hub and "issued_at" in times and "known_at" not in times:
        clocks = _with_nowcasts(clocks, times, codes["series"], settings, notes)
    notes += _warnings(predictions, outcomes, settings)
    if any(stamps.dated for stamps in times.values()):
        notes.append("For the order of events, a date without a time of day is the end of that day.")
    if any(not stamps.dated and stamps.ends is not stamps.starts for stamps in times.values()):
        notes.append("A range of times is named by its start, and takes its place in the order of events at its end.")
    # Only columns that were text are written back as numbers in the result.
    written = [field for field in numeric if table.frame[mapping.columns[field]].dtype == pl.String]
    numbers = replace(numbers, values={field: numbers.values[field] for field in written})
    parts = numbers, predictions, predicted, outcomes, times, clocks, codes["series"], codes["id"], step, tuple(notes)
    return Columns(table, mapping, hints, *parts)


def blank(field: str, rows: int) -> Array:
    """A column in which no row gives the field. It takes no memory, and cannot be written to."""
    return np.broadcast_to(np.array(FIELDS[field].absent, DTYPES[FIELDS[field].type]), rows)


def _shape(table: Table, settings: StreamSettings, hints: Hints, hub: bool, live: bool) -> MappedTable:
    """The table with one row for each prediction, and which of its columns holds which field."""
    own = present_only(hints, table, ["outcome", "known_at"]) if live or hints.outcomes else hints
    if hints.outcomes:  # A column that is named for the second table may be missing here.
        named = present_only(hints, hints.outcomes).columns.keys() - present_only(hints, table).columns.keys()
        columns = {ours: theirs for ours, theirs in own.columns.items() if ours not in (*named, "outcome")}
        own = replace(own, columns=columns)
    with table.locating({}):
        table = join_columns(table, own, settings.timezone)
        if hub:
            table, own = hubverse.read_forecasts(table, own, settings)
        elif isinstance(own.model, tuple):
            table, own = stack_models(table, own, settings)
        mapping = map_columns(table, own, settings)
        require(mapping, "prediction")
        table = join_columns(table, replace(own, columns=mapping.columns), settings.timezone)  # A library's index.
    if hints.outcomes:
        table, mapping = join_outcomes(MappedTable(table, mapping, settings, own), hints.outcomes, hints, hub=hub)
    with table.locating({}):
        mapping = respell(mapping, "labels", [*settings.export_labels, *settings.group_by])
        if mapping.names("probabilities") and "outcome" in mapping.columns:
            outcomes = cells.as_text(table.frame[mapping.columns["outcome"]], "outcome").drop_nulls()
            mapping = respell(mapping, "probabilities", outcomes.unique().sort().head(limits.CLASSES))
    return MappedTable(table, mapping, settings, own)


def _fill_horizons(
    mapped: MappedTable,
    read: dict[str, Any],
    times: dict[str, Timestamps],
    series: Integers,
    live: Live | None,
    notes: list[str],
) -> Step | None:
    """Give horizons to a frame with a `cutoff`, and also cutoffs to folds and to fresh forecasts. Returns the step."""
    mapping, settings = mapped.mapping, mapped.settings
    if "time" not in times or "horizon" in mapped:
        return None
    time, cutoff = times["time"], times.get("issued_at")
    fresh = not any(field in mapped for field in ("issued_at", "outcome", "id")) and mapped.hints.lead is None
    fresh &= mapping.forecast or bool(live and live.has_horizons and "time" in mapped.hints.columns)
    if cutoff and mapping.has_cutoff:
        step = steps.find_step(series, time, cutoff, settings)
        step, read["horizon"] = steps.count_horizons(series, time, cutoff, step, settings)
        if not time.dated:  # pandas leaves out the time of day where all cutoffs are at midnight.
            times["issued_at"] = cutoff._replace(ends=cutoff.starts, dated=False)
        counts = f"The horizon counts the steps {f'of {step} ' * bool(step)}from `cutoff` to the time predicted."
        notes += [counts] * (step != IRREGULAR)
    elif mapping.fold or fresh:
        runs = first_rows(series, mapped.table.frame[mapping.fold]) if mapping.fold else series
        step = steps.find_step(series, time, None, settings)
        cutoff = steps.cutoffs_before(runs, time, step, settings.timezone)
        found, read["horizon"] = steps.count_horizons(series, time, cutoff, step or IRREGULAR, settings)
        step = step and found
        if step or mapping.fold:  # With no step, a fresh run's time of issue is not known.
            times["issued_at"] = cutoff
        runs_are = f"Each {quote(mapping.fold)} of a" if mapping.fold else "With no `cutoff` and no outcomes, each"
        notes.append(f"{runs_are} series is one run, made a step before its first time.")
    else:
        return None
    if step == IRREGULAR:
        notes.append("No step fits this calendar, so the horizon counts each run's own times, in order.")
    return step


def _with_nowcasts(
    clocks: Clocks, times: dict[str, Timestamps], series: Integers, settings: StreamSettings, notes: list[str]
) -> Clocks:
    """Delay the outcomes of nowcasts: a hub asks for forecasts of weeks that are over but not yet reported."""
    time, issued = times["time"], times["issued_at"]
    step = steps.find_step(series, time, issued, settings)
    known_at = steps.nowcasts_known(first_rows(series, time.starts), time, issued, step, settings.timezone)
    if (known_at != NO_TIME).any():
        notes.append("A target that is predicted at or after its time is known a step after its last such issue.")
    return replace(clocks, known_at=known_at)


def _warnings(predictions: Predictions, outcomes: Array, settings: StreamSettings) -> Iterator[str]:
    """What is allowed, but more likely a mistake."""
    for name in settings.group_by:
        if name not in predictions.labels:
            yield f"`group_by` names {quote(name)}, but there is no column {quote(f'label_{name}')}."
    for field, values in (("prediction", predictions.prediction), ("outcome", outcomes)):
        if predictions.kind == "number" and len(values):
            for code in {np.fmin.reduce(values), np.fmax.reduce(values)} & _CODES:
                yield f"`{field}` holds {code:g}; if that stands for no value, give --missing {code:g}."
    if settings.integer and predictions.kind == "number" and (fractions := np.count_nonzero(outcomes % 1 > 0)):
        yield f"The bounds are whole numbers, but some outcomes are not; there are {fractions:,}."
    if predictions.probabilities and (unnamed := set(outcomes.tolist()) - {"", *predictions.probabilities}):
        fate = "are learned as new classes" if settings.method == "auto" else "count as misses"
        yield f"Some outcomes, such as {quote(min(unnamed))}, have no column of probabilities, and {fate}."
