"""Where coverage fails: a shallow tree proposes segments from earlier rows, and later rows confirm or reject them."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct

from driftband.engine.arrays import Array, Flags, Floats, Integers, factorize
from driftband.engine.batch import Predictions, absent
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.times import to_datetime

FEWEST_ROWS, MOST_ROWS = 1_000, 20_000  # A longer history is cut to its newest rows.
FEWEST_MISSES = 20  # In the earlier half.
MOST_SEGMENTS = 5
_DEPTH, _LEAF_ROWS = 3, 20
_SPLIT_CHI_SQUARE = 6.0  # A split that explains less is noise.
_THRESHOLDS, _VALUES = 32, 16  # Offered to the tree for each number, and for each text.
_WEAK = 1.3  # A segment is weak from this many times the allowed misses: under 87% at a level of 90%.
_FALSE_RATE = 0.04  # Divided among the candidates. It is under 5% to allow for dependence that the tests miss.
_BLOCKS, _LAGS = 10, 200
_CRITICAL_T = 1.9727  # Student's t with `_BLOCKS - 1` degrees of freedom exceeds this with probability `_FALSE_RATE`.
_OPERATORS = {"=": operator.eq, "!=": operator.ne, "<=": operator.le, ">": operator.gt}


class Condition(Struct, frozen=True):
    """A test of `label_<name>`, `feature_<name>`, `prediction`, `hour` (local), `series` or `horizon`."""

    field: str
    operator: Literal["=", "!=", "<=", ">"]
    value: str | float

    def __str__(self) -> str:
        value = self.value if isinstance(self.value, str) else f"{self.value:,.12g}"
        return f"`{self.field}` {self.operator} {value}"


class Segment(Struct, frozen=True):
    """Rows that meet all the conditions. The figures are from the later rows alone, which the tree never saw."""

    text: str
    level: float
    settled: int
    coverage: float
    conditions: list[Condition]


class _Input(NamedTuple):
    """One input of the tree, and what it means to go left or right of each of its thresholds."""

    codes: Array
    splits: list[tuple[Condition, Condition]]


def matches(conditions: Sequence[Condition], predictions: Predictions, zone: str) -> Flags:
    """Which rows meet all the conditions. A row that lacks a number meets no condition on it."""
    columns = {condition.field: _column(condition.field, predictions, zone) for condition in conditions}
    return _meet(conditions, columns, len(predictions))


def find_segments(predictions: Predictions, missed: Flags, level: float, zone: str) -> list[Segment]:
    """The segments that are covered less than both the level and the other rows, strongest first.

    The rows are settled ones in order, without those that were warming up.
    """
    predictions, missed = predictions[-MOST_ROWS:], missed[-MOST_ROWS:]
    rows, half = len(missed), len(missed) // 2
    if rows < FEWEST_ROWS or missed[:half].sum() < FEWEST_MISSES:
        return []
    fields = ["series", "horizon", "prediction", "hour"]
    fields += [f"label_{name}" for name in sorted(predictions.labels)]
    fields += [f"feature_{name}" for name in sorted(predictions.features)]
    columns = {field: _column(field, predictions, zone) for field in fields}
    earlier = {field: column[:half] for field, column in columns.items()}
    inputs = [found for field, column in earlier.items() for found in _inputs(field, column, missed[:half])]
    series, _ = factorize(zip(predictions.series.tolist(), predictions.horizon.tolist(), strict=True))

    leaves = _leaves(inputs, missed[:half], np.ones(half, bool), [])
    candidates = _candidates(leaves, earlier, missed[:half], 1 - level)
    segments = []
    for conditions in candidates:
        inside = _meet(conditions, columns, rows)
        inside[:half] = False
        if _holds(inside, missed, series, 1 - level, _FALSE_RATE / len(candidates)):
            settled, coverage = int(inside.sum()), 1 - float(missed[inside].mean())
            text = f"{' and '.join(map(str, conditions))}: {coverage:.{0 if level <= 0.95 else 1}%} of {settled:,}"
            segments.append(Segment(text, level, settled, coverage, conditions))
    return segments


def _column(field: str, predictions: Predictions, zone: str) -> Array:
    if field.startswith("label_"):
        return predictions.label(field.removeprefix("label_"))
    if field.startswith("feature_"):
        return predictions.features.get(field.removeprefix("feature_"), absent("features", len(predictions)))
    if field == "hour":
        times, codes = np.unique(predictions.time, return_inverse=True)
        local = ZoneInfo(zone)
        return np.array([_hour(time, local) for time in times.tolist()], np.float64)[codes]
    if field == "horizon":
        return np.where(predictions.horizon == NO_HORIZON, np.nan, predictions.horizon)
    return {"series": predictions.series, "prediction": predictions.prediction}[field]


def _hour(time: int, zone: ZoneInfo) -> float:
    try:
        return math.nan if time == NO_TIME else to_datetime(time).astimezone(zone).hour
    except OverflowError:  # The local time is outside the years 1 to 9999.
        return math.nan


def _meet(conditions: Sequence[Condition], columns: dict[str, Array], rows: int) -> Flags:
    flags = np.ones(rows, bool)
    for condition in conditions:
        flags &= _OPERATORS[condition.operator](columns[condition.field], condition.value)
    return flags


def _leaves(inputs: list[_Input], missed: Flags, inside: Flags, path: list[Condition]) -> Iterator[list[Condition]]:
    """The conditions that lead to each leaf of a regression tree. A row that lacks a number goes to neither side."""
    best, parts = _SPLIT_CHI_SQUARE * missed.var(), []
    for codes, splits in inputs if len(path) < _DEPTH else ():
        known = inside & ~np.isnan(codes)
        places = codes[known].astype(np.int64)
        left = np.bincount(places, minlength=len(splits) + 1).cumsum()[:-1]
        right = known.sum() - left
        misses = np.bincount(places, missed[known], len(splits) + 1).cumsum()
        if (usable := np.flatnonzero(np.minimum(left, right) >= _LEAF_ROWS)).size:
            left, right, left_misses = left[usable], right[usable], misses[usable]
            gains = (left_misses / left - (misses[-1] - left_misses) / right) ** 2 * left * right / (left + right)
            if gains.max() > best:
                best, place = gains.max(), usable[gains.argmax()]
                parts = list(zip(splits[place], (codes <= place, codes > place), strict=True))
    for condition, side in parts:
        yield from _leaves(inputs, missed, inside & side, [*path, condition])
    if not parts:
        yield path


def _candidates(
    leaves: Iterator[list[Condition]], columns: dict[str, Array], missed: Flags, alpha: float
) -> list[list[Condition]]:
    """The weak leaves, strongest first, without those that mostly repeat a stronger one."""
    paths = [_shorten(path, columns, missed) for path in leaves]
    paths.sort(key=lambda path: -_excess(_meet(path, columns, len(missed)), missed))
    candidates, taken = [], np.zeros(len(missed), bool)
    for path in paths:
        inside = _meet(path, columns, len(missed))
        new = inside & ~taken
        if path and new.sum() > inside.sum() / 2 and missed[new].mean() > _WEAK * alpha and _excess(new, missed) > 2:
            candidates.append(path)
            taken |= inside
    return candidates[:MOST_SEGMENTS]


def _inputs(field: str, column: Array, missed: Flags) -> Iterator[_Input]:
    """A flag for each of a text's most unusual values, or a number's place among round thresholds."""
    if column.dtype == object:
        codes, values = factorize(column.tolist())
        counts = np.bincount(codes)
        unusual = np.abs(np.bincount(codes, missed) - counts * missed.mean()) / np.sqrt(counts)
        usable = (counts >= _LEAF_ROWS) & (counts < len(codes)) & [value != "" for value in values]
        for code in np.flatnonzero(usable)[np.argsort(-unusual[usable], kind="stable")[:_VALUES]]:
            split = Condition(field, "!=", values[code]), Condition(field, "=", values[code])
            yield _Input((codes == code).astype(np.float32), [split])
    elif edges := _thresholds(column[~np.isnan(column)]):
        places = np.where(np.isnan(column), np.nan, np.searchsorted(edges, column)).astype(np.float32)
        yield _Input(places, [(Condition(field, "<=", edge), Condition(field, ">", edge)) for edge in edges])


def _thresholds(numbers: Floats) -> list[float]:
    """Quantiles, written with the fewest digits that keep most of them apart."""
    if not len(numbers):
        return []
    quantiles = set(np.quantile(numbers, np.arange(_THRESHOLDS) / _THRESHOLDS, method="lower").tolist())
    for digits in range(3, 13):
        edges = {float(f"{quantile:.{digits}g}") for quantile in quantiles}
        if len(edges) >= 0.9 * len(quantiles):
            break
    return sorted(edge for edge in edges if -math.inf < edge < numbers.max())


def _shorten(path: list[Condition], columns: dict[str, Array], missed: Flags) -> list[Condition]:
    """Drop each condition that adds next to nothing."""
    for condition in path:
        shorter = [other for other in path if other != condition]
        without, whole = (_excess(_meet(kept, columns, len(missed)), missed) for kept in (shorter, path))
        if without > 0 and without**2 > whole**2 - _SPLIT_CHI_SQUARE:
            path = shorter
    return path


def _excess(inside: Flags, missed: Flags) -> float:
    """By how many binomial sigmas these rows miss more than the others."""
    variance = len(missed) * inside.var() * missed.var()
    return float((missed[inside].sum() - inside.sum() * missed.mean()) / np.sqrt(variance)) if variance else 0.0


def _holds(inside: Flags, missed: Flags, series: Integers, alpha: float, false_rate: float) -> bool:
    """Whether the later rows confirm a segment, by two tests that allow for different kinds of dependence."""
    later = slice(len(missed) // 2, None)
    inside, missed, series = inside[later], missed[later], series[later]
    if inside.sum() < _LEAF_ROWS or inside.all():
        return False
    rate, others = missed[inside].mean(), missed[~inside].mean()
    baseline = max(alpha, others)
    if rate <= max(_WEAK * alpha, others):
        return False

    # Misses come in streaks within a series, so the binomial test counts fewer rows than there are.
    effective_rows = inside.sum() / _inflation(inside, missed - np.where(inside, rate, others), series)
    if others > alpha:  # Then the rate to beat is itself an estimate.
        effective_rows *= 1 - inside.mean()

    # Shocks that hit many rows at once: the excess has to recur across stretches of time.
    stretch = np.arange(len(missed)) * _BLOCKS // len(missed)
    excess = np.bincount(stretch[inside], missed[inside] - baseline, _BLOCKS)
    if excess.mean() <= _CRITICAL_T * excess.std(ddof=1) / math.sqrt(_BLOCKS):
        return False
    from scipy.special import betainc  # Slow to import, and healthy data seldom gets this far.

    return bool(betainc(rate * effective_rows, (1 - rate) * effective_rows + 1, baseline) <= false_rate)


def _inflation(inside: Flags, residuals: Floats, series: Integers) -> float:
    """The variance of a segment's misses over the binomial one, from their autocorrelation within each series."""
    order = np.argsort(series, kind="stable")
    inside, residuals, series = inside[order], residuals[order], series[order]
    inflation = 1.0
    for lag in range(1, _LAGS):
        same = series[lag:] == series[:-lag]
        products = (residuals[lag:] * residuals[:-lag])[same]
        if products.sum() <= 0:
            break
        pairs = (inside[lag:] & inside[:-lag] & same).sum()
        inflation += 2 * products.mean() / residuals.var() * pairs / inside.sum()
    return inflation
