"""The alarms that go by the clock. A job raises them.

`stale` and `idle`: outcomes, or predictions, have stopped coming. Their arrivals teach the usual pattern and end the
alarm. `outcome_within` is a deadline for each outcome, which raises `overdue` beside what that alarm learns.
"""

import math

import numpy as np
from sqlalchemy import func, select

from driftband.engine.alarms.signals import Change
from driftband.model.settings import seconds
from driftband.model.times import SECOND
from driftband_daemon.ledger import alerts, job_state, numbered, worker_uptime
from driftband_daemon.ledger.history import PLACED, row
from driftband_daemon.ledger.schema import BLOCK_BITS, blocks, predictions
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
_ACCEPTED = "deadline accepted"  # The job state that says when the late outcomes were last given up.


def read_pattern(stream: StreamTransaction, key: str) -> ArrivalPattern:
    return job_state.read(stream.connection, stream.id, key, ArrivalPattern) or ArrivalPattern()


def by_the_clock(last: int, look_from: int, now: int) -> tuple[int, int]:
    """The last arrival and the time of the next look. If the clock has gone back, the silence starts again now."""
    return (now, now + LEAST_ALLOWANCE) if last > now + worker_uptime.SLACK else (last, look_from)


def end(stream: StreamTransaction, ending: Change) -> bool:
    """Announce the ending if its alarm fires, and say whether it did."""
    fired = any(alert.alarm == ending.alarm for alert in alerts.firing(stream.connection, stream.id)[stream.id])
    if fired:
        stream.announce(ending, stream.now)
    return fired


def settled(stream: StreamTransaction, live: bool) -> None:
    """Call as outcomes settle, before the head moves on. It reads and writes only for the first batch in a minute."""
    head, now = stream.head, stream.now
    last = now if head.last_settled_at is None else head.last_settled_at
    if head.stale_from is None or last // MINUTE != now // MINUTE:
        fired = end(stream, Change(0, "stale", "", False, "Outcomes are settling again.", {}))
        if not (live or fired):  # Imported times say when outcomes were known, and not when they would be sent.
            return
        if live:
            pattern = read_pattern(stream, _OUTCOMES)
            issued_at = _issued_at(stream, head.frontier, now) or now
            learn(pattern, stream.settings.timezone, (min(last, now), now), (issued_at, now))
            job_state.write(stream.connection, stream.id, _OUTCOMES, pattern)
    head.stale_from = now + LEAST_ALLOWANCE


def judge_stale(stream: StreamTransaction, now: int) -> None:
    """Raise the alarm, or put off the next look until it could be due."""
    head = stream.head
    if head.stale_from is None or head.last_settled_at is None or head.issued <= head.frontier:
        return
    head.last_settled_at, head.stale_from = by_the_clock(head.last_settled_at, head.stale_from, now)
    if head.stale_from > now:  # Outcomes have just come, or another replica has looked.
        return
    pattern, last = read_pattern(stream, _OUTCOMES), head.last_settled_at
    if pattern.arrivals < LEAST_ARRIVALS:
        head.stale_from = None
        return
    issued_at = _issued_at(stream, head.frontier + _significant_streak(head) - 1, now)
    if issued_at is None:
        head.stale_from = now + min(max(LEAST_ALLOWANCE, (now - last) // 4), DAY)
        return
    # On its first day a stream's hours off are not known, but it is at work while its predictions keep coming.
    at_work = pattern.in_first_day and (head.newest_issued_at or last) > (last + now) // 2
    active = ActiveHours(
        pattern, stream.settings.timezone, worker_uptime.absences(stream.connection), every_hour=at_work
    )
    expected = Expectation(pattern, active)
    if (due := expected.due(last, issued_at, now, now + (LEAST_ALLOWANCE if pattern.in_first_day else 6 * HOUR))) > now:
        head.stale_from = due
    else:
        head.stale_from = None
        stream.announce(_change(head, now - last, expected), now)


def _significant_streak(head: Head) -> int:
    """How many predictions in a row must lack an outcome."""
    unanswered = 1 - head.settled / head.frontier
    return math.ceil(math.log(CHANCE) / math.log(unanswered)) if unanswered > 0 else 1


def _issued_at(stream: StreamTransaction, number: int, now: int) -> int | None:
    """A time ahead, claimed by the client or left by a wrong clock, says nothing; the silence alone then decides."""
    rows = numbered.select(stream.connection, predictions, ["issued_at"], {"stream": stream.id}, np.array([number]))
    if not rows:
        return None
    return int(rows[0][0]) if rows[0][0] <= now + worker_uptime.SLACK else stream.head.last_settled_at


def _change(head: Head, silent_for: int, expected: Expectation) -> Change:
    pending = head.predictions - head.counted
    summary = (
        f"No outcome has settled for {in_words(silent_for)}, well past this stream's usual rhythm and delay. "
        f"Predictions pending: {pending:,}."
    )
    evidence: dict[str, float | int | str] = {
        "silent_seconds": silent_for // SECOND,
        "allowed_seconds": expected.allowance // SECOND,
        "usual_delay_seconds": expected.delay // SECOND,
        "pending": pending,
    }
    return Change(0, "stale", "", True, summary, evidence)


def predicted(stream: StreamTransaction) -> None:
    """Call when live predictions come. It reads and writes only for the first batch in a minute."""
    head, now = stream.head, stream.now
    last = now if head.last_predicted_at is None else head.last_predicted_at
    if head.idle_from is None or last // MINUTE != now // MINUTE:
        fired = end(stream, Change(0, "idle", "", False, "Predictions are coming again.", {}))
        pattern = read_pattern(stream, _PREDICTIONS)
        learn(pattern, stream.settings.timezone, (min(last, now), now), (now, now), outage=fired)
        job_state.write(stream.connection, stream.id, _PREDICTIONS, pattern)
    head.last_predicted_at, head.idle_from = now, now + LEAST_ALLOWANCE


def judge_idle(stream: StreamTransaction, now: int) -> None:
    """Raise the alarm, or put off the next look until it could be due."""
    head = stream.head
    if head.idle_from is None or head.last_predicted_at is None:
        return
    head.last_predicted_at, head.idle_from = by_the_clock(head.last_predicted_at, head.idle_from, now)
    if head.idle_from > now:
        return
    pattern, last, head.idle_from = read_pattern(stream, _PREDICTIONS), head.last_predicted_at, None
    if pattern.arrivals < LEAST_ARRIVALS:
        return
    absences = worker_uptime.absences(stream.connection)
    expected = Expectation(pattern, ActiveHours(pattern, stream.settings.timezone, absences, pattern.in_first_day))
    if (due := expected.due(last, last, now, now + 6 * HOUR)) > now:
        head.idle_from = due
        return
    summary = f"No prediction has come for {in_words(now - last)}, well past this stream's usual rhythm."
    evidence = {"silent_seconds": (now - last) // SECOND, "allowed_seconds": expected.allowance // SECOND}
    stream.announce(Change(0, "idle", "", True, summary, dict(evidence)), now)


def judge_deadline(store: SqlStore, within: str | None, firing: bool, now: int) -> Change | None:
    """The change that is due, if any."""
    if within is None:
        return Change(0, "overdue", DEADLINE, False, "The deadline has been removed.", {}) if firing else None
    count, late = _count_late(store, int(seconds(within) * SECOND), now)
    if (late > (ENDS_AT if firing else FIRES_ABOVE) * count) == firing:
        return None
    summary = f"{late:,} of the last {count:,} predictions older than {within} have no outcome."
    ending = "Outcomes are within their deadline again. " if firing else ""
    return Change(0, "overdue", DEADLINE, not firing, ending + summary, {"predictions": count, "overdue": late})


def accept_deadline(store: SqlStore, now: int) -> Change:
    """Stop counting the outcomes that are late now."""
    job_state.write(store.connection, store.id, _ACCEPTED, now)
    return Change(0, "overdue", DEADLINE, False, "The late outcomes were accepted.", {})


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
