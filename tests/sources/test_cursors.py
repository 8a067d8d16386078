"""`:since` moves on, and loses no row."""

from functools import partial

import pytest

from driftband import Client
from driftband_daemon.base import clock
from driftband_daemon.jobs import maintenance
from driftband_daemon.sources.pull import pull
from tests.sources.support import counts, lease_of, pulled
from tests.support.streams import hour

BY_TIME = "SELECT time, outcome FROM sales WHERE time >= :since"


def test_a_pull_reads_only_the_overlap_again_and_finds_rows_committed_late(idle, source):
    source.forecast([step for step in range(50) if step != 47])
    source.sell(range(47))
    service = idle(source.settings(overlap="150m"))
    assert pulled(service)["source"]["cursors"] == {"predictions": hour(49), "outcomes": hour(47)}
    source.forecast([47])
    status = pulled(service)
    assert counts(status) == (50, 47, 0)
    assert status["source"]["rows"] < (60 if source.is_sqlite else 10)  # A `T` sorts after all of its day's times.


def test_a_time_far_ahead_does_not_move_the_cursor(idle, source):
    source.forecast([0, 1, 24 * 365 * 500])
    source.sell([0, 24 * 365 * 500])
    service = idle(source.settings())
    assert pulled(service)["source"]["cursors"] == {"predictions": hour(1), "outcomes": hour(1)}
    source.forecast([2])
    source.sell([1, 2])
    assert counts(pulled(service)) == (4, 4, 0)


def test_an_outcome_that_appears_long_after_its_time_is_found(idle, source):
    source.forecast(range(200))
    source.sell(range(1, 200))
    service = idle(source.settings(outcomes=BY_TIME))
    assert counts(pulled(service)) == counts(pulled(service)) == (200, 199, 0)
    source.sell([0])
    assert counts(pulled(service)) == (200, 200, 0)
    assert pulled(service)["source"]["rows"] < 40


def test_an_outcome_that_never_comes_does_not_make_every_pull_read_everything(idle, sqlite_source, monkeypatch):
    sqlite_source.forecast([-11_001, 0])
    sqlite_source.sell(range(-11_000, 0))
    service, now = idle(sqlite_source.settings(outcomes=BY_TIME)), clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    pulled(service)
    assert [pulled(service)["source"]["rows"] > 100 for _ in range(3)] == [True, False, False]


def test_the_cursor_suits_whichever_time_the_query_compares(idle, source):
    source.add("sales", [{"time": hour(0), "known_at": hour(100), "outcome": 1}])
    service = idle(source.settings(outcomes="SELECT * FROM sales WHERE time >= :since"))
    pulled(service)
    source.add("sales", [{"time": hour(1), "known_at": hour(101), "outcome": 1}])
    assert pulled(service)["unmatched"] == 2


def test_updated_at_alone_moves_the_cursor_and_brings_old_corrections(idle, source):
    source.forecast(range(100))
    source.sell(range(100))
    query = "SELECT time, outcome, known_at AS updated_at FROM sales WHERE known_at >= :since"
    service = idle(source.settings(outcomes=query))
    pulled(service)
    source.run("UPDATE sales SET outcome = 7, known_at = :now WHERE time = :time", {"now": hour(500), "time": hour(20)})
    assert pulled(service)["source"]["cursors"]["outcomes"] == hour(500)
    assert service.history("s")[19]["outcome"] == 7


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_times_without_a_zone_and_dates_are_in_the_streams(idle, source, zone):
    source.run("CREATE TABLE daily (day date, made timestamp, value numeric)")
    queries = {
        "predictions": "SELECT day AS time, made AS issued_at, value AS prediction FROM daily WHERE made >= :since",
        "outcomes": "SELECT day AS time, value AS outcome FROM daily WHERE day >= :since",
    }
    service = idle(source.settings(f'timezone = "{zone}"', overlap="1s", **queries))
    source.add("daily", [{"day": "2026-01-02", "made": "2026-01-01 09:00:00", "value": 1.25}])
    pulled(service)
    source.add("daily", [{"day": "2026-01-03", "made": "2026-01-01 09:00:01", "value": 2}])
    assert counts(pulled(service)) == (2, 2, 0)
    expected = {"America/Los_Angeles": (hour(32), hour(17)), "Asia/Tokyo": (hour(15), hour(0))}
    first = service.history("s")[0]
    assert (first["time"], first["issued_at"], first["outcome"]) == (*expected[zone], 1.25)


@pytest.mark.parametrize("spelling", ["2026-01-01 {}:00:00", "2026-01-01T{}:00:00.000Z", "2026-01-01 {}:00:00-08:00"])
def test_sqlite_loses_no_row_however_it_spells_a_time(idle, sqlite_source, spelling):
    service = idle(sqlite_source.settings(overlap="1s"))
    for count, clock_hour in enumerate([10, 10, 11], 1):
        sqlite_source.add("forecasts", [{"id": count, "issued_at": spelling.format(clock_hour), "prediction": 0}])
        assert pulled(service)["predictions"] == count


def test_rows_that_retention_has_deleted_are_not_learned_again(idle, sqlite_source):
    sqlite_source.add("forecasts", [{"id": n, "issued_at": hour(n), "prediction": 0} for n in range(21)])
    sqlite_source.add("sales", [{"id": n, "known_at": hour(n + 1), "outcome": 1} for n in range(20)])
    service = idle(sqlite_source.settings('retain = "1d"', overlap="3h"))
    trim = partial(
        maintenance.delete_old_rows, service.service.writer, service.service.schedule.task("retain"), clock.now()
    )
    pulled(service)
    trim()
    assert len(service.history("s")) == 1
    sqlite_source.add("sales", [{"id": 20, "known_at": hour(21), "outcome": 1}])
    status = pulled(service)
    assert (counts(status), status["source"]["bad_rows"]) == ((21, 21, 0), 0)
    trim()
    assert counts(pulled(service)) == (21, 21, 0)


def test_retention_waits_for_a_first_pull_to_end(idle, sqlite_source):
    service = idle(sqlite_source.settings('retain = "1d"'))
    lease_of(service).claim(at_once=True)
    with Client(service.url) as client:
        target = {"time": hour(1)}
        events = [{"prediction": target | {"prediction": 0}}, {"at": hour(1), "outcome": target | {"outcome": 1}}]
        service.service.role = "all"
        client.replay("s", events)
    maintenance.delete_old_rows(service.service.writer, service.service.schedule.task("retain"), clock.now())
    assert len(service.history("s")) == 1


def test_sweeps_find_and_count_rows_behind_the_cursor(idle, source, monkeypatch):
    def after(seconds):
        later = clock.now() + seconds * 10**6
        monkeypatch.setattr(clock, "now", lambda: later)
        pull(lease_of(service))
        return service.status("s")

    source.forecast([step for step in range(1000) if step not in (0, 970)])
    source.sell([step for step in range(1000) if step not in (0, 970)])
    service = idle(source.settings())
    pulled(service)
    source.forecast([0, 970])
    source.sell([0, 970])
    source.run("UPDATE sales SET outcome = 7 WHERE time = :time", {"time": hour(950)})
    assert counts(after(60)) == (998, 998, 0)
    status = after(300)
    assert (counts(status), status["source"]["late_rows"]) == ((999, 999, 0), 3)
    assert [item["time"] for item in service.history("s") if item["outcome"] == 7] == [hour(950)]
    assert counts(after(86_400)) == (1000, 1000, 0)
    assert service.metrics()['driftband_source_late_rows_total{stream="s"}'] == 5


def test_a_sweep_that_fails_stops_no_pull(idle, sqlite_source):
    sqlite_source.forecast([100])
    fails = f"SELECT * FROM forecasts WHERE :since < '1901' OR :since > '{hour(48)}' OR json('bad')"
    service = idle(sqlite_source.settings(predictions=fails))
    pulled(service)
    status = pulled(service)["source"]
    assert (status["up"], "malformed JSON" in status["sweep_error"]) == (True, True)


@pytest.mark.parametrize("tickets_are_written", [False, True])
def test_an_outcome_is_awaited_whatever_was_issued_beside_its_prediction(sqlite_source, idle, tickets_are_written):
    rows = [{"time": hour(step), "issued_at": hour(at), "prediction": 0} for at, step in enumerate((200, 10, 100))]
    sqlite_source.add("forecasts", rows)
    sqlite_source.sell([99])
    service = idle(sqlite_source.settings(sweep="1h"))
    assert counts(pulled(service)) == (3, 1, 0)
    if tickets_are_written:
        service.service.writer.run("s", lambda stream: stream.save_state())
    sqlite_source.sell([9])
    assert counts(pulled(service)) == (3, 2, 0)
