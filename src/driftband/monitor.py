"""The engine in the user's own process: predict, observe, save and load."""

import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import msgspec

from driftband import monitor_file
from driftband.engine.alarms.signals import OverdueFigures
from driftband.engine.issued import COVERED
from driftband.model.alarms import ACCEPTABLE, ENGINE_ALARMS
from driftband.model.config import stream_settings, to_total
from driftband.model.errors import InputError, SettingsError
from driftband.model.records import Outcome, Prediction, to_records
from driftband.model.rows import Row, gather, is_frame, to_path, to_rows
from driftband.model.settings import Span, Step, StreamSettings
from driftband.model.voids import to_void, with_void
from driftband.stream import corrections, ingest, totals
from driftband.stream.columns import from_structs, to_outcomes, to_predictions
from driftband.stream.deduplicate import Revise
from driftband.stream.memory import MonitorStore, to_stored
from driftband.stream.replies import Reply, chances, incomplete_runs, replies
from driftband.stream.single import SingleRows
from driftband.stream.stored import PENDING, Stored
from driftband.stream.tally import share

if TYPE_CHECKING:
    from driftband.importing import Imported


class Monitor:
    """One stream, with no service and no database. The same events in the same order give the service's intervals.

    Keywords such as `method` and `levels` are a stream's settings. Rows are one dict, a list of dicts, or a pandas
    or polars frame. The last `remember` settled targets are kept, so that a repeat is recognised. At least the
    last half of them can be revised or voided. Threads may share a monitor.

    >>> monitor = Monitor(method="rolling")
    >>> for error in range(1, 11):
    ...     _ = monitor.predict(id=error, prediction=0), monitor.observe(id=error, outcome=error)
    >>> monitor.predict(id="next", prediction=0)["intervals"]
    [{'level': 0.9, 'lower': -10.0, 'upper': 10.0}]
    """

    def __init__(self, settings: StreamSettings | None = None, *, remember: int = 100_000, **values: Any) -> None:
        if not isinstance(remember, int) or remember < 0:
            raise SettingsError("`remember` is a number of targets, from 0")
        self.settings = msgspec.structs.replace(stream_settings(settings, **values), source=None)
        self._lock = threading.Lock()
        self._use(MonitorStore(self.settings, remember))

    def predict(self, data: Any = None, /, **fields: Any) -> Any:
        """Intervals or sets, in the form of the rows given. A row with neither `id` nor `time` is given an id.

        Beside a frame, keywords are the options that `backtest` takes for reading one.
        """
        if data is not None and is_frame(data):
            return self._predict_frame(data, fields)
        data = gather(data, fields)
        with self._lock:
            if type(data) is dict and (reply := self._single.predict(data)):
                return reply
            if (one := _only_row(data)) and (reply := self._single.predict(one)):
                return [reply]
            batch = to_predictions(to_records(to_rows(data), Prediction), self.settings.timezone, self._store.head.kind)
            with self._change() as store:
                listed = self._replies(ingest.predict(store, batch)) if len(batch) else []
            if one or isinstance(data, Mapping):
                self._single.took(one or data)
            return msgspec.to_builtins(listed[0] if isinstance(data, Mapping) else listed)

    def observe(self, data: Any = None, /, *, revise: bool = False, **fields: Any) -> Row:
        """Settle outcomes, and return how many were `stored`, `duplicates` and `unmatched`. An unmatched one waits.

        `revise` corrects outcomes sent earlier, and the monitor learns again all that has settled since.
        """
        data = data if data is not None and is_frame(data) else gather(data, fields)
        with self._lock:
            if (one := data if type(data) is dict else _only_row(data)) and (receipt := self._single.observe(one)):
                return receipt
            with self._change() as store:
                if is_frame(data):
                    from driftband.tables import frames, outcomes

                    table, hints = frames.read_frame(data, fields)
                    classes = sorted(store.names["probabilities"])
                    batch, rows, _ = outcomes.read_outcomes(table, self.settings, store.head.kind, hints, classes)
                    with table.locating({}, rows):
                        stored, unmatched, _, void = store.observe(batch, revise)
                else:
                    batch = to_outcomes(to_records(to_rows(data), Outcome), self.settings.timezone, store.head.kind)
                    stored, unmatched, _, void = store.observe(batch, revise)
        receipt = {"stored": int(stored.sum()), "duplicates": int((~stored).sum()), "unmatched": int(unmatched.sum())}
        return with_void(receipt | {"void": int(void.sum())}, "outcome")

    def import_frame(
        self, data: Any, /, *, revise: bool = False, keep_outcomes: bool = False, **options: Any
    ) -> "Imported":
        """Replay the history in a frame or a file, with the keywords of `Client.import_frame`."""
        from driftband import importing, loading

        differing, history = Revise.of(revise, False, keep_outcomes), loading.to_history(data, self.settings, options)
        with self._lock:
            imported = importing.into_monitor(self._change, history, self.settings, differing)
            self._record_step(history.columns.find_step(self.settings))
        return imported

    def void(self, **request: Any) -> Row:
        """Mark rows as a mistake, with the keywords of `Client.void`. It cannot be taken back."""
        void = to_void(request)
        with self._lock, self._change() as store:
            voided = corrections.void(store, void)
        return {"predictions": voided.predictions, "outcomes": voided.outcomes, "dry_run": void.dry_run}

    def exceedance(self, value: float, **wanted: Any) -> list[Row]:
        """Pending predictions in order of issue, each with the `probability` that its outcome is above the value.

        Keywords choose among them: `series`, `id`, `time`, `horizon` and `model`.
        """
        if unknown := sorted(wanted.keys() - {"series", "id", "time", "horizon", "model"}):
            raise InputError("choose by `series`, `id`, `time`, `horizon` or `model`", field=unknown[0])
        example = to_predictions(to_records(to_rows(wanted), Prediction), self.settings.timezone, checked=False)
        with self._lock, self._change() as store:
            entries = (entry for entry in store.entries.values() if entry.position == PENDING and not entry.void)
            stored = to_stored(sorted(entries, key=lambda entry: entry.number))
        for field in wanted:
            stored = stored[getattr(stored.predictions, field) == getattr(example, field)]
        return list(msgspec.to_builtins(chances(stored, {0: self.settings}, self.settings, value)))

    def status(self, total: tuple[int, int] | None = None) -> Row:
        """Counts, coverage at each level and the alarms firing, under the names that the service uses.

        With `total`, they are those of the total over that range of horizons.
        """
        with self._lock, self._change() as store:
            store.flush()
            if total is not None:
                if (total := to_total(total)) not in self.settings.totals:
                    raise InputError(f"this monitor's totals are {list(self.settings.totals)}", field="total")
                store = store.total(Span(*total))
            head, engine, levels = store.head, store.engine() if store.head.kind else None, []
            overdue = engine.overdue.figures() if engine else OverdueFigures(0, 0.0)
            for level in self.settings.levels:
                covered, recent = int(store.tallies[level].verdicts[COVERED]), store.tallies[level].recent()
                judged = int(store.tallies[level].verdicts.sum())  # With joint bands, these are runs.
                overall = {"level": level, "covered": covered, "coverage": share(covered, judged)}
                overall["worst_case_coverage"] = overdue.worst_case(covered, judged)
                levels.append(overall | {"recent_coverage": recent.coverage, "recent_width": recent.width})
            firing = {change.alarm for change in engine.firing()} if engine else set()
            tally, by_class = (engine.quantiles, engine.classes) if engine else (None, None)
            quantiles = {"quantiles": msgspec.to_builtins(tally and tally.figures())} if self.settings.quantiles else {}
            classes = {"classes": by_class.classes(), "empty_sets": by_class.empty_sets()} if by_class else {}
            lacking = msgspec.to_builtins(incomplete_runs(store, store.settings))
            incomplete = {"incomplete": lacking} if store.settings.totals else {}
            return {
                "method": self.settings.method,
                "predictions": head.predictions,
                "settled": head.counted,
                "pending": head.predictions - head.counted,
                "overdue": overdue.outstanding,
                "unmatched": head.unmatched,
                "levels": levels,
                "alarms": [name for name in ENGINE_ALARMS if name in firing],
                "missing_labels": engine.latest().watch.missing_labels() if engine else [],
                "calibration": engine.latest().calibrator.method.describe() if engine else {},
                **quantiles,
                **msgspec.to_builtins(classes),
                **incomplete,
            }

    def accept(self, alarm: str = "drift") -> None:
        """Take what the alarm has found as usual, so that it stops firing."""
        if alarm not in (choices := [name for name in ENGINE_ALARMS if name in ACCEPTABLE]):
            raise InputError("choose " + " or ".join(f"`{name}`" for name in choices), field="alarm")
        with self._lock, self._change() as store:
            if store.head.kind:
                store.accept(alarm)

    def save(self, path: str | PathLike[str]) -> None:
        """Write everything, pending predictions included, to one file. It holds data only, never code."""
        with self._lock, self._change() as store:
            monitor_file.write(to_path(path), store)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """A monitor that goes on exactly as the saved one would have."""
        store = monitor_file.read(to_path(path))
        monitor = cls(store.settings, remember=store.remember)
        monitor._use(store)
        return monitor

    def _replies(self, stored: Stored) -> list[Reply]:
        return replies(stored, {0: self.settings}, totals.issued_with(self._store, stored))

    def _use(self, store: MonitorStore) -> None:
        self._store, self._single = store, SingleRows(store)

    def _change(self) -> AbstractContextManager[MonitorStore]:
        self._single.flush()
        return self._store.change()

    def _record_step(self, step: Step | None) -> None:
        if step:
            self.settings = self._store.settings = msgspec.structs.replace(self.settings, step=str(step))

    def _predict_frame(self, frame: Any, options: Row) -> Any:
        from driftband.tables.frames import RECENT_ROWS, Forecasts
        from driftband.tables.results import reply_columns

        forecasts = Forecasts(frame, options)
        with self._lock, self._change() as store:
            if forecasts.needs_recent(self.settings) and store.entries:
                series = store.entries[next(reversed(store.entries))].row.series
                rows = (entry.row for entry in reversed(store.entries.values()) if entry.row.series == series)
                forecasts.recent = from_structs(list(islice(rows, RECENT_ROWS)))
            forecasts.models = store.engine().models if store.head.kind else ()
            read = forecasts.read(self.settings)
            if not len(batch := read.predictions):
                return forecasts.with_columns([], self.settings, None)
            with read.table.locating(read.mapping.columns):
                stored = ingest.predict(store, batch)
            self._record_step(forecasts.new_step)
            added = reply_columns(stored, {0: self.settings}, totals.issued_with(store, stored))
        return forecasts.with_columns([added], self.settings, stored.predictions.id if batch.keyless().any() else None)


def _only_row(data: Any) -> Row | None:
    return data[0] if type(data) is list and len(data) == 1 and type(data[0]) is dict else None
