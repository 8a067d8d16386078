"""Sends the extracts to a service in the order in which things happened, lap after lap. It reads no clock."""

import dataclasses
from importlib.resources import as_file, files

import numpy as np

from driftband.client.sync import Client
from driftband.engine.arrays import Integers
from driftband.model.rows import Row
from driftband.model.settings import StreamSettings
from driftband.model.times import SECOND, parse_time
from driftband.stream.columns import from_batch
from driftband.tables.history import History, read_history
from driftband.tables.reading import read_table
from driftband.tables.table import NO_HINTS

HOUR = 3600 * SECOND
BEGINNING = parse_time("2013-04-01")
LIVE_FROM = parse_time("2013-11-04")
ACCIDENT = parse_time("2013-11-06"), parse_time("2013-11-07")  # From eight seconds into the demo, for four.
OUTAGE = parse_time("2013-11-12"), parse_time("2013-12-12")  # From half a minute into the demo, for two minutes.
LAP = 276 * 24 * HOUR  # The extracts' length. Each lap comes this much later than the one before.
STEP = 3 * HOUR


class Replay:
    """Call `load`, and then `step` again and again. `now` is how far it has come, in the data's own time."""

    def __init__(self, client: Client) -> None:
        self._client, self.now = client, BEGINNING
        flights = _read("flights.csv.gz")
        self._streams = {"flight_delay": flights, "flight_delay_own_band": _with_outage(flights)}
        self._streams["temperature"] = _with_accident(_read("temperature.csv.gz"))

    def load(self, until: int = LIVE_FROM) -> None:
        """Send all up to this time at once, as history."""
        for name, history in self._streams.items():
            steps, predictions, outcomes = _between(history, self.now, until)
            issued, known = iter(predictions), iter(outcomes)
            events = [{"prediction": next(issued)} if step >= 0 else {"outcome": next(known)} for step in steps]
            self._client.replay(name, events)
        self.now = until

    def step(self) -> None:
        """Send the next hours live. Predictions go first, so that none sees an outcome that came after it."""
        for name, history in self._streams.items():
            _, predictions, outcomes = _between(history, self.now, self.now + STEP)
            self._client.predict(name, predictions)
            self._client.observe(name, outcomes, revise=True)  # A visitor may have sent one of them first.
        self.now += STEP


def _read(name: str) -> History:
    with as_file(files(__package__) / "data" / name) as path:
        return read_history(read_table(path, NO_HINTS), StreamSettings())


def _with_accident(temperature: History) -> History:
    """A staged fault: for a day the outcomes come in tenths of a degree."""
    times = temperature.predictions.time
    factors = np.where((times >= ACCIDENT[0]) & (times < ACCIDENT[1]), 10, 1)
    return dataclasses.replace(temperature, outcomes=temperature.outcomes * factors)


def _with_outage(flights: History) -> History:
    """A staged fault: for a month the predictions lack the departure delay, as if its feed were down."""
    batch = flights.predictions
    down = (batch.issued_at >= OUTAGE[0]) & (batch.issued_at < OUTAGE[1])
    unseen = np.where(down, batch.features["departure_delay"], 0)
    blind = batch.replace(
        prediction=(batch.prediction - unseen).round(1),
        prediction_lower=batch.prediction_lower - unseen,
        prediction_upper=batch.prediction_upper - unseen,
        features=batch.features | {"departure_delay": batch.features["departure_delay"] - unseen},
    )
    return dataclasses.replace(flights, predictions=blind)


def _between(history: History, start: int, end: int) -> tuple[Integers, list[Row], list[Row]]:
    """The steps of a period that lies within one lap, and their predictions and outcomes as records."""
    assert history.order.at is not None
    lap = (start - BEGINNING) // LAP
    at = history.order.at + lap * LAP
    period = slice(*np.searchsorted(at, [start, end]))
    steps, at = history.order.steps[period], at[period]
    issues = steps >= 0
    batch = history.predictions[np.where(issues, steps, ~steps)]
    ids = np.where(batch.id == "", "", batch.id + f"-lap{lap + 1}") if lap else batch.id
    batch = batch.replace(id=ids, time=batch.time + lap * LAP, issued_at=at)
    known = batch[~issues]
    outcomes = known.with_outcomes(history.outcomes[~steps[~issues]], at[~issues])
    return steps, from_batch(batch[issues]), from_batch(outcomes)
