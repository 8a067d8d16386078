import json
import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from driftband_daemon.app.cli import app
from tests.support.browser import MARKUP, chromium, tooltip_of_a_miss, traces, watched_page
from tests.support.streams import hour


@pytest.fixture(scope="module")
def context():
    with chromium() as context:
        context.set_offline(True)
        yield context


@pytest.fixture
def page(context):
    with watched_page(context) as page:
        yield page


def backtest(file, columns, *options):
    pl.DataFrame(columns).write_csv(file)
    return CliRunner().invoke(app, ["backtest", str(file), "--method", "rolling", *map(str, options)])


def report(page, file, columns, *options):
    result = backtest(file, columns, "--report", file.with_suffix(".html"), *options)
    assert result.exit_code == 0, result.output
    page.goto(file.with_suffix(".html").as_uri())


def test_a_report_opens_offline_and_keeps_markup_as_text(page, tmp_path):
    rows = range(120)
    columns = {
        "id": [f"{MARKUP}{row}" for row in rows],
        "series": [MARKUP, "<!--<script>"] * 60,
        "time": [hour(row // 2) for row in rows],
        f"label_{MARKUP}": [MARKUP, "{plotly}"] * 60,
        "prediction": 0.0,
        "prediction_lower": -1.0,
        "prediction_upper": 1.0,
        "outcome": [0 if row % 2 else row for row in rows],
    }
    report(page, tmp_path / "<b>&.csv", columns, "--level", 80, "--level", 90)
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>&.csv")
    expect(page.locator(".sentence")).to_contain_text("of all 120 outcomes against a target of 80%")
    expect(page.locator("tr", has_text="the model's own band")).to_contain_text("50.8%")
    expect(page.locator("tr", has_text="naive")).to_be_visible()
    expect(tooltip_of_a_miss(page)).to_contain_text(f"Id {MARKUP}118")
    expect(page.get_by_role("heading", name=f"Coverage by {MARKUP}")).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)

    page.get_by_role("button", name="90%").click()
    page.get_by_label("Band of").select_option("<!--<script>")
    expect(page.locator(".sentence")).to_contain_text("target of 90%")
    assert traces(page)["missed"]["x"] == []
    page.evaluate("document.head.append(Object.assign(document.createElement('script'), {text: 'attacked = 1'}))")
    assert "Content Security Policy" in page.faults.pop()


def test_a_report_is_in_the_stream_s_zone_and_marks_a_fault_and_a_new_model(page, tmp_path):
    outcomes = np.random.default_rng(0).normal(size=400)
    outcomes[200:210] += 1000
    rows = pl.DataFrame({"time": [hour(row) for row in range(400)], "prediction": 0.0, "outcome": outcomes})
    columns = pl.concat([rows[100:].with_columns(model=pl.lit("new")), rows[:390].with_columns(model=pl.lit("old"))])
    report(page, tmp_path / "tokyo.csv", columns, "--timezone", "Asia/Tokyo", "--method", "auto")
    expect(page.get_by_text("2026-01-01 09:00 to 2026-01-18 (Asia/Tokyo)")).to_be_visible()
    expect(page.locator("tr", has_text="Set aside")).to_contain_text("2026-01-09 17:00 to 2026-01-10 02:00")
    expect(page.locator("tr", has_text="First prediction of the model new")).to_contain_text("2026-01-05 13:00")
    expect(page.locator("tr", has_text="baseline")).to_contain_text("old")


def test_a_long_report_has_every_row_to_zoom_into(page, tmp_path):
    report(page, tmp_path / "long.csv", {"prediction": 0.0, "outcome": np.random.default_rng(0).normal(size=3000)})
    expect(page.get_by_text("3,000 predictions, thinned")).to_be_visible()
    page.get_by_role("button", name="Last 400").click()
    drawn = traces(page)
    assert set(range(2600, 3000)) <= {*drawn["covered"]["x"], *drawn["missed"]["x"]}


@pytest.mark.parametrize(
    ("columns", "shown"),
    [
        ({"prediction": [1.0]}, "nothing to judge"),
        ({"probability_a": 0.7, "probability_b": 0.3, "outcome": list("aab") * 20}, "Coverage by class"),
    ],
)
def test_one_pending_row_and_classes_have_a_report(page, tmp_path, columns, shown):
    report(page, tmp_path / "odd.csv", columns)
    expect(page.get_by_text(shown)).to_be_visible()
    assert traces(page, 2)["width"]["x"]


def test_compare_prints_the_table(tmp_path):
    file, columns = tmp_path / "rows.csv", {"prediction": 0.0, "outcome": [1.0] * 50}
    assert re.search(r"rolling +100\.0% +2 +2 +\+0\.0% +100\.0% +18\.0%", backtest(file, columns, "--compare").output)
    (comparison,) = json.loads(backtest(file, columns, "--compare", "--json").stdout)["comparisons"]
    assert len(comparison["entries"]) == 8
    assert backtest(file, columns, "--report", tmp_path / "settings.toml").exit_code == 2


def test_the_terminal_gives_alarms_in_the_stream_s_zone(tmp_path):
    outcomes = np.random.default_rng(0).normal(size=700) + np.repeat([0, 1000], [600, 100])
    columns = {"time": [hour(row) for row in range(700)], "prediction": 0.0, "outcome": outcomes}
    printed = backtest(tmp_path / "rows.csv", columns, "--timezone", "Asia/Tokyo").output
    assert re.search(r"drift, from 2026-01-26T1\d:00:00\+09:00 .* It began at about 2026-01-26 \d\d:00 JST", printed)
