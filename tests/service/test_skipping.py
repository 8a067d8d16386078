"""`?on_error=skip`, and `driftband ingest`, which rests on it."""

import json
import random
import subprocess
from functools import partial, reduce

import pandas as pd
import pytest
from typer.testing import CliRunner

from driftband import Client, InputError, Monitor
from driftband.model import limits
from driftband_daemon.app.cli import app, ingest
from tests.support.programs import eventually
from tests.support.services import DRIFTBAND, environment
from tests.support.streams import ROLLING, bounds

JSON = {"content-type": "application/json"}


def skipping(service, route, body, **query):
    content = body if isinstance(body, str) else json.dumps(body)
    response = service.http.post(
        f"/v1/streams/s/{route}", params={"on_error": "skip"} | query, content=content, headers=JSON
    )
    assert response.status_code == 200, response.text
    return response.json()


def test_each_bad_prediction_is_reported_in_its_place(start, database_url):
    service = start(ROLLING)
    service.predict("s", {"id": "taken", "prediction": 1})
    rows = {
        "probabilities": {"id": "class", "probabilities": {"a": 1}},  # First, so that the others seem to be wrong.
        "prediction": {"id": "taken", "prediction": 2},
        None: [1],
        "colour": {"id": "c", "prediction": 1, "colour": "red"},
        "time": {"time": "yesterday", "prediction": 1},
        "weight": {"id": "w", "prediction": 1, "weight": float("nan")},
        "series": {"id": "l", "prediction": 1, "series": "x" * 600},
        "labels": {"id": "n", "prediction": 1, "labels": {str(name): "" for name in range(limits.LABELS + 1)}},
    }
    good = [{"id": f"NaN {n}", "prediction": n} for n in range(7)] + [{"id": "taken", "prediction": 1}]
    replies = skipping(service, "predictions", [row for pair in zip(rows.values(), good, strict=True) for row in pair])
    assert [(one["status"], one["row"], one.get("field")) for one in replies[::2]] == [
        ("rejected", 2 * place, field) for place, field in enumerate(rows)
    ]
    assert [one["id"] for one in replies[1::2]] == [row["id"] for row in good]
    assert service.status("s")["predictions"] == 8


def test_bad_outcomes_are_listed_and_the_others_settle(service):
    service.predict("s", [{"id": n, "prediction": 0} for n in range(4)])
    outcomes = [
        {"id": 0, "outcome": "abc"},
        {"id": 1, "outcome": 1},
        {"id": 1, "outcome": 2},
        {"id": 2, "outcome": "x"},
    ]
    reply = skipping(service, "outcomes", [*outcomes, {"outcome": 1}, {"id": 3, "outcome": 1}], wait=True)
    assert (reply["stored"], [one["row"] for one in reply["rejected"]]) == (2, [0, 2, 3, 4])
    assert "'x' is text" in reply["rejected"][2]["detail"]
    assert service.status("s")["settled"] == 2
    assert skipping(service, "outcomes", [{"id": 3, "outcome": 1}])["rejected"] == []
    assert skipping(service, "outcomes", {"id": 3})["rejected"][0]["field"] == "outcome"


def test_a_batch_of_many_bad_rows_loses_no_good_one(service):
    rows = [{"id": n, "prediction": 1} | [{}, {"time": f"day {n}"}, {"weight": -1}][n % 3] for n in range(150)]
    assert [one["status"] != "rejected" for one in skipping(service, "predictions", rows)] == [True, False, False] * 50


def test_broken_json_and_a_full_ledger_are_still_refused_whole(service, monkeypatch):
    path = "/v1/streams/s/predictions?on_error=skip"
    assert service.http.post(path, content='[{"prediction": 1}, {"pre', headers=JSON).status_code == 400
    monkeypatch.setattr(limits, "STREAMS", 0)
    assert service.http.post(path, json=[{"prediction": 1}] * 3).status_code == 413


@pytest.mark.parametrize("read_bytes", [7, 2**19])
def test_ingest_keeps_the_order_however_lines_are_batched(start, monkeypatch, read_bytes):
    monkeypatch.setattr(ingest, "READ_BYTES", read_bytes)
    service = start(ROLLING)
    rows = [{"id": n, "prediction": 0, "outcome": n} for n in range(1, 10)]
    rows += [{"id": 10, "prediction": 0}, {"id": 10, "outcome": 10}, {"id": 11, "prediction": "high"}]
    rows += [{"prediction": {"id": 12, "prediction": 0}}, {"stream": "other", "id": 1, "prediction": 0}]
    text = "\ufeff" + "\r\n".join(map(json.dumps, rows)) + "\n\n{cut"
    arguments = ["ingest", "-", "--stream", "s", "--url", service.url, "--json"]
    result = CliRunner().invoke(app, arguments, input=text.encode())
    assert json.loads(result.stdout) == {"predictions": 12, "outcomes": 10, "duplicates": 0, "rejected": 2}
    assert [line.split(":")[1] for line in result.stderr.splitlines()] == [" line 12", " line 16"]
    assert bounds(service.history("s")[-1]) == [[-10, 10]]
    assert json.loads(CliRunner().invoke(app, arguments, input=text.encode()).stdout)["duplicates"] == 22
    assert "UTF-16" in str(CliRunner().invoke(app, arguments, input=text.encode("utf-16")).exception)


def test_a_lines_own_stream_does_not_block_the_pipe(service):
    rows = [{"stream": stream, "id": 1, "prediction": 0} for stream in ("s.total-1-7", None)]
    arguments = ["ingest", "-", "--stream", "s", "--url", service.url, "--json"]
    result = CliRunner().invoke(app, arguments, input="\n".join(map(json.dumps, rows)).encode())
    assert json.loads(result.stdout) == {"predictions": 1, "outcomes": 0, "duplicates": 0, "rejected": 1}


@pytest.mark.slow
def test_ingest_sends_a_line_at_once_and_waits_for_a_service_that_is_away(service):
    service.service.ready.clear()
    service.service.stopping.set()  # Writes get 503.
    command = [DRIFTBAND, "ingest", "-", "--stream", "s", "--url", service.url]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment(), bufsize=0
    ) as child:
        child.stdin.write(b'{"id": 1, "prediction": 0}\n')
        assert b"waiting for the service" in child.stderr.readline()
        service.service.stopping.clear()
        service.service.ready.set()
        eventually(lambda: service.http.get("/v1/streams/s").json().get("predictions"))
    assert child.returncode == 0


def nested(depth=2000):
    return '{"a": [' * (depth // 2) + '"\\\\", "\\"]]"' + "]}" * (depth // 2)


@pytest.mark.parametrize("depth", [600, 2000, 200_000])
def test_json_that_is_nested_too_deep_is_a_refusal_of_its_row(service, depth):
    bad, good = '{"id": 1, "prediction": 1, "labels": %s}' % nested(depth), '{"id": "[[[[[[[[", "prediction": 1}'  # noqa: UP031
    replies = skipping(service, "predictions", f"[{bad}, {good}]")
    assert [(one["id"], one.get("field")) for one in replies] == [(None, "labels"), ("[[[[[[[[", None)]
    assert skipping(service, "predictions", bad)["status"] == "rejected"
    assert service.http.post("/v1/streams/s/predictions", content=f"[{good}, {bad}]", headers=JSON).json()["row"] == 1
    refusal = service.http.put("/v1/streams/s/settings", content=f'{{"levels": {nested(depth)}}}', headers=JSON)
    assert (refusal.status_code, "levels" in refusal.text) == (422, True)
    arguments = ["ingest", "-", "--stream", "piped", "--url", service.url, "--json"]
    printed = json.loads(CliRunner().invoke(app, arguments, input=f"{bad}\n{good}".encode()).stdout)
    assert (printed["predictions"], printed["rejected"]) == (1, 1)


def test_a_python_value_that_is_nested_too_deep_is_a_refusal_of_its_row(service):
    labels = {}
    labels["a"] = [labels]
    rows = [{"id": 1, "prediction": 1}, {"id": 2, "prediction": 1, "labels": labels}]
    with Client(service.url) as client:
        for predict in (Monitor().predict, partial(client.predict, "s")):
            with pytest.raises(InputError, match="row 1, field `labels`"):
                predict(rows)
            with pytest.raises(InputError, match="field `labels`"):
                predict(rows[1])
        receipt = client.ingest("s", [{"prediction": row} for row in rows])
    assert (receipt["predictions"], [one["row"] for one in receipt["rejected"]]) == (1, [1])


def test_a_frames_cell_that_is_nested_too_deep_is_refused():
    cell = reduce(lambda inner, _: {"a": inner}, range(100_000), {})
    with pytest.raises(InputError, match="'label_a' holds a value that is nested too deeply"):
        Monitor().predict(pd.DataFrame({"prediction": [1], "label_a": [cell]}))


def test_a_request_of_only_bad_rows_makes_no_stream(service):
    assert skipping(service, "predictions", [{"prediction": 1, "weight": 0}])[0]["status"] == "rejected"
    assert len(skipping(service, "outcomes", [{"id": 1, "outcome": "1"}, {"outcome": 1}])["rejected"]) == 2
    assert len(skipping(service, "events", [{}, {"prediction": {}}, 1])["rejected"]) == 3
    assert service.get("/v1/streams")["items"] == []


def test_names_that_no_longer_fit_cost_only_their_rows(start, database_url):
    service = start(ROLLING)
    service.predict("s", {"prediction": 1, "labels": {f"old {n}": "x" for n in range(limits.LABELS - 1)}})
    labels = [{"a": 1, "b": 1}, {"old 0": 1}, {"c": 1}, {"a": 1}, {"c": 1, "old 1": 1}]
    rows = [{"series": n, "prediction": 1, "labels": one} for n, one in enumerate(labels)]
    assert [one.get("field") for one in skipping(service, "predictions", rows)] == [
        "labels",
        None,
        None,
        "labels",
        None,
    ]


@pytest.mark.parametrize("seed", range(3))
def test_skipping_stores_what_sending_each_row_alone_would(service, seed):
    draw = random.Random(seed)
    service.predict("s", first := {"id": 0, "prediction": 1})
    service.predict("alone", first)
    faults = [{}] * 6 + [{"time": "never"}, {"series": "\0"}, {"colour": 1}, {"id": None}]
    for _ in range(3):
        events = [
            {kind: {"id": draw.randrange(12), kind: draw.choice([1, 1, 2, "x"])} | draw.choice(faults)}
            for kind in draw.choices(["prediction", "outcome"], k=25)
        ]
        replies = [service.http.post("/v1/streams/alone/events", json=[event]) for event in events]
        rejected = [one["row"] for one in skipping(service, "events", events)["rejected"]]
        assert rejected == [row for row, reply in enumerate(replies) if reply.is_error]
    together, alone = ([(item["prediction"], item["outcome"]) for item in service.history(s)] for s in ("s", "alone"))
    assert together == alone
