"""Sources on schedule: down, slow, shared between replicas, added and removed. Passwords stay out of sight."""

import gc
import json
import select
import socket
import threading
from contextlib import chdir
from pathlib import Path

import pytest
from sqlalchemy import make_url
from structlog.testing import capture_logs
from typer.testing import CliRunner

from driftband.model.errors import SettingsError
from driftband_daemon.app.cli import app
from driftband_daemon.base import clock
from driftband_daemon.ledger import source_state
from driftband_daemon.sources.pull import pull
from driftband_daemon.sources.source import InterruptedPullError, SourceError
from driftband_daemon.sources.sql.connections import describe
from tests.sources.support import counts, lease_of, pulled, source_settings
from tests.support.programs import eventually
from tests.support.streams import ROLLING, teach

ENDLESS = (
    "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i FROM n) SELECT i AS id, i AS prediction FROM n WHERE i > 0"
)
SECRET = "hunter2"


def command(*arguments, cwd):
    with chdir(cwd):
        return CliRunner().invoke(app, arguments, env={"DRIFTBAND_DATABASE": None, "DRIFTBAND_URL": None})


def source_of(service, name="s"):
    return service.http.get(f"/v1/streams/{name}").json().get("source") or {}


@pytest.fixture
def closed_port():
    """Ours, but with nothing listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_source_is_pulled_on_schedule_and_again_after_a_failure(start, source):
    source.run("ALTER TABLE sales RENAME TO away")
    source.forecast(range(3))
    service = start(source.settings(interval="100ms"))
    eventually(lambda: source_of(service).get("up") is False)
    assert service.metrics()['driftband_source_up{stream="s"}'] == 0
    source.run("ALTER TABLE away RENAME TO sales")
    eventually(lambda: source_of(service)["up"])
    source.sell(range(3))
    eventually(lambda: counts(service.status("s")) == (3, 3, 0))
    metrics = service.metrics()
    assert metrics['driftband_source_up{stream="s"}'] == 1
    assert metrics['driftband_task_errors_total{stream="s",task="sources"}'] >= 1
    assert source_of(service)["error"] is None


def test_a_reload_adds_and_removes_a_source(start, sqlite_source):
    sqlite_source.forecast(range(3))
    service = start(ROLLING)
    service.reload(sqlite_source.settings(interval="1d"))
    eventually(lambda: source_of(service).get("up"))
    service.reload(ROLLING)
    eventually(lambda: not source_of(service))
    assert not [name for name in service.metrics() if name.startswith("driftband_source")]
    sqlite_source.forecast([3])
    service.reload(sqlite_source.settings(interval="1d"))
    eventually(lambda: service.status("s")["predictions"] == 4)


def test_a_slow_query_is_ended_at_its_timeout(idle, source):
    slow = ENDLESS if source.is_sqlite else "SELECT 1 AS id, 1 AS prediction FROM pg_sleep(600)"
    service = idle(source.settings(predictions=slow, timeout="300ms"))
    with pytest.raises(SourceError, match="timeout"):
        pulled(service)
    if not source.is_sqlite:
        eventually(lambda: not source.run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))


@pytest.mark.filterwarnings("ignore:.*ServerCursor.*:ResourceWarning")  # It cannot be closed on a dead connection.
def test_a_server_that_falls_silent_in_a_query_leaves_no_thread_behind(idle, postgres_source):
    url = make_url(postgres_source.url)

    def relay(listener):
        """Pass everything on, up to the query."""
        with listener.accept()[0] as client, socket.create_connection((url.host, url.port)) as server:
            while True:
                ready = select.select([client, server], [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                if b"forecasts" not in data:
                    (server if ready is client else client).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        relayed = url.set(host="127.0.0.1", port=listener.getsockname()[1]).render_as_string(hide_password=False)
        with pytest.raises(SourceError, match="took longer than `timeout`, 1s"):
            pulled(idle(source_settings(url=relayed, timeout="1s")))
        eventually(lambda: "source-query" not in [thread.name for thread in threading.enumerate()])
    gc.collect()


def test_a_source_that_hangs_holds_up_neither_other_streams_nor_a_stop(launch, tmp_path, sqlite_source):
    sqlite_source.forecast(range(3))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me:{SECRET}@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=600"
        hanging = source_settings(name="hanging", defaults="", url=url)
        Path(tmp_path, "config.toml").write_text(sqlite_source.settings() + hanging)
        service = launch("serve")
        eventually(lambda: source_of(service).get("up") and source_of(service, "hanging").get("pulling_since"))
        teach(service, [1, 2], "hanging")
        assert counts(service.status("hanging")) == (2, 2, 0)
        assert service.stop() == 0
    assert SECRET not in service.log.read_text()
    shown = command("status", cwd=tmp_path).stdout
    assert "Source of hanging: not pulled yet" in shown
    assert "(3 rows, 0 bad)" in shown


def test_one_replica_pulls_at_a_time_and_another_takes_over_when_it_dies(
    idle, postgres_url, sqlite_source, monkeypatch
):
    sqlite_source.forecast(range(3))
    first, second = idle(sqlite_source.settings()), idle(sqlite_source.settings())
    frozen = lease_of(first)
    assert frozen.claim(at_once=True)
    assert pulled(second)["predictions"] == 0

    later = clock.now() + source_state.LEASE + 1
    monkeypatch.setattr(clock, "now", lambda: later)
    pull(lease_of(second))
    assert second.status("s")["predictions"] == 3
    with pytest.raises(InterruptedPullError):
        frozen.write(lambda stream, progress: pytest.fail("it has lost the lease"))
    assert lease_of(first).claim(at_once=False) is None  # Not due until the interval has passed.


@pytest.mark.parametrize("attempt", ["DELETE FROM sales RETURNING *", "COMMIT; DELETE FROM sales", "SELECT wipe()"])
def test_a_query_cannot_change_its_source(idle, source, attempt):
    source.sell([0])
    if not source.is_sqlite:
        source.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM sales RETURNING 1'")
    with pytest.raises(SourceError, match="`outcomes` query failed"):
        pulled(idle(source.settings(outcomes=attempt)))
    assert len(source.run("SELECT * FROM sales")) == 1


def test_a_missing_sqlite_file_is_not_created(idle, tmp_path):
    with pytest.raises(SourceError, match="unable to open"):
        pulled(idle(source_settings(url=f"sqlite:///{tmp_path}/typo.db")))
    assert not (tmp_path / "typo.db").exists()


def test_the_password_appears_nowhere(start, closed_port, monkeypatch, tmp_path):
    host = f"127.0.0.1:{closed_port}"
    urls = [
        f"postgresql://me:{SECRET}@{host}/db",
        f"postgresql://me@{host}/db?password={SECRET}",
        f"postgresql://me@{host}/db?password={SECRET}&sslmode={SECRET}",
        f"postgresql://me:x@{SECRET}@{host}/db",
        f"postgresql://me:x@{SECRET}/y@{host}/db",
        f"postgresql://{host}/db?password=x@{SECRET}",
        f"postgresql://me:{SECRET}/db",
        f"postgresql//me:{SECRET}@{host}/db",
        f"nosuch://me:{SECRET}@{host}/db",
        f"host=127.0.0.1 password={SECRET}",
    ]
    monkeypatch.setenv("WAREHOUSE", urls[0])
    sources = [{"url": url} for url in urls] + [{"url_env": "WAREHOUSE"}, {"url_env": "NOT_SET"}]
    settings = ROLLING + "".join(source_settings("", f"s{n}", "", **one) for n, one in enumerate(sources))
    with capture_logs() as logged:
        service = start(settings)
        eventually(lambda: all(source_of(service, f"s{n}").get("error") for n in range(len(sources))))
        pages = [service.http.get(path).text for path in ("/v1/streams", "/v1/streams/s0/settings", "/metrics")]
        service.stop()
    assert len([entry for entry in logged if entry["event"] == "task_failed"]) == len(sources)
    Path(tmp_path, "config.toml").write_text(settings)
    checked = command("check", cwd=tmp_path)
    assert isinstance(checked.exception, SourceError)
    assert str(checked.exception).count(".source`: ") == len(sources)
    ledger = b"".join(file.read_bytes() for file in tmp_path.glob("ledger.db*"))
    assert b"connecting failed" in ledger
    assert SECRET not in repr([logged, pages, checked.output, checked.exception, ledger])


def test_an_error_that_quotes_the_password_in_any_spelling_is_masked():
    url = make_url("postgresql://me:a%20b%2Fc@host/db")
    assert describe(ValueError("a b/c a%20b%2Fc a+b%2Fc\nmore"), url) == "*** *** ***"


def test_a_url_given_as_the_variables_name_is_refused_unseen(start):
    with pytest.raises(SettingsError, match="url_env") as refusal:
        start(source_settings(url_env=f"postgresql://me:{SECRET}@host/db"))
    assert SECRET not in str(refusal.value)


def test_check_tries_the_source_and_stores_nothing(tmp_path, sqlite_source):
    sqlite_source.forecast(range(3))
    sqlite_source.forecast([3], prediction=None)
    Path(tmp_path, "config.toml").write_text(sqlite_source.settings())
    trial = json.loads(command("check", "--json", cwd=tmp_path).stdout)["sources"]["s"]
    assert (trial["predictions"], trial["outcomes"], len(trial["bad_rows"])) == (3, 0, 1)
    assert not (tmp_path / "driftband.db").exists()


def test_check_says_when_no_outcome_can_match(tmp_path, sqlite_source):
    sqlite_source.forecast(range(3))
    sqlite_source.sell(range(3))
    Path(tmp_path, "config.toml").write_text(sqlite_source.settings())
    assert "None of these" not in command("check", cwd=tmp_path).stdout
    sqlite_source.run("UPDATE forecasts SET series = 'north'")
    assert "The first prediction has series 'north', time" in command("check", cwd=tmp_path).stdout


def test_a_query_without_a_column_that_the_settings_need_fails_the_pull(sqlite_source, idle):
    sqlite_source.forecast(range(3))
    sqlite_source.sell(range(3))
    query = "SELECT time, 1 AS horizon, prediction FROM forecasts"
    service = idle(sqlite_source.settings("totals = [[1, 2]]", predictions=query))
    with pytest.raises(SourceError, match="column `issued_at` is missing, and `totals` needs it"):
        pulled(service)
    assert service.status("s")["source"]["up"] is False
