"""A stream's coverage over time or by group, and its models side by side."""

from typing import Annotated

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from driftband.analysis import counted, models
from driftband.analysis.models import ModelItem, Scored
from driftband.analysis.sampling_band import Unit, wilson
from driftband.engine.arrays import factorize
from driftband.model.settings import seconds
from driftband.model.times import SECOND, format_time
from driftband_daemon.base.errors import MalformedError
from driftband_daemon.ledger import names, tallies
from driftband_daemon.ledger.coverage import Count, Steps, by_level
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads.filters import FilterQuery
from driftband_daemon.reads.selection import Selection

COMPARED = 100_000  # Rows.
_YEAR_1 = -62_135_596_800 * SECOND


class CoverageQuery(FilterQuery, kw_only=True):
    step: Annotated[str | None, Meta(description="Over time, in steps such as `1h` or `1d`, aligned in UTC.")] = None
    by: (
        Annotated[str, Meta(pattern="^(horizon|series|model|class|label_.+)$", description="By group, worst first.")]
        | None
    ) = None
    limit: Annotated[int, Meta(ge=1, description="Of groups, the worst so many.")] | None = None


class Coverage(Struct, kw_only=True):
    """`lower` and `upper` are Wilson's 95% interval. It takes misses as independent, so it is the least uncertainty."""

    time: str | UnsetType | None = UNSET
    value: str | int | UnsetType | None = UNSET
    level: float
    settled: int
    covered: int
    coverage: float | None
    lower: float
    upper: float


class CoverageItems(Struct):
    """A stream with joint bands has a `unit`: whole runs or, for a horizon or an id, single steps."""

    items: list[Coverage]
    unit: Unit | UnsetType = UNSET


def read(database: Database, name: str, query: CoverageQuery) -> CoverageItems:
    if query.step and query.by:
        raise MalformedError("give `step` or `by`, not both", field="by")
    step = _step(query.step) if query.step else None
    with database.read() as connection:
        rows = Selection.of(connection, name, query).where(single_steps=query.by == "horizon")
        verdicts = rows.along(Steps(0, step)) if step else rows.by(query.by)
    items = [
        _item(count, query, step)
        for count in by_level(verdicts, rows.editions)
        if rows.wanted.level in (None, count.level)
    ]
    if query.by:  # By how far even the most hopeful figure falls short, so that small groups do not crowd the top.
        items = sorted(items, key=lambda item: item.upper - item.level)[: query.limit]
    return CoverageItems(items, rows.unit() if rows.settings.joint else UNSET)


def _step(text: str) -> int:
    if text.endswith(("mo", "y")):
        raise MalformedError("steps are of equal length, so they cannot follow the calendar; try 30d", field="step")
    try:
        return max(1, round(seconds(text) * SECOND))
    except ValueError as error:
        raise MalformedError(str(error), field="step") from None


def _item(count: Count, query: CoverageQuery, step: int | None) -> Coverage:
    lower, upper = wilson(count.covered, count.settled)
    return Coverage(
        time=format_time(max(int(count.group or 0) * step, _YEAR_1)) if step else UNSET,
        value=count.group if query.by else UNSET,
        level=count.level,
        settled=count.settled,
        covered=count.covered,
        coverage=count.covered / count.settled,
        lower=lower,
        upper=upper,
    )


class ModelsQuery(FilterQuery, kw_only=True):
    baseline: Annotated[str | None, Meta(description="By default, the model with the most settled predictions.")] = None


class Models(Struct):
    """Over the latest 100,000 settled predictions that pass the filters, at `level`. The baseline comes first.

    With joint bands the figures are of whole runs, unless a horizon or an id is picked.
    """

    level: float
    items: list[ModelItem]


def read_models(database: Database, name: str, query: ModelsQuery) -> Models:
    with database.read() as connection:
        selected = Selection.of(connection, name, query).at_level()
        stored, head = selected.where(settled=True).latest(COMPARED), selected.head
        outcomes, known = selected.outcomes(stored), names.search(connection, head.stream, "model")
        uses = tallies.uses(connection, head.stream)[head.stream] if len(stored) == COMPARED else {}
    level, batch = selected.level, stored.predictions
    # A total's id names its model too, so totals are paired by their runs.
    targets = zip(batch.series.tolist(), batch.issued_at.tolist(), strict=True) if head.total_of else batch.targets()
    pairs, _ = factorize(zip(targets, batch.horizon.tolist(), strict=True))
    parts = []
    for rows, settings, issued in stored.by_edition(selected.editions):
        steps = counted.steps_of(batch[rows], np.arange(len(rows)), settings, selected.wanted.counts_steps())
        index = settings.levels.index(level)
        parts.append(counted.score(batch[rows], outcomes[rows], issued, settings, index, pairs[rows], steps))
    ever, items = {model: use.settled for model, use in uses.items()}, []
    if parts:
        items = models.compare(Scored(*map(np.concatenate, zip(*parts, strict=True))), query.baseline, ever)
    listed = {item.model or "" for item in items}
    nothing = dict.fromkeys(("error", "coverage", "width", "interval_score"))
    waiting = [model for model in known if model not in listed and query.model in (None, model)]
    return Models(level, items + [ModelItem(model=model or None, settled=0, shared=0, **nothing) for model in waiting])
