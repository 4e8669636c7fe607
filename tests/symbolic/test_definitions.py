"""Definitions and named equations, against the same models written out and numbered."""

import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xlsmodel as xm

RNG = np.random.default_rng(0)
X = np.linspace(-3, 5, 60)
PAIR = {"first one": "u = a*x", "second": "v = b + a*x"}
DATA = {"x": X, "u": 2 * X + RNG.normal(0, 0.1, 60), "v": 1 + 2 * X + RNG.normal(0, 0.3, 60)}


def residuals(model):
    return [sympy.expand(equation.residual) for equation in model.spec.equations]


@pytest.mark.parametrize(
    ("text", "by_hand"),
    [
        ("z := (x - a)/b; y = exp(-z**2/2)", "y = exp(-((x - a)/b)**2/2)"),
        ("y = 2*z; z := w - x; w := a + b", "y = 2*(a + b - x)"),
        ("e := y - a*t; e[t] = b*e[t-1]", "y[t] - a*t = b*(y[t-1] - a*(t - 1))"),
        ("d[t] := y[t] - y[t-1]; d[t] = a + b*d[1]", "y[t] - y[t-1] = a + b*(y[1] - y[0])"),
        ("k := a*x; y = b + sum(k*x**j for j in range(2))", "y = b + a*x + a*x**2"),
    ],
)
def test_a_definition_is_written_out(text, by_hand):
    model, other = xm.Model(text, "a b"), xm.Model(by_hand, "a b")
    assert residuals(model) == residuals(other) == residuals(xm.Model(str(model), "a b"))
    assert model.variables == other.variables


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(-3, 3), st.integers(-3, 3), st.integers(-3, 3))
def test_shifts_add_up(i, j, k):
    model = xm.Model(f"p := x[t+{i}]; q := p[t+{j}]; y[t] = a*q[t+{k}]", "a")
    assert residuals(model) == residuals(xm.Model(f"y[t] = a*x[t+{i + j + k}]", "a"))


def test_definitions_serve_constraints_derived_quantities_and_reports():
    model = xm.Model("line := b + a*x; v = line; root := -b/a", "a b")
    fit = model.fit(DATA)
    slope, intercept = np.polyfit(X, DATA["v"], 1)
    assert_allclose(fit.derived("root").value, -intercept / slope)
    assert "line := b + a*x" in fit.summary()
    held = xm.Model("total := a + b; v = b + a*x", "a b").fit(DATA, constraints="total <= 2")
    assert_allclose(held.theta.sum(), 2, rtol=1e-6)


def test_a_definition_is_blamed_where_it_is_used():
    with pytest.raises(xm.NotPseudoLinearError) as caught:
        xm.Model({"curve": "gain := a*b; y = 1 + gain*x"}, "a b").compile(3)
    assert caught.value.term == "gain"
    assert "equation curve" in str(caught.value)


@pytest.mark.parametrize(
    ("equations", "words"),
    [
        ("z := a*z[t-1]; y = z", "defines z by itself"),
        ("z := w; w := z; y = a", "by itself"),
        ("z := a; z := 2; y = z", "defined twice"),
        ("a := 2; y = a", "a is defined"),
        ("f(x) := a*x; y = f(x)", "needs a name"),
        ("y := a*x", "no equations"),
        ("z := nope(a); y = a", "definition of z calls 'nope'"),
        ("t := 2; y[t] = a", "has a meaning already"),
        ({"a#b": "y = a"}, "cannot name an equation"),
        ({0: "y = a"}, "is not a name"),
        ({"z": "z := a"}, "names no equation"),
    ],
)
def test_refusals(equations, words):
    with pytest.raises(xm.ModelError, match=words):
        xm.Model(equations, "a")


def test_definitions_cannot_multiply_without_bound(monkeypatch):
    monkeypatch.setattr("xlsmodel.symbolic.text.reader.MAX_SIZE", 5_000)
    chain = [f"z{k + 1} := {' + '.join([f'z{k}'] * 9)}" for k in range(9)]
    with pytest.raises(xm.ModelError, match="writes out more than"):
        xm.Model([*chain, "y = a*z9"], "a")


def test_a_name_works_as_its_number_does():
    named, plain = xm.Model(PAIR, "a b"), xm.Model([*PAIR.values()], "a b")
    by_name = {
        "equation_sigma": {"first one": 0.1, "second": 0.3},
        "correlation": {("first one", "second"): 0.4},
    }
    by_number = {"equation_sigma": {0: 0.1, 1: 0.3}, "correlation": {(0, 1): 0.4}}
    fit, other = named.fit(DATA, **by_name), plain.fit(DATA, **by_number)
    assert_allclose(fit.cov, other.cov)
    assert_allclose(fit.equation_errors["second"], other.equation_errors[1])
    assert_allclose(fit.diagnose().z["second"], other.diagnose().z[1])
    assert_allclose(named.fit(DATA, time="x", **by_name).theta, other.theta)
    assert_allclose(named.fit_many([DATA], **by_name).params["a"], other.params["a"])
    assert_allclose(fit.score(DATA, sigma={"second": 2}).cost, other.score(DATA, sigma={1: 2}).cost)
    assert_allclose(
        named.simulate([2, 1], {"x": X}, **by_name, rng=1).data["v"],
        plain.simulate([2, 1], {"x": X}, **by_number, rng=1).data["v"],
    )
    assert_allclose(
        named.fit(DATA, equation_sigma={0: 0.1}, covariance={"second": np.eye(60)}).cov,
        plain.fit(DATA, equation_sigma={0: 0.1, 1: 1}).cov,
    )
    levels = {"first one": "p", "second": "q"}
    assert named.derive(None, levels).cost == plain.derive(None, {0: "p", 1: "q"}).cost


def test_results_and_reports_use_the_name():
    model = xm.Model({"<i>": "u = a*x", "second": "v = b + a*x"}, "a b")
    fit = pickle.loads(pickle.dumps(model.fit(DATA, correlation=xm.ESTIMATE)))
    assert fit.correlation["<i>", "second"] == fit.correlation[0, 1]
    assert pickle.loads(pickle.dumps(fit.equation_sigma))["second"] == fit.equation_sigma[1]
    assert list(fit.equation_sigma) == [0, 1]
    assert "residual std. dev. (second)" in fit.summary()
    assert "<i>" not in fit._repr_html_()
    assert "equation_sigma(second)" in model.fit_many([DATA, DATA]).to_frame()
    assert xm.Model(str(model), "a b").spec.equation_numbers == {"<i>": 0, "second": 1}
    with pytest.raises(KeyError, match="Did you mean 'second'"):
        fit.equation_sigma["secnd"]
    with pytest.raises(xm.ModelError, match="Did you mean 'second'"):
        model.fit(DATA, equation_sigma={"secnd": 1})
    with pytest.raises(xm.ModelError, match="given twice"):
        model.fit(DATA, equation_sigma={"second": 1, 1: 2})


def test_compared_models_may_order_their_equations_differently():
    u, v, x, a, b = sympy.symbols("u v x a b")
    turned = xm.Model({"second": sympy.Eq(v, b + a * x), "first one": u - a * x}, [a, b])
    levels = {"first one": 0.1, "second": 0.3}
    fits = xm.compare([xm.Model(PAIR, "a b"), turned], DATA, equation_sigma=levels).fits
    assert_allclose(fits[0].cov, fits[1].cov)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"equation_sigma": {"flow": -1, "rate": 1}}, xm.DataError, "sigma of equation flow is"),
        ({"covariance": {"flow": np.eye(3)}}, xm.DataError, "covariance of equation flow has"),
        (
            {"equation_sigma": 1, "correlation": {("rate", "flow"): 2}},
            xm.DataError,
            "correlation of equation rate and equation flow is 2",
        ),
        (
            {"equation_sigma": xm.ESTIMATE, "sigma": {"w": xm.ESTIMATE}},
            xm.IdentifiabilityError,
            "levels of w and equation flow cannot",
        ),
        ({"equation_sigma": {"flow": 1}}, xm.InfeasibleError, r"satisfy y = a\*x in row"),
    ],
)
def test_errors_call_an_equation_by_its_name(options, error, words):
    model = xm.Model({"rate": "y = a*x", "flow": "w = b*x"}, parameters="a b")
    table = dict(zip("xyw", np.random.default_rng(0).normal(size=(3, 20)), strict=True))
    with pytest.raises(error, match=words):
        model.fit(table, **options)
