"""Commands that look after the ledger."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli.options import Config, Database, Json, load_settings, require_ledger
from driftband_daemon.app.cli.output import print_json, progress_bar, say

if TYPE_CHECKING:
    from driftband_daemon.ledger.database import Database as Ledger


def migrate(config: Config = None, database: Database = None, as_json: Json = False) -> None:
    """Create or upgrade the ledger's tables, and on Citus distribute them. `serve` does this too."""
    from driftband_daemon.ledger import database as ledger
    from driftband_daemon.ledger import migrate as migrations

    with closing(ledger.Database(load_settings(config, database).database.url)) as opened:
        before, latest = migrations.revision(opened), migrations.latest()
        if before != latest or not opened.path:
            with _owned(opened):
                before = migrations.migrate(opened)
    if as_json:
        print_json({"database": str(opened), "before": before, "schema": latest})
    else:
        say(f"{opened} is {'already' if before == latest else 'now'} at schema {latest}.")


def backup(
    file: Annotated[Path, typer.Argument(help="Where to write the copy.", show_default=False)],
    config: Config = None,
    database: Database = None,
    as_json: Json = False,
) -> None:
    """Copy a SQLite ledger consistently, even while the service runs."""
    from driftband_daemon.ledger import copy as backups
    from driftband_daemon.ledger import database as ledger

    with closing(ledger.Database(load_settings(config, database).database.url)) as opened:
        backups.backup(opened, file)
    if as_json:
        print_json({"database": str(opened), "file": str(file), "bytes": file.stat().st_size})
    else:
        say(f"Copied {opened} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")


def copy(
    source: Annotated[
        str, typer.Argument(metavar="FROM", help="A database URL, or a SQLite file.", show_default=False)
    ],
    target: Annotated[str, typer.Argument(metavar="TO", help="Likewise. It must hold no stream.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Copy a whole ledger, between SQLite and PostgreSQL or within either, and check the result.

    It refuses a ledger that is in use, so stop the service first.
    """
    from driftband_daemon.ledger import copy as copying
    from driftband_daemon.ledger import database as ledger

    source, target = (name if "://" in name else f"sqlite:///{name}" for name in (source, target))
    require_ledger(source, "check FROM")
    with closing(ledger.Database(source)) as reading, closing(ledger.Database(target)) as written:
        if reading.url == written.url:
            raise DriftbandError("FROM and TO are the same database")
        if not reading.path:
            copying.refuse_if_served(reading)
        total = 2 * copying.count_rows(reading)
        with _owned(reading), _owned(written), progress_bar("Copying", total=total) as advance:
            rows = copying.copy(reading, written, advance)
    if as_json:
        print_json({"from": str(reading), "to": str(written), "rows": rows, "checked": True})
    else:
        counts = ", ".join(f"{table}: {rows[table]:,}" for table in ("streams", "predictions", "outcomes"))
        say(f"Copied {reading} to {written}, and checked every row ({counts}).")


@contextmanager
def _owned(opened: "Ledger") -> Iterator[None]:
    from driftband_daemon.ledger.sqlite import Ownership

    with ExitStack() as stack:
        if opened.path and os.access(opened.path.parent, os.W_OK):  # A backup may lie in a folder that is read-only.
            stack.callback(Ownership(opened.path).release)
        yield
