"""Sets and corrected probabilities on drawn classifiers, and what a classifier costs.

    uv run python benchmarks/classes.py [quality cost] [--seed 1] [FILE...]

`quality` is at 90%, on 12,000 rows without the first fifth; files are backtested in the same way. The worst class is
among those with 100 rows or more. `cost` is in CPU time.
"""

import argparse
import time

import numpy as np
import polars as pl
from scipy.special import softmax

import driftband
from driftband.engine.batch import Predictions
from driftband.engine.calibrator import Calibrator
from driftband.model.config import stream_settings

ROWS = 12_000


def drawn(rng, truth, model=None, batch=1):
    """A history whose outcomes follow the logits `truth`, and are known after each batch."""
    rows, model = len(truth), softmax(truth if model is None else model, axis=1)
    start = np.datetime64("2026-01-01T00:00", "ms") + np.arange(rows) // batch * np.timedelta64(1, "h")
    columns = {"id": np.arange(rows), "issued_at": start, "time": start + np.timedelta64(30, "m")}
    outcomes = np.char.add("c", (truth + rng.gumbel(size=truth.shape)).argmax(axis=1).astype(str))
    return pl.DataFrame(columns | {"outcome": outcomes} | {f"probability_c{c}": own for c, own in enumerate(model.T)})


def fraud(rng, rows=ROWS, shift=0.0, batch=100):
    """The class c1 is 2% of the rows. A `shift` of 1.4 makes it 6% from row 4,000."""
    logits = np.column_stack([np.zeros(rows), rng.normal(-4.9, 1.5, rows)])
    return drawn(rng, logits + np.outer(np.arange(rows) >= 4000, [0, shift]), logits, batch)


def scenarios(rng):
    def logits(classes):
        return 2 * rng.normal(size=(ROWS, classes))

    yield "a model that is right", drawn(rng, logits(5))
    yield "the same, in batches of 500", drawn(rng, logits(5), batch=500)
    yield "2% fraud", fraud(rng)
    yield "fraud triples", fraud(rng, shift=1.4)
    own = logits(60) - np.log(np.arange(1, 61))
    yield "60 classes, each biased", drawn(rng, own, 1.4 * own + rng.normal(0, 1.5, 60), 20)
    own = logits(10)
    yield "shares that wander", drawn(rng, own + rng.normal(0, 0.03, own.shape).cumsum(axis=0), own, 200)
    yield "a class never seen", drawn(rng, own + 3 * np.eye(10)[0], own - 30 * np.eye(10)[0], 20)
    yield "a shock to each batch", drawn(rng, own + rng.normal(size=(ROWS // 100, 10)).repeat(100, axis=0), own, 100)


def figures(history, **settings):
    """The mean size, the coverage, the worst class's coverage, and the summary."""
    result = driftband.backtest(history, **settings)
    rows = pl.DataFrame(result.frame)[len(result.frame) // 5 :]
    size = rows["set_90"].str.json_decode(pl.List(pl.String)).list.len().mean()
    classes = rows.group_by("outcome").agg(pl.len(), pl.col("covered_90").mean()).filter(pl.col("len") >= 100)
    return size, rows["covered_90"].mean(), classes["covered_90"].min(), result.summary


def quality(histories):
    print(f"{'':30}{'aci':>7}{'auto':>7}{'Covers':>8}{'Worst':>7}{'Log loss':>10}{'per_class':>11}{'Worst':>7}")
    for name, history in histories:
        plain, (size, coverage, worst, summary) = figures(history, method="aci")[0], figures(history)
        own_size, _, own_worst, _ = figures(history, per_class=True)
        change = summary.calibrated_log_loss / summary.log_loss - 1
        print(f"{name[-30:]:30}{plain:7.2f}{size:7.2f}{coverage:8.1%}{worst:7.1%}{change:+10.1%}", end="")
        print(f"{own_size:11.2f}{own_worst:7.1%}")


def single_row(fields, outcome, rows=5000, **settings):
    monitor = driftband.Monitor(**settings)
    for rounds in (range(-100, 0), range(rows)):
        start = time.process_time()
        for number in rounds:
            monitor.predict(id=number, **fields), monitor.observe(id=number, outcome=outcome(number))
    return (time.process_time() - start) / rows


def cost(rng):
    number = single_row({"prediction": 1.0}, lambda n: n % 7 / 3)
    for per_class in (False, True):
        row = single_row({"probabilities": {"a": 0.5, "b": 0.3, "c": 0.2}}, lambda n: "abc"[n % 3], per_class=per_class)
        print(f"per_class={per_class}: a row of 3 classes costs Monitor {row / number:.1f} times a number's")
        for classes in (10, 100, 1000):
            table, names = softmax(3 * rng.normal(size=(classes, 5000)), axis=0), np.arange(classes).astype(str)
            batch = Predictions.of(5000, probabilities=dict(zip(names.tolist(), table, strict=True)))
            outcomes = names[(np.log(table) + rng.gumbel(size=table.shape)).argmax(axis=0)].astype(object)
            stream, start = Calibrator(stream_settings(per_class=per_class), "class"), time.process_time()
            events = np.column_stack([np.arange(5000), ~np.arange(5000)]).ravel()
            stream.replay(batch, outcomes, events, tickets := stream.blank_tickets(5000))
            each, state = (
                (time.process_time() - start) / table.size,
                sum(len(page.data) for page in stream.state.pages()),
            )
            print(f"{classes:7,} classes: {each * 1e9:4.0f} ns a cell, state {state:,} B, ticket {tickets[0].size} B")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["quality", "cost"])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if "quality" in options.parts:
        quality(scenarios(np.random.default_rng(options.seed)))
    if files := [part for part in options.parts if part not in ("quality", "cost")]:
        quality((name, pl.read_csv(name)) for name in files)
    if "cost" in options.parts:
        cost(np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
