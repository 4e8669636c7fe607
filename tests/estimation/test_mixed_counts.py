"""Counts beside normal errors, against likelihoods that are written out here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import xlsmodel as xm

COUNTS = {"n": xm.Poisson()}
SCATTERED = {"sigma": COUNTS, "equation_sigma": xm.ESTIMATE}
LOG_LINE = xm.Model("log(n) = a + b*x", parameters="a b")
GRID = np.linspace(-8, 8, 1601)


def scattered(intercept, sigma, size=100, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, size)
    return {"x": x, "n": rng.poisson(np.exp(intercept + 0.5 * x + sigma * rng.normal(size=size)))}


def marginal(table, a, b, sigma):
    """The log-likelihood of each row, by a fine grid over its error."""
    logs, counts = (a + b * table["x"])[:, None] + sigma * GRID, table["n"][:, None]
    terms = counts * logs - np.exp(logs) - special.gammaln(counts + 1) - GRID**2 / 2
    return special.logsumexp(terms, axis=1) + np.log(0.01 / np.sqrt(2 * np.pi))


def slopes(function, point, step=1e-4):
    moves = step * np.eye(len(point))
    return np.array([function(point + h) - function(point - h) for h in moves]) / (2 * step)


def assert_is_maximum(fit, function, point):
    """With its value, and the errors that its curvature gives."""
    point = np.array(point)
    covariance = np.linalg.inv(-slopes(lambda p: slopes(function, p), point))
    errors = np.sqrt(np.diag(covariance))
    assert_allclose(covariance @ slopes(function, point) / errors, 0, atol=2e-3)
    assert_allclose([*fit.stderr.values()], errors[: len(fit.theta)], rtol=5e-3)
    assert fit.loglike == pytest.approx(function(point), abs=1e-3)


@pytest.mark.parametrize(("intercept", "sigma"), [(1, 0.5), (-1.5, 1.0), (-1, 1.8), (4, 0.2)])
def test_overdispersed_counts_have_the_exact_likelihood(intercept, sigma):
    table = scattered(intercept, sigma)
    fit = LOG_LINE.fit(table, **SCATTERED)
    point = [*fit.theta, fit.equation_sigma[0]]
    assert_is_maximum(fit, lambda p: marginal(table, *p).sum(), point)
    assert fit.aic == pytest.approx(6 - 2 * fit.loglike)


def test_the_spelling_of_the_scatter_changes_nothing():
    table = scattered(1, 0.5, 60)
    fit = LOG_LINE.fit(table, **SCATTERED)
    other = xm.Model("n = exp(a + b*x + e)", parameters="a b", noise="e").fit(table, COUNTS)
    expected = [*fit.theta, fit.equation_sigma[0], fit.loglike]
    assert_allclose([*other.theta, other.sigma["e"], other.loglike], expected, rtol=1e-6)


def test_a_given_scatter_has_the_robust_errors_of_its_scores():
    table = scattered(0, 0.8)
    fit = LOG_LINE.fit(table, COUNTS, 0.8)
    scores = slopes(lambda p: marginal(table, *p, 0.8), fit.theta)
    white = fit.cov @ scores @ scores.T @ fit.cov * 100 / 98
    assert_allclose(fit.covariance("robust"), white, rtol=1e-4)


def test_counts_with_no_further_scatter_leave_its_level_at_zero():
    table = {"x": np.arange(8.0), "n": [3, 4, 4, 5, 6, 6, 8, 9]}
    fit, plain = LOG_LINE.fit(table, **SCATTERED), LOG_LINE.fit(table, COUNTS)
    assert fit.equation_sigma[0] == 0
    assert_allclose([*fit.theta, fit.loglike], [*plain.theta, plain.loglike], rtol=1e-6)


@pytest.mark.parametrize("text", ["n = exp(a + b*x + u[g])", "log(n) = a + b*x + u[g]"])
def test_a_random_effect_has_laplaces_likelihood(text):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, (12, 5))
    counts = rng.poisson(np.exp(0.5 * x + 0.7 * rng.normal(size=(12, 1))))

    def laplace(point):
        means, variance, totals = np.exp(point[0] + point[1] * x), point[2] ** 2, counts.sum(1)
        shrunk = special.lambertw(variance * means.sum(1) * np.exp(variance * totals)).real
        effects = variance * totals - shrunk
        readings = stats.poisson.logpmf(counts, means * np.exp(effects)[:, None])
        return readings.sum() - (effects**2 / variance + np.log1p(shrunk)).sum() / 2

    table = {"x": x.ravel(), "n": counts.ravel(), "g": np.arange(60) // 5}
    fit = xm.Model(text, parameters="a b", noise="u", groups="g").fit(table, COUNTS)
    assert (counts == 0).sum() > 5
    assert_is_maximum(fit, laplace, [*fit.theta, fit.sigma["u"]])


@pytest.mark.parametrize(
    "errors", [{"sigma": {**COUNTS, "w": xm.ESTIMATE}}, {"equation_sigma": {1: xm.ESTIMATE}}]
)
def test_counts_beside_readings_of_unknown_sigma(errors):
    table = scattered(0.5, 0, 40)
    x, counts = table["x"], table["n"]
    w = 0.5 * x + np.random.default_rng(1).normal(0, 0.3, 40)

    def joint(p):
        normal = stats.norm.logpdf(w, p[1] * x, p[2])
        return (stats.poisson.logpmf(counts, np.exp(p[0] + p[1] * x)) + normal).sum()

    model = xm.Model("n = exp(a + b*x); w = b*x", parameters="a b")
    fit = model.fit(table | {"w": w}, **{"sigma": COUNTS, **errors})
    assert_is_maximum(fit, joint, [*fit.theta, fit.sigma["w"] + fit.equation_sigma[1]])


def test_a_drifting_rate_is_found_even_if_the_record_starts_with_a_zero():
    rng, logs = np.random.default_rng(2), np.zeros(400)
    for t in range(1, 400):
        logs[t] = 0.1 + 0.8 * logs[t - 1] + 0.4 * rng.normal()
    counts = np.r_[0, rng.poisson(np.exp(logs[1:]))]
    model = xm.Model("n[t] = exp(h[t]); h[t] = c + a*h[t-1]", parameters="c a", latent="h")
    fit = model.fit({"n": counts}, COUNTS, {1: xm.ESTIMATE})
    errors = [*fit.stderr.values(), fit.equation_sigma_stderr[1]]
    assert (
        np.abs(np.r_[fit.theta, fit.equation_sigma[1]] - [0.1, 0.8, 0.4]) < 3 * np.r_[errors]
    ).all()
    assert fit.stderr["a"] < 0.1
    misses = (fit.presumed["h"] - logs) / fit.presumed_stderr["h"]
    assert misses.std() == pytest.approx(1, abs=0.15)
    assert fit.presumed["h"][0] > -3
    assert "whole number" not in fit.summary()


def test_scatter_that_adds_to_large_means():
    rng, x = np.random.default_rng(0), np.linspace(0, 2, 50)
    counts = rng.poisson(200 + 100 * x + 20 * rng.normal(size=50))

    def summed(p):
        means = np.maximum((p[0] + p[1] * x)[:, None] + p[2] * GRID[::8], 1e-9)
        chances = stats.poisson.pmf(counts[:, None], means) @ stats.norm.pdf(GRID[::8])
        return np.log(0.08 * chances).sum()

    fit = xm.Model("n = a + b*x", parameters="a b").fit({"x": x, "n": counts}, **SCATTERED)
    best = optimize.minimize(lambda p: -summed(p), [200, 100, 20], method="Nelder-Mead")
    assert_allclose([*fit.theta, fit.equation_sigma[0], fit.loglike], [*best.x, -best.fun], 1e-4)


def test_what_would_stay_biased_is_refused():
    table = scattered(0, 0.8, 40)
    with pytest.raises(xm.ModelError, match=r"below zero.*log\(n\)"):
        xm.Model("n = a + b*x", parameters="a b").fit(table, COUNTS, 3.0)
    with pytest.raises(xm.ModelError, match="need exact inputs: fitting x"):
        LOG_LINE.fit(table, {**COUNTS, "x": 0.1}, 0.5)
    pair = xm.Model("log(n) = a*x; w = b*x", parameters="a b")
    with pytest.raises(xm.ModelError, match="no correlation can be estimated"):
        pair.fit(table | {"w": table["x"] ** 2}, **SCATTERED, correlation=xm.ESTIMATE)
