"""Changes of description that must not change the answer."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

import xlsmodel as xm

UNITS = [(1e-12, 1e-12), (1e-12, 1e12), (1e12, 1e-12), (1e12, 1e12), (1, 1e-6), (1e6, 1)]
SOLVERS = ["newton", "acm"]


def points():
    """Points about a line. x is a multiple of 1/1024, so a large offset rounds nothing away."""
    rng = np.random.default_rng(0)
    truth = np.arange(20.0)
    sx, sy = rng.uniform(0.2, 0.6, (2, 20))
    x = np.round(1024 * rng.normal(truth, sx)) / 1024
    rho = rng.uniform(-0.5, 0.5, 20)
    return {"x": x, "y": rng.normal(2 + 0.7 * truth, sy), "sx": sx, "sy": sy, "rho": rho}


def fit_line(table, equation="y = a + b*x", **options):
    errors = {"sigma": {"x": "sx", "y": "sy"}, "correlation": {("x", "y"): "rho"}}
    return xm.Model(equation, parameters="a b").fit(table, **errors, **options)


def assert_rescaled(fit, plain, factors):
    assert_allclose(fit.theta / factors, plain.theta, rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.cov)) / factors, np.sqrt(np.diag(plain.cov)), rtol=1e-5)
    assert_allclose(fit.cost, plain.cost, rtol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("x_unit", "y_unit"), UNITS)
def test_units_of_a_line(x_unit, y_unit, solver):
    units = {"x": x_unit, "sx": x_unit, "y": y_unit, "sy": y_unit, "rho": 1}
    fit = fit_line({name: units[name] * v for name, v in points().items()}, solver=solver)
    plain = fit_line(points(), solver=solver)
    assert_rescaled(fit, plain, [y_unit, y_unit / x_unit])
    assert_allclose(fit.presumed["x"] / x_unit, plain.presumed["x"], atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"criterion": "xls"}, {"solver": "acm"}], ids=["auto", "xls", "acm"]
)
@pytest.mark.parametrize(("u_unit", "y_unit"), UNITS)
def test_units_of_a_recursion_with_gaps(u_unit, y_unit, options):
    u, push, u_noise, y_noise = np.random.default_rng(1).normal(size=(4, 120))
    y = scipy.signal.lfilter([1], [1, -0.7], u + 0.3 * push) + 0.2 * y_noise
    y[[10, 11, 60]] = np.nan
    model = xm.Model("y[t] = a*y[t-1] + b*u[t]", parameters="a b")

    def fit(u_unit, y_unit):
        data = {"u": u_unit * (u + 0.1 * u_noise), "y": y_unit * y}
        return model.fit(data, {"u": 0.1 * u_unit, "y": 0.2 * y_unit}, 0.3 * y_unit, **options)

    assert_rescaled(fit(u_unit, y_unit), fit(1, 1), [1, y_unit / u_unit])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["x", "y"])
def test_a_unix_time_offset(name, solver):
    table, offset = points(), 1.7e9
    table["y"] = np.round(1024 * table["y"]) / 1024
    plain = fit_line(table, solver=solver)
    fit = fit_line({**table, name: table[name] + offset}, solver=solver)
    a, b = plain.theta
    assert_allclose(fit.theta, [a - b * offset if name == "x" else a + offset, b], rtol=1e-6)
    assert_allclose(fit.stderr["b"], plain.stderr["b"], rtol=1e-5)
    assert_allclose(fit.cost, plain.cost, rtol=1e-5)
    assert_allclose(fit.presumed[name] - offset, plain.presumed[name], atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_swapping_x_and_y(solver):
    plain, swapped = (fit_line(points(), text, solver=solver) for text in ("y=a+b*x", "x=a+b*y"))
    a, b = plain.theta
    assert_allclose(swapped.theta, [-a / b, 1 / b], rtol=1e-6)
    assert_allclose(swapped.stderr["b"], plain.stderr["b"] / b**2, rtol=1e-5)
    assert_allclose(swapped.cost, plain.cost, rtol=1e-6)
    assert_allclose(swapped.presumed["y"], plain.presumed["y"], atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_order_of_rows(solver):
    order = np.random.default_rng(2).permutation(20)
    plain = fit_line(points(), solver=solver)
    fit = fit_line({name: column[order] for name, column in points().items()}, solver=solver)
    assert_rescaled(fit, plain, 1)
    assert_allclose(fit.presumed["x"], plain.presumed["x"][order], atol=1e-6)


def test_a_zero_third_difference_is_the_least_squares_parabola():
    time = np.linspace(-1, 1, 20_000)
    y = np.random.default_rng(3).normal(1 + 2 * time - 3 * time**2, 0.1)
    parabola = np.polynomial.Polynomial.fit(time, y, 2)(time)
    fit = xm.Model("y[t] - 3*y[t-1] + 3*y[t-2] - y[t-3] = 0").fit({"y": y}, sigma={"y": 0.1})
    assert_allclose(fit.presumed["y"], parabola, atol=1e-6)
    assert_allclose(fit.cost, np.sum((y - parabola) ** 2) / 0.01, rtol=1e-6)
    assert fit.dof == len(y) - 3


@pytest.mark.parametrize(("seed", "n"), [(104, 15), (112, 5), (41, 15)])
def test_a_line_with_wildly_unequal_errors_reaches_its_lowest_minimum(seed, n):
    rng = np.random.default_rng(seed)
    rng.choice(4)
    sx, sy = 0.5 * np.exp(2 * rng.normal(size=(2, n)))
    true = rng.normal(size=n)
    x, y = [true, true * rng.normal()] + np.array([sx, sy]) * rng.normal(size=(2, n))
    slopes = np.tan(np.linspace(-1.5707, 1.5707, 20_001))[:, None]
    weights, left = 1 / (sy**2 + slopes**2 * sx**2), y - slopes * x
    costs = np.sum(weights * (left - np.average(left, 1, weights, keepdims=True)) ** 2, axis=1)
    fit = xm.models.line().fit({"x": x, "y": y}, {"x": sx, "y": sy})
    assert fit.cost <= costs.min() + 1e-9
