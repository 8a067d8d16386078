"""`driftband.backtest`: a frame in, and the same kind of frame out with its summary."""

import difflib
import html
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from driftband.analysis.simulation import Simulation, simulate_runs, with_joint
from driftband.analysis.summary import Summary, breakdown, summarize
from driftband.loading import to_history
from driftband.model.config import stream_settings, to_total
from driftband.model.errors import InputError
from driftband.model.rows import is_frame
from driftband.model.settings import StreamSettings
from driftband.tables.frames import like, result_names, with_results
from driftband.tables.history import History
from driftband.tables.table import OPTIONS

if TYPE_CHECKING:
    from driftband.monitor import Monitor


class _Pair(NamedTuple):
    frame: Any
    summary: Summary


class Backtest(_Pair):
    """A backtest's `frame` and `summary`, which it also unpacks to."""

    _simulation: Simulation
    _given: tuple[History, StreamSettings]  # For a total, these are the parent stream's.

    @property
    def settings(self) -> StreamSettings:
        """The settings that were used, with the `step` that was inferred."""
        history, settings = self._given
        step = history.columns.find_step(settings)
        return stream_settings(settings, step=step and str(step))

    def monitor(self, *, remember: int = 100_000) -> "Monitor":
        """A monitor that has replayed the history, and so is calibrated for the next forecast."""
        from driftband.monitor import Monitor

        monitor = Monitor(self.settings, remember=remember)
        monitor.import_frame(self._given[0])
        return monitor

    def coverage(self, by: str | list[str] = "horizon") -> Any:
        """A frame of coverage, width and interval score for each level and `horizon`, `series`, `model` or label."""
        return like(self.frame, breakdown(self._simulation, by))

    def plot(
        self, series: Any = None, horizon: int | None = None, *, model: str | None = None, level: float | None = None
    ) -> Any:
        """A Plotly figure of one series' latest run, or of its band at one `horizon`. By default, the highest level."""
        from driftband.report.figure import band_figure

        return band_figure(self._simulation, series, horizon, model, level)

    def report(self, path: str | os.PathLike[str], *, title: str = "Backtest") -> None:
        """Write the HTML report, as `driftband backtest --report` does."""
        from driftband.analysis.comparison import compare
        from driftband.report.document import write_report

        if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError("name a file that ends in .html")
        write_report(Path(path), str(title), self._simulation, self.summary, compare(self._simulation))

    def __repr__(self) -> str:
        return f"{self.summary}\n\n{self.frame!r}"

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        return f"<pre>{html.escape(str(self.summary))}</pre>{self.frame.tail(5)._repr_html_() or ''}"


def backtest(
    frame: Any, settings: StreamSettings | None = None, *, names: str | None = None, **values: Any
) -> Backtest:
    """Replay a pandas or polars frame, or a file, of predictions and outcomes, as `driftband backtest` does.

    Keywords such as `method` and `levels` are a stream's settings. The others say how to read the frame: `columns`,
    `model`, `labels`, `features`, `lead`, `issued`, `outcomes`, `on`, `missing`, `time_format`, `decimal` and `sheet`.
    `joint=True` is over all the frame's horizons. `totals=(1, 7)` adds each run's sum to its last row, and with
    `total=(1, 7)` the result has those sums in place of the steps. With `names="nixtla"`, the bounds are named like
    `<model>-lo-90`. The frame that is given stays as it was.
    """
    total, all_horizons = values.pop("total", None), isinstance(values.get("joint"), bool) and values.pop("joint")
    known = (*OPTIONS, *StreamSettings.__struct_fields__)  # The nearest name decides which error a typo gets.
    reading = [key for key in values if difflib.get_close_matches(key, known, n=1, cutoff=0)[0] in OPTIONS]
    options, names = {key: values.pop(key) for key in reading}, result_names(names)
    settings = stream_settings(settings, **values | ({} if total is None else {"totals": to_total(total)}))
    if isinstance(frame, list):
        raise InputError("expected a pandas or polars DataFrame, not list")
    history = to_history(frame, with_joint(settings) if all_horizons else settings, options)
    settings = with_joint(settings, history) if all_horizons else settings
    result = simulate_runs(history, settings, only_total=total is not None)
    if total is not None:
        table = result.history.columns.table.frame
        frame = like(frame, table) if is_frame(frame) else table
    done = Backtest(with_results(frame, result.history.columns, result.columns(), names), summarize(result))
    done._simulation, done._given = result, (history, settings)
    return done
