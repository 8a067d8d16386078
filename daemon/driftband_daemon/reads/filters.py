"""The query parameters that select rows of a stream's history."""

import re
from dataclasses import replace
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from driftband.model import limits
from driftband.model.settings import read_level
from driftband.model.times import parse_time
from driftband_daemon.base.errors import MalformedError
from driftband_daemon.ledger.history import Filter
from driftband_daemon.ledger.stored_settings import SettingsVersions

_TIME = "of `time`, or of `issued_at` where a prediction has no time"
_NUMBER = "prediction to take, by its place in the order of issue, from 0"


class Query(Struct, kw_only=True, forbid_unknown_fields=True):
    """The parameters of a request. If it has the field `labels`, that gathers those named `label_<name>`."""


class FilterQuery(Query, kw_only=True):
    series: str | None = None
    horizon: Annotated[int, Meta(ge=0, le=limits.HORIZON)] | None = None
    id: str | None = None
    model: str | None = None
    outcome_class: Annotated[str | None, Meta(description="The true class.")] = msgspec.field(
        default=None, name="class"
    )
    start: Annotated[str | None, Meta(description=f"The first moment {_TIME}.")] = msgspec.field(
        default=None, name="from"
    )
    to: Annotated[str | None, Meta(description=f"The first moment left out, {_TIME}.")] = None
    first: Annotated[int, Meta(ge=0, le=2**62, description=f"The first {_NUMBER}.")] | None = None
    last: Annotated[int, Meta(ge=0, le=2**62, description=f"The last {_NUMBER}.")] | None = None
    level: float | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)


def to_filter(query: FilterQuery, every: SettingsVersions, zone: str) -> Filter:
    start, stop = read_time(query.start, zone, "from"), read_time(query.to, zone, "to")
    wanted = Filter(query.series, query.horizon, query.id, start, stop, None, _level(query.level, every), query.labels)
    return replace(wanted, first=query.first, last=query.last, model=query.model, outcome_class=query.outcome_class)


def levels(every: SettingsVersions) -> list[float]:
    """All that the stream has ever had."""
    return sorted({level for settings in every.values() for level in settings.levels})


def read_time(text: str | None, zone: str, field: str) -> int | None:
    if text is None:
        return None
    try:
        # A `+` that was not escaped arrives as a space.
        return parse_time(re.sub(r"(:[\d.]+) (\d\d(?::?\d\d)?)$", r"\1+\2", text), zone)
    except ValueError as error:
        raise MalformedError(str(error), field=field) from None


def _level(value: float | None, every: SettingsVersions) -> float | None:
    if value is None:
        return None
    try:
        if (level := read_level(value)) in levels(every):
            return level
    except ValueError as error:
        raise MalformedError(str(error), field="level") from None
    raise MalformedError(f"the stream's levels are {', '.join(map(str, levels(every)))}", field="level")
