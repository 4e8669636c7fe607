"""Dynamics behind a sensor whose shape has a parameter, from no start."""

import numpy as np
import pytest
from scipy import optimize, signal, special

import xlsmodel as xm

SENSORS = {
    "c*tanh(x[t]/c)": (2, lambda x, c: c * np.tanh(x / c)),
    "min(x[t], c)": (1.5, np.minimum),
    "c*expit(x[t])": (5, lambda x, c: c * special.expit(x)),
    "x[t] - min(max(x[t], -c), c)": (0.5, lambda x, c: x - np.clip(x, -c, c)),
}


def model_of(sensor):
    return xm.Model(f"x[t] = a*x[t-1] + b*u[t]; y[t] = {sensor}", "a b c", latent="x")


@pytest.mark.parametrize("unit", [0.01, 100])
@pytest.mark.parametrize("sensor", SENSORS)
def test_exact_dynamics_give_the_least_squares_of_the_run(sensor, unit):
    rng, (c, shape) = np.random.default_rng(1), SENSORS[sensor]
    u = rng.normal(size=300)

    def run(a, b, c, first):
        return shape(signal.lfilter([1], [1, -a], np.r_[first, b * u[1:]]), c)

    y = rng.normal(run(0.8, 1, c, 0), 0.2)
    best = optimize.least_squares(lambda p: (run(*p) - y) / 0.2, [0.8, 1, c, 0])
    fit = model_of(sensor).fit({"y": y, "u": unit * u}, {"y": 0.2}, {0: 0})
    assert fit.cost < 2 * best.cost + 0.5  # a corner leaves a shallow minimum between any two rows
    assert np.abs(fit.theta) * [1, unit, 1] == pytest.approx(best.x[:3], rel=0.05)


def test_noisy_dynamics_behind_a_sigmoid():
    rng = np.random.default_rng(0)
    u = rng.normal(size=400)
    y = rng.normal(5 * special.expit(signal.lfilter([1], [1, -0.8], rng.normal(u, 0.3))), 0.2)
    fit = model_of("c*expit(x[t])").fit({"y": y, "u": u}, {"y": 0.2}, {0: 0.3})
    assert (np.abs(fit.theta - [0.8, 1, 5]) < 3 * np.sqrt(np.diag(fit.cov))).all()
