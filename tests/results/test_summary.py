"""What a user reads. The numbers in the expected reports are worked out by hand, or published."""

import pickle
from decimal import Decimal

import numpy as np
import pytest
import statsmodels.api as sm
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import xlsmodel as xm
from xlsmodel.results.reports.report import rounded

LINE = xm.models.line()
# Least squares gives a = 5 and b = 2.1, with residuals 0.2, 0.1, -1, 0.9 and -0.2.
FIVE = {"x": [-2, -1, 0, 1, 2], "y": [1, 3, 4, 8, 9]}


def notes(fit):
    return " ".join(fit.summary().report.notes)


def noisy_ar(n=2000):
    rng = np.random.default_rng(0)
    return {"y": lfilter([1], [1, -0.8], rng.normal(size=n)) + rng.normal(size=n)}


def noisy_line(n=200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return {"x": x + rng.normal(0, 0.5, n), "y": 2 * x + rng.normal(0, 0.5, n)}


def test_a_good_fit():
    expected = """\
Converged: extended least squares (xls) by newton, 0 iterations.

Model          y = a + b*x
Data           5 samples
Errors in      y

    estimate   std. error   95% interval
a       5.00         0.45   4.12 to 5.88
b       2.10         0.32   1.48 to 2.72

Cost           1.9 on 3 degrees of freedom, MSWD 0.633, p = 0.59
Likelihood     log -5.54, AIC 15.09, BIC 14.31
Std. errors    classical, with the sigmas as given (absolute)
Factorisation  diagonal"""
    summary = LINE.fit(FIVE, {"y": 1}).summary()
    assert summary == repr(summary) == expected
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()


def test_a_poor_fit_on_a_bound():
    expected = """\
Converged, but a poor fit: extended least squares (xls) by newton, 0 iterations.

Model          y = a + b*x
Data           5 samples
Errors in      y

    estimate   std. error
a          5        fixed
b          2         none

Cost           200 on 5 degrees of freedom, MSWD 40, p < 0.0001
Likelihood     log -93.08, AIC 186.16, BIC 186.16
Std. errors    classical, with the sigmas as given (absolute)
Factorisation  diagonal

* The scatter is 6.32 times what the sigmas allow, so the standard errors are too small.
  Look for outliers with diagnose(), revise the model, or let the data set the level
  with xm.ESTIMATE or absolute_sigma=False.
* Active constraint: b <= 2.
* No standard error is given for b"""
    fit = LINE.fit(FIVE, {"y": 0.1}, fixed={"a": 5}, constraints="b <= 2")
    assert fit.summary()[: len(expected)] == expected


def test_a_reconciliation_shows_its_values():
    model = xm.Model(["f = g", "2*f = 2*g"])
    summary = model.fit({"f": 10.0, "g": 12.0}, {"f": 1, "g": 1}).summary()
    assert "f         10      11.00         0.71" in summary
    assert "2 on 1 degree of freedom" in summary
    assert "repeat what others say" in summary


def test_an_unconverged_fit_says_so_first():
    fit = xm.models.ar(1).fit(noisy_ar(), {"y": 1}, 1, solver=xm.ACM(max_iter=1), strict=False)
    assert fit.summary().startswith("NOT CONVERGED: extended least squares (xls) by acm, 1 iter")
    assert "last iterate, not an estimate" in notes(fit)


@pytest.mark.parametrize("criterion", ["xls", "jmap", "ls", "tls", "stls"])
def test_a_bias_is_sized_against_the_likelihood(criterion):
    model, data = xm.models.ar(1), noisy_ar(300)
    fit = model.fit(data, {"y": 1}, 1, criterion=criterion)
    shift = fit.theta[0] - model.fit(data, {"y": 1}, 1, criterion="ml").theta[0]
    assert "but biased" in fit.summary().splitlines()[0]
    stated = notes(fit).split('criterion="ml", it is off by ')[1].split()[0]
    assert float(stated) == pytest.approx(shift, rel=0.05)


def test_least_squares_owns_up_to_ignoring_a_noisy_input():
    data, sigma = noisy_line(), {"x": 0.5, "y": 0.5}
    (sxx, sxy), (_, syy) = np.cov(data["x"], data["y"])
    shift = sxy / sxx - (syy - sxx + np.hypot(syy - sxx, 2 * sxy)) / (2 * sxy)
    assert f"off by {shift:.2f} in b" in notes(LINE.fit(data, sigma, criterion="ls"))
    table = {**data, "sx": np.full(200, 0.5)}
    by_column = LINE.fit(table, {"x": "sx", "y": 0.5}, criterion="ls")
    assert "ls ignores the errors in x. The size of the bias could not be" in notes(by_column)


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": {"y": 1}, "equation_sigma": 1},
        {"criterion": "ls"},
        {"criterion": "jmap"},
        {"weights": xm.Weights(g=9, x=9)},
    ],
)
def test_no_bias_is_claimed_where_there_is_none_or_no_law_of_errors(options):
    assert notes(xm.models.ar(1).fit(noisy_ar(), **options)) == ""


def test_a_bias_is_named_only_where_a_criterion_leaves_it():
    rng = np.random.default_rng(0)
    x, sigma = rng.normal(size=300), {"x": 0.5, "y": 0.5}
    data, parabola = {"x": rng.normal(x, 0.5), "y": rng.normal(x**2, 0.5)}, xm.models.polynomial(2)
    assert "ias" not in notes(parabola.fit(data, sigma))
    plain = notes(parabola.fit(data, sigma, criterion="xls"))
    assert "Biased: noisy values enter the equations nonlinearly" in plain
    assert 'Against criterion="debiased", it is off by' in plain
    assert "ias" not in notes(LINE.fit(noisy_line(), sigma, loss=xm.Huber()))
    plant = xm.models.arx(1, 1, delay=0).fit(noisy_line(), sigma={"u": 0.5}, columns={"u": "x"})
    assert "loop" not in notes(plant)


def test_other_doubts():
    x = np.arange(20.0)
    y = x + np.tile([0.1, -0.1], 10)
    assert "a and b are strongly correlated" in notes(LINE.fit({"x": x + 1000, "y": y}))
    assert "may be overstated" in notes(LINE.fit({"x": x, "y": y}, {"y": 1}))
    level = LINE.fit({"x": x, "y": y}, {"y": 1}, xm.ESTIMATE)
    assert "sigma(equation 0) is estimated at zero" in notes(level)
    robust = LINE.fit({"x": x, "y": y + 5 * (x == 7)}, {"y": 0.2}, loss=xm.Huber())
    assert "discounted 1 of the 20 errors of y: row 7." in notes(robust)
    assert np.flatnonzero(robust.diagnose().discounted["y"]).tolist() == [7]
    both = LINE.fit({"x": np.where(x < 1, np.nan, x), "y": np.where(x < 2, np.nan, y)})
    assert "leave 2 rows of the equations out" in notes(both)
    assert "Nothing determines 1 value of x and 1 value of y" in notes(both)


def test_html_holds_the_same_fields_escaped():
    name = sympy.Symbol("b&gt>")
    x, y = sympy.symbols("x y")
    summary = xm.Model(sympy.Eq(y, name * x), [name]).fit(FIVE, constraints=name <= 1).summary()
    html = summary._repr_html_()
    assert "b&gt>" in summary
    assert "b&gt>" not in html
    assert "b&amp;gt&gt;" in html
    assert "&lt;= 1" in html
    assert all(cell in html for cell in summary.report.table[-1])


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (5.4799, 0.2950, "5.48"),
        (1.23456, 0.0996, "1.23"),
        (-0.001, 0.3, "0.00"),
        (12345.6, 230, "12350"),
        (6.02214e23, 1.2e20, "6.0221e+23"),
        (1.6021e-19, 3e-22, "1.6021e-19"),
        (1 - 2.345j, 0.5, "1.00-2.35j"),
        (1 / 3, 0, "0.333333"),
        (1 / 3, np.nan, "0.333333"),
    ],
)
def test_rounding(value, error, text):
    assert rounded(value, error) == text


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(1, 10), st.integers(-30, 30))
def test_rounding_loses_at_most_a_twentieth_of_the_error(ratio, digits, power):
    error = digits * 10.0**power
    text = rounded(ratio * error, error)
    assert abs(float(text) - ratio * error) <= 0.0503 * error
    assert len(Decimal(text).as_tuple().digits) <= 12


def test_the_frame_matches_statsmodels():
    peer = sm.OLS(FIVE["y"], sm.add_constant(FIVE["x"])).fit()
    frame = LINE.fit(FIVE).to_frame()
    assert [*frame.index, *frame.columns] == ["a", "b", "estimate", "stderr", "low", "high"]
    assert_allclose(frame, np.c_[peer.params, peer.bse, peer.conf_int()])


@pytest.mark.parametrize(
    ("options", "convention", "has_mswd"),
    [
        ({}, "classical, scaled by the scatter", False),
        ({"sigma": {"y": 1}}, "classical, with the sigmas as given", True),
        ({"sigma": {"y": 1}, "absolute_sigma": False}, "classical, scaled", True),
        ({"absolute_sigma": False}, "classical, scaled", False),
        ({"sigma": {"y": 0.1}, "equation_sigma": xm.ESTIMATE}, "classical, with estimated", False),
        ({"sigma": {"x": 1, "y": 1}}, "allowing for noisy inputs, with the sigmas", True),
        ({"sigma": {("x", "y"): xm.ESTIMATE}}, "allowing for noisy inputs, scaled", False),
        ({"weights": xm.Weights(g=2.0)}, "classical, valid only if", False),
        ({"equation_loss": xm.Huber(1.3)}, "robust, from the observed scatter", False),
    ],
)
def test_the_figures_are_named_for_what_they_are(options, convention, has_mswd):
    figures = dict(LINE.fit(FIVE, **options).summary().report.figures)
    assert figures["Std. errors"].startswith(convention)
    assert ("MSWD" in figures["Cost"]) == has_mswd


def test_the_default_covariance_keeps_its_earlier_name():
    fit = LINE.fit(noisy_line(), {"x": 0.5, "y": 0.5})
    assert (fit.covariance("sandwich") == fit.covariance("default")).all()
