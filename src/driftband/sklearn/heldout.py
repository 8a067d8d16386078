"""Held-out predictions with their scores, sorted once so that a new row costs only a few binary searches."""

from collections.abc import Iterator

import numpy as np

from driftband.engine.arrays import Array, Flags, Floats, Integers, Rows, keyed, members
from driftband.engine.batch import Predictions
from driftband.engine.scores import LARGEST

_CELLS = 500_000  # New rows times folds that are searched for at a time.
Group = tuple[str, ...]


class Scores:
    """One group's scores for one tail. `own` is always the new rows' weights, and `level` that of the tail."""

    def __init__(self, scores: Floats, weights: Floats, folds: Integers, fold_count: int) -> None:
        self._firsts = np.arange(fold_count) * len(scores)
        if fold_count == 1 and weights.min(initial=1) == weights.max(initial=1):  # Every weight is 1.
            self._sorted, self._cumulative = np.sort(scores), np.arange(len(scores) + 1.0)
            self._keys: Array = self._cumulative[:-1]
        else:
            order = np.argsort(scores, kind="stable")
            by_fold = np.argsort(folds[order], kind="stable")
            self._sorted = scores[order]
            self._keys = folds[order][by_fold] * len(scores) + by_fold  # Ascending: by fold, and within it by rank.
            self._cumulative = np.append(0, weights[order][by_fold].cumsum())
        self._before = self._cumulative[np.searchsorted(self._keys, self._firsts)]

    def quantile(self, own: Floats, level: float) -> Floats:
        """The conformal quantile of a single fold's scores; inf for too little data. Rows without weights share one."""
        own = own if own.strides[0] else own[:1]
        totals, count = self._cumulative[-1] + own, len(self._sorted)
        # The product can round to the wrong side of a rank, and the quotient cannot.
        rank = np.searchsorted(self._cumulative, level * totals).clip(1, count + 1)
        rank -= self._cumulative[rank - 1] / totals >= level
        rank += self._cumulative[rank.clip(max=count)] / totals < level
        found = np.full(len(own), np.inf)
        found[rank <= count] = self._sorted[rank[rank <= count] - 1]
        return found

    def admit(self, new: Floats, own: Floats, level: float) -> Flags:
        """Whether each new score, as (rows, folds), is within the quantile. Each fold is compared with its own."""
        return ~self._reaches(np.searchsorted(self._sorted, new), own, level)

    def bound(self, centres: Floats, scales: Floats, own: Floats, level: float) -> Floats:
        """The conformal quantile of centre + scale x score, where each fold has its own centre and scale (CV+)."""
        count, bounds = len(self._sorted), np.full(len(own), np.inf)
        rows = np.flatnonzero(self._reaches(np.full(centres.shape, count), own, level))

        def candidates(ranks: Integers | int) -> Floats:
            values: Floats = centres[rows] + scales[rows] * self._sorted[np.clip(ranks, 0, count - 1)]
            return values.clip(-LARGEST, LARGEST)

        if not len(rows):
            return bounds
        with np.errstate(over="ignore"):
            low, bounds[rows] = candidates(0).min(axis=1), candidates(count).max(axis=1)
            while len(rows):  # A bisection whose ends move to the nearest candidate, so that it ends on one.
                middle = low / 2 + bounds[rows] / 2
                middle = np.where(middle < bounds[rows], middle, low)
                ranks = np.searchsorted(self._sorted, (middle[:, None] - centres[rows]) / scales[rows], "right")
                enough = self._reaches(ranks, own[rows], level)
                below = np.where(ranks > 0, candidates(ranks - 1), -np.inf).max(axis=1)
                above = np.where(ranks < count, candidates(ranks), np.inf).min(axis=1)
                bounds[rows[enough]] = np.minimum(bounds[rows], below)[enough]
                low = np.where(enough, low, np.maximum(above, np.nextafter(middle, np.inf)))
                going_on = (low < bounds[rows]) & ~(enough & (below > middle))
                rows, low = rows[going_on], low[going_on]
        return np.where(bounds < LARGEST, bounds, np.inf)

    def _reaches(self, ranks: Integers, own: Floats, level: float) -> Flags:
        """Whether the scores below these ranks, one for each row and fold, carry the level's share of the weight."""
        weight = (self._cumulative[np.searchsorted(self._keys, self._firsts + ranks)] - self._before).sum(axis=1)
        reached: Flags = weight / (self._cumulative[-1] + own) >= level
        return reached


class HeldOut:
    """One entry for each time that a row was predicted by a model which had not been trained on it.

    `scores` are (entries, tails), `rows` each entry's row in the data, and `folds` which model predicted it. With
    `per_class`, each true class of a group has scores of its own.
    """

    def __init__(
        self,
        predictions: Predictions,
        outcomes: Array,
        scores: Floats,
        rows: Integers,
        folds: Integers,
        per_class: bool,
    ) -> None:
        self.predictions, self.outcomes, self.rows, self._per_class = predictions, outcomes, rows, per_class
        self._unit, self._fold_count = 1, int(folds[-1]) + 1
        weights = self._weights(predictions)
        if self._fold_count > 1:
            # A row that several folds held out counts once. Whole numbers, where repeats are alike, keep ranks exact.
            repeats = np.bincount(rows)[rows]
            self._unit, weights = repeats.max(), weights * (repeats.max() / repeats)

        def tails(entries: Rows) -> list[Scores]:
            return [Scores(tail, weights[entries], folds[entries], self._fold_count) for tail in scores[entries].T]

        columns = [*predictions.labels.values(), *[outcomes] * per_class]
        self._groups = {group: tails(entries) for group, entries in _groups(columns)}
        self._unseen = tails(rows[:0])

    def parts(self, new: Predictions) -> Iterator[tuple[Rows, Group, Floats]]:
        """Some new rows of one group, that group, and those rows' weights."""
        own, size = self._weights(new), max(1, _CELLS // self._fold_count)
        for group, rows in _groups(list(new.labels.values())):
            starts = range(0, len(own[rows]), size)
            for part in (
                rows[at : at + size] if isinstance(rows, np.ndarray) else slice(at, at + size) for at in starts
            ):
                yield part, group, own[part]

    def _weights(self, batch: Predictions) -> Floats:
        """All rows have a weight, or none has."""
        is_plain = np.isnan(batch.weight[:1]).all()
        return np.broadcast_to(float(self._unit), len(batch)) if is_plain else batch.weight * self._unit

    def scores(self, group: Group, true_class: str = "") -> list[Scores]:
        """For each tail."""
        return self._groups.get((*group, true_class) if self._per_class else group, self._unseen)


def _groups(columns: list[Array]) -> list[tuple[Group, Rows]]:
    if not columns:
        return [((), slice(None))]
    codes, groups = keyed(columns, len(columns[0]))
    return list(zip(groups, members(codes), strict=True))
