"""Counts of verdicts along an axis or by group: from `block_counts` where they fit, and otherwise from the rows."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import BigInteger, ColumnElement, func, literal_column, select

from driftband.model.errors import LimitError
from driftband.model.fields import NO_HORIZON
from driftband_daemon.ledger import block_counts, names
from driftband_daemon.ledger.block_counts import MISSES, PARTS, Counted, Entry, Node, columns_of
from driftband_daemon.ledger.history import CLASS, PLACED, Filter, Rows, Test, row
from driftband_daemon.ledger.schema import BLOCK_BITS
from driftband_daemon.ledger.stored_settings import SettingsVersions

Group = str | int | None
Verdicts = Counter[tuple[Any, int, int | None]]  # By group, edition and `Rows.counted_verdict`.
MOST_COUNTS = 500_000  # Of distinct groups and verdicts.
_MANY_SERIES = 500
_SLICES_IN_BLOCK, _SLICES_IN_NODE = 6, 3  # How many of a chart's slices may be drawn as one.


class Count(NamedTuple):
    group: Group
    level: float
    settled: int
    covered: int


class Steps(NamedTuple):
    """Equal steps from `start`, in microseconds or in the order of issue. For a chart, rows may be a few steps off."""

    start: int
    length: int
    by_number: bool = False
    exact: bool = True

    def in_sql(self) -> ColumnElement[int]:
        """Each row's step. The constants are written out, since PostgreSQL cannot group by a bound value."""
        start, length = (literal_column(f"({int(value)})", BigInteger) for value in self[:2])
        offset = (row.number if self.by_number else PLACED) - start
        rounded = offset - (offset % length + length) % length  # SQL's remainder is negative before the start.
        return rounded.self_group().op("/")(length)

    def index_of(self, node: Node, counted: Counted) -> int | None:
        """The step of all the node's rows, if they can be given one."""
        ends = (node.numbers[0], node.numbers[-1]) if self.by_number else counted[:2]
        first, last = (((end or 0) - self.start) // self.length for end in ends)
        allowed = 0 if self.exact else _SLICES_IN_NODE if node.tier else _SLICES_IN_BLOCK
        return (first + last) // 2 if last - first <= allowed else None


class Found(NamedTuple):
    nodes: list[tuple[Node, Counted, list[Entry]]]  # With the entries that pass the filter.
    rest: Iterable[list[Test]]  # As `Rows.spans`, for the rows that those leave.


class Counting(Rows):
    """Rows, with the counts of their verdicts."""

    def along(self, steps: Steps) -> Verdicts:
        """Grouped by the index of the step."""
        verdicts = Verdicts()
        if steps.by_number or self._filtered():
            found = self._find(self._part(), lambda *node: steps.index_of(*node) is not None)
            for node, counted, entries in found.nodes:
                index = steps.index_of(node, counted)
                for *_, edition, missed, count in entries:
                    verdicts[index, edition, missed] += count
        else:
            found = self._find("by_period", lambda node, counted: _divides(counted.period, steps))
            for _, counted, entries in found.nodes:
                first, start, length = counted.earliest or 0, steps.start, steps.length
                for time, _, edition, missed, count in entries:
                    verdicts[((time if time > first else first) - start) // length, edition, missed] += count
        return self._add_rows(verdicts, found.rest, steps.in_sql())

    def by(self, name: str | None) -> Verdicts:
        """Grouped by a column, `class` or `label_<name>`, or all together. Rows without it are the group None."""
        column = "labels" if name and name.startswith("label_") else name
        verdicts, found = Verdicts(), self._find(part := self._part(column))
        place = PARTS[part].index(column) if part and column else None
        for _, _, entries in found.nodes:
            for entry in entries:
                verdicts[None if place is None else entry[place], entry[-3], entry[-2]] += entry[-1]
        self._add_rows(verdicts, found.rest, CLASS if column == "class" else row[column or "stream"])

        regrouped = Verdicts()
        for (value, edition, missed), count in verdicts.items():
            regrouped[group_of(name, value), edition, missed] += count
        return regrouped

    def counted_misses(self, steps: Steps) -> Found:
        """Entries of the part `MISSES`, from nodes that each lie within a few steps."""
        usable = self._filtered() <= set(columns_of(MISSES))
        return self._find(MISSES if usable else None, lambda *node: steps.index_of(*node) is not None)

    def _filtered(self) -> set[str]:
        """The fields that the filter tests, besides ranges of `PLACED` and of numbers."""
        plain, defaults = {"start", "stop", "first", "last", "level", "single_steps"}, vars(Filter())
        return {name for name, value in vars(self.wanted).items() if value != defaults[name]} - plain

    def _part(self, column: str | None = None) -> str | None:
        """The smallest part that has this column and those that the filter tests."""
        needed = self._filtered() | ({column} if column else set())
        return next((part for part, by in PARTS.items() if part != "by_period" and needed <= set(by)), None)

    def _find(self, part: str | None, fits: Callable[[Node, Counted], bool] = lambda *_: True) -> Found:
        """The highest nodes that lie within the filter's ranges, have the part, and fit."""
        connection, stream, wanted = self.connection, self.head.stream, self.wanted
        if part is None:
            return Found([], self.spans())
        first, last = wanted.first or 0, self.head.issued if wanted.last is None else wanted.last
        start, stop = -(2**63) if wanted.start is None else wanted.start, 2**63 if wanted.stop is None else wanted.stop
        nodes, uncounted = block_counts.roots(self.head), [self.head.issued >> BLOCK_BITS]
        found, lowest_tier = list[tuple[Node, Counted, list[Entry]]](), int(self._is_one_of_many_series())
        while nodes := [node for node in nodes if node.numbers[-1] >= first and node.numbers[0] <= last]:
            stored = block_counts.read(connection, stream, [node for node in nodes if node.tier >= lowest_tier], part)
            split = list[Node]()
            for node in nodes:
                if counted := stored.get(node):
                    earliest, latest, _, (data,) = counted
                    if earliest is None or latest is None or latest < start or earliest >= stop:
                        continue
                    inside = start <= earliest <= latest < stop and first <= node.numbers[0] <= node.numbers[-1] <= last
                    if data and inside and fits(node, counted):
                        found.append((node, counted, self._passing(part, block_counts.entries(data, wanted.series))))
                        continue
                split.append(node)
            uncounted += [node.position for node in split if not node.tier]
            nodes = [child for node in split for child in node.children()]
        if (wanted.start, wanted.stop) != (None, None):
            uncounted = list(set(uncounted) & set(connection.scalars(self.candidate_blocks())))
        return Found(found, self.spans_of(sorted(uncounted)))

    def _is_one_of_many_series(self) -> bool:
        """Then a block has so few of its rows that the index gives them sooner than the block's node gives counts."""
        if self.wanted.series is None:
            return False
        return len(names.search(self.connection, self.head.stream, "series", limit=_MANY_SERIES + 1)) > _MANY_SERIES

    def _passing(self, part: str, entries: list[Entry]) -> list[Entry]:
        for place, column in enumerate(columns_of(part)):
            value = getattr(self.wanted, column, None)
            if column == "labels":
                for name, text in self.wanted.labels.items():
                    entries = [entry for entry in entries if _labels(entry[place]).get(name, "") == text]
            elif value is not None:
                entries = [entry for entry in entries if entry[place] == value]
        if part != MISSES and (joint := self.counted_by_run()):
            entries = [(*entry[:-2], entry[-4], entry[-1]) if entry[-3] in joint else entry for entry in entries]
        return entries

    def _add_rows(self, verdicts: Verdicts, rest: Iterable[list[Test]], key: ColumnElement[Any]) -> Verdicts:
        rows = select(key.label("own"), row.edition, self.counted_verdict().label("missed"))
        rows = rows.where(*self.tests())
        # Without a limit, SQLite would drop the order, and with it the choice of index.
        rows = rows.order_by(*self.index_order()).limit(self.head.issued)
        for span in rest:
            keys = rows.where(*span).subquery().c
            query = select(keys.own, keys.edition, keys.missed, func.count()).group_by(*keys).limit(MOST_COUNTS + 1)
            for value, edition, missed, count in self.connection.execute(query).all():
                verdicts[value, edition, missed] += count
            _refuse_too_many(verdicts)
        return _refuse_too_many(verdicts)


def by_level(verdicts: Verdicts, editions: SettingsVersions) -> list[Count]:
    """Of the settled predictions or runs, in order of group and level."""
    settled: Counter[tuple[Group, float]] = Counter()
    covered: Counter[tuple[Group, float]] = Counter()
    for (group, edition, missed), count in verdicts.items():
        if missed is not None:
            for bit, level in enumerate(editions[edition].levels):
                settled[group, level] += count
                covered[group, level] += 0 if missed >> bit & 1 else count
    order = sorted(settled, key=lambda key: (key[0] is not None, key[0] or 0, key[1]))
    return [Count(*key, settled[key], covered[key]) for key in order]


def group_of(name: str | None, stored: Any) -> Group:
    """From a row's value in the column that holds such groups."""
    value = _labels(stored).get(name.removeprefix("label_")) if name and name.startswith("label_") else stored
    return None if name is None or value in ("", NO_HORIZON) else value


def _divides(period: int, steps: Steps) -> bool:
    return steps.length % period == steps.start % period == 0 if steps.exact else period <= steps.length


def _labels(text: str | None) -> dict[str, str]:
    return msgspec.json.decode(text, type=dict[str, str]) if text else {}


def _refuse_too_many(verdicts: Verdicts) -> Verdicts:
    if len(verdicts) > MOST_COUNTS:
        raise LimitError("the answer has too many groups or steps; take a longer `step`, or narrow `from` and `to`")
    return verdicts
