"""The numbers behind the sentence, the charts and the comparison."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from driftband.analysis import sampling_band
from driftband.analysis.comparison import compare, naive
from driftband.analysis.sampling_band import describe
from driftband.analysis.simulation import simulate
from driftband.analysis.summary import summarize
from driftband.model.config import stream_settings
from driftband.report.document import content
from driftband.tables.history import read_history
from driftband.tables.table import Table
from tests.answers.support import forecasts


def backtest(columns, **values):
    settings = stream_settings(**{"method": "rolling"} | values)
    return simulate(read_history(Table(pl.DataFrame(columns)), settings), settings)


def alert(alarm, **evidence):
    return SimpleNamespace(alarm=alarm, evidence=evidence)


LOW = alert("coverage", level=0.9, coverage=0.25, settled=12)


@pytest.mark.parametrize(
    ("settled", "coverage", "options", "ending"),
    [
        (500, 0.896, {}, "89.6% of the last 500 outcomes against a target of 90%: within normal variation."),
        (500, 0.85, {}, "lower than chance explains."),
        (500, 0.85, {"dispersion": 6}, "within normal variation."),
        (500, 0.85, {"firing": [LOW]}, "too low."),
        (500, 0.9, {"firing": [LOW]}, "but only 25.0% of the 12 that raised the alarm."),
        (500, 0.9, {"firing": [alert("coverage", level=0.5)]}, "within normal variation."),
        (500, 0.9, {"firing": [alert("group", dimension="class", value="fraud")]}, "but too low for class fraud."),
        (500, 0.9, {"firing": [alert("overdue")]}, "but outcomes are overdue."),
        (500, 0.97, {}, "more than was asked for."),
        (500, 1.0, {"unbounded": 1}, "100% of them were unbounded, and could not miss."),
        (1, 0.0, {}, "the only outcome against a target of 90%: too few to judge."),
        (0, None, {}, "nothing to judge."),
    ],
)
def test_the_sentence(settled, coverage, options, ending):
    assert str(describe(0.9, settled, coverage, **options)).endswith(ending)


@pytest.mark.parametrize("burst", [1, 10])
def test_chance_allows_about_95_percent_even_when_misses_come_in_bursts(burst):
    missed = np.repeat(np.random.default_rng(0).random(1_000_000 // burst) < 0.1, burst).astype(np.int64)
    dispersion = sampling_band.dispersion(np.ones(20_000, np.int64), missed[:20_000])
    lower, upper = sampling_band.allowed(0.9, 500, dispersion)
    coverage = 1 - missed.reshape(-1, 500).mean(axis=1)
    assert 0.92 < ((lower <= coverage) & (coverage <= upper)).mean() < 0.985


def test_coverage_that_is_merely_low_does_not_widen_the_range():
    missed = np.random.default_rng(0).random(10_000) < np.repeat([0.1, 0.4], 5000)
    assert sampling_band.dispersion(np.ones(10_000, np.int64), missed * 1) < 1.5


@pytest.mark.parametrize(("sides", "bounds"), [("both", [-1.6449, 1.6449]), ("upper", [-np.inf, 1.2816])])
def test_the_naive_band_uses_only_the_errors_of_its_series_that_were_known(sides, bounds):
    columns = {"series": list("aabaa"), "prediction": [0.0] * 5, "outcome": [1.0, -7, 1000, 500, 0]}
    issued = naive(backtest(columns, sides=sides)).issued
    assert issued.warming[:, 0].tolist() == [True, True, True, False, False]
    assert issued.bounds[3, 0] / 5 == pytest.approx(bounds, abs=1e-4)


def test_each_entry_is_what_a_backtest_of_that_method_gives():
    outcomes = np.random.default_rng(0).normal(size=600)
    outcomes[300:350] = 100
    band = {"prediction_lower": [-9.0] * 600, "prediction_upper": [9.0] * 600}
    columns = {"prediction": [0.0] * 600, "outcome": outcomes}
    (comparison,) = compare(backtest(columns | band))
    entries = {entry.method: entry for entry in comparison.entries}
    assert set(entries) == {"auto", "split", "rolling", "weighted", "aci", "dtaci", "pid", "given", "naive"}
    (alone,) = summarize(backtest(columns, method="aci")).levels
    assert (entries["aci"].coverage, entries["aci"].interval_score) == (alone.coverage, alone.interval_score)
    assert (entries["given"].width, comparison.stretch, entries["given"].worst_stretch) == (18, 100, 0.5)
    assert entries["given"].interval_score == pytest.approx(18 + 20 * 91 * 50 / 600)
    assert "given" not in [entry.method for entry in compare(backtest(columns))[0].entries]


def test_a_long_band_is_thinned_and_keeps_every_one_of_a_few_misses():
    outcomes = np.zeros(20_000)
    outcomes[[5, 6, 7, 15_000]] = 2, 3, 4, -2
    result = backtest(
        {"prediction": np.zeros(20_000), "prediction_lower": -1.0, "prediction_upper": 1.0, "outcome": outcomes},
        method="given",
    )
    (drawn,) = content("", result, summarize(result), compare(result)).levels[0].bands
    points = drawn.band.points
    assert len(points.at) < 1000
    assert [value for value, fate in zip(points.outcome, points.fate, strict=True) if fate == 2] == [2, 3, 4, -2]
    assert len(drawn.detail.at) == 20_000


def test_a_report_has_a_band_and_a_run_of_every_series_before_a_second_of_any():
    frame = forecasts(days=30, series=120, horizons=3)
    result = backtest(
        frame.with_columns(outcome=pl.when(pl.col("series") == "s7").then("prediction").otherwise("outcome"))
    )
    (level,) = content("", result, summarize(result), compare(result)).levels
    assert (len(level.bands), len(level.runs)) == (300, 120)


def test_small_sets_that_miss_the_level_are_not_ranked_best():
    sure = np.random.default_rng(0).uniform(np.repeat([0.8, 0.55], 1000), 1)
    [comparison] = compare(backtest({"probability_a": sure, "probability_b": 1 - sure, "outcome": ["a"] * 2000}))
    best, smallest = comparison.entries[0], min(comparison.entries, key=lambda entry: entry.width)
    assert (smallest.method, smallest.is_short) == ("split", True)
    assert best.coverage >= 0.88
    assert "come last" in str(comparison)
