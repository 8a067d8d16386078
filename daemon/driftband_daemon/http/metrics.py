"""Each stream's metrics, read from the ledger at the time of the scrape, so that every replica gives the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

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

# Each metric's labels after `stream`, and its help.
_METRICS = {
    "predictions_total": ((), "Predictions issued."),
    "settled_total": ((), "Predictions judged against their outcome."),
    "judged_total": (("level",), "What the misses are out of: predictions or, with joint bands, whole runs."),
    "misses_total": (("level", "side"), "Outcomes beyond the lower or the upper bound, or outside the set."),
    "coverage_ratio": (("level",), "Share of recent outcomes inside their intervals."),
    "target_coverage_ratio": (("level",), "The promised coverage."),
    "worst_case_coverage_ratio": (("level",), "Recent coverage, had every overdue prediction missed."),
    "error_size_ratio": ((), "The typical size of recent errors, over that of the reference."),
    "error_bias_ratio": ((), "The mean of recent errors, over the reference's usual error."),
    "overdue_predictions": ((), "Pending predictions whose outcome is overdue."),
    "interval_width": (("level",), "Mean width of recent bounded intervals, or mean size of recent sets."),
    "unbounded_ratio": (("level",), "Share of recent intervals that were unbounded."),
    "group_coverage_ratio": (("level", "by", "value"), "Recent coverage for one horizon or label value."),
    "class_coverage_ratio": (("level", "class"), "Share of a class's recent outcomes that were in their sets."),
    "empty_set_ratio": (("level",), "Share of recent sets that were empty."),
    "quantile_coverage_ratio": (("level",), "Share of outcomes at or below the quantile."),
    "quantile_calibration_error": ((), "Mean distance of the quantiles' levels from their shares of recent outcomes."),
    "quantile_pinball_loss": ((), "The mean over the quantiles and the settled predictions."),
    "pending_predictions": ((), "Predictions that have not settled."),
    "backlog_predictions": ((), "Pending predictions that have their outcome and wait for the worker."),
    "unmatched_outcomes": ((), "Outcomes whose target has no prediction."),
    "last_settled_timestamp_seconds": ((), "When a prediction last settled."),
    "source_up": ((), "1 if the last pull from the stream's source succeeded, otherwise 0."),
    "source_last_success_timestamp_seconds": ((), "When a pull from the stream's source last succeeded."),
    "source_pull_duration_seconds": ((), "How long the last pull took."),
    "source_bad_rows": ((), "Rows that the last successful pull could not take."),
    "source_late_rows_total": ((), "New or corrected rows that only a sweep found."),
    "band": (("level", "side"), "A bound of the latest interval of a series."),
    "outside_band": (("level",), "1 if the latest outcome of a series was outside its interval, otherwise 0."),
    "bands_omitted": ((), "Bands that are not exported, because the stream has too many."),
    "alarm": (("alarm",), "1 while the alarm fires, otherwise 0."),
    "alert": (("alarm", "subject"), "1 while the alert fires, and 0 for some minutes after it has ended."),
    "alert_start_timestamp_seconds": (("alarm", "subject"), "When the alert started."),
    "alert_began_timestamp_seconds": (("alarm", "subject"), "When the alert's fault seems to have begun."),
    "alert_outcomes": (("alarm", "subject"), "The outcomes on which the alert fired."),
    "alert_coverage_ratio": (("alarm", "subject"), "Their coverage."),
    "alert_error_size_ratio": (("alarm", "subject"), "The size of their errors, over the usual one."),
    "alert_error_bias_ratio": (("alarm", "subject"), "The mean of their errors, in usual errors."),
    "alert_overdue_ratio": (("alarm", "subject"), "The share of overdue predictions on which the alert fired."),
    "alarm_severity": (("alarm",), "0 if the alarm is off, 1 for a warning, and 2 if it is critical."),
    "served_ratio": ((), "Share of recent predictions for which the app used its fallback."),
}

EXPORTED_CLASSES = 30  # At each level: those most surely missed.
_EVIDENCE = {
    "settled": "alert_outcomes",
    "coverage": "alert_coverage_ratio",
    "ratio": "alert_error_size_ratio",
    "shift": "alert_error_bias_ratio",
}
_SEVERITIES = ("off", "warning", "critical")

Sample = tuple[str, tuple[str, ...], float | None]  # A key of _METRICS, its labels' values, and the number.

log = structlog.get_logger()


class StreamCollector(Collector):
    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        self._database, self._settings = database, settings

    def collect(self) -> Iterator[Metric]:
        statuses, up, settings = [], 1, self._settings()
        current: defaultdict[str, list[Alert]] = defaultdict(list)
        latest: dict[str, list[bands.Sample]] = {}
        try:
            with self._database.read() as connection:
                statuses = status.read(connection)
                for name, alert in alerts.current(connection, clock.now()):
                    current[name].append(alert)
                for name, head in streams.read_all(connection).items():
                    latest[name] = list(bands.read(connection, head, settings.stream(name), clock.now()))
        except LedgerError as error:
            log.error("scrape_failed", cause=str(error))
            up = 0
        yield GaugeMetricFamily("driftband_ledger_up", "Whether this scrape could read the ledger.", up)

        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (_, text) in _METRICS.items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            families[name] = family(f"driftband_{name}", text)
        for stream in statuses:
            # On every metric, because PromQL cannot copy labels of unknown names from one metric to another.
            shared = {"stream": stream.stream} | (settings.stream(stream.stream).alert_labels or {})
            for name, own, bound in latest.get(stream.stream, ()):
                families[name].add_sample(f"driftband_{name}", shared | own, bound)
            models: Sequence[Status | ModelStatus] = stream.models or [stream]
            parts = [
                (shared, (*_samples(stream), *_alert_samples(current[stream.stream], settings.stream(stream.stream))))
            ]
            parts += [(shared | _model_label(model), tuple(_model_samples(model))) for model in models]
            for common, samples in parts:
                for name, values, number in samples:
                    if number is not None:
                        labels = common | dict(zip(_METRICS[name][0], values, strict=True))
                        families[name].add_sample(f"driftband_{name}", labels, number)
        yield from families.values()


def _samples(stream: Status) -> Iterator[Sample]:
    yield "predictions_total", (), stream.ever_issued
    yield "served_ratio", (), stream.served_share
    yield "pending_predictions", (), stream.pending
    yield "overdue_predictions", (), stream.overdue
    if stream.errors:
        yield "error_size_ratio", (), stream.errors.ratio
        yield "error_bias_ratio", (), stream.errors.bias
    if quantiles := stream.quantiles:
        yield "quantile_calibration_error", (), quantiles.recent_error
        yield "quantile_pinball_loss", (), quantiles.pinball_loss
        for figures in quantiles.levels:
            yield "quantile_coverage_ratio", (str(figures.level),), figures.at_or_below
    for empty in stream.empty_sets:
        yield "empty_set_ratio", (str(empty.level),), empty.recent_share
        classes = [one for one in stream.classes if one.level == empty.level]
        for one in sorted(classes, key=lambda one: wilson(one.covered, one.settled)[1])[:EXPORTED_CLASSES]:
            yield "class_coverage_ratio", (str(one.level), one.name), one.recent_coverage
    yield "backlog_predictions", (), stream.backlog
    yield "unmatched_outcomes", (), stream.unmatched
    if stream.last_settled_at:
        yield "last_settled_timestamp_seconds", (), parse_time(stream.last_settled_at) / SECOND
    if source := stream.source:
        yield "source_up", (), source.up
        yield "source_late_rows_total", (), source.late_rows
        yield "source_pull_duration_seconds", (), source.pull_seconds
        if source.last_success_at:
            yield "source_last_success_timestamp_seconds", (), parse_time(source.last_success_at) / SECOND
            yield "source_bad_rows", (), source.bad_rows
    for group in stream.groups:
        yield "group_coverage_ratio", (str(group.level), group.by, group.value), group.recent_coverage
    for alarm in ALARMS:
        yield "alarm", (alarm,), alarm in stream.alarms


def _model_label(model: Status | ModelStatus) -> dict[str, str]:
    return {"model": model.model} if isinstance(model, ModelStatus) and model.model else {}


def _model_samples(model: Status | ModelStatus) -> Iterator[Sample]:
    yield "settled_total", (), model.ever_settled
    for figures in model.levels:
        level = str(figures.level)
        yield "judged_total", (level,), figures.ever_judged
        for side, count in figures.first_misses.items():
            yield "misses_total", (level, side), count
        yield "coverage_ratio", (level,), figures.recent_coverage
        yield "worst_case_coverage_ratio", (level,), figures.recent_worst_case_coverage
        yield "target_coverage_ratio", (level,), figures.level
        yield "interval_width", (level,), figures.recent_width
        yield "unbounded_ratio", (level,), figures.recent_unbounded


def _alert_samples(current: list[Alert], settings: StreamSettings) -> Iterator[Sample]:
    """An alert that is held, because it began in imported history or its alarm is off, shows as 0 and has no start."""
    for alarm in ALARMS:
        yield "alarm_severity", (alarm,), _SEVERITIES.index(settings.severity_of(alarm))
    for alert in current:
        yield "alert", (alert.alarm, alert.subject), alert.ended_at is None and not alert.held
        if not alert.held:
            yield "alert_start_timestamp_seconds", (alert.alarm, alert.subject), alert.started_at / SECOND
            about, evidence = (alert.alarm, alert.subject), alert.evidence
            for key, name in _EVIDENCE.items():
                yield name, about, evidence.get(key)
            if "began_at" in evidence:
                yield "alert_began_timestamp_seconds", about, parse_time(evidence["began_at"]) / SECOND
            if evidence.get("predictions"):
                yield "alert_overdue_ratio", about, evidence["overdue"] / evidence["predictions"]
