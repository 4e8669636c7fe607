"""Every gradient and curvature, against central differences.

A wrong curvature only slows a fit and bends its standard errors, so other tests can miss it.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, signal, stats

import xlsmodel as xm
from xlsmodel.estimation.criteria import debiased
from xlsmodel.estimation.prepare import prepare
from xlsmodel.estimation.terms.curvature import CurvatureBias
from xlsmodel.estimation.terms.losses import LossBias
from xlsmodel.problem.input.tables import read_tables
from xlsmodel.problem.options import Options
from xlsmodel.symbolic.kernel import Roles, build_kernel
from xlsmodel.symbolic.text.functions import FUNCTIONS

# Only the three functions that follow know the engine's names.


class Derivatives(NamedTuple):
    """In φ, which is the free parameters and then any unknown variances."""

    value: float
    gradient: np.ndarray
    curvature: np.ndarray


def objective_of(model, data, terms=(), **options):
    """Two functions of φ: the Derivatives, and the value and gradient by the quicker route."""
    objective = prepare(model.spec, read_tables(data)[0], Options(**options)).objective
    objective = replace(objective, criterion=debiased(*terms)) if terms else objective

    @np.errstate(all="ignore")
    def whole(phi):
        local = objective(np.array([phi], float))
        curvature = local.curvature + (0 if local.second_order is None else local.second_order)
        curvature = local.tangent.mT @ curvature @ local.tangent
        back = np.linalg.inv(local.basis[0])
        gradient = 2 * back.T @ local.gradient[0]
        return Derivatives(local.value[0], gradient, 2 * back.T @ curvature[0] @ back)

    @np.errstate(all="ignore")
    def quick(phi):
        slope = objective.gradient(np.array([phi], float), (), 1e-9)
        return slope.value[0], 2 * slope.gradient[0]

    return whole, quick


def kernel_of(model):
    """The Derivatives of the first equation, as a function of its slots and then its parameters."""
    template = build_kernel(model.spec, Roles(frozenset(model.variables))).bindings[0].template
    slots = len(template.slots)
    places = [
        *((s,) for s in template.data_jacobian),
        *template.data_hessian,
        *((slots + k,) for k in template.jacobian),
        *((s, slots + k) for s, k in template.mixed),
        *((slots + k, slots + other) for k, other in template.parameter_hessian),
    ]

    @np.errstate(all="ignore")
    def at(point):
        arguments = np.reshape([*point, 3.0], (-1, 1, 1))  # the last is the index
        value, *entries = *template.in_data(*arguments), *template.in_parameters(*arguments)
        tables = {1: np.zeros(len(point)), 2: np.zeros((len(point), len(point)))}
        for place, entry in zip(places, entries, strict=True):
            tables[len(place)][place] = tables[len(place)][place[::-1]] = np.ravel(entry)[0]
        return Derivatives(np.ravel(value)[0], tables[1], tables[2])

    return at, slots + len(template.parameters)


def loss_of(loss):
    """Half the two derivatives, and for normal errors the mean of e·ψ and the share of ψ²."""
    return loss.gradient, loss.curvature, loss.mean_slope, loss.kept_share


def differences(function, point, step=1e-4):
    """The slopes of a function in a last axis, with an error of the order of step⁴."""
    point = np.asarray(point, float)

    def across(move):
        return np.subtract(function(point + move), function(point - move))

    sizes = step * np.where(point == 0, 1, np.abs(point))
    slopes = [(8 * across(move) - across(2 * move)) / (12 * move.sum()) for move in np.diag(sizes)]
    return np.stack(slopes, axis=-1)


def assert_gradient(found, expected, tolerance=1e-6):
    assert_allclose(found, expected, rtol=tolerance, atol=1e-9, equal_nan=False)


def assert_curvature(found, expected, tolerance, rows=slice(None)):
    """Each entry is judged beside the diagonal of its row and its column, so units cancel."""
    scale = np.sqrt(np.abs(np.diag(expected)))
    found, expected = ((own / np.outer(scale, scale))[rows] for own in (found, expected))
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


class Kind(NamedTuple):
    """A model, a θ that is near its estimate but not at it, and true values made from a drive."""

    text: str
    theta: dict[str, Any]
    truth: Any
    latent: str = ""


def recursion(drive, *poles):
    return signal.lfilter([1], [1, *-np.array(poles)], drive)


def saturating(x):
    y = np.array(x - 1.5)
    for t in range(1, len(y)):
        y[t] += 0.8 * np.tanh(y[t - 1])
    return {"x": x - 1.5, "y": y}


def first_order(x):
    return {"x": x, "y": recursion(x, 0.5)}


KINDS = {
    "line": Kind("y = a + b*x", {"a": 1.1, "b": 1.9}, lambda x: {"x": x, "y": 1 + 2 * x}),
    "parabola": Kind(
        "y = a*x + b*x^2", {"a": 1.1, "b": 0.45}, lambda x: {"x": x, "y": x + x**2 / 2}
    ),
    "growth": Kind(
        "y = b*exp(a*x)", {"a": 0.53, "b": 1.9}, lambda x: {"x": x, "y": 2 * np.exp(x / 2)}
    ),
    "circle": Kind(
        "(x - a)^2 + y^2 = b^2",
        {"a": 1.1, "b": 2.1},
        lambda x: {"x": 1 + 2 * np.cos(2 * x), "y": 2 * np.sin(2 * x)},
    ),
    "product": Kind(
        "z = a*x*y + b", {"a": 1.1, "b": 0.4}, lambda x: {"x": x, "y": 3 - x, "z": 3 * x - x**2}
    ),
    "simultaneous": Kind(
        "y = a*z + x; z = b*y + 1",
        {"a": 0.45, "b": -0.5},
        lambda x: {"x": x, "y": (x + 0.5) / 1.2, "z": 1 - (x + 0.5) / 3},
    ),
    "free-form": Kind(
        "y[0] = a*x[0]; y[1] = a*x[1] + b*x[0]; y[2] = a*x[2] + b*x[1]; y[3] = a*b*x[3]",
        {"a": 2.1, "b": 0.9},
        lambda x: {"x": x[:4], "y": 2 * x[:4] + [0, x[0], x[1], 0]},
    ),
    "complex": Kind(
        "y = a*x + b*x^2",
        {"a": 1.1, "a imaginary": 0.1, "b": 0.1, "b imaginary": 0.55},
        lambda x: {"x": np.exp(2j * x), "y": np.exp(2j * x) + 0.5j * np.exp(4j * x)},
    ),
    "arx": Kind("y[t] = a*y[t-1] + b*x[t]", {"a": 0.55, "b": 0.9}, first_order),
    "ar2": Kind(
        "y[t] = a*y[t-1] + b*y[t-2]",
        {"a": 1.1, "b": -0.5},
        lambda x: {"y": recursion(x / 3 - 0.5, 1.2, -0.6)},
    ),
    "time constant": Kind("y[t] = exp(-a)*y[t-1] + a*b*x[t]", {"a": 0.65, "b": 1.4}, first_order),
    "descriptor": Kind("y[t] = a*(y[t-1] - y[t]) + b*x[t]", {"a": 0.9, "b": 2.1}, first_order),
    "saturating": Kind("y[t] = a*tanh(y[t-1]) + b*x[t]", {"a": 0.75, "b": 1.05}, saturating),
    "state": Kind("s[t] = a*s[t-1] + x[t]; y[t] = b*s[t]", {"a": 0.55, "b": 0.9}, first_order, "s"),
    "arma": Kind(
        "y[t] = a*y[t-1] + w[t] + b*w[t-1]; w[t] = 0",
        {"a": 0.55, "b": 0.3},
        lambda x: {"y": recursion(x - 1.5, 0.5)},
        "w",
    ),
}
OUTPUT, BOTH = {"sigma": {"y": 0.1}}, {"sigma": {"x": 0.08, "y": 0.1}}
WORDS = {
    "y": OUTPUT,
    "xy": BOTH,
    "xyz": {"sigma": {"x": 0.08, "y": 0.1, "z": 0.15}},
    "yz": {"sigma": {"y": 0.1, "z": 0.15}},
    "columns": {"sigma": {"x": 0.08, "y": "spread"}},
    "equation": {"equation_sigma": 0.2},
    "first": {"equation_sigma": {0: 0.2}},
    "second": {"equation_sigma": {1: 0.8}},
    "y?": {"sigma": {"y": xm.ESTIMATE}},
    "x?": {"sigma": {"x": xm.ESTIMATE, "y": 0.1}},
    "xy?": {"sigma": {("x", "y"): xm.ESTIMATE}},
    "equation?": {"equation_sigma": xm.ESTIMATE},
    "first?": {"equation_sigma": {0: xm.ESTIMATE}},
    "second?": {"equation_sigma": {1: xm.ESTIMATE}},
    "correlated": {"correlation": {("x", "y"): 0.5}},
    "linked": {"correlation": {(0, 1): 0.4}},
    "covariance": {
        "sigma": {"x": 0.08},
        "covariance": {"y": 0.01 * linalg.toeplitz(0.5 ** np.r_[:16])},
    },
    "weights": {"weights": xm.Weights(g=25, x=100)},
    "huber": {"loss": xm.Huber(0.7)},
    "huber-equation": {"equation_loss": xm.Huber(0.7)},
    "zero": {"initial": 0},
    **{
        name: {"criterion": name} for name in ("xls", "ls", "stls", "tls", "jmap", "ml", "debiased")
    },
    **{name: {} for name in ("gaps", "records", "long", "blocks")},
}


@cache
def model_of(kind):
    text, theta, _, latent = KINDS[kind]
    return xm.Model(text, [name for name in theta if " " not in name], latent=latent)


def case_of(case, n=16):
    """From "kind: words", the two functions of φ, and the φ to test them at.

    A question mark stands for a level to estimate. A long record has its determinants
    extrapolated, and a regression of many rows is added up in blocks.
    """
    kind, _, words = case.partition(": ")
    words, rng = words.split(), np.random.default_rng(0)

    def record(n):
        truth = KINDS[kind].truth(rng.uniform(0.2, 3, n))
        table = {name: own + rng.normal(0, 0.1, len(own)) for name, own in truth.items()}
        if "gaps" in words:
            table["y"][[1, 6, 7]] = np.nan
        return table | {"spread": rng.uniform(0.05, 0.2, len(table["y"]))}

    n = 2000 if "long" in words else 70_000 if "blocks" in words else n
    data = [record(n), record(9)] if "records" in words else record(n)
    options = {name: value for word in words for name, value in WORDS[word].items()}
    variances = [0.015, 0.03][: case.count("?")]
    return *objective_of(model_of(kind), data, **options), [*KINDS[kind].theta.values(), *variances]


def cases(**kinds):
    return [
        f"{kind.replace('_', ' ')}: {words}"
        for kind, text in kinds.items()
        for words in text.split(", ")
    ]


# The cost alone, whose curvature is exact.
COSTS = [
    *cases(
        line="y, xy, columns equation, xy correlated, covariance, weights, xy gaps, xy records, "
        "xy equation ls, xy equation stls, xy tls, xy huber, xy equation huber-equation, "
        "xy correlated huber, xy blocks",
        parabola="xy, xy correlated gaps, covariance, xy equation huber",
        growth="y, xy, columns equation, xy correlated, covariance, xy gaps, y huber, xy huber, "
        "xy blocks",
        circle="xy, xy correlated, xy huber, equation ls",
        product="xyz, xyz gaps, xyz correlated equation xls",
        simultaneous="xyz, yz equation linked xls, xyz equation gaps xls",
        complex="y, xy",
        arx="equation ls, equation gaps xls, xy stls, xy gaps stls, xy tls, xy equation xls, "
        "xy equation zero xls, xy equation records xls, xy correlated equation xls, "
        "covariance equation xls, weights, xy equation huber xls, "
        "y equation gaps huber-equation xls",
        ar2="y stls, y equation gaps xls, y equation long xls",
        time_constant="xy stls, xy equation gaps xls, y equation huber xls",
        saturating="xy stls, xy equation xls, equation gaps xls, xy correlated equation xls, "
        "y equation huber xls",
        state="y, y first xls, xy first gaps xls, y first huber xls",
        arma="second xls",
    ),
    "free-form: xy",
    "free-form: xy equation xls",
]
# The cost with determinants, whose own curvature comes from forward differences.
DETERMINANTS = cases(
    simultaneous="equation jmap, xyz equation gaps jmap, equation linked ml, yz equation gaps ml, "
    "yz first? ml",
    growth="y equation? ml",
    descriptor="xy equation jmap, y equation ml, y equation long ml",
    arx="y equation ml, equation gaps ml, y equation zero ml, y equation records ml, "
    "y equation? ml, y? equation? gaps ml, y equation huber ml, y equation huber-equation ml",
    ar2="y equation gaps ml, y? equation? ml, y? equation? long ml",
    time_constant="y equation ml, y? equation? gaps ml",
    state="y first ml, y first gaps records ml, y? first? ml, xy first jmap",
    arma="second ml, second? gaps ml, second? zero ml",
)
# Equations that are the gradient of nothing.
EQUATIONS = cases(
    arx="xy equation debiased, xy equation gaps debiased, xy correlated equation debiased, "
    "xy equation records debiased, xy equation long debiased, xy equation huber debiased",
    time_constant="xy equation debiased",
    simultaneous="xyz equation debiased",
    state="xy first debiased",
    saturating="y equation debiased, xy equation gaps debiased",
)
# Levels outside a likelihood, which allow for the degrees of freedom that θ takes.
LEVELS = cases(
    line="y equation?, xy equation?, x?, xy correlated equation?, xy? huber, xy equation? blocks",
    growth="y equation?, xy equation?, y? huber",
    arx="xy equation? xls, y? equation? gaps xls, xy equation? debiased, y equation? huber ml",
    descriptor="y equation? jmap",
    state="xy first? debiased",
    saturating="y equation? debiased",
)


@pytest.mark.parametrize("case", COSTS + DETERMINANTS)
def test_the_gradient_is_the_slope_of_the_value(case):
    whole, _, phi = case_of(case)
    assert_gradient(whole(phi).gradient, differences(lambda at: whole(at).value, phi))


@pytest.mark.parametrize("case", COSTS + DETERMINANTS + EQUATIONS)
def test_the_curvature_is_the_slope_of_the_gradient(case):
    whole, _, phi = case_of(case)
    expected = differences(lambda at: whole(at).gradient, phi)
    assert_curvature(whole(phi).curvature, expected, 1e-5 if case in COSTS else 1e-4)


@pytest.mark.parametrize("case", LEVELS)
def test_the_rows_of_theta_beside_restricted_levels(case):
    whole, _, phi = case_of(case)
    expected = differences(lambda at: whole(at).gradient, phi)
    assert_curvature(whole(phi).curvature, expected, 1e-3, slice(2))


@pytest.mark.parametrize("case", LEVELS)
def test_the_rows_of_restricted_levels_on_a_long_record(case):
    """θ's share of a level is differentiated as if J stood still, an error of order 1/n.

    With a loss there is a larger one of that order, which the next test isolates.
    """
    whole, _, phi = case_of(case, n=1000)
    expected = differences(lambda at: whole(at).gradient, phi, 1e-5)
    assert_curvature(whole(phi).curvature, expected, 1e-2 if "huber" in case else 1e-3, slice(2, 4))


@pytest.mark.parametrize("case", ["line: y equation?", "line: y? huber"])
def test_the_curvature_in_a_restricted_level_is_exact_where_the_jacobian_is_constant(case):
    whole, _, phi = case_of(case, n=40)
    assert_curvature(whole(phi).curvature, differences(lambda at: whole(at).gradient, phi), 1e-3)


def test_a_long_curve_takes_the_slope_of_its_correction_from_some_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2, 21_000)
    table = {"x": rng.normal(x, 0.15), "y": rng.normal(2 * np.exp(0.8 * x), 0.3)}
    model, sigma = xm.Model("y = a*exp(b*x)", "a b"), {"x": 0.15, "y": 0.3}
    whole, quick = objective_of(model, table, terms=[CurvatureBias()], sigma=sigma, criterion="xls")
    found, plain = whole([2, 0.8]), objective_of(model, table, sigma=sigma, criterion="xls")[0]
    expected = differences(lambda at: quick(at)[1], [2, 0.8])
    assert_gradient(found.gradient, quick([2, 0.8])[1], 1e-5)
    assert (
        np.abs(found.curvature - expected).max()
        < 0.05 * np.abs(plain([2, 0.8]).curvature - expected).max()
    )


def test_a_long_record_takes_the_slope_of_a_simulated_term_from_its_beginning():
    rng = np.random.default_rng(0)
    table = {"y": rng.normal(signal.lfilter([1], [1, -0.7], rng.normal(size=41_000)))}
    options = {"sigma": {"y": 1}, "equation_sigma": 1, "loss": xm.Huber(), "criterion": "xls"}
    slopes = []
    for terms in ([LossBias()], []):
        whole, quick = objective_of(xm.models.ar(1), table, terms, **options)
        slopes.append([whole([0.7]).curvature[0], (quick([0.705])[1] - quick([0.695])[1]) / 0.01])
    assert_allclose(*np.subtract(*slopes), rtol=0.1)


@pytest.mark.parametrize("case", COSTS + DETERMINANTS + EQUATIONS + LEVELS)
def test_the_quick_gradient_is_the_same(case):
    """In the levels it leaves out what θ takes, unless the criterion is a likelihood."""
    whole, quick, phi = case_of(case)
    (value, gradient), expected = quick(phi), whole(phi)
    shared = len(phi) - case.count("?") * (case in LEVELS)
    assert value == pytest.approx(expected.value, rel=1e-8)
    assert_gradient(gradient[:shared], expected.gradient[:shared])


def test_the_levels_of_a_regression_follow_the_restricted_likelihood():
    rng = np.random.default_rng(0)
    x, spread = rng.uniform(0.1, 0.5, (2, 12))
    y, design = rng.normal(1 + 2 * x, 0.4), np.c_[np.ones(12), x]

    def deviance(phi):
        weights = 1 / (spread**2 + phi[2])
        information = np.linalg.det(design.T * weights @ design)
        return weights @ (y - design @ phi[:2]) ** 2 - np.log(weights).sum() + np.log(information)

    errors = {"sigma": {"y": spread}, "equation_sigma": xm.ESTIMATE}
    whole, _ = objective_of(model_of("line"), {"x": x, "y": y}, **errors)
    phi = [1.1, 1.9, 0.05]
    assert_gradient(whole(phi).gradient, differences(deviance, phi))


@pytest.mark.parametrize("gaps", [[], [3]])
def test_the_debiased_gradient_has_no_mean_at_the_truth(gaps):
    """It is quadratic in the errors, so ±√N times each of the N errors gives its exact mean."""
    n, errors = 7, BOTH | {"equation_sigma": 0.2}
    x, means = np.random.default_rng(0).uniform(0.2, 3, n), {}
    for criterion in ("xls", "debiased"):
        gradients = []
        for draw in np.sqrt(3 * n) * np.r_[np.eye(3 * n), -np.eye(3 * n)]:
            dx, dy, drive = draw.reshape(3, n) * [[0.08], [0.1], [0.2]]
            data = {"x": x + dx, "y": recursion(x + drive, 0.5) + dy}
            data["y"][gaps] = np.nan
            whole, _ = objective_of(model_of("arx"), data, **errors, criterion=criterion)
            gradients.append(whole([0.5, 1.0]).gradient)
        means[criterion] = np.mean(gradients, axis=0)
    assert abs(means["xls"][0]) > 0.1
    assert_allclose(means["debiased"], 0, atol=1e-8)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a*x + b*y + c = 0", BOTH),
        ("a*x + b*y + c = 0", {"equation_sigma": 0.2}),
        ("a*x + b*y + c = 0", BOTH | WORDS["huber"]),
        ("a*x^2 + b*y + c = 0", BOTH | WORDS["correlated"]),
        ("a*exp(c*x) + b*y = 0", BOTH),
        ("a*y[t] + b*y[t-1] + c*x[t] = 0", BOTH),
    ],
)
def test_on_a_sphere_they_are_those_of_the_rescaled_parameters(text, options):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.2, 2, 16)
    data = {"x": x, "y": rng.normal(0.7 + 0.7 * x, 0.1)}
    whole, _ = objective_of(xm.Model(text, "a b c"), data, **options, normalize="a b")
    phi, tangents = np.array([0.6, -0.8, 0.5]), np.array([[0.8, 0.6, 0], [0, 0, 1]]).T

    def value(step):
        moved = phi + tangents @ step
        return whole(moved / [*2 * [np.hypot(*moved[:2])], 1]).value

    def gradient(step):
        return differences(lambda more: value(step + more), [0, 0], 2e-4)

    found = whole(phi)
    assert_gradient(tangents.T @ found.gradient, gradient(np.zeros(2)))
    expected = differences(gradient, [0, 0], 2e-4)
    assert_curvature(tangents.T @ found.curvature @ tangents, expected, 1e-5)


def call_of(name):
    """A call whose last argument holds a variable and two parameters, within its domain."""
    if name.startswith("bessel"):
        return f"{name}(1, a*x + b)"
    if name == "wofz":  # which is complex, so both its parts are taken
        return "(re(wofz(a*x + b)) + 2*im(wofz(a*x + b)))"
    if name.endswith("cosh"):
        return f"{name}(a*x + b + 1)"
    return f"{name}({'x*b, ' * (FUNCTIONS[name].fewest - 1)}a*x + b)"


@pytest.mark.parametrize(
    "text",
    [
        *(f"y = a*{call_of(name)}" for name in sorted(FUNCTIONS)),
        "y = a*x^b + log(x, a) + b^x",
        "y = b*max(a*x, b, x^2) + abs(x - 3*a)^3",
        "y = where(x < a + 1, a*x^b, log(-x)) + where(x > 1, sqrt(-a), b^2*x)",
        "(x - a)^2/b + x*y^2 = a*b",
        "y[t] = a*y[t-1]*x[t-2] + sin(b*t*y[t-2])",
        "y[1] = a*y[0]/(b + x[2]*y[1])",
    ],
)
def test_the_tables_of_a_kernel(text):
    at, size = kernel_of(xm.Model(text, "a b"))
    point = np.random.default_rng(0).uniform(0.2, 0.55, size)
    found = at(point)
    assert_gradient(found.gradient, differences(lambda own: at(own).value, point, 1e-3))
    assert_gradient(found.curvature, differences(lambda own: at(own).gradient, point, 1e-3))


@pytest.mark.parametrize("loss", [xm.Huber(), xm.Huber(0.4)], ids=repr)
def test_a_smooth_loss(loss):
    first, second, mean_slope, normal_share = loss_of(loss)
    errors = np.linspace(-3, 3, 14)
    assert_gradient(2 * first(errors), np.diag(differences(loss, errors)))
    assert_gradient(second(errors), np.diag(differences(first, errors)))

    def mean(function, sigma=1.0):
        def weighted(e):
            return function(np.array(e)) * stats.norm.pdf(e, scale=sigma)

        return integrate.quad(weighted, -12, 12, points=[-loss.k, loss.k])[0]

    assert mean_slope == pytest.approx(mean(lambda e: e * first(e)))
    for sigma in (0.5, 1.0):
        expected = mean(lambda e: first(e) ** 2, sigma) / sigma**2
        assert normal_share(np.array(sigma**2)) == pytest.approx(expected)
