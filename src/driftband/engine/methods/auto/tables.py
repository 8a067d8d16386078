"""`auto`'s tables, and the copying that `regimes` requests when an episode opens or is rolled back."""

import numpy as np

from driftband.engine.arrays import Array
from driftband.engine.methods.auto import records, regimes, released
from driftband.engine.methods.auto.integrator import MOST_DEFERRED
from driftband.engine.methods.auto.records import Record
from driftband.engine.methods.auto.status import SetAside
from driftband.engine.state import State, Table


class Tables:
    def __init__(self, state: State, levels: int) -> None:
        self.pools = state.table("auto.pools", records.POOL, (), released.POOL)
        self.levels = state.table("auto.levels", records.LEVEL, (levels,), released.LEVEL)  # Slots are the pools'.
        self.series = state.table("auto.series", records.SERIES, (), released.SERIES, keyed_by="series")
        self.nearest = state.table("auto.nearest", records.NEAREST, keyed_by="series")
        self.inputs = state.table("auto.inputs", records.INPUTS, (), released.INPUTS)
        # Copies, for the keys that have had an episode.
        self.saved_pools = state.table("auto.saved pools", records.POOL)
        self.saved_levels = state.table("auto.saved levels", records.LEVEL, (levels,))
        self.saved_series = state.table("auto.saved series", records.SERIES, keyed_by="series")
        self.set_aside = SetAside(state, self.pools, self.series)

    def arrays(self) -> tuple[Array, ...]:
        return (
            self.pools.records,
            self.levels.records,
            self.series.records,
            self.nearest.records,
            self.inputs.records,
            self.saved_pools.records,
            self.saved_levels.records,
            self.saved_series.records,
        )

    def serve(self, row: Record) -> None:
        """Do what a row requests."""
        request, pool, series = row["request"], int(row["pool"]), int(row["series"])
        if request == regimes.RESTORE_SERIES:
            self._restore_series(pool, series)
        elif request == regimes.RESTORE_POOL:
            self._restore_pool(pool)
        else:
            self.series.records[series]["episode"]["slot"] = _save(self.series, series, self.saved_series)
            if request == regimes.SAVE_BOTH:
                _save(self.levels, pool, self.saved_levels)
                live = self.pools.records[pool]
                live["episode"]["slot"] = _save(self.pools, pool, self.saved_pools)
                live["episode"]["opened"] = live["learned"] + 1
            row["request"] = regimes.SAVED

    def _restore_series(self, pool_slot: int, slot: int) -> None:
        pool, series = self.pools.records[pool_slot], self.series.records[slot]
        episode, count = series["episode"], series["count"]
        self.set_aside.add(pool_slot, slot)
        _restore(self.series, slot, self.saved_series, ["delay"])
        episode["dropped"] += count - series["count"]
        episode["lost_from"], episode["lost_to"] = episode["opened"], pool["learned"] + 1
        episode["relapses"] += 1
        episode["rollbacks"] += 1
        if episode["chain"] > max(regimes.LONG_EPISODE, episode["rows"] + 1):
            series["peak"] = max(series["peak"], episode["largest"])
        episode["open"] = episode["confirmed"] = episode["by_prediction"] = 0
        pool["episode"]["series"] -= 1

    def _restore_pool(self, slot: int) -> None:
        pool, levels = self.pools.records[slot], self.levels.records[slot]
        episode, widening, deferred = pool["episode"], levels["widening"].copy(), levels["deferred"].copy()
        _restore(self.pools, slot, self.saved_pools, ["learned", "ranged", "judged", "delay"])
        self.levels.raw[slot] = self.saved_levels.raw[episode["slot"]]
        moved = np.clip(widening - levels["widening"], 0, np.maximum(MOST_DEFERRED - deferred, 0))
        levels["widening"], levels["deferred"] = np.maximum(widening - moved, levels["widening"]), deferred + moved
        episode["lost_from"], episode["lost_to"] = episode["opened"], pool["learned"] + 1
        episode["held"] = episode["opened"] = 0


def _save(table: Table, slot: int, copies: Table) -> int:
    copy = copies.slot(table.keys[slot], write=True)
    copies.raw[copy] = table.raw[slot]
    return copy


def _restore(table: Table, slot: int, copies: Table, kept: list[str]) -> None:
    """Put the copy back, but for the episode, which is the record's last field, and the fields that are `kept`."""
    record, end = table.records[slot], table.records.itemsize - table.records.dtype["episode"].itemsize
    values = [record[name] for name in kept]
    table.raw[slot, :end] = copies.raw[record["episode"]["slot"], :end]
    for name, value in zip(kept, values, strict=True):
        record[name] = value
