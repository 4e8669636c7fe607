"""Curves with a noisy input, against a search along a fine grid for each nearest point."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

import xlsmodel as xm

CURVES = {
    "a*exp(-b*x)": lambda x, a, b: a * np.exp(-b * x),
    "a*sin(b*x)": lambda x, a, b: a * np.sin(b * x),
    "a*x + b*x**2": lambda x, a, b: a * x + b * x**2,
    "a/(1 + exp(-3*b*x))": lambda x, a, b: a / (1 + np.exp(-3 * b * x)),
    "a/(1 + b*x**2)": lambda x, a, b: a / (1 + b * x**2),
}


def least_cost(curve, theta, data, rho):
    """Each row's least cost: the best of a grid, refined by narrower grids."""
    x, y, sx, sy = (data[name][:, None] for name in ("x", "y", "sx", "sy"))
    best = np.zeros_like(x)
    for half in 12 * 0.002 ** np.arange(4):
        u = best + np.linspace(-half, half, 3001)
        cost = u**2 + ((curve(x + sx * u, *theta) - y) / sy - rho * u) ** 2 / (1 - rho**2)
        best = np.take_along_axis(u, cost.argmin(1)[:, None], 1)
    return cost.min(1).sum()


def drawn(curve, seed, n, blur):
    rng = np.random.default_rng(seed)
    theta, x = rng.uniform([1, 0.7], [3, 1.5]), rng.uniform(-2, 3, n)
    sx, sy = blur * rng.uniform(0.5, 1.5, n), 0.1 * rng.uniform(0.5, 1.5, n)
    data = {"x": rng.normal(x, sx), "y": rng.normal(curve(x, *theta), sy), "sx": sx, "sy": sy}
    return data, dict(zip("ab", theta, strict=True))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(CURVES)),
    st.integers(0, 10**6),
    st.sampled_from([0.01, 0.1, 0.3]),
    st.sampled_from([0, 0.6]),
)
def test_the_cost_is_that_of_the_nearest_points_and_is_least(text, seed, blur, rho):
    curve, (data, start) = CURVES[text], drawn(CURVES[text], seed, 40, blur)
    options = {"start": start, "criterion": "xls", "correlation": {("x", "y"): rho}}
    fit = xm.Model(f"y = {text}", "a b").fit(data, {"x": "sx", "y": "sy"}, **options)
    assert fit.cost == pytest.approx(least_cost(curve, fit.theta, data, rho), rel=1e-8)
    assert fit.objective(fit.theta) == pytest.approx(fit.cost, rel=1e-8)
    for move in 0.01 * np.vstack([np.eye(2), -np.eye(2)]) * [*fit.stderr.values()]:
        assert least_cost(curve, fit.theta + move, data, rho) > fit.cost


@pytest.mark.parametrize("sy", [1e-5, 1e-9, 1e-13])
def test_a_nearly_exact_output_gives_the_regression_of_the_input(sy):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 3, 30)
    data = {"x": rng.normal(x, 0.05), "y": 2 * np.exp(-x)}
    theta = optimize.curve_fit(lambda y, a, b: np.log(a / y) / b, data["y"], data["x"], [2, 1])[0]
    model = xm.Model("y = a*exp(-b*x)", "a b")
    assert_allclose(model.fit(data, {"x": 0.05, "y": sy}, criterion="xls").theta, theta, rtol=1e-6)


def test_a_long_record_with_gaps_and_a_batch():
    curve, model = CURVES["a*sin(b*x)"], xm.Model("y = a*sin(b*x)", "a b")
    data, start = drawn(curve, 0, 20_000, 0.2)
    options = {"sigma": {"x": "sx", "y": "sy"}, "start": start, "criterion": "xls"}
    data["y"][::7] = np.nan
    fit = model.fit(data, **options)
    x, kept = fit.presumed["x"], ~np.isnan(data["y"])
    misses = (x - data["x"]) / data["sx"], (curve(x, *fit.theta) - data["y"]) / data["sy"]
    assert fit.cost == pytest.approx(np.square(misses)[:, kept].sum(), rel=1e-9)

    tables = [{name: column[k:400:2] for name, column in data.items()} for k in range(2)]
    for table, a, b in zip(tables, *model.fit_many(tables, **options).params.values(), strict=True):
        assert_allclose([a, b], model.fit(table, **options).theta, rtol=1e-8)


def test_a_large_offset_costs_only_its_own_digits():
    x = np.linspace(0, 5, 50)
    y = np.random.default_rng(0).normal(2 * np.exp(-x) + np.exp(-3 * x), 0.01)
    model = xm.Model("y = a*exp(-b*x) + d*exp(-e*x) + c", "a b d e c")
    near, far = (model.fit({"x": x, "y": y + c}, {"x": 0.01, "y": 0.01}) for c in (0, 1e9))
    assert far.cost == pytest.approx(near.cost, rel=1e-4)
    assert_allclose(far.presumed["x"], near.presumed["x"], atol=1e-4)


@pytest.mark.parametrize("text", CURVES)
@pytest.mark.parametrize("n", [2, 60])
def test_data_with_no_noise(text, n):
    x, start = np.linspace(0.3, 2, n), {"a": 2.1, "b": 0.8}
    data = {"x": x, "y": CURVES[text](x, 2, 0.7)}
    fit = xm.Model(f"y = {text}", "a b").fit(data, {"x": 0.2, "y": 0.2}, start=start)
    assert_allclose(fit.theta, [2, 0.7], rtol=1e-10)


@pytest.mark.parametrize("sy", [1e-3, 1e-7])
def test_a_reading_beyond_a_crest_is_nearest_to_the_crest(sy):
    data = {"x": np.array([1.4, 0.3, 2.5, 1.0]), "y": np.array([1.2, 0.3, 0.6, 0.8])}
    fit = xm.Model("y = a*sin(x)", "a").fit(data, {"x": 0.1, "y": sy}, fixed={"a": 1})
    true = np.arcsin([1, 0.3, 0.6, 0.8]) * [1, 1, -1, 1] + [0, 0, np.pi, 0]
    cost = np.square((true - data["x"]) / 0.1).sum() + (0.2 / sy) ** 2
    assert fit.cost == pytest.approx(cost, rel=1e-6)  # that of an exact y
