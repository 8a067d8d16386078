"""pandas and polars frames, in and out: a backtest's, and the predictions and outcomes in calls to a stream.

pandas is never required, and pyarrow neither.
"""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series

from driftband.engine.arrays import Texts, factorize, texts
from driftband.engine.batch import Predictions
from driftband.model.errors import InputError
from driftband.model.fields import NO_HORIZON, Kind
from driftband.model.records import Prediction, to_records
from driftband.model.rows import Row, new_ids
from driftband.model.rows import plain as plain_value
from driftband.model.settings import Step, StreamSettings, percent, quantile_column
from driftband.stream.columns import from_batch, to_encodable, to_predictions
from driftband.stream.totals import ADVICE
from driftband.tables import libraries
from driftband.tables.columns import Columns, Live, read_columns
from driftband.tables.header import to_column
from driftband.tables.hubverse import lengthen
from driftband.tables.outcomes import read_outcomes
from driftband.tables.reading import read_table
from driftband.tables.results import CALIBRATED, nothing_issued, provisional_column, restated_frame, result_columns
from driftband.tables.steps import infer_step
from driftband.tables.table import Hints, Table, distinct_names, make_room, plain, quote, to_hints
from driftband.tables.timestamps import Timestamps, local_fields
from driftband.tables.zones import local_texts

_NUMBERS = (int, float, Decimal, np.integer, np.floating, np.bool_)
_BOUNDS = {"lower": "lo", "upper": "hi"}
RECENT_ROWS = 200  # Of one series: enough to show a stream's step.


def read_frame(data: Any, options: Mapping[str, Any]) -> tuple[Table, Hints]:
    """A frame or a file as a table, and the options for reading it as hints."""
    hints = to_hints({**options, "outcomes": None, "names": None})  # `names` is for the result.
    table = _read(data, hints)
    if (outcomes := options.get("outcomes")) is not None:
        hints = replace(hints, outcomes=_read(outcomes, replace(hints, sheet=None)))
    return table, hints


def _read(data: Any, hints: Hints) -> Table:
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data), hints)
    return data if isinstance(data, Table) else to_table(data)


def to_table(frame: Any) -> Table:
    if isinstance(frame, pl.DataFrame):
        return Table(frame)
    frame = frame.to_frame("y" if frame.name is None else frame.name) if is_pandas_series(frame) else frame
    if not is_pandas_dataframe(frame):
        raise InputError(f"expected a pandas or polars DataFrame, not {type(frame).__name__}")
    parts, index = [], frame.index  # Times and series are often kept in the index.
    for level, name in enumerate(index.names):
        if name is None and (index.nlevels > 1 or index.inferred_type in ("datetime64", "date", "period")):
            name = f"level_{level}" if index.nlevels > 1 else "index"
        if name is not None and name not in frame.columns:
            parts.append((str(name), index.get_level_values(level).to_series()))
    for place, name in enumerate(frame.columns):
        levels = name if isinstance(name, tuple) else (name,)  # Such as sktime's variable and quantile.
        parts.append(("_".join(filter(None, map(str, levels))), frame.iloc[:, place]))
    names = distinct_names([name for name, _ in parts])
    return Table(pl.DataFrame({name: _from_pandas(part) for name, (_, part) in zip(names, parts, strict=True)}))


def result_names(names: Any) -> str | None:
    if names is not None and not (isinstance(names, str) and names == "nixtla"):
        raise InputError(f"`names` is 'nixtla' or left out, not {quote(names)}")
    return names


def with_results(frame: Any, columns: Columns, results: pl.DataFrame, names: str | None = None) -> Any:
    """A copy of the user's frame, of the same kind, with a row for each of the table's and the results beside it."""
    table, results = columns.table, results.with_columns(pl.col(pl.Enum).cast(pl.String))
    if not isinstance(frame, pl.DataFrame) and not is_pandas_dataframe(frame):  # It was a file.
        frame, table = restated_frame(columns), replace(table, taken=None, added=())
    taken, added = table.taken, [table.frame[name] for name in table.added]
    if names:
        models = columns.hints.model if isinstance(columns.hints.model, tuple) and table.taken is not None else ()
        results = _under_nixtla_names(results, models or [columns.mapping.columns.get("prediction", "")])
        taken, added = (None, []) if models else (taken, added)
    if taken is not None and isinstance(frame, pl.DataFrame):
        frame = frame[taken]
    elif taken is not None:  # The index is dropped if it holds nothing that the columns lack.
        frame = frame.iloc[taken].reset_index(drop=all(name is None or name in frame for name in frame.index.names))
    for part in (added, results.get_columns()):
        renamed = make_room(list(frame.columns), [column.name for column in part])
        if isinstance(frame, pl.DataFrame):
            frame = frame.rename(renamed).hstack(part)
        else:
            frame = frame.rename(columns=renamed).assign(**{column.name: _to_pandas(column) for column in part})
    return frame


def like(frame: Any, table: pl.DataFrame) -> Any:
    """The table as the same kind of frame."""
    return table if isinstance(frame, pl.DataFrame) else _as_pandas(table)


def to_hubverse(frame: Any) -> Any:
    """A result with `quantile_` columns, as the same kind of frame with a row for each quantile.

    A hub's own file keeps its task columns. Quantiles that are unbounded, as in the warm-up, are left out.
    """
    return like(frame, lengthen(to_table(frame).frame))


def from_arrow(content: bytes, library: str, zone: str) -> Any:
    """The service's history as a frame, with its times in this zone."""
    frame = pl.read_ipc_stream(content).with_columns(pl.selectors.datetime().dt.convert_time_zone(zone))
    return frame if library == "polars" else _as_pandas(frame).astype({"horizon": "Int64"})


def _under_nixtla_names(results: pl.DataFrame, models: Sequence[str]) -> pl.DataFrame:
    """Only the bounds, since Nixtla's tools take any other column for a model. The rows alternate between models."""
    if not any(name.startswith("lower_") for name in results.columns):
        raise InputError("Nixtla's names are for the bounds of numbers, and these are classes; leave out names=")
    bounds = [(name, *name.split("_")) for name in results.columns if name.partition("_")[0] in _BOUNDS]
    named = {
        f"{model}-{_BOUNDS[side]}-{level}": results[name].gather_every(len(models), place)
        for place, model in enumerate(models)
        for name, side, level in bounds
    }
    return pl.DataFrame(named | ({"id": results["id"]} if "id" in results and len(models) == 1 else {}))


def _as_pandas(frame: pl.DataFrame) -> Any:
    return import_module("pandas").DataFrame({column.name: _to_pandas(column) for column in frame})


def _flatten(reply: Row) -> Row:
    """What a JSON reply says was issued, under the names of `reply_columns`."""
    row = {"prediction": reply["prediction"], "status": reply["status"]}
    for entry in reply.get("intervals") or reply["sets"]:
        level = percent(entry["level"])
        if "classes" in entry:
            row[f"set_{level}"] = msgspec.json.encode(entry["classes"]).decode()
        else:
            row[f"lower_{level}"] = -np.inf if entry["lower"] is None else float(entry["lower"])
            row[f"upper_{level}"] = np.inf if entry["upper"] is None else float(entry["upper"])
    row |= {CALIBRATED + name: value for name, value in (reply.get("calibrated_probabilities") or {}).items()}
    for entry in reply.get("quantiles") or ():
        unbounded = np.copysign(np.inf, entry["level"] - 0.5)
        row[quantile_column(entry["level"])] = float(unbounded if entry["value"] is None else entry["value"])
    for total in reply.get("totals") or ():
        row |= {"total_{}_{}_".format(*total["horizons"]) + key: value for key, value in _flatten(total).items()}
    for run in reply.get("incomplete") or ():
        row["total_{}_{}_lacks".format(*run["horizons"])] = " ".join(map(str, run["lacks"]))
    return row


def _from_pandas(column: Any) -> pl.Series:
    zone = getattr(column.dtype, "tz", None)
    if zone is not None and column.dtype.kind == "M":
        return pl.Series(column.dt.tz_convert("UTC").to_numpy("M8[us]")).dt.replace_time_zone("UTC")
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        return pl.Series(column.to_numpy("M8[us]" if column.dtype.kind == "M" else None))
    # Objects, categories and nullable types are read like a workbook's cells.
    cells = np.where(column.isna().to_numpy(), np.array(None), column.astype(object).to_numpy()).tolist()
    try:
        if kinds := set(map(type, cells)) - {str, type(None)}:
            convert: Any = {kind: plain_value if issubclass(kind, _NUMBERS) else str for kind in kinds}
            return to_column([convert[type(cell)](cell) if type(cell) in kinds else cell for cell in cells])
        return pl.Series(cells, dtype=pl.String)
    except RecursionError:
        raise InputError(f"the column {column.name!r:.60} holds a value that is nested too deeply") from None
    except UnicodeError:
        raise InputError(f"the column {column.name!r:.60} holds text that is not valid Unicode") from None


def _to_pandas(column: pl.Series) -> Any:
    pandas = import_module("pandas")
    if column.dtype == pl.Boolean:
        return pandas.array(column.to_list(), "boolean")
    if column.dtype == pl.Datetime:
        zone = getattr(column.dtype, "time_zone", None)
        return pandas.to_datetime(column.to_numpy(), utc=True).tz_convert(zone)
    if column.dtype == pl.String:  # Named, or a column that is all blank would have no type.
        return pandas.array(column.to_list(), pandas.Series([""]).dtype)
    return column.to_numpy(writable=True) if column.dtype.is_numeric() else column.to_list()


class Forecasts:
    """A frame of predictions with the call's options. `read` it, and then add the answers."""

    columns: Columns

    def __init__(self, frame: Any, options: Mapping[str, Any]) -> None:
        self._frame, self._names = frame, result_names(options.get("names"))
        self._table, self._hints = read_frame(frame, {**options, "outcomes": None})
        self.recent = Predictions.of(0)  # The stream's latest predictions of one series, if `needs_recent`.
        self.models: Iterable[str] = ()  # The stream's, if `needs_models`.
        self.new_step: Step | None = None  # One that the stream should record.

    def needs_models(self) -> bool:
        """Whether the column of predictions may be named like one of the stream's models."""
        names = {plain(name) for name in (*self._table.frame.columns, *self._hints.columns)}
        return isinstance(self._hints.model, str) or not (self._hints.model or names & {"prediction", "model"})

    def needs_recent(self, settings: StreamSettings | None) -> bool:
        """Whether reading needs the stream's recent rows: to find its step, its use of horizons, or a second class."""
        names = [plain(name) for name in (*self._table.frame.columns, *self._hints.columns)]
        is_forecast = libraries.recognise(self._table.frame.columns, {}, ()) or {"ds", "cutoff", "fold"} & set(names)
        lacks_step = not (settings and settings.step) and bool(is_forecast)
        return lacks_step or "time" in self._hints.columns or sum(n.startswith("probability_") for n in names) == 1

    def set_recent(self, items: Sequence[Row]) -> None:
        """Set `recent` from items of the service's history."""
        fields = ("series", "time", "issued_at", "horizon", "prediction", "probabilities")
        records = to_records([{field: item.get(field) for field in fields} for item in items], Prediction)
        self.recent = to_predictions(records, "UTC", checked=False)

    def read(self, settings: StreamSettings) -> Columns:
        recorded, recent = settings.step, self.recent[self.recent.horizon != NO_HORIZON]
        if not recorded and len(recent):
            time, issued = (Timestamps(times, times) for times in (recent.time, recent.issued_at))
            step = infer_step(factorize(recent.series.tolist())[0], time, issued, settings.timezone)
            settings = msgspec.structs.replace(settings, step=step and str(step))
        live = Live(list(self.recent.probabilities), bool(len(recent)))
        self.columns = read_columns(self._table, settings, self._hints, live=live)
        if model := known_model(self.columns, self.models):
            batch = self.columns.predictions
            self.columns = replace(self.columns, predictions=batch.replace(model=texts([model] * len(batch))))
        self.new_step = None if recorded else self.columns.step
        warn_of_doubtful_model(self.columns)
        return self.columns

    def rows(self, settings: StreamSettings) -> list[Row]:
        """A checked JSON record for each row."""
        batch = self.read(settings).predictions
        return from_batch(batch, **local_texts(batch, local_fields(self.columns.times), settings.timezone))

    def encodable(self, settings: StreamSettings) -> tuple[list[Any], Texts | None]:
        """As `rows`, but quicker to make and to encode. If a row had no key, also the ids with those it was given."""
        batch, ids = self.read(settings).predictions, None
        if (keyless := batch.keyless()).any():
            batch = batch.replace(id=(ids := batch.id.copy()))
            ids[keyless] = new_ids(int(keyless.sum()))
        return to_encodable(batch, **local_texts(batch, local_fields(self.columns.times), settings.timezone)), ids

    def with_replies(self, replies: Sequence[Row], settings: StreamSettings, *, ids: bool) -> Any:
        """As `with_columns`, from JSON replies. With `ids`, the frame gains theirs."""
        if not replies:
            return self.with_columns([], settings, None)
        added = pl.DataFrame([_flatten(reply) for reply in replies], infer_schema_length=None)
        issued = pl.selectors.starts_with("lower_", "upper_", "set_", "quantile_", CALIBRATED)
        added = added.select(issued, "status", pl.selectors.starts_with("total_"))
        if replies[0].get("intervals"):
            added = added.with_columns(provisional=pl.Series([bool(reply.get("provisional")) for reply in replies]))
        return self.with_columns([added], settings, texts(reply["id"] or "" for reply in replies) if ids else None)

    def with_columns(self, parts: Sequence[pl.DataFrame | bytes], settings: StreamSettings, ids: Texts | None) -> Any:
        """The frame with the columns of `backtest --out`. A part is one batch's `reply_columns`, or that as Arrow."""
        frames = [pl.read_ipc_stream(part) if isinstance(part, bytes) else part for part in parts]
        nothing = result_columns(nothing_issued(settings), settings).with_columns(provisional=False)
        added = pl.concat(frames or [nothing], how="diagonal")
        if ids is not None:
            added = added.with_columns(id=pl.Series(ids.tolist(), dtype=pl.String).replace("", None))
        if "provisional" in added:
            flags = added.drop_in_place("provisional").to_numpy()[:, None]
            added = added.with_columns(provisional_column(flags, self._table.frame.columns))
        return with_results(self._frame, self.columns, self._with_gaps_checked(added), self._names)

    def _with_gaps_checked(self, added: pl.DataFrame) -> pl.DataFrame:
        """A frame is taken to hold whole runs, so one that has no total is worth a warning."""
        for lacks in added.select(pl.selectors.matches("^total_.*_lacks$")):
            if lacks.null_count() < len(lacks):
                lacks = self._last_word(lacks, added.get_column(lacks.name.replace("lacks", "status"), default=lacks))
                added = added.with_columns(lacks)
            if len(rows := lacks.is_not_null().arg_true()):
                series, (_, first, last, _) = self.columns.predictions.series[rows[0]], lacks.name.split("_")
                whose, horizons = quote(series) if series else f"row {rows[0]}", lacks[rows[0]].replace(" ", ", ")
                warnings.warn(
                    f"Some runs have no total over the horizons {first} to {last}; there are {len(rows):,}. That of "
                    f"{whose} lacks the horizons {horizons}, and the column `{lacks.name}` lists all. {ADVICE}",
                    stacklevel=6,
                )
        return added

    def _last_word(self, lacks: pl.Series, statuses: pl.Series) -> pl.Series:
        """A run that spans batches lacks horizons in the earlier ones. Only what its last batch says holds."""
        rows = (lacks.is_not_null() | statuses.is_not_null()).arg_true()
        batch = self.columns.predictions[rows.to_numpy()]
        runs = pl.DataFrame({"series": batch.series.tolist(), "model": batch.model.tolist(), "at": batch.issued_at})
        is_last = runs.select(pl.struct(pl.all()).is_last_distinct()).to_series()
        return lacks.clone().scatter(rows.filter(~is_last), None)


def outcome_rows(
    frame: Any, options: Mapping[str, Any], settings: StreamSettings, kind: Kind | None, classes: Sequence[str]
) -> list[Row]:
    """A checked JSON record for each outcome in the frame."""
    table, hints = read_frame(frame, {**options, "outcomes": None})
    batch, _, local = read_outcomes(table, settings, kind, hints, classes)
    return from_batch(batch, **local_texts(batch, local, settings.timezone))


def known_model(columns: Columns, models: Iterable[str]) -> str | None:
    """The one of a stream's models that the column of predictions is named after, if the rows name none themselves."""
    hints, column = columns.hints, columns.mapping.columns.get("prediction", "prediction")
    if "model" in columns.mapping.columns or hints.columns.keys() & {"model", "prediction"}:
        return None
    names = {plain(hints.model if isinstance(hints.model, str) else column), plain(column).removesuffix("_median")}
    return next((model for model in models if model and plain(model) in names - {"prediction"}), None)


def warn_of_doubtful_model(columns: Columns) -> None:
    """For calls that print no summary. Outcomes and one more column are more often training data than forecasts."""
    if columns.mapping.doubtful_model and "outcome" in columns.mapping.columns:
        name = quote(columns.mapping.columns["prediction"])
        message = f"{name} was read as the prediction, being the only other column; if that is right, give model={name}"
        warnings.warn(message, stacklevel=2)
