"""Tables that an earlier release saved and this one does not have, and the tickets that it stored.

Old pages are read once, given to a converter, and written back empty with the next changes. A table whose records
change their layout takes a new name, and its old name is listed here. Old tickets are told by their length.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from driftband.engine.calibrator import Tickets
from driftband.engine.state import DamagedStateError, Page, State, pack, unpack
from driftband.model.settings import StreamSettings
from driftband.upgrade import OldTable, alarms, auto, classes, open_runs

Converter = Callable[[dict[str, OldTable], State, StreamSettings], None]  # Fills today's tables from the old ones.

# Each is called whenever any old table is found, and takes the ones that it knows.
CONVERTERS: list[Converter] = [auto.convert, classes.convert, alarms.convert, open_runs.convert]
RETIRED: set[str] = {*auto.TABLES, *classes.TABLES, *alarms.TABLES, *open_runs.TABLES}  # Dropped, if unread.


class Retired:
    """One model's old tables, from loading until their pages have been emptied."""

    def __init__(self) -> None:
        self._tables: dict[str, OldTable] = {}
        self._to_empty: list[tuple[str, int]] = []

    def set_apart(self, pages: Iterable[Page]) -> Iterator[Page]:
        """Keep the old tables' pages, and give the others."""
        for page in pages:
            if page.table not in RETIRED:
                yield page
                continue
            try:
                content = unpack(page.data)
            except ValueError as error:
                raise DamagedStateError(f"page {page.number} of {page.table!r} cannot be read: {error}") from None
            if content.records:
                table = self._tables.setdefault(page.table, OldTable())
                table.keys += content.keys
                table.widths += [len(content.records) // len(content.keys) for _ in content.keys]
                table.records += content.records
                self._to_empty.append((page.table, page.number))

    def size(self) -> int:
        """What the tables that are not yet converted add to `State.size`."""
        return sum(map(len, self._tables.values()))

    def convert(self, state: State, settings: StreamSettings) -> None:
        tables, self._tables = self._tables, {}
        for converter in CONVERTERS if tables else ():
            converter(tables, state, settings)

    def take_changes(self) -> Iterator[Page]:
        places, self._to_empty = self._to_empty, []
        return (Page(table, number, pack([], b"")) for table, number in places)


def read_tickets(data: bytes | memoryview, rows: int, length: int) -> Tickets:
    """Stored tickets of one length, as tickets of the present `length`."""
    tickets: Tickets = np.frombuffer(data, np.uint8).reshape(rows, len(data) // rows)
    if tickets.shape[1] == length:
        return tickets
    if (of_classes := classes.upgrade_tickets(tickets, length)) is not None:
        return of_classes
    # A named method's part comes first, as it did. The rest lacks today's stamp, so `auto` forecasts the row afresh.
    return np.pad(tickets[:, :length], ((0, 0), (0, max(length - tickets.shape[1], 0))))
