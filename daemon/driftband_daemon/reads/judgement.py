"""How a stream, a pick of its rows, or their groups are doing at one level. The whole page takes it from here."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from driftband.analysis.sampling_band import Group, Groups, Headline, allowed, at_level, describe, margin, worst_groups
from driftband.engine.alarms.signals import OverdueFigures
from driftband.engine.answers.quantile_tally import QuantileCalibration, QuantileTally, ready_quantiles
from driftband.engine.issued import Intervals
from driftband.engine.state import State
from driftband.model.times import parse_time
from driftband.stream.tally import mean
from driftband_daemon.ledger import tallies
from driftband_daemon.ledger.alerts import Alert
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.history import row
from driftband_daemon.ledger.tallies import Figures
from driftband_daemon.reads.filters import FilterQuery
from driftband_daemon.reads.selection import Selection
from driftband_daemon.reads.status import LevelStatus, Status, level_status

_QUANTILE_ROWS = 5_000
_Recent = tuple[int, float | None, float | None, float | None]  # As in a `Judgement`, from `settled` on.


class GroupsQuery(FilterQuery, kw_only=True):
    by: Annotated[str, Meta(pattern="^(horizon|series|model|class|label_.+)$")]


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
        """Worst first."""
        above = math.inf if self.coverage is None else margin(self.level, self.settled, self.coverage)
        return self.sentence.tone != "bad", self.sentence.tone != "warning", above


def levels(rows: Selection, stream: Status) -> list[LevelStatus]:
    """Those in force, and all others that a prediction may have been issued at."""
    head, in_force = rows.head, {level.level: level for level in stream.levels}
    if former := {level for own in rows.editions.values() for level in own.levels} - in_force.keys():
        first = rows.first_from(row.edition, 0, head.edition)
        used = {level for at, own in rows.editions.items() if first <= at < head.edition for level in own.levels}
        figures, no_overdue = tallies.figures(rows.connection, head.stream), OverdueFigures(0, 0.0)
        for level in former:
            own = level_status(level, figures.get((head.stream, None, level), Figures()), head.kind, no_overdue)
            if own.settled or (stream.pending and level in used):
                in_force[level] = own
    return [in_force[level] for level in sorted(in_force)]


def worst(judgements: list[Judgement], stream: Status) -> Judgement:
    """Of the levels in force. Until one of those has an outcome, of the former ones too."""
    current = [each for each in judgements if any(each.level == level.level for level in stream.levels)]
    return min(current if any(each.settled for each in current) else current + judgements, key=Judgement.rank)


def of_stream(rows: Selection, status: LevelStatus, firing: list[Alert]) -> Judgement:
    """From the stream's counters."""
    figures = status.recent_settled, status.recent_coverage, status.recent_width, status.recent_unbounded
    return _judge(rows.where(level=status.level), figures, status.recent_settled == status.settled, firing)


def of_pick(rows: Selection, recent: int, firing: list[Alert]) -> Judgement:
    """From its last `recent` outcomes, and the alerts that name it."""
    chart, (missed, _) = rows.chart(rows.where(settled=True).latest(recent)), rows.misses(recent + 1)
    figures = min(len(missed), recent), mean(~missed[-recent:]), mean(chart.width), mean(chart.unbounded)
    found = _judge(rows, figures, len(missed) <= recent, list(filter(rows.is_subject_of, firing)))
    if found.sentence.tone == "good":  # The tables of groups count all its rows, and must agree.
        whole = rows.groups(None)[None]
        if whole.covered < whole.settled * allowed(found.level, whole.settled, rows.dispersion())[0]:
            coverage = whole.covered / whole.settled
            verdict = f"{coverage:.1%} of all {whole.settled:,} is lower than chance explains"
            found.sentence = Headline(f"{found.sentence.facts[:-1]}, but", verdict, "warning", "below target")
    return found


def read_groups(database: Database, name: str, query: GroupsQuery) -> Groups:
    with database.read() as connection:
        rows = Selection.of(connection, name, query).at_level().where(single_steps=query.by == "horizon")
        # The latest rows of a large panel hold too few of any one series, and its index gives each one's own.
        groups, shared = rows.groups(query.by), None if query.by == "series" else rows.dispersions(query.by)

        def dispersion(group: Group) -> float:
            return shared(group.value) if shared else rows.where(series=group.value or "").dispersion()

        worst = worst_groups(query.by, groups.values(), rows.level, rows.firing(), dispersion)
    return Groups(query.by, rows.unit(), len(groups), worst)


def quantiles_of(rows: Selection) -> QuantileCalibration | None:
    """How the quantiles in force have done over the selection's latest rows."""
    levels = rows.settings.quantiles
    stored = rows.where(settled=True).latest(_QUANTILE_ROWS)
    tally, outcomes = QuantileTally(levels, State()), rows.outcomes(stored)
    for own, settings, issued in stored.by_edition(rows.editions):
        if settings.quantiles == levels and isinstance(issued, Intervals):
            tally.add(ready_quantiles(issued), outcomes[own])
    return tally.figures()


def _judge(rows: Selection, figures: _Recent, whole: bool, firing: list[Alert]) -> Judgement:
    """Rows are read only if coverage is outside the range that chance allows independent outcomes."""
    level, (settled, coverage, _, unbounded) = rows.level, figures
    lower, upper = allowed(level, settled)
    spread = 1 if coverage is None or lower <= coverage <= upper else rows.dispersion()
    about = describe(level, settled, coverage, whole, unbounded or 0, spread, firing, rows.unit())
    began = [alert.evidence.get("began_at") for alert in at_level(firing, level) if alert.alarm == "coverage"]
    since = min((parse_time(text) / 1000 for text in began if text), default=None)
    return Judgement(level, about, *figures, since)
