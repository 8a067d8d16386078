"""Several models in one stream: they share outcomes, and each has its own calibration, alarms and metrics."""

import numpy as np
import polars as pl
import pytest

import driftband
from driftband import Client, Monitor
from driftband_daemon.reads import status
from tests.support.services import command
from tests.support.streams import ROLLING, bounds, checkpoint, hour


def live(target, models, ids, *stream, seed=0):
    """`models` gives each one's bias. Returns the last model's replies, and whether each covered."""
    rng, replies = np.random.default_rng(seed), []
    for part in np.array_split(np.array(ids), max(len(ids) // 10, 1)):
        outcomes = rng.normal(size=len(part)).tolist()
        for model, bias in models.items():
            issued = target.predict(*stream, [{"id": id, "model": model, "prediction": bias} for id in part])
        target.observe(*stream, [{"id": id, "outcome": y} for id, y in zip(part, outcomes, strict=True)])
        replies += zip(issued, outcomes, strict=True)
    return replies


@pytest.mark.parametrize("method", ["auto", "rolling"])
def test_a_new_model_is_served_at_once_on_every_replica(database_url, start, method):
    service, monitor = start(f'[defaults]\nmethod = "{method}"'), Monitor(method=method)
    other = start(f'[defaults]\nmethod = "{method}"') if "postgres" in database_url else service
    with Client(service.url) as client, Client(other.url) as second:
        assert live(client, {None: 10}, range(400), "s") == live(monitor, {None: 10}, range(400))
        second.predict("s", id="warm", prediction=10), monitor.predict(id="warm", prediction=10)
        assert client.predict("s", id=-1, model="v2", prediction=0) == monitor.predict(id=-1, model="v2", prediction=0)
        replies = live(second, {"v2": 0}, range(400, 450), "s", seed=1)
        assert replies == live(monitor, {"v2": 0}, range(400, 450), seed=1)
        assert ({reply["status"] for reply, _ in replies}, replies[0][0]["provisional"]) == ({"ready"}, True)
        assert np.mean([bounds(reply)[0][0] <= y <= bounds(reply)[0][1] for reply, y in replies]) >= 0.8
        assert client.alerts() == []
    before = checkpoint(service)
    service.rebuild("s")
    assert checkpoint(service) == before


@pytest.mark.parametrize("settings", [{"method": "rolling", "score": "signed"}, {"method": "aci"}])
def test_a_named_method_borrows_only_what_would_be_unbounded(settings):
    shared, alone = Monitor(levels=[0.8, 0.95], **settings), Monitor(levels=[0.8, 0.95], **settings)
    live(shared, {"old": 0}, range(100))
    replies, own = (live(monitor, {"worse": 10}, range(100, 200), seed=1) for monitor in (shared, alone))
    assert {reply["status"] for reply, _ in replies} == {"ready"}
    for (reply, _), (expected, _) in zip(replies, own, strict=True):
        assert reply.get("provisional", False) == (expected["status"] == "warming_up")
        assert all(theirs in (ours, [None, None]) for ours, theirs in zip(bounds(reply), bounds(expected), strict=True))
    # Its first ten errors are far larger than the old model's, and widen what is still borrowed.
    assert np.mean([bounds(reply)[1][0] <= y <= bounds(reply)[1][1] for reply, y in replies[10:20]]) >= 0.8


@pytest.mark.parametrize("method", ["auto", "rolling"])
def test_single_rows_and_a_backtest_borrow_alike(method):
    rng = np.random.default_rng(0)
    rows = [
        {"id": id, "model": model, "prediction": rng.normal(bias), "outcome": id % 3}
        for id in range(150)
        for model, bias, ids in (("a", 5, range(90)), ("b", 0, range(120)), ("c", -5, range(60, 150)), ("d", 9, [140]))
        if id in ids
    ]
    monitor, replies = Monitor(method=method), []
    for index, row in enumerate(rows):
        replies.append(monitor.predict(id=row["id"], model=row["model"], prediction=row["prediction"]))
        if index + 1 == len(rows) or rows[index + 1]["id"] != row["id"]:
            monitor.observe(id=row["id"], outcome=row["outcome"])
    expected = driftband.backtest(pl.DataFrame(rows), method=method).frame["upper_90"].replace(np.inf, None).to_list()
    assert [bounds(reply)[0][1] for reply in replies] == expected


def test_metrics_carry_the_model_only_where_it_is_used(start, monkeypatch):
    monkeypatch.setattr(status, "MOST_MODELS", 3)
    service = start(ROLLING)
    with Client(service.url) as client:
        live(client, {None: 0}, range(40), "plain")
        live(client, {None: 0}, range(40), "s")
        live(client, {None: 0, "v2": 0}, range(40, 60), "s")
        settled = {name: value for name, value in service.metrics().items() if name.startswith("driftband_settled")}
        assert settled == {
            'driftband_settled_total{stream="plain"}': 40,
            'driftband_settled_total{stream="s"}': 60,
            'driftband_settled_total{model="v2",stream="s"}': 20,
        }
        assert (client.status("s")["settled"], client.void("s", model="v2")["predictions"]) == (80, 20)
        assert [model["levels"][0]["settled"] for model in client.status("s")["models"]] == [60, 0]
        live(client, dict.fromkeys("abcde", 0), range(60, 70), "s")
        assert sum(name.startswith("driftband_coverage_ratio{") for name in service.metrics()) == 1 + 3


def test_an_alarm_names_its_model_and_ends_when_that_is_out_of_use(start):
    service = start('[defaults]\nmethod = "split"\nwindow = 100')
    with Client(service.url) as client:
        live(client, {"old": 0, "new": 0}, range(150), "s")
        live(client, {"old": 3, "new": 0}, range(150, 300), "s", seed=1)
        assert {alert["evidence"]["model"] for alert in client.alerts(firing=True)} == {"old"}
        live(client, {"new": 0}, range(300, 820), "s", seed=2)
        assert (client.status("s")["alarms"], client.alerts()[0]["resolution"]) == ([], "The model is out of use.")


def forecasts(model, spread, seed):
    """Three steps ahead, of the same outcomes whatever the model."""
    truth, rng = np.random.default_rng(0).normal(size=203).cumsum(), np.random.default_rng(seed)
    rows = [
        {"issued_at": hour(step), "time": hour(step + ahead), "horizon": ahead, "outcome": truth[step + ahead]}
        | {"model": model, "prediction": truth[step + ahead] + rng.normal(0, spread * ahead)}
        for step in range(200)
        for ahead in (1, 3)
    ]
    return pl.DataFrame(rows)


@pytest.mark.slow
def test_a_new_models_past_is_imported_in_its_own_order_and_compared(start, monkeypatch):
    monkeypatch.setattr("driftband.client.batches.BATCH_ROWS", 37)
    service, old, new = start(ROLLING), forecasts("v1", 1, 1), forecasts("v2", 0.5, 2)
    with Client(service.url) as client:
        for frame in (old, new, new):
            client.import_frame("s", frame)
        expected = driftband.backtest(new, method="rolling").frame["upper_90"].to_list()
        issued = client.history("s", model="v2", frame="polars")["upper_90"].to_numpy()
        own = np.isfinite(expected)  # The others are borrowed.
        assert (issued[own].tolist(), np.isfinite(issued).all()) == (np.array(expected)[own].tolist(), True)
        assert client.status("s")["pending"] == 0
        items = client.models("s")
        assert [item.get("verdict") for item in client.models("s", baseline="v2")] == [None, "worse"]
    summary = driftband.backtest(pl.concat([old, new]), method="rolling").summary
    assert [(item["model"], item["shared"], item["verdict"]) for item in items] == [
        ("v1", 400, None),
        ("v2", 400, "better"),
    ]
    for name in ("error", "coverage", "width", "interval_score"):
        assert [getattr(item, name) for item in summary.comparison] == pytest.approx([item[name] for item in items])
    printed = command("compare", "s", "--url", service.url).stdout
    assert "v2 against v1, on the same targets: better. Error -" in printed
    assert printed.strip() in str(summary)


def test_a_traffic_split_gets_one_verdict_from_the_service_and_the_backtest(start, monkeypatch):
    rng = np.random.default_rng(0)
    canary = (rng.random(3000) < 0.2) & (np.arange(3000) >= 1000)
    columns = {"id": range(3000), "model": np.where(canary, "v2", "v1"), "outcome": np.zeros(3000)}
    frame = pl.DataFrame(columns | {"prediction": rng.normal(size=3000) * np.where(canary, 0.6, 1)})
    with Client(start().url) as client:
        client.import_frame("s", frame)
        _, served = client.models("s")
        monkeypatch.setattr("driftband_daemon.reads.coverage.COMPARED", 1000)
        _, latest = client.models("s")
    _, replayed = driftband.backtest(frame).summary.to_dict()["comparison"]
    assert (served["verdict"], served["paired"], served) == ("better", False, replayed)
    found = served["error_difference"]
    assert found["lower"] < -0.4 * np.sqrt(2 / np.pi) < found["upper"] < 0
    assert found["mean"] == pytest.approx(served["error"] - served["baseline"]["error"])
    # Rows that have slid out of the window were chances to err too.
    _, alone = driftband.backtest(frame[-1000:]).summary.comparison
    assert latest["error_difference"]["p_value"] > 1.5 * alone.error_difference.p_value
