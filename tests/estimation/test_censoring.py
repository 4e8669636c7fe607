"""Readings beyond limits, against R's answer, a likelihood written out, and the truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import xlsmodel as xm
from tests.reference.cases import FOLDER

LINE = xm.Model("y = a + b*x", parameters="a b")
BOTH = {"below": {"y": "low"}, "above": {"y": "high"}}


def clipped(seed=0, size=80):
    """A line that an instrument follows only from 2 to 6."""
    x = np.linspace(0, 3, size)
    y = 1 + 2 * x + np.random.default_rng(seed).normal(size=size)
    return pd.DataFrame({"x": x, "y": y.clip(2, 6), "low": y < 2, "high": y > 6, "s": 0.3 + x / 5})


def best(table, law, start):
    """The estimates, errors and greatest value of the likelihood of readings with this law."""

    def misfit(theta):
        each, y = law(theta), table.y
        logs = np.select([table.low, table.high], [each.logcdf(y), each.logsf(y)], each.logpdf(y))
        return -logs.sum()

    found = optimize.minimize(misfit, start, jac="3-point", tol=1e-8)
    return found.x, np.sqrt(np.diag(np.linalg.inv(approx_hess(found.x, misfit)))), -found.fun


@pytest.mark.skipif(FOLDER is None, reason="XLSMODEL_CASES is not set")
def test_tobins_households():
    table = pd.read_csv(FOLDER.parent / "data" / "tobin.csv")
    model = xm.Model("durable = a + b*age + c*quant", parameters="a b c")
    fit = model.fit(table, below={"durable": table.durable == 0})
    assert_allclose(fit.theta, [15.14487, -0.129059, -0.0455417], rtol=3e-6)
    assert_allclose([*fit.stderr.values()], [16.0795, 0.218584, 0.058254], rtol=1e-4)
    assert_allclose([fit.equation_sigma[0], fit.loglike], [5.57254, -28.940133], rtol=1e-6)


@pytest.mark.parametrize(
    ("errors", "sizes", "levels"),
    [
        ({}, lambda s, level: level, [1]),
        ({"sigma": {"y": "s"}}, lambda s: s, []),
        ({"sigma": {"y": "s"}, "absolute_sigma": False}, lambda s, level: s * level, [1]),
        ({"sigma": {"y": "s"}, "equation_sigma": xm.ESTIMATE}, np.hypot, [1]),
    ],
)
def test_given_and_estimated_levels(errors, sizes, levels):
    table = clipped()
    fit = LINE.fit(table, **errors, **BOTH)
    theta, stderr, loglike = best(
        table, lambda p: stats.norm(p[0] + p[1] * table.x, sizes(table.s, *p[2:])), [1, 2, *levels]
    )
    assert_allclose([*fit.theta, fit.loglike], [*theta[:2], loglike], rtol=1e-5)
    assert_allclose([*fit.stderr.values()], stderr[:2], rtol=1e-3)
    assert fit.pvalue is None


def test_a_curve_and_a_logarithm():
    table = clipped()
    x, start = table.x, [1, 0.5, 0.5]
    for text, law in {
        "y = exp(a + b*x)": lambda p: stats.norm(np.exp(p[0] + p[1] * x), abs(p[2])),
        "log(y) = a + b*x": lambda p: stats.lognorm(abs(p[2]), scale=np.exp(p[0] + p[1] * x)),
        "0 = a + b*x - y": lambda p: stats.norm(p[0] + p[1] * x, abs(p[2])),
    }.items():
        fit = xm.Model(text, parameters="a b", known="x").fit(table, **BOTH)
        theta, stderr, loglike = best(table, law, start)
        assert_allclose([*fit.theta, fit.loglike], [*theta[:2], loglike], rtol=1e-5)
        assert_allclose([*fit.stderr.values()], stderr[:2], rtol=1e-3)
        assert fit.equation_sigma_stderr[0] == pytest.approx(stderr[2], rel=1e-3)


def test_what_lay_beyond_a_limit():
    fit = xm.Model("y = a", parameters="a").fit(
        {"y": [0.5, 1.0, 3.0]}, equation_sigma=2, fixed={"a": 1}, below={"y": [True, False, False]}
    )
    law = stats.truncnorm(-np.inf, -0.25, 1, 2)
    assert_allclose(fit.presumed["y"], [law.mean(), 1, 3])
    assert_allclose(fit.presumed_stderr["y"], [law.std(), 0, 0])
    assert_allclose(fit.adjustments["y"], [np.nan, 0, 0])
    assert fit.cost == pytest.approx(1 - 2 * stats.norm.logcdf(-0.25))


def test_masks_follow_gaps_lags_records_and_many_fits():
    table = clipped().assign(run=np.arange(80) % 2, when=np.arange(80) // 2).astype(float)
    table.loc[[3, 40], ["y", "low"]] = table.loc[[8], "x"] = np.nan
    shifted = table.assign(x=table.groupby("run").x.shift()).dropna()
    shifted = shifted.astype({"low": bool, "high": bool})
    theta, *_ = best(shifted, lambda p: stats.norm(p[0] + p[1] * shifted.x, abs(p[2])), [1, 2, 1])
    model, mixed = xm.Model("y[t] = a + b*x[t-1]", "a b"), table.sample(frac=1, random_state=0)
    for masks in (BOTH, {"below": {"y": mixed.low.to_numpy()}, "above": {"y": mixed.high}}):
        assert_allclose(model.fit(mixed, time="when", by="run", **masks).theta, theta[:2], 1e-5)
        fits = model.fit_many(mixed, time="when", by="run", progress=False, **masks)
        each = [model.fit(part, **BOTH).params["b"] for _, part in table.groupby("run")]
        assert_allclose(sorted(fits.params["b"]), sorted(each), rtol=1e-5)


def test_a_long_record_is_unbiased_and_passes_its_tests():
    fit = LINE.fit(clipped(size=6000), **BOTH)
    assert (np.abs(fit.theta - [1, 2]) < 3 * np.sqrt(np.diag(fit.cov))).all()
    assert "Nothing amiss" in repr(fit.diagnose())


def test_intervals_scores_and_the_summary():
    table = clipped()
    fit = pickle.loads(pickle.dumps(LINE.fit(table, **BOTH)))
    for method in ("profile", "bootstrap"):
        ends = fit.conf_int(method=method, runs=300)["b"]
        assert_allclose(ends, fit.conf_int()["b"], atol=0.6 * fit.stderr["b"])
    assert fit.score(table).loglike == pytest.approx(fit.loglike)
    assert fit.predict({"x": [10]})["y"].value == pytest.approx(fit.theta @ [1, 10])
    assert f"below a limit in {table.low.sum()} of its 80 readings" in fit.summary()
    with pytest.raises(xm.DataError, match="which of their readings are limits"):
        fit.score(table[["x", "y"]])
    with pytest.raises(xm.ModelError, match="different limits"):
        LINE.fit(table.assign(y=table.y + table.x), **BOTH).conf_int(method="bootstrap")


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.floats(-6, 6))
def test_units_signs_and_the_order_of_rows_change_nothing(seed, power):
    table, unit = clipped(seed), -(10.0**power)
    other = table.sample(frac=1, random_state=seed).assign(y=lambda t: t.y * unit)
    mirrored = LINE.fit(other, below={"y": "high"}, above={"y": "low"})
    assert_allclose(mirrored.theta / unit, LINE.fit(table, **BOTH).theta, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("y = a + b*x", {"sigma": {"x": 0.1, "y": 1}}, "true values of x"),
        ("y[t] = a + b*y[t-1]", {}, "an earlier one"),
        ("y = a + b*x", {"equation_loss": xm.Huber()}, "normal errors"),
        ("y = a + b*x", {"sigma": {"y": xm.Poisson()}}, "normal errors"),
        ("y = a + b*x", {"criterion": "ls"}, "criterion"),
        ("y = a + b*x", {"solver": "acm"}, "ACM"),
        ("y = a + b*x", {"covariance": {"y": np.eye(80)}}, "joint chance"),
        ("y = a + b*x", {"below": {"x": "low"}}, "only a measured output"),
        ("y = a + b*x", {"below": {"z": "low"}}, "'z'"),
        ("log(y) = a + b*x", {"sigma": {"y": 1}}, "Solve for the output"),
    ],
)
def test_what_would_be_biased_or_has_no_meaning(text, options, words):
    with pytest.raises(xm.ModelError, match=words):
        xm.Model(text, parameters="a b").fit(clipped(), **BOTH | options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"below": {"y": 2.0}}, "true or false"),
        ({"below": {"y": [True, False]}}, "2 values, but needs 80"),
        ({"below": {"y": np.r_[0, np.nan, np.zeros(78)]}}, "missing in row 1"),
        ({"below": {"y": "low"}, "above": {"y": "low"}}, "both below and above.*row 0"),
        ({"below": {"y": True}}, "every reading"),
        ({"below": {"y": "low"}, "sigma": {"y": "x"}}, "limit in row 0, and has no error"),
    ],
)
def test_bad_masks(options, words):
    with pytest.raises(xm.DataError, match=words):
        LINE.fit(clipped(), **options)


def test_a_remote_limit_changes_nothing_or_is_refused():
    table = clipped()
    expected, is_first = LINE.fit(table[1:], **BOTH).theta, table.index == 0
    table["low"] |= is_first
    assert_allclose(
        LINE.fit(table.assign(y=table.y + 1e3 * is_first), **BOTH).theta, expected, 1e-5
    )
    for distance in (1e6, 1e9, 1e30):
        with pytest.raises(xm.DataError, match="limit of y in row 0"):
            LINE.fit(table.assign(y=table.y + distance * is_first), **BOTH)


def test_simulated_readings_stop_at_their_limits():
    model = xm.Model("y = a + b*x", parameters="a b")
    inputs = {"x": np.linspace(0, 3, 50), "top": np.linspace(5, 6, 50)}
    whole = model.simulate([1, 2], inputs, {"y": 1.0}, rng=0).data["y"]
    cut = model.simulate([1, 2], inputs, {"y": 1.0}, limits={"y": (2.5, "top")}, rng=0).data
    assert (cut["y"] == whole.clip(2.5, inputs["top"])).all()
    assert (cut["y_below"] == (whole < 2.5)).all()
    assert (cut["y_above"] == (whole > inputs["top"])).all()
    for limits, error, words in [
        ({"y": 2.5}, xm.ModelError, r"must be \(low, high\)"),
        ({"y": (3, 2)}, xm.DataError, "lies above its upper one"),
        ({"z": (3, None)}, xm.ModelError, "limits names 'z'"),
    ]:
        with pytest.raises(error, match=words):
            model.simulate([1, 2], inputs, {"y": 1.0}, limits=limits)


def test_a_study_fits_with_the_limits_that_it_draws():
    model = xm.Model("y = a + b*x", parameters="a b")
    study = xm.monte_carlo(
        model,
        [1, 2],
        {"x": np.linspace(0, 3, 100)},
        sigma={"y": 1.0},
        limits={"y": (4.0, np.inf)},
        estimators={"auto": {}, "as read": {"below": None}},
        runs=300,
        rng=0,
        progress=False,
    )
    assert study.coverage["auto"]["b"] == pytest.approx(0.95, abs=0.035)
    assert study.bias["as read"]["b"] == pytest.approx(-1, abs=0.1)  # half the rows are cut
    assert study.bound is None


def test_a_vector_has_limits_entry_by_entry():
    pair = xm.Model("y = c + A*x", parameters="c A", shapes={"y": 2, "c": 2, "A": 2})
    inputs, true = {"x": np.linspace(0, 3, 60)}, {"c": [1, 0], "A": [2, 1]}
    data = pair.simulate(true, inputs, {"y": 1.0}, limits={"y": ([3, 1], None)}, rng=0).data
    masks = np.column_stack([data["y[0]_below"], data["y[1]_below"]])
    fit, line = pair.fit(data, below={"y": masks}), xm.Model("y = a + b*x", parameters="a b")
    for k in range(2):
        alone = line.fit(inputs | {"y": data["y"][:, k]}, below={"y": masks[:, k]})
        np.testing.assert_allclose([fit.params["c"][k], fit.params["A"][k]], alone.theta, 1e-5)
