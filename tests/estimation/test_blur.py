"""Corners that true values meet, beyond a curve of one input."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import xlsmodel as xm

SPELLINGS = [
    "y[t] = 0.8*y[t-1] - 1.2*max(y[t-1] - c, 0)",
    "y[t] = where(y[t-1] < c, 0.8*y[t-1], 0.8*c - 0.4*(y[t-1] - c))",
    "y[t] = 0.2*y[t-1] + 0.6*c - 0.6*abs(y[t-1] - c)",
]


def mean_after(y, c):
    return 0.8 * y - 1.2 * np.maximum(y - c, 0)


def readings(n):
    rng, y = np.random.default_rng(0), np.zeros(n)
    for t in range(1, n):
        y[t] = rng.normal(mean_after(y[t - 1], 0.5))
    return rng.normal(y, 0.3)


def exact_deviance(c, y):
    """By a filter on a grid, given the first reading."""
    grid = np.linspace(-9, 5, 141)
    moves, total = stats.norm.pdf(grid[:, None], mean_after(grid, c)), 0.0
    first, *later = stats.norm.pdf(y[:, None], grid, 0.3)
    law = first / first.sum()
    for likelihood in later:
        law = likelihood * (moves @ law) * 0.1
        total, law = total - 2 * np.log(law.sum()), law / law.sum()
    return total


@pytest.mark.parametrize("text", SPELLINGS)
def test_the_knot_of_a_noisy_recursion_is_that_of_the_exact_likelihood(text):
    y = readings(600)
    fit = xm.Model(text, "c").fit({"y": y}, {"y": 0.3}, 1.0)
    best = optimize.minimize_scalar(exact_deviance, bounds=(0, 1), args=(y,))
    rise = np.mean([exact_deviance(best.x + step, y) for step in (-0.1, 0.1)]) - best.fun
    assert fit.stderr["c"] == pytest.approx(0.1 / np.sqrt(rise), rel=0.2)
    assert fit.params["c"] == pytest.approx(best.x, abs=0.5 * fit.stderr["c"])
    assert fit.loglike == pytest.approx(-best.fun / 2, abs=2)


def test_the_blur_follows_the_units_and_serves_a_named_likelihood():
    y, model = readings(300), xm.Model(SPELLINGS[0], "c")
    fit = model.fit({"y": y}, {"y": 0.3}, 1.0)
    scaled = model.fit({"y": 1e6 * y}, {"y": 3e5}, 1e6, criterion="ml")
    assert pickle.loads(pickle.dumps(scaled)).params["c"] == pytest.approx(1e6 * fit.params["c"])


def test_a_long_record_keeps_none_of_the_blur():
    model = xm.Model("y[t] = a*y[t-1] - b*max(y[t-1] - c, 0)", "a b c")
    fit = model.fit({"y": readings(10_000)}, {"y": 0.3}, 1.0)
    assert (np.abs(fit.theta - [0.8, 1.2, 0.5]) < 2.5 * np.sqrt(np.diag(fit.cov))).all()


def test_a_random_change_point_has_the_error_of_a_mean():
    rng, g = np.random.default_rng(5), np.repeat(np.arange(30), 12)
    x = np.tile(np.arange(60.0, 84, 2), 30)
    levels, knots = rng.normal([[28], [72]], [[1], [2]], (2, 30))
    y = rng.normal(levels[g] - 0.8 * np.maximum(x - knots[g], 0), 0.4)
    model = xm.Model("y = a + u[g] + b*max(x - c - v[g], 0)", "a b c", noise="u v")
    fit = model.fit({"g": g, "x": x, "y": y})
    assert fit.params["c"] == pytest.approx(knots.mean(), abs=0.15)
    assert fit.stderr["c"] == pytest.approx(stats.sem(knots), rel=0.1)


def test_a_crease_in_two_noisy_inputs():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 4, (2, 200))
    true = {"y": 1 + 2 * np.maximum(x + 0.5 * z - 3, 0), "x": x, "z": z}
    data = {name: rng.normal(values, 0.3) for name, values in true.items()}
    fit = xm.Model("y = a + b*max(x + d*z - c, 0)", "a b c d").fit(data, dict.fromkeys(data, 0.3))
    assert (np.abs(fit.theta - [1, 2, 3, 0.5]) < 2 * np.sqrt(np.diag(fit.cov))).all()
    assert fit.criterion == "debiased"


def test_a_few_gaps_leave_the_knot_an_error_like_that_of_the_whole_record():
    rng, y = np.random.default_rng(0), np.zeros(500)
    for t in range(1, 500):
        y[t] = rng.normal(0.5 + mean_after(y[t - 1], 1), 0.6)
    model = xm.Model("y[t] = m + a*y[t-1] - b*max(y[t-1] - c, 0)", "m a b c")
    whole, fit = (model.fit({"y": v}) for v in (y, np.where(rng.random(500) < 0.05, np.nan, y)))
    assert whole.stderr["c"] < fit.stderr["c"] < 3 * whole.stderr["c"]
    assert fit.params["c"] == pytest.approx(whole.params["c"], abs=2 * fit.stderr["c"])
