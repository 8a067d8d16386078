"""One process at a time writes to a SQLite ledger: version 3.40 can corrupt a WAL that two connections write."""

import sqlite3
from pathlib import Path

from driftband.model.errors import DriftbandError
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.ledger.sqlite import create_private


class OwnedError(DriftbandError):
    """Another process writes to the file. `url` is its address, if it is a service."""

    def __init__(self, path: Path, url: str) -> None:
        who, cure = (f"at {url}", "stop that service") if url else ("job", "try again when it has ended")
        super().__init__(
            f"{path} is in use by another driftband {who}; a SQLite file takes one at a time, so {cure}, "
            "or use PostgreSQL for several"
        )
        self.url = url


class Ownership:
    """An exclusive lock on an empty database beside the ledger. The system drops it if the process dies."""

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
