"""Parameters that act on an output, and rows that gaps or relative errors would bias."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, signal

import xlsmodel as xm


def assert_finds(fit, truth, errors=3.0):
    scores = {name: (fit.params[name] - value) / fit.stderr[name] for name, value in truth.items()}
    assert max(map(abs, scores.values())) < errors, scores


def driven(rng, n):
    u = rng.normal(size=n)
    drive = signal.lfilter([0, 1], [1], u) + rng.normal(0, 0.5, n)
    return {"u": u, "y": signal.lfilter([1], [1, -0.8], drive)}


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("a*(y[t] - y[t-1]) = u[t-1] - y[t-1]", "y"),
        ("a*(y[t] - y[t-1]) = u[t] - y[t]", "y"),
        ("a*u[t] + 2*a*u[t-1] = y[t]", "y"),
        ("(y**a - 1)/a = a*x", "y"),
        ("(y - a)**2 = a*x", None),
    ],
)
def test_the_subject_of_an_equation_is_its_output(text, output):
    spec = xm.Model(text, "a").spec
    assert (None if spec.doubt else spec.equations[0].output.variable) == output


def test_a_lag_in_its_physical_form_is_the_regression_in_other_words():
    data = driven(np.random.default_rng(0), 500)
    fit = xm.Model("tau*(y[t] - y[t-1]) = K*u[t-1] - y[t-1]", "tau K").fit(data)
    a, b = sm.OLS(data["y"][1:], np.c_[data["y"], data["u"]][:-1]).fit().params
    assert fit.theta == pytest.approx([1 / (1 - a), b / (1 - a)], rel=1e-6)


def test_a_line_solved_for_its_input():
    x = np.linspace(1, 3, 200)
    y = np.random.default_rng(0).normal(1 + 2 * x)
    fit = xm.Model("(y - a)/b = x", "a b", known="x").fit({"x": x, "y": y})
    assert fit.theta == pytest.approx(np.polyfit(x, y, 1)[::-1], rel=1e-6)


@pytest.mark.parametrize(("power", "unit"), [(0.5, 1), (-0.1, 1), (0.2, 1e3), (1.5, 0.01)])
def test_box_cox_has_the_maximum_of_its_profile_likelihood(power, unit):
    x = np.linspace(0, 3, 300)
    y = unit * (1 + power * np.random.default_rng(1).normal(2 + x, 0.3)) ** (1 / power)

    def deviance(k):
        squares = np.polyfit(x, (y**k - 1) / k, 1, full=True)[1][0]
        return len(x) * np.log(squares) - 2 * (k - 1) * np.log(y).sum()

    best = optimize.minimize_scalar(deviance, (power - 0.05, power + 0.03), tol=1e-10)
    fit = xm.Model("(y**k - 1)/k = a + b*x", "k a b").fit({"x": x, "y": y})
    assert fit.params["k"] == pytest.approx(best.x, abs=1e-5)


def test_box_cox_with_a_noisy_input_has_errors_as_large_as_its_scatter():
    rng, truth = np.random.default_rng(2), {"k": 0.35, "a": 2.5, "b": 0.9}
    x = rng.normal(2, 0.7, (40, 1000))
    y = (1 + 0.35 * rng.normal(2.5 + 0.9 * x, 0.3)) ** (1 / 0.35)
    model = xm.Model("(y**k - 1)/k = a + b*x", "k a b")
    data = {"x": rng.normal(x, 0.2), "y": y}
    fits = model.fit_many(data, {"x": 0.2}, xm.ESTIMATE, start=truth, progress=False)
    assert np.median(fits.stderr["k"]) == pytest.approx(fits.params["k"].std(), rel=0.3)


def test_gaps_in_an_input_and_its_output():
    rng = np.random.default_rng(0)
    data = {k: np.where(rng.random(6000) < 0.3, np.nan, v) for k, v in driven(rng, 6000).items()}
    assert_finds(xm.models.arx(1, 1).fit(data), {"a[1]": 0.8, "b[0]": 1})


def test_gaps_in_an_input_of_simultaneous_equations():
    rng = np.random.default_rng(0)
    u, w, first, second = rng.normal(size=(4, 8000))
    q, p = np.linalg.solve([[1, 0.8], [-0.5, 1]], [u + first, w + second])
    data = {"p": p, "q": q, "u": np.where(rng.random(8000) < 0.3, np.nan, u), "w": w}
    fit = xm.Model("q = a*p + b*u; p = c*q + d*w", "a b c d").fit(data)
    assert_finds(fit, {"a": -0.8, "b": 1, "c": 0.5, "d": 1})


def test_a_relative_error_beside_scatter():
    rng, x = np.random.default_rng(0), np.linspace(1, 10, 20_000)
    y = rng.normal(3 + 2 * x, 1.5) * rng.normal(1, 0.2, len(x))
    fit = xm.models.line().fit({"x": x, "y": y}, {"y": xm.Relative(0.2)}, xm.ESTIMATE)
    assert_finds(fit, {"a": 3, "b": 2})
    assert fit.equation_sigma[0] == pytest.approx(1.5, abs=3 * fit.equation_sigma_stderr[0])


BOX_COX = xm.Model("(y**k - 1)/k = a[g] + b*x", parameters="k a b")


@pytest.mark.parametrize(("labels", "rows"), [(12, 4), (45, 3)])
def test_a_transformation_beside_groups_is_that_of_box_and_cox(labels, rows):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(labels), rows)
    x = rng.normal(size=len(g))
    y = (1 + rng.normal(5 + 10 * g / labels + x, 0.3) / 2) ** 2
    columns = np.c_[np.eye(labels)[g], x]

    def misfit(k):
        (squares,) = np.linalg.lstsq(columns, (y**k - 1) / k)[1]
        return np.log(squares) - 2 * k * np.log(y).mean()

    best, step = optimize.minimize_scalar(misfit, (0.3, 0.6)).x, 1e-3
    bend = (misfit(best + step) - 2 * misfit(best) + misfit(best - step)) / step**2
    fit = BOX_COX.fit({"g": g, "x": x, "y": y}, start={"k": 0.6})
    assert fit.params["k"] == pytest.approx(best, abs=1e-5)
    assert fit.stderr["k"] == pytest.approx(np.sqrt(2 / (bend * fit.dof)), rel=0.15)


def test_a_transformation_beside_a_noisy_input_is_free_of_units():
    model = xm.Model("(y**k - 1)/k = a + b*x", parameters="k a b")
    inputs = {"x": np.random.default_rng(0).normal(size=100)}
    table = model.simulate([0.5, 10, 2], inputs, {"x": 0.1}, 0.5, rng=1).data
    one, other = (
        model.fit(table | {"y": unit * table["y"]}, {"x": 0.1}, xm.ESTIMATE) for unit in (1, 1e-3)
    )
    assert one.params["k"] == pytest.approx(other.params["k"], rel=1e-5)
    assert abs(one.params["k"] - 0.5) < 2 * one.stderr["k"]


def test_a_transformation_goes_with_thirty_inputs():
    """Their 64 symbols fill a machine's word, as bits."""
    rng = np.random.default_rng(0)
    x, true = np.c_[np.ones(200), rng.normal(size=(200, 30))], np.r_[10, np.full(30, 0.3)]
    model = xm.Model("(y**k - 1)/k = b @ x", parameters="k b", shapes={"b": 31, "x": 31})
    fit = model.fit({"x": x, "y": (1 + rng.normal(x @ true, 0.1) / 2) ** 2})
    assert abs(fit.params["k"] - 0.5) < 3 * fit.stderr["k"]
