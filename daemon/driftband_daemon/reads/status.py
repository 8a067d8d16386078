"""A stream's status, read from its counters and never from its history."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import Connection

from driftband.analysis.segments import Segment
from driftband.engine.alarms.signals import OverdueFigures
from driftband.engine.answers.quantile_tally import QuantileCalibration
from driftband.engine.class_tally import ClassCoverage, EmptySets
from driftband.engine.issued import ABOVE, BELOW, OUTSIDE
from driftband.model.fields import Kind
from driftband.model.times import format_time
from driftband.stream.replies import Incomplete, incomplete_runs
from driftband_daemon.ledger import (
    alerts,
    checkpoints,
    job_state,
    served,
    source_state,
    stored_settings,
    streams,
    tallies,
)
from driftband_daemon.ledger.job_state import Summary
from driftband_daemon.ledger.source_state import SourceStatus
from driftband_daemon.ledger.store import SqlStore
from driftband_daemon.ledger.streams import Head
from driftband_daemon.ledger.tallies import Figures

MOST_MODELS = 10  # In a status, and so in the metrics.


class Findings(Struct):
    """What the last search for weak segments found."""

    settled: int = 0
    segments: list[Segment] = []
    generation: int = 0  # Of the checkpoint. A rebuild, which follows every correction, changes it.


class LevelStatus(Struct):
    """Counts are of the predictions issued at this level. A figure is null until there is one.

    The worst cases are what coverage would be if every overdue prediction had missed.
    """

    level: float
    settled: int
    covered: int
    coverage: float | None
    worst_case_coverage: float | None
    misses: dict[str, int]
    recent_settled: int
    recent_coverage: float | None
    recent_worst_case_coverage: float | None
    recent_width: float | None
    recent_unbounded: float | None
    first_misses: Annotated[dict[str, int], Meta(description="As first judged, whatever was corrected since.")]
    ever_judged: Annotated[int, Meta(description="What `first_misses` are out of. It never falls.")]


class ModelStatus(Struct):
    """`ever_settled` never falls, whatever is voided or erased."""

    model: str | None
    ever_settled: int
    last_settled_at: str | None
    levels: list[LevelStatus]


class GroupStatus(Struct):
    """Recent coverage within one horizon, or one value of a label in `export_labels`."""

    by: str
    value: str
    level: float
    recent_coverage: float


class ErrorStatus(Struct):
    """Recent errors against `drift`'s reference: their typical size over the usual, and their mean in usual errors."""

    ratio: float
    bias: float


class Status(Struct):
    """`settled` and `pending` count predictions, `unmatched` outcomes, and `backlog` the pending that have one."""

    stream: str
    method: str
    kind: Kind | None
    predictions: int
    settled: int
    pending: int
    overdue: int
    unmatched: int
    backlog: int
    last_settled_at: str | None
    levels: list[LevelStatus]
    alarms: list[str]
    errors: ErrorStatus | None
    calibration: dict[str, Any]
    groups: list[GroupStatus]
    missing_labels: Annotated[list[str], Meta(description="Those of `group_by` that the latest settled rows lack.")]
    served_share: Annotated[float | None, Meta(description="Of the last 500 predictions, those that have `served`.")]
    segments: list[Segment]
    rebuilding: bool
    cut: Annotated[str | None, Meta(description="The time up to which `retain` has deleted rows.")]
    source: SourceStatus | None
    ever_issued: Annotated[int, Meta(description="With the void and the erased, like `ever_settled`.")]
    ever_settled: int
    models: Annotated[list[ModelStatus], Meta(description="If predictions name models: the 10 that settled last.")]
    quantiles: QuantileCalibration | None
    classes: Annotated[list[ClassCoverage], Meta(description="For a classifier: by level, and worst first.")]
    empty_sets: list[EmptySets]
    joint: Annotated[
        tuple[int, ...] | None, Meta(description="The horizons of its joint bands. `levels` then count runs.")
    ]
    totals: Annotated[list[str], Meta(description="The streams of its totals.")]
    total_of: Annotated[str | None, Meta(description="The stream of which this one is a total.")]
    incomplete: Annotated[
        list[Incomplete], Meta(description="Some of the latest runs that have no total. Empty in the list of streams.")
    ]


def read(connection: Connection, name: str | None = None) -> list[Status]:
    """Of every stream, or of the one named."""
    heads = streams.read_all(connection) if name is None else {name: streams.read(connection, name)}
    only = None if name is None else heads[name].stream
    editions = stored_settings.all_versions(connection, only)
    settings = {head.stream: editions[head.stream][head.edition] for head in heads.values()}
    figures, firing = tallies.figures(connection, only), alerts.firing(connection, only)
    summaries = defaultdict(Summary, job_state.read_all(connection, "summary", Summary, only))
    findings = job_state.read_all(connection, "segments", Findings, only)
    sources = source_state.read_all(connection, only)
    rebuilding = set(checkpoints.rebuilding(connection, only))
    uses, fallbacks = tallies.uses(connection, only), served.latest(connection, only)

    def levels(head: Head, model: str | None) -> list[LevelStatus]:
        in_force = settings[head.stream].levels
        overdue = summaries[head.stream].overdue
        return [
            level_status(level, figures.get((head.stream, model, level), Figures()), head.kind, overdue)
            for level in in_force
        ]

    return [
        Status(
            stream=name,
            method=settings[head.stream].method,
            kind=head.kind,
            predictions=head.predictions,
            settled=head.counted,
            pending=head.predictions - head.counted,
            overdue=min(summaries[head.stream].overdue.outstanding, head.predictions - head.counted),
            unmatched=head.unmatched,
            backlog=head.queued - head.settled,
            last_settled_at=format_time(head.last_settled_at),
            levels=levels(head, None),
            alarms=sorted({alert.alarm for alert in firing[head.stream]}),
            errors=ErrorStatus(*errors) if (errors := summaries[head.stream].errors) else None,
            calibration=summaries[head.stream].calibration,
            groups=[
                GroupStatus(by, group.value, group.level, group.coverage)
                for by, groups in summaries[head.stream].groups.items()
                for group in groups
            ],
            missing_labels=summaries[head.stream].missing_labels,
            served_share=served.share(fallbacks.get(head.stream, []), head),
            segments=findings.get(head.stream, Findings()).segments,
            rebuilding=name in rebuilding,
            cut=format_time(head.cut_time),
            source=sources[head.stream].status() if head.stream in sources else None,
            ever_issued=head.issued - head.seeds,
            ever_settled=head.settled - head.settled_seeds,
            models=[
                ModelStatus(model or None, use.settled, format_time(use.last_settled_at), levels(head, model))
                for model, use in islice(uses[head.stream].items(), MOST_MODELS)
            ],
            quantiles=summaries[head.stream].quantiles,
            classes=summaries[head.stream].classes,
            empty_sets=summaries[head.stream].empty_sets,
            joint=settings[head.stream].joint,
            totals=[span.stream(name) for span in settings[head.stream].spans()],
            total_of=head.total_of,
            incomplete=[] if only is None else incomplete_runs(SqlStore(connection, head), settings[head.stream]),
        )
        for name, head in heads.items()
    ]


def level_status(level: float, figures: Figures, kind: Kind | None, overdue: OverdueFigures) -> LevelStatus:
    misses = _misses(figures[:4], kind)
    settled = figures.covered + sum(misses.values())
    return LevelStatus(
        level,
        settled,
        figures.covered,
        figures.covered / settled if settled else None,
        overdue.worst_case(figures.covered, settled),
        misses,
        figures.recent_settled,
        figures.recent_coverage,
        overdue.recent_worst_case(figures.recent_coverage, figures.recent_settled),
        figures.recent_width,
        figures.recent_unbounded,
        _misses(figures.first_judged(), kind),
        sum(figures.first_judged()),
    )


def _misses(counts: Sequence[int], kind: Kind | None) -> dict[str, int]:
    return {"set": counts[OUTSIDE]} if kind == "class" else {"lower": counts[BELOW], "upper": counts[ABOVE]}
