"""From a cross-validation frame to live forecasts, through `backtest`, `Monitor` and `Client`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import driftband
from driftband import InputError
from driftband.client import batches
from tests.support.streams import ROLLING
from tests.tables.test_steps import cross_validation

DAYS = pd.date_range("2026-01-29", periods=34)
CV = cross_validation(DAYS[:31])
BOTH = CV.assign(Better=CV["y"] + 0.01 * np.cos(CV.index))
FRESH = pd.DataFrame({"unique_id": "a", "ds": DAYS[31:], "Naive": 0.5})


@pytest.fixture
def client(start):
    with driftband.Client(start(ROLLING + '[streams.sydney]\ntimezone = "Australia/Sydney"').url) as client:
        yield client


def backtest(frame=CV, **options):
    return driftband.backtest(frame, method="rolling", **options)


def test_the_service_goes_on_from_an_imported_frame_as_the_monitor_does(client):
    assert client.import_frame("sydney", CV).predictions == len(CV)
    monitor = backtest(timezone="Australia/Sydney").monitor()
    for day in range(2):
        fresh = FRESH.assign(ds=FRESH["ds"] + pd.Timedelta(days=day))
        answered = client.predict("sydney", fresh)
        pd.testing.assert_frame_equal(answered, monitor.predict(fresh), check_dtype=False)
        assert set(answered["status"]) == {"ready"}
        actual = fresh[["unique_id", "ds"]].head(1).assign(y=0.3)
        assert client.observe("sydney", actual) == monitor.observe(actual)

    latest = client.history("sydney", latest=True, frame="pandas")
    assert latest["horizon"].tolist() == [1, 2, 3]
    assert latest["time"].dt.strftime("%F %T").tolist() == [f"2026-03-0{day} 00:00:00" for day in (2, 3, 4)]


def run_of(series, day, prediction=1):
    return [
        {
            "series": series,
            "issued_at": DAYS[day],
            "time": DAYS[day + ahead],
            "horizon": ahead,
            "prediction": prediction,
        }
        for ahead in (1, 2)
    ]


def test_a_series_that_was_sent_again_hides_no_other_from_the_latest_runs(client, monkeypatch):
    monkeypatch.setattr(batches, "PAGE_ROWS", 4)
    for series, day in [("a", 0), ("a", 1), ("b", 1), ("c", 1), ("c", 2)]:
        client.predict("s", run_of(series, day, prediction=day))
    latest = client.history("s", latest=True)
    assert [(item["series"], item["prediction"]) for item in latest] == [
        *[("a", 1)] * 2,
        *[("b", 1)] * 2,
        *[("c", 2)] * 2,
    ]


def test_the_latest_run_is_the_corrected_one_without_the_void_one(client):
    client.predict("s", run_of("a", 0, prediction=100))
    client.void("s", series="a")
    client.predict("s", run_of("a", 0))
    assert [item["prediction"] for item in client.history("s", latest=True)] == [1, 1]


def test_a_stream_with_no_recorded_step_shows_it_in_its_rows(client):
    weeks = pd.date_range("2026-01-04", periods=21, freq="W").strftime("%F")
    rows = [{"series": "a", "time": weeks[n], "issued_at": weeks[n - 1], "horizon": 1} for n in range(1, 20)]
    client.predict("s", [row | {"prediction": 0} for row in rows])
    client.predict("s", pl.DataFrame({"unique_id": ["a"], "ds": [weeks[20]], "cutoff": [weeks[19]], "Naive": [0.5]}))
    assert client.history("s", latest=True)[0]["horizon"] == 1


@pytest.mark.parametrize("as_records", [False, True])
def test_seeds_of_any_size_and_order_teach_what_the_backtest_does(client, monkeypatch, as_records):
    monkeypatch.setattr(batches, "BATCH_ROWS", 25)
    seeds = CV[::-1]
    if as_records:
        names = {"unique_id": "series", "ds": "time", "cutoff": "issued_at", "y": "outcome", "Naive": "prediction"}
        seeds = seeds.assign(horizon=(CV["ds"] - CV["cutoff"]).dt.days).rename(columns=names).to_dict("records")
    client.configure("s", window=12)
    assert client.seed("s", seeds) == {"predictions": len(CV), "outcomes": 30, "duplicates": 0}
    assert client.seed("s", seeds)["predictions"] == client.status("s")["settled"] == 0
    expected = backtest(window=12).monitor().predict(FRESH)
    assert client.predict("s", FRESH)["upper_90"].tolist() == expected["upper_90"].tolist()


def test_the_step_is_recorded(client):
    client.import_frame("imported", CV)
    client.seed("seeded", CV)
    client.predict("live", FRESH)
    assert [client.settings(stream).step for stream in ("imported", "seeded", "live")] == ["1d"] * 3


def test_live_calls_take_the_backtests_options():
    own = CV.set_axis(["store", "date", "cutoff", "sales", "forecast"], axis=1).assign(holiday="no", price=2.5)
    columns = {"series": "store", "time": "date", "outcome": "sales", "prediction": "forecast"}
    options = {"columns": columns, "labels": ["holiday"], "features": "price"}
    monitor = backtest(own, group_by=["holiday"], **options).monitor()
    fresh = pd.DataFrame({"store": "a", "date": DAYS[31:], "forecast": 0.5, "holiday": ["no", "no", "yes"], "price": 2})
    assert monitor.predict(fresh, **options)["status"].tolist() == ["ready", "ready", "warming_up"]
    assert monitor.observe(fresh[["store", "date"]].assign(sales=1), **options)["unmatched"] == 0


def test_picked_models_are_keyed_and_each_gets_its_own_result():
    frame, summary = backtest(BOTH, model=["Naive", "Better"])
    for entry in summary.models:
        alone = backtest(BOTH, model=entry.model)
        assert frame[frame["model"] == entry.model]["upper_90"].tolist() == alone.frame["upper_90"].tolist()
        assert (entry.levels, alone.summary.models) == (alone.summary.levels, [])
    assert [entry.model for entry in summary.models] == ["Naive", "Better"]
    long = frame[["unique_id", "ds", "cutoff", "y", "model", "prediction"]]
    assert backtest(long).summary.models == summary.models


def test_bounds_under_nixtlas_names():
    result = backtest(BOTH.assign(**{"Naive-lo-90": 0.0}), model=["Naive", "Better"], names="nixtla")
    added = ["Naive-lo-90", "Naive-hi-90", "Better-lo-90", "Better-hi-90"]
    assert list(result.frame) == [*BOTH, "input_Naive-lo-90", *added]
    assert result.frame["Better-hi-90"].tolist() == backtest(BOTH, model="Better").frame["upper_90"].tolist()
    assert list(backtest().monitor().predict(FRESH, names="nixtla")) == [*FRESH, *added[:2]]


def test_a_result_shows_itself(tmp_path):
    result = pickle.loads(pickle.dumps(backtest(CV.assign(odd=CV.index % 2, unique_id="<b>"), labels="odd")))
    assert "84 predictions" in result._repr_html_()
    assert "<b>" not in result._repr_html_()

    by_horizon = result.coverage()
    assert by_horizon["coverage"].tolist() == result.frame.groupby(CV.index % 3)["covered_90"].mean().tolist()
    assert result.coverage(["unique_id", "odd"])[["odd", "settled"]].to_numpy().tolist() == [["0", 42], ["1", 42]]

    upper = result.frame["upper_90"][1::3]
    assert result.plot("<b>", horizon=2).data[1].y.tolist() == upper[np.isfinite(upper)].tolist()


@pytest.mark.slow
def test_a_result_writes_its_report(tmp_path):
    backtest(BOTH, model=["Naive", "Better"]).report(tmp_path / "report.html")
    assert '"series":"Better: a"' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: driftband.Monitor().predict(BOTH), r"several models.*model='Naive' or model=\['Naive', 'Better'\]"),
        (lambda: driftband.Monitor().predict(FRESH, modle="Naive"), "the nearest is `model`"),
        (lambda: driftband.Monitor().predict(FRESH, labels={"a": "b"}), "`labels` is a name or a list"),
        (lambda: driftband.Monitor().predict(FRESH, labels=["holiday"]), "no column 'holiday'"),
        (lambda: driftband.Monitor().observe(FRESH), "no `outcome` column"),
        (lambda: backtest(leads=1), "the nearest is `lead`"),
        (lambda: backtest(time_format=3), "`time_format` is text"),
        (lambda: backtest(outcomes=3), "expected a pandas or polars DataFrame"),
        (lambda: backtest(names="theirs"), "`names` is 'nixtla'"),
        (lambda: backtest(model=["Naive", "ETS"]), "no column 'ETS'"),
        (lambda: backtest().coverage("region"), "cannot group by 'region'"),
        (lambda: backtest().plot("b"), "no series 'b'; there are 'a'"),
        (lambda: backtest().plot(level=0.8), "no level '80'; there are '90'"),
        (lambda: backtest().report("report.pdf"), "ends in .html"),
    ],
)
def test_a_mistake_gets_a_message(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("zone", "first", "frequency"),
    [
        ("Europe/Paris", "2026-03-27 12:00", "h"),
        ("Europe/Paris", "2026-10-23 12:00", "h"),
        ("America/Santiago", "2026-07-30", "D"),
    ],
)
def test_local_times_cross_a_clock_change_in_the_service_too(client, zone, first, frequency):
    times = pd.date_range(first, periods=43, freq=frequency)
    client.configure("s", timezone=zone)
    client.import_frame("s", cross_validation(times[:36]))
    for step in range(36, 40):
        fresh = pd.DataFrame({"unique_id": "a", "ds": times[step : step + 3], "Naive": 0.5})
        assert set(client.predict("s", fresh)["status"]) == {"ready"}
        assert client.observe("s", fresh.head(1).assign(y=0.1)) == {"stored": 1, "duplicates": 0, "unmatched": 0}
    assert client.status("s")["pending"] == 3
