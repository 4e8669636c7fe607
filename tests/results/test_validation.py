"""The score of new data, against closed forms and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.signal import lfilter

import xlsmodel as xm

X = np.linspace(0, 10, 30)
OLD, NEW = ({"x": X, "y": 1 + 2 * X + e} for e in np.random.default_rng(0).normal(size=(2, 30)))


def test_a_regression_is_scored_by_its_residuals():
    peer = sm.OLS(OLD["y"], sm.add_constant(X)).fit()
    misses = NEW["y"] - peer.fittedvalues
    found, cost = xm.models.line().fit(OLD).score(NEW), np.sum(misses**2) / peer.scale
    assert (found.cost, found.dof, found.mswd) == pytest.approx((cost, 30, cost / 30))
    assert found.pvalue == pytest.approx(stats.f.sf(cost / 30, 30, 28))
    assert found.loglike == pytest.approx(stats.norm.logpdf(misses, 0, peer.scale**0.5).sum())
    assert found.rmse["y"] == pytest.approx(np.sqrt(np.mean(misses**2)))
    assert found.explained["y"] == pytest.approx(1 - np.mean(misses**2) / NEW["y"].var())
    assert f"{found.explained['y']:.1%} of variance" in repr(found)


@pytest.mark.parametrize("absolute", [True, False])
def test_noisy_inputs_take_their_sigma_from_the_new_table(absolute):
    sigma = {"x": "sx", "y": 1.0}
    fit = xm.models.line().fit(OLD | {"sx": 0.1 + X / 50}, sigma, absolute_sigma=absolute)
    (a, b), found = fit.theta, fit.score(NEW | {"sx": 0.5 - X / 50})
    cost = np.sum((NEW["y"] - a - b * X) ** 2 / (1 + (b * (0.5 - X / 50)) ** 2))
    assert found.cost == pytest.approx(cost if absolute else cost / fit.mswd)
    assert found.loglike is None
    with pytest.raises(xm.DataError, match="sigma of x varied"):
        fit.score(NEW)


def test_a_noisy_recursion_is_scored_by_its_innovations():
    rng = np.random.default_rng(1)
    old, new = lfilter([1], [1, -0.8], rng.normal(size=(2, 100))) + rng.normal(0, 0.5, (2, 100))
    new[40] = np.nan
    fit = xm.models.ar(1).fit({"y": old}, {"y": 0.5}, 1.0)
    model = sm.tsa.SARIMAX(new, order=(1, 0, 0), measurement_error=True, use_exact_diffuse=True)
    model.ssm.initialize("diffuse")
    peer, found = model.filter([*fit.theta, 0.25, 1.0]), fit.score({"y": new})
    misses = peer.forecasts_error[0, 1:]
    cost = np.nansum(misses**2 / peer.forecasts_error_cov[0, 0, 1:])
    assert (found.cost, found.dof, found.loglike) == pytest.approx((cost, 98, peer.llf))
    assert found.pvalue == pytest.approx(stats.chi2.sf(cost, 98))
    assert found.rmse["y"] == pytest.approx(np.sqrt(np.nanmean(misses**2)))


def test_an_implicit_model_has_a_cost_and_no_prediction():
    circle = xm.Model("x**2 + y**2 = r**2", "r")
    fit = circle.fit({"x": 2 * np.cos(X), "y": 2 * np.sin(X)}, {"x y": 0.1}, start={"r": 1})
    found = fit.score({"x": [2.2, 0], "y": [0, 1.9]})
    assert (found.cost, found.dof, found.rmse) == (pytest.approx(5), 2, {})
