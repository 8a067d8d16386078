"""The protocol that every method follows. Each is in the module that bears its name, and exports it as `METHOD`."""

import importlib
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from driftband.engine.arrays import Array, Integers
from driftband.engine.batch import Needs, PredictionRow, Predictions
from driftband.engine.issued import Issued
from driftband.engine.state import State
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings

# For each level: [lower, upper], infinite where unbounded, or the set's classes. Any quantiles follow as one more
# list. Then the status, as `issued.pack_status` gives it, and the ticket.
IssuedRow = tuple[list[Any], int, bytes]


class RowEntry(Protocol):
    """A method's own entry for single rows, which gives the same bits as `replay` without making columns."""

    def issue(self, row: PredictionRow) -> IssuedRow: ...

    def learn(self, row: PredictionRow, ticket: bytes, outcome: Any) -> None: ...


class Method(ABC):
    """Turns predictions into intervals or sets, and learns from their outcomes.

    A method keeps all that it learns in tables that it declares on `state`. Issuing and learning share one entry
    point, so that a batch, a single row and a whole backtest run the same machine code and give the same bits.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("number",)
    finishes: ClassVar[bool] = False  # Whether `replay` itself nests and clips the intervals.
    ticket: np.dtype[np.generic]  # Of one prediction's ticket, and so fixed by the settings; it may be a subarray.

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        self.settings, self.kind = settings, kind
        self.needs: Needs = {}
        self.single: RowEntry | None = None  # Without one, a single row goes through `replay` as a batch of one.

    @abstractmethod
    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        """Go through the events in order.

        To issue row i, fill `tickets[i]` and row i of `out`, reading the state and never writing it. They start as
        zeros. A level with too little data is `warming` and unbounded. To settle row i, learn from `predictions[i]`,
        `tickets[i]` and `outcomes[i]` alone: its row of `out` is not filled if an earlier call issued it.

        The calibrator then nests the levels, drops the side not asked for, and clips to the limits of the quantity,
        unless the method `finishes` its intervals.
        """

    def borrow(self, donor: Self) -> None:  # noqa: B027 (A method may borrow nothing.)
        """Take from another model's method whatever can serve this one before it has outcomes of its own."""

    def describe(self) -> dict[str, object]:
        """Facts for the status, as JSON values: at least the number of `scores`. Called after every settled batch."""
        return {"scores": 0}

    def calibrators(self, predictions: Predictions) -> list[Array]:
        """The columns that tell one calibrator from another: series, horizon and the `group_by` labels."""
        return [predictions.series, predictions.horizon, *map(predictions.label, self.settings.group_by)]


def find(name: str, kind: Kind = "number") -> type[Method]:
    """Imported on demand, so that a stream loads only its own kernels."""
    module = "auto_classes" if (name, kind) == ("auto", "class") else name
    method: type[Method] = importlib.import_module(f"{__name__}.{module}").METHOD
    return method
