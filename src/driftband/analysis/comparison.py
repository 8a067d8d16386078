"""Every method that suits a history, side by side with the model's own band and the naive one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from statistics import NormalDist
from typing import get_args

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from driftband.analysis import counted
from driftband.analysis.charts import window_for
from driftband.analysis.simulation import Progress, Simulation, simulate
from driftband.analysis.summary import summarize_levels
from driftband.analysis.terminal_text import align, figure
from driftband.engine.arrays import Flags, Floats, Integers, factorize
from driftband.engine.issued import COVERED, UNJUDGED, Intervals
from driftband.model.errors import InputError
from driftband.model.settings import MethodName, percent
from driftband.stream.tally import mean

METHODS: tuple[MethodName, ...] = get_args(MethodName)
_TITLES = {"given": "the model's own band", "naive": "naive ± z × RMSE"}  # noqa: RUF001


class Entry(Struct):
    """`relative` compares its interval score, or set size, with the chosen method's on the rows that both bounded."""

    method: str
    title: str
    coverage: float | None
    width: float | None
    interval_score: float | None
    relative: float | None
    worst_stretch: float | None
    unbounded: float | None
    is_short: bool  # It has over a fifth more misses than the level allows.


class Comparison(Struct):
    """At one level, best first. The worst stretch is the lowest coverage of `stretch` outcomes in a row."""

    level: float
    chosen: str
    classes: bool
    stretch: int
    entries: list[Entry]

    def __str__(self) -> str:
        measures = ("Set size",) if self.classes else ("Width", "Interval score")
        rows = [("Method", "Coverage", *measures, f"Against {self.chosen}", "Worst stretch", "Unbounded")]
        for entry in self.entries:
            sizes = [figure(value, ".4g") for value in (entry.width, entry.interval_score)[: len(measures)]]
            shares = figure(entry.relative, "+.1%"), figure(entry.worst_stretch, ".1%"), figure(entry.unbounded, ".1%")
            rows.append((entry.title, figure(entry.coverage, ".1%"), *sizes, *shares))
        notes = [
            f"  Against {self.chosen}: the {measures[-1].lower()} on the rows that both bounded; lower is better.",
            f"  Worst stretch: the lowest coverage of {self.stretch:,} outcomes in a row.",
        ]
        if self.classes and any(entry.is_short for entry in self.entries):
            notes.append("  Methods with over a fifth more misses than the level allows come last.")
        return "\n".join([f"Methods at {percent(self.level)}%", *align(rows), *notes])


def compare(chosen: Simulation, progress: Progress | None = None) -> list[Comparison]:
    """One for each level. `progress` is told of each of `METHODS`."""
    steps = counted.steps_in(chosen)
    stretch = min(len(steps), window_for(len(steps)))
    method, classes = chosen.settings.method, chosen.history.predictions.kind == "class"
    comparisons = [Comparison(level, method, classes, stretch, []) for level in chosen.settings.levels]
    _, base = _covered_and_losses(chosen, steps)
    for name, rival in _rivals(chosen, progress):
        covered, losses = _covered_and_losses(rival, steps)
        for index, (comparison, level) in enumerate(zip(comparisons, summarize_levels(rival, steps), strict=True)):
            both = ~np.isnan(losses[:, index]) & ~np.isnan(base[:, index])
            own, other = mean(losses[both, index]), mean(base[both, index])
            relative = own / other - 1 if own is not None and other else None
            hits = np.cumsum(np.append(0, covered[:, index]))
            worst = float((hits[stretch:] - hits[:-stretch]).min() / stretch) if stretch else None
            figures = level.coverage, level.width, level.interval_score, relative, worst, level.unbounded
            is_short = level.coverage is not None and 1 - level.coverage > 1.2 * (1 - level.level)
            comparison.entries.append(Entry(name, _TITLES.get(name, name), *figures, is_short))
    for comparison in comparisons:
        comparison.entries.sort(key=lambda entry: np.inf if entry.relative is None else entry.relative)
        if classes:  # Unlike the interval score, a set's size does not charge for misses.
            comparison.entries.sort(key=lambda entry: entry.is_short)
    return comparisons


def naive(chosen: Simulation) -> Simulation:
    """The prediction ± z times the RMSE of the errors that its series and horizon had settled when it was issued."""
    history, settings = chosen.history, chosen.settings
    batch, events = history.predictions, history.order.events
    rows, settles = np.where(events < 0, ~events, events), events < 0
    keys, _ = factorize(zip(batch.model.tolist(), batch.series.tolist(), batch.horizon.tolist(), strict=True))
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        squares = np.where(settles, (history.outcomes - batch.prediction)[rows] ** 2, 0)
        steps = pl.DataFrame({"key": keys[rows], "squares": squares, "count": settles * 1.0})
        known = np.zeros((len(batch), 2))
        known[rows[~settles]] = steps.select(pl.exclude("key").cum_sum().over("key")).to_numpy()[~settles]
        tails = 2 if settings.sides == "both" else 1
        z = np.array([NormalDist().inv_cdf(1 - (1 - level) / tails) for level in settings.levels])
        warming = np.broadcast_to(known[:, 1:] < 2, (len(batch), len(z)))
        reach = np.where(warming, np.inf, np.sqrt(known[:, :1] / known[:, 1:]) * z)
        lower = batch.prediction[:, None] - np.where(settings.sides == "upper", np.inf, reach)
        upper = batch.prediction[:, None] + np.where(settings.sides == "lower", np.inf, reach)
    issued = Intervals(np.stack([lower, upper], axis=2).clip(settings.minimum, settings.maximum), warming)
    verdicts = np.full(warming.shape, UNJUDGED, np.int8)
    verdicts[chosen.settled] = issued[chosen.settled].judge(history.outcomes[chosen.settled])
    return replace(chosen, issued=issued, verdicts=verdicts)


def _rivals(chosen: Simulation, progress: Progress | None) -> Iterator[tuple[str, Simulation]]:
    """One at a time, since each simulation is as large as the history."""
    for method in METHODS:
        with suppress(InputError):  # The method does not suit this history.
            if method == "given" and chosen.history.columns.mapping.off_level:
                raise InputError("the model's band is at another level")
            settings = msgspec.structs.replace(chosen.settings, method=method)
            yield method, chosen if settings == chosen.settings else simulate(chosen.history, settings, alarms=False)
        if progress:
            progress(1)
    if isinstance(chosen.issued, Intervals):
        yield "naive", naive(chosen)


def _covered_and_losses(result: Simulation, steps: Integers) -> tuple[Flags, Floats]:
    """A loss is the interval score or the set's size, and NaN where it was unbounded."""
    figures, scores = counted.figures_in(result, steps)
    return figures.verdicts == COVERED, scores if isinstance(result.issued, Intervals) else figures.widths
