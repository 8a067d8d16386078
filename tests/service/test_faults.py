"""When something fails, requests are refused, nothing is lost, and the service recovers by itself."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from driftband.model.config import parse
from driftband_daemon.app.service import Service
from driftband_daemon.base import clock
from driftband_daemon.base.meters import Meters
from driftband_daemon.base.tasks import Schedule
from driftband_daemon.http import waiting
from driftband_daemon.ledger import database, tallies
from driftband_daemon.writes import writer
from tests.support.postgres import Postgres
from tests.support.programs import eventually
from tests.support.services import ThreadService
from tests.support.streams import ROLLING, bounds, checkpoint, play, rounds, sql, teach

ROWS = [{"id": f"new{index}", "prediction": 0} for index in range(2000)]


@pytest.fixture(autouse=True)
def unready_until_told(monkeypatch):
    monkeypatch.setattr(writer, "UNREADY_SECONDS", 3600)


def assert_unavailable(service):
    response = service.http.post("/v1/streams/s/predictions", json=ROWS)
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert service.http.get("/-/ready").status_code == 503
    assert service.http.get("/-/healthy").status_code == 200


def assert_recovers(service):
    writer.UNREADY_SECONDS = 1  # The fixture restores it.
    eventually(lambda: service.http.get("/-/ready").status_code == 200)
    assert service.status("s")["predictions"] == 10
    assert bounds(service.predict("s", ROWS)[0]) == [[-10, 10]]


def test_a_locked_file(start, monkeypatch):
    monkeypatch.setattr(database, "LOCK_SECONDS", 1)
    service = start(ROLLING)
    teach(service, range(1, 11))
    with closing(sqlite3.connect(service.database.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert_unavailable(service)
        assert service.status("s")["settled"] == 10
    assert_recovers(service)


def test_a_full_disk(start):
    service = start(ROLLING)
    teach(service, range(1, 11))
    sql(service, "PRAGMA max_page_count = 1")  # SQLite then fails as it does when the disk is full.
    assert_unavailable(service)
    sql(service, "PRAGMA max_page_count = 1000000")
    assert_recovers(service)


@pytest.mark.slow
def test_postgresql_restarting():
    with closing(Postgres()) as server:
        service = ThreadService(server.url.replace("driftband@", "driftband:secret@"), ROLLING)
        try:
            teach(service, range(1, 11))
            server.stop()
            assert_unavailable(service)
            assert "secret" not in service.http.get("/v1/streams").text
            assert service.metrics()["driftband_ledger_up"] == 0
            server.start()
            assert_recovers(service)
        finally:
            service.stop()


def test_a_stream_that_fails_is_counted_and_retried_and_holds_up_no_other(database_url, start, monkeypatch):
    service, save = start(ROLLING + '[worker]\nsettle_every = "50ms"'), tallies.save
    teach(service, range(1, 10), "broken")

    def fail_after_learning(connection, stream, *tally):
        if stream == 1:
            raise RuntimeError("a fault")
        save(connection, stream, *tally)

    with monkeypatch.context() as patch:
        patch.setattr(tallies, "save", fail_after_learning)
        patch.setattr(waiting, "WAIT_SECONDS", 0.1)
        for stream in ("broken", "fine"):
            service.predict(stream, {"id": "a", "prediction": 0})
        response = service.http.post("/v1/streams/broken/outcomes?wait=true", json={"id": "a", "outcome": 50})
        assert (response.status_code, "are stored" in response.text) == (503, True)
        response = service.http.post("/v1/streams/broken/events", json=[{"outcome": {"id": "b", "outcome": 1}}])
        assert (response.status_code, "nothing was stored" in response.text) == (503, True)
        service.observe("fine", {"id": "a", "outcome": 50}, wait=False)
        eventually(lambda: service.status("fine")["settled"] == 1)
        eventually(lambda: service.metrics().get('driftband_task_errors_total{stream="broken",task="settle"}', 0) >= 2)
        assert bounds(service.predict("broken", {"prediction": 0})) == [[-9, 9]]
    eventually(lambda: service.status("broken")["settled"] == 10)
    assert service.status("broken")["calibration"]["scores"] == 10


def test_writers_that_outrun_the_ledger_are_refused(start, monkeypatch):
    monkeypatch.setattr(writer, "MOST_WAITING_ROWS", 3000)
    service, release = start(ROLLING), threading.Event()
    service.service.writer.submit("s", lambda stream: release.wait(), create=True)
    with ThreadPoolExecutor(2) as pool:
        sent = [pool.submit(service.http.post, f"/v1/streams/{name}/predictions", json=ROWS) for name in "ab"]
        eventually(lambda: any(request.done() for request in sent))
        release.set()
    assert sorted(request.result().status_code for request in sent) == [200, 503]


def test_single_rows_that_share_a_commit_are_not_told_that_their_runs_are_incomplete(start, monkeypatch):
    monkeypatch.setattr(writer, "MOST_WAITING_ROWS", 2)  # So that a refusal shows that two requests wait together.
    service, release = start("[defaults]\ntotals = [[1, 2]]"), threading.Event()
    service.service.writer.submit("s", lambda stream: release.wait(), create=True)
    step = {"issued_at": "2027-01-01", "time": "2027-01-02", "horizon": 1, "prediction": 1}
    with ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(service.http.post, "/v1/streams/s/predictions", json=step | {"series": s}) for s in "abc"]
        eventually(lambda: any(request.done() for request in sent))
        release.set()
    replies = [request.result().json() for request in sent if request.result().is_success]
    assert ["incomplete" in reply for reply in replies] == [False, False]


def test_a_clock_that_jumps_changes_no_result(start, monkeypatch):
    service, steps = start(), list(rounds(20))
    expected = play(service, steps, "steady")
    replies = []
    for index, step in enumerate(steps):
        monkeypatch.setattr(clock, "now", lambda index=index: 1_800_000_000_000_000 + (-1) ** index * 10**14)
        replies += play(service, [step])
    assert replies == expected
    assert checkpoint(service) == checkpoint(service, "steady")


def test_a_job_that_plans_another_during_the_stop_does_not_hang_it():
    schedule, running, ran = Schedule(Meters(), threading.Event()), threading.Event(), []

    def plan(task, now):
        running.set()
        eventually(lambda: not schedule._scheduler.running)
        schedule.every(1, "late", lambda task, now: ran.append(now))

    schedule.every(3600, "plan", plan)
    assert running.wait(60)
    schedule.close()
    assert (schedule._scheduler.running, ran) == (False, [])


def test_a_reload_waits_for_the_ledger_to_open(sqlite_url):
    with closing(database.Database(sqlite_url)) as ledger, closing(Service(ledger, parse({}), "api")) as service:
        changed = parse({"defaults": {"method": "rolling"}})
        reload = threading.Thread(target=service.reload, args=[lambda: changed], daemon=True)
        reload.start()
        reload.join(0.2)
        assert service.try_to_open()
        reload.join(240)
        assert service.settings.defaults.method == "rolling"
