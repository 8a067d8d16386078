"""A table's history as ordered events, so that a stream that is given them issues what the backtest does."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import repeat
from typing import NoReturn

import numpy as np
from msgspec import Struct, structs

from driftband.analysis.terminal_text import assumptions
from driftband.client import batches
from driftband.client.connection import ServiceError, Steps
from driftband.engine.arrays import Flags, Integers, texts
from driftband.engine.batch import Outcomes, Predictions
from driftband.engine.calibrator import Calibrator
from driftband.model import limits
from driftband.model.errors import ConflictError, InputError, plural
from driftband.model.fields import NO_TIME
from driftband.model.records import Event
from driftband.model.rows import FIRST_ROWS, NAME_LENGTH, Row, content_name, id_at
from driftband.model.settings import StreamSettings
from driftband.model.voids import with_void
from driftband.stream.columns import format_times, from_batch, to_encodable
from driftband.stream.deduplicate import REVISE_CURE, Revise
from driftband.stream.events import Events, apply_events, earlier_name
from driftband.stream.memory import MonitorStore
from driftband.tables.frames import known_model, warn_of_doubtful_model
from driftband.tables.history import History
from driftband.tables.outcomes import has_outcome
from driftband.tables.table import quote
from driftband.tables.timestamps import local_fields
from driftband.tables.zones import local_texts

_KEYLESS = (
    f"Rows have no `id` or `time`, so they would all be imported again if one of the first {FIRST_ROWS} changed. "
    "Give a file that is edited an `id` column."
)
_CURES = (
    "import with --keep-outcomes to leave the stream's outcomes as they are, or with --revise to replace them "
    "(in Python, keep_outcomes=True or revise=True)"
)
_SAMPLE = 1_000
_COUNTS = ("predictions", "outcomes", "duplicates", "unmatched", "void", "kept", "behind_cut")


class Imported(Struct, kw_only=True):
    """What the stream took as new and what it already had, and what was assumed as in a backtest's summary."""

    stream: str
    predictions: int = 0
    outcomes: int = 0
    duplicates: int = 0
    unmatched: int = 0
    void: int = 0  # The duplicates that stay void.
    kept: int = 0  # The duplicates that are outcomes with another value than the stream's, which stays.
    order: Sequence[str]
    notes: Sequence[str]
    passed_through: Sequence[str]

    @classmethod
    def of(cls, stream: str, history: History, totals: Mapping[str, int]) -> "Imported":
        counts, notes = dict(totals), history.notes + (_KEYLESS,) * bool(history.predictions.keyless().any())
        if behind_cut := counts.pop("behind_cut", 0):
            notes += (f"Rows from the time that `retain` has deleted were left out; there are {behind_cut:,}.",)
        if kept := counts.get("kept"):
            notes += (f"Outcomes that differ from the stream's were left out; there are {kept:,}.",)
        if void := counts.get("void"):
            notes += (f"Rows that repeat voided ones stay void; there are {void:,}.",)
        unused = history.columns.mapping.passed_through
        return cls(stream=stream, **counts, order=history.order.assumed, notes=notes, passed_through=unused)

    def __str__(self) -> str:
        rows = f"{plural(self.predictions, 'prediction')} and {plural(self.outcomes, 'outcome')}"
        line = f"Imported {rows} into {self.stream}"
        line += f"; {self.duplicates:,} events were there already." if self.duplicates else "."
        return "\n".join([line, *assumptions(self.order, self.notes, self.passed_through)])


class _Import:
    """The history in batches of events. A row with no key has the id of its place under the table's `name`."""

    def __init__(self, history: History, settings: StreamSettings, *, seed: bool = False) -> None:
        self.history, self._seed, batch = history, seed, history.predictions
        with history.locating():  # A row that the method cannot take would otherwise stop the import halfway.
            Calibrator(settings, batch.kind).check(batch)
        first_outcomes = history.outcomes[:FIRST_ROWS].tolist()
        self.name = content_name([*from_batch(batch[:FIRST_ROWS]), {"outcomes": first_outcomes}])
        self._seed_ids = _timed_seed_ids(history) if seed else None
        self._target_times: Integers | None = None
        self.totals, self.done, self._tried = Counter[str](), 0, 0  # The last two count events.

    def first(self) -> Events:
        """The rows by which a stream recognises the table."""
        rows = np.flatnonzero(self.history.predictions.keyless())[: 0 if self._seed else FIRST_ROWS]
        steps = np.concatenate([rows, ~rows[has_outcome(self.history.outcomes[rows])]])
        return self._events(steps)

    def sample(self) -> Events:
        """Predictions with no model's name, from the first to the last, by which to see whether a stream has them."""
        issued = np.flatnonzero(self.history.predictions.model == "")
        return self._events(issued[:: 1 + len(issued) // _SAMPLE])

    def outcomes(self) -> tuple[Integers, Outcomes]:
        """All of them, with their steps in the history's order."""
        steps = self.history.order.steps[self.history.order.steps < 0]
        return steps, self._events(steps).outcomes

    def date_outcomes(self) -> None:
        """Give an outcome with an `id` the time of its predictions, so that it is left out with them behind a cut."""
        self._target_times = np.full(len(self.history.target), NO_TIME)
        np.maximum.at(self._target_times, self.history.target, self.history.predictions.axis_times())

    def batches(self, size: int, may_conflict: bool) -> Iterator[tuple[bool, Integers, Events]]:
        """Whether each batch is only a dry run, its steps in the history's order, and its events.

        A batch is taken whole or not at all. If there are several, all are tried first, so that none is left half done.
        """
        history, steps, times = self.history, self.history.order.steps, self.history.order.at
        places = np.full(2 * len(history.predictions), -1)  # An outcome's step is negative, and indexes from the end.
        places[steps] = sent = np.arange(len(steps))
        if self._seed:
            sent = sent[has_outcome(history.outcomes)[np.maximum(steps, ~steps)]]
        for dry_run in (True, False) if may_conflict and len(sent) > size else (False,):
            for start in range(self.done, len(sent), size):
                batch = steps[chosen := sent[start : start + size]]
                issued, at = batch[batch >= 0], None if times is None else times[chosen]
                yield dry_run, batch, self._events(batch, at, places[~history.target[issued]] > places[issued])

    def note(self, dry_run: bool, events: int, counts: Mapping[str, int]) -> int:
        """Count a batch, and return how many events are finished. Leading ones that change nothing go only once."""
        is_leading = self._tried == self.done
        self._tried += events
        if dry_run and (not is_leading or any(counts[name] for name in ("predictions", "outcomes", "waiting"))):
            return 0
        self.totals.update({name: counts.get(name, 0) for name in _COUNTS})
        self.done += events
        return events

    def refuse(self, kind: type[InputError], problem: str, field: str | None, step: int, stored: int) -> NoReturn:
        """Raise an error that names the step's line, in the words of an import."""
        problem = problem.replace(REVISE_CURE, _CURES)
        problem += f"; the {stored:,} events before it were stored" if stored else "; nothing was imported"
        with self.history.locating():
            raise kind(problem, field=field, row=max(step, ~step)) from None

    @contextmanager
    def refusing(self, steps: Integers, stored: int) -> Iterator[None]:
        """As `refuse`, for an error about one of these steps."""
        try:
            yield
        except InputError as error:
            if error.row is None:
                raise
            self.refuse(type(error), error.problem, error.field, int(steps[error.row]), stored)

    def _events(self, steps: Integers, at: Integers | None = None, waits: Flags | None = None) -> Events:
        at = np.full(len(steps), NO_TIME) if at is None else at
        learned = ~steps[steps < 0]
        targets, dated = self._keyed(learned), NO_TIME if self._target_times is None else self._target_times[learned]
        columns = {"series": targets.series, "id": targets.id, "time": np.where(targets.id == "", targets.time, dated)}
        known = Outcomes.of(len(learned), outcome=self.history.outcomes[learned], **columns)
        return Events(self._keyed(steps[steps >= 0]), known, steps >= 0, at, waits)

    def _keyed(self, rows: Integers) -> Predictions:
        predictions = self.history.predictions[rows]
        places = rows[keyless := predictions.keyless()].tolist()
        predictions.id[keyless] = texts([self._seed_ids[p] if self._seed_ids else id_at(self.name, p) for p in places])
        return predictions


def _readings(history: History, models: Collection[str]) -> list[History]:
    """The history as a stream with these models may know it. The first that the stream has counts, or else the last.

    So `model="x"` and `model=["x"]` never store one file twice.
    """

    def renamed(old: str, new: str, note: str) -> History:
        batch, columns = history.predictions, replace(history.columns, notes=(*history.columns.notes, note))
        batch = batch.replace(model=np.where(batch.model == old, texts([new]), batch.model))
        return replace(history, columns=columns, predictions=batch)

    if model := known_model(history.columns, models):
        return [renamed("", model, f"The rows belong to the stream's model {quote(model)}.")]
    picked = set(history.predictions.model.tolist()) if isinstance(history.columns.hints.model, tuple) else set()
    note = "The stream has the rows of {0} with no model's name, and so they stay; send more with model={0}."
    return [*(renamed(model, "", note.format(quote(model))) for model in sorted(picked - {*models})), history]


def into_monitor(
    change: Callable[[], AbstractContextManager[MonitorStore]],
    history: History,
    settings: StreamSettings,
    revise: Revise,
) -> Imported:
    with change() as store:

        def at_places(endings: set[str]) -> Integers:
            return np.array([n for n, one in store.entries.items() if one.row.id[NAME_LENGTH:] in endings], np.int64)

        readings = _readings(history, store.engine().models) if store.head.kind else [history]
        for history in readings:
            table = _Import(history, settings)
            table.name = earlier_name(store, table.first(), at_places) or table.name
            with suppress(InputError):
                if history is readings[-1] or apply_events(store, table.sample(), dry_run=True).duplicates:
                    break
        if revise is Revise.HISTORY:
            steps, outcomes = table.outcomes()
            with table.refusing(steps, 0):
                store.check_revisions(outcomes)
    for dry_run, steps, events in table.batches(limits.BATCH_ROWS, bool(store.targets)):
        with table.refusing(steps, 0 if dry_run else table.done), change() as store:
            applied = apply_events(store, events, revise=revise, dry_run=dry_run)
        table.note(dry_run, len(steps), structs.asdict(applied))
    return Imported.of("the monitor", history, table.totals)


def send_history(
    stream: str,
    history: History,
    settings: StreamSettings,
    query: Row,
    progress: Callable[[int], None] | None = None,
) -> Steps[Imported]:
    """Returns once everything has settled. `settings` are the stream's, and `progress` counts the steps sent."""
    path, local = batches.stream_path(stream), local_fields(history.columns.times)
    status = yield from batches.status(path)
    readings = _readings(history, batches.models_in(status)) if status.get("kind") else [history]
    for history in readings:
        table = _Import(history, settings, seed=bool(query.get("seed")))
        first = _records(table.first(), local, settings.timezone)
        table.name = (yield from batches.earlier_name(stream, first)) or table.name
        if history is readings[-1] or (yield from _has(path, _records(table.sample(), local, settings.timezone))):
            break
    if status.get("cut"):
        table.date_outcomes()
    may_conflict = bool(status.get("kind") or status.get("unmatched"))
    for dry_run, steps, events in table.batches(batches.BATCH_ROWS, may_conflict):
        options = query | {"behind_cut": "skip", "dry_run": dry_run or None}
        try:
            replies = yield from batches.post(f"{path}/events", _records(events, local, settings.timezone), options, [])
        except ServiceError as error:
            stored = 0 if dry_run else table.done + error.stored
            if isinstance(row := error.problem.get("row"), int):
                problem = error.problem["detail"].partition(": ")[2]
                kind, field = ConflictError if error.status == 409 else InputError, error.problem.get("field")
                table.refuse(kind, problem, field, int(steps[row]), stored)
            after = f"; the {stored:,} events before it were stored" if stored else ""
            raise ServiceError(f"{error}{after}", error.status, error.problem) from None
        if (finished := table.note(dry_run, len(steps), batches.total(replies, *_COUNTS, "waiting"))) and progress:
            progress(finished)
    if not settings.step:
        yield from batches.record_step(stream, history.columns.find_step(settings))
    return Imported.of(stream, history, table.totals)


def _has(path: str, events: list[Event]) -> Steps[bool]:
    """Whether the stream has some of these predictions, and none that differs."""
    try:
        replies = yield from batches.post(f"{path}/events", events, {"behind_cut": "skip", "dry_run": True}, [])
    except ServiceError as error:
        if "row" not in error.problem:
            raise
        return False
    return bool(batches.total(replies, "duplicates")["duplicates"])


def send_seeds(stream: str, history: History, settings: StreamSettings) -> Steps[Row]:
    """Rows that lack a prediction or an outcome teach nothing, and are counted as `skipped`."""
    warn_of_doubtful_model(history.columns)
    if not (known := has_outcome(history.outcomes)).any():
        raise InputError("no row has one, and seeds are predictions with their outcomes", field="outcome")
    sent = yield from send_history(stream, history, settings, {"seed": True})
    counts = {"predictions": sent.predictions, "outcomes": sent.outcomes, "duplicates": sent.duplicates}
    skipped = int((~history.columns.predicted).sum() + (~known).sum())
    return with_void(counts | {"void": sent.void}) | ({"skipped": skipped} if skipped else {})


def seed_rows(history: History) -> list[Row]:
    """A history without times as records that carry their outcomes."""
    rows, outcomes = from_batch(history.columns.predictions), history.columns.outcomes
    for index in np.flatnonzero(has_outcome(outcomes)).tolist():
        rows[index]["outcome"] = outcomes.item(index)
    return rows


def _timed_seed_ids(history: History) -> dict[int, str]:
    """Seeds with times may come again in any order and company, so each is a table of its own, with its equals."""
    keyless, seen, ids = np.flatnonzero(history.predictions.keyless()), Counter[str](), {}
    known_at = history.columns.clocks.known_at[history.rows]
    for place, row in zip(keyless.tolist(), from_batch(history.predictions[keyless]), strict=True):
        name = content_name([row, {"outcome": history.outcomes.item(place), "known_at": known_at.item(place)}])
        ids[place] = id_at(name, seen[name])
        seen[name] += 1
    return ids


def _records(events: Events, local: list[str], zone: str) -> list[Event]:
    predictions, outcomes = (
        iter(to_encodable(batch, **local_texts(batch, local, zone))) for batch in (events.predictions, events.outcomes)
    )
    waits = repeat(False) if events.waits is None else iter(events.waits.tolist())
    return [
        Event(at, next(predictions), None, next(waits)) if issues else Event(at, None, next(outcomes))
        for issues, at in zip(events.issues.tolist(), format_times(events.at), strict=True)
    ]
