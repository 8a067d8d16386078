"""Which column of a table holds which field."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from driftband.model import fields
from driftband.model.errors import InputError
from driftband.model.fields import PREFIXES
from driftband.model.settings import StreamSettings
from driftband.tables import libraries
from driftband.tables.hints import Hints
from driftband.tables.libraries import NIXTLA, holds_figures
from driftband.tables.table import Table, find, listed, nearest, plain, quote

FIELDS = tuple(name for name in fields.FIELDS if name not in fields.MAPPINGS)
_EXACT = tuple(f"{prefix}_" for prefix in PREFIXES)
# A column of such a name may mean something else. Leaving out `time` says that the rows are in order.
_OPTIONAL = ("issued_at", "model", "horizon", "id", "weight", "time")
_GROUPING = ("series", "unique_id", "horizon")  # Such a column still tells rows apart when it is also a label.
_HUB = {"output_type", "output_type_id", "target_end_date", "observation", "oracle_value"}


@dataclass(frozen=True, slots=True)
class ColumnMapping:
    columns: dict[str, str]  # Field to column. A field within a mapping is named as in `labels.carrier`.
    passed_through: tuple[str, ...]
    notes: tuple[str, ...]
    doubtful_model: bool = False  # The prediction is the only column left, and nothing else shows that it is one.
    forecast: bool = False  # It is a forecasting library's frame, so without outcomes or a cutoff it is one run.
    fold: str | None = None  # A column that says which rows of a series are one run.
    off_level: bool = False  # As in `libraries.choose_band`.

    @property
    def has_cutoff(self) -> bool:
        return plain(self.columns.get("issued_at", "")) == "cutoff"

    def names(self, mapping: str) -> list[str]:
        """The names of the labels, the features or the classes."""
        return sorted(key.partition(".")[2] for key in self.columns if key.startswith(f"{mapping}."))


def field_of(name: str) -> str | None:
    """The field that a header names, if it is one of ours."""
    if plain(name) in FIELDS:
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

    library = (libraries.recognise if settings else libraries.of_outcomes)(table.frame.columns, columns, stated)
    foreign, doubtful, off_level = dict[str, str](), False, table.off_level
    if library:
        columns = {key: name for key, name in columns.items() if key in stated or plain(name) not in library.names}
        foreign = libraries.fields_of(library, table.frame, _unused(table, columns), {*columns, *unwanted})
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
        if model := picked or known or libraries.find_model(table.frame, rest, library):
            own, off_level = libraries.model_columns(rest, model, settings, library)
            doubtful = library is NIXTLA and not (picked or known or len(own) > 1 or "issued_at" in foreign | columns)
            if doubtful:
                libraries.refuse_flag(table.frame[model], "outcome" in foreign | columns)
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
    return ColumnMapping(columns, tuple(passed), tuple(notes), doubtful, forecast, fold, off_level)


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
            raise InputError(f"{quote(ours)} is not a field; {nearest(ours, FIELDS)}")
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
