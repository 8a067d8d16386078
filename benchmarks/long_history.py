"""How much slower `/coverage` and the page's data are over five million rows than over a tenth of that, on SQLite.

uv run python -m benchmarks.long_history [--series 10] [--folder FOLDER]

The ledgers are built with SQL, and take 1.5 GB. With a folder they are kept there for the next run.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from driftband_daemon.ledger import block_counts, bulk, streams
from tests.support.services import ThreadService

SIZES, REPEATS = (500_000, 5_000_000), 9
START, SPAN = 1_704_067_200_000_000, 600 * 86_400_000_000  # Both ledgers span 600 days, so answers are the same size.
SETTINGS = '[defaults]\nmethod = "rolling"'
READS = [
    "streams/s",
    "streams/s/history?series=store 3",
    "streams/s/coverage",
    "streams/s/coverage?step=1d",
    "streams/s/coverage?by=series",
    "streams/s/coverage?by=label_offer",
    "streams/s/coverage?series=store 3",
    "streams/s/coverage?series=store 3&step=30d",
    "streams/s/coverage?from=2024-03-01T10:00Z&to=2025-06-01T10:00Z",
    "page/s/outline",
    "page/s/timeline?recent=true",
    "page/s/timeline",
    "page/s/timeline?series=store 3",
]


def fill(service: ThreadService, stream: str, rows: int, series: int) -> None:
    """Give a new stream so many settled rows, of which a tenth are misses."""
    service.http.put(f"/v1/streams/{stream}/settings", json={}).raise_for_status()
    with service.database.write() as connection:
        head = streams.read(connection, stream)
        numbers = f"""
            WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {rows})
            SELECT n, {START} + n / {series} * {SPAN * series // rows} AS t, 'store ' || (n % {series}) AS s,
                   n * n % 1000003 * 7919 % 2000 / 1000.0 - 1 AS y FROM numbers
        """
        bounds = "x'cdccccccccccecbfcdccccccccccec3f'"  # -0.9 and 0.9
        for statement in (
            f"""INSERT INTO predictions (stream, number, block, moment, id, series, horizon, stated_at, time, issued_at,
                    edition, seed, missed, warming, settled_before, issued, prediction, labels)
                SELECT ?, n, n >> 12, t, '', s, -1, 0, t, t, 0, 0, abs(y) > 0.9, 0, n, {bounds}, 0,
                    iif(n % 7, '{{"offer":"no"}}', '{{"offer":"yes"}}') FROM ({numbers})""",
            f"""INSERT INTO outcomes (stream, moment, id, series, outcome, known_at, stated, matched, revisions)
                SELECT ?, t, '', s, y, t, 0, 1, 0 FROM ({numbers})""",
            """INSERT INTO blocks SELECT stream, block, min(time), max(time) FROM predictions WHERE stream = ?
                GROUP BY block""",
        ):
            bulk.run(connection, statement, head.stream)
        for field, name in (("labels", "offer"), *(("series", f"store {number}") for number in range(series))):
            bulk.run(connection, "INSERT INTO names (stream, field, name) VALUES (?, ?, ?)", head.stream, field, name)
        head.kind, head.issued, head.queued, head.settled, head.frontier = "number", rows, rows, rows, rows
        streams.save(connection, head)
    started = time.process_time()
    with service.database.write() as connection:
        while block_counts.make_next(connection, head):
            pass
    print(f"Counting {rows:,} rows took {time.process_time() - started:.1f} s of CPU.", flush=True)


def open_ledger(folder: Path, rows: int, series: int) -> ThreadService:
    path = folder / f"{rows}-{series}.db"
    is_new, service = not path.exists(), ThreadService(f"sqlite:///{path}", SETTINGS, role="api")
    if is_new:
        fill(service, "s", rows, series)
    return service


def cpu_seconds(service: ThreadService, path: str) -> float:
    started = time.process_time()
    service.http.get(f"/v1/{path}").raise_for_status()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--series", type=int, default=10)
    parser.add_argument("--folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        services = [open_ledger(Path(options.folder or scratch), rows, options.series) for rows in SIZES]
        print(f"{'CPU time, in ms':64}{SIZES[0]:>12,}{SIZES[1]:>12,}{'ratio':>8}")
        for path in READS:
            taken = [[cpu_seconds(service, path) for service in services] for _ in range(REPEATS)]
            short, long = map(statistics.median, zip(*taken, strict=True))
            print(f"{path:64}{short * 1000:12.1f}{long * 1000:12.1f}{long / short:8.2f}", flush=True)
        for service in services:
            service.stop()


if __name__ == "__main__":
    main()
