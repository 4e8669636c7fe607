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
from scipy.linalg import toeplitz
from scipy.optimize import minimize, minimize_scalar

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
    return found


def drawn_case(seed, rows=100):
    """A model, a record and its errors, less whatever the arguments of export cannot say."""
    system = Case(seed).system
    system.records, system.record_length, system.limits = 1, None, {}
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
        if "[site]" in str(model) or model.spec.dynamics:
            continue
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


def test_a_moving_average_is_generalised_least_squares():
    model = xm.Model("y[t] = e[t] + c*e[t-1]", "c", noise="e")
    y = model.simulate([0.6], 80, {"e": 1}, rng=0).data["y"]

    def cost(c):
        return y @ np.linalg.solve(toeplitz(np.r_[1 + c * c, c, np.zeros(78)]), y)

    best = minimize_scalar(cost, bounds=(0, 0.9), options={"xatol": 1e-9})
    found = loaded(model.export())["estimate"]({"y": y})
    assert (found["params"]["c"], found["cost"]) == pytest.approx((best.x, best.fun))


def test_a_cost_that_only_fades_has_no_minimum():
    estimate = loaded(xm.Model("y[t] = e[t] + c*e[t-1]", "c", noise="e").export())["estimate"]
    with pytest.raises(RuntimeError, match="no minimum"):
        estimate({"y": np.random.default_rng(0).normal(size=40)}, {"c": 2})


@pytest.mark.parametrize(
    ("text", "noise", "sigma", "told"),
    [
        ("y[t] = a*y[t-1] + cos(t) + e[t] + b*e[t-2]", "e", {"e": 0.3}, ""),
        ("y[t] = a*x[t-1] + e[t] + b*e[t-1]", "e", {"e": 0.3, "x": 0.05}, "ex"),
        ("y = (a + b*x**2)*(1 + e) + f", "e f", {"e": 0.1, "f": 0.1}, "f"),
        ("y = a*(3*x + 1)**b*exp(e)", "e", {"e": 0.1}, "e"),
    ],
)
def test_noise_terms_agree_with_the_fit(text, noise, sigma, told):
    model = xm.Model(text, "a b", noise=noise)
    data = model.simulate([0.5, 0.4], {"x": X} if "x" in model.variables else 60, sigma, rng=0).data
    data["y"][[0, 7]] = np.nan
    assert_agrees(model, data, tolerance=2e-3, sigma={name: sigma[name] for name in told})


def test_a_relative_error_gives_the_mean_ratio():
    x, y = 1 + X, (1 + X) * np.random.default_rng(0).normal(2, 0.2, 40)
    estimate = loaded(xm.Model("y = a*x", "a").export({"y": xm.Relative(0.1)}))["estimate"]
    found, ratio = estimate({"x": x, "y": y}), np.mean(y / x)
    assert found["params"]["a"] == pytest.approx(ratio)
    assert found["stderr"]["a"] == pytest.approx(0.1 * ratio / 40**0.5)


@pytest.mark.parametrize("scatter", [0.5, xm.ESTIMATE])
def test_relative_errors_beside_scatter_agree_with_the_fit(scatter):
    sigma = {"x": xm.Relative(0.03), "y": xm.Relative(0.1)}
    data = LINE.simulate([1, 2], {"x": 1 + X}, sigma, 0.5, rng=0).data
    assert_agrees(LINE, data, tolerance=2e-3, sigma=sigma, equation_sigma=scatter)


def test_complex_least_squares():
    x, noise = np.random.default_rng(0).normal(size=(2, 40, 2)) @ [1, 1j]
    y, weights = 1j + (2 - 1j) * x + noise, 1 / (1 + X)
    design = np.c_[np.ones(40), x] * weights[:, None]
    estimate = loaded(LINE.export({"y": "s"}, complex_data="x y"))["estimate"]
    found = estimate({"x": x, "y": y, "s": 1 + X}, {"a": 1j})
    errors = np.linalg.inv(design.conj().T @ design).diagonal().real ** 0.5
    assert [*found["params"].values()] == pytest.approx(np.linalg.lstsq(design, y * weights)[0])
    assert [*found["stderr"].values()] == pytest.approx(errors)


@pytest.mark.parametrize("sigma", [{"x": 0.02, "y": 0.05}, {"y": xm.Relative(0.02)}])
def test_an_impedance_agrees_with_the_fit(sigma):
    model = xm.Model("y = r + q/(1 + 1j*x*tau)", "r q tau")
    noise = np.random.default_rng(0).normal(0, 0.04, (40, 2)) @ [1, 1j]
    y = np.where(X[3] == X, np.nan, 1 + 5 / (1 + 2j * X) + noise)
    assert_agrees(model, {"x": X, "y": y}, sigma=sigma, real="r q tau")


@pytest.mark.parametrize("text", ["y = min(a*x, b)", "y = where(a*x < b, a*x, b)"])
@pytest.mark.slow
def test_true_values_may_rest_on_a_corner(text):
    points = np.c_[X, np.minimum(2 * X, 3)] + np.random.default_rng(0).normal(0, 0.1, (40, 2))
    points[20] = 1.4, 3.2

    def cost(p):
        offsets = points - [p[1] / p[0], p[1]]
        rays = np.array([[-1, -p[0]] / np.hypot(1, p[0]), [1, 0]])
        return np.sum(np.sum(offsets**2, 1) - np.maximum(offsets @ rays.T, 0).max(1) ** 2) / 0.01

    best = minimize(cost, [2, 3], method="Nelder-Mead", options={"xatol": 1e-8})
    table, start = dict(zip("xy", points.T, strict=True)), {"a": 2, "b": 3}
    found = assert_agrees(xm.Model(text, "a b"), table, start, 1e-3, sigma={"x": 0.1, "y": 0.1})
    assert [*found["params"].values(), found["cost"]] == pytest.approx([*best.x, best.fun], 1e-5)


def test_a_long_noisy_curve_agrees_with_the_fit():
    model, sigma = xm.Model("y = a*exp(-k*x)", "a k"), {"x": 0.02, "y": 0.1}
    data = model.simulate([5, 0.7], {"x": np.linspace(0, 4, 3001)}, sigma, rng=0).data
    data["y"][:10] = np.nan
    assert_agrees(model, data, sigma=sigma)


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

    source = model.export({f"`{y}`": xm.Relative(header)}, complex_data=f"`{y}`")
    plain = LINE.export({"y": xm.Relative("s")}, complex_data="y")
    assert source.isascii() and sorted(identifiers(source)) == sorted(identifiers(plain))
    found = loaded(source)["estimate"]({x: X, y: 1j + 2 * X, header: 0.1})
    assert found["params"] == pytest.approx({a: 1j, b: 2})


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (xm.Model("y[t] = a*tanh(y[t-1])", "a"), {"sigma": {"y": 1}}, xm.ModelError, "pseudo-lin"),
        (xm.Model("y[t] = a**2*y[t-1]", "a"), {"sigma": {"y": 1}}, xm.ModelError, "pseudo-lin"),
        (xm.Model("y[t] = a*x[t-1]**2", "a"), {"sigma": {"x": 1}}, xm.ModelError, "shifted series"),
        (xm.Model("y[0] = a*y[1]", "a"), {}, xm.ModelError, "single samples"),
        (xm.Model("y = a*f(x)", "a", functions={"f": np.sin}), {}, xm.ModelError, "function f"),
        (xm.Model("a*y = b*x", "a b"), {}, xm.ModelError, "homogeneous"),
        (xm.Model("y = where(x > 0, a, 1)", "a"), {"sigma": {"x": 1}}, xm.ModelError, "a jump"),
        (xm.Model("y = x"), {}, xm.ModelError, "no free parameter"),
        (LINE, {"sigma": {"y": xm.Poisson()}}, xm.ModelError, "counts"),
        (xm.Model("y = a[g]*x", "a"), {}, xm.ModelError, "each label"),
        (LINE, {"equation_sigma": 0}, xm.ModelError, "all exact"),
        (LINE, {"sigma": {"z": 1}}, xm.ModelError, "not a variable"),
        (LINE, {"sigma": {"y": X}}, xm.DataError, "column's name"),
        (LINE, {"sigma": {"y": -1}}, xm.DataError, "must be 0 or lie"),
        (LINE, {"fixed": {"a": 1j}}, xm.DataError, "a is real"),
        (LINE, {"complex_data": "z"}, xm.ModelError, "not a measured variable"),
        (xm.Model("y = a + u[g]", "a", noise="u"), {}, xm.ModelError, "each label"),
        (xm.Model("y = loggamma(a + 1j*x)", "a"), {}, xm.ModelError, "real arguments"),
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
        ({"x": np.arange(40).astype("M8[D]")}, "real, finite"),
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
    with pytest.raises(ValueError, match="no column 'y'"):
        estimate({"x": X})
    with pytest.raises(ValueError, match="cannot tell the noise levels apart"):
        estimate({"x": X, "y": np.sin(X)})
    estimate = loaded(xm.Model("y = a*x + b*x", "a b").export())["estimate"]
    with pytest.raises(ValueError, match="cannot tell the parameters apart"):
        estimate({"x": X, "y": np.sin(X)})
