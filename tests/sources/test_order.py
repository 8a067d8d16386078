"""Pulled rows get the intervals that a backtest of the joined tables gives."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import driftband
from driftband_daemon.sources.pull import pull
from driftband_daemon.sources.sql import queries, spill
from tests.sources.support import counts, lease_of, pulled
from tests.support.streams import ROLLING, bounds, hour, sql, teach

ACI = '[defaults]\nmethod = "aci"\n'


def tables(hours=60):
    """Two series at two horizons, with outcomes up to three hours late."""
    rng = np.random.default_rng(0)
    forecasts = [
        {
            "series": name,
            "time": hour(step + ahead),
            "horizon": ahead,
            "issued_at": hour(step),
            "prediction": rng.normal(),
        }
        for step in range(hours)
        for name in "ab"
        for ahead in (1, 2)
    ]
    sales = [
        {"series": name, "time": hour(step), "known_at": hour(step + int(rng.integers(4))), "outcome": rng.normal()}
        for step in range(1, hours)
        for name in "ab"
    ]
    return forecasts, sales


def backtested(forecasts, sales):
    joined = pl.DataFrame(forecasts).join(pl.DataFrame(sales), on=["series", "time"], how="left", maintain_order="left")
    result = driftband.backtest(joined, method="aci").frame
    return {row[:3]: row[3:] for row in result["series", "time", "horizon", "lower_90", "upper_90"].rows()}


def issued(service):
    intervals = {}
    for item in service.history("s"):
        ((lower, upper),) = bounds(item)
        key = item["series"], item["time"], item["horizon"]
        intervals[key] = (-np.inf if lower is None else lower, np.inf if upper is None else upper)
    return intervals


def test_a_first_pull_that_is_cut_short_and_resumed_gives_the_backtests_intervals(idle, source):
    forecasts, sales = tables(600)  # More than one transaction's rows.
    source.add("forecasts", forecasts)
    source.add("sales", sales[::-1])
    service = idle(source.settings(defaults=ACI))
    lease = lease_of(service)
    lease.cancelled = SimpleNamespace(is_set=lambda: service.status("s")["predictions"] > 0)
    pull(lease)
    status = service.status("s")
    assert 0 < status["predictions"] < len(forecasts)
    assert (status["source"]["up"], status["source"]["cursors"]) == (None, {})
    service.stop()

    service = idle(source.settings(defaults=ACI))
    assert counts(pulled(service)) == (2400, 2394, 0)
    assert issued(service) == backtested(forecasts, sales)


def test_later_pulls_that_hold_predictions_and_their_outcomes_look_no_further_ahead(idle, source, database_url):
    forecasts, sales = tables()
    service = idle(source.settings(defaults=ACI))
    for start, end in [(0, 20), (20, 21), (21, 45), (45, 70)]:
        source.add("forecasts", [row for row in forecasts if hour(start) <= row["issued_at"] < hour(end)])
        source.add("sales", [row for row in sales if hour(start) <= row["known_at"] < hour(end)])
        status = pulled(service)
    assert issued(service) == backtested(forecasts, sales)
    assert counts(pulled(service)) == counts(status) == (240, 234, 0)


def test_without_times_of_issue_the_order_is_that_of_a_file(idle, sqlite_source):
    forecasts, sales = tables()
    for row in forecasts + sales:
        row.pop("issued_at", None), row.pop("known_at", None)
    sqlite_source.add("forecasts", forecasts)
    sqlite_source.add("sales", sales)
    service = idle(sqlite_source.settings(defaults=ACI, predictions="SELECT * FROM forecasts WHERE time >= :since"))
    assert any("no `issued_at`" in line for line in pulled(service)["source"]["order"])
    assert issued(service) == backtested(forecasts, sales)


def test_an_outcome_whose_time_cannot_say_when_it_was_known_comes_last(idle, sqlite_source):
    sqlite_source.add("forecasts", [{"time": hour(n), "issued_at": hour(n + 0.5), "prediction": 0} for n in range(30)])
    sqlite_source.add("sales", [{"time": hour(n), "outcome": n} for n in range(30)])
    service = idle(sqlite_source.settings())
    status = pulled(service)
    assert counts(status) == (30, 30, 0)
    assert {item["status"] for item in service.history("s")} == {"warming_up"}
    assert "comes last; there are 30" in status["source"]["order"][-1]


@pytest.mark.parametrize("timed", ["", "issued_at", "known_at"])
def test_rows_with_ids_need_no_times(idle, sqlite_source, timed):
    at = {"issued_at": {}, "known_at": {}, "": {}}
    for n in range(12):
        at[timed] = {timed: hour(n)} if timed else {}
        sqlite_source.add("forecasts", [{"id": n, "prediction": 0} | at["issued_at"]])
        sqlite_source.add("sales", [{"id": n, "outcome": n} | at["known_at"]])
    sqlite_source.run("DELETE FROM sales WHERE id = '11'")
    service = idle(sqlite_source.settings(predictions="SELECT * FROM forecasts"))
    assert counts(pulled(service)) == counts(pulled(service)) == (12, 11, 0)
    assert bounds(service.history("s", id="11")[0]) == [[-10, 10]]


def test_only_pulls_after_the_first_notify(idle, sqlite_source):
    def add(steps, missing_every):
        sqlite_source.forecast(steps)
        sqlite_source.sell([step for step in steps if step % missing_every == 0], 9)
        sqlite_source.add("sales", [{"time": hour(step + 1), "outcome": 1} for step in steps if step % missing_every])

    band = "SELECT *, -2 AS prediction_lower, 2 AS prediction_upper FROM forecasts WHERE issued_at >= :since"
    receiver = '[notify]\nwebhook = ["http://127.0.0.1:9/"]\n[defaults]\nmethod = "given"\n'  # Idle, so never called.
    service = idle(sqlite_source.settings(predictions=band, defaults=receiver))
    add(range(200), 10), add(range(200, 400), 2), add(range(400, 1000), 10)
    assert "coverage" not in pulled(service)["alarms"]
    assert "coverage" in {alert["alarm"] for alert in service.get("/v1/alerts")["items"]}
    assert sql(service, "SELECT count(*) FROM outbox") == [(0,)]

    add(range(1000, 1200), 2)
    assert "coverage" in pulled(service)["alarms"]
    assert sql(service, "SELECT count(*) FROM outbox") > [(0,)]


def test_history_older_than_a_streams_own_rows_is_taken(idle, sqlite_source):
    sqlite_source.forecast(range(5))
    sqlite_source.sell(range(5), 1000)
    service = idle(sqlite_source.settings())
    service.predict("s", {"id": "live", "prediction": 0})
    status = pulled(service)
    assert (counts(status), status["source"]["bad_rows"]) == ((6, 5, 0), 0)


def test_edited_queries_read_everything_again(idle, sqlite_source):
    query = "SELECT time, prediction FROM forecasts WHERE time >= :since"
    service = idle(sqlite_source.settings(predictions=query))
    for step in (50, 51):
        sqlite_source.forecast([step])
        pulled(service)
    service.reload(sqlite_source.settings(predictions=f"{query} ORDER BY time"))
    sqlite_source.forecast([0, 1, 52, 53])
    status = pulled(service)
    assert [item["time"] for item in service.history("s")] == [hour(step) for step in (51, 52, 1, 2, 53, 54)]
    assert status["source"]["bad_rows"] == 0


def test_a_source_settles_predictions_that_came_over_http(start, idle, sqlite_source):
    live = start(ROLLING)
    teach(live, [1] * 3)
    live.predict("s", {"time": hour(1), "prediction": 0})
    live.stop()
    sqlite_source.sell([0])
    assert counts(pulled(idle(sqlite_source.settings()))) == (4, 4, 0)


@pytest.mark.parametrize("dropped", [(), ("known_at",), ("issued_at", "known_at")])
def test_a_pull_in_windows_takes_every_row_once_and_looks_no_further_ahead(idle, sqlite_source, monkeypatch, dropped):
    monkeypatch.setattr(spill, "WINDOW_ROWS", 40)  # Only sizes, so that a small table is a large one.
    monkeypatch.setattr(queries, "FETCH_ROWS", 25)
    forecasts, sales = ([{k: v for k, v in row.items() if k not in dropped} for row in rows] for rows in tables())
    # Each outcome is the hour at which it was known, so a bound shows the latest that had been learned.
    hours = {hour(step): step for step in range(70)}
    forecasts = [row | {"prediction": 0} for row in forecasts]
    sales = [row | {"outcome": hours[row.get("known_at", row["time"])]} for row in sales]
    sqlite_source.add("forecasts", sorted(forecasts, key=lambda row: row["series"]))
    sqlite_source.add("sales", sales[::-1])
    if not dropped:  # An earlier value of an outcome, in another window.
        sqlite_source.add("sales", [sales[-1] | {"known_at": hour(0), "outcome": 99}])
    query = "SELECT * FROM forecasts WHERE time >= :since"
    service = idle(sqlite_source.settings("window = 9", predictions=query))
    assert counts(pulled(service)) == counts(pulled(service)) == (240, 234, 0)
    assert not any(item.get("revisions") or item["outcome"] == 99 for item in service.history("s"))
    behind = [hours[time] - ahead - upper for (_, time, ahead), (_, upper) in issued(service).items() if upper < np.inf]
    assert len(behind) > 150
    assert min(behind) >= 0
    assert np.mean(behind) < 1


def test_a_revision_over_http_stands_until_the_source_changes(sqlite_source, idle):
    sqlite_source.forecast([0])
    sqlite_source.sell([0], outcome=1)
    service, seen = idle(sqlite_source.settings()), []
    pulled(service)
    service.observe("s", {"time": hour(1), "outcome": 2}, revise=True, wait=False)
    for value in (1, 3, 1):
        sqlite_source.run(f"UPDATE sales SET outcome = {value}")
        pulled(service)
        seen.append(service.history("s")[0]["outcome"])
    assert seen == [2, 3, 1]
