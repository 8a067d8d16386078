"""The tokens that a service takes, and what each may see and do."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from driftband.model.errors import SettingsError
from driftband.model.settings import TokenSettings, parent_of, token_values
from driftband_daemon.base.errors import ForbiddenError

Level = Literal["nothing", "metrics", "read", "write", "admin"]  # Each includes those before it.
BUILT_IN: dict[str, Level] = {
    "DRIFTBAND_TOKEN": "admin",
    "DRIFTBAND_READ_TOKEN": "read",
    "DRIFTBAND_METRICS_TOKEN": "metrics",
}
_RANKS = {level: rank for rank, level in enumerate(get_args(Level))}
_REFUSALS = {
    "metrics": "this token opens only /metrics",
    "read": "this token can only read",
    "write": 'this token can write, but settings, erasing and deleting need `can = "admin"`',
}


@dataclass(frozen=True)
class Grant:
    """What the holder of a token may do."""

    name: str  # The token's. Empty where none was needed, or none was given.
    can: Level
    streams: tuple[str, ...] = ("*",)
    lookalikes: frozenset[str] = frozenset()  # Streams that are named like a total and are none.

    @property
    def sees_all(self) -> bool:
        return "*" in self.streams

    def sees(self, stream: str) -> bool:
        """A total goes with its parent, whatever its own name matches."""
        name = stream if stream in self.lookalikes else parent_of(stream) or stream
        return any(fnmatchcase(name, pattern) for pattern in self.streams)

    def require(self, level: Level, stream: str | None = None) -> None:
        """The refusal does not depend on whether the stream exists, so it tells nothing about other streams."""
        if _RANKS[self.can] < _RANKS[level]:
            raise ForbiddenError(_REFUSALS[self.can])
        if stream is not None and not self.sees(stream):
            raise ForbiddenError(f"this token opens only the streams {', '.join(self.streams)}")


ANYONE = Grant("", "admin")  # On a service that has no token.
STRANGER = Grant("", "nothing", ())


class Tokens:
    """There are none until `load`."""

    def __init__(self) -> None:
        self._grants: dict[bytes, Grant] = {}
        self.has_teams = False

    def __bool__(self) -> bool:
        return bool(self._grants)

    def find(self, value: bytes) -> Grant | None:
        return self._grants.get(_digest(value))

    def load(self, named: Mapping[str, TokenSettings], environment: Mapping[str, str] = os.environ) -> None:
        """Replace all tokens with the built-in ones that are set and the named ones, or refuse and keep them."""
        wanted = [(name, Grant(name, can)) for name, can in BUILT_IN.items() if environment.get(name, "").strip()]
        if wanted and wanted[0][1].can != "admin" and not named:
            raise SettingsError(f"{wanted[0][0]} needs DRIFTBAND_TOKEN too, or nobody could write")
        wanted += [(token.env, Grant(name, token.can, token.streams)) for name, token in named.items()]
        grants: dict[bytes, Grant] = {}
        for variable, grant in wanted:
            text = environment.get(variable, "").strip()
            if not (values := token_values(text)):
                raise SettingsError(f"the token {grant.name} has no value: its variable is not set, or is empty")
            for value in (*values, text):  # The whole text too, for a caller that sends the variable as it is.
                if (other := grants.setdefault(_digest(os.fsencode(value)), grant)) is not grant:
                    raise SettingsError(f"the token {grant.name} must differ from {other.name}, or they would be one")
        if self._grants and not grants:
            raise SettingsError("with no token left, anyone could write; restart the service if that is meant")
        self._grants, self.has_teams = grants, bool(named)


def _digest(value: bytes) -> bytes:
    """Looking up a digest takes a time that says nothing about the token."""
    return hashlib.sha256(value).digest()
