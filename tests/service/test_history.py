import csv
import io

import pytest

from driftband_daemon.ledger import block_counts, coverage, history, schema
from driftband_daemon.reads import history as history_route
from tests.support.streams import hour

ROWS = [
    {
        "series": f"s{n % 3}",
        "time": hour(n // 3 if n % 17 else 0),  # A few are far out of order.
        "horizon": n % 2,
        "issued_at": hour(n - 100),
        "prediction": 0,
        "prediction_lower": -1,
        "prediction_upper": 1,
        "labels": {"shop": 'a",b' if n % 5 == 0 else "c"} if n % 10 != 1 else {},
    }
    for n in range(120)
]


@pytest.fixture
def service(database_url, start, monkeypatch):
    for module in (history, schema, block_counts, coverage):
        monkeypatch.setattr(module, "BLOCK_BITS", 3)
    monkeypatch.setattr(history, "_BLOCKS_AT_ONCE", 4)
    service = start('[defaults]\nmethod = "given"\nlevels = [0.8, 0.975]')
    service.predict("s", ROWS)
    outcomes = [{"series": f"s{s}", "time": hour(t), "outcome": 5 * (t % 4 == s)} for t in range(30) for s in range(3)]
    service.observe("s", outcomes)
    return service


def paged(service, **query):
    items, cursor = [], ""
    while cursor is not None:
        page = service.get("/v1/streams/s/history", limit=7, cursor=cursor, **query)
        assert page["items"] or not cursor
        items, cursor = items + page["items"], page["next_cursor"]
    return items


def test_every_filter_pages_through_the_right_rows_in_order(service):
    everything = service.history("s")
    assert [item["issued_at"] for item in everything] == [row["issued_at"] for row in ROWS]
    for query, wanted in [
        ({}, lambda item: True),
        ({"series": "s1"}, lambda item: item["series"] == "s1"),
        ({"series": "s1' OR '1'='1"}, lambda item: False),
        ({"horizon": 0}, lambda item: item["horizon"] == 0),
        ({"to": hour(1)}, lambda item: item["time"] == hour(0)),
        ({"from": hour(9), "to": hour(20)}, lambda item: hour(9) <= item["time"] < hour(20)),
        ({"from": hour(30), "series": "s2"}, lambda item: item["time"] >= hour(30) and item["series"] == "s2"),
        ({"covered": False}, lambda item: item["outcome"] == 5),
        ({"covered": True, "level": 97.5}, lambda item: item["outcome"] == 0),
        ({"label_shop": 'a",b'}, lambda item: item.get("labels") == {"shop": 'a",b'}),
        ({"label_shop": ""}, lambda item: "labels" not in item),
    ]:
        expected = list(filter(wanted, everything))
        assert paged(service, **query) == expected, query
        assert paged(service, order="newest", **query) == expected[::-1], query


def test_an_offset_whose_plus_was_not_escaped(service):
    items = service.http.get("/v1/streams/s/history?to=2026-01-01T06:30:00+05:30").json()["items"]
    assert {item["time"] for item in items} == {hour(0)}


def test_coverage_agrees_with_a_recount(service):
    settled = [item for item in service.history("s") if item["outcome"] is not None]
    for query, field, key in [
        ({"by": "series"}, "value", lambda item: item["series"]),
        ({"by": "horizon"}, "value", lambda item: item["horizon"]),
        ({"by": "label_shop"}, "value", lambda item: item.get("labels", {}).get("shop")),
        ({"step": "1d"}, "time", lambda item: item["time"][:10] + "T00:00:00Z"),
    ]:
        items = service.get("/v1/streams/s/coverage", level=0.8, **query)["items"]
        assert {item[field] for item in items} == set(map(key, settled))
        for item in items:
            hits = [row["outcome"] == 0 for row in settled if key(row) == item[field]]
            assert (item["settled"], item["covered"]) == (len(hits), sum(hits))
            assert item["lower"] <= item["coverage"] == sum(hits) / len(hits) <= item["upper"]


def test_csv_holds_every_row_and_no_formula(service, monkeypatch):
    monkeypatch.setattr(history_route, "_TABLE_PAGE", 50)
    row = {"id": "=1+1", "series": "@a", "labels": {"shop": "-2+3\nx"}}
    service.predict("s", row | {"prediction": -1.5, "prediction_lower": -2, "prediction_upper": -1})
    response = service.http.get("/v1/streams/s/history", params={"format": "csv"})
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    rows = list(csv.DictReader(io.StringIO(response.text, newline="")))
    assert len(rows) == 121
    assert [rows[0][name] for name in ("outcome", "lower_97.5", "covered_80")] == ["5.0", "-1.0", "false"]
    names = ("id", "series", "label_shop", "prediction", "covered_80")
    assert [rows[-1][name] for name in names] == ["'=1+1", "'@a", "'-2+3\nx", "-1.5", ""]
    assert service.history("s", id="=1+1")[0]["labels"] == row["labels"]
