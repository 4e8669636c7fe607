"""Bad input in continuous time gets an error that names its cause."""

import numpy as np
import pytest

import xlsmodel as xm
from xlsmodel import ConvergenceError, DataError, IdentifiabilityError, ModelError

T = np.linspace(0, 6, 40)
TABLE = {"t": T, "x": np.random.default_rng(0).normal(50 * np.exp(-0.5 * T), 0.5)}
DECAY = xm.Model("x' = -k*x", "k")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("x' = -k*x + s", {"latent": "s"}, "s has no equation"),
        ("x' = -k*x + y'", {}, "no equation"),
        ("x' = -k*x; x(0) = 1; x(0) = 2", {}, "too many initial values"),
        ("x' = -k*x; x(0) = 1; x'(0) = 2", {}, "too many initial values"),
        ("x'' = -k*x; x(0) = 1; x'(1) = 0", {}, "one time"),
        ("x' = -k*x[t-1]", {}, "delay"),
        ("x' = -k*x + e", {"noise": "e"}, "give equation_sigma"),
        ("x' = where(t < k, 0, -x)", {}, "jumps at a time that depends on k"),
        ("x' = -k*sign(x)", {}, "jumps at a time that depends on x"),
    ],
)
def test_a_model(text, options, cause):
    with pytest.raises(ModelError, match=cause):
        xm.Model(text, "k", **options).fit(TABLE | {"y": T})


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"criterion": "tls"}, ModelError, "needs the rows of a model"),
        ({"below": {"x": 3}}, ModelError, "below= and above="),
        ({"hold": "x"}, ModelError, "measured input"),
        ({"initial": "stationary"}, ModelError, "is for lagged models"),
    ],
)
def test_an_option(options, error, cause):
    with pytest.raises(error, match=cause):
        DECAY.fit(TABLE, **options)


@pytest.mark.parametrize(
    ("text", "table", "cause"),
    [
        ("x' = -k*x", {"x": TABLE["x"]}, "clock"),
        ("x' = -k*x", {"t": T, "x": np.nan * T}, "reading"),
        ("x' = -k*x; x(1) = 30", TABLE, "has the earlier time 0"),
        ("x' = -k*x; x(0) = dose", TABLE | {"dose": T}, "constant within a record"),
        ("dx/dt = -k*x", TABLE, "x'"),
    ],
)
def test_a_table(text, table, cause):
    with pytest.raises(DataError, match=cause):
        xm.Model(text, "k").fit(table)


@pytest.mark.parametrize(
    ("text", "latent", "cause"),
    [("x' = -k*j*x", "", "k and j"), ("s' = -k*s; x = j*s", "s", r"such as s\(0\)")],
)
def test_parameters_that_the_readings_cannot_tell_apart(text, latent, cause):
    with pytest.raises(IdentifiabilityError, match=cause):
        xm.Model(text, "k j", latent=latent).fit(TABLE)


def test_a_solution_that_blows_up():
    """The tangent, which has its pole at π/4."""
    model = xm.Model("x' = k + x**2; x(0) = 1", "k")
    with pytest.raises(DataError, match=r"blows up.* at t = 0\.78539"):
        model.simulate({"k": 1}, {"t": T})
    with pytest.raises(ConvergenceError, match=r"blew up|blows up"):
        model.fit({"t": T, "x": TABLE["x"] / 16}, constraints="k >= 1")


def test_a_grid_past_the_limit():
    with pytest.raises(DataError, match="limit of 2,000,000 steps"):
        xm.Model("x'' = -k*x; x(0) = 1; x'(0) = 0", "k").simulate({"k": 1e14}, {"t": T})


def test_a_simulation_needs_times_and_first_states():
    with pytest.raises(DataError, match="need times"):
        DECAY.simulate({"k": 1}, 10, initial={"x": 1})
    with pytest.raises(ModelError, match="needs the initial value of x"):
        DECAY.simulate({"k": 1}, {"t": T})


def test_what_only_lagged_or_linear_models_have():
    fit = xm.Model("x' = -k*x**p", "k p").fit(TABLE)
    with pytest.raises(ModelError, match="horizon is 1"):
        fit.predict(TABLE, horizon=3)
    with pytest.raises(ModelError, match="linear"):
        _ = fit.poles
    with pytest.raises(ModelError, match=r"[dD]ifferential"):
        DECAY.export()
