"""The history and replies as tables: frames, CSV and `driftband history --out`."""

import io
import math

import pandas as pd
import polars as pl
import pyarrow.ipc
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import driftband
from driftband import Client, DriftbandError
from driftband_daemon.app.cli import app
from tests.support.streams import hour


@pytest.fixture
def client(database_url, service):
    with Client(service.url) as client:
        yield client


def run(series, issued, horizons=(1, 2), **fields):
    rows = [{"time": hour(issued + ahead), "horizon": ahead, "prediction": issued} for ahead in horizons]
    return [{"series": series, "issued_at": hour(issued)} | row | fields for row in rows]


def test_a_frame_says_what_the_records_say_across_settings_and_pages(client, monkeypatch):
    monkeypatch.setattr("driftband_daemon.reads.history._TABLE_PAGE", 7)
    for step in range(30):
        if step == 20:
            client.configure("s", levels=[0.5, 0.8], quantiles=[0.5])
        client.predict("s", run("007", step, labels={"kind": "odd"} if step % 2 else None))
        client.observe("s", series="007", time=hour(step), outcome=step * 7 % 11)
    client.void("s", start=hour(5), end=hour(6), only="outcomes")
    frame, items = client.history("s", frame="polars"), client.history("s")
    assert len(frame) == len(items) == 60
    for row, item in zip(frame.iter_rows(named=True), items, strict=True):
        assert (row["series"], row["horizon"], row["status"]) == ("007", item["horizon"], item["status"])
        assert row["time"].isoformat() == item["time"].replace("Z", "+00:00")
        assert row["label_kind"] == item.get("labels", {}).get("kind")
        assert row["outcome"] == (None if "outcome_void" in item else item["outcome"])
        issued = {round(100 * part["level"]): part for part in item["intervals"]}
        for level in (50, 80, 90):
            part = issued.get(level, {"upper": None, "covered": None})
            upper = math.inf if level in issued and part["upper"] is None else part["upper"]
            assert (row[f"upper_{level}"], row[f"covered_{level}"]) == (upper, part["covered"])
    assert_frame_equal(client.history("s", frame="polars", newest_first=True, limit=17), frame.reverse().head(17))


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_blank_columns_and_empty_frames_keep_their_types(client, library):
    def types(**filters):
        frame = client.history("s", frame=library, **filters)
        return dict(frame.schema if library == "polars" else frame.dtypes)

    client.predict("s", run("a", 0))
    client.predict("s", id="x", prediction=1)
    client.observe("s", id="x", outcome=1)
    assert types() == types(series="a") == types(id="x") == types(series="none")
    frame = client.history("s", series="a", frame=library)
    if library == "polars":
        kinds = [frame[name].dtype for name in ("id", "outcome", "covered_90", "known_at")]
        assert kinds == [pl.String, pl.Float64, pl.Boolean, pl.Datetime("us", "UTC")]
    else:
        assert pd.api.types.is_string_dtype(frame["id"])
        assert [str(frame[name].dtype) for name in ("outcome", "covered_90")] == ["float64", "boolean"]


def test_a_classifiers_table_has_its_sets_and_true_classes(client):
    client.predict("s", id=1, probabilities={"cat": 0.75, "dog": 0.25})
    client.observe("s", id=1, outcome="dog")
    names = ("probability_cat", "set_90", "outcome", "covered_90")
    assert client.history("s", frame="polars").select(names).row(0) == (0.75, '["cat","dog"]', "dog", True)


def test_the_latest_runs_include_a_series_and_a_model_that_stopped_long_ago(client, service):
    client.predict("s", run("closed", 0) + run("open", 0, model="old"))
    client.predict("s", [row for issued in range(1, 400) for row in run("open", issued)])
    wanted = [("closed", 0), ("closed", 0), ("open", 0), ("open", 0), ("open", 399), ("open", 399)]
    assert client.history("s", latest=True, frame="polars").select("series", "prediction").rows() == wanted
    for order, step in (("oldest", 1), ("newest", -1)):
        found, cursor = [], ""
        while cursor is not None:
            page = service.get("/v1/streams/s/history", latest=True, limit=1, order=order, cursor=cursor)
            found, cursor = found + page["items"], page["next_cursor"]
        assert [(item["series"], item["prediction"]) for item in found[::step]] == wanted
    assert [item["prediction"] for item in client.history("s", issued_from=hour(398), horizon=1)] == [398, 399]
    assert len(client.history("s", issued_from=hour(1), latest=True)) == 2


def test_the_command_writes_files_that_can_be_backtested(sqlite_url, tmp_path):
    def history(*options):
        arguments = ["history", "s", "--database", sqlite_url, *map(str, options)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    with driftband.connect(sqlite_url) as client:
        client.configure("s", timezone="Europe/Paris")
        client.predict("s", [row for issued in range(40) for row in run("=a", issued)])
        client.observe("s", [{"series": "=a", "time": hour(step), "outcome": step % 5} for step in range(40)])
        frame = client.history("s", frame="polars")
    for name in ("all.csv", "all.jsonl", "all.parquet"):
        assert "Wrote 80 rows" in history("--out", tmp_path / name)
        assert driftband.backtest(tmp_path / name).summary.settled == 77
    assert_frame_equal(pl.read_parquet(tmp_path / "all.parquet"), frame)
    history("--latest", "--out", tmp_path / "latest.csv")
    assert pl.read_csv(tmp_path / "latest.csv").select("series", "horizon").rows() == [("'=a", 1), ("'=a", 2)]
    history("--limit", 3, "--out", tmp_path / "last.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "last.parquet"), frame.tail(3))
    _, _, first, _ = history("--latest").splitlines()
    assert first.split()[:3] == ["=a", "2026-01-02T17:00:00+01:00", "2026-01-02T16:00:00+01:00"]
    with pytest.raises(DriftbandError, match=r"use \.csv"):
        history("--out", tmp_path / "all.txt")


def test_the_arrow_stream_is_one_that_other_readers_take(service, monkeypatch):
    monkeypatch.setattr("driftband_daemon.reads.history._TABLE_PAGE", 3)
    service.predict("s", [row for issued in range(5) for row in run("a", issued)])
    content = service.http.get("/v1/streams/s/history", params={"format": "arrow"}).content
    assert pyarrow.ipc.open_stream(io.BytesIO(content)).read_all()["horizon"].to_pylist() == [1, 2] * 5


@pytest.mark.parametrize("options", [{}, {"deadline": 60}], ids=["columns", "rows"])
def test_runs_that_span_batches_get_their_totals_as_in_a_monitor(service, monkeypatch, options):
    monkeypatch.setattr("driftband.client.batches.BATCH_ROWS", 4)
    settings = {"totals": [[1, 3]], "quantiles": [0.5]}
    frame = pl.DataFrame([row for series in "abc" for row in run(series, 5, (1, 2, 3))])
    with Client(service.url, **options) as client:
        client.configure("s", **settings)
        answered = client.predict("s", frame)
        assert answered["total_1_3_prediction"].to_list() == [None, None, 15] * 3
        expected = driftband.Monitor(**settings).predict(frame)
        assert_frame_equal(answered, expected, check_column_order=False)
        with pytest.warns(UserWarning, match="there are 1. That of 'd' lacks the horizons 2"):
            client.predict("s", pl.DataFrame(run("e", 5, (1, 2, 3)) + run("d", 5, (1, 3))))
