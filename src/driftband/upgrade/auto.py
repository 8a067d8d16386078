"""Until 0.2.0, `auto` and the quantiles were other engines. Today's starts from their centres, scales and seasons."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from driftband.engine import windows
from driftband.engine.answers.joint import RUNS
from driftband.engine.arrays import Array
from driftband.engine.methods.auto import records
from driftband.engine.methods.auto.online import EDGE_VALUES, HUGE, MEDIUM, SLOW
from driftband.engine.methods.auto.quantiles import NEGATIVE_MEMORY
from driftband.engine.state import Key, State
from driftband.model.settings import StreamSettings
from driftband.upgrade import OldTable

_OF_AUTO = "pools, levels, series, nearest, inputs, saved pools, saved levels, saved series, set aside"
TABLES = {f"auto.{name}" for name in (*_OF_AUTO.split(", "), "lent pools", "lent series")} | {
    *("quantiles.pools", "quantiles.weights", "joint.arms.pools", "joint.arms.weights", "joint.pools", "joint.levels")
}

# The floats that a record began with, in both releases.
_POOL = "learned fitted _ delay _ _ last_negative _ _ _ residual _ level _ scale _"
_SERIES = (
    "count delay time log_gap slot_unit _ _ residual outcome change _ _ _ bias slow_bias mean near_level level "
    "fast medium slow _ plain _ _"
)
_MEANS = "time residual outcome change bias slow_bias mean near_level level fast medium slow"  # These carry over.
_FIRST_POOL, _FIRST_SERIES = 15_000, 1_600  # Records of 0.1.0 are shorter than this.
# Today's signals that stand in for each old one of the centre, in order.
_SIGNALS = (
    "residual, bias, bias, slow_bias, outcome, mean, change, short.bias bias, short.bias bias, short.shape, , "
    "short.surprise bias, short.last -short.shape, , band, , , short.last -short.shape, short.shape, , "
    "near_outcome, error, "
)


def convert(old: dict[str, OldTable], state: State, settings: StreamSettings) -> None:
    tables: Any = state.tables
    if "distribution.pools" not in tables:
        return
    for key, was, data in _read(old, "auto.pools", _POOL):
        _pool(_record(tables, "pools", key), was, data)
    for key, was, data in _read(old, "auto.series", _SERIES):
        if was["count"]:
            _series(_record(tables, "series", key), was, data)
    for key, was, _ in _read(old, "auto.lent pools", "learned negative _ residual level"):
        _record(tables, "lent pools", key)[...] = (
            *was.values(),
            tables["distribution.pools"].records[0]["plain"]["mass"],
        )
    for key, was, _ in _read(old, "auto.lent series", "size lowest highest"):
        _record(tables, "lent series", key)[...] = tuple(was.values())
    for key, was, _ in _read(old, "joint.pools", "runs"):
        slot = tables["joint.widenings"].slot(key, write=True)
        tables["joint.widenings"].records[slot, RUNS] = was["runs"]
    if settings.method != "auto":
        _beside_a_named_method(old, tables, settings)
    if TABLES & old.keys():
        plain = tables["distribution.series"].used["plain"].max(initial=0)
        tables["distribution.pools"].used["largest"] = min(MEDIUM * float(plain), HUGE)


def _read(old: dict[str, OldTable], table: str, names: str) -> Iterator[tuple[Key, dict[str, float], bytes]]:
    for key, data in old[table].items() if table in old else ():
        values = zip(names.split(), np.frombuffer(data, count=len(names.split())).tolist(), strict=True)
        yield key, {name: value for name, value in values if name != "_"}, data


def _record(tables: Any, name: str, key: Key) -> Array:
    if name == "pools":
        tables["distribution.quantiles"].slot(key, write=True)
    table = tables[f"distribution.{name}"]
    slot = table.slot(key, write=True)
    record: Array = table.records[slot, ...]
    return record


def _pool(pool: Array, was: dict[str, float], data: bytes) -> None:
    pool["learned"], pool["fitted"], pool["delay"] = was["learned"], min(was["fitted"], MEDIUM), was["delay"]
    pool["negative"] = was["last_negative"] and max(NEGATIVE_MEMORY - was["learned"] + was["last_negative"], 0)
    fit = pool["fits"][0, ...]
    fit["share"] = 1
    for name, size in (("size", "scale"), ("residual", "residual"), ("level", "level")):
        fit[name] = was[size], min(was["fitted"], SLOW), 0
    # A series' old size is that of its errors, whatever the model's band says of them.
    fit["scale"]["weights"] *= 1 - records.by_signal(records.SCALE_SIGNALS, band=1)
    centre, scale = (17, 22) if len(data) < _FIRST_POOL else (23, 23)
    weights = np.frombuffer(data, count=centre, offset=8 * (len(_POOL.split()) + centre**2 + scale**2))
    carried: Any = np.zeros((), records.CENTRE_SIGNALS)
    for names, weight in zip(_SIGNALS.split(","), weights.tolist(), strict=False):
        for name in names.split():
            signal = functools.reduce(operator.getitem, name.lstrip("-").split("."), carried)
            signal[...] += -weight if name.startswith("-") else weight
    fit["centre"]["weights"] = fit["quick"]["weights"] = carried["values"]


def _series(series: Array, was: dict[str, float], data: bytes) -> None:
    regime, count = series["regimes"][0, ...], min(was["count"], SLOW)
    series["learned"] = series["count"] = series["plain_count"] = regime["count"] = regime["mass"] = count
    series["plain"] = regime["spread"] = regime["variation"] = was["plain"]
    for name in _MEANS.split():
        regime[name] = was[name]
    regime["prediction"], regime["magnitude"] = was["outcome"] - was["residual"], was["level"]
    series["lead"] = np.log1p(np.round(was["delay"]))
    series["time"], series["gap"], series["delay"] = was["time"], np.expm1(was["log_gap"]), was["delay"]
    width = 4 if len(data) < _FIRST_SERIES else 5
    slots = np.frombuffer(data, np.float32, records.SHORT_SLOTS * width, 8 * len(_SERIES.split())).reshape(-1, width)
    seen, (bias, shape, size) = slots[:, 3] > 0, slots[:, 1:4].T.astype(float) * was["slot_unit"]
    if seen.any() and was["slow"]:
        regime["variation"] = variation = np.abs(shape[seen]).mean() + was["slow"]
        bias, size = (bias - was["slow_bias"]) / was["slow"], size / size[seen].mean() - 1
        values = MEDIUM, bias, *[shape / variation] * 3, size
        for name, value in zip(records.SLOT.names or (), values, strict=True):
            regime["slots"][name] = np.clip(value, -MEDIUM, MEDIUM) * seen


def _beside_a_named_method(old: dict[str, OldTable], tables: Any, settings: StreamSettings) -> None:
    """The quantiles knew only each pool's mean error. A series' own is in its window, if scores are errors."""
    names = "seen _ _ _ error negative"
    by_horizon = {key: was for key, was, _ in _read(old, "quantiles.pools", names)}
    by_group = {key: was for key, was, _ in _read(old, "joint.arms.pools", names)}
    calibrators = tables.get("calibrators")
    for key, record in zip(calibrators.keys[1:], calibrators.used, strict=True) if calibrators else ():
        if was := by_horizon.get(key[1:]) or by_group.get(key[2:]):
            pool, start, count = (
                _record(tables, "pools", key[1:]),
                int(record[0, windows.START]),
                int(record[0, windows.COUNT]),
            )
            pool["learned"], pool["negative"] = was["seen"], was["negative"]
            scores, error = tables["scores"].values[start : start + min(count, settings.window)], was["error"]
            if len(scores) and settings.score in (None, "absolute", "signed"):
                error = np.abs(scores).mean()
                signed = np.sort(np.concatenate([scores, -scores])) / (error or 1.0)
                mass = np.searchsorted(signed, EDGE_VALUES, "right") * (SLOW / len(signed))
                pool["fits"]["shape"]["mass"] += mass
                pool["plain"]["mass"] += mass
            series = _record(tables, "series", key)
            series["plain"], series["plain_count"] = error, MEDIUM
