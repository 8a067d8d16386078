"""Voiding, erasing and deleting, and learning revisions without being asked."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import select

from driftband import Client, DriftbandError, InputError, Monitor, ServiceError
from driftband.engine.alarms.signals import Change
from driftband.model.times import parse_time
from driftband_daemon.base import clock
from driftband_daemon.jobs import maintenance
from driftband_daemon.ledger import checkpoints, predictions, schema
from driftband_daemon.sources.pull import pull
from driftband_daemon.writes import corrections, erasure, rebuild
from tests.sources.support import Warehouse, lease_of, problems, pulled
from tests.support.programs import eventually
from tests.support.services import command
from tests.support.streams import ROLLING, bounds, checkpoint, hour, teach

ERRORS = np.random.default_rng(0).normal(size=200).round(3).tolist()
BAD = {"start": hour(60), "end": hour(80)}


def rows(steps, scale=1, series="a", prediction=0):
    targets = [{"series": series, "time": hour(step)} for step in steps]
    outcomes = [target | {"outcome": scale * ERRORS[step]} for target, step in zip(targets, steps, strict=True)]
    return [target | {"prediction": prediction} for target in targets], outcomes


def send(client, stream, steps, **options):
    predictions, outcomes = rows(steps, **options)
    return client.predict(stream, predictions), client.observe(stream, outcomes)


def probe(client, stream):
    """The next interval, from a prediction that is then voided."""
    reply = client.predict(stream, series="a", prediction=0)
    client.void(stream, id=reply["id"])
    return bounds(reply)


def counts(client, stream="s"):
    status = client.status(stream)
    return [status[name] for name in ("predictions", "settled", "pending", "unmatched")]


def recounted(client, stream="s"):
    """The status agrees with the history and with /coverage."""
    live = [item for item in client.history(stream) if "void" not in item]
    verdicts = [item["intervals"][0]["covered"] for item in live if item["intervals"][0]["covered"] is not None]
    (level,) = client.status(stream)["levels"]
    assert counts(client, stream)[:3] == [len(live), len(verdicts), len(live) - len(verdicts)]
    assert (level["settled"], level["covered"], level["recent_settled"]) == (
        len(verdicts),
        sum(verdicts),
        len(verdicts),
    )
    assert level["recent_coverage"] == level["coverage"]
    assert sum(item["covered"] for item in client.coverage(stream)["items"]) == sum(verdicts)
    return True


def counters(service):
    return {name: value for name, value in service.metrics().items() if "_total{" in name and 'stream="s"' in name}


@pytest.fixture
def spoiled(start):
    """A service whose stream `s` has 20 outcomes in the wrong unit, beside `clean`, which never had those rows."""
    service = start(ROLLING)
    with Client(service.url) as client:
        for steps, scale in ((range(60), 1), (range(60, 80), 1000), (range(80, 100), 1)):
            send(client, "s", steps, scale=scale)
            if scale == 1:
                send(client, "clean", steps)
        yield service, client


def test_a_void_leaves_the_stream_as_if_it_never_had_the_rows(database_url, spoiled):
    service, client = spoiled
    wrong, before = probe(client, "s"), counters(service)
    assert (client.void("s", **BAD, dry_run=True)["predictions"], counts(client)) == (20, [100, 100, 0, 0])

    void = client.void("s", **BAD, reason="cents")["id"]
    assert counters(service) == before
    assert (counts(client), client.status("s")["alarms"]) == ([80, 80, 0, 0], [])
    assert probe(client, "s") == probe(client, "clean") != wrong
    assert [item.get("void") for item in client.history("s", start=hour(59), limit=2)] == [None, void]
    assert len(client.history("s", frame="polars")) == len(client.history("s", void=False)) == 80
    assert "cents" in [item["request"].get("reason") for item in client.voids("s")]
    assert recounted(client)
    assert len(service.http.get("/v1/streams/s/history?format=csv").text.splitlines()) == 81

    replies, receipt = send(client, "s", range(60, 80), scale=1000)  # The same content again stays void.
    assert ({reply["void"] for reply in replies}, receipt["duplicates"], counts(client)) == ({void}, 20, [80, 80, 0, 0])
    assert client.unvoid("s", void)["undone_at"]
    assert (probe(client, "s"), counts(client), recounted(client)) == (wrong, [100, 100, 0, 0], True)


def test_corrected_outcomes_take_the_keys_of_void_ones(database_url, spoiled):
    _, client = spoiled
    void = client.void("s", **BAD, only="outcomes")
    assert (void["outcomes"], counts(client), recounted(client)) == (20, [100, 80, 20, 0], True)
    assert probe(client, "s") == probe(client, "clean")
    assert client.history("s", **BAD)[0]["outcome_void"] == void["id"]

    wrong, right = rows(range(60, 80), scale=1000)[1], rows(range(60, 80))[1]
    for stored in (20, 0):  # A retry of the mistake stays void, before the correction and after it.
        with pytest.warns(UserWarning, match="20 outcomes repeated a voided value.*revise=True"):
            assert client.observe("s", wrong) == {"stored": 0, "duplicates": 20, "unmatched": 0, "void": 20}
        assert client.observe("s", right)["stored"] == stored
    send(client, "clean", range(60, 80))
    assert (counts(client), probe(client, "s"), recounted(client)) == ([100, 100, 0, 0], probe(client, "clean"), True)
    with pytest.raises(ServiceError, match="corrected rows have taken keys"):
        client.unvoid("s", void["id"])


def test_corrected_predictions_and_outcomes_take_the_keys_of_a_void_batch(database_url, spoiled):
    _, client = spoiled
    void = client.void("s", **BAD)["id"]
    for stream in ("s", "clean"):
        send(client, stream, range(60, 80), prediction=0.5)
    assert (counts(client), probe(client, "s"), recounted(client)) == ([100, 100, 0, 0], probe(client, "clean"), True)
    with pytest.raises(ServiceError, match="corrected rows have taken keys"):
        client.unvoid("s", void)
    with pytest.raises(ServiceError, match="already has the outcome"):
        client.observe("s", rows([60], scale=2)[1])


@pytest.mark.parametrize(
    "body",
    [{}, {"reason": "all"}, {"series": ""}, {"series": None}, {"serie": "a"}, {"from": ""}, {"only": "outcomes"}, []],
)
def test_an_empty_or_unknown_filter_voids_nothing(spoiled, body):
    service, client = spoiled
    assert service.http.post("/v1/streams/s/void", json=body).status_code == 422
    for query in ("series=", "id=", "serie=a", "model=x", "series"):
        assert service.http.delete(f"/v1/streams/s?{query}").status_code in (400, 422)
    with pytest.raises(InputError):
        client.erase("s")
    assert counts(client) == [100, 100, 0, 0]


def test_names_that_only_void_rows_used_are_freed(database_url, start):
    service = start(ROLLING)
    service.predict("s", [{"id": 1, "prediction": 0, "labels": {f"junk{n}": "x" for n in range(63)} | {"kept": "x"}}])
    service.predict("s", {"id": 2, "prediction": 0, "labels": {"kept": "x"}})
    fresh = {"id": 3, "prediction": 0, "labels": {f"new{n}": "x" for n in range(63)}}
    assert service.http.post("/v1/streams/s/predictions", json=fresh).status_code == 413
    service.post("/v1/streams/s/void", {"id": 1})
    service.predict("s", fresh)
    one_more = {"prediction": 0, "labels": {"junk0": "x"}}
    assert service.http.post("/v1/streams/s/predictions", json=one_more).status_code == 413


def cut(service, before):
    """Let `retain = "1d"` delete what was known before this hour."""
    task = service.service.schedule.task("retain")
    maintenance.delete_old_rows(service.service.writer, task, parse_time(hour(before + 24)))


def old_history(service, series=("a",)):
    events = []
    for step in range(100):
        for name in series:
            (prediction,), (outcome,) = rows([step], series=name)
            events += [{"at": hour(step - 1), "prediction": prediction}, {"at": hour(step), "outcome": outcome}]
    service.post("/v1/streams/s/events", events)


def test_rows_behind_the_cut_cannot_be_voided(start):
    service = start(ROLLING + 'retain = "1d"', role="api")
    old_history(service)
    cut(service, 50)
    problem = service.http.post("/v1/streams/s/void", json={"from": hour(10), "to": hour(60)}).json()
    assert (problem["status"], problem["field"]) == (409, "from")
    assert service.post("/v1/streams/s/void", {"from": hour(70), "dry_run": True})["predictions"] == 30


def test_an_outcome_that_retention_deletes_with_its_void_prediction_is_no_longer_unmatched(start):
    service = start(ROLLING + 'retain = "1d"')
    service.service.schedule.close()  # Its own runs of `retain` would go by today's date.
    target = {"series": "a", "time": hour(-1)}
    service.predict("s", [target | {"horizon": horizon, "prediction": 0} for horizon in (1, 2)])
    service.post("/v1/streams/s/void", {"series": "a"})
    service.observe("s", [target | {"outcome": 1}, {"series": "mistyped", "time": hour(-1), "outcome": 1}])
    old_history(service)
    assert service.status("s")["unmatched"] == 2
    cut(service, 50)
    assert service.status("s")["unmatched"] == 1


def everything(service):
    with service.database.read() as connection:
        tables = repr([connection.execute(select(table)).all() for table in schema.metadata.sorted_tables])
    files = service.database.path.parent.glob("ledger.db*") if service.database.path else []
    return tables.encode() + b"".join(path.read_bytes() for path in files)


def test_erasing_leaves_no_trace(database_url, start):
    service = start('[defaults]\nretain = "1d"\n[notify]\nwebhook = ["http://127.0.0.1:1"]', role="api")
    old_history(service, ("a", "Acme GmbH", "b"))
    cut(service, 50)
    service.stop()
    service = start()
    service.service.schedule.close()  # Its own runs of `retain` would go by today's date.
    with Client(service.url) as client:
        send(client, "s", range(100, 200), series="Acme GmbH", prediction=50)
        client.predict("s", [{"id": "jo@example.com", "series": "a", "prediction": 0, "labels": {"who": "Jo Bloggs"}}])
        client.observe("s", [{"id": "jo@example.com", "series": "a", "outcome": 0.123456789}])
        client.observe("s", [{"id": "jo@example.com", "series": "a", "outcome": 0.25}], revise=True)
        client.observe("s", series="Acme GmbH", id="early", outcome=1)
        client.predict("s", series="Acme GmbH", id="pending", prediction=1)
        client.void("s", series="Acme GmbH", start=hour(190), end=hour(195), reason="Acme GmbH sent junk")
        client.void("s", series="Acme GmbH", start=hour(180), end=hour(185), only="outcomes")
        traces = [b"Acme", b"jo@example.com", b"Jo Bloggs"]
        assert all(trace in everything(service) for trace in traces)

        assert client.erase("s", series="Acme GmbH") == {"predictions": 151, "outcomes": 151, "rebuilding": False}
        assert client.erase("s", id="jo@example.com")["predictions"] == 1
        left = everything(service)
        assert [trace for trace in traces if trace in left] == []
        assert counts(client)[2:] == [0, 0]
        before = checkpoint(service)
        service.rebuild("s")
        assert checkpoint(service) == before
        assert client.predict("s", series="a", prediction=0)["status"] == "ready"


@pytest.mark.parametrize("name", ["north", "3"])
def test_erasing_a_series_leaves_the_alerts_of_others(start, name):
    service = start(ROLLING)
    others = [("series", f"{name}-east"), ("horizon", "3")]

    def fire(stream):
        for dimension, value in [("series", name), *others]:
            subject, evidence = f"{dimension} {value}", {"dimension": dimension, "value": value, "model": name}
            stream.announce(Change(0, "group", subject, True, f"{subject} misses.", evidence), stream.now)

    with Client(service.url) as client:
        send(client, "s", range(3), series=name)
        service.service.writer.run("s", fire)
        client.erase("s", series=name)
        assert {alert["subject"] for alert in client.alerts(stream="s")} == set(map(" ".join, others))


def test_a_source_brings_back_neither_void_nor_erased_rows(start, tmp_path):
    source = Warehouse(f"sqlite:///{tmp_path / 'warehouse.db'}")
    for name in ("a", "b", "c"):
        target = {"series": name, "time": hour(1)}
        source.add("forecasts", [target | {"issued_at": hour(0), "prediction": 0}])
        source.add("sales", [target | {"known_at": hour(1), "outcome": 1}])
    service = start(source.settings(interval="1d"))
    eventually(lambda: service.http.get("/v1/streams/s").json().get("settled") == 3)
    with Client(service.url) as client:
        client.void("s", series="a")
        client.erase("s", series="b")
        eventually(lambda: not client.status("s")["source"]["pulling_since"])
        assert pulled(service)["source"]["rows"] == 6
        assert (counts(client), [item["series"] for item in client.history("s")]) == ([1, 1, 0, 0], ["a", "c"])


def test_a_bad_row_in_a_source_does_not_bring_an_erased_name_back(start, tmp_path):
    source = Warehouse(f"sqlite:///{tmp_path / 'warehouse.db'}")
    rows = [{"series": name, "time": hour(1), "prediction": "none"} for name in ("Acme", "kept")]
    source.add("forecasts", [row | {"issued_at": hour(0)} for row in rows])
    service = start(source.settings(), role="api")
    assert len(problems(pulled(service))) == 2
    service.service.writer.run("s", lambda stream: erasure.erase(stream, "Acme", None))
    assert ["kept" in problem for problem in problems(pulled(service))] == [True]


def test_a_stream_that_is_deleted_during_a_pull_is_no_failure(start, tmp_path):
    service = start(Warehouse(f"sqlite:///{tmp_path / 'warehouse.db'}").settings(), role="api")

    def read(reading):
        service.http.delete("/v1/streams/s").raise_for_status()
        return []

    pull(lease_of(service), SimpleNamespace(read=read, sweeps=list))
    assert service.get("/v1/streams")["items"] == []


def test_a_deleted_stream_is_gone_and_its_name_is_free(database_url, start):
    service, other = start(ROLLING), start(ROLLING) if "postgres" in database_url else None
    teach(other or service, [1, 2], "typo")
    with Client(service.url) as client:
        client.delete("typo")
        assert (client.streams(), [name for name in service.metrics() if "typo" in name]) == ([], [])
        teach(service, [1], "next")
        (other or service).predict("typo", {"probabilities": {"a": 1}})
        assert (counts(client, "typo"), counts(client, "next")) == ([1, 0, 1, 0], [1, 1, 0, 0])


def test_revised_totals_are_learned_without_being_asked(database_url, start):
    service = start(ROLLING)
    with Client(service.url) as client:
        for step in range(30):
            client.predict("s", id=step, prediction=100)
            client.observe("s", id=step, outcome=10)
            before = counters(service)
            client.observe("s", id=step, outcome=100 + ERRORS[step], revise=True, wait=step < 29)
            assert counters(service) == before
        eventually(lambda: service.get("/v1/streams/s/rebuild")["swaps"][0]["settled"] == 30)
        ((lower, upper),) = bounds(client.predict("s", prediction=100))
        assert 97 < lower < 99 < 101 < upper < 103


def test_small_revisions_of_a_long_stream_are_gathered(start, monkeypatch):
    monkeypatch.setattr(corrections, "_SHORT", 100)
    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)
    service = start(ROLLING)
    teach(service, ERRORS * 10, prefix="old")
    teach(service, ERRORS)
    for step in range(20):
        service.observe("s", {"id": f"taught{step}", "outcome": ERRORS[step] + 0.01}, revise=True)
    assert service.get("/v1/streams/s/rebuild")["swaps"] == []
    now += 60_000_000
    eventually(lambda: len(service.get("/v1/streams/s/rebuild")["swaps"]) == 1)
    service.observe("s", {"id": "taught0", "outcome": 50}, revise=True)
    assert len(service.get("/v1/streams/s/rebuild")["swaps"]) == 2


@pytest.fixture
def served(start):
    service = start(ROLLING)
    with Client(service.url) as client:
        yield service, client


@pytest.mark.slow
def test_the_commands(spoiled):
    service, client = spoiled
    span = ("--from", hour(60), "--to", hour(80), "--url", service.url)
    assert command("void", "s", *span, "--dry-run").stdout == "This would void 20 predictions.\n"
    assert "driftband void s --undo 1" in command("void", "s", *span, "--reason", "cents").stdout
    assert "cents" in command("void", "s", "--list", "--url", service.url).stdout
    assert json.loads(command("void", "s", "--undo", 1, "--json", "--url", service.url).stdout)["undone_at"]
    assert "say which rows" in command("void", "s", "--url", service.url).stderr
    assert command("delete", "s", "--url", service.url).returncode == 1  # It asks, and nobody answers.
    assert counts(client) == [100, 100, 0, 0]
    assert command("delete", "s", "--yes", "--url", service.url).stdout == "Deleted s.\n"


def test_a_weak_segment_goes_with_the_void_of_its_rows(start):
    service = start(ROLLING)
    rng = np.random.default_rng(0)
    targets = [{"series": "bad" if step % 10 == 0 else "good", "id": step} for step in range(3000)]
    events = [
        event
        for target in targets
        for event in (
            {"prediction": target | {"prediction": 0, "labels": {"kind": target["series"]}}},
            {"outcome": target | {"outcome": target["id"] if target["series"] == "bad" else rng.normal()}},
        )
    ]
    with Client(service.url) as client:
        client.replay("s", events)
        maintenance.search_segments(service.service.writer, "s")
        assert client.status("s")["segments"]
        client.void("s", series="bad")
        maintenance.search_segments(service.service.writer, "s")
        assert client.status("s")["segments"] == []


@pytest.mark.parametrize("cut_after", [1, 2])
def test_a_corrected_history_settles_however_it_is_cut_into_requests(start, cut_after):
    service, target = start(ROLLING), {"time": hour(1)}
    for value in (100, 1):
        events = [{"prediction": target | {"prediction": value}, "waits": True}]
        events.append({"outcome": target | {"outcome": value}})
        for part in (events[:cut_after], events[cut_after:]):
            service.post("/v1/streams/s/events", part)
        if value == 100:
            service.post("/v1/streams/s/void", {"from": hour(0)})
    assert [service.status("s")[name] for name in ("settled", "pending")] == [1, 0]


def test_a_void_of_rows_that_are_pending_at_the_cut_can_be_taken_back(start):
    service = start(ROLLING + 'retain = "1d"')
    service.service.schedule.close()  # Its own runs of `retain` would go by today's date.
    service.predict("s", {"series": "a", "time": hour(-1), "issued_at": hour(-2), "prediction": 0})
    old_history(service)
    cut(service, 50)
    with Client(service.url) as client:
        before = counts(client), checkpoint(service)[1]
        client.unvoid("s", client.void("s", issued_to=hour(-1))["id"])
        assert (counts(client), checkpoint(service)[1]) == before
        client.observe("s", series="a", time=hour(-1), outcome=1)
        assert counts(client) == [101, 101, 0, 0]


def test_a_rebuild_reads_a_row_only_to_issue_it_and_to_settle_it(database_url, start, monkeypatch):
    service, read, find = start(ROLLING), [], predictions.find
    service.service.schedule.close()
    for batch in "abc":
        teach(service, range(100), prefix=batch)
    before = checkpoint(service)
    monkeypatch.setattr(rebuild, "STEP", 20)
    monkeypatch.setattr(rebuild, "_LATEST", 0)  # Those are read once more, for the width after the swap.
    monkeypatch.setattr(predictions, "find", lambda *given: read.extend(given[-1].tolist()) or find(*given))
    service.rebuild("s")
    assert np.bincount(read).max() == 2
    assert checkpoint(service) == before


def test_the_outcomes_of_void_predictions_can_be_voided_too(spoiled):
    _, client = spoiled
    client.void("s", **BAD)
    assert client.void("s", **BAD, only="outcomes")["outcomes"] == 20
    client.predict("s", rows(range(60, 80), prediction=0.5)[0])
    client.observe("s", [])
    assert counts(client) == [100, 80, 20, 0]


def test_erasing_keeps_the_voids_that_do_not_name_it(served):
    service, client = served
    teach(service, [1, 2, 3], prefix="")
    client.void("s", id=2, reason="sent in cents on the 12th")
    client.void("s", id=0, reason="a copy of id 1")
    client.erase("s", id=1)
    assert [item["request"]["reason"][:7] for item in client.voids("s")] == ["sent in", "The rea"]


def test_a_retried_erasure_leaves_the_rebuild_of_the_first_try_to_go_on(database_url, start):
    service = start(role="api")
    service.post("/v1/streams/s/predictions", [{"id": id, "prediction": 0} for id in "123"])

    def erase(stream):
        erased = erasure.erase(stream, None, "1")
        return erased.predictions, checkpoints.read(stream.connection, stream.id, "next").generation

    first, generation = service.service.writer.run("s", erase)
    assert first == 1
    assert service.service.writer.run("s", erase) == (0, generation)


def test_a_retried_erasure_behind_the_cut_leaves_its_rebuild_to_go_on(database_url, start):
    service = start(ROLLING + 'retain = "1d"', role="api")
    writer, names = service.service.writer, ("Acme GmbH", "Bolt AG")
    old_history(service, names)
    cut(service, 120)  # Only the checkpoints still know the names.

    def erase(name):
        writer.run("s", lambda stream: erasure.erase(stream, name, None))
        return writer.run("s", lambda stream: checkpoints.read(stream.connection, stream.id, "next").generation)

    def finish():
        while writer.run("s", rebuild.step):
            pass
        erasure.compact(service.database)
        return [name.encode() in everything(service) for name in names]

    first, second = map(erase, names)
    assert first < second == erase(names[0]) == erase(names[1])
    assert finish() == [False, False]

    (prediction,), (outcome,) = rows([150], series=names[0])
    service.post(
        "/v1/streams/s/events", [{"at": hour(149), "prediction": prediction}, {"at": hour(150), "outcome": outcome}]
    )
    cut(service, 200)
    assert (service.history("s"), finish()) == ([], [True, False])
    erase(names[0])  # No retry: the name has come back, and the cut has learned it.
    assert finish() == [False, False]


def test_another_replica_does_not_write_an_erased_name_back_into_the_cut(postgres_url, start):
    service, other = start(ROLLING + 'retain = "1d"', role="api"), start(role="api")
    old_history(service, ("a", "Acme GmbH"))
    cut(service, 50)
    other.service.writer.run("s", lambda stream: erasure.erase(stream, "Acme GmbH", None))
    while other.service.writer.run("s", rebuild.step):
        pass
    cut(service, 70)
    assert b"Acme" not in everything(service)


def test_a_rebuild_ends_though_an_alarm_at_the_cut_named_the_erased_series(postgres_url, start):
    service, events = start(ROLLING + 'retain = "1d"', role="api"), []
    for step in range(300):
        targets = [{"series": name, "time": hour(step)} for name in ("a", "b", "c", "d", "Acme GmbH")]
        events += [{"at": hour(step - 1), "prediction": target | {"prediction": 0}} for target in targets]
        for place, target in enumerate(targets if step < 200 else targets[:-1]):
            events.append({"at": hour(step), "outcome": target | {"outcome": ERRORS[(5 * step + place) % 200]}})
    service.post("/v1/streams/s/events", events)
    assert "series Acme GmbH" in [alert["subject"] for alert in service.get("/v1/alerts")["items"]]
    cut(service, 299)
    service.service.writer.run("s", lambda stream: erasure.erase(stream, "Acme GmbH", None))
    while service.service.writer.run("s", rebuild.step):
        pass
    assert b"Acme" not in everything(service)
    assert service.status("s")["alarms"] == []


def test_a_first_outcome_in_text_does_not_spoil_a_stream_that_is_for_numbers(start):
    service = start("[defaults]\ninteger = true\nmethod = 'rolling'")
    assert service.http.post("/v1/streams/s/outcomes", json={"id": 1, "outcome": "N/A"}).status_code == 422
    assert service.predict("s", {"id": 1, "prediction": 0})["status"] == "warming_up"


def test_a_void_of_only_predictions_leaves_their_outcomes_as_they_were(served):
    _, client = served
    for target, stream in ((client, ["s"]), (Monitor(method="rolling"), [])):
        target.predict(*stream, id=1, prediction=100)
        target.observe(*stream, id=1, outcome=1)
        target.void(*stream, id=1, only="predictions")
        target.predict(*stream, id=1, prediction=1)
        with pytest.raises(DriftbandError, match="already has the outcome"):
            target.observe(*stream, id=1, outcome=2)
        assert [target.observe(*stream, id=1, outcome=value, revise=True)["stored"] for value in (2, 1)] == [1, 1]


def test_a_total_follows_its_steps_back_to_an_earlier_sum(start):
    service = start(ROLLING + "totals = [[1, 2]]")
    with Client(service.url) as client:

        def observe(*values):
            client.observe("s", [{"time": hour(1 + n), "outcome": y} for n, y in enumerate(values)], revise=True)
            (total,) = (item for item in client.history("s.total-1-2") if "void" not in item)
            return total["outcome"], "outcome_void" in total, counts(client, "s.total-1-2")[1]

        run = [{"issued_at": hour(0), "time": hour(ahead), "horizon": ahead, "prediction": 100} for ahead in (1, 2)]
        client.predict("s", run)
        observe(1, 2)
        client.void("s", start=hour(0), only="outcomes")
        assert observe(2, 1) == (3, False, 1)  # The two days had been swapped.
        client.void("s", start=hour(0), only="predictions")
        client.predict("s", [step | {"prediction": 1} for step in run])
        assert [observe(2, 5), observe(2, 1)] == [(7, False, 1), (3, False, 1)]
