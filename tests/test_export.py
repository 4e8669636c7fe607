"""Exported estimators, against the fit that they stand for and against closed forms."""

import ast
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlsmodel as xm
from tests.benchmarks.coverage.cases import Case
from tests.benchmarks.coverage.draws import draw, member

LINE = xm.models.line()
X = np.linspace(0, 3, 40)


def loaded(source):
    namespace = {}
    exec(source, namespace)
    return namespace


def assert_agrees(model, data, start=None, tolerance=1e-4, **options):
    found = loaded(model.export(**options))["estimate"](data, start)
    fit = model.fit(data, criterion="xls", start=start, **options)
    assert {*found["params"]} == {*fit.params}
    for name, stderr in fit.stderr.items():
        assert found["params"][name] == pytest.approx(fit.params[name], abs=tolerance * stderr)
        assert found["stderr"][name] == pytest.approx(stderr, rel=tolerance)
    assert found["cost"] == pytest.approx(fit.cost, rel=tolerance)


def drawn_case(seed, rows=100):
    """A model, a record and its errors, less whatever the arguments of export cannot say."""
    system = Case(seed).system
    system.records, system.record_length, system.limits, system.relative = 1, None, {}, set()
    system.sigma |= dict.fromkeys(system.counted, 1.0)
    system.counted = []
    if len(system.sigma) + sum(bool(each.sigma) for each in system.written) > 1:
        system.estimated = set()
    system.options = {"absolute_sigma": system.options.get("absolute_sigma", True)}
    data = member(draw(system, np.random.default_rng(seed), 1, rows), 0)
    return system.model(), data, system.arguments()


def test_drawn_models_agree_with_the_fit():
    served = 0
    for seed in range(16):
        model, data, options = drawn_case(seed)
        try:
            model.export(**options)
        except xm.NotPseudoLinearError:
            assert model.spec.is_lagged and not model.is_pseudo_linear
            continue
        assert_agrees(model, data, **options)
        served += 1
    assert served >= 12


@pytest.mark.parametrize(
    ("text", "truth", "sigma"),
    [
        ("y = a*x**b", {"a": 2, "b": 0.7}, {"y": 0.05}),
        ("y = a/(1 + (k/x)**h)", {"a": 2, "k": 1, "h": 2}, {"y": 0.05}),
        ("y = a*sin(k*x)/x", {"a": 2, "k": 3}, {"y": 0.05}),
        ("y = a*(1 - cos(k*x))/x**2", {"a": 2, "k": 3}, {"y": 0.05}),
        ("y = a*voigt(x - m, s, g)", {"a": 2, "m": 1.5, "s": 0.3, "g": 0.2}, {"y": 0.01}),
        ("y = a*re(wofz(x + 1j*g))", {"a": 2, "g": 0.4}, {"y": 0.01}),
        ("y = abs(a/(1 + 1j*k*x))", {"a": 2, "k": 1}, {"y": 0.01}),
        ("y = a*erf(k*x) - besselj(1, k*x)", {"a": 2, "k": 1}, {"y": 0.05}),
        ("y = lambertw(a*x) + loggamma(k + x)", {"a": 2, "k": 1}, {"y": 0.05}),
        ("y = a + b*max(x - c, 0)", {"a": 1, "b": 2, "c": 1.2}, {"y": 0.05}),
        ("y = where(x > 1, a*log(x), b - x) - (a - b)", {"a": 2, "b": 1}, {"y": 0.05}),
        ("z := (x - m)/s; y = a*expit(z)", {"a": 2, "m": 1, "s": 0.3}, {"x": 0.05, "y": 0.05}),
        ("y = a + b*(x - 1.5)**2", {"a": 1, "b": 3}, {"x": 0.2, "y": 0.1}),
        ("log(y) = a - b*x", {"a": 1, "b": 0.6}, {"y": 0.1}),
        ("y[t] = a*cos(w*t) + b*x[t-1]", {"a": 1, "w": 0.3, "b": 2}, {"x": 0.05, "y": 0.1}),
        ("y[t+1] = a*y[t] + b*exp(-x[t])", {"a": 0.5, "b": 2}, {"y": 0.05}),
    ],
)
def test_functions_and_limits_agree_with_the_fit(text, truth, sigma):
    model = xm.Model(text, [*truth])
    data = model.simulate(truth, {"x": X}, sigma, rng=0).data
    assert_agrees(model, {name: data[name].real for name in data}, truth, sigma=sigma)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("y = a*exp(-k*x) + c", {"a": 5e3, "k": 0.004, "c": 100}),
        ("y = a*exp(-(x - m)**2/w) + c", {"a": 3e3, "m": 420, "w": 5e3, "c": 100}),
        ("y = v*x/(k + x)", {"v": 3e3, "k": 80}),
    ],
)
def test_common_curves_need_no_start(text, truth):
    model = xm.Model(text, [*truth])
    assert_agrees(model, model.simulate(truth, {"x": 300 * X}, {"y": 40}, rng=1).data)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 99), st.integers(-40, 40), st.integers(-40, 40))
def test_a_line_is_demings_in_any_units(seed, x_power, y_power):
    x, y = np.array([X, 1 + 2 * X]) + 0.3 * np.random.default_rng(seed).normal(size=(2, 40))
    (xx, xy), (_, yy) = np.cov(x, y)
    slope = (yy - xx + np.hypot(yy - xx, 2 * xy)) / (2 * xy)
    across, up = 10.0**x_power, 10.0**y_power
    estimate = loaded(LINE.export({"x": 0.3 * across, "y": 0.3 * up}))["estimate"]
    found = estimate({"x": across * x, "y": up * y})["params"]["b"]
    assert found * across / up == pytest.approx(slope, rel=1e-7)


def test_exact_data_and_a_distant_origin():
    estimate = loaded(LINE.export())["estimate"]
    assert estimate({"x": [0, 1, 2], "y": [1, 3, 5]})["params"] == pytest.approx({"a": 1, "b": 2})
    assert_agrees(LINE, {"x": 1.7e9 + 100 * X, "y": np.sin(9 * X) + X}, sigma={"x": 2, "y": 0.5})


def test_sinusoids_under_exact_equations():
    t = np.arange(200)
    y = np.sin(0.3 * t) + np.cos(0.8 * t) + 0.2 * np.random.default_rng(0).normal(size=200)
    assert_agrees(xm.models.ar(4), {"y": y}, sigma={"y": 0.2})


def test_vectors_named_equations_gaps_and_fixed_values():
    model = xm.Model({"step": "y[t] = c + A @ y[t-1]"}, "c A", shapes={"y": 2, "c": 2, "A": (2, 2)})
    truth = {"c": [1, 0], "A": [[0.5, 0.3], [-0.2, 0.6]]}
    data = model.simulate(truth, 100, {"y": 0.3}, [1, 2], rng=1).data
    data["y"][[0, 10, 11, 99], [0, 1, 1, 0]] = np.nan
    errors = {"sigma": {"y": 0.3}, "equation_sigma": {"step": [1, 2]}, "absolute_sigma": False}
    assert_agrees(model, data, fixed={"c[1]": 0}, **errors)


def test_an_implicit_model_with_one_unknown_level():
    angles, noise = np.linspace(0, 5, 40), np.random.default_rng(0).normal(0, 0.05, (2, 40))
    table = pd.DataFrame(
        {"x": 1 + 2 * np.cos(angles) + noise[0], "y": np.sin(angles) * 2 + noise[1]}
    )
    circle = xm.Model("(x - a)**2 + (y - b)**2 = r**2", "a b r")
    assert_agrees(circle, table, {"a": 0, "b": 0, "r": 1}, sigma={("x", "y"): xm.ESTIMATE})


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("scatter", [0, 0.5])
def test_scatter_beside_given_errors(scatter, unit):
    errors = {"x": 0.1, "y": 0.2 * unit * (1 + X)}
    data = LINE.simulate([unit, 2 * unit], {"x": X}, errors, scatter * unit, rng=3).data
    options = {"sigma": {"x": 0.1, "y": "s"}, "equation_sigma": xm.ESTIMATE}
    table = data | {"s": errors["y"] * (1 if scatter else 1.5)}
    assert_agrees(LINE, table, tolerance=2e-3, **options)
    level = loaded(LINE.export(**options))["estimate"](table)["levels"]["equation 0"]
    expected = LINE.fit(table, **options).equation_sigma[0]
    assert level == pytest.approx(expected, rel=1e-4, abs=0)
    assert bool(level) == bool(scatter)


def test_each_equation_has_its_own_level_by_default():
    y, w = np.random.default_rng(0).normal(size=(2, 40)) * [[1e-6], [1e6]]
    found = loaded(xm.Model("y = a; w = b", "a b").export())["estimate"]({"y": y, "w": w})
    assert [*found["levels"].values()] == pytest.approx([y.std(ddof=1), w.std(ddof=1)], rel=1e-5)
    assert found["stderr"]["a"] == pytest.approx(y.std(ddof=1) / 40**0.5, rel=1e-5)


def test_a_lagged_system_stays_a_narrow_band():
    code, u = loaded(xm.models.arx(2, 2).export({"u": 1, "y": 1}, 1)), np.ones(5000)
    record = code["read"]({"u": u, "y": u})
    assert code["expand"](record, np.ones(4), record.readings)[1].shape == (17, 15000)


def test_it_runs_where_only_numpy_and_scipy_can_be_imported(tmp_path):
    model, errors = xm.models.arx(1, 1), {"sigma": {"u": 0.1, "y": 0.2}, "equation_sigma": 0.1}
    data = model.simulate([0.6, 2], {"u": np.sin(5 * X)}, rng=0, **errors).data
    source = model.export(**errors)
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    roots = {ast.unparse(each).split()[1].split(".")[0] for each in imports}
    assert roots - sys.stdlib_module_names == {"numpy", "scipy"}
    (tmp_path / "taken.py").write_text(source, encoding="ascii")
    script = (
        "import json, sys; sys.modules.update(xlsmodel=None, sympy=None, numba=None); import taken;"
        "print(json.dumps(taken.estimate(json.load(sys.stdin))['params']))"
    )
    table = json.dumps({name: values.tolist() for name, values in data.items()})
    command = [sys.executable, "-W", "error", "-c", script]
    run = subprocess.run(command, input=table, cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(run.stdout) == pytest.approx(
        model.fit(data, criterion="xls", **errors).params
    )


def identifiers(source):
    return [n.id for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Name)]


@pytest.mark.parametrize(
    "names",
    [
        ("np", "lambda", "estimate", "p"),
        ('""" + str(1/0) + """', "it's", "back\\slash\\", "\\N{x}"),
        ("σ²", "{0}", "coding: rot13", "if"),
    ],
)
def test_names_and_text_never_become_code(names):
    a, b, x, y = names
    model = xm.Model({'"""\\': f"`{y}` = `{a}` + `{b}`*`{x}`"}, [f"`{a}`", f"`{b}`"])
    header = '\'); raise SystemExit\n"""'
    source = model.export({f"`{y}`": header})
    assert source.isascii()
    assert sorted(identifiers(source)) == sorted(identifiers(LINE.export({"y": "s"})))
    assert str(model) in ast.get_docstring(ast.parse(source))
    found = loaded(source)["estimate"]({x: X, y: 1 + 2 * X, header: 0.1})
    assert found["params"] == pytest.approx({a: 1, b: 2})


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (xm.Model("y[t] = a*tanh(y[t-1])", "a"), {"sigma": {"y": 1}}, xm.ModelError, "pseudo-lin"),
        (xm.Model("y[t] = a**2*y[t-1]", "a"), {"sigma": {"y": 1}}, xm.ModelError, "pseudo-lin"),
        (xm.Model("y[t] = a*x[t-1]**2", "a"), {"sigma": {"x": 1}}, xm.ModelError, "shifted series"),
        (xm.Model("y[0] = a*y[1]", "a"), {}, xm.ModelError, "single samples"),
        (xm.Model("y = a*f(x)", "a", functions={"f": np.sin}), {}, xm.ModelError, "function f"),
        (xm.Model("y = a + 1j*x", "a"), {}, xm.ModelError, "complex"),
        (xm.Model("a*y = b*x", "a b"), {}, xm.ModelError, "homogeneous"),
        (xm.Model("y = a*abs(x)", "a"), {"sigma": {"x": 1}}, xm.ModelError, "corner"),
        (xm.Model("y = where(x > 0, a, 1)", "a"), {"sigma": {"x": 1}}, xm.ModelError, "a jump"),
        (xm.Model("y = x"), {}, xm.ModelError, "no free parameter"),
        (xm.Model("y[t] = e[t] + a*e[t-1]; e[t] = 0", "a", latent="e"), {}, xm.ModelError, "noise"),
        (LINE, {"sigma": {"y": xm.Poisson()}}, xm.ModelError, "counts"),
        (LINE, {"sigma": {"y": xm.Relative(0.1)}}, xm.ModelError, "relative"),
        (xm.models.arma(1, 1), {}, xm.ModelError, "noise e needs its likelihood"),
        (xm.Model("y = a[g]*x", "a"), {}, xm.ModelError, "each label"),
        (LINE, {"equation_sigma": 0}, xm.ModelError, "all exact"),
        (LINE, {"sigma": {"z": 1}}, xm.ModelError, "not a variable"),
        (LINE, {"sigma": {"y": X}}, xm.DataError, "column's name"),
        (LINE, {"sigma": {"y": -1}}, xm.DataError, "must be 0 or lie"),
        (LINE, {"fixed": {"a": 1j}}, xm.DataError, "real number"),
    ],
)
def test_refusals(model, options, error, message):
    with pytest.raises(error, match=message):
        model.export(**options)


@pytest.mark.parametrize("model", [LINE, xm.Model("y[t] = a + b*x[t-1]", "a b")])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[1:]}, "one length"),
        ({"x": 1j * X}, "real, finite"),
        ({"x": 2.0}, "a reading in each row"),
        ({"s": -X}, "negative or missing"),
        ({"x": [1.0], "y": [1.0]}, "too few"),
    ],
)
def test_exported_code_refuses_bad_tables(model, change, message):
    estimate = loaded(model.export({"x": 0.1, "y": "s"}))["estimate"]
    with pytest.raises(ValueError, match=message):
        estimate({"x": X, "y": np.sin(X), "s": 0.1} | change)


def test_exported_code_refuses_what_the_data_cannot_tell():
    estimate = loaded(LINE.export({"x": xm.ESTIMATE, "y": xm.ESTIMATE}))["estimate"]
    with pytest.raises(ValueError, match="cannot tell the noise levels apart"):
        estimate({"x": X, "y": np.sin(X)})
    estimate = loaded(xm.Model("y = a*x + b*x", "a b").export())["estimate"]
    with pytest.raises(ValueError, match="cannot tell the parameters apart"):
        estimate({"x": X, "y": np.sin(X)})
