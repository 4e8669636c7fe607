import pytest
import sympy

import xlsmodel as xm
from xlsmodel.symbolic.declare import declare
from xlsmodel.symbolic.expressions import read_expression, read_relations
from xlsmodel.symbolic.linearity import declared_kernel, require_pseudo_linear
from xlsmodel.symbolic.spec import Slot


def fault(text, parameters):
    with pytest.raises(xm.NotPseudoLinearError) as caught:
        require_pseudo_linear(declared_kernel(declare(text, parameters)))
    return caught.value


def test_the_message():
    assert str(fault("y[t] = a*b*y[t - 1] + c*u[t]", "a b c")) == (
        "equation 0 multiplies the parameters a and b.\n"
        "    y[t] = a*b*y[t - 1] + c*u[t]\n"
        "           ^^^\n"
        "Estimate the product as a single parameter, or give a or b a fixed value."
    )


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("y = a + b*x^2", "x^2"),
        ("y = x*(a + 1)*(b - 1)*2", "(a + 1)*(b - 1)"),
        ("y = b + x/a", "x/a"),
        ("y = a + b*abs(x)", "abs(x)"),
        ("y = a + b*max(x, 0)", "max(x, 0)"),
        ("σ = b + sum(a[k]*σ[t-k]*u[t] for k in range(1, 3))", "σ[t-k]*u[t]"),
    ],
)
def test_the_smallest_guilty_term_is_marked(text, term):
    assert fault(text, "a b").term == term


@pytest.mark.parametrize(
    "text",
    ["y = (a + x)**2 - a**2 - x**2", "y = a*x*(sin(x)**2 + cos(x)**2)", "y = (a*x**2 + x)/x"],
)
def test_cancellation_is_seen_through(text):
    assert xm.Model(text, "a").compile(2).v == sympy.Matrix([1, sympy.Symbol("a")])


def test_explain_marks_each_term():
    text = xm.Model("y = exp(a) + b*x**2", "a b").explain()
    assert "nonlinear in the parameter a" in text
    assert "nonlinear in the variable x" in text
    assert repr(text) == text
    assert "model is pseudo-linear" in xm.Model("y = b*cos(u)", "b", known="u").explain()


def test_relations():
    spec = declare("y = a + b[0]*x + b[1]*z", "a b")
    a, b0, b1 = map(sympy.Symbol, spec.parameters)
    relations = read_relations(spec, ["0 < a <= 1; b >= a", sympy.Eq(a, 2), "y[t] >= y[t-1]"])
    assert [(r.left, r.operator, r.right) for r in relations] == [
        (0, "<=", a),
        (a, "<=", 1),
        (a, "<=", b0),
        (a, "<=", b1),
        (a, "==", 2),
        (Slot("y", -1).symbol, "<=", Slot("y").symbol),
    ]
    penalty = read_expression(spec, "abs(a) + 2*sin(b[0])")
    assert penalty.error("not convex", lambda term: term.has(sympy.sin)).term == "sin(b[0])"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slop > 0", "mean 'slope'"),
        ("slope[1] > 0", "not a parameter"),
        ("slope != 0", "needs one"),
    ],
)
def test_bad_relations(text, message):
    with pytest.raises(xm.ModelError, match=message):
        read_relations(declare("y = slope*x", "slope"), text)
