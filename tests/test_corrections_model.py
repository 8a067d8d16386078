"""Long seeded sequences of every correction, against a plain model of the rules in docs/corrections.md.

Series, ids, models, labels and values all come from one tiny pool, so that they collide.
Set DRIFTBAND_SEQUENCES for a longer search.
"""

import copy
import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from driftband import Client, DriftbandError, Monitor
from driftband_daemon.base import clock
from driftband_daemon.jobs import maintenance
from tests.support.streams import checkpoint, hour

pytestmark = pytest.mark.filterwarnings("ignore:.*stayed void")
SEEDS = range(int(os.environ.get("DRIFTBAND_SEQUENCES", 2)))
POOL = ("1", "2")
FUTURE = 1_000_000  # In hours. `retain` passes such rows, but does not delete them.
RETAIN_DAYS = 1000


class RefusedError(Exception):
    pass


@dataclass(eq=False)
class Prediction:
    row: dict
    void: int = 0
    passed: bool = False  # By the cut, so that it can no longer be voided.


@dataclass
class Outcome:
    value: float
    matched: bool
    void: int = 0
    orphaned: int = 0
    once_void: list = field(default_factory=list)  # Each value that was replaced while void, with the void's id.


def target_of(row):
    return row["series"], row.get("id"), None if row.get("id") else row["time"]


def key_of(row):
    return target_of(row), row["horizon"], row.get("model"), row["issued_at"]


def run_of(row):
    return row["series"], row["issued_at"], row.get("model")


class Model:
    def __init__(self):
        self.predictions, self.outcomes, self.voids = [], {}, 0
        self.cut_time, self.has_cut = "", False
        self.past_runs = set()  # Those whose totals a cut may have passed.

    def live(self, target):
        return [one for one in self.predictions if not one.void and target_of(one.row) == target]

    def outcome(self, prediction):
        known = self.outcomes.get(target_of(prediction.row))
        return None if prediction.void or known is None or known.void else known.value

    def predict(self, row):
        holders = [one for one in self.predictions if key_of(one.row) == key_of(row)]
        if any(one.row == row for one in holders):
            return
        if any(not one.void for one in holders) or row["time"] <= self.cut_time:
            raise RefusedError
        self.predictions.append(Prediction(row))
        self.match(target_of(row))

    def match(self, target):
        if known := self.outcomes.get(target):
            known.matched = True

    def observe(self, rows, revise=False, live=True):
        if not (revise and live) and len({(target_of(row), row["outcome"]) for row in rows}) > len(
            set(map(target_of, rows))
        ):
            raise RefusedError
        receipt = Counter(stored=0, duplicates=0, unmatched=0)
        for row in rows:
            receipt.update(self._observe(target_of(row), row["outcome"], revise, revise and live))
        return dict(receipt)

    def _observe(self, target, value, revise, reinstate):
        known, matched = self.outcomes.get(target), bool(self.live(target))
        if known is None:
            if not matched and target[2] and target[2] <= self.cut_time:
                raise RefusedError
            self.outcomes[target] = Outcome(value, matched)
            return ["stored"] if matched else ["stored", "unmatched"]
        if value == known.value and not known.void:
            return ["duplicates"]
        if not reinstate and (value == known.value or value in dict(known.once_void)):
            return ["duplicates", "void"]
        if not (revise or known.void or known.orphaned):
            raise RefusedError
        if mark := max(known.void, known.orphaned):
            known.once_void.append((known.value, mark))
        known.value, known.void, known.orphaned = value, 0, 0
        return ["stored"]

    def void(self, only=None, start=None, end=None, **names):
        if start and start <= self.cut_time:
            raise RefusedError

        def matches(row):
            in_range = not start or (row["time"] and start <= row["time"] < end)
            return in_range and all(row.get(name) == value for name, value in names.items())

        id, chosen = self.voids + 1, [one for one in self.predictions if matches(one.row)]
        if only == "outcomes":
            known = {target_of(one.row) for one in chosen} & self.outcomes.keys()
            known = {target for target in known if self.outcomes[target].matched and not self.outcomes[target].void}
            left = {target for target in known if any(one.passed for one in self.live(target))}
            targets = known - left
            taken = [one for target in targets for one in self.live(target)]
        else:
            left = [one for one in chosen if not one.void and one.passed]
            targets, taken = set(), [one for one in chosen if not one.void and not one.passed]
            for one in taken:
                one.void = id
            for target in {target_of(one.row) for one in taken} if only is None else ():
                if (outcome := self.outcomes.get(target)) and not outcome.void and not self.live(target):
                    outcome.orphaned = id
        if left and not taken:
            raise RefusedError
        if only != "predictions" and "model" not in names:
            waiting = (target for target, one in self.outcomes.items() if not one.matched and not one.void)
            targets |= {one for one in waiting if matches(dict(zip(("series", "id", "time"), one, strict=True)))}
        for target in targets:
            self.outcomes[target].void = id
        self.voids += bool(taken or targets)
        return {"predictions": len(taken), "outcomes": len(targets)}

    def unvoid(self, id):
        back = [one for one in self.predictions if one.void == id]
        keys = {key_of(one.row) for one in self.predictions if not one.void}
        replaced = any(mark == id for known in self.outcomes.values() for _, mark in known.once_void)
        if replaced or any(one.passed or key_of(one.row) in keys for one in back):
            raise RefusedError
        for known in self.outcomes.values():
            known.void, known.orphaned = (0 if mark == id else mark for mark in (known.void, known.orphaned))
        for one in back:
            one.void = 0
            if known := self.outcomes.get(target_of(one.row)):
                known.matched = True

    def erase(self, **names):
        def kept(series, id):
            return series != names.get("series", series) or id != names.get("id", id)

        counts = len(self.predictions), len(self.outcomes)
        self.predictions = [one for one in self.predictions if kept(*target_of(one.row)[:2])]
        self.outcomes = {target: known for target, known in self.outcomes.items() if kept(*target[:2])}
        return {"predictions": counts[0] - len(self.predictions), "outcomes": counts[1] - len(self.outcomes)}

    def cut(self, kept):
        """`kept` are the keys that the history still has. Only rows that the cut has passed may be gone."""
        self.has_cut = True
        for one in self.predictions:
            one.passed |= self.outcome(one) is not None or bool(one.void)
        self.past_runs |= {run for run, (_, outcome) in self.totals().items() if outcome is not None}
        self.past_runs |= {run_of(one.row) for one in self.predictions if one.void}
        gone = [one for one in self.predictions if (key_of(one.row), one.void) not in kept]
        assert all(one.passed and one.row["time"] < hour(FUTURE) for one in gone)
        self.predictions = [one for one in self.predictions if one not in gone]
        self.past_runs |= {run_of(one.row) for one in gone}
        self.cut_time = max([self.cut_time, *(one.row["time"] for one in gone)])
        for target in {target_of(one.row) for one in gone} - {target_of(one.row) for one in self.predictions}:
            self.outcomes.pop(target, None)
        return sum(not one.void for one in gone)

    def totals(self):
        """The prediction and the outcome of each run that has both steps. Of two with one horizon, the first counts."""
        runs = {}
        for one in self.predictions:
            if not one.void:
                runs.setdefault(run_of(one.row), {}).setdefault(one.row["horizon"], one)
        totals = {}
        for run, steps in runs.items():
            if len(steps) == 2:
                outcomes = list(map(self.outcome, steps.values()))
                predicted = sum(one.row["prediction"] for one in steps.values())
                totals[run] = predicted, None if None in outcomes else sum(outcomes)
        return totals

    def counts(self):
        live = [one for one in self.predictions if not one.void]
        pending = sum(self.outcome(one) is None for one in live)
        unmatched = sum(not known.matched and not known.void for known in self.outcomes.values())
        return {"settled": len(live) - pending, "pending": pending, "unmatched": unmatched}


class Sequence:
    """Draws steps, and takes each with the model and with the real thing."""

    def __init__(self, seed):
        self.random, self.model, self.epoch, self.deleted = random.Random(seed), Model(), 0, 0

    def run(self, steps, **weights):
        for name in self.random.choices(list(weights), list(weights.values()), k=steps):
            getattr(self, name)()
            self.check()

    def both(self, expect, act, may_refuse=False):
        """A refusal must leave nothing behind, so the model takes the step on a copy."""
        model = copy.deepcopy(self.model)
        try:
            expected = expect(model)
        except RefusedError:
            with pytest.raises(DriftbandError):
                act()
            return
        try:
            result = act()
        except DriftbandError:
            if not may_refuse:
                raise
        else:
            self.model = model
            if isinstance(expected, dict):
                assert {name: result.get(name) for name in {*expected, "void"}} == {"void": None} | expected

    def sometimes(self, name, chance):
        return {name: self.random.choice(POOL)} if self.random.random() < chance else {}

    def start(self):
        return FUTURE if self.random.random() < 0.1 else self.epoch + self.random.randint(0, 1)

    def predictions(self):
        start, series, model = self.start(), self.random.choice(POOL), self.sometimes("model", 0.3)
        return [
            {"series": series, "issued_at": hour(start), "time": hour(start + horizon), "horizon": horizon}
            | {"prediction": self.random.randint(1, 2), "labels": {"k": self.random.choice(POOL)}}
            | model
            | self.sometimes("id", 0.2)
            for horizon in self.random.choice([[1], [2], [1, 2], [2, 1]])
        ]

    def outcomes(self):
        return [
            {"series": self.random.choice(POOL), "outcome": self.random.randint(0, 2)}
            | (self.sometimes("id", 0.2) or {"time": hour(self.start() + self.random.randint(1, 2))})
            for _ in range(self.random.randint(1, 3))
        ]

    def predict(self):
        rows = self.predictions()
        self.both(lambda model: list(map(model.predict, rows)), lambda: self.call("predict", rows))

    def observe(self):
        rows, revise = self.outcomes(), self.random.random() < 0.5
        self.both(lambda model: model.observe(rows, revise), lambda: self.call("observe", rows, revise=revise))

    def void(self):
        start = self.start() + self.random.randint(1, 2)
        span = {"start": hour(start), "end": hour(start + self.random.randint(1, 2))}
        request = self.sometimes("series", 0.5) | self.sometimes("id", 0.15) | self.sometimes("model", 0.15)
        request |= span if not request or self.random.random() < 0.7 else {}
        request["only"] = self.random.choice([None, "outcomes", "predictions"])
        self.both(lambda model: model.void(**request), lambda: self.call("void", **request))

    def check(self):
        status, counts = self.call("status"), self.model.counts()
        assert {name: status[name] for name in counts} == counts | {"settled": counts["settled"] + self.deleted}


class MonitorSequence(Sequence):
    def __init__(self, seed, path):
        super().__init__(seed)
        self.monitor, self.path = Monitor(totals=[(1, 2)], group_by=["k"]), path

    def call(self, name, *arguments, **options):
        return getattr(self.monitor, name)(*arguments, **options)

    def restart(self):
        self.monitor.save(self.path)
        self.monitor = Monitor.load(self.path)
        self.epoch += 1

    def check(self):
        super().check()
        status, totals = self.monitor.status(total=(1, 2)), self.model.totals().values()
        assert (status["predictions"], status["settled"]) == (len(totals), sum(y is not None for _, y in totals))


class ServiceSequence(Sequence):
    def __init__(self, seed, start):
        super().__init__(seed)
        self.open = lambda: start(f'[defaults]\nretain = "{RETAIN_DAYS}d"')
        self.service = self.open()
        self.client, self.issued, self.counters = Client(self.service.url), {}, {}
        self.has_totals = bool(self.client.configure("s", totals=[[1, 2]], group_by=["k"]).totals)

    def call(self, name, *arguments, **options):
        return getattr(self.client, name)("s", *arguments, **options)

    def send_events(self):
        rows, outcomes = self.predictions(), self.outcomes()
        query = {name: self.random.random() < 0.5 for name in ("revise", "notify")}
        events = [*({"prediction": row} for row in rows), *({"outcome": row} for row in outcomes)]

        def expect(model):
            list(map(model.predict, rows))
            model.observe(outcomes, query["revise"], live=query["notify"])

        def act():
            reply = self.service.http.post("/v1/streams/s/events", json=events, params=query)
            assert reply.status_code in (200, 409), reply.text
            if reply.status_code == 409:
                raise DriftbandError(reply.text)

        self.both(expect, act)

    def unvoid(self):
        if id := self.model.voids and self.random.randint(max(self.model.voids - 2, 1), self.model.voids):
            # After a cut, the ledger cannot tell which of a void's rows have been deleted, and which erased.
            self.both(lambda model: model.unvoid(id), lambda: self.call("unvoid", id), self.model.has_cut)

    def erase(self):
        names = self.random.choice([{"series": "1"}, {"series": "2"}, {"id": "1"}, {"series": "1", "id": "2"}])
        self.both(lambda model: model.erase(**names), lambda: self.call("erase", **names))
        self.issued, self.counters = {}, {}  # Keys are free again, and a model's counters may have gone with it.

    def configure(self):
        choices = {"totals": [[], [[1, 2]], [[1, 2]]], "method": ["auto", "rolling"], "joint": [None, [1, 2]]}
        name = self.random.choice(list(choices))
        self.has_totals = bool(self.call("configure", **{name: self.random.choice(choices[name])}).totals)

    def retain(self):
        """A settlement that is sure to be new makes the cut move, and it passes all that has settled."""
        row = {"series": "3", "issued_at": hour(FUTURE), "time": hour(FUTURE + 9 + self.epoch), "horizon": 9}
        self.model.predict(row := row | {"prediction": 0})
        self.model.observe([outcome := {"series": "3", "time": row["time"], "outcome": 0}])
        self.call("predict", row)
        self.call("observe", outcome)
        self.service.rebuild("s")
        later, daemon = clock.now() + (RETAIN_DAYS + 1) * 86_400_000_000, self.service.service
        maintenance.delete_old_rows(daemon.writer, daemon.schedule.task("retain"), later)
        self.deleted += self.model.cut({(key_of(item), item.get("void", 0)) for item in self.call("history")})
        self.epoch += 2

    def restart(self):
        self.client.close()
        self.service.stop()
        self.service = self.open()
        self.client = Client(self.service.url)

    def rebuild(self):
        """The state that the corrections have led to is that of a replay from the start."""
        self.service.catch_up("s")
        before = checkpoint(self.service) if self.model.predictions else None
        self.service.rebuild("s")
        assert before is None or checkpoint(self.service) == before
        counters = {name: n for name, n in self.service.metrics().items() if "_total{" in name and 'stream="s' in name}
        assert all(counters.get(name, n) >= n for name, n in self.counters.items())
        self.counters = counters

    def check(self):
        self.service.observe("s", [])
        super().check()
        history = self.call("history")
        assert [(key_of(item), item["prediction"], item.get("void", 0), judged(item)) for item in history] == [
            (key_of(one.row), one.row["prediction"], one.void, self.model.outcome(one))
            for one in self.model.predictions
        ]
        for item in history:
            bounds = [(interval["lower"], interval["upper"]) for interval in item["intervals"]]
            content = key_of(item), item["time"], item["prediction"], str(item.get("labels"))
            assert self.issued.setdefault(content, bounds) == bounds
        if self.has_totals:
            self.service.observe("s", [])
            items = [item for item in self.client.history("s.total-1-2") if "void" not in item]
            found = [(run_of(item), (item["prediction"], judged(item))) for item in items]
            assert Counter(one for one in found if one[0] not in self.model.past_runs) == Counter(
                one for one in self.model.totals().items() if one[0] not in self.model.past_runs
            )


def judged(item):
    """The outcome that the prediction counts with."""
    return None if "void" in item or item["intervals"][0]["covered"] is None else item["outcome"]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_service_follows_the_model(database_url, start, seed):
    sequence = ServiceSequence(seed + 1000 * database_url.startswith("postgres"), start)
    often = {"predict": 14, "observe": 14, "send_events": 6, "void": 7, "unvoid": 3}
    try:
        sequence.run(120, **often, erase=1, configure=2, retain=1, restart=0.5, rebuild=2)
        sequence.rebuild()
    finally:
        sequence.client.close()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_monitor_follows_the_model(tmp_path, seed):
    MonitorSequence(seed, tmp_path / "monitor").run(300, predict=14, observe=14, void=7, restart=1)
