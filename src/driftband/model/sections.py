"""What the sections of the settings share: durations, label names, and how a bad value is reported."""

import re
from typing import NamedTuple

from msgspec import Struct

RESERVED_LABELS = {"alarm", "alertname", "by", "instance", "job", "level", "series", "severity", "side", "stream"}
RESERVED_LABELS |= {"model", "subject", "task", "value"}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2_629_800, "y": 31_557_600}


class Problem(NamedTuple):
    """What is wrong with one key of a section."""

    key: str
    text: str


def seconds(duration: str) -> float:
    """The length of a duration such as `500ms`, `15m` or `90d`. `1y` is 365.25 days, and `1mo` a twelfth of that."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?(ms|s|m|h|d|w|mo|y)", duration)
    if not match or not float(match[1]):
        examples = "30s, 15m, 6h, 1d, 2w, 3mo or 1y"
        raise ValueError(f"{duration!r} is not a duration; write a number above 0 and a unit, as in {examples}")
    return float(match[1]) * _UNITS[match[2]]


def token_values(text: str) -> list[str]:
    """The values of a token, which are separated by commas.

    A generated password may hold a comma by chance, and a short piece of it must not open the service. It is told
    from a list by punctuation that RFC 6750 does not allow in a token.
    """
    values = [value for value in map(str.strip, text.split(",")) if value]
    is_password = re.search(r"[^\w\s.~+/=,-]", text) and min(map(len, values)) < 8
    return [text.strip()] if is_password else values


class Section(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    def problem(self) -> Problem | None:
        """The first fault that the types cannot express."""
        return None

    def _bad_labels(self, key: str) -> Problem | None:
        for name, value in (getattr(self, key) or {}).items():
            if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
                return Problem(key, f"{name!r} is not a Prometheus label name; use letters, digits and underscores")
            if name in RESERVED_LABELS:
                return Problem(key, f"driftband or Prometheus sets the label {name!r} itself; choose another name")
            if not value:
                return Problem(key, f"the label {name!r} has no value")
        return None

    def _bad_variable(self, *keys: str) -> Problem | None:
        for key in keys:
            if (name := getattr(self, key)) is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                return Problem(key, "is the name of a variable, such as MY_SECRET, and not the value itself")
        return None

    def _bad_duration(self, *keys: str) -> Problem | None:
        for key in keys:
            try:
                if (duration := getattr(self, key)) is not None:
                    seconds(duration)
            except ValueError as error:
                return Problem(key, str(error))
        return None
