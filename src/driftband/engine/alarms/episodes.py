"""The detector's state, and the episodes that follow from its news: whose fault it is, and when it is usual."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftband.engine.alarms import detector, reference, rhythm
from driftband.engine.alarms.detector import BOARD, Rows, Test
from driftband.engine.alarms.groups import SERIES, STREAM, Groups
from driftband.engine.alarms.track import FIRING, QUIET, RELEASED, SUMS, TRACK, YOUNG, Record, flips
from driftband.engine.state import BLANK, Key, State
from driftband.model.fields import NO_TIME

MOST_FIRING = 20  # Groups, for each alarm. Others wait for a place.
DAY = 86_400e6
# Rows that a change must have lasted, besides four steps: after a day, after a month, and where no times are known.
AFTER_A_DAY, AFTER_A_MONTH, WITHOUT_TIMES = 500, 100, 10_000
LARGE = 0.2  # A smaller rise in a score may be the start of a slow decay, and is given a week to show that.
MOST = 0.75  # A part that holds this share of an excess stands for it: its latest rows, or one group.
OWN_FAULT = 3.0  # A group is blamed only if its excess is this many times that of the other rows.

# One for each track that has ever fired. A lasting one is reviewed in periods.
EPISODE = np.dtype(
    [
        ("named", "i8"),  # The group that a track of the whole stream stands for, or BLANK.
        ("since", "i8"),  # The clock and the episode's sums when this period began.
        ("rows", "f8"),
        ("score", "f8"),
        ("earlier_rows", "f8"),  # Of the period before.
        ("earlier_mean", "f8"),
    ]
)

Place = tuple[int, int]  # Of a track: its group's slot or BLANK, and its test.


class Finding(NamedTuple):
    """What an alert is about, with means over its episode or, once it has `recovered`, over the rows since."""

    test: Test
    group: Key
    ending: str  # Empty while it fires. Otherwise `recovered`, `gone`, `accepted` or `lasted`.
    began: int  # The time of the first row.
    rows: int
    mean: float
    usual: float
    others: float  # The excess of the other rows' scores.
    size: float
    usual_size: float
    shift: float
    dispersion: float  # Rows for each independent one.


class Detector:
    def __init__(self, state: State, name: str, tests: list[Test], of_errors: int = 0) -> None:
        self.tests, self._rules = tests, detector.to_rules(tests, of_errors)
        self._of_errors, self._columns = of_errors, self._rules["column"][:, 0].tolist()
        self.groups = Groups(state, name, self._columns[-1] + 1)
        self.references = state.table(f"{name}.references", reference.REFERENCE, keyed_by="series")
        self._boards = state.table(f"{name}.board", BOARD)
        self._stream = state.table(f"{name}.tracks", TRACK, (len(tests),))
        self._hours = state.table(f"{name}.hours", rhythm.HOUR, (rhythm.KEPT if of_errors else 1,))
        self._episodes = state.table(f"{name}.episodes", EPISODE)
        self._ended: dict[Place, Finding] = {}  # During one look.

    @property
    def board(self) -> Record:
        return self._boards.record()

    def track(self, slot: int, test: int) -> Record:
        if slot:
            return self.groups.tracks.records[slot, self._columns[test]]
        return self._stream.record()[test]

    def observe(self, rows: Rows) -> Iterator[tuple[int, Finding]]:
        """Take in the rows, and give each alert that starts or ends, with its row."""
        self.touch()
        state = self._boards.records, self._rules, self._stream.records[1], self.groups.heads.records
        more = self.groups.tracks.records, self.references.records, self._hours.records[1]
        buffers, news = np.zeros((2, len(self.tests))), np.zeros((len(self.tests) * (len(rows.kinds) + 1), 2), np.int64)
        row, count = detector.advance(*state, *more, rows, buffers, news, 0)
        while row < len(rows.steps):
            before = self._alerts()
            places = [(slot, test) for slot, test in news[:count].tolist()]
            for place, fires in [(place, self.track(*place)["state"]) for place in places]:
                if fires:
                    self._end(place, "recovered")
                else:
                    self._rise(place, rows, row)
            self._review()
            if count or self._ended:
                yield from ((row, finding) for finding in self._changes(before))
            row, count = detector.advance(*state, *more, rows, buffers, news, row + 1)

    def firing(self) -> list[Finding]:
        return [self._finding(place, "") for place in self._alerts().values()]

    def alarms(self) -> list[str]:
        """The alarm of each alert that fires."""
        return [alarm for alarm, _, _ in self._alerts()]

    def accept(self, alarm: str) -> list[Finding]:
        """Take what the alarm has found as usual, and return the alerts that this ends."""
        if not (before := self._alerts()):
            return []
        self.touch()
        for place in self._firing():
            test, one = self.tests[place[1]], self.track(*place)
            if self._alarm(place) == alarm and one["state"]:
                self._adopt(place, "accepted")
            elif alarm == "drift" and test.promised:  # The wider intervals are accepted with the errors.
                self._write(place)["state"] = RELEASED
        return self._changes(before)

    def touch(self) -> None:
        """Call before changing the stream's own records."""
        for table in (self._boards, self._stream, self._hours):
            table.slot((), write=True)

    def start(self, place: Place, stretch: str = "mild", named: int = BLANK) -> None:
        """Make a track fire, with one of its stretches as the start of the episode."""
        one = self._write(place)
        if not one[stretch]["sums"]["rows"]:  # It began with the open step.
            one[stretch]["before"], one[stretch]["began"] = one["baseline"], one["time"]
        one["mild"] = one[stretch]
        one["sharp"]["sums"], one["state"] = 0, FIRING
        # Gross errors are a new fault, which must not be adopted along with an older one.
        for other in self._firing() if self.tests[place[1]].gross else ():
            self._begin_period(other)
        self._begin_period(place)
        self._episodes.record(place, write=True)["named"] = named
        self._count()

    def lend(self, other: "Detector") -> None:
        """Give a new model's detector the size of this model's errors, to be compared with, and its rhythm."""
        larger = self.track(BLANK, reference.LARGER)
        if larger["baseline"]["known"] * larger["width"] < AFTER_A_MONTH:
            return
        other.touch()
        other.track(BLANK, reference.LARGER)["baseline"] = larger["baseline"]
        other._hours.records[1] = self._hours.records[1]
        for key, own in zip(self.references.keys[1:], self.references.used, strict=True):
            if own["count"] >= reference.FIRST:
                other.references.record(key, write=True)["lent"] = min(own["size"], own["lent"] or math.inf)

    def _firing(self) -> list[Place]:
        places = self._episodes.keys[1:] if self.board["episodes"] else ()
        return [(int(slot), int(test)) for slot, test in places if self.track(int(slot), int(test))["state"]]

    def _alerts(self) -> dict[tuple[str, int, int], Place]:
        """One of the firing tracks of each alert. That is one for each alarm and group, and for each level."""
        alerts: dict[tuple[str, int, int], Place] = {}
        for place in self._firing():
            slot, test = place
            if alarm := self._alarm(place):
                group = slot or int(self._episodes.record(place)["named"])
                alerts.setdefault((alarm, group, test if alarm == "coverage" else 0), place)
        return alerts

    def _alarm(self, place: Place) -> str:
        alarm = self.tests[place[1]].alarm
        return "coverage" if alarm == "group" and not place[0] else alarm

    def _changes(self, before: dict[tuple[str, int, int], Place]) -> list[Finding]:
        after, ended, self._ended = self._alerts(), self._ended, {}
        self._count()
        started = [self._finding(place, "") for key, place in after.items() if key not in before]
        return [ended[place] for key, place in before.items() if key not in after] + started

    def _count(self) -> None:
        """Tell the kernel what fires."""
        board, heads = self.board, self.groups.heads.records
        board["episodes"] = 1
        firing = self._firing()
        board["episodes"] = len(firing)
        for slot in {int(key[0]) for key in self._episodes.keys[1:]}:
            own = [self.tests[test] for other, test in firing if other == slot and self.tests[test].alarm]
            head = heads[slot] if slot else board
            head["drifting"], head["gross"] = any(test.apart for test in own), any(test.gross for test in own)

    def _rise(self, place: Place, rows: Rows, row: int) -> None:
        """Start an episode for the track, or for the group in which its rise lies, unless it is another's."""
        slot, index = place
        test, one, named = self.tests[index], self.track(*place), BLANK
        if not one["open"]["rows"]:  # A group has just taken the blame.
            return
        is_sharp = self._excess(place, "sharp") > MOST * self._excess(place, "mild")
        stretch = "sharp" if is_sharp and _sums(one, "sharp")["rows"] >= test.fewest * rows.repeats[row] else "mild"
        if test.apart and not slot:
            own = [(group, kind) for group, kind in zip(rows.groups[row].tolist(), rows.kinds, strict=True) if group]
            place, stretch = self._culprit(place, stretch, [group for group, _ in own]) or (place, stretch)
            heads, every = self.groups.heads.records, self.board["rows"]
            named = next((group for group, kind in own if kind == SERIES and heads["rows"][group] == every), BLANK)
        alerts = self._alerts()
        if place[0] and (test.alarm, place[0], 0) not in alerts:
            is_full = sum(alarm == test.alarm and group > 0 for alarm, group, _ in alerts) >= MOST_FIRING
            if is_full or (test.apart and not test.promised and not self._stands_out(place, stretch)):
                self._clear(place)
                return
        self.start(place, stretch, named)
        if place[0] and test.apart:  # Its rows no longer speak against the stream.
            for other in range(len(self.tests)):
                if self.tests[other].apart and not self.track(BLANK, other)["state"]:
                    self._clear((BLANK, other))

    def _culprit(self, place: Place, stretch: str, groups: list[int]) -> tuple[Place, str] | None:
        """The track of one of these groups, and its stretch, that holds most of the stream's excess."""
        test = self.tests[place[1]].blames if self.tests[place[1]].blames >= 0 else place[1]
        excess = self._excess(place, stretch)
        for slot in groups if self.tests[test].kinds > STREAM else ():
            for own in ("sharp", "mild"):
                found = (slot, test)
                if self._excess(found, own) > MOST * excess and self._stands_out(found, own):
                    return None if self.track(*found)["state"] else (found, own)
        return None

    def _stands_out(self, place: Place, stretch: str) -> bool:
        sums = _sums(self.track(*place), stretch)
        own, others = self._excess(place, stretch) / max(sums["rows"], 1), sums["excess"] / max(sums["others"], 1)
        return bool(sums["others"] >= max(sums["rows"] / 2, 4) and own > OWN_FAULT * others)

    def _excess(self, place: Place, stretch: str) -> float:
        one = self.track(*place)
        sums, before = _sums(one, stretch), one[stretch]["before"] if one[stretch]["sums"]["rows"] else one["baseline"]
        promised = self.tests[place[1]].promised
        return float(sums["score"] - sums["rows"] * (promised if promised and not one["accepted"] else before["usual"]))

    def _review(self) -> None:
        """End the episodes of groups that have gone, and take changes that have lasted as usual."""
        for place in self._firing():
            slot, test = place
            if not self.track(*place)["state"]:
                continue
            episode, clock = self._episodes.record(place), self.board["clock"]
            # The row that began the period may have had no time, or one long past.
            is_young = self.track(*place)["mild"]["sums"]["rows"] - episode["rows"] <= detector.SOON + 1
            if clock > episode["since"] and (is_young or episode["since"] == NO_TIME):
                self._episodes.record(place, write=True)["since"] = clock
            if slot and self.groups.has_gone(slot, int(self.board["rows"])):
                self._end(place, "gone")
            elif self.track(*place)["state"] == FIRING and self._has_lasted(place):
                if self.tests[test].alarm in ("drift", ""):
                    self._adopt(place, "lasted")
                else:
                    self._write(place)["state"] = RELEASED

    def _has_lasted(self, place: Place) -> bool:
        """Whether a period is over, in which the change was large or had stopped growing. If not, the next begins."""
        episode, stretch = self._episodes.record(place), self.track(*place)["mild"]
        sums, clock, since = stretch["sums"], int(self.board["clock"]), int(episode["since"])
        rows, earlier = float(sums["rows"] - episode["rows"]), float(episode["earlier_rows"])
        days = math.inf if NO_TIME in (clock, since) else (clock - since) / DAY
        needed = WITHOUT_TIMES if days == math.inf else AFTER_A_DAY if days < 30 else AFTER_A_MONTH
        if days < (7 if earlier else 1) or rows < needed + 4 * self.track(*place)["width"]:
            return False
        mean = float(sums["score"] - sums["excused"] - episode["score"]) / rows
        if earlier:  # It has not grown by two standard errors, at the variance of a graded score.
            is_over = mean - episode["earlier_mean"] < 0.5 * math.sqrt(1 / rows + 1 / earlier)
        else:
            is_over = days >= 7 or mean - stretch["before"]["usual"] >= LARGE or self.tests[place[1]].promised > 0
        if not is_over:
            self._begin_period(place, rows, mean)
        return bool(is_over)

    def _begin_period(self, place: Place, earlier_rows: float = 0, earlier_mean: float = 0) -> None:
        episode, sums = self._episodes.record(place, write=True), self.track(*place)["mild"]["sums"]
        episode["since"], episode["rows"] = self.board["clock"], sums["rows"]
        episode["score"] = sums["score"] - sums["excused"]
        episode["earlier_rows"], episode["earlier_mean"] = earlier_rows, earlier_mean

    def _adopt(self, place: Place, ending: str) -> None:
        """End the episode, and take its mean as usual: in place of a promise, or by learning new references."""
        slot, index = place
        test, one = self.tests[index], self._write(place)
        if test.promised:
            self._end(place, ending)
            baseline = one["baseline"]
            baseline["usual"], baseline["known"], one["accepted"] = self._ended[place].mean, YOUNG, 1
            renewed = [other for other, each in enumerate(self.tests) if test.apart and not each.promised]
        else:
            renewed = list(range(self._of_errors)) if index < self._of_errors else [index]
        for other in self._firing():
            if other[1] in renewed and (other[0] == slot or (not slot and index < self._of_errors)):
                self._end(other, ending)
        is_series = index < self._of_errors and self.groups.heads.keys[slot][:1] == ("series",)
        if any(finding.test.gross for finding in self._ended.values()) and (is_series or not slot):
            self._forget_recent(self.groups.heads.keys[slot][1:])
        if is_series:
            self.groups.heads.records["epoch"][slot] += 1
        elif not slot and index < self._of_errors:
            usual = self._stream.records["baseline"]["usual"][1, : rhythm.SCORES]
            rhythm.rebase(self._hours.records[1], usual)
            self.board["epoch"] += 1
            self.board["scored"] = 0
        # Unless they get new references, the group's rows change what is usual wherever they count again.
        slots = np.array([slot]) if is_series else np.arange(1, len(self.groups.heads) + 1)
        self.groups.touch(slots)
        for other_test in renewed:
            if self.tests[other_test].gross and (is_series or not slot):  # Under any reference, they are as rare.
                continue
            if self.tests[other_test].kinds > STREAM:
                _forget(self.groups.tracks.records[:, self._columns[other_test]], slots)
            if not is_series:
                _forget(self._stream.records[:, other_test], np.array([1]))

    def _forget_recent(self, series: Key) -> None:
        """Gross errors have become usual for this series or, with an empty key, for all."""
        slots = 1 + np.flatnonzero([key[: len(series)] == series for key in self.references.keys[1:]])
        self.references.touch(slots)
        self.references.records["recent"][slots] = 0

    def _end(self, place: Place, ending: str) -> None:
        finding = self._ended[place] = self._finding(place, ending)
        one = self._write(place)
        # A brief episode may have been chance, so what led up to it stays learned, unless it would outweigh all else.
        faulty = one["mild"]["sums"]["rows"] - one["sharp"]["sums"]["rows"]
        if faulty >= min(one["mild"]["before"]["seen"] * one["width"], AFTER_A_DAY):
            one["baseline"] = one["mild"]["before"]
        if ending == "recovered" and one["state"] == RELEASED:
            one["baseline"]["size"] = finding.size
        one["state"], one["means"] = QUIET, 0
        self._clear(place)

    def _clear(self, place: Place) -> None:
        one = self._write(place)
        one["mild"]["sums"] = one["sharp"]["sums"] = one["open"] = 0

    def _finding(self, place: Place, ending: str) -> Finding:
        slot, test = place
        one, group = self.track(*place), slot or int(self._episodes.record(place)["named"])
        sums, before = _sums(one, "sharp" if ending == "recovered" else "mild"), one["mild"]["before"]
        rows, width = max(sums["rows"], 1), float(max(one["width"], one["open"]["rows"], 1))
        rule, baseline = self._rules.view(np.recarray)[test, int(slot > 0)], np.rec.array(np.array([before]))[0]
        return Finding(
            self.tests[test]._replace(alarm=self._alarm(place)),
            self.groups.heads.keys[group],
            ending,
            int(one["mild"]["began"]),
            int(sums["rows"]),
            sums["score"] / rows,
            float(before["usual"]),
            sums["excess"] / max(sums["others"], 1),
            sums["size"] / rows,
            float(before["size"]),
            sums["shift"] / rows,
            rows / flips(rule, baseline, rows, width, 1.0),
        )

    def _write(self, place: Place) -> Record:
        if place[0]:
            self.groups.touch(np.array([place[0]]))
        return self.track(*place)


def _sums(one: Record, stretch: str) -> dict[str, float]:
    """A stretch's, with the open step."""
    pairs = zip(SUMS.names or (), one[stretch]["sums"].item(), one["open"].item(), strict=True)
    return {name: closed + opened for name, closed, opened in pairs}


def _forget(tracks: Record, slots: Record) -> None:
    """Have those of these tracks that do not fire learn their usual mean anew. They keep their variances."""
    slots = slots[tracks["state"][slots] == QUIET]
    tracks["baseline"]["known"][slots] = 0
    tracks["mild"]["sums"][slots] = tracks["sharp"]["sums"][slots] = tracks["open"][slots] = 0
