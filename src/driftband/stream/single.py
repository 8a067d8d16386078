"""A monitor's entry for one ordinary row, which skips the making of columns.

It only ever accepts. A row that is unusual in any way, be it a repeat, a new name or a mistake, is left to the batch
entry, so every refusal and its wording has one source.
"""

import dataclasses
import functools
import struct
import sys
import time
from itertools import chain
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from driftband.engine.issued import PROVISIONAL, WARMING
from driftband.model import limits
from driftband.model.fields import KEY, NO_HORIZON, NO_TIME, OF_OUTCOME, OF_PREDICTION, Field
from driftband.model.rows import Row, new_ids, plain_row
from driftband.model.times import format_time, parse_time
from driftband.stream.check import PROBABILITY_SLACK
from driftband.stream.ingest import MOST_NAMES
from driftband.stream.memory import COUNTED_TOGETHER, Entry, MonitorStore, Target, key_of
from driftband.stream.replies import ClassSet, Interval, Reply
from driftband.stream.stored import pack_sets

_AS_SHOWN = "-T::Z"  # Every third character of a time such as 2027-01-04T09:00:00Z, from the eighth.
_OTHER_TIMES = [field.name for field in OF_PREDICTION if field.type == "time" and field.name != "time"]
_LARGEST = sys.float_info.max


def _surely_valid(field: Field) -> Any:
    """A type that holds only values which pass the field's checks."""
    text = Annotated[str, Meta(max_length=limits.TEXT_BYTES // 4, pattern=r"\A[^\0\ud800-\udfff]*\Z")]
    types = {
        "text": text | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] if field.owner != "prediction" else text,
        "time": str,
        "integer": Annotated[int, Meta(ge=0, le=field.maximum)],
        "number": Annotated[float, Meta(gt=0 if field.positive else -_LARGEST, le=_LARGEST)],
    }
    value: Any = types[field.type]
    return dict[str, value] if field.prefix else value


def _declare(fields: tuple[Field, ...]) -> Any:
    declared = [(field.name, _surely_valid(field), None if field.prefix else field.absent) for field in fields]
    return msgspec.defstruct("Ordinary", declared, forbid_unknown_fields=True, gc=False)


_Prediction = _declare(OF_PREDICTION)  # It has the fields of `PredictionRow`.
_OF_CLASS = (dataclasses.replace(field, type="text") if field.name == "outcome" else field for field in OF_OUTCOME)
_OUTCOMES = {"number": _declare(OF_OUTCOME), "class": _declare(tuple(_OF_CLASS))}


class SingleRows:
    """`predict` and `observe` return None for a row that they leave. Call `flush` before any other use of the store."""

    def __init__(self, store: MonitorStore) -> None:
        self._store, self._settings = store, store.settings
        self._pack = struct.Struct(f"<{2 * len(store.settings.levels) + len(store.settings.quantiles)}d").pack
        self._shapes: set[tuple[Any, ...]] = set()  # Of rows that the batch entry has taken.
        self._declines = store.settings.has_runs()
        self._learned: list[str] = []  # The model of each row that was learned, until the engine is told.

    def predict(self, fields: Any) -> Row | None:
        store, head = self._store, self._store.head
        row, shown_time = self._read(fields)
        if (
            row is None
            or row.prediction_quantiles
            or self._shape(row) not in self._shapes
            or row.prediction_lower > row.prediction_upper
            or (row.probabilities is not None and not self._are_ordinary(row.probabilities))
        ):
            return None
        models = store.engine().models
        if (model := models.get(row.model)) is None or (len(models) > 1 and model.is_new()):  # It may have to borrow.
            return None
        if row.id == "" and row.time == NO_TIME:
            row.id = new_ids(1)[0]
        key = key_of(row)
        if (target := store.targets.get(key)) is None:
            known = store.names["series"]
            if row.series not in known and len(known) >= MOST_NAMES["series"]:
                return None
            known.add(row.series)
            target = store.targets[key] = Target()
        elif (
            target.outcome is not None
            or key in store.closed
            or _key(row) in [_key(entry.row) for entry in target.entries]
        ):
            return None

        values, warming, ticket = model.calibrator.issue_one(row)
        levels, intervals, sets, corrected = self._settings.levels, None, None, None
        if row.probabilities:
            corrected = values.pop() if len(values) > len(levels) else {}
            packed = pack_sets(values, struct.pack(f"<{len(corrected)}d", *corrected.values()))
            sets = list(map(ClassSet, levels, values))
        else:
            packed = self._pack(*chain.from_iterable(values))
            intervals = [
                Interval(level, lower if lower >= -_LARGEST else None, upper if upper <= _LARGEST else None)
                for level, (lower, upper) in zip(levels, values)  # noqa: B905 (`strict` is slow.)
            ]
        entry = Entry(row, head.issued, warming, head.settled, packed, time.time_ns() // 1000, ticket)
        target.entries += (entry,)
        store.entries[head.issued] = entry
        head.issued += 1
        horizon = None if row.horizon == NO_HORIZON else row.horizon
        prediction = row.prediction if row.prediction == row.prediction else None
        status, provisional = "warming_up" if warming & WARMING else "ready", warming >= PROVISIONAL
        answer = row.id or None, row.series or None, shown_time, horizon, prediction, status, row.model or None
        reply: Row = msgspec.to_builtins(Reply(*answer, None, provisional, intervals, sets, corrected or None))  # type: ignore[arg-type]
        if self._settings.quantiles:  # As `Quantile` would give them, in a third of the time.
            pairs = zip(self._settings.quantiles, values[-1], strict=True)
            reply["quantiles"] = [{"level": p, "value": q if -_LARGEST <= q <= _LARGEST else None} for p, q in pairs]
        return reply

    def took(self, fields: Any) -> None:
        """Note that the batch entry has taken this prediction, so that the stream has room for its names."""
        row, _ = self._read(fields)
        if row is not None and not self._declines:
            self._shapes.add(self._shape(row))

    def observe(self, fields: Any) -> Row | None:
        store, head, zone = self._store, self._store.head, self._settings.timezone
        if self._declines or not head.kind:
            return None
        try:
            row = msgspec.convert(plain_row(fields), _OUTCOMES[head.kind])
            when = NO_TIME if row.time == NO_TIME else _time(row.time, zone)[0]
            now = time.time_ns() // 1000
            known_at = now if row.known_at == NO_TIME else _time(row.known_at, zone)[0]
        except (TypeError, ValueError):
            return None
        key = (when if row.id == "" else 0, str(row.id), str(row.series))
        target, outcome = store.targets.get(key), str(row.outcome) if head.kind == "class" else row.outcome
        if target is None or target.outcome is not None or outcome != outcome or outcome == "":
            return None
        if known_at > now or (head.removed and any(entry.void for entry in target.entries)):
            return None

        target.outcome, target.known_at, target.stated = outcome, known_at, row.known_at != NO_TIME
        engine = store.engine()
        for entry in target.entries:
            engine.model(entry.row.model).calibrator.learn_one(entry.row, entry.ticket, outcome)
            entry.ticket, entry.position = b"", head.settled
            head.settled += 1
            store.uncounted.append((entry, target))
            self._learned.append(entry.row.model)
        store.closed[key] = None
        store.until_checkpoint -= 1
        if len(store.closed) > store.remember:
            store.forget_oldest()
        if len(store.uncounted) >= COUNTED_TOGETHER:
            self.flush()
            store.flush()
            store.checkpoint_if_due()
        return {"stored": 1, "duplicates": 0, "unmatched": 0}

    def flush(self) -> None:
        if self._learned:
            self._store.engine().note_learned(self._learned)
            self._learned = []

    def _read(self, fields: Any) -> tuple[Any, str | None]:
        """The row with values as columns hold them, and its time as a reply shows it."""
        try:
            row, shown = msgspec.convert(plain_row(fields), _Prediction), None
            if row.time != NO_TIME:
                row.time, shown = _time(row.time, self._settings.timezone)
            for name in _OTHER_TIMES:
                if (text := getattr(row, name)) != NO_TIME:
                    setattr(row, name, _time(text, self._settings.timezone)[0])
        except (TypeError, ValueError):
            return None, None
        row.id, row.series = str(row.id), str(row.series)
        return row, shown

    def _are_ordinary(self, probabilities: dict[str, float]) -> bool:
        shares, known = probabilities.values(), self._store.names["probabilities"]
        return abs(sum(shares) - 1) < PROBABILITY_SLACK / 2 and min(shares) >= 0 and probabilities.keys() <= known

    def _shape(self, row: Any) -> tuple[Any, ...]:
        """All that the stream's limits and its method's needs depend on, apart from the series."""
        given = row.prediction == row.prediction, row.prediction_scale == row.prediction_scale, row.weight == row.weight
        band = row.prediction_lower == row.prediction_lower, row.prediction_upper == row.prediction_upper
        labels = row.labels and (*row.labels, *map(row.labels.get, self._settings.group_by))
        features = row.features and tuple(row.features)
        return row.model, row.horizon, given, band, labels or None, features or None, row.probabilities is None


def _key(row: Any) -> list[Any]:
    return [getattr(row, field) for field in KEY]


@functools.lru_cache(4096)  # A time comes again with its outcome, and for each series of a panel.
def _time(text: str, zone: str) -> tuple[int, str | None]:
    parsed = parse_time(text, zone)
    return parsed, text if text[7::3] == _AS_SHOWN and len(text) == 20 else format_time(parsed)
