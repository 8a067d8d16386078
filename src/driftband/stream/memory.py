"""The store of a `Monitor`. It holds rows and not columns, so that one row costs a few dictionary lookups.

To apply a correction, it goes back to a checkpoint and replays the remembered rows as they now stand.
"""

import time
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Self

import numpy as np
from msgspec import Struct

from driftband.engine.arrays import Array, Flags, Integers, row_bytes, texts
from driftband.engine.batch import Batch, Outcomes, Predictions
from driftband.engine.batch import Target as Key
from driftband.engine.calibrator import Tickets
from driftband.engine.state import Page
from driftband.model.errors import ConflictError
from driftband.model.fields import KEY, NO_TIME
from driftband.model.records import class_name
from driftband.model.settings import Span, StreamSettings
from driftband.model.times import format_time
from driftband.model.voids import Bounds, Void
from driftband.stream import ingest, runs, totals, verdicts
from driftband.stream.columns import from_structs, to_structs
from driftband.stream.deduplicate import Revise
from driftband.stream.engine import Engine
from driftband.stream.replay import Settlements, replay_stored
from driftband.stream.store import Counters, Found, VoidPlan
from driftband.stream.stored import PENDING, SettingsVersions, Stored
from driftband.stream.tally import Tally, to_entries

RunKey = tuple[str, int, str]
SavedTally = tuple[list[int], bytes, bytes]
_CHECKPOINT_EVERY = 1000  # Settled targets, at least.
_MOST_CHECKPOINTS = 4
COUNTED_TOGETHER = 1000  # Settled rows. The tallies and the alarms cost far less for each row in a large batch.
_KEY_OF = attrgetter(*KEY)
_RUN_OF = attrgetter("row.series", "row.issued_at", "row.model")  # Of an entry.
_FEW = 200  # Rows, below which a batch waits to be counted with others.
_MARGIN = 1000  # Positions. A rewind leaves a checkpoint this far before the change, since the next is often near.
_CURE = "a larger `remember` lets it go further, and the service has no such limit"


class Entry(Struct, array_like=True, gc=False):
    """One prediction. `Stored` describes the four fields after `row`."""

    row: Any  # A `PredictionRow`, as it was sent.
    number: int
    warming: int
    settled_before: int
    issued: bytes
    at: int  # When it was issued.
    ticket: bytes = b""
    position: int = PENDING  # In the order of settling.
    void: bool = False


class Target(Struct, array_like=True, gc=False):
    """`Found` describes the fields after `entries`."""

    entries: tuple[Entry, ...] = ()  # In order of issue. A tuple, because the garbage collector soon ignores one.
    outcome: float | str | None = None
    known_at: int = 0
    stated: bool = False
    matched: bool = True
    void: bool = False
    orphaned: bool = False
    void_values: tuple[float | str, ...] = ()  # Those that corrections have replaced.

    @property
    def settles(self) -> bool:
        return self.outcome is not None and not self.void


class Checkpoint(Struct):
    """The engine and the tallies after so many predictions had been issued and settled."""

    issued: int
    settled: int
    pages: list[Page]
    tickets: dict[int, bytes]  # By number.
    tallies: list[SavedTally]


def key_of(row: Any) -> Key:
    return 0 if row.id else row.time, row.id, row.series


def to_stored(entries: Sequence[Entry]) -> Stored:
    rows = len(entries)
    stored = Stored.pending(
        from_structs([entry.row for entry in entries]),
        number=np.array([entry.number for entry in entries], np.int64),
        warming=np.array([entry.warming for entry in entries], np.int64),
        settled_before=np.array([entry.settled_before for entry in entries], np.int64),
        issued=np.fromiter([entry.issued for entry in entries], object, rows),
        edition=np.zeros(rows, np.int64),
        seed=np.zeros(rows, bool),
    )
    stored.missed[[entry.position != PENDING for entry in entries]] = 0  # Only whether it has settled is kept.
    stored.void[[entry.void for entry in entries]] = 1
    return stored


class MonitorStore:
    """Targets that wait, for an outcome or for a prediction, are all kept. Of the settled, the last `remember` are.

    Checkpoints are kept for as long as all that has settled since is remembered, so that it can be replayed.
    A total forgets and makes checkpoints when its parent does, so that it can follow any correction of its steps.
    The tallies and the alarms may lag behind what has settled, so call `flush` before reading them.
    """

    def __init__(self, settings: StreamSettings, remember: int) -> None:
        self.settings, self.remember, self.head, self.now = settings, remember, Counters(), 0
        self.targets: dict[Key, Target] = {}
        self.closed: OrderedDict[Key, None] = OrderedDict()  # The settled targets, oldest first.
        self.entries: dict[int, Entry] = {}  # By number.
        self.names: defaultdict[str, set[str]] = defaultdict(set)
        self.tallies: defaultdict[float, Tally] = defaultdict(Tally)
        self.checkpoints = [Checkpoint(0, 0, [], {}, self.saved_tallies())]
        self.until_checkpoint = max(remember // 2, _CHECKPOINT_EVERY)  # Targets that may still settle before the next.
        self.forgotten_until = NO_TIME  # The latest `time` of a target that is no longer kept.
        self.accepted: list[tuple[int, str]] = []  # Each alarm that was accepted, after so many had settled.
        self.runs: dict[RunKey, dict[int, tuple[Entry, ...]]] = {}  # By horizon. Only with `totals` or `joint`.
        self.totals: dict[Span, MonitorStore] = {
            span: MonitorStore(settings.of_total(span), remember) for span in settings.spans()
        }
        self.uncounted: list[tuple[Entry, Target]] = []  # In the order of settling.
        self._engine: Engine | None = None
        self._is_total = False
        self._changed_from: int | None = None  # The first position that must be learned again.
        self._queue: list[tuple[Integers, Array, Integers]] = []

    @contextmanager
    def change(self) -> Iterator[Self]:
        """The core refuses a batch before it stores any row, so only the kind needs taking back."""
        kind, self.now = self.head.kind, time.time_ns() // 1000
        try:
            yield self
        except BaseException:
            self.head.kind, self._engine = kind, self._engine if kind else None
            raise
        self.settle_queued()
        for total in self.totals.values():
            total.settle_queued()
        self.forget_oldest()  # Last, since a total is made of steps that have just settled.
        self.checkpoint_if_due()

    def editions(self) -> SettingsVersions:
        return {0: self.settings}

    def total(self, span: Span) -> "MonitorStore":
        self.totals[span].now, self.totals[span]._is_total = self.now, True
        return self.totals[span]

    def feed_totals(self, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None:
        totals.feed(self, new, settled, issues, live)

    def correct_totals(self, changed: Predictions) -> None:
        totals.correct(self, changed)

    def engine(self, *, to_change: bool = False) -> Engine:
        if self._engine is None:
            assert self.head.kind
            self._engine = Engine(self.settings, self.head.kind)
        return self._engine

    def by_key(self, batch: Predictions) -> tuple[Integers, Stored | None]:
        keys = list(zip(*(getattr(batch, field).tolist() for field in KEY), strict=True))
        found = [(row, e) for row, target in self._find(batch) for e in target.entries if keys[row] == _KEY_OF(e.row)]
        return np.array([row for row, _ in found], np.int64), to_stored([e for _, e in found]) if found else None

    def by_target(self, batch: Batch) -> tuple[Integers, Integers]:
        pairs = [(row, entry.number) for row, target in self._find(batch) for entry in target.entries if not entry.void]
        rows, numbers = np.array(pairs, np.int64).reshape(-1, 2).T
        return rows, numbers

    def by_run(self, batch: Predictions) -> tuple[Integers, Integers, Integers]:
        found = self._runs_of(batch)
        numbers = np.array([entry.number for run in found for step in run.values() for entry in step], np.int64)
        sizes = [len(step) for run in found for step in run.values()]
        rows = np.arange(len(found)).repeat(list(map(len, found))).repeat(sizes)
        return rows, numbers, np.fromiter(chain.from_iterable(found), np.int64).repeat(sizes)

    def has_steps(self, batch: Predictions, *, settled: bool) -> Flags:
        steps = enumerate(map(dict.get, self._runs_of(batch), batch.horizon.tolist()))
        rows = [row for row, own in steps for e in own or () if not e.void and not (settled and e.position == PENDING)]
        return np.bincount(np.array(rows, np.int64), minlength=len(batch)) > 0

    def _runs_of(self, batch: Predictions) -> list[dict[int, tuple[Entry, ...]]]:
        keys = zip(batch.series.tolist(), batch.issued_at.tolist(), batch.model.tolist(), strict=True)
        return [self.runs.get(key, {}) for key in keys]

    def load(self, numbers: Integers) -> Stored:
        return to_stored([self.entries[number] for number in numbers.tolist()])

    def find(self, numbers: Integers) -> Stored:
        return to_stored([self.entries[number] for number in numbers.tolist() if number in self.entries])

    def pending_among(self, numbers: Integers) -> Integers:
        return np.array([number for number in numbers.tolist() if _is_pending(self.entries[number])], np.int64)

    def horizons(self, numbers: Integers) -> tuple[Integers, Integers]:
        entries = [entry for entry in map(self.entries.get, numbers.tolist()) if entry and not entry.void]
        found, horizons = np.array([(entry.number, entry.row.horizon) for entry in entries], np.int64).reshape(-1, 2).T
        return found, horizons

    def find_outcomes(self, batch: Batch) -> Found:
        found = [(row, target) for row, target in self._find(batch) if target.outcome is not None]
        return Found(
            np.array([row for row, _ in found], np.int64),
            self._outcomes(target for _, target in found),
            np.array([target.known_at for _, target in found], np.int64),
            np.array([target.stated for _, target in found], bool),
            np.array([target.matched for _, target in found], bool),
            np.array([len(target.void_values) for _, target in found], np.int64),
            np.array([target.void for _, target in found], np.int64),
            np.array([target.orphaned for _, target in found], np.int64),
        )

    def had_void_outcomes(self, batch: Batch) -> Flags:
        targets = map(self.targets.get, batch.targets())
        return np.array([bool(target and (target.void or target.void_values)) for target in targets], bool)

    def were_void(self, batch: Outcomes) -> Flags:
        pairs = zip(batch.targets(), batch.outcome.tolist(), strict=True)
        return np.array([value in self.targets[key].void_values for key, value in pairs], bool)

    def unknown_names(self, field: str, names: set[str], most: int) -> tuple[set[str], int]:
        return names - self.names[field], len(self.names[field])

    def add_names(self, field: str, names: set[str]) -> None:
        self.names[field] |= names

    def add_predictions(self, stored: Stored, stated: Integers) -> None:
        rows = to_structs(stored.predictions.replace(issued_at=stated))
        columns = (stored.number, stored.warming, stored.settled_before, stored.issued, stored.predictions.issued_at)
        entries = map(Entry, rows, *map(np.ndarray.tolist, columns))
        for key, entry in zip(stored.predictions.targets(), entries, strict=True):
            self.entries[entry.number] = entry
            self.targets.setdefault(key, Target()).entries += (entry,)
            self.closed.pop(key, None)
        self.add_to_runs(map(self.entries.__getitem__, stored.number.tolist()))

    def add_to_runs(self, entries: Iterable[Entry]) -> None:
        """In order of issue."""
        for key, together in groupby(entries if self.settings.has_runs() else (), _RUN_OF):
            run = self.runs.setdefault(key, {})
            for entry in together:
                run[entry.row.horizon] = (*run.get(entry.row.horizon, ()), entry)

    def add_tickets(self, numbers: Integers, tickets: Tickets) -> None:
        for number, ticket in zip(numbers.tolist(), row_bytes(tickets), strict=True):
            self.entries[number].ticket = ticket

    def take_tickets(self, numbers: Integers, out: Tickets) -> None:
        entries = [self.entries[number] for number in numbers.tolist()]
        out[...] = np.frombuffer(b"".join(entry.ticket for entry in entries), np.uint8).reshape(out.shape)
        for entry in entries:
            entry.ticket = b""

    def add_outcomes(self, batch: Outcomes, stated: Flags, matched: Flags) -> None:
        columns = batch.targets(), batch.outcome.tolist(), batch.known_at.tolist(), stated.tolist(), matched.tolist()
        for key, *outcome in zip(*columns, strict=True):
            target = self.targets.setdefault(key, Target())
            target.outcome, target.known_at, target.stated, target.matched = outcome

    def mark_matched(self, targets: Batch) -> None:
        for _, target in self._find(targets):
            target.matched = True

    def enqueue(self, numbers: Integers, outcomes: Array, known_at: Integers) -> None:
        if len(numbers):
            self._queue.append((numbers, outcomes, known_at))

    def settle_queued(self) -> None:
        if self._changed_from is not None:
            position, self._changed_from = self._changed_from, None
            self._rewind(position)
        while self._queue:
            numbers, outcomes, known_at = self._queue.pop(0)
            stored, tickets = self.load(numbers), self.engine().calibrator.blank_tickets(len(numbers))
            self.take_tickets(numbers, tickets)
            self.engine().learn(stored.predictions, tickets, outcomes)
            self.record(stored, outcomes, known_at, live=True)
            self.feed_totals(stored[:0], stored)

    def record(self, stored: Stored, outcomes: Array, known_at: Integers, live: bool) -> None:
        positions = self.head.settled + np.arange(len(stored))
        self.head.settled += len(stored)
        entries, keys = [self.entries[number] for number in stored.number.tolist()], stored.predictions.targets()
        for entry, position in zip(entries, positions.tolist(), strict=True):
            entry.position = position
        # A joint band is judged with the rest of its run, which might be forgotten meanwhile.
        if len(stored) < min(_FEW, COUNTED_TOGETHER - len(self.uncounted)) and not self.settings.joint:
            self.uncounted += zip(entries, map(self.targets.__getitem__, keys), strict=True)
        else:
            self.flush()
            self.count(stored, outcomes, known_at, positions)
        self.file(keys)

    def flush(self) -> None:
        """Bring the tallies and the alarms up to date, here and in the totals."""
        if settled := self.uncounted:
            self.uncounted = []
            entries, targets = zip(*settled, strict=True)
            known_at = np.array([target.known_at for target in targets], np.int64)
            positions = np.array([entry.position for entry in entries], np.int64)
            self.count(to_stored(entries), self._outcomes(targets), known_at, positions)
        for total in self.totals.values():
            total.flush()

    def keep_state(self) -> None:
        """The engine in memory is the only copy."""

    def count(self, stored: Stored, outcomes: Array, known_at: Integers, positions: Integers) -> None:
        """Judge predictions that settled at these positions, for the tallies and the alarms."""
        judgement = verdicts.judge(stored, outcomes, {0: self.settings})
        self.tally(judgement, known_at, positions)
        judgement.watch(self.engine(), positions, known_at, self)

    def tally(self, judgement: verdicts.Judgement, known_at: Integers, positions: Integers) -> None:
        # In a rewind, steps that are still to be replayed have their positions already.
        counted, ended_at = runs.counted(self, judgement, known_at, lambda n: self.entries[n].position <= positions[-1])
        counted.count(self.tallies, ended_at, self.settings.recent)

    def file(self, keys: Iterable[Key]) -> None:
        """Count these targets as settled if none of their predictions is pending, and otherwise as waiting.

        A run is judged and summed as a whole, so its targets also wait while any of its steps does.
        """

        @cache
        def is_open(run: RunKey) -> bool:
            return any(map(_is_pending, chain.from_iterable(reversed(self.runs[run].values()))))

        keys = dict.fromkeys(keys)
        if self.runs:
            touched = dict.fromkeys(map(_RUN_OF, chain.from_iterable(self.targets[key].entries for key in keys)))
            ended = (self.runs[run].values() for run in touched if not is_open(run))
            keys |= {key_of(entry.row): None for run in ended for step in run for entry in step}
        for key in keys:
            entries = reversed(self.targets[key].entries)
            if any(map(is_open, map(_RUN_OF, entries)) if self.runs else map(_is_pending, entries)):
                self.closed.pop(key, None)
            elif key not in self.closed:
                self.closed[key] = None
                self.until_checkpoint -= 1

    def forget_oldest(self) -> None:
        gone: list[Entry] = []
        while len(self.closed) > self.remember:
            gone += self._forget(self.closed.popitem(last=False)[0])
        if self.totals and (ended := [entry for entry in gone if _RUN_OF(entry) not in self.runs]):
            keys = dict.fromkeys(runs.total_keys(to_stored(ended).predictions).targets())
            for total in self.totals.values():
                for key in [key for key in keys if key in total.closed]:
                    del total.closed[key]
                    total._forget(key)

    def _forget(self, key: Key) -> tuple[Entry, ...]:
        entries = self.targets.pop(key).entries
        for entry in entries:
            del self.entries[entry.number]
            if entry.row.time > self.forgotten_until:
                self.forgotten_until = entry.row.time
            if self.runs:
                self._remove_from_run(entry)
            while self.checkpoints and self.checkpoints[0].settled <= entry.position:
                del self.checkpoints[0]
        return entries

    def checkpoint_if_due(self) -> None:
        if self.until_checkpoint <= 0:
            self.flush()
            self.until_checkpoint = max(self.remember // 2, _CHECKPOINT_EVERY)
            for store in (store for store in (self, *self.totals.values()) if store.head.kind):
                pending = {entry.number: entry.ticket for entry in store.entries.values() if _is_pending(entry)}
                store.add_checkpoint(store.head.issued, store.head.settled, pending)

    def add_checkpoint(self, issued: int, settled: int, tickets: dict[int, bytes]) -> None:
        self.checkpoints.append(Checkpoint(issued, settled, list(self.engine().pages()), tickets, self.saved_tallies()))
        if len(self.checkpoints) > _MOST_CHECKPOINTS:
            # Drop the checkpoint that is closest to the one before it, but never the first or the last.
            gaps = np.diff([checkpoint.settled for checkpoint in self.checkpoints[:-1]])
            del self.checkpoints[1 + int(gaps.argmin())]

    def restore(self, checkpoint: Checkpoint) -> None:
        for level, (counts, last, minutes) in zip(self.settings.levels, checkpoint.tallies, strict=True):
            self.tallies[level] = Tally(np.array(counts, np.int64), to_entries(last), to_entries(minutes))
        self._engine, self.uncounted = None, []
        if self.head.kind:
            self.engine().load(checkpoint.pages)

    def saved_tallies(self) -> list[SavedTally]:
        tallies = (self.tallies[level] for level in self.settings.levels)
        return [(tally.verdicts.tolist(), tally.last.tobytes(), tally.minutes.tobytes()) for tally in tallies]

    def _remove_from_run(self, entry: Entry) -> None:
        run, horizon = self.runs[_RUN_OF(entry)], entry.row.horizon
        run[horizon] = tuple(other for other in run[horizon] if other is not entry)
        if not run[horizon]:
            del run[horizon]
        if not run:
            del self.runs[_RUN_OF(entry)]

    def _outcomes(self, targets: Iterable[Target]) -> Array:
        values: list[Any] = [target.outcome for target in targets]
        return texts(map(class_name, values)) if self.head.kind == "class" else np.array(values, np.float64)

    def _find(self, batch: Batch) -> list[tuple[int, Target]]:
        found = map(self.targets.get, batch.targets())
        return [(row, target) for row, target in enumerate(found) if target is not None]

    def accept(self, alarm: str) -> None:
        self.flush()
        self.engine().accept(alarm)
        if (event := (self.head.settled, alarm)) not in self.accepted:
            self.accepted.append(event)

    def matching(self, bounds: Bounds, *, with_void: bool) -> Iterator[Stored]:
        numbers = range(bounds.first or 0, self.head.issued if bounds.last is None else bounds.last + 1)
        entries = [e for e in self.entries.values() if e.number in numbers and (with_void or not e.void)]
        stored = to_stored(entries)
        issued_at = np.array([entry.at for entry in entries], np.int64)
        issued_at = np.where(stored.predictions.issued_at == NO_TIME, issued_at, stored.predictions.issued_at)
        times = np.where(stored.predictions.time == NO_TIME, issued_at, stored.predictions.time)
        stored = stored[_match(bounds, stored.predictions, times, issued_at)]
        if not len(stored) and (bounds.start, bounds.stop) != (None, None):
            self._refuse_forgotten(np.array([NO_TIME + 1 if bounds.start is None else bounds.start]), "from")
        self._refuse_out_of_reach(self.by_target(stored.predictions)[1] if with_void else stored.number)
        yield stored

    def unmatched(self, bounds: Bounds) -> Batch:
        waiting = {key: target for key, target in self.targets.items() if target.settles and not target.matched}
        time, id, series = np.array(list(waiting), object).reshape(-1, 3).T
        batch = Predictions.of(len(waiting), time=time.astype(np.int64), id=id, series=series)
        times = np.where(id == "", batch.time, [target.known_at for target in waiting.values()])
        return batch[_match(bounds, batch, times, times)]

    def out_of_reach(self, numbers: Integers) -> Flags:
        return np.array([0 <= self.entries[number].position < self._oldest() for number in numbers.tolist()], bool)

    def observe(self, batch: Outcomes, revise: bool) -> ingest.Taken:
        if revise:
            self.check_revisions(batch)
        return ingest.observe(self, batch, Revise.of(revise))

    def check_revisions(self, batch: Outcomes) -> None:
        """Nothing can be rolled back, so revisions that reach too far are refused before any row is stored."""
        keys = batch.targets()
        if not self.checkpoints and len(set(zip(keys, batch.outcome.tolist(), strict=True))) > len(set(keys)):
            raise ConflictError(f"this monitor cannot go back, even to an earlier row of this batch; {_CURE}")
        unknown = np.array([key not in self.targets for key in keys], bool)
        self._refuse_forgotten(np.where(unknown, batch.time, NO_TIME), "time")
        found = self.find_outcomes(batch)
        self._refuse_out_of_reach(self.by_target(batch[found.rows[batch.outcome[found.rows] != found.outcome]])[1])

    def void(self, plans: Iterable[VoidPlan], request: Void, id: int | None = None) -> int | None:
        self.flush()
        for plan in plans:
            entries = [self.entries[number] for number in plan.predictions.number.tolist()]
            self.head.struck += sum(entry.position != PENDING for entry in entries)
            self.head.removed += 0 if plan.reopens else len(entries)
            # From their issue, since they may have been overdue while they waited.
            self._relearn_from(max(entry.settled_before, self._oldest()) for entry in entries if self.checkpoints)
            for entry in entries:
                entry.position, entry.void = PENDING, not plan.reopens
            for _, target in self._find(plan.orphaned):
                target.orphaned |= target.settles
            for _, target in self._find(plan.outcomes):
                target.void = True
            self.file(dict.fromkeys(key_of(entry.row) for entry in entries))
            if entries and not plan.reopens:
                self._free_names(plan.predictions.predictions)
        return id

    def revise(self, batch: Outcomes, before: Found, revised_at: Integers) -> None:
        self.flush()
        numbers = self.by_target(batch)[1]
        if self._is_total:  # It never refuses a step, as when one that was forgotten comes again with another outcome.
            numbers = numbers[~self.out_of_reach(numbers)]
        self._refuse_out_of_reach(numbers)
        self._relearn_from({self.entries[number].position for number in numbers.tolist()} - {PENDING})
        columns = (before.outcome, batch.outcome, batch.known_at)
        for (_, target), old, new, at in zip(self._find(batch), *map(np.ndarray.tolist, columns), strict=True):
            target.void_values += (old,) * (target.void or target.orphaned)
            target.outcome, target.known_at, target.stated, target.void, target.orphaned = new, at, False, False, False

    def _oldest(self) -> int:
        """The first position in the order of settling that can still be changed."""
        return self.checkpoints[0].settled if self.checkpoints else self.head.settled

    def _refuse_out_of_reach(self, numbers: Integers) -> None:
        if self.out_of_reach(numbers).any():
            reach = self.head.settled - self._oldest()
            raise ConflictError(f"this monitor can go back over only its last {reach:,} settled predictions; {_CURE}")
        for span, total in self.totals.items() if len(numbers) else ():  # They must be able to follow.
            keys = runs.total_keys(runs.one_of_each(self.load(numbers).predictions, span))
            total._refuse_out_of_reach(total.by_target(keys)[1])

    def _refuse_forgotten(self, times: Integers, field: str) -> None:
        if len(rows := np.flatnonzero((times != NO_TIME) & (times <= self.forgotten_until))):
            problem = f"this monitor has forgotten targets up to {format_time(self.forgotten_until)}; {_CURE}"
            raise ConflictError(problem, field=field, rows=rows.tolist() if field == "time" else ())

    def _relearn_from(self, positions: Iterable[int]) -> None:
        earlier = () if self._changed_from is None else (self._changed_from,)
        self._changed_from = min((*positions, *earlier), default=None)

    def _free_names(self, gone: Predictions) -> None:
        live = to_stored([entry for entry in self.entries.values() if not entry.void]).predictions
        kept = ingest.names_in(live, self.settings.group_by)
        for field, names in ingest.names_in(gone, self.settings.group_by).items():
            self.names[field] -= names - kept[field]

    def _rewind(self, position: int) -> None:
        """Learn again all that settled from this position on."""
        kept = [checkpoint for checkpoint in self.checkpoints if checkpoint.settled <= position]
        start, stops = kept[-1], [checkpoint.settled for checkpoint in self.checkpoints[len(kept) :]]
        if position - start.settled > 2 * _MARGIN:
            stops.insert(0, position - _MARGIN)
        self.restore(start)
        self.checkpoints, engine = kept, self.engine()
        live = {number: entry for number, entry in self.entries.items() if not entry.void}
        held = {number: ticket for number, ticket in start.tickets.items() if number in live}
        new = to_stored([entry for number, entry in live.items() if number >= start.issued])
        settled = [entry for entry in live.values() if entry.position >= start.settled]
        settled.sort(key=lambda entry: entry.position)
        numbers, positions = np.array([(entry.number, entry.position) for entry in settled], np.int64).reshape(-1, 2).T
        targets = [self.targets[key_of(entry.row)] for entry in settled]
        known_at = np.array([target.known_at for target in targets], np.int64)
        order = Settlements(numbers, self._outcomes(targets), known_at, positions)

        def take(numbers: Integers, out: Tickets) -> None:
            out[...] = np.frombuffer(b"".join(map(held.pop, numbers.tolist())), np.uint8).reshape(out.shape)

        # The replay stops where each later checkpoint stood, to make it again, and where an alarm was accepted.
        for stop in sorted({*stops, *(at for at, _ in self.accepted if at >= start.settled), self.head.settled + 1}):
            issuing, settling = np.searchsorted(new.settled_before, stop), np.searchsorted(order.places, stop)
            part = Settlements._make(column[:settling] for column in order)
            judgement, waiting, tickets = replay_stored(self, engine, self.editions(), new[:issuing], part, take)
            self.tally(judgement, part.known_at, part.places)
            held.update(zip(waiting.tolist(), row_bytes(tickets), strict=True))
            new, order = new[issuing:], Settlements._make(column[settling:] for column in order)
            for alarm in (alarm for at, alarm in self.accepted if at == stop):
                engine.accept(alarm)
            if stop in stops:
                self.add_checkpoint(int(new.number.min(initial=self.head.issued)), stop, dict(held))
        for number, ticket in held.items():
            live[number].ticket = ticket


def _is_pending(entry: Entry) -> bool:
    return entry.position == PENDING and not entry.void


def _match(bounds: Bounds, batch: Predictions, times: Integers, issued_at: Integers) -> Flags:
    matches = np.ones(len(batch), bool)
    for column, start, stop in (
        (times, bounds.start, bounds.stop),
        (issued_at, bounds.issued_start, bounds.issued_stop),
    ):
        matches &= (start is None or column >= start) & (stop is None or column < stop)
    for field in ("series", "id", "model"):
        matches &= getattr(bounds, field) is None or getattr(batch, field) == getattr(bounds, field)
    return matches
