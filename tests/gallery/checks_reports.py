import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import least_squares


def check_impedance_spectrum(namespace):
    spectrum, fit = namespace["spectrum"], namespace["fit"]
    s = 2j * np.pi * spectrum["f"]

    def misses(p):
        return (spectrum["Z"] - p[0] - p[1] / (1 + s * p[2]) - p[3] / (1 + s * p[4])).view(float)

    peer = least_squares(misses, [*namespace["truth"].values()], x_scale="jac", ftol=1e-14)
    assert_allclose(np.sort(fit.theta), np.sort(peer.x), rtol=1e-4)
    assert namespace["ranking"].tests["two arcs"].dof == (2, 81)
