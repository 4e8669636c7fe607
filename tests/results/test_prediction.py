"""Predictions and forecasts, against statsmodels, closed forms and a dense Gaussian oracle."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import xlsmodel as xm

LINE = xm.models.line()
AR2 = {"a": [1.2, -0.5]}


def line_data(n=25, offset=0.0):
    x = np.linspace(0, 10, n)
    return {"x": x + offset, "y": 1 + 2 * x + np.random.default_rng(0).normal(0, 0.5, n)}


def noisy_ar2(n=120):
    rng = np.random.default_rng(1)
    y = lfilter([1], [1, -1.2, 0.5], rng.normal(size=n)) + rng.normal(0, 0.6, n)
    y[[20, 21, 22, 60, 119]] = np.nan
    return y


def sarimax(y):
    model = sm.tsa.SARIMAX(y, order=(2, 0, 0), measurement_error=True, use_exact_diffuse=True)
    model.ssm.initialize("diffuse")
    return model.filter([1.2, -0.5, 0.36, 1.0])


@pytest.mark.parametrize("offset", [0.0, 1.7e9])
def test_regression_bands_match_statsmodels(offset):
    new = np.array([-3.0, 4.0, 20.0])
    data = line_data(offset=offset)
    found = LINE.fit(data).predict({"x": new + offset})["y"]
    peer = sm.OLS(data["y"], sm.add_constant(data["x"] - offset)).fit()
    peer = peer.get_prediction(sm.add_constant(new))
    assert_allclose(found.value, peer.predicted_mean, rtol=1e-6)
    assert_allclose(found.stderr, peer.se_mean, rtol=1e-6)
    assert_allclose(found.prediction_stderr, peer.se_obs, rtol=1e-6)
    assert_allclose(np.transpose(found.conf_int(0.9)), peer.conf_int(alpha=0.1), rtol=1e-6)
    assert_allclose(np.transpose(found.conf_int(observation=True)), peer.conf_int(True), rtol=1e-6)


@pytest.mark.parametrize("known", [(), "x"])
@pytest.mark.parametrize("sigma", [None, {"y": xm.ESTIMATE}])
@pytest.mark.parametrize("readings", [[12.0], [12.0, 12.5, 11.9]])
def test_inverse_prediction_is_the_classical_calibration_formula(known, sigma, readings):
    data = line_data()
    x, y = data.values()
    fit = xm.Model("y = a + b*x", "a b", known=known).fit(data, sigma)
    found = fit.predict({"y": readings, "x": np.nan}, target="x")["x"]
    b, a = np.polyfit(x, y, 1)
    s, mean = np.sqrt(np.sum((y - a - b * x) ** 2) / 23), np.mean(readings)
    leverage = 1 / 25 + (mean - y.mean()) ** 2 / (b**2 * np.sum((x - x.mean()) ** 2))
    assert found.value == pytest.approx((mean - a) / b)
    assert found.stderr == pytest.approx(s / b * np.sqrt(1 / len(readings) + leverage))


def test_new_inputs_are_exact_unless_a_sigma_or_its_column_is_given():
    data = line_data() | {"sx": np.linspace(0.1, 0.2, 25)}
    fit = LINE.fit(data, {"x": "sx", "y": 0.5}, correlation={("x", "y"): 0.3})
    curve, b = np.array([1, 4]) @ fit.cov @ [1, 4], fit.params["b"]
    exact = fit.predict({"x": 4})["y"]
    assert (exact.stderr**2, exact.prediction_stderr**2) == pytest.approx((curve, curve + 0.25))
    for noisy in fit.predict({"x": 4, "sx": 0.3}), fit.predict({"x": 4}, sigma={"x": 0.3}):
        assert noisy["y"].stderr ** 2 == pytest.approx(curve + 0.09 * b**2)
        added = 0.09 * b**2 + 0.25 - 2 * 0.3 * 0.3 * 0.5 * b
        assert noisy["y"].prediction_stderr ** 2 == pytest.approx(curve + added)


def test_sigmas_that_varied_do_not_carry_over():
    fit = LINE.fit(line_data(), {"y": np.linspace(0.3, 0.6, 25)})
    found = fit.predict({"x": [1.0, np.nan]})["y"]
    assert found.stderr[0] > 0
    assert np.isnan([found.value[1], found.stderr[1], *found.prediction_stderr]).all()
    with pytest.raises(xm.DataError, match=r"Give it as sigma=\{'y'"):
        fit.predict({"y": [3.0]}, target="x")


def test_relative_errors_are_a_share_of_the_prediction():
    fit = LINE.fit(line_data(), {"y": xm.Relative(0.1)})
    found = fit.predict({"x": [2.0, 50.0]})["y"]
    assert_allclose(found.prediction_stderr, np.hypot(found.stderr, 0.1 * found.value))


def test_a_nonlinear_curve_is_inverted_on_the_branch_of_its_data():
    x = np.linspace(-8, -2, 20)
    model = xm.Model("y = a + b*x**2", "a b")
    fit = model.fit(model.simulate([1, 2], {"x": x}, {"y": 0.1}, rng=0).data, {"y": 0.1})
    found, (a, b) = fit.predict({"y": [51.0, 19.0, -4.0]}, target="x")["x"], fit.theta
    root = -np.sqrt((np.array([51, 19]) - a) / b)
    slopes = np.array([np.ones(2), root**2])
    variance = 0.01 + np.einsum("ik,ij,jk->k", slopes, fit.cov, slopes)
    assert_allclose(found.value, [*root, np.nan])
    assert_allclose(found.stderr[:2], np.sqrt(variance) / np.abs(2 * b * root), rtol=1e-6)


def test_complex_regression():
    rng = np.random.default_rng(2)
    x, noise = rng.normal(size=(2, 30, 2)) @ [1, 1j]
    fit = xm.Model("y = g*x", "g").fit({"x": x, "y": (2 - 1j) * x + 0.1 * noise}, {"y": 0.2})
    found = fit.predict({"x": [2.0]})["y"]
    assert_allclose(found.value, 2 * fit.params["g"])
    assert_allclose(found.stderr, 2 * 0.2 / np.linalg.norm(x))
    assert_allclose(found.prediction_stderr, np.hypot(found.stderr, 0.2))


def test_an_implicit_model_predicts_the_column_that_is_absent():
    fit = xm.Model("a*x + b*y + c = 0", "a b c").fit(line_data(), {"x y": 0.2}, normalize="a b")
    a, b, c = fit.theta
    assert fit.predict({"x": 3.0})["y"].value == pytest.approx(-(c + 3 * a) / b)
    with pytest.raises(xm.ModelError, match="target="):
        fit.predict(line_data())


def test_one_step_and_forecast_match_sarimax_with_noise_and_gaps():
    y = noisy_ar2()
    fit, peer = xm.models.ar(2).fit({"y": y}, {"y": 0.6}, 1.0, fixed=AR2), sarimax(y)
    found, expected = fit.predict({"y": y})["y"], peer.get_prediction()
    assert np.isnan(found.value[:2]).all()
    assert_allclose(found.value[2:], expected.predicted_mean[2:], atol=1e-8)
    assert_allclose(found.prediction_stderr[2:], expected.se_mean[2:], rtol=1e-8)
    assert_allclose(found.stderr[2:] ** 2, expected.se_mean[2:] ** 2 - 0.36, rtol=1e-8)
    found, expected = fit.forecast(12)["y"], peer.get_forecast(12)
    assert_allclose(found.value, expected.predicted_mean, atol=1e-8)
    assert_allclose(np.transpose(found.conf_int(observation=True)), expected.conf_int(), atol=1e-7)


def test_k_steps_ahead_is_a_forecast_from_the_shortened_record():
    y = noisy_ar2()
    fit = xm.models.ar(2).fit({"y": y}, {"y": 0.6}, 1.0, fixed=AR2)
    found = fit.predict({"y": y}, horizon=4)["y"]
    assert np.isnan(found.value[:5]).all()
    for t in (6, 25, 63, 119):
        expected = sarimax(y[: t - 3]).get_forecast(4)
        assert found.value[t] == pytest.approx(expected.predicted_mean[-1])
        assert found.prediction_stderr[t] == pytest.approx(expected.se_mean[-1])


def test_a_latent_innovation_gives_the_forecast_of_an_arma():
    y = lfilter([1, 0.4], [1, -0.7], np.random.default_rng(3).normal(size=150))
    model = xm.Model(["y[t] = a*y[t-1] + e[t] + c*e[t-1]", "e[t] = 0"], "a c", latent="e")
    found = model.fit({"y": y}, None, {1: 1.0}, fixed={"a": 0.7, "c": 0.4}).forecast(5)["y"]
    expected = sm.tsa.SARIMAX(y, order=(1, 0, 1)).filter([0.7, 0.4, 1.0]).get_forecast(5)
    assert_allclose(found.value, expected.predicted_mean, rtol=1e-7)
    assert_allclose(found.stderr, expected.se_mean, rtol=1e-7)


def test_a_forecast_allows_for_the_parameters():
    y = lfilter([1], [1, -0.8], np.random.default_rng(4).normal(size=30))
    fit = xm.models.ar(1).fit({"y": y}, equation_sigma=1.0)
    a, k = fit.theta[0], np.arange(1, 7)
    variance = np.cumsum(a ** (2 * k - 2)) + (k * a ** (k - 1) * y[-1]) ** 2 / np.sum(y[:-1] ** 2)
    assert_allclose(fit.forecast(6)["y"].stderr, np.sqrt(variance), rtol=1e-6)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.integers(0, 999), st.floats(-1.1, 1.1), st.integers(1, 4), st.sampled_from([1e-9, 1, 1e9])
)
def test_noisy_inputs_and_gaps_match_dense_conditioning(seed, a, horizon, unit):
    rng, n = np.random.default_rng(seed), 14
    u, y = rng.normal(size=(2, n))
    y[3:][rng.random(n - 3) < 0.3] = np.nan
    data = {"u": u / unit, "y": y * unit}
    fit = xm.Model("y[t] = a*y[t-1] + b*u[t] + c*u[t-1]", "a b c").fit(
        data,
        {"u": 0.3 / unit, "y": 0.5 * unit},
        0.7 * unit,
        correlation={("u", "y"): 0.4},
        initial=0,
        fixed={"a": a, "b": unit**2, "c": -0.5 * unit**2},
    )
    found = fit.predict(data, horizon=horizon)["y"]
    response = np.linalg.inv(np.eye(n) - a * np.eye(n, k=-1))
    gain = response @ (np.eye(n) - 0.5 * np.eye(n, k=-1))
    true = 0.49 * response @ response.T + 0.09 * gain @ gain.T
    cross = true - 0.4 * 0.3 * 0.5 * gain
    measured = cross + cross.T - true + 0.25 * np.eye(n)
    for t in range(n):
        seen = np.isfinite(y) & (np.arange(n) <= t - horizon)
        weights = np.linalg.solve(measured[np.ix_(seen, seen)], cross[t, seen])
        assert found.value[t] / unit == pytest.approx(gain[t] @ u + weights @ (y - gain @ u)[seen])
        assert (found.stderr[t] / unit) ** 2 == pytest.approx(true[t, t] - weights @ cross[t, seen])


def test_a_free_run_uses_only_the_first_outputs_of_each_record():
    rng = np.random.default_rng(5)
    records = [dict(zip("uy", rng.normal(size=(2, n)), strict=True)) for n in (30, 20)]
    fit = xm.models.arx(1, 1).fit(records)
    (a, b), found = fit.theta, fit.predict(records, horizon=None)["y"]
    for record, value in zip(records, found.value, strict=True):
        expected, _ = lfilter([b], [1, -a], record["u"][:-1], zi=[a * record["y"][0]])
        assert_allclose(value, [np.nan, *expected], atol=1e-12)
    first = a * record["y"][-1] + b * record["u"][-1]
    assert fit.forecast(1)["y"].value == pytest.approx([first])
    assert fit.forecast(2, {"u": [3, 9]})["y"].value == pytest.approx([first, a * first + 3 * b])
    with pytest.raises(xm.DataError, match="future inputs"):
        fit.forecast(2)


def test_a_missing_input_blanks_only_the_prediction_that_needs_it():
    u, y = np.random.default_rng(6).normal(size=(2, 20))
    fit = xm.models.arx(1, 1).fit({"u": u, "y": y})
    u[7] = np.nan
    expected = np.r_[np.nan, fit.theta @ [y[:-1], u[:-1]]]
    assert_allclose(fit.predict({"u": u, "y": y})["y"].value, expected)


def test_a_nonlinear_recursion_is_iterated():
    model = xm.Model("y[t] = r*y[t-1]*(1 - y[t-1])", "r")
    y = model.simulate([3.2], 40, None, 0.01, initial=0.3, rng=0).data["y"]
    fit = model.fit({"y": y}, None, 0.01, fixed={"r": 3.2})
    once = 3.2 * y * (1 - y)
    found = fit.predict({"y": y}, horizon=2)["y"]
    assert_allclose(found.value[2:], (3.2 * once * (1 - once))[:-2])
    assert_allclose(found.stderr[2:], 0.01 * np.hypot(1, 3.2 * (1 - 2 * once[:-2])))
    assert_allclose(fit.forecast(2)["y"].value, [once[-1], 3.2 * once[-1] * (1 - once[-1])])


def test_a_complex_recursion_and_a_trend_continue():
    y = lfilter([1], [1, -0.9j], np.random.default_rng(7).normal(size=(50, 2)) @ [1, 1j])
    found = xm.models.ar(1).fit({"y": y}, None, 2.0, fixed={"a": 0.9j}).forecast(2)["y"]
    assert_allclose(found.value, [0.9j * y[-1], -0.81 * y[-1]])
    assert_allclose(found.stderr, [2, 2 * np.sqrt(1.81)])
    found = xm.Model("y[t] = a + b*t", "a b").fit({"y": y.real}).forecast(2)["y"]
    assert_allclose(found.value, np.polyval(np.polyfit(range(50), y.real, 1), [50, 51]))


def test_an_input_of_a_lagged_model_is_recovered_from_the_whole_record():
    model = xm.Model("y[t] = a*y[t-1] + b*u[t]", "a b")
    data = model.simulate([0.5, 2.0], {"u": np.sin(np.arange(30))}, None, 0.1, rng=0).data
    fit, y = model.fit(data), data["y"]
    expected = np.r_[np.nan, (y[1:] - fit.params["a"] * y[:-1]) / fit.params["b"]]
    assert_allclose(fit.predict({"y": y}, target="u")["u"].value, expected)


def test_a_prediction_is_frozen_and_pickles():
    found = pickle.loads(pickle.dumps(LINE.fit(line_data()).predict({"x": [1, 2]})))["y"]
    assert repr(found).startswith("<Prediction [2.9")
    with pytest.raises(ValueError, match="read-only"):
        LINE.fit(line_data()).predict({"x": [1, 2]})["y"].value[0] = 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict({"X": [1]}), "no column 'x'"),
        (lambda fit: fit.predict({"x": [1]}, target="z"), "not a variable"),
        (lambda fit: fit.predict({"x": [1]}, target="x"), "nothing to predict x from"),
        (lambda fit: fit.predict({"x": [1]}, horizon=0), "horizon must be a whole number"),
        (lambda fit: fit.predict({"x": [1j]}), "was real in the fit"),
        (lambda fit: fit.predict({"x": [1]}, sigma={"x": -1}), "negative"),
        (lambda fit: fit.predict({"x": [1]}, sigma={"x": xm.ESTIMATE}), "must be known"),
        (lambda fit: fit.forecast(3), "Use predict"),
        (lambda fit: fit.forecast(2.5), "steps must be a whole number"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(xm.XLSError, match=message):
        call(LINE.fit(line_data()))


def test_two_equations_with_correlated_errors_forecast_as_a_vector_autoregression():
    model = xm.Model(["x[t] = a*x[t-1] + b*y[t-1]", "y[t] = c*y[t-1] + x[t]"], "a b c")
    errors = {"equation_sigma": {0: 1.0, 1: 2.0}, "correlation": {(0, 1): 0.5}}
    data = model.simulate([0.5, -0.2, 0.3], 30, **errors, rng=0).data
    found = model.fit(data, **errors, fixed={"a b c": [0.5, -0.2, 0.3]}).forecast(2)
    present = np.array([[1, 0], [1, 1]])
    A, Q = present @ [[0.5, -0.2], [0, 0.3]], present @ [[1, 1], [1, 4]] @ present.T
    assert_allclose([found[n].value[1] for n in "xy"], A @ A @ [data[n][-1] for n in "xy"])
    assert_allclose([found[n].stderr[1] ** 2 for n in "xy"], np.diag(Q + A @ Q @ A.T))


@pytest.mark.parametrize("horizon", [1, 3, None])
@pytest.mark.parametrize("sigma", [None, {"u": 1e-6}])
def test_an_impossible_input_costs_only_the_rows_that_read_it(horizon, sigma):
    rng = np.random.default_rng(0)
    u, y, z = rng.uniform(1, 2, (3, 30))
    equations = ["y[t] = a*y[t-1] + b*sqrt(u[t-1])", "z[t] = a*z[t-1] + b*u[t-1]"]
    data = {"y": y, "z": z, "u": u}
    fit = xm.Model(equations, parameters="a b").fit(data, sigma, equation_sigma=0.3)
    (a, b), spoilt = fit.theta, np.where(np.arange(30) == 10, -1, u)
    found = fit.predict(data | {"u": spoilt}, horizon=horizon)
    lost = np.flatnonzero(np.isnan(found["y"].value[5:])) + 5
    assert list(lost) == list(range(11, 11 + (horizon or 1)))
    assert np.isfinite(found["z"].value[5:]).all() and np.isfinite(found["y"].stderr[15:]).all()
    after = fit.predict({name: column[11:] for name, column in data.items()}, horizon=horizon)
    np.testing.assert_allclose(found["y"].value[15:], after["y"].value[4:], rtol=1e-6)
    if horizon == 1:
        np.testing.assert_allclose(found["y"].value[12:], (a * y + b * u**0.5)[11:-1], rtol=1e-6)


def test_an_impossible_input_costs_one_row_of_another_input():
    u, y, w = np.random.default_rng(0).uniform(1, 2, (3, 30))
    model = xm.Model("y[t] = a*y[t-1] + b*sqrt(u[t-1]) + c*w[t]", parameters="a b c")
    fit = model.fit({"y": y, "u": u, "w": w})
    (a, b, c), is_spoilt = fit.theta, np.arange(30) == 10
    found = fit.predict({"y": y, "u": np.where(is_spoilt, -1, u)}, target="w")["w"]
    right = (y[1:] - np.where(is_spoilt, np.nan, a * y + b * u**0.5)[:-1]) / c
    np.testing.assert_allclose(found.value, np.r_[np.nan, right])
