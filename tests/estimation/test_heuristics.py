"""Each test fails without one heuristic of the search or of a solver, which its docstring names.

The seeds are draws that need the heuristic; on most others a fit succeeds without it. Those that
only save time on long records are held by the benchmarks.
"""

from functools import cache

import numpy as np
import pytest
from numpy import exp, sin
from numpy.random import default_rng
from scipy import optimize, signal

import xlsmodel as xm
from tests import oracle
from xlsmodel.estimation.inner.iteration import IteratedSolution
from xlsmodel.estimation.solvers.convex.reduced import Reduced

model_of = cache(xm.Model)
PEAK, WAVE = ("y = a*exp(-(x - m)^2/w^2)", "a m w"), ("y = a*sin(w*x + p)", "a w p")
ARMA = "y[t] = a*y[t-1] + w[t] + b*w[t-1]; w[t] = 0"


def peak(x, a, m, w):
    return a * exp(-((x - m) ** 2) / w**2)


def wave(x, a, w, p):
    return a * sin(w * x + p)


def least_cost(function, x, y, sigma, *starts, **options):
    """What scipy reaches from the truth, or from the best of several starts."""

    def misses(theta):
        return (function(x, *theta) - y) / sigma

    tight = {"x_scale": "jac", "ftol": 1e-13, "xtol": 1e-13, **options}
    return min(2 * optimize.least_squares(misses, start, **tight).cost for start in starts)


def assert_reaches(fit, cost):
    assert fit.cost == pytest.approx(cost, rel=1e-6)


# Starts for a model that is nonlinear in its parameters


@pytest.mark.parametrize("seed", [10])
def test_a_wave_of_hundreds_of_cycles(seed):
    """The draws grow in number with the cycles, and uneven rows give the survey no aliases."""
    rng, x = default_rng(seed), np.arange(2000.0)
    truth = 1, rng.uniform(0.5, 3), 1
    y = rng.normal(wave(x, *truth), 0.3)
    fit = model_of(*WAVE).fit({"x": x, "y": y}, {"y": 0.3})
    assert_reaches(fit, least_cost(wave, x, y, 0.3, truth))


@pytest.mark.parametrize("seed", [0])
def test_a_frequency_between_bounds_that_no_draw_meets(seed):
    """Draws that break a bound are distributed between the bounds, not heaped on one."""
    rng, x = default_rng(seed), np.arange(40.0)
    truth = 1, rng.uniform(7, 9), 1
    y = rng.normal(wave(x, *truth), 0.3)
    fit = model_of(*WAVE).fit({"x": x, "y": y}, {"y": 0.3}, constraints="6.5 <= w <= 9.3")
    assert_reaches(fit, least_cost(wave, x, y, 0.3, truth))


@pytest.mark.parametrize("seed", [0])
def test_a_sum_of_three_waves(seed):
    """Each term is drawn again with the others in place."""

    def waves(x, *theta):
        return theta[:3] @ sin(np.outer(theta[3:], x))

    rng, x = default_rng(seed), np.arange(100.0)
    truth = 3, 2, 1, *rng.uniform(0.2, 3, 3)
    y = rng.normal(waves(x, *truth), 0.3)
    model = xm.Model("y = a*sin(u*x) + b*sin(v*x) + c*sin(w*x)", "a b c u v w")
    assert_reaches(model.fit({"x": x, "y": y}, {"y": 0.3}), least_cost(waves, x, y, 0.3, truth))


@pytest.mark.parametrize("seed", [3])
def test_the_better_of_two_peaks_that_a_few_rows_cannot_rank(seed):
    """Several distinct starts go on to the whole problem."""
    x, truths = np.linspace(0, 10, 1500), [(1, 3, 0.5), (0.95, 7, 0.5)]
    y = default_rng(seed).normal(sum(peak(x, *truth) for truth in truths), 0.4)
    fit = model_of(*PEAK).fit({"x": x, "y": y}, {"y": 0.4})
    assert_reaches(fit, least_cost(peak, x, y, 0.4, *truths))


@pytest.mark.parametrize("seed", [8])
def test_outliers_that_are_higher_than_the_peak(seed):
    """Under a robust loss, the survey ranks by absolute values."""
    rng, x = default_rng(seed), np.linspace(0, 10, 60)
    truth = 2, rng.uniform(2, 8), 1
    y = rng.normal(peak(x, *truth), 0.1)
    y[rng.choice(60, 4, replace=False)] += 8
    fit = model_of(*PEAK).fit({"x": x, "y": y}, {"y": 0.1}, loss=xm.Huber(1.345))
    assert_reaches(fit, least_cost(peak, x, y, 0.1, truth, loss="huber", f_scale=1.345))


@pytest.mark.parametrize("seed", [2])
def test_a_time_constant_of_a_latent_state(seed):
    """The survey takes a latent variable as a mild θ would make it, not as zero."""

    def response(u, k, b, first):
        return b * signal.lfilter([1], [1, -exp(-k)], np.r_[first, u[1:]])

    rng = default_rng(seed)
    u = rng.normal(size=40)
    truth = 0.3, 2, u[0]
    y = rng.normal(response(u, *truth), 0.5)
    model = model_of("s[t] = exp(-k)*s[t-1] + u[t]; y[t] = b*s[t]", "k b", latent="s")
    assert_reaches(model.fit({"u": u, "y": y}, {"y": 0.5}), least_cost(response, u, y, 0.5, truth))


def test_a_start_that_overflows():
    """A start of the user's that fails is followed by our own."""
    x = np.linspace(0, 10, 30)
    y = default_rng(0).normal(3 * exp(-x / 2), 0.02)
    model = xm.Model("y = a*exp(b*x)", "a b")
    fit = model.fit({"x": x, "y": y}, {"y": 0.02}, start={"a": 1, "b": 200})
    assert_reaches(fit, least_cost(lambda x, a, b: a * exp(b * x), x, y, 0.02, (3, -0.5)))


# Newton's steps


def along_a_valley(seed):
    """An amplitude, an origin and a power that all but cancel. Gives the number of steps."""

    def power(x, a, b, c):
        return a * (b + x) ** (-1 / c)

    x, truth = np.linspace(7, 12, 40), (-2500, 45, 0.9)
    y = default_rng(seed).normal(power(x, *truth), 1e-3)
    model = model_of("y = a*(b + x)^(-1/c)", "a b c")
    fit = model.fit({"x": x, "y": y}, {"y": 1e-3}, start={"a": -2000, "b": 50, "c": 0.8})
    assert_reaches(fit, least_cost(power, x, y, 1e-3, truth, jac="cs", max_nfev=3000))
    return len(fit.history)


@pytest.mark.parametrize("seed", [0])
def test_a_curved_valley_takes_tens_of_steps_and_not_hundreds(seed):
    """After a step that falls short, the linear parameters are solved for."""
    assert along_a_valley(seed) < 60


@pytest.mark.parametrize("seed", [1])
def test_the_first_steps_into_a_valley_are_long(seed):
    """Far from the answer, Gauss-Newton's curvature stands for the whole."""
    assert along_a_valley(seed) < 20


@pytest.mark.parametrize("seed", [37])
def test_a_start_beside_the_peak(seed):
    """The trust region forgets how long the column of a linear parameter once was."""
    rng, x = default_rng(seed), np.linspace(0, 10, 40)
    y = rng.normal(peak(x, 3, 5, 1), 0.02)
    start = dict(zip("amw", rng.uniform([0.5, 2, 1], [5, 8, 3]), strict=True))
    fit = model_of(*PEAK).fit({"x": x, "y": y}, {"y": 0.02}, start=start)
    assert_reaches(fit, least_cost(peak, x, y, 0.02, (3, 5, 1)))


@pytest.mark.parametrize("seed", [0])
def test_a_line_over_ten_seconds_of_unix_time(seed):
    """The last steps are repeated in extended precision."""
    if np.finfo(np.longdouble).eps == np.finfo(float).eps:
        pytest.skip("this platform has no extended precision")
    rng = default_rng(seed)
    x, y = rng.normal(np.arange(10.0), 0.3, (2, 10)) + np.c_[[1.7e9, 0]]
    points = np.c_[x - 1.7e9, y]  # exact
    _, singular, axes = np.linalg.svd(points - points.mean(0))
    fit = xm.models.line().fit({"x": x, "y": y}, {"x": 0.3, "y": 0.3})
    assert fit.params["b"] == pytest.approx(axes[0, 1] / axes[0, 0], rel=1e-9)
    assert fit.cost == pytest.approx((singular[1] / 0.3) ** 2, rel=1e-8)


# Samples between two branches of a curve


def least_orthogonal_cost(function, data, sigma, grid, box):
    """By brute force, with each true x on a grid, which can only raise the cost."""
    across = np.square((data["x"][:, None] - grid) / sigma["x"])

    def cost(theta):
        up = np.square((data["y"][:, None] - function(grid, *theta)) / sigma["y"])
        return (across + up).min(1).sum()

    return optimize.differential_evolution(cost, box, rng=0, tol=1e-3, polish=False).fun


@pytest.mark.parametrize("seed", [1])
def test_a_peak_that_is_narrow_beside_the_errors_in_x(seed):
    """Where samples could lie on either branch, the fit restarts a standard error or so away."""
    rng, sigma = default_rng(seed), {"x": 0.4, "y": 0.1}
    x = rng.uniform(-3, 3, 20)
    data = {"x": rng.normal(x, 0.4), "y": rng.normal(peak(x, 3, 0, 1), 0.1)}
    grid, box = np.linspace(-4.5, 4.5, 3000), [(2.5, 3.5), (-0.5, 0.5), (0.6, 1.4)]
    fit = model_of(*PEAK).fit(data, sigma, criterion="xls")
    assert -0.1 < fit.cost - least_orthogonal_cost(peak, data, sigma, grid, box) < 1e-6


@pytest.mark.parametrize("seed", [3])
def test_a_wave_with_errors_in_x(seed):
    """After a long step the true values start afresh, as the last may lie on the wrong branch."""
    rng, sigma = default_rng(seed), {"x": 0.3, "y": 0.1}
    x = rng.uniform(0, 10, 25)
    data = {"x": rng.normal(x, 0.3), "y": rng.normal(2 * sin(1.5 * x), 0.1)}
    model = model_of("y = a*sin(w*x)", "a w")
    fit = model.fit(data, sigma, start={"a": 1, "w": 1.45}, criterion="xls")
    grid, box = np.linspace(-1, 11, 6000), [(1.5, 2.5), (1.4, 1.6)]
    least = least_orthogonal_cost(lambda x, a, w: a * sin(w * x), data, sigma, grid, box)
    assert -0.1 < fit.cost - least < 1e-6


# The search for the true values


def trial_points(monkeypatch):
    """A list that gains an entry for each u at which the equations are evaluated."""
    trials, move_to = [], IteratedSolution._move_to
    monkeypatch.setattr(
        IteratedSolution, "_move_to", lambda self, u: trials.append(u) or move_to(self, u)
    )
    return trials


@pytest.mark.parametrize("seed", [3])
def test_true_values_under_a_robust_loss_take_few_trials(seed, monkeypatch):
    """Full steps take the loss's curvature from that of reweighting towards its true one."""
    rng, trials = default_rng(seed), trial_points(monkeypatch)
    y = rng.normal(signal.lfilter([1], [1, -0.9], rng.normal(size=60)), 0.3)
    y[rng.choice(60, 8)] += rng.normal(0, 30, 8)
    xm.models.ar(1).fit({"y": y}, {"y": 0.3}, 1, loss=xm.Huber(), criterion="xls")
    assert len(trials) < 220


def test_readings_whose_rounding_exceeds_the_tolerance(monkeypatch):
    """A step that rounding would cause is not waited for, nor tested, nor cut without end."""
    rng, trials = default_rng(0), trial_points(monkeypatch)
    x = 1e9 + rng.uniform(0, 10, 10)
    x, y, z = rng.normal([x, (x - 1e9) ** 2, np.ones(10)], 1e-3)
    options = {"sigma": dict.fromkeys("xyz", 1e-3), "criterion": "xls"}
    far = xm.Model("y = a*z*(x - 1e9)^2", "a").fit({"x": x, "y": y, "z": z}, **options)
    assert 0 < len(trials) < 270
    near = xm.Model("y = a*z*x^2", "a").fit({"x": x - 1e9, "y": y, "z": z}, **options)
    assert far.theta == pytest.approx(near.theta, rel=1e-5)


@pytest.mark.parametrize("seed", [20])
def test_a_true_value_on_a_corner_takes_hundreds_of_trials_and_not_thousands(seed, monkeypatch):
    """Near a corner, each step starts from the length that last succeeded."""
    rng, trials = default_rng(seed), trial_points(monkeypatch)
    x = rng.uniform(-2, 2, 15)
    data = {"x": rng.normal(x, 0.2), "y": rng.normal(2 * abs(x), 0.2)}
    model, fixed = model_of("y = a*abs(x - c) + b", "a b c"), {"a": 2, "b": 0, "c": 0}
    model.fit(data, {"x": 0.2, "y": 0.2}, fixed=fixed, criterion="xls")
    assert len(trials) < 700


def test_true_values_that_a_step_leaves_outside_the_domain():
    """They start afresh from the readings."""
    data = {"x": [1.0, 2, 3], "y": [0.1, 1.4, 1.7]}
    fit = model_of("y = sqrt(x - c)", "c").fit(data, {"x": 1, "y": 0.1}, criterion="xls")
    problem, phi = fit.task.objective.problem, np.array([[0.9]])
    resumed = IteratedSolution(problem, phi, *IteratedSolution(problem, phi - 0.9, None).warm)
    assert resumed.cost == pytest.approx(IteratedSolution(problem, phi, None).cost)


@pytest.mark.parametrize("seed", [1])
def test_two_slow_waves(seed):
    """Where Γ is too ill-conditioned, the system is solved without it."""
    rng, t = default_rng(seed), np.arange(2000)
    frequencies = rng.uniform(0.002, 0.01), 0.02
    y = rng.normal(sin(frequencies[0] * t) + sin(frequencies[1] * t + 1), 0.1)
    assert xm.models.ar(4).fit({"y": y}, {"y": 0.1}).cost <= misfit_of_waves(y, frequencies, 0.1)


@pytest.mark.parametrize("seed", [1])
def test_a_level_among_far_outliers_takes_few_steps(seed):
    """Under a robust loss, the first level comes from a median."""
    rng = default_rng(seed)
    x = rng.uniform(0, 5, 30)
    y = rng.normal(1 + 2 * x, 0.2) + 1e3 * (np.arange(30) < 3)
    options = {"loss": xm.StudentT(3), "start": {"a": 1, "b": 2}}
    assert len(xm.models.line().fit({"x": x, "y": y}, {"y": xm.ESTIMATE}, **options).history) < 15


# Lines whose points have very unequal errors


def least_line_cost(data, sigma, equation_sigma=0.0):
    """By brute force over the slope."""

    def cost(angle):
        slope = np.tan(np.atleast_1d(angle))[:, None]
        weights = 1 / (sigma["y"] ** 2 + (slope * sigma["x"]) ** 2 + equation_sigma**2)
        misses = data["y"] - slope * data["x"]
        misses -= np.average(misses, 1, weights, keepdims=True)
        return (weights * misses**2).sum(1)

    angles, step = np.linspace(-np.pi / 2, np.pi / 2, 5000, retstep=True)
    best = angles[cost(angles).argmin()]
    return cost(np.linspace(best - step, best + step, 5000)).min()


def unequal_points(seed):
    rng = default_rng(seed)
    x = rng.normal(size=8)
    sx, sy = 10 ** rng.uniform(-1.5, 0.7, (2, 8))
    return {"x": rng.normal(x, sx), "y": rng.normal(1 + 2 * x, sy)}, {"x": sx, "y": sy}


@pytest.mark.parametrize("seed", [104])
def test_a_line_through_points_that_lie_on_none(seed):
    """A cost that is too high for the sigmas calls for more starts."""
    rng = default_rng(seed)
    sigma = dict(zip("xy", 10 ** rng.uniform(-2, 0, (2, 8)), strict=True))
    data = dict(zip("xy", rng.normal(0, 3, (2, 8)), strict=True))
    assert_reaches(xm.models.line().fit(data, sigma), least_line_cost(data, sigma))


@pytest.mark.parametrize("seed", [4])
def test_acm_leaves_the_local_minimum_of_its_own_start(seed):
    """It runs again from any lower minimum that Newton's method finds."""
    data, sigma = unequal_points(seed)
    fit = xm.models.line().fit(data, sigma, 0.3, solver="acm")
    assert_reaches(fit, least_line_cost(data, sigma, 0.3))


@pytest.mark.parametrize("seed", [75, 182])
def test_a_line_with_two_minima(seed):
    """Further starts are scattered in all directions."""
    data, sigma = unequal_points(seed)
    assert_reaches(xm.models.line().fit(data, sigma), least_line_cost(data, sigma))


@pytest.mark.parametrize("seed", [16, 111, 582])
def test_a_homogeneous_line_with_two_minima(seed):
    """Further starts are scattered over the sphere."""
    data, sigma = unequal_points(seed)
    fit = model_of("a*x + b*y + c = 0", "a b c").fit(data, sigma, normalize="a b")
    assert_reaches(fit, least_line_cost(data, sigma))


@pytest.mark.parametrize("seed", [7])
def test_acm_on_points_that_lie_on_a_line_but_for_rounding(seed):
    """A sweep that no longer moves θ is tested for convergence, however large beside the cost."""
    rng = default_rng(seed)
    x = rng.uniform(0, 1, 8) + 10.0 ** rng.integers(0, 6)
    y = rng.normal(1 + 2 * x, 10.0 ** rng.integers(-16, -8))
    solver = xm.ACM(max_iter=300)
    fit = xm.models.line().fit({"x": x, "y": y}, {"x": 0.1, "y": 0.1}, 0.1, solver=solver)
    assert fit.params["b"] == pytest.approx(2)


def test_columns_that_only_a_prior_separates_take_one_step():
    """The regression makes no move along what the data do not see."""
    rng = default_rng(0)
    x = rng.uniform(0, 2, 12)
    data = {"x": x, "z": 3 * x + 0.1, "y": rng.normal(1 + x, 0.1)}
    fit = model_of("y = a*x + b*z + c", "a b c").fit(data, {"y": 0.1}, prior={"a": (1, 1)})
    assert fit.theta[:2] == pytest.approx([1, (np.polyfit(x, data["y"], 1)[0] - 1) / 3])
    assert len(fit.history) <= 2


# Recursions


def misfit_of_waves(y, frequencies, sigma):
    """A sum of waves obeys an exact recursion, so no such fit can have a higher minimum."""
    angles = np.outer(np.arange(len(y)), frequencies)
    return np.linalg.lstsq(np.c_[sin(angles), np.cos(angles)], y)[1][0] / sigma**2


def assert_finds_waves(seed, amplitudes, length, sigma):
    rng = default_rng(seed)
    frequencies, phases = rng.uniform(0.1, 3, (2, len(amplitudes), 1))
    y = rng.normal(amplitudes @ sin(frequencies * np.arange(length) + phases), sigma)
    fit = xm.models.ar(2 * len(amplitudes)).fit({"y": y}, {"y": sigma})
    assert fit.cost <= misfit_of_waves(y, frequencies, sigma)


@pytest.mark.parametrize("seed", [18, 124])
def test_three_waves_in_noise(seed):
    """With the second seed no start converges in a short heat, and the leader must go on."""
    assert_finds_waves(seed, [1, 1, 1], 400, 0.5)


@pytest.mark.parametrize("seed", [7])
def test_weak_waves_beside_a_strong_one(seed):
    """One start is total least squares, from which the equations then err less and less."""
    assert_finds_waves(seed, [5, 1, 0.5], 400, 0.5)


@pytest.mark.parametrize("seed", [7, 16])
def test_three_faint_waves(seed):
    """Another is a regression on the strongest frequencies of the tapered record."""
    assert_finds_waves(seed, [1, 1, 1], 1000, 1.0)


@pytest.mark.parametrize("seed", [5])
def test_two_waves_of_nearly_one_frequency_in_a_long_record(seed):
    """The part that is solved first has a false minimum, at which they are one wave."""
    assert_finds_waves(seed, [1, 1], 20_000, 1.0)


@pytest.mark.parametrize("seed", [0])
def test_a_long_record_whose_beginning_misleads(seed):
    """An answer is doubted if the part that was solved first fits much better than the whole."""
    rng, t = default_rng(seed), np.arange(6000)
    first, second = rng.uniform(0.3, 2.8, 2)
    y = rng.normal(np.where(t < 1200, sin(first * t), 3 * sin(second * t)), 0.3)
    assert xm.models.ar(2).fit({"y": y}, {"y": 0.3}).cost <= misfit_of_waves(y, [second], 0.3)


@pytest.mark.parametrize("seed", [21])
def test_two_levels_of_a_short_record(seed):
    """Each level in turn starts as the dominant one."""
    rng = default_rng(seed)
    y = rng.normal(signal.lfilter([1], [1, -rng.uniform(-0.9, 0.9)], rng.normal(size=40)), 1)
    fit = xm.models.ar(1).fit({"y": y}, {"y": xm.ESTIMATE}, xm.ESTIMATE)

    def deviance(point):
        return -2 * oracle.loglike(point[:1], y, *point[1:])

    starts = [(a, *sigmas) for a in (-0.9, 0.9) for sigmas in ((1.2, 0.1), (0.3, 1.2))]
    box = [(-1.1, 1.1), (1e-3, 3), (1e-3, 3)]
    least = min(optimize.minimize(deviance, start, bounds=box).fun for start in starts)
    assert deviance([*fit.theta, fit.sigma["y"], fit.equation_sigma[0]]) <= least + 1e-4


def arma_fit(y, **options):
    model = model_of(ARMA, "a b", latent="w")
    return model.fit({"y": y}, equation_sigma={1: xm.ESTIMATE}, **options)


def arma_record(seed):
    rng = default_rng(seed)
    a, b = rng.uniform(-0.9, 0.9, 2)
    return signal.lfilter([1, b], [1, -a], rng.normal(size=50))


@pytest.mark.parametrize("seed", [2])
def test_a_moving_average_is_the_invertible_one(seed):
    """Of two answers that fit equally well, that with the smaller parameters wins."""
    y = arma_record(seed)
    fit = arma_fit(y)
    assert abs(fit.params["b"]) < 0.99
    assert arma_fit(y, fixed={"b": 1 / fit.params["b"]}).loglike == pytest.approx(fit.loglike)


@pytest.mark.parametrize("seed", [0, 7])
def test_a_moving_average_takes_few_steps(seed):
    """The variances of a start are scaled to suit the data, and so are its other parameters."""
    assert len(arma_fit(arma_record(seed)).history) <= 9


@pytest.mark.parametrize("seed", [25])
def test_a_pole_that_nearly_cancels_a_zero(seed):
    """A latent variable calls for more starts, however long the record."""
    rng = default_rng(seed)
    a = rng.uniform(-0.9, 0.9, 2)[0]
    y = signal.lfilter([1, rng.normal(-a, 0.1)], [1, -a], rng.normal(size=320))
    rivals = [arma_fit(y, start={"a": a, "b": -a * 0.95}) for a in (-0.9, -0.5, 0.5, 0.9)]
    assert arma_fit(y).loglike >= max(rival.loglike for rival in rivals) - 1e-6


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_gain_of_a_latent_state_takes_no_more_steps_in_other_units(unit):
    """The sizes of the guesses follow from making the terms of each equation alike."""
    rng = default_rng(0)
    u = rng.normal(size=60)
    y = rng.normal(signal.lfilter([1], [1, -0.6], rng.normal(u, 0.5)), 0.5)
    model = model_of("s[t] = a*s[t-1] + u[t]; y[t] = b*s[t]", "a b", latent="s")
    plain, scaled = (
        model.fit({"u": u, "y": k * y}, {"y": xm.ESTIMATE}, {0: xm.ESTIMATE}) for k in (1, unit)
    )
    assert scaled.theta / [1, unit] == pytest.approx(plain.theta, rel=1e-4)
    assert len(scaled.history) <= len(plain.history) + 2


# Convex subproblems


@pytest.mark.parametrize("seed", [6])
def test_a_ceiling_on_a_noisy_recursion_takes_few_steps(seed):
    """Anderson's extrapolation makes up for the curvature that the subproblem lacks."""
    rng = default_rng(seed)
    y = rng.normal(signal.lfilter([1], [1, -0.8], 0.3 * rng.normal(size=40)), 1)
    fit = xm.models.ar(1).fit({"y": y}, {"y": 1}, 0.3, criterion="xls", constraints="y[t] <= 0.3")

    def cost(a):
        rows = np.r_[np.eye(40), (np.eye(39, 40, 1) - a * np.eye(39, 40)) / 0.3]
        return 2 * optimize.lsq_linear(rows, np.r_[y, np.zeros(39)], (-np.inf, 0.3), "bvls").cost

    (a,) = fit.theta
    assert_reaches(fit, optimize.minimize_scalar(cost, bounds=(a - 0.1, a + 0.1)).fun)
    assert len(fit.history) <= 14


@pytest.mark.parametrize("seed", [19, 25])
def test_a_curve_under_the_l1_loss_takes_tens_of_steps(seed):
    """Steps that had to be cut are damped from then on, in θ and in the true values."""
    rng, x = default_rng(seed), np.linspace(0, 4, 15)
    data = {"x": rng.normal(x, 0.1), "y": rng.normal(3 * exp(-x), 0.2)}
    model = model_of("y = a*exp(-b*x) + c", "a b c")
    fit = model.fit(data, {"x": 0.1, "y": 0.2}, loss=xm.L1(), criterion="xls")
    assert fit.cost < np.abs([(data["x"] - x) / 0.1, (data["y"] - 3 * exp(-x)) / 0.2]).sum()
    assert len(fit.history) < 40


@pytest.mark.parametrize("seed", [3])
def test_a_median_line_that_is_not_unique(seed):
    """A step that gains nothing and no longer shrinks is along a flat valley, and ends the fit."""
    x = np.repeat([0.0, 1, 2], 4)
    y = default_rng(seed).normal(x, 0.5)
    solver = xm.Convex(tol=1e-10)
    fit = xm.models.line().fit({"x": x, "y": y}, {"y": 0.5}, loss=xm.L1(), solver=solver)
    dual = optimize.linprog(-y / 0.5, A_eq=[np.ones(12), x], b_eq=[0, 0], bounds=(-1, 1))
    assert_reaches(fit, -dual.fun)


@pytest.mark.parametrize("side", [1, -1])
def test_constraints_choose_the_sign_of_a_normalised_model(side):
    """If they cannot be met near the start, the opposite start is tried."""
    points = default_rng(0).normal(np.linspace([0, 1], [2, 3], 12), 0.1)
    limits = [f"{side}*(2*a + b) >= 0.1", f"{side}*(a + 2*b) <= -0.1"]
    data, sigma = dict(zip("xy", points.T, strict=True)), {"x": 0.1, "y": 0.1}
    fit = model_of("a*x + b*y + c = 0", "a b c").fit(
        data, sigma, normalize="a b", constraints=limits
    )
    normal = np.linalg.svd(points - points.mean(0)).Vh[1]
    assert fit.theta[:2] == pytest.approx(side * np.sign(normal[0]) * normal, abs=1e-5)


def test_a_homogeneous_model_that_a_constraint_scales_takes_one_step():
    """It starts from the fit of unit norm."""
    points = default_rng(0).normal(np.linspace([0, 1], [2, 3], 12), 0.1)
    data, sigma = dict(zip("xy", points.T, strict=True)), {"x": 0.1, "y": 0.1}
    fit = model_of("a*x + b*y + c = 0", "a b c").fit(data, sigma, constraints="a - 2*b == 1")
    normal = np.linalg.svd(points - points.mean(0)).Vh[1]
    assert fit.theta[:2] == pytest.approx(normal / (normal @ [1, -2]), abs=1e-5)
    assert len(fit.history) <= 2


def test_an_exact_fit_that_breaks_a_constraint():
    """The step that had to be found on a larger scale is taken before the iterations begin."""
    x, solver = np.linspace(0, 1, 8), xm.Convex(max_iter=0)
    data = {"x": x, "y": 1 + 2 * x}
    fit = xm.models.line().fit(data, {"y": 0.1}, constraints="a + b <= -5", solver=solver)
    (b,) = np.linalg.lstsq((x - 1)[:, None], data["y"] + 5)[0]
    assert fit.theta == pytest.approx([-5 - b, b], rel=1e-6)


def test_a_narrow_contradiction_is_overruled_only_once(monkeypatch):
    """On a large scale it passes unseen, which would send the fit back and forth."""
    floors, propose = [], Reduced.propose
    monkeypatch.setattr(Reduced, "propose", lambda *args: floors.append(args[-1]) or propose(*args))
    rng, x = default_rng(17), np.linspace(0, 1, 8)
    width = 10 ** rng.uniform(-7, -2)
    data = {"x": x, "y": rng.normal(1 + 2 * x, 0.1)}
    limits = ["a + b <= 2", f"a + b >= {2 + width}"]
    with pytest.raises(xm.InfeasibleError):
        xm.models.line().fit(data, {"y": 0.1}, constraints=limits)
    assert len(floors) < 10


def test_acm_from_outside_constraints_that_tie_a_parameter_to_true_values():
    """A joint step comes first, since neither half-step can reach them."""
    rng, x = default_rng(0), np.linspace(0, 1, 8)
    data = {"x": rng.normal(x, 0.1), "y": rng.normal(1 + 2 * x, 0.1)}
    noise, limits = ({"x": 0.1, "y": 0.1}, 0.1), ["y[t] + a <= 3", "a >= 1.2"]
    alternating, joint = (
        xm.models.line().fit(data, *noise, constraints=limits, solver=solver)
        for solver in (xm.ACM(backend="cvxpy"), xm.Convex())
    )
    assert_reaches(alternating, joint.cost)
