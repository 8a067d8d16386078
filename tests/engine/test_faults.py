"""`auto` after accidents in the data, and on ordinary data that is awkward. Errors are seeded simulations."""

import numpy as np
import pytest

from driftband.engine.arrays import texts
from driftband.engine.batch import Predictions
from driftband.engine.methods.auto import quantiles
from tests.engine.streams import calibrator, covered, delayed, in_batches, numbers, run, spans

HOUR, DAY = 3_600_000_000, 86_400_000_000
START = 20_000 * DAY  # 2024-10-04
IDEAL = 2 * 1.645


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def hourly(outcomes, predicted, events=None, stream=None):
    rows = len(outcomes)
    columns = {"prediction": np.broadcast_to(predicted, rows).astype(float), "time": START + np.arange(rows) * HOUR}
    return run(stream or calibrator("auto"), outcomes, Predictions.of(rows, **columns), events)


def panel(outcomes, predicted, **columns):
    """Coverage and width by day and series, for outcomes by day and series."""
    rows, count = np.arange(outcomes.size), outcomes.shape[1]
    columns |= {"series": texts(map(str, rows % count)), "time": START + rows // count * DAY}
    batch = Predictions.of(len(rows), prediction=np.broadcast_to(predicted, outcomes.shape).ravel() * 1.0, **columns)
    issued = run(calibrator("auto"), outcomes.ravel(), batch, in_batches(len(rows), count))
    return covered(issued, outcomes.ravel()).reshape(outcomes.shape), spans(issued).reshape(outcomes.shape)


def scores(issued, outcomes):
    lower, upper = issued.bounds[:, 0].T
    return upper - lower + 20 * (np.maximum(lower - outcomes, 0) + np.maximum(outcomes - upper, 0))


def load(rng, rows):
    """Outcomes with a daily season and errors that persist, and predictions that know only the season."""
    season, errors = 100 + 30 * np.sin(np.arange(rows) * np.pi / 12), rng.normal(size=rows)
    for row in range(1, rows):
        errors[row] += 0.8 * errors[row - 1]
    return season + errors, season


# Passing faults

FAULTS = {
    "outcomes in another unit": lambda outcome, prediction: (60 * outcome, prediction),
    "a broken forecast run": lambda outcome, prediction: (outcome, 1000 * prediction),
    "an outage": lambda outcome, prediction: (0 * outcome, prediction),
    "both in another unit": lambda outcome, prediction: (1000 * outcome, 1000 * prediction),
    "a code for missing": lambda outcome, prediction: (0 * outcome - 9999, prediction),
    "a small offset": lambda outcome, prediction: (outcome + 15, prediction),
    "every other row": lambda outcome, prediction: (outcome * np.resize([1, 100], len(outcome)), prediction),
    "rows at random": lambda outcome, prediction: (
        outcome * np.random.default_rng(0).choice([1, 100], 200),
        prediction,
    ),
}


@pytest.mark.parametrize("events", [in_batches(3600), delayed(3600, 6), in_batches(3600, 24)], ids=["1", "6", "24"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_leaves_no_trace(rng, fault, events):
    clean = load(rng, 3600)
    outcomes, predicted = (column.copy() for column in clean)
    outcomes[2400:2600], predicted[2400:2600] = FAULTS[fault](outcomes[2400:2600], predicted[2400:2600])
    issued = hourly(outcomes, predicted, events)

    assert scores(issued, outcomes)[2680:].mean() < 1.1 * scores(hourly(*clean, events), clean[0])[2680:].mean()
    assert spans(issued)[2400:].max() < 3 * np.abs(outcomes - predicted).max()


def test_ordinary_errors_after_a_huge_fault_are_not_taken_for_exact_ones(rng):
    outcomes = rng.normal(size=2000) * np.repeat([1, 1e6, 1], [1000, 400, 600])
    outcomes[1000:1400:2] *= 1e-6  # Which makes the return slow to be believed.
    assert spans(run(calibrator("auto"), outcomes))[1500:].mean() < 1.15 * IDEAL


def test_the_status_says_what_is_held_and_what_was_set_aside(rng):
    outcomes, predicted = load(rng, 1300)
    outcomes[1008:1200] *= 60
    facts = []
    for end in (1008, 1100, 1300):
        hourly(outcomes[:end], predicted[:end], stream=(stream := calibrator("auto")))
        facts.append(stream.method.describe())

    assert not {"regime_held", "set_aside"} & facts[0].keys()
    assert facts[1]["regime_held"] == {"series": 1, "names": [], "rows": 92, "from": "2024-11-15T00:00:00"}
    assert "regime_held" not in facts[2]
    (stretch,) = facts[2]["set_aside"]
    assert (stretch["from"], stretch["first_outcome"], stretch["series"]) == ("2024-11-15T00:00:00", 1009, 1)
    assert 192 <= stretch["rows"] == stretch["last_outcome"] - 1008 <= 196  # It takes a few rows to be sure.


def test_predictions_that_are_sane_again_get_the_old_width_before_any_outcome_says_so(rng):
    outcomes, predicted = load(rng, 1400)
    predicted[1000:1200] *= 1000
    widths = spans(hourly(outcomes, predicted, delayed(1400, 24)))
    assert widths[1200:1224].max() < 3 * widths[900:1000].mean()


@pytest.mark.parametrize("code", [-9999, 1e12])
def test_five_codes_in_a_row_widen_nothing_after_them(rng, code):
    outcomes = rng.normal(100, 5, 1030)
    before = spans(hourly(outcomes, 100))
    outcomes[1000:1005] = code
    growth = spans(hourly(outcomes, 100))[1005:] / before[1005:]
    assert growth[0] < 2  # Its latest true outcome is six hours old.
    assert growth[1:].max() < 1.3


def test_a_bad_batch_gives_no_bound_beyond_the_errors_seen(rng):
    outcomes = rng.normal(100, 4, 3000)
    outcomes[2000:2200] *= 60
    issued = run(calibrator("auto"), outcomes, numbers(3000, prediction=100), in_batches(3000, 200))
    assert np.abs(issued.bounds[200:] - 100).max() <= np.abs(outcomes - 100).max()
    assert spans(issued)[2400:].max() < 1.25 * 4 * IDEAL


@pytest.mark.slow
@pytest.mark.parametrize("value", [0, 75])
@pytest.mark.parametrize("bad", [slice(0, 100), slice(2900, 3000)], ids=["first", "last"])
def test_a_few_bad_series_do_not_widen_the_rest(rng, bad, value):
    outcomes = rng.normal(100, 5, (22, 3000))
    outcomes[20, bad] = value
    assert panel(outcomes, 100)[1][21, 100:2900].mean() < 1.15 * 5 * IDEAL


@pytest.mark.slow
def test_a_panel_is_normal_within_three_days_of_an_outage(rng):
    outcomes = rng.normal(100, 5, (51, 3000))
    outcomes[20] = 0
    hits, widths = panel(outcomes, 100)
    assert widths[23:].mean(axis=1) == pytest.approx([5 * IDEAL] * 28, rel=0.13)
    assert hits[23:].mean(axis=1) == pytest.approx([0.9] * 28, abs=0.04)


def test_a_stray_spike_the_day_before_does_not_make_a_bad_batch_look_lasting(rng):
    outcomes = rng.normal(100, 5, (22, 1500))
    outcomes[19, 1200] = 200
    outcomes[20, 1300:] = 0
    assert panel(outcomes, 100)[1][21, :1200].mean() < 1.2 * 5 * IDEAL


@pytest.mark.parametrize("deviation", [10, 14])
def test_an_outage_of_noisy_series_is_told_by_its_zeros(rng, deviation):
    outcomes = rng.normal(100, deviation, (54, 300))
    outcomes[50] = 0
    assert panel(outcomes, 100)[1][53].mean() < 1.15 * deviation * IDEAL


def test_lower_bounds_leave_zero_once_scattered_outages_end(rng):
    outcomes = rng.normal(300, 3, (1100, 2)).round()
    outcomes[1000:1040:3] = 0
    assert panel(outcomes, 300)[1][1048:].max() < 1.5 * 3 * IDEAL


def test_one_faulty_series_leaves_its_pool_alone(rng):
    outcomes = rng.normal(100, 5, (900, 3))
    before = panel(outcomes, 100)[1]
    outcomes[600:800, 0] *= 60
    assert (panel(outcomes, 100)[1][602:, 1:] / before[602:, 1:]).mean() == pytest.approx(1, abs=0.07)


# Lasting changes


@pytest.mark.parametrize("delay", [0, 24])
@pytest.mark.parametrize(("factor", "shift"), [(40, 0), (8, 0), (1e4, 0), (1, 30)])
def test_a_lasting_change_is_followed_and_adopted(rng, factor, shift, delay):
    outcomes, stream = rng.normal(size=3500), calibrator("auto")
    outcomes[2000:] = factor * outcomes[2000:] + shift
    issued = run(stream, outcomes, events=delayed(3500, delay))
    assert covered(issued, outcomes)[2100:2500].mean() > 0.85
    assert spans(issued)[2300:].mean() < 1.2 * IDEAL * factor
    assert "regime_held" not in stream.method.describe()


def test_a_change_to_a_whole_panel_is_followed_from_the_next_day(rng):
    outcomes = rng.normal(size=(70, 200))
    outcomes[50:] *= 40
    assert panel(outcomes, 0)[0][51:].mean(axis=1).min() > 0.8


@pytest.mark.parametrize(("count", "share"), [(200, 0.5), (200, 0.25), (20, 0.25)])
def test_demand_that_is_mostly_zero_is_followed_into_another_unit_and_back(rng, count, share):
    clean = (rng.random((100, count)) < share) * (1.0 + rng.poisson(1, (100, count)))
    lasting, passing = clean.copy(), clean.copy()
    lasting[60:] *= 60
    passing[60:65] *= 60
    assert panel(lasting, 2 * share)[0][65:].mean() > 0.89
    assert panel(passing, 2 * share)[1][67:].mean() < 1.1 * panel(clean, 2 * share)[1][67:].mean()


def test_a_lasting_change_to_some_rows_of_a_panel_is_followed(rng):
    outcomes = rng.normal(size=(100, 200))
    outcomes[60:] *= np.where(rng.random((40, 200)) < 0.3, 60, 1)
    assert panel(outcomes, 0)[0][65:].mean() > 0.87


def test_a_lasting_change_is_followed_in_a_series_that_grows(rng):
    predicted = 100 * np.exp(np.arange(800) / 100)
    outcomes = predicted * rng.normal(1, 0.02, 800) * np.repeat([1, 60], [500, 300])
    assert covered(hourly(outcomes, predicted), outcomes)[520:].mean() > 0.85


def test_a_fault_soon_after_a_lasting_change_returns_to_the_new_regime(rng):
    outcomes = rng.normal(size=3200) * np.repeat([1, 40, 4000, 40], [2000, 400, 200, 600])
    issued = run(calibrator("auto"), outcomes)
    assert spans(issued)[2650:].mean() < 1.25 * 40 * IDEAL
    assert covered(issued, outcomes)[2650:].mean() > 0.86


@pytest.mark.parametrize("start", [0, 1000])
def test_spikes_that_keep_coming_are_learned(rng, start):
    outcomes = rng.normal(size=5000) * np.where((rng.random(5000) < 0.2) & (np.arange(5000) >= start), 100, 1)
    assert covered(run(calibrator("auto"), outcomes), outcomes)[1500:].mean() > 0.88


def test_a_surge_that_comes_every_week_is_learned(rng):
    surge = 20.0 * (np.arange(4200) % 168 // 12 == 9) * np.sin(np.arange(4200) % 12 * np.pi / 12)
    outcomes = 100 + surge + rng.normal(size=4200)
    issued = hourly(outcomes, 100, delayed(4200, 6))
    assert scores(issued, outcomes)[2100:].mean() < 1.5 * 4.13  # The oracle's score.


def test_a_gap_in_independent_outcomes_does_not_widen_the_next_interval(rng):
    outcomes, hours = rng.normal(size=1001), np.append(np.arange(1000), 1030)
    batch = Predictions.of(1001, prediction=np.zeros(1001), time=START + hours * HOUR)
    assert spans(run(calibrator("auto"), outcomes, batch))[-1] < 1.3 * IDEAL


def test_the_feedback_accounts_for_every_miss_however_many_faults_are_set_aside(rng):
    """The step on which the long-run bound rests: a level's feedback is at least the sum of its steps."""
    outcomes, stream = rng.normal(size=30_000), calibrator("auto", sides="upper")
    outcomes[np.arange(30_000) % 300 > 270] *= 1000
    misses = ~covered(run(stream, outcomes), outcomes)[9:]
    feedback = stream.state.tables["distribution.quantiles"].used["feedback"].item()

    assert len(stream.method.describe()["set_aside"]) >= 19
    assert (misses - 0.1).sum() * quantiles.GAIN / 0.1**0.5 <= feedback + 1e-9
    assert misses.mean() < 0.105


# Ordinary data


@pytest.mark.parametrize("spread", [1, 180], ids=["together", "each in its own"])
def test_products_that_sell_in_one_season_are_covered_from_its_third_day(rng, spread):
    days = np.arange(3 * 365)[:, None]
    of_season = (days + rng.integers(spread, size=50)) % 365
    outcomes = rng.poisson(20, of_season.shape) * (of_season < 185) * 1.0
    predicted = np.full(outcomes.shape, 20.0)
    for day in range(1, len(days)):
        predicted[day] = 0.7 * predicted[day - 1] + 0.3 * outcomes[day - 1]
    hits, widths = panel(outcomes, predicted)
    for year in (1, 2):
        day = np.where(days // 365 == year, of_season, -1)
        assert hits[(day >= 2) & (day < 13)].mean() > 0.85
        assert max(widths[day == one].mean() for one in range(2, 185)) < 25
        assert hits[day >= 196].all()
        assert widths[day >= 196].max() < 0.1


@pytest.mark.parametrize("night", [0.0, -0.5])
@pytest.mark.parametrize("batch", [1, 24])
def test_rows_that_cannot_miss_buy_no_credit(rng, batch, night):
    sun = 100 * np.maximum(np.sin((np.arange(4800) % 24 - 6) * np.pi / 12), 0).round(9)
    day = sun > 0
    outcomes = np.where(day, sun * (1 + 0.2 * rng.normal(size=4800)), night)
    issued = hourly(outcomes, np.where(day, sun, night), in_batches(4800, batch))[480:]
    hits, day = covered(issued, outcomes[480:]), day[480:]
    assert hits[day].mean() == pytest.approx(0.9, abs=0.012)
    assert hits[~day].all()
    assert spans(issued)[~day].max() < 0.1


@pytest.mark.parametrize("size", [1e-3, 1e-6, 1e3])
def test_a_new_series_is_scaled_by_its_own_predictions(rng, size):
    sizes = np.concatenate([np.exp(0.5 * rng.normal(size=50)), np.full(10, size)])
    series = np.concatenate([np.tile(np.arange(50), 60), np.tile(np.arange(60), 10)])
    outcomes = sizes[series] * rng.normal(100, 5, len(series))
    batch = Predictions.of(len(series), prediction=100 * sizes[series], series=texts(map(str, series)))
    issued = run(calibrator("auto"), outcomes, batch, in_batches(len(series), 60))
    assert spans(issued)[series >= 50].reshape(10, 10).mean(axis=1).max() < 1.6 * 5 * IDEAL * size
    assert covered(issued, outcomes)[series >= 50].mean() > 0.83


@pytest.mark.parametrize("size", [1e-3, 1e-6])
def test_a_new_series_whose_predictions_say_nothing_is_scaled_by_its_first_errors(rng, size):
    series = np.concatenate([np.tile(np.arange(50), 60), np.tile(np.arange(60), 10)])
    outcomes = np.where(series < 50, 1, size) * rng.normal(size=len(series))
    batch = Predictions.of(len(series), prediction=np.zeros(len(series)), series=texts(map(str, series)))
    issued = run(calibrator("auto"), outcomes, batch, in_batches(len(series), 60))
    assert spans(issued)[series >= 50][10:].reshape(9, 10).mean(axis=1).max() < 2 * IDEAL * size
    assert covered(issued, outcomes)[series >= 50].mean() > 0.8


@pytest.mark.parametrize("model", ["ignores the latest outcome", "follows it"])
def test_width_follows_the_age_of_the_latest_outcome(rng, model):
    def days():
        rows, drift = np.arange(2880), rng.normal(size=2880)
        for row in rows[1:]:
            drift[row] += 0.97 * drift[row - 1]
        predicted = 500 + drift[np.where(rows < 2400, rows, rows // 24 * 24) - 1] * (model == "follows it")
        events = np.concatenate([in_batches(2400), in_batches(2880, 24)[4800:]])
        return covered(hourly(500 + drift, predicted, events), 500 + drift)[2400:].reshape(20, 24).mean(axis=1)

    hits = np.mean([days() for _ in range(10)], axis=0)
    assert hits[:3].mean() > 0.82
    assert hits.mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(("factor", "shift"), [(5, 0), (10, 0), (1, -8)])
def test_holidays_marked_by_a_label_are_covered(rng, factor, shift):
    holiday = (np.arange(730) % 37 == 30)[:, None]
    outcomes = 100 + 5 * (rng.normal(size=(730, 30)) * np.where(holiday, factor, 1) + shift * holiday)
    labels = {"day": texts(np.where(holiday, "holiday", "working").repeat(30).tolist())}
    hits, widths = panel(outcomes, 100, labels=labels)
    assert hits[holiday[:, 0]].mean() > 0.85
    assert widths[30:][~holiday[30:, 0]].mean() < 1.06 * 5 * IDEAL


@pytest.mark.slow
@pytest.mark.parametrize("factor", [3, 6, 10])
def test_holidays_of_a_single_series_are_covered(rng, factor):
    def hits():
        holiday = rng.random((1095, 1)) < 10 / 365
        outcomes = 100 + 5 * rng.normal(size=holiday.shape) * np.where(holiday, factor, 1)
        labels = {"day": texts(np.where(holiday[:, 0], "holiday", "working").tolist())}
        return panel(outcomes, 100, labels=labels)[0][holiday]

    assert np.concatenate([hits() for _ in range(40)]).mean() > 0.85


@pytest.mark.parametrize("ordinary", ["", "none"])
def test_holidays_that_are_labelled_by_name_are_covered_in_their_first_year(rng, ordinary):
    holiday = np.arange(365) % 37 == 30
    outcomes = 100 + 5 * rng.normal(size=(365, 30)) * np.where(holiday, 5, 1)[:, None]
    names = np.where(holiday, np.arange(365).astype(str), ordinary)
    hits, widths = panel(outcomes, 100, labels={"holiday": texts(names.repeat(30).tolist())})
    assert hits[holiday][1:].mean() > 0.85
    assert widths[30:][~holiday[30:]].mean() < 1.06 * 5 * IDEAL


@pytest.mark.parametrize("first_hour", [0, 9, 18])
def test_days_are_no_fault_beside_nights_that_are_nearly_exact(rng, first_hour):
    sun = 80 * np.maximum(np.sin((np.arange(2400) + first_hour - 6) * np.pi / 12) - 0.1, 0)
    outcomes, day = sun * rng.normal(1, 0.2, len(sun)), (sun > 0) & (np.arange(len(sun)) > 480)
    exact, nearly = hourly(outcomes, sun), hourly(outcomes, sun + rng.normal(0, 1e-4, len(sun)))
    assert covered(nearly, outcomes)[day].mean() > 0.87
    assert scores(nearly, outcomes)[day].mean() < 1.3 * scores(exact, outcomes)[day].mean()


def test_many_labels_that_say_nothing_cost_little(rng):
    outcomes = rng.standard_t(3, 12_000)
    labels = {"customer": texts(map(str, rng.integers(1000, size=12_000)))}
    plain, labelled = (run(calibrator("auto"), outcomes, numbers(12_000, labels=given)) for given in ({}, labels))
    assert scores(labelled, outcomes)[100:].mean() < 1.02 * scores(plain, outcomes)[100:].mean()


def test_independent_errors_issued_a_day_at_a_time_cost_what_a_window_does(rng):
    def ratio():
        outcomes, events = rng.normal(size=4800), in_batches(4800, 24)
        auto, window = (hourly(outcomes, 0, events, calibrator(method)) for method in ("auto", "rolling"))
        return scores(auto, outcomes)[960:].mean() / scores(window, outcomes)[960:].mean()

    assert np.mean([ratio() for _ in range(8)]) < 1.003
