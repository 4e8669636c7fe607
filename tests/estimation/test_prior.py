"""prior=, against the posterior of a linear model and against direct minimisation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import xlsmodel as xm

PARABOLA = xm.Model("y = a + b*x + c*x**2", "a b c", known="x")
PRIOR = {"a": (1.2, 0.1), "c": (0.3, 0.02)}


def points(seed=0, n=12):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, n)
    return {"x": x, "y": rng.normal(1 + 2 * x + 0.4 * x**2, 0.3)}


def posterior(data, sigma):
    """Its mean, its covariance, and the squared residuals of the data and the priors."""
    design = np.vstack([np.vander(data["x"], 3, True) / sigma, [[10, 0, 0], [0, 0, 50]]])
    target = np.r_[data["y"] / sigma, 12, 15]
    mean = np.linalg.lstsq(design, target)[0]
    return mean, np.linalg.inv(design.T @ design), (design @ mean - target) ** 2


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 40), st.sampled_from(["newton", "acm", "cvxpy"]))
def test_a_linear_model_has_its_exact_posterior(seed, n, solver):
    data = points(seed, n)
    mean, covariance, squares = posterior(data, 0.3)
    fit = PARABOLA.fit(data, equation_sigma=0.3, prior=PRIOR, solver=solver)
    assert_allclose(fit.theta, mean, rtol=1e-6)
    assert_allclose(fit.cov, covariance, rtol=1e-6, atol=1e-12)
    assert (fit.cost, fit.dof) == (pytest.approx(squares.sum(), rel=1e-6), n + 2 - 3)
    assert fit.objective(mean) == pytest.approx(squares.sum(), rel=1e-6)


def test_an_unknown_level_is_that_of_greatest_evidence():
    data = points()

    def deviance(sigma):  # with θ integrated out
        _, covariance, squares = posterior(data, sigma)
        return squares.sum() + 24 * np.log(sigma) - np.linalg.slogdet(covariance)[1]

    sigma = optimize.minimize_scalar(deviance, (0.1, 0.5), tol=1e-12).x
    mean, covariance, _ = posterior(data, sigma)
    fit = PARABOLA.fit(data, prior=PRIOR)
    assert fit.equation_sigma[0] == pytest.approx(sigma, rel=1e-5)
    assert_allclose(fit.theta, mean, rtol=1e-6)
    # Kass and Steffey (1989) add what the level's own error does to the mean.
    moved = (posterior(data, sigma * 1.001)[0] - mean) / 0.001 / sigma
    variances = covariance.diagonal() + (moved * fit.equation_sigma_stderr[0]) ** 2
    assert_allclose([*fit.stderr.values()], np.sqrt(variances), rtol=0.03)


@pytest.mark.parametrize("solver", ["newton", "acm", "cvxpy", xm.ACM(backend="cvxpy")])
def test_with_errors_in_both_variables(solver):
    data = points()

    def residuals(theta):
        misfit = (data["y"] - theta[0] - theta[1] * data["x"]) / np.hypot(0.3, 0.1 * theta[1])
        return np.r_[misfit, (theta[1] - 2.5) / 0.1]

    best = optimize.least_squares(residuals, [1, 2], xtol=1e-14, ftol=1e-14)
    fit = xm.models.line().fit(data, {"x": 0.1, "y": 0.3}, prior={"b": (2.5, 0.1)}, solver=solver)
    assert_allclose(fit.theta, best.x, rtol=1e-5)


def test_with_the_l1_loss():
    y = np.array([0.0, 1, 2, 3, 4])
    fit = xm.Model("y = a", "a").fit({"y": y}, None, 1, prior={"a": (10, 1)}, equation_loss=xm.L1())
    assert fit.params["a"] == pytest.approx(7.5, abs=1e-5)  # 5 + 2*(a - 10) = 0


def test_it_separates_parameters_that_the_data_cannot():
    fit = xm.Model("y = a + b", "a b").fit({"y": [3.0, 5.0]}, {"y": 2**0.5}, prior={"a": (1, 0.5)})
    assert_allclose([fit.params["b"], fit.stderr["a"], fit.stderr["b"]], [3, 0.5, 1.25**0.5])
    assert "with a prior" in fit.summary()


def test_it_chooses_among_aliases():
    x = np.arange(30.0)
    y = np.random.default_rng(0).normal(np.cos(0.7 * x), 0.1)
    prior = {"w": (7, 0.2)}
    fit = xm.Model("y = a*cos(w*x)", "a w").fit({"x": x, "y": y}, {"y": 0.1}, prior=prior)
    assert fit.params["w"] == pytest.approx(0.7 + 2 * np.pi, abs=0.01)


def test_a_complex_parameter():
    fit = xm.Model("y = a", "a").fit({"y": [1 + 1j, 1 + 1j]}, {"y": 2**0.5}, prior={"a": (3j, 1)})
    assert_allclose([fit.params["a"], fit.stderr["a"]], [0.5 + 2j, 0.5**0.5])


def test_intervals_and_many_fits():
    data = points()
    mean, covariance, _ = posterior(data, 0.3)
    limits = np.transpose(stats.norm(mean, np.sqrt(covariance.diagonal())).interval(0.95))
    fit = PARABOLA.fit(data, {"y": 0.3}, prior=PRIOR)
    assert_allclose([*fit.conf_int(method="profile").values()], limits, rtol=1e-5)
    assert_allclose([*fit.conf_int(method="bootstrap", runs=4000).values()], limits, rtol=0.01)
    many = PARABOLA.fit_many([data, points(1)], {"y": 0.3}, prior=PRIOR)
    assert_allclose(many.params["b"], [mean[1], posterior(points(1), 0.3)[0][1]])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"prior": {"a": 1.2}}, xm.DataError, "a value and its sigma"),
        ({"prior": {"a": (1.2, 0)}}, xm.DataError, "use fixed="),
        ({"prior": {"a": (1.2, np.inf)}}, xm.DataError, "give no prior"),
        ({"prior": {"a": (np.nan, 1)}}, xm.DataError, "not missing"),
        ({"prior": {"a": (1j, 1)}}, xm.DataError, "is real"),
        ({"prior": {"d": (1, 1)}}, xm.ModelError, "not a parameter"),
        ({"prior": {"a": (1, 1)}, "fixed": {"a": 1}}, xm.ModelError, "takes no prior"),
        ({"prior": [1, 1]}, xm.ModelError, "must be a mapping"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        PARABOLA.fit(points(), **options)


@pytest.mark.parametrize("text", ["a*x + b*y + c = 0", "a*y = b*exp(c*x)"])
def test_it_sets_the_scale_of_a_homogeneous_model(text):
    model, data, sigma = xm.Model(text, "a b c"), points(), {"x": 0.1, "y": 0.3}
    fit, held = (
        model.fit(data, sigma, prior={"a": (2, 0.1)}),
        model.fit(data, sigma, fixed={"a": 2}),
    )
    assert_allclose([*fit.theta, fit.cost], [*held.theta, held.cost], rtol=1e-5)
