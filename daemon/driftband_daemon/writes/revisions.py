"""Correcting outcomes. Verdicts and tallies change at once, and a rebuild is planned to teach the calibrator."""

import numpy as np

from driftband.engine.arrays import Array
from driftband.engine.batch import Outcomes
from driftband.model.fields import NO_TIME
from driftband.model.times import SECOND
from driftband.stream import runs
from driftband.stream.store import Found
from driftband.stream.stored import PENDING
from driftband.stream.verdicts import Judgement, judge
from driftband_daemon.ledger import journal, outcomes, predictions, replays, run_verdicts
from driftband_daemon.writes import counting
from driftband_daemon.writes.transaction import StreamTransaction

# A rebuild takes 10 to 20 µs for each prediction in the history, so both pauses are in proportion to its length.
_AFTER_LARGE = 100  # Microseconds for each prediction, since the last rebuild: at most a sixth of the time goes on it.
_AFTER_SMALL = 5_000  # Likewise, since the first small revision.
_LONGEST = 86_400 * SECOND
_SHORT = 10_000  # Up to so many predictions a rebuild is quick, so a caller that waits gets it at once.


def revise(stream: StreamTransaction, batch: Outcomes, before: Found) -> None:
    connection, was_void = stream.connection, before.void > 0
    revised_at = np.where(batch.known_at == NO_TIME, stream.now, batch.known_at)
    known_at = np.where(was_void, revised_at, before.known_at)
    rows, numbers = stream.by_target(batch)
    joint = any(settings.joint for settings in stream.editions().values())
    runs_before = runs.judge(stream, stream.load(numbers), stream.editions())[0] if joint else None
    outcomes.replace(connection, stream.id, batch.replace(known_at=known_at), before, revised_at, stream.is_source)
    stream.head.unmatched += int((was_void & ~before.matched).sum())

    predictions.set_revised(connection, stream.id, numbers, batch.outcome[rows])
    again = was_void[rows]  # A void outcome left its predictions pending.
    stream.enqueue(numbers[again], batch.outcome[rows[again]], known_at[rows[again]])

    stream.note("revise", numbers)
    stored = stream.load(numbers)
    if (stored.missed == PENDING).any():
        stream.save_tickets()
    if runs_before:
        whole, ended_at = runs.judge(stream, stored, stream.editions())
        run_verdicts.write(connection, stream.id, whole)
        counting.revise(stream, runs_before, whole, ended_at)
    if (settled := stored.missed != PENDING).any():
        rows, stored = rows[settled], stored[settled]
        old, new = (judge(stored, values[rows], stream.editions()) for values in (before.outcome, batch.outcome))
        predictions.mark(connection, stream.id, stored.number, new.missed)
        counting.revise(stream, old, new, known_at[rows])
        replays.outdate_copies(connection, stream.id, int(stored.number.min()))
        _plan_rebuild(stream, _size(new, old.outcomes))


def is_worth_waiting_for(stream: StreamTransaction) -> bool:
    """Whether a caller that waits should have the revisions learned now, and not when they are due."""
    head = stream.head
    return head.rebuild_at is not None and (head.unlearned >= 1 or head.issued <= _SHORT)


def _size(judgement: Judgement, earlier: Array) -> float:
    """The sum of the squared changes, each in widths of its interval and at most 1. From 1 on, a change is large."""
    if earlier.dtype == object:
        return len(earlier) / 10  # A class has no size. Ten changed ones are large.
    widths = np.fmax.reduce([np.where(at.widths > 0, at.widths, np.nan) for at in judgement.levels.values()])
    with np.errstate(over="ignore"):
        return float(np.fmin(((judgement.outcomes - earlier) / widths) ** 2, 1).sum())


def _plan_rebuild(stream: StreamTransaction, size: float) -> None:
    head = stream.head
    head.unlearned += size
    due = stream.now + min(head.issued * _AFTER_SMALL, _LONGEST)
    if head.unlearned >= 1:
        last = max((swap.at or 0 for swap in journal.read(stream.connection, stream.id, "swap", 1)), default=0)
        due = min(last + head.issued * _AFTER_LARGE, due)
    head.rebuild_at = due if head.rebuild_at is None else min(due, head.rebuild_at)
