"""How a route is declared. The declaration says who may call it, parses its input, and describes it for OpenAPI."""

import re
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Protocol

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from driftband.model.errors import InputError
from driftband.model.settings import STREAM_NAME, Settings
from driftband_daemon.base.errors import ForbiddenError
from driftband_daemon.base.meters import Meters
from driftband_daemon.http.parsing import QueryT, parse_body, parse_query
from driftband_daemon.http.tokens import Grant, Level
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads.filters import Query
from driftband_daemon.writes.health import Health
from driftband_daemon.writes.writer import Writer

Role = Literal["all", "api", "worker"]
_NEEDS: dict[str, Level] = {"GET": "read", "POST": "write", "PUT": "admin", "DELETE": "admin"}


class Service(Protocol):
    """What the routes need of the running service."""

    database: Database
    writer: Writer
    health: Health
    meters: Meters
    role: Role
    lookalikes: frozenset[str]
    ready: threading.Event
    stopping: threading.Event

    @property
    def settings(self) -> Settings: ...


@dataclass
class Call(Generic[QueryT]):
    service: Service
    stream: str  # Empty if the path names none.
    query: QueryT
    body: Any
    path: dict[str, str]  # Each `{name}` in the route's path.
    grant: Grant
    accept: str  # The header.


@dataclass(frozen=True, eq=False)
class Route:
    """A handler is a coroutine, or a plain function to run in a thread. Its docstring describes the route."""

    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    handler: Callable[[Call[Any]], Awaitable[Any] | Any]
    reply: Any  # The type of the JSON that the handler returns, unless it returns a `Response` itself.
    query: type[Query] = Query
    body: Any = None
    other_media_types: tuple[str, ...] = ()
    needs: Level | None = None  # By default, what its method needs.
    # With no stream in its path, a route is only for tokens that see all streams, unless this promises that its handler
    # shows only what `Call.grant` sees.
    filters: bool = False

    @property
    def level(self) -> Level:
        return self.needs or _NEEDS[self.method]

    async def parse(self, service: Service, request: Request) -> Call[Any]:
        """The only way to a handler, so no route can miss the check of the token."""
        grant: Grant = request.scope["grant"]
        if service.lookalikes:
            grant = replace(grant, lookalikes=service.lookalikes)
        stream = request.path_params.get("stream", "")
        grant.require(self.level, stream or None)
        if not (stream or self.filters or grant.sees_all):
            raise ForbiddenError("this needs a token for all streams")
        # Against cross-site requests: a browser sends JSON to another origin only if CORS allows it.
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if self.method in ("POST", "PUT") and media_type != "application/json":
            raise HTTPException(415, "send the header `Content-Type: application/json`")
        if "{stream}" in self.path and not re.fullmatch(STREAM_NAME, stream):
            raise InputError(f"a stream's name matches {STREAM_NAME}", field="stream")
        query = parse_query(request.scope["query_string"], self.query, keep_blanks=self.method == "DELETE")
        grant.require(self.level, getattr(query, "stream", None))
        skipping = getattr(query, "on_error", None) == "skip"
        body = parse_body(await request.body(), self.body, skipping) if self.body else None
        return Call(service, stream, query, body, request.path_params, grant, request.headers.get("accept", ""))


def json_response(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")
