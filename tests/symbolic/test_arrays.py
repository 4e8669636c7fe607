"""Vectors and matrices, against numpy, statsmodels and the same models written entry by entry."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tsa.api import VAR

import xlsmodel as xm

A = np.array([[0.5, 0.3], [-0.2, 0.6]])
C = np.array([1.0, -0.5])
SHAPES = {"y": 2, "c": 2, "A": (2, 2)}
MODEL = xm.Model({"step": "y[t] = c + A @ y[t-1]"}, "c A", shapes=SHAPES)
BY_HAND = xm.Model(
    "u[t] = c0 + a*u[t-1] + b*v[t-1]; v[t] = c1 + d*u[t-1] + e*v[t-1]", "c0 c1 a b d e"
)


def record(n=150, seed=0):
    rng, y = np.random.default_rng(seed), np.zeros((n, 2))
    for t in range(1, n):
        y[t] = C + A @ y[t - 1] + rng.normal(size=2) @ [[1, 0.5], [0, 0.7]]
    return y


Y = record()
COLUMNS = {"u": Y[:, 0], "v": Y[:, 1]}


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("b - A @ x", lambda A, b, x: b - x @ A.T),
        ("(A + A.T).T @ (x - b)/2", lambda A, b, x: (x - b) @ (A + A.T) / 2),
        ("-(x @ A @ x)*b", lambda A, b, x: -np.einsum("ni,ij,nj->n", x, A, x)[:, None] * b),
        ("exp(A @ b)**2*x", lambda A, b, x: np.exp(A @ b) ** 2 * x),
        ("where(x > 0, b, A[0])", lambda A, b, x: np.where(x > 0, b, A[0]) + 0 * A.sum()),
        ("sum(A[k]*x[k] for k in range(N)) + sum(b)", lambda A, b, x: x @ A + b.sum()),
        ("z + (A @ b)[0]; z := B @ x; B := A @ A", lambda A, b, x: x @ (A @ A).T + (A @ b)[0]),
    ],
)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(0, 99))
def test_text_means_what_it_does_in_numpy(text, exact, size, seed):
    rng = np.random.default_rng(seed)
    matrix, b, x = (rng.normal(size=shape) for shape in ((size, size), size, (5, size)))
    shapes = {"A": (size, size), "b x y": size}
    model = xm.Model(f"y = 0*sum(A) + {text.replace('N', str(size))}", "A b", shapes=shapes)
    found = model.simulate({"A": matrix, "b": b}, {"x": x}).data["y"]
    assert_allclose(found, exact(matrix, b, x), atol=1e-12)


def test_a_var_is_that_of_statsmodels():
    fit, peer = xm.models.var(2, 2).fit({"y": Y}), VAR(Y).fit(2)
    assert_allclose([fit.params["A1"], fit.params["A2"]], peer.coefs, atol=1e-6)
    assert_allclose(fit.params["const"], peer.intercept, atol=1e-6)
    assert_allclose(fit.loglike, peer.llf)
    assert_allclose(fit.correlation[0, 1], peer.resid_corr[0, 1], rtol=1e-5)
    # statsmodels divides by the rows less the coefficients, and maximum likelihood by the rows.
    assert_allclose(fit.stderr["A1"], peer.stderr[1:3].T, rtol=0.02)
    assert_allclose(fit.forecast(4)["y"].value, peer.forecast(Y[-2:], 4), atol=1e-5)
    assert list(fit.params)[:3] == ["const[0]", "const[1]", "A1[0, 0]"]


def test_errors_gaps_starts_and_fixed_values_by_the_bare_name():
    y = Y.copy()
    y[[10, 40], [0, 1]] = np.nan
    fit = MODEL.fit(
        {"y": y},
        {"y": [0.2, 0.3]},
        {"step": [1, 0.8]},
        fixed={"c": C},
        start={"A": A},
        initial={"y": [0, 1]},
        correlation={"step": [[1, 0.5], [0.5, 1]]},
    )
    other = BY_HAND.fit(
        {"u": y[:, 0], "v": y[:, 1]},
        {"u": 0.2, "v": 0.3},
        {0: 1, 1: 0.8},
        fixed={"c0": 1, "c1": -0.5},
        initial={"u": 0, "v": 1},
        correlation={(0, 1): 0.5},
    )
    fit = pickle.loads(pickle.dumps(fit))
    assert_allclose(fit.params["A"].ravel(), other.theta[2:], rtol=1e-5)
    assert_allclose(fit.presumed["y"].T, [other.presumed[n] for n in "uv"], atol=1e-5)
    assert_allclose(fit.equation_sigma["step"], [*other.equation_sigma.values()], rtol=1e-5)
    assert_allclose(fit.equation_errors["step"][:, 1], other.equation_errors[1], atol=1e-5)
    assert_allclose(fit.sigma["y"], [0.2, 0.3])
    assert_allclose(fit.conf_int()["A"][1][0, 1], other.conf_int()["b"][1], rtol=1e-4)
    found, wanted = fit.predict({"y": Y}, "y")["y"], other.predict(COLUMNS)["v"]
    assert_allclose(found.conf_int()[0][:, 1], wanted.conf_int()[0], atol=1e-4)
    assert_allclose(fit.score({"y": Y}).cost, other.score(COLUMNS).cost, rtol=1e-5)


def test_every_form_of_data_gives_one_fit():
    wanted, frame = BY_HAND.fit(COLUMNS), pd.DataFrame(COLUMNS | {"day": range(len(Y))})
    for data, options in [
        ({"y": Y.tolist()}, {}),
        ({"y": frame[["u", "v"]]}, {}),
        ({"both": Y}, {"columns": {"y": "both"}}),
        (pd.DataFrame({"y": list(Y)}), {}),
        (frame[::-1], {"columns": {"y": ["u", "v"]}, "time": "day"}),
        ({"y": Y[::-1], "day": frame.day[::-1]}, {"time": "day"}),
    ]:
        fit = MODEL.fit(data, **options)
        assert_allclose(fit.theta, wanted.theta, rtol=1e-6)
        last = fit.predict(data)["y"].value[0 if "time" in options else -1]
        assert_allclose(last, fit.params["c"] + fit.params["A"] @ Y[-2])


def test_records_and_many_fits():
    records = [Y, record(seed=1)]
    apart = [VAR(y).fit(1).coefs[0] for y in records]
    long = {"y": np.vstack(records), "id": np.repeat(["a", "b"], len(Y))}
    for fits in (
        MODEL.fit_many({"y": np.array(records)}),
        MODEL.fit_many([{"y": y} for y in records]),
        MODEL.fit_many({"a": {"y": records[0]}, "b": {"y": records[1]}}),
        MODEL.fit_many(long, by="id"),
    ):
        assert_allclose(fits.params["A"], apart, atol=1e-6)
    fit = MODEL.fit(long, by="id")
    design = np.vstack([np.c_[np.ones(len(y) - 1), y[:-1]] for y in records])
    pooled = np.linalg.lstsq(design, np.vstack([y[1:] for y in records]))[0]
    assert_allclose(fit.params["A"], pooled[1:].T, atol=1e-6)
    assert_allclose(fit.presumed["y"], records)


def test_a_vector_of_one_is_a_plain_column_too():
    slope = np.polyfit(Y[:-1, 0], Y[1:, 0], 1)[0]
    for y in Y[:, 0], Y[:, :1]:
        assert_allclose(xm.models.var(1, 1).fit({"y": y}).params["A1"], [[slope]])


def test_simulations_and_studies():
    true = {"c": C, "A": A}
    drawn = MODEL.simulate(true, 20, {"y": [0.1, 0.2]}, [1, 2], rng=3)
    other = BY_HAND.simulate([*C, *A.flat], 20, {"u": 0.1, "v": 0.2}, {0: 1, 1: 2}, rng=3)
    assert_allclose(drawn.data["y"].T, [other.data[name] for name in "uv"])
    study = xm.monte_carlo(MODEL, true, 200, equation_sigma=[1, 2], runs=30, rng=0)
    assert study.estimates["auto"]["A"].shape == (30, 2, 2)
    assert_allclose(study.bias["auto"]["A"], 0, atol=0.07)


def test_constraints_and_derived_quantities():
    fit = MODEL.fit({"y": Y}, equation_sigma=1, constraints="A >= 0")
    other = BY_HAND.fit(COLUMNS, equation_sigma=1, constraints="a >= 0; b >= 0; d >= 0; e >= 0")
    assert_allclose(fit.theta, other.theta, atol=1e-7)
    fit = MODEL.fit({"y": Y}, equation_sigma=1, constraints="A = A.T")
    assert_allclose(fit.params["A"], fit.params["A"].T, atol=1e-6)
    fit = MODEL.fit({"y": Y})
    by_text, by_function = fit.derived("A @ c"), fit.derived(lambda p: p["A"] @ p["c"])
    assert_allclose(by_text.value, fit.params["A"] @ fit.params["c"])
    assert_allclose(by_text.stderr, by_function.stderr, rtol=1e-5)


def test_a_hidden_state_with_a_matrix_written_out():
    text = "x[t] = [[1, 1], [0, 1]] @ x[t-1]; y[t] = x[t][0]"
    model, data = xm.Model(text, latent="x", shapes={"x": 2}), {"y": Y[:30, 0]}
    other = xm.Model("p[t] = p[t-1] + v[t-1]; v[t] = v[t-1]; y[t] = p[t]", latent="p v")
    found = model.fit(data, equation_sigma=[0.1, 0.2, 1]).presumed["x"]
    wanted = other.fit(data, equation_sigma={0: 0.1, 1: 0.2, 2: 1}).presumed
    assert_allclose(found.T, [wanted["p"], wanted["v"]])


def test_sympy_matrices_printing_and_formulas():
    y, x, c = (sympy.MatrixSymbol(name, 2, 1) for name in "yxc")
    matrix, shapes = sympy.MatrixSymbol("A", 2, 2), {**SHAPES, "x": 2}
    model = xm.Model(sympy.Eq(y, c + matrix * x), [c, matrix], shapes=shapes)
    data = {"x": Y, "y": C + Y @ A.T}
    for each in model, xm.Model(str(model), "c A", shapes=shapes):
        assert_allclose(each.fit(data, equation_sigma=1).params[matrix], A)
    assert str(MODEL) == "step: y[t] = c + A @ y[t-1]"
    assert "y_{t-1, 0}" in MODEL._repr_latex_()
    assert "c + A @ y[t-1]   (generates y)" in MODEL.fit({"y": Y}, {"y": 0.1}, 1).summary()
    assert_allclose(model.compile(data).matrix(data) @ [1, *C, *A.flat], 0, atol=1e-12)
    assert_allclose(model.compile(1).t0({"c": C, "A": A}), -C)
    assert len(model.derive({"x": "s"}, 1).stationarity) == 6


@pytest.mark.parametrize(
    ("text", "shapes", "words"),
    [
        (
            "y = c + A @ y[t-1]",
            {"A": (2, 3)},
            r"A has shape \(2, 3\), and y\[t-1\] has shape \(2,\)",
        ),
        ("y = c + A @ y[t-1]", {"c": 3}, r"c has shape \(3,\), but A @ y\[t-1\] has shape \(2,\)"),
        ("y = c + A*y[t-1]", {}, "@ is the product of matrices"),
        ("y = c + A @ x", {}, "x is a single number"),
        ("x = c + A @ y", {}, "x is a single number, but"),
        ("y = c + A[2]", {}, r"reads A\[2, 0\], but A has shape \(2, 2\)"),
        ("y = c + A[0]", {}, r"no equation holds A\[1, 0\]"),
        ("y = c + A @ y[t-1]", {"x": 2}, "shapes= names 'x'"),
        ("y = c + A @ y[t-1]", {"y": 2.5}, "must be a whole number"),
        ("y = c + A @ z; z := A @ z", {}, "defines z by itself"),
        ("y = c + " + "A @ " * 30 + "y[t-1]", {}, "writes out more than"),
    ],
)
def test_shapes_that_do_not_match(text, shapes, words):
    with pytest.raises(xm.ModelError, match=words):
        xm.Model(text, "c A", shapes=SHAPES | shapes)


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        ({"y": Y.T}, {}, xm.DataError, r"shape \(2, 150\), but needs \(samples, 2\)"),
        (COLUMNS, {}, xm.DataError, "list them in columns"),
        (COLUMNS, {"columns": {"y": ["u"]}}, xm.ModelError, r"y has shape \(2,\)"),
        ({"y": Y}, {"fixed": {"A": [1, 2]}}, xm.ModelError, r"A has shape \(2, 2\)"),
        ({"y": Y}, {"correlation": {"step": A}}, xm.ModelError, "symmetric matrix"),
    ],
)
def test_arguments_of_the_wrong_shape(data, options, error, words):
    with pytest.raises(error, match=words):
        MODEL.fit(data, **options)
