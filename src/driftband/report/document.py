"""A backtest as one HTML file that needs no network, and what that says as data for its script."""

import base64
import hashlib
import html
import re
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from driftband.analysis import charts, sampling_band
from driftband.analysis.charts import Axis, Band, ChartRows, Mark, Outlook, Points, Words
from driftband.analysis.comparison import Comparison
from driftband.analysis.counted import dispersion, on_last_steps, steps_in
from driftband.analysis.sampling_band import Group, Groups, Headline, describe, worst_groups
from driftband.analysis.simulation import Simulation
from driftband.analysis.summary import Episode, Summary, group_columns
from driftband.engine.answers import open_runs
from driftband.engine.arrays import Array, Floats, Integers, Texts, factorize, group, keyed, members, texts, varies
from driftband.engine.batch import Predictions
from driftband.engine.issued import COVERED, UNJUDGED, Verdicts
from driftband.model.fields import NO_HORIZON, NO_TIME, Kind
from driftband.report import STATIC, plotly_script
from driftband.tables.atomic import replacing

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
MOST_BANDS = 300  # Combinations of series and horizon.
MOST_ROWS = 50_000  # Kept in full over all bands and levels, at about 100 bytes each.
MOST_RUNS = 300  # Over all series.


def write_report(path: Path, name: str, result: Simulation, summary: Summary, comparisons: list[Comparison]) -> None:
    """`name` is the report's title, such as the name of the file that was backtested."""
    name = name.encode(errors="replace").decode()  # A file's name need not be Unicode.
    shown = content(name, result, summary, comparisons)
    # A browser hashes a script after it has evened out the line ends.
    plotly = plotly_script().decode().replace("\r\n", "\n")
    script = "".join(_modules("report.js", {}).values())
    text = [*(str(level.sentence) for level in shown.levels), str(summary), *map(str, comparisons)]
    page = _read("report.html").format(
        title=html.escape(name),
        hashes=" ".join(map(_hash, (plotly, script))),
        icon=base64.b64encode(_read("icon.svg").encode()).decode(),
        style=_read("style.css"),
        text=html.escape("\n\n".join(text)),
        content=msgspec.json.encode(shown).decode().replace("<", "\\u003c"),  # So no text can close the element.
        plotly=plotly,
        script=script,
    )
    with replacing(path) as file:
        file.write(page.encode())


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module after all that it imports, written to share one scope: a file on disk cannot import."""
    source = _read(name)
    for imported in _IMPORT.findall(source):
        if imported not in found:
            _modules(imported, found)
    found[name] = re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)
    return found


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


class Drawn(Struct):
    """The band of one series and horizon. If it is thinned, `detail` has its latest rows in full, to zoom into."""

    series: str
    horizon: int | None
    band: Band
    detail: Points | None


class AtLevel(Struct):
    sentence: Headline
    width: float | None
    bands: list[Drawn]
    coverage: charts.RollingCoverage
    widths: charts.Widths
    groups: list[Groups]
    comparison: Comparison
    runs: dict[str, list[Outlook]]  # The latest of each series that has a band, newest first.


class Content(Struct):
    name: str
    kind: Kind
    sides: str
    timezone: str
    axis: Axis
    span: tuple[float, float]
    bands: int  # How many there are; each level holds some of them.
    summary: Summary
    periods: list[charts.Period]
    marks: list[Mark]
    joint: bool
    quantiles: list[float]  # Those that the charts draw.
    levels: list[AtLevel]


def content(name: str, result: Simulation, summary: Summary, comparisons: list[Comparison]) -> Content:
    batch = result.history.predictions
    (axis, at), (_, known_at) = places(result), result.history.times()

    def place(settled: int) -> float:
        """By when the outcome was known, as the summary dates it."""
        row = result.settled[settled - 1]
        return float(known_at[row] / 1000 if axis == "time" and known_at[row] != NO_TIME else at[row])

    periods = [
        charts.Period(episode.alarm, episode.summary, place(episode.started), episode.ended and place(episode.ended))
        for episode in summary.episodes
    ]
    levels = [_level(result, summary, index, at, comparison) for index, comparison in enumerate(comparisons)]
    span = float(at.min()), float(at.max())
    sides, zone = result.settings.sides, result.settings.timezone
    marks, fan = _marks(result, axis, at), charts.fan_of(result.settings.quantiles)
    joint = bool((result.parent or result).settings.joint)
    bands = len(group([batch.model, batch.series, batch.horizon], len(batch))[1])
    return Content(name, batch.kind, sides, zone, axis, span, bands, summary, periods, marks, joint, fan, levels)


def _names(batch: Predictions) -> Texts:
    """Of each row's series, with its model."""
    return texts(batch.model + np.where((batch.model == "") | (batch.series == ""), "", ": ") + batch.series)


def _marks(result: Simulation, axis: Axis, at: Floats) -> list[Mark]:
    codes, models = factorize(result.history.predictions.model.tolist())
    starts = np.full(len(models), np.inf)
    np.minimum.at(starts, codes, at)
    marks = [
        charts.new_model(name, start)
        for name, start in zip(models, starts.tolist(), strict=True)
        if start > starts.min()
    ]
    if axis == "time":
        marks += charts.set_aside(result.set_aside, result.settings.timezone)
    return sorted(marks, key=lambda mark: mark.start)


def places(result: Simulation) -> tuple[Axis, Floats]:
    """Where each prediction stands on a chart's axis."""
    batch, events = result.history.predictions, result.history.order.events
    times = batch.axis_times()
    if (times != NO_TIME).all() and times.min() < times.max():
        return "time", times / 1000
    return "row", np.argsort(events[events >= 0]).astype(np.float64)


def _level(result: Simulation, summary: Summary, index: int, at: Floats, comparison: Comparison) -> AtLevel:
    verdicts, order, level = result.verdicts[:, index], np.argsort(at, kind="stable"), comparison.level
    chart, steps, unit = chart_of(result, order, at, index), steps_in(result), charts.unit_of(result.settings)
    counted, figures = on_last_steps(verdicts, steps), summary.levels[index]
    counts = charts.count_verdicts(replace(chart, verdict=counted[order]))
    firing = [one for one in summary.episodes if one.ended is None]
    spread = dispersion(result.history.predictions, steps[:, -1], counted[steps[:, -1]])
    widest = max(spread, sampling_band.dispersion(counts.settled, counts.missed))  # As its chart has it.
    sentence = describe(level, len(steps), figures.coverage, True, figures.unbounded or 0, widest, firing, unit)
    bands = _bands(chart, result.history.predictions[order], MOST_ROWS // len(result.settings.levels))
    groups = [
        _groups(result, by, values, verdicts if by == "horizon" else counted, level, firing)
        for by, values in group_columns(result).items()
        if varies(values)
    ]
    runs = _runs(result.parent or result, index, {band.series for band in bands})
    coverage = charts.rolling_coverage(counts, level, unit, spread)
    return AtLevel(sentence, figures.width, bands, coverage, charts.mean_widths(chart), groups, comparison, runs)


def chart_of(result: Simulation, rows: Integers, at: Floats, index: int) -> ChartRows:
    """These rows at one level. `at` has the places of all."""
    history, settings = result.history, result.settings
    fan = list(map(settings.quantiles.index, charts.fan_of(settings.quantiles)))
    settled = result.verdicts[rows, index] != UNJUDGED
    batch, issued = history.predictions[rows], result.issued[rows]
    return ChartRows.of(at[rows], settled, batch, issued, index, history.outcomes[rows], settings.sides, fan)


def _groups(
    result: Simulation, by: str, values: Array, verdicts: Verdicts, level: float, firing: list[Episode]
) -> Groups:
    codes, names = factorize(None if value in ("", NO_HORIZON) else value for value in values.tolist())
    pending = (result.verdicts[:, 0] == UNJUDGED) & (by != "class")  # A pending row has no class yet.
    flags = verdicts != UNJUDGED, verdicts == COVERED, pending, result.overdue & pending
    counts = zip(*(np.bincount(codes[own], minlength=len(names)).tolist() for own in flags), strict=True)
    groups = [Group(name, *own) for name, own in zip(names, counts, strict=True) if any(own)]
    judged = result.settled[verdicts[result.settled] != UNJUDGED]
    judged_codes = codes[judged]

    def spread(one: Group) -> float:
        rows = judged[judged_codes == names.index(one.value)]
        return dispersion(result.history.predictions, rows, verdicts[rows])

    unit = charts.unit_of(result.settings, single_steps=by == "horizon")
    return Groups(by, unit, len(groups), worst_groups(by, groups, level, firing, spread))


def has_runs(result: Simulation) -> bool:
    """Whether the history holds forecasts of numbers, in runs of several steps."""
    batch = result.history.predictions
    is_dated = (batch.issued_at != NO_TIME).all() and (batch.time != NO_TIME).all()
    return bool(batch.kind == "number" and is_dated and charts.has_runs(batch.issued_at, batch.horizon))


def _runs(result: Simulation, index: int, wanted: set[str]) -> dict[str, list[Outlook]]:
    """The latest of each of these series, newest first."""
    if not has_runs(result):
        return {}
    batch, (_, at), found = result.history.predictions, places(result), {name: list[Outlook]() for name in wanted}
    codes, names = factorize(_names(batch).tolist())
    for name, rows in zip(names, members(codes), strict=True):
        if name in wanted:
            rows = rows[np.argsort(at[rows], kind="stable")]
            for issued in np.unique(batch.issued_at[rows])[::-1][: min(MOST_RUNS // len(wanted), 30)].tolist():
                steps = np.flatnonzero(batch.issued_at[rows] == issued)
                before, own = rows[charts.rows_before(at[rows], steps)], rows[steps]
                past, totals = (at[before], result.history.outcomes[before]), totals_in_words(result, own, at, index)
                found[name].append(charts.outlook(issued, chart_of(result, own, at, index), *past, totals))
    return found


def totals_in_words(result: Simulation, steps: Integers, at: Floats, index: int) -> list[Words]:
    """Those of the run that has these rows."""
    found = []
    for span, last, total in result.totals:
        if len(own := np.flatnonzero(np.isin(last, steps))):
            summed = steps[open_runs.steps_in(span, result.history.predictions.horizon[steps]) >= 0]
            chart = chart_of(total, own[-1:], at[last], index)
            found.append(charts.total_words(chart, at[summed], result.settings.levels[index], result.settings))
    return found


def _bands(chart: ChartRows, batch: Predictions, budget: int) -> list[Drawn]:
    """As many as the budget of rows allows, most misses first. Each series gets one before any gets two."""
    codes, keys = keyed([_names(batch), batch.horizon], len(batch))
    sizes, misses = np.bincount(codes), np.bincount(codes, chart.missed)
    chosen = np.lexsort((-sizes, -misses))
    firsts = chosen[group([texts([keys[code][0] for code in chosen])], len(chosen))[1]]
    chosen = np.append(firsts, chosen[~np.isin(chosen, firsts)])[:MOST_BANDS]
    chosen = chosen[: max(1, int((np.cumsum(np.minimum(sizes[chosen], charts.MOST_POINTS)) <= budget).sum()))]
    drawn = []
    for code in chosen.tolist():
        own, (series, horizon) = chart[codes == code], keys[code]
        whole = charts.band(own)
        detail = charts.points(own[-max(budget // len(chosen), 1) :]) if whole.edge else None
        drawn.append(Drawn(series, None if horizon == NO_HORIZON else horizon, whole, detail))
    return drawn
