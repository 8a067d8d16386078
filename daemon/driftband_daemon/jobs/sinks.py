"""Keeps each sink's table equal to its stream's history, by following the orders that the ledger records.

A row changes when it is issued, when it settles, and when the journal says so. Each step writes again, as they are now,
the rows that have changed between two positions in those three orders. So it does no harm to repeat one.
"""

import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct
from sqlalchemy import Connection

from driftband.engine.arrays import Integers
from driftband.model.errors import DriftbandError
from driftband.model.settings import SinkSettings, parent_of
from driftband_daemon.base.tasks import Task
from driftband_daemon.jobs.sink_table import SinkTable, open_table
from driftband_daemon.ledger import history, job_state, journal, predictions, settlements, stored_settings, streams
from driftband_daemon.reads import items
from driftband_daemon.writes.transaction import StreamTransaction
from driftband_daemon.writes.writer import Writer

STEP = 200_000  # Predictions issued, and predictions settled, in one of the sink's transactions.
_PAGE = 20_000  # Rows in memory at once.


class Position(Struct):
    """How far a table follows a stream. The table holds only the `mark`, by which the ledger finds the rest.

    If either has been restored from a backup, or the stream deleted, the mark is unknown and all is written afresh.
    """

    issued: int
    settled: int
    journal: int
    mark: str = ""


class Sinks:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._database = writer, writer.database
        self._written: dict[str, object] = {}  # What each stream was when its table last caught up.

    def write_due(self, task: Task, now: int) -> None:
        """The scheduled job. The sinks take turns, a step each."""
        sinks = self._writer.settings.sinks
        while any(task.each(sinks, lambda name: self._step(name, sinks[name]))):
            pass

    def _step(self, name: str, sink: SinkSettings) -> bool:
        """Returns whether more is waiting. While nothing changes, the sink's database is left alone."""
        with self._database.read() as connection:
            names = [name] * (streams.find(connection, name) is not None) + streams.totals_of(connection, name)
            heads = {own: streams.read(connection, own) for own in names}
            state = sink, [(head.stream, head.issued, head.settled, head.journal) for head in heads.values()]
            if self._written.get(name) == state:
                return False
            ledger = ledger_name(connection)
        with open_table(sink, ledger, self._database.path) as table:
            more = [self._follow(table, sink, own) for own, head in heads.items() if head.kind]
            for own in table.marks:
                if name in (own, parent_of(own)) and self._is_gone(own):
                    table.clear(own)
                    table.mark(own, None)
        self._written[name] = None if any(more) else state
        return any(more)

    def _is_gone(self, name: str) -> bool:
        """Whether it has been deleted. A stream that is only named like a total may share the table."""
        with self._database.read() as connection:
            return streams.find(connection, name) is None or not streams.read(connection, name).kind

    def _follow(self, table: SinkTable, sink: SinkSettings, name: str) -> bool:
        mark = table.marks.get(name)
        start, end, more = self._writer.run(name, partial(_plan, f"sink {sink.table}", mark))
        if start.mark == end.mark:
            return False
        with self._database.read() as connection:
            head = streams.read(connection, name)
            types = items.schema(connection, head, stored_settings.versions(connection, head.stream))
            entries = journal.changed(connection, head.stream, start.journal)
            settled = settlements.read(connection, head, start.settled, end.settled).numbers
        table.add_columns(types)
        if start.mark != mark:
            table.clear(name)
        changed = np.unique(np.concatenate([settled, *(numbers for _, _, numbers in entries)]))
        changed = changed[(changed >= 0) & (changed < start.issued)]
        gone = [numbers for _, action, numbers in entries if action == "erase"]
        if gone and head.cut_time is not None:  # The table also has rows that `retain` has taken from the ledger.
            gone.append(np.array(table.named(name, partial(self._erased, head.stream)), np.int64))
        for numbers in _pages(np.concatenate([changed[:0], *gone])):
            table.delete(name, numbers)
        # A series may be sent again after its erasure, so those rows are looked for too.
        rows = np.union1d(np.concatenate([changed, *gone]), np.arange(start.issued, end.issued))
        for numbers in _pages(rows[rows < end.issued]):
            kept, frame = self._read(name, numbers, {"number": pl.Int64()} | types)
            table.delete(name, kept[kept < start.issued])
            table.insert(name, frame)
        table.mark(name, end.mark)
        return more

    def _read(self, name: str, numbers: Integers, types: items.Schema) -> tuple[Integers, pl.DataFrame]:
        """The numbers that the ledger still has, and those of their rows that the history shows."""
        with self._database.read() as connection:
            head = streams.read(connection, name)
            stored = predictions.find(connection, head.stream, numbers)
            shown = stored[(stored.void == 0) & ~stored.seed]
            editions = stored_settings.versions(connection, head.stream)
            return stored.number, items.table(connection, head, shown, editions, types)

    def _erased(self, stream: int, names: set[journal.Names]) -> set[journal.Names]:
        with self._database.read() as connection:
            return journal.erased_names(connection, stream, names)


def ledger_name(connection: Connection) -> str:
    """When it adopted its first settings file. A copy or a backup keeps that time, and no other ledger has it."""
    return "".join(str(file.at) for file in stored_settings.files(connection)[-1:])


def try_sinks(sinks: Mapping[str, SinkSettings], ledger: str, ledger_file: Path | None) -> None:
    """Open or create each table, and undo that. Raises one error that names every sink that fails."""
    failures = []
    for name, sink in sinks.items():
        try:
            with open_table(sink, ledger, ledger_file, trial=True):
                pass
        except DriftbandError as error:
            failures.append(f"`streams.{name}.sink`: {error}")
    if failures:
        raise DriftbandError("; ".join(failures))


def _plan(key: str, mark: str | None, stream: StreamTransaction) -> tuple[Position, Position, bool]:
    """The next step's start and end, and whether more waits. Both are noted, since the step may yet fail."""
    connection, head = stream.connection, stream.head
    noted = job_state.read(connection, stream.id, key, list[Position]) or []
    if (start := next((position for position in noted if position.mark == mark), None)) is None:
        first = stream.rows(history.Filter(void=None, seeds=True)).page_numbers(1)
        start = Position(int(first[0]) if len(first) else head.issued, head.settled, head.journal)
    elif (start.issued, start.settled, start.journal) == (head.issued, head.settled, head.journal):
        return start, start, False
    issued, settled = min(head.issued, start.issued + STEP), min(head.settled, start.settled + STEP)
    end = Position(issued, settled, head.journal, secrets.token_hex(8))
    job_state.write(connection, stream.id, key, [start, end])
    return start, end, (issued, settled) != (head.issued, head.settled)


def _pages(numbers: Integers) -> list[Integers]:
    return [numbers[start : start + _PAGE] for start in range(0, len(numbers), _PAGE)]
