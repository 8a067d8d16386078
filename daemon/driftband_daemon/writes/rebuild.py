"""Replacing a stream's state by a replay of its ledger: for new settings, for revisions and voids, or after damage.

The replay runs in small steps beside the state in force and takes over when it has caught up, so the stream goes on
serving, and a rebuild that is interrupted resumes. What was issued stands.
"""

import contextlib
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from driftband.engine.state import DamagedStateError
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.settings import StreamSettings
from driftband.stream.engine import Engine
from driftband.stream.ingest import names_in
from driftband.stream.replay import replay_stored
from driftband.stream.tally import mean
from driftband_daemon.ledger import (
    alerts,
    checkpoints,
    journal,
    names,
    predictions,
    settlements,
    stored_settings,
    tickets,
)
from driftband_daemon.ledger.checkpoints import Replay
from driftband_daemon.ledger.streams import Checkpoint
from driftband_daemon.writes import settle, silence
from driftband_daemon.writes.settle import STEP
from driftband_daemon.writes.transaction import StreamTransaction

_LATEST = 500  # Predictions.

log = structlog.get_logger()


class Progress(NamedTuple):
    """In events: predictions issued and predictions settled."""

    done: int
    total: int


def begin(stream: StreamTransaction, settings: StreamSettings | None = None) -> None:
    """Start a rebuild of the whole history, under new settings or those that the stream has or is moving to."""
    edition = None
    if settings and settings.calibration() != stream.editions(target := _target_edition(stream))[target]:
        edition = 1 + max(stored_settings.versions(stream.connection, stream.id))
        stored_settings.add_version(stream.connection, stream.id, edition, settings)
    checkpoints.outdate_copies(stream.connection, stream.id)
    take_in_corrections(stream, edition)


def take_in_corrections(stream: StreamTransaction, edition: int | None = None) -> None:
    """Start a rebuild from the latest copy that still holds."""
    edition = _target_edition(stream) if edition is None else edition
    stream.head.unlearned, stream.head.rebuild_at = 0, None
    if stream.head.kind is None:  # Nothing has been predicted.
        stream.head.edition = edition
    else:
        start_replay(stream, "next", edition, as_revised=True)


def begin_if_idle(stream: StreamTransaction) -> None:
    """Start the rebuild that revisions have asked for. One under way ends first, or it might never end."""
    if stream.head.rebuild_at is not None and not stream.replay("next"):
        take_in_corrections(stream)


def begin_recovery(stream: StreamTransaction) -> None:
    """Start to remake the state exactly as it was, unless a rebuild is about to replace it anyway."""
    if not stream.replay("next"):
        checkpoints.outdate_copies(stream.connection, stream.id)
        start_replay(stream, "next", stream.head.edition)


def step(stream: StreamTransaction) -> Progress | None:
    """Move a rebuild on. Returns None when none is under way any more."""
    head, following = stream.head, stream.replay("next")
    if following is None:
        return None
    if following.as_revised:  # The step changes what the ledger says was learned.
        with contextlib.suppress(DamagedStateError):  # The rebuild is about to replace it.
            stream.save_state()
    try:
        advance_replay(stream, following, head.settled)
    except DamagedStateError as error:  # Raised before the step has written anything that a fresh start would miss.
        log.error("checkpoint_damaged", stream=stream.name, cause=str(error))
        checkpoints.outdate_copies(stream.connection, stream.id)
        following = start_replay(stream, "next", following.edition, following.as_revised)
    if (following.issued, following.settled) != (head.issued, head.settled):
        return progress(following, head)
    _take_over(stream, following)
    return None


def progress(following: Checkpoint, head: Checkpoint) -> Progress:
    return Progress(following.issued + following.settled, head.issued + head.settled)


def _target_edition(stream: StreamTransaction) -> int:
    return (stream.replay("next") or stream.head).edition


def _widths(stream: StreamTransaction, engine: Engine) -> list[tuple[float, float | None]]:
    """At each level, the mean width that the engine would now give the latest predictions."""
    stored, settings = stream.find(np.arange(max(stream.head.issued - _LATEST, 0), stream.head.issued)), engine.settings
    batch = stored.predictions[stored.void == 0]
    if not len(batch) or engine.has_new_model(batch):  # Issuing for a new model would change the state.
        return []
    widths = engine.issue(batch)[0].widths(settings.sides, batch.prediction)
    return list(zip(settings.levels, map(mean, widths.T), strict=True))


def _take_over(stream: StreamTransaction, following: Replay) -> None:
    head, fed = stream.head, stream.settings.spans()
    stream.discard(head)
    checkpoints.delete_record(stream.connection, following)
    head.edition, head.generation, head.size = following.edition, following.generation, following.size
    head.edits, head.unsaved, head.ticketed = following.edits, 0, head.issued
    if names.has_doubts(stream.connection, stream.id):
        names.remove_doubtful(stream.connection, stream.id)
    engine = stream.engine()
    stream.note("swap", widths=_widths(stream, engine))
    settle.summarise(stream, engine)
    for span in stream.settings.spans():
        if span not in fed:
            stream.start_total(span)

    # The replayed alarms may end up in another state than those they replace.
    firing = {(change.alarm, change.subject): change for change in engine.firing()}
    for alert in stream.firing():
        if (
            alert.alarm in ENGINE_ALARMS
            and alert.subject != silence.DEADLINE
            and (alert.alarm, alert.subject) not in firing
        ):
            stream.announce(alerts.ending(alert.alarm, alert.subject, "Ended by a rebuild."))
    for change in firing.values():
        stream.announce(change)
    log.info("stream_rebuilt", stream=stream.name, method=stream.settings.method, settled=head.settled)


def start_replay(stream: StreamTransaction, role: str, edition: int, as_revised: bool = False) -> Replay:
    """A checkpoint in place of any other with this role. `next` starts at the latest copy, if there is one."""
    connection, others = stream.connection, checkpoints.read_all(stream.connection, stream.id)
    replay = Replay(
        stream.id, edition, checkpoints.new_generation(stream.head, others), role=role, as_revised=as_revised
    )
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
                pending = stream.load(numbers[first : first + STEP])
                _, held = stream.engine(replay).issue(pending.predictions)
                tickets.write(connection, replay, pending.number, held)
    for other in others:
        if other.role == role:
            stream.discard(other)
    checkpoints.save(connection, replay)
    return replay


def is_whole(stream: StreamTransaction, replay: Replay) -> bool:
    try:
        stream.engine(replay)
    except DamagedStateError:
        return False
    return True


def advance_replay(stream: StreamTransaction, replay: Replay, until: int) -> None:
    """Take one step towards the position `until` in the order of settling."""
    connection, head = stream.connection, stream.head
    engine = stream.engine(replay, to_change=True)
    # Each step writes the pages that it changes, so a larger state takes longer steps.
    step = STEP * min(1 + engine.size() // 500, 4)
    last, accepted = min(replay.issued + step, head.issued), journal.read(connection, stream.id, "accept")
    stop = min(until, replay.settled + step, *(entry.settled for entry in accepted if entry.settled > replay.settled))
    later = predictions.first_issued_after(connection, stream.id, range(replay.issued, last), stop)
    last = last if later is None else later
    ahead = stream.find(np.arange(replay.issued, last))
    if later is None and last < head.issued:  # Settle nothing that came after a prediction not yet read.
        stop = min(stop, int(ahead.settled_before.max(initial=replay.settled)))
    new, standing = ahead[ahead.void == 0], settlements.standing(connection, head, replay.settled, stop)
    take, editions = partial(tickets.take, connection, replay), stream.editions()
    _accept_again(engine, accepted, replay.settled)  # It may have come since the last step.
    judgement, waiting, held = replay_stored(stream, engine, editions, new, standing, take, replay.as_revised)
    _accept_again(engine, accepted, stop)

    if replay.as_revised:
        stream.mark_learned(judgement.stored)
    if replay.role == "next" and names.has_doubts(connection, stream.id):
        names.confirm(connection, stream.id, names_in(new.predictions, engine.settings.group_by), replay.issued)
    tickets.write(connection, replay, waiting, held)
    replay.issued = last
    stream.keep(replay, engine, stop - replay.settled)
    checkpoints.save(connection, replay)


def _accept_again(engine: Engine, accepted: list[journal.Entry], position: int) -> None:
    for entry in accepted:
        if entry.settled == position and entry.details["alarm"] in ENGINE_ALARMS:
            engine.accept(entry.details["alarm"])
