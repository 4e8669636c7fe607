"""The lines of a model with no lags, against its closed form."""

import pickle

import numpy as np
import pandas as pd
import pint
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import xlsmodel as xm
from tests.reference.cases import published
from tests.results.drawn import (  # noqa: F401
    band_of,
    close_figures,
    legend_of,
    line_of,
    lines_of,
)
from xlsmodel.results.pictures.scales import grid

RNG = np.random.default_rng(0)
X = np.linspace(0, 5, 20)
E, F = RNG.normal(0, 0.1, (2, 20))
LINE = xm.models.line()
DOSES = xm.Model("conc = Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))", "ka ke V")


def test_a_dose_response_with_controls_is_right_between_its_points():
    model = xm.Model("rootl = c + (d - c)/(1 + exp(b*(log(conc) - log(e))))", "b c d e")
    main, below = model.fit(published("ryegrass")).plot()
    assert main.get_xscale() == below.get_xscale() == "symlog"
    assert main.get_xlim()[0] < 0 and 0 in below.get_xticks()
    x, y = line_of(main, "fit")
    doses = np.r_[0, np.geomspace(0.01, 30, 50)]
    expected = 0.48141 + (7.79296 - 0.48141) / (1 + (doses / 3.05796) ** 2.98223)
    on_screen = main.xaxis.get_transform().transform
    assert_allclose(np.interp(on_screen(doses), on_screen(x), y), expected, atol=2e-3)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.floats(-8, 8), st.floats(0.5, 9), st.floats(0, 1))
def test_the_grid_is_fine_on_either_scale(first, decades, place):
    x = grid(np.logspace(first, first + decades, 8), 3000)
    response = lambda x: 1 / (1 + x / 10 ** (first + place * decades))  # noqa: E731
    for forth, back in ((np.log, np.exp), (np.array, np.array)):
        middles = back((forth(x[1:]) + forth(x[:-1])) / 2)
        assert_allclose((response(x[1:]) + response(x[:-1])) / 2, response(middles), atol=1e-3)


@pytest.mark.parametrize(
    ("x", "logx", "scale"),
    [
        (np.geomspace(1e-9, 1e-4, 20), None, "log"),
        (np.geomspace(1e-9, 1e-4, 20), False, "linear"),
        (np.linspace(0.001, 10, 20), None, "linear"),
        (np.linspace(1, 10, 20), True, "log"),
    ],
)
def test_the_axis_is_logarithmic_where_the_data_span_decades(x, logx, scale):
    assert LINE.fit({"x": x, "y": E}).plot(logx=logx)[0].get_xscale() == scale


def test_a_transformed_output_is_drawn_in_its_own_units():
    x = np.geomspace(0.1, 1e4, 20)
    y = 3 * x**0.75 * np.exp(E)
    main, _ = xm.Model("log(y) = c + b*log(x)", "c b").fit({"x": x, "y": y}).plot()
    across, up = line_of(main, "fit")
    assert_allclose(np.log(up), np.polyval(np.polyfit(np.log(x), np.log(y), 1), np.log(across)))
    assert main.get_xscale() == main.get_yscale() == "log"


def test_a_constant_column_and_a_prior_keep_the_axis():
    table = published("theoph").query("Subject == 1")
    for prior in (None, {"ka": (1.5, 0.2)}):
        fit = DOSES.fit(table, prior=prior, start={"ka": 2, "ke": 0.05, "V": 0.4})
        (main, below), (ka, ke, volume) = fit.plot(), fit.theta
        t, y = line_of(main, "fit")
        assert below.get_xlabel() == "Time"
        assert_allclose(y, 4.02 * ka / volume / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)))


def test_each_record_has_the_curve_of_its_own_dose():
    table = published("theoph")
    fit = DOSES.fit(table, by="Subject", start={"ka": 2, "ke": 0.05, "V": 0.4})
    (main, _), (ka, ke, volume) = fit.plot(), fit.theta
    doses = table.groupby("Subject", sort=False).Dose.first()
    for (t, y), dose in zip(lines_of(main, "fit"), doses, strict=True):
        assert_allclose(y, dose * ka / volume / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)))
    assert legend_of(main) == ("Subject", [*map(str, doses.index), "fit"])


def test_an_input_with_few_values_gets_a_curve_for_each():
    z, labels = np.tile([10.0, 20.0], 10), np.tile(["_low", r"$\high$"], 10)
    table = {"x": X, "z": z, "y": X * z + E, "label": labels}
    fit = xm.Model("y = b*x*z", "b").fit(table)
    slope = np.vecdot(X * z, table["y"]) / np.sum((X * z) ** 2)
    for by, legend in ((None, ("z", ["10", "20"])), ("label", ("label", [*labels[:2]]))):
        main, _ = fit.plot(by=by)
        main.figure.canvas.draw()
        assert legend_of(main) == (legend[0], [*legend[1], "fit", "95% band"])
        for k, (x, y) in enumerate(lines_of(main, "fit")):
            assert_allclose(y, slope * x * z[k])
            assert_allclose(lines_of(main, "measured")[k], [X[k::2], table["y"][k::2]])


def test_several_equations_of_exact_data_show_their_misfit():
    data = {"x": X, "u": X**2 + E, "v": np.sin(X) + F}
    *panels, below = xm.Model("u = a + b*x; v = c", "a b c").fit(data).plot()
    assert below.get_xlabel() == "x"
    for panel, name, degree in zip(panels, "uv", (1, 0), strict=True):
        x, y = line_of(panel, "fit")
        assert_allclose(y, np.polyval(np.polyfit(X, data[name], degree), x), atol=1e-9)


@pytest.mark.parametrize("argument", ["sigma", "equation_sigma"])
def test_a_weighted_mean_has_its_error_bars_and_band(argument):
    y, s = np.array([9.8, 10.3, 10.0]), np.array([0.1, 0.2, 0.4])
    table = {"y": y, "s": s, "lab": ["NPL", "PTB", "NIST"]}
    fit = xm.Model("y = m", "m").fit(table, **{argument: {"y": "s"} if argument == "sigma" else s})
    main, below = fit.plot(x="lab")
    assert [text.get_text() for text in below.get_xticklabels()] == table["lab"]
    assert_allclose(np.array(main.collections[0].get_segments())[..., 1], np.c_[y - s, y + s])
    mean, error = np.average(y, weights=s**-2), np.sum(s**-2) ** -0.5
    assert_allclose(line_of(main, "fit")[1], mean)
    assert_allclose(np.array(band_of(main)[1:]).T, [stats.norm(mean, error).interval(0.95)] * 3)


def test_a_factor_model_shows_its_factor():
    loadings, factor = np.array([1, 0.8, -0.6, 1.3, 0.5]), RNG.normal(size=60)
    y = np.outer(factor, loadings) + RNG.normal(0, 0.4, (60, 5))
    model = xm.Model("f = 0; y = l*f", "l", latent="f", shapes={"y": 5, "l": 5})
    fit = model.fit({"y": y}, {"y": 0.4}, {0: 1}, fixed={"l": loadings})
    scores = y @ loadings / (loadings @ loadings + 0.16)
    for panel, loading in zip(axes := fit.plot(), loadings, strict=True):
        assert_allclose(line_of(panel, "fit"), np.outer([1, loading], np.sort(scores)))
    assert axes[-1].get_xlabel() == "f (presumed)"
    (panel,) = (each for each in fit.plot("series") if each.get_ylabel() == "f")
    assert_allclose(line_of(panel, "presumed")[1], scores)


def test_one_of_several_free_inputs_gives_the_value_for_each_row():
    x1, x2 = RNG.normal(size=(2, 20))
    fit = xm.models.hyperplane(2).fit({"x1": x1, "x2": x2, "y": x1 + x2 + E})
    peer = sm.OLS(x1 + x2 + E, sm.add_constant(np.c_[x1, x2])).fit()
    main, below = fit.plot(x="x2")
    assert_allclose(line_of(main, "fit"), [x2, peer.fittedvalues])
    assert main.lines[-1].get_linestyle() == "None"
    assert_allclose(below.lines[-1].get_xydata().T, [x2, peer.resid / np.sqrt(peer.scale)])


def test_axes_carry_headers_and_units():
    units = pint.get_application_registry()
    table = {"Load": X * units.newton, "y": (X + E) * units.millimeter}
    main, below = LINE.fit(table, columns={"x": "Load"}).plot(x="Load")
    assert (below.get_xlabel(), main.get_ylabel()) == ("Load (newton)", "y (millimeter)")


def test_a_pole_does_not_flatten_the_readings():
    x = np.r_[-5:-0.9, 1:5.1]
    main, _ = xm.Model("y = a/x", "a").fit({"x": x, "y": 1 / x + E[:10] / 10}).plot()
    assert 1 < main.get_ylim()[1] < 3.5


def test_predictions_have_the_bands_of_statsmodels():
    table, new = {"x": X, "y": 1 + 2 * X + E}, RNG.uniform(-2, 8, 30)
    frame = pd.DataFrame({"x": new})
    found = LINE.fit(table).predict(frame)
    frame.loc[:, "x"] = 0.0
    peer = (
        sm.OLS(table["y"], sm.add_constant(X)).fit().get_prediction(sm.add_constant(np.sort(new)))
    )
    for axes in (found.plot(level=0.9), found["y"].plot(level=0.9)):
        assert_allclose(line_of(axes, "predicted"), [np.sort(new), peer.predicted_mean])
        assert_allclose(line_of(axes, "measured"), [X, table["y"]])
        for text, is_reading in (("90% for the true", False), ("90% for a reading", True)):
            assert_allclose(band_of(axes, text)[1:], peer.conf_int(is_reading, 0.1).T)


def test_a_few_predictions_are_points_and_not_a_curve():
    fit = LINE.fit({"x": X, "y": 1 + 2 * X + E})
    (a, b), axes = fit.theta, fit.predict({"y": [3.0, 7.0]}, "x").plot()
    assert_allclose(line_of(axes, "predicted"), [[3, 7], [(3 - a) / b, (7 - a) / b]])
    assert axes.lines[-1].get_linestyle() == "None"


def test_refusals():
    fit = LINE.fit({"x": -X, "y": E, "site": ["a", "b"] * 10})
    for options, message in (
        ({"x": "sight"}, "neither a variable nor a column.*Did you mean 'site'"),
        ({"by": "nowhere"}, "by= names 'nowhere'"),
        ({"y": "x"}, "y names 'x'"),
        ({"logx": True}, "needs positive numbers"),
        ({"logx": "log"}, "True, False or None"),
        ({"kind": "contour", "by": "site"}, "no use for by="),
        ({"kind": "bode"}, "for a complex output"),
    ):
        with pytest.raises(xm.ModelError, match=message):
            fit.plot(**options)
    with pytest.raises(xm.ModelError, match="that the fit has kept"):
        pickle.loads(pickle.dumps(fit)).plot(by="site")
    sent = pickle.loads(pickle.dumps(fit.predict({"x": X})))
    assert_allclose(sent["y"].value, np.polyval(np.polyfit(-X, E, 1), X))
    with pytest.raises(xm.ModelError, match="a pickle leaves the data"):
        sent.plot()


@pytest.mark.parametrize(("text", "spread"), [("b = earlier", 0.05), ("b = 1.9", 1e-7)])
def test_an_equation_between_parameters_keeps_the_axis(text, spread):
    y, sigma = 1 + 2 * X + E, {"y": 0.1} | ({"earlier": spread} if "earlier" in text else {})
    fit = xm.Model(f"y = a + b*x; {text}", "a b").fit({"x": X, "y": y, "earlier": 1.9}, sigma)
    rows = np.r_[sm.add_constant(X) / 0.1, [[0, 1 / spread]]]
    peer = sm.OLS(np.r_[y / 0.1, 1.9 / spread], rows).fit(cov_type="fixed scale")
    main, below = fit.plot()
    x, low, high = band_of(main)
    assert_allclose(np.c_[low, high], peer.get_prediction(sm.add_constant(x)).conf_int(), 1e-5)
    assert_allclose(below.lines[-1].get_xdata(), X)
