"""The OpenAPI document, from the types that the routes really parse and return."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from driftband import __version__
from driftband.model.settings import STREAM_NAME
from driftband_daemon.http.problems import MEDIA_TYPE, Problem
from driftband_daemon.http.routes import Route

Schema = dict[str, Any]
_STREAM = {"type": "string", "pattern": f"^{STREAM_NAME}$"}


def document(routes: Sequence[Route]) -> Schema:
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
