"""The `driftband` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import os
import sys
from typing import Annotated

import typer

from driftband import __version__
from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli import changes, files, ingest, ledger, queries, service
from driftband_daemon.app.cli.options import with_groups

app = typer.Typer(
    help="Prediction intervals that stay calibrated under drift.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    service.serve,
    service.run,
    service.demo,
    files.backtest,
    files.import_file,
    ingest.ingest,
    queries.status,
    queries.history,
    service.check,
    ledger.migrate,
    ledger.backup,
    changes.rebuild,
    ledger.copy,
    changes.settings,
    changes.accept,
    queries.compare,
    changes.void,
    changes.delete,
    service.rules,
    service.precompile,
):
    app.command("import" if command is files.import_file else None)(with_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"driftband {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    # uv installs no bytecode. With PYTHONDONTWRITEBYTECODE set, every start would spend seconds on numba's source.
    sys.dont_write_bytecode = False
    gc.set_threshold(200_000)  # Loading numba makes many objects, and none is garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each of its threads spins as numpy loads, and none is needed.
    try:
        app()
    except DriftbandError as error:
        unanswered = getattr(error, "status", 0) is None  # A `ServiceError`, whose module is slow to import.
        print(f"driftband: {error}{' With no server, give --database.' * unanswered}", file=sys.stderr)
        sys.exit(1)
    except MemoryError:
        print("driftband: ran out of memory; a file needs about 200 bytes for each row", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Collecting numba's objects at exit would be a fifth of a small backtest's time.
