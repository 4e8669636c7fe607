"""What a user reads. The numbers in the expected reports are worked out by hand, or published."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import sympy
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import xlsmodel as xm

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
Converged: weighted least squares (xls).

Model        y = a + b*x
Data         5 samples
Errors in    y

    estimate   std. error   95% interval
a       5.00         0.45   4.12 to 5.88
b       2.10         0.32   1.48 to 2.72

Cost         chi-square 1.9 on 3 degrees of freedom, MSWD 0.633, p = 0.59
Likelihood   log L -5.54, AIC 15.09, BIC 14.31
Std. errors  classical, with the sigmas as given (absolute)"""
    summary = LINE.fit(FIVE, {"y": 1}).summary()
    assert summary == repr(summary) == expected
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()


def test_a_poor_fit_on_a_bound():
    expected = """\
Converged, but a poor fit: weighted least squares (xls).

Model        y = a + b*x
Data         5 samples
Errors in    y

    estimate   std. error
a          5        fixed
b          2         none

Cost         chi-square 200 on 5 degrees of freedom, MSWD 40, p < 0.0001
Likelihood   log L -93.08, AIC 186.16, BIC 186.16
Std. errors  classical, with the sigmas as given (absolute)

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
    assert "f      10.00      11.00         0.71" in summary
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
    assert "The intrinsic scatter is estimated at zero" in notes(level)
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


def test_another_level_is_that_of_statsmodels():
    fit, peer = LINE.fit(FIVE), sm.OLS(FIVE["y"], sm.add_constant(FIVE["x"])).fit()
    header, _, slope, scatter = fit.summary(level=0.683).report.table
    assert header[3] == "68.3% interval"
    assert slope[3] == "{:.2f} to {:.2f}".format(*peer.conf_int(0.317)[1])
    assert scatter[:2] == ("residual std. dev.", f"{peer.scale**0.5:.2f}")
    assert_allclose(fit.to_frame(0.683)[["low", "high"]], peer.conf_int(0.317))
    with pytest.raises(xm.ModelError, match="level must lie between 0 and 1"):
        fit.summary(95)


@pytest.mark.parametrize(
    ("text", "latent", "sigma", "method", "names"),
    [
        (
            "l[t] = l[t-1]; y[t] = l[t]",
            "l",
            None,
            "maximum likelihood of the noise levels",
            ["process noise (l)", "residual std. dev. (y)"],
        ),
        ("y[t] = y[t-1]", None, {"y": xm.ESTIMATE}, "maximum", ["sigma(y)", "process noise"]),
        ("y = 0", None, {"y": 1}, "maximum likelihood of the", ["intrinsic scatter"]),
    ],
)
def test_levels_are_named_for_their_role(text, latent, sigma, method, names):
    summary = xm.Model(text, latent=latent).fit(noisy_ar(200), sigma, xm.ESTIMATE).summary()
    assert summary.startswith(f"Converged: {method}")
    assert [row[0] for row in summary.report.table[1:]] == names


def test_a_fit_with_nothing_to_estimate_claims_no_search():
    y = noisy_ar(50)["y"]
    y[7] = np.nan
    fit = xm.models.local_level().fit(
        {"y": y, "year": np.arange(1901, 1951)}, {"y": 1}, 1, time="year"
    )
    assert fit.summary().startswith("Converged: smoothing.\n")
    assert "50 samples, from 1901 to 1950; 1 reading missing" in fit.summary()
    assert "Factorisation" not in fit.summary()
    assert dict(fit.summary(details=True).report.figures)["Factorisation"] == "band LU"


def test_parameters_that_came_out_complex_are_pointed_out():
    data = {"x": FIVE["x"], "y": np.multiply(FIVE["y"], 1 + 0.1j)}
    assert "a and b came out complex" in notes(LINE.fit(data))
    assert 'real="a b"' in notes(LINE.fit(data))
    assert not any("complex" in notes(LINE.fit(data, real=real)) for real in ("a", []))


def test_a_long_family_of_parameters_is_cut_short():
    model = xm.Model("y = a", "a", shapes={"y": 50, "a": 50})
    fit = model.fit({"y": np.arange(50.0) + np.c_[[-1, 1, -1, 1]]}, {"y": 1})
    assert fit.summary().report.table[-1][:3] == ("... 45 more", "5.00 to 49.00", "0.50")
    assert len(fit.summary(details=True).report.table) == 51
