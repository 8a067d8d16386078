"""Both clients with a `deadline` and a `spool`, against the real service behind a relay that fails."""

import asyncio
import inspect
import os
import random
import select
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import httpx
import pandas as pd
import pytest

from driftband import AsyncClient, Client, DriftbandError, InputError, ServiceError
from driftband.client import asynchronous, connection, fallback, spool
from driftband.client.spool import lock_folder
from tests.support.programs import eventually
from tests.support.streams import ROLLING, bounds

SEEDS = [{"prediction": 0, "outcome": error} for error in range(1, 11)]
PATIENCE = 10  # Seconds in which a call that must not wait for the service has ended, on however slow a machine.
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def patient_probes(monkeypatch):
    """`close` delivers nothing to a service that is slow to answer, which on a busy machine any may be."""
    monkeypatch.setattr(fallback, "PROBE_SECONDS", 60)
    monkeypatch.setattr(fallback, "DELIVERY_SECONDS", 60)


class Relay:
    """`mode` is up, closed, or what becomes of replies: cut, mute (held back) or slow (a byte at a time)."""

    def __init__(self, service):
        self.mode, self._port = "up", service.http.base_url.port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pass_on, args=[self.listener.accept()[0]], daemon=True).start()

    def _pass_on(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            while data := (ready := select.select([client, server], [], [])[0][0]).recv(65536):
                if self.mode == "closed":
                    return
                if ready is client:
                    server.sendall(data)
                    continue
                if self.mode == "cut":
                    return
                while (mode := self.mode) in ("mute", "slow") and data:
                    data = data[client.send(data[:1]) :] if mode == "slow" else data
                    time.sleep(0.1)
                client.sendall(data)


class Awaited:
    """An `AsyncClient` whose calls are run to their end."""

    def __init__(self, *arguments, **keywords):
        self._runner, self._client = asyncio.Runner(), AsyncClient(*arguments, **keywords)

    def __getattr__(self, name):
        member = getattr(self._client, name)
        return (lambda *given, **named: self._runner.run(member(*given, **named))) if callable(member) else member

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._runner:
            self.close()


@pytest.fixture(params=[Client, Awaited])
def kind(request):
    return request.param


@pytest.fixture
def service(start):
    service = start(ROLLING + '[streams.paris]\ntimezone = "Europe/Paris"')
    with Client(service.url) as client:
        client.seed("s", SEEDS)
    return service


@pytest.fixture
def relay(service, monkeypatch):
    monkeypatch.setattr(fallback, "PROBE_EVERY", 0.05)
    relay = Relay(service)
    yield relay
    relay.mode = "closed"
    relay.listener.shutdown(socket.SHUT_RDWR)
    relay.listener.close()


def answered(client, **row):
    """The first reply that comes from the service."""
    return eventually(lambda: (reply := client.predict("s", **row))["status"] != "degraded" and reply)


def test_both_clients_have_the_same_calls():
    names = {name for name in dir(Client) if not name.startswith("_")}
    assert "predict" in names
    for name in names:
        assert inspect.iscoroutinefunction(getattr(AsyncClient, name))
        assert inspect.signature(getattr(AsyncClient, name)) == inspect.signature(getattr(Client, name))


@pytest.mark.parametrize("failure", ["mute", "slow", "closed"])
def test_predict_answers_with_the_last_band_and_then_no_longer_waits(kind, relay, failure):
    with kind(relay.url, deadline=60) as client:
        assert bounds(client.predict("s", id=1, prediction=0)) == [[-10, 10]]
        relay.mode, client._connection.deadline, start = failure, 0.5, time.monotonic()
        reply = client.predict("s", id=2, prediction=100)
        assert (reply["status"], reply["id"], bounds(reply)) == ("degraded", "2", [[90, 110]])
        others = [client.predict("s", id=n, horizon=2, prediction=100) for n in range(3, 100)]
        assert time.monotonic() - start < PATIENCE
        assert others[0]["intervals"] == [{"level": 0.9, "lower": None, "upper": None}]
        assert client.predict("c", probabilities={"b": 0.9, "a": 0.1})["sets"][0]["classes"] == ["a", "b"]
        with pytest.raises(ServiceError):  # With no spool, the outcome would be lost unnoticed.
            client.observe("s", id=2, outcome=1)
        with pytest.raises(InputError, match="missing"):
            client.predict("s", id=3)
        relay.mode, client._connection.deadline = "up", 60
        answered(client, id="back", prediction=0)
        with pytest.raises(ServiceError, match="differs"):
            client.predict("s", id="back", prediction=1)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"minimum": 0, "maximum": 60}, [[0, 13], [45, 60]]),
        ({"minimum": 0, "sides": "upper"}, [[0, 13], [0, 65]]),  # The lower bound is the limit, and does not move.
    ],
)
def test_a_degraded_band_keeps_to_the_streams_limits(relay, settings, expected):
    with Client(relay.url, deadline=60, retries=0) as client:
        client.configure("limited", **settings)
        client.seed("limited", [{"prediction": 20, "outcome": 20 + error} for error in range(1, 11)])
        assert bounds(client.predict("limited", prediction=20))[0][1] == 30
        relay.mode = "closed"
        assert [bounds(client.predict("limited", prediction=value))[0] for value in (3, 55)] == expected


def test_the_spool_is_delivered_unprompted_with_the_band_that_was_served(kind, relay, service, tmp_path, database_url):
    with kind(relay.url, retries=0, spool=tmp_path / "spool") as client:
        client.predict("s", id=0, prediction=0)
        service.observe("s", {"id": 0, "outcome": 50})
        relay.mode = "cut"
        client.predict("s", id=1, prediction=100)
        assert service.history("s", id=1)  # The request whose reply was lost was processed.
        client.predict("s", prediction=200)
        assert client.observe("s", id=1, outcome=120)["spooled"] == 1
        client.observe("s", id=1, outcome=121, revise=True)
        client.observe("s", id=1, outcome=122, revise=True)
        relay.mode = "up"
        eventually(lambda: [path.name for path in (tmp_path / "spool").iterdir()] == ["s.settings.json"])
    eventually(lambda: service.status("s")["settled"] == 2)
    _, first, second = service.history("s")
    assert (first["served"], bounds(first)) == ([{"level": 0.9, "lower": 90, "upper": 110}], [[50, 150]])
    assert (first["outcome"], first["intervals"][0]["covered"], second["served"][0]["upper"]) == (122, True, 210)


def test_the_spool_survives_a_kill_and_a_bad_row_blocks_nothing(relay, service, tmp_path, caplog):
    service.predict("s", {"id": 0, "prediction": -1})
    relay.mode = "closed"
    script = (
        f"import driftband, os, sys; client = driftband.Client({relay.url!r}, deadline=0.2, spool='spool')\n"
        "for n in range(20): client.predict('s', id=n, prediction=n)\n"
        "assert 'numpy' not in sys.modules; os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with next((tmp_path / "spool").iterdir()).open("ab") as file:
        file.write(b'{"stream": "s", "ro')
    Client(service.url, spool=tmp_path / "spool").close()
    assert [item["id"] for item in service.history("s")] == list(map(str, range(20)))
    assert "rejected a spooled row" in caplog.text
    assert '"id":0,' in (tmp_path / "spool/rejected.jsonl").read_text()
    assert "cut short" in caplog.text


def test_rows_refused_for_a_wrong_token_stay_in_the_spool(start, tmp_path):
    service = start(ROLLING, token="sesame")
    spool.Spool(tmp_path / "spool", 1000).add(spool.Entry("s", "predictions", [{"id": 1, "prediction": 0}]))
    Client(service.url, token="wrong", spool=tmp_path / "spool").close()
    Client(service.url, token="sesame", spool=tmp_path / "spool").close()
    assert service.status("s")["predictions"] == 1


def test_in_a_request_path_a_refused_token_degrades_and_spools(kind, start, tmp_path, caplog):
    service = start(ROLLING + '[tokens.a]\nenv = "A"\nstreams = ["a"]\ncan = "write"', token="new,old", A="narrow")
    for token in ("withdrawn", "narrow"):
        caplog.clear()
        with kind(service.url, token=token, deadline=PATIENCE, spool=tmp_path / "spool") as client:
            assert client.predict("s", id=token, prediction=0)["status"] == "degraded"
            assert client.observe("s", id=token, outcome=1)["spooled"] == 1
            assert (client.predict("a", id=token, prediction=0)["status"] == "degraded") == (token == "withdrawn")
        assert [record.levelname for record in caplog.records if "refuses the token" in record.message] == ["ERROR"]
    with kind(service.url, token="withdrawn", deadline=PATIENCE) as client, pytest.raises(ServiceError, match="token"):
        client.predict("s", prediction=0)
    with kind(service.url, token="new,withdrawn", spool=tmp_path / "spool"):
        pass  # Closing delivers the spool.
    eventually(lambda: service.status("s")["settled"] == service.status("a")["predictions"] == 2)


def test_callers_that_are_cancelled_at_any_point_leave_the_connections_usable(monkeypatch):
    small_pool = httpx.Limits(max_connections=asynchronous.CONNECTIONS)  # So that a leak shows soon.
    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, limits=small_pool))

    async def serve(reader, writer):  # On the client's own loop, so that its replies meet the cancellations.
        with suppress(asyncio.IncompleteReadError, OSError), closing(writer):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    async def cancel_after(client, turns):
        task = asyncio.ensure_future(client.status("s"))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    async def main():
        rng, server = random.Random(0), await asyncio.start_server(serve, "127.0.0.1", 0)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with server, AsyncClient(url, timeout=PATIENCE, retries=0) as client:
            for _ in range(50):
                await asyncio.gather(*(cancel_after(client, rng.randrange(40)) for _ in range(20)))
            return await client.status("s")

    assert asyncio.run(main()) == {}


def test_a_full_spool_says_so_and_keeps_what_it_has(relay, service, tmp_path):
    relay.mode = "closed"
    with Client(relay.url, deadline=0.2, spool=tmp_path / "spool", spool_bytes=1000) as client:
        assert {client.predict("s", id=n, prediction=0)["status"] for n in range(50)} == {"degraded"}
        with pytest.raises(ServiceError):
            client.observe("s", [{"id": n, "outcome": 0} for n in range(50)])
        assert 800 < sum(file.stat().st_size for file in (tmp_path / "spool").iterdir()) <= 1000
        relay.mode = "up"
    assert service.history("s")[0]["id"] == "0"


def test_writers_and_senders_that_share_a_spool_lose_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "FILE_BYTES", 2000)

    def write(first):
        own = spool.Spool(tmp_path, 10**9)
        for number in range(first, first + 1000):
            own.add(spool.Entry("s", "outcomes", [number]))

    writers = [threading.Thread(target=write, args=[first]) for first in (0, 1000, 2000)]
    sender, delivered = spool.Spool(tmp_path, 10**9), set()
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers) or sender.measure():
        for path, entries in sender.claim():
            delivered |= {int(bytes(entry.rows[0])) for entry in entries}
            sender.release(path, [])
    assert delivered == set(range(3000))


def test_a_spool_opens_while_another_process_delivers_from_it(tmp_path):
    sender, claimed = spool.Spool(tmp_path, 1000), []
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(lambda: [spool.Spool(tmp_path, 1000) for _ in range(500)])
        while not opening.done():
            claimed += sender.claim()
    assert len(opening.result()) == 500
    assert claimed == list(tmp_path.iterdir()) == []


def test_no_revision_overtakes_one_that_a_slow_sender_has_in_hand(relay, service, tmp_path):
    service.predict("s", {"id": 1, "prediction": 0})
    slow_sender = spool.Spool(folder := tmp_path / "spool", 1000)
    with Client(relay.url, spool=folder) as client, lock_folder(folder, PATIENCE) as locked:
        assert locked
        slow_sender.add(spool.Entry("s", "outcomes", [{"id": 1, "outcome": 1}], revise=True))
        assert client.observe("s", id=1, outcome=2, revise=True)["spooled"] == 1
        time.sleep(0.5)  # Several turns of the client's own sender.
        assert service.history("s")[0]["outcome"] is None
    item = service.history("s")[0]
    assert (item["outcome"], [revision["outcome"] for revision in item["revisions"]]) == (2, [1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_process_forked_during_a_delivery_does_not_keep_the_lock(tmp_path):
    script = (
        "import os; from driftband.client.spool import lock_folder\n"
        "held = lock_folder('.', 0); assert held.__enter__()\n"
        "if os.fork(): os._exit(0)\n"
        "with lock_folder('.', 60) as locked: print(locked, flush=True); os._exit(0)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"True\n"


def test_a_frame_is_answered_before_the_streams_zone_is_known(relay, service, tmp_path):
    relay.mode = "closed"
    frame = pd.DataFrame({"time": pd.to_datetime(["2026-01-04 10:00"]), "prediction": [1], "outcome": [2]})
    with Client(relay.url, deadline=0.2, spool=tmp_path / "spool") as client:
        assert client.predict("paris", frame)["status"][0] == "degraded"
        client.observe("paris", frame)
        relay.mode = "up"
    assert [(item["time"], item["outcome"]) for item in service.history("paris")] == [("2026-01-04T09:00:00Z", 2)]


def test_a_job_that_starts_during_an_outage_reads_a_frame_in_the_streams_step(relay, service, tmp_path):
    def job(first):
        frame = pd.DataFrame({"unique_id": "a", "ds": pd.bdate_range(first, periods=3), "Naive": 1.0})
        mode = relay.mode
        with Client(relay.url, retries=0, spool=tmp_path / "spool") as client:
            replies = client.predict("paris", frame)
            relay.mode = "up"
        assert set(replies["status"]) == {"degraded" if mode == "closed" else "warming_up"}

    job("2026-01-08")  # Over a weekend, which shows business days.
    relay.mode = "closed"
    job("2026-01-12")
    job("2026-01-12")
    assert [(item["issued_at"], item["horizon"]) for item in service.history("paris")[3:]] == [
        ("2026-01-08T23:00:00Z", horizon) for horizon in (1, 2, 3)
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_worker_forked_during_an_outage_delivers_and_recovers(relay, service, tmp_path):
    script = (
        f"import driftband, os, time; client = driftband.Client({relay.url!r}, deadline=1, spool='spool')\n"
        "driftband.client.fallback.PROBE_SECONDS = 60\n"
        "client.predict('s', id='parent', prediction=0); print(flush=True)\n"
        "if os.fork(): os._exit(0)\n"
        "while client.predict('s', id='child', prediction=0)['status'] == 'degraded': time.sleep(0.1)\n"
        "client.close()"
    )
    relay.mode = "closed"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        relay.mode = "up"
        process.stdout.read()
    assert {item["id"] for item in service.history("s")} == {"parent", "child"}


def test_by_default_a_call_gives_up_after_a_minute_and_a_half(monkeypatch):
    clock = [0.0]

    def wait(seconds):
        clock[0] += seconds

    def stay_silent(transport, request):
        wait(request.extensions["timeout"]["read"])
        raise httpx.ReadTimeout("timed out")

    monkeypatch.setattr(connection, "monotonic", lambda: clock[0])
    monkeypatch.setattr(connection, "sleep", wait)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", stay_silent)
    with Client() as client, pytest.raises(ServiceError, match="timed out"):
        client.predict("s", prediction=1)
    assert clock[0] == pytest.approx(90)


def test_bad_arguments_are_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    for arguments in ({"deadline": 0}, {"deadline": "1s"}, {"spool": tmp_path / "file"}):
        with pytest.raises(DriftbandError):
            Client(**arguments)
