"""The same rows, good and bad, through every way in: `Monitor`, HTTP, a file and a source. All must answer alike."""

import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import driftband
from driftband import Client, ConflictError, InputError, LimitError, Monitor, ServiceError
from tests.sources.support import problems, pulled, source_settings
from tests.support.streams import hour

EPOCH = "1970-01-01T00:00:00Z"
STATUSES = {InputError: 422, ConflictError: 409, LimitError: 413}


def predicted(id="a", **fields):
    return "predict", {"id": id, "prediction": 1.0} | fields


def known(id="a", **fields):
    return "observe", {"id": id, "outcome": 2.0} | fields


def labelled(first):
    return predicted(first, labels={f"l{first + index}": "x" for index in range(40)})


# Calls in order; the status and field with which one of them is refused; and the counts afterwards.
CALLS = {
    "a number in quotes comes first": ([known(outcome="3.9"), known(), predicted()], (0, 422, "outcome"), (1, 1, 0)),
    "a class follows a number": ([known(), known("b", outcome="up")], (1, 422, "outcome"), (0, 0, 1)),
    "a number follows a class": ([known(outcome="up"), predicted()], (1, 422, "prediction"), (0, 0, 1)),
    "a Decimal comes first": ([known(outcome=Decimal("1.5")), predicted(prediction=Decimal(1))], None, (1, 1, 0)),
    "another known_at": (
        [predicted(), known(known_at=hour(1)), known(known_at=hour(2))],
        (2, 409, "known_at"),
        (1, 1, 0),
    ),
    "no known_at again": ([predicted(), known(known_at=hour(1)), known()], None, (1, 1, 0)),
    "another outcome": ([predicted(), known(), known(outcome=3)], (2, 409, "outcome"), (1, 1, 0)),
    "another prediction": ([predicted(), predicted("b"), predicted(prediction=5)], (2, 409, "prediction"), (2, 0, 0)),
    "the same prediction": ([predicted(), predicted("b"), predicted("b")], None, (2, 0, 0)),
    "another model": ([predicted(), predicted(prediction=5, model="v2"), known()], None, (2, 2, 0)),
    "80 label names": ([labelled(0), labelled(40), labelled(1)], (1, 413, "labels"), (2, 0, 0)),
    "issued in 1970, then at no stated time": ([predicted(issued_at=EPOCH), predicted(prediction=2)], None, (2, 0, 0)),
    "issued in 1970 twice": ([predicted(), predicted(issued_at=EPOCH), predicted(issued_at=EPOCH)], None, (2, 0, 0)),
    "a NUL": ([predicted(), predicted("b\0")], (1, 422, "id"), (1, 0, 0)),
    "a long series": ([predicted(), predicted(series="é" * 257)], (1, 413, "series"), (1, 0, 0)),
    "a weight of 0": ([predicted(weight=1), predicted("b", weight=0)], (1, 422, "weight"), (1, 0, 0)),
    "no prediction": ([predicted(), predicted("b", prediction=None)], (1, 422, "prediction"), (1, 0, 0)),
    "a bad time": ([predicted(time=hour(0)), predicted("b", time="noon")], (1, 422, "time"), (1, 0, 0)),
    "an unknown field": ([predicted(), predicted("b", horizons=1)], (1, 422, "horizons"), (1, 0, 0)),
    "a true outcome": ([predicted(), known(outcome=True)], (1, 422, "outcome"), (1, 0, 0)),
    "classes among numbers": (
        [predicted(), predicted("b", probabilities={"x": 1})],
        (1, 422, "probabilities"),
        (1, 0, 0),
    ),
}


def answers(call, calls):
    """Each call's reply, or the status and field of its refusal."""
    for name, row in calls:
        try:
            yield call(name, row)
        except InputError as error:
            yield STATUSES[type(error)], error.field
        except ServiceError as error:
            yield error.status, error.problem["field"]


def counts(status):
    return status["predictions"], status["settled"], status["unmatched"]


def test_calls_are_answered_alike(service):
    with Client(service.url) as client:
        for number, (case, (calls, refusal, expected)) in enumerate(CALLS.items()):
            single, batch, stream = Monitor(), Monitor(), f"s{number}"
            ways = [
                lambda name, row, monitor=single: getattr(monitor, name)(row),
                lambda name, row, monitor=batch: getattr(monitor, name)([row]),
                lambda name, row, stream=stream: getattr(client, name)(stream, row),
            ]
            results = [[a[0] if isinstance(a, list) else a for a in answers(way, calls)] for way in ways]
            assert results[0] == results[1] == results[2], case
            refused = [(index, *answer) for index, answer in enumerate(results[0]) if isinstance(answer, tuple)]
            assert refused == ([refusal] if refusal else []), case
            service.observe(stream, [])  # Waits for what is queued.
            assert {counts(status) for status in (single.status(), batch.status(), client.status(stream))} == {expected}


CHANGES = st.tuples(
    st.sampled_from(["predict", "predict", "observe", "observe", "revise", "void", "outcomes"]),
    st.integers(0, 3),
    st.integers(1, 2),
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*stayed void")
@settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate], suppress_health_check=HealthCheck)
@given(st.lists(CHANGES, min_size=15, max_size=30))
def test_revisions_and_voids_are_answered_alike(service, changes):
    def change(target, *stream):
        for number in range(30):
            target.predict(*stream, id=number, prediction=0)
            target.observe(*stream, id=number, outcome=number % 7)
        for action, step, value in changes:
            try:
                if action == "predict":
                    reply = target.predict(*stream, time=hour(step), horizon=step % 2, prediction=value)
                    yield reply | {"void": "void" in reply}
                elif action in ("observe", "revise"):
                    yield target.observe(*stream, time=hour(step), outcome=value * 5, revise=action == "revise")
                else:
                    only = "outcomes" if action == "outcomes" else None
                    voided = target.void(*stream, start=hour(step), end=hour(step + value), only=only)
                    yield voided["predictions"], voided["outcomes"]
            except (ConflictError, ServiceError):
                yield "conflict"
            target.observe(*stream, id=0, outcome=0)  # Waits until all has settled.
            status = target.status(*stream)
            yield counts(status), status["levels"][0]["covered"]

    with Client(service.url) as client:
        try:
            assert list(change(Monitor())) == list(change(client, "s"))
        finally:
            client.delete("s")


def table():
    """Two series and two models, each predicted two steps ahead, with one row repeated."""
    rows = [
        {"series": series, "model": model, "issued_at": hour(step), "time": hour(step + 2), "horizon": 2}
        | {"prediction": step % 5 + len(model) / 4, "outcome": (step * 7 + ord(series)) % 11 / 2}
        for step in range(40)
        for series in "ab"
        for model in ("v1", "canary")
    ]
    return [*rows, rows[-1]]


def without(row, *fields):
    return {field: value for field, value in row.items() if field not in fields}


def through_calls(rows, predict, observe):
    replies = []
    for step in range(45):
        for row in rows:
            if row["time"] == hour(step):
                observe({field: row[field] for field in ("series", "time", "outcome")})
        replies += [predict(without(row, "outcome")) for row in rows if row["issued_at"] == hour(step)]
    return replies


def through_source(rows, start, folder):
    with closing(sqlite3.connect(folder / "source.db")) as database, database:
        database.execute(f"CREATE TABLE t ({', '.join(rows[0])})")
        database.executemany(f"INSERT INTO t VALUES ({', '.join(f':{name}' for name in rows[0])})", rows)
    queries = {"predictions": "SELECT * FROM t", "outcomes": "SELECT series, time, outcome FROM t"}
    service = start(source_settings(defaults="", url=f"sqlite:///{folder / 'source.db'}", **queries), role="api")
    return service, pulled(service)


def bounds(replies):
    return [[reply["intervals"][0][side] for side in ("lower", "upper")] for reply in replies]


def test_a_history_gets_the_same_intervals(start, tmp_path):
    rows, monitor = table(), Monitor()
    frame = driftband.backtest(pl.DataFrame(rows)).frame.select("lower_90", "upper_90")
    expected = json.loads(json.dumps(frame.rows()).replace("-Infinity", "null").replace("Infinity", "null"))
    assert None not in expected[-1]
    assert bounds(through_calls(rows, monitor.predict, monitor.observe)) == expected

    service, status = through_source(rows, start, tmp_path)
    assert (bounds(service.history("s")), problems(status)) == (expected[:-1], [])
    service.stop()
    service = start()
    replies = through_calls(rows, lambda row: service.predict("live", row), lambda row: service.observe("live", row))
    assert bounds(replies) == expected
    assert counts(monitor.status()) == counts(status) == counts(service.status("live")) == (160, 160, 0)


@pytest.mark.parametrize(
    ("change", "field"),
    [({"prediction": 99.0}, "prediction"), ({"weight": -1.0}, "weight"), ({"series": "x" * 513}, "series")],
)
def test_a_bad_row_is_named_by_its_field(start, tmp_path, change, field):
    rows = [row | {"weight": 1.0} for row in table()[:8]]
    rows.append(rows[0] | change)
    sent = [without(row, "outcome") for row in rows]
    with pytest.raises(InputError, match=f"row 8, field `{field}`"):
        Monitor().predict(sent)
    with pytest.raises(InputError, match=f"row 8, column '{field}'"):
        driftband.backtest(pl.DataFrame(rows))
    service, status = through_source(rows, start, tmp_path)
    assert status["predictions"] == 8  # A source skips the row, where the others refuse the batch.
    assert field in problems(status)[0]
    problem = service.http.post("/v1/streams/live/predictions", json=sent).json()
    assert (problem["row"], problem["field"]) == (8, field)
