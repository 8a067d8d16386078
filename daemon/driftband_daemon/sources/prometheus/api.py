"""Range queries, by Prometheus's HTTP API. Thanos, Mimir and VictoriaMetrics offer the same."""

import os
import re
from functools import cache
from typing import Any

import httpx
import msgspec
import numpy as np

from driftband.engine.arrays import Floats
from driftband.model.settings import SourceSettings, seconds
from driftband.model.times import SECOND
from driftband_daemon.sources.source import SourceError

REPLY_BYTES = 32 * 2**20
# The engine's remarks on an expression start like this. Any other warning says that some data could not be read.
_REMARK = re.compile(r"PromQL (info|warning)|\d+ more \w* ?annotations omitted")
# How Prometheus and VictoriaMetrics say that labels are ambiguous, as they are for some steps when a pod moves.
_AMBIGUOUS = re.compile(r"duplicate (output )?(time ?)?series|multiple matches for labels|the same labelset")

_certificates = cache(httpx.create_ssl_context)  # Slow to load.

Labels = dict[str, str]


class AmbiguousError(SourceError):
    """The expression fails on the series of some step in the range. Other steps may work."""


class _Series(msgspec.Struct, gc=False):
    metric: Labels
    values: msgspec.Raw = msgspec.Raw(b"[]")
    histograms: msgspec.Raw = msgspec.Raw(b"")


class _Data(msgspec.Struct):
    result: list[_Series] | None = None


class _Reply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics says so without a warning.


class RangeQuery:
    """One query, for `count` steps from `first`, which counts steps since 1970. `abort` ends it from another thread."""

    def __init__(self, settings: SourceSettings, query: str, step: int, first: int, count: int) -> None:
        self._settings, self._query, self._step, self._first, self._count = settings, query, step, first, count
        self._secrets: list[str] = []
        self._aborted = False
        self.remarks: list[str] = []

    def run(self) -> list[tuple[Labels, Floats]]:
        """Each series with a value for every step, NaN where it has none."""
        reply = self._reply()
        warnings = reply.warnings or []
        self.remarks = [self._clean(f"the `{self._query}` query: {text}") for text in warnings]
        if missing := [text for text in warnings if not _REMARK.match(text)] + ["isPartial"] * reply.is_partial:
            raise self._error(f"the reply is partial, and is not used ({missing[0]})")
        return [(series.metric, self._values(series)) for series in (reply.data and reply.data.result) or ()]

    def abort(self) -> None:
        self._aborted = True

    def _reply(self) -> _Reply:
        status, body = self._post()
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except ValueError:
            hint = {401: "; see `token_env`, `password_env` and `headers`", 404: "; give the URL without /api/v1"}
            text = body[:200].decode(errors="replace").strip()
            raise self._error(f"the reply is {status} {text!r}, not Prometheus's JSON{hint.get(status, '')}") from None
        if reply.status != "success":
            kind = AmbiguousError if _AMBIGUOUS.search(reply.error) else SourceError
            raise self._error(reply.error or f"the reply is {status}", kind)
        return reply

    def _post(self) -> tuple[int, bytes]:
        settings, timeout = self._settings, seconds(self._settings.timeout)
        times = self._first * self._step, (self._first + self._count - 1) * self._step, self._step
        form = {name: f"{time / SECOND:.3f}" for name, time in zip(("start", "end", "step"), times, strict=True)}
        form |= {"query": getattr(settings, self._query), "timeout": f"{timeout:.3f}"}
        try:
            url = httpx.URL(settings.prometheus or "")
            options = self._credentials(url)
            url = url.copy_with(userinfo=b"", path=f"{url.path.rstrip('/')}/api/v1/query_range")
            with httpx.stream("POST", url, data=form, timeout=timeout, verify=_certificates(), **options) as response:
                body = bytearray()
                for chunk in response.iter_bytes():
                    body += chunk
                    if self._aborted or len(body) > REPLY_BYTES:
                        raise self._error(f"the reply is over {REPLY_BYTES >> 20} MiB; aggregate it")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._error(f"no reply from Prometheus ({str(error) or type(error).__name__})") from None
        return response.status_code, bytes(body)

    def _credentials(self, url: httpx.URL) -> dict[str, Any]:
        settings, headers = self._settings, dict(self._settings.headers or {})
        token = _variable(settings.token_env, "token_env")
        password = _variable(settings.password_env, "password_env") or url.password
        self._secrets = [secret for secret in (token, password, *headers.values()) if len(secret) > 3]
        if token:
            if not re.fullmatch(r"[ -~]+", token):
                raise SourceError(f"the token in {settings.token_env} must be printable ASCII")
            headers["Authorization"] = f"Bearer {token}"
        return {"headers": headers, "auth": (url.username, password) if url.username or password else None}

    def _values(self, series: _Series) -> Floats:
        if len(series.histograms):
            raise self._error("it returns native histograms; make numbers of them, as with histogram_quantile")
        try:
            pairs = msgspec.json.decode(series.values, type=list[tuple[float, str]] | None) or []
            numbers = np.array([value for _, value in pairs], np.float64)
        except ValueError:
            raise self._error("the reply's values are not Prometheus's") from None
        places = np.rint(np.array([time for time, _ in pairs]) * SECOND / self._step).astype(np.int64) - self._first
        inside, values = (places >= 0) & (places < self._count), np.full(self._count, np.nan)
        values[places[inside]] = numbers[inside]
        return values

    def _error(self, problem: str, kind: type[SourceError] = SourceError) -> SourceError:
        return kind(self._clean(f"the `{self._query}` query failed: {problem}"))

    def _clean(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text[:500])


def _variable(name: str | None, setting: str) -> str:
    if name and not (os.environ.get(name, "").strip()):
        raise SourceError(f"the variable {name}, which `{setting}` names, is not set")
    return os.environ[name].strip() if name else ""
