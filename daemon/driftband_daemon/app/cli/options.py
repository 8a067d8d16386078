"""Options that several commands share, and the service or the ledger that they name."""

import inspect
import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from driftband.model.errors import DriftbandError
from driftband_daemon.app.cli.output import compile_progress, show

if TYPE_CHECKING:
    from driftband.client.sync import Client
    from driftband.model.settings import Settings
    from driftband_daemon.ledger.database import Database as Ledger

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
# What a command does to a ledger. One that fills it also creates it, and reads the settings as `serve` does.
Access = Literal["read", "change", "fill"]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Stream = Annotated[str, typer.Argument(help="The stream's name.", show_default=False)]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options. It is shown the fields of a parameter that is a dataclass, in its place."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    shown = [one for name, one in own.items() if name not in groups]
    shown += [one for fields in members.values() for one in fields.values()]

    def run(**values: Any) -> None:
        made = {name: group(**{key: values.pop(key) for key in members[name]}) for name, group in groups.items()}
        command(**values, **made)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {one.name: one.annotation for one in shown}
    run.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in shown])  # type: ignore[attr-defined]
    return run


@dataclass(kw_only=True)
class OnLedger:
    """The options of a command that works on the settings' ledger."""

    config: Config = None
    database: Database = None
    as_json: Json = False

    def settings(self) -> "Settings":
        return load_settings(self.config, self.database)

    def show(self, content: object, text: str) -> None:
        show(self.as_json, content, text)


@dataclass(kw_only=True)
class OnEither(OnLedger):
    """Those of a command that works on a service or a ledger."""

    context: typer.Context
    url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="DRIFTBAND_URL",
            help="The running service. Its token is read from DRIFTBAND_TOKEN.",
            show_default="from the settings",
        ),
    ] = None

    def client(self, access: Access, *, ledger_first: bool = False, retries: int | None = None) -> "Client":
        """On the service or the ledger that the options name. The command line overrides the environment.

        If they name neither, it is on the service at the settings' address or, with `ledger_first`, on the settings'
        ledger if that exists.
        """
        from driftband.client.sync import Client

        sources = [getattr(self.context.get_parameter_source(key), "name", "") for key in ("url", "database")]
        if self.url and sources != ["ENVIRONMENT", "COMMANDLINE"]:
            return Client(self.url, retries=retries)
        settings = self.settings()
        address = settings.database.url
        if not self.database and not (ledger_first and _may_exist(address)):
            return Client(settings.server.url(), retries=retries)

        from driftband.model.settings import Settings
        from driftband_daemon.app import local
        from driftband_daemon.base import logs

        logs.configure(logging.WARNING)
        if access != "fill":
            require_ledger(address)
        if access == "read" or (access == "change" and self.config is None):
            settings = Settings(has_file=False)  # A config.toml that happens to lie here must not replace the ledger's.
        if access == "read":
            return local.LocalClient(address, settings, read_only=True)
        with compile_progress():
            return local.connect(address, settings)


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


def open_ledger(url: str) -> "closing[Ledger]":
    from driftband_daemon.ledger import database

    return closing(database.Database(url))


def require_ledger(url: str, cure: str = "name one with --database, or a service with --url") -> None:
    """Refuse a database that is not set up, or lacks this version's schema."""
    from driftband_daemon.ledger import migrate

    with open_ledger(url) as opened:
        revision = migrate.revision(opened)
    if revision is None:
        raise DriftbandError(f"there is no ledger at {opened}; {cure}")
    if revision != migrate.latest():
        raise DriftbandError(f"the ledger at {opened} is from an older version; run `driftband migrate`")


def _may_exist(url: str) -> bool:
    with open_ledger(url) as opened:
        return not opened.path or opened.path.exists()
