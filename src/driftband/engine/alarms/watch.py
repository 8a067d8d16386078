"""`coverage`, `group` and `drift` for one model: the tests that they run, and how their alerts are worded."""

import math

import numpy as np

from driftband.engine.alarms import reference
from driftband.engine.alarms.detector import OF_TRUE_CLASS, SHARE, Rows, Test
from driftband.engine.alarms.episodes import Detector, Finding
from driftband.engine.alarms.groups import (
    CLASS,
    GROUPS,
    HORIZON,
    MOST_VALUES,
    SERIES,
    STREAM,
    Groups,
    Steps,
    dimensions,
    subject,
)
from driftband.engine.alarms.signals import (
    Change,
    ErrorFigures,
    Evidence,
    GroupCoverage,
    Observed,
    Settled,
    alert,
    mark,
)
from driftband.engine.alarms.track import FAR_WIDER
from driftband.engine.answers.open_runs import OpenRuns
from driftband.engine.arrays import Floats, factorize, row_bytes
from driftband.engine.issued import COVERED, UNJUDGED, class_codes, true_classes
from driftband.engine.state import BLANK, State
from driftband.model import limits
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.fields import Kind
from driftband.model.settings import Span, StreamSettings, percent

_GRADED = Test("drift", "wider", odds=1.15, rows_per_flip=0.5, apart=True)  # It tolerates errors about 10% wider.
_BIAS = _GRADED._replace(name="biased", odds=1.4)  # About 0.3 usual errors.
_GROSS = Test("drift", "gross", odds=1.2, slack=0.002, shared=0, growth=1, gross=True, apart=True)
# In the order of the scores in `reference`.
_DRIFT = [
    _GRADED,
    _BIAS,
    _BIAS,
    _GROSS,
    _GROSS._replace(kinds=STREAM, blames=reference.GROSS),
    _GRADED._replace(name="larger", kinds=STREAM, blames=reference.WIDER),
    _GRADED._replace(alarm="", name="narrower", kinds=STREAM, odds=3),  # It only leads to a new reference.
    Test("drift", "too good", STREAM, slack=0.5, rows_per_flip=3, apart=True),
]
# For the whole stream it raises `coverage`.
_MISSES = Test("group", "", odds=1.1, fewest=10)
_LEAST_PROBABILITY = 1e-9
_LEFT_OUT = 100  # Above every verdict, so that a step that was not judged leaves its run unjudged.
_LABEL_MISSING = 100  # Rows without a label, besides twice the gap of its busiest value.
_MOST_CLASSES = 2 * limits.CLASSES  # Outcomes may name classes that no prediction does, without limit.
_UNEVEN = 0.28  # A class may be missed this often, or 1.5 times what the level allows, and be taken as ordinary.
_OF_CLASS = Test("group", "", CLASS, odds=1.15, of_class=OF_TRUE_CLASS)


class Watch:
    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        self.settings, self._kind, levels = settings, kind, settings.levels
        kinds = STREAM | (GROUPS & ~HORIZON if settings.joint else GROUPS)  # A run belongs to no one horizon.
        shared = _MISSES._replace(kinds=kinds, extra=math.log(len(levels)))  # The levels share their false alarms.
        misses = [shared._replace(name=str(level), promised=1 - level) for level in levels]
        drift = [test._replace(kinds=0) if kind == "class" and test is _BIAS else test for test in _DRIFT]
        self.detector, self._steps = Detector(state, "watch", drift + misses, len(drift)), Steps(state, "watch.steps")
        self._classes = Detector(state, "watch.classes", _class_tests(levels)) if kind == "class" else None
        self._detectors = [self.detector, *filter(None, [self._classes])]
        span = Span.of(settings.joint) if settings.joint else None
        self._runs = OpenRuns(state, "alarm_runs", span, len(levels) + 1) if span else None

    def observe(self, settled: Settled) -> Observed:
        """Take in settled predictions. The result does not depend on how they are cut into batches."""
        count, before = len(settled.outcomes), self._alarms()
        firing, found = np.full(count, _bits(before), np.uint8), list[tuple[int, Finding]]()
        if count:
            found += self.detector.observe(rows := self._rows(settled))
            if self._classes:
                found += self._classes.observe(_class_rows(settled, rows, self._classes.groups))
                found.sort(key=lambda pair: pair[0])
        changes = [self._describe(finding)._replace(row=row) for row, finding in found]
        for bit, alarm in enumerate(ENGINE_ALARMS if changes else ()):
            mark(firing, bit, before.count(alarm), [change for change in changes if change.alarm == alarm])
        return Observed(firing, changes)

    def accept(self, alarm: str = "drift") -> list[Change]:
        """Take what the alarm has found as usual, and return what that ends at once."""
        return [self._describe(finding) for detector in self._detectors for finding in detector.accept(alarm)]

    def bits(self) -> int:
        """A bit for each of ENGINE_ALARMS that is firing now."""
        return _bits(self._alarms())

    def firing(self) -> list[Change]:
        """What is firing now, with the present evidence."""
        return [self._describe(finding) for detector in self._detectors for finding in detector.firing()]

    def errors(self) -> ErrorFigures | None:
        """None while there is no reference."""
        board, usual = self.detector.board, float(self.detector.track(BLANK, reference.WIDER)["baseline"]["size"])
        if board["scored"] < 40 or not usual:
            return None
        return ErrorFigures(float(board["size"]) / usual, float(board["shift"]) if self._kind == "number" else 0.0)

    def groups(self, dimension: str, most: int) -> list[GroupCoverage]:
        """Recent coverage at each level for the `most` busiest of a dimension's values that still come."""
        groups, rows = self.detector.groups, int(self.detector.board["rows"])
        if self._is_missing(dimension):
            return []
        heads, found = groups.heads.records, []
        slots = [slot for slot in groups.members(dimension) if not groups.has_gone(slot, rows)]
        for slot in sorted(slots, key=lambda slot: -heads["rows"][slot])[:most]:
            for test, level in enumerate(self.settings.levels, reference.SCORES):
                one = self.detector.track(BLANK if heads["rows"][slot] == rows else slot, test)
                if settled := int(one["recent_rows"]):
                    value = str(groups.heads.keys[slot][1])
                    found.append(GroupCoverage(value, level, settled, 1 - float(one["recent"])))
        return found

    def missing_labels(self) -> list[str]:
        """Those of `group_by` that have stopped coming, so that their rows are calibrated as one group."""
        return [name for name in self.settings.group_by if self._is_missing(f"label_{name}")]

    def _is_missing(self, dimension: str) -> bool:
        """Whether the latest settled rows have no value in this dimension, for longer than is usual."""
        slots = self.detector.groups.members(dimension)
        heads = self.detector.groups.heads.records[slots]
        last, gap = (heads["last"].max(), heads["gap"][heads["rows"].argmax()]) if slots else (0, 0)
        return bool(len(slots) < MOST_VALUES and self.detector.board["rows"] - last > _LABEL_MISSING + 2 * gap)

    def _alarms(self) -> list[str]:
        return [alarm for detector in self._detectors for alarm in detector.alarms()]

    def _rows(self, settled: Settled) -> Rows:
        predictions, count, detector = settled.predictions, len(settled.outcomes), self.detector
        groups, kinds = detector.groups.place(dimensions(predictions), np.ones(count, bool))
        series = groups[:, kinds == SERIES].sum(axis=1)
        scaled = ~np.isnan(predictions.prediction_scale)
        if self._kind == "class":
            errors, predicted, horizons = _log_loss(settled), np.ones(count), predictions.horizon
        else:
            # In eighths, so that no difference overflows. Errors with a scale have their own references.
            unit = np.where(scaled, predictions.prediction_scale, 1.0)
            with np.errstate(over="ignore"):
                errors = ((settled.outcomes / 8 - predictions.prediction / 8) / unit).clip(-1e306, 1e306)
                predicted = (np.abs(predictions.prediction) / 8 / unit).clip(max=1e306)
            horizons = np.where(scaled, -3 - predictions.horizon, predictions.horizon)
        return Rows(
            groups,
            kinds,
            *self._steps.number(predictions, detector.groups.heads.records, series),
            predictions.axis_times(),
            np.array(settled.known_at),
            self._misses(settled),
            np.array(settled.widths, order="C"),
            errors,
            predicted,
            detector.references.slots([predictions.series, horizons], count, np.arange(count)),
            series,
            scaled,
            self._kind == "number",
        )

    def _misses(self, settled: Settled) -> Floats:
        """1 or 0 at each level, and NaN where the row was not judged. A joint band is judged where its run ends."""
        verdicts = np.where(settled.warming | (settled.verdicts == UNJUDGED), _LEFT_OUT, settled.verdicts)
        if self._runs:
            values = np.column_stack([verdicts, np.zeros(len(verdicts))])  # Stored runs have one more value.
            ends, worst = self._runs.close(settled.predictions, np.arange(len(values)), values)
            verdicts = np.full(verdicts.shape, _LEFT_OUT)
            verdicts[ends] = worst[:, :-1]
        return np.ascontiguousarray(np.where(verdicts == _LEFT_OUT, np.nan, verdicts != COVERED))

    def _describe(self, finding: Finding) -> Change:
        named = subject(finding.group)
        if finding.ending == "gone":
            return alert(finding, named, f"No outcomes are settling for {named} any more.", {"settled": 0})
        if finding.test.of_class:
            return _describe_class(finding, self.settings)
        if finding.test.promised:
            return _describe_coverage(finding, named)
        where, evidence = f" of {named}" * bool(named), Evidence(settled=finding.rows)
        if finding.ending == "recovered":
            summary = f"The errors{where} are back to normal over the last {finding.rows:,} outcomes."
            return alert(finding, named, summary, evidence)
        change, figures = _compare_classes(finding) if self._kind == "class" else _compare_numbers(finding)
        return alert(finding, named, f"Over the last {finding.rows:,} outcomes{where} {change}.", evidence | figures)


def _bits(alarms: list[str]) -> int:
    return sum(1 << ENGINE_ALARMS.index(alarm) for alarm in set(alarms))


def _log_loss(settled: Settled) -> Floats:
    """Minus the logarithm of the probability that each true class was given."""
    classes, probabilities = settled.predictions.classes()
    codes = class_codes(classes, settled.outcomes)
    given = np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0.0)
    # numpy's logarithm can differ in its last bit between processors.
    return -np.array(list(map(math.log, np.fmax(given, _LEAST_PROBABILITY).tolist())))


def _describe_coverage(finding: Finding, named: str) -> Change:
    level, coverage, is_back = float(finding.test.name), 1 - finding.mean, finding.ending == "recovered"
    digits = 0 if level <= 0.95 else 1 if level <= 0.995 else 3  # Enough to tell a coverage from the level.
    evidence = Evidence(level=level, coverage=coverage, settled=finding.rows, dispersion=finding.dispersion)
    summary = (
        f"Coverage{f' for {named}' * bool(named)} is {'back at ' * is_back}{coverage:.{digits}%} over "
        f"{'its' if named else 'the'} last {finding.rows:,} outcomes, against a level of {percent(level)}%"
    )
    if named and not is_back:
        evidence["other_coverage"] = elsewhere = min(max(1 - finding.test.promised - finding.others, 0.0), 1.0)
        summary += f" and {elsewhere:.{digits}%} elsewhere"
    if is_back and (ratio := math.exp(min(finding.size - finding.usual_size, 700))) >= 1.5:
        evidence["width_ratio"] = ratio
        summary += f". The intervals are {ratio:,.1f} times as wide as before"
        summary += ", which is now taken as usual" * (ratio > FAR_WIDER)
    return alert(finding, named or f"level {level}", f"{summary}.", evidence)


def _compare_classes(finding: Finding) -> tuple[str, Evidence]:
    if finding.test.name == "too good":
        return "the model is all but sure of each true class, which is too good to be true", {"direction": "too good"}
    now, before = (math.exp(-finding.shift * size / (finding.size or 1)) for size in (finding.size, finding.usual_size))
    change = f"the model gave the true class a typical probability of {now:.2g}, against {before:.2g} before"
    return change, {"direction": "less accurate", "probability": now, "reference_probability": before}


def _compare_numbers(finding: Finding) -> tuple[str, Evidence]:
    if finding.test.name == "too good":
        return "the errors have all but vanished, which is too good to be true", {"direction": "too good"}
    ratio, shift = finding.size / (finding.usual_size or 1), finding.shift
    evidence = Evidence(ratio=ratio, shift=shift)
    # A few wide errors often lean to one side by chance. A bias leaves no more than the usual size unexplained.
    if finding.test.name == "biased" or abs(shift) > max(0.6 * finding.size, 0.99 * finding.size - finding.usual_size):
        side = "above" if shift > 0 else "below"
        where = f"further {side} the predictions, by {_times(shift)} the usual error"
        return f"the errors are biased: outcomes lie {where}", evidence | {"direction": "biased"}
    if ratio < 1:  # Where most errors are zero, a few early ones can dominate the usual size.
        return "large errors are more frequent than before", {"direction": "wider"}
    return f"the errors are {_times(ratio)} as wide as before", evidence | {"direction": "wider"}


def _times(factor: float) -> str:
    """Past 100, the reference may have had no spread at all."""
    return f"{abs(factor):.1f} times" if abs(factor) < 100 else "over 100 times"


def _class_tests(levels: tuple[float, ...]) -> list[Test]:
    """For a classifier's true classes: `group` for one that is missed, and `drift` for one whose share grows.

    For each level: missed more often than covered. Likewise: missed far more often than before. Then the share.
    """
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


def _class_rows(settled: Settled, rows: Rows, groups: Groups) -> Rows:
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
        if other and (len(groups.heads) < _MOST_CLASSES or groups.heads.slot(("class", other))):
            own[-1] = groups.slot(("class", other))
    given = np.column_stack([rows.given, rows.given, np.zeros(len(codes))])
    # A track follows the logarithm of a width. Here that is 1 for a class that its row did not name, and otherwise 0.
    widths = np.where(is_named, 1.0, math.e).repeat(given.shape[1]).reshape(given.shape)
    timing = rows.steps, rows.repeats, rows.times, rows.known_at
    truth = slots[patterns, np.where(is_named, codes, -1)]
    return Rows(slots[patterns], np.full(slots.shape[1], CLASS), *timing, given, widths, true_class=truth)


def _describe_class(finding: Finding, settings: StreamSettings) -> Change:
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
