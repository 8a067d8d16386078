"""The page's files. They hold nothing of the ledger, so they need no token."""

import asyncio
import gzip
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from driftband.report import STATIC, plotly_script
from driftband_daemon import RUNBOOK_FILE

# Plotly writes style elements as it draws, which is why styles, and only styles, may be inline.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_INDEX, _PLOTLY, _RUNBOOK = "/index.html", "/plotly.min.js", "/runbook"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    f"{prefix}/{file.name}": file
    for prefix, folder in (("", files(__package__) / "static"), ("/report", STATIC))
    for file in folder.iterdir()
    if file.name.rpartition(".")[2] in _TYPES and not file.name.startswith("report.")
}
_RUNBOOK_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>driftband runbook</title>
<style>
:root { color-scheme: light dark; }
body { max-width: 50em; margin: 2em auto; padding: 0 1em; font: 16px/1.5 system-ui, sans-serif; }
pre, table { display: block; overflow-x: auto; }
td, th { padding: 0.2em 0.8em 0.2em 0; text-align: left; vertical-align: top; }
</style>
"""


class _Asset(NamedTuple):
    content: bytes
    compressed: bytes
    tag: str


def routes(needs_token: bool) -> list[Route]:
    """The page is told whether to ask for a token, so that it need not find out by being refused."""

    async def serve(request: Request) -> Response:
        request.scope["path_template"] = "/static/{name}" if request.path_params else "/"
        name = "/" + request.path_params.get("name", "index.html")
        if name != _PLOTLY and name not in _FILES:
            raise HTTPException(404)
        asset = await asyncio.to_thread(_load, name, needs_token and name == _INDEX)
        return _respond(request, asset, _TYPES[name.rpartition(".")[2]])

    async def serve_runbook(request: Request) -> Response:
        request.scope["path_template"] = _RUNBOOK
        return _respond(request, await asyncio.to_thread(_load, _RUNBOOK, False), "text/html")

    return [Route("/", serve), Route(_RUNBOOK, serve_runbook), Route("/static/{name:path}", serve)]


def _respond(request: Request, asset: _Asset, media_type: str) -> Response:
    headers = {
        "etag": asset.tag,
        "cache-control": "no-cache",  # Kept, but checked on each load, so that an upgrade never mixes versions.
        "vary": "accept-encoding",
        "content-security-policy": POLICY,
        "referrer-policy": "no-referrer",
    }
    if asset.tag in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(asset.compressed, media_type=media_type, headers=headers | {"content-encoding": "gzip"})
    return Response(asset.content, media_type=media_type, headers=headers)


@cache
def _load(name: str, asks_for_token: bool) -> _Asset:
    generated = {_PLOTLY: plotly_script, _RUNBOOK: _render_runbook}
    content = generated[name]() if name in generated else _FILES[name].read_bytes()
    if asks_for_token:
        content = content.replace(b'data-token="unneeded"', b'data-token="needed"')
    return _Asset(content, gzip.compress(content, 4), f'W/"{hashlib.sha256(content).hexdigest()[:32]}"')


def _render_runbook() -> bytes:
    """The alerting manual as a page, so that an alert can link to its section."""
    from markdown_it import MarkdownIt  # Slow to import, and a job has no page.

    # The other pages of the manual are not served, so links to them become plain text.
    text = re.sub(r"\[([^]]+)\]\((?!#|https?:)[^)]+\)", r"\1", RUNBOOK_FILE.read_text(encoding="utf-8"))
    markdown = MarkdownIt("js-default")
    tokens = markdown.parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            token.attrSet("id", re.sub(r"[^\w -]", "", tokens[index + 1].content.lower()).replace(" ", "-"))
    return f"{_RUNBOOK_HEAD}{markdown.renderer.render(tokens, markdown.options, {})}".encode()
