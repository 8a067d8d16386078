"""What the benchmarks of speed share: a real service, a lean HTTP client, rows, and the databases' own speed."""

import asyncio
import http.client
import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import psycopg

from tests.support.postgres import Postgres

START = np.datetime64("2026-01-01T00:00:00")
PROGRAM = Path(sys.executable).with_name("driftband")


class Place(NamedTuple):
    """A new folder and a new ledger: on SQLite or, with `--postgres`, on a server with its default settings."""

    folder: Path
    url: str
    server: int | None = None  # Its process.

    def timed(self, function: Callable, *arguments: object) -> np.ndarray:
        """Wall seconds, and CPU seconds of this process, its children and the database's server."""
        processes = os.getpid(), *filter(None, [self.server])
        before, wall = sum(map(cpu_seconds, processes)), timed(function, *arguments)
        return np.array([wall, sum(map(cpu_seconds, processes)) - before])


@contextmanager
def new_place() -> Iterator[Place]:
    with tempfile.TemporaryDirectory() as name:
        if "--postgres" in sys.argv:
            with closing(Postgres()) as server:
                yield Place(Path(name), server.url, server.process())
        else:
            yield Place(Path(name), f"sqlite:///{name}/ledger.db")


def cpu_seconds(process: int) -> float:
    """Of a process and all its children, ended or not. Linux only."""
    try:
        ticks = sum(map(int, Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:15]))
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    except OSError:  # It has just ended.
        return 0
    return ticks / 100 + sum(cpu_seconds(int(child)) for child in children)


class Served:
    """`driftband serve`, once it is ready."""

    def __init__(self, folder: Path, database: str | None = None, settings: str = "", program: Path = PROGRAM) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        (folder / "config.toml").write_text(settings)
        command = [
            program,
            "serve",
            "--port",
            str(self.port),
            "--database",
            database or f"sqlite:///{folder}/ledger.db",
        ]
        self.process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
        self.url = f"http://127.0.0.1:{self.port}"
        self._connection, self._used = http.client.HTTPConnection("127.0.0.1", self.port), 0.0
        while True:
            try:
                self.request("/-/ready")
                return
            except (OSError, RuntimeError):
                assert self.process.poll() is None, "the service did not start"
                time.sleep(0.2)

    def request(self, path: str, body: bytes | None = None) -> bytes:
        if time.monotonic() - self._used > 0.1:  # The server drops a connection that is idle for long.
            self._connection.close()
        self._connection.request("GET" if body is None else "POST", path, body, {"content-type": "application/json"})
        response = self._connection.getresponse()
        content, self._used = response.read(), time.monotonic()
        if response.status != 200:
            raise RuntimeError(content)
        return content

    def status(self, stream: str) -> dict:
        return json.loads(self.request(f"/v1/streams/{stream}"))

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process.pid)

    def peak_memory(self) -> int:
        """In bytes. Linux only."""
        return 1024 * int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])

    def close(self) -> None:
        self._connection.close()
        self.process.terminate()
        self.process.wait()


def rows(first: int, count: int, series: int) -> tuple[list[dict], list[dict]]:
    """Predictions and their outcomes for a panel of so many series, a minute apart."""
    rng, numbers = np.random.default_rng(first), np.arange(first, first + count)
    times = np.datetime_as_string(START + numbers // series * np.timedelta64(1, "m"), timezone="UTC").tolist()
    names = [f"s{number:05}" for number in (numbers % series).tolist()]
    predicted = rng.normal(100, 10, count)
    happened = (predicted + rng.normal(0, 3, count)).tolist()
    return (
        [
            {"series": s, "time": t, "horizon": 1, "prediction": p}
            for s, t, p in zip(names, times, predicted.tolist(), strict=True)
        ],
        [{"series": s, "time": t, "outcome": o} for s, t, o in zip(names, times, happened, strict=True)],
    )


def fill(service: Served, stream: str, first: int, count: int, series: int, batch: int = 10_000) -> None:
    for start in range(first, first + count, batch):
        predictions, outcomes = rows(start, min(batch, first + count - start), series)
        service.request(f"/v1/streams/{stream}/predictions", msgspec.json.encode(predictions))
        service.request(f"/v1/streams/{stream}/outcomes?wait=true", msgspec.json.encode(outcomes))


@contextmanager
def baseline(place: Place) -> Iterator[Callable[[list[tuple]], None]]:
    """Yields a function that inserts predictions into one indexed table, as durably as the ledger does."""
    with closing(psycopg.connect(place.url) if place.server else sqlite3.connect(place.folder / "plain.db")) as plain:
        if not place.server:
            plain.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        columns = "stream text, series text, time text, horizon int, prediction float, low float, high float"
        plain.execute(f"CREATE TABLE plain ({columns}, UNIQUE (stream, time, series, horizon))")
        plain.commit()

        def insert(values: list[tuple]) -> None:
            if place.server:
                with plain.cursor().copy("COPY plain FROM STDIN") as copy:
                    for row in values:
                        copy.write_row(row)
            else:
                plain.executemany("INSERT INTO plain VALUES (?, ?, ?, ?, ?, ?, ?)", values)
            plain.commit()

        yield insert


def as_tuples(predictions: list[dict]) -> list[tuple]:
    return [("s", *row.values(), row["prediction"] - 5, row["prediction"] + 5) for row in predictions]


def hammer(port: int, path: str, bodies: Iterator[bytes] | None, seconds: float, clients: int = 16) -> np.ndarray:
    """The latency of each request from clients that send one after another, on connections kept open."""
    latencies: list[float] = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < end:
            body = next(bodies) if bodies else b""
            head = f"{'POST' if bodies else 'GET'} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n"
            writer.write(f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(reply.partition(b"content-length: ")[2].partition(b"\r")[0]))
            latencies.append(time.perf_counter() - started)
        writer.close()

    async def together() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    end = time.perf_counter() + seconds
    asyncio.run(together())
    return np.array(latencies)


def timed(function, *arguments) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def run_chosen(*benchmarks: Callable[[], None]) -> None:
    """Run those that the command line names, or else all."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    for name in [word for word in sys.argv[1:] if not word.startswith("--")] or by_name:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
