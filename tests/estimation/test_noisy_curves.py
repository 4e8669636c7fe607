"""Noisy values that enter nonlinearly: the default finds the truth where ODR does not."""

import pickle

import numpy as np
import odrpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import xlsmodel as xm

PARABOLA = xm.Model("y = a + b*x + c*x**2", "a b c")
HALVES = {"x": 0.5, "y": 0.5}
CURVES = {
    "a + b*x + c*x**2": ([0, 0, 1], 1.8, 0.5, 0.5),
    "a*sin(b*x + c)": ([1, 1.5, 0.3], 3, 0.25, 0.1),
    "a*exp(-(x - b)**2/(2*c**2))": ([1, 0, 0.7], 3, 0.2, 0.05),
    "a/(1 + exp(-c*(x - b)))": ([1, 0, 2], 3, 0.4, 0.05),
    "a + c*abs(x - b)": ([1, 0.3, 2], 2, 0.3, 0.2),
}


def scores(fit, truth):
    return np.abs(fit.theta - truth) / np.sqrt(np.diag(fit.cov))


def parabola(seed, n, sx=0.5, sy=0.5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return {"x": rng.normal(x, sx), "y": rng.normal(x**2, sy)}


@pytest.mark.parametrize("text", CURVES)
def test_a_curve(text):
    (truth, reach, sx, sy), rng = CURVES[text], np.random.default_rng(0)
    x = rng.uniform(-reach, reach, 6000)
    y = eval(text, dict(zip("abc", truth, strict=True)) | vars(np) | {"x": x})
    data, sigma = {"x": rng.normal(x, sx), "y": rng.normal(y, sy)}, {"x": sx, "y": sy}
    fit, plain = (
        xm.Model(f"y = {text}", "a b c").fit(data, sigma, criterion=criterion)
        for criterion in ("auto", "xls")
    )
    assert fit.criterion == "debiased"
    assert scores(fit, truth).max() < 3 < 4 < scores(plain, truth).max()


def test_sigmas_that_differ_by_row():
    rng = np.random.default_rng(1)
    sigma = {"x": rng.uniform(0.3, 0.7, 5000), "y": rng.uniform(0.4, 0.6, 5000)}
    assert scores(PARABOLA.fit(parabola(0, 5000, *sigma.values()), sigma), [0, 0, 1]).max() < 3


@pytest.mark.parametrize(("seed", "n"), [(0, 3000), (2, 60), (3, 60)])
def test_an_unknown_level_that_xls_would_halve_or_lose(seed, n):
    fit = PARABOLA.fit(parabola(seed, n), {"x": 0.5, "y": xm.ESTIMATE})
    assert scores(fit, [0, 0, 1]).max() < 3
    assert fit.sigma["y"] == pytest.approx(0.5, abs=3 * fit.sigma_stderr["y"])


def test_the_radius_of_a_circle():
    rng = np.random.default_rng(0)
    z = 3 * np.exp(2j * np.pi * rng.random(20_000))
    data = {"x": rng.normal(z.real, 0.3), "y": rng.normal(z.imag, 0.3)}
    circle = xm.Model("(x - a)**2 + (y - b)**2 = R**2", "a b R")
    fit, plain = (circle.fit(data, {"x": 0.3, "y": 0.3}, criterion=c) for c in ("auto", "xls"))
    # The mean distance from the centre is R + σ²/2R.
    assert plain.params["R"] - fit.params["R"] == pytest.approx(0.3**2 / 6, rel=0.03)
    assert scores(fit, [0, 0, 3]).max() < 3


def test_a_surface_in_two_noisy_inputs():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 10_000))
    true = {"x": x, "z": z, "y": 1 + 0.5 * x * z + 0.4 * z**2}
    data, sigma = {k: rng.normal(v, 0.25) for k, v in true.items()}, dict.fromkeys(true, 0.25)
    model = xm.Model("y = a + b*x*z + c*z**2", "a b c")
    fit, plain = (model.fit(data, sigma, criterion=c) for c in ("auto", "xls"))
    assert scores(fit, [1, 0.5, 0.4]).max() < 3 < 5 < scores(plain, [1, 0.5, 0.4]).max()


@pytest.mark.slow
def test_a_recursion_whose_input_bends_too_much_for_the_second_order():
    rng = np.random.default_rng(0)
    x = rng.normal(2, 0.7, 10_000)
    y = signal.lfilter([0, 1], [1, -0.7], 2 + np.sin(2 * x))
    model = xm.Model("y[t] = a + b*sin(2*x[t-1]) + c*y[t-1]", "a b c")
    fit = model.fit({"x": rng.normal(x, 0.3), "y": rng.normal(y, 0.3)}, {"x": 0.3, "y": 0.3})
    assert scores(fit, [2, 1, 0.7]).max() < 3


def test_a_mild_curve_keeps_the_answer_of_odr():
    data = parabola(0, 30, 0.005, 0.05)
    fit = PARABOLA.fit(data, {"x": 0.005, "y": 0.05})
    weights = {"weight_x": 0.005**-2, "weight_y": 0.05**-2}
    peer = odrpack.odr_fit(
        lambda x, p: np.polyval(p[::-1], x), *data.values(), [1, 1, 1.0], **weights
    )
    assert fit.criterion == "xls"
    assert fit.theta == pytest.approx(peer.beta, abs=1e-5)
    assert PARABOLA.fit(data, {"x": 0.005, "y": 0.05}, criterion="debiased").criterion == "debiased"


def test_data_without_the_stated_noise_are_not_corrected_for_it():
    x = np.linspace(-2, 2, 100)
    assert PARABOLA.fit({"x": x, "y": x**2}, HALVES).theta == pytest.approx([0, 0, 1], abs=1e-9)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-4, 4), st.floats(-4, 4), st.floats(-1e3, 1e3), st.permutations(range(150)))
def test_units_offsets_and_the_order_of_rows(log_x, log_y, offset, order):
    data, ux, uy = parabola(0, 150), 10**log_x, 10**log_y
    fit = PARABOLA.fit(data, HALVES)
    moved = {"x": ux * (data["x"][order] + offset), "y": uy * data["y"][order]}
    other = PARABOLA.fit(moved, {"x": 0.5 * ux, "y": 0.5 * uy})
    assert other.params["c"] * ux**2 / uy == pytest.approx(fit.params["c"], abs=2e-3)
    assert other.stderr["c"] * ux**2 / uy == pytest.approx(fit.stderr["c"], rel=0.01)


def test_members_of_a_batch_get_what_each_would_alone():
    sizes = [0.5, 0.002, 0.1, 0.5]
    tables = [parabola(k, 80, s) | {"s": np.full(80, s)} for k, s in enumerate(sizes)]
    fits = PARABOLA.fit_many(tables, {"x": "s", "y": 0.5}, progress=False)
    assert [*fits.criterion] == ["debiased", "xls", "debiased", "debiased"]
    low, high = fits.conf_int(progress=False)["c"]
    for k, table in enumerate(tables):
        alone = PARABOLA.fit(table, {"x": "s", "y": 0.5})
        assert (low[k], high[k]) == pytest.approx(alone.conf_int()["c"], rel=1e-5)


@pytest.mark.slow
def test_all_intervals_agree_and_the_fit_pickles():
    fit = pickle.loads(pickle.dumps(PARABOLA.fit(parabola(0, 400, 0.3, 0.3), {"x": 0.3, "y": 0.3})))
    for method in ("profile", "bootstrap"):
        ends = fit.conf_int(0.68, method, runs=30)["c"]
        assert ends == pytest.approx(fit.conf_int(0.68)["c"], abs=0.6 * fit.stderr["c"])


def test_models_are_compared_by_their_least_costs():
    data, line = parabola(0, 100), xm.models.line()
    ranking = xm.compare({"line": line, "parabola": PARABOLA}, data, HALVES)
    least = PARABOLA.fit(data, HALVES, criterion="xls").cost
    assert ranking.fits["parabola"].criterion == "debiased"
    assert ranking.aic["parabola"] == pytest.approx(least + 2 * 3)
