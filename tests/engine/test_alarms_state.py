"""The alarms as state: batches, restarts, size, and what can be read from it."""

import dataclasses
import itertools

import numpy as np
import pytest

from benchmarks.alarms import PLAIN, Shape, names
from driftband.engine.alarms import groups
from driftband.engine.alarms.watch import Watch
from driftband.engine.issued import UNJUDGED
from driftband.engine.state import State
from driftband.model.alarms import ENGINE_ALARMS
from driftband.model.fields import NO_TIME
from driftband.model.settings import StreamSettings

LEVELS = (0.8, 0.95)


def fresh(levels=LEVELS, pages=()):
    state = State()
    watch = Watch(StreamSettings(levels=levels), "number", state)
    state.load(pages)
    return watch, state


def part(settled, start, stop):
    """These rows, with only the labels that they give."""
    cut = settled[start:stop]
    labels = {name: values for name, values in reversed(cut.predictions.labels.items()) if (values != "").any()}
    return dataclasses.replace(cut, predictions=dataclasses.replace(cut.predictions, labels=labels))


@pytest.fixture(scope="module")
def eventful():
    """Every alarm fires and resolves. Fields come and go, and one label has a new value in each row."""
    rng, rows = np.random.default_rng(0), 9_000
    place = np.arange(rows)
    series, shop = names("s", place % 7), names("v", rng.integers(12, size=rows))
    series[:300], shop[:500], shop[(shop == "v1") & (place > 4_000)] = "", "", ""
    errors = rng.standard_normal(rows) * np.where((shop == "v1") | ((series == "s2") & (place < 2_500)), 4, 0.9)
    errors[6_000:7_000] *= 4
    labels = {"shop": shop, "a request": np.where(place > 400, names("r", place), "")}
    horizon = np.where(place > 1_000, place % 2, -1)
    time = np.where(place // 1_000 % 3 == 1, NO_TIME, place // 7)
    settled = PLAIN.settle(errors, LEVELS, series=series, horizon=horizon, labels=labels, time=time)
    settled.warming[:40], settled.warming[:, 1] = True, (place < 90) | (rng.random(rows) < 0.05)
    settled.verdicts[rng.random(rows) < 0.05, 0] = UNJUDGED
    return settled


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.slow
def test_batches_and_restarts_change_nothing(eventful, restarts):
    whole, whole_state = fresh()
    expected = whole.observe(eventful)
    assert {(change.alarm, change.firing) for change in expected.changes} == set(
        itertools.product(ENGINE_ALARMS[:3], (0, 1))
    )

    at_changes = [change.row + after for change in expected.changes for after in (0, 1)]
    cuts = sorted([0, 0, 9_000, *range(30, 50), *at_changes, *np.random.default_rng(1).integers(9_000, size=60)])
    (watch, state), saved, firing, changes = fresh(), {}, [], []
    for start, stop in itertools.pairwise(cuts):
        observed = watch.observe(part(eventful, start, stop))
        firing += observed.firing.tolist()
        changes += [change._replace(row=change.row + start) for change in observed.changes]
        saved |= {page[:2]: page for page in state.take_changes()}
        now = watch.firing()
        latest = {change[1:3]: change.firing for change in changes}
        assert {change[1:3] for change in now} == {subject for subject, fires in latest.items() if fires}
        assert sum({1 << ENGINE_ALARMS.index(change.alarm) for change in now}) == (firing or [0])[-1]
        if restarts:
            watch, state = fresh(pages=sorted(saved.values()))
            assert watch.firing() == now
    assert firing == expected.firing.tolist()
    assert changes == expected.changes
    assert sorted(saved.values()) == list(whole_state.pages())
    assert watch.groups("label_shop", 5) == whole.groups("label_shop", 5)


def test_rows_that_are_warming_up_or_unjudged_feed_only_drift():
    settled = Shape(series=5).settle(np.r_[np.random.default_rng(0).normal(size=2_000), np.full(200, 9.0)], LEVELS)
    settled.warming[:, 0], settled.verdicts[:, 1] = True, UNJUDGED
    assert {change.alarm for change in fresh()[0].observe(settled).changes} == {"drift"}


def test_a_label_with_ever_new_values_does_not_grow_the_state():
    settled = PLAIN.settle(np.zeros(6_000), LEVELS, labels={"request": names("r", np.arange(6_000))})
    watch, state = fresh()
    watch.observe(part(settled, 0, 2_000))
    size = state.size()
    watch.observe(part(settled, 2_000, 6_000))
    assert state.size() == size < 2 * groups.MOST_VALUES + 20


def test_a_series_takes_under_1_600_bytes():
    watch, state = fresh((0.9,))
    watch.observe(Shape(series=2_000).settle(np.zeros(2_000)))
    assert sum(len(page.data) for page in state.pages()) < 1_600 * 2_000


def test_groups_gives_recent_coverage_of_the_busiest_values():
    codes = np.r_[np.full(5_000, 7), np.tile([1, 1, 1, 2, 2, 3], 600)]  # 7 was the busiest, long ago.
    errors = np.where(codes == 2, 1.5, 0.0)
    errors[:7_000] = 9
    watch, _ = fresh()
    watch.observe(PLAIN.settle(errors, LEVELS, horizon=codes))
    found = watch.groups("horizon", 2)
    assert [group[:2] for group in found] == [("1", 0.8), ("1", 0.95), ("2", 0.8), ("2", 0.95)]
    assert [group.coverage for group in found] == pytest.approx([1, 1, 0, 1], abs=0.12)
    assert watch.groups("label_unknown", 2) == []
