"""Stored predictions as the history shows them: as the items of a reply, or as the rows of a table."""

from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct, defstruct
from sqlalchemy import Connection

from driftband.engine.arrays import Array
from driftband.engine.batch import given
from driftband.engine.issued import PROVISIONAL
from driftband.model.fields import FIELDS, MAPPINGS, OF_PREDICTION, Field
from driftband.model.records import Served
from driftband.model.settings import percent, quantile_column
from driftband.model.times import format_time
from driftband.stream.columns import format_times, json_values, mappings
from driftband.stream.replies import (
    Answer,
    JudgedInterval,
    JudgedSet,
    Quantile,
    answers,
    by_level,
    calibrated_probabilities,
    quantiles,
)
from driftband.stream.stored import PENDING, Stored, unpack_flags
from driftband.tables.results import CALIBRATED, stored_columns
from driftband_daemon.ledger import names, outcomes, served
from driftband_daemon.ledger.stored_settings import SettingsVersions
from driftband_daemon.ledger.streams import Head
from driftband_daemon.reads import filters

Schema = dict[str, pl.DataType]
_TYPES: Schema = {
    "text": pl.String(),
    "time": pl.Datetime("us", "UTC"),
    "integer": pl.Int64(),
    "number": pl.Float64(),
}
_OTHERS = [field for field in OF_PREDICTION if field.name not in (*Answer.__struct_fields__, "issued_at")]
_SINGLE = [field.name for field in _OTHERS if not field.prefix]
_FIRST = ("id", "series", "time", "horizon", "issued_at", "prediction", *_SINGLE, "outcome", "known_at")


class Revision(Struct):
    """An earlier value of an outcome, and when it was replaced."""

    outcome: float | str
    revised_at: str | None


def _declare(field: Field) -> tuple[str, Any, None]:
    value: Any = {"text": str, "time": str, "integer": int, "number": float}[field.type]
    return field.name, (dict[str, value] if field.prefix else value) | None, None


_AsSent: Any = defstruct("AsSent", list(map(_declare, _OTHERS)), bases=(Answer,), kw_only=True)


class Item(_AsSent, kw_only=True):  # type: ignore[misc, call-arg]
    """A prediction, what it was issued, and its outcome if that is known."""

    intervals: list[JudgedInterval] | None = None
    sets: list[JudgedSet] | None = None
    calibrated_probabilities: dict[str, float] | None = None
    quantiles: list[Quantile] | None = None
    served: list[Served] | None = None
    issued_at: str | None
    outcome: float | str | None
    known_at: str | None
    outcome_void: int | None = None  # The id of the void that marks the outcome.
    revisions: list[Revision] | None = None


def items(connection: Connection, head: Head, stored: Stored, editions: SettingsVersions) -> list[Item]:
    batch = stored.predictions
    extras: dict[str, list[Any]] = {
        "sets" if head.kind == "class" else "intervals": by_level(stored, editions, judged=True),
        "calibrated_probabilities": calibrated_probabilities(stored),
        "quantiles": quantiles(stored, editions),
        "served": served.read(connection, head.stream, stored.number),
        "issued_at": format_times(batch.issued_at),
    }
    extras |= {field: json_values(field, getattr(batch, field)) for field in _SINGLE}
    extras |= {field: mappings(batch, field) for field in MAPPINGS}
    listed = [
        Item(*answer, outcome=None, known_at=None, **dict(zip(extras, extra, strict=True)))
        for answer, extra in zip(zip(*answers(stored), strict=True), zip(*extras.values(), strict=True), strict=True)
    ]
    found = outcomes.find(connection, head.stream, batch, head.kind)
    for row, outcome, known_at in zip(found.rows, found.outcome.tolist(), format_times(found.known_at), strict=True):
        listed[row].outcome, listed[row].known_at = outcome, known_at
    for row, void in zip(found.rows[found.void > 0], found.void[found.void > 0].tolist(), strict=True):
        listed[row].outcome_void = void
    revised = found.rows[found.revisions > 0]
    for row, earlier in zip(revised, outcomes.earlier(connection, head.stream, batch[revised], head.kind), strict=True):
        listed[row].revisions = [Revision(value.outcome, format_time(value.revised_at)) for value in earlier]
    return listed


def schema(connection: Connection, head: Head, editions: SettingsVersions) -> Schema:
    """The columns of a stream's table, named as in a backtest's output so that it can be backtested in its turn."""
    types = {name: _TYPES[FIELDS[name].type] for name in (*_FIRST, *["model"] * head.has_models)}
    for field in map(FIELDS.__getitem__, MAPPINGS):
        types |= {
            f"{field.prefix}_{key}": _TYPES[field.type] for key in names.search(connection, head.stream, field.name)
        }
    issued: Schema = dict.fromkeys(("lower", "upper"), pl.Float64())
    if head.kind == "class":
        types["outcome"], issued = pl.String(), {"set": pl.String()}
    for level in map(percent, filters.levels(editions)):
        types |= {f"{part}_{level}": kind for part, kind in issued.items()} | {f"covered_{level}": pl.Boolean()}
    if any(settings.method == "auto" for settings in editions.values()):
        types |= {CALIBRATED + name: pl.Float64() for name in names.search(connection, head.stream, "probabilities")}
    levels = sorted({level for settings in editions.values() for level in settings.quantiles})
    return types | dict.fromkeys(map(quantile_column, levels), pl.Float64()) | {"status": pl.String()}


def table(
    connection: Connection, head: Head, stored: Stored, editions: SettingsVersions, types: Schema
) -> pl.DataFrame:
    """The rows in these columns. Beside those of `schema`, there are `number`, `void` and `provisional`."""
    if not len(stored):
        return pl.DataFrame(schema=types)
    batch, columns = stored.predictions, stored_columns(stored, editions).to_dict()
    for field in OF_PREDICTION:
        values = getattr(batch, field.name)
        named = {f"{field.prefix}_{key}": own for key, own in values.items()} if field.prefix else {field.name: values}
        columns |= {name: _column(own, given(field.name, own)) for name, own in named.items()}
    for edition in np.unique(stored.edition).tolist():
        rows, levels = (
            np.flatnonzero((stored.edition == edition) & (stored.missed != PENDING)),
            editions[edition].levels,
        )
        for level, missed in zip(levels, unpack_flags(stored.missed[rows], len(levels)).T, strict=True):
            blank = pl.repeat(None, len(stored), dtype=pl.Boolean, eager=True)
            columns.setdefault(f"covered_{percent(level)}", blank).scatter(rows, pl.Series(~missed))
    # A pending row has an outcome only while that waits in the queue.
    asked = np.flatnonzero((stored.missed != PENDING) | (stored.void > 0) | (head.queued > head.settled))
    found = outcomes.find(connection, head.stream, batch[asked], head.kind)
    found = found.only(found.void == 0)  # So that a backtest of the table does not learn from a void outcome.
    if len(found.rows):
        places = np.full(len(stored), -1)
        places[asked[found.rows]] = np.arange(len(found.rows))
        columns |= {name: _column(getattr(found, name)[places], places >= 0) for name in ("outcome", "known_at")}
    columns |= {"number": pl.Series(stored.number), "void": _column(stored.void, stored.void > 0)}
    columns["provisional"] = pl.Series(stored.warming >= PROVISIONAL)
    blank = pl.repeat(None, len(stored), eager=True)
    return pl.DataFrame({name: columns.get(name, blank).cast(kind) for name, kind in types.items()})


def _column(values: Array, present: Array) -> pl.Series:
    if not present.any():
        return pl.repeat(None, len(values), eager=True)
    column = pl.Series(values.tolist(), dtype=pl.String) if values.dtype == object else pl.Series(values)
    return column if present.all() else column.set(pl.Series(~present), None)
