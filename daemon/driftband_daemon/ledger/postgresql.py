"""Connections to PostgreSQL, directly or through a pooler.

Each transaction makes its own settings, in the message that begins it. A setting made for the session would reach a
pooler's other clients, and be missing from ours.
"""

import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc

SILENT_SECONDS = 5  # A replica that says nothing for this long in the middle of a write loses its locks.
_SETTINGS = {
    # The statistics never know a new stream, so the planner takes it for one row and finds every plan equally cheap.
    # With these off, a statement's ORDER BY leaves it one index to use. See `bulk.lookup`.
    "enable_seqscan": "off",
    "enable_sort": "off",
    "jit": "off",
    "extra_float_digits": "3",  # Some hosts set it to 0, which rounds the doubles that are read.
}
_NO_BITMAPS = "SET LOCAL enable_bitmapscan = off"  # On Citus, for the UPDATE and DELETE of rows by their numbers.
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
ROUND_SECONDS = 0.5  # Of the watchdog.


class PostgreSQL:
    writers = 4

    def __init__(self, url: URL, readers: int, lock_seconds: float) -> None:
        defaults = {"connect_timeout": str(lock_seconds), "application_name": "driftband", "tcp_user_timeout": "30000"}
        if "," in url.query.get("host", ""):
            defaults["target_session_attrs"] = "read-write"
        url = url.set(query={**defaults, **url.query})
        self._watchdog = Watchdog(lock_seconds)
        # The spare connection lets the readiness probe through while every writer is busy.
        self.engines = {
            False: _engine(url, readers, self._watchdog, writing=False),
            True: _engine(url, self.writers + 1, self._watchdog, writing=True),
        }
        values = {"lock_timeout": f"{lock_seconds}s"} | _SETTINGS
        settings = "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in values.items())
        self._openings = {
            False: _opening("REPEATABLE READ", 120, settings),
            True: _opening("READ COMMITTED", SILENT_SECONDS, f"{settings}; {_DURABLE}"),
        }

    @contextmanager
    def transaction(self, *, writing: bool) -> Iterator[Connection]:
        for last_try in (False, True):
            with ExitStack() as stack:
                connection = stack.enter_context(self.engines[writing].connect())
                driver = cast(psycopg.Connection[Any], connection.connection.driver_connection)
                watched = stack.enter_context(self._watchdog.watch(driver, direct=connection.info["direct"]))
                stack.enter_context(connection.begin())
                try:
                    for message in self._openings[writing][connection.info["citus"]]:
                        connection.exec_driver_sql(message).close()
                except exc.DBAPIError as error:
                    if last_try or not error.connection_invalidated:
                        raise
                    connection.rollback()
                    continue  # The connection had died in the pool, as after a restart of the server.
                watched.begun(keep_alive=writing)
                yield connection
                if not watched.may_commit():
                    raise exc.OperationalError(None, None, Exception("the server has ended the transaction"))
                return

    def close(self) -> None:
        self._watchdog.close()
        for engine in self.engines.values():
            engine.dispose()


def end_stalled_writes(connection: Connection) -> None:
    """End the sessions of replicas that fell silent within a message. No time-out on the server covers that."""
    # On Citus, a write's transaction id is on the worker.
    writes = "wait_event = 'ClientRead'" if connection.info["citus"] else "backend_xid IS NOT NULL"
    connection.exec_driver_sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE datname = current_database() AND usename = current_user AND application_name = 'driftband'"
        f" AND {writes} AND state = 'active' AND wait_event_type = 'Client'"
        f" AND state_change < now() - interval '{SILENT_SECONDS}s'"
    ).close()


def copy_in(connection: Connection, columns: str, rows: Iterable[Sequence[object]]) -> None:
    """Add rows with COPY. `columns` is the table's name with its list of columns."""
    driver = cast(psycopg.Connection[Any], connection.connection.driver_connection)
    try:
        with driver.cursor() as cursor, cursor.copy(f"COPY {columns} FROM STDIN".encode()) as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.OperationalError as error:
        raise exc.OperationalError(None, None, error) from error


def _opening(isolation: str, idle_seconds: float, settings: str) -> dict[bool, list[str]]:
    """The messages that begin a transaction, by whether the server is Citus.

    Citus passes SET LOCAL on to its workers only if asked to, and then passes on the whole message. The limit on
    silence is not for them, since the watchdog's pings do not reach them.
    """
    begin = f"BEGIN ISOLATION LEVEL {isolation}; SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s'"
    on_citus = [f"{begin}; SET LOCAL citus.propagate_set_commands = 'local'", f"{settings}; {_NO_BITMAPS}"]
    return {False: [f"{begin}; {settings}"], True: on_citus}


class Watched:
    """One open transaction."""

    def __init__(self, connection: psycopg.Connection[Any], direct: bool) -> None:
        self._connection, self._pinging = connection, threading.Lock()
        self.direct = direct
        self.since, self.answered, self.keep_alive = time.monotonic(), False, False

    def begun(self, *, keep_alive: bool) -> None:
        self.answered, self.keep_alive = True, keep_alive

    def may_commit(self) -> bool:
        """Stop the pings. If one has met an error, COMMIT would roll back without a word."""
        with self._pinging:
            self.keep_alive = False
            return self.is_idle()

    def is_idle(self) -> bool:
        return self._connection.pgconn.transaction_status == TransactionStatus.INTRANS

    def ping(self) -> None:
        with self._pinging, suppress(psycopg.Error):
            if self.keep_alive:
                self._connection.execute("", prepare=False)

    def cut(self) -> None:
        """Make whatever waits on the connection fail."""
        with (
            suppress(OSError, psycopg.Error),
            socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)


class Watchdog:
    """Keeps a slow transaction alive, and cuts the connections to a frozen server.

    The server ends a write whose client falls silent, so a write that is only busy in Python sends empty statements.
    The other way round, a frozen server still acknowledges packets, so TCP never times out. But a live server answers
    BEGIN at once, however slow its queries are. When it does not, every open connection is cut. A pooler also holds
    BEGIN back while its pool is full, so behind one only the unanswered connection is cut.
    """

    def __init__(self, answer_seconds: float) -> None:
        self._answer_seconds = answer_seconds
        self._open: set[Watched] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._loop, name="watchdog", daemon=True).start()

    @contextmanager
    def watch(self, connection: psycopg.Connection[Any], *, direct: bool) -> Iterator[Watched]:
        """`direct` says that the connection is known to lead to the server itself, and not to a pooler."""
        self._open.add(watched := Watched(connection, direct))
        try:
            yield watched
        finally:
            watched.keep_alive = False
            self._open.remove(watched)

    def close(self) -> None:
        self._closed.set()

    def _loop(self) -> None:
        while not self._closed.wait(ROUND_SECONDS):
            ages = {watched: time.monotonic() - watched.since for watched in self._open.copy()}
            unanswered = [each for each, age in ages.items() if not each.answered and age > self._answer_seconds]
            frozen = any(watched.direct for watched in unanswered)
            for watched, age in ages.items():
                if frozen or watched in unanswered:
                    watched.cut()
                elif watched.keep_alive and age > ROUND_SECONDS and watched.is_idle():
                    threading.Thread(target=watched.ping, name="ping", daemon=True).start()


def _engine(url: URL, connections: int, watchdog: Watchdog, *, writing: bool) -> Engine:
    engine = create_engine(
        url,
        # With autocommit psycopg sends no BEGIN of its own. It still ends the transaction that we begin.
        connect_args={"autocommit": True, "prepare_threshold": None},
        client_encoding="utf8",
        use_native_hstore=False,
        pool_size=connections,
        max_overflow=0,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect", insert=True)  # Before SQLAlchemy's own queries, which nothing watches.
    def configure(connection: psycopg.Connection[Any], record: Any) -> None:
        query = "SELECT pg_backend_pid(), EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')"
        with watchdog.watch(connection, direct=False):
            ((process, record.info["citus"]),) = connection.execute(query).fetchall()
        # A pooler announces a process id of its own making, and may not keep prepared statements.
        record.info["direct"] = process == connection.info.backend_pid
        if writing and record.info["direct"]:
            connection.prepare_threshold = 2

    return engine
