"""With joint bands, every place that shows coverage counts whole runs, and gives the same figure."""

import polars as pl
import pytest

from driftband import Client, backtest
from driftband.analysis import segments as finder
from driftband.analysis.comparison import compare
from driftband.report.document import content
from driftband_daemon.jobs import maintenance
from driftband_daemon.jobs.maintenance import count_blocks
from driftband_daemon.ledger import block_counts
from driftband_daemon.reads import timeline
from tests.answers.support import day, forecasts
from tests.service.test_block_counts import small_blocks  # noqa: F401

pytestmark = pytest.mark.slow
ONE = forecasts(days=60, horizons=4, late=0.2).with_columns(label_parity=pl.col("time").str.slice(9, 1).cast(int) % 2)
FRAME = pl.concat([ONE.with_columns(model=pl.lit("a")), ONE.with_columns(model=pl.lit("b"), prediction=52.0)])
FRAME = FRAME.with_columns(pl.col("label_parity").cast(str))
CONFIG = "[streams.s]\njoint = [1, 4]\nlevels = [0.7]"


@pytest.fixture(scope="module")
def result():
    return backtest(FRAME, joint=True, levels=[0.7])


def by_hand(result, *by):
    """Each group's runs, and how many of them held."""
    steps = result.frame.sort("horizon").group_by("series", "model", "issued_at")
    runs = steps.agg(pl.col("covered_70").all(), pl.col("label_parity", "time").last())
    rows = runs.group_by(*by or [pl.lit(None)]).agg(pl.len(), pl.col("covered_70").sum()).rows()
    return {value: (settled, covered) for value, settled, covered in rows}


def last_window(rolling):
    return rolling["unit"], rolling["settled"][-1], round(rolling["coverage"][-1] * rolling["settled"][-1])


def latest_runs(result, count):
    """As `last_window`. Each day ends four runs."""
    return "run", count, sum(covered for _, (_, covered) in sorted(by_hand(result, "time").items())[-count // 4 :])


def test_the_backtest_and_its_report_count_runs(result):
    summary, simulation = result.summary, result._simulation
    assert by_hand(result) == {None: (summary.runs, summary.levels[0].covered)}
    assert {item.model: (item.shared, round(item.coverage * 120)) for item in summary.comparison} == by_hand(
        result, "model"
    )
    [shown] = content("", simulation, summary, compare(simulation)).levels
    listed = {groups.by: groups.items for groups in shown.groups}
    for by in ("series", "model", "label_parity"):
        groups = {group.value: (group.settled, group.covered) for group in listed[by]}
        table = result.coverage(by).select(by, "settled", (pl.col("coverage") * pl.col("settled")).round())
        assert groups == {value: tuple(counts) for value, *counts in table.rows()} == by_hand(result, by)
    steps = dict(result.frame.group_by("horizon").agg(pl.col("covered_70").mean()).rows())
    assert {group.value: group.covered / group.settled for group in listed["horizon"]} == pytest.approx(steps)
    assert dict(result.coverage("horizon").select("horizon", "coverage").rows()) == pytest.approx(steps)
    rolling = {name: getattr(shown.coverage, name) for name in ("unit", "settled", "coverage")}
    assert last_window(rolling) == latest_runs(result, 40)


def test_a_backtest_with_no_settled_run_has_no_coverage():
    frame = ONE.with_columns(outcome=pl.when(pl.col("label_parity") == 0).then("outcome"))
    result = backtest(frame.drop("label_parity"), joint=True)
    assert (result.summary.runs, result.summary.levels[0].coverage) == (0, None)
    assert content("", result._simulation, result.summary, compare(result._simulation)).levels[0].coverage.at == []


def test_the_service_counts_runs(start, database_url, result, monkeypatch):
    service = start(CONFIG)
    service.service.schedule.close()
    with Client(service.url) as client:
        client.import_frame("s", FRAME)

    def coverage(**query):
        found = service.get("/v1/streams/s/coverage", **query)
        counts = {item.get("value", item.get("time")): (item["settled"], item["covered"]) for item in found["items"]}
        return found["unit"], counts

    steps = result.frame.group_by("horizon").agg(pl.len(), pl.col("covered_70").sum()).rows()
    steps = {horizon: tuple(counts) for horizon, *counts in steps}
    for _ in ("from the rows", "from the counts"):
        assert coverage() == ("run", by_hand(result))
        assert coverage(step="1d") == ("run", by_hand(result, "time"))
        for by in ("series", "model", "label_parity"):
            assert coverage(by=by) == ("run", by_hand(result, by))
        assert coverage(series="s1") == ("run", {None: by_hand(result, "series")["s1"]})
        assert (coverage(by="horizon"), coverage(horizon=2)) == (("step", steps), ("step", {None: steps[2]}))
        assert last_window(service.get("/v1/page/s/timeline")["coverage"]) == latest_runs(result, 40)
        count_blocks(service.service.writer, service.service.schedule.task("counts"), 0)
        monkeypatch.setattr(timeline, "MOST_READ", 100)
    assert service.get("/v1/page/s/timeline", horizon=2)["coverage"]["unit"] == "step"
    assert last_window(service.get("/v1/page/s/whatif")["present"]["rolling"]) == latest_runs(result, 40)

    for ours, theirs in zip(service.get("/v1/streams/s/models")["items"], result.summary.comparison, strict=True):
        assert (ours["shared"], ours["coverage"]) == (theirs.shared, theirs.coverage)
        assert (ours["width"], ours["interval_score"]) == pytest.approx((theirs.width, theirs.interval_score))
    metrics = service.metrics()
    for model, (settled, covered) in by_hand(result, "model").items():
        own = {name: value for name, value in metrics.items() if f'model="{model}"' in name}
        totals = [sum(own[name] for name in own if f"_{kind}_total" in name) for kind in ("judged", "misses")]
        assert totals == [settled, settled - covered]

    searched = []
    monkeypatch.setattr(
        maintenance, "find_segments", lambda *given: searched.append(given) or finder.find_segments(*given)
    )
    maintenance.search_segments(service.service.writer, "s")
    [(rows, missed, *_)], (settled, covered) = searched, by_hand(result)[None]
    assert (set(rows.horizon), missed.sum()) == ({4}, settled - covered)


def test_counts_of_runs_follow_a_change_to_a_step_in_another_block(start, database_url):
    service = start('[defaults]\nmethod = "rolling"')
    service.service.schedule.close()
    by_horizon = forecasts(days=40, series=9, horizons=2).sort("issued_at", "horizon", maintain_order=True)

    def check():
        [level], [found] = service.status("s")["levels"][-1:], service.get("/v1/streams/s/coverage", level=0.9)["items"]
        assert (found["settled"], found["covered"]) == (level["settled"], level["covered"])
        count_blocks(service.service.writer, service.service.schedule.task("counts"), 0)
        return found["settled"], found["covered"]

    with Client(service.url) as client:
        client.import_frame("s", by_horizon[:90])
        client.configure("s", joint=[1, 2])
        client.import_frame("s", by_horizon[90:189])
        client.configure("s", levels=[0.5, 0.9])  # Between the two steps of a day's runs.
        client.import_frame("s", by_horizon[189:])
        seen = [check()]
        assert seen[0][0] == 90 + 34 * 9
        with service.database.read() as connection:
            assert block_counts.read(connection, 1, [block_counts.Node(2, 0)])
        client.observe("s", [{"series": f"s{n}", "time": day(30), "outcome": 1e6} for n in range(9)], revise=True)
        seen.append(check())
        client.void("s", start=day(35), end=day(36), issued_from=day(34))
        seen.append(check())
        assert len(set(seen)) == 3
