"""What version 0.2.0 stored opens whole: the ledger on each database, `Monitor` files and a spool.

Stored rows, and the next intervals of a named method, keep their bits. `auto`, quantiles and joint bands may improve,
so theirs only have to stay ready and about as wide.
"""

import json
from functools import partial

import polars as pl
import pytest

from driftband import Client, Monitor
from tests.release.support import answers, as_released, check_retries, counters, read, restore, settle_waiting_rows
from tests.support.programs import eventually

RELEASE = "0.2.0"
MAY_IMPROVE = {"numbers", "classes", "models", "runs", "runs-rolling", "cut"}


@pytest.fixture
def released(database_url):
    return restore(database_url, RELEASE)


@pytest.fixture
def service(released, start):
    return start(released["settings"].replace('settle_every = "1d"', ""))


@pytest.fixture
def client(service):
    with Client(service.url) as client:
        yield client


def load(name, folder, saved_again=False):
    (path := folder / "saved.driftband").write_bytes(read(f"{name}.driftband", RELEASE))
    if saved_again:
        Monitor.load(path).save(path)
    return Monitor.load(path)


def sizes(replies):
    """The mean size of each kind of answer: every level's interval or set, the quantiles' spread, and a total's."""
    found = {}
    for reply in replies:
        for interval in reply.get("intervals", ()):
            found.setdefault(f"interval {interval['level']}", []).append(interval["upper"] - interval["lower"])
        for chosen in reply.get("sets", ()):
            found.setdefault(f"set {chosen['level']}", []).append(len(chosen["classes"]))
        if quantiles := reply.get("quantiles"):
            found.setdefault("quantiles", []).append(quantiles[-1]["value"] - quantiles[0]["value"])
        for total in reply.get("totals", ()):
            found.setdefault("total", []).append(total["intervals"][0]["upper"] - total["intervals"][0]["lower"])
    return {kind: sum(values) / len(values) for kind, values in found.items()}


def check_next(name, record, predict):
    replies, before = predict([prediction for prediction, _ in record["next"]]), record["next_replies"]
    assert {reply["status"] for reply in replies} == {"ready"}, name
    if name in MAY_IMPROVE:
        ratios = {kind: sizes(replies)[kind] / size for kind, size in sizes(before).items()}
        assert all(1 / 1.5 < ratio < 1.5 for ratio in ratios.values()), (name, ratios)
    else:
        assert as_released(replies, before) == before, name


def counts(status):
    return {key: status[key] for key in ("predictions", "settled", "pending", "unmatched")}


def test_rows_corrections_settings_and_alerts_are_whole(released, service, client):
    assert {status["stream"] for status in client.streams()} == set(released["stored"])
    for name, stored in released["stored"].items():
        if name != "backlog":
            assert counters(service.status(name)) == counters(stored["status"]), name
            assert as_released(service.history(name), stored["history"]) == stored["history"], name
            assert as_released(client.coverage(name), stored["coverage"]) == stored["coverage"], name
        assert as_released(client.voids(name), stored["voids"]) == stored["voids"], name
        changes, swaps = stored["settings_changes"], stored["rebuild"]["swaps"]  # An upgrade may add to either.
        assert as_released(client.settings_changes(name)[: len(changes)], changes) == changes, name
        assert as_released(client.rebuild(name, start=False)["swaps"][::-1][: len(swaps)], swaps[::-1]) == swaps[::-1]
    assert "jo@example.com" not in json.dumps(service.history("corrected"))

    kept = {key: count for key, count in released["counters"].items() if "backlog" not in key}
    assert {key: count for key, count in service.metrics().items() if key in kept} == kept
    alerts = client.alerts()
    for alert in released["alerts"]:
        (found,) = (one for one in alerts if all(one[key] == alert[key] for key in ("stream", "alarm", "started_at")))
        assert as_released(found, alert) == alert
    assert "coverage" in service.status("broken")["alarms"]
    assert "drift" not in service.status("accepted")["alarms"]


@pytest.mark.parametrize("rebuilt", [False, True])
def test_every_stream_goes_on_where_it_stopped(released, service, rebuilt):
    before = released["stored"]["backlog"]["status"]
    eventually(lambda: service.status("backlog")["settled"] == before["settled"] + before["backlog"])
    for name, record in released["streams"].items():
        if rebuilt:
            service.rebuild(name)
        predict, observe = partial(service.predict, name), partial(service.observe, name)
        # An outcome that had no prediction yet when the zone changed is not followed into the new one.
        retried = record["sent_outcomes"][:-2] if name == "configured" else record["sent_outcomes"]
        check_retries(record | {"sent_outcomes": retried}, predict, observe)
        settle_waiting_rows(record, predict, observe)
        check_next(name, record, predict)
    for name, before in released["after"].items():  # The release ran without a worker, so some rows had yet to settle.
        service.observe(name.partition(".")[0], [])
        status = service.status(name)
        assert (status["predictions"], status["unmatched"]) == (before["predictions"], before["unmatched"]), name
        assert status["settled"] >= before["settled"] + before["backlog"], name


def test_a_void_can_be_taken_back_and_a_cut_still_holds(released, service, client):
    before, void = client.status("corrected"), client.voids("corrected")[2]
    client.unvoid("corrected", void["id"])
    assert client.status("corrected")["settled"] == before["settled"] + void["predictions"] == before["settled"] + 4

    old = {"series": "north", "time": "2020-01-01T00:00", "horizon": 1, "prediction": 100}
    assert service.http.post("/v1/streams/cut/predictions", json=old).status_code == 409


def test_tables_without_keys_are_recognised_even_when_they_have_grown(released, client):
    for name, (call, table, count) in answers(RELEASE)["tables"].items():
        for rows, new in ((table[:count], 0), (table, len(table) - count), (table, 0)):
            if call == "seed":
                assert client.seed(name, rows)["predictions"] == new, name
            else:
                assert client.import_frame(name, pl.DataFrame(rows)).predictions == new, name


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    "name", ["numbers", "classes", "models-rolling", "runs", "runs-rolling", "runs-totals", "corrected"]
)
def test_a_monitor_goes_on_where_it_stopped(name, saved_again, tmp_path):
    record, monitor = answers(RELEASE)["monitors"][name], load(name, tmp_path, saved_again)
    check_retries(record, monitor.predict, monitor.observe)
    assert counters(monitor.status()) == counters(record["status"])
    settle_waiting_rows(record, monitor.predict, monitor.observe)
    check_next(name, record, monitor.predict)
    assert counts(monitor.status()) == counts(record["after"])
    if "total_after" in record:
        assert counts(monitor.status(total=(1, 3))) == counts(record["total_after"])
    if "revision" in record:
        monitor.observe(record["revision"], revise=True)
        reply = monitor.predict(id="last", series="north", horizon=1, prediction=100)
        assert reply["intervals"] == record["reply_after_revision"]["intervals"]


@pytest.mark.parametrize("name", ["imported-long", "imported-short"])
def test_a_monitor_recognises_a_table_without_keys(name, tmp_path):
    (_, table, count), monitor = answers(RELEASE)["tables"][name], load(name, tmp_path)
    for rows, new in ((table[:count], 0), (table, len(table) - count), (table, 0)):
        assert monitor.import_frame(pl.DataFrame(rows)).predictions == new


def test_a_spool_is_delivered(start, tmp_path):
    sent, service = answers(RELEASE)["spool"], start()
    (folder := tmp_path / "spool").mkdir()
    for name, text in json.loads(read("spool.json", RELEASE)).items():
        (folder / name).write_text(text)
    Client(service.url, spool=folder).close()
    history = service.history("spooled")
    assert [item["prediction"] for item in history] == [row["prediction"] for row in sent["predictions"]]
    assert [item["outcome"] for item in history] == sent["outcomes"]
    assert all(item["served"] for item in history)
    assert not list(folder.glob("*.jsonl"))
