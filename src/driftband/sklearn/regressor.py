"""Intervals around a regressor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.model_selection import KFold
from sklearn.utils import _safe_indexing, assert_all_finite, column_or_1d, indexable

from driftband.engine.arrays import Array, Floats
from driftband.engine.batch import Predictions
from driftband.engine.issued import Intervals
from driftband.engine.scores import Distance
from driftband.model.errors import SettingsError
from driftband.sklearn.base import Conformal, GroupBy, Levels, Params, take, to_batch
from driftband.sklearn.heldout import Scores

_QUANTILES = ("lower_estimator", "upper_estimator")
_SCALE_FOLDS = 5
_SMALLEST_SCALE = 0.1  # A share of the mean error. A scale near or below 0 would give its row a huge score.


class _Model(NamedTuple):
    estimator: Any
    quantiles: tuple[Any, ...] = ()
    scale: Any = None
    smallest_scale: float = -np.inf


class ConformalRegressor(RegressorMixin, Conformal):  # type: ignore[misc]
    """Intervals that hold the outcome with probability `level`, if new rows are exchangeable with the held-out ones.

    Without `cv` this is split conformal prediction: `fit`, then `calibrate` on other rows. With `cv`, a number of
    folds or any splitter, it is CV+ (Barber et al. 2021), which is proved to cover about 1 - 2 x alpha and usually
    covers 1 - alpha. With `prefit`, the estimators are used as they are and only `calibrate` is needed.

    Widths are all alike unless one of these is given: `scale_estimator`, which learns the size of the error, or
    `quantile_estimators`, a low and a high quantile model (CQR). `signed` calibrates each side on its own.
    `group_by` names columns of X, or is a function of X, and each group is calibrated on its own.
    `weight_by` is a function of X that weights rows for covariate shift, such as a `ShiftWeights`.

    >>> from sklearn.dummy import DummyRegressor
    >>> model = ConformalRegressor(DummyRegressor()).fit([[0]], [0])
    >>> model.calibrate(np.zeros((19, 1)), np.arange(1, 20)).predict_interval([[0]])
    array([[-18.,  18.]])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        level: float = 0.9,
        cv: Any = None,
        prefit: bool = False,
        scale_estimator: Any = None,
        quantile_estimators: tuple[Any, Any] | None = None,
        signed: bool = False,
        sides: str = "both",
        group_by: GroupBy = None,
        weight_by: Callable[[Any], Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator, self.level, self.cv, self.prefit = estimator, level, cv, prefit
        self.scale_estimator, self.quantile_estimators = scale_estimator, quantile_estimators
        self.signed, self.sides = signed, sides
        self.group_by, self.weight_by, self.n_jobs = group_by, weight_by, n_jobs

    def predict_interval(self, X: Any, level: Levels = None) -> Floats:
        """Lower and upper bounds as (rows, 2), or as (rows, levels, 2) for a list of levels.

        They are infinite where a row's group has too few held-out rows for the level.
        """
        held, levels = self._held_out(), self._levels(level)
        folds = [self._predictions(model, X) for model in self.fold_models_]
        bounds = np.empty((len(folds[0]), len(levels), 2))
        for rows, group, own in held.parts(folds[0]):
            tails = held.scores(group)
            if len(folds) == 1:
                thresholds = np.array([[scores.quantile(own, share) for share in levels] for scores in tails])
                part = self._bounds(folds[0][rows], thresholds.transpose(2, 0, 1))
            else:
                part = self._cross_bounds([fold[rows] for fold in folds], tails, own, levels)
            if len(part) == len(bounds):
                return self._by_level(part, level)
            bounds[rows] = part
        return self._by_level(bounds, level)

    def _cross_bounds(self, folds: list[Predictions], tails: list[Scores], own: Floats, levels: list[float]) -> Floats:
        """CV+: each held-out score puts a bound around its own fold's prediction, and the quantile is over those."""
        ends = np.stack([self._bounds(fold, np.zeros((1, 1, 1)))[:, 0] for fold in folds], axis=2)
        scales = np.nan_to_num(np.column_stack([fold.prediction_scale for fold in folds]), nan=1.0)
        bounds = np.tile([-np.inf, np.inf], (len(own), len(levels), 1))
        for side, (sign, scores) in enumerate(((-1, tails[0]), (1, tails[-1]))):
            if np.isfinite(ends[:, side]).all():  # Otherwise that side is open.
                found = [sign * scores.bound(sign * ends[:, side], scales, own, level) for level in levels]
                bounds[:, :, side] = np.column_stack(found)
        crossed = bounds[:, :, 0] > bounds[:, :, 1]  # CV+ can give an empty interval at low levels.
        bounds[crossed] = bounds[crossed].mean(axis=1, keepdims=True)
        return bounds

    def _estimators(self) -> dict[str, Any]:
        named = dict(zip(_QUANTILES, self.quantile_estimators or (), strict=False))
        named |= {"estimator": self.estimator, "scale_estimator": self.scale_estimator}
        return {name: estimator for name, estimator in named.items() if estimator is not None}

    def _bounds(self, predictions: Predictions, thresholds: Floats) -> Floats:
        shape = (len(predictions), thresholds.shape[2])
        intervals = Intervals(np.empty((*shape, 2)), np.empty(shape, bool))
        self.score_.fill(intervals, predictions, np.array(thresholds, order="C"))
        return intervals.bounds

    def _score(self) -> Distance:
        scaled, quantile = self.scale_estimator is not None, self.quantile_estimators is not None
        if scaled + quantile + bool(self.signed) > 1:
            raise SettingsError("give only one of `scale_estimator`, `quantile_estimators` and `signed`")
        if quantile and not (isinstance(self.quantile_estimators, tuple | list) and len(self.quantile_estimators) == 2):
            raise SettingsError("`quantile_estimators`: give a pair, for the low quantile and the high one")
        if self.sides not in ("both", "lower", "upper"):
            raise SettingsError(f"`sides`: {self.sides!r} is not one of both, lower, upper")
        name = "scaled" if scaled else "quantile" if quantile else "signed" if self.signed else "absolute"
        return Distance(name, self.sides)

    def _check_y(self, y: Any) -> Array:
        column: Array = column_or_1d(y, warn=True, dtype=np.float64)
        if not np.isfinite(column).all():
            assert_all_finite(column, input_name="y")  # For its wording.
        return column

    def _train(self, X: Any, y: Any, params: Params) -> _Model:
        if self.prefit:
            return _Model(self.estimator, tuple(self.quantile_estimators or ()), self.scale_estimator)
        estimators = self._estimators()

        def fit(name: str, outcomes: Floats) -> Any:
            return clone(estimators[name]).fit(X, outcomes, **params.get(name, {}))

        estimator = fit("estimator", y)
        if self.scale_estimator is None:
            return _Model(estimator, tuple(fit(name, y) for name in _QUANTILES if name in estimators))
        # A flexible model's errors on its own training rows are far smaller than those to come.
        errors = np.empty(len(y))
        [X] = indexable(X)
        for train, test in KFold(min(_SCALE_FOLDS, max(len(y), 2)), shuffle=True, random_state=0).split(X):
            own = take(params["estimator"], train, len(y))
            fitted = clone(self.estimator).fit(_safe_indexing(X, train), y[train], **own)
            errors[test] = np.abs(y[test] - _numbers(fitted, _safe_indexing(X, test)))
        return _Model(estimator, (), fit("scale_estimator", errors), _SMALLEST_SCALE * errors.mean() or 1.0)

    def _ask(self, model: _Model, X: Any) -> Predictions:
        columns = {"prediction": _numbers(model.estimator, X)}
        if model.quantiles:  # Two models that were fitted apart can cross.
            lower, upper = np.sort([_numbers(quantile, X) for quantile in model.quantiles], axis=0)
            columns |= {"prediction_lower": lower, "prediction_upper": upper}
        if model.scale is not None:
            columns["prediction_scale"] = np.maximum(_numbers(model.scale, X), model.smallest_scale)
        return to_batch(len(columns["prediction"]), **columns)


def _numbers(estimator: Any, X: Any) -> Floats:
    numbers: Floats = column_or_1d(estimator.predict(X), dtype=np.float64)
    return numbers
