"""Whether a Prometheus source alerts on outages, and only on those, with its default settings.

    uv run python -m benchmarks.outages [--seed 1] [--draws 30] [--real]

Each stream is a few series of one kind, as `rate(...[5m])` or a gauge gives them at a step of a minute. Their levels,
rhythms, noise and blips are drawn. A healthy stream lasts 30 days. An outage lasts two hours, in one series, at a drawn
time of the 15th to 21st day. With --real, each kind is also written to a Prometheus, and pulled by the service.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

import driftband
from benchmarks.harness import Served
from driftband.model.times import SECOND, parse_time
from driftband_daemon.sources.prometheus.baseline import Baseline
from tests.support.programs import eventually
from tests.support.prometheus import Prometheus, fill

DAY, OUTAGE = 1440, 120  # In steps.
START = 20_000 * DAY  # Steps since 1970.
Fault = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From the true values, and how far the outage has got.


def wander(rng: np.random.Generator, count: int, memory: float) -> np.ndarray:
    """Standard normal noise that takes `memory` steps to forget."""
    weights = np.exp(-np.arange(int(8 * memory) + 1) / memory)
    size = count + len(weights)
    mixed = np.fft.irfft(np.fft.rfft(rng.normal(size=size)) * np.fft.rfft(weights, size), size)
    return mixed[-count:] / np.sqrt(np.sum(weights**2))


def blips(rng: np.random.Generator, count: int, size: float) -> np.ndarray:
    """Single minutes, from one a week to three a day, with a long tail of sizes."""
    return (rng.random(count) < np.exp(rng.uniform(-2, 1.1)) / DAY) * size * rng.lognormal(0, 0.7, count)


def load(rng: np.random.Generator, steps: np.ndarray) -> np.ndarray:
    """Demand, about 1: a day's rhythm in some zone, quieter weekends, growth, and good and bad hours and days."""
    local = steps + 60 * rng.choice([0, 0, 1, -5, -8, 9])
    phase = 2 * np.pi * local / DAY
    daily = 1 - rng.uniform(0.3, 0.65) * np.cos(phase - 0.8) + rng.uniform(0, 0.15) * np.sin(2 * phase)
    weekly = np.where((local // DAY + 3) % 7 >= 5, rng.uniform(0.55, 1), 1)
    if rng.random() < 0.7:  # Most weekends begin gradually.
        weekly = np.convolve(np.pad(weekly, 120, "edge"), np.ones(241) / 241, "valid")
    noise = sum(rng.uniform(0, most) * wander(rng, len(steps), memory) for memory, most in NOISE)
    return daily * weekly * np.exp(noise + rng.uniform(0, 0.01) * (steps - steps[0]) / DAY)


NOISE = ((1, 0.06), (30, 0.04), (DAY, 0.08))  # Memories, and the largest standard deviations.


def over_5m(values: np.ndarray) -> np.ndarray:
    return np.convolve(np.pad(values, (4, 0), "edge"), np.ones(5) / 5, "valid")


def traffic(rng, steps, fault):
    rate = np.exp(rng.uniform(np.log(5), np.log(2000))) * load(rng, steps) * (1 + blips(rng, len(steps), 1))
    return over_5m(rng.poisson(60 * fault(rate)) / 60)


def errors(rng, steps, fault):
    rate = rng.choice([0.0003, 0.002, 0.002, 0.02]) * load(rng, steps) + blips(rng, len(steps), 0.2)
    return over_5m(rng.poisson(60 * fault(rate)) / 60)


def latency(rng, steps, fault):
    noise = rng.uniform(0.03, 0.25) * wander(rng, len(steps), 0.5) + rng.uniform(0, 0.06) * wander(rng, len(steps), 60)
    return over_5m(fault(0.2 * (1 + 0.2 * load(rng, steps)) * np.exp(noise) * (1 + blips(rng, len(steps), 4))))


def jobs(rng, steps, fault):
    """CPU, with a job at each hour and a longer one each night, which starts and ends a little differently."""
    day, minute = np.divmod(steps - steps[0] // DAY * DAY, DAY)
    start = rng.integers(DAY - 90) + rng.integers(0, 4, day[-1] + 1)[day]
    nightly = (start <= minute) & (minute < start + rng.integers(35, 45, day[-1] + 1)[day])
    return over_5m(fault(0.3 * load(rng, steps) + 0.2 * (minute % 60 < 4) + 0.8 * nightly))


def memory(rng, steps, fault):
    """It grows until the process restarts, about daily."""
    restarts = np.cumsum(rng.integers(DAY // 3, 3 * DAY // 2, len(steps) // DAY * 3 + 3)) - 3 * DAY // 2
    age = np.arange(len(steps)) - restarts[np.searchsorted(restarts, np.arange(len(steps)), "right") - 1]
    return fault(3e8 + 2e5 * age + 3e6 * wander(rng, len(steps), 2))


def disk(rng, steps, fault):
    return fault(5e11 + 1e6 * np.cumsum(rng.poisson(load(rng, steps))))


def pods(rng, steps, fault):
    """CPU, as `draw` then splits it among pods."""
    return over_5m(fault(0.4 * load(rng, steps)))


KINDS = {kind.__name__: kind for kind in (traffic, errors, latency, jobs, memory, disk, pods)}
# The kind of series, the fault, and the minutes within which it must be named.
OUTAGES: dict[str, tuple[str, Fault, int]] = {
    "traffic to zero": ("traffic", lambda values, _: 0 * values, 10),
    "traffic halved": ("traffic", lambda values, _: values / 2, 10),
    "errors to 5 a second": ("errors", lambda values, _: 0 * values + 5, 10),
    "latency tripled": ("latency", lambda values, _: 3 * values, 10),
    "latency ramping to 5 times": ("latency", lambda values, part: (1 + 4 * part) * values, 60),
}


def draw(
    rng: np.random.Generator, kind: str, steps: np.ndarray, count: int, fault: Fault | None = None, onset: int = 0
) -> dict[str, np.ndarray]:
    """Series by name, NaN where they have no value. The first has the fault, from the place `onset`."""

    def faulty(values: np.ndarray) -> np.ndarray:
        during = slice(onset, onset + OUTAGE)
        values[during] = fault(values[during], np.arange(1, OUTAGE + 1) / OUTAGE)
        return values

    # In half the streams the series also share blips, as zones do when a whole service stumbles.
    shared = 1 + (rng.random() < 0.5) * blips(rng, len(steps), 0.5) * (kind in ("traffic", "latency", "pods"))
    changes = [faulty if fault and not place else lambda values: values for place in range(count)]
    series = {f"s{place}": KINDS[kind](rng, steps, change) * over_5m(shared) for place, change in enumerate(changes)}
    if kind != "pods":
        return series
    # A deploy, every day or two, replaces all pods. A new one is busy for its first minutes.
    deploys = np.cumsum(rng.integers(DAY // 2, 3 * DAY, 2 * len(steps) // DAY + 1))
    split = {}
    for start, end in zip([0, *deploys], [*deploys[deploys < len(steps)], len(steps)], strict=False):
        for name, values in series.items():
            split[f"{name}-{start}"] = own = np.full(len(steps), np.nan)
            own[start:end] = values[start:end] * rng.lognormal(0, 0.1) * (1 + 2 * np.exp(-np.arange(end - start) / 3))
    return split


def rows(series: dict[str, np.ndarray], steps: np.ndarray, unseen: int = 0) -> pl.DataFrame:
    """What the source would store, but for the first `unseen` steps, which only its baseline reads."""
    frames, times = [], pl.from_epoch(pl.Series(steps * 60), "s")
    for name, values in series.items():
        predictions, scales = Baseline(60 * SECOND).run(int(steps[0]), values)
        frame = pl.DataFrame({"time": times, "prediction": predictions, "prediction_scale": scales, "outcome": values})
        frame = frame.with_columns(series=pl.lit(name), horizon=1).fill_nan(None)[unseen:]
        # A series that has ended leaves one prediction pending.
        frames.append(frame.filter(pl.coalesce("outcome", pl.col("outcome").shift()).is_not_null()))
    return pl.concat(frames).drop_nulls("prediction").sort("time", "series")


def alerts(frame: pl.DataFrame) -> list[tuple[str, str, int, float]]:
    """Each episode's alarm and subject, and the steps at which it started and ended."""
    return [
        (one.alarm, one.subject, _step(one.started_at), _step(one.ended_at))
        for one in driftband.backtest(frame).summary.episodes
    ]


def _step(text: str | None) -> float:
    return parse_time(text) // (60 * SECOND) if text else np.inf


def named(found: list[tuple[str, str, int, float]], onset: int) -> tuple[float, float]:
    """Minutes from the outage's start until an alert names its series, and from its end until that resolves."""
    spans = [(start, end) for _, subject, start, end in found if "s0" in subject and 0 <= start - onset < OUTAGE]
    return (spans[0][0] - onset + 1, spans[0][1] - onset - OUTAGE) if spans else (np.inf, np.nan)


def simulate(seed: int, draws: int) -> None:
    print(f"{'Healthy':28} alerts a month for each series")
    for number, kind in enumerate(KINDS):
        found, months = [], 0
        for trial in range(max(draws // 5, 2)):
            rng, count = np.random.default_rng([seed, number, trial]), (1, 3, 8)[trial % 3]
            unseen = 14 * DAY * (trial % 2)  # Half the series are new, and half have a history.
            steps = START + rng.integers(7 * DAY) + np.arange(unseen + 30 * DAY)
            found += alerts(rows(draw(rng, kind, steps, count), steps, unseen))
            months += count
        print(f"{kind:28} {len(found) / months:5.2f}  {dict(Counter(alarm for alarm, *_ in found)) or ''}")
    print(f"\n{'Outage':28} named in time, held to its end; median minutes to fire, and to resolve")
    for number, (name, (kind, fault, limit)) in enumerate(OUTAGES.items()):
        results = []
        for trial in range(draws):
            rng = np.random.default_rng([seed, 100 + number, trial])
            onset = rng.integers(14 * DAY, 21 * DAY)
            steps = START + np.arange(onset + 3 * OUTAGE)
            series = draw(rng, kind, steps, (1, 3, 10)[trial % 3], fault, onset)
            results.append(named(alerts(rows(series, steps, len(steps) - 2 * DAY)), steps[onset]))
        delay, lag = np.transpose(results)
        counts = f"{np.sum(delay <= limit):3}/{draws} {np.sum(lag >= 0):3}/{draws}"
        print(f"{name:28} {counts} {np.median(delay):4.0f} {np.median(lag[delay < np.inf]):4.0f}")


def pull(seed: int) -> None:
    """The whole way: 15 days in a Prometheus, and the service with three lines of settings for each stream."""
    rng, steps = np.random.default_rng(seed), int(time.time()) // 60 + np.arange(-15 * DAY, 0)
    cases = {kind: (kind, None, 0) for kind in KINDS}
    for name, (kind, fault, _) in OUTAGES.items():
        cases[name.replace(" ", "_")] = kind, fault, len(steps) - rng.integers(3 * OUTAGE, DAY)
    samples = {
        f'{stream}{{name="{name}"}}': zip(60 * steps[values == values], values[values == values], strict=True)
        for stream, (kind, fault, onset) in cases.items()
        for name, values in draw(rng, kind, steps, 3, fault, onset).items()
    }
    with tempfile.TemporaryDirectory() as folder:
        fill(folder, samples)
        with closing(Prometheus(folder, [])) as prometheus:
            section = f'[streams.{{0}}.source]\nprometheus = "{prometheus.url}"\noutcomes = "{{0}}"\n'
            service = Served(Path(folder), settings="".join(map(section.format, cases)))
            with closing(service), driftband.Client(f"http://127.0.0.1:{service.port}") as client:
                eventually(
                    lambda: sum(bool((one["source"] or {}).get("up")) for one in client.streams()) == len(cases), 900
                )
                for stream, (_, fault, onset) in cases.items():
                    found = [
                        (one["alarm"], one["subject"], _step(one["started_at"]), _step(one["ended_at"]))
                        for one in client.alerts(stream=stream)
                    ]
                    timing = "named after {} minutes, resolved {} after its end".format(
                        *named(found[::-1], steps[onset])
                    )
                    print(f"{stream:28} {timing if fault else ''} {[one[:2] for one in found]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args()
    pull(options.seed) if options.real else simulate(options.seed, options.draws)
