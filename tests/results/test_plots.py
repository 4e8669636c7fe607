import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import statsmodels.api as sm
import sympy
from numpy.testing import assert_allclose

import xlsmodel as xm
from tests.results.drawn import close_figures, line_of  # noqa: F401
from xlsmodel.results.canvas import MOST_POINTS

LINE = xm.models.line()
X = np.linspace(0, 6, 25)
NOISE = np.random.default_rng(0).normal(0, 0.1, (2, 25))
DATA = {"x": X, "y": 1 + 2 * X + NOISE[0]}


def test_the_curve_and_its_band_are_those_of_statsmodels():
    table = {"Dose (mg)": X, "y": DATA["y"]}
    main, below = LINE.fit(table, columns={"x": "Dose (mg)"}).plot()
    peer = sm.OLS(DATA["y"], sm.add_constant(X)).fit()
    x, y = line_of(main, "fit")
    expected = peer.get_prediction(sm.add_constant(x))
    assert_allclose(y, expected.predicted_mean)
    band = main.collections[-1].get_paths()[0].vertices
    assert_allclose(np.unique(band[:, 1]), np.unique(expected.conf_int()))
    assert_allclose(below.lines[-1].get_ydata(), peer.resid / np.sqrt(peer.scale))


def test_ellipses_lie_one_sigma_from_their_points():
    fit = LINE.fit(DATA, {"x": 0.1, "y": 0.3}, correlation={("x", "y"): -0.7})
    ring = fit.plot()[0].lines[0].get_xydata()[:41] - [X[0], DATA["y"][0]]
    weights = np.linalg.inv([[0.01, -0.021], [-0.021, 0.09]])
    assert_allclose(np.vecdot(ring @ weights, ring), 1)


def test_an_implicit_curve_is_a_contour():
    data = {"x": 3 * np.cos(X) + NOISE[0], "y": 3 * np.sin(X) + NOISE[1]}
    fit = xm.Model("x^2 + y^2 = r^2", "r").fit(data, {"x": 0.1, "y": 0.1}, start={"r": 2})
    *_, curve, band = (np.hypot(*own.get_paths()[0].vertices.T) for own in fit.plot().collections)
    assert_allclose(curve, fit.params["r"], rtol=1e-4)
    assert_allclose([band.min(), band.max()], fit.conf_int()["r"], rtol=1e-3)


def test_a_series_fills_its_gaps_and_breaks_between_records():
    records = [{"y": [0, np.nan, 2, 3]}, {"y": [7, 8, np.nan, 6]}]
    main, below = xm.models.local_level().fit(records, equation_sigma=1).plot()
    assert_allclose(line_of(main, "presumed")[1], [0, 1, 2, *[np.nan] * 3, 8, 7, 6], atol=1e-9)
    steps = [np.nan, 0, 0, 2, np.nan, np.nan, 7, 8, 8]
    assert_allclose(line_of(main, "one step ahead")[1], steps, atol=1e-9)
    x, z = below.lines[-1].get_xydata().T
    assert_allclose(x[np.isfinite(z)], [2, 3, 5, 7])
    assert_allclose(z[np.isfinite(z)], [2**0.5, 1, 1, -(2**0.5)], rtol=1e-5)


def test_many_inputs_give_measured_against_modelled():
    fit = xm.models.hyperplane(2).fit({"x1": X, "x2": X**2, "y": DATA["y"]})
    expected = np.polyval(np.polyfit(X, DATA["y"], 2), X)
    assert_allclose(fit.plot()[0].lines[0].get_xydata(), np.c_[expected, DATA["y"]])


def test_a_reconciliation_names_its_values():
    fit = xm.Model("f = g").fit({"f": 10.0, "g": 12.0}, {"f": 1, "g": 1})
    _, below = fit.plot()
    assert [text.get_text() for text in below.get_xticklabels()] == ["f", "g"]
    assert_allclose(below.lines[-1].get_ydata(), [1, -1])
    assert_allclose(fit.diagnose().plot().lines[-1].get_ydata(), [-(2**0.5), 2**0.5])


def test_complex_series_show_both_parts():
    y = np.exp(1j * X) + NOISE[0] + 1j * NOISE[1]
    _, imaginary, _ = xm.models.ar(1).fit({"y": y}, {"y": 0.14}).plot()
    assert_allclose(line_of(imaginary, "measured")[1], y.imag)


def test_a_long_record_is_thinned_but_keeps_its_outlier():
    y = np.random.default_rng(1).normal(size=50_000)
    y[31_234] = 20
    for fit in (xm.models.ar(1).fit({"y": y}), LINE.fit({"x": np.arange(len(y)), "y": y})):
        x, shown = line_of(fit.plot()[0], "measured")
        assert len(x) < 1.1 * MOST_POINTS
        assert x[shown.argmax()] == 31_234


def test_names_are_not_mathtext():
    x, y, b = (sympy.Symbol(rf"$\oops {name}$") for name in "xyb")
    fit = xm.Model(sympy.Eq(y, b * x), [b]).fit({x: X, y: DATA["y"]}, {x: 1, y: 1})
    for axes in (*map(fit.plot, ("auto", "series", "profile")), fit.diagnose().plot()):
        np.ravel(axes)[0].figure.canvas.draw()
    assert fit.plot()[0].get_ylabel() == y.name


def test_the_profile_of_a_linear_model_is_a_parabola():
    axes = LINE.fit(DATA, {"y": 0.1}).plot("profile")[1]
    slope, rise = line_of(axes, "profile")
    assert_allclose(rise, (slope - np.polyfit(X, DATA["y"], 1)[0]) ** 2 * 2500 * X.var(), atol=1e-6)


def test_convergence_falls():
    fit = LINE.fit(DATA, {"x": 0.1, "y": 0.1}, solver="acm")
    distance = fit.plot("convergence").lines[0].get_ydata()
    assert (np.diff(distance[np.isfinite(distance)]) < 0).all()


@pytest.mark.parametrize(
    "kind", ["auto", "series", "residuals", "convergence", "profile", "contour"]
)
def test_given_axes_are_drawn_on_and_returned(kind):
    _, axes = plt.subplots()
    assert LINE.fit(DATA).plot(kind, axes) is axes
    assert axes.has_data()
    assert len(plt.get_fignums()) == 1


def test_refusals(monkeypatch):
    fit = xm.models.local_level().fit(DATA, {"y": 1}, 1)
    for arguments, message in {
        ("serie",): "Did you mean 'series'",
        ("y",): "give x='y'",
        ("contour",): "from 2 to 8 free parameters",
        ("curve",): "two real variables",
        ("profile",): "no free parameter",
        ("auto", "left"): "must be matplotlib axes",
    }.items():
        with pytest.raises(xm.ModelError, match=message):
            fit.plot(*arguments)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(xm.XLSError, match=r"xlsmodel\[plot\]"):
        fit.plot()
