"""The frames of forecasting libraries, as those give them, and calendars that no step fits."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import driftband
from driftband.tables.table import TableError
from tests.tables.support import content, read
from tests.tables.test_steps import cross_validation

DAYS = pd.date_range("2026-01-01", periods=160)
SALES = pd.DataFrame(np.random.default_rng(0).normal(size=(160, 2)).cumsum(axis=0) + 50, DAYS, ["north", "south"])
SHARES = [0.05, 0.5, 0.95]


@pytest.fixture
def quiet():
    """The libraries warn of their own dependencies."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def with_cutoffs(folds):
    """A skforecast backtest as Nixtla would give it."""
    plain = folds.rename_axis("ds").reset_index().rename(columns={"level": "unique_id"})
    return plain.assign(cutoff=plain.groupby("fold")["ds"].transform("min") - pd.Timedelta("1D")).drop(columns="fold")


@pytest.mark.slow
def test_each_fold_of_skforecast_is_a_run(quiet, save):
    from skforecast.model_selection import TimeSeriesFold, backtesting_forecaster, backtesting_forecaster_multiseries
    from skforecast.recursive import ForecasterRecursive, ForecasterRecursiveMultiSeries
    from sklearn.linear_model import Ridge

    options = {"cv": TimeSeriesFold(7, 20), "metric": "mean_absolute_error", "show_progress": False, "n_jobs": 1}
    _, one = backtesting_forecaster(ForecasterRecursive(Ridge(), lags=2), SALES["north"], **options)
    expected = content(read(with_cutoffs(one).assign(y=SALES["north"][20:].to_numpy())))
    assert content(read(one, outcomes=SALES["north"])) == content(read(one.assign(y=SALES["north"]))) == expected
    assert content(read(save(one.assign(y=SALES["north"]).to_csv()))) == expected
    own_names = one.assign(sold=SALES["north"]).rename_axis("date").reset_index()
    assert content(read(own_names, columns={"time": "date", "prediction": "pred", "outcome": "sold"})) == expected

    forecaster = ForecasterRecursiveMultiSeries(Ridge(), lags=2)
    _, several = backtesting_forecaster_multiseries(forecaster, SALES, **options)
    known = SALES.melt(var_name="level", value_name="sold", ignore_index=False)
    result = driftband.backtest(several, outcomes=known, method="rolling", total=(1, 7))
    assert (result.summary.settled, result.settings.step) == (40, "1d")
    forecaster.fit(SALES)
    fresh = result.monitor().predict(forecaster.predict(7))
    assert (fresh["status"] == "ready").all()
    assert fresh["total_1_7_upper_90"].count() == 2


@pytest.mark.slow
@pytest.mark.parametrize("panel", [False, True])
def test_sktimes_quantiles_are_the_models_own(quiet, save, panel):
    from sktime.forecasting.naive import NaiveForecaster

    known = SALES.stack().swaplevel().sort_index().to_frame("sales") if panel else SALES["north"].to_period()

    def forecast(days):
        past = known[known.index.get_level_values(-1) < DAYS[days]] if panel else known[:days]
        return NaiveForecaster().fit(past).predict_quantiles([1, 2], alpha=SHARES)

    dates = DAYS if panel else DAYS.to_period()
    runs = pd.concat({dates[days - 1]: forecast(days) for days in range(20, 32)}, names=["cutoff"])
    history = read(runs, {"quantiles": SHARES}, outcomes=known)
    batch = history.predictions
    assert set(batch.series) == ({"north", "south"} if panel else {""})
    assert batch.horizon.tolist() == [1, 2] * (len(runs) // 2)
    assert not np.isnan(history.outcomes).any()
    given = [batch.prediction_lower, batch.prediction, batch.prediction_upper]
    assert np.array_equal(np.column_stack(given), runs)
    assert np.array_equal(np.column_stack(list(batch.prediction_quantiles.values())), runs)
    assert content(read(save(runs.to_csv()), {"quantiles": SHARES}, outcomes=known)) == content(history)

    monitor = driftband.backtest(runs, outcomes=known, method="rolling").monitor()
    fresh = forecast(40)
    assert (monitor.predict(fresh)["status"] == "ready").all()
    assert content(read(save(fresh.to_csv()))) == content(read(fresh))
    with pytest.raises(TableError, match=r"no median.*0\.5 quantile"):
        read(fresh.iloc[:, [0, 2]])


@pytest.mark.parametrize("library", ["autogluon", "chronos"])
def test_the_frames_of_autogluon_and_chronos(library):
    index = pd.MultiIndex.from_product([[7, 8], DAYS[:3]], names=["item_id", "timestamp"])
    frame = pd.DataFrame({"mean": 5.5, "0.1": 1.0, "0.5": 5.0, "0.9": 9.0}, index)
    known = pd.DataFrame({"target": 6.0}, index)
    if library == "chronos":
        frame = frame.rename(columns={"mean": "predictions"}).assign(target_name="target")
        frame, known = (part.rename_axis(["id", "timestamp"]).reset_index() for part in (frame, known))
    [first, *_], *_ = content(history := read(frame, {"quantiles": SHARES}))
    assert first == {
        "series": "7",
        "time": "2026-01-01T00:00:00Z",
        "issued_at": "2025-12-31T00:00:00Z",
        "horizon": 1,
        "prediction": 5.5,
        "prediction_lower": 1,
        "prediction_upper": 9,
        "prediction_quantiles": {"0.1": 1, "0.5": 5, "0.9": 9},
    }
    assert history.predictions.horizon.tolist() == [1, 2, 3] * 2
    long = driftband.to_hubverse(driftband.backtest(frame, quantiles=[0.5], method="rolling").frame)
    assert (len(long.drop_duplicates()), long["target_end_date"].tolist()) == (6, [*DAYS[:3]] * 2)
    monitor = driftband.Monitor(method="rolling")
    monitor.predict(frame)
    assert monitor.observe(known) == {"stored": 6, "duplicates": 0, "unmatched": 0}


def test_a_librarys_frame_without_dates_is_not_replayed_in_its_order():
    with pytest.raises(TableError, match="no `time` among 'day', 'fold', 'pred', 'y'"):
        read(pl.DataFrame({"day": [46032, 46033], "fold": 0, "pred": 1, "y": 2}))


FISCAL = pd.Timestamp("2021-01-30") + pd.to_timedelta(np.tile([28, 28, 35], 12).cumsum(), "D")
CALENDARS = {
    "4-4-5": FISCAL,
    "no Sundays": DAYS[DAYS.day_of_week < 6][:36],
    "twice a month": pd.date_range("2026", periods=36, freq="SMS"),
    "holidays": pd.bdate_range("2026-03-02", periods=36, freq="C", holidays=["2026-03-16", "2026-04-03"]),
}


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("name", CALENDARS)
def test_horizons_count_a_runs_own_times_where_no_step_fits(name, every):
    times = CALENDARS[name]
    result = driftband.backtest(frame := cross_validation(times[:33], every=every), method="rolling", total=(1, 3))
    assert (len(result.frame), result.settings.step) == (len(frame) // 3, "irregular")
    assert "counts each run's own times" in str(result.summary)
    monitor = result.monitor()
    for start in range(30, 34):  # Whether or not these show the calendar's gaps.
        fresh = pd.DataFrame({"unique_id": "b", "ds": times[start : start + 3], "Naive": 0.5})
        assert monitor.predict(fresh)["total_1_3_prediction"].tolist()[-1] == 1.5


def test_a_step_fits_where_only_rows_are_missing_or_it_is_recorded():
    assert set(read(cross_validation(DAYS[:60], [1, 7, 14])).predictions.horizon) == {1, 7, 14}
    whole = cross_validation(DAYS[:60])
    history = read(whole[whole["ds"] != DAYS[30]])
    assert history.predictions.horizon.tolist() == [1 + row % 3 for row in whole.index[whole["ds"] != DAYS[30]]]
    assert read(cross_validation(CALENDARS["holidays"]), {"step": "1bd"}).predictions.horizon.max() == 4


def test_a_models_band_is_given_only_at_its_own_level():
    frame = pl.DataFrame({"ds": DAYS[:30], "y": 1.0, "Net": 1.0, "Net-lo-50": 0.0, "Net-hi-50": 2.0})
    with pytest.raises(TableError, match=r"none at 90%: its quantiles are 0\.25, 0\.75, which make bands at 50%"):
        driftband.backtest(frame, method="given")
    assert driftband.backtest(frame, method="given", levels=[0.5]).summary.levels[0].width == 2
    assert driftband.backtest(frame, method="given", levels=[0.75], sides="upper").frame["upper_75"][0] == 2
