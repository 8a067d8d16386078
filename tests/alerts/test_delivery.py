"""The outbox. Where a test runs the job itself, the service has the role `api`, and so no schedule of its own."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import structlog

from driftband.engine.alarms.signals import Change
from driftband.model.times import SECOND
from driftband_daemon.jobs.maintenance import watch_streams
from driftband_daemon.ledger import schema
from driftband_daemon.notify import delivery, receivers
from driftband_daemon.notify.delivery import LEASE, MIN_DURATION, ORPHANS_KEPT, REPEAT
from tests.alerts.support import BAND, BROKEN, GIVEN, HEALTHY, announce, notify, settle
from tests.support.programs import eventually, free_port
from tests.support.streams import hour, sql

WAITING = 'driftband_outbox_notifications{receiver="webhook-1"}'
REFUSED = 'driftband_notifications_refused_total{receiver="webhook-1"}'
FAILURES = 'driftband_notification_failures_total{receiver="webhook-1"}'


@pytest.fixture(autouse=True)
def patient_requests(monkeypatch):
    """A receiver hangs until the test lets it go on, however slowly the test runs."""
    monkeypatch.setattr(receivers, "DEADLINE", 120)


def dispatch(service, clock, after=0, wait=True):
    clock.time += after
    service.service.dispatcher.dispatch(service.service.schedule.task("notify"), clock.time)
    if wait:
        service.service.dispatcher.wait()


def changes(bodies):
    return [(body["subject"], body["firing"]) for body in bodies]


def test_nothing_is_queued_without_a_receiver(start):
    service = start(GIVEN)
    announce(service.service, True)
    assert sql(service, "SELECT * FROM outbox") == []


def test_a_notification_is_lost_only_with_its_alarm(start, inbox):
    service = start(notify(webhook=[inbox().url]), role="api")

    def fail(stream):
        stream.announce(Change(0, "drift", "", True, "", {}), stream.now)
        raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        service.service.writer.run("s", fail, create=True)
    assert service.metrics()[WAITING] == 0
    announce(service.service, True)
    announce(service.service, True)
    assert service.metrics()[WAITING] == 1


def test_a_receiver_that_was_down_gets_everything_in_order_after_a_restart(start, database_url, inbox, clock):
    receiver = inbox(503)
    service = start(settings := notify(webhook=[receiver.url]), role="api")
    for stream, subject, firing, step in [("s", "a", True, 1), ("t", "b", True, 1), ("s", "a", False, 1)]:
        clock.time += step
        announce(service.service, firing, subject, stream=stream)
    clock.time -= 3600 * SECOND
    announce(service.service, True, "a")

    dispatch(service, clock)
    for attempts, pause in enumerate([1, 2, 4, 8, 16, 32, 60, 60], 1):
        dispatch(service, clock, pause * SECOND - 1)
        assert len(receiver.requests) == attempts
        dispatch(service, clock, 1)
    assert (service.metrics()[WAITING], service.metrics()[FAILURES]) == (4, 9)
    service.stop()

    receiver.status, service = 200, start(settings, role="api")
    dispatch(service, clock, 60 * SECOND)
    assert changes(receiver.taken()) == [("a", True), ("b", True), ("a", False), ("a", True)]
    keys = [request.headers["Idempotency-Key"] for request in receiver.requests]
    assert keys == [request.body["id"] for request in receiver.requests]
    assert (len(set(keys[:10])), len(set(keys))) == (1, 4)
    assert service.metrics()[WAITING] == 0


def test_on_sqlite_a_dead_service_s_lease_is_not_waited_for(start, inbox, clock):
    receiver = inbox()
    service = start(settings := notify(webhook=[receiver.url]), role="api")
    dispatch(service, clock)
    announce(service.service, True)
    sql(service, "UPDATE receivers SET holder = 'killed', until = ?", clock.time + LEASE)
    service.stop()
    dispatch(start(settings, role="api"), clock)
    assert len(receiver.taken()) == 1


def test_delivery_goes_on_in_a_restored_database_that_never_knew_the_receiver(start, inbox):
    receiver = inbox()
    service = start(notify(webhook=[receiver.url]))
    eventually(lambda: sql(service, "DELETE FROM receivers RETURNING receiver"))
    announce(service.service, True)
    assert changes(receiver.wait_for(1)) == [("level 0.9", True)]


def test_a_receiver_that_hangs_holds_up_neither_the_others_nor_the_stream(start, inbox):
    hanging, healthy = inbox(), inbox()
    hanging.gate.clear()
    service = start(notify(webhook=[hanging.url, healthy.url]))
    settle(service, BROKEN)
    eventually(lambda: hanging.requests)
    settle(service, HEALTHY)
    assert changes(healthy.wait_for(2)) == [("level 0.9", True), ("level 0.9", False)]
    assert len(hanging.requests) == 1
    hanging.gate.set()
    assert hanging.wait_for(2) == healthy.taken()


@pytest.mark.parametrize("cause", ["HTTP 307", "TimeoutError", "ConnectError", "InvalidURL"])
def test_failures_do_not_show_the_url_and_redirects_are_not_followed(start, inbox, clock, monkeypatch, cause):
    elsewhere = inbox()
    receiver = inbox(307, [("Location", elsewhere.url)])
    if cause == "TimeoutError":
        monkeypatch.setattr(receivers, "DEADLINE", 0.1)
        receiver.gate.clear()
    broken = {"ConnectError": f"http://127.0.0.1:{free_port()}", "InvalidURL": "http://127.0.0.1:hunter2"}
    url = broken.get(cause, receiver.url).replace("//", "//me:hunter2@") + "/hunter2"
    service = start(notify(webhook=[url]), role="api")
    announce(service.service, True)
    with structlog.testing.capture_logs() as logs:
        dispatch(service, clock)
    assert [line["cause"] for line in logs] == [cause]
    assert not elsewhere.requests
    ledger = [sql(service, f"SELECT * FROM {table}") for table in schema.metadata.tables]
    assert "hunter2" not in str([logs, ledger, service.metrics(), service.service.dispatcher._registered])


def test_retry_after_is_honoured(start, inbox, clock):
    receiver = inbox(429, [("Retry-After", "20")])
    service = start(notify(slack=[receiver.url]), role="api")
    announce(service.service, True)
    for after, attempts in [(0, 1), (19, 1), (1, 2), (-86_400, 3)]:  # Last, the clock is set back.
        dispatch(service, clock, after * SECOND)
        assert len(receiver.requests) == attempts


def test_the_backlog_follows_a_reordered_or_corrected_url(start, database_url, inbox, clock):
    wrong, other, right = inbox(404), inbox(), inbox()
    service = start(notify(webhook=[wrong.url, other.url]), role="api")
    announce(service.service, True)
    dispatch(service, clock)
    service.reload(notify(webhook=[other.url, right.url]))
    dispatch(service, clock)
    assert changes(right.taken()) == changes(other.taken()) == [("level 0.9", True)]


def test_a_removed_receiver_s_backlog_is_kept_for_a_week(start, inbox, clock):
    service = start(settings := notify(webhook=[inbox(503).url]), role="api")
    announce(service.service, True)
    for after, kept in [(ORPHANS_KEPT - 1, 1), (2, 0)]:
        for text, step in [(settings, 0), (GIVEN, after)]:
            service.reload(text)
            dispatch(service, clock, step)
        assert len(sql(service, "SELECT * FROM outbox")) == kept


def test_of_three_replicas_one_sends_each_notification(start, postgres_url, inbox):
    receiver = inbox()
    replicas = [start(notify(webhook=[receiver.url]).replace("50ms", "200ms")) for _ in range(3)]

    def flap(index):
        for step in range(6):
            announce(replicas[(index + step) % 3].service, step % 2 == 0, stream=f"s{index}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(flap, range(3)))
    eventually(lambda: replicas[0].metrics()[WAITING] == 0)
    for replica in replicas:
        replica.stop()
    for index in range(3):
        assert [body["firing"] for body in receiver.taken() if body["stream"] == f"s{index}"] == [True, False] * 3


def test_a_replica_takes_over_from_one_that_stalls(start, postgres_url, inbox, clock):
    receiver = inbox()
    stalled, other = (start(notify(webhook=[receiver.url]), role="api") for _ in range(2))
    announce(stalled.service, True)
    announce(stalled.service, False)
    gate = receiver.gate
    gate.clear()
    dispatch(stalled, clock, wait=False)
    receiver.wait_for(1)
    dispatch(other, clock, LEASE - 1)
    assert len(receiver.requests) == 1
    dispatch(other, clock, 1, wait=False)
    receiver.wait_for(2)
    gate.set()
    stalled.service.dispatcher.wait()
    other.service.dispatcher.wait()
    first, again, ended = (body["id"] for body in receiver.taken())
    assert first == again != ended


def test_alertmanager_hears_of_an_alert_for_the_whole_hour_that_it_fires(start, inbox, clock):
    receiver = inbox()
    service = start(settings := notify(alertmanager=[f"{receiver.url}/prefix/"]), role="api")
    announce(service.service, True, "imported", notify=False)
    announce(service.service, True)
    dispatch(service, clock)
    service.stop()
    service = start(settings, role="api")
    for _ in range(12):
        told = len(receiver.requests)
        dispatch(service, clock, 10 * REPEAT)
        dispatch(service, clock, REPEAT - 1)
        (request,) = receiver.requests[told:]
        (alert,) = request.body
        assert (request.path, alert["labels"]["subject"]) == ("/prefix/api/v2/alerts", "level 0.9")
    assert alert["endsAt"] > "2026-01-05T02"

    announce(service.service, False)
    dispatch(service, clock)
    for after, repeated in [(REPEAT, 1), (9 * REPEAT, 1), (3 * REPEAT, 0)]:
        told = len(receiver.requests)
        dispatch(service, clock, after)
        assert len(receiver.requests) - told == repeated
        (alert,) = receiver.taken()[-1]
        assert alert["endsAt"] == service.get("/v1/alerts", firing=False)["items"][0]["ended_at"]
        assert alert["annotations"]["resolution"] == "Coverage is back at 91%."


def states(receiver):
    return [
        (alert["labels"]["subject"], "resolution" not in alert["annotations"])
        for body in receiver.taken()
        for alert in body
    ]


def test_a_brief_alert_outlasts_alertmanager_s_group_wait(start, inbox, clock):
    receiver = inbox()
    service = start(notify(alertmanager=[receiver.url]), role="api")
    announce(service.service, True, "brief")
    announce(service.service, False, "brief")
    for after in (0, REPEAT, MIN_DURATION - REPEAT - 1):
        dispatch(service, clock, after)
        assert states(receiver) == [("brief", True)]
    dispatch(service, clock, 1)
    assert states(receiver) == [("brief", True), ("brief", False)]


def test_alertmanager_is_told_that_a_deleted_stream_s_young_alert_has_ended(start, inbox, clock):
    receiver = inbox()
    service = start(notify(alertmanager=[receiver.url]), role="api")
    announce(service.service, True, "brief")
    dispatch(service, clock)
    service.http.delete("/v1/streams/s").raise_for_status()
    for after in (SECOND, MIN_DURATION):
        dispatch(service, clock, after)
    assert states(receiver) == [("brief", True), ("brief", False)]


def test_a_deleted_stream_s_alert_ends_under_the_labels_that_it_fired_with(start, inbox, clock):
    receiver = inbox()
    service = start(notify(alertmanager=[receiver.url]), role="api")
    service.http.put("/v1/streams/s/settings", json={"alert_labels": {"team": "pricing"}}).raise_for_status()
    follow = partial(service.service.schedule.task("settings").run, service.service.keeper.follow)
    follow()
    announce(service.service, True)
    dispatch(service, clock)
    service.http.delete("/v1/streams/s").raise_for_status()
    follow()
    dispatch(service, clock, MIN_DURATION)
    (fired,), (ended,) = receiver.taken()
    assert fired["labels"]["team"] == "pricing"
    assert ended["labels"] == fired["labels"]


@pytest.mark.parametrize("outage", [5, 3_600])
def test_an_alertmanager_that_comes_back_is_sent_the_present_state(start, database_url, inbox, clock, outage):
    receiver = inbox(503)
    service = start(notify(alertmanager=[receiver.url]), role="api")
    for subject, firing in [("over", True), ("again", True), ("over", False), ("again", False), ("again", True)]:
        announce(service.service, firing, subject)
        dispatch(service, clock)
    receiver.status = 200
    dispatch(service, clock, outage * SECOND)
    dispatch(service, clock, MIN_DURATION)
    assert set(states(receiver)) == {("over", False), ("again", True)}
    assert sql(service, "SELECT * FROM outbox") == []


def test_slack_is_sent_one_message_a_second(start, inbox, clock, monkeypatch):
    receiver, pauses = inbox(), []
    monkeypatch.setattr(delivery, "time", SimpleNamespace(sleep=lambda s: pauses.append((len(receiver.requests), s))))
    service = start(notify(slack=[receiver.url]), role="api")
    for subject in "abc":
        announce(service.service, True, subject)
    dispatch(service, clock)
    assert pauses == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (413, 1), (403, 4), (410, 4)])
def test_a_refused_message_is_set_aside_until_the_url_changes(start, database_url, inbox, clock, status, attempts):
    receiver, other = inbox(lambda body: status if body["subject"] == "bad" else 200), inbox()
    service = start(notify(webhook=[receiver.url]), role="api")
    announce(service.service, True, "bad")
    announce(service.service, True, "next")
    for _ in range(attempts):
        assert receiver.taken() == []
        dispatch(service, clock, 60 * SECOND)
    assert changes(receiver.taken()) == [("next", True)]
    assert (service.metrics()[WAITING], service.metrics()[REFUSED]) == (0, 1)
    service.reload(notify(webhook=[other.url]))
    dispatch(service, clock)
    assert changes(other.taken()) == [("bad", True)]


@pytest.mark.parametrize(("status", "messages"), [(404, 1), (408, 2), (429, 2)])
def test_a_refusal_that_may_pass_loses_nothing(start, inbox, clock, status, messages):
    receiver = inbox(status)
    service = start(notify(webhook=[receiver.url]), role="api")
    for subject in range(messages):
        announce(service.service, True, str(subject))
    for receiver.status in [status] * 8 + [200]:
        dispatch(service, clock, 60 * SECOND)
    assert len(receiver.taken()) == messages


def replay(service, outcomes, first=0):
    events = [
        {"at": hour(step)} | event
        for step, outcome in enumerate(outcomes, first)
        for event in ({"prediction": {"id": step} | BAND}, {"outcome": {"id": step, "outcome": outcome}})
    ]
    service.post("/v1/streams/s/events", events)


def test_an_episode_within_imported_history_is_told_to_nobody(start, database_url, inbox, clock):
    receiver = inbox()
    service = start(notify(webhook=[receiver.url]), role="api")
    watch = partial(watch_streams, service.service.writer, service.service.schedule.task("watch"))
    replay(service, BROKEN)
    watch(clock.time + 59 * SECOND)
    replay(service, HEALTHY + BROKEN, first=100)
    dispatch(service, clock)
    assert len(service.get("/v1/alerts")["items"]) >= 2
    assert receiver.taken() == []

    watch(clock.time + 61 * SECOND)  # The import is over, and its last episode is not.
    replay(service, HEALTHY, first=500)
    dispatch(service, clock)
    told = [body for body in receiver.taken() if body["alarm"] == "coverage"]
    assert [body["firing"] for body in told] == [True, False]
    assert told[0]["started_at"] > hour(399)


def test_an_imported_episode_is_told_once_live_outcomes_continue_it(start, database_url, inbox):
    receiver = inbox()
    service = start(notify(webhook=[receiver.url]))
    replay(service, BROKEN)
    settle(service, [9])
    assert changes(receiver.wait_for(1)) == [("level 0.9", True)]
