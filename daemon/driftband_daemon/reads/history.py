"""A stream's history: by the page, whole as one table, or as the chances that pending outcomes exceed a value."""

import io
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
import numpy as np
import polars as pl
from msgspec import Meta, Struct
from sqlalchemy import Connection, select

from driftband.analysis.segments import Condition, matches
from driftband.client.connection import ARROW
from driftband.engine.arrays import Integers
from driftband.stream.replies import Chance, chances
from driftband.stream.stored import Stored
from driftband.tables.results import to_csv
from driftband_daemon.base.errors import MalformedError
from driftband_daemon.ledger import history, job_state, predictions, tickets
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads import items
from driftband_daemon.reads.filters import FilterQuery, read_time
from driftband_daemon.reads.items import Item
from driftband_daemon.reads.selection import Selection

MEDIA_TYPES = {"csv": "text/csv", "arrow": ARROW}
DEFAULT_LIMIT, MOST_ITEMS = 100, 10_000
_TABLE_PAGE = 20_000
_ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"
_SEARCHED = 10_000  # Rows that one page looks through for those that meet `where`.
_WHERE = "A weak segment's `conditions`, as JSON. A page may then be short, or empty, and still have a `next_cursor`."
_VOID = "Only the void predictions, or none. By default JSON has both, unless `covered` is given, and a table has none."
_LIMIT = f"In JSON, {DEFAULT_LIMIT} by default and at most {MOST_ITEMS:,}. A table has every row by default."
_LATEST = "Of the rows that match, only those of the run that was sent last for each series and model. None is void."


class HistoryQuery(FilterQuery, kw_only=True):
    pending: Annotated[bool, Meta(description="Only those that have not settled.")] = False
    overdue: Annotated[bool, Meta(description="Only those that the status counts as overdue.")] = False
    covered: Annotated[bool | None, Meta(description="At `level` or, without one, at every level.")] = None
    nearest: Annotated[bool, Meta(description="For `covered`, a row without `level` counts at its nearest.")] = False
    id_contains: Annotated[str | None, Meta(description="Part of the id. It searches row by row.")] = None
    where: Annotated[str | None, Meta(description=_WHERE)] = None
    void: Annotated[bool | None, Meta(description=_VOID)] = None
    issued_from: Annotated[str | None, Meta(description="The first moment of `issued_at`.")] = None
    latest: Annotated[bool, Meta(description=_LATEST)] = False
    order: Literal["oldest", "newest"] = "oldest"
    limit: Annotated[int, Meta(ge=1, le=2**62, description=_LIMIT)] | None = None
    cursor: Annotated[str, Meta(pattern="^[0-9]{1,18}$", description="The last page's `next_cursor`.")] | None = None
    format: Annotated[Literal["json", "csv", "arrow"], Meta(description="The last two are tables.")] = "json"


class HistoryPage(Struct):
    items: list[Item]
    next_cursor: str | None


def read_page(database: Database, name: str, query: HistoryQuery) -> HistoryPage:
    if (query.limit or 0) > MOST_ITEMS:
        raise MalformedError(f"is at most {MOST_ITEMS:,} in JSON", field="limit")
    after = int(query.cursor) if query.cursor else None
    with database.read() as connection:
        rows = _select(connection, name, query)
        stored, last = _page(rows, query, query.limit or DEFAULT_LIMIT, after, _latest(rows, query))
        return HistoryPage(
            items.items(connection, rows.head, stored, rows.editions), None if last is None else str(last)
        )


def read_table(database: Database, name: str, query: HistoryQuery) -> Iterator[bytes]:
    """The file in parts. A bad query raises before the first, since a download that has begun cannot be refused."""
    if query.where:
        _conditions(query.where)
    with database.read() as connection:
        rows = _select(connection, name, query)
        types, latest = items.schema(connection, rows.head, rows.editions), _latest(rows, query)
    types |= {"void": pl.Int64()} if query.void else {}
    types |= {"provisional": pl.Boolean()} if query.format == "arrow" and rows.head.kind != "class" else {}

    def frames() -> Iterator[pl.DataFrame]:
        """Each page is read in a transaction of its own, so that a slow download holds nothing open."""
        after, left = int(query.cursor) if query.cursor else None, query.limit or 2**62
        while left:
            with database.read() as connection:
                rows = _select(connection, name, query)
                stored, after = _page(rows, query, min(left, _TABLE_PAGE), after, latest)
                frame = items.table(connection, rows.head, stored, rows.editions, types)
            yield frame
            left = 0 if after is None else left - len(frame)

    if query.format == "arrow":
        return to_arrow(frames())
    return (to_csv(frame, header=not place, line_end="\r\n") for place, frame in enumerate(frames()))


def _select(connection: Connection, name: str, query: HistoryQuery) -> Selection:
    rows = Selection.of(connection, name, query)
    counted = query.covered is not None or query.overdue or query.format != "json"
    rows = rows.where(
        covered=query.covered,
        nearest=query.nearest,
        pending=query.pending,
        void=False if query.latest or (query.void is None and counted) else query.void,
        id_contains=query.id_contains,
        issued_start=read_time(query.issued_from, rows.settings.timezone, "issued_from"),
    )
    return rows.overdue() if query.overdue else rows


def _page(
    rows: Selection, query: HistoryQuery, limit: int, after: int | None, among: Integers | None
) -> tuple[Stored, int | None]:
    """The rows that follow the number `after` and, unless they are the last, the number to go on from."""
    stream, step = rows.head.stream, -1 if query.order == "newest" else 1
    searched = max(limit, _SEARCHED) if query.where else limit
    if among is None:
        numbers = rows.page_numbers(searched + 1, after, step < 0)
    else:
        numbers = (among if after is None else among[step * among > step * after])[::step][: searched + 1]
    last = int(numbers[searched - 1]) if len(numbers) > searched else None
    stored = predictions.find(rows.connection, stream, numbers[:searched])[::step]
    if query.where:
        stored = stored[matches(_conditions(query.where), stored.predictions, rows.settings.timezone)]
        last = int(stored.number[limit - 1]) if len(stored) > limit else last
    return stored[:limit], last


def _latest(selected: Selection, query: HistoryQuery) -> Integers | None:
    """The numbers of the latest runs' rows. It reads back until it has passed every series' and model's last run."""
    if not query.latest:
        return None
    if query.cursor and query.order == "oldest":  # Whether a row is of the last run depends only on later rows.
        selected = selected.where(first=max(int(query.cursor) + 1, selected.wanted.first or 0))
    counts = job_state.read(selected.connection, selected.head.stream, "names", dict[str, int]) or {}
    pairs = np.prod([counts.get(field, 1) for field in ("series", "model") if getattr(selected.wanted, field) is None])
    fields = ("number", "series", "model", "issued_at")
    rows = select(*(history.row[name] for name in fields)).where(*selected.tests())
    found, after, size = list[int](), None, DEFAULT_LIMIT
    last_runs: dict[tuple[str, str], int] = {}
    while page := selected.in_order(rows, size, after, newest_first=True):
        latest = [number for number, series, model, run in page if last_runs.setdefault((series, model), run) == run]
        if not latest and len(last_runs) >= pairs:
            break
        found += latest
        after, size = page[-1][0], min(2 * size, _TABLE_PAGE)
    return np.array(found[::-1], np.int64)


def to_arrow(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """One stream in Arrow's IPC format. polars writes each frame as a whole one: the schema, the rows and an end."""
    for place, frame in enumerate(frames):
        frame.write_ipc_stream(file := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
        whole = file.getvalue()
        schema_bytes = 8 + int.from_bytes(whole[4:8], "little")  # A marker, the message's length, and the message.
        yield whole[schema_bytes if place else 0 : -len(_ARROW_END)]
    yield _ARROW_END


def _conditions(text: str) -> list[Condition]:
    try:
        conditions = msgspec.json.decode(text, type=Annotated[list[Condition], Meta(max_length=10)])
    except msgspec.DecodeError as error:
        raise MalformedError(f"is not the JSON of a segment's conditions: {error}", field="where") from None
    for condition in conditions:
        is_text = condition.field == "series" or condition.field.startswith("label_")
        is_number = condition.field in ("prediction", "hour", "horizon") or condition.field.startswith("feature_")
        if not (is_text if isinstance(condition.value, str) else is_number):
            raise MalformedError(f"{condition.field!r} cannot be compared with {condition.value!r}", field="where")
    return list(conditions)


class ExceedanceQuery(FilterQuery, kw_only=True):
    value: float
    limit: Annotated[int, Meta(ge=1, le=MOST_ITEMS)] = DEFAULT_LIMIT
    cursor: Annotated[str, Meta(pattern="^[0-9]{1,18}$", description="The last page's `next_cursor`.")] | None = None


class Chances(Struct):
    items: list[Chance]
    next_cursor: str | None


def read_chances(database: Database, name: str, query: ExceedanceQuery) -> Chances:
    with database.read() as connection:
        rows = Selection.of(connection, name, query)
        # So that no settled history is read: a pending prediction has a ticket, or is too recent for one.
        oldest = int(tickets.holders(connection, rows.head).min(initial=rows.head.ticketed))
        pending = rows.where(pending=True, first=max(oldest, rows.wanted.first or 0))
        after = int(query.cursor) if query.cursor else None
        stored = pending.page(query.limit + 1, after)
    cursor = str(stored.number[query.limit - 1]) if len(stored) > query.limit else None
    return Chances(chances(stored[: query.limit], rows.editions, rows.settings, query.value), cursor)
