"""Intervals and errors where a noise level is estimated, and may be at or near zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize, signal, stats
from statsmodels.datasets import nile
from statsmodels.tools.numdiff import approx_hess

import xlsmodel as xm
from xlsmodel.results.confidence import limits

AR2 = xm.Model("y[t] = a*y[t-1] + b*y[t-2]", "a b")
LINE = xm.Model("y = a + b*x", "a b")
BOTH_LEVELS = {"sigma": {"y": xm.ESTIMATE}, "equation_sigma": xm.ESTIMATE}
SCATTER = {"sigma": {"x": 0.7, "y": 0.3}, "equation_sigma": xm.ESTIMATE}


def noisy_ar2(runs, n=200):
    e, dy = np.random.default_rng(0).normal(size=(2, runs, n))
    return signal.lfilter([1], [1, -0.9, 0.2], e) + 0.7 * dy


def lines(runs, scatter=0.0, n=200):
    x, dx, dy, e = np.random.default_rng(0).normal(size=(4, runs, n))
    return {"x": x + 0.7 * dx, "y": 1 + 2 * x + scatter * e + 0.3 * dy}


def share_covered(ends, true):
    return np.mean((ends[0] < true) & (true < ends[1]))


@pytest.mark.slow
def test_the_default_interval_covers_where_walds_does_not():
    fits = AR2.fit_many({"y": noisy_ar2(200)}, **BOTH_LEVELS)
    assert (fits.sigma["y"] == 0).mean() > 0.2
    assert share_covered(fits.conf_int(method="wald")["a"], 0.9) < 0.75
    assert 0.92 <= share_covered(fits.conf_int()["a"], 0.9) <= 0.98


@pytest.mark.slow
def test_a_study_counts_the_default_interval():
    drawn = {"sigma": {"y": 0.7}, "equation_sigma": 1, "runs": 60, "rng": 0}
    wald, default = (
        xm.monte_carlo(AR2, [0.9, -0.2], 200, estimators={"ml": BOTH_LEVELS}, **drawn, **method)
        for method in ({"method": "wald"}, {})
    )
    assert wald.coverage["ml"]["a"] < 0.8 and default.coverage["ml"]["a"] >= 0.9


def test_from_a_level_at_zero_it_is_the_likelihood_ratio_interval():
    n, model = 60, xm.Model("y[t] = a*y[t-1]", "a")
    y = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=n))
    fit = model.fit({"y": y}, initial=0, **BOTH_LEVELS)
    assert fit.sigma["y"] == 0

    def deviance(a):
        root = np.linalg.inv(np.eye(n) - a * np.eye(n, k=-1))

        def at(share):
            covariance = (1 - share) * root @ root.T + share * np.eye(n)
            return n * np.log(y @ np.linalg.solve(covariance, y)) + np.linalg.slogdet(covariance)[1]

        return min(at(0), optimize.minimize_scalar(at, bounds=(0, 1)).fun)

    ends = fit.conf_int()["a"]
    rises = [deviance(a) - deviance(fit.params["a"]) for a in ends]
    assert_allclose(rises, stats.t.ppf(0.975, fit.dof) ** 2, 1e-4)
    assert tuple(fit.to_frame().loc["a", ["low", "high"]]) == ends
    assert f"{ends[0]:.3f} to {ends[1]:.3f}" in fit.summary()
    assert "Intervals    by profile for a, as a noise level may be zero" in fit.summary()


def test_the_score_test_lets_the_scatter_follow_the_slope():
    """At each slope the scatter is what the residuals leave, and the score has a closed form."""
    data = {name: values[0] for name, values in lines(1, 0.7, 2000).items()}
    fit, (x, y) = LINE.fit(data, **SCATTER), (data[k] - data[k].mean() for k in "xy")

    def score(b):
        residuals = y - b * x
        variance = residuals @ residuals / (len(x) - 2)
        presumed = x + 0.49 * b * residuals / variance
        # Part of the score's variance is that of the estimated scatter, times its slope in that.
        spread = variance * (presumed @ presumed) + 2 * (
            presumed @ residuals + 0.49 * b * len(x)
        ) ** 2 / len(x)
        return presumed @ residuals / np.sqrt(spread)

    low, high = fit.conf_int(method="profile")["b"]
    assert_allclose([score(low), score(high)], [1.96, -1.96], atol=0.01)


@pytest.mark.parametrize("scatter", [0.0, 0.4])
@pytest.mark.slow
def test_a_slope_is_covered_when_the_scatter_may_be_zero(scatter):
    fits = LINE.fit_many(lines(1000, scatter), **SCATTER)
    assert 0.93 <= share_covered(fits.conf_int()["b"], 2) <= 0.97


def test_a_short_line_has_finite_intervals_that_cover():
    fits = LINE.fit_many(lines(2000, 0.4, n=15), **SCATTER)
    low, high = (end[fits.converged] for end in fits.conf_int()["b"])
    assert np.isfinite([low, high]).all()
    assert 0.92 <= share_covered((low, high), 2) <= 0.98


def test_no_profile_runs_where_the_level_is_clear_or_changes_nothing(monkeypatch):
    monkeypatch.delattr(limits, "Profiles")
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    fits = [
        LINE.fit({"x": x, "y": x + 0.9 * noise}, {"y": 1.0}, xm.ESTIMATE),
        LINE.fit({name: values[0] for name, values in lines(1, 2.0).items()}, **SCATTER),
    ]
    assert fits[0].equation_sigma[0] == 0
    for fit in fits:
        assert fit.conf_int(method="auto") == fit.conf_int(method="wald")
        assert "Intervals" not in fit.summary()


def test_with_no_profile_the_interval_still_allows_for_the_level():
    data = {name: values[0] for name, values in lines(1).items()}
    data["x"] = 0.9 * data["x"]
    fit = LINE.fit(data, constraints="a + b <= 100", **SCATTER)
    assert fit.equation_sigma[0] == 0
    # With the scatter unknown, the slope is a ratio of moments.
    x, y = (data[name] - data[name].mean() for name in "xy")
    slope = x @ y / (x @ x - 0.49 * len(x))
    error = np.std(x * (y - slope * x)) / (np.var(x) - 0.49) / np.sqrt(len(x))
    low, high = fit.conf_int(method="auto")["b"]
    assert 1.1 * fit.stderr["b"] < (high - low) / 2 / 1.97 < 1.2 * error
    assert "widened for b" in fit.summary()


@pytest.mark.parametrize("method", ["auto", "wald", "profile"])
def test_many_fits_have_the_intervals_of_each_alone(method):
    tables = [{"y": y[: 200 - 20 * (k % 2)]} for k, y in enumerate(noisy_ar2(4))]
    fits = AR2.fit_many([*tables, {"y": [1.0]}], constraints="b >= -0.6", **BOTH_LEVELS)
    found = np.array([*fits.conf_int(0.9, method).values()])
    alone = [[*fits[k].conf_int(0.9, method).values()] for k in range(4)]
    assert_allclose(found[..., :4], np.moveaxis(alone, 0, -1), atol=1e-4)
    assert_array_equal(found[..., 4], np.nan)
    with pytest.raises(xm.ModelError, match="no method 'bootstrap'"):
        fits.conf_int(method="bootstrap")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (xm.Model("l[t] = l[t-1]; y[t] = l[t]", latent="l"), {}),
        (xm.Model("l[t] = l[t-1]; y[t] = l[t]", latent="l"), {"criterion": "ml"}),
        (xm.Model("y[t] = y[t-1]"), BOTH_LEVELS),
        (xm.Model("y[t] = a*y[t-1]", "a"), BOTH_LEVELS | {"fixed": {"a": 1}}),
        (xm.Model("l[t] = l[t-1]; y[t] = l[t] + c*z[t]", "c", latent="l"), {}),
    ],
)
def test_the_errors_of_levels_are_those_of_the_likelihoods_curvature(model, options):
    flow = nile.load_pandas().data.volume.to_numpy()
    # A last reading that only tells c leaves the same likelihood for the levels.
    data = {"y": np.r_[flow, 0], "z": np.r_[0 * flow, 1]} if "z" in str(model) else {"y": flow}
    fit = model.fit(data, **{"equation_sigma": xm.ESTIMATE} | options)

    def loglike(sigmas):
        step, noise = np.square(sigmas)
        band = np.r_[step + 2 * noise, -noise, np.zeros(len(flow) - 3)]
        return stats.multivariate_normal(cov=linalg.toeplitz(band)).logpdf(np.diff(flow))

    peak = optimize.minimize(lambda sigmas: -loglike(sigmas), [40, 120]).x
    expected = np.sqrt(np.diag(np.linalg.inv(-approx_hess(peak, loglike))))
    found = [*fit.equation_sigma_stderr.values(), *fit.sigma_stderr.values()]
    assert_allclose(found, expected, rtol=0.01)
