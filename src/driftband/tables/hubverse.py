"""The format of forecast hubs (hubverse.io): one row for each quantile, and task columns that say what is predicted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import polars as pl

from driftband.engine.arrays import Integers
from driftband.model.errors import ConflictError, InputError
from driftband.model.settings import StreamSettings
from driftband.tables.cells import as_text, is_blank, joined
from driftband.tables.column_mapping import field_of
from driftband.tables.libraries import NIXTLA, choose_band, fields_of, recognise
from driftband.tables.order import first_rows
from driftband.tables.table import NO_HINTS, Hints, Table, alike, find, is_nameless, make_room, plain, quote

OUTPUT = ("output_type", "output_type_id", "value")
_EARLIER = ("type", "quantile", "value", "target", "target_end_date")  # The COVID-19 hubs' format.
_AHEAD = r"^(-?[0-9]+) \w+ ahead (.+)$"
_TYPES = ("quantile", "median", "mean", "cdf", "pmf", "sample")
_TIME = ("target_end_date", "target_date", "date")
_FORECASTS = {
    "issued_at": ("reference_date", "origin_date", "forecast_date"),
    "time": _TIME,
    "horizon": ("horizon",),
    "model": ("model_id", "model"),
    "outcome": ("observation", "oracle_value", "observed"),
}
_TARGETS = {"time": _TIME, "outcome": ("observation", "oracle_value", "value")}
_DESCRIPTIVE = ("location_name", "abbreviation", "population", *OUTPUT)
# For writing the format.
_NAMES = {"model": "model_id", "issued_at": "reference_date", "time": "target_end_date"}
_NAMES |= {"cutoff": "reference_date", "ds": "target_end_date", "unique_id": "series"}
_TASKS = ("series", "id", "horizon")
_NO_TASKS = ("outcome", "observation", "oracle_value", "observed", "type", "quantile", "input_target")
_ISSUED = re.compile(r"(lower|upper|covered|quantile|total)_[0-9].*|status|alarms")


def is_hub(table: Table, hints: Hints = NO_HINTS) -> bool:
    names = set(map(plain, table.frame.columns))
    earlier = set(_EARLIER) <= names and "prediction" not in (*names, *map(field_of, hints.columns))
    return not table.frame.is_empty() and (set(OUTPUT) <= names or earlier)


def read_forecasts(table: Table, hints: Hints, settings: StreamSettings) -> tuple[Table, Hints]:
    """One row for each forecast: that of its median, or else of its mean, with the band from its quantiles."""
    table = _from_earlier_format(table)
    frame, by_plain = table.frame, {plain(name): name for name in table.frame.columns}
    columns = _known(table, hints, _FORECASTS)
    if "time" not in columns:
        raise InputError("there is no `target_end_date`; add the date predicted, or name it with --column time=NAME")
    used = {*(find(name, frame.columns) for name in columns.values() if name), *table.used}
    tasks = [name for name in frame.columns if name not in used and not field_of(name) and not is_nameless(name)]
    tasks = [name for name in tasks if plain(name) not in _DESCRIPTIVE]
    tasks.sort(key=lambda name: (plain(name) != "location", plain(name)))
    implied = ("outcome", "horizon") if "issued_at" in columns else ("outcome",)
    keys = [find(name, frame.columns) for field, name in columns.items() if name and field not in implied]
    forecast = first_rows(*(frame[name] for name in (*tasks, *keys)))

    types, share, value = (frame[by_plain[name]] for name in OUTPUT)
    kind = as_text(types, "output_type").str.to_lowercase().fill_null("").to_numpy()
    if (unknown := ~np.isin(kind, _TYPES)).any():
        problem = f"its `output_type` is {quote(kind[unknown.argmax()])}, and not one of {', '.join(_TYPES)}"
        raise InputError(problem, row=int(unknown.argmax()))
    share = as_text(share, "output_type_id").str.replace(",", ".").cast(pl.Float64, strict=False).round(6)
    shares = np.where(kind == "quantile", share.to_numpy(), np.nan)
    dated = ~is_blank(as_text(frame[find(columns["time"], frame.columns)], "time")).to_numpy()
    rank = np.select([~dated, shares == 0.5, kind == "median", kind == "mean"], [3, 0, 1, 2], 3)
    best = np.full(frame.height, 3)
    np.minimum.at(best, forecast, rank)
    if not len(rows := np.flatnonzero((rank == best[forecast]) & (rank < 3))):
        raise InputError("no forecast has a median or a mean; of the output types, `quantile` gives the band")
    notes = ["This is a forecast hub's file: the median is the prediction, and two quantiles are the model's band."]
    if columns.get("horizon") and any(ends and ends[0] == 0 for ends in (*settings.totals, settings.joint)):
        # A horizon below 0 would count as 0, and could take the place of the run's real first step.
        horizons = as_text(frame[find(columns["horizon"], frame.columns)], "horizon").gather(rows)
        if (earlier := (horizons.cast(pl.Float64, strict=False) < 0).fill_null(False).to_numpy()).any():
            rows = rows[~earlier]
            notes.append(f"Runs start at horizon 0, so forecasts below 0 were skipped; there are {earlier.sum():,}.")

    added = {"prediction": value.gather(rows)}
    usable = (best[forecast] < 3) & ~np.isnan(shares)
    offered = np.unique(shares[usable & (shares > 0) & (shares < 1)]).tolist()
    wanted, off_level = choose_band(offered, settings, with_quantiles=True)
    for name, chosen in wanted.items():
        own, source = np.flatnonzero(shares == chosen), np.full(frame.height, np.nan)
        source[forecast[own]] = own
        if (differs := value.gather(own).ne_missing(value.gather(source[forecast[own]].astype(int)))).any():
            problem = "a later row gives the same forecast another value for this quantile; remove one"
            raise ConflictError(problem, row=int(own[differs.arg_true()[0]]))
        added[name] = value.gather(pl.Series(source[forecast[rows]], nan_to_null=True).cast(pl.Int64))
    if tasks and "series" not in columns:
        added["series"] = joined([as_text(frame[name], "series").gather(rows) for name in tasks], "/")
        notes.append(f"A series is named by {' and '.join(f'`{plain(name)}`' for name in tasks)}.")
    if skipped := frame.height - int((usable | (rank < 3)).sum()):
        notes.append(f"Rows of other output types, or with no date or no median, were skipped; there are {skipped:,}.")
    made_from = [*tasks, *(by_plain[name] for name in OUTPUT)]
    shaped = replace(table.take(rows).extended(added, made_from).noted(*notes), off_level=off_level)
    return shaped, replace(hints, columns=columns | {name: name for name in added})


def read_targets(table: Table, hints: Hints) -> tuple[Table, Hints]:
    """A hub's observations: one row for each target, from the latest `as_of` where there are several."""
    by_plain, columns = {plain(name): name for name in table.frame.columns}, _known(table, hints, _TARGETS)
    if "output_type" in by_plain:  # A hub's oracle output. Its rows of other types hold 0 or 1, not the outcome.
        kind = as_text(table.frame[by_plain["output_type"]], "output_type").str.to_lowercase()
        table = table.take(np.flatnonzero((kind.is_in(["quantile", "median", "mean"]) | is_blank(kind)).to_numpy()))
    if "as_of" in by_plain and "outcome" in columns:
        values = {find(columns["outcome"], table.frame.columns), by_plain["as_of"], by_plain.get("weekly_rate")}
        target = first_rows(*(column for column in table.frame if column.name not in values))
        version = as_text(table.frame[by_plain["as_of"]], "as_of").fill_null("")
        versions = pl.DataFrame({"target": target, "as_of": version})
        latest = versions.select(pl.col("as_of") == pl.col("as_of").max().over("target")).to_series()
        note = "Each outcome is from its latest `as_of`, which may be better than what was known at the time."
        table = table.take(np.flatnonzero(latest.to_numpy())).noted(note)
    return table, replace(hints, columns=columns)


def require_one_target(forecasts: Table, codes: Integers, issued_at: Sequence[pl.Series]) -> None:
    """Forecasts of one issue that share a code get one outcome, so they must be of the same quantity."""
    for name in alike("target", forecasts.frame.columns):
        target = forecasts.frame[name]
        first = target.gather(first_rows(codes, *issued_at))
        if len(rows := target.ne_missing(first).arg_true()):
            raise InputError(
                f"the outcomes could be of {quote(first[rows[0]])} or of {quote(target[rows[0]])}; "
                "give them a `target` column, or keep only one target's forecasts"
            )


def lengthen(frame: pl.DataFrame) -> pl.DataFrame:
    """A result in this format, with a row for each quantile."""
    quantiles = [name for name in frame.columns if re.fullmatch(r"quantile_0\.[0-9]+", name)]
    if not quantiles:
        raise InputError("there are no quantiles to write; ask for them with --quantiles (in Python, quantiles=)")
    names = {plain(name): name for name in frame.columns if not _ISSUED.fullmatch(name)}
    if is_hub(Table(frame)):
        given = takewhile(lambda key: key != "prediction", names)  # The first column that reading added.
        tasks = {names[key]: names[key] for key in given if key not in (*OUTPUT, *_NO_TASKS)}
    else:
        tasks = {_NAMES.get(key, key): names[key] for key in (*_NAMES, *_TASKS) if key in names}
        if (library := recognise(frame.columns, {}, ())) and library is not NIXTLA:
            found = fields_of(library, frame, list(names.values()), ())
            tasks |= {name: name for name in found["series"].split("+")} if "series" in found else {}
            tasks |= {"target_end_date": found["time"]} if "time" in found else {}
            tasks |= {"fold": names["fold"]} if "fold" in names else {}
    values = frame.select(quantiles).cast(pl.Float64).to_numpy()
    rows, places = np.nonzero(np.isfinite(values).all(axis=1, keepdims=True).repeat(len(quantiles), axis=1))
    levels = np.array([float(name.partition("_")[2]) for name in quantiles])
    ids = pl.Series(levels)
    if "output_type_id" in names and (theirs := frame[names["output_type_id"]].dtype) != pl.Null:
        ids = ids.cast(theirs if theirs.is_float() else pl.String)  # A hub with other output types keeps these as text.
    output = pl.Series(np.full(len(rows), "quantile")), ids.gather(places), pl.Series(values[rows, places])
    columns = {ours: frame[theirs].gather(rows) for ours, theirs in tasks.items()}
    return pl.DataFrame(columns | dict(zip(OUTPUT, output, strict=True)))


def _from_earlier_format(table: Table) -> Table:
    """There, `type` and `quantile` name the output, and the horizon is in a `target` such as `2 wk ahead inc death`."""
    by_plain = {plain(name): name for name in table.frame.columns}
    if set(OUTPUT) <= by_plain.keys():
        return table
    kind, share, _, target, _ = (table.frame[by_plain[name]] for name in _EARLIER)
    added = {"output_type": as_text(kind, "type").str.to_lowercase().replace("point", "mean"), "output_type_id": share}
    horizon, quantity = as_text(target, "target").str.extract_groups(_AHEAD).struct.unnest()
    if quantity.count():
        added |= {target.name: quantity.zip_with(quantity.is_not_null(), as_text(target, "target"))}
        added |= {} if "horizon" in by_plain else {"horizon": horizon}
    return table.extended(added, [kind.name, share.name, *make_room(table.frame.columns, list(added)).values()])


def _known(table: Table, hints: Hints, aliases: Mapping[str, tuple[str, ...]]) -> dict[str, str]:
    """Each field's column: as the user says, under our name, or under the hub's."""
    by_plain = {plain(name): name for name in table.frame.columns}
    columns = {field_of(ours) or ours: theirs for ours, theirs in hints.columns.items()}
    for field in ("series", "id", *aliases):
        if found := [by_plain[name] for name in (field, *aliases.get(field, ())) if name in by_plain]:
            columns.setdefault(field, found[0])
    return columns
