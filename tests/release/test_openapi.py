"""No route, parameter or field of the released API has gone."""

import json

import pytest

from tests.release.support import read


def fields(document, schema, path=()):
    """The path of each field that a schema describes, at any depth."""
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    for name, inner in schema.get("properties", {}).items():
        yield (*path, name)
        yield from fields(document, inner, (*path, name))
    parts = [part for key in ("anyOf", "oneOf", "allOf", "prefixItems") for part in schema.get(key, [])]
    for inner in (*parts, schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from fields(document, inner, path)


def promises(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield method, path
            for parameter in operation.get("parameters", []):
                yield method, path, parameter["in"], parameter["name"]
            for part, body in {"request": operation.get("requestBody", {}), **operation["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    yield from fields(document, content.get("schema", {}), (method, path, part, media_type))


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_no_route_or_field_has_gone(service, release):
    released = set(promises(json.loads(read("openapi.json", release))))
    assert ("post", "/v1/streams/{stream}/predictions", "200", "application/json", "intervals", "lower") in released
    released = {promise for promise in released if not promise[1].startswith("/v1/page/")}  # As docs/page.md says.
    assert released - set(promises(service.get("/openapi.json"))) == set()
