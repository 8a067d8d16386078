"""With one-step feedback each method is its paper's rule, written here again as plainly as possible."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.engine.streams import calibrator, numbers, run

ALPHA, WINDOW, WARM_UP = Fraction(1, 10), 150, 9
_rng = np.random.default_rng(1)
SCORES = np.abs(_rng.normal(size=900) * np.repeat([1, 3, 1.5], 300)).round(2)  # Rounded, so that there are ties.


def windows():
    for step in range(WARM_UP, len(SCORES)):
        yield np.sort(SCORES[max(step - WINDOW, 0) : step]), SCORES[step]


def quantile(window, alpha):
    place = math.ceil((len(window) + 1) * (1 - alpha))
    return np.inf if place > len(window) else window[place - 1] if place > 0 else -np.inf


def assert_issues(expected, method, **settings):
    issued = run(calibrator(method, window=WINDOW, **settings), SCORES)
    np.testing.assert_allclose(issued.bounds[WARM_UP:, 0, 1], np.maximum(expected, 0), rtol=1e-9)


def test_rolling():
    assert_issues([quantile(window, ALPHA) for window, _ in windows()], "rolling")


@pytest.mark.parametrize("gamma", ["0.005", "0.05", "1"])
def test_aci(gamma):
    alpha, expected = ALPHA, []
    for window, score in windows():
        expected.append(quantile(window, alpha))
        alpha += Fraction(gamma) * (ALPHA - int(score > expected[-1]))
    assert_issues(expected, "aci", gamma=float(gamma))


def test_dtaci():
    gammas, sigma, target = [Fraction(2**k, 1000) for k in range(8)], 1 / 1000, float(ALPHA)
    eta = math.sqrt(3 / 500 * (math.log(8 * 500) + 2) / ((1 - target) ** 2 * target**3 + target**2 * (1 - target) ** 3))
    alphas, weights, expected = [ALPHA] * 8, np.ones(8) / 8, []
    for window, score in windows():
        expected.append(quantile(window, Fraction(f"{weights @ np.array(alphas, float) / weights.sum():.12f}")))
        beta = Fraction(int((window >= score).sum()) + 1, len(window) + 1)
        weights = weights * np.exp([-eta * (target * (beta - alpha) - min(0, beta - alpha)) for alpha in alphas])
        weights = (1 - sigma) * weights / weights.sum() + sigma / 8
        alphas = [alpha + gamma * (ALPHA - (alpha >= beta)) for alpha, gamma in zip(alphas, gammas, strict=True)]
    assert_issues(expected, "dtaci")


def test_pid():
    saturation = 2 / math.pi * (math.ceil(math.log(10_000) * 0.01) - 1 / math.log(10_000))
    tracked, errors, expected = 0.0, [], []
    for window, score in windows():
        angle = sum(errors) * math.log(len(errors) + 1) / (saturation * (len(errors) + 1))
        integrator = np.ptp(window) * math.tan(angle) if abs(angle) < math.pi / 2 else math.copysign(np.inf, angle)
        expected.append(tracked + integrator + quantile(window, ALPHA))
        errors.append((score > expected[-1]) - float(ALPHA))
        tracked += 0.1 * np.ptp(window) * errors[-1]
    assert_issues(expected, "pid")


@pytest.mark.parametrize(("decay", "spread"), [(0.99, 0), (1, 1), (0.97, 1)])
def test_weighted(decay, spread):
    weights, expected = np.random.default_rng(2).lognormal(0, spread, len(SCORES)), []
    for step in range(len(SCORES)):
        past = np.arange(max(step - WINDOW, 0), step + 1)
        scores, masses = np.append(SCORES[past[:-1]], np.inf), weights[past] * decay ** (step - past)
        expected.append(np.quantile(scores, 0.9, weights=masses, method="inverted_cdf"))
    issued = run(calibrator("weighted", window=WINDOW, decay=decay), SCORES, numbers(len(SCORES), weight=weights))
    assert issued.bounds[:, 0, 1].tolist() == expected
    assert (issued.warming[:, 0] == np.isinf(expected)).all()


def test_weighted_without_weights_or_decay_is_rolling():
    weighted, rolling = (run(calibrator(name, decay=1, score="signed"), SCORES) for name in ("weighted", "rolling"))
    assert (weighted.bounds == rolling.bounds).all()
