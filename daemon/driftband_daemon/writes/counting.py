"""Keeps a stream's tallies true as predictions settle, and as they are revised, voided or erased."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from driftband.engine.arrays import Integers
from driftband.stream import runs
from driftband.stream.stored import PENDING, Stored, overlay
from driftband.stream.tally import Tally
from driftband.stream.verdicts import Judgement, judge
from driftband_daemon.ledger import settlements, tallies
from driftband_daemon.ledger.tallies import Use
from driftband_daemon.writes.transaction import StreamTransaction

_PAGE = 2_000  # Settlements read at a time, going back.
_FURTHEST = 500_000  # How far back the recent predictions are looked for.


def add(stream: StreamTransaction, judgement: Judgement, known_at: Integers) -> None:
    """Count predictions as they settle."""
    counted, known_at = runs.counted(stream, judgement, known_at)
    _mark_runs(stream, counted, 1)
    for part, times, counters in _tallies(stream, counted, known_at):
        part.count(counters, times, stream.configured.stream(stream.name).recent)
    if stream.head.has_models:
        for model, count in Counter(judgement.stored.predictions.model[~judgement.stored.seed].tolist()).items():
            tallies.add_use(stream.connection, stream.id, model, Use(count, stream.now))


@contextmanager
def recounting(stream: StreamTransaction, stored: Stored) -> Iterator[None]:
    """Take these predictions out of the counts, and put them back as they stand after the block.

    If it changes which of them have settled, call `refill_recent` too.
    """
    _correct(stream, stored, stored, -1)
    yield
    _correct(stream, stream.find(stored.number), stored, 1)


def _correct(stream: StreamTransaction, stored: Stored, changed: Stored, sign: int) -> None:
    live = stored[stored.void == 0]
    settled = live[live.missed != PENDING]
    stream.head.removed -= sign * int((~live.seed).sum())
    stream.head.struck -= sign * int((~settled.seed).sum())
    found = stream.find_outcomes(settled.predictions)
    judgement = judge(settled, found.outcome, stream.editions())
    if sign > 0:
        stream.mark(settled.number, "missed", judgement.missed)
    counted, known_at = runs.counted(stream, judgement, found.known_at, changed=changed)
    _mark_runs(stream, counted, sign)
    for part, times, counters in _tallies(stream, counted, known_at):
        for level, rows, (verdicts, widths, unbounded, _) in part.counted():
            figures = verdicts[rows], widths[rows], unbounded[rows]
            counters[level].correct(part.stored.number[rows], *figures, times[rows], sign)


def refill_recent(stream: StreamTransaction, models: set[str]) -> None:
    """Find the last settled predictions again: the stream's, and these models'."""
    keep, head = stream.configured.stream(stream.name).recent, stream.head
    found: dict[str | None, int] = dict.fromkeys([None, *(models if head.has_models else ())], 0)
    parts: list[tuple[Judgement, Integers]] = []
    cut = stream.replay("cut")
    first = max(head.settled - _FURTHEST, cut.settled if cut else 0)
    seen, stop, size = set[int](), head.settled, keep
    while stop > first and min(found.values()) < keep:
        order = settlements.standing(stream.connection, head, max(stop - size, first), stop)
        stop, size, stored = stop - size, max(size, _PAGE), stream.load(order.numbers)
        judgement = judge(stored, overlay(order.outcomes, stored.revised), stream.editions())
        counted, known_at = runs.counted(stream, judgement, order.known_at)
        new = np.flatnonzero([number not in seen for number in counted.stored.number.tolist()])
        seen.update(counted.stored.number.tolist())  # A run's steps may lie in several pages, and the latest counts.
        parts.append((counted[new], known_at[new]))
        for model in found:
            found[model] += len(_rows(counted.stored[new], model))
    for model in found:
        recent: defaultdict[float, Tally] = defaultdict(Tally)
        for judgement, known_at in reversed(parts):
            own = _rows(judgement.stored, model)
            judgement[own].count(recent, known_at[own], keep)
        for level, tally in tallies.load(stream.connection, stream.id, model).items():
            tally.last = recent[level].last
            tallies.save(stream.connection, stream.id, model, level, tally)


def _mark_runs(stream: StreamTransaction, counted: Judgement, sign: int) -> None:
    """Keep each run's verdict on its last step or, with a `sign` of -1, remove it."""
    if joint := [edition for edition, settings in counted.editions.items() if settings.joint]:
        rows = np.isin(counted.stored.edition, joint)
        stream.mark(counted.stored.number[rows], "run_missed", counted.missed[rows] if sign > 0 else None)


def _tallies(
    stream: StreamTransaction, judgement: Judgement, known_at: Integers
) -> Iterator[tuple[Judgement, Integers, defaultdict[float, Tally]]]:
    """The stream's rows and tallies, and then each model's. The tallies are saved after the caller's turn."""
    stored = judgement.stored
    if stored.seed.all():
        return
    models = sorted(set(stored.predictions.model[~stored.seed].tolist())) if stream.head.has_models else []
    for model in (None, *models):
        counters = tallies.load(stream.connection, stream.id, model)
        if model is None:
            yield judgement, known_at, counters
        else:
            own = _rows(stored, model)
            yield judgement[own], known_at[own], counters
        for level in judgement.levels.keys() & counters.keys():
            tallies.save(stream.connection, stream.id, model, level, counters[level])


def _rows(stored: Stored, model: str | None) -> Integers:
    return np.flatnonzero(~stored.seed if model is None else ~stored.seed & (stored.predictions.model == model))
