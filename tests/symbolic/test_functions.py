"""Branches, line shapes and the user's own functions, against scipy and formulas."""

import pickle

import mpmath
import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from scipy.interpolate import CubicSpline, interp1d
from scipy.optimize import curve_fit

import xlsmodel as xm
from xlsmodel.symbolic.graph.faddeeva import faddeeva, voigt
from xlsmodel.symbolic.graph.supplied import Supplied

X = np.linspace(-3, 5, 41)


def noise(size=0.02, seed=0):
    return np.random.default_rng(seed).normal(0, size, len(X))


def bell(u):
    return np.exp(-(u**2) / 2)


def slope(function, places, *points):
    return Supplied("f", 0, function).operation(places).evaluate(*points)


def assert_same_fit(fit, other, rtol=1e-6):
    assert_allclose(fit.theta, other.theta, rtol=rtol)
    assert_allclose([*fit.stderr.values()], [*other.stderr.values()], rtol=10 * rtol)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(-12, 12), st.floats(-12, 12), st.sampled_from([0, 1e3, 1e7]))
def test_derivatives_do_not_depend_on_units_or_origins(across, up, origin):
    unit, height = 10**across, 10**up
    x = (X + origin) * unit
    u = (x - origin * unit) / unit
    for order, tolerance in (1, 1e-10), (2, 1e-8), (3, 1e-6):
        found = slope(lambda v: height * bell((v - origin * unit) / unit), (0,) * order, x)
        exact = (-1) ** order * special.eval_hermitenorm(order, u) * bell(u)
        assert_allclose(found * unit**order / height, exact, atol=tolerance)


@pytest.mark.parametrize("places", [(0, 1), (0, 0, 1), (0, 1, 1), (0, 1, 2), (2, 2)])
def test_mixed_derivatives(places):
    x, k, p = symbols = sympy.symbols("x k p")
    formula = sympy.sin(k * x + p) * sympy.exp(-x / 2000)
    exact = sympy.lambdify(symbols, formula.diff(*(symbols[i] for i in places)))(1e3 * X, 2e-3, 0.4)
    found = slope(sympy.lambdify(symbols, formula), places, 1e3 * X, 2e-3, 0.4)
    assert_allclose(found, exact, atol=1e-6 * abs(exact).max())


@pytest.mark.parametrize(
    ("function", "exact", "x", "tolerance"),
    [
        (np.log, np.reciprocal, np.logspace(-8, 4, 13), 1e-10),
        (lambda x: np.exp(x) - 1, np.exp, np.array([1e-14]), 1e-10),
        (np.exp, np.exp, np.array([0.0]), 1e-10),
        (lambda x: x + np.sin(x), lambda x: 1 + np.cos(x), np.linspace(0, 1e6, 50), 1e-8),
        (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0), X + 0.01, 1e-10),
        (lambda x: np.where(x < 0, np.nan, np.exp(x)), np.exp, np.array([0.0, 1.0]), 1e-9),
        (lambda x: np.sin(x).astype(np.float32), np.cos, X, 1e-4),
    ],
    ids=["decades", "tiny", "zero", "wave", "flat", "edge", "few digits"],
)
def test_awkward_slopes(function, exact, x, tolerance):
    assert_allclose(slope(function, (0,), x), exact(x), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("criterion", ["xls", "debiased"])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_function_of_parameters_and_noisy_data_fits_as_its_formula(unit, criterion):
    data = {"x": unit * (X + noise(0.05, 1)), "y": 3 * bell((X - 1) / 0.8) + noise()}
    options = {"sigma": {"x": 0.05 * unit, "y": 0.02}, "criterion": criterion}
    peak = {"peak": lambda x, c, w: bell((x - c) / w)}
    fit = xm.Model("y = a*peak(x, c, w)", "a c w", functions=peak).fit(data, **options)
    assert_same_fit(fit, xm.Model("y = a*exp(-((x - c)/w)**2/2)", "a c w").fit(data, **options))


def test_a_spline_in_many_fits_predictions_simulations_and_pickles():
    spline = CubicSpline(knots := np.linspace(-12, 12, 97), bell(knots))
    model = xm.Model("y = a*response(x - c)", "a c", functions={"response": spline})
    assert_allclose(model.simulate([2, 1], {"x": X}).data["y"], 2 * spline(X - 1))
    rows = np.array([2 * spline(X - 1) + noise(seed=seed) for seed in range(3)])
    fits = model.fit_many({"x": X, "y": rows})
    for k, y in enumerate(rows):
        theta, cov = curve_fit(lambda x, a, c: a * spline(x - c), X, y, [2, 1])
        assert_allclose([fits.params["a"][k], fits.params["c"][k]], theta, rtol=1e-6)
        assert_allclose(fits.stderr["c"][k], cov[1, 1] ** 0.5, rtol=1e-4)
    fit = pickle.loads(pickle.dumps(fits[2]))
    assert_allclose(fit.predict({"x": X})["y"].value, theta[0] * spline(X - theta[1]), atol=1e-6)
    assert_allclose(fit.derived("response(c)").value, spline(theta[1]), rtol=1e-6)


def test_a_lambda_reaches_the_workers():
    model = xm.Model("y = a*f(x - c)", "a c", functions={"f": lambda u: np.exp(-(u**2) / 2)})
    fits = model.fit_many({"x": X, "y": [2 * bell(X - 1), 3 * bell(X)]}, {"y": 0.1}, n_jobs=2)
    assert_allclose(fits.params["a"], [2, 3])


def test_models_with_one_text_keep_their_own_functions():
    for function in np.sin, np.cos:
        model = xm.Model("y = a*f(x)", "a", known="x", functions={"f": function})
        assert_allclose(model.fit({"x": X, "y": 2 * function(X)}).theta, [2])
        assert_allclose(model.compile({"x": X}).A[0].toarray()[:, 1], -function(X))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (interp1d([0, 1], [0, 1]), "response raised ValueError: A value"),
        (lambda x: x[:2], r"response returned shape \(2,\)"),
        (lambda x: None, "response returned NoneType"),
        (lambda x: 1j * x, "response returned complex"),
        (lambda x, y: x, "response raised TypeError"),
    ],
)
def test_a_faulty_function_is_named(function, words):
    model = xm.Model("y = a*response(x - c)", "a c", functions={"response": function})
    with pytest.raises(xm.ModelError, match=words):
        model.fit({"x": X, "y": bell(X)})


@pytest.mark.parametrize(
    "function",
    [lambda x, b: np.exp(-b[0] * x), lambda x, b: np.exp(-b * x) / np.exp(-b * x).sum()],
    ids=["takes one parameter for all", "normalises"],
)
def test_a_function_that_mixes_its_entries_is_refused(function):
    model = xm.Model("y = a*f(x, b)", parameters="a b", functions={"f": function})
    with pytest.raises(xm.ModelError, match="f gives an entry a value that depends on the others"):
        model.fit({"x": X, "y": np.exp(-X)})


def test_a_name_is_neither_code_nor_markup():
    model = xm.Model("y = a*`f() & g`(x)", "a", functions={"f() & g": np.sin})
    assert "f() &amp; g" in model.fit({"x": X, "y": np.sin(X) + noise()})._repr_html_()
    assert r"f() \& g" in model._repr_latex_()


@pytest.mark.parametrize(
    ("text", "mask"),
    [
        ("x < 1", X < 1),
        ("x >= 1", X >= 1),
        ("-1 < x <= 1", (X > -1) & (X <= 1)),
        ("(x < 0) | (x == 1)", (X < 0) | (X == 1)),
        ("x > 0 and not x > 3 or x == -3", (X > 0) & (X <= 3) | (X == -3)),
        ("~(x != 1) & (x > 0)", X == 1),
        ("x - 1", X != 1),
    ],
)
def test_conditions(text, mask):
    model = xm.Model(f"y = where({text}, a, b*x)", "a b", known="x")
    assert model.is_pseudo_linear
    assert_allclose(model.simulate([7, 2], {"x": X}).data["y"], np.where(mask, 7, 2 * X))


def test_a_branch_that_is_not_taken_spoils_nothing():
    def curve(x, a, c, p):
        return a * np.maximum(x - c, 0) ** p

    y = curve(X, 2, 0.5, 1.5) + noise()
    fit = xm.Model("y = where(x > c, a*(x - c)**p, 0)", "a c p").fit({"x": X, "y": y})
    theta, cov = curve_fit(curve, X, y, [2, 0.5, 1.5])
    assert_allclose(fit.theta, theta, rtol=1e-6)
    assert_allclose(fit.cov, cov, rtol=1e-3)


def test_a_broken_line_with_noisy_x_is_that_of_max():
    data = {"x": X + noise(0.05, 1), "y": 1 + 2 * np.maximum(X - 1.1, 0) + noise()}
    fits = [
        xm.Model(f"y = a + b*{bend}", "a b c").fit(data, {"x": 0.05, "y": 0.02})
        for bend in ("where(x > c, x - c, 0)", "max(x - c, 0)")
    ]
    assert_same_fit(*fits, rtol=1e-5)


def test_a_fit_comes_to_rest_on_the_corner_between_branches():
    model, on_corner = xm.Model("y = where(x < c, a + b*x, a + b*c + d*(x - c))", "a b c d"), 0
    for seed in range(12):
        y = 1 + X + np.maximum(X - 1, 0) + noise(0.3, seed)
        fit = model.fit({"x": X, "y": y})
        below, here, above = (
            np.linalg.lstsq(np.c_[X**0, X, np.maximum(X - c, 0)], y)[1][0]
            for c in fit.params["c"] + np.array([-1e-3, 0, 1e-3])
        )
        assert fit.cost == pytest.approx(here)
        assert here < min(below, above)
        on_corner += abs(X - fit.params["c"]).min() < 1e-5
    assert on_corner


def test_sympy_branches_and_functions_print_back():
    x, y, a, b = sympy.symbols("x y a b")
    f = sympy.Function("f")
    right = sympy.Piecewise(
        (a * sympy.log(x), (x > 0) & sympy.Ne(x, 1)), (b * f(x), x < -1), (sympy.LambertW(1), True)
    )
    model = xm.Model(sympy.Eq(y, right), [a, b], known=x, functions={f: np.cos})
    again = xm.Model(str(model), "a b", known="x", functions={"f": np.cos})
    with np.errstate(all="ignore"):
        choices = [2 * np.log(X), 3 * np.cos(X)]
    exact = np.select([(X > 0) & (X != 1), X < -1], choices, special.lambertw(1).real)
    assert_allclose(again.fit({"x": X, "y": exact}).theta, [2, 3])
    formulas = model.derive()
    values = {"x": X[:15], "y": exact[:15], "a": 2, "b": 4}
    assert_allclose(formulas.evaluate(formulas.cost, values), np.sum(np.cos(X[X < -1]) ** 2))
    assert "cases" in model._repr_latex_()
    assert_allclose(model.compile({"x": X}).matrix({"y": exact}) @ [1, 2, 3], 0, atol=1e-14)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y = where(x > 0, a)", "gives where 2 arguments"),
        ("y = a*(x > 0)", "a condition in place of a number"),
        ("y = where(x > 0 & x < 1, a, 0)", "with those brackets"),
        ("y = Piecewise((a, x > 0))", "does not end in True"),
        ("y = a*response(x)", "goes in functions="),
    ],
)
def test_refusals(text, words):
    with pytest.raises(xm.ModelError, match=words):
        xm.Model(text, "a")


@pytest.mark.parametrize(
    ("text", "curve"),
    [
        ("a*expit((x - c)/s) + g", lambda x, a, c, s, g: a * special.expit((x - c) / s) + g),
        ("a*voigt(x - c, s, g)", lambda x, a, c, s, g: a * special.voigt_profile(x - c, s, g)),
        (
            "a*im(wofz((x - c)/s + 1j*g))",
            lambda x, a, c, s, g: a * special.wofz((x - c) / s + 1j * g).imag,
        ),
        (
            "a*lambertw(exp((x - c)/s)) + g",
            lambda x, a, c, s, g: a * special.wrightomega((x - c) / s) + g,
        ),
    ],
    ids=["expit", "voigt", "wofz", "lambertw"],
)
def test_special_functions_fit_as_in_scipy(text, curve):
    true = [3, 1, 0.6, 0.4]
    y = curve(X, *true) + noise(0.005)
    fit = xm.Model(f"y = {text}", "a c s g").fit({"x": X, "y": y})
    theta, cov = curve_fit(curve, X, y, true, xtol=1e-13, ftol=1e-13)
    assert_allclose(fit.theta, theta, rtol=1e-5)
    assert_allclose([*fit.stderr.values()], np.sqrt(np.diag(cov)), rtol=1e-3)


@pytest.mark.parametrize("z", [0.3 + 0.2j, 6.9 + 0.1j, 7.2 + 0j, 500 + 3j, 9 - 1j, 2 - 8j])
def test_derivatives_of_faddeevas_function_keep_their_digits(z):
    with mpmath.workdps(40):
        exact = mpmath.diffs(lambda u: mpmath.exp(-u * u) * mpmath.erfc(-1j * u), z, 4)
        exact = [*map(complex, exact)]
    assert_allclose([faddeeva(k).evaluate(z, 1j) for k in range(5)], exact, rtol=1e-7)


def test_the_limits_of_special_functions():
    for widths in (0.0, 0.7), (0.7, 0.0):
        assert_allclose(voigt().evaluate(X, *widths), special.voigt_profile(X, *widths), rtol=1e-12)
    model = xm.Model("y = lambertw(exp(a*x))", "a")
    assert_allclose(
        model.simulate([400], {"x": X[10:]}).data["y"], special.wrightomega(400 * X[10:])
    )
