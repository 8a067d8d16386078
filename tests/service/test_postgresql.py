"""PostgreSQL as it is really run: behind a pooler, with several hosts, starting late, and with frozen parties."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import make_url

from driftband_daemon.base.errors import LedgerError
from driftband_daemon.ledger import postgresql, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.writes import writer
from tests.support.postgres import Postgres, pgbouncer
from tests.support.programs import eventually, free_port
from tests.support.services import ThreadService, command
from tests.support.streams import ROLLING, bounds, play, rounds, teach

INTRANS = psycopg.pq.TransactionStatus.INTRANS
pytestmark = pytest.mark.slow


@pytest.fixture
def server():
    with closing(Postgres()) as server:
        yield server


def test_it_works_behind_pgbouncer_and_leaves_nothing_to_other_clients(server, start):
    expected = play(start(ROLLING), rounds(12))
    with psycopg.connect(server.url) as direct:
        usual = direct.execute("SHOW ALL").fetchall()
    with pgbouncer(server.url, connections=2) as url:
        service = ThreadService(url, ROLLING)
        try:
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(lambda name: play(service, rounds(12), name), "abcd")) == [expected] * 4
            service.rebuild("a")
            assert service.get("/v1/streams/a/coverage", by="series")["items"]
        finally:
            service.stop()
        with psycopg.connect(url) as one, psycopg.connect(url) as other:  # In transactions, so they take both.
            for client in (one, other):
                changed = set(client.execute("SHOW ALL").fetchall()) - set(usual)
                assert {name for name, *_ in changed} <= {"application_name"}
                assert client.execute("SELECT * FROM pg_prepared_statements").fetchall() == []


def test_a_full_pool_fails_only_the_transactions_that_wait_for_it(server):
    def read():
        with pytest.raises(LedgerError), ledger.read():
            pass

    with pgbouncer(server.url, connections=1) as url, closing(Database(url)) as ledger:
        with ledger.read():  # So that one reader has a connection already, and the other must make one.
            pass
        with ledger.write() as connection, ThreadPoolExecutor(2) as pool:
            connection.exec_driver_sql("CREATE TABLE kept ()")
            for waiting in [pool.submit(read), pool.submit(read)]:
                waiting.result()
        with ledger.read() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM kept").scalar() == 0


@pytest.mark.parametrize(("inherited", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_commit_waits_for_the_disk_whatever_the_server_s_default(postgres_server, inherited, used):
    url = make_url(postgres_server).update_query_dict({"options": f"-csynchronous_commit={inherited}"})
    with closing(Database(url.render_as_string(hide_password=False))) as ledger, ledger.write() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == used


def test_a_list_of_hosts_leads_to_the_one_that_takes_writes(server):
    with closing(Postgres()) as standby:
        with psycopg.connect(standby.url, autocommit=True) as connection:
            connection.execute("ALTER DATABASE postgres SET default_transaction_read_only = on")
        ports = [free_port(), make_url(standby.url).port, make_url(server.url).port]
        url = f"postgresql://driftband:secret@{','.join(f'127.0.0.1:{port}' for port in ports)}/postgres"
        with closing(Database(url)) as ledger, ledger.read() as connection:
            assert connection.exec_driver_sql("SELECT inet_server_port()").scalar() == ports[-1]
    assert "127.0.0.1" in str(ledger)
    assert "secret" not in str(ledger)


def test_serve_waits_for_a_database_that_is_not_up_but_not_for_one_that_refuses_it(server, launch):
    assert "does not exist" in command("serve", "--port", 0, "--database", f"{server.url}x").stderr
    server.stop()
    service, stopped = (launch("serve", "--database", server.url, wait=False) for _ in range(2))
    for each in (service, stopped):
        eventually(lambda each=each: not each.is_ready() and "starting" in each.log.read_text())
    assert service.http.get("/-/healthy").status_code == 200
    assert service.http.get("/-/ready").status_code == service.http.get("/v1/streams").status_code == 503
    assert service.metrics()["driftband_ledger_up"] == 0
    assert stopped.stop() == 0
    server.start()
    assert service.wait_until_ready().predict("s", {"prediction": 1})["status"] == "warming_up"


def test_a_frozen_database_is_reported_and_holds_no_request_for_ever(server, monkeypatch):
    service = ThreadService(server.url, ROLLING)
    try:
        teach(service, range(1, 11))
        with ThreadPoolExecutor(1) as pool, server.frozen(), monkeypatch.context() as patch:
            # The scrape must not depend on the watchdog.
            patch.setattr(service.database.backend._watchdog, "_answer_seconds", 3600)
            write = pool.submit(service.http.post, "/v1/streams/s/predictions", json={"id": "a", "prediction": 0})
            assert service.metrics()["driftband_ledger_up"] == 0
            assert not write.done()
            patch.undo()
            assert write.result().status_code == 503
        eventually(lambda: service.http.get("/-/ready").status_code == 200)
        assert service.metrics()["driftband_ledger_up"] == 1
        assert bounds(service.predict("s", {"id": "a", "prediction": 0})) == [[-10, 10]]
    finally:
        service.stop()


def someone_waits_for_a_lock(url):
    with psycopg.connect(url) as connection:
        (locks,) = connection.execute("SELECT coalesce(to_regclass('citus_locks')::text, 'pg_locks')").fetchone()
        return connection.execute(f"SELECT 1 FROM {locks} WHERE NOT granted").fetchone()


@pytest.fixture
def patient(monkeypatch):
    """A write waits for its stream however long that takes, so that a slow machine fails no test."""
    assert postgresql.SILENT_SECONDS < writer.LONGEST_WAIT  # So it outlasts a frozen replica's lock anyway.
    monkeypatch.setattr(writer, "LONGEST_WAIT", 3600)


@pytest.mark.usefixtures("patient")
def test_a_stream_that_another_replica_holds_delays_no_other_stream_and_no_probe(postgres_url, start):
    service = start(ROLLING)
    teach(service, range(1, 11))
    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as holder:
        holder.execute("SELECT FROM heads WHERE stream = 1 FOR UPDATE")
        waiting = pool.submit(service.predict, "s", {"prediction": 1})
        eventually(lambda: someone_waits_for_a_lock(postgres_url))
        for other in "abcdefgh":
            teach(service, [1], other)
        assert service.service.health.check().result()
        assert not waiting.done()
        holder.commit()
        assert bounds(waiting.result()) == [[-9, 11]]


@pytest.mark.usefixtures("patient")
def test_a_replica_frozen_in_a_write_loses_its_lock(postgres_url, start, launch, tmp_path):
    (tmp_path / "config.toml").write_text(ROLLING)
    healthy, frozen = start(ROLLING), launch("serve", "--role", "api", "--database", postgres_url)
    teach(healthy, range(1, 11))
    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as gate:
        gate.execute("LOCK predictions IN SHARE MODE")  # Keeps the replica in its write until it is frozen.
        lost = pool.submit(frozen.http.post, "/v1/streams/s/predictions", json={"id": "a", "prediction": 0})
        eventually(lambda: someone_waits_for_a_lock(postgres_url))
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            gate.commit()
            assert healthy.service.health.check().result()
            assert bounds(healthy.predict("s", {"id": "a", "prediction": 1})) == [[-9, 11]]
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert lost.result().status_code == 503
    assert healthy.status("s")["predictions"] == 11


@pytest.mark.usefixtures("patient")
def test_a_replica_that_stalls_within_a_message_loses_its_lock_too(postgres_url, start, monkeypatch):
    service = start(ROLLING)
    teach(service, range(1, 11))
    monkeypatch.setattr(postgresql, "SILENT_SECONDS", 1)  # Only now, so that the service's own writes keep their limit.
    with closing(psycopg.connect(postgres_url, application_name="driftband")) as stalled:
        stalled.execute("SELECT FROM heads WHERE stream = 1 FOR UPDATE")
        stalled.pgconn.enter_pipeline_mode()
        stalled.pgconn.send_query_params(b"SELECT 1", None)  # Its end, the Sync message, is never sent.
        stalled.pgconn.send_flush_request()
        stalled.pgconn.flush()
        assert bounds(service.predict("s", {"prediction": 0})) == [[-10, 10]]


def test_a_write_that_is_only_slow_keeps_its_lock_and_one_that_lost_it_does_not_pass(postgres_url, start, monkeypatch):
    assert 4 * postgresql.ROUND_SECONDS < postgresql.SILENT_SECONDS
    monkeypatch.setattr(postgresql, "SILENT_SECONDS", 3600)
    service = start()
    with service.database.write() as connection, psycopg.connect(postgres_url, autocommit=True) as other:
        streams.create(connection, "slow")
        process, limit = connection.exec_driver_sql(
            "SELECT pg_backend_pid(), current_setting('idle_in_transaction_session_timeout')"
        ).one()
        assert limit == "1h"
        # The server counts the limit from this moment, which must keep moving while the write does nothing.
        idle_since = "SELECT state_change FROM pg_stat_activity WHERE pid = %s AND state = 'idle in transaction'"
        seen = set()
        eventually(lambda: seen.update(other.execute(idle_since, [process])) or len(seen) > 3)

    def lose_the_session():
        with service.database.write() as connection, psycopg.connect(postgres_url) as other:
            streams.create(connection, "lost")
            process = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            other.execute("SELECT pg_terminate_backend(%s::integer)", [process])
            driver = connection.connection.driver_connection
            eventually(lambda: driver.info.transaction_status != INTRANS)  # The ping meets the error first.

    with pytest.raises(LedgerError):
        lose_the_session()
    with service.database.read() as connection:
        assert list(streams.read_all(connection)) == ["slow"]
