"""Places a stream's alerts, voids, set-aside rows, new models and changes of settings on the axis of its charts."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
from sqlalchemy import select

from driftband.analysis.trend import Mark, Period, new_model, set_aside
from driftband.model.errors import InputError
from driftband_daemon.ledger import alerts, history, job_state, journal
from driftband_daemon.ledger.alerts import Position
from driftband_daemon.ledger.history import PLACED, Filter, row
from driftband_daemon.ledger.job_state import Summary
from driftband_daemon.reads.chart_queries import Selected
from driftband_daemon.reads.settings import differences

_MOST = 200  # The latest so many of each kind of mark.


def periods(rows: Selected) -> list[Period]:
    def at(place: Position) -> float:
        return place.time / 1000 if rows.axis == "time" else place.number

    known, found = alerts.positions(rows.connection, rows.head.stream), []
    for _, alert in reversed(alerts.page(rows.connection, rows.head.stream, None, alerts.KEPT_POSITIONS, None)):
        if alert.number in known:
            start, end = known[alert.number]
            found.append(
                Period(alert.alarm, alert.summary, at(start), None if alert.ended_at is None else at(end or start))
            )
    return found


def marks(rows: Selected) -> list[Mark]:
    found = [*_voids(rows), *_models(rows), *_settings(rows)]
    if rows.axis == "time" and (summary := job_state.read(rows.connection, rows.head.stream, "summary", Summary)):
        stretches = [*summary.calibration.get("set_aside", ()), *summary.others_set_aside]
        own = [stretch for stretch in stretches if rows.wanted.horizon in (None, stretch["horizon"])]
        found += set_aside(own, rows.editions[rows.head.edition].timezone)
    return sorted(found, key=lambda mark: mark.start)


def _voids(rows: Selected) -> Iterator[Mark]:
    """A void that has a range covers its rows. Any other stands where it was made."""
    standing = [one for one in journal.voids(rows.connection, rows.head.stream).values() if one.undone_at is None]
    for record in standing[-_MOST:]:
        request, wanted = record.request, rows.wanted
        pairs = (request.series, wanted.series), (request.model, wanted.model)
        if any(None not in pair and str(pair[0]) != pair[1] for pair in pairs):
            continue
        only_outcomes = request.only == "outcomes" or not record.predictions
        count, noun = (record.outcomes, "outcome") if only_outcomes else (record.predictions, "prediction")
        text = f"Voided {count:,} {noun}{'s' * (count != 1)}"
        text += f" of {request.series}" * bool(request.series) + f": {request.reason}" * bool(request.reason)
        ends = _void_ends(rows, record)
        yield Mark("void", text, ends[0], ends[-1] if len(ends) > 1 else None, record.id)


def _void_ends(rows: Selected, record: journal.VoidRecord) -> list[float]:
    ends: list[float] = []
    try:
        bounds = record.request.bounds(rows.editions[rows.head.edition].timezone)
    except InputError:  # An erasure has blanked its filter.
        bounds = None
    if bounds and {bounds.start, bounds.stop, bounds.first, bounds.last} != {None}:
        last = min(record.issued - 1, record.issued if bounds.last is None else bounds.last)
        wanted = Filter(**bounds._replace(last=last)._asdict(), void=None)
        for newest_first in (False, True):
            page = history.page(rows.connection, rows.head.stream, {}, wanted, 1, newest_first=newest_first)
            ends += (page.predictions.axis_times() / 1000 if rows.axis == "time" else page.number).tolist()
    return sorted(ends) or [_place(rows, record.issued - 1)]


def _models(rows: Selected) -> Iterator[Mark]:
    starts = journal.read(rows.connection, rows.head.stream, "model", _MOST)
    return (new_model(start.details["model"], _place(rows, start.issued)) for start in starts if start.issued)


def _settings(rows: Selected) -> Iterator[Mark]:
    """At the first prediction that was issued under each change of the calibration's settings."""
    edition_at = partial(_first_from, rows, row.edition)
    for before, after in list(pairwise(sorted(rows.editions)))[-_MOST:]:
        number = bisect_left(range(rows.head.issued), after, key=lambda at: _or(edition_at(at), after))
        if number and after <= rows.head.edition:
            changed = differences(rows.editions[before], rows.editions[after])
            text = ", ".join(f"{key} = {msgspec.json.encode(value).decode()}" for key, value in changed.items())
            yield Mark("settings", f"Settings changed: {text}", _place(rows, min(number, rows.head.issued - 1)))


def _place(rows: Selected, number: int) -> float:
    """Of this prediction or, if it is gone, of the next."""
    if rows.axis == "row":
        return number
    newest = select(PLACED).where(row.stream == rows.head.stream).order_by(row.number.desc()).limit(1)
    time = _first_from(rows, PLACED, number)
    return _or(rows.connection.scalar(newest) if time is None else time, 0) / 1000


def _first_from(rows: Selected, column: Any, number: int) -> int | None:
    query = select(column).where(row.stream == rows.head.stream, row.number >= number).order_by(row.number)
    value: int | None = rows.connection.scalar(query.limit(1))
    return value


def _or(value: int | None, default: int) -> int:
    return default if value is None else value
