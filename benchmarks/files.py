"""How `driftband backtest` scales: CPU time and memory from the shell, reading and writing included.

uv run python benchmarks/files.py [method]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

SERIES = 100


def write_panel(path: Path, count: int) -> None:
    rng, row = np.random.default_rng(0), pl.int_range(count)
    minutes = pl.datetime(2026, 1, 1) + pl.duration(minutes=row // SERIES)
    pl.select(
        series=pl.format("s{}", row % SERIES),
        time=minutes.dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
        horizon=1,
        prediction=pl.Series(rng.normal(100, 1, count).round(3)),
        outcome=pl.Series(rng.normal(100, 3, count).round(3)),
    ).write_csv(path)


def backtest(folder: Path, count: int, method: str) -> tuple[float, float]:
    """CPU seconds, and the most memory in gigabytes (on Linux)."""
    write_panel(folder / "in.csv", count)
    command = [Path(sys.executable).with_name("driftband"), "backtest", "in.csv", "--out", "out.csv"]
    with subprocess.Popen([*command, "--method", method], cwd=folder, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main(method: str = "auto") -> None:
    with tempfile.TemporaryDirectory() as folder:
        backtest(Path(folder), 1_000, method)  # Compiles the kernels, if they are not in the cache.
        seconds = {}
        for count in (1_000, 1_000_000, 10_000_000):
            seconds[count], memory = backtest(Path(folder), count, method)
            print(f"{count:>10,} rows: {seconds[count]:6.1f} s of CPU, {memory:.1f} GB")
    print(f"Ten million rows take {seconds[10_000_000] / seconds[1_000_000]:.1f} times as long as one million.")


if __name__ == "__main__":
    main(*sys.argv[1:])
