"""Text as people type and paste it means what the plain text does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import xlsmodel as xm

X = np.linspace(0.5, 2, 7)
LINE = xm.Model("y = a + b*x", "a b")
DATA = {"x": X, "y": 1 + 2 * X + np.array([1, -2, 0, 3, -1, 0, -1]) / 10}


@pytest.mark.parametrize(
    ("text", "curve"),
    [
        ("y = a*np.exp(-x)", np.exp(-X)),
        ("y ~ a*numpy.sin(np.pi*x/5)", np.sin(np.pi * X / 5)),
        ("y ~\n a*math.log(x, 2)", np.log2(X)),
        ("y = a*np.e**-x*math.e/math.tau", np.exp(1 - X) / (2 * np.pi)),
        ("y = a*(math.fabs(1 - x) + np.absolute(x))", abs(1 - X) + X),
        ("y = a*scipy.special.erf(x)*special.jv(1, x)", special.erf(X) * special.jv(1, X)),
        ("y = a*np.sum(np.power(x, k) for k in np.arange(3))", 1 + X + X**2),
        ("y = a×(x − 1e−1) – a·x÷2", X / 2 - 0.1),
        ("y\u00a0=\u2009a\u22c5(x\u202f\u2014\r\n 3)\u200b", X - 3),
        ("\ufeffy ∼ a∗x² + a×10⁻¹", X**2 + 0.1),
        ("y＝a＊（x－3）", X - 3),
    ],
)
def test_the_curve_is_the_one_meant(text, curve):
    model = xm.Model(text, "a")
    assert str(model).isascii()
    for declared in (model, xm.Model(str(model), "a")):
        assert declared.variables == ("x", "y")
        assert_allclose(declared.fit({"x": X, "y": 3 * curve}, {"y": 1}).theta, 3)


@pytest.mark.parametrize(
    "name", ["np", "math", "e", "`np.pi`", "`np.exp`", "`a–b × c²`", "`a\u00a0b`", "`a-  b~c`"]
)
def test_a_column_keeps_its_name(name):
    model, column = xm.Model(f"y ~ a×np.sqrt({name})", "a"), name.strip("`")
    assert set(xm.Model(str(model), "a").variables) == {column, "y"}
    assert_allclose(model.fit({column: X, "y": 3 * X**0.5}, {"y": 1}).theta, 3)


def test_constraints_penalties_and_derived_quantities():
    design = np.c_[np.ones(7), X]
    ridge = np.linalg.solve(design.T @ design + np.diag([0, np.pi]), design.T @ DATA["y"])
    assert_allclose(LINE.fit(DATA, {"y": 1}, penalty="np.pi·b²").theta, ridge, rtol=1e-6)
    fit = LINE.fit(DATA, {"y": 1}, constraints=["a ~ −math.e", "−1 ≤ b ≤ np.sqrt(4)"])
    assert_allclose(fit.theta, [-np.e, 2])
    b, a = np.polyfit(X, DATA["y"], 1)
    assert_allclose(LINE.fit(DATA).derived("np.exp(−a)÷b").value, np.exp(-a) / b)


def test_a_library_function_by_name():
    fit = xm.models.moving_average(1, "np.cos").fit({"u": X, "y": 3 * np.cos(X)}, {"y": 1})
    assert_allclose(fit.theta, 3)


@pytest.mark.parametrize(
    ("text", "term", "cause"),
    [
        ("y ~ a×x² − np.expp(x)", "np.expp", "Did you mean 'exp'"),
        ("y ~ a·Sepal.Length − 1", "Sepal.Length", "Write `Sepal.Length`"),
        ("y = a*os.system(x)", "os.system", "cannot use"),
        ("y = a*np.random.normal(x)", "np.random.normal", "cannot use"),
        ("y = a*x + np.inf", "np.inf", "cannot use"),
        ("y = a*x[np.pi]", "np.pi", "cannot use"),
        ("y = a*np.exp", "np.exp", "cannot use"),
        ("y = a − np.exp(x, 2)", "np.exp(x, 2)", "2 arguments"),
        ("y = a*x²3", "x²3", "no meaning"),
        ("y = a*~x", "~", "cannot be read"),
        ("y ~ a ~ x", "y ~ a ~ x", "exactly one"),
    ],
)
def test_the_carets_stand_under_the_fault(text, term, cause):
    with pytest.raises(xm.ModelError, match=cause) as caught:
        xm.Model(text, "a")
    _, line, carets, *_ = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == term
