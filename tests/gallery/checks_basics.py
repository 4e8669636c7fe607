"""A number from each of the introductory scripts, against an independent answer."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents


def check_quickstart(namespace):
    y = namespace["data"]["y"]
    shifts = [np.eye(len(y) - 2, len(y), k) for k in (2, 1, 0)]

    def whitened(theta):
        T = shifts[0] - theta[1] * shifts[1] - theta[2] * shifts[2]
        covariance = 15**2 * np.eye(len(T)) + 4**2 * T @ T.T
        return np.linalg.solve(np.linalg.cholesky(covariance), T @ y - theta[0])

    dense = least_squares(whitened, [15, 1.4, -0.7], xtol=1e-12, ftol=1e-14)
    for fit in (namespace["by_acm"], namespace["by_newton"]):
        assert_allclose(fit.theta, dense.x, rtol=1e-5)
        assert "band Cholesky" in fit.summary(details=True)
    assert 10 < namespace["period"].value < 12


def check_isochron(namespace):
    x, y, sx, sy, rho = map(namespace["table"].get, ("x", "y", "x_err", "y_err", "rho"))

    def york(line):
        a, b = line
        return (y - a - b * x) / np.sqrt(sy**2 + b**2 * sx**2 - 2 * b * rho * sx * sy)

    slope = least_squares(york, [0.7, 0.02], xtol=1e-14, ftol=1e-14).x[1]
    assert_allclose(namespace["age"].value, np.log1p(slope) / 1.3972e-5, rtol=1e-6)


def check_method_comparison(namespace):
    (sxx, sxy), (_, syy) = np.cov(namespace["data"]["old"], namespace["data"]["new"])
    ratio = 1 / 1.6**2
    excess = syy - ratio * sxx
    deming = (excess + np.sqrt(excess**2 + 4 * ratio * sxy**2)) / (2 * sxy)
    assert_allclose(namespace["deming"].params["slope"], deming, rtol=1e-7)
    low, high = namespace["deming"].conf_int()["slope"]
    assert namespace["ordinary"].conf_int()["slope"][1] < 1
    assert low < 1 < high


def check_four_estimators(namespace):
    u, y, fits = namespace["data"]["u"], namespace["data"]["y"], namespace["fits"]
    A = np.c_[u[2:], u[1:-1], u[:-2]]
    assert_allclose(fits["ls"].theta, np.linalg.lstsq(A, y[2:])[0], rtol=1e-8)
    scales = np.array([0.5, 0.5, 0.5, 0.3])
    null = np.linalg.svd(np.c_[A, y[2:]] / scales, full_matrices=False).Vh[-1] / scales
    assert_allclose(fits["tls"].theta, -null[:3] / null[3], rtol=1e-6)
    distances = {name: np.linalg.norm(fit.theta - [1, -0.8, 0.5]) for name, fit in fits.items()}
    assert distances.pop("xls") < min(distances.values()) / 2


def check_noisy_autoregression(namespace):
    fit = namespace["fit"]
    peer = SARIMAX(namespace["data"]["y"], order=(2, 0, 0), measurement_error=True).fit(disp=False)
    # The peer starts from the stationary law, where ours is diffuse.
    assert_allclose(fit.theta, peer.params[:2], atol=0.01)
    assert_allclose([fit.sigma["y"], fit.equation_sigma[0]], np.sqrt(peer.params[2:]), rtol=0.02)
    assert namespace["naive"].diagnose().whiteness.pvalue < 0.01
    assert namespace["diagnosis"].whiteness.pvalue > 0.05


def check_arx_with_noisy_input(namespace):
    ls, xls, debiased = (np.abs(fit.theta - [1.5, -0.7, 1, 0.5]) for fit in namespace["fits"])
    assert (debiased < 3 * np.array([*namespace["fit"].stderr.values()])).all()
    assert np.linalg.norm(debiased) < np.linalg.norm(xls) < np.linalg.norm(ls)


def check_smoothing_with_gaps(namespace):
    fit = namespace["fit"]
    peer = UnobservedComponents(namespace["flow"], "llevel", use_exact_diffuse=True)
    best = peer.fit(method="nm", maxiter=2000, xtol=1e-8, ftol=1e-12, disp=False)
    assert_allclose([fit.sigma["flow"], fit.equation_sigma[0]], np.sqrt(best.params), rtol=1e-4)
    assert_allclose(namespace["level"], best.smoothed_state[0], rtol=1e-4)
    assert_allclose(namespace["error"], np.sqrt(best.smoothed_state_cov[0, 0]), rtol=1e-3)


def check_minimum_norm_inverse(namespace):
    A, y, errors = namespace["A"], namespace["y"], namespace["errors"]
    assert_allclose(namespace["shortest"].x, np.linalg.pinv(A) @ y, atol=1e-9)
    assert_allclose(A @ namespace["smoothest"].x, y, rtol=1e-8)
    assert errors["smoothest"] < errors["shortest"] / 5


def check_deriving_an_estimator(story):
    scaled = np.c_[story["x"] / 0.8, story["y"] / 0.5]
    direction = np.linalg.svd(scaled - scaled.mean(axis=0))[2][0]
    expected = direction[1] / direction[0] * 0.5 / 0.8
    assert_allclose([story["slope"], story["fit"].params["b"]], expected, rtol=1e-6)
