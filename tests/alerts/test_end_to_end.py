"""The service with a real Prometheus and a real Alertmanager."""

import json
import re
import subprocess
from contextlib import ExitStack, closing

import numpy as np
import pytest
import yaml

from driftband.model.times import SECOND
from driftband_daemon import RULES_FILE
from driftband_daemon.base import clock
from driftband_daemon.notify import delivery
from tests.alerts.support import BAND, announce, notify
from tests.support.programs import eventually, free_port, require
from tests.support.prometheus import Alertmanager, Prometheus

DEPLOY = RULES_FILE.parent


@pytest.fixture
def run():
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(closing(server))


def arrivals(receiver, name="DriftbandCoverageLow"):
    return [alert for body in receiver.taken() for alert in body["alerts"] if alert["labels"]["alertname"] == name]


def test_a_broken_model_reaches_a_person_and_the_dashboard(start, inbox, run, tmp_path):
    person, direct, rng = inbox(), inbox(), np.random.default_rng(0)
    settings = notify(webhook=[direct.url]) + '\n[streams.demand]\nexport_bands = true\nalert_labels = {team = "shop"}'
    service = start(settings, token="writer", metrics_token="scraper")
    rules = tmp_path / "rules.yml"
    rules.write_text(RULES_FILE.read_text().replace("offset 1m", "offset 2s"))  # promtool tests that minute.
    alertmanager = run(Alertmanager(tmp_path, person.url))
    prometheus = run(Prometheus(tmp_path, [service.url], rules, alertmanager.url, token="scraper"))

    def model(first, count, error):
        for batch in np.arange(first, first + count).reshape(-1, 25).tolist():
            service.predict("demand", [{"id": id, "horizon": 1} | BAND for id in batch])
            service.observe("demand", [{"id": id, "outcome": rng.normal(0, error)} for id in batch])

    model(0, 200, error=0.6)
    assert service.http.get("/v1/streams/missing").status_code == 404
    eventually(lambda: prometheus.query("driftband_alarm"))
    assert not prometheus.query("ALERTS{stream='demand'}")

    model(200, 200, error=3)
    (fired,) = eventually(lambda: arrivals(person))
    assert (fired["status"], fired["labels"]["stream"], fired["labels"]["severity"]) == ("firing", "demand", "critical")
    assert re.search(r"coverage was [\d.]+% over \d+ outcomes\. It began", fired["annotations"]["summary"])

    model(400, 500, error=0.5)
    eventually(lambda: [alert["status"] for alert in arrivals(person)] == ["firing", "resolved"])
    eventually(lambda: [body["firing"] for body in direct.taken() if body["alarm"] == "coverage"] == [True, False])

    dashboard = json.loads((DEPLOY / "grafana/driftband.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]

    def shown(query, team="shop"):
        return prometheus.query(query.replace("$stream", ".+").replace("$team", team).replace("$__rate_interval", "1m"))

    for variable, value in zip(dashboard["templating"]["list"][1:], ("shop", "demand"), strict=True):
        metric, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        assert [sample["metric"][label] for sample in shown(metric)] == [value]
    assert not any(shown(query, team="other") for query in queries if "$stream" in query)

    def without_data():
        return [query for query in queries if all(sample["value"][1] == "NaN" for sample in shown(query))]

    eventually(lambda: not without_data())

    # The rules name no metric that the service lacks. Those of SQL sources are there without samples.
    scrape = service.http.get("/metrics").text
    for name in set(re.findall(r"(?<!:)driftband_\w+", RULES_FILE.read_text())):
        assert f"# TYPE {name} " in scrape


def test_a_pushed_alert_outlasts_alertmanager_s_restart_and_then_ends(start, inbox, run, tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "REPEAT", SECOND // 5)
    monkeypatch.setattr(delivery, "MIN_DURATION", 0)
    person, port, subject = inbox(), free_port(), 'series "Zürich"\n'
    settings = notify(alertmanager=[f"http://127.0.0.1:{port}"]) + '[server]\npublic_url = "https://example.com/"'
    service = start(settings)
    # Dated ahead, as by a clock that has since been set back.
    announce(service.service, True, subject, alarm="group", at=clock.now() + 3600 * SECOND)
    eventually(lambda: service.metrics()['driftband_notification_failures_total{receiver="alertmanager-1"}'])

    with closing(Alertmanager(tmp_path, port=port)) as alertmanager:
        (alert,) = eventually(alertmanager.alerts)
    name = "DriftbandGroupCoverageLow"
    assert alert["labels"] == {
        "alertname": name,
        "severity": "warning",
        "stream": "s",
        "alarm": "group",
        "subject": subject,
    }
    assert alert["generatorURL"].startswith("https://example.com/")

    alertmanager = run(Alertmanager(tmp_path, person.url, port))
    eventually(lambda: arrivals(person, name))
    announce(service.service, False, subject, alarm="group")
    eventually(lambda: arrivals(person, name)[-1]["status"] == "resolved")
    assert alertmanager.alerts() == []


def test_the_compose_stack_s_files_are_valid_and_keep_it_private():
    for program, package, *arguments in [
        ("promtool", "prometheus", "check", "config", "--syntax-only", "prometheus.yml"),
        ("amtool", "prometheus-alertmanager", "check-config", "alertmanager.yml"),
    ]:
        subprocess.run([require(program, package=package), *arguments], cwd=DEPLOY, check=True)
    for service in yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all((DEPLOY / mount.partition(":")[0]).is_dir() for mount in service["volumes"] if mount[0] == ".")
        for name, value in service.get("environment", {}).items():
            assert not re.search("TOKEN|PASSWORD", name) or value is None or re.fullmatch(r"\$\{\w+:\?.+\}", value)
