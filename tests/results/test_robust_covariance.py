"""Covariances from the residuals, against statsmodels and against the scatter of many fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xlsmodel as xm

LINE = xm.Model("y = a + b*x", parameters="a b")


def firms(seed=0, n=120):
    rng = np.random.default_rng(seed)
    x, firm = rng.uniform(1, 5, n), rng.integers(15, size=n)
    y = 1 + 2 * x + x * rng.normal(size=n) + rng.normal(size=15)[firm]
    return pd.DataFrame({"x": x, "y": y, "firm": [f"firm {k}" for k in firm], "s": np.sqrt(x)})


def peer(table, weights=1.0, **options):
    return sm.WLS(table.y, sm.add_constant(table.x), weights).fit(**options).cov_params()


def clustered(table, weights=1.0):
    groups = pd.factorize(table.firm)[0]
    return peer(table, weights, cov_type="cluster", cov_kwds={"groups": groups})


@pytest.mark.parametrize(
    "errors", [{}, {"sigma": {"y": "s"}}, {"sigma": {"y": "s"}, "absolute_sigma": False}]
)
def test_a_regression_agrees_with_statsmodels(errors):
    table = firms()
    fit, weights = LINE.fit(table, **errors), 1 / table.x if errors else 1.0
    lagged = peer(table, weights, cov_type="HAC", cov_kwds={"maxlags": 4, "use_correction": True})
    assert_allclose(fit.covariance("robust"), peer(table, weights, cov_type="HC1"))
    assert_allclose(fit.covariance("robust", lags=4), lagged)
    assert_allclose(fit.covariance("robust", cluster="firm"), clustered(table, weights))


def test_clusters_follow_gaps_records_and_a_clock():
    table = firms().assign(when=np.random.default_rng(1).permutation(120))
    table.loc[[3, 50], ["y", "firm"]] = None
    expected = clustered(table.dropna())
    for fit in (LINE.fit(table, time="when"), LINE.fit([table[:70], table[70:]])):
        assert_allclose(fit.covariance("robust", cluster="firm"), expected)
    assert_allclose(LINE.fit(table.dropna(), by="firm").covariance("robust", "firm"), expected)
    assert_allclose(LINE.fit(table, time="when").covariance("robust", table.firm), expected)


def test_no_lag_spans_two_records():
    table = firms().sort_values("firm")
    options = {"groups": pd.factorize(table.firm)[0], "maxlags": 2, "use_correction": "hac"}
    expected = peer(table, cov_type="hac-panel", cov_kwds=options)
    assert_allclose(LINE.fit(table, by="firm").covariance("robust", lags=2), expected)


def test_an_autoregression_takes_the_label_of_its_newest_sample():
    table = firms()
    fit = xm.Model("y[t] = a + b*y[t-1]", parameters="a b").fit(table)
    expected = clustered(table.assign(x=table.y.shift()).dropna())
    assert_allclose(fit.covariance("robust", cluster="firm"), expected)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.floats(-6, 6))
def test_units_and_the_order_of_rows_change_nothing(seed, power):
    table, unit = firms(seed), 10.0**power
    other = table.sample(frac=1, random_state=seed).assign(y=lambda t: t.y * unit)
    first = LINE.fit(table, {"x": 0.2, "y": 2}).covariance("robust", "firm")
    second = LINE.fit(other, {"x": 0.2, "y": 2 * unit}).covariance("robust", "firm")
    assert_allclose(second, first * unit**2, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "sigma", "scatter", "estimated"),
    [
        ("y = a + b*x", {"x": 0.5, "y": 0.5}, None, False),
        ("y = a + b*x**2", {"x": 0.3, "y": 0.3}, None, False),
        ("y[t] = a*y[t-1] + b*x[t]", {"y": 0.7}, 0.7, True),
    ],
)
def test_it_agrees_with_the_default_where_the_errors_are_as_stated(text, sigma, scatter, estimated):
    model, x = xm.Model(text, parameters="a b"), np.random.default_rng(0).normal(size=6000)
    data = model.simulate([0.8, 1], {"x": x}, sigma, scatter, rng=1).data
    fit = model.fit(data, *(({"y": xm.ESTIMATE}, xm.ESTIMATE) if estimated else (sigma, scatter)))
    for cluster in (None, np.arange(6000) // 20):
        assert_allclose(np.diag(fit.covariance("robust", cluster)), np.diag(fit.cov), rtol=0.25)


def test_a_pickled_fit_takes_the_labels_themselves():
    table = firms()
    fit = pickle.loads(pickle.dumps(LINE.fit(table)))
    assert_allclose(fit.covariance("robust", table.firm), clustered(table))
    with pytest.raises(xm.ModelError, match="no longer has its table"):
        fit.covariance("robust", "firm")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cluster": "frim"}, xm.DataError, "no such column.*firm"),
        ({"cluster": [1, 2]}, xm.DataError, "each of 120 rows"),
        ({"cluster": np.zeros(120)}, xm.DataError, "one cluster"),
        ({"cluster": np.r_[1, np.nan, np.arange(118)]}, xm.DataError, "no label for row 1"),
        ({"lags": -1}, xm.ModelError, "whole number"),
        ({"lags": 120}, xm.ModelError, "longest record"),
        ({"lags": 2, "cluster": "firm"}, xm.ModelError, "cluster or lags"),
        ({"lags": 2, "kind": "default"}, xm.ModelError, "go with"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        LINE.fit(firms()).covariance(**{"kind": "robust", **options})


def test_the_scatter_cannot_show_an_error_that_all_rows_share():
    model = xm.Model("y = a + b*x*gain", parameters="a b")
    fit = model.fit({**firms(), "gain": 1.0}, {"y": 1, "gain": 0.1})
    with pytest.raises(xm.ModelError, match="all rows share"):
        fit.covariance("robust")
