"""Replacing a stream's state by a replay of its ledger: for new settings, for revisions and voids, or after damage.

The replay runs in small steps beside the state in force and takes over when it has caught up, so the stream goes on
serving, and a rebuild that is interrupted resumes. What was issued stands.
"""

import contextlib
from typing import NamedTuple

import structlog

from driftband.engine.alarms.signals import Change
from driftband.engine.state import DamagedStateError
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.settings import StreamSettings
from driftband_daemon.ledger import alerts, names, replays, settings_versions
from driftband_daemon.ledger.replays import Replay
from driftband_daemon.ledger.streams import Checkpoint
from driftband_daemon.writes import deadline, replay, settle
from driftband_daemon.writes.transaction import StreamTransaction

log = structlog.get_logger()


class Progress(NamedTuple):
    """In events: predictions issued and predictions settled."""

    done: int
    total: int


def begin(stream: StreamTransaction, settings: StreamSettings | None = None) -> None:
    """Start a rebuild of the whole history, under new settings or those that the stream has or is moving to."""
    edition = None
    if settings and settings.calibration() != stream.editions(target := _target_edition(stream))[target]:
        edition = 1 + max(settings_versions.read(stream.connection, stream.id))
        settings_versions.add(stream.connection, stream.id, edition, settings)
    replays.outdate_copies(stream.connection, stream.id)
    take_in_corrections(stream, edition)


def take_in_corrections(stream: StreamTransaction, edition: int | None = None) -> None:
    """Start a rebuild from the latest copy that still holds."""
    edition = _target_edition(stream) if edition is None else edition
    stream.head.unlearned, stream.head.rebuild_at = 0, None
    if stream.head.kind is None:  # Nothing has been predicted.
        stream.head.edition = edition
    else:
        replay.start(stream, "next", edition, as_revised=True)


def begin_if_idle(stream: StreamTransaction) -> None:
    """Start the rebuild that revisions have asked for. One under way ends first, or it might never end."""
    if stream.head.rebuild_at is not None and not replays.read(stream.connection, stream.id, "next"):
        take_in_corrections(stream)


def begin_recovery(stream: StreamTransaction) -> None:
    """Start to remake the state exactly as it was, unless a rebuild is about to replace it anyway."""
    if not replays.read(stream.connection, stream.id, "next"):
        replays.outdate_copies(stream.connection, stream.id)
        replay.start(stream, "next", stream.head.edition)


def step(stream: StreamTransaction) -> Progress | None:
    """Move a rebuild on. Returns None when none is under way any more."""
    head, following = stream.head, replays.read(stream.connection, stream.id, "next")
    if following is None:
        return None
    if following.as_revised:  # The step changes what the ledger says was learned.
        with contextlib.suppress(DamagedStateError):  # The rebuild is about to replace it.
            stream.save_state()
    try:
        replay.advance(stream, following, head.settled)
    except DamagedStateError as error:  # Raised before the step has written anything that a fresh start would miss.
        log.error("checkpoint_damaged", stream=stream.name, cause=str(error))
        replays.outdate_copies(stream.connection, stream.id)
        following = replay.start(stream, "next", following.edition, following.as_revised)
    if (following.issued, following.settled) != (head.issued, head.settled):
        return progress(following, head)
    _take_over(stream, following)
    return None


def progress(following: Checkpoint, head: Checkpoint) -> Progress:
    return Progress(following.issued + following.settled, head.issued + head.settled)


def _target_edition(stream: StreamTransaction) -> int:
    return (replays.read(stream.connection, stream.id, "next") or stream.head).edition


def _take_over(stream: StreamTransaction, following: Replay) -> None:
    head, fed = stream.head, stream.settings.spans()
    stream.discard(head)
    replays.delete(stream.connection, following)
    head.edition, head.generation, head.size = following.edition, following.generation, following.size
    head.edits, head.unsaved, head.ticketed = following.edits, 0, head.issued
    stream.note("swap")
    if names.has_doubts(stream.connection, stream.id):
        names.remove_doubtful(stream.connection, stream.id)
    engine = stream.engine()
    settle.summarise(stream, engine)
    for span in stream.settings.spans():
        if span not in fed:
            stream.start_total(span)

    # The replayed alarms may end up in another state than those they replace.
    firing = {(change.alarm, change.subject): change for change in engine.firing()}
    for alert in alerts.firing(stream.connection, stream.id)[stream.id]:
        if (
            alert.alarm in ENGINE_ALARMS
            and alert.subject != deadline.SUBJECT
            and (alert.alarm, alert.subject) not in firing
        ):
            stream.announce(Change(0, alert.alarm, alert.subject, False, "Ended by a rebuild.", {}), stream.now)
    for change in firing.values():
        stream.announce(change, stream.now)
    log.info("stream_rebuilt", stream=stream.name, method=stream.settings.method, settled=head.settled)
