"""`stale`: outcomes have stopped settling. Settling teaches the pattern and ends the alarm, and a job raises it."""

import math

import numpy as np

from driftband.engine.alarms.signals import Change
from driftband.model.times import SECOND
from driftband_daemon.ledger import job_state, numbered, worker_uptime
from driftband_daemon.ledger.schema import predictions
from driftband_daemon.ledger.streams import Head
from driftband_daemon.writes import silence
from driftband_daemon.writes.arrival_pattern import (
    DAY,
    HOUR,
    LEAST_ALLOWANCE,
    LEAST_ARRIVALS,
    MINUTE,
    ActiveHours,
    Expectation,
    in_words,
    learn,
)
from driftband_daemon.writes.transaction import StreamTransaction

# Some predictions never get an outcome. `stale` needs a streak of those that is this unlikely by chance.
CHANCE = 1e-4
_PATTERN = "rhythm"


def settled(stream: StreamTransaction, live: bool) -> None:
    """Call as outcomes settle, before the head moves on. It reads and writes only for the first batch in a minute."""
    head, now = stream.head, stream.now
    last = now if head.last_settled_at is None else head.last_settled_at
    if head.stale_from is None or last // MINUTE != now // MINUTE:
        fired = silence.end(stream, Change(0, "stale", "", False, "Outcomes are settling again.", {}))
        if not (live or fired):  # Imported times say when outcomes were known, and not when they would be sent.
            return
        if live:
            pattern = silence.read_pattern(stream, _PATTERN)
            issued_at = _issued_at(stream, head.frontier, now) or now
            learn(pattern, stream.settings.timezone, (min(last, now), now), (issued_at, now))
            job_state.write(stream.connection, stream.id, _PATTERN, pattern)
    head.stale_from = now + LEAST_ALLOWANCE


def judge(stream: StreamTransaction, now: int) -> None:
    """Raise the alarm, or put off the next look until it could be due."""
    head = stream.head
    if head.stale_from is None or head.last_settled_at is None or head.issued <= head.frontier:
        return
    head.last_settled_at, head.stale_from = silence.by_the_clock(head.last_settled_at, head.stale_from, now)
    if head.stale_from > now:  # Outcomes have just come, or another replica has looked.
        return
    pattern, last = silence.read_pattern(stream, _PATTERN), head.last_settled_at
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
