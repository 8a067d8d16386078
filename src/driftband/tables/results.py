"""What was issued, as the columns that are added to a table. Text is held as an `Enum`, which is small."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
import polars as pl

from driftband.engine.arrays import Array, Flags
from driftband.engine.issued import COVERED, PROVISIONAL, UNJUDGED, Intervals, Issued, Sets, Verdicts
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.settings import StreamSettings, percent, quantile_column
from driftband.stream.stored import SettingsVersions, Stored
from driftband.stream.totals import IssuedTotals

CALIBRATED = "calibrated_probability_"  # Starts the name of a class's corrected probability.
_STATUSES = ["ready", "warming_up", "skipped"]


def result_columns(issued: Issued, settings: StreamSettings, verdicts: Verdicts | None = None) -> pl.DataFrame:
    """`lower_90`, `upper_90` or `set_90`, and with verdicts `covered_90`, for each level; `quantile_0.1`; `status`."""
    columns = []
    for index, name in enumerate(map(percent, settings.levels)):
        if isinstance(issued, Intervals):
            columns.append(pl.Series(f"lower_{name}", issued.bounds[:, index, 0]))
            columns.append(pl.Series(f"upper_{name}", issued.bounds[:, index, 1]))
        else:
            columns.append(_sets(issued.classes, issued.members[:, index]).alias(f"set_{name}"))
        if verdicts is not None:
            covered = pl.Series(f"covered_{name}", verdicts[:, index] == COVERED)
            columns.append(covered.scatter(np.flatnonzero(verdicts[:, index] == UNJUDGED), None))
    if isinstance(issued, Intervals) and issued.quantiles is not None:
        columns += map(pl.Series, map(quantile_column, settings.quantiles), issued.quantiles.T)
    if isinstance(issued, Sets) and issued.probabilities is not None:
        corrected = zip(issued.classes, issued.probabilities.T, strict=True)
        columns += (pl.Series(CALIBRATED + name, own, nan_to_null=True) for name, own in corrected)
    warming = np.array(issued.warming.any(axis=1), np.uint32)
    columns.append(pl.Series("status", _STATUSES, pl.Enum(_STATUSES)).gather(warming))
    return pl.DataFrame(columns)


def stored_columns(stored: Stored, editions: SettingsVersions) -> pl.DataFrame:
    """`result_columns` for rows of any settings versions. A row is blank at a level that its version lacks."""
    parts = [(rows, result_columns(issued, settings)) for rows, settings, issued in stored.by_edition(editions)]
    if not parts:
        return result_columns(nothing_issued(settings := editions[max(editions)]), settings)
    rows, frames = [rows for rows, _ in parts], [frame for _, frame in parts]
    return frames[0] if len(parts) == 1 else pl.concat(frames, how="diagonal")[np.argsort(np.concatenate(rows))]


def reply_columns(stored: Stored, editions: SettingsVersions, totals: Iterable[IssuedTotals]) -> pl.DataFrame:
    """What a frame of predictions gains in a call."""
    sums = (column for own in totals for column in _total_columns(own, len(stored)))
    columns = stored_columns(stored, editions).with_columns(sums).cast({pl.Enum: pl.String})
    if stored.predictions.kind == "class":
        return columns
    return columns.with_columns(provisional=pl.Series(stored.warming >= PROVISIONAL))


def _total_columns(totals: IssuedTotals, height: int) -> list[pl.Series]:
    """Like `total_1_7_upper_90`, in the row that completed each run. `total_1_7_lacks` says why a run has none."""
    predictions = pl.Series("prediction", totals.stored.predictions.prediction)
    columns = stored_columns(totals.stored, totals.editions).insert_column(0, predictions)
    places = pl.Series(np.full(height, np.nan), nan_to_null=True).cast(pl.UInt32)
    columns = columns.select(pl.all().gather(places.scatter(totals.rows, np.arange(len(totals.rows)))))
    lacks, blank = totals.gaps.by_row(), pl.repeat(None, height, dtype=pl.String, eager=True)
    listed = pl.Series([" ".join(map(str, own)) for own in lacks.values()], dtype=pl.String)
    columns = columns.with_columns(lacks=blank.scatter(np.array(list(lacks), np.int64), listed))
    return [column.alias(f"total_{totals.span.first}_{totals.span.last}_{column.name}") for column in columns]


def nothing_issued(settings: StreamSettings) -> Intervals:
    shape, quantiles = (0, len(settings.levels)), np.zeros((0, len(settings.quantiles)))
    return Intervals(np.zeros((*shape, 2)), np.zeros(shape, bool), quantiles=quantiles)


def provisional_column(flags: Array, given: Sequence[str]) -> pl.Series:
    """Which rows have a borrowed interval, from flags by row and level.

    Data are often marked provisional too, and such a column among those `given` keeps its name.
    """
    return pl.Series("provisional_interval" if "provisional" in given else "provisional", np.asarray(flags.any(axis=1)))


def alarm_column(firing: Array) -> pl.Series:
    """The names of the alarms whose bits are set, with spaces between."""
    codes = range(2 ** len(ENGINE_ALARMS))
    texts = [" ".join(name for bit, name in enumerate(ENGINE_ALARMS) if code >> bit & 1) for code in codes]
    return pl.Series("alarms", texts, pl.Enum(texts)).gather(firing.astype(np.uint32))


def _sets(classes: Sequence[str], members: Flags) -> pl.Series:
    packed = np.packbits(members, axis=1).copy(order="C")
    _, examples, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    sets = [[classes[index] for index in np.flatnonzero(flags).tolist()] for flags in members[examples]]
    return pl.Series([msgspec.json.encode(names).decode() for names in sets], dtype=pl.String).gather(codes)
