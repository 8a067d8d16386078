"""The ledger's database: its URL, its transactions, and which of its errors are outages."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import URL, Connection, exc, make_url

from driftband.model.errors import SettingsError
from driftband_daemon.base.errors import LedgerError, LockedError
from driftband_daemon.ledger.sqlite import SQLite

if TYPE_CHECKING:
    from driftband_daemon.ledger.postgresql import PostgreSQL

LOCK_SECONDS = 5  # How long a write waits for a lock before its request gets 503.
READERS = 8
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)
_NO_PRIVILEGE, _NO_SCHEMA, _LOCK_TIMED_OUT = "42501", "3F000", "55P03"
# libpq gives a failure to connect no code. With messages in another language, the service logs them and waits.
_REFUSED_LOGIN = re.compile(r"authentication failed|does not exist|no password|pg_hba|no such (user|database)|invalid ")
_HOST = r"(?:[\w.%-]+|\[[\w:.%]+\])(?::\d+)?"
_SEVERAL_HOSTS = re.compile(rf"(postgres[\w+]*://(?:[^/?]*@)?)({_HOST}(?:,{_HOST})+)((?:[/?].*)?)")

_assumed_down: ContextVar[str | None] = ContextVar("assumed_down", default=None)


def parse_url(text: str) -> URL:
    problem = "the database URL must look like sqlite:///driftband.db or postgresql://user@host/name"
    try:
        url = _with_hosts(*found.groups()) if (found := _SEVERAL_HOSTS.fullmatch(text)) else make_url(text)
    except (exc.ArgumentError, ValueError):
        raise SettingsError(problem) from None
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        if "@" in (url.host or ""):  # The rest of the password would be shown as the host.
            raise SettingsError("in the database URL, write an @ in the password as %40")
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite" or url.database in (None, "", ":memory:"):
        raise SettingsError(problem)
    return URL.create("sqlite", database=str(Path(url.database or "").expanduser().resolve()))


def _with_hosts(before: str, hosts: str, after: str) -> URL:
    """libpq lists hosts as `a:5432,b:5433`. SQLAlchemy takes such a list only as parameters."""
    each = [make_url(f"postgresql://{host}") for host in hosts.split(",")]
    lists = {"host": ",".join(url.host or "" for url in each), "port": ",".join(str(url.port or 5432) for url in each)}
    return make_url(before + after).update_query_dict(lists)


@contextmanager
def assumed_down(reason: str) -> Iterator[None]:
    """Within the block, this thread's transactions fail at once, as they would in an outage."""
    token = _assumed_down.set(reason)
    try:
        yield
    finally:
        _assumed_down.reset(token)


class Database:
    def __init__(self, url: str) -> None:
        self._text, self.url = url, parse_url(url)
        self.path = Path(self.url.database or "") if self.url.drivername == "sqlite" else None
        self.refusal: str | None = None  # While set, every transaction fails with this reason.
        self.backend: SQLite | PostgreSQL
        if self.path:
            self.backend = SQLite(self.path, READERS, LOCK_SECONDS)
        else:
            from driftband_daemon.ledger import postgresql  # psycopg is slow to import.

            self.backend = postgresql.PostgreSQL(self.url, READERS, LOCK_SECONDS)

    def __str__(self) -> str:
        """Safe to show: without the password, which may also be a query parameter."""
        if self.path:
            return str(self.path)
        shown = self.url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        return shown + (f" on {self.url.query['host']}" if "host" in self.url.query else "")

    def read(self) -> AbstractContextManager[Connection]:
        """A snapshot."""
        return self._transaction(writing=False)

    def write(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk when the block ends."""
        return self._transaction(writing=True)

    def another(self) -> "Database":
        """The same database, with connections of its own."""
        return Database(self._text)

    def may_come_up(self, error: LedgerError) -> bool:
        """Whether the error is that of a server that is down or starting, and not of a mistake in the URL."""
        unreachable = isinstance(error.__cause__, exc.OperationalError) and not _REFUSED_LOGIN.search(str(error))
        return unreachable and not self.path

    def close(self) -> None:
        self.backend.close()

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Connection]:
        if reason := self.refusal or _assumed_down.get():
            raise LedgerError(self._cannot(writing, reason))
        try:
            with self.backend.transaction(writing=writing) as connection:
                yield connection
        except (exc.SQLAlchemyError, sqlite3.Error) as error:
            cause = getattr(error, "orig", None) or error
            if not _is_outage(error, cause):
                raise
            kind = LockedError if getattr(cause, "sqlstate", None) == _LOCK_TIMED_OUT else LedgerError
            raise kind(self._cannot(writing, str(cause).strip().partition("\n")[0])) from error

    def _cannot(self, writing: bool, reason: str) -> str:
        return f"the database {self} cannot be {'written' if writing else 'read'}: {reason}"


def _is_outage(error: Exception, cause: Exception) -> bool:
    """Whether the operator can mend it, as opposed to a fault in a statement."""
    if isinstance(error, exc.ProgrammingError):  # With no statement, it is about an option in the URL.
        return error.statement is None or getattr(cause, "sqlstate", None) in (_NO_PRIVILEGE, _NO_SCHEMA)
    # A file that is corrupt, or no database at all, raises the base class itself.
    return isinstance(error, _OUTAGES) or type(cause) in (sqlite3.OperationalError, sqlite3.DatabaseError)
