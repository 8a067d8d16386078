"""Up to 0.2.0, each alarm had a detector of its own.

What fired goes on firing, and `drift` keeps the centre and scale of each series. The rest is learned again. Most old
records are read as 8-byte words, by the places of the few that matter.
"""

import math

import numpy as np

from driftband.engine.alarms import reference
from driftband.engine.alarms.episodes import Detector, Place
from driftband.engine.alarms.overdue import Overdue
from driftband.engine.alarms.track import FURTHEST, YOUNG
from driftband.engine.alarms.watch import Watch
from driftband.engine.arrays import Integers
from driftband.engine.state import BLANK, State, Table
from driftband.model.fields import NO_TIME
from driftband.model.settings import StreamSettings
from driftband.upgrade import OldTable

TABLES = {
    f"alarm_{name}"
    for names in (
        "coverage coverage_widening rounds groups overdue_totals overdue_shares",
        "drift drift_magnitude drift_series drift_groups drift_subject",
        "group_board group_episodes group_widening group_totals group_dimensions",
    )
    for name in names.split()
}
_SERIES = np.dtype([("centre", "f8"), ("scale", "f8"), ("count", "i2"), ("last", "i2"), ("epoch", "i4")])
_DETECTOR_WORDS, _FIRING, _OUTCOMES, _EPOCH = 258, 257, 248, 258  # The misses follow the outcomes.
_USUAL_WIDER = 0.3  # The mean of that score for Gaussian errors.
_RECENT = 200  # Outcomes that the old figures of `drift` were from.


def convert(old: dict[str, OldTable], state: State, settings: StreamSettings) -> None:
    new = State()
    watch, overdue = Watch(settings, "number", new).detector, Overdue(new).detector
    groups = [(), *old.get("alarm_groups", OldTable()).keys]

    def words(name: str, width: int) -> Integers:
        return np.frombuffer(old.get(f"alarm_{name}", OldTable()).records, np.int64).reshape(-1, width)

    for level, detector in enumerate(words("coverage", _DETECTOR_WORDS)):
        if detector[_FIRING]:
            _fire(watch, (BLANK, reference.SCORES + level), *detector[_OUTCOMES : _OUTCOMES + 2])
    for firing, group, level, _, _, outcomes, misses in words("group_episodes", 15)[:, :7].tolist():
        if firing:
            _fire(watch, (watch.groups.slot(groups[group]), reference.SCORES + level), outcomes, misses)
    for drift in words("drift", 597):
        _references(watch, old.get("alarm_drift_series", OldTable()), int(drift[_EPOCH]))
        if drift[_FIRING]:
            named = groups[int(words("drift_subject", 1).sum())]
            _drift(watch, words("drift_magnitude", 24).sum(axis=0), watch.groups.slot(named) if named else BLANK)

    for key, share in zip(old.get("alarm_overdue_shares", OldTable()).keys, words("overdue_shares", 11), strict=True):
        if share[10]:
            place = (overdue.groups.slot(key), 1) if key else (BLANK, 0)
            _fire(overdue, place, share[3], share[4], usual=share.view(float)[0])
    for totals in words("overdue_totals", 29):
        counts = new.tables["overdue.counts"]
        assert isinstance(counts, Table)
        record = counts.record(write=True)
        record["outstanding"], record["recent"], record["events"] = totals[5], totals.view(float)[6], totals[7]

    state.load(new.pages())
    for name, table in new.tables.items():
        if len(table) and isinstance(own := state.tables[name], Table):
            own.touch(np.arange(1, len(table) + 1))


def _fire(detector: Detector, place: Place, rows: float, score: float, usual: float = 0, named: int = BLANK) -> None:
    detector.touch()
    track = detector.track(*place)
    track["baseline"]["usual"], track["baseline"]["known"] = usual, YOUNG * (not detector.tests[place[1]].promised)
    # No steps are known, and no widths: whatever covers may end it.
    track["time"], track["width"], track["baseline"]["size"] = NO_TIME, 1, math.inf
    detector.board["clock"] = NO_TIME
    detector.start(place, named=named)
    track["mild"]["sums"]["rows"], track["mild"]["sums"]["score"] = rows, score
    track["baseline"]["size"] = 0


def _references(watch: Detector, old: OldTable, epoch: int) -> None:
    for key, series in zip(old.keys, np.frombuffer(old.records, _SERIES), strict=True):
        if series["epoch"] == epoch:
            slot = watch.references.slot(key, write=True)
            centre, scale = float(series["centre"]), float(series["scale"])
            watch.references.records[slot] = centre, scale, scale, math.hypot(centre, scale), 0, 0.5, series["count"], 0


def _drift(watch: Detector, magnitude: Integers, named: int) -> None:
    """A bias also counts as wider, since errors are measured from the old centre."""
    figures, test = magnitude.view(float), reference.VANISHED if magnitude[13] else reference.WIDER
    usual = _USUAL_WIDER * (test == reference.WIDER)
    _fire(watch, (BLANK, test), _RECENT, _RECENT * (1 if magnitude[13] else usual + FURTHEST), usual, named)
    track = watch.track(BLANK, test)
    track["baseline"]["size"] = track["mild"]["before"]["size"] = 1
    sums = track["mild"]["sums"]
    sums["size"], sums["shift"] = _RECENT * math.exp(min(figures[20] - figures[15], 10)), _RECENT * figures[21]
