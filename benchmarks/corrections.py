"""Voiding one recent row, beside a rebuild of the whole stream. Both are the service's CPU time, on SQLite.

uv run python -m benchmarks.corrections [--rows 200000 2000000] [--series 100]
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.harness import Served, fill, rows


def cpu_seconds(service: Served, path: str, body: dict) -> float:
    """Until the rebuild that the request starts has ended."""
    started = service.cpu_seconds()
    service.request(f"/v1/streams/s/{path}", json.dumps(body).encode())
    while service.status("s")["rebuilding"]:
        time.sleep(0.1)
    return service.cpu_seconds() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--series", type=int, default=100)
    options, filled = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder, closing(Served(Path(folder))) as service:
        for count in options.rows:
            fill(service, "s", filled, count - filled, options.series)
            filled = count
            rebuild = cpu_seconds(service, "rebuild", {})
            recent = rows(count - 5, 5, options.series)[0]
            voids = [cpu_seconds(service, "void", {"series": row["series"], "from": row["time"]}) for row in recent]
            void = statistics.median(voids)
            print(f"{count:,} rows: a rebuild {rebuild:.2f} s, a void {void:.2f} s, which is {void / rebuild:.1%}")


if __name__ == "__main__":
    main()
