"""Opens a source so that no query can change it and no message shows its password, and reads its types as meant."""

import os
import re
import socket
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus
from uuid import UUID
from zoneinfo import ZoneInfo

from sqlalchemy import URL, Connection, NullPool, create_engine, exc, make_url, text

from driftband.model.settings import SinkSettings, SourceSettings
from driftband.model.times import SECOND, to_datetime
from driftband_daemon.sources.source import SourceError

CONNECT_SECONDS = 10
_FURTHEST_BEHIND = 12 * 3600 * SECOND  # No zone is further behind UTC.
_MYSQL_TIMESTAMP, _MYSQL_BIT = 7, 16  # The protocol's codes for the types.
_SECRET_KEY = re.compile(r"pass|pwd|secret|token|key|odbc_connect", re.IGNORECASE)
# Read as text, a value that Python cannot hold, such as the timestamp `infinity`, is one bad row and no failed query.
_AS_TEXT = ("timestamptz", "timestamp", "date", "numeric", "uuid")


def read_url(source: SourceSettings | SinkSettings) -> URL:
    """No message quotes the URL: in a malformed one the password could be anywhere."""
    text = os.environ.get(source.url_env, "").strip() if source.url_env else source.url
    if not text:
        raise SourceError(f"the variable {source.url_env}, which `url_env` names, is not set")
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise SourceError("the URL must look like postgresql://user:password@host/name or sqlite:///file.db") from None
    # Part of such a password would be read as the host, which drivers name in their errors.
    if url.get_backend_name() != "sqlite" and re.search(r"(@|\?.*=).*@", text, re.DOTALL):
        raise SourceError("in the URL, write an @ in a name or password as %40, and a ? as %3F")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url


def describe(error: Exception, url: URL) -> str:
    """The first line of a driver's error, without any secret of the URL in any of its spellings."""
    cause = getattr(error, "orig", None) or error
    text = str(cause).strip() or type(cause).__name__
    secrets = [value for key, values in url.normalized_query.items() if _SECRET_KEY.search(key) for value in values]
    for secret in sorted(filter(None, [url.password, *secrets]), key=len, reverse=True):
        for spelling in (quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1], secret):
            text = text.replace(spelling, "***")
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.partition("\n")[0][:500])


class Opened:
    """A source of any kind. Its transaction is never committed, which is all that guards it."""

    def __init__(self, url: URL, zone: str, timeout: float) -> None:
        self.zone, self._timeout = zone, timeout
        self.connection: Connection = create_engine(url, poolclass=NullPool, **self._options(url)).connect()
        self._driver: Any = self.connection.connection.driver_connection

    def begin(self) -> None:
        """Start the one snapshot that both queries read."""

    def bound(self, since: int) -> object:
        """`:since`, early enough for a server that takes it for local time in any zone."""
        return to_datetime(since - _FURTHEST_BEHIND).replace(tzinfo=None)

    def values(self, column: Sequence[Any], type_code: object) -> Sequence[Any]:
        """A column as it is meant, where the driver gives it otherwise."""
        return column

    def close(self) -> None:
        self.connection.close()

    def abort(self) -> None:
        """From another thread, end the query that is running. Drivers differ in what they offer."""
        for name in ("interrupt", "cancel"):
            with suppress(Exception):
                getattr(self._driver, name)()

    def _earlier(self, since: int) -> datetime:
        """A column without a zone may be in UTC or in the stream's, so this is the earlier of the two."""
        moment = to_datetime(since)
        return min(moment.replace(tzinfo=None), moment.astimezone(ZoneInfo(self.zone)).replace(tzinfo=None))

    def _options(self, url: URL) -> dict[str, Any]:
        return {}


class _PostgreSQL(Opened):
    def begin(self) -> None:
        from psycopg.types.string import TextLoader

        self.connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        # In the stream's zone, a `timestamp` or a `date` compares with `:since` just as it is read here.
        timeout = str(max(1, min(int(self._timeout * 1000), 2**31 - 1)))
        values = {"TimeZone": self.zone, "DateStyle": "ISO", "extra_float_digits": "1", "statement_timeout": timeout}
        for name, value in values.items():
            self.connection.execute(text("SELECT set_config(:name, :value, true)"), {"name": name, "value": value})
        for name in _AS_TEXT:
            self._driver.adapters.register_loader(name, TextLoader)

    def bound(self, since: int) -> datetime:
        return to_datetime(since)

    def abort(self) -> None:
        with suppress(Exception):
            self._driver.cancel_safe(timeout=1)
        with suppress(Exception), socket.socket(fileno=os.dup(self._driver.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)  # For a server that answers nothing, not even a request to cancel.

    def _options(self, url: URL) -> dict[str, Any]:
        defaults = {"connect_timeout": CONNECT_SECONDS, "application_name": "driftband", "client_encoding": "utf8"}
        return {"connect_args": {key: value for key, value in defaults.items() if key not in url.query}}


class _SQLite(Opened):
    """Even a reader of a database in WAL mode makes its `-wal` and `-shm` files, and a read-only one leaves them.

    They would lock out an owner who is another user. So such a database is read through the owner's files while it is
    open, and as an immutable file while it is closed.
    """

    def begin(self) -> None:
        self._driver.text_factory = partial(str, encoding="utf-8", errors="replace")
        self.connection.exec_driver_sql("PRAGMA query_only = ON")
        self.connection.exec_driver_sql("BEGIN")

    def bound(self, since: int) -> str:
        """SQLite compares times as text. This spelling sorts before every other of the same moment."""
        return f"{self._earlier(since):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")

    def close(self) -> None:
        super().close()
        if self._immutable and self._immutable != self._version():
            raise SourceError("its owner wrote to the file while it was read without locks; it will be read again")

    def _options(self, url: URL) -> dict[str, Any]:
        self._path = Path((url.database or "").removeprefix("file:")).expanduser().resolve()
        self._immutable: tuple[int, int] | None = None  # The file's version, if it is read without locks.
        return {"creator": self._connect}

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode=ro"
        wal, shm = Path(f"{self._path}-wal"), Path(f"{self._path}-shm")
        if not self._path.exists() or self._is_ours(self._path) or not _is_wal(uri):
            return sqlite3.connect(uri, uri=True, isolation_level=None)
        if not wal.exists():
            self._immutable = self._version()
            return sqlite3.connect(f"{uri}&immutable=1", uri=True, isolation_level=None)
        driver = sqlite3.connect(f"{uri}&readonly_shm=1", uri=True, isolation_level=None)
        try:
            driver.execute("PRAGMA schema_version")  # From here on, our lock keeps the owner from deleting the files.
        except sqlite3.Error:
            driver.close()
            with suppress(OSError):
                if self._is_ours(wal) and not wal.stat().st_size:  # The owner closed it just now, and we made this.
                    wal.unlink()
            cure = f"let its owner open it, and let this user read {wal.name} and {shm.name}"
            raise SourceError(f"another user's database in WAL mode cannot be read safely; {cure}") from None
        return driver

    def _version(self) -> tuple[int, int]:
        facts = self._path.stat()
        return facts.st_mtime_ns, facts.st_size

    @staticmethod
    def _is_ours(path: Path) -> bool:
        return not hasattr(os, "geteuid") or path.stat().st_uid == os.geteuid()


def _is_wal(uri: str) -> bool:
    """Without locks, SQLite refuses WAL mode. To open the file ourselves would drop this process's locks on it."""
    with closing(sqlite3.connect(f"{uri}&nolock=1", uri=True)) as probe:
        try:
            probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN
    return False


class _MySQL(Opened):
    """MariaDB too. A DATETIME has no zone, and a TIMESTAMP is compared and returned in the session's."""

    def begin(self) -> None:
        run = self.connection.exec_driver_sql
        self._id = int(run("SELECT CONNECTION_ID()").scalar_one())
        try:
            self.connection.execute(text("SET time_zone = :zone"), {"zone": self.zone})
            self._in_utc = False
        except exc.DBAPIError:  # The server has no table of zones.
            run("SET time_zone = '+00:00'")
            self._in_utc = True
        # The server ends a slow query even if this process dies. Each of the two knows only its own setting.
        for limit in (f"max_statement_time = {self._timeout + 1}", f"max_execution_time = {int(self._timeout + 1)}000"):
            with suppress(exc.DBAPIError):
                run(f"SET SESSION {limit}")
        run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        run("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def bound(self, since: int) -> datetime:
        return self._earlier(since)

    def values(self, column: Sequence[Any], type_code: object) -> Sequence[Any]:
        if type_code == _MYSQL_TIMESTAMP and self._in_utc:
            return [one.replace(tzinfo=UTC) if isinstance(one, datetime) else one for one in column]
        if type_code == _MYSQL_BIT:
            return [int.from_bytes(one) if isinstance(one, bytes) else one for one in column]
        return [UUID(bytes=one) if isinstance(one, bytes) and len(one) == 16 else one for one in column]

    def abort(self) -> None:
        with suppress(Exception), self.connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL {self._id}")

    def _options(self, url: URL) -> dict[str, Any]:
        if url.get_driver_name() not in ("pymysql", "mysqldb"):
            return {}
        defaults = {"connect_timeout": CONNECT_SECONDS, "read_timeout": int(self._timeout) + 2}
        return {"connect_args": {key: value for key, value in defaults.items() if key not in url.query}}


class _DuckDB(Opened):
    def begin(self) -> None:
        self.connection.exec_driver_sql(f"SET TimeZone = '{self.zone}'")  # The settings have checked its name.

    def bound(self, since: int) -> datetime:
        return self._earlier(since)

    def _options(self, url: URL) -> dict[str, Any]:
        # A database in memory, through which files are read, cannot be opened read-only.
        return {"connect_args": {"read_only": not (url.database or ":memory:").startswith(":memory:")}}


def connect(url: URL, zone: str, timeout: float) -> Opened:
    by_driver = {"postgresql+psycopg": _PostgreSQL, "sqlite": _SQLite, "sqlite+pysqlite": _SQLite}
    by_backend = {"mysql": _MySQL, "mariadb": _MySQL, "duckdb": _DuckDB}
    return (by_driver.get(url.drivername) or by_backend.get(url.get_backend_name(), Opened))(url, zone, timeout)
