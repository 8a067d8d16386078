"""Settling: judge each prediction as it was issued, and let the calibrator and the alarms learn."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from driftband.engine.arrays import Array, Integers
from driftband.model.alarms import ALARMS, ENGINE_ALARMS
from driftband.stream.engine import Engine
from driftband.stream.stored import Stored, overlay
from driftband.stream.verdicts import judge
from driftband_daemon.ledger import alerts, job_state, settlements
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.job_state import Summary
from driftband_daemon.writes import counting, silence
from driftband_daemon.writes.transaction import StreamTransaction

STEP = 1000  # Predictions in one transaction: about 10 ms, which is how long a request can wait behind it.
EXPORTED_GROUPS = 30  # Values of the horizon, and of each of `export_labels`, that become metric labels.
_MANY = 300  # Predictions.


def step(stream: StreamTransaction) -> bool:
    """Settle the next predictions in the queue, and return whether any are left."""
    connection, head = stream.connection, stream.head
    if head.settled < head.queued:
        engine = stream.engine(to_change=True)
        queued = settlements.read(connection, head, head.settled, min(head.queued, head.settled + STEP))
        if not len(queued.numbers):
            raise LookupError("the ledger lacks the outcomes that it has queued")
        stored = stream.load_pending(queued.numbers)
        values, held = overlay(queued.outcomes, stored.revised), engine.calibrator.blank_tickets(len(stored))
        stream.take_tickets(queued.numbers, held)
        engine.include(stored.predictions)
        with _meanwhile(partial(engine.learn, stored.predictions, held, values), len(stored) >= _MANY):
            stream.mark_learned(stored)
            record(stream, engine, stored, values, queued.known_at, live=True)
        stream.keep_later(engine, len(stored))
        summarise(stream, engine)
        if stream.settings.totals:
            stream.feed_totals(stored[:0], stored)
    return head.settled < head.queued


def record(
    stream: StreamTransaction, engine: Engine, stored: Stored, values: Array, known_at: Integers, live: bool
) -> None:
    """Write verdicts, counters and alerts. It leaves the calibrator alone; once that has learned, call `keep`."""
    head, judgement = stream.head, judge(stored, values, stream.editions())
    stream.mark(stored.number, "missed", judgement.missed)

    counting.add(stream, judgement, known_at)
    head.settled_seeds += int(stored.seed.sum())
    if not stored.seed.all():
        for change in judgement.watch(engine, head.settled + np.arange(len(stored)), known_at, stream):
            known, number = int(known_at[change.row]), int(stored.number[change.row])
            stream.announce(change, None if live else known, notify=live, cause=(number, known))
        if live:
            stream.announcer.release()
        silence.settled(stream, live)
        head.last_settled_at = stream.now
    head.frontier = max(head.frontier, int(stored.number.max()) + 1)


def keep(stream: StreamTransaction, engine: Engine, settled: int) -> None:
    stream.keep(stream.head, engine, settled)
    summarise(stream, engine)


def accept(stream: StreamTransaction, alarm: str) -> list[Alert]:
    """Take what an alarm has found as usual, and return the alerts that this ends.

    It is an event in the order of settling, so replays repeat it.
    """
    if not (firing := stream.firing()):
        return []
    stream.note("accept", alarm=alarm)
    changes = [alerts.ending(alarm, "", "The silence was accepted.")]
    if alarm in ENGINE_ALARMS and stream.head.kind:
        engine = stream.engine(to_change=True)
        changes = engine.accept(alarm)
        keep(stream, engine, 0)
    if any((alert.alarm, alert.subject) == (alarm, silence.DEADLINE) for alert in firing):
        changes.append(silence.accept_deadline(stream))
    return sorted(alert for alert in map(stream.announce, changes) if alert and alert.ended_at is not None)


def _follow_use(stream: StreamTransaction, engine: Engine) -> None:
    """End the alerts of models that have gone out of use, and start again those of models that are back."""
    gone, before = engine.out_of_use(), job_state.read(stream.connection, stream.id, "out of use", list[str]) or []
    if gone == before:
        return
    job_state.write(stream.connection, stream.id, "out of use", gone)
    for alert in stream.firing():
        if ALARMS[alert.alarm].watches == "model" and alert.evidence.get("model", "") in gone:
            stream.announce(alerts.ending(alert.alarm, alert.subject, "The model is out of use."))
    for change in engine.firing():
        if ALARMS[change.alarm].watches == "model" and change.evidence.get("model", "") in before:
            stream.announce(change)


def summarise(stream: StreamTransaction, engine: Engine) -> None:
    """Leave what the status and the metrics need of the engine where any replica can read it."""
    if stream.head.has_models:
        _follow_use(stream, engine)
    model = engine.latest()
    dimensions = ["horizon", *(f"label_{name}" for name in stream.configured.stream(stream.name).export_labels)]
    groups = {dimension: model.watch.groups(dimension, EXPORTED_GROUPS) for dimension in dimensions}
    summary = Summary(model.calibrator.method.describe(), groups, model.watch.errors(), engine.overdue.figures())
    summary.missing_labels = model.watch.missing_labels()
    summary.quantiles = engine.quantiles.figures() if engine.quantiles else None
    if engine.classes:
        summary.classes, summary.empty_sets = engine.classes.classes(), engine.classes.empty_sets()
    summary.others_set_aside = engine.set_aside(but=model)
    job_state.write(stream.connection, stream.id, "summary", summary)


@contextmanager
def _meanwhile(work: Callable[[], None], worth_a_thread: bool) -> Iterator[None]:
    """Have the work done by the end of the block. It overlaps the block, since kernels release the GIL."""
    if not worth_a_thread:
        work()
        yield
        return
    with ThreadPoolExecutor(1, "learner") as beside:
        done = beside.submit(work)
        yield
        done.result()
