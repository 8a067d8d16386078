"""Commands that read a file of predictions."""

from pathlib import Path
from typing import Annotated

import typer

from driftband_daemon.cli.options import Config, Json


def backtest(
    file: Path,
    out: Path | None = None,
    method: str | None = None,
    level: Annotated[list[float] | None, typer.Option()] = None,
    config: Config = None,
    stream: str | None = None,
    as_json: Json = False,
) -> None:
    """Replay a file without a database and print a summary."""
    from driftband.backtesting import run
    from driftband.config import load, stream_settings
    from driftband.tables.history import read_history
    from driftband.tables.layouts import Hints
    from driftband.tables.reading import read_table
    from driftband.tables.writing import write_table

    settings = stream_settings(load(config).stream(stream), method=method, levels=level or None)
    table = read_table(file, Hints())
    result = run(read_history(table, settings), settings)
    if out:
        write_table(table.frame.hstack(result.columns()), out)
    print({"coverage": (result.verdicts[result.settled] == 0).mean(axis=0).tolist()})


def import_file(file: Path) -> None:
    """Replay a file into the running service, which ends up calibrated."""
    raise NotImplementedError
