"""What coverage counts in a history: each settled prediction or, with joint bands, each whole run.

A single prediction is treated as a run of one step, so that readers need not tell them apart. Wherever a run needs a
time, a label or a target, it takes its last step's.
"""

from collections.abc import Sequence

import numpy as np

from driftband.analysis.models import Scored
from driftband.analysis.sampling_band import LATEST, dispersion_of_rows
from driftband.analysis.simulation import Simulation
from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.issued import COVERED, UNJUDGED, Intervals, Issued, Verdicts, class_codes
from driftband.model.settings import Span, StreamSettings
from driftband.stream import runs
from driftband.stream.verdicts import Figures, mean_of_steps, worst_of_steps


def steps_of(batch: Predictions, rows: Integers, settings: StreamSettings, single_steps: bool = False) -> Integers:
    """The rows of the steps of all that counts among these settled rows, as (counted, steps)."""
    if single_steps or not settings.joint:
        return rows[:, None]
    return runs.arrange(batch, rows, Span.of(settings.joint))[0]


def steps_in(result: Simulation, rows: Integers | None = None, single_steps: bool = False) -> Integers:
    """As `steps_of`, by default among all that settled."""
    return steps_of(result.history.predictions, result.settled if rows is None else rows, result.settings, single_steps)


def judge(
    batch: Predictions, outcomes: Array, issued: Issued, settings: StreamSettings, steps: Integers
) -> tuple[Figures, Floats]:
    """The figures and the interval scores, as (counted, levels). A score is NaN where any step was unbounded.

    A run's score is its mean width, with the penalty for its largest miss only.
    """
    rows, length = steps.ravel(), steps.shape[1]
    issued, outcomes = issued[rows], outcomes[rows]
    figures = Figures.of(issued, outcomes, batch.prediction[rows], settings.sides)
    scores = interval_scores(issued, outcomes, settings.levels, settings.sides)
    if length > 1 and isinstance(issued, Intervals):
        with np.errstate(over="ignore", invalid="ignore"):
            lower, upper = np.moveaxis(issued.bounds - outcomes[:, None, None], 2, 0)
            unpenalised = {"both": figures.widths, "lower": -lower, "upper": upper}[settings.sides]
            scores = mean_of_steps(unpenalised, length) + worst_of_steps(scores - unpenalised, length)
        figures = figures.of_runs(length)
    return figures, np.where(figures.unbounded, np.nan, scores)


def interval_scores(issued: Issued, outcomes: Array, levels: Sequence[float], sides: str) -> Floats:
    """For each row and level: the width plus 2/alpha times the distance outside. NaN for sets.

    This is the interval score of Gneiting and Raftery (2007). A one-sided bound gets its quantile loss over alpha.
    """
    if not isinstance(issued, Intervals):
        return np.full(issued.warming.shape, np.nan)
    alpha, column = 1 - np.array(levels), outcomes[:, None]
    with np.errstate(over="ignore", invalid="ignore"):
        room = {"lower": column - issued.bounds[:, :, 0], "upper": issued.bounds[:, :, 1] - column}
        asked = [spare for side, spare in room.items() if sides in (side, "both")]
        scores: Floats = np.sum([spare + np.maximum(-spare, 0) * len(asked) / alpha for spare in asked], axis=0)
    return scores


def figures_in(result: Simulation, steps: Integers) -> tuple[Figures, Floats]:
    return judge(result.history.predictions, result.history.outcomes, result.issued, result.settings, steps)


def on_last_steps(verdicts: Verdicts, steps: Integers) -> Verdicts:
    """The verdict of each that counts, in the row of its last step. All other rows are unjudged."""
    found = np.full_like(verdicts, UNJUDGED)
    found[steps[:, -1]] = worst_of_steps(verdicts[steps.ravel()], steps.shape[1])
    return found


def dispersion(batch: Predictions, rows: Integers, verdicts: Verdicts) -> float:
    """Of the latest of these rows, which have these verdicts."""
    rows, missed = rows[-LATEST:], verdicts[-LATEST:] != COVERED
    return dispersion_of_rows(batch.series[rows], batch.id[rows], batch.time[rows], missed)


def score(
    batch: Predictions,
    outcomes: Array,
    issued: Issued,
    settings: StreamSettings,
    index: int,
    pairs: Integers,
    steps: Integers,
) -> Scored:
    """For comparing models at `settings.levels[index]`. A run's error is its steps' mean."""
    if isinstance(issued, Intervals):
        with np.errstate(over="ignore"):
            errors = np.abs(outcomes - batch.prediction)
    else:
        classes, probabilities = batch.classes()
        happened = class_codes(classes, outcomes)[:, None] == np.arange(len(classes))
        errors = ((np.nan_to_num(probabilities) - happened) ** 2).sum(axis=1) + ~happened.any(axis=1)
    widths = issued.widths(settings.sides, batch.prediction)[:, index]
    if isinstance(issued, Intervals):
        widths[issued.provisional[:, index]] = np.nan
    error, width = (mean_of_steps(column[steps.ravel()], steps.shape[1]) for column in (errors, widths))
    figures, scores = judge(batch, outcomes, issued, settings, steps)
    covered, scores = figures.verdicts[:, index] == COVERED, np.where(np.isnan(width), np.nan, scores[:, index])
    last = steps[:, -1]
    keys = batch.model[last], pairs[last], batch.series[last], batch.time[last], batch.horizon[last]
    return Scored(*keys, error, covered, width, scores)
