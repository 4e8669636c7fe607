"""The likelihood of a nonlinear recursion with noise, gaps or hidden states."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.integrate import solve_ivp

import xlsmodel as xm
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.terms.laplace import Laplace

TANH = xm.Model("y[t] = a*tanh(y[t-1])", "a")


def recursion(step, n, sigma, rng, first=0.0):
    y = np.full(n, first)
    for t in range(1, n):
        y[t] = rng.normal(step(y[t - 1]), sigma)
    return y


def saturating(n, rng):
    return recursion(lambda y: 1.2 * np.tanh(y), n, 0.5, rng)


@pytest.mark.parametrize(("noise", "gaps"), [(0.5, 0), (0, 0.3), (0.3, 0.1)])
def test_the_default_finds_the_truth(noise, gaps):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(6000) < gaps, np.nan, rng.normal(saturating(6000, rng), noise))
    fit = TANH.fit({"y": y}, {"y": noise}, xm.ESTIMATE)
    assert fit.criterion == "ml"
    assert fit.params["a"] == pytest.approx(1.2, abs=2.5 * fit.stderr["a"])
    assert fit.equation_sigma[0] == pytest.approx(0.5, abs=0.02)


def test_the_likelihood_is_that_of_a_dense_hessian_and_near_the_integral():
    rng = np.random.default_rng(1)
    y = rng.normal(saturating(30, rng), 0.2)
    fit = TANH.fit({"y": y}, {"y": 0.2}, 0.5)
    (a,) = fit.theta

    def cost(x):
        return np.sum((x - y) ** 2) / 0.04 + np.sum((x[1:] - a * np.tanh(x[:-1])) ** 2) / 0.25

    x = optimize.minimize(cost, y, tol=1e-10).x
    slope, errors = a / np.cosh(x[:-1]) ** 2, x[1:] - a * np.tanh(x[:-1])
    steps = np.eye(30)[1:] - slope[:, None] * np.eye(30)[:-1]
    hessian = np.eye(30) / 0.04 + steps.T @ steps / 0.25
    hessian += np.diag(np.r_[2 * errors * slope * np.tanh(x[:-1]) / 0.25, 0])
    scales = 30 * np.log(0.04) + 29 * np.log(0.25) + 30 * np.log(2 * np.pi)
    dense = -(cost(x) + np.linalg.slogdet(hessian)[1] + scales) / 2
    assert fit.loglike == pytest.approx(dense, abs=1e-5)

    grid, width = np.linspace(-5, 5, 801, retstep=True)
    moves, density = stats.norm.pdf(grid[:, None], a * np.tanh(grid), 0.5), np.ones(801)
    for reading in y:
        density = moves @ (density * stats.norm.pdf(reading, grid, 0.2)) * width
    assert fit.loglike == pytest.approx(np.log(density.sum() * width / np.sqrt(2 * np.pi)), abs=0.1)


@pytest.mark.parametrize(
    ("text", "theta", "options"),
    [
        ("y[t] = a*tanh(y[t-1]) + b*y[t-1]*y[t-2]", [1.2, 0.1], {}),
        ("y[t]**b = a*y[t-1]", [0.9, 0.8], {}),
        ("log(y) = a + b*x", [0.7, 0.1], {}),
        ("y[t] = a*tanh(y[t-1]); x[t] = b*y[t]*x[t-1]", [1.2, 0.1], {"correlation": xm.ESTIMATE}),
    ],
)
def test_the_gradient_is_that_of_the_value(text, theta, options):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(2, 0.4, 40), "x": rng.normal(size=40)}
    data["y"][[5, 9, 10]] = np.nan
    start = dict(zip("ab", theta, strict=True))
    fit = xm.Model(text, "a b").fit(data, {"y": 0.2}, xm.ESTIMATE, start=start, **options)
    problem = fit.task.objective.problem
    phi = np.r_[theta, [0.3, 0.8, 0.1][: len(problem.noise.levels)]][None]

    def term(point):
        return Laplace()(eliminate(problem, point, tolerance=1e-13))[0]

    slopes = [(term(phi + h)[0] - term(phi - h)[0]) / 4e-6 for h in 1e-6 * np.eye(phi.size)]
    assert term(phi)[1:] == pytest.approx(slopes, rel=1e-5, abs=1e-6)


def test_compare_tells_it_from_a_linear_recursion():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(saturating(1500, rng), 0.2)}
    ranking = xm.compare({"linear": xm.models.ar(1), "tanh": TANH}, data, {"y": 0.2}, xm.ESTIMATE)
    assert ranking.best == "tanh"


@pytest.mark.parametrize("seed", range(4))
def test_gaps_that_have_two_likely_values(seed):
    rng = np.random.default_rng(seed)
    y = recursion(lambda y: 1.5 * np.sin(y) + 0.3, 300, 0.4, rng, 1.0)
    y[rng.random(300) < 0.3] = np.nan
    fit = xm.Model("y[t] = a*sin(y[t-1]) + c", "a c").fit({"y": y})
    assert fit.params["a"] == pytest.approx(1.5, abs=3.5 * fit.stderr["a"])


def test_a_hidden_state_is_the_noisy_output():
    rng = np.random.default_rng(1)
    x = recursion(lambda x: x + 0.5 * (1 - np.exp(x) / 100), 100, 0.2, rng, 4.6)
    y, step = rng.normal(x, 0.2), "x[t] = x[t-1] + g*(1 - exp(x[t-1])/K)"
    direct = xm.Model(step, "g K").fit({"x": y}, {"x": 0.2}, 0.2)
    hidden = xm.Model(f"{step}; y[t] = x[t]", "g K", latent="x").fit({"y": y}, {"y": 0.2}, {0: 0.2})
    assert hidden.theta == pytest.approx(direct.theta, rel=1e-4)


def test_a_hidden_state_far_from_zero_needs_no_start():
    rng = np.random.default_rng(0)
    state = 50 + saturating(400, rng)
    y = np.where(rng.random(400) < 0.1, np.nan, rng.normal(2 * state, 0.5))
    model = xm.Model("s[t] = c + a*tanh(s[t-1] - 50); y[t] = 2*s[t]", "a c", latent="s")
    fit = model.fit({"y": y}, equation_sigma={0: xm.ESTIMATE, 1: 0.5})
    assert fit.theta == pytest.approx([1.2, 50], abs=0.12)


def test_a_hidden_velocity_needs_no_start():
    def oscillator(_, state):
        return [state[1], 1.3 * (1 - state[0] ** 2) * state[1] - 0.8 * state[0]]

    path = solve_ivp(oscillator, (0, 20), [1, 0], t_eval=np.arange(400) / 20, rtol=1e-8).y
    model = xm.Model(
        "x[t] = x[t-1] + V/20; v[t] = v[t-1] + (c*(1 - X**2)*V - k*X)/20".replace(
            "X", "((x[t] + x[t-1])/2)"
        ).replace("V", "((v[t] + v[t-1])/2)"),
        "c k",
        latent="v",
    )
    fit = model.fit({"x": np.random.default_rng(0).normal(path[0], 0.05)}, {"x": xm.ESTIMATE})
    assert fit.theta == pytest.approx([1.3, 0.8], rel=0.04)


def hidden(sensor, drift, scatter, seed=0):
    rng = np.random.default_rng(seed)
    s = recursion(lambda s: drift + 0.7 * s, 400, scatter, rng, drift / 0.3)
    return {"y": rng.normal(sensor(s), 0.05)}, {"y": 0.05}, {0: scatter}


def test_a_state_that_crosses_the_turn_of_its_sensor_is_refused():
    model = xm.Model("s[t] = c + a*s[t-1]; y[t] = s[t]**2", "c a", latent="s")
    with pytest.raises(xm.ModelError, match="s lies near a turning point"):
        model.fit(*hidden(np.square, 0.0, 1.0))
    fit = model.fit(*hidden(np.square, 1.5, 1.0))
    assert abs(fit.params["a"] - 0.7) < 3 * fit.stderr["a"]


@pytest.mark.parametrize("scatter", [0.3, 0.45])
def test_a_state_behind_a_sine_stays_on_one_branch(scatter):
    model = xm.Model("s[t] = a*s[t-1]; y[t] = sin(s[t])", "a", latent="s")
    fit = model.fit(*hidden(np.sin, 0.0, scatter))
    assert abs(fit.params["a"] - 0.7) < 3 * fit.stderr["a"]
    assert np.abs(fit.presumed["s"]).max() < np.pi
