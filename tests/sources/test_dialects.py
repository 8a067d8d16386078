"""MariaDB, DuckDB, SQLite in WAL mode, and drivers of which nothing is known."""

import getpass
import os
import sqlite3
import subprocess
import sys
import threading
import uuid
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine, exc, make_url
from sqlalchemy.dialects import registry

from driftband_daemon.sources.source import Queries, SourceError
from driftband_daemon.sources.sql.connections import connect
from tests.sources.support import counts, pulled, source_settings
from tests.support.programs import eventually, free_port, require
from tests.support.streams import hour

QUERIES = {
    "predictions": "SELECT at AS time, 0 AS prediction FROM t WHERE at >= :since",
    "outcomes": "SELECT at AS time, 1 AS outcome FROM t WHERE at >= :since",
}


def run(url, *statements):
    with create_engine(url, poolclass=NullPool).begin() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else None


@pytest.fixture(scope="module")
def mariadb_server(tmp_path_factory):
    """Its clocks are eight hours behind UTC."""
    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}", "--innodb-log-file-size=4M"]
    (folder / "data").mkdir()
    options = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={folder}/s", "--default-time-zone=-08:00"]
    command = [require("mariadbd", package="mariadb-server-core"), *common, *options, "--skip-grant-tables"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        url = f"mysql+pymysql://root@127.0.0.1:{port}"

        def is_up():
            assert process.poll() is None
            try:
                return run(url, "SELECT 1")
            except exc.OperationalError:
                return False

        try:
            eventually(is_up)
            yield url
        finally:
            process.kill()


@pytest.fixture
def mariadb(mariadb_server):
    run(mariadb_server, "DROP DATABASE IF EXISTS shop", "CREATE DATABASE shop")
    return f"{mariadb_server}/shop"


def insert(url, hours):
    values = ", ".join(f"('2026-01-01 {one:02}:00:00')" for one in hours)
    run(url, "SET time_zone = '+00:00'", f"INSERT INTO t VALUES {values}")


@pytest.mark.slow
@pytest.mark.parametrize(("column", "first"), [("TIMESTAMP", hour(0)), ("DATETIME", hour(-9))])
def test_a_mariadb_in_another_zone_gives_every_row_at_its_true_time(idle, mariadb, column, first):
    run(mariadb, f"CREATE TABLE t (at {column} NULL)")
    service = idle(source_settings('timezone = "Asia/Tokyo"', url=mariadb, sweep="1h", **QUERIES))
    for start in range(0, 24, 4):
        insert(mariadb, range(start, start + 4))
        status = pulled(service)
    assert (counts(status), service.history("s")[0]["time"]) == ((24, 24, 0), first)


@pytest.mark.slow
def test_an_unknown_dialect_is_asked_early_enough_for_any_zone(idle, mariadb):
    registry.register("unknown", "sqlalchemy.dialects.mysql.pymysql", "dialect")
    run(mariadb, "CREATE TABLE t (at TIMESTAMP NULL)")
    as_utc = "SELECT convert_tz(at, '-08:00', '+00:00') AS time, 0 AS prediction FROM t WHERE at >= :since"
    url = mariadb.replace("mysql+pymysql", "unknown")
    service = idle(source_settings(url=url, sweep="1h", **QUERIES | {"predictions": as_utc}))
    for start in range(0, 24, 4):
        insert(mariadb, range(start, start + 4))
        status = pulled(service)
    assert status["predictions"] == 24


@pytest.mark.slow
def test_mariadb_is_not_written_to_and_keeps_no_query_that_timed_out(idle, mariadb):
    run(mariadb, "CREATE TABLE t (at DATETIME) ENGINE = MyISAM")  # No rollback would undo a change to it.
    insert(mariadb, [0])
    service = idle(source_settings(url=mariadb, **QUERIES | {"outcomes": "DELETE FROM t RETURNING at"}))
    with pytest.raises(SourceError, match="READ ONLY"):
        pulled(service)
    service.reload(source_settings(url=mariadb, timeout="300ms", **QUERIES | {"outcomes": "SELECT sleep(600)"}))
    with pytest.raises(SourceError, match="timeout"):
        pulled(service)
    eventually(lambda: not run(mariadb, "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"))


@pytest.mark.slow
def test_mysql_s_bits_are_booleans_and_its_sixteen_bytes_a_uuid(idle, mariadb):
    key = uuid.UUID(int=2**127 + 7)
    table = "CREATE TABLE t (id BINARY(16), late BIT(1), rush BIT(1))"
    run(mariadb, table, f"INSERT INTO t VALUES (x'{key.hex}', 1, 0)")
    predictions = "SELECT id, 0.5 AS prediction, rush AS label_rush FROM t"
    service = idle(source_settings(url=mariadb, predictions=predictions, outcomes="SELECT id, late AS outcome FROM t"))
    pulled(service)
    (item,) = service.history("s")
    assert (item["id"], item["outcome"], item["labels"]) == (str(key), 1, {"rush": "0"})


@pytest.fixture
def foreign(tmp_path):
    """A closed database in WAL mode that belongs to another user."""
    if os.geteuid():
        pytest.skip("only root can give a file away")
    path = tmp_path / "theirs/shop.db"
    path.parent.mkdir()
    with closing(sqlite3.connect(path, isolation_level=None)) as owner:
        owner.executescript(f"PRAGMA journal_mode = WAL; CREATE TABLE t (at); INSERT INTO t VALUES ('{hour(0)}')")
    os.chown(path, 12345, 12345)
    return path


def writing(path, step):
    """The owner's process, which adds a row and keeps the database open until its input ends."""
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); print(); input()"
    insert = f"INSERT INTO t VALUES ('{hour(step)}')"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-uc", code, path, insert], **pipes)
    process.stdout.readline()
    return process


def test_another_user_s_database_in_wal_mode_gets_no_files_from_us(idle, foreign):
    service = idle(source_settings(url=f"sqlite:///{foreign}", **QUERIES))
    assert counts(pulled(service)) == (1, 1, 0)
    assert list(foreign.parent.iterdir()) == [foreign]
    with writing(foreign, 1):
        assert counts(pulled(service)) == (2, 2, 0)
    assert list(foreign.parent.iterdir()) == [foreign]

    with writing(foreign, 2) as crashed:
        crashed.kill()
    foreign.with_suffix(".db-shm").unlink()
    with pytest.raises(SourceError, match="cannot be read safely"):
        pulled(service)
    assert sorted(foreign.parent.iterdir()) == [foreign, foreign.with_suffix(".db-wal")]


def test_a_closed_database_that_changes_while_it_is_read_is_not_believed(foreign):
    opened = connect(make_url(f"sqlite:///{foreign}"), "UTC", 1)
    opened.begin()
    with writing(foreign, 1):
        pass
    with pytest.raises(SourceError, match="read again"):
        opened.close()


@pytest.mark.slow
def test_duckdb_is_opened_read_only(idle, tmp_path):
    url = f"duckdb:///{tmp_path}/shop.duckdb"
    service = idle(source_settings('timezone = "Asia/Tokyo"', url=url, **QUERIES))
    with pytest.raises(SourceError, match="read-only"):
        pulled(service)
    assert not (tmp_path / "shop.duckdb").exists()
    run(url, 'CREATE TABLE t ("at" timestamptz)', f"INSERT INTO t VALUES ('{hour(0)}')")
    queries = {name: query.replace(" at ", ' "at" ') for name, query in QUERIES.items()}
    service.reload(source_settings('timezone = "Asia/Tokyo"', url=url, **queries))
    assert (counts(pulled(service)), service.history("s")[0]["time"]) == ((1, 1, 0), hour(0))
    service.reload(source_settings(url=url, **queries | {"outcomes": "DELETE FROM t RETURNING *"}))
    with pytest.raises(SourceError, match="read-only"):
        pulled(service)


@pytest.mark.slow
def test_no_query_starts_while_one_that_cannot_be_ended_still_runs():
    queries, released, started = Queries("50ms"), threading.Event(), []

    def attempt():
        return queries.run(lambda: started.append(1) or released.wait(), threading.Event(), str, lambda: None)

    for message in ("took longer", "still running"):
        with pytest.raises(SourceError, match=message):
            attempt()
    released.set()
    assert (attempt(), len(started)) == (True, 2)


def test_only_a_bare_since_is_a_parameter(idle, source):
    source.forecast([0])
    labels = "':00' AS label_a, ' 12:30:00 :since' AS label_b, '\\:x 5%' AS label_c /* it's :y */"
    since = ":since" if source.is_sqlite else ":since::timestamptz"
    service = idle(source.settings(predictions=f"SELECT *, {labels} FROM forecasts WHERE issued_at >= {since} -- :z"))
    pulled(service)
    assert service.history("s")[0]["labels"] == {"a": ":00", "b": "12:30:00 :since", "c": ":x 5%"}
