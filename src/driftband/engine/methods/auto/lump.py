"""The chance that an outcome is exactly one value, the *atom*. Outcomes that fall on it teach nothing else.

The atom is zero, with a chance from a logistic regression. But a prediction that has nearly always been exact, as on
a solar night, is its own atom, and so is an outcome that has repeated far beyond chance, as in an outage.
"""

import math

from driftband.engine import vectors
from driftband.engine.compiled import jit
from driftband.engine.methods.auto import online
from driftband.engine.methods.auto.forecast import CROWDING
from driftband.engine.methods.auto.online import FAST, LONG, MEDIUM, SLOW, TINY, clip, gain, log_ratio, logit
from driftband.engine.methods.auto.records import LUMP_SIGNALS, Record, by_signal
from driftband.engine.methods.auto.regimes import senior_of
from driftband.engine.methods.auto.seasons import slots

LUMP_PRIOR, LUMP_DRIFT = 0.05, 1e-4  # As for the regressions of `forecast`.
STUCK = 10.0  # Nats of surprise at a repeated outcome, from which it is the atom.
HAZARD = 0.35  # A streak of n rounds ends with probability HAZARD / (n + HAZARD).
EXACT = 0.9  # The share of its outcomes from which a prediction is its own atom.
SURPRISING = 0.01  # A zero with less chance than this is gross.


def start(pool: Record) -> None:
    online.start(pool["lump"], LUMP_PRIOR)
    pool["lump"]["weights"] = by_signal(LUMP_SIGNALS, share=1.0, labels=1.0, recent=0.25, slot=0.25, onset=0.25)


@jit
def _is_exact(series: Record, prediction: float) -> bool:
    exact: bool = prediction == series.exact_value and series.inexact + HAZARD < (1 - EXACT) * series.exact_rows
    return exact


@jit
def is_stuck(series: Record) -> bool:
    stuck: bool = series.repeats > 0 and series.surprise > STUCK
    return stuck


@jit
def read(pool: Record, series: Record, row: Record, ticket: Record, back: bool) -> None:
    """Fill the ticket's atom and its chance."""
    if _is_exact(series, row.prediction):
        ticket.atom, ticket.lump = row.prediction, 1 - (series.inexact + HAZARD) / series.exact_rows
    elif is_stuck(series) and not back:
        rounds = min((1 + series.repeats) / (1 + series.delay), SLOW)
        ticket.atom, ticket.lump = series.outcome, rounds / (rounds + HAZARD)
    else:
        ticket.lump_fitted = True
        if pool.zero_share > 1e-4:
            _read_signals(pool, series, row, ticket)
            ticket.lump = _chance(pool, ticket)


@jit
def _chance(pool: Record, ticket: Record) -> float:
    return 1 / (1 + math.exp(-clip(vectors.dot(pool.lump.weights, ticket.lump_signals.values), 12.0)))


@jit
def _read_signals(pool: Record, series: Record, row: Record, ticket: Record) -> None:
    u, rows, regime = ticket.lump_signals, series.zero_rows, series.regimes[senior_of(series)]
    pooled = min(pool.zero_share, 1 - 1 / (1 + pool.learned))
    share = (rows * series.zero_share + 2 * pooled) / (rows + 2)
    u.constant, u.share, u.youth, u.shared = 1.0, logit(share), 1 / (1 + rows), pool.shared_zeros
    u.no_prediction = row.prediction <= 0
    if series.outcome:  # Where zeros come in seasons, one seldom follows another outcome.
        u.onset = logit((series.onsets + FAST * share) / (series.chances + FAST)) - u.share
    if rows:
        u.recent = logit(share + 0.8 * (series.recent_zeros - share) * rows / (rows + MEDIUM)) - u.share
        u.last = (series.outcome == 0) - share
        u.streak = math.log(1 + series.repeats * (1 - share)) if series.outcome == 0 else 0.0
        slot = slots(row.time, series.gap)[0]
        if slot >= 0:
            u.slot = logit(min(max(share + series.slot_zeros[slot], share / LONG), 1 - (1 - share) / LONG)) - u.share
    if regime.count:
        floor = 0.05 * regime.magnitude + TINY
        u.level = log_ratio(abs(row.prediction) + floor, regime.magnitude + floor)


@jit
def follow(series: Record, row: Record, ticket: Record) -> tuple[bool, bool]:
    """Take in any outcome. Returns whether it was a prediction that is always exact, and whether it is stuck."""
    exact, was_exact = row.outcome == row.prediction, _is_exact(series, row.prediction)
    unproven = series.exact_rows < FAST or 2 * series.inexact > series.exact_rows
    if exact and unproven and row.prediction != series.exact_value:
        series.exact_value, series.exact_rows, series.inexact = row.prediction, 0.0, 0.0
    if row.prediction == series.exact_value:
        series.exact_rows += 1 - series.exact_rows / SLOW
        series.inexact_streak = 0.0 if exact else series.inexact_streak + 1  # Several in a row are no accident.
        series.inexact = min(series.inexact + series.inexact_streak - series.inexact / SLOW, series.exact_rows)
    if exact and was_exact:
        return True, False

    same, chance = series.learned > 1 and row.outcome == series.outcome, series.repeat_rate + 1 / (series.learned + 1)
    if row.outcome == 0 and ticket.lump_fitted and ticket.stamp:
        chance = max(chance, ticket.lump) if same else max(ticket.lump, 1 / (series.learned + 1))
    elif not same:
        chance = 1.0
    if series.outcome:
        series.onsets += (row.outcome == 0) - series.onsets / SLOW
        series.chances += 1 - series.chances / SLOW
    series.surprise = same * series.surprise - math.log(min(chance, 1.0))
    series.outcome, series.repeats = row.outcome, same * (series.repeats + 1)
    if not is_stuck(series):
        series.repeat_rate += (same - series.repeat_rate) * gain(series.learned, SLOW)
    return False, is_stuck(series)


@jit
def learn(pool: Record, series: Record, row: Record, ticket: Record) -> None:
    zero, signals, crowd = row.outcome == 0, ticket.lump_signals.values, 1 + pool.delay
    series.zero_rows = min(series.zero_rows + 1, SLOW)
    pool.zero_share += (zero - pool.zero_share) / min(pool.learned, online.lengthened(SLOW, pool))
    series.zero_share += (zero - series.zero_share) / series.zero_rows
    if not zero or ticket.lump > SURPRISING:  # One that came out of the blue may be an outage.
        series.recent_zeros += (zero - series.recent_zeros) / min(series.zero_rows, MEDIUM)
    if not ticket.lump_signals.constant:
        return
    slot = slots(row.time, series.gap)[0]
    if slot >= 0:
        series.slot_zeros[slot] += (zero - series.zero_share - series.slot_zeros[slot]) / MEDIUM
    chance = _chance(pool, ticket)
    if zero and chance < SURPRISING:  # It may be an outage. If it recurs, the shares will come to expect it.
        return
    variance = max(chance * (1 - chance), SURPRISING if abs(zero - chance) > 0.5 else 0.0)
    online.observe(pool.lump, signals, variance / crowd**CROWDING, LUMP_DRIFT / crowd)
    vectors.scale_and_add(pool.lump.weights, 1.0, pool.lump.gain, (zero - chance) / variance)
    pool.shared_zeros += (4 * (zero - ticket.lump) - pool.shared_zeros) / (FAST + pool.delay / 2)
