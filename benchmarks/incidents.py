"""What a passing fault costs `auto` once it is over, on the demo's data, beside a rolling window.

    uv run python benchmarks/incidents.py

A fault starts 60% of the way through a stream and lasts 200 rows or three distinct times, whichever is longer.
*Damage* is the interval score at 90% after it, over that of the same rows in the clean stream. Those rows are issued
once a further quarter of the fault's length has settled, and they number five times its length. *Peak* is the widest
interval from the fault on, over the largest residual. The exit status is 1 if `auto` misses a target.
"""

import dataclasses
from importlib.resources import as_file, files

import numpy as np
from rich.console import Console
from rich.table import Table

from driftband.engine.calibrator import Calibrator
from driftband.model.config import stream_settings
from driftband.tables.history import History, read_history
from driftband.tables.reading import read_table
from driftband.tables.table import NO_HINTS

METHODS = ("auto", "rolling")
FAULTS = {
    "outcomes x60": lambda outcome, prediction: (60 * outcome, prediction),
    "predictions x1000": lambda outcome, prediction: (outcome, 1000 * prediction),
    "both x1000": lambda outcome, prediction: (1000 * outcome, 1000 * prediction),
    "outcomes zero": lambda outcome, prediction: (0 * outcome, prediction),
    "outcomes -9999": lambda outcome, prediction: (0 * outcome - 9999, prediction),
}
TYPICAL, WORST, PEAK = 1.25, 3.0, 3.0


def windows(history: History) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are faulty, and the rows that are scored after them."""
    times, events = history.predictions.time, history.order.events
    ahead = np.sort(times)[int(0.6 * len(times)) :]
    faulty = (ahead[0] <= times) & (times <= max(ahead[199], np.unique(ahead)[2]))
    settlings = np.flatnonzero(events < 0)
    later = events[settlings[np.flatnonzero(faulty[~events[settlings]])[-1] + faulty.sum() // 4] :]
    after = later[later >= 0][: 5 * faulty.sum()]
    return faulty, after[~np.isnan(history.outcomes[after])]  # A cancelled flight has no outcome.


def bounds(history: History, method: str, outcomes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    calibrator = Calibrator(stream_settings(method=method))
    predictions = dataclasses.replace(history.predictions, prediction=predicted)
    tickets = calibrator.blank_tickets(len(predictions))
    return calibrator.replay(predictions, outcomes, history.order.events, tickets).bounds[:, 0]


def score(issued: np.ndarray, outcomes: np.ndarray) -> float:
    lower, upper = issued.T
    return np.mean(upper - lower + 20 * (np.maximum(lower - outcomes, 0) + np.maximum(outcomes - upper, 0)))


def main() -> int:
    table = Table("Stream", "Fault", *(f"Damage, {method}" for method in METHODS), "Peak, auto", box=None)
    results = []
    for stream in ("flights", "temperature"):
        with as_file(files("driftband_daemon.app.demo") / "data" / f"{stream}.csv.gz") as path:
            history = read_history(read_table(path, NO_HINTS), stream_settings())
        clean, (faulty, after) = (history.outcomes, history.predictions.prediction), windows(history)
        usual = [score(bounds(history, method, *clean)[after], clean[0][after]) for method in METHODS]
        for name, fault in FAULTS.items():
            outcomes, predicted = (np.where(faulty, *pair) for pair in zip(fault(*clean), clean, strict=True))
            issued = [bounds(history, method, outcomes, predicted) for method in METHODS]
            damages = np.array([score(each[after], outcomes[after]) for each in issued]) / usual
            peak = np.diff(issued[0][faulty.argmax() :]).max() / np.nanmax(np.abs(outcomes - predicted))
            table.add_row(stream, name, *(f"{value:.2f}" for value in (*damages, peak)))
            results.append((*damages, peak))
    typical, worst = np.exp(np.log(results).mean(axis=0)), np.max(results, axis=0)
    table.add_row("Geometric mean", "", *(f"{value:.2f}" for value in typical))
    table.add_row("Worst", "", *(f"{value:.2f}" for value in worst))
    Console().print(table)
    return 0 if typical[0] <= TYPICAL and worst[0] <= WORST and worst[-1] <= PEAK else 1


if __name__ == "__main__":
    raise SystemExit(main())
