"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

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
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def service_url(url: str | None, config: Path | None) -> str:
    from driftband.config import load

    if url:
        return url
    server = load(config).server
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.host, server.host)
    return f"http://[{host}]:{server.port}" if ":" in host else f"http://{host}:{server.port}"
