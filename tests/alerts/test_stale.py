"""The alarms `stale` and `idle` in the service. The tests run its job themselves, at times of their choosing."""

import itertools
from functools import partial

import pytest
from sqlalchemy import Engine, event

from driftband.model.times import format_time
from driftband.model.voids import Void
from driftband.stream import corrections
from driftband_daemon.jobs.maintenance import watch_streams
from driftband_daemon.writes import settle
from driftband_daemon.writes.arrival_pattern import DAY, HOUR, MINUTE
from tests.alerts.support import BAND, GIVEN
from tests.support.streams import sql


class Model:
    """Sends a prediction every minute, and with it the outcome of the one before."""

    def __init__(self, service, clock):
        self.service, self.clock, self._ids, self._last = service, clock, itertools.count(), None

    def run(self, minutes, predictions=True, outcomes=True):
        """Returns the alarms that fire at the end."""
        for _ in range(minutes):
            self.clock.time += MINUTE
            if outcomes and self._last is not None:
                self.service.observe("s", {"id": self._last, "outcome": 0}, wait=False)
                self.service.service.writer.run("s", settle.step)
            if predictions:
                self._last = next(self._ids)
                self.service.predict("s", {"id": self._last} | BAND)
            self.watch()
        return self.service.status("s")["alarms"]

    def watch(self):
        watch_streams(self.service.service.writer, self.service.service.schedule.task("watch"), self.clock.time)

    def alerts(self):
        return self.service.get("/v1/alerts")["items"]


@pytest.fixture
def model(start, clock):
    clock.time += 10 * HOUR
    return Model(start(GIVEN, role="api"), clock)


def test_it_fires_survives_a_restart_and_resolves(database_url, model, start):
    assert model.run(16) == []
    assert model.run(9, outcomes=False) == []
    model.service.stop()
    model.service = start(GIVEN, role="api")
    assert model.run(1, outcomes=False) == ["stale"]
    assert model.service.metrics()['driftband_alarm{alarm="stale",stream="s"}'] == 1
    model.service.stop()
    model.service = start(GIVEN, role="api")
    assert model.run(1, outcomes=False) == ["stale"]
    assert model.run(1) == []
    (alert,) = model.alerts()
    assert (alert["started_at"], alert["ended_at"]) == ("2026-01-05T10:26:00Z", "2026-01-05T10:28:00Z")
    assert alert["summary"].startswith("When it fired: No outcome has settled for 10 minutes")
    assert alert["evidence"] == {
        "silent_seconds": 600,
        "allowed_seconds": 591,
        "usual_delay_seconds": 60,
        "pending": 11,
    }


def test_nothing_is_late_while_nothing_is_pending(model):
    model.run(16)
    model.run(1, predictions=False)
    assert model.run(15, predictions=False, outcomes=False) == ["idle"]
    assert model.run(6, outcomes=False) == []
    assert model.run(5, outcomes=False) == ["stale"]


def test_a_few_unanswered_predictions_are_normal_where_many_never_get_an_outcome(model):
    for _ in range(8):
        model.run(1, outcomes=False)
        model.run(1)
    model.run(2, outcomes=False)
    assert model.run(20, predictions=False, outcomes=False) == ["idle"]
    assert model.run(32, outcomes=False) == ["stale"]


def test_predictions_that_stop_raise_idle_until_they_resume_or_that_is_accepted(database_url, model):
    model.run(16)
    assert model.run(8, predictions=False) == []
    assert model.run(3, predictions=False) == ["idle"]
    assert model.run(1) == []
    assert model.run(30, predictions=False) == ["idle"]
    (ended,) = model.service.post("/v1/streams/s/accept", {}, alarm="idle")["ended"]
    assert ended["summary"].startswith("When it fired: No prediction has come for")
    assert model.run(20, predictions=False) == []


@pytest.mark.parametrize(("notify", "alarms"), [(True, ["idle"]), (False, [])])
def test_predictions_from_a_queue_are_live_and_imported_ones_are_not(model, notify, alarms):
    for id in range(16):
        model.service.post("/v1/streams/s/events", [{"prediction": {"id": id} | BAND}], notify=notify)
        assert model.run(1, predictions=False) == []
    assert model.run(11, predictions=False) == alarms


def test_stale_counts_no_void_prediction_as_pending(model):
    model.service.predict("s", {"id": "mistake"} | BAND)
    model.service.service.writer.run("s", partial(corrections.void, request=Void(id="mistake")))
    model.run(16)
    assert model.run(10, outcomes=False) == ["stale"]
    assert model.alerts()[0]["evidence"]["pending"] == model.service.status("s")["pending"]


@pytest.mark.slow
def test_a_nightly_batch_of_predictions_is_idle_only_after_missed_nights(model):
    def hours(count):
        for _ in range(4 * count):
            model.clock.time += 15 * MINUTE
            # As if the worker had been running all along.
            sql(model.service, "UPDATE attendance SET until = ?", model.clock.time)
            model.watch()
        return model.service.status("s")["alarms"]

    for _ in range(8):
        model.run(1, outcomes=False)
        hours(24)
    assert model.alerts() == []
    assert hours(48) == ["idle"]


def test_a_young_stream_has_no_rhythm_to_break(model):
    model.run(3)
    assert model.run(40, outcomes=False) == []


def test_imported_history_is_never_stale(model):
    for batch in range(8):
        past = [(step, format_time(model.clock.time - DAY + step)) for step in range(10 * batch, 10 * batch + 10)]
        events = [{"at": at, "prediction": {"id": f"old{step}"} | BAND} for step, at in past]
        events += [{"at": past[-1][1], "outcome": {"id": f"old{step}", "outcome": 0}} for step, _ in past[:-1]]
        model.service.post("/v1/streams/s/events", events)
        model.run(1, predictions=False, outcomes=False)
    assert model.run(30, outcomes=False) == []


@pytest.mark.parametrize("jump", [20 * MINUTE, 364 * DAY, -7 * DAY], ids=["service down", "ahead", "back"])
def test_time_that_the_service_did_not_see_does_not_count(model, jump):
    model.run(16)
    model.clock.time += jump
    assert model.run(3, outcomes=False) == []
    assert model.run(12, outcomes=False) == ["stale"]
    assert model.run(1) == []


def test_two_replicas_raise_it_once(postgres_url, model, start):
    other = Model(start(GIVEN, role="api"), model.clock)
    model.run(16)
    for _ in range(11):
        model.run(1, outcomes=False)
        other.watch()
    assert [alert["firing"] for alert in model.alerts()] == [True]


def test_an_idle_tick_touches_no_stream(model):
    model.run(16)
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    model.watch()
    event.remove(Engine, "before_cursor_execute", note)
    assert len([text for text in statements if "attendance" not in text and not text.startswith("BEGIN")]) == 3
