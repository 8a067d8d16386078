"""Conformal intervals and sets around any scikit-learn estimator, for data that does not drift."""

from driftband.sklearn.classifier import ConformalClassifier
from driftband.sklearn.regressor import ConformalRegressor
from driftband.sklearn.shift import ShiftWeights

__all__ = ["ConformalClassifier", "ConformalRegressor", "ShiftWeights"]
