"""The alarms that go by the clock. A job raises them.

`stale` and `idle`: outcomes, or predictions, have stopped coming. Their arrivals teach the usual pattern and end the
alarm. `outcome_within` is a deadline for each outcome, which raises `overdue` beside what that alarm learns.
"""

import math
from itertools import pairwise

import numpy as np
from sqlalchemy import ColumnElement, Connection, func, select

from driftband.engine.alarms.signals import Change
from driftband.model.settings import seconds
from driftband.model.times import SECOND
from driftband_daemon.ledger import alerts, bulk, job_state, predictions
from driftband_daemon.ledger.history import PLACED, row
from driftband_daemon.ledger.schema import BLOCK_BITS, attendance, blocks, heads
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.streams import Head
from driftband_daemon.writes.arrival_pattern import (
    DAY,
    HOUR,
    LEAST_ALLOWANCE,
    LEAST_ARRIVALS,
    MINUTE,
    ActiveHours,
    ArrivalPattern,
    Expectation,
    Span,
    in_words,
    learn,
)
from driftband_daemon.writes.transaction import StreamTransaction

# Some predictions never get an outcome. `stale` needs a streak of those that is this unlikely by chance.
CHANCE = 1e-4
_OUTCOMES, _PREDICTIONS = "rhythm", "prediction_pattern"  # The job states that hold their patterns.
DEADLINE = "outcome_within"
LATEST = 1_000  # Of the predictions that are past their deadline.
FIRES_ABOVE, ENDS_AT = 0.05, 0.025  # Shares of those that have no outcome.
SLACK = 90 * SECOND  # Above the time between two calls of `note_uptime`, and above any skew between replicas' clocks.
_SPANS_KEPT = 100
_ACCEPTED = "deadline accepted"  # The job state that says when the late outcomes were last given up.


def note_uptime(connection: Connection, now: int, serverless: bool) -> None:
    """Extend the span in which a worker has been running, or begin another. Between spans, silence says nothing.

    A clock that jumps ahead looks like an absence. A ledger with no server has none: whoever has rows for it opens it.
    """
    since, until = attendance.c.since, attendance.c.until
    connection.execute(attendance.delete().where(since > now + SLACK))  # The clock has gone back.
    latest = connection.scalar(select(func.max(since)).where(until >= (0 if serverless else now - SLACK)))
    bulk.upsert(connection, attendance, 1, {"since": now if latest is None else latest, "until": now})
    too_old = select(since).order_by(since.desc()).offset(_SPANS_KEPT).limit(1)
    if latest is None and (oldest := connection.scalar(too_old)):
        connection.execute(attendance.delete().where(since <= oldest))


def _absences(stream: StreamTransaction) -> list[Span]:
    spans = stream.connection.execute(select(attendance).order_by(attendance.c.since)).all()
    return [(before.until, after.since) for before, after in pairwise(spans)]


def may_be_due(now: int) -> ColumnElement[bool]:
    """Of a head: `stale` or `idle` could fire, or its last rows came in the future, by a wrong clock."""
    head, future = heads.c, now + SLACK
    stale = (head.stale_from <= now) | (head.stale_from.is_not(None) & (head.last_settled_at > future))
    idle = (head.idle_from <= now) | (head.idle_from.is_not(None) & (head.last_predicted_at > future))
    return (stale & (head.issued > head.frontier)) | idle


def _pattern(stream: StreamTransaction, key: str) -> ArrivalPattern:
    return job_state.read(stream.connection, stream.id, key, ArrivalPattern) or ArrivalPattern()


def _by_the_clock(last: int, look_from: int, now: int) -> tuple[int, int]:
    """The last arrival and the time of the next look. If the clock has gone back, the silence starts again now."""
    return (now, now + LEAST_ALLOWANCE) if last > now + SLACK else (last, look_from)


def settled(stream: StreamTransaction, live: bool) -> None:
    """Call as outcomes settle, before the head moves on. It reads and writes only for the first batch in a minute."""
    head, now = stream.head, stream.now
    last = now if head.last_settled_at is None else head.last_settled_at
    if head.stale_from is None or last // MINUTE != now // MINUTE:
        fired = stream.announce(alerts.ending("stale", "", "Outcomes are settling again."))
        if not (live or fired):  # Imported times say when outcomes were known, and not when they would be sent.
            return
        if live:
            pattern = _pattern(stream, _OUTCOMES)
            issued_at = _issued_at(stream, head.frontier, now) or now
            learn(pattern, stream.settings.timezone, (min(last, now), now), (issued_at, now))
            job_state.write(stream.connection, stream.id, _OUTCOMES, pattern)
    head.stale_from = now + LEAST_ALLOWANCE


def judge_stale(stream: StreamTransaction, now: int) -> None:
    """Raise the alarm, or put off the next look until it could be due."""
    head = stream.head
    if head.stale_from is None or head.last_settled_at is None or head.issued <= head.frontier:
        return
    head.last_settled_at, head.stale_from = _by_the_clock(head.last_settled_at, head.stale_from, now)
    if head.stale_from > now:  # Outcomes have just come, or another replica has looked.
        return
    pattern, last = _pattern(stream, _OUTCOMES), head.last_settled_at
    if pattern.arrivals < LEAST_ARRIVALS:
        head.stale_from = None
        return
    issued_at = _issued_at(stream, head.frontier + _significant_streak(head) - 1, now)
    if issued_at is None:
        head.stale_from = now + min(max(LEAST_ALLOWANCE, (now - last) // 4), DAY)
        return
    # On its first day a stream's hours off are not known, but it is at work while its predictions keep coming.
    at_work = pattern.in_first_day and (head.newest_issued_at or last) > (last + now) // 2
    expected = Expectation(pattern, ActiveHours(pattern, stream.settings.timezone, _absences(stream), at_work))
    if (due := expected.due(last, issued_at, now, now + (LEAST_ALLOWANCE if pattern.in_first_day else 6 * HOUR))) > now:
        head.stale_from = due
        return
    head.stale_from, pending = None, head.predictions - head.counted
    summary = (
        f"No outcome has settled for {in_words(now - last)}, well past this stream's usual rhythm and delay. "
        f"Predictions pending: {pending:,}."
    )
    evidence = {"silent_seconds": (now - last) // SECOND, "allowed_seconds": expected.allowance // SECOND}
    evidence |= {"usual_delay_seconds": expected.delay // SECOND, "pending": pending}
    stream.announce(Change(0, "stale", "", True, summary, dict(evidence)), now)


def _significant_streak(head: Head) -> int:
    """How many predictions in a row must lack an outcome."""
    unanswered = 1 - head.settled / head.frontier
    return math.ceil(math.log(CHANCE) / math.log(unanswered)) if unanswered > 0 else 1


def _issued_at(stream: StreamTransaction, number: int, now: int) -> int | None:
    """A time ahead, claimed by the client or left by a wrong clock, says nothing; the silence alone then decides."""
    rows = predictions.select(stream.connection, stream.id, np.array([number]), "issued_at")
    if not rows:
        return None
    return int(rows[0][0]) if rows[0][0] <= now + SLACK else stream.head.last_settled_at


def predicted(stream: StreamTransaction) -> None:
    """Call when live predictions come. It reads and writes only for the first batch in a minute."""
    head, now = stream.head, stream.now
    last = now if head.last_predicted_at is None else head.last_predicted_at
    if head.idle_from is None or last // MINUTE != now // MINUTE:
        fired = stream.announce(alerts.ending("idle", "", "Predictions are coming again."))
        pattern = _pattern(stream, _PREDICTIONS)
        learn(pattern, stream.settings.timezone, (min(last, now), now), (now, now), outage=bool(fired))
        job_state.write(stream.connection, stream.id, _PREDICTIONS, pattern)
    head.last_predicted_at, head.idle_from = now, now + LEAST_ALLOWANCE


def judge_idle(stream: StreamTransaction, now: int) -> None:
    """Raise the alarm, or put off the next look until it could be due."""
    head = stream.head
    if head.idle_from is None or head.last_predicted_at is None:
        return
    head.last_predicted_at, head.idle_from = _by_the_clock(head.last_predicted_at, head.idle_from, now)
    if head.idle_from > now:
        return
    pattern, last, head.idle_from = _pattern(stream, _PREDICTIONS), head.last_predicted_at, None
    if pattern.arrivals < LEAST_ARRIVALS:
        return
    active = ActiveHours(pattern, stream.settings.timezone, _absences(stream), pattern.in_first_day)
    expected = Expectation(pattern, active)
    if (due := expected.due(last, last, now, now + 6 * HOUR)) > now:
        head.idle_from = due
        return
    summary = f"No prediction has come for {in_words(now - last)}, well past this stream's usual rhythm."
    evidence = {"silent_seconds": (now - last) // SECOND, "allowed_seconds": expected.allowance // SECOND}
    stream.announce(Change(0, "idle", "", True, summary, dict(evidence)), now)


def judge_deadline(store: SqlStore, within: str | None, firing: bool, now: int) -> Change | None:
    """The change that is due, if any."""
    if within is None:
        return alerts.ending("overdue", DEADLINE, "The deadline has been removed.") if firing else None
    count, late = _count_late(store, int(seconds(within) * SECOND), now)
    if (late > (ENDS_AT if firing else FIRES_ABOVE) * count) == firing:
        return None
    summary = f"{late:,} of the last {count:,} predictions older than {within} have no outcome."
    ending = "Outcomes are within their deadline again. " if firing else ""
    return Change(0, "overdue", DEADLINE, not firing, ending + summary, {"predictions": count, "overdue": late})


def accept_deadline(stream: StreamTransaction) -> Change:
    """Stop counting the outcomes that are late now."""
    job_state.write(stream.connection, stream.id, _ACCEPTED, stream.now)
    return alerts.ending("overdue", DEADLINE, "The late outcomes were accepted.")


def _count_late(store: SqlStore, within: int, now: int) -> tuple[int, int]:
    """How many of the latest predictions are due, and how many of those are late. A void outcome has come."""
    connection, cutoff = store.connection, now - within
    block = connection.scalar(
        select(func.max(blocks.c.block)).where(blocks.c.stream == store.id, blocks.c.earliest < cutoff)
    )
    counted = row.stream == store.id, row.number < ((block or 0) + 1) << BLOCK_BITS, ~row.seed, row.void == 0
    latest = select(row.number, row.missed).where(*counted, cutoff > PLACED).order_by(row.number.desc()).limit(LATEST)
    due = connection.execute(latest).all()
    if not (numbers := [number for number, missed in due if missed is None]):
        return len(due), 0
    pending = store.load(np.array(numbers)).predictions
    is_late = ~store.had_void_outcomes(pending)
    if (accepted_at := job_state.read(connection, store.id, _ACCEPTED, int)) is not None:
        is_late &= pending.axis_times() + within >= accepted_at
    return len(due), int(is_late.sum())
