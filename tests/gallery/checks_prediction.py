"""The inverse predictions of the gallery, against the inverted curve and the delta method."""

import numpy as np
from numpy.testing import assert_allclose


def check_calibration_inverse_prediction(namespace):
    fit = namespace["fit"]
    top, half = fit.theta
    for name, signal, count in ("unknowns", namespace["readings"], 1), ("repeated", 1.5, 4):
        c = half * signal / (top - signal)
        slopes = np.array([-c / (top - signal), c / half])
        calibration = np.einsum("i...,ij,j...->...", slopes, fit.cov, slopes)
        reading = (0.015 * half * top / (top - signal) ** 2) ** 2 / count
        assert_allclose(namespace[name].value, c, rtol=1e-6)
        assert_allclose(namespace[name].stderr, np.sqrt(calibration + reading), rtol=1e-5)
    assert_allclose(fit.theta, [2, 6], rtol=0.05)
