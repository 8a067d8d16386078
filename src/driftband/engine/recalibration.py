"""Corrects a classifier's probabilities online, from the outcomes of each series.

It is a multinomial logistic regression on top of the model. Each class of a prediction has these features:

- the log of the model's probability, whose weight sharpens or flattens a model that is too shy or too sure;
- whether it was the series' latest outcome, since classes persist;
- how much more often it has occurred in the series than the model expected, over three spans, since their mix drifts.

The weights are shared by all classes and series of a horizon, and start at 0, which leaves the model as it is.
"""

import math
import zlib

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers
from driftband.engine.batch import Predictions
from driftband.engine.compiled import jit, kernel
from driftband.engine.events import settled_rows
from driftband.engine.issued import class_codes
from driftband.engine.state import State

_SPANS = (4.0, 32.0, 256.0)  # Outcomes.
_FEATURES = 2 + len(_SPANS)
_FLOOR = 1e-4  # Added to a probability before its log is taken: a class that the model rules out can still occur.
_MEMORY = 2000  # Outcomes over which the weights are fitted.
# The evidence for 0 that each weight starts with, as 1 / variance. The log probability's weight is likely to stay
# within a quarter of it and the latest outcome's within a half; a surplus is small, and its weight may be 1 or more.
_PRIOR = (16.0, 4.0, 1.0, 1.0, 1.0)

# A series remembers the classes of its latest outcomes, newest first, so that its record and the tickets have one
# size however many classes there are. Each entry is the class's mark, then its surplus over each span.
_REMEMBERED, _ENTRY = 8, 1 + len(_SPANS)
_SERIES_FIELDS = _REMEMBERED * _ENTRY
TICKET_FIELDS = _SERIES_FIELDS + _FEATURES  # The series' record and the weights, as they were at issue.


class Recalibration:
    def __init__(self, state: State) -> None:
        self.series = state.table("recent classes", np.float64, (_SERIES_FIELDS,), keyed_by="series")
        self.fits = state.table("class weights", np.float64, (2, _FEATURES))  # Weights, and the evidence for each.

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Floats) -> dict[str, Floats]:
        """The corrected probabilities of the rows that the events issue or settle, as they were at issue."""
        classes, probabilities = predictions.classes()
        rows, settled = len(predictions), settled_rows(events)
        series = self.series.slots([predictions.series, predictions.horizon], rows, settled)
        fits = self.fits.slots([predictions.horizon], rows, settled)
        marks = np.array([1.0 + zlib.crc32(name.encode()) for name in classes])  # 0 is an empty entry.
        corrected, features = np.full_like(probabilities, np.nan), np.empty((len(classes), _FEATURES))
        states = (self.series.records, series, self.fits.records, fits)
        _replay(events, probabilities, marks, class_codes(classes, outcomes), states, tickets, features, corrected)
        return dict(zip(classes, corrected.T, strict=True))


@jit
def _entry(remembered: Floats, mark: float) -> int:
    """Where a class's entry starts in a series' record, or -1."""
    for start in range(0, _SERIES_FIELDS, _ENTRY):
        if remembered[start] == mark:
            return start
    return -1


@jit
def _describe(probabilities: Floats, marks: Floats, remembered: Floats, features: Floats) -> None:
    for code, probability in enumerate(probabilities):
        start = _entry(remembered, marks[code])
        features[code, 0], features[code, 1] = math.log(probability + _FLOOR), start == 0
        for span in range(len(_SPANS)):
            features[code, 2 + span] = remembered[start + 1 + span] if start >= 0 else 0.0


@jit
def _correct(features: Floats, weights: Floats, corrected: Floats) -> None:
    """The softmax over the classes that the row names. The others stay NaN."""
    top, total = -np.inf, 0.0
    for code in range(len(corrected)):
        corrected[code] = features[code, 0]
        for feature in range(_FEATURES):
            corrected[code] += weights[feature] * features[code, feature]
        if corrected[code] > top:
            top = corrected[code]
    for code in range(len(corrected)):
        corrected[code] = math.exp(corrected[code] - top)
        if corrected[code] > 0:
            total += corrected[code]
    for code in range(len(corrected)):
        corrected[code] /= total


@jit
def _fit(fit: Floats, features: Floats, corrected: Floats, outcome: int) -> None:
    """A Newton step on the log loss for each weight, in which older evidence fades."""
    for feature in range(_FEATURES):
        mean, square = 0.0, 0.0
        for code, probability in enumerate(corrected):
            if probability > 0:
                mean += probability * features[code, feature]
                square += probability * features[code, feature] ** 2
        slope = features[outcome, feature] - mean
        # The curvature is what the model expects of the squared slope. A surprise must not take a longer step for it.
        fit[1, feature] += max(square - mean**2, slope**2) - fit[1, feature] / _MEMORY
        fit[0, feature] += slope / (_PRIOR[feature] + fit[1, feature])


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


@kernel
def _replay(
    events: Integers,
    probabilities: Floats,
    marks: Floats,
    outcomes: Integers,
    states: tuple[Floats, Integers, Floats, Integers],
    tickets: Floats,
    features: Floats,
    corrected: Floats,
) -> None:
    series_records, series, fit_records, fits = states
    for event in events:
        row = event if event >= 0 else ~event
        remembered, fit, ticket, outcome = (
            series_records[series[row]],
            fit_records[fits[row]],
            tickets[row],
            outcomes[row],
        )
        if event >= 0:
            for field in range(TICKET_FIELDS):
                ticket[field] = remembered[field] if field < _SERIES_FIELDS else fit[0, field - _SERIES_FIELDS]
        _describe(probabilities[row], marks, ticket, features)
        if event < 0 and outcome >= 0 and not math.isnan(probabilities[row, outcome]):
            # The features as issued teach what is known that far ahead; the present weights keep a batch stable.
            _correct(features, fit[0], corrected[row])
            _fit(fit, features, corrected[row], outcome)
            _remember(remembered, probabilities[row], marks, outcome)
        _correct(features, ticket[_SERIES_FIELDS:], corrected[row])
