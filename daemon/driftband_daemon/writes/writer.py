"""The threads that write. Streams take turns on them, and each stream's jobs run in order, each in a transaction.

Requests that wait together are committed together, so that many clients share one flush to disk.
Each sender, which is a token or the service itself, has an equal share of the turns and its own limits on waiting.
"""

import contextlib
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Container, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace
from sqlalchemy import Connection

from driftband.engine.state import DamagedStateError
from driftband.model.errors import InputError
from driftband.model.settings import Settings
from driftband.model.times import SECOND
from driftband_daemon.base import clock
from driftband_daemon.base.errors import LedgerError, LockedError, NotFoundError, UnavailableError
from driftband_daemon.ledger import bulk, journal, schema, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.streams import Head
from driftband_daemon.writes import configure, rebuild
from driftband_daemon.writes.store import StreamStore
from driftband_daemon.writes.transaction import Memory

ResultT = TypeVar("ResultT")
DraftT = TypeVar("DraftT")
RowT = TypeVar("RowT")
MOST_WAITING_ROWS = 300_000  # For one stream, and for each sender and thread: a few seconds of work.
MOST_WAITING_JOBS = 4_000  # Likewise.
LONGEST_WAIT = 10.0
_MOST_MERGED_ROWS = 4_000
_MANY_CLIENTS = 4  # With this many requests at once, a commit waits for more.
_GATHER_SECONDS = 0.003  # For how long.
# After a failed write. The probe's one row may fit on a disk that is too full for a batch.
UNREADY_SECONDS = 3.0

log = structlog.get_logger()


class _StreamHeldError(Exception):
    """Another replica holds the stream's lock, and the job has not begun."""


@dataclass(eq=False)
class _Job:
    name: str
    work: Callable[..., Any]
    rows: Sequence[Any] | None  # None for a job that cannot be merged with others.
    create: bool
    size: int = 0  # In rows.
    finish: Callable[[Any], Any] | None = None
    optional: bool = False  # Dropped if another replica holds the stream.
    future: Future[Any] = field(default_factory=Future)
    context: Context = field(default_factory=copy_context)  # The sender's, which tells the journal who is asking.
    sender: str = field(default_factory=journal.ACTOR.get)
    since: float = field(default_factory=time.monotonic)

    def merges_with(self, other: "_Job") -> bool:
        return self.rows is not None and self.work == other.work


@dataclass(eq=False)
class _Queue:
    """One stream's jobs. While it has any, it is either waiting for a thread or in the hands of one."""

    name: str
    jobs: deque[_Job] = field(default_factory=deque)
    rows: int = 0
    active: bool = False
    clients: int = 0  # The requests that were in hand or waiting at the last commit.
    memory: Memory | None = None


class Writer:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.settings = settings  # The replica's file. `SettingsKeeper` lays the ledger's settings over it.
        self.file_in_force = False  # Whether the replica's file is the one that the ledger follows.
        self.last_commit = self.last_outage = -float("inf")  # By the monotonic clock.
        self._queues: dict[str, _Queue] = {}
        self._turns: dict[str, deque[_Queue]] = {}  # The queues that wait for a thread, by their first job's sender.
        self._waiting_rows, self._waiting_jobs = Counter[str](), Counter[str]()  # By sender.
        self._closed = False
        self._lock = threading.Lock()
        self._turn_added, self._job_added = threading.Condition(self._lock), threading.Condition(self._lock)
        count = database.backend.writers
        self._finisher = ThreadPoolExecutor(count, "finisher")
        self._threads = [threading.Thread(target=self._loop, name="writer", daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, name: str, work: Callable[[StreamStore], ResultT], *, create: bool = False) -> Future[ResultT]:
        """Run `work` on the locked stream. The future resolves after the commit; an exception rolls it all back."""
        return self._submit(_Job(name, work, None, create))

    def run(self, name: str, work: Callable[[StreamStore], ResultT], *, create: bool = False) -> ResultT:
        return self.submit(name, work, create=create).result()

    def run_unless_held(self, name: str, work: Callable[[StreamStore], ResultT]) -> ResultT | None:
        """For a job that goes through many streams, and must not wait for one that another replica holds."""
        result: ResultT | None = self._submit(_Job(name, work, None, create=False, optional=True)).result()
        return result

    def submit_rows(
        self, name: str, work: Callable[[StreamStore, Sequence[RowT]], list[ResultT]], rows: Sequence[RowT]
    ) -> Future[list[ResultT]]:
        """Like `submit`, for work with one result per row. It may be given other requests' rows along with these."""
        return self._submit(_Job(name, work, rows, create=True, size=len(rows)))

    def submit_large(
        self, name: str, work: Callable[[StreamStore], DraftT], finish: Callable[[DraftT], ResultT], rows: int
    ) -> Future[ResultT]:
        """For rows that are worth a commit of their own. `finish` makes the result while that waits for the disk."""
        return self._submit(_Job(name, work, None, create=True, size=rows, finish=finish))

    def keep_only(self, names: Container[str]) -> None:
        """Drop what is remembered of any other stream, since another replica has deleted it."""
        with self._lock:
            self._queues = {name: queue for name, queue in self._queues.items() if queue.active or name in names}

    def close(self) -> None:
        """Finish the transactions in hand, and refuse the rest."""
        with self._lock:
            self._closed = True
            self._turn_added.notify_all()
        for thread in self._threads:
            thread.join()
        self._finisher.shutdown()

    def _submit(self, job: _Job) -> Future[Any]:
        with self._lock:
            if self._closed:
                raise UnavailableError("the service is stopping")
            queue = self._queues.get(job.name) or _Queue(job.name)
            # Jobs without rows are let through, or a flood of requests would keep the worker from settling.
            if job.size and self._is_full(queue, job):
                raise UnavailableError("writes are arriving faster than the ledger can take them")
            queue.jobs.append(job)
            self._count(queue, [job], 1)
            if not queue.active:
                self._queues[job.name] = queue
                self._give_turn(queue)
            self._job_added.notify_all()
        return job.future

    def _is_full(self, queue: _Queue, job: _Job) -> bool:
        threads = len(self._threads)
        rows = max(queue.rows + job.size, (self._waiting_rows[job.sender] + job.size) / threads)
        jobs = max(len(queue.jobs), self._waiting_jobs[job.sender] / threads)
        return rows > MOST_WAITING_ROWS or jobs >= MOST_WAITING_JOBS

    def _count(self, queue: _Queue, jobs: list[_Job], sign: int) -> None:
        for job in jobs:
            queue.rows += sign * job.size
            self._waiting_rows[job.sender] += sign * job.size
            self._waiting_jobs[job.sender] += sign

    def _give_turn(self, queue: _Queue) -> None:
        queue.active = True
        self._turns.setdefault(queue.jobs[0].sender, deque()).append(queue)
        self._turn_added.notify()

    def _next_turn(self) -> _Queue:
        """The first sender's first queue. That sender goes to the back, however many streams it has waiting."""
        sender = next(iter(self._turns))
        queues = self._turns.pop(sender)
        if len(queues) > 1:
            self._turns[sender] = queues
        return queues.popleft()

    def _loop(self) -> None:
        while taken := self._take():
            queue, jobs = taken
            jobs = [job for job in jobs if job.future.running() or job.future.set_running_or_notify_cancel()]
            if self._closed:
                _fail(jobs, UnavailableError("the service is stopping"))
            elif jobs and time.monotonic() - jobs[0].since > LONGEST_WAIT:
                _fail(jobs, UnavailableError(f"the ledger did not take the write within {LONGEST_WAIT:g} seconds"))
            elif jobs:
                try:
                    self._run(queue, jobs)
                except _StreamHeldError:
                    self._put_back(queue, [job for job in jobs if not job.future.done()])
            del taken, jobs  # Or an idle thread would keep their rows in memory.
            self._release(queue)

    def _take(self) -> tuple[_Queue, list[_Job]] | None:
        """The next stream's oldest job, and those that can share its transaction. None once the writer is closed."""
        with self._lock:
            self._turn_added.wait_for(lambda: self._turns or self._closed)
            if not self._turns:
                return None
            queue = self._next_turn()
            if queue.clients >= _MANY_CLIENTS:
                # The clients that were just answered will ask again, and one commit costs less than two.
                self._job_added.wait_for(lambda: self._turns or _has_gathered(queue), _GATHER_SECONDS)
            first = queue.jobs.popleft()
            jobs, rows = [first], first.size
            if first.rows is not None:
                for job in queue.jobs:
                    if first.merges_with(job) and rows + job.size <= _MOST_MERGED_ROWS:
                        jobs.append(job)
                        rows += job.size
                for job in jobs[1:]:
                    queue.jobs.remove(job)
            self._count(queue, jobs, -1)
            return queue, jobs

    def _put_back(self, queue: _Queue, jobs: list[_Job]) -> None:
        """Let other streams go first while another replica holds this one."""
        with self._lock:
            self._count(queue, jobs, 1)
            dropped = [job for job in (*jobs, *queue.jobs) if job.optional]
            queue.jobs = deque(job for job in (*jobs, *queue.jobs) if not job.optional)
            self._count(queue, dropped, -1)
        for job in dropped:
            job.future.set_result(None)

    def _release(self, queue: _Queue) -> None:
        with self._lock:
            queue.active = False
            if queue.jobs:
                self._give_turn(queue)
            elif queue.memory is None:
                del self._queues[queue.name]

    def _run(self, queue: _Queue, jobs: list[_Job]) -> None:
        first = jobs[0]
        arguments = () if first.rows is None else ([row for job in jobs for row in job.rows or ()],)
        try:
            result = first.context.run(
                self._transact, queue, lambda stream: first.work(stream, *arguments), first.create, first.finish
            )
        except _StreamHeldError:
            raise
        except DamagedStateError as error:
            _fail(jobs, self._recover(queue, error))
        except InputError as error:
            if len(jobs) == 1:
                _fail(jobs, error)
            else:  # One request's fault must not refuse the others.
                for job in jobs:
                    self._run(queue, [job])
        except Exception as error:
            _fail(jobs, error)
        else:
            start, queue.clients = 0, len(jobs) + len(queue.jobs)
            for job in jobs:
                job.future.set_result(result if job.rows is None else result[start : start + job.size])
                start += job.size

    def _recover(self, queue: _Queue, damage: DamagedStateError) -> Exception:
        log.error("checkpoint_damaged", stream=queue.name, cause=str(damage))
        try:
            self._transact(queue, rebuild.begin_recovery, create=False)
        except _StreamHeldError:
            raise
        except Exception as error:
            return error
        return UnavailableError(f"the checkpoint of {queue.name} is damaged, and is being rebuilt from the ledger")

    def _transact(
        self,
        queue: _Queue,
        work: Callable[[StreamStore], Any],
        create: bool,
        finish: Callable[[Any], Any] | None = None,
    ) -> Any:
        name, stream, begun = queue.name, None, False
        try:
            with self.database.write() as connection:
                memory = queue.memory
                head = streams.lock(connection, memory.stream) if memory else None
                if memory is None or head is None:
                    created = create and streams.find(connection, name) is None and streams.create(connection, name)
                    number = streams.find(connection, name)
                    if number is None or (head := streams.lock(connection, number)) is None:
                        raise NotFoundError(name)
                    if created:
                        configure.refuse_total(name, None)
                        configure.set_up(connection, head, name, clock.now())
                    memory = Memory(number)
                if create:
                    configure.refuse_total(name, head)
                configured = self._configured(connection, name, head, memory)
                stream = StreamStore(name, connection, head, memory, configured, clock.now())
                for span in stream.settings.spans() if memory.totals else ():
                    stream.total(span)  # Locked now, so that the job is put back if another writer holds it.
                begun = True
                result = work(stream)
                stream.save_heads()
                # Started last: it holds the GIL, and only the commit can run beside it.
                finishing = self._finisher.submit(finish, result) if finish else None
        except Exception as error:
            if stream:
                stream.rolled_back()
            if isinstance(error, LockedError):
                if not begun:
                    raise _StreamHeldError from None
            elif isinstance(error, LedgerError):
                log.error("ledger_unavailable", stream=name, cause=str(error))
                self.last_outage = time.monotonic()
                queue.memory = None  # It may come back as another copy of the database.
            raise
        queue.memory, self.last_commit = None if stream.is_deleted else memory, time.monotonic()
        stream.log_audit()
        return finishing.result() if finishing else result

    def _configured(self, connection: Connection, name: str, head: Head, memory: Memory) -> Settings:
        """`settings` may be a second behind the ledger, and a transaction must not be."""
        latest = replace(memory.latest_settings(connection, head), source=self.settings.stream(name).source)
        return replace(self.settings, streams={name: latest})


class Health:
    """Whether the ledger can take writes."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._slot = secrets.randbelow(2**31)  # A row of its own, which a frozen replica cannot hold.
        self._prober = ThreadPoolExecutor(1, "probe")
        self._probe: Future[bool] | None = None

    def check(self) -> Future[bool]:
        """True if it can. Checks that overlap share one probe."""
        if self._probe is None or self._probe.done():
            self._probe = self._prober.submit(self._takes_writes)
        return self._probe

    def close(self) -> None:
        self._prober.shutdown()

    def leave(self) -> None:
        with contextlib.suppress(LedgerError), self._writer.database.write() as connection:
            killed_before = clock.now() - 86_400 * SECOND  # A replica that was killed has left its row.
            bulk.run(connection, "DELETE FROM pulse WHERE slot = ? OR at < ?", self._slot, killed_before)

    def _takes_writes(self) -> bool:
        writer = self._writer
        if time.monotonic() - writer.last_outage < UNREADY_SECONDS:
            return False
        if time.monotonic() - writer.last_commit < 0.1:  # Busy, and the probe would only wait its turn.
            return True
        try:
            with writer.database.write() as connection:
                bulk.upsert(connection, schema.pulse, 1, {"slot": self._slot, "at": clock.now()})
        except LedgerError as error:
            log.error("ledger_unavailable", cause=str(error))
            return False
        return True


def _has_gathered(queue: _Queue) -> bool:
    enough = len(queue.jobs) >= queue.clients or queue.rows >= _MOST_MERGED_ROWS // 10
    return enough or not all(map(queue.jobs[0].merges_with, queue.jobs))


def _fail(jobs: list[_Job], error: Exception) -> None:
    for job in jobs:
        job.future.set_exception(error)
