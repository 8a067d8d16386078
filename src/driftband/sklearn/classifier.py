"""Sets of classes around a classifier."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import assert_all_finite, column_or_1d, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from driftband.engine.arrays import Array, Flags, Floats, texts
from driftband.engine.batch import Predictions
from driftband.engine.scores import CLASS_SCORES, ClassScore
from driftband.model.errors import SettingsError
from driftband.model.records import class_name
from driftband.sklearn.base import Conformal, GroupBy, Levels, Params, to_batch


class _Model(NamedTuple):
    estimator: Any


class ConformalClassifier(ClassifierMixin, Conformal):  # type: ignore[misc]
    """Sets that hold the true class with probability `level`, if new rows are exchangeable with the held-out ones.

    `conformity_score` is `lac`, for the smallest sets, or `aps`, whose sets are never empty. With `cv` the sets are
    cross-conformal (Vovk 2015; Romano et al. 2020). With `per_class`, each class is calibrated on its own rows, and so
    is covered at the level (Vovk 2012). The other parameters are those of `ConformalRegressor`.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        level: float = 0.9,
        cv: Any = None,
        prefit: bool = False,
        conformity_score: str = "lac",
        per_class: bool = False,
        group_by: GroupBy = None,
        weight_by: Callable[[Any], Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator, self.level, self.cv, self.prefit = estimator, level, cv, prefit
        self.conformity_score, self.per_class = conformity_score, per_class
        self.group_by, self.weight_by, self.n_jobs = group_by, weight_by, n_jobs

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_log_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self.estimator_.predict_log_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self.estimator_.decision_function(X)

    def predict_set(self, X: Any, level: Levels = None) -> Flags:
        """Which of `classes_` are in each set, as (rows, classes), or as (rows, levels, classes) for a list of levels.

        A set holds every class where its row's group has too few held-out rows for the level. With `per_class`, it
        holds each class that has too few there.
        """
        held, levels = self._held_out(), self._levels(level)
        folds = [self._predictions(model, X) for model in self.fold_models_]
        assert isinstance(self.score_, ClassScore)
        new = np.stack([self.score_.of_classes(np.column_stack([*fold.probabilities.values()])) for fold in folds], 2)
        members = np.empty((len(new), len(levels), len(self.classes_)), bool)
        for rows, group, own in held.parts(folds[0]):
            for (index, share), (code, name) in product(enumerate(levels), enumerate(folds[0].probabilities)):
                members[rows, index, code] = held.scores(group, name)[0].admit(new[rows, code], own, share)
        return self._by_level(members, level)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if inner := get_tags(self.estimator).classifier_tags:
            tags.classifier_tags.multi_class = inner.multi_class
        return tags

    def _score(self) -> ClassScore:
        if self.conformity_score not in CLASS_SCORES:
            raise SettingsError(f"`conformity_score`: {self.conformity_score!r} is not one of lac, aps")
        return ClassScore(self.conformity_score)

    def _check_y(self, y: Any) -> Array:
        column: Array = column_or_1d(y, warn=True)
        assert_all_finite(column, input_name="y")
        return column

    def _outcomes(self, y: Array) -> Array:
        names = {label: class_name(label) for label in self.classes_.tolist()}
        return texts(names.get(label) or class_name(label) for label in y.tolist())

    def _train(self, X: Any, y: Any, params: Params) -> _Model:
        return _Model(self.estimator if self.prefit else clone(self.estimator).fit(X, y, **params["estimator"]))

    def _ask(self, model: _Model, X: Any) -> Predictions:
        table = _probabilities(model.estimator, X)
        known = dict(zip(model.estimator.classes_.tolist(), table.T, strict=True))
        # A fold may have been trained without a rare class.
        columns = {class_name(label): known.get(label, np.zeros(len(table))) for label in self.classes_.tolist()}
        return to_batch(len(table), probabilities=columns)


def _probabilities(estimator: Any, X: Any) -> Floats:
    """Coverage holds for any numbers that rank the classes, so margins or a bare prediction will do if need be."""
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X), np.float64)
    if hasattr(estimator, "decision_function") and len(estimator.classes_) > 1:
        margins = np.asarray(estimator.decision_function(X), np.float64)
        return np.asarray(softmax(np.column_stack([-margins, margins]) if margins.ndim == 1 else margins, axis=1))
    return np.asarray(np.asarray(estimator.predict(X))[:, None] == estimator.classes_, np.float64)
