"""The stage after a method, for a stream with `quantiles`, `joint`, `totals` or `integer`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from driftband.engine.answers.joint import Joint
from driftband.engine.arrays import Array, Flags, Floats, Integers
from driftband.engine.batch import PredictionRow, Predictions
from driftband.engine.issued import Intervals
from driftband.engine.methods import IssuedRow, Method, RowEntry
from driftband.engine.methods.auto import Auto, arm_probabilities
from driftband.engine.state import State
from driftband.model.settings import Span, StreamSettings

_BAND = 2.0  # A 90% band reaches about two mean errors to each side.


class Stage:
    """Quantiles and joint bands are read from `auto`'s distribution, which runs beside any other method for them."""

    def __init__(self, settings: StreamSettings, method: Method, state: State) -> None:
        self._settings, self._method, self._joint = settings, method, None
        self._auto = method if isinstance(method, Auto) else None
        self._beside = (
            None if self._auto or not (settings.quantiles or settings.joint) else Auto(settings, "number", state)
        )
        self._auto = self._auto or self._beside
        if settings.joint:
            self._joint = Joint(settings, Span.of(settings.joint), state)
        self._sizes = [part.ticket.itemsize if part else 0 for part in (self._beside, self._joint)]
        self.ticket_bytes = sum(self._sizes)

    def as_learned(self, predictions: Predictions, outcomes: Floats) -> Floats:
        """Whole bounds miss a fraction just when they miss the next whole number outwards, so that is learned."""
        if not self._settings.integer:
            return outcomes
        sides = self._settings.sides
        return np.where(
            outcomes > predictions.prediction if sides == "both" else sides == "upper",
            np.ceil(outcomes),
            np.floor(outcomes),
        )

    def replay(
        self,
        predictions: Predictions,
        outcomes: Floats,
        events: Integers,
        own: Array,
        tickets: Array,
        issued: Intervals,
    ) -> Intervals:
        """As `Method.replay`, once the method has issued its intervals with the tickets `own`."""
        settings, auto, extras = self._settings, self._auto, dict[str, Any]()
        parts = np.hsplit(tickets, self._sizes[:1])
        if self._beside:
            own, unused = parts[0].copy(), Intervals(np.zeros_like(issued.bounds), np.zeros_like(issued.warming))
            if len(events):
                self._beside.replay(predictions, outcomes, events, own, unused)
            parts[0][...] = own
        if auto and settings.quantiles:
            values = auto.quantiles(own, settings.quantiles)
            extras["quantiles"] = self._finish_quantiles(values, predictions.prediction, issued.warming[:, 0])
        if auto and self._joint:
            held, arms = parts[1].copy(), auto.quantiles(own, arm_probabilities(settings))
            expected, typed = auto.expected(own), held.view(self._joint.ticket)[:, 0]
            self._joint.replay(predictions, arms, expected, outcomes, events, typed, issued)
            issued.finish(settings, predictions.prediction)
            parts[1][...] = held
        if settings.totals:  # The correction of each step, as a band, is the form in which a total can be sent it.
            centres, sizes = auto.expected(own)[:2] if auto and not self._beside else np.full((2, len(own)), np.nan)
            extras["step_bands"] = np.column_stack([centres - _BAND * sizes, centres + _BAND * sizes])
        if settings.integer:
            self._round(issued.bounds, predictions.prediction)
        return replace(issued, **extras)

    def borrow(self, donor: Self) -> None:
        if self._beside and donor._beside:
            self._beside.borrow(donor._beside)

    def issue(self, row: PredictionRow) -> IssuedRow:
        """As `RowEntry.issue`, for a stream without runs. Any quantiles follow the last level's bounds."""
        settings = self._settings
        bounds, status, ticket = _single(self._method).issue(row)
        beside = _single(self._beside).issue(row)[2] if self._beside else b""
        if settings.integer:
            self._round(whole := np.array([bounds]), np.array([row.prediction]))
            bounds = whole[0].tolist()
        if self._auto and settings.quantiles:
            values = self._auto.quantiles(np.frombuffer(beside or ticket, np.uint8)[None], settings.quantiles)
            if status or beside or settings.integer:
                values = self._finish_quantiles(values, np.array([row.prediction]), np.array([bool(status & 1)]))
            bounds = bounds + values.tolist()
        return bounds, status, ticket + beside

    def learn(self, row: PredictionRow, ticket: bytes, outcome: Any) -> None:
        size, outcome = self._method.ticket.itemsize, float(self.as_learned(row, outcome))
        _single(self._method).learn(row, ticket[:size], outcome)
        if self._beside:
            _single(self._beside).learn(row, ticket[size:], outcome)

    def _finish_quantiles(self, values: Floats, prediction: Floats, warming: Flags) -> Floats:
        """While warming up, the median is the prediction and the others are unbounded."""
        settings, sides = self._settings, np.sign(np.array(self._settings.quantiles) - 0.5)
        warming = warming | np.isnan(values[:, 0])
        values[warming] = np.where(sides == 0, prediction[warming, None], np.copysign(np.inf, sides))
        if settings.integer:
            return _within_limits(np.floor(values), settings)
        return values.clip(settings.minimum, settings.maximum, out=values)

    def _round(self, bounds: Floats, prediction: Floats) -> None:
        """Inwards, which leaves out no whole number that was inside."""
        settings, lower, upper = self._settings, bounds[:, :, 0], bounds[:, :, 1]
        with np.errstate(invalid="ignore"):
            nearest = np.rint(lower / 2 + upper / 2)
        empty = np.ceil(lower) > np.floor(upper)
        lower[...], upper[...] = np.where(empty, nearest, np.ceil(lower)), np.where(empty, nearest, np.floor(upper))
        if settings.contain_prediction:
            np.minimum(lower, np.floor(prediction)[:, None], out=lower)
            np.maximum(upper, np.ceil(prediction)[:, None], out=upper)
        np.minimum.accumulate(lower, axis=1, out=lower)
        np.maximum.accumulate(upper, axis=1, out=upper)
        bounds[...] = _within_limits(bounds, settings)


def _single(method: Method) -> RowEntry:
    assert method.single
    return method.single


def _within_limits(whole: Floats, settings: StreamSettings) -> Floats:
    limited: Floats = whole.clip(np.ceil(settings.minimum), np.floor(settings.maximum)) + 0.0  # No negative zero.
    return limited
