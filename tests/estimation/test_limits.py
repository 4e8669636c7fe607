"""Models with a finite value or limit whose parts overflow or read 0/0, and very long models."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.optimize import brentq, curve_fit

import xlsmodel as xm
from tests.curves import draw, hill

# The text of a model is parsed once, however many examples use it.
model_of = functools.cache(xm.Model)


def noisy(values, sigma, seed=0):
    return np.random.default_rng(seed).normal(values, sigma)


@np.errstate(all="ignore")
def reference(function, x, y, start):
    """scipy's estimates and their covariance, for a function that is safe to evaluate."""
    return curve_fit(function, x, y, start, method="trf", jac="3-point", ftol=1e-14, xtol=1e-14)


def assert_agrees(fit, theta, cov):
    """The estimates agree to a thousandth of their errors, and the errors to a thousandth."""
    stderr = np.sqrt(np.diag(cov))
    assert fit.converged
    assert_allclose((fit.theta - theta) / stderr, 0, atol=1e-3)
    assert_allclose(list(fit.stderr.values()), stderr, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::scipy.optimize.OptimizeWarning")
@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32 - 1))
def test_curve_fit_never_ends_lower_from_the_truth(seed):
    curve = draw(seed)
    start = list(curve.truth.values())
    best = curve.cost(start)
    try:
        with np.errstate(all="ignore"):
            best = np.fmin(best, curve.cost(curve_fit(curve.function, curve.x, curve.y, start)[0]))
    except RuntimeError:
        pass
    model = model_of(curve.text, " ".join(curve.truth))
    fit = model.fit({"x": curve.x, "y": curve.y}, start=curve.truth)
    # Each residual is rounded like the largest reading. An exponent of some hundreds, as the
    # curves of growth have, multiplies that.
    ulps = 300 if len(start) == 2 else 1
    rounding = len(curve.x) * (ulps * 1e-15 * np.abs(curve.y).max()) ** 2
    assert curve.cost(fit.theta) <= (np.sqrt(best * (1 + 1e-6)) + np.sqrt(rounding)) ** 2


SPELLINGS = [
    "1/(1 + exp(h*(log(x) - log(e))))",
    "1/(1 + exp(h*log(x/e)))",
    "1/(1 + 10**(h*(log10(x) - log10(e))))",
    "1/(1 + 2**(h*log2(x/e)))",
    "1/(1 + (x/e)**h)",
    "1/(1 + (e/x)**(-h))",
    "e**h/(e**h + x**h)",
    "(1 - tanh(h*log(x/e)/2))/2",
]


def log_logistic(x, low, high, e, h):
    return low + (high - low) * hill(x, e, h)


def assert_same_log_logistic(spelling, x, y, start):
    model = xm.Model(f"y = low + (high - low)*({spelling})", parameters="low high e h")
    fit = model.fit({"x": x, "y": y})
    if fit.params["h"] < 0:  # the same curve, with its ends exchanged
        start = [start[1], start[0], start[2], -start[3]]
    assert_agrees(fit, *reference(log_logistic, x, y, start))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_zero_doses_with_no_start(spelling):
    x, truth = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 3), [12, 95, 2.5, 1.3]
    with np.errstate(divide="ignore"):
        y = noisy(log_logistic(x, *truth), 2)
    assert_same_log_logistic(spelling, x, y, truth)


@pytest.mark.skipif(not os.environ.get("XLSMODEL_CASES"), reason="XLSMODEL_CASES is unset")
def test_zero_doses_of_a_published_assay():
    table = pd.read_csv(Path(os.environ["XLSMODEL_CASES"]).parent / "data" / "ryegrass.csv")
    x, y = table["conc"].to_numpy(), table["rootl"].to_numpy()
    assert_same_log_logistic(SPELLINGS[0], x, y, [0.5, 8, 3, 3])


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1/(1 + exp(-k*(x - m)))", special.expit),
        ("exp(k*(x - m))/(1 + exp(k*(x - m)))", special.expit),
        ("log(1 + exp(k*(x - m)))", lambda z: np.logaddexp(0, z)),
        ("log1p(exp(k*(x - m)))", lambda z: np.logaddexp(0, z)),
        (
            "exp(k*(x - m))*erfc(k*(x - m))",
            lambda z: 2 * np.exp(z + special.log_ndtr(-z * np.sqrt(2))),
        ),
    ],
)
@pytest.mark.parametrize("start", [None, {"a": 2, "k": 3, "m": 7}], ids=["search", "truth"])
def test_tails_far_beyond_overflow(text, shape, start):
    def function(x, a, k, m):
        return a * shape(k * (x - m))

    x = np.r_[-900, -400, np.linspace(4, 10, 40), 400, 900]
    y = noisy(function(x, 2, 3, 7), 0.02)
    fit = xm.Model(f"y = a*{text}", parameters="a k m").fit({"x": x, "y": y}, start=start)
    assert_agrees(fit, *reference(function, x, y, [2, 3, 7]))


def test_scaled_erfc_where_both_factors_are_out_of_range():
    def function(x, a, k):
        return a * special.erfcx(k * x)

    x = np.geomspace(0.05, 500, 30)
    y = noisy(function(x, 4, 0.8), 0.002)
    fit = xm.Model("y = a*exp((k*x)**2)*erfc(k*x)", parameters="a k").fit({"x": x, "y": y})
    assert_agrees(fit, *reference(function, x, y, [4, 0.8]))


YEARS = np.arange(2000.0, 2012)


def centred(x, level, b):
    return level * np.exp(b * (x - 2000))


@functools.cache
def growth(rate):
    """The readings, our fit on calendar years, and scipy's on the years since 2000."""
    y = noisy(centred(YEARS, 50, rate), 0.2)
    fit = model_of("y = a*exp(b*x)", "a b").fit({"x": YEARS, "y": y})
    return y, fit, *reference(centred, YEARS, y, [50, rate])


# The last two put the amplitude near 1e-290 and 1e290.
RATES = [0.03, 0.336, -0.332]


@pytest.mark.parametrize("rate", RATES)
def test_growth_on_calendar_years(rate):
    _, fit, (level, b), cov = growth(rate)
    assert_allclose(fit.params["b"], b, rtol=1e-8)
    assert_allclose(fit.stderr["b"], np.sqrt(cov[1, 1]), rtol=1e-4)
    assert_allclose(np.log(fit.params["a"]), np.log(level) - 2000 * b, rtol=1e-8)
    slope = np.array([1 / level, -2000])  # of log(a)
    assert_allclose(fit.stderr["a"] / fit.params["a"], np.sqrt(slope @ cov @ slope), rtol=1e-4)


@pytest.mark.parametrize("rate", RATES)
def test_quantities_derived_from_an_extreme_amplitude(rate):
    _, fit, (level, _), cov = growth(rate)
    for found in (fit.derived("a*exp(2000*b)"), fit.predict({"x": 2000.0})["y"]):
        assert_allclose(found.value, level, rtol=1e-7)
        assert_allclose(found.stderr, np.sqrt(cov[0, 0]), rtol=1e-3)
    assert_allclose(fit.derived("2*a").stderr, 2 * fit.stderr["a"], rtol=1e-9)


@pytest.mark.parametrize("rate", RATES)
def test_profile_of_a_rate_beside_an_extreme_amplitude(rate):
    y, fit, (_, b), cov = growth(rate)

    def cost(b):
        shape = centred(YEARS, 1, b)
        return np.sum((y - shape * (shape @ y) / (shape @ shape)) ** 2)

    dof, reach = len(y) - 2, 5 * np.sqrt(cov[1, 1])
    limit = cost(b) * (1 + stats.t.ppf(0.975, dof) ** 2 / dof)
    ends = [brentq(lambda b: cost(b) - limit, b, b + side) for side in (-reach, reach)]
    assert_allclose(fit.conf_int(method="profile")["b"], ends, atol=reach / 1000)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("sin(k*x)/(k*x)", lambda x, k: np.sinc(k * x / np.pi)),
        ("sin(k*x)/x", lambda x, k: k * np.sinc(k * x / np.pi)),
        ("(1 - cos(k*x))/x**2", lambda x, k: (k * np.sinc(k * x / 2 / np.pi)) ** 2 / 2),
        ("(1 - exp(-k*x))/x", lambda x, k: k * special.exprel(-k * x)),
        ("x*log(k*x)", lambda x, k: special.xlogy(x, k * x)),
    ],
)
def test_a_row_at_a_removable_singularity_counts(text, shape):
    def function(x, a, k):
        return a * shape(x, k)

    x = np.linspace(0, 6, 25)
    y = noisy(function(x, 3, 1.4), 0.03)
    fit = xm.Model(f"y = a*{text}", parameters="a k").fit({"x": x, "y": y})
    assert fit.dof == 23
    assert_agrees(fit, *reference(function, x, y, [3, 1.4]))


@pytest.mark.parametrize("power", [0, 0.4])
def test_box_cox_started_at_the_logarithm(power):
    def function(x, a, k):
        return a * special.boxcox(x, k)

    x = np.linspace(0.5, 9, 30)
    y = noisy(function(x, 2, power), 0.02)
    model = model_of("y = a*(x**k - 1)/k", "a k")
    fit = model.fit({"x": x, "y": y}, start={"a": 1, "k": 0})
    assert_agrees(fit, *reference(function, x, y, [2, 0.1]))


def test_two_rates_started_equal():
    def function(x, a, p, q):
        return a * x * np.exp(-p * x) * special.exprel((p - q) * x)

    x = np.linspace(0, 12, 40)
    y = noisy(function(x, 5, 0.4, 1.5), 0.02)
    model = xm.Model("y = a*(exp(-p*x) - exp(-q*x))/(q - p)", parameters="a p q")
    fit = model.fit({"x": x, "y": y}, start={"a": 4, "p": 0.8, "q": 0.8})
    rates = [0.4, 1.5] if fit.params["p"] < fit.params["q"] else [1.5, 0.4]
    assert_agrees(fit, *reference(function, x, y, [5, *rates]))


@pytest.mark.parametrize("function", [np.expm1, np.log1p])
def test_small_arguments_keep_their_digits(function):
    x = np.geomspace(1e-20, 1e-12, 12)
    model = xm.Model(f"y = {function.__name__}(k*x)", parameters="k")
    fit = model.fit({"x": x, "y": function(0.7 * x)}, {"y": x / 100})
    assert_allclose(fit.params["k"], 0.7, rtol=1e-10)
    assert_allclose(fit.stderr["k"], 0.01 / np.sqrt(12), rtol=1e-8)


def test_modulus_of_a_complex_gamma_function():
    def function(x, a, b):
        return a * np.abs(special.gamma(b + 1j * x))

    x = np.linspace(-3, 3, 25)
    y = noisy(function(x, 0.7, 2.4), 0.005)
    fit = xm.Model("y = a*abs(gamma(b + 1j*x))", parameters="a b").fit({"x": x, "y": y})
    assert_agrees(fit, *reference(function, x, y, [0.7, 2.4]))


def test_product_of_twelve_factors():
    def function(x, *roots):
        return np.prod(x[:, None] - roots, axis=1)

    # Each starting root is among the rows, so that a factor is zero there.
    roots = 2 * np.cos(np.pi * (np.arange(12) + 0.5) / 12)
    x = np.r_[np.linspace(-2, 2, 80), roots]
    y = noisy(function(x, *roots), 0.05)
    start = {f"r{k}": root for k, root in enumerate(roots)}
    model = xm.Model("y = " + "*".join(f"(x - {name})" for name in start), parameters=list(start))
    assert_agrees(model.fit({"x": x, "y": y}, start=start), *reference(function, x, y, roots))


def test_largest_of_four_lines():
    def function(x, *theta):
        return np.max(theta[:4] + x[:, None] * theta[4:], axis=1)

    truth = [-3, 0, 0, -3, -4, -1, 1, 4]
    x = np.r_[-1.8:-1.2:8j, -0.8:-0.2:8j, 0.2:0.8:8j, 1.2:1.8:8j]
    y = noisy(function(x, *truth), 0.02)
    model = xm.Model(f"y = max({', '.join(f'a[{k}] + b[{k}]*x' for k in range(4))})", "a b")
    fit = model.fit({"x": x, "y": y}, start=dict(zip(model.parameters, truth, strict=True)))
    assert_agrees(fit, *reference(function, x, y, truth))


def test_largest_of_a_hundred_lines():
    slopes = np.arange(-50, 50)

    def function(x, a, m):
        return a * np.max(2 * slopes * (x[:, None] - m) - slopes**2, axis=1)

    x = np.arange(-40, 40, 3) + 0.3  # clear of the corners
    y = noisy(function(x, 0.5, 0.2), 0.1)
    lines = ", ".join(f"{2 * k}*(x - m) - {k**2}" for k in slopes)
    model = xm.Model(f"y = a*max({lines})", parameters="a m")
    fit = model.fit({"x": x, "y": y}, start={"a": 0.4, "m": 0.1})
    assert_agrees(fit, *reference(function, x, y, [0.5, 0.2]))


def test_sum_of_3200_terms():
    k = np.arange(1, 3201)

    def function(x, a):
        return a * np.cos(x[:, None] * k).sum(axis=1)

    x = np.linspace(0.1, 3, 15)
    y = noisy(function(x, 1.5), 0.1)
    model = xm.Model("y = a*sum(cos(k*x) for k in range(1, 3201))", parameters="a")
    assert_agrees(model.fit({"x": x, "y": y}), *reference(function, x, y, [1.5]))


def test_37_nested_functions():
    names = ["sin", "tanh", "arctan"] * 12 + ["sin"]

    def function(x, a, k):
        return a * functools.reduce(lambda inner, name: getattr(np, name)(inner), names, k * x)

    x = np.linspace(-1, 1, 30)
    y = noisy(function(x, 6, 0.5), 0.01)
    text = functools.reduce(lambda inner, name: f"{name}({inner})", names, "k*x")
    model = xm.Model(f"y = a*{text}", parameters="a k")
    fit = model.fit({"x": x, "y": y}, start={"a": 5, "k": 0.6})
    assert_agrees(fit, *reference(function, x, y, [6, 0.5]))


@pytest.mark.parametrize(
    ("text", "shape", "x"),
    [
        (
            "besseli(1, k*x)/besseli(0, k*x)",
            lambda x, k: special.i1e(k * x) / special.i0e(k * x),
            np.r_[0:10:21j, 900],
        ),
        (
            "1/x**5/(exp(k/x) - 1)",
            lambda x, k: np.nan_to_num(1 / x**5 / np.expm1(k / x)),
            np.linspace(0, 2, 41),
        ),
        ("(1 - x)*log(1 - x) + a*k", lambda x, k: k - special.entr(1 - x), np.linspace(0, 1, 11)),
        (
            "(1 - cos(k*x))/x**2",
            lambda x, k: (k * np.sinc(k * x / 2 / np.pi)) ** 2 / 2,
            np.arange(-1, 1.01, 0.1) * 5,  # holds -1.1e-15
        ),
    ],
)
def test_rows_that_doubles_cannot_evaluate_as_written(text, shape, x):
    def function(x, a, k):
        return a * shape(x, k)

    with np.errstate(all="ignore"):
        y = noisy(function(x, 2, 1.5), 0.01)
    fit = xm.Model(f"y = a*{text}", "a k").fit({"x": x, "y": y}, start={"a": 2, "k": 1.5})
    assert_agrees(fit, *reference(function, x, y, [2, 1.5]))


def test_a_row_on_a_jump_is_refused():
    x = np.linspace(-5, 5, 21)
    with pytest.raises(xm.DataError, match="row 10"):
        xm.Model("y = a*x/abs(x) + b", "a b").fit({"x": x, "y": 1 + 2 * np.sign(x)})


def test_minimum_of_box_cox_at_the_logarithm():
    x = np.linspace(0.5, 9, 30)
    fit = model_of("y = a*(x**k - 1)/k", "a k").fit({"x": x, "y": np.log(x)}, {"y": 0.01})
    jacobian = np.c_[np.log(x), np.log(x) ** 2 / 2] / 0.01
    assert_agrees(fit, [1, 0], np.linalg.inv(jacobian.T @ jacobian))


def test_box_cox_fixed_at_the_logarithm_on_a_long_record():
    x = np.linspace(0.5, 9, 50_000)
    y = noisy(np.log(x), 0.01)
    fit = model_of("y = a*(x**k - 1)/k", "a k").fit({"x": x, "y": y}, fixed={"k": 0})
    assert_allclose(fit.params["a"], np.log(x) @ y / np.sum(np.log(x) ** 2), rtol=1e-12)
