"""Commands from the shell, with their start: how a backtest scales, and the first use after an install.

    uv run --group bench python -m benchmarks.commands [backtests first_use] [--beside=OTHER/bin/driftband]

`first_use` is in wall time, since it compiles on two cores. It can time another install beside this one.
"""

import os
import subprocess
import sys
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import PROGRAM, Served, new_place, run_chosen, timed

SERIES, ISO = 100, "%Y-%m-%dT%H:%M:%SZ"
SAFETY_STOCK = ("--total", "1:1", "--sides", "upper", "--level", "95", "--integer")


def write_panel(path: Path, count: int) -> None:
    """As CSV, and as Parquet beside it."""
    rng, row = np.random.default_rng(0), pl.int_range(count)
    minutes = pl.datetime(2026, 1, 1) + pl.duration(minutes=row // SERIES)
    pl.select(
        series=pl.format("s{}", row % SERIES),
        time=minutes.dt.to_string(ISO),
        issued_at=(minutes - pl.duration(minutes=1)).dt.to_string(ISO),
        horizon=1,
        prediction=pl.Series(rng.normal(100, 1, count).round(3)),
        outcome=pl.Series(rng.normal(100, 3, count).round(3)),
    ).write_csv(path)
    pl.read_csv(path, try_parse_dates=True).write_parquet(path.with_suffix(".parquet"))


def backtest(file: Path, *options: str, program: Path = PROGRAM) -> tuple[float, float]:
    """CPU seconds, and the most memory in gigabytes (on Linux)."""
    command = [program, "backtest", file, "--out", file.with_stem("out"), *options]
    with subprocess.Popen(command, cwd=file.parent, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def backtests() -> None:
    """Reading, `auto`, the alarms and writing, once the kernels are compiled."""
    # A child's peak memory starts from its parent's, so another process writes the files.
    with new_place() as place, get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.apply(write_panel, (csv := place.folder / "in.csv", 1_000))
        backtest(csv)
        for count in (1_000, 1_000_000, 5_000_000):
            pool.apply(write_panel, (csv, count))
            for file in (csv.with_suffix(".parquet"), csv):
                seconds, memory = backtest(file)
                print(f"{count:>10,} rows, {file.name:10} {seconds:5.1f} s, {memory:.2f} GB")


def first_use() -> None:
    """From an empty cache: `serve` and then a backtest for safety stock; and a first backtest on its own."""
    others = [Path(word.partition("=")[2]) for word in sys.argv if word.startswith("--beside=")]
    for program in (PROGRAM, *others):
        with new_place() as place:
            write_panel(csv := place.folder / "in.csv", 1_000)

            def start(program: Path = program, csv: Path = csv) -> None:
                Served(place.folder, place.url, program=program).close()
                backtest(csv, *SAFETY_STOCK, program=program)

            os.environ["NUMBA_CACHE_DIR"] = str(place.folder / "served")
            waited = timed(start) - timed(start)
            os.environ["NUMBA_CACHE_DIR"] = str(place.folder / "tested")
            first, *later = (timed(partial(backtest, csv, program=program)) for _ in range(4))
            del os.environ["NUMBA_CACHE_DIR"]
        ratio = first / np.median(later)
        print(f"{program}: {waited:.1f} s of waiting; a first backtest {first:.1f} s, {ratio:.1f} times the next")


if __name__ == "__main__":
    run_chosen(backtests, first_use)
