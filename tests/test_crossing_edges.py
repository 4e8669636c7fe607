"""Counts, limits and groups at the edges of their data: perfect fits, empty tails, far origins."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import xlsmodel as xm

COUNTS = {"n": xm.Poisson()}
MIXED = xm.Model("y = a + b*x + u[g]", parameters="a b", noise="u")
PARALLEL = xm.Model("y = a[g] + b*x", parameters="a b")


def glm(counts, *columns):
    return sm.GLM(counts, np.column_stack(columns), sm.families.Poisson()).fit(tol=1e-12)


def test_each_rate_may_have_a_single_count():
    rates = xm.Model("n = T*r[g]", parameters="r")
    fit = rates.fit({"g": ["a", "b"], "T": [10.0, 20.0], "n": [6, 4]}, COUNTS)
    assert_allclose(fit.theta, [0.6, 0.2])
    assert_allclose(fit.stderr["r"], np.sqrt([6, 4]) / [10, 20])


def test_a_lone_count_has_the_interval_of_its_likelihood():
    ends = xm.Model("n = T*r", parameters="r").fit({"T": [10.0], "n": [6]}, COUNTS).conf_int()["r"]
    fall = stats.poisson.logpmf(6, 6) - stats.poisson.logpmf(6, 10 * np.array(ends))
    assert_allclose(2 * fall, stats.chi2.ppf(0.95, 1), rtol=1e-3)


def test_vast_counts_have_the_test_of_chi_square():
    x = np.linspace(0, 5, 50)
    n = np.random.default_rng(0).poisson(1e13 * np.exp(-x))
    fit = xm.Model("n = exp(a + b*x)", parameters="a b").fit({"x": x, "n": n}, COUNTS)
    means = np.exp(fit.params["a"] + fit.params["b"] * x)
    assert fit.pvalue == pytest.approx(stats.chi2.sf(((n - means) ** 2 / means).sum(), 48), 1e-3)


def test_many_labels_of_counts_are_counted_once():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(45), 4)
    x = rng.normal(size=180)
    n = rng.poisson(np.exp(2 + 0.4 * x))
    fit = xm.Model("n = exp(a[g] + b*x)", parameters="a b").fit({"g": g, "x": x, "n": n}, COUNTS)
    assert fit.aic == pytest.approx(glm(n, np.eye(45)[g], x).aic)


def test_the_logarithm_of_counts_may_have_an_empty_tail():
    x = np.linspace(-100, 100, 201)
    n = np.random.default_rng(0).poisson(100 * np.exp(-(x**2) / 8))
    fit = xm.Model("log(n) = a + b*x**2", parameters="a b").fit({"x": x, "n": n}, COUNTS)
    near = np.abs(x) < 15
    peer = glm(n[near], np.ones(near.sum()), x[near] ** 2)
    assert_allclose([fit.theta, np.sqrt(np.diag(fit.cov))], [peer.params, peer.bse], rtol=1e-5)


def test_scattered_counts_may_have_an_empty_tail():
    rng, x = np.random.default_rng(0), np.linspace(0, 40, 100)
    n = rng.poisson(100 * np.exp(rng.normal(-x, 0.5)))
    model = xm.Model("log(n) = a + b*x", parameters="a b")
    fit = model.fit({"x": x, "n": n}, COUNTS, 0.5)
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)

    def misfit(theta):
        means = np.exp(theta[0] + theta[1] * x + 0.5 * nodes[:, None])
        return -np.log(weights @ stats.poisson.pmf(n, means)).sum()

    best = optimize.minimize(misfit, [4.6, -1], method="Nelder-Mead")
    assert_allclose(fit.theta, best.x, rtol=2e-3)


def test_counts_may_have_dozens_of_inputs_in_their_exponent():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2000, 30))
    n = rng.poisson(np.exp(1 + x @ rng.normal(0, 0.2, 30)))
    model = xm.Model("n = exp(a + b @ x)", parameters="a b", shapes={"b": 30, "x": 30})
    fit = model.fit({"x": x, "n": n}, COUNTS)
    assert_allclose(fit.theta, glm(n, np.ones(2000), x).params, atol=1e-6)


def test_a_logarithm_is_predicted_many_decades_below_its_data():
    x = np.linspace(0, 5, 20)
    logs = np.random.default_rng(0).normal(7 - x, 0.1)
    fit = xm.Model("log10(y) = a + b*x", parameters="a b").fit({"x": x, "y": 10**logs})
    line = sm.OLS(logs, sm.add_constant(x)).fit().get_prediction([[1, 15], [1, 40]])
    found = fit.predict({"x": [15.0, 40.0]})["y"]
    assert_allclose(found.value, 10**line.predicted_mean)
    assert_allclose(found.stderr, np.log(10) * found.value * line.se_mean, rtol=1e-6)


def test_groups_far_from_zero_have_the_diagnosis_of_those_near_it():
    x, g = np.arange(36.0), np.repeat(np.arange(6), 6)
    y = np.random.default_rng(0).normal(2 * x)
    near, far = (PARALLEL.fit({"x": x, "g": g, "y": y + c}).diagnose() for c in (0, 1e7))
    assert far.whiteness.pvalue == pytest.approx(near.whiteness.pvalue, rel=1e-4)


def test_a_label_that_is_all_under_a_limit_is_named():
    x = np.arange(12.0)
    y = np.where(x < 4, 7, np.random.default_rng(0).normal(2 * x))
    table = {"x": x, "g": np.repeat([*"pqr"], 4), "y": y}
    with pytest.raises(xm.IdentifiabilityError, match=r"a\[p\] can run off"):
        PARALLEL.fit(table, below={"y": x < 4})


def test_labels_with_equal_means_have_a_level_of_zero():
    x, e = np.random.default_rng(0).normal(size=(2, 20, 5))
    x, y = ((each - each.mean(1, keepdims=True)).ravel() for each in (x, 2 * x + e))
    fit = MIXED.fit({"x": x, "y": y, "g": np.repeat(np.arange(20), 5)})
    peer = sm.OLS(y, sm.add_constant(x)).fit()
    assert fit.sigma["u"] == 0
    assert_allclose(np.sqrt(np.diag(fit.cov)), peer.bse, rtol=1e-5)


def test_a_single_label_has_no_level_beside_an_intercept():
    x = np.arange(12.0)
    with pytest.raises(xm.IdentifiabilityError, match="level of u cannot be estimated, since a "):
        MIXED.fit({"x": x, "y": np.random.default_rng(0).normal(x), "g": ["p"] * 12})


@pytest.mark.parametrize("text", ["log(n) = a[g] + b*year", "n = exp(a[g] + b*year)"])
def test_many_labels_of_counts_may_have_a_trend_in_calendar_years(text):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(45), 4)
    year = np.tile(np.arange(2015.0, 2019), 45)
    n = rng.poisson(np.exp(rng.normal(2.5, 1, 45)[g] + 0.1 * (year - 2017)))
    fit = xm.Model(text, parameters="a b").fit({"g": g, "year": year, "n": n}, COUNTS)
    peer = glm(n, year - 2017, np.eye(45)[g])
    assert_allclose([fit.params["b"], fit.stderr["b"]], [peer.params[0], peer.bse[0]], rtol=1e-5)


@pytest.mark.parametrize("sizes", [(20, 30, 60), (20, 20, 200), (1000, 1000, 1000)])
def test_each_label_finds_its_own_frequency(sizes):
    g, true = np.repeat(range(3), sizes), np.array([0.5, 1.1, 2.5])
    x = np.hstack([*map(np.arange, sizes)])
    y = np.random.default_rng(0).normal(np.sin(true[g] * x), 0.3)
    fit = xm.Model("y = a*sin(w[g]*x)", parameters="a w").fit({"g": g, "x": x, "y": y})
    assert_allclose(fit.params["w"], true, atol=0.05)


@pytest.mark.parametrize("text", ["log(n/T) = a + b*x", "(a + b*x)/log(10) = log10(n/T)"])
def test_the_logarithm_of_a_rate_may_have_counts_of_zero(text):
    x, exposure = np.linspace(0, 8, 40), np.tile([1.0, 3.0], 20)
    n = np.random.default_rng(0).poisson(exposure * np.exp(3 - x))
    fit = xm.Model(text, parameters="a b").fit({"x": x, "T": exposure, "n": n}, COUNTS)
    peer = sm.GLM(n, sm.add_constant(x), sm.families.Poisson(), exposure=exposure).fit()
    assert_allclose([fit.theta, [*fit.stderr.values()]], [peer.params, peer.bse], rtol=1e-5)


@pytest.mark.parametrize("shape", [(20, 30), (25, 18)])
def test_a_product_of_crossed_groups_starts_from_its_fixed_entries(shape):
    age, year = np.indices(shape).reshape(2, -1)
    a, b = np.linspace(4, 9, shape[0]), np.linspace(1, 0.3, shape[0])
    k = -0.03 * np.arange(shape[1])
    n = np.random.default_rng(0).poisson(np.exp(a[age] + b[age] * k[year]))
    model = xm.Model("n = exp(a[age] + b[age]*k[year])", parameters="a b k")
    fit = model.fit({"age": age, "year": year, "n": n}, COUNTS, fixed={"b[0]": 1, "k[0]": 0})
    assert (abs(fit.params["k"] - k) <= 4 * fit.stderr["k"]).all()
    assert fit.stderr["k"].max() < 0.2


def test_a_wave_is_found_in_an_exponent():
    x = np.arange(300.0)
    n = np.random.default_rng(0).poisson(np.exp(3 + 0.7 * np.sin(2.1 * x + 1)))
    model = xm.Model("n = exp(m + A*sin(w*x) + B*cos(w*x))", parameters="m A B w")
    assert model.fit({"x": x, "n": n}, COUNTS).params["w"] == pytest.approx(2.1, abs=1e-3)


@pytest.mark.parametrize(("level", "noise"), [("m + u[g]", "u"), ("m[g]", ())])
def test_a_wave_is_found_beside_levels_that_dwarf_it(level, noise):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(45), 4)
    x = rng.uniform(0, 100, 180)
    y = rng.normal(rng.normal(0, 30, 45)[g] + np.sin(0.7 * x), 0.3)
    model = xm.Model(f"y = {level} + A*sin(w*x + p)", parameters="m A w p", noise=noise)
    assert model.fit({"g": g, "x": x, "y": y}).params["w"] == pytest.approx(0.7, abs=0.005)


def test_a_faulty_reading_in_a_bilinear_balance_under_a_loss():
    rng, true = np.random.default_rng(1), {"F": 100.0, "C": 10.0, "c": 25.0, "w": 0.3, "f": 2.77}
    data = {name: rng.normal(value, 0.03 * value, 30) for name, value in true.items()}
    data["C"][::3] *= 1.5
    sigma = {name: 0.03 * value for name, value in true.items()}
    fit = xm.Model("F = C + W; F*f = C*c + W*w", latent="W").fit(data, sigma, loss=xm.Huber())

    def least(readings):
        def errors(x):
            F, C, c, w = x
            return (np.r_[x, (C * c + (F - C) * w) / F] - readings) / [*sigma.values()]

        return optimize.least_squares(errors, readings[:4], loss="huber", f_scale=1.345).cost

    assert fit.cost == pytest.approx(2 * sum(map(least, np.transpose([*data.values()]))), rel=1e-3)
