"""Where one correction meets another, or meets `retain`, models and sources."""

import gc
import json
import weakref
from functools import partial

import numpy as np
import polars as pl
import pytest

from driftband import Client, ConflictError, InputError, Monitor
from driftband.engine.alarms.signals import Change
from driftband.model.voids import Void
from driftband.stream import corrections
from driftband_daemon.writes import rebuild
from tests.service.test_undo import counts, cut, everything, rows
from tests.sources.support import Warehouse, pulled
from tests.support.programs import eventually
from tests.support.services import command
from tests.support.streams import ROLLING, bounds, checkpoint, hour, sql


class Stream:
    """A client's calls for one stream, so that they read like a monitor's."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        return lambda *arguments, **options: getattr(self.client, name)("s", *arguments, **options)


@pytest.fixture(params=["monitor", "service"])
def either(request):
    if request.param == "monitor":
        yield Monitor(method="rolling")
    else:
        with Client(request.getfixturevalue("start")(ROLLING).url) as client:
            yield Stream(client)


@pytest.fixture
def served(database_url, start):
    service = start(ROLLING + 'retain = "1d"')
    service.service.schedule.close()  # Its own `retain` would go by today's date.
    with Client(service.url) as client:
        yield service, client


def test_a_zero_in_the_wrong_unit_is_reinstated(either):
    def sales(scale):
        return [{"time": hour(step), "outcome": sold * scale} for step, sold in enumerate([3, 0, 2])]

    either.predict([{"time": hour(step), "prediction": 1} for step in range(3)])
    either.observe(sales(100))
    either.void(start=hour(0), only="outcomes")
    with pytest.warns(UserWarning, match="1 outcome repeated a voided value.*revise=True") as warned:
        assert either.observe(sales(1)) == {"stored": 2, "duplicates": 1, "unmatched": 0, "void": 1}
    assert (warned[0].filename, either.status()["settled"]) == (__file__, 2)
    assert either.observe(sales(1), revise=True) == {"stored": 1, "duplicates": 2, "unmatched": 0}
    assert either.status()["settled"] == 3


def test_the_last_live_revision_stands(either):
    either.predict(id=1, prediction=100)
    either.observe(id=1, outcome=10)
    either.void(id=1)
    either.predict(id=1, prediction=10)
    assert [either.observe(id=1, outcome=value, revise=True)["stored"] for value in (11, 10, 10)] == [1, 1, 0]


@pytest.mark.slow
def test_revisions_in_one_batch_are_as_if_sent_one_by_one(served, tmp_path):
    service, client = served
    lines = [{"id": 1, "prediction": 5}, *({"id": 1, "outcome": value} for value in (5, 6, 5))]
    (tmp_path / "lines").write_text("\n".join(map(json.dumps, lines)))
    assert command("ingest", tmp_path / "lines", "--stream", "s", "--revise", "--url", service.url).stderr == ""
    (item,) = client.history("s")
    assert (item["outcome"], [earlier["outcome"] for earlier in item["revisions"]]) == (5, [5, 6])
    client.void("s", id=1, only="outcomes")
    (tmp_path / "lines").write_text(json.dumps(lines[-1]))
    assert command("ingest", tmp_path / "lines", "--stream", "s", "--url", service.url).stderr == (
        "driftband: 1 row repeated a voided value, and stayed void; use --revise, or undo the void\n"
    )


def test_an_import_never_reinstates_a_void_outcome(served):
    service, client = served
    events = [{"prediction": {"id": 1, "prediction": 0}}, {"outcome": {"id": 1, "outcome": 0}}]
    client.replay("s", events)
    client.void("s", id=1, only="outcomes")
    assert service.post("/v1/streams/s/events", events, revise=True)["void"] == 1
    imported = client.import_frame("s", pl.DataFrame({"id": [1], "prediction": [0], "outcome": [0]}), revise=True)
    assert "stay void; there are 1." in str(imported)
    assert counts(client) == [1, 0, 1, 0]


def test_a_monitor_refuses_to_correct_what_it_has_forgotten(tmp_path):
    monitor = Monitor(method="rolling", remember=10)
    for part in rows(range(30)):
        (monitor.predict if "prediction" in part[0] else monitor.observe)(part)
    monitor.save(tmp_path / "monitor")
    monitor = Monitor.load(tmp_path / "monitor")
    with pytest.raises(ConflictError, match=r"row 1, field `time`.*forgotten targets up to 2026-01-01T19"):
        monitor.observe(rows([40, 3])[1], revise=True)
    with pytest.raises(ConflictError, match="forgotten"):
        monitor.void(start=hour(2), end=hour(4))
    restated = pl.DataFrame({"series": "a", "time": [hour(40), hour(3)], "prediction": 0, "outcome": 9})
    with pytest.raises(ConflictError, match=r"row 1.*forgotten.*nothing was imported"):
        monitor.import_frame(restated, revise=True)
    monitor.predict(id=1, prediction=0)
    with pytest.raises(ConflictError, match="earlier row"):
        monitor.observe([{"id": 1, "outcome": value} for value in (5, 6)], revise=True)
    assert monitor.status()["pending"] == 1
    assert monitor.observe(rows([40])[1], revise=True) == {"stored": 1, "duplicates": 0, "unmatched": 1}


@pytest.mark.parametrize("method", ["auto", "rolling"])
def test_erasing_a_series_leaves_a_group_of_the_same_name(start, method):
    service = start(f'[defaults]\nmethod = "{method}"\nretain = "1d"\ngroup_by = ["size"]')
    service.service.schedule.close()
    labelled = {"prediction": 0, "labels": {"size": "3"}}
    with Client(service.url) as client:
        for step in range(60):
            (prediction,), (outcome,) = rows([step])
            client.replay(
                "s", [{"at": hour(step), "prediction": prediction | labelled}, {"at": hour(step), "outcome": outcome}]
            )
        client.predict("s", series="3", **labelled)
        cut(service, 100)
        before = client.predict("s", series="a", **labelled)
        client.erase("s", series="3")
        after = client.predict("s", series="a", **labelled)
    assert (after["status"], bounds(after)) == ("ready", bounds(before))


def test_erasing_an_id_takes_only_what_names_that_id(served):
    service, client = served
    client.predict("s", [{"series": "7", "id": id, "prediction": 0} for id in (7, 8, 9, 10, "jo@example.com")])
    alert = Change(0, "group", "series 7", True, "It misses.", {"dimension": "series", "value": "7"})
    service.service.writer.run("s", lambda stream: stream.announce(alert, stream.now))
    reasons = {8: "sent 7 days late", 9: "a copy of id 7", 10: "jo@example.com asked", 7: "a test"}
    for id, reason in reasons.items():
        client.void("s", id=id, reason=reason)
    client.erase("s", id=7)
    client.erase("s", id="jo@example.com")
    assert [alert["subject"] for alert in client.alerts(stream="s")] == ["series 7"]
    assert [(void["request"].get("id"), void["request"]["reason"]) for void in client.voids("s")] == [
        (8, "sent 7 days late"),
        (9, "The reason was erased."),
        (10, "The reason was erased."),
        (None, "The filter and the reason were erased."),
    ]


def samples(service):
    """What PostgreSQL's statistics hold."""
    if service.database.path:
        return b""
    query = "SELECT most_common_vals::text, histogram_bounds::text FROM pg_stats WHERE schemaname = current_schema()"
    return repr(sql(service, query)).encode()


@pytest.mark.parametrize("cut_at", [None, 50, 200])
def test_a_model_that_one_series_used_goes_with_it(served, cut_at):
    service, client = served
    events = []
    for step in range(100):
        for series, model in (("Acme", "for-Acme"), ("Acme", "shared"), ("Bolt", "shared")):
            (prediction,), (outcome,) = rows([step], series=series)
            events += [{"at": hour(step), "prediction": prediction | {"model": model}}]
            events += [{"at": hour(step), "outcome": outcome}]
    client.replay("s", events)
    if cut_at:
        cut(service, cut_at)
    sql(service, "ANALYZE")
    before = bounds(client.predict("s", series="Bolt", model="shared", prediction=0))
    client.erase("s", series="Acme")
    assert b"Acme" not in everything(service) + samples(service) + service.http.get("/metrics").content
    assert 'model="shared"' in service.http.get("/metrics").text
    assert bounds(client.predict("s", series="Bolt", model="shared", prediction=0)) == before


def test_a_deleted_stream_leaves_nothing_of_its_rows(served):
    service, client = served
    client.configure("s", totals=[[1, 2]])
    run = {"series": "Acme", "issued_at": hour(0), "prediction": 0}
    client.predict("s", [run | {"id": f"jo{step}@example.com", "horizon": step % 2 + 1} for step in range(200)])
    client.void("s", id="jo1@example.com", reason="Acme asked")
    sql(service, "ANALYZE")
    engine = service.service.writer.run("s", lambda stream: weakref.ref(stream.engine()))
    client.delete("s")
    gc.collect()
    left = everything(service) + samples(service)
    assert (client.streams(), b"Acme" in left, b"example.com" in left, engine()) == ([], False, False, None)


def test_what_was_erased_stays_out_of_a_stream_that_its_source_makes_again(start, tmp_path):
    source = Warehouse(f"sqlite:///{tmp_path / 'warehouse.db'}")
    source.add("forecasts", [{"series": name, "time": hour(1), "issued_at": hour(0), "prediction": 0} for name in "ab"])
    service = start(source.settings(interval="1d"))
    eventually(lambda: service.http.get("/v1/streams/s").json().get("pending") == 2)
    with Client(service.url) as client:
        client.erase("s", series="b")
        client.delete("s")
        service.stop()
    service = start(source.settings(), role="api")
    pulled(service)
    assert [item["series"] for item in service.history("s")] == ["a"]


def test_rebuilds_from_a_copy_give_the_state_of_a_whole_one(database_url, start):
    service, errors = start(), np.random.default_rng(0).normal(size=32_000).tolist()
    with Client(service.url) as client:
        for first in range(0, len(errors), 4_000):
            targets = [{"series": row % 7, "id": row} for row in range(first, first + 4_000)]
            client.predict("s", [target | {"prediction": 0} for target in targets])
            client.observe("s", [target | {"outcome": errors[target["id"]]} for target in targets[:-5]])
    service.stop()

    service = start(role="api")  # With no worker, a rebuild can be seen where it starts.
    service.observe("s", {"series": 25_000 % 7, "id": 25_000, "outcome": 50}, revise=True, wait=False)
    service.service.writer.run("s", rebuild.begin_if_idle)
    assert service.get("/v1/streams/s/rebuild")["done"] > 2 * 10_000
    service.catch_up("s")
    for void, reach in ((Void(id=31_990), 20_000), (Void(id=21_000, only="outcomes"), 10_000), (Void(id=5), 0)):
        service.service.writer.run("s", partial(corrections.void, request=void))
        assert 2 * reach <= service.get("/v1/streams/s/rebuild")["done"] <= 2 * int(void.id)
        service.catch_up("s")
        if reach:
            before = checkpoint(service)
            service.rebuild("s")
            assert checkpoint(service) == before


def test_an_erased_series_goes_from_the_copies_of_the_checkpoint(served):
    service, client = served
    targets = [{"series": ("Acme", "Bolt")[row % 2], "id": row} for row in range(14_000)]
    client.predict("s", [target | {"prediction": 0} for target in targets])
    client.observe("s", [target | {"outcome": target["id"] % 10} for target in targets])
    assert len(sql(service, "SELECT DISTINCT generation FROM pages")) == 2
    cut(service, 1_000_000)  # It passes the copy.
    client.erase("s", series="Acme")
    assert b"Acme" not in everything(service)


def test_retain_deletes_a_prediction_that_was_voided_while_pending(served):
    service, client = served
    client.predict("s", [{"id": id, "issued_at": hour(0), "prediction": 0} for id in (1, 2, 3)])
    client.observe("s", id=1, outcome=0, known_at=hour(1))
    cut(service, 100)
    client.void("s", id=2)
    cut(service, 100)
    client.unvoid("s", 1)  # The rows are old, but a void can be taken back for as long as `retain` says.
    client.void("s", id=2)
    cut(service, 1_000_000)
    service.rebuild("s")
    assert ([item["id"] for item in client.history("s")], counts(client)) == (["3"], [2, 1, 1, 0])


def test_a_keyless_table_is_recognised_after_its_void_row_is_corrected(either):
    table = pl.DataFrame({"prediction": [900.0] + [0.0] * 19, "outcome": np.arange(20.0)})
    either.import_frame(table)
    either.void(first=0, last=0)
    imported = either.import_frame(table.with_columns(prediction=0.0))
    assert (imported.predictions, imported.outcomes, either.status()["settled"]) == (1, 0, 20)
    either.void(first=0)
    assert either.import_frame(table.with_columns(pl.col("prediction") / 100)).predictions == 20  # Zeros too.


def test_an_erased_model_that_was_out_of_use_leaves_no_name(served):
    service, client = served
    for series, count in ("Acme", 10), ("Bolt", 600):
        targets = [{"series": series, "id": id} for id in range(count)]
        client.predict("s", [target | {"prediction": 0, "model": f"for-{series}"} for target in targets])
        client.observe("s", [target | {"outcome": 1} for target in targets])
    assert sql(service, "SELECT content FROM notes WHERE name = 'out of use'") == [('["for-Acme"]',)]
    client.erase("s", series="Acme")
    assert b"Acme" not in everything(service)


def test_a_revision_that_retain_passes_is_still_learned(served):
    service, client = served
    events = [{"prediction": {"id": id, "time": hour(id), "prediction": 0}} for id in range(30)]
    events += [{"at": hour(id), "outcome": {"id": id, "outcome": 1 if id > 20 else 0.5}} for id in range(30)]
    client.replay("s", events)
    client.observe("s", [{"id": id, "outcome": 1.01} for id in range(21, 30)], revise=True, wait=False)
    cut(service, 100)
    service.catch_up("s")
    assert (client.history("s"), bounds(client.predict("s", prediction=0))) == ([], [[-1.01, 1.01]])


def forecasts(first, last):
    times = {"ds": [hour(step + 1) for step in range(first, last)], "cutoff": list(map(hour, range(first, last)))}
    values = {"y": [step % 5 for step in range(first, last)], "Naive": 2.0, "Other": np.arange(first, last) % 2 + 1.0}
    return pl.DataFrame(times | values)


@pytest.mark.parametrize(("first", "second"), [("Naive", ["Naive"]), (["Naive"], "naive")])
@pytest.mark.parametrize("keys", [["ds", "cutoff"], []])
def test_a_file_is_recognised_however_its_model_is_picked(either, first, second, keys):
    def history(rows):
        return forecasts(0, rows).select(*keys, "Naive", "Other", outcome="y")

    either.import_frame(history(30), model=first)
    assert either.import_frame(history(31), model=second).predictions == 1
    assert either.status()["settled"] == 31
    assert either.import_frame(history(31), model=["Other"]).predictions == 31  # It agrees in every second row.


def test_a_list_of_models_does_not_store_again_the_column_that_came_with_no_name(either):
    either.import_frame(forecasts(0, 30), model="Other")
    for new in (32, 0):
        assert either.import_frame(forecasts(0, 31), model=["Naive", "Other"]).predictions == new
    assert either.status()["settled"] == 62


@pytest.mark.parametrize("options", [{}, {"model": "Naive"}])
def test_a_column_that_is_named_after_a_model_goes_to_that_model(either, options):
    either.import_frame(forecasts(0, 30), model=["Naive"])
    fresh = forecasts(30, 31).drop("y", "Other")
    assert either.predict(fresh, **options)["provisional"].to_list() == [False]
    either.predict(fresh, model=["Naive"])
    assert either.status()["pending"] == 1


def test_a_run_is_voided_by_its_time_of_issue_and_a_days_runs_by_the_date(either):
    either.import_frame(forecasts(0, 30), model="Naive")
    assert either.void(issued_at=hour(3))["predictions"] == 1
    assert either.void(issued_at=hour(0)[:10])["predictions"] == 23
    for wrong, words in (({"cutoff": hour(3)}, "filters are.*`issued_at`"), ({"issued_at": 3}, "not a date")):
        with pytest.raises(InputError, match=words):
            either.void(**wrong)


@pytest.mark.parametrize("only", [None, "outcomes"])
@pytest.mark.parametrize("timed", [False, True])
def test_seeds_that_stay_void_are_reported(start, only, timed):
    seeds = [{"series": "a", "prediction": 0, "outcome": n} | ({"time": hour(n)} if timed else {}) for n in range(12)]
    with Client(start(ROLLING).url) as client:
        client.seed("s", seeds)
        void = client.void("s", series="a", only=only)
        with pytest.warns(UserWarning, match="12 rows repeated a voided value.*unvoid"):
            assert client.seed("s", seeds)["void"] == 12
        client.unvoid("s", void["id"])
        assert "void" not in client.seed("s", seeds)
        assert client.predict("s", series="a", prediction=0)["status"] == "ready"
