"""Recursions with equation error."""

import numpy as np
import pytest

import xlsmodel as xm
from tests import oracle
from tests.reference.cases import assert_answer, assert_digits, family


@family("exact records")
def test_exact_records(case):
    assert_answer(case.model().fit(case.table()), case, scaled=True, digits=8)


@pytest.mark.parametrize("criterion", ["auto", "ml"])
@family("local level")
def test_both_levels_of_the_nile(case, criterion):
    fit = case.model().fit(
        case.table(), sigma={"volume": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE, criterion=criterion
    )
    assert_digits(fit.sigma["volume"] ** 2, case.recomputed["var_obs"], 5)
    assert_digits(fit.equation_sigma[0] ** 2, case.recomputed["var_level"], 5)
    assert_digits(fit.loglike, case.recomputed["loglike_statsmodels_exact_diffuse"], 8)


@family("local level")
def test_the_smoothed_nile(case):
    sigma, equation_sigma = (np.sqrt(case.estimates[name]) for name in ("var_obs", "var_level"))
    fit = case.model().fit(case.table(), sigma={"volume": sigma}, equation_sigma=equation_sigma)
    smoothed = case.table("smoothed.csv")
    assert_digits(fit.presumed["volume"], smoothed["level"], 9)
    assert_digits(fit.presumed_stderr["volume"], smoothed["level_sd"], 7)
    assert_digits(fit.cost, case.recomputed["cost_at_published_variances"], 9)


@family("noisy recursion")
def test_noisy_sunspots(case):
    """The listed answer has a stationary start and ours a diffuse one: close, but not equal."""
    y = case.table()["y"] - case.table()["y"].mean()
    fit = case.model().fit({"y": y}, sigma={"y": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE)
    b0, b1, var_obs, var_eq = (case.estimates[name] for name in ("b0", "b1", "var_obs", "var_eq"))
    levels = fit.sigma["y"], fit.equation_sigma[0]
    assert_digits(fit.theta, [b0, b1], 2)
    assert np.square(levels) == pytest.approx([var_obs, var_eq], rel=0.05)
    assert_digits(fit.loglike, oracle.loglike(fit.theta, y, *levels), 8)
    assert fit.loglike >= oracle.loglike([b0, b1], y, var_obs**0.5, var_eq**0.5)
