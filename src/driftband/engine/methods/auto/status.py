"""What the status says of faults: the regimes that are held aside now, and the rows that were set aside."""

import math
from typing import Any

import numpy as np

from driftband.engine.compiled import jit
from driftband.engine.methods.auto.records import STRETCHES, Record
from driftband.engine.state import Table
from driftband.model.fields import NO_HORIZON

NAMED = 10  # Series that the status names.
LEAST_STRETCH = 3  # Rows. Fewer are outliers, and not worth a mention.


@jit
def note(pool: Record, series: Record, aside: bool) -> None:
    """Count the rows that a series sets aside. When that ends, they join the pool's latest stretch or start one."""
    if aside:
        if not series.aside:
            series.first_aside, series.first_time = pool.learned, series.time
            pool.aside += 1
        series.aside, series.last_time = series.aside + 1, series.time
    elif series.aside:
        stretch = pool.stretches[pool.stretch_count % STRETCHES]
        overlaps = series.first_time <= stretch.last_time if series.time else series.first_aside <= stretch.last
        if not (overlaps and stretch.rows):
            pool.stretch_count += stretch.rows >= LEAST_STRETCH
            stretch = pool.stretches[pool.stretch_count % STRETCHES]
            stretch.series = stretch.rows = stretch.last = 0.0
            stretch.first, stretch.first_time, stretch.last_time = math.inf, math.inf, -math.inf
        stretch.series, stretch.rows = stretch.series + 1, stretch.rows + series.aside
        stretch.first, stretch.last = min(stretch.first, series.first_aside), max(stretch.last, series.last)
        stretch.first_time = min(stretch.first_time, series.first_time)
        stretch.last_time = max(stretch.last_time, series.last_time)
        series.aside, pool.aside = 0.0, pool.aside - 1


def faults(pools: Table, series: Table) -> dict[str, object]:
    """Each fact only if there is something to say."""
    facts: dict[str, object] = {}
    if pools.used["aside"].any():
        slots = np.flatnonzero(series.used["aside"])
        rows, times = int(series.used["aside"][slots].sum()), series.used["first_time"][slots]
        if rows >= LEAST_STRETCH:
            names = list(dict.fromkeys(series.keys[slot + 1][0] for slot in slots.tolist()))
            facts["regime_held"] = {
                "series": len(names),
                "names": [name for name in names[:NAMED] if name],
                "rows": rows,
                "from": _shown(times[times != 0].min()) if times.any() else None,
            }
    places, turns = np.nonzero(pools.used["stretches"]["rows"] >= LEAST_STRETCH)
    if len(places):
        stretches = pools.used["stretches"][places, turns]
        latest = np.lexsort((stretches["last"], stretches["last_time"]))[::-1][:STRETCHES]
        facts["set_aside"] = [_stretch(pools.keys[1 + places[k]], *stretches[k].tolist()) for k in latest]
    return facts


def _stretch(pool: Any, series: float, rows: float, first: float, last: float, start: float, end: float) -> Any:
    horizon, *group = pool
    return {
        "from": _shown(start),
        "to": _shown(end),
        "rows": int(rows),
        "series": int(series),
        "horizon": None if horizon == NO_HORIZON else horizon,
        "group": group,
        "first_outcome": int(first),
        "last_outcome": int(last),
    }


def _shown(seconds: float) -> str | None:
    """As the clocks of the stream's `timezone` showed it, which is how the API reads a time with no offset."""
    if not seconds:
        return None
    moment = np.datetime64(round(seconds * 1e6), "us")
    return str(moment).removesuffix(".000000")
