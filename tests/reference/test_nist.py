"""NIST's Statistical Reference Datasets for linear and nonlinear regression."""

import pytest

from tests.reference.cases import assert_digits, family, linearized_stderr

# On these, QR in double precision keeps 7.5, 7.8 and 5.9 digits.
LINEAR_DIGITS = {"nist-lls-filip": 7, "nist-lls-wampler4": 7, "nist-lls-wampler5": 5}

# Residuals near 1e-13 leave only 2 or 3 digits of anything that is made from them.
ROUNDED_AWAY = "nist-nls-lanczos1"


@family("nist linear")
def test_linear(case):
    fit = case.model().fit(case.table())
    assert_digits(fit.params, case.estimates, LINEAR_DIGITS.get(case.name, 8))
    assert fit.dof == case.dof
    if case.cost:
        assert_digits(fit.cost, case.cost, 7)
        assert_digits(fit.stderr, case.facts["expected_stderr"], 6)
        assert_digits(fit.equation_sigma[0], case.facts["residual_sd"], 7)
    else:
        assert fit.cost < 1e-26 * (case.table()["y"] ** 2).sum()
        assert all(fit.stderr[name] < 1e-8 * value for name, value in case.estimates.items())


@pytest.mark.parametrize("start", [0, 1], ids=["far", "near"])
@family("nist nonlinear")
def test_nonlinear(case, start):
    fit = case.model().fit(case.table(), start=case.facts["start"][start])
    rounded = case.name == ROUNDED_AWAY
    assert_digits(fit.params, case.estimates, 6)
    assert_digits(linearized_stderr(fit), case.facts["expected_stderr"], 2 if rounded else 4)
    assert_digits(fit.cost, case.cost, 2 if rounded else 8)
    assert fit.dof == case.dof
    # A failed run would be retried from a start of our own.
    assert_digits(fit.history[0], fit.objective(case.facts["start"][start]), 9)


@family("nist nonlinear")
def test_nonlinear_with_no_start(case):
    """Terms of the same form may change places, so the estimates are compared in sorted order."""
    fit = case.model().fit(case.table())
    assert_digits(fit.cost, case.cost, 2 if case.name == ROUNDED_AWAY else 8)
    assert_digits(sorted(fit.theta), sorted(case.estimates.values()), 6)
