"""Health checks and metrics."""

import asyncio
import contextlib
from collections.abc import Iterator
from copy import copy
from functools import cache, partial
from typing import Any

from msgspec import Struct
from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from driftband_daemon.base.errors import LedgerError, UnavailableError
from driftband_daemon.base.tasks import in_own_thread
from driftband_daemon.http.routes import Call, Route
from driftband_daemon.http.tokens import Grant
from driftband_daemon.ledger.database import Database, assumed_down
from driftband_daemon.reads.filters import Query

PROBE_SECONDS = 2
SLOW_SCRAPE_SECONDS = 0.25
# By how names are escaped. Prometheus 3 asks for them as they are, and a band's labels must match its series'.
_METRICS_TYPES = {
    "underscores": "text/plain; version=0.0.4",
    "allow-utf-8": "text/plain; version=1.0.0; escaping=allow-utf-8",
}


class Fine(Struct):
    status: str = "ok"


async def get_healthy(call: Call[Query]) -> Fine:
    """The process is alive. Needs no token."""
    return Fine()


async def get_ready(call: Call[Query]) -> Fine:
    """The kernels are compiled and the ledger takes writes. Needs no token."""
    service = call.service
    if not service.ready.is_set() or service.stopping.is_set():
        raise UnavailableError(f"the service is {'stopping' if service.stopping.is_set() else 'starting'}")
    probe = asyncio.wrap_future(service.health.check())
    await asyncio.wait([probe], timeout=PROBE_SECONDS)
    if not (probe.done() and probe.result()):
        raise UnavailableError("the ledger cannot take writes")  # Anyone may ask, so the cause is only logged.
    return Fine()


async def get_metrics(call: Call[Query]) -> Response:
    """Metrics in Prometheus's text format."""
    escaping = "allow-utf-8" if "escaping=allow-utf-8" in call.accept else "underscores"
    collect = partial(generate_latest, _Visible(call.service.meters.registry, call.grant), escaping)
    # Not in the shared pool of threads, which reads fill up while the database is frozen.
    scrape = asyncio.wrap_future(in_own_thread("scrape", collect))
    # A scrape of many streams is slow too, so only a database that does not answer a probe counts as down.
    while not (await asyncio.wait([scrape], timeout=SLOW_SCRAPE_SECONDS))[0]:
        probe = asyncio.wrap_future(in_own_thread("probe", partial(_reach, call.service.database)))
        either: list[asyncio.Future[Any]] = [scrape, probe]
        await asyncio.wait(either, timeout=PROBE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if not scrape.done() and not probe.done():
            with assumed_down(f"it has not answered for {PROBE_SECONDS} seconds"):
                return Response(collect(), media_type=_METRICS_TYPES[escaping])
    return Response(scrape.result(), media_type=_METRICS_TYPES[escaping])


class _Visible(Collector):
    """The samples that a token may see: none of other teams' streams, and none of their requests."""

    def __init__(self, every: Collector, grant: Grant) -> None:
        self._every, self._grant = every, grant

    def collect(self) -> Iterator[Metric]:
        grant, sees = self._grant, cache(self._grant.sees)

        def is_own(labels: dict[str, str]) -> bool:
            stream = labels.get("stream")
            return sees(stream) if stream else labels.get("token", grant.name) == grant.name

        for family in map(copy, self._every.collect()):
            if not grant.sees_all:
                family.samples = [sample for sample in family.samples if is_own(sample.labels)]
            for sample in family.samples:
                if sample.labels.get("token") == "":  # To Prometheus, an empty label is no label.
                    del sample.labels["token"]
            yield family


def _reach(database: Database) -> None:
    with contextlib.suppress(LedgerError), database.read():  # The scrape meets the same error.
        pass


ROUTES = [
    Route("GET", "/-/healthy", get_healthy, Fine, needs="nothing", filters=True),
    Route("GET", "/-/ready", get_ready, Fine, needs="nothing", filters=True),
    Route("GET", "/metrics", get_metrics, None, other_media_types=("text/plain",), needs="metrics", filters=True),
]
