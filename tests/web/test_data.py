"""The JSON that the page draws, and its files."""

import json

import msgspec
import numpy as np
import polars as pl
import pytest

from driftband import Client, backtest
from driftband.analysis.comparison import compare
from driftband.model.times import parse_time
from driftband.report.document import content
from driftband_daemon.reads import history, timeline, whatif
from tests.answers.support import forecasts
from tests.support.streams import ROLLING, checkpoint, hour, play, rounds, teach
from tests.web.histories import decaying, load, shops, weather

GIVEN = '[defaults]\nmethod = "given"\n'
BAND = {"prediction": 0, "prediction_lower": -1, "prediction_upper": 1}


def place(step):
    return parse_time(hour(step)) / 1000


@pytest.mark.parametrize("key", ["time", "id"])
def test_a_long_history_is_thinned_with_exact_counts_and_its_misses_kept(start, database_url, monkeypatch, key):
    monkeypatch.setattr(timeline, "MOST_READ", 100)
    monkeypatch.setattr(timeline, "BAND_SAMPLE", 100)
    service, misses = start(GIVEN), {7: 5, 1200: -3, 1201: 9e307, 1202: 2, 1203: -8, 2222: 1.5}
    load(service, "s", (BAND | {key: hour(step), "outcome": misses.get(step, 0.5)} for step in range(2500)))

    found = service.get("/v1/page/s/timeline")
    points = found["band"]["points"]
    assert (found["rows"], found["sampled"], found["axis"]) == (2500, True, "time" if key == "time" else "row")
    assert len(points["at"]) < 150
    assert {5, 9e307, -8, 1.5} <= {
        value for value, fate in zip(points["outcome"], points["fate"], strict=True) if fate == 2
    }
    rolling = found["coverage"]
    assert (
        max(round((1 - share) * size) for share, size in zip(rolling["coverage"], rolling["settled"], strict=True)) == 4
    )
    assert service.get("/v1/page/s/timeline", recent=True)["rows"] == timeline.RECENT_POINTS
    assert service.get("/v1/page/s/timeline", first=10, last=19)["rows"] == 10


def test_coverage_is_of_all_series_when_the_latest_rows_are_of_one(start, monkeypatch):
    monkeypatch.setattr(timeline, "_CHOICE_ROWS", 10)
    service = start(GIVEN)
    for series, outcome in (("bad", 5), ("good", 0)):
        load(service, "s", (BAND | {"series": series, "time": hour(step), "outcome": outcome} for step in range(40)))
    found = service.get("/v1/page/s/timeline")
    assert (found["series"], found["band"]["rows"], set(found["coverage"]["coverage"])) == ("good", 40, {0.5})


def test_a_live_alarm_is_placed_among_the_predictions_and_not_by_the_clock(start):
    service, rows = start(ROLLING), list(decaying())
    for batch in (rows[:600], rows[600:]):
        service.predict("s", [{"time": row["time"], "prediction": 0} for row in batch])
        service.observe("s", [{"time": row["time"], "outcome": row["outcome"]} for row in batch])
    teach(service, [0] * 20, "other")
    found = service.get("/v1/page/s/timeline")
    places = found["band"]["points"]["at"]
    (period,) = (period for period in found["periods"] if period["alarm"] == "coverage")
    assert period["start"] in places[600:]
    assert period["end"] is None
    overview = service.get("/v1/page/overview", limit=1)
    assert ([line["stream"] for line in overview["items"]], overview["matching"], overview["troubled"]) == (["s"], 2, 1)


def test_what_if_repeats_what_was_issued_and_foretells_other_settings(start, database_url):
    service = start(f'{ROLLING}[streams."b.c"]\nmethod = "aci"\nlevels = [0.7]\nwindow = 500\n')
    for stream in ("a", "b.c"):
        play(service, rounds(16), stream)  # Outcomes come late and out of order.
    before = checkpoint(service, "a"), service.history("a")

    for picked in ({}, {"series": "s1"}, {"series": "s2", "horizon": 2}):
        same = service.get("/v1/page/a/whatif", **picked)
        assert (same["tried"], same["changes"]) == (same["present"], {})
        tried = service.get("/v1/page/a/whatif", try_method="aci", try_level=70, **picked)
        for side, stream in (("present", "a"), ("tried", "b.c")):
            (issued,) = service.get(f"/v1/streams/{stream}/coverage", **picked)["items"]
            assert (tried[side]["coverage"], tried["settled"]) == (issued["coverage"], issued["settled"])
        assert tried["tried"]["band"] == service.get("/v1/page/b.c/timeline", **picked)["band"]
    assert (tried["changes"], tried["lines"]) == ({"method": "aci", "levels": [0.7]}, None)
    assert service.get("/v1/page/b.c/whatif", try_level=80)["lines"] == "levels = [0.8]"
    assert (checkpoint(service, "a"), service.history("a")) == before


def test_every_level_that_was_issued_is_offered_and_changes_are_marked(start, database_url):
    service, rows = start(ROLLING), list(shops(60))
    load(service, "s", rows[:90])
    service.http.put("/v1/streams/s/settings", json={"levels": [0.8]}).raise_for_status()
    outline = service.get("/v1/page/s/outline")
    levels = [(level["status"]["level"], level["in_force"], level["stream"]["settled"]) for level in outline["levels"]]
    assert (levels, outline["worst"]) == ([(0.8, True, 0), (0.9, False, 90)], 0.9)
    assert service.get("/v1/page/s/timeline", level=0.9)["rows"] == 90

    load(service, "s", [*rows[90:120], *(row | {"model": "v2"} for row in rows[120:])])
    missed = [row for row in service.history("s") if row["intervals"][0]["covered"] is False]
    assert service.history("s", covered=False, level=0.8, nearest=True) == missed
    assert {row["intervals"][0]["level"] for row in missed} == {0.8, 0.9}
    service.post("/v1/streams/s/void", {"from": hour(-5), "to": hour(10), "series": "west", "reason": "a test"})
    service.post("/v1/streams/s/void", {"series": "south"})
    marks = service.get("/v1/page/s/timeline", series="west", level=0.9)["marks"]
    assert [(mark["text"], mark["start"], mark["end"]) for mark in marks] == [
        ("Voided 10 predictions of west: a test", place(0), place(9)),
        ("Settings changed: levels = [0.8]", place(30), None),
        ("First prediction of the model v2", place(40), None),
    ]


def test_the_overview_and_the_page_judge_alike_and_say_since_when(start, database_url):
    service = start(GIVEN)
    for stream, every in (("fine", 10), ("short", 4)):
        misses = (step % (every if step >= 300 else 10) == 0 for step in range(500))
        rows = (BAND | {"time": hour(n), "series": "ab"[n % 2], "outcome": 2 * miss} for n, miss in enumerate(misses))
        load(service, stream, rows)
    lines = service.get("/v1/page/overview")["items"]
    assert [(line["stream"], line["judgement"]["sentence"]["tone"] == "good") for line in lines] == [
        ("short", False),
        ("fine", True),
    ]
    for line in lines:
        assert service.get(f"/v1/page/{line['stream']}/outline")["levels"][0]["stream"] == line["judgement"]
    assert [line["judgement"]["since"] for line in lines] == [place(300), None]
    (level,) = service.get("/v1/page/short/outline", series="b")["levels"]
    assert (level["selection"]["coverage"], level["selection"]["settled"], level["stream"]["coverage"]) == (
        1,
        250,
        0.84,
    )


def test_the_sentence_and_the_groups_agree_and_allow_for_bursts_in_the_page_and_the_report(start):
    """All but the last series are covered at the level, with misses in bursts of ten."""
    service, rng = start(GIVEN), np.random.default_rng(0)
    missed = np.repeat(rng.random((30, 60)) < np.append([0.1] * 29, 0.4)[:, None], 10, axis=1)
    frame = pl.DataFrame(
        BAND | {"series": f"s{series}", "time": hour(step), "outcome": 2 * int(miss)}
        for (series, step), miss in np.ndenumerate(missed)
    )
    with Client(service.url) as client:
        client.import_frame("s", frame)
    independent = service.get("/v1/streams/s/coverage", by="series")["items"]
    groups = service.get("/v1/page/s/groups", by="series")["items"]
    short = [group["value"] for group in groups if group["covered"] < group["lower"] * group["settled"]]
    assert short[0] == "s29"
    assert len(short) <= 3 < sum(group["upper"] < 0.9 for group in independent)
    for group in groups[:8]:
        (level,) = service.get("/v1/page/s/outline", series=group["value"])["levels"]
        assert level["selection"]["sentence"]["tone"] != "good" or group["value"] not in short
    result = backtest(frame, method="given")
    (reported,) = content("", result._simulation, result.summary, compare(result._simulation)).levels[0].groups
    assert msgspec.to_builtins(reported.items) == groups


def test_no_sentence_is_good_while_a_class_is_missed(start):
    service, fraud = start(ROLLING), np.random.default_rng(0).random(3000) < 0.04
    frame = pl.DataFrame({"probability_fraud": 0.04, "probability_ok": 0.96, "outcome": np.where(fraud, "fraud", "ok")})
    with Client(service.url) as client:
        client.import_frame("s", frame)
    result = backtest(frame, method="rolling")
    reported = content("", result._simulation, result.summary, compare(result._simulation)).levels[0].sentence
    (line,) = service.get("/v1/page/overview")["items"]
    for sentence in (line["judgement"]["sentence"], msgspec.to_builtins(reported)):
        assert (sentence["tone"], sentence["verdict"]) == ("warning", "too low for class fraud")
    worst = service.get("/v1/page/s/groups", by="class")["items"][0]
    assert (worst["value"], worst["alarms"], worst["settled"]) == ("fraud", ["group"], fraud.sum())


def test_a_pick_of_joint_bands_is_judged_by_its_own_runs(start):
    service = start(ROLLING)
    with Client(service.url) as client:
        client.configure("s", joint=[1, 3], levels=[0.7], totals=[[1, 3]])
        client.import_frame("s", forecasts(days=60, series=2))
    outline = service.get("/v1/page/s/outline", series="s1")
    (level,) = outline["levels"]  # It never issued the level that it had at first.
    for stream, judged in (("s", level["selection"]), ("s.total-1-3", outline["totals"]["s.total-1-3"])):
        (own,) = service.get(f"/v1/streams/{stream}/coverage", series="s1")["items"]
        assert (judged["settled"], judged["coverage"]) == (own["settled"], pytest.approx(own["coverage"]))


def test_what_if_is_bounded_and_refuses_what_it_cannot_do(start, monkeypatch):
    monkeypatch.setattr(whatif, "ROWS", 160)
    service = start(ROLLING)
    load(service, "s", weather())
    found = service.get("/v1/page/s/whatif")
    assert (found["replayed"], found["learned"], found["settled"]) == (160, 40, 120)
    assert found["tried"] == found["present"]
    assert "given" not in service.get("/v1/page/s/outline")["methods"]
    for query in ({"try_method": "given"}, {"try_level": 1}, {"try_level": "nan"}, {"series": "absent"}):
        assert service.http.get("/v1/page/s/whatif", params=query).status_code == 422, query
    with whatif._RUNNING, whatif._RUNNING:
        assert service.http.get("/v1/page/s/whatif").status_code == 503


@pytest.mark.parametrize(("score", "marks"), [("absolute", [None, 18]), ("signed", [1, 19])])
def test_the_quantile_marked_is_the_one_issued_next(start, score, marks):
    service = start(f'{ROLLING}score = "{score}"')
    teach(service, range(1, 20))
    scores = service.get("/v1/page/s/whatif")["scores"]
    assert ([scores["lower"], scores["upper"]], sum(scores["counts"])) == (marks, 19)


def test_odd_streams_and_empty_selections_have_an_answer(start, database_url):
    service = start(ROLLING)
    service.observe("orphans", {"id": "1", "outcome": 1})
    teach(service, [1.7e308, -1.7e308] * 10, "huge")
    teach(service, [1] * 20, "constant")
    for stream in ("huge", "constant"):
        teach(service, [1.7e308, 1], stream, "later")
        assert service.get(f"/v1/page/{stream}/whatif")["settled"] == 22
    for stream in ("orphans", "huge", "constant"):
        assert service.get(f"/v1/page/{stream}/outline")["levels"]
        assert service.get(f"/v1/page/{stream}/timeline")["rows"] == (0 if stream == "orphans" else 22)
        assert service.get(f"/v1/page/{stream}/timeline", series="absent", recent=True)["rows"] == 0
    assert len(service.get("/v1/page/overview")["items"]) == 3


def test_a_segment_is_paged_however_few_rows_a_page_searches(start, monkeypatch):
    monkeypatch.setattr(history, "_SEARCHED", 20)
    service = start(ROLLING)
    load(service, "s", shops(60))
    where = json.dumps(
        [{"field": "label_offer", "operator": "=", "value": "yes"}, {"field": "hour", "operator": ">", "value": 11}]
    )
    found, cursor = [], ""
    while cursor is not None:
        page = service.get("/v1/streams/s/history", where=where, limit=2, cursor=cursor)
        found, cursor = found + page["items"], page["next_cursor"]
    assert found == [row for row in service.history("s", label_offer="yes") if row["time"][11:13] > "11"] != []
    for bad in ("[", where.replace("11", '"11"'), where.replace("hour", "unknown")):
        assert service.http.get("/v1/streams/s/history", params={"where": bad, "format": "csv"}).status_code == 400


def test_the_files_need_no_token_and_are_compressed_and_cached(start):
    http = start(ROLLING, token="secret").http
    del http.headers["authorization"]
    assert "default-src 'none'; script-src 'self';" in http.get("/").headers["content-security-policy"]
    script = http.get("/static/plotly.min.js")
    assert script.num_bytes_downloaded < len(script.content) / 3
    assert http.get("/static/plotly.min.js", headers={"if-none-match": script.headers["etag"]}).status_code == 304
    assert http.head("/").status_code == 200
    assert http.get("/static/absent.js").status_code == 404
    assert http.get("/v1/page/overview").status_code == 401
