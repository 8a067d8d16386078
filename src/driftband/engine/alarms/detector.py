"""Decides whether one sequence of hits and misses holds too many misses. `coverage` and `drift` both use it.

Two CUSUMs look for a sharp drop and for a mild one, and two more for the recovery from each. Their thresholds are
multiplied by the dispersion of the misses, which is learned while the detector is quiet.
"""

from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import cusum
from driftband.engine.alarms.cusum import CUSUM, Weights
from driftband.engine.alarms.dispersion import NOISE, SCALES, Record, dispersion, learn, note_layout
from driftband.engine.compiled import jit

# Odds of a miss as multiples of those allowed. At a level of 90% they are coverages of 72%, 85% and 80%.
SHARP_ODDS, MILD_ODDS, RECOVERY_ODDS = 3.5, 1.6, 2.25
SHARP_RESOLVE, MILD_RESOLVE = 3.5, 6.0

DETECTOR = np.dtype(
    [
        ("noise", NOISE),
        ("waiting", "i8", SCALES),
        ("quiet", "i8"),  # Outcomes since it last fired.
        ("time", "i8"),
        ("run", "i8"),
        ("dispersion", "f8"),
        ("sharp", CUSUM),
        ("mild", CUSUM),
        ("sharp_recovery", CUSUM),
        ("mild_recovery", CUSUM),
        ("firing", "i8"),
        ("count", "i8"),  # Outcomes since the fault began, and the misses among them.
        ("misses", "i8"),
    ]
)


class Rule(NamedTuple):
    """What a detector looks for. The thresholds are log-likelihood ratios for independent outcomes."""

    sharp: Weights
    mild: Weights
    recovery: Weights
    sharp_threshold: float
    mild_threshold: float
    sharp_rate: float  # A fault with more misses than this is a sharp one.
    longest_burst: float


def rule(alpha: float, sharp_threshold: float, mild_threshold: float, longest_burst: float) -> Rule:
    weights = (cusum.weights(alpha, odds) for odds in (SHARP_ODDS, MILD_ODDS, RECOVERY_ODDS))
    sharp_rate = alpha * RECOVERY_ODDS / (1 + alpha * (RECOVERY_ODDS - 1))
    return Rule(*weights, sharp_threshold, mild_threshold, sharp_rate, longest_burst)


@jit
def detect(detector: Record, rule: Rule, missed: bool, time: int, delay: float) -> bool:
    """Take in one outcome, and say whether that started or stopped the firing."""
    note_layout(detector.noise, detector, time, delay)
    switched = _recovered(detector, rule, missed) if detector.firing else _failed(detector, rule, missed)
    if switched:
        switch(detector)
    return switched


@jit
def switch(detector: Record) -> None:
    detector.firing = 1 - detector.firing
    detector.quiet = 0  # Unfinished blocks are dropped, so that none spans a fault.
    cusum.clear(detector.sharp if not detector.firing else detector.sharp_recovery)
    cusum.clear(detector.mild if not detector.firing else detector.mild_recovery)


@jit
def _failed(detector: Record, rule: Rule, missed: bool) -> bool:
    learn(detector.noise, detector.waiting, detector.quiet, missed)
    detector.quiet += 1
    cusum.add(detector.sharp, missed, rule.sharp, 1.0)
    cusum.add(detector.mild, missed, rule.mild, 1.0)
    evidence = max(detector.sharp.sum / rule.sharp_threshold, detector.mild.sum / rule.mild_threshold)
    if evidence <= 1 or not missed:
        return False
    detector.dispersion = dispersion(detector.noise, rule.longest_burst)
    if evidence <= detector.dispersion:
        return False
    # A drop that is hardly sharper than the long shortfall before it belongs to that shortfall.
    fault = detector.mild if detector.mild.sum > 0.8 * detector.sharp.sum else detector.sharp
    detector.count, detector.misses = fault.count, fault.misses
    return True


@jit
def _recovered(detector: Record, rule: Rule, missed: bool) -> bool:
    detector.count += 1
    detector.misses += missed
    sharp, mild = detector.sharp_recovery, detector.mild_recovery
    cusum.add(sharp, missed, rule.recovery, -1.0)
    cusum.add(mild, missed, rule.mild, -1.0)
    if sharp.sum < SHARP_RESOLVE and mild.sum < MILD_RESOLVE:
        return False
    patience = detector.dispersion**0.75
    # A mild fault has many good stretches, so its end takes longer to tell.
    was_sharp = detector.misses - sharp.misses > rule.sharp_rate * (detector.count - sharp.count)
    return bool(mild.sum > MILD_RESOLVE * patience or (was_sharp and sharp.sum > SHARP_RESOLVE * patience))
