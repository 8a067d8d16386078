"""Keeps each sink's table equal to its stream's history, by following the orders that the ledger records.

A row changes when it is issued, when it settles, and when the journal says so. Each step writes again, as they are now,
the rows that have changed between two positions in those three orders. So it does no harm to repeat one.
"""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Column, Connection, NullPool, String, Table

from driftband.engine.arrays import Integers
from driftband.model.errors import DriftbandError
from driftband.model.settings import SinkSettings, parent_of
from driftband_daemon.base.tasks import Task
from driftband_daemon.ledger import history, job_state, journal, predictions, settlements, stored_settings, streams
from driftband_daemon.reads import items
from driftband_daemon.sources.sql.connections import describe, read_url
from driftband_daemon.writes.transaction import StreamTransaction
from driftband_daemon.writes.writer import Writer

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
STEP = 200_000  # Predictions issued, and predictions settled, in one of the sink's transactions.
_PAGE = 20_000  # Rows in memory at once.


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
    """A sink's table, in the user's own database.

    Beside it stands a small table of marks, `driftband_sinks`. It says which tables are ours, from which ledger, and
    how far each stream has been written. A mark changes in the same transaction as its rows.
    """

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

    def add_columns(self, types: items.Schema) -> None:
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


class Position(Struct):
    """How far a table follows a stream. The table holds only the `mark`, by which the ledger finds the rest.

    If either has been restored from a backup, or the stream deleted, the mark is unknown and all is written afresh.
    """

    issued: int
    settled: int
    journal: int
    mark: str = ""


class Sinks:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._database = writer, writer.database
        self._written: dict[str, object] = {}  # What each stream was when its table last caught up.

    def write_due(self, task: Task, now: int) -> None:
        """The scheduled job. The sinks take turns, a step each."""
        sinks = self._writer.settings.sinks
        while any(task.each(sinks, lambda name: self._step(name, sinks[name]))):
            pass

    def _step(self, name: str, sink: SinkSettings) -> bool:
        """Returns whether more is waiting. While nothing changes, the sink's database is left alone."""
        with self._database.read() as connection:
            names = [name] * (streams.find(connection, name) is not None) + streams.totals_of(connection, name)
            heads = {own: streams.read(connection, own) for own in names}
            state = sink, [(head.stream, head.issued, head.settled, head.journal) for head in heads.values()]
            if self._written.get(name) == state:
                return False
            ledger = ledger_name(connection)
        with open_table(sink, ledger, self._database.path) as table:
            more = [self._follow(table, sink, own) for own, head in heads.items() if head.kind]
            for own in table.marks:
                if name in (own, parent_of(own)) and self._is_gone(own):
                    table.clear(own)
                    table.mark(own, None)
        self._written[name] = None if any(more) else state
        return any(more)

    def _is_gone(self, name: str) -> bool:
        """Whether it has been deleted. A stream that is only named like a total may share the table."""
        with self._database.read() as connection:
            return streams.find(connection, name) is None or not streams.read(connection, name).kind

    def _follow(self, table: SinkTable, sink: SinkSettings, name: str) -> bool:
        mark = table.marks.get(name)
        start, end, more = self._writer.run(name, partial(_plan, f"sink {sink.table}", mark))
        if start.mark == end.mark:
            return False
        with self._database.read() as connection:
            head = streams.read(connection, name)
            types = items.schema(connection, head, stored_settings.versions(connection, head.stream))
            entries = journal.changed(connection, head.stream, start.journal)
            settled = settlements.read(connection, head, start.settled, end.settled).numbers
        table.add_columns(types)
        if start.mark != mark:
            table.clear(name)
        changed = np.unique(np.concatenate([settled, *(numbers for _, _, numbers in entries)]))
        changed = changed[(changed >= 0) & (changed < start.issued)]
        gone = [numbers for _, action, numbers in entries if action == "erase"]
        if gone and head.cut_time is not None:  # The table also has rows that `retain` has taken from the ledger.
            gone.append(np.array(table.named(name, partial(self._erased, head.stream)), np.int64))
        for numbers in _pages(np.concatenate([changed[:0], *gone])):
            table.delete(name, numbers)
        # A series may be sent again after its erasure, so those rows are looked for too.
        rows = np.union1d(np.concatenate([changed, *gone]), np.arange(start.issued, end.issued))
        for numbers in _pages(rows[rows < end.issued]):
            kept, frame = self._read(name, numbers, {"number": pl.Int64()} | types)
            table.delete(name, kept[kept < start.issued])
            table.insert(name, frame)
        table.mark(name, end.mark)
        return more

    def _read(self, name: str, numbers: Integers, types: items.Schema) -> tuple[Integers, pl.DataFrame]:
        """The numbers that the ledger still has, and those of their rows that the history shows."""
        with self._database.read() as connection:
            head = streams.read(connection, name)
            stored = predictions.find(connection, head.stream, numbers)
            shown = stored[(stored.void == 0) & ~stored.seed]
            editions = stored_settings.versions(connection, head.stream)
            return stored.number, items.table(connection, head, shown, editions, types)

    def _erased(self, stream: int, names: set[journal.Names]) -> set[journal.Names]:
        with self._database.read() as connection:
            return journal.erased_names(connection, stream, names)


def ledger_name(connection: Connection) -> str:
    """When it adopted its first settings file. A copy or a backup keeps that time, and no other ledger has it."""
    return "".join(str(file.at) for file in stored_settings.files(connection)[-1:])


def try_sinks(sinks: Mapping[str, SinkSettings], ledger: str, ledger_file: Path | None) -> None:
    """Open or create each table, and undo that. Raises one error that names every sink that fails."""
    failures = []
    for name, sink in sinks.items():
        try:
            with open_table(sink, ledger, ledger_file, trial=True):
                pass
        except DriftbandError as error:
            failures.append(f"`streams.{name}.sink`: {error}")
    if failures:
        raise DriftbandError("; ".join(failures))


def _plan(key: str, mark: str | None, stream: StreamTransaction) -> tuple[Position, Position, bool]:
    """The next step's start and end, and whether more waits. Both are noted, since the step may yet fail."""
    connection, head = stream.connection, stream.head
    noted = job_state.read(connection, stream.id, key, list[Position]) or []
    if (start := next((position for position in noted if position.mark == mark), None)) is None:
        first = stream.rows(history.Filter(void=None, seeds=True)).page_numbers(1)
        start = Position(int(first[0]) if len(first) else head.issued, head.settled, head.journal)
    elif (start.issued, start.settled, start.journal) == (head.issued, head.settled, head.journal):
        return start, start, False
    issued, settled = min(head.issued, start.issued + STEP), min(head.settled, start.settled + STEP)
    end = Position(issued, settled, head.journal, secrets.token_hex(8))
    job_state.write(connection, stream.id, key, [start, end])
    return start, end, (issued, settled) != (head.issued, head.settled)


def _pages(numbers: Integers) -> list[Integers]:
    return [numbers[start : start + _PAGE] for start in range(0, len(numbers), _PAGE)]
