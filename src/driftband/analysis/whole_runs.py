"""How joint bands did, run by run. Wherever a run needs a time, a label or a target, it takes its last step's."""

from typing import NamedTuple

import numpy as np

from driftband.analysis.models import Scored, interval_scores
from driftband.analysis.simulation import Simulation
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.issued import COVERED, UNJUDGED, Intervals, Issued, Verdicts
from driftband.model.settings import Span, StreamSettings
from driftband.stream import runs


class WholeRuns(NamedTuple):
    """The figures are (runs, levels). A width and a score are NaN where any step was unbounded."""

    steps: Integers  # (runs, horizons): the rows of the steps.
    covered: Flags
    widths: Floats  # The mean of the steps'.
    scores: Floats  # The interval score, with the penalty for the largest miss only.

    def only(self, chosen: Integers) -> "WholeRuns":
        return WholeRuns._make(column[chosen] for column in self)


def complete(batch: Predictions, rows: Integers, settings: StreamSettings) -> Integers:
    """The steps of the runs that have them all among these rows."""
    assert settings.joint
    return runs.arrange(batch, rows, Span.of(settings.joint))[0]


def on_last_steps(verdicts: Verdicts, steps: Integers) -> Verdicts:
    """Each run's worst verdict in the row of its last step. All other rows are unjudged."""
    found = np.full_like(verdicts, UNJUDGED)
    found[steps[:, -1]] = verdicts[steps].max(axis=1)
    return found


def counted_verdicts(result: Simulation) -> Verdicts:
    """Like `result.verdicts`, as coverage counts them."""
    if not result.settings.joint:
        return result.verdicts
    return on_last_steps(result.verdicts, complete(result.history.predictions, result.settled, result.settings))


def whole_runs(result: Simulation, rows: Integers | None = None) -> WholeRuns:
    """The runs that have all their steps among these settled predictions, or among all."""
    history = result.history
    return _judge(
        history.predictions, history.outcomes, result.issued, result.settings, result.settled if rows is None else rows
    )


def score_runs(
    scored: Scored, batch: Predictions, outcomes: Array, issued: Issued, settings: StreamSettings, index: int
) -> Scored:
    """The runs among settled predictions that were scored at `settings.levels[index]`. An error is its steps' mean."""
    steps, covered, widths, scores = _judge(batch, outcomes, issued, settings, np.arange(len(batch)))
    return Scored._make(column[steps[:, -1]] for column in scored)._replace(
        error=(scored.error[steps] / steps.shape[1]).sum(axis=1),
        covered=covered[:, index],
        width=widths[:, index],
        score=scores[:, index],
    )


def _judge(batch: Predictions, outcomes: Array, issued: Issued, settings: StreamSettings, rows: Integers) -> WholeRuns:
    steps = complete(batch, rows, settings)
    rows, shape = steps.ravel(), (*steps.shape, len(settings.levels))
    issued, outcomes = issued[rows], outcomes[rows]
    assert isinstance(issued, Intervals)
    with np.errstate(over="ignore", invalid="ignore"):
        widths = issued.widths(settings.sides, batch.prediction[rows])
        lower, upper = np.moveaxis(issued.bounds - outcomes[:, None, None], 2, 0)
        unpenalised = {"both": widths, "lower": -lower, "upper": upper}[settings.sides]
        penalties = interval_scores(issued, outcomes, settings.levels, settings.sides) - unpenalised
        scores = unpenalised.reshape(shape).mean(axis=1) + penalties.reshape(shape).max(axis=1)
        widths = widths.reshape(shape).mean(axis=1)
    covered = np.logical_and.reduce(issued.judge(outcomes).reshape(shape) == COVERED, axis=1)
    return WholeRuns(steps, covered, widths, np.where(np.isnan(widths), np.nan, scores))
