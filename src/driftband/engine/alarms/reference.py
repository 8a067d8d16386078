"""The scores that `drift` watches. They measure each error against the reference of its series and horizon.

A reference is the average of its first errors, and then stands still, or it would follow a slow decay.
"""

import numpy as np

from driftband.engine.alarms.track import Record
from driftband.engine.arrays import Floats
from driftband.engine.compiled import jit

# The scores, in the order of `watch`'s tests. GROSS is gross for its own series, and HUGE for the whole stream too.
WIDER, HIGHER, LOWER, GROSS, HUGE, LARGER, NARROWER, VANISHED = range(8)
SCORES = 8
FIRST, MATURE = 8, 500  # Errors before a series and horizon is scored, and before its reference stands still.
WIDE, FAR = 1.5, 10.0  # In usual errors: the sizes that score a half as WIDER and as GROSS. None teaches more than FAR.
VERY_FAR = 16.0  # Likewise as HUGE.
RECENT = 50.0  # A gross error must also dwarf about this many of the latest.
NEGLIGIBLE = 0.03  # Of the usual error.

REFERENCE = np.dtype(
    [
        ("centre", "f8"),
        ("scale", "f8"),  # The mean distance from the centre.
        ("recent", "f8"),  # The same, of the latest errors.
        ("size", "f8"),  # The mean distance from zero.
        ("lent", "f8"),  # That of the model before this one, if there was one.
        ("last", "f8"),  # The latest error's score HIGHER.
        ("count", "i4"),
        ("epoch", "i4"),  # When this falls behind, the reference starts afresh.
    ]
)


@jit
def score(
    reference: Record, error: float, predicted: float, stream_scale: float, scores: Floats, sizes: Floats
) -> float:
    """Fill in the error's scores, NaN where it has none, and its sizes. Returns its signed distance in usual errors."""
    for index in range(SCORES):
        scores[index] = np.nan
    shift = 0.0
    if reference.count >= FIRST:
        scale = _scale(reference, predicted)
        shift = min(max((error - reference.centre) / scale, -1e6), 1e6)
        size, larger = abs(shift), max(scale, reference.recent)
        for index in range(SCORES):
            sizes[index] = size
        scores[WIDER] = _graded((size / WIDE) ** 3)
        scores[HIGHER] = 0.5 + 0.5 * shift / (size + 1)
        scores[LOWER], scores[NARROWER] = 1 - scores[HIGHER], 1 - scores[WIDER]
        scores[GROSS] = _graded((size / FAR * (scale / larger)) ** 4)
        scores[HUGE] = _graded((size / VERY_FAR * (scale / max(larger, stream_scale))) ** 4)
        # Skip rows whose prediction is about zero: an exact zero is no sign of a leak.
        if predicted > NEGLIGIBLE * reference.size > 1e-9 * predicted:
            scores[VANISHED] = abs(error) < NEGLIGIBLE * reference.size
    elif reference.recent:  # A new reference must not adopt a gross fault, so the last one's recent errors stand in.
        shift = min(max((error - reference.centre) / reference.recent, -1e6), 1e6)
        sizes[GROSS] = sizes[HUGE] = abs(shift)
        scores[GROSS] = _graded((shift / FAR) ** 4)
        scores[HUGE] = _graded((shift / VERY_FAR * (reference.recent / max(reference.recent, stream_scale))) ** 4)
    # This score rises later than WIDER, and so also tells when rare, large errors grow.
    if reference.lent or reference.count >= FIRST:
        sizes[LARGER] = min(abs(error) / max(reference.lent or reference.size, 1e-9 * predicted, 1e-300), 1e6)
        scores[LARGER] = _graded((sizes[LARGER] / (2 * WIDE)) ** 3)
    return shift


@jit
def learn(reference: Record, error: float, predicted: float, centred: bool, drifting: bool, gross: bool) -> float:
    """Take in an error, as far as what fires allows. Returns its distance from the centre, cut to what it taught."""
    distance = pull = error - reference.centre
    if reference.count >= FIRST:
        scale = _scale(reference, predicted)
        if not gross and abs(error) > NEGLIGIBLE * reference.size:  # Among exact zeros, any event would be gross.
            reference.recent += (min(abs(distance), 3 * max(scale, reference.recent)) - reference.recent) / RECENT
        pull = min(max(distance, -2 * scale), 2 * scale)  # The centre is near the median, whatever the tails.
        if reference.scale:
            distance = min(max(distance, -FAR * scale), FAR * scale)
    elif reference.recent and (gross or abs(distance) > FAR * reference.recent):
        return 0.0
    if reference.count < (FIRST if drifting else MATURE):
        reference.count += 1
        reference.size += (abs(reference.centre + distance) - reference.size) / reference.count
        if not centred:
            reference.scale = reference.size
        else:
            reference.centre += pull / reference.count
            if reference.count > 1:
                reference.scale += (abs(distance) - reference.scale) / (reference.count - 1)
    return float(min(abs(error - reference.centre), FAR * max(reference.recent, reference.scale)))


@jit
def _scale(reference: Record, predicted: float) -> float:
    """A constant error has no scale of its own, and rounding in it is no change."""
    return float(max(reference.scale, 0.05 * reference.size, 1e-9 * predicted, 1e-300))


@jit
def _graded(rise: float) -> float:
    return rise / (1 + rise)
