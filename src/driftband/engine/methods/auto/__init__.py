"""`auto`, the default for numbers: one distribution for each prediction. docs/auto.md gives the mathematics.

- `forecast` regresses its centre, scale and arms on `signals`; `effects` adds labels and features.
- `lump` gives the chance of an exact value. `regimes` sets faults aside, and `changes` follows sudden changes of scale.
- `quantiles` reads it, beside the textbook's answers, and keeps each level's feedback.
- `replay` calls them in turn. They are built of the estimators in `online`, and remember only what `records` holds.
"""

import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from driftband.engine.arrays import Array, Floats, Integers, texts
from driftband.engine.batch import PredictionRow, Predictions, issuing, settled_rows, settling
from driftband.engine.compiled import unchecked
from driftband.engine.issued import Intervals, Issued, fill, pack_status
from driftband.engine.methods import IssuedRow, Method
from driftband.engine.methods.auto import changes, effects, forecast, lump, records, replay, seasons
from driftband.engine.methods.auto.borrowing import Borrowing
from driftband.engine.methods.auto.status import faults
from driftband.engine.ranks import scores_needed, tail_level
from driftband.engine.state import BLANK, Key, State
from driftband.model.fields import NO_HORIZON, Kind
from driftband.model.settings import Span, StreamSettings

JOINT_POWER = 0.7  # A run of n steps is missed about as often as n ** JOINT_POWER independent ones.
_FEWEST_OUTCOMES = 9  # At any level: the first few only set the unit.
_HORIZON_BITS = 6  # Horizons from 64 share a pool with those within 3%, so that a million of them need about 500 pools.
_ROW = struct.Struct("=" + "".join(records.ROW[name].char for name in records.ROW.names or ()))
_ISSUE, _SETTLE = issuing(1), settling(1)
_NO_INPUTS = (effects.label_cells({}, 1), *effects.feature_columns({}, 1), np.zeros((1, 0)))


class Auto(Method):
    """It issues the quantiles that the settings ask for: the levels' ends, the `quantiles`, and a joint band's arms."""

    finishes = True

    def __init__(self, settings: StreamSettings, kind: Kind, state: State) -> None:
        super().__init__(settings, kind, state)
        within = [tail_level(level, 2 if settings.sides == "both" else 1) for level in settings.levels]
        lower = [_probability(1 - end) if settings.sides != "upper" else None for end in within]
        upper = [_probability(end) if settings.sides != "lower" else None for end in within]
        further = [*settings.quantiles, *arm_probabilities(settings)]
        self._asked = tuple(sorted({*filter(None, lower + upper), *map(_probability, further)}))
        places = [[self._asked.index(end) if end else -1 for end in ends] for ends in zip(lower, upper, strict=True)]
        needed = [max(scores_needed(end), _FEWEST_OUTCOMES) for end in within]
        limits = settings.minimum, settings.maximum
        levels = [
            (need, *limits, *ends, settings.contain_prediction) for need, ends in zip(needed, places, strict=True)
        ]
        self.questions = np.array(self._asked), np.array(levels, records.LEVEL)
        self._layout = np.dtype([("head", records.TICKET), ("answers", records.ANSWER, (len(self._asked),))])
        self.ticket = np.dtype((np.uint8, (self._layout.itemsize,)))

        pool, quantiles = np.zeros((), records.POOL), np.zeros(len(self._asked), records.QUANTILE)
        forecast.start(pool)
        changes.start(pool)
        lump.start(pool)
        quantiles["rivals"]["odds"] = 1.0
        self.pools = state.table("distribution.pools", records.POOL, start=pool)
        self._quantiles = state.table("distribution.quantiles", records.QUANTILE, quantiles.shape, start=quantiles)
        self.series = state.table("distribution.series", records.SERIES, keyed_by="series")
        self._families = state.table("distribution.families", records.FAMILY, keyed_by="series")
        self._inputs = state.table("distribution.inputs", records.INPUTS)
        self._borrowing = Borrowing(settings, state, self.pools, self.series, self.questions)
        self.single = _SingleRows(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"single": None}  # Its arrays are views of each other, which a copy would part.

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.single = _SingleRows(self)

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Array, out: Issued) -> None:
        assert isinstance(out, Intervals)
        count, settled, settings = len(predictions), settled_rows(events), self.settings
        series, horizon = predictions.series, predictions.horizon
        groups = list(map(predictions.label, settings.group_by))
        labels = {name: column for name, column in predictions.labels.items() if name not in settings.group_by}
        cells, (names, values) = (
            effects.label_cells(labels, count),
            effects.feature_columns(predictions.features, count),
        )

        rows = np.zeros(count, records.ROW)
        rows["time"], rows["horizon"] = seasons.local_seconds(predictions.time, settings.timezone), horizon
        rows["prediction"], rows["scale"], rows["outcome"] = (
            predictions.prediction,
            predictions.prediction_scale,
            outcomes,
        )
        rows["lower"], rows["upper"] = predictions.prediction_lower, predictions.prediction_upper
        longest = horizon.max()
        pool = [_rounded(horizon) if longest >> _HORIZON_BITS > 0 else horizon, *groups]
        rows["pool"] = self.pools.slots(pool, count, settled)
        if len(settled):
            self._quantiles.slots(pool, count, settled)
        rows["series"] = self.series.slots([series, horizon, *groups], count, settled)
        if longest != NO_HORIZON:
            slots = self._families.slots([series, *groups], count, settled[horizon[settled] != NO_HORIZON])
            rows["family"] = np.where(horizon != NO_HORIZON, slots, BLANK)
        if labels or len(names):
            given = np.logical_or((cells >= 0).any(axis=1), ~np.isnan(values).all(axis=1))
            rows["inputs"] = self._inputs.slots(groups, count, settled[given[settled]])

        inputs = cells, names, values, _given_quantiles(predictions.prediction_quantiles, self.questions[0], count)
        others, start = (self.questions, tickets, out.bounds, out.warming, _scratch()), 0
        held = self._values(tickets)
        while start < len(events):
            stop = replay.replay(events, start, rows, inputs, self._arrays(), *others)
            # The state has not changed since the first row that is warming up, as the kernel settles nothing after it.
            issued = events[start:stop][events[start:stop] >= 0]
            if len(cold := issued[out.warming[issued, -1]]) and self._borrowing.can_lend():
                keys = list(zip(*(column[cold].tolist() for column in pool), strict=True))
                self._borrowing.fill(keys, series[cold], rows[cold], part := out[cold], own := held[cold])
                fill(out, cold, part)
                held[cold] = own
            start = stop

    def quantiles(self, tickets: Array, probabilities: Sequence[float]) -> Floats:
        """As they were issued, from tickets as rows of bytes. NaN where the pool knew nothing."""
        return self._values(tickets)[:, _places(self._asked, tuple(probabilities))]

    def _values(self, tickets: Array) -> Floats:
        values: Floats = tickets.view(self._layout)[:, 0]["answers"]["value"]
        return values

    @np.errstate(all="ignore")
    def expected(self, tickets: Array) -> Floats:
        """Each row's centre, its error's size, its floor, and its usual error over this one; or NaN."""
        held = tickets.view(self._layout)[:, 0]["head"]
        chance, centre = held["lump"].astype(float), held["centre"] + held["scale"] * held["shift"]
        size = (1 - chance) * (held["scale"] * held["stretch"] + 2 * chance * np.abs(centre - held["atom"]))
        values = (
            centre + chance * (held["atom"] - centre),
            size,
            np.where(held["positive"], 0.0, -np.inf),
            held["unit"] / held["scale"],
        )
        return np.where(held["stamp"] == records.FILLED, values, np.nan)

    def borrow(self, donor: Self) -> None:
        self._borrowing.borrow(donor._borrowing)

    def describe(self) -> dict[str, object]:
        return {
            "scores": int(self.pools.used["learned"].sum()),
            "calibrators": len(self.pools),
            "scores_needed": int(self.questions[1]["needed"].max()),
            **faults(self.pools, self.series),
        }

    def _arrays(self) -> tuple[Array, ...]:
        return (
            self.pools.records,
            self._quantiles.records,
            self.series.records,
            self._families.records,
            self._inputs.records,
        )


class _SingleRows:
    """`Auto.replay` for one event. Making a column costs more than the kernel does, so it reuses its arrays."""

    def __init__(self, auto: Auto) -> None:
        self._auto, size, levels = auto, auto.ticket.itemsize, len(auto.settings.levels)
        # Python writes bytes much faster than it does arrays, so the kernel gets views of these.
        self._row, self._ticket, self._blank = (
            memoryview(bytearray(_ROW.size)),
            memoryview(bytearray(size)),
            bytes(size),
        )
        self._rows, tickets = np.frombuffer(self._row, records.ROW), np.frombuffer(self._ticket, np.uint8)[None]
        bounds, warming = np.zeros((1, levels, 2)), np.zeros((1, levels), bool)
        self._bounds, self._warming = bounds[0], warming[0]
        self._others = auto.questions, tickets, bounds, warming, _scratch()

    def issue(self, row: PredictionRow) -> IssuedRow:
        self._ticket[:] = self._blank
        pool = self._replay(row, 0.0, False)
        if not self._warming[-1]:
            return self._bounds.tolist(), 0, self._ticket.tobytes()
        issued, borrowing = Intervals(self._bounds[None], self._warming[None]), self._auto._borrowing
        if borrowing.can_lend():
            borrowing.fill([pool], texts([row.series]), self._rows, issued, self._auto._values(self._others[1]))
        return self._bounds.tolist(), int(pack_status(issued)[0]), self._ticket.tobytes()

    def learn(self, row: PredictionRow, ticket: bytes, outcome: Any) -> None:
        self._ticket[:] = ticket
        self._replay(row, outcome, True)

    def _replay(self, row: PredictionRow, outcome: float, write: bool) -> Key:
        """Returns the key of the row's pool."""
        auto, settings, series, horizon = self._auto, self._auto.settings, row.series, row.horizon
        groups: tuple[str, ...] = ()
        if settings.group_by:
            groups = tuple((row.labels or {}).get(name, "") for name in settings.group_by)
        pool = (int(_rounded(horizon)) if horizon >> _HORIZON_BITS > 0 else horizon, *groups)
        if write:
            auto._quantiles.slot(pool, write=True)
        inputs, group = _NO_INPUTS, BLANK
        if row.labels or row.features or row.prediction_quantiles:
            inputs = self._inputs(row)
            if inputs[0].size or not np.isnan(inputs[2]).all():
                group = auto._inputs.slot(groups, write=write)
        _ROW.pack_into(
            self._row,
            0,
            seasons.local_second(row.time, settings.timezone),
            horizon,
            row.prediction,
            row.prediction_lower,
            row.prediction_upper,
            row.prediction_scale,
            outcome,
            auto.pools.slot(pool, write=write),
            auto.series.slot((series, horizon, *groups), write=write),
            BLANK if horizon == NO_HORIZON else auto._families.slot((series, *groups), write=write),
            group,
        )
        self._kernel(_SETTLE if write else _ISSUE, 0, self._rows, inputs, auto._arrays(), *self._others)
        return pool

    @cached_property
    def _kernel(self) -> Callable[..., int]:
        return unchecked(replay.replay, _ISSUE, 0, self._rows, _NO_INPUTS, self._auto._arrays(), *self._others)

    def _inputs(self, row: PredictionRow) -> tuple[Array, Array, Array, Array]:
        labels, features, group_by = (
            (row.labels or {}).items(),
            sorted((row.features or {}).items()),
            self._auto.settings.group_by,
        )
        cells = [effects.label_cell(name, text) for name, text in sorted(labels) if text and name not in group_by]
        names, values = [effects.feature_hash(name) for name, _ in features], [value for _, value in features]
        given = {name: np.array([value]) for name, value in (row.prediction_quantiles or {}).items()}
        quantiles = _given_quantiles(given, self._auto.questions[0], 1)
        return np.array([cells], np.int64), np.array(names, np.int64), np.array([values], np.float64), quantiles


def arm_probabilities(settings: StreamSettings) -> list[float]:
    """A joint band's median, and then each level's two arms."""
    if not settings.joint:
        return []
    shares = (2 if settings.sides == "both" else 1) * Span.of(settings.joint).steps ** JOINT_POWER
    tails = [min((1 - level) / shares, 0.25) for level in settings.levels]
    return [0.5, *(end for tail in tails for end in (tail, 1 - tail))]


@cache
def _places(asked: tuple[float, ...], probabilities: tuple[float, ...]) -> Integers:
    return np.array([asked.index(_probability(value)) for value in probabilities])


def _probability(value: float) -> float:
    """Rounded, so that the end of a level and the same quantile are one question."""
    return min(max(round(value, 12), 1e-12), 1 - 1e-12)


def _scratch() -> tuple[Array, Array]:
    return np.zeros(1, records.WORK), np.zeros(2, records.TICKET)


def _rounded(horizon: Any) -> Any:
    """Each horizon with all but its leading bits cleared."""
    spare = np.maximum(np.frexp(horizon)[1] - _HORIZON_BITS, 0)
    return horizon >> spare << spare


def _given_quantiles(given: dict[str, Floats], asked: Floats, rows: int) -> Floats:
    """The model's own quantiles at the probabilities asked, between the nearest two that a row gives. NaN beyond."""
    if not given:
        return np.zeros((rows, 0))
    found, last, last_odds = np.full((rows, len(asked)), np.nan), *np.full((2, rows, 1), np.nan)
    odds = np.log(asked / (1 - asked))
    with np.errstate(all="ignore"):
        for name in sorted(given, key=lambda name: (float(name), name)):
            level, values = _probability(float(name)), given[name][:, None]
            own = np.log(level / (1 - level))
            share = (odds - last_odds) / (own - last_odds)
            between = np.where(asked == level, values, (1 - share) * last + share * values)
            found = np.where(np.isnan(found) & (asked <= level), between, found)
            last, last_odds = np.where(np.isnan(values), last, values), np.where(np.isnan(values), last_odds, own)
    return found


METHOD = Auto
