"""A loss from its formula, against scipy, statsmodels and the truth."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import xlsmodel as xm

LINE = xm.Model("y = a + b*x", parameters="a b")
CAUCHY, WELSCH = "log(1 + e**2)", "1 - exp(-e**2/4)"
TUKEY = "1 - max(1 - (e/4.685)**2, 0)**3"


def spoiled(n=100, seed=0):
    """A line of unit slope with errors of 0.5, and every tenth point far too high."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 10, n)
    return {"x": x, "y": 2 + x + 0.5 * rng.normal(size=n) + 30 * (np.arange(n) % 10 == 3)}


@pytest.mark.parametrize(
    ("formula", "name"),
    [(CAUCHY, "cauchy"), ("2*sqrt(1 + e**2)", "soft_l1"), ("atan(e**2)", "arctan")],
)
def test_a_curve_agrees_with_scipy(formula, name):
    x, y = spoiled().values()
    y = y - x + 20 * np.exp(-0.4 * x)
    peer = optimize.least_squares(
        lambda p: (p[0] + p[1] * np.exp(-p[2] * x) - y) / 0.5,
        [2, 20, 0.4],
        loss=name,
        ftol=1e-14,
        xtol=1e-14,
    )
    model = xm.Model("y = c + a*exp(-k*x)", parameters="c a k")
    fit = model.fit({"x": x, "y": y}, {"y": 0.5}, loss=xm.Loss(formula))
    assert_allclose([*fit.theta, fit.cost], [*peer.x, 2 * peer.cost], rtol=1e-5)


def test_the_biweight_agrees_with_statsmodels():
    x, y = (data := spoiled()).values()
    peer = sm.RLM(y, sm.add_constant(x), sm.robust.norms.TukeyBiweight()).fit(tol=1e-13)
    fit = LINE.fit(data, {"y": peer.scale}, loss=xm.Loss(TUKEY))
    assert_allclose(fit.theta, peer.params, rtol=1e-5)
    assert "discounted 10 of the 100" in fit.summary()


def test_the_level_of_a_law_is_its_scale():
    y = 3 + 2 * np.random.default_rng(0).standard_t(4, 300)
    _, centre, scale = stats.t.fit(y, fdf=4)
    mean = xm.Model("y = m", parameters="m")
    fit = mean.fit({"y": y}, equation_loss=xm.Loss("5*log(1 + e**2/4)"))
    assert_allclose([fit.params["m"], fit.equation_sigma[0]], [centre, scale], rtol=5e-3)
    plain = mean.fit({"y": y}, equation_loss=xm.Loss(sympy.Symbol("e") ** 2))
    assert_allclose([plain.params["m"], plain.equation_sigma[0]], [y.mean(), y.std(ddof=1)], 1e-5)


@pytest.mark.parametrize("formula", [CAUCHY, WELSCH, TUKEY, "log(cosh(e))"])
def test_any_other_level_is_the_sigma_of_normal_errors(formula):
    data = LINE.simulate([2, 1], {"x": np.linspace(0, 10, 3000)}, {"y": 0.5}, rng=0).data
    fit = LINE.fit(data, equation_loss=xm.Loss(formula))
    assert abs(fit.equation_sigma[0] - 0.5) < 3 * fit.equation_sigma_stderr[0] < 0.03
    fit = LINE.fit(spoiled(), equation_loss=xm.Loss(formula))
    assert_allclose([*fit.theta, fit.equation_sigma[0]], [2, 1, 0.5], atol=0.25)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.floats(-6, 6))
def test_units_and_the_order_of_rows_change_nothing(seed, power):
    data, unit, loss = spoiled(40, seed), 10.0**power, xm.Loss(CAUCHY)
    order = np.random.default_rng(seed).permutation(40)
    other = {"x": data["x"][order], "y": data["y"][order] * unit}
    first, second = (LINE.fit(each, equation_loss=loss) for each in (data, other))
    assert_allclose(second.theta, first.theta * unit, rtol=1e-5)


@pytest.mark.parametrize("formula", ["sqrt(1 + e**2)", WELSCH, "3*e**2"])
def test_the_scale_of_a_formula_does_not_bias_a_noisy_recursion(formula):
    model = xm.Model("y[t] = a*y[t-1]", parameters="a")
    data = model.simulate([0.7], 3000, {"y": 0.7}, 1.0, rng=0).data
    fit = model.fit(data, {"y": 0.7}, 1.0, equation_loss=xm.Loss(formula))
    assert abs(fit.params["a"] - 0.7) < 3 * fit.stderr["a"]
    with pytest.raises(xm.ModelError, match="would bias a noisy recursion"):
        model.fit(data, {"y": 0.7}, xm.ESTIMATE, equation_loss=xm.Loss(formula))


@pytest.mark.parametrize("argument", ["loss", "equation_loss"])
def test_a_level_beside_another_error(argument):
    data = LINE.simulate([2, 1], {"x": np.linspace(0, 10, 10_000)}, {"y": 0.7}, 1.0, rng=0).data
    fit = LINE.fit(data, {"y": 0.7}, xm.ESTIMATE, **{argument: xm.Loss("log(cosh(e))")})
    assert fit.equation_sigma[0] == pytest.approx(1, abs=0.04)


def test_a_fit_can_be_pickled():
    fit = LINE.fit(spoiled(), {"y": 0.5}, loss=xm.Loss(CAUCHY))
    assert pickle.loads(pickle.dumps(fit)).stderr == fit.stderr


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("e**2 + e**3", "not even"),
        ("(e**2 - 1)**2", "not least at zero"),
        ("-e**2", "not least at zero"),
        ("3", "not least at zero"),
        ("e**2*exp(-e**2)", "falls"),
        ("abs(e)", "not smooth"),
        ("abs(e)**1.5", "not smooth"),
        ("min(e**2, 4)", "its slope jumps where the error is 2"),
        ("-log(1 - e**2)", "finite"),
        ("log(1 + (e/c)**2)", "uses c"),
        ("e**2; e**4", "one formula"),
        ("__import__('os')", "the loss"),
    ],
)
def test_what_is_no_loss(formula, words):
    with pytest.raises(xm.ModelError, match=words):
        xm.Loss(formula)


def test_it_cannot_go_to_cvxpy():
    with pytest.raises(xm.ModelError, match="no form that cvxpy knows"):
        LINE.fit(spoiled(), {"y": 0.5}, loss=xm.Loss("sqrt(1 + e**2)"), constraints="y >= 3")
