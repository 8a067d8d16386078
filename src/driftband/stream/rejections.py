"""What becomes of the rows that a check rejects.

A check changes nothing and raises nothing. It returns its rejections: an `InputError` for each reason, with all the
rows that it holds for. A `Screen` then either raises the first, or takes those rows out so that the others go on.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch
from driftband.model.errors import InputError

BatchT = TypeVar("BatchT", bound=Batch)
Rejections = list[InputError]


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
