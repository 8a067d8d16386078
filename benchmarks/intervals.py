"""The quality of `auto`'s 90% intervals on the demo's data, beside MAPIE's, crepes' and river's.

    uv run --group bench python -m benchmarks.intervals

Everyone sees the same predictions, and an outcome only once it is known. Each peer calibrates every series and horizon
on its own, from its last 500 residuals. `auto` runs twice: on the predictions and their times, and on every column.

The score is the interval score: the width, plus 20 times the distance by which the outcome falls outside. Lower is
better. The first fifth of each stream is warm-up, and is not scored. A side with no bound is scored at the largest
residual known by then. The exit status is 1 if any peer scores better than `auto`.
"""

import dataclasses
import warnings
from collections import defaultdict, deque
from functools import partial
from importlib.resources import as_file, files

import numpy as np
from crepes import ConformalPredictiveSystem, ConformalRegressor
from mapie.regression import TimeSeriesRegressor
from rich.console import Console
from rich.table import Table
from river import conf

from benchmarks.library import RiverZero, SklearnZero
from driftband.analysis.simulation import simulate
from driftband.engine.batch import absent
from driftband.model.settings import StreamSettings
from driftband.tables.history import History, read_history
from driftband.tables.reading import read_table
from driftband.tables.table import NO_HINTS

LEVEL, WINDOW = 0.9, 500
UNBOUNDED = (-np.inf, np.inf)


class Mapie:
    """It starts once it has a full window, because it keeps as many residuals as it was fitted on."""

    def __init__(self, method: str, gamma: float = 0.0) -> None:
        self.model = TimeSeriesRegressor(SklearnZero().fit(None, None), method=method, cv="prefit")
        self.gamma, self.first, self.input = gamma, [], np.zeros((1, 1))

    def interval(self) -> tuple[float, float]:
        if len(self.first) < WINDOW:
            return UNBOUNDED
        return tuple(self.model.predict(self.input, confidence_level=LEVEL, allow_infinite_bounds=True)[1].ravel())

    def learn(self, residual: float) -> None:
        if len(self.first) < WINDOW:
            self.first.append(residual)
            if len(self.first) == WINDOW:
                self.model.fit(np.zeros((WINDOW, 1)), np.array(self.first))
            return
        if self.gamma:
            self.model.adapt_conformal_inference(self.input, np.array([residual]), self.gamma, LEVEL)
        self.model.update(self.input, np.array([residual]))


class Crepes:
    def __init__(self, kind: type) -> None:
        self.kind, self.window = kind, deque(maxlen=WINDOW)

    def interval(self) -> tuple[float, float]:
        if not self.window:
            return UNBOUNDED
        return tuple(self.kind().fit(np.array(self.window)).predict_int(np.zeros(1), confidence=LEVEL)[0])

    def learn(self, residual: float) -> None:
        self.window.append(residual)


class River:
    def __init__(self) -> None:
        self.model = conf.RegressionJackknife(RiverZero(), LEVEL, window_size=WINDOW)

    def interval(self) -> tuple[float, float]:
        interval = self.model.predict_one({}, with_interval=True)
        return interval.lower, interval.upper

    def learn(self, residual: float) -> None:
        self.model.learn_one({}, residual)


class Largest:
    """Not a peer: the bounds at which an unbounded side is scored."""

    size = 0.0

    def interval(self) -> tuple[float, float]:
        return -self.size, self.size

    def learn(self, residual: float) -> None:
        self.size = max(self.size, abs(residual))


PEERS = {
    "MAPIE, ACI with gamma 0.005": partial(Mapie, "aci", 0.005),
    "MAPIE, ACI with gamma 0.05": partial(Mapie, "aci", 0.05),
    "MAPIE, EnbPI": partial(Mapie, "enbpi"),
    "crepes, regressor": partial(Crepes, ConformalRegressor),
    "crepes, predictive system": partial(Crepes, ConformalPredictiveSystem),
    "river, jackknife": River,
}


def peer_bounds(history: History, make) -> np.ndarray:
    predictions, peers = history.predictions, defaultdict(make)
    keys = list(zip(predictions.series.tolist(), predictions.horizon.tolist(), strict=True))
    residuals, bounds = (history.outcomes - predictions.prediction).tolist(), np.empty((len(predictions), 2))
    with warnings.catch_warnings(action="ignore"):  # Of too few residuals, and of every call to MAPIE's `update`.
        for event in history.order.events.tolist():
            if event >= 0:
                bounds[event] = peers[keys[event]].interval()
            else:
                peers[keys[~event]].learn(residuals[~event])
    return bounds + predictions.prediction[:, None]


def auto_bounds(history: History, *, every_column: bool) -> np.ndarray:
    if not every_column:
        rows = len(history.predictions)
        band = {field: absent(field, rows) for field in ("prediction_lower", "prediction_upper")}
        bare = dataclasses.replace(history.predictions, labels={}, features={}, **band)
        history = dataclasses.replace(history, predictions=bare)
    return simulate(history, StreamSettings(levels=(LEVEL,)), alarms=False).issued.bounds[:, 0]


def measure(history: History, bounds: np.ndarray, largest: np.ndarray) -> tuple[float, float, float]:
    """Coverage, mean width and mean interval score."""
    scored = history.order.events[history.order.events >= 0][len(bounds) // 5 :]
    scored = scored[~np.isnan(history.outcomes[scored])]  # A cancelled flight has no outcome.
    outcomes, bounds = history.outcomes[scored], bounds[scored]
    lower, upper = np.where(np.isinf(bounds), largest[scored], bounds).T
    outside = np.maximum(lower - outcomes, 0) + np.maximum(outcomes - upper, 0)
    coverage = np.mean((bounds[:, 0] <= outcomes) & (outcomes <= bounds[:, 1]))
    return coverage, np.mean(upper - lower), np.mean(upper - lower + 2 / (1 - LEVEL) * outside)


def main() -> int:
    beaten = False
    for stream in ("flights", "temperature"):
        with as_file(files("driftband_daemon.app.demo") / "data" / f"{stream}.csv.gz") as path:
            history = read_history(read_table(path, NO_HINTS), StreamSettings())
        found = {"auto": auto_bounds(history, every_column=False)}
        if history.predictions.features:
            found["auto, with every column"] = auto_bounds(history, every_column=True)
        found |= {name: peer_bounds(history, make) for name, make in PEERS.items()}
        largest = peer_bounds(history, Largest)
        results = {name: measure(history, bounds, largest) for name, bounds in found.items()}
        best = min(results[name][2] for name in PEERS)
        table = Table("Method", "Coverage", "Width", "Score", "Over the best peer's", title=stream, box=None)
        for name, (coverage, width, score) in results.items():
            table.add_row(name, f"{coverage:.1%}", f"{width:.2f}", f"{score:.2f}", f"{score / best:.2f}")
        Console().print(table, "")
        beaten |= not results["auto"][2] <= best
    return int(beaten)


if __name__ == "__main__":
    raise SystemExit(main())
