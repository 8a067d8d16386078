"""Stages incidents in a live service, and counts what a webhook behind a real Alertmanager receives.

    uv run python -m benchmarks.drill

It takes twelve minutes of real time. Each incident runs in four streams at once: young and mature, slow and busy.
Alerts come by both routes: through Prometheus with the shipped rules, and directly from the service. Both go through
the shipped Alertmanager settings. PostgreSQL is restarted along the way.
"""

import itertools
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

import driftband
from benchmarks.orders import INCIDENTS, Incident, simulate
from driftband.model.alarms import ALARMS
from driftband_daemon import RULES_FILE
from tests.alerts.support import Inbox
from tests.support.postgres import Postgres
from tests.support.programs import eventually
from tests.support.prometheus import Alertmanager, Prometheus
from tests.support.services import ProcessService

ROUTES = ("prometheus", "direct")
STOPPED = "stopped"  # A healthy app whose predictions stop.
# Alertmanager holds back `drift` while `coverage` fires, so either may be the page.
EXPECTED = {name: one._replace(alarms=one.alarms.replace("drift", "drift coverage")) for name, one in INCIDENTS.items()}
EXPECTED[STOPPED] = Incident(INCIDENTS["healthy"].stage, "idle")


class Case(NamedTuple):
    incident: str
    healthy: int  # Outcomes before it.
    per_second: int
    in_flight: int
    start: float  # Seconds into the drill at which the app goes live, and for how many.
    seconds: float

    @property
    def stream(self) -> str:
        return f"{self.incident}_{self.healthy}_{self.per_second}"


class Plan(NamedTuple):
    cases: list[Case]
    seconds: float
    scrape: str
    group_wait: str | None  # None keeps Alertmanager's default.
    restart_at: float


class Page(NamedTuple):
    """One episode, as the webhook first heard of it."""

    alarm: str
    subject: str
    seconds: float  # After the incident began.
    summary: str
    resolved: bool


# The silence must follow five minutes with predictions, and last five more. The other incidents fill its end.
FULL = Plan(
    [
        *(Case(STOPPED, 1_200, *load, 0, 250) for load in ((5, 100), (40, 500))),
        *(
            Case(incident, healthy, *load, 480, 220)
            for incident, healthy, load in itertools.product(INCIDENTS, (1_200, 8_000), ((5, 100), (40, 500)))
        ),
    ],
    seconds=700,
    scrape="15s",
    group_wait=None,
    restart_at=600,
)
# For the tests: faster orders, and shorter intervals. Most episodes still fall between two scrapes.
SHORT = Plan([Case(incident, 1_200, 200, 100, 0, 6) for incident in INCIDENTS], 6, "3s", "1s", restart_at=3)


class App:
    """Sends one case's orders and outcomes as they fall due."""

    def __init__(self, case: Case, seed: int) -> None:
        self.case, after = case, int(case.seconds * case.per_second)
        self._orders = simulate(
            "healthy" if case.incident == STOPPED else case.incident, case.healthy, after, case.in_flight, seed
        )
        self._known = [row for row in np.argsort(self._orders.known).tolist() if self._orders.outcome[row] < np.inf]
        self._tick = self._orders.start

    def warm(self, service: ProcessService) -> None:
        """The healthy history, all at once and in its own order."""
        events = [(row, {"prediction": self._prediction(row)}) for row in range(self._tick)]
        events += [(self._orders.known[row], {"outcome": self._outcome(row)}) for row in self._due(self._tick)]
        ordered = [event for _, event in sorted(events, key=lambda pair: pair[0])]
        for first in range(0, len(ordered), 5_000):
            service.post(f"/v1/streams/{self.case.stream}/events", ordered[first : first + 5_000])

    def send(self, client: driftband.Client, seconds: float) -> None:
        """Catch up with the clock, a little at a time, so that a late step does not turn into one large batch."""
        case = self.case
        goal = min(self._orders.start + int((seconds - case.start) * case.per_second), len(self._orders.region))
        while self._tick < goal:
            tick = min(goal, self._tick + case.in_flight // 4)
            client.predict(case.stream, [self._prediction(row) for row in range(self._tick, tick)])
            client.observe(case.stream, [self._outcome(row) for row in self._due(tick)], wait=case.per_second > 100)
            self._tick = tick

    def _due(self, tick: int) -> list[int]:
        due = list(itertools.takewhile(lambda row: self._orders.known[row] < tick, self._known))
        del self._known[: len(due)]
        return due

    def _prediction(self, row: int) -> dict:
        labels = {"region": str(self._orders.region[row])}
        model = {"model": str(name)} if (name := self._orders.model[row]) else {}
        return {"id": row, "prediction": float(self._orders.prediction[row]), "labels": labels} | model

    def _outcome(self, row: int) -> dict:
        return {"id": row, "outcome": float(self._orders.outcome[row])}


def run(plan: Plan, folder: Path) -> dict[tuple[Case, str], list[Page]]:
    """What was received for each case, by each route."""
    with ExitStack() as stack:

        def started(server):
            return stack.enter_context(closing(server))

        database, person = started(Postgres()), started(Inbox())
        shipped = yaml.safe_load(RULES_FILE.with_name("alertmanager.yml").read_text())
        shipped["receivers"][0]["webhook_configs"] = [{"url": person.url}]
        shipped["route"] |= {"group_wait": plan.group_wait} if plan.group_wait else {}
        alertmanager = started(Alertmanager(folder, config=shipped))
        settings = f'[notify]\nalertmanager = ["{alertmanager.url}"]\nlabels = {{env = "direct"}}\n'
        (folder / "config.toml").write_text(settings)
        tokens = {"DRIFTBAND_TOKEN": "writer", "DRIFTBAND_METRICS_TOKEN": "scraper"}
        service = ProcessService(folder, "serve", "--database", database.url, **tokens)
        stack.callback(service.stop)
        prometheus = started(
            Prometheus(folder, [service.url], RULES_FILE, alertmanager.url, "scraper", every=plan.scrape)
        )
        service.wait_until_ready()
        client = stack.enter_context(driftband.Client(service.url, token="writer"))
        apps = [App(case, seed) for seed, case in enumerate(plan.cases)]
        for app in apps:
            app.warm(service)
        eventually(lambda: prometheus.query("driftband_alarm"))

        began, restarted = time.time(), False
        while (seconds := time.time() - began) < plan.seconds + 1:
            if seconds > plan.restart_at and not restarted:
                database.stop("fast")
                database.start()
                restarted = True
            for app in apps:
                app.send(client, seconds)
            time.sleep(max(0, began + seconds + 1 - time.time()))
        for app in apps:
            app.send(client, plan.seconds)

        deadline = time.time() + 60
        while any(map(failure, (pages := _pages(plan, person, began)).items())) and time.time() < deadline:
            time.sleep(1)
        return pages


def _pages(plan: Plan, person: Inbox, began: float) -> dict[tuple[Case, str], list[Page]]:
    cases, episodes = {case.stream: case for case in plan.cases}, defaultdict(dict)
    for request in list(person.requests):
        for alert in request.body["alerts"]:
            labels = alert["labels"]
            case = cases[labels["stream"]]  # An alert about the service itself would be a false one.
            onset = case.start + case.seconds * (case.incident == STOPPED)
            about = labels["alarm"], labels.get("subject", "")
            page = Page(*about, request.time - began - onset, alert["annotations"]["summary"], False)
            own, key = episodes[case, labels.get("env", "prometheus")], (about, alert["startsAt"])
            own[key] = own.get(key, page)._replace(resolved=alert["status"] == "resolved")
    return {key: list(episodes[key].values()) for key in itertools.product(plan.cases, ROUTES)}


def matching(case: Case, pages: list[Page]) -> list[Page]:
    return list(filter(EXPECTED[case.incident].is_told_by, pages))


def failure(result: tuple[tuple[Case, str], list[Page]]) -> str | None:
    """What is wrong with the pages that one route gave for one case."""
    (case, _), pages = result
    if not EXPECTED[case.incident].alarms or any(page.seconds < 0 for page in pages):
        return "a false alert" if pages else None
    if not (found := matching(case, pages)) or len(found) > len({page.alarm for page in found}):
        return f"{len(found)} alerts"
    if case.incident.startswith(("lasting", "bias")) and found[0].resolved:
        return "ended while it lasted"
    return None


def table(results: dict[tuple[Case, str], list[Page]]) -> Iterator[str]:
    yield "incident       outcomes  per second  route       seconds  alert, and others"
    for (case, route), pages in results.items():
        found = matching(case, pages)
        names = [f"{ALARMS[page.alarm].rule} {page.subject}".strip() for page in found]
        others = sorted({page.alarm for page in pages if page not in found})
        seconds = f"{found[0].seconds:.0f}" if found else "-"
        remark = f"  FAILED: {problem}" if (problem := failure(((case, route), pages))) else ""
        where = f"{case.incident:14} {case.healthy:8,} {case.per_second:11} {'':1}{route:11}"
        yield f"{where} {seconds:>7}  {', '.join(names + others)}{remark}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        received = run(FULL, Path(scratch))
    print(*table(received), sep="\n")
    sys.exit(any(map(failure, received.items())))
