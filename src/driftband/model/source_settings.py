"""The settings of a SQL or a Prometheus source and of a sink, with their defaults and checks."""

import re

from driftband.model.sections import Problem, Section, seconds


class SourceSettings(Section, kw_only=True, frozen=True):
    """Where the worker pulls a stream's predictions and outcomes from: a database's `url`, or `prometheus`."""

    url: str | None = None
    url_env: str | None = None
    prometheus: str | None = None
    predictions: str | None = None
    outcomes: str
    interval: str | None = None
    overlap: str | None = None
    sweep: str | None = None
    timeout: str = "5m"
    # The rest are for Prometheus.
    step: str | None = None
    backfill: str | None = None
    delay: str | None = None
    token_env: str | None = None
    password_env: str | None = None
    headers: dict[str, str] | None = None

    def step_seconds(self) -> float:
        return seconds(self.step or "1m")

    def interval_seconds(self) -> float:
        default = min(max(self.step_seconds() / 4, 1), 60) if self.prometheus else 60
        return seconds(self.interval) if self.interval else default

    def overlap_seconds(self) -> float:
        default = max(600, 2 * self.step_seconds()) if self.prometheus else 3600
        return seconds(self.overlap) if self.overlap else default

    def delay_seconds(self) -> float:
        """With half a step, the exported band is that of the nearest step.

        VictoriaMetrics repeats an older value for the last 30 seconds, and its clock may differ from ours.
        """
        return seconds(self.delay) if self.delay else min(max(self.step_seconds() / 2, 35), 60)

    def problem(self) -> Problem | None:
        if [self.url, self.url_env, self.prometheus].count(None) != 2:
            return Problem(
                "url", "give one of `url`, `url_env` (the name of a variable that holds it) and `prometheus`"
            )
        if problem := self._bad_variable("url_env", "token_env", "password_env"):
            return problem
        durations = self._bad_duration("interval", "overlap", "sweep", "timeout", "step", "backfill", "delay")
        return durations or (self._sql_problem() if self.prometheus is None else self._prometheus_problem())

    def _sql_problem(self) -> Problem | None:
        for key in self.__struct_fields__[self.__struct_fields__.index("step") :]:
            if getattr(self, key) is not None:
                return Problem(key, "is for a source with `prometheus`")
        return None if self.predictions else Problem("predictions", "a SQL source needs this query too")

    def _prometheus_problem(self) -> Problem | None:
        # Part of a password with a raw / or @ would be read as the host, which errors name.
        if not re.fullmatch(r"https?://([^\s/?#@]*@)?[^\s/?#@]+([/?][^\s@#]*)?", self.prometheus or ""):
            return Problem("prometheus", "give the server's address, as in http://127.0.0.1:9090")
        if self.step_seconds() < 1:
            return Problem("step", "is at least 1s")
        for name, value in (self.headers or {}).items():
            if not (re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value)):
                return Problem("headers", f"{name!r} needs a plain name, and a value in printable ASCII")
        return None


class SinkSettings(Section, kw_only=True, frozen=True):
    """A table in the user's database, which is kept equal to a stream's history."""

    url: str | None = None
    url_env: str | None = None
    table: str

    def problem(self) -> Problem | None:
        if (self.url is None) == (self.url_env is None):
            return Problem("url", "give one of `url` and `url_env` (the name of a variable that holds it)")
        # PostgreSQL cuts a name at 63 bytes, and that of the table's index is longer than the table's.
        if not re.fullmatch(r"(\w{1,63}\.)?(?!driftband_sinks$)\w{1,58}", self.table, re.ASCII):
            return Problem("table", "is a name of letters, digits and underscores, or a schema's name, a dot and that")
        return self._bad_variable("url_env")
