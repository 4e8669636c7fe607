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
def test_a_noisy_recursion_with_unknown_levels(argument):
    drive, noise = np.random.default_rng(0).normal(size=(2, 5000))
    data = {"y": signal.lfilter([1], [1, -0.8], drive) + noise}
    fit = xm.models.ar(1).fit(data, {"y": xm.ESTIMATE}, xm.ESTIMATE, **{argument: xm.Huber()})
    assert fit.theta == pytest.approx([0.8], abs=0.06)
    assert (fit.sigma["y"], fit.equation_sigma[0]) == pytest.approx((1, 1), abs=0.2)


def test_gaps_are_not_counted_among_the_errors():
    y = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).standard_t(2, 300))
    y[1::3] = np.nan
    fit = xm.models.ar(1).fit({"y": y}, {"y": 1.0}, 1.0, loss=xm.Huber())
    assert "of the 200 errors of y" in fit.summary()


def test_least_absolute_deviations_with_gaps():
    rng = np.random.default_rng(0)
    y = signal.lfilter([1], [1, -0.6], rng.normal(size=3000))
    y[rng.random(3000) < 0.3] = np.nan
    fit = xm.models.ar(1).fit({"y": y}, equation_sigma=1.0, equation_loss=xm.L1())
    assert fit.theta == pytest.approx([0.6], abs=0.045)


@pytest.mark.parametrize("loss", [xm.Huber(), xm.StudentT(4)])
def test_a_line_with_a_noisy_input(loss):
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    data, sigma = {"x": rng.normal(x, 0.7), "y": rng.normal(2 * x, 1.0)}, {"x": 0.7, "y": 1.0}
    fit, plain = (
        xm.models.line().fit(data, sigma, loss=loss, criterion=c) for c in ("auto", "xls")
    )
    assert abs(fit.params["b"] - 2) < 2 * fit.stderr["b"] < abs(plain.params["b"] - 2)


def test_the_order_of_independent_rows_does_not_matter():
    rng = np.random.default_rng(2)
    x, sx = rng.normal(size=400), rng.uniform(0.3, 0.7, 400)
    data, order = (
        {"x": rng.normal(x, sx), "y": rng.normal(2 * x, 0.4), "sx": sx},
        rng.permutation(400),
    )
    fits = [
        xm.models.line().fit(table, {"x": "sx", "y": 0.4}, loss=xm.Huber())
        for table in (data, {name: values[order] for name, values in data.items()})
    ]
    assert fits[0].criterion == "debiased"
    assert fits[0].theta == pytest.approx(fits[1].theta, rel=1e-5)


def _box_cox(rng):
    x = rng.uniform(0, 4, 300)
    return {"x": x, "y": (1 + 0.5 * (1 + x + rng.normal(0, 0.4, 300))) ** 2}


def _lag(rng):
    u = rng.normal(size=300)
    return {"u": u, "y": signal.lfilter([1 / 4], [1, -3 / 4], u + rng.normal(0, 0.5, 300))}


@pytest.mark.parametrize(
    ("equation", "parameters", "draw"),
    [
        ("(y**c - 1)/c = a + b*x", "a b c", _box_cox),
        ("tau*(y[t] - y[t-1]) = k*u[t] - y[t]", "tau k", _lag),
    ],
)
@pytest.mark.slow
def test_errors_match_the_scatter_with_a_parameter_on_the_output(equation, parameters, draw):
    model, rng = xm.Model(equation, parameters=parameters), np.random.default_rng(0)
    fits = [model.fit(draw(rng), equation_loss=xm.Huber()) for _ in range(60)]
    errors = np.median([np.diag(fit.cov) ** 0.5 for fit in fits], 0)
    assert errors == pytest.approx(np.std([fit.theta for fit in fits], 0), rel=0.25)


def test_students_loss_leaves_the_noise_of_the_readings_its_level():
    rng = np.random.default_rng(0)
    y = rng.normal(signal.lfilter([1], [1, -0.8], rng.normal(size=5000)), 0.7)
    fit = xm.models.ar(1).fit(
        {"y": y}, {"y": xm.ESTIMATE}, equation_sigma=1.0, equation_loss=xm.StudentT(4)
    )
    assert fit.theta == pytest.approx([0.8], abs=0.03)
    assert fit.sigma["y"] == pytest.approx(0.7, rel=0.1)


def test_two_levels_under_students_loss_do_not_collapse():
    rng = np.random.default_rng(0)
    y = rng.normal(signal.lfilter([1], [1, -0.8], rng.normal(size=1500)), 0.7)
    model = xm.Model("s[t] = a*s[t-1]; y[t] = s[t]", "a", latent="s")
    fit = model.fit({"y": y}, equation_sigma=xm.ESTIMATE, equation_loss=xm.StudentT(4))
    assert fit.theta == pytest.approx([0.8], abs=0.05)
    assert [*fit.equation_sigma.values()] == pytest.approx([1, 0.7], rel=0.2)
