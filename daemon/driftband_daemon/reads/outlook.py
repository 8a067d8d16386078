"""A series' latest run, or an earlier one, with its totals."""

import numpy as np
from msgspec import Struct

from driftband.analysis.charts import Outlook, RunTotal, outlook, points, rows_before
from driftband.engine.answers.open_runs import steps_in
from driftband.stream import runs
from driftband.stream.stored import Stored
from driftband_daemon.ledger import stored_settings, streams
from driftband_daemon.ledger.history import PLACED, Filter, row
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.reads import chart_queries
from driftband_daemon.reads.chart_queries import Selected

_ROWS = 4_000  # The series' latest, among which its runs are found.
_OFFERED = 60


class Runs(Struct):
    issued: list[float]  # When each of the latest was issued, newest first.
    shown: Outlook


def read(rows: Selected, name: str, issued_at: float | None) -> Runs | None:
    """`rows` are one series' and model's. None unless its runs have several steps."""
    found = np.array(rows.newest(_ROWS, row.number, row.issued_at, PLACED, row.horizon), np.int64).reshape(-1, 4)
    numbers, issued, at, horizons = found.T
    runs = np.unique(issued)[::-1][:_OFFERED]
    if rows.axis != "time" or rows.head.kind != "number" or len(runs) == 0 or horizons.min() == horizons.max():
        return None
    chosen = int(runs[(runs / 1000 == issued_at).argmax()])
    store, steps = SqlStore(rows.connection, rows.head), np.flatnonzero(issued == chosen)
    own, before = store.load(numbers[steps]), store.load(numbers[rows_before(at / 1000, steps)])
    past = chart_queries.places(before, "time"), chart_queries.outcomes_of(rows.connection, rows.head, before)
    shown = outlook(chosen, chart_queries.as_issued(rows, own), *past)
    shown.totals = _totals(rows, name, own)
    return Runs((runs / 1000).tolist(), shown)


def _totals(rows: Selected, name: str, steps: Stored) -> list[RunTotal]:
    connection, found = rows.connection, []
    for span in rows.editions[rows.head.edition].spans():
        head = streams.read(connection, span.stream(name))
        store, editions = SqlStore(connection, head), stored_settings.versions(connection, head.stream)
        total = store.load(store.by_target(runs.total_keys(steps.predictions[:1]))[1])
        chart = chart_queries.as_issued(
            Selected(connection, head, editions, Filter(level=rows.wanted.level), "time"), total
        )
        at = chart_queries.places(steps, "time")[steps_in(span, steps.predictions.horizon) >= 0]
        if len(chart) and len(at):
            found.append(RunTotal(at.min().item(), at.max().item(), points(chart)))
    return found
