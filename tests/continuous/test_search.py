"""Dynamics whose start is hard to come by: narrow domains, sensors that bend, unknown drives."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp

import xlsmodel as xm
from tests.continuous.test_features import assert_same

T = np.linspace(0, 10, 41)


@pytest.mark.parametrize(
    ("text", "latent", "closed", "true"),
    [
        ("y' = -k*sqrt(y); y(0) = a", "", "y = (sqrt(a) - k*t/2)**2", {"a": 4, "k": 0.39}),
        (
            "y' = k*y*log(K/y); y(0) = a",
            "",
            "y = K*exp(log(a/K)*exp(-k*t))",
            {"a": 0.001, "k": 0.5, "K": 3},
        ),
        (
            "n' = k*n*(1 - n/K); n(0) = a; y = log10(n)",
            "n",
            "y = log10(K/(1 + (K/a - 1)*exp(-k*t)))",
            {"a": 100, "k": 2, "K": 1e8},
        ),
    ],
    ids=["tank", "Gompertz", "logarithmic sensor"],
)
def test_readings_at_the_edge_of_the_domain(text, latent, closed, true):
    closed = xm.Model(closed, [*true])
    table = closed.simulate(true, {"t": T}, {"y": 0.05}, rng=0).data
    assert table["y"].min() < 0 or latent
    fit = xm.Model(text, [*true], latent=latent).fit(table)
    assert_same(fit, closed.fit(table, start=true), 0.02)


LOGGED = xm.Model(
    "A' = -ka*A; B' = ka*A - ke*B; y = log(B/V); A(0) = 100; B(0) = 0", "ka ke V", latent="A B"
)


def test_an_output_that_has_no_value_at_first():
    closed = xm.Model("y = log(100*ka/(V*(ka - ke))*(exp(-ke*t) - exp(-ka*t)))", "ka ke V")
    table = closed.simulate({"ka": 1.5, "ke": 0.2, "V": 10}, {"t": T[1:]}, {"y": 0.1}, rng=0).data
    fit = LOGGED.fit(table)
    same = closed.fit(table, start=dict(fit.params))
    assert_same(fit, same)
    expected = [np.nan, *same.predict({"t": [0.1, 3]})["y"].value]
    assert fit.predict({"t": [0, 0.1, 3]})["y"].value == approx(expected, abs=2e-3, nan_ok=True)


def test_a_reading_of_an_output_that_has_no_value_is_refused():
    with pytest.raises(xm.DataError, match="y is read at the first time"):
        LOGGED.fit({"t": T, "y": -T})


@pytest.mark.parametrize("w", [0.6, 1.9, 3.7])
def test_the_frequency_of_a_drive(w):
    def slopes(t, s):
        return s[1], np.cos(w * t) - 0.3 * s[1] - s[0] - 0.5 * s[0] ** 3

    t = np.linspace(0, 40, 200)
    x = solve_ivp(slopes, t[[0, -1]], [1, 0], "DOP853", t, rtol=1e-9, atol=1e-9).y[0]
    model = xm.Model("x'' = F*cos(w*t) - c*x' - k*x - b*x**3", "F w c k b")
    fit = model.fit({"t": t, "x": np.random.default_rng(0).normal(x, 0.03)})
    assert (fit.theta - [1, w, 0.3, 1, 0.5]) / [*fit.stderr.values()] == approx(0, abs=3.5)
    assert fit.sigma["x"] == approx(0.03, rel=0.15)


@pytest.mark.parametrize("sign", [1, -1])
def test_two_rates_by_the_law_of_arrhenius(sign):
    rates = f"k := {sign}*A*exp(-E/(8.314*T)); m := B*exp(-F/(8.314*T))"
    true = {"A": sign * 1e9, "E": 7e4, "B": 3e5, "F": 5e4}
    closed = xm.Model(f"{rates}; a = exp(-k*t); b = k*(exp(-k*t) - exp(-m*t))/(m - k)", [*true])
    times = {"t": np.tile(np.linspace(1, 60, 12), 4), "T": np.repeat([330, 345, 360, 375], 12)}
    table = closed.simulate(true, times, sigma := {"a": 0.01, "b": 0.01}, rng=0).data
    model = xm.Model(f"{rates}; a' = -k*a; b' = k*a - m*b; a(0) = 1; b(0) = 0", [*true])
    assert_same(model.fit(table, sigma, by="T"), closed.fit(table, sigma, start=true))
