"""Declaring, simulating, predicting and drawing, beside closed forms and scipy's integrators."""

import numpy as np
import pytest
import sympy
from pytest import approx

import xlsmodel as xm
from tests import dynamics

T = np.linspace(0, 6, 40)
TABLE = {"t": T, "x": np.random.default_rng(0).normal(50 * np.exp(-0.5 * T), 0.5)}
DECAY, CLOSED = xm.Model("x' = -k*x; x(0) = a", "a k"), xm.Model("x = a*exp(-k*t)", "a k")


def test_primes_and_sympy_say_the_same():
    t, k = sympy.symbols("t k")
    x, slope = sympy.Function("x")(t), CLOSED.fit(TABLE).params["k"]
    for equation in ("x′ = -k*x", sympy.Eq(x.diff(t), -k * x)):
        assert xm.Model(equation, "k").fit(TABLE).params["k"] == approx(slope, abs=2e-5)


@pytest.mark.parametrize(
    ("text", "is_so"), [("x'' = -k*x' - x + u", True), ("x' = -k*x**2 + u", False)]
)
def test_a_model_is_pseudo_linear_as_it_is_written(text, is_so):
    assert xm.Model(text, "k").is_pseudo_linear is is_so


@pytest.mark.parametrize("name", ["PREDATORS", "VAN_DER_POL", "ROBERTSON"])
def test_a_simulation_is_the_solution(name):
    system = getattr(dynamics, name)
    first = None if "(0)" in system.text else dict(zip(system.states, system.first, strict=True))
    model = xm.Model(system.text, [*system.parameters])
    data = model.simulate(system.parameters, {"t": system.times}, initial=first).data
    path = system.path(system.parameters.values(), system.first)
    for name, true in zip(system.read, path, strict=False):
        assert data[name] == approx(true, abs=1e-5 * np.abs(true).max())


@pytest.mark.parametrize("text", ["x' = k*u - x; x(0) = 0", "x[t] = k*u[t] + 0.5*x[t-1]"])
@pytest.mark.parametrize("by", ["run", ["run", "site"]])
def test_simulated_records_are_fitted_with_the_same_clock_and_labels(text, by):
    model, layout = xm.Model(text, "k"), {"time": "hour", "by": by}
    table = {"hour": np.arange(12) % 6, "run": np.repeat(["a", "b"], 6), "site": np.ones(12, int)}
    data = model.simulate({"k": 2}, table | {"u": T[:12]}, {"x": 1e-4}, **layout, rng=0).data
    assert model.fit(data, {"x": 1e-4}, **layout).params["k"] == approx(2, abs=1e-3)


def test_predictions_between_and_beyond_the_readings():
    fit, closed = DECAY.fit(TABLE), CLOSED.fit(TABLE, {"x": xm.ESTIMATE})
    times = np.array([0.01, 2.345, 7, 11])
    for found, at in (
        (fit.predict({"t": times}), times),
        (fit.forecast(times[2:]), times[2:]),
        (fit.forecast(2), 6 + T[1:3]),
    ):
        same = closed.predict({"t": at})["x"]
        assert found["x"].value == approx(same.value, rel=1e-3)
        assert found["x"].stderr == approx(same.stderr, rel=0.01)


def test_a_new_input_gives_a_free_run():
    model = xm.Model("tau*x' + x = K*u; x(0) = 0", "tau K")
    fit = model.fit({"t": T, "u": 1.0, "x": 3 * (1 - np.exp(-T / 2))}, {"x": 1e-3})
    ramp = fit.predict({"t": T, "u": T})["x"].value
    assert ramp == approx(3 * (T - 2 + 2 * np.exp(-T / 2)), abs=1e-4)


def test_the_plot_follows_a_hidden_state_between_the_readings():
    t = T[::5]
    table = {"t": t, "y": 2 * (np.exp(-0.5 * t) - np.exp(-t))}
    model = xm.Model("s' = -k*s; y' = s - 0.5*y; s(0) = 1; y(0) = 0", "k", latent="s")
    axes = model.fit(table, {"y": 0.01}).plot().ravel()
    (hidden,) = (each for each in axes if each.get_ylabel() == "s")
    times, values = hidden.lines[0].get_data()
    assert len(times) > 10 * len(t)
    assert values == approx(np.exp(-times), abs=1e-3)
    assert len(hidden.collections) == 1


@pytest.mark.parametrize("seed", [3, 8])
def test_an_unstable_mode_leaves_the_likelihood_its_digits(seed):
    table = {"t": T, "x": np.random.default_rng(seed).normal(50 * np.exp(-0.5 * T), 0.5)}
    fit = xm.Model("x'' = -k*x - c*x'", "k c").fit(table, fixed={"c": -5})
    rates = np.roots([1, -5, fit.params["k"]])
    modes = np.exp(rates * (T[:, None] - 6 * (rates > 0)))
    (squares,) = np.linalg.lstsq(modes, table["x"])[1]
    assert fit.loglike == approx(-20 * (1 + np.log(2 * np.pi * squares / 40)), abs=0.02)


def test_a_comparison_ranks_it_level_with_its_closed_form():
    ranked = xm.compare({"dynamics": xm.Model("x' = -k*x", "k"), "closed": CLOSED}, TABLE)
    assert np.ptp([*ranked.aic.values()]) < 0.02


def test_a_state_may_stay_at_zero():
    model, t = xm.Model("s'' = 0; x = s + a*sin(t)", "a", latent="s"), np.linspace(0, 30, 200)
    truth = model.simulate({"a": 2}, {"t": t}, initial={"s": 0, "s'": 0}).truth
    assert (truth["s"], truth["x"]) == (approx(0 * t), approx(2 * np.sin(t)))
