"""The criteria beyond XLS, against dense formulas and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, signal

import xlsmodel as xm
from tests import oracle

ESTIMATE = xm.ESTIMATE
ARX = xm.Model("y[t] = a1*y[t-1] + a2*y[t-2] + b1*u[t-1] + b2*u[t-2]", parameters="a1 a2 b1 b2")


def noisy_ar(a, n, seed, sigma=1.0, missing=0.0):
    rng = np.random.default_rng(seed)
    y = signal.lfilter([1], [1, *-np.array(a)], rng.normal(size=n)) + sigma * rng.normal(size=n)
    y[len(a) : -1][rng.random(n - len(a) - 1) < missing] = np.nan
    return {"y": y}


def noisy_arx(n, seed):
    rng = np.random.default_rng(seed)
    u = signal.lfilter([1], [1, -0.5], rng.normal(size=n))
    drive = signal.lfilter([0, 1, 0.5], [1], u) + 0.5 * rng.normal(size=n)
    y = signal.lfilter([1], [1, -1.5, 0.7], drive)
    return {"y": y + rng.normal(size=n), "u": u + 0.4 * rng.normal(size=n)}


def hessian(function, point, step=1e-4):
    steps = step * np.eye(len(point))
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    sums = [
        [sum(sign * function(point + i * a + j * b) for i, j, sign in corners) for a in steps]
        for b in steps
    ]
    return np.array(sums) / (4 * step**2)


@pytest.mark.parametrize("missing", [0.0, 0.25])
def test_ml_maximises_the_dense_likelihood(missing):
    data = noisy_ar([1.2, -0.6], 120, 0, missing=missing)
    fit = xm.models.ar(2).fit(data, {"y": ESTIMATE}, ESTIMATE)
    assert fit.criterion == "ml"

    def negative(point):
        return -oracle.loglike(point[:2], data["y"], point[2], point[3])

    box = [(0.5, 1.4), (-0.9, -0.45), (0.1, 3), (0.1, 3)]
    best = optimize.minimize(negative, [1.2, -0.6, 1, 1], jac="3-point", bounds=box, tol=1e-14)
    found = [*fit.theta, fit.sigma["y"], fit.equation_sigma[0]]
    assert found == pytest.approx(best.x, rel=1e-5)
    assert fit.loglike == pytest.approx(-best.fun, abs=1e-7)
    errors = [*fit.stderr.values(), fit.sigma_stderr["y"], fit.equation_sigma_stderr[0]]
    assert errors == pytest.approx(
        np.sqrt(np.diag(np.linalg.inv(hessian(negative, best.x)))), rel=1e-3
    )


@pytest.mark.parametrize(("n", "missing"), [(400, 0.2), (20_000, 0.0)])
def test_ml_has_the_likelihood_of_statsmodels(n, missing):
    data = noisy_ar([1.2, -0.6], n, 1, missing=missing)
    fit = xm.models.ar(2).fit(data, {"y": ESTIMATE}, ESTIMATE)
    peer = sm.tsa.SARIMAX(
        data["y"], order=(2, 0, 0), measurement_error=True, enforce_stationarity=False,
        use_exact_diffuse=True, loglikelihood_burn=0, tolerance=0,
    )  # fmt: skip

    found = np.array([*fit.theta, fit.sigma["y"] ** 2, fit.equation_sigma[0] ** 2])
    assert fit.loglike == pytest.approx(peer.loglike(found), abs=1e-5)
    slopes = [
        (peer.loglike(found + step) - peer.loglike(found - step)) / 2e-5
        for step in 1e-5 * np.eye(4)
    ]
    assert np.abs(slopes).max() < 1e-5 * n


def test_an_arma_with_a_latent_innovation_matches_statsmodels():
    y = signal.lfilter([1, 0.5], [1, -0.7], np.random.default_rng(2).normal(size=3000))
    arma = xm.Model(["y[t] = a*y[t-1] + e[t] + c*e[t-1]", "e[t] = 0"], "a c", latent="e")
    fit = arma.fit({"y": y}, equation_sigma={1: ESTIMATE})
    peer = sm.tsa.ARIMA(y, order=(1, 0, 1), trend="n").fit(cov_type="oim")
    assert fit.criterion == "ml"
    assert [*fit.theta, fit.equation_sigma[1] ** 2] == pytest.approx(peer.params, abs=2e-3)
    assert list(fit.stderr.values()) == pytest.approx(peer.bse[:2], rel=0.03)


def test_a_record_that_begins_with_a_gap_keeps_a_bounded_likelihood():
    data = noisy_ar([1.2, -0.6], 200, 3)
    gapped = {"y": np.r_[np.nan, np.nan, data["y"]]}
    fits = [xm.models.ar(2).fit(each, {"y": 1.0}, 1.0) for each in (data, gapped)]
    assert fits[1].theta == pytest.approx(fits[0].theta, rel=1e-8)
    assert np.isfinite(fits[1].presumed["y"]).all()


def test_records_add_their_likelihoods():
    records = [noisy_ar([0.8], n, seed) for seed, n in enumerate([40, 25, 60])]
    fit = xm.models.ar(1).fit(records, {"y": 1.0}, 1.0)

    def negative(a):
        return -sum(oracle.loglike([a], record["y"], 1.0, 1.0) for record in records)

    best = optimize.minimize_scalar(negative, (0.5, 0.9), tol=1e-10)
    assert (fit.theta[0], fit.loglike) == pytest.approx((best.x, -best.fun), rel=1e-6)


def test_the_identities_of_the_paper():
    """(16) and (17): XLS is the quadratic form of ML, and JMAP-ML adds the posterior's volume."""
    n, sigma, equation_sigma = 30, 0.7, 1.3
    data, model = noisy_ar([0.9], n, 4), xm.models.ar(1)
    fits = {
        name: model.fit(data, {"y": sigma}, equation_sigma, initial=0, criterion=name)
        for name in ("xls", "jmap", "ml")
    }
    assert fits["jmap"].theta == pytest.approx(fits["xls"].theta, rel=1e-9)
    constant = 2 * n * np.log(sigma * equation_sigma)
    for a in (0.3, 0.9, 1.05):
        slopes = np.eye(n) - a * np.eye(n, k=-1)
        true = equation_sigma**2 * np.linalg.inv(slopes.T @ slopes)
        measured = true + sigma**2 * np.eye(n)
        form = data["y"] @ np.linalg.solve(measured, data["y"])
        posterior = np.linalg.slogdet(true - true @ np.linalg.solve(measured, true))[1]
        assert fits["xls"].objective([a]) == pytest.approx(form)
        assert fits["ml"].objective([a]) == pytest.approx(form + np.linalg.slogdet(measured)[1])
        assert fits["jmap"].objective([a]) + constant == pytest.approx(
            fits["ml"].objective([a]) + posterior
        )


def test_xls_stays_biased_on_a_long_record_and_the_default_does_not():
    a = [1.533, -1.376, 0.973, -0.518]
    data, model = noisy_ar(a, 200_000, 5), xm.models.ar(4)
    assert model.fit(data, {"y": 1}, 1, criterion="xls").theta[0] == pytest.approx(2.15, abs=0.02)
    assert model.fit(data, {"y": 1}, 1).theta == pytest.approx(a, abs=0.02)


def test_debiased_solves_its_dense_equations():
    n, data = 60, noisy_arx(60, 6)
    fit = ARX.fit(data, {"y": 1.0, "u": 0.4}, 0.5)
    assert fit.criterion == "debiased"
    x, noise = np.r_[data["y"], data["u"]], np.diag(np.repeat([1.0, 0.16], n))
    changes = [-np.eye(n - 2, 2 * n, start) for start in (1, 0, n + 1, n)]

    def parts(theta):
        slopes = np.eye(n - 2, 2 * n, 2) + np.tensordot(theta, changes, 1)
        weight = np.linalg.inv(0.25 * np.eye(n - 2) + slopes @ noise @ slopes.T)
        multipliers = weight @ slopes @ x
        jacobian = np.array(changes) @ (x - noise @ slopes.T @ multipliers)
        c = [0.25 * weight @ change[:, 2:n] @ np.linalg.inv(slopes[:, 2:n]) for change in changes]
        score = jacobian @ multipliers - np.trace(c, axis1=1, axis2=2)
        return score, jacobian @ weight @ jacobian.T + np.einsum("kij,lji->kl", c, c)

    score, variance = parts(fit.theta)
    assert np.abs(score).max() < 1e-6
    reach = np.linalg.inv(optimize.approx_fprime(fit.theta, lambda theta: parts(theta)[0], 1e-7))
    assert fit.cov == pytest.approx(reach @ variance @ reach.T, rel=1e-3)


@pytest.mark.parametrize(
    ("sigma", "equation_sigma", "allowed"),
    [({"y": 1.0, "u": 0.4}, 0.5, 0.05), ({"y": ESTIMATE, "u": 0.4}, ESTIMATE, 0.05)],
)
def test_debiased_finds_a_noisy_arx(sigma, equation_sigma, allowed):
    fit = ARX.fit(noisy_arx(20_000, 7), sigma, equation_sigma)
    assert fit.theta == pytest.approx([1.5, -0.7, 1.0, 0.5], abs=allowed)
    assert (fit.sigma["y"], fit.equation_sigma[0]) == pytest.approx((1.0, 0.5), abs=allowed)


def test_gaps_in_exact_data_call_for_the_likelihood():
    data, model = noisy_ar([0.6], 30_000, 8, sigma=0.0, missing=0.3), xm.models.ar(1)
    assert model.fit(data, criterion="ls").theta[0] == pytest.approx(0.70, abs=0.015)
    fit = model.fit(data)
    assert (fit.criterion, fit.theta[0]) == ("ml", pytest.approx(0.60, abs=0.015))


def test_simultaneous_equations_give_the_instrumental_estimate():
    """Both equations are just identified, but for the independence of their errors."""
    rng = np.random.default_rng(9)
    z, w, e, f = rng.normal(size=(4, 400))
    q, p = np.linalg.solve([[1, 0.8], [-0.5, 1]], [z + e, w + f])
    market = xm.Model(["q = a*p + b*z", "p = c*q + d*w"], "a b c d")
    data, instruments = {"q": q, "p": p, "z": z, "w": w}, np.array([z, w])
    sides = ((q, np.c_[p, z]), (p, np.c_[q, w]))
    by_instruments = [np.linalg.solve(instruments @ x, instruments @ y) for y, x in sides]
    assert market.fit(data).theta == pytest.approx(np.ravel(by_instruments), abs=1e-5)
    fit = market.fit(data, equation_sigma=ESTIMATE)

    def negative(theta):
        a, b, c, d = theta
        spread = np.mean((q - a * p - b * z) ** 2) * np.mean((p - c * q - d * w) ** 2)
        return np.log(spread) - 2 * np.log(abs(1 - a * c))

    assert fit.criterion == "ml"
    assert fit.theta == pytest.approx(
        optimize.minimize(negative, [-0.8, 1, 0.5, 1], tol=1e-9).x, abs=1e-5
    )


@pytest.mark.parametrize(("seed", "n"), [(12, 25), (14, 10)])
def test_intrinsic_scatter_with_exact_x_is_the_restricted_likelihood(seed, n):
    rng = np.random.default_rng(seed)
    x, errors = rng.uniform(1, 10, n), 0.5 * np.exp(rng.normal(size=n))
    y = 2 * x + np.hypot(errors, 0.3) * rng.normal(size=n)
    fit = xm.models.line().fit({"x": x, "y": y}, {"y": errors}, ESTIMATE)
    design = np.c_[np.ones(n), x]

    def negative(scatter):
        weights = 1 / (errors**2 + scatter**2)
        normal = design.T * weights @ design
        residuals = y - design @ np.linalg.solve(normal, design.T * weights @ y)
        return weights @ residuals**2 - np.log(weights).sum() + np.linalg.slogdet(normal)[1]

    best = optimize.minimize_scalar(negative, (0.1, 0.3), tol=1e-10)
    assert fit.equation_sigma[0] == pytest.approx(abs(best.x), rel=1e-5)


def test_a_level_may_end_at_zero():
    x = np.arange(12.0)
    data = {"x": x, "y": 1 + 2 * x + 0.01 * np.cos(3 * x)}
    fit = xm.models.line().fit(data, {"x": 0.1, "y": 0.5}, ESTIMATE)
    assert fit.equation_sigma[0] == 0
    assert np.isnan(fit.equation_sigma_stderr[0])
    without = xm.models.line().fit(data, {"x": 0.1, "y": 0.5})
    assert fit.cov == pytest.approx(without.cov, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "sigma", "equation_sigma", "names"),
    [
        (xm.models.line(), {"u": ESTIMATE, "y": ESTIMATE}, None, "x and y"),
        (xm.models.arx(1, 1), {"u": ESTIMATE, "y": 1.0}, ESTIMATE, "u and equation 0"),
    ],
)
def test_levels_that_cannot_be_told_apart_are_named(model, sigma, equation_sigma, names):
    data = noisy_arx(300, 11)
    if "x" in model.variables:
        data["x"], sigma = data["u"], {"x": sigma["u"], "y": sigma["y"]}
    with pytest.raises(xm.IdentifiabilityError, match=names):
        model.fit(data, sigma, equation_sigma)


def test_relative_errors_follow_the_true_values():
    """With exact x this is the quasi-likelihood of a gamma regression."""
    rng = np.random.default_rng(12)
    x = rng.uniform(1, 10, 200)
    y = (1 + x) * (1 + 0.15 * rng.normal(size=200))
    fit = xm.models.line().fit({"x": x, "y": y}, {"y": xm.Relative(ESTIMATE)})
    with pytest.warns(Warning, match="link"):
        family = sm.families.Gamma(sm.families.links.Identity())
        peer = sm.GLM(y, sm.add_constant(x), family=family).fit(tol=1e-13)
    assert fit.theta == pytest.approx(peer.params, rel=1e-6)
    assert list(fit.stderr.values()) == pytest.approx(peer.bse, rel=1e-5)
    assert fit.sigma["y"].cv == pytest.approx(np.sqrt(peer.scale), rel=1e-6)


def test_ordinary_least_squares_has_the_likelihood_of_statsmodels():
    data = noisy_arx(50, 13)
    fit = xm.models.line().fit(data, columns={"x": "u"})
    peer = sm.OLS(data["y"], sm.add_constant(data["u"])).fit()
    assert (fit.criterion, fit.dof, fit.pvalue) == ("ls", 48, None)
    assert (fit.cost, fit.loglike, fit.aic) == pytest.approx((peer.ssr, peer.llf, peer.aic + 2))


def test_tls_is_the_last_singular_vector_of_the_data_matrix():
    y = noisy_ar([1.2, -0.6], 80, 14)["y"]
    fit = xm.models.ar(2).fit({"y": y}, {"y": 1.0}, criterion="tls")
    _, strengths, rows = np.linalg.svd(np.c_[y[2:], y[1:-1], y[:-2]])
    assert fit.theta == pytest.approx(-rows[-1, 1:] / rows[-1, 0])
    assert fit.cost == pytest.approx(strengths[-1] ** 2)
    assert fit.presumed["y"].shape == y.shape


def test_many_short_records_do_not_add_up_a_bias():
    rng = np.random.default_rng(15)
    true = signal.lfilter([1], [1, -0.7], rng.normal(size=(5000, 54)))[:, 50:]
    records = [{"y": y} for y in true + 0.7 * rng.normal(size=true.shape)]
    fit = xm.models.ar(1).fit(records, {"y": 0.7}, 1.0)
    assert fit.criterion == "debiased"
    assert abs(fit.theta[0] - 0.7) < 3 * fit.stderr["a[1]"] < 0.03


@pytest.mark.parametrize("seed", [2, 4])
def test_a_record_that_is_mostly_gaps(seed):
    rng = np.random.default_rng(seed)
    y = signal.lfilter([1], [1, -1.2, 0.5], rng.normal(size=500))
    y[rng.random(500) < 0.8] = np.nan
    peer = sm.tsa.SARIMAX(y, order=(2, 0, 0)).fit([1.2, -0.5, 1.0], disp=False)
    assert xm.models.ar(2).fit({"y": y}).theta == pytest.approx(peer.params[:2], abs=0.06)


def test_data_with_no_noise_at_all_are_fitted_exactly():
    y = 0.9 ** np.arange(30)
    y[10] = np.nan
    fit = xm.models.ar(1).fit({"y": y})
    assert (fit.theta[0], fit.presumed["y"][10]) == pytest.approx((0.9, 0.9**10), rel=1e-10)
    x = np.arange(20.0)
    robust = xm.models.line().fit(
        {"x": x, "y": 1 + 2 * x + 10 * (x == 5)}, equation_loss=xm.Huber()
    )
    assert robust.theta == pytest.approx([1, 2], rel=1e-10)


@pytest.mark.parametrize(
    ("unit", "input_unit", "origin"), [(1e-9, 1e6, 0), (1e12, 1, 0), (1, 1, 1.7e9)]
)
def test_a_latent_state_is_the_noisy_output_in_any_units(unit, input_unit, origin):
    data = noisy_arx(200, 16)
    direct = xm.Model("y[t] = a*y[t-1] + b*u[t-1] + c", "a b c").fit(
        data, {"y": 0.5}, {0: ESTIMATE}
    )
    errors = {"y": 0.5 * unit}, {0: ESTIMATE}
    model = xm.Model(["s[t] = a*s[t-1] + b*u[t-1] + c", "y[t] = s[t]"], "a b c", latent="s")
    fit = model.fit({"y": unit * data["y"] + origin, "u": input_unit * data["u"]}, *errors)
    assert fit.theta[:2] * [1, input_unit / unit] == pytest.approx(direct.theta[:2], rel=1e-4)


def test_acm_converges_on_an_exact_recursion():
    y = np.cos(0.3 * np.arange(100)) + 0.05 * np.random.default_rng(0).normal(size=100)
    fit = xm.models.ar(2).fit({"y": y}, {"y": 0.05}, solver="acm")

    def wave(t, rate, frequency, cosine, sine):
        return np.exp(rate * t) * (cosine * np.cos(frequency * t) + sine * np.sin(frequency * t))

    rate, frequency, *_ = optimize.curve_fit(wave, np.arange(100), y, [0, 0.3, 1, 0])[0]
    assert fit.theta == pytest.approx([2 * np.exp(rate) * np.cos(frequency), -np.exp(2 * rate)])
    assert len(fit.history) < 100
