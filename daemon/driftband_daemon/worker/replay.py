"""Moves a checkpoint along a stream's recorded history, issuing and learning in the order that it first took."""

import msgspec
import numpy as np

from driftband.engine.arrays import Array
from driftband.engine.events import interleave
from driftband.engine.state import DamagedStateError
from driftband_daemon.ledger import checkpoints, outcomes, predictions, replays, settlements
from driftband_daemon.ledger.replays import Replay, Role
from driftband_daemon.ledger.stored import Stored
from driftband_daemon.worker.settle import STEP
from driftband_daemon.worker.stream import OpenStream
from driftband_daemon.worker.verdicts import judge


def start(stream: OpenStream, role: Role, edition: int, as_revised: bool = False) -> Replay:
    """A checkpoint at the start of the history that is kept, in place of any other with this role."""
    connection = stream.connection
    cut, superseded = replays.read(connection, stream.id, "cut"), replays.read(connection, stream.id, role)
    others = [stream.head, cut, replays.read(connection, stream.id, "next")]
    generation = 1 + max(other.generation for other in others if other)
    replay = Replay(stream.id, edition, generation, role=role, as_revised=as_revised)
    if cut:
        replay.issued, replay.settled = cut.issued, cut.settled
        if cut.edition == edition and is_whole(stream, cut):
            checkpoints.copy(connection, cut, generation)
            replay.size = cut.size
        else:  # What was learned before the cut is lost to these settings, which start there from nothing.
            numbers = checkpoints.ticketed(connection, cut)
            for first in range(0, len(numbers), STEP):
                pending = predictions.load(connection, stream.id, numbers[first : first + STEP])
                _, tickets = stream.engine(replay).calibrator.issue(pending.predictions)
                checkpoints.write_tickets(connection, replay, pending.number, tickets)
    if superseded:
        stream.discard(superseded)
    replays.save(connection, replay)
    return replay


def is_whole(stream: OpenStream, replay: Replay) -> bool:
    try:
        stream.engine(replay)
    except DamagedStateError:
        return False
    return True


def advance(stream: OpenStream, replay: Replay, until: int) -> None:
    """Take one step towards the position `until` in the order of settling."""
    connection, head = stream.connection, stream.head
    engine = stream.engine(replay, to_learn=True)
    ahead = predictions.load(connection, stream.id, np.arange(replay.issued, min(replay.issued + STEP, head.issued)))
    stop = min(until, replay.settled + STEP)
    if replay.issued + len(ahead) < head.issued:  # Settle nothing that came after a prediction not yet read.
        stop = min(stop, int(ahead.settled_before[-1]))
    new = ahead[ahead.settled_before <= stop]
    numbers, _ = settlements.read(connection, stream.id, replay.settled, stop)

    # The rows to replay are the predictions issued in this step, followed by the earlier ones that settle in it.
    earlier = numbers < replay.issued
    stored = Stored.concat([new, predictions.load(connection, stream.id, numbers[earlier])])
    rows = np.where(earlier, len(new) + np.cumsum(earlier) - 1, numbers - replay.issued)
    settled, values = stored[rows], engine.calibrator.no_outcomes(len(stored))
    values[rows] = _outcomes(stream, settled, replay.as_revised)
    tickets = engine.calibrator.blank_tickets(len(stored))
    checkpoints.take_tickets(connection, replay, numbers[earlier], tickets[len(new) :])
    order = interleave(np.arange(len(new)), new.settled_before, rows, np.arange(replay.settled, stop))
    engine.calibrator.replay(stored.predictions, values, order, tickets)

    if not settled.seed.all():
        judgement = judge(settled, values[rows], stream.editions())
        engine.watch.observe(judgement.for_alarms(engine.calibrator.settings.levels, replay.settled))
    waiting = np.setdiff1d(np.arange(len(new)), rows)
    checkpoints.write_tickets(connection, replay, new.number[waiting], tickets[waiting])
    replay.issued += len(new)
    stream.keep(replay, engine, len(rows))
    replays.save(connection, replay)


def _outcomes(stream: OpenStream, settled: Stored, as_revised: bool) -> Array:
    values = outcomes.find(stream.connection, stream.id, settled.predictions, stream.head.kind).outcome
    revised = np.flatnonzero([learned is not None for learned in settled.learned])
    if as_revised:
        predictions.set_learned(stream.connection, stream.id, settled.number[revised], None)
    else:
        values[revised] = [msgspec.json.decode(learned) for learned in settled.learned[revised]]
    return values
