"""False alarms and delays of `coverage`, `drift` and `group`, and the weak segments' error rates, on simulated streams.

    uv run python benchmarks/alarms.py [ordinary coverage lasting harder drift group segments] [--seeds 20]

`ordinary` draws whole streams, and runs them through a backtest with default settings. In the other parts errors are
Gaussian, and the interval is fixed so that it covers exactly 90% of healthy ones. A fault multiplies them.
False alarms are episodes per 100,000 healthy outcomes, cold start included. Delays are medians, in outcomes.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from rich.console import Console
from rich.table import Table
from scipy.signal import lfilter
from scipy.special import ndtri

import driftband
from driftband.analysis.segments import find_segments
from driftband.engine.alarms.signals import Observed, Settled
from driftband.engine.alarms.watch import Watch
from driftband.engine.arrays import texts
from driftband.engine.batch import Predictions
from driftband.engine.issued import Intervals
from driftband.engine.state import State
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.settings import StreamSettings

MINUTE = 60_000_000
HEALTHY, FAULT, RECOVERY, FAULTS = 9_000, 3_000, 4_000, 20
Row = dict[str, str]


class Shape(NamedTuple):
    """How a stream's errors depend on each other, and how its outcomes arrive."""

    series: int = 1
    persistence: float = 0.0  # Of each series' own errors, as an AR(1) coefficient.
    horizon: int = 1  # An error is the sum of this many steps' surprises.
    shared: float = 0.0  # The share of variance that the series have in common at each step.
    shared_persistence: float = 0.0
    batch: int = 1  # Steps whose outcomes become known together.

    def errors(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """With a variance of 1, in the order they settle."""
        steps = -(-rows // self.series) + 200  # The first 200 are dropped, while the filters fill.
        own = _persist(rng.standard_normal((steps, self.series)), self.persistence)
        own = lfilter(np.full(self.horizon, self.horizon**-0.5), [1], own, axis=0)
        shock = _persist(rng.standard_normal((steps, 1)), self.shared_persistence)
        return (np.sqrt(self.shared) * shock + np.sqrt(1 - self.shared) * own)[200:].ravel()[:rows]

    def settle(self, errors: np.ndarray, levels: tuple[float, ...] = (0.9,), **columns: Any) -> Settled:
        """The errors as outcomes of a prediction of 0, with a time step of a minute."""
        rows = len(errors)
        step, series = np.divmod(np.arange(rows), self.series)
        layout: dict[str, Any] = {"prediction": np.zeros(rows), "time": step * MINUTE}
        if self.series > 1:
            layout["series"] = names("s", series)
        bounds = ndtri((1 + np.array(levels)) / 2)[:, None] * [-1, 1]
        issued = Intervals(np.broadcast_to(bounds, (rows, *bounds.shape)), np.zeros((rows, len(levels)), bool))
        delays = (self.horizon - 1 + step % self.batch) * self.series + series
        predictions = Predictions.of(rows, **layout | columns)
        widths = issued.widths("both", predictions.prediction)
        return Settled(predictions, errors, issued.judge(errors), issued.warming, delays, widths, step * MINUTE)


SHAPES = {
    "independent": Shape(),
    "autocorrelated": Shape(persistence=0.9),
    "overlapping": Shape(horizon=24),
    "panel": Shape(series=200, shared=0.4),
    "batched": Shape(batch=1_000),
}
HARDER = {
    "20 autocorrelated series": Shape(series=20, persistence=0.9),
    "50 series, shock that persists at 0.7": Shape(series=50, shared=0.4, shared_persistence=0.7),
    "200 series, shock of 70%": Shape(series=200, shared=0.7),
    "200 series, shock that persists at 0.9": Shape(series=200, shared=0.4, shared_persistence=0.9),
    "overlapping by 200 steps": Shape(horizon=200),
}
PLAIN = SHAPES["independent"]


def _persist(noise: np.ndarray, coefficient: float) -> np.ndarray:
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], noise, axis=0)


def names(prefix: str, codes: np.ndarray) -> np.ndarray:
    return texts(f"{prefix}{code}" for code in range(codes.max() + 1))[codes]


def inflation(coverage: float, level: float = 0.9) -> float:
    """By how much errors must grow for an interval at this level to have this coverage."""
    return ndtri((1 + level) / 2) / ndtri((1 + coverage) / 2)


def watch(settled: Settled, levels: tuple[float, ...] = (0.9,)) -> Observed:
    return Watch(StreamSettings(levels=levels), settled.predictions.kind, State()).observe(settled)


def flags(observed: Observed, alarm: str) -> np.ndarray:
    return observed.firing >> ENGINE_ALARMS.index(alarm) & 1 > 0


def starts(observed: Observed, alarm: str) -> np.ndarray:
    return np.array([change.row for change in observed.changes if change.alarm == alarm and change.firing], np.int64)


def delay(firing: np.ndarray) -> float:
    return firing.argmax() + 1 if firing.any() else np.inf


def score_faults(shape: Shape, seed: int) -> dict[str, float]:
    """The coverage alarm on a stream whose coverage drops to 70% and to 50% in turn, and recovers."""
    errors = shape.errors(FAULTS * (HEALTHY + FAULT + RECOVERY), np.random.default_rng(seed)).reshape(FAULTS, -1)
    fault = slice(HEALTHY, HEALTHY + FAULT)
    errors[0::2, fault] *= inflation(0.7)
    errors[1::2, fault] *= inflation(0.5)
    observed = watch(shape.settle(errors.ravel()))
    firing = flags(observed, "coverage").reshape(errors.shape)
    delays = np.array([delay(cycle[fault]) for cycle in firing])
    return {
        "false alarms": 1e5 * (starts(observed, "coverage") % errors.shape[1] < HEALTHY).sum() / (FAULTS * HEALTHY),
        "firing %": 100 * firing[:, :HEALTHY].mean(),
        "delay at 70%": np.median(delays[0::2]),
        "delay at 50%": np.median(delays[1::2]),
        "detected %": 100 * np.isfinite(delays).mean(),
        "resolves in": np.median([delay(~cycle[fault.stop :]) for cycle in firing[np.isfinite(delays)]]),
    }


def delay_after(shape: Shape, alarm: str, healthy: int, factor: float, seed: int, within: int = 3_000) -> float:
    """Outcomes until the alarm fires, when the errors grow by this factor after so many healthy ones."""
    errors = shape.errors(healthy + within, np.random.default_rng(seed))
    errors[healthy:] *= factor
    return delay(flags(watch(shape.settle(errors)), alarm)[healthy:])


def episodes_in_shortfall(shape: Shape, coverage: float, seed: int) -> int:
    """How often `coverage` fires in 30,000 outcomes at this coverage, after 5,000 healthy ones."""
    errors = shape.errors(35_000, np.random.default_rng(seed))
    errors[5_000:] *= inflation(coverage)
    return int((starts(watch(shape.settle(errors)), "coverage") >= 5_000).sum())


def segment_trial(shape: Shape, seed: int, planted: float | None = None, rows: int = 6_000) -> list[Any]:
    """Weak segments among two labels, a slow feature and a quick one. One of 12% of the rows may be planted."""
    rng = np.random.default_rng(seed)
    errors, carrier, distance = shape.errors(rows, rng), rng.integers(4, size=rows), rng.uniform(0, 2_800, rows)
    if planted:
        errors[(carrier == 0) & (distance > 1_400)] *= inflation(planted)
    labels = {"carrier": names("c", carrier), "shift": names("t", np.arange(rows) // 100 % 3)}
    features = {"distance": distance, "weather": _persist(rng.standard_normal(rows), 0.99)}
    settled = shape.settle(errors, labels=labels, features=features)
    return find_segments(settled.predictions, settled.verdicts[:, 0] > 0, 0.9, "UTC")


def _generators(seeds: int) -> Iterator[np.random.Generator]:
    return (np.random.default_rng(seed) for seed in range(seeds))


def _false_alarms(shape: Shape, alarm: str, seeds: int, levels: tuple[float, ...] = (0.9,), **columns: Any) -> str:
    streams = (shape.settle(shape.errors(200_000, rng), levels, **columns) for rng in _generators(seeds))
    return f"{np.mean([len(starts(watch(stream, levels), alarm)) / 2 for stream in streams]):.2f}"


def _delay(shape: Shape, alarm: str, seeds: int, change: Callable[[np.ndarray], Any], level: float = 0.9) -> str:
    """After 10,000 healthy outcomes, `change` is applied to the next 20,000."""
    delays = []
    for rng in _generators(5 * seeds):
        errors = shape.errors(30_000, rng)
        errors[10_000:] = change(errors[10_000:])
        delays.append(delay(flags(watch(shape.settle(errors, (level,)), (level,)), alarm)[10_000:]))
    return f"{np.median(delays):,.0f}"


# Outcomes from their means, a standard normal shock, and a generator.
LAWS: dict[str, Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]] = {
    "gaussian": lambda mean, shock, rng: mean * (1 + shock / 10),
    "heavy-tailed": lambda mean, shock, rng: mean * (1 + shock / 20 / np.sqrt(rng.chisquare(3, mean.shape) / 3)),
    "lognormal": lambda mean, shock, rng: mean * np.exp(shock / 2),
    "counts": lambda mean, shock, rng: rng.poisson(mean * np.exp(shock / 5)),
    "mostly zero": lambda mean, shock, rng: rng.poisson(6 * mean * np.exp(shock / 5)) * (rng.random(mean.shape) < 0.15),
}


def daily_forecasts(law: str, rng: np.random.Generator) -> pl.DataFrame:
    """A healthy stream of some 25,000 rows, with its series, horizons, dependence, weekly rhythm and bias drawn."""
    series, horizons = int(rng.choice([1, 4, 25, 100])), int(rng.choice([1, 1, 3, 7]))
    runs = int(np.clip(25_000 // (series * horizons), 150, 4_000))
    memory, days = rng.choice([0, 0, 0.5, 0.9]), np.arange(runs + horizons)[:, None]
    shape = Shape(series, persistence=memory, shared=rng.choice([0, 0.3]), shared_persistence=memory)
    shock = shape.errors(len(days) * series, rng).reshape(-1, series) * np.where(days % 7 > 4, rng.choice([1, 2]), 1)
    mean = rng.lognormal(1, 1, series) * (1 + rng.choice([0, 0.3]) * np.sin(2 * np.pi * days / 7))
    run, own, horizon = np.indices((runs, series, horizons)).reshape(3, -1)
    day, dates = run + horizon + 1, np.datetime64("2012-01-02", "us") + days.ravel() * np.timedelta64(1, "D")
    rows = {"series": own, "horizon": horizon + 1, "issued_at": dates[run], "time": dates[day], "day": day}
    prediction, outcome = rng.choice([0.8, 1, 1, 1.2]) * mean, LAWS[law](mean, shock, rng).astype(float)
    return pl.DataFrame(rows | {"prediction": prediction[day, own], "outcome": outcome[day, own]})


def ordinary(seeds: int) -> Iterator[Row]:
    """All alarms on healthy streams; and on each again, with errors that are 2.5 times as wide for its last 30%."""
    trials = {law: [_trial(daily_forecasts(law, rng)) for rng in _generators(seeds)] for law in LAWS}
    for law, own in (trials | {"all": [trial for some in trials.values() for trial in some]}).items():
        rows, alerts, firing, delays = np.array(own).T
        yield {
            "outcomes": law,
            "rows": f"{rows.sum():,.0f}",
            "false alarms": f"{1e5 * alerts.sum() / rows.sum():.2f}",
            "rows under one": f"{firing.sum() / rows.sum():.2%}",
            "faults found": f"{np.isfinite(delays).mean():.0%}",
            "delay in days": f"{np.median(delays):.0f}",
        }


def _trial(rows: pl.DataFrame) -> tuple[float, ...]:
    healthy, first = driftband.backtest(rows.drop("day")), int(0.7 * rows["day"].max())
    error = (pl.col("outcome") - pl.col("prediction")) * pl.when(pl.col("day") >= first).then(2.5).otherwise(1)
    broken = driftband.backtest(rows.with_columns(outcome=pl.col("prediction") + error).drop("day"))
    days = [rows["day"].sort()[episode.started - 1] - first + 1 for episode in broken.summary.episodes]
    soonest = min((day for day in days if day > 0), default=np.inf)
    return len(rows), len(healthy.summary.episodes), (healthy.frame["alarms"] != "").sum(), soonest


def coverage(seeds: int) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        scores = [score_faults(shape, seed) for seed in range(seeds)]
        means = {key: np.mean([score[key] for score in scores]) for key in scores[0]}
        yield {"errors": name} | {key: f"{mean:,.{2 if mean < 10 else 0}f}" for key, mean in means.items()}


def lasting(seeds: int) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        row = {"errors": name}
        for share in (0.85, 0.81, 0.75):
            counts = [episodes_in_shortfall(shape, share, seed) for seed in range(seeds)]
            row[f"episodes at {share:.0%}"] = f"{np.mean(counts):.1f}"
        yield row


def harder(seeds: int) -> Iterator[Row]:
    figures = {f"false alarms: {name}": _false_alarms(shape, "coverage", seeds) for name, shape in HARDER.items()}
    for levels in ((0.99,), (0.5, 0.8, 0.9, 0.95)):
        figures[f"false alarms: levels {levels}"] = _false_alarms(PLAIN, "coverage", seeds, levels)
    for name in ("autocorrelated", "overlapping", "panel"):
        shape = SHAPES[name]
        streams = (np.r_[rng.standard_normal(100_000), shape.errors(100_000, rng)] for rng in _generators(seeds))
        counts = [(starts(watch(shape.settle(errors)), "coverage") >= 100_000).sum() for errors in streams]
        figures[f"false alarms: {name} after 100,000 independent"] = f"{np.mean(counts):.2f}"
    figures["delay: 85% at a level of 90%"] = _delay(PLAIN, "coverage", seeds, lambda e: e * inflation(0.85))
    figures["delay: 95% at a level of 99%"] = _delay(
        PLAIN, "coverage", seeds, lambda e: e * inflation(0.95, 0.99), 0.99
    )
    return ({"case": case, "figure": figure} for case, figure in figures.items())


def drift(seeds: int) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        yield {
            "errors": name,
            "false alarms": _false_alarms(shape, "drift", seeds),
            "delay: tripled": _delay(shape, "drift", seeds, lambda errors: 3 * errors),
            "delay: biased by 2 sigmas": _delay(shape, "drift", seeds, lambda errors: errors + 2),
            "delay: tripling over 20,000": _delay(shape, "drift", seeds, lambda e: e * np.linspace(1, 3, len(e))),
        }


def group(seeds: int) -> Iterator[Row]:
    for series in (2, 10, 200, 10_000):
        shape = Shape(series=series)
        row = {"series": f"{series:,}", "false alarms": _false_alarms(shape, "group", seeds)}
        row["if autocorrelated"] = _false_alarms(shape._replace(persistence=0.9), "group", seeds)
        for level in (0.7, 0.5):
            delays = []
            for rng in _generators(seeds if series < 1_000 else 5):
                errors = shape.errors(series * (1_000 if series < 1_000 else 250), rng)
                errors[20 * series :: series] *= inflation(level)
                rows = [c.row for c in watch(shape.settle(errors)).changes if c.subject == "series s0"]
                delays.append(rows[0] // series - 19 if rows else np.inf)
            row[f"own outcomes at {level:.0%}"] = f"{np.median(delays):.0f}"
        yield row


def segments(seeds: int) -> Iterator[Row]:
    for name, shape in (SHAPES | HARDER).items():
        healthy = np.mean([bool(segment_trial(shape, seed)) for seed in range(20 * seeds)])
        found = np.mean([bool(segment_trial(shape, seed, 0.7)) for seed in range(5 * seeds)])
        yield {"errors": name, "healthy runs with a segment": f"{healthy:.1%}", "found at 70%": f"{found:.0%}"}


def main() -> None:
    parts = {part.__name__: part for part in (ordinary, coverage, lasting, harder, drift, group, segments)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="part")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in parts:
            parser.error(f"choose from {', '.join(parts)}")
        rows = list(parts[name](arguments.seeds))
        table = Table(*rows[0], title=name)
        for row in rows:
            table.add_row(*row.values())
        Console().print(table)


if __name__ == "__main__":
    main()
