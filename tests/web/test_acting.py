"""What a person on call does through the page: on PostgreSQL, behind a proxy, with the write token."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, traces, watched_page
from tests.support.proxy import nginx
from tests.support.streams import ROLLING, hour, teach
from tests.web.histories import load

pytestmark = pytest.mark.slow


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_exactly_the_rows_on_screen_are_voided(start):
    service = start(ROLLING)
    teach(service, [*range(100), *[1000] * 50], prefix="")
    with chromium() as context, watched_page(context) as page:
        page.may_write = True
        page.goto(f"{service.url}/#/streams/s?first=100&last=120")
        page.get_by_label("To", exact=True).fill("149")  # Without Enter.
        page.get_by_role("button", name="Void this range").click()
        expect(page.get_by_role("dialog")).to_contain_text("50 predictions will be voided")
        expect(page.get_by_role("dialog")).to_contain_text("row 100 to row 149, from the id 100 to 149")
        page.get_by_label("What is wrong").select_option("outcomes")
        expect(page.get_by_role("dialog")).to_contain_text("50 outcomes will be voided")
        confirm(page, "Void")
        assert [int(row["id"]) for row in service.history("s") if row.get("outcome_void")] == list(range(100, 150))
        expect(page.locator("tr", has_text="Voided 50 outcomes")).to_contain_text("row 100 to row 149")
        expect(page.locator(".figures div", has_text="Width now")).to_contain_text("180")

        page.get_by_role("button", name="Take back").click()
        page.goto(f"{service.url}/#/streams/s/audit")
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(page.locator(".card", has_text="Audit trail")).to_contain_text("void 1, 50 predictions, 50 outcomes")


def test_void_accept_adopt_and_sign_out(start, postgres_url, tmp_path):
    service = start(ROLLING, token="writer", read_token="reader")
    service.http.put("/v1/streams/s/settings", json={"window": 300, "timezone": "Asia/Tokyo"}).raise_for_status()
    errors = np.random.default_rng(0).normal(size=1500) * np.repeat([1, 4], [1300, 200])
    load(service, "s", ({"time": hour(n), "prediction": 0, "outcome": error} for n, error in enumerate(errors)))

    with nginx(tmp_path, "/tools/bands", service.url) as url, chromium() as context, watched_page(context) as page:
        page.may_write = True
        page.goto(f"{url}#/streams/s?from={hour(0)}")
        sign_in(page, "reader")
        expect(page.get_by_role("list", name="Alarms firing")).to_contain_text("drift")
        expect(page.get_by_role("button", name=re.compile("Accept|Void"))).to_have_count(0)
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("sessionStorage.length") == 0

        sign_in(page, "writer")
        page.locator("li", has_text="drift").get_by_role("button", name="Accept").click()
        confirm(page, "Accept")
        assert "drift" not in service.status("s")["alarms"]
        expect(page.get_by_role("button", name="Accept")).to_have_count(0)

        traces(page)
        box = page.locator(".plot").first.bounding_box()
        page.mouse.move(box["x"] + 400, box["y"] + 100)
        page.mouse.down()
        page.mouse.move(box["x"] + 500, box["y"] + 100, steps=3)
        page.mouse.up()
        expect(page.get_by_label("From")).not_to_have_value("2026-01-01T09:00")
        for end, local in (("From", "2026-01-10T00:00"), ("To", "2026-01-11T00:00")):
            page.get_by_label(end, exact=True).fill(local)
            page.keyboard.press("Enter")
            expect(page).to_have_url(re.compile(f"{end.lower()}=2026-01-(09|10)T15"))
            expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        page.get_by_role("button", name="Void this range").click()
        expect(page.get_by_role("dialog")).to_contain_text("24 predictions will be voided")
        page.get_by_label("Reason").fill("a <b>bad</b> day")
        confirm(page, "Void")
        voided = [row["time"] for row in service.history("s", void=True)]
        assert voided == [hour(n) for n in range(9 * 24 - 9, 10 * 24 - 9)]
        expect(page.locator("tr", has_text="a <b>bad</b> day")).to_contain_text("2026-01-10 to 2026-01-10 23:00")
        page.get_by_role("button", name="Take back").click()
        confirm(page, "Take back")
        assert service.history("s", void=True) == []

        page.get_by_role("link", name="What if").click()
        expect(page.get_by_text("These are the present settings")).to_be_visible()
        page.get_by_role("slider", name="Level").fill("80")
        page.get_by_role("button", name="Adopt").click()
        confirm(page, "Adopt")
        settings = service.get("/v1/streams/s/settings")
        assert (settings["levels"], settings["window"], settings["timezone"]) == ([0.8], 300, "Asia/Tokyo")
        expect(page.get_by_text("Earlier rows were issued at 90%")).to_be_visible()

        page.goto(f"{url}/#/streams/s/history")
        page.get_by_role("button", name="90% (former)").click()
        expect(page.locator(".sentence")).to_contain_text("of all 1,500 outcomes against a target of 90%")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        assert len(download.value.path().read_text().splitlines()) == 1501
