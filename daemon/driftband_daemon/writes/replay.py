"""Moves a checkpoint along a stream's recorded history, issuing and learning in the original order."""

from functools import partial

import numpy as np

from driftband.engine.state import DamagedStateError
from driftband.model.alarms import ENGINE_ALARMS
from driftband.stream.engine import Engine
from driftband.stream.ingest import names_in
from driftband.stream.replay import replay_stored
from driftband_daemon.ledger import checkpoints, journal, names, predictions, replays, settlements, tickets
from driftband_daemon.ledger.replays import Replay
from driftband_daemon.writes.settle import STEP
from driftband_daemon.writes.transaction import StreamTransaction


def start(stream: StreamTransaction, role: str, edition: int, as_revised: bool = False) -> Replay:
    """A checkpoint in place of any other with this role. `next` starts at the latest copy, if there is one."""
    connection, others = stream.connection, replays.read_all(stream.connection, stream.id)
    replay = Replay(stream.id, edition, replays.new_generation(stream.head, others), role=role, as_revised=as_revised)
    cut = next((other for other in others if other.role == "cut"), None)
    copies = [other for other in others if other.is_copy and role == "next"]
    if origin := copies[-1] if copies else cut:
        replay.issued, replay.settled = origin.issued, origin.settled
        if copies or (origin.edition == edition and is_whole(stream, origin)):
            checkpoints.copy(connection, origin, replay.generation)
            replay.size, replay.edits = origin.size, origin.edits
        else:  # What was learned before the cut is lost to these settings, which start there from nothing.
            numbers = tickets.holders(connection, origin)
            for first in range(0, len(numbers), STEP):
                pending = predictions.load(connection, stream.id, numbers[first : first + STEP])
                _, held = stream.engine(replay).issue(pending.predictions)
                tickets.write(connection, replay, pending.number, held)
    for other in others:
        if other.role == role:
            stream.discard(other)
    replays.save(connection, replay)
    return replay


def is_whole(stream: StreamTransaction, replay: Replay) -> bool:
    try:
        stream.engine(replay)
    except DamagedStateError:
        return False
    return True


def advance(stream: StreamTransaction, replay: Replay, until: int) -> None:
    """Take one step towards the position `until` in the order of settling."""
    connection, head = stream.connection, stream.head
    engine = stream.engine(replay, to_change=True)
    # Each step writes the pages that it changes, so a larger state takes longer steps.
    step = STEP * min(1 + engine.size() // 500, 4)
    last, accepted = min(replay.issued + step, head.issued), journal.read(connection, stream.id, "accept")
    stop = min(until, replay.settled + step, *(entry.settled for entry in accepted if entry.settled > replay.settled))
    later = predictions.first_issued_after(connection, stream.id, range(replay.issued, last), stop)
    last = last if later is None else later
    ahead = predictions.find(connection, stream.id, np.arange(replay.issued, last))
    if later is None and last < head.issued:  # Settle nothing that came after a prediction not yet read.
        stop = min(stop, int(ahead.settled_before.max(initial=replay.settled)))
    new, standing = ahead[ahead.void == 0], settlements.standing(connection, head, replay.settled, stop)
    take, editions = partial(tickets.take, connection, replay), stream.editions()
    _accept_again(engine, accepted, replay.settled)  # It may have come since the last step.
    judgement, waiting, held = replay_stored(stream, engine, editions, new, standing, take, replay.as_revised)
    _accept_again(engine, accepted, stop)

    if replay.as_revised:
        predictions.mark_learned(connection, stream.id, judgement.stored)
    if replay.role == "next" and names.has_doubts(connection, stream.id):
        names.confirm(connection, stream.id, names_in(new.predictions, engine.settings.group_by), replay.issued)
    tickets.write(connection, replay, waiting, held)
    replay.issued = last
    stream.keep(replay, engine, stop - replay.settled)
    replays.save(connection, replay)


def _accept_again(engine: Engine, accepted: list[journal.Entry], position: int) -> None:
    for entry in accepted:
        if entry.settled == position and entry.details["alarm"] in ENGINE_ALARMS:
            engine.accept(entry.details["alarm"])
