"""One pull of any source: read it part by part, store what is new in order, and only then move the cursors.

Now and then a pull ends with a sweep, which reads further back for rows that were loaded or corrected late. A trial,
for `driftband check`, only reads.
"""

import copy
import hashlib
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import structlog
from msgspec import Struct
from msgspec.structs import replace

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Batch, Outcomes, Predictions, absent
from driftband.model.errors import DriftbandError, InputError
from driftband.model.fields import Kind
from driftband.model.settings import Settings, SourceSettings, StreamSettings, seconds
from driftband.model.times import SECOND, format_time
from driftband.stream import ingest
from driftband.stream.check import Screen
from driftband.stream.columns import from_batch
from driftband.stream.deduplicate import Revise
from driftband.stream.events import Events, apply_events
from driftband_daemon.base import clock
from driftband_daemon.base.errors import NotFoundError, UnavailableError
from driftband_daemon.ledger import journal, source_state, streams
from driftband_daemon.ledger.source_state import LEASE, BadRow, Progress
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.sources.changes import Comparison
from driftband_daemon.sources.source import MOST_NAMED, InterruptedPullError, Part, Reading, Source, SourceError
from driftband_daemon.writes import earlier_zones, silence
from driftband_daemon.writes.store import StreamStore
from driftband_daemon.writes.writer import Writer

STEP = 3_000  # Events in one transaction, which is how long another stream's write can wait behind a pull.
SWEEP_SHARE = 0.05  # Sweeps of one width take at most this share of the time.
WIDEST_SWEEP = 10**10  # Seconds. It reaches back to before the first `:since`.

log = structlog.get_logger()


class Lease:
    """The right to pull a stream's source. Every write goes through it, so whoever has lost it writes no more."""

    def __init__(self, writer: Writer, name: str, source: SourceSettings) -> None:
        self.writer, self.name, self.source = writer, name, source
        self.cancelled = threading.Event()
        self._holder = secrets.token_hex(8)

    def claim(self, *, at_once: bool) -> Progress | None:
        """The source's progress, if a pull is due and no one else is at it. Creates the stream."""

        def claim(stream: StreamStore) -> Progress | None:
            progress = source_state.read(stream.connection, stream.id)
            if not may_pull(self.writer, progress, self.source, stream.now, at_once):
                return None
            source = self.source
            asked = source.predictions, source.outcomes, source.step if source.prometheus else stream.settings.timezone
            digest = hashlib.sha256(repr(asked).encode()).hexdigest()
            if digest != progress.queries:
                progress.edited_at = progress.cursors.get("outcomes", progress.edited_at)
                progress.queries, progress.cursors, progress.replayed = digest, {}, False
                progress.reach_after, progress.order = 0, []
            progress.configured, progress.started_at = True, stream.now
            progress.holder, progress.held_until = self._holder, stream.now + LEASE
            source_state.write(stream.connection, stream.id, progress)
            return progress

        return self.writer.run(self.name, claim, create=True)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise InterruptedPullError

    def write(self, work: Callable[[StreamStore, Progress], object]) -> None:
        """Run `work` on the locked stream, and save what it changes in the progress along with a longer lease."""

        def held(stream: StreamStore) -> None:
            progress = source_state.read(stream.connection, stream.id)
            if progress.holder != self._holder:
                raise InterruptedPullError
            progress.held_until = stream.now + LEASE
            work(stream, progress)
            source_state.write(stream.connection, stream.id, progress)

        try:
            self.writer.run(self.name, held)
        except NotFoundError:
            raise InterruptedPullError from None

    def renew(self) -> None:
        with suppress(InterruptedPullError):
            self.write(lambda stream, progress: None)

    def release(self, report: Callable[[StreamStore, Progress], object] | None) -> None:
        """End the pull. Without a `report` it was cut short, and is due again at once."""

        def release(stream: StreamStore, progress: Progress) -> None:
            progress.holder = None
            if report and progress.started_at:
                progress.pull_seconds = (stream.now - progress.started_at) / SECOND
                report(stream, progress)
            else:
                progress.started_at = None

        with suppress(InterruptedPullError, UnavailableError):  # It runs out by itself, and the pull is repeated.
            self.write(release)


def may_pull(writer: Writer, progress: Progress, source: SourceSettings, now: int, at_once: bool) -> bool:
    """A SQLite ledger has one service, so a lease found there is left from a crash."""
    if progress.is_held(now) and not writer.database.path:
        return False
    return at_once or not progress.configured or progress.is_due(now, int(source.interval_seconds() * SECOND))


def open_source(settings: SourceSettings) -> Source:
    # Imported here, since a service that has no such source should not load polars or compile the baseline.
    if settings.prometheus:
        from driftband_daemon.sources.prometheus import PrometheusSource

        return PrometheusSource(settings)
    from driftband_daemon.sources.sql import SqlSource

    return SqlSource(settings)


def pull(lease: Lease, source: Source | None = None, *, at_once: bool = False) -> None:
    """Pull if it is due and no other replica is at it. A failure is noted for the status, and raised."""
    if (progress := lease.claim(at_once=at_once)) is None:
        return
    work = _Pull(lease, progress)
    try:
        work.run(source or open_source(lease.source), at_once)
    except (InterruptedPullError, NotFoundError):
        lease.release(None)
    except Exception as error:
        lease.release(partial(work.report, error=_cause(error)))
        raise
    else:
        lease.release(work.report)


class _Pull:
    def __init__(self, lease: Lease, progress: Progress) -> None:
        self._lease, self._progress, self._live = lease, progress, progress.replayed
        self._database, self._now = lease.writer.database, clock.now()
        self._readings: list[Reading] = []

    def run(self, source: Source, at_once: bool) -> None:
        self._read(source, None)
        sweeps, swept = source.sweeps(), self._progress.sweeps
        if not self._live:  # The first pull has read everything.
            swept[:] = [(clock.now(), 0)] * len(sweeps)
            return
        swept += [(0, 0)] * (len(sweeps) - len(swept))
        due = [
            place
            for place, ((_, pause), (ended, took)) in enumerate(zip(sweeps, swept, strict=False))
            if not 0 <= self._now - ended < max(pause * SECOND, took / SWEEP_SHARE) or (at_once and not place)
        ]
        if due:
            self._sweep(source, due[-1], sweeps[due[-1]][0])

    def report(self, stream: StreamStore, progress: Progress, error: str | None = None) -> None:
        """Note how the pull went. Even one that failed may have stored some parts, and moved the cursors past them."""
        for name in ("cursors", "reach_after", "order", "long_series", "sweeps", "swept_at", "sweep_error"):
            setattr(progress, name, getattr(self._progress, name))
        # The source may still hold an erased name, which must not come back into the ledger.
        about = {text: names for one in self._readings for text, names in one.about.items()}
        pairs = [*about.values(), *((name, "") for name in progress.long_series)]
        gone = journal.erased_names(stream.connection, stream.id, pairs)
        progress.long_series = {name: labels for name, labels in progress.long_series.items() if (name, "") not in gone}
        progress.error = error
        if error:
            return
        progress.replayed, progress.succeeded_at = True, clock.now()
        progress.rows, progress.bad_rows = self._readings[0].rows, self._readings[0].bad_rows
        earlier = {row.problem: row for row in progress.latest_bad_rows}
        texts = (text for one in self._readings for text in one.problems if about.get(text) not in gone)
        named = {text: BadRow(text, format_time(self._now)) for text in texts}
        for text in named:
            if earlier.pop(text, None) is None:
                log.warning("source_bad_row", stream=self._lease.name, cause=text, bad_rows=progress.bad_rows)
        progress.latest_bad_rows = [*named.values(), *earlier.values()][: 2 * MOST_NAMED]

    def _sweep(self, source: Source, place: int, width: float) -> None:
        """A sweep that fails, as by taking too long, must not stop the pulls."""
        progress, start = self._progress, clock.now()
        try:
            self._read(source, int(min(width, WIDEST_SWEEP) * SECOND))
        except DriftbandError as error:
            progress.sweep_error = str(error)
            log.warning("source_sweep_failed", stream=self._lease.name, cause=str(error))
        else:
            progress.swept_at, progress.sweep_error = clock.now(), None
        progress.sweeps[place] = clock.now(), clock.now() - start

    def _read(self, source: Source, sweep: int | None) -> None:
        with self._database.read() as connection:
            head = streams.read(connection, self._lease.name)
            in_force = SqlStore(connection, head).settings

        def oldest_pending() -> int | None:
            with self._database.read() as connection:
                return source_state.oldest_pending(connection, head)

        settings = replace(in_force, retain=self._lease.writer.settings.stream(self._lease.name).retain)
        progress = self._progress if sweep is None else copy.deepcopy(self._progress)
        reading = Reading(settings, head.kind, progress, self._now, self._lease.cancelled, oldest_pending, sweep)
        self._readings.append(reading)
        for part in source.read(reading):
            self._store(part, reading)

    def _store(self, part: Part, reading: Reading) -> None:
        retain = reading.settings.retain
        with self._database.read() as connection:
            store = SqlStore(connection, streams.read(connection, self._lease.name))
            predictions = earlier_zones.follow(store, part.predictions, part.local[0].__contains__)
            outcomes = earlier_zones.follow(store, part.outcomes, part.local[1].__contains__, predictions)
        part = part._replace(predictions=predictions, outcomes=outcomes)
        comparison = Comparison(self._database, store.head, self._lease.check)
        new, revised = comparison.changes(part, self._now - int(seconds(retain) * SECOND) if retain else None)
        # A sweep also meets rows that have only just arrived, and those are not late.
        late = (part.at <= max(self._progress.cursors.values(), default=self._now)) & (reading.sweep is not None)
        for start in range(0, len(new), STEP):
            self._apply(part, new[start : start + STEP], late)
        for start in range(0, len(revised), STEP):
            places = revised[start : start + STEP]
            self._lease.check()
            self._lease.write(partial(_revise, _outcomes(part, part.steps[places]), int(late[places].sum())))

    def _apply(self, part: Part, places: Integers, late: Flags) -> None:
        steps, stamps = part.steps[places], np.minimum(part.stamps[places], self._now)
        events = Events(part.predictions[steps[steps >= 0]], _outcomes(part, steps), steps >= 0, stamps)
        self._lease.check()
        # The comparison knows neither the stream's limits, nor what a write over HTTP has changed since.
        screen = Screen(len(steps), InputError)
        self._lease.write(partial(_apply, events, screen, self._live, late[places]))
        alike: defaultdict[tuple[bool, str | None, str], list[int]] = defaultdict(list)
        for row, error in screen.rejected.items():
            alike[steps[row] >= 0, error.field, error.problem].append(row)
        for (_, field, problem), rows in alike.items():
            part.refuse(steps[rows], field, problem)


def _outcomes(part: Part, steps: Integers) -> Outcomes:
    """The outcomes among these steps, without `known_at`: the event's time stands in for it."""
    batch = part.outcomes[~steps[steps < 0]]
    return batch.replace(known_at=absent("known_at", len(batch)))


def _apply(events: Events, screen: Screen, live: bool, late: Flags, stream: StreamStore, progress: Progress) -> None:
    if apply_events(stream, events, screen, live=live).predictions and live:
        silence.predicted(stream)
    progress.late_rows += int(late[screen.rows].sum())


def _revise(batch: Outcomes, late: int, stream: StreamStore, progress: Progress) -> None:
    stream.is_source = True
    ingest.observe(stream, batch, Revise.HISTORY)
    progress.late_rows += late


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, DriftbandError) else "the pull failed; see the log"


class Trial(Struct):
    """The good rows among each query's first, and what is wrong with the others or with them all."""

    predictions: int
    outcomes: int
    bad_rows: list[str]


def try_sources(settings: Settings, kinds: dict[str, Kind | None]) -> dict[str, Trial]:
    """Read each source's first rows, and store nothing. Raises one error that names every source that fails.

    `kinds` are those of the streams that exist.
    """
    trials, failures = {}, []
    for name, stream in settings.streams.items():
        if stream.source:
            try:
                trials[name] = _try(open_source(stream.source), stream, kinds.get(name))
            except SourceError as error:
                failures.append(f"`streams.{name}.source`: {error}")
    if failures:
        raise SourceError("; ".join(failures))
    return trials


def _try(source: Source, settings: StreamSettings, kind: Kind | None) -> Trial:
    reading = Reading(settings, kind, Progress(), clock.now(), sample=True)
    parts = list(source.read(reading))
    predictions = Predictions.concat([part.predictions for part in parts])
    outcomes = Outcomes.concat([part.outcomes for part in parts])
    return Trial(len(predictions), len(outcomes), reading.problems + _unmatched(predictions, outcomes))


def _unmatched(predictions: Predictions, outcomes: Outcomes) -> list[str]:
    """Queries that name their targets differently would be pulled for ever without an error, and settle nothing."""
    if not (len(predictions) and len(outcomes)) or set(predictions.targets()) & set(outcomes.targets()):
        return []
    return [
        "None of these outcomes is for one of these predictions; both queries must give the same `series`, and `id` or "
        f"`time`. The first prediction has {_key(predictions)}, and the first outcome {_key(outcomes)}."
    ]


def _key(batch: Batch) -> str:
    [row] = from_batch(batch[:1])
    return ", ".join(f"{field} {row[field]!r}" for field in ("series", "id", "time") if field in row)
