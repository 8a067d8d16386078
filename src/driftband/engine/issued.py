"""What was issued for a batch of predictions, and how outcomes are judged against it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftband.engine.arrays import Array, Flags, Floats, Integers, Rows, take
from driftband.engine.batch import Predictions
from driftband.model.settings import StreamSettings

Verdicts = NDArray[np.int8]  # One row per prediction, one column per level.
COVERED, BELOW, ABOVE, OUTSIDE = 0, 1, 2, 3  # OUTSIDE is a class that is not in the set.
UNJUDGED = -1  # The prediction is pending, or was not issued at this level.
PROVISIONAL = 1 << 25  # The unit of the count in `pack_status`, which must fit a 32-bit column.
WARMING = PROVISIONAL - 1  # The mask of its bits.


@dataclass(frozen=True, slots=True, eq=False)
class Intervals:
    """Closed intervals. Levels ascend, so the intervals widen along axis 1."""

    bounds: Floats  # (predictions, levels, 2); infinite where unbounded.
    warming: Flags  # (predictions, levels); too little data at this level.
    provisional: Flags = None  # type: ignore[assignment]  # Likewise, but bounded by borrowing. By default none is.
    quantiles: Floats | None = None  # (predictions, quantiles), if the stream has any.
    step_bands: Floats | None = None  # (predictions, 2): what each adds to the band of a total. NaN for nothing.

    def __post_init__(self) -> None:
        if self.provisional is None:
            object.__setattr__(self, "provisional", np.zeros(self.warming.shape, bool))

    def __getitem__(self, rows: Rows) -> "Intervals":
        extras = (None if part is None else take(part, rows) for part in (self.quantiles, self.step_bands))
        return Intervals(take(self.bounds, rows), take(self.warming, rows), take(self.provisional, rows), *extras)

    def finish(self, settings: StreamSettings, prediction: Floats) -> None:
        """Drop the side not asked for, nest the levels, and clip to the limits of the quantity."""
        lower, upper = self.bounds[:, :, 0], self.bounds[:, :, 1]
        if settings.sides == "upper":
            lower[...] = -np.inf
        if settings.sides == "lower":
            upper[...] = np.inf
        if settings.contain_prediction:
            np.minimum(lower, prediction[:, None], out=lower)
            np.maximum(upper, prediction[:, None], out=upper)
        if len(settings.levels) > 1:
            np.minimum.accumulate(lower, axis=1, out=lower)
            np.maximum.accumulate(upper, axis=1, out=upper)
        # A sum that overflows must not put a lower bound at +inf, where it would read as unbounded.
        largest = np.finfo(np.float64).max
        lower.clip(settings.minimum, min(settings.maximum, largest), out=lower)
        upper.clip(max(settings.minimum, -largest), settings.maximum, out=upper)

    def judge(self, outcomes: Array) -> Verdicts:
        below, above = outcomes[:, None] < self.bounds[:, :, 0], outcomes[:, None] > self.bounds[:, :, 1]
        verdicts: Verdicts = (BELOW * below + ABOVE * above).astype(np.int8)
        return verdicts

    def widths(self, sides: str, prediction: Floats) -> Floats:
        """For a one-sided bound, the distance from the prediction to the bound. NaN where the interval is unbounded."""
        lower, upper, centre = self.bounds[:, :, 0], self.bounds[:, :, 1], prediction[:, None]
        with np.errstate(over="ignore", invalid="ignore"):
            widths = (centre if sides == "lower" else upper) - (centre if sides == "upper" else lower)
        return np.where(self.unbounded(sides) | ~np.isfinite(widths), np.nan, widths)

    def unbounded(self, sides: str) -> Flags:
        """Where a side that was asked for has no bound. While warming up, `minimum` and `maximum` do not count."""
        infinite = np.isinf(self.bounds)
        first, last = {"both": (0, 1), "lower": (0, 0), "upper": (1, 1)}[sides]
        flags: Flags = infinite[:, :, first] | infinite[:, :, last] | self.warming
        return flags


@dataclass(frozen=True, slots=True, eq=False)
class Sets:
    """Sets of classes. While warming up, a set holds every class that its prediction named."""

    classes: tuple[str, ...]  # Sorted.
    members: Flags  # (predictions, levels, classes)
    warming: Flags
    probabilities: Floats | None = None  # (predictions, classes), as `auto` corrected them. NaN where there is none.
    # (predictions, levels) of objects: a list of the set's members that are not among `classes`, or else 0.
    others: Array | None = None

    def __getitem__(self, rows: Rows) -> "Sets":
        corrected, others = (None if part is None else part[rows] for part in (self.probabilities, self.others))
        return Sets(self.classes, self.members[rows], self.warming[rows], corrected, others)

    def narrowed(self, predictions: Predictions) -> "Sets":
        """The same sets with only the predictions' classes as columns, and probabilities only where a row names one."""
        classes, given = predictions.classes()
        own = np.isin(self.classes, classes)
        rest, others = self.members[:, :, ~own], np.zeros(self.warming.shape, object)
        names = list(compress(self.classes, ~own))
        for row, level in np.argwhere(rest.any(axis=2)).tolist():
            others[row, level] = list(compress(names, rest[row, level]))
        corrected = None if self.probabilities is None else self.probabilities[:, own] + 0 * given
        return Sets(classes, self.members[:, :, own], self.warming, corrected, others)

    def with_others(self) -> Iterator[tuple[int, int, list[str]]]:
        """The row and level of each set that has `others`, and those."""
        if self.others is not None:
            yield from ((row, level, self.others[row, level]) for row, level in np.argwhere(self.others).tolist())

    def judge(self, outcomes: Array) -> Verdicts:
        codes = class_codes(self.classes, outcomes)
        inside = self.members[np.arange(len(codes)), :, codes] & (codes >= 0)[:, None]
        for row, level, names in self.with_others():
            inside[row, level] |= outcomes[row] in names
        return np.where(inside, COVERED, OUTSIDE).astype(np.int8)

    def widths(self, sides: str, prediction: Floats) -> Floats:
        """The size of each set. NaN while warming up."""
        sizes = self.members.sum(axis=2, dtype=np.float64)
        for row, level, names in self.with_others():
            sizes[row, level] += len(names)
        return np.where(self.warming, np.nan, sizes)

    def unbounded(self, sides: str) -> Flags:
        return self.warming

    def names(self) -> list[list[list[str]]]:
        """The classes in each set, by prediction and level."""
        sets = [[list(compress(self.classes, flags)) for flags in row] for row in self.members.tolist()]
        for row, level, names in self.with_others():
            sets[row][level] = sorted(sets[row][level] + names)
        return sets


Issued = Intervals | Sets


def blank(like: Issued, rows: int) -> Issued:
    """A result for so many rows, to be filled."""
    arrays = {field.name: part for field in fields(like) if isinstance(part := getattr(like, field.name), np.ndarray)}
    shaped: dict[str, Any] = {name: np.zeros((rows, *part.shape[1:]), part.dtype) for name, part in arrays.items()}
    return replace(like, **shaped)


def pack_status(issued: Issued) -> Integers:
    """One integer for each row: a bit for each level that is warming up, and above those how many are provisional.

    Higher levels need more data, so the provisional ones are those just below the first that is warming up.
    """
    packed: Integers = issued.warming @ (1 << np.arange(issued.warming.shape[1]))
    if isinstance(issued, Intervals) and issued.provisional.any():
        packed |= issued.provisional.sum(axis=1) * PROVISIONAL
    return packed


def unpack_provisional(packed: Integers, warming: Flags) -> Flags:
    levels, bounded = np.arange(warming.shape[1]), (~warming).sum(axis=1, keepdims=True)
    provisional: Flags = (levels >= bounded - packed[:, None] // PROVISIONAL) & ~warming
    return provisional


def fill(whole: Issued, rows: Integers, part: Issued) -> None:
    """Copy what was issued for some rows of a batch into the whole batch's result."""
    for field in fields(whole):
        if isinstance(values := getattr(whole, field.name), np.ndarray):
            values[rows] = getattr(part, field.name)


def class_codes(classes: Sequence[str], outcomes: Array) -> NDArray[np.int64]:
    """Each outcome's place among the classes, or -1."""
    codes = {name: code for code, name in enumerate(classes)}
    return np.array([codes.get(outcome, -1) for outcome in outcomes.tolist()], np.int64)


def true_classes(probabilities: Array, outcomes: Integers) -> Flags:
    """For each row, a flag for the class whose code is its outcome. None is set if the row does not name that class."""
    flags: Flags = (outcomes[:, None] == np.arange(probabilities.shape[1])) & ~np.isnan(probabilities)
    return flags
