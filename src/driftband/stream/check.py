"""The checks that every prediction and outcome passes, whichever way it came in, and what becomes of rows that fail.

A check changes nothing and raises nothing. It returns its rejections: an `InputError` for each reason, with all the
rows that it holds for. A `Screen` then either raises the first, or takes those rows out so that the others go on.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from driftband.engine.arrays import Flags, Integers, Texts
from driftband.engine.batch import Batch, Outcomes, Predictions, given
from driftband.model import limits
from driftband.model.errors import InputError, LimitError
from driftband.model.fields import FIELDS, Field, Kind

BatchT = TypeVar("BatchT", bound=Batch)
Rejections = list[InputError]
PROBABILITY_SLACK = 0.05  # Room for probabilities that were rounded, or cut to the likeliest classes.
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # Python's text may hold one, as from a file's name, and UTF-8 cannot.


def reject(
    bad: Flags | Integers, field: str | None, problem: str | Sequence[str], kind: type[InputError] = InputError
) -> Rejections:
    """`bad` are flags or row numbers. There is one `problem` for them all, or one for each."""
    rows = bad.nonzero()[0] if bad.dtype == bool else bad
    return [kind(problem, field=field, rows=rows.tolist())] if len(rows) else []


def refuse(rejections: Iterable[InputError]) -> None:
    """Raise the first, if there is one."""
    for error in rejections:
        raise error


def among(rows: Integers, rejections: Iterable[InputError]) -> Rejections:
    """Rejections from a selection of a batch's rows, renumbered in place as rows of the batch."""
    listed = list(rejections)
    for error in listed:
        error.rows = rows[list(error.rows)].tolist()
    return listed


class Screen:
    """Follows a request's rows through the checks. Rejections of the kinds in `skips` are noted, and others raised."""

    def __init__(self, count: int, *skips: type[InputError]) -> None:
        self.rows: Integers = np.arange(count)  # Where each row that is left stood in the request.
        self.skips = skips
        self.rejected: dict[int, InputError] = {}  # By the row's place in the request.

    def part(self, rows: Flags) -> "Screen":
        """A screen for some of the rows, such as a history's outcomes. It notes its rejections here."""
        part = Screen(0, *self.skips)
        part.rows, part.rejected = self.rows[rows], self.rejected
        return part

    def drop(self, rejections: Iterable[InputError]) -> Flags:
        """Take the rejected rows out, each for its first reason. Returns which of the rows are left."""
        left = np.ones(len(self.rows), bool)
        for error in rejections:
            if not isinstance(error, self.skips) or not error.rows:
                refuse(among(self.rows, [error]))
            for row, problem in zip(error.rows, error.problems(), strict=True):
                if left[row]:
                    left[row] = False
                    self.rejected[int(self.rows[row])] = type(error)(problem, field=error.field)
        self.rows = self.rows[left]
        return left

    def rejoin(self) -> Flags:
        """Take out the rows that its parts have rejected. Returns which of the rows are left."""
        left = ~np.isin(self.rows, list(self.rejected)) if self.rejected else np.ones(len(self.rows), bool)
        self.rows = self.rows[left]
        return left

    def keep(self, batch: BatchT, rejections: Rejections) -> BatchT:
        """The batch without the rejected rows, and without the names that only they gave."""
        return batch[self.drop(rejections)].without_unused_names() if rejections else batch


def repair_bands(batch: Predictions) -> tuple[Predictions, int, int]:
    """Put the model's crossed bands in order, and blank their infinite ends. Also returns how many of each there were.

    Quantiles that are fitted apart cross now and then, which is no reason to refuse a batch.
    """
    lower, upper = batch.prediction_lower, batch.prediction_upper
    infinite = np.isinf(lower) | np.isinf(upper)
    crossed = (lower > upper) & ~infinite
    if crossed.any() or infinite.any():
        ends = np.where(crossed, [upper, lower], [lower, upper])
        lower, upper = np.where(np.isinf(ends), np.nan, ends)
        batch = batch.replace(prediction_lower=lower, prediction_upper=upper)
    return batch, int(crossed.sum()), int(infinite.sum())


def check_predictions(batch: Predictions, kind: Kind | None = None) -> Rejections:
    """The rows that no stream of this kind could take. A field inside a mapping is named `labels.<name>`."""
    found = [error for field in batch.fields for error in _check_field(batch, field)]
    has_classes = np.zeros(len(batch), bool)
    if batch.probabilities:
        names, probabilities = batch.classes()
        has_classes = ~np.all(np.isnan(probabilities), axis=1)
        for name, column in zip(names, probabilities.T, strict=True):
            outside = (column < 0) | (column > 1 + PROBABILITY_SLACK)
            found += reject(outside, f"probabilities.{name}", "must be from 0 to 1")
        sums = probabilities.sum(axis=1, where=np.isfinite(probabilities))
        wrong = has_classes & (np.abs(sums - 1) > PROBABILITY_SLACK)
        found += reject(wrong, "probabilities", [f"must sum to 1, not {total:g}" for total in sums[wrong]])
    missing = np.isnan(batch.prediction) & ~has_classes
    found += reject(missing, "prediction", "missing; give a number, or `probabilities` for classes")
    if kind is None and has_classes.any():  # The first good row decides.
        good = np.delete(has_classes, [row for error in found for row in error.rows])
        problem = "must be given in every row or in none, as in the first row"
        return found + (reject(has_classes != good[0], "probabilities", problem) if len(good) else [])
    return found + check_kind(has_classes, kind)


def check_kind(has_classes: Flags, kind: Kind | None) -> Rejections:
    if kind == "class":
        return reject(~has_classes, "prediction", "this stream predicts classes; use another stream")
    return reject(has_classes, "probabilities", "this stream predicts numbers; use another stream") if kind else []


def check_outcomes(batch: Outcomes) -> Rejections:
    found = [error for field in batch.fields if field.name != "outcome" for error in _check_field(batch, field)]
    found += reject(batch.keyless(), "id", "an outcome needs the `id` or the `time` of its target")
    if batch.outcome.dtype == object:
        return found + reject(batch.outcome == "", "outcome", "is empty") + _check_texts(batch.outcome, "outcome")
    return found + reject(~np.isfinite(batch.outcome), "outcome", "must be a finite number")


def check_names(field: str, names: Collection[str], row: int | None = None) -> Rejections:
    """Of the names in a mapping, such as `labels`: those of one row, or of a table's header."""
    if len(names) > (most := FIELDS[field].most_names):
        return [LimitError(f"a stream can have at most {most:,} different names here", field=field, row=row)]
    for name in names:
        if not name or "\0" in name or _SURROGATE.search(name) or len(name.encode()) > limits.TEXT_BYTES:
            problem = f"a name must be 1 to {limits.TEXT_BYTES} bytes of valid Unicode, without NUL"
            return [InputError(problem, field=field, row=row)]
        if field == "prediction_quantiles" and not (re.fullmatch(r"0?\.[0-9]+", name) and 0 < float(name) < 1):
            return [InputError(f"{name!r:.40} is not a quantile's level; name each as in 0.1", field=field, row=row)]
    return []


def _check_field(batch: Batch, field: Field) -> Iterator[InputError]:
    """What the table of fields says of each value."""
    value = getattr(batch, field.name)
    for name, column in value.items() if field.prefix else [("", value)]:
        if not column.strides[0] and not given(field.name, column[:1]).any():
            continue  # An absent column may be a single value.
        path = f"{field.name}.{name}" if name else field.name
        if field.type == "text":
            yield from _check_texts(column, path)
        elif field.type == "number":
            yield from reject(np.isinf(column), path, "must be a finite number")
            if field.positive:
                yield from reject(column <= 0, path, "must be above 0")
        elif field.type == "integer":
            outside = (column < field.absent) | (column > field.maximum)
            yield from reject(outside, path, f"must be from 0 to {field.maximum:,}")


def _check_texts(column: Texts, field: str) -> Rejections:
    found = Rejections()
    distinct = set(column.tolist())
    if "\0" in (joined := "".join(distinct)):  # PostgreSQL cannot store it.
        found += reject(np.array(["\0" in text for text in column]), field, "holds a NUL character")
    if not joined.isascii() and _SURROGATE.search(joined):
        found += reject(np.array([bool(_SURROGATE.search(text)) for text in column]), field, "is not valid Unicode")
    if 4 * max(map(len, distinct), default=0) > limits.TEXT_BYTES:
        long = np.array([len(text.encode(errors="replace")) > limits.TEXT_BYTES for text in column])
        found += reject(long, field, f"is longer than {limits.TEXT_BYTES} bytes", LimitError)
    return found
