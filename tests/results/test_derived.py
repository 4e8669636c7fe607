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
SPHERICAL = xm.Model("a*x + b*y = 0", "a b").fit({"x": X, "y": Y}, {"y": 1}, normalize="a b")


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


def test_a_list_of_quantities_has_a_joint_covariance():
    (a, b), found = PEER.params, FIT.derived(["a/b", lambda p: p["a"] * p["b"], "2"])
    slopes = np.array([[1 / b, -a / b**2], [b, a], [0, 0]])
    assert_allclose(found.value, [a / b, a * b, 2])
    assert_allclose(found.cov, slopes @ PEER.cov_params() @ slopes.T, rtol=1e-7)
    assert_allclose(found.stderr**2, np.diag(found.cov))


def test_the_covariance_of_complex_quantities_is_that_of_their_parts():
    noise = np.random.default_rng(0).normal(size=(20, 2)) @ [1, 1j]
    fit = LINE.fit({"x": X, "y": 1j + (2 - 1j) * X + noise})
    found = fit.derived(["a", "b"])
    assert_allclose(found.cov, fit.cov, atol=1e-12)
    assert_allclose(found.conf_int(method="profile"), found.conf_int(method="wald"), rtol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 999), st.floats(0.3, 40))
def test_the_profile_of_a_ratio_is_fiellers_interval(seed, sigma):
    y = 3 + 0.2 * X + sigma * np.random.default_rng(seed).normal(size=20)
    peer = sm.OLS(y, sm.add_constant(X)).fit()
    (a, b), V = peer.params, stats.t.ppf(0.975, 18) ** 2 * peer.cov_params()
    roots = np.roots([b * b - V[1, 1], 2 * (V[0, 1] - a * b), a * a - V[0, 0]])
    ends = np.r_[-np.inf, np.sort(roots[np.isreal(roots)].real), np.inf]
    place = np.searchsorted(ends, a / b)
    found = LINE.fit({"x": X, "y": y}).derived("a/b").conf_int(method="profile")
    expected = ends[place - 1 : place + 1]
    # Where the set is two rays, their hull is as good an interval as the estimate's own ray.
    if not (np.isinf(expected).any() and np.isinf(found).all()):
        assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": {"y": 0.5, "u": 0.3}, "equation_sigma": xm.ESTIMATE},
        {"sigma": {"y": 0.5}, "equation_sigma": 0.5},
        {"equation_loss": xm.Huber()},
        {"prior": {"a[1]": (0.7, 0.02)}},
        {"constraints": "a[1] <= 0.68"},
    ],
)
def test_a_profile_does_not_depend_on_how_a_parameter_is_written(options):
    arx, u = xm.models.arx(1, 1), np.random.default_rng(0).normal(size=300)
    fit = arx.fit(
        arx.simulate([0.7, 1], {"u": u}, {"y": 0.5, "u": 0.3}, 0.5, rng=1).data, **options
    )
    expected = 1 / (1 - np.array(fit.conf_int(method="profile")["a[1]"]))
    found = fit.derived(["1/(1 - a[1])", lambda p: 1 / (1 - p["a[1]"])]).conf_int(method="profile")
    assert_allclose(found, np.transpose([expected, expected]), rtol=1e-5)


def test_a_profile_ends_where_the_quantity_does():
    fit = LINE.fit({"x": X, "y": Y - 0.2 * X})
    low, high = fit.conf_int()["b"]
    assert low < 0 < high
    found = fit.derived(["b**2", "3"]).conf_int(method="profile")
    assert_allclose(found, [[0, 3], [max(low**2, high**2), 3]], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("pole", [0, 1])
def test_a_profile_that_reaches_a_singular_point_ends_at_the_limit_there(pole):
    fit = xm.Model("y = b", "b").fit({"y": [pole + 1.0]}, sigma={"y": 1})
    top = 1 + stats.norm.isf(0.025)
    for text, function, ends in [
        ("1/({})", np.reciprocal, (1 / top, np.inf)),
        ("log({})", np.log, (-np.inf, np.log(top))),
        ("sqrt({})", np.sqrt, (0, top**0.5)),
    ]:
        for each in (text.format(f"b - {pole}"), lambda p, f=function: f(p["b"] - pole)):
            assert_allclose(fit.derived(each).conf_int(method="profile"), ends, atol=1e-5)


def test_the_default_interval_is_the_profile_where_the_parameters_is():
    ar = xm.models.ar(2)
    data = ar.simulate([0.9, -0.2], 200, {"y": 0.7}, 1.0, rng=0).data
    fit = ar.fit(data, {"y": xm.ESTIMATE}, xm.ESTIMATE)
    expected = 2 * np.array(fit.conf_int()["a[1]"])
    assert_allclose(fit.derived("2*a[1]").conf_int(), expected, rtol=1e-4)
    assert not np.allclose(fit.derived("2*a[1]").conf_int(method="wald"), expected, rtol=1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPHERICAL.derived("a").conf_int(method="profile"), "no profile under normalize"),
        (lambda: FIT.derived([]), "is empty"),
        (lambda: FIT.derived(["a", lambda p: [p["a"], p["b"]]]), "need one shape"),
        (lambda: FIT.derived("a").conf_int(method="profil"), "Did you mean 'profile'"),
    ],
)
def test_bad_lists_and_methods_are_refused(call, message):
    with pytest.raises(xm.ModelError, match=message):
        call()
