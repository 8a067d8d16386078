"""Predictions with what they were issued, as a store holds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import msgspec
import numpy as np

from driftband.engine.arrays import Array, Flags, Floats, Integers, Rows, row_bytes
from driftband.engine.batch import Predictions
from driftband.engine.issued import Intervals, Issued, Sets, pack_status, unpack_provisional
from driftband.model.settings import StreamSettings

SettingsVersions = Mapping[int, StreamSettings]
PENDING = -1  # In `Stored.missed`.


@dataclass(frozen=True, slots=True, eq=False)
class Stored:
    """What was issued stays packed, because rows of different settings versions may differ in their levels."""

    predictions: Predictions  # With `issued_at` filled in where the client gave none.
    number: Integers  # The order of issue.
    edition: Integers  # The version of the settings.
    warming: Integers  # A bit for each of that version's levels, like `missed`, and more: see `pack_status`.
    settled_before: Integers  # How many predictions had settled when this one was issued.
    seed: Flags  # Calibrates, but is neither counted nor shown.
    void: Integers  # The id of the void that marks it, or 0.
    missed: Integers
    revised: Array  # The outcome as JSON, if it has been revised since it was queued; otherwise None.
    learned: Array  # The revision that the calibrator has taken in, likewise.
    issued: Array  # Bytes: as `pack_sets` gives them, or little-endian doubles: the bounds, quantiles and step band.

    @classmethod
    def new(
        cls,
        predictions: Predictions,
        issued: Issued,
        first: int,
        edition: int,
        settled_before: Integers | int,
        seed: bool | Flags = False,
    ) -> "Stored":
        rows = len(predictions)
        if isinstance(issued, Sets):
            table = np.zeros((rows, 0)) if issued.probabilities is None else issued.probabilities
            data, ends = table[table == table].astype("<f8").tobytes(), (8 * (table == table).sum(1)).cumsum().tolist()
            packed = list(map(pack_sets, issued.names(), (data[start:end] for start, end in pairwise([0, *ends]))))
        else:
            values = issued.bounds
            if extras := [part for part in (issued.quantiles, issued.step_bands) if part is not None]:
                values = np.hstack([values.reshape(rows, 2 * values.shape[1]), *extras])
            packed = row_bytes(values.astype("<f8", copy=False))
        return cls.pending(
            predictions,
            number=np.arange(first, first + rows),
            edition=np.full(rows, edition),
            warming=pack_status(issued),
            settled_before=np.full(rows, settled_before),
            seed=np.full(rows, seed),
            issued=np.fromiter(packed, object, rows),
        )

    @classmethod
    def pending(cls, predictions: Predictions, **columns: Array) -> "Stored":
        """Rows to which nothing has happened since their issue."""
        rows = len(predictions)
        untouched = {"void": np.zeros(rows, np.int64), "missed": np.full(rows, PENDING)}
        return cls(predictions, revised=np.full(rows, None), learned=np.full(rows, None), **untouched, **columns)

    @classmethod
    def concat(cls, parts: Sequence["Stored"]) -> "Stored":
        arrays = [np.concatenate([getattr(part, name) for part in parts]) for name in OWN_COLUMNS]
        return cls(Predictions.concat([part.predictions for part in parts]), *arrays)

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, rows: Rows) -> "Stored":
        return Stored(self.predictions[rows], *(getattr(self, name)[rows] for name in OWN_COLUMNS))

    def by_edition(self, editions: SettingsVersions) -> Iterator[tuple[Integers, StreamSettings, Issued]]:
        """The rows of each settings version, those settings, and what was issued."""
        for edition in np.flatnonzero(np.bincount(self.edition)).tolist():
            rows, settings = np.flatnonzero(self.edition == edition), editions[edition]
            warming = unpack_flags(self.warming[rows], len(settings.levels))
            packed = self.issued[rows].tolist()
            if self.predictions.kind == "class":
                yield rows, settings, _sets(self.predictions[rows], packed, warming)
            else:
                values, start = np.frombuffer(b"".join(packed), "<f8").reshape(len(rows), -1), 2 * warming.shape[1]
                quantiles = values[:, start : start + len(settings.quantiles)] if settings.quantiles else None
                extras = quantiles, values[:, -2:] if settings.totals else None
                bounds, provisional = values[:, :start], unpack_provisional(self.warming[rows], warming)
                yield rows, settings, Intervals(bounds.reshape(*warming.shape, 2), warming, provisional, *extras)


OWN_COLUMNS = tuple(field.name for field in fields(Stored)[1:])


def overlay(outcomes: Array, corrections: Array) -> Array:
    """Outcomes as they were queued, with those of `Stored.revised` or `Stored.learned` in their place."""
    rows = np.flatnonzero(corrections.astype(bool))
    corrected = outcomes.copy()
    corrected[rows] = [msgspec.json.decode(text) for text in corrections[rows]]
    return corrected


def pack_flags(flags: Flags) -> Integers:
    """One integer for each row, with a bit for each level."""
    packed: Integers = flags @ (1 << np.arange(flags.shape[1]))
    return packed


def unpack_flags(packed: Integers, levels: int) -> Flags:
    return (packed[:, None] >> np.arange(levels) & 1).astype(bool)


def pack_sets(sets: list[list[str]], corrected: bytes) -> bytes:
    """A row's sets as JSON. Any corrected probabilities follow a NUL, as doubles in the order of its classes' names."""
    return msgspec.json.encode(sets) + (corrected and b"\0" + corrected)


def corrected_probabilities(predictions: Predictions, packed: list[bytes]) -> Floats | None:
    """As `Sets.probabilities`, from what was issued."""
    if not any(parts := [data.partition(b"\0")[2] for data in packed]):
        return None
    named = ~np.isnan(predictions.classes()[1]) & np.array(list(map(bool, parts)))[:, None]
    corrected = np.full(named.shape, np.nan)
    corrected[named] = np.frombuffer(b"".join(parts), "<f8")
    return corrected


def _sets(predictions: Predictions, packed: list[bytes], warming: Flags) -> Sets:
    rows = msgspec.json.decode(b"[" + b",".join(data.partition(b"\0")[0] for data in packed) + b"]")
    sets = [names for row in rows for names in row]
    listed = [name for names in sets for name in names]
    codes = {name: code for code, name in enumerate(sorted({*predictions.probabilities, *listed}))}
    members = np.zeros((len(sets), len(codes)), bool)
    members[np.repeat(np.arange(len(sets)), list(map(len, sets))), list(map(codes.__getitem__, listed))] = True
    issued = Sets(tuple(codes), members.reshape(*warming.shape, -1), warming)
    issued = issued.narrowed(predictions) if len(codes) > len(predictions.probabilities) else issued
    return replace(issued, probabilities=corrected_probabilities(predictions, packed))
