from zoneinfo import ZoneInfo

import pytest

from driftband.model.times import parse_time, to_datetime
from tests.support.firefox import firefox
from tests.support.programs import eventually
from tests.support.streams import ROLLING
from tests.web.histories import load, shops

pytestmark = pytest.mark.slow


def test_every_view_draws_and_a_drag_zooms(start, tmp_path):
    service = start(f'{ROLLING}timezone = "America/St_Johns"')
    load(service, "shops", shops(100))
    newest = to_datetime(parse_time(service.history("shops")[-1]["time"])).astimezone(ZoneInfo("America/St_Johns"))
    with firefox(tmp_path / "profile") as browser:
        for address, shown in {
            "": "294 outcomes judged",
            "streams/shops/failures": "Coverage by offer",
            "streams/shops/history": f"{newest:%Y-%m-%d %H:%M}",
            "streams/shops/whatif?try_level=0.8": "Coverage with rolling at 80%",
            "streams/shops": "Times are in America/St_Johns",
        }.items():
            browser.call("WebDriver:Navigate", url=f"{service.url}/#/{address}")
            text = "document.querySelector('main[aria-busy=false]')?.innerText ?? ''"
            eventually(lambda shown=shown, text=text: shown in browser.evaluate(text))
        assert browser.evaluate("document.querySelectorAll('.plot .point').length") > 40
        browser.evaluate("document.querySelector('.plot').scrollIntoView({ block: 'center' })")
        box = browser.evaluate("document.querySelector('.plot').getBoundingClientRect().toJSON()")
        browser.drag((box["x"] + 300, box["y"] + 60), (box["x"] + 600, box["y"] + 60))
        eventually(lambda: "from=2026-01-0" in browser.evaluate("location.hash"))
