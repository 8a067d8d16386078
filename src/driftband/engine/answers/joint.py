"""Bands that hold for a whole run at once.

A step's band has a centre and two arms, which are quantiles of its distribution, so it can lean. All of a run's arms
are stretched by one factor, which feedback on missed runs moves.
"""

import math

import numpy as np

from driftband.engine.answers.open_runs import OpenRuns, steps_in
from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.batch import Predictions, rows_of
from driftband.engine.compiled import kernel
from driftband.engine.issued import Intervals
from driftband.engine.methods.auto.online import CUT, HUGE, TINY
from driftband.engine.methods.auto.quantiles import GAIN, GAIN_DELAY
from driftband.engine.ranks import scores_needed
from driftband.engine.state import State
from driftband.model.settings import Span, StreamSettings

SHORTEST_ARM = 0.1  # Of the expected error: an arm of no length could not be stretched.
STEADINESS = 0.35  # A run's worst error is the one that was least expected, so the arms lean on the usual one.
FIRST_GAIN, FIRST_RUNS = 0.6, 60.0  # The feedback starts with larger steps, which fall as 1 / runs.

RUNS, DELAY, WIDENINGS = range(3)  # A pool's record has a widening for each level.


class Joint:
    def __init__(self, settings: StreamSettings, span: Span, state: State) -> None:
        self._settings, self._span, levels = settings, span, len(settings.levels)
        self._open = OpenRuns(state, "joint.runs", span, levels)
        self._pools = state.table("joint.widenings", np.float64, (WIDENINGS + levels,))
        self._goals = np.array([(1 - level, max(scores_needed(level), 9)) for level in settings.levels])
        self.ticket = np.dtype(
            [("centre", "f8"), ("runs", "f8"), ("arms", "f8", (levels, 2)), ("factors", "f8", levels)]
        )

    def replay(
        self,
        predictions: Predictions,
        quantiles: Floats,
        expected: Floats,
        outcomes: Floats,
        events: Integers,
        tickets: Array,
        out: Intervals,
    ) -> None:
        """As `Method.replay`, given each row's quantiles at `arm_probabilities` and what `Auto.expected` of it.

        Rows of other horizons keep the intervals that they have in `out`.
        """
        events = events[steps_in(self._span, predictions.horizon[rows_of(events)]) >= 0]
        new, settings, (_, sizes, floors, usual) = events[events >= 0], self._settings, expected
        centre, ends = quantiles[new, :1, None], quantiles[new, 1:].reshape(len(new), len(self._goals), 2)
        arms = np.maximum(np.abs(ends - centre), SHORTEST_ARM * sizes[new, None, None] + TINY)
        arms *= usual[new, None, None] ** STEADINESS
        tickets["centre"][new], tickets["arms"][new] = centre[:, 0, 0], arms

        settling = np.flatnonzero(events < 0)
        rows = ~events[settling]
        own = np.where(np.isnan(sizes[rows, None]), np.inf, self._scores(tickets[rows], outcomes[rows]))
        last, largest = self._open.close(predictions, rows, own)
        scores, kept = np.zeros((len(predictions), len(self._goals))), events >= 0
        scores[rows[last]], kept[settling[last]] = largest, True
        events, groups = events[kept], list(map(predictions.label, settings.group_by))
        slots = self._pools.slots(groups, len(predictions), ~events[events < 0])
        runs, factors = tickets["runs"].copy(), tickets["factors"].copy()
        _replay(events, slots, scores, self._goals, self._pools.records, runs, factors)
        tickets["runs"], tickets["factors"] = runs, factors

        warming = np.isinf(factors[new]) | np.isnan(arms[:, :, 0])
        with np.errstate(over="ignore", invalid="ignore"):
            bounds = (centre + factors[new, :, None] * arms * [-1, 1]).clip(-HUGE, HUGE)
        floor = floors[new, None]  # An arm that ends on it stays there.
        bounds[:, :, 0] = np.where(ends[:, :, 0] == floor, floor, np.maximum(bounds[:, :, 0], floor))
        out.bounds[new] = np.where(warming[:, :, None], [-np.inf, np.inf], bounds)
        out.warming[new], out.provisional[new] = warming, False

    def _scores(self, tickets: Array, outcomes: Floats) -> Floats:
        """Each error in lengths of its arm, at each level. Infinite where there was none."""
        settings = self._settings
        with np.errstate(all="ignore"):  # No widening could reach an outcome beyond the limits.
            errors = (outcomes.clip(settings.minimum, settings.maximum) - tickets["centre"])[:, None]
            below = -errors / tickets["arms"][:, :, 0] if settings.sides != "upper" else 0.0
            above = errors / tickets["arms"][:, :, 1] if settings.sides != "lower" else 0.0
            scores: Floats = np.nan_to_num(np.maximum(below, above).clip(0, 1e30), nan=np.inf)
        return scores


@kernel
def _replay(
    events: Integers, slots: Integers, scores: Floats, goals: Floats, pools: Floats, runs: Floats, factors: Floats
) -> None:
    """An event that settles stands for a whole run, and its row is the step that ended it."""
    for event in events:
        i = max(event, ~event)
        pool = pools[slots[i]]
        if event >= 0:
            runs[i] = pool[RUNS]
            for k in range(len(goals)):
                factors[i, k] = math.exp(pool[WIDENINGS + k]) if pool[RUNS] >= goals[k, 1] else math.inf
            continue
        pool[RUNS] += 1
        if scores[i, 0] == math.inf:
            continue
        pool[DELAY] += (max(pool[RUNS] - 1 - runs[i], 0.0) - pool[DELAY]) / (10 + pool[DELAY])
        first = FIRST_GAIN / (pool[RUNS] + FIRST_RUNS * math.sqrt(1 + pool[DELAY]))
        gain = max(first, CUT * GAIN / (1 + pool[DELAY] / GAIN_DELAY))
        for k in range(len(goals)):
            if factors[i, k] < math.inf:
                excess = ((scores[i, k] > factors[i, k]) - goals[k, 0]) / math.sqrt(goals[k, 0])
                pool[WIDENINGS + k] = min(max(pool[WIDENINGS + k] + gain * excess, -1.0), 60.0)
