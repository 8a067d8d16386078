"""The rows that a query selects from a history of any length: their exact counts, and those worth drawing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from sqlalchemy import Connection, bindparam, func, literal_column, select

from driftband.analysis.charts import SLICES, Axis, ChartRows, Counts, extremes, fan_of, unit_of
from driftband.analysis.sampling_band import LATEST, Firing, Group, Unit, dispersion_of_rows
from driftband.engine.arrays import Array, Flags, Floats, Integers, texts
from driftband.engine.batch import Predictions, absent
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.settings import StreamSettings
from driftband.stream.stored import PENDING, Stored
from driftband_daemon.ledger import alerts, block_counts, job_state, outcomes, predictions, stored_settings, streams
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.coverage import Counting, Steps, Verdicts, group_of
from driftband_daemon.ledger.history import CLASS, Filter, Query, Test, row
from driftband_daemon.ledger.job_state import Summary
from driftband_daemon.ledger.schema import BLOCK_BITS, blocks
from driftband_daemon.reads.filters import FilterQuery, to_filter

Span = tuple[float, float]
_PART = 20_000  # Rows in memory at a time.
_SAMPLED_BLOCKS = 240
_HASH_RANGE = 2**31 - 1
# Spreads numbers evenly, where every n-th would fall in step with a daily cycle or the order of the series.
_HASH = row.number * literal_column("1327217885") % literal_column(str(_HASH_RANGE))


class Selection(Counting):
    """The rows that a filter selects, among those issued at its level."""

    @classmethod
    def of(cls, connection: Connection, name: str, query: FilterQuery | None = None) -> "Selection":
        head = streams.read(connection, name)
        editions = stored_settings.versions(connection, head.stream)
        wanted = to_filter(query or FilterQuery(), editions, editions[head.edition].timezone)
        return cls(connection, head, editions, wanted)

    @cached_property
    def extent(self) -> tuple[Axis, Span]:
        """The whole stream's. Rows go by their number if they have no times: a batch shares its time of issue."""
        stream, issued = self.head.stream, self.head.issued
        ends = select(func.min(blocks.c.earliest), func.max(blocks.c.latest)).where(blocks.c.stream == stream)
        earliest, latest = self.connection.execute(ends).one()
        newest = select(row.time).where(row.stream == stream).order_by(row.number.desc()).limit(1)
        if self.connection.scalar(newest) is not None and (earliest < latest or issued == 1):
            return "time", (earliest / 1000, latest / 1000)
        return "row", (0, max(issued - 1, 0))

    @property
    def axis(self) -> Axis:
        return self.extent[0]

    @property
    def level(self) -> float:
        """The filter's or, without one, the first in force."""
        return self.wanted.level or self.settings.levels[0]

    @property
    def settings(self) -> StreamSettings:
        return self.editions[self.head.edition]

    def at_level(self) -> "Selection":
        return self.where(level=self.level)

    def whole(self) -> "Selection":
        return replace(self, wanted=Filter())

    def newest(self, most: int, *columns: Any) -> list[Any]:
        """These columns of the newest rows, newest first."""
        return self.in_order(select(*columns).where(*self._tests()), most, newest_first=True)

    def numbers(self, most: int) -> Integers:
        """Of the newest rows, in order of issue."""
        return np.array([number for (number,) in reversed(self.newest(most, row.number))], np.int64)

    def latest(self, most: int) -> Stored:
        return predictions.find(self.connection, self.head.stream, self.numbers(most))

    def chart(self, stored: Stored | Integers) -> ChartRows:
        """Of these predictions, or those with these numbers, that were issued at the level."""
        stored = stored if isinstance(stored, Stored) else predictions.find(self.connection, self.head.stream, stored)
        parts, at, values, fan = [], places(stored, self.axis), self.outcomes(stored), fan_of(self.settings.quantiles)
        for rows, settings, issued in stored.by_edition(self.editions):
            if self.level in settings.levels:
                bit, settled = settings.levels.index(self.level), stored.missed[rows] != PENDING
                indexes = [settings.quantiles.index(own) if own in settings.quantiles else None for own in fan]
                own = at[rows], settled, stored.predictions[rows]
                parts.append(ChartRows.of(*own, issued, bit, values[rows], settings.sides, indexes))
        return ChartRows.concat(parts)

    def outcomes(self, stored: Stored) -> Array:
        found = outcomes.find(self.connection, self.head.stream, stored.predictions, self.head.kind)
        values = absent("labels" if self.head.kind == "class" else "outcome", len(stored))
        values[found.rows[found.void == 0]] = found.outcome[found.void == 0]
        return values

    def first_from(self, column: Any, number: int, default: int) -> int:
        """The column's value in the stream's prediction with this number or, if that is gone, in the next."""
        query = select(column).where(row.stream == self.head.stream, row.number >= number).order_by(row.number)
        value: int | None = self.connection.scalar(query.limit(1))
        return default if value is None else value

    def summary(self) -> Summary:
        return job_state.read(self.connection, self.head.stream, "summary", Summary) or Summary()

    def overdue(self) -> "Selection":
        """Narrowed to the predictions that the status counts as overdue."""
        late, wanted = self.summary().overdue, self.wanted
        last = min(max(late.latest.values(), default=-1), self.head.issued if wanted.last is None else wanted.last)
        return self.where(pending=True, latest=late.latest, first=max(wanted.first or 0, late.first), last=last)

    def firing(self) -> list[Alert]:
        """The alerts whose rows these can be among."""
        return list(filter(self.concerns, alerts.firing(self.connection, self.head.stream)[self.head.stream]))

    def sample(self, share: float) -> Integers:
        """The numbers of about this share of the rows. In a long history they come from evenly spaced blocks."""
        query = self.candidate_blocks().order_by(blocks.c.block)
        every = np.fromiter(self.connection.scalars(query), np.int64)
        count = min(len(every), max(_SAMPLED_BLOCKS, int(share * len(every)) + 1))
        kept = int(min(share * len(every) / count, 1) * _HASH_RANGE) >= _HASH
        chosen = every[np.linspace(0, len(every) - 1, count).round().astype(np.int64)].tolist()
        query = select(row.number).where(kept, *self._tests()).order_by(*self.index_order())
        if self.wanted.series is None:  # Building a statement for each block would take half as long as running it.
            query = query.where(row.number >= bindparam("first"), row.number < bindparam("stop"))
            ends = ({"first": block << BLOCK_BITS, "stop": block + 1 << BLOCK_BITS} for block in chosen)
            parts = (self.connection.scalars(query, values) for values in ends)
        else:
            parts = (self.connection.scalars(query.where(*span)) for span in self.spans_of(chosen))
        return np.fromiter(chain.from_iterable(part.all() for part in parts), np.int64)

    def span(self) -> Span:
        """The part of the axis that the filter's range leaves."""
        (axis, (first, last)), wanted = self.extent, self.wanted
        start, stop = (wanted.start, wanted.stop) if axis == "time" else (wanted.first, wanted.last)
        first = first if start is None else max(first, start / self.scale)
        return first, last if stop is None else min(last, stop / self.scale)

    def total(self) -> int:
        bits = self.level_bits()
        return sum(count for (_, edition, _), count in self.by(None).items() if edition in bits)

    def concerns(self, alert: Firing) -> bool:
        """Whether these rows can be among those that the alert is about."""
        return all(self._matches(alert))

    def is_subject_of(self, alert: Firing) -> bool:
        return self.concerns(alert) and bool(self._matches(alert))

    def _matches(self, alert: Firing) -> list[bool]:
        """For each field that both the alert and the filter name, whether they agree."""
        named = {"model": alert.evidence.get("model"), alert.evidence.get("dimension"): alert.evidence.get("value")}
        pairs = ((named.get(name), getattr(self.wanted, name)) for name in BandKey._fields)
        return [theirs == str(ours) for theirs, ours in pairs if None not in (theirs, ours)]

    def misses(self, most: int, *columns: Any) -> tuple[Flags, list[Any]]:
        """Of the latest rows that coverage counts, in order of issue: whether each missed, and these columns."""
        verdict, bits = self.counted_verdict(), self.level_bits()
        found = self.where(counted=True).newest(most, verdict, row.edition, *columns)[::-1]
        missed = np.array([own[0] & bits[own[1]] for own in found], bool)
        return missed, list(zip(*found, strict=True))[2:] or [()] * len(columns)

    def dispersions(self, by: str | None = None) -> Callable[[Any], float]:
        """For any group, over its rows among the latest. Without `by`, all are in the group None."""
        key = CLASS if by == "class" else row.labels if by and by.startswith("label_") else row[by or "stream"]
        missed, (series, ids, times, keys) = self.misses(LATEST, row.series, row.id, row.time, key.label("own"))
        groups = np.array([group_of(by, value) for value in keys], object)
        columns = texts(series), texts(ids), np.array([NO_TIME if time is None else time for time in times], np.int64)
        return lambda group: dispersion_of_rows(*(column[groups == group] for column in (*columns, missed)))

    def dispersion(self) -> float:
        return self.dispersions()(None)

    def groups(self, by: str | None) -> dict[Any, Group]:
        """Their counts. Pending rows are single predictions, also where coverage counts runs."""
        found, bits = defaultdict[Any, Group](lambda: Group(None)), self.level_bits()
        for (value, edition, missed), count in (verdicts := self.by(by)).items():
            if missed is not None and edition in bits:
                found[value].settled += count
                found[value].covered += 0 if missed & bits[edition] else count
        if by != "class":  # A pending row has none yet.
            steps = self.where(single_steps=True)
            for value, count in _pending(steps.by(by) if self.counted_by_run() else verdicts):
                found[value].pending += count
            for part in steps._overdue_parts():
                for value, count in _pending(part.by(by)):
                    found[value].overdue += count
        return {value: structs.replace(group, value=value) for value, group in found.items()}

    def unit(self) -> Unit:
        return unit_of(self.settings, self.wanted.counts_steps())

    def count(self) -> Counts:
        """The verdicts in equal slices of the span."""
        steps, bits = self._steps(), self.level_bits()
        rows, settled, missed = [0] * SLICES, [0] * SLICES, [0] * SLICES
        for (index, edition, verdict), count in self.along(steps).items():
            if edition in bits:
                rows[index] += count
                if verdict is not None:
                    settled[index] += count
                    missed[index] += count if verdict & bits[edition] else 0
        used = np.flatnonzero(rows)
        at = np.minimum((steps.start + (used + 0.5) * steps.length) / self.scale, self.span()[1])
        return Counts(at, np.array(settled)[used], np.array(missed)[used])

    def furthest_misses(self) -> Integers:
        """The numbers of the lowest and the highest miss in each slice of the span."""
        steps, bits = self._steps(), self.level_bits()
        nodes, rest = self.counted_misses(steps)
        counted = [
            (steps.index_of(node, stored), size, number)
            for node, stored, entries in nodes
            for *_, edition, verdict, size, number in entries
            if verdict & bits.get(edition, 0)
        ]
        is_missed = self.verdict(covered=False)
        query = select(steps.in_sql(), block_counts.miss_size(self.head), row.number.label("own")).where(is_missed)
        kept = np.zeros((0, 3))
        for part in chain([np.array(counted, np.float64).reshape(-1, 3)], self._read(query, rest)):
            kept = np.concatenate([kept, part])
            kept = kept[extremes(kept[:, 0].astype(np.int64), kept[:, 1], np.ones(len(kept), bool))]
        return kept[:, 2].astype(np.int64)

    def _overdue_parts(self) -> list["Selection"]:
        """Their pending rows are the overdue ones. The first is a plain range, which stored counts can answer."""
        if not (figures := self.summary().overdue).outstanding:
            return []
        first, last = (late := self.overdue()).wanted.first or 0, late.wanted.last or 0
        early = self.where(first=first, last=min(last, figures.all_before - 1))
        return [early, late.where(first=max(first, figures.all_before))]

    @property
    def scale(self) -> int:
        """Of a stored time or number, to one place on the axis."""
        return 1000 if self.axis == "time" else 1

    def _steps(self) -> Steps:
        """A spare slice at each end takes what rounding puts outside the span."""
        start, stop = (round(end * self.scale) for end in self.span())
        length = max(stop - start, 0) // (SLICES - 2) + 1
        return Steps(start - length, length, by_number=self.axis == "row", exact=False)

    def _read(self, query: Query, spans: Iterable[list[Test]]) -> Iterator[Floats]:
        """The query's numbers for these rows, a part at a time, so that memory does not grow with the history."""
        query = query.where(*self._tests()).order_by(*self.index_order()).execution_options(yield_per=_PART)
        for span in spans:
            with self.connection.execute(query.where(*span)) as result:
                for part in result.partitions():
                    yield np.fromiter(chain.from_iterable(part), np.float64).reshape(len(part), -1)

    def _tests(self) -> list[Test]:
        tests, having = self.tests(), self.level_bits()
        is_any = self.wanted.level is None or len(having) == len(self.editions)
        return tests if is_any else [*tests, row.edition.in_(having)]


def _pending(verdicts: Verdicts) -> Iterator[tuple[Any, int]]:
    return ((value, count) for (value, _, missed), count in verdicts.items() if missed is None)


class BandKey(NamedTuple):
    """What the rows of one band share. Bands of several would overlap, so a chart draws one."""

    series: str
    horizon: int
    model: str

    def shown(self) -> tuple[str, int | None, str]:
        return self.series, None if self.horizon == NO_HORIZON else self.horizon, self.model

    def rows(self, batch: Predictions) -> Flags:
        flags: Flags = (batch.series == self.series) & (batch.horizon == self.horizon) & (batch.model == self.model)
        return flags


def places(stored: Stored, axis: Axis) -> Floats:
    return stored.predictions.axis_times() / 1000 if axis == "time" else stored.number.astype(np.float64)


def busiest(keys: Sequence[Sequence[Any]]) -> BandKey:
    """The band to draw, given each row's key: the first series, horizon and model among those with the most rows."""
    if not keys:
        return BandKey("", NO_HORIZON, "")
    for place in range(len(BandKey._fields)):
        sizes = Counter(key[place] for key in keys)
        enough = max(sizes.values()) * 0.8  # So the choice holds as rows arrive.
        chosen = min(value for value, size in sizes.items() if size >= enough)
        keys = [key for key in keys if key[place] == chosen]
    return BandKey(*keys[0])
