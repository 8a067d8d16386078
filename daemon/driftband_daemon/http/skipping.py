"""`?on_error=skip`: a batch's good rows are stored, and each bad one has its rejection in place of a result."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import compress
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from driftband.model.errors import InputError
from driftband.stream.check import Screen
from driftband_daemon.http.problems import drop_traceback
from driftband_daemon.reads.filters import Query

T = TypeVar("T")
Skips = tuple[Any, ...]  # The kinds of rejection that a screen skips.


class Rejected(Struct):
    """A row that was not stored. `row` counts from 0 within the request."""

    row: int
    field: str | None
    detail: str

    @classmethod
    def of(cls, row: int, error: InputError) -> "Rejected":
        return cls(row, error.field, str(error))


class RowsQuery(Query):
    on_error: Annotated[
        Literal["fail", "skip"], Meta(description="With `skip`, store the good rows and report each bad one.")
    ] = "fail"

    def skips(self) -> Skips:
        return (InputError,) if self.on_error == "skip" else ()

    def report(self, results: Sequence[object]) -> list[Rejected] | None:
        if self.on_error == "fail":
            return None
        return [Rejected.of(row, one) for row, one in enumerate(results) if isinstance(one, InputError)]


class _NothingToStoreError(InputError):
    """Rolls the transaction back, so that a request which stores no row makes no stream."""

    def __init__(self, results: list[Any]) -> None:
        super().__init__("nothing was stored")
        self.results = results


def decoded(sent: Sequence[T], screen: Screen) -> Sequence[T]:
    """Without the rows that could not be decoded, for which `parse_body` has left an `InputError`."""
    bad = [(row, one) for row, one in enumerate(sent) if isinstance(one, InputError)] if screen.skips else []
    rejections = [InputError(error.problem, field=error.field, row=row) for row, error in bad]
    return list(compress(sent, screen.drop(rejections))) if bad else sent


def left(sent: Sequence[T], screen: Screen) -> Sequence[T]:
    return [sent[row] for row in screen.rows.tolist()] if screen.rejected else sent


def by_row(results: list[T], screen: Screen, *, commit: bool = True) -> list[T | InputError]:
    """The results of the rows that are left, with the rejections between them. It ends the writer's job."""
    merged: list[T | InputError] = list(results)
    if screen.rejected:
        found = dict(zip(screen.rows.tolist(), results, strict=True)) | screen.rejected
        merged = [found[row] for row in range(len(found))]
    if not (commit and results):
        raise _NothingToStoreError(merged)
    return merged


async def results(job: Future[list[T]]) -> list[T]:
    """What the job got from `by_row`."""
    try:
        return await asyncio.wrap_future(job)
    except _NothingToStoreError as error:
        drop_traceback(error)
        return error.results
