"""The rules for talking to the service: time limits, retries and errors.

A call is a generator that yields each `Request` and is sent the decoded reply. `Connection.plan` turns that into
attempts and pauses, which `run` carries out by blocking and `AsyncClient` by awaiting.
"""

import copy
import math
import random
import re
import ssl
from collections.abc import Callable, Generator, Mapping
from time import monotonic, sleep
from typing import Any, NamedTuple, Self, TypeVar

import httpx
import msgspec

from driftband.model.errors import DriftbandError
from driftband.model.settings import token_values

ARROW = "application/vnd.apache.arrow.stream"
RETRIED = (502, 503, 504)  # The service cannot take writes just now, or a proxy in front of it cannot reach it.
REFUSED = (401, 403)  # The token is unknown, or does not allow the request.
RETRIES, FIRST_PAUSE, LONGEST_PAUSE = 5, 0.25, 30.0
TIMEOUTS_IN_ALL = 1.5  # By default a request is given up, retries included, after this many times `timeout`.
SHORTEST_TOTAL = 90.0  # A short `timeout` still gets all its retries.
DEADLINE_SHARE = 0.85  # The rest of a deadline is kept for making a degraded reply and spooling it.

T = TypeVar("T")


class ServiceError(DriftbandError):
    """The service refused a request, or could not be reached; `status` is then None."""

    def __init__(self, message: str, status: int | None = None, problem: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status, self.problem = status, problem or {}
        self.stored = 0  # How many of the call's rows earlier batches stored.
        # Whether the request itself is sound, and may succeed later. A client with a fallback then uses that.
        self.is_outage = status is None or status >= 500 or status in (408, 429)


class ClosedError(DriftbandError, RuntimeError):
    """A call was made after `close`."""


class Request(NamedTuple):
    method: str
    path: str
    query: Mapping[str, Any] = {}  # None leaves a parameter out.
    body: bytes | None = None
    repeatable: bool = True  # If not, it is never retried.


class Attempt(NamedTuple):
    request: Request
    seconds: float

    def build(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        method, path, query, body, _ = self.request
        given = {name: value for name, value in query.items() if value is not None}
        return http.build_request(method, path, params=given or None, content=body, timeout=self.seconds)


Steps = Generator[Request, Any, T]
Plan = Generator[Attempt | float, Any, T]  # An attempt is sent its response or its exception. A float is a pause.


class Connection:
    def __init__(self, url: str, token: str | None, timeout: float, retries: int | None, deadline: float | None):
        try:
            address = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or not 0 <= (address.port or 0) <= 65535:
            raise DriftbandError("the service's URL must look like http://127.0.0.1:8790")
        if token and not re.fullmatch(r"[ -~]+", token := token.strip()):
            raise DriftbandError("the token must be printable ASCII")
        token = next(iter(token_values(token or "")), None)  # During a rotation, the variable may list several.
        for name, seconds in (("timeout", timeout), ("deadline", 1 if deadline is None else deadline)):
            if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
                raise DriftbandError(f"`{name}` is a number of seconds above 0, not {seconds!r:.40}")
        if retries is not None and not (isinstance(retries, int) and retries >= 0):
            raise DriftbandError(f"`retries` is a whole number from 0, not {retries!r:.40}")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.options: dict[str, Any] = {"base_url": address, "headers": headers}
        # Loading certificates takes longer than some deadlines allow, so all of a client's connections share them.
        # Plain HTTP needs none, and gets a context that trusts nobody.
        is_secure = address.scheme == "https"
        self.options["verify"] = httpx.create_ssl_context() if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.shown = f"{address.scheme}://{address.netloc.decode()}"  # Without any password.
        self.deadline, self.closed = deadline, False
        self.outage: ServiceError | None = None  # While it is set, every request fails at once.
        self.on_failure: Callable[[ServiceError], None] | None = None
        self._timeout, self._retries = timeout, RETRIES if retries is None else retries
        self._total = max(TIMEOUTS_IN_ALL * timeout, SHORTEST_TOTAL) if retries is None else math.inf

    def for_background(self, timeout: float) -> Self:
        """A connection to the same service with no deadline and no retries, which ignores an outage."""
        other = copy.copy(self)
        other.deadline = other.outage = other.on_failure = None
        other._timeout, other._retries = timeout, 0
        return other

    def require_open(self) -> None:
        if self.closed:
            raise ClosedError("this client is closed, as it is after its `with` block; make a new one")

    def plan(self, steps: Steps[T]) -> Plan[T]:
        """The attempts and pauses of one call. A failed request is raised inside the call, which may handle it."""
        self.require_open()
        start = monotonic()
        try:
            request = next(steps)
            # Keep back the time that building the request took: a degraded reply takes about as long to build.
            end = start + DEADLINE_SHARE * (self.deadline or math.inf) - (monotonic() - start)
            while True:
                try:
                    reply = yield from self._exchange(request, min(end, monotonic() + self._total))
                except ServiceError as error:
                    if self.on_failure:
                        self.on_failure(error)
                    request = steps.throw(error)
                else:
                    request = steps.send(reply)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def read(self, response: httpx.Response | Exception) -> Any:
        """The decoded reply to an attempt, or the bytes of a table. Raises `ServiceError`."""
        if isinstance(response, Exception):
            cause = str(response) or ("timed out" if isinstance(response, TimeoutError) else type(response).__name__)
            raise ServiceError(f"no reply from {self.shown} ({cause}); is the service running?") from None
        status = response.status_code
        if status == 200 and response.headers.get("content-type") == ARROW:
            return response.content
        try:
            document = msgspec.json.decode(response.content)
        except msgspec.DecodeError:
            document = None
        if status == 204 or (response.is_success and document is not None):
            return document
        if isinstance(document, dict) and isinstance(detail := document.get("detail"), str):
            raise ServiceError(detail, status, document)
        raise ServiceError(f"{self.shown} replied {status} {response.reason_phrase}, but not as driftband does", status)

    def _exchange(self, request: Request, end: float) -> Plan[Any]:
        retries = self._retries if request.repeatable else 0
        attempt = 0
        while True:
            self.require_open()  # Another thread may close it during a call.
            if outage := self.outage:
                raise ServiceError(str(outage), outage.status, outage.problem)
            seconds = min(self._timeout, end - monotonic())
            response = (yield Attempt(request, seconds)) if seconds > 0 else TimeoutError()
            pause = _pause(response, attempt)
            if pause is None or attempt >= retries or monotonic() + pause >= end:
                return self.read(response)
            yield pause
            attempt += 1


def run(plan: Plan[T], attempt: Callable[[Attempt], httpx.Response | Exception]) -> T:
    response = None
    while True:
        try:
            step = plan.send(response)
        except StopIteration as stop:
            result: T = stop.value
            return result
        if isinstance(step, Attempt):
            response = attempt(step)
        else:
            sleep(step)


def send(http: httpx.Client, attempt: Attempt) -> httpx.Response | Exception:
    try:
        return http.send(attempt.build(http))
    except httpx.RequestError as error:
        return error


def _pause(response: httpx.Response | Exception, attempt: int) -> float | None:
    """How long to wait before the next attempt, or None if the response is final."""
    pause: float = FIRST_PAUSE * 2 ** min(attempt, 10) * random.uniform(0.75, 1.25)
    if isinstance(response, httpx.Response):
        if response.status_code not in RETRIED:
            return None
        if (asked := response.headers.get("Retry-After", "")).isdecimal():
            pause = max(pause, float(asked))
    return min(pause, LONGEST_PAUSE)
