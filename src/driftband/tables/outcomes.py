"""A table of outcomes, alone or joined to a table of predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from driftband.engine.arrays import Array, Flags, Integers
from driftband.engine.batch import Outcomes, given
from driftband.model.errors import ConflictError
from driftband.model.fields import NO_TIME, OF_OUTCOME, Kind
from driftband.model.settings import StreamSettings
from driftband.stream.check import check_outcomes, refuse
from driftband.tables import cells, hubverse
from driftband.tables.column_mapping import ColumnMapping, MappedTable, field_of, join_columns, map_columns, require
from driftband.tables.order import first_rows
from driftband.tables.table import NO_HINTS, Hints, Table, TableError, alike, find, is_nameless, listed, plain, quote
from driftband.tables.timestamps import local_fields

_FIELDS = tuple(field.name for field in OF_OUTCOME)
_VINTAGES = ". If they are vintages, say when each was published with --column known_at=NAME, and the earliest counts"


def read_outcomes(
    table: Table, settings: StreamSettings, kind: Kind | None, hints: Hints = NO_HINTS, classes: Sequence[str] = ()
) -> tuple[Outcomes, Integers, list[str]]:
    """The outcomes that are known, their rows, and the fields whose times have no offset. Raises `TableError`.

    With no `kind`, the column's type decides. `classes` are the stream's, which the outcomes are spelled to match.
    """
    mapped = _mapped(table, settings, hints)
    with mapped.locating():
        if kind == "class" or (kind is None and not cells.holds_numbers(mapped["outcome"])):
            read: dict[str, Any] = {"outcome": cells.read_classes(mapped["outcome"], classes)}
        else:
            read = {"outcome": mapped.numbers(["outcome"]).values["outcome"].to_numpy()}
        read |= {field: cells.read_texts(mapped[field], field)[1] for field in ("series", "id") if field in mapped}
        times, _ = mapped.times(("time", "known_at"))
        read |= {field: stamps.starts for field, stamps in times.items()}
    rows = np.flatnonzero(has_outcome(read["outcome"]))
    outcomes = Outcomes.of(table.frame.height, **read)[rows]
    with mapped.locating(rows):
        refuse(check_outcomes(outcomes))
    return outcomes, rows, local_fields(times)


def has_outcome(outcomes: Array) -> Flags:
    return given("labels" if outcomes.dtype == object else "outcome", outcomes)


def present_only(hints: Hints, table: Table, fields: Sequence[str] | None = None) -> Hints:
    """The hints without those, for these fields or for any, that name a column which this table lacks."""
    names = table.frame.columns
    columns = {
        ours: theirs
        for ours, theirs in hints.columns.items()
        if (fields is not None and field_of(ours) not in fields)
        or alike(theirs, names)
        or all(alike(part, names) for part in theirs.split("+"))
    }
    return replace(hints, columns=columns)


def join_outcomes(left: MappedTable, outcomes: Table, hints: Hints, *, hub: bool) -> tuple[Table, ColumnMapping]:
    """The predictions' table with the outcomes of a second one, by their target and any other column that both have.

    Of a target's several rows, that with the earliest `known_at` is the outcome: it is what was known at the time.
    """
    hints = present_only(hints, outcomes)
    if hub:
        outcomes, hints = hubverse.read_targets(outcomes, hints)
    right = _mapped(outcomes, left.settings, hints, joining=True)
    keys, names = _keys(left, right, hints.on)
    codes = first_rows(*keys)
    ours, theirs = codes[: left.table.frame.height], codes[left.table.frame.height :]
    with right.locating():
        if hub:
            hubverse.require_one_target(left.table, ours, [left["issued_at"]] if "issued_at" in left else [])
        values = right["outcome"]
        if not left.mapping.names("probabilities"):
            values = right.numbers(["outcome"]).values["outcome"].fill_nan(None)
        known = np.flatnonzero(values.is_not_null().to_numpy())
        dated = "known_at" in right and not hub
        known_at = right.times(["known_at"])[0]["known_at"].ends if dated else np.zeros(len(theirs), np.int64)
        known = known[np.argsort(known_at[known], kind="stable")]  # One with no time comes first, and so conflicts.
        first = np.full(len(codes), -1)
        first[theirs[known[::-1]]] = known[::-1]  # The last write wins, which is the first row's.
        if len(known) and len(ours) and (first[ours] < 0).all():
            problem = (
                f"no outcome matches a prediction in {listed(names)}; write these alike in both files, "
                "or name the columns to match by with --on (in Python, on=)"
            )
            raise TableError(right.table.name, problem)
        earliest = known_at[first[theirs[known]]]
        later = (known_at[known] > earliest) & (earliest != NO_TIME)
        if (differs := (values.gather(known) != values.gather(first[theirs[known]])) & pl.Series(~later)).any():
            row = int(known[differs.arg_true()[0]])
            problem = (
                f"{right.table.place(int(first[theirs[row]]))} has the same {listed(names)} and another outcome; "
                "correct one, or give both files a column that tells them apart"
            )
            problem += ", or name its times with --column time=NAME" * ("time" in left and "time" not in right)
            problem += _VINTAGES * ("known_at" not in right and not hub)
            raise ConflictError(problem, field="outcome", row=row)

    rows = pl.Series(first[ours]).replace(-1, None)
    added = {"outcome": values.gather(rows)}
    if "known_at" in right:
        added["known_at"] = right["known_at"].gather(rows)
    note = f"Outcomes are from {quote(outcomes.name or 'the second frame')}, matched by {listed(names)}"
    unused = np.count_nonzero(~np.isin(theirs[known], ours))
    notes = [*right.table.notes, note + (f"; {unused:,} have no prediction." if unused else ".")]
    if count := later.sum():
        notes.append(f"Each is its earliest vintage by `known_at`, and later ones were skipped; there are {count:,}.")
    if "series" in left and len(lacking := _without_outcomes(left["series"], rows)):
        notes.append(f"Some series, such as {quote(lacking[0])}, match no outcome; there are {len(lacking):,}.")
    columns = left.mapping.columns | {name: name for name in added}
    return left.table.extended(added).noted(*notes), replace(left.mapping, columns=columns)


def _without_outcomes(series: pl.Series, matches: pl.Series) -> pl.Series:
    """Such a series is often spelled otherwise in the second table, as `06` is when it has become `6`."""
    counts = pl.DataFrame({"series": series, "matches": matches}).group_by("series", maintain_order=True)
    return counts.agg(pl.col("matches").count()).filter(matches=0)["series"]


def _mapped(table: Table, settings: StreamSettings, hints: Hints, *, joining: bool = False) -> MappedTable:
    """The hints may be those for the predictions too. A table given for `joining` need not name its only values."""
    own = {ours: theirs for ours, theirs in hints.columns.items() if field_of(ours) in (*_FIELDS, None)}
    hints = present_only(replace(hints, columns=own), table, ["known_at"])
    with table.locating({}):
        table = join_columns(table, hints, settings.timezone)
        mapping = map_columns(table, hints, None)
        if joining and mapping.forecast and "outcome" not in mapping.columns and len(mapping.passed_through) == 1:
            mapping = replace(mapping, columns=mapping.columns | {"outcome": mapping.passed_through[0]})
        require(mapping, "outcome")
        table = join_columns(table, replace(hints, columns=mapping.columns), settings.timezone)  # A library's index.
    return MappedTable(table, mapping, settings, hints)


def _keys(left: MappedTable, right: MappedTable, on: Sequence[str]) -> tuple[list[pl.Series], list[str]]:
    """The columns to match by, each with the predictions' rows and then the outcomes', and their names."""
    fields = [field for field in ("series", "id", "time") if field in left and field in right]
    taken = {name for field, name in right.mapping.columns.items() if field in (*fields, "outcome", "known_at")}
    ours = {plain(name): name for name in left.table.frame.columns}
    shared = [name for name in right.table.frame.columns if name not in taken and not is_nameless(name)]
    shared = [name for name in shared if plain(name) in ours and plain(name) not in ("output_type", "output_type_id")]
    if on:  # A column that holds a field stands for it, whatever the other table calls that.
        held = {plain(side.mapping.columns[field]): field for side in (left, right) for field in fields}
        wanted = [held.get(plain(name), plain(name)) for name in on]
        fields, others = [field for field in fields if field in wanted], [name for name in wanted if name not in fields]
        for side in (left, right):
            with side.locating():
                shared = [find(name, side.table.frame.columns) for name in others]
    if not {"id", "time"} & set(fields) and not shared:
        problem = "has no `time`, `id` or other column in common with the predictions; name one with --column time=NAME"
        raise TableError(right.table.name, problem)
    halves: list[list[pl.Series]] = []
    for side, names in ((left, [ours[plain(name)] for name in shared]), (right, shared)):
        with side.locating():
            keys = [cells.as_text(side[field], field) for field in fields if field != "time"]
            keys += [cells.as_text(side.table.frame[name], name) for name in names]
            if "time" in fields:
                keys.append(pl.Series(side.times(("time", "issued_at"))[0]["time"].starts))
        halves.append(keys)
    return [pl.concat(pair) for pair in zip(*halves, strict=True)], [*fields, *shared]
