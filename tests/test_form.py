import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import xlsmodel as xm

PAPER = xm.Model("x[t] + sum(theta[k]*x[t-k] for k in range(1, 3)) = 0", "theta")


def test_the_papers_autoregression_has_toeplitz_matrices():
    form = PAPER.compile(6, initial=0)
    assert len(form.A) == 7
    assert form.A[0].nnz == 0
    for n in range(1, 7):
        np.testing.assert_array_equal(form.A[n].toarray(), np.eye(6, 3, 1 - n))
    assert form.x == [f"x[{n}]" for n in range(6)]
    assert list(map(str, form.v)) == ["1", "theta[1]", "theta[2]"]


def test_initial_samples_fill_the_corner_of_A0():
    A0 = PAPER.compile(3, initial={"x": [5, 7]}).A[0]
    np.testing.assert_array_equal(A0.toarray(), [[0, 7, 5], [0, 0, 7], [0, 0, 0]])


def test_known_variables_the_index_and_several_equations():
    model = xm.Model("y[t] = a*cos(u[t-1])*z[t] + b*t; z = 2", "a b", known="u", latent="z")
    u, y, z = np.random.default_rng(0).normal(size=(3, 5))
    form, x = model.compile({"u": u}), np.r_[y, z]
    g = np.r_[y[1:] - 0.3 * np.cos(u[:-1]) * z[1:] - 0.7 * np.arange(1, 5), z - 2]
    np.testing.assert_allclose(form.matrix({"y": y, "z": z}) @ [1, 0.3, 0.7], g)
    np.testing.assert_allclose(form.t0([0.3, 0.7]) + form.T({"a": 0.3, "b": 0.7}) @ x, g)


def test_no_row_spans_two_records():
    form = xm.models.ar(1).compile([{"y": [0, 0]}, {"y": [0, 0]}])
    np.testing.assert_array_equal(form.T([2]).toarray(), [[-2, 1, 0, 0], [0, 0, -2, 1]])


def test_functions_of_the_parameters():
    model = xm.Model("y = a*b*x + exp(c)", "a b c")
    with pytest.raises(xm.NotPseudoLinearError, match="strict=False"):
        model.compile(2)
    form = model.compile(1, strict=False)
    assert list(map(str, form.v)) == ["1", "a*b", "exp(c)"]
    np.testing.assert_allclose(form.t0([2, 3, 1]) + form.T([2, 3, 1]) @ [5, 7], [7 - 30 - np.e])


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 999), st.tuples(st.integers(2, 5), st.integers(1, 4), st.integers(1, 3)))
def test_matrices_survive_the_round_trip(seed, shape):
    rng = np.random.default_rng(seed)
    matrices = rng.normal(size=shape) * rng.integers(0, 2, shape) * (1 + 1j * (seed % 3 == 1))
    form = xm.Model.from_matrices(matrices).compile(shape[0] - 1)
    again = xm.Model.from_matrices(form.A).compile(shape[0] - 1)
    np.testing.assert_array_equal([A.toarray() for A in again.A], matrices)


def test_plot_shows_which_matrix_fills_each_place():
    ax = PAPER.compile(4).plot(Figure().subplots())
    np.testing.assert_array_equal(ax.images[0].get_array(), [[3, 2, 1], [4, 3, 2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PAPER.compile(2), "too few"),
        (lambda: PAPER.compile(2.5), "whole number"),
        (lambda: PAPER.compile(5).T([1]), "needs 2 values"),
        (lambda: xm.models.moving_average(2).compile(5), "Pass a table"),
        (lambda: xm.models.moving_average(1, "log").compile({"u": [1, -1]}), "row 1"),
        (lambda: xm.Model("y = a*conj(x)", "a").compile(2), "complex"),
        (
            lambda: xm.Model("y = exp(a*u)", "a", known="u").compile({"u": [1]}, strict=False),
            "no sum",
        ),
        (lambda: xm.Model.from_matrices([np.eye(2), np.eye(3)]), "A1 has shape"),
        (lambda: xm.Model.from_matrices([np.eye(2), "text"]), "A1 is not"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(xm.XLSError, match=message):
        call()
