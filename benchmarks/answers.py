"""What quantiles, totals and joint bands cost beside one level, and how good they are on the demo's temperatures."""

import sqlite3
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from benchmarks.harness import START, Served
from driftband import backtest
from driftband.model.settings import HUB_QUANTILES

TEMPERATURE = Path(__file__).parents[1] / "daemon/driftband_daemon/app/demo/data/temperature.csv.gz"
SETTINGS = {
    "one level": {},
    "23 quantiles": {"quantiles": "hub"},
    "a total": {"totals": [[1, 7]]},
    "joint": {"joint": [1, 7]},
}


def panel(days: int, series: int) -> pl.DataFrame:
    """Each day's forecasts for the next seven."""
    day, name, horizon = (part.ravel() for part in np.mgrid[:days, :series, 1:8])
    outcomes = np.random.default_rng(0).normal(100, 3, (days + 8, series))
    dates = np.datetime_as_string(START + np.arange(days + 8) * np.timedelta64(1, "D"), timezone="UTC")
    keys = {"series": name.astype(str), "issued_at": dates[day], "time": dates[day + horizon], "horizon": horizon}
    return pl.DataFrame(keys).with_columns(prediction=100.0, outcome=outcomes[day + horizon, name])


def cpu_seconds(work: Callable[[], object]) -> float:
    """The least of three runs."""
    return min(timeit.repeat(work, timer=time.process_time, repeat=3, number=1))


def in_service(frame: pl.DataFrame, settings: dict) -> tuple[float, int]:
    """The service's CPU seconds for a request of outcomes and one of predictions each day, and the ledger's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        config = "".join(f"{key} = {value!r}\n" for key, value in settings.items())
        with closing(Served(Path(folder), settings=f"[streams.s]\n{config}")) as service:
            started = service.cpu_seconds()
            for (today,), rows in frame.group_by("issued_at", maintain_order=True):
                known = frame.filter(time=today, horizon=1).select("series", "time", "outcome").to_dicts()
                service.request("/v1/streams/s/outcomes?wait=true", msgspec.json.encode(known))
                service.request("/v1/streams/s/predictions", msgspec.json.encode(rows.drop("outcome").to_dicts()))
            seconds = service.cpu_seconds() - started
        with closing(sqlite3.connect(Path(folder, "ledger.db"))) as ledger:
            pages, free, size = (
                ledger.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
            )
        return seconds, (pages - free) * size


def costs() -> None:
    frame, figures = panel(days=150, series=100), {}
    for name, settings in SETTINGS.items():
        own = {"total": (1, 7)} if "totals" in settings else settings
        backtest(frame[:7000], **own)
        figures[name] = np.array([cpu_seconds(lambda own=own: backtest(frame, **own)), *in_service(frame, settings)])
        ratios = figures[name] / figures["one level"]
        print("{:13} backtest CPU {:.2f}x, service CPU {:.2f}x, ledger {:.2f}x".format(name, *ratios))


def quality() -> None:
    frame = pl.read_csv(TEMPERATURE)
    result, levels = backtest(frame, quantiles="hub").frame, np.array(HUB_QUANTILES)
    by_hand = backtest(frame, levels=1 - 2 * levels[:11]).frame
    ends = [by_hand.select(pl.selectors.starts_with(side)).to_numpy() for side in ("lower_", "upper_")]
    candidates = {
        "quantiles": result.select(pl.selectors.starts_with("quantile_")).to_numpy(),
        "11 levels and the prediction": np.sort(np.column_stack([*ends, frame["prediction"]])),
    }
    for name, values in candidates.items():
        gaps = (frame["outcome"].to_numpy()[:, None] - values)[frame.height // 5 :]
        loss, error = (gaps * (levels - (gaps < 0))).mean(), np.abs((gaps <= 0).mean(axis=0) - levels).mean()
        print(f"{name:29} pinball loss {loss:.3f}, calibration error {error:.4f}")
    for name, settings in {"single": {}, "Bonferroni": {"levels": [1 - 0.1 / 3]}, "joint": {"joint": True}}.items():
        rows = backtest(frame, **settings).frame[frame.height // 5 :]
        lower, upper, covered = (pl.selectors.starts_with(part).as_expr() for part in ("lower_", "upper_", "covered_"))
        runs = rows.group_by("series", "issued_at").agg(covered.all().alias("held"), pl.len()).filter(len=3)
        width = rows.select(upper.mean()).item() - rows.select(lower.mean()).item()
        print(f"{name:29} holds {runs['held'].mean():.1%} of runs, width {width:.2f}")


if __name__ == "__main__":
    quality()
    costs()
