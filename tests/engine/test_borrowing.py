"""Provisional intervals: for a new horizon or group in a warm stream, and for a new model."""

import numpy as np
import pytest

from driftband import Monitor
from driftband.engine.arrays import texts
from driftband.engine.issued import pack_status, unpack_provisional
from tests.engine.streams import calibrator, covered, in_batches, numbers, run, spans

IDEAL = 2 * 1.645


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("power", [0, 0.5, 1])
@pytest.mark.parametrize("horizon", [0, 3, 7, 9])
def test_a_new_horizon_borrows_from_the_nearest_and_errs_wide(rng, horizon, power):
    known, stream = np.tile([1, 2, 4, 6], 300), calibrator("auto")
    run(stream, rng.normal(size=1200) * known**power, numbers(1200, horizon=known))
    issued, ideal = stream.issue(numbers(1, horizon=horizon))[0], IDEAL * max(horizon, 1) ** power
    assert (issued.warming.item(), issued.provisional.item()) == (False, True)
    assert ideal < spans(issued).item() < 2.5 * ideal


def test_each_level_is_provisional_until_it_has_enough_errors_of_its_own(rng):
    stream = calibrator("auto", levels=[0.5, 0.9, 0.999], minimum=-3.0)
    run(stream, rng.normal(size=300), numbers(300, horizon=1))
    issued = run(stream, rng.normal(size=30), numbers(30, horizon=2))

    assert issued.provisional.sum(axis=0).tolist() == [9, 19, 0]
    assert issued.warming.sum(axis=0).tolist() == [0, 0, 30]  # No neighbour can serve the highest.
    assert np.isfinite(issued.bounds[:, :2]).all()
    assert issued.bounds.min() == -3
    assert (np.diff(spans(issued), axis=1) >= 0).all()
    assert (unpack_provisional(pack_status(issued), issued.warming) == issued.provisional).all()


def test_a_new_group_takes_the_widest_and_then_its_own_first_errors(rng):
    zones, stream = np.tile(["calm", "rough"], 300), calibrator("auto", group_by=["zone"])
    run(stream, rng.normal(size=600) * np.tile([1, 5], 300), numbers(600, labels={"zone": texts(zones.tolist())}))
    outcomes = 200 * rng.normal(size=19)
    issued = run(stream, outcomes, numbers(19, labels={"zone": texts(["wild"] * 19)}))
    assert issued.provisional.all()
    assert 5 * IDEAL < spans(issued)[0, 0] < 10 * IDEAL
    assert covered(issued, outcomes)[3:].mean() > 0.8


@pytest.mark.parametrize("batch", [1, 25, 50])
@pytest.mark.parametrize(("old_bias", "new_bias"), [(20, 0), (0, 20), (0, 0)])
@pytest.mark.slow
def test_a_new_model_covers_from_its_first_row(rng, old_bias, new_bias, batch):
    def trial():
        donor, stream = calibrator("auto"), calibrator("auto")
        run(donor, rng.normal(100, 1, 300), numbers(300, prediction=100 + old_bias))
        before = list(donor.state.pages())
        stream.borrow(donor)
        restored, outcomes = calibrator("auto"), rng.normal(100, 1, 50)
        restored.state.load(stream.state.take_changes())
        issued = run(restored, outcomes, numbers(50, prediction=100 + new_bias), in_batches(50, batch))
        assert list(donor.state.pages()) == before
        assert np.isfinite(issued.bounds).all()
        assert issued.provisional.sum() == max(19, batch)
        return covered(issued, outcomes).mean()

    assert min(trial() for _ in range(10)) >= 0.8


def test_a_model_lends_what_it_was_lent_and_a_cold_one_lends_nothing(rng):
    first, second, third = (calibrator("auto") for _ in range(3))
    second.borrow(first)
    assert second.issue(numbers(1))[0].warming.all()
    run(first, rng.normal(size=100))
    second.borrow(first)
    third.borrow(second)
    assert third.issue(numbers(1))[0].provisional.all()


def test_a_reply_says_provisional_only_where_it_is(rng):
    monitor = Monitor()
    for row, outcome in enumerate(rng.normal(size=30)):
        first = monitor.predict(id=row, horizon=24, prediction=0.0)
        monitor.observe(id=row, outcome=outcome)
    rows = [{"id": name, "horizon": 25, "prediction": 0.0} for name in "ab"]
    replies = [*monitor.predict(rows), monitor.predict(rows[0]), *(monitor.predict(rows[0] | {"id": n}) for n in "cd")]

    assert (first["status"], "provisional" in first) == ("ready", False)
    assert [(reply["status"], reply["provisional"]) for reply in replies] == [("ready", True)] * 5
    assert all(reply["intervals"] == replies[0]["intervals"] for reply in replies)
