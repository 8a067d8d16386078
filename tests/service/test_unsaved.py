"""Pages and tickets are written late, and whoever comes next makes the rest again with the same bits."""

import numpy as np
import pytest

from driftband_daemon.writes import unsaved
from tests.support.streams import bounds, checkpoint, hour, play, rounds, sql, teach


@pytest.fixture
def small_limits(monkeypatch):
    """So that a short history is saved often, in part and in whole, and is gone through again in many parts."""
    monkeypatch.setattr(unsaved, "_MOST", 40)
    monkeypatch.setattr(unsaved, "_PART", 5)
    monkeypatch.setattr(unsaved, "has_many_tickets", lambda held, engine: len(held) > 14)
    monkeypatch.setattr(unsaved, "_LARGE", 2)


def send(pick, stream):
    """Rounds with a correction and a void that is taken back, each request to the service that `pick` gives."""
    replies = []
    for step, (outcomes, predictions) in enumerate(rounds(45)):
        pick().observe(stream, outcomes)
        replies += pick().predict(stream, [row | {"labels": {"parity": str(step % 2)}} for row in predictions])
        if step == 20:
            void = pick().post(f"/v1/streams/{stream}/void", {"from": hour(step), "series": "s1", "reason": "a test"})
            assert pick().http.delete(f"/v1/streams/{stream}/void/{void['id']}").status_code == 200
            pick().rebuild(stream)
    return replies


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("seed", range(2))
def test_replicas_that_take_turns_answer_as_one_does(postgres_url, start, seed):
    replicas, rng = [start(), start(), start()], np.random.default_rng(seed)
    expected = send(lambda: replicas[0], "unbroken")
    assert send(lambda: replicas[rng.choice(3, p=[0.6, 0.3, 0.1])], "s") == expected
    ((waiting, pending),) = sql(replicas[0], "SELECT max(unsaved), max(issued - settled) FROM heads")
    assert 0 < waiting < 40
    assert checkpoint(replicas[1]) == checkpoint(replicas[0], "unbroken")
    assert sql(replicas[0], "SELECT sum(length(numbers)) / 16 FROM tickets")[0][0] <= 4 * pending


@pytest.mark.usefixtures("small_limits")
def test_a_service_that_forgets_all_between_requests_answers_the_same(service):
    def forgetful():
        service.service.writer.run("s", lambda stream: stream.memory.engines.clear(), create=True)
        return service

    assert send(forgetful, "s") == send(lambda: service, "unbroken")
    assert checkpoint(service) == checkpoint(service, "unbroken")


def test_only_tickets_that_wait_in_great_numbers_are_written(service):
    teach(service, range(1500))
    service.predict("s", [{"id": number, "prediction": 0} for number in range(1500)])
    assert sql(service, "SELECT count(*) FROM tickets") == [(0,)]
    service.predict("s", [{"id": number, "prediction": 0} for number in range(1500, 3000)])
    assert sql(service, "SELECT sum(length(numbers)) / 8 FROM tickets") == [(3000,)]


def test_an_outcome_that_is_revised_before_it_settles_is_learned_as_revised(start):
    service = start('[defaults]\nmethod = "rolling"\n[worker]\nsettle_every = "1d"')
    service.predict("s", [{"id": number, "prediction": 0} for number in range(200)])
    for outcome in (1, 7):
        service.post(
            "/v1/streams/s/outcomes", [{"id": number, "outcome": outcome} for number in range(200)], revise=True
        )
    assert service.status("s")["backlog"] == 200
    service.observe("s", [])
    assert bounds(service.predict("s", {"prediction": 0})) == [[-7, 7]]


def test_a_lost_ticket_is_noticed(start):
    steps, service = list(rounds(20)), start()
    expected = play(service, steps, "unbroken")
    replies = play(service, steps[:10])
    checkpoint(service)
    replies += play(service, steps[10:12])
    sql(service, "DELETE FROM tickets")
    service.stop()
    assert replies + play(start(), steps[12:]) == expected
