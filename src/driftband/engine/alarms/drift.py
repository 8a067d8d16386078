"""`drift`: the model's errors have changed, whether or not the intervals have adapted to them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from driftband.engine.alarms import magnitude, reference
from driftband.engine.alarms.alarm import Alarm, Evidence, Judged, follow
from driftband.engine.alarms.attribution import Attribution
from driftband.engine.alarms.detector import rule, stretch
from driftband.engine.alarms.dispersion import Record
from driftband.engine.alarms.group import subject
from driftband.engine.alarms.signals import Change, ErrorFigures
from driftband.engine.arrays import Floats
from driftband.engine.issued import class_codes
from driftband.engine.state import Key, State
from driftband.model.fields import Kind

# Above that of `coverage`, since the reference is itself an estimate. A mild change is no reason to warn.
_RULE = rule(reference.ALPHA, sharp_threshold=12.0, mild_threshold=math.inf)
_LEAST_PROBABILITY = 1e-9
_EDGES = np.sinh((np.arange(reference.BINS + 1) - reference.BINS / 2) * reference.BIN_WIDTH)


class Drift(Alarm):
    def __init__(self, kind: Kind, state: State, group_key: Callable[[int], Key]) -> None:
        self._kind, self._group_key, self._attribution = kind, group_key, Attribution(state)
        self._reference = state.table("alarm_drift", reference.REFERENCE)
        self._magnitude = state.table("alarm_drift_magnitude", magnitude.MAGNITUDE)
        self._series = state.table("alarm_drift_series", reference.SERIES, keyed_by="series")

    def observe(self, judged: Judged) -> list[Change]:
        predictions, rows = judged.predictions, len(judged.times)
        self._reference.slot((), write=True)
        self._magnitude.slot((), write=True)
        slots = self._series.slots([predictions.series, predictions.horizon], rows, np.arange(rows))
        if self._kind == "class":
            errors, sizes, lower_tail = _log_loss(judged), np.ones(rows), 0.0
        else:  # In eighths, so that no difference overflows.
            errors = judged.outcomes / 8 - predictions.prediction / 8
            sizes, lower_tail = np.abs(predictions.prediction) / 8, reference.ALPHA / 2
        state = self._reference.records, self._magnitude.records, self._series.records, slots
        columns = errors, sizes, np.array(predictions.time), judged.times, judged.delays, judged.known_at
        arguments = *state, _RULE, lower_tail, *columns, judged.overlaps, judged.gross, judged.outside
        changes = follow(rows, partial(reference.advance, *arguments), partial(self._changed, judged))
        self._attribution.remember(judged)
        return changes

    def firing(self) -> list[Change]:
        return [self._describe(0)] if self.count() else []

    def accept(self) -> list[Change]:
        return [self._renew(0, "That was accepted")] if self.count() else []

    def count(self) -> int:
        return int(self._record()["detector"]["firing"])

    def figures(self) -> ErrorFigures | None:
        """None while there is no reference."""
        sized = self._sized()
        if sized["seen"] < reference.GROSS_WARMING:
            return None
        return ErrorFigures(magnitude.ratio(sized), float(sized["bias"]))

    def _record(self) -> Record:
        return self._reference.records[self._reference.slot(())]

    def _sized(self) -> Record:
        return self._magnitude.records[self._magnitude.slot(())]

    def _changed(self, judged: Judged, row: int) -> Change:
        if self.count() and self._sized()["age"]["count"]:
            return self._renew(row, "That has lasted a day or more")
        if self.count():
            self._attribution.attribute(judged, row)
        return self._describe(row)

    def _renew(self, row: int, reason: str) -> Change:
        """End the episode by taking the present errors as the reference."""
        change = self._describe(row)
        self._reference.slot((), write=True)
        self._magnitude.slot((), write=True)
        reference.end_episode(self._reference.records, self._magnitude.records)
        return change._replace(firing=False, summary=f"{change.summary} {reason}, so it is now taken as the reference.")

    def _describe(self, row: int) -> Change:
        record, sized, firing = self._record(), self._sized(), bool(self.count())
        key = self._group_key(self._attribution.group)
        named = subject(*key) if key else ""
        if not firing:
            settled, _ = stretch(record["detector"])
            summary = f"The errors are back to normal over the last {settled:,} outcomes."
            return Change(row, "drift", named, False, summary, {"settled": settled})
        if sized["too_good"]:
            what = (
                "the model is all but sure of each true class"
                if self._kind == "class"
                else "outcomes match predictions"
            )
            summary = f"The errors have all but vanished: {what}, which is too good to be true."
            evidence: Evidence = {"direction": "too good", "settled": int(sized["negligible"]["peak"])}
        else:
            change, evidence = _compare_classes(record) if self._kind == "class" else _compare_numbers(record)
            evidence["settled"] = settled = int(record["lately_count"])
            summary = f"Over the last {settled:,} outcomes {change}."
        if key:
            summary += f" The change lies in {named}."
            evidence |= {"dimension": key[0], "value": str(key[1])}
        return Change(row, "drift", named, True, summary, evidence)


def _log_loss(judged: Judged) -> Floats:
    """Minus the logarithm of the probability that each true class was given."""
    classes, probabilities = judged.predictions.classes()
    codes = class_codes(classes, judged.outcomes)
    given = np.where(codes >= 0, probabilities[np.arange(len(codes)), codes], 0.0)
    # numpy's logarithm can differ in its last bit between processors.
    return -np.array(list(map(math.log, np.fmax(given, _LEAST_PROBABILITY).tolist())))


def _compare_classes(record: Record) -> tuple[str, Evidence]:
    now, before = math.exp(-record["lately_mean"]), math.exp(-record["usual_mean"])
    change = f"the model gave the true class a typical probability of {now:.2g}, against {before:.2g} before"
    return change, {"direction": "less accurate", "probability": now, "reference_probability": before}


def _compare_numbers(record: Record) -> tuple[str, Evidence]:
    (usual_median, usual_spread), (median, spread) = _shape(record["usual"]), _shape(record["lately"])
    ratio, shift = spread / usual_spread, (median - usual_median) / usual_spread
    changes = {}
    # Where neither is large, the larger is named.
    if biased := abs(shift) > 0.6 * max(ratio, 1.0) or ratio < min(1.3, 1 + abs(shift)):
        side = "above" if shift > 0 else "below"
        changes["biased"] = f"biased: outcomes lie further {side} the predictions, by {_times(shift)} the usual error"
    if ratio > max(1.6, abs(shift) / 4) or not biased:  # Outcomes from just before a bias make it look wider.
        changes = {"wider": f"{_times(ratio)} as wide as before"} | changes
    evidence: Evidence = {"direction": " and ".join(changes), "ratio": ratio, "shift": shift}
    return f"the errors are {' and '.join(changes.values())}", evidence


def _shape(counts: Floats) -> tuple[float, float]:
    """A histogram's median, and the mean distance from it; all within a bin are taken as evenly spread."""
    middles, widths = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)
    median = float(middles[np.searchsorted(np.cumsum(counts), counts.sum() / 2)])
    distances = np.maximum(np.abs(middles - median), widths / 4)
    return median, math.fsum(distances * counts) / math.fsum(counts)


def _times(factor: float) -> str:
    """Past 100 the histogram runs out, and the reference may have had no spread at all."""
    return f"{abs(factor):.1f} times" if abs(factor) < 100 else "over 100 times"
