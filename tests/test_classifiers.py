"""A classifier with a rare class, through each way in. The histories are those of benchmarks/classes.py."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import driftband
from benchmarks.classes import drawn, figures, fraud, scenarios
from driftband import Client, Monitor
from driftband.model.errors import InputError
from tests.support.services import command

CORRECTED = ["calibrated_probability_c0", "calibrated_probability_c1"]


@pytest.fixture(scope="module")
def histories():
    return dict(scenarios(np.random.default_rng(0)))


def test_the_summary_says_that_the_rare_class_is_missed(tmp_path):
    fraud(np.random.default_rng(0)).write_csv(file := tmp_path / "fraud.csv")
    summary = json.loads(command("backtest", str(file), "--json", "--out", str(out := tmp_path / "out.csv")).stdout)
    rows = pl.read_csv(out)
    frauds = rows.filter(outcome="c1")
    expected = {"class": "c1", "settled": len(frauds), "coverage": pytest.approx(frauds["covered_90"].mean())}
    assert {key: summary["classes"][0][key] for key in expected} == expected
    assert summary["classes"][0]["coverage"] < 0.1 < 0.89 < summary["levels"][0]["coverage"]
    assert summary["empty_sets"][0]["share"] == pytest.approx((rows["set_90"] == "[]").mean())
    given = np.where(rows["outcome"] == "c1", rows[CORRECTED[1]], rows[CORRECTED[0]])
    assert summary["calibrated_log_loss"] == pytest.approx(-np.log(given).mean())
    printed = command("backtest", str(out), "--per-class").stdout  # Its own output reads as the same history.
    assert any(line.split()[:2] == ["c1", str(len(frauds))] and "9" in line.split()[2] for line in printed.split("\n"))


@pytest.mark.parametrize("method", ["auto", "split", "rolling", "weighted", "aci", "dtaci", "pid"])
def test_per_class_covers_the_rare_class(histories, method):
    size, _, worst, summary = figures(histories["fraud triples"], method=method, per_class=True)
    assert (worst > 0.87, size < (1.9 if method == "pid" else 1.5)) == (True, True)  # Its long steps cost size.
    assert summary.warming_up == 100  # The first batch. The rare class then stays in the set, which is ready.


@pytest.mark.parametrize("method", ["auto", "rolling"])
def test_a_class_with_too_few_outcomes_stays_in_the_set(method):
    monitor, row = Monitor(method=method, per_class=True), {"probabilities": {"ok": 0.999, "odd": 0.001}}
    for number in range(60):
        monitor.predict(id=number, probabilities={"ok": 0.5, "odd": 0.5})
        monitor.observe(id=number, outcome="odd" if number < 8 else "ok")
    assert monitor.predict(row)["sets"][0]["classes"] == ["odd", "ok"]
    for number in range(60, 80):
        monitor.predict(id=number, probabilities={"ok": 0.5, "odd": 0.5}), monitor.observe(id=number, outcome="odd")
    assert monitor.predict(probabilities={"ok": 1, "odd": 0})["sets"][0]["classes"] == ["ok"]


def test_per_class_refuses_numbers_and_too_many_classes():
    with pytest.raises(InputError, match="`per_class` is for classes"):
        Monitor(per_class=True).predict(prediction=1)
    with pytest.raises(InputError, match="at most 1,000"):
        driftband.backtest(drawn(np.random.default_rng(0), np.zeros((3, 1001))), per_class=True)


@pytest.mark.slow
def test_corrected_probabilities_are_never_much_worse_and_learn_each_class(histories):
    ratios = {}
    for name, history in [*histories.items(), ("short", histories["a model that is right"][:100])]:
        summary = driftband.backtest(history).summary
        ratios[name] = summary.calibrated_log_loss / summary.log_loss
    assert max(ratios.values()) < 1.01
    assert ratios["60 classes, each biased"] < 0.85
    size, coverage, *_ = figures(histories["a class never seen"])
    assert (size < 3.2, coverage) == (True, pytest.approx(0.9, abs=0.005))


@pytest.mark.parametrize("per_class", [False, True])
def test_every_way_in_gives_the_same_sets_and_probabilities(service, per_class):
    history = fraud(np.random.default_rng(0), rows=900, batch=300)
    expected = driftband.backtest(history, per_class=per_class).frame.select("set_90", *CORRECTED)
    monitor, by_row, frames, replies = Monitor(per_class=per_class), Monitor(per_class=per_class), [], []
    with Client(service.url) as client:
        client.configure("s", per_class=per_class)
        for day in history.iter_slices(300):
            asked, outcomes = day.drop("outcome"), day.select("id", "outcome")
            frames.append((client.predict("s", asked), monitor.predict(asked)))
            rows = [{"id": id, "probabilities": {"c1": c1, "c0": c0}} for id, _, _, c0, c1 in asked.iter_rows()]
            replies += map(by_row.predict, rows)
            client.observe("s", outcomes, wait=True), monitor.observe(outcomes)
            for outcome in outcomes.to_dicts():
                by_row.observe(outcome)
        stored, (item,) = client.history("s", frame="polars"), client.history("s", id=899)
        again = client.predict("s", asked)
    for found in (*map(pl.concat, zip(*frames, strict=True)), stored.sort(pl.col("id").cast(int))):
        assert_frame_equal(found.select(expected.columns), expected, check_exact=True)
    assert_frame_equal(again, frames[-1][0])
    assert [tuple(reply["calibrated_probabilities"].values()) for reply in replies] == expected[CORRECTED].rows()
    assert (by_row.predict(rows[-1]), item["calibrated_probabilities"]) == (
        replies[-1],
        replies[-1]["calibrated_probabilities"],
    )
