"""The latest band of each series, and whether its latest outcome fell outside its band."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from driftband.engine.issued import Intervals
from driftband.model import limits
from driftband.model.fields import NO_HORIZON
from driftband.model.settings import SourceSettings, StreamSettings
from driftband.model.times import SECOND
from driftband.stream.stored import Stored, unpack_flags
from driftband_daemon.base import label_sets
from driftband_daemon.ledger import bulk, predictions, source_state, stored_settings
from driftband_daemon.ledger.streams import Head

SEARCHED = 100_000  # The newest predictions, among which a stream without a Prometheus source has its bands.
LOOKBACK = 300  # Seconds. Prometheus, too, shows a series for this long after its last sample.
_OURS = ("stream", "level", "side")
_REPLICA = {"instance", "pod", "node"}  # The labels that the rules drop to merge replicas.


class Sample(NamedTuple):
    metric: str
    labels: dict[str, str]
    value: float


def read(connection: Connection, head: Head, settings: StreamSettings, now: int) -> Iterator[Sample]:
    """The samples of `band`, `outside_band` and `bands_omitted`, without the stream's own labels."""
    source = settings.source if settings.source and settings.source.prometheus else None
    if head.kind != "number" or not (settings.export_bands if settings.export_bands is not None else source):
        return
    recent, bound = ("moment", now - _lifetime(source)) if source else ("number", head.issued - SEARCHED)
    statement = (
        "SELECT max(number), max(CASE WHEN missed IS NOT NULL THEN number END), count(*) OVER () FROM ("
        "SELECT number, missed, series, horizon, model FROM predictions"  # Its ORDER BY picks PostgreSQL's index.
        f" WHERE stream = ? AND {recent} >= ? AND void = 0 AND NOT seed ORDER BY {recent}) recent"
        " GROUP BY series, horizon, model ORDER BY series, horizon, model LIMIT ?"
    )
    rows = bulk.run(connection, statement, head.stream, bound, limits.BANDS)
    yield Sample("bands_omitted", {}, rows[0][2] - len(rows) if rows else 0)
    editions = stored_settings.versions(connection, head.stream)
    long_series = source_state.read(connection, head.stream).long_series if source else None
    for place in (0, 1):
        if not (numbers := [row[place] for row in rows if row[place] is not None]):
            continue
        stored = predictions.load(connection, head.stream, np.array(numbers))
        labels = _labels(stored, long_series, (*_OURS, *(settings.alert_labels or ())))
        for chosen, in_force, issued in stored.by_edition(editions):
            assert isinstance(issued, Intervals)
            missed = unpack_flags(stored.missed[chosen], len(in_force.levels)).tolist()
            for row, bounds, misses in zip(chosen.tolist(), issued.bounds.tolist(), missed, strict=True):
                for level, sides, miss in zip(in_force.levels, bounds, misses, strict=True):
                    own = labels[row] | {"level": str(level)}
                    if place:
                        yield Sample("outside_band", own, miss)
                        continue
                    for side, value in zip(("lower", "upper"), sides, strict=True):
                        if abs(value) < np.inf:
                            yield Sample("band", own | {"side": side}, value)


def _escaped(name: str) -> str:
    """As a scraper gets it that does not take UTF-8 names."""
    return re.sub(r"[^A-Za-z0-9_]|^[0-9]", "_", name)


def _lifetime(source: SourceSettings) -> int:
    behind = source.delay_seconds() + source.interval_seconds()
    return int((behind + max(LOOKBACK, 2 * source.step_seconds())) * SECOND)


def _labels(
    stored: Stored, long_series: Mapping[str, dict[str, str]] | None, taken: tuple[str, ...]
) -> list[dict[str, str]]:
    """`long_series` is None unless the stream has a Prometheus source, whose rows get back their own labels."""
    batch, listed = stored.predictions, []
    for series, horizon, model in zip(batch.series, batch.horizon.tolist(), batch.model, strict=True):
        theirs = None if long_series is None else long_series.get(series) or label_sets.from_name(series)
        if theirs is None or model or horizon > 1:
            labels = {"series": series, "horizon": "" if horizon == NO_HORIZON else str(horizon), "model": model}
        else:
            labels = {}
            # A series that only such labels tell from the others also gets its name, which merging keeps.
            for name, value in [*theirs.items(), *[("series", series)] * bool(_REPLICA & theirs.keys())]:
                # As Prometheus renames a scraped label that clashes with one of its own.
                while _escaped(name) in (*map(_escaped, labels), *taken) or _escaped(name).startswith("__"):
                    name = f"exported_{name}"
                labels[name] = value
        listed.append({name: value for name, value in labels.items() if value})
    return listed
