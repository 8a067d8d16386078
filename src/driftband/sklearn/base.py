"""What the regressor and the classifier share: fitting folds, calibrating, groups, weights and seeding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_consistent_length, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from driftband.client.sync import Client
from driftband.engine.arrays import Array, Integers, Texts, texts
from driftband.engine.batch import Predictions, absent
from driftband.engine.ranks import tail_level
from driftband.engine.scores import Score
from driftband.model.errors import InputError, SettingsError
from driftband.model.fields import MAPPINGS
from driftband.model.records import class_name
from driftband.model.rows import Row
from driftband.model.settings import read_level
from driftband.sklearn.heldout import HeldOut
from driftband.stream.check import check_names, check_predictions, refuse
from driftband.stream.columns import from_batch

GroupBy = str | int | Sequence[str | int] | Callable[[Any], Any] | None
Levels = float | Sequence[float] | None
Params = dict[str, dict[str, Any]]  # The keywords of `fit` for each estimator, by its name in `_estimators`.


class Conformal(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    estimator: Any
    level: float
    cv: Any
    prefit: bool
    group_by: GroupBy
    weight_by: Callable[[Any], Any] | None
    n_jobs: int | None
    per_class = False
    held_out_: HeldOut

    @abstractmethod
    def _score(self) -> Score:
        """The score that the parameters ask for."""

    @abstractmethod
    def _check_y(self, y: Any) -> Array:
        """The outcomes as one column."""

    @abstractmethod
    def _train(self, X: Any, y: Any, params: Params) -> Any:
        """A model, whose `estimator` is fitted on these rows; with `prefit`, one made of the estimators as given."""

    @abstractmethod
    def _ask(self, model: Any, X: Any) -> Predictions:
        """What a model says about these rows."""

    def _outcomes(self, y: Array) -> Array:
        """Outcomes as the engine takes them."""
        return y

    def _estimators(self) -> dict[str, Any]:
        return {"estimator": self.estimator}

    def get_metadata_routing(self) -> Any:
        """Under scikit-learn's metadata routing, each estimator and the splitter get what they have asked for."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        for name, estimator in self._estimators().items():
            router.add(**{name: estimator}, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def fit(self, X: Any, y: Any, **keywords: Any) -> Self:
        """Train the model. With `cv` this calibrates as well; otherwise call `calibrate` next, on other rows.

        `groups` goes to the splitter, and the other keywords to the estimator's `fit`, unless metadata routing is on.
        """
        self._check_parameters()
        y = self._check_y(y)
        if hasattr(self, "held_out_"):  # Another model's errors say nothing about this one.
            del self.held_out_
        params, groups = self._route(keywords)
        if self.cv is None:
            self.model_ = self._train(X, y, params)
            return self
        X, y, groups = indexable(X, y, groups)
        splits = list(check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups))
        if not splits or any(np.intersect1d(train, test).size for train, test in splits):
            raise SettingsError("`cv`: each split must hold out rows that it does not train on")
        whole = self._train(X, y, params) if len(splits) > 1 else None
        self.fold_models_ = Parallel(n_jobs=self.n_jobs)(
            delayed(self._train)(
                _safe_indexing(X, train), y[train], {name: take(own, train, len(y)) for name, own in params.items()}
            )
            for train, _ in splits
        )
        self.model_ = whole or self.fold_models_[0]
        tests = [test for _, test in splits]
        rows, folds = np.concatenate(tests), np.repeat(np.arange(len(tests)), list(map(len, tests)))
        self._hold_out([_safe_indexing(X, test) for test in tests], y[rows], rows, folds)
        return self

    def calibrate(self, X: Any, y: Any) -> Self:
        """Measure the errors on rows that the model was not trained on, in place of any measured before."""
        self._check_parameters()
        X, y = indexable(X, self._check_y(y))
        if self.prefit:
            self.model_ = self._train(X, y, {})
        check_is_fitted(self, "model_")
        self.fold_models_ = [self.model_]
        self._hold_out([X], y.copy(), np.arange(len(y)), np.broadcast_to(0, len(y)))
        return self

    def predict(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self.model_.estimator.predict(X)

    def records(self, X: Any, **fields: Any) -> list[Row]:
        """The model's predictions as `Client.predict` takes them, each with `fields` such as `series` added."""
        check_is_fitted(self, "model_")
        return [row | fields for row in from_batch(self._predictions(self.model_, X))]

    def seed(self, client: Client, stream: str, *, shuffle: bool = True, **fields: Any) -> Row:
        """Calibrate a stream in the service on the held-out errors, so that its first live interval is finite.

        Give the `series` and `horizon` that live predictions will have. The service takes the last rows to be the
        newest, so they are shuffled; turn that off if they are in order of time.
        """
        held = self._held_out()
        entries = np.unique(held.rows, return_index=True)[1]
        if shuffle:
            np.random.default_rng(0).shuffle(entries)  # Always alike, so that seeding again sends duplicates.
        pairs = zip(from_batch(held.predictions[entries]), held.outcomes[entries].tolist(), strict=True)
        return client.seed(stream, [row | fields | {"outcome": outcome} for row, outcome in pairs])

    @property
    def estimator_(self) -> Any:
        return self.model_.estimator

    @property
    def n_features_in_(self) -> Any:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags  # X goes to the estimator untouched.
        return tags

    def _route(self, keywords: dict[str, Any]) -> tuple[Params, Any]:
        """The estimators' keywords, and the splitter's groups."""
        if not get_config()["enable_metadata_routing"]:
            groups = keywords.pop("groups", None)
            return {"estimator": keywords}, groups
        routed = process_routing(self, "fit", **keywords)
        return {name: dict(routed[name].fit) for name in self._estimators()}, routed.splitter.split.get("groups")

    def _check_parameters(self) -> None:
        self._levels(None)
        if self.cv is not None and self.prefit:
            raise SettingsError("`cv` trains a model for each fold, so it cannot be used with `prefit`")
        if self.cv is not None and get_tags(self.estimator).input_tags.pairwise:
            raise SettingsError("`cv` needs features, not a precomputed kernel; use `fit` and then `calibrate`")

    def _levels(self, level: Levels) -> list[float]:
        """The level for each tail of the score."""
        tails = self._score().tails
        try:
            levels = np.array(self.level if level is None else level, np.float64).ravel().tolist()
            if not levels:
                raise ValueError("give at least one")
            return [tail_level(read_level(value), tails) for value in levels]
        except (TypeError, ValueError) as error:
            raise SettingsError(f"`level`: {error}") from None

    def _by_level(self, results: Array, level: Levels) -> Array:
        """Results without their axis of levels, if a single number was asked for."""
        return results if np.ndim(self.level if level is None else level) else results[:, 0]

    def _predictions(self, model: Any, X: Any) -> Predictions:
        predictions = self._ask(model, X)
        weight = predictions.weight if self.weight_by is None else np.array(self.weight_by(X), np.float64).ravel()
        if self.weight_by is not None and np.isnan(weight).any():
            raise InputError("must be above 0", field="weight", row=int(np.isnan(weight).argmax()))
        labels = _labels(self.group_by, X)
        check_consistent_length(predictions.series, weight, *labels.values())
        predictions = predictions.replace(weight=weight, labels=labels)
        refuse(error for field in MAPPINGS for error in check_names(field, getattr(predictions, field)))
        refuse(check_predictions(predictions))
        predictions.require(self._score().needs)
        return predictions

    def _hold_out(self, inputs: list[Any], y: Array, rows: Integers, folds: Integers) -> None:
        predictions = Predictions.concat(list(map(self._predictions, self.fold_models_, inputs)))
        outcomes = self._outcomes(y)
        self.score_ = self._score()  # Kept, since the scores would not fit another that `set_params` asked for.
        scores = self.score_.measure(predictions, outcomes)
        self.held_out_ = HeldOut(predictions, outcomes, scores, rows, folds, self.per_class)

    def _held_out(self) -> HeldOut:
        if not hasattr(self, "held_out_"):
            raise NotFittedError("call `calibrate` on rows that the model was not trained on, or set `cv` and `fit`")
        return self.held_out_


def to_batch(rows: int, **columns: Any) -> Predictions:
    """Like `Predictions.of`, but the absent fields take no memory, and no time to check."""
    return Predictions.of(rows, **_blanks(rows) | columns)


@lru_cache(16)
def _blanks(rows: int) -> dict[str, Array]:
    names = (field.name for field in Predictions.fields if not field.prefix)
    return {name: np.broadcast_to(absent(name, 1), rows) for name in names}


def take(params: dict[str, Any], rows: Integers, total: int) -> dict[str, Any]:
    """The keywords of `fit` for some rows: those with an entry for each row, such as `sample_weight`, are cut."""
    return {name: _safe_indexing(value, rows) if _per_row(value, total) else value for name, value in params.items()}


def _per_row(value: Any, total: int) -> bool:
    if isinstance(value, list | tuple):  # Not a list of data sets, such as `eval_set`.
        return len(value) == total and not any(isinstance(item, tuple) for item in value)
    return bool(getattr(value, "shape", ())[:1] == (total,))


def _labels(group_by: GroupBy, X: Any) -> dict[str, Texts]:
    if group_by is None:
        return {}
    if callable(group_by):
        columns = {"group": group_by(X)}
    else:
        keys = [group_by] if isinstance(group_by, str | int | np.integer) else group_by
        try:
            columns = {str(key): _safe_indexing(X, key, axis=1) for key in keys}
        except (IndexError, KeyError, ValueError) as error:
            raise SettingsError(f"`group_by`: {error}") from None
    return {name: texts(map(class_name, np.asarray(column).tolist())) for name, column in columns.items()}
