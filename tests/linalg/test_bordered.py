"""Stencils that gather, and the factor of a matrix with a border, against dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlsmodel.linalg.factors.choice import factorise
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.stencil import Stencil

SEEDS = st.integers(0, 10**6)
RECORDS, LENGTH = 6, 5
SIZES = {"rows": RECORDS * LENGTH, "u": RECORDS, "v": RECORDS, "w": 3}


def dense(stencil, member=0):
    starts, length = stencil.starts(SIZES)
    i, j, values = stencil.triplets(starts, starts, stencil.members)
    matrix = np.zeros((length, length))
    np.add.at(matrix, (i, j), values[member])
    return matrix


def gather(rng, block, codes):
    return Piece("rows", block, np.arange(len(codes)), codes, len(codes), rng.normal(size=(2, 30)))


def bordered(rng, is_lagged, is_symmetric):
    """Each record has a label of u and of v. Labels of w cross them, or if it is lagged, nest."""
    records = np.repeat(rng.permutation(RECORDS), LENGTH)
    third = records // 2 if is_lagged else rng.integers(0, 3, len(records))

    def half():
        pieces = [gather(rng, "u", records), gather(rng, "v", records), gather(rng, "w", third)]
        joined = rng.normal(size=(2, 29)) * (records[1:] == records[:-1])
        return Stencil(pieces + [Piece("rows", "rows", 1, 0, 29, joined)] * is_lagged, SIZES)

    own = Stencil.diagonal({"rows": rng.uniform(8, 9, (2, 30)), "u": -1, "v": -2, "w": -1}, SIZES)
    upper = half()
    return own + upper + (upper if is_symmetric else half()).T


@pytest.mark.parametrize("is_lagged", [False, True])
@pytest.mark.parametrize("is_symmetric", [False, True])
@settings(max_examples=5, deadline=None, derandomize=True)
@given(SEEDS)
def test_the_factor_agrees_with_dense_algebra(is_lagged, is_symmetric, seed):
    rng = np.random.default_rng(seed)
    matrix = bordered(rng, is_lagged, is_symmetric)
    ones = {block: np.ones((1, size)) for block, size in SIZES.items()}
    factor = factorise(matrix, inverted=True, scales=None if is_symmetric else (ones, ones))
    assert factor.name == "bordered"
    vector = {block: rng.normal(size=(2, size)) for block, size in SIZES.items()}
    solved = factor.solve(vector)
    direction = matrix.map(lambda values: values * rng.normal(size=np.shape(values)))
    for member in range(2):
        whole = dense(matrix, member)
        expected = np.linalg.solve(whole, np.hstack([v[member] for v in vector.values()]))
        assert np.hstack([solved[block][member] for block in SIZES]) == pytest.approx(expected)
        assert factor.log_determinant()[member] == pytest.approx(np.linalg.slogdet(whole)[1])
        trace = np.trace(np.linalg.solve(whole, dense(direction, member)))
        assert factor.trace(direction)[member] == pytest.approx(trace)


def test_labels_that_change_within_a_band_take_the_general_route():
    rng = np.random.default_rng(0)
    upper = Stencil(
        [gather(rng, "w", np.arange(30) % 3), Piece("rows", "rows", 1, 0, 29, 1)], SIZES
    )
    matrix = Stencil.diagonal({"rows": 5, "w": -1}, SIZES) + upper + upper.T
    assert factorise(matrix).name != "bordered"


@settings(max_examples=10, deadline=None, derandomize=True)
@given(SEEDS)
def test_products_of_gathers_agree_with_dense_ones(seed):
    rng = np.random.default_rng(seed)
    first, second = (bordered(rng, True, False) for _ in range(2))
    reads = first.rows_in(["rows"]).columns_in(["u", "v", "w"])
    for left, right in ((reads.T, reads), (first, reads), (first, second)):
        assert dense(left @ right) == pytest.approx(dense(left) @ dense(right))
    dots = first.row_dots(second)
    expected = np.diagonal(dense(first) @ dense(second).T)
    assert np.hstack([dots[block][0] for block in SIZES]) == pytest.approx(expected)
