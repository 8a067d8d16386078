"""What each alarm fires on and what it ignores, on the simulated streams of benchmarks/alarms.py."""

import numpy as np
import pytest

from benchmarks.alarms import (
    HARDER,
    PLAIN,
    SHAPES,
    Shape,
    delay,
    delay_after,
    episodes_in_shortfall,
    flags,
    inflation,
    names,
    score_faults,
    starts,
    watch,
)
from driftband.engine.alarms.episodes import MOST_FIRING
from driftband.engine.alarms.signals import Settled
from driftband.engine.batch import Predictions
from driftband.engine.calibrator import Calibrator
from driftband.model.fields import NO_TIME
from driftband.model.settings import StreamSettings

DAY = 86_400_000_000
# The longest delay for a drop to 70% and to 50%, and the longest time to resolve.
LIMITS = {
    "independent": (75, 30, 100),
    "autocorrelated": (510, 225, 600),
    "overlapping": (880, 385, 800),
    "panel": (1_800, 700, 1_300),
}


def noise(rows, seed=0):
    return np.random.default_rng(seed).standard_normal(rows)


def changes(observed, alarm):
    return [change for change in observed.changes if change.alarm == alarm]


@pytest.mark.parametrize("shape", LIMITS)
@pytest.mark.slow
def test_coverage_is_quiet_when_healthy_and_quick_when_not(shape):
    scores = [score_faults(SHAPES[shape], seed) for seed in range(3)]
    mean = {key: np.mean([score[key] for score in scores]) for key in scores[0]}
    assert mean["false alarms"] <= 1
    assert mean["firing %"] <= 1.5
    assert mean["detected %"] >= 95
    assert np.less_equal([mean["delay at 70%"], mean["delay at 50%"], mean["resolves in"]], LIMITS[shape]).all(), mean


def test_a_mild_lasting_shortfall_fires_and_mostly_stays_firing():
    firing = [flags(watch(PLAIN.settle(noise(10_000, seed) * inflation(0.85))), "coverage") for seed in range(21)]
    assert np.median([delay(run) for run in firing]) <= 3_000
    assert np.mean([run[5_000:] for run in firing]) > 0.9


@pytest.mark.parametrize("name", ["autocorrelated", "overlapping", "panel"])
@pytest.mark.slow
def test_a_stream_that_turns_dependent_is_relearned(name):
    shape, counts = SHAPES[name], []
    for seed in range(3):
        errors = np.r_[noise(50_000, seed), shape.errors(50_000, np.random.default_rng(seed + 10))]
        counts.append((starts(watch(shape.settle(errors)), "coverage") >= 50_000).sum())
    assert np.mean(counts) <= 6


def test_series_that_each_persist_raise_few_false_alarms():
    shape = HARDER["20 autocorrelated series"]
    assert len(watch(shape.settle(shape.errors(400_000, np.random.default_rng(0)))).changes) <= 2 * 4


def test_a_panel_without_times_raises_few_false_alarms():
    errors = SHAPES["panel"].errors(400_000, np.random.default_rng(0))
    settled = PLAIN.settle(errors, series=names("s", np.arange(400_000) % 200), time=np.full(400_000, NO_TIME))
    assert len(starts(watch(settled), "coverage")) <= 4


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99, 0.999999])
@pytest.mark.parametrize("place", [0, 700])
def test_one_miss_never_fires(level, place):
    errors = np.zeros(1_000)
    errors[place] = 1e6
    assert watch(Shape(series=2).settle(errors, (level,)), (level,)).changes == []


@pytest.mark.parametrize(("shape", "within"), [(PLAIN, 200), (SHAPES["panel"], 2_000)])
@pytest.mark.parametrize("coverage", [0.5, 1e-9])
def test_a_stream_that_is_bad_from_the_start_fires(shape, within, coverage):
    assert flags(watch(shape.settle(noise(within) * inflation(coverage))), "coverage")[-1]


LAYOUTS = {
    "in turn": lambda errors: PLAIN.settle(errors),
    "one batch": lambda errors: Shape(batch=10**6).settle(errors),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("healthy", [0, 150, 1_000])
@pytest.mark.parametrize("spread", [0, 1], ids=["all hits", "90% hits"])
def test_forty_misses_in_a_row_fire(layout, healthy, spread):
    for seed in range(5):
        firing = flags(watch(LAYOUTS[layout](np.r_[spread * noise(healthy, seed), np.full(40, 9.0)])), "coverage")
        assert healthy < delay(firing) <= healthy + 40


def test_outcomes_with_ids_fire_though_they_all_give_one_time():
    errors = np.r_[noise(1_000), np.full(150, 9.0)]
    settled = PLAIN.settle(errors, id=names("o", np.arange(1_150)), time=np.zeros(1_150, np.int64))
    assert 1_000 < delay(flags(watch(settled), "coverage")) <= 1_150


@pytest.mark.parametrize("name", ["autocorrelated", "overlapping", "20 autocorrelated series"])
@pytest.mark.slow
def test_a_new_stream_of_dependent_errors_seldom_fires(name):
    shape = (SHAPES | HARDER)[name]
    streams = (shape.settle(shape.errors(1_500, np.random.default_rng(seed))) for seed in range(100))
    assert sum((watch(stream).firing & 0b11).any() for stream in streams) <= 10


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("coverage", [0.81, 0.77])
def test_a_lasting_shortfall_is_few_episodes(shape, coverage):
    assert 1 <= np.mean([episodes_in_shortfall(SHAPES[shape], coverage, seed) for seed in range(5)]) <= 2.5


def test_a_shortfall_with_good_days_is_few_episodes_and_still_ends():
    days = np.repeat(np.tile([0.65, 0.92, 0.92, 0.7, 0.8, 0.92, 0.75], 30), 60)
    observed = watch(PLAIN.settle(np.r_[noise(len(days)) * inflation(days), noise(6_000, 1)]))
    assert 1 <= len(starts(observed, "coverage")) <= 3
    assert not flags(observed, "coverage")[-1]


def test_ten_outcomes_a_day():
    errors = np.r_[noise(3_650), noise(300, 1) * inflation(0.5)]
    firing = flags(
        watch(Shape(batch=10).settle(errors, id=names("o", np.arange(3_950)), time=np.arange(3_950) // 10 * DAY)),
        "coverage",
    )
    assert 3_650 < delay(firing) < 3_650 + 70


def test_each_level_is_a_subject_of_its_own():
    errors = noise(30_000)
    errors[20_000:22_000][np.abs(errors[20_000:22_000]) > 1.5] *= 9  # Only the tails grow.
    levels = (0.8, 0.99)
    fired, resolved = changes(watch(PLAIN.settle(errors, levels), levels), "coverage")
    assert (fired.subject, fired.firing, resolved.subject, resolved.firing) == ("level 0.99", True, "level 0.99", False)
    assert 20_000 < fired.row < 20_300 < 22_000 < resolved.row < 23_000
    window = np.abs(errors[fired.row + 1 - fired.evidence["settled"] : fired.row + 1])
    assert fired.evidence["coverage"] == pytest.approx(np.mean(window <= 2.5758293))
    assert f"over the last {len(window)} outcomes, against a level of 99%." in fired.summary


def test_tripled_errors_raise_drift_under_auto_which_then_accepts_them():
    errors = np.r_[noise(2_000), 3 * noise(4_000, 1), 9 * noise(300, 2)]
    predictions, rows = Predictions.of(6_300, prediction=np.zeros(6_300)), np.arange(6_300)
    calibrator = Calibrator(StreamSettings())
    issued = calibrator.replay(predictions, errors, np.c_[rows, ~rows].ravel(), calibrator.blank_tickets(6_300))
    widths, known_at = issued.widths("both", predictions.prediction), rows * DAY // 600
    observed = watch(Settled(predictions, errors, issued.judge(errors), issued.warming, 0 * rows, widths, known_at))
    fired, accepted, again = changes(observed, "drift")
    assert 2_000 < fired.row < 2_200 < accepted.row < 3_000
    assert 6_000 < again.row < 6_200
    assert accepted.evidence["direction"] == "wider"
    assert accepted.evidence["ratio"] == pytest.approx(3, rel=0.15)
    assert accepted.summary.endswith("as before. That has lasted a day or more, so it is now taken as usual.")


@pytest.mark.parametrize("healthy", [200, 500])
def test_a_young_stream_does_not_absorb_tripled_errors(healthy):
    assert sum(delay_after(PLAIN, "drift", healthy, 3, seed, 200) <= 200 for seed in range(50)) >= 45


@pytest.mark.parametrize("place", [120, 300, 2_000])
def test_a_few_outliers_in_a_constant_error_are_not_drift(place):
    errors = np.zeros(3_000)
    errors[place : place + 3] = 5
    assert watch(PLAIN.settle(errors)).changes == []


@pytest.mark.parametrize(("bias", "word"), [(2, "above"), (-2, "below")])
def test_drift_tells_a_bias(bias, word):
    fired, accepted = changes(watch(PLAIN.settle(np.r_[noise(2_000), noise(1_600, 1) + bias])), "drift")
    assert (fired.evidence["direction"], accepted.evidence["direction"]) == ("biased", "biased")
    assert accepted.evidence["shift"] == pytest.approx(bias / np.sqrt(2 / np.pi), rel=0.15)
    assert f"further {word} the predictions" in fired.summary


def test_wide_errors_that_lean_to_one_side_by_chance_are_seldom_called_biased():
    widened = (noise(2_300, seed) * np.repeat([1, 3], [2_000, 300]) for seed in range(40))
    directions = [changes(watch(PLAIN.settle(errors)), "drift")[0].evidence["direction"] for errors in widened]
    assert directions.count("wider") >= 38


def test_drift_resolves_when_the_errors_return():
    errors = noise(3_000)
    errors[2_000:2_100] *= 3
    _, resolved = changes(watch(PLAIN.settle(errors)), "drift")
    assert 2_100 < resolved.row < 2_300
    assert "back to normal" in resolved.summary


def test_drift_sees_a_gradual_decay():
    errors = noise(12_000) * np.r_[np.ones(2_000), np.linspace(1, 2, 10_000)]
    assert 2_000 < delay(flags(watch(PLAIN.settle(errors)), "drift")) < 12_000


def test_narrower_errors_become_the_reference_without_a_warning():
    errors = noise(12_000) * np.r_[np.ones(3_000), np.full(8_000, 0.3), np.ones(1_000)]
    assert 11_000 < delay(flags(watch(PLAIN.settle(errors)), "drift")) < 11_200


def test_drift_judges_each_series_on_its_own_scale():
    errors = noise(6_000).reshape(-1, 2) * [1, 1e6] + [0, 5e6]
    errors[2_000:, 0] *= 5
    assert 4_000 < delay(flags(watch(Shape(series=2).settle(errors.ravel())), "drift")) < 4_300


STEADY = {
    "gaussian": lambda rng, rows: rng.standard_normal(rows),
    "heavy-tailed": lambda rng, rows: rng.standard_cauchy(rows),
    "autocorrelated": lambda rng, rows: SHAPES["autocorrelated"].errors(rows, rng),
    "mostly zero": lambda rng, rows: rng.poisson(0.1, rows).astype(float),
    "constant": lambda rng, rows: np.full(rows, 0.1),
    "huge": lambda rng, rows: rng.uniform(-1, 1, rows) * 1.7e308,
}


@pytest.mark.parametrize("kind", STEADY)
def test_steady_noise_raises_drift_at_most_once_in_100_000(kind):
    assert len(starts(watch(PLAIN.settle(STEADY[kind](np.random.default_rng(0), 200_000))), "drift")) <= 2


def test_rounding_in_a_constant_error_is_not_drift():
    prediction = np.arange(20_000.0) ** 2
    assert not len(starts(watch(PLAIN.settle(prediction + 0.1, prediction=prediction)), "drift"))


@pytest.mark.parametrize("after", [1.0, 1.7e308])
def test_a_constant_series_that_moves_is_drift_with_finite_evidence(after):
    errors = np.r_[np.zeros(1_000), np.full(300, after)]
    (fired,) = changes(watch(PLAIN.settle(errors, prediction=-errors)), "drift")
    assert fired.evidence["direction"] == "biased"
    assert np.isfinite([fired.evidence["ratio"], fired.evidence["shift"]]).all()


def test_drift_of_classes_is_in_the_probability_of_the_true_class():
    rng = np.random.default_rng(0)
    chance = rng.beta(0.5, 0.5, 21_000)
    truth = np.r_[chance[:20_000], np.full(1_000, 0.5)]
    predictions = Predictions.of(21_000, probabilities={"c1": chance, "c0": 1 - chance})
    outcomes, blank = names("c", (rng.random(21_000) < truth).astype(int)), np.zeros((21_000, 1), np.int8)
    delays, known_at = np.zeros(21_000, int), np.arange(21_000) * DAY // 600
    fired, accepted = watch(Settled(predictions, outcomes, blank, blank > 0, delays, blank + 1.0, known_at)).changes
    assert 20_000 < fired.row < 20_200
    assert accepted.evidence["probability"] == pytest.approx(0.25, abs=0.05)
    assert accepted.evidence["reference_probability"] == pytest.approx(0.68, abs=0.03)


@pytest.mark.parametrize(
    ("field", "subject"), [("series", "series v3"), ("horizon", "horizon 3"), ("labels", "label_shop v3")]
)
def test_group_names_the_one_that_fails_while_the_whole_looks_fine(field, subject):
    codes = np.random.default_rng(1).integers(20, size=40_000)
    failing = (codes == 3) & (np.arange(40_000) // 10_000 == 1)
    errors = noise(40_000) * np.where(failing, inflation(0.6), inflation(0.92))
    column = {"series": names("v", codes), "horizon": codes, "labels": {"shop": names("v", codes)}}[field]
    levels = (0.8, 0.9)
    observed = watch(PLAIN.settle(errors, levels, **{field: column}), levels)
    fired, resolved = changes(observed, "group")
    assert not flags(observed, "coverage").any()
    assert (fired.subject, resolved.subject) == (subject, subject)
    assert 10_000 < fired.row < 13_000 < 20_000 < resolved.row < 24_000

    own = np.flatnonzero(codes[: fired.row + 1] == 3)[-fired.evidence["settled"] :]
    others = np.setdiff1d(np.arange(own[0], fired.row + 1), own)
    covered = PLAIN.settle(errors, (fired.evidence["level"],)).verdicts == 0
    assert fired.evidence["coverage"] == pytest.approx(covered[own].mean())
    assert fired.evidence["other_coverage"] == pytest.approx(covered[others].mean(), abs=0.01)


@pytest.mark.parametrize(
    "shape", [Shape(series=10_000), Shape(series=200, persistence=0.9), Shape(series=3, horizon=24)]
)
@pytest.mark.slow
def test_healthy_groups_share_one_budget(shape):
    assert len(starts(watch(shape.settle(shape.errors(150_000, np.random.default_rng(0)))), "group")) <= 2


@pytest.mark.parametrize("series", [2, 2_000])
def test_a_failure_of_the_whole_stream_is_not_blamed_on_groups(series):
    observed = watch(Shape(series=series).settle(np.r_[noise(20_000), noise(120_000, 1) * inflation(0.3)]))
    assert flags(observed, "coverage")[-1]
    assert changes(observed, "group") == []


def one_weak_series(series, healthy, steps, coverage, seed):
    errors = noise(series * (healthy + steps), seed)
    errors[series * healthy :: series] *= inflation(coverage)
    return watch(Shape(series=series).settle(errors))


def test_a_group_with_a_lasting_shortfall_is_few_episodes():
    assert 1 <= len(starts(one_weak_series(10, 0, 30_000, 0.82, 0), "group")) <= 2


def test_the_groups_firing_at_once_are_capped():
    errors = noise(100_000).reshape(-1, 1_000)
    errors[:, :100] = 9
    assert len(changes(watch(Shape(series=1_000).settle(errors.ravel())), "group")) == MOST_FIRING


def test_a_group_that_goes_away_resolves():
    codes = np.r_[np.arange(2_000) % 10, np.arange(3_000) % 9]
    errors = np.where(codes == 9, 9, noise(5_000))
    _, resolved = changes(watch(PLAIN.settle(errors, series=names("s", codes))), "group")
    assert resolved.summary == "No outcomes are settling for series s9 any more."
