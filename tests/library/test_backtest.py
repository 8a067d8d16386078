"""`driftband.backtest`, and the package's face."""

import subprocess
import sys
from importlib.resources import files

import numpy as np
import pandas as pd
import polars as pl
import pytest

import driftband
from driftband.analysis import simulation
from tests.tables.support import panel

RESULTS = ["lower_90", "upper_90", "covered_90", "status", "alarms", "provisional"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, driftband; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "numba", "polars", "httpx", "sqlalchemy", "starlette", "driftband_daemon"} & set(loaded)
    assert files("driftband").joinpath("py.typed").is_file()
    assert all(callable(getattr(driftband, name)) for name in driftband.__all__)


def test_pandas_in_gives_pandas_out_with_the_same_intervals():
    frame = panel()
    expected, summary = driftband.backtest(frame, method="rolling")
    assert expected.columns == frame.columns + RESULTS

    given = pd.DataFrame(frame.to_dict(as_series=False)).astype({"series": "category", "outcome": "Float64"})
    given["time"] = pd.to_datetime(given["time"]).dt.tz_convert("Asia/Kolkata")
    given["issued_at"] = pd.to_datetime(given["issued_at"]).dt.tz_localize(None)
    given = given.assign(anything=object()).set_index("time")
    before = given.copy()
    result = driftband.backtest(given, method="rolling")
    pd.testing.assert_frame_equal(given, before)
    pd.testing.assert_frame_equal(result.frame[given.columns], given)
    assert result.frame["upper_90"].tolist() == expected["upper_90"].to_list()
    assert result.frame["covered_90"].isna().sum() == summary.pending == 18
    assert result.frame["covered_90"].mean() == summary.levels[0].coverage


def test_rows_with_times_may_come_in_any_order():
    frame = panel().drop("known_at", "issued_at").with_row_index()
    shuffled = driftband.backtest(frame.sample(fraction=1, shuffle=True, seed=1), method="aci").frame
    assert shuffled.sort("index").equals(driftband.backtest(frame, method="aci").frame)


def test_repeated_rows_share_a_result_and_count_once():
    frame = panel()
    twice, summary = driftband.backtest(pl.concat([frame, frame]), method="rolling")
    assert twice.equals(pl.concat([driftband.backtest(frame, method="rolling").frame] * 2))
    assert (summary.rows, summary.predictions) == (2 * len(frame), len(frame))


def band(outcomes):
    columns = {"prediction": 0, "prediction_lower": -1.645, "prediction_upper": 1.645, "outcome": outcomes}
    return pl.DataFrame(columns)


def test_alarm_episodes_match_the_column_whatever_the_chunks(monkeypatch):
    frame = band(np.random.default_rng(0).normal(size=900) * np.repeat([1, 4, 0.5], [200, 100, 600]))
    result, summary = driftband.backtest(frame, method="given")
    (episode,) = [episode for episode in summary.episodes if episode.alarm == "coverage"]
    firing = result["alarms"].str.contains("coverage").arg_true().to_list()
    assert 200 < episode.started < 300
    assert firing == list(range(episode.started - 1, episode.ended - 1))
    assert f"coverage, from outcome {episode.started} to outcome {episode.ended}" in str(summary)

    whole = driftband.backtest(panel(), method="aci").frame
    monkeypatch.setattr(simulation, "CHUNK", 97)
    assert driftband.backtest(frame, method="given").summary == summary
    assert driftband.backtest(panel(), method="aci").frame.equals(whole)


def test_a_weak_segment_is_listed():
    rng = np.random.default_rng(0)
    shop = rng.choice(["good", "fine", "bad"], 3000)
    frame = band(rng.normal(size=3000) * np.where(shop == "bad", 2, 0.8)).with_columns(label_shop=shop)
    summary = driftband.backtest(frame, method="given").summary
    assert "`label_shop` = bad" in summary.segments[0].text
    assert summary.segments[0].text in str(summary)


def test_a_one_sided_bound_has_a_score_and_its_distance_for_width():
    (level,) = driftband.backtest(band([0.645, 2.645]), method="given", sides="upper").summary.levels
    assert (level.width, level.unbounded, level.interval_score) == (1.645, 0, pytest.approx((1 + 9) / 2))


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        ([{"prediction": 1}], {}, "expected a pandas or polars DataFrame"),
        (pd.DataFrame({"prediction": [1, "x"]}), {}, "row 1, column 'prediction', value 'x'"),
        (pd.DataFrame([[1, 2]], columns=["prediction"] * 2), {}, "are both 'prediction'"),
        (pl.DataFrame({"prediction": [[1]]}), {}, "not numbers"),
        (pl.DataFrame({"prediction": [1]}), {"level": 0.9}, "the nearest known one is `levels`"),
    ],
)
def test_a_mistake_gets_a_message(frame, settings, message):
    with pytest.raises(driftband.DriftbandError, match=message):
        driftband.backtest(frame, **settings)


def test_numpy_settings_and_numbered_columns():
    frame = pd.DataFrame(np.column_stack([np.zeros(11), np.arange(1, 12)]))
    settings = {"method": "rolling", "levels": np.array([0.9]), "minimum": frame[0].min(), "window": np.int64(50)}
    result = driftband.backtest(frame, columns={"prediction": 0, "outcome": 1}, **settings).frame
    assert result[["lower_90", "upper_90"]].iloc[-1].tolist() == [0, 10]
    assert driftband.Monitor(levels=[np.float64(0.8)]).settings.levels == (0.8,)


def test_misplaced_arguments_get_a_message():
    with pytest.raises(driftband.SettingsError, match="as keywords"):
        driftband.backtest(panel(), "rolling")
    with pytest.raises(driftband.InputError, match="`columns` maps"):
        driftband.backtest(panel(), columns=["forecast"])


def test_an_index_of_times_without_a_name_is_pointed_out():
    frame = pd.DataFrame({"prediction": 0, "outcome": 1}, pd.date_range("2026", periods=2))
    assert "'index' does not order the rows" in driftband.backtest(frame, method="rolling").summary.notes[0]
