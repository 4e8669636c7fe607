import pickle

import numpy as np
import pytest
import sympy
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.calculus import numeric
from xlsmodel.symbolic.declare import declare
from xlsmodel.symbolic.names import name_of, names_of
from xlsmodel.symbolic.printing import as_latex, as_text
from xlsmodel.symbolic.spec import INDEX, Slot

S = sympy.Symbol
x, y = Slot("x").symbol, Slot("y").symbol


def right(text, parameters=()):
    return declare(text, parameters).equations[0].right


def test_names():
    assert names_of("a, b  A[0,1] c[ 2 ]") == ("a", "b", "A[0, 1]", "c[2]")
    A = sympy.IndexedBase("A")
    assert names_of([S("a"), A, A[0, 1], "b c"]) == ("a", "A", "A[0, 1]", "b", "c")
    with pytest.raises(ModelError, match="not a name"):
        name_of(3)


def test_caret_has_the_precedence_of_a_power():
    assert right("y = -2*x^2 + 2^3^2") == 512 - 2 * x**2


@pytest.mark.parametrize(
    "name", ["E", "I", "N", "S", "gamma", "lambda", "σ", "µ", "ϕ", "in", "None"]
)
def test_names_are_the_users_own(name):
    assert right(f"y = {name}*x", name) == S(name) * x


def test_sums_shifts_and_indexed_parameters():
    spec = declare(
        "y[t+1] = c*t + sum(A[i, j]*y[t-i-j] for i in range(11) for j in range(2) if i > 8 + j)",
        "c A",
    )
    assert spec.parameters == ("c", "A[9, 0]", "A[10, 0]", "A[10, 1]")
    assert spec.equations[0].shifts == (-11, -10, -9, 1)
    assert spec.variables == ("y",)
    assert spec.equations[0].right.coeff(INDEX) == S("c")


def test_a_name_is_the_index_only_inside_brackets():
    assert declare("y = a*exp(-k*t)", "a k").variables == ("t", "y")
    assert declare("z = t; y[t] = y[t-1]").variables == ("y", "z")


def test_statements_end_where_they_are_complete():
    spec = declare("p = (q\n + r)  # a note\n\nq = r +\n s; r = 1")
    assert as_text(spec) == "p = (q + r)\nq = r + s\nr = 1"


def test_sympy_objects_mean_what_their_text_does():
    Y, a = sympy.IndexedBase("y"), sympy.IndexedBase("a")
    t, k = sympy.symbols("t k", integer=True)
    spec = declare(sympy.Eq(Y[t], sympy.Sum(a[k] * Y[t - k], (k, 1, 2)) + S(r"\mu")), [a, r"\mu"])
    past = S("a[1]") * Slot("y", -1).symbol + S("a[2]") * Slot("y", -2).symbol
    assert spec.equations[0].right == past + S(r"\mu")
    assert declare(as_text(spec), spec.parameters).equations == spec.equations
    assert pickle.loads(pickle.dumps(spec)).equations == spec.equations
    A, u = sympy.MatrixSymbol("A", 2, 2), sympy.Matrix(sympy.symbols("x y"))
    spec = declare(sympy.Eq(sympy.Matrix(sympy.symbols("p q")), A * u), A)
    assert spec.equations[1].right == S("A[1, 0]") * x + S("A[1, 1]") * y


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arctan2(x, 2) + atan(x)", lambda x: np.arctan2(x, 2) + np.arctan(x)),
        ("log10(x) + log(x, 2)", lambda x: np.log10(x) + np.log2(x)),
        ("erf(x)*abs(x - 1) + sqrt(x)", lambda x: special.erf(x) * abs(x - 1) + x**0.5),
        ("max(x, 1) + sech(x)", lambda x: np.maximum(x, 1) + 1 / np.cosh(x)),
        ("exp(-(1000*x - 1000.5))", lambda x: np.exp(1000.5 - 1000 * x)),
    ],
)
def test_functions_agree_with_numpy(text, expected):
    values, function = np.array([0.9, 1.2]), numeric([x], [right(f"y = {text}")])
    np.testing.assert_allclose(function(values)[0], expected(values), rtol=1e-12)


def test_latex():
    spec = declare("y[t] = alpha[1]*y[t-1]", "alpha")
    assert as_latex(spec) == r"y_{t} = \alpha_{1} y_{t-1}"
    assert as_latex(declare("y = `50% $`")) == r"y = \text{50\% \$}"


@pytest.mark.parametrize(
    ("text", "options", "outputs", "doubted"),
    [
        ("log(y) = a*x", {}, [Slot("y")], False),
        ("a*x = y", {}, [Slot("y")], False),
        ("y[t+1] - a*y[t] = u[t]", {}, [Slot("y", 1)], False),
        ("y[t] - a*y[t-1] - u[t-1] = 0", {}, [Slot("y")], False),
        ("y[t] = e[t] + a*e[t-1]; e[t] = 0", {}, [Slot("y"), Slot("e")], False),
        ("y[t] = a*u[t+1]", {"known": "u"}, [Slot("y")], False),
        ("y[t] = a*u[t+1]", {}, [Slot("y")], True),
        ("u[t] + y[t] = a*y[t-1]", {}, [Slot("u")], True),
        ("u[t] + y[t] = a*y[t-1]", {"outputs": "y"}, [Slot("y")], False),
        ("q = a*p; q = 2*p + z", {}, [Slot("q"), None], True),
    ],
)
def test_outputs(text, options, outputs, doubted):
    spec = declare(text, "a", **options)
    assert [equation.output for equation in spec.equations] == outputs
    assert ("outputs=" in (spec.doubt or "")) == doubted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = 2x", "cannot be read"),
        ("y = a*x = z", "exactly one '='"),
        ("y = b*x", "'a' is in no equation"),
        ("y = a*coss(x)", "Did you mean 'cos'"),
        ("y = a*x½", "no meaning"),
        ("y = a*__import__('os')", "no meaning"),
        ("y[t] = y[t-a]", "parameter a as an index"),
        ("y[t] = a*y[t-k]", "two indices"),
        ("y[2*t] = a", "whole number"),
        ("y = a + a[1]", "used both as"),
        ("y = a/0", "infinite"),
        ("y = a*9**9**9", "exponent"),
        ("y = ((2*x)**999)**999", "double precision"),
        ("y = (x**999)**999", "exponent"),
        ("y = exp(10**18*log(2*x))", "exponent"),
        ("y = gamma(10**9)", "limit"),
        ("y = exp(exp(exp(100)))", "double precision"),
        ("y = sum(a for k in range(10**3))", "whole number"),
        ("y = sum(a for i in range(5000) for j in range(5000))", "10,000 terms"),
        pytest.param("y = " + "(" * 500 + "a" + ")" * 500, "nested", id="brackets"),
        pytest.param("y = " + "x**" * 9000 + "a", "nested", id="powers"),
        pytest.param("y = a" + "*x" * 9000, "factors in a row", id="factors"),
        pytest.param("y = a" + "+x" * 9000, "terms in a row", id="terms"),
        pytest.param("y = " + "a" * 3_000_000, "longer than", id="length"),
        (True, r"Eq\(left, right\)"),
        ("", "no equations"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ModelError, match=message):
        declare(text, "a")


def test_long_sums_are_within_the_limits():
    assert len(declare("y = " + " + ".join(f"x{k}" for k in range(1900))).variables) == 1901
    assert len(declare(sympy.Add(*sympy.symbols("x:2500"))).variables) == 2500


WORDS = "y x a t k = + - * / ** ^ // % ( ) [ ] , ; < 0 1 9 .5 1e308 1j pi sum( for in if range( ` é"
TERMS = st.recursive(
    st.sampled_from(["x", "a", "y[t-1]", "0", "2", "999", "0.5", "1e300", "1j", "pi"]),
    lambda term: (
        st.builds("({} {} {})".format, term, st.sampled_from("+-*/^"), term)
        | st.builds("{}({})".format, st.sampled_from(["exp", "log", "tan", "abs", "gamma"]), term)
        | st.builds("{}({}, {})".format, st.sampled_from(["max", "atan2", "besselj"]), term, term)
    ),
    max_leaves=10,
)
SOUND = "(exp(x) / max(a, y[t-1]))"


@settings(derandomize=True, deadline=None, max_examples=400)
@given(TERMS | st.lists(st.sampled_from(WORDS.split())).map(" ".join) | st.text(max_size=12))
@example(SOUND)
def test_any_text_is_refused_or_parses_back_to_itself(text):
    try:
        spec = declare(f"y = a + {text}", "a")
    except ModelError:
        assert text != SOUND
        return
    assert declare(as_text(spec), spec.parameters).equations == spec.equations
