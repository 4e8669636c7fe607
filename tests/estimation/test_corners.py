"""Models with corners and roots, whose minimum often lies where they have no derivative."""

import numpy as np
import pytest
from scipy import optimize

import xlsmodel as xm

SIGMA = {"x": 0.2, "y": 0.3}
HINGES = {0: "y = a + b*max(x - c, 0)", 1: "y = a + b*abs(x - c)"}
EXACTLY = {"method": "Nelder-Mead", "options": {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 9999}}


def hinge_data(left, seed, sigma=SIGMA):
    rng, x = np.random.default_rng(seed), np.linspace(0, 10, 40)
    y = 1 + 2 * np.maximum(x - 4, left * (4 - x))
    return {"x": rng.normal(x, sigma["x"]), "y": rng.normal(y, sigma["y"])}


def distances(theta, data, left):
    """The sum of the squared distances to the nearer of two half-lines."""
    a, b, c = theta
    points = np.array([(data["x"] - c) / SIGMA["x"], (data["y"] - a) / SIGMA["y"]])
    squares = []
    for arm in np.array([[1, b], [-1, left * b]]) / [*SIGMA.values()]:
        along = np.maximum(arm @ points, 0) / (arm @ arm)
        squares.append(np.square(points - np.outer(arm, along)).sum(0))
    return np.minimum(*squares).sum()


@pytest.mark.parametrize("left", [0, 1])
@pytest.mark.parametrize("seed", [1, 4, 6, 7, 9, 11])
def test_a_hinge_with_errors_in_x(left, seed):
    data = hinge_data(left, seed)
    fit = xm.Model(HINGES[left], "a b c").fit(data, SIGMA, criterion="xls")
    best = optimize.minimize(distances, [1, 2, 4], (data, left), **EXACTLY)
    assert fit.cost == pytest.approx(distances(fit.theta, data, left), rel=1e-6)
    assert fit.cost <= best.fun * (1 + 1e-6)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (3600, 1.7e9)])
def test_a_sample_on_the_corner_in_any_units(unit, origin):
    data, model = hinge_data(0, 6), xm.Model(HINGES[0], "a b c")
    fit = model.fit({**data, "x": origin + unit * data["x"]}, {**SIGMA, "x": unit * SIGMA["x"]})
    best = optimize.minimize(distances, [1, 2, 4], (data, 0), **EXACTLY)
    assert (fit.params["c"] - origin) / unit == pytest.approx(best.x[2], abs=1e-4)


@pytest.mark.parametrize("sigma_x", [0.0, 0.002, 0.2])
@pytest.mark.slow
def test_the_error_of_a_corner_is_its_scatter(sigma_x):
    sigma = {**SIGMA, "x": sigma_x}
    tables = [hinge_data(0, seed, sigma) for seed in range(60)]
    model = xm.Model(HINGES[0], "a b c")
    plain, fits = (
        model.fit_many(tables, sigma, criterion=c, progress=False) for c in ("xls", "auto")
    )
    assert plain.converged.all() and fits.converged.all()
    assert plain.stderr["c"] == pytest.approx(np.full(60, plain.params["c"].std()), rel=0.5)
    # The corrected fit takes its errors from the few rows near the corner, so they vary more.
    assert np.median(fits.stderr["c"]) == pytest.approx(fits.params["c"].std(), rel=0.2)
    covered = [np.mean(np.abs(f.params["c"] - 4) < 1.96 * f.stderr["c"]) for f in (fits, plain)]
    assert covered[0] == pytest.approx(covered[1], abs=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_a_dead_time_close_to_a_sample(seed):
    x = np.linspace(0, 10, 25)

    def response(c, a, d, T):
        return c + a * (1 - np.exp(-np.maximum(x - d, 0) / T))

    y = np.random.default_rng(seed).normal(response(1, 3, 2.1, 1.5), 0.1)
    fit = xm.Model("y = c + a*(1 - exp(-max(x - d, 0)/T))", "c a d T").fit({"x": x, "y": y})
    best = optimize.minimize(lambda p: np.square(response(*p) - y).sum(), [1, 3, 2, 1.5], **EXACTLY)
    assert fit.cost <= best.fun * (1 + 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_recursion_with_gaps(seed):
    rng, y = np.random.default_rng(seed), np.zeros(150)
    for t in range(1, 150):
        y[t] = 0.7 * max(y[t - 1], 0) - 0.4 * min(y[t - 1], 0) + rng.normal()
    y[5::10] = np.nan
    fit = xm.Model("y[t] = a*max(y[t-1], 0) + b*min(y[t-1], 0)", "a b").fit({"y": y})
    assert (np.abs(fit.theta - [0.7, -0.4]) < 3 * np.sqrt(np.diag(fit.cov))).all()


def test_the_least_of_three():
    x = np.linspace(0, 5, 30)
    rng = np.random.default_rng(6)

    def law(a, b, c):
        return np.minimum(np.minimum(a * x, b), c * (5 - x))

    x, y = rng.normal(x, 0.05), rng.normal(law(1, 1.5, 1), 0.1)
    fit = xm.Model("y = min(a*x, b, c*(5 - x))", "a b c").fit({"x": x, "y": y})
    best = optimize.minimize(lambda p: np.square(law(*p) - y).sum(), [1, 1.5, 1], **EXACTLY)
    assert fit.cost <= best.fun * (1 + 1e-5)


@pytest.mark.parametrize("power", [0.5, 1.5])
def test_a_power_law_above_a_threshold(power):
    def law(x, a, c, b):
        return a * np.maximum(x - c, 0) ** b

    x = np.linspace(0, 10, 25)
    y = np.random.default_rng(0).normal(law(x, 3, 2.3, power), 0.2)
    fit = xm.Model("y = a*max(x - c, 0)**b", "a c b").fit({"x": x, "y": y})
    assert fit.theta == pytest.approx(optimize.curve_fit(law, x, y, [3, 2.3, power])[0], rel=1e-4)


def test_a_control_at_zero_dose():
    x = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100])
    y = np.random.default_rng(0).normal(5 + 95 / (1 + (x / 2) ** 1.3), 2)

    def errors(unknowns):
        a, b, c, d, *shares = unknowns
        true = x * (1 + 0.03 * np.r_[0, shares])
        return np.r_[shares, (d + (a - d) / (1 + (true / c) ** b) - y) / 2]

    best = optimize.least_squares(errors, [100, 1.3, 2, 5, *np.zeros(7)], ftol=1e-14)
    model = xm.Model("y = d + (a - d)/(1 + (x/c)**b)", "a b c d")
    for sigma, tolerance in [(0.03 * x, 1e-5), (xm.Relative(0.03), 1e-3)]:
        fit = model.fit({"x": x, "y": y}, {"x": sigma, "y": 2})
        assert fit.theta == pytest.approx(best.x[:4], rel=tolerance)


@pytest.mark.parametrize("power", [0.5, 1.5])
@pytest.mark.parametrize("first", [(-0.03, -0.1), (-0.01, 0.1), (0.02, -0.1), (0, 0.1), (0, -0.1)])
def test_a_reading_at_the_foot_of_a_root(power, first):
    rng, true = np.random.default_rng(0), np.linspace(0, 4, 25)
    x, y = rng.normal(true, 0.05), rng.normal(2 * true**power, 0.1)
    x[0], y[0] = first

    def errors(unknowns):  # in the roots of the true values, which keeps every slope finite
        a, roots = unknowns[0], np.abs(unknowns[1:])
        return np.r_[(roots**2 - x) / 0.05, (a * roots ** (2 * power) - y) / 0.1]

    start, tight = np.r_[2, np.sqrt(true + 0.01)], {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
    best = optimize.least_squares(errors, start, bounds=(0, np.inf), **tight)
    fit = xm.Model(f"y = a*x**{power}", "a").fit({"x": x, "y": y}, {"x": 0.05, "y": 0.1})
    assert (fit.params["a"], fit.cost) == pytest.approx((best.x[0], 2 * best.cost), rel=1e-5)
    assert fit.presumed["x"] == pytest.approx(best.x[1:] ** 2, abs=1e-5)
    assert np.isfinite(fit.presumed_stderr["x"]).all()
    assert not fit.diagnose().suspects
    assert fit.stderr["a"] == pytest.approx(np.linalg.pinv(best.jac.T @ best.jac)[0, 0] ** 0.5, 0.1)


ONSET = xm.Model("y = a*sqrt(max(x - c, 0))", "a c")


def onset_data(seed, sigma):
    inputs = {"x": np.random.default_rng(seed).uniform(0, 5, 200)}
    return ONSET.simulate([2, 1.5], inputs, sigma, rng=seed + 100).data


def test_readings_nearest_to_the_foot_of_a_root_count_by_their_distance_from_it():
    sigma = {"x": 0.3, "y": 0.05}
    data = onset_data(0, sigma)
    x, y, heights = data["x"], data["y"], np.linspace(0, 5, 10_001)[:, None]
    fit = ONSET.fit(data, sigma, criterion="xls")
    a, c = fit.theta
    to_root = (((c + (heights / a) ** 2 - x) / 0.3) ** 2 + ((heights - y) / 0.05) ** 2).min(0)
    to_floor = (np.maximum(x - c, 0) / 0.3) ** 2 + (y / 0.05) ** 2
    assert ((x > c) & (y < 0)).any()
    assert fit.cost == pytest.approx(np.minimum(to_root, to_floor).sum(), abs=0.01)


def test_a_root_with_an_onset_in_a_noisy_input():
    sigma = {"x": 0.2, "y": 0.2}
    fit = ONSET.fit(onset_data(1, sigma), sigma)
    assert (np.abs(fit.theta - [2, 1.5]) < 3 * np.sqrt(np.diag(fit.cov))).all()
