"""Situations that a team meets, through a backtest with default settings: which raise an alert, and which must not."""

import numpy as np
import polars as pl
import pytest

import driftband

MONDAY = np.datetime64("2024-01-01", "us")
HOUR = np.timedelta64(3_600_000_000, "us")


def episodes(errors, per_hour=60, **columns):
    """Of orders that come at a steady rate, each known before the next."""
    times = MONDAY + np.arange(len(errors)) * HOUR // per_hour
    frame = pl.DataFrame({"time": times, "prediction": np.full(len(errors), 50.0), "outcome": 50 + errors} | columns)
    return driftband.backtest(frame).summary.episodes


def noise(rows, seed=0):
    return np.random.default_rng(seed).standard_normal(rows)


@pytest.mark.parametrize("series", [0, 31])
def test_one_large_sale_counts_once_however_many_horizons_it_settles(series):
    sales = np.random.default_rng(0).poisson(5, (127, 50)).astype(float)
    sales[90, series] = 60
    day, item, horizon = np.indices((120, 50, 7)).reshape(3, -1)
    issued, target = MONDAY + day * 24 * HOUR, day + horizon + 1
    rows = {"series": item, "horizon": horizon + 1, "issued_at": issued, "time": MONDAY + target * 24 * HOUR}
    frame = pl.DataFrame(rows | {"prediction": np.full(len(day), 5.0), "outcome": sales[target, item]})
    assert driftband.backtest(frame).summary.episodes == []


RHYTHMS = {  # The errors' size by the hour since Monday, and the days in which that is seen twice.
    "rush hour": (lambda hour: np.where(np.isin(hour % 24, [8, 9, 17, 18]) & (hour // 24 % 7 < 5), 1.7, 1), 2),
    "night": (lambda hour: np.where((hour % 24 < 6) | (hour % 24 > 21), 2.5, 1), 2),
    "weekend": (lambda hour: np.where(hour // 24 % 7 >= 5, 1.5, 1), 14),
}


@pytest.mark.parametrize("per_hour", [12, 200])
@pytest.mark.parametrize("name", RHYTHMS)
@pytest.mark.slow
def test_a_rhythm_that_has_been_seen_twice_raises_nothing_and_hides_no_fault(name, per_hour):
    size, days = RHYTHMS[name]
    hour = np.arange(per_hour * 24 * 23) // per_hour
    found = episodes(noise(len(hour)) * size(hour) * np.where(hour >= 24 * 22, 4, 1), per_hour)
    later = [episode for episode in found if episode.started > per_hour * 24 * days]
    assert "drift" in [episode.alarm for episode in later]
    assert all(episode.started > per_hour * 24 * 22 for episode in later)


@pytest.mark.parametrize("share", [1, 0.1], ids=["cutover", "canary"])
@pytest.mark.parametrize(("size", "bias", "subjects"), [(3, 0, ["model v2"]), (1, 1, []), (1, 0, []), (0.4, 0, [])])
def test_a_new_model_drifts_if_it_is_worse_than_the_last(share, size, bias, subjects):
    is_new = (np.arange(6_000) >= 3_000) & (np.random.default_rng(1).random(6_000) < share)
    errors = np.where(is_new, size * noise(6_000) + bias, noise(6_000) + 1)
    found = episodes(errors, model=np.where(is_new, "v2", "v1"))
    assert [episode.subject for episode in found if episode.alarm == "drift"] == subjects


@pytest.mark.parametrize("per_hour", [12, 60])
@pytest.mark.parametrize("seed", range(3))
def test_errors_that_grow_by_60_percent_over_two_weeks_stay_in_one_open_episode(per_hour, seed):
    days = np.arange(per_hour * 24 * 28) / per_hour / 24
    found = episodes(noise(len(days), seed) * (1 + 0.6 * (days / 14 - 1).clip(0)), per_hour)
    (drift,) = (episode for episode in found if episode.alarm == "drift")
    assert days[drift.started] > 15
    assert drift.ended is None


@pytest.mark.parametrize("share", [0.03, 0.05])
def test_a_small_label_value_that_is_biased_is_named_and_stays(share):
    region = np.random.default_rng(1).choice(list("abcd"), 12_000, p=[0.5, 0.3, 0.2 - share, share])
    errors = noise(12_000) + 2 * ((region == "d") & (np.arange(12_000) >= 6_000))
    (drift,) = (episode for episode in episodes(errors, 3_600, label_region=region) if episode.alarm == "drift")
    assert (drift.subject, drift.evidence["direction"], drift.ended) == ("label_region d", "biased", None)


def test_an_alert_says_when_its_fault_began():
    found = episodes(noise(3_000) * np.where(np.arange(3_000) >= 2_400, 4, 1))
    (drift,) = (episode for episode in found if episode.alarm == "drift")
    began = np.datetime64(drift.evidence["began_at"].removesuffix("Z"))
    assert abs(began - (MONDAY + 40 * HOUR)) <= HOUR / 6
    assert drift.evidence["began_at"] < drift.started_at
