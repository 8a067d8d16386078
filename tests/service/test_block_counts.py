"""Counts kept for each block give the answers that the rows give, whatever has happened to the rows."""

from contextlib import contextmanager

import numpy as np
import pytest

from driftband_daemon.jobs.maintenance import count_blocks
from driftband_daemon.ledger import block_counts, coverage, history, schema
from driftband_daemon.reads import selection, timeline
from tests.release.support import as_released, restore
from tests.support.streams import ROLLING, hour, sql
from tests.web.histories import load, weather

pytestmark = pytest.mark.slow
QUERIES = [
    *({"by": by} for by in ("", "series", "horizon", "model", "label_offer")),
    *({"step": step} for step in ("90m", "1h", "1d", "7d")),
    {"series": "b", "step": "1d"},
    {"series": "a", "by": "horizon", "level": 0.9},
    {"horizon": 2, "model": "new"},
    {"label_offer": "yes"},
    {"label_offer": "", "by": "series"},
    {"from": hour(13), "to": hour(170), "by": "series"},
    {"first": 5, "last": 530, "step": "2d"},
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Of eight rows, so that 600 rows have three tiers. Their parts by series have several buckets."""
    monkeypatch.setattr(block_counts, "_BUCKET_ENTRIES", 2)
    for module in (schema, history, block_counts, coverage, selection):
        monkeypatch.setattr(module, "BLOCK_BITS", 3)


def rows(hours):
    rng = np.random.default_rng(0)
    for step in hours:
        for series in "abc":
            row = {"series": series, "time": hour(step), "horizon": 1 + step % 2, "prediction": 0}
            row |= {"labels": {"offer": "yes"}} if rng.random() < 0.3 else {}
            yield row | ({"model": "new"} if step > 150 else {}) | ({"outcome": rng.normal()} if step % 50 else {})


def count(service):
    count_blocks(service.service.writer, service.service.schedule.task("counts"), 0)


def check(service, monkeypatch, queries=QUERIES):
    """Straight after a change, and again when the job has caught up."""

    def answers():
        return [service.get("/v1/streams/s/coverage", **query) for query in queries]

    with monkeypatch.context() as patch:
        patch.setattr(block_counts, "read", lambda *_: {})
        from_rows = answers()
    assert answers() == from_rows
    count(service)
    assert answers() == from_rows
    return from_rows


def test_counts_stay_true_through_every_change(start, database_url, monkeypatch):
    service, path = start(ROLLING), "/v1/streams/s"
    service.service.schedule.close()
    load(service, "s", rows(range(100)))
    service.http.put(f"{path}/settings", json={"levels": [0.5, 0.9]}).raise_for_status()
    load(service, "s", rows(range(100, 201)))
    seen = [check(service, monkeypatch)]
    assert sql(service, "SELECT count(*) FROM block_counts") == [(75 + 9 + 1,)]
    assert seen[0][0]["items"][1]["settled"] == 603 - 15

    for change in (
        lambda: service.observe("s", {"series": "a", "time": hour(50), "outcome": 9}),
        lambda: service.observe("s", [{"series": "b", "time": hour(n), "outcome": 9} for n in (7, 77)], revise=True),
        lambda: service.post(f"{path}/void", {"from": hour(20), "to": hour(60)}),
        lambda: service.post(f"{path}/void", {"from": hour(120), "to": hour(125), "only": "outcomes"}),
        lambda: service.http.delete(f"{path}/void/1").raise_for_status(),
        lambda: service.http.delete(path, params={"series": "c"}).raise_for_status(),
    ):
        change()
        seen.append(check(service, monkeypatch))
        assert seen[-1] != seen[-2]
    kept = [block_counts.entries(part) for (part,) in sql(service, "SELECT by_band FROM block_counts")]
    assert {entry[0] for entries in kept for entry in entries} == {"a", "b"}


def test_the_counts_are_used_and_a_part_that_is_too_large_is_done_without(start, monkeypatch):
    monkeypatch.setattr(block_counts, "MOST_ENTRIES", 20)
    service = start(ROLLING)
    load(service, "s", rows(range(201)))
    before = check(service, monkeypatch)
    assert sql(service, "SELECT count(*) > 0 FROM block_counts WHERE by_band IS NULL") == [(1,)]
    sql(service, "UPDATE predictions SET missed = 1 WHERE number < 600")
    assert service.get("/v1/streams/s/coverage", by="series") == before[1]


def test_one_series_among_many_is_counted_without_its_rows_or_the_others_counts(start, database_url, monkeypatch):
    monkeypatch.setattr(coverage, "_MANY_SERIES", 10)
    service, random = start(ROLLING), np.random.default_rng(0)
    service.service.schedule.close()
    panel = [{"series": f"s{n % 16}", "time": hour(n // 16), "prediction": 0} for n in range(16 * 50)]
    load(service, "s", (row | {"outcome": random.normal()} for row in panel))
    queries = [{"series": "s3", "step": "1d"}, {"series": "s3", "step": "5h"}, {"series": "s4", "from": hour(7)}]
    daily, *_ = check(service, monkeypatch, [*queries, {"series": "s5", "horizon": 1}, {"series": "none"}])
    assert [item["settled"] for item in daily["items"]] == [24, 24, 2]

    decoded, entries = [], block_counts.entries
    monkeypatch.setattr(block_counts, "entries", lambda *given: decoded.append(entries(*given)) or decoded[-1])
    sql(service, "UPDATE predictions SET missed = NULL WHERE number < ?", 16 * 48)
    assert service.get("/v1/streams/s/coverage", **queries[0]) == daily
    assert 0 < max(len({entry[0] for entry in part}) for part in decoded) < 8


@pytest.mark.parametrize("many_series", [1, 500])
def test_on_sqlite_a_read_of_one_series_does_not_walk_the_history(start, monkeypatch, many_series):
    monkeypatch.setattr(coverage, "_MANY_SERIES", many_series)
    service = start(ROLLING)
    service.service.schedule.close()
    load(service, "s", rows(range(1366)))  # 512 full blocks, and two rows.
    count(service)
    instructions, transaction = [], service.database.backend.transaction

    @contextmanager
    def counted(writing):
        with transaction(writing=writing) as connection:
            connection.connection.driver_connection.set_progress_handler(lambda: instructions.append(1), 1)
            yield connection

    monkeypatch.setattr(service.database.backend, "transaction", counted)
    for route, query in [
        ("coverage", {}),
        ("coverage", {"step": "30d"}),
        ("history", {"from": hour(1364)}),
        ("history", {"from": hour(1365)}),
    ]:
        instructions.clear()
        assert service.get(f"/v1/streams/s/{route}", series="c", **query)["items"]
        assert len(instructions) < 2 * 4096, (route, query)


def test_a_released_ledger_is_counted(start, database_url):
    released = restore(database_url)
    service = start(released["settings"])
    count(service)
    assert sql(service, "SELECT count(*) > 20 FROM block_counts") == [(True,)]
    for name, record in released["streams"].items():
        if name != "backlog":
            found = service.get(f"/v1/streams/{name}/coverage")
            assert as_released(found, record["coverage"]) == record["coverage"]


def test_classes_are_groups(start, database_url, monkeypatch):
    service, sent = start(ROLLING), list(weather(100))
    load(service, "s", sent)
    count(service)
    sent[3]["outcome"] = "hail"
    service.observe("s", {"id": "3", "outcome": "hail"}, revise=True)
    (found,) = check(service, monkeypatch, [{"by": "class"}])
    for item in found["items"]:
        own = service.history("s", **{"class": item["value"]})
        assert [row["id"] for row in own] == [row["id"] for row in sent if row["outcome"] == item["value"]]
        assert (item["settled"], item["covered"]) == (len(own), sum(row["sets"][0]["covered"] for row in own))
    assert len(found["items"]) == 4


@pytest.mark.parametrize(("key", "many_series"), [("time", 500), ("time", 1), ("id", 500)])
def test_a_chart_from_counts_has_every_miss_counted_and_the_furthest_drawn(
    start, database_url, monkeypatch, key, many_series
):
    monkeypatch.setattr(coverage, "_MANY_SERIES", many_series)
    monkeypatch.setattr(timeline, "MOST_READ", 100)
    monkeypatch.setattr(timeline, "SAMPLE", 100)
    monkeypatch.setattr(timeline, "BAND_SAMPLE", 100)
    service, misses = start('[defaults]\nmethod = "given"\n'), {7: 5, 1201: 9e307, 1203: 2, 1205: -8, 1208: 3}
    band = {"prediction": 0, "prediction_lower": -1, "prediction_upper": 1}
    steps = range(1500)
    load(service, "s", (band | {key: hour(n), "series": "ab"[n % 2], "outcome": misses.get(n, 0.5)} for n in steps))
    count(service)
    for query, total, missed in (({}, 1500, 4), ({"series": "b"}, 750, 3)):
        found = service.get("/v1/page/s/timeline", **query)
        rolling = zip(found["coverage"]["coverage"], found["coverage"]["settled"], strict=True)
        assert (found["rows"], max(round((1 - share) * size) for share, size in rolling)) == (total, missed)
    assert {5, 9e307, -8} <= set(found["band"]["points"]["outcome"])
    assert len(found["band"]["points"]["at"]) < 150
