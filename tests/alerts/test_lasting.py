"""Alerts about what lasts, in the service: drift until it is accepted, and outcomes that do not come."""

import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import driftband
from driftband.model.alarms import ALARMS
from driftband.model.times import SECOND, format_time, parse_time
from driftband_daemon.app.cli import app
from driftband_daemon.base.clock import now as clock_now
from driftband_daemon.jobs.maintenance import watch_streams
from tests.alerts.support import BAND, GIVEN, notify, settle
from tests.support.programs import eventually
from tests.support.streams import checkpoint, hour


def errors(rows, scale, seed):
    return (scale * np.random.default_rng(seed).standard_normal(rows)).tolist()


def alerts(service, alarm):
    return [alert for alert in service.get("/v1/alerts")["items"] if alert["alarm"] == alarm]


def test_drift_stays_until_it_is_accepted_and_a_rebuild_repeats_that(start, database_url, inbox):
    receiver = inbox()
    service = start(notify(webhook=[receiver.url]))
    settle(service, errors(1_000, 0.05, 0))
    settle(service, errors(1_500, 0.3, 1))
    assert service.status("s")["alarms"] == ["drift"]
    assert service.metrics()['driftband_error_size_ratio{stream="s"}'] == pytest.approx(6, rel=0.25)

    printed = CliRunner().invoke(app, ["accept", "s", "--url", service.url]).stdout
    assert printed.startswith("Ended drift in s.")
    assert "accepted" in receiver.wait_for(2)[1]["resolution"]
    for rows in (0, 1_500):
        settle(service, errors(rows, 0.3, 2))
        before = checkpoint(service)
        service.rebuild("s")
        assert (checkpoint(service), service.status("s")["alarms"]) == (before, [])
    assert len(alerts(service, "drift")) == 1
    assert json.loads(CliRunner().invoke(app, ["accept", "s", "--url", service.url, "--json"]).stdout) == {"ended": []}
    for path, status in [("/v1/streams/missing/accept", 404), ("/v1/streams/s/accept?alarm=coverage", 400)]:
        assert service.http.post(path, json={}).status_code == status


def test_drift_ends_a_day_later_and_says_so(start, clock):
    service = start(GIVEN)
    settle(service, errors(1_000, 0.05, 0))
    for hours, alarms in [(0, ["drift"]), (23, ["drift"]), (2, [])]:
        clock.time += hours * 3600 * SECOND
        settle(service, errors(600, 0.3, hours))
        assert service.status("s")["alarms"] == alarms
    assert "That has lasted a day" in alerts(service, "drift")[0]["resolution"]


def test_lost_outcomes_raise_overdue_alike_in_every_way_in(start, database_url):
    service, monitor, rng = start(GIVEN), driftband.Monitor(method="given"), np.random.default_rng(0)
    outcomes = rng.normal(0, 0.608, 6_000)
    outcomes[3_000:][np.abs(outcomes[3_000:]) > 0.59] = np.nan
    for first in range(0, 6_000, 1_000):
        rows = [{"id": id} | BAND for id in range(first, first + 1_000)]
        known = [{"id": row["id"], "outcome": outcomes[row["id"]]} for row in rows if outcomes[row["id"]] < np.inf]
        service.predict("s", rows), service.observe("s", known), monitor.predict(rows), monitor.observe(known)
    status, frame = service.status("s"), pl.DataFrame({"id": range(6_000), "outcome": outcomes} | BAND)
    backtested = driftband.backtest(frame.fill_nan(None), method="given").summary.episodes
    assert "overdue" in status["alarms"]
    assert status["alarms"] == monitor.status()["alarms"] == sorted(e.alarm for e in backtested if e.ended is None)
    assert status["overdue"] == monitor.status()["overdue"] == pytest.approx(np.isnan(outcomes).sum(), abs=60)
    (level,) = status["levels"]
    assert level["recent_coverage"] > 0.93
    assert level["worst_case_coverage"] == pytest.approx(np.mean(np.abs(outcomes) <= 1), abs=0.01)
    assert level["recent_worst_case_coverage"] < level["worst_case_coverage"] + 0.02

    before = checkpoint(service)
    service.rebuild("s")
    assert checkpoint(service) == before
    with driftband.Client(service.url) as client:
        assert "overdue" not in [alert["alarm"] for alert in client.accept("s")]
        assert [alert["alarm"] for alert in client.accept("s", alarm="overdue")] == ["overdue"]
    monitor.accept(), monitor.accept("overdue")
    assert service.status("s")["alarms"] == monitor.status()["alarms"] == []


def test_voided_outcomes_are_not_overdue(start, database_url):
    service, monitor = start(GIVEN), driftband.Monitor(method="given")
    with driftband.Client(service.url) as client:

        def send(first):
            rows = [{"time": hour(step)} for step in range(first, first + 500)]
            predictions, outcomes = [row | BAND for row in rows], [row | {"outcome": 0} for row in rows]
            client.predict("s", predictions), client.observe("s", outcomes, wait=True)
            monitor.predict(predictions), monitor.observe(outcomes)

        send(0), send(500), send(1000)
        stretch = {"start": hour(1000), "end": hour(1400), "only": "outcomes"}
        client.void("s", reason="a stock-out", **stretch), monitor.void(**stretch)
        send(1500)
        client.observe("s", time=hour(1000), outcome=0.5, wait=True), monitor.observe(time=hour(1000), outcome=0.5)
    assert not alerts(service, "overdue")
    for status in (service.status("s"), monitor.status()):
        assert (status["pending"], status["overdue"], "overdue" in status["alarms"]) == (399, 0, False)
    before = checkpoint(service)
    service.rebuild("s")
    assert checkpoint(service) == before


def test_a_deadline_raises_overdue_by_the_clock(start, database_url, clock):
    service = start(GIVEN + 'outcome_within = "1h"', role="api")

    def after(minutes):
        clock.time += minutes * 60 * SECOND
        watch_streams(service.service.writer, service.service.schedule.task("watch"), clock.time)
        return [(alert["subject"], alert["firing"]) for alert in alerts(service, "overdue")]

    service.predict("s", [{"id": "now"} | BAND, {"id": "tomorrow", "time": "2026-01-06T00:00:00Z"} | BAND])
    assert after(59) == []
    assert after(2) == after(60) == [("outcome_within", True)]
    service.post("/v1/streams/s/events", [{"at": "2026-01-05T02:00:00Z", "outcome": {"id": "now", "outcome": 0}}])
    assert after(1) == [("outcome_within", False)]
    assert after(1_440)[0] == ("outcome_within", True)
    service.reload(GIVEN)
    assert after(1)[0] == ("outcome_within", False)


def test_outcomes_that_are_void_or_accepted_as_lost_do_not_miss_their_deadline(start, database_url, clock):
    service = start(GIVEN + 'outcome_within = "1h"')
    service.service.schedule.close()

    def is_overdue_later():
        clock.time += 2 * 3600 * SECOND
        watch_streams(service.service.writer, service.service.schedule.task("watch"), clock.time)
        return "overdue" in service.status("s")["alarms"]

    service.predict("s", {"id": "stock-out"} | BAND)
    service.observe("s", {"id": "stock-out", "outcome": 0})
    service.post("/v1/streams/s/void", {"id": "stock-out", "only": "outcomes"})
    assert not is_overdue_later()
    for id in ("lost", "lost too"):
        service.predict("s", {"id": id} | BAND)
        assert is_overdue_later()
        (ended,) = service.post("/v1/streams/s/accept", {}, alarm="overdue")["ended"]
        assert (ended["subject"], ended["evidence"]["overdue"]) == ("outcome_within", 1)
        assert not is_overdue_later()


def test_the_backtest_the_report_and_the_page_date_an_alarm_by_when_it_was_known(start, tmp_path):
    rows = {"time": [hour(step) for step in range(400)], "known_at": [hour(step + 144) for step in range(400)]}
    rows |= {"issued_at": [hour(step - 1) for step in range(400)], "outcome": [0] * 100 + [9] * 50 + [0] * 250}
    pl.DataFrame(rows | BAND).write_csv(path := tmp_path / "rows.csv")
    service, report = start(GIVEN), tmp_path / "report.html"
    printed = CliRunner().invoke(app, ["backtest", str(path), "--method", "given", "--json", "--report", str(report)])
    started_at = json.loads(printed.stdout)["episodes"][0]["started_at"]
    CliRunner().invoke(app, ["import", str(path), "--stream", "s", "--url", service.url], catch_exceptions=False)
    assert started_at > hour(244)
    assert service.get("/v1/alerts")["items"][-1]["started_at"] == started_at
    assert service.get("/v1/page/s/timeline")["periods"][0]["start"] == parse_time(started_at) / 1000
    assert f'"start":{parse_time(started_at) // 1000}' in report.read_text()


def test_erasing_a_series_ends_its_alert_without_naming_it(start, inbox):
    hook = inbox()
    service = start(f'[defaults]\nmethod = "given"\n[notify]\nwebhook = ["{hook.url}"]')
    rows = [{"id": id, "series": "Acme" if id % 20 == 0 else f"s{id % 20}"} for id in range(4000)]
    service.predict("s", [row | {"prediction": 0, "prediction_lower": -1, "prediction_upper": 1} for row in rows])
    service.observe("s", [row | {"outcome": 1.1 if row["series"] == "Acme" else row["id"] % 7 / 7} for row in rows])

    def sent():
        return [request.body for request in hook.requests if request.body["alarm"] == "group"]

    eventually(sent)
    assert service.http.delete("/v1/streams/s?series=Acme").status_code == 200
    eventually(lambda: len(sent()) == 2)
    start, end = sent()
    assert (end["episode"], end["firing"], "Acme" in str(end)) == (start["episode"], False, False)


def test_an_outcome_that_is_dated_ahead_ends_no_drift(start):
    service, monitor = start(GIVEN), driftband.Monitor(method="given")
    outcomes = [{"id": id, "outcome": error} for id, error in enumerate(errors(1_000, 0.05, 0) + errors(900, 0.3, 1))]
    outcomes[1_800]["known_at"] = ahead = format_time(clock_now() + 2 * 86_400 * SECOND)
    rows = [{"id": id} | BAND for id in range(1_900)]
    service.predict("s", rows), monitor.predict(rows), monitor.observe(outcomes[:1_800])
    for _ in range(2):  # A retry is still free.
        service.observe("s", outcomes)
    for outcome in outcomes[1_800:]:
        monitor.observe(outcome)
    service.rebuild("s")
    assert service.status("s")["alarms"] == monitor.status()["alarms"] == ["drift"]
    assert max(row["known_at"] for row in service.history("s")) < ahead


def test_drift_and_its_reference_outlast_a_change_of_levels(start):
    service = start(GIVEN)
    settle(service, errors(1_000, 0.05, 0))
    settle(service, errors(300, 0.15, 1))
    service.reload(GIVEN + "levels = [0.8]")
    eventually(lambda: service.status("s")["levels"][0]["level"] == 0.8)
    settle(service, errors(300, 0.15, 2))
    assert [alert["firing"] for alert in alerts(service, "drift")] == [True]
    assert service.status("s")["errors"]["ratio"] == pytest.approx(3, rel=0.25)


def test_a_live_batch_s_alarm_starts_at_its_own_row_and_exports_its_evidence(start):
    service = start(GIVEN)
    rows = [{"time": hour(step)} for step in range(900)]
    service.predict("s", [row | BAND for row in rows])
    service.observe("s", [row | {"outcome": 9 * (500 <= step < 540)} for step, row in enumerate(rows)])
    (alert,), periods = alerts(service, "coverage"), service.get("/v1/page/s/timeline")["periods"]
    assert alert["evidence"]["began_at"] == hour(500)
    assert all(parse_time(hour(500)) < period["start"] * 1000 < parse_time(hour(540)) for period in periods)
    own, metrics = '{alarm="coverage",stream="s",subject="level 0.9"}', service.metrics()
    assert metrics[f"driftband_alert_coverage_ratio{own}"] == alert["evidence"]["coverage"] == 0
    assert metrics[f"driftband_alert_outcomes{own}"] == alert["evidence"]["settled"] >= 10
    assert metrics[f"driftband_alert_began_timestamp_seconds{own}"] == parse_time(hour(500)) / SECOND


def test_the_status_says_that_a_label_has_stopped_coming(start):
    service = start(GIVEN + 'group_by = ["region"]\nexport_labels = ["region"]')
    for label, missing, shown in [("region", [], {"0", "1"}), ("area", ["region"], set())]:
        rows = [{"id": f"{label}{id}"} for id in range(200)]
        service.predict("s", [row | BAND | {"labels": {label: str(id % 2)}} for id, row in enumerate(rows)])
        service.observe("s", [row | {"outcome": 0} for row in rows])
        status = service.status("s")
        assert (status["missing_labels"], {group["value"] for group in status["groups"]}) == (missing, shown)
    assert "`region` has stopped coming" in CliRunner().invoke(app, ["status", "--url", service.url]).stdout


def test_the_share_of_predictions_that_were_served_a_fallback_is_a_metric(start):
    service, served = start(GIVEN), {"served": [{"level": 0.9, "lower": -2, "upper": 2}]}
    for first, extra, share in [(0, {}, 0), (250, served, 0.5), (250, served, 0.5), (500, served, 1), (750, {}, 0.5)]:
        service.predict("s", [{"id": id} | BAND | extra for id in range(first, first + 250)])
        assert service.metrics()['driftband_served_ratio{stream="s"}'] == share


def test_severity_is_a_stream_s_own_and_an_alarm_that_is_off_tells_nobody(start, inbox):
    hook = inbox()
    settings = notify(webhook=[hook.url]) + '[streams.s]\nseverity = {coverage = "warning", drift = "%s"}'
    service = start(settings % "off")
    settle(service, errors(1_000, 0.3, 0) + errors(200, 9, 1))
    assert service.status("s")["alarms"] == ["coverage", "drift"]
    exported = {name: service.metrics()[f'driftband_alarm_severity{{alarm="{name}",stream="s"}}'] for name in ALARMS}
    assert exported == dict.fromkeys(ALARMS, 1) | {"drift": 0}
    assert [(sent["alarm"], sent["severity"]) for sent in hook.wait_for(1)] == [("coverage", "warning")]
    service.reload(settings % "critical")
    settle(service, errors(1, 9, 2))
    assert [(sent["alarm"], sent["severity"]) for sent in hook.wait_for(2)[1:]] == [("drift", "critical")]
