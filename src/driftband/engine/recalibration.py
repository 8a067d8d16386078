"""Corrects a classifier's probabilities online. The result is a mixture of three experts.

1. The model as it is.
2. A multinomial logistic regression on top of the model, whose weights all classes share, so that it learns quickly.
   A class's features are the log of the model's probability; whether it was the series' latest outcome; and how much
   more often it has lately occurred in the series than the model expected, over three spans.
3. The same regression with an intercept and a slope for each class, which a Kalman filter follows. It learns that the
   model is wrong about one class, even one that it has never seen.

The mixture follows the experts' log loss by soft-Bayes (Orseau, Lattimore and Legg 2017). It starts almost wholly on
the model, so that with prompt outcomes its total log loss exceeds the model's by at most log(1 / 0.96) / 0.05 = 0.8,
plus a little for the share that each expert always keeps. All but the series' latest outcomes is for each horizon.
"""

import functools
import math
import zlib
from typing import Any, cast

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.batch import PredictionRow, Predictions, settled_rows
from driftband.engine.compiled import jit, kernel, unchecked
from driftband.engine.state import ByClass, State

_SPANS = (4.0, 32.0, 256.0)  # Outcomes.
_FEATURES = 2 + len(_SPANS)
# Added to a probability before its log is taken, since a class that the model rules out can still occur. With over ten
# classes it shrinks, so that together they gain no more.
_FLOOR = 1e-4
_MEMORY = 2000  # Outcomes over which the shared weights are fitted.
# The evidence for 0 that each weight starts with, as 1 / variance. The log probability's weight is likely to stay
# within a quarter of it and the latest outcome's within a half; a surplus is small, and its weight may be 1 or more.
_PRIOR = (16.0, 4.0, 1.0, 1.0, 1.0)
_INTERCEPT_VARIANCE, _SLOPE_VARIANCE = 1.0, 0.1  # Of a class of which nothing is known.
_FORGETTING = 1e-4  # With each outcome, a class's variances go back this share of the way to those.

MODEL, SHARED, BY_CLASS = range(3)  # The experts.
FIRST_MIXTURE = (0.96, 0.02, 0.02)
_MIXING_RATE, _SMALLEST_SHARE = 0.05, 1e-3

# A series remembers the classes of its latest outcomes, newest first, so that its record and the tickets have one
# size however many classes there are. Each entry is the class's mark, then its surplus over each span.
_REMEMBERED, _ENTRY = 8, 1 + len(_SPANS)
_SERIES_FIELDS = _REMEMBERED * _ENTRY
# For the same reason, the third expert speaks only for the classes on which it differs most from the second.
_LISTED = 32

# A fit holds the weights and the evidence for each. The mixture is kept as its change since the start.
FITS = np.dtype([("shared", "f8", (2, _FEATURES)), ("by_class", "f8", (2, _FEATURES)), ("mixture", "f8", 3)])
# The last three are how far the covariance of the first two has fallen since the start.
_CLASS = np.dtype([(name, "f8") for name in ("intercept", "slope", "known_intercept", "known_both", "known_slope")])
# With the model's probabilities, a ticket gives the very ones that were issued.
TICKET = np.dtype(
    [
        ("series", "f8", _SERIES_FIELDS),
        ("weights", "f8", _FEATURES),
        ("mixture", "f8", 3),
        ("rest", "f8"),  # For the classes not listed: the third expert's probability over the second's.
        ("probabilities", "f4", _LISTED),
        ("places", "u2", _LISTED),  # Among the classes that the row names, from 1.
    ]
)
# Rows of the kernel's scratch space, after the features. Its columns are the classes that a row names.
_EXPERTS, _FITTED, _CODES, _SCRATCH = _FEATURES, _FEATURES + 3, _FEATURES + 4, _FEATURES + 5
_ONE_GROUP = np.zeros(1, np.int64)


class Recalibration:
    def __init__(self, state: State) -> None:
        self.series = state.table("recent classes", np.float64, (_SERIES_FIELDS,), keyed_by="series")
        self.fits = state.table("class fits", FITS)
        self.classes = ByClass(state.table("class terms", _CLASS))
        self._slots, self._compiled = np.zeros((2, 1), np.int64), cast(Any, None)

    def replay(
        self, predictions: Predictions, outcomes: Integers, events: Integers, tickets: Array, corrected: Floats
    ) -> None:
        """Fill in the probabilities of the rows that the events issue or settle, as they were at issue."""
        classes, probabilities = predictions.classes()
        rows, settled, horizons = len(predictions), settled_rows(events), [predictions.horizon]
        series = self.series.slots([predictions.series, *horizons], rows, settled)
        slots = np.array([series, self.fits.slots(horizons, rows, settled)])
        by_class = self.classes.slots(horizons, classes, settled, ~np.isnan(probabilities)[settled])
        _replay(events, probabilities, outcomes, tickets, corrected, *self._arguments(classes), slots, *by_class)

    def replay_one(self, row: PredictionRow, classes: tuple[str, ...], *columns: Array) -> None:
        """`replay` for one row, whose `columns` are its events, probabilities, outcomes, tickets and corrected ones."""
        write = columns[0][0] < 0
        self._slots[0, 0] = self.series.slot((row.series, row.horizon), write=write)
        self._slots[1, 0] = self.fits.slot((row.horizon,), write=write)
        by_class = self.classes.of_one((row.horizon,), classes, write=write)
        arguments = *columns, *self._arguments(classes), self._slots, _ONE_GROUP, by_class
        if not self._compiled:
            self._compiled = unchecked(_replay, *arguments)
        self._compiled(*arguments)

    def _arguments(self, classes: tuple[str, ...]) -> tuple[Floats, Floats, Floats, Array, Array]:
        scratch = np.empty((_SCRATCH, len(classes)))
        return _marks(classes), scratch, self.series.records, self.fits.records, self.classes.table.records


@functools.lru_cache(256)
def _marks(classes: tuple[str, ...]) -> Floats:
    return np.array([1.0 + zlib.crc32(name.encode()) for name in classes])  # 0 is an empty entry.


@jit
def _entry(remembered: Floats, mark: float) -> int:
    """Where a class's entry starts in a series' record, or -1."""
    for start in range(0, _SERIES_FIELDS, _ENTRY):
        if remembered[start] == mark:
            return start
    return -1


@jit
def _describe(probabilities: Floats, marks: Floats, remembered: Floats, scratch: Floats) -> int:
    """Fill in the code, the model's probability and the features of each class that the row names, and count them."""
    count = 0
    for code, probability in enumerate(probabilities):
        if not math.isnan(probability):
            scratch[_CODES, count], scratch[_EXPERTS + MODEL, count] = code, probability
            count += 1
    floor = _FLOOR * min(1.0, 10 / count)
    for place in range(count):
        start = _entry(remembered, marks[int(scratch[_CODES, place])])
        scratch[0, place], scratch[1, place] = math.log(scratch[_EXPERTS + MODEL, place] + floor), start == 0
        for span in range(len(_SPANS)):
            scratch[2 + span, place] = remembered[start + 1 + span] if start >= 0 else 0.0
    _normalise(scratch[_EXPERTS + MODEL, :count])
    return count


@jit
def _normalise(values: Floats) -> None:
    total = 0.0
    for value in values:
        total += value
    for place in range(len(values)):
        values[place] /= total


@jit
def _regress(scratch: Floats, weights: Floats, terms: Array, slots: Integers, out: Floats) -> None:
    """The softmax of the features, with each class's own terms unless `slots` is empty."""
    top = -np.inf
    for place in range(len(out)):
        out[place] = scratch[0, place]
        for feature in range(_FEATURES):
            out[place] += weights[feature] * scratch[feature, place]
        if len(slots):
            own = terms[slots[int(scratch[_CODES, place])]]
            out[place] += own.intercept + own.slope * scratch[0, place]
        top = max(top, out[place])
    for place in range(len(out)):
        out[place] = math.exp(max(out[place] - top, -80.0))  # Within the range of a ticket's floats.
    _normalise(out)


@jit
def _fit_weights(fit: Floats, scratch: Floats, fitted: Floats, outcome: int) -> None:
    """A Newton step on the log loss for each weight, in which older evidence fades."""
    for feature in range(_FEATURES):
        mean, square = 0.0, 0.0
        for place, probability in enumerate(fitted):
            mean += probability * scratch[feature, place]
            square += probability * scratch[feature, place] ** 2
        slope = scratch[feature, outcome] - mean
        # The curvature is what the model expects of the squared slope. A surprise must not take a longer step for it.
        fit[1, feature] += max(square - mean**2, slope**2) - fit[1, feature] / _MEMORY
        fit[0, feature] += slope / (_PRIOR[feature] + fit[1, feature])


@jit
def _fit_class(own: Any, log_probability: float, fitted: float, happened: bool) -> None:
    """A step of the extended Kalman filter on one class's intercept and slope."""
    own.known_intercept *= 1 - _FORGETTING
    own.known_both *= 1 - _FORGETTING
    own.known_slope *= 1 - _FORGETTING
    # The covariance of each with the class's logit.
    intercept = _INTERCEPT_VARIANCE - own.known_intercept - own.known_both * log_probability
    slope = (_SLOPE_VARIANCE - own.known_slope) * log_probability - own.known_both
    curvature = fitted * (1 - fitted)
    gain = 1 / (1 + curvature * (intercept + slope * log_probability))
    own.intercept += intercept * gain * (happened - fitted)
    own.slope += slope * gain * (happened - fitted)
    own.known_intercept += intercept * intercept * gain * curvature
    own.known_both += intercept * slope * gain * curvature
    own.known_slope += slope * slope * gain * curvature


@jit
def _fit_mixture(changes: Floats, scratch: Floats, outcome: int) -> None:
    """Move each expert's share a step towards its posterior, by what it said at issue."""
    mixed, total = 0.0, 0.0
    for expert, first in enumerate(FIRST_MIXTURE):
        mixed += (first + changes[expert]) * scratch[_EXPERTS + expert, outcome]
    for expert, first in enumerate(FIRST_MIXTURE):
        factor = 1 + _MIXING_RATE * (scratch[_EXPERTS + expert, outcome] / mixed - 1)
        changes[expert] = max((first + changes[expert]) * factor, _SMALLEST_SHARE)
        total += changes[expert]
    for expert, first in enumerate(FIRST_MIXTURE):
        changes[expert] = changes[expert] / total - first


@jit
def _remember(remembered: Floats, probabilities: Floats, marks: Floats, outcome: int) -> None:
    """Move the outcome's class to the front, in place of the stalest if it is new, and update every surplus."""
    start = _entry(remembered, marks[outcome])
    for field in range(_ENTRY):
        value = remembered[start + field] if start >= 0 else 0.0
        for place in range(start if start >= 0 else _SERIES_FIELDS - _ENTRY, 0, -_ENTRY):
            remembered[place + field] = remembered[place - _ENTRY + field]
        remembered[field] = value
    remembered[0] = marks[outcome]
    for code, probability in enumerate(probabilities):
        start = _entry(remembered, marks[code])
        if start >= 0 and not math.isnan(probability):
            for span, length in enumerate(_SPANS):
                place = start + 1 + span
                remembered[place] += ((code == outcome) - probability - remembered[place]) / length


@jit
def _list(ticket: Any, shared: Floats, by_class: Floats, gaps: Floats) -> None:
    """Write the third expert's probabilities into the ticket."""
    least, rest, shared_rest = 0, 0.0, 0.0
    for place in range(len(shared)):
        gaps[place], left_out = abs(by_class[place] - shared[place]), place
        if place < _LISTED or gaps[place] > gaps[ticket.places[least] - 1]:
            entry = place if place < _LISTED else least
            left_out = ticket.places[entry] - 1 if place >= _LISTED else -1
            ticket.places[entry], ticket.probabilities[entry] = place + 1, by_class[place]
            for entry in range(_LISTED if place >= _LISTED - 1 else 0):
                if gaps[ticket.places[entry] - 1] < gaps[ticket.places[least] - 1]:
                    least = entry
        if left_out >= 0:
            rest, shared_rest = rest + by_class[left_out], shared_rest + shared[left_out]
    ticket.rest = rest / shared_rest if shared_rest else 1.0


@jit
def _mix(ticket: Any, scratch: Floats, count: int, corrected: Floats) -> None:
    """Read the third expert's probabilities from the ticket, and mix all three."""
    by_class = scratch[_EXPERTS + BY_CLASS, :count]
    for place in range(count):
        by_class[place] = ticket.rest * scratch[_EXPERTS + SHARED, place]
    for entry in range(_LISTED):
        if 0 < ticket.places[entry] <= count:
            by_class[ticket.places[entry] - 1] = ticket.probabilities[entry]
    _normalise(by_class)
    for place in range(count):
        mixed = 0.0
        for expert in range(3):
            mixed += ticket.mixture[expert] * scratch[_EXPERTS + expert, place]
        corrected[int(scratch[_CODES, place])] = min(mixed, 1.0)


@kernel
def _replay(
    events: Integers,
    probabilities: Floats,
    outcomes: Integers,
    tickets: Array,
    corrected: Floats,
    marks: Floats,
    scratch: Floats,
    series: Floats,
    fits: Array,
    terms: Array,
    slots: Integers,
    groups: Integers,
    class_slots: Integers,
) -> None:
    for event in events:
        row = event if event >= 0 else ~event
        remembered, fit, own = series[slots[0, row]], fits[slots[1, row]], class_slots[groups[row]]
        ticket, outcome = tickets[row], outcomes[row]
        if event >= 0:
            for field in range(_SERIES_FIELDS):
                ticket.series[field] = remembered[field]
            for feature in range(_FEATURES):
                ticket.weights[feature] = fit.shared[0, feature]
            for expert, first in enumerate(FIRST_MIXTURE):
                ticket.mixture[expert] = first + fit.mixture[expert]
        count = _describe(probabilities[row], marks, ticket.series, scratch)
        shared, fitted = scratch[_EXPERTS + SHARED, :count], scratch[_FITTED, :count]
        _regress(scratch, ticket.weights, terms, own[:0], shared)
        if event >= 0:
            _regress(scratch, fit.by_class[0], terms, own, fitted)
            _list(ticket, shared, fitted, scratch[_EXPERTS + BY_CLASS])
        _mix(ticket, scratch, count, corrected[row])
        if event >= 0 or outcome < 0 or math.isnan(probabilities[row, outcome]):
            continue
        place = 0
        while scratch[_CODES, place] != outcome:
            place += 1
        _fit_mixture(fit.mixture, scratch, place)
        # The features as issued teach what is known that far ahead; the present weights keep a batch stable.
        _regress(scratch, fit.shared[0], terms, own[:0], fitted)
        _fit_weights(fit.shared, scratch, fitted, place)
        _regress(scratch, fit.by_class[0], terms, own, fitted)
        _fit_weights(fit.by_class, scratch, fitted, place)
        for other in range(count):
            _fit_class(terms[own[int(scratch[_CODES, other])]], scratch[0, other], fitted[other], other == place)
        _remember(remembered, probabilities[row], marks, outcome)
