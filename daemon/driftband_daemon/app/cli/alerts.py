"""Commands for alerting: accepting a lasting change, and printing the Prometheus rules."""

import re
from enum import StrEnum
from typing import Annotated

import typer

from driftband.model.alarms import ACCEPTABLE
from driftband_daemon.app.cli.options import Config, Json, Stream, Url, load_settings, service_url
from driftband_daemon.app.cli.output import print_json, say
from driftband_daemon.base.files import RULES_FILE

AlarmName = StrEnum("AlarmName", ACCEPTABLE)  # type: ignore[misc]


def accept(
    stream: Stream,
    alarm: Annotated[AlarmName, typer.Option(help="The alarm whose finding is now usual.")] = AlarmName["drift"],
    config: Config = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take a stream's changed errors, and its wider intervals, as usual. That ends the alert. Asks the service."""
    from driftband.client.sync import Client

    with Client(service_url(url, config), retries=0) as client:
        ended = client.accept(stream, alarm=alarm.value)
    if as_json:
        print_json({"ended": ended})
        return
    for alert in ended:
        say(f"Ended {alert['alarm']} in {stream}. {alert['resolution']}")
    if not ended:
        say(f"No {alarm.value} alert is firing in {stream}.")


def rules(
    config: Config = None,
    runbook_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where alerts link to.", show_default="the service's /runbook"),
    ] = None,
) -> None:
    """Print the alerting rules for Prometheus."""
    from driftband.model.settings import ServerSettings

    # It goes into a template within a YAML string.
    if runbook_url is not None and not re.fullmatch(r"https?://[^\s#{}'\"]+", runbook_url):
        raise typer.BadParameter("give an http:// or https:// address without a #", param_hint="--runbook-url")
    url = runbook_url or load_settings(config).server.runbook_url()
    print(RULES_FILE.read_text(encoding="utf-8").replace(ServerSettings().runbook_url(), url), end="")
