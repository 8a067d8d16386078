import subprocess

from tests.support.programs import eventually, require
from tests.support.streams import ROLLING, hour, teach


def of_stream(service):
    return {name: value for name, value in service.metrics().items() if 'stream="s"' in name and "alarm" not in name}


def test_the_scrape_is_exact_and_survives_a_restart(database_url, start):
    service = start(ROLLING)
    service.predict("s", {"id": "pending", "prediction": 0})
    assert not [name for name in of_stream(service) if name.startswith("driftband_coverage_ratio")]
    teach(service, range(1, 11))
    teach(service, [-11, 11, 11, 0, 0, 0, 0, 0, 0, 10], prefix="later")
    service.observe("s", {"id": "stray", "outcome": 1})
    service.stop()

    scraped = of_stream(start(ROLLING))
    assert scraped.pop('driftband_last_settled_timestamp_seconds{stream="s"}') > 1e9
    assert scraped == {
        'driftband_predictions_total{stream="s"}': 21,
        'driftband_settled_total{stream="s"}': 20,
        'driftband_judged_total{level="0.9",stream="s"}': 20,
        'driftband_misses_total{level="0.9",side="lower",stream="s"}': 1,
        'driftband_misses_total{level="0.9",side="upper",stream="s"}': 2,
        'driftband_coverage_ratio{level="0.9",stream="s"}': 0.85,
        'driftband_worst_case_coverage_ratio{level="0.9",stream="s"}': 0.85,
        'driftband_overdue_predictions{stream="s"}': 0,
        'driftband_target_coverage_ratio{level="0.9",stream="s"}': 0.9,
        'driftband_interval_width{level="0.9",stream="s"}': 20,
        'driftband_unbounded_ratio{level="0.9",stream="s"}': 0.5,
        'driftband_pending_predictions{stream="s"}': 1,
        'driftband_backlog_predictions{stream="s"}': 0,
        'driftband_unmatched_outcomes{stream="s"}': 1,
        'driftband_served_ratio{stream="s"}': 0,
    }


def test_recent_is_the_last_so_many_or_the_last_hour(start):
    service = start('[defaults]\nmethod = "given"\nrecent = 4')
    band = {"prediction": 0, "prediction_lower": -1, "prediction_upper": 1}
    service.predict("s", [{"id": n} | band for n in range(21)])

    def recent(outcomes):
        service.observe("s", [{"id": n, "outcome": value, "known_at": hour(at)} for n, value, at in outcomes])
        level = service.status("s")["levels"][0]
        return level["recent_settled"], level["recent_coverage"]

    assert recent([(n, 9 if n < 2 else 0, 0) for n in range(10)]) == (10, 0.8)
    assert recent([(10, 9, 0.5)]) == (11, 8 / 11)
    assert recent([(11, 9, 5)]) == (4, 0.5)
    # A batch dated years ahead by mistake does not hold the figures still.
    assert recent([(n, 0, 400_000) for n in range(12, 17)]) == (5, 1)
    assert recent([(n, 9, 6) for n in range(17, 21)]) == (4, 0)


def test_many_series_and_label_values_do_not_swell_the_scrape(start):
    service = start('[defaults]\nmethod = "given"\nexport_labels = ["shop"]')
    band = {"prediction": 0, "prediction_lower": -1, "prediction_upper": 1}
    rows = [{"id": 1, "series": n, "horizon": n % 100, "labels": {"shop": f'"{n % 500}\n'}} for n in range(50_000)]
    service.predict("s", [row | band for row in rows])
    service.observe("s", [{"id": 1, "series": n, "outcome": 0} for n in range(50_000)])
    lines = of_stream(service)
    assert sum("group_coverage" in name for name in lines) == 60
    assert len(lines) < 80


def test_promtool_finds_nothing_wrong(start):
    promtool = require("promtool", package="prometheus")
    service = start(ROLLING + 'export_labels = ["shop"]')
    teach(service, range(30), horizon=1, labels={"shop": 'a"\\\nb'})
    service.http.get("/v1/streams/missing")
    eventually(lambda: 'driftband_task_last_success_timestamp_seconds{task="settle"}' in service.metrics())
    assert service.metrics()['driftband_request_errors_total{code="404",route="/v1/streams/{stream}"}'] == 1
    result = subprocess.run(
        [promtool, "check", "metrics"], input=service.http.get("/metrics").content, capture_output=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, b"")


def test_a_stream_s_alert_labels_are_on_each_of_its_metrics(start):
    service = start(ROLLING + 'alert_labels = {team = "pricing"}')
    teach(service, range(10))
    assert {'team="pricing"' in name for name in of_stream(service)} == {True}
