import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.statespace.structural import UnobservedComponents

import xlsmodel as xm

LINE = xm.models.line()


def dense(T, J, covariance, residual, gaps=()):
    """Baarda's tests and the redundancy numbers, for the entries that T's columns stand for."""
    basis = linalg.null_space(np.c_[J, T[:, list(gaps)]].T)
    Q = basis @ np.linalg.inv(basis.T @ T @ covariance @ T.T @ basis) @ basis.T
    with np.errstate(all="ignore"):
        z = T.T @ Q @ residual / np.sqrt(np.diag(T.T @ Q @ T))
    return z, np.diag(covariance @ T.T @ Q @ T)


def noisy_ar(rng, n):
    return lfilter([1], [1, -1.5, 0.7], rng.normal(size=n)) + rng.normal(size=n)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_regression_matches_statsmodels(offset):
    rng = np.random.default_rng(0)
    x = np.arange(40.0)
    y = x + rng.normal(size=40) + 6 * (x == 3)
    peer = sm.OLS(y, sm.add_constant(x)).fit()
    influence, found = peer.get_influence(), LINE.fit({"x": x + offset, "y": y}).diagnose()
    assert_allclose(found.z[0], influence.resid_studentized_internal, atol=1e-5)
    assert_allclose(found.redundancy[0], 1 - influence.hat_matrix_diag, atol=1e-6)
    (suspect,) = found.suspects
    assert (suspect.source, suspect.row) == (0, 3)
    assert_allclose([suspect.z, suspect.pvalue], peer.outlier_test()[3, ::2], rtol=1e-4)
    box = acorr_ljungbox(peer.resid, [8]).iloc[0]
    assert_allclose(found.whiteness[1:3], box, rtol=1e-4)
    assert found.normality.pvalue == pytest.approx(stats.shapiro(peer.resid).pvalue, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([0, 0.6, -0.8]))
def test_a_line_with_correlated_errors_matches_the_dense_formula(seed, rho):
    rng, n = np.random.default_rng(seed), 12
    x, y = np.arange(n) + rng.normal(0, 0.3, (2, n))
    sx, sy = rng.uniform(0.2, 0.5, (2, n))
    fit = LINE.fit({"x": x, "y": y}, {"x": sx, "y": sy}, correlation={("x", "y"): rho})
    (a, b), cross, found = fit.theta, np.diag(rho * sx * sy), fit.diagnose()
    covariance = np.block([[np.diag(sx**2), cross], [cross, np.diag(sy**2)]])
    T, J = np.kron([-b, 1], np.eye(n)), np.c_[np.ones(n), fit.presumed["x"]]
    z, redundancy = dense(T, J, covariance, y - a - b * x)
    assert_allclose(np.r_[found.z["x"], found.z["y"]], z, atol=1e-5)
    assert_allclose(np.r_[found.redundancy["x"], found.redundancy["y"]], redundancy, atol=1e-8)


@pytest.mark.parametrize("memory", [0, 0.5])
def test_a_recursion_with_gaps_matches_the_dense_formula(memory):
    n, gaps = 40, [9, 20, 21]
    y = noisy_ar(np.random.default_rng(1), n)
    covariance = linalg.toeplitz(memory ** np.arange(n))
    errors = {"covariance": {"y": covariance}} if memory else {"sigma": {"y": 1}}
    data = {"y": np.where(np.isin(np.arange(n), gaps), np.nan, y)}
    fit = xm.models.ar(2).fit(data, **errors, equation_sigma=0.7, criterion="xls")
    found, x = fit.diagnose(), fit.presumed["y"]
    T = sum(c * np.eye(n - 2, n, 2 - lag) for lag, c in enumerate([1, *-fit.theta]))
    both = linalg.block_diag(covariance, 0.49 * np.eye(n - 2))
    z, _ = dense(np.c_[T, np.eye(n - 2)], np.c_[x[1:-1], x[:-2]], both, T @ y, gaps)
    z[gaps] = np.nan
    assert_allclose(np.r_[found.z["y"], found.z[0]], z, atol=1e-5)
    assert np.nansum(np.r_[found.redundancy["y"], found.redundancy[0]]) == pytest.approx(fit.dof)


def test_an_entry_that_all_rows_share():
    rng, n = np.random.default_rng(2), 80
    x = rng.normal(size=n)
    data = {"x": x, "y": 2 * x + 1 + rng.normal(size=n), "c": 2.0}
    fit = xm.Model("y = c + b*x", "b").fit(data, {"y": 1, "c": 0.2})
    T, covariance = np.c_[-np.ones(n), np.eye(n)], np.diag([0.04, *np.ones(n)])
    z, _ = dense(T, x, covariance, data["y"] - 2 - fit.theta * x)
    found = fit.diagnose()
    assert_allclose(np.r_[found.z["c"], found.z["y"]], z, atol=1e-7)
    assert found.suspects[0].source == "c"


def test_residuals_are_the_innovations_of_a_kalman_filter():
    rng = np.random.default_rng(3)
    y = rng.normal(size=120).cumsum() + rng.normal(0, 2, 120)
    y[[5, 30, 31, *range(60, 90)]] = np.nan
    peer = UnobservedComponents(y, "llevel", use_exact_diffuse=True).filter([4.0, 1.0])
    expected = np.where(np.isnan(y), np.nan, peer.standardized_forecasts_error[0])[1:]
    found = xm.models.local_level().fit({"y": y}, {"y": 2}, 1).diagnose()
    assert_allclose(found.residuals[0], expected, atol=1e-4)


def test_an_autoregression_gives_up_one_degree_of_freedom_a_coefficient():
    y = lfilter([1], [1, -0.5, 0.3], np.random.default_rng(4).normal(size=5000))
    assert xm.models.ar(2).fit({"y": y}).diagnose().whiteness.dof == pytest.approx(18, abs=0.1)


@pytest.mark.slow
def test_a_correct_model_gives_uniform_pvalues_and_few_suspects():
    rng, model, found = np.random.default_rng(5), xm.models.ar(2), []
    for _ in range(60):
        y = np.where(rng.random(300) < 0.15, np.nan, noisy_ar(rng, 300))
        found.append(model.fit({"y": y}, {"y": 1}, 1).diagnose())
    assert stats.kstest([own.whiteness.pvalue for own in found], "uniform").pvalue > 0.01
    assert stats.kstest([own.normality.pvalue for own in found], "uniform").pvalue > 0.01
    assert sum(bool(own.suspects) for own in found) <= stats.binom.ppf(0.99, 60, 0.05)


def test_gross_errors_do_not_condemn_their_neighbours():
    rng = np.random.default_rng(6)
    records = [{"y": noisy_ar(rng, 400)} for _ in range(2)]
    clean = xm.models.ar(2).fit(records, {"y": 1}, 1).diagnose()
    own = [
        clean.z["y"][r][at] / clean.redundancy["y"][r][at] ** 0.5 for r, at in [(0, 50), (1, 200)]
    ]
    records[0]["y"][50] += 15
    records[1]["y"][200] -= 10
    found = xm.models.ar(2).fit(records, {"y": 1}, 1).diagnose()
    suspects = sorted(found.suspects)
    assert [own[:3] for own in suspects] == [("y", 50, 0), ("y", 200, 1)]
    assert_allclose([each.size for each in suspects], np.add(own, [15, -10]), atol=0.3)
    assert abs(found.z["y"][0][51]) > 4


def test_a_faulty_meter_reads_as_text():
    # The other three meters have a mean of 10, so d is off by 6, with a variance of 4/3.
    data = {"a": 10.0, "b": 10.5, "c": 9.5, "d": 16.0}
    found = xm.Model(["a = b", "b = c", "c = d"]).fit(data, dict.fromkeys(data, 1)).diagnose()
    expected = """\
Doubtful: 1 suspect.

Whiteness     cannot be tested
Normality     cannot be tested
Gross errors  4 entries tested, largest |z| 5.20

suspect      z   error
d         5.20       6   p < 0.0001"""
    assert str(found) == expected
    assert "<b>Doubtful: 1 suspect.</b>" in found._repr_html_()


def test_errors_that_look_the_same_are_named_together():
    x = np.arange(20.0)
    found = LINE.fit({"x": x, "y": 2 * x + 5 * (x == 4)}, {"x": 0.1, "y": 0.1}).diagnose()
    assert found.suspects[0].alike == (("x", 4),)
    assert "An error in y[4] cannot be told from one in x[4]." in str(found)


def test_a_complex_gross_error():
    x = np.exp(1j * np.arange(30))
    y = (1 + 2j) * x + 3j * (np.arange(30) == 8)
    (suspect,) = LINE.fit({"x": x, "y": y}, {"y": 0.1}).diagnose().suspects
    assert (suspect.source, suspect.row, suspect.size) == ("y", 8, pytest.approx(3j))


@pytest.mark.parametrize("n", [2, 3, 30])
def test_a_perfect_fit_has_no_suspects(n):
    x = np.linspace(0, 1, n)
    fit = LINE.fit({"x": x, "y": 0.1 + x / 3}, {"y": 1} if n == 2 else None)
    assert str(fit.diagnose()).startswith("Nothing amiss")


@pytest.mark.parametrize("missing", [0, 0.1])
def test_an_ill_conditioned_model_raises_no_false_alarm(missing):
    rng, n = np.random.default_rng(8), 20_000
    y = np.where(rng.random(n) < missing, np.nan, np.linspace(0, 1, n) ** 2 + rng.normal(size=n))
    model = xm.Model("y[t] = 3*y[t-1] - 3*y[t-2] + y[t-3]")
    assert model.fit({"y": y[:100]}, {"y": 1}).diagnose().whiteness.pvalue > 0.01
    whiteness = model.fit({"y": y}, {"y": 1}).diagnose().whiteness
    assert whiteness is None or whiteness.pvalue > 0.01


def test_classical_tls_is_refused():
    y = noisy_ar(np.random.default_rng(7), 50)
    with pytest.raises(xm.ModelError, match="stls"):
        xm.models.ar(2).fit({"y": y}, {"y": 1}, criterion="tls").diagnose()
