"""`driftband check`: whether a settings file works, and what it would do to a ledger. Nothing here writes."""

import json
import os
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from driftband.model.errors import DriftbandError, plural
from driftband.model.settings import Settings, seconds
from driftband.model.times import SECOND
from driftband_daemon.base import clock
from driftband_daemon.http.tokens import Tokens
from driftband_daemon.jobs.settings import content_of, why_outdated
from driftband_daemon.jobs.sinks import ledger_name, try_sinks
from driftband_daemon.ledger import migrate, stored_settings, streams
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.stored_settings import Content
from driftband_daemon.reads.settings import differences, shown
from driftband_daemon.sources.pull import Trial, try_sources
from driftband_daemon.writes import configure, retention


class Effect(Struct):
    """`old` and `new` hold the keys that differ. `deletes` counts the predictions that a new `retain` would take."""

    stream: str
    old: dict[str, Any]
    new: dict[str, Any]
    rebuilds: bool
    deletes: int


class Report(Struct):
    """`changes` is null unless there are a settings file and a ledger with this version's schema."""

    database: str
    schema: str | None
    latest_schema: str
    sources: dict[str, Trial]
    sinks: dict[str, str]  # Each one's table.
    outdated: str | None
    changes: list[Effect] | None
    settings: str = "ok"


def check(settings: Settings, database: Database) -> Report:
    Tokens().load(settings.tokens)
    if database.path and not os.access(database.path.parent, os.W_OK):
        raise DriftbandError(f"the database {database} cannot be opened: its folder is missing or not writable")
    migrate.check_can_hold(database)
    revision, kinds, outdated, changes, owner = migrate.revision(database), {}, None, None, ""
    if revision == migrate.latest():
        with database.read() as connection:
            kinds = {name: head.kind for name, head in streams.read_all(connection).items()}
            owner = ledger_name(connection)
            if settings.has_file:
                changes = _effects(connection, content_of(settings))
                outdated = why_outdated(content_of(settings), stored_settings.files(connection))
    trials = try_sources(settings, kinds)
    try_sinks(settings.sinks, owner, database.path)
    tables = {name: sink.table for name, sink in settings.sinks.items()}
    return Report(str(database), revision, migrate.latest(), trials, tables, outdated, changes)


def in_words(report: Report, has_file: bool) -> Iterator[str]:
    state = {None: "is empty; `serve` will set it up", report.latest_schema: "is reachable and up to date"}
    yield "The settings are valid."
    yield f"The database {report.database} {state.get(report.schema, 'will be migrated by `serve`')}."
    if report.outdated:
        yield f"At a start, these settings would not be adopted: {report.outdated}."
    if report.changes is not None:
        yield f"They change {plural(len(report.changes), 'stream')} in it."
    elif report.schema and has_file:
        yield "To see what they would change, run `driftband migrate` and check again."
    for one in report.changes or ():
        for key, value in one.new.items():
            yield f"  {one.stream}: {key} from {json.dumps(one.old[key])} to {json.dumps(value)}"
        if one.rebuilds:
            yield f"  {one.stream} would be rebuilt."
        if one.new.get("retain"):
            yield f"  {one.stream} would have {plural(one.deletes, 'row')} deleted by `retain`."
    for name, trial in report.sources.items():
        found = f"{trial.predictions:,} predictions and {trial.outcomes:,} outcomes"
        yield f"The source of {name} answers. Its first rows hold {found}."
        yield from (f"  {problem}" for problem in trial.bad_rows)
    for name, table in report.sinks.items():
        yield f"The sink of {name} can write the table {table}."


def _effects(connection: Connection, file: Content) -> list[Effect]:
    """Refuses a file that does not suit a stream."""
    heads, latest, wanted = streams.read_all(connection), stored_settings.latest_changes(connection), {}
    for name in configure.changed_by(connection, file):
        settings = wanted[name] = configure.under_file(file, name, heads[name], latest[name].overrides)[0]
        wanted |= {span.stream(name): settings.of_total(span) for span in settings.spans()}
    found = []
    for name in sorted(wanted.keys() & latest.keys()):
        old, new = latest[name].settings, wanted[name]
        if keys := differences(old, new):
            before, after = ({key: shown(each).get(key) for key in keys} for each in (old, new))
            deletes = 0
            if new.retain and "retain" in keys:
                cut = clock.now() - int(seconds(new.retain) * SECOND)
                deletes = retention.count_expired(SqlStore(connection, heads[name]), cut)
            found.append(Effect(name, before, after, old.calibration() != new.calibration(), deletes))
    return found
