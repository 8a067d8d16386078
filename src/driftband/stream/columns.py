"""Rows into columns and back: JSON records at the edges, the structs that a monitor keeps, and times as text."""

import functools
import math
import re
from collections.abc import Sequence
from itertools import chain, compress
from typing import Any, cast

import msgspec
import numpy as np

from driftband.engine.arrays import Array, Integers, factorize, texts
from driftband.engine.batch import DTYPES, Batch, Outcomes, PredictionRow, Predictions, given
from driftband.model import limits
from driftband.model.errors import LimitError
from driftband.model.fields import FIELDS, MAPPINGS, NO_TIME, OF_PREDICTION, TIMES, Kind
from driftband.model.records import Outcome, Prediction, class_name
from driftband.model.rows import Row
from driftband.model.times import SECOND, format_time, parse_time
from driftband.stream.check import (
    Rejections,
    Screen,
    check_names,
    check_outcomes,
    check_predictions,
    refuse,
    reject,
    repair_bands,
)

TEXT_BEFORE_PREDICTIONS = "is text; send a number or, if it is a class, a prediction first"
_USUAL = r"[1-9]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|\+00:00)"
_UTC, _UTC_OR_LOCAL = (re.compile(f"(?:{_USUAL}{optional} )*+", re.ASCII) for optional in ("", "?"))


def to_predictions(
    records: Sequence[Prediction],
    zone: str,
    kind: Kind | None = None,
    screen: Screen | None = None,
    *,
    checked: bool = True,
) -> Predictions:
    """Checked columns of the rows that the screen keeps. Without one, a bad row raises `InputError`."""
    screen, sent = screen or Screen(len(records)), _sent(records)
    names = {field: _names(sent[field]) for field in MAPPINGS if checked and field in sent}
    for field in names:
        # The names come first, since each becomes a column.
        if of_all := check_names(field, names[field]):
            if by_row := [error for row, own in enumerate(sent[field]) for error in check_names(field, own or (), row)]:
                return to_predictions(list(compress(records, screen.drop(by_row))), zone, kind, screen)
            if not issubclass(LimitError, screen.skips):  # Otherwise the stream's limit says which rows still fit.
                refuse(of_all)
    if len(records) * sum(map(len, names.values())) > limits.BATCH_CELLS:
        raise LimitError(f"rows times label, feature and class names exceed {limits.BATCH_CELLS:,}; send fewer rows")
    columns, unreadable = _columns(sent, zone)
    batch = Predictions.of(len(records), **columns)
    if "prediction_lower" in sent or "prediction_upper" in sent:
        batch, _, _ = repair_bands(batch)
    return screen.keep(batch, unreadable + (check_predictions(batch, kind) if checked else []))


def to_outcomes(records: Sequence[Outcome], zone: str, kind: Kind | None, screen: Screen | None = None) -> Outcomes:
    """As `to_predictions`. Until a stream's first prediction its kind is None, and the outcomes' own types decide."""
    sent = _sent(records)
    values = sent.pop("outcome", ())
    types = set(map(type, values))
    columns, found = _columns(sent, zone)
    if kind == "class" or (kind is None and types == {str}):
        column: Array = texts(map(class_name, values))
    else:
        if str in types:
            is_text = np.array([isinstance(value, str) for value in values])
            problem = "is text, and this stream predicts numbers" if kind else TEXT_BEFORE_PREDICTIONS
            found += reject(is_text, "outcome", [f"{value!r:.60} {problem}" for value in compress(values, is_text)])
            values = [math.nan if isinstance(value, str) else value for value in values]
        # An integer too large for a float becomes infinite, which the check refuses.
        column = np.array([float(str(value)) for value in values] if int in types else values, np.float64)
    batch = Outcomes.of(len(records), outcome=column, **columns)
    return (screen or Screen(len(records))).keep(batch, found + check_outcomes(batch))


def from_batch(batch: Batch, **written: list[Any]) -> list[Row]:
    """Columns as JSON records, without the fields that a row does not give. Times are in UTC, or as `written`."""
    return list(msgspec.to_builtins(to_encodable(batch, **written)))


def to_encodable(batch: Batch, **written: list[Any]) -> list[Any]:
    """As `from_batch`, for rows that will only be encoded. These objects are made several times as fast as dicts."""
    columns: dict[str, list[Any]] = {}
    for field, value in vars(batch).items():
        if field in MAPPINGS:
            if value:
                columns[field] = mappings(batch, field)
        elif field == "outcome":
            columns[field] = value.tolist()
        elif given(field, value).any():
            columns[field] = written.get(field) or json_values(field, value)
    return list(map(_struct(tuple(columns)), *columns.values())) if len(batch) else []


def to_structs(batch: Predictions) -> list[Any]:
    """A `PredictionRow` for each row."""
    columns = (
        mappings(batch, field.name) if field.prefix else getattr(batch, field.name).tolist() for field in batch.fields
    )
    return list(map(PredictionRow, *columns))


def from_structs(rows: Sequence[Any]) -> Predictions:
    cells, columns = list(chain.from_iterable(map(msgspec.structs.astuple, rows))), dict[str, Any]()
    for place, field in enumerate(OF_PREDICTION):
        values = cells[place :: len(OF_PREDICTION)]
        columns[field.name] = spread(field.name, values) if field.prefix else np.fromiter(values, DTYPES[field.type])
    return Predictions(**columns)


def mappings(batch: Batch, field: str) -> list[Row | None]:
    """Each row's own labels, features or probabilities, by name in order. None where it has none."""
    if not (columns := getattr(batch, field)):
        return [None] * len(batch)
    rows: list[Row] = [{} for _ in range(len(batch))]
    for name in sorted(columns):
        for row, value in zip(rows, json_values(field, columns[name]), strict=True):
            if value is not None:
                row[name] = value
    return [row or None for row in rows]


def spread(field: str, rows: Sequence[Row | None]) -> dict[str, Array]:
    """The reverse of `mappings`: a column for each name."""
    return {name: to_column(field, [row.get(name) if row else None for row in rows]) for name in sorted(_names(rows))}


def to_column(field: str, values: Sequence[Any]) -> Array:
    """From values that are None where a row does not give the field. Times are numbers here."""
    declared = FIELDS[field]
    if declared.type == "text":
        return texts(values if set(map(type, values)) == {str} else ("" if v is None else str(v) for v in values))
    return np.array(values, np.float64) if declared.type == "number" else to_integers(values, declared.absent)


def to_integers(values: Sequence[int | None], absent: int) -> Integers:
    try:
        return np.fromiter(values, np.int64, len(values))
    except TypeError:
        return np.array([absent if value is None else value for value in values], np.int64)


def json_values(field: str, column: Array) -> list[Any]:
    """A column's values as JSON holds them, with None where a row does not give the field."""
    return format_times(column) if FIELDS[field].type == "time" else where(given(field, column), column)


def where(present: Array, values: Array) -> list[Any]:
    listed: list[Any] = (values if present.all() else np.where(present, values, np.array(None))).tolist()
    return listed


@functools.cache
def _struct(fields: tuple[str, ...]) -> Any:
    return msgspec.defstruct("Row", [(field, Any, None) for field in fields], omit_defaults=True, gc=False)


def _names(rows: Sequence[Row | None]) -> set[str]:
    return set(chain.from_iterable(filter(None, rows)))


def _sent(records: Sequence[Any]) -> dict[str, Sequence[Any]]:
    """The values of each field that any record gives."""
    if not records:
        return {}
    names, cells = records[0].__struct_fields__, list(chain.from_iterable(map(msgspec.structs.astuple, records)))
    fields = ((name, cells[place :: len(names)]) for place, name in enumerate(names))
    return {name: values for name, values in fields if values[0] is not None or values.count(None) < len(values)}


def _columns(sent: dict[str, Sequence[Any]], zone: str) -> tuple[dict[str, Any], Rejections]:
    """A column for each field, by its type; and the rows whose times cannot be read."""
    columns, unreadable = dict[str, Any](), Rejections()
    for field, values in sent.items():
        if field in MAPPINGS:
            columns[field] = spread(field, values)
        elif field in TIMES:
            columns[field], bad = parse_times(values, zone, field)
            unreadable += bad
        elif field in FIELDS:
            columns[field] = to_column(field, values)
    return columns, unreadable


def parse_times(values: Sequence[str | None], zone: str, field: str) -> tuple[Integers, Rejections]:
    codes, distinct = factorize(values)
    if len(distinct) > 1 and (quick := _parse_usual(distinct, zone)) is not None:
        return quick[codes], []
    parsed, problems = np.full(len(distinct), NO_TIME), {}
    for code, text in enumerate(distinct):
        try:
            parsed[code] = NO_TIME if text is None else parse_time(text, zone)
        except ValueError as error:
            problems[code] = str(error)
    if not problems:
        return parsed[codes], []
    bad = np.isin(codes, list(problems))
    return parsed[codes], reject(bad, field, [problems[code] for code in codes[bad].tolist()])


def _parse_usual(texts: Sequence[str | None], zone: str) -> Integers | None:
    """All at once, if all are plainly in UTC. Otherwise `parse_time` reads each, and names any fault."""
    if None in texts:
        return None
    joined = " ".join(cast(Sequence[str], texts)) + " "
    if not (_UTC_OR_LOCAL if zone == "UTC" else _UTC).fullmatch(joined):
        return None
    try:
        times = np.array(joined.replace("Z", "").replace("+00:00", "").split(), "M8[us]").view(np.int64)
    except ValueError:
        return None
    return times if len(times) == len(texts) else None


def format_times(times: Integers) -> list[str | None]:
    """As `format_time` writes them, but quickly."""
    distinct, codes = np.unique(times, return_inverse=True)
    written = np.datetime_as_string(distinct.view("M8[us]"), unit="s", timezone="UTC").astype(object)
    for index in np.flatnonzero(distinct % SECOND).tolist():  # Fractions of a second, and NO_TIME.
        written[index] = format_time(int(distinct[index]))
    formatted: list[str | None] = written[codes].tolist()
    return formatted


def newest(so_far: int | None, times: Integers) -> int | None:
    latest = int(times.max(initial=NO_TIME if so_far is None else so_far))
    return None if latest == NO_TIME else latest
