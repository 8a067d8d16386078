"""Prometheus as a source. Times here count steps since 1970, so every replica and every pull evaluates the same ones.

The baselines are only a cache, which is made again from Prometheus's history after a restart. They are kept as of
`overlap` ago, and each pull runs copies of them over the steps since, so that a late sample is learned too.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from driftband.engine.arrays import Floats, Integers, texts
from driftband.engine.batch import Outcomes, Predictions
from driftband.engine.calibrator import Calibrator
from driftband.model import limits
from driftband.model.errors import InputError
from driftband.model.settings import SourceSettings, seconds
from driftband.model.times import SECOND, format_time
from driftband_daemon.base import label_sets
from driftband_daemon.sources.prometheus.api import AmbiguousError, Labels, RangeQuery
from driftband_daemon.sources.prometheus.baseline import DAYS, Baseline
from driftband_daemon.sources.source import MOST_NAMED, InterruptedPullError, Part, Queries, Reading, SourceError

HOUR, DAY = 3600, 86_400
POINTS = 100_000  # Steps times series that one query aims at.
FIRST_STEPS, MOST_STEPS = 100, 10_000  # In one query. Prometheus refuses more than 11,000.
BACKFILL_STEPS = 500  # The default backfill is two days, or this many steps if that is longer.
WARM_UP_STEPS = 100_000  # The most that the baselines read before their first prediction.
LARGEST = 1e300  # A larger value is taken as infinite, since sums of its errors would be.
CHANCE_BITS = 30  # A series is taken to repeat its samples once the odds against a coincidence are 2 to this power.

Values = dict[str, Floats]  # By series.


class _Range(NamedTuple):
    first: int
    steps: int
    outcomes: Values
    predictions: Values
    scales: Values


class PrometheusSource:
    def __init__(self, settings: SourceSettings) -> None:
        self._settings, self._queries = settings, Queries(settings.timeout)
        self._step = round(settings.step_seconds() * 1000) * 1000
        self._overlap = max(self._steps(settings.overlap_seconds()), 1)
        default = max(self._steps(2 * DAY), BACKFILL_STEPS)
        self._backfill = self._steps(seconds(settings.backfill)) if settings.backfill else default
        self._baselines: dict[str, Baseline] = {}
        self._learned: int | None = None  # The last step that the baselines have seen.
        self._count, self._most = FIRST_STEPS, MOST_STEPS  # Steps in the next query, and in any of this pull.
        self._works = False  # Whether the expression has given any value in this pull.
        self._labels: dict[str, Labels] = {}
        self._repeating: dict[str, str] = {}  # The series that are left out, with the reason.
        self._checked_at = 0

    def sweeps(self) -> list[tuple[float, float]]:
        settings = self._settings
        width = seconds(settings.sweep) if settings.sweep else max(6 * HOUR, 10 * settings.step_seconds())
        return [(width, min(120 * settings.interval_seconds(), HOUR))] if width > settings.overlap_seconds() else []

    def read(self, reading: Reading) -> Iterator[Part]:
        cursor, last = reading.progress.cursors.get("outcomes"), self._last_step(reading.now)
        self._most, self._works, self._labels = MOST_STEPS, False, {}
        if not 0 <= reading.now - self._checked_at < HOUR * SECOND:
            self._find_repeats(reading, last)
        reading.add_problems(0, list(self._repeating.values()), [(name, "") for name in self._repeating])
        if reading.sample:
            yield from self._parts(reading, {}, last - FIRST_STEPS + 1, last, last - FIRST_STEPS + 1)
            if not reading.rows:
                reading.add_problems(0, [f"The `outcomes` query returns nothing for the last {FIRST_STEPS} steps."])
        elif reading.sweep is not None and cursor is not None:
            # A sweep only fills gaps, so it starts with fresh baselines and does not read weeks of history for them.
            first = max(cursor - reading.sweep, cursor - self._backfill * self._step) // self._step
            yield from self._parts(reading, {}, first, cursor // self._step, first)
        else:
            yield from self._advance(reading, None if cursor is None else min(cursor // self._step, last), last)

    def _advance(self, reading: Reading, cursor: int | None, last: int) -> Iterator[Part]:
        """Read from `overlap` before the cursor up to the present, however long ago that was."""
        shown = start = last - self._backfill if cursor is None else cursor - self._overlap + 1
        if not self._settings.predictions:
            shown += cursor is None  # As in a sweep, the first step is there to predict the second from.
            start -= min(max(self._steps(DAYS * DAY), FIRST_STEPS), WARM_UP_STEPS)
        if cursor is not None and self._learned is not None and start <= self._learned <= min(cursor, last - 1):
            start = self._learned + 1
        else:
            self._baselines = {}
        self._learned = start - 1
        settled = max(last - self._overlap, start - 1)  # Samples are taken not to change up to here.
        yield from self._parts(reading, self._baselines, start, settled, shown)
        copies = {name: baseline.branch() for name, baseline in self._baselines.items()}
        yield from self._parts(reading, copies, settled + 1, last, shown, ahead=True)
        reading.progress.long_series = dict(islice(self._labels.items(), limits.BANDS))

    def _parts(
        self,
        reading: Reading,
        baselines: dict[str, Baseline],
        first: int,
        last: int,
        shown: int,
        *,
        ahead: bool = False,
    ) -> Iterator[Part]:
        """The steps from `first` to `last`. Those before `shown` only teach the baselines.

        With `ahead`, the last part also predicts the step after `last`.
        """
        for found in self._ranges(reading, first, last, shown):
            end = found.first + found.steps
            for name in self._repeating:
                found.outcomes.pop(name, None)
            if not self._settings.predictions:
                self._predict(baselines, found, ahead and end > last)
            if baselines is self._baselines:
                self._learned = end - 1
            if end > shown:
                yield self._part(reading, found, max(shown - found.first, 0))
                cursor = (end - 1) * self._step
                reading.progress.cursors["outcomes"] = max(cursor, reading.progress.cursors.get("outcomes", cursor))

    def _predict(self, baselines: dict[str, Baseline], found: _Range, ahead: bool) -> None:
        for name in found.outcomes.keys() - baselines.keys():
            baselines[name] = Baseline(self._step)
        gone = found.first - max(self._steps(DAY), FIRST_STEPS)
        for name, baseline in list(baselines.items()):
            values = np.append(found.outcomes.get(name, np.full(found.steps, np.nan)), [np.nan] * ahead)
            predictions, scales = baseline.run(found.first, values)
            if name in found.outcomes:
                found.outcomes[name], found.predictions[name], found.scales[name] = values, predictions, scales
            elif baseline.last_step < gone:
                del baselines[name]

    def _part(self, reading: Reading, found: _Range, skip: int) -> Part:
        """Only steps that have both values are taken, and the prediction for the next step of a series that goes on."""
        first, count, outcomes, predictions, scales = found
        if "" in predictions and "" not in outcomes:  # One prediction without labels serves every series.
            predictions = dict.fromkeys(outcomes, predictions[""])
        names = sorted(outcomes.keys() & predictions.keys())
        if outcomes and predictions and not names:
            pair = f"{min(predictions) or '{}'} and {min(outcomes) or '{}'}"
            reading.add_problems(0, [f"`predictions` and `outcomes` have no label set in common; they start {pair}"])
        happened, expected = (
            np.array([values[name] for name in names]).reshape(len(names), -1 if names else count).T
            for values in (outcomes, predictions)
        )
        known = ~np.isnan(happened) & ~np.isnan(expected)
        known[:skip] = False
        issued = known.copy()
        issued[count:] = ~np.isnan(happened[count - 1])
        (issue_steps, issue_series), (known_steps, known_series) = np.nonzero(issued), np.nonzero(known)
        series, times = texts(names), (first + np.concatenate([issue_steps, known_steps])) * self._step
        split = len(issue_steps)
        columns = {"series": series[issue_series], "time": times[:split], "prediction": expected[issued]}
        if scales:
            scale = np.array([scales[name] for name in names]).T[issued]
            columns |= {"horizon": np.ones(split, np.int64), "prediction_scale": scale}
        made = Predictions.of(split, **columns)
        _check_suits(reading, made)
        seen = Outcomes.of(len(known_steps), series=series[known_series], time=times[split:], outcome=happened[known])
        order = np.argsort(times, kind="stable")  # Within a step, the predictions come first.
        steps = np.concatenate([np.arange(split), ~np.arange(len(seen))])[order]
        at = times[order] - np.where(steps >= 0, self._step, 0)
        reading.rows += sum(int(np.count_nonzero(~np.isnan(values[skip:]))) for values in outcomes.values())

        def refuse(bad: Integers, field: str | None, problem: str) -> None:
            row = made[bad[:1]] if bad[0] >= 0 else seen[~bad[:1]]
            text = _named(row.series[0], int(row.time[0]), f"`{field}` {problem}")
            reading.add_problems(len(bad), [text], [(row.series[0], "")])

        return Part(made, seen, steps, at, at, refuse, recomputed=True, final_until=reading.progress.edited_at)

    def _ranges(self, reading: Reading, first: int, last: int, shown: int) -> Iterator[_Range]:
        """As many steps at a time as suit the number of series and the server.

        After any failure one step is tried. If that works, the range was too long or held a bad step.
        """
        while first <= last:
            count = min(self._count, last - first + 1)
            try:
                found = self._range(reading, first, count, shown)
            except SourceError as error:
                self._count = 1
                if count > 1:
                    self._most = self._most if isinstance(error, AmbiguousError) else count // 2
                    continue
                if not isinstance(error, AmbiguousError):
                    raise
                # An expression that fails at the newest step too is wrong, and the cursor must wait until it is mended.
                if not self._works:
                    newest = self._last_step(reading.now)
                    self._range(reading, newest, 1, newest + 1)
                if first >= shown:
                    text = f"the step at {format_time(first * self._step)}: {error}"
                    reading.add_problems(1, [text] * (len(reading.problems) < MOST_NAMED))
                found = _Range(first, 1, {}, {}, {})
            else:
                self._count = max(min(POINTS // max(len(found.outcomes), 1), 4 * self._count, self._most), 1)
            yield found
            first += count

    def _range(self, reading: Reading, first: int, count: int, shown: int) -> _Range:
        outcomes = self._query(reading, "outcomes", first, count, shown)
        predictions = self._query(reading, "predictions", first, count, shown) if self._settings.predictions else {}
        self._works |= bool(outcomes)
        return _Range(first, count, outcomes, predictions, {})

    def _find_repeats(self, reading: Reading, last: int) -> None:
        """Prometheus answers each step with the latest sample. Repeats are easy to predict, and flatter coverage."""
        series: Values = {}
        first = last - BACKFILL_STEPS + 1
        for found in self._ranges(reading, first, last, last + 1):
            for name, values in found.outcomes.items():
                whole = series.setdefault(name, np.full(BACKFILL_STEPS, np.nan))
                whole[found.first - first :][: found.steps] = values
        self._repeating = {}
        for name, values in sorted(series.items()):
            if (period := _period(values)) > 1:
                step = period * self._settings.step_seconds()
                cure = f'set step = "{step:g}s"' if step % 60 else f'set step = "{step // 60:g}m"'
                problem = f"has a new sample only every {period} steps, and a repeat is no outcome; {cure}"
                self._repeating[name] = f"the series {name or '{}'} {problem}"
        if 2 * len(self._repeating) > len(series):
            raise SourceError(next(iter(self._repeating.values())))
        self._checked_at = reading.now

    def _query(self, reading: Reading, query: str, first: int, count: int, shown: int) -> Values:
        if reading.cancelled.is_set():
            raise InterruptedPullError
        asked = RangeQuery(self._settings, query, self._step, first, count)
        found: Values = {}
        for labels, values in self._queries.run(
            asked.run, reading.cancelled, lambda: f"the `{query}` query", asked.abort
        ):
            labels = {label: value for label, value in labels.items() if label != "__name__"}
            name, is_whole = label_sets.to_name(labels)
            if name in found:
                cure = "tell them apart with label_replace, or aggregate them"
                raise SourceError(f"the `{query}` query returns several metrics with the labels {name or '{}'}; {cure}")
            if not is_whole:
                self._labels[name] = labels
            infinite = first + np.flatnonzero(np.abs(values) > LARGEST)
            if len(infinite := infinite[infinite >= shown]):
                text = _named(name, int(infinite[0]) * self._step, f"the `{query}` query's value is infinite")
                reading.add_problems(len(infinite), [text] * (len(reading.problems) < MOST_NAMED), [(name, "")])
            found[name] = np.where(np.abs(values) > LARGEST, np.nan, values)
        reading.add_problems(0, asked.remarks)
        return found

    def _last_step(self, now: int) -> int:
        return (now - int(self._settings.delay_seconds() * SECOND)) // self._step

    def _steps(self, duration: float) -> int:
        return -int(-duration * SECOND // self._step)


def _period(values: Floats) -> int:
    """The number of steps from one sample to the next, if the values repeat in between. Otherwise 1."""
    known = np.flatnonzero(~np.isnan(values))
    moves = np.diff(values[known]) != 0
    gaps = np.diff(known[1:][moves])
    # A series that switches between two values, or rests for most of its periods, is following a schedule.
    if not len(gaps) or moves.mean() > 0.75 or len(np.unique(values[known])) <= 2:
        return 1
    period = int(np.gcd.reduce(gaps))
    return period if gaps.mean() <= 2 * period and len(gaps) * np.log2(period) >= CHANCE_BITS else 1


def _check_suits(reading: Reading, predictions: Predictions) -> None:
    """All rows have the same fields. If the stream cannot take them, the pull fails and the cursor waits."""
    try:
        Calibrator(reading.settings, reading.kind or "number").check(predictions)
    except InputError as error:
        raise SourceError(f"Prometheus's series do not suit this stream: `{error.field}`: {error.problem}") from None


def _named(series: str, time: int, problem: str) -> str:
    return f"the series {series or '{}'} at {format_time(time)}: {problem}"
