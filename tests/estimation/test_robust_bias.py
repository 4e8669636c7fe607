"""On normal errors, a robust loss must still find the true parameters and levels."""

import numpy as np
import pytest
from scipy import signal

import xlsmodel as xm


@pytest.mark.parametrize("loss", [xm.Huber(), xm.L1()])
def test_simultaneous_equations(loss):
    u, w, first, second = np.random.default_rng(0).normal(size=(4, 4000))
    q, p = np.linalg.solve([[1, 0.8], [-0.5, 1]], [u + first, w + second])
    model = xm.Model("q = a*p + b*u; p = c*q + d*w", "a b c d")
    fit = model.fit({"p": p, "q": q, "u": u, "w": w}, equation_sigma=1.0, equation_loss=loss)
    assert fit.theta == pytest.approx([-0.8, 1, 0.5, 1], abs=0.06)


def test_a_level_that_two_variables_share():
    rng, true = np.random.default_rng(0), np.linspace(0, 30, 4000)
    data = {"x": rng.normal(true, 0.5), "y": rng.normal(true, 0.5)}
    fit = xm.models.line().fit(data, {("x", "y"): xm.ESTIMATE}, loss=xm.Huber())
    assert fit.sigma["y"] == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("argument", ["loss", "equation_loss"])
def test_a_noisy_recursion_comes_close_and_says_that_a_bias_remains(argument):
    drive, noise = np.random.default_rng(0).normal(size=(2, 5000))
    data = {"y": signal.lfilter([1], [1, -0.8], drive) + noise}
    fit = xm.models.ar(1).fit(data, {"y": xm.ESTIMATE}, xm.ESTIMATE, **{argument: xm.Huber()})
    assert fit.theta == pytest.approx([0.8], abs=0.06)
    assert (fit.sigma["y"], fit.equation_sigma[0]) == pytest.approx((1, 1), abs=0.2)
    assert "robust loss leaves a bias" in " ".join(str(fit.summary()).split())
