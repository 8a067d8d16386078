"""Keeps a stream's tallies true as predictions settle, and as they are revised, voided or erased."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from driftband.engine.arrays import Integers
from driftband.model.times import SECOND
from driftband.stream import runs
from driftband.stream.stored import Stored, overlay
from driftband.stream.tally import Tally
from driftband.stream.verdicts import Judgement, judge
from driftband_daemon.ledger import replays, run_verdicts, settlements, tallies
from driftband_daemon.ledger.tallies import Use
from driftband_daemon.writes.transaction import StreamTransaction

_PAGE = 5_000  # Settlements read at a time, going back.
_FURTHEST = 500_000  # How far back the recent predictions are looked for.
_HOUR = 3600 * SECOND


def add(stream: StreamTransaction, judgement: Judgement, known_at: Integers) -> None:
    """Count predictions as they settle."""
    counted, known_at = runs.counted(stream, judgement, known_at)
    run_verdicts.write(stream.connection, stream.id, counted)
    for _, own, counters in _tallies(stream, counted):
        part, times = (counted, known_at) if own is None else (counted[own], known_at[own])
        part.count(counters, times, _recent(stream))
    if stream.head.has_models:
        for model, count in Counter(judgement.stored.predictions.model[~judgement.stored.seed].tolist()).items():
            tallies.add_use(stream.connection, stream.id, model, Use(count, stream.now))


def revise(stream: StreamTransaction, before: Judgement, after: Judgement, known_at: Integers) -> None:
    for _, own, counters in _tallies(stream, after):
        old, new, times = (before, after, known_at) if own is None else (before[own], after[own], known_at[own])
        for level, rows, columns in new.counted():
            verdicts = old.levels[level].verdicts[rows], columns.verdicts[rows]
            counters[level].revise(new.stored.number[rows], *verdicts, times[rows])


def correct(stream: StreamTransaction, judgement: Judgement, sign: int) -> None:
    """Take settled predictions out of the counts since the start, or put them back. Then call `recount_recent`."""
    for _, own, counters in _tallies(stream, judgement):
        for level, rows, columns in (judgement if own is None else judgement[own]).counted():
            counters[level].correct(sign * np.bincount(columns.verdicts[rows], minlength=4))


def recount_recent(stream: StreamTransaction, models: set[str]) -> None:
    """Make the recent figures again from the end of the order of settling: the stream's, and these models'."""
    keep, head = _recent(stream), stream.head
    found: dict[str | None, int] = dict.fromkeys([None, *(models if head.has_models else ())], 0)
    parts: list[tuple[Judgement, Integers]] = []
    cut = replays.read(stream.connection, stream.id, "cut")
    first = max(head.settled - _FURTHEST, cut.settled if cut else 0)
    ended, newest = set[int](), None
    for stop in range(head.settled, first, -_PAGE):
        queued = settlements.read(stream.connection, head, max(stop - _PAGE, first), stop)
        if not (live := queued.numbers >= 0).any():
            continue
        stored = stream.load(queued.numbers[live])
        judgement = judge(stored, overlay(queued.outcomes[live], stored.revised), stream.editions())
        counted, known_at = runs.counted(stream, judgement, queued.known_at[live])
        new = np.flatnonzero(
            [number not in ended for number in counted.stored.number.tolist()]
        )  # A run ends in its latest step's page.
        ended.update(counted.stored.number.tolist())
        parts.append((counted[new], known_at[new]))
        for model in found:
            found[model] += len(_rows(counted.stored[new], model))
        latest = int(queued.known_at[live].max())
        newest = latest if newest is None else newest
        if min(found.values()) >= keep and latest < newest - _HOUR:
            break
    for model in found:
        recent: defaultdict[float, Tally] = defaultdict(Tally)
        for judgement, known_at in reversed(parts):
            own = _rows(judgement.stored, model)
            judgement[own].count(recent, known_at[own], keep)
        for level, tally in tallies.load(stream.connection, stream.id, model).items():
            tally.last, tally.minutes = recent[level].last, recent[level].minutes
            tallies.save(stream.connection, stream.id, model, level, tally)


def _tallies(
    stream: StreamTransaction, judgement: Judgement
) -> Iterator[tuple[str | None, Integers | None, defaultdict[float, Tally]]]:
    """The stream's tallies and then each model's, with that model's rows. Each is saved after the caller's turn."""
    stored = judgement.stored
    if stored.seed.all():
        return
    models = sorted(set(stored.predictions.model[~stored.seed].tolist())) if stream.head.has_models else []
    for model in (None, *models):
        counters = tallies.load(stream.connection, stream.id, model)
        yield model, None if model is None else _rows(stored, model), counters
        for level in judgement.levels.keys() & counters.keys():
            tallies.save(stream.connection, stream.id, model, level, counters[level])


def _rows(stored: Stored, model: str | None) -> Integers:
    return np.flatnonzero(~stored.seed if model is None else ~stored.seed & (stored.predictions.model == model))


def _recent(stream: StreamTransaction) -> int:
    return stream.configured.stream(stream.name).recent
