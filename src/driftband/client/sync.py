"""The blocking client, on a service or on a ledger."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Self

import httpx

from driftband.client.binding import with_calls
from driftband.client.blocking import Senders, run, send
from driftband.client.calls import Calls
from driftband.client.connection import Attempt, Steps
from driftband.model.config import load
from driftband.model.errors import DriftbandError
from driftband.model.rows import to_path
from driftband.model.settings import Settings

TURN_SECONDS = 30


def _blocking(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
    def method(self: "Client", /, *arguments: Any, **keywords: Any) -> Any:
        return run(self._connection.plan(steps(self, *arguments, **keywords)), self._attempt)

    return method


@with_calls(_blocking)
class Client(Calls):
    """A client for the running service, which threads may share.

    Rows are one dict, a list of dicts, or a pandas or polars frame; a reply comes back in the same form.
    What the service refuses raises `ServiceError`.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Deliver what the spool holds, if the service answers, and close the connections."""
        self._connection.closed = True
        if self._fallback:
            self._fallback.close()
        self._http.close()

    def _open(self) -> None:
        self._http = httpx.Client(**self._connection.options)
        self._send = Senders().send if self._connection.deadline else send
        self._process = os.getpid()  # Last, since other threads go on as soon as they see it.

    def _attempt(self, attempt: Attempt) -> httpx.Response | Exception:
        if self._process != os.getpid():  # A forked worker must not read replies from its parent's sockets.
            self._open()
        return self._send(self._http, attempt)


def connect(database: str, config: str | os.PathLike[str] | None = None, *, wait: float = TURN_SECONDS) -> Client:
    """A client on a ledger in this process, with no server. Closing it finishes all that is due.

    database: `sqlite:///FILE` or `postgresql://USER@HOST/NAME`. Given a service's address, this is `Client`.
    config: A settings file. Without one the ledger keeps its settings, and no sink or receiver is written to.
    wait: Seconds to wait for another job that has the SQLite file open.
    """
    if str(database).lower().startswith(("http://", "https://")):
        return Client(database)
    if not find_spec("driftband_daemon"):
        raise DriftbandError("a ledger needs the whole package, `driftband`; `driftband-client` has only the clients")
    settings = Settings(has_file=False) if config is None else load(to_path(config))
    from driftband_daemon.app import local  # Only now: the rest of the library needs no database and no server.

    return local.connect(str(database), settings, wait)
