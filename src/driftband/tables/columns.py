"""A table's cells as the engine's checked columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from driftband.checks import check_names, check_outcomes, check_predictions
from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import MAPPINGS, NO_HORIZON, NO_TIME, Kind, Outcomes, Predictions, absent, given
from driftband.records import NUMBERS
from driftband.settings import StreamSettings
from driftband.tables import cells
from driftband.tables.layouts import NO_HINTS, TIMES, Hints, Layout, find_layout, require
from driftband.tables.moments import read_times
from driftband.tables.numerals import Numerals, read_numbers
from driftband.tables.order import Clocks, steps_ahead
from driftband.tables.table import Table


@dataclass(frozen=True, slots=True, eq=False)
class Columns:
    """One entry for each row of the table."""

    table: Table
    layout: Layout
    numerals: Numerals
    predictions: Predictions
    outcomes: Array  # NaN, or "" for a class, where the row has none.
    known_at: Integers
    clocks: Clocks
    series_codes: Integers  # Equal where the text is equal, and 0 where it is blank.
    id_codes: Integers
    notes: tuple[str, ...]


def read_columns(table: Table, settings: StreamSettings, hints: Hints = NO_HINTS) -> Columns:
    """Rows of predictions, which may carry their outcomes. Raises `TableError`."""
    rows = table.frame.height
    with table.locating({}):
        layout = find_layout(table.frame.columns, hints, settings.levels)
        require(layout, "prediction")
    source = {field: table.frame[name] for field, name in layout.columns.items()}
    spread = {field: [key for key in sorted(source) if key.startswith(f"{field}.")] for field in MAPPINGS}
    classes = [key.partition(".")[2] for key in spread["probabilities"]]
    numeric = [*spread["features"], *spread["probabilities"], *([] if classes else [*NUMBERS, "outcome"])]
    numeric = [field for field in dict.fromkeys([*numeric, "weight", "horizon"]) if field in source]

    with table.locating(layout.columns):
        for field, keys in spread.items():
            check_names(field, [key.partition(".")[2] for key in keys])
        numerals = read_numbers({field: source[field] for field in numeric}, hints.decimal, table.usual_decimal)
        read: dict[str, Any] = {field: numerals.values[field].to_numpy(writable=True) for field in numeric}
        read |= {key: cells.read_texts(source[key], key)[1] for key in spread["labels"]}
        codes = {"series": np.zeros(rows, np.int64), "id": np.zeros(rows, np.int64)}
        for field in codes.keys() & source.keys():
            codes[field], read[field] = cells.read_texts(source[field], field)
        timed = {field: source[field] for field in TIMES if field in source}
        times, assumed = read_times(timed, settings.timezone, hints.time_format)
        if layout.horizon_from_cutoff and (times["time"].starts == times["time"].ends).all():
            # pandas leaves out the time of day where all cutoffs are at midnight, though the series is hourly.
            times["issued_at"] = times["issued_at"]._replace(ends=times["issued_at"].starts)
        read |= {field: moments.starts for field, moments in times.items()}
        clocks = Clocks(*(times[field].ends if field in times else absent(field, rows) for field in TIMES))
        if "horizon" in read:
            read["horizon"] = cells.to_horizons(read["horizon"])
        elif layout.horizon_from_cutoff:
            both = (read["time"] != NO_TIME) & (read["issued_at"] != NO_TIME)
            read["horizon"] = np.where(both, steps_ahead(codes["series"], read["time"], read["issued_at"]), NO_HORIZON)
        if classes and "outcome" in source:
            read["outcome"] = cells.read_classes(source["outcome"], classes)
        outcomes = read.pop("outcome") if "outcome" in read else absent("labels" if classes else "outcome", rows)
        known_at = read.pop("known_at") if "known_at" in read else absent("known_at", rows)
        mappings = {field: {key.partition(".")[2]: read.pop(key) for key in keys} for field, keys in spread.items()}
        predictions = Predictions.of(rows, **read, **mappings)
        check_predictions(predictions)

    notes = (*table.notes, *layout.notes, *assumed)
    if any((moments.starts != moments.ends).any() for moments in times.values()):
        notes += ("For the order of events, a date without a time of day is the end of that day.",)
    return Columns(
        table, layout, numerals, predictions, outcomes, known_at, clocks, codes["series"], codes["id"], notes
    )


def read_outcomes(
    table: Table, settings: StreamSettings, kind: Kind | None, hints: Hints = NO_HINTS
) -> tuple[Outcomes, Integers]:
    """The outcomes that are known, and their rows. With no `kind`, the column's type decides. Raises `TableError`."""
    with table.locating({}):
        layout = find_layout(table.frame.columns, hints, None)
        require(layout, "outcome")
    source = {field: table.frame[name] for field, name in layout.columns.items()}
    read: dict[str, Any] = {}
    with table.locating(layout.columns):
        if kind == "class" or (kind is None and not cells.holds_numbers(source["outcome"])):
            read["outcome"] = cells.read_classes(source["outcome"], ())
        else:
            numerals = read_numbers({"outcome": source["outcome"]}, hints.decimal, table.usual_decimal)
            read["outcome"] = numerals.values["outcome"].to_numpy()
        read |= {field: cells.read_texts(source[field], field)[1] for field in ("series", "id") if field in source}
        timed = {field: column for field, column in source.items() if field in ("time", "known_at")}
        times, _ = read_times(timed, settings.timezone, hints.time_format)
        read |= {field: moments.starts for field, moments in times.items()}
    rows = np.flatnonzero(has_outcome(read["outcome"]))
    outcomes = Outcomes.of(table.frame.height, **read)[rows]
    with table.locating(layout.columns, rows):
        check_outcomes(outcomes)
    return outcomes, rows


def has_outcome(outcomes: Array) -> Flags:
    return given("labels" if outcomes.dtype == object else "outcome", outcomes)
