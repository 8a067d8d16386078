"""Retakes the pictures in docs/images/ from the demo and from simulated sales. It needs `chromium` on the PATH.

uv run python scripts/screenshot.py
"""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

import driftband

IMAGES = Path(__file__).parent.parent / "docs" / "images"
PATIENCE = 600  # Seconds. The demo's first run compiles the kernels.
PLANNING = {"quantiles": [0.05, 0.25, 0.5, 0.75, 0.95], "totals": [[1, 7], [1, 14]], "joint": [1, 14], "integer": True}


def wait_for(probe: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if probe():
                return
        time.sleep(0.5)
    sys.exit("the demo did not get there in time")


def forecasts(days: int = 300, horizons: int = 14) -> pl.DataFrame:
    """Daily runs for four stores. Demand has a weekly rhythm, and a level that wanders from what was forecast."""
    rng, today, rows = np.random.default_rng(0), date(2026, 12, 10), []
    dates = [today + timedelta(day) for day in range(1 - days, horizons + 1)]
    rhythm = np.array([[0.85, 0.8, 0.9, 1.0, 1.2, 1.35, 0.9][day.weekday()] for day in dates])
    for store, usual in {"Bristol": 160, "Leeds": 90, "London": 400, "York": 60}.items():
        level = usual * np.exp(np.cumsum(rng.normal(0, 0.025, len(dates))))
        sold = rng.poisson(level * rhythm)
        for day in range(days):
            for ahead in range(day + 1, day + 1 + horizons):
                outcome = int(sold[ahead]) if ahead < days else None
                rows.append((store, dates[day], dates[ahead], ahead - day, round(level[day] * rhythm[ahead]), outcome))
    return pl.DataFrame(rows, ["series", "issued_at", "time", "horizon", "prediction", "outcome"], orient="row")


def is_firing_live(url: str) -> bool:
    """The history's own alerts, which fire while it loads, carry the data's year."""
    alerts = httpx.get(f"{url}/v1/alerts?firing=true", trust_env=False).json()["items"]
    return any(
        (alert["stream"], alert["alarm"]) == ("flight_delay_own_band", "coverage") and alert["started_at"] > "2014"
        for alert in alerts
    )


@contextlib.contextmanager
def demo() -> Iterator[str]:
    """Its address, once its staged outage has raised an alarm."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([Path(sys.executable).with_name("driftband"), "demo", "--port", str(port)]) as process:
        try:
            wait_for(lambda: is_firing_live(url))
            time.sleep(40)  # The alarm is quicker than recent coverage, which takes 500 outcomes to show it all.
            yield url
        finally:
            process.terminate()


def main() -> None:
    program = shutil.which("chromium") or sys.exit("chromium is not on the PATH")
    with demo() as url, sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        page = browser.new_page()
        page.set_default_timeout(PATIENCE * 1000)

        def show(address: str, width: int, height: int) -> None:
            page.goto("about:blank")
            page.set_viewport_size({"width": width, "height": height})
            page.goto(f"{url}/#/{address}")
            page.wait_for_selector("main[aria-busy=false]")

        for name, address, height in (("overview", "", 420), ("stream", "streams/temperature?horizon=6", 1100)):
            show(address, 1240, height)
            page.screenshot(path=IMAGES / f"{name}.png", animations="disabled")
        with driftband.Client(url) as client:
            client.configure("demand", **PLANNING)
            client.import_frame("demand", forecasts())
        show("streams/demand?series=Bristol", 1000, 900)
        page.locator(".run").screenshot(path=IMAGES / "run.png", animations="disabled")


if __name__ == "__main__":
    main()
