"""The data of charts, for the page and the report, from predictions at one level with their verdicts.

A `Band` is thinned to what a screen can show. An `Outlook` is one run as a planner reads it: recent outcomes, and then
its bands over the coming steps. Along the same axis lie rolling coverage, width, alarms and other marks.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime, time
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from driftband.analysis import sampling_band
from driftband.analysis.sampling_band import Unit
from driftband.analysis.terminal_text import figure
from driftband.engine.arrays import Array, Flags, Floats, Integers, Rows, Texts, texts
from driftband.engine.batch import Predictions
from driftband.engine.issued import COVERED, UNJUDGED, Issued, Sets, Verdicts, class_codes
from driftband.model.errors import plural
from driftband.model.settings import StreamSettings, percent

Axis = Literal["time", "row"]  # Places are milliseconds since 1970, or numbers in the order of issue.
_FAN = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
MOST_POINTS = 2_000  # Up to so many predictions are all drawn.
MOST_MISSES = 300  # Up to so many misses are all drawn, however many predictions there are.
SLICES = 360
_STEADY = 50  # Rows.
WINDOW, SHORTEST_WINDOW = 500, 20  # Outcomes.

Numbers = list[float | None]  # What is not finite becomes null in JSON.
Words = tuple[str, str, str]  # A sentence whose middle part stands out.
_FEWEST_PAST = 14  # Outcomes drawn before the run, unless twice its steps are more.


@dataclass(frozen=True, slots=True, eq=False)
class ChartRows:
    """For classes, `prediction` is the highest probability and `outcome` that of the true class; bounds are NaN."""

    at: Floats  # The place on the axis.
    verdict: Verdicts  # UNJUDGED while pending.
    prediction: Floats
    lower: Floats
    upper: Floats
    outcome: Floats  # NaN while pending.
    width: Floats  # The set's size, or with one side open the bound's distance from the prediction. NaN if unbounded.
    unbounded: Flags
    id: Texts
    truth: Texts  # The true class.
    quantiles: Floats  # A column for each that is drawn.

    @classmethod
    def of(
        cls,
        at: Array,
        settled: Flags,
        batch: Predictions,
        issued: Issued,
        level: int,
        outcomes: Array,
        sides: str,
        fan: Sequence[int | None] = (),
    ) -> "ChartRows":
        """`level` is an index into what was issued, and so is each of `fan` unless that quantile was not."""
        unbounded, width = issued.unbounded(sides)[:, level], issued.widths(sides, batch.prediction)[:, level]
        if isinstance(issued, Sets):
            classes, probabilities = batch.classes()
            probabilities, codes = np.nan_to_num(probabilities), class_codes(classes, outcomes)
            prediction, truth = probabilities.max(axis=1), outcomes
            outcome = np.where(codes < 0, 0, probabilities[np.arange(len(codes)), codes])
            lower = upper = np.full(len(at), np.nan)
        else:
            prediction, outcome, truth = batch.prediction, outcomes, texts([""] * len(at))
            lower, upper = issued.bounds[:, level].T
        verdict = np.where(settled, issued.judge(outcomes)[:, level], UNJUDGED).astype(np.int8)
        outcome = np.where(settled, outcome, np.nan)
        quantiles = np.full((len(at), len(fan)), np.nan)
        for column, index in enumerate(fan):
            if index is not None and not isinstance(issued, Sets) and issued.quantiles is not None:
                quantiles[:, column] = issued.quantiles[:, index]
        figures = prediction, lower, upper, outcome, width, unbounded
        return cls(at.astype(np.float64), verdict, *figures, batch.id, truth, quantiles)

    @classmethod
    def concat(cls, parts: list["ChartRows"]) -> "ChartRows":
        """In the order of their places."""
        types = {"verdict": np.int8, "unbounded": bool, "id": object, "truth": object}
        columns = [
            np.concatenate([np.zeros(0, types.get(field.name, float)), *(getattr(part, field.name) for part in parts)])
            for field in fields(cls)[:-1]
        ]
        columns.append(np.concatenate([part.quantiles for part in parts if len(part)] or [np.zeros((0, 0))]))
        return cls(*columns)[np.argsort(columns[0], kind="stable")]

    @property
    def settled(self) -> Flags:
        flags: Flags = self.verdict != UNJUDGED
        return flags

    @property
    def covered(self) -> Flags:
        flags: Flags = self.verdict == COVERED
        return flags

    @property
    def missed(self) -> Flags:
        return self.settled & ~self.covered

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, rows: Rows) -> "ChartRows":
        return ChartRows(*(getattr(self, field.name)[rows] for field in fields(self)))


def fan_of(quantiles: Sequence[float]) -> list[float]:
    """Those of a stream's quantiles that a chart draws."""
    if len(quantiles) <= len(_FAN):
        return list(quantiles)
    return sorted({min(quantiles, key=lambda level: abs(level - wanted)) for wanted in _FAN})


def slice_of(at: Floats, slices: int) -> Integers:
    """For places in order, which of so many equal slices of their span each is in."""
    span = at[-1] - at[0] if len(at) else 0
    found: Integers = np.minimum((at - at[:1]) / (span or 1) * slices, slices - 1).astype(np.int64)
    return found


def means(groups: Integers, values: Floats | Flags) -> Floats:
    """For each group from 0, of its values that are not NaN. Divided before they are added, so none overflows."""
    known = ~np.isnan(values)
    counts = np.bincount(groups, known)
    return np.where(counts > 0, np.bincount(groups, np.where(known, values, 0) / np.maximum(counts, 1)[groups]), np.nan)


class Edge(Struct):
    """The band itself. A bound is null where there is none."""

    at: list[float]
    prediction: Numbers
    lower: Numbers
    upper: Numbers
    unbounded: list[bool]
    quantiles: list[Numbers]  # For each place. Empty if the stream has none.


class Envelope(Edge):
    """For each slice, the furthest that its intervals reach, and their mean."""

    mean_lower: Numbers
    mean_upper: Numbers


class Points(Edge):
    """Single predictions. `fate` is 0 while pending, 1 if covered and 2 if missed."""

    fate: list[int]
    outcome: Numbers
    width: Numbers
    id: list[str]  # Empty if none has one, like the next.
    truth: list[str]


class Band(Struct):
    """With `edge`, the points are a choice from the rows."""

    rows: int
    points: Points
    edge: Envelope | None = None


def band(chart: ChartRows, rows: int | None = None) -> Band:
    """`rows` is how many predictions the chart stands for, if it is a sample."""
    rows = len(chart) if rows is None else rows
    if rows <= MOST_POINTS or not len(chart):
        return Band(rows, points(chart))
    _, starts, slices = np.unique(slice_of(chart.at, SLICES), return_index=True, return_inverse=True)
    with np.errstate(over="ignore"):
        errors = chart.outcome - (0 if chart.truth.any() else chart.prediction)
    missed = chart.missed
    kept = missed.copy() if missed.sum() <= MOST_MISSES else extremes(slices, errors, missed)
    kept |= extremes(slices, chart.outcome, chart.covered)
    kept |= extremes(slices, chart.prediction, ~chart.settled)

    # A slice is drawn as unbounded only if half of its intervals are, or a single one would hide all the others.
    unbounded = means(slices, chart.unbounded) >= 0.5
    shown = chart.unbounded == unbounded[slices]
    lower, upper = (np.where(shown, bound, np.nan) for bound in (chart.lower, chart.upper))
    edge = Envelope(
        at=means(slices, chart.at).tolist(),
        prediction=means(slices, chart.prediction).tolist(),
        lower=np.fmin.reduceat(lower, starts).tolist(),
        upper=np.fmax.reduceat(upper, starts).tolist(),
        unbounded=unbounded.tolist(),
        quantiles=[list(row) for row in zip(*(means(slices, own).tolist() for own in chart.quantiles.T), strict=True)],
        mean_lower=means(slices, lower).tolist(),
        mean_upper=means(slices, upper).tolist(),
    )
    return Band(rows, points(chart[kept]), edge)


def points(chart: ChartRows) -> Points:
    columns = {name: getattr(chart, name).tolist() for name in Points.__struct_fields__ if name != "fate"}
    columns["fate"] = (chart.covered + 2 * chart.missed).tolist()  # As the API has published it.
    return Points(**columns | {name: [] for name in ("id", "truth", "quantiles") if not any(columns[name])})


def extremes(slices: Integers, values: Floats, among: Flags) -> Flags:
    """Flags the lowest and the highest value in each slice, among some of the rows."""
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort((values[rows], slices[rows]))]
    steps = np.diff(slices[rows], prepend=-np.inf, append=np.inf) != 0
    flags = np.zeros(len(values), bool)
    flags[rows[steps[:-1] | steps[1:]]] = True
    return flags


class Outlook(Struct):
    issued_at: float  # Milliseconds since 1970, like the places.
    steps: Points
    past_at: list[float]
    past: list[float]
    totals: list[Words]


def has_runs(issued_at: Integers, horizons: Integers) -> bool:
    """Whether any rows that were issued together differ in their horizon."""
    order = np.argsort(issued_at, kind="stable")
    return bool(((np.diff(issued_at[order]) == 0) & (np.diff(horizons[order]) != 0)).any())


def rows_before(at: Floats, steps: Integers) -> Integers:
    """Among one series' rows, one for each of the last times before this run's steps."""
    earlier = np.flatnonzero(at < at[steps].min())
    _, firsts = np.unique(at[earlier], return_index=True)
    return earlier[firsts][-max(2 * len(steps), _FEWEST_PAST) :]


def outlook(issued_at: int, steps: ChartRows, past_at: Floats, past: Floats, totals: list[Words]) -> Outlook:
    known = ~np.isnan(past)
    return Outlook(issued_at / 1000, points(steps), past_at[known].tolist(), past[known].tolist(), totals)


def total_words(total: ChartRows, at: Floats, level: float, settings: StreamSettings) -> Words:
    """`total` has one row, which sums the steps at these places."""
    columns = total.lower, total.upper, total.prediction, total.outcome, np.maximum(total.upper - total.prediction, 0)
    lower, upper, predicted, outcome, stock = (figure(column[0], ".4g") for column in columns)
    bounds = {"both": f"between {lower} and {upper}", "lower": f"at least {lower}", "upper": f"at most {upper}"}
    rest = f" over {_period(at.min(), at.max(), settings.timezone)}; "
    if settings.sides == "upper" and not total.unbounded[0]:
        rest += f"safety stock {stock} above the "
    rest += f"{predicted} predicted." + f" It was {outcome}." * bool(total.settled[0])
    return f"Total at {percent(level)}%: ", "no bound yet" if total.unbounded[0] else bounds[settings.sides], rest


def _period(first: float, last: float, zone: str) -> str:
    """As "11 to 17 December" for whole days."""
    start, end = (datetime.fromtimestamp(at / 1000, ZoneInfo(zone)) for at in (first, last))
    if not start.time() == end.time() == time():
        return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"
    month = "" if (start.year, start.month) == (end.year, end.month) else f" {start:%B}"
    return f"{start.day}{month} to {end.day} {end:%B}"


class Counts(NamedTuple):
    """For each slice that has rows, in order."""

    at: Floats  # Its place.
    settled: Integers
    missed: Integers


class RollingCoverage(Struct):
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


def count_verdicts(chart: ChartRows) -> Counts:
    slices, at = _slices(chart)
    settled, missed = (np.bincount(slices[rows], minlength=len(at)) for rows in (chart.settled, chart.missed))
    return Counts(at, settled, missed)


def window_for(settled: int) -> int:
    """About a sixth of the outcomes, within limits."""
    return min(max(settled // 60 * 10, SHORTEST_WINDOW), WINDOW)


def rolling_coverage(counts: Counts, level: float, unit: Unit, dispersion: float) -> RollingCoverage:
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
    return RollingCoverage(usual, at.tolist(), shares, sizes.tolist(), lower.tolist(), upper.tolist(), unit)


def mean_widths(chart: ChartRows, is_sample: bool = False) -> Widths:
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
        Mark("aside", f"Set aside as a passing fault: {plural(rows, 'row')} in this stretch", start, end)
        for start, end, rows in joined
    ]


def new_model(name: str, at: float) -> Mark:
    return Mark("model", f"First prediction of the model {name}", at)


def _place(local: str, zone: str) -> float:
    return datetime.fromisoformat(local).replace(tzinfo=ZoneInfo(zone)).timestamp() * 1000
