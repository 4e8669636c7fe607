"""The oracle is itself held to closed forms and to statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests import oracle


def line(entries, theta):
    x, y = np.split(entries, 2)
    return y - theta[0] - theta[1] * x


def test_equal_errors_give_the_principal_axis():
    x, y = np.random.default_rng(0).normal(size=(2, 10)) + np.arange(10)
    _, singular, axes = np.linalg.svd(np.column_stack([x - x.mean(), y - y.mean()]))
    slope = axes[0, 1] / axes[0, 0]
    problem = oracle.Problem(line, np.r_[x, y], cov_x=1)
    theta = problem.minimise([0, 1])
    assert_allclose(theta, [y.mean() - slope * x.mean(), slope], rtol=1e-7)
    assert problem.cost(theta) == pytest.approx(singular[1] ** 2)


def test_exact_inputs_and_a_gap_give_a_regression():
    x = np.arange(8.0)
    y = np.r_[np.nan, np.random.default_rng(1).normal(size=7)]
    design = sm.add_constant(x)
    peer = sm.OLS(y[1:], design[1:]).fit()
    problem = oracle.Problem(line, np.r_[x, y], cov_x=np.repeat([0, 1], 8))
    theta = problem.minimise([0, 0])
    cov, presumed_cov = problem.linearized_cov(theta)
    assert_allclose(theta, peer.params, rtol=1e-7)
    assert_allclose(cov, peer.normalized_cov_params)
    assert_allclose(problem.presumed(theta)[8:], design @ theta)
    assert_allclose(presumed_cov[8:, 8:], design @ cov @ design.T, atol=1e-12)
    assert problem.dof(theta) == peer.df_resid


def test_a_curved_constraint_is_met_at_the_nearest_point():
    problem = oracle.Problem(lambda x, radius: x @ x - radius**2, [3, 4], cov_x=1)
    assert_allclose(problem.presumed([4]), [2.4, 3.2])


def test_smoothing_and_likelihood_match_a_kalman_filter():
    y = np.random.default_rng(2).normal(size=30).cumsum()
    y[[4, 5, 17]] = np.nan
    peer = sm.tsa.UnobservedComponents(y, "llevel", use_exact_diffuse=True).smooth([0.25, 4])
    problem = oracle.Problem(lambda x, _: np.diff(x), y, cov_x=0.25, cov_g=4)
    assert_allclose(problem.presumed([]), peer.smoothed_state[0])
    assert_allclose(np.diag(problem.presumed_cov([])), peer.smoothed_state_cov[0, 0])
    assert oracle.loglike([1], y, 0.5, 2) == pytest.approx(peer.llf)
