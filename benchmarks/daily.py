"""A forecaster's morning through `connect`, and reading its history, each beside plain sqlite3 in the same run.

uv run python -m benchmarks.daily [SERIES] [DAYS]

Times are CPU seconds of the whole process. Each morning is a process of its own, whose peak memory is printed.
"""

import io
import multiprocessing
import resource
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import driftband

HORIZONS, FIRST_DAY = 28, np.datetime64("2026-01-01", "us")
SETTINGS = "[defaults]\nquantiles = [0.1, 0.5, 0.9]\ntotals = [[1, 7]]\n"
DAY = np.timedelta64(1, "D")


@contextmanager
def timing(seconds: dict, name: str):
    started = time.process_time()
    yield
    seconds[name] = time.process_time() - started


def frames(series: int, day: int, horizons: int = HORIZONS) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The day's forecasts and its actuals."""
    rng, today = np.random.default_rng(day), FIRST_DAY + day * DAY
    names = pl.Series([f"s{number:05}" for number in range(series)])
    forecasts = {
        "unique_id": names.gather(np.arange(series).repeat(horizons)),
        "ds": today + np.tile(np.arange(1, horizons + 1), series) * DAY,
        "prediction": rng.normal(100, 1, series * horizons),
    }
    actuals = {"unique_id": names, "ds": np.full(series, today), "y": rng.normal(100, 10, series)}
    return pl.DataFrame(forecasts), pl.DataFrame(actuals)


def morning(folder: Path, series: int, day: int) -> None:
    (forecasts, actuals), seconds = frames(series, day), {}
    driftband.connect(f"sqlite:///{folder}/empty.db", folder / "config.toml").close()  # Loads the code.
    with timing(seconds, "all"), driftband.connect(f"sqlite:///{folder}/ledger.db", folder / "config.toml") as client:
        with timing(seconds, "observe"):
            if day:
                client.observe("s", actuals)
        with timing(seconds, "predict"):
            issued = client.predict("s", forecasts)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6

    numbers = ["prediction", "lower_90", "upper_90", "quantile_0.1", "quantile_0.5", "quantile_0.9"]
    rows = issued.select("unique_id", pl.col("ds").dt.epoch(), 1 + pl.int_range(pl.len()) % HORIZONS, *numbers).rows()
    with closing(sqlite3.connect(folder / "baseline.db")) as plain:
        plain.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "CREATE TABLE IF NOT EXISTS p (series, time, horizon, prediction, lower, upper, q1, q5, q9);"
            "CREATE UNIQUE INDEX IF NOT EXISTS p_key ON p (time, series, horizon)"
        )
        with timing(seconds, "sqlite3"), plain:
            plain.executemany("INSERT INTO p VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    times = ", ".join(f"{name} {seconds[name] / seconds['sqlite3']:.1f}" for name in ("predict", "observe", "all"))
    print(f"day {day}: sqlite3 {seconds['sqlite3']:.2f} s; over that, {times}; peak {peak:.2f} GB")


def reading(folder: Path) -> None:
    from driftband_daemon.reads import history

    seconds = {}
    with closing(sqlite3.connect(folder / "baseline.db")) as plain:
        with timing(seconds, "plain frame"):
            frame = pl.read_database("SELECT * FROM p", plain)
        with timing(seconds, "plain text"):
            frame.write_csv(io.BytesIO())
    with driftband.connect(f"sqlite:///{folder}/ledger.db") as client:
        with timing(seconds, "frame"):
            assert len(client.history("s", frame="polars")) == len(frame)
        with timing(seconds, "csv"):
            sum(map(len, history.read_table(client.service.database, "s", history.HistoryQuery(format="csv"))))
    as_frame, as_csv = seconds["plain frame"], seconds["plain frame"] + seconds["plain text"]
    print(f"history over plain reads: frame {seconds['frame'] / as_frame:.1f}, CSV {seconds['csv'] / as_csv:.1f}")


def main(series: int = 30_000, days: int = 3) -> None:
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "config.toml").write_text(SETTINGS)
        for day in range(days):
            job = multiprocessing.get_context("spawn").Process(target=morning, args=(Path(name), series, day))
            job.start()
            job.join()
        reading(Path(name))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
