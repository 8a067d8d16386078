"""How far an observed coverage can be from the level by chance, and what that says of a stream and of its groups.

One rule serves the sentence, the charts and the tables of groups. Outcomes are worth fewer independent ones, by their
*dispersion*, and coverage is short if it lies below the 95% range of that many. An alarm that fires has the last word.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from msgspec import Struct

from driftband.engine.arrays import Array, Flags, Floats, Integers, Texts
from driftband.model.fields import NO_TIME
from driftband.model.settings import percent

Z = 1.959964  # 95%, two-sided.
_BLOCK, _FEWEST_BLOCKS = 250, 16  # Outcomes in a block: half the usual window.
LATEST = _BLOCK * _FEWEST_BLOCKS  # The rows on which a dispersion is measured.
_MOST_DISPERSION = 25.0  # Longer bursts are faults and not noise.
_LARGEST_STEP = 9.0  # A squared step counts for at most this many times the mean: three standard deviations.
_MOST_GROUPS = 50
_FEWEST = 30  # Outcomes, to say that all is well.
Tone = Literal["good", "unsure", "warning", "bad"]
Unit = Literal["outcome", "run", "step"]  # What coverage counts. The last two are of joint bands.


class Firing(Protocol):
    """An alert that has not ended."""

    @property
    def alarm(self) -> str: ...

    @property
    def evidence(self) -> Mapping[str, Any]: ...


def wilson(covered: int, settled: int) -> tuple[float, float]:
    """Wilson's (1927) 95% interval, for independent outcomes.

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


def dispersion_of_rows(series: Texts, ids: Texts, times: Integers, missed: Flags) -> float:
    """As in the alarms, a target counts at most once, however many predictions it settles.

    So do all the rows of one time, while there are too few times to measure what they share.
    """
    if not len(times):
        return 1.0
    names = np.where(ids != "", ids, np.where(times == NO_TIME, np.arange(len(times)), times))
    units = len(set(zip(series.tolist(), names.tolist(), strict=True)))
    if (times != NO_TIME).all() and (steps := len(np.unique(times))) < _FEWEST_BLOCKS:
        units = steps
    measured = dispersion(np.ones_like(times), missed[np.argsort(times, kind="stable")] * 1)
    return min(max(measured, len(times) / units), _MOST_DISPERSION)


def allowed(level: float, settled: Array | int, dispersion: float = 1.0) -> tuple[Floats, Floats]:
    """Where about 95% of the coverages of so many outcomes fall if the true one is the level.

    The binomial is near normal on the arcsine scale; half an outcome is added as a continuity correction.

    >>> [round(float(bound), 3) for bound in allowed(0.9, 500)]
    [0.871, 0.926]
    """
    outcomes, worth = np.maximum(settled, 1), np.maximum(settled / dispersion, 1)
    centre, radius = np.arcsin(np.sqrt(level)), Z / 2 / np.sqrt(worth)
    lower, upper = (np.sin(np.clip(centre + side * radius, 0, np.pi / 2)) ** 2 for side in (-1, 1))
    return np.maximum(lower - 0.5 / outcomes, 0), np.minimum(upper + 0.5 / outcomes, 1)


def margin(level: float, settled: int, coverage: float) -> float:
    """By how many standard errors coverage is above the level, on that same scale. It sorts the worst first."""
    corrected = min(coverage + 0.5 / settled, 1)
    return 2 * math.sqrt(settled) * (math.asin(math.sqrt(corrected)) - math.asin(math.sqrt(level)))


class Group(Struct):
    """The `overdue` are among the `pending`. Chance allows a coverage from `lower` to `upper`."""

    value: str | int | None
    settled: int = 0
    covered: int = 0
    pending: int = 0
    overdue: int = 0
    lower: float = 0.0
    upper: float = 1.0
    alarms: list[str] = []  # Those that fire for it.

    def is_short(self) -> bool:
        return self.covered < self.lower * self.settled


class Groups(Struct):
    """The worst of the `count` groups by a field, `class` or `label_<name>`."""

    by: str
    unit: Unit
    count: int
    items: list[Group]


def worst_groups(
    by: str, groups: Iterable[Group], level: float, firing: Sequence[Firing], dispersion_of: Callable[[Group], float]
) -> list[Group]:
    """Overdue rows are ranked as misses, or a group whose outcomes do not come would look the best."""
    alarms: dict[str, list[str]] = {}
    for alert in at_level(firing, level):
        if alert.alarm in ("group", "overdue") and alert.evidence.get("dimension") == by:
            alarms.setdefault(alert.evidence["value"], []).append(alert.alarm)

    def rank(group: Group) -> tuple[bool, bool, float, str]:
        rows = group.settled + group.overdue
        shortfall = margin(level, rows, group.covered / rows) if rows else -Z
        is_failing = group.is_short() or 2 * group.overdue > rows
        return str(group.value) not in alarms, not is_failing, shortfall, str(group.value)

    worst = sorted(groups, key=rank)[:_MOST_GROUPS]
    for group in worst:
        group.lower, group.upper = map(float, allowed(level, group.settled, dispersion_of(group)))
        group.alarms = sorted(set(alarms.get(str(group.value), ())))
    return sorted(worst, key=rank)


def at_level(firing: Iterable[Firing], level: float) -> list[Firing]:
    return [alert for alert in firing if alert.evidence.get("level", level) == level]


class Headline(Struct, frozen=True):
    """It reads `facts`, then `verdict`. `label` is the verdict in a word or two, or the alarm behind it."""

    facts: str
    verdict: str
    tone: Tone
    label: str
    low: float | None = None  # The coverage that the verdict calls too low, unless that is only a group's.

    def __str__(self) -> str:
        return f"{self.facts} {self.verdict}."


def describe(
    level: float,
    settled: int,
    coverage: float | None,
    whole: bool = False,
    unbounded: float = 0,
    dispersion: float = 1,
    firing: Sequence[Firing] = (),
    unit: Unit = "outcome",
) -> Headline:
    """`whole` says that these are all the outcomes there are. It is never good while an alert doubts the coverage.

    >>> print(describe(0.9, 500, 0.896))
    Covering 89.6% of the last 500 outcomes against a target of 90%: within normal variation.
    """
    target, form = f"a target of {percent(level)}%", ".1%" if level <= 0.99 else ".3%"
    found = {
        name: [alert.evidence for alert in at_level(firing, level) if alert.alarm == name]
        for name in ("coverage", "group", "overdue", "stale")
    }
    overdue = f"outcomes are overdue{_subjects(found['overdue'])}"
    if coverage is None:
        facts = f"No {unit} has settled yet against {target}:"
        if found["overdue"]:
            return Headline(facts, overdue, "warning", "overdue")
        return Headline(facts, "nothing to judge", "unsure", "no outcomes")
    outcomes = f"the only {unit}" if settled == 1 else f"{'all' if whole else 'the last'} {settled:,} {unit}s"
    covering = f"Covering {coverage:{form}} of {outcomes} against {target}"
    facts, but = f"{covering}:", f"{covering}, but"
    lower, upper = allowed(level, settled, dispersion)
    for evidence in found["coverage"]:
        if coverage < lower:
            return Headline(facts, "too low", "bad", "coverage", coverage)
        verdict = f"only {evidence['coverage']:{form}} of the {evidence['settled']:,} that raised the alarm"
        return Headline(but, verdict, "bad", "coverage", evidence["coverage"])
    if coverage < lower:
        return Headline(facts, "lower than chance explains", "warning", "below target", coverage)
    if found["group"]:
        return Headline(but, f"too low{_subjects(found['group'])}", "warning", "group")
    if found["overdue"]:
        return Headline(but, overdue, "warning", "overdue")
    if found["stale"]:
        return Headline(but, "outcomes have stopped", "warning", "stale")
    if unbounded > 0.5 or (unbounded > 0.05 and coverage > upper):
        return Headline(but, f"{unbounded:.0%} of them were unbounded, and could not miss", "unsure", "unbounded")
    if settled < _FEWEST:
        return Headline(facts, "too few to judge", "unsure", "too few")
    if coverage > upper:
        return Headline(facts, "more than was asked for", "good", "above target")
    return Headline(facts, "within normal variation", "good", "on target")


def _subjects(found: list[Mapping[str, Any]]) -> str:
    """As " for series north and 2 more". Empty if any is about the whole stream."""
    if not found or any("dimension" not in evidence for evidence in found):
        return ""
    first, *others = dict.fromkeys(f"{one['dimension'].removeprefix('label_')} {one['value']}" for one in found)
    return f" for {first}" + f" and {len(others)} more" * bool(others)
