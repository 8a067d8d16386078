"""Decides whether one sequence of hits and misses holds too many misses. `coverage` and `drift` both use it.

Two CUSUMs look for a sharp drop and for a mild one, and two more for the recovery from each. Their thresholds are
multiplied by the dispersion of the misses, which is learned while the detector is quiet. In a panel, one more CUSUM
runs over whole time steps.
"""

from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import cusum
from driftband.engine.alarms.cusum import CUSUM, Weights
from driftband.engine.alarms.dispersion import NOISE, SCALES, Record, dispersion, forget, learn, note_layout, unlearn
from driftband.engine.compiled import jit

# Odds of a miss as multiples of those allowed. At a level of 90% they are coverages of 72%, 85%, 80% and 64%.
SHARP_ODDS, MILD_ODDS, RECOVERY_ODDS, COLLAPSE_ODDS = 3.5, 1.6, 2.25, 5.0
SHARP_RESOLVE, MILD_RESOLVE = 3.5, 6.5
SHARPER = 1.2  # A fault is sharp if that CUSUM got this much further than the mild one.
PATIENCE_POWER = 0.68  # Of the dispersion. Under 1, as resolving too soon costs less than firing too soon.
# A blip is an episode that ended about as soon as it fired. Each raises the thresholds, which then sink back.
BLIP_EVIDENCE, BLIP_LENGTH = 1.5, 80  # Times the threshold, and outcomes for each unit of dispersion.
BLIP_CAUTION, MOST_CAUTION, CAUTION_KEEP = 0.3, 1.5, 1 - 1 / 50_000
SHOCK_STEPS = 2.5  # A fault of fewer time steps was a shock that the series share.
# In a panel, bursts can be so large that a threshold above them hides a collapse; but they do not last.
PANEL_CROWD, STEP_ROWS = 30, 150
COLLAPSE, MOST_PER_STEP = 3.3, 1.5  # A step at the collapse's odds counts 1, so it takes three steps at least.

DETECTOR = np.dtype(
    [
        ("noise", NOISE),
        ("waiting", "i8", SCALES),
        ("quiet", "i8"),  # Outcomes since it last fired.
        ("time", "i8"),
        ("run", "i8"),
        ("dispersion", "f8"),
        ("patience", "f8"),  # Multiplies the evidence needed to resolve.
        ("caution", "f8"),
        ("sharp_peak", "f8"),  # The most evidence in this episode, as a multiple of the threshold.
        ("mild_peak", "f8"),
        ("step", CUSUM),  # The panel's present time step. Its sum may be negative.
        ("collapse", "f8"),  # A CUSUM over time steps.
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
    collapse_evidence: float  # For each outcome of a time step at the collapse's odds.
    longest_burst: float


def rule(alpha: float, sharp_threshold: float, mild_threshold: float, longest_burst: float) -> Rule:
    sharp, mild, recovery = (cusum.weights(alpha, odds) for odds in (SHARP_ODDS, MILD_ODDS, RECOVERY_ODDS))
    collapse_rate = alpha * COLLAPSE_ODDS / (1 + alpha * (COLLAPSE_ODDS - 1))
    collapse_evidence = sharp[0] + collapse_rate * (sharp[1] - sharp[0])
    return Rule(sharp, mild, recovery, sharp_threshold, mild_threshold, collapse_evidence, longest_burst)


def stretch(detector: Record) -> tuple[int, int]:
    """The outcomes that show the fault, or once it is over the recovery, and the misses among them."""
    parts = [detector] if detector["firing"] else [detector["sharp_recovery"], detector["mild_recovery"]]
    return max((int(part["count"]), int(part["misses"])) for part in parts)


@jit
def detect(detector: Record, rule: Rule, missed: bool, time: int, delay: float) -> bool:
    """Take in one outcome, and say whether that started or stopped the firing."""
    note_layout(detector.noise, detector, time, delay)
    cusum.add(detector.sharp, missed, rule.sharp, 1.0)
    cusum.add(detector.mild, missed, rule.mild, 1.0)
    sharp = detector.sharp.sum / rule.sharp_threshold / (1 + detector.caution)
    mild = detector.mild.sum / rule.mild_threshold / (1 + detector.caution)
    if detector.firing:
        detector.sharp_peak = max(detector.sharp_peak, sharp / detector.dispersion)
        detector.mild_peak = max(detector.mild_peak, mild / detector.dispersion)
        switched = _recovered(detector, rule, missed)
    else:
        switched = _failed(detector, rule, missed, max(sharp, mild))
    if switched:
        switch(detector)
    return switched


@jit
def switch(detector: Record) -> None:
    """Start or stop firing. What led to it stays, to be told."""
    if detector.firing:
        length = detector.count - detector.sharp_recovery.count
        peak = max(detector.sharp_peak, detector.mild_peak)
        blip = peak < BLIP_EVIDENCE and length < BLIP_LENGTH * detector.dispersion
        if blip:
            detector.caution = min(detector.caution + BLIP_CAUTION, MOST_CAUTION)
        if length < SHOCK_STEPS * detector.noise.crowd:  # The firing hid this shock from the dispersion.
            forget(detector.noise, detector.noise.crowd)
        elif not blip:
            unlearn(detector.noise, detector.noise.seen - detector.count)
        cusum.clear(detector.sharp)
        cusum.clear(detector.mild)
        cusum.clear(detector.step)
        detector.quiet, detector.collapse = 0, 0.0  # Unfinished blocks are dropped, so that none spans a fault.
    else:
        # A drop that is hardly sharper than the long shortfall before it belongs to that shortfall.
        fault = detector.mild if detector.mild.sum > detector.sharp.sum else detector.sharp
        detector.count, detector.misses = fault.count, fault.misses
        detector.sharp_peak, detector.mild_peak = 0.0, 0.0
        cusum.clear(detector.sharp_recovery)
        cusum.clear(detector.mild_recovery)
    detector.firing = 1 - detector.firing


@jit
def _failed(detector: Record, rule: Rule, missed: bool, evidence: float) -> bool:
    learn(detector.noise, detector.waiting, detector.quiet, missed)
    detector.quiet += 1
    detector.caution = CAUTION_KEEP * detector.caution if detector.caution > 0.01 else 0.0
    collapsed = detector.noise.crowd >= PANEL_CROWD and _collapsed(detector, rule, missed)
    if evidence <= 1:
        detector.patience = 0.0
    if evidence <= 1 or not missed:
        return False
    detector.dispersion = dispersion(detector.noise, rule.longest_burst)
    if detector.patience == 0:  # Set now, before the start of the fault can inflate the dispersion.
        detector.patience = detector.dispersion**PATIENCE_POWER
    return bool(collapsed or evidence > detector.dispersion)


@jit
def _collapsed(detector: Record, rule: Rule, missed: bool) -> bool:
    """Whether several time steps in a row were each far under the level."""
    step = detector.step
    if detector.run == 1 and step.count >= STEP_ROWS:
        detector.collapse = max(
            0.0, detector.collapse + min(step.sum / step.count / rule.collapse_evidence, MOST_PER_STEP)
        )
        cusum.clear(step)
    step.sum += rule.sharp[1] if missed else rule.sharp[0]
    step.count += 1
    return bool(detector.collapse >= COLLAPSE)


@jit
def _recovered(detector: Record, rule: Rule, missed: bool) -> bool:
    detector.count += 1
    detector.misses += missed
    sharp, mild = detector.sharp_recovery, detector.mild_recovery
    cusum.add(sharp, missed, rule.recovery, -1.0)
    cusum.add(mild, missed, rule.mild, -1.0)
    patience = detector.patience
    # A mild fault has many good stretches, so its end takes longer to tell.
    was_sharp = detector.sharp_peak > SHARPER * detector.mild_peak
    return bool(mild.sum > MILD_RESOLVE * patience or (was_sharp and sharp.sum > SHARP_RESOLVE * patience))
