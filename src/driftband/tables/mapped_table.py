"""A table's columns by the fields that they hold, and the joining and stacking that some tables need first."""

import re
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.model.errors import InputError
from driftband.model.fields import FIELDS, KEY, NO_TIME, TIMES
from driftband.model.settings import StreamSettings
from driftband.model.times import SECOND
from driftband.stream.times import format_times
from driftband.tables.cells import NOT_A_NUMBER, Numbers, as_text, is_blank, joined, read_numbers
from driftband.tables.column_mapping import ColumnMapping, field_of
from driftband.tables.hints import Hints
from driftband.tables.libraries import NIXTLA, model_columns, recognise
from driftband.tables.table import Table, alike, find, plain
from driftband.tables.timestamps import Context, Timestamps, read_times

_NO_HORIZON = "; it counts steps, and --column horizon= leaves it out (in Python, columns={'horizon': ''})"
_WHOLE = r"^[0-9]{1,2}$"
_SETTLEMENT = re.compile(r"(sett(lement)?|trading)_?period|sp")
_HALF_HOUR = 1800 * SECOND


@dataclass(frozen=True, slots=True, eq=False)
class MappedTable:
    table: Table
    mapping: ColumnMapping
    settings: StreamSettings
    hints: Hints

    def __contains__(self, field: str) -> bool:
        return field in self.mapping.columns

    def __getitem__(self, field: str) -> pl.Series:
        """The field's column, with the user's `missing` words as nulls. In text fields they stay as names."""
        column, words = self.table.frame[self.mapping.columns[field]], self.hints.missing
        if not words or FIELDS[field.partition(".")[0]].type == "text":
            return column
        if column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = column if column.dtype.is_numeric() else column.cast(pl.String)
            texts = column.cast(pl.String).str.strip_chars().str.to_lowercase()
            codes = pl.Series(words).cast(pl.Float64, strict=False).drop_nulls().to_list()  # Such as -999.
            blank = texts.is_in([word.strip().lower() for word in words])
            blank |= texts.str.replace(r",(0+)$", ".${1}").cast(pl.Float64, strict=False).is_in(codes)
            return column.set(blank.fill_null(False), None)
        return column

    def locating(self, rows: Integers | None = None) -> AbstractContextManager[None]:
        return self.table.locating(self.mapping.columns, rows)

    def numbers(self, fields: Iterable[str]) -> Numbers:
        columns = {field: self[field] for field in fields}
        try:
            return read_numbers(columns, self.hints.decimal, self.table.usual_decimal)
        except InputError as error:
            if error.problem == NOT_A_NUMBER and self.hints.missing is not None:
                error.problem += _NO_HORIZON if error.field == "horizon" else _cure_for_words(columns.values())
            raise

    def times(self, fields: Collection[str]) -> tuple[dict[str, Timestamps], list[str]]:
        keys = [self[field] for field in ("series", "id", *KEY) if field in self]
        columns = {field: self[field] for field in self.mapping.columns if field in fields}
        context = Context(keys, self.settings.step is not None)
        return read_times(columns, self.settings.timezone, self.hints.time_format, context)


def _cure_for_words(columns: Iterable[pl.Series]) -> str:
    """Names all the words among the numbers, so that one more run is enough."""
    texts = [column.cast(pl.String).unique(maintain_order=True).str.strip_chars() for column in columns]
    cells = pl.concat(texts).unique(maintain_order=True)
    odd = cells.filter(~is_blank(cells) & ~cells.str.contains(r"^[^#]*\d") & (cells.str.len_chars() < 30))
    words = [word for word in odd.head(5) if word.isprintable() and "'" not in word]
    if not words:
        return ""
    options = " ".join(f"--missing {word}" if word.isalnum() else f"--missing '{word}'" for word in words)
    return f"; if it stands for no value, give {options} (in Python, missing={words!r})"


def join_columns(table: Table, hints: Hints, zone: str) -> Table:
    """Add a column for each hint such as `time=Date+Clock`, unless the table has one of that name."""
    names = table.frame.columns
    for ours, theirs in hints.columns.items():
        if "+" in theirs and not alike(theirs, names):
            used = [find(part, names) for part in theirs.split("+")]
            parts = [as_text(table.frame[name], ours).alias(name) for name in used]
            if field_of(ours) not in TIMES:
                column = joined(parts, " ")
            elif len(parts) > 1 and _SETTLEMENT.fullmatch(plain(used[-1])):
                with table.locating({"date": used[0], "period": used[-1]}):
                    column = _half_hours(_timestamp(parts[:-1]), parts[-1], zone, hints.time_format)
            else:
                column = _timestamp(parts)
            table = table.extended({theirs: column}, used)
    return table


def stack_models(table: Table, hints: Hints, settings: StreamSettings) -> tuple[Table, Hints]:
    """Each row once for each of the models that were picked, with the model's name, prediction and band."""
    assert isinstance(hints.model, tuple)
    if hints.columns.get("model", alike("model", table.frame.columns)):
        raise InputError("a `model` column names each row's model, so pick one column of predictions and not a list")
    frame, parts, used = table.frame, [], list[str]()
    library = recognise(frame.columns, {}, ()) or NIXTLA
    for model in hints.model:
        own, off_level = model_columns(frame.columns, model, settings, library)
        table = replace(table, off_level=table.off_level or off_level)
        used += own.values()
        name = (alike(model, frame.columns) or [model])[0]
        parts.append(pl.DataFrame({"model": [name] * frame.height} | {key: frame[own[key]] for key in own}))
    stacked = pl.concat(parts, how="diagonal_relaxed")
    rows, models = np.divmod(np.arange(stacked.height), len(parts))
    added = stacked[models * frame.height + rows].cast({"model": pl.String}).to_dict()
    columns = {**hints.columns} | {name: name for name in added}
    return table.take(rows).extended(added, used), replace(hints, model=None, columns=columns)


def _timestamp(parts: list[pl.Series]) -> pl.Series:
    """A date or a period, in one column or as a year and its parts; then a time of day, a range of them, or an hour."""
    dated = 3 if re.fullmatch("[0-9]{4}", parts[0].drop_nulls().first() or "") else 1  # type: ignore[arg-type]
    if dated > 1 and len(parts) == 2:
        parts = [parts[0], _part_of_year(parts[1])]
    date = joined(parts[:dated], "-" if dated > 1 else "").str.replace(r"[ T]00:00:00(\.0*)?$", "")
    date = date.str.replace(r"^([0-9]{4})([0-9]{2})([0-9]{2})$", "${1}-${2}-${3}")
    if not parts[dated:]:
        return date
    clock = joined([parts[dated], *(part.str.zfill(2) for part in parts[dated + 1 :])], ":")
    clock = clock.str.replace(_WHOLE, "${0}:00").str.replace(r"^([0-9]{1,2})([0-9]{2})$", "${1}:${2}")
    clock = clock.str.replace(r"^([0-9]{1,2}:[0-9]{2})-([0-9]{1,2}:[0-9]{2})$", "${1} - ${2}")
    return joined([date, clock], " ")


def _half_hours(dates: pl.Series, periods: pl.Series, zone: str, time_format: str | None) -> pl.Series:
    """Settlement periods as ranges. They count from local midnight, so a day has 46 or 50 when the clocks change."""
    days = read_times({"date": dates}, zone, time_format)[0]["date"]
    numbers, blank = periods.cast(pl.Float64, strict=False).fill_null(0).to_numpy(), days.starts == NO_TIME
    counts = np.where(blank, 0, days.ends + 1 - days.starts) // _HALF_HOUR
    if (bad := ~blank & (~np.isin(numbers, range(1, 51)) | (numbers > counts))).any():
        problem = f"is not one of the {counts[bad.argmax()]} half-hours that its day has in {zone}"
        raise InputError(f"{problem}; --timezone names the market's zone", field="period", row=int(bad.argmax()))
    ends = days.starts + np.where(blank, 0, numbers).astype(np.int64) * _HALF_HOUR
    first, last = (format_times(np.where(blank, NO_TIME, times)) for times in (ends - _HALF_HOUR, ends))
    return pl.Series(first, dtype=pl.String) + "/" + pl.Series(last, dtype=pl.String)


def _part_of_year(numbers: pl.Series) -> pl.Series:
    """Numbers beside a year are months, unless their column is named for quarters or weeks, or holds just 1 to 4."""
    name = plain(numbers.name)
    if re.search("week|wk|^w$", name):
        return numbers.str.replace(_WHOLE, "W${0}")
    if re.search("quarter|qtr|^q$", name) or ("mo" not in name and set(numbers.drop_nulls()) == set("1234")):
        return numbers.str.replace(_WHOLE, "Q${0}")
    return numbers
