"""Prometheus as a source: a real one for the whole way, and a stand-in for replies that are hard to cause."""

import json
import re
import subprocess
import threading
import time
import tomllib
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import outages
from driftband.model.config import parse
from driftband.model.errors import SettingsError
from driftband.model.times import SECOND, parse_time
from driftband_daemon.base import clock, label_sets
from driftband_daemon.sources.prometheus.baseline import Baseline
from driftband_daemon.sources.pull import open_source, pull, try_sources
from driftband_daemon.sources.source import SourceError
from tests.sources.support import counts, lease_of, problems, pulled
from tests.support.programs import eventually, require
from tests.support.prometheus import Prometheus, VictoriaMetrics, fill
from tests.support.streams import ROLLING

NOW = 1_790_000_040  # A whole minute, in the past.
DAY = 1440  # Minutes.
RULES = Path(__file__).parents[2] / "daemon/deploy/band_rules.yml"


def source(url, defaults=ROLLING, **keys):
    keys = {"prometheus": url, "outcomes": "load"} | keys
    return defaults + "[streams.s.source]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def minutes(service, **query):
    """The times of the history, in minutes from NOW."""
    return sorted((parse_time(item["time"]) // SECOND - NOW) // 60 for item in service.history("s", **query))


def gauges(service, name="driftband_band{"):
    return {key: value for key, value in service.metrics().items() if key.startswith(name)}


class StandIn(ThreadingHTTPServer):
    """`queries` maps an expression to its series: pairs of labels, and a function from minutes to a value or None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.asked, self.extra = f"http://127.0.0.1:{self.server_port}", [], {}
        self.pause = lambda steps: 0  # Seconds before the reply.
        self.queries, self.minute = {"load": [({"__name__": "load", "zone": "a"}, lambda minute: minute % 7)]}, 0


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        self.server.asked.append((self.path, self.headers, form))
        start, end, step = (int(float(form[name])) for name in ("start", "end", "step"))
        time.sleep(self.server.pause((end - start) // step + 1))
        result = []
        for labels, function in self.server.queries[form["query"]]:
            values = [(at, function((at - NOW) // 60)) for at in range(start, end + 1, step)]
            if values := [[at, str(value)] for at, value in values if value is not None]:
                result.append({"metric": labels, "values": values})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"status": "success", "data": {"result": result}} | self.server.extra).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with StandIn() as server:
        monkeypatch.setattr(clock, "now", lambda: (NOW + 60 * server.minute + 45) * SECOND)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_a_real_prometheus_joins_a_calibrated_band_to_its_series(start, tmp_path):
    now, rng = int(time.time()), np.random.default_rng(0)
    times = np.arange(now - 2 * 86_400, now, 60)
    daily = 100 + 50 * np.sin(times / 86_400 * 2 * np.pi)
    series = {
        'load{zone="a",level="x"}': zip(times, daily + rng.normal(0, 1, len(times)), strict=True),
        'load{zone="b\\"c"}': zip(times, 100 * (daily + rng.normal(0, 1, len(times))), strict=True),
        'load{zone="gone"}': zip(times[:100], ["NaN", "+Inf", *daily[:98]], strict=True),
    }
    fill(tmp_path, series)
    service = start()
    replicas = [service, service.url.replace("127.0.0.1", "localhost")]
    with closing(Prometheus(tmp_path, replicas)) as prometheus:
        service.reload(source(prometheus.url, "", backfill="9d"))  # More steps than one query may have.
        status = eventually(
            lambda: (one := service.http.get("/v1/streams/s").json()).get("source", {}).get("up") and one
        )
        assert (status["unmatched"], status["pending"]) == (0, 2)
        assert status["settled"] == pytest.approx(2 * 2880 + 100, abs=10)
        assert status["levels"][0]["coverage"] == pytest.approx(0.9, abs=0.02)
        assert any("infinite" in problem for problem in problems(status))
        eventually(lambda: len(prometheus.query("count by (instance) (driftband_band)")) == 2)
        upper, lower = (f'max by (zone) (driftband_band{{side="{side}"}})' for side in ("upper", "lower"))
        shares = prometheus.query(f"({upper} - {lower}) / on (zone) load")
        assert {one["metric"]["zone"] for one in shares} == {"a", 'b"c'}
        assert all(0.01 < float(one["value"][1]) < 0.12 for one in shares)
        assert len(prometheus.query('driftband_outside_band{exported_level="x"}')) == 2

        trial = try_sources(service.service.settings, {})["s"]
        assert (trial.outcomes, trial.bad_rows) == (pytest.approx(198, abs=4), [])
        for outcomes, message in [("rate(load)", "expected type range vector"), ("load[5m]", "range query")]:
            with pytest.raises(SourceError, match=message):
                try_sources(
                    parse({"streams": {"s": {"source": {"prometheus": prometheus.url, "outcomes": outcomes}}}}), {}
                )


def test_an_outage_leaves_no_gap_and_a_restart_reads_the_usual_values_again(idle, server, database_url):
    server.queries["load"] = [({}, lambda minute: 100 + minute % 7 if minute < 490 else 0)]
    service = idle(source(server.url, backfill="1h"))
    kept = open_source(lease_of(service).source)
    pull(lease_of(service), kept)
    server.minute, server.extra, server.asked = 1, {"status": "error", "error": "down"}, []
    with pytest.raises(SourceError, match="down"):
        pull(lease_of(service), kept)
    assert len(server.asked) <= 2
    server.extra = {}
    for server.minute in (500, 501):
        pull(lease_of(service), kept)
    assert minutes(service) == list(range(-59, 503))
    assert min(float(form["start"]) for *_, form in server.asked) > NOW - 3600  # It kept what it had learned.
    server.minute = 502
    status = pulled(service)
    assert (counts(status), status["source"]["bad_rows"]) == ((563, 562, 0), 0)
    assert [item["prediction"] for item in service.history("s")[-2:]] == pytest.approx([103, 103], abs=7)


def test_a_range_that_takes_too_long_is_read_in_shorter_ones(idle, server):
    server.queries["expected"], server.pause = [({}, lambda minute: 3)], lambda steps: 2.5 * (steps > 60)
    service = idle(source(server.url, backfill="3h", predictions="expected", timeout="2s"))
    assert counts(pulled(service)) == (181, 181, 0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["prometheus", "victoria"])
def test_steps_at_which_a_join_fails_are_bad_rows_and_long_ranges_are_cut(idle, tmp_path, kind):
    times = (int(time.time()) // 60 + np.arange(-600, 1)) * 60
    series = {
        'load{pod="a"}': zip(times, np.random.default_rng(0).normal(size=len(times)), strict=True),
        'info{pod="a",node="old"}': [(at, 1) for at in times[:500]],
        'info{pod="a",node="new"}': [(at, 1) for at in times[480:]],
        'twice{pod="a",copy="1"}': [(at, 1) for at in times],
        'twice{pod="a",copy="2"}': [(at, 1) for at in times],
    }
    if kind == "prometheus":
        fill(tmp_path, series)
        server = Prometheus(tmp_path, [], arguments=["--query.max-samples=15000"])
    else:
        server = VictoriaMetrics(tmp_path, series, ["-search.maxPointsPerTimeseries=5000"])
    with closing(server):
        service = idle(source(server.url, backfill="3h", outcomes="load * on (pod) group_left twice"))
        with pytest.raises(SourceError, match="duplicate"):
            pulled(service)
        service.reload(source(server.url, backfill="3h", outcomes="load * on (pod) group_left info"))
        status = pulled(service)
    # Prometheus shows the old series for five minutes more, and VictoriaMetrics forgives two steps of a range.
    assert 16 <= status["source"]["bad_rows"] <= 25
    assert status["settled"] + status["source"]["bad_rows"] == 180
    assert "duplicate" in problems(status)[0]


@pytest.mark.slow
def test_the_default_delay_passes_over_the_values_that_victoriametrics_repeats(idle, tmp_path):
    times = (int(time.time()) + np.arange(-600, 120)).tolist()
    with closing(VictoriaMetrics(tmp_path, {"load": [(at, at % 10_000) for at in times]})) as server:
        service = idle(source(server.url, step="15s", backfill="5m"))
        assert pulled(service)["settled"] == 20
    for item in service.history("s")[:-1]:
        assert item["outcome"] == parse_time(item["time"]) // SECOND % 10_000


def test_a_series_that_repeats_its_samples_is_refused_with_the_step_to_use(idle, server):
    noise = np.random.default_rng(0).normal(size=1000)
    slow = ({"zone": "slow"}, lambda minute: noise[minute // 5 % 1000])
    server.queries["load"] = [slow]
    service = idle(source(server.url, backfill="1h"))
    for attempt in (lambda: try_sources(service.service.settings, {}), lambda: pulled(service)):
        with pytest.raises(SourceError, match='step = "5m"'):
            attempt()
    server.queries["load"] = [
        slow,
        ({"zone": "constant"}, lambda minute: 1),
        ({"zone": "on and off"}, lambda minute: minute // 30 % 2),
        ({"zone": "rare"}, lambda minute: sum(noise[(minute - np.arange(5)) % 1000] > 1.5)),
        ({"zone": "hourly job"}, lambda minute: noise[minute // 60 % 1000] * (minute % 60 < 5)),
    ]
    status = pulled(service)
    assert (status["settled"], ['"slow"' in problem for problem in problems(status)]) == (4 * 60, [True])
    server.queries["load"] = [slow]
    service.reload(source(server.url, backfill="1h", step="5m"))
    assert pulled(service)["source"]["up"]


def test_late_samples_are_filled_in_and_corrected(idle, server):
    labels, complete = server.queries["load"][0]
    server.queries["load"] = [
        (labels, lambda at: None if at > -3 or -120 < at < -100 else 9 if at == -5 else complete(at))
    ]
    service = idle(source(server.url, backfill="3h"))
    pulled(service)
    server.queries["load"], server.minute = [(labels, lambda at: complete(at) * (1 + 1e-15))], 1
    assert pulled(service)["source"]["late_rows"] == 2 * 19
    assert minutes(service) == list(range(-179, 3))
    assert [item["outcome"] for item in service.history("s") if item.get("revisions")] == [pytest.approx(-5 % 7)]


def test_an_edited_expression_does_not_rewrite_the_history(idle, server):
    server.queries["other"] = [({"zone": "a"}, lambda minute: 1000)]
    service = idle(source(server.url, backfill="1h"))
    pulled(service)
    service.reload(source(server.url, backfill="1h", outcomes="other"))
    server.minute = 1
    pulled(service)
    assert [item["outcome"] for item in service.history("s")].count(1000) == 1


def test_given_predictions_are_matched_by_their_labels(idle, server):
    server.queries["expected"] = [({"__name__": "expected", "zone": "a"}, lambda minute: 3)]
    server.queries["elsewhere"] = [({"region": "a"}, lambda minute: 3)]
    service = idle(source(server.url, backfill="1h", predictions="expected"))
    assert counts(pulled(service)) == (61, 61, 0)
    assert gauges(service)['driftband_band{level="0.9",side="upper",stream="s",zone="a"}'] == 6
    service.reload(source(server.url, backfill="1h", predictions="elsewhere"))
    assert "no label set in common" in problems(pulled(service))[0]
    server.minute = 10
    assert not gauges(service)


@pytest.mark.parametrize("extra", [{"warnings": ["store 2 is down"]}, {"isPartial": True}])
def test_a_partial_reply_is_not_learned_but_a_remark_is_only_shown(idle, server, extra):
    service, server.extra = idle(source(server.url, backfill="1h")), extra
    with pytest.raises(SourceError, match="partial"):
        pulled(service)
    assert service.status("s")["predictions"] == 0
    server.extra = {"warnings": ["PromQL info: metric might not be a counter", "3 more warning annotations omitted"]}
    assert "might not be a counter" in problems(pulled(service))[0]


def test_credentials_are_sent_and_never_shown(idle, server, monkeypatch, tmp_path):
    monkeypatch.setenv("SECRET", "hunter2")
    server.extra = {"status": "error", "error": "hunter2 is wrong"}
    tenant = '[streams.s.source.headers]\nX-Scope-OrgID = "team"\n'
    cases = [
        (source(f"{server.url}/prom/", token_env="SECRET") + tenant, "Bearer hunter2"),
        (source(server.url.replace("//", "//me:hunter2@")), "Basic bWU6aHVudGVyMg=="),
        (source(server.url.replace("//", "//me@"), password_env="SECRET"), "Basic bWU6aHVudGVyMg=="),
    ]
    service = idle(ROLLING)
    for text, header in cases:
        service.reload(text)
        with pytest.raises(SourceError, match=r"\*\*\* is wrong"):
            pulled(service)
        assert server.asked[-1][1]["authorization"] == header
        assert "hunter2" not in service.http.get("/v1/streams/s/settings").text
    assert b"hunter2" not in b"".join(file.read_bytes() for file in tmp_path.glob("ledger.db*"))
    assert (server.asked[0][0], server.asked[0][1]["x-scope-orgid"]) == ("/prom/api/v1/query_range", "team")


def test_a_label_set_too_long_for_a_name_keeps_its_labels(idle, server):
    server.queries["load"] = [({"id": "x" * 600 + end}, lambda minute: minute % 7) for end in "ab"]
    service = idle(source(server.url, backfill="1h"))
    pulled(service)
    assert sum("x" * 600 in name for name in gauges(service)) == 4


def test_merging_replicas_keeps_series_apart_that_differ_only_by_instance(idle, server):
    server.queries["load"] = [({"instance": name}, lambda minute: minute % 7) for name in "ab"]
    service = idle(source(server.url, backfill="1h"))
    pulled(service)
    assert len({re.sub(r'(?<={)instance="\w",', "", name) for name in gauges(service)}) == 4


def test_a_dotted_label_stays_whole_for_prometheus_3_and_is_escaped_for_others(idle, server):
    server.queries["load"] = [({"service.name": "a", "service_name": "b"}, lambda minute: minute % 7)]
    service = idle(source(server.url, backfill="1h"))
    pulled(service)
    for accept, name in [
        ("text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4", "service.name"),
        ("*/*", "service_name"),
    ]:
        families = text_string_to_metric_families(service.http.get("/metrics", headers={"Accept": accept}).text)
        (sample,) = next(family.samples for family in families if family.name == "driftband_outside_band")
        assert sample.labels == {name: "a", "exported_service_name": "b", "level": "0.9", "stream": "s"}


def test_any_stream_can_export_its_bands_up_to_the_limit(start, database_url):
    service = start(ROLLING + "[streams.s]\nexport_bands = true")
    for stream in ("s", "other"):
        rows = [{"series": name, "id": n} for name in "ab" for n in range(1, 11)]
        service.predict(stream, [row | {"prediction": 0} for row in rows])
        service.observe(stream, [row | {"outcome": row["id"]} for row in rows])
        service.predict(stream, [{"series": name, "id": 11, "prediction": 100} for name in "ab"])
    service.observe("s", {"series": "a", "id": 11, "outcome": 0})
    service.predict("s", [{"series": f"z{n}", "id": 1, "prediction": 0} for n in range(999)])
    found = gauges(service, ("driftband_band", "driftband_outside"))
    assert {name: value for name, value in found.items() if not re.search('series="[bz]', name)} == {
        'driftband_band{level="0.9",series="a",side="lower",stream="s"}': 90,
        'driftband_band{level="0.9",series="a",side="upper",stream="s"}': 110,
        'driftband_outside_band{level="0.9",series="a",stream="s"}': 1,
        'driftband_bands_omitted{stream="s"}': 1,
    }


@pytest.mark.slow
def test_the_rule_fires_for_a_run_of_misses_and_not_for_scattered_ones(tmp_path):
    values = {"run": "0x20 1x20", "scattered": "0 0 1 0 0 0 1 1 0 0 " * 4, "new": "_x28 1x3"}
    firing = (
        '{__name__="ALERTS", alertname="DriftbandOutsideBand", alertstate="firing", severity="warning", zone="run"}'
    )
    test = {
        "input_series": [
            {"series": f'driftband_outside_band{{zone="{zone}", instance="{replica}"}}', "values": own}
            for zone, own in values.items()
            for replica in "ab"
        ],
        "promql_expr_test": [{"expr": "ALERTS", "eval_time": "31m", "exp_samples": [{"labels": firing, "value": 1}]}],
    }
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test | {"interval": "1m"}]})
    )
    subprocess.run([require("promtool", package="prometheus"), "test", "rules", tmp_path / "test.yml"], check=True)


@pytest.mark.parametrize(
    "keys",
    [{"prometheus": "localhost:9090"}, {"prometheus": "http://me:a/b@host"}, {"url": "sqlite://"}, {"step": "10ms"}],
)
def test_bad_settings_are_refused(keys):
    with pytest.raises(SettingsError):
        parse({"streams": {"s": {"source": {"prometheus": "http://127.0.0.1:9090", "outcomes": "up"} | keys}}})


@pytest.mark.parametrize("line", ["totals = [[1, 2]]", "joint = [1, 2]", 'method = "given"'])
def test_settings_that_need_more_than_a_number_for_each_step_are_refused(line):
    with pytest.raises(SettingsError, match=rf"`streams\.s\.{line.split()[0]}`: .* Prometheus source does not give"):
        parse(tomllib.loads(source("http://127.0.0.1:9090", f"[defaults]\n{line}\n")))


def test_a_stream_that_can_take_no_row_shows_as_down_and_loses_no_step(server, idle):
    service = idle(source(server.url, ROLLING + 'score = "quantile"\n', backfill="1h"))
    for attempt in (lambda: try_sources(service.service.settings, {}), lambda: pulled(service)):
        with pytest.raises(SourceError, match="prediction_lower"):
            attempt()
    status = service.status("s")
    assert (status["source"]["up"], counts(status)) == (False, (0, 0, 0))
    service.reload(source(server.url, backfill="1h"))
    assert counts(pulled(service)) == (61, 60, 0)


@settings(derandomize=True, max_examples=50, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.dictionaries(st.text(min_size=1, max_size=5), st.text(max_size=8), max_size=4))
def test_a_name_gives_back_its_labels(labels):
    assert label_sets.from_name(label_sets.to_name(labels)[0]) == labels


@pytest.mark.parametrize(
    "shape",
    [
        lambda t: 0 * t,
        lambda t: 30 * (t % 60 < 10),
        lambda t: 50 * np.sin(t / 1440 * 2 * np.pi),
        lambda t: 1e6 + 60 * t,
    ],
    ids=["flat", "hourly job", "daily", "counter"],
)
def test_predictions_know_what_every_day_does_and_never_look_ahead(shape):
    steps = np.arange(14 * DAY)
    values = shape(steps) + np.random.default_rng(0).normal(0, 1, len(steps))
    predictions, _ = Baseline(60 * SECOND).run(0, values)
    assert np.std((values - predictions)[-DAY:]) < 2
    assert abs(np.mean((values - predictions)[-DAY:])) < 2
    baseline = Baseline(60 * SECOND)
    baseline.run(0, values[:-100])
    baseline.branch().run(len(steps) - 100, np.full(50, 1e6))
    assert baseline.run(len(steps) - 100, np.array([np.nan]))[0] == predictions[-100]


@pytest.mark.parametrize("step", [15, 60, 300, 3600])
def test_the_prediction_follows_a_blip_but_not_an_outage_until_it_has_lasted_a_day(step):
    hour, day = 3600 // step, 86_400 // step
    steps = np.arange(30 * day)
    usual = 100 + 40 * np.sin(steps / day * 2 * np.pi)
    values = usual + np.random.default_rng(0).normal(0, 1, len(steps))
    values[12 * day : 12 * day + 240 // step] *= 3
    values[15 * day : 15 * day + 12 * hour] = 0
    values[19 * day :] += 500
    predictions, scales = Baseline(step * SECOND).run(0, values)
    gross = np.abs(values - predictions) > 8 * scales
    lasting = gross & np.roll(gross, 1) & np.roll(gross, 2)
    outage = slice(15 * day + max(600 // step, 3), 15 * day + 12 * hour)
    assert lasting[outage].all()
    assert np.abs(predictions - usual)[outage].max() < 5
    assert lasting[19 * day + 18 * hour]
    assert np.nanmin(predictions) >= 0
    assert not lasting[day : 15 * day].any()
    assert not lasting[15 * day + 13 * hour : 19 * day].any()  # It has no echo on the next days,
    assert not lasting[20 * day :].any()  # and nor has the new level.


def test_an_outage_is_named_within_ten_minutes_and_a_blip_that_all_series_share_is_not(idle, server):
    steps = NOW // 60 + np.arange(-17 * DAY, 1)
    series = outages.draw(np.random.default_rng(0), "traffic", steps, 8, lambda values, _: values / 2, len(steps) - 300)
    for values in series.values():
        values[-900:-895] *= 3
    server.queries["load"] = [({"zone": name}, lambda at, own=own: own[at - 1]) for name, own in series.items()]
    service = idle(source(server.url, "", backfill="1d"))
    pulled(service)
    (alert,) = service.get("/v1/alerts")["items"]
    assert (alert["alarm"], alert["subject"]) == ("drift", 'series {zone="s0"}')
    started, ended = (parse_time(alert[name]) // (60 * SECOND) - steps[-300] for name in ("started_at", "ended_at"))
    assert 0 < started < 10
    assert ended >= outages.OUTAGE


def test_rare_errors_raise_nothing_by_the_hour_and_an_outage_of_a_constant_is_named():
    steps = outages.START + np.arange(16 * DAY)
    for seed in range(6):
        rate = 0.1 * (1 - 0.8 * np.cos(steps / DAY * 2 * np.pi))  # The stored rows begin in the quiet of the night.
        errors = outages.over_5m(np.random.default_rng(seed).poisson(rate) / 60)
        assert not outages.alerts(outages.rows({"s0": errors}, steps, 14 * DAY))
    up = 1.0 * ((steps < steps[-300]) | (steps >= steps[-300] + outages.OUTAGE))
    delay, lag = outages.named(outages.alerts(outages.rows({"s0": up}, steps, 14 * DAY)), steps[-300])
    assert delay <= 10
    assert 0 <= lag < 60
