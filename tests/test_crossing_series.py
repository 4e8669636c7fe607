"""Hidden states and noise terms of time series, crossed with transformations, gaps and units."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import xlsmodel as xm


@pytest.mark.parametrize("horizon", [1, 3])
@pytest.mark.parametrize("unit", [1e-9, 1e3])
@pytest.mark.parametrize("sensor", ["log(y[t]) = h[t] + e[t]", "y[t] = exp(h[t] + e[t])"])
def test_a_state_behind_an_exponential_is_predicted_as_by_its_logarithm(sensor, unit, horizon):
    rng = np.random.default_rng(0)
    logs = np.log(unit) + lfilter([1], [1, -0.8], rng.normal(0, 0.5, 40)) + rng.normal(0, 0.2, 40)
    logs[[9, 20]] = np.nan

    def predicted(text, y):
        model = xm.Model([text, "h[t] = c + 0.8*h[t-1]"], parameters="c", latent="h", noise="e")
        return model.fit({"y": y}, {"e": 0.2}, {1: 0.5}).predict({"y": y}, horizon=horizon)["y"]

    found, linear = predicted(sensor, np.exp(logs)), predicted("y[t] = h[t] + e[t]", logs)
    assert_allclose(np.log(found.value), linear.value, atol=2e-3)
    assert_allclose(found.prediction_stderr / found.value, linear.prediction_stderr, rtol=0.02)


def test_a_stationary_moving_average_is_predicted_from_its_first_sample():
    y = lfilter([1, 0.6, 0.3], [1], np.random.default_rng(0).normal(size=40))
    fit = xm.models.arma(0, 2).fit({"y": y}, initial="stationary")
    peer = sm.tsa.ARIMA(y, order=(0, 0, 2)).filter([*fit.theta, fit.sigma["e"] ** 2])
    assert_allclose(fit.predict({"y": y})["y"].value, peer.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("pole", [0.7, 1.0])
@pytest.mark.parametrize(
    ("curve", "true", "values"),
    [
        ("A*sin(w*t + p)", 0.9, lambda t: 3 * np.sin(0.9 * t + 1)),
        ("A*exp(-((t - w)/p)**2)", 120, lambda t: 15 * np.exp(-(((t - 120) / 8) ** 2))),
    ],
)
def test_a_curve_is_found_beside_a_state_that_could_take_it_up(curve, true, values, pole):
    y = values(np.arange(200)) + lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=200))
    model = xm.Model(f"y[t] = {curve} + s[t]; s[t] = {pole}*s[t-1]", parameters="A w p", latent="s")
    fit = model.fit({"y": y}, equation_sigma={1: xm.ESTIMATE})
    assert abs(fit.params["w"] - true) < 3 * fit.stderr["w"] < 0.05 * true


def test_a_season_is_found_in_counts_whose_rate_drifts():
    rng, t = np.random.default_rng(0), np.arange(100)
    n = rng.poisson(np.exp(3 + np.sin(0.52 * t) + lfilter([1], [1, -0.7], rng.normal(0, 0.2, 100))))
    text = "n[t] = exp(m + A*sin(w*t) + h[t]); h[t] = 0.7*h[t-1]"
    model = xm.Model(text, parameters="m A w", latent="h")
    fit = model.fit({"n": n}, {"n": xm.Poisson()}, {1: 0.2})
    assert abs(fit.params["w"] - 0.52) < 3 * fit.stderr["w"] < 0.01


def test_a_forecast_gives_each_new_year_a_draw_of_its_own():
    rng, year = np.random.default_rng(0), np.tile(np.arange(12), 5)
    y = lfilter([1], [1, -0.5], rng.normal(size=12) + rng.normal(size=(5, 12))).ravel()
    table = {"y": y, "year": year, "id": np.repeat(range(5), 12)}
    model = xm.Model("y[t] = 0.5*y[t-1] + v[year]", noise="v")
    ahead = model.fit(table, {"v": 2.0}, 1.0, by="id").forecast(2, {"year": [12, 13]})["y"]
    assert_allclose(ahead.value, y[-1] * np.array([0.5, 0.25]))
    assert_allclose(ahead.prediction_stderr**2, [5, 5 * 1.25])


def test_a_missing_count_in_a_noisy_recursion_is_a_hidden_rate():
    rng, x = np.random.default_rng(0), np.full(30, np.log(20))
    for t in range(1, 30):
        x[t] = rng.normal(2 + 0.6 * x[t - 1], 0.15)
    table = {"n": np.where(np.arange(30) == 12, np.nan, rng.poisson(np.exp(x)))}
    direct = xm.Model("log(n[t]) = c + a*log(n[t-1])", "c a")
    hidden = xm.Model("h[t] = c + a*h[t-1]; n[t] = exp(h[t])", "c a", latent="h")
    fit, other = (m.fit(table, {"n": xm.Poisson()}, {0: xm.ESTIMATE}) for m in (direct, hidden))
    assert fit.params["a"] == pytest.approx(other.params["a"], abs=0.3 * other.stderr["a"])


def test_a_loss_makes_the_level_of_a_smooth_state_no_surer():
    rng, u = np.random.default_rng(5), np.sin(np.arange(200) / 9)
    speed = lfilter([1], [1, -0.95], rng.normal(0.2 * u, 0.05))
    table = {"p": rng.normal(0.1 * speed.cumsum(), 0.2), "u": u}
    text = "p[t] = p[t-1] + 0.1*v[t]; v[t] = a*v[t-1] + b*u[t] + w[t]"
    model = xm.Model(text, "a b", latent="v", noise="w")
    plain, robust = (model.fit(table, {"p": xm.ESTIMATE}, loss=s) for s in (None, xm.StudentT()))
    assert robust.sigma_stderr["w"] == pytest.approx(plain.sigma_stderr["w"], rel=0.25)


def test_a_season_in_counts_keeps_its_level_from_the_drift():
    rng, t = np.random.default_rng(9), np.arange(260)
    drift = lfilter([1], [1, -0.7], rng.normal(0, 0.2, 260))
    n = rng.poisson(np.exp(2.5 + 0.8 * np.sin(2 * np.pi * t / 52) + drift))
    text = "n[t] = exp(a + b*sin(2*pi*t/52) + h[t]); h[t] = r*h[t-1] + w[t]"
    fit = xm.Model(text, "a b r", latent="h", noise="w").fit({"n": n}, {"n": xm.Poisson()})
    assert (np.abs(fit.theta - [2.5, 0.8, 0.7]) < 3 * np.sqrt(np.diag(fit.cov))).all()
