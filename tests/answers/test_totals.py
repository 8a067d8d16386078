"""A total is the sum of its run's live steps, whatever has happened to them, and costs no more than they do."""

import tracemalloc
from functools import partial
from random import Random

import polars as pl
import pytest
from sqlalchemy import NullPool, create_engine

from driftband import Client, DriftbandError, Monitor
from driftband.model.times import parse_time
from driftband_daemon.jobs import maintenance
from tests.answers.support import day, totals
from tests.release.support import restore

TOTAL = "s.total-1-2"


def run(*predictions, today=0, **fields):
    return [
        {"issued_at": day(today), "time": day(today + horizon), "horizon": horizon, "prediction": value} | fields
        for horizon, value in enumerate(predictions, 1)
    ]


def outcomes(*values, today=0):
    return [{"time": day(today + horizon), "outcome": value} for horizon, value in enumerate(values, 1)]


@pytest.fixture
def service(start, database_url):
    service = start('[defaults]\nmethod = "rolling"\nretain = "1d"')
    service.service.schedule.close()
    with Client(service.url) as service.client:
        service.client.configure("s", totals=[[1, 2]])
        yield service


def sums(service):
    items = service.history(TOTAL, void=False)
    return [
        (item["prediction"], None if item["intervals"][0]["covered"] is None else item["outcome"]) for item in items
    ]


def test_a_run_that_replaces_a_void_one_with_the_same_sum_has_a_new_total(service):
    monitor = Monitor(totals=[[1, 2]])
    for predict, observe, void in [
        (monitor.predict, monitor.observe, monitor.void),
        [partial(call, "s") for call in (service.client.predict, service.client.observe, service.client.void)],
    ]:
        predict(run(3, 7))
        void(issued_from=day(0))
        [total] = totals(predict(run(7, 3)))
        assert (total["prediction"], total.get("void")) == (10, None)
        observe(outcomes(4, 5))
    assert [item.get("void") for item in service.history(TOTAL)] == [1, None]
    assert sums(service) == [(10, 9)]
    assert service.client.status("s", total=(1, 2))["stream"] == TOTAL
    assert [monitor.status((1, 2))[key] for key in ("predictions", "settled")] == [1, 1]


def test_a_range_that_is_put_back_follows_what_happened_meanwhile(service):
    client = service.client
    for today in (0, 10, 20, 30):
        client.predict("s", run(500, 500, today=today))
    client.observe("s", outcomes(1, 2, today=10))
    client.configure("s", totals=[])
    for today in (0, 30):
        client.void("s", issued_from=day(today), issued_to=day(today + 1))
    client.predict("s", run(6, 6, today=30))
    client.observe("s", outcomes(3, today=10) + outcomes(8, 9, today=20), revise=True)
    client.configure("s", totals=[[1, 2]])
    assert sums(service) == [(1000, 5), (1000, 17), (12, None)]
    assert [total["prediction"] for total in totals(client.predict("s", run(5, 5)))] == [10]


def test_a_total_waits_for_the_outcome_of_a_step_that_was_moved(service):
    client = service.client
    client.predict("s", run(1, 2))
    client.observe("s", outcomes(1, 1))
    client.void("s", start=day(2), only="predictions")
    client.predict("s", run(1, 2)[1] | {"time": day(9)})
    assert sums(service) == [(3, None)]
    client.observe("s", time=day(9), outcome=1)
    assert sums(service) == [(3, 2)]


def test_when_a_step_is_voided_another_at_its_horizon_takes_over(service):
    client = service.client
    client.configure("s", joint=[1, 2])
    client.predict("s", [*run(1, 2), run(1, 4)[1] | {"time": day(3)}])
    client.observe("s", [{"time": day(number), "outcome": number} for number in (1, 3)])
    assert (sums(service), service.status("s")["levels"][0]["settled"]) == ([(3, None)], 0)
    client.void("s", start=day(2), end=day(3))
    assert (sums(service), service.status("s")["levels"][0]["settled"]) == ([(5, 4)], 1)


def test_retention_keeps_a_run_until_its_last_step_has_settled(service):
    def delete_before(number):
        writer, task = service.service.writer, service.service.schedule.task("retain")
        maintenance.delete_old_rows(writer, task, parse_time(day(number + 1)))

    client = service.client
    client.configure("s", joint=[1, 2])
    client.predict("s", run(1, 2))
    client.observe("s", time=day(1), outcome=5, known_at=day(1))
    delete_before(5)
    client.observe("s", time=day(2), outcome=6, known_at=day(6))
    assert (sums(service), service.status("s")["levels"][0]["settled"]) == ([(3, 11)], 1)
    delete_before(5)
    client.observe("s", time=day(2), outcome=7, revise=True)
    assert sums(service) == [(3, 12)]
    delete_before(7)
    assert service.history("s") == service.history(TOTAL) == []


def test_a_stream_of_the_first_release_that_is_named_like_a_total_is_an_ordinary_one(start, database_url):
    restore(database_url)
    ledger = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"), poolclass=NullPool)
    with ledger.begin() as connection:
        connection.exec_driver_sql(f"UPDATE streams SET name = '{TOTAL}' WHERE name = 'numbers'")
    teams = '[tokens.a]\nenv = "A"\nstreams = ["s"]\n[tokens.b]\nenv = "B"\nstreams = ["s.*"]\n'
    service = start(f'{teams}[streams."{TOTAL}"]\nretain = "100y"', token="root", A="a", B="b")
    for token, status in ("a", 403), ("b", 200):
        assert (
            service.http.get(f"/v1/streams/{TOTAL}", headers={"authorization": f"Bearer {token}"}).status_code == status
        )
    with Client(service.url, token="root") as client:
        assert (client.settings(TOTAL).retain, client.status(TOTAL)["total_of"]) == ("100y", None)
        client.predict(TOTAL, id="mine", prediction=1)
        assert client.erase(TOTAL, id="mine")["predictions"] == 1
        with pytest.raises(DriftbandError, match="another has that name"):
            client.configure("s", totals=[[1, 2]])
        client.predict("s", prediction=1)
        client.delete("s")
        assert client.status(TOTAL)["predictions"]


def test_a_run_that_lacks_a_horizon_is_named(service):
    client = service.client
    client.configure("s", totals=[[1, 7]])
    week = run(*[1] * 7, series="open") + run(*[1] * 7, series="shut")[:5]
    monitor = Monitor(totals=[[1, 7]])
    for predict, status in [
        (monitor.predict, monitor.status),
        (partial(client.predict, "s"), partial(client.status, "s")),
    ]:
        *others, last = predict(week)
        [lacking], [named] = last["incomplete"], status()["incomplete"]
        assert not any("incomplete" in reply for reply in others)
        assert lacking == named
        assert (named["series"], named["issued_at"], named["lacks"]) == ("shut", day(0), [6, 7])
        assert "send a prediction of 0" in named["advice"]
        with pytest.warns(UserWarning, match="shut.*lacks the horizons 6, 7.*send a prediction of 0"):
            predict(pl.DataFrame(week))
        assert totals(predict(run(*[0] * 7, series="shut")[5:]))[0]["prediction"] == 5
        assert not status().get("incomplete")


@pytest.mark.parametrize(("setting", "horizon"), [({"totals": [[1, 1000]]}, 1000), ({"joint": [1, 1000]}, 1)])
def test_memory_follows_the_steps_that_exist(setting, horizon):
    def send(monitor, count):
        targets = [{"series": f"s{number}", "time": day(horizon)} for number in range(count)]
        monitor.predict([target | {"issued_at": day(0), "horizon": horizon, "prediction": 1} for target in targets])
        monitor.observe([target | {"outcome": 1} for target in targets])
        assert monitor.status()["settled"] == count

    send(Monitor(method="rolling", **setting), 2)  # Compiles.
    tracemalloc.start()
    send(Monitor(method="rolling", **setting), 1000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("seed", range(3))
def test_steps_may_come_and_settle_in_any_order(seed):
    monitor, random = Monitor(method="rolling", totals=[[1, 40]], joint=[1, 40]), Random(seed)
    steps, known = run(*range(40)), outcomes(*range(40))
    random.shuffle(steps), random.shuffle(known)
    replies = [reply for start in range(0, 40, seed + 1) for reply in monitor.predict(steps[start : start + seed + 1])]
    assert [total["prediction"] for total in totals(replies)] == [780] == [replies[-1]["totals"][0]["prediction"]]
    for count, outcome in enumerate(known, 1):
        monitor.observe(outcome)
        assert monitor.status((1, 40))["settled"] == monitor.status()["levels"][0]["covered"] == (count == 40)


def test_a_monitor_keeps_a_total_for_as_long_as_its_steps():
    """With several models there are more totals than targets."""
    monitor, models = Monitor(method="rolling", totals=[[1, 2]], remember=2_000), "abc"
    shops = [str(shop) for shop in range(100)]
    for today in range(38):
        monitor.observe([{"series": shop, "time": day(today), "outcome": 1} for shop in shops if today])
        monitor.predict([row for s in shops for m in models for row in run(1, 1, today=today, series=s, model=m)])
    before = monitor.status(total=(1, 2))
    monitor.observe(series="0", time=day(26), outcome=100, revise=True)
    after = monitor.status(total=(1, 2))
    assert (after["predictions"], after["settled"]) == (before["predictions"], before["settled"])
    assert after["levels"][0]["covered"] == before["levels"][0]["covered"] - 2 * len(models)


def test_a_step_that_a_monitor_has_forgotten_can_come_again():
    monitor = Monitor(method="rolling", totals=[[1, 2]], remember=1)
    monitor.predict(run(1, 1) + run(1, 1, today=2))
    monitor.observe([{"time": day(step), "outcome": 1} for step in (1, 2, 3, 4)])
    monitor.predict(run(1, today=2))
    assert monitor.observe(time=day(3), outcome=5)["stored"] == 1
    assert monitor.status(total=(1, 2))["settled"] == 2
