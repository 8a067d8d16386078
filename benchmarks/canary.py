"""How often `compare` tells equal models apart, and how soon unequal ones, for someone who stops at the first verdict.

    uv run python benchmarks/canary.py [--runs 200] [--seed 1]

A run has 6,000 predictions and 40 looks. A delay is the median number of predictions, of both models together.
"""

import argparse
from functools import partial

import numpy as np
from scipy.signal import lfilter

from driftband.analysis.models import Scored, compare

ROWS = 6_000


def swings(rng, count, persistence):
    """An autoregression with a variance of 1."""
    return lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], rng.normal(size=count + 500))[500:]


def scored(canary, target, series, errors):
    models, names = np.where(canary, "v2", "v1").astype(object), (target % series).astype(str).astype(object)
    return Scored(models, target, names, target // series, np.ones(ROWS, int), errors, errors < 2, errors, errors)


def split(rng, ratio, share=0.1, series=1, tails=0.0, swing=0.0, growth=1.0, by_series=False):
    rows = np.arange(ROWS)
    canary = rows % series < share * series if by_series else rng.random(ROWS) < share
    scales = rng.lognormal(0, tails, ROWS) * np.exp(swing * swings(rng, ROWS, 0.98)) * np.linspace(1, growth, ROWS)
    errors = np.abs(rng.normal(size=ROWS)) * scales * rng.lognormal(size=series)[rows % series]
    return scored(canary, rows, series, errors * np.where(canary, ratio, 1))


def shadow(rng, ratio, series=1, persistence=0.0):
    target, canary = np.arange(ROWS) // 2, np.arange(ROWS) % 2
    errors = np.array([swings(rng, ROWS, persistence) for _ in range(2)])[canary, target // series]
    return scored(canary, target, series, np.abs(errors + (series > 1) * rng.normal(size=ROWS)) * ratio**canary)


SETTINGS = {
    "a tenth of the traffic": split,
    "half of the traffic": partial(split, share=0.5),
    "2% of it, heavy tails": partial(split, share=0.02, tails=1.5),
    "errors that swing": partial(split, swing=1.0),
    "share and errors grow": partial(split, share=np.linspace(0.02, 0.6, ROWS), growth=3.0),
    "50 series, split by row": partial(split, series=50),
    "50 series, split by series": partial(split, series=50, share=0.3, by_series=True),
    "the same targets": shadow,
    "the same, persistent errors": partial(shadow, persistence=0.98),
    "the same, a panel": partial(shadow, series=20, persistence=0.5),
}


def first_verdict(rows, looks=40):
    for count in np.geomspace(50, ROWS, looks).round().astype(int):
        verdict = compare(Scored._make(column[:count] for column in rows))[-1]
        if verdict.verdict in ("better", "worse"):
            return ("better" if (verdict.verdict == "better") == (verdict.model == "v2") else "worse"), count
    return "unclear", np.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print(f"{'':30}{'Wrong':>8}{'10% less':>10}{'30% less':>10}{'3 times':>10}")
    for name, draw in SETTINGS.items():
        rng = np.random.default_rng(options.seed)
        wrong = np.mean([first_verdict(draw(rng, 1))[0] != "unclear" for _ in range(options.runs)])
        delays = (np.median([first_verdict(draw(rng, ratio))[1] for _ in range(21)]) for ratio in (0.9, 0.7, 3))
        print(f"{name:30}{wrong:8.1%}" + "".join(f"{delay:10,.0f}" for delay in delays))


if __name__ == "__main__":
    main()
