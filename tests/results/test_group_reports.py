"""Pictures, summaries and tests of models with groups and noise terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import xlsmodel as xm
from tests.reference.cases import published
from tests.results.drawn import close_figures, legend_of, line_of, lines_of  # noqa: F401

OWN = xm.Model("y = a[id] + b*x", "a b")
RANDOM = xm.Model("y = a + u[id] + b*x", "a b", noise="u")
X = np.array([-3.0, -1, 1, 3])


def panel(count, labels=None):
    """A balanced table, with each label's mean and the slope that they share."""
    rng = np.random.default_rng(count)
    y = rng.normal(0, 2, (count, 1)) + 0.5 * X + rng.normal(size=(count, 4))
    ids = np.repeat(labels or range(count), 4)
    return (
        pd.DataFrame({"id": ids, "x": np.tile(X, count), "y": y.ravel()}),
        y.mean(1),
        y.mean(0) @ X / 20,
    )


@pytest.mark.parametrize("count", [2, 30, 2000])
def test_each_group_has_its_own_line(count):
    table, means, slope = panel(count)
    main, below = OWN.fit(table.sample(frac=1, random_state=0)).plot()
    shown = means[np.linspace(0, count - 1, min(count, 50)).round().astype(int)]
    for (x, y), mean in zip(lines_of(main, "fit"), shown, strict=True):
        assert_allclose(y, mean + slope * x, atol=1e-8)
    title = {2: "id", 30: "id: 30 groups", 2000: "id: 2,000 groups, of which 50 have a line"}
    assert (legend_of(main)[0], below.get_xlabel()) == (title[count], "x")


def test_random_effects_are_shrunk_towards_the_line_of_the_population():
    table, means, slope = panel(8)
    main, below = RANDOM.fit(table, {"u": 1.0}, 1.0).plot()
    shrunk = means.mean() + (means - means.mean()) * 4 / 5
    drawn = [*lines_of(main, "fit"), line_of(main, "population")]
    for (x, y), mean in zip(drawn, [*shrunk, means.mean()], strict=True):
        assert_allclose(y, mean + slope * x, atol=1e-8)
    residuals = np.hstack([line.get_ydata() for line in below.lines[1:]])
    assert_allclose(residuals, table.y - shrunk[table.id] - slope * table.x, atol=1e-6)


def test_curves_of_subjects_take_the_colour_of_a_coarser_group():
    table, means, slope = panel(20)
    main, _ = OWN.fit(table.assign(arm=np.where(table.id < 5, "drug", "placebo"))).plot(by="arm")
    assert legend_of(main) == ("arm", ["drug", "placebo", "fit"])
    for (x, y), own in zip(lines_of(main, "fit"), np.split(means, [5]), strict=True):
        assert_allclose(y[(x == 3) & np.isfinite(y)], own + 3 * slope)


def test_groups_with_no_input_stand_side_by_side():
    table, means, _ = panel(3, ["$a", "_b$", "c"])
    main, below = xm.Model("y = m[id]", "m").fit(table).plot()
    below.figure.canvas.draw()
    assert [text.get_text() for text in below.get_xticklabels()] == ["$a", "_b$", "c"]
    assert_allclose(line_of(main, "fit"), [[0, 1, 2], means])


def test_predictions_for_groups_are_separate_lines():
    table, means, slope = panel(2, ["off", "on"])
    new = {"x": np.repeat(np.arange(12.0), 2), "id": ["off", "on"] * 12}
    axes = OWN.fit(table).predict(new).plot()
    for (x, y), mean in zip(lines_of(axes, "predicted"), means, strict=True):
        assert_allclose(y, mean + slope * x)


def test_an_implicit_curve_for_each_group():
    angles, radii = np.linspace(0, 6, 20), np.tile([2.0, 3.0], 10)
    table = {"x": radii * np.cos(angles), "y": radii * np.sin(angles), "ring": radii}
    fit = xm.Model("x^2 + y^2 = s[ring]", "s").fit(table, {"x y": 0.01}, criterion="xls")
    rings = fit.plot().collections[2::2]
    for ring, radius in zip(rings, (2, 3), strict=True):
        assert_allclose(np.hypot(*ring.get_paths()[0].vertices.T), radius, rtol=1e-4)


def test_a_moving_average_is_predicted_as_by_statsmodels():
    y = published("lake-huron").level.to_numpy()
    fit = xm.models.arma(1, 1).fit({"y": y}, initial="stationary")
    (const, a, c), (main, _) = fit.theta, fit.plot()
    peer = sm.tsa.ARIMA(y, order=(1, 0, 1)).filter([const / (1 - a), a, c, fit.sigma["e"] ** 2])
    assert_allclose(line_of(main, "one step")[1], peer.fittedvalues)
    assert dict(fit.summary().report.facts)["Errors in"] == "e"
    assert fit.summary().report.table[-1][:2] == ("std. dev. of e", "0.689")


def test_the_summary_of_random_effects():
    summary = RANDOM.fit(panel(8)[0]).summary()
    assert summary.startswith("Converged: generalised least squares (ls)")
    assert "noise levels (REML)" in summary
    assert "Satterthwaite" in dict(summary.report.figures)["Intervals"]
    assert [text for _, text in summary.report.facts[2:]] == ["8 of id", "the equation and u"]
    assert {row[0] for row in summary.report.table[3:]} == {
        "std. dev. of u (by id)",
        "residual std. dev.",
    }


def test_the_summary_of_many_groups_is_short_and_escaped():
    table, means, _ = panel(2000, [f"<b>{k:04}_%" for k in range(2000)])
    summary = OWN.fit(table).summary()
    assert len(summary.splitlines()) < 25
    assert summary.report.table[6][:2] == (
        "... 1,995 more",
        f"{means[5:].min():.2f} to {means[5:].max():.2f}",
    )
    assert dict(summary.report.figures)["Std. errors"].startswith("classical")
    assert "a[&lt;b&gt;0000_%]" in summary._repr_html_()
    assert r"$a$ {[}\textless{}b\textgreater{}0000\_\%{]} &" in summary.latex()


def test_a_half_saturation_for_each_state_is_tested_as_in_r():
    models = [xm.Model(f"rate = Vm[state]*conc/({K} + conc)", "Vm K") for K in ("K", "K[state]")]
    test = xm.compare(models, published("puromycin")).tests[1]
    assert (test.statistic, test.pvalue) == pytest.approx((1.718, 0.2056), 3e-4)


@pytest.mark.parametrize("count", [6, 500])
def test_groups_are_tested_as_in_an_analysis_of_variance(count):
    table, means, slope = panel(count)
    found = xm.compare([xm.Model("y = c + x/d", "c d"), OWN, RANDOM], table)
    within = np.sum((table.y - means[table.id] - slope * table.x) ** 2) / (3 * count - 1)
    assert found.tests[1][:2] == (0, "F")
    assert found.tests[1].statistic == pytest.approx(4 * means.var(ddof=1) / within)
    with pytest.raises(xm.ModelError, match="special case"):
        found.test(1, 2)


def test_random_effects_are_tested_by_the_likelihoods_of_r():
    table = published("orthodont").rename(columns={"distance": "y", "age": "x", "Subject": "id"})
    slopes = xm.Model("y = a + w[id] + (b + v[id])*x", "a b", noise="v w")
    test = xm.compare([RANDOM, slopes], table).tests[1]
    assert test.statistic == pytest.approx(2 * (221.69477 - 219.86913), abs=1e-4)
    assert test.pvalue == pytest.approx(stats.chi2(1).sf(test.statistic))


def test_an_autoregression_is_nested_in_an_arma_model():
    y = published("lake-huron").level.to_numpy()
    models = {"ar": xm.Model("y[t] = m + a*y[t-1]", "m a"), "arma": xm.models.arma(1, 1)}
    found = xm.compare(models | {"ma": xm.models.arma(0, 3)}, {"y": y}, initial="stationary")
    few, many = (sm.tsa.ARIMA(y, order=(1, 0, q)).fit().llf for q in (0, 1))
    assert list(found.tests) == ["arma"]
    assert found.tests["arma"].statistic == pytest.approx(2 * (many - few), 1e-4)


def test_a_noise_term_that_equations_share_is_a_factor_and_their_own_is_not():
    y1, y2 = np.random.default_rng(0).normal(size=(2, 20))
    model = xm.Model("y1 = f + e1; y2 = 2*f + e2", noise="f e1 e2")
    axes = model.fit({"y1": y1, "y2": y2}, {"f e1 e2": 1.0}).plot()
    for panel, loading in zip(axes, (1, 2), strict=True):
        assert_allclose(line_of(panel, "fit"), np.outer([1, loading], np.sort(y1 + 2 * y2) / 6))


def test_several_columns_make_a_group_of_each_combination():
    table = panel(4)[0].assign(site=np.repeat(["N", "S"], 8), plot=np.tile([2] * 4 + [1] * 4, 2))
    main, _ = OWN.fit(table).plot(by=["site", "plot"])
    assert legend_of(main) == ("site, plot", ["N, 1", "N, 2", "S, 1", "S, 2", "fit", "95% band"])
    assert_allclose(line_of(main, "measured")[1], table.y[4:8])
