"""Commands that show what the ledger holds. They read it directly if it is here, and otherwise ask the service."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from driftband.model import limits
from driftband.model.errors import plural
from driftband.model.times import in_zone
from driftband_daemon.app.cli.options import OnEither, Stream
from driftband_daemon.app.cli.output import print_json, print_table, say

Row = dict[str, Any]
SHOWN = 50  # Predictions in a history.
_SHOWN_FIELDS = ("id", "series", "time", "issued_at", "horizon", "model", "prediction")
MOST_FIRING, MOST_ENDED = 1_000, 10  # Alerts in a status.


def status(
    options: OnEither,
    stream: Annotated[str | None, typer.Argument(help="One stream, in more detail.", show_default="all")] = None,
) -> None:
    """Show each stream's coverage, backlog and alarms, then the alerts that fire and the latest that ended."""
    with options.client("read", ledger_first=True, retries=0) as client:
        streams = [client.status(stream)] if stream else client.streams()
        alerts = client.alerts(stream=stream, firing=True, limit=MOST_FIRING)
        alerts += client.alerts(stream=stream, firing=False, limit=MOST_ENDED)
        zones = {name: client.settings(name).timezone for name in {alert["stream"] for alert in alerts}}
    if options.as_json:
        print_json((streams[0] if stream else {"items": streams}) | {"alerts": alerts})
        return
    if not streams:
        say("No streams yet. The first prediction sent creates one.")
        return
    columns = ["stream", "method", "settled", "pending", "unmatched", "level", "coverage", "recent", "width", "alarms"]
    print_table(columns, [row for one in streams for row in _status_rows(one)])
    for one in streams:
        if one["overdue"]:
            worst = ", ".join(f"{level['worst_case_coverage'] or 0:.1%}" for level in one["levels"])
            say(f"Overdue in {one['stream']}: {one['overdue']:,} outcomes. If they all missed, coverage is {worst}.")
        for run in one["incomplete"]:
            whose = " of ".join(filter(None, [run["issued_at"], run["series"]]))
            say(f"No total in {one['stream']}: the run {whose} lacks the horizons {run['lacks']}. {run['advice']}")
        for label in one["missing_labels"]:
            say(f"In {one['stream']}, the label `{label}` has stopped coming, so its rows fall into one group.")
        for empty in one["empty_sets"]:
            own = [entry for entry in one["classes"] if entry["level"] == empty["level"]][: None if stream else 3]
            worst = ", ".join(f"{entry['class']} {entry['coverage']:.1%} of {entry['settled']:,}" for entry in own)
            say(f"Classes of {one['stream']} at {empty['level']}, worst first: {worst}.")
            say(f"Empty sets in {one['stream']} at {empty['level']}: {empty['share']:.1%}.")
        for segment in one["segments"]:
            say(f"Weak segment in {one['stream']}: {segment['text']}")
        if source := one["source"]:
            say(f"Source of {one['stream']}: {_source_state(source)}")
            for row in source["latest_bad_rows"][: None if stream else 3]:
                say(f"  {row['seen_at'][:19]}Z  {row['problem']}")
    if alerts:
        say("")
        rows = [_alert_row(alert, zones[alert["stream"]]) for alert in alerts]
        print_table(["stream", "alarm", "subject", "started", "ended", "evidence"], rows)


def history(
    options: OnEither,
    stream: Stream,
    series: Annotated[str | None, typer.Option(help="Only this series.")] = None,
    horizon: Annotated[int | None, typer.Option(min=0, max=limits.HORIZON, help="Only this horizon.")] = None,
    id: Annotated[str | None, typer.Option(help="Only this id.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="The first time to show.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The first time not to show.")] = None,
    covered: Annotated[bool | None, typer.Option("--covered/--missed", help="Only hits, or only misses.")] = None,
    issued_from: Annotated[str | None, typer.Option(metavar="TIME", help="The first time of issue to show.")] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Only the last run of each series and model.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=1, help="Only the latest so many.", show_default="50, or all with --out or --latest"),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the rows to a file: .csv, .csv.gz, .parquet or .jsonl.")
    ] = None,
) -> None:
    """Show a stream's latest predictions in order of issue, with their intervals and outcomes."""
    query: Row = {"series": series, "horizon": horizon, "id": id, "start": start, "end": end, "covered": covered}
    query |= {"model": model, "issued_from": issued_from, "latest": latest}
    query |= {"limit": limit or (None if out or latest else SHOWN), "newest_first": bool(limit or not (out or latest))}
    if out:
        from driftband.tables.results import check_format, write_frame

        check_format(out)
    with options.client("read", ledger_first=True, retries=0) as client:
        items = client.history(stream, **query, frame="polars" if out else None)[:: -1 if query["newest_first"] else 1]
        zone = client.settings(stream).timezone
    if out:
        write_frame(out, items)
        options.show({"file": str(out), "rows": len(items)}, f"Wrote {plural(len(items), 'row')} to {out}.")
    elif options.as_json or not items:
        options.show({"items": items}, "No predictions match.")
    else:
        fields = [name for name in _SHOWN_FIELDS if any(item.get(name) is not None for item in items)]
        rows = (row for item in items for row in _history_rows(item, fields, zone))
        print_table([*fields, "level", "answer", "outcome", "verdict"], rows)


def compare(
    options: OnEither,
    stream: Stream,
    baseline: Annotated[str | None, typer.Option(metavar="MODEL", help="The model to set the others against.")] = None,
    level: Annotated[float | None, typer.Option(help="One of the stream's levels.", show_default="the first")] = None,
    series: Annotated[str | None, typer.Option(help="Only this series.")] = None,
    horizon: Annotated[int | None, typer.Option(min=0, max=limits.HORIZON, help="Only this horizon.")] = None,
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="The first time to take.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="The first time not to take.")] = None,
) -> None:
    """Set a stream's models side by side, also in a traffic split, and say whether they differ by more than chance."""
    from driftband.analysis import models

    with options.client("read", ledger_first=True, retries=0) as client:
        items = client.models(
            stream, baseline=baseline, level=level, series=series, horizon=horizon, start=start, end=end
        )
    lines = models.table(msgspec.convert(items, list[models.ModelItem])) if items else ["No predictions yet."]
    options.show({"items": items}, "\n".join(lines))


def _source_state(source: Row) -> str:
    parts = [f"failing, because {source['error']}"] if source["error"] else []
    if source["last_success_at"]:
        parts.append(
            f"last pulled at {source['last_success_at'][:19]}Z ({source['rows']:,} rows, {source['bad_rows']:,} bad)"
        )
    if source["late_rows"]:
        parts.append(f"sweeps have found {source['late_rows']:,} late rows")
    if source["sweep_error"]:
        parts.append(f"the last sweep failed, because {source['sweep_error']}")
    if source["pulling_since"]:
        parts.append(f"pulling since {source['pulling_since'][:19]}Z")
    return "; ".join(parts) or "not pulled yet"


def _status_rows(stream: Row) -> Iterator[list[object]]:
    first = [stream[name] for name in ("stream", "method", "settled", "pending", "unmatched")]
    alarms = " ".join(stream["alarms"])
    for level in stream["levels"]:
        shares = [None if level[name] is None else f"{level[name]:.1%}" for name in ("coverage", "recent_coverage")]
        yield [*first, f"{level['level'] * 100:g}%", *shares, level["recent_width"], alarms]
        first, alarms = [""] * len(first), ""


def _alert_row(alert: Row, zone: str) -> list[object]:
    started, ended = (in_zone(alert[key], zone) if alert[key] else "FIRING" for key in ("started_at", "ended_at"))
    text = " When it ended: ".join(filter(None, [alert["summary"], alert["resolution"]]))
    return [alert["stream"], alert["alarm"], alert["subject"] or None, started, ended, text]


def _history_rows(item: Row, fields: list[str], zone: str) -> Iterator[list[object]]:
    item |= {name: in_zone(item[name], zone, "auto") for name in ("time", "issued_at") if item[name]}
    for part in item.get("intervals") or item["sets"]:
        yield [
            *map(item.get, fields),
            f"{part['level'] * 100:g}%",
            _issued(part),
            item["outcome"],
            _verdict(item, part),
        ]


def _issued(part: Row) -> str:
    if "classes" in part:
        return f"{{{', '.join(part['classes'])}}}"
    lower, upper = part["lower"], part["upper"]
    return f"[{'-inf' if lower is None else f'{lower:.6g}'}, {'inf' if upper is None else f'{upper:.6g}'}]"


def _verdict(item: Row, part: Row) -> str:
    if item.get("void") or item.get("outcome_void"):
        return "void" if item.get("void") else "outcome void"
    verdict = {True: "covered", False: "MISSED", None: "pending"}[part["covered"]]
    return f"{verdict} (warming up)" if item["status"] == "warming_up" else verdict
