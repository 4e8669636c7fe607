"""The likelihood of a recursion whose first entries are latent or missing."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, signal, stats

import xlsmodel as xm

STATE = xm.Model("s[t] = a*s[t-1] + b*s[t-2]; y = s", "a b", latent="s")


def recursion(a, n, seed, sigma=0.0):
    rng = np.random.default_rng(seed)
    true = signal.lfilter([1], [1, *-np.array(a)], rng.normal(size=n + 200))[200:]
    return true + sigma * rng.normal(size=n)


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e3])
def test_the_likelihood_of_a_scaled_state_is_that_of_the_rest_given_the_first(unit):
    y = unit * recursion([0.8], 60, 0, sigma=1.0)
    model = xm.Model("s[t] = a*s[t-1]; y = b*s", "a b", latent="s")
    fit = model.fit({"y": y}, {"y": unit}, {0: 1.0})
    a, b = fit.theta
    differences = (np.eye(60) - a * np.eye(60, k=-1))[1:]
    law = stats.multivariate_normal(cov=b**2 * np.eye(59) + unit**2 * differences @ differences.T)
    assert fit.loglike == pytest.approx(law.logpdf(differences @ y) - np.log(2 * np.pi) / 2)


def test_a_weak_state_is_not_pulled_to_nothing():
    data = {"y": 0.6 * recursion([0.8], 60, 16, sigma=1 / 0.6)}
    loaded = xm.Model("s[t] = a*s[t-1]; y = b*s", "a b", latent="s").fit(data, {"y": 1}, {0: 1})
    direct = xm.models.ar(1).fit(data, {"y": 1}, xm.ESTIMATE)
    assert loaded.loglike == pytest.approx(direct.loglike)
    assert abs(loaded.params["b"]) == pytest.approx(direct.equation_sigma[0], rel=1e-5)


@pytest.mark.parametrize("missing", [[0], [0, 1, 2], [1], [0, 2, 3]])
def test_a_latent_recursion_starts_at_its_first_reading(missing):
    y = recursion([0.6, 0.2], 150, 0, sigma=0.5)
    y[missing] = np.nan
    later = xm.models.ar(2).fit({"y": y[np.isnan(y).argmin() :]}, {"y": 0.5}, xm.ESTIMATE)
    fit = STATE.fit({"y": y}, {"y": 0.5}, {0: xm.ESTIMATE})
    assert fit.theta == pytest.approx(later.theta, rel=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_one_early_gap_does_not_collapse_the_higher_lags(seed):
    y = recursion([0.5, 0.2, -0.2, 0.1], 200, seed)
    y[2] = np.nan
    rows = np.column_stack([y[4 - lag : 200 - lag] for lag in range(5)])
    rows, spread = np.nan_to_num(rows, nan=y[1]), np.nanmean(np.diff(y) ** 2)

    def deviance(phi):
        reach, misfit = np.r_[phi[1:4], np.zeros(193)], rows @ np.r_[1, -phi[:4]]
        variance = np.exp(phi[4])
        along = variance + spread * reach @ reach
        squares = (misfit @ misfit - spread * (reach @ misfit) ** 2 / along) / variance
        return squares + 195 * phi[4] + np.log(along)

    expected = optimize.minimize(deviance, [0.5, 0.2, -0.2, 0.1, 0], jac="3-point").x[:4]
    assert xm.models.ar(4).fit({"y": y}).theta == pytest.approx(expected, abs=1e-6)


def test_a_record_with_no_complete_stretch():
    y = recursion([0.5, 0.2, -0.3], 900, 0)
    y[2::3] = np.nan
    expected = sm.tsa.SARIMAX(y, order=(3, 0, 0)).fit([0.5, 0.2, -0.3, 1], disp=False)
    fit = xm.models.ar(3).fit({"y": y})
    assert (np.abs(fit.theta - expected.params[:3]) < 0.3 * expected.bse[:3]).all()


def test_a_trend_keeps_its_first_measurements():
    y = np.cumsum(np.cumsum(np.random.default_rng(0).normal(size=60))) + recursion([0], 60, 1)
    y[[0, 2, 3]] = np.nan
    model = xm.Model("m[t] = m[t-1] + v[t-1]; v[t] = v[t-1]; y = m", latent="m v")
    theirs = sm.tsa.UnobservedComponents(y, "lltrend", use_exact_diffuse=True)
    fit = model.fit({"y": y}, {"y": 1.0}, {0: 0.5, 1: 1.0})
    assert fit.loglike == pytest.approx(theirs.loglike([1.0, 0.25, 1.0]))


def test_two_sensors_in_any_units_and_in_a_batch():
    model = xm.Model("s[t] = a*s[t-1]; y = b*s; z = c*s", "a b c", latent="s")
    errors = {"y": 0.5, "z": 0.5}, {0: 1.0}
    tables = [model.simulate([0.7, 1, 2], 80, *errors, rng=seed).data for seed in range(3)]
    tables = [{name: table[name].copy() for name in "yz"} for table in tables]
    tables[1]["y"][:3] = tables[2]["z"][0] = np.nan
    many = model.fit_many(tables, *errors, progress=False)
    for member, table in enumerate(tables):
        fit = model.fit({**table, "z": 1e6 * table["z"]}, {"y": 0.5, "z": 5e5}, {0: 1.0})
        found = [abs(many.params[name][member]) for name in "abc"]
        assert np.abs(fit.theta) / [1, 1, 1e6] == pytest.approx(found, rel=1e-6)


def test_each_record_has_its_own_opening():
    records = [{"y": recursion([0.8], 80, seed, sigma=1.0)} for seed in range(3)]
    records[1]["y"][0] = np.nan
    loaded = xm.Model("s[t] = a*s[t-1]; y = b*s", "a b", latent="s").fit(records, {"y": 1}, {0: 1})
    direct = xm.models.ar(1).fit(records, {"y": 1}, xm.ESTIMATE)
    assert loaded.params["a"] == pytest.approx(direct.params["a[1]"], rel=1e-6)


@pytest.mark.parametrize("missing", [[], [1, 40]])
def test_latent_recursions_rank_as_measured_ones_do(missing):
    y = recursion([0.8], 150, 0, sigma=0.7)
    y[missing] = np.nan
    first = xm.Model("s[t] = a*s[t-1]; y = b*s", "a b", latent="s")
    rankings = [
        xm.compare(models, {"y": y}, {"y": 0.7}, {0: xm.ESTIMATE}, **options)
        for models, options in [
            ([first, xm.models.ar(2)], {"fixed": {"b": 5.0}}),
            ([xm.models.ar(1), STATE], {}),
            ([xm.models.ar(1), xm.models.ar(2)], {}),
        ]
    ]
    for ranking in rankings[:2]:
        assert dict(ranking.bic) == pytest.approx(dict(rankings[2].bic))


def test_two_poles_that_meet_are_named():
    rng = np.random.default_rng(2)
    u = rng.normal(size=200)
    x = signal.lfilter([0, 1], [1, -0.8], u + rng.normal(0, 0.3, 200))
    y = signal.lfilter([0, 0.3], [1, -0.5], x) + rng.normal(0, 0.2, 200)
    model = xm.Model("x[t] = a*x[t-1] + u[t-1]; y[t] = b*y[t-1] + k*x[t-1]", "a b k", latent="x")
    with pytest.raises(xm.XLSError, match="a and b"):
        model.fit({"u": u, "y": y}, {"y": 0.2}, {0: xm.ESTIMATE})
