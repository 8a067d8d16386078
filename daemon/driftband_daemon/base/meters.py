"""What this process measures of itself. The streams' metrics, from the ledger, are in `http.metrics`."""

from functools import partial
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    write_to_textfile,
)

from driftband.model.errors import DriftbandError

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 30)


class Meters:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._process = ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="driftband", registry=self.registry)
        gauge = partial(Gauge, namespace="driftband", registry=self.registry)
        times = partial(Histogram, namespace="driftband", registry=self.registry, buckets=_BUCKETS)
        self.request_duration = times("request_duration_seconds", "Time to answer an HTTP request.", ["route", "token"])
        self.request_errors = counter(
            "request_errors_total", "HTTP requests refused or failed.", ["route", "code", "token"]
        )
        self.task_duration = times("task_duration_seconds", "Time to run a scheduled task.", ["task"])
        self.task_errors = counter(
            "task_errors_total", "Failures of a scheduled task, on one stream or as a whole.", ["task", "stream"]
        )
        self.task_last_success = gauge(
            "task_last_success_timestamp_seconds", "When a scheduled task last succeeded in this process.", ["task"]
        )
        self.task_interval = gauge("task_interval_seconds", "Time between runs of a scheduled task.", ["task"])
        self.settings_loaded = gauge(
            "config_last_reload_successful", "Whether the last attempt to load the settings file succeeded."
        )
        self.settings_loaded.set(1)
        self.settings_disagree = gauge(
            "settings_disagree", "1 if this replica's settings file is not the one that the ledger follows."
        )

    def write(self, path: Path) -> None:
        """For node_exporter's textfile collector, which has metrics of its own process under the same names."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry.unregister(self._process)
        try:
            write_to_textfile(str(path), self.registry)
        except OSError as error:
            raise DriftbandError(f"{path}: {error.strerror}") from None
