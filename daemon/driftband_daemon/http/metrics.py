"""Each stream's metrics, read from the ledger at the time of the scrape, so that every replica gives the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import structlog
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from driftband.analysis.sampling_band import wilson
from driftband.model.alarms import ALARMS
from driftband.model.settings import Settings, StreamSettings
from driftband.model.times import SECOND, parse_time
from driftband_daemon.base import clock
from driftband_daemon.base.errors import LedgerError
from driftband_daemon.ledger import alerts, streams
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.database import Database
from driftband_daemon.reads import bands, status
from driftband_daemon.reads.status import ModelStatus, Status

# Each metric's help.
_METRICS = {
    "predictions_total": "Predictions issued.",
    "settled_total": "Predictions judged against their outcome.",
    "judged_total": "What the misses are out of: predictions or, with joint bands, whole runs.",
    "misses_total": "Outcomes beyond the lower or the upper bound, or outside the set.",
    "coverage_ratio": "Share of recent outcomes inside their intervals.",
    "target_coverage_ratio": "The promised coverage.",
    "worst_case_coverage_ratio": "Recent coverage, had every overdue prediction missed.",
    "error_size_ratio": "The typical size of recent errors, over that of the reference.",
    "error_bias_ratio": "The mean of recent errors, over the reference's usual error.",
    "overdue_predictions": "Pending predictions whose outcome is overdue.",
    "interval_width": "Mean width of recent bounded intervals, or mean size of recent sets.",
    "unbounded_ratio": "Share of recent intervals that were unbounded.",
    "group_coverage_ratio": "Recent coverage for one horizon or label value.",
    "class_coverage_ratio": "Share of a class's recent outcomes that were in their sets.",
    "empty_set_ratio": "Share of recent sets that were empty.",
    "quantile_coverage_ratio": "Share of outcomes at or below the quantile.",
    "quantile_calibration_error": "Mean distance of the quantiles' levels from their shares of recent outcomes.",
    "quantile_pinball_loss": "The mean over the quantiles and the settled predictions.",
    "pending_predictions": "Predictions that have not settled.",
    "backlog_predictions": "Pending predictions that have their outcome and wait for the worker.",
    "unmatched_outcomes": "Outcomes whose target has no prediction.",
    "last_settled_timestamp_seconds": "When a prediction last settled.",
    "source_up": "1 if the last pull from the stream's source succeeded, otherwise 0.",
    "source_last_success_timestamp_seconds": "When a pull from the stream's source last succeeded.",
    "source_pull_duration_seconds": "How long the last pull took.",
    "source_bad_rows": "Rows that the last successful pull could not take.",
    "source_late_rows_total": "New or corrected rows that only a sweep found.",
    "band": "A bound of the latest interval of a series.",
    "outside_band": "1 if the latest outcome of a series was outside its interval, otherwise 0.",
    "bands_omitted": "Bands that are not exported, because the stream has too many.",
    "alarm": "1 while the alarm fires, otherwise 0.",
    "alert": "1 while the alert fires, and 0 for some minutes after it has ended.",
    "alert_start_timestamp_seconds": "When the alert started.",
    "alert_began_timestamp_seconds": "When the alert's fault seems to have begun.",
    "alert_outcomes": "The outcomes on which the alert fired.",
    "alert_coverage_ratio": "Their coverage.",
    "alert_error_size_ratio": "The size of their errors, over the usual one.",
    "alert_error_bias_ratio": "The mean of their errors, in usual errors.",
    "alert_overdue_ratio": "The share of overdue predictions on which the alert fired.",
    "alarm_severity": "0 if the alarm is off, 1 for a warning, and 2 if it is critical.",
    "served_ratio": "Share of recent predictions for which the app used its fallback.",
}

EXPORTED_CLASSES = 30  # At each level: those most surely missed.
_EVIDENCE = {
    "settled": "alert_outcomes",
    "coverage": "alert_coverage_ratio",
    "ratio": "alert_error_size_ratio",
    "shift": "alert_error_bias_ratio",
}
_SEVERITIES = ("off", "warning", "critical")

Sample = tuple[str, dict[str, str], float | None]  # A key of _METRICS, its labels beside the stream's, and the number.

log = structlog.get_logger()


class StreamCollector(Collector):
    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        self._database, self._settings = database, settings

    def collect(self) -> Iterator[Metric]:
        samples, up, settings, now = defaultdict[str, list[Sample]](list), 1, self._settings(), clock.now()
        try:
            with self._database.read() as connection:
                for stream in status.read(connection):
                    samples[stream.stream] += _samples(stream, settings.stream(stream.stream))
                for name, alert in alerts.current(connection, now):
                    samples[name] += _alert_samples(alert)
                for name, head in streams.read_all(connection).items():
                    samples[name] += bands.read(connection, head, settings.stream(name), now)
        except LedgerError as error:
            log.error("scrape_failed", cause=str(error))
            up = 0
        yield GaugeMetricFamily("driftband_ledger_up", "Whether this scrape could read the ledger.", up)

        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, text in _METRICS.items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            families[name] = family(f"driftband_{name}", text)
        for name, own in samples.items():
            # On every metric, because PromQL cannot copy labels of unknown names from one metric to another.
            shared = {"stream": name} | (settings.stream(name).alert_labels or {})
            for metric, labels, number in own:
                if number is not None:
                    families[metric].add_sample(f"driftband_{metric}", shared | labels, number)
        yield from families.values()


def _samples(stream: Status, settings: StreamSettings) -> Iterator[Sample]:
    yield "predictions_total", {}, stream.ever_issued
    yield "served_ratio", {}, stream.served_share
    yield "pending_predictions", {}, stream.pending
    yield "overdue_predictions", {}, stream.overdue
    if stream.errors:
        yield "error_size_ratio", {}, stream.errors.ratio
        yield "error_bias_ratio", {}, stream.errors.bias
    if quantiles := stream.quantiles:
        yield "quantile_calibration_error", {}, quantiles.recent_error
        yield "quantile_pinball_loss", {}, quantiles.pinball_loss
        for figures in quantiles.levels:
            yield "quantile_coverage_ratio", {"level": str(figures.level)}, figures.at_or_below
    for empty in stream.empty_sets:
        level = {"level": str(empty.level)}
        yield "empty_set_ratio", level, empty.recent_share
        classes = [one for one in stream.classes if one.level == empty.level]
        for one in sorted(classes, key=lambda one: wilson(one.covered, one.settled)[1])[:EXPORTED_CLASSES]:
            yield "class_coverage_ratio", level | {"class": one.name}, one.recent_coverage
    yield "backlog_predictions", {}, stream.backlog
    yield "unmatched_outcomes", {}, stream.unmatched
    if stream.last_settled_at:
        yield "last_settled_timestamp_seconds", {}, parse_time(stream.last_settled_at) / SECOND
    if source := stream.source:
        yield "source_up", {}, source.up
        yield "source_late_rows_total", {}, source.late_rows
        yield "source_pull_duration_seconds", {}, source.pull_seconds
        if source.last_success_at:
            yield "source_last_success_timestamp_seconds", {}, parse_time(source.last_success_at) / SECOND
            yield "source_bad_rows", {}, source.bad_rows
    for group in stream.groups:
        labels = {"level": str(group.level), "by": group.by, "value": group.value}
        yield "group_coverage_ratio", labels, group.recent_coverage
    for alarm in ALARMS:
        yield "alarm", {"alarm": alarm}, alarm in stream.alarms
        yield "alarm_severity", {"alarm": alarm}, _SEVERITIES.index(settings.severity_of(alarm))
    for model in stream.models:
        yield from _model_samples(model, {"model": model.model} if model.model else {})
    if not stream.models:
        yield from _model_samples(stream, {})


def _model_samples(model: Status | ModelStatus, labels: dict[str, str]) -> Iterator[Sample]:
    yield "settled_total", labels, model.ever_settled
    for figures in model.levels:
        level = labels | {"level": str(figures.level)}
        yield "judged_total", level, figures.ever_judged
        for side, count in figures.first_misses.items():
            yield "misses_total", level | {"side": side}, count
        yield "coverage_ratio", level, figures.recent_coverage
        yield "worst_case_coverage_ratio", level, figures.recent_worst_case_coverage
        yield "target_coverage_ratio", level, figures.level
        yield "interval_width", level, figures.recent_width
        yield "unbounded_ratio", level, figures.recent_unbounded


def _alert_samples(alert: Alert) -> Iterator[Sample]:
    """An alert that is held, because it began in imported history or its alarm is off, shows as 0 and has no start."""
    about, evidence = {"alarm": alert.alarm, "subject": alert.subject}, alert.evidence
    yield "alert", about, alert.ended_at is None and not alert.held
    if not alert.held:
        yield "alert_start_timestamp_seconds", about, alert.started_at / SECOND
        for key, name in _EVIDENCE.items():
            yield name, about, evidence.get(key)
        if "began_at" in evidence:
            yield "alert_began_timestamp_seconds", about, parse_time(evidence["began_at"]) / SECOND
        if evidence.get("predictions"):
            yield "alert_overdue_ratio", about, evidence["overdue"] / evidence["predictions"]
