import math

import numpy as np
import pytest
import sympy

import xlsmodel as xm

u, y = np.random.default_rng(1).normal(size=(2, 8))


@pytest.mark.parametrize(
    ("model", "theta", "g"),
    [
        (xm.models.line(), [2, 3], y - 2 - 3 * u),
        (xm.models.hyperplane(1), [2, 3], y - 2 - 3 * u),
        (xm.models.ar(2), [2, 3], y[2:] - 2 * y[1:-1] - 3 * y[:-2]),
        (xm.models.arx(1, 2), [2, 3, 4], y[2:] - 2 * y[1:-1] - 3 * u[1:-1] - 4 * u[:-2]),
        (xm.models.arx(0, 1, delay=0), [3], y - 3 * u),
        (xm.models.local_level(), [], np.diff(y)),
    ],
)
def test_equations(model, theta, g):
    A = model.compile(8).matrix({"y": y, "u": u, "x": u, "x1": u})
    np.testing.assert_allclose(A @ [1, *theta], g)


def test_polynomial():
    fit = xm.models.polynomial(2).fit({"x": u, "y": y})
    np.testing.assert_allclose(fit.theta, np.polyfit(u, y, 2)[::-1])


@pytest.mark.parametrize(
    "f",
    ["cos", "1 - 2*sin(u/2)^2", np.cos, math.cos, sympy.cos, lambda v: np.sin(v + np.pi / 2)],
)
def test_moving_average_takes_any_spelling_of_a_function(f):
    A = xm.models.moving_average(2, f).compile({"u": u}).matrix(y)
    np.testing.assert_allclose(A @ [1, 2, 3], y[1:] - 2 * np.cos(u[1:]) - 3 * np.cos(u[:-1]))


@pytest.mark.parametrize("f", ["x**2", 3, lambda v: v if v > 0 else 0])
def test_moving_average_refuses_what_is_no_formula_in_u(f):
    with pytest.raises(xm.ModelError):
        xm.models.moving_average(2, f)


@pytest.mark.parametrize("order", [0, 1.5, "2", True])
def test_bad_orders(order):
    with pytest.raises(xm.ModelError, match="whole number"):
        xm.models.ar(order)
