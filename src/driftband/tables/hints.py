"""What the user says about a table that it does not say itself: the commands' options, and Python's keywords."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

from driftband.model import limits
from driftband.model.errors import InputError
from driftband.model.settings import Step
from driftband.tables.table import Table, quote


class Issue(NamedTuple):
    """Each day's forecasts are made `days` earlier, at `minutes` past local midnight."""

    days: int
    minutes: int

    def __str__(self) -> str:
        return f"D-{self.days} {self.minutes // 60:02}:{self.minutes % 60:02}"


@dataclass(frozen=True, slots=True)
class Hints:
    columns: Mapping[str, str] = field(default_factory=dict)  # Our name for a column, to the table's.
    model: str | tuple[str, ...] | None = None  # A tuple keys the rows by model.
    time_format: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: tuple[str, ...] | None = ()  # More words for a blank. None where the user has no way to give any.
    lead: int | Step | Issue | None = None  # When forecasts were made: so many steps or so long before, or each day.
    outcomes: Table | None = None
    on: tuple[str, ...] = ()  # The columns that `outcomes` is joined on. By default, all that both tables have.


NO_HINTS = Hints()
OPTIONS = (*(option.name for option in fields(Hints)), "issued", "labels", "features")


def to_hints(options: Mapping[str, Any]) -> Hints:
    """Checked hints from keywords, of which None is the same as one left out. `outcomes` must be a `Table` by now."""
    given = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(given.keys() - set(OPTIONS)):
        nearest = difflib.get_close_matches(unknown[0], OPTIONS, n=1, cutoff=0)[0]
        problem = f"{quote(unknown[0])} is not an option for reading a frame; the nearest is `{nearest}`"
        raise InputError(f"{problem}. A field that all rows share goes in a column")
    for key in ("time_format", "decimal", "sheet", "issued"):
        if not isinstance(given.get(key, ""), str):
            raise InputError(f"`{key}` is text, not {quote(given[key])}")
    if not isinstance(mapped := given.pop("columns", {}), Mapping):
        raise InputError("`columns` maps our names to the frame's, as in {'prediction': 'forecast'}")
    columns = {str(ours): str(theirs) for ours, theirs in mapped.items()}  # pandas may number its columns.
    for key in ("labels", "features"):
        columns |= {f"{key[:-1]}_{name}": name for name in _names(key, given.pop(key, ()))}
    if "model" in given:
        models = _names("model", given["model"])
        given["model"] = models[0] if isinstance(given["model"], str | Real) else models or None
    given |= {key: _names(key, given.get(key, ())) for key in ("missing", "on")}
    if "lead" in given and "issued" in given:
        raise InputError("give --lead or --issued, not both (in Python, lead= or issued=)")
    if "lead" in given:
        given["lead"] = _lead(given["lead"])
    if "issued" in given:
        given["lead"] = _issue(given.pop("issued"))
    return Hints(columns, **given)


def _names(key: str, value: Any) -> tuple[str, ...]:
    if isinstance(value, str | Real):
        return (str(value),)
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise InputError(f"`{key}` is a name or a list of names, not {quote(value)}")
    return tuple(dict.fromkeys(map(str, value)))


def _lead(value: Any) -> int | Step:
    text = f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else str(value).strip()
    if re.fullmatch("[0-9]{1,7}", text) and 0 < int(text) <= limits.HORIZON:
        return int(text)
    if isinstance(value, timedelta) and value.total_seconds() % 60 == 0:
        text = f"{value.total_seconds() / 60:.0f}m"
    try:
        lead = Step.parse(text)
        if not lead.size or (lead.unit in ("y", "mo", "w") and lead.size > 1000):  # Microseconds would overflow.
            raise ValueError
        return lead
    except ValueError:
        raise InputError(
            f"{quote(value)} is not a lead; give a number of steps from 1, or a time such as 24h"
        ) from None


def _issue(text: str) -> Issue:
    if not (parts := re.fullmatch(r"[Dd](?: ?- ?([0-9]{1,3}))? +([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip())):
        raise InputError(f"{quote(text)} is not a time of issue; write 'D-1 12:00' for noon on the day before")
    return Issue(int(parts[1] or 0), 60 * int(parts[2]) + int(parts[3]))
