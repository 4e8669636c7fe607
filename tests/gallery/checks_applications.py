"""The gallery's nonlinear, implicit and complex fits, against closed forms and general solvers."""

import numpy as np
import odrpack
from numpy.testing import assert_allclose
from scipy.linalg import convolution_matrix
from scipy.optimize import least_squares, minimize
from scipy.spatial.transform import Rotation

import xlsmodel as xm


def minimum(residuals, start):
    return least_squares(residuals, start, "3-point", xtol=1e-14, ftol=1e-14, x_scale="jac")


def unexplained(columns, data):
    """What least squares leaves of the data, as real numbers."""
    return (data - columns @ np.linalg.lstsq(columns, data)[0]).ravel().view(float)


def check_close_harmonics(namespace):
    y, truth = namespace["y"], namespace["truth"]
    t = np.arange(len(y))[:, None]
    reference = minimum(lambda f: unexplained(np.exp(2j * np.pi * f * t), y), truth)
    assert_allclose(namespace["frequencies"], reference.x, rtol=1e-6)
    assert_allclose(namespace["frequencies"], truth, atol=0.1 * np.ptp(truth))


def check_direction_finding(namespace):
    """The deterministic maximum likelihood estimate, with the signals projected out."""
    steering, snapshots = namespace["steering"], namespace["snapshots"]
    reference = minimum(lambda d: unexplained(steering(d).T, snapshots.T), namespace["truth"])
    assert_allclose(np.sort(namespace["directions"]), reference.x, rtol=1e-5)


def check_blind_channels(namespace):
    """The same fit, with the source among the unknowns."""
    recordings = np.r_[namespace["x"], namespace["y"]]

    def residuals(rest):
        channels = np.r_[1, rest].reshape(2, 4)
        mixing = np.vstack([convolution_matrix(taps, 153, "valid") for taps in channels])
        return unexplained(mixing, recordings)

    reference = least_squares(residuals, namespace["truth"].ravel()[1:], ftol=1e-12)
    fit = namespace["fit"]
    assert_allclose(fit.theta[1:] / fit.theta[0], reference.x, atol=1e-5)
    assert_allclose(fit.cost, 2 * reference.cost, rtol=1e-8)


def check_approximate_gcd(namespace):
    measured = np.transpose(list(namespace["data"].values()))
    reference = minimum(lambda d: unexplained(convolution_matrix([*d, 1], 3), measured), [1.25, -1])
    assert_allclose(namespace["fit"].theta[:2], reference.x, rtol=1e-6)


def check_ellipse(namespace):
    outline, points = namespace["outline"], np.array([namespace["x"], namespace["y"]])
    reference = minimum(
        lambda z: (outline(z[5:], *z[:5]) - points).ravel(),
        np.r_[namespace["truth"], namespace["angles"]],
    )
    data, sigma = dict(zip("xy", points, strict=True)), {("x", "y"): xm.ESTIMATE}
    nearest = namespace["model"].fit(data, sigma, criterion="xls")
    assert_allclose(nearest.theta[:2], reference.x[:2], rtol=1e-6)
    tilt, found = np.degrees(np.arccos(reference.x[3] / reference.x[2])), namespace["tilt"]
    assert abs(found.value - tilt) < 0.2 * found.stderr


def check_helmert_transformation(namespace):
    """With isotropic errors, the rotation is that of Procrustes, and the scale a Deming slope."""
    source, target = (namespace[n] - namespace[n].mean(0) for n in ("scanned", "surveyed"))
    rotation = Rotation.align_vectors(target, source)[0]
    pairs = np.c_[rotation.apply(source).ravel() / 0.004, target.ravel() / 0.002]
    axis = np.linalg.svd(pairs)[2][0] * [0.004, 0.002]
    expected = [axis[1] / axis[0], *rotation.as_euler("xyz")]
    assert_allclose(namespace["fit"].theta[3:], expected, atol=1e-9)


def check_flow_network(namespace):
    readings, errors = np.array(list(namespace["readings"].values())), namespace["errors"]
    incidence = np.zeros((4, 8))
    for row, (inflows, outflows) in zip(incidence, namespace["nodes"], strict=True):
        row[np.subtract(inflows, 1)], row[np.subtract(outflows, 1)] = 1, -1

    def balances(u):
        flows, grades = (readings + errors * u).reshape(2, 8)
        return np.r_[incidence @ flows, incidence @ (flows * grades)]

    reference = minimize(
        lambda u: u @ u - u[3] ** 2,
        np.zeros(16),
        constraints={"type": "eq", "fun": balances},
        tol=1e-12,
    )
    repaired = namespace["repaired"]
    assert namespace["faulty"] == "F4"
    assert_allclose(repaired.cost, reference.fun, rtol=1e-6)
    assert_allclose(repaired.presumed["F4"], readings[3] + errors[3] * reference.x[3], rtol=1e-6)


def check_noisy_parabola(namespace):
    (nearest, default, ordinary), data = namespace["fits"].values(), namespace["data"]
    theirs = odrpack.odr_fit(
        lambda x, beta: np.polyval(beta[::-1], x), data["x"], data["y"], nearest.theta
    )
    assert abs(nearest.params["c"] - theirs.beta[2]) < nearest.stderr["c"]
    assert_allclose(ordinary.theta[::-1], np.polyfit(data["x"], data["y"], 2))
    assert nearest.params["c"] > 1.2 and ordinary.params["c"] < 0.8
    assert abs(default.params["c"] - 1) < 2 * default.stderr["c"] < 0.1


def check_noisy_curve(namespace):
    *biased, default = (
        (fit.params["height"] - 1) / fit.stderr["height"] for fit in namespace["fits"].values()
    )
    assert biased[0] < -10 and biased[1] > 10
    assert abs(default) < 2.5
