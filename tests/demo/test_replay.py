"""What the demo tells a newcomer will happen, shown without waiting for it."""

from importlib.resources import files

import numpy as np
import pytest

from driftband import Client
from driftband.model.times import format_time
from driftband_daemon.app.demo.run import ACCIDENT, BEGINNING, HOUR, LAP, LIVE_FROM, STEP, STEP_SECONDS, STREAMS, Replay
from tests.support.streams import ROLLING

pytestmark = pytest.mark.slow
SETTINGS = "".join(f'[streams.{name}]\nmethod = "{own.get("method", "auto")}"\n' for name, own in STREAMS.items())


def firing(client):
    return {status["stream"] for status in client.streams() if "coverage" in status["alarms"]}


def test_the_staged_fault_raises_the_alarm_on_its_stream_alone_and_it_resolves(start):
    def after(seconds):
        return LIVE_FROM + int(seconds / STEP_SECONDS) * STEP

    with Client(start(SETTINGS).url) as client:
        replay = Replay(client)
        replay.load(after(30))
        assert firing(client) == set()
        while not firing(client) and replay.now < after(60):
            replay.step()
        assert firing(client) == {"flight_delay_own_band"}
        replay.load(after(140))
        assert firing(client) == {"flight_delay_own_band"}
        replay.load(after(150))  # By now flight_delay has had a bad week of its own, at 81% from 4 December.
        assert "flight_delay_own_band" in firing(client)
        replay.load(after(200))
        assert firing(client) == set()


def test_the_accident_is_noticed_set_aside_and_leaves_the_bands_as_they_were(start):
    def width(first_day, last_day):
        first, last = (format_time(ACCIDENT[0] + day * 24 * HOUR) for day in (first_day, last_day))
        rows = service.history("temperature", **{"from": first, "to": last})
        return np.mean([row["intervals"][0]["upper"] - row["intervals"][0]["lower"] for row in rows])

    service = start(SETTINGS)
    with Client(service.url) as client:
        replay, fired = Replay(client), set()
        replay.load()
        while replay.now < ACCIDENT[1] + 5 * 24 * HOUR:
            replay.step()
            service.observe("temperature", [])  # Waits until all has settled.
            fired |= firing(client)
    marks = service.get("/v1/page/temperature/timeline", recent=True)["marks"]
    assert fired == {"temperature"}
    assert any(mark["kind"] == "aside" and mark["start"] == ACCIDENT[0] / 1000 for mark in marks)
    assert width(3, 6) < 1.3 * width(-7, 0)


def test_it_goes_on_when_the_year_is_over(start):
    with Client(start(ROLLING).url) as client:
        replay = Replay(client)
        replay.load(BEGINNING + 4 * STEP)
        first = {status["stream"]: (status["settled"] * 2, 0) for status in client.streams()}
        replay.now = BEGINNING + LAP - STEP
        for _ in range(5):
            replay.step()
        assert min(first.values()) > (0, 0)
        assert {status["stream"]: (status["settled"], status["unmatched"]) for status in client.streams()} == first


def test_the_extracts_are_small_and_credited():
    data = files("driftband_daemon.app.demo") / "data"
    assert sum(len(file.read_bytes()) for file in data.iterdir()) < 1_000_000
    assert "CC0" in (data / "CREDIT.md").read_text()
