"""Provisional answers, for a pool that has too few outcomes of its own while a neighbour has enough.

The neighbour is the nearest horizon of the same group, another model's pool that this one was lent, or else other
groups. The answer is the prediction, give or take that pool's plain errors with a margin. It moves no controller.
"""

from collections.abc import Sequence

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers, Texts, factorize
from driftband.engine.issued import Intervals
from driftband.engine.methods.auto import records
from driftband.engine.methods.auto.forecast import pooled_size
from driftband.engine.methods.auto.online import EDGE_VALUES, FAST, HUGE, LOGISTIC, LONG
from driftband.engine.state import Key, State, Table
from driftband.model.settings import StreamSettings

MARGIN = 1.4
HORIZON_POWER = 0.75  # Errors grow as the horizon's root in a random walk, and in proportion under a wrong trend.
MOST_GROUPS = 32  # A new group takes the widest radius of so many others.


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
    def __init__(
        self, settings: StreamSettings, state: State, pools: Table, series: Table, questions: tuple[Floats, Array]
    ) -> None:
        self._settings, self._pools, self._series = settings, pools, series
        (self._asked, self._levels), self._needed = questions, questions[1]["needed"]
        self._lent_pools = state.table("distribution.lent pools", records.LENT_POOL)
        self._lent_series = state.table("distribution.lent series", records.LENT_SERIES, keyed_by="series")
        self._own, self._lent = _Index(pools), _Index(self._lent_pools)

    def borrow(self, donor: "Borrowing") -> None:
        """Keep what another model knows of its errors' sizes, and what it was lent and has not yet outgrown."""
        pools, series = donor._pools, donor._series
        _keep(self._lent_pools, donor._lent_pools.keys[1:], donor._lent_pools.used)
        _keep(self._lent_series, donor._lent_series.keys[1:], donor._lent_series.used)
        inherited = self._lent_pools.records["learned"][self._lent_pools.find(pools.keys[1:])]
        slots = 1 + np.flatnonzero(pools.used["learned"] >= inherited.clip(self._needed[0], self._needed[-1]))
        _keep(self._lent_pools, [pools.keys[slot] for slot in slots], _pool_summaries(pools.records, slots))
        slots = 1 + np.flatnonzero(series.used["plain_count"] >= FAST)
        _keep(self._lent_series, [series.keys[slot] for slot in slots], _series_summaries(series.records, slots))

    def can_lend(self) -> bool:
        return len(self._lent_pools) > 0 or self._pools.used["learned"].max(initial=0) >= self._needed[0]

    def fill(self, keys: Sequence[Key], names: Texts, rows: Array, out: Intervals, quantiles: Floats) -> None:
        """Answer what can be answered of rows that are warming up, given each one's pool key and series."""
        codes, distinct = factorize(keys)
        ends = np.column_stack([self._levels["lower"], self._levels["upper"]])
        for code, key in enumerate(distinct):
            if lender := self._lender(key):
                places = np.flatnonzero(codes == code)
                levels = out.warming[places] & (self._needed <= lender[0]["learned"].min())
                with np.errstate(over="ignore", invalid="ignore"):
                    values = self._quantiles(key, names[places], rows[places], *lender).clip(-HUGE, HUGE)
                out.bounds[places] = np.where(levels[:, :, None], values[:, ends], out.bounds[places])
                quantiles[places] = np.where(levels[:, :1], values, quantiles[places])
                out.provisional[places] = levels
        out.warming[out.provisional] = False
        out.finish(self._settings, rows["prediction"])

    def _lender(self, key: Key) -> tuple[Array, Key, bool] | None:
        """Summaries of the pools to borrow from, the first one's key, and whether they are another model's."""
        own, same_group = self._own.neighbours(key, self._needed)
        lent, lent_group = self._lent.neighbours(key, self._needed)
        if len(lent):
            summaries, lent_key = self._lent_pools.records[lent], self._lent_pools.keys[lent[0]]
            serves_more = not len(own) or self._served(summaries) > self._served(self._pools.records[own[:1]])
            if serves_more or lent_key == key or (lent_group and not same_group):
                return summaries, lent_key, True
        return (_pool_summaries(self._pools.records, own), self._pools.keys[own[0]], False) if len(own) else None

    def _served(self, pools: Array) -> int:
        return int((self._needed <= pools["learned"][0]).sum())

    def _quantiles(self, key: Key, names: Texts, rows: Array, pools: Array, lender: Key, lent: bool) -> Floats:
        """For rows of one pool, as (rows, probabilities)."""
        predictions, table = rows["prediction"], self._lent_series if lent else self._series
        slots = table.find([(name, lender[0], *key[1:]) for name in names.tolist()])
        known = table.records[slots] if lent else _series_summaries(table.records, slots)
        sizes = pooled_size(pools["residual"], pools["level"], predictions[:, None], 1.0)
        if lender[1:] == key[1:]:
            sizes = np.where(known["size"][:, None] > 0, known["size"][:, None], sizes)
        sizes = np.minimum(sizes, HUGE)
        # A young pool's tails rest on a few errors, each measured against a rough guess at its series' size.
        longest = self._radii(LOGISTIC) * (1 + pools["learned"][:, None] / LONG)
        shapes = np.minimum([self._radii(mass) for mass in pools["mass"]], longest)
        radii = (sizes[:, :, None] * shapes).max(axis=1)
        radii *= MARGIN * max(max(int(key[0]), 1) / max(int(lender[0]), 1), 1) ** HORIZON_POWER

        # The first errors of its own series, or else of its pool, may show that it is unlike its neighbours.
        pool, series = self._pools.records[rows["pool"][0]], self._series.records
        fit = pool["fits"][0]
        counts, first = series["plain_count"][rows["series"]], series["plain"][rows["series"]]
        own = np.where(counts, first, pooled_size(fit["residual"]["mean"], fit["level"]["mean"], predictions, 1.0))
        own *= 1 + np.where(counts, counts, max(fit["residual"]["count"], 1)) ** -0.5
        radii = np.maximum(radii, own[:, None] * self._radii(LOGISTIC))

        unproven = lent & (known["size"] > 0) & (counts == 0)  # A new model may have any bias, but the same outcomes.
        lowest = np.where(unproven, np.minimum(predictions, known["lowest"]), predictions)[:, None] - radii
        highest = np.where(unproven, np.maximum(predictions, known["highest"]), predictions)[:, None] + radii
        if not (pools["negative"].any() or pool["negative"]):
            lowest = np.where(predictions[:, None] >= 0, np.maximum(lowest, 0), lowest)
        values: Floats = np.select([self._asked < 0.5, self._asked > 0.5], [lowest, highest], predictions[:, None])
        return values

    def _radii(self, mass: Array) -> Floats:
        """At each probability, the further of a histogram's two tails. A lender's bias says nothing of this pool's."""
        tails = np.minimum(self._asked, 1 - self._asked)
        radii: Floats = np.abs(np.interp([tails, 1 - tails], mass[:-1] / mass[-1], EDGE_VALUES[:-1])).max(axis=0)
        order = np.argsort(-tails)
        radii[order] = np.maximum.accumulate(radii[order])
        return radii


def _pool_summaries(pools: Array, slots: Integers) -> Array:
    summaries = np.zeros(len(slots), records.LENT_POOL)
    summaries["learned"], summaries["negative"] = pools["learned"][slots], pools["negative"][slots]
    summaries["residual"], summaries["level"] = (
        pools["fits"][name]["mean"][slots, 0] for name in ("residual", "level")
    )
    summaries["mass"] = pools["plain"]["mass"][slots]
    return summaries


def _series_summaries(every: Array, slots: Integers) -> Array:
    """Each series' plain error, or 0 if it is not known yet, and its outcomes' range through a season."""
    regimes, summaries = every["regimes"], np.zeros(len(slots), records.LENT_SERIES)
    senior = regimes[slots, regimes["mass"][slots].argmax(axis=1)]
    summaries["size"] = np.where(every["plain_count"][slots] >= FAST, every["plain"][slots], 0.0)
    with np.errstate(over="ignore"):
        shape = (senior["slots"]["shape"] * senior["variation"][:, None]).clip(-HUGE, HUGE)
    summaries["lowest"] = np.minimum(senior["outcome"], senior["mean"] + shape.min(axis=1))
    summaries["highest"] = np.maximum(senior["outcome"], senior["mean"] + shape.max(axis=1))
    return summaries


def _keep(table: Table, keys: Sequence[Key], values: Array) -> None:
    slots = [table.slot(key, write=True) for key in keys]
    table.records[slots] = values
