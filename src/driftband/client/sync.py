"""The blocking client."""

import os
from collections.abc import Callable
from typing import Any, Self

import httpx

from driftband.client.blocking import Senders, run, send
from driftband.client.calls import Calls, with_calls
from driftband.client.connection import Attempt, Steps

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
