"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus

import msgspec
import structlog
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from driftband.model.errors import ConflictError, DriftbandError, LimitError
from driftband_daemon.base.errors import ForbiddenError, MalformedError, NotFoundError, UnavailableError

MEDIA_TYPE = "application/problem+json"

log = structlog.get_logger()


class Problem(Struct, omit_defaults=True):
    """`row` counts from 0 within the request. Nothing was stored, unless `detail` says so."""

    type: str
    title: str
    status: int
    detail: str
    row: int | None = None
    field: str | None = None

    def response(self) -> Response:
        headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(self.status)
        return Response(msgspec.json.encode(self), self.status, headers, MEDIA_TYPE)


_STATUSES = {
    MalformedError: 400,
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    LimitError: 413,
    UnavailableError: 503,
    DriftbandError: 422,
}


def problem(status: int, detail: str, row: int | None = None, field: str | None = None) -> Problem:
    return Problem("about:blank", HTTPStatus(status).phrase, status, detail, row, field)


def drop_traceback(error: Exception) -> None:
    """Drop the error's traceback. Its frames form a reference cycle that would keep the request's rows in memory."""
    error.__traceback__ = error.__context__ = error.__cause__ = None


async def respond(request: Request, error: Exception) -> Response:
    if isinstance(error, DriftbandError):
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        document = problem(status, str(error), getattr(error, "row", None), getattr(error, "field", None))
    elif isinstance(error, HTTPException):
        document = problem(error.status_code, error.detail)
    elif isinstance(error, ClientDisconnect):
        document = problem(400, "the connection closed before the body ended")
    else:
        log.error("request_failed", path=request.url.path, exc_info=error)
        document = problem(500, "the service failed; its log has the cause")
    drop_traceback(error)
    response = document.response()
    response.headers.update(getattr(error, "headers", None) or {})  # `Allow`, for a 405.
    return response
