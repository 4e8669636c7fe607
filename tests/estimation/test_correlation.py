"""Correlations that are estimated."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.sandbox.regression.gmm import IV2SLS

import xlsmodel as xm

INSTRUMENTED = xm.Model("y = a + b*x; x = p + q*z", "a b p q")
VAR = xm.Model(
    [
        f"y{i}[t] = c[{i}] + " + " + ".join(f"A[{i}, {j}]*y{j}[t-1]" for j in range(3))
        for i in range(3)
    ],
    "c A",
)


def confounded(seed, n=1000, share=1.0):
    z, hidden, v, e = np.random.default_rng(seed).normal(size=(4, n))
    x = z + hidden + v
    return {"z": z, "x": x, "y": 1 + 2 * x + 2 * share * hidden + e}


def growth():
    levels = sm.datasets.macrodata.load_pandas().data[["realgdp", "realcons", "realinv"]]
    return 100 * np.diff(np.log(levels.to_numpy()), axis=0)


def test_an_instrument_gives_two_stage_least_squares():
    data = confounded(0)
    fit = INSTRUMENTED.fit(data)
    peer = IV2SLS(data["y"], sm.add_constant(data["x"]), sm.add_constant(data["z"])).fit()
    assert fit.theta[:2] == pytest.approx(peer.params, rel=1e-6)
    assert [fit.stderr["a"], fit.stderr["b"]] == pytest.approx(peer.bse, rel=0.005)
    assert "error correlation (y, x)" in fit.summary()


def test_errors_stay_independent_if_they_are_described():
    data = confounded(0)
    fit = INSTRUMENTED.fit(data, equation_sigma=xm.ESTIMATE)
    assert not fit.correlation
    assert fit.params["b"] == pytest.approx(np.polyfit(data["x"], data["y"], 1)[0])


def test_a_correlation_too_weak_for_a_test_does_not_spoil_the_interval():
    tables = [confounded(seed, 200, 0.15) for seed in range(400)]
    low, high = INSTRUMENTED.fit_many(tables, progress=False).conf_int()["b"]
    assert np.mean((low < 2) & (high > 2)) == pytest.approx(0.95, abs=0.03)


def test_a_vector_autoregression_is_that_of_statsmodels():
    peer = sm.tsa.VAR(series := growth()).fit(1)
    fit = VAR.fit({f"y{i}": series[:, i] for i in range(3)})
    assert fit.loglike == pytest.approx(peer.llf, abs=1e-5)
    assert fit.theta == pytest.approx(np.r_[peer.intercept, peer.coefs.ravel()], rel=1e-6)
    assert np.sqrt(np.diag(fit.cov))[3:] == pytest.approx(peer.stderr[1:].T.ravel(), rel=1e-4)
    assert [*fit.equation_sigma.values()] == pytest.approx(np.diag(peer.sigma_u) ** 0.5, rel=1e-5)
    rho = peer.resid_corr[0, 2]
    assert fit.correlation[0, 2] == pytest.approx(rho, rel=1e-5)
    assert fit.correlation_stderr[0, 2] == pytest.approx(
        (1 - rho**2) / peer.df_resid**0.5, rel=0.01
    )
    # A forecast's error at the second step holds the correlations, and then that of θ too.
    least = np.diag(peer.mse(2)[1]) ** 0.5
    ahead = [each.stderr[1] for each in fit.forecast(2).values()]
    assert ahead == pytest.approx(least, rel=0.01)


@pytest.mark.parametrize("solver", ["newton", "acm", "cvxpy"])
def test_seemingly_unrelated_regressions_with_one_pair_named(solver):
    rng = np.random.default_rng(0)
    (u, v, w), rho = rng.normal(size=(3, 300)), 0.7
    errors = rng.multivariate_normal([0, 0, 0], [[1, rho, 0], [rho, 1, 0], [0, 0, 1]], 300).T
    data = {"u": u, "v": v, "w": w} | dict(
        zip("xyz", errors + np.array([u, 2 * v, 3 * w]), strict=True)
    )
    model = xm.Model("x = a*u; y = b*v; z = c*w", "a b c")
    fit = model.fit(data, correlation={(0, 1): xm.ESTIMATE}, solver=solver)
    assert [*fit.correlation] == [(0, 1)]
    assert fit.correlation[0, 1] == pytest.approx(rho, abs=0.07)
    (s, t, _), found = fit.equation_sigma.values(), fit.correlation[0, 1]
    covariance = np.kron([[s * s, found * s * t], [found * s * t, t * t]], np.eye(300))
    design = np.c_[np.r_[u, 0 * u], np.r_[0 * v, v]]
    peer = sm.GLS(np.r_[data["x"], data["y"]], design, covariance).fit()
    assert fit.theta[:2] == pytest.approx(peer.params, rel=1e-4)


def test_readings_with_given_sigmas_gaps_and_unequal_lags():
    rng, n = np.random.default_rng(0), 4000
    errors = rng.multivariate_normal([0, 0], [[1, -0.6], [-0.6, 1]], n)
    x, y = errors.T.copy()
    for t in range(2, n):
        x[t], y[t] = x[t] + 0.5 * x[t - 2], y[t] + 0.7 * y[t - 1]
    data = {"x": np.where(rng.random(n) < 0.2, np.nan, x), "y": rng.normal(y, 0.5)}
    model = xm.Model("x[t] = a*x[t-2]; y[t] = b*y[t-1]", "a b")
    fit = model.fit(data, {"y": 0.5}, {0: 1.0, 1: xm.ESTIMATE}, correlation=xm.ESTIMATE)
    assert fit.correlation[0, 1] == pytest.approx(-0.6, abs=3 * fit.correlation_stderr[0, 1])
    assert fit.theta == pytest.approx([0.5, 0.7], abs=0.03)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-1e4, 1e4))
def test_units_and_offsets(log_x, log_y, offset):
    data, ux, uy = confounded(0, 200), 10**log_x, 10**log_y
    fit = INSTRUMENTED.fit(data)
    other = INSTRUMENTED.fit(data | {"x": ux * (data["x"] + offset), "y": uy * data["y"]})
    assert other.params["b"] * ux / uy == pytest.approx(fit.params["b"], rel=1e-5)
    assert other.correlation[0, 1] == pytest.approx(fit.correlation[0, 1], rel=1e-5)
    assert other.cost == pytest.approx(400, rel=1e-5)


def test_a_batch_in_which_only_some_have_an_instrument():
    tables = [confounded(seed, 300) for seed in range(4)]
    for table in tables[::2]:
        table["z"] = table["z"][::-1]
    fits = INSTRUMENTED.fit_many(tables, progress=False)
    assert [*fits.criterion] == ["ls", "ml", "ls", "ml"]
    assert fits.params["b"] == pytest.approx([INSTRUMENTED.fit(t).params["b"] for t in tables])


def test_a_true_constraint_keeps_the_correlation():
    data = confounded(0)
    fit = INSTRUMENTED.fit(data, constraints="b + q == 3")
    substituted = xm.Model("y = a + b*x; x = p + (3 - b)*z", "a b p").fit(data)
    assert fit.params["b"] == pytest.approx(substituted.params["b"], rel=1e-4)
    assert fit.params["b"] == pytest.approx(2, abs=0.07)


def test_a_blank_row_changes_nothing():
    data = confounded(0, 200)
    fit = INSTRUMENTED.fit({name: np.r_[values, np.nan] for name, values in data.items()})
    assert dict(fit.stderr) == pytest.approx(dict(INSTRUMENTED.fit(data).stderr), rel=1e-5)


def test_a_loss_cannot_allow_for_it_and_says_so():
    summary = INSTRUMENTED.fit(confounded(0), equation_loss=xm.Huber()).summary()
    assert "Biased: the errors of the equations are correlated" in summary


def test_the_bootstrap_draws_correlated_errors():
    fit = INSTRUMENTED.fit(confounded(0))
    ends = fit.conf_int(0.68, "bootstrap", runs=100)["b"]
    assert ends == pytest.approx(fit.conf_int(0.68)["b"], abs=0.4 * fit.stderr["b"])


@pytest.mark.parametrize(
    ("text", "options", "error", "words"),
    [
        ("y = a + b*x + q*z; x = p + z", {}, xm.IdentifiabilityError, "instrument"),
        ("y = a + b*x + p*z + q*z**2", {}, xm.ModelError, "several equations"),
        ("y = a + b*x; x = p + q*z", {"equation_loss": xm.Huber()}, xm.ModelError, "under a loss"),
        ("y = a + b*x; x = p + q*z", {"equation_sigma": {0: 1}}, xm.ModelError, "equation 1"),
    ],
)
def test_refusals(text, options, error, words):
    with pytest.raises(error, match=words):
        xm.Model(text, "a b p q").fit(confounded(0), correlation=xm.ESTIMATE, **options)


@pytest.mark.parametrize("seed", range(4))
def test_the_best_covariance_may_be_singular(seed):
    """Beside given sigmas, the restricted likelihood clips the eigenvalues of the excess."""
    rng = np.random.default_rng(seed)
    x, shared = rng.normal(size=(2, 200))
    data = {"x": x, "y": rng.normal(1 + 2 * x + 0.3 * shared, 0.8), "w": rng.normal(x + shared)}
    fit = xm.Model("y = a + b*x; w = c + d*x", "a b c d").fit(
        data, {"y": 1.0, "w": 1.0}, equation_sigma=xm.ESTIMATE, correlation=xm.ESTIMATE
    )
    peers = [sm.OLS(data[name], sm.add_constant(x)).fit() for name in "yw"]
    excess, axes = np.linalg.eigh(np.cov([peer.resid for peer in peers], ddof=2) - np.eye(2))
    assert excess[0] < 0
    (s, t), rho = fit.equation_sigma.values(), fit.correlation[0, 1]
    found = np.array([[s * s, rho * s * t], [rho * s * t, t * t]])
    assert found == pytest.approx(axes * excess.clip(0) @ axes.T, abs=0.02)
    assert fit.theta == pytest.approx(np.ravel([peer.params for peer in peers]), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_sensors_of_a_factor_stay_independent_by_default(seed):
    from sklearn.decomposition import FactorAnalysis

    rng = np.random.default_rng(seed)
    y = rng.normal(rng.normal(size=(500, 1)) * [1, 0.8, -0.6, 1.5], 1.0)
    y -= y.mean(0)
    model = xm.Model("y = load*f; f = 0", "load", latent="f", shapes={"y": 4, "load": 4})
    fit = model.fit({"y": y}, fixed={"load[0]": 1})
    (theirs,) = FactorAnalysis(1, tol=1e-10, svd_method="lapack").fit(y).components_
    assert np.allclose(fit.params["load"], theirs / theirs[0], rtol=1e-3)
    assert not fit.correlation


def test_a_correlation_on_a_ridge_is_not_taken_up_by_chance():
    chain = xm.Model("y = a + b*x; x = p", "a b p")
    table = chain.simulate([1, 2, 1], 1000, equation_sigma=0.7, rng=5).data
    is_lost = np.random.default_rng(5).random(1000) < 0.05
    fit = chain.fit(table | {"y": np.where(is_lost, np.nan, table["y"])})
    assert not fit.correlation
    assert np.allclose(fit.theta[1::-1], np.polyfit(table["x"][~is_lost], table["y"][~is_lost], 1))


def test_a_dynamic_factor_is_independent_of_its_sensors_by_default():
    from statsmodels.tsa.api import DynamicFactor

    shapes = {"y": 3, "load": 3}
    model = xm.Model("y[t] = load*f[t]; f[t] = a*f[t-1]", "load a", latent="f", shapes=shapes)
    table = model.simulate({"load": [1, 0.8, -0.6], "a": 0.8}, 100, equation_sigma=0.7, rng=0).data
    fit = model.fit(table, fixed={"load[0]": 1}, initial="stationary")
    assert fit.aic == pytest.approx(DynamicFactor(table["y"], 1, 1).fit(disp=0).aic, abs=1e-2)


def test_independent_regressions_gain_no_correlation():
    x = np.arange(40.0)
    model = xm.Model("y = b*x", "b", shapes={"y": 2, "b": 2})
    y = np.random.default_rng(0).normal(x[:, None], size=(40, 2))
    assert not model.fit({"x": x, "y": y}).correlation
