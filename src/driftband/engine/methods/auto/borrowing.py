"""Provisional intervals, for a pool that has too few outcomes of its own while a neighbour has enough.

The neighbour is the nearest horizon of the same group, another model's pool that this one was lent, or else other
groups. The interval is the prediction, give or take a radius that errs wide. It teaches nothing and moves no
controller, as one that is warming up does not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers, Texts, factorize
from driftband.engine.issued import Intervals
from driftband.engine.methods.auto import records
from driftband.engine.methods.auto.forecast import FLOOR, unit_for
from driftband.engine.methods.auto.histogram import LOGISTIC
from driftband.engine.methods.auto.records import NEW_SERIES, PLAIN
from driftband.engine.methods.auto.running import HUGE, TINY
from driftband.engine.methods.auto.tables import Tables
from driftband.engine.state import Key, State, Table
from driftband.model.settings import StreamSettings

MARGIN = 1.3
HORIZON_POWER = 0.75  # Errors grow as the horizon's root in a random walk, and in proportion under a wrong trend.
MOST_GROUPS = 32  # A new group takes the widest radius of so many others.
FEWEST_OUTCOMES = 3  # From which a series' own size is known.


class _Index:
    """The horizon and group of each key of a table of pools."""

    def __init__(self, table: Table) -> None:
        self.table, self._codes = table, dict[Key, int]()
        self._horizons, self._groups = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def neighbours(self, key: Key, needed: Floats) -> tuple[Integers, bool]:
        """The slots of the nearest pools that serve the most levels, and whether they are of the key's own group."""
        learned = self.table.used["learned"]
        served = needed[needed <= learned.max(initial=0)]
        if not len(served):
            return np.zeros(0, np.int64), False
        if new := self.table.keys[1 + len(self._groups) :]:
            codes = [self._codes.setdefault(other[1:], len(self._codes)) for other in new]
            self._horizons = np.append(self._horizons, [other[0] for other in new])
            self._groups = np.append(self._groups, codes)
        places = np.flatnonzero(learned >= served[-1])
        own = places[self._groups[places] == self._codes.get(key[1:], -1)]
        places = own if len(own) else places
        ahead = self._horizons[places] - int(key[0])
        distances = np.where(ahead >= 0, ahead, 2**32 - ahead)  # A longer horizon errs wide by itself.
        return 1 + places[distances == distances.min()][:MOST_GROUPS], len(own) > 0


class Borrowing:
    def __init__(self, settings: StreamSettings, state: State, tables: Tables, goals: Array) -> None:
        self._settings, self._tables, self._needed = settings, tables, goals["needed"]
        self._multiples = np.abs(LOGISTIC * np.log(1 / goals["tail"] - 1)).clip(1)  # Of a mean size, at each level.
        self._pools = state.table("auto.lent pools", records.LENT_POOL)
        self._series = state.table("auto.lent series", records.LENT_SERIES, keyed_by="series")
        self._own, self._lent = _Index(tables.pools), _Index(self._pools)

    def borrow(self, donor: "Borrowing") -> None:
        """Keep what another model knows of its errors' sizes, and what it was lent and has not yet outgrown."""
        pools, series = donor._tables.pools, donor._tables.series
        _keep(self._pools, donor._pools.keys[1:], donor._pools.used)
        _keep(self._series, donor._series.keys[1:], donor._series.used)
        inherited = self._pools.records["learned"][self._pools.find(pools.keys[1:])]
        slots = 1 + np.flatnonzero(pools.used["learned"] >= inherited.clip(self._needed[0], self._needed[-1]))
        _keep(self._pools, [pools.keys[slot] for slot in slots], donor._pool_summaries(slots))
        slots = 1 + np.flatnonzero(series.used["count"] >= FEWEST_OUTCOMES)
        _keep(self._series, [series.keys[slot] for slot in slots], _series_summaries(series.records, slots))

    def fill(self, keys: Sequence[Key], names: Texts, rows: Array, out: Intervals) -> None:
        """Bound what can be bounded of rows that are warming up, given each one's pool key and series."""
        codes, distinct = factorize(keys)
        for code, key in enumerate(distinct):
            if lender := self._lender(key):
                places = np.flatnonzero(codes == code)
                levels = out.warming[places] & (self._needed <= lender[0]["learned"].min())
                with np.errstate(over="ignore"):
                    bounds = self._bounds(key, names[places], rows[places], *lender)
                out.bounds[places] = np.where(levels[:, :, None], bounds, out.bounds[places])
                out.provisional[places] = levels
        out.warming[out.provisional] = False
        out.finish(self._settings, rows["prediction"])

    def can_lend(self) -> bool:
        return len(self._pools) > 0 or self._tables.pools.used["learned"].max(initial=0) >= self._needed[0]

    def _lender(self, key: Key) -> tuple[Array, Key, bool] | None:
        """Summaries of the pools to borrow from, the first one's key, and whether they are another model's."""
        own, same_group = self._own.neighbours(key, self._needed)
        lent, lent_group = self._lent.neighbours(key, self._needed)
        if len(lent):
            summaries, lent_key = self._pools.records[lent], self._pools.keys[lent[0]]
            serves_more = not len(own) or self._served(summaries) > self._served(self._tables.pools.records[own[:1]])
            if serves_more or lent_key == key or (lent_group and not same_group):
                return summaries, lent_key, True
        return (self._pool_summaries(own), self._tables.pools.keys[own[0]], False) if len(own) else None

    def _served(self, pools: Array) -> int:
        return int((self._needed <= pools["learned"][0]).sum())

    def _bounds(self, key: Key, names: Texts, rows: Array, pools: Array, lender: Key, lent: bool) -> Floats:
        """For rows of one pool, as (rows, levels, 2)."""
        predictions, tables = rows["prediction"], self._tables
        series_keys = [(name, lender[0], *key[1:]) for name in names.tolist()]
        if lent:
            known = self._series.records[self._series.find(series_keys)]
        sizes = known["size"] if lent else _sizes(tables.series.records, tables.series.find(series_keys))
        multiples = pools["radii"][:, : len(self._needed)]
        units = _units(predictions[:, None], pools["residual"], pools["level"], pools["near_zero"])
        radii = (units[:, :, None] * multiples[:, :, 1]).max(axis=1)
        if lender[1:] == key[1:]:
            radii = np.where(sizes[:, None] > 0, (1 + FLOOR) * sizes[:, None] * multiples[0, :, 0], radii)
        radii *= MARGIN * max(max(int(key[0]), 1) / max(int(lender[0]), 1), 1) ** HORIZON_POWER

        # The first errors of its own series, or else of its pool, may show that it is unlike its neighbours.
        pool, usual = tables.pools.records[rows["pool"][0]], tables.series.records["usual"][rows["series"]]
        counts = np.where(usual["count"], usual["count"], pool["residual"]["count"]).astype(np.float64)
        if counts.any():
            pooled = _units(predictions, pool["residual"]["mean"], pool["level"]["mean"], pool["near_zero"])
            own = np.where(usual["count"], usual["mean"], pooled) * (1 + 1 / np.sqrt(counts.clip(1)))
            radii = np.maximum(radii, own[:, None] * self._multiples)

        lowest = highest = predictions
        if lent:  # A new model may have any bias, but the outcomes are the same.
            unproven = (sizes > 0) & (usual["count"] == 0)
            lowest = np.where(unproven, np.minimum(predictions, known["lowest"]), predictions)
            highest = np.where(unproven, np.maximum(predictions, known["highest"]), predictions)
        lower = lowest[:, None] - radii
        if not (pools["negative"].any() or pool["last_negative"]):
            lower = np.where(predictions[:, None] >= 0, np.maximum(lower, 0), lower)
        return np.stack([lower, highest[:, None] + radii], axis=2)

    def _pool_summaries(self, slots: Integers) -> Array:
        pools, summaries = self._tables.pools.records, np.zeros(len(slots), records.LENT_POOL)
        summaries["learned"], summaries["negative"] = pools["learned"][slots], pools["last_negative"][slots]
        summaries["residual"], summaries["level"] = pools["residual"]["mean"][slots], pools["level"]["mean"][slots]
        summaries["near_zero"] = pools["near_zero"][slots]
        radii = np.abs(self._tables.levels.records["quantiles"][slots][:, :, [PLAIN, NEW_SERIES]]).max(axis=3)
        summaries["radii"][:, : len(self._needed)] = radii
        return summaries


def _units(predictions: Any, residual: Any, level: Any, near_zero: Any) -> Floats:
    """0 for a pool whose model has never been wrong."""
    return np.where(residual > 0, unit_for(predictions, np.maximum(residual, TINY), level, near_zero), 0.0)


def _sizes(series: Array, slots: Integers) -> Floats:
    """Each series' residual size, or 0 if it is not known yet."""
    sizes = np.maximum(series["plain_slow"][slots], series["usual"]["mean"][slots])
    return np.where(series["count"][slots] >= FEWEST_OUTCOMES, sizes, 0.0)


def _series_summaries(every: Array, slots: Integers) -> Array:
    """Each series' residual size, and the range that its outcomes now keep to through a season."""
    series, summaries = every[slots], np.zeros(len(slots), records.LENT_SERIES)
    summaries["size"] = _sizes(every, slots)
    with np.errstate(over="ignore"):
        shape = (series["short"]["outcome"] * series["slot_unit"][:, None]).clip(-HUGE, HUGE)
    summaries["lowest"] = np.minimum(series["outcome"], series["mean_outcome"] + shape.min(axis=1))
    summaries["highest"] = np.maximum(series["outcome"], series["mean_outcome"] + shape.max(axis=1))
    return summaries


def _keep(table: Table, keys: Sequence[Key], values: Array) -> None:
    slots = [table.slot(key, write=True) for key in keys]
    table.records[slots] = values
