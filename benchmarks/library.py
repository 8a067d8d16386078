"""The library's CPU time, beside MAPIE's and river's, and one way of calling it beside another.

    uv run --group bench python -m benchmarks.library [peers single_rows totals regressor]

Everyone gets the same errors at a level of 90%. The sides of a ratio take turns, and each counts with its best time.
"""

import itertools
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from mapie.regression import SplitConformalRegressor, TimeSeriesRegressor
from river import base, conf
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression

import driftband
from benchmarks.daily import frames
from benchmarks.harness import run_chosen
from driftband.engine.batch import Predictions
from driftband.engine.calibrator import Calibrator
from driftband.model.config import stream_settings
from driftband.sklearn import ConformalRegressor

Work = Callable[[], object]
NAMED = ("split", "rolling", "weighted", "aci", "dtaci", "pid")
WINDOW, HOUR = 500, 3_600_000_000


def best_seconds(sides: dict[str, Callable[[], Work]], turns: int = 3) -> dict[str, float]:
    """Each side prepares its work, and only the work is timed."""
    best = dict.fromkeys(sides, np.inf)
    for _ in range(turns):
        for name, prepare in sides.items():
            work, started = prepare(), time.process_time()
            work()
            best[name] = min(best[name], time.process_time() - started)
    return best


def errors(rows: int) -> np.ndarray:
    """Their size swells and shrinks, so that the adaptive methods have work to do."""
    return np.random.default_rng(0).normal(size=rows) * (2 + np.sin(np.arange(rows) / 2000))


def whole_history(method: str, rows: int) -> Work:
    calibrator, outcomes = Calibrator(stream_settings(method=method)), errors(rows)
    predictions = Predictions.of(rows, prediction=np.zeros(rows), time=np.arange(rows) * HOUR)
    events = np.column_stack([np.arange(rows), ~np.arange(rows)]).ravel()
    return lambda: calibrator.replay(predictions, outcomes, events, calibrator.blank_tickets(rows))


def row_by_row(method: str, rows: int, *, in_list: bool = False) -> Work:
    monitor, outcomes = driftband.Monitor(method=method), errors(rows).tolist()

    def go() -> None:
        for id, outcome in enumerate(outcomes):
            predicted, happened = {"id": id, "prediction": 0.0}, {"id": id, "outcome": outcome}
            monitor.predict([predicted] if in_list else predicted)
            monitor.observe([happened] if in_list else happened)

    return go


class SklearnZero(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.fitted_ = True
        return self

    def predict(self, X):
        return np.zeros(len(X))


class RiverZero(base.Regressor):
    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return 0.0


def mapie_aci(rows: int) -> Work:
    outcomes, inputs = errors(WINDOW + rows), np.zeros((WINDOW, 1))
    model = TimeSeriesRegressor(SklearnZero().fit(None, None), method="aci", cv="prefit").fit(inputs, outcomes[:WINDOW])

    def go() -> None:
        with warnings.catch_warnings(action="ignore"):  # `update` warns on every call.
            for outcome in outcomes[WINDOW:, None]:
                model.predict(inputs[:1], confidence_level=0.9, allow_infinite_bounds=True)
                model.adapt_conformal_inference(inputs[:1], outcome, gamma=0.005)
                model.update(inputs[:1], outcome)

    return go


def river_jackknife(rows: int) -> Work:
    model, outcomes = conf.RegressionJackknife(RiverZero(), 0.9, window_size=WINDOW), errors(rows).tolist()

    def go() -> None:
        for outcome in outcomes:
            model.predict_one({}, with_interval=True)
            model.learn_one({}, outcome)

    return go


def peers() -> None:
    """µs for each row issued and learned, with a model that costs nothing."""
    sides = {"MAPIE's ACI": (mapie_aci, 1000), "river's jackknife": (river_jackknife, 50_000)}
    sides["Monitor, row by row"] = (partial(row_by_row, "auto"), 20_000)
    sides |= {f"{name}, in one call": (partial(whole_history, name), 200_000) for name in ("auto", *NAMED)}
    for name, seconds in best_seconds({name: partial(*side) for name, side in sides.items()}).items():
        print(f"{name}: {seconds / sides[name][1] * 1e6:.2f}")


def single_rows() -> None:
    """`Monitor`, row by row, over the same with `auto` and dicts."""
    sides = {method: partial(row_by_row, method, 5000) for method in ("auto", *NAMED)}
    seconds = best_seconds(sides | {"lists of one row": partial(row_by_row, "auto", 5000, in_list=True)})
    print(", ".join(f"{name} {taken / seconds['auto']:.2f}" for name, taken in seconds.items()))


def totals() -> None:
    """`Monitor`, 30 days' frames of 300 series: with a total over 7 horizons, over the same without."""

    def prepare(horizons: int, observes: bool, **settings: object) -> Work:
        monitor, days = driftband.Monitor(**settings), [frames(300, day, horizons) for day in range(30)]
        return lambda: [(observes and monitor.observe(known), monitor.predict(runs)) for runs, known in days]

    for horizons, observes in itertools.product((7, 28), (False, True)):
        without = partial(prepare, horizons, observes)
        seconds = best_seconds({"with": partial(without, totals=[[1, 7]]), "without": without}, turns=2)
        print(f"{horizons} horizons{', with outcomes' * observes}: {seconds['with'] / seconds['without']:.2f}")


def regressor() -> None:
    """Split conformal on a linear model: fit, calibrate and predict, on 50,000 rows each. Ours over MAPIE's."""
    inputs = np.random.default_rng(0).normal(size=(3, 50_000, 5))
    train, held_out, new = zip(inputs, inputs.sum(axis=2) + errors(150_000).reshape(3, -1), strict=True)

    def ours() -> object:
        model = ConformalRegressor(LinearRegression()).fit(*train).calibrate(*held_out)
        return model.predict_interval(new[0])

    def theirs() -> object:
        model = SplitConformalRegressor(LinearRegression(), confidence_level=0.9, prefit=False)
        return model.fit(*train).conformalize(*held_out).predict_interval(new[0])

    seconds = best_seconds({"ours": lambda: ours, "MAPIE": lambda: theirs}, turns=30)
    print(f"{seconds['ours'] / seconds['MAPIE']:.2f} of MAPIE's {seconds['MAPIE'] * 1000:.1f} ms")


if __name__ == "__main__":
    run_chosen(peers, single_rows, totals, regressor)
