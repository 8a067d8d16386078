"""Weights for covariate shift (Tibshirani et al. 2019)."""

from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from driftband.engine.arrays import Floats

_SUREST = 1e-6  # A probability of exactly 0 or 1 would give a row no weight, or all of it.


class ShiftWeights:
    """How much likelier a row is among new inputs than among old, from a classifier that tells them apart.

    Give it to a wrapper as `weight_by`. It needs no outcomes. Take `X_old` from the training rows rather than the
    held-out ones, since a classifier is too sure about the rows that it has seen. The default is logistic regression.
    """

    def __init__(self, X_old: Any, X_new: Any, classifier: Any = None) -> None:
        if classifier is None:
            classifier = make_pipeline(StandardScaler(with_mean=not sparse.issparse(X_old)), LogisticRegression())
        old, new = np.shape(X_old)[0], np.shape(X_new)[0]
        self.classifier = clone(classifier).fit(_stack(X_old, X_new), np.repeat([0, 1], [old, new]))
        self._prior_odds = new / old

    def __call__(self, X: Any) -> Floats:
        new = np.asarray(self.classifier.predict_proba(X)[:, 1], np.float64).clip(_SUREST, 1 - _SUREST)
        weights: Floats = new / (1 - new) / self._prior_odds
        return weights


def _stack(top: Any, bottom: Any) -> Any:
    if sparse.issparse(top):
        return sparse.vstack([top, bottom])
    if nw.dependencies.is_into_dataframe(top):
        return nw.concat([nw.from_native(top), nw.from_native(bottom)]).to_native()
    return np.concatenate([top, bottom])
