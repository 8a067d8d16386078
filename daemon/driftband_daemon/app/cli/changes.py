"""Commands that change a stream: void, delete, accept, settings and rebuild."""

import json
import time
import tomllib
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

import typer
from msgspec import to_builtins

from driftband.model.alarms import ACCEPTABLE
from driftband.model.errors import DriftbandError, plural
from driftband_daemon.app.cli.options import OnEither, Stream
from driftband_daemon.app.cli.output import plain, print_json, print_table, progress_bar

AlarmName = StrEnum("AlarmName", ACCEPTABLE)  # type: ignore[misc]
_REBUILDING = "The calibration is still being rebuilt; `driftband status --json` shows when that has ended."
_TICKS = 1000  # Of the progress bar: the number of events grows while a live stream is rebuilt.


def _time(name: str, text: str) -> Any:
    return typer.Option(name, metavar="TIME", help=text)


def void(
    options: OnEither,
    stream: Stream,
    start: Annotated[str | None, _time("--from", "The first time to void.")] = None,
    end: Annotated[str | None, _time("--to", "The first time not to void.")] = None,
    issued_at: Annotated[str | None, _time("--issued-at", "The run made at this time, or those of this date.")] = None,
    issued_from: Annotated[str | None, _time("--issued-from", "The first time of issue to void.")] = None,
    issued_to: Annotated[str | None, _time("--issued-to", "The first time of issue not to void.")] = None,
    series: Annotated[str | None, typer.Option(help="Only this series.")] = None,
    id: Annotated[str | None, typer.Option(help="Only this id.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model.")] = None,
    only: Annotated[str | None, typer.Option(metavar="PART", help="`outcomes` or `predictions`, not both.")] = None,
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the rows, and change nothing.")] = False,
    undo: Annotated[int | None, typer.Option(metavar="ID", help="Take this void back.")] = None,
    show: Annotated[bool, typer.Option("--list", help="List the stream's voids.")] = False,
) -> None:
    """Mark rows as a mistake. They stay in the history, but are neither counted nor learned from."""
    filters = {"start": start, "end": end, "issued_at": issued_at, "issued_from": issued_from, "issued_to": issued_to}
    filters |= {"series": series, "id": id, "model": model, "only": only}
    if (undo is not None) + show + (dry_run or any(value is not None for value in filters.values())) > 1:
        raise typer.BadParameter("--undo and --list take no other option that says what to do")
    with options.client("read" if show else "change") as client:
        if show:
            columns = ["id", "at", "predictions", "outcomes", "taken back", "request"]
            _list(options, client.voids(stream), columns, _void_row)
        elif undo is not None:
            options.show(client.unvoid(stream, undo), f"Took back void {undo} of {stream}.")
        else:
            reply = client.void(stream, **filters, reason=reason, dry_run=dry_run)
            options.show(reply, _voided(stream, reply, only == "outcomes"))


def delete(
    options: OnEither,
    stream: Stream,
    series: Annotated[str | None, typer.Option(help="Erase only this series.")] = None,
    id: Annotated[str | None, typer.Option(help="Erase only this id.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete a stream, or erase a series or an id from it. Neither can be undone."""
    if "" in (series, id):
        raise DriftbandError("--series and --id cannot be blank")
    part = " and ".join(f"{field} {value!r}" for field, value in (("series", series), ("id", id)) if value is not None)
    with options.client("change") as client:
        count = client.status(stream)["predictions"]
        question = f"Erase {part} from {stream}" if part else f"Delete {stream} and its {plural(count, 'prediction')}"
        if not yes:
            typer.confirm(plain(f"{question} for good?"), abort=True, err=True)
        reply = client.erase(stream, series=series, id=id) if part else client.delete(stream)
    if part:
        erased = f"Erased {plural(reply['predictions'], 'prediction')} and {plural(reply['outcomes'], 'outcome')}."
        options.show(reply, f"{erased} {_REBUILDING}" if reply["rebuilding"] else erased)
    else:
        options.show(reply, f"Deleted {stream}.")


def accept(
    options: OnEither,
    stream: Stream,
    alarm: Annotated[AlarmName, typer.Option(help="The alarm whose finding is now usual.")] = AlarmName["drift"],
) -> None:
    """Take a stream's changed errors, and its wider intervals, as usual. That ends the alert."""
    with options.client("change", retries=0) as client:
        ended = client.accept(stream, alarm=alarm.value)
    text = "\n".join(f"Ended {alert['alarm']} in {stream}. {alert['resolution']}" for alert in ended)
    options.show({"ended": ended}, text or f"No {alarm.value} alert is firing in {stream}.")


def settings(
    options: OnEither,
    stream: Stream,
    assignments: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE...", help="As in the settings file. KEY= unsets a key.", show_default=False),
    ] = None,
    changes: Annotated[bool, typer.Option("--changes", help="List every change instead.")] = False,
) -> None:
    """Show a stream's settings, or change those of one that the settings file does not name."""
    from driftband_daemon.reads.settings import shown

    wanted = dict(map(_parse, assignments or ()))
    with options.client("change" if wanted else "read", ledger_first=True) as client:
        values = to_builtins(shown(client.configure(stream, **wanted) if wanted else client.settings(stream)))
        if changes:
            _list(options, client.settings_changes(stream), ["at", "origin", "changed"], _change_row)
        else:
            options.show(values, "\n".join(_pairs({key: value for key, value in values.items() if value is not None})))


def rebuild(options: OnEither, stream: Stream) -> None:
    """Rebuild a stream's state from the ledger, taking in revised outcomes. What was issued stands.

    A running service goes on serving. The stream keeps its settings, unless --config names others and no service
    holds the ledger's file.
    """
    client, shown = options.client("change", ledger_first=True), 0
    with client, progress_bar("Rebuilding", total=_TICKS) as advance:
        state = client.rebuild(stream)
        while state["rebuilding"]:
            advance(step := _TICKS * state["done"] // max(state["total"], 1) - shown)
            shown += step
            time.sleep(0.2)
            state = client.rebuild(stream, start=False)
    options.show({"stream": stream, "rebuilt": True}, f"Rebuilt {stream}.")


def _voided(stream: str, reply: dict[str, Any], only_outcomes: bool) -> str:
    predictions, outcomes = plural(reply["predictions"], "prediction"), plural(reply["outcomes"], "outcome")
    if not (reply["predictions"] or reply["outcomes"]):
        return "No rows match, or they are void already."
    rows = f"{outcomes}, of {predictions}" if only_outcomes else predictions
    rows += f" and {outcomes} that had no prediction" if reply["outcomes"] and not only_outcomes else ""
    lines = [f"This would void {rows}." if reply["dry_run"] else f"Voided {rows}."]
    if reply["behind_cut"]:
        lines.append(f"{reply['behind_cut']:,} more lie behind the cut that `retain` has made, and stay as they are.")
    if reply["id"]:
        lines.append(f"To take it back: driftband void {stream} --undo {reply['id']}")
    return "\n".join(lines + [_REBUILDING] * reply["rebuilding"])


def _void_row(item: dict[str, Any]) -> list[object]:
    request = ", ".join(f"{key} {value}" for key, value in item["request"].items())
    undone = item["undone_at"] and f"{item['undone_at'][:19]}Z"
    return [item["id"], f"{item['at'][:19]}Z", item["predictions"], item["outcomes"], undone, request]


def _parse(assignment: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise typer.BadParameter(f"{assignment!r} is not KEY=VALUE, as in method=aci or 'levels=[0.8, 0.95]'")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):  # Text needs no quotes.
        return key, text or None
    return key, value


def _change_row(item: dict[str, Any]) -> list[object]:
    return [item["at"], item["origin"], ", ".join(_pairs(item["changed"]))]


def _list(options: OnEither, items: list[Any], columns: list[str], row: Callable[[Any], list[object]]) -> None:
    if options.as_json:
        print_json({"items": items})
    else:
        print_table(columns, map(row, items))


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
