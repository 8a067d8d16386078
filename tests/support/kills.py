"""Kills services, or jobs that use `connect`, at random moments. Then checks that the ledger and a sink lost nothing.

A long run: uv run python -m tests.support.kills [--postgres] [--kills 1000]

It goes in rounds, each on a new ledger and with its own check, since a later rebuild would hide a wrong checkpoint.
"""

import argparse
import itertools
import multiprocessing
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np

from driftband import Client
from driftband_daemon.base import logs
from driftband_daemon.ledger import history, settlements, streams
from driftband_daemon.writes import rebuild
from tests.support import replica
from tests.support.postgres import Postgres, empty_ledger
from tests.support.programs import eventually, free_port
from tests.support.services import ThreadService
from tests.support.sinks import assert_follows
from tests.support.streams import checkpoint, hour

SETTINGS = '[defaults]\nlevels = [0.8, 0.95]\n[worker]\nsettle_every = "20ms"\n'
STREAMS = ("a", "b")
CLIENTS = 4
ROUND = 50  # Kills.


def start(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([replica.__name__])
    process = context.Process(target=target, args=arguments)
    process.start()
    return process


def with_sinks(database_url):
    """The settings, and the sink's database: that of the ledger or, for SQLite, a file beside it."""
    url = f"{database_url}.sink" if database_url.startswith("sqlite") else database_url
    return SETTINGS + "".join(f'[streams.{name}.sink]\nurl = "{url}"\ntable = "bands"\n' for name in STREAMS), url


class Replica:
    def __init__(self, database_url, settings, role):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._arguments = f'{settings}[server]\nport = {port}\n[database]\nurl = "{database_url}"', role
        self.start()

    def start(self):
        self._process = start(replica.serve, *self._arguments)

    def kill(self):
        assert self._process.is_alive(), f"the service died by itself, with status {self._process.exitcode}"
        self._process.kill()
        self._process.join()


class Load:
    """Clients that retry until each request is acknowledged, and remember what was."""

    def __init__(self, urls, seed):
        self.intervals, self.outcomes, self.void = {}, {}, {}
        self.corrections = Counter()
        self.acknowledged = self.retries = 0
        self.stop = threading.Event()
        self._urls, self._seed = urls, seed
        self._http = httpx.Client(timeout=60, verify=False, trust_env=False)
        self._racers = ThreadPoolExecutor(2 * CLIENTS)

    def close(self):
        self.stop.set()
        self._racers.shutdown()
        self._http.close()

    def take(self, call, stream, rows, reply):
        """Remember a call that a job has seen return."""
        if call == "predict":
            self.intervals |= {key(stream, one): one["intervals"] for one in reply}
        elif call == "observe":
            self.outcomes |= {(stream, row["series"], row["time"]): row["outcome"] for row in rows}
        elif call == "void":
            self.void[key(stream, rows[0])] = reply
        else:
            del self.intervals[key(stream, rows[0])]
        self.corrections[call] += call in ("void", "erase")

    def client(self, number):
        rng, stream, owed = random.Random(f"{self._seed} {number}"), STREAMS[number % len(STREAMS)], []
        for step in itertools.count():
            if self.stop.is_set():
                return
            targets = [{"series": f"c{number}s{n}", "time": hour(step)} for n in range(rng.choice([1, 5, 40]))]
            outcomes = [target | {"outcome": rng.gauss(0, 1 + step % 50 / 10)} for target in targets]
            if rng.random() < 0.1:  # Before their predictions.
                self._observe(rng, stream, outcomes)
            rows = [
                target | {"horizon": horizon, "prediction": rng.random()} for target in targets for horizon in (1, 2)
            ]
            for replies in self._send(rng, f"{stream}/predictions", rows):
                for reply in replies:
                    assert self.intervals.setdefault(key(stream, reply), reply["intervals"]) == reply["intervals"]
            owed.append(outcomes)
            if len(owed) > 3:  # Late, and out of order.
                self._observe(rng, stream, owed.pop(rng.randrange(len(owed))))
            if rng.random() < 0.003:
                self._send(rng, f"{stream}/rebuild", {})
            if rng.random() < 0.1:
                self._correct(rng, stream, f"c{number}-{step}")

    def _correct(self, rng, stream, series):
        """Make a mistake in a series of its own, and undo it in one of the ways."""
        target = {"series": series, "time": hour(0), "horizon": 1}
        outcome = {"series": series, "time": hour(0), "outcome": 1e6}
        (reply,), *_ = self._send(rng, f"{stream}/predictions", [target | {"model": "canary", "prediction": 0}])
        self._observe(rng, stream, [outcome])
        self.intervals[key(stream, target)] = reply["intervals"]
        how = rng.choice(["revise", "void", "void outcome", "take back", "erase", "delete"])
        if how == "revise":
            self._observe(rng, stream, [outcome | {"outcome": 1.0}], "&revise=true")
        elif how == "void outcome":
            self._insist(0, f"{stream}/void", {"series": series, "only": "outcomes"})
            self._observe(rng, stream, [outcome | {"outcome": 1.0}])
        elif how in ("void", "take back"):
            self._insist(0, f"{stream}/void", {"series": series})
            voids = self._insist(0, f"{stream}/void", None, "GET")["items"]
            (void,) = [item["id"] for item in voids if item["request"].get("series") == series]
            if how == "void":
                self.void[key(stream, target)] = void
            else:
                self._insist(0, f"{stream}/void/{void}", None, "DELETE")
        elif how == "erase":
            self._insist(0, f"{stream}?series={series}", None, "DELETE")
            del self.intervals[key(stream, target)]
        else:
            self._insist(0, f"{series}/predictions", [target | {"prediction": 0}])
            self._insist(0, series, None, "DELETE")
        self.corrections[how] += 1

    def _observe(self, rng, stream, outcomes, query=""):
        self._send(rng, f"{stream}/outcomes?wait={rng.choice(['true', 'false'])}{query}", outcomes)
        self.outcomes |= {(stream, row["series"], row["time"]): row["outcome"] for row in outcomes}

    def _send(self, rng, path, body):
        """With several replicas, the same request races to two of them."""
        first = rng.sample(range(len(self._urls)), min(2, len(self._urls)))
        return list(self._racers.map(lambda index: self._insist(index, path, body), first))

    def _insist(self, index, path, body, method="POST"):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            try:
                url = f"{self._urls[index % len(self._urls)]}/v1/streams/{path}"
                response = self._http.request(method, url, json=body)
                if response.status_code == 404 and method == "DELETE" and not {"/", "?"} & set(path):
                    return None  # The stream went with an attempt whose reply was lost.
                if response.status_code != 503:
                    assert response.status_code == 200, response.text
                    self.acknowledged += 1
                    return response.json()
            except httpx.TransportError:
                pass
            self.retries, index = self.retries + 1, index + 1
            time.sleep(0.02)
        raise AssertionError("the service did not come back")


def key(stream, row):
    return stream, row["series"], row["time"], row["horizon"]


def run(database_url, kills, replicas=1, seed=0):
    """Returns the load, for its counts. Raises `AssertionError` if anything was lost."""
    rng = random.Random(seed)
    with ExitStack() as stack:
        fleet = [
            Replica(database_url, with_sinks(database_url)[0], "api" if index == 1 else "all")
            for index in range(replicas)
        ]
        for member in fleet:
            stack.callback(member.kill)
        load = stack.enter_context(closing(Load([member.url for member in fleet], seed)))
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        stack.callback(load.stop.set)
        clients = [pool.submit(load.client, number) for number in range(CLIENTS)]
        for _ in range(kills):
            if rng.random() < 0.9:  # Otherwise the kill lands during the start.
                goal = load.acknowledged + 10
                eventually(lambda goal=goal: load.acknowledged >= goal or any(client.done() for client in clients), 120)
            time.sleep(rng.random() * 0.2)
            victim = rng.choice(fleet)
            victim.kill()
            victim.start()
        load.stop.set()
        for client in clients:
            client.result()
    verify_all(database_url, load)
    return load


def run_jobs(database_url, kills, seed=0):
    """As `run`, for jobs that open and close the ledger. Each takes up the calls at the first unacknowledged one."""
    rng, done = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as folder, closing(Load([], seed)) as load:
        (config := Path(folder, "config.toml")).write_text(with_sinks(database_url)[0])
        for left in reversed(range(kills + 1)):
            acknowledged, sender = multiprocessing.Pipe(duplex=False)
            job = start(replica.work, database_url, config, seed, done, sender, bool(left))
            sender.close()
            if left:
                # While it opens the ledger, among its calls, or as it closes and writes the sink.
                for _ in range(rng.choices([0, 1, replica.CALLS], [1, 5, 4])[0]):
                    assert acknowledged.poll(120)
                    load.take(*acknowledged.recv())
                    done += 1
                time.sleep(rng.random() * 0.5)
                assert job.is_alive(), f"the job died by itself, with status {job.exitcode}"
                job.kill()
                load.retries += 1
            with acknowledged, suppress(EOFError, OSError):  # The kill may cut a message short.
                while True:
                    load.take(*acknowledged.recv())
                    done += 1
            job.join()
        assert job.exitcode == 0
    verify_all(database_url, load)
    return load


def verify_all(database_url, load):
    settings, sink_url = with_sinks(database_url)
    service = ThreadService(database_url, settings)
    try:
        assert [status["stream"] for status in service.get("/v1/streams")["items"]] == list(STREAMS)
        for stream in STREAMS:
            verify(service, stream, load)
        assert service.service.finish() == []
        with Client(service.url) as client:
            for stream in STREAMS:
                assert_follows(client, stream, sink_url, "bands")
    finally:
        service.stop()


def verify(service, stream, load):
    service.observe(stream, [])
    service.service.writer.run(stream, rebuild.begin_if_idle)  # Revisions that are not yet due.
    eventually(lambda: not service.status(stream)["rebuilding"], 600)
    items, cursor = [], ""
    while cursor is not None:
        page = service.get(f"/v1/streams/{stream}/history", limit=10_000, cursor=cursor)
        items, cursor = items + page["items"], page["next_cursor"]

    # Every acknowledged prediction is there once, with the interval that was returned, and with its outcome.
    stored = {
        key(stream, item): [{k: v for k, v in part.items() if k != "covered"} for part in item["intervals"]]
        for item in items
    }
    assert len(stored) == len(items)
    assert stored == {found: intervals for found, intervals in load.intervals.items() if found[0] == stream}
    assert all(item.get("void") == load.void.get(key(stream, item)) for item in items)
    assert all(item["outcome"] == load.outcomes.get(key(stream, item)[:3]) for item in items)

    # Each prediction that has an outcome was learned exactly once.
    with service.database.read() as connection:
        head = streams.read(connection, stream)
        learned = settlements.read(connection, head, 0, head.settled).numbers
        live = history.Rows(connection, head, {}, history.Filter()).page_numbers(head.issued).tolist()
    items, learned = [item for item in items if "void" not in item], learned[learned >= 0]
    known = [number for number, item in zip(live, items, strict=True) if item["outcome"] is not None]
    assert np.sort(learned).tolist() == known

    # The counters equal a recount.
    status, covered = service.status(stream), Counter()
    for item in (item for item in items if item["outcome"] is not None):
        for part in item["intervals"]:
            lower, upper = (item["outcome"] if part[side] is None else part[side] for side in ("lower", "upper"))
            assert part["covered"] == (lower <= item["outcome"] <= upper)
            covered[part["level"]] += part["covered"]
    counted = [status[name] for name in ("predictions", "settled", "pending", "unmatched")]
    assert counted == [len(items), len(learned), len(items) - len(learned), 0]
    assert {level["level"]: level["covered"] for level in status["levels"]} == covered

    # The checkpoint equals a replay.
    before = checkpoint(service, stream)
    service.rebuild(stream)
    assert checkpoint(service, stream) == before


@contextmanager
def sqlite_ledger():
    with tempfile.TemporaryDirectory() as folder:
        yield f"sqlite:///{folder}/ledger.db"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each next one adds 1")
    options, counts = parser.parse_args(), Counter()
    logs.configure(logs.QUIET)
    with ExitStack() as stack:
        new_ledger, victims = sqlite_ledger, {"a service": run, "jobs": run_jobs}
        if options.postgres:
            new_ledger = partial(empty_ledger, stack.enter_context(closing(Postgres())).url)
            victims["three replicas"] = partial(run, replicas=3)
        rounds = zip(range(0, options.kills, ROUND), itertools.cycle(victims), itertools.count(options.seed))
        for done, victim, seed in rounds:
            kills = min(ROUND, options.kills - done)
            print(f"{kills} kills of {victim}, seed {seed}", flush=True)
            with new_ledger() as url:
                load = victims[victim](url, kills, seed=seed)
            counts.update(predictions=len(load.intervals), outcomes=len(load.outcomes))
            counts.update(corrections=load.corrections.total(), retries=load.retries)
    print(f"Nothing lost in {options.kills:,} kills:", ", ".join(f"{n:,} {name}" for name, n in counts.items()))


if __name__ == "__main__":
    main()
