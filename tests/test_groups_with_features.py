"""Groups and random effects beside lags, losses, priors, noise terms and the checks of a fit."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import least_squares
from scipy.signal import lfilter

import xlsmodel as xm
from tests.reference.cases import published

ENZYME = xm.Model("rate = Vm[state]*conc/(K + conc)", parameters="Vm K")
LINES = xm.Model("y = b*x + a[g]", parameters="b a")
MIXED = xm.Model("y = b*x + a + u[g]", parameters="b a", noise="u")
PANEL = xm.Model("y[t] = a*y[t-1] + c[g]", parameters="a c")


def lines(labels, rng, rows=6, slopes=0.0):
    g, x = np.repeat(np.arange(labels), rows), rng.normal(10, 1, labels * rows)
    y = rng.normal(5, 2, labels)[g] + rng.normal(2, slopes, labels)[g] * x
    return {"g": g, "x": x, "y": y + rng.normal(0, 0.5, len(g))}


def regression(table):
    return sm.OLS(table["y"], np.c_[table["x"], np.eye(table["g"].max() + 1)[table["g"]]])


def panel(labels, rows, rng):
    drive = rng.normal(size=(labels, 1)) + rng.normal(size=(labels, rows + 50))
    y = lfilter([1], [1, -0.6], drive)[:, 50:]
    return {"g": np.repeat(np.arange(labels), rows), "y": y.ravel()}


@pytest.mark.parametrize("labels", [20, 60])
def test_clustered_errors_are_those_of_statsmodels(labels):
    table = lines(labels, np.random.default_rng(0), slopes=0.5)
    known = regression(table).fit(cov_type="cluster", cov_kwds={"groups": table["g"]})
    found = LINES.fit(table).covariance("robust", cluster="g")
    assert found[0, 0] == pytest.approx(known.cov_params()[0, 0], rel=1e-8)


def test_clustered_errors_beside_a_random_effect_are_the_sandwich_of_gls():
    table = lines(60, np.random.default_rng(0), slopes=0.1)
    fit, g = MIXED.fit(table), table["g"]
    design = np.c_[table["x"], np.ones(360)]
    variance = fit.sigma["u"] ** 2 * (g[:, None] == g) + fit.equation_sigma[0] ** 2 * np.eye(360)
    weighted = np.linalg.solve(variance, design)
    scores = np.eye(60)[g].T @ (weighted * (table["y"] - design @ fit.theta)[:, None])
    moves = scores @ np.linalg.inv(design.T @ weighted)
    assert fit.covariance("robust", cluster="g") == pytest.approx(moves.T @ moves, rel=0.05)


@pytest.mark.parametrize("model", [LINES, MIXED])
def test_a_robust_loss_costs_little_precision_on_normal_errors(model):
    table = lines(200, np.random.default_rng(1))
    fit = model.fit(table, equation_loss=xm.Huber())
    assert fit.stderr["b"] == pytest.approx(regression(table).fit().bse[0] / 0.95**0.5, rel=0.1)


def test_an_offset_of_a_billion_leaves_the_slope():
    table = lines(50, np.random.default_rng(2))
    fit, known = LINES.fit(table | {"x": table["x"] + 1e9}), regression(table).fit()
    assert (fit.params["b"], fit.stderr["b"]) == pytest.approx((known.params[0], known.bse[0]))


def test_an_intercept_beside_those_of_many_labels_is_named():
    with pytest.raises(xm.IdentifiabilityError, match="c has no effect beside a"):
        xm.Model("y = c + a[g] + b*x", parameters="a b c").fit(lines(50, np.random.default_rng(0)))


@pytest.mark.parametrize("model", [LINES, MIXED])
def test_whiteness_allows_for_the_fit_of_each_label(model):
    tables = [lines(200, np.random.default_rng(seed)) for seed in range(8)]
    assert np.median([model.fit(each).diagnose().whiteness.pvalue for each in tables]) > 0.15
    drift = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=1200))
    assert model.fit(tables[0] | {"y": tables[0]["y"] + drift}).diagnose().whiteness.pvalue < 1e-4


def test_a_proportional_error_of_duplicates_is_not_halved():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(15), 2)
    y = rng.uniform(10, 100, 15)[g] * rng.normal(1, 0.1, 30)
    fit = xm.Model("y = a[g]*(1 + e)", parameters="a", noise="e").fit({"g": g, "y": y})
    pairs = y.reshape(-1, 2)
    pooled = np.sqrt(np.mean(pairs.var(1, ddof=1) / pairs.mean(1) ** 2))
    assert fit.sigma["e"] == pytest.approx(pooled, rel=0.01)


def test_a_blank_under_a_proportional_error_is_named():
    model = xm.Model("y = a*x*(1 + e)", parameters="a", noise="e")
    with pytest.raises(xm.DataError, match="row 0 has no noise"):
        model.fit({"x": [0, 1, 2, 3, 4], "y": [0, 1.1, 1.9, 3.2, 4.1]})


def test_an_error_of_scale_widens_the_slope_and_does_not_shrink_it():
    x = np.linspace(1, 10, 30)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.2, 30)
    model = xm.Model("y = a*x*(1 + s[0])", parameters="a", noise="s")
    fit, slope = model.fit({"x": x, "y": y}, sigma={"s": 0.3, "y": 0.2}), x @ y / (x @ x)
    assert (fit.params["a"], fit.stderr["a"]) == pytest.approx((slope, 0.3 * slope), rel=1e-3)


def test_intercepts_beside_a_curved_random_effect_leave_no_bias():
    rng, g = np.random.default_rng(5), np.repeat(np.arange(2000), 6)
    x, effects = rng.normal(size=len(g)), rng.normal(0, 0.3, 2000)
    y = rng.normal(size=2000)[g] + np.exp(effects)[g] * x + rng.normal(0, 0.3, len(g))
    model = xm.Model("y = c[g] + exp(b + v[g])*x", parameters="b c", noise="v")
    assert model.fit({"g": g, "x": x, "y": y}).params["b"] == pytest.approx(
        effects.mean(), abs=0.01
    )


def test_each_label_finds_its_own_peak():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(15), 60)
    x = np.tile(np.linspace(400, 700, 60), 15)
    true = np.r_[rng.uniform(1, 10, 15), rng.uniform(430, 670, 15), 8, 1]

    def curve(p):
        return p[g] * np.exp(-((x - p[15 + g]) ** 2) / (2 * p[30] ** 2)) + p[31]

    y = curve(true) + rng.normal(0, 0.2, len(g))
    model = xm.Model("y = A[g]*exp(-(x - m[g])**2/(2*s**2)) + c", parameters="A m s c")
    best = 2 * least_squares(lambda p: curve(p) - y, true).cost
    assert model.fit({"g": g, "x": x, "y": y}).cost == pytest.approx(best, rel=1e-6)


def test_the_moving_average_of_each_label_is_invertible():
    rng, true = np.random.default_rng(0), [0.8, 0.5, -0.8]
    y = np.concatenate([lfilter([1, m], 1, rng.normal(size=150)) for m in true])
    model = xm.Model("y[t] = e[t] + m[g]*e[t-1]", parameters="m", noise="e")
    fit = model.fit({"g": np.repeat([0, 1, 2], 150), "y": y}, by="g")
    assert fit.params["m"] == pytest.approx(true, abs=0.12)


def test_a_recursion_of_each_label_is_its_own_regression():
    table = panel(10, 20, np.random.default_rng(0))
    fit = xm.Model("y[t] = a[g]*y[t-1] + c[g]", parameters="a c").fit(table, by="g")
    slopes = [np.polyfit(y[:-1], y[1:], 1)[0] for y in table["y"].reshape(10, 20)]
    assert fit.params["a"] == pytest.approx(slopes)


def test_a_panel_takes_effects_of_its_years():
    rng = np.random.default_rng(0)
    table = panel(1000, 8, rng) | {"year": np.tile(np.arange(8), 1000)}
    table["y"] += rng.normal(size=8)[table["year"]]
    model = xm.Model("y[t] = a*y[t-1] + c[g] + h[year]", parameters="a c h")
    fit = model.fit(table, by="g", fixed={"h[0]": 0, "h[1]": 0})
    assert abs(fit.params["a"] - 0.6) < 3 * fit.stderr["a"] < 0.08


def test_lags_do_not_reach_across_labels_unasked():
    table = panel(6, 30, np.random.default_rng(0))
    with pytest.raises(xm.DataError, match="Pass by='g'"):
        PANEL.fit(table)
    y, labels = table["y"], np.eye(6)[table["g"]]
    known = np.linalg.lstsq(np.c_[y[:-1], labels[1:]], y[1:])[0]
    assert PANEL.fit(table, time=False).theta == pytest.approx(known)


def test_a_prior_may_be_given_by_label():
    fit = ENZYME.fit(
        published("puromycin"), prior={"Vm": {"untreated": (150, 1e-3), "treated": (200, 1e-3)}}
    )
    assert fit.params["Vm"] == pytest.approx([200, 150], abs=1e-4)


def test_an_interval_as_a_label_can_be_written_between_quotes():
    table = published("puromycin")
    table["state"] = np.where(np.asarray(table["state"]) == "treated", "<65", "(0, 1] 5%")
    found = ENZYME.fit(table).derived('Vm[<65] - Vm["(0, 1] 5%"]')
    assert found.value == pytest.approx(208.63007 - 166.60410, rel=1e-5)


def test_a_complex_random_effect_gives_gls():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(10), 6)
    x, effects, errors = (rng.normal(size=(n, 2)) @ [1, 1j] for n in (60, 10, 60))
    y = 1 + (2 + 1j) * x + effects[g] + 0.3 * errors
    fit = MIXED.fit({"g": g, "x": x, "y": y}, sigma={"u": 1.4, "y": 0.4})
    design = np.c_[x, np.ones(60)]
    weighted = np.linalg.solve(1.4**2 * (g[:, None] == g) + 0.4**2 * np.eye(60), design).conj().T
    assert fit.theta == pytest.approx(np.linalg.solve(weighted @ design, weighted @ y))


def test_white_noise_can_be_compared_with_stationary_models():
    y = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=200))
    models = {"white": xm.models.arma(0, 0), "red": xm.models.arma(1, 0)}
    fits = xm.compare(models, {"y": y}, initial="stationary").fits
    for name, order in (("white", 0), ("red", 1)):
        trend = "c" if len(fits[name].theta) > order else "n"
        known = sm.tsa.ARIMA(y, order=(order, 0, 0), trend=trend).fit().llf
        assert fits[name].loglike == pytest.approx(known, abs=1e-3)
