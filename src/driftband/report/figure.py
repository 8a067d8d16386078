"""One band of a backtest as a Plotly figure, for a notebook."""

import html
from typing import Any

import numpy as np
from plotly import graph_objects

from driftband.analysis.charts import fan_of, rows_before
from driftband.analysis.simulation import Simulation
from driftband.model.errors import InputError
from driftband.model.fields import NO_HORIZON
from driftband.model.records import class_name
from driftband.model.settings import percent
from driftband.report.document import chart_of, has_runs, places, totals_in_words
from driftband.tables.table import listed, quote
from driftband.tables.zones import to_wall

_BLUE, _SHADE, _GREY, _RED = "#2a6fdb", "rgba(42, 111, 219, 0.18)", "#555", "#d1342f"


def band_figure(result: Simulation, series: Any, horizon: Any, model: Any, level: Any) -> Any:
    batch, levels = result.history.predictions, list(map(percent, result.settings.levels))
    rows, title = np.arange(len(batch)), []
    picks = {"model": model, "series": series, "horizon": horizon}
    if of_run := horizon is None and has_runs(result):
        del picks["horizon"]
    for field, wanted in picks.items():
        values = getattr(batch, field)[rows]
        choices = {str(value): value for value in sorted(set(values.tolist()))}
        chosen = choices[_choose(field, wanted, list(choices))]
        rows = rows[values == chosen]
        title += [f"{field} {chosen}"] * (chosen not in ("", NO_HORIZON))
    asked = percent(level) if isinstance(level, float) and 0 < level < 1 else level
    index = levels.index(_choose("level", asked, levels[::-1]))

    (axis, at), before, zone = places(result), rows[:0], result.settings.timezone
    totals = []
    if of_run:
        issued_at = batch.issued_at[rows]
        steps = np.flatnonzero(issued_at == issued_at.max())
        before, rows = rows[rows_before(at[rows], steps)], rows[steps]
        totals = ["{}<b>{}</b>{}".format(*words) for words in totals_in_words(result, rows, at, index)]
        title.append(f"issued {to_wall(batch.issued_at[rows[:1]], zone).view('M8[us]')[0].astype('M8[m]')}")
    rows = rows[np.argsort(at[rows], kind="stable")]
    chart = chart_of(result, rows, at, index)
    x = to_wall(batch.axis_times()[rows], zone).view("M8[us]") if axis == "time" else chart.at
    figure = graph_objects.Figure(layout={"template": "plotly_white", "hovermode": "x unified"})
    figure.update_layout(
        title={"text": html.escape(", ".join(title)), "subtitle": {"text": "<br>".join(totals)}},
        xaxis_title=zone * (axis == "time"),
    )
    if batch.kind == "number":
        # An open side is drawn at the prediction, and an unbounded interval has no band.
        lower, upper = (np.where(np.isfinite(end), end, chart.prediction) for end in (chart.lower, chart.upper))
        shown, edge = ~chart.unbounded, {"mode": "lines", "line": {"width": 0, "color": _BLUE}}
        figure.add_scatter(x=x[shown], y=lower[shown], name="Lower bound", showlegend=False, **edge)
        name = f"{levels[index]}% {'joint band' if result.settings.joint else 'interval'}"
        figure.add_scatter(x=x[shown], y=upper[shown], name=name, fill="tonexty", fillcolor=_SHADE, **edge)
        for quantile, values in zip(fan_of(result.settings.quantiles), chart.quantiles.T, strict=True):
            line = {"color": _BLUE, "width": 1, "dash": "dot"}
            figure.add_scatter(x=x, y=values, name=f"{percent(quantile)}% quantile", mode="lines", line=line)
        figure.add_scatter(x=x, y=chart.prediction, name="Prediction", mode="lines", line={"color": _BLUE})
    else:
        figure.update_layout(yaxis_title="Probability of the true class")
    dot, cross = {"size": 4, "color": _GREY}, {"size": 7, "color": _RED, "symbol": "x"}
    for name, flags, marker in (("Covered", chart.covered, dot), ("Missed", chart.missed, cross)):
        figure.add_scatter(x=x[flags], y=chart.outcome[flags], name=name, mode="markers", marker=marker)
    if len(before):
        past = {"x": to_wall(batch.time[before], zone).view("M8[us]"), "y": result.history.outcomes[before]}
        figure.add_scatter(**past, name="Recent outcomes", mode="lines+markers", line={"color": _GREY, "width": 1})
    return figure


def _choose(field: str, wanted: Any, choices: list[str]) -> str:
    if wanted is not None and class_name(wanted) not in choices:
        given = [choice for choice in choices if choice not in ("", str(NO_HORIZON))]
        raise InputError(f"there is no {field} {quote(wanted)}; there are {listed(given) or 'none'}")
    return choices[0] if wanted is None else class_name(wanted)
