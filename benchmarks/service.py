"""The service's speed and size, each figure beside its baseline in the same run.

uv run python -m benchmarks.service [--postgres] [batches singles backlog wide importing corrections]
"""

import itertools
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing

import msgspec
import numpy as np
import polars as pl

from benchmarks.harness import PROGRAM, Served, as_tuples, baseline, fill, hammer, new_place, rows, run_chosen

PREDICTIONS, OUTCOMES = "/v1/streams/s/predictions", "/v1/streams/s/outcomes"
encode = msgspec.json.encode


def batches() -> None:
    """Batches of 1,000 from one client, in turn with the baseline so that both meet the same machine."""
    for series in (1, 100, 1000):
        with new_place() as place:
            seconds, count = np.zeros((3, 2)), 60_000 if place.server else 200_000
            with closing(Served(place.folder, place.url)) as service, baseline(place) as insert:
                for first in range(0, count, 1000):
                    predictions, outcomes = rows(first, 1000, series)
                    seconds += (
                        place.timed(insert, as_tuples(predictions)),
                        place.timed(service.request, PREDICTIONS, encode(predictions)),
                        place.timed(service.request, f"{OUTCOMES}?wait=true", encode(outcomes)),
                    )
            if not place.server:
                print(f"{series:,} series: {(place.folder / 'ledger.db').stat().st_size / count:.0f} bytes a row")
        for clock, (plain, predicted, settled) in zip(("wall", "CPU"), seconds.T, strict=True):
            shares = f"predictions {plain / predicted:.0%}, outcomes through to settled {plain / settled:.0%}"
            print(f"{series:,} series, {clock} time: baseline {count / plain:,.0f} rows/s, {shares}")


def single_rows() -> Iterator[bytes]:
    return (b'{"id": "r%09d", "series": "s00001", "horizon": 1, "prediction": 100}' % n for n in itertools.count())


def singles() -> None:
    """Single predictions from 16 clients, against the health route, which does nothing."""
    with new_place() as place, closing(Served(place.folder, place.url)) as service:
        fill(service, "s", 0, 10_000, 100)
        sides = ("/-/healthy", None), (PREDICTIONS, single_rows())
        counts = np.sum([[len(hammer(service.port, *side, 2)) for side in sides] for _ in range(3)], axis=0)
    print(f"empty route {counts[0] / 6:,.0f} requests/s, single predictions {counts[1] / counts[0]:.0%}")


def backlog() -> None:
    """The 99th percentile of single predictions while 500,000 outcomes settle on the same stream."""
    with new_place() as place:
        with closing(Served(place.folder, place.url, '[worker]\nsettle_every = "1d"')) as service:
            fill(service, "s", 0, 10_000, 100)
            for first in range(10_000, 510_000, 10_000):
                predictions, outcomes = rows(first, 10_000, 100)
                service.request(PREDICTIONS, encode(predictions))
                service.request(OUTCOMES, encode(outcomes))
        with closing(Served(place.folder, place.url)) as service:
            bodies, busy = single_rows(), []
            while service.status("s")["backlog"]:
                busy += hammer(service.port, PREDICTIONS, bodies, 1).tolist()
            idle = hammer(service.port, PREDICTIONS, bodies, 10)
    slow, usual = np.quantile(busy, 0.99), np.quantile(idle, 0.99)
    print(f"99th percentile {usual * 1000:.1f} ms when idle, {slow / usual:.1f} times that under the backlog")


def wide() -> None:
    """100,000 series in one stream, and 1,000 streams in all."""
    with new_place() as place, closing(Served(place.folder, place.url)) as service:
        fill(service, "s", 0, 300_000, 100_000)
        for number in range(999):
            fill(service, f"t{number}", 0, 50, 1)
        time.sleep(30)  # For the worker to make its counts.
        before = service.cpu_seconds()
        time.sleep(20)
        idle = service.cpu_seconds()
        service.request("/metrics")
        print(
            f"peak memory {service.peak_memory() / 1e6:,.0f} MB, {(idle - before) / 20:.1%} of a core when idle, "
            f"a scrape {service.cpu_seconds() - idle:.2f} s of CPU"
        )


def importing() -> None:
    """The CPU time of `driftband import` for 500,000 rows, against their backtest plus the baseline's insert."""
    predictions, outcomes = rows(0, 500_000, 100)
    table = pl.DataFrame(predictions).with_columns(outcome=pl.DataFrame(outcomes)["outcome"])
    with new_place() as place, closing(Served(place.folder, place.url)) as service, baseline(place) as insert:

        def driftband(*arguments: str) -> None:
            subprocess.run([PROGRAM, *arguments], cwd=place.folder, check=True, stdout=subprocess.DEVNULL)

        table.write_csv(place.folder / "rows.csv")
        parts = (as_tuples(predictions[first : first + 1000]) for first in range(0, len(predictions), 1000))
        inserted = sum(place.timed(insert, part)[1] for part in parts)
        _, tested = place.timed(driftband, "backtest", "rows.csv")
        _, imported = place.timed(driftband, "import", "rows.csv", "--stream", "s", "--url", service.url)
    print(f"backtest {tested:.1f} s, insert {inserted:.1f} s, import {imported / (tested + inserted):.1f} times both")


def corrections() -> None:
    """The service's CPU time to void one recent row, beside that of a whole rebuild."""

    def until_rebuilt(path: str, body: dict) -> float:
        started = service.cpu_seconds()
        service.request(f"/v1/streams/s/{path}", json.dumps(body).encode())
        while service.status("s")["rebuilding"]:
            time.sleep(0.1)
        return service.cpu_seconds() - started

    with new_place() as place, closing(Served(place.folder, place.url)) as service:
        for filled, count in itertools.pairwise((0, 50_000, 500_000)):
            fill(service, "s", filled, count - filled, 100)
            rebuild, recent = until_rebuilt("rebuild", {}), rows(count - 5, 5, 100)[0]
            void = np.median([until_rebuilt("void", {"series": row["series"], "from": row["time"]}) for row in recent])
            print(f"{count:,} rows: a rebuild {rebuild:.2f} s, a void {void:.2f} s")


if __name__ == "__main__":
    run_chosen(batches, singles, backlog, wide, importing, corrections)
