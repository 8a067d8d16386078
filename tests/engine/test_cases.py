"""Small inputs with known answers. Unless said otherwise: `rolling`, `absolute`, level 0.9, prediction 0."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import beta

from driftband.engine.arrays import texts
from driftband.engine.methods.aci import CONTROLS, LAG
from driftband.engine.ranks import rank, weighted_rank
from driftband.model.config import stream_settings
from driftband.model.errors import InputError, SettingsError
from tests.engine.streams import calibrator, covered, in_batches, next_interval, numbers, run, taught

UNBOUNDED = (-np.inf, np.inf)
ONE_TO_19 = np.arange(1.0, 20)


def warming(stream, **columns):
    return stream.issue(numbers(1, **columns))[0].warming[0].tolist()


@pytest.mark.parametrize("level", ["0.55", "0.68", "0.07", "0.5", "0.9", "0.95", "0.975", "0.999", "0.9999"])
def test_ranks_are_exact(level):
    sizes = [*range(1200), 9_999, 999_999]
    exact = [math.ceil((size + 1) * Fraction(level)) for size in sizes]
    assert [rank(size, float(level)) for size in sizes] == exact
    assert [weighted_rank(np.arange(1.0, size + 1), 1.0, float(level)) for size in sizes] == exact


@pytest.mark.parametrize(
    ("errors", "settings", "expected"),
    [
        (range(1, 11), {}, (-10, 10)),
        (range(1, 20), {}, (-18, 18)),
        (range(1, 9), {}, UNBOUNDED),
        (range(1, 10), {}, (-9, 9)),
        (range(1, 100), {"levels": [0.55]}, (-55, 55)),
        (range(1, 75), {"levels": [0.68]}, (-51, 51)),
        (range(-9, 9), {"score": "signed"}, UNBOUNDED),
        (range(-9, 10), {"score": "signed"}, (-9, 9)),
        (range(1, 20), {"score": "signed"}, (1, 19)),
        (range(1, 20), {"score": "signed", "contain_prediction": True}, (0, 19)),
        (range(1, 20), {"sides": "upper"}, (-np.inf, 18)),
        (range(1, 20), {"sides": "lower"}, (2, np.inf)),
        (range(1, 20), {"sides": "upper", "score": "signed"}, (-np.inf, 18)),
        (range(1, 40), {"window": 19}, (-38, 38)),
        (range(1, 40), {"window": 19, "method": "split"}, (-18, 18)),
        (range(1, 999), {"window": 2000, "levels": [0.999], "method": "aci"}, UNBOUNDED),
        (range(1, 1000), {"window": 2000, "levels": [0.999], "method": "aci"}, (-999, 999)),
    ],
)
def test_interval_after(errors, settings, expected):
    stream = taught(errors, **settings)
    assert next_interval(stream) == expected
    assert warming(stream) == [expected == UNBOUNDED]


def test_bounds_are_clipped_to_the_limits_of_the_quantity():
    assert next_interval(taught([5] * 10, minimum=0), prediction=2) == (0, 7)
    assert next_interval(taught([5] * 10, maximum=1), prediction=20) == (1, 1)


@pytest.mark.parametrize("level", [-0.9, 0, 1, 100])
def test_a_bad_level_is_refused(level):
    with pytest.raises(SettingsError, match="`levels`"):
        stream_settings(levels=[level])


@pytest.mark.parametrize(("outcome", "change"), [(100, -0.045), (0, 0.005)])
def test_one_step_of_aci(outcome, change):
    stream = taught([*range(1, 10), outcome], "aci", gamma=0.05)
    assert stream.method.table.used[0, 0, CONTROLS] == pytest.approx(change)


@pytest.mark.parametrize("method", ["aci", "dtaci", "pid"])
def test_each_level_adapts_on_its_own_misses_and_they_nest(method):
    errors = np.random.default_rng(0).normal(size=1000)
    both, low, high = (
        run(calibrator(method, levels=levels, gamma=0.1), errors).bounds[:, :, 1]
        for levels in ([0.8, 0.95], [0.8], [0.95])
    )
    assert (both == np.hstack([low, np.maximum(low, high)])).all()
    assert (low > high).any() or method == "dtaci"  # So nesting had work to do.


@pytest.mark.parametrize("method", ["aci", "dtaci", "pid"])
def test_a_batch_issued_while_warming_up_only_fills_the_window(method):
    stream = calibrator(method)
    run(stream, np.arange(730), events=in_batches(730, 730))
    assert not stream.method.table.used[0, 0, LAG:].any()
    assert next_interval(stream) == (-680, 680)


def test_a_level_warms_up_on_its_own():
    assert warming(taught(range(10), levels=[0.8, 0.95])) == [False, True]


@pytest.mark.parametrize(("field", "values"), [("horizon", [1, 7]), ("series", ["north", "south"])])
def test_series_and_horizons_are_calibrated_apart(field, values):
    stream = calibrator()
    run(stream, [1, 10] * 20, numbers(40, **{field: values * 20}))
    assert [next_interval(stream, **{field: value}) for value in values] == [(-1, 1), (-10, 10)]
    assert warming(stream) == [True]


def test_a_group_with_too_little_data_warms_up_alone():
    stream = calibrator(group_by=["zone"])
    run(stream, [1, 10] * 9 + [5], numbers(19, labels={"zone": texts("ab" * 9 + "c"), "other": texts("x" * 19)}))
    found = [next_interval(stream, labels={"zone": texts(zone)}) for zone in "abc"]
    assert found == [(-1, 1), (-10, 10), UNBOUNDED]
    assert next_interval(stream) == UNBOUNDED


def test_scaled_intervals_follow_the_scale():
    stream = calibrator(score="scaled")
    run(stream, 2 * ONE_TO_19, numbers(19, prediction_scale=2))
    assert next_interval(stream, prediction=1, prediction_scale=0.5) == (-8, 10)


def test_cqr_widens_a_narrow_band_and_narrows_a_wide_one():
    narrow, wide = calibrator(score="quantile"), calibrator(score="quantile")
    run(narrow, ONE_TO_19, numbers(19, prediction_lower=-10, prediction_upper=10))
    run(wide, ONE_TO_19, numbers(19, prediction_lower=-30, prediction_upper=30))
    assert next_interval(narrow, prediction_lower=0, prediction_upper=1) == (-8, 9)
    assert next_interval(wide, prediction_lower=0, prediction_upper=30) == (12, 18)
    assert next_interval(wide, prediction_lower=0, prediction_upper=4) == (2, 2)  # Its bounds would cross.


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"score": "scaled"}, "prediction_scale"),
        ({"score": "quantile"}, "prediction_lower"),
        ({"score": "quantile", "sides": "upper"}, "prediction_upper"),
        ({"method": "given"}, "prediction_lower"),
    ],
)
def test_a_missing_field_is_named(settings, field):
    with pytest.raises(InputError, match=f"row 1, field `{field}`: missing"):
        calibrator(**settings).check(numbers(2, **{field: [1, np.nan]}))


@pytest.mark.parametrize(
    ("method", "kind", "score"),
    [("aci", "number", "lac"), ("given", "number", "aps"), ("aci", "class", "signed"), ("auto", "class", "absolute")],
)
def test_a_score_for_the_other_kind_is_refused(method, kind, score):
    with pytest.raises(InputError, match=f"the score `{score}` is not for"):
        calibrator(method, kind, score=score)


def test_auto_on_numbers_ignores_the_score():
    assert next_interval(taught(range(50), "auto", score="lac")) == next_interval(taught(range(50), "auto"))


def test_given_issues_the_band_unchanged():
    assert next_interval(taught([100] * 20, "given"), prediction_lower=-1, prediction_upper=3) == (-1, 3)


@pytest.mark.parametrize("score", ["absolute", "signed", "scaled", "quantile"])
def test_an_outcome_that_repeats_is_not_lost_to_rounding(score):
    rng = np.random.default_rng(0)
    prediction, outcome, scale = np.tile(rng.uniform(0.1, 9, (3, 300)).round(1), 20)
    band = {"prediction_lower": prediction - 0.1, "prediction_upper": prediction + 0.1, "prediction_scale": scale}
    predictions = numbers(6000, prediction=prediction, horizon=np.arange(6000) % 300, **band)
    issued = run(calibrator(score=score), outcome, predictions)[5700:]
    assert not issued.warming.any()
    assert covered(issued, outcome[5700:]).all()


@pytest.mark.parametrize(("level", "needed"), [(0.9, 10), (0.995, None)])
def test_the_status_says_how_many_scores_decay_calls_for(level, needed):
    assert calibrator("weighted", levels=[level]).method.describe()["scores_needed"] == needed


def test_a_series_with_few_outcomes_takes_little_room():
    stream = calibrator("aci", window=100_000)
    run(stream, np.ones(5000), numbers(5000, horizon=np.arange(5000) % 1000))
    assert sum(len(page.data) for page in stream.state.pages()) < 200 * 1000


@pytest.mark.parametrize(("score", "inside"), [("absolute", 161), ("signed", 162)])
@pytest.mark.parametrize("method", ["split", "rolling"])
def test_the_status_gives_the_scores_and_the_range_of_true_coverage(method, score, inside):
    stream = calibrator(method, levels=[0.9, 0.999], score=score, window=200)
    run(stream, np.arange(480), numbers(480, series=["a"] * 300 + ["b"] * 177 + ["c"] * 3))
    facts = stream.method.describe()

    assert (facts["scores"], facts["calibrators"]) == (380, 3)
    assert facts["scores_needed"] == {"absolute": 999, "signed": 1999}[score]
    lower, upper = map(pytest.approx, beta.interval(0.95, inside, 178 - inside))
    assert facts["coverage_range"] == [{"level": 0.9, "scores": 177, "lower": lower, "upper": upper}]
