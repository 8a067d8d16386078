"""The blocking client."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from threading import Semaphore, Thread
from typing import Any, Self

import httpx

from driftband.client.calls import Calls, with_calls
from driftband.client.connection import Attempt, Steps, run, send

TURN_SECONDS = 30
_IDLE_SECONDS = 30  # After which a sender's thread ends.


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
        self._send = _Senders().send if self._connection.deadline else send
        self._process = os.getpid()  # Last, since other threads go on as soon as they see it.

    def _attempt(self, attempt: Attempt) -> httpx.Response | Exception:
        if self._process != os.getpid():  # A forked worker must not read replies from its parent's sockets.
            self._open()
        return self._send(self._http, attempt)


class _Senders:
    """httpx limits each read, but neither their sum nor a DNS lookup. Only waiting for another thread does.

    These are daemon threads, unlike those of a `ThreadPoolExecutor`, so that a request that hangs holds up no exit.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[httpx.Client, Attempt, Future[httpx.Response | Exception]]] = SimpleQueue()
        self._idle = Semaphore(0)

    def send(self, http: httpx.Client, attempt: Attempt) -> httpx.Response | Exception:
        future: Future[httpx.Response | Exception] = Future()
        if not self._idle.acquire(blocking=False):
            Thread(target=self._work, name="driftband-request", daemon=True).start()
        self._jobs.put((http, attempt, future))
        try:
            return future.result(attempt.seconds)
        except TimeoutError as error:
            return error

    def _work(self) -> None:
        while True:
            try:
                http, attempt, future = self._jobs.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self._idle.acquire(blocking=False):  # Otherwise a caller is counting on this thread.
                    return
                continue
            try:
                future.set_result(send(http, attempt))
            except Exception as error:
                future.set_exception(error)
            self._idle.release()
