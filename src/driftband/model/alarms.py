"""The table of alarms. Metrics, notifications, the commands and the page take their names from it."""

from typing import Literal, NamedTuple

Severity = Literal["critical", "warning", "off"]


class Alarm(NamedTuple):
    rule: str  # Its name in Alertmanager, whether it comes from the service or from the Prometheus rules.
    severity: Severity
    watches: Literal["model", "stream", "clock"]  # The settled rows of each model, those of the stream, or the clock.
    accepting: str = ""  # What accepting it does. Empty if it cannot be accepted.


# The most urgent comes first.
ALARMS = {
    "coverage": Alarm("DriftbandCoverageLow", "critical", "model"),
    "idle": Alarm(
        "DriftbandPredictionsStopped",
        "warning",
        "clock",
        "The alert ends. It can fire again once predictions have resumed.",
    ),
    "stale": Alarm(
        "DriftbandOutcomesStale", "warning", "clock", "The alert ends. It can fire again once outcomes have resumed."
    ),
    "overdue": Alarm(
        "DriftbandOutcomesOverdue",
        "warning",
        "stream",
        "The outcomes that are overdue now stop counting towards this alarm.",
    ),
    "drift": Alarm(
        "DriftbandErrorsDrifted",
        "warning",
        "model",
        "The present errors become the usual ones, and later errors are compared with them.",
    ),
    "group": Alarm(
        "DriftbandGroupCoverageLow",
        "warning",
        "model",
        "The coverage of these groups becomes the one that they are held to.",
    ),
}

# Those that the engine raises from settled rows, in the order of their bits in a backtest's result.
ENGINE_ALARMS = tuple(sorted(name for name, alarm in ALARMS.items() if alarm.watches != "clock"))
ACCEPTABLE = tuple(name for name, alarm in ALARMS.items() if alarm.accepting)
