"""The service's own errors. Their messages are shown to users, so they never hold a password."""

from driftband.model.errors import DriftbandError, InputError


class MalformedError(InputError):
    """The body is not JSON, or the query cannot be read."""


class ForbiddenError(DriftbandError):
    """The token is good, but does not allow this."""


class NotFoundError(DriftbandError):
    """There is no such stream, or it has no such part."""

    def __init__(self, stream: str, part: str | None = None) -> None:
        unknown = f"there is no stream named {stream!r}; a stream is created by its first prediction"
        super().__init__(f"the stream {stream!r} has no {part}" if part else unknown)


class UnavailableError(DriftbandError):
    """The request cannot be served now, and is safe to send again."""


class LedgerError(UnavailableError):
    """The database cannot be reached, read or written."""


class LockedError(LedgerError):
    """Another session holds a lock that the transaction needs. The database itself is well."""
