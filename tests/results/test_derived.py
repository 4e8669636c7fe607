"""Derived quantities, against the delta method by hand and statsmodels."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import xlsmodel as xm

X = np.linspace(0, 100, 20)
Y = 3 + 0.2 * X + np.random.default_rng(0).normal(size=20)
LINE = xm.models.line()
FIT = LINE.fit({"x": X, "y": Y})
PEER = sm.OLS(Y, sm.add_constant(X)).fit()


@pytest.mark.parametrize(
    "quantity", ["a/b", sympy.Symbol("a") / sympy.Symbol("b"), lambda p: p["a"] / p["b"]]
)
def test_a_ratio_follows_the_delta_method(quantity):
    (a, b), found = PEER.params, FIT.derived(quantity)
    slopes = np.array([1 / b, -a / b**2])
    stderr = np.sqrt(slopes @ PEER.cov_params() @ slopes)
    assert (found.value, found.stderr) == pytest.approx((a / b, stderr), rel=1e-8)
    assert found.conf_int(0.9) == pytest.approx(stats.t.interval(0.9, 18, a / b, stderr))
    assert repr(found) == f"<Estimate {a / b:.6g} +/- {stderr:.2g}>"


def test_given_sigmas_bring_the_normal_quantile():
    found = LINE.fit({"x": X, "y": Y}, {"y": 1.0}).derived("b")
    assert found.conf_int() == pytest.approx(stats.norm.interval(0.95, found.value, found.stderr))


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.floats(-50, 150), st.sampled_from([0, 1.7e9]), st.sampled_from([1e-12, 1, 1e12]))
def test_offsets_and_units_cost_no_accuracy(x, offset, unit):
    fit, at = LINE.fit({"x": X + offset, "y": Y * unit}), x + offset
    expected = PEER.get_prediction([1, x]).se_mean[0] * unit
    assert_allclose(fit.derived(f"a + b*{at!r}").stderr, expected, rtol=1e-6)
    assert_allclose(fit.derived(lambda p: p["a"] + p["b"] * at).stderr, expected, rtol=1e-4)


def test_an_array_has_an_error_for_each_entry():
    found = FIT.derived(lambda p: p["a"] + p["b"] * X)
    assert_allclose(found.stderr, PEER.get_prediction().se_mean)


def test_a_function_near_the_edge_of_its_domain():
    gap = 0.02 * PEER.bse[0]
    found = FIT.derived(lambda p: math.log(p["a"] - PEER.params[0] + gap))
    assert found.stderr == pytest.approx(50, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "function", "share"),
    [
        ("abs(g)", lambda p: abs(p["g"]), 0.5**0.5),
        ("1j*conj(g)", lambda p: 1j * np.conj(p["g"]), 1),
    ],
)
def test_complex_parameters(text, function, share):
    x, noise = np.random.default_rng(1).normal(size=(2, 30, 2)) @ [1, 1j]
    fit = xm.Model("y = g*x", "g").fit({"x": x, "y": (2 - 1j) * x + 0.1 * noise}, {"y": 0.2})
    for found in fit.derived(text), fit.derived(function):
        assert found.value == pytest.approx(function(fit.params))
        assert found.stderr == pytest.approx(share * 0.2 / np.linalg.norm(x))


def test_a_fixed_parameter_has_no_error_and_one_on_a_bound_none_to_give():
    assert LINE.fit({"x": X, "y": Y}, fixed={"a": 3}).derived("2*a").stderr == 0
    assert LINE.fit({"x": X, "y": Y}, fixed={"a b": 3}).derived(lambda p: p["a"]).stderr == 0
    fit = LINE.fit({"x": X, "y": Y}, constraints="a >= 6")
    assert np.isnan([fit.derived("a + b").stderr, fit.derived(lambda p: p["a"]).stderr]).all()
    assert fit.derived("2*b").stderr == pytest.approx(2 * fit.stderr["b"])


@pytest.mark.parametrize(
    ("quantity", "message"),
    [
        ("a + b*x", "parameters only"),
        ("a/c", "not in the model"),
        ("log(-a)", "no finite value"),
        (lambda p: "a", "must return a number"),
        (lambda p: [1, [2, 3]], "must return a number"),
    ],
)
def test_bad_quantities_are_named(quantity, message):
    with pytest.raises(xm.ModelError, match=message):
        FIT.derived(quantity)


@pytest.mark.parametrize("level", [95, 0, "0.9", np.nan])
def test_a_level_is_a_probability(level):
    with pytest.raises(xm.ModelError, match="level must"):
        FIT.derived("a").conf_int(level)
