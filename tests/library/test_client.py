"""`driftband.Client`, against the real service."""

import asyncio
from contextlib import closing
from datetime import UTC, datetime

import httpx
import numpy as np
import pandas as pd
import pytest

from driftband import AsyncClient, Client, DriftbandError, InputError, Monitor, ServiceError, backtest
from driftband.client import batches, connection
from driftband.model import limits
from driftband.model.rows import content_name, id_at
from tests.support.streams import ROLLING
from tests.tables.support import panel

SEEDS = [{"prediction": 0, "outcome": error} for error in range(1, 11)]


@pytest.fixture
def client(start):
    with Client(start(ROLLING + '[streams.paris]\ntimezone = "Europe/Paris"').url) as client:
        yield client


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(connection, "sleep", pauses.append)
    return pauses


def test_records(client):
    replies = client.predict("s", [{"prediction": 0}] * 10)
    outcomes = [{"id": reply["id"], "outcome": error} for error, reply in enumerate(replies, 1)]
    assert client.observe("s", outcomes) == {"stored": 10, "duplicates": 0, "unmatched": 0}
    reply = client.predict("s", time=datetime(2026, 1, 4, tzinfo=UTC), prediction=0)
    assert (reply["time"], reply["intervals"]) == ("2026-01-04T00:00:00Z", [{"level": 0.9, "lower": -10, "upper": 10}])
    assert client.observe("s", id=replies[0]["id"], outcome=7, revise=True)["stored"] == 1
    assert [status["pending"] for status in client.streams()] == [client.status("s")["pending"]] == [1]
    assert [item["outcome"] for item in client.history("s", covered=True, limit=2)] == [7, 2]
    assert (
        client.coverage("s", by="series")
        == httpx.get(f"{client._connection.shown}/v1/streams/s/coverage?by=series").json()
    )
    assert client.alerts(stream="s") == []


def test_frames_go_in_batches_and_history_comes_in_pages(client, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 100)
    monkeypatch.setattr(batches, "PAGE_ROWS", 100)
    monkeypatch.setattr(limits, "BODY_BYTES", 15_000)
    frame = panel()
    issued = client.predict("s", frame)
    assert issued.columns == [*frame.columns, "lower_90", "upper_90", "status", "provisional"]
    assert client.observe("s", issued)["stored"] == 3 * 39
    history = client.history("s", frame="polars")
    shared = ["series", "horizon", "prediction", "outcome", "label_shift", "feature_load", "upper_90", "status"]
    assert history.select(shared).equals(issued.select(shared))
    assert len(client.history("s", series="007", horizon=2, start="2026-01-02", frame="pandas")) == 18


def test_a_frames_local_times_are_in_the_streams_zone(client):
    client.predict("paris", pd.DataFrame({"time": pd.to_datetime(["2026-01-04 10:00"]), "prediction": [1]}))
    client.observe("paris", time="2026-01-04T09:00Z", outcome=1)
    history = client.history("paris", frame="pandas")
    assert (history["time"][0], history["covered_90"][0]) == (pd.Timestamp("2026-01-04T09:00Z"), True)


def test_a_frames_classes_stay_text(client):
    issued = client.predict("s", pd.DataFrame({"probability_01": [0.5], "probability_02": [0.5]}))
    client.observe("s", issued.assign(outcome="01"))
    assert (issued["set_90"][0], client.history("s")[0]["outcome"]) == ('["01","02"]', "01")


@pytest.mark.parametrize("seeds", [SEEDS, pd.DataFrame(SEEDS)], ids=["records", "frame"])
def test_seeds_calibrate_once_and_are_not_counted(client, seeds, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 3)
    assert client.seed("s", seeds) == {"predictions": 10, "outcomes": 10, "duplicates": 0}
    assert client.seed("s", seeds) == {"predictions": 0, "outcomes": 0, "duplicates": 20}
    assert client.status("s")["settled"] == 0
    assert client.predict("s", prediction=0)["intervals"][0]["upper"] == 10


def test_an_error_carries_the_servers_message_and_the_callers_row(client, monkeypatch, pauses):
    monkeypatch.setattr(batches, "BATCH_ROWS", 2)
    with pytest.raises(ServiceError, match=r"^row 3.*\(the first 2 rows were stored\)") as raised:
        client.predict("s", [{"id": id, "prediction": index} for index, id in enumerate("abca")])
    assert (raised.value.status, raised.value.problem["row"], pauses) == (409, 3, [])
    with pytest.raises(ServiceError, match="none") as raised:
        client.status("none")
    assert raised.value.status == 404


def test_what_json_or_a_path_would_garble_is_refused_here(client):
    with pytest.raises(InputError, match="`prediction_scale`: must be a finite number"):
        client.predict("s", prediction=1, prediction_scale=float("inf"))
    with pytest.raises(InputError, match="is not a stream's name"):
        client.status("a/b")
    with pytest.raises(DriftbandError, match="must look like"):
        Client("localhost:8790")


def test_a_retry_after_a_lost_reply_stores_nothing_twice(client, monkeypatch, pauses):
    send, mishaps = httpx.HTTPTransport.handle_request, ["503", "lost", "lost"]

    def unreliable(transport, request):
        response = send(transport, request)
        if not mishaps:
            return response
        with closing(response):
            if mishaps.pop() == "lost":
                raise httpx.ReadTimeout("timed out")
            return httpx.Response(503, headers={"Retry-After": "7"})

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", unreliable)
    client.predict("s", prediction=1)
    assert client.status("s")["predictions"] == 1
    assert pauses[0] < pauses[1] < pauses[2] == 7


def test_it_gives_up_on_a_service_that_has_stopped(service, pauses):
    service.stop()
    with Client(service.url.replace("//", "//me:secret@"), retries=2) as client, pytest.raises(ServiceError) as raised:
        client.streams()
    assert (len(pauses), raised.value.status) == (2, None)
    assert str(raised.value).startswith(f"no reply from {service.url} ")


def test_the_token_comes_from_the_environment(start, monkeypatch):
    url = start(token="sesame").url
    monkeypatch.setenv("DRIFTBAND_TOKEN", "sesame")
    with Client(url) as client, Client(url, token="wrong") as stranger:
        assert client.streams() == []
        with pytest.raises(ServiceError) as raised:
            stranger.streams()
    assert raised.value.status == 401


@pytest.mark.parametrize(("name", "outcome"), [("True", True), ("up", "Up"), ("1", "1.0"), ("none", "none")])
def test_a_frames_classes_are_read_as_a_backtest_reads_them(client, name, outcome):
    frame = pd.DataFrame({"id": range(3), f"probability_{name}": 0.9, "probability_other": 0.1, "outcome": outcome})
    client.predict("s", frame)
    client.observe("s", frame[["id", "outcome"]])
    assert [item["outcome"] for item in client.history("s")] == [name] * 3


@pytest.mark.parametrize(("own", "name"), [({}, "provisional"), ({"provisional": "yes"}, "provisional_interval")])
def test_every_frame_marks_the_rows_whose_interval_is_borrowed(start, own, name):
    past = pd.DataFrame({"time": range(40), "horizon": 1, "prediction": 0.0, "outcome": [-1.0, 2.0] * 20})
    new = pd.DataFrame({"time": [50, 51], "issued_at": 49, "horizon": [1, 2], "prediction": 0.0} | own)
    backtested = backtest(pd.concat([past.assign(issued_at=past["time"] - 1), new])).frame.tail(2)
    monitor = Monitor()
    monitor.import_frame(past)
    with Client(start().url) as client:
        client.import_frame("s", past)
        for frame in (backtested, monitor.predict(new), client.predict("s", new)):
            assert frame[name].tolist() == [False, True]
            assert all(frame[column].tolist() == [value] * 2 for column, value in own.items())
        assert client.history("s", frame="polars")["provisional"].to_list() == [False] * 41 + [True]


@pytest.mark.parametrize("form", [list, pd.DataFrame])
@pytest.mark.parametrize("timed", [False, True])
def test_seeds_that_have_grown_teach_only_the_new_rows(client, form, timed):
    seeds = [row | ({"issued_at": f"2026-01-{1 + place // 2:02}"} if timed else {}) for place, row in enumerate(SEEDS)]
    seeds += seeds[-1:]  # Two rows may be alike by chance.
    assert client.seed("s", form(seeds[:6]))["predictions"] == 6
    assert client.seed("s", form(seeds)) == {"predictions": 5, "outcomes": 5, "duplicates": 12}


def test_another_list_of_seeds_is_new_though_it_has_the_same_values(client):
    client.seed("s", SEEDS)
    assert client.seed("s", SEEDS[::-1])["predictions"] == len(SEEDS)


def test_seeds_that_the_first_release_sent_are_known_again(client):
    ids = [id_at(content_name(SEEDS), place) for place in range(len(SEEDS))]
    client.seed("s", [row | {"id": id} for row, id in zip(SEEDS, ids, strict=True)])
    assert client.seed("s", SEEDS)["duplicates"] == 2 * len(SEEDS)


def test_seeds_from_a_file(client, tmp_path):
    pd.DataFrame(SEEDS).to_csv(path := tmp_path / "seeds.csv")
    assert client.seed("s", path)["predictions"] == len(SEEDS)


@pytest.mark.parametrize("options", [{}, {"deadline": 5}])
def test_a_closed_client_says_so(service, options):
    async def closed():
        async with AsyncClient(service.url, **options) as client:
            pass
        await client.predict("s", prediction=1)

    with Client(service.url, **options) as client:
        pass
    for call in (lambda: client.predict("s", prediction=1), lambda: asyncio.run(closed())):
        with pytest.raises(DriftbandError, match="this client is closed"):
            call()


def test_events_may_hold_numpys_values(client):
    assert client.replay("s", [{"prediction": {"id": np.int64(1), "prediction": np.float32(2)}}])["predictions"] == 1


def test_arguments_of_the_wrong_type_are_named(client):
    for call, message in [
        (lambda: client.history("s", limit="3"), "`limit`: is a number"),
        (lambda: client.alerts(limit="3"), "`limit`: is a number"),
        (lambda: client.unvoid("s", {"id": 1}), "number that `void` returned"),
        (lambda: client.replay("s", pd.DataFrame(SEEDS)), "use `import_frame`"),
        (lambda: Client(None), "must look like"),
        (lambda: Client(retries="3"), "`retries` is a whole number"),
        (lambda: Client(spool=True), "expected a path"),
        (lambda: Monitor().save(None), "expected a path"),
        (lambda: Monitor.load(None), "expected a path"),
        (lambda: Monitor().status(total=(1, 7)), "this monitor's totals are"),
    ]:
        with pytest.raises(DriftbandError, match=message):
            call()
