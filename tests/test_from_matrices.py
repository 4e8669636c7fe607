"""Models that come as A0..AN, against the same ones written with an index or row by row."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import xlsmodel as xm

AR = xm.models.ar(2)
Y = AR.simulate([1.5, -0.7], 200, {"y": 1}, 1, rng=0).data["y"]
GAPPED = np.where(np.isin(np.arange(200), [5, 50, 51, 199]), np.nan, Y)


def assert_same(found, expected):
    assert (found.criterion, found.dof) == (expected.criterion, expected.dof)
    assert_allclose(found.theta, expected.theta, rtol=1e-5)
    assert_allclose(found.cov, expected.cov, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize(
    ("y", "sigma", "initial", "options"),
    [
        (Y, 1, None, {"equation_sigma": 1}),
        (Y, 1, 0, {"equation_sigma": xm.ESTIMATE}),
        (GAPPED, 1, 0, {"equation_sigma": np.linspace(1, 2, 200)}),
        (Y, 1, None, {}),
        (Y, 1, None, {"criterion": "tls"}),
        (Y, 1, None, {"equation_sigma": 1, "loss": xm.Huber()}),
        (Y + 1j * Y[::-1], 1, 0, {"equation_sigma": 1}),
    ],
)
def test_a_recursion_is_the_same_as_with_an_index(y, sigma, initial, options):
    model = xm.Model.from_matrices(AR.compile(200, initial=initial).A)
    found = model.fit({"x": y}, {"x": sigma}, **options)
    expected = AR.fit({"y": y}, {"y": sigma}, initial=initial, **options)
    assert_same(found, expected)
    assert_allclose(found.presumed["x"], expected.presumed["y"], atol=1e-3)
    assert_allclose(found.equation_errors[0], expected.equation_errors[0], atol=1e-3)


def test_several_records_and_a_pickle():
    model = pickle.loads(pickle.dumps(xm.Model.from_matrices(AR.compile(200, initial=0).A)))
    found = model.fit([{"x": Y}, {"x": Y[::-1]}], {"x": 1}, 1)
    assert_same(found, AR.fit([{"y": Y}, {"y": Y[::-1]}], {"y": 1}, 1, initial=0))


@pytest.mark.parametrize(
    "text", ["y[t] = a*y[t-1] + b*u[t-1]", "y[t] = y[t-1] + a*y[t-2] + b*u[t]"]
)
def test_noisy_inputs_among_the_entries_do_not_bias_the_default(text):
    model, u = xm.Model(text, "a b"), np.random.default_rng(0).normal(size=3000)
    data = model.simulate([-0.5, 1], {"u": u}, {"u": 0.7, "y": 0.7}, 0.7, rng=1).data
    x = np.r_[data["u"], data["y"]]
    found = xm.Model.from_matrices(model.compile(3000).A).fit({"x": x}, {"x": 0.7}, 0.7)
    assert_same(found, model.fit(data, {"u": 0.7, "y": 0.7}, 0.7))
    assert np.all(np.abs(found.theta - [-0.5, 1]) < 3 * np.sqrt(np.diag(found.cov)))


def test_a_missing_first_entry_makes_no_false_peak():
    y = AR.simulate([1.5, -0.7], 2000, {"y": 1}, 1, rng=1).data["y"]
    y[0] = np.nan
    fit = xm.Model.from_matrices(AR.compile(2000).A).fit({"x": y}, {"x": 1}, 1)
    assert_allclose(fit.theta, [1.5, -0.7], atol=0.06)


def test_order_and_scale_of_rows_and_entries_do_not_matter():
    A, rng = AR.compile(200, initial=0).A, np.random.default_rng(0)
    (rows, entries), scales = rng.permuted([np.arange(200)] * 2, axis=1), rng.uniform(1, 3, 200)
    places = np.r_[0, 1 + entries][A.matrix], rows[A.row], A.column
    model = xm.Model.from_matrices(
        sparse.coo_array((A.value * scales[rows[A.row]], places), A.shape)
    )
    found = model.fit({"x": Y[np.argsort(entries)]}, {"x": 1}, scales)
    assert_same(found, AR.fit({"y": Y}, {"y": 1}, 1, initial=0))


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 999), st.sampled_from(["csr", "csc", "coo", "lil", "dense"]))
def test_irregular_matrices_are_their_rows_written_out(seed, kind):
    rng, theta = np.random.default_rng(seed), [1, 0.7, -1.2]
    dense, x = rng.normal(size=(13, 9, 3)) * (rng.random((13, 9, 3)) < 0.2), rng.normal(size=12)
    dense[0, :, 0] -= np.tensordot(np.r_[1, x], dense, 1) @ theta
    model = xm.Model.from_matrices(
        [each if kind == "dense" else sparse.coo_array(each).asformat(kind) for each in dense]
    )
    arguments = {"x": x + 0.02 * rng.normal(size=12)}, {"x": 0.02}, 0.05
    found, expected = (
        each.fit(*arguments, criterion="xls") for each in (model, xm.Model(str(model), "theta"))
    )
    assert_same(found, expected)


def test_the_symbolic_work_does_not_grow_with_the_rows():
    sizes = [xm.Model.from_matrices(AR.compile(n, initial=0).A).spec.equations for n in (9, 10**5)]
    assert [[len(equation.slots) for equation in each] for each in sizes] == [[3], [3]]


def test_formulas_are_those_of_the_rows():
    derivation = xm.Model.from_matrices(xm.models.ar(1).compile(3).A).derive(n=3)
    found = derivation.evaluate(derivation.closed_form["theta[1]"], {"x": [1, 2, 3]})
    assert found == pytest.approx(8 / 5)


def test_the_matrices_are_copied_and_repeated_places_add():
    twice = sparse.coo_array(([1.0, 1.0, -1.0], ([1, 1, 2], [0, 0, 0], [1, 1, 0])), (3, 1, 2))
    model = xm.Model.from_matrices(twice)
    twice.data[:] = 5
    assert str(model) == "2*theta[1]*x[0] - x[1] = 0"


def one_long_row(n):
    places = np.arange(1, n + 1), np.zeros(n, int), np.ones(n, int)
    return sparse.coo_array((np.ones(n), places), (n + 1, 5, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xm.Model.from_matrices(one_long_row(20_000)), xm.ModelError, "row 0 alone"),
        (
            lambda: xm.Model.from_matrices([np.eye(2), np.inf * np.ones((2, 2))]),
            xm.ModelError,
            "A1 holds",
        ),
        (lambda: xm.Model.from_matrices(np.ones((3, 0, 2))), xm.ModelError, "rows and columns"),
        (lambda: xm.Model.from_matrices([]), xm.ModelError, "give a list"),
        (lambda: xm.Model.from_matrices(AR.compile(9).A).fit({"x": Y[:8]}), xm.DataError, "only 8"),
        (
            lambda: xm.Model.from_matrices(AR.compile(9).A).fit({"x": Y[:9]}, None, np.ones(9)),
            xm.DataError,
            "each of the 7 rows",
        ),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_complex_matrices_with_real_data_are_twice_the_rows():
    y = np.sin(np.arange(9.0))
    matrices = [1j * each.toarray() for each in xm.models.ar(1).compile(9).A]
    fit = xm.Model.from_matrices(matrices).fit({"x": y})
    assert fit.params["theta[1]"] == pytest.approx(y[1:] @ y[:-1] / (y[:-1] @ y[:-1]))
    with pytest.raises(xm.ModelError, match="cannot generate the real y"):
        xm.Model("y[t] = 1j*a*y[t-1] + b", "a b").fit({"y": y}, {"y": 1}, 1)
