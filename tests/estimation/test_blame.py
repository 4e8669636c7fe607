"""An error names the row at fault, and its advice cures the fit."""

import re

import numpy as np
import pytest

import xlsmodel as xm

YEARS = np.arange(2000.0, 2012)
GROWTH = np.random.default_rng(0).normal(50 * np.exp(0.5 * (YEARS - 2000)), 1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y = a*exp(b*x)", {"constraints": "a >= 0"}),
        ("y = a*exp(b*x)", {"equation_loss": xm.Huber()}),
        ("y = a*exp(b*x)", {"fixed": {"b": 0.5}}),
        ("y = exp(b*x)/a", {}),
        ("log(y) = log(a) + b*x", {}),
        ("y = 1e5/(1 + a*exp(-b*x))", {}),
        ("y = a*x**b", {}),
    ],
)
def test_the_advised_origin_or_scale_cures_the_fit(text, options):
    data = {"x": YEARS, "y": GROWTH}
    with pytest.raises(xm.ConvergenceError, match=r"write \(.*\) in its place") as caught:
        xm.Model(text, "a b").fit(data, **options)
    (written,) = re.findall(r"write (\(.*\)) in", str(caught.value))
    fit = xm.Model(re.sub(r"\bx\b", written, text), "a b").fit(data, **options)
    assert fit.params["b"] == pytest.approx(0.5 * (2010 if "**" in text else 1), rel=0.1)


@pytest.mark.parametrize(
    ("text", "options"), [("y = a*x**b", {"constraints": "b <= -0.1"}), ("y = a*x**(-b)", {})]
)
def test_a_zero_under_a_negative_power_is_named(text, options):
    data = {"x": np.arange(6.0), "y": [5, 4, 2.1, 1.3, 1, 0.8]}
    with pytest.raises(xm.ConvergenceError, match="no finite value in row 0, where x = 0"):
        xm.Model(text, "a b").fit(data, **options)


def test_under_a_lag_the_row_of_the_reading_is_named():
    y, u = np.random.default_rng(0).uniform(1, 2, (2, 80))
    u[50] = -1
    with pytest.raises(xm.DataError, match=re.escape("u[t-3] = -1 (from row 50), y[t-1]")):
        xm.Model("y[t] = a*y[t-1] + b*sqrt(u[t-3])", "a b").fit({"y": y, "u": u})


def test_errors_just_past_their_limit_are_refused():
    x = np.linspace(1, 4, 8)
    with pytest.raises(xm.DataError, match="Change its units"):
        xm.models.line().fit({"x": x, "y": np.random.default_rng(0).normal(3 * x, 0.1) * 1e155})
