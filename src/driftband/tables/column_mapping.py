"""Which column of a table holds which field, reading it by its field, and the joining that some tables need first."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.model.errors import InputError
from driftband.model.fields import FIELDS, KEY, MAPPINGS, NO_TIME, PREFIXES, TIMES
from driftband.model.settings import StreamSettings
from driftband.model.times import SECOND
from driftband.stream.columns import format_times
from driftband.tables.cells import NOT_A_NUMBER, Numbers, as_text, is_blank, joined, read_numbers
from driftband.tables.libraries import (
    NIXTLA,
    fields_of,
    find_model,
    holds_figures,
    model_columns,
    of_outcomes,
    recognise,
    refuse_flag,
)
from driftband.tables.table import Hints, Table, alike, find, listed, nearest, plain, quote
from driftband.tables.timestamps import Context, Timestamps, read_times

_SINGLE = tuple(name for name in FIELDS if name not in MAPPINGS)  # The fields that have one column each.
_EXACT = tuple(f"{prefix}_" for prefix in PREFIXES)
# A column of such a name may mean something else. Leaving out `time` says that the rows are in order.
_OPTIONAL = ("issued_at", "model", "horizon", "id", "weight", "time")
_GROUPING = ("series", "unique_id", "horizon")  # Such a column still tells rows apart when it is also a label.
_HUB = {"output_type", "output_type_id", "target_end_date", "observation", "oracle_value"}
_NO_HORIZON = "; it counts steps, and --column horizon= leaves it out (in Python, columns={'horizon': ''})"
_WHOLE = r"^[0-9]{1,2}$"
_SETTLEMENT = re.compile(r"(sett(lement)?|trading)_?period|sp")
_HALF_HOUR = 1800 * SECOND


@dataclass(frozen=True, slots=True)
class ColumnMapping:
    columns: dict[str, str]  # Field to column. A field within a mapping is named as in `labels.carrier`.
    passed_through: tuple[str, ...]
    notes: tuple[str, ...]
    doubtful_model: bool = False  # The prediction is the only column left, and nothing else shows that it is one.
    forecast: bool = False  # It is a forecasting library's frame, so without outcomes or a cutoff it is one run.
    fold: str | None = None  # A column that says which rows of a series are one run.
    off_level: bool = False  # As in `libraries.choose_band`.
    has_cutoff: bool = False

    def names(self, mapping: str) -> list[str]:
        """The names of the labels, the features or the classes."""
        return sorted(key.partition(".")[2] for key in self.columns if key.startswith(f"{mapping}."))


def field_of(name: str) -> str | None:
    """The field that a header names, if it is one of ours."""
    if plain(name) in _SINGLE:
        return plain(name)
    spread = re.fullmatch(rf"({'|'.join(PREFIXES)})[_ ] *(.+)", name.strip(), re.IGNORECASE | re.DOTALL)
    if not spread:
        return None
    mapping, own = PREFIXES[spread[1].lower()], spread[2]
    # `Label Store Type` is the label `store_type`. A class keeps its case, since outcomes must match it.
    restyled = mapping in ("labels", "features") and not spread[0].startswith(_EXACT)
    return f"{mapping}.{(restyled and plain(own)) or own}"


def named_fields(cells: Sequence[str], hints: Hints) -> set[str]:
    """The fields that a row would name if it were the header. All labels count as one field, as do all features."""
    words = set(map(plain, cells)) - {""}
    mapped = [ours for ours, theirs in hints.columns.items() if words & {plain(theirs), plain(theirs.split("+")[0])}]
    # Nixtla's names count only beside `ds` or `cutoff`. Alone, a `Y` is more likely a cell that says yes.
    foreign = words & {*_HUB, *(("unique_id", "ds", "cutoff", "y") if words & {"ds", "cutoff"} else ())}
    return {field.partition(".")[0] for field in map(field_of, [*cells, *mapped]) if field} | foreign


def map_columns(table: Table, hints: Hints, settings: StreamSettings | None) -> ColumnMapping:
    """`settings` choose among a model's bands. They are None for a table of outcomes, which has no model."""
    stated, unwanted = _stated(hints, table.frame.columns)
    shared = {key: name for key, name in stated.items() if name in _GROUPING and key.partition(".")[2] == name}
    stated = {key: name for key, name in stated.items() if key not in shared}
    columns, picked = _under_our_names(table, stated, unwanted), hints.model if isinstance(hints.model, str) else None
    if picked:  # The model that was asked for, whatever else is called a prediction.
        columns = {key: name for key, name in columns.items() if key in stated or not key.startswith("prediction")}

    library = (recognise if settings else of_outcomes)(table.frame.columns, columns, stated)
    foreign, doubtful, off_level = dict[str, str](), False, table.off_level
    if library:
        columns = {key: name for key, name in columns.items() if key in stated or plain(name) not in library.names}
        foreign = fields_of(library, table.frame, _unused(table, columns), {*columns, *unwanted})
    if settings and not {"time", "id", "known_at"} & {*foreign, *columns}:
        cure = f"no `time` among {listed(table.frame.columns)}; name it with --column time=NAME"
        if "issued_at" in foreign:
            raise InputError(
                f"there is a `cutoff`, but {cure}, or if `cutoff` is no time, give --column issued_at= "
                "(in Python, columns={'time': NAME} or {'issued_at': ''})"
            )
        if library not in (None, NIXTLA) and not {"time", "prediction"} & {*unwanted, *columns}:
            raise InputError(f"these are a library's forecasts, with {cure} (in Python, columns={{'time': NAME}})")
    if settings and (picked or (library and not _predicts(columns) and (foreign or library is not NIXTLA))):
        known, library = foreign.pop("prediction", None), library or NIXTLA
        rest = [name for name in _unused(table, columns | foreign) if plain(name) != "cutoff"]
        if model := picked or known or find_model(table.frame, rest, library):
            own, off_level = model_columns(rest, model, settings, library)
            doubtful = library is NIXTLA and not (picked or known or len(own) > 1 or "issued_at" in foreign | columns)
            if doubtful:
                refuse_flag(table.frame[model], "outcome" in foreign | columns)
            foreign |= {field_of(field) or field: name for field, name in own.items()}
    foreign = {key: name for key, name in foreign.items() if key not in columns}
    columns = foreign | columns | shared
    if any(key.startswith("probabilities.") for key in columns):  # A `prediction` is then just the likeliest class.
        columns = {key: name for key, name in columns.items() if not key.startswith("prediction")}

    read = [f"{quote(name)} as `{ours}`" for ours, name in foreign.items() if "." not in ours]
    read += ["the model's quantiles"] * (len(read) < len(foreign))
    unused = _unused(table, columns)
    says_when = hints.lead is not None or {"issued_at", "horizon", "id"} & {*columns, *unwanted & {"issued_at"}}
    fold = next((name for name in unused if plain(name) == "fold" and "time" in columns and not says_when), None)
    forecast = plain(columns.get("time", "")) == "ds" or library not in (None, NIXTLA)
    notes, passed = [f"Read {', '.join(read)}."] * bool(read), [name for name in unused if name != fold]
    has_cutoff = "issued_at" in columns and (hints.cutoff or plain(columns["issued_at"]) == "cutoff")
    return ColumnMapping(columns, tuple(passed), tuple(notes), doubtful, forecast, fold, off_level, has_cutoff)


def respell(mapping: ColumnMapping, group: str, spellings: Iterable[str]) -> ColumnMapping:
    """Give labels or classes the spelling that they have elsewhere, where a restyled header has lost it."""
    spelled = {plain(name).replace("_", ""): f"{group}.{name}" for name in spellings}
    columns = {}
    for key, header in mapping.columns.items():
        prefix, _, name = key.partition(".")
        restyled = prefix == group and not header.startswith(_EXACT)
        better = spelled.get(plain(name).replace("_", ""), key) if restyled else key
        columns[key if better in mapping.columns or better in columns else better] = header
    return replace(mapping, columns=columns)


def require(mapping: ColumnMapping, field: str) -> None:
    """Refuse a table that lacks `prediction` (or probabilities), or `outcome`."""
    if not (_predicts(mapping.columns) if field == "prediction" else field in mapping.columns):
        names = [*mapping.columns.values(), *mapping.passed_through]
        raise InputError(
            f"there is no `{field}` column among {listed(names)}; name it with --column {field}=NAME "
            f"(in Python, columns={{'{field}': NAME}})"
        )


def _stated(hints: Hints, names: Sequence[str]) -> tuple[dict[str, str], set[str]]:
    """The columns that the user has named, and the fields that the user has left out."""
    columns, unwanted = {}, set()
    for ours, theirs in hints.columns.items():
        if not (field := field_of(ours)):
            raise InputError(f"{quote(ours)} is not a field; {nearest(ours, _SINGLE)}")
        if not theirs and field in _OPTIONAL:
            unwanted.add(field)
        else:
            columns[field] = find(theirs, names)
    return columns, unwanted


def _under_our_names(table: Table, stated: dict[str, str], unwanted: set[str]) -> dict[str, str]:
    columns = dict(stated)
    for name in table.frame.columns:
        if (field := field_of(name)) and field not in (*stated, *unwanted) and name not in stated.values():
            if field.startswith("features.") and _holds_only_words(table.frame[name]):  # Such as `Feature Name`.
                continue
            if columns.setdefault(field, name) != name:
                raise InputError(f"the columns {quote(columns[field])} and {quote(name)} are both {quote(field)}")
    return columns


def _unused(table: Table, columns: Mapping[str, str]) -> list[str]:
    used = {*table.used, *columns.values(), *(part for name in columns.values() for part in name.split("+"))}
    return [name for name in table.frame.columns if name not in used]


def _holds_only_words(column: pl.Series) -> bool:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    cells = column.drop_nulls().head(1000).cast(pl.String)
    return not (holds_figures(cells) or cells.str.contains(r"(?i)^\s*(true|false)\s*$").any())


def _predicts(columns: Mapping[str, str]) -> bool:
    return "prediction" in columns or any(name.startswith("probabilities.") for name in columns)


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
