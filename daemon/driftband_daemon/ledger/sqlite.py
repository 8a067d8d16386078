"""Connections to a SQLite file, set up so that a commit is durable and the write-ahead log stays small."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event

from driftband.model.errors import DriftbandError
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.ledger import bulk

OLDEST = (3, 35)  # The first with RETURNING.
LOG_BYTES = 64 * 2**20  # Past this size, writing pauses until the write-ahead log has been emptied.
_WRITING_PRAGMAS = (
    "page_size = 8192",  # Of a new file.
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves the data in the disk's cache.
    "cache_size = -65536",  # 64 MiB
    "wal_autocheckpoint = 2000",  # Pages that every batch writes are copied to the file less often.
    "temp_store = MEMORY",
    "secure_delete = FAST",  # Some builds would write zeros over every ticket that has been used.
)

log = structlog.get_logger()


def create_private(path: Path) -> None:
    """Create an empty file that only its owner can read. SQLite gives a database's log the same mode."""
    with contextlib.suppress(OSError):  # It exists, or SQLite is about to report why it cannot.
        path.touch(0o600, exist_ok=False)


class SQLite:
    writers = 1

    def __init__(self, path: Path, readers: int, lock_seconds: float) -> None:
        if sqlite3.sqlite_version_info < OLDEST:
            raise DriftbandError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the ledger needs {OLDEST[0]}.{OLDEST[1]} or "
                "newer; use a newer build of Python, or PostgreSQL"
            )
        self._path, self._lock_seconds = path, lock_seconds
        self._log = path.with_name(f"{path.name}-wal")
        self._held_bytes = 0  # The log's size when a reader last kept it from being emptied.
        self._reading = self._engine(readers, ("query_only = ON",))
        self._writing = self._engine(self.writers, (*_WRITING_PRAGMAS, f"journal_size_limit = {LOG_BYTES}"))

    @contextlib.contextmanager
    def transaction(self, *, writing: bool) -> Iterator[Connection]:
        with (self._writing if writing else self._reading).begin() as connection:
            if writing:
                self._bound_log(connection)
            bulk.run(connection, "BEGIN IMMEDIATE" if writing else "BEGIN")
            yield connection

    def compact(self) -> bool:
        """Rewrite the file without the bytes of deleted rows, while writes wait. False if a reader held the log."""
        with self._writing.begin() as connection:
            bulk.run(connection, "PRAGMA temp_store = FILE")  # The copy that VACUUM makes may not fit in memory.
            bulk.run(connection, "VACUUM")
            bulk.run(connection, "PRAGMA temp_store = MEMORY")
            return self._empty_log(connection)

    def close(self) -> None:
        self._reading.dispose()
        self._writing.dispose()

    def _engine(self, connections: int, pragmas: tuple[str, ...]) -> Engine:
        engine = create_engine(
            URL.create("sqlite", database=str(self._path)),
            connect_args={"isolation_level": None, "timeout": self._lock_seconds, "cached_statements": 512},
            pool_size=connections,
            max_overflow=0,
            hide_parameters=True,
        )
        event.listen(engine, "do_connect", lambda *_: create_private(self._path))

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: object) -> None:
            for pragma in pragmas:
                connection.execute(f"PRAGMA {pragma}")

        return engine

    def _bound_log(self, connection: Connection) -> None:
        """SQLite reuses its log only at a moment when no reader needs it, and reads that overlap leave none."""
        try:
            size = self._log.stat().st_size
        except OSError:
            return
        if size <= LOG_BYTES:
            self._held_bytes = 0
        elif size > self._held_bytes + LOG_BYTES and not self._empty_log(connection):
            self._held_bytes = size
            log.warning("log_held", bytes=size, cause="a long read keeps SQLite's write-ahead log from being emptied")

    def _empty_log(self, connection: Connection) -> bool:
        """Wait for the readers that need the log. Those that start meanwhile soon do without it."""
        deadline = time.monotonic() + self._lock_seconds
        # In short tries: one long wait is for a reader's slot, which new readers may keep taking over.
        bulk.run(connection, "PRAGMA busy_timeout = 20")
        try:
            while time.monotonic() < deadline:
                ((busy, *_),) = bulk.run(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
                if not busy:
                    return True
            return False
        finally:
            bulk.run(connection, f"PRAGMA busy_timeout = {int(self._lock_seconds * 1000)}")


class OwnedError(DriftbandError):
    """Another process writes to the file. `url` is its address, if it is a service."""

    def __init__(self, path: Path, url: str) -> None:
        who, cure = (f"at {url}", "stop that service") if url else ("job", "try again when it has closed the ledger")
        super().__init__(
            f"{path} is in use by another driftband {who}; a SQLite file takes one at a time, so {cure}, "
            "or use PostgreSQL for several"
        )
        self.url = url


class Ownership:
    """One process at a time writes to a ledger, since version 3.40 can corrupt a log that two connections write.

    This is an exclusive lock on an empty database beside it. The system drops it if the process dies.
    """

    def __init__(self, path: Path, url: str = "") -> None:
        self._address = path.with_name(f"{path.name}-owner")
        lock = path.with_name(f"{path.name}-lock")
        create_private(lock)
        try:
            self._lock = sqlite3.connect(lock, timeout=0, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise LedgerError(f"the database {path} cannot be opened: {error}") from None
        try:
            self._lock.execute("PRAGMA journal_mode = OFF")
            self._lock.execute("BEGIN EXCLUSIVE")
            self._address.write_text(url)
        except (sqlite3.Error, OSError) as error:
            self._lock.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise OwnedError(path, self._address.read_text() if self._address.exists() else "") from None
            raise LedgerError(f"the database {path} cannot be opened: {error}") from None

    def release(self) -> None:
        self._address.unlink(missing_ok=True)
        self._lock.close()
