"""Simulated records, against scipy's filters, closed forms and the laws of their errors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from statsmodels.tsa.arima_process import arma_acovf

import xlsmodel as xm
from xlsmodel.problem.options import Options
from xlsmodel.simulation.resample import resample
from xlsmodel.simulation.simulate import simulate

LINE, RUNS = xm.models.line(), 20_000
ARMA = xm.Model(["y[t] = a*y[t-1] + e[t] + c*e[t-1]", "e[t] = 0"], "a c", latent="e")
LOGISTIC = xm.Model("y[t] = r*y[t-1]*(1 - y[t-1])", "r")
CIRCLE = xm.Model("x**2 + y**2 = r**2", "r")


def many(model, params, inputs, **options):
    return simulate(model.spec, params, inputs, Options(**options), None, 0, RUNS)


def redrawn(fit, runs=RUNS):
    numbers = fit.run.phi, fit.uncertainty.variances, fit.truth.values
    return resample(fit.task.problem, *numbers, 0, runs)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.floats(-2, 2), st.floats(-1.5, 1.5), st.integers(2, 200), st.sampled_from([1e-12, 1, 1e12])
)
def test_a_recursion_matches_lfilter_even_if_it_explodes(a1, a2, n, unit):
    u = np.random.default_rng(n).normal(size=n)
    found = xm.models.arx(2, 2).simulate([a1, a2, unit, -unit / 2], {"u": u}, initial=0).truth["y"]
    expected = lfilter([0, 1, -0.5], [1, -a1, -a2], u)
    assert (
        np.abs(found / unit - expected) <= 1e-8 * np.maximum.accumulate(np.abs(expected) + 1)
    ).all()


def test_a_stable_recursion_has_always_been_running():
    y = many(
        xm.Model("y[t] = 2 + a[1]*y[t-1] + a[2]*y[t-2]", "a"),
        {"a": [1.5, -0.7]},
        3,
        equation_sigma=1,
    ).truth["y"]
    assert_allclose(y.mean(0), 10, atol=0.1)
    assert_allclose(np.cov(y.T)[0], arma_acovf([1, -1.5, 0.7], [1], 3), rtol=0.04)
    drawn = many(ARMA, [0.7, 0.4], 3, equation_sigma={1: 1})
    assert_allclose(np.cov(drawn.data["y"].T)[0], arma_acovf([1, -0.7], [1, 0.4], 3), rtol=0.05)
    assert (list(drawn.data), list(drawn.truth)) == (["y"], ["e", "y"])
    assert_allclose(xm.models.arx(1, 2).simulate([0.5, 1, 2], {"u": [3, 3, 3]}).truth["y"], 18)


def test_a_random_walk_starts_from_zero():
    y = many(xm.models.local_level(), {}, 3, equation_sigma=2).truth["y"]
    assert_allclose(y.var(0), [4, 8, 12], rtol=0.04)


def test_nonlinear_equations():
    expected = [0.2]
    for _ in range(59):
        expected.append(3.5 * expected[-1] * (1 - expected[-1]))
    assert_allclose(LOGISTIC.simulate([3.5], 60, truth={"y": [0.2]}).data["y"], expected)
    assert_allclose(LOGISTIC.simulate([3.5], 59, initial=0.2).data["y"], expected[1:])
    assert_allclose(LOGISTIC.simulate([2.5], 3).data["y"], 0.6)
    x = np.array([1e-3, 1, 30, -8])
    assert_allclose(xm.Model("log(y) = b*x", "b").simulate([1], {"x": x}).data["y"], np.exp(x))
    y = xm.Model("y[t] + y[t]**3 = a*y[t-1]", "a").simulate([0.9], 5, initial=3).data["y"]
    assert_allclose(y + y**3, 0.9 * np.r_[3, y[:-1]])


def test_simultaneous_equations_and_several_records():
    model = xm.Model(["q = a*p + u", "p = b*q + v"], "a b")
    tables = [{"u": np.arange(n), "v": 1} for n in (3, 5)]
    for table, record in zip(tables, model.simulate([2, 3], tables).data, strict=True):
        assert_allclose(record["q"], (2 + table["u"]) / (1 - 6))
    first, second = xm.models.ar(1).simulate([0.5], [2, 3], initial={"y": [[8], [16]]}).data
    assert_allclose([*first["y"], *second["y"]], [4, 2, 8, 4, 2])


def test_implicit_equations_are_solved_or_projected_on():
    found = CIRCLE.simulate([2], {"x": [3, 0], "y": [4, -1]}).truth
    assert_allclose([found["x"], found["y"]], [[1.2, 0], [1.6, -2]])
    plane = xm.Model("a*x + b*y + c = 0", "a b c")
    assert_allclose(plane.simulate([1, 2, 3], {"x": [1, 3]}).truth["y"], [-2, -3])
    assert_array_equal(CIRCLE.simulate([2], 2, truth={"x": [2, 0], "y": [0, 2]}).truth["y"], [0, 2])


def test_errors_follow_their_description():
    inputs, sigma = {"x": [1.0, 4.0], "sx": [0.1, 0.3]}, {"x": "sx", "y": xm.Relative(0.1)}
    data = many(LINE, [1, 2], inputs, sigma=sigma, correlation={("x", "y"): -0.6}).data
    assert_allclose([data["x"].std(0), data["y"].std(0)], [[0.1, 0.3], [0.3, 0.9]], rtol=0.02)
    assert np.corrcoef(data["x"][:, 1], data["y"][:, 1])[0, 1] == pytest.approx(-0.6, abs=0.02)
    assert_array_equal(data["sx"][-1], inputs["sx"])
    covariance = np.array([[2.0, 1.0], [1.0, 3.0]])
    data = many(LINE, [1, 2], inputs, covariance={"y": covariance}).data
    assert_allclose(np.cov(data["y"].T), covariance, rtol=0.06)


def test_complex_errors_are_circular():
    drawn = many(xm.models.ar(1), [0.6j], 2, sigma={"y": 0.5}, equation_sigma=0.8)
    errors = drawn.data["y"] - drawn.truth["y"]
    assert_allclose([drawn.truth["y"].var(), errors.var()], [1, 0.25], rtol=0.03)
    assert abs(np.mean(errors**2)) < 0.01


def test_a_seed_repeats_and_inputs_are_left_alone():
    x = np.arange(5.0)
    first, second = (LINE.simulate({"a": 1, "b": 2}, {"x": x}, {"x y": 1}, rng=3) for _ in "12")
    assert_array_equal(first.data["y"], second.data["y"])
    first.truth["x"][:] = 0
    assert_array_equal(x, range(5))


def test_resampling_keeps_the_start_and_the_gaps():
    y = xm.models.ar(1).simulate([0.8], 30, {"y": 0.5}, 1.0, rng=0).data["y"]
    y[7] = np.nan
    fit = xm.models.ar(1).fit({"y": y}, {"y": 0.5}, 1.0)
    batch, a, t = redrawn(fit), fit.theta[0], np.arange(30)
    assert (batch.members, *np.flatnonzero(batch.gaps["y"])) == (RUNS, 7)
    assert_allclose(batch.values["y"].mean(0), fit.presumed["y"][0] * a**t, atol=0.05)
    assert_allclose(batch.values["y"].var(0), 0.25 + (1 - a ** (2 * t)) / (1 - a**2), rtol=0.05)


def test_resampling_uses_the_estimated_level():
    x = np.arange(8.0)
    fit = LINE.fit(LINE.simulate([1, 2], {"x": x}, None, 0.5, rng=0).data)
    y = redrawn(fit).values["y"]
    assert_allclose(y.mean(0), fit.theta[0] + fit.theta[1] * x, atol=0.02)
    assert_allclose(y.std(0), fit.equation_sigma[0], rtol=0.02)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LINE.simulate({"a": 1}, {"x": [1]}), "no value for b"),
        (lambda: LINE.simulate([1, 2, 3], {"x": [1]}), "params"),
        (lambda: LINE.simulate([1, 2], 10), "do not generate x"),
        (lambda: LINE.simulate([1, 2], {"x": []}), "too few rows"),
        (lambda: LINE.simulate([1, 2], {"x": [1, np.nan]}), "x has missing values"),
        (lambda: LINE.simulate([1, 2], {"x": [1]}, {"y": xm.ESTIMATE}), "needs a number"),
        (lambda: LINE.simulate([1, 2], {"x": [1]}, rng="seed"), "rng must be"),
        (lambda: LOGISTIC.simulate([3.9], 10), "initial="),
        (lambda: LOGISTIC.simulate([2], 2.5), "whole number"),
        (lambda: LOGISTIC.simulate([2], 10**12), "limit"),
        (lambda: xm.models.ar(1).simulate([3], 1000, initial=1), "overflows"),
        (lambda: CIRCLE.simulate([1], {"x": [5.0]}), "no finite value of y"),
        (lambda: CIRCLE.simulate([1], 10), "do not generate x and y"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(xm.XLSError, match=message):
        call()


def test_a_homogeneous_recursion_continues_its_first_samples():
    model = xm.Model("a*y[t] + b*y[t-1] + c*y[t-2] = 0", "a b c")
    assert_allclose(
        model.simulate([1, -1, -1], 6, truth={"y": [0, 1]}).data["y"], [0, 1, 1, 2, 3, 5]
    )


def test_single_numbers_stay_single():
    assert xm.Model("f = g + h").simulate({}, {"g": 1, "h": 2}).data == {"f": 3, "g": 1, "h": 2}


def test_records_of_scalars_are_resampled_as_one_table_is():
    x = np.linspace(1, 2, 12)
    y = np.log(3 * x + 0.05 * np.random.default_rng(0).normal(size=12))
    model = xm.Model("exp(y) = a*x", "a", outputs="y")
    records = [{"x": one, "y": other} for one, other in zip(x, y, strict=True)]
    apart, together = (
        model.fit(data).conf_int(method="bootstrap", runs=40, rng=0)["a"]
        for data in (records, {"x": x, "y": y})
    )
    assert_allclose(apart, together)
