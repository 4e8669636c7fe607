"""The vector autoregression of the gallery, against statsmodels and the truth."""

from numpy.testing import assert_allclose
from statsmodels.tsa.api import VAR


def check_vector_autoregression(namespace):
    ordinary, fit, true = namespace["ordinary"], namespace["fit"], namespace["A"]
    assert_allclose(ordinary.params["A1"], VAR(namespace["y"]).fit(1).coefs[0], atol=1e-6)
    assert abs((ordinary.params["A1"] - true) / ordinary.stderr["A1"]).max() > 10
    assert abs((fit.params["A1"] - true) / fit.stderr["A1"]).max() < 3
    assert_allclose(fit.sigma["y"], [0, 1, 0], atol=0.1)
