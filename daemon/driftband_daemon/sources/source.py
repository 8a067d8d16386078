"""What the runner asks of a source, whether that is a database or Prometheus."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from driftband.engine.arrays import Integers
from driftband.engine.batch import Outcomes, Predictions
from driftband.model.errors import DriftbandError
from driftband.model.fields import NO_TIME, Kind
from driftband.model.settings import StreamSettings, seconds
from driftband_daemon.base.tasks import in_own_thread
from driftband_daemon.ledger.journal import Names
from driftband_daemon.ledger.source_state import Progress

ResultT = TypeVar("ResultT")
MOST_NAMED = 20  # Bad rows that one query's result names; the rest are only counted.


class SourceError(DriftbandError):
    """A source cannot be read. The message holds no password, and the error is raised without its cause."""


class InterruptedPullError(Exception):
    """The service is stopping, the settings have changed, the stream is deleted, or another replica has taken over."""


@dataclass
class Reading:
    """One pass over a source: what is asked, and then what was found."""

    settings: StreamSettings
    kind: Kind | None
    progress: Progress  # The source moves its cursors here, each time that a part has been stored.
    now: int
    cancelled: threading.Event = field(default_factory=threading.Event)
    oldest_pending: Callable[[], int | None] = lambda: None  # The earliest time of a pending prediction.
    sweep: int | None = None  # How far behind the cursors to read again, in microseconds. A sweep moves no cursor.
    sample: bool = False  # Read only a few rows, to try the source.

    rows: int = 0
    bad_rows: int = 0
    problems: list[str] = field(default_factory=list)
    about: dict[str, Names] = field(default_factory=dict)  # The series and id that a problem names.

    def add_problems(self, bad_rows: int, problems: Sequence[str], about: Sequence[Names] = ()) -> None:
        self.bad_rows += bad_rows
        self.problems += [text for text in problems if text not in self.problems][: 2 * MOST_NAMED - len(self.problems)]
        self.about |= {text: names for text, names in zip(problems, about, strict=False) if text in self.problems}


class Part(NamedTuple):
    """Rows that are few enough to hold in memory, with their order. Any of them may be stored already."""

    predictions: Predictions
    outcomes: Outcomes
    steps: Integers  # In order: `i` is the prediction in row i, and `~i` the outcome in row i.
    at: Integers  # When each step took place,
    stamps: Integers  # and the time that is recorded for it. NO_TIME is the present.
    refuse: Callable[[Integers, str | None, str], None]  # Names steps of one kind as bad rows: their field and problem.
    # Values that are computed anew at each reading may differ from the stored ones without being mistakes.
    recomputed: bool = False
    final_until: int = NO_TIME  # Outcomes up to this time are not revised.
    local: tuple[Sequence[str], Sequence[str]] = ((), ())  # The fields without offsets: of predictions, of outcomes.


class Source(Protocol):
    """It is kept from pull to pull, and may cache what it can read again."""

    def read(self, reading: Reading) -> Iterator[Part]:
        """Parts in their order. The next is asked for only once the last is stored. Raises `SourceError`."""

    def sweeps(self) -> list[tuple[float, float]]:
        """From narrow to wide: how far back a sweep reads, and the least pause between two. Both in seconds."""


class Queries:
    """Runs a source's queries in another thread, so that the pull can give up on one that hangs."""

    def __init__(self, timeout: str) -> None:
        self._timeout = timeout
        self._abandoned: Future[Any] | None = None

    def run(
        self,
        work: Callable[[], ResultT],
        cancelled: threading.Event,
        doing: Callable[[], str],
        abort: Callable[[], None],
    ) -> ResultT:
        """`abort` tries to end the work. Until it has ended no other is started, or slow queries would pile up."""
        if self._abandoned and not wait([self._abandoned], 1).done:
            raise SourceError(f"a query that took longer than `timeout`, {self._timeout}, is still running")
        result = in_own_thread("source-query", work)
        deadline = time.monotonic() + seconds(self._timeout)
        while not wait([result], 0.05).done:
            if cancelled.is_set() or time.monotonic() > deadline:
                failure = SourceError(f"{doing()} took longer than `timeout`, {self._timeout}")
                self._abandoned = result
                abort()
                raise InterruptedPullError if cancelled.is_set() else failure
        return result.result()
