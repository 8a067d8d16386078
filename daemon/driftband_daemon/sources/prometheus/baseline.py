"""Predictions for a series that comes with none: its last value while that is usual, and otherwise its usual value.

The *usual value* is the median at this time on like days, which are weekdays or weekend days. The *baseline* moves as
the usual value does, and is drawn towards the series over about an hour. The *limit* is a few times the furthest that
the series gets from the baseline on a typical day. A series that is beyond it for some minutes is *held*: the baseline
learns nothing and is the prediction, so the errors are large for as long as an outage lasts, and `drift` fires.
Finer forecasting is left to the stream's method.
"""

import copy
import math
from typing import Any

import numpy as np

from driftband.engine.arrays import Array, Floats
from driftband.engine.compiled import jit, kernel
from driftband.model.times import SECOND

MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
DAYS = 14  # The history that is used. Prometheus keeps 15 days by default.
LIKE_DAYS = 5  # The most that are used. From three on, one of them can be an outage.
LIMIT = 2.4  # In a typical day's furthest distances.
LEAST_LIMIT = 0.25  # Of the usual value, in a series that swings that much. Or a change of clocks would be an outage.
BLOCK = 15 * MINUTE  # Distances are averaged over this, and a job may run this much early or late.
WAIT = 8 * MINUTE  # Until `drift` may fire. Under `rate(...[5m])`, a blip of seconds lasts five or six.
ROWS = 3  # The large errors that `drift` needs, and that are part of the wait.
HELD_SCALE = 1 / 3  # Of the ordinary scale, so that even a noisy series' errors are gross to `drift` once it is held.
ADOPT = 0.9  # Days after which a change is the new normal. `drift` must see that before its own day is over.
FLOOR = 0.25  # A size that varies with the time of day never falls below this share of its mean.
YOUNG = 0.2  # A young series' errors are averaged over this share of its life, since a process starts busy.
CUT = 6.0  # In usual errors: the most that one error teaches.
TREND = 0.25  # Likewise, the least trend that is believed.
ROUNDING = 1e-6  # The history is kept in single precision.

Record = Any  # One element of an array of `_STATE`, whose fields compiled code reads as attributes.
_STATE = np.dtype(
    [
        ("seen", "i8"),  # Values so far.
        ("last", "f8"),
        ("least", "f8"),  # No prediction is lower: zero, until the series has been negative.
        ("baseline", "f8"),
        ("mean", "f8"),  # Of the values' sizes.
        ("swing", "f8"),  # Their mean distance from that.
        ("error", "f8"),  # The size of the last one-step error,
        ("usual_error", "f8"),  # and the geometric mean of the recent ones that were not zero.
        ("moves", "i8"),  # How many those were.
        ("trend", "f8"),  # The mean change that like days did not foresee.
        ("unusual", "i8"),  # Steps in a row.
        ("held", "?"),
        ("block", "f8"),  # The mean distance in the open block.
        ("furthest", "f8", 2 * (DAYS + 1)),  # Blocks, below and then above the baseline: today's, then by day.
        ("limits", "f8", 2),  # Below and above.
        ("room", "f8", DAYS),  # For medians, since a kernel cannot allocate.
    ],
    align=True,
)


class Baseline:
    """Of one series, whose step is in microseconds."""

    def __init__(self, step: int) -> None:
        self._step, self._state = step, np.zeros(1, _STATE)
        self._past = np.full((DAYS + 1) * DAY // max(step, MINUTE) + 2, np.nan, np.float32)
        self.last_step = 0  # With a value.

    def run(self, first: int, values: Floats) -> tuple[Floats, Floats]:
        """Each value's prediction from those before it, and the size that its error is expected to have.

        `first` counts steps since 1970, and follows the last call's. NaN is no value, or no prediction.
        """
        predictions, scales = np.full((2, len(values)), np.nan)
        _run(self._state, self._past, self._step, first, values, predictions, scales)
        if len(known := np.flatnonzero(~np.isnan(values))):
            self.last_step = first + int(known[-1])
        return predictions, scales

    def branch(self) -> "Baseline":
        """A copy for steps that this one will be given later. They share the history, which each writes by time."""
        other = copy.copy(self)
        other._state = self._state.copy()
        return other


@kernel
def _run(states: Array, past: Array, step: int, first: int, values: Floats, predicted: Floats, scales: Floats) -> None:
    state, slot = states[0], max(step, MINUTE)
    hour, day = max(HOUR // step, 4), max(DAY // step, 24)  # In steps, of which an average needs several.
    for index in range(len(values)):
        time, value = (first + index) * step, values[index]
        usual, change, agreed = _like_days(past, slot, time, state.room)
        if state.unusual > ADOPT * day:  # It starts afresh, as its noise has changed too.
            state.baseline, state.seen, state.unusual, state.held = state.last, 1, 0, False
        state.baseline += change * step / slot
        trend = state.trend if abs(state.trend) > TREND * state.usual_error else 0.0
        followed = max(state.last + agreed * step / slot + trend, state.least)
        if state.seen:
            predicted[index] = max(state.baseline, state.least) if state.held else followed
            scales[index] = _scale(state)
        elif not math.isnan(value):
            state.baseline = followed = value
        if not math.isnan(value):
            state.least = -math.inf if value < 0 else state.least
            unit = (abs(usual) / state.mean + FLOOR) if state.mean and not math.isnan(usual) else 1 + FLOOR
            distance = (value - state.baseline) / unit
            limit = math.inf
            if state.seen >= day and not math.isnan(usual):
                floor = min(state.swing, LEAST_LIMIT * abs(usual)) + ROUNDING * abs(value)
                limit = max(unit * state.limits[int(distance > 0)], floor)
            if _judge(state, past, step, time, value, usual, limit):
                _learn(state, value, value - followed, trend, hour, day)
            state.seen, state.last, state.error = state.seen + 1, value, abs(value - followed)
            _measure(state, distance, max(BLOCK // step, 1), day)
        past[time // slot % len(past)] = value


@jit
def _scale(state: Record) -> float:
    """With the last error in it, a shift that `rate` spreads over several steps gives one large scaled error."""
    usual = 2 * state.usual_error or (abs(state.last) or 1.0) / 100  # A series that has never moved has none.
    return float(HELD_SCALE * usual if state.held else usual + state.error)


@jit
def _judge(state: Record, past: Array, step: int, time: int, value: float, usual: float, limit: float) -> bool:
    """Hold or release the series, and return whether to learn from this value.

    A value is unusual if it is over half the limit from the baseline, from last week's value, and from the usual
    values around this time. The wait counts from there, or from a step before if the change is gradual, since `rate`
    takes minutes to show all of one.
    """
    slot, distance = max(step, MINUTE), abs(value - state.baseline)
    like_last_week = abs(value - past[(time - 7 * DAY) // slot % len(past)]) <= limit / 2
    unusual = distance > limit / 2 and (state.held or not like_last_week)
    if unusual:
        before = _like_days(past, slot, time - BLOCK, state.room)[0]
        after = _like_days(past, slot, time + BLOCK, state.room)[0]
        unusual = max(min(usual, before, after) - value, value - max(usual, before, after)) > limit / 2
    began_before = distance <= limit or abs(state.last - state.baseline) > limit / 4
    state.unusual = (state.unusual or int(began_before)) + 1 if unusual else 0
    state.held = unusual and (state.held or (distance > limit and (state.unusual + ROWS) * step >= WAIT))
    return not (state.held or (unusual and distance > limit))


@jit
def _learn(state: Record, value: float, error: float, trend: float, hour: int, day: int) -> None:
    state.baseline += (value - state.baseline) / min(state.seen + 1, hour)
    state.mean += (abs(value) - state.mean) / min(state.seen + 1, day)
    state.swing += (abs(abs(value) - state.mean) - state.swing) / min(state.seen + 1, day)
    # Neither blips nor rests may change the usual error much, or scaled errors would seem to drift.
    steps = max(hour / 2, 30.0)
    memory = min(1 + state.moves * YOUNG, steps)
    if abs(error) > 1e-12 * abs(value):  # Less is only the rounding in `rate`.
        ratio = min(max(abs(error) / state.usual_error, 1 / CUT), CUT) if state.moves else 1.0
        state.usual_error, state.moves = (state.usual_error or abs(error)) * ratio ** (1 / memory), state.moves + 1
    cut = CUT * state.usual_error
    state.trend += (min(max(error, -cut), cut) + trend - state.trend) / steps


@jit
def _measure(state: Record, distance: float, block: int, day: int) -> None:
    """Keep each day's furthest block on either side, and make the limits from their medians."""
    state.block += distance / block
    if state.seen % block == 0:
        today = int(state.block > 0) * (DAYS + 1)
        state.furthest[today], state.block = max(state.furthest[today], abs(state.block)), 0.0
    if state.seen % day == 0:
        days = state.seen // day
        for side in range(2):
            today = side * (DAYS + 1)
            state.furthest[today + 1 + (days - 1) % DAYS], state.furthest[today] = state.furthest[today], 0.0
            for one in range(DAYS):
                state.room[one] = state.furthest[today + 1 + one]
            known = min(days, DAYS)  # The fewer they are, the less sure their median.
            state.limits[side] = LIMIT * (1 + 2 / known) * _median(state.room, 0, known)
        # A series that only grows is never below its baseline, which says little about how far below it may get.
        state.limits[0] = max(state.limits[0], state.limits[1] / 2)
        state.limits[1] = max(state.limits[1], state.limits[0] / 2)


@jit
def _like_days(past: Array, slot: int, time: int, room: Floats) -> tuple[float, float, float]:
    """The usual value, NaN if there is none; its change since the slot before; and the change that all agree on."""
    count, least, most = 0, math.inf, -math.inf
    for days in range(1, DAYS + 1):
        then = time - days * DAY
        value, before = float(past[then // slot % len(past)]), float(past[(then // slot - 1) % len(past)])
        if _is_weekend(then) == _is_weekend(time) and abs(value - before) < math.inf:
            room[count], room[LIKE_DAYS + count] = value, before
            count, least, most = count + 1, min(least, value - before), max(most, value - before)
            if count == LIKE_DAYS:
                break
    if not count:
        return math.nan, 0.0, 0.0
    usual = _median(room, 0, count)
    return usual, usual - _median(room, LIKE_DAYS, count), min(max(0.0, least), most) if count >= 3 else 0.0


@jit
def _is_weekend(time: int) -> bool:
    return (time // DAY + 3) % 7 >= 5  # 1 January 1970 was a Thursday.


@jit
def _median(values: Floats, start: int, count: int) -> float:
    """It sorts them in place."""
    for end in range(start + 1, start + count):
        for place in range(end, start, -1):
            if values[place] < values[place - 1]:
                values[place], values[place - 1] = values[place - 1], values[place]
    return float(values[start + (count - 1) // 2] + values[start + count // 2]) / 2
