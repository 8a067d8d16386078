"""Commands that look after the ledger."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli.options import Json, OnLedger, open_ledger, require_ledger
from driftband_daemon.app.cli.output import progress_bar, show

if TYPE_CHECKING:
    from driftband_daemon.ledger.database import Database as Ledger


def migrate(options: OnLedger) -> None:
    """Create or upgrade the ledger's tables, and on Citus distribute them. `serve` does this too."""
    from driftband_daemon.ledger import migrate as migrations

    with open_ledger(options.settings().database.url) as opened:
        before, latest = migrations.revision(opened), migrations.latest()
        if before != latest or not opened.path:
            with _owned(opened):
                before = migrations.migrate(opened)
    text = f"{opened} is {'already' if before == latest else 'now'} at schema {latest}."
    options.show({"database": str(opened), "before": before, "schema": latest}, text)


def backup(
    options: OnLedger,
    file: Annotated[Path, typer.Argument(help="Where to write the copy.", show_default=False)],
) -> None:
    """Copy a SQLite ledger consistently, even while the service runs."""
    from driftband_daemon.ledger import copy as backups

    with open_ledger(options.settings().database.url) as opened:
        backups.backup(opened, file)
    size = file.stat().st_size
    text = f"Copied {opened} to {file} ({size / 1e6:,.1f} MB)."
    options.show({"database": str(opened), "file": str(file), "bytes": size}, text)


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

    source, target = (name if "://" in name else f"sqlite:///{name}" for name in (source, target))
    require_ledger(source, "check FROM")
    with open_ledger(source) as reading, open_ledger(target) as written:
        if reading.url == written.url:
            raise DriftbandError("FROM and TO are the same database")
        if not reading.path:
            copying.refuse_if_served(reading)
        total = 2 * copying.count_rows(reading)
        with _owned(reading), _owned(written), progress_bar("Copying", total=total) as advance:
            rows = copying.copy(reading, written, advance)
    counts = ", ".join(f"{table}: {rows[table]:,}" for table in ("streams", "predictions", "outcomes"))
    text = f"Copied {reading} to {written}, and checked every row ({counts})."
    show(as_json, {"from": str(reading), "to": str(written), "rows": rows, "checked": True}, text)


@contextmanager
def _owned(opened: "Ledger") -> Iterator[None]:
    from driftband_daemon.ledger.sqlite import Ownership

    with ExitStack() as stack:
        if opened.path and os.access(opened.path.parent, os.W_OK):  # A backup may lie in a folder that is read-only.
            stack.callback(Ownership(opened.path).release)
        yield
