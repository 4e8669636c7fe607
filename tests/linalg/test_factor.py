"""Every factorisation against dense numpy algebra."""

import numpy as np
import pytest

from xlsmodel.errors import DataError
from xlsmodel.linalg import small
from xlsmodel.linalg.factors.base import NotDefinite
from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil

MEMBERS = 3


def dense(stencil, rows, columns):
    (down, height), (across, width) = stencil.starts(rows), stencil.starts(columns)
    i, j, values = stencil.triplets(down, across, MEMBERS)
    matrix = np.zeros((MEMBERS, height, width))
    np.add.at(matrix, (slice(None), i, j), values)
    return matrix


def recursion(lags, n, rng):
    sizes = {"g": n - max(lags), "x": n}
    draw = lambda: rng.normal(size=(MEMBERS, sizes["g"]))  # noqa: E731
    return Stencil([Piece("g", "x", 0, lag, sizes["g"], draw()) for lag in lags], sizes)


def scattered(n, rng):
    i, j = np.repeat(np.arange(n), 4), rng.integers(2 * n, size=4 * n)
    piece = Piece("g", "x", i, j, len(i), rng.normal(size=(MEMBERS, len(i))))
    return Stencil([piece], {"g": n, "x": 2 * n})


def normal(slopes):
    return slopes.outer(slopes) + Stencil.diagonal({"g": 0.5}, slopes.sizes)


def saddle(slopes):
    return Stencil.diagonal({"x": 1.0}, slopes.sizes) + slopes + slopes.T


@pytest.mark.parametrize(
    ("name", "build", "blocks", "definite"),
    [
        ("diagonal", lambda rng: normal(recursion([0], 20, rng)), "g", True),
        ("band Cholesky", lambda rng: normal(recursion([0, 1, 3], 40, rng)), "g", True),
        ("band Cholesky", lambda rng: normal(recursion([0, 100], 400, rng)), "g", True),
        ("band Cholesky", lambda rng: normal(recursion(range(20), 90, rng)), "g", True),
        ("band Cholesky", lambda rng: normal(scattered(30, rng)), "g", True),
        ("band LU", lambda rng: saddle(recursion([0, 1, 3], 40, rng)), "gx", False),
        ("band LU", lambda rng: saddle(scattered(20, rng)), "gx", False),
        ("sparse LU", lambda rng: saddle(scattered(200, rng)), "gx", False),
    ],
)
def test_agrees_with_dense_algebra(name, build, blocks, definite):
    rng = np.random.default_rng(0)
    matrix = build(rng)
    full = dense(matrix, blocks, blocks)
    factor = factorise(matrix, definite=definite)
    assert factor.name == name

    stack = {b: rng.normal(size=(3, MEMBERS, matrix.sizes[b])) for b in blocks}
    right = np.concatenate([stack[b] for b in blocks], -1).transpose(1, 2, 0)
    solved = np.concatenate([factor.solve(stack)[b] for b in blocks], -1).transpose(1, 2, 0)
    assert solved == pytest.approx(np.linalg.solve(full, right), rel=1e-6, abs=1e-7)
    assert factor.gram(stack) == pytest.approx(right.mT @ np.linalg.solve(full, right), rel=1e-6)
    assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(full)[1])

    direction = Stencil(
        [p.holding(rng.normal(size=(MEMBERS, p.size))) for p in matrix.pieces], matrix.sizes
    )
    expected = np.trace(np.linalg.solve(full, dense(direction, blocks, blocks)), axis1=1, axis2=2)
    assert factor.trace(direction) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("build", [lambda r: recursion([0, 2], 9, r), lambda r: scattered(7, r)])
def test_products_agree_with_dense_ones(build):
    slopes = build(np.random.default_rng(1))
    full = dense(slopes, "g", "x")
    assert dense(slopes.outer(slopes), "g", "g") == pytest.approx(full @ full.mT)
    assert dense(slopes.T @ slopes, "x", "x") == pytest.approx(full.mT @ full)


def test_a_settled_toeplitz_factor_is_still_exact():
    sizes = {"g": 900, "x": 902}
    slopes = Stencil([Piece("g", "x", 0, k, 900, c) for k, c in enumerate([0.7, -1.5, 1])], sizes)
    matrix = normal(slopes)
    full, factor = dense(matrix, "g", "g")[0], factorise(matrix, definite=True)
    right = np.cos(np.arange(900.0))
    assert factor.log_determinant() == pytest.approx(np.linalg.slogdet(full)[1], rel=1e-13)
    assert factor.solve({"g": right[None]})["g"][0] == pytest.approx(np.linalg.solve(full, right))
    assert factor.trace(matrix) == pytest.approx(900)


@pytest.mark.parametrize("n", [6, 300])
def test_a_repeated_row_is_pinned_and_changes_no_solution(n):
    rng = np.random.default_rng(2)
    once = scattered(n, rng).pieces[0]
    i, j = np.r_[once.i, [n] * 4], np.r_[once.j, once.j[:4]]
    twice = Piece("g", "x", i, j, len(i), np.hstack([once.values, once.values[:, :4]]))
    slopes = Stencil([twice], {"g": n + 1, "x": 2 * n})
    full = dense(slopes, "g", "x")
    right = small.apply(full, rng.normal(size=(MEMBERS, 2 * n)))
    factor = factorise(saddle(slopes))
    assert factor.deficient["g"].sum(-1).tolist() == [1] * MEMBERS
    least = small.apply(np.linalg.pinv(full, 1e-10), right)
    assert factor.solve({"g": right})["x"] == pytest.approx(least, abs=1e-8)


def test_a_singular_matrix_is_not_taken_as_definite():
    ones = Stencil([Piece("g", "x", k, 0, 1, 1.0) for k in range(2)], {"g": 2, "x": 1})
    with pytest.raises(NotDefinite):
        factorise(ones.outer(ones), definite=True)


def test_a_band_beyond_the_memory_limit_is_refused():
    n = 10**8
    pieces = [Piece("g", "g", k, 0, n - k, 1.0) for k in range(30)]
    with pytest.raises(DataError, match="GiB"):
        factorise(Stencil([*pieces[:-1], pieces[-1]._replace(size=9)], {"g": n}), definite=True)


@pytest.mark.parametrize("members", [2, 20])
def test_an_indefinite_member_spoils_no_other_root(members):
    rng = np.random.default_rng(3)
    roots = rng.normal(size=(members, 4, 6))
    matrices = roots @ roots.mT
    matrices[0] *= -1
    found = small.inverse_root(matrices)
    assert np.isnan(found[0]).any()
    assert found[1:] @ found[1:].mT == pytest.approx(np.linalg.inv(matrices[1:]))
