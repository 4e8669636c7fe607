"""The edge of a model's domain: minima on it, rows beyond it, and numbers out of range."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit, minimize

import xlsmodel as xm

EDGE = "the edge of the model's domain in row"


def noisy(values, sigma, seed=0):
    return np.random.default_rng(seed).normal(values, sigma)


def summary_of(fit):
    return " ".join(fit.summary().split())


def rows_named(error):
    return [int(row) for row in re.findall(r"\brow (\d+)", str(error.value))]


@pytest.mark.parametrize("start", [None, {"a": 1, "b": 2, "c": 0}], ids=["search", "start"])
def test_minimum_on_one_edge(start):
    # The rise begins at 14, but the model has no value unless c <= 10.
    x = np.arange(10.0, 30)
    data = {"x": x, "y": noisy(0.5 * np.maximum(x - 14, 0) ** 1.2, 0.05) - 0.3}
    data["y"][:4] = -0.1
    model = xm.Model("y = a*(x - c)**b", parameters="a b c")
    fit, held = model.fit(data, start=start), model.fit(data, fixed={"c": 10})
    theta, cov = curve_fit(lambda x, a, b: a * (x - 10) ** b, x, data["y"], [0.1, 2], ftol=1e-14)

    assert fit.converged
    assert fit.params["c"] <= 10
    assert_allclose(fit.theta, [*theta, 10], rtol=1e-5)
    assert_allclose([fit.stderr["a"], fit.stderr["b"]], np.sqrt(np.diag(cov)), rtol=1e-4)
    assert np.isnan(fit.stderr["c"])
    assert_allclose([*fit.theta, fit.cost, fit.dof], [*held.theta, held.cost, held.dof], rtol=1e-6)
    assert f"{EDGE} 0" in summary_of(fit)
    assert "No standard error is given for c" in summary_of(fit)


def test_minimum_on_two_edges():
    # The arch spans 3 to 7, but the model must have a value from 2 to 8.
    x = np.linspace(2, 8, 25)
    y = 3 * np.sqrt(np.maximum((x - 3) * (7 - x), 0))
    y[[0, -1]] = -0.1
    model = xm.Model("y = a*sqrt((x - p)*(q - x))", parameters="a p q")
    fit = model.fit({"x": x, "y": y}, start={"a": 1, "p": 1, "q": 9})
    held = model.fit({"x": x, "y": y}, fixed={"p": 2, "q": 8})
    shape = np.sqrt((x - 2) * (8 - x))
    (a,), (cost,), *_ = np.linalg.lstsq(shape[:, None], y)

    for found in (fit, held):
        ends = sorted(found.theta[1:])  # exchanging p and q gives the same curve
        assert_allclose([found.params["a"], *ends, found.cost], [a, 2, 8, cost], rtol=1e-6)
        assert found.dof == 24
        assert_allclose(found.stderr["a"], np.sqrt(cost / 24 / (shape @ shape)), rtol=1e-5)
    assert np.isnan([fit.stderr["p"], fit.stderr["q"]]).all()
    assert f"{EDGE} 0" in summary_of(fit)
    assert f"{EDGE} 24" in summary_of(fit)


def test_root_of_a_parameter_ends_at_zero():
    x = np.arange(1.0, 13)
    y = noisy(4 - 0.3 * x, 0.1)
    fit = xm.Model("y = a + sqrt(c)*x", parameters="a c").fit({"x": x, "y": y})
    assert_allclose(fit.theta, [y.mean(), 0], atol=1e-6)
    assert_allclose(fit.stderr["a"], y.std(ddof=1) / np.sqrt(12), rtol=1e-6)
    assert np.isnan(fit.stderr["c"])


@pytest.mark.parametrize(
    ("text", "bad", "kind"),
    [
        ("y = a + b*log(x)", -2, xm.DataError),
        ("y = a + b*sqrt(x)", -2, xm.DataError),
        ("y = a + b/x", 0, xm.DataError),
        ("y = a*x**b*log(x)", -2, xm.ConvergenceError),
        ("y = (x/a)**b", -2, xm.ConvergenceError),
    ],
)
@pytest.mark.parametrize("row", [3, 9])
def test_the_row_at_fault_is_named(text, bad, kind, row):
    x = np.linspace(1, 6, 10)
    y = noisy(x**0.7, 0.02)
    x[row] = bad
    y[1] = np.nan  # a row that is left out still counts
    with pytest.raises(kind, match=f"x = {bad}") as error:
        xm.Model(text, parameters="a b").fit({"x": x, "y": y})
    assert rows_named(error) == [row]
    assert "start" not in str(error.value)


def test_logarithm_of_a_zero_reading_is_refused():
    data = {"x": np.arange(7.0), "y": [40, 21, 9, 5, 2, 0, 1]}
    with pytest.raises(xm.DataError, match="y = 0") as error:
        xm.Model("log(y) = a - b*x", parameters="a b").fit(data)
    assert rows_named(error) == [5]


@pytest.mark.parametrize(("origin", "rate"), [(1990, 0.6), (1990, -0.6), (1_600_000_000, -0.2)])
def test_amplitude_beyond_double_precision_asks_for_a_shift(origin, rate):
    since = np.arange(10.0)
    data = {"x": origin + since, "y": noisy(80 * np.exp(rate * since), 0.1)}
    with pytest.raises(xm.ConvergenceError, match="a ran towards the end of the range") as error:
        xm.Model("y = a*exp(b*x)", parameters="a b").fit(data)
    assert "start" not in str(error.value)

    advice = re.search(r"Shift x: write (\(.*?\))", str(error.value))[1]
    fit = xm.Model(f"y = a*exp(b*{advice})", parameters="a b").fit(data)
    theta, _ = curve_fit(lambda x, a, b: a * np.exp(b * x), since, data["y"], [80, rate])
    assert_allclose(fit.params["b"], theta[1], rtol=1e-6)


X = np.linspace(1, 4, 8)
Y = noisy(2 + 3 * X, 0.1)


@pytest.mark.parametrize("unit", [1e-200, 1e-160, 1e160, 1e200])
def test_errors_with_no_square_are_refused(unit):
    line = xm.models.line()
    with pytest.raises(xm.DataError, match=r"^y reaches .* units"):
        line.fit({"x": X, "y": Y * unit})
    with pytest.raises(xm.DataError, match=r"sigma of x .* units"):
        line.fit({"x": X * unit, "y": Y}, {"x": 0.1 * unit, "y": 0.1})


@pytest.mark.parametrize(("of_x", "of_y"), [(1, 1e-140), (1, 1e140), (1e-290, 1), (1e290, 1)])
def test_extreme_units_within_range_are_fitted(of_x, of_y):
    fit = xm.models.line().fit({"x": X * of_x, "y": Y * of_y})
    theta, cov = np.polyfit(X, Y, 1, cov=True)
    units = np.array([of_y, of_y / of_x])
    assert_allclose(fit.theta / units, theta[::-1], rtol=1e-9)
    assert_allclose(list(fit.stderr.values()) / units, np.sqrt(np.diag(cov))[::-1], rtol=1e-9)


def test_an_impossible_input_costs_only_its_own_prediction():
    model = xm.Model("y = a + b*log(x)", parameters="a b")
    fit = model.fit({"x": X, "y": noisy(1 + 2 * np.log(X), 0.05)})
    found = fit.predict({"x": [2.0, -1.0, 7.0]})["y"]
    design = np.array([[1, np.log(2)], [np.nan, np.nan], [1, np.log(7)]])
    assert_allclose(found.value, design @ fit.theta)
    assert_allclose(found.stderr, np.sqrt(np.sum(design @ fit.cov * design, axis=1)))


@pytest.mark.parametrize("impossible", [-0.5, 10.5, 1e6])
def test_a_reading_off_the_curve_costs_only_its_own_inverse(impossible):
    x = np.geomspace(0.1, 40, 14)
    model = xm.Model("y = a/(1 + exp(b*(log(e) - log(x))))", parameters="a b e")
    fit = model.fit({"x": x, "y": noisy(10 / (1 + (2 / x) ** 1.5), 0.05)}, {"y": 0.05})
    found = fit.predict({"y": [2.0, impossible, 8.0]}, target="x")["x"]

    (a, b, e), y = fit.theta, np.array([2.0, np.nan, 8.0])
    odds = y / (a - y)
    value = e * odds ** (1 / b)
    # The slopes of log(x) in the parameters, and in the reading.
    slopes = np.stack([-1 / (b * (a - y)), -np.log(odds) / b**2, np.full(3, 1 / e)], axis=1)
    variance = np.sum(slopes @ fit.cov * slopes, axis=1) + (0.05 * a / (b * y * (a - y))) ** 2
    assert_allclose(found.value, value, rtol=1e-7)
    assert_allclose(found.stderr, value * np.sqrt(variance), rtol=1e-5)


THRESHOLD = xm.Model("y = a*(x - c)**b", "a b c")


def late_rise(n):
    """The rise begins inside the data, where no power of x - c can follow it."""
    x = np.linspace(10, 30, n)
    return {"x": x, "y": np.random.default_rng(0).normal(np.maximum(x - 14, 0) ** 1.2, 0.05) - 0.3}


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (400, {}),
        (5000, {}),
        (20, {"equation_loss": xm.L1()}),
        (20, {"equation_loss": xm.L1(), "start": {"a": 0.1, "b": 1.8, "c": 9}}),
        (20, {"equation_loss": xm.Huber(50)}),
        (20, {"constraints": "a + b <= 1000"}),
    ],
)
def test_an_edge_is_found_on_any_length_and_by_any_solver(n, options):
    x, y = late_rise(n).values()
    fit, p = THRESHOLD.fit({"x": x, "y": y}, **options), 1 + ("L1" not in str(options))

    def cost(theta):
        return (np.abs(theta[0] * (x - 10) ** theta[1] - y) ** p).sum()

    best = minimize(cost, [0.2, 1.6], method="Nelder-Mead", tol=1e-10).x
    assert_allclose(fit.theta, [*best, 10], rtol=1e-3)
    assert np.isnan(fit.stderr["c"]) and EDGE in summary_of(fit)


def test_a_slanted_edge_under_a_root():
    x = np.arange(10.0, 30)
    y, root = np.r_[-0.1, 0, 0, np.sqrt(x[3:] - 13)], np.sqrt(x - 10)
    a = (root @ y / (root @ root)) ** 2
    fit = xm.Model("y = sqrt(a*x + c)", "a c").fit({"x": x, "y": y})
    assert_allclose(fit.theta, [a, -10 * a], rtol=1e-5)


def test_a_start_between_two_edges_keeps_their_order():
    x = np.linspace(2, 8, 25)
    y = np.r_[-0.1, 3 * np.sqrt(np.maximum((x - 3) * (7 - x), 0))[1:-1], -0.1]
    model = xm.Model("y = a*sqrt((x - p)*(q - x))", "a p q")
    fit = model.fit({"x": x, "y": y}, start={"a": 1.4, "p": 1.9, "q": 8.1})
    assert_allclose(fit.theta[1:], [2, 8])


def test_a_start_that_leads_to_a_plateau_is_given_up():
    x = np.linspace(0, 1000, 50)
    y = np.random.default_rng(0).normal(5 * np.exp(-x / 300) + 1, 0.05)
    best = curve_fit(lambda x, a, b, c: a * np.exp(-x / b) + c, x, y, [5, 300, 1])[0]
    model = xm.Model("y = a*exp(-x/b) + c", "a b c")
    fit = model.fit({"x": x, "y": y}, start={"a": 1, "b": 1, "c": 1})
    assert_allclose(fit.theta, best, rtol=1e-5)


def test_a_start_that_overflows_still_chooses_the_alias():
    x = np.arange(2000.0, 2030)
    y = noisy(np.exp(0.2 * (x - 2000)) * np.cos(7 * (x - 2000)), 0.1)
    model = xm.Model("y = a*exp(b*x)*cos(w*(x - 2000))", "a b w")
    fit = model.fit({"x": x, "y": y}, start={"a": 1, "b": 0.21, "w": 7.01})
    assert_allclose(fit.theta[1:], [0.2, 7], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_within_rounding_of_its_minimum_has_converged(seed):
    x = np.linspace(0, 5, 40)
    y, sigma = noisy(2 * np.exp(-x), 0.01, seed), {"x": 0.01, "y": 0.01}
    near = xm.Model("y = a*exp(-b*x)", "a b").fit({"x": x, "y": y}, sigma)
    far = xm.Model("y = a*exp(-b*x) + 1e9", "a b").fit({"x": x, "y": y + 1e9}, sigma)
    assert_allclose(far.theta, near.theta, rtol=1e-4)
