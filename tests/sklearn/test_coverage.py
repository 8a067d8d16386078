"""Seeded simulations of what the wrappers promise."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor

from driftband.sklearn import ConformalClassifier, ConformalRegressor, ShiftWeights


def sample(seed, rows):
    """The noise grows with the input, from 0.1 to 1.1."""
    rng = np.random.default_rng(seed)
    inputs = rng.random((rows, 1))
    return inputs, 2 * inputs[:, 0] + (0.1 + inputs[:, 0]) * rng.normal(size=rows)


TRAIN, CALIBRATION, (X, Y) = sample(0, 600), sample(1, 3000), sample(2, 3000)
EASY = X[:, 0] < 0.5


def covered(bounds, outcomes=Y):
    return (bounds[:, 0] <= outcomes) & (outcomes <= bounds[:, 1])


def split(**options):
    return ConformalRegressor(LinearRegression(), **options).fit(*TRAIN).calibrate(*CALIBRATION).predict_interval(X)


@pytest.mark.parametrize("options", [{}, {"signed": True}, {"sides": "upper"}, {"sides": "lower"}])
def test_split_covers_on_average_but_not_where_it_is_hard(options):
    hits = covered(split(**options))
    assert hits.mean() == pytest.approx(0.9, abs=0.02)
    assert hits[EASY].mean() - hits[~EASY].mean() > 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"scale_estimator": LinearRegression()},
        {"quantile_estimators": [QuantileRegressor(quantile=quantile, alpha=0) for quantile in (0.05, 0.95)]},
        {"group_by": lambda inputs: inputs[:, 0] < 0.5},
    ],
    ids=["scale", "cqr", "groups"],
)
def test_widths_follow_difficulty(options):
    bounds = split(**options)
    assert [covered(bounds)[part].mean() for part in (EASY, ~EASY)] == pytest.approx([0.9, 0.9], abs=0.03)
    assert np.diff(bounds).mean() < np.diff(split()).mean()


def test_the_scale_is_learned_even_if_the_model_has_no_training_error():
    model = ConformalRegressor(KNeighborsRegressor(1), scale_estimator=LinearRegression()).fit(*TRAIN)
    widths = np.diff(model.calibrate(*CALIBRATION).predict_interval(X))
    assert widths[~EASY].mean() > 2 * widths[EASY].mean()


@pytest.mark.parametrize(
    "options",
    [
        {"cv": 5, "signed": True},
        {"cv": 3, "scale_estimator": LinearRegression(), "sides": "upper"},
        {"cv": TimeSeriesSplit(4)},
        {"cv": ShuffleSplit(1, test_size=0.5, random_state=0)},
        {"cv": RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)},
    ],
)
def test_any_splitter_covers(options):
    model = ConformalRegressor(LinearRegression(), **options).fit(*sample(3, 1200))
    assert covered(model.predict_interval(X[:1800]), Y[:1800]).mean() == pytest.approx(0.9, abs=0.03)


def test_folds_keep_groups_apart():
    inputs, outcomes = (np.repeat(part, 3, axis=0) for part in TRAIN)
    model = ConformalRegressor(KNeighborsRegressor(1), cv=GroupKFold(5)).fit(inputs, outcomes, groups=inputs[:, 0])
    assert covered(model.predict_interval(X[:500]), Y[:500]).mean() >= 0.9
    model.set_params(cv=KFold(5, shuffle=True, random_state=0)).fit(inputs, outcomes)  # Copies leak across these.
    assert covered(model.predict_interval(X[:500]), Y[:500]).mean() < 0.5


@pytest.mark.parametrize(("rows", "bounded"), [(8, False), (9, True)])
def test_repeating_the_folds_is_no_more_evidence(rows, bounded):
    model = ConformalRegressor(DummyRegressor(), cv=RepeatedKFold(n_splits=2, n_repeats=10, random_state=0))
    assert np.isfinite(model.fit(X[:rows], Y[:rows]).predict_interval(X[:1])).all() == bounded


@pytest.mark.parametrize("cv", [None, 2])
def test_a_group_with_too_few_rows_is_unbounded(cv):
    groups = np.array([[0]] * 30 + [[1]] * 8)
    model = ConformalRegressor(DummyRegressor(), cv=cv, group_by=0).fit(groups, Y[:38])
    model = model if cv else model.calibrate(groups, Y[:38])
    assert np.isfinite(model.predict_interval(np.array([[0.0], [1.0], [2.0]]))[:, 0]).tolist() == [True, False, False]


def test_weights_restore_coverage_under_covariate_shift():
    shifted = np.random.default_rng(4).random(3000) < np.exp(5 * (X[:, 0] - 1))
    model = ConformalRegressor(LinearRegression(), weight_by=ShiftWeights(TRAIN[0], X[shifted])).fit(*TRAIN)
    assert covered(split())[shifted].mean() < 0.83
    weighted = model.calibrate(*CALIBRATION).predict_interval(X)
    assert covered(weighted)[shifted].mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("cv", [None, 3])
def test_sets_cover(cv, score):
    def grades(outcomes):  # As text, 10 sorts before 2.
        return np.array([2, 10, 30, 100])[np.digitize(outcomes, [0.3, 1, 2])]

    model = ConformalClassifier(LogisticRegression(), cv=cv, conformity_score=score)
    model.fit(CALIBRATION[0][:1500], grades(CALIBRATION[1][:1500]))
    model = model if cv else model.calibrate(CALIBRATION[0][1500:], grades(CALIBRATION[1][1500:]))
    members = model.predict_set(X[:1500])
    assert members[model.classes_ == grades(Y[:1500])[:, None]].mean() == pytest.approx(0.9, abs=0.025)
    assert members.sum(axis=1).mean() < 3


def test_a_class_that_a_fold_or_the_model_never_saw_counts_against_it():
    labels = np.array(["common"] * 19 + ["rare"])
    model = ConformalClassifier(DummyClassifier(), cv=KFold(2)).fit(X[:20], labels)
    assert model.predict_set(X[:1], [0.5, 0.95]).tolist() == [[[True, False], [True, True]]]
    assert model.calibrate(X[:20], ["common"] * 17 + ["new"] * 3).predict_set(X[:1]).tolist() == [[True, True]]
