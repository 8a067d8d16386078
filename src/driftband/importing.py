"""A table's history as ordered events, so that a stream that is given them issues what the backtest does."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct

from driftband.client import batches, lookups
from driftband.client.connection import ServiceError, Steps
from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Outcomes
from driftband.engine.calibrator import Calibrator
from driftband.model.errors import InputError, plural
from driftband.model.fields import NO_TIME
from driftband.model.records import Event
from driftband.model.rows import Row, id_at
from driftband.model.settings import StreamSettings
from driftband.model.times import format_time, parse_time
from driftband.stream.columns import from_batch, to_encodable
from driftband.stream.events import Events
from driftband.stream.memory import MemoryStore
from driftband.stream.times import format_times
from driftband.tables.history import History
from driftband.tables.keyless import FIRST_ROWS, KeylessIds, SeedIds
from driftband.tables.live import warn_of_doubtful_model
from driftband.tables.order import times_between
from driftband.tables.outcomes import has_outcome
from driftband.tables.terminal_text import assumptions
from driftband.tables.timestamps import local_fields
from driftband.tables.zones import local_texts

_KEYLESS = (
    f"Rows have no `id` or `time`, so they would all be imported again if one of the first {FIRST_ROWS} changed. "
    "Give a file that is edited an `id` column."
)
_IDENTIFYING = ("series", "model", "time", "issued_at", "prediction")
_REVISE = "import with --revise (in Python, revise=True), or use Client.observe(..., revise=True)"


class Imported(Struct, kw_only=True):
    """What the stream took as new and what it already had, and what was assumed as in a backtest's summary."""

    stream: str
    predictions: int = 0
    outcomes: int = 0
    duplicates: int = 0
    unmatched: int = 0
    void: int = 0  # The duplicates that are outcomes, and stay void.
    kept: int = 0
    order: Sequence[str]
    notes: Sequence[str]
    passed_through: Sequence[str]

    @classmethod
    def of(cls, stream: str, history: History, totals: Mapping[str, int], behind_cut: int = 0) -> "Imported":
        notes = history.notes + (_KEYLESS,) * bool(history.predictions.keyless().any())
        if behind_cut:
            notes += (f"Rows from the time that `retain` has deleted were left out; there are {behind_cut:,}.",)
        unused = history.columns.mapping.passed_through
        return cls(stream=stream, **totals, order=history.order.assumed, notes=notes, passed_through=unused)

    def __str__(self) -> str:
        rows = f"{plural(self.predictions, 'prediction')} and {plural(self.outcomes, 'outcome')}"
        line = f"Imported {rows} into {self.stream}"
        line += f"; {self.duplicates:,} events were there already." if self.duplicates else "."
        return "\n".join([line, *assumptions(self.order, self.notes, self.passed_through)])


def events_of(
    history: History, ids: KeylessIds | SeedIds, size: int, kept: Flags | None = None
) -> Iterator[tuple[Integers, Events]]:
    """The steps of the history's order and their events, `size` at a time. `kept` is indexed by step."""
    steps, at = history.order.steps, history.order.at
    places = np.full(2 * len(history.predictions), -1)  # An outcome's step is negative, and indexes from the end.
    places[steps] = np.arange(len(steps))
    sent = np.arange(len(steps)) if kept is None else np.flatnonzero(kept[steps])
    for start in range(0, len(sent), size):
        batch = steps[chosen := sent[start : start + size]]
        issued, learned = batch[batch >= 0], ~batch[batch < 0]
        targets = ids.keyed(learned)
        time = np.where(targets.id == "", targets.time, NO_TIME)
        known = Outcomes.of(
            len(learned), series=targets.series, id=targets.id, time=time, outcome=history.outcomes[learned]
        )
        times = np.full(len(batch), NO_TIME) if at is None else at[chosen]
        waits = places[~history.target[issued]] > places[issued]
        yield batch, Events(ids.keyed(issued), known, batch >= 0, times, waits)


def send_history(
    stream: str,
    history: History,
    settings: StreamSettings,
    query: Row,
    progress: Callable[[int], None] | None = None,
) -> Steps[Imported]:
    """Returns once everything has settled. `settings` are the stream's, and `progress` counts the steps sent."""
    with history.locating():  # A row that the method cannot take would otherwise stop the import halfway.
        Calibrator(settings, history.predictions.kind).check(history.predictions)
    path = batches.stream_path(stream)
    stored = yield from _stored_under_other_keys(path, history)
    ids = SeedIds(history) if query.get("seed") else (yield from _keyless_ids(path, history))
    old, awaited = yield from _behind_cut(path, history)
    totals, issued, done = Counter(duplicates=int((stored & ~old).sum())), ~stored & ~old, 0
    if query.get("seed"):
        issued &= has_outcome(history.outcomes)
    learned = awaited | (np.bincount(history.target, ~old, len(old)) > 0)
    for steps, events in events_of(history, ids, batches.BATCH_ROWS, np.concatenate([issued, learned[::-1]])):
        records = _records(events, local_fields(history.columns.times), settings.timezone)
        try:
            replies = yield from batches.post(f"{path}/events", records, query, [])
        except ServiceError as error:
            after = f"; the {done + error.stored:,} events before it were stored" if done + error.stored else ""
            if not isinstance(row := error.problem.get("row"), int):
                raise ServiceError(f"{error}{after}", error.status, error.problem) from None
            problem = (str(error).partition(": ")[2] or str(error)).replace("send it with revise=true", _REVISE)
            with history.locating():
                raise InputError(problem + after, row=int(max(steps[row], ~steps[row]))) from None
        totals.update(batches.total(replies, "predictions", "outcomes", "duplicates", "unmatched"))
        done += len(steps)
        if progress:
            progress(len(steps))
    if not settings.step:
        yield from batches.record_step(stream, history.columns.find_step(settings))
    return Imported.of(stream, history, totals, int(old.sum()))


def send_seeds(stream: str, history: History, settings: StreamSettings) -> Steps[Row]:
    """Rows that lack a prediction or an outcome teach nothing, and are counted as `skipped`."""
    warn_of_doubtful_model(history.columns)
    if not (known := has_outcome(history.outcomes)).any():
        raise InputError("no row has one, and seeds are predictions with their outcomes", field="outcome")
    sent = yield from send_history(stream, history, settings, {"seed": True})
    counts = {"predictions": sent.predictions, "outcomes": sent.outcomes, "duplicates": sent.duplicates}
    skipped = int((~history.columns.predicted).sum() + (~known).sum())
    return counts | ({"skipped": skipped} if skipped else {})


def seed_rows(history: History) -> list[Row]:
    """A history without times as records that carry their outcomes."""
    rows, outcomes = from_batch(history.columns.predictions), history.columns.outcomes
    for index in np.flatnonzero(has_outcome(outcomes)).tolist():
        rows[index]["outcome"] = outcomes.item(index)
    return rows


def keyless_ids_in(store: MemoryStore, history: History) -> KeylessIds:
    """As `_keyless_ids`, for a monitor."""
    ids = KeylessIds(history)
    if ids.places and (numbers := [number for number, entry in store.entries.items() if ids.is_compared(entry.row.id)]):
        batch = store.load(np.array(numbers)).predictions
        stored, found = from_batch(batch), store.find_outcomes(batch)
        for row, outcome, void in zip(found.rows, found.outcome.tolist(), found.void, strict=True):
            stored[row] |= {"outcome": outcome, "outcome_void": void}
        ids.recognise(stored)
    return ids


def _keyless_ids(path: str, history: History) -> Steps[KeylessIds]:
    """Under the name of an earlier import of this table, if the stream holds one."""
    ids = KeylessIds(history)
    if ids.places and not (yield from _history(path, {"id": id_at(ids.name, ids.places[0])})):
        stored = yield from _history(path, {"id_contains": id_at("", ids.places[0])})  # The first row of each import.
        for name in ids.agreeing(stored):
            stored += yield from _history(path, {"id_contains": name}, batches.PAGE_ROWS)
        ids.recognise(stored)
    return ids


def _stored_under_other_keys(path: str, history: History) -> Steps[Flags]:
    """Which predictions the stream holds with a horizon that was counted without a step, or with none.

    The horizon is part of the key, so the service would take them for new ones.
    """
    columns, batch = history.columns, history.predictions
    found = np.zeros(len(batch), bool)
    if "horizon" in columns.mapping.columns or not (doubtful := (batch.horizon >= 0) & (batch.time != NO_TIME)).any():
        return found
    first = yield from _stored(path, batch.time[doubtful].min(keepdims=True))
    if not any(item.get("horizon") is None for item in first):
        doubtful &= batch.horizon != times_between(columns.series_codes[history.rows], batch.issued_at, batch.time)
    rows = np.flatnonzero(doubtful)
    known = set()
    for item in (yield from _stored(path, batch.time[rows])) if len(rows) else ():
        which = item.get("prediction") if item.get("horizon") is None else parse_time(item["issued_at"])
        known.add((item.get("series") or "", item.get("model") or "", parse_time(item["time"]), which))
    if known:
        keys = zip(*(getattr(batch, field)[rows].tolist() for field in _IDENTIFYING), strict=True)
        found[rows] = [(*key, issued_at) in known or (*key, value) in known for *key, issued_at, value in keys]
    return found


def _behind_cut(path: str, history: History) -> Steps[tuple[Flags, Flags]]:
    """Which predictions lie where `retain` has deleted rows, and whose targets the stream still holds there."""
    batch, none = history.predictions, np.zeros(len(history.predictions), bool)
    cut = (yield from lookups.status(path)).get("cut")
    times = batch.axis_times()
    if not cut or not (old := (times != NO_TIME) & (times <= parse_time(cut))).any():
        return none, none
    items = yield from _history(path, {"to": format_time(parse_time(cut) + 1), "void": False})
    held = {(0 if item["id"] else parse_time(item["time"]), item["id"] or "", item["series"] or "") for item in items}
    return old, np.array([target in held for target in batch.targets()], bool)


def _stored(path: str, times: Integers) -> Steps[list[Row]]:
    """The stream's predictions over the span of these times."""
    query = {"from": format_time(int(times.min())), "to": format_time(int(times.max()) + 1)}
    return [item for item in (yield from _history(path, query)) if item.get("time")]


def _history(path: str, query: Row, limit: int | None = None) -> Steps[list[Row]]:
    """Empty if the stream does not exist yet."""
    pages = batches.items(f"{path}/history", query | {"limit": batches.PAGE_ROWS}, limit)
    return lookups.if_stream_exists(pages, [])


def _records(events: Events, local: list[str], zone: str) -> list[Event]:
    assert events.waits is not None
    predictions, outcomes = (
        iter(to_encodable(batch, **local_texts(batch, local, zone))) for batch in (events.predictions, events.outcomes)
    )
    waits = iter(events.waits.tolist())
    return [
        Event(at, next(predictions), None, next(waits)) if issues else Event(at, None, next(outcomes))
        for issues, at in zip(events.issues.tolist(), format_times(events.at), strict=True)
    ]
