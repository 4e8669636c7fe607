"""The gallery's constrained, robust and penalised fits, against the truth or a general solver."""

import numpy as np
from numpy.polynomial import polynomial
from numpy.testing import assert_allclose
from scipy.optimize import minimize


def check_recursion_with_outliers(namespace):
    truth = list(namespace["params"].values())
    misses = [np.abs(fit.theta - truth).max() for fit in namespace["fits"].values()]
    assert min(misses[:2]) > 0.4 and misses[2] < 0.1
    assert list(namespace["suspects"]) == list(namespace["glitches"])


def check_sparse_echoes(namespace):
    taps, refit = namespace["taps"], namespace["refit"]
    assert list(namespace["lasso"].theta != 0) == list(taps != 0)
    assert (np.abs(refit.theta - taps) <= 3 * np.array(list(refit.stderr.values()))).all()
    assert_allclose(namespace["plain"].theta[taps != 0], 0.8 * taps[taps != 0], atol=0.07)


def check_monotone_calibration(namespace):
    data, sigma, grid = namespace["data"], namespace["sigma"], namespace["grid"]

    def coefficients(z):
        return np.r_[0, z[:3] / [1e1, 1e2, 1e3]]

    def cost(z):
        curve = polynomial.polyval(z[3:], coefficients(z))
        return np.sum(
            ((z[3:] - data["x"]) / sigma["x"]) ** 2 + ((curve - data["y"]) / sigma["y"]) ** 2
        )

    def slopes(theta):
        return polynomial.polyval(grid, polynomial.polyder(theta))

    rising = {"type": "ineq", "fun": lambda z: slopes(coefficients(z))}
    start = np.r_[1, 0, 0, data["x"]]
    best = minimize(cost, start, method="SLSQP", jac="3-point", constraints=rising, tol=1e-12)
    assert_allclose(namespace["fit"].theta, coefficients(best.x), rtol=1e-4, atol=1e-9)
    assert slopes(namespace["free"].theta).min() < 0
