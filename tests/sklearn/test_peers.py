"""Where MAPIE or crepes has the same method, the results agree."""

import warnings

import numpy as np
import pytest
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from mapie.regression import ConformalizedQuantileRegressor, CrossConformalRegressor, SplitConformalRegressor
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression, LogisticRegression, QuantileRegressor
from sklearn.model_selection import KFold

from driftband.sklearn import ConformalClassifier, ConformalRegressor

with warnings.catch_warnings():  # Importing it changes the warning filters.
    import crepes

X, Y = load_diabetes(return_X_y=True)
GRADES = np.digitize(Y, [100, 200])
TRAIN, HELD, TEST = slice(176), slice(176, 353), slice(353, None)
MODEL = LinearRegression().fit(X[TRAIN], Y[TRAIN])
ERRORS = Y[HELD] - MODEL.predict(X[HELD])


def ours(**options):
    return ConformalRegressor(MODEL, prefit=True, **options).calibrate(X[HELD], Y[HELD]).predict_interval(X[TEST])


def test_split():
    mapie = SplitConformalRegressor(MODEL, confidence_level=0.9).conformalize(X[HELD], Y[HELD])
    np.testing.assert_allclose(ours(), mapie.predict_interval(X[TEST])[1][:, :, 0])
    theirs = crepes.ConformalRegressor().fit(ERRORS).predict_int(MODEL.predict(X[TEST]), confidence=0.9)
    np.testing.assert_allclose(ours(), theirs)


def test_scaled():
    scale = LinearRegression().fit(X[TRAIN], 30 + np.abs(Y[TRAIN] - MODEL.predict(X[TRAIN])))
    theirs = crepes.ConformalRegressor().fit(ERRORS, sigmas=scale.predict(X[HELD]))
    expected = theirs.predict_int(MODEL.predict(X[TEST]), sigmas=scale.predict(X[TEST]), confidence=0.9)
    np.testing.assert_allclose(ours(scale_estimator=scale), expected)


def test_groups():
    theirs = crepes.ConformalRegressor().fit(ERRORS, bins=X[HELD, 1])
    expected = theirs.predict_int(MODEL.predict(X[TEST]), bins=X[TEST, 1], confidence=0.9)
    np.testing.assert_allclose(ours(group_by=1), expected)


def test_cqr():
    models = [QuantileRegressor(quantile=q, alpha=0).fit(X[TRAIN], Y[TRAIN]) for q in (0.05, 0.95, 0.5)]
    mapie = ConformalizedQuantileRegressor(models, confidence_level=0.9, prefit=True).conformalize(X[HELD], Y[HELD])
    expected = mapie.predict_interval(X[TEST], symmetric_correction=True)[1][:, :, 0]
    np.testing.assert_allclose(ours(quantile_estimators=models[:2]), expected)


def test_cv_plus():
    mapie = CrossConformalRegressor(LinearRegression(), confidence_level=0.9, method="plus", cv=KFold(5))
    expected = mapie.fit_conformalize(X[HELD], Y[HELD]).predict_interval(X[TEST])[1][:, :, 0]
    model = ConformalRegressor(LinearRegression(), cv=KFold(5)).fit(X[HELD], Y[HELD])
    np.testing.assert_allclose(model.predict_interval(X[TEST]), expected)


def test_split_sets():
    fitted = LogisticRegression(C=100).fit(X[TRAIN], GRADES[TRAIN])
    found = ConformalClassifier(fitted, prefit=True).calibrate(X[HELD], GRADES[HELD]).predict_set(X[TEST])
    scores = 1 - fitted.predict_proba(X[HELD])[np.arange(177), GRADES[HELD]]
    theirs = crepes.ConformalClassifier().fit(scores)
    assert (found == theirs.predict_set(1 - fitted.predict_proba(X[TEST]), confidence=0.9, smoothing=False)).all()
    mapie = SplitConformalClassifier(fitted, confidence_level=0.9).conformalize(X[HELD], GRADES[HELD])
    assert (found == mapie.predict_set(X[TEST])[1][:, :, 0]).all()


def test_sets_for_each_class():
    fitted = LogisticRegression(C=100).fit(X[TRAIN], GRADES[TRAIN])
    held = np.concatenate([np.flatnonzero(GRADES[HELD] > 0), np.flatnonzero(GRADES[HELD] == 0)[:8]])
    inputs, grades = X[HELD][held], GRADES[HELD][held]
    found = ConformalClassifier(fitted, prefit=True, per_class=True).calibrate(inputs, grades).predict_set(X[TEST])
    theirs = crepes.ConformalClassifier().fit(1 - fitted.predict_proba(inputs)[np.arange(len(held)), grades], grades)
    for grade in fitted.classes_:
        scores, bins = 1 - fitted.predict_proba(X[TEST]), np.full(len(found), grade)
        assert (found[:, grade] == theirs.predict_set(scores, bins, confidence=0.9, smoothing=False)[:, grade]).all()
    assert found[:, 0].all()  # It has too few rows to be left out.
    assert not found.all()


@pytest.mark.parametrize("level", [0.8, 0.9])
@pytest.mark.slow
def test_cross_conformal_sets(level):
    # MAPIE asks for alpha x (n - 1) scores as large, one more than the conformal rank for some n, but not for 179.
    inputs, grades = X[:179], GRADES[:179]
    mapie = CrossConformalClassifier(LogisticRegression(C=100), confidence_level=level, cv=KFold(5))
    expected = mapie.fit_conformalize(inputs, grades).predict_set(X[TEST], agg_scores="crossval")[1][:, :, 0]
    model = ConformalClassifier(LogisticRegression(C=100), level=level, cv=KFold(5)).fit(inputs, grades)
    assert (model.predict_set(X[TEST]) == expected).all()
