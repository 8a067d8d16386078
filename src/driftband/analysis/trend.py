"""What a chart shows along its axis: rolling coverage and width, the periods in which alarms fired, and other marks."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from driftband.analysis import sampling_band
from driftband.analysis.charts import SLICES, ChartRows, Numbers, means, slice_of
from driftband.analysis.sampling_band import Unit
from driftband.engine.arrays import Floats, Integers
from driftband.model.settings import StreamSettings

_STEADY = 50  # Rows.
WINDOW, SHORTEST_WINDOW = 500, 20  # Outcomes.


class Counts(NamedTuple):
    """For each slice that has rows, in order."""

    at: Floats  # Its place.
    settled: Integers
    missed: Integers


class Coverage(Struct):
    """Each value is over `settled` of the `unit`, about `window`. Chance allows from `lower` to `upper`."""

    window: int
    at: list[float]
    coverage: list[float]
    settled: list[int]
    lower: list[float]
    upper: list[float]
    unit: Unit


class Widths(Struct):
    """For each slice: the mean over its bounded intervals or its sets, and the share that were unbounded."""

    at: list[float]
    width: Numbers
    unbounded: list[float]


class Period(Struct):
    """One alert, placed on the axis. `end` is null while it fires."""

    alarm: str
    summary: str
    start: float
    end: float | None


def unit_of(settings: StreamSettings, single_steps: bool = False) -> Unit:
    return "outcome" if not settings.joint else "step" if single_steps else "run"


def count(chart: ChartRows) -> Counts:
    slices, at = _slices(chart)
    settled, missed = (np.bincount(slices[rows], minlength=len(at)) for rows in (chart.settled, chart.missed))
    return Counts(at, settled, missed)


def window_for(settled: int) -> int:
    """About a sixth of the outcomes, within limits."""
    return min(max(settled // 60 * 10, SHORTEST_WINDOW), WINDOW)


def coverage(counts: Counts, level: float, unit: Unit, dispersion: float) -> Coverage:
    """`dispersion` is that of the latest rows. The counts may show more, since they span longer."""
    at, settled, missed = Counts._make(column[counts.settled > 0] for column in counts)
    seen, misses = np.cumsum(np.append(0, settled)), np.cumsum(np.append(0, missed))
    window = window_for(int(seen[-1]))
    starts = np.maximum(np.searchsorted(seen, seen[1:] - window, side="right") - 1, 0)
    sizes, lost = seen[1:] - seen[starts], misses[1:] - misses[starts]
    shown = sizes >= window // 2 if seen[-1] >= 2 * window else sizes > 0  # The first few would only swing.
    at, sizes, lost = at[shown], sizes[shown], lost[shown]
    lower, upper = sampling_band.allowed(level, sizes, max(dispersion, sampling_band.dispersion(settled, missed)))
    usual = int(float(f"{np.median(sizes):.2g}")) if len(sizes) else window
    shares = (1 - lost / sizes).tolist()
    return Coverage(usual, at.tolist(), shares, sizes.tolist(), lower.tolist(), upper.tolist(), unit)


def widths(chart: ChartRows, is_sample: bool = False) -> Widths:
    """A sample of unlike series, and sets of a few classes, take many rows for a steady mean."""
    is_noisy = is_sample or chart.truth.any()
    slices, at = _slices(chart, min(max(len(chart) // _STEADY, _STEADY), SLICES) if is_noisy else SLICES)
    return Widths(at.tolist(), means(slices, chart.width).tolist(), means(slices, chart.unbounded).tolist())


def _slices(chart: ChartRows, count: int = SLICES) -> tuple[Integers, Floats]:
    """Each row's slice, among those that have rows, and the last place in each."""
    _, slices, sizes = np.unique(slice_of(chart.at, count), return_inverse=True, return_counts=True)
    return slices, chart.at[np.cumsum(sizes) - 1]


class Mark(Struct):
    """A stretch of the axis or, without an `end`, one place on it."""

    kind: Literal["void", "aside", "model", "settings"]
    text: str
    start: float
    end: float | None = None
    void: int | None = None  # The void's id.


def set_aside(listed: Iterable[Mapping[str, Any]], zone: str) -> list[Mark]:
    """The stretches that a method says it has set aside, on an axis of time. Those of several pools are joined."""
    stretches = [stretch for stretch in listed if stretch["from"] and stretch["to"]]
    joined: list[tuple[float, float, int]] = []
    for start, end, rows in sorted((_place(s["from"], zone), _place(s["to"], zone), s["rows"]) for s in stretches):
        if joined and start <= joined[-1][1]:
            start, last, earlier = joined.pop()
            end, rows = max(end, last), rows + earlier
        joined.append((start, end, rows))
    return [
        Mark("aside", f"Set aside as a passing fault: {_rows(rows)} in this stretch", start, end)
        for start, end, rows in joined
    ]


def new_model(name: str, at: float) -> Mark:
    return Mark("model", f"First prediction of the model {name}", at)


def _rows(count: float) -> str:
    return f"{count:,.0f} {'row' if count == 1 else 'rows'}"


def _place(local: str, zone: str) -> float:
    return datetime.fromisoformat(local).replace(tzinfo=ZoneInfo(zone)).timestamp() * 1000
