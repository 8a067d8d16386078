"""`overdue` on orders of issue and of settling."""

import itertools

import numpy as np
import pytest

from benchmarks.alarms import names
from driftband.engine.alarms.overdue import Overdue, Pending
from driftband.engine.alarms.signals import Settled
from driftband.engine.batch import Predictions
from driftband.engine.state import State

ROWS = 30_000
NUMBER = np.arange(ROWS)


def uniform(seed=0):
    return np.random.default_rng(seed).random(ROWS)


def durations(in_flight, sigma=0.5):
    return in_flight * np.random.default_rng(5).lognormal(-(sigma**2) / 2, sigma, ROWS)


class Stream:
    """Each prediction's outcome is known when so many have been issued, or never if that is infinite."""

    def __init__(self, known, **columns):
        self.predictions = Predictions.of(ROWS, prediction=np.zeros(ROWS), **columns)
        self.order = np.argsort(known, kind="stable")[: np.count_nonzero(known < ROWS)]
        self.settled_before = np.searchsorted(known[self.order], NUMBER)
        self.restart([])

    def restart(self, pages):
        self.state = State()
        self.alarm = Overdue(self.state)
        self.state.load(pages)

    def observe(self, start=0, stop=ROWS):
        rows = self.order[start:stop]

        def lookup(numbers):
            assert not np.isin(numbers, self.order[:stop]).any()
            return numbers, self.predictions[numbers]

        pending = Pending(lambda numbers: (numbers, lookup(numbers)[1].horizon), lookup)
        delays = start + np.arange(len(rows)) - self.settled_before[rows]
        settled = Settled(self.predictions[rows], *[rows] * 3, delays, rows, rows)
        return [change._replace(row=start + change.row) for change in self.alarm.observe(settled, rows, pending)]


def by_horizon(horizons, series=20):
    """Each run has every horizon, for so many series."""
    run, place = np.divmod(NUMBER, series * len(horizons))
    horizon = np.array(horizons)[place % len(horizons)]
    columns = {"horizon": horizon, "series": names("s", place // len(horizons)), "time": 1 + run + horizon}
    return (run + horizon) * float(series * len(horizons)), columns


def panel(series):
    day, place = np.divmod(NUMBER, series)
    return (day + 1.0) * series, {"series": names("s", place), "time": 1 + day}


def lose(known, lost):
    return np.where(lost, np.inf, known)


REGION = {"labels": {"region": names("r", np.random.default_rng(1).integers(5, size=ROWS))}}
EAST = REGION["labels"]["region"] == "r2"
NEW_HORIZON = np.where((NUMBER > 10_000) & (NUMBER % 3 == 0), 30, 1)
HEALTHY = {
    "in order": (NUMBER + 100.0, {}),
    "500 in flight": (NUMBER + durations(500), REGION),
    "a long tail": (NUMBER + durations(200, 1.2), REGION),
    "eight times the load": (NUMBER + durations(np.where(NUMBER // 6_000 % 2, 800, 100)), REGION),
    "a fifth never comes": (lose(NUMBER + durations(200), uniform() < 0.2), REGION),
    "most never come": (lose(NUMBER + 1.0, uniform() < 0.8), REGION),
    "a few known at once": (NUMBER + np.where(uniform() < 0.001, 0.5, 2_000), {}),
    "a pause, then a catch-up": (np.where(NUMBER // 5_000 == 2, 15_000, NUMBER + 10.0), {}),
    "many horizons": by_horizon([1, 2, 7, 30, 90]),
    "a new, longer horizon": (NUMBER + 100.0 * NEW_HORIZON, {"horizon": NEW_HORIZON}),
    "shuffled days": (panel(1_000)[0] + uniform(), panel(1_000)[1]),
    "one shuffled day": (panel(1_000)[0] + uniform() * (NUMBER // 1_000 == 9), panel(1_000)[1]),
    "one reversed day": (panel(1_000)[0] - NUMBER / ROWS * (NUMBER // 1_000 == 9), panel(1_000)[1]),
    "shuffled days, a fifth lost": (lose(panel(1_000)[0] + uniform(1), uniform() < 0.2), panel(1_000)[1]),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_it_stays_quiet_on_what_is_usual(name):
    known, columns = HEALTHY[name]
    assert Stream(known, **columns).observe() == []


@pytest.mark.parametrize("name", ["in order", "500 in flight", "a fifth never comes", "many horizons"])
def test_a_thousand_lost_among_three_thousand_fire_once_and_end(name):
    known, columns = HEALTHY[name]
    stream = Stream(lose(known, (NUMBER // 3_000 == 1) & (uniform(2) < 1 / 3)), **columns)
    fired, ended = stream.observe()
    assert (fired.subject, fired.firing, ended.firing) == ("", True, False)
    assert 3_000 < stream.order[: fired.row].max() < 6_000 < stream.order[: ended.row].max()


def test_a_short_horizon_is_not_given_the_lag_of_a_long_one():
    known, columns = by_horizon([1, 90])
    stream = Stream(lose(known, (NUMBER >= 20_000) & (columns["horizon"] == 1) & (NUMBER % 8 < 6)), **columns)
    fired = stream.observe()[0]
    assert stream.order[: fired.row].max() < 21_000


@pytest.mark.parametrize("name", ["500 in flight", "a fifth never comes"])
def test_a_region_that_stops_is_named_and_alone(name):
    known, columns = HEALTHY[name]
    fired, ended = Stream(lose(known, EAST & (NUMBER // 10_000 == 1)), **columns).observe()
    assert (fired.subject, ended.subject, ended.firing) == ("label_region r2", "label_region r2", False)
    assert fired.summary.startswith("Outcomes for label_region r2 are overdue")


def test_series_that_never_get_outcomes_are_named():
    known, columns = panel(6)
    changes = Stream(lose(known, NUMBER % 6 >= 4), **columns).observe()
    assert sorted(change.subject for change in changes) == ["series s4", "series s5"]
    assert all(change.firing and change.row < 400 for change in changes)


def test_a_region_that_reports_its_weekends_on_monday_is_learned_after_two():
    day, monday = NUMBER // 500, (NUMBER // 3_500 + 1) * 3_500
    changes = Stream(np.where(EAST & (day % 7 >= 5), monday + uniform(), NUMBER + 1.0), **REGION).observe()
    assert changes
    assert all(change.row < 3 * 3_500 - 1_000 for change in changes)


def test_one_series_in_200_that_stops_is_named_and_so_is_a_second():
    known, columns = panel(200)
    lost = ((NUMBER % 200 == 7) & (NUMBER > 5_000)) | ((NUMBER % 200 == 150) & (NUMBER > 15_000))
    assert [change.subject for change in Stream(lose(known, lost), **columns).observe()] == ["series s7", "series s150"]


def test_outcomes_that_come_after_all_are_no_longer_counted_and_do_not_become_the_usual_lag():
    known = np.where(EAST & (NUMBER // 5_000 == 1), 10_000, lose(NUMBER + 1.0, EAST & (NUMBER > 20_000)))
    stream = Stream(known, **REGION)
    stream.observe(0, 8_900)
    assert stream.alarm.figures().outstanding == pytest.approx(950, abs=60)
    stream.observe(8_900, 15_000)
    assert stream.alarm.figures().outstanding == 0
    (again,) = stream.observe(15_000)
    assert again.row < 20_600


def test_a_region_that_reports_weekly_is_learned():
    known = np.where(EAST & (NUMBER > 3_000), (NUMBER // 2_000 + 1) * 2_000, NUMBER + 1.0)
    assert all(change.row < 9_000 for change in Stream(known, **REGION).observe())


def test_an_accepted_loss_is_usual_and_a_further_one_fires():
    lost = (EAST & (NUMBER > 5_000)) | ((NUMBER > 20_000) & (uniform() < 0.4))
    stream = Stream(lose(NUMBER + 1.0, lost), **REGION)
    assert len(stream.observe(0, 8_000)) == 1
    assert [change.firing for change in stream.alarm.accept()] == [False]
    (fired,) = stream.observe(8_000)
    assert stream.order[fired.row] > 20_000


def test_it_can_start_in_the_middle_of_a_stream():
    known, columns = HEALTHY["many horizons"]
    stream = Stream(known, **columns)
    assert (stream.observe(12_000), stream.alarm.figures().outstanding) == ([], 0)


def test_batches_and_restarts_change_nothing():
    known, columns = by_horizon([1, 3, 9])
    known = lose(known + durations(50), (EAST & (NUMBER // 4_000 == 1)) | ((NUMBER // 4_000 == 4) & (uniform() < 0.3)))
    whole, parts = (Stream(known, **columns, **REGION) for _ in range(2))
    expected, found, saved = whole.observe(), [], {}
    assert [change.firing for change in expected] == [True, False, True, False]
    cuts = sorted({0, ROWS, *range(40), *np.random.default_rng(0).integers(len(whole.order), size=150).tolist()})
    for start, stop in itertools.pairwise(cuts):
        found += parts.observe(start, stop)
        saved |= {page[:2]: page for page in parts.state.take_changes()}
        parts.restart(sorted(saved.values()))
    assert found == expected
    assert sorted(saved.values()) == list(whole.state.pages())
