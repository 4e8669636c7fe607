"""White noise in differential equations, beside the exact Kalman filter."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize

import xlsmodel as xm
from tests.continuous import kalman
from tests.reference.cases import published

SPRING = xm.Model("x'' = -c*x' - k*x; x(0) = 1; x'(0) = 0", "c k")
DECAY = xm.Model("x' = -k*x; x(0) = 2", "k")
SENSED = xm.Model("s' = -s/tau; x = s; s(0) = 2", "tau", latent="s")
COASTING = xm.Model("v' = -v/tau; x' = v; x(0) = 0; v(0) = 0", "tau", latent="v")


def spring(c, k, strength, level):
    return np.array([[0, 1], [-k, -c]]), np.diag([0, strength**2]), level, (1, 0)


def decay(k, strength, level):
    return np.array([[-k]]), np.array([[strength**2]]), level, (2,)


def behind_a_sensor(tau, strength, level):
    return decay(1 / tau, strength, level)


def coasting(tau, strength, level):
    return np.array([[0, 1], [0, -1 / tau]]), np.diag([0, strength**2]), level, (0, 0)


def record(law, seed=0, count=80):
    rng = np.random.default_rng(seed)
    t = rng.uniform(0.05, 0.8, count).cumsum()
    return {"t": t, "x": kalman.drawn(*law, t, rng)}


@pytest.mark.parametrize(
    ("model", "law", "true"),
    [
        (SPRING, spring, (0.5, 2, 0.6, 0.1)),
        (DECAY, decay, (0.7, 0.5, 0.2)),
        (SENSED, behind_a_sensor, (1.4, 0.5, 0.2)),
        (COASTING, coasting, (1.5, 1, 0.05)),
    ],
)
def test_the_estimate_is_the_top_of_the_exact_likelihood(model, law, true):
    table = record(law(*true))
    table["x"][[0, 7, 8]] = np.nan
    fit = model.fit(table, {"x": xm.ESTIMATE}, {0: xm.ESTIMATE})
    found = np.r_[fit.theta, fit.equation_sigma[0], fit.sigma["x"]]
    errors = np.r_[[*fit.stderr.values()], fit.equation_sigma_stderr[0], fit.sigma_stderr["x"]]
    top = minimize(
        lambda z: -kalman.filtered(*law(*(found + z * errors)), *table.values())[0], 0 * found
    )
    assert top.x == approx(0, abs=0.01)
    assert fit.loglike == approx(-top.fun, abs=0.01)
    assert top.hess_inv.diagonal() ** 0.5 == approx(1, abs=0.2)


@pytest.mark.parametrize(
    ("text", "true"),
    [
        ("w' = -w/tau; x = m + w", {"m": 5, "tau": 0.7}),
        ("w' = -w/tau; x' = m - x + w; x(0) = 0", {"m": 5, "tau": 0.7}),
        ("w' = 0; x' = m - x + w; x(0) = 0; w(0) = 0", {"m": 5}),
    ],
)
def test_a_hidden_disturbance_is_not_taken_for_a_constant(text, true):
    model, first = xm.Model(text, [*true], latent="w"), None if "w(0)" in text else {"w": 0}
    times = {"t": np.linspace(0, 30, 200)}
    table = model.simulate(true, times, {"x": 0.05}, {0: 0.8}, initial=first, rng=0).data
    fit = model.fit(table, {"x": xm.ESTIMATE}, {0: xm.ESTIMATE})
    assert dict(fit.params) == approx(true, abs=0.5)
    assert fit.equation_sigma[0] == approx(0.8, rel=0.25)


def test_a_resonance_by_its_frequency_and_quality():
    model = xm.Model("s'' = -w**2*s - w/Q*s'; x = s", "w Q", latent="s")
    times, first = {"t": np.linspace(0, 30, 200)}, {"s": 0, "s'": 0}
    table = model.simulate({"w": 3, "Q": 5}, times, {"x": 0.1}, 1, initial=first, rng=2).data
    assert model.fit(table, {"x": 0.1}, xm.ESTIMATE).theta == approx([3, 5], rel=0.15)


def test_exact_readings_have_the_likelihood_of_their_transitions():
    table = record(decay(0.7, 0.5, 0))
    fit = DECAY.fit(table, equation_sigma=xm.ESTIMATE)
    exact = kalman.filtered(*decay(*fit.theta, fit.equation_sigma[0], 0), *table.values())[0]
    assert fit.loglike == approx(exact, abs=0.01)
    assert not fit.diagnose().suspects


def test_predictions_and_forecasts_are_those_of_the_filter():
    law, held = spring(0.5, 2, 0.6, 0.1), {"c": 0.5, "k": 2}
    table, new = record(law), record(law, 1, 30)
    fit = SPRING.fit(table, {"x": 0.1}, 0.6, fixed=held)
    _, means, variances = kalman.filtered(*law, *new.values())
    found = fit.predict(new)["x"]
    assert (found.value, found.stderr) == (
        approx(means, abs=1e-3),
        approx(variances**0.5, abs=1e-3),
    )

    later = table["t"][-1] + np.array([0.1, 1, 7])
    _, means, variances = kalman.filtered(
        *law, np.r_[table["t"], later], np.r_[table["x"], np.nan * later]
    )
    found = fit.forecast(later)["x"]
    assert found.value == approx(means[-3:], abs=1e-3)
    assert found.stderr == approx(variances[-3:] ** 0.5, abs=1e-3)


@pytest.mark.slow
def test_simulated_steps_have_the_exact_law():
    t = np.random.default_rng(0).uniform(0.01, 3, 3000).cumsum()
    x = DECAY.simulate({"k": 0.7}, {"t": t}, equation_sigma=0.5, rng=1).data["x"]
    kept = np.exp(-0.7 * np.diff(t))
    surprises = (x[1:] - kept * x[:-1]) / np.sqrt(0.25 * (1 - kept**2) / 1.4)
    assert (surprises.mean(), surprises.std()) == approx((0, 1), abs=0.05)


@pytest.mark.parametrize(
    ("hold", "answer"),
    [
        (None, (0.017594, 0.0019825, 1.4650e7, 1.6351e6)),
        (True, (0.017856, 0.0010886, 1.4305e7, 1.6338e6)),
    ],
)
def test_the_test_house(hold, answer):
    model = xm.Model(
        "Tw' = ((T_ext - Tw)/Ro + (T_int - Tw)/Ri)/Cw; T_int' = ((Tw - T_int)/Ri + P_hea)/Ci",
        "Ro Ri Cw Ci",
        latent="Tw",
    )
    table, errors = published("test-house"), ({"T_int": xm.ESTIMATE}, {0: xm.ESTIMATE})
    fit = model.fit(table, *errors, time="Time", hold=hold)
    assert fit.theta == approx(answer, rel=5e-4)
    if not hold:
        assert [*fit.stderr.values()] == approx([0.0009, 0.00007, 6.5e5, 6.5e4], rel=0.07)
        assert (fit.equation_sigma[0], fit.sigma["T_int"]) == approx((0.001776, 0.03433), rel=3e-3)


def test_a_double_well_driven_by_noise():
    rng, x, path = np.random.default_rng(0), 1.0, []
    for kicks in rng.normal(0, 0.7 * 0.005**0.5, (600, 50)):
        for kick in kicks:
            x += 0.005 * (x - x**3) + kick
        path.append(x)
    table = {"t": 0.25 * np.arange(600), "x": rng.normal(path, 0.1)}
    fit = xm.Model("x' = a*x - b*x**3", "a b").fit(table, {"x": 0.1}, xm.ESTIMATE)
    assert (fit.theta - 1) / [*fit.stderr.values()] == approx(0, abs=2.5)
    assert fit.equation_sigma[0] == approx(0.7, abs=2.5 * fit.equation_sigma_stderr[0])


def test_the_level_is_known_at_a_row_where_a_held_input_jumps():
    model = xm.Model("s' = u - k*s; x = s + u; s(0) = 0", "k", latent="s")
    inputs = {"t": np.arange(30), "u": np.arange(30) % 3}
    table = model.simulate({"k": 1}, inputs, {"x": 0.1}, {0: 0.3}, hold="u", rng=0).data
    fit = model.fit(table, {"x": 0.1}, {0: 0.3}, hold="u")
    assert fit.equation_sigma[0] == approx(0.3)
    assert np.isfinite(fit.equation_errors[0][1:]).all()
    assert fit.predict(inputs)["x"].stderr[-1] == approx(0.3 / 2**0.5, rel=0.2)
