"""Frames in calls to a stream: predictions that are to be answered now, and outcomes."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from driftband.engine.arrays import Texts, factorize, texts
from driftband.engine.batch import Predictions
from driftband.model.fields import NO_HORIZON, Kind
from driftband.model.records import Prediction, to_records
from driftband.model.rows import Row, new_ids
from driftband.model.settings import Step, StreamSettings
from driftband.stream.columns import from_batch, to_encodable, to_predictions
from driftband.stream.totals import ADVICE
from driftband.tables import libraries
from driftband.tables.columns import Columns, Live, read_columns
from driftband.tables.frames import flatten, read_frame, result_names, with_results
from driftband.tables.outcomes import read_outcomes
from driftband.tables.results import CALIBRATED, nothing_issued, provisional_column, result_columns
from driftband.tables.steps import infer_step
from driftband.tables.table import plain, quote
from driftband.tables.timestamps import Timestamps, local_fields
from driftband.tables.zones import local_texts

RECENT_ROWS = 200  # Of one series: enough to show a stream's step.


class Forecasts:
    """A frame of predictions with the call's options. `read` it, and then add the answers."""

    columns: Columns

    def __init__(self, frame: Any, options: Mapping[str, Any]) -> None:
        self._frame, self._names = frame, result_names(options.get("names"))
        self._table, self._hints = read_frame(frame, {**options, "outcomes": None})
        self.recent = Predictions.of(0)  # The stream's latest predictions of one series, if `needs_recent`.
        self.new_step: Step | None = None  # One that the stream should record.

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
        added = pl.DataFrame([flatten(reply) for reply in replies], infer_schema_length=None)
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


def warn_of_doubtful_model(columns: Columns) -> None:
    """For calls that print no summary. Outcomes and one more column are more often training data than forecasts."""
    if columns.mapping.doubtful_model and "outcome" in columns.mapping.columns:
        name = quote(columns.mapping.columns["prediction"])
        message = f"{name} was read as the prediction, being the only other column; if that is right, give model={name}"
        warnings.warn(message, stacklevel=2)
