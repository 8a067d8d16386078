"""The one test behind `coverage`, `drift`, `group` and `overdue`: has a score's mean risen by more than chance?

A score lies in [0, 1], like a coin flip. A *track* follows one score for the stream or for one group, step by step. It
keeps two *stretches* of its latest rows. Each starts afresh when its mean falls to its floor, as a CUSUM does (Page,
1954): one floor is just above the tolerated mean, and one well above. A stretch's evidence is the log likelihood ratio
of its own mean against the tolerated one, for as many independent coin flips as its rows are worth. That worth is
measured, from how much the track has varied over spans of that length. A stretch is judged by what was known when it
began, so a fault cannot raise its own threshold. The same ratio, turned around, ends an episode.

A `rule` is a `detector.Test` as a record.
"""

import math
from typing import Any

import numpy as np

from driftband.engine.compiled import jit

Record = Any  # One element of a structured array.

# A stretch of n targets needs BUDGET - log(n) nats, since long stretches get fewer tries; but never under LEAST.
BUDGET, LEAST = 13.0, 8.0
ENDING, LEAST_ENDING = 9.5, 4.0  # Likewise to end an episode, less the logarithm of the rows in one flip.
MILD_FLOOR, SHARP_FLOOR = 0.08, 0.5  # Above the tolerated mean, in standard deviations of a coin.
# No mean is taken as further than this towards 1. Dependent errors have runs of misses that coins would not explain.
FURTHEST = 0.27
BURST = 3.0  # n steps are worth at most this times n² flips: one step may be one shock, however many rows share it.
BANDS = 5  # Variance is measured over spans of 2, 8, 32, 128 and 512 steps.
_GAINS = (1 / 0.64, 16.0, 64.0, 256.0, 1024.0)  # Each makes the variance of independent steps come out as their own.
PRIOR = 4.0  # A guess at each counts as so many spans.
YOUNG, MEMORY = 2_000.0, 20_000.0  # Steps that the usual mean is from, and that the variances are.
RARE = 1e-4  # No mean is taken as closer to 0 or 1.
FAR_WIDER = 4.0  # Intervals that cover by being this much wider than before end no episode.
MOST_ROWS = 1e7  # Of a stretch. Single precision counts no further.
QUIET, FIRING, RELEASED = range(3)  # The last fires too, but wide intervals may end it.

BASELINE = np.dtype(
    [
        ("usual", "f4"),  # The score's mean,
        ("size", "f4"),  # and that of the size that comes with it: an error's, or the logarithm of a width.
        ("known", "f4"),  # The steps that those two are from.
        ("seen", "f4"),  # The steps that the variances are from.
        ("persistence", "f4"),  # Steps for each flip, as the correlation of successive errors implies.
        ("variance", "f4", BANDS),  # That of independent steps which would vary as much over this band's span.
    ]
)
SUMS = np.dtype(
    [
        ("rows", "f4"),
        ("score", "f4"),
        ("excused", "f4"),  # The part of the score that the stream's rhythm explains.
        ("size", "f4"),
        ("shift", "f4"),  # Of the errors, with their signs.
        ("others", "f4"),  # For a group: the stream's other rows meanwhile, and their scores' excess over the usual.
        ("excess", "f4"),
    ]
)
STRETCH = np.dtype([("began", "i8"), ("sums", SUMS), ("before", BASELINE)])
TRACK = np.dtype(
    [
        ("mild", STRETCH),  # While it fires, this holds the whole episode,
        ("sharp", STRETCH),  # and this the rows since it may have ended.
        ("step", "i8"),  # The number of the step that is open, and its time.
        ("time", "i8"),
        ("stream_rows", "f8"),  # The stream's totals, as of this track's latest row.
        ("stream_excess", "f8"),
        ("open", SUMS),
        ("baseline", BASELINE),
        ("means", "f4", BANDS),  # Moving averages of the excess, each four times as slow as the last.
        ("width", "f4"),  # Rows in a full step.
        ("recent", "f4"),  # The mean score of the last `recent_rows`, for the metrics.
        ("recent_rows", "i2"),
        ("state", "i1"),
        ("accepted", "i1"),  # Whether its usual mean stands in for the promised one.
    ]
)


@jit
def risen(rule: Record, track: Record, repeats: float, sure: bool) -> bool:
    """Whether either stretch shows a rise. The open step counts as far as it goes.

    A target has `repeats` rows, and counts once. With `sure`, each target of the sharp stretch counts in full.
    """
    return _shows(rule, track, track.mild, repeats, False) or _shows(rule, track, track.sharp, repeats, sure)


@jit
def _shows(rule: Record, track: Record, stretch: Record, repeats: float, sure: bool) -> bool:
    sums, step = stretch.sums, track.open
    rows, width = sums.rows + step.rows, max(track.width, step.rows)
    before = stretch.before if sums.rows else track.baseline
    # A bound on the evidence that needs no division settles nearly all rows.
    lowest = _lowest(rule, before)
    excess, coin = sums.score + step.score - rows * lowest, lowest * (1 - lowest)
    if excess * abs(excess) < LEAST * rule.rows_per_flip * repeats * rows * coin or rows < rule.fewest * repeats:
        return False
    if rule.of_class and not rule.promised and before.known * width < 3 * rule.fewest * repeats:
        return False  # Classes come in streaks, which a short past does not show.
    mean = (sums.score + step.score) / rows
    allowed = _tolerated(rule, _expected(rule, track, before, sums, repeats))
    if mean <= max(allowed, rule.least):
        return False
    worth = rows / repeats if sure else flips(rule, before, rows, width, repeats)
    if not rule.promised:  # The usual mean is itself an estimate,
        worth *= before.known / (before.known + rows / width)
    if rule.grouped and not rule.gross:  # and so is that of the other rows.
        worth *= (sums.others + step.others) / (sums.others + step.others + rows)
    evidence = worth * _log_ratio(mean, min(mean, allowed + FURTHEST * (1 - allowed)), allowed)
    return bool(evidence > max(BUDGET - math.log(rows / repeats), LEAST) + rule.extra)


@jit
def recovered(rule: Record, track: Record, repeats: float) -> bool:
    """Whether a track that fires has returned to its expected mean."""
    step, before, calm = track.open, track.mild.before, track.sharp.sums
    rows, width = calm.rows + step.rows, max(track.width, step.rows)
    if rows < max(rule.fewest * repeats, 2 * width):
        return False
    widening = (calm.size + step.size) / rows - before.size
    if track.state == FIRING and not rule.of_errors and widening > math.log(FAR_WIDER):
        return False
    worth = flips(rule, before, rows, width, repeats)
    return bool(worth * _calm(rule, track, repeats) > max(ENDING - math.log(max(rows / worth, 1.0)), LEAST_ENDING))


@jit
def _calm(rule: Record, track: Record, repeats: float) -> float:
    """For each flip since the episode may have ended, the evidence for the expected mean against the fault's."""
    step, episode, calm = track.open, track.mild.sums, track.sharp.sums
    expected = _expected(rule, track, track.mild.before, calm, repeats)
    allowed = _tolerated(rule, expected)
    fault = (episode.score - calm.score) / max(episode.rows - calm.rows, 1.0)
    fault = min(max(fault, _floor(allowed, MILD_FLOOR)), allowed + FURTHEST * (1 - allowed))
    return _log_ratio((calm.score + step.score) / (calm.rows + step.rows), expected, fault)


@jit
def close(rule: Record, track: Record, repeats: float, persistence: float) -> None:
    """End the open step: give it to the stretches and, unless the track fires, learn from it."""
    step = track.open
    track.width = max(step.rows, track.width + (step.rows - track.width) / 16)
    if track.state:
        is_calm = _calm(rule, track, repeats) > 0
        _extend(track.mild.sums, step, True)
        _extend(track.sharp.sums, step, is_calm)
    else:
        _follow(rule, track, track.mild, MILD_FLOOR, repeats)
        _follow(rule, track, track.sharp, SHARP_FLOOR, repeats)
        _learn(rule, track)
        track.baseline.persistence = persistence
    _extend(step, step, False)


@jit
def _follow(rule: Record, track: Record, stretch: Record, height: float, repeats: float) -> None:
    sums, step = stretch.sums, track.open
    before = stretch.before if sums.rows else track.baseline
    rows, score = sums.rows + step.rows, sums.score + step.score
    # A stretch that has far outgrown its baseline could show no more, since that is too rough.
    goes_on = score > rows * _lowest(rule, before) and (
        rule.promised > 0 or sums.rows <= 2 * before.known * track.width
    )
    if goes_on:
        allowed = _tolerated(rule, _expected(rule, track, before, sums, repeats))
        goes_on = score > rows * allowed and score > rows * _floor(allowed, height / math.sqrt(rule.rarity))
    if goes_on and not sums.rows:
        stretch.before, stretch.began = track.baseline, track.time
    _extend(sums, step, goes_on)


@jit
def _extend(sums: Record, step: Record, goes_on: bool) -> None:
    """Add the step to the sums, or else empty them."""
    if not goes_on:
        sums.rows = sums.score = sums.excused = sums.size = sums.shift = sums.others = sums.excess = 0.0
    elif sums.rows < MOST_ROWS:
        sums.rows += step.rows
        sums.score += step.score
        sums.excused += step.excused
        sums.size += step.size
        sums.shift += step.shift
        sums.others += step.others
        sums.excess += step.excess


@jit
def _learn(rule: Record, track: Record) -> None:
    step, now = track.open, track.baseline
    weight, mean = step.rows / track.width, (step.score - step.excused) / step.rows
    young = YOUNG * rule.rarity
    if now.known < young or rule.promised:  # After that a reference stands still, or it would follow a slow decay.
        now.known = min(now.known + weight, young)
        now.usual += (mean - now.usual) * weight / now.known
        now.size += (step.size / step.rows - now.size) * weight / now.known
    now.seen = min(now.seen + weight, MEMORY)
    # Variance is taken between neighbouring averages, where a lasting change leaves only a passing trace.
    excess = faster = weight * (mean - now.usual)
    rate, share = 0.25, 1 / now.seen
    for band in range(BANDS):
        slower = track.means[band] + rate * (excess - track.means[band])
        now.variance[band] += ((faster - slower) ** 2 * _GAINS[band] - weight * now.variance[band]) * share
        track.means[band], faster, rate = slower, slower, rate * 0.25


@jit
def flips(rule: Record, baseline: Record, rows: float, width: float, repeats: float) -> float:
    """How many independent coin flips so many rows are worth, if `width` of them make a step."""
    steps, alone = rows / width, min(repeats / width, 1.0)
    coin = _inside(max(baseline.usual, rule.promised))
    dispersion, span = rule.shared + (1 - rule.shared) * alone, 2.0  # Steps for each flip.
    for band in range(BANDS):
        measured = baseline.variance[band] / (coin * (1 - coin))
        spans = baseline.seen * min(1 / span, baseline.usual / (2 * dispersion))  # Spans with no heads show nothing.
        dispersion = (spans * measured + PRIOR * dispersion) / (spans + PRIOR)
        if 2 * steps <= span or band == BANDS - 1:
            break
        dispersion, span = dispersion * rule.growth, 4 * span
    if rule.gross:
        return float(steps / max(dispersion, alone))
    # The errors show that they persist long before a score that is mostly 0 can.
    least = rule.rows_per_flip * alone * max(min(baseline.persistence, steps / 2), 1.0)
    return float(steps * min(1 / max(dispersion, least), BURST * rule.rarity * max(steps, 1.0)))


@jit
def _expected(rule: Record, track: Record, before: Record, sums: Record, repeats: float) -> float:
    """The promised or usual mean, plus what the rhythm, or a rise in the stream's other rows, explains."""
    step = track.open
    if rule.promised:
        mean = max(rule.promised, before.usual * track.accepted)
    else:
        known = before.known * max(max(track.width, step.rows) / repeats, 1.0)
        mean = (before.usual * known + 1) / (known + 2)  # Laplace's rule.
    excuse = (sums.excused + step.excused) / (sums.rows + step.rows) if sums.excused or step.excused else 0.0
    if rule.grouped:
        excuse = max(excuse, (sums.excess + step.excess) / max(sums.others + step.others, 1.0))
    return _inside(mean + excuse)


@jit
def _lowest(rule: Record, before: Record) -> float:
    """A quick lower bound on what `_expected` gives."""
    return float(rule.promised or min(before.usual, 0.5))


@jit
def _tolerated(rule: Record, expected: float) -> float:
    mean = rule.odds * expected / (1 + (rule.odds - 1) * expected)
    return float(mean + rule.slack * (1 - mean))


@jit
def _floor(mean: float, height: float) -> float:
    """So many standard deviations higher. The second term keeps a rare score's floor clear of single events."""
    return mean + height * math.sqrt(mean * (1 - mean)) + height * height / 4 * (1 - 2 * mean)


@jit
def _log_ratio(seen: float, one: float, other: float) -> float:
    """Of the likelihoods of two coins, for each flip of which the share `seen` came up heads."""
    return seen * math.log(one / other) + (1 - seen) * math.log((1 - one) / (1 - other))


@jit
def _inside(mean: float) -> float:
    return min(max(mean, RARE), 1 - RARE)
