"""Puts the routes together."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from driftband_daemon.base.errors import UnavailableError
from driftband_daemon.http import actions, operations, page, problems, reads, writes
from driftband_daemon.http.guard import Guard
from driftband_daemon.http.routes import Call, Route, Service, json_response, openapi_document
from driftband_daemon.http.tokens import Tokens
from driftband_daemon.ledger import journal
from driftband_daemon.reads.filters import Query

READS_AT_ONCE = 4  # For each token, where teams share the service: fewer than it has threads and connections.
LONGEST_WAIT = 10.0


def create_app(service: Service, tokens: Tokens) -> Guard:
    def get_openapi(call: Call[Query]) -> dict[str, Any]:
        """This document."""
        return openapi_document(routes)

    routes: list[Route] = [
        *writes.ROUTES,  # First, because paths are tried in order.
        *actions.ROUTES,
        *reads.ROUTES,
        *operations.ROUTES,
        Route("GET", "/openapi.json", get_openapi, dict[str, Any], filters=True),
    ]
    routes = [route for route in routes if route.method == "GET" or service.role != "worker"]
    by_path: defaultdict[str, dict[str, Route]] = defaultdict(dict)
    for route in routes:
        by_path[route.path][route.method] = route
    readers = _Readers(tokens)
    endpoints = [_endpoint(service, readers, path, by_method) for path, by_method in by_path.items()]
    app = Starlette(
        routes=endpoints + page.routes(needs_token=bool(tokens)),
        exception_handlers={HTTPException: problems.respond},
    )
    app.router.redirect_slashes = False  # The guard has already removed a trailing slash.
    return Guard(app, tokens, service.meters)


class _Readers:
    """A token's reads wait for each other, so that its flood leaves threads free for other teams."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(READS_AT_ONCE))

    @asynccontextmanager
    async def turn(self, route: Route, token: str) -> AsyncIterator[None]:
        if not (route.method == "GET" and token and self._tokens.has_teams):
            yield
            return
        try:
            await asyncio.wait_for(self._slots[token].acquire(), LONGEST_WAIT)
        except TimeoutError:
            raise UnavailableError("this token's reads are arriving faster than they can be answered") from None
        try:
            yield
        finally:
            self._slots[token].release()


def _endpoint(service: Service, readers: _Readers, path: str, by_method: dict[str, Route]) -> routing.Route:
    coroutines = {route for route in by_method.values() if inspect.iscoroutinefunction(route.handler)}

    async def handle(request: Request) -> Response:
        request.scope["path_template"] = path  # The guard labels its metrics with it.
        route = by_method["GET" if request.method == "HEAD" else request.method]
        try:
            call = await route.parse(service, request)
            journal.ACTOR.set(call.grant.name or "anonymous")  # Each request is a task with a context of its own.
            async with readers.turn(route, call.grant.name):
                if route in coroutines:
                    return _as_response(await route.handler(call))
                return await asyncio.to_thread(lambda: _as_response(route.handler(call)))
        except Exception as error:
            return await problems.respond(request, error)

    return routing.Route(path, handle, methods=list(by_method))


def _as_response(result: object) -> Response:
    return result if isinstance(result, Response) else json_response(result)
