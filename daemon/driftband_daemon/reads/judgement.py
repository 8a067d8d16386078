"""How a stream is doing at one level. The overview and the stream's own page both take it from here."""

import math

import numpy as np
from msgspec import Struct

from driftband.analysis.sampling_band import Headline, allowed, describe, dispersion, wilson
from driftband.analysis.trend import unit_of
from driftband.engine.alarms.signals import OverdueFigures
from driftband.engine.answers.quantile_tally import QuantileCalibration, QuantileTally, ready_quantiles
from driftband.engine.issued import Intervals
from driftband.engine.state import State
from driftband.model.times import parse_time
from driftband.stream.tally import mean
from driftband_daemon.ledger import history, predictions, tallies
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.coverage import by_level
from driftband_daemon.ledger.history import row
from driftband_daemon.ledger.tallies import Figures
from driftband_daemon.reads import chart_queries
from driftband_daemon.reads.chart_queries import Selected
from driftband_daemon.reads.status import LevelStatus, Status, level_status

_LATEST = 5_000  # Settled rows, or runs, that show how misses cluster.


class Judgement(Struct):
    """Over recent outcomes. While a `coverage` alert fires, `since` is when its fault seems to have begun."""

    level: float
    sentence: Headline
    settled: int
    coverage: float | None
    width: float | None
    unbounded: float | None
    since: float | None = None  # Milliseconds since 1970.

    def rank(self) -> tuple[bool, bool, float]:
        """Worst first: by tone, and then by how far coverage is above the level, in binomial standard errors."""
        margin = math.inf
        if self.coverage is not None:
            margin = (self.coverage - self.level) * math.sqrt(self.settled / (self.level * (1 - self.level)))
        return self.sentence.tone != "bad", self.sentence.tone != "warning", margin


def levels(rows: Selected, stream: Status) -> list[LevelStatus]:
    """Those in force, and all others that a prediction may have been issued at."""
    head, in_force = rows.head, {level.level: level for level in stream.levels}
    former = {level for edition, own in rows.editions.items() if edition < head.edition for level in own.levels}
    if former := former - in_force.keys():
        figures, no_overdue = tallies.figures(rows.connection, head.stream), OverdueFigures(0, 0.0)
        for level in former:
            own = level_status(level, figures.get((head.stream, None, level), Figures()), head.kind, no_overdue)
            if own.settled or stream.pending:
                in_force[level] = own
    return [in_force[level] for level in sorted(in_force)]


def worst(judgements: list[Judgement], stream: Status) -> Judgement:
    """Of the levels in force. Until one of those has an outcome, of the former ones too."""
    current = [each for each in judgements if any(each.level == level.level for level in stream.levels)]
    return min(current if any(each.settled for each in current) else current + judgements, key=Judgement.rank)


def of_worst_level(rows: Selected, stream: Status, firing: list[Alert]) -> Judgement:
    return worst([of_stream(rows, level, firing) for level in levels(rows, stream)], stream)


def of_stream(rows: Selected, status: LevelStatus, firing: list[Alert]) -> Judgement:
    """From the stream's counters. Rows are read only if coverage is outside the range that chance allows."""
    own = [
        alert.evidence for alert in firing if (alert.alarm, alert.evidence.get("level")) == ("coverage", status.level)
    ]
    figures = status.recent_settled, status.recent_coverage, status.recent_width, status.recent_unbounded
    is_whole = status.recent_settled == status.settled
    judgement = _judge(rows.where(level=status.level), *figures, whole=is_whole, alarm=bool(own))
    judgement.since = min((parse_time(each["began_at"]) / 1000 for each in own if "began_at" in each), default=None)
    return judgement


def of_selection(rows: Selected, recent: int) -> Judgement:
    """From the selection's last `recent` settled rows. Alarms watch the whole stream, so they have no say in it."""
    numbers = rows.where(settled=True).numbers(recent + 1)
    chart = chart_queries.as_issued(rows, predictions.find(rows.connection, rows.head.stream, numbers[-recent:]))
    figures = len(chart), mean(chart.covered), mean(chart.width), mean(chart.unbounded)
    judgement = _judge(rows, *figures, whole=len(numbers) <= recent, alarm=False)
    if judgement.sentence.tone == "good":  # The cards of coverage by group count all its rows, and must agree.
        for _, level, settled, covered in by_level(rows.counting().by(None), rows.editions):
            if level == judgement.level and wilson(covered, settled)[1] < level:
                verdict = f"but {covered / settled:.1%} of all {settled:,} is clearly below it"
                judgement.sentence = Headline(judgement.sentence.facts, verdict, "warning", "below target")
    return judgement


def quantiles_of(rows: Selected) -> QuantileCalibration | None:
    """How the quantiles in force have done over the selection's latest rows."""
    in_force = rows.editions[rows.head.edition]
    levels, rows = in_force.quantiles, rows.where(level=in_force.levels[0])
    stored = predictions.find(rows.connection, rows.head.stream, rows.where(settled=True).numbers(_LATEST))
    tally, outcomes = QuantileTally(levels, State()), chart_queries.outcomes_of(rows.connection, rows.head, stored)
    for own, settings, issued in stored.by_edition(rows.editions):
        if settings.quantiles == levels and isinstance(issued, Intervals):
            tally.add(ready_quantiles(issued), outcomes[own])
    return tally.figures()


def _judge(
    rows: Selected,
    settled: int,
    coverage: float | None,
    width: float | None,
    unbounded: float | None,
    *,
    whole: bool,
    alarm: bool,
) -> Judgement:
    level = rows.wanted.level or 0
    lower, upper = allowed(level, max(settled, 1))
    latest = []
    if coverage is not None and not lower <= coverage <= upper:
        counted = history.counted_verdict(rows.editions, rows.wanted)
        latest = rows.where(counted=True).newest(_LATEST, counted, row.edition)
    bits = history.level_bits(rows.editions, level)
    missed = np.array([verdict & bits[edition] > 0 for verdict, edition in latest], np.int64)  # Newest first.
    clustering = dispersion(np.ones_like(missed), missed[::-1]) if latest else 1
    sentence = describe(
        level,
        settled,
        coverage,
        whole=whole,
        unbounded=unbounded or 0,
        dispersion=clustering,
        alarm=alarm,
        noun=unit_of(rows.editions[rows.head.edition]),
    )
    return Judgement(level, sentence, settled, coverage, width, unbounded)
