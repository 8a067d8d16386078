"""Commands that run the service or its work, or prepare for that."""

import logging
import re
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from driftband.model.errors import DriftbandError
from driftband_daemon import RULES_FILE
from driftband_daemon.app.cli.options import Config, Database, OnLedger, load_settings, open_ledger
from driftband_daemon.app.cli.output import compile_progress, print_json, say

ALARM_STATUS = 3  # The exit status of `run --fail-on-alarm`. 1 is a failure, and 2 is bad usage.
Port = Annotated[int | None, typer.Option(min=0, max=65535, help="0 takes any free port.", show_default="8790")]


class RoleName(StrEnum):
    all = "all"
    api = "api"
    worker = "worker"


def serve(
    config: Config = None,
    database: Database = None,
    host: Annotated[
        str | None, typer.Option(help="Any but loopback needs DRIFTBAND_TOKEN.", show_default="127.0.0.1")
    ] = None,
    port: Port = None,
    role: Annotated[
        RoleName, typer.Option(help="For replicas on PostgreSQL: `api` runs no worker, and `worker` takes no rows.")
    ] = RoleName.all,
) -> None:
    """Migrate the ledger, then run the API, the worker, the metrics and the page.

    SIGTERM stops it cleanly, and SIGHUP reloads the settings.
    """
    load_settings(config)  # A mistake in the file is reported before the slow imports.
    from driftband_daemon.app import server
    from driftband_daemon.base import logs

    logs.configure()
    server.serve(lambda: load_settings(config, database, host, port), role.value)


def run(
    options: OnLedger,
    fail_on_alarm: Annotated[
        bool, typer.Option("--fail-on-alarm", help=f"Exit with status {ALARM_STATUS} while an alert is firing.")
    ] = False,
    metrics: Annotated[
        Path | None,
        typer.Option(metavar="FILE.prom", help="Write the metrics, for node_exporter's textfile collector."),
    ] = None,
) -> None:
    """Pull each source, do all that is due, write each sink, and exit. It is `serve` for a scheduler.

    The exit status is 1 if any of that failed. The rest is done all the same, and the next run tries again.
    """
    settings = options.settings()
    if not (settings.has_file or options.database):
        raise DriftbandError(
            "there is no config.toml here; name the settings with --config, or a ledger with --database"
        )
    from driftband_daemon.app.local import LocalClient
    from driftband_daemon.base import logs

    logs.configure(logging.WARNING)
    with compile_progress():
        client = LocalClient(settings.database.url, settings)
    try:
        failures = client.service.finish(pull=True) + client.service.undelivered()
        streams, firing = client.streams(), client.alerts(firing=True)
        if metrics:
            client.service.meters.write(metrics)
    finally:
        client.release()
    if options.as_json:
        print_json({"items": streams, "alerts": firing, "failures": failures})
    else:
        for one in streams:
            say("{stream}: {predictions:,} predictions, {settled:,} settled".format(**one))
        for alert in firing:
            say("FIRING in {stream}: {alarm}. {summary}".format(**alert))
    if failures:
        raise DriftbandError("; ".join(failures))
    if firing and fail_on_alarm:
        raise typer.Exit(ALARM_STATUS)


def demo(port: Port = None) -> None:
    """Run the service on a temporary database, fed live with New York's flights and weather of 2013.

    It reads no settings and sends no notifications.
    """
    for number in (signal.SIGINT, signal.SIGTERM):  # Until the server takes them over.
        signal.signal(number, lambda *_: sys.exit(0))
    print("Starting. The first run compiles the kernels, which takes up to a minute.", flush=True)
    from driftband.model.settings import ServerSettings
    from driftband_daemon.app.demo.run import run

    run(ServerSettings().port if port is None else port)


def precompile(config: Config = None) -> None:
    """Compile the kernels that these settings need, so that the service's first start is quick."""
    settings = load_settings(config)
    from driftband.stream.precompile import compile_for

    compile_for(settings)


def check(options: OnLedger) -> None:
    """Validate the settings, say what they would change and delete, and try each source and sink. Changes nothing."""
    settings = options.settings()
    from driftband_daemon.app import checking

    with open_ledger(settings.database.url) as opened:
        report = checking.check(settings, opened)
    options.show(report, "\n".join(checking.in_words(report, settings.has_file)))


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
