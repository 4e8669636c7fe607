"""Balances among single measurements."""

import numpy as np
import pytest

import xlsmodel as xm
from tests.reference.cases import assert_digits, family


@pytest.mark.parametrize("redundant", [[], ["f1 = f6"]], ids=["nodes", "nodes and overall"])
@family("flows")
def test_a_flow_network(case, redundant):
    table = case.table().set_index("name")
    model = xm.Model(case.equations + redundant)
    fit = model.fit(table["value"].to_dict(), sigma=(table["variance"] ** 0.5).to_dict())
    assert_digits(fit.presumed, case.estimates, 10)
    assert_digits(fit.presumed_stderr, case.stderr(scaled=False), 8)
    assert_digits(fit.cost, case.cost, 10)
    assert fit.dof == case.dof


@pytest.mark.parametrize("role", ["latent", "parameters"])
@family("steam cycle")
def test_correlated_meters_and_unmeasured_flows(case, role):
    cov = case.table("cov.csv")
    cov.index = cov.columns
    sigma = {name: np.sqrt(cov.loc[name, name]) for name in cov if name != "D"}  # in no equation
    correlation = {
        (a, b): cov.loc[a, b] / sigma[a] / sigma[b]
        for a in sigma
        for b in sigma
        if a < b and cov.loc[a, b]
    }
    data = case.table().set_index("name")["value"].to_dict()
    model = xm.Model(case.equations, **{role: "b0 b1 b2 b3"})
    fit = model.fit(data, sigma=sigma, correlation=correlation)
    values = {name: np.ravel(value) for name, value in {**fit.presumed, **fit.params}.items()}
    assert_digits(values, {name: v for name, v in case.estimates.items() if name != "D"}, 9)
    stderr = case.stderr(scaled=False)
    assert_digits(fit.presumed_stderr, {name: stderr[name] for name in sigma}, 7)
    assert_digits(fit.cost, case.cost, 9)
    assert fit.dof == case.dof
    assert fit.pvalue < 0.05
