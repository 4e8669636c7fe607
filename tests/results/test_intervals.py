"""Intervals against closed forms and independent profiles."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, signal, stats

import xlsmodel as xm
from xlsmodel.results.confidence.intervals import profile

LINE = xm.Model("y = a + b*x", "a b")
ARX = xm.Model("y[t] = a*y[t-1] + b*u[t-1]", "a b")
CHI2 = stats.chi2.ppf(0.95, 1)


def line(seed=0, n=12, noise=0.3):
    x, (dx, dy) = np.linspace(0, 3, n), np.random.default_rng(seed).normal(0, noise, (2, n))
    return {"x": x + dx, "y": 1 + 2 * x + dy}


def record(n, seed=0):
    u, e, du, dy = np.random.default_rng(seed).normal(size=(4, n))
    y = signal.lfilter([1], [1, -0.7], np.r_[0, u[:-1]] + 0.5 * e)
    return {"u": u + 0.2 * du, "y": y + 0.4 * dy}


def limits(fit, *arguments, **options):
    return np.array(list(fit.conf_int(*arguments, **options).values()))


def deming(data, b, sigma):
    """The cost of a line of slope b, at its best intercept."""
    return len(data["x"]) * np.var(data["y"] - b * data["x"]) / sigma**2 / (1 + b**2)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 99), st.integers(3, 30), st.floats(0.2, 0.999), st.integers(-9, 9))
def test_wald_and_profile_are_exact_for_a_regression(seed, n, level, power):
    data = line(seed, n)
    data["y"] *= 10.0**power
    expected = sm.OLS(data["y"], sm.add_constant(data["x"])).fit().conf_int(1 - level)
    for method in ("wald", "profile"):
        found = limits(LINE.fit(data), level, method)
        assert found == pytest.approx(expected, rel=1e-5, abs=1e-7 * 10.0**power)


def test_bootstrap_tends_to_students_interval():
    fit = LINE.fit(line(n=6))
    reach = (limits(fit, 0.95, "bootstrap", runs=40_000).T - fit.theta) / np.sqrt(np.diag(fit.cov))
    assert reach == pytest.approx(stats.t.ppf([[0.025] * 2, [0.975] * 2], 4), rel=0.04)


def test_profile_of_a_line_with_noisy_x():
    data = line(noise=0.5)
    fit = LINE.fit(data, {"x": 0.5, "y": 0.5})
    low, high = fit.conf_int(method="profile")["b"]
    assert [deming(data, b, 0.5) - fit.cost for b in (low, high)] == pytest.approx([CHI2] * 2, 1e-4)
    assert high - fit.params["b"] > 1.3 * (fit.params["b"] - low)
    values, rise = profile(fit, "b", points=11)
    assert len(values) == 11 and values[0] < low < high < values[-1]
    assert rise == pytest.approx([deming(data, b, 0.5) - fit.cost for b in values], abs=1e-6)


def test_a_profile_that_levels_off_has_no_end():
    data = line(noise=0.5)
    fit = LINE.fit(data, {"x": 2.0, "y": 2.0})
    assert deming(data, 1e9, 2.0) - fit.cost < CHI2
    low, high = fit.conf_int(method="profile")["b"]
    assert high == np.inf
    assert deming(data, low, 2.0) - fit.cost == pytest.approx(CHI2, 1e-4)


def test_profile_of_a_short_robust_fit_with_an_estimated_level():
    fit = LINE.fit(line(), equation_loss=xm.Huber(1.3))
    errors = np.sqrt(np.diag(fit.cov))[:, None]
    assert np.abs((limits(fit, 0.95, "profile") - limits(fit)) / errors).max() < 0.6


def test_profile_of_two_regressions_with_a_level_each():
    data = line() | {"z": 10 * line(1)["y"]}
    fit = xm.Model(["y = a + b*x", "z = c + d*x"], "a b c d").fit(data)
    alone = [sm.OLS(data[name], sm.add_constant(data["x"])).fit() for name in "yz"]
    centre, errors = np.hstack([(own.params, own.bse) for own in alone])
    expected = centre[:, None] + errors[:, None] * stats.t.ppf([0.025, 0.975], 20)
    assert limits(fit, 0.95, "profile") == pytest.approx(expected, rel=1e-4)


def test_profile_of_a_curve():
    x = np.linspace(0.2, 3, 9)
    y = 2 * x / (1.5 + x) + np.random.default_rng(1).normal(0, 0.08, 9)
    fit = xm.Model("y = v*x/(k + x)", "v k").fit({"x": x, "y": y}, start={"v": 1, "k": 1})

    def excess(k):
        squares = np.linalg.lstsq((x / (k + x))[:, None], y)[1][0]
        return (squares / fit.cost - 1) * 7 - stats.f.ppf(0.95, 1, 7)

    expected = [optimize.brentq(excess, fit.params["k"], far) for far in (0.01, 100)]
    assert fit.conf_int(method="profile")["k"] == pytest.approx(expected, rel=1e-5)


def test_profile_of_a_likelihood():
    y = record(40)["y"]
    fit = xm.Model("y[t] = a*y[t-1]", "a").fit({"y": y}, {"y": 0.4}, 1.0, initial=0)

    def deviance(a):
        root = np.linalg.inv(np.eye(40) - a * np.eye(40, k=-1))
        return -2 * stats.multivariate_normal(cov=root @ root.T + 0.16 * np.eye(40)).logpdf(y)

    rises = [deviance(a) - deviance(fit.params["a"]) for a in limits(fit, 0.95, "profile")[0]]
    assert rises == pytest.approx([CHI2] * 2, 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"sigma": {"u": 0.2, "y": 0.4}, "equation_sigma": 0.5},
        {"sigma": {"u": 0.2, "y": 0.4}, "equation_sigma": xm.ESTIMATE},
        {"sigma": {"y": xm.ESTIMATE}, "equation_sigma": xm.ESTIMATE},
        {"equation_loss": xm.Huber(1.3)},
    ],
)
def test_on_a_long_record_the_methods_agree(options):
    fit = ARX.fit(record(1000), **options)
    errors, wald = np.sqrt(np.diag(fit.cov))[:, None], limits(fit)
    assert np.abs((limits(fit, 0.95, "profile") - wald) / errors).max() < 0.25
    assert np.abs((limits(fit, 0.95, "bootstrap", runs=200) - wald) / errors).max() < 0.6


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
def test_bounds_and_fixed_parameters(method):
    free = LINE.fit(line(), {"y": 0.6}, fixed={"a": 1})
    b, error = free.params["b"], free.stderr["b"]
    fit = LINE.fit(line(), {"y": 0.6}, fixed={"a": 1}, constraints=f"b <= {b + error}")
    expected = np.array([[1, 1], [b - 1.96 * error, b + error]])
    assert limits(fit, 0.95, method, runs=20_000) == pytest.approx(expected, abs=0.06 * error)


def test_profile_from_a_bound():
    free = LINE.fit(line(), {"y": 0.6})
    b, error = free.params["b"], free.stderr["b"]
    fit = LINE.fit(line(), {"y": 0.6}, constraints=f"b <= {b - error}")
    expected = (b - np.sqrt(1 + CHI2) * error, b - error)
    assert fit.conf_int(method="profile")["b"] == pytest.approx(expected, rel=1e-6)
    assert np.isnan(fit.conf_int()["b"]).all()


@pytest.mark.parametrize("method", ["wald", "profile", "bootstrap"])
def test_a_complex_parameter_gets_a_rectangle(method):
    y = np.random.default_rng(0).normal(size=(25, 2)) @ [1, 1j]
    fit = xm.Model("y = c", "c").fit({"y": y}, {"y": 2.0})
    reach = 1.959964 * 2.0 / np.sqrt(2 * 25) * (1 + 1j)
    slack = 0.03 if method == "bootstrap" else 1e-5
    found = fit.conf_int(method=method, runs=10_000)["c"]
    assert found == pytest.approx((y.mean() - reach, y.mean() + reach), abs=slack)


@pytest.mark.slow
def test_bootstrap_covers_with_noisy_inputs():
    fits = [LINE.fit(line(seed, 60, 0.6), {"x": 0.6, "y": 0.6}) for seed in range(300)]
    ends = np.array(
        [fit.conf_int(0.8, "bootstrap", runs=99, rng=k)["b"] for k, fit in enumerate(fits)]
    )
    assert 0.75 < ((ends[:, 0] < 2) & (ends[:, 1] > 2)).mean() < 0.85


def test_refusals():
    fit = LINE.fit(line())
    for arguments, words in [
        ({"method": "profil"}, "Did you mean 'profile'"),
        ({"level": 95}, "between 0 and 1"),
        ({"method": "bootstrap", "runs": 10**9}, "runs"),
        ({"method": "bootstrap", "runs": 10}, "at least 39"),
        ({"method": "bootstrap", "rng": "seed"}, "rng"),
    ]:
        with pytest.raises(xm.XLSError, match=words):
            fit.conf_int(**arguments)
    with pytest.raises(xm.ModelError, match="not a free, real parameter"):
        profile(fit, "x")
    unit = xm.Model("a*x + b*y + c = 0", "a b c").fit(line(), {"x y": 0.3}, normalize="a b")
    with pytest.raises(xm.ModelError, match="bootstrap"):
        unit.conf_int(method="profile")
    assert limits(unit, 0.95, "bootstrap") == pytest.approx(limits(unit), abs=0.1)
    stopped = LINE.fit(line(), solver=xm.Newton(max_iter=0), start={"a b": 9}, strict=False)
    with pytest.raises(xm.ConvergenceError, match="did not converge"):
        stopped.conf_int(method="profile")


def test_each_level_lends_its_own_degrees_of_freedom():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=40), rng.normal(1, 3, 5)
    table = {"x": x, "y": np.r_[y, np.full(35, np.nan)]}
    fit = xm.Model("x = a; y = b", parameters="a b").fit(table, equation_sigma=xm.ESTIMATE)
    alone, welch = stats.ttest_1samp(y, 0), stats.ttest_ind(x, y, equal_var=False)
    assert np.allclose(fit.conf_int()["b"], alone.confidence_interval(), rtol=1e-4)
    assert np.allclose(fit.derived("a - b").conf_int(), welch.confidence_interval(), rtol=1e-4)
