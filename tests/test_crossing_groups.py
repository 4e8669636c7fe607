"""Groups and noise terms crossed with the other features, against the same models written out."""

import contextlib
from functools import cache

import numpy as np
import pytest
from matplotlib import pyplot

import xlsmodel as xm
from tests.test_crossing import NEVER_REFUSED, SLOW_USES, USES
from xlsmodel.estimation import groups

# The text has {} for the entry of c, and the function gives y from x and that entry.
KINDS = {
    "intercepts": ("y = a*x + {}", lambda x, c: 0.5 * x + c),
    "slopes": ("y = a + {}*x", lambda x, c: 0.5 + c * x),
    "rates": ("y = a + exp(-{}*x)", lambda x, c: 0.5 + np.exp(-c * x)),
    "heights": ("y = {}*exp(-a*x)", lambda x, c: c * np.exp(-0.5 * x)),
}
DUMMIES = "(c0*d0 + c1*d1 + c2*d2)"
ERRORS = [
    {},
    {"sigma": {"y": 0.02}},
    {"sigma": {"x y": 0.02}},
    {"sigma": {"x": 0.02, "y": "spread"}},
    {"sigma": {"x y": 0.02}, "equation_sigma": 0.02},
    {"sigma": {"y": xm.Relative(0.02)}},
    {"sigma": {("x", "y"): xm.ESTIMATE}},
    {"sigma": {"y": 0.01}, "equation_sigma": xm.ESTIMATE},
    {"sigma": {"x y": 0.02}, "correlation": {("x", "y"): 0.5}},
]
EXTRAS = [
    {},
    {"constraints": "a <= 0.45"},
    {"fixed": {"a": 0.48}},
    {"prior": {"a": (0.45, 0.01)}},
    {"penalty": "0.5*abs(a)"},
    {"absolute_sigma": False},
]


@cache
def model_of(text, parameters, **options):
    return xm.Model(text, parameters, **options)


def drawn(seed):
    rng = np.random.default_rng(seed)
    (text, curve), errors, extras, slow_use = (
        each[rng.integers(len(each))] for each in ([*KINDS.values()], ERRORS, EXTRAS, [*SLOW_USES])
    )
    g, x = rng.permutation(np.arange(36) % 3), rng.uniform(0.2, 3, 36)
    y = curve(x, rng.uniform(0.6, 1.5, 3)[g]) + rng.normal(0, 0.03, 36)
    table = {"g": g, "x": x, "y": y, "spread": rng.uniform(0.01, 0.04, 36)}
    if rng.integers(2):
        x[rng.integers(36)] = y[rng.integers(36)] = np.nan
    if "ESTIMATE" in repr(errors) and "absolute_sigma" in extras:  # which contradict each other
        extras = {}
    table |= {f"d{label}": 1.0 * (g == label) for label in range(3)}
    return text, table, errors | extras | {"criterion": "xls"}, slow_use


def use(fit, table, slow_use):
    for name, call in (*USES.items(), (slow_use, SLOW_USES[slow_use])):
        with contextlib.suppress(*(() if name in NEVER_REFUSED else [xm.XLSError])):
            call(fit, table)
    pyplot.close("all")


def assert_same(fit, known, tolerance=1e-3):
    assert fit.theta == pytest.approx(known.theta, abs=1e-4)
    assert [*fit.stderr.values()] == pytest.approx([*known.stderr.values()], tolerance, nan_ok=True)
    assert fit.dof == known.dof


@pytest.mark.parametrize("is_eliminated", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_groups_are_their_dummy_columns(seed, is_eliminated, monkeypatch):
    monkeypatch.setattr(groups, "FEW_ENTRIES", 0 if is_eliminated else 40)
    text, table, options, slow_use = drawn(seed)
    fit = model_of(text.format("c[g]"), "a c").fit(table, **options)
    known = model_of(text.format(DUMMIES), "a c0 c1 c2").fit(table, **options)
    # The errors of eliminated entries rest on the observed curvature, not on the expected one.
    assert_same(fit, known, 0.15 if is_eliminated else 1e-3)
    use(fit, table, slow_use)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_effect_is_a_parameter_with_a_prior(seed):
    text, table, options, slow_use = drawn(seed)
    options = {name: value for name, value in options.items() if name != "absolute_sigma"}
    options["sigma"] = {"x y": 0.02}
    if options.get("equation_sigma") is xm.ESTIMATE:
        del options["equation_sigma"]
    prior = options.get("prior", {}) | {f"c{label}": (1.0, 0.3) for label in range(3)}
    known = model_of(text.format(DUMMIES), "a c0 c1 c2").fit(table, **options | {"prior": prior})
    options["sigma"] |= {"u": 0.3}
    fit = model_of(text.format("(1 + u[g])"), "a", noise="u").fit(table, **options)
    assert fit.cost == pytest.approx(known.cost, rel=1e-5)
    assert 1 + fit.presumed["u"] == pytest.approx(known.theta[1:], rel=1e-4)
    use(fit, table, slow_use)


@pytest.mark.parametrize("seed", range(3))
def test_a_noise_term_is_a_latent_variable_that_should_be_zero(seed):
    _, table, options, slow_use = drawn(seed)
    text = "y[t] = a*x[t] + c + e[t] + m*e[t-1]"
    options = {name: options[name] for name in options.keys() & {"constraints", "fixed", "prior"}}
    sigma, shared = {"x": 0.02, "y": 0.05}, options | {"criterion": "debiased"}
    fit = model_of(text, "a c m", noise="e").fit(table, sigma | {"e": 0.3}, **shared)
    known = model_of(f"{text}; e[t] = 0", "a c m", latent="e").fit(table, sigma, {1: 0.3}, **shared)
    assert_same(fit, known)
    use(fit, table, slow_use)
