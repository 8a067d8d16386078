"""How far an observed coverage can be from the level by chance, and what that says of a stream and of its groups."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

from driftband.engine.arrays import Array, Floats, Integers, factorize
from driftband.engine.issued import COVERED, UNJUDGED, Verdicts
from driftband.model.fields import NO_HORIZON
from driftband.model.settings import percent

Z = 1.959964  # 95%, two-sided.
_BLOCK, _FEWEST_BLOCKS = 250, 16  # Outcomes in a block: half the usual window.
_MOST_DISPERSION = 25.0  # Longer bursts are faults and not noise.
_LARGEST_STEP = 9.0  # A squared step counts for at most this many times the mean: three standard deviations.
MOST_GROUPS = 50
Tone = Literal["good", "unsure", "warning", "bad"]
FEWEST = 30  # Outcomes, to say that all is well.


def wilson(covered: int, settled: int) -> tuple[float, float]:
    """Wilson's (1927) 95% interval. It takes misses as independent; where they are not, the real one is wider.

    >>> [round(bound, 3) for bound in wilson(54, 60)]
    [0.799, 0.953]
    """
    centre = (covered + Z**2 / 2) / (settled + Z**2)
    radius = Z * math.sqrt(covered * (settled - covered) / settled + Z**2 / 4) / (settled + Z**2)
    return (centre - radius if covered else 0.0), (centre + radius if covered < settled else 1.0)


def dispersion(settled: Integers, missed: Integers) -> float:
    """How many of these outcomes are worth one independent outcome, from counts in order.

    It compares adjacent blocks with what shuffling each pair would give, so coverage that is merely low leaves it at 1.
    """
    size = max(1, min(_BLOCK, int(settled.sum()) // _FEWEST_BLOCKS))
    _, block = np.unique((np.cumsum(settled) - settled)[settled > 0] // size, return_inverse=True)
    counts, misses = np.bincount(block, settled[settled > 0]), np.bincount(block, missed[settled > 0])
    both = counts[1:] + counts[:-1]
    pooled = (misses[1:] + misses[:-1]) / both
    shuffled = (pooled * (1 - pooled) * both / (both - 1)).sum()
    steps = np.diff(misses / counts) ** 2 * counts[1:] * counts[:-1] / both
    if not shuffled:
        return 1.0
    for _ in range(3):  # The start of a fault is one huge step, which must not pass for noise.
        steps = np.minimum(steps, _LARGEST_STEP * steps.mean())
    return float(np.clip(steps.sum() / shuffled, 1, _MOST_DISPERSION))


def allowed(level: float, settled: Array | int, dispersion: float = 1.0) -> tuple[Floats, Floats]:
    """Where about 95% of the coverages of so many outcomes fall if the true one is the level.

    The binomial is near normal on the arcsine scale; half an outcome is added as a continuity correction.

    >>> [round(float(bound), 3) for bound in allowed(0.9, 500)]
    [0.871, 0.926]
    """
    centre, radius = np.arcsin(np.sqrt(level)), Z / 2 * np.sqrt(dispersion / settled)
    lower, upper = (np.sin(np.clip(centre + side * radius, 0, np.pi / 2)) ** 2 for side in (-1, 1))
    return np.maximum(lower - 0.5 / settled, 0), np.minimum(upper + 0.5 / settled, 1)


class Group(Struct):
    """`lower` and `upper` are Wilson's 95% interval."""

    value: str | int | None
    settled: int
    coverage: float
    lower: float
    upper: float


def worst_groups(values: Array, verdict: Verdicts) -> list[Group]:
    """Sorted by the upper end of Wilson's interval, so that small groups with bad luck do not come first."""
    settled = verdict != UNJUDGED
    codes, names = factorize(values[settled].tolist())
    sizes = np.bincount(codes).tolist()
    hits = np.bincount(codes[verdict[settled] == COVERED], minlength=len(names)).tolist()
    groups = [
        Group(None if name in ("", NO_HORIZON) else name, size, covered / size, *wilson(covered, size))
        for name, size, covered in zip(names, sizes, hits, strict=True)
    ]
    return sorted(groups, key=lambda group: group.upper)[:MOST_GROUPS]


class Headline(Struct, frozen=True):
    """It reads `facts`, a colon, and `verdict`. `label` is the verdict in a word or two."""

    facts: str
    verdict: str
    tone: Tone
    label: str

    def __str__(self) -> str:
        return f"{self.facts}: {self.verdict}."


def describe(
    level: float,
    settled: int,
    coverage: float | None,
    *,
    whole: bool = False,
    unbounded: float = 0,
    dispersion: float = 1,
    alarm: bool = False,
    noun: str = "outcome",
) -> Headline:
    """`whole` says that these are all the outcomes there are, and `alarm` that this level's coverage alarm fires.

    `noun` names what is counted.

    >>> print(describe(0.9, 500, 0.896))
    Covering 89.6% of the last 500 outcomes against a target of 90%: within normal variation.
    """
    target = f"a target of {percent(level)}%"
    if coverage is None:
        return Headline(f"No {noun} has settled yet against {target}", "nothing to judge", "unsure", "no outcomes")
    outcomes = f"the only {noun}" if settled == 1 else f"{'all' if whole else 'the last'} {settled:,} {noun}s"
    facts = f"Covering {coverage:.{1 if level <= 0.99 else 3}%} of {outcomes} against {target}"
    lower, upper = allowed(level, settled, dispersion)
    if alarm:
        return Headline(facts, "too low" if coverage < lower else "the coverage alarm is firing", "bad", "alarm")
    if coverage < lower:
        return Headline(facts, "lower than chance explains", "warning", "below target")
    if unbounded > 0.5 or (unbounded > 0.05 and coverage > upper):
        return Headline(facts, f"but {unbounded:.0%} of them were unbounded, and could not miss", "unsure", "unbounded")
    if settled < FEWEST:
        return Headline(facts, "too few to judge", "unsure", "too few")
    if coverage > upper:
        return Headline(facts, "more than was asked for", "good", "above target")
    if coverage < allowed(level, settled)[0]:
        return Headline(facts, "within normal variation for misses that come in bursts", "good", "on target")
    return Headline(facts, "within normal variation", "good", "on target")
