"""The alarms for a classifier's true classes: `group` for one that is missed, and `drift` for one whose share grows."""

import math

import numpy as np

from driftband.engine.alarms.detector import OF_TRUE_CLASS, SHARE, Rows, Test
from driftband.engine.alarms.episodes import Finding
from driftband.engine.alarms.groups import CLASS, Groups, subject
from driftband.engine.alarms.signals import Change, Evidence, Settled, alert
from driftband.engine.arrays import factorize, row_bytes
from driftband.engine.issued import class_codes, true_classes
from driftband.engine.state import BLANK
from driftband.model import limits
from driftband.model.settings import StreamSettings, percent

_MOST = 2 * limits.CLASSES  # Outcomes may name classes that no prediction does, without limit.
_UNEVEN = 0.28  # A class may be missed this often, or 1.5 times what the level allows, and be taken as ordinary.
_OF_CLASS = Test("group", "", CLASS, odds=1.15, of_class=OF_TRUE_CLASS)


def tests(levels: tuple[float, ...]) -> list[Test]:
    """For each level: missed more often than covered. Likewise: missed far more often than before. Then the share."""
    missed = _OF_CLASS._replace(shared=0.05, growth=1.2, fewest=10, extra=0.5 + math.log(len(levels)))
    pairs = [(missed._replace(name=str(level)), 1 - level) for level in levels]
    return [
        *(
            test._replace(promised=min(max(_UNEVEN, 1.5 * alpha), 0.9), least=max(0.5, 2 * alpha))
            for test, alpha in pairs
        ),
        *(test._replace(odds=1.7, least=min(3 * alpha, 0.5 + alpha / 2)) for test, alpha in pairs),
        Test("drift", "share", CLASS, odds=1.15, extra=0.5, shared=0, growth=1.1, fewest=300, rarity=5, of_class=SHARE),
    ]


def to_rows(settled: Settled, rows: Rows, groups: Groups) -> Rows:
    """From the stream's own. A row is in the group of each class that it names, and in that of its true class."""
    classes, probabilities = settled.predictions.classes()
    named, codes = ~np.isnan(probabilities), class_codes(classes, settled.outcomes)
    is_named = true_classes(probabilities, codes).any(axis=1)
    unnamed = np.where(is_named, "", settled.outcomes)
    patterns, distinct = factorize(zip(row_bytes(np.packbits(named, axis=1)), unnamed.tolist(), strict=True))
    slots = np.full((len(distinct), len(classes) + 1), BLANK)
    for own, (bits, other) in zip(slots, distinct, strict=True):
        for code in np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))).tolist():
            own[code] = groups.slot(("class", classes[code]))
        if other and (len(groups.heads) < _MOST or groups.heads.slot(("class", other))):
            own[-1] = groups.slot(("class", other))
    given = np.column_stack([rows.given, rows.given, np.zeros(len(codes))])
    # A track follows the logarithm of a width. Here that is 1 for a class that its row did not name, and otherwise 0.
    widths = np.where(is_named, 1.0, math.e).repeat(given.shape[1]).reshape(given.shape)
    timing = rows.steps, rows.repeats, rows.times, rows.known_at
    truth = slots[patterns, np.where(is_named, codes, -1)]
    return Rows(slots[patterns], np.full(slots.shape[1], CLASS), *timing, given, widths, true_class=truth)


def describe(finding: Finding, settings: StreamSettings) -> Change:
    named, evidence, back = subject(finding.group), Evidence(settled=finding.rows), finding.ending == "recovered"
    if finding.test.of_class == SHARE:
        summary = f"The {named} is {'back at ' * back}{finding.mean:.1%} of the last {finding.rows:,} outcomes"
        evidence |= {"direction": "shifted", "share": finding.mean, "reference_share": finding.usual}
        return alert(finding, named, f"{summary}, against {finding.usual:.1%} before.", evidence)
    level, coverage = float(finding.test.name), 1 - finding.mean
    evidence |= {"level": level, "coverage": coverage}
    summary = f"Coverage for {named} is {'back at ' * back}{coverage:.0%} over its last {finding.rows:,} outcomes"
    summary += f", against a level of {percent(level)}%"
    if not finding.test.promised:
        evidence["reference_coverage"] = 1 - finding.usual
        summary += f" and {1 - finding.usual:.0%} before"
    is_adopted = settings.method == "auto" and not settings.per_class  # Then naming it would not be enough.
    if not finding.ending and finding.size > 0.5 and not is_adopted:
        summary += ". The predictions do not name it: add it to their probabilities, even at 0"
    elif not finding.ending and not settings.per_class:
        summary += ". To cover every class, set per_class = true"
    return alert(finding, named, f"{summary}.", evidence)
