"""The client for asyncio."""

import asyncio
from collections.abc import Callable
from typing import Any, Self

import httpx

from driftband.client.calls import Calls, with_calls
from driftband.client.connection import Attempt, Steps

CONNECTIONS = 16  # Further requests queue here: httpx's own queue takes time quadratic in its length.
GRACE_SECONDS = 1.0  # After an attempt's time is up, for httpx's own time-outs to end it.


def _awaited(steps: Callable[..., Steps[Any]]) -> Callable[..., Any]:
    async def method(self: "AsyncClient", /, *arguments: Any, **keywords: Any) -> Any:
        plan, result = self._connection.plan(steps(self, *arguments, **keywords)), None
        while True:
            try:
                step = plan.send(result)
            except StopIteration as stop:
                return stop.value
            result = await (self._attempt(step) if isinstance(step, Attempt) else asyncio.sleep(step))

    return method


@with_calls(_awaited)
class AsyncClient(Calls):
    """`Client` for asyncio, with the same arguments and calls. Use it within one event loop."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Deliver what the spool holds, if the service answers, and close the connections."""
        self._connection.closed = True
        if self._fallback:
            await asyncio.to_thread(self._fallback.close)
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        await self._http.aclose()

    aclose = close  # The name that `contextlib.aclosing` and users of httpx expect.

    def _open(self) -> None:
        self._http, self._slots = httpx.AsyncClient(**self._connection.options), asyncio.Semaphore(CONNECTIONS)
        self._sending: set[asyncio.Task[httpx.Response | Exception]] = set()

    async def _attempt(self, attempt: Attempt) -> httpx.Response | Exception:
        """The request runs in a task that neither the caller's cancellation nor the deadline interrupts.

        httpcore never frees a connection whose request is cancelled before it begins to connect, or while it closes.
        """
        try:
            async with asyncio.timeout(attempt.seconds):
                await self._slots.acquire()
                self._sending.add(task := asyncio.create_task(self._send(attempt)))
                task.add_done_callback(self._release)
                await asyncio.wait([task])  # Unlike awaiting the task, this does not pass a cancellation on.
        except TimeoutError as error:
            return error
        if task.cancelled():
            self._connection.require_open()
        return task.result()

    async def _send(self, attempt: Attempt) -> httpx.Response | Exception:
        try:
            # httpx limits each read but not their sum, so a reply that trickles would keep its slot for ever.
            async with asyncio.timeout(attempt.seconds + GRACE_SECONDS):
                return await self._http.send(attempt.build(self._http))
        except (httpx.RequestError, TimeoutError) as error:
            return error

    def _release(self, task: asyncio.Task[httpx.Response | Exception]) -> None:
        self._sending.remove(task)
        self._slots.release()
