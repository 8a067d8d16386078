"""Options that several commands share, and the service or the ledger that they name."""

import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli.output import compile_progress

if TYPE_CHECKING:
    from driftband.client.sync import Client
    from driftband.model.settings import Settings

Config = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Settings file.", show_default="config.toml, if there is one"),
]
Database = Annotated[
    str | None,
    typer.Option(
        "--database",
        metavar="URL",
        envvar="DRIFTBAND_DATABASE",
        help="sqlite:///FILE or postgresql://USER@HOST/NAME.",
        show_default="from the settings",
    ),
]
Url = Annotated[
    str | None,
    typer.Option(
        "--url",
        metavar="URL",
        envvar="DRIFTBAND_URL",
        help="The running service. Its token is read from DRIFTBAND_TOKEN.",
        show_default="from the settings",
    ),
]
# What a command does to a ledger. One that fills it also creates it, and reads the settings as `serve` does.
Access = Literal["read", "change", "fill"]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Stream = Annotated[str, typer.Argument(help="The stream's name.", show_default=False)]


def load_settings(
    config: Path | None, database: str | None = None, host: str | None = None, port: int | None = None
) -> "Settings":
    """The settings file, with the command line's values on top."""
    from msgspec.structs import replace

    from driftband.model.config import load

    settings = load(config)
    given = {key: value for key, value in {"host": host, "port": port}.items() if value is not None}
    ledger = replace(settings.database, url=database or settings.database.url)
    return replace(settings, server=replace(settings.server, **given), database=ledger)


def open_client(
    context: typer.Context,
    config: Path | None,
    database: str | None,
    url: str | None,
    access: Access,
    *,
    ledger_first: bool = False,
    retries: int | None = None,
) -> "Client":
    """A client on the service or the ledger that the options name. The command line overrides the environment.

    If they name neither, it is on the service at the settings' address or, with `ledger_first`, on the settings' ledger
    if that exists.
    """
    from driftband.client.sync import Client

    sources = [getattr(context.get_parameter_source(key), "name", "") for key in ("url", "database")]
    if url and sources != ["ENVIRONMENT", "COMMANDLINE"]:
        return Client(url, retries=retries)
    settings = load_settings(config, database)
    if not database and not (ledger_first and _may_exist(settings.database.url)):
        return Client(settings.server.url(), retries=retries)

    from driftband.model.settings import Settings
    from driftband_daemon.app import local
    from driftband_daemon.base import logs

    logs.configure(logging.WARNING)
    address = settings.database.url
    if access != "fill":
        require_ledger(address)
    if access == "read" or (access == "change" and config is None):
        settings = Settings(has_file=False)  # A config.toml that happens to lie here must not replace the ledger's.
    with compile_progress():
        return (
            local.LocalClient(address, settings, read_only=True)
            if access == "read"
            else local.connect(address, settings)
        )


def require_ledger(url: str, cure: str = "name one with --database, or a service with --url") -> None:
    """Refuse a database that is not set up, or lacks this version's schema."""
    from driftband_daemon.ledger import database, migrate

    with closing(database.Database(url)) as opened:
        revision = migrate.revision(opened)
    if revision is None:
        raise DriftbandError(f"there is no ledger at {opened}; {cure}")
    if revision != migrate.latest():
        raise DriftbandError(f"the ledger at {opened} is from an older version; run `driftband migrate`")


def _may_exist(url: str) -> bool:
    from driftband_daemon.ledger.database import parse_url

    address = parse_url(url)
    return address.drivername != "sqlite" or Path(address.database or "").exists()
