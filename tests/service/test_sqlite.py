"""The SQLite file: its version, its mode, its durability and the size of its log."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

import pytest
from typer.testing import CliRunner

from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli import app
from driftband_daemon.base import logs
from driftband_daemon.ledger import bulk, database, sqlite
from driftband_daemon.ledger.copy import backup
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.sqlite import Ownership

LOG_BYTES = 2**20


@pytest.fixture
def ledger(sqlite_url, monkeypatch):
    logs.configure()  # A command that ran in this process has closed their file.
    monkeypatch.setattr(sqlite, "LOG_BYTES", LOG_BYTES)
    monkeypatch.setattr(database, "LOCK_SECONDS", 3600)  # Readers are waited for, however slow the machine is.
    with closing(Database(sqlite_url)) as ledger:
        with ledger.write() as connection:
            bulk.run(connection, "CREATE TABLE filler (data)")
        yield ledger


def write(ledger):
    """Add a tenth of the log's limit, and return the log's size."""
    with ledger.write() as connection:
        bulk.run(connection, "INSERT INTO filler VALUES (zeroblob(?))", LOG_BYTES // 10)
    return ledger.path.with_name("ledger.db-wal").stat().st_size


@pytest.mark.parametrize("arguments", [["check"], ["serve", "--port", "0"]])
def test_a_version_without_returning_is_refused(sqlite_url, monkeypatch, tmp_path, arguments):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(DriftbandError, match=r"needs 3\.35"):
        CliRunner().invoke(app, [*arguments, "--database", sqlite_url], catch_exceptions=False)


def test_commits_reach_the_disk_on_macos_too(ledger):
    with ledger.write() as connection:
        assert bulk.run(connection, "PRAGMA synchronous") + bulk.run(connection, "PRAGMA fullfsync") == [(2,), (1,)]


def test_only_the_owner_can_read_a_ledger_or_its_backup(ledger, tmp_path):
    Ownership(ledger.path).release()
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {f"ledger.db{ending}": 0o600 for ending in ("", "-wal", "-shm", "-lock")}
    ledger.path.chmod(0o644)  # As the first release made it.
    backup(ledger, tmp_path / "copy.db")
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600


def test_a_backup_syncs_a_file_that_is_open_for_writing(ledger, tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: written.append(os.write(descriptor, b"")))  # As on Windows.
    backup(ledger, tmp_path / "copy.db")
    assert written == [0]


def open_snapshot(ledger):
    snapshot = ExitStack()
    bulk.run(snapshot.enter_context(ledger.read()), "SELECT count(*) FROM filler")
    return snapshot


@pytest.mark.slow
def test_reads_that_overlap_do_not_let_the_log_grow(ledger):
    snapshot, largest = open_snapshot(ledger), 0
    with ThreadPoolExecutor(1) as pool:
        for _ in range(60):
            writing = pool.submit(write, ledger)
            while True:  # Each read starts before the last one ends, so there is no moment without a reader.
                wait([writing], 0.05)
                with snapshot:
                    snapshot = open_snapshot(ledger)
                if writing.done():
                    break
            largest = max(largest, writing.result())
    snapshot.close()
    assert largest < 1.5 * LOG_BYTES


@pytest.mark.slow
def test_a_snapshot_that_is_held_does_not_stop_writes(ledger, monkeypatch):
    with open_snapshot(ledger), monkeypatch.context() as patch:
        patch.setattr(ledger.backend, "_lock_seconds", 0.1)
        assert max(write(ledger) for _ in range(11)) > LOG_BYTES
    assert min(write(ledger) for _ in range(11)) < LOG_BYTES
