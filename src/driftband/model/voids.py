"""Which rows a void marks as a mistake."""

import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import takewhile
from traceback import walk_stack
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from driftband.model import limits
from driftband.model.errors import InputError, plural
from driftband.model.records import to_records
from driftband.model.rows import Row, to_rows
from driftband.model.times import parse_time

_Text = Annotated[str, Meta(max_length=limits.TEXT_BYTES, pattern=r"^[^\x00]*$")]
_Place = Annotated[int, Meta(ge=0, le=2**62, description="A place in the order of issue, from 0. It is included.")]
_CURES = {"outcome": "send it with revise=True", "row": "take the void back with `unvoid`"}
_TIME = "of `time`, or of `issued_at` where a prediction has no time"


class Bounds(NamedTuple):
    """A void's filters as columns hold them. A start is included and a stop is not."""

    start: int | None
    stop: int | None
    issued_start: int | None
    issued_stop: int | None
    series: str | None
    id: str | None
    model: str | None
    first: int | None  # Places in the order of issue, both included.
    last: int | None

    def takes_unmatched(self, only: str | None) -> bool:
        """Whether outcomes that have no prediction can match. They have no time of issue and no model."""
        of_predictions = self.issued_start, self.issued_stop, self.model, self.first, self.last
        return only != "predictions" and all(value is None for value in of_predictions)


class Void(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Rows must pass every filter that is given, and at least one must be."""

    start: Annotated[str | None, Meta(description=f"The first moment {_TIME}.")] = msgspec.field(
        default=None, name="from"
    )
    to: Annotated[str | None, Meta(description=f"The first moment left out, {_TIME}.")] = None
    issued_from: str | None = None
    issued_to: str | None = None
    first: _Place | None = None
    last: _Place | None = None
    series: _Text | int | None = None
    id: _Text | int | None = None
    model: _Text | int | None = None
    only: Annotated[
        Literal["predictions", "outcomes"] | None, Meta(description="`outcomes` leaves the predictions pending.")
    ] = None
    reason: Annotated[str, Meta(max_length=2000, pattern=r"^[^\x00]*$")] = ""
    dry_run: Annotated[bool, Meta(description="Count the rows, and change nothing.")] = False

    def bounds(self, zone: str) -> Bounds:
        stated = {"from": self.start, "to": self.to, "issued_from": self.issued_from, "issued_to": self.issued_to}
        times: dict[str, int | None] = {}
        for field, text in stated.items():
            try:
                times[field] = None if text is None else parse_time(text, zone)
            except ValueError as error:
                raise InputError(str(error), field=field) from None
        for first, last in (("from", "to"), ("issued_from", "issued_to")):
            if (start := times[first]) is not None and (stop := times[last]) is not None and start >= stop:
                raise InputError(f"is not after `{first}`; it is the first moment that is left out", field=last)
        series, id, model = (None if value is None else str(value) for value in (self.series, self.id, self.model))
        # A blank text picks the rows that have none, which in many streams is all of them.
        if not any([*stated.values(), series, id, model]) and (self.first, self.last) == (None, None):
            raise InputError("say which rows, with `from`, `to`, `issued_from`, `issued_to`, `series`, `id` or `model`")
        ranges = times["from"], times["to"], times["issued_from"], times["issued_to"]
        return Bounds(*ranges, series, id, model, self.first, self.last)


def to_void(keywords: Mapping[str, Any]) -> Void:
    """From a call's keywords, where `start` and `end` stand for `from` and `to`, and `issued_at` for a short range."""
    names = {"start": "from", "end": "to"}
    [request] = to_rows({names.get(key, key): value for key, value in keywords.items() if value is not None})
    if "issued_at" in request:
        if request.keys() & {"issued_from", "issued_to"}:
            raise InputError("give this or `issued_from` and `issued_to`, and not both", field="issued_at")
        request["issued_from"], request["issued_to"] = request["issued_at"], _just_after(request.pop("issued_at"))
    try:
        return to_records([request], Void)[0]
    except InputError as error:
        known = "`start`, `end`, `issued_at`, `issued_from`, `issued_to`, `series`, `id` and `model`"
        cure = "" if error.field in Void.__struct_encode_fields__ else f"; a void's filters are {known}"
        raise InputError(error.problem + cure, field=error.field) from None


def _just_after(text: Any) -> str:
    """The day after a date, or the microsecond after a moment."""
    with suppress(TypeError, ValueError, OverflowError):
        if len(text) == len("2027-01-04"):
            return str(date.fromisoformat(text) + timedelta(days=1))
        return (datetime.fromisoformat(text) + timedelta(microseconds=1)).isoformat()
    raise InputError(f"{text!r:.60} is not a date or a time such as 2027-01-04T09:00:00Z", field="issued_at")


def with_void(receipt: Row, noun: str = "row") -> Row:
    """The receipt, which keeps its count of `void` only if some rows stayed so. That is easily missed, so it warns."""
    if not (count := receipt.pop("void")):
        return receipt
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    own_frames = len(list(takewhile(lambda name: name.startswith("driftband."), modules)))
    problem = f"{plural(count, noun)} repeated a voided value, and stayed void"
    warnings.warn(f"{problem}; if the value is right, {_CURES[noun]}", stacklevel=own_frames + 1)
    return receipt | {"void": count}
