"""The table of fields. Records, columns, checks, keys, file headers and the ledger's columns all derive from it."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from driftband.model import limits

Kind = Literal["number", "class"]
Type = Literal["text", "time", "integer", "number"]
Owner = Literal["target", "prediction", "outcome"]

NO_TIME = -(2**63)  # Times are UTC microseconds since 1970. This is also numpy's NaT.
NO_HORIZON = -1
_ABSENT: dict[Type, Any] = {"text": "", "time": NO_TIME, "integer": NO_HORIZON, "number": math.nan}


@dataclass(frozen=True)
class Field:
    """Any text is at most `limits.TEXT_BYTES` long and has no NUL, and any number is finite."""

    name: str
    type: Type
    owner: Owner  # The target's fields belong to both predictions and outcomes.
    description: str = ""
    key: bool = False  # With the target, it tells one prediction from another.
    positive: bool = False  # A number must be above 0.
    maximum: int = 2**53  # An integer is from 0 to this. A file's numbers are read as floats.
    # A field with a prefix maps names to values. In a file, each name is a column `<prefix>_<name>`.
    prefix: str | None = None
    most_names: int = 0  # Of a mapping, or distinct values of a text, in one stream.

    @property
    def absent(self) -> Any:
        """What a column holds in a row that does not give the field."""
        return _ABSENT[self.type]


_TIME = "ISO 8601. Without an offset it is in the stream's `timezone`."
_OWN = 'The model\'s own quantiles by level, as in {"0.1": 2.4}.'
_TABLE = (
    Field("id", "text", "target", "Names the target. An integer is read as its digits."),
    Field("series", "text", "target", "One entity within the stream, such as a store.", most_names=limits.SERIES),
    Field("time", "time", "target", _TIME),
    Field("horizon", "integer", "prediction", key=True, maximum=limits.HORIZON),
    Field("issued_at", "time", "prediction", _TIME, key=True),
    Field("model", "text", "prediction", "Which model or version made it.", key=True, most_names=limits.MODELS),
    Field("prediction", "number", "prediction"),
    Field("prediction_lower", "number", "prediction"),
    Field("prediction_upper", "number", "prediction"),
    Field("prediction_scale", "number", "prediction", positive=True),
    Field("weight", "number", "prediction", positive=True),
    Field("labels", "text", "prediction", prefix="label", most_names=limits.LABELS),
    Field("features", "number", "prediction", prefix="feature", most_names=limits.FEATURES),
    Field("probabilities", "number", "prediction", prefix="probability", most_names=limits.CLASSES),
    Field(
        "prediction_quantiles", "number", "prediction", _OWN, prefix="prediction_quantile", most_names=limits.QUANTILES
    ),
    Field("outcome", "number", "outcome"),  # In a stream of classes it is text.
    Field("known_at", "time", "outcome", _TIME),
)

FIELDS = {field.name: field for field in _TABLE}
OF_PREDICTION = tuple(field for field in _TABLE if field.owner != "outcome")
OF_OUTCOME = tuple(field for field in _TABLE if field.owner != "prediction")

# The names of the fields, by the ways in which code treats them alike.
MAPPINGS = tuple(field.name for field in _TABLE if field.prefix)
TEXTS = tuple(field.name for field in _TABLE if field.type == "text" and not field.prefix)
TIMES = tuple(field.name for field in _TABLE if field.type == "time")
CLOCKS = ("time", "issued_at", "known_at")  # The times that order events.
INTEGERS = tuple(field.name for field in _TABLE if field.type == "integer" and not field.prefix)
KEY = tuple(field.name for field in _TABLE if field.key)
PREFIXES = {field.prefix: field.name for field in _TABLE if field.prefix}
