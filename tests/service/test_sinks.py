"""A sink's table equals the history of its stream and totals, whatever happens to either."""

import random
import shutil
from contextlib import contextmanager

import polars as pl
import pytest
import sqlalchemy as sql
from typer.testing import CliRunner

import driftband
from driftband import DriftbandError, SettingsError
from driftband.model.config import parse
from driftband_daemon.app.cli import app
from driftband_daemon.jobs import sinks
from driftband_daemon.writes.arrival_pattern import DAY
from tests.alerts.conftest import clock  # noqa: F401
from tests.support.programs import eventually
from tests.support.sinks import assert_follows, execute, read_table
from tests.support.streams import hour

pytestmark = pytest.mark.slow
SETTINGS = """
[streams.s]
method = "rolling"
{more}
[streams.s.sink]
url = "{url}"
table = "bands"
"""


@pytest.fixture(params=["sqlite", "postgres", "duckdb"])
def sink_url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"{request.param}:///{tmp_path / 'planning.db'}"


@pytest.fixture
def job(sqlite_url, sink_url, tmp_path):
    """Opens the ledger and, once it is closed again, checks the table."""

    @contextmanager
    def job(more="", url=sink_url, ledger=sqlite_url, check=True):
        (config := tmp_path / "config.toml").write_text(SETTINGS.format(url=url, more=more))
        with driftband.connect(ledger, config) as client:
            yield client
        if check:
            with driftband.connect(ledger) as client:
                assert_follows(client, "s", url, "bands")

    return job


def run(series, issued, **fields):
    rows = [{"time": hour(issued + ahead), "horizon": ahead, "prediction": issued} for ahead in (1, 2)]
    return [{"series": series, "issued_at": hour(issued)} | row | fields for row in rows]


def day(client, step, names="abc", **fields):
    client.observe("s", [{"series": series, "time": hour(step), "outcome": step * 7 % 11} for series in names])
    client.predict("s", [row for series in names for row in run(series, step, **fields)])


def test_outcomes_revisions_voids_and_erasures_follow_in_totals_too(job, sink_url, monkeypatch):
    monkeypatch.setattr(sinks, "STEP", 50)
    monkeypatch.setattr(sinks, "_PAGE", 20)
    totals, awkward = "totals = [[1, 2]]", '\'; DROP "x" %s :a\n\\.\n'
    with job(totals) as client:
        for step in range(14):
            day(client, step)
    assert {row["stream"] for row in read_table(sink_url, "bands")} == {"s", "s.total-1-2"}
    with job(totals) as client:
        client.observe("s", series="a", time=hour(5), outcome=1000, revise=True)
        void = client.void("s", series="b", issued_from=hour(10))["id"]
        client.void("s", series="c", start=hour(3), end=hour(5), only="outcomes")
    with job(f"{totals}\nlevels = [0.5]\nquantiles = [0.1]") as client:  # New columns, and new rows beside old ones.
        client.unvoid("s", void)
        client.observe("s", series="c", time=hour(3), outcome=-4, revise=True)
        client.erase("s", series="a")
        day(client, 14, ["a", "b", awkward], model="new", labels={awkward.replace("\n", ""): awkward})
    with job(f"{totals}\nlevels = [0.5]\nquantiles = [0.1]") as client:
        client.delete("s")
    assert read_table(sink_url, "bands") == []


def test_only_what_changed_is_written(job, sink_url):
    with job() as client:
        client.seed("s", [{"prediction": 0, "outcome": n} for n in range(5)])
        for step in range(10):
            day(client, step)
    execute(sink_url, "UPDATE bands SET status = 'untouched'")
    with job(check=False) as client:
        day(client, 10)  # Settles 6 rows, and adds 6.
        client.observe("s", series="a", time=hour(4), outcome=1000, revise=True)  # Changes 2.
    statuses = [row["status"] for row in read_table(sink_url, "bands")]
    assert (len(statuses), len(statuses) - statuses.count("untouched")) == (66, 14)


def test_steps_that_fail_at_any_point_leave_no_gap_and_no_double_row(job, monkeypatch):
    monkeypatch.setattr(sinks, "STEP", 5)
    rng, mark = random.Random(0), sinks.SinkTable.mark

    def fail_at_times(*arguments):
        mark(*arguments)
        if rng.random() < 0.5:
            raise sql.exc.OperationalError(None, None, Exception("the line is down"))

    with monkeypatch.context() as patch:
        patch.setattr(sinks.SinkTable, "mark", fail_at_times)
        for step in range(0, 12, 3):
            with pytest.raises(DriftbandError, match=r"rows are stored, but .* the line is down"), job() as client:  # noqa: PT012
                for hours in range(step, step + 3):
                    day(client, hours, "abcde")
                client.void("s", series="b", start=hour(step))
    with job():
        pass


def test_a_table_that_is_not_ours_is_refused_and_a_dropped_one_made_again(job, sink_url, tmp_path):
    execute(sink_url, "CREATE TABLE bands (stream text, number integer)", "INSERT INTO bands VALUES ('s', 1)")
    with pytest.raises(DriftbandError, match="driftband did not make it"), job() as client:
        day(client, 0)
    assert read_table(sink_url, "bands") == [{"stream": "s", "number": 1}]
    for _ in range(2):
        execute(sink_url, "DROP TABLE bands")
        with job():
            pass
    other = f"sqlite:///{tmp_path / 'staging.db'}"
    with pytest.raises(DriftbandError, match="from another ledger"), job(ledger=other) as client:
        day(client, 7)
    with job():
        pass


def test_a_ledger_restored_from_a_backup_is_followed(job, tmp_path):
    with job() as client:
        day(client, 0)
    shutil.copy(tmp_path / "ledger.db", tmp_path / "backup.db")
    with job() as client:
        day(client, 1)
    shutil.copy(tmp_path / "backup.db", tmp_path / "ledger.db")
    with job() as client:
        day(client, 1, "xyz")


def test_rows_outlive_retention_but_not_an_erasure(job, sink_url, clock):  # noqa: F811
    with job('retain = "30d"') as client:
        for step in range(10):
            day(client, step)
    clock.time += 100 * DAY
    with job('retain = "30d"', check=False):
        pass
    with job('retain = "30d"', check=False) as client:
        assert len(client.history("s")) < 20
        assert len(read_table(sink_url, "bands")) == 60
        client.erase("s", series="a")
    assert [row["series"] for row in read_table(sink_url, "bands")] == ["b", "b", "c", "c"] * 10


def test_a_service_keeps_the_table_and_a_locked_one_holds_up_no_request(postgres_url, start):
    service = start(SETTINGS.format(url=postgres_url, more="") + '[worker]\nsettle_every = "20ms"')

    def follows():
        try:
            assert_follows(client, "s", postgres_url, "bands")
        except (AssertionError, sql.exc.DBAPIError):
            return False
        return True

    with driftband.Client(service.url) as client:
        client.predict("s", id=1, probabilities={"cat": 0.75, "dog": 0.25})
        eventually(follows)
        engine = sql.create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)
        with engine.begin() as holder:
            holder.exec_driver_sql("LOCK TABLE bands")
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'bands'::regclass"
            client.observe("s", id=1, outcome="dog")
            eventually(lambda: holder.exec_driver_sql(waiting).scalar())
            client.predict("s", pl.DataFrame({"id": [2], "probability_cat": [0.5], "probability_dog": [0.5]}))
            assert holder.exec_driver_sql(waiting).scalar()
        eventually(follows)
    assert "bands" not in service.http.get("/v1/streams/s/settings").text.replace("export_bands", "")


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("sqlite:///{}/ledger.db", "a file of its own"),
        ("sqlite:///{}/missing/planning.db", "unable to open"),
        ("mysql://user:secret@127.0.0.1/planning", "SQLite, PostgreSQL or DuckDB"),
    ],
)
def test_a_sink_that_cannot_be_used_is_named(sqlite_url, tmp_path, url, words):
    (config := tmp_path / "config.toml").write_text(SETTINGS.format(url=url.format(tmp_path), more=""))
    with pytest.raises(DriftbandError, match=f"`sinks` failed for s: .*{words}"):
        driftband.connect(sqlite_url, config).close()


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"defaults": {"sink": {}}}, "belongs to one stream"),
        ({"streams": {"s": {"sink": {"table": "bands"}}}}, "streams.s.sink.url"),
        ({"streams": {"s": {"sink": {"url_env": "URL", "table": "a;b"}}}}, "streams.s.sink.table"),
        ({"streams": {"s": {"sink": {"url_env": "URL", "tabel": "bands"}}}}, "streams.s.sink.table"),
    ],
)
def test_bad_settings_name_their_key(document, words):
    with pytest.raises(SettingsError, match=words):
        parse(document)


def test_check_tries_the_sink_and_leaves_nothing_in_it(job, sink_url, sqlite_url, tmp_path):
    def check(url=sink_url, ledger=sqlite_url):
        (config := tmp_path / "tried.toml").write_text(SETTINGS.format(url=url, more=""))
        arguments = ["check", "--config", str(config), "--database", ledger]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    assert "can write the table bands" in check()
    assert not (tmp_path / "planning.db").exists()
    execute(sink_url, "CREATE TABLE bands (mine INTEGER)")
    with pytest.raises(DriftbandError, match=r"streams\.s\.sink.*did not make it"):
        check()
    execute(sink_url, "DROP TABLE bands")
    check()
    for table in ("bands", "driftband_sinks"):
        with pytest.raises(sql.exc.DBAPIError):
            execute(sink_url, f"SELECT * FROM {table}")

    with job() as client:
        day(client, 1)
    check()
    with pytest.raises(DriftbandError, match="another ledger"):
        check(ledger=f"sqlite:///{tmp_path / 'other.db'}")
    with pytest.raises(DriftbandError, match="cannot be written"):
        check(url=f"sqlite:///{tmp_path / 'no folder' / 'planning.db'}")
