"""Biases that only simulation removes. The plain criterion must miss what the default finds."""

import pickle

import numpy as np
import pytest
from scipy import signal

import xlsmodel as xm

pytestmark = pytest.mark.slow

SINE = xm.Model("y[t] = a*sin(y[t-1]) + c", "a c")
HEAVY = {"sigma": {"y": 1.0}, "equation_sigma": 1.0, "equation_loss": xm.Huber()}


def scores(fit, truth):
    return np.abs(fit.theta - truth) / [*fit.stderr.values()]


def bent(n, rng):
    y = np.ones(n)
    for t in range(1, n):
        y[t] = rng.normal(1.5 * np.sin(y[t - 1]) + 0.3, 0.4)
    return {"y": np.where(rng.random(n) < 0.3, np.nan, y)}


def driven(errors):
    return signal.lfilter([1], [1, -0.7], errors)


def heavy(n, rng):
    return {"y": rng.normal(driven(rng.standard_t(4, n)))}


def test_gaps_behind_a_sine():
    data = bent(10_000, np.random.default_rng(0))
    fit, plain = (SINE.fit(data, criterion=c) for c in ("auto", "ml"))
    assert scores(fit, [1.5, 0.3]).max() < 2 < scores(plain, [1.5, 0.3]).min()


def test_the_true_values_settle_where_a_noisy_series_has_gaps():
    """One gap in this stretch lies where the sine curves most."""
    rng, y = np.random.default_rng(1), np.ones(20_001)
    for t, error in enumerate(0.4 * rng.normal(size=20_000)):
        y[t + 1] = 1.5 * np.sin(y[t]) + 0.3 + error
    y = rng.normal(y[1:], 0.3)
    y = np.where(rng.random(20_000) < 0.3, np.nan, y)[11_850:11_950]
    y = np.r_[1.0, y, 1.0]
    fit = SINE.fit({"y": y}, {"y": 0.3}, 0.4, fixed={"a": 1.5, "c": 0.3}, criterion="xls")
    x = fit.presumed["y"]
    errors = np.r_[0, x[1:] - 1.5 * np.sin(x[:-1]) - 0.3, 0] / 0.16
    slopes = np.nan_to_num(x - y) / 0.09 + errors[:-1] - 1.5 * np.cos(x) * errors[1:]
    assert slopes == pytest.approx(0, abs=2e-3)  # of terms near 10


def test_heavy_tails_in_a_noisy_recursion():
    fit = xm.models.ar(1).fit(heavy(5000, np.random.default_rng(0)), **HEAVY)
    assert scores(fit, 0.7) < 2
    assert fit.conf_int(method="profile")["a[1]"] == pytest.approx(
        fit.conf_int()["a[1]"], abs=0.3 * fit.stderr["a[1]"]
    )
    assert pickle.loads(pickle.dumps(fit)).cov == pytest.approx(fit.cov)


def test_the_bootstrap_of_heavy_tails_is_centred():
    fit = xm.models.ar(1).fit(heavy(1000, np.random.default_rng(0)), **HEAVY)
    ends = fit.conf_int(0.68, "bootstrap", runs=30, rng=0)["a[1]"]
    assert np.mean(ends) == pytest.approx(fit.theta[0], abs=0.7 * fit.stderr["a[1]"])


def test_outliers_among_the_readings_of_a_recursion():
    rng = np.random.default_rng(0)
    y = rng.normal(driven(rng.normal(size=10_000)), np.where(rng.random(10_000) < 0.05, 7.5, 0.5))
    assert scores(xm.models.ar(1).fit({"y": y}, {"y": 0.5}, 1.0, loss=xm.Huber()), 0.7) < 2


def test_heavy_tails_on_both_axes_of_a_line():
    rng = np.random.default_rng(0)
    x, (dx, dy) = rng.normal(size=10_000), rng.standard_t(4, (2, 10_000))
    data = {"x": x + 0.5 * dx, "y": 1 + 2 * x + 0.7 * dy}
    fit = xm.models.line().fit(data, {"x": 0.5, "y": 0.7}, loss=xm.Huber())
    assert scores(fit, [1, 2]).max() < 2


def test_a_loss_on_a_noisy_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 3.5, 5000)
    data = {"x": rng.normal(x, 0.3), "y": rng.normal(2.5 + 1.2 * np.sin(2 * x), 0.3)}
    fit = xm.Model("y = a + b*sin(2*x)", "a b").fit(data, {"x": 0.3, "y": 0.3}, loss=xm.Huber())
    assert scores(fit, [2.5, 1.2]).max() < 2


def test_the_errors_allow_for_a_law_that_was_estimated():
    """Normal errors of unknown size tell less than those of a known one, as a likelihood shows."""
    rng = np.random.default_rng(0)
    data, ar = {"y": rng.normal(driven(rng.normal(size=5000)))}, xm.models.ar(1)
    known, unknown = (ar.fit(data, {"y": 1.0}, size).stderr["a[1]"] for size in (1.0, xm.ESTIMATE))
    robust = ar.fit(data, **HEAVY).stderr["a[1]"]
    assert robust == pytest.approx(1.03 * unknown, rel=0.07)
    assert robust > 1.1 * known


def test_members_of_a_batch_get_what_each_would_alone():
    tables = [heavy(300, np.random.default_rng(seed)) for seed in range(3)]
    tables[1]["y"][::4] = np.nan
    fits = xm.models.ar(1).fit_many(tables, **HEAVY, progress=False)
    alone = [xm.models.ar(1).fit(table, **HEAVY) for table in tables]
    assert fits.params["a[1]"] == pytest.approx([fit.theta[0] for fit in alone], rel=1e-3)
    assert fits.stderr["a[1]"] == pytest.approx([fit.stderr["a[1]"] for fit in alone], rel=1e-2)


def test_a_long_nonlinear_recursion_is_generated_as_a_loop_would():
    u = np.random.default_rng(0).normal(size=3000)
    for text, step in [
        ("1.5*sin(y[t-1]) + u[t]", lambda y, u: 1.5 * np.sin(y) + u),
        ("y[t-1] + tanh(y[t-1])/1e4 + u[t]", lambda y, u: y + np.tanh(y) / 1e4 + u),
    ]:
        y = [0.0]
        for each in u:
            y.append(step(y[-1], each))
        made = xm.Model(f"y[t] = a*({text})", "a").simulate([1], {"u": u}, initial=0)
        assert made.truth["y"] == pytest.approx(y[1:], abs=1e-9)


def test_a_nonlinear_recursion_with_a_noisy_input():
    rng, y = np.random.default_rng(0), np.zeros(20_000)
    x = rng.uniform(-1, 1, len(y))
    for t, error in enumerate(rng.normal(0, 0.5, len(y) - 1)):
        y[t + 1] = x[t] + 0.8 * np.tanh(y[t]) + error
    data, sigma = {"x": rng.normal(x, 0.3), "y": rng.normal(y, 0.5)}, {"x": 0.3, "y": 0.5}
    fit = xm.Model("y[t] = b*x[t-1] + c*tanh(y[t-1])", "b c").fit(data, sigma, 0.5)
    assert scores(fit, [1, 0.8]).max() < 2


def test_an_ellipse_that_bends_within_the_noise():
    rng = np.random.default_rng(1)
    angles = rng.uniform(0, 2 * np.pi, 8000)
    data = {"x": rng.normal(2 * np.cos(angles), 0.3), "y": rng.normal(np.sin(angles), 0.3)}
    fit = xm.Model("(x/a)**2 + (y/b)**2 = 1", "a b").fit(
        data, {"x": 0.3, "y": 0.3}, start={"a": 2, "b": 1}
    )
    assert scores(fit, [2, 1]).max() < 3
    assert fit.stderr["b"] == pytest.approx(0.3 * (3 / 8000) ** 0.5, rel=0.2)


@pytest.mark.parametrize(("n", "spread", "most"), [(60_000, 0.0, 2), (3000, 0.2, 3)])
def test_limits_beside_relative_errors_and_scatter(n, spread, most):
    rng = np.random.default_rng(0)
    x, limit = rng.uniform(0.5, 3.5, n), rng.normal(4.5, spread, n)
    y = rng.normal(2.5 + x, 0.5) * rng.normal(1, 0.12, n)
    data = {"x": x, "y": np.maximum(y, limit)}
    fit = xm.models.line().fit(data, {"y": xm.Relative(0.12)}, xm.ESTIMATE, below={"y": y < limit})
    assert scores(fit, [2.5, 1]).max() < most
