"""Steps, horizons and dates in a stream's calendar."""

import numpy as np
import pandas as pd
import pytest

import driftband
from driftband.stream.columns import format_times
from driftband.tables.table import TableError
from tests.tables.support import content, history_of, read


def cross_validation(times, horizons=(1, 2, 3), every=1):
    rows = [
        ("a", times[start + horizon], times[start], float(np.sin(3 * (start + horizon))), 0.5)
        for start in range(0, len(times) - max(horizons), every)
        for horizon in horizons
    ]
    return pd.DataFrame(rows, columns=["unique_id", "ds", "cutoff", "y", "Naive"])


FREQUENCIES = {"15min": "15m", "h": "1h", "D": "1d", "B": "1bd", "W": "1w", "2W": "2w", "4W": "4w", "MS": "1mo"}
FREQUENCIES |= {"ME": "1mo", "BME": "1mo", "QE": "3mo", "YS": "1y"}


@pytest.mark.parametrize("zone", ["UTC", "America/Santiago", "Australia/Sydney"])
@pytest.mark.parametrize(("frequency", "step"), FREQUENCIES.items())
def test_horizons_count_the_step_and_a_fresh_forecast_goes_on_from_them(frequency, step, zone):
    times = pd.date_range("2024-08-21", periods=36, freq=frequency)
    frame = cross_validation(times[:33])
    result = driftband.backtest(frame, method="rolling", timezone=zone)
    assert result.settings.step == step
    assert read(frame, {"timezone": zone}).predictions.horizon.tolist() == [1, 2, 3] * 30

    monitor, fresh = result.monitor(), pd.DataFrame({"unique_id": "a", "ds": times[33:], "Naive": 0.5})
    answered = monitor.predict(fresh)
    assert answered["status"].tolist() == ["ready"] * 3
    assert monitor.predict(fresh.assign(cutoff=times[32]))["upper_90"].tolist() == answered["upper_90"].tolist()
    assert monitor.status()["pending"] == 3  # So they had that cutoff and those horizons.


@pytest.mark.parametrize(("frequency", "every"), [("D", 7), ("h", 24), ("MS", 3), ("B", 1)])
def test_runs_of_one_row_show_the_step_by_their_cutoff(frequency, every):
    history = read(cross_validation(pd.date_range("2026-01-03", periods=100, freq=frequency), [1], every))
    assert (str(history.columns.step), set(history.predictions.horizon)) == (FREQUENCIES[frequency], {1})


def test_day_ahead_from_noon_has_the_same_horizons_in_every_run():
    frame = cross_validation(pd.date_range("2026-03-26 12:00", periods=24 * 6, freq="h"), range(12, 36), 24)
    for part in (frame, frame.tail(24)):
        horizons = read(part, {"timezone": "Europe/Paris"}).predictions.horizon
        assert horizons.tolist() == [*range(12, 36)] * (len(part) // 24)


@pytest.mark.parametrize(
    ("cutoff", "time", "step", "horizon"),
    [
        ("2026-01-01", "2026-01-08", None, 7),
        ("2026-01-01", "2026-01-08", "1w", 1),
        ("2026-01-01", "2026-01-08", "1bd", 5),
        ("2026-01-31", "2026-02-28", None, 1),
        ("2026-10-20T00:00Z", "2026-10-27T00:00Z", "1d", 7),
        ("2026-11-01T00:00-04:00", "2026-11-02T00:00-05:00", "1d", 1),
        ("2026-01-01 12:00", "2026-01-02", "1d", 1),
        (1, 8, None, 7),
    ],
)
def test_a_row_alone(cutoff, time, step, horizon):
    columns = {"ds": [time], "cutoff": [cutoff], "Naive": [0.5]}
    assert history_of(columns, {"step": step, "timezone": "Europe/Paris"}).predictions.horizon.tolist() == [horizon]


def test_times_on_no_grid_are_counted():
    times = pd.Timestamp("2026") + pd.to_timedelta(np.random.default_rng(0).integers(9, 9999, 30).cumsum(), "s")
    history = read(cross_validation(times))
    assert (history.columns.step, history.predictions.horizon.tolist()) == (None, [1, 2, 3] * 27)


def test_a_frame_that_is_finer_than_its_stream_is_refused():
    with pytest.raises(TableError, match="in steps of 1h, and the stream's `step` is 1d"):
        read(cross_validation(pd.date_range("2026", periods=9, freq="h")), {"step": "1d"})


def test_a_cutoff_is_the_time_of_issue_under_any_other_names():
    frame = cross_validation(pd.date_range("2026", periods=20), every=3)
    own = frame.set_axis(["store", "date", "cutoff", "sales", "forecast"], axis=1)
    names = {"series": "store", "time": "date", "outcome": "sales", "prediction": "forecast"}
    assert content(read(own, columns=names)) == content(read(frame))
    with pytest.raises(TableError, match="there is a `cutoff`, but no `time`"):
        read(own, columns={"prediction": "forecast"})
    in_order = {"prediction": "forecast", "issued_at": "", "time": ""}
    assert "cutoff" in read(own, columns=in_order).columns.mapping.passed_through


def test_any_column_may_be_named_as_the_cutoff():
    frame = pd.DataFrame({"made": "2027-01-01", "time": ["2027-01-02", "2027-01-03"], "prediction": 1})
    monitor = driftband.Monitor(method="rolling", totals=[[1, 2]])
    with pytest.raises(driftband.InputError, match="name its time of issue `cutoff`"):
        monitor.predict(frame, columns={"issued_at": "made"})
    options = {"columns": {"cutoff": "made"}}
    assert monitor.predict(frame, **options)["total_1_2_prediction"].dropna().tolist() == [2]
    assert monitor.observe(frame[["time"]].assign(outcome=1), **options)["unmatched"] == 0


def test_a_prophet_frame_with_cutoffs_at_noon_equals_its_file(save):
    frame = cross_validation(pd.date_range("2026", periods=30), every=2).rename(columns={"Naive": "yhat"})
    frame["cutoff"] += pd.to_timedelta(frame.index // 3 % 2 * 12, "h")
    assert content(read(frame)) == content(read(save(frame.to_csv(index=False))))


@pytest.mark.parametrize("day", ["2026-03-29", "2026-10-25"])
def test_a_naive_grid_crosses_a_clock_change(day):
    frame = pd.DataFrame({"time": pd.date_range(day, periods=24, freq="15min"), "prediction": 0, "outcome": range(24)})
    history = read(frame, {"timezone": "Europe/Paris"})
    assert (np.diff(history.predictions.time) > 0).all()
    alone = read(frame[9:10], {"timezone": "Europe/Paris", "step": "15m"})
    assert alone.predictions.time[0] == history.predictions.time[9]


def test_a_local_hour_that_a_file_gives_twice_is_two_hours():
    columns = {"time": [f"2026-10-25 0{hour}:00" for hour in "12234"], "prediction": [0] * 5, "outcome": range(5)}
    times = format_times(history_of(columns, {"timezone": "Europe/Paris"}).predictions.time)
    assert [time[11:13] for time in times] == ["23", "00", "01", "02", "03"]
