"""xm.StudentT, against direct minimisation and the sandwich of an M-estimator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import xlsmodel as xm

LINE = xm.models.line()


def points(seed, df, n=80):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 5, n)
    return {"x": x, "y": 1 + 2 * x + 0.3 * rng.standard_t(df, n)}


def least(function, start):
    return optimize.minimize(function, start, method="BFGS", jac="3-point", tol=1e-9).x


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([1, 2.5, 4, 30]))
def test_the_estimate_and_its_exact_sandwich(seed, df):
    data = points(seed, df)
    design, y = np.vander(data["x"], 2, True) / 0.3, data["y"] / 0.3
    theta = least(lambda theta: -stats.t.logpdf(y - design @ theta, df).sum(), [1, 2])
    e = y - design @ theta
    psi, slope = (df + 1) * e / (df + e**2), (df + 1) * (df - e**2) / (df + e**2) ** 2
    bread = np.linalg.inv(design.T * slope @ design)
    sandwich = bread @ (design.T * psi**2 @ design) @ bread * 80 / 78

    fit = LINE.fit(data, equation_sigma=0.3, equation_loss=xm.StudentT(df))
    assert_allclose(fit.theta, theta, rtol=1e-5)
    assert_allclose(fit.cov, sandwich, rtol=1e-4)
    assert_allclose(LINE.fit(data, {"y": 0.3}, loss=xm.StudentT(df)).cov, sandwich, rtol=1e-4)


@pytest.mark.parametrize("df", [1, 3, 10])
def test_an_unknown_level_is_the_scale_of_the_law(df):
    data = points(0, df, n=2000)

    def deviance(unknowns):  # with two degrees of freedom given to the line
        a, b, scale = unknowns
        errors, scale = data["y"] - a - b * data["x"], abs(scale)
        return -stats.t.logpdf(errors, df, scale=scale).sum() - 2 * np.log(scale)

    *theta, scale = least(lambda unknowns: deviance(unknowns) / 2000, [1, 2, 0.3])
    fit = LINE.fit(data, equation_loss=xm.StudentT(df))
    assert_allclose([*fit.theta, fit.equation_sigma[0]], [*theta, scale], rtol=1e-5)
    expected = scale * np.sqrt((df + 3) / (2 * df * 2000))  # from Fisher's information
    assert fit.equation_sigma_stderr[0] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("sigma", [0.05, xm.ESTIMATE])
@pytest.mark.parametrize("first", [0, 5, 9])
def test_far_outliers_have_no_effect_on_a_curve(sigma, first):
    x = np.linspace(0, 4, 60)
    y = np.random.default_rng(0).normal(3 * np.exp(-x) + 1, 0.05)
    model, loss = xm.Model("y = a*exp(-b*x) + c", "a b c"), xm.StudentT(3)
    y[first::10] += 1e4
    fit = model.fit({"x": x, "y": y}, {"y": sigma}, loss=loss)
    y[first::10] = np.nan
    clean = model.fit({"x": x, "y": y}, {"y": fit.sigma["y"]}, loss=loss)
    assert_allclose(fit.theta, clean.theta, rtol=1e-4)
    assert "discounted 6 of the 60" in fit.summary()


def test_with_errors_in_both_variables():
    data = points(1, 4, n=15)

    def cost(unknowns):
        a, b, *true = unknowns
        errors = np.r_[(data["x"] - true) / 0.05, (data["y"] - a - b * np.array(true)) / 0.3]
        return -stats.t.logpdf(errors, 4).sum()

    fit = LINE.fit(data, {"x": 0.05, "y": 0.3}, loss=xm.StudentT(4))
    assert_allclose(fit.theta, least(cost, np.r_[1, 2, data["x"]])[:2], rtol=1e-5)


def test_with_a_constraint_on_the_parameters():
    data = points(2, 4)
    (a,) = least(lambda a: -stats.t.logpdf((data["y"] - a - (2 - a) * data["x"]) / 3, 4).sum(), [0])
    fit = LINE.fit(data, {"y": 3.0}, loss=xm.StudentT(4), constraints="a + b <= 2")
    assert_allclose(fit.theta, [a, 2 - a], rtol=1e-5)


def test_refusals():
    with pytest.raises(xm.ModelError, match="positive number"):
        xm.StudentT(0)
    with pytest.raises(xm.ModelError, match="not convex"):
        LINE.fit(points(0, 4), {"y": 0.3}, loss=xm.StudentT(4), constraints="y >= 2")


@pytest.mark.parametrize("outlier", [100, 999, 1e6])
def test_a_noisy_input_lets_no_steep_line_through_an_outlier(outlier):
    data, sigma = points(0, 30, n=30), {"x": 0.05, "y": 0.3}
    data["y"][2] = outlier
    fit = LINE.fit(data, sigma, loss=xm.StudentT())
    data["y"][2] = np.nan
    assert_allclose(fit.theta, LINE.fit(data, sigma, loss=xm.StudentT()).theta, atol=0.01)
