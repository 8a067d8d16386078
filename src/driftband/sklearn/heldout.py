"""Held-out predictions with their scores, and the conformal quantile over them."""

from dataclasses import dataclass

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.ranks import rank, weighted_rank


@dataclass(frozen=True, slots=True, eq=False)
class HeldOut:
    """One entry for each time that a row was predicted by a model which had not been trained on it."""

    predictions: Predictions
    outcomes: Array
    scores: Floats  # (entries, tails)
    rows: Integers  # Each entry's row in the data.
    folds: Integers  # Which model predicted it.

    def weights(self, new: Predictions) -> tuple[Floats, Floats]:
        """The weights of the entries and of new rows. A row that several folds held out still counts only once."""
        repeats = np.bincount(self.rows)[self.rows]
        whole = repeats.max()  # Whole numbers, where the repeats are all alike, keep the ranks exact.
        old_weights, new_weights = (np.nan_to_num(part.weight, nan=1.0) for part in (self.predictions, new))
        return old_weights * (whole / repeats), new_weights * whole


def quantiles(values: Floats, weights: Floats, own: Floats, levels: list[float]) -> Floats:
    """The conformal quantiles for new rows whose weights are `own`, as (rows, levels); inf for too little data.

    `values` has a column for each held-out entry, and either one row that serves all new rows or a row for each.
    """
    size = values.shape[1]
    values = np.column_stack([values, np.full(len(values), np.inf)])
    if (weights == 1).all() and (own == 1).all():
        places = np.array([rank(size, level) for level in levels]) - 1
        return np.broadcast_to(np.partition(values, places, axis=1)[:, places], (len(own), len(levels)))
    order = np.argsort(values, axis=1, kind="stable")
    cumulative = weights[order[:, :size]].cumsum(axis=1)
    found = np.empty((len(own), len(levels)))
    for row, weight in enumerate(own.tolist()):
        source = row % len(values)
        places = np.array([weighted_rank(cumulative[source], weight, level) for level in levels]) - 1
        found[row] = values[source, order[source, places]]
    return found
