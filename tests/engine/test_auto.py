"""What `auto` promises for numbers, beyond the contract that every method keeps. Errors are seeded simulations."""

from dataclasses import replace

import numpy as np
import pytest

from driftband.engine.arrays import texts
from driftband.engine.batch import Predictions
from driftband.engine.methods.auto import records, seasons
from driftband.model.times import parse_time
from tests.engine.streams import calibrator, covered, delayed, in_batches, numbers, run, spans

HOUR = 3_600_000_000
IDEAL = 2 * 1.645  # The width of the best 90% interval for standard normal errors.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def auto(outcomes, events=None, settings=None, **columns):
    predictions = Predictions.of(len(outcomes), **{"prediction": np.zeros(len(outcomes))} | columns)
    return run(calibrator("auto", **settings or {}), outcomes, predictions, events)


def hours(rows):
    return (480_000 + np.arange(rows)) * HOUR


def names(codes):
    return texts(map(str, codes))


def score(bounds, outcomes):
    """The mean interval score at 90%, after the first fifth."""
    lower, upper = np.broadcast_to(np.reshape(bounds, (-1, 2)), (len(outcomes), 2)).T
    outside = np.maximum(lower - outcomes, 0) + np.maximum(outcomes - upper, 0)
    return (upper - lower + 20 * outside)[len(outcomes) // 5 :].mean()


def over_oracle(issued, outcomes, centre=0.0, scale=1.0):
    """The score over that of one who knows the normal law of each outcome."""
    oracle = np.stack([centre - IDEAL / 2 * scale, centre + IDEAL / 2 * scale], axis=-1)
    return score(issued.bounds, outcomes) / score(oracle, outcomes)


def floats_in(array):
    if array.dtype.names is None:
        return [array] if array.dtype.kind == "f" else []
    return [part for name in array.dtype.names for part in floats_in(array[name])]


# Coverage


@pytest.mark.parametrize("timed", [False, True])
def test_independent_errors_cost_little_over_the_oracle(rng, timed):
    outcomes = rng.normal(size=10_000)
    issued = auto(outcomes, **{"time": hours(10_000)} if timed else {})
    assert over_oracle(issued, outcomes) < 1.025
    assert covered(issued, outcomes).mean() == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("sides", ["both", "lower", "upper"])
@pytest.mark.parametrize("level", [0.2, 0.5, 0.8, 0.99, 0.999])
@pytest.mark.parametrize("law", ["heavy", "skewed"])
def test_every_level_is_covered_on_either_side_or_both(rng, law, level, sides):
    outcomes = rng.standard_t(3, 30_000) if law == "heavy" else rng.lognormal(size=30_000) - 1
    issued = auto(outcomes, settings={"levels": [level], "sides": sides})
    ready = ~issued.warming[:, 0]
    assert 1 - covered(issued, outcomes)[ready].mean() == pytest.approx(1 - level, rel=0.03, abs=0.0006)
    assert not issued.unbounded(sides)[ready].any()


def test_levels_together_each_hold_their_own(rng):
    levels, outcomes = [0.5, 0.9, 0.91, 0.99], rng.laplace(size=20_000)
    issued = auto(outcomes, settings={"levels": levels})
    assert (issued.judge(outcomes) == 0)[200:].mean(axis=0) == pytest.approx(levels, abs=0.005)


@pytest.mark.parametrize(("level", "sides", "needed"), [(0.9, "both", 19), (0.95, "upper", 19), (0.5, "both", 9)])
def test_warm_up_ends_when_a_tail_has_a_score(rng, level, sides, needed):
    issued = auto(rng.normal(size=40), settings={"levels": [level], "sides": sides})
    assert issued.warming[:, 0].tolist() == [True] * needed + [False] * (40 - needed)


def test_an_adversary_who_steps_just_outside_is_held_to_the_level():
    stream, prediction, hits = calibrator("auto"), numbers(1), []
    for step in range(3000):
        issued, tickets = stream.issue(prediction)
        outside = issued.bounds[0, 0, 1] + 0.01
        outcome = np.array([outside if outside < 10 else (-1.0) ** step * 0.1])
        stream.learn(prediction, tickets, outcome)
        hits.append(covered(issued, outcome)[0])
    assert np.mean(hits) > 0.88


@pytest.mark.parametrize(("delay", "least"), [(0, 0.83), (24, 0.81)])
@pytest.mark.slow
def test_errors_that_grow_fivefold_are_soon_covered(rng, delay, least):
    def after():
        outcomes = rng.normal(size=2100 + delay) * np.repeat([1, 5], [2000, 100 + delay])
        return covered(auto(outcomes, delayed(len(outcomes), delay)), outcomes)[-100:].mean()

    assert np.mean([after() for _ in range(30)]) > least


def test_forecasts_that_overlap_are_not_chased(rng):
    def cost():
        walk = np.cumsum(rng.normal(size=5020))
        outcomes = walk[20:] - walk[:-20]
        issued = auto(walk[20:], delayed(5000, 19), prediction=walk[:-20], time=hours(5000))
        return score(issued.bounds, walk[20:]) / score(IDEAL / 2 * 20**0.5 * np.array([-1, 1]), outcomes)

    assert np.mean([cost() for _ in range(5)]) < 1.1


def test_steady_batches_of_one_series_do_not_oscillate(rng):
    outcomes = rng.normal(size=40_000)
    issued = auto(outcomes, in_batches(40_000, 5000), time=hours(40_000))
    assert covered(issued, outcomes).reshape(-1, 5000).mean(axis=1)[1:] == pytest.approx([0.9] * 7, abs=0.04)


@pytest.mark.parametrize("series", [1, 50, 5000])
@pytest.mark.parametrize(("factor", "start"), [(5, 15_000), (5, 18_500), (0.2, 15_000)])
def test_batches_of_thousands_recover_from_a_change_of_scale_at_once(rng, series, factor, start):
    rows = np.arange(50_000)
    start -= start % series  # Within one time, the order of rows says nothing of which came later.
    outcomes = rng.normal(size=len(rows)) * np.where(rows < start, 1, factor)
    issued = auto(outcomes, in_batches(len(rows), 5000), series=names(rows % series), time=rows // series * HOUR)
    assert covered(issued, outcomes)[20_000:].reshape(-1, 5000).mean(axis=1).min() > 0.85
    assert spans(issued)[30_000:].mean() < 1.5 * IDEAL * factor


@pytest.mark.parametrize("tie", [0.0, 1.0, None], ids=["sized by the prediction", "loosely", "not at all"])
def test_a_new_series_in_a_mixed_panel_is_covered_from_its_first_row(rng, tie):
    scales = np.exp(2 * rng.normal(size=500))
    levels = np.zeros(500) if tie is None else 10 * scales * np.exp(tie * rng.normal(size=500))
    series = np.concatenate([np.tile(np.arange(100), 40), np.tile(np.arange(100, 500), 3)])
    outcomes = levels[series] + scales[series] * rng.normal(size=len(series))
    issued = auto(outcomes, in_batches(len(series), 100), prediction=levels[series], series=names(series))
    assert not issued.warming[4000:].any()
    assert covered(issued, outcomes)[4000:].reshape(3, 400).mean(axis=1).min() > 0.85


@pytest.mark.parametrize("seeded_at_once", [False, True])
@pytest.mark.parametrize("law", ["normal", "skewed", "biased"])
@pytest.mark.slow
def test_a_seed_of_held_out_errors_gives_a_valid_first_interval(rng, law, seeded_at_once):
    hits, widths = [], []
    for _ in range(60):
        errors = {"normal": rng.normal(size=420), "skewed": rng.lognormal(size=420) - 1.6}
        errors = errors.get(law, errors["normal"] + 4)
        predicted, stream = rng.normal(50, 10, 420), calibrator("auto")
        seed, events = numbers(120, prediction=predicted[:120]), in_batches(120, 120 if seeded_at_once else 1)
        run(stream, (predicted + errors)[:120], seed, events)
        issued, _ = stream.issue(replace(numbers(300, prediction=predicted[120:]), time=hours(300)))
        hits.append(covered(issued, (predicted + errors)[120:]).mean())
        widths.append(spans(issued).mean())
    assert 0.885 < np.mean(hits) < 0.99
    assert np.mean(widths) < (2.5 if law == "biased" else 1.75) * IDEAL


# Awkward data


def test_a_model_that_is_never_wrong_gets_a_point_and_recovers_when_it_is(rng):
    outcomes = 7 + np.concatenate([np.zeros(5000), rng.normal(size=1000)])
    issued = auto(outcomes, prediction=np.full(6000, 7.0))
    assert (issued.bounds[19:5000] == 7).all()
    assert covered(issued, outcomes)[5000:].mean() > 0.87


def test_a_constant_error_is_covered_closely():
    issued = auto(np.full(2000, 3.0))
    assert covered(issued, np.full(2000, 3.0)).mean() > 0.89
    assert spans(issued)[500:].max() < 0.3


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_counts_that_are_mostly_zero_keep_zero_inside(rng, rate):
    outcomes = rng.poisson(rate, 5000).astype(float)
    issued = auto(outcomes, prediction=np.full(5000, rate))
    assert (issued.bounds[500:, 0, 0] == 0).mean() > 0.98
    assert covered(issued, outcomes).mean() > 0.9
    assert spans(issued)[500:].mean() < 2


def test_bounds_stop_at_zero_only_until_an_outcome_is_negative(rng):
    outcomes = np.concatenate([rng.exponential(size=1000), rng.normal(size=1000)])
    issued = auto(outcomes, prediction=np.ones(2000))
    assert issued.bounds[19:1000, 0, 0].min() == 0
    assert covered(issued, outcomes)[1000:].mean() > 0.87


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("gross", [1e3, -1e9, 1.7e308])
def test_an_outlier_among_the_first_outcomes_is_soon_forgotten(rng, place, gross):
    outcomes = rng.normal(size=400)
    outcomes[place] = gross
    widths = spans(auto(outcomes))
    assert np.median(widths[50:150]) < 1.3 * IDEAL
    assert widths[150:].mean() < 1.2 * IDEAL


@pytest.mark.parametrize("field", ["outcome", "prediction", "band", "prediction_scale", "feature", "time"])
@pytest.mark.parametrize("extreme", [1.7e308, 5e-324])
def test_extreme_values_in_any_field_leave_no_mark(rng, field, extreme):
    rows, places = 4000, [0, 30, 31, 500, 501, 502]
    values = {"outcome": rng.normal(size=rows), "prediction": np.zeros(rows), "feature": rng.normal(size=rows)}
    values |= {"band": np.full(rows, 1.6), "prediction_scale": np.ones(rows), "time": hours(rows)}
    values[field][places] = parse_time("9999-12-31" if extreme > 1 else "0001-01-01") if field == "time" else extreme
    outcomes, band, feature = (values.pop(name) for name in ("outcome", "band", "feature"))
    predictions = Predictions.of(rows, prediction_lower=-band, prediction_upper=band, features={"x": feature}, **values)
    stream = calibrator("auto", timezone="Asia/Tokyo")
    issued = run(stream, outcomes, predictions)

    assert all(np.isfinite(part).all() for table in stream.state.tables.values() for part in floats_in(table.records))
    assert not np.isnan(issued.bounds).any()
    assert over_oracle(issued[1500:], outcomes[1500:]) < 1.06


def test_a_stream_recovers_from_a_long_run_of_garbage(rng):
    outcomes = rng.normal(size=12_000)
    outcomes[2000:2200] *= 1e300
    issued = auto(outcomes)
    assert covered(issued, outcomes)[6000:].mean() == pytest.approx(0.9, abs=0.02)
    assert over_oracle(issued[6000:], outcomes[6000:]) < 1.15


@pytest.mark.parametrize("factor", [1e-200, 1e-3, 7e5, 1e200])
def test_results_are_free_of_units(rng, factor):
    predicted, features = rng.normal(20, 3, 1500), rng.normal(size=1500)
    outcomes = predicted + np.sin(np.arange(1500) * np.pi / 12) + rng.standard_t(4, 1500)

    def bounds(unit):
        band = {"prediction_lower": (predicted - 2) * unit, "prediction_upper": (predicted + 3) * unit}
        extra = {"time": hours(1500), "features": {"x": features * unit}}
        return auto(outcomes * unit, prediction=predicted * unit, **band, **extra).bounds / unit

    assert bounds(factor) == pytest.approx(bounds(1.0), rel=1e-5)


# Settings


def test_a_biased_model_is_corrected_unless_the_prediction_must_stay_inside(rng):
    outcomes = rng.normal(5, 1, 6000)
    free, held = auto(outcomes), auto(outcomes, settings={"contain_prediction": True})
    assert (free.bounds[500:, 0, 0] > 0).all()
    assert over_oracle(free, outcomes, centre=5.0) < 1.06
    assert (held.bounds[:, 0, 0] <= 0).all()
    assert (held.bounds[:, 0, 1] >= free.bounds[:, 0, 1]).all()


def test_outcomes_beyond_the_limits_do_not_wind_up_the_width(rng):
    outcomes = np.where(rng.random(8000) < 0.2, 101.0, rng.normal(95, 1, 8000))
    issued = auto(outcomes, settings={"maximum": 100}, prediction=np.full(8000, 95.0))
    assert issued.bounds[:, 0, 1].max() == 100
    assert issued.bounds[4000:, 0, 0].mean() > 90


def test_each_group_is_calibrated_and_covered_on_its_own(rng):
    zones = np.where(np.arange(8000) < 2000, 0, rng.random(8000) < 0.2).astype(int)
    outcomes = np.where(zones, 30 * rng.lognormal(size=8000), rng.normal(size=8000))
    issued = auto(outcomes, settings={"group_by": ["zone"]}, labels={"zone": names(zones)})
    alone = auto(outcomes[zones == 1])
    assert (issued.bounds[zones == 1] == alone.bounds)[19:].all()
    assert issued.provisional[zones == 1].sum() == 19
    assert covered(issued, outcomes)[zones == 0].mean() == pytest.approx(0.9, abs=0.01)


def test_each_horizon_has_its_own_width_and_long_ones_share_pools(rng):
    horizons = np.tile([1, 7, 1000, 1001], 1000)
    outcomes, stream = rng.normal(size=4000) * horizons, calibrator("auto")
    issued = run(stream, outcomes, numbers(4000, horizon=horizons))
    assert spans(issued)[2000:].reshape(-1, 4).mean(axis=0) == pytest.approx(IDEAL * horizons[:4], rel=0.12)
    assert stream.method.describe() == {"scores": 4000, "calibrators": 3, "scores_needed": 19}


def test_local_time_follows_the_clocks():
    times = ["2027-03-28T00:30Z", "2027-03-28T01:30Z", "2027-07-01T12:00Z"]
    moments = np.array([parse_time(time) for time in times])
    assert ((seasons.local_seconds(moments, "Europe/Paris") - moments / 1e6) / 3600).tolist() == [1, 2, 2]


def test_a_season_that_keeps_local_time_needs_the_timezone(rng):
    times = parse_time("2026-01-01") + np.arange(12_000) * HOUR
    peak = 20.0 * (seasons.local_seconds(times, "America/New_York") // 3600 % 24 == 8)
    outcomes = peak + rng.normal(size=len(times))
    local, utc = (auto(outcomes, settings={"timezone": zone}, time=times) for zone in ("America/New_York", "UTC"))
    assert score(local.bounds, outcomes) < 0.95 * score(utc.bounds, outcomes)


# What it learns from


@pytest.mark.parametrize(
    ("unit", "rows", "days"),
    [("h", 4000, 1), ("D", 1500, 7), ("D", 3000, 365.25), ("W", 1000, 365.25), ("M", 500, 365.25)],
)
def test_seasons_are_found_at_every_spacing(rng, unit, rows, days):
    times = (np.datetime64("1990-01-01", unit) + np.arange(rows)).astype("M8[us]").astype(np.int64)
    season = 4 * np.sign(np.sin(2 * np.pi * times / (days * 24 * HOUR) + 0.1))
    outcomes = season + rng.normal(size=rows)
    late = delayed(rows, 100 if days > 7 and unit == "D" else 10 if unit == "W" else 2)
    assert score(auto(outcomes, late, time=times).bounds, outcomes) < 0.8 * score(auto(outcomes, late).bounds, outcomes)


def test_errors_that_persist_are_corrected(rng):
    shocks, outcomes = rng.normal(size=5000), np.zeros(5000)
    for row in range(1, 5000):
        outcomes[row] = 0.95 * outcomes[row - 1] + shocks[row]
    assert over_oracle(auto(outcomes), outcomes, centre=outcomes - shocks) < 1.05


def test_a_long_horizon_hears_the_news_from_a_short_one(rng):
    scales = np.repeat(rng.choice([1.0, 8.0], 150), 40)
    long, short = scales * rng.normal(size=(2, 6000))
    # The long horizon's outcomes come too late to tell of the scale; the short one's come at once.
    places = np.concatenate([np.arange(6000), np.arange(6000), np.arange(6000) + 40.5, np.arange(6000) + 0.5])
    events = np.concatenate([np.arange(12_000), ~np.arange(12_000)])[np.argsort(places, kind="stable")]
    both = auto(np.concatenate([long, short]), events, horizon=np.repeat([40, 1], 6000))
    assert score(both.bounds[:6000], long) < 0.9 * score(auto(long, delayed(6000, 40)).bounds, long)


@pytest.mark.parametrize("given", ["prediction_scale", "band", "upper only", "label", "feature"])
def test_what_the_row_says_of_its_scale_is_used(rng, given):
    codes = rng.integers(5, size=8000)
    scales = 2.0**codes
    outcomes = scales * rng.normal(size=8000)
    columns = {
        "prediction_scale": {"prediction_scale": 3 * scales},
        "band": {"prediction_lower": -scales, "prediction_upper": scales},
        "upper only": {"prediction_upper": scales},
        "label": {"labels": {"kind": names(codes)}},
        "feature": {"features": {"size": 1e6 + scales}},
    }
    assert over_oracle(auto(outcomes), outcomes, scale=scales) > 1.4
    assert over_oracle(auto(outcomes, **columns[given]), outcomes, scale=scales) < 1.08


def test_a_bias_by_label_and_feature_is_corrected(rng):
    codes, feature = rng.integers(4, size=8000), rng.uniform(-1, 1, 8000)
    centre = codes + 3 * np.abs(feature)
    outcomes = centre + rng.normal(size=8000)
    issued = auto(outcomes, labels={"kind": names(codes)}, features={"x": feature})
    assert (
        over_oracle(issued, outcomes, centre=centre) < 1.15 < 1.5 < over_oracle(auto(outcomes), outcomes, centre=centre)
    )


def test_inputs_that_say_nothing_cost_next_to_nothing(rng):
    outcomes, noise = rng.normal(size=5000), rng.lognormal(size=5000)
    columns = {"prediction_scale": noise, "prediction_lower": -noise[::-1], "prediction_upper": noise[::-1].copy()}
    columns["labels"] = {f"l{count}": names(rng.integers(count, size=5000)) for count in (2, 30, 10**9)}
    columns["features"] = {f"f{code}": rng.normal(size=5000) for code in range(100)}
    assert score(auto(outcomes, **columns).bounds, outcomes) < 1.02 * score(auto(outcomes).bounds, outcomes)


def test_the_documented_sizes_hold():
    assert (records.SERIES.itemsize, calibrator("auto").method.ticket.itemsize) == (3728, 430)


# One distribution


@pytest.mark.parametrize("sides", ["both", "upper"])
def test_a_bound_and_the_quantile_at_its_level_are_one_number(rng, sides):
    outcomes = rng.negative_binomial(0.7, 0.3, 1500).astype(float)
    level, horizons = 0.95 if sides == "upper" else 0.9, np.repeat([1, 2], [1000, 500])
    settings = {"levels": [level], "sides": sides, "quantiles": [0.05, 0.5, 0.95]}
    issued = auto(outcomes, settings=settings, prediction=np.full(1500, 1.6), horizon=horizons)
    assert issued.provisional.any()
    assert (issued.bounds[:, 0, 1] == issued.quantiles[:, 2]).all()


def test_rare_sales_have_a_median_of_zero_and_a_tail_like_their_own_past(rng):
    outcomes = (rng.random(20_000) < 0.04) * rng.integers(1, 30, 20_000).astype(float)
    columns = {"prediction": np.full(20_000, 0.6), "series": names(np.arange(20_000) % 20)}
    median, high = auto(outcomes, in_batches(20_000, 20), {"quantiles": [0.5, 0.99]}, **columns).quantiles[5000:].T
    assert not median.any()
    assert high.mean() == pytest.approx(22, abs=3)
    assert high.max() < 45
    assert (outcomes[5000:] > high).mean() < 0.0125


def test_a_label_value_never_seen_before_does_not_narrow_the_band(rng):
    day = np.arange(31 * 200) // 200
    columns = {"series": names(np.arange(len(day)) % 200), "time": day * 24 * HOUR}
    outcomes, events = rng.normal(size=len(day)), in_batches(len(day), 200)
    labelled = auto(outcomes, events, labels={"holiday": names(day == 30)}, **columns)
    assert spans(labelled)[day == 30].mean() > 0.99 * spans(auto(outcomes, events, **columns))[day == 30].mean()


def test_one_bad_batch_earns_no_point(rng):
    outcomes = rng.normal(100, 5, 1250) * np.repeat([1, 1000, 1], [1000, 50, 200])
    events = np.concatenate([in_batches(1000, 1000), in_batches(1050, 50)[2000:], np.arange(1050, 1250)])
    assert spans(auto(outcomes, events, prediction=np.full(1250, 100.0)))[1050:].min() > 5


def test_scattered_codes_leave_no_trace(rng):
    clean = rng.lognormal(size=4000)
    outcomes = clean.copy()
    outcomes[2000 + rng.choice(50, 15, replace=False)] = 2**31 - 1
    assert score(auto(outcomes).bounds[2060:], clean[2060:]) < 1.1 * score(auto(clean).bounds[2060:], clean[2060:])
