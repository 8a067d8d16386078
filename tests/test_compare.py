"""The verdict on two models, on the drawn errors of benchmarks/canary.py."""

import numpy as np
import pytest

from benchmarks.canary import ROWS, SETTINGS, first_verdict, scored, shadow, split
from driftband.analysis.models import compare, table
from driftband.model.fields import NO_TIME


@pytest.mark.parametrize("name", SETTINGS)
def test_equal_models_are_seldom_told_apart_however_often_one_looks(name):
    rng = np.random.default_rng(0)
    assert sum(first_verdict(SETTINGS[name](rng, 1), looks=8)[0] != "unclear" for _ in range(20)) <= 1


@pytest.mark.parametrize("draw", [split, shadow])
@pytest.mark.parametrize(("ratio", "verdict"), [(0.7, "better"), (1.4, "worse")])
def test_the_verdict_follows_the_errors_whatever_the_calibration(draw, ratio, verdict):
    rows = draw(np.random.default_rng(0), ratio)
    _, item = compare(rows._replace(score=rows.score * np.where(rows.model == "v2", ratio**-2, 1)))
    assert (item.verdict, item.paired) == (verdict, draw is shadow)
    assert item.interval_score_difference.verdict not in (verdict, "unclear")


def test_a_cutover_is_not_compared():
    rows = np.arange(ROWS)
    items = compare(scored(rows >= 4000, rows, 1, 1 + rows / 100))
    assert (items[1].shared, items[1].verdict) == (0, "unclear")
    assert table(items)[-1] == "v2 shares neither a settled target nor a period with v1."


def test_a_canary_that_serves_nearer_horizons_is_not_better_for_that():
    rows = split(np.random.default_rng(0), 1, share=np.tile([0.5, 0.05], ROWS // 2))
    horizons = np.tile([1, 5], ROWS // 2)
    _, item = compare(rows._replace(horizon=horizons, error=rows.error * horizons))
    assert (item.verdict, item.error) == ("unclear", pytest.approx(item.baseline.error, rel=0.1))


def test_models_that_send_their_batches_in_turn_are_compared_without_times():
    rows, errors = np.arange(ROWS), np.abs(np.random.default_rng(0).normal(size=ROWS))
    canary = rows % 1000 >= 900
    _, item = compare(scored(canary, rows, 1, errors * 0.7**canary)._replace(time=np.full(ROWS, NO_TIME)))
    assert (item.verdict, item.shared) == ("better", 500)


@pytest.mark.parametrize(("size", "ratio", "verdict"), [(1e300, 0.5, "better"), (1, 0, "better"), (0, 1, "unclear")])
def test_errors_that_never_vary(size, ratio, verdict):
    rows = np.arange(ROWS)
    assert compare(scored(rows % 2, rows // 2, 1, size * float(ratio) ** (rows % 2)))[1].verdict == verdict
