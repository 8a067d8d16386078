"""A stream's models side by side."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from driftband.analysis import counted, models
from driftband.analysis.models import ModelItem, Scored
from driftband.engine.arrays import factorize
from driftband_daemon.ledger import names, tallies
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads.filters import FilterQuery
from driftband_daemon.reads.selection import Selection

ROWS = 100_000


class ModelsQuery(FilterQuery, kw_only=True):
    baseline: Annotated[str | None, Meta(description="By default, the model with the most settled predictions.")] = None


class Models(Struct):
    """Over the latest 100,000 settled predictions that pass the filters, at `level`. The baseline comes first.

    With joint bands the figures are of whole runs, unless a horizon or an id is picked.
    """

    level: float
    items: list[ModelItem]


def read(database: Database, name: str, query: ModelsQuery) -> Models:
    with database.read() as connection:
        selected = Selection.of(connection, name, query).at_level()
        stored, head = selected.where(settled=True).latest(ROWS), selected.head
        outcomes, known = selected.outcomes(stored), names.search(connection, head.stream, "model")
        uses = tallies.uses(connection, head.stream)[head.stream] if len(stored) == ROWS else {}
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
