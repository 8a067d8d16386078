"""What a planner looks for: the latest run, its totals, and the series whose outcomes do not come."""

import re
from collections import Counter
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

import driftband
from driftband_daemon.app.cli import app
from tests.support.browser import chromium, traces, watched_page

pytestmark = pytest.mark.slow
SETTINGS = {"method": "rolling", "sides": "upper", "minimum": 0, "quantiles": [0.1, 0.5, 0.9]}
LAST_DAY = date(2026, 12, 10)


def forecasts(names=("north", "south", "silent")):
    """Sixty daily runs of a week. The last predicts 173 for its sixth day, and the series `silent` has no outcomes."""
    rng, rows = np.random.default_rng(0), []
    for series in names:
        sold = {LAST_DAY - timedelta(days): rng.normal(160, 10) for days in range(60) if series != "silent"}
        for days in range(60):
            for horizon in range(1, 8):
                issued, predicted = LAST_DAY - timedelta(days), 160 + 13 * ((days, horizon) == (0, 6))
                row = {"series": series, "issued_at": issued, "time": issued + timedelta(horizon), "horizon": horizon}
                rows.append(row | {"prediction": float(predicted), "outcome": sold.get(row["time"])})
    return pl.DataFrame(rows, infer_schema_length=None)


def run_traces(page):
    plot = page.locator(".run-plot")
    expect(plot.locator(".main-svg").first).to_be_attached()
    return plot.evaluate("plot => Object.fromEntries(plot.data.map(({name, x, y}) => [name, {x, y}]))")


@pytest.fixture(scope="module")
def context():
    with chromium() as context:
        yield context


@pytest.fixture
def planned(service):
    with driftband.Client(service.url) as client:
        client.configure("s", **SETTINGS, totals=[[1, 7]])
        client.import_frame("s", forecasts())
        yield service, client


def test_the_latest_run_comes_first_with_its_total(planned, context):
    service, client = planned
    total = client.history("s.total-1-7", series="north")[-1]
    upper = total["intervals"][0]["upper"]
    with watched_page(context) as page:
        page.goto(f"{service.url}/#/streams/s?series=north")
        drawn = run_traces(page)
        assert drawn["pending"]["y"] == [160] * 5 + [173, 160]
        assert drawn["past"]["x"][-1].startswith("2026-12-10")
        expect(page.locator(".run")).to_contain_text("Latest runnorth · issued 2026-12-10")
        stock = f"{upper - total['prediction']:.4g}"
        expect(page.locator(".run")).to_contain_text(
            f"at most {upper:,.0f} over 11 to 17 December; safety stock {stock}"
        )
        assert 5 < traces(page, 2)["width"]["y"][-1] < 25  # The distance to the bound, and not the bound.

        page.get_by_label("Run", exact=True).select_option(label="Issued 2026-11-28")
        expect(page.locator(".run")).to_contain_text("Earlier run")
        expect(page.locator(".run")).to_contain_text("over 29 November to 5 December")
        expect(page.locator(".run")).to_contain_text("It was")

        expect(page.get_by_role("group", name="Range").get_by_role("button")).to_have_text(
            ["Recent", "7d", "30d", "All", "Custom"]
        )
        page.get_by_role("button", name="7d").click()
        expect(page.locator(".plot").first).to_have_accessible_name(re.compile("^9 predictions"))
        expect(page.get_by_role("heading", name="Intervals and outcomes")).to_contain_text("horizon 1 of each run")


def test_a_series_without_outcomes_heads_the_list_and_the_cards_follow_the_pick(planned, context):
    service, _ = planned
    with watched_page(context) as page:
        page.goto(f"{service.url}/#/streams/s/failures")
        first = page.locator(".card", has_text="Coverage by series").locator("tbody tr").first
        expect(first).to_contain_text("silent")
        whole = page.locator(".card", has_text="Quantiles").inner_text()
        expect(page.locator(".sentence.warning")).to_contain_text("but outcomes are overdue for series silent.")
        expect(first.get_by_role("link")).to_have_text(
            ["silent", "420", overdue := str(service.status("s")["overdue"])]
        )
        first.get_by_role("link", name=overdue).click()
        expect(page.get_by_role("button", name="Overdue")).to_have_attribute("aria-pressed", "true")
        expect(page.locator("tbody tr", has_text="silent").filter(has_text="overdue")).to_have_count(25)
        expect(page.locator("tbody td:nth-child(2)").first).to_contain_text("2026-12-0")  # No time yet to come.
        page.goto(f"{service.url}/#/streams/s/failures?series=north")
        expect(page.locator(".sentence:not(.warning)")).to_contain_text("north")
        expect(page.get_by_role("list", name="Alarms firing")).to_have_count(0)
        expect(page.locator(".figures")).to_contain_text("Pending28none overdueLast outcome2026-12-10")
        expect(page.locator(".card", has_text="Quantiles")).not_to_have_text(whole, use_inner_text=True)


def test_a_tap_on_a_phone_shows_a_point_and_keeps_the_range(planned, context):
    service, _ = planned
    phone = context.browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    with phone, watched_page(phone) as page:
        page.goto(address := f"{service.url}/#/streams/s?series=north&horizon=1&from=2026-11-20&to=2026-11-30")
        traces(page)
        point = page.locator(".plot").first.locator(".point").nth(3)
        point.scroll_into_view_if_needed()
        point.tap(force=True)
        expect(page.locator(".hovertext")).to_contain_text("Outcome")
        assert page.url == address


@pytest.mark.parametrize("option", ["totals", "total"])
def test_the_report_has_the_latest_run_and_its_total_and_fits_a_phone(context, tmp_path, option):
    frame = forecasts(["north" * 40, "silent"])
    driftband.backtest(frame, **SETTINGS, **{option: (1, 7)}).report(tmp_path / "report.html")
    with watched_page(context) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        assert run_traces(page)["pending"]["y"] == [160] * 5 + [173, 160]
        expect(page.locator(".run")).to_contain_text(re.compile("over 11 to 17 December; .* the 1,133 predicted."))
        expect(page.locator(".card", has_text="Coverage by series").locator("tbody tr").first).to_contain_text("silent")
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_plot_without_a_horizon_is_of_the_latest_run():
    figure = driftband.backtest(forecasts(), **SETTINGS, totals=[[1, 7]]).plot("north")
    drawn = {trace.name: trace for trace in figure.data}
    assert drawn["Prediction"].y.tolist() == [160] * 5 + [173, 160]
    assert (len(drawn["Recent outcomes"].y), len(drawn["90% quantile"].y)) == (14, 7)
    totals = driftband.backtest(forecasts(), **SETTINGS, total=(1, 7)).frame
    upper = totals.filter(series="north", issued_at=LAST_DAY)["upper_90"].item()
    words = f"<b>at most {upper:,.0f}</b> over 11 to 17 December; safety stock {upper - 1133:.4g}"
    assert figure.layout.title.subtitle.text == f"Total at 90%: {words} above the 1,133 predicted."


def test_groups_and_the_history_have_the_rows_that_the_status_counts_as_overdue(start, database_url):
    service, lost = start(), np.random.default_rng(0).choice(420, 6)
    frame = forecasts().with_columns(outcome=pl.when(~pl.int_range(pl.len()).is_in(lost.tolist())).then("outcome"))
    frame = frame.with_columns(
        outcome=pl.when(pl.col("outcome").is_not_null().all().over("series", "time")).then("outcome")
    )
    with driftband.Client(service.url) as client:
        client.configure("s", **SETTINGS, timezone="Asia/Tokyo")
        client.import_frame("s", frame)
    for _ in ("before", "after an outcome has come"):
        rows = service.history("s", overdue=True)
        assert len(rows) == service.status("s")["overdue"] > 350
        for by in ("series", "horizon"):
            groups = service.get("/v1/page/s/groups", by=by)["items"]
            assert Counter({group["value"]: group["overdue"] for group in groups}) == Counter(row[by] for row in rows)
        service.observe("s", {"series": rows[99]["series"], "time": rows[99]["time"], "outcome": 160})
    (alert,) = service.get("/v1/alerts", firing=True)["items"]
    assert (alert["subject"], alert["summary"][-10:]) == ("series silent", "00:00 JST.")
    assert "+09:00  FIRING" in CliRunner().invoke(app, ["status", "--url", service.url]).stdout
    assert 5 < service.metrics()['driftband_interval_width{level="0.9",stream="s"}'] < 25  # And the bound is near 175.
