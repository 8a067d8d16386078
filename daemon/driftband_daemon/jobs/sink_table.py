"""A sink's table, in the user's own database.

Beside it stands a small table of marks, `driftband_sinks`. It says which tables are ours, from which ledger, and how
far each stream has been written. A mark changes in the same transaction as its rows.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import sqlalchemy as sql
from sqlalchemy import Column, Connection, NullPool, String, Table

from driftband.engine.arrays import Integers
from driftband.model.errors import DriftbandError
from driftband.model.settings import SinkSettings
from driftband_daemon.reads.items import Schema
from driftband_daemon.sources.sql.connections import describe, read_url

WAIT_SECONDS = 10  # For a connection or a lock.
_OWNER = ""  # In place of a stream, in the mark that names the table's ledger.
_TYPES: dict[type, Any] = {
    pl.String: sql.Text(),
    pl.Int64: sql.BigInteger(),
    pl.Float64: sql.Double(),
    pl.Boolean: sql.Boolean(),
    pl.Datetime: sql.DateTime(timezone=True),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "sqlite": {"timeout": WAIT_SECONDS},
    "postgresql": {"connect_timeout": WAIT_SECONDS, "tcp_user_timeout": 30_000, "client_encoding": "utf8"},
    "duckdb": {},
}


@contextmanager
def open_table(sink: SinkSettings, ledger: str, ledger_file: Path | None, trial: bool = False) -> Iterator["SinkTable"]:
    """One transaction, on a connection of its own: a DuckDB file takes no reader while a writer has it open.

    A `trial` is rolled back, and makes no file.
    """
    url = read_url(sink)
    if (options := _OPTIONS.get(url.get_backend_name())) is None:
        raise DriftbandError("a sink is on SQLite, PostgreSQL or DuckDB")
    if url.get_backend_name() == "sqlite" and Path(url.database or "").resolve() == ledger_file:
        raise DriftbandError("the ledger's file takes no second writer; give the sink a file of its own")
    file = Path(url.database or "")
    if trial and url.get_backend_name() != "postgresql" and not file.exists() and os.access(file.parent, os.W_OK):
        url = url.set(database=":memory:")
    try:
        engine = sql.create_engine(url, poolclass=NullPool, connect_args=options, hide_parameters=True)
        with engine.begin() as connection:
            if trial and connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN")  # The driver would commit CREATE TABLE at once.
            yield SinkTable(connection, sink.table, ledger)
            if trial:
                connection.rollback()
    except sql.exc.NoSuchModuleError:
        raise DriftbandError("the sink's driver is missing; for DuckDB, install `duckdb-engine`") from None
    except sql.exc.SQLAlchemyError as error:
        raise DriftbandError(f"the sink's table {sink.table} cannot be written: {describe(error, url)}") from None


class SinkTable:
    def __init__(self, connection: Connection, name: str, ledger: str) -> None:
        """Lock the table against other writers. Creates it if it is missing, and refuses one that is not ours."""
        self._connection, self._dialect = connection, connection.dialect.name
        schema, _, self._name = name.rpartition(".")
        tables = sql.MetaData(schema or None)
        keys = [Column(key, String(), primary_key=True) for key in ("table_name", "stream")]
        self._marks = Table("driftband_sinks", tables, *keys, Column("mark", String(), nullable=False))
        number = Column("number", sql.BigInteger(), primary_key=True, autoincrement=False)
        self._table = Table(self._name, tables, Column("stream", String(), primary_key=True), number)
        self._quoted = connection.dialect.identifier_preparer.format_table(self._table)

        if self._dialect == "postgresql":
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")
        self._marks.create(connection, checkfirst=True)
        ours = self._marks.c.table_name == self._name
        connection.execute(
            self._marks.update().where(ours, self._marks.c.stream == _OWNER).values(mark=self._marks.c.mark)
        )
        if not sql.inspect(connection).has_table(self._name, schema or None):
            self._table.create(connection)
            connection.execute(self._marks.delete().where(ours))
            connection.execute(self._marks.insert().values(table_name=self._name, stream=_OWNER, mark=ledger))
        marks = sql.select(self._marks.c.stream, self._marks.c.mark).where(ours)
        self.marks: dict[str, str] = {row.stream: row.mark for row in connection.execute(marks)}
        self._columns = set(connection.exec_driver_sql(f"SELECT * FROM {self._quoted} LIMIT 0").keys())
        owner = self.marks.pop(_OWNER, None)
        if owner is None or not {"stream", "number"} <= self._columns:
            raise DriftbandError(f"the table {name} exists, and driftband did not make it; name another `table`")
        if owner != ledger:
            raise DriftbandError(f"the table {name} is written from another ledger; name another `table`, or drop it")

    def add_columns(self, types: Schema) -> None:
        """A stream gains columns with a new label, level or quantile."""
        for name, kind in types.items():
            if name not in self._columns:
                column = sql.schema.CreateColumn(Column(name, _TYPES[type(kind)])).compile(self._connection)
                self._connection.exec_driver_sql(f"ALTER TABLE {self._quoted} ADD COLUMN {column}", ())
                self._columns.add(name)

    def mark(self, stream: str, mark: str | None) -> None:
        self._connection.execute(self._marks.delete().filter_by(table_name=self._name, stream=stream))
        if mark:
            self._connection.execute(self._marks.insert().values(table_name=self._name, stream=stream, mark=mark))

    def clear(self, stream: str) -> None:
        self._connection.execute(self._table.delete().filter_by(stream=stream))

    def delete(self, stream: str, numbers: Integers) -> None:
        if len(numbers):
            # The range lets DuckDB skip most of the table.
            among = f"number BETWEEN {numbers.min()} AND {numbers.max()} AND number IN ({str(numbers.tolist())[1:-1]})"
            self._connection.execute(self._table.delete().filter_by(stream=stream).where(sql.text(among)))

    def named(self, stream: str, choose: Callable[[set[tuple[str, str]]], set[tuple[str, str]]]) -> list[int]:
        """The numbers of the rows whose series and id are chosen. It reads the stream's rows a page at a time."""
        names = (sql.func.coalesce(sql.column(name, String()), "") for name in ("series", "id"))
        query = sql.select(self._table.c.number, *names).filter_by(stream=stream).order_by("number").limit(100_000)
        found, after = list[int](), -1
        while rows := self._connection.execute(query.where(self._table.c.number > after)).all():
            chosen, after = choose({(series, id) for _, series, id in rows}), rows[-1][0]
            found += [number for number, series, id in rows if (series, id) in chosen]
        return found

    def insert(self, stream: str, frame: pl.DataFrame) -> None:
        """Each database in its own quickest way."""
        if frame.is_empty():
            return
        given = [column for column in frame if column.null_count() < len(frame)]
        frame = pl.DataFrame(given).with_columns(stream=pl.lit(stream))
        names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in frame.columns)
        into = f"{self._quoted} ({names})"
        driver: Any = self._connection.connection.driver_connection
        try:
            if self._dialect == "duckdb":
                with TemporaryDirectory(prefix="driftband-sink-") as folder:
                    frame.write_parquet(path := f"{folder}/rows.parquet", compression="uncompressed")
                    driver.execute(f"INSERT INTO {into} SELECT * FROM read_parquet(?)", [path])
                return
            rows = frame.with_columns(pl.col(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")).iter_rows()
            if self._dialect == "sqlite":
                driver.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * frame.width)})", rows)
                return
            with driver.cursor().copy(f"COPY {into} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        except self._connection.dialect.loaded_dbapi.Error as error:
            raise sql.exc.DBAPIError(None, None, error) from None
