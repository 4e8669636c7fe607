import doctest

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from xlsmodel import linear
from xlsmodel.errors import DataError

quick = settings(derandomize=True, deadline=None, max_examples=100)


@st.composite
def problems(draw):
    """A of known rank, y, cov and norm; real or complex."""
    m, n = draw(st.integers(1, 7)), draw(st.integers(1, 7))
    rank, unit = draw(st.integers(0, min(m, n))), draw(st.sampled_from([0, 1j]))
    rng = np.random.default_rng(draw(st.integers(0, 999)))

    def normal(*shape):
        return rng.normal(size=shape) + unit * rng.normal(size=shape)

    def positive(size):
        root = normal(size, size)
        return root @ root.conj().T + np.eye(size)

    return normal(m, rank) @ normal(rank, n), rank, normal(m), positive(m), positive(n)


@quick
@given(problems())
def test_solve_is_the_weighted_pseudo_inverse(problem):
    A, rank, y, cov, norm = problem
    left, right = (np.linalg.inv(scipy.linalg.sqrtm(matrix)) for matrix in (cov, norm))
    inverse = right @ np.linalg.pinv(left @ A @ right, rtol=1e-11) @ left
    solution = linear.solve(A, y, cov, norm)
    assert (solution.rank, solution.dof) == (rank, len(y) - rank)
    close = {"rtol": 1e-7, "atol": 1e-9}
    assert_allclose(solution.x, inverse @ y, **close)
    assert_allclose(solution.cov, inverse @ cov @ inverse.conj().T, **close)
    assert_allclose(solution.stderr**2, np.diag(solution.cov), **close)
    assert_allclose(solution.resolution, inverse @ A, **close)
    assert_allclose(solution.cost, np.linalg.norm(left @ (y - A @ inverse @ y)) ** 2, **close)


@quick
@given(problems(), st.integers(0, 99))
def test_units_change_neither_rank_nor_estimate(problem, seed):
    A, rank, y, cov, norm = problem
    units = 10.0 ** np.random.default_rng(seed).integers(-12, 13, A.shape[1])
    rescaled = linear.solve(A * units, y, cov, norm * np.outer(units, units))
    assert rescaled.rank == linear.subspaces(A * units).rank == rank
    assert_allclose(rescaled.x * units, linear.solve(A, y, cov, norm).x, rtol=1e-7, atol=1e-9)


@quick
@given(problems())
def test_the_four_subspaces(problem):
    A, rank, *_ = problem
    spaces, inverse = linear.subspaces(A), np.linalg.pinv(A, rtol=1e-11)
    m, n = A.shape
    for space, dimension, projector in [
        (spaces.column_space, rank, A @ inverse),
        (spaces.left_null_space, m - rank, np.eye(m) - A @ inverse),
        (spaces.row_space, rank, inverse @ A),
        (spaces.null_space, n - rank, np.eye(n) - inverse @ A),
    ]:
        assert space.dimension == space.basis.shape[1] == dimension
        assert_allclose(space.projector, projector, atol=1e-9)
        assert_allclose(space.basis @ space.basis.conj().T, projector, atol=1e-9)


def test_generalised_least_squares_with_a_gap_matches_statsmodels():
    rng = np.random.default_rng(0)
    A, y = rng.normal(size=(12, 3)), rng.normal(size=12)
    cov = scipy.linalg.toeplitz(0.7 ** np.arange(12))
    peer = sm.GLS(y[1:], A[1:], cov[1:, 1:]).fit()
    solution = linear.solve(scipy.sparse.csr_array(A), [None, *y[1:]], cov)
    assert_allclose(solution.x, peer.params)
    assert_allclose(solution.cov, peer.normalized_cov_params)
    assert_allclose(solution.residuals, [np.nan, *peer.resid])


def test_numbers_and_diagonals_stand_for_matrices():
    solution = linear.solve([[1, 1]], [4], cov=4, norm=[1, 3])
    assert_allclose(solution.x, [3, 1])
    assert_allclose(solution.stderr, [1.5, 0.5])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_twin_columns_share_equally_beside_a_column_in_other_units(unit):
    a, b = np.random.default_rng(1).normal(size=(2, 9))
    solution = linear.solve(np.column_stack([a, unit * b, a]), 2 * a + 3 * b)
    assert solution.rank == 2
    assert_allclose(solution.x, [1, 3 / unit, 1], rtol=1e-10)


def test_a_short_column_gets_its_small_share():
    assert_allclose(linear.solve([[1e-12, 1]], [1]).x, [1e-12, 1], rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": [1, 2]}, "A must be a matrix"),
        ({"A": [[1, 0], [np.nan, 1]]}, "row 1, column 0"),
        ({"A": scipy.sparse.eye_array(10**5)}, "limit"),
        ({"y": [1, 2, 3]}, "A's 2 rows"),
        ({"y": [None, None]}, "missing"),
        ({"y": [1, "2"]}, "text"),
        ({"cov": [1, 0]}, "cov must be positive.*row 1"),
        ({"cov": [1, 1j]}, "cov must be positive.*row 1"),
        ({"cov": [1, 1, 1]}, "2 by 2"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"norm": [[1, 2], [2, 1]]}, "norm must be positive definite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(DataError, match=message):
        linear.solve(**{"A": np.eye(2), "y": [1, 2], **change})


def test_the_docstring_examples_run():
    assert doctest.testmod(linear) == (0, 2)
