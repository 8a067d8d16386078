"""Runs the demo as this process: a service on a temporary database, and the thread that feeds it."""

import dataclasses
import logging
import os
import signal
import threading
import time
from importlib.resources import as_file, files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from driftband.client.sync import Client
from driftband.engine.arrays import Integers
from driftband.model.config import parse
from driftband.model.errors import DriftbandError
from driftband.model.rows import Row
from driftband.model.settings import Settings, StreamSettings
from driftband.model.times import SECOND, parse_time
from driftband.stream.columns import from_batch
from driftband.tables.history import History, read_history
from driftband.tables.reading import read_table
from driftband.tables.table import NO_HINTS
from driftband_daemon.app import server
from driftband_daemon.base import logs

HOUR = 3600 * SECOND
BEGINNING = parse_time("2013-04-01")
LIVE_FROM = parse_time("2013-11-04")
ACCIDENT = parse_time("2013-11-06"), parse_time("2013-11-07")  # From eight seconds into the demo, for four.
OUTAGE = parse_time("2013-11-12"), parse_time("2013-12-12")  # From half a minute into the demo, for two minutes.
LAP = 276 * 24 * HOUR  # The extracts' length. Each lap comes this much later than the one before.
STEP = 3 * HOUR
STEP_SECONDS = 0.5  # So a day passes in four seconds.
STREAMS = {
    "flight_delay": {"export_labels": ["origin"]},
    "flight_delay_own_band": {"method": "given", "export_labels": ["origin"]},
    "temperature": {},
}
GREETING = """
Open {url}/

New York's 2013 is being replayed, a day every four seconds, with models fitted on January to March:

  flight_delay           Arrival delays in minutes. Each outcome comes when its flight lands.
  flight_delay_own_band  The same model with its own 90% band, judged but not calibrated. It fell short in summer.
  temperature            Three airports, 1, 6 and 24 hours ahead.

Two faults are staged, and nothing else is altered:

  In 8 seconds, a day of temperatures comes in ten times too large. driftband raises the alarm, sets the day aside
  when it is over, and goes back to the bands that it had learned.
  In 30 seconds, flight_delay_own_band loses its feed of departure delays, and its `coverage` alarm fires. Two minutes
  later the feed is back, and the alarm resolves.

Ask for an interval of your own:

  curl {url}/v1/streams/flight_delay/predictions{token} -H 'Content-Type: application/json' -d '{body}'

Ctrl-C stops the demo and deletes its database.
"""
EXAMPLE = '{"id": "my-flight", "time": "2013-11-04T12:00:00Z", "prediction": 12}'


class Replay:
    """Sends the extracts in the order in which things happened, lap after lap. It reads no clock.

    Call `load`, and then `step` again and again. `now` is how far it has come, in the data's own time.
    """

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


def run(port: int) -> None:
    """Until SIGINT or SIGTERM, or until its terminal closes."""
    logs.configure(logging.ERROR)
    os.environ["no_proxy"] = "127.0.0.1"  # A proxy named in the environment could not reach this service.
    folder = TemporaryDirectory(prefix="driftband-demo-")
    started, stopped, failures = threading.Event(), threading.Event(), list[Exception]()

    def load() -> Settings:
        if started.is_set():  # SIGHUP. There is no file to read again, and no one is left to press Ctrl-C.
            signal.raise_signal(signal.SIGTERM)
        started.set()
        # From nothing else, so that the demo reaches none of the user's databases or receivers.
        database, worker = {"url": f"sqlite:///{Path(folder.name, 'demo.db')}"}, {"segments_every": "1m"}
        return parse({"server": {"port": port}, "database": database, "worker": worker, "streams": STREAMS})

    def feed(url: str) -> None:
        try:
            _feed(url, stopped)
        except Exception as error:
            if not stopped.is_set():
                failures.append(error)
                signal.raise_signal(signal.SIGTERM)

    def clean_up() -> None:
        stopped.set()
        folder.cleanup()

    with folder:
        server.serve(load, on_ready=feed, on_stopped=clean_up)
    if failures:
        raise DriftbandError(f"the demo could not go on: {failures[0]}")


def _feed(url: str, stopped: threading.Event) -> None:
    with Client(url) as client:
        replay = Replay(client)
        replay.load()
        token = ' -H "Authorization: Bearer $DRIFTBAND_TOKEN"' if os.environ.get("DRIFTBAND_TOKEN", "").strip() else ""
        print(GREETING.format(url=url, token=token, body=EXAMPLE), end="", flush=True)
        pause = STEP_SECONDS
        while not stopped.wait(pause):
            began = time.monotonic()
            replay.step()
            pause = STEP_SECONDS - (time.monotonic() - began)
