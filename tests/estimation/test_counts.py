"""Counts by their own likelihood, against statsmodels, closed forms and the truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats

import xlsmodel as xm

COUNTS = {"n": xm.Poisson()}
CURVE = xm.Model("n = exp(a + b*x)", parameters="a b")
LINE = xm.Model("n = a + b*x", parameters="a b")
MEAN = xm.Model("n = a", parameters="a")
PEAK = xm.Model("n = b + a*exp(-x**2/w)", parameters="b a w")


def decay(seed=1, size=60):
    x = np.linspace(0, 3, size)
    return pd.DataFrame({"x": x, "n": np.random.default_rng(seed).poisson(np.exp(1.8 - x))})


def glm(table, link=None, **options):
    family = sm.families.Poisson(link, check_link=False)
    return sm.GLM(table.n, sm.add_constant(table.x), family).fit(tol=1e-13, **options)


def text_of(fit):
    return " ".join(fit.summary().split())


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize(
    ("text", "link"),
    [
        ("n = exp(a + b*x)", None),
        ("log(n) = a + b*x", None),
        ("n = a + b*x", sm.families.links.Identity()),
    ],
)
def test_it_agrees_with_statsmodels(text, link):
    table = decay(4)
    fit, peer = xm.Model(text, parameters="a b").fit(table, COUNTS), glm(table, link)
    assert (table.n == 0).sum() > 10
    assert_allclose(fit.theta, peer.params, rtol=1e-5)
    assert_allclose(fit.cov, peer.cov_params(), rtol=1e-4)
    assert_allclose([fit.cost, fit.loglike, fit.aic], [peer.deviance, peer.llf, peer.aic], 1e-6)
    assert_allclose(fit.presumed["n"], peer.mu, rtol=1e-4)
    assert (fit.criterion, fit.dof) == ("ml", peer.df_resid)


def test_predictions_and_robust_errors_agree_with_statsmodels():
    fit, peer = CURVE.fit(decay(), COUNTS), glm(decay())
    found, expected = fit.predict({"x": [0.5, 4]})["n"], peer.get_prediction([[1, 0.5], [1, 4]])
    assert_allclose([found.value, found.stderr], [expected.predicted, expected.se], rtol=1e-5)
    assert_allclose(found.prediction_stderr**2, expected.se**2 + expected.predicted, rtol=1e-5)
    white = glm(decay(), cov_type="HC0").cov_params()
    assert_allclose(fit.covariance("robust"), white * 60 / 58, rtol=1e-5)
    new = decay(2)
    assert fit.score(new).loglike == pytest.approx(stats.poisson.logpmf(new.n, peer.mu).sum())


def test_gaps_records_and_many_fits():
    table = decay().assign(run=np.arange(60) % 3).astype(float)
    table.loc[[3, 40], "n"] = table.loc[[7], "x"] = np.nan
    fit, peer = CURVE.fit(table, COUNTS, by="run"), glm(table.dropna())
    assert_allclose([*fit.theta, fit.loglike], [*peer.params, peer.llf], rtol=1e-6)
    fits = CURVE.fit_many(table, COUNTS, by="run", progress=False)
    peers = [glm(part) for _, part in table.dropna().groupby("run")]
    assert_allclose(fits.params["b"], [each.params.x for each in peers], rtol=1e-5)
    assert_allclose(fits.stderr["b"], [each.bse.x for each in peers], rtol=1e-5)
    assert pickle.loads(pickle.dumps(fit)).loglike == fit.loglike


def test_a_recursion_is_the_curve_that_it_generates():
    table, step = decay(), 3 / 59
    fit, peer = xm.Model("n[t] = r*n[t-1]", parameters="r").fit(table, COUNTS), glm(table)
    ratio = np.exp(peer.params.x * step)
    assert_allclose([fit.theta[0], fit.stderr["r"]], [ratio, ratio * step * peer.bse.x], rtol=1e-5)
    assert fit.aic == pytest.approx(peer.aic)
    ahead, expected = fit.forecast(1)["n"], peer.get_prediction([[1, 3 + step]])
    assert_allclose([ahead.value, ahead.stderr], [expected.predicted, expected.se], rtol=1e-4)


def test_a_mean_of_few_counts_gets_its_profile():
    fit = MEAN.fit({"n": [0, 2, 0, 1, 0]}, COUNTS)
    ends = np.array(fit.conf_int()["a"])
    assert_allclose(2 * (5 * ends - 3 + 3 * np.log(0.6 / ends)), stats.chi2.ppf(0.95, 1), 1e-4)
    assert "by profile for a, as few counts" in text_of(fit)
    fits = MEAN.fit_many({"n": [[0, 2, 0, 1, 0], [90, 95, 99, 103, 113]]}, COUNTS)
    expected = [ends, stats.norm.interval(0.95, 100, 20**0.5)]
    assert_allclose(np.transpose(fits.conf_int()["a"]), expected, rtol=1e-5)


def test_no_counts_at_all_give_an_upper_limit():
    fit = MEAN.fit({"n": np.zeros(10)}, COUNTS)
    assert_allclose(fit.conf_int()["a"], [0, stats.chi2.ppf(0.95, 1) / 20], atol=1e-4)


def test_a_background_stops_at_zero():
    x = np.linspace(-10, 10, 80)
    data = {"x": x, "n": np.random.default_rng(0).poisson(8 * np.exp(-(x**2) / 2))}
    fit = PEAK.fit(data, COUNTS)
    # Without a background, the width follows from the counts' own second moment.
    assert_allclose(fit.theta[::2], [0, 2 * np.average(x**2, weights=data["n"])], atol=1e-5)
    assert "holds the mean of n at zero" in text_of(fit)
    with pytest.raises(xm.ModelError, match="means at zero"):
        fit.conf_int(method="bootstrap")


def test_simulated_counts_follow_their_law_and_intervals_cover():
    drawn = MEAN.simulate([0.7], 5000, COUNTS, rng=0).data["n"]
    shares = np.bincount(drawn.astype(int))[:4] / 5000
    assert_allclose(shares, stats.poisson.pmf(range(4), 0.7), atol=0.02)
    inputs = {"x": np.linspace(0, 3, 100)}
    study = xm.monte_carlo(CURVE, [1, -1], inputs, sigma=COUNTS, runs=400, rng=0, progress=False)
    assert_allclose([*study.coverage["auto"].values()], 0.95, atol=0.03)
    fit, peer = CURVE.fit(decay(), COUNTS), glm(decay())
    ends = [*fit.conf_int(method="bootstrap", runs=400).values()]
    assert_allclose(ends, peer.conf_int(), atol=0.06)


@pytest.mark.parametrize("mean", [0.1, 1.5])
def test_sound_counts_pass_the_tests_that_chi_square_would_fail(mean):
    rng = np.random.default_rng(1)
    fit = MEAN.fit({"n": rng.poisson(mean, 3000)}, COUNTS)
    assert not 0.001 < stats.chi2.sf(fit.cost, fit.dof) < 0.999
    assert 0.01 < fit.pvalue < 0.99
    assert "Nothing amiss" in repr(fit.diagnose())


def test_too_much_scatter_is_reported():
    fit = MEAN.fit({"n": np.random.default_rng(0).negative_binomial(2, 0.4, 200)}, COUNTS)
    assert "scatter more than Poisson's law allows" in text_of(fit)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.floats(-6, 6))
def test_units_and_the_order_of_rows_change_nothing(seed, power):
    table, unit = decay(seed), 10.0**power
    other = table.sample(frac=1, random_state=seed).assign(x=lambda t: t.x * unit)
    assert_allclose(CURVE.fit(other, COUNTS).theta * [1, unit], glm(table).params, rtol=1e-5)


def test_the_summary_points_from_roots_to_counts():
    data = {"x": np.arange(6), "n": np.array([9, 7, 4, 5, 1, 0])}
    text = text_of(LINE.fit(data, {"n": np.sqrt(data["n"])}))
    assert "holds n exact in row 5" in text
    assert "xm.Poisson()" in text
    assert "Poisson" not in text_of(LINE.fit(data, {"n": 2.0}))
    assert "no whole number in row 0" in text_of(LINE.fit(data | {"n": data["n"] / 2}, COUNTS))


def test_bad_counts_are_named():
    table = decay()
    table.loc[17, "n"] = -1
    with pytest.raises(xm.DataError, match="n is -1 in row 17"):
        CURVE.fit(table, COUNTS)
    with pytest.raises(xm.DataError, match=r"n is 2 in row 0.*no chance"):
        xm.Model("n = a*x", parameters="a").fit({"x": [0, 1, 2], "n": [2, 3, 5]}, COUNTS)
    with pytest.raises(xm.DataError, match="a mean of -1 in row 2"):
        LINE.simulate([1, -1], {"x": [0, 1, 2]}, COUNTS)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sigma": {**COUNTS, "x": 0.1}, "criterion": "ml"}, "own likelihood"),
        ({"equation_sigma": 0.1, "equation_loss": xm.Huber()}, "no loss"),
        ({"absolute_sigma": False}, "no level"),
        ({"loss": xm.Huber()}, "no loss"),
        ({"criterion": "ls"}, "own likelihood"),
        ({"solver": "acm"}, "ACM"),
        ({"sigma": {"n": xm.Poisson}}, "brackets"),
        ({"sigma": None, "equation_sigma": xm.Poisson()}, "for measurements"),
        ({"sigma": {**COUNTS, "x": 0.1}, "correlation": {("x", "n"): 0.5}}, "independent"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(xm.ModelError, match=words):
        LINE.fit(decay(), **{"sigma": COUNTS, **options})


def test_a_recursion_cannot_start_anew_too_often():
    model = xm.Model("n[t] = c + r*n[t-1]", parameters="c r")
    with pytest.raises(xm.ModelError, match="starts from 20 unknown values"):
        model.fit(decay().assign(run=np.arange(60) // 3), COUNTS, by="run")


def test_a_missing_input_takes_away_every_row_that_depends_on_it():
    model, table = xm.Model("n = exp(a + b*x); m = c + d*n", parameters="a b c d"), decay()
    table["m"] = np.random.default_rng(0).poisson(1 + 2 * np.exp(1.8 - table.x))
    table.loc[::4, "x"] = np.nan
    fit, complete = (
        model.fit(each, {("n", "m"): xm.Poisson()}) for each in (table, table.dropna())
    )
    assert_allclose(fit.theta, complete.theta, rtol=1e-5)


@pytest.mark.slow
def test_the_bias_of_a_noisy_input_is_removed():
    sigma, x = {**COUNTS, "x": 0.35}, np.random.default_rng(0).uniform(0.5, 3.5, 5000)
    data = CURVE.simulate([0, 0.8], {"x": x}, sigma, rng=1).data
    fit, naive = CURVE.fit(data, sigma), glm(pd.DataFrame(data))
    assert (np.abs(fit.theta - [0, 0.8]) < 3 * np.sqrt(np.diag(fit.cov))).all()
    assert 0.8 - naive.params.x > 10 * fit.stderr["b"]
    assert (fit.criterion, fit.loglike, fit.pvalue) == ("debiased", None, None)


def test_inputs_whose_bias_would_stay_are_refused():
    sigma, x = {**COUNTS, "x": 0.4}, np.linspace(0.5, 3.5, 120)
    wave = xm.Model("n = a + b*sin(2*x)", parameters="a b")
    with pytest.raises(xm.ModelError, match="too noisy"):
        wave.fit(wave.simulate([60, 40], {"x": x}, sigma, rng=0).data, sigma)
    with pytest.raises(xm.ModelError, match="one equation without lags"):
        xm.Model("n[t] = a*n[t-1] + b*x[t]", parameters="a b").fit(decay(), sigma)


def test_a_record_of_zeros_and_sigmas_of_zero_are_explained():
    with pytest.raises(xm.DataError, match="every count is zero"):
        CURVE.fit(decay().assign(n=0), COUNTS)
    with pytest.raises(xm.InfeasibleError, match=r"roots of counts, give xm\.Poisson"):
        xm.Model("n = a - x", parameters="a").fit(decay(), {"n": np.sqrt(decay().n)})


def test_the_logarithm_of_a_mean_fits_by_groups_that_hold_zeros():
    table = decay().assign(g=np.arange(60) % 3)
    fit = xm.Model("log(n) = a[g] + b*x", parameters="a b").fit(table, COUNTS)
    design = np.column_stack([np.eye(3)[table.g], table.x])
    assert_allclose(fit.theta, sm.GLM(table.n, design, sm.families.Poisson()).fit().params, 1e-5)


@pytest.mark.parametrize("sigma", [xm.Poisson(), 4.3])
def test_only_a_faint_recursion_gets_its_profile(sigma):
    model = xm.Model("n[t] = a + b*x[t-1] + c*n[t-1] + d*n[t-2]", parameters="a b c d")
    inputs, errors = {"x": np.random.default_rng(0).uniform(1, 3, 200)}, {"n": sigma}
    faint, clear = (model.simulate([3, b, 1, -0.33], inputs, errors, rng=0).data for b in (2, 400))
    fit = model.fit(faint, errors)
    for end in fit.conf_int()["d"]:
        rise = model.fit(faint, errors, fixed={"d": end}).cost - fit.cost
        assert rise == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)
    fit = model.fit(clear, errors)
    assert fit.conf_int() == fit.conf_int(method="wald")


@pytest.mark.parametrize("seed", [220, 260])
def test_a_second_equation_tells_a_faint_peak_from_a_dip(seed):
    """In these records the first equation alone is better fitted by a dip at one end."""
    model = xm.Model("n = a + c*exp(-2*(x - b)**2); m = d + f*n", parameters="a b c d f")
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.5, 3.5, 200)
    means = 3 + 2 * np.exp(-2 * (x - 2) ** 2)
    data = {"x": x, "n": rng.poisson(means), "m": rng.poisson(3 + 0.9 * means)}
    assert model.fit(data, {("n", "m"): xm.Poisson()}).params["b"] == pytest.approx(2, abs=0.25)


def test_the_interval_of_a_new_count_has_whole_ends():
    fit = CURVE.fit(decay(size=6000), COUNTS)
    found = fit.predict({"x": [0.1, 3, 9]})["n"]
    assert_allclose(found.conf_int(0.9, observation=True), stats.poisson.interval(0.9, found.value))
    recursion = xm.Model("n[t] = r*n[t-1]", parameters="r").fit(decay(), COUNTS)
    assert_allclose(recursion.forecast(1)["n"].conf_int(observation=True), [[0], [2]])


def test_a_recursion_may_start_from_a_mean_of_zero():
    x, n = np.array([2.6, 0.6, 1.6, 1.3, 0.7, 1.4, 1.4, 1.9, 2.3]), [0, 1, 5, 3, 3, 2, 2, 2, 5]
    other = {"x": [1.5, 1, 2, 1.6, 2, 1.7], "n": [3, 5, 5, 3, 3, 3]}
    tables = [{"x": x, "n": n}, other]

    def minus_log_likelihood(point):
        total = 0.0
        for table, first in zip(tables, point[2:], strict=True):
            means = signal.lfilter(
                [1], [1, -point[0]], np.r_[first, point[1] * np.r_[table["x"]][1:]]
            )
            total -= stats.poisson.logpmf(table["n"], means).sum()
        return total

    best = optimize.minimize(minus_log_likelihood, [0.5, 1, 1, 3], bounds=[(0, None)] * 4)
    fit = xm.Model("n[t] = a*n[t-1] + b*x[t]", parameters="a b").fit(tables, COUNTS)
    assert_allclose([*fit.theta, fit.loglike], [*best.x[:2], -best.fun], rtol=1e-3)


def test_a_mean_is_held_at_zero_along_a_wall_that_curves():
    rng = np.random.default_rng(4)
    x, z = rng.uniform(0.5, 3.5, (2, 120))

    def means(p):
        first = (p[0] + p[1] * np.sin(2 * x) + p[2] * (p[3] + p[5] * z)) / (1 - p[2] * p[4])
        return np.r_[first, p[3] + p[4] * first + p[5] * z]

    true = [1.8, 0.9, -0.22, 2.5, 0.8, 0.9]
    counts = rng.poisson(np.maximum(means(true), 0))
    best = optimize.minimize(
        lambda p: -stats.poisson.logpmf(counts, np.maximum(means(p), 1e-12)).sum(),
        np.add(true, [0.5, 0, 0, 0, 0, 0]),
        constraints={"type": "ineq", "fun": means},
        tol=1e-10,
    )
    model = xm.Model("n = a + b*sin(2*x) + c*m; m = d + f*n + g*z", parameters="a b c d f g")
    fit = model.fit(
        {"x": x, "z": z, "n": counts[:120], "m": counts[120:]}, {("n", "m"): xm.Poisson()}
    )
    assert means(best.x).min() < 1e-8
    assert fit.loglike == pytest.approx(-best.fun, abs=1e-4)
    assert_allclose((fit.theta - best.x) / np.sqrt(np.diag(fit.cov)), 0, atol=0.01)
