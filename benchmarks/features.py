"""The CPU time of each feature, on a small ledger and a large one, with that of the service and the database's server.

    uv run python -m benchmarks.features [--postgres] [connect http shell]

A panel has 7 horizons for 30 days, three quantiles and a total. A second stream has two models, and a third classes.
"""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl

import driftband
from benchmarks.harness import PROGRAM, Place, Served, new_place, run_chosen

SIZES, HORIZONS, DAYS = (10, 500), 7, 30  # The sizes count series.
SETTINGS = "[streams.s]\nquantiles = [0.1, 0.5, 0.9]\ntotals = [[1, 7]]\n[streams.c]\nper_class = true\n"
Steps = Iterator[tuple[str, Callable[[], object]]]


def panel(series: int) -> pl.DataFrame:
    day, name, horizon = np.indices((DAYS, series, HORIZONS)).reshape(3, -1)
    rng, issued_at = np.random.default_rng(0), np.datetime64("2026-01-01", "us") + day.astype("m8[D]")
    columns = {"series": name, "issued_at": issued_at, "time": issued_at + (horizon + 1).astype("m8[D]")}
    columns |= {"horizon": horizon + 1, "prediction": rng.normal(100, 1, len(day))}
    outcomes = rng.normal(100, 10, (DAYS + HORIZONS, series))[day + horizon, name]
    return pl.DataFrame(columns | {"outcome": np.where(day + horizon < DAYS - 1, outcomes, np.nan)}).fill_nan(None)


def classes(rows: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(5), rows)
    outcomes = np.array(list("abcde"))[rng.multinomial(1, shares).argmax(axis=1)]
    columns = {f"probability_{name}": column for name, column in zip("abcde", shares.T, strict=True)}
    return pl.DataFrame(columns | {"id": np.arange(rows), "outcome": outcomes})


def sink(place: Place) -> str:
    url = place.url if place.server else f"sqlite:///{place.folder}/sink.db"
    return f'[streams.s.sink]\nurl = "{url}"\ntable = "bands"\n'


def calls(client: driftband.Client, rows: pl.DataFrame) -> Steps:
    def rebuilt(change: Callable[[], object]) -> None:
        change()
        while client.status("s")["rebuilding"]:
            time.sleep(0.2)

    last, of_classes = rows["issued_at"].max(), classes(len(rows))
    yield "import", partial(client.import_frame, "s", rows)
    yield "the same import again", partial(client.import_frame, "s", rows)
    yield "import a model", partial(client.import_frame, "m", rows.with_columns(model=pl.lit("old")))
    yield "import its challenger", partial(client.import_frame, "m", rows.with_columns(model=pl.lit("new")))
    yield "import classes, per_class", partial(client.import_frame, "c", of_classes)
    yield "history as a frame", partial(client.history, "s", frame="polars")
    yield "the latest runs", partial(client.history, "s", latest=True, frame="polars")
    yield "one series' latest run", partial(client.history, "s", series=3, latest=True)
    yield "exceedance", partial(client.exceedance, "s", 110)
    yield "coverage by series", partial(client.coverage, "s", by="series")
    yield "compare", partial(client.models, "m")
    yield "void the last day", partial(rebuilt, partial(client.void, "s", issued_from=last))
    yield "take that back", partial(rebuilt, lambda: client.unvoid("s", client.voids("s")[0]["id"]))
    yield "void a series", partial(rebuilt, partial(client.void, "s", series=3))
    yield "erase a series", partial(rebuilt, partial(client.erase, "s", series=4))
    yield "audit", client.audit


def with_no_server(place: Place, rows: pl.DataFrame) -> Steps:
    (config := place.folder / "config.toml").write_text(SETTINGS)
    client = driftband.connect(place.url, config)
    yield from calls(client, rows)
    yield "close", client.close
    yield "open and close", lambda: driftband.connect(place.url, config).close()
    config.write_text(SETTINGS + sink(place))
    yield "the same with a new sink", lambda: driftband.connect(place.url, config).close()


def over_http(place: Place, rows: pl.DataFrame) -> Steps:
    with (
        closing(Served(place.folder, place.url, SETTINGS)) as service,
        driftband.Client(service.url, timeout=300) as client,
    ):
        yield from calls(client, rows)
        for view in ("s/outline", "s/timeline", "s/timeline?series=5", "s/whatif?try_level=0.8", "overview"):
            yield f"page: {view}", partial(service.request, f"/v1/page/{view}")


def from_the_shell(place: Place, rows: pl.DataFrame) -> Steps:
    def run(command: str) -> None:
        arguments = [PROGRAM, *command.split(), "--database", place.url]
        subprocess.run(arguments, cwd=place.folder, check=True, capture_output=True)

    rows.write_parquet(place.folder / "rows.parquet")
    (place.folder / "config.toml").write_text(SETTINGS + sink(place))
    commands = ["import rows.parquet --stream s", "run", "status", "history s --latest --out out.csv"]
    commands += [f"history s --out out.{suffix}" for suffix in ("csv", "parquet", "jsonl")]
    for command in (*commands, "void s --series 3"):
        yield command, partial(run, command)


def report(steps: Callable[[Place, pl.DataFrame], Steps]) -> None:
    seconds, panels = dict[str, list[float]](), list(map(panel, SIZES))
    for rows in panels:
        with new_place() as place:
            for name, step in steps(place, rows):
                seconds.setdefault(name, []).append(place.timed(step)[1])
    print(f"{'rows':36}" + "".join(f"{len(rows):9,}" for rows in panels))
    for name, taken in seconds.items():
        print(f"{name:36}" + "".join(f"{one:9.2f}" for one in taken))


def connect() -> None:
    """In this process."""
    report(with_no_server)


def http() -> None:
    """`Client` and a service."""
    report(over_http)


def shell() -> None:
    """Commands with `--database` and a sink, each with its start."""
    report(from_the_shell)


if __name__ == "__main__":
    run_chosen(connect, http, shell)
