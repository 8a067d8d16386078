"""Waiting, within a request, for the service to start, for a write, and for a stream to settle or be rebuilt."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from driftband_daemon.base.errors import NotFoundError, UnavailableError
from driftband_daemon.http.routes import Service
from driftband_daemon.writes import corrections, rebuild, settle
from driftband_daemon.writes.store import StreamStore

ResultT = TypeVar("ResultT")
WAIT_SECONDS = 30
START_SECONDS = 60  # How long a write that comes during the start waits for it to end.


async def rebuilt(service: Service, name: str) -> bool:
    """Wait until the stream has taken in its voids and its large revisions. False if that takes too long."""

    def is_rebuilding(stream: StreamStore) -> bool:
        if corrections.is_worth_waiting_for(stream):
            rebuild.begin_if_idle(stream)
        if service.role != "api":
            rebuild.step(stream)
        own = bool(stream.replay("next")) or corrections.is_worth_waiting_for(stream)
        return own or any(map(is_rebuilding, stream.every_total()))

    deadline = time.monotonic() + WAIT_SECONDS
    while await written(service, name, is_rebuilding):
        if time.monotonic() > deadline or service.stopping.is_set():
            return False
        if service.role == "api":
            await asyncio.sleep(0.05)
    return True


async def started(service: Service) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not service.ready.is_set():
        if service.stopping.is_set() or time.monotonic() > deadline:
            raise UnavailableError("the service is still starting")
        await asyncio.sleep(0.05)


async def written(service: Service, name: str, work: Callable[[StreamStore], ResultT], create: bool = False) -> ResultT:
    """What the work returns, once it is committed."""
    await started(service)
    return await asyncio.wrap_future(service.writer.submit(name, work, create=create))


async def settled(service: Service, name: str, failure: str) -> None:
    """Wait until all that is queued now has settled. A replica that has a worker settles it without delay."""

    def position(stream: StreamStore) -> tuple[int, int]:
        if service.role != "api":
            settle.step(stream)
        return stream.head.settled, stream.head.queued

    deadline, goal, cause = time.monotonic() + WAIT_SECONDS, None, ""
    while time.monotonic() < deadline and not service.stopping.is_set():
        try:
            settled, queued = await written(service, name, position)
        except NotFoundError:
            return
        except Exception as error:  # The worker meets the same failure, and logs and counts it.
            cause = f" ({error})" if isinstance(error, UnavailableError) else " (settling fails; see the log)"
            await asyncio.sleep(0.5)
            continue
        goal = queued if goal is None else goal
        if settled >= goal:
            return
        if service.role == "api":
            await asyncio.sleep(0.05)
    raise UnavailableError(failure + cause)
