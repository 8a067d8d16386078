"""Runs a list of tests over rows, for the stream and for each row's groups. It stops wherever one has news."""

import math
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import reference, rhythm, track
from driftband.engine.alarms.groups import GROUPS, HORIZON, STREAM
from driftband.engine.alarms.track import Record
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.compiled import jit, kernel
from driftband.engine.state import BLANK
from driftband.model.fields import NO_TIME

GROUP_ODDS, GROUP_EXTRA = 1.15, 0.5  # A group is tolerated more, as there are many.
RECENT_ROWS = 250  # That the figures for the metrics are from.
# A scale states each series' own noise, but not the blips that all share, as a service's metrics do. Where steps take
# at most so many microseconds, waiting costs little, so a whole step of such rows counts as one target.
QUICK = 300_000_000
_LOOK_EVERY, SOON = 256, 16  # Rows between looks at the episodes; and likewise, once an hour has passed.
_UNBOUNDED = math.log(100)  # An unbounded interval counts as so much wider than usual.
# For a test of classes: a row's score counts in the track of its true class; or it is 1 there, and 0 in the others.
OF_TRUE_CLASS, SHARE = 1, 2


class Test(NamedTuple):
    """One score that an alarm watches, and how much of a rise it tolerates for ever."""

    alarm: str  # Empty for one that raises no alert.
    name: str
    kinds: int = STREAM | GROUPS  # Whose tracks may fire.
    promised: float = 0.0  # The mean to expect. With 0, each track expects its own past mean.
    odds: float = 1.0  # The rise that is tolerated: a factor on the odds, and then a share of the way to 1.
    slack: float = 0.0
    rows_per_flip: float = 1.0  # At least. A graded score varies less than a coin, and may go below 1.
    shared: float = 0.2  # Until it is measured: the share of variance that a step's rows have in common,
    growth: float = 1.5  # and the factor by which dispersion grows from one band to the next.
    fewest: int = 3  # Targets that an alert needs.
    extra: float = 0.0  # Nats of evidence, beyond the usual threshold.
    gross: bool = False  # Chance hardly ever gives this score, so a single step can fire.
    blames: int = -1  # For a test of the stream alone: the groups' test in which to look for the cause.
    apart: bool = False  # While a group fires, its rows count nowhere else, so that one fault raises one alert.
    least: float = 0.0  # A lower mean raises nothing, however sure.
    rarity: float = 1.0  # A score that is seldom 1 needs this many times the rows to show its mean, or a burst.
    of_class: int = 0


# A test as the kernels read it: its numbers, and what `to_rules` adds.
_NUMBERS = {name: "f8" if kind is float else "i8" for name, kind in Test.__annotations__.items() if kind is not str}
_RULE = np.dtype([*_NUMBERS.items(), ("grouped", "i8"), ("of_errors", "i8"), ("column", "i8")])


def to_rules(tests: list[Test], of_errors: int) -> Array:
    """Each test's rule for the stream and for a group. The first `of_errors` are on the scores of `reference`."""
    rules = np.zeros((len(tests), 2), _RULE)
    for field in _NUMBERS:
        rules[field] = [[getattr(test, field)] for test in tests]
    grouped = rules[:, 1]
    rules["of_errors"][:of_errors], grouped["grouped"] = 1, grouped["of_class"] != SHARE
    rules["column"] = np.cumsum(grouped["kinds"] > STREAM)[:, None] - 1
    grouped["odds"] *= GROUP_ODDS
    grouped["extra"] += GROUP_EXTRA
    return rules


BOARD = np.dtype(
    [
        ("rows", "i8"),
        ("clock", "i8"),  # The latest `known_at` of the last few rows, kept only while something fires.
        ("pace", "i8"),  # The time between the last two steps.
        ("episodes", "i8"),  # Tracks that fire.
        ("looked_rows", "i8"),  # The rows and the clock at the last look at those.
        ("looked_at", "i8"),
        ("epoch", "i8"),  # These three are as in `groups.GROUP`, for the stream.
        ("drifting", "i8"),
        ("gross", "i8"),
        ("scale", "f8"),  # The mean distance of all series' errors from their centres.
        ("size", "f8"),  # Recent means, in usual errors.
        ("shift", "f8"),
        ("scored", "f8"),  # Rows that those three are from.
        ("squares", "f8"),  # Of a centred score, and of its change from its series' last. They give the next.
        ("changes", "f8"),
        ("persistence", "f8"),  # As in `track.BASELINE`.
        ("hourly", "f8"),  # Rows in a recent hour that had any.
    ]
)


class Rows(NamedTuple):
    """What the detector takes. The errors' columns may be empty, if no test is on errors."""

    groups: Integers  # With `kinds`, as `Groups.place` gives them.
    kinds: Integers
    steps: Integers  # With `repeats`, as `Steps.number` gives them.
    repeats: Floats
    times: Integers  # On a time axis, or NO_TIME.
    known_at: Integers
    given: Floats  # A column of scores for each test that is not on errors. NaN where a row has none.
    widths: Floats  # Like `given`: those of the intervals, NaN if unbounded, or else 0.
    errors: Floats = np.zeros(0)
    predicted: Floats = np.zeros(0)  # The size of each prediction, in the unit of its error.
    references: Integers = np.zeros(0, np.int64)  # Slots, like the next.
    series: Integers = np.zeros(0, np.int64)
    scaled: Flags = np.zeros(0, bool)  # Whether the error is over its `prediction_scale`.
    centred: bool = True  # False for errors that are losses, which are best at zero.
    true_class: Integers = np.zeros(0, np.int64)  # For tests of classes: the slot of its group.


@kernel
def advance(
    boards: Array,
    rules: Array,
    stream: Array,
    heads: Array,
    tracks: Array,
    references: Array,
    hours: Array,
    rows: Rows,
    buffers: Floats,
    news: Integers,
    start: int,
) -> tuple[int, int]:
    """Go on from `start` to the first row that needs a look. Returns that, or the number of rows; and how much news.

    A line of `news` is a group's slot or BLANK, and a test, whose track has risen or recovered.
    """
    board, scores, sizes, of_errors = boards[1], buffers[0], buffers[1], len(rules) - rows.given.shape[1]
    for row in range(start, len(rows.steps)):
        board.rows += 1
        drifting = gross = False
        for column in range(len(rows.kinds)):
            if rows.groups[row, column]:
                head = heads[rows.groups[row, column]]
                head.gap = max(head.gap, board.rows - head.last) if head.rows else 0
                head.rows, head.last = head.rows + 1, board.rows
                drifting, gross = drifting or head.drifting > 0, gross or head.gross > 0
        shift, hour = 0.0, -1
        if of_errors:
            own = references[rows.references[row]]
            shift = _score(board, own, heads[rows.series[row]].epoch, rows, row, drifting, gross, scores, sizes)
            if rows.times[row] != NO_TIME and not math.isnan(scores[0]):
                hour = _note_hour(board, rules, stream, hours, rows.times[row], rows.repeats[row], scores)
        count = 0
        for test in range(len(rules)):
            whole, rule = stream[test], rules[test, 0]
            value = scores[test] if test < of_errors else rows.given[row, test - of_errors]
            if math.isnan(value) or not rule.kinds:
                continue
            size = sizes[test]
            if test >= of_errors:
                width = rows.widths[row, test - of_errors]
                size = math.log(width) if width > 0 else whole.baseline.size + _UNBOUNDED * math.isnan(width)
            excuse = 0.0
            for index in range(rhythm.SCORES if hour >= 0 else 0):
                # In hours whose errors are larger by habit, intervals miss more until they have adapted.
                if index == test or test == reference.LARGER or test >= of_errors:
                    excuse = max(excuse, hours[hour].excuse[index])
            apart = drifting and rule.apart > 0
            expected = rule.promised or (whole.baseline.usual if whole.baseline.known else value)
            excess = 0.0 if apart else value - expected
            for column in range(0 if rule.kinds > STREAM else len(rows.kinds), len(rows.kinds) + 1):
                grouped = column < len(rows.kinds)  # The stream comes last.
                slot, kind = (rows.groups[row, column], rows.kinds[column]) if grouped else (BLANK, STREAM)
                if grouped and rule.of_class:
                    is_true = slot == rows.true_class[row]
                    value = 1.0 * is_true if rule.of_class == SHARE else value
                    if not (slot and (is_true or rule.of_class == SHARE)):
                        continue
                elif grouped and not (slot and rule.kinds & kind and heads[slot].rows < board.rows):
                    continue  # A group that has had every row is the stream.
                if apart and not (heads[slot].drifting if grouped else board.drifting):
                    continue
                one = tracks[slot, rule.column] if grouped else whole
                own_rule, repeats = rules[test, int(grouped)], 1.0 if kind == HORIZON else rows.repeats[row]
                if one.step != rows.steps[row] or not one.open.rows:
                    if one.open.rows:
                        track.close(own_rule, one, repeats, board.persistence)
                    if not grouped and NO_TIME < one.time < rows.times[row]:
                        board.pace = rows.times[row] - one.time
                    one.step, one.time = rows.steps[row], rows.times[row]
                _add(one, value, excuse, size, shift)
                if grouped and (one.width or one.open.rows > 1):
                    one.open.others += whole.stream_rows - one.stream_rows
                    one.open.excess += whole.stream_excess - one.stream_excess
                one.stream_rows, one.stream_excess = whole.stream_rows + (not apart), whole.stream_excess + excess
                found = False
                if one.state:
                    found = track.recovered(own_rule, one, repeats)
                elif rule.kinds & kind and value > (rule.promised or one.baseline.usual):
                    # Misses that come with gross errors are no burst of bad luck.
                    sure = test >= of_errors and (heads[slot].gross if grouped else board.gross) > 0
                    if of_errors and rows.scaled[row] and 0 < board.pace <= QUICK:
                        repeats = max(repeats, one.width)
                    found = track.risen(own_rule, one, repeats, sure)
                if found:
                    news[count, 0], news[count, 1] = slot, test
                    count += 1
        if not (count or board.episodes):
            continue
        # One late row must not set the clock back, and one that is dated ahead must not hold it for long.
        goes_on = board.episodes and board.rows % _LOOK_EVERY
        board.clock = max(board.clock, rows.known_at[row]) if goes_on else rows.known_at[row]
        wait = SOON if board.clock - board.looked_at >= rhythm.MICROSECONDS else _LOOK_EVERY
        if count or board.rows - board.looked_rows >= wait:
            board.looked_rows, board.looked_at = board.rows, board.clock
            return row, count
    return len(rows.steps), 0


@jit
def _add(one: Record, value: float, excuse: float, size: float, shift: float) -> None:
    step = one.open
    step.rows += 1
    step.score += value
    step.excused += excuse
    step.size += size
    step.shift += shift
    one.recent_rows = min(one.recent_rows + 1, RECENT_ROWS)
    one.recent += (value - one.recent) / one.recent_rows


@jit
def _score(
    board: Record,
    own: Record,
    epoch: int,
    rows: Rows,
    row: int,
    drifting: bool,
    gross: bool,
    scores: Floats,
    sizes: Floats,
) -> float:
    """Score a row's error and learn from it. Returns its shift or, for a loss, the loss itself."""
    error, predicted = rows.errors[row], rows.predicted[row]
    if own.epoch != board.epoch + epoch:
        own.scale = own.size = own.lent = 0.0  # The first error replaces the centre.
        own.count, own.epoch = 0, board.epoch + epoch
    shift = reference.score(own, error, predicted, board.scale, scores, sizes)
    # A scale says how large errors are, but not how often there are any, as in a count of failures.
    tie = rows.scaled[row] and abs(error) < 1e-6 and own.count >= reference.FIRST
    if tie and not (drifting or board.drifting):
        if own.size < 1e-6:  # Nothing but zeros so far, so the scale is taken at its word. Errors are in eighths.
            own.scale = own.size = own.recent = 1 / 16
            own.count = int(reference.RECENT)
        for index in range(reference.SCORES):
            if index != reference.GROSS and index != reference.HUGE:
                scores[index] = np.nan
        return shift
    gross = gross or board.gross > 0
    distance = reference.learn(own, error, predicted, rows.centred, drifting or board.drifting > 0, gross)
    if not math.isnan(scores[0]):
        board.scored += 1
        board.scale += 0.0 if gross else (distance - board.scale) / min(board.scored, track.YOUNG)
        recent, cut = min(board.scored, RECENT_ROWS), min(max(shift, -100.0), 100.0)
        board.size += (abs(cut) - board.size) / recent
        board.shift += (cut - board.shift) / recent
        if own.count > reference.FIRST + 1 and not (drifting or board.drifting):
            higher, memory = scores[reference.HIGHER], min(board.scored, track.YOUNG / 2)
            board.squares += ((higher - 0.5) ** 2 - board.squares) / memory
            board.changes += ((higher - own.last) ** 2 - board.changes) / memory
            shared = min(max(1 - board.changes / (2 * board.squares + 1e-12), 0.0) ** 2, 0.85)
            board.persistence = (1 + shared) / (1 - shared)
        own.last = scores[reference.HIGHER]
    return shift if rows.centred else float(error)


@jit
def _note_hour(
    board: Record, rules: Array, stream: Array, hours: Array, time: int, repeats: float, scores: Floats
) -> int:
    """Add the scores to their hour, and return its place. At an hour's first row, work out what it excuses."""
    number = time // rhythm.MICROSECONDS
    hour = hours[number % rhythm.KEPT]
    if hour.hour != number:
        hour.hour, hour.rows = number, 0.0
        for index in range(rhythm.SCORES):
            whole = stream[index]
            hour.score[index] = hour.excuse[index] = 0.0
            if board.hourly >= 3 and whole.width:  # With fewer rows, a rhythm is only part of the variance.
                usual, many = whole.baseline.usual, 64.0 * whole.width
                worth = track.flips(rules[index, 0], whole.baseline, many, whole.width, repeats)
                hour.excuse[index] = rhythm.excuse(hours, number, index, usual, usual * (1 - usual) * many / worth)
        board.hourly *= 0.9
    board.hourly += 0.1
    hour.rows += 1
    for index in range(rhythm.SCORES):
        hour.score[index] += scores[index]
    return int(number % rhythm.KEPT)
