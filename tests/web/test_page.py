import csv
import re
import subprocess
import tomllib
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from driftband import Client, backtest
from driftband_daemon.jobs import maintenance
from driftband_daemon.sources.source import SourceError
from tests.answers.support import forecasts
from tests.sources.support import Warehouse, pulled
from tests.support.browser import MARKUP, chromium, tooltip_of_a_miss, traces, watched_page
from tests.support.programs import eventually, require
from tests.support.services import ThreadService
from tests.support.streams import ROLLING, hour, teach
from tests.web.histories import SETTINGS, decaying, load, shops, weather

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def context():
    with chromium() as context:
        yield context


@pytest.fixture
def page(context):
    with watched_page(context) as page:
        yield page


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        service = ThreadService(f"sqlite:///{tmp_path_factory.mktemp('site') / 'ledger.db'}", SETTINGS)
        stack.callback(service.stop)
        for name, rows in {"shops": shops(), "decaying": decaying(), "weather": weather()}.items():
            load(service, name, rows)
        maintenance.search_segments(service.service.writer, "shops")
        service.predict("single", {"time": hour(0), "prediction": 3.2})
        load(service, "ceiling", ({"id": str(error), "prediction": 0, "outcome": error % 7} for error in range(30)))
        marked = {"series": MARKUP, "prediction": 0, "labels": {MARKUP: MARKUP}}
        load(service, "marked", (marked | {"id": f"{MARKUP}{error}", "outcome": error} for error in range(12)))
        yield service


def test_the_overview_lists_the_worst_first_and_filters(page, site):
    page.goto(site.url)
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(6)
    expect(rows.first).to_contain_text(re.compile("decaying.*coverage.*target 90%"))
    expect(rows.first.get_by_role("img")).to_have_accessible_name(re.compile("Coverage went from"))
    page.get_by_role("button", name="In trouble").click()
    expect(page.get_by_role("link", name="weather")).to_have_count(0)
    page.get_by_label("Filter by name").fill("nothing")
    page.get_by_role("link", name="Show all streams").click()
    page.get_by_role("link", name="decaying").press("Enter")

    expect(page.locator(".sentence")).to_have_text(re.compile(r"Covering \d+\.\d% of .* target of 90%: too low\."))
    expect(page.get_by_role("list", name="Alarms firing")).to_contain_text("Coverage is")
    traces(page, 1)
    shapes = page.locator(".plot").nth(1).evaluate("plot => plot.layout.shapes")
    starts = [shape["x0"] for shape in shapes if shape.get("name") == "alarm"]
    assert starts
    assert all(hour(600) < start < hour(750) for start in starts)


def test_an_empty_service_leads_to_the_first_band_and_refreshes_by_itself(page, start):
    require("curl", package="curl")
    service = start()
    page.clock.install()
    page.goto(service.url)
    for title in ("No streams yet", "Send the first outcome", "Warming up", "Ready"):
        eventually(lambda title=title: page.clock.fast_forward(60_000) or title in page.inner_text("main"))
        if "DELETE" not in (command := page.inner_text("pre")):  # The warm-up may itself have got the first band.
            subprocess.run(command, shell=True, capture_output=True, check=True, env={"PATH": "/usr/bin:/bin"})
        eventually(lambda: service.status("example")["backlog"] == 0)
    eventually(lambda: page.clock.fast_forward(60_000) or "the 90% band is" in page.inner_text("main"))
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")

    page.route("**/v1/**", lambda route: route.abort())
    eventually(lambda: page.clock.fast_forward(600_000) or "may be out of date" in page.inner_text("#notice"))
    expect(page.get_by_role("link", name="example")).to_be_visible()
    page.faults[:] = [fault for fault in page.faults if "ERR_FAILED" not in fault]


def test_pickers_and_zoom_are_kept_in_the_address(page, site):
    page.goto(f"{site.url}/#/streams/shops")
    page.get_by_role("combobox", name="Series").fill("OUT")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(["south"])
    page.keyboard.press("Enter")
    page.get_by_label("Horizon").select_option("2")
    page.get_by_role("button", name="90%").click()
    expect(page).to_have_url(f"{site.url}/#/streams/shops?series=south&horizon=2&level=0.9")
    page.reload()

    rows, drawn = site.history("shops", series="south", horizon=2), traces(page)
    missed = [row for row in rows if row["intervals"][1]["covered"] is False]
    assert drawn["missed"]["y"] == [row["outcome"] for row in missed]
    assert [f"{time[:19]}Z" for time in drawn["missed"]["x"]] == [row["time"] for row in missed]
    assert len(drawn["pending"]["x"]) == 1
    assert drawn["unbounded"]["x"]
    share = 1 - len(missed) / (len(rows) - 1)
    expect(page.locator(".sentence")).to_contain_text(f"south · horizon 2 Covering {share:.1%} of all 199 outcomes")

    page.get_by_role("button", name="Errors").click()
    expect(page.get_by_role("heading", name="Outcomes less their predictions")).to_be_visible()
    assert traces(page)["missed"]["y"] == [row["outcome"] - 10 for row in missed]

    box = page.locator(".plot").first.bounding_box()
    page.mouse.move(box["x"] + 400, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 700, box["y"] + 100, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile("from=2026-01-0[56].*&to=2026-01-1[01]"))
    expect(page.get_by_role("button", name="Custom")).to_have_attribute("aria-pressed", "true")


def test_a_failing_group_or_segment_leads_to_its_rows(page, site):
    page.goto(f"{site.url}/#/streams/shops/failures?level=0.9")
    expect(page.get_by_role("heading", level=2)).to_have_text(
        ["Weak segments", "Coverage by series", "Coverage by horizon", "Coverage by offer"]
    )
    offers = page.locator(".card", has_text="Coverage by offer")
    expect(offers.get_by_role("link")).to_have_text(["yes", "no", "6"])  # The last one leads to the pending rows.
    page.get_by_role("link", name="yes", exact=True).click()
    expect(page.locator("tbody tr", has_text="offer yes")).to_have_count(25)
    page.go_back()

    page.get_by_role("link", name="label_offer").click()
    page.get_by_role("button", name="Missed").click()
    expect(page.locator("tbody tr", has_text=re.compile("missed.*offer yes"))).to_have_count(25)
    page.get_by_role("button", name="Older").click()
    expect(page.get_by_text("Page 2")).to_be_visible()
    page.reload()
    wanted = site.history("shops", label_offer="yes", covered=False, level=0.9, order="newest")
    expect(page.locator("tbody tr").first).to_contain_text(wanted[25]["time"][:13].replace("T", " "))
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == len(wanted)


def test_the_history_is_live_and_in_the_stream_s_zone(page, start):
    service = start(f'{ROLLING}timezone = "America/New_York"')
    times = ["2026-03-08T06:00:00Z", "2026-03-08T07:00:00Z"]  # The clocks go forward between them.
    service.predict("s", {"time": times[0], "prediction": 1})
    page.clock.install()
    page.goto(f"{service.url}/#/streams/s/history")
    expect(page.get_by_text("Times are in America/New_York")).to_be_visible()
    service.predict("s", {"time": times[1], "prediction": 1})
    page.clock.fast_forward(6000)
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(["2026-03-08 03:00", "2026-03-08 01:00"])
    page.get_by_role("link", name="Charts").click()
    assert traces(page)["pending"]["x"] == ["2026-03-08T01:00:00.000", "2026-03-08T03:00:00.000"]


def test_a_jump_in_width_and_every_void_can_be_seen(page, start):
    service = start('[defaults]\nmethod = "given"\n[streams.s]')
    page.goto(service.url)
    expect(page.get_by_role("heading", name="Waiting for the first predictions of s")).to_be_visible()
    reaches = [1] * 100 + [90] + [1] * 197 + [40] * 2
    bands = ({"prediction_lower": -reach, "prediction_upper": reach} for reach in reaches)
    load(service, "s", (band | {"id": id, "prediction": 0, "outcome": 0} for id, band in enumerate(bands)))
    for id in range(22):
        service.post("/v1/streams/s/void", {"first": id, "last": id})
    page.goto(f"{service.url}/#/streams/s")
    assert traces(page, 2)["off the scale"]["x"] == [100]
    assert 80 < page.locator(".plot").nth(2).evaluate("plot => plot.layout.yaxis.range[1]") < 100
    page.get_by_role("button", name="Show 17 more").click()
    expect(page.locator("tr:visible", has_text="Voided 1 prediction")).to_have_count(22)


def test_models_stand_side_by_side(page, start):
    service = start(ROLLING)
    for model, bias in (("old", 5), ("new", 0)):
        service.predict("s", [{"time": hour(n), "model": model, "prediction": bias} for n in range(100)])
    service.observe("s", [{"time": hour(n), "outcome": n % 3 / 10} for n in range(100)])
    page.clock.install()
    page.goto(f"{service.url}/#/streams/s/models")
    expect(page.locator("tbody tr")).to_contain_text([re.compile(r"old.*baseline.*4\.9"), re.compile(r"new.*0\.099")])
    expect(page.locator("tbody tr").last).to_contain_text(re.compile(r"better.*error .*% to .*on the same targets"))
    service.predict("s", [{"time": hour(100), "model": model, "prediction": 0} for model in ("old", "new")])
    service.observe("s", {"time": hour(100), "outcome": 0})
    page.clock.fast_forward(6000)
    expect(page.locator("tbody tr").last).to_contain_text("of 101")
    page.get_by_role("link", name="new").click()
    expect(page.get_by_role("heading", name="Intervals and outcomes")).to_contain_text("model new")
    assert len(traces(page)["covered"]["x"]) == 101


def test_quantiles_are_a_fan_and_totals_stand_beside_their_parent(page, start):
    service, frame = start(), forecasts(days=80, series=1)
    with Client(service.url) as client:
        client.configure("demand", quantiles="hub", totals=[[1, 3]], joint=[1, 3])
        client.import_frame("demand", frame)
        client.predict("demand.s", {"prediction": 1})
    page.goto(service.url)
    expect(page.locator("tbody a")).to_have_text(["demand", "demand.total-1-3", "demand.s"])
    page.goto(f"{service.url}/#/streams/demand?horizon=2")
    expect(page.locator(".sentence")).to_contain_text(re.compile("horizon 2 Covering .* of all 80 steps"))
    expect(page.get_by_text("Rolling coverage of single steps")).to_be_visible()
    issued = {entry["level"]: entry["value"] for entry in service.history("demand", horizon=2)[-1]["quantiles"]}
    drawn = traces(page)
    assert drawn["middle"]["y"][-1] == issued[0.5]
    assert {issued[0.1], issued[0.9]} <= set(drawn["fan 0.1"]["y"])
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("link", name="History").click()
    expect(page.locator('td[data-name="Q50%"]').first).to_have_text(f"{issued[0.5]:.4g}".replace("-", "\u2212"))
    expect(page.locator('td[data-name="Issued"]')).to_have_count(25)
    assert page.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
    page.set_viewport_size({"width": 1280, "height": 1000})
    page.goto(f"{service.url}/#/streams/demand")
    expect(page.get_by_text("Rolling coverage of whole runs")).to_be_visible()
    page.get_by_role("link", name="Where it fails").click()
    expect(page.get_by_role("columnheader", name="Runs")).to_be_visible()
    expect(page.get_by_role("columnheader", name="Steps")).to_be_visible()
    page.get_by_role("link", name="Total of horizons 1 to 3").click()
    expect(page.get_by_text("The total of horizons 1 to 3 of demand")).to_be_visible()

    replayed = service.get("/v1/page/demand/whatif", try_level=0.8)["tried"]
    summary = backtest(frame, levels=[0.8], quantiles="hub", joint=True).summary
    assert (replayed["runs"], replayed["coverage"]) == (summary.runs, summary.levels[0].coverage)


def test_the_slider_replays_and_shows_the_settings(page, site):
    page.goto(f"{site.url}/#/streams/shops/whatif?level=0.9")
    expect(page.get_by_text("These are the present settings")).to_be_visible()
    quantile = page.locator(".plot").nth(1).locator(".annotation-text")
    before, misses = float(quantile.text_content()), len(traces(page)["missed"]["x"])
    page.get_by_role("slider", name="Level").fill("60")
    expect(page).to_have_url(re.compile("try_level=0.6"))
    page.get_by_role("button", name="split").click()
    expect(page.locator("pre")).to_contain_text("split")
    assert tomllib.loads(page.inner_text("pre")) == {"method": "split", "levels": [0.6, 0.8]}
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    assert float(quantile.text_content()) < before
    assert len(traces(page)["missed"]["x"]) > 2 * misses

    page.get_by_role("slider", name="Level").fill("70")
    expect(page.get_by_text("Coverage with split at 70%")).to_be_visible()
    page.go_back()
    for tab in ("History", "What if"):
        expect(page.get_by_role("link", name=tab)).to_have_attribute("href", re.compile("try_level=0.6$"))
        page.get_by_role("link", name=tab).click()
    expect(page.get_by_text("Coverage with rolling at 60%")).to_be_visible()
    expect(page.get_by_role("slider", name="Level")).to_have_value("60")

    page.goto(f"{site.url}/#/streams/shops/whatif?try_method=given")
    expect(page.get_by_text("does not suit this stream")).to_be_visible()
    assert "422" in page.faults.pop()


def test_unusual_streams_draw_in_the_dark_on_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for place, shown in {
        "": "Streams",
        "streams/single": "nothing to judge",
        "streams/ceiling": "Distance to the bound",
        "streams/ceiling/history": "at most 6",
        "streams/weather/whatif": "Mean set size",
        "streams/weather/failures": "Coverage by class",
        "streams/shops/history": "offer no",
        "streams/decaying": "still firing",
        "streams/weather": "Probability given to the true class",
    }.items():
        page.goto(f"{site.url}/#/{place}")
        expect(page.locator("main")).to_contain_text(shown)
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place
        assert page.evaluate("[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)"), (
            place
        )
    assert all(1 <= size <= 3 for size in traces(page, 2)["width"]["y"] if size is not None)
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.get_by_role("button", name="Switch between light and dark").click()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")

    page.goto(f"{site.url}/#/streams/absent")
    expect(page.get_by_role("heading", name="No such stream")).to_be_visible()
    assert "404" in page.faults.pop()


def test_markup_stays_text(page, site):
    page.goto(f"{site.url}/#/streams/marked?series={quote(MARKUP)}")
    expect(tooltip_of_a_miss(page)).to_contain_text(f"Id {MARKUP}11")
    page.get_by_role("combobox", name="Series").click()
    expect(page.get_by_role("option", name=MARKUP)).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Where it fails").click()
    page.locator(".card", has_text=f"Coverage by {MARKUP}").get_by_role("link", name=MARKUP).click()
    expect(page.locator("tbody tr", has_text=f"{MARKUP} {MARKUP}")).to_have_count(12)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_page_asks_for_a_token_and_the_read_only_one_is_enough(page, start):
    service = start(ROLLING, token="writer", read_token="reader")
    teach(service, range(20))
    page.goto(f"{service.url}/#/streams/s/history")
    page.get_by_label("Token").fill("wrong")
    assert not page.faults
    page.keyboard.press("Enter")
    expect(page.get_by_text("That token was not accepted")).to_be_visible()
    assert "401" in page.faults.pop()
    page.get_by_label("Token").fill("reader")
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert (download.value.suggested_filename, len(download.value.path().read_text().splitlines())) == ("s.csv", 21)
    page.get_by_role("link", name="What if").click()
    expect(page.get_by_text("Replayed all 20 predictions")).to_be_visible()
    assert "reader" not in page.url


def test_long_names_and_many_rows_fit_a_phone(page, start):
    service, model = start(ROLLING), "canary-2027-01-02-gradient-boosting-with-holidays"
    classes = {"cancelled_by_the_customer_before_dispatch": 0.5, "on_time": 0.5}
    service.predict("c", [{"id": id, "probabilities": classes, "model": model} for id in range(1200)])
    service.observe("c", [{"id": id, "outcome": list(classes)[id % 2]} for id in range(1200)])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{service.url}/#/streams/c?range=all")
    traces(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator(".xtick text").evaluate_all(
        "all => all.every(e => !/rotate/.test(e.getAttribute('transform')))"
    )
    page.get_by_role("link", name="Where it fails").click()
    name = page.locator(".groups a", has_text="cancelled")
    lines_of_each_word = """link => [...link.childNodes].filter(node => node.data).map(node => {
        const range = new Range(); range.selectNode(node); return range.getClientRects().length })"""
    assert set(name.evaluate(lines_of_each_word)) == {1}


def test_a_source_that_is_down_or_skips_rows_is_never_shown_as_well(page, start, tmp_path):
    shop = Warehouse(f"sqlite:///{tmp_path / 'shop.db'}")
    shop.forecast(range(60))
    shop.forecast([60], prediction="junk")
    shop.sell(range(60))
    service = start(shop.settings(), role="api")
    pulled(service)
    page.goto(f"{service.url}/#/streams/s")
    expect(page.get_by_role("list", name="Source")).to_contain_text(re.compile("skipped 1 row.*junk"))
    shop.run("DROP TABLE sales")
    with pytest.raises(SourceError):
        pulled(service)
    page.reload()
    expect(page.get_by_role("list", name="Source")).to_contain_text("no such table: sales")
    page.goto(f"{service.url}/#/?troubled=true")
    expect(page.locator(".streams .badge")).to_have_text(["source down"])
