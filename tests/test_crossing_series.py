"""Hidden states and noise terms of time series, crossed with transformations, gaps and units."""

import numpy as np
import pytest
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
