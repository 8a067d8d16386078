"""Each rule under `promtool test rules`, firing and quiet, with two replicas."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from driftband.model.alarms import ALARMS
from driftband_daemon import RULES_FILE
from driftband_daemon.app.cli import app
from tests.support.programs import require

ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULES_FILE.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
}
LEVEL, SETTLE, WATCH = {"level": "0.9"}, {"task": "settle"}, {"task": "watch"}
TICKING, STOPPED = "0+60x60", "0+60x10 600x50"  # Timestamps of a task.


def one(name, values, instance="a", **labels):
    """A series with a sample every minute, in promtool's notation."""
    labels = {"job": "driftband", "instance": instance} | labels
    pairs = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
    return [{"series": f"{name if name == 'up' else f'driftband_{name}'}{{{pairs}}}", "values": values}]


def both(name, values, **labels):
    return one(name, values, "a", **labels) + one(name, values, "b", **labels)


def stream(name, values, **labels):
    return both(name, values, stream="s", **labels)


def alarm(name, summary, subject="", figure=(), **evidence):
    """Quiet; firing; the service restarting; firing; resolved."""
    labels = {"alarm": name} | ({"subject": subject} if subject else {})
    series = [
        *stream("alarm", "0x9 1x9 stale _x7 1x4 0x9", alarm=name),
        *stream("alert", "_x10 1x9 stale _x7 1x4 0x5 stale", **labels),
        *stream("alert_start_timestamp_seconds", "_x10 600x9 stale _x7 600x10 stale", **labels),
        *figure,
        *stream("coverage_ratio", "0.93x19", **LEVEL),  # Other figures, which the text must not take.
        *stream("alert_coverage_ratio", "0.8x19", alarm=name, subject="another"),
        *(row for key, value in evidence.items() for row in stream(f"alert_{key}", f"{value}x19", **labels)),
    ]
    fired = labels | {"stream": "s", "summary": summary}
    restarted = fired | {"summary": re.match(r".*?\.(?= |$)", summary)[0]}
    return ALARMS[name].rule, series, {9: None, 10: fired, 15: fired, 27: restarted, 33: None}


def with_severity(name, severity, alert):
    series = stream("alert", "1x9", alarm=name) + stream("alarm_severity", f"{severity}x9", alarm=name)
    return ALARMS[name].rule, series, {5: alert}


def worker(timestamps):
    return both("ledger_up", "1x60") + one("task_last_success_timestamp_seconds", timestamps, **WATCH)


def settling(settled, timestamps=TICKING, every="1", errors="0x60", **model):
    return [
        *stream("backlog_predictions", "40x60"),
        *stream("settled_total", settled, **model),
        *one("task_last_success_timestamp_seconds", timestamps, **SETTLE),
        *one("task_interval_seconds", f"{every}x60", **SETTLE),
        *one("task_errors_total", errors, stream="s", **SETTLE),
    ]


def by_model(name, values, **labels):
    return [series for model, own in values.items() for series in stream(name, own, model=model, **labels)]


def matching(unmatched, settled):
    return [
        *stream("unmatched_outcomes", unmatched),
        *(by_model if isinstance(settled, dict) else stream)("settled_total", settled),
        *stream("predictions_total", "9x200"),
    ]


def warming(unbounded, settled):
    figures = stream("unbounded_ratio", unbounded, **LEVEL) + stream("target_coverage_ratio", "0.9x400", **LEVEL)
    return figures + stream("judged_total", settled, **LEVEL)


def says(summary, **labels):
    return labels | {"summary": summary}


MISSED = says("The intervals of s have missed more often than their level allows.", stream="s", alarm="coverage")
UNSETTLED = says("40 predictions of s have their outcome but do not settle.", stream="s")
DOWN = says("No replica of driftband has answered a scrape for 3 minutes or more.")
UNBOUNDED = "80% of the recent intervals of s are unbounded at level 0.9, so its coverage says little."

# Each: the rule, its input, and by minute the alert expected, if any.
CASES = [
    alarm(
        "coverage",
        "The intervals of s have missed more often than their level allows for level 0.9. "
        "When it fired, coverage was 50% over 24 outcomes. It began at about 1970-01-01 00:09 UTC.",
        "level 0.9",
        coverage_ratio=0.5,
        outcomes=24,
        began_timestamp_seconds=540,
    ),
    alarm(
        "drift",
        'The errors of s have changed for series "a". When it fired, they were 3.46 times their usual size. '
        "Their bias was +0.2 usual errors.",
        'series "a"',
        error_size_ratio=3.456,
        error_bias_ratio=0.2,
    ),
    alarm(
        "overdue",
        "Outcomes of s are overdue. When it fired, 62% of the latest predictions had none.",
        overdue_ratio=0.62,
    ),
    with_severity("coverage", 1, MISSED | {"severity": "warning"}),
    with_severity("coverage", 2, MISSED),
    with_severity("coverage", 0, None),
    with_severity("drift", 2, says("The errors of s have changed.", stream="s", alarm="drift", severity="critical")),
    alarm("idle", "Predictions for s have stopped coming."),
    (
        "DriftbandCoverageLow",  # Two episodes, each between two scrapes.
        stream("alarm", "0x20", alarm="coverage")
        + stream("alert", "_x5 0x8 stale", alarm="coverage")
        + stream("alert_start_timestamp_seconds", "_x5 270x2 450x5 stale", alarm="coverage"),
        {4: None, 5: MISSED, 6: None, 8: MISSED, 9: None},
    ),
    (
        "DriftbandCoverageLow",  # Within an import.
        stream("alarm", "0 1x4 0x9", alarm="coverage") + stream("alert", "_ 0x4 stale", alarm="coverage"),
        {1: None, 4: None, 8: None},
    ),
    ("DriftbandCoverageLow", stream("alarm", "0 1x4 0x9", alarm="coverage"), {2: MISSED, 8: None}),  # An older service.
    alarm("group", "Coverage of s has fallen for label_region _!channel_.", subject="label_region <!channel>"),
    alarm(
        "stale",
        "Outcomes of s have stopped settling. The last settled 9m 0s ago.",
        figure=stream("last_settled_timestamp_seconds", "-540+60x19"),
    ),
    (
        "DriftbandOutcomesUnmatched",
        matching("3x200", "0x100 1x100"),
        {59: None, 61: says("3 outcomes of s match no prediction.", stream="s"), 102: None},
    ),
    (
        "DriftbandOutcomesUnmatched",
        matching("0+1x200", "100x200"),
        {80: None, 100: says("100 outcomes of s match no prediction.", stream="s")},
    ),
    (
        "DriftbandOutcomesUnmatched",
        matching("3x200", {"v1": "0x200", "v2": "0x100 1x100"}),
        {61: says("3 outcomes of s match no prediction.", stream="s"), 102: None},
    ),
    (
        "DriftbandOutcomesUnmatched",
        matching("0+1x200", {"v1": "100x200", "v2": "100x200"}),
        {100: says("100 outcomes of s match no prediction.", stream="s")},
    ),
    ("DriftbandOutcomesUnmatched", matching("0+1x200", {"v1": "100x200", "v2": "100+50x200"}), {200: None}),
    ("DriftbandOutcomesUnmatched", matching("0+1x200", "100+50x200"), {200: None}),  # A few strays.
    ("DriftbandOutcomesUnmatched", matching("5000x200", "100+1x200"), {200: None}),  # An old mistake.
    ("DriftbandOutcomesUnmatched", matching("500x8 0 " * 21, "100+1x200"), {200: None}),  # Outcomes that come first.
    (
        "DriftbandIntervalsUnbounded",
        warming("0.8x370 0.1x30", "500x400"),
        {359: None, 361: says(UNBOUNDED, stream="s", **LEVEL), 380: None},
    ),
    ("DriftbandIntervalsUnbounded", warming("1x400", "8x400"), {400: None}),  # A young, slow stream.
    (
        "DriftbandRepliesDegraded",
        stream("served_ratio", "0.02x20 1x30"),
        {
            20: None,
            40: says(
                "For 100% of the recent predictions of s, the app used its fallback, and never saw the interval that "
                "is judged.",
                stream="s",
            ),
        },
    ),
    (
        "DriftbandSourceFailing",
        stream("source_up", "1 0x9 1 0x30"),
        {20: None, 30: says("Pulls from the source of s have failed for 15 minutes or more.", stream="s")},
    ),
    ("DriftbandDown", one("up", "0x30") + one("up", "1x9 0 1x4 0x9", "b"), {9: None, 11: None, 20: DOWN}),
    ("DriftbandDown", [], {5: DOWN}),
    (
        "DriftbandReplicaDown",
        one("up", "1x4 0x30") + one("up", "1x20 0x9", "b"),
        {
            10: None,
            16: says("The replica a has not answered for 10 minutes or more, while others do.", instance="a"),
            25: None,
        },
    ),
    (
        "DriftbandLedgerDown",
        both("ledger_up", "1x4 0 1x3 0x9"),
        {6: None, 15: says("2 of the replicas cannot read the ledger.")},
    ),
    (
        "DriftbandWorkerStuck",
        worker(TICKING) + one("task_last_success_timestamp_seconds", STOPPED, "b", **WATCH),
        {30: None},
    ),
    ("DriftbandWorkerStuck", worker(STOPPED), {12: None, 30: says("No worker has finished its round for 20m 0s.")}),
    ("DriftbandWorkerStuck", worker("0+60x10 stale"), {12: None, 30: says("No replica has a working worker.")}),
    ("DriftbandSettlingStuck", settling("0+1000x60"), {40: None}),  # Busy.
    ("DriftbandSettlingStuck", settling("0+1000x60", errors="0x5 1x55", model="v1"), {40: None}),
    ("DriftbandSettlingStuck", settling("7x60", STOPPED, every="3600"), {60: None}),  # It settles hourly.
    ("DriftbandSettlingStuck", settling("7x60", STOPPED), {20: None, 30: UNSETTLED}),
    ("DriftbandSettlingStuck", settling("7x60", errors="1+6x60"), {5: None, 15: UNSETTLED}),
    (
        "DriftbandNotificationsFailing",
        both("outbox_notifications", "0 1 0x7 3x30", receiver="slack-1"),
        {20: None, 30: says("The receiver slack-1 is not taking notifications, and 3 wait.", receiver="slack-1")},
    ),
    (
        "DriftbandNotificationsFailing",  # Only repeats to Alertmanager fail.
        both("outbox_notifications", "0x40", receiver="r")
        + one("notification_failures_total", "0x9 0+1x30", receiver="r"),
        {20: None, 30: says("The receiver r is not taking notifications, and 0 wait.", receiver="r")},
    ),
    (
        "DriftbandNotificationsRefused",
        one("notifications_refused_total", "0x9 1x80", receiver="r"),
        {
            9: None,
            11: says("The receiver r has refused a notification for good within the last hour.", receiver="r"),
            80: None,
        },
    ),
    (
        "DriftbandSettingsDisagree",
        one("settings_disagree", "0x4 1x24") + one("settings_disagree", "0x4 1x9 0x14", "b"),
        {18: None, 22: says("The settings file of a is not the one that the ledger follows.", instance="a")},
    ),
    (
        "DriftbandReloadFailed",
        one("config_last_reload_successful", "1x4 0x9") + one("config_last_reload_successful", "1x14", "b"),
        {
            8: None,
            12: says("a refused its settings file 5 minutes ago or more, and runs on the old settings.", instance="a"),
        },
    ),
]


def in_production(series):
    """As pods in one namespace, whose stream has a team. In another namespace, the same stream is healthy."""
    found = []
    for given in series:
        text = re.sub(r'instance="(\w)"', r'\g<0>,pod="\1",namespace="production"', given["series"])
        found.append(
            given | {"series": text if "_task_" in text else text.replace('stream="s"', 'stream="s",team="t"')}
        )
    healthy = stream("coverage_ratio", "0.9x60", **LEVEL) + stream("alarm", "0x60", alarm="coverage") + worker(TICKING)
    return found + [
        row | {"series": row["series"].replace('instance="', 'namespace="x",instance="x')} for row in healthy
    ]


def expectation(name, minute, alert, series):
    usual = {alarm.rule: {"severity": alarm.severity} for alarm in ALARMS.values()}
    labels = {"job": "driftband"} | usual.get(name, ALERTS[name]["labels"]) | (alert or {})
    labels |= {"namespace": "production"} if series else {}
    labels |= {"team": "t"} if "stream" in labels else {}
    labels |= {"pod": labels["instance"]} if "instance" in labels else {}
    link = f"https://example.com/manual#{name.lower()}"
    annotations = {"summary": labels.pop("summary", ""), "runbook": link, "runbook_url": link}
    expected = [{"exp_labels": labels, "exp_annotations": annotations}] if alert else []
    return {"eval_time": f"{minute}m", "alertname": name, "exp_alerts": expected}


@pytest.mark.slow
def test_each_rule_fires_and_stays_quiet(tmp_path):
    for fires in (True, False):
        shown = {name for name, _, alerts in CASES for alert in alerts.values() if bool(alert) == fires}
        assert shown == set(ALERTS)
    tests = [
        {
            "interval": "1m",
            "input_series": in_production(series),
            "alert_rule_test": [expectation(name, *at, series) for at in alerts.items()],
        }
        for name, series, alerts in CASES
    ]
    (tmp_path / "rules.yml").write_text(
        CliRunner().invoke(app, ["rules", "--runbook-url", "https://example.com/manual"]).stdout
    )
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": tests}))
    line = [require("promtool", package="prometheus"), "test", "rules", "tests.yml"]
    result = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_rule_has_a_runbook_section():
    page = (Path(__file__).parents[2] / "docs/alerting.md").read_text()
    assert re.findall(r"^### (Driftband\w+)$", page, re.MULTILINE) == list(ALERTS)


def test_each_link_opens_its_section_of_the_runbook_without_a_token(start, tmp_path):
    service = start("", token="writer")
    (tmp_path / "config.toml").write_text(f'[server]\npublic_url = "{service.url}/"')
    printed = CliRunner().invoke(app, ["rules", "--config", str(tmp_path / "config.toml")]).stdout
    links = re.findall(r"runbook_url: (.*)#(.*)", printed)
    assert len(links) == len(ALERTS)
    for address, section in links:
        assert f'<h3 id="{section}">' in service.http.get(address, headers={"authorization": ""}).text
