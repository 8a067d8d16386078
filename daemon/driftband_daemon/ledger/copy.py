"""Copies a whole ledger: a SQLite file as it is, or row by row into an empty one on either database."""

import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, Table, func, select

from driftband.model.errors import DriftbandError
from driftband_daemon.ledger import bulk, schema, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.migrate import migrate
from driftband_daemon.ledger.sqlite import create_private

_ROWS_AT_ONCE = 2_000  # A checkpoint's page is up to 16 kB.
_STOP = "stop its services and jobs first"


def count_rows(database: Database) -> int:
    with database.read() as connection:
        return sum(_count(connection, table) for table in schema.metadata.sorted_tables)


def copy(source: Database, target: Database, advance: Callable[[int], None] = lambda rows: None) -> dict[str, int]:
    """Copy one snapshot, and commit it only if it reads back the same. Returns the number of rows in each table.

    A source that is written meanwhile is refused, as the copy would lack rows that were acknowledged.
    `advance` is told of each row twice: when it is written, and when it is checked.
    """
    migrate(target)
    tables, counts = schema.metadata.sorted_tables, {}
    with source.read() as reading, target.write() as writing:
        if not target.path:  # Keeps out a service that is already running on the target.
            bulk.run(writing, f"LOCK {', '.join(table.name for table in tables)} IN EXCLUSIVE MODE")
        if _count(writing, schema.streams):
            raise DriftbandError(f"{target} already holds streams; copy into an empty database")
        heads = streams.read_all(reading)
        for table in tables:
            writing.execute(table.delete())  # A service that has only idled there has left a few rows.
            count = checksum = 0
            for rows in _read(reading, table):
                _write(writing, table, rows)
                count, checksum = count + len(rows), checksum + _checksum(rows)
                advance(len(rows))
            counts[table.name] = count
            for rows in _read(writing, table):
                count, checksum = count - len(rows), checksum - _checksum(rows)
                advance(len(rows))
            if count or checksum:
                raise DriftbandError(f"the table {table.name} differs in {target} after the copy, so nothing was kept")
            _continue_numbering(writing, table)
        with source.read() as later:
            if streams.read_all(later) != heads:
                raise DriftbandError(f"{source} was written during the copy, so nothing was kept; {_STOP}")
    return counts


def refuse_if_served(database: Database) -> None:
    """A service on PostgreSQL would go on writing there after the copy. One behind a pooler cannot be seen."""
    others = (
        "SELECT FROM pg_stat_activity"
        " WHERE datname = current_database() AND application_name = 'driftband' AND pid <> pg_backend_pid()"
    )
    for _ in range(20):  # A connection that was just closed takes a moment to leave.
        with database.read() as connection:
            if not (connection.info["direct"] and connection.exec_driver_sql(f"SELECT EXISTS ({others})").scalar()):
                return
        time.sleep(0.1)
    raise DriftbandError(f"{database} is in use by another driftband, whose later writes would be lost; {_STOP}")


def _count(connection: Connection, table: Table) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()


def _read(connection: Connection, table: Table) -> Iterator[bulk.Rows]:
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    with connection.execute(query) as result:
        for part in result.partitions():
            yield list(map(tuple, part))


def _write(connection: Connection, table: Table, rows: bulk.Rows) -> None:
    names = ", ".join(f'"{column.name}"' for column in table.c)
    if connection.dialect.name == "sqlite":
        bulk.run_each(connection, f"INSERT INTO {table.name} ({names}) VALUES ({', '.join('?' * len(table.c))})", rows)
    else:
        from driftband_daemon.ledger.postgresql import copy_in

        copy_in(connection, f"{table.name} ({names})", rows)


def _checksum(rows: bulk.Rows) -> int:
    """The same for equal rows in any order, within one process."""
    return sum(map(hash, rows))


def _continue_numbering(connection: Connection, table: Table) -> None:
    """PostgreSQL's sequences do not notice the numbers that rows have brought with them."""
    if connection.dialect.name != "sqlite" and (column := table.autoincrement_column) is not None:
        highest = connection.scalar(select(func.max(column)))
        sequence = "pg_get_serial_sequence(?, ?)"
        bulk.run(connection, f"SELECT setval({sequence}, ?, false)", table.name, column.name, (highest or 0) + 1)


def backup(database: Database, destination: Path) -> None:
    """The file may be in use. The copy appears whole or not at all, and replaces nothing."""
    if database.path is None:
        raise DriftbandError("`backup` copies SQLite ledgers; for PostgreSQL use pg_dump or pg_basebackup")
    if not database.path.exists():
        raise DriftbandError(f"there is no ledger at {database.path}")
    if destination.exists():
        raise DriftbandError(f"{destination} exists; choose a new name")
    try:
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".driftband-") as folder:
            partial = Path(folder, "copy.db")
            create_private(partial)
            with closing(sqlite3.connect(database.path)) as source, closing(sqlite3.connect(partial)) as copy:
                source.backup(copy)  # In one step, and so from one snapshot.
                copy.execute("PRAGMA journal_mode = DELETE")
            with partial.open("r+b") as file:  # Windows syncs only a file that is open for writing.
                os.fsync(file.fileno())
            partial.rename(destination)
    except (OSError, sqlite3.Error) as error:
        raise DriftbandError(f"cannot copy to {destination}: {getattr(error, 'strerror', error)}") from None
