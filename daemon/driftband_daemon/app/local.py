"""A ledger with no server: the service runs in the caller's process, and a client calls its routes directly."""

import asyncio
import os
import time
import weakref
from collections.abc import Coroutine
from contextlib import ExitStack, closing
from threading import Lock, Thread
from typing import Any

import httpx
import structlog

from driftband.client.connection import RETRIES, Attempt
from driftband.client.sync import TURN_SECONDS, Client
from driftband.model.errors import DriftbandError
from driftband.model.settings import Settings
from driftband_daemon.app.service import Service
from driftband_daemon.base import logs
from driftband_daemon.http.app import create_app
from driftband_daemon.http.tokens import Tokens
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.sqlite import OwnedError, Ownership

log = structlog.get_logger()


def connect(url: str, settings: Settings, wait: float = TURN_SECONDS) -> Client:
    """A client on the ledger or, if a service has its SQLite file open, on that service."""
    try:
        return LocalClient(url, settings, wait=wait)
    except OwnedError as error:
        if not error.url:
            raise
        if settings.has_file:
            log.warning("ledger_is_served", url=error.url, note="the calls go to that service, under its settings")
        return Client(error.url)


class LocalClient(Client):
    """Requests pass through the same routes as a server's, on an event loop in another thread."""

    def __init__(self, url: str, settings: Settings, *, wait: float = TURN_SECONDS, read_only: bool = False) -> None:
        """A `read_only` one changes nothing, so it needs no turn and works beside a service or a job."""
        super().__init__("http://localhost", retries=RETRIES)  # Stated, so that a long call has no limit of time.
        logs.configure_as_library()
        self._read_only = read_only
        with ExitStack() as stack:
            database = Database(url)
            if database.path and not read_only:
                stack.callback(_take_turn(database, wait).release)
            stack.callback(database.close)
            self.service = stack.enter_context(closing(Service(database, settings, "worker" if read_only else "all")))
            if not read_only:
                self.service.open()
                self.service.prepare_for_job()
            self._transport = httpx.ASGITransport(create_app(self.service, Tokens()))
            self._loop = stack.enter_context(closing(_Loop()))
            stack.callback(self.service.stopping.set)  # Ends the requests that wait, before the loop waits for them.
            self._stack = stack.pop_all()
        # If it is dropped unclosed, its threads must stop before its lock goes. The collector may run in one of them.
        self._abandon = weakref.finalize(self, Thread(target=self._stack.close, name="driftband-close").start)
        self._abandon.atexit = False

    def __exit__(self, *error: object) -> None:
        if error[0] is None:
            self.close()
        else:  # The caller's error is the one to raise. Failures here are in the log.
            self._close(finish=isinstance(error[1], Exception))

    def close(self) -> None:
        """Do all that is due, and let go of the ledger. Raises if any of it failed; the next job tries that again."""
        if failures := self._close(finish=True):
            raise DriftbandError(f"the rows are stored, but {'; '.join(failures)}")

    def release(self) -> None:
        """Let go of the ledger, and leave what is due to the next job."""
        self._close(finish=False)

    def _close(self, *, finish: bool) -> list[str]:
        if self._connection.closed or self._process != os.getpid():
            return []
        super().close()
        self._abandon.detach()
        with self._stack:
            return self.service.finish() if finish and not self._read_only else []

    def _open(self) -> None:
        # It only builds the requests, so it need not load a transport.
        self._http = httpx.Client(**self._connection.options, trust_env=False, transport=httpx.BaseTransport())
        self._process = os.getpid()

    def _attempt(self, attempt: Attempt) -> httpx.Response | Exception:
        if self._process != os.getpid():
            raise DriftbandError("a ledger belongs to the process that opened it; call `connect` after the fork")
        return self._loop.run(self._exchange(attempt.build(self._http)))

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        response = await self._transport.handle_async_request(request)
        await response.aread()
        return response


class _Loop:
    """An event loop in a thread. anyio's portal does the same, but one that is still open hangs the program's exit."""

    def __init__(self) -> None:
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = Thread(target=self._loop.run_until_complete, args=[self._serve()], daemon=True)
        self._lock = Lock()  # So that no request is left in a loop that has stopped.
        self._thread.start()

    def run(self, exchange: Coroutine[Any, Any, httpx.Response]) -> httpx.Response:
        with self._lock:
            response = asyncio.run_coroutine_threadsafe(exchange, self._loop)
        return response.result()

    def close(self) -> None:
        """Wait for the requests that have begun."""
        with self._lock:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()
            self._loop.close()

    async def _serve(self) -> None:
        await self._closing.wait()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        await self._loop.shutdown_default_executor()


def _take_turn(database: Database, wait: float) -> Ownership:
    assert database.path
    deadline = time.monotonic() + wait
    while True:
        try:
            return Ownership(database.path)
        except OwnedError as error:
            if error.url or time.monotonic() >= deadline:
                raise
        time.sleep(0.1)
