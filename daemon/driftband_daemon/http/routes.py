"""How a route is declared. The declaration says who may call it, parses its input, and describes it for OpenAPI."""

import inspect
import re
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Protocol

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from driftband import __version__
from driftband.model.errors import InputError
from driftband.model.settings import STREAM_NAME, Settings
from driftband_daemon.base.errors import ForbiddenError
from driftband_daemon.base.meters import Meters
from driftband_daemon.http.parsing import QueryT, parse_body, parse_query
from driftband_daemon.http.problems import MEDIA_TYPE, Problem
from driftband_daemon.http.tokens import Grant, Level
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads.filters import Query
from driftband_daemon.writes.writer import Health, Writer

Role = Literal["all", "api", "worker"]
_NEEDS: dict[str, Level] = {"GET": "read", "POST": "write", "PUT": "admin", "DELETE": "admin"}
Schema = dict[str, Any]
_STREAM = {"type": "string", "pattern": f"^{STREAM_NAME}$"}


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


def openapi_document(routes: Sequence[Route]) -> Schema:
    """From the types that the routes really parse and return."""
    types = list(dict.fromkeys([Problem, *(kind for route in routes for kind in (route.reply, route.body) if kind)]))
    references, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(types, references, strict=True))
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "driftband", "version": __version__, "license": {"name": "MIT"}},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, schemas: dict[Any, Schema]) -> Schema:
    content: Schema = {"application/json": {"schema": schemas[route.reply]}} if route.reply else {}
    content |= {media_type: {"schema": {"type": "string"}} for media_type in route.other_media_types}
    problem = {MEDIA_TYPE: {"schema": schemas[Problem]}}
    operation: Schema = {
        "operationId": route.handler.__name__,
        "summary": inspect.getdoc(route.handler),
        "parameters": _path_parameters(route) + _query_parameters(route),
        "responses": {
            "200": {"description": "Done.", "content": content},
            "4XX": {"description": "Refused. `detail` names the cause.", "content": problem},
            "503": {"description": "Not now. Send it again after `Retry-After` seconds.", "content": problem},
        },
        "security": [] if route.level == "nothing" else [{}, {"token": [route.level]}],
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schemas[route.body]}}}
    return operation


def _path_parameters(route: Route) -> list[Schema]:
    return [
        {"name": name, "in": "path", "required": True, "schema": _STREAM if name == "stream" else {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]


def _query_parameters(route: Route) -> list[Schema]:
    parameters = []
    for name, schema in msgspec.json.schema(route.query)["$defs"][route.query.__name__]["properties"].items():
        if name != "labels":
            # A query has no null: the parameter is left out.
            options = [option for option in schema.pop("anyOf", []) if option != {"type": "null"}]
            plain = {key: value for key, value in schema.items() if value is not None} | (options[0] if options else {})
            parameters.append({"name": name, "in": "query", "schema": plain})
    return parameters
