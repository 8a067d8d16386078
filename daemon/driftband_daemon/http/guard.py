"""What every request passes first: who sent it, the limits on bodies, and the request metrics.

What the sender may do is checked once the route is known, in `Route.parse`.
"""

import ipaddress
import time
from collections import Counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from driftband.model import limits
from driftband.model.errors import LimitError
from driftband_daemon.base.errors import UnavailableError
from driftband_daemon.base.meters import Meters
from driftband_daemon.http.problems import Problem, problem
from driftband_daemon.http.tokens import ANYONE, STRANGER, Grant, Tokens

HEALTH_PATHS = ("/-/healthy", "/-/ready")
PROXY_HEADERS = {b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip"}
MAX_BUFFERED_BYTES = 2 * limits.BODY_BYTES  # Over all requests. Parsed, a body takes about five times its size.
_TOO_LARGE = f"a body can have at most {limits.BODY_BYTES // 2**20} MiB; send smaller batches"
_PAGE_ACCESS = {"read": b"read-only", "write": b"write"}  # By this the page hides the actions that would be refused.


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, meters: Meters) -> None:
        self._app, self._tokens, self._meters = app, tokens, meters
        self._buffered = Counter[str]()  # Bytes of bodies, by token.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, held = time.perf_counter(), 500, 0
        # A base URL that ends in a slash gives doubled slashes. Those and a trailing one are ignored.
        scope["path"] = "/" + "/".join(filter(None, scope["path"].split("/")))
        headers = dict(scope["headers"])
        found = self._identify(scope, headers)
        grant = scope["grant"] = found if isinstance(found, Grant) else STRANGER

        async def watched_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                if grant.can in _PAGE_ACCESS and scope["path"].startswith("/v1/page/"):
                    message["headers"].append((b"driftband-access", _PAGE_ACCESS[grant.can]))
            await send(message)

        async def counted_receive() -> Message:
            """Bodies are counted as they arrive, since a client need not announce their length."""
            nonlocal held
            if int(headers.get(b"content-length", 0)) > limits.BODY_BYTES:
                raise LimitError(_TOO_LARGE)
            message = await receive()
            size = len(message.get("body", b""))
            held += size
            self._buffered[grant.name] += size
            if held > limits.BODY_BYTES:
                raise LimitError(_TOO_LARGE)
            if size and self._holds_too_much(grant.name):
                raise UnavailableError("writes are arriving faster than the ledger can take them")
            return message

        try:
            if isinstance(found, Problem):
                await found.response()(scope, receive, watched_send)
            else:
                await self._app(scope, counted_receive, watched_send)
        finally:
            self._buffered[grant.name] -= held
            route = scope.get("path_template", "other")
            self._meters.request_duration.labels(route, grant.name).observe(time.perf_counter() - started)
            if status >= 400:
                self._meters.request_errors.labels(route, str(status), grant.name).inc()

    def _holds_too_much(self, token: str) -> bool:
        """When the buffer is full, only the tokens that hold more than an equal share of it are refused."""
        full = self._buffered.total() > MAX_BUFFERED_BYTES
        return full and self._buffered[token] > MAX_BUFFERED_BYTES / len(+self._buffered)

    def _identify(self, scope: Scope, headers: dict[bytes, bytes]) -> Grant | Problem:
        if scope["path"] in HEALTH_PATHS:
            return STRANGER
        if not self._tokens:
            return _refuse_if_not_local(headers) or ANYONE
        if scope["method"] in ("GET", "HEAD") and _is_page(scope["path"]):
            return STRANGER
        scheme, _, value = headers.get(b"authorization", b"").partition(b" ")
        grant = self._tokens.find(value.strip()) if scheme.lower() == b"bearer" else None
        return grant or problem(401, "send the service's token as `Authorization: Bearer <token>`")


def _refuse_if_not_local(headers: dict[bytes, bytes]) -> Problem | None:
    if not PROXY_HEADERS.isdisjoint(headers):
        return problem(403, "a request that comes through a proxy needs a token: set DRIFTBAND_TOKEN")
    # DNS rebinding: a web site can point its name at 127.0.0.1, but the browser still sends that name.
    host = headers.get(b"host", b"").decode("latin-1")
    if not is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]):
        return problem(403, "without DRIFTBAND_TOKEN, the service answers only to localhost and loopback addresses")
    return None


def _is_page(path: str) -> bool:
    return path in ("/", "/runbook") or (path.startswith("/static/") and ".." not in path)
