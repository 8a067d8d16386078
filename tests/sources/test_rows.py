"""Cells of every type, changed rows and bad ones."""

import uuid

import pytest

from driftband_daemon.sources.source import SourceError
from tests.sources.support import counts, problems, pulled
from tests.support.streams import hour


def test_postgresql_types_are_read_as_a_file_would_hold_them(idle, postgres_source):
    key, time = uuid.UUID(int=7), "timestamptz '2026-01-01 14:30:00.25+05:30'"
    predictions = (
        f"SELECT '{key}'::uuid AS id, 9007199254740993 AS series, {time} AS time, 2::numeric AS horizon,"
        " 0.1::float8 + 0.2::float8 AS prediction, true AS feature_promo, 12.50 AS feature_price, '{}'::jsonb AS other,"
        " '50%' AS label_off WHERE now() > :since::date"
        " UNION ALL SELECT gen_random_uuid(), 1, 'infinity', 1, 1, true, 1, '{}', ''"
    )
    outcomes = f"SELECT '{key}' AS id, 9007199254740993::numeric AS series, 1e-7::numeric AS outcome;"
    service = idle(postgres_source.settings(predictions=predictions, outcomes=outcomes))
    (problem,) = problems(pulled(service))
    assert "column 'time', value 'infinity'" in problem
    (item,) = service.history("s")
    assert (item["id"], item["series"], item["time"]) == (str(key), "9007199254740993", "2026-01-01T09:00:00.250000Z")
    assert (item["horizon"], item["prediction"], item["outcome"]) == (2, 0.1 + 0.2, 1e-7)
    assert (item["features"], item["labels"]) == ({"price": 12.5, "promo": 1}, {"off": "50%"})


@pytest.mark.parametrize(
    ("yes", "no", "outcome"), [("true", "false", "1 = 1"), ("1", "0", "1 = 1"), ("NA", "EU", "'NA'")]
)
def test_outcomes_name_the_classes_of_the_probabilities(idle, source, yes, no, outcome):
    predictions = f'SELECT 1 AS id, 0.75 AS "probability_{yes}", 0.25 AS "probability_{no}"'
    service = idle(source.settings(predictions=predictions, outcomes=f"SELECT 1 AS id, {outcome} AS outcome"))
    assert counts(pulled(service)) == counts(pulled(service)) == (1, 1, 0)
    assert service.history("s")[0]["outcome"] == yes


def test_a_changed_outcome_is_a_revision_and_a_changed_prediction_a_bad_row(idle, source):
    source.forecast(range(20))
    source.sell(range(20))
    service = idle(source.settings())
    assert pulled(service)["levels"][0]["covered"] == 20
    source.run("UPDATE sales SET outcome = 50 WHERE time = :time", {"time": hour(20)})
    source.run("UPDATE forecasts SET prediction = 50 WHERE time = :time", {"time": hour(20)})
    source.forecast([20])
    for _ in range(2):
        status = pulled(service)
        assert (counts(status), status["levels"][0]["covered"], status["source"]["bad_rows"]) == ((21, 20, 0), 19, 1)
    item = service.history("s")[19]
    assert (item["prediction"], item["outcome"], len(item["revisions"])) == (0, 50, 1)
    (problem,) = problems(status)
    assert "time '2026-01-01" in problem
    assert "column 'prediction', value '50': differs from the stored prediction" in problem


def test_of_several_rows_for_one_outcome_the_latest_counts_and_a_tie_is_named(idle, sqlite_source):
    sqlite_source.forecast([0, 0, 1])
    sqlite_source.forecast([1], prediction=3)
    sales = [(1, 5, 2.0), (1, 4, 1.0), (1, 5, 2.0), (2, 5, 1.0), (2, 5, 3.0)]
    sqlite_source.add("sales", [{"time": hour(t), "known_at": hour(k), "outcome": value} for t, k, value in sales])
    service = idle(sqlite_source.settings())
    status = pulled(service)
    assert [(item["prediction"], item["outcome"]) for item in service.history("s")] == [(0, 2), (0, None)]
    assert status["source"]["bad_rows"] == 3


def test_bad_rows_are_named_and_block_nothing(idle, sqlite_source):
    good = {"issued_at": hour(0), "prediction": 0}
    faults = [{"prediction": None}, {"prediction": "\x1b[2Jten"}, {"prediction": 1e999}, {"horizon": -1}, {"time": "x"}]
    sqlite_source.add("forecasts", [good | {"id": f"bad{n}"} | fault for n, fault in enumerate(faults)] + [good])
    sqlite_source.add("forecasts", [good | {"id": "good"}, good | {"id": "nul\0"}])
    sqlite_source.run(
        "INSERT INTO sales (id, series, outcome) VALUES (NULL, NULL, 1), ('a', CAST(x'ff' AS text), 'no')"
    )
    sqlite_source.add("sales", [{"id": "b", "outcome": "-nan"}, {"id": "c"}, {"id": "good", "outcome": 1}])
    service = idle(sqlite_source.settings())
    status = pulled(service)
    assert (counts(status), status["source"]["up"], status["source"]["bad_rows"]) == ((1, 1, 0), True, 9)
    named = "\n".join(problems(status))
    assert all(f"id 'bad{n}'" in named for n in range(5))
    assert "column 'prediction', value NULL: missing" in named
    assert "\x1b" not in named
    assert service.metrics()['driftband_source_bad_rows{stream="s"}'] == 9

    sqlite_source.run("UPDATE forecasts SET prediction = 1 WHERE id = 'bad0'")
    assert pulled(service)["predictions"] == 2


def test_many_bad_rows_are_all_counted_and_a_few_are_named(idle, sqlite_source):
    predictions = (
        "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 5999) SELECT i AS id,"
        " CASE WHEN i % 1000 = 3 THEN 'x' || i WHEN i % 4 THEN i END AS prediction,"
        " iif(i % 4 = 1, 0, 1) AS weight, iif(i % 4 = 2, -i, 1) AS prediction_scale FROM n"
    )
    status = pulled(idle(sqlite_source.settings(predictions=predictions)))
    assert (status["predictions"], status["source"]["bad_rows"]) == (1494, 4506)
    assert len(problems(status)) <= 20


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ({"predictions": "SELECT id, prediction AS units FROM forecasts"}, "returns no column `prediction`"),
        ({"predictions": "SELECT prediction FROM forecasts"}, "returns no column `id` or `time`"),
        ({"outcomes": "SELECT id FROM sales"}, "returns no column `outcome`"),
        ({"outcomes": "SELECT *, id FROM sales"}, "two columns named `id`"),
        ({"outcomes": "SELECT * FROM missing"}, "the `outcomes` query failed: no such table"),
        ({"outcomes": "SELECT * FROM sales WHERE time > :from"}, "bind parameter 'from'"),
    ],
)
def test_a_query_that_cannot_work_is_reported(idle, sqlite_source, queries, message):
    service = idle(sqlite_source.settings(**queries))
    with pytest.raises(SourceError, match=message):
        pulled(service)
    assert message in service.status("s")["source"]["error"]


def test_each_row_in_an_hour_that_the_clocks_repeat_is_a_bad_row_of_its_own(idle, sqlite_source):
    times = ["2026-10-25 01:30", "2026-10-25 02:10", "2026-10-25 02:40"]
    sqlite_source.add("forecasts", [{"time": time, "issued_at": "2026-10-24", "prediction": 1} for time in times])
    status = pulled(idle(sqlite_source.settings('timezone = "Europe/Paris"')))
    assert (status["predictions"], status["source"]["bad_rows"]) == (1, 2)
    assert sum("02:40 occurs twice" in problem for problem in problems(status)) == 1
