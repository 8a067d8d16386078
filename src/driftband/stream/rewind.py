"""Applies corrections to a monitor's memory: go back to a checkpoint, and replay the remembered rows as they stand."""

from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from driftband.engine.arrays import Flags, Integers, row_bytes
from driftband.engine.batch import Batch, Outcomes, Predictions
from driftband.engine.calibrator import Tickets
from driftband.model.errors import ConflictError
from driftband.model.fields import NO_TIME
from driftband.model.settings import Span
from driftband.model.times import format_time
from driftband.model.voids import Bounds, Void
from driftband.stream import ingest, runs, totals
from driftband.stream.deduplicate import Revise
from driftband.stream.memory import MemoryStore, key_of, to_stored
from driftband.stream.replay import Settlements, replay_stored
from driftband.stream.store import Found, VoidPlan
from driftband.stream.stored import PENDING, Stored

_MARGIN = 1000  # Positions. A rewind leaves a checkpoint this far before the change, since the next is often near.
_CURE = "a larger `remember` lets it go further, and the service has no such limit"


class MonitorStore(MemoryStore):
    """A store in memory that can unlearn."""

    _changed_from: int | None = None  # The first position that must be learned again.
    _is_total = False

    def total(self, span: Span) -> Self:
        total = super().total(span)
        total._is_total = True
        return total

    def feed_totals(self, new: Stored, settled: Stored, issues: Flags | None = None, live: bool = True) -> None:
        totals.feed(self, new, settled, issues, live)

    def correct_totals(self, changed: Predictions) -> None:
        totals.correct(self, changed)

    def settled(self, stored: Stored) -> None:
        self.feed_totals(stored[:0], stored)

    def settle_queued(self) -> None:
        if self._changed_from is not None:
            position, self._changed_from = self._changed_from, None
            self._rewind(position)
        super().settle_queued()

    def accept(self, alarm: str) -> None:
        self.flush()
        self.engine().accept(alarm)
        if (event := (self.head.settled, alarm)) not in self.accepted:
            self.accepted.append(event)

    def matching(self, bounds: Bounds, *, with_void: bool) -> Iterator[Stored]:
        numbers = range(bounds.first or 0, self.head.issued if bounds.last is None else bounds.last + 1)
        entries = [
            entry for entry in self.entries.values() if entry.number in numbers and (with_void or not entry.void)
        ]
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
        settled = sorted(
            (entry for entry in live.values() if entry.position >= start.settled), key=lambda e: e.position
        )
        numbers, positions = np.array([(entry.number, entry.position) for entry in settled], np.int64).reshape(-1, 2).T
        targets = [self.targets[key_of(entry.row)] for entry in settled]
        order = Settlements(
            numbers, self._outcomes(targets), np.array([t.known_at for t in targets], np.int64), positions
        )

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
