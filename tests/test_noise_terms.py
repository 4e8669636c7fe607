"""Noise terms, against R, statsmodels, quadrature and dense normal laws."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, signal, stats

import xlsmodel as xm
from tests.reference.cases import published
from xlsmodel.estimation.objective import Objective

INTERCEPTS = xm.Model("y = a + u[g] + b*x", parameters="a b", noise="u")
SLOPES = xm.Model("y = a + u[g] + (b + v[g])*x", parameters="a b", noise="u v")
ORTHODONT = {"g": "Subject", "x": "age", "y": "distance"}


def clustered(rng, labels=12, rows=70):
    frame = pd.DataFrame({"g": np.arange(rows) % labels, "h": rng.integers(0, 5, rows)})
    frame["x"] = rng.normal(size=rows)
    u, v, w = rng.normal(size=(3, labels))
    frame["y"] = 1 + u[frame.g] + (2 + v[frame.g]) * frame.x + w[frame.h] + rng.normal(size=rows)
    return frame


def same(first, second):
    return 1.0 * np.equal.outer(np.asarray(first), np.asarray(second))


def test_orthodont_has_the_answers_of_r():
    frame = published("orthodont")
    fit = INTERCEPTS.fit(frame, columns=ORTHODONT, criterion="ml")
    found = *fit.theta, fit.sigma["u"], fit.equation_sigma[0], fit.loglike
    assert found == pytest.approx([16.761111, 0.660185, 2.072142, 1.422728, -221.69477], rel=1e-6)
    fit = SLOPES.fit(frame, columns=ORTHODONT, criterion="ml")
    found = fit.sigma["u"], fit.sigma["v"], fit.equation_sigma[0], fit.loglike
    assert found == pytest.approx([1.351180, 0.146319, 1.363612, -219.86913], rel=1e-5)


@pytest.mark.parametrize("criterion", ["auto", "ml"])
def test_correlated_effects_agree_with_mixedlm(criterion):
    frame = clustered(np.random.default_rng(0), 30, 200)
    fit = SLOPES.fit(frame, correlation={("u", "v"): xm.ESTIMATE}, criterion=criterion)
    peer = smf.mixedlm("y ~ x", frame, "~x", groups="g").fit(reml=criterion == "auto", gtol=1e-7)
    u, v = np.sqrt(np.diag(peer.cov_re))
    assert fit.theta == pytest.approx(peer.fe_params.values, rel=1e-4)
    levels = fit.sigma["u"], fit.sigma["v"], fit.correlation["u", "v"], fit.equation_sigma[0]
    assert levels == pytest.approx(
        [u, v, peer.cov_re.iloc[0, 1] / u / v, peer.scale**0.5], abs=2e-4
    )
    draws = np.array([peer.random_effects[label] for label in fit.groups["g"]])
    assert np.c_[fit.presumed["u"], fit.presumed["v"]] == pytest.approx(draws, abs=2e-4)


def test_theoph_has_the_answer_of_nlme():
    """Swapping the rates fits the pooled rows as well, but puts an effect on the wrong one."""
    model = xm.Model(
        "ke := exp(lke); ka := exp(lka + u[Subject]); cl := exp(lcl + v[Subject]);"
        "conc = Dose*ke*ka/(cl*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))",
        parameters="lke lka lcl",
        noise="u v",
    )
    fit = model.fit(published("theoph"))
    found = *fit.theta, *fit.stderr.values(), fit.sigma["u"], fit.sigma["v"], fit.equation_sigma[0]
    nlme = -2.4547, 0.4657, -3.2272, 0.052, 0.199, 0.060, 0.6436, 0.1669, 0.7093
    assert found == pytest.approx(nlme, rel=0.03)


def test_laplace_is_close_to_quadrature():
    model = xm.Model("y = a*exp(-k*exp(u[g])*x)", parameters="a k", noise="u")
    inputs = {"g": np.repeat(range(8), 8), "x": np.tile(np.linspace(0, 3, 8), 8)}
    table = model.simulate({"a": 3, "k": 1}, inputs, {"u": 0.4}, 0.1, rng=0).data
    fit, grid = model.fit(table), np.linspace(-3, 3, 3001)[:, None]
    means = fit.theta[0] * np.exp(-fit.theta[1] * np.exp(grid) * table["x"])
    rows = stats.norm.logpdf(table["y"], means, fit.equation_sigma[0]).reshape(-1, 8, 8).sum(-1)
    weights = stats.norm.pdf(grid, 0, fit.sigma["u"]) * 0.002
    assert fit.loglike == pytest.approx(np.log((np.exp(rows) * weights).sum(0)).sum(), abs=0.02)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_crossed_and_nested_effects_have_the_dense_law(seed, is_nested):
    frame = clustered(np.random.default_rng(seed))
    frame["h"] = frame.g // 3 if is_nested else frame.h
    new = pd.DataFrame({"g": [0, 3, 77, 77], "h": [1, 0, 1, 88], "x": [0.5, -1, 2, 1]})
    both = pd.concat([frame, new])
    model = xm.Model("y = a + u[g] + w[h] + (b + v[g])*x", parameters="a b", noise="u v w")
    fit = model.fit(frame, {"u": 1.2, "v": 0.7, "w": 0.9}, 0.8)

    x, X = both.x.values, np.c_[np.ones(len(both)), both.x]
    K = same(both.g, both.g) * (1.44 + 0.49 * np.outer(x, x)) + 0.81 * same(both.h, both.h)
    V, old = K[:-4, :-4] + 0.64 * np.eye(70), X[:-4]
    covariance = np.linalg.inv(old.T @ np.linalg.solve(V, old))
    theta = covariance @ old.T @ np.linalg.solve(V, frame.y)
    assert (fit.theta, fit.cov) == (pytest.approx(theta), pytest.approx(covariance))
    assert fit.loglike == pytest.approx(stats.multivariate_normal(old @ theta, V).logpdf(frame.y))

    gain = np.linalg.solve(V, K[:-4, -4:]).T  # universal kriging
    left = X[-4:] - gain @ old
    variance = np.diag(K[-4:, -4:] - gain @ K[:-4, -4:] + left @ covariance @ left.T)
    found = fit.predict(new)["y"]
    assert found.value == pytest.approx(X[-4:] @ theta + gain @ (frame.y - old @ theta))
    assert found.stderr**2 == pytest.approx(variance)
    assert found.prediction_stderr**2 == pytest.approx(variance + 0.64)


def test_an_effect_beside_autoregressive_errors_has_the_dense_law():
    text = "y[t] = a + u[g] + s[t]; s[t] = rho*s[t-1] + e[t]"
    model = xm.Model(text, parameters="a rho", noise="u e", latent="s")
    inputs = [{"g": np.full(6, label)} for label in range(15)]
    tables = model.simulate({"a": 1, "rho": 0.5}, inputs, {"u": 2, "e": 1}, rng=0).data
    fit = model.fit(tables, equation_sigma=0, initial="stationary")
    lags, y = np.abs(np.subtract.outer(range(6), range(6))), [table["y"] for table in tables]

    def misfit(p):
        V = p[2] ** 2 + p[3] ** 2 * p[1] ** lags / (1 - p[1] ** 2)
        return -stats.multivariate_normal(np.full(6, p[0]), V).logpdf(y).sum()

    peer = optimize.minimize(
        misfit, [1, 0.5, 2, 1], bounds=[(-9, 9), (-0.9, 0.9), (0, 9), (0.1, 9)]
    )
    assert (*fit.theta, fit.sigma["u"], fit.sigma["e"]) == pytest.approx(peer.x, abs=1e-3)
    assert fit.loglike == pytest.approx(-peer.fun)


def test_an_effect_that_drives_many_short_recursions_needs_their_starts():
    model = xm.Model("y[t] = a*y[t-1] + u[g]", parameters="a", noise="u")
    inputs = [{"g": np.full(6, label)} for label in range(200)]
    tables = model.simulate({"a": 0.5}, inputs, {"u": 1}, 0.5, initial=0, rng=0).data
    fit = model.fit(tables, initial=0)
    assert abs(fit.params["a"] - 0.5) < 2 * fit.stderr["a"] < 0.05
    with pytest.raises(xm.ModelError, match="first samples of each record hold u"):
        model.fit(tables)


def test_a_systematic_error_does_not_average_away():
    model = xm.Model("y = m + s[0]", parameters="m", noise="s")
    records = [{"y": np.arange(60.0)}, {"y": np.arange(40.0)}]
    assert model.fit(records, {"y": 1, "s": 0.5}).stderr["m"] ** 2 == pytest.approx(0.25 + 0.01)


def test_errors_that_grow_with_the_signal_have_their_likelihood():
    model = xm.Model("y = (a + b*x)*(1 + e1) + e2", parameters="a b", noise="e1 e2")
    x = np.geomspace(0.1, 50, 100)
    y = model.simulate({"a": 1, "b": 2}, {"x": x}, {"e1": 0.1, "e2": 0.5}, rng=0).data["y"]
    fit = model.fit({"x": x, "y": y})

    def misfit(p):
        return -stats.norm.logpdf(y, mean := p[0] + p[1] * x, np.hypot(p[2] * mean, p[3])).sum()

    peer = optimize.minimize(misfit, [1, 2, 0.1, 0.5])
    assert (*fit.theta, fit.sigma["e1"], fit.sigma["e2"]) == pytest.approx(peer.x, abs=1e-4)
    assert (fit.loglike, dict(fit.equation_sigma)) == (pytest.approx(-peer.fun), {0: 0})
    spread = fit.predict({"x": [1e4]})["y"].prediction_stderr
    assert spread == pytest.approx(2e4 * fit.sigma["e1"], rel=0.05)


def test_lake_huron_has_the_answer_of_r():
    fit = xm.models.arma(1, 1).fit(
        published("lake-huron"), columns={"y": "level"}, initial="stationary"
    )
    mean = fit.derived("const/(1 - a[1])").value
    found = *fit.theta[1:], mean, fit.sigma["e"], fit.loglike
    assert found == pytest.approx([0.74490, 0.32059, 579.0555, 0.689159, -103.24526], rel=1e-5)


def test_the_airline_model_has_the_answer_of_statsmodels():
    model = xm.Model(
        "d := y[t] - y[t-1]; w := e[t] + m*e[t-1]; d[t] - d[t-12] = w[t] + M*w[t-12]",
        parameters="m M",
        noise="e",
    )
    fit = model.fit({"y": np.log(published("airline").passengers)})
    found = *fit.theta, fit.sigma["e"], fit.loglike
    assert found == pytest.approx([-0.40181, -0.55695, 0.03671, 244.6965], rel=2e-4)


def test_arma_with_gaps_agrees_with_statsmodels_and_comes_back_invertible():
    rng = np.random.default_rng(0)
    y = signal.lfilter([1, 1.6], [1, -0.6, 0.2], rng.normal(size=200)) + 3
    y[[20, 21, 90]] = np.nan
    fit = xm.models.arma(2, 1).fit({"y": y}, initial="stationary")
    peer = sm.tsa.SARIMAX(y, order=(2, 0, 1), trend="c").fit(disp=False, pgtol=1e-9, factr=10)
    assert (*fit.theta, fit.sigma["e"] ** 2) == pytest.approx(peer.params, rel=1e-3)
    assert fit.forecast(3)["y"].value == pytest.approx(peer.forecast(3), rel=1e-3)


def test_armax_finds_its_truth_with_a_noisy_input():
    rng, model = np.random.default_rng(0), xm.models.armax(1, 2, 1)
    u = signal.lfilter([1], [1, -0.5], rng.normal(size=4000))
    y = signal.lfilter([0, 1, 0.5], [1, -0.7], u)
    y += signal.lfilter([1, 0.4], [1, -0.7], 0.5 * rng.normal(size=4000))
    fit = model.fit({"u": u + 0.3 * rng.normal(size=4000), "y": y}, {"u": 0.3})
    assert model.parameters == ("a[1]", "b[0]", "b[1]", "c[1]")
    assert (np.abs(fit.theta - [0.7, 1, 0.5, 0.4]) < 3 * np.sqrt(np.diag(fit.cov))).all()


@pytest.mark.parametrize(
    ("text", "options", "estimated"),
    [
        ("y = a + u[g]", {}, {"u", 0}),
        ("y = a + u[g]", {"sigma": {"u": 1}}, {0}),
        ("y = a + u[g]", {"sigma": {"y": 1}}, {"u"}),
        ("y = a + x*u", {}, {"u"}),
        ("y = a + x*u", {"equation_sigma": xm.ESTIMATE}, {"u", 0}),
        ("y = a + u; x = a", {}, {"u", 1}),
    ],
)
def test_which_levels_are_estimated(text, options, estimated):
    fit = xm.Model(text, "a", noise="u").fit(clustered(np.random.default_rng(1)), **options)
    assert {*fit.sigma_stderr, *fit.equation_sigma_stderr} == estimated


def test_a_simulation_draws_once_for_each_label():
    inputs = {"g": np.repeat(range(2000), 2), "x": np.zeros(4000)}
    drawn = INTERCEPTS.simulate({"a": 0, "b": 0}, inputs, {"u": 2}, rng=0)
    assert drawn.data["y"] == pytest.approx(drawn.truth["u"].repeat(2))
    assert drawn.truth["u"].std() == pytest.approx(2, rel=0.05)
    chosen = INTERCEPTS.simulate([0, 0], inputs, {"u": 2}, truth={"u": np.arange(2000.0)})
    assert chosen.data["y"] == pytest.approx(inputs["g"])


def test_misuses_are_refused():
    with pytest.raises(xm.ModelError, match="noise= names 'e', which is no variable"):
        xm.Model("y = a", "a", noise="e")
    with pytest.raises(xm.ModelError, match="indexes u by h, which elsewhere is indexed by g"):
        xm.Model("y = a + u[g] + u[h]", "a", noise="u")
    frame = clustered(np.random.default_rng(2))
    with pytest.raises(xm.IdentifiabilityError, match="noise term u"):
        INTERCEPTS.fit(frame.assign(g=frame.index))
    with pytest.raises(xm.DataError, match="one for each of the 12 labels"):
        INTERCEPTS.fit(frame, {"u": np.ones(70)})
    with pytest.raises(xm.ModelError, match="needs a number for each sigma"):
        INTERCEPTS.simulate([1, 2], frame)


def test_a_moving_average_in_many_short_records_is_unbiased():
    """The noise before each record is multiplied by c too. Ignoring that gave five errors."""
    e = np.random.default_rng(0).normal(size=(1200, 6))
    y = e[:, 1:] + 0.5 * e[:, :-1] + np.arange(1200)[:, None]
    model = xm.Model("y[t] = m[id] + e[t] + c*e[t-1]", parameters="m c", noise="e")
    fit = model.fit([{"id": k, "y": row} for k, row in enumerate(y)], start={"c": 0.3})
    assert abs(fit.params["c"] - 0.5) < 2 * fit.stderr["c"] < 0.05


def test_few_labels_have_the_exact_interval():
    """Balanced groups: the mean of their means has Student's law on one less than their number."""
    y = np.random.default_rng(0).normal(size=(5, 10)) + np.c_[[0, 3, 1, -2, 4]]
    model = xm.Model("y = a + u[g]", parameters="a", noise="u")
    table = {"g": np.repeat(range(5), 10), "y": y.ravel()}
    exact = tuple(stats.ttest_1samp(y.mean(1), 0).confidence_interval())
    assert model.fit(table).conf_int()["a"] == pytest.approx(exact, rel=1e-3)
    assert np.ravel(model.fit_many([table]).conf_int()["a"]) == pytest.approx(exact, rel=1e-3)


def test_a_level_may_follow_a_formula():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 100)
    y = 1 + 0.1 * np.exp(0.5 * x) * rng.normal(size=100)
    fit = xm.Model("y = a + exp(c*x)*e", parameters="a c", noise="e").fit({"x": x, "y": y})
    peer = optimize.minimize(
        lambda p: -stats.norm.logpdf(y, p[0], np.exp(p[2] + p[1] * x)).sum(), [1, 0.5, -2]
    )
    assert (*fit.theta, np.log(fit.sigma["e"])) == pytest.approx(peer.x, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y[t] = m + a*y[t-1] + e[t] + c*e[t-1]", {"initial": "stationary"}),
        ("y[t] = m + a*(y[t-2] - m) + x[t-1] + e[t] + c*e[t-3]", {"initial": "stationary"}),
        ("y[t] = m*x[t] + a*y[t-2] + e[t] + c*e[t-1]", {}),
        ("(1 + m)*y[t] = a*y[t-1] + x[t] + e[t] + c*e[t-2]", {"sigma": {"e": 0.7}, "outputs": "y"}),
        ("y[t] = m + a*y[t-1] + e[t] + c*e[t-2]", {"initial": {"y": 1, "e": [0.5, -1]}}),
        ("y[t] = exp(m*x[t]) + a*y[t-1] + e[t] + c*e[t-2]", {"initial": {"y": 1}}),
    ],
)
def test_the_filter_agrees_with_the_kkt_system(text, options):
    rng, options = np.random.default_rng(0), dict(options)
    model = xm.Model(text, "m a c", noise="e", outputs=options.pop("outputs", None))
    table = dict(zip("xy", rng.normal(size=(2, 40)), strict=True))
    quick = model.fit(table, **options, solver=xm.Newton(0), strict=False).task.objective
    phi = rng.uniform(0.2, 0.7, (2, quick.plan.size))
    assert quick._local(phi) is not None
    ours, theirs = quick(phi), Objective.extending(quick)(phi)
    turn = np.linalg.solve(theirs.basis, ours.basis)
    assert (ours.value, ours.cost) == (pytest.approx(theirs.value), pytest.approx(theirs.cost))
    assert ours.gradient == pytest.approx((theirs.gradient[:, None] @ turn)[:, 0], abs=1e-4)
    assert ours.curvature == pytest.approx(turn.mT @ theirs.whole_curvature @ turn, abs=5e-3)
