"""Predictions and outcomes as columns, with an attribute for each field of `model.fields`; and their order.

The order is a list of events: an event `i` issues row i, and `~i`, which is negative, settles it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np

from driftband.engine.arrays import Array, Flags, Floats, Integers, Rows, Texts
from driftband.model.errors import InputError
from driftband.model.fields import FIELDS, NO_TIME, OF_OUTCOME, OF_PREDICTION, Field, Kind

Needs = Mapping[str, str]  # Optional fields that every prediction must give, each with what needs it.
Target = tuple[int, str, str]  # As `Batch.targets` gives it.
DTYPES = {"text": object, "time": np.int64, "integer": np.int64, "number": np.float64}

# One checked prediction. A field that it does not give is absent as in a column, and a mapping is then None.
PredictionRow: Any = msgspec.defstruct(
    "PredictionRow", [(field.name, Any, None if field.prefix else field.absent) for field in OF_PREDICTION], gc=False
)


def absent(field: str, rows: int) -> Array:
    """A column in which no row gives the field."""
    declared = FIELDS[field]
    column = np.empty(rows, DTYPES[declared.type])
    column.fill(declared.absent)
    return column


def given(field: str, column: Array) -> Array:
    """Which rows give the field."""
    flags: Array = column == column if column.dtype == np.float64 else column != FIELDS[field].absent
    return flags


class Batch:
    """Rows that name a target: (series, id), or (series, time) where there is no id."""

    fields: ClassVar[tuple[Field, ...]]

    if TYPE_CHECKING:

        def __init__(self, **columns: Any) -> None: ...

        def __getattr__(self, field: str) -> Array: ...

    def __init_subclass__(cls, fields: tuple[Field, ...]) -> None:
        """Make it a dataclass of these fields."""
        cls.fields, cls.__annotations__ = fields, {field.name: Any for field in fields}
        dataclass(frozen=True, eq=False)(cls)

    @classmethod
    def of(cls, rows: int, **columns: Any) -> Self:
        """A batch from the columns at hand; the other fields are absent."""
        for field in cls.fields:
            if field.name not in columns:
                columns[field.name] = {} if field.prefix else absent(field.name, rows)
        return cls(**columns)

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        batches = [batch for batch in batches if len(batch)] or batches[:1]
        if len(batches) == 1:
            return batches[0]
        columns: dict[str, Any] = {}
        for field in cls.fields:
            parts = [getattr(batch, field.name) for batch in batches]
            if field.prefix:
                blanks = [absent(field.name, len(batch)) for batch in batches]
                columns[field.name] = {
                    name: np.concatenate([part.get(name, blank) for part, blank in zip(parts, blanks, strict=True)])
                    for name in sorted(set().union(*parts))
                }
            else:
                columns[field.name] = np.concatenate(parts)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Rows) -> Self:
        columns = {
            field: {name: part[rows] for name, part in value.items()} if isinstance(value, dict) else value[rows]
            for field, value in vars(self).items()
        }
        return type(self)(**columns)

    def replace(self, **columns: Any) -> Self:
        return type(self)(**vars(self) | columns)

    def without_unused_names(self) -> Self:
        """Without the labels, features and classes that no row gives."""
        mappings = {field: value for field, value in vars(self).items() if isinstance(value, dict)}
        for field, columns in mappings.items():
            mappings[field] = {name: column for name, column in columns.items() if given(field, column).any()}
        return self.replace(**mappings)

    def target_times(self) -> Integers:
        """The time's part in the target: the time itself, or 0 where an id names the target."""
        return np.where(self.id == "", self.time, 0)

    def keyless(self) -> Flags:
        """Which rows have neither an id nor a time, and so name no target."""
        flags: Flags = (self.id == "") & (self.time == NO_TIME)
        return flags

    def targets(self) -> list[Target]:
        return list(zip(self.target_times().tolist(), self.id.tolist(), self.series.tolist(), strict=True))

    def with_outcomes(self, outcome: Array, known_at: Integers) -> "Outcomes":
        """The same targets, as a batch of outcomes."""
        return Outcomes(id=self.id, series=self.series, time=self.time, outcome=outcome, known_at=known_at)


class Predictions(Batch, fields=OF_PREDICTION):
    """A row's result never depends on which names the other rows bring to a mapping, nor on their order.

    Methods and alarms never read `issued_at` as a time. It is for the record, orders a file, and names a run.
    """

    labels: dict[str, Texts]
    features: dict[str, Floats]
    probabilities: dict[str, Floats]
    prediction_quantiles: dict[str, Floats]

    @property
    def kind(self) -> Kind:
        return "class" if self.probabilities else "number"

    def require(self, needs: Needs, purpose: str = "") -> None:
        for field, needed_by in needs.items():
            if len(rows := np.flatnonzero(~given(field, getattr(self, field)))):
                raise InputError(f"missing, and {needed_by} needs it{purpose}", field=field, rows=rows.tolist())

    def label(self, name: str) -> Texts:
        return self.labels[name] if name in self.labels else absent("labels", len(self))

    def classes(self) -> tuple[tuple[str, ...], Floats]:
        """The classes by name, and a row of their probabilities for each prediction; NaN where it names none."""
        names = tuple(sorted(self.probabilities))
        return names, np.column_stack([self.probabilities[name] for name in names])

    def axis_times(self) -> Integers:
        """Where each prediction stands on a time axis: at its time or, if it has none, at its issue."""
        return np.where(self.time == NO_TIME, self.issued_at, self.time)


class Outcomes(Batch, fields=OF_OUTCOME):
    """`outcome` holds floats, or texts for classes."""


def issuing(rows: int) -> Integers:
    return np.arange(rows, dtype=np.int64)


def settling(rows: int) -> Integers:
    return ~issuing(rows)


def rows_of(events: Integers) -> Integers:
    return np.maximum(events, ~events)


def settled_rows(events: Integers) -> Integers:
    """The rows that the events settle, in that order."""
    return ~events[events < 0]


def localise(events: Integers) -> tuple[Integers, Integers]:
    """The rows that the events touch, and the events by their places among those."""
    rows, places = np.unique(rows_of(events), return_inverse=True)
    return rows, np.where(events < 0, ~places, places)


def interleave(issued: Integers, issue_places: Integers, settled: Integers, settle_places: Integers) -> Integers:
    """Events from the place of each in one order. At one place an issue comes first, and then rows in the order given.

    An outcome that precedes its prediction is given the prediction's place, and so settles straight after it.
    """
    order = np.argsort(np.concatenate([issue_places, settle_places]), kind="stable")
    return np.concatenate([issued, ~settled])[order]
