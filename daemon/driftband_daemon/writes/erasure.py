"""Erasing a series or an id from every table, deleting a whole stream, and then rewriting SQLite's file."""

import re
import threading
from typing import Any, NamedTuple

import msgspec
import numpy as np

from driftband.model.errors import ConflictError
from driftband.model.settings import Span
from driftband.model.voids import Void
from driftband.stream import runs
from driftband_daemon.ledger import (
    alerts,
    checkpoints,
    job_state,
    journal,
    names,
    outcomes,
    source_state,
    stored_settings,
    streams,
    tallies,
    tickets,
)
from driftband_daemon.ledger.checkpoints import Replay
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import Filter
from driftband_daemon.ledger.sqlite import SQLite
from driftband_daemon.writes import configure, rebuild
from driftband_daemon.writes.corrections import Correction, pages
from driftband_daemon.writes.store import StreamStore

_COMPACT = "compact"  # The job state that says that SQLite's file may still hold erased bytes.
_COMPACTING = threading.Lock()
_DISTINCTIVE = 4  # Characters. A shorter name, such as 7, is likely to mean something else in a sentence.


class Erased(NamedTuple):
    predictions: int
    outcomes: int


def erase(stream: StreamStore, series: str | None, id: str | None) -> Erased:
    """The state in force still knows the rows, until the rebuild that starts here replaces it."""
    configure.refuse_total(stream.name, stream.head)
    for total in stream.every_total():
        for keys in [(series, None)] if id is None else _totals_with(stream, Span.of_stream(total.name), series, id):
            _erase(total, *keys)
    return _erase(stream, series, id)


def delete(stream: StreamStore) -> None:
    """With its totals. The ends of its alerts stay in the outbox, so that receivers do not go on paging for it."""
    connection = stream.connection
    if parent := stream.head.total_of:
        head = streams.read(connection, parent)
        in_force = stored_settings.versions(connection, head.stream)[head.edition]
        spans = in_force.spans() + stored_settings.latest_change(connection, head).settings.spans()
        if stream.name in [span.stream(parent) for span in spans]:
            raise ConflictError(f"the stream {parent} feeds this total; take it out of that stream's `totals` first")
    for one in [*stream.every_total(), stream]:
        for alert in one.firing():
            ending = alerts.ending(alert.alarm, alert.subject, "The stream was deleted.")
            one.announcer.announce(ending, stream.now, notify=True)
        journal.keep_only_audit(connection, one.id)
        one.note("delete")
        streams.delete(connection, one.id, one.name)
    job_state.write(connection, stream.id, _COMPACT, stream.now)
    stream.is_deleted = True


def compact(database: Database) -> None:
    """Free pages and the log keep deleted bytes. After a crash, or a reader that held the log, it is done again."""
    with _COMPACTING:
        with database.read() as connection:
            asked = job_state.read_all(connection, _COMPACT, int)
            due = {stream: at for stream, at in asked.items() if not checkpoints.read(connection, stream, "next")}
        if due and (not isinstance(database.backend, SQLite) or database.backend.compact()):
            with database.write() as connection:
                for stream, at in due.items():
                    if job_state.read(connection, stream, _COMPACT, int) == at:  # No erasure has come meanwhile.
                        job_state.delete(connection, stream, _COMPACT)


def _totals_with(stream: StreamStore, span: Span, series: str | None, id: str) -> list[tuple[str | None, str | None]]:
    """The series and the id of each total over this range that the rows of this id are steps of."""
    rows = (page.predictions for page in pages(stream, Filter(series=series, id=id, void=None)))
    keys = (runs.total_keys(runs.one_of_each(batch, span)) for batch in rows)
    return list(dict.fromkeys(pair for batch in keys for pair in zip(batch.series, batch.id, strict=True)))


def _erase(stream: StreamStore, series: str | None, id: str | None) -> Erased:
    connection, head, correction = stream.connection, stream.head, Correction(stream)
    cut, numbers, models = stream.replay("cut"), [np.zeros(0, np.int64)], set[str]()
    for page in pages(stream, Filter(series=series, id=id, void=None)):
        with correction.changing(page):
            correction.remove(page)
            stream.delete(page.number)
        if cut:
            tickets.drop(connection, cut, page.number)
        if id is not None and stream.settings.totals:  # The run may have another prediction for this step.
            stream.correct_totals(page.predictions)
        numbers.append(page.number)
        models.update(page.predictions.model.tolist())
    known, unmatched = outcomes.erase(connection, stream.id, series, id)
    head.unmatched -= unmatched
    erased = Erased(len(rows := np.concatenate(numbers)), known)
    stream.note("erase", rows, digest=journal.digest(stream.id, series, id), **erased._asdict())

    whole_series = series if id is None else None
    models = _forget_models(stream, cut, whole_series, models)
    _forget_mentions(stream, whole_series, models)
    _forget_voids(stream, series, id, models)
    # `retain` may have deleted all the rows, and left the names and what was learned.
    has_names = names.doubt(connection, stream.id, {"series": {whole_series or ""} - {""}, "model": models})
    at_cut = bool(cut and _forget_at_cut(stream, cut, whole_series, models))
    if any(erased) or has_names or at_cut:  # A retry must not send the first try's rebuild back to its start.
        correction.finish(erasing=True)
    job_state.write(connection, stream.id, _COMPACT, stream.now)
    return erased


def _forget_models(stream: StreamStore, cut: Replay | None, series: str | None, of_rows: set[str]) -> set[str]:
    """Delete the counts of the models that only the erased rows have used, and return those."""
    connection, gone = stream.connection, set[str]()
    for start in journal.read(connection, stream.id, "model"):
        model, is_own = start.details["model"], series is not None and start.details["series"] == series
        may_be_unused = model in of_rows and (cut is None or start.issued >= cut.issued)
        wanted = Filter(model=model, first=start.issued, void=None, seeds=True)
        if is_own or (may_be_unused and not len(stream.rows(wanted).page_numbers(1))):
            gone.add(model)
            journal.delete(connection, start)
            tallies.delete_model(connection, stream.id, model)
    return gone


def _forget_at_cut(stream: StreamStore, cut: Replay, series: str | None, models: set[str]) -> bool:
    """Returns whether the checkpoint at the cut knew any of them."""
    connection = stream.connection
    if not rebuild.is_whole(stream, cut):
        rebuild.start_replay(stream, "cut", cut.edition)
        return True
    engine = stream.engine(cut, to_change=True)
    if not engine.forget(series, models):
        return False
    # A new generation, or a replica that has the old one in memory would write the name back.
    generation = checkpoints.new_generation(stream.head, checkpoints.read_all(connection, stream.id))
    checkpoints.copy(connection, cut, generation, only_tickets=True)
    stream.discard(cut)
    cut.generation, cut.size = generation, engine.size()
    checkpoints.write_pages(connection, cut, engine.pages())
    checkpoints.save(connection, cut)
    return True


def _forget_mentions(stream: StreamStore, series: str | None, models: set[str]) -> None:
    """Delete the alerts about them, and the findings that may name them."""
    connection = stream.connection

    def is_about(evidence: dict[str, Any]) -> bool:
        group = evidence.get("dimension"), evidence.get("value")
        return group == ("series", series) or evidence.get("model") in models

    for alert in alerts.delete_where(connection, stream.id, is_about):
        stream.announcer.withdraw(alert)
    job_state.delete(connection, stream.id, "segments")
    if (progress := source_state.read(connection, stream.id)).latest_bad_rows or progress.long_series:
        progress.latest_bad_rows = []
        progress.long_series.pop(series or "", None)
        source_state.write(connection, stream.id, progress)


def _forget_voids(stream: StreamStore, series: str | None, id: str | None, models: set[str]) -> None:
    """Blank the filters that name them, and the reasons that go with those or name them too."""
    field, name = ("series", series or "") if id is None else ("id", id)
    in_text = rf"(?<!\w){'' if len(name) >= _DISTINCTIVE else f'(?i:{field})[ :=#]+'}{re.escape(name)}(?!\w)"
    for entry in journal.read(stream.connection, stream.id, "void"):
        request = msgspec.convert(entry.details["request"], Void)
        named = {key: str(value) for key, value in msgspec.structs.asdict(request).items() if value is not None}
        if named.get("model") in models or (named.get(field) == name and series in (None, named.get("series", series))):
            request = Void(only=request.only, reason="The filter and the reason were erased.")
        elif re.search(in_text, request.reason):
            request.reason = "The reason was erased."
        else:
            continue
        journal.save(
            stream.connection, entry._replace(details=entry.details | {"request": msgspec.to_builtins(request)})
        )
