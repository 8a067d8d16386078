"""Commands that read a file of predictions."""

import os
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from driftband_daemon.app.cli.options import Config, Json, OnEither
from driftband_daemon.app.cli.output import compile_progress, print_json, progress_bar, say

if TYPE_CHECKING:
    from driftband.analysis.comparison import Comparison
    from driftband.analysis.simulation import Simulation
    from driftband.model.settings import StreamSettings
    from driftband.tables.history import History

_LONG_BYTES = 500_000  # A smaller file is done before a bar could be read.

File = Annotated[
    Path,
    typer.Argument(metavar="FILE", help="CSV, TSV or JSON Lines (also .gz), Parquet, or Excel.", readable=False),
]


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Reading the file")


def _answer(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="What to answer")


@dataclass
class Reading:
    """How to read the file."""

    column: Annotated[
        list[str] | None,
        _option("FIELD=NAME", "Read a column as a field, as in prediction=forecast or time=Date+Clock. Repeatable."),
    ] = None
    model: Annotated[list[str] | None, _option("NAME", "A model's column. Repeat it to key the rows by model.")] = None
    lead: Annotated[
        str | None, _option("TIME", "Each forecast was made this long before its time: 24h, or 1 for a step.")
    ] = None
    issued: Annotated[str | None, _option("'D-1 12:00'", "Each day's forecasts were made at this local time.")] = None
    outcomes: Annotated[Path | None, _option("FILE", "A second file that holds the outcomes.")] = None
    on: Annotated[list[str] | None, _option("COLUMN", "Join --outcomes on this column. Repeatable.")] = None
    missing: Annotated[list[str] | None, _option("WORD", "Another word for a blank. Repeatable.")] = None
    time_format: Annotated[
        str | None, _option("FORMAT", "As in %d/%m/%Y %H:%M; or excel for serial days, %s for Unix time.")
    ] = None
    decimal: Annotated[str | None, _option("MARK", "The decimal mark, . or , where 1,234 leaves it open.")] = None
    sheet: Annotated[str | None, _option("NAME", "The workbook's sheet.")] = None

    def __post_init__(self) -> None:
        self._keywords = asdict(self)  # As Python's `backtest` takes them.
        self._keywords["columns"] = _column_names(self._keywords.pop("column"))
        self._keywords["model"] = self.model[0] if self.model and len(self.model) == 1 else self.model or None

    def read(self, file: Path, settings: "StreamSettings") -> "History":
        from driftband.loading import to_history

        with progress_bar("Reading", long=_is_long(file)):
            return to_history(file, settings, self._keywords)


def backtest(
    file: File,
    reading: Reading,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the rows with their intervals: .csv, .csv.gz, .parquet or .jsonl."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a report with charts that opens offline.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Print every method that suits, side by side.")] = False,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="auto, split, rolling, weighted, aci, dtaci, pid or given.",
            show_default="from the settings",
        ),
    ] = None,
    level: Annotated[
        list[float] | None,
        typer.Option(metavar="NUMBER", help="A level such as 0.9 or 90. Repeatable.", show_default="from the settings"),
    ] = None,
    timezone: Annotated[
        str | None,
        typer.Option(metavar="ZONE", help="Of times without an offset.", show_default="from the settings"),
    ] = None,
    sides: Annotated[str | None, _answer("upper or lower, for a bound on one side.", metavar="SIDE")] = None,
    quantiles: Annotated[
        str | None, _answer("As in 0.1,0.5,0.9; or hub for the forecast hubs' 23.", metavar="LIST")
    ] = None,
    total: Annotated[str | None, _answer("Bound each run's sum over these horizons.", metavar="1:7")] = None,
    joint: Annotated[bool, _answer("Bands that hold for a whole run at once.", "--joint")] = False,
    integer: Annotated[bool, _answer("Whole bounds and quantiles.", "--integer")] = False,
    per_class: Annotated[bool, _answer("Cover each true class at the level.", "--per-class")] = False,
    long: Annotated[bool, _answer("Write --out with a row for each quantile, as forecast hubs do.", "--long")] = False,
    config: Config = None,
    stream: Annotated[str | None, typer.Option(metavar="NAME", help="Use this stream's settings.")] = None,
    as_json: Json = False,
) -> None:
    """Replay a file without a database and print a summary."""
    from driftband.analysis.simulation import simulate_runs, with_joint
    from driftband.analysis.summary import summarize
    from driftband.model.config import load, stream_settings, to_total
    from driftband.tables.hubverse import lengthen
    from driftband.tables.results import check_destination, check_format, write_results

    loaded = load(config)
    settings = stream_settings(loaded.stream(stream), method=method, levels=level or None, timezone=timezone)
    asked = _quantiles(quantiles) if quantiles is not None else "hub" if long and not settings.quantiles else None
    answers = {"sides": sides, "quantiles": asked, "totals": None if total is None else to_total(total)}
    settings = stream_settings(settings, **answers, integer=integer or None, per_class=per_class or None)
    if long and not out:
        raise typer.BadParameter("it is a form of --out; name that file too", param_hint="--long")
    if stream and stream not in loaded.streams and loaded.stream(stream) is loaded.defaults:
        typer.echo(f"driftband: the settings have no stream {stream!r}, so the defaults apply", err=True)
    for destination, source in product(filter(None, [out, report]), filter(None, [file, reading.outcomes])):
        check_destination(destination, source)
    if out:
        check_format(out)
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter("name a file that ends in .html", param_hint="--report")

    history = reading.read(file, with_joint(settings) if joint else settings)
    settings = with_joint(settings, history) if joint else settings
    with progress_bar("Replaying", len(history.order.events), long=_is_long(file)) as advance, compile_progress():
        result = simulate_runs(history, settings, only_total=total is not None, progress=advance)
    if out:
        with progress_bar("Writing", long=_is_long(file)):
            write_results(out, result.history.columns, result.columns(), lengthen if long else None)
    summary = summarize(result)
    comparisons = _compare(result) if report or compare else []
    if report:
        from driftband.report.document import write_report

        write_report(report, stream or file.name, result, summary, comparisons)
    if as_json:
        print_json(summary.to_dict() | ({"comparisons": comparisons} if compare else {}))
    else:
        say("\n\n".join(map(str, [summary, *(comparisons if compare else [])])))


def import_file(
    options: OnEither,
    file: File,
    reading: Reading,
    stream: Annotated[str, typer.Option(metavar="NAME", help="The stream to fill. It is created if it is new.")],
    revise: Annotated[bool, typer.Option("--revise", help="Correct outcomes that have changed.")] = False,
    keep_outcomes: Annotated[
        bool, typer.Option("--keep-outcomes", help="Leave the stream's outcomes where the file's differ.")
    ] = False,
) -> None:
    """Replay a file into the service or a ledger, which ends up calibrated. It is safe to interrupt and run again."""
    with options.client("fill") as client:
        history = reading.read(file, client.settings(stream))
        with progress_bar("Importing", len(history.order.steps)) as advance:
            imported = client.import_frame(
                stream, history, revise=revise, keep_outcomes=keep_outcomes, progress=advance
            )
    options.show(imported, str(imported))


def _quantiles(text: str) -> list[float] | str:
    try:
        return text if text == "hub" else list(map(float, text.split(",")))
    except ValueError:
        raise typer.BadParameter(
            "give levels with commas between, as in 0.1,0.5,0.9", param_hint="--quantiles"
        ) from None


def _compare(result: "Simulation") -> list["Comparison"]:
    from driftband.analysis.comparison import METHODS, compare

    with progress_bar("Comparing methods", len(METHODS)) as advance:
        return compare(result, advance)


def _column_names(pairs: list[str] | None) -> dict[str, str]:
    names: dict[str, str] = {}
    for field, equals, name in (pair.partition("=") for pair in pairs or ()):
        if not equals or names.setdefault(field, name) != name:
            raise typer.BadParameter("give each field once, as in prediction=forecast", param_hint="--column")
    return names


def _is_long(file: Path) -> bool:
    return os.path.isfile(file) and file.stat().st_size > _LONG_BYTES  # noqa: PTH113 (Path.is_file can raise.)
