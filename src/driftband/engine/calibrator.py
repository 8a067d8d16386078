"""One stream's method and state: issue, and learn."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from driftband.engine.arrays import Array, Integers, plain
from driftband.engine.batch import DTYPES, PredictionRow, Predictions, absent, issuing, rows_of, settling
from driftband.engine.issued import Intervals, Issued, Sets, pack_status
from driftband.engine.methods import IssuedRow, find
from driftband.engine.state import State
from driftband.model.errors import InputError
from driftband.model.fields import OF_PREDICTION, Kind
from driftband.model.settings import StreamSettings

Tickets = NDArray[np.uint8]  # One row of bytes per prediction. Only the method that made them can read them.


class Calibrator:
    def __init__(self, settings: StreamSettings, kind: Kind = "number", state: State | None = None) -> None:
        method = find(settings.method, kind)
        if kind not in method.kinds:
            field = "probabilities" if kind == "class" else "prediction"
            raise InputError(f"the method `{settings.method}` cannot calibrate this kind of stream", field=field)
        if settings.per_class and kind != "class":
            raise InputError("the setting `per_class` is for classes, and these are numbers", field="prediction")
        self.settings, self.kind, self.state = settings, kind, state or State()
        self.method = method(settings, kind, self.state)
        self._stage, self._ticket_bytes = None, self.method.ticket.itemsize
        self._single: Any = self.method.single  # A `RowEntry`, the stage, or None.
        if asked := settings.answers():
            from driftband.engine.answers.stage import Stage  # On demand, like the methods.

            if kind == "class":
                problem = f"the setting `{asked[0]}` is for numbers, and these are classes"
                raise InputError(problem, field="probabilities")
            self._stage = Stage(settings, self.method, self.state)
            self._ticket_bytes += self._stage.ticket_bytes
            self._single = self._stage if self._single and not settings.has_runs() else None

    def check(self, predictions: Predictions) -> None:
        """Raise `InputError` for the first prediction that this stream cannot take."""
        if len(predictions) and predictions.kind != self.kind:
            holds, field = ("numbers", "prediction") if self.kind == "number" else ("classes", "probabilities")
            raise InputError(f"missing, and this stream predicts {holds}", field=field, row=0)
        predictions.require(self.method.needs)
        if self.settings.has_runs():
            setting = "`totals`" if self.settings.totals else "`joint`"
            purpose = " to find the row's run. A table may instead name its time of issue `cutoff`, which gives both"
            predictions.require({"issued_at": setting, "horizon": setting}, purpose)

    def issue(self, predictions: Predictions) -> tuple[Issued, Tickets]:
        """Intervals or sets, and the tickets to learn from later. The state stays as it was."""
        rows = len(predictions)
        tickets = self.blank_tickets(rows)
        return self.replay(predictions, self.no_outcomes(rows), issuing(rows), tickets), tickets

    def learn(self, predictions: Predictions, tickets: Tickets, outcomes: Array) -> None:
        """Take in one outcome for each prediction, in the order given."""
        run = self.replay if self._stage else self._by_method
        run(predictions, outcomes, settling(len(predictions)), plain(tickets))

    def issue_one(self, row: PredictionRow) -> IssuedRow:
        """`issue` for one row that the stream can take, as plain values. Buffers are reused, so threads take turns."""
        if single := self._single:
            return cast(IssuedRow, single.issue(row))
        issued, tickets = self.issue(_batch_of_one(row))
        values = issued.names() if isinstance(issued, Sets) else issued.bounds.tolist()
        if isinstance(issued, Intervals) and issued.quantiles is not None:
            values[0] += issued.quantiles.tolist()
        return values[0], int(pack_status(issued)[0]), tickets.tobytes()

    def learn_one(self, row: PredictionRow, ticket: bytes, outcome: float | str) -> None:
        """`learn` for one row."""
        if single := self._single:
            single.learn(row, ticket, outcome)
        else:
            outcomes = np.array([outcome], object if self.kind == "class" else np.float64)
            self.learn(_batch_of_one(row), np.frombuffer(ticket, np.uint8)[None], outcomes)

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Tickets) -> Issued:
        """Issue and learn in any order, as `issue` and `learn` would one event at a time.

        `tickets` holds those of rows issued earlier, and gains the rest. Only rows issued here have a result.
        """
        if not (stage := self._stage):
            return self._finished(self._by_method(predictions, outcomes, events, tickets), predictions)
        size, events = self.method.ticket.itemsize, plain(self._usable(predictions, events))
        own, outcomes = tickets[:, :size].copy(), plain(stage.as_learned(predictions, outcomes))
        issued = self._finished(self._by_method(predictions, outcomes, events, own), predictions)
        tickets[:, :size] = own
        assert isinstance(issued, Intervals)
        return stage.replay(predictions, outcomes, events, own, tickets[:, size:], issued)

    def borrow(self, donor: "Calibrator") -> None:
        """Start from another model's calibrator with the same settings, as it is now.

        Intervals are then bounded at once, and marked provisional until the model has enough errors of its own.
        Sets warm up as usual. The state changes, as it does in `learn`.
        """
        self.method.borrow(donor.method)
        if self._stage and donor._stage:
            self._stage.borrow(donor._stage)

    def blank_tickets(self, rows: int) -> Tickets:
        return np.zeros((rows, self._ticket_bytes), np.uint8)

    def no_outcomes(self, rows: int) -> Array:
        return absent("labels" if self.kind == "class" else "outcome", rows)

    def _by_method(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Tickets) -> Issued:
        shape = (len(predictions), len(self.settings.levels))
        issued: Issued
        if self.kind == "class":
            classes = tuple(sorted(predictions.probabilities))
            corrected = np.full((shape[0], len(classes)), np.nan) if self.settings.method == "auto" else None
            members, others = np.zeros((*shape, len(classes)), bool), np.zeros(shape, object)
            issued = Sets(classes, members, np.zeros(shape, bool), corrected, others)
        else:
            issued = Intervals(np.zeros((*shape, 2)), np.zeros(shape, bool))
        if len(events := self._usable(predictions, events)):
            typed: Array = np.ndarray(len(predictions), self.method.ticket, buffer=tickets.data)
            self.method.replay(predictions, plain(outcomes), plain(events), typed, issued)
        return issued

    def _usable(self, predictions: Predictions, events: Integers) -> Integers:
        """Rows from before a change of settings may lack a field that the method needs, and are passed over."""
        for field in self.method.needs:
            events = events[~np.isnan(getattr(predictions, field))[rows_of(events)]]
        return events

    def _finished(self, issued: Issued, predictions: Predictions) -> Issued:
        if isinstance(issued, Sets):
            if self.settings.contain_prediction and len(predictions):
                probabilities = predictions.classes()[1]
                issued.members[:, 0] |= probabilities == np.nanmax(probabilities, axis=1, keepdims=True)
            np.logical_or.accumulate(issued.members, axis=1, out=issued.members)
        elif not self.method.finishes:
            issued.finish(self.settings, predictions.prediction)
        return issued


def _batch_of_one(row: PredictionRow) -> Predictions:
    columns: dict[str, Any] = {}
    for field in OF_PREDICTION:
        value, dtype = getattr(row, field.name), DTYPES[field.type]
        if field.prefix:
            columns[field.name] = {name: np.array([part], dtype) for name, part in (value or {}).items()}
        else:
            columns[field.name] = np.array([value], dtype)
    return Predictions(**columns)
