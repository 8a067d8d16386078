"""A ledger with no server: `connect`, `--database` and `driftband run`."""

import asyncio
import gc
import json
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

import driftband
from driftband import Client, DriftbandError, ServiceError
from driftband_daemon.app.cli import app
from driftband_daemon.writes.arrival_pattern import DAY, HOUR
from tests.alerts.conftest import clock, inbox  # noqa: F401
from tests.alerts.support import BAND, BROKEN, GIVEN, notify
from tests.support.streams import hour

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    return path


def command(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), **options)


def send(client, outcomes, first=0):
    ids = range(first, first + len(outcomes))
    client.predict("s", [{"id": id} | BAND for id in ids])
    client.observe("s", [{"id": id, "outcome": outcome} for id, outcome in zip(ids, outcomes, strict=True)], wait=False)


def test_daily_jobs_issue_what_a_monitor_does_and_a_service_then_shows_it(database_url, start):
    monitor = driftband.Monitor()
    for day in range(3):
        rows = [{"series": f"store {n}", "time": hour(day), "prediction": n} for n in range(40)]
        outcomes = [{"series": f"store {n}", "time": hour(day), "outcome": n * 7 % 40} for n in range(40)]
        with driftband.connect(database_url) as client:
            assert client.predict("s", rows) == monitor.predict(rows)
            client.observe("s", outcomes, wait=False)  # Closing settles them.
        monitor.observe(outcomes)
    assert start(role="api").status("s")["settled"] == 120


def test_refusals_are_the_services_and_a_closed_client_says_so(sqlite_url):
    with driftband.connect(sqlite_url) as client:
        client.predict("s", id=1, prediction=1)
        with pytest.raises(ServiceError, match="prediction") as caught:
            client.predict("s", id=1, prediction=2)
    assert caught.value.status == 409
    client.close()
    with pytest.raises(DriftbandError, match="closed"):
        client.status("s")
    with pytest.raises(DriftbandError, match="must look like sqlite:///"):
        driftband.connect("ledger.db")


def test_it_works_inside_a_running_event_loop_as_in_a_notebook(sqlite_url):
    async def cell():
        with driftband.connect(sqlite_url) as client:
            return client.streams()

    assert asyncio.run(cell()) == []


def test_it_imports_no_database_until_it_is_given_one_and_prints_nothing(sqlite_url):
    script = f"""
import sys, driftband
driftband.connect("http://127.0.0.1:8790").close()
driftband.Monitor().predict(prediction=1)
assert not {{"driftband_daemon", "sqlalchemy", "starlette"}} & set(sys.modules)
with driftband.connect({sqlite_url!r}) as client:
    client.predict("s", prediction=1)
    client.configure("s", method="aci")
driftband.connect({sqlite_url!r}).predict("s", prediction=1)  # One that is never closed holds up no exit,
kept = driftband.connect({sqlite_url!r})  # whether it is dropped or kept.
kept.predict("s", prediction=1)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_two_jobs_take_turns_or_are_told_why_not(sqlite_url):
    first = driftband.connect(sqlite_url)
    send(first, [0])
    with pytest.raises(DriftbandError, match="in use by another driftband job"):
        driftband.connect(sqlite_url, wait=0.2)
    assert json.loads(command("status", "s", "--json", "--database", sqlite_url).stdout)["predictions"] == 1
    (ending := threading.Timer(0.3, first.close)).start()
    with driftband.connect(sqlite_url) as second:
        assert second.status("s")["settled"] == 1
    ending.join()


def test_a_client_that_is_dropped_unclosed_gives_up_its_turn(sqlite_url):
    send(driftband.connect(sqlite_url), [0])
    gc.collect()
    with driftband.connect(sqlite_url) as client:
        assert client.status("s")["predictions"] == 1


def test_a_file_that_is_being_served_is_reached_through_its_service(launch, sqlite_url):
    service = launch("serve", "--database", sqlite_url)
    with driftband.connect(sqlite_url) as client:
        assert type(client) is Client
        send(client, [0])
    assert service.status("s")["predictions"] == 1
    assert service.url in str(command("run", "--database", sqlite_url).exception)


def test_closing_notifies_even_after_the_callers_error(database_url, tmp_path, inbox):  # noqa: F811
    receiver = inbox()
    config = settings(tmp_path, notify(webhook=[receiver.url]).replace("50ms", "1h"))

    def job():
        with driftband.connect(database_url, config) as client:
            send(client, BROKEN)
            raise KeyError("the job's own")

    with pytest.raises(KeyError):
        job()
    assert "coverage" in json.dumps(receiver.taken())


def test_every_command_takes_a_database(database_url, tmp_path):
    def printed(*arguments, **options):
        result = command(*arguments, "--database", database_url, "--json", catch_exceptions=False, **options)
        return json.loads(result.stdout)

    with pytest.raises(DriftbandError, match="there is no ledger"):
        printed("void", "s", "--id", 1)
    (tmp_path / "past.csv").write_text("id,prediction,outcome\n" + "".join(f"{n},0,{n}\n" for n in range(30)))
    settings(tmp_path, "[defaults]\nlevels = [0.8]")
    printed("import", "past.csv", "--stream", "s")
    assert printed("ingest", "-", "--stream", "s", input='{"id": "new", "prediction": 1}')["predictions"] == 1
    settings(tmp_path, "[defaults]\nlevels = [0.5]")  # Only a command that fills the ledger takes this up unasked.
    assert printed("void", "s", "--id", 1)["predictions"] == 1
    assert printed("accept", "s") == {"ended": []}
    assert printed("delete", "s", "--id", 2, "--yes")["predictions"] == 1
    status = printed("status", "s")
    assert (status["predictions"], status["settled"], status["levels"][0]["level"]) == (29, 28, 0.8)
    printed("delete", "s", "--yes")
    assert printed("status")["items"] == []


def test_run_pulls_and_its_status_tells_of_a_failure_or_an_alarm(tmp_path, inbox):  # noqa: F811
    receiver = inbox(500)
    source = """
[streams.s.source]
url = "sqlite:///shop.db"
predictions = "SELECT id, time, 0 AS prediction, -1 AS prediction_lower, 1 AS prediction_upper FROM sales"
outcomes = "SELECT id, time, outcome FROM sales"
"""
    assert "no config.toml" in str(command("run").exception)
    settings(tmp_path, notify(webhook=[receiver.url]) + source)
    assert "`sources` failed for s" in str(command("run").exception)

    def load(outcomes, first):
        with closing(sqlite3.connect("shop.db")) as shop, shop:
            shop.execute("CREATE TABLE IF NOT EXISTS sales (id, time, outcome)")
            shop.executemany(
                "INSERT INTO sales VALUES (?, ?, ?)", [(n, hour(n), y) for n, y in enumerate(outcomes, first)]
            )

    load([0] * 5, 0)
    done = command("run", "--fail-on-alarm")
    assert (done.exit_code, done.stdout) == (0, "s: 5 predictions, 5 settled\n")
    load(BROKEN, 5)
    assert "could not be delivered" in str(command("run").exception)
    receiver.status = 200
    assert command("run").exit_code == 0
    assert receiver.taken()
    done = command("run", "--fail-on-alarm", "--metrics", "driftband.prom")
    assert (done.exit_code, "FIRING in s: coverage" in done.stdout) == (3, True)
    families = {one.name: one for one in text_string_to_metric_families((tmp_path / "driftband.prom").read_text())}
    assert families["driftband_settled"].samples[0].value == 105
    assert all(name.startswith("driftband_") for name in families)


@pytest.mark.parametrize("stopped", ["idle", "stale"])
def test_silence_is_judged_by_the_mornings_and_not_by_the_nights(sqlite_url, tmp_path, clock, stopped):  # noqa: F811
    config = settings(tmp_path, GIVEN)
    clock.time += 6 * HOUR

    def morning(day, stopped=None):
        clock.time += DAY + day % 3 * HOUR // 4 - HOUR // 4
        with driftband.connect(sqlite_url, config) as client:
            if stopped != "stale" and day:
                client.observe("s", id=day - 1, outcome=0)
            if stopped != "idle":
                client.predict("s", {"id": day} | BAND)
        return json.loads(command("status", "s", "--json", "--database", sqlite_url).stdout)["alarms"]

    assert [morning(day) for day in range(20)] == [[]] * 20
    assert stopped in [morning(day, stopped) for day in range(20, 24)][-1]
    assert stopped not in morning(24)


def test_the_version_is_printed():
    assert command("--version").stdout == f"driftband {driftband.__version__}\n"
