"""A number from the counting experiment, against an independent answer."""

from numpy.testing import assert_allclose
from scipy import optimize, stats


def check_counting_decays(namespace):
    table, fit, roots = namespace["table"], namespace["fit"], namespace["roots"]

    def misfit(theta):
        means = theta[0] + theta[1] * 2 ** (-table["time"] / theta[2])
        return -stats.poisson.logpmf(table["n"], means).sum()

    options = {"xatol": 1e-7, "fatol": 1e-11}
    peer = optimize.minimize(misfit, [1, 20, 150], method="Nelder-Mead", options=options)
    assert_allclose([*fit.theta, fit.loglike], [*peer.x, -peer.fun], rtol=1e-5)
    assert 0.6 < roots.params["background"] / namespace["truth"]["background"] < 0.7
