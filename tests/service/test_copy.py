"""`driftband copy` moves a ledger between the databases, whole."""

import json
from contextlib import closing
from functools import partial

import pytest
from typer.testing import CliRunner

import driftband
from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli import app
from driftband_daemon.ledger import copy, schema
from driftband_daemon.ledger.database import Database
from tests.release.support import check_next_intervals, check_retries, restore, settle_waiting_rows
from tests.support.services import ThreadService
from tests.support.streams import teach

pytestmark = pytest.mark.slow


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def everything(service):
    statuses = service.get("/v1/streams")["items"]
    names = [status["stream"] for status in statuses]
    settings = [service.get(f"/v1/streams/{name}/settings/changes") for name in names]
    return statuses, list(map(service.history, names)), settings, service.get("/v1/alerts")


def test_a_ledger_goes_to_postgresql_and_back(sqlite_url, postgres_url, tmp_path):
    released = restore(sqlite_url)
    with pytest.raises(DriftbandError, match="driftband migrate"):
        run("copy", sqlite_url, postgres_url)
    live = ThreadService(sqlite_url, released["settings"], role="api")  # No worker, so that the ledger stands still.
    try:
        awkward = {"id": 'tab\t"quote" \\N \n\\.\n é😀', "prediction": -0.0, "weight": 5e-324, "labels": {"a": "\\"}}
        live.predict("awkward", [awkward, {"id": "huge", "prediction": 1.7976931348623157e308}])
        expected = everything(live)
    finally:
        live.stop()
    report = json.loads(run("copy", sqlite_url, postgres_url, "--json"))
    assert report["rows"].keys() == schema.metadata.tables.keys()
    assert "checked" in run("copy", postgres_url, tmp_path / "back.db")

    for url in (postgres_url, f"sqlite:///{tmp_path / 'back.db'}"):
        service = ThreadService(url, released["settings"], role="api")
        try:
            assert everything(service) == expected
        finally:
            service.stop()
        service = ThreadService(url, released["settings"])
        try:
            for name in ("rolling", "cut-rolling", "classes"):
                record = released["streams"][name]
                calls = partial(service.predict, name), partial(service.observe, name)
                check_retries(record, *calls)
                settle_waiting_rows(record, *calls)
                check_next_intervals(record, *calls)
            teach(service, [1], "new")
        finally:
            service.stop()


def test_nothing_is_kept_of_a_copy_that_differs_and_nothing_is_overwritten(postgres_url, tmp_path, monkeypatch):
    with driftband.connect(postgres_url) as client:
        client.predict("s", id=1, prediction=1)
        client.observe("s", id=1, outcome=2)
    target, write = tmp_path / "copy.db", copy._write

    def write_wrongly(connection, table, rows):
        write(connection, table, rows)
        connection.exec_driver_sql("UPDATE outcomes SET outcome = outcome + 1e-12")

    with monkeypatch.context() as patch:
        patch.setattr(copy, "_write", write_wrongly)
        with pytest.raises(DriftbandError, match="outcomes differs"):
            run("copy", postgres_url, target)
    with closing(Database(f"sqlite:///{target}")) as left:
        assert copy.count_rows(left) == 0

    run("copy", postgres_url, target)
    for source, other, words in (
        (postgres_url, target, "already holds"),
        (target, postgres_url, "already holds"),
        (target, target, "the same"),
        (tmp_path / "none.db", tmp_path / "new.db", "no ledger"),
    ):
        with pytest.raises(DriftbandError, match=words):
            run("copy", source, other)
    assert not (tmp_path / "new.db").exists()


@pytest.mark.parametrize("source", ["sqlite_url", "postgres_url"])
def test_a_ledger_that_is_in_use_or_written_meanwhile_is_refused(source, request, tmp_path):
    source, target = request.getfixturevalue(source), f"sqlite:///{tmp_path / 'copy.db'}"
    with driftband.connect(source) as client:
        client.predict("s", id=1, prediction=1)
        with pytest.raises(DriftbandError, match="in use by another driftband"):
            run("copy", source, target)

        with closing(Database(source)) as reading, closing(Database(target)) as written:
            with pytest.raises(DriftbandError, match="written during the copy"):
                copy.copy(reading, written, lambda rows: client.observe("s", id="early", outcome=2))
            assert copy.count_rows(written) == 0
    assert "outcomes: 1" in run("copy", source, target)
