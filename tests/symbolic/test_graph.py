"""Values and derivatives at and near singularities, against mpmath and closed forms."""

import mpmath
import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import special

from xlsmodel.symbolic.graph import limits
from xlsmodel.symbolic.graph.derivatives import derivative
from xlsmodel.symbolic.graph.nodes import Graph, Rank, computed
from xlsmodel.symbolic.graph.program import Program
from xlsmodel.symbolic.graph.translation import Translation

SYMBOLS = sympy.symbols("x p q")


def translated(text):
    graph = Graph()
    arguments = [graph.argument(rank) for rank in (Rank.SAMPLE, Rank.PARAMETER, Rank.PARAMETER)]
    return Translation(graph, dict(zip(SYMBOLS, arguments, strict=True)))(sympy.sympify(text))


def with_derivatives(value, gradient):
    """The value, its gradient and its Hessian."""
    first = gradient(value)
    return [value, *first, *(second for slope in first for second in gradient(slope))]


def program(text):
    node = translated(text)
    outputs = with_derivatives(node, lambda f: [derivative(f, z) for z in node.graph.arguments])
    return Program(outputs, node)


def value(text, x, p=1.5, q=0.7):
    return Program([translated(text)])(np.array([x], float), np.float64(p), np.float64(q))[0][0]


@pytest.mark.parametrize(
    ("text", "point"),
    [
        ("(x**p - 1)/p", lambda d: (3, d, 1)),
        ("(x**(1 - p) - q**(1 - p))/(1 - p)", lambda d: (3, 1 - d, 0.7)),
        ("p*(exp(-p*x) - exp(-q*x))/(q - p)", lambda d: (2, 0.8, 0.8 + d)),
        ("(exp(-p*x) - exp(-q*x))/(q - p)/x", lambda d: (2, 0.8, 0.8 + d)),
        ("(exp(-p*x) - exp(-q*x))/(q - p)/x", lambda d: (d, 0.8, 3)),
        ("(1 - exp(-p*x))/(p*x)", lambda d: (d, d, 1)),
        ("sin(x*(x - q))/x", lambda d: (1.4 + d, 1, 1.4)),
        ("(1 - exp(-p*x**2))/x**2", lambda d: (d, 1.5, 1)),
        ("(1 - cos(p*x))/x**2", lambda d: (d, 1.5, 1)),
        ("sin(p*(x - q))**2/(p*(x - q))**2", lambda d: (0.5 + d, 1.5, 0.5)),
        ("(sin(p*x) - p*x*cos(p*x))/(p*x)**3", lambda d: (d, 1.5, 1)),
        ("(x - q)/(1 - exp(-(x - q)/p))", lambda d: (2 + d, 1.5, 2)),
        ("(x - q)/log(x/q)", lambda d: (2 + d, 1, 2)),
        ("((1 + p)**x - 1)/p", lambda d: (12, d, 1)),
        ("log(1 + p*x)/p", lambda d: (2, d, 1)),
        ("(sqrt(1 + p*x) - 1)/x", lambda d: (d, 1.5, 1)),
        ("(q*x + p*sin(x))/x", lambda d: (d, 0, 1)),
    ],
)
def test_digits_survive_at_any_distance_from_a_removable_singularity(text, point, monkeypatch):
    monkeypatch.delattr(limits, "_precise")  # none of this may go entry by entry
    formulas = with_derivatives(sympy.sympify(text), lambda f: [f.diff(z) for z in SYMBOLS])
    exact, ours = sympy.lambdify(SYMBOLS, formulas, "mpmath"), program(text)
    for distance in [0, -1e-15, 1e-9, -1e-5, *np.geomspace(1e-3, 7, 25)]:
        at = [*map(np.float64, point(distance))]
        with mpmath.workdps(400):
            wanted = exact(*(mpmath.mpf(z) + mpmath.mpf(k + 1) / 10**40 for k, z in enumerate(at)))
        wanted = np.array(wanted, float)
        found = np.hstack(ours(np.array(at[:1]), *at[1:]))
        assert_allclose(found[0], wanted[0], rtol=1e-12, atol=1e-30)
        assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    "text", ["p*x/(q + x)", "sin(x)/x**2", "1/(1 + exp(p*(x - q)))", "exp(-(x - q)**2/p**2)/p"]
)
def test_other_quotients_have_no_stand_in(text):
    assert all(node.operation != "patched" for node in computed([translated(text)]))


@pytest.mark.parametrize(
    ("text", "x", "limit"),
    [
        ("x/Abs(x)", 0, np.nan),
        ("Abs(x - 2)/(2 - x)", 2, np.nan),
        ("sqrt(1 - cos(x))/x", 0, np.nan),
        ("x**2/Abs(x)", 0, 0),
        ("(1 - x)*log(1 - x)", 1, 0),
        ("x*log(-x)", 0, 0),
        ("acos(x)/sqrt(1 - x)", 1, np.sqrt(2)),
        ("sin(sqrt(p*x))/sqrt(x)", 0, np.sqrt(1.5)),
        ("exp(-p/x)/x**2", 0, 0),
        ("1/x**5/(exp(p/x) - 1)", 0, 0),
        ("besselj(1, p*x)/x", 0, 0.75),
        ("x*besselk(1, p*x)", 0, 1 / 1.5),
    ],
)
def test_a_limit_is_taken_from_each_side_that_has_one(text, x, limit):
    assert_allclose(value(text, x), limit, rtol=1e-12)


def test_bessel_ratio_beyond_overflow_takes_bounded_work(monkeypatch):
    calls, precise = [], limits._precise
    monkeypatch.setattr(limits, "_precise", lambda *args: calls.append(args) or precise(*args))
    x = np.linspace(800, 5000, 2000)
    found = program("besseli(1, p*x)/besseli(0, p*x)")(x, np.float64(1), np.float64(1))
    ratio = special.i1e(x) / special.i0e(x)
    assert_allclose(found[0], ratio, rtol=1e-12)
    assert_allclose(found[1], 1 - ratio / x - ratio**2, rtol=1e-6)
    assert len(calls) < 10
