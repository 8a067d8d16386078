"""Each kind of incident raises its alarm, and the alarm stays until the incident is over."""

from dataclasses import replace

import numpy as np
import pytest

import driftband
from benchmarks.alarms import MINUTE, PLAIN, SHAPES, Shape, delay, flags, inflation, names, starts, watch
from benchmarks.orders import INCIDENTS, simulate
from driftband.engine.alarms.watch import Watch
from driftband.engine.state import State
from driftband.model.fields import NO_TIME
from driftband.model.settings import StreamSettings

DAY = 1440 * MINUTE


def noise(rows, seed=0):
    return np.random.default_rng(seed).standard_normal(rows)


def changes(observed, alarm):
    return [change for change in observed.changes if change.alarm == alarm]


def new_watch():
    return Watch(StreamSettings(), "number", State())


@pytest.mark.parametrize("in_flight", [100, 500])
@pytest.mark.parametrize("name", INCIDENTS)
@pytest.mark.slow
def test_a_young_stream_of_orders_raises_the_right_alarm_once(name, in_flight):
    episodes = driftband.backtest(simulate(name, 1_200, 3_000, in_flight, seed=1).frame()).summary.episodes
    assert all(episode.started > 1_100 for episode in episodes)
    found = [episode.alarm for episode in episodes if INCIDENTS[name].is_told_by(episode)]
    assert episodes == [] if not INCIDENTS[name].alarms else 0 < len(found) == len(set(found))


@pytest.mark.parametrize("series", [5, 40, 3_000])
@pytest.mark.parametrize("column", ["outcome", "prediction"])
def test_one_day_in_the_wrong_unit_fires_that_day(series, column):
    shape, day = Shape(series=series, shared=0.4), slice(30 * series, 31 * series)
    values = {"prediction": np.full(34 * series, 100.0)}
    values["outcome"] = 100 + shape.errors(34 * series, np.random.default_rng(0))
    values[column][day] *= 1000
    settled = shape.settle(values["outcome"] - values["prediction"], prediction=values["prediction"])
    observed = watch(replace(settled, outcomes=values["outcome"]))
    for alarm in ("drift", "coverage")[: 1 + (series > 10)]:  # A coverage is not told of fewer outcomes.
        (started,) = starts(observed, alarm)
        assert day.start < started < day.stop


@pytest.mark.parametrize(("series", "every", "days"), [(10, 10, 8), (50, 10, 2), (500, 10, 1), (500, 50, 1)])
def test_a_few_faulty_series_fire_wherever_they_lie_in_a_panel(series, every, days):
    errors = noise(150 * series)
    errors[80 * series : (80 + days) * series : every] += 1000
    fired, ended = changes(watch(Shape(series=series).settle(errors)), "drift")
    assert 80 * series < fired.row < (80 + days) * series < ended.row < (120 + days) * series


def test_a_faulty_block_of_a_large_panel_is_one_episode():
    errors = noise(30 * 3000).reshape(30, 3000)
    errors[20:25, -100:] += 1000
    fired, ended = changes(watch(Shape(series=3000).settle(errors.ravel())), "drift")
    assert (fired.row // 3000, ended.row // 3000) == (20, pytest.approx(26.5, abs=0.5))


def test_drift_in_many_series_is_not_blamed_on_the_first():
    step, series = np.arange(24_000) // 200, np.arange(24_000) % 200 // 4  # Four rows of each, as for four horizons.
    errors = noise(24_000)
    errors[19_900:] = errors[19_900:].clip(-1, 1)
    errors[20_000:] += np.where(np.arange(4000) < 200, 3.5, 1000) * (series[20_000:] % 5 == 0)
    settled = replace(PLAIN.settle(errors, series=names("s", series), time=step), known_at=np.zeros(24_000, np.int64))
    assert [change.subject for change in changes(watch(settled), "drift")][:1] == [""]


@pytest.mark.parametrize("sells", [0.015, 0.1])
def test_first_sales_in_a_large_panel_are_no_gross_errors(sells):
    random = np.random.default_rng(0)
    sales = random.poisson(3, (100, 1000)) * (random.random((100, 1000)) < random.exponential(sells, 1000))
    assert not changes(watch(Shape(series=1000).settle(sales.ravel() - 0.5)), "drift")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("healthy", [300, 5_000])
def test_a_sustained_shift_is_not_absorbed_by_a_young_reference(shape, healthy):
    healthy *= 8 if shape == "panel" else 1
    errors = SHAPES[shape].errors(healthy + 600, np.random.default_rng(0))
    errors[healthy:] -= 5
    assert len(starts(watch(SHAPES[shape].settle(errors)), "drift")) == 1


def test_four_time_steps_near_45_percent_fire_in_a_small_panel():
    shape, hits = Shape(series=52, horizon=4, shared=0.4), np.arange(52) / 52
    steps = [
        np.where(np.random.default_rng(0).permutation(hits) < share, 0.0, 2.0) for share in (0.75, 0.5, 0.4, 0.5, 0.4)
    ]
    observed = watch(shape.settle(np.concatenate([shape.errors(52 * 40, np.random.default_rng(0)) * 0.9, *steps])))
    assert 52 * 41 < delay(flags(observed, "coverage")) <= 52 * 45


def test_outcomes_that_copy_the_predictions_are_too_good_until_they_stop():
    errors, prediction = np.r_[noise(1_000), noise(400, 1) / 200, noise(300, 2)], np.full(1_700, 30.0)
    fired, ended = watch(replace(PLAIN.settle(errors, prediction=prediction), outcomes=errors + prediction)).changes
    assert (fired.alarm, fired.evidence["direction"]) == ("drift", "too good")
    assert 1_000 < fired.row < 1_150
    assert 1_400 < ended.row < 1_500


@pytest.mark.parametrize("prediction", [0.0, 30.0], ids=["nights without sun", "shops that close"])
def test_exact_predictions_that_are_a_habit_are_not_too_good(prediction):
    day = np.arange(20_000) % 200 >= (120 if prediction == 0 else 45)
    day[:100] = True
    errors, predicted = np.where(day, noise(20_000), 0), np.where(day, 30, prediction)
    observed = watch(replace(PLAIN.settle(errors, prediction=predicted), outcomes=errors + predicted))
    assert "too good" not in [change.evidence.get("direction") for change in observed.changes]


@pytest.mark.parametrize(
    ("spacing", "lasts"), [(MINUTE // 600, None), (MINUTE, 1_440), (60 * MINUTE, 505), (DAY, 105), (None, 10_240)]
)
def test_lasting_drift_ends_only_after_a_day_and_enough_outcomes(spacing, lasts):
    settled = PLAIN.settle(np.r_[noise(2_000), 3 * noise(12_000, 1)])
    known_at = np.arange(14_000) * spacing if spacing else np.full(14_000, NO_TIME)
    fired, *ended = changes(watch(replace(settled, known_at=known_at)), "drift")
    assert [change.row - fired.row for change in ended] == ([pytest.approx(lasts, abs=30)] if lasts else [])


def test_a_gross_fault_just_after_a_new_reference_or_during_an_episode_is_not_adopted():
    errors = np.r_[noise(2_000), 2.5 * noise(3_000, 1)]
    _, expired = changes(watch(PLAIN.settle(errors)), "drift")
    for start in (expired.row - 20, expired.row + 1, expired.row + 30):
        broken = errors.copy()
        broken[start : start + 200] *= 100
        assert flags(watch(PLAIN.settle(broken)), "drift")[start + 25 : start + 200].all()


def test_gross_errors_that_last_become_the_reference_once():
    fired, adopted = changes(watch(PLAIN.settle(np.r_[noise(2_000), 100 * noise(4_000, 1)])), "drift")
    assert (fired.firing, "has lasted a day" in adopted.summary) == (True, True)


def widened(alarm, factor, rows=3_000):
    """One series in ten, or all, miss for a while. Then their intervals are so much wider, and cover."""
    place = np.arange(5_000 + rows)
    own = place % 10 == 0 if alarm == "group" else place >= 0
    errors = noise(len(place)) * np.where(own & (place >= 5_000), np.where(place < 5_500, inflation(0.3), 0.5), 1)
    settled = PLAIN.settle(errors, series=names("s", place % 10))
    settled.widths[own & (place >= 5_500)] *= factor
    return settled


@pytest.mark.parametrize("alarm", ["coverage", "group"])
@pytest.mark.parametrize("factor", [50, np.nan], ids=["far wider", "unbounded"])
def test_far_wider_intervals_are_never_an_all_clear(alarm, factor):
    settled, alarms = widened(alarm, factor, 6_000), new_watch()
    settled.known_at[:] = np.arange(11_000) * MINUTE // 60
    (fired,) = changes(alarms.observe(settled[:8_000]), alarm)
    assert fired.firing

    alarms.accept()
    (accepted,) = changes(alarms.observe(settled[8_000:]), alarm)
    assert accepted.evidence["width_ratio"] > 30
    assert "times as wide as before, which is now taken as usual" in accepted.summary

    settled.known_at[10_900:] += DAY
    _, expired = changes(watch(settled), alarm)
    assert expired.row >= 10_900
    assert "times as wide as before, which is now taken as usual" in expired.summary


@pytest.mark.parametrize("alarm", ["coverage", "group"])
def test_an_ending_says_that_the_intervals_are_somewhat_wider(alarm):
    _, ended = changes(watch(widened(alarm, 3)), alarm)
    assert ended.evidence["width_ratio"] == pytest.approx(3, rel=0.25)


def test_the_errors_size_and_bias_are_given_against_the_reference_until_it_is_accepted():
    alarms, settled = new_watch(), PLAIN.settle(np.r_[noise(3_000), 4 * noise(3_000, 1), 4 * noise(700, 2) + 8])
    settled.known_at[:] = 0
    assert alarms.errors() is None
    alarms.observe(settled[:3_000])
    assert alarms.errors() == pytest.approx((1, 0), abs=0.2)
    alarms.observe(settled[3_000:4_000])
    assert alarms.errors().ratio == pytest.approx(4, rel=0.2)
    (accepted,) = alarms.accept()
    assert (accepted.alarm, accepted.firing, alarms.accept()) == ("drift", False, [])
    assert changes(alarms.observe(settled[4_000:6_000]), "drift") == []
    assert alarms.errors() == pytest.approx((1, 0), abs=0.2)
    alarms.observe(settled[6_000:])
    assert alarms.errors().bias == pytest.approx(2 / np.sqrt(2 / np.pi), rel=0.15)


@pytest.mark.parametrize("field", ["series", "labels"])
@pytest.mark.parametrize("everywhere", [False, True])
def test_drift_names_the_group_in_which_it_lies(field, everywhere):
    codes = np.random.default_rng(1).integers(5, size=8_000)
    errors = noise(8_000) + 3 * (np.arange(8_000) // 2_000 == 2) * ((codes == 3) | everywhere)
    column = names("v", codes) if field == "series" else {"shop": names("v", codes)}
    settled = PLAIN.settle(errors, **{field: column})
    settled.known_at[:] = 0
    subject = "" if everywhere else "series v3" if field == "series" else "label_shop v3"
    assert [change.subject for change in changes(watch(settled), "drift")] == [subject, subject]
