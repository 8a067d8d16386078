"""Settling: judge each prediction as it was issued, and let the calibrator and the alarms learn."""

import numpy as np

from driftband.engine.arrays import Array, Integers
from driftband_daemon.alerts import notifications, stale
from driftband_daemon.ledger import notes, predictions, settlements, tallies, tickets
from driftband_daemon.ledger.stored import Stored, overlay
from driftband_daemon.status import Summary
from driftband_daemon.worker.stream import Engine, OpenStream
from driftband_daemon.worker.verdicts import judge

STEP = 1000  # Predictions in one transaction: about 10 ms, which is how long a request can wait behind it.
EXPORTED_GROUPS = 30  # Values of the horizon, and of each of `export_labels`, that become metric labels.


def step(stream: OpenStream) -> bool:
    """Settle the next predictions in the queue, and return whether any are left."""
    connection, head = stream.connection, stream.head
    if head.settled < head.queued:
        engine = stream.engine(to_learn=True)
        queued = settlements.read(connection, head, head.settled, min(head.queued, head.settled + STEP))
        if not len(queued.numbers):
            raise LookupError("the ledger lacks the outcomes that it has queued")
        stored = predictions.load(connection, stream.id, queued.numbers)
        values, held = overlay(queued.outcomes, stored.revised), engine.calibrator.blank_tickets(len(stored))
        tickets.take(connection, head, queued.numbers, held)
        engine.calibrator.learn(stored.predictions, held, values)
        predictions.mark_learned(connection, stream.id, stored)
        record(stream, engine, stored, values, queued.known_at, live=True)
    return head.settled < head.queued


def record(stream: OpenStream, engine: Engine, stored: Stored, values: Array, known_at: Integers, live: bool) -> None:
    """Write verdicts, counters, alerts and the checkpoint for predictions that the calibrator has just learned."""
    connection, head = stream.connection, stream.head
    judgement = judge(stored, values, stream.editions())
    predictions.mark(connection, stream.id, stored.number, judgement.missed)

    counters, keep = tallies.load(connection, stream.id), stream.configured.stream(stream.name).recent
    for level, rows, (verdicts, widths, unbounded, _) in judgement.counted():
        counters[level].add(stored.number[rows], verdicts[rows], widths[rows], unbounded[rows], known_at[rows], keep)
        tallies.save(connection, stream.id, level, counters[level])

    if not stored.seed.all():
        changes = engine.watch.observe(judgement.for_alarms(stream.settings.levels, head.settled)).changes
        times = np.full(len(stored), stream.now) if live else known_at[~stored.seed]
        for change in changes:
            number = int(stored.number[~stored.seed][change.row])
            stream.announce(change, int(times[change.row]), notify=live, number=number)
        if live:
            notifications.release(stream)
        stale.settled(stream, live)
        head.last_settled_at = stream.now
    head.frontier = max(head.frontier, int(stored.number.max()) + 1)
    stream.keep(head, engine, len(stored))
    summarise(stream, engine)


def summarise(stream: OpenStream, engine: Engine) -> None:
    """Leave what the status and the metrics need of the engine where any replica can read it."""
    dimensions = ["horizon", *(f"label_{name}" for name in stream.configured.stream(stream.name).export_labels)]
    groups = {dimension: engine.watch.groups(dimension, EXPORTED_GROUPS) for dimension in dimensions}
    notes.write(stream.connection, stream.id, "summary", Summary(engine.calibrator.method.describe(), groups))
