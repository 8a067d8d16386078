"""How `driftband backtest` scales: CPU time and memory from the shell, reading and writing included.

uv run --group bench python -m benchmarks.files [method [rows ...]]
"""

import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.library import mapie_aci

SERIES = 100


def write_panel(path: Path, count: int) -> None:
    """As CSV, and as Parquet beside it."""
    rng, row = np.random.default_rng(0), pl.int_range(count)
    minutes = pl.datetime(2026, 1, 1) + pl.duration(minutes=row // SERIES)
    pl.select(
        series=pl.format("s{}", row % SERIES),
        time=minutes.dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
        horizon=1,
        prediction=pl.Series(rng.normal(100, 1, count).round(3)),
        outcome=pl.Series(rng.normal(100, 3, count).round(3)),
    ).write_csv(path)
    pl.read_csv(path, try_parse_dates=True).write_parquet(path.with_suffix(".parquet"))


def backtest(folder: Path, name: str, method: str) -> tuple[float, float]:
    """CPU seconds, and the most memory in gigabytes (on Linux)."""
    command = [Path(sys.executable).with_name("driftband"), "backtest", name, "--out", f"out_{name}"]
    with subprocess.Popen([*command, "--method", method], cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def peer_seconds(rows: int = 3_000) -> float:
    """The CPU time that MAPIE's ACI takes for each row."""
    go, started = mapie_aci(rows), time.process_time()
    go()
    return (time.process_time() - started) / rows


def main(method: str = "auto", *counts: str) -> None:
    # A child's peak memory starts from its parent's, so another process writes the files.
    with tempfile.TemporaryDirectory() as name, get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        folder = Path(name)
        pool.apply(write_panel, (folder / "in.csv", 1_000))
        backtest(folder, "in.csv", method)  # Compiles the kernels, if they are not in the cache.
        for count in map(int, counts or (1_000, 1_000_000, 10_000_000)):
            pool.apply(write_panel, (folder / "in.csv", count))
            for file in ("in.parquet", "in.csv"):
                seconds, memory = backtest(folder, file, method)
                ratio = peer_seconds() * count / seconds
                print(f"{count:>10,} rows, {file:10} {seconds:5.1f} s, {memory:.2f} GB, {ratio:.1f} times MAPIE")


if __name__ == "__main__":
    main(*sys.argv[1:])
