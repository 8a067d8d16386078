"""Quantiles, totals, joint bands and whole numbers in the backtest and the monitor."""

import numpy as np
import polars as pl
import pytest

import driftband
from driftband import InputError, Monitor, SettingsError, backtest
from driftband.analysis.comparison import compare
from driftband.engine.alarms.signals import Settled
from driftband.model.config import stream_settings
from driftband.model.exceedance import chance_above
from driftband.model.settings import HUB_QUANTILES
from driftband.stream.engine import Engine
from tests.answers.support import QUANTILES, calls, day, forecasts, issued, issued_in, live, totals

EVERYTHING = {"quantiles": QUANTILES, "totals": [[1, 3]], "joint": [1, 3], "levels": [0.8, 0.9]}


def quantiles_in(frame):
    return frame.select(pl.selectors.starts_with("quantile_")).to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"method": "rolling"}, {"sides": "upper", "integer": True}])
def test_a_monitor_gives_the_backtests_bits_in_any_batches(more, tmp_path):
    frame, settings = forecasts(late=0.2), EVERYTHING | more
    steps, sums = backtest(frame, **settings), backtest(frame, **settings, total=(1, 3))
    by_day, by_row = Monitor(**settings), Monitor(**settings, remember=0)

    def one_by_one(rows):
        nonlocal by_row
        if rows[0]["issued_at"] == day(40):
            by_row.save(tmp_path / "monitor")
            by_row = Monitor.load(tmp_path / "monitor")
        return [by_row.predict(row) for row in rows]

    replies = live(frame, by_day.predict, by_day.observe)
    assert replies == live(frame, one_by_one, lambda rows: [by_row.observe(row) for row in rows])
    assert issued(replies) == issued_in(steps.frame)
    assert issued(totals(replies)) == issued_in(sums.frame)
    assert totals(replies)[-1]["status"] == replies[-1]["status"] == "ready"
    for monitor in (by_day, by_row, steps.monitor()):
        for status, summary in ((monitor.status(), steps.summary), (monitor.status((1, 3)), sums.summary)):
            assert [level["coverage"] for level in status["levels"]] == [level.coverage for level in summary.levels]
            assert status["quantiles"] == summary.to_dict()["quantiles"]


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"sides": "upper", "minimum": 45}, {"integer": True}, {"method": "aci"}])
def test_single_rows_give_the_quantiles_of_batches(more):
    frame = forecasts(days=40).with_columns(pl.col("horizon") * 67, label_kind=pl.col("series"))
    settings = {"quantiles": QUANTILES, "levels": [0.5, 0.9], "group_by": ["kind"]} | more
    monitor = Monitor(**settings)

    def predict(rows):
        return [monitor.predict(labels={"kind": row.pop("label_kind")}, **row) for row in rows]

    replies = live(frame, predict, lambda rows: [monitor.observe(row) for row in rows])
    result = backtest(frame, **settings)
    assert issued(replies) == issued_in(result.frame)
    assert monitor.status()["quantiles"] == result.summary.to_dict()["quantiles"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "aci"])
def test_quantiles_are_calibrated_on_skewed_errors_and_never_cross(method):
    errors = np.random.default_rng(1).lognormal(size=8000) * np.repeat([1, 4], 4000)
    result = backtest(pl.DataFrame({"prediction": 0.0, "outcome": errors}), quantiles="hub", method=method)
    values = quantiles_in(result.frame)[100:]
    assert (np.diff(values, axis=1) >= 0).all()
    assert np.abs((errors[100:, None] <= values).mean(axis=0) - HUB_QUANTILES).max() < 0.02
    assert result.summary.quantiles.error < 0.008
    assert np.median(values[:3000, 11]) == pytest.approx(1, abs=0.15)  # The median corrects the forecast.


@pytest.mark.slow
def test_a_models_own_quantiles_are_used_as_far_as_they_are_good():
    random = np.random.default_rng(2)
    signs, levels = random.choice([-1, 1], 3000), np.array(QUANTILES)
    frame = pl.DataFrame({"prediction": 0.0, "outcome": signs * random.exponential(size=3000)})
    true = np.where(signs[:, None] > 0, -np.log(1 - levels), np.log(levels))

    def loss(own):
        columns = {f"prediction_quantile_{level}": values for level, values in zip(QUANTILES, own.T, strict=False)}
        return backtest(frame.with_columns(**columns), quantiles=QUANTILES).summary.quantiles.pinball_loss

    without = loss(true[:, :0])
    assert loss(true) < 0.7 * without
    assert loss(true[::-1]) < 1.03 * without


@pytest.mark.slow
def test_joint_bands_hold_for_whole_runs():
    frame = forecasts(days=500, series=4, horizons=5, late=0.1)

    def held(result):
        return result.frame.group_by("series", "issued_at").agg(pl.col("covered_90").all())["covered_90"].mean()

    joint = backtest(frame, joint=True)
    assert held(backtest(frame)) < 0.75
    assert 0.89 < held(joint) < 0.925
    assert (joint.summary.runs, joint.summary.levels[0].coverage) == (2000, held(joint))
    assert not joint.summary.episodes


def test_of_a_horizon_given_twice_the_first_issued_counts_whichever_settles_first():
    runs = [
        {
            "time": day(3 * run + step),
            "issued_at": day(3 * run),
            "horizon": horizon,
            "prediction": 0,
            "outcome": run % 7,
        }
        for run in range(60)
        for step, horizon in ((1, 1), (2, 1), (3, 2))
    ]
    rows = [row | {"known_at": row["time"]} for row in runs]
    rows[-3] |= {"known_at": day(200), "outcome": 1000}
    result = backtest(pl.DataFrame(rows), method="rolling", joint=[1, 2])
    first = result.frame.unique(["issued_at", "horizon"], keep="first")
    assert result.summary.levels[0].covered == first.group_by("issued_at").agg(pl.all("covered_90"))["covered_90"].sum()


@pytest.mark.slow
def test_methods_are_compared_on_whole_runs():
    [comparison] = compare(backtest(forecasts(days=300, horizons=5), joint=True)._simulation)
    naive = comparison.entries[-1]
    assert (naive.method, naive.is_short) == ("naive", True)
    assert naive.worst_stretch <= naive.coverage < 0.8


@pytest.mark.parametrize("horizons", [[1, 3], [1, 2, 5]])
@pytest.mark.slow
def test_joint_bands_take_a_files_horizons_with_their_gaps(horizons):
    frame = forecasts(horizons=6).filter(pl.col("horizon").is_in(horizons) | (pl.col("issued_at") == day(5)))
    result = backtest(frame, joint=True)
    assert (result.summary.runs, result.frame["status"][-1]) == (120, "ready")
    assert result.monitor().status()["levels"][0]["coverage"] == result.summary.levels[0].coverage


@pytest.mark.slow
def test_the_coverage_alarm_counts_runs():
    """Bands that miss one step in ten would pass as single intervals."""
    frame = forecasts(days=300, series=2, horizons=5).with_columns(prediction_lower=-1e3)
    missing = np.random.default_rng(3).random(frame.height) < 0.08
    frame = frame.with_columns(prediction_upper=np.where(missing, 0.0, 1e3))
    assert not [e for e in backtest(frame, method="given").summary.episodes if e.alarm == "coverage"]

    batch = backtest(frame)._simulation.history.predictions
    zeros, shape = np.zeros(frame.height, np.int64), (frame.height, 1)
    verdicts = missing.astype(np.int8).reshape(shape)
    settled = Settled(batch, frame["outcome"].to_numpy(), verdicts, np.zeros(shape, bool), zeros, np.ones(shape), zeros)
    changes = Engine(stream_settings(joint=[1, 5]), "number").model("").watch.observe(settled).changes
    assert "coverage" in [change.alarm for change in changes]


@pytest.mark.slow
def test_lost_outcomes_do_not_stop_joint_bands_from_learning():
    frame = forecasts(days=900, series=1)
    lost = pl.col("time").is_in([day(number) for number in range(0, 500, 3)])  # No run ends for 500 days.
    result = backtest(frame.with_columns(outcome=pl.when(~lost).then("outcome")), joint=True)
    assert result.frame["status"][-600:].eq("ready").all()


@pytest.mark.slow
def test_whole_bounds_are_the_tightest_with_the_same_verdicts():
    frame, settings = forecasts(days=400, horizons=1, rate=0.7), {"sides": "upper", "quantiles": QUANTILES}
    plain, whole = (backtest(frame, **settings, integer=integer).frame[50:] for integer in (False, True))
    assert whole["covered_90"].equals(plain["covered_90"])
    assert whole["upper_90"].equals(plain["upper_90"].floor())
    assert (quantiles_in(whole) == np.floor(quantiles_in(plain))).all()
    assert (whole["outcome"] <= whole["upper_90"] - 1).mean() < 0.85


@pytest.mark.slow
@pytest.mark.parametrize("sides", ["both", "upper"])
def test_whole_bounds_keep_the_level_on_fractions(sides):
    outcomes = np.random.default_rng(4).normal(5, 1, 4000)
    result = backtest(pl.DataFrame({"prediction": 5.0, "outcome": outcomes}), integer=True, sides=sides)
    assert result.summary.levels[0].coverage > 0.89


def test_a_total_comes_with_its_last_missing_step_and_settles_with_its_last_outcome():
    monitor = Monitor(totals=[[1, 3], [1, 2]], method="rolling")
    first, second, third = forecasts(days=1, series=1).drop("known_at").to_dicts()
    outcomes = [{"series": "s0", "time": row["time"], "outcome": row.pop("outcome")} for row in (first, second, third)]
    assert not totals(monitor.predict([third, first]))
    reply = monitor.predict(second)
    sums = [(total["horizons"], total["prediction"], total["time"]) for total in reply["totals"]]
    assert sums == [((1, 2), 100, day(2)), ((1, 3), 150, day(3))]
    assert monitor.predict(second) == reply
    assert not totals([monitor.predict(first)])

    monitor.observe(outcomes[1:])
    assert monitor.status((1, 3))["pending"] == 1
    monitor.observe(outcomes[0])
    assert monitor.status((1, 3))["settled"] == monitor.status((1, 2))["settled"] == 1


@pytest.mark.slow
def test_a_total_is_tighter_than_a_stream_of_sums():
    frame = forecasts(days=1_000, series=3, horizons=3)
    total = backtest(frame, total="1:3")
    assert total.frame.columns[:5] == ["series", "issued_at", "time", "prediction", "outcome"]
    assert total.frame["outcome"][0] == pytest.approx(frame["outcome"][:3].sum())
    assert 0.88 < total.summary.levels[0].coverage < 0.92
    by_hand = backtest(total.frame[:, :5])
    assert total.summary.levels[0].interval_score < 1.01 * by_hand.summary.levels[0].interval_score


def test_the_chance_of_exceeding_agrees_with_the_quantiles():
    monitor, frame = Monitor(quantiles=QUANTILES), forecasts(days=40, series=1, horizons=1)
    assert driftband.exceedance(monitor.predict(id="first", prediction=1), 1) is None
    monitor.import_frame(frame)
    reply = monitor.predict(series="s0", time=day(50), horizon=1, prediction=50)
    for quantile in reply["quantiles"]:
        assert driftband.exceedance(reply, quantile["value"]) == pytest.approx(1 - quantile["level"])
    chances = [driftband.exceedance(reply, value) for value in (-1e308, 0, 50, 55, 100, 1e308)]
    assert chances == sorted(chances, reverse=True)
    [pending] = monitor.exceedance(55, series="s0")
    assert (pending["time"], pending["probability"]) == (day(50), chances[3])
    with pytest.raises(InputError, match="at least two"):
        Monitor().exceedance(1)


@pytest.mark.slow
def test_the_chance_of_exceeding_a_count():
    result = backtest(forecasts(days=1500, series=1, horizons=1, rate=3.0), quantiles="hub", integer=True).frame[500:]
    rows = quantiles_in(result).tolist()
    for count in (1, 3, 5):
        chances = [chance_above(HUB_QUANTILES, row, count) for row in rows]
        assert np.mean(chances) == pytest.approx((result["outcome"] > count).mean(), abs=0.04)
    assert chance_above(HUB_QUANTILES, rows[0], 3.9) == chance_above(HUB_QUANTILES, rows[0], 3)


def test_frames_get_quantiles_and_totals():
    monitor, frame = Monitor(quantiles=[0.5], totals=[[1, 3]]), forecasts(days=40, series=1)
    monitor.import_frame(frame[:-3])
    answered = monitor.predict(frame[-3:].drop("outcome", "known_at"))
    assert answered["total_1_3_prediction"].to_list() == [None, None, 150]
    assert answered["total_1_3_lower_90"][2] < answered["total_1_3_quantile_0.5"][2] < answered["total_1_3_upper_90"][2]
    assert answered["quantile_0.5"].is_finite().all()


def test_the_long_format_reads_back():
    frame = forecasts(days=40)
    wide = backtest(frame, quantiles=QUANTILES).frame.filter(status="ready")
    long = driftband.to_hubverse(wide)
    assert long.columns[-3:] == ["output_type", "output_type_id", "value"]
    known = frame.select("series", target_end_date="time", observation="outcome").unique()
    again = backtest(long, outcomes=known, quantiles=QUANTILES).frame
    for level in QUANTILES:
        assert again[f"prediction_quantile_{level}"].to_list() == wide[f"quantile_{level}"].to_list()
    assert driftband.to_hubverse(again).columns == long.columns


def test_extreme_values_leave_later_answers_finite():
    frame = forecasts(days=120, series=1)
    wild = pl.when(time=day(40)).then(1.7e308).when(time=day(41)).then(-1.7e308)
    frame = frame.with_columns(outcome=wild.otherwise("outcome"), prediction=wild.otherwise("prediction") * -1)
    for total in (None, (1, 3)):
        result = backtest(frame, **EVERYTHING, total=total).frame
        assert not np.isnan(quantiles_in(result)).any()
        assert None not in issued_in(result)[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quantiles": [95]}, "write P95 as 0.95"),
        ({"quantiles": [0.5, 0.5]}, "twice"),
        ({"totals": [[7, 1]]}, "a first and a last horizon"),
        ({"totals": [1, 7, 9]}, "`totals`"),
        ({"joint": [0, 5000]}, "at most 1,000"),
        ({"integer": True, "minimum": 0.2, "maximum": 0.8}, "no whole number"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        Monitor(**settings)


def test_rows_that_cannot_be_answered_are_refused():
    [(_, rows), *_] = calls(forecasts(days=1))
    for field in ("issued_at", "horizon"):
        with pytest.raises(InputError, match="`totals` needs it") as refusal:
            Monitor(totals=[[1, 3]]).predict(rows[0] | {field: None})
        assert refusal.value.field == field
    with pytest.raises(InputError, match="is for numbers"):
        Monitor(quantiles=[0.5]).predict(probabilities={"a": 1})
    with pytest.raises(InputError, match="not a quantile's level"):
        Monitor().predict(prediction=1, prediction_quantiles={"P95": 2})
    with pytest.raises(InputError, match="no run has every horizon from 1 to 7"):
        backtest(forecasts(days=2), total=(1, 7))


def test_quantiles_from_arithmetic_are_those_meant_and_a_frames_row_has_a_chance():
    past = pl.DataFrame({"prediction": 0.0, "outcome": np.random.default_rng(0).normal(size=100)})
    result = driftband.backtest(past, quantiles=np.arange(0.05, 1, 0.05))
    assert result.settings.quantiles[2] == 0.15
    first, last = result.frame.row(0, named=True), result.frame.row(-1, named=True)
    assert driftband.exceedance(first, 0) is None
    assert driftband.exceedance(last, last["quantile_0.15"]) == pytest.approx(0.85)


def test_whole_bounds_for_outcomes_that_are_not_whole_are_pointed_out():
    summary = driftband.backtest(pl.DataFrame({"prediction": 0, "outcome": [1.0, 1.5, None]}), integer=True).summary
    assert "The bounds are whole numbers, but some outcomes are not; there are 1." in summary.notes


def test_one_level_or_range_needs_no_list():
    assert Monitor(levels=95, quantiles=0.5, totals=(1, 7)).settings == stream_settings(
        levels=[0.95], quantiles=[0.5], totals=[[1, 7]]
    )
    for total in (7, range(1, 8), "1-7"):
        with pytest.raises(SettingsError, match="give the first and the last"):
            backtest(forecasts(days=2), total=total)


def test_a_backtest_with_totals_gives_them_beside_the_steps():
    frame = forecasts()
    both, sums = backtest(frame, totals=(1, 3), method="rolling"), backtest(frame, total=[[1, 3]], method="rolling")
    last_steps = both.frame.filter(pl.col("total_1_3_status").is_not_null())
    assert (both.frame.height, set(last_steps["horizon"])) == (frame.height, {3})
    for name in ("prediction", "outcome", "lower_90", "upper_90", "covered_90"):
        assert last_steps[f"total_1_3_{name}"].to_list() == sums.frame[name].to_list()
    assert both.summary.totals[0].levels == sums.summary.levels
    assert "Totals of the horizons 1 to 3: 120 settled" in str(both.summary)
    assert "1 to 9: no run has them all" in str(backtest(frame, totals=[[1, 3], [1, 9]], method="rolling").summary)
    with pytest.raises(SettingsError, match="for several, give `totals`"):
        backtest(frame, total=[[1, 2], [1, 3]])
