"""Ranking models, against statsmodels and under changes of units."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import xlsmodel as xm

RNG = np.random.default_rng(0)
Y = lfilter([1], [1, -1.2, 0.5], RNG.normal(size=300))
NOISY = Y + RNG.normal(0, 0.4, 300)
ORDERS = {p: xm.models.ar(p) for p in (1, 2, 3, 4)}
X, Z, E = RNG.normal(size=(3, 60))
REGRESSIONS = [xm.Model("y = a + b*x", "a b"), xm.Model("y = a + b*x + c*z", "a b c")]


def test_autoregressions_match_statsmodels_with_its_first_rows_held_back():
    found = xm.compare(ORDERS, {"y": Y})
    assert (found.best, found.rows) == (2, 296)
    for p in ORDERS:
        peer = sm.tsa.AutoReg(Y, p, trend="n", hold_back=4).fit()
        assert (found.aic[p], found.bic[p]) == pytest.approx((peer.aic, peer.bic))
        assert_allclose(found.fits[p].theta, peer.params)


def test_noisy_autoregressions_have_the_likelihood_of_the_shared_samples():
    found = xm.compare(ORDERS, {"y": NOISY}, {"y": 0.4}, 1.0)
    for p, fit in found.fits.items():
        model = sm.tsa.SARIMAX(NOISY[4 - p :], order=(p, 0, 0), measurement_error=True)
        model.ssm.initialize("diffuse")
        shared = model.filter([*fit.theta, 0.16, 1.0]).llf_obs[p:]
        assert found.aic[p] == pytest.approx(2 * p - 2 * shared.sum())


@pytest.mark.parametrize("sigma", [0.0, 0.4])
def test_units_do_not_change_the_differences(sigma):
    y = (NOISY if sigma else Y).copy()
    y[[0, 2, 50, 51, 299]] = np.nan
    models = {0: xm.Model("y = a", "a"), 1: ORDERS[1], 2: ORDERS[2], 3: ORDERS[3]}
    found = [
        xm.compare(models, [{"y": y * unit}, {"y": y[100:] * unit}], {"y": sigma * unit}, unit)
        for unit in (1e-6, 1e6)
    ]
    assert found[0].best == found[1].best == 2
    assert_allclose(*(np.diff([*own.bic.values()]) for own in found), rtol=1e-6)


def test_a_gap_in_one_regressor_drops_its_row_for_all():
    z, y = np.where(np.arange(60) % 7, Z, np.nan), 1 + 2 * X + E
    found, kept = xm.compare(REGRESSIONS, {"x": X, "y": y, "z": z}, by="aic"), np.isfinite(z)
    for position, columns in enumerate([X, np.c_[X, z]]):
        peer = sm.OLS(y[kept], sm.add_constant(columns[kept])).fit()
        assert found.aic[position] == pytest.approx(peer.aic + 2)  # it does not count the sigma


def test_noisy_inputs_are_ranked_by_cost_and_may_be_known_to_one_model():
    data = {"x": X, "y": 1 + 2 * X + Z + 0.3 * E, "z": Z}
    found = xm.compare(REGRESSIONS, data, {("x", "z"): 0.1, "y": 0.3}, start={"c": 1})
    (a, b), misses = found.fits[0].theta, data["y"]
    assert (found.best, found.measure) == (1, "cost")
    assert found.aic[0] == pytest.approx(
        np.sum((misses - a - b * X) ** 2) / (0.09 + 0.01 * b**2) + 4
    )


def test_the_table_is_in_order_and_escaped():
    found = xm.compare({"<b>": ORDERS[1], "two": ORDERS[2]}, {"y": Y})
    title, header, first, second = repr(found).splitlines()
    assert title == "Ranked by BIC, from -2 log-likelihood on 298 shared rows"
    assert header.split() == ["model", "unknowns", "AIC", "BIC", "dBIC"]
    assert (first.split()[:2], first.split()[-1], second.split()[0]) == (
        ["two", "3"],
        "0.00",
        "<b>",
    )
    assert "&lt;b&gt;" in found._repr_html_()


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "models must be"),
        (REGRESSIONS, {"by": "r2"}, "by is"),
        (REGRESSIONS, {"sigmas": {}}, "Did you mean 'sigma'"),
        (REGRESSIONS, {"sigma": {"w": 1}}, "model 0: sigma names 'w'"),
        ([REGRESSIONS[0], xm.Model("x = a*y", "a")], {}, "different variables"),
        (REGRESSIONS, {"sigma": {"x": 0.1}, "equation_sigma": xm.ESTIMATE}, "no likelihood"),
    ],
)
def test_what_cannot_be_ranked_is_refused(models, options, message):
    with pytest.raises(xm.ModelError, match=message):
        xm.compare(models, {"x": X, "y": X + E, "z": Z}, **options)
