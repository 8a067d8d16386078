"""The settings, their defaults and their checks. `driftband.model.config` reads them from a file."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from driftband.model import limits
from driftband.model.alarms import ALARMS, Severity
from driftband.model.errors import SettingsError

RESERVED_LABELS = {"alarm", "alertname", "by", "instance", "job", "level", "series", "severity", "side", "stream"}
RESERVED_LABELS |= {"model", "subject", "task", "value"}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2_629_800, "y": 31_557_600}
MethodName = Literal["auto", "split", "rolling", "weighted", "aci", "dtaci", "pid", "given"]
ScoreName = Literal["absolute", "signed", "scaled", "quantile", "lac", "aps"]
Right = Literal["read", "write", "admin"]  # Each includes those before it.
STREAM_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
STREAM_PATTERN = r"[A-Za-z0-9*][A-Za-z0-9_.*-]{0,63}"  # A star stands for any characters, or none.
HUB_QUANTILES = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)
_FOR_WATCHING = ("recent", "export_labels", "export_bands", "alert_labels", "severity", "outcome_within")
_RECEIVERS = ("alertmanager", "webhook", "slack")
_URL = re.compile(r"https?://[^/\s]")


class Problem(Exception):
    """What is wrong with one key of a section."""

    def __init__(self, key: str, text: str) -> None:
        self.key, self.text = key, text


def seconds(duration: str) -> float:
    """The length of a duration such as `500ms`, `15m` or `90d`. `1y` is 365.25 days, and `1mo` a twelfth of that."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?(ms|s|m|h|d|w|mo|y)", duration)
    if not match or not float(match[1]):
        examples = "30s, 15m, 6h, 1d, 2w, 3mo or 1y"
        raise ValueError(f"{duration!r} is not a duration; write a number above 0 and a unit, as in {examples}")
    return float(match[1]) * _UNITS[match[2]]


def token_values(text: str) -> list[str]:
    """The values of a token, which are separated by commas.

    A generated password may hold a comma by chance, and a short piece of it must not open the service. It is told
    from a list by punctuation that RFC 6750 does not allow in a token.
    """
    values = [value for value in map(str.strip, text.split(",")) if value]
    is_password = re.search(r"[^\w\s.~+/=,-]", text) and min(map(len, values)) < 8
    return [text.strip()] if is_password else values


def _variable(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("is the name of a variable, such as MY_SECRET, and not the value itself")


def _labels(labels: dict[str, str]) -> None:
    for name, value in labels.items():
        if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"{name!r} is not a Prometheus label name; use letters, digits and underscores")
        if name in RESERVED_LABELS:
            raise ValueError(f"driftband or Prometheus sets the label {name!r} itself; choose another name")
        if not value:
            raise ValueError(f"the label {name!r} has no value")


class Section(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    def check(self) -> None:
        """Raise a `Problem` for the first fault that the types cannot express."""

    def _check_with(self, read: Callable[[Any], object], *keys: str) -> None:
        """`read` raises `ValueError` for a bad value."""
        for key in keys:
            try:
                if (value := getattr(self, key)) is not None:
                    read(value)
            except ValueError as error:
                raise Problem(key, str(error)) from None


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

    def check(self) -> None:
        if [self.url, self.url_env, self.prometheus].count(None) != 2:
            raise Problem("url", "give one of `url`, `url_env` (the name of a variable that holds it) and `prometheus`")
        self._check_with(_variable, "url_env", "token_env", "password_env")
        self._check_with(seconds, "interval", "overlap", "sweep", "timeout", "step", "backfill", "delay")
        if self.prometheus is None:
            self._check_sql()
        else:
            self._check_prometheus()

    def _check_sql(self) -> None:
        for key in self.__struct_fields__[self.__struct_fields__.index("step") :]:
            if getattr(self, key) is not None:
                raise Problem(key, "is for a source with `prometheus`")
        if not self.predictions:
            raise Problem("predictions", "a SQL source needs this query too")

    def _check_prometheus(self) -> None:
        # Part of a password with a raw / or @ would be read as the host, which errors name.
        if not re.fullmatch(r"https?://([^\s/?#@]*@)?[^\s/?#@]+([/?][^\s@#]*)?", self.prometheus or ""):
            raise Problem("prometheus", "give the server's address, as in http://127.0.0.1:9090")
        if self.step_seconds() < 1:
            raise Problem("step", "is at least 1s")
        for name, value in (self.headers or {}).items():
            if not (re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value)):
                raise Problem("headers", f"{name!r} needs a plain name, and a value in printable ASCII")


class SinkSettings(Section, kw_only=True, frozen=True):
    """A table in the user's database, which is kept equal to a stream's history."""

    url: str | None = None
    url_env: str | None = None
    table: str

    def check(self) -> None:
        if (self.url is None) == (self.url_env is None):
            raise Problem("url", "give one of `url` and `url_env` (the name of a variable that holds it)")
        # PostgreSQL cuts a name at 63 bytes, and that of the table's index is longer than the table's.
        if not re.fullmatch(r"(\w{1,63}\.)?(?!driftband_sinks$)\w{1,58}", self.table, re.ASCII):
            raise Problem("table", "is a name of letters, digits and underscores, or a schema's name, a dot and that")
        self._check_with(_variable, "url_env")


class Step(NamedTuple):
    """A stream's spacing in time. Days and longer units follow the calendar, and `bd` counts Monday to Friday."""

    size: int
    unit: str

    @classmethod
    def parse(cls, text: str) -> "Step":
        if text == IRREGULAR.unit:
            return IRREGULAR
        if not (match := re.fullmatch(r"([1-9][0-9]{0,5}) ?(ms|s|m|h|d|bd|w|mo|y)", text)):
            examples = "15m, 1h, 1d, 1bd for business days, 1w, 1mo, 1y or irregular"
            raise ValueError(f"{text!r} is not a step; write it as {examples}")
        return cls(int(match[1]), match[2])

    def __str__(self) -> str:
        return f"{self.size or ''}{self.unit}"


IRREGULAR = Step(0, "irregular")  # A calendar that no step fits, on which horizons count each run's own times.


class Span(NamedTuple):
    """A range of a run's horizons, with both ends."""

    first: int
    last: int
    listed: tuple[int, ...] = ()  # Every horizon, if the range has gaps.

    @classmethod
    def of(cls, numbers: tuple[int, ...]) -> "Span":
        """Two numbers are the ends of a range. Three or more list the horizons."""
        return cls(numbers[0], numbers[-1], tuple(sorted(set(numbers))) if len(numbers) > 2 else ())

    @property
    def horizons(self) -> Sequence[int]:
        return self.listed or range(self.first, self.last + 1)

    @property
    def steps(self) -> int:
        return len(self.horizons)

    def stream(self, parent: str) -> str:
        """The name of the stream that holds the parent's total over this range."""
        return f"{parent}.total-{self.first}-{self.last}"

    @classmethod
    def of_stream(cls, total: str) -> "Span":
        """The range in a total's name."""
        return cls.of(tuple(map(int, total.split("-")[-2:])))


def parent_of(stream: str) -> str | None:
    """The stream that feeds this one, if this is the name of a total."""
    return found[1] if (found := re.fullmatch(r"(.+)\.total-[0-9]+-[0-9]+", stream)) else None


def read_level(value: float) -> float:
    """A level as a probability: 90 and 0.9 are the same, and so are 0.95 and the 0.9500000000000001 of arithmetic."""
    value = _meant(value)
    if 50 <= value < 100:
        return float(Fraction(str(value)) / 100)
    if not 0 < value < 1:
        raise ValueError(f"{value:g} is not a level; give a number strictly between 0 and 1, such as 0.9")
    return value


def _meant(value: float) -> float:
    return float(f"{value:.14g}")


@lru_cache
def percent(level: float) -> str:
    """A level as it appears in a column's name: `90`, `97.5`."""
    return f"{float(Fraction(str(level)) * 100):.15g}"


@lru_cache
def quantile_column(level: float) -> str:
    return f"quantile_{Decimal(str(level)):f}"


class StreamSettings(Section, kw_only=True, frozen=True):
    """How one stream is calibrated. Build it with `driftband.model.config.stream_settings`, which checks it."""

    method: MethodName = "auto"
    levels: Annotated[tuple[float, ...], Meta(min_length=1, max_length=limits.LEVELS)] = (0.9,)
    score: ScoreName | None = None  # None is `absolute` for numbers and `lac` for classes.
    window: Annotated[int, Meta(ge=1, le=limits.WINDOW)] = 500
    gamma: Annotated[float, Meta(ge=0, le=1)] = 0.005
    decay: Annotated[float, Meta(gt=0, le=1)] = 0.99
    sides: Literal["both", "lower", "upper"] = "both"
    minimum: float = -math.inf
    maximum: float = math.inf
    contain_prediction: bool = False
    per_class: bool = False
    quantiles: Annotated[tuple[float, ...], Meta(max_length=limits.QUANTILES)] = ()
    totals: Annotated[tuple[tuple[int, int], ...], Meta(max_length=limits.TOTALS)] = ()
    joint: Annotated[tuple[int, ...], Meta(min_length=2)] | None = None
    integer: bool = False
    group_by: tuple[str, ...] = ()
    timezone: str = "UTC"
    step: str | None = None  # None until a reader of files or frames has inferred it.
    recent: Annotated[int, Meta(ge=1, le=100_000)] = 500
    export_labels: tuple[str, ...] = ()
    export_bands: bool | None = None  # None is true for a stream with a Prometheus source.
    alert_labels: dict[str, str] | None = None
    severity: dict[str, Severity] | None = None  # By alarm, where it is not the usual one.
    outcome_within: str | None = None
    retain: str | None = None
    source: SourceSettings | None = None

    def answers(self) -> list[str]:
        """The settings in use that ask for more than the method's own intervals."""
        return [key for key in ("quantiles", "totals", "joint", "integer") if getattr(self, key)]

    def severity_of(self, alarm: str) -> Severity:
        return (self.severity or {}).get(alarm, ALARMS[alarm].severity)

    def spans(self) -> list[Span]:
        """The ranges of its totals."""
        return list(map(Span.of, self.totals))

    def has_runs(self) -> bool:
        return bool(self.totals or self.joint)

    def of_total(self, span: Span) -> "StreamSettings":
        """The settings of the stream that holds one of its totals."""
        least, most = self.minimum * span.steps, self.maximum * span.steps
        return msgspec.structs.replace(self, minimum=least, maximum=most, totals=(), joint=None, source=None)

    def calibration(self) -> "StreamSettings":
        """The settings that the engine's state depends on; a change to any other needs no rebuild."""
        usual, others = StreamSettings(), (*_FOR_WATCHING, "step", "retain", "source")
        return msgspec.structs.replace(self, **{key: getattr(usual, key) for key in others})

    def check(self) -> None:
        self._check_with(lambda levels: list(map(read_level, levels)), "levels")
        if len(set(map(read_level, self.levels))) < len(self.levels):
            raise Problem("levels", "a level is given twice")
        if not self.minimum < self.maximum:
            raise Problem("minimum", f"{self.minimum:g} is not below `maximum`, {self.maximum:g}")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise Problem("timezone", f"{self.timezone!r} is not an IANA name such as Europe/Paris") from None
        self._check_with(Step.parse, "step")
        if unknown := sorted((self.severity or {}).keys() - ALARMS.keys()):
            raise Problem("severity", f"{unknown[0]!r} is not an alarm; choose from {', '.join(sorted(ALARMS))}")
        self._check_answers()
        if self.source and self.source.prometheus:
            self._check_for_prometheus()
        self._check_with(_labels, "alert_labels")
        self._check_with(seconds, "outcome_within", "retain")

    def _check_for_prometheus(self) -> None:
        """Such a source gives one number for each series and step, and nothing else."""
        if keys := [key for key in ("totals", "joint") if getattr(self, key)] + ["method"] * (self.method == "given"):
            needed = "a model's own band" if keys[0] == "method" else "runs over several horizons"
            cure = "take it out for this stream, also if it comes from [defaults]"
            raise Problem(keys[0], f"needs {needed}, which a Prometheus source does not give; {cure}")

    def _check_answers(self) -> None:
        quantiles = [_meant(level) for level in self.quantiles]
        for level in quantiles:
            if not 0 < level < 1:
                raise Problem("quantiles", f"{level:g} is not strictly between 0 and 1; write P95 as 0.95")
        for key, values in (("quantiles", quantiles), ("totals", self.totals)):
            if len(set(values)) < len(values):
                raise Problem(key, "one is given twice")
        for key, ranges in (("totals", self.totals), ("joint", [self.joint] if self.joint else [])):
            for numbers in ranges:
                if sorted(bounded := [0, *numbers, limits.HORIZON]) != bounded:
                    raise Problem(key, f"{list(numbers)!s:.60} is not a first and a last horizon, as in [1, 7]")
                if Span.of(numbers).steps > limits.RUN_STEPS:
                    raise Problem(key, f"a range has at most {limits.RUN_STEPS:,} horizons")
        if self.integer and math.isfinite(self.minimum) and math.ceil(self.minimum) > self.maximum:
            raise Problem("integer", "there is no whole number from `minimum` to `maximum`")


class ServerSettings(Section, kw_only=True, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8790
    public_url: str | None = None

    def check(self) -> None:
        # Alertmanager refuses an alert whose link is not a URL.
        if self.public_url is not None and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", self.public_url):
            raise Problem("public_url", "give the service's address, as in https://driftband.example.com")

    def runbook_url(self) -> str:
        return f"{(self.public_url or self.url()).rstrip('/')}/runbook"

    def url(self) -> str:
        """Where a program on the same machine reaches the service."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


class DatabaseSettings(Section, kw_only=True, frozen=True):
    url: str = "sqlite:///driftband.db"


class WorkerSettings(Section, kw_only=True, frozen=True):
    settle_every: str = "1s"
    segments_every: str = "10m"

    def check(self) -> None:
        self._check_with(seconds, "settle_every", "segments_every")


class TokenSettings(Section, kw_only=True, frozen=True):
    """A named token: the variable that holds its values, the streams that it opens, and what it may do to them."""

    env: str
    streams: Annotated[tuple[str, ...], Meta(min_length=1)]
    can: Right = "read"

    def check(self) -> None:
        for pattern in self.streams:
            if not re.fullmatch(STREAM_PATTERN, pattern):
                raise Problem("streams", f"{pattern!r} is neither a stream's name nor a pattern such as 'pricing.*'")
            if parent := parent_of(pattern):
                raise Problem("streams", f"a total goes with its parent, so name {parent}")
        self._check_with(_variable, "env")


class NotifySettings(Section, kw_only=True, frozen=True):
    """Receivers of notifications, by URL or by a variable that holds some. With none, nothing is sent."""

    alertmanager: tuple[str, ...] = ()
    webhook: tuple[str, ...] = ()
    slack: tuple[str, ...] = ()
    alertmanager_env: str | None = None
    webhook_env: str | None = None
    slack_env: str | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)

    def urls(self) -> dict[str, tuple[str, ...]]:
        """The variables are read only here, so that a command that sends nothing runs without them."""
        return {kind: (*getattr(self, kind), *self._from_variable(f"{kind}_env")) for kind in _RECEIVERS}

    def check(self) -> None:
        for kind in _RECEIVERS:
            if not all(map(_URL.match, getattr(self, kind))):
                cure = f"to read it from a variable, name that in `{kind}_env`"
                raise Problem(kind, f"each receiver is a URL that starts with http:// or https://; {cure}")
        self._check_with(_variable, *(f"{kind}_env" for kind in _RECEIVERS))
        self._check_with(_labels, "labels")

    def _from_variable(self, key: str) -> list[str]:
        if (variable := getattr(self, key)) is None:
            return []
        urls = re.split(r"[\s,]+(?=https?://)", os.environ.get(variable, "").strip())
        if not all(map(_URL.match, urls)):
            raise SettingsError(f"`notify.{key}`: the variable that it names is not set to an http:// or https:// URL")
        return urls


class Pattern(NamedTuple):
    """A section such as [streams."eta.*"], with only the keys that it sets."""

    text: str
    values: dict[str, Any]


def matching(patterns: Iterable[Pattern], name: str) -> list[dict[str, Any]]:
    return [pattern.values for pattern in patterns if fnmatchcase(name, pattern.text)]


def combined(sections: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Each section on top of those before it. Tables are merged, so a stream keeps its team's `alert_labels`."""
    values: dict[str, Any] = {}
    for section in sections:
        for key, value in section.items():
            is_table = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if is_table else value
    return values


def under_patterns(defaults: StreamSettings, patterns: Iterable[Pattern], name: str) -> StreamSettings:
    """The settings of a stream that has no section of its own."""
    if not (values := combined(matching(patterns, name))):
        return defaults
    settings = msgspec.convert(msgspec.structs.asdict(defaults) | values, StreamSettings)
    try:
        settings.check()
    except Problem as problem:
        where = f"the patterns that match the stream {name}"
        raise SettingsError(f"{where} disagree on `{problem.key}`: {problem.text}") from None
    return settings


class Settings(Struct, kw_only=True, frozen=True):
    """A whole settings file. Each entry of `streams` is already merged with `defaults` and the patterns."""

    server: ServerSettings = ServerSettings()
    database: DatabaseSettings = DatabaseSettings()
    worker: WorkerSettings = WorkerSettings()
    notify: NotifySettings = NotifySettings()
    defaults: StreamSettings = StreamSettings()
    patterns: tuple[Pattern, ...] = ()  # The most general first.
    streams: dict[str, StreamSettings] = {}
    sinks: dict[str, SinkSettings] = {}  # By stream. They stay in the file, since a URL may hold a secret.
    tokens: dict[str, TokenSettings] = {}
    revision: int = 0  # Raising it makes settings that the ledger has had before count as new.
    has_file: bool = True  # Otherwise these are only the defaults.

    def stream(self, name: str | None) -> StreamSettings:
        return self.streams.get(name or "") or under_patterns(self.defaults, self.patterns, name or "")

    def of_all_sections(self) -> list[StreamSettings]:
        """The defaults, and the settings of each pattern and each named stream."""
        return [self.defaults, *(self.stream(pattern.text) for pattern in self.patterns), *self.streams.values()]
