"""Nonlinear, implicit and homogeneous models, against scipy.optimize and ODRPACK."""

from functools import cache

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, exp, sin
from numpy.testing import assert_allclose
from scipy.optimize import brentq, curve_fit, least_squares
from scipy.spatial.transform import Rotation

import xlsmodel as xm
from tests import curves

model_of = cache(xm.Model)
DECAY = model_of("y = a*exp(-b*x) + c", "a b c")


def decay(x, a, b, c):
    return a * exp(-b * x) + c


def noisy(seed, sigma, **truth):
    rng = np.random.default_rng(seed)
    return {n: v + sigma.get(n, 0) * rng.normal(size=np.shape(v)) for n, v in truth.items()}


def decay_data(seed=0, n=30, sx=0.05, sy=0.1):
    x = np.linspace(0, 4, n)
    return noisy(seed, {"x": sx, "y": sy}, x=x, y=decay(x, 5, 1, 1))


def minimum(residuals, *start, **options):
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-12, "jac": "3-point", "x_scale": "jac"}
    return least_squares(residuals, np.concatenate(start), **tight | options)


def assert_minimum(fit, reference, rtol=1e-5):
    assert_allclose(fit.theta, reference.x[: len(fit.theta)], rtol=rtol)
    assert_allclose(fit.cost, 2 * reference.cost, rtol=1e-7)


def distances(curve, data, sx, sy, count=3):
    """The residuals of the whole problem, over the parameters and then the true x."""
    return lambda z: np.nan_to_num(
        np.r_[(z[count:] - data["x"]) / sx, (curve(z[count:], *z[:count]) - data["y"]) / sy]
    )


# For x from o to o + s and y in units of u: the equation, its curve, and its parameters.
CURVES = {
    "growth": (
        "y = a*exp(b*x)",
        lambda x, a, b: a * exp(b * x),
        lambda s, o, u: {"a": 2 * u, "b": 3 / s},
    ),
    "decay": (
        "y = a*exp(-b*x) + c",
        decay,
        lambda s, o, u: {"a": -3 * u, "b": 5 / s, "c": 40 * u},
    ),
    "logistic": (
        "y = a/(1 + exp(-k*(x - m)))",
        lambda x, a, k, m: a / (1 + exp(-k * (x - m))),
        lambda s, o, u: {"a": 7 * u, "k": 15 / s, "m": o + 0.6 * s},
    ),
    "dose response": (
        "y = d + a/(1 + (x/m)**h)",
        lambda x, d, a, m, h: d + a / (1 + (x / m) ** h),
        lambda s, o, u: {"d": u, "a": 5 * u, "m": 0.3 * s, "h": 3},
    ),
    "saturation": (
        "y = v*x/(k + x)",
        lambda x, v, k: v * x / (k + x),
        lambda s, o, u: {"v": 3 * u, "k": 0.1 * s},
    ),
    "hinge": (
        "y = a + b*max(0, (x - m))",
        lambda x, a, b, m: a + b * np.maximum(0, x - m),
        lambda s, o, u: {"a": u, "b": 4 * u / s, "m": o + 0.4 * s},
    ),
    "power": (
        "y = a*x**b",
        lambda x, a, b: a * x**b,
        lambda s, o, u: {"a": u / s**1.5, "b": 1.5},
    ),
    "peak": (
        "y = a*exp(-(x - m)**2/(2*w**2)) + c",
        lambda x, a, m, w, c: a * exp(-((x - m) ** 2) / (2 * w**2)) + c,
        lambda s, o, u: {"a": 4 * u, "m": o + 0.3 * s, "w": 0.03 * s, "c": -u},
    ),
    "sinusoid": (
        "y = a*sin(w*x + p) + c",
        lambda x, a, w, p, c: a * sin(w * x + p) + c,
        lambda s, o, u: {"a": 2 * u, "w": 110 / s, "p": -2.5, "c": u},
    ),
}


@pytest.mark.parametrize("name", CURVES)
@settings(derandomize=True, deadline=None, max_examples=8)
@given(
    axis=st.sampled_from([(1, 0), (1e-9, 0), (1e9, 0), (30, 1990), (1e5, 1.7e9)]),
    unit=st.sampled_from([1, 1e-9, 1e9]),
    x_noise=st.sampled_from([0, 1e-3]),
    seed=st.integers(0, 99),
)
def test_common_curves_need_no_start(name, axis, unit, x_noise, seed):
    """In any units, the fit lands by the true values: so also with their signs and frequency."""
    text, curve, parameters = CURVES[name]
    span, origin = axis[0], axis[1] * ("(x - m)" in text)
    truth, x = parameters(span, origin, unit), origin + span * np.linspace(0.01, 1, 80)
    y = curve(x, **truth)
    sigma = {"x": x_noise * span, "y": 0.01 * np.ptp(y)}
    # The default then goes on from this minimum, and takes seconds on so long a wave.
    options = {"criterion": "xls"} if name == "sinusoid" else {}
    fit = model_of(text, " ".join(truth)).fit(noisy(seed, sigma, x=x, y=y), sigma, **options)
    assert fit.mswd < 1.8
    for key, value in truth.items():
        assert abs(fit.params[key] - value) < 5 * fit.stderr[key]
        # A power law's amplitude is its value at x = 1, of which data far from there say little.
        assert 5 * fit.stderr[key] < abs(value) or (name, key, span != 1) == ("power", "a", True)


def test_exact_data_are_fitted_exactly():
    assert_allclose(DECAY.fit(decay_data(sx=0, sy=0)).theta, [5, 1, 1], rtol=1e-10)


@pytest.mark.parametrize(
    "equation", ["(x-a)**2 + (y-b)**2 = r**2", "sqrt((x-a)**2 + (y-b)**2) = r"]
)
@pytest.mark.parametrize("origin", [0, 1e6])
def test_an_arc_of_a_circle(equation, origin):
    angle, sigma = np.linspace(0, 2, 25), {"x": 0.1, "y": 0.1}
    data = noisy(1, sigma, x=1 + 3 * cos(angle), y=2 + 3 * sin(angle))
    fit = model_of(equation, "a b r").fit({n: v + origin for n, v in data.items()}, sigma)
    reference = minimum(
        lambda z: (np.hypot(data["x"] - z[0], data["y"] - z[1]) - z[2]) / 0.1, [1, 2, 3]
    )
    assert_allclose(fit.theta - [origin, origin, 0], reference.x, rtol=1e-5)
    assert_allclose(fit.cost, 2 * reference.cost, rtol=1e-6)


@pytest.mark.parametrize(
    ("equation", "options"),
    [
        ("a*(x - u)**2 + b*(x - u)*(y - v) + c*(y - v)**2 = 1", {}),
        ("((x-u)*cos(c) + (y-v)*sin(c))**2/a**2 + ((y-v)*cos(c) - (x-u)*sin(c))**2/b**2 = 1", {}),
        ("a*x**2 + b*x*y + c*y**2 + u*x + v*y + f = 0", {"normalize": "a b c"}),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_an_ellipse_in_any_form(equation, options, seed):
    def points(u, v, a, b, turn, *angles):
        return u + 1j * v + exp(1j * turn) * (a * cos(angles) + 1j * b * sin(angles))

    truth, sigma = [30, -10, 4, 2, 0.5 + seed, *np.linspace(0, 5, 25)], {"x": 0.1, "y": 0.1}
    data = noisy(seed, sigma, x=points(*truth).real, y=points(*truth).imag)
    model = model_of(equation, "a b c u v" + " f" * bool(options))
    fit = model.fit(data, sigma, criterion="xls", **options)
    reference = minimum(
        lambda z: (points(*z) - data["x"] - 1j * data["y"]).view(float) / 0.1, truth
    )
    assert_allclose(fit.cost, 2 * reference.cost, rtol=1e-7)
    assert_allclose(fit.presumed["x"], points(*reference.x).real, rtol=1e-6)


@cache
def similarity():
    b = sympy.symbols("b:7")
    turn = sympy.rot_ccw_axis3(b[6]) * sympy.rot_ccw_axis2(b[5]) * sympy.rot_ccw_axis1(b[4])
    source, target = sympy.Matrix(sympy.symbols("x y z")), sympy.Matrix(sympy.symbols("X Y Z"))
    return xm.Model(target - sympy.Matrix(b[:3]) - b[3] * turn * source, parameters=b)


@pytest.mark.parametrize("seed", range(6))
def test_a_rotation_has_its_principal_angles(seed):
    rng = np.random.default_rng(seed)
    angles, source = rng.uniform(-1, 1, 3) * [2.5, 0.7, 0.7], 1e3 + 50 * rng.normal(size=(8, 3))
    target = [5, 6, 7] + 1.5 * Rotation.from_euler("xyz", angles).apply(source)
    sigma = dict.fromkeys("xyzXYZ", 0.01)
    data = noisy(seed, sigma, **dict(zip(sigma, np.c_[source, target].T, strict=True)))
    assert_allclose(similarity().fit(data, sigma).theta[3:], [1.5, *angles], atol=1e-3)


ODR_PROBLEMS = {
    "parabola": (
        "y = a + b*x + c*x**2",
        lambda x, p: p[0] + p[1] * x + p[2] * x**2,
        ([1, 0.5, 1], 0.4, 0.2),
    ),
    "exponential": ("y = a*exp(-b*x) + c", lambda x, p: decay(x, *p), ([1, 0.7, 1], 0.15, 0.1)),
    "peak": (
        "y = a*exp(-(x - b)**2/(2*c**2))",
        lambda x, p: p[0] * exp(-((x - p[1]) ** 2) / (2 * p[2] ** 2)),
        ([5, 0.3, 1], 0.25, 0.1),
    ),
}


@pytest.mark.parametrize("name", ODR_PROBLEMS)
def test_the_cost_is_never_above_that_of_odrpack(name):
    """Although ODRPACK starts from the true parameters, and we from nothing."""
    odrpack = pytest.importorskip("odrpack")
    text, curve, (truth, sx, sy) = ODR_PROBLEMS[name]
    x, sigma = np.linspace(-2.5, 2.5, 30), {"x": sx, "y": sy}
    for seed in range(20):
        data = noisy(seed, sigma, x=x, y=curve(x, truth))
        theirs = odrpack.odr_fit(
            curve, *data.values(), np.array(truth), weight_x=sx**-2, weight_y=sy**-2, maxit=500
        )
        fit = model_of(text, "a b c").fit(data, sigma, criterion="xls")
        assert fit.cost <= theirs.sum_square * (1 + 1e-8)


def test_each_sample_settles_on_the_nearest_branch():
    data = noisy(0, {"x": 1.0, "y": 1.0}, x=np.zeros(300), y=np.full(300, 2.0))
    fit = model_of("y = 3*exp(-x**2) + x/2").fit(data, {"x": 1.0, "y": 0.3})
    grid = np.linspace(-8, 8, 16001)[:, None]
    costs = (grid - data["x"]) ** 2 + ((3 * exp(-(grid**2)) + grid / 2 - data["y"]) / 0.3) ** 2
    assert_allclose(fit.presumed["x"], grid[costs.argmin(0), 0], atol=1e-3)


def test_gaps():
    data = decay_data()
    start = data["x"].copy()
    data["x"][[3, 8]] = data["y"][[5, 8, 20]] = np.nan
    fit = DECAY.fit(data, {"x": 0.05, "y": 0.1})
    reference = minimum(distances(decay, data, 0.05, 0.1), [5, 1, 1], start, x_scale=1.0)
    assert_minimum(fit, reference)
    assert_allclose(fit.presumed["x"][[3, 5]], reference.x[3:][[3, 5]], rtol=1e-5)
    assert fit.dof == 30 - 4 - 3


def test_correlated_errors():
    data = decay_data()
    fit = DECAY.fit(data, {"x": 0.05, "y": 0.1}, correlation={("x", "y"): 0.7})
    plain, root = distances(decay, data, 0.05, 0.1), np.linalg.cholesky([[1, 0.7], [0.7, 1]])
    reference = minimum(
        lambda z: np.linalg.solve(root, plain(z).reshape(2, -1)).ravel(), [5, 1, 1], data["x"]
    )
    assert_minimum(fit, reference)


def test_covariance_across_samples():
    data, lags = decay_data(), np.abs(np.subtract.outer(range(30), range(30)))
    fit = DECAY.fit(data, {"x": 0.05}, covariance={"y": 0.01 * 0.6**lags})
    plain, root = distances(decay, data, 0.05, 0.1), np.linalg.cholesky(0.6**lags)
    reference = minimum(
        lambda z: np.r_[plain(z)[:30], np.linalg.solve(root, plain(z)[30:])], [5, 1, 1], data["x"]
    )
    assert_minimum(fit, reference)


def test_equation_error_adds_to_that_of_the_output():
    data = decay_data()
    fit = DECAY.fit(data, {"x": 0.05, "y": 0.06}, equation_sigma=0.08)
    assert_minimum(fit, minimum(distances(decay, data, 0.05, 0.1), [5, 1, 1], data["x"]))


def test_intrinsic_scatter():
    """With exact x and equal errors, it brings the cost to the degrees of freedom."""
    data = decay_data(sx=0, sy=0.3)
    fit = DECAY.fit(data, {"y": 0.1}, equation_sigma=xm.ESTIMATE)
    reference = minimum(lambda z: decay(data["x"], *z) - data["y"], [5, 1, 1])
    assert_allclose(fit.theta, reference.x, rtol=1e-6)
    assert_allclose(fit.equation_sigma[0] ** 2, 2 * reference.cost / 27 - 0.01, rtol=1e-5)


def test_intrinsic_scatter_with_noisy_inputs():
    """The level solves λ'λ = tr P, at the minimum that it gives."""
    data = decay_data(sy=0.3)

    def excess(scatter):
        sy = np.hypot(0.1, scatter)
        found = minimum(distances(decay, data, 0.05, sy), [5, 1, 1], data["x"])
        leverages = (np.linalg.qr(found.jac)[0] ** 2).sum(1)
        return (found.fun**2 - (1 - leverages))[30:].sum()

    fit = DECAY.fit(data, {"x": 0.05, "y": 0.1}, equation_sigma=xm.ESTIMATE)
    assert_allclose(fit.equation_sigma[0], brentq(excess, 0.05, 1, xtol=1e-7), rtol=1e-4)


def test_huber_loss():
    data = decay_data()
    data["y"][[12, 25]] += [4, -3]
    fit = DECAY.fit(data, {"x": 0.05, "y": 0.1}, loss=xm.Huber(1.5))
    residuals = distances(decay, data, 0.05, 0.1)
    # The high outlier may be wrong in y, or belong at the top of the curve.
    starts = data["x"], np.where(np.arange(30) == 12, 0, data["x"])
    found = [minimum(residuals, [5, 1, 1], x, loss="huber", f_scale=1.5) for x in starts]
    assert_minimum(fit, min(found, key=lambda each: each.cost))


@pytest.mark.parametrize("seed", range(4))
def test_outliers_do_not_capture_the_start_of_a_robust_fit(seed):
    (text, curve, _), x = CURVES["peak"], np.linspace(0, 30, 60)
    data = noisy(seed, {"y": 0.1}, x=x, y=curve(x, 3, 13, 3, 1))
    data["y"][np.random.default_rng(seed).choice(60, 3)] += 15
    fit = model_of(text, "a m w c").fit(data, {"y": 0.1}, loss=xm.Huber(1.5))
    options = {"loss": "huber", "f_scale": 1.5}
    reference = minimum(lambda z: (curve(x, *z) - data["y"]) / 0.1, [3, 13, 3, 1], **options)
    assert_minimum(fit, reference)


@pytest.mark.parametrize(
    ("text", "k", "low", "high"),
    [("b <= 0.8", 1, -np.inf, 0.8), ("1.2 <= c <= 3", 2, 1.2, 3), ("0.1 <= b <= 9", 1, 0.1, 9)],
)
def test_bounds(text, k, low, high):
    data, bounds = decay_data(), np.tile([[-np.inf], [np.inf]], 33)
    bounds[:, k] = low, high
    fit = DECAY.fit(data, {"x": 0.05, "y": 0.1}, constraints=text)
    residuals = distances(decay, data, 0.05, 0.1)
    assert_minimum(fit, minimum(residuals, [5, 0.7, 1.3], data["x"], bounds=bounds))


@pytest.mark.parametrize("options", [{"start": {"w": 99}}, {"constraints": "95 <= w <= 105"}])
def test_a_partial_start_or_a_bound_picks_an_alias(options):
    x = np.arange(40) / 10
    data = noisy(0, {"y": 0.05}, x=x, y=2 * sin(99.3 * x + 1))
    fit = model_of("y = a*sin(w*x + p)", "a w p").fit(data, **options)
    assert_allclose(fit.theta, [2, 99.3, 1], atol=0.1)


def test_fixed_parameters():
    data = decay_data(sx=0)
    reference = minimum(lambda z: decay(data["x"], 5, *z) - data["y"], [1, 1])
    assert_allclose(DECAY.fit(data, fixed={"a": 5}).theta, [5, *reference.x], rtol=1e-6)


def test_several_records():
    records = [decay_data(0, 20), decay_data(1, 15)]
    whole = {name: np.concatenate([record[name] for record in records]) for name in "xy"}
    reference = minimum(distances(decay, whole, 0.05, 0.1), [5, 1, 1], whole["x"])
    assert_minimum(DECAY.fit(records, {"x": 0.05, "y": 0.1}), reference)


def test_each_of_many_fits_finds_its_own_start():
    rates = np.geomspace(1e-6, 1e6, 40)[:, None]
    x = np.linspace(0, 4, 30) / rates
    data = noisy(0, {"y": 0.01}, x=x, y=decay(x, 5, rates, 1))
    assert_allclose(DECAY.fit_many(data, {"y": 0.01}).params["b"], rates[:, 0], rtol=0.02)


def driven(seed, n=40):
    rng = np.random.default_rng(seed)
    u, y = rng.normal(size=n), np.zeros(n)
    for t in range(1, n):
        y[t] = 1.2 * np.tanh(0.8 * y[t - 1]) + u[t] + 0.1 * rng.normal()
    return noisy(seed + 1, {"y": 0.1}, y=y, u=u)


@pytest.mark.parametrize(
    ("equations", "latent", "errors"),
    [
        ("y[t] = a*tanh(b*y[t-1]) + u[t]", (), {"sigma": {"y": 0.1}, "equation_sigma": 0.1}),
        (("s[t] = a*tanh(b*s[t-1]) + u[t]", "y[t] = s[t]"), "s", {"equation_sigma": 0.1}),
    ],
    ids=["noisy", "latent"],
)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_recursion(equations, latent, errors, has_gaps):
    data = driven(0)
    start = data["y"].copy()
    if has_gaps:
        data["y"][[7, 8, 20]] = np.nan
    fit = model_of(equations, "a b", latent=latent).fit(data, **errors, criterion="xls")

    def residuals(z):
        (a, b), y = z[:2], z[2:]
        slips = y[1:] - a * np.tanh(b * y[:-1]) - data["u"][1:]
        return np.nan_to_num(np.r_[y - data["y"], slips]) / 0.1

    assert_minimum(fit, minimum(residuals, [1.2, 0.8], start))


def test_the_default_criterion_of_a_recursion():
    model = model_of("y[t] = a*tanh(b*y[t-1]) + u[t]", "a b")
    fit = model.fit(driven(0, 400), {"y": 0.1}, equation_sigma=0.1)
    assert fit.criterion == "ml"
    assert np.all(np.abs(fit.theta - [1.2, 0.8]) < 3 * np.sqrt(np.diag(fit.cov)))


def test_exact_dynamics_in_two_records():
    def path(r, k, first):
        y = [first]
        for _ in range(19):
            y.append(y[-1] * exp(r * (1 - y[-1] / k)))
        return np.array(y)

    records = [noisy(n, {"y": 5.0}, y=path(0.4, 900, first)) for n, first in enumerate([50, 200])]
    fit = model_of("y[t] = y[t-1]*exp(r*(1 - y[t-1]/k))", "r k").fit(records, {"y": 5.0})
    measured = np.concatenate([record["y"] for record in records])
    reference = minimum(
        lambda z: (np.r_[path(*z[:3]), path(*z[:2], z[3])] - measured) / 5, [0.4, 900, 50, 200]
    )
    assert_minimum(fit, reference)


@pytest.mark.parametrize("start", [None, {"a": 1, "b": -20}])
def test_steps_outside_a_domain_are_shortened(start):
    x = 1 + np.geomspace(0.02, 5, 25)
    data = noisy(0, {"x": 0.004, "y": 0.05}, x=x, y=2 * np.log(x - 1))
    fit = model_of("y = a*log(x - b)", "a b").fit(data, {"x": 0.004, "y": 0.05}, start=start)
    residuals = distances(lambda x, a, b: a * np.log(x - b), data, 0.004, 0.05, count=2)
    assert_minimum(fit, minimum(residuals, [2, 1], x))


def test_a_failed_search_asks_for_a_start():
    with pytest.raises(xm.XLSError, match="start="):
        model_of("y = a*sqrt(-x**2 - b**2 - 1)", "a b").fit(decay_data())


def test_a_homogeneous_line_is_the_principal_axis():
    x = np.linspace(0, 5, 20)
    data = noisy(0, {"x": 0.1, "y": 0.1}, x=x, y=3 - 2 * x)
    fit = model_of("a*x + b*y + c = 0", "a b c").fit(data, {"x": 0.1, "y": 0.1}, normalize="a b")
    points = np.c_[data["x"], data["y"]]
    _, strengths, axes = np.linalg.svd(points - points.mean(0))
    expected = np.r_[axes[1], -axes[1] @ points.mean(0)]
    assert_allclose(fit.theta, expected * np.sign(expected[0] * fit.theta[0]), rtol=1e-7)
    assert_allclose(fit.cost, strengths[1] ** 2 / 0.01)
    assert fit.dof == 18


def test_a_homogeneous_nonlinear_model():
    data, sigma = decay_data(), {"x": 0.05, "y": 0.1}
    model = model_of("d*y = a*exp(-b*x) + c", "a b c d")
    a, b, c, d = model.fit(data, sigma, normalize="a c d").theta
    reference = minimum(distances(decay, data, 0.05, 0.1), [5, 1, 1], data["x"])
    assert_allclose([a / d, b, c / d], reference.x[:3], rtol=1e-5)
    assert_allclose(np.linalg.norm([a, c, d]), 1)
    with pytest.raises(xm.ModelError, match="normalize"):
        model.fit(data, sigma)


def test_acm_marks_the_term_that_it_cannot_take():
    with pytest.raises(xm.NotPseudoLinearError, match='solver="newton"') as raised:
        DECAY.fit(decay_data(), {"x": 0.05, "y": 0.1}, solver="acm")
    lines = str(raised.value).splitlines()
    marks = next(n for n, line in enumerate(lines) if set(line.strip()) == {"^"})
    marked = "".join(
        c for c, mark in zip(*lines[marks - 1 : marks + 1], strict=False) if mark == "^"
    )
    assert "b*x" in marked and "c" not in marked


@pytest.mark.parametrize("seed", range(6, 12))
def test_three_overlapping_peaks_need_no_start(seed):
    """Two terms often end on one peak, with vast amplitudes that cancel."""
    rng, x = np.random.default_rng([seed, 1]), np.linspace(0, 10, 120)
    centres = 1 + 8 * (np.arange(3) + rng.uniform(0.2, 0.8, 3)) / 3
    truth = np.r_[rng.uniform(1, 3, 3), centres, rng.uniform(0.25, 0.9, 3), 1]

    def peaks(x, *theta):
        a, m, w = np.reshape(theta[:9], (3, 3, 1))
        return (a * np.exp(-((x - m) ** 2) / (2 * w**2))).sum(0) + theta[9]

    y = rng.normal(peaks(x, *truth), 0.01)
    least = np.square(peaks(x, *curve_fit(peaks, x, y, truth)[0]) - y).sum()
    text = " + ".join(f"a{k}*exp(-(x - m{k})**2/(2*w{k}**2))" for k in range(3))
    model = xm.Model(f"y = {text} + c", "a0 a1 a2 m0 m1 m2 w0 w1 w2 c")
    assert model.fit({"x": x, "y": y}).cost == pytest.approx(least, rel=1e-6)


def test_a_long_record_keeps_a_start_beside_a_fast_wave():
    """Every fifth row would see this wave as a slow one."""
    x, start = np.linspace(0, 100, 5000), {"a": 0.7, "w": 125.664, "p": 0}
    y = np.random.default_rng(0).normal(sin(125.66 * x + 0.3) + 3 * sin(0.23 * x), 0.1)
    best = curve_fit(lambda x, a, w, p: a * sin(w * x + p), x, y, [*start.values()])[0]
    fit = xm.Model("y = a*sin(w*x + p)", "a w p").fit({"x": x, "y": y}, start=start)
    assert_allclose(fit.theta, best, rtol=1e-3)


def test_a_skewed_step_is_not_taken_for_its_mirror_image():
    curve = curves.draw(272)
    assert "exp(-exp(" in curve.text
    fit = xm.Model(curve.text, list(curve.truth)).fit({"x": curve.x, "y": curve.y})
    assert curve.cost(fit.theta) <= curve.cost([*curve.truth.values()])
