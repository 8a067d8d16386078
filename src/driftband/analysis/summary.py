"""What a backtest came to, for a program and for a person."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct

from driftband.analysis import counted, models
from driftband.analysis.models import ModelItem
from driftband.analysis.sampling_band import wilson
from driftband.analysis.segments import MOST_ROWS, Segment, find_segments
from driftband.analysis.simulation import Simulation
from driftband.analysis.terminal_text import align, assumptions, figure, printable, section
from driftband.engine.answers.quantile_tally import QuantileCalibration, QuantileTally, ready_quantiles
from driftband.engine.arrays import Array, Integers, factorize
from driftband.engine.class_tally import ClassCoverage, ClassTally, EmptySets
from driftband.engine.issued import COVERED, UNJUDGED, Intervals, Sets, class_codes
from driftband.engine.state import State
from driftband.model.errors import InputError
from driftband.model.fields import NO_HORIZON
from driftband.model.settings import percent
from driftband.model.times import format_time, in_zone
from driftband.stream.tally import mean, share
from driftband.tables.order import first_rows
from driftband.tables.table import listed, quote

_EPISODES_SHOWN = _CLASSES_SHOWN = 10
_LEAST_PROBABILITY = 1e-15  # In a log loss, so that a class that the model ruled out leaves it finite.
_ROWS_AT_A_TIME = 250_000


class LevelSummary(Struct, frozen=True):
    """Over the settled predictions. A figure is None where there is nothing to measure it on."""

    level: float
    covered: int
    coverage: float | None
    width: float | None  # The mean of the bounded intervals, or the mean size of the sets past warm-up.
    interval_score: float | None  # The mean of the bounded intervals. Lower is better.
    unbounded: float | None  # A share.


class ModelSummary(Struct, frozen=True):
    model: str | None
    predictions: int
    settled: int
    levels: list[LevelSummary]


class TotalSummary(Struct, frozen=True):
    horizons: tuple[int, int]
    settled: int
    levels: list[LevelSummary]  # Empty if no run has every horizon.


class Episode(Struct):
    """An alarm from its start to its end, each as a count of settled predictions and, with times, as a time."""

    alarm: str
    subject: str
    summary: str
    evidence: dict[str, float | int | str]
    started: int
    started_at: str | None
    ended: int | None = None  # None if it is still firing.
    ended_at: str | None = None


class Summary(Struct, frozen=True, kw_only=True):
    """`print` it, or take `to_dict` for what `driftband backtest --json` prints."""

    method: str
    rows: int
    skipped: int  # Rows that have no prediction.
    predictions: int
    settled: int
    pending: int
    warming_up: int
    levels: list[LevelSummary]
    runs: int | None  # With joint bands: the settled runs, which `levels` then count.
    quantiles: QuantileCalibration | None
    totals: list[TotalSummary] = []
    classes: list[ClassCoverage] = []
    empty_sets: list[EmptySets] = []
    log_loss: float | None = None  # Of the model's probabilities, and then of those that `auto` corrected.
    calibrated_log_loss: float | None = None
    models: list[ModelSummary]  # Empty unless rows are keyed by model.
    comparison: list[ModelItem]  # Several models at the first level.
    episodes: list[Episode]
    timezone: str
    segments: list[Segment]
    order: list[str]  # What was assumed about the order of events.
    notes: list[str]  # What else was assumed in reading the table.
    passed_through: list[str]

    def to_dict(self) -> dict[str, object]:
        return dict(msgspec.to_builtins(self))

    def __str__(self) -> str:
        counts = f"{self.settled:,} settled, {self.pending:,} pending, {self.warming_up:,} issued while warming up"
        lines = [f"{self.predictions:,} predictions with the method {self.method}: {counts}.", ""]
        if self.runs is not None:
            lines += [f"The bands are joint, so these figures are of whole runs. {self.runs:,} have settled.", ""]
        lines += _level_table(self.levels)
        if self.quantiles:
            lines += ["", *_quantile_table(self.quantiles)]
        for total in self.totals:
            title = "Totals of the horizons {} to {}".format(*total.horizons)
            lines += ["", f"{title}: {total.settled:,} settled", *_level_table(total.levels)] if total.levels else []
            lines += [] if total.levels else ["", f"{title}: no run has them all."]
        if self.classes:
            lines += ["", *_class_table(self)]
        for entry in self.models:
            title = f"Model {quote(entry.model)}" if entry.model else "With no model"
            lines += ["", f"{title}: {entry.settled:,} settled", *_level_table(entry.levels)]
        if self.comparison:
            title = f"Models side by side, at {percent(self.levels[0].level)}%"
            lines += ["", title, *models.table(self.comparison)]
        episodes = [_episode(episode, self.timezone) for episode in self.episodes[:_EPISODES_SHOWN]]
        if more := len(self.episodes) - len(episodes):
            episodes.append(f"and {more:,} more, which --json lists")
        lines += section("Alarms", episodes or ["None fired."])
        lines += section("Weak segments", [f"{segment.text} at {percent(segment.level)}%" for segment in self.segments])
        return "\n".join(lines + assumptions(self.order, self.notes, self.passed_through))


def summarize(result: Simulation) -> Summary:
    history, steps = result.history, counted.steps_in(result)
    renamed = [f"The column {quote(old)} becomes {quote(new)} in the result." for old, new in result.renamed().items()]
    return Summary(
        method=result.settings.method,
        rows=len(history.of_row),
        skipped=int(np.count_nonzero(~history.columns.predicted)),
        predictions=len(history.predictions),
        settled=len(result.settled),
        pending=len(history.predictions) - len(result.settled),
        warming_up=int(result.issued.warming.any(axis=1).sum()),
        levels=summarize_levels(result, steps),
        runs=len(steps) if result.settings.joint else None,
        quantiles=_quantiles(result),
        totals=_totals(result),
        **_classes(result),
        models=_models(result),
        comparison=compare_models(result),
        episodes=episodes(result),
        timezone=result.settings.timezone,
        segments=_segments(result, steps),
        order=list(history.order.assumed),
        notes=[*history.notes, *renamed],
        passed_through=list(history.columns.mapping.passed_through),
    )


def summarize_levels(result: Simulation, steps: Integers | None = None) -> list[LevelSummary]:
    """Over all that coverage counts, or over these from `counted.steps_in`."""
    steps, sums = counted.steps_in(result) if steps is None else steps, np.zeros((4, len(result.settings.levels)))
    for start in range(0, len(steps), size := _ROWS_AT_A_TIME // steps.shape[1]):
        (verdicts, widths, unbounded, _), scores = counted.figures_in(result, steps[start : start + size])
        with np.errstate(over="ignore", invalid="ignore"):
            figures = verdicts == COVERED, ~unbounded, np.where(unbounded, 0, widths), np.where(unbounded, 0, scores)
            sums += [[column.sum() for column in values.T] for values in figures]
    return [
        LevelSummary(
            level,
            int(covered),
            share(covered, len(steps)),
            share(width, int(count)),
            share(score, int(count)),
            share(len(steps) - count, len(steps)),
        )
        for level, (covered, count, width, score) in zip(result.settings.levels, sums.T.tolist(), strict=True)
    ]


def _quantiles(result: Simulation) -> QuantileCalibration | None:
    if not result.settings.quantiles or not isinstance(result.issued, Intervals):
        return None
    tally = QuantileTally(result.settings.quantiles, State())
    for start in range(0, len(result.settled), _ROWS_AT_A_TIME):
        rows = result.settled[start : start + _ROWS_AT_A_TIME]
        tally.add(ready_quantiles(result.issued[rows]), result.history.outcomes[rows])
    return tally.figures()


def _totals(result: Simulation) -> list[TotalSummary]:
    found = {total.span: (len(total.result.settled), summarize_levels(total.result)) for total in result.totals}
    return [TotalSummary((span.first, span.last), *found.get(span, (0, []))) for span in result.settings.spans()]


def _classes(result: Simulation) -> dict[str, Any]:
    if not isinstance(issued := result.issued, Sets):
        return {}
    rows, batch = result.settled, result.history.predictions
    tally, outcomes = ClassTally(result.settings.levels, State()), result.history.outcomes[rows]
    tally.add(outcomes, result.verdicts[rows], issued.widths(result.settings.sides, batch.prediction)[rows])
    codes = class_codes(issued.classes, outcomes)

    def log_loss(table: Array) -> float | None:
        given = np.where(codes < 0, 0, np.nan_to_num(table[rows, codes])) / np.nansum(table, axis=1)[rows]
        return mean(-np.log(np.maximum(given, _LEAST_PROBABILITY)))

    return {
        "classes": tally.classes(),
        "empty_sets": tally.empty_sets(),
        "log_loss": log_loss(batch.classes()[1]),
        "calibrated_log_loss": None if issued.probabilities is None else log_loss(issued.probabilities),
    }


def compare_models(result: Simulation) -> list[ModelItem]:
    """At the first level. Empty unless there are several models."""
    history, settings = result.history, result.settings
    if len(set(history.predictions.model.tolist())) < 2:
        return []
    issues = history.order.events[history.order.events >= 0]
    rows = issues[result.verdicts[issues, 0] != UNJUDGED]
    batch, outcomes, issued = history.predictions[rows], history.outcomes[rows], result.issued[rows]
    pairs = first_rows(history.target[rows], batch.horizon)
    steps = counted.steps_of(batch, np.arange(len(rows)), settings)
    return models.compare(counted.score(batch, outcomes, issued, settings, 0, pairs, steps))


def episodes(result: Simulation) -> list[Episode]:
    found: list[Episode] = []
    firing: dict[tuple[str, str], Episode] = {}
    _, known_at = result.history.times()
    for change in result.changes:
        key, at = (change.alarm, change.subject), format_time(int(known_at[result.settled[change.row]]))
        if change.firing:
            firing[key] = Episode(change.alarm, change.subject, change.summary, change.evidence, change.row + 1, at)
            found.append(firing[key])
        else:
            episode = firing.pop(key)
            episode.ended, episode.ended_at = change.row + 1, at
    return found


def _models(result: Simulation) -> list[ModelSummary]:
    if "model" not in result.history.columns.mapping.columns:
        return []
    codes, names = factorize(result.history.predictions.model.tolist())
    settled = (result.settled[codes[result.settled] == code] for code in range(len(names)))
    return [
        ModelSummary(name or None, count, len(rows), summarize_levels(result, counted.steps_in(result, rows)))
        for name, count, rows in zip(names, np.bincount(codes).tolist(), settled, strict=True)
    ]


def _segments(result: Simulation, steps: Integers) -> list[Segment]:
    segments, verdicts = [], counted.on_last_steps(result.verdicts, steps)
    for index, level in enumerate(result.settings.levels):
        usable = (verdicts[:, index] != UNJUDGED) & ~result.issued.warming[:, index]
        rows = result.settled[usable[result.settled]][-MOST_ROWS:]
        missed = verdicts[rows, index] != COVERED
        segments += find_segments(result.history.predictions[rows], missed, level, result.settings.timezone)
    return segments


def _level_table(levels: list[LevelSummary]) -> list[str]:
    rows = [("Level", "Coverage", "Width", "Interval score", "Unbounded")]
    for entry in levels:
        figures = figure(entry.coverage, ".1%"), figure(entry.width, ".4g"), figure(entry.interval_score, ".4g")
        rows.append((f"{percent(entry.level)}%", *figures, figure(entry.unbounded, ".1%")))
    return align(rows)


def _class_table(summary: Summary) -> list[str]:
    """The classes that are covered least at the first level."""
    levels = [entry.level for entry in summary.levels]
    found = {(one.name, one.level): one.coverage for one in summary.classes}
    classes = [one for one in summary.classes if one.level == levels[0]]
    if len(classes) > _CLASSES_SHOWN:  # A class of a few rows says little.
        classes.sort(key=lambda one: wilson(one.covered, one.settled)[1])
    rows = [("True class", "Settled", *(f"At {percent(level)}%" for level in levels))]
    for one in classes[:_CLASSES_SHOWN]:
        rows.append((printable(one.name), f"{one.settled:,}", *(f"{found[one.name, level]:.1%}" for level in levels)))
    more = [f"  and {len(classes) - _CLASSES_SHOWN:,} more, which --json lists"] * (len(classes) > _CLASSES_SHOWN)
    empty = ", ".join(f"{one.share:.1%} at {percent(one.level)}%" for one in summary.empty_sets)
    after = "" if summary.calibrated_log_loss is None else f", and {summary.calibrated_log_loss:.4g} once corrected"
    return [*align(rows), *more, f"  Empty sets: {empty}. The model's log loss is {summary.log_loss:.4g}{after}."]


def _quantile_table(quantiles: QuantileCalibration) -> list[str]:
    rows = [("Quantile", "Below", "At or below", "Misses over promised", "Pinball loss")]
    for entry in quantiles.levels:
        shares = f"{entry.below:.1%}", f"{entry.at_or_below:.1%}"
        rows.append((f"{entry.level:g}", *shares, figure(entry.misses, ".2f"), figure(entry.pinball_loss, ".4g")))
    loss = figure(quantiles.pinball_loss, ".4g")
    return [*align(rows), f"  The mean pinball loss is {loss}, and the mean calibration error {quantiles.error:.4f}."]


def _episode(episode: Episode, zone: str) -> str:
    def when(time: str | None, outcome: int) -> str:
        return f"outcome {outcome:,}" if time is None else in_zone(time, zone)

    start = when(episode.started_at, episode.started)
    end = "the end" if episode.ended is None else when(episode.ended_at, episode.ended)
    return f"{episode.alarm}, from {start} to {end}: {episode.summary}"


_FIGURES = [name for name in LevelSummary.__struct_fields__ if name != "covered"]


def breakdown(result: Simulation, by: str | Sequence[str]) -> pl.DataFrame:
    """A row for each group and each level. Joint bands count whole runs, or by horizon their single steps."""
    names = list(dict.fromkeys(map(str, by))) if isinstance(by, list | tuple) and by else [str(by)]
    columns = [_column(result, name) for name in names]
    by_horizon = any(column is result.history.predictions.horizon for column in columns)
    steps = counted.steps_in(result, single_steps=by_horizon)
    codes, groups = factorize(zip(*(column[steps[:, -1]].tolist() for column in columns), strict=True))
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    rows = [
        (*(None if key in ("", NO_HORIZON) else key for key in group), len(own), *(getattr(level, f) for f in _FIGURES))
        for group, own in sorted(zip(groups, members, strict=False), key=lambda pair: pair[0])
        for level in summarize_levels(result, steps[own])
    ]
    names = [f"label_{name}" if name in ("settled", *_FIGURES) else name for name in names]
    return pl.DataFrame(rows, [*names, "settled", *_FIGURES], orient="row", infer_schema_length=None)


def group_columns(result: Simulation) -> dict[str, Array]:
    """All that its predictions can be grouped by."""
    batch = result.history.predictions
    columns = {"class": result.history.outcomes} if batch.kind == "class" else {}
    columns |= {"series": batch.series, "horizon": batch.horizon, "model": batch.model}
    return columns | {f"label_{label}": batch.labels[label] for label in sorted(batch.labels)}


def _column(result: Simulation, name: str) -> Array:
    columns = group_columns(result)
    aliases = {
        theirs: ours.replace("labels.", "label_") for ours, theirs in result.history.columns.mapping.columns.items()
    }
    for key in (name, f"label_{name}", aliases.get(name)):
        if key in columns:
            return columns[key]
    raise InputError(f"cannot group by {quote(name)}; choose from {listed(list(columns))}, or backtest with labels=")
