"""How a record starts: every reading counts, and a stationary start gives the exact likelihood."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, optimize, signal, stats
from statsmodels.tsa.arima.model import ARIMA

import xlsmodel as xm
from xlsmodel.simulation.resample import resample

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

E = xm.ESTIMATE
STATIONARY = {"initial": "stationary"}
AR1 = xm.Model("y[t] = c + a*y[t-1]", "c a")
AR2 = xm.Model("y[t] = c + a*y[t-1] + b*y[t-2]", "c a b")
ARMA = xm.Model("y[t] = c + a*y[t-1] + e[t] + m*e[t-1] + n*e[t-2]; e[t] = 0", "c a m n", latent="e")
IMA = xm.Model("y[t] = y[t-1] + e[t] + m*e[t-1] + n*e[t-2]; e[t] = 0", "m n", latent="e")
VAR = xm.Model("x[t] = a*x[t-1] + b*y[t-1]; y[t] = c*x[t-1] + d*y[t-1]", "a b c d")


def series(ar, ma=(), n=80, seed=0, gaps=()):
    shocks = np.random.default_rng(seed).normal(size=n + 200)
    y = signal.lfilter([1, *ma], [1, *-np.array(ar)], shocks)[200:]
    y[[*gaps]] = np.nan
    return y


def peer(y, order, trend="c", **options):
    return sm.tsa.SARIMAX(y, order=order, trend=trend, tolerance=0, **options)


def estimates(fit):
    """θ and then the estimated variances, in the order of statsmodels."""
    sigmas = [fit.sigma[name] for name in fit.sigma_stderr]
    sigmas += [fit.equation_sigma[number] for number in fit.equation_sigma_stderr]
    return np.r_[fit.theta, np.square(sigmas)]


def assert_is_peak(fit, loglike):
    """The same likelihood, with no slope, and with the standard errors of its curvature."""
    phi = estimates(fit)
    assert fit.loglike == pytest.approx(loglike(phi), abs=1e-7)
    cov = np.linalg.inv(-sm.tools.numdiff.approx_hess3(phi, loglike, 1e-4))
    slope = sm.tools.numdiff.approx_fprime(phi, loglike, centered=True)
    assert slope @ cov @ slope < 1e-8
    errors = np.sqrt(np.diag(cov))[: len(fit.theta)]
    assert [*fit.stderr.values()] == pytest.approx(errors, rel=2e-3)


# Every reading counts


@pytest.mark.parametrize("gaps", [(), (0, 1, 9)])
def test_a_moving_average_loses_no_reading(gaps):
    y = series([], [0.5, 0.3], 25).cumsum()
    y[[*gaps]] = np.nan
    fit = IMA.fit({"y": y}, equation_sigma={1: E})
    first = np.flatnonzero(~np.isnan(y))[0]
    walk = np.tril(np.ones((24 - first,) * 2))[~np.isnan(y[first + 1 :])]
    later = y[first + 1 :][~np.isnan(y[first + 1 :])] - y[first]

    def loglike(phi):
        taps = linalg.convolution_matrix([1, *phi[:2]], 26 - first, "valid")
        return stats.multivariate_normal(cov=phi[2] * walk @ taps @ taps.T @ walk.T).logpdf(later)

    assert_is_peak(fit, loglike)
    assert [*fit.sigma_stderr] == []


def test_a_moving_average_predicts_from_its_first_reading():
    y = series([], [0.5, 0.3], 25).cumsum()
    fit = IMA.fit([{"y": y}, {"y": y[::-1]}], equation_sigma={1: 1.0}, fixed={"m": 0.5, "n": 0.3})
    theirs = [peer(np.diff(each), (0, 0, 2), "n").filter([0.5, 0.3, 1]) for each in (y, y[::-1])]
    assert fit.loglike == pytest.approx(theirs[0].llf + theirs[1].llf)
    found = fit.predict({"y": y})["y"]
    assert found.value[1:] == pytest.approx(y[:-1] + theirs[0].fittedvalues)
    assert found.stderr[1:] ** 2 == pytest.approx(theirs[0].forecasts_error_cov[0, 0])


def test_a_long_moving_average_and_a_batch_of_them():
    y = series([], [0.5, 0.3], 5000).cumsum()
    fit = IMA.fit({"y": y}, equation_sigma={1: E})
    assert fit.loglike == pytest.approx(peer(np.diff(y), (0, 0, 2), "n").loglike(estimates(fit)))
    sigmas = np.array([[1.0], [3.0]]) * np.ones(30)
    tables = [{"y": y[:30], "s": each} for each in sigmas]
    held = {"m": 0.5, "n": 0.3}
    costs = IMA.fit_many(tables, equation_sigma={1: "s"}, fixed=held, progress=False).cost
    steps, cov = np.diff(y[:30]), linalg.toeplitz(np.r_[1.34, 0.65, 0.3, np.zeros(26)])
    assert costs == pytest.approx(steps @ np.linalg.solve(cov, steps) / np.array([1, 9]))


def test_correlated_white_variables_are_so_before_the_record():
    text = "x[t] = e[t] + a*f[t-1]; y[t] = f[t] + b*e[t-1]; e[t] = 0; f[t] = 0"
    data = {"x": series([], [0.3], 30, 1), "y": series([], [0.3], 30, 2)}
    fit = xm.Model(text, "a b", latent="e f").fit(
        data, equation_sigma={2: 1.0, 3: 2.0}, correlation={(2, 3): 0.6}
    )
    a, b = fit.theta
    taps = np.kron(np.eye(30, 31, 1), np.eye(2)) + np.kron(np.eye(30, 31), [[0, a], [b, 0]])
    law = stats.multivariate_normal(cov=taps @ np.kron(np.eye(31), [[1, 1.2], [1.2, 4]]) @ taps.T)
    assert fit.loglike == pytest.approx(law.logpdf(np.column_stack([*data.values()]).ravel()))


def test_a_missing_first_entry_has_the_prior_of_its_neighbour():
    y = 5 + series([0.6, 0.2], n=40, gaps=[1])
    spread = np.nanmean(np.diff(y) ** 2)

    def loglike(phi):
        c, a, b, variance = phi
        rows = (np.eye(40) - a * np.eye(40, k=-1) - b * np.eye(40, k=-2))[2:]
        cov = variance * np.eye(38) + spread * np.outer(rows[:, 1], rows[:, 1])
        return stats.multivariate_normal(cov=cov).logpdf(rows @ np.r_[y[0], y[0], y[2:]] - c)

    assert_is_peak(AR2.fit({"y": y}), loglike)


def test_readings_among_early_gaps_count():
    y = series([0.5, -0.3, 0.2], n=400, gaps=range(2, 190, 3))
    fit, theirs = xm.models.ar(3).fit({"y": y}), peer(y, (3, 0, 0), "n")
    best = theirs.fit(estimates(fit), disp=False, cov_type="approx")
    assert [*fit.stderr.values()] == pytest.approx(best.bse[:3], rel=0.02)
    assert fit.theta == pytest.approx(best.params[:3], abs=0.2 * best.bse[0])


def test_a_series_that_starts_late_costs_the_other_nothing():
    data = VAR.simulate([0.7, 0.2, -0.3, 0.5], 200, equation_sigma=1.0, rng=0).data
    data["y"][:90] = np.nan
    fit = VAR.fit(data, equation_sigma=1.0)
    theirs = sm.tsa.VARMAX(np.column_stack([data["x"], data["y"]]), order=(1, 0), trend="n")
    best = optimize.minimize(lambda theta: -theirs.loglike(np.r_[theta, 1, 0, 1]), fit.theta)
    assert fit.theta == pytest.approx(best.x, abs=0.015)
    assert fit.dof == 199 + 110 - 4


def test_two_sensors_of_one_sample_do_not_determine_two_initial_entries():
    model = xm.Model("s[t] = a*s[t-1] + b*s[t-2]; y = s; z = h*s", "h a b", latent="s")
    errors = {"y": 0.5, "z": 1.0}, {0: 1.0}
    data = model.simulate([2, 0.1, 0.1], 60, *errors, rng=1).data
    data["y"][1:4] = data["z"][:20] = np.nan
    fit = model.fit(data, *errors)
    theirs = sm.tsa.DynamicFactor(np.column_stack([data["y"], data["z"]]), 1, 2)

    def loglike(theta):
        return theirs.loglike(np.r_[1, theta[0], 0.25, 1, theta[1:]])

    best = optimize.minimize(lambda theta: -loglike(theta), [2, 0, 0], method="Nelder-Mead").x
    errors = np.sqrt(np.diag(np.linalg.inv(-sm.tools.numdiff.approx_hess3(best, loglike))))
    assert fit.theta == pytest.approx(best, abs=0.3 * errors.min())
    assert [*fit.stderr.values()] == pytest.approx(errors, rel=0.1)


@pytest.mark.parametrize("sigma", [None, 0.5])
def test_units_and_offsets_do_not_move_a_start_with_gaps(sigma):
    y = series([0.6, 0.2], gaps=[0, 2, 3, 5])
    fit = AR2.fit({"y": y}, {"y": sigma or 0}, E)
    other = AR2.fit({"y": 1e-5 * (y + 1e3)}, {"y": 1e-5 * (sigma or 0)}, E)
    assert other.theta[1:] == pytest.approx(fit.theta[1:], rel=1e-5)


def test_a_batch_gives_each_member_its_own_start():
    tables = [{"y": series([0.6, 0.2], gaps=gaps)} for gaps in ([], [1], [0, 2, 3], [0, 1])]
    many = AR2.fit_many(tables, progress=False)
    assert many.params["b"] == pytest.approx([AR2.fit(t).params["b"] for t in tables], rel=1e-5)


# A stationary start


@pytest.mark.parametrize("gaps", [(), (0, 1, 3, 40, 79)])
def test_autoregression_with_a_constant(gaps):
    y = 3 + series([0.9, -0.3], gaps=gaps)
    assert_is_peak(AR2.fit({"y": y}, **STATIONARY), peer(y, (2, 0, 0)).loglike)


@pytest.mark.parametrize("gaps", [(), (0, 2, 30)])
def test_arma(gaps):
    y = 3 + series([0.6], [0.5, 0.3], gaps=gaps)
    fit = ARMA.fit({"y": y}, equation_sigma={1: E}, **STATIONARY)
    assert_is_peak(fit, peer(y, (1, 0, 2)).loglike)


def test_noisy_autoregression_with_its_true_values():
    y = 3 + series([0.85], n=120, gaps=[0, 1, 50]) + series([], n=120, seed=1)
    fit = AR1.fit({"y": y}, {"y": E}, E, **STATIONARY)
    theirs = peer(y, (1, 0, 0), measurement_error=True)
    assert_is_peak(fit, theirs.loglike)
    assert fit.presumed["y"] == pytest.approx(theirs.smooth(estimates(fit)).smoothed_state[0])

    held = dict(zip("ca", fit.theta, strict=True))
    fit = AR1.fit({"y": y}, {"y": 1.0}, 0.5, fixed=held, **STATIONARY)
    variances = theirs.smooth([*held.values(), 1.0, 0.25]).smoothed_state_cov[0, 0]
    assert fit.presumed_stderr["y"] ** 2 == pytest.approx(variances)


def test_vector_autoregression_with_correlated_errors_and_a_late_series():
    errors = {"equation_sigma": {0: 1.0, 1: 2.0}, "correlation": {(0, 1): 0.6}}
    data = VAR.simulate([0.7, 0.2, -0.3, 0.5], 60, **errors, **STATIONARY, rng=0).data
    data["y"][:20] = np.nan
    theirs = sm.tsa.VARMAX(np.column_stack([data["x"], data["y"]]), order=(1, 0), trend="n")
    fit = VAR.fit(data, **errors, **STATIONARY)
    assert_is_peak(fit, lambda theta: theirs.loglike(np.r_[theta, 1, 1.2, 1.6]))


def test_a_latent_state_with_two_sensors():
    model = xm.Model("s[t] = a*s[t-1] + b*s[t-2]; y = g*s; z = h*s", "g h a b", latent="s")
    errors = {"y": 0.5, "z": 0.7}, {0: 1.0}
    data = model.simulate([1, 2, 0.7, -0.2], 60, *errors, rng=0).data
    data["y"][:3] = data["z"][1] = np.nan
    theirs = sm.tsa.DynamicFactor(np.column_stack([data["y"], data["z"]]), 1, 2, tolerance=0)
    fit = model.fit(data, *errors, **STATIONARY)
    assert_is_peak(fit, lambda phi: theirs.loglike(np.r_[phi[:2], 0.25, 0.49, phi[2:]]))


@pytest.mark.parametrize(
    ("text", "latent", "noisy"),
    [
        ("y[t] = b*x[t] + a*(y[t-1] - b*x[t-1])", None, 0),
        ("y[t] = b*x[t] + s[t]; s[t] = a*s[t-1]", "s", 1),
    ],
)
def test_inputs_have_always_had_their_first_value(text, latent, noisy):
    """Which makes a regression with autoregressive errors exact."""
    x = 4 + series([0.5], seed=3)
    y = 2 * x + series([0.7])
    model = xm.Model(text, "b a", latent=latent)
    fit = model.fit({"x": x, "y": y}, equation_sigma={noisy: E}, **STATIONARY)
    assert_is_peak(fit, peer(y, (1, 0, 0), "n", exog=x).loglike)


def test_each_record_starts_from_its_own_inputs():
    model = xm.Model("y[t] = b*x[t] + a*(y[t-1] - b*x[t-1])", "b a")
    inputs = [k + series([0.5], n=n, seed=10 + k) for k, n in enumerate([30, 2, 11, 1])]
    tables = [{"x": x, "y": 2 * x + series([0.7], n=len(x), seed=k)} for k, x in enumerate(inputs)]

    def loglike(phi):
        b, a, variance = phi
        laws = (variance / (1 - a**2) * linalg.toeplitz(a ** np.arange(len(x))) for x in inputs)
        left = np.concatenate([table["y"] - b * table["x"] for table in tables])
        return stats.multivariate_normal(cov=linalg.block_diag(*laws)).logpdf(left)

    assert_is_peak(model.fit(tables, **STATIONARY), loglike)


def test_many_fits_and_a_start_that_is_unstable():
    growing = 1e4 + 1.04 ** np.arange(80) + 0.3 * series([])
    rows = [growing, series([0.5]), series([0.9], gaps=[0, 5])]
    assert AR1.fit({"y": growing}).params["a"] > 1
    many = AR1.fit_many([{"y": y} for y in rows], progress=False, **STATIONARY)

    def deviance(a, y):
        seen = np.flatnonzero(~np.isnan(y))
        root = np.linalg.cholesky(a ** abs(seen - seen[:, None]))
        ones, white = np.linalg.solve(root, np.column_stack([np.ones(len(seen)), y[seen]])).T
        left = white - ones * (ones @ white) / (ones @ ones)
        return len(seen) * np.log(left @ left) + 2 * np.log(np.diag(root)).sum()

    for a, y in zip(many.params["a"], rows, strict=True):
        best = optimize.minimize_scalar(deviance, bounds=(0, 1), args=(y,), options={"xatol": 1e-9})
        assert a == pytest.approx(best.x, abs=1e-6)


def test_two_poles_near_the_circle_are_reached():
    rows = 1e4 + np.random.default_rng(0).normal(size=(300, 80)).cumsum(1).cumsum(1)
    model = xm.Model("y[t] = c + a*y[t-1] + b*y[t-2] + d*y[t-3]", "c a b d")
    for y in rows[[32, 74]]:
        fit = model.fit({"y": y}, **STATIONARY)
        assert fit.loglike == pytest.approx(peer(y, (3, 0, 0)).loglike(estimates(fit)), abs=1e-4)


def test_the_profile_stays_inside_the_unit_circle():
    y = series([0.97], n=40, seed=4)
    fit = xm.models.ar(1).fit({"y": y}, **STATIONARY)

    def deviance(a):
        squares = (1 - a**2) * y[0] ** 2 + np.square(y[1:] - a * y[:-1]).sum()
        return 40 * np.log(squares) - np.log(1 - a**2)

    assert fit.conf_int()["a[1]"][1] > 1
    low, high = fit.conf_int(method="profile")["a[1]"]
    rise = deviance(low) - deviance(fit.theta[0])
    assert rise == pytest.approx(stats.t.ppf(0.975, 39) ** 2, rel=0.06)
    assert high < 1
    assert deviance(high) - deviance(fit.theta[0]) == pytest.approx(rise, rel=0.01)


@pytest.mark.parametrize("initial", [None, "stationary"])
def test_the_bootstrap_draws_what_precedes_the_record(initial):
    held = {"c": 1.0, "a": 0.6 * bool(initial), "m": 0.9, "n": 0.8}
    y = 9 + series([0.6], n=12)
    fit = ARMA.fit({"y": y}, equation_sigma={1: 1.0}, fixed=held, initial=initial)
    problem = fit.task.problem
    drawn = resample(problem, fit.run.phi, fit.uncertainty.variances, fit.truth.values, 0, 4000)
    first = drawn.values["y"][:, problem.layout.measured("y")][:, 0 if initial else 1]
    variance = sm.tsa.ArmaProcess([1, -held["a"]], [1, 0.9, 0.8]).acovf(1)[0]
    assert first.mean() == pytest.approx(1 / (1 - held["a"]), abs=0.15)
    assert first.var() == pytest.approx(variance, rel=0.08)


def test_predictions_begin_with_the_stationary_law():
    y = 3 + series([0.6], [0.5, 0.3], n=20, gaps=[1])
    held = {"c": 1.2, "a": 0.6, "m": 0.5, "n": 0.3}
    fit = ARMA.fit({"y": y}, equation_sigma={1: 1.0}, fixed=held, **STATIONARY)
    theirs = peer(y, (1, 0, 2)).filter([*held.values(), 1.0])
    found = fit.predict([{"y": y[::-1]}, {"y": y}])["y"]
    assert found.value[1] == pytest.approx(theirs.fittedvalues)
    assert found.stderr[1] ** 2 == pytest.approx(theirs.forecasts_error_cov[0, 0])
    assert fit.predict({"y": y}, horizon=3)["y"].value[:3] == pytest.approx(3.0)
    assert fit.score({"y": y}).loglike == pytest.approx(theirs.llf)
    assert fit.forecast(4)["y"].value == pytest.approx(theirs.forecast(4))


def test_orders_are_compared_on_every_sample():
    y = series([0.6, 0.2], gaps=[1])
    ranking = xm.compare([AR1, AR2], {"y": y}, **STATIONARY)
    for place in (0, 1):
        theirs = peer(y, (place + 1, 0, 0)).filter(estimates(ranking.fits[place]))
        assert ranking.aic[place] == pytest.approx(theirs.aic)


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("y = a*x", {}, "needs a recursion"),
        ("y[t] = a*x[t-1]", {}, "no equation reads an earlier output"),
        ("y[t] = a*tanh(y[t-1])", {}, "linear in their outputs"),
        ("y[t] = y[t-1] + a*x[t]", {}, "pole of size 1"),
        ("y[t] = y[t-1] + a*(y[t-1] - y[t-2])", {}, "pole of size 1"),
        ("y[t] = a*y[t-1]", {"fixed": {"a": 1.5}}, "pole of size 1.5"),
        ("y[t] = a*y[t-1] + x[t+1]", {}, "reads ahead"),
        ("y[t] = a*y[t-1]", {"criterion": "xls"}, "part of a likelihood"),
        ("y[t] = a*y[t-1]", {"solver": "acm"}, "ACM"),
        ("y[t] = a*y[t-1] + x[t]", {"sigma": {"x": 1}, "equation_sigma": 1}, "x must be exact"),
        ("y[t] = a*y[t-1]", {"equation_loss": xm.Huber()}, "no loss"),
        ("y[t] = a*y[t-1]", {"sigma": {"y": 1}}, "needs equation errors"),
        ("y[t] = a*y[t-1]", {"covariance": {0: np.eye(80) + 0.1}}, "independent"),
        ("y[t] = a*y[t-1]", {"initial": "steady"}, "not 'steady'"),
    ],
)
def test_what_has_no_stationary_law_is_refused(text, options, reason):
    data = {"x": series([0.5], seed=1), "y": series([0.5])}
    with pytest.raises(xm.ModelError, match=reason):
        xm.Model(text, "a", outputs="y").fit(data, **STATIONARY | options)


def test_other_calls_refuse_a_law_that_they_cannot_have():
    with pytest.raises(xm.DataError, match="no stable steady state"):
        AR1.simulate([0, 1], 20, equation_sigma=1.0, **STATIONARY)
    with pytest.raises(xm.DataError, match="record 1 is empty"):
        AR1.fit([{"y": series([0.5])}, {"y": []}], **STATIONARY)
    with pytest.raises(xm.ModelError, match="must be numbers"):
        AR1.compile(5, **STATIONARY)


MEAN_ARMA = xm.Model("y[t] = k + a*(y[t-1] - k) + e[t] + m*e[t-1]; e[t] = 0", "k a m", latent="e")


@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (1, 1e6)])
def test_a_stationary_arma_with_a_mean_in_any_units(unit, origin):
    y = signal.lfilter([1, 0.4], [1, -0.8], np.random.default_rng(0).normal(size=300))
    fit = MEAN_ARMA.fit({"y": unit * y + origin}, None, {1: xm.ESTIMATE}, initial="stationary")
    assert fit.theta[1:] == pytest.approx(ARIMA(y, order=(1, 0, 1)).fit().params[1:3], abs=1e-3)
    with pytest.raises(xm.ModelError, match="no stationary start"):
        fit.x_step()


def test_a_moving_average_cannot_be_told_from_a_second_error():
    y = signal.lfilter([1, 0.4], [1, -0.8], np.random.default_rng(0).normal(size=300))
    with pytest.raises(xm.IdentifiabilityError, match="m, the noise level of equation 0 and"):
        MEAN_ARMA.fit({"y": y}, initial="stationary")
