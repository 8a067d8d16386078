"""Conformal intervals against "prediction ± 1.645 x training RMSE" on scikit-learn's Diabetes data.

    uv run python examples/diabetes.py [--splits 500]

Each split has 176 rows to train on, 177 to calibrate on and 89 to test on. The level is 90%.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import track
from rich.table import Table
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, QuantileRegressor
from sklearn.model_selection import train_test_split

from driftband.sklearn import ConformalRegressor

X, Y = load_diabetes(return_X_y=True)
SEX = 1  # The column.


class Split(NamedTuple):
    train: np.ndarray
    calibration: np.ndarray
    test: np.ndarray


def split(seed: int) -> Split:
    rest, test = train_test_split(np.arange(len(Y)), test_size=0.2, random_state=seed)
    return Split(*train_test_split(rest, test_size=0.5, random_state=seed), test)


def conformal(model, rows: Split, **options) -> np.ndarray:
    wrapper = ConformalRegressor(model, prefit=True, **options)
    return wrapper.calibrate(X[rows.calibration], Y[rows.calibration]).predict_interval(X[rows.test])


def naive(model, rows: Split) -> np.ndarray:
    rmse = np.sqrt(np.mean((Y[rows.train] - model.predict(X[rows.train])) ** 2))
    return model.predict(X[rows.test])[:, None] + 1.645 * rmse * np.array([-1, 1])


def cqr(model, rows: Split) -> np.ndarray:
    band = [QuantileRegressor(quantile=q, alpha=0).fit(X[rows.train], Y[rows.train]) for q in (0.05, 0.95)]
    return conformal(model, rows, quantile_estimators=band)


def by_prediction(model, rows: Split) -> np.ndarray:
    middle = np.median(model.predict(X[rows.train]))
    return conformal(model, rows, group_by=lambda inputs: model.predict(inputs) > middle)


def by_sex(model, rows: Split) -> np.ndarray:
    return conformal(model, rows, group_by=SEX)


def evaluate(model, ways: list[Callable], seed: int) -> dict[str, dict[str, float]]:
    """For each way of making intervals: coverage in percent, overall and within halves of the test rows, and width."""
    rows = split(seed)
    predictions = model.fit(X[rows.train], Y[rows.train]).predict(X[rows.test])
    low, negative = predictions <= np.median(predictions), X[rows.test, SEX] < 0
    parts = {"all": np.ones_like(low), "low": low, "high": ~low, "negative": negative, "positive": ~negative}
    results = {}
    for way in ways:
        lower, upper = way(model, rows).T
        covered = (lower <= Y[rows.test]) & (Y[rows.test] <= upper)
        results[way.__name__] = {name: 100 * covered[part].mean() for name, part in parts.items()}
        results[way.__name__]["width"] = (upper - lower).mean()
    return results


def summarise(runs: list[dict[str, dict[str, float]]], way: str) -> dict[str, float]:
    means = {key: np.mean([run[way][key] for run in runs]) for key in runs[0][way]}
    return means | {"sd": np.std([run[way]["all"] for run in runs])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--splits", type=int, default=500)
    seeds = range(parser.parse_args().splits)

    for way, first in evaluate(LinearRegression(), [conformal, naive], 0).items():
        covers = f"{first['all'] * 0.89:.0f} of 89 ({first['all']:.1f}%)"
        print(f"Linear regression, split 0, {way}: half-width {first['width'] / 2:.2f}, covers {covers}")

    table = Table("Model", "Intervals", "Coverage", "sd", "Width", "Low / high", "Sex - / +", box=None)
    forest = RandomForestRegressor(n_estimators=100, min_samples_leaf=5, random_state=0)
    for name, model, ways in (
        ("linear", LinearRegression(), [conformal, naive, cqr, by_prediction, by_sex]),
        ("forest", forest, [conformal, naive]),
    ):
        runs = [evaluate(model, ways, seed) for seed in track(seeds, name, transient=True)]
        for way in runs[0]:
            cells = "{all:.2f}%|{sd:.1f}|{width:.1f}|{low:.1f} / {high:.1f}|{negative:.1f} / {positive:.1f}"
            table.add_row(name, way.replace("_", " "), *cells.format(**summarise(runs, way)).split("|"))
    print(f"\nMeans over {len(seeds)} splits. Low and high are predictions up to and above the test median.")
    Console().print(table)


if __name__ == "__main__":
    main()
