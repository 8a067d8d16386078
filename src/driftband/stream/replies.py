"""What was issued, in the shape of a reply. `Monitor` and the service both answer with these."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from driftband.engine.batch import Predictions
from driftband.engine.issued import PROVISIONAL, WARMING, Intervals, Sets
from driftband.model.exceedance import chance_above, check_question
from driftband.model.settings import Span, StreamSettings
from driftband.stream import runs
from driftband.stream.columns import json_values, mappings, where
from driftband.stream.runs import Gaps
from driftband.stream.store import Lookup
from driftband.stream.stored import PENDING, SettingsVersions, Stored, corrected_probabilities, unpack_flags
from driftband.stream.totals import ADVICE, IssuedTotals

_LATEST, _LISTED = 2_000, 10  # The predictions whose runs a status checks, and the runs that it lists for each range.


class Interval(Struct, gc=False):
    """Closed. A bound is null where there is none."""

    level: float
    lower: float | None
    upper: float | None


class ClassSet(Struct, gc=False):
    level: float
    classes: list[str]


class Quantile(Struct, gc=False):
    """`value` is null where it is unbounded."""

    level: float
    value: float | None


class JudgedInterval(Interval):
    """`covered` is null until the prediction settles."""

    covered: bool | None


class JudgedSet(ClassSet):
    covered: bool | None


class Answer(Struct, gc=False, omit_defaults=True):
    id: str | None
    series: str | None
    time: str | None
    horizon: int | None
    prediction: float | None
    status: Literal["ready", "warming_up"]
    model: str | None = None
    void: int | None = None  # The id of the void that marks the prediction.
    provisional: bool = False  # Bounded by borrowing from other horizons, groups or models.


class Total(Answer, kw_only=True):
    """What was issued for the sum of a run over these `horizons`. Its `id` names the run in the total's stream."""

    horizons: tuple[int, int]
    intervals: list[Interval]
    quantiles: list[Quantile] | None = None


class Incomplete(Struct, omit_defaults=True):
    """A run that has no total over these `horizons`, because it `lacks` some. It may lack more than are listed."""

    series: str | None
    issued_at: str
    horizons: tuple[int, int]
    lacks: list[int]
    advice: str
    model: str | None = None


class Reply(Answer):
    """What was issued: `intervals` for numbers, `sets` for classes. It is `warming_up` while any level is."""

    intervals: list[Interval] | None = None
    sets: list[ClassSet] | None = None
    calibrated_probabilities: Annotated[dict[str, float] | None, Meta(description="As `auto` corrected them.")] = None
    quantiles: list[Quantile] | None = None
    totals: Annotated[list[Total] | None, Meta(description="Those for which this was the last missing step.")] = None
    incomplete: Annotated[list[Incomplete] | None, Meta(description="On a run's last row in a request of several.")] = (
        None
    )


class Chance(Answer, kw_only=True):
    """The `probability` that a pending prediction's outcome is above a value. Null where it has no finite quantiles."""

    issued_at: str | None
    probability: float | None


def chances(stored: Stored, editions: SettingsVersions, settings: StreamSettings, value: float) -> list[Chance]:
    check_question(settings.quantiles, value)
    made, issued_at = list[Chance](), json_values("issued_at", stored.predictions.issued_at)
    for own, when, *answer in zip(quantiles(stored, editions), issued_at, *answers(stored), strict=True):
        made.append(chance := Chance(*answer, issued_at=when, probability=None))
        if own and chance.status == "ready":
            chance.probability = chance_above([one.level for one in own], [one.value for one in own], value)
    return made


def replies(stored: Stored, editions: SettingsVersions, totals: Iterable[IssuedTotals] = ()) -> list[Reply]:
    listed = by_level(stored, editions, judged=False)
    tail: list[Iterable[Any]] = [listed]
    if stored.predictions.kind == "class":
        tail = [repeat(None), listed, calibrated_probabilities(stored)]
    made = list(map(Reply, *answers(stored), *tail))
    if any(settings.quantiles for settings in editions.values()):
        for reply, own in zip(made, quantiles(stored, editions), strict=True):
            reply.quantiles = own
    for span, rows, issued, versions, gaps in totals:
        extras = zip(by_level(issued, versions, judged=False), quantiles(issued, versions), strict=True)
        for row, (intervals, own), *answer in zip(rows.tolist(), extras, *answers(issued), strict=True):
            total = Total(*answer, horizons=(span.first, span.last), intervals=intervals, quantiles=own)
            made[row].totals = [*(made[row].totals or ()), total]
        # Whoever sends one row at a time knows that its run is not yet whole.
        for row, run in _incomplete(stored.predictions, span, gaps) if len(stored) > 1 else ():
            made[row].incomplete = [*(made[row].incomplete or ()), run]
    return made


def incomplete_runs(store: Lookup, settings: StreamSettings) -> list[Incomplete]:
    """For a status: some of the latest predictions' runs that have no total."""
    if not settings.totals:
        return []
    latest = store.find(np.arange(max(store.head.issued - _LATEST, 0), store.head.issued))
    batch = latest.predictions[(latest.void == 0) & ~latest.seed]
    found = (_incomplete(batch, span, runs.gaps(store, batch, span)) for span in settings.spans())
    return [run for own in found for _, run in own[-_LISTED:]]


def _incomplete(batch: Predictions, span: Span, gaps: Gaps) -> list[tuple[int, Incomplete]]:
    lacks = gaps.by_row()
    rows = np.array(list(lacks), np.int64)
    keys = (json_values(field, getattr(batch, field)[rows]) for field in ("series", "issued_at", "model"))
    return [
        (row, Incomplete(series, issued_at, (span.first, span.last), lacks[row], ADVICE, model))
        for row, series, issued_at, model in zip(lacks, *keys, strict=True)
    ]


def quantiles(stored: Stored, editions: SettingsVersions) -> list[Any]:
    """For each row, a list of its quantiles, or None."""
    listed: list[Any] = [None] * len(stored)
    for rows, settings, issued in stored.by_edition(editions):
        if isinstance(issued, Intervals) and (values := issued.quantiles) is not None:
            for row, own in zip(rows.tolist(), where(np.isfinite(values), values), strict=True):
                listed[row] = list(map(Quantile, settings.quantiles, own))
    return listed


def calibrated_probabilities(stored: Stored) -> list[Any]:
    """For each row, a mapping from its classes, or None."""
    batch = stored.predictions
    if batch.kind != "class" or (corrected := corrected_probabilities(batch, stored.issued.tolist())) is None:
        return [None] * len(stored)
    columns = dict(zip(sorted(batch.probabilities), corrected.T, strict=True))
    return mappings(batch.replace(probabilities=columns), "probabilities")


def answers(stored: Stored) -> list[list[Any]]:
    """A column for each field of `Answer`."""
    batch = stored.predictions
    return [
        *(json_values(field, getattr(batch, field)) for field in Answer.__struct_fields__[:5]),
        ["warming_up" if warming else "ready" for warming in (stored.warming & WARMING).tolist()],
        json_values("model", batch.model),
        where(stored.void > 0, stored.void),
        (stored.warming >= PROVISIONAL).tolist(),
    ]


def by_level(stored: Stored, editions: SettingsVersions, judged: bool) -> list[Any]:
    """For each row, a list of its intervals or sets."""
    listed = np.empty(len(stored), object)
    for rows, settings, issued in stored.by_edition(editions):
        missed = stored.missed[rows]
        levels = []
        make: Callable[..., Any]
        names = issued.names() if isinstance(issued, Sets) else []
        for index, level in enumerate(settings.levels):
            if isinstance(issued, Sets):
                make, columns = JudgedSet if judged else ClassSet, [[sets[index] for sets in names]]
            else:
                bounds = issued.bounds[:, index].T
                make, columns = JudgedInterval if judged else Interval, where(np.isfinite(bounds), bounds)
            if judged:
                columns.append(where(missed != PENDING, ~unpack_flags(missed, index + 1)[:, index]))
            levels.append(map(make, repeat(level), *columns))
        listed[rows] = np.fromiter(map(list, zip(*levels, strict=True)), object, len(rows))
    result: list[Any] = listed.tolist()
    return result
