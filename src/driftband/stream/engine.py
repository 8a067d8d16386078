"""A stream's engine: a calibrator and alarms for each of its models."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby, pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from driftband.engine.alarms.overdue import Overdue, Pending
from driftband.engine.alarms.signals import Change, Observed, Settled, mark
from driftband.engine.alarms.watch import Watch
from driftband.engine.answers.quantile_tally import QuantileTally
from driftband.engine.arrays import Array, Flags, Integers, factorize, members
from driftband.engine.batch import Predictions, issuing, localise, rows_of
from driftband.engine.calibrator import Calibrator, Tickets
from driftband.engine.class_tally import ClassTally
from driftband.engine.compiled import kernel
from driftband.engine.issued import Issued, fill
from driftband.engine.state import DamagedStateError, Page, State
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.fields import Kind
from driftband.model.settings import StreamSettings
from driftband.upgrade.state import Retired

_SHORTEST_ABSENCE = 500  # Predictions of other models, after which one that has settled none is out of use.
_BORROWED = -1
# The highest number of its predictions that has settled, and the mean of how far that is behind the stream's.
_LAG = np.dtype([("highest", "i8"), ("usual", "f8")])
_OVERDUE = ENGINE_ALARMS.index("overdue")


class Model:
    def __init__(self, settings: StreamSettings, kind: Kind) -> None:
        self.state, self.retired = State(), Retired()
        self.calibrator = Calibrator(settings, kind, self.state)
        self.watch = Watch(settings, kind, self.state)
        # Two tables, because the calibrator and the alarms may run at once in two threads.
        self._learned = self.state.table("model.learned", np.int64)
        self._places = self.state.table("model.places", np.int64, (65,))  # The longest pause, and last its place.
        self._lag = self.state.table("model.lag", _LAG)

    @property
    def last_learned(self) -> int:
        """How many predictions the stream had learned from when this model last did. Not above 0 if it never has."""
        return int(self._learned.record())

    @last_learned.setter
    def last_learned(self, count: int) -> None:
        slot = self._learned.slot((), write=True)
        self._learned.records[slot] = count

    def has_learned(self) -> bool:
        """State of format 1 has no count, and only its scores can tell."""
        return self.last_learned > 0 or (not self.last_learned and bool(self.calibrator.method.describe()["scores"]))

    def is_new(self) -> bool:
        return not self.last_learned and not self.has_learned()

    def borrow(self, donor: "Model") -> None:
        self.calibrator.borrow(donor.calibrator)
        self.last_learned = _BORROWED

    @property
    def last_place(self) -> int:
        """Where its latest prediction stands among all that the stream's alarms have seen, counting from 1."""
        return int(self._places.record()[-1])

    def is_out_of_use(self, place: int) -> bool:
        longest = int(self._places.record()[0])
        return self.last_place > 0 and place - self.last_place > max(_SHORTEST_ABSENCE, 3 * longest)

    def note_places(self, places: Integers) -> None:
        """Note where its next predictions stand."""
        record = self._places.record(write=True)
        record[0] = np.diff(np.append(record[-1] or places[0], places)).max(initial=record[0])
        record[-1] = places[-1]

    @property
    def highest(self) -> int:
        return int(self._lag.record()["highest"])

    def is_current(self, numbers: Integers, highest: Integers) -> Flags:
        """Which of its next settled predictions came while it kept up with the `highest` numbers of the stream.

        The last outcomes of a model that has been replaced are its slowest ones, and would pass for a bias.
        """
        self._lag.slot((), write=True)
        _keep_up(self._lag.records, numbers, highest, current := np.empty(len(numbers), bool))
        return current


@kernel
def _keep_up(lags: Array, numbers: Integers, highest: Integers, current: Flags) -> None:
    lag = lags[1]
    for row in range(len(numbers)):
        lag.highest = max(lag.highest, numbers[row])
        behind = highest[row] - lag.highest
        current[row] = behind <= 50 + 3 * lag.usual
        lag.usual += (behind - lag.usual) / 1000


class Engine:
    """Every way in issues, learns and runs alarms through this. Results do not depend on how events are batched."""

    def __init__(self, settings: StreamSettings, kind: Kind) -> None:
        self.settings, self.kind = settings, kind
        self.models = {"": Model(settings, kind)}  # "" is the model of predictions that name none.
        self.calibrator = self.models[""].calibrator  # For what is the same in every model, such as its checks.
        self.overdue = Overdue(self.models[""].state)
        self.quantiles = QuantileTally(settings.quantiles, self.models[""].state) if settings.quantiles else None
        self.classes = ClassTally(settings.levels, self.models[""].state) if kind == "class" else None

    def model(self, name: str) -> Model:
        if name not in self.models:
            self.models[name] = Model(self.settings, self.kind)
        return self.models[name]

    def issue(self, predictions: Predictions) -> tuple[Issued, Tickets]:
        rows = len(predictions)
        tickets = self.calibrator.blank_tickets(rows)
        return self.replay(predictions, self.calibrator.no_outcomes(rows), issuing(rows), tickets), tickets

    def include(self, predictions: Predictions) -> None:
        """Make room for these rows' models, before two threads work on them."""
        for name, _ in _by_model(predictions):
            self.model(name)

    def has_new_model(self, predictions: Predictions) -> bool:
        """Whether issuing these rows changes the state, because a model borrows from another."""
        new = [self.model(name) for name, _ in _by_model(predictions)]
        return len(self.models) > 1 and any(model.is_new() for model in new) and self._donor() is not None

    def learn(self, predictions: Predictions, tickets: Tickets, outcomes: Array) -> None:
        groups = _by_model(predictions)
        for name, rows in groups:
            part = predictions if isinstance(rows, slice) else predictions[rows]
            self.model(name).calibrator.learn(part, tickets[rows], outcomes[rows])
        self.note_learned(predictions.model.tolist())

    def note_learned(self, models: list[str]) -> None:
        """Count predictions that these models have learned from, in this order."""
        total = self._total_learned()
        for name, place in {name: place for place, name in enumerate(models, 1)}.items():
            self.model(name).last_learned = total + place

    def replay(self, predictions: Predictions, outcomes: Array, events: Integers, tickets: Tickets) -> Issued:
        """As `Calibrator.replay`, with each model's rows going to its own calibrator.

        A new model borrows at its first issue after another has learned, from the one that learned last.
        """
        groups = _by_model(predictions)
        models = [self.model(name) for name, _ in groups]
        if len(models) == 1 and (len(self.models) == 1 or not models[0].is_new()):
            if learned := int(np.count_nonzero(events < 0)):
                models[0].last_learned = self._total_learned() + learned
            return models[0].calibrator.replay(predictions, outcomes, events, tickets)

        codes = np.zeros(len(predictions), np.int64)
        for code, (_, rows) in enumerate(groups):
            codes[rows] = code
        issued = self.calibrator.replay(predictions, outcomes, events[:0], tickets)  # Blank.
        while len(events):
            owners, total = codes[rows_of(events)], self._total_learned()
            stop = self._next_borrowing(models, owners, events < 0)
            counts = total + np.cumsum(events[:stop] < 0)
            for code in np.unique(owners[:stop]).tolist():
                own = np.flatnonzero(owners[:stop] == code)
                touched, local = localise(events[own])
                held = tickets[touched]
                part = models[code].calibrator.replay(predictions[touched], outcomes[touched], local, held)
                tickets[touched], new = held, local[local >= 0]
                fill(issued, touched[new], part[new])
                if len(settles := own[events[own] < 0]):
                    models[code].last_learned = int(counts[settles[-1]])
            if stop < len(events) and (donor := self._donor()):
                models[owners[stop]].borrow(donor)
            events = events[stop:]
        return issued

    def observe(self, settled: Settled, numbers: Integers, pending: Pending) -> Observed:
        """Run the alarms over predictions in the order they settled. `numbers` is their order of issue."""
        count, groups = len(settled.outcomes), _by_model(settled.predictions)
        # A new model is compared with the one before it, as that stands at the new one's first row.
        firsts = [rows[0] for name, rows in groups if not (isinstance(rows, slice) or self.model(name).last_place)]
        parts, changes = [], list[Change]()
        for start, stop in pairwise(sorted({0, *map(int, firsts), count})):
            seen = self._watch(settled if stop - start == count else settled[start:stop], numbers[start:stop])
            parts.append(seen.firing)
            changes += [change._replace(row=start + change.row) for change in seen.changes]
        overdue, firing = self.overdue.count(), np.concatenate(parts)
        firing |= bool(overdue) << _OVERDUE
        late = [self._worded("", change) for change in self.overdue.observe(settled, numbers, pending)]
        mark(firing, _OVERDUE, overdue, late)
        return Observed(firing, sorted(changes + late, key=lambda change: change.row))

    def _watch(self, settled: Settled, numbers: Integers) -> Observed:
        """Run each model's alarms over its rows. Only the first row may be a model's first."""
        count, latest, first = len(settled.outcomes), self.latest(), self.model(settled.predictions.model[0])
        if latest.last_place and not first.last_place:
            latest.watch.detector.lend(first.watch.detector)
        places, groups = 1 + latest.last_place + np.arange(count), dict(_by_model(settled.predictions))
        highest = np.maximum.accumulate(np.maximum(numbers, max(model.highest for model in self.models.values())))
        firing, changes = np.zeros(count, np.uint8), list[Change]()
        for name in sorted(groups.keys() | self.models.keys()):
            model = self.model(name)
            bits = model.watch.bits()
            if (rows := groups.get(name)) is None:
                firing |= bits
                continue
            model.note_places(places[rows])
            if not (current := model.is_current(np.array(numbers[rows]), highest[rows])).all():
                rows = np.arange(count)[rows][current]
            seen = model.watch.observe(settled if isinstance(rows, slice) else settled[rows])
            if isinstance(rows, slice):
                firing |= seen.firing
                changes += [self._worded(name, change) for change in seen.changes]
            else:  # Between a model's rows, its alarms stay as they were.
                firing |= np.append(np.uint8(bits), seen.firing)[np.searchsorted(rows, np.arange(count), "right")]
                changes += [self._worded(name, change)._replace(row=int(rows[change.row])) for change in seen.changes]
        return Observed(firing, changes)

    def firing(self) -> list[Change]:
        """What is firing now, with the present evidence."""
        gone = self.out_of_use()
        models = {name: model for name, model in self.models.items() if name not in gone}
        own = [self._worded(name, change) for name, model in models.items() for change in model.watch.firing()]
        return own + [self._worded("", change) for change in self.overdue.firing()]

    def accept(self, alarm: str) -> list[Change]:
        """Take what the alarm has found as usual, and return what that ends. A repeat changes nothing."""
        if alarm == "overdue":
            return self.overdue.accept()
        return [
            self._worded(name, change) for name, model in self.models.items() for change in model.watch.accept(alarm)
        ]

    def latest(self) -> Model:
        """The model whose predictions settled last."""
        return max(self.models.values(), key=lambda model: model.last_place)

    def out_of_use(self) -> list[str]:
        """The models that have stopped settling while others go on. Their alarms are silenced."""
        place = self.latest().last_place
        return sorted(name for name, model in self.models.items() if model.is_out_of_use(place))

    def set_aside(self, but: Model | None = None) -> list[Any]:
        """The stretches that the models' methods have set aside, as a status lists them."""
        facts: list[Any] = [model.calibrator.method.describe() for model in self.models.values() if model is not but]
        return [stretch for own in facts for stretch in own.get("set_aside", ())]

    def forget(self, series: str | None, models: set[str]) -> bool:
        """Drop a series, and these models. Returns whether the state, which has no unsaved changes, had any of them."""
        dropped = [self.models.pop(name) for name in models & self.models.keys()]
        if series is not None:
            for model in self.models.values():
                model.state.forget(series)
        return bool(dropped or self.changed_bytes())

    def size(self) -> int:
        return sum(model.state.size() for model in self.models.values())

    def pages(self) -> Iterator[Page]:
        for name, model in sorted(self.models.items()):
            yield from _named(name, model.state.pages())

    def changed_bytes(self) -> int:
        return sum(model.state.changed_bytes() for model in self.models.values())

    def take_changes(self) -> Iterator[Page]:
        """The pages written to since the last call."""
        for name, model in self.models.items():
            yield from _named(name, model.state.take_changes())
            yield from _named(name, model.retired.take_changes())

    def load(self, pages: Iterable[Page], size: int | None = None) -> None:
        """Lay pages over the state, and convert any from an earlier release. `size` is the one saved with them."""
        for name, own in groupby(pages, lambda page: page.table.partition("@")[2]):
            model, unnamed = self.model(name), (page._replace(table=page.table.partition("@")[0]) for page in own)
            model.state.load(model.retired.set_apart(unnamed))
        if size is not None and size != self.size() + sum(model.retired.size() for model in self.models.values()):
            raise DamagedStateError("pages are missing")
        for model in self.models.values():
            model.retired.convert(model.state, self.settings)

    def _worded(self, model: str, change: Change) -> Change:
        """Add to an alert which model it is about, and in the stream's zone when its fault began."""
        if began := change.evidence.get("began_at"):
            local = datetime.fromisoformat(str(began)).astimezone(ZoneInfo(self.settings.timezone))
            change = change._replace(summary=f"{change.summary} It began at about {local:%Y-%m-%d %H:%M %Z}.")
        if not model:
            return change
        subject = ", ".join(filter(None, [f"model {model}", change.subject]))
        summary = f"Model {model}: {change.summary}"
        return change._replace(subject=subject, summary=summary, evidence=change.evidence | {"model": model})

    def _total_learned(self) -> int:
        return max(0, *(model.last_learned for model in self.models.values()))

    def _donor(self) -> Model | None:
        taught = [model for model in self.models.values() if model.has_learned()]
        return max(taught, key=lambda model: model.last_learned, default=None)

    def _next_borrowing(self, models: list[Model], owners: Integers, settles: Flags) -> int:
        """The first event that issues for a new model when there is a donor, or the number of events."""
        stop = len(owners)
        has_donor = np.logical_or.accumulate(settles) | (self._donor() is not None)
        for code, model in enumerate(models):
            if model.is_new():
                still_new = ~np.logical_or.accumulate(settles & (owners == code))
                stop = int(np.flatnonzero((owners == code) & still_new & has_donor).min(initial=stop))
        return stop


def _by_model(predictions: Predictions) -> list[tuple[str, Integers | slice]]:
    names = predictions.model.tolist()
    if not names or names.count(names[0]) == len(names):
        return [(names[0] if names else "", slice(None))]
    codes, distinct = factorize(names)
    return list(zip(distinct, members(codes), strict=True))


def _named(model: str, pages: Iterable[Page]) -> Iterator[Page]:
    return (page._replace(table=f"{page.table}@{model}") if model else page for page in pages)
