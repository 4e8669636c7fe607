"""The stories of groups and noise terms, against their truth and statsmodels."""

import numpy as np
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.sarimax import SARIMAX


def check_global_fit(namespace):
    fit, spectrum = namespace["fit"], namespace["spectrum"]
    for name in ("fast", "slow"):
        assert abs(fit.params[name] - namespace["true"][name]) < 3 * fit.stderr[name]
        assert fit.stderr[name] < np.nanmedian(namespace["alone"].stderr[name]) / 3
    assert (abs(spectrum.value - namespace["share"]) < 3 * spectrum.stderr).all()


def check_population_model(namespace):
    fit = namespace["fit"]
    for name, value in namespace["true"].items():
        assert abs(fit.params[name] - value) < 3 * fit.stderr[name]
    for name, value in namespace["spread"].items():
        assert abs(fit.sigma[name] - value) < 3 * fit.sigma_stderr[name]
    known, new = namespace["troughs"].stderr / namespace["troughs"].value
    assert known < new / 3


def check_seasonal_arma(namespace):
    orders = {"order": (0, 1, 1), "seasonal_order": (0, 1, 1, 12)}
    peer = SARIMAX(namespace["past"]["y"], **orders, use_exact_diffuse=True).fit(disp=False)
    assert_allclose(namespace["fit"].theta, peer.params[:2], atol=1e-3)
    assert_allclose(namespace["ahead"]["y"].value, peer.forecast(24), atol=0.02)
